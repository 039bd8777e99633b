//! `make bench`: a cold start through Davit, beside the bare Docker API over SSH.
//!
//! Both make the same container on the same node, turn and turn about, and both stop the clock at
//! their own first HTTP 200: Davit's when `?wait=` answers `ready`.

use bollard::models::ContainerCreateBody;
use bollard::query_parameters::RemoveContainerOptions;
use davit::node::docker::{DockerNode, create_body};
use davit::node::ssh::Session;
use davit::node::{Launch, Owner};
use davit_shared::id::Id;
use davit_shared::spec::{NodeSpec, SandboxSpec, Spec};
use davit_shared::store::{Allocation, NodeName, Progress};
use davit_tests::lab::image;
use davit_tests::stack::{Stack, web};
use davit_tests::text;
use serde_json::json;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

const WARM_UP: u16 = 3;
const ROUNDS: u16 = 31;
const TARGET: f64 = 1.25;
/// Outside the range that Davit hands out.
const FIRST_BARE_PORT: u16 = 10_000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let stack = Stack::with_nodes(&[json!({})], &[("DAVIT_LOG", "warn")]).await;
    let bare = Bare::connect(&stack).await;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for round in 0..WARM_UP + ROUNDS {
        let (davit, docker) = if round % 2 == 0 {
            (through_davit(&stack).await, bare.cold_start(&stack, round).await)
        } else {
            let docker = bare.cold_start(&stack, round).await;
            (through_davit(&stack).await, docker)
        };
        if round >= WARM_UP {
            ours.push(davit);
            theirs.push(docker);
        }
    }

    println!("Cold start, request to ready: {ROUNDS} of each, interleaved, image already pulled\n");
    println!("| | Median | Quartiles |\n| --- | --- | --- |");
    let ratio = row("Davit, through workerd", ours) / row("Bare Docker API over SSH", theirs);
    println!("\nRatio {ratio:.2}; the target is at most {TARGET}");
    if ratio <= TARGET { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Prints a row, and returns its median.
fn row(name: &str, mut samples: Vec<Duration>) -> f64 {
    samples.sort();
    let [low, median, high] = [1, 2, 3].map(|quarter| samples[samples.len() * quarter / 4].as_secs_f64() * 1000.0);
    println!("| {name} | {median:.0} ms | {low:.0}–{high:.0} ms |");
    median
}

async fn through_davit(stack: &Stack) -> Duration {
    let began = Instant::now();
    let sandbox = stack.put("bench", &web(json!({}))).await.succeeded();
    let took = began.elapsed();
    assert_eq!(stack.fetch(&sandbox).await.unwrap(), image::PAGE);
    stack.delete("bench").await;
    took
}

struct Bare {
    node: DockerNode,
    installation: Id,
}

impl Bare {
    async fn connect(stack: &Stack) -> Self {
        let target = NodeSpec::from_stored(&stack.nodes[0].spec().to_string()).unwrap().ssh.unwrap();
        let key = Arc::new(russh::keys::load_secret_key(stack.lab.ssh_key(), None).unwrap());
        let session = Arc::new(Session::connect(&target, None, key).await.unwrap());
        let installation = text(&stack.api.read("/v1/status").await["installation"]).into();
        Self { node: DockerNode::over_ssh(session).await.unwrap(), installation }
    }

    /// From the sidecar's own function, less the labels that would make the container Davit's.
    fn options(&self, stack: &Stack, host_port: u16) -> ContainerCreateBody {
        let allocation = Allocation {
            id: Id::random("alloc"),
            group: Id::random("group"),
            node: NodeName { id: Id::random("node"), name: "bare".into() },
            address: stack.nodes[0].address.parse().unwrap(),
            host_ports: [(image::PORT, host_port)].into(),
            spec: SandboxSpec::from_stored(&web(json!({})).to_string()).unwrap().container.resolve().unwrap(),
            progress: Progress::default(),
        };
        let owner = Owner {
            installation: self.installation.clone(),
            resource: "bare".into(),
            allocation: allocation.id.clone(),
        };
        ContainerCreateBody {
            labels: None,
            ..create_body(&Launch {
                owner: &owner,
                allocation: &allocation,
                hostname: "bench",
                secrets: &Default::default(),
            })
        }
    }

    async fn cold_start(&self, stack: &Stack, round: u16) -> Duration {
        let (docker, port) = (self.node.api(), FIRST_BARE_PORT + round);
        let (options, url) = (self.options(stack, port), format!("http://{}:{port}/", stack.nodes[0].address));
        let began = Instant::now();
        let id = docker.create_container(None, options).await.unwrap().id;
        docker.start_container(&id, None).await.unwrap();
        while !stack.api.http.get(&url).send().await.is_ok_and(|page| page.status() == 200) {
            assert!(began.elapsed() < davit_tests::PATIENCE, "the bare container never answered");
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let took = began.elapsed();
        docker.remove_container(&id, Some(RemoveContainerOptions { force: true, ..Default::default() })).await.unwrap();
        took
    }
}
