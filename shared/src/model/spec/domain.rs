//! A domain that a project says is its own. The resource's name is the domain.

use super::name::check_labels;
use super::{Fields, Invalid, Labels, Spec, Text};
use crate::model::vocabulary::Kind;

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, utoipa::ToSchema)]
pub struct DomainSpec {
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, Text>)]
    pub labels: Labels,
}

impl DomainSpec {
    /// Reads a request's body, which may be left out.
    pub fn from_optional(body: &[u8]) -> Result<Self, Invalid> {
        let mut fields = Fields::parse_optional(body)?;
        let spec = Self::read(&mut fields);
        let mut invalid = fields.finish();
        spec.check(&mut invalid);
        invalid.or(spec)
    }
}

impl Spec for DomainSpec {
    const KIND: Kind = Kind::Domain;

    fn read(fields: &mut Fields<'_>) -> Self {
        Self { labels: fields.take_or_default("labels") }
    }

    fn check(&self, invalid: &mut Invalid) {
        check_labels("labels", &self.labels, invalid);
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }
}
