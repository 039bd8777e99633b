//! What containers' network policies are made from. None of it needs a lease.

use super::nodes::READ_AT_ONCE;
use super::{Error, Store};
use crate::model::id::Id;
use crate::model::record::{Allocation, Project, Ref, Required};
use crate::model::spec::ProjectRules;
use crate::policy::kinds::{project, service};
use crate::policy::network::{self, ProjectAccess};
use crate::policy::route;
use crate::policy::transaction::Transaction;
use std::collections::{BTreeMap, BTreeSet};

impl Store {
    pub async fn project_rules(&self, project: &Project) -> Result<ProjectRules, Error> {
        self.query(|tx| Ok(project::rules(tx, project))).await
    }

    pub async fn project_access(&self, project: &Project) -> Result<ProjectAccess, Error> {
        self.query(|tx| Ok(network::access(tx, project))).await
    }

    /// The allocations of these resources that this release can read, whether or not a sidecar has them in hand.
    pub async fn allocations_of(&self, resources: BTreeSet<&Ref>) -> Result<BTreeMap<Id, Allocation>, Error> {
        let mut all = BTreeMap::new();
        for page in Vec::from_iter(resources).chunks(READ_AT_ONCE) {
            let read = |tx: &Transaction| {
                let records = page.iter().filter_map(|resource| tx.isolated(|| tx.get(resource)).flatten());
                let stored = records.flat_map(|record| tx.body(record).allocations.values());
                Ok(Vec::from_iter(stored.filter_map(|allocation| allocation.parse())))
            };
            all.extend(self.query(read).await?.into_iter().map(|allocation| (allocation.id.clone(), allocation)));
        }
        Ok(all)
    }

    /// Those of the named services that exist, and the host of the stable ports.
    pub async fn required_services(
        &self,
        project: &Project,
        names: &BTreeSet<String>,
    ) -> Result<(BTreeMap<String, Required>, Option<String>), Error> {
        self.query(|tx| Ok((service::required(tx, project, names), route::tcp_host(tx)))).await
    }

    pub async fn note_refusals(&self, resource: &Ref, count: u64, reason: &str) -> Result<(), Error> {
        self.apply(|tx| network::note_refusals(tx, resource, count, reason)).await
    }
}
