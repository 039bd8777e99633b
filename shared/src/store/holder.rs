//! The writes that a lease's holder makes. Each is fenced, and stores the holder's changes with it.

use super::commit::Run;
use super::requests::written;
use super::{
    Archiving, Changes, Error, FleetChange, GroupRequest, Lease, NewAllocation, NodeReport, Placement, PoolChange,
    PoolView, Refusal, RolloutStep, RolloutView, Semaphore, ServiceChange, Store, Survey, VolumeLocation,
};
use crate::model::id::Id;
use crate::model::record::{Allocation, ResourceView};
use crate::policy::kinds::{fleet, node, pool, rollout, sandbox, service, survey};
use crate::policy::placement::{self, reservation};
use crate::policy::queue::holder;
use crate::policy::transaction::{Handle, Transaction, keys, read};
use crate::policy::volumes::pending::{self, Regrouped};
use crate::policy::volumes::snapshot;

impl Store {
    async fn fenced<T: Send>(
        &self,
        lease: &Lease,
        changes: &Changes,
        rule: impl Fn(&mut Transaction, Handle) -> T + Sync,
    ) -> Result<T, Error> {
        self.transact(|tx| holder::begin(tx, lease, changes).map(|record| rule(tx, record))).await
    }

    /// Stores `changes` and holds exactly `semaphores`. Answers with the name of a semaphore that is full.
    pub async fn advance(
        &self,
        lease: &Lease,
        changes: &Changes,
        semaphores: &[Semaphore],
    ) -> Result<Option<String>, Error> {
        self.transact(|tx| holder::advance(tx, lease, changes, semaphores)).await
    }

    pub async fn place(
        &self,
        lease: &Lease,
        changes: &Changes,
        group: &GroupRequest,
        allocation: Option<&NewAllocation>,
    ) -> Result<Placement, Error> {
        Ok(match self.fenced(lease, changes, |tx, record| placement::place(tx, record, group, allocation)).await? {
            Placement::Placed { group, allocation } => {
                Placement::Placed { group, allocation: allocation.and_then(|placed| placed.parse()).map(Box::new) }
            }
            Placement::NoCapacity(lack) => Placement::NoCapacity(lack),
            Placement::Unsupported(unsupported) => Placement::Unsupported(unsupported),
        })
    }

    /// Gives a group's reservation back, and forgets the group if it has no allocation, unless `keep` is set.
    pub async fn release(&self, lease: &Lease, changes: &Changes, group: &Id, keep: bool) -> Result<(), Error> {
        self.fenced(lease, changes, |tx, record| reservation::release(tx, record, group, keep)).await
    }

    /// Forgets an allocation. Call this only once the allocation's container was seen to be gone.
    pub async fn forget(&self, lease: &Lease, changes: &Changes, allocation: &Allocation) -> Result<(), Error> {
        let was_started = allocation.progress.start.is_some();
        self.fenced(lease, changes, |tx, record| reservation::forget(tx, record, &allocation.id, was_started)).await
    }

    /// Forgets an allocation on a lost node. Its container is removed if the node returns.
    pub async fn abandon(&self, lease: &Lease, changes: &Changes, allocation: &Id) -> Result<(), Error> {
        self.transact(|tx| holder::begin(tx, lease, changes).and_then(|it| reservation::abandon(tx, it, allocation)))
            .await
    }

    /// Stores what a sandbox's `idle.busy` probe said. The sandbox's idle action may follow, which interrupts the holder.
    pub async fn report_busy(&self, lease: &Lease, changes: &Changes, busy: bool) -> Result<(), Error> {
        self.fenced(lease, changes, |tx, record| sandbox::note_probe(tx, record, busy)).await
    }

    /// Stores a node's report, under a lease on the node. Answers with how many groups are on the node.
    pub async fn report_node(&self, lease: &Lease, changes: &Changes, report: &NodeReport) -> Result<u32, Error> {
        let groups = read!["HLEN", keys::groups(lease.resource.id())];
        let reported = self.commit(Run::default(), |tx| {
            tx.pending.then_reads.push(groups.clone());
            holder::fence(tx, lease).map(|record| node::report(tx, record, changes, report))
        });
        self.query_from(reported.await?.known, |tx| Ok(tx.read(groups.clone()).number() as u32)).await
    }

    /// Applies a change to a template's pool. `member_spec` is what a new member stores as its own spec.
    pub async fn reconcile_pool(
        &self,
        lease: &Lease,
        changes: &Changes,
        change: &PoolChange,
        member_spec: &str,
    ) -> Result<PoolView, Error> {
        let changed = self.commit(Run::default(), |tx| {
            let template = holder::begin(tx, lease, changes)?;
            pool::reconcile(tx, template, change, member_spec);
            pool::ask_for_view(tx, template);
            Ok(())
        });
        self.query_from(changed.await?.known, |tx| Ok(pool::view(tx, written(tx, &lease.resource)?))).await
    }

    pub async fn reconcile_rollout(
        &self,
        lease: &Lease,
        changes: &Changes,
        step: RolloutStep,
    ) -> Result<RolloutView, Error> {
        let rule =
            |tx: &mut Transaction| holder::begin(tx, lease, changes).map(|record| rollout::reconcile(tx, record, step));
        let stepped = self.commit(Run::default(), rule).await?;
        self.query_from(stepped.known, |tx| Ok(rollout::view(tx, written(tx, &lease.resource)?, stepped.value))).await
    }

    /// Applies a change to a service. If the service has changed since `view`, only `resolved` is stored, and `changes`
    /// are dropped.
    pub async fn reconcile_service(
        &self,
        lease: &Lease,
        changes: &Changes,
        view: u64,
        change: &ServiceChange,
    ) -> Result<ResourceView, Error> {
        let rule = |tx: &mut Transaction| -> Result<_, Refusal> {
            let record = holder::fence(tx, lease)?;
            Ok((lease.resource.clone(), service::reconcile(tx, record, changes, view, change)))
        };
        Ok(self.write_and_view(None, rule).await?.0)
    }

    pub async fn survey(&self, fleet: &Id) -> Result<Survey, Error> {
        self.query(|tx| Ok(tx.unchecked(|| survey::of(tx, fleet)))).await
    }

    pub async fn reconcile_fleet(&self, lease: &Lease, changes: &Changes, change: &FleetChange) -> Result<(), Error> {
        self.fenced(lease, changes, |tx, record| fleet::reconcile(tx, record, change)).await
    }

    /// Finds a snapshot's volume, under the snapshot's lease. With `begin`, also holds still whatever mounts the
    /// volume. `None` if the volume is on no node.
    pub async fn hold_volume(
        &self,
        lease: &Lease,
        changes: &Changes,
        begin: bool,
    ) -> Result<Option<VolumeLocation>, Error> {
        self.fenced(lease, changes, |tx, record| snapshot::locate(tx, record, begin)).await
    }

    /// Ends a snapshot's hold once its volume has been read.
    pub async fn end_hold(&self, lease: &Lease, changes: &Changes) -> Result<(), Error> {
        self.fenced(lease, changes, snapshot::end_hold).await
    }

    /// Archives a sandbox's volumes, under the sandbox's lease and with its `group`; or one volume, under its own lease.
    pub async fn archive(&self, lease: &Lease, changes: &Changes, group: Option<&Id>) -> Result<Archiving, Error> {
        self.fenced(lease, changes, |tx, record| pending::archive(tx, record, group)).await
    }

    /// Makes the group's node the home of its volumes. Call this only once each volume has been filled and checked.
    pub async fn arrive(&self, lease: &Lease, changes: &Changes, group: &Id) -> Result<Regrouped, Error> {
        self.fenced(lease, changes, |tx, record| pending::arrive(tx, record, group)).await
    }
}
