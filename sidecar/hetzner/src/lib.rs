//! A small client for Hetzner Cloud. It makes each call once: whoever asks keeps the back-off, where it outlasts
//! the process.
//!
//! - `client`: HTTP, and the rate limit.
//! - `calls`: the operations that Davit uses.
//! - `model`: the few fields that Davit reads, so that Hetzner dropping another field breaks nothing.

pub mod calls;
mod client;
mod model;

pub use client::Client;
pub use model::{Action, Firewall, Labels, Pricing, Rule, Server, ServerType};

use reqwest::Method;
use serde_json::Value;

/// Davit's own error code, for when no answer came.
pub const NO_ANSWER: &str = "no_answer";

#[derive(Clone, Debug)]
pub struct Call {
    pub method: Method,
    pub path: String,
    pub query: Vec<(&'static str, String)>,
    pub body: Option<Value>,
}

/// A client for Hetzner: [`Client`], or the simulation's.
#[async_trait::async_trait]
pub trait Api: Send + Sync {
    async fn send(&self, call: Call) -> Result<Value, Error>;

    /// Whether so little of the hourly allowance is left that routine calls should wait.
    fn is_short_of_calls(&self) -> bool;
}

#[async_trait::async_trait]
impl Cloud<Error> for &dyn Api {
    async fn call(&mut self, call: Call) -> Result<Value, Error> {
        self.send(call).await
    }
}

/// The API as `calls` uses it. Under a lease, a call can also fail with the caller's own error before it is sent.
#[async_trait::async_trait]
pub trait Cloud<E>: Send {
    async fn call(&mut self, call: Call) -> Result<Value, E>;
}

/// How a [`Cloud`] fails: with Hetzner's [`Error`], or for a reason of the caller's own.
pub trait CallError: From<Error> + Send {
    fn hetzner_error(&self) -> Option<&Error>;
}

impl CallError for Error {
    fn hetzner_error(&self) -> Option<&Error> {
        Some(self)
    }
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, thiserror::Error)]
#[error("{message} ({code})")]
pub struct Error {
    pub code: String,
    pub message: String,
}

/// What an error calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// The call may have taken effect, so look before asking again.
    Retry,
    /// Wait for the action that is running.
    Wait,
    /// Try another type or location.
    Elsewhere,
    /// The name is taken, perhaps by what we asked for earlier.
    Adopt,
    /// Only Hetzner can raise the limit.
    Quota,
    /// Only the user can mend the cause.
    None,
}

impl Error {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into() }
    }

    /// An unknown code is taken to mean that the call's effect is unclear.
    pub fn remedy(&self) -> Remedy {
        match self.code.as_str() {
            "locked" => Remedy::Wait,
            _ if self.is_sold_out() => Remedy::Elsewhere,
            "uniqueness_error" => Remedy::Adopt,
            "resource_limit_exceeded" => Remedy::Quota,
            "unauthorized"
            | "forbidden"
            | "token_readonly"
            | "invalid_input"
            | "protected"
            | "not_found"
            | "json_error"
            | "unsupported_error"
            | "deprecated_api_endpoint" => Remedy::None,
            _ => Remedy::Retry,
        }
    }

    pub fn is_sold_out(&self) -> bool {
        matches!(self.code.as_str(), "resource_unavailable" | "placement_error")
    }

    /// The remedy for an error in making a server. Hetzner has no code of its own for several refusals that concern
    /// only one type or location, so those refusals are told by their words.
    pub fn remedy_for_order(&self) -> Remedy {
        let message = self.message.to_lowercase().replace('_', " ");
        let mentions = |words: &[&str]| words.iter().any(|word| message.contains(word));
        match self.code.as_str() {
            "invalid_server_type" | "no_subnet_available" => Remedy::Elsewhere,
            "invalid_input" if mentions(&["server type", "location", "architecture", "disk"]) => Remedy::Elsewhere,
            "resource_limit_exceeded" if mentions(&["core"]) => Remedy::Elsewhere,
            _ => self.remedy(),
        }
    }

    /// Whether any other call would fare the same.
    pub fn stops_all_calls(&self) -> bool {
        matches!(self.code.as_str(), "rate_limit_exceeded" | "unauthorized" | NO_ANSWER)
    }
}
