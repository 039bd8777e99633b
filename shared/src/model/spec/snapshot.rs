//! A request for a snapshot of a sandbox or a volume.

use super::name::check_labels;
use super::{Fields, Invalid, Labels, Spec, Text};
use crate::model::vocabulary::Kind;

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, utoipa::ToSchema)]
pub struct SnapshotSpec {
    /// With `true`, the containers are not frozen during the snapshot, so the files are not all of one instant.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub live: bool,
    /// The snapshot's labels. It also gets the labels of the sandbox or the service.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, Text>)]
    labels: Labels,
}

impl Spec for SnapshotSpec {
    const KIND: Kind = Kind::Snapshot;

    fn read(fields: &mut Fields<'_>) -> Self {
        Self { live: fields.take_or_default("live"), labels: fields.take_or_default("labels") }
    }

    fn check(&self, invalid: &mut Invalid) {
        check_labels("labels", &self.labels, invalid);
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }
}
