//! The same calls on 1,000 in-memory nodes with 100,000 sandboxes, and on a tenth of each. The real engine fills both.

use crate::{contest, millis, timed};
use davit_controllers::Engine;
use davit_controllers::tasks::retention;
use davit_redis::RedisLink;
use davit_shared::model::api::SidecarIdentity;
use davit_shared::store::{Changes, ClaimRequest, GatewayReport, LEASE, Limits, Outcome, Store};
use davit_tests::lab::{Lab, Redis};
use davit_tests::sim::machine::Machines;
use davit_tests::sim::{self, Router};
use davit_tests::user::ApiTransport;
use futures_util::{StreamExt, stream};
use reqwest::Method;
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

const EACH: usize = 100;
const CALLS: usize = 501;
const EXPIRING: usize = 1000;
const RATIO: f64 = 1.5;
const SLOW_MS: f64 = 10.0;

struct Site {
    redis: Redis,
    store: Store,
    router: Router,
    machines: Arc<Machines>,
    sandboxes: usize,
}

impl Site {
    async fn call(&self, method: Method, path: &str, body: Value) -> Value {
        let (status, answer) = self.router.send(method, &format!("/v1/{path}"), &body, "").await;
        assert!(status < 300, "{answer}");
        answer
    }

    async fn create(&self, name: String) {
        let spec = json!({
            "image": "web:1", "ports": [8080], "health": {"tcp": {"port": 8080}}, "labels": {"customer": name},
            "resources": {"cpu": "10m", "memory": "32Mi"},
        });
        self.call(Method::PUT, &format!("sandboxes/{name}"), spec).await;
    }

    async fn until_count(&self, kind: &str, count: usize) {
        while self.store.counts().await.unwrap().get(kind).is_none_or(|found| *found < count as i64) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    fn engine(&self) -> Engine {
        let services = sim::services(self.store.clone(), &self.machines);
        Engine::new(services, RedisLink::new(redis::Client::open(self.redis.url()).unwrap()))
    }

    async fn filled(lab: &Lab, nodes: usize) -> Self {
        // A rewrite of the append-only file forks, which would be counted against whichever script was running.
        let redis = Redis::start_with(lab, &["--auto-aof-rewrite-percentage", "0"]).await;
        let machines = Arc::new(Machines::with_slots(EACH));
        let (store, router) = (redis.store(), Router::over(redis.store()));
        let site = Self { store, router, redis, machines, sandboxes: nodes * EACH };
        let _engine = sim::run(site.engine());
        for name in (0..nodes).map(|index| format!("n{index}")) {
            site.machines.boot(&name);
            site.call(
                Method::PUT,
                &format!("nodes/{name}"),
                json!({"ssh": {"host": name}, "capacity": {"slots": EACH}}),
            )
            .await;
        }
        site.until_count("node:healthy", nodes).await;
        for first in (0..site.sandboxes).step_by(1000) {
            stream::iter(first..first + 1000).for_each_concurrent(8, |index| site.create(format!("s{index}"))).await;
            site.until_count("sandbox:ready", first + 1000).await;
        }
        site
    }

    /// Runs the scripts that work in batches: a new gateway reads every route, and many sandboxes expire at once and
    /// are erased.
    async fn sweep(&self) {
        let (report, mut cursor) = (GatewayReport::default(), Some(0));
        while let Some(after) = cursor {
            let page = self.store.sync_gateway("bench", &report, after, &[]).await.unwrap();
            cursor = page.more.then_some(page.cursor);
        }
        self.store.sign_gateway_off("bench").await.unwrap();

        for _ in 0..EXPIRING {
            self.call(Method::POST, "sandboxes", json!({"image": "web:1", "ttl": "1s"})).await;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        let _engine = sim::run(self.engine());
        self.until_count("sandbox:deleted", EXPIRING).await;
        assert!(retention::pass(&self.store, Duration::ZERO).await.unwrap()["erased"] >= EXPIRING as u64);
    }

    fn bytes_a_sandbox(&self) -> f64 {
        self.redis.call::<redis::InfoDict>(&["INFO", "memory"]).get::<f64>("used_memory").unwrap()
            / self.sandboxes as f64
    }

    async fn claim(&self) -> Duration {
        self.create(davit_shared::model::id::Id::random("x").to_name()).await;
        let sidecar = SidecarIdentity { id: "bench".into(), version: "0".into(), ..Default::default() };
        let request = ClaimRequest {
            sidecar: &sidecar,
            limits: Limits { resources: 1, ..Limits::default() },
            tasks: &[],
            lease: LEASE,
        };
        let (claimed, took) = timed(self.store.claim(&request)).await;
        self.store
            .settle(&claimed.unwrap().claims[0].lease, &Changes::default(), &Outcome::Done { look_again: None })
            .await
            .unwrap();
        took
    }

    async fn time(&self, call: &str) -> Duration {
        let get = async |path: &str| timed(self.call(Method::GET, path, Value::Null)).await.1;
        match call {
            "Create" => timed(self.create(davit_shared::model::id::Id::random("x").to_name())).await.1,
            "Read" => get(&format!("sandboxes/s{}", fastrand::usize(..self.sandboxes))).await,
            "List a page" => get("sandboxes?state=ready").await,
            _ => self.claim().await,
        }
    }
}

pub async fn flat(lab: &Lab) -> bool {
    let ((large, took), small) = (timed(Site::filled(lab, 1000)).await, Site::filled(lab, 100).await);
    let (sites, mut met) = ([large, small], true);
    let [large, small] = sites.each_ref().map(Site::bytes_a_sandbox);
    row!(
        "| Redis's bytes a sandbox at 100,000, beside 10,000 | {large:.0} | {small:.0} | {:.2} times | at most 1.1 |",
        large / small
    );
    met &= large <= 1.1 * small;
    let scripts =
        sites[0].redis.call::<redis::InfoDict>(&["INFO", "commandstats"]).get::<String>("cmdstat_evalsha").unwrap();
    eprintln!("filling 100,000 took {took:.0?}; its scripts: {scripts}");
    for call in ["Claim", "Create", "Read", "List a page"] {
        let [large, small] = contest(10, CALLS, async |turn| millis(sites[turn].time(call).await)).await;
        let ratio = large.median / small.median;
        row!("| {call} at 100,000 sandboxes, beside 10,000 | {large} | {small} | {ratio:.2} times | at most {RATIO} |");
        met &= ratio <= RATIO;
    }
    sites[0].sweep().await;

    let stats: redis::InfoDict = sites[0].redis.call(&["INFO", "latencystats"]);
    // The line is like `p50=100.5,p99=900.1,p99.9=2100.2`, in microseconds.
    let line: String = stats.get("latency_percentiles_usec_evalsha").unwrap();
    let slowest = line.split_once("p99.9=").unwrap().1.parse::<f64>().unwrap() / 1000.0;
    row!(
        "| 99.9th percentile of scripts' time, on the way to 100,000 and there | {slowest:.1} ms | | | at most {SLOW_MS} ms |"
    );
    met && slowest <= SLOW_MS
}
