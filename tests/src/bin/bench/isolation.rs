//! What egress rules cost a start and a download, and gVisor's start and exec beside bare `runsc`.

use crate::{Bare, CALLS, STARTS, contest, duel, millis, start, timed};
use davit_tests::lab::Engine;
use davit_tests::lab::internet::PUBLIC;
use davit_tests::online::Online;
use davit_tests::stack::{Stack, web};
use serde_json::json;
use std::io::Write;
use std::net::TcpListener;

const START_RATIO: f64 = 1.1;
const SPEED_RATIO: f64 = 0.8;
const DOWNLOADS: usize = 9;
const SOURCE_PORT: u16 = 2000;
const SOURCE_BYTES: usize = 2 << 30;
const RUNTIME: &str = "davit-runsc";

/// Sends each client zeros, from a thread of its own, as fast as the client takes them.
fn start_source() {
    let listener = TcpListener::bind((PUBLIC, SOURCE_PORT)).unwrap();
    std::thread::spawn(move || {
        let zeros = vec![0; 1 << 20];
        for mut client in listener.incoming().flatten() {
            _ = (0..SOURCE_BYTES / zeros.len()).try_for_each(|_| client.write_all(&zeros));
        }
    });
}

async fn starts(stack: &Stack) -> bool {
    let (ruled, plain) = (web(json!({"network": {"egress": "deny", "allow": ["files.test"]}})), web(json!({})));
    let [ruled, plain] = duel(STARTS, async || start(stack, &ruled).await, async || start(stack, &plain).await).await;
    let ratio = ruled.median / plain.median;
    row!(
        "| Cold start with egress rules, beside none | {ruled} | {plain} | {ratio:.2} times | at most {START_RATIO} |"
    );
    ratio <= START_RATIO
}

async fn downloads(stack: &Stack) -> bool {
    start_source();
    let names = ["by-name", "by-address", "unfiltered"];
    let networks =
        [json!({"egress": "deny", "allow": ["files.test"]}), json!({"egress": "deny", "allow": [PUBLIC]}), json!({})];
    for (name, network) in names.iter().zip(networks) {
        stack.put(name, &web(json!({"network": network}))).await.succeeded();
    }
    let download = async |turn: usize| {
        let host = if turn == 0 { "files.test" } else { PUBLIC };
        let script =
            format!("nc {host} {SOURCE_PORT} -e sh -c 'dd of=/dev/null bs=1M iflag=fullblock 2>/tmp/n'; cat /tmp/n");
        let (count, took) = timed(stack.shell(names[turn], &script)).await;
        assert!(count.starts_with(&format!("{}+0 records in", SOURCE_BYTES >> 20)), "{count}");
        millis(took)
    };
    let [by_name, by_address, unfiltered] = contest(1, DOWNLOADS, download).await;
    let mut met = true;
    for (way, ours) in [("name", by_name), ("address", by_address)] {
        let share = unfiltered.median / ours.median;
        row!(
            "| {} GiB allowed by {way}, beside no rules | {ours} | {unfiltered} | {share:.2} of its speed | at least {SPEED_RATIO} |",
            SOURCE_BYTES >> 30
        );
        met &= share >= SPEED_RATIO;
    }
    futures_util::future::join_all(names.map(|name| stack.delete(name))).await;
    met
}

async fn gvisor(stack: &Stack) {
    stack.nodes[0].add_gvisor().await;
    stack.put_node(&stack.nodes[0], json!({"labels": {"gvisor": "added"}})).await.succeeded();
    let (bare, spec) = (
        Bare { runtime: Some(RUNTIME), ..Bare::connect(stack).await },
        web(json!({"isolation": "gvisor", "resources": {"memory": "256Mi"}})),
    );
    let [ours, theirs] = duel(STARTS, async || start(stack, &spec).await, async || bare.cold_start(stack).await).await;
    row!(
        "| Cold start under gVisor, beside Docker with `runsc` | {ours} | {theirs} | {:.2} times | |",
        ours.median / theirs.median
    );

    stack.put("a", &spec).await.succeeded();
    let container = bare.start(stack).await.0;
    let exec = async || {
        let (reply, took) = timed(stack.run("a", json!({"command": ["true"]}))).await;
        assert_eq!(reply.expect(200)["exit_code"], 0);
        took
    };
    let [ours, theirs] = duel(CALLS, exec, async || bare.exec(&container).await).await;
    row!(
        "| Exec of `true` under gVisor, beside Docker with `runsc` | {ours} | {theirs} | {:.1} times faster | |",
        theirs.median / ours.median
    );
}

/// Prints the rows, and answers with whether their targets are met.
pub async fn rules_and_gvisor() -> bool {
    let Online { internet: _internet, stack } =
        Online::with_settings(&[Engine::Docker26], &[("DAVIT_LOG", "warn")]).await;
    let met = starts(&stack).await & downloads(&stack).await;
    gvisor(&stack).await;
    met
}
