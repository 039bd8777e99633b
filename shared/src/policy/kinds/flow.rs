//! Flows. A flow runs once, and its first job lasts as long as the flow does.

use super::{Rules, fleet, secret};
use crate::model::api::Failure;
use crate::model::record::{Charge, Order, Record};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::{Admission, FlowFields, StepName};
use crate::model::vocabulary::State;
use crate::policy::disk_quota;
use crate::policy::request::{Checked, Submission, Verb};
use crate::policy::route::{self, Route};
use crate::policy::transaction::{Handle, Transaction};
use crate::policy::{queue, quota, timer, volumes};

const KEPT_MS: u64 = 7 * 24 * 3600 * 1000;
const MAX_ORDERS: usize = 100;

pub struct Flow;

pub fn has_ended(flow: &Record) -> bool {
    matches!(flow.state, State::Succeeded | State::Failed | State::Stopped | State::Deleted)
}

/// The step with this id. A flow's only step need not be named.
pub fn step<'a>(flow: &'a Record, id: Option<&str>) -> Result<&'a StepName, Refusal> {
    let steps = &flow.flow().admission.steps;
    steps.iter().find(|step| id.map_or(steps.len() == 1, |id| step.id == id)).ok_or_else(|| {
        let why = id.map_or("name a `step`".into(), |id| format!("there is no step `{id}`"));
        let ids: Vec<_> = steps.iter().map(|step| step.id.as_str()).collect();
        Refused::UnknownStep.because(format!("{why}; there are: {}", ids.join(", ")))
    })
}

fn charge(FlowFields { charged, disk, volumes, .. }: &FlowFields) -> Charge {
    let disk = disk.mib + disk_quota::of_volumes(volumes.as_ref());
    Charge { sandboxes: 1, millicores: charged.millicores.into(), mib: charged.mib.into(), disk }
}

/// Has a step of the active stage, or all of that stage, stopped or restarted. The flow's job goes on.
pub fn order(tx: &mut Transaction, record: Handle, order: &Order) -> Result<(), Refusal> {
    let (flow, details) = (&tx[record], tx[record].flow());
    let stage = match &order.step {
        Some(id) => &step(flow, Some(id))?.stage,
        None => order.stage.as_deref().unwrap_or_default(),
    };
    if details.admission.steps.iter().all(|step| step.stage != stage) {
        return Err(Refused::UnknownStage.because(format!("there is no stage `{stage}`")));
    }
    let active = details.stage.as_deref().filter(|_| flow.is_to_run());
    if active != Some(stage) {
        let other = active.map_or("none".into(), |active| format!("`{active}`"));
        return Err(Refused::StageNotActive.because(format!("stage `{stage}` is not active; {other} is")));
    }
    if details.orders.len() >= MAX_ORDERS {
        let why = format!("a flow takes {MAX_ORDERS} requests to stop or restart its parts");
        return Err(Refused::LimitReached.because(why));
    }
    tx[record].flow_mut().orders.push(order.clone());
    queue::interrupt(tx, record);
    Ok(())
}

impl Rules for Flow {
    fn validate(&self, tx: &Transaction, request: &Submission, checked: &mut Checked) -> Result<(), Refusal> {
        match (checked.record.map(|flow| &tx[flow]), &request.admission) {
            (Some(flow), _) if request.verb == Verb::Stop && has_ended(flow) => {
                Err(Refused::NotRunning.because(format!("flow `{}` has already ended as {}", flow.name, flow.state)))
            }
            (None, Admission::Flow(fields)) => {
                if let Some(secret) = request.inline.iter().find(|secret| secret.sealed.is_none()) {
                    return Err(Refused::SecretMissing.because("needs a `value`").at(&secret.path));
                }
                fleet::check_exists(tx, request.fleet.as_ref())?;
                disk_quota::check_bounded(tx, &request.project, fields.volumes.as_ref(), fields.disk.is_bounded)?;
                quota::check(tx, &request.project, charge(fields), &request.replaces)
            }
            _ => Ok(()),
        }
    }

    fn after(&self, tx: &mut Transaction, record: Handle, request: &Submission, _: Checked) {
        if let Admission::Flow(fields) = &request.admission {
            tx[record].flow_mut().admission = fields.clone();
            tx[record].workload.has_route = fields.has_ports;
            secret::store_inline(tx, record, request);
            quota::raise(tx, record, charge(fields));
        }
        timer::arm(tx, record);
        route::touch(tx, record);
    }

    fn observed(&self, tx: &mut Transaction, record: Handle, _: &State, _: Option<&Failure>) {
        if !has_ended(&tx[record]) {
            return;
        }
        tx[record].workload.charge = None;
        volumes::delete_all(tx, record);
        secret::erase_all_values(tx, record);
        tx[record].flow_mut().stage = None;
        tx[record].flow_mut().orders.clear();
        timer::set_ttl(tx, record, Some(KEPT_MS));
        timer::arm(tx, record);
    }

    fn route(&self, tx: &Transaction, record: Handle) -> Option<Route> {
        let flow = &tx[record];
        let backends = route::backend(flow).filter(|_| flow.state == State::Running).into_iter().collect();
        Some(Route { backends, ..Route::closed(flow) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::spec::FlowSpec;
    use crate::policy::testing::{code, installation};
    use serde_json::json;

    #[test]
    fn an_order_is_for_the_active_stage_and_an_ended_flow_holds_nothing_and_expires() {
        let mut tx = installation();
        let steps = json!([{"id": "a", "image": "web"}, {"id": "b", "image": "web"}]);
        let flow = tx.put::<FlowSpec>("f", json!({"steps": steps})).unwrap();
        tx[flow].flow_mut().stage = Some("a".into());
        let mut stop = |step: &str| code(order(&mut tx, flow, &Order { step: Some(step.into()), ..Order::default() }));
        assert_eq!(["a", "b", "c"].map(&mut stop), [None, Some(Refused::StageNotActive), Some(Refused::UnknownStep)]);
        tx.settle(flow, State::Succeeded);
        assert_eq!((tx[flow].workload.charge, tx[flow].expires_at), (None, Some(tx.now.plus_ms(KEPT_MS))));
        assert_eq!(code(tx.act(Verb::Stop, flow)), Some(Refused::NotRunning));
    }
}
