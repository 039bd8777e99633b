//! The writes that a lease's holder makes. Each is fenced, and stores the holder's changes with it.

use super::commit::Run;
use super::requests::written;
use super::{
    Archiving, Changes, Error, FleetChange, GroupRequest, Lease, NewAllocation, NodeReport, Placement, PoolChange,
    PoolView, Refusal, RolloutStep, RolloutView, Semaphore, ServiceChange, Store, Subject, Survey,
};
use crate::model::id::Id;
use crate::model::record::{Allocation, ResourceView, RootRestore};
use crate::policy::kinds::{fleet, node, pool, replica, rollout, sandbox, service, survey};
use crate::policy::placement::{self, reservation};
use crate::policy::queue::holder;
use crate::policy::transaction::{Handle, Transaction, keys, read};
use crate::policy::volumes::pending::{self, Regrouped};
use crate::policy::volumes::{archive, hold, root};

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

    /// Says what a snapshot is to be taken of, under the snapshot's lease. With `begin`, also holds that still. `None` if
    /// it is on no node.
    pub async fn locate_subject(
        &self,
        lease: &Lease,
        changes: &Changes,
        begin: bool,
    ) -> Result<Option<Subject>, Error> {
        self.fenced(lease, changes, |tx, record| hold::locate(tx, record, begin)).await
    }

    /// Ends a snapshot's hold once its files have been read.
    pub async fn end_hold(&self, lease: &Lease, changes: &Changes) -> Result<(), Error> {
        self.fenced(lease, changes, hold::end).await
    }

    /// Archives a sandbox, under the sandbox's lease and with its `group`; or one volume, under its own lease.
    pub async fn archive(&self, lease: &Lease, changes: &Changes, group: Option<&Id>) -> Result<Archiving, Error> {
        let rule = |tx: &mut Transaction, record| match group {
            Some(group) => archive::archive_group(tx, record, group),
            None => archive::archive_volume(tx, record),
        };
        self.fenced(lease, changes, rule).await
    }

    /// Stores what has been changed of a container that keeps running.
    pub async fn amend(&self, lease: &Lease, changes: &Changes, allocation: &Allocation) -> Result<(), Error> {
        self.fenced(lease, changes, |tx, record| reservation::amend(tx, record, &allocation.id, &allocation.spec)).await
    }

    /// Stores that a sandbox's root filesystem is lost, or is back. Answers with what stands in for it.
    pub async fn set_root_lost(
        &self,
        lease: &Lease,
        changes: &Changes,
        is_lost: bool,
    ) -> Result<Option<RootRestore>, Error> {
        self.fenced(lease, changes, |tx, record| root::set_lost(tx, record, is_lost)).await
    }

    /// Answers with the name and the id of the volume that is to keep the filesystem from before this allocation.
    pub async fn add_earlier(
        &self,
        lease: &Lease,
        changes: &Changes,
        allocation: &Allocation,
    ) -> Result<(String, Id), Error> {
        self.fenced(lease, changes, |tx, record| root::add_earlier(tx, record, allocation)).await
    }

    /// Call this only once that volume is whole. `conflicts` are the first paths where the image has won, and their count.
    pub async fn note_rebased(
        &self,
        lease: &Lease,
        changes: &Changes,
        allocation: &Id,
        conflicts: (&[String], u64),
    ) -> Result<Regrouped, Error> {
        let rule = |tx: &mut Transaction, record| {
            root::note_rebased(tx, record, allocation, conflicts);
            Regrouped::of(&tx[record])
        };
        self.fenced(lease, changes, rule).await
    }

    /// Stores that a replica which moves its volumes has its capacity and its images.
    pub async fn note_prepared(&self, lease: &Lease, changes: &Changes) -> Result<(), Error> {
        self.fenced(lease, changes, replica::note_prepared).await
    }

    /// Makes the group's node the home of its volumes. Call this only once each volume has been filled and checked.
    pub async fn arrive(&self, lease: &Lease, changes: &Changes, group: &Id) -> Result<Regrouped, Error> {
        self.fenced(lease, changes, |tx, record| pending::arrive(tx, record, group)).await
    }
}
