//! Keeps a service's replicas in step with its requests in flight.
//!
//! Replicas are added as soon as a gateway's report calls for them. They are removed by a timer, once no report has called
//! for them in a whole `cooldown`. So a load that comes and goes within that time changes nothing.

use super::service;
use crate::model::record::Ref;
use crate::model::spec::AutoscaleRule;
use crate::model::time::Moment;
use crate::policy::transaction::{Handle, Transaction, keys, read, to_json};
use crate::policy::{event, route, timer};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The load must be this much over the target before a replica is added, so that noise around the target adds none.
const TOLERANCE: f64 = 1.1;
/// How long a gateway's report counts. A gateway with requests reports at least twice in that time.
const REPORT_COUNTS_MS: u64 = 6000;
/// Replicas are removed only if every gateway has been heard from this lately, which is well within any cooldown.
const FRESH_REPORT_MS: i64 = 1500;
const REPORT_RECHECK_MS: u64 = 250;
const SILENT_GATEWAY_RECHECK_MS: u64 = 60_000;

/// A service's recent load. It is kept apart from the record, so that a report conflicts with no other change.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Load {
    /// Each gateway's last count of requests in flight, and when it came.
    reports: BTreeMap<String, (f64, Moment)>,
    /// When the load last called for each number of replicas.
    needed_at: BTreeMap<u32, Moment>,
}

impl Load {
    /// The load as it counts now: reports that are not stale, and needs that are within the cooldown.
    fn read(tx: &Transaction, service: &Ref, rule: AutoscaleRule) -> Self {
        let mut load: Self =
            serde_json::from_str(tx.read(read!["GET", keys::load(service)]).as_str()).unwrap_or_default();
        load.reports.retain(|_, (_, at)| at.plus_ms(REPORT_COUNTS_MS) > tx.now);
        load.needed_at.retain(|_, at| at.plus_ms(rule.cooldown) > tx.now);
        load
    }

    fn in_flight(&self) -> f64 {
        self.reports.values().map(|(requests, _)| requests).sum()
    }
}

fn replicas_for(rule: AutoscaleRule, in_flight: f64) -> u32 {
    ((in_flight / f64::from(rule.requests)).ceil() as u32).clamp(rule.min, rule.max)
}

/// `needed_at` is when the load last called for this many replicas.
fn set(tx: &mut Transaction, service: Handle, rule: AutoscaleRule, replicas: u32, needed_at: Moment) {
    let record = tx[service].service_mut();
    record.scaled_to = Some(replicas);
    record.scale_down_at = (replicas > rule.min).then(|| needed_at.plus_ms(rule.cooldown));
    timer::arm(tx, service);
}

/// Tells the service's holder and the project's receivers that the number of replicas has changed.
fn announce(tx: &mut Transaction, service: Handle, before: u32, why: &str) {
    let after = tx[service].service().wanted_replicas();
    if after != before {
        event::note(tx, service, "scaled", Some(format!("from {before} to {after} replicas, {why}")));
        service::notify(tx, service);
    }
}

/// Called when a spec has been applied to a service that was to have `before` replicas. It keeps those for a cooldown,
/// so that adding `autoscale` to a busy service takes none away.
pub fn apply(tx: &mut Transaction, service: Handle, before: u32) {
    let record = tx[service].service_mut();
    let Some(rule) = record.admission.autoscale else {
        record.scaled_to = None;
        record.scale_down_at = None;
        return;
    };
    // A cooldown that is under way goes on, or a service that is deployed often would never shrink.
    let began = record.scale_down_at.map(|at| Moment(at.0 - rule.cooldown as i64));
    set(tx, service, rule, before.clamp(rule.min, rule.max), began.unwrap_or(tx.now).min(tx.now));
}

/// Stores a gateway's count of the service's requests in flight, and adds the replicas that all the counts call for.
pub fn report(tx: &mut Transaction, service: Handle, gateway: &str, requests: f64) {
    let Some(rule) = tx[service].service().admission.autoscale else { return };
    let mut load = Load::read(tx, &tx[service].reference, rule);
    load.reports.insert(gateway.into(), (requests, tx.now));
    let (before, in_flight) = (tx[service].service().wanted_replicas(), load.in_flight());
    let is_short = replicas_for(rule, in_flight / TOLERANCE) > before;
    let needed = replicas_for(rule, in_flight);
    load.needed_at.insert(if is_short { needed } else { needed.min(before) }, tx.now);
    tx.set_expiring(&keys::load(&tx[service].reference), &to_json(&load), rule.cooldown.max(REPORT_COUNTS_MS));
    if is_short {
        set(tx, service, rule, needed, tx.now);
        announce(tx, service, before, &format!("for {in_flight:.0} requests in flight"));
    }
}

/// When to judge again, if a gateway may have a load that it has not reported.
fn wait_for_gateways(tx: &mut Transaction, service: Handle, rule: AutoscaleRule) -> Option<Moment> {
    if route::awaits_reports(tx, Moment(tx.now.0 - FRESH_REPORT_MS)) {
        return Some(tx.now.plus_ms(REPORT_RECHECK_MS));
    }
    route::may_be_served_unseen(tx, service).then(|| tx.now.plus_ms(rule.cooldown.min(SILENT_GATEWAY_RECHECK_MS)))
}

/// Removes the replicas that no report has called for in the last cooldown.
pub fn scale_down(tx: &mut Transaction, service: Handle) {
    let Some(rule) = tx[service].service().admission.autoscale else { return };
    let before = tx[service].service().wanted_replicas();
    let (needed, at) = Load::read(tx, &tx[service].reference, rule).needed_at.pop_last().unwrap_or((rule.min, tx.now));
    if needed < before
        && let Some(again) = wait_for_gateways(tx, service, rule)
    {
        tx[service].service_mut().scale_down_at = Some(again);
        return timer::arm(tx, service);
    }
    set(tx, service, rule, needed.clamp(rule.min, before), at);
    announce(tx, service, before, "since the load has fallen");
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::spec::ServiceSpec;
    use crate::model::vocabulary::State;
    use crate::policy::conclude;
    use crate::policy::testing::installation;
    use serde_json::{Value, json};

    fn put(tx: &mut Transaction, mut more: Value) -> Handle {
        (more["image"], more["ports"]) = ("web".into(), json!([80]));
        let service = tx.put::<ServiceSpec>("s", more).unwrap();
        tx.settle(service, State::Ready);
        service
    }

    fn autoscaled(tx: &mut Transaction) -> Handle {
        put(tx, json!({"autoscale": {"min": 2, "max": 20, "requests": 10, "cooldown": "1m"}}))
    }

    /// Lets two seconds pass for each load, which the gateways then report. Returns the replicas after each.
    fn run<const N: usize>(
        tx: &mut Transaction,
        service: Handle,
        loads: impl IntoIterator<Item = [f64; N]>,
    ) -> Vec<u32> {
        let step = |reports: [f64; N]| {
            tx.now = tx.now.plus_ms(2000);
            if tx[service].service().scale_down_at.is_some_and(|at| at <= tx.now) {
                tx.fire_timer(service);
            }
            // A gateway with no requests reports nothing.
            for (gateway, requests) in reports.into_iter().enumerate().filter(|(_, requests)| *requests > 0.0) {
                report(tx, service, &gateway.to_string(), requests);
                conclude(tx);
            }
            tx[service].service().wanted_replicas()
        };
        loads.into_iter().map(step).collect()
    }

    #[test]
    fn replicas_come_at_once_and_go_after_a_cooldown() {
        let mut tx = installation();
        let service = autoscaled(&mut tx);
        assert_eq!(run(&mut tx, service, [[1.0], [22.0], [23.0], [150.0], [900.0]]), [2, 2, 3, 15, 20]);
        assert_eq!(run(&mut tx, service, [[45.0]; 31]), [vec![20; 29], vec![5; 2]].concat());
        assert_eq!(run(&mut tx, service, [[0.0]; 30]), [vec![5; 29], vec![2]].concat());
        assert_eq!((tx[service].service().scale_down_at, tx[service].has_timer), (None, false));
        assert_eq!(tx.events(service).iter().filter(|it| *it == "service.scaled").count(), 5);
    }

    #[test]
    fn gateways_counts_add_up_until_they_are_stale() {
        let mut tx = installation();
        let service = autoscaled(&mut tx);
        assert_eq!(run(&mut tx, service, [[30.0, 30.0]]), [6]);
        assert_eq!(run(&mut tx, service, [[30.0, 0.0]; 40]).pop(), Some(3));
    }

    #[test]
    fn a_noisy_or_a_periodic_load_does_not_flap() {
        let mut random = fastrand::Rng::with_seed(1);
        let noisy = Vec::from_iter((0..900).map(|_| [36.0 + 10.0 * random.f64()]));
        let periodic = Vec::from_iter((0..900).map(|step| [if step % 20 == 0 { 100.0 } else { 0.0 }]));
        for loads in [noisy, periodic] {
            let mut tx = installation();
            let service = autoscaled(&mut tx);
            assert!(run(&mut tx, service, loads).is_sorted());
        }
    }

    #[test]
    fn no_replica_goes_while_a_gateway_cannot_report() {
        let mut tx = installation();
        let service = put(&mut tx, json!({"autoscale": {"max": 20, "requests": 10, "cooldown": "5s"}}));
        run(&mut tx, service, [[100.0]]);
        tx.assume(route::gateways_read(), &json!(["g", json!({"seen_at": tx.now}).to_string()]).to_string());
        assert_eq!(run(&mut tx, service, [[0.0]; 100]).pop(), Some(10));
    }

    #[test]
    fn a_new_spec_keeps_the_replicas_that_are_within_its_bounds() {
        let mut tx = installation();
        let service = put(&mut tx, json!({"replicas": 7}));
        autoscaled(&mut tx);
        assert_eq!((tx[service].service().wanted_replicas(), tx[service].workload.charge.unwrap().sandboxes), (7, 20));
        put(&mut tx, json!({"autoscale": {"max": 5, "requests": 10, "cooldown": "1m"}}));
        assert_eq!(run(&mut tx, service, [[0.0]; 30]), [vec![5; 29], vec![1]].concat());
        put(&mut tx, json!({"replicas": 3}));
        assert_eq!(run(&mut tx, service, [[0.0]]), [3]);
    }
}
