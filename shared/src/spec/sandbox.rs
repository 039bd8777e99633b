//! A sandbox: one container with a life of its own.

use super::name::check_labels;
use super::{Arch, ContainerSpec, Fields, Invalid, Labels, Name, Spec, Text};
use crate::vocabulary::Kind;

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, utoipa::ToSchema)]
pub struct SandboxSpec {
    #[serde(flatten)]
    #[schema(inline)]
    pub container: ContainerSpec,
    /// Only nodes in this region are considered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<Name>,
    /// Only nodes of this architecture are considered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arch: Option<Arch>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, Text>)]
    pub labels: Labels,
}

impl Spec for SandboxSpec {
    const KIND: Kind = Kind::Sandbox;

    fn read(fields: &mut Fields<'_>) -> Self {
        Self {
            container: ContainerSpec::read(fields),
            region: fields.take("region"),
            arch: fields.take("arch"),
            labels: fields.take_or_default("labels"),
        }
    }

    fn check(&self, invalid: &mut Invalid) {
        self.container.check(invalid);
        check_labels(&self.labels, invalid);
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }
}
