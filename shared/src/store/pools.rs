//! Templates' pools and images, and sandboxes' timers.

use super::requests::merged;
use super::script::script;
use super::{Caller, Changes, Error, Lease, Store};
use crate::model::record::{ImageRecord, Ref, ResourceView};
use crate::model::spec::Span;
use crate::model::time::Moment;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// What a template's holder wants done. The default changes nothing, and only reads the pool.
#[derive(Clone, Debug, Default, Serialize)]
pub struct PoolChange {
    /// The template's resolved image. If it differs from the last, every member is discarded.
    pub image: Option<ImageRecord>,
    pub add: u32,
    /// The members to discard. Those that have been claimed meanwhile are left alone.
    pub discard: Vec<Ref>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PoolView {
    pub members: Vec<Member>,
    /// The latest requests that a member could have served, whether or not one did.
    pub requests: Vec<Moment>,
    /// How many more members the project's quota allows, if it has one. Below zero if there are too many.
    pub quota_left: Option<i64>,
    /// Set if members have been failing. No member is to be added before this time.
    pub retry_at: Option<Moment>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Member {
    #[serde(rename = "ref")]
    pub member: Ref,
    pub ready: bool,
    /// When the member became ready, or else when it was added.
    pub since: Moment,
}

impl Store {
    /// Applies a change to a template's pool. `member_spec` is what a new member stores as its own spec.
    pub async fn reconcile_pool(
        &self,
        lease: &Lease,
        changes: &Changes,
        change: &PoolChange,
        member_spec: &str,
    ) -> Result<PoolView, Error> {
        self.run(
            script!("reconcile_pool"),
            merged(change, json!({"lease": lease, "changes": changes, "spec": member_spec})),
        )
        .await
    }

    /// The templates of all projects.
    pub async fn templates(&self) -> Result<Vec<ResourceView>, Error> {
        #[derive(Deserialize)]
        struct Page {
            cursor: String,
            #[serde(default)]
            templates: Vec<ResourceView>,
        }
        let (mut templates, mut cursor) = (Vec::new(), "0".to_owned());
        loop {
            let page: Page = self.run(script!("templates"), json!({"cursor": cursor})).await?;
            templates.extend(page.templates);
            if page.cursor == "0" {
                return Ok(templates);
            }
            cursor = page.cursor;
        }
    }

    /// Notes activity. With `ttl`, the sandbox expires that long from now.
    pub async fn keepalive(&self, caller: &Caller, sandbox: &str, ttl: Option<Span>) -> Result<ResourceView, Error> {
        let args = json!({"project": caller.project, "target": sandbox, "ttl": ttl.map(|ttl| ttl.0.as_millis())});
        self.run(script!("keepalive"), args).await
    }

    /// Stores what a sandbox's `idle.busy` probe said. The sandbox's idle action may follow, which interrupts the
    /// holder.
    pub async fn report_busy(&self, lease: &Lease, changes: &Changes, busy: bool) -> Result<(), Error> {
        self.run(script!("idle"), json!({"lease": lease, "changes": changes, "busy": busy})).await
    }
}
