//! Calls to Nomad's HTTP API, and what their failures mean.

use davit_runtime::{Fault, FaultKind};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tokio::time::{Instant, sleep};

const DEADLINE: Duration = Duration::from_secs(15);
/// A call is repeated for this long while Nomad is out of reach, to ride out an election or a server's restart. A server
/// that is starting also refuses tokens that it has yet to load. Every call is safe to repeat.
const REPEATED_FOR: Duration = Duration::from_secs(5);
const BETWEEN_REPEATS: Duration = Duration::from_millis(500);
const MAX_MESSAGE_CHARACTERS: usize = 500;

/// The ACL rule that a call needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    ReadNodes,
    MountVolumes,
    /// A capability in the namespace.
    Namespace(&'static str),
    /// A capability on Davit's Variables.
    Variables(&'static str),
}

impl Rule {
    pub const LIST_JOBS: Self = Self::Namespace("list-jobs");
    pub const READ_JOB: Self = Self::Namespace("read-job");
    pub const SUBMIT_JOB: Self = Self::Namespace("submit-job");
    pub const READ_LOGS: Self = Self::Namespace("read-logs");
    pub const SIGNAL: Self = Self::Namespace("alloc-lifecycle");
    pub const READ_VOLUMES: Self = Self::Namespace("host-volume-read");
    pub const CREATE_VOLUMES: Self = Self::Namespace("host-volume-create");
    pub const DELETE_VOLUMES: Self = Self::Namespace("host-volume-delete");

    /// The rule as a policy would have it.
    pub fn in_policy(self, namespace: &str) -> String {
        let path = crate::variables::PATTERN;
        match self {
            Self::ReadNodes => r#"node { policy = "read" }"#.into(),
            Self::MountVolumes => r#"host_volume "davit-*" { policy = "write" }"#.into(),
            Self::Namespace(name) => format!(r#"namespace "{namespace}" {{ capabilities = ["{name}"] }}"#),
            Self::Variables(name) => {
                format!(
                    r#"namespace "{namespace}" {{ variables {{ path "{path}" {{ capabilities = ["{name}"] }} }} }}"#
                )
            }
        }
    }
}

/// What a read found, and the index that a blocking query can wait past.
pub struct Indexed<T> {
    pub value: T,
    pub index: u64,
}

#[derive(Clone)]
pub struct Api {
    http: Client,
    base: Url,
    namespace: String,
    was_denied: Arc<AtomicBool>,
}

pub struct Call<'a> {
    api: &'a Api,
    request: RequestBuilder,
    rule: Rule,
    deadline: Option<Duration>,
}

impl Api {
    pub fn new(http: Client, base: Url, namespace: &str) -> Self {
        Self { http, base, namespace: namespace.into(), was_denied: Arc::default() }
    }

    /// Whether Nomad has refused the token, which may have a newer value by now.
    pub fn was_denied(&self) -> bool {
        self.was_denied.load(Ordering::Relaxed)
    }

    /// `path` follows `/v1/`.
    pub fn call(&self, method: Method, path: &str, rule: Rule) -> Call<'_> {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("it is an HTTP URL").pop_if_empty().push("v1").extend(path.split('/'));
        let request = self.http.request(method, url).query(&[("namespace", &self.namespace)]);
        Call { api: self, request, rule, deadline: Some(DEADLINE) }
    }

    pub fn get(&self, path: &str, rule: Rule) -> Call<'_> {
        self.call(Method::GET, path, rule)
    }
}

pub fn unreachable(error: reqwest::Error) -> Fault {
    let kind = if error.is_timeout() && !error.is_connect() { FaultKind::TimedOut } else { FaultKind::Unreachable };
    Fault::new(kind, format!("Nomad did not answer: {}", anyhow::Error::from(error).root_cause()))
}

/// The parser's own error would quote the answer, which can hold a secret.
pub fn unreadable<T>(_: T) -> Fault {
    Fault::new(FaultKind::Cluster, "Nomad's answer could not be read")
}

impl Call<'_> {
    pub fn query(self, name: &str, value: impl ToString) -> Self {
        Self { request: self.request.query(&[(name, value.to_string())]), ..self }
    }

    pub fn body(self, body: &impl Serialize) -> Self {
        Self { request: self.request.json(body), ..self }
    }

    /// Makes it a blocking query, which is answered once something has changed since `index`, or after `patience`.
    pub fn after(self, index: u64, patience: Duration) -> Self {
        // Nomad adds up to a sixteenth to the wait.
        let deadline = Some(DEADLINE + patience + patience / 16);
        Self { deadline, ..self.query("index", index).query("wait", format!("{}ms", patience.as_millis().max(1))) }
    }

    /// For a stream, whose reader sets the deadlines.
    pub fn without_deadline(self) -> Self {
        Self { deadline: None, ..self }
    }

    /// The answer, if it is a success, a 404 or a 409.
    pub async fn send(self) -> Result<Response, Fault> {
        let began = Instant::now();
        loop {
            match self.send_once().await {
                Err(Fault { kind: FaultKind::Unreachable | FaultKind::Denied, .. })
                    if began.elapsed() < REPEATED_FOR =>
                {
                    sleep(BETWEEN_REPEATS).await
                }
                answer => {
                    let is_denied = answer.as_ref().is_err_and(|fault| fault.kind == FaultKind::Denied);
                    self.api.was_denied.fetch_or(is_denied, Ordering::Relaxed);
                    return answer;
                }
            }
        }
    }

    async fn send_once(&self) -> Result<Response, Fault> {
        let request = self.request.try_clone().expect("no body is a stream");
        let request = self.deadline.into_iter().fold(request, RequestBuilder::timeout);
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        if status.is_success() || matches!(status, StatusCode::NOT_FOUND | StatusCode::CONFLICT) {
            return Ok(response);
        }
        let said: String =
            response.text().await.unwrap_or_default().trim().chars().take(MAX_MESSAGE_CHARACTERS).collect();
        Err(if status == StatusCode::FORBIDDEN || said.contains("Permission denied") || said.contains("ACL token") {
            let rule = self.rule.in_policy(&self.api.namespace);
            Fault::new(FaultKind::Denied, format!("Nomad refused the token, which must be valid and allow `{rule}`"))
        } else if status == StatusCode::TOO_MANY_REQUESTS {
            Fault::new(
                FaultKind::Unreachable,
                "Nomad has too many connections from here; raise its `http_max_conns_per_client`",
            )
        } else if said.contains("No cluster leader") || matches!(status.as_u16(), 502..=504) {
            Fault::new(FaultKind::Unreachable, format!("Nomad is not available: {said}"))
        } else {
            Fault::new(FaultKind::Cluster, format!("Nomad answered {}: {said}", status.as_u16()))
        })
    }

    /// `None` for a 404 or a 409.
    pub async fn try_read<T: DeserializeOwned>(self) -> Result<Option<Indexed<T>>, Fault> {
        let response = self.send().await?;
        if !response.status().is_success() {
            return Ok(None);
        }
        let index = response.headers().get("x-nomad-index").and_then(|index| index.to_str().ok()?.parse().ok());
        let value = serde_json::from_slice(&response.bytes().await.map_err(unreachable)?).map_err(unreadable)?;
        Ok(Some(Indexed { value, index: index.unwrap_or(0) }))
    }

    pub async fn find<T: DeserializeOwned>(self) -> Result<Option<T>, Fault> {
        Ok(self.try_read().await?.map(|found| found.value))
    }

    /// Reads a list, which Nomad gives as null when it is empty.
    pub async fn list<T: DeserializeOwned>(self) -> Result<Indexed<Vec<T>>, Fault> {
        let missing = || Fault::new(FaultKind::Cluster, "what answers at `nomad.address` is not Nomad 1.11 or later");
        let Indexed::<Option<Vec<T>>> { value, index } = self.try_read().await?.ok_or_else(missing)?;
        Ok(Indexed { value: value.unwrap_or_default(), index })
    }
}
