use super::{Detail, Resource};
use crate::model::id::Id;
use crate::model::record::{BuildProgress, ResourceView};
use crate::model::vocabulary::Kind;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A run of E2B's `Template.build`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Build {
    #[serde(flatten)]
    pub resource: Resource,
    /// The step that the build is at, or ended at. Its own steps count from 1, and Davit's come before and after them.
    pub step: usize,
    /// The sandbox that the steps run in. It is deleted when the build ends.
    pub sandbox: Option<Id>,
    /// The snapshot of the build's files. It is deleted once no template or sandbox has it as its image.
    pub snapshot: Option<Id>,
}

impl Detail for Build {
    const KIND: Kind = Kind::Build;

    fn of(mut view: ResourceView) -> serde_json::Result<Self> {
        let BuildProgress { step, sandbox, snapshot, .. } = std::mem::take(&mut view.record.build_mut().progress);
        Ok(Self { step, sandbox, snapshot, resource: Resource::of(view)? })
    }
}
