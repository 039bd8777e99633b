//! A chain of steps beside as many bare runs, and what a loud step costs the sidecar in memory.

use crate::{Bare, duel, rest, timed};
use bollard::models::ContainerCreateBody;
use davit_tests::flows::step;
use davit_tests::stack::Stack;
use futures_util::StreamExt;
use serde_json::{Value, json};

const STEPS: usize = 10;
const CHAINS: usize = 11;
const CHAIN_RATIO: f64 = 0.8;
const MEMORY_RATIO: f64 = 1.5;

async fn run(stack: &Stack, steps: Vec<Value>) -> Value {
    stack.api.post("/v1/flows?wait=60s", &json!({"steps": steps})).await.succeeded()
}

/// Runs a container as `docker run --rm` does.
async fn run_bare(stack: &Stack, bare: &Bare) {
    let mut options = ContainerCreateBody { cmd: Some(vec!["true".into()]), ..bare.options(stack, 0) };
    let host = options.host_config.as_mut().unwrap();
    (options.exposed_ports, host.port_bindings) = (None, None);
    let docker = bare.node.api();
    let id = docker.create_container(None, options).await.unwrap().id;
    docker.start_container(&id, None).await.unwrap();
    assert_eq!(docker.wait_container(&id, None).next().await.unwrap().unwrap().status_code, 0);
    docker.remove_container(&id, None).await.unwrap();
}

pub async fn chain(stack: &Stack, bare: &Bare) -> bool {
    let steps = || (0..STEPS).map(|index| step(&format!("s{index}"), "", json!({"command": ["true"]}))).collect();
    let bare_chain = async || {
        for _ in 0..STEPS {
            run_bare(stack, bare).await;
        }
    };
    let flow = async || {
        let took = timed(run(stack, steps())).await.1;
        rest(stack).await;
        took
    };
    let [ours, theirs] = duel(CHAINS, flow, async || timed(bare_chain()).await.1).await;
    let ratio = ours.median / theirs.median;
    row!(
        "| Flow of {STEPS} steps, beside {STEPS} runs | {ours} | {theirs} | {ratio:.2} times | at most {CHAIN_RATIO} |"
    );
    ratio <= CHAIN_RATIO
}

pub async fn memory(stack: &mut Stack) -> bool {
    let mut peaks = Vec::new();
    for megabytes in [100, 1] {
        stack.restart_sidecar(&[("DAVIT_LOG", "warn")]);
        let script = format!("yes $(printf %0200d 0) | head -c {megabytes}000000; echo; echo last");
        let flow = run(stack, vec![step("loud", &script, json!({"results": {"last": "(?<=l)ast"}}))]).await;
        assert_eq!(flow["steps"][0]["results"]["last"][0], "ast");
        peaks.push(stack.sidecar.peak_mib());
    }
    let (loud, quiet, ratio) = (peaks[0], peaks[1], peaks[0] / peaks[1]);
    row!(
        "| Sidecar's peak memory: a step prints 100 MB, beside 1 MB | {loud:.1} MiB | {quiet:.1} MiB | {ratio:.2} times | at most {MEMORY_RATIO} |"
    );
    ratio <= MEMORY_RATIO
}
