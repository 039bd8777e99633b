//! `make bench`: a fleet beside hindsight, and Davit beside the bare Docker API over SSH.
//!
//! Davit and Docker work on the same node with the same kind of container, turn and turn about. Davit's clock runs from
//! the request to the Worker until its answer.

use bollard::exec::StartExecResults;
use bollard::models::{ContainerCreateBody, ExecConfig};
use bollard::query_parameters::RemoveContainerOptions;
use davit::node::docker::{DockerNode, create_body};
use davit::node::ssh::{SHARED_BACKLOG, Session};
use davit::node::{Launch, Owner};
use davit_shared::id::Id;
use davit_shared::spec::{Blueprint, NodeSpec, Spec};
use davit_shared::store::{Allocation, NodeName, Progress};
use davit_tests::lab::image;
use davit_tests::stack::{Stack, web};
use davit_tests::{text, until, week};
use futures_util::StreamExt;
use serde_json::json;
use std::cell::Cell;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::sleep;

const WARM_UP: usize = 3;
const STARTS: usize = 31;
/// More, since these are judged by a difference of milliseconds.
const CALLS: usize = 201;
/// After a pause and after a resume, for the engine's own events to arrive.
const SETTLE: Duration = Duration::from_millis(30);
const COLD_RATIO: f64 = 1.25;
const WARM_SPEED_UP: f64 = 40.0;
const OVERHEAD_MS: f64 = 10.0;
const WEEKS: u64 = 5;
const BILLED_RATIO: f64 = 1.25;
const CALLS_AN_HOUR: usize = 1800;
/// Outside the range that Davit hands out.
const FIRST_BARE_PORT: u16 = 10_000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let mut met = weeks().await;

    let stack = Stack::with_nodes(&[json!({})], &[("DAVIT_LOG", "warn")]).await;
    let bare = Bare::connect(&stack).await;
    println!(
        "Medians and quartiles of {STARTS} starts and {CALLS} calls each, interleaved, with the image already pulled\n"
    );
    println!("| Measure | Davit | Peer | Result | Target |\n| --- | --- | --- | --- | --- |");

    let [ours, theirs] =
        duel(STARTS, async || start(&stack, &web(json!({}))).await, async || bare.cold_start(&stack).await).await;
    let ratio = ours.median / theirs.median;
    println!("| Cold start, beside Docker | {ours} | {theirs} | {ratio:.2} times | at most {COLD_RATIO} |");
    met &= ratio <= COLD_RATIO;

    stack.put_template("web", &web(json!({"pool": {"min": 1}}))).await;
    let from_template = async |warm: bool| {
        stack.until_pool("web", 1).await;
        start(&stack, &json!({"template": "web", "warm": warm})).await
    };
    let [warm, cold] = duel(STARTS, async || from_template(true).await, async || from_template(false).await).await;
    let speed_up = cold.median / warm.median;
    println!(
        "| Warm claim, beside a cold start | {warm} | {cold} | {speed_up:.0} times faster | at least {WARM_SPEED_UP} |"
    );
    met &= speed_up >= WARM_SPEED_UP;
    stack.delete_template("web").await;

    stack.put("a", &web(json!({}))).await.succeeded();
    let container = bare.start(&stack).await.0;
    let exec = duel(CALLS, async || exec(&stack).await, async || bare.exec(&container).await).await;
    let resume = duel(CALLS, async || resume(&stack).await, async || bare.resume(&container).await).await;
    for (name, [ours, theirs]) in [("Exec of `true`", exec), ("Resume", resume)] {
        let (more, ratio) = (ours.median - theirs.median, ours.median / theirs.median);
        println!(
            "| {name}, beside Docker | {ours} | {theirs} | {more:+.1} ms, {ratio:.2} times | at most +{OVERHEAD_MS} ms |"
        );
        met &= more <= OVERHEAD_MS;
    }
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn weeks() -> bool {
    println!("A simulated week of bursty demand, for each seed\n");
    println!(
        "| Seed | Sandboxes | Billed hours | Lower bound | Ratio | Wait: median, 95%, most | Calls an hour: mean, most |"
    );
    println!("| --- | --- | --- | --- | --- | --- | --- |");
    let (mut met, mut all_billed, mut all_bounds) = (true, 0, 0);
    for seed in 1..=WEEKS {
        let week = week::replay(seed, 7 * 24).await;
        let (billed, bound, ratio) =
            (week.billed_hours, week.lower_bound, week.billed_hours as f64 / week.lower_bound as f64);
        let [median, high, most] = [50, 95, 100].map(|percent| week.waits[(week.waits.len() - 1) * percent / 100]);
        let (mean, busiest) = (week.calls.iter().sum::<usize>() / (7 * 24), *week.calls.iter().max().unwrap());
        let count = week.waits.len();
        println!(
            "| {seed} | {count} | {billed} | {bound} | {ratio:.3} | {median} s, {high} s, {most} s | {mean}, {busiest} |"
        );
        (met, all_billed, all_bounds) = (met && busiest < CALLS_AN_HOUR, all_billed + billed, all_bounds + bound);
    }
    let ratio = all_billed as f64 / all_bounds as f64;
    println!("| All | | {all_billed} | {all_bounds} | {ratio:.3} | | |");
    println!("| Target | | | | at most {BILLED_RATIO} over all | | under {CALLS_AN_HOUR} in any |\n");
    met && ratio <= BILLED_RATIO
}

/// In milliseconds.
struct Spread {
    low: f64,
    median: f64,
    high: f64,
}

impl std::fmt::Display for Spread {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let places = usize::from(self.median < 100.0);
        write!(f, "{:.places$} ms ({:.places$}–{:.places$})", self.median, self.low, self.high)
    }
}

/// Who goes first alternates.
async fn duel(rounds: usize, first: impl AsyncFn() -> Duration, second: impl AsyncFn() -> Duration) -> [Spread; 2] {
    let mut samples = [Vec::new(), Vec::new()];
    for round in 0..WARM_UP + rounds {
        for turn in [round % 2, 1 - round % 2] {
            let took = if turn == 0 { first().await } else { second().await };
            samples[turn].extend((round >= WARM_UP).then_some(took));
        }
    }
    samples.map(|mut samples| {
        samples.sort();
        let [low, median, high] = [1, 2, 3].map(|quarter| samples[rounds * quarter / 4].as_secs_f64() * 1000.0);
        Spread { low, median, high }
    })
}

async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let began = Instant::now();
    (work.await, began.elapsed())
}

async fn start(stack: &Stack, spec: &serde_json::Value) -> Duration {
    let (reply, took) = timed(stack.put("bench", spec)).await;
    let sandbox = reply.succeeded();
    assert_eq!(sandbox["warm"], spec["warm"] == true);
    assert_eq!(stack.fetch(&sandbox).await.unwrap(), image::PAGE);
    stack.delete("bench").await;
    until("the sidecar to rest", async || stack.api.read("/v1/status").await["queue"]["leased"] == 0).await;
    took
}

async fn exec(stack: &Stack) -> Duration {
    let (reply, took) = timed(stack.run("a", json!({"command": ["true"]}))).await;
    assert_eq!(reply.expect(200)["exit_code"], 0);
    took
}

async fn resume(stack: &Stack) -> Duration {
    sleep(SETTLE).await;
    stack.act("a", "pause").await.succeeded();
    sleep(SETTLE).await;
    let (reply, took) = timed(stack.act("a", "resume")).await;
    assert_eq!(reply.succeeded()["state"], "ready");
    took
}

struct Bare {
    node: DockerNode,
    installation: Id,
    next_port: Cell<u16>,
}

impl Bare {
    async fn connect(stack: &Stack) -> Self {
        let target = NodeSpec::from_stored(&stack.nodes[0].spec().to_string()).unwrap().ssh.unwrap();
        let key = Arc::new(russh::keys::load_secret_key(stack.lab.ssh_key(), None).unwrap());
        let session = Arc::new(Session::connect(&target, None, key, SHARED_BACKLOG).await.unwrap());
        let installation = text(&stack.api.read("/v1/status").await["installation"]).into();
        Self { node: DockerNode::over_ssh(session).await.unwrap(), installation, next_port: FIRST_BARE_PORT.into() }
    }

    /// From the sidecar's own function, less the labels that would make the container Davit's.
    fn options(&self, stack: &Stack, host_port: u16) -> ContainerCreateBody {
        let allocation = Allocation {
            id: Id::random("alloc"),
            group: Id::random("group"),
            node: NodeName { id: Id::random("node"), name: "bare".into() },
            address: stack.nodes[0].address.parse().unwrap(),
            host_ports: [(image::PORT, host_port)].into(),
            volumes: Default::default(),
            spec: Blueprint::from_stored(&web(json!({})).to_string()).unwrap().resolve().unwrap(),
            progress: Progress::default(),
        };
        let owner = Owner {
            installation: self.installation.clone(),
            resource: "bare".into(),
            allocation: allocation.id.clone(),
        };
        let (project, secrets) = &Default::default();
        let launch =
            Launch { is_hook: false, project, owner: &owner, allocation: &allocation, hostname: "bench", secrets };
        ContainerCreateBody { labels: None, ..create_body(&launch) }
    }

    /// The container's id, and how long until its first HTTP 200.
    async fn start(&self, stack: &Stack) -> (String, Duration) {
        let (docker, port) = (self.node.api(), self.next_port.replace(self.next_port.get() + 1));
        let (options, url) = (self.options(stack, port), format!("http://{}:{port}/", stack.nodes[0].address));
        let began = Instant::now();
        let id = docker.create_container(None, options).await.unwrap().id;
        docker.start_container(&id, None).await.unwrap();
        while !stack.api.http.get(&url).send().await.is_ok_and(|page| page.status() == 200) {
            assert!(began.elapsed() < davit_tests::PATIENCE, "the bare container never answered");
            sleep(Duration::from_millis(1)).await;
        }
        (id, began.elapsed())
    }

    async fn cold_start(&self, stack: &Stack) -> Duration {
        let ((id, took), force) =
            (self.start(stack).await, RemoveContainerOptions { force: true, ..Default::default() });
        self.node.api().remove_container(&id, Some(force)).await.unwrap();
        took
    }

    async fn exec(&self, container: &str) -> Duration {
        let (docker, attach) = (self.node.api(), Some(true));
        let config = ExecConfig {
            cmd: Some(vec!["true".into()]),
            attach_stdout: attach,
            attach_stderr: attach,
            ..Default::default()
        };
        let run = async {
            let id = docker.create_exec(container, config).await.unwrap().id;
            if let StartExecResults::Attached { output, .. } = docker.start_exec(&id, None).await.unwrap() {
                output.count().await;
            }
            docker.inspect_exec(&id).await.unwrap().exit_code
        };
        let (exit_code, took) = timed(run).await;
        assert_eq!(exit_code, Some(0));
        took
    }

    async fn resume(&self, container: &str) -> Duration {
        sleep(SETTLE).await;
        self.node.api().pause_container(container).await.unwrap();
        sleep(SETTLE).await;
        let (resumed, took) = timed(self.node.api().unpause_container(container)).await;
        resumed.unwrap();
        took
    }
}
