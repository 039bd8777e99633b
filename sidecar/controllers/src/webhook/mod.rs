//! Delivers events. A delivery is queued by the script that made its event, and leased like any
//! resource. Each lease makes one attempt.
//!
//! - `sender` makes the request.
//! - `guard` decides which addresses may be dialled.
//! - `signature` signs as Standard Webhooks specifies.

mod guard;
mod sender;
mod signature;

pub use guard::Guard;
pub use sender::{HttpSender, SendError, Sender};

use crate::Work;
use crate::secrets::Vault;
use davit_engine::WorkError;
use davit_shared::model::api::{DeliveryAttempt, DeliveryStatus, Event};
use davit_shared::model::record::{Record, ResourceView};
use davit_shared::model::spec::{FlowSpec, Receiver, Spec, WebhookSpec};
use davit_shared::model::vocabulary::{Desired, Kind, Phase, State};
use davit_shared::store::{Caller, Outcome, Semaphore};
use reqwest::Url;
use serde_json::json;
use sha2::{Digest, Sha256};
use std::time::Duration;
use tokio::time::Instant;

const RETRY_FOR: Duration = Duration::from_secs(24 * 3600);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const ATTEMPTS_KEPT: usize = 50;
/// How many requests may be in flight to one URL, and to one host. A slow receiver can tie up no more than this.
const PER_URL: u32 = 4;
const PER_HOST: u32 = 32;

/// Where the delivery's owner wants events now, which may not be where it did when the event was queued.
async fn receiver(work: &Work, delivery: &Record) -> Result<Option<Receiver>, WorkError> {
    let owner = delivery.owner.as_ref().ok_or_else(WorkError::needs_newer_sidecar)?;
    let caller = Caller::system(delivery.project.clone());
    let Some(owner) = work.services.store.find(&caller, &owner.kind, owner.id.as_str()).await? else { return Ok(None) };
    let spec = owner.spec.as_deref().unwrap_or_default();
    let receiver = match owner.record.kind {
        Kind::Webhook if owner.record.desired == Desired::Deleted => Some(None),
        Kind::Webhook => WebhookSpec::from_stored(spec).ok().map(|spec| spec.receiver),
        Kind::Flow => FlowSpec::from_stored(spec).ok().map(|spec| spec.webhook),
        Kind::Sandbox => owner.blueprints().map(|blueprints| blueprints.whole.webhook),
        _ => None,
    };
    receiver.ok_or_else(WorkError::needs_newer_sidecar)
}

fn semaphores(url: &Url) -> [(Semaphore, String); 2] {
    let semaphore = |scope: &str, limit| {
        let name = format!("receiver:{}", data_encoding::HEXLOWER.encode(&Sha256::digest(scope)[..12]));
        (Semaphore { name, limit }, "earlier deliveries to the same receiver".to_owned())
    };
    [semaphore(url.as_str(), PER_URL), semaphore(&url.origin().ascii_serialization(), PER_HOST)]
}

/// The pause is as long as the trying so far, so it doubles; a random part keeps retries apart.
/// Returns `None` once the day of retries is over.
fn pause_before_retry(tried_for: Duration, jitter: f64) -> Option<Duration> {
    (tried_for < RETRY_FOR).then(|| tried_for.clamp(SHORTEST_PAUSE, LONGEST_PAUSE).mul_f64(0.75 + jitter / 2.0))
}

pub async fn deliver(work: &mut Work, view: ResourceView) -> Result<Outcome, WorkError> {
    let event = Event::from_stored(view.spec.as_deref().unwrap_or_default()).ok();
    let (event, mut status) =
        event.zip(view.status::<DeliveryStatus>().ok()).ok_or_else(WorkError::needs_newer_sidecar)?;
    let delivery = &view.record;
    // A wake-up can come just as the last attempt ends.
    if delivery.state != State::Pending {
        return Ok(Outcome::Done { look_again: None });
    }
    status.next_attempt_at = None;
    let Some(receiver) = receiver(work, delivery).await? else {
        work.show(State::Cancelled, &status);
        return Ok(Outcome::Done { look_again: None });
    };
    let tried_since = delivery.delivery().tried_since;
    // Even the last retry is over by now, so the delivery has spent the day queued behind a receiver that hangs.
    if work.now().since(tried_since) > RETRY_FOR + 2 * LONGEST_PAUSE {
        let error = Some("its turn did not come within a day".into());
        status.attempts.push(DeliveryAttempt { at: work.now().into(), seconds: 0.0, status: None, error });
        work.show(State::Failed, &status);
        return Ok(Outcome::Done { look_again: None });
    }
    let url = Url::parse(receiver.url.as_str()).map_err(|_| WorkError::needs_newer_sidecar())?;
    work.enter(None, &semaphores(&url)).await?;

    let (services, at, began) = (work.services.clone(), work.now(), Instant::now());
    let vault =
        Vault { services: &services, project: &delivery.project, owner: &delivery.reference, phase: Phase::Connect };
    let body = json!({"type": event.facts.r#type, "timestamp": event.time, "data": event}).to_string();
    let result = match signature::keys(&vault, receiver.secret.as_ref(), at).await {
        Ok(keys) => work.interruptible(services.sender.post(url, delivery.id.as_str(), body, &keys)).await?,
        Err(WorkError::Failed { failure, .. }) => Err(SendError::new(failure.message, true)),
        Err(error) => return Err(error),
    };

    let (code, error) =
        result.as_ref().map_or_else(|error| (error.status, Some(error.why.clone())), |code| (Some(*code), None));
    status.attempts.drain(..status.attempts.len().saturating_sub(ATTEMPTS_KEPT - 1));
    status.attempts.push(DeliveryAttempt {
        at: at.into(),
        seconds: began.elapsed().as_secs_f64(),
        status: code,
        error,
    });
    let Err(error) = result else {
        work.show(State::Succeeded, &status);
        return Ok(Outcome::Done { look_again: None });
    };
    services.metrics.failed("webhook_failed");
    let pause = pause_before_retry(work.now().since(tried_since), fastrand::f64()).filter(|_| error.worth_retrying);
    tracing::warn!(error = error.why, will_retry = pause.is_some(), "a webhook was not delivered");
    status.next_attempt_at = pause.map(|pause| (work.now() + pause).into());
    work.show(if pause.is_some() { State::Pending } else { State::Failed }, &status);
    pause.map_or(Ok(Outcome::Done { look_again: None }), |pause| Err(WorkError::waiting("its next attempt", pause)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_slow_down_to_about_hourly_and_end_after_a_day_within_the_attempts_kept() {
        for jitter in [0.0, 1.0] {
            let times: Vec<_> =
                std::iter::successors(Some(Duration::ZERO), |at| Some(*at + pause_before_retry(*at, jitter)?))
                    .collect();
            let pauses: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
            assert!(
                pauses.is_sorted()
                    && pauses[0] < Duration::from_secs(2)
                    && pauses[pauses.len() - 1] >= Duration::from_secs(2700)
            );
            assert!(times[times.len() - 1] >= RETRY_FOR && times.len() <= ATTEMPTS_KEPT, "{}", times.len());
        }
    }
}
