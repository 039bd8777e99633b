//! Takes one lease from its claim to its end: runs the controllers, and stores what came of it.

use crate::endings::Endings;
use crate::pauses::Pauses;
use crate::{Controllers, Work, WorkError, trace};
use davit_shared::model::vocabulary::State;
use davit_shared::store::{Changes, Claim, Contents, Ending, Lease, Outcome, Store};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;
use tracing::{Instrument, Span, field};

const AFTER_STORE_ERROR: Duration = Duration::from_secs(1);
const SHOWN_RUNNING_AFTER: Duration = Duration::from_millis(100);

pub async fn run<C: Controllers>(mut work: Work<C>, claim: Claim, endings: Arc<Endings>, pauses: Arc<Pauses>) {
    let mut contents = claim.contents;
    let span = tracing::info_span!("work", resource = %work.lease.resource, name = field::Empty, job = field::Empty, node = field::Empty);
    if let Some(Contents { view, groups, nodes, .. }) = &mut contents {
        work.nodes = std::mem::take(nodes);
        let job = view.job.as_ref().filter(|job| job.state.is_unfinished());
        work.has_job = job.is_some();
        work.job_span = job.map_or_else(Span::none, trace::of_job);
        span.record("name", view.record.name.as_str());
        span.record("job", job.map(|job| job.id.as_str()));
        span.record("node", groups.first().map(|group| group.node.name.as_str()));
    }
    let (distrust, began) = (work.distrust(), Instant::now());
    let (services, lease) = (work.services.clone(), work.has_job.then(|| work.lease.clone()));
    let showing = async {
        if let Some(lease) = lease {
            show_running(services.store(), lease).await;
        }
        std::future::pending().await
    };
    let job_span = work.job_span.clone();
    let supervised = async {
        let (mut distrust, mut showing) = (pin!(distrust), pin!(showing));
        let outcome = tokio::select! {
            biased;
            () = &mut distrust => return give_up(),
            outcome = reconcile(&mut work, contents, &pauses) => outcome,
            never = &mut showing => return never,
        };
        let outcome = match outcome {
            Ok(outcome) => outcome,
            Err(name) => return name,
        };
        // The answer comes first, since a renewal that follows the lease's end finds the lease lost.
        tokio::select! {
            biased;
            name = settle(&mut work, &outcome, &endings) => name,
            () = distrust => give_up(),
            never = showing => never,
        }
    };
    let outcome = supervised.instrument(span).instrument(job_span).await;
    work.job_span.record("davit.outcome", outcome);
    work.services.metrics().lease_ended(work.lease.resource.kind().as_str(), outcome, began.elapsed());
}

fn give_up() -> &'static str {
    tracing::warn!("the lease could not be kept; leaving the work to its next holder");
    "lost"
}

/// A job is seen to run from its holder's first write. This stands in for a first write that is slow to come.
async fn show_running(store: &Store, lease: Lease) {
    tokio::time::sleep(SHOWN_RUNNING_AFTER).await;
    if let Err(error) = store.start(&[lease]).await {
        tracing::debug!(%error, "could not show that the job is running");
    }
}

/// Does the work. If the lease has ended meanwhile, the error is the name of that end, for the metrics.
async fn reconcile<C: Controllers>(
    work: &mut Work<C>,
    contents: Option<Contents>,
    pauses: &Pauses,
) -> Result<Outcome, &'static str> {
    let ended = match contents {
        // The controllers' future is large, and spawning a task copies the task's future several times.
        Some(contents) => Box::pin(C::reconcile(work, contents)).await,
        None => Err(WorkError::needs_newer_sidecar()),
    };
    Ok(match ended {
        Ok(None) => return Err("retrying"),
        Ok(Some(outcome)) | Err(WorkError::Requeue(outcome)) => outcome,
        Err(WorkError::LeaseLost) => {
            tracing::warn!("the lease has passed to another holder");
            return Err("lost");
        }
        Err(WorkError::Store(error)) => {
            tracing::warn!(%error, "a write failed");
            // The write may have been made, so what is in memory cannot be trusted.
            work.changes = Changes::default();
            Outcome::Waiting {
                reason: format!("another try: {error}"),
                look_again: AFTER_STORE_ERROR,
                in_wait_queue: false,
            }
        }
        Err(WorkError::PassOn) => {
            pauses.begin(work.lease.lane(), work.services.options().task_pause);
            Outcome::HandBack
        }
        Err(WorkError::Interrupted | WorkError::Failed { .. }) => Outcome::HandBack,
    })
}

/// Stores the outcome, trying until it is stored or the lease runs out. Only the first try is batched with other
/// leases, since one of those may be at fault.
async fn settle<C: Controllers>(work: &mut Work<C>, outcome: &Outcome, endings: &Endings) -> &'static str {
    let state = work.changes.state.clone();
    let mut written = work
        .write(async |store, lease, changes| endings.settle(store, Ending::new(lease, changes, outcome)).await)
        .await;
    while let Err(WorkError::Store(error)) = written {
        tracing::warn!(%error, "could not end the lease");
        tokio::time::sleep(AFTER_STORE_ERROR).await;
        written = work.write(async |store, lease, changes| store.settle(lease, changes, outcome).await).await;
    }
    let (name, reason) = match outcome {
        Outcome::Done { .. } => ("done", None),
        Outcome::Waiting { reason, .. } => ("waiting", Some(reason)),
        Outcome::HandBack => ("handed_back", None),
    };
    let state = state.as_ref().map(State::as_str);
    if work.has_job && reason.is_none() {
        tracing::info!(outcome = name, state, "settled");
    } else {
        tracing::debug!(outcome = name, state, reason, "settled");
    }
    name
}
