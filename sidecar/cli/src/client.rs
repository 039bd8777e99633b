//! The CLI's HTTP client.

use crate::args::WaitOptions;
use crate::profile::Profile;
use crate::refusal::Refusal;
use anyhow::{Context, Result, anyhow, bail};
use davit_shared::model::address::http_url;
use davit_shared::model::api::{Problem, Resource};
use davit_shared::model::id::random_secret;
use davit_shared::model::spec::Span;
use reqwest::{Method, RequestBuilder, StatusCode, Url};
use serde::de::DeserializeOwned;
use std::time::Duration;

/// Cloudflare's browser integrity check turns away a request that has no User-Agent.
pub const USER_AGENT: &str = concat!("davit/", env!("CARGO_PKG_VERSION"));
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const ANSWER_DEADLINE: Duration = Duration::from_secs(75);
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];
const LONGEST_ADVISED_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    /// An HTTP client with no deadline for the answer.
    http_without_timeout: reqwest::Client,
    pub url: Url,
    pub key: String,
    /// Whether results are printed as JSON.
    pub json: bool,
    /// The project to act in, if not the key's own.
    pub project: Option<String>,
}

impl Client {
    /// Without `url` or `key`, those of a [`Profile`] are used.
    pub fn new(url: Option<String>, key: Option<String>, json: bool) -> Result<Self> {
        let profiles = Profile::all();
        let url = url.or_else(|| Some(profiles.first()?.url.clone()));
        let url = url.context("there is no API to talk to. Run `davit dev`, or set DAVIT_URL and DAVIT_KEY")?;
        // A profile's key is sent to no other server.
        let key = key.or_else(|| Some(profiles.into_iter().find(|it| it.url == url.trim_end_matches('/'))?.key));
        let http = || reqwest::Client::builder().user_agent(USER_AGENT).connect_timeout(CONNECT_DEADLINE);
        Ok(Self {
            url: http_url(&url).context("DAVIT_URL: must begin with http:// or https://")?,
            key: key.context("DAVIT_KEY is not set")?,
            http: http().read_timeout(ANSWER_DEADLINE).build()?,
            http_without_timeout: http().build()?,
            json,
            project: None,
        })
    }

    /// The key is in the fragment, which a browser sends to no server.
    pub fn dashboard(&self) -> Url {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().push("");
        let query = url.query_pairs_mut().clear().append_pair("key", &self.key).finish().query().map(String::from);
        url.set_fragment(query.as_deref());
        url.set_query(None);
        url
    }

    /// A request under `/v1`. A write gets an idempotency key, which makes it safe to send again.
    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        self.request_by(&self.http, method, path)
    }

    /// A request with no deadline for its answer, since a command or a file may take any length of time.
    pub fn slow_request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        self.request_by(&self.http_without_timeout, method, path)
    }

    fn request_by(&self, http: &reqwest::Client, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        // Sandboxes are printed as `sandbox/NAME`, so that is what gets pasted.
        let path = path.iter().map(|part| part.strip_prefix("sandbox/").unwrap_or(part));
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().push("v1").extend(path);
        let request = http.request(method.clone(), url).bearer_auth(&self.key).query(&[("project", &self.project)]);
        if method == Method::GET { request } else { request.header("idempotency-key", random_secret()) }
    }

    pub fn get(&self, path: &[&str]) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    pub async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let body = self.open(request).await?.bytes().await?;
        serde_json::from_slice(&body).with_context(|| format!("{} did not answer as Davit's API does", self.url))
    }

    /// Sends a write, and waits for its job. Only what the job is waiting for is printed.
    pub async fn settle(&self, request: RequestBuilder, patience: Duration) -> Result<()> {
        let Some(job) = self.send::<Resource>(request).await?.job else { return Ok(()) };
        crate::follow::quietly(self, job, &WaitOptions { detach: false, timeout: Span(patience) }).await
    }

    /// A successful response, with its body still to be read.
    pub async fn open(&self, request: RequestBuilder) -> Result<reqwest::Response> {
        let mut pauses = RETRY_PAUSES.into_iter();
        let response = loop {
            let sent = request.try_clone().context("DAVIT_KEY has characters that a header cannot hold")?.send().await;
            let advised = sent.as_ref().map_or(Some(Duration::ZERO), retry_after);
            match pauses.next().zip(advised) {
                Some((pause, advised)) => {
                    if !advised.is_zero() {
                        crate::output::progress(&format!("davit: too many requests; waiting {} s", advised.as_secs()));
                    }
                    tokio::time::sleep(pause.max(advised)).await;
                }
                None => break sent,
            }
        };
        let response = response.map_err(|error| {
            let cause = anyhow::Error::from(error);
            anyhow!("cannot reach {} ({}). Is `davit dev` running, or DAVIT_URL right?", self.url, cause.root_cause())
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        match response.json::<Problem>().await {
            Ok(problem) => Err(Refusal(problem).into()),
            Err(_) => bail!("{} answered {status}", self.url),
        }
    }
}

/// How long to wait, if the API says that a short wait may help.
fn retry_after(response: &reqwest::Response) -> Option<Duration> {
    match response.status() {
        StatusCode::SERVICE_UNAVAILABLE => Some(Duration::ZERO),
        StatusCode::TOO_MANY_REQUESTS => {
            let seconds = response.headers().get("retry-after")?.to_str().ok()?.parse().ok()?;
            Some(Duration::from_secs(seconds)).filter(|wait| *wait <= LONGEST_ADVISED_PAUSE)
        }
        _ => None,
    }
}
