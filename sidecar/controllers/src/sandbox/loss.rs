//! The part of the sandbox planner for a node that is lost, or has been forced out.

use super::plan::{Situation, has_volumes};
use super::step::Step;
use crate::allocation::{self, Op};
use davit_shared::model::api::Failure;
use davit_shared::model::record::{Allocation, Condition, Stage};
use davit_shared::model::vocabulary::{Desired, Phase};
use std::time::Duration;

pub const NODE_REMOVED: &str = "node_removed";

/// This recheck is only a fallback: the sandbox is woken when its node returns or is forced out.
const LOST_RECHECK: Duration = Duration::from_secs(600);

impl Situation<'_> {
    /// Gives up whatever is on a node that was forced out.
    pub fn write_off(&self) -> Option<Step> {
        let held = self.allocations.iter().find(|held| self.condition(held) == Some(Condition::Removed))?;
        if self.may_move(held) || held.progress.stage == Stage::Removing || self.record.desired == Desired::Deleted {
            return Some(Step::Drive(held.id.clone(), Op::Abandon));
        }
        let message = format!(
            "node {} was forced out with its container; `start` makes a new one from its newest snapshot, or else an empty one",
            held.node.name
        );
        let error = Some(Failure::new(Phase::Place, NODE_REMOVED, message));
        Some(Step::Retire { allocation: held.id.clone(), stage: Stage::Removing, error })
    }

    /// A sandbox that moved while it was asleep has volumes and no container. If its node is forced out, the sandbox
    /// must not wake with empty volumes unasked.
    pub fn write_off_volumes(&self) -> Option<Step> {
        let group = self.groups.iter().find(|it| it.condition == Some(Condition::Removed) && has_volumes(it))?;
        let is_known = self.record.parked && self.record.error.as_ref().is_some_and(|it| it.code == NODE_REMOVED);
        let stays_on_node = self.record.desired != Desired::Deleted && self.wanted.is_some_and(|it| !it.reschedule);
        let message = format!(
            "node {} was forced out with its files; `start` restores their newest snapshot, or else starts it empty",
            group.node.name
        );
        (stays_on_node && !is_known && !self.groups.iter().any(|other| self.keeps(other)))
            .then(|| Step::Park(Failure::new(Phase::Place, NODE_REMOVED, message)))
    }

    /// Nothing can be done on a lost node. What is being replaced is left behind; the rest waits.
    pub fn mind_lost_nodes(&self, step: Step) -> Step {
        let Step::Drive(id, op) = &step else { return step };
        let needs_lost_node = |held: &&Allocation| {
            let is_on_paper = *op == Op::Abandon || *op == Op::Remove && allocation::has_no_container(held);
            held.id == *id && self.condition(held) == Some(Condition::Lost) && !is_on_paper
        };
        let Some(held) = self.allocations.iter().find(needs_lost_node) else { return step };
        let is_moving = self.record.desired == Desired::Running
            && (!self.record.parked || self.survivor().is_some())
            && self.may_move(held);
        if is_moving && matches!(op, Op::Stop | Op::Remove) {
            return Step::Drive(id.clone(), Op::Abandon);
        }
        Step::Wait {
            reason: format!("node {} to return, or to be forced out", held.node.name),
            look_again: LOST_RECHECK,
        }
    }
}
