//! One seed: random requests under random faults, then rest, then deletion, with each guarantee checked.
//!
//! The seed fixes everything, ids and times included, so each run of it sends Redis the same commands.

use super::faults::{Disruption, Disruptions};
use super::fleet::Fleet;
use super::machine::{FOREIGN, Machine};
use super::wire::Server;
use super::{Breaches, Router, SLOTS, Sidecar, World, simulate};
use crate::stack::with;
use crate::text;
use crate::user::{NODES, User};
use davit_shared::model::time::Moment;
use fastrand::Rng;
use futures_util::StreamExt;
use object_store::ObjectStore;
use reqwest::Method;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use tokio::time::sleep;

const REQUESTS: usize = 60;
const DISRUPTIONS: [Disruption; 3] = [Disruption::CutOff, Disruption::Stalled, Disruption::Lossy];
/// The most commands that three sidecars with nothing to do may send in a minute.
const IDLE_COMMANDS_A_MINUTE: usize = 150;
/// A scenario begins at some time in the day after this moment.
const EARLIEST: Moment = Moment(1_800_000_000_000);
/// The events that the webhook asks for. Delivering the end of each job would double the scenario's work.
const DELIVERED: [&str; 4] = ["sandbox.ready", "sandbox.deleted", "job.failed", "fleet.*"];

/// How many servers a scenario bought and how many events it delivered, to show that its checks had something to check.
#[derive(Debug)]
pub struct Tally {
    pub servers_bought: usize,
    pub events_delivered: usize,
}

struct Scenario {
    world: World,
    user: User<Router>,
    /// The faults that the edge suffers.
    disruptions: Arc<Disruptions>,
    sidecars: Vec<Sidecar>,
    rng: Rng,
    has_fleet: bool,
    /// What each sandbox held when it was first seen ready, by the sandbox's id.
    remembered: BTreeMap<String, String>,
}

/// Runs one seed. An error says what went wrong, and names the seed.
pub fn run(server: &Arc<Mutex<Server>>, seed: u64) -> Result<Tally, String> {
    let breaches = OnceLock::new();
    simulate(async || {
        let mut rng = Rng::with_seed(seed);
        let now = EARLIEST + Duration::from_millis(rng.u64(..86_400_000));
        let (world, disruptions) = (World::new(server, rng.u64(..), now, &NODES), Disruptions::new(seed));
        breaches.get_or_init(|| world.wire.breaches.clone());
        let router = Router::over(world.store(&disruptions));
        let (user, sidecars) =
            (User::new(router, rng.fork(), ""), (0..3).map(|_| world.sidecar(rng.u64(..))).collect());
        let mut scenario =
            Scenario { world, user, disruptions, sidecars, rng, has_fleet: seed % 5 >= 3, remembered: BTreeMap::new() };
        scenario.suffer(!seed.is_multiple_of(4)).await;
        scenario.rest().await;
        if seed.is_multiple_of(10) {
            scenario.check_a_sick_node_stalls_no_other().await;
        }
        scenario.delete(seed.is_multiple_of(3)).await;
        let events_delivered = scenario.until_delivered().await;
        scenario.check_idle_cost().await;
        Tally { servers_bought: scenario.world.cloud.project().bought(), events_delivered }
    })
    .map_err(|panic| {
        server.clear_poison();
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        let cause = breaches.get().and_then(Breaches::first);
        format!("seed {seed}: {}", cause.as_deref().or(message).unwrap_or_default())
    })
}

/// Every script that a seed runs, with its time, its arguments and its reply; and how the seed ended.
pub fn trace(server: &Arc<Mutex<Server>>, seed: u64) -> (Vec<String>, Result<Tally, String>) {
    server.lock().unwrap().transcript = Some(Vec::new());
    let ended = run(server, seed);
    (server.lock().unwrap().transcript.take().unwrap(), ended)
}

/// Runs a seed on each of two servers, and fails at the first script in which the runs differ.
pub fn replay(servers: [&Arc<Mutex<Server>>; 2], seed: u64) -> Result<Tally, String> {
    let [(first, ended), (second, _)] = servers.map(|server| trace(server, seed));
    match (0..first.len().max(second.len())).find(|index| first.get(*index) != second.get(*index)) {
        Some(at) => Err(format!("seed {seed}: a replay differs:\n{:?}\n{:?}", first.get(at), second.get(at))),
        None => ended,
    }
}

/// Whether the user's sandbox of this name must never start without its files.
fn keeps_files(name: &str) -> bool {
    ["keep", "bare", "pin"].iter().any(|kind| name.starts_with(kind))
}

impl Scenario {
    fn fleet(&self) -> Option<Fleet<'_>> {
        self.has_fleet.then_some(Fleet { user: &self.user, cloud: &self.world.cloud })
    }

    fn machine(&self, host: &str) -> Arc<Machine> {
        self.world.machines.get(host).unwrap()
    }

    async fn suffer(&mut self, harms_sidecars: bool) {
        self.user.write(Method::PUT, "webhooks/app", json!({"url": "https://app.invalid", "events": DELIVERED})).await;
        // Beside a fleet the nodes are smaller, so that work has to wait for servers.
        let slots = if self.has_fleet { SLOTS / 2 } else { SLOTS };
        for name in NODES {
            let spec = json!({"ssh": {"host": name}, "capacity": {"slots": slots}, "labels": {"name": name}});
            self.user.write(Method::PUT, &format!("nodes/{name}"), spec).await;
            self.machine(name).holdings().slots = slots;
        }
        if let Some(fleet) = self.fleet() {
            fleet.put(0).await;
        }
        self.user.write(Method::PUT, "secrets/key", json!({"value": "first"})).await;
        self.user.until_jobs_end().await;
        for _ in 0..REQUESTS {
            self.user.act().await;
            let pause = if self.rng.bool() { self.rng.u64(..150) } else { self.rng.u64(..10_000) };
            sleep(Duration::from_millis(pause)).await;
            self.inject_fault(harms_sidecars);
            let rng = &mut self.rng.fork();
            if let Some(fleet) = self.fleet() {
                fleet.disturb(rng).await;
            }
            let _ = davit_edge::tick(&self.world.store(&Disruptions::new(0)), self.world.wire.now()).await;
            self.check_as_it_goes().await;
        }
        // A pull outlasts a lease, so this shows that slow work is not taken for dead.
        for job in self.user.list("jobs").await.iter().filter(|_| !harms_sidecars) {
            assert_eq!(job["lost_leases"], 0, "a live sidecar lost its lease: {job}");
        }
    }

    fn inject_fault(&mut self, harms_sidecars: bool) {
        let (rng, index) = (&mut self.rng.fork(), self.rng.usize(..3));
        let (machine, span) = (rng.choice(self.world.machines.all()).unwrap(), Duration::from_secs(rng.u64(1..40)));
        match rng.u8(..24) {
            0..=2 if harms_sidecars => self.sidecars[index] = self.world.sidecar(rng.u64(..)),
            3..=7 if harms_sidecars => self.sidecars[index].disruptions.suffer(DISRUPTIONS[rng.usize(..3)], span),
            8 => self.disruptions.suffer(Disruption::Lossy, span),
            9 | 10 => machine.disruptions.suffer(Disruption::Lossy, span),
            11 => machine.disruptions.suffer(Disruption::CutOff, 4 * span),
            12 => {
                machine.reboot();
                machine.disruptions.suffer(Disruption::CutOff, 3 * span);
            }
            13 => {
                let victim =
                    machine.holdings().containers.iter().find(|(_, it)| it.is_running()).map(|it| it.0.clone());
                victim.inspect(|id| machine.end(id, 137));
            }
            14..=16 => self.world.inbox.disruptions.suffer(DISRUPTIONS[rng.usize(..3)], span),
            _ => {}
        }
    }

    async fn check_as_it_goes(&mut self) {
        self.world.wire.breaches.check();
        for sandbox in self.user.list("sandboxes?state=ready").await {
            let (id, name) = (text(&sandbox["id"]), text(&sandbox["name"]));
            let found = self
                .world
                .machines
                .memories
                .lock()
                .unwrap()
                .get(&format!("default:sandbox:{id}").as_str().into())
                .cloned();
            // A fork has what its parent had. No request that is sent asks for an empty sandbox.
            let parents = sandbox["forked_from"].as_str().and_then(|parent| self.remembered.get(parent)).cloned();
            let is_kept = parents.is_some() || keeps_files(name);
            if let Some(found) = found.filter(|_| is_kept) {
                let first = self.remembered.entry(id.into()).or_insert(parents.unwrap_or(found.clone()));
                assert_eq!(*first, found, "{name} has been replaced by an empty one: {sandbox:#}");
            }
        }
    }

    /// Whether each of our containers on the machine runs, by the container's name.
    fn containers(machine: &Machine) -> BTreeMap<String, bool> {
        let holdings = machine.holdings();
        holdings
            .containers
            .values()
            .filter(|it| it.name != FOREIGN)
            .map(|it| (it.name.clone(), it.is_running()))
            .collect()
    }

    /// Whether each node holds what is on record, no more and no less.
    async fn compare(&self) -> Result<(), String> {
        self.world.wire.breaches.check();
        let (user, mut holders) = (&self.user, self.user.list("sandboxes").await);
        // Each machine is back by now, so only Davit itself can have given a sandbox up.
        if let Some(lost) = holders.iter().find(|sandbox| sandbox["state"] == "lost") {
            return Err(format!("a sandbox was lost with its node: {lost:#}"));
        }
        for service in user.list("services").await {
            let replicas = service["replicas"].as_array().unwrap();
            if service["state"] == "ready"
                && service["error"].is_null()
                && service["spec"]["replicas"].as_u64().unwrap_or(1) != replicas.len() as u64
            {
                return Err(format!("it has too many or too few replicas: {service:#}"));
            }
            holders
                .extend(replicas.iter().map(|it| with(it.clone(), json!({"container": it["tasks"][0]["container"]}))));
        }
        // A stopped sandbox that has moved has its root filesystem in a volume, which only this list shows.
        let volumes = user.list("volumes?all=true").await;
        for root in volumes.iter().filter(|volume| volume["name"] == ".root") {
            let owner = holders.iter().find(|holder| holder["id"] == root["owner"]["id"]);
            let is_in_container =
                owner.is_some_and(|it| matches!(text(&it["state"]), "ready" | "unhealthy" | "paused"));
            if root["state"] != "retained" && (is_in_container || owner.is_none()) {
                return Err(format!("nothing needs {root:#}, whose sandbox is {owner:#?}"));
            }
        }
        // A fork that has never been ready has its files in a volume that no list shows.
        let mut unlisted =
            holders.iter().filter(|it| it["forked_from"].is_string() && it["container"].is_null()).count();
        for node in user.list("nodes").await {
            let (name, machine) = (text(&node["name"]), self.world.machines.get(text(&node["spec"]["ssh"]["host"])));
            let machine = &machine.ok_or_else(|| format!("a node has no machine: {node:#}"))?;
            let here = |resource: &&Value| resource["node"] == name;
            let is_up = |holder: &Value| matches!(text(&holder["state"]), "ready" | "unhealthy" | "paused");
            let expected =
                holders.iter().filter(here).filter_map(|it| Some((it["container"].as_str()?.to_owned(), is_up(it))));
            let (expected, found) = (expected.collect::<BTreeMap<_, _>>(), Self::containers(machine));
            if expected != found || node["allocated"]["slots"] != found.values().filter(|runs| **runs).count() {
                let odd = holders.iter().filter(here).filter(|it| !is_up(it)).collect::<Vec<_>>();
                return Err(format!(
                    "{name} has {found:?}, and on record {expected:?} in {}; not up: {:#}",
                    node["allocated"],
                    json!(odd)
                ));
            }
            let holdings = machine.holdings();
            let recorded: BTreeSet<_> = volumes.iter().filter(here).map(|volume| text(&volume["id"])).collect();
            let others = holdings.volumes.keys().filter(|id| !recorded.contains(id.as_str())).count();
            if others > unlisted || !holdings.networks.is_empty() {
                return Err(format!(
                    "{name} has {:?} and {:?}, and on record {:#}",
                    holdings.volumes.keys(),
                    holdings.networks,
                    json!(volumes)
                ));
            }
            unlisted -= others;
        }
        match self.fleet() {
            Some(fleet) => fleet.compare().await,
            None => Ok(()),
        }
    }

    /// A container that was made after its record had gone is removed a day after it is found.
    async fn until_tidy(&self) {
        self.user.until_jobs_end().await;
        let looks = std::cell::Cell::new(0);
        let look = async || {
            if looks.replace(looks.get() + 1) == 16 {
                self.world.skip(Duration::from_secs(25 * 3600));
            }
            self.compare().await
        };
        self.user.until(look).await;
    }

    async fn rest(&mut self) {
        self.world.machines.all().iter().for_each(|machine| machine.disruptions.mend());
        self.sidecars
            .iter()
            .map(|it| &it.disruptions)
            .chain([&self.disruptions, &self.world.inbox.disruptions])
            .for_each(|it| it.mend());
        NODES.iter().for_each(|node| self.machine(node).holdings().slots = 100);
        if let Some(fleet) = self.fleet() {
            fleet.mend().await;
        }
        // This wait lets the calls that are still on their way arrive.
        sleep(Duration::from_secs(40)).await;
        self.user.come_to_rest().await;
        self.until_tidy().await;
        // What was asleep is woken, to show that it still has its files.
        for sandbox in self.user.list("sandboxes").await.iter().filter(|it| keeps_files(text(&it["name"]))) {
            self.user.write(Method::POST, &format!("sandboxes/{}/start", text(&sandbox["id"])), Value::Null).await;
        }
        self.user.until_jobs_end().await;
        self.check_as_it_goes().await;
    }

    async fn check_a_sick_node_stalls_no_other(&self) {
        let on = |node: &str| with(self.user.server(1), json!({"node_labels": {"name": node}}));
        self.user.write(Method::POST, "sandboxes", on("n2")).await;
        self.user.until_jobs_end().await;
        self.machine("n1").disruptions.suffer(Disruption::CutOff, Duration::from_secs(20));
        for _ in 0..40 {
            self.user.write(Method::POST, "sandboxes", on("n1")).await;
        }
        self.user.write(Method::PUT, "sandboxes/bystander", on("n2")).await;
        sleep(Duration::from_secs(3)).await;
        let bystander = self.user.read("sandboxes/bystander").await;
        assert_eq!(bystander["state"], "ready", "a sick node held up another: {bystander:#}");
    }

    async fn is_empty(&self, list: &str) -> Result<(), String> {
        let left = self.user.list(list).await;
        left.is_empty().then_some(()).ok_or_else(|| format!("these are left: {:#}", json!(left)))
    }

    async fn delete(&mut self, loses_node: bool) {
        if loses_node {
            self.world.machines.destroy("n3");
        }
        self.user.delete_everything().await;
        if loses_node {
            self.user.write(Method::DELETE, "nodes/n3?force=true", Value::Null).await;
        }
        self.until_tidy().await;
        for plural in ["sandboxes", "services", "flows", "volumes"] {
            self.user.until(async || self.is_empty(plural).await).await;
        }
        // Backups outlast their owners by a week. No other snapshot may be left.
        for backup in self.user.list("snapshots").await.iter().filter(|it| it["expires_at"].is_string()) {
            self.user.write(Method::DELETE, &format!("snapshots/{}", text(&backup["id"])), Value::Null).await;
        }
        self.user.until(async || self.is_empty("snapshots").await).await;
        assert_eq!(self.world.objects.list(None).count().await, 0, "something is left in the store");
        let waits_for_idle = self.rng.bool();
        if let Some(fleet) = self.fleet() {
            fleet.delete(waits_for_idle).await;
        }
    }

    /// Waits until the receiver has every event that its webhook asked for. Answers with how many events those are.
    async fn until_delivered(&self) -> usize {
        let events = self.user.list(&format!("events?type={}", DELIVERED.join("&type="))).await;
        let look = async || match events.iter().find(|event| !self.world.inbox.has(event)) {
            Some(event) => Err(format!("an event was never delivered: {event:#}")),
            None => self.is_empty("deliveries?state=pending").await,
        };
        self.user.until(look).await;
        events.len()
    }

    async fn check_idle_cost(&self) {
        sleep(Duration::from_secs(5)).await;
        let before = std::mem::take(&mut *self.world.wire.commands.lock().unwrap());
        sleep(Duration::from_secs(60)).await;
        let idle = *self.world.wire.commands.lock().unwrap();
        assert!(before > 0 && idle <= IDLE_COMMANDS_A_MINUTE, "idle sidecars sent {idle} commands in a minute");
        self.world.wire.breaches.check();
    }
}
