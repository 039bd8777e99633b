//! The part of the sandbox planner that keeps its containers' egress rules as the spec has them.

use super::plan::{Situation, is_up};
use super::step::Step;
use davit_shared::model::record::{Allocation, Condition};
use davit_shared::model::spec::Container;
use davit_shared::model::vocabulary::Desired;

impl Situation<'_> {
    /// New rules go first to whatever is running, so that they hold even if the rest of an update fails.
    pub fn change_rules(&self) -> Option<Step> {
        let is_asked = !self.record.parked && self.record.desired != Desired::Deleted;
        let network = &self.wanted.filter(|_| is_asked)?.container.network;
        let is_due = |held: &&Allocation| {
            (held.spec.network != *network || held.progress.is_changing_rules)
                && is_up(held)
                && held.can_take(network)
                && self.condition(held).is_none_or(|condition| condition == Condition::Draining)
        };
        let held = self.current().find(is_due)?;
        Some(Step::Amend(held.id.clone(), Container { network: network.clone(), ..held.spec.clone() }.into()))
    }
}
