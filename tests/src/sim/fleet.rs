//! A scenario's fleet: what is asked of it, what goes wrong at Hetzner, and what must hold all the same.

use super::cloud::Cloud;
use super::{Router, SLOTS};
use crate::hetzner::Fault;
use crate::stack::with;
use crate::text;
use crate::user::User;
use fastrand::Rng;
use reqwest::Method;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::time::Duration;

const PATH: &str = "fleets/eu";
const MAX_SERVERS: usize = 2;
const ROUTES: [&str; 5] =
    ["POST /servers", "POST /servers", "DELETE /servers/{id}", "GET /servers", "GET /servers/{id}"];
const FAULTS: [Fault; 7] = [
    Fault::Refuse("server_error"),
    Fault::Refuse("rate_limit_exceeded"),
    Fault::Refuse("locked"),
    Fault::ActAndRefuse("timeout"),
    Fault::LoseAnswer,
    Fault::ActLate,
    Fault::FailAction("create_server", "action_failed"),
];

pub struct Fleet<'a> {
    pub user: &'a User<Router>,
    pub cloud: &'a Cloud,
}

impl Fleet<'_> {
    /// The fleet gives an idle node back soon, so that servers come and go.
    pub async fn put(&self, min: usize) {
        let types = if min == 1 { json!({"cpu": {"max": 8}}) } else { json!({"server_types": ["cx23"]}) };
        let spec = json!({
            "hetzner": with(types, json!({"locations": ["fsn1", "nbg1"]})),
            "nodes": {"min": min, "max": MAX_SERVERS, "slots": SLOTS},
            "scale": {"idle_after": "5s", "paid_hour": false, "join_timeout": "1m", "drain_timeout": "10s"},
        });
        self.user.write(Method::PUT, PATH, spec).await;
    }

    /// Now and then, changes the fleet or makes calls to Hetzner fail.
    pub async fn disturb(&self, rng: &mut Rng) {
        match rng.u8(..20) {
            0..=2 => self.put(rng.usize(..=MAX_SERVERS)).await,
            3 => self.act("suspend").await,
            4..=6 => self.act("resume").await,
            7..=10 => {
                let (route, fault) = (rng.choice(ROUTES).unwrap(), rng.choice(FAULTS).unwrap());
                self.cloud.project().faults.inject(route, fault, rng.u32(1..3));
            }
            // A server that is ordered meanwhile may never come up.
            11..=13 => self.cloud.project().boot_time = Duration::from_secs(rng.choice([1, 10, 10_000]).unwrap()),
            _ => {}
        }
    }

    async fn act(&self, verb: &str) {
        self.user.write(Method::POST, &format!("{PATH}/{verb}"), Value::Null).await;
    }

    /// Ends the faults.
    pub async fn mend(&self) {
        self.cloud.project().faults.clear();
        self.cloud.project().boot_time = Duration::ZERO;
        self.act("resume").await;
    }

    /// Whether Hetzner's servers, the fleet's servers and the fleet's nodes are the same.
    pub async fn compare(&self) -> Result<(), String> {
        let (fleet, mut nodes) = (self.user.read(PATH).await, self.user.list("nodes").await);
        nodes.retain(|node| node["spec"]["fleet"] == fleet["name"]);
        let names = |list: &[Value]| list.iter().map(|it| text(&it["name"]).to_owned()).collect::<BTreeSet<_>>();
        let project = self.cloud.project();
        assert!(project.peak <= MAX_SERVERS, "there have been {} servers, past the fleet's `max`", project.peak);
        let billed: BTreeSet<_> = project.servers.values().map(|server| server.name.clone()).collect();
        let is_same = billed == names(fleet["servers"].as_array().unwrap()) && billed == names(&nodes);
        is_same
            .then_some(())
            .ok_or_else(|| format!("Hetzner has {billed:?}, the nodes are {:?}: {fleet:#}", names(&nodes)))
    }

    /// Deletes the fleet, once nothing runs any more. The servers go because they are idle, or else with the fleet.
    pub async fn delete(&self, waits_for_idle: bool) {
        let is_left = |count: usize, what: &str| match count {
            0 => Ok(()),
            _ => Err(format!("{count} {what} left at Hetzner")),
        };
        if waits_for_idle {
            self.put(0).await;
            self.user.until(async || is_left(self.cloud.project().servers.len(), "idle servers are")).await;
        }
        self.user.write(Method::DELETE, PATH, Value::Null).await;
        self.user.until_jobs_end().await;
        let project = self.cloud.project();
        is_left(project.servers.len() + project.firewalls.len() + project.keys.len(), "things are").unwrap();
    }
}
