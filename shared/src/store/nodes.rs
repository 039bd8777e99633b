//! What maintenance reads and mends about a node. None of it needs a lease.

use super::{Error, FoundContainer, NodeAllocation, Occupant, Orphans, Store};
use crate::model::id::Id;
use crate::model::record::{Project, Ref};
use crate::model::time::Moment;
use crate::policy::inputs::LastUses;
use crate::policy::kinds::{node, node_upkeep};
use crate::policy::placement::images;
use crate::policy::quota;
use crate::policy::transaction::{Transaction, command, keys, read};
use davit_fetcher_protocol::Cached;
use std::collections::{BTreeMap, BTreeSet};

/// How many whole records are read in one script, during which Redis does nothing else.
pub(super) const READ_AT_ONCE: usize = 25;

impl Store {
    /// The allocations on a node that no sidecar has in hand, and that this release can read.
    pub async fn allocations(&self, node: &Id) -> Result<Vec<NodeAllocation>, Error> {
        let resources = BTreeSet::from_iter(self.query(|tx| Ok(tx.refs(read!["HVALS", keys::groups(node)]))).await?);
        let mut all = Vec::new();
        for page in Vec::from_iter(resources).chunks(READ_AT_ONCE) {
            let read = |tx: &Transaction| {
                Ok(Vec::from_iter(page.iter().flat_map(|it| node_upkeep::idle_allocations(tx, node, it))))
            };
            all.extend(self.query(read).await?);
        }
        Ok(all)
    }

    /// What keeps the node from being empty, sorted by project and then by name.
    pub async fn occupants(&self, node: &Id) -> Result<Vec<Occupant>, Error> {
        self.query(|tx| Ok(tx.unchecked(|| node_upkeep::occupants(tx, node)).into_iter().collect())).await
    }

    /// Notes that a call to the node failed, which keeps new work off the node and has it checked.
    pub async fn note_node_failure(&self, node: &Id, timed_out: bool) -> Result<(), Error> {
        self.apply(|tx| node::note_failure(tx, node, timed_out)).await
    }

    /// Answers with whether the node's counts had to be corrected.
    pub async fn recount(&self, node: &Id) -> Result<bool, Error> {
        self.transact(|tx| Ok(node_upkeep::recount(tx, node))).await
    }

    /// Answers with the containers, volumes and networks found on a node that have no record. List them before this
    /// call: a record is always older than what it describes. `installation` is the one in their labels.
    pub async fn orphans(
        &self,
        node: &Id,
        installation: &Id,
        found: &[FoundContainer<'_>],
        volumes: &[Ref],
        networks: &[Ref],
    ) -> Result<Orphans, Error> {
        let containers = found.iter().map(|container| (container.resource, Some(container.allocation)));
        let all: Vec<_> = containers.chain(volumes.iter().chain(networks).map(|resource| (resource, None))).collect();
        let mut verdicts = Vec::new();
        for page in all.chunks(READ_AT_ONCE) {
            // The installation's id is read with the records, so that an emptied Redis cannot make all look like orphans.
            let judged = self.query(|tx| {
                let is_ours = tx.field(keys::META, "installation").as_str() == installation.as_str();
                let verdicts: Vec<_> =
                    page.iter().map(|(resource, it)| node_upkeep::is_orphan(tx, resource, *it)).collect();
                Ok(is_ours.then_some(verdicts))
            });
            let Some(page) = judged.await? else { return Ok(Orphans::default()) };
            verdicts.extend(page);
        }
        let mut verdicts = verdicts.into_iter();
        let containers: Vec<_> =
            found.iter().map(|container| container.id).filter(|_| verdicts.next() == Some(true)).collect();
        let [volumes, networks] =
            [volumes, networks].map(|all| all.iter().filter(|_| verdicts.next() == Some(true)).cloned().collect());
        Ok(Orphans {
            containers: self.transact(|tx| Ok(node_upkeep::note_orphans(tx, node, &containers))).await?,
            volumes,
            networks,
        })
    }

    /// Forgets the `removed` stale containers, and answers with the resource of each that remains, by allocation.
    pub async fn stale_containers(&self, node: &Id, removed: &[Id]) -> Result<BTreeMap<Id, Ref>, Error> {
        self.transact(|tx| {
            let key = keys::stale_containers(node);
            removed.iter().for_each(|allocation| tx.write(command!["HDEL", key, allocation]));
            let stored = tx.read(read!["HGETALL", key]).pairs().into_iter();
            let stored = stored.map(|(allocation, resource)| (Id::from(allocation.as_str()), resource.as_str().into()));
            Ok(stored.filter(|(allocation, _)| !removed.contains(allocation)).collect())
        })
        .await
    }

    /// Notes an image before it is pulled, so that the image is known to be ours whatever happens next.
    pub async fn note_image(&self, node: &Id, image: &str) -> Result<(), Error> {
        self.apply(|tx| tx.write(command!["ZADD", keys::images(node), tx.now, image])).await
    }

    /// Notes that an image was pulled. With no project, the pull needed no login and anyone may use the image.
    pub async fn note_pulled(&self, node: &Id, image: &str, project: Option<&Project>) -> Result<(), Error> {
        self.apply(|tx| images::note_usable(tx, node, image, project)).await
    }

    /// Whether the project has shown, by a pull onto this node, that it may have the image.
    pub async fn has_pulled(&self, node: &Id, image: &str, project: &Project) -> Result<bool, Error> {
        self.transact(|tx| Ok(tx.holds(images::usable_test(tx, keys::usable(node), image, project)))).await
    }

    pub async fn forget_image(&self, node: &Id, image: &str) -> Result<(), Error> {
        self.apply(|tx| images::forget(tx, node, image)).await
    }

    pub async fn note_inputs_used(&self, node: &Id, used: &[&Cached]) -> Result<(), Error> {
        self.apply(|tx| used.iter().for_each(|it| tx.write(command!["HSET", keys::inputs(node), it.name(), tx.now])))
            .await
    }

    /// Brings the times of last use up to date with what a node has, and answers with them. A version that has no time
    /// yet counts as used now.
    pub async fn review_inputs(&self, node: &Id, all: &[Cached], unused: &[Cached]) -> Result<LastUses, Error> {
        let review = |tx: &mut Transaction| {
            let stored = tx.unchecked(|| tx.read(read!["HGETALL", keys::inputs(node)])).pairs();
            let (mut stored, mut uses) = (BTreeMap::from_iter(stored), LastUses::new());
            for cached in all {
                let at = stored.remove(&cached.name()).filter(|_| unused.contains(cached));
                let at = at.and_then(|at| at.parse().ok()).map(Moment);
                if at.is_none() {
                    tx.write(command!["HSET", keys::inputs(node), cached.name(), tx.now]);
                }
                uses.insert(cached.clone(), at.unwrap_or(tx.now));
            }
            stored.keys().for_each(|gone| tx.write(command!["HDEL", keys::inputs(node), gone]));
            Ok(uses)
        };
        self.transact(review).await
    }

    /// The MiB that a step with `burst_memory` may use on a node, beside what it has reserved.
    pub async fn memory_to_burst_into(&self, node: &Id, project: &Project) -> Result<u32, Error> {
        let free = |tx: &Transaction| match quota::limits(tx, project).mib {
            Some(_) => Ok(0),
            None => Ok(node::counters(tx, node).get("mib").and_then(|free| u32::try_from(*free).ok()).unwrap_or(0)),
        };
        self.query(free).await
    }

    /// The images that Davit pulled onto the node, oldest first.
    pub async fn images(&self, node: &Id) -> Result<Vec<String>, Error> {
        self.query(|tx| Ok(tx.read(read!["ZRANGE", keys::images(node), 0, -1]).list())).await
    }
}
