//! An HTTP client that knows nothing of Davit's types, so that tests see what users see.

use crate::{PATIENCE, text};
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use tokio::time::{Duration, Instant};

pub const ADMIN_KEY: &str = "lab-admin-key";
pub const SECRET_KEY: &str = "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";

#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub key: String,
    pub http: reqwest::Client,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.expect("the API answers");
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let body = response.text().await.unwrap();
        let body =
            serde_json::from_str(&body).unwrap_or_else(|_| panic!("{status} with a body that is not JSON: {body}"));
        Self { status, headers, body }
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{:#}", self.body);
        self.body
    }

    /// The resource, after checking that its job ended in `state`.
    #[track_caller]
    pub fn job_ended(self, state: &str) -> Value {
        assert!(
            matches!(self.status, 200 | 201) && self.body["job"]["state"] == state,
            "{}: {:#}",
            self.status,
            self.body
        );
        self.body
    }

    #[track_caller]
    pub fn succeeded(self) -> Value {
        self.job_ended("succeeded")
    }

    /// The problem document, after checking its form.
    #[track_caller]
    pub fn problem(self, status: u16, code: &str) -> Value {
        assert_eq!((self.status, self.body["code"].as_str()), (status, Some(code)), "{:#}", self.body);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert_eq!(self.body["status"], status);
        assert!(!text(&self.body["title"]).is_empty() && !text(&self.body["detail"]).is_empty());
        self.body
    }
}

impl Api {
    pub fn new(port: u16) -> Self {
        // workerd closes an idle connection after 5 s, which a test that is running the CLI does not notice.
        let http = reqwest::Client::builder()
            .pool_idle_timeout(Duration::from_secs(2))
            .no_proxy()
            .tls_certs_only([])
            .timeout(PATIENCE)
            .build()
            .unwrap();
        Self { url: format!("http://127.0.0.1:{port}"), key: ADMIN_KEY.into(), http }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(&self.key)
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path)).await
    }

    /// The body of a `GET` that must succeed.
    pub async fn read(&self, path: &str) -> Value {
        self.get(path).await.expect(200)
    }

    pub async fn post(&self, path: &str, body: &Value) -> Reply {
        Reply::to(self.request(Method::POST, path).json(body)).await
    }

    pub async fn put(&self, path: &str, body: &Value) -> Reply {
        Reply::to(self.request(Method::PUT, path).json(body)).await
    }

    /// A `POST` with no body.
    pub async fn call(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::POST, path)).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::DELETE, path)).await
    }

    /// Every item of a list, across its pages.
    pub async fn list(&self, path: &str) -> Vec<Value> {
        let (mut items, mut cursor) = (Vec::new(), None::<String>);
        loop {
            let page = Reply::to(self.request(Method::GET, path).query(&[("cursor", &cursor)])).await.expect(200);
            items.extend(page["items"].as_array().unwrap().iter().cloned());
            cursor = page["next_cursor"].as_str().map(Into::into);
            if cursor.is_none() {
                return items;
            }
        }
    }

    /// Reads `path` until `holds` is true of it.
    pub async fn watch(&self, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let began = Instant::now();
        loop {
            let reply = self.get(path).await;
            if reply.status == 200 && holds(&reply.body) {
                return reply.body;
            }
            assert!(began.elapsed() < PATIENCE, "gave up watching {path}: {:#}", reply.body);
            crate::pause_since(began).await;
        }
    }

    pub async fn until_state(&self, path: &str, state: &str) -> Value {
        self.watch(path, |resource| resource["state"] == state).await
    }

    /// The types of a resource's events, oldest first, without those of its jobs.
    pub async fn history(&self, resource: &str) -> Vec<String> {
        let events = self.list(&format!("/v1/events?resource={resource}&after=0-0")).await;
        events.iter().map(|event| text(&event["type"]).to_owned()).filter(|kind| !kind.starts_with("job.")).collect()
    }

    /// A client with a new key. The project must exist.
    pub async fn with_new_key(&self, project: &str, scope: &str) -> Self {
        let created = self.post("/v1/keys", &serde_json::json!({"project": project, "scope": scope})).await.expect(201);
        Self { key: text(&created["key"]).into(), ..self.clone() }
    }

    /// Creates a project, and answers with a client that is its admin.
    pub async fn tenant(&self, project: &str, spec: Value) -> Self {
        self.put(&format!("/v1/projects/{project}"), &spec).await.succeeded();
        self.with_new_key(project, "admin").await
    }

    pub async fn store_secret(&self, name: &str, value: &str) -> Value {
        self.put(&format!("/v1/secrets/{name}"), &serde_json::json!({"value": value})).await.succeeded()
    }

    /// The codes of the warnings in `/v1/status`.
    pub async fn warnings(&self) -> Vec<String> {
        self.read("/v1/status").await["warnings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|warning| text(&warning["code"]).into())
            .collect()
    }

    /// A task as `/v1/status` shows it.
    pub async fn task(&self, name: &str) -> Value {
        let status = self.read("/v1/status").await;
        status["tasks"].as_array().unwrap().iter().find(|task| task["name"] == name).cloned().unwrap_or_default()
    }

    /// The report of a task's pass that began after this call did.
    pub async fn next_pass(&self, name: &str) -> Value {
        let mut run = self.task(name).await["last_run"].clone();
        for _ in 0..2 {
            run = crate::eventually(name, async || {
                Some(self.task(name).await["last_run"].clone()).filter(|later| *later != run)
            })
            .await;
        }
        run["report"].clone()
    }

    /// Waits for the job in a write's answer.
    pub async fn job_of(&self, resource: &Value) -> Value {
        self.read(&format!("/v1/jobs/{}?wait=60s", text(&resource["job"]["id"]))).await
    }
}
