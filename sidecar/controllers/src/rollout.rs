//! A rollout. Scripts give its sandboxes their new revision and take it back; this controller only sets the pace.

use crate::Work;
use davit_engine::WorkError;
use davit_shared::model::api::Failure;
use davit_shared::model::record::ResourceView;
use davit_shared::model::spec::{RolloutSpec, Spec};
use davit_shared::model::vocabulary::{Phase, State};
use davit_shared::store::{Outcome, Park, RolloutStep, RolloutView, Target};
use std::time::Duration;

/// This recheck is only a fallback: the rollout is woken as each sandbox is done.
const RECHECK: Duration = Duration::from_secs(30);
const IMAGE_RECHECK: Duration = Duration::from_millis(500);

#[derive(Debug, PartialEq)]
enum Next {
    Step(RolloutStep),
    Wait(String, Duration),
    /// End the rollout, with the reason if it has failed.
    End(Option<Failure>),
}

/// Chooses the rollout's next step. Sleeping sandboxes come last, so that a revision that stops the rollout never
/// reaches them.
fn plan(spec: &RolloutSpec, view: &RolloutView) -> Next {
    let (progress, failure) = (view.progress, |code, message| Some(Failure::new(Phase::Rollout, code, message)));
    let is_halted = progress.failed > spec.max_failures;
    match view.target {
        Target::Missing => Next::End(failure("revision_missing", "its template, or that revision, is gone".into())),
        Target::Unresolved => Next::Wait("the template's image to be looked up".into(), IMAGE_RECHECK),
        _ if !view.is_listed => Next::Step(RolloutStep::List),
        _ if !is_halted && view.awake > 0 && progress.updating < spec.max_unavailable => {
            Next::Step(RolloutStep::Admit(spec.max_unavailable - progress.updating))
        }
        _ if progress.updating > 0 => {
            Next::Wait(format!("{} of its sandboxes to be ready", progress.updating), RECHECK)
        }
        _ if is_halted => {
            let last =
                view.last_failure.as_ref().map(|it| format!("; the last was `{}`: {}", it.sandbox, it.error.message));
            let message = format!("{} failed, and `max_failures` is {}", progress.failed, spec.max_failures);
            Next::End(failure("rollout_halted", message + &last.unwrap_or_default()))
        }
        _ if view.asleep > 0 => Next::Step(RolloutStep::Defer),
        _ => Next::End(None),
    }
}

pub async fn reconcile(work: &mut Work, ResourceView { record, spec, .. }: ResourceView) -> Result<Outcome, WorkError> {
    let done = Ok(Outcome::Done { look_again: None });
    if record.parked || !work.has_job {
        let ended = if record.error.is_some() { State::Failed } else { State::Cancelled };
        work.changes.state = record.parked.then_some(ended);
        return done;
    }
    let spec = spec.and_then(|spec| RolloutSpec::from_stored(&spec).ok()).ok_or_else(WorkError::needs_newer_sidecar)?;
    (work.changes.state, work.changes.phase) = (Some(State::Running), Some(Phase::Rollout));
    let mut step = RolloutStep::Look;
    loop {
        let view =
            work.write(async |store, lease, changes| store.reconcile_rollout(lease, changes, step).await).await?;
        match plan(&spec, &view) {
            Next::Step(next) => step = next,
            Next::Wait(reason, look_again) => return Err(WorkError::waiting(reason, look_again)),
            Next::End(error) => {
                work.changes.state = Some(if error.is_some() { State::Failed } else { State::Succeeded });
                work.changes.park = error.map(|error| Park { error: Some(error) });
                return done;
            }
        }
    }
}
