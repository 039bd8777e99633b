//! Foresees whether a change will restart a sandbox's processes, for plans and dry runs.

use super::Rules;
use super::sandbox::Sandbox;
use crate::model::api::Change;
use crate::model::record::{Allocation, Blueprints};
use crate::model::vocabulary::State;
use crate::policy::request::{Checked, Request};
use crate::policy::transaction::{Handle, Transaction};
use crate::policy::volumes::root;
use crate::policy::{placement, timer};

fn has_processes(state: &State) -> bool {
    timer::is_running(state) || *state == State::Paused
}

/// Whether a sandbox has processes that a container of this spec could not keep.
pub fn is_needed_for(tx: &Transaction, sandbox: Handle, blueprints: Option<Blueprints>) -> bool {
    let allocations: Vec<_> = tx.body(sandbox).allocations.values().filter_map(|stored| stored.parse()).collect();
    let is_up = has_processes(&tx[sandbox].state);
    let Some((held, blueprints)) = Allocation::primary(&allocations).filter(|_| is_up).zip(blueprints) else {
        return false;
    };
    let constraints = blueprints.whole.constraints(blueprints.has_template);
    let asks_for_others =
        tx[sandbox].group(&held.group).is_some_and(|it| !it.constraints.asks_for_same_nodes(&constraints));
    let has_files = root::is_kept(&tx[sandbox]) || !held.volumes.is_empty();
    let must_move = asks_for_others && !(has_files && placement::suits(tx, &held.node.id, &constraints));
    let can_become = |wanted| {
        held.equivalent().amended_to(&wanted) == wanted
            && held.can_take(&wanted.network)
            && held.can_take_limits(&wanted)
    };
    must_move || !blueprints.container().is_none_or(can_become)
}

/// Whether a request that has passed its check would restart a sandbox's processes.
pub fn is_caused_by(tx: &Transaction, request: &Request, checked: &Checked) -> bool {
    let Some(record) = checked.record.filter(|_| checked.change == Change::Updated) else { return false };
    let base = checked.revision.as_ref().and_then(|_| tx.body(checked.template.unwrap_or(record)).base.as_deref());
    let blueprints = request.spec().and_then(|spec| Blueprints::of(spec, base, checked.revision.as_ref()));
    let has_new_secret = Sandbox.has_news(tx, record, request) && has_processes(&tx[record].state);
    has_new_secret || is_needed_for(tx, record, blueprints)
}
