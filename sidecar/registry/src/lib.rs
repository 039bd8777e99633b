//! What drivers share in dealing with image registries.
//!
//! - `look_up` asks a registry what a tag points to, by a [`Route`] that the driver gives.
//! - `rate_limits` keeps a registry that has answered 429 from being asked again too soon.

mod look_up;
mod rate_limits;

pub use look_up::{Answer, DOCKER_HUB, Route, locate, look_up};

use davit_runtime::{Credentials, Fault, FaultKind};
use davit_shared::model::spec::Image;
use rate_limits::Allowance;

/// The digest that `ask` finds. `ask` is not awaited while the registry's rate limit lasts.
pub async fn digest_within_limits(
    image: &Image,
    credentials: Option<&Credentials>,
    ask: impl Future<Output = Result<Answer, Fault>>,
) -> Result<String, Fault> {
    let allowance = Allowance::of(image, credentials);
    if !allowance.is_paused() {
        match ask.await? {
            Answer::Digest(digest) => {
                allowance.resume();
                return Ok(digest);
            }
            Answer::RateLimited { retry_after } => allowance.pause(retry_after),
            Answer::Refused(status) => {
                return Err(Fault::new(FaultKind::ImageRefused, format!("the registry of {image} answered {status}")));
            }
        }
    }
    Err(Fault::new(FaultKind::RateLimited, format!("the registry of {image} has reached its rate limit")))
}

/// Classifies a failed pull by its message, which is in the words of the registry or of Docker's image store.
pub fn kind_of_failed_pull(message: &str) -> FaultKind {
    const REFUSALS: &[&str] = &[
        "not found",
        "manifest unknown",
        "name unknown",
        "denied",
        "unauthorized",
        "authentication required",
        "403 forbidden",
        "no basic auth",
        "no matching manifest",
    ];
    const RATE_LIMITS: &[&str] = &["toomanyrequests", "too many requests", "rate limit"];
    let message = message.to_lowercase();
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    match (mentions(RATE_LIMITS), mentions(REFUSALS)) {
        (true, _) => FaultKind::RateLimited,
        (_, true) => FaultKind::ImageRefused,
        _ => FaultKind::PullFailed,
    }
}
