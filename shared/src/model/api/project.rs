use super::{Detail, Resource};
use crate::model::access::Scope;
use crate::model::record::{QuotaAmounts, ResourceView};
use crate::model::vocabulary::Kind;
use serde::de::Error;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Project {
    #[serde(flatten)]
    pub resource: Resource,
    /// What counts against the project's quota. Pool members do not count, since they make way for other work.
    pub used: Usage,
}

/// What a project uses, or its quota. In a quota, null means no limit.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    pub sandboxes: Option<u64>,
    /// CPU, in cores.
    pub cpu: Option<f64>,
    /// Memory, in MiB.
    pub memory: Option<u64>,
    /// The limits of root filesystems and the sizes of volumes, in MiB.
    pub disk: Option<u64>,
    /// Data stored in Redis, in MiB, rounded up.
    pub stored: Option<u64>,
}

impl From<QuotaAmounts> for Usage {
    fn from(QuotaAmounts { sandboxes, millicores, mib, disk, stored }: QuotaAmounts) -> Self {
        Self {
            sandboxes,
            cpu: millicores.map(|millicores| millicores as f64 / 1000.0),
            memory: mib,
            disk,
            stored: stored.map(|bytes| bytes.div_ceil(1 << 20)),
        }
    }
}

impl Detail for Project {
    const KIND: Kind = Kind::Project;

    fn of(view: ResourceView) -> serde_json::Result<Self> {
        Ok(Self { used: view.used.unwrap_or_default().into(), resource: Resource::of(view)? })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Key {
    #[serde(flatten)]
    pub resource: Resource,
    pub project: String,
    pub scope: Scope,
    /// What to send as `Authorization: Bearer`. Only the response that created the key has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

impl Detail for Key {
    const KIND: Kind = Kind::Key;

    fn of(view: ResourceView) -> serde_json::Result<Self> {
        let record = &view.record;
        Ok(Self {
            project: record.project.as_str().into(),
            scope: record.key().as_ref().ok_or_else(|| Error::missing_field("credential"))?.scope,
            key: None,
            resource: Resource::of(view)?,
        })
    }
}
