//! `make chaos`: seeds of the simulation, or the same kinds of fault on real lab nodes.
//!
//!   chaos simulate FIRST_SEED LAST_SEED
//!   chaos trace SEED
//!   chaos lab SECONDS [SEED]

use davit_tests::api::{Api, Reply};
use davit_tests::lab::{Lab, Registry};
use davit_tests::sim::wire::Server;
use davit_tests::sim::{Sabotage, scenario};
use davit_tests::stack::Stack;
use davit_tests::user::{ApiTransport, NODES, User};
use fastrand::Rng;
use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};
use std::process::ExitCode;
use std::time::{Duration, Instant};
use tokio::time::sleep;

/// Seeds that are multiples of this number are run twice, to show that they replay exactly.
const REPLAY_EVERY: u64 = 7;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let numbers: Option<Vec<u64>> = std::env::args().skip(2).map(|number| number.parse().ok()).collect();
    match (std::env::args().nth(1).as_deref(), numbers.as_deref()) {
        (Some("simulate"), Some(&[first, last])) => return simulate(first, last).await,
        (Some("trace"), Some(&[seed])) => return trace(seed).await,
        (Some("lab"), Some(&[seconds])) => in_the_lab(seconds, fastrand::u64(..)).await,
        (Some("lab"), Some(&[seconds, seed])) => in_the_lab(seconds, seed).await,
        _ => {
            eprintln!("usage: chaos simulate FIRST_SEED LAST_SEED | chaos trace SEED | chaos lab SECONDS [SEED]");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

async fn simulate(first: u64, last: u64) -> ExitCode {
    let lab = Lab::enter();
    let (server, other) = (Server::start(&lab, Sabotage::None).await, Server::start(&lab, Sabotage::None).await);
    std::panic::set_hook(Box::new(|_| ()));
    let (mut servers_bought, mut events_delivered, mut failed) = (0, 0, Vec::new());
    for seed in first..=last {
        let is_replayed = seed.is_multiple_of(REPLAY_EVERY);
        match if is_replayed { scenario::replay([&server, &other], seed) } else { scenario::run(&server, seed) } {
            Ok(tally) => {
                servers_bought += tally.servers_bought;
                events_delivered += tally.events_delivered;
            }
            Err(why) => {
                println!("{why}");
                failed.push(seed);
            }
        }
    }
    println!("{servers_bought} servers were bought, and {events_delivered} events delivered");
    println!("Seeds {first} to {last}: {} failed {failed:?}", failed.len());
    if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn trace(seed: u64) -> ExitCode {
    let lab = Lab::enter();
    let (transcript, ended) = scenario::trace(&Server::start(&lab, Sabotage::None).await, seed);
    println!("{}", transcript.join("\n"));
    ended.inspect_err(|why| eprintln!("{why}")).map_or(ExitCode::FAILURE, |_| ExitCode::SUCCESS)
}

struct Http(Api);

impl ApiTransport for Http {
    async fn send(&self, method: Method, path: &str, body: &Value, key: &str) -> (u16, Value) {
        let request = self.0.request(method, path).header("idempotency-key", key);
        let reply = Reply::to(if body.is_null() { request } else { request.json(body) }).await;
        (reply.status, reply.body)
    }
}

async fn in_the_lab(seconds: u64, seed: u64) {
    println!("{seconds} s on three lab nodes with three sidecars, seed {seed}");
    let store = "file:///tmp/davit-lab/store";
    let settings = [
        ("DAVIT_STORE_URL", store),
        ("DAVIT_LOST_AFTER", "15s"),
        ("DAVIT_HEARTBEAT_INTERVAL", "5s"),
        ("DAVIT_MAINTENANCE_INTERVAL", "20s"),
    ];
    let mut stack = Stack::among_strangers(&NODES.map(|_| json!({"capacity": {"slots": 6}})), &settings).await;
    stack.registry.push("web", "2").await;
    stack.api.store_secret("key", "first").await;
    stack.sidecar.terminate();
    let mut sidecars = NODES.map(|_| stack.another_sidecar(&settings));
    let (mut rng, began, mut faults) = (Rng::with_seed(seed), Instant::now(), 0);
    let mut user = User::new(Http(stack.api.clone()), rng.fork(), &Registry::image(""));
    while began.elapsed().as_secs() < seconds {
        let (fault, index) = (rng.u8(..10), rng.usize(..3));
        match fault {
            0..=2 => sidecars[index] = stack.another_sidecar(&settings),
            3 | 4 => sidecars[index].signal(Signal::SIGSTOP),
            5 => stack.nodes[index].set_connected(false),
            6 => stack.nodes[index].cut_power().await,
            7 => stack.nodes[index].signal_dockerd("STOP"),
            8 => drop(stack.nodes[index].shell("s=$(cat /run/sshd.pid); kill -KILL $(cat /proc/$s/task/$s/children)")),
            _ => stack.redis.restart(&stack.lab).await,
        }
        for _ in 0..rng.u8(2..if fault < 3 { 6 } else { 40 }) {
            user.act().await;
            sleep(Duration::from_millis(rng.u64(..1500))).await;
        }
        match fault {
            3 | 4 => sidecars[index].signal(Signal::SIGCONT),
            5 => stack.nodes[index].set_connected(true),
            6 => stack.nodes[index].power_on(&stack.lab).await,
            7 => stack.nodes[index].signal_dockerd("CONT"),
            _ => {}
        }
        stack.edge.tick(davit_shared::model::time::Moment::now().0).await;
        faults += 1;
    }
    user.come_to_rest().await;
    user.delete_everything().await;
    user.until_jobs_end().await;
    stack.check_volumes().await;
    assert!(sidecars.iter().all(|sidecar| !sidecar.log().contains("panicked")));
    println!("{} jobs and {faults} faults: no request was lost, and nothing is left", user.jobs.len());
}
