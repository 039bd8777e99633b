//! The stand-in for Hetzner on the simulation's clock. Each server that it sells boots as an in-memory machine.

use super::faults::Disruptions;
use super::wire::Wire;
use super::{Machines, Router};
use crate::hetzner::{Project, Server};
use davit_hetzner::{Api, Call, Error, NO_ANSWER};
use reqwest::Method;
use serde_json::{Value, json};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until, timeout};

const LATENCY: Duration = Duration::from_millis(50);
const DEADLINE: Duration = Duration::from_secs(20);
/// A call to Hetzner takes effect within this time, or never. A fleet keeps to `max` only for delays under a minute.
const LONGEST_DELAY: Duration = Duration::from_secs(55);
const MAKING_TIME: Duration = Duration::from_secs(5);
const BOOT_TIME: Duration = Duration::from_secs(10);
const HOST_KEY: &str = "SHA256:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";

pub struct Cloud {
    project: Mutex<Project>,
    wire: Arc<Wire>,
    machines: Arc<Machines>,
    /// Davit's API, to which a new machine reports.
    api: Router,
}

impl Cloud {
    pub fn new(wire: Arc<Wire>, machines: Arc<Machines>, api: Router) -> Arc<Self> {
        let mut project = Project::default();
        (project.making_time, project.boot_time) = (MAKING_TIME, BOOT_TIME);
        Arc::new(Self { project: Mutex::new(project), wire, machines, api })
    }

    pub fn project(&self) -> MutexGuard<'_, Project> {
        let mut project = self.project.lock().unwrap();
        project.advance(self.wire.now());
        project
    }

    /// Makes a change at Hetzner, and then has the machines follow the servers.
    fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut Project) -> T) -> T {
        let mut project = self.project();
        let before = project.servers.clone();
        let result = change(&mut project);
        for gone in before.values().filter(|server| !project.servers.contains_key(&server.id)) {
            self.machines.destroy(&gone.address().to_string());
        }
        for new in project.servers.values().filter(|server| !before.contains_key(&server.id)) {
            tokio::spawn(self.clone().boot(new.clone(), project.boot_time));
        }
        result
    }

    /// Does what the server's bootstrap does, unless the server failed to start or has been deleted.
    async fn boot(self: Arc<Self>, server: Server, boot_time: Duration) {
        sleep(MAKING_TIME.saturating_add(boot_time)).await;
        if self.project().servers.get(&server.id).is_none_or(|server| server.status != "running") {
            return;
        }
        self.machines.boot(&server.address().to_string());
        let token = server.join_token().expect("the bootstrap has a token");
        let report = json!({"host_key": HOST_KEY});
        self.api.send_as(&token, Method::POST, "/v1/join", &report, "").await;
    }
}

/// A sidecar's client for the cloud. It suffers that sidecar's faults.
pub struct CloudClient(pub Arc<Cloud>, pub Arc<Disruptions>);

#[async_trait::async_trait]
impl Api for CloudClient {
    async fn send(&self, call: Call) -> Result<Value, Error> {
        let (cloud, disruptions) = (self.0.clone(), self.1.clone());
        // What has been sent arrives, even once its sender has given up or died.
        let sent = tokio::spawn(async move {
            let last_chance = Instant::now() + LONGEST_DELAY;
            disruptions.sit_out_stall().await;
            sleep(LATENCY).await;
            let reply = cloud.change(|project| project.handle(&call.into()));
            if reply.is_lost {
                tokio::spawn(async move {
                    sleep_until(last_chance).await;
                    cloud.change(Project::catch_up);
                });
            }
            (!reply.is_lost && !disruptions.loses_answer()).then(|| reply.into_result())
        });
        let answer = timeout(DEADLINE, sent).await.ok().and_then(Result::unwrap);
        answer.unwrap_or_else(|| Err(Error::new(NO_ANSWER, "Hetzner did not answer")))
    }

    fn is_short_of_calls(&self) -> bool {
        false
    }
}
