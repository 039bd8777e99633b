//! `make bench`: Davit beside its peers, and a fleet's bill beside its lower bound. Arguments choose among the parts.
//! Each row that is measured replaces the row of the same name in the docs.
//!
//! Davit and Docker work on the same node with the same kind of container, taking turns. Davit's clock runs from
//! the request to the Worker until its answer.

/// Prints a row of the table, and puts it in the docs.
macro_rules! row {
    ($($format:tt)+) => { crate::table::put(&format!($($format)+)) };
}

mod distance;
mod e2b;
mod filesystem;
mod fleet;
mod flow;
mod gateway;
mod guest;
mod idle;
mod isolation;
mod nomad;
mod queue;
mod scale;
mod starts;
mod table;
mod volume;
mod worker;

use bollard::exec::StartExecResults;
use bollard::models::{ContainerCreateBody, ExecConfig};
use bollard::query_parameters::RemoveContainerOptions;
use davit_controllers::allocation::task_config;
use davit_docker::{DockerNode, create_body};
use davit_runtime::Owner;
use davit_shared::model::id::Id;
use davit_shared::model::record::{Allocation, NodeName, Progress};
use davit_shared::model::spec::{Blueprint, NodeSpec, Spec};
use davit_ssh::{SHARED_BACKLOG, Session};
use davit_tests::lab::{Lab, image, run};
use davit_tests::stack::{Stack, web};
use davit_tests::{text, until};
use futures_util::StreamExt;
use serde_json::json;
use std::cell::Cell;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::sleep;

const PARTS: [&str; 16] = [
    "fleet",
    "isolation",
    "sandbox",
    "guest",
    "e2b",
    "distance",
    "gateway",
    "flow",
    "volume",
    "fork",
    "snapshot",
    "starts",
    "queue",
    "worker",
    "scale",
    "idle",
];
const WARM_UP: usize = 3;
const STARTS: usize = 31;
/// Calls get more rounds than starts, since calls are judged by a difference of milliseconds.
const CALLS: usize = 201;
/// How long to wait after a pause and after a resume, for Docker's own events to arrive.
const SETTLE: Duration = Duration::from_millis(30);
const WARM_SPEED_UP: f64 = 50.0;
const OVERHEAD_MS: f64 = 10.0;
/// The first host port for bare containers. It is outside the range that Davit hands out.
const FIRST_BARE_PORT: u16 = 10_000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let chosen: Vec<_> = std::env::args().skip(1).collect();
    if let Some(unknown) = chosen.iter().find(|part| !PARTS.contains(&part.as_str())) {
        eprintln!("there is no part `{unknown}`; there are: {}", PARTS.join(", "));
        return ExitCode::FAILURE;
    }
    let wants = |part: &str| chosen.is_empty() || chosen.iter().any(|it| it == part);
    let mut met = !wants("fleet") || fleet::weeks().await;
    if wants("isolation") {
        // A thread can be in only one lab, and this part has one of its own.
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        met &= std::thread::spawn(move || runtime().block_on(isolation::rules_and_gvisor())).join().unwrap();
    }
    if !chosen.is_empty() && chosen.iter().all(|part| part == "fleet" || part == "isolation") {
        return if met { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }

    let mut stack = Stack::with_nodes(&[json!({"capacity": {"slots": 100}})], &[("DAVIT_LOG", "warn")]).await;
    let bare = Bare::connect(&stack).await;
    stack.put("a", &web(json!({}))).await.succeeded();
    let container = bare.start(&stack).await.0;
    println!("Medians and quartiles, interleaved, with the image already pulled\n");
    println!("| Measure | Davit | Peer | Result | Target |\n| --- | --- | --- | --- | --- |");
    if wants("sandbox") {
        met &= sandboxes(&stack, &bare, &container).await;
    }
    if wants("guest") {
        met &= guest::beside_docker_and_ssh(&stack, &bare, &container).await;
    }
    if wants("e2b") {
        met &= e2b::first_command(&stack, &bare, &container).await;
    }
    if wants("distance") {
        met &= distance::beside_none(&stack).await;
    }
    if wants("gateway") {
        stack.registry.push_app(&stack.lab, "1").await;
        let (proxy, tls_port) = gateway::start(&stack).await;
        met &= gateway::wakes(&stack, &proxy, &bare, &container).await;
        met &= gateway::throughput(&stack, &proxy, tls_port).await;
    }
    if wants("flow") {
        met &= flow::chain(&stack, &bare).await;
        met &= flow::memory(&mut stack).await;
    }
    if wants("volume") {
        met &= volume::copies(&mut stack).await;
    }
    if wants("fork") {
        met &= filesystem::forks_and_updates(&stack).await;
    }
    if wants("snapshot") {
        met &= filesystem::snapshots(&mut stack).await;
    }
    stack.delete("a").await;
    if wants("starts") {
        met &= starts::beside_docker_and_nomad(&mut stack, &bare).await;
    }
    if wants("queue") {
        met &= queue::beside_bullmq(&stack.lab).await;
    }
    if wants("worker") {
        met &= worker::beside_bare(&stack.lab).await;
    }
    // Counting idle commands takes minutes and no CPU, so it goes on beside the part that has a Redis of its own.
    let idle = if wants("idle") { Some(idle::begin(&mut stack).await) } else { None };
    if wants("scale") {
        met &= scale::flat(&stack.lab).await;
    }
    if let Some(idle) = idle {
        met &= idle.end().await;
    }
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn sandboxes(stack: &Stack, bare: &Bare, container: &str) -> bool {
    stack.put_template("web", &web(json!({"pool": {"min": 1}}))).await;
    let from_template = async |warm: bool| {
        stack.until_pool("web", 1).await;
        start(stack, &json!({"template": "web", "warm": warm})).await
    };
    let [warm, cold] = duel(STARTS, async || from_template(true).await, async || from_template(false).await).await;
    let speed_up = cold.median / warm.median;
    row!(
        "| Warm claim, beside a cold start | {warm} | {cold} | {speed_up:.0} times faster | at least {WARM_SPEED_UP} |"
    );
    stack.delete_template("web").await;

    let [ours, theirs] = duel(CALLS, async || resume(stack).await, async || bare.resume(container).await).await;
    let (more, ratio) = (ours.median - theirs.median, ours.median / theirs.median);
    row!("| Resume, beside Docker | {ours} | {theirs} | {more:+.1} ms, {ratio:.2} times | at most +{OVERHEAD_MS} ms |");
    speed_up >= WARM_SPEED_UP && more <= OVERHEAD_MS
}

/// Measures the request rate with `wrk`, for two seconds. No request may fail.
fn requests_a_second(lab: &Lab, arguments: &[&str]) -> f64 {
    let report = run(lab.command("wrk").args(["-t1", "-d2s"]).args(arguments)).ok();
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    report.split("Requests/sec:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

/// The median and quartiles of some samples. Times are in milliseconds.
struct Spread {
    low: f64,
    median: f64,
    high: f64,
}

impl std::fmt::Display for Spread {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let places = usize::from(self.median < 100.0) + usize::from(self.median < 2.0);
        write!(f, "{:.places$} ms ({:.places$}–{:.places$})", self.median, self.low, self.high)
    }
}

impl Spread {
    fn of(mut samples: Vec<f64>) -> Self {
        samples.sort_by(f64::total_cmp);
        let [low, median, high] = [1, 2, 3].map(|quarter| samples[samples.len() * quarter / 4]);
        Self { low, median, high }
    }

    /// Formats samples that are rates rather than times, in thousands a second.
    fn in_thousands(&self) -> String {
        format!("{:.1}k/s ({:.1}–{:.1})", self.median / 1000.0, self.low / 1000.0, self.high / 1000.0)
    }
}

/// `measure` is given each contender's index in turn. Who goes first rotates.
async fn contest<const N: usize>(warm_up: usize, rounds: usize, measure: impl AsyncFn(usize) -> f64) -> [Spread; N] {
    let mut samples = [(); N].map(|()| Vec::new());
    for round in 0..warm_up + rounds {
        for turn in (round..round + N).map(|turn| turn % N) {
            let sample = measure(turn).await;
            samples[turn].extend((round >= warm_up).then_some(sample));
        }
    }
    samples.map(Spread::of)
}

fn millis(span: Duration) -> f64 {
    span.as_secs_f64() * 1000.0
}

async fn duel(rounds: usize, first: impl AsyncFn() -> Duration, second: impl AsyncFn() -> Duration) -> [Spread; 2] {
    contest(WARM_UP.min(rounds / 4), rounds, async |turn| {
        millis(if turn == 0 { first().await } else { second().await })
    })
    .await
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
    rest(stack).await;
    took
}

/// Waits until Davit has done all that follows from a round, so that none of it falls in the next one's time.
async fn rest(stack: &Stack) {
    stack.until_spares().await;
    until("the sidecar to rest", async || stack.api.read("/v1/status").await["queue"]["leased"] == 0).await;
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
    /// The engine's runtime to use, if not its default.
    runtime: Option<&'static str>,
}

impl Bare {
    async fn connect(stack: &Stack) -> Self {
        let target = NodeSpec::from_stored(&stack.nodes[0].spec().to_string()).unwrap().ssh.unwrap();
        let key = Arc::new(russh::keys::load_secret_key(stack.lab.ssh_key(), None).unwrap());
        let session = Arc::new(Session::connect(&target, None, key, SHARED_BACKLOG).await.unwrap());
        let installation = text(&stack.api.read("/v1/status").await["installation"]).into();
        Self {
            node: DockerNode::over_ssh(session).await.unwrap(),
            installation,
            next_port: FIRST_BARE_PORT.into(),
            runtime: None,
        }
    }

    /// A container's options from the sidecar's own `create_body`, less the labels that would make it Davit's, on Docker's
    /// default bridge.
    fn options(&self, stack: &Stack, host_port: u16) -> ContainerCreateBody {
        let allocation = Allocation {
            id: Id::random("alloc"),
            group: Id::random("group"),
            node: NodeName { id: Id::random("node"), name: "bare".into() },
            address: stack.nodes[0].address.parse().unwrap(),
            host_ports: [(image::PORT, host_port)].into(),
            volumes: Default::default(),
            task: None,
            subnet: None,
            has_spare: false,
            spec: Blueprint::from_stored(&web(json!({})).to_string()).unwrap().resolve().unwrap(),
            progress: Progress::default(),
        };
        let owner = Owner {
            installation: self.installation.clone(),
            resource: "bare".into(),
            allocation: allocation.id.clone(),
        };
        let task = task_config::of(&allocation, &owner, "bench", &Default::default());
        let mut body = ContainerCreateBody { labels: None, ..create_body(&task) };
        let host = body.host_config.get_or_insert_default();
        host.network_mode = None;
        if let Some(runtime) = self.runtime {
            (host.runtime, host.memory, host.memory_swap) = (Some(runtime.into()), Some(256 << 20), Some(256 << 20));
        }
        body
    }

    /// Starts a container. Answers with its id, and how long until its first HTTP 200.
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
        let (id, took) = self.start(stack).await;
        self.remove(&id).await;
        took
    }

    async fn remove(&self, id: &str) {
        let force = RemoveContainerOptions { force: true, ..Default::default() };
        self.node.api().remove_container(id, Some(force)).await.unwrap();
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
