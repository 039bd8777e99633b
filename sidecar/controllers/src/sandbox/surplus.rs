//! Takes a sleeping sandbox off a node that its fleet could do without.
//!
//! Nobody has asked for such a move, so it gives way to everything: it is dropped when the sandbox is woken or changed,
//! and when the node is needed again. Its new group is the only kind that takes over with no reservation.

use super::SandboxWork;
use super::migration::is_unfilled;
use super::plan::{Situation, is_up};
use super::step::{Needs, Step};
use crate::Work;
use davit_engine::WorkError;
use davit_shared::model::id::Id;
use davit_shared::model::record::Group;
use davit_shared::model::spec::Shape;
use davit_shared::store::{Migration, Outcome};
use std::time::Duration;

/// How soon a sandbox that found no other node looks for one again.
const LOOK_AGAIN: Duration = Duration::from_secs(300);

pub fn is_optional(group: &Group) -> bool {
    group.takes_over.is_some() && !group.reserved
}

impl<'a> Situation<'a> {
    pub fn sleeps_on_surplus(&self, group: &Group) -> bool {
        self.surplus_nodes.contains(&group.node.id) && group.condition.is_none()
    }

    /// The group that is to leave a surplus node, if none has begun to take over from it.
    pub fn group_on_surplus(&self) -> Option<&'a Group> {
        let is_due = |group: &&'a Group| self.sleeps_on_surplus(group) && self.may_migrate(group);
        self.groups.iter().find(is_due).filter(|_| self.groups.len() == 1 && !self.allocations.iter().any(is_up))
    }

    pub fn drop_optional_move(&self) -> Option<Step> {
        let is_wanted = |group: &Group| !self.has_job && self.successor().is_some_and(|it| it.id == group.id);
        let dropped = self.groups.iter().find(|group| is_optional(group) && !is_wanted(group))?;
        Some(Step::Release { group: dropped.id.clone(), keep: false })
    }

    /// The next step off a surplus node, up to the copy. Call this once the sandbox has come to rest.
    pub fn leave_surplus(&self) -> Option<Step> {
        let has_just_failed = self.allocations.iter().any(|held| held.progress.stays_until > Some(self.now));
        let old = self.group_on_surplus().filter(|_| !self.has_job && self.may_depart && !has_just_failed)?;
        let needs = Needs { shape: Shape::default(), constraints: self.wanted?.constraints.clone() };
        Some(Step::LeaveSurplus { from: old.id.clone(), needs })
    }

    /// The sandbox could start where it is, so it moves only to a node that has been able to get its image.
    pub fn fetch_image(&self, group: &Group) -> Option<Step> {
        (is_optional(group) && is_unfilled(group) && !self.has_image).then(|| Step::FetchImage(group.id.clone()))
    }
}

impl SandboxWork {
    pub(super) async fn leave_surplus(&mut self, work: &mut Work, from: Id, needs: Needs) -> Result<(), WorkError> {
        let migration = Migration { takes_over: Some(from), is_optional: true, ..Migration::default() };
        match self.place(work, needs.request(None, migration), None).await {
            Err(WorkError::Requeue(_)) => self.held_up = Some(Outcome::Done { look_again: Some(LOOK_AGAIN) }),
            placed => placed?,
        }
        Ok(())
    }

    pub(super) async fn fetch_image(&mut self, work: &mut Work, id: &Id) -> Result<(), WorkError> {
        let (group, wanted) = (self.group(id).clone(), self.wanted.as_ref().expect("only a delete has no spec"));
        match self.driver.fetch_image(work, &group, &wanted.container).await {
            Ok(()) => self.has_image = true,
            Err(WorkError::Failed { failure, permanent }) => self.call_off(work, id, *failure, permanent).await?,
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
