//! One seed: random requests under random faults, then rest, then deletion, with each guarantee checked.
//!
//! The seed fixes the requests and the faults. Ids stay random, so two runs of one seed may interleave differently.

use super::faults::{Luck, Trouble};
use super::machine::{FOREIGN, Machine};
use super::wire::Server;
use super::{Breaches, Router, Sabotage, Sidecar, World, simulate};
use crate::stack::with;
use crate::text;
use crate::user::{NODES, User};
use davit_shared::time::Moment;
use fastrand::Rng;
use reqwest::Method;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use tokio::time::sleep;

const REQUESTS: usize = 60;
const SLOTS: usize = 4;
const TROUBLES: [Trouble; 3] = [Trouble::CutOff, Trouble::Stalled, Trouble::Lossy];
/// Of three sidecars with nothing to do.
const IDLE_COMMANDS_A_MINUTE: usize = 150;

struct Trial {
    world: World,
    user: User<Router>,
    /// The edge's.
    luck: Arc<Luck>,
    sidecars: Vec<Sidecar>,
    rng: Rng,
    /// By a sandbox's id, what it held when it was first seen ready.
    remembered: BTreeMap<String, String>,
}

/// What went wrong, with the seed.
pub fn run(server: &Arc<Mutex<Server>>, seed: u64, sabotage: Sabotage) -> Result<(), String> {
    let breaches = OnceLock::new();
    simulate(async || {
        let (world, luck) = (World::new(server, Moment::now(), &NODES, SLOTS, sabotage), Luck::new(seed));
        breaches.get_or_init(|| world.wire.breaches.clone());
        let (mut rng, router) = (Rng::with_seed(seed), Router::over(world.store(&luck)));
        let (user, sidecars) =
            (User::new(router, rng.fork(), ""), (0..3).map(|_| world.sidecar(rng.u64(..))).collect());
        let mut trial = Trial { world, user, luck, sidecars, rng, remembered: BTreeMap::new() };
        trial.suffer(!seed.is_multiple_of(4)).await;
        trial.rest().await;
        if seed.is_multiple_of(10) {
            trial.check_a_sick_node_stalls_no_other().await;
        }
        trial.delete(seed.is_multiple_of(3)).await;
    })
    .map_err(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        let cause = breaches.get().and_then(Breaches::first);
        format!("seed {seed}: {}", cause.as_deref().or(message).unwrap_or_default())
    })
}

impl Trial {
    async fn suffer(&mut self, harms_sidecars: bool) {
        for name in NODES {
            let spec = json!({"ssh": {"host": name}, "capacity": {"slots": SLOTS}, "labels": {"name": name}});
            self.user.write(Method::PUT, &format!("nodes/{name}"), spec).await;
        }
        self.user.write(Method::PUT, "secrets/key", json!({"value": "first"})).await;
        self.user.until_jobs_end().await;
        for _ in 0..REQUESTS {
            self.user.act().await;
            let pause = if self.rng.bool() { self.rng.u64(..150) } else { self.rng.u64(..10_000) };
            sleep(Duration::from_millis(pause)).await;
            self.strike(harms_sidecars);
            let _ = davit_edge::tick(&self.world.store(&Luck::new(0)), self.world.wire.now()).await;
            self.check_as_it_goes().await;
        }
        // A pull outlasts a lease, so this shows that slow work is not taken for dead.
        for job in self.user.list("jobs").await.iter().filter(|_| !harms_sidecars) {
            assert_eq!(job["lost_leases"], 0, "a live sidecar lost its lease: {job}");
        }
    }

    fn strike(&mut self, harms_sidecars: bool) {
        let (rng, index) = (&mut self.rng.fork(), self.rng.usize(..3));
        let (machine, span) = (&self.world.machines[NODES[index]], Duration::from_secs(rng.u64(1..40)));
        match rng.u8(..24) {
            0..=2 if harms_sidecars => self.sidecars[index] = self.world.sidecar(rng.u64(..)),
            3..=7 if harms_sidecars => self.sidecars[index].luck.suffer(TROUBLES[rng.usize(..3)], span),
            8 => self.luck.suffer(Trouble::Lossy, span),
            9 | 10 => machine.luck.suffer(Trouble::Lossy, span),
            11 => machine.luck.suffer(Trouble::CutOff, 4 * span),
            12 => {
                machine.reboot();
                machine.luck.suffer(Trouble::CutOff, 3 * span);
            }
            13 => {
                let victim =
                    machine.holdings().containers.iter().find(|(_, it)| it.is_running()).map(|it| it.0.clone());
                victim.inspect(|id| machine.end(id, 137));
            }
            _ => {}
        }
    }

    async fn check_as_it_goes(&mut self) {
        self.world.wire.breaches.check();
        for sandbox in self.user.list("sandboxes?state=ready").await {
            let (id, name) = (text(&sandbox["id"]), text(&sandbox["name"]));
            let found =
                self.world.memories.lock().unwrap().get(&format!("default:sandbox:{id}").as_str().into()).cloned();
            // One with no volume is given up by `recover` only with `empty`, which is never sent.
            if let Some(found) = found.filter(|_| name.starts_with("keep") || name.starts_with("pin")) {
                let first = self.remembered.entry(id.into()).or_insert(found.clone());
                assert_eq!(*first, found, "{name} has been replaced by an empty one: {sandbox:#}");
            }
        }
    }

    /// By name, whether each runs.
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
        let volumes = user.list("volumes").await;
        for node in user.list("nodes").await {
            let (name, machine) = (text(&node["name"]), &self.world.machines[text(&node["name"])]);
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
            if !holdings.volumes.keys().all(|id| recorded.contains(id.as_str())) || !holdings.networks.is_empty() {
                return Err(format!(
                    "{name} has {:?} and {:?}, and on record {:#}",
                    holdings.volumes.keys(),
                    holdings.networks,
                    json!(volumes)
                ));
            }
        }
        Ok(())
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
        let machines = self.world.machines.values().map(|machine| &machine.luck);
        machines.chain(self.sidecars.iter().map(|sidecar| &sidecar.luck)).chain([&self.luck]).for_each(|it| it.mend());
        self.world.machines.values().for_each(|machine| machine.holdings().slots = 100);
        // For what is still on its way.
        sleep(Duration::from_secs(40)).await;
        self.user.come_to_rest().await;
        self.until_tidy().await;
        // What was asleep is woken, to show that it still has its files.
        for sandbox in self.user.list("sandboxes").await.iter().filter(|it| text(&it["name"]).starts_with("keep")) {
            self.user.write(Method::POST, &format!("sandboxes/{}/start", text(&sandbox["id"])), Value::Null).await;
        }
        self.user.until_jobs_end().await;
        self.check_as_it_goes().await;
    }

    async fn check_a_sick_node_stalls_no_other(&self) {
        let on = |node: &str| with(self.user.server(1), json!({"node_labels": {"name": node}}));
        self.user.write(Method::POST, "sandboxes", on("n2")).await;
        self.user.until_jobs_end().await;
        self.world.machines["n1"].luck.suffer(Trouble::CutOff, Duration::from_secs(20));
        for _ in 0..40 {
            self.user.write(Method::POST, "sandboxes", on("n1")).await;
        }
        self.user.write(Method::PUT, "sandboxes/bystander", on("n2")).await;
        sleep(Duration::from_secs(3)).await;
        let bystander = self.user.read("sandboxes/bystander").await;
        assert_eq!(bystander["state"], "ready", "a sick node held up another: {bystander:#}");
    }

    async fn delete(&mut self, loses_node: bool) {
        if loses_node {
            self.world.machines["n3"].luck.suffer(Trouble::CutOff, Duration::from_secs(86_400));
        }
        self.user.delete_everything().await;
        if loses_node {
            self.user.write(Method::DELETE, "nodes/n3?force=true", Value::Null).await;
        }
        self.until_tidy().await;
        let is_empty = async |plural: &str| {
            let left = self.user.list(plural).await;
            left.is_empty().then_some(()).ok_or_else(|| format!("these are left: {:#}", json!(left)))
        };
        for plural in ["sandboxes", "services", "flows", "volumes", "snapshots"] {
            self.user.until(async || is_empty(plural).await).await;
        }
        assert_eq!(std::fs::read_dir(self.world.folder.path()).unwrap().count(), 0, "something is left in the store");
        sleep(Duration::from_secs(5)).await;
        let before = std::mem::take(&mut *self.world.wire.commands.lock().unwrap());
        sleep(Duration::from_secs(60)).await;
        let idle = *self.world.wire.commands.lock().unwrap();
        assert!(before > 0 && idle <= IDLE_COMMANDS_A_MINUTE, "idle sidecars sent {idle} commands in a minute");
        self.world.wire.breaches.check();
    }
}
