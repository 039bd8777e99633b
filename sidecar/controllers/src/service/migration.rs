//! The part of the service planner that takes an index's volumes off a draining node.
//!
//! A *mover* is a replica that is added beside the one that serves. It reserves capacity on another node, and pulls its
//! images there. Only then is the serving replica retired; and once that is gone, the mover copies the volumes and takes
//! its place. If the copy fails, the index's next replica starts on the old node. Volumes that no replica is about to mount
//! have a mover that only copies.

use super::plan::{Plan, ReplicaSlot, Situation};
use davit_shared::model::record::{Condition, ReplicaMigration, ReplicaView};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::State;
use davit_shared::store::NewReplica;

/// Whether the replica is a mover that does not count as one of its index's replicas, or not yet.
pub fn is_standing_by(replica: &ReplicaView) -> bool {
    replica.migration.is_some_and(|migration| migration.only_moves || !migration.may_copy)
}

/// Whether the replica mounts or copies its index's volumes. A mover's own revision may have none.
pub fn uses_volumes(replica: &ReplicaView) -> bool {
    replica.has_volumes || is_standing_by(replica)
}

fn must_leave(replica: &ReplicaView) -> bool {
    replica.has_volumes && replica.node.as_ref().is_some_and(|node| node.condition == Some(Condition::Draining))
}

impl<'a> Situation<'a> {
    fn of_index(&self, index: u32) -> impl Iterator<Item = &'a ReplicaView> {
        self.view.replicas.iter().filter(move |replica| replica.index == index)
    }

    fn has_draining_home(&self, index: u32) -> bool {
        self.view.homes.iter().any(|home| home.index == index && home.node.condition == Some(Condition::Draining))
    }

    /// Whether no replica has the index's volumes or is about to: the index is not to run, or waits out a back-off, or
    /// the spec no longer has volumes.
    fn is_unmounted(&self, index: u32, plan: &Plan) -> bool {
        let is_backing_off = plan.setbacks.iter().any(|it| it.index == index && Moment::from(it.retry_at) > self.now);
        let is_unwanted = index >= self.awake() || is_backing_off || self.aim().is_some_and(|aim| !aim.has_volumes);
        is_unwanted && !self.record.is_deleted() && !self.of_index(index).any(uses_volumes)
    }

    fn add_mover(&self, index: u32, only_moves: bool, plan: &mut Plan) {
        if let Some(until) = self.view.stays_until.get(&index).filter(|until| **until > self.now) {
            plan.look_again = plan.look_again.into_iter().chain([*until]).min();
        } else if let Some(revision) = self.aim().or(self.view.target.as_ref()).map(|aim| aim.number) {
            let migration = Some(ReplicaMigration { only_moves, may_copy: only_moves, is_prepared: false });
            plan.change.add.push(NewReplica { index, revision, routed: !only_moves, migration });
        }
    }

    /// Whether a mover is still called for. It is not if its index could be served sooner where it is.
    fn is_wanted(&self, mover: &ReplicaView, migration: ReplicaMigration) -> bool {
        let (is_awake, mut others) =
            (mover.index < self.awake(), self.of_index(mover.index).filter(|it| it.id != mover.id));
        if mover.state == State::Failed || self.spec.is_none() || self.record.is_deleted() {
            return false;
        }
        if migration.only_moves {
            return mover.state != State::Stopped
                && self.has_draining_home(mover.index)
                && !(is_awake && mover.lacks_capacity);
        }
        let is_on_course = match others.find(|other| !other.is_leaving()) {
            Some(serving) => must_leave(serving) && self.fits(serving),
            None => migration.is_prepared,
        };
        is_awake
            && is_on_course
            && self.is_aimed_for(mover.revision)
            && mover.node.as_ref().is_none_or(|it| it.condition.is_none())
    }

    /// `unavailable` is how many of the indexes that are to be serving are not.
    pub(super) fn migrate(&self, slots: &[ReplicaSlot<'a>], mut unavailable: usize, plan: &mut Plan) {
        let allowed = self.spec.map_or(0, |spec| spec.deploy.max_unavailable()).max(1) as usize;
        for mover in self.view.replicas.iter().filter(|replica| is_standing_by(replica) && !replica.is_leaving()) {
            let migration = mover.migration.unwrap_or_default();
            let other = self.of_index(mover.index).find(|other| other.id != mover.id);
            match other {
                _ if !self.is_wanted(mover, migration) => plan.change.retire.push(mover.reference.clone()),
                _ if !migration.is_prepared || migration.may_copy => {}
                None => plan.change.let_copy.push(mover.reference.clone()),
                Some(serving) if serving.is_leaving() || serving.is_serving() && unavailable >= allowed => {}
                Some(serving) => {
                    unavailable += usize::from(serving.is_serving());
                    plan.change.retire.push(serving.reference.clone());
                }
            }
        }
        for slot in slots.iter().filter(|slot| self.of_index(slot.index).count() == 1) {
            match slot.replacement.filter(|replica| must_leave(replica) && replica.was_ready) {
                Some(_) if slot.index < self.awake() => self.add_mover(slot.index, false, plan),
                Some(asleep) if !plan.change.retire.contains(&asleep.reference) => {
                    plan.change.retire.push(asleep.reference.clone())
                }
                _ => {}
            }
        }
        for index in self.view.homes.iter().map(|home| home.index) {
            if self.has_draining_home(index) && self.is_unmounted(index, plan) {
                self.add_mover(index, true, plan);
            }
        }
    }
}
