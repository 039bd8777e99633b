//! Delivers events. A delivery is queued by the script that made its event, and leased like any
//! resource. Each lease makes one attempt.
//!
//! - `guard` decides which addresses may be dialled.
//! - `signature` signs as Standard Webhooks specifies.

mod guard;
mod signature;

pub use guard::Guard;

use crate::engine::{Halt, Work};
use crate::secrets::Vault;
use davit_shared::api::{DeliveryAttempt, DeliveryStatus, Event};
use davit_shared::spec::{FlowSpec, Receiver, Spec, WebhookSpec};
use davit_shared::store::{Caller, Gate, Outcome, Record, Refused, Snapshot};
use davit_shared::time::Moment;
use davit_shared::vocabulary::{Desired, Kind, Phase, State};
use reqwest::Url;
use serde_json::json;
use sha2::{Digest, Sha256};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

const ANSWER_DEADLINE: Duration = Duration::from_secs(15);
const RETRY_FOR: Duration = Duration::from_secs(24 * 3600);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const ATTEMPTS_KEPT: usize = 50;
/// Requests in flight to one URL, and to one host. A slow receiver can tie up no more than this.
const PER_URL: u32 = 4;
const PER_HOST: u32 = 32;

pub struct Sender {
    guard: Guard,
    http: reqwest::Client,
}

/// Why an attempt failed.
struct Miss {
    why: String,
    status: Option<u16>,
    worth_retrying: bool,
}

impl Miss {
    fn new(why: impl ToString, worth_retrying: bool) -> Self {
        Self { why: why.to_string(), status: None, worth_retrying }
    }
}

impl Sender {
    pub fn new(guard: Guard) -> reqwest::Result<Self> {
        // A proxy or a redirect would dial an address that the guard never saw.
        let http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        let http = http.dns_resolver(Arc::new(guard.clone())).timeout(ANSWER_DEADLINE).user_agent("davit-webhooks");
        Ok(Self { guard, http: http.build()? })
    }

    /// Answers with the receiver's status. Its body is never read.
    async fn post(&self, url: Url, id: &str, body: String, keys: &[String]) -> Result<u16, Miss> {
        self.guard.check_literal(&url).map_err(|barred| Miss::new(barred, false))?;
        let timestamp = Moment::now().0 / 1000;
        let mut request = self.http.post(url).header("content-type", "application/json");
        request = request.header("webhook-id", id).header("webhook-timestamp", timestamp);
        if let Some(signatures) = signature::header(keys, id, timestamp, &body).map_err(|why| Miss::new(why, true))? {
            request = request.header("webhook-signature", signatures);
        }
        let status = request.body(body).send().await.map_err(describe)?.status();
        if status.is_success() {
            return Ok(status.as_u16());
        }
        let note = if status.is_redirection() { "; redirects are not followed" } else { "" };
        Err(Miss { status: Some(status.as_u16()), ..Miss::new(format!("the receiver answered {status}{note}"), true) })
    }
}

/// Without the URL, which can hold a token.
fn describe(error: reqwest::Error) -> Miss {
    if error.is_timeout() {
        return Miss::new(format!("no answer in {} s", ANSWER_DEADLINE.as_secs()), true);
    }
    let error = anyhow::Error::from(error.without_url());
    Miss::new(error.root_cause(), !error.root_cause().is::<guard::Barred>())
}

/// Where its owner wants events now, which may not be where it did when the event was queued.
async fn receiver(work: &Work, delivery: &Record) -> Result<Option<Receiver>, Halt> {
    let owner = delivery.resource.as_ref().ok_or_else(Halt::needs_newer_sidecar)?;
    let owner =
        match work.services.store.read(&Caller::system(delivery.project.clone()), &owner.kind, owner.id.as_str()).await
        {
            Err(error) if error.refusal() == Some(Refused::NotFound) => return Ok(None),
            read => read?,
        };
    let spec = owner.spec.as_deref().unwrap_or_default();
    let receiver = match owner.record.kind {
        Kind::Webhook if owner.record.desired == Desired::Deleted => Some(None),
        Kind::Webhook => WebhookSpec::from_stored(spec).ok().map(|spec| spec.receiver),
        Kind::Flow => FlowSpec::from_stored(spec).ok().map(|spec| spec.webhook),
        Kind::Sandbox => owner.blueprints().map(|blueprints| blueprints.whole.webhook),
        _ => None,
    };
    receiver.ok_or_else(Halt::needs_newer_sidecar)
}

fn gates(url: &Url) -> [(Gate, String); 2] {
    let gate = |scope: &str, limit| {
        let name = format!("receiver:{}", data_encoding::HEXLOWER.encode(&Sha256::digest(scope)[..12]));
        (Gate { name, limit }, "earlier deliveries to the same receiver".to_owned())
    };
    [gate(url.as_str(), PER_URL), gate(&url.origin().ascii_serialization(), PER_HOST)]
}

/// The pause is as long as the trying so far, so it doubles; a random part keeps retries apart.
/// `None` once the day is over.
fn pause_before_retry(tried_for: Duration, jitter: f64) -> Option<Duration> {
    (tried_for < RETRY_FOR).then(|| tried_for.clamp(SHORTEST_PAUSE, LONGEST_PAUSE).mul_f64(0.75 + jitter / 2.0))
}

pub async fn deliver(work: &mut Work, snapshot: Snapshot) -> Result<Outcome, Halt> {
    let event = Event::from_stored(snapshot.spec.as_deref().unwrap_or_default()).ok();
    let (event, mut status) =
        event.zip(snapshot.status::<DeliveryStatus>().ok()).ok_or_else(Halt::needs_newer_sidecar)?;
    let delivery = &snapshot.record;
    // A wake-up can come just as the last attempt ends.
    if delivery.state != State::Pending {
        return Ok(Outcome::Done { look_again: None });
    }
    status.next_attempt_at = None;
    let Some(receiver) = receiver(work, delivery).await? else {
        work.show(State::Cancelled, &status);
        return Ok(Outcome::Done { look_again: None });
    };
    let tried_since = delivery.tried_since.unwrap_or(delivery.created_at);
    // Even the last retry is over by now, so it has spent the day in line behind a receiver that hangs.
    if work.now().since(tried_since) > RETRY_FOR + 2 * LONGEST_PAUSE {
        let error = Some("its turn did not come within a day".into());
        status.attempts.push(DeliveryAttempt { at: work.now().into(), seconds: 0.0, status: None, error });
        work.show(State::Failed, &status);
        return Ok(Outcome::Done { look_again: None });
    }
    let url = Url::parse(receiver.url.as_str()).map_err(|_| Halt::needs_newer_sidecar())?;
    work.enter(None, &gates(&url)).await?;

    let (services, at, began) = (work.services.clone(), work.now(), Instant::now());
    let vault =
        Vault { services: &services, project: &delivery.project, owner: &delivery.reference, phase: Phase::Connect };
    let body = json!({"type": event.facts.r#type, "timestamp": event.time, "data": event}).to_string();
    let result = match signature::keys(&vault, receiver.secret.as_ref(), at).await {
        Ok(keys) => work.interruptible(services.sender.post(url, delivery.id.as_str(), body, &keys)).await?,
        Err(Halt::Failed { failure, .. }) => Err(Miss::new(failure.message, true)),
        Err(halt) => return Err(halt),
    };

    let (code, error) =
        result.as_ref().map_or_else(|miss| (miss.status, Some(miss.why.clone())), |code| (Some(*code), None));
    status.attempts.drain(..status.attempts.len().saturating_sub(ATTEMPTS_KEPT - 1));
    status.attempts.push(DeliveryAttempt {
        at: at.into(),
        seconds: began.elapsed().as_secs_f64(),
        status: code,
        error,
    });
    let Err(miss) = result else {
        work.show(State::Succeeded, &status);
        return Ok(Outcome::Done { look_again: None });
    };
    services.metrics.failed("webhook_failed");
    let pause = pause_before_retry(work.now().since(tried_since), fastrand::f64()).filter(|_| miss.worth_retrying);
    tracing::warn!(error = miss.why, will_retry = pause.is_some(), "a webhook was not delivered");
    status.next_attempt_at = pause.map(|pause| (work.now() + pause).into());
    work.show(if pause.is_some() { State::Pending } else { State::Failed }, &status);
    pause.map_or(Ok(Outcome::Done { look_again: None }), |pause| Err(Halt::waiting("its next attempt", pause)))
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
