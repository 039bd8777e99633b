//! A tenant's regexes cost that tenant's flows, and nobody else.

use davit_tests::flows::{path, step};
use davit_tests::stack::{Stack, web};
use davit_tests::{assert_mentions, until};
use serde_json::{Value, json};

/// A step each of whose results takes far longer than a flow may.
fn slow_step(id: &str) -> Value {
    let mut results: Value = (0..19).map(|number| (format!("slow{number}"), r"(?=(\w*)\w*!)\1")).collect();
    results["early"] = "^b$".into();
    step(
        id,
        "echo b; for i in $(seq 50); do head -c 60000 /dev/zero | tr '\\0' a; echo; done",
        json!({"results": results}),
    )
}

/// How many child processes the sidecar has.
fn matchers(stack: &Stack) -> usize {
    let threads = std::fs::read_dir(format!("/proc/{}/task", stack.sidecar.id())).unwrap();
    let children = threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("children")).ok());
    children.map(|pids| pids.split_whitespace().count()).sum()
}

#[tokio::test]
async fn slow_regexes_hold_up_no_other_tenant_and_end_with_their_flows() {
    let stack = Stack::with_nodes(&[json!({})], &[("DAVIT_CONCURRENCY", "3"), ("TOKIO_WORKER_THREADS", "1")]).await;
    let (tenant, mut flows) = (stack.api.tenant("noisy", json!({})).await, Vec::new());
    for _ in 0..4 {
        flows.push(tenant.post("/v1/flows", &json!({"steps": [slow_step("a")]})).await.expect(202));
    }
    until("a flow to wait for its turn", async || {
        tenant.list("/v1/flows").await.iter().any(|flow| flow["waiting_for"] == "its turn to match results")
    })
    .await;

    stack.put("quiet", &web(json!({}))).await.succeeded();
    assert_eq!(stack.shell("quiet", "echo served").await, "served\n");
    let own = json!({"steps": [step("a", "echo v=1", json!({"results": {"v": "(?<=v=).*"}}))]});
    let own = stack.api.post("/v1/flows?wait=60s", &own).await.succeeded();
    assert_eq!(own["steps"][0]["results"]["v"], json!(["1"]));

    assert!((1..=2).contains(&matchers(&stack)));
    for flow in &flows {
        tenant.delete(&path(flow, "?wait=60s")).await.succeeded();
    }
    until("the matchers to end", async || matchers(&stack) == 0).await;
}

#[tokio::test]
async fn all_of_a_flows_regexes_share_one_budget() {
    let stack = Stack::start().await;
    let later = step("later", "echo b", json!({"results": {"quick": "b"}}));
    let flow = stack.begin_flow(json!({"steps": [slow_step("slow"), later]})).await;
    let ended = stack.flow_ends(&flow, "succeeded", "completed").await;
    let (slow, later) = (&ended["steps"][0], &ended["steps"][1]);
    assert_eq!((&slow["results"]["early"], &slow["result_errors"]["early"]), (&json!(["b"]), &Value::Null));
    assert_mentions(&slow["result_errors"]["slow9"], "10 s of CPU time");
    assert_mentions(&later["result_errors"]["quick"], "10 s of CPU time");
}

#[tokio::test]
async fn a_flow_of_many_wrong_references_is_refused_for_the_first() {
    let stack = Stack::without_adding(0, &[]).await;
    let variables: Value = (0..200).map(|number| (format!("{number:v>250}"), "")).collect();
    let command = vec![format!("%%variables.{}%%", "w".repeat(60)); 10_000];
    let flow = json!({"variables": variables, "steps": [step("a", "", json!({"command": command}))]});
    let refused = stack.api.post("/v1/flows", &flow).await.problem(422, "invalid_spec");
    assert_eq!(refused["errors"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn secrets_that_repeat_one_letter_are_masked_without_freezing_the_sidecar() {
    let stack = Stack::with_nodes(&[json!({})], &[("TOKIO_WORKER_THREADS", "1")]).await;
    let secrets = json!({"SHORT": {"value": "aaaa"}, "LONG": {"value": "a".repeat(60_000) + "b"}});
    let script = "echo \"<$LONG>\"; for i in $(seq 10); do head -c 50000 /dev/zero | tr '\\0' a; echo; done";
    let steps = [step("a", script, json!({"secrets": secrets, "results": {"it": "<.*"}}))];
    let flow = stack.begin_flow(json!({"steps": steps})).await;
    let ended = stack.flow_ends(&flow, "succeeded", "completed").await;
    assert_eq!(ended["steps"][0]["results"]["it"], json!(["<[secret]>"]));
}
