//! Services: their revisions, their replicas, and the changes that their planner asks for.

use super::requests::merged;
use super::script::script;
use super::{Caller, Changes, Error, Lease, Store};
use crate::model::record::{Embedded, KeptRevision, Ref, Resolved, ResourceView};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct NewReplica {
    pub index: u32,
    pub revision: u64,
    pub routed: bool,
}

/// What a service's holder wants done. The default changes nothing, and only reads the service.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ServiceChange {
    pub resolved: Option<Embedded<Resolved>>,
    pub add: Vec<NewReplica>,
    /// The replicas that are to be routed.
    pub admit: Vec<Ref>,
    pub retire: Vec<Ref>,
    pub pause: Vec<Ref>,
    pub resume: Vec<Ref>,
    /// Whether the target becomes the stable revision.
    pub commit: bool,
}

#[derive(Deserialize)]
pub struct History {
    pub view: ResourceView,
    /// The service's revisions, newest first.
    #[serde(default)]
    pub revisions: Vec<KeptRevision>,
}

impl Store {
    /// Applies a change to a service. If the service has changed since `view`, only `resolved` is stored, and `changes`
    /// are dropped.
    pub async fn reconcile_service(
        &self,
        lease: &Lease,
        changes: &Changes,
        view: u64,
        change: &ServiceChange,
    ) -> Result<ResourceView, Error> {
        self.run(
            script!("reconcile_service"),
            merged(change, json!({"lease": lease, "changes": changes, "view": view})),
        )
        .await
    }

    pub async fn history(&self, caller: &Caller, service: &str) -> Result<History, Error> {
        self.run(script!("revisions"), json!({"project": caller.project, "target": service})).await
    }
}
