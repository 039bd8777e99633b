//! Someone who makes random requests of every kind, and remembers what they were promised.

use crate::stack::with;
use crate::text;
use fastrand::Rng;
use reqwest::Method;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::{Instant, sleep};

pub const NODES: [&str; 3] = ["n1", "n2", "n3"];
const PATIENCE: Duration = Duration::from_secs(1800);

/// A transport to the API. It answers with the status and the body.
pub trait ApiTransport {
    fn send(&self, method: Method, path: &str, body: &Value, key: &str) -> impl Future<Output = (u16, Value)>;
}

pub struct User<W> {
    pub way: W,
    /// Every job that was acknowledged.
    pub jobs: Vec<String>,
    rng: Rng,
    /// The registry prefix of the images `web:1` and `web:2`.
    registry: String,
    /// The label that each resource was last given, by its path; `None` if the resource was deleted.
    promised: BTreeMap<String, Option<String>>,
}

impl<W: ApiTransport> User<W> {
    pub fn new(way: W, rng: Rng, registry: &str) -> Self {
        Self { way, jobs: Vec::new(), rng, registry: registry.into(), promised: BTreeMap::new() }
    }

    /// Sends a request, and sends it again with the same idempotency key while Redis is unavailable.
    pub async fn ask(&self, method: Method, path: &str, body: Value) -> (u16, Value) {
        let (key, began) = (davit_shared::model::id::random_secret(), Instant::now());
        loop {
            match self.way.send(method.clone(), &format!("/v1/{path}"), &body, &key).await {
                (503, _) if began.elapsed() < PATIENCE => sleep(Duration::from_millis(500)).await,
                (status @ (400 | 500..), problem) => panic!("{method} {path}: {status} {problem}"),
                answer => return answer,
            }
        }
    }

    /// Sends a request that must be accepted.
    pub async fn write(&self, method: Method, path: &str, body: Value) -> Value {
        let (status, answer) = self.ask(method, path, body).await;
        assert!(status < 300, "{path}: {answer}");
        answer
    }

    pub async fn read(&self, path: &str) -> Value {
        self.write(Method::GET, path, Value::Null).await
    }

    pub async fn list(&self, plural: &str) -> Vec<Value> {
        let first = format!("{plural}{}limit=200", if plural.contains('?') { '&' } else { '?' });
        let (mut page, mut all) = (self.read(&first).await, Vec::new());
        loop {
            all.append(page["items"].as_array_mut().unwrap());
            let Some(cursor) = page["next_cursor"].as_str() else { return all };
            page = self.read(&format!("{first}&cursor={cursor}")).await;
        }
    }

    /// Waits until `look` succeeds. Its error says what is still amiss.
    pub async fn until(&self, look: impl AsyncFn() -> Result<(), String>) {
        let began = Instant::now();
        while let Err(amiss) = look().await {
            assert!(began.elapsed() < PATIENCE, "it never came to rest: {amiss}");
            sleep((began.elapsed() / 2).max(Duration::from_secs(1))).await;
        }
    }

    pub async fn until_jobs_end(&self) {
        self.until(async || {
            let unfinished = [self.list("jobs?state=queued").await, self.list("jobs?state=running").await].concat();
            let Some(job) = unfinished.first() else { return Ok(()) };
            let plural =
                davit_shared::model::vocabulary::Kind::from(text(&job["resource"]["kind"]).to_owned()).plural();
            let path = format!("{plural}/{}", text(&job["resource"]["id"]));
            Err(format!("{:#}", self.ask(Method::GET, &path, Value::Null).await.1))
        })
        .await;
    }

    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    pub fn server(&self, tag: u8) -> Value {
        json!({
            "image": format!("{}web:{tag}", self.registry), "ports": [8080], "health": {"tcp": {"port": 8080}},
            "resources": {"cpu": "10m", "memory": "32Mi"}, "stop": {"timeout": "1s"},
        })
    }

    /// A server's spec, which now and then is broken.
    fn any_server(&mut self) -> Value {
        let tag = self.one_of(&[1, 1, 2]);
        let flaw = match self.rng.u8(..12) {
            0 => json!({"command": "exit 1"}),
            1 => json!({"image": format!("{}none:1", self.registry)}),
            _ => json!({}),
        };
        with(self.server(tag), flaw)
    }

    /// The first word of a sandbox's name says what it is like. A sandbox whose name begins with `pin` is never
    /// updated.
    fn sandbox(&mut self, kind: &str) -> Value {
        let volumes = json!([{"name": "data", "path": "/data", "backup": {"every": "20s", "keep": 2}}]);
        let idle = json!({"after": "30s", "action": self.one_of(&["pause", "stop", "archive"])});
        match kind {
            "keep" => with(self.any_server(), json!({"volumes": volumes, "idle": idle})),
            "bare" => with(self.any_server(), json!({"idle": idle, "env": {"N": self.rng.u8(..2)}})),
            "roam" => with(self.any_server(), json!({"reschedule": true, "secrets": {"KEY": "key"}})),
            "brief" => with(self.any_server(), json!({"ttl": "15s"})),
            "warm" => json!({"template": "pool"}),
            _ => self.server(1),
        }
    }

    fn flow(&mut self) -> Value {
        let image = format!("{}web:1", self.registry);
        let mut step = |id: &str, after: &[&str]| {
            let (command, volumes) =
                (self.one_of(&["sleep 2", "sleep 2", "sleep 2", "exit 1"]), json!([{"name": "w", "path": "/w"}]));
            json!({
                "id": id, "stage": "all", "depends_on": after, "image": image, "command": command, "volumes": volumes,
                "resources": {"cpu": "10m", "memory": "32Mi"},
            })
        };
        json!({"steps": [step("a", &[]), step("b", &["a"]), step("c", &["a"])]})
    }

    fn next_request(&mut self) -> (Method, String, Value) {
        let kind = self.one_of(&["keep", "keep", "bare", "pin", "roam", "brief", "warm"]);
        let (sandbox, service) =
            (format!("sandboxes/{kind}-{}", self.rng.u8(..2)), format!("services/s{}", self.rng.u8(..2)));
        let post = |path: String| (Method::POST, path, Value::Null);
        match self.rng.u8(..40) {
            0..=10 => (Method::PUT, sandbox, self.sandbox(kind)),
            11 => (Method::POST, format!("{sandbox}/fork"), json!({"name": format!("fork-{}", self.rng.u8(..2))})),
            12..=20 => {
                let verb = self.one_of(&["stop", "start", "start", "restart", "pause", "resume", "archive", "recover"]);
                post(format!("{sandbox}/{verb}"))
            }
            21 | 22 => (Method::DELETE, sandbox, Value::Null),
            23..=26 => {
                let strategy = self.one_of(&["rolling", "bluegreen"]);
                let deploy = json!({"strategy": strategy, "health_timeout": "20s", "drain_timeout": "1s"});
                (
                    Method::PUT,
                    service,
                    with(self.any_server(), json!({"replicas": self.rng.u8(1..3), "deploy": deploy})),
                )
            }
            27 | 28 => post(format!("{service}/{}", self.one_of(&["stop", "start", "restart", "rollback"]))),
            29 => (Method::DELETE, service, Value::Null),
            30 | 31 => (Method::POST, "flows".into(), self.flow()),
            32 | 33 => {
                (Method::PUT, "templates/pool".into(), with(self.any_server(), json!({"pool": {"min": 1, "max": 2}})))
            }
            34 => post("templates/pool/rollout".into()),
            35 => (Method::PUT, "schedules/often".into(), json!({"cron": "* * * * *", "run": {"flow": self.flow()}})),
            36 => (Method::PUT, "secrets/key".into(), json!({"value": format!("value-{}", self.rng.u8(..))})),
            37 | 38 => post(format!("nodes/{}/{}", self.one_of(&NODES), self.one_of(&["drain", "cordon", "uncordon"]))),
            _ => post(format!("jobs/{}/cancel", self.jobs.last().map_or("job_none", String::as_str))),
        }
    }

    pub async fn act(&mut self) {
        let (method, path, mut body) = self.next_request();
        let is_watched = (path.starts_with("sandboxes/") || path.starts_with("services/")) && !path.contains("brief");
        let label = (is_watched && method == Method::PUT).then(|| self.jobs.len().to_string());
        if let Some(label) = &label {
            body["labels"] = json!({"request": label});
        }
        let (status, answer) = self.ask(method.clone(), &path, body).await;
        assert!(answer["code"] != "invalid_spec", "{path}: {answer}");
        if status < 300 {
            self.jobs.extend(answer["job"]["id"].as_str().map(String::from));
            if is_watched && method != Method::POST {
                self.promised.insert(path, label);
            }
        }
    }

    /// Call this once the faults are over. It leaves nothing that starts work by itself, and checks that no request was
    /// lost.
    pub async fn come_to_rest(&self) {
        for node in NODES {
            let path = format!("nodes/{node}");
            self.write(Method::POST, &format!("{path}/uncordon"), Value::Null).await;
            let spec = with(self.read(&path).await["spec"].take(), json!({"capacity": {"slots": 100}}));
            self.write(Method::PUT, &path, spec).await;
        }
        self.ask(Method::DELETE, "schedules/often", Value::Null).await;
        self.ask(Method::DELETE, "templates/pool", Value::Null).await;
        self.until_jobs_end().await;
        for job in &self.jobs {
            assert!(self.read(&format!("jobs/{job}")).await["finished_at"].is_string(), "{job} has not ended");
        }
        for (path, label) in &self.promised {
            let (_, found) = self.ask(Method::GET, path, Value::Null).await;
            assert_eq!(found["labels"]["request"].as_str(), label.as_deref(), "{path} is not as last acknowledged");
        }
    }

    pub async fn delete_everything(&self) {
        for plural in ["sandboxes", "services", "flows"] {
            for resource in self.list(plural).await {
                self.write(Method::DELETE, &format!("{plural}/{}", text(&resource["id"])), Value::Null).await;
            }
        }
    }
}
