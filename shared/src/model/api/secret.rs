use super::{Detail, Resource};
use crate::model::record::ResourceView;
use crate::model::vocabulary::Kind;
use serde::{Deserialize, Serialize};

/// A secret, without its value.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Secret {
    #[serde(flatten)]
    pub resource: Resource,
    /// The secret's version, which rises by one with each new value.
    pub version: u64,
}

impl Detail for Secret {
    const KIND: Kind = Kind::Secret;

    fn of(view: ResourceView) -> serde_json::Result<Self> {
        Ok(Self { version: view.record.secret_version("").unwrap_or(0), resource: Resource::of(view)? })
    }
}
