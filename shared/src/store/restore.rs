//! Sets a restored installation against what its nodes hold, and later lifts the holds that this put on it.

use super::nodes::READ_AT_ONCE;
use super::{Error, Store};
use crate::model::id::Id;
use crate::model::record::{Record, Ref};
use crate::policy::placement::{ports, spares};
use crate::policy::restore::{self, Restore, Sightings};
use crate::policy::transaction::{Depth, keys, read};
use std::collections::BTreeSet;

const RESTORE: Option<&str> = Some("restore");

impl Store {
    /// The last restore, if there has been one.
    pub async fn last_restore(&self) -> Result<Option<Restore>, Error> {
        self.query(|tx| Ok(restore::last(tx))).await
    }

    /// For each container, given by its resource and its allocation, whether it has no record.
    pub async fn lack_records(&self, containers: &[(&Ref, &Id)]) -> Result<Vec<bool>, Error> {
        let mut verdicts = Vec::new();
        for page in containers.chunks(READ_AT_ONCE) {
            let judged = self.query(|tx| {
                Ok(Vec::from_iter(page.iter().map(|(resource, id)| restore::lacks_record(tx, resource, id))))
            });
            verdicts.extend(judged.await?);
        }
        Ok(verdicts)
    }

    /// Puts on hold each resource that may have changed since the backup. Before Redis is opened, `nodes` are all
    /// of them. Later it must be empty, since records then change while they are compared.
    pub async fn compare_with_nodes(&self, nodes: &[Id], sightings: &Sightings) -> Result<(), Error> {
        let mut resources: BTreeSet<_> = sightings.resources().cloned().collect();
        for node in nodes {
            resources.extend(self.query(|tx| Ok(tx.refs(read!["HVALS", keys::groups(node)]))).await?);
            self.apply(|tx| ports::skip_subnets(tx, node)).await?;
            self.apply(|tx| spares::forget_all(tx, node)).await?;
        }
        for page in Vec::from_iter(resources).chunks(READ_AT_ONCE) {
            // A record that cannot be read needs no hold, since no sidecar works on it.
            self.transact_each(RESTORE, page, |tx, resource| restore::compare(tx, resource, sightings)).await?;
        }
        Ok(())
    }

    async fn records(&self, all: &[Ref]) -> Result<Vec<Record>, Error> {
        let mut records = Vec::new();
        for page in all.chunks(READ_AT_ONCE) {
            let read = self.query(|tx| {
                let found = page.iter().filter_map(|it| tx.try_get(it, Depth::Brief).ok().flatten());
                Ok(Vec::from_iter(found.map(|record| tx[record].clone())))
            });
            records.extend(read.await?);
        }
        Ok(records)
    }

    pub async fn on_hold(&self) -> Result<Vec<Record>, Error> {
        self.records(&self.query(|tx| Ok(tx.refs(read!["SMEMBERS", keys::ON_HOLD]))).await?).await
    }

    /// The resources whose `ttl` has run out, and which only a pending restore keeps.
    pub async fn expired(&self) -> Result<Vec<Record>, Error> {
        let (timed, now) = self.query(|tx| Ok((tx.refs(read!["ZRANGE", keys::TIMERS, 0, -1]), tx.now))).await?;
        let has_expired = |record: &Record| record.expires_at.is_some_and(|at| at <= now) && !record.is_protected();
        Ok(self.records(&timed).await?.into_iter().filter(|it| has_expired(it) && it.on_hold.is_none()).collect())
    }

    /// Gives each resource that is on hold its newest files, and lifts every hold. It may be repeated.
    pub async fn finish_restore(&self, sightings: &Sightings) -> Result<(), Error> {
        let held: Vec<_> = self.on_hold().await?.into_iter().map(|record| record.reference).collect();
        for page in held.chunks(READ_AT_ONCE) {
            self.transact_each(RESTORE, page, |tx, resource| restore::catch_up(tx, resource, sightings)).await?;
        }
        for page in held.chunks(READ_AT_ONCE) {
            self.transact_each(RESTORE, page, restore::release).await?;
        }
        self.apply(restore::finish).await
    }
}
