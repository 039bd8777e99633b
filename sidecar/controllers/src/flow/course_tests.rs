//! Random graphs, in a world where steps start, become ready, exit and are given orders at random.

use super::course;
use super::course::Course;
use davit_shared::model::api::{Failure, FlowStatus, Step};
use davit_shared::model::record::Order;
use davit_shared::model::spec::{FlowSpec, Graph, Spec, Until};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::{Phase, State, StopReason};
use fastrand::Rng;
use serde_json::{Value, json};

fn random_flow(rng: &mut Rng) -> FlowSpec {
    let stages = rng.usize(1..4);
    let mut step = |index: usize| {
        let on = (0..index).filter_map(|other| {
            let until = rng.choice(["started", "ready", "succeeded"]);
            (rng.u8(..4) == 0).then(|| json!({"step": other, "until": until, "stop_with": rng.u8(..8) == 0}))
        });
        json!({
            "depends_on": on.collect::<Vec<_>>(), "id": index, "image": "a", "stage": rng.usize(..stages),
            "background": rng.u8(..6) == 0, "allow_failure": rng.bool(), "retries": rng.u8(..2),
        })
    };
    let spec = json!({"steps": (0..stages + 4).map(&mut step).collect::<Value>()});
    FlowSpec::from_request(spec.to_string().as_bytes()).map_or_else(|_| random_flow(rng), |(_, spec)| spec)
}

fn assert_may_begin(graph: &Graph, steps: &[Step], index: usize, seed: u64) {
    let mut earlier = steps.iter().zip(&graph.stage_of).filter(|(_, stage)| **stage < graph.stage_of[index]);
    assert!(earlier.all(|(step, _)| step.has_ended()), "seed {seed}: {index} began before its stage");
    for link in &graph.links[index] {
        let run = &steps[link.step].run;
        let has_come = match link.until {
            Until::Started => run.started_at.is_some(),
            Until::Ready => run.ready_at.is_some() || run.exit_code == Some(0),
            Until::Succeeded => steps[link.step].has_ended() && (run.exit_code == Some(0) || run.error.is_some()),
        };
        assert!(has_come, "seed {seed}: {index} began before {link:?}: {steps:#?}");
    }
}

/// Makes one random thing happen to a step. A background step never ends by itself.
fn apply_random_event(spec: &FlowSpec, index: usize, step: &mut Step, rng: &mut Rng, now: Moment) {
    let own = &spec.steps[index];
    match step.state {
        State::Starting => (step.state, step.run.started_at) = (State::Running, Some(now.into())),
        State::Running if own.background || rng.bool() => step.run.ready_at = Some(now.into()),
        State::Running if rng.u8(..5) == 0 => course::fail(step, Failure::new(Phase::Run, "broken", "it broke")),
        State::Running => {
            step.run.exit_code = Some(0);
            course::conclude(own, step, now);
        }
        State::Stopping => course::conclude(own, step, now),
        _ => {}
    }
}

#[test]
fn no_step_starts_early_and_every_flow_ends() {
    let mut reasons = std::collections::BTreeSet::new();
    for seed in 0..500 {
        let rng = &mut Rng::with_seed(seed);
        let (spec, mut orders) = (&random_flow(rng), Vec::new());
        let (graph, stop_at) = (&spec.graph(), rng.i64(0..30));
        let mut status =
            FlowStatus { steps: Step::all_of(spec), started_at: Some(Moment(0).into()), ..Default::default() };
        let has_ended = (0..2000).any(|tick| {
            let (now, before) = (Moment(tick * 500), status.steps.clone());
            let interruption = (seed % 4 == 0 && tick >= stop_at).then_some(StopReason::User);
            Course { spec, graph, orders: &orders, interruption, now }.advance(&mut status, true);
            for index in (0..before.len()).filter(|index| status.steps[*index].attempts > before[*index].attempts) {
                assert_may_begin(graph, &status.steps, index, seed);
            }
            let index = rng.usize(..before.len());
            apply_random_event(spec, index, &mut status.steps[index], rng, now);
            let is_active = status.stage.as_ref() == Some(&status.steps[index].stage);
            if is_active && orders.len() < 3 && rng.u8(..20) == 0 {
                let (step, stage) =
                    if rng.bool() { (Some(index.to_string()), None) } else { (None, status.stage.clone()) };
                orders.push(Order { step, stage, restart: rng.bool() });
            }
            status.stop_reason.is_some() && status.steps.iter().all(Step::has_ended)
        });
        assert!(has_ended, "seed {seed}: {status:#?}");
        let (state, error) = course::outcome(spec, &status);
        assert_eq!(state == State::Failed, error.is_some(), "seed {seed}");
        reasons.extend(status.stop_reason.map(|reason| reason.to_string()));
    }
    assert_eq!(Vec::from_iter(reasons), ["completed", "step_failed", "user"]);
}
