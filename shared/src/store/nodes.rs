//! What maintenance reads and mends about a node. None of it needs a lease.

use super::script::script;
use super::{Error, Store};
use crate::model::id::Id;
use crate::model::record::{Allocation, Project, Ref};
use crate::model::time::Moment;
use crate::model::vocabulary::{Kind, State};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use std::collections::BTreeMap;

pub struct NodeAllocation {
    pub resource: Ref,
    pub allocation: Allocation,
}

/// Something that keeps a node from being empty.
#[derive(Deserialize)]
pub struct Occupant {
    pub project: Project,
    pub kind: Kind,
    pub name: String,
    pub state: State,
}

/// A container that carries our labels.
#[derive(Clone, Debug, Serialize)]
pub struct FoundContainer<'a> {
    pub id: &'a str,
    pub resource: &'a Ref,
    pub allocation: &'a Id,
}

#[derive(Deserialize)]
struct Images {
    #[serde(default)]
    images: Vec<String>,
    #[serde(default)]
    usable: bool,
}

/// The containers, volumes and networks that carry our labels and have no record.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Orphans {
    /// When each container was first found to be an orphan, by container id.
    pub containers: BTreeMap<String, Moment>,
    pub volumes: Vec<Ref>,
    pub networks: Vec<Ref>,
}

impl Store {
    /// The allocations on a node that no sidecar has in hand, and that this release can read.
    pub async fn allocations(&self, node: &Id) -> Result<Vec<NodeAllocation>, Error> {
        #[derive(Deserialize)]
        struct Page {
            cursor: String,
            #[serde(default)]
            allocations: Vec<Entry>,
        }
        #[derive(Deserialize)]
        struct Entry {
            r#ref: Ref,
            allocation: Box<RawValue>,
        }
        let read = |entry: Entry| {
            Some(NodeAllocation {
                allocation: serde_json::from_str(entry.allocation.get()).ok()?,
                resource: entry.r#ref,
            })
        };
        let (mut allocations, mut cursor) = (Vec::new(), "0".to_owned());
        loop {
            let page: Page = self.run(script!("allocations"), json!({"node": node, "cursor": cursor})).await?;
            allocations.extend(page.allocations.into_iter().filter_map(read));
            if page.cursor == "0" {
                return Ok(allocations);
            }
            cursor = page.cursor;
        }
    }

    /// What keeps the node from being empty, sorted by project and then by name.
    pub async fn occupants(&self, node: &Id) -> Result<Vec<Occupant>, Error> {
        #[derive(Deserialize)]
        struct Reply {
            #[serde(default)]
            occupants: Vec<Occupant>,
        }
        let Reply { mut occupants } = self.run(script!("occupants"), json!({"node": node})).await?;
        occupants.sort_by(|a, b| (a.project.as_str(), &a.name).cmp(&(b.project.as_str(), &b.name)));
        Ok(occupants)
    }

    /// Notes that a call to the node failed, which keeps new work off the node and has it checked.
    pub async fn note_node_failure(&self, node: &Id, timed_out: bool) -> Result<(), Error> {
        self.run(script!("note_node_failure"), json!({"node": node, "timed_out": timed_out})).await
    }

    /// Answers with whether the node's counts had to be corrected.
    pub async fn recount(&self, node: &Id) -> Result<bool, Error> {
        self.run(script!("recount"), json!({"node": node})).await
    }

    /// Answers with the containers, volumes and networks found on a node that have no record. List them before this
    /// call: a record is always older than what it describes.
    pub async fn orphans(
        &self,
        node: &Id,
        installation: &Id,
        found: &[FoundContainer<'_>],
        volumes: &[Ref],
        networks: &[Ref],
    ) -> Result<Orphans, Error> {
        self.run(
            script!("orphans"),
            json!({"node": node, "installation": installation, "containers": found, "volumes": volumes, "networks": networks}),
        )
        .await
    }

    /// Forgets the `removed` stale containers, and answers with the resource of each that remains, by allocation.
    pub async fn stale_containers(&self, node: &Id, removed: &[Id]) -> Result<BTreeMap<Id, Ref>, Error> {
        self.run(script!("stale_containers"), json!({"node": node, "removed": removed})).await
    }

    /// Notes an image before it is pulled, so that the image is known to be ours whatever happens next.
    pub async fn note_image(&self, node: &Id, image: &str) -> Result<(), Error> {
        self.run::<Images>(script!("images"), json!({"node": node, "pulling": image})).await.map(drop)
    }

    /// Notes that an image was pulled. With no project, the pull needed no login and anyone may use the image.
    pub async fn note_pulled(&self, node: &Id, image: &str, project: Option<&Project>) -> Result<(), Error> {
        let args = json!({"node": node, "pulled": {"image": image, "project": project}});
        self.run::<Images>(script!("images"), args).await.map(drop)
    }

    /// Whether the project has shown, by a pull onto this node, that it may have the image.
    pub async fn has_pulled(&self, node: &Id, image: &str, project: &Project) -> Result<bool, Error> {
        let args = json!({"node": node, "asked": {"image": image, "project": project}});
        Ok(self.run::<Images>(script!("images"), args).await?.usable)
    }

    pub async fn forget_image(&self, node: &Id, image: &str) -> Result<(), Error> {
        self.run::<Images>(script!("images"), json!({"node": node, "removed": image})).await.map(drop)
    }

    /// The images that Davit pulled onto the node, oldest first.
    pub async fn images(&self, node: &Id) -> Result<Vec<String>, Error> {
        Ok(self.run::<Images>(script!("images"), json!({"node": node})).await?.images)
    }
}
