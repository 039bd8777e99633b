//! Makes one attempt at a delivery.

use super::{Guard, guard, signature};
use davit_shared::model::time::Moment;
use reqwest::Url;
use std::sync::Arc;
use std::time::Duration;

const ANSWER_DEADLINE: Duration = Duration::from_secs(15);

/// A client for webhook receivers: [`HttpSender`], or the simulation's.
#[async_trait::async_trait]
pub trait Sender: Send + Sync {
    /// Signs with each of `keys`, and answers with the receiver's status. The receiver's body is never read.
    async fn post(&self, url: Url, id: &str, body: String, keys: &[String]) -> Result<u16, SendError>;
}

/// Why an attempt failed.
pub struct SendError {
    pub(super) why: String,
    pub(super) status: Option<u16>,
    pub(super) worth_retrying: bool,
}

impl SendError {
    pub fn new(why: impl ToString, worth_retrying: bool) -> Self {
        Self { why: why.to_string(), status: None, worth_retrying }
    }
}

pub struct HttpSender {
    guard: Guard,
    http: reqwest::Client,
}

impl HttpSender {
    pub fn new(guard: Guard) -> reqwest::Result<Self> {
        // A proxy or a redirect would dial an address that the guard never saw.
        let http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        let http = http.dns_resolver(Arc::new(guard.clone())).timeout(ANSWER_DEADLINE).user_agent("davit-webhooks");
        Ok(Self { guard, http: http.build()? })
    }
}

#[async_trait::async_trait]
impl Sender for HttpSender {
    async fn post(&self, url: Url, id: &str, body: String, keys: &[String]) -> Result<u16, SendError> {
        self.guard.check_literal(&url).map_err(|barred| SendError::new(barred, false))?;
        let timestamp = Moment::now().0 / 1000;
        let mut request = self.http.post(url).header("content-type", "application/json");
        request = request.header("webhook-id", id).header("webhook-timestamp", timestamp);
        if let Some(signatures) =
            signature::header(keys, id, timestamp, &body).map_err(|why| SendError::new(why, true))?
        {
            request = request.header("webhook-signature", signatures);
        }
        let status = request.body(body).send().await.map_err(describe)?.status();
        if status.is_success() {
            return Ok(status.as_u16());
        }
        let note = if status.is_redirection() { "; redirects are not followed" } else { "" };
        Err(SendError {
            status: Some(status.as_u16()),
            ..SendError::new(format!("the receiver answered {status}{note}"), true)
        })
    }
}

/// Describes the error without the URL, which can hold a token.
fn describe(error: reqwest::Error) -> SendError {
    if error.is_timeout() {
        return SendError::new(format!("no answer in {} s", ANSWER_DEADLINE.as_secs()), true);
    }
    let error = anyhow::Error::from(error.without_url());
    SendError::new(error.root_cause(), !error.root_cause().is::<guard::Barred>())
}
