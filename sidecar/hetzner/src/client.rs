use crate::{Api, Call, Error, NO_ANSWER};
use reqwest::header::HeaderMap;
use reqwest::{Url, redirect};
use serde::Deserialize;
use serde_json::Value;
use std::sync::Mutex;
use std::time::Duration;
use tokio::time::Instant;

const DEADLINE: Duration = Duration::from_secs(20);
/// The share of the hourly limit that routine calls leave for purchases, deletes and the user's other tools.
const RESERVE: f64 = 0.2;

#[derive(Deserialize)]
struct Refusal {
    error: Explanation,
}

#[derive(Deserialize)]
struct Explanation {
    code: String,
    message: String,
    #[serde(default)]
    details: Value,
}

impl Explanation {
    /// The message of an `invalid_input` may only name the field, and its details then have the cause.
    fn in_full(&self) -> String {
        let each = |list: &Value| list.as_array().cloned().unwrap_or_default();
        let mut text = self.message.clone();
        for field in each(&self.details["fields"]) {
            for cause in each(&field["messages"]).iter().filter_map(Value::as_str) {
                text += &format!("; {}: {cause}", field["name"].as_str().unwrap_or_default());
            }
        }
        text
    }
}

pub struct Client {
    http: reqwest::Client,
    endpoint: Url,
    token: String,
    /// Until when less than the reserve is left of the hourly limit.
    short_until: Mutex<Option<Instant>>,
}

impl Client {
    pub fn new(endpoint: Url, token: String) -> reqwest::Result<Self> {
        let agent = concat!("davit/", env!("CARGO_PKG_VERSION"));
        let http = reqwest::Client::builder().timeout(DEADLINE).redirect(redirect::Policy::none()).user_agent(agent);
        Ok(Self { http: http.build()?, endpoint, token, short_until: Mutex::default() })
    }

    /// The allowance refills evenly. `RateLimit-Reset` is when it will be whole, which is far too long to wait.
    fn note_allowance(&self, headers: &HeaderMap) {
        let count = |name: &str| headers.get(name)?.to_str().ok()?.parse::<u32>().ok().map(f64::from);
        if let Some((remaining, limit)) = count("ratelimit-remaining").zip(count("ratelimit-limit")) {
            let refill = Duration::try_from_secs_f64((RESERVE - remaining / limit) * 3600.0);
            *self.short_until.lock().expect("no holder panics") = refill.ok().map(|refill| Instant::now() + refill);
        }
    }
}

#[async_trait::async_trait]
impl Api for Client {
    fn is_short_of_calls(&self) -> bool {
        self.short_until.lock().expect("no holder panics").is_some_and(|until| until > Instant::now())
    }

    async fn send(&self, Call { method, path, query, body }: Call) -> Result<Value, Error> {
        let silent = |error: reqwest::Error| {
            let cause = anyhow::Error::from(error.without_url());
            Error::new(NO_ANSWER, format!("Hetzner did not answer: {}", cause.root_cause()))
        };
        let url = format!("{}{path}", self.endpoint.as_str().trim_end_matches('/'));
        let mut request = self.http.request(method, url).bearer_auth(&self.token).query(&query);
        if let Some(body) = &body {
            request = request.json(body);
        }
        let response = request.send().await.map_err(silent)?;
        self.note_allowance(response.headers());
        let (status, bytes) = (response.status(), response.bytes().await.map_err(silent)?);
        // A proxy's 404 must not pass for Hetzner's `not_found`.
        let foreign = |_| Error::new(NO_ANSWER, format!("HCLOUD_ENDPOINT answered {status}, but not as Hetzner does"));
        match status.is_success() {
            true if bytes.is_empty() => Ok(Value::Null),
            true => serde_json::from_slice(&bytes).map_err(foreign),
            false => {
                let Refusal { error } = serde_json::from_slice(&bytes).map_err(foreign)?;
                Err(Error::new(&error.code, format!("Hetzner says: {}", error.in_full().replace(&self.token, "…"))))
            }
        }
    }
}
