//! The part of the sandbox planner that takes a sandbox and its files to another node, or into the snapshot store.
//!
//! A new group *takes over* from the old group, which runs on until the new node has capacity and the image, and it is
//! the sandbox's turn to copy. Then the old group is stopped and the volumes are copied. Until the copies are stored as
//! whole the new group can be dropped; from then on the old group is *given up*, and is removed once the new one is
//! ready.

use super::plan::{Situation, is_up};
use super::step::{Needs, Step};
use crate::allocation::Op;
use davit_shared::model::id::Id;
use davit_shared::model::record::{Condition, Group};
use davit_shared::model::spec::{ROOT, Shape};
use davit_shared::model::vocabulary::Desired;
use davit_shared::store::Migration;

pub fn is_unfilled(group: &Group) -> bool {
    group.unfilled().next().is_some()
}

impl<'a> Situation<'a> {
    pub fn predecessor(&self, group: &Group) -> Option<&'a Group> {
        self.groups.iter().find(|old| Some(&old.id) == group.takes_over.as_ref())
    }

    /// The group that is taking over, unless the takeover has become pointless or impossible.
    pub fn successor(&self) -> Option<&'a Group> {
        self.groups.iter().find(|new| {
            let Some(old) = self.predecessor(new) else { return false };
            let can_copy = !is_unfilled(new) || matches!(old.condition, None | Some(Condition::Draining));
            let has_root = self.holder().is_none_or(|held| held.group != old.id) || new.volumes.contains_key(ROOT);
            let is_asked_for =
                |group: &Group| self.wanted.is_some_and(|it| group.constraints.asks_for_same_nodes(&it.constraints));
            let is_relocating = self.record.is_to_run() && is_asked_for(new) && !is_asked_for(old);
            let is_called_for = match new.is_optional {
                true => self.sleeps_on_surplus(old),
                false => !old.reserved || old.condition == Some(Condition::Draining) || is_relocating,
            };
            let has_served = self.within(&new.id).any(|held| held.progress.used);
            can_copy && has_root && (has_served || is_called_for && new.condition.is_none())
        })
    }

    /// Whether the sandbox may leave a group for another node, when the group's own node has no capacity for it.
    pub fn may_migrate(&self, group: &'a Group) -> bool {
        let may = if self.is_anchored(group) {
            self.keeps(group)
        } else {
            self.wanted.is_some_and(|wanted| wanted.reschedule)
        };
        may && !self.record.hidden && self.successor().is_none()
    }

    /// The migration options that go with a request for capacity in this group, or in a new group. `spare` is the id of
    /// the group that the sandbox may leave for.
    pub fn migration(&self, group: Option<&Id>, spare: Id) -> Migration {
        let may_leave = self.groups.iter().any(|held| Some(&held.id) == group && self.may_migrate(held));
        Migration {
            elsewhere: (may_leave && self.record.desired == Desired::Running && !self.record.parked).then_some(spare),
            ..Migration::default()
        }
    }

    /// The group whose files are in the way of a drain.
    pub fn migrating_group(&self) -> Option<&'a Group> {
        let is_due = |group: &&'a Group| group.condition == Some(Condition::Draining) && self.is_anchored(group);
        self.groups.iter().filter(is_due).find(|group| self.may_migrate(group))
    }

    /// Begins a move off a draining node. What a user has asked for comes first,
    /// so a move begins only when there is no job.
    pub fn depart(&self) -> Option<Step> {
        let old = self.migrating_group().filter(|_| !self.has_job && self.may_depart)?;
        let is_running = self.record.desired == Desired::Running && old.reserved;
        if is_running
            && self.within(&old.id).any(|held| held.progress.stays_until.is_some_and(|until| until > self.now))
        {
            return None;
        }
        // The spec may need more than the group was placed with. A parked generation does not go by the spec.
        let mut constraints = old.constraints.clone();
        if let Some(wanted) = self.wanted.filter(|_| !self.record.parked) {
            constraints.capabilities = wanted.constraints.capabilities.clone();
        }
        let needs = Needs { shape: if is_running { old.shape } else { Shape::default() }, constraints };
        Some(Step::Depart { from: old.id.clone(), needs })
    }

    /// The next step in filling the group's volumes, or `None` once they are whole.
    pub fn fill(&self, group: &Group) -> Option<Step> {
        if !is_unfilled(group) {
            return None;
        }
        if !self.has_turn {
            return self.check_target(group).or(Some(Step::AwaitTurn(group.id.clone())));
        }
        // A container that was given up on the same node would keep the volume from being made anew.
        (self.stop(|held| held.group != group.id))
            .or_else(|| self.remove(|held| self.is_given_up(held) && held.node == group.node))
            .or_else(|| Some(Step::Fill(group.id.clone())))
    }

    /// A container whose volumes are elsewhere ends before anything else is done.
    pub fn end_given_up(&self) -> Option<Step> {
        (self.drive(Op::Abandon, |held| self.is_given_up(held) && self.condition(held) == Some(Condition::Lost)))
            .or_else(|| self.stop(|held| self.is_given_up(held) && is_up(held)))
    }

    /// The step that archives the sandbox, if an archive is wanted. Call this once the sandbox has come to rest.
    pub fn archive(&self) -> Option<Step> {
        let reschedule = self.wanted.is_some_and(|wanted| wanted.reschedule);
        let group = self.groups.iter().find(|group| !group.given_up && (self.is_anchored(group) || reschedule))?;
        (self.record.sandbox().archive && !self.record.parked).then(|| Step::Archive(group.id.clone()))
    }
}
