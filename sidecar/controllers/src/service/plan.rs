//! The service planner: a service's replicas and the time in, one change to the replicas out.
//!
//! Each index is to have one replica of the revision that is aimed for, its *replacement*. A deploy, a rollback, a
//! drain and a death are then the same thing: an index with no replacement. The replica that serves meanwhile is
//! retired only once the replacement serves, or within `max_unavailable`. Nothing is remembered between plans but
//! back-offs, so any sidecar can go on from any point, and a newer deploy only changes what is aimed for.

use super::migration::{is_standing_by, uses_volumes};
use crate::allocation::{LONG_RUN, restart_delay};
use crate::replica::plan::NODE_RESTARTED;
use davit_shared::model::api::{Failure, Setback};
use davit_shared::model::record::{Condition, Record, ReplicaView, RevisionRecord, ServiceView};
use davit_shared::model::spec::{IdleAction, ServiceSpec, Shape, Strategy};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::{Desired, Phase, State};
use davit_shared::policy::fit::Needs;
use davit_shared::store::{NewReplica, ServiceChange};

/// Failures that say nothing of a revision, so the replica is made again elsewhere.
const NOT_ITS_FAULT: [&str; 3] = ["node_unreachable", "lease_lost", NODE_RESTARTED];

pub struct Situation<'a> {
    pub record: &'a Record,
    /// The service's spec. `None` only while deleting, which must work even on a spec that a later release wrote.
    pub spec: Option<&'a ServiceSpec>,
    pub view: &'a ServiceView,
    pub setbacks: &'a [Setback],
    pub has_job: bool,
    pub now: Moment,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub change: ServiceChange,
    /// Why the request has failed, if it has. A deploy then aims for the stable revision again.
    pub failure: Option<Failure>,
    pub setbacks: Vec<Setback>,
    /// What stands in an index's way, other than a replica that is starting or leaving.
    pub hindrance: Option<String>,
    /// When time alone would change the plan.
    pub look_again: Option<Moment>,
}

/// The replicas at one index of the service.
pub struct ReplicaSlot<'a> {
    pub index: u32,
    pub replacement: Option<&'a ReplicaView>,
    /// The index's other replicas that are not leaving.
    others: Vec<&'a ReplicaView>,
    /// Whether a replica, leaving or not, has the volumes that the replacement is to mount.
    is_mounted: bool,
}

impl ReplicaSlot<'_> {
    pub fn is_served(&self) -> bool {
        self.replacement.iter().chain(&self.others).any(|replica| replica.is_serving())
    }
}

/// How much may still be done in this plan.
struct Budget {
    additions: usize,
    unavailable: usize,
}

pub fn plan(situation: &Situation<'_>) -> Plan {
    let mut plan = Plan { setbacks: situation.lasting_setbacks(), ..Plan::default() };
    if let Some(failure) = situation.failure() {
        return Plan { failure: Some(failure), ..plan };
    }
    let (wanted, awake) = (situation.wanted(), situation.awake());
    let surplus = situation.staying().filter(|replica| replica.index >= wanted);
    plan.change.retire.extend(surplus.map(|replica| replica.reference.clone()));
    let slots = situation.slots();
    situation.migrate(&slots, slots[..awake as usize].iter().filter(|slot| !slot.is_served()).count(), &mut plan);
    // What is planned for a move is done first, since the rest does not count with it.
    let is_moving = plan.change != ServiceChange::default() && situation.view.replicas.iter().any(is_standing_by);
    let (Some(spec), Some(aim), false) = (situation.spec, situation.aim(), is_moving) else { return plan };

    let (slots, sleepers) = slots.split_at(awake as usize);
    sleepers.iter().for_each(|slot| situation.put_to_sleep(spec, slot, &mut plan));

    let is_switching = situation.is_switching();
    let replacements_are_ready = slots.iter().all(|slot| slot.replacement.is_some_and(ReplicaView::is_ready));
    let surge = if spec.deploy.strategy == Strategy::Bluegreen { wanted } else { spec.deploy.max_surge().min(wanted) };
    // A replica on a node that cannot be reached may be there for long, and is not to hold up its replacement.
    let present = situation
        .view
        .replicas
        .iter()
        .filter(|replica| !is_standing_by(replica) && !replica.node.as_ref().is_some_and(|node| node.is_offline));
    let mut budget = Budget {
        additions: ((wanted + surge) as usize).saturating_sub(present.count()),
        unavailable: slots.iter().filter(|slot| !slot.is_served()).count(),
    };
    let mut by_need: Vec<_> = slots.iter().collect();
    by_need.sort_by_key(|slot| slot.is_served());
    for slot in by_need {
        let takes_over =
            slot.replacement.is_some_and(ReplicaView::is_ready) && (replacements_are_ready || !is_switching);
        let kept = situation.clear_out(slot, takes_over, &mut plan);
        match slot.replacement {
            Some(replacement) if !replacement.routed && (takes_over || !is_switching) => {
                plan.change.admit.push(replacement.reference.clone())
            }
            Some(_) => {}
            None => situation.fill(spec, slot, kept, &mut budget, &mut plan),
        }
        for replica in
            slot.replacement.iter().chain(&kept).filter(|replica| !plan.change.retire.contains(&replica.reference))
        {
            plan.change.resume.extend((replica.desired == Desired::Paused).then(|| replica.reference.clone()));
            let patience = situation.patience_ends(replica).filter(|at| *at > situation.now);
            plan.look_again = plan.look_again.into_iter().chain(patience).min();
        }
    }
    // With no replica to try it on, a revision waits.
    plan.change.commit = replacements_are_ready && wanted > 0 && !situation.is_stable(aim.number);
    plan
}

fn condition(replica: &ReplicaView) -> Option<Condition> {
    replica.node.as_ref()?.condition
}

impl<'a> Situation<'a> {
    /// The revision that is aimed for. Until the target is resolved, the service goes on with its stable revision.
    pub fn aim(&self) -> Option<&'a RevisionRecord> {
        self.view.target.as_ref().filter(|target| target.resolved.is_some()).or(self.view.stable.as_ref())
    }

    fn is_stable(&self, revision: u64) -> bool {
        self.view.stable.as_ref().is_some_and(|stable| stable.number == revision)
    }

    pub(super) fn is_aimed_for(&self, revision: u64) -> bool {
        self.aim().is_some_and(|aim| aim.number == revision)
    }

    pub fn is_deploying(&self) -> bool {
        self.view.target.as_ref().is_some_and(|target| !self.is_stable(target.number))
    }

    /// Whether the new replicas are to be routed all at once, since there are old ones to switch from.
    fn is_switching(&self) -> bool {
        self.spec.is_some_and(|spec| spec.deploy.strategy == Strategy::Bluegreen)
            && self.aim().is_some_and(|aim| !self.is_stable(aim.number))
            && self.staying().any(|replica| replica.routed && replica.was_ready && !self.is_aimed_for(replica.revision))
    }

    pub fn wanted(&self) -> u32 {
        let runs = self.record.desired == Desired::Running && self.aim().is_some();
        self.spec.filter(|_| runs).and_then(|spec| spec.replicas.or(self.view.scaled_to)).unwrap_or(0)
    }

    /// How many of the first indexes are to be serving.
    pub fn awake(&self) -> u32 {
        let kept_up = self.spec.filter(|_| self.view.asleep).map(|spec| spec.min_running.unwrap_or(0));
        kept_up.unwrap_or(u32::MAX).min(self.wanted())
    }

    fn staying(&self) -> impl Iterator<Item = &'a ReplicaView> {
        self.view.replicas.iter().filter(|replica| !replica.is_leaving() && !is_standing_by(replica))
    }

    /// When an unhealthy replica has had as long to recover as a new one has to start.
    fn patience_ends(&self, replica: &ReplicaView) -> Option<Moment> {
        let spec = self.spec.filter(|_| replica.state == State::Unhealthy)?;
        Some(replica.since + spec.release.health_timeout(spec.deploy.health_timeout).0)
    }

    fn fault(&self, replica: &ReplicaView) -> Option<Failure> {
        let stayed_unhealthy = self.patience_ends(replica).filter(|at| *at <= self.now);
        let unhealthy =
            stayed_unhealthy.map(|_| Failure::new(Phase::Health, "health_check_failed", "it stayed unhealthy"));
        replica.error.clone().filter(|_| replica.state == State::Failed).or(unhealthy)
    }

    /// Whether the replica cannot stay on its node. A replica with a volume stays with the volume for as long as there
    /// is hope for the node.
    fn is_displaced(&self, replica: &ReplicaView) -> bool {
        match condition(replica) {
            None => false,
            Some(Condition::Removed) => true,
            Some(Condition::Lost) => !replica.has_volumes || self.may_reschedule(),
            Some(Condition::Draining) => !replica.has_volumes,
        }
    }

    /// Whether the replica could be its index's replacement.
    pub(super) fn fits(&self, replica: &ReplicaView) -> bool {
        self.is_aimed_for(replica.revision) && self.fault(replica).is_none() && !self.is_displaced(replica)
    }

    fn may_reschedule(&self) -> bool {
        self.spec.is_some_and(|spec| spec.reschedule.is_some())
    }

    /// After a deploy has been committed, only a replica that never came up is put down to the request.
    fn failure(&self) -> Option<Failure> {
        let is_unproven = |replica: &&ReplicaView| {
            let is_new = !self.is_stable(replica.revision) || !replica.was_ready && !self.is_deploying();
            self.is_aimed_for(replica.revision) && replica.index < self.wanted() && is_new
        };
        self.staying().filter(|_| self.has_job && !self.record.parked).filter(is_unproven).find_map(|replica| {
            let failure = self.fault(replica).filter(|failure| !NOT_ITS_FAULT.contains(&failure.code.as_str()))?;
            Some(Failure { message: format!("replica {}: {}", replica.name, failure.message), ..failure })
        })
    }

    fn lasting_setbacks(&self) -> Vec<Setback> {
        let has_recovered = |index| {
            let is_steady = |replica: &ReplicaView| {
                replica.is_serving() && self.fits(replica) && self.now.since(replica.created_at) >= LONG_RUN
            };
            self.staying().any(|replica| replica.index == index && is_steady(replica))
        };
        let lasts = |setback: &&Setback| {
            setback.index < self.wanted() && self.is_aimed_for(setback.revision) && !has_recovered(setback.index)
        };
        self.setbacks.iter().filter(lasts).cloned().collect()
    }

    pub fn slots(&self) -> Vec<ReplicaSlot<'a>> {
        let slot = |index| {
            let all = || self.view.replicas.iter().filter(move |replica| replica.index == index);
            let mut others: Vec<_> =
                all().filter(|replica| !replica.is_leaving() && !is_standing_by(replica)).collect();
            // Two replicas fit when a drain was called off, or a sick replica got well. A ready one is preferred.
            let replacement =
                others.iter().copied().filter(|replica| self.fits(replica)).min_by_key(|replica| !replica.is_ready());
            others.retain(|replica| replacement.is_none_or(|replacement| replacement.id != replica.id));
            let is_mounted = self.aim().is_some_and(|aim| aim.has_volumes) && all().any(uses_volumes);
            ReplicaSlot { index, replacement, others, is_mounted }
        };
        (0..self.wanted()).map(slot).collect()
    }

    fn put_to_sleep(&self, spec: &ServiceSpec, slot: &ReplicaSlot<'_>, plan: &mut Plan) {
        let pauses = spec.idle.as_ref().is_some_and(|idle| idle.action == IdleAction::Pause);
        let frozen = slot
            .replacement
            .filter(|replacement| pauses && (replacement.is_ready() || replacement.desired == Desired::Paused));
        plan.change.pause.extend(
            frozen.filter(|replacement| replacement.is_ready()).map(|replacement| replacement.reference.clone()),
        );
        let rest = slot.others.iter().copied().chain(slot.replacement.filter(|_| frozen.is_none()));
        plan.change.retire.extend(rest.map(|replica| replica.reference.clone()));
    }

    /// Retires the slot's other replicas, so that a surge can add new ones. Keeps and returns the replica that is best
    /// to serve until the replacement does.
    fn clear_out(
        &self,
        slot: &ReplicaSlot<'a>,
        replacement_takes_over: bool,
        plan: &mut Plan,
    ) -> Option<&'a ReplicaView> {
        let may_serve = |replica: &&ReplicaView| {
            let is_gone =
                matches!(condition(replica), Some(Condition::Lost | Condition::Removed)) && self.is_displaced(replica);
            !replacement_takes_over && replica.routed && replica.was_ready && replica.state != State::Failed && !is_gone
        };
        let standing = |replica: &&ReplicaView| (replica.is_serving(), self.is_stable(replica.revision));
        let kept = slot.others.iter().copied().filter(may_serve).max_by_key(standing);
        let useless = slot.others.iter().filter(|replica| kept.is_none_or(|kept| kept.id != replica.id));
        useless.for_each(|replica| self.retire(replica, plan));
        kept
    }

    fn retire(&self, replica: &ReplicaView, plan: &mut Plan) {
        plan.change.retire.push(replica.reference.clone());
        let Some(error) = self.fault(replica).filter(|_| self.is_aimed_for(replica.revision)) else { return };
        let earlier = plan.setbacks.extract_if(.., |setback| setback.index == replica.index).next();
        let lived_long = replica.was_ready && replica.since.since(replica.created_at) >= LONG_RUN;
        let failures = earlier.filter(|_| !lived_long).map_or(1, |setback| setback.failures + 1);
        let retry_at = (self.now + restart_delay(failures)).into();
        plan.setbacks.push(Setback { index: replica.index, revision: replica.revision, failures, retry_at, error });
    }

    /// Why an index can have no new replica just now.
    fn hindrance(&self, slot: &ReplicaSlot<'_>, kept: Option<&ReplicaView>, plan: &mut Plan) -> Option<String> {
        let index = slot.index;
        let paused =
            plan.setbacks.iter().find(|setback| setback.index == index && Moment::from(setback.retry_at) > self.now);
        if let Some(Setback { retry_at, error, .. }) = paused {
            plan.look_again = plan.look_again.into_iter().chain([Moment::from(*retry_at)]).min();
            return Some(format!("the pause before replica {index} is replaced: {}", error.message));
        }
        let home = self.view.homes.iter().find(|home| home.index == index).map(|home| &home.node);
        let (aim, occupant) = (self.aim().filter(|aim| aim.has_volumes)?, kept.filter(|replica| replica.has_volumes));
        let node = occupant.and_then(|replica| replica.node.as_ref()).or(home)?;
        let fits = |held: Shape| Needs::new(aim.shape, Default::default()).times_in(node.free.plus(held)) > 0;
        let whose = format!("replica {index}'s volumes, on node {}", node.name);
        match node.condition {
            Some(Condition::Lost | Condition::Removed) if self.may_reschedule() => None,
            Some(Condition::Removed) => {
                Some(format!("{whose}, to be recovered or deleted, since that node was forced out"))
            }
            _ if node.is_offline => Some(format!("{whose}, which is offline")),
            // The old replica is not stopped for a replacement that would have to wait for capacity.
            _ if occupant.and_then(|replica| replica.shape).is_some_and(|held| !fits(held)) => {
                Some(format!("room for a larger replica beside {whose}"))
            }
            _ => None,
        }
    }

    /// Gives an index a replacement, or makes way for one.
    fn fill(
        &self,
        spec: &ServiceSpec,
        slot: &ReplicaSlot<'_>,
        kept: Option<&ReplicaView>,
        budget: &mut Budget,
        plan: &mut Plan,
    ) {
        if let Some(hindrance) = self.hindrance(slot, kept, plan) {
            plan.hindrance.get_or_insert(hindrance);
            return;
        }
        if budget.additions > 0 && !slot.is_mounted {
            budget.additions -= 1;
            let revision = self.aim().map_or(0, |aim| aim.number);
            plan.change.add.push(NewReplica {
                index: slot.index,
                revision,
                routed: !self.is_switching(),
                migration: None,
            });
            return;
        }
        let Some(kept) = kept else { return };
        let allowed = spec.deploy.max_unavailable().max((slot.is_mounted && kept.has_volumes).into()) as usize;
        // A replica that does not serve costs nothing to lose, but may recover.
        // So it stays while surge can do the work.
        if budget.unavailable < allowed || allowed > 0 && !kept.is_serving() {
            budget.unavailable += usize::from(kept.is_serving());
            self.retire(kept, plan);
        }
    }
}
