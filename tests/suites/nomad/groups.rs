//! Replicas with several tasks, and flows, whose containers have to share a client.

use super::large;
use davit_tests::flows::{each, path, step};
use davit_tests::lab::Registry;
use davit_tests::stack::{Stack, web, with};
use serde_json::json;

#[tokio::test]
async fn a_group_goes_to_a_client_that_has_room_for_all_of_it() {
    let (stack, nomad) = Stack::with_cluster(2, &[]).await;
    let crowded = nomad.allocation_of(&stack.put("other", &large(json!({}))).await.succeeded()).await;
    // The helper is made first, and would fit on either client.
    let helper = json!({"name": "helper", "role": "helper", "image": Registry::image("web:1"), "resources": {"cpu": "10m", "memory": "32Mi"}});
    let service = stack
        .deploy("web", &web(json!({"tasks": [helper], "resources": large(json!({}))["resources"]})))
        .await
        .succeeded();
    for task in service["replicas"][0]["tasks"].as_array().unwrap() {
        assert_ne!(nomad.allocation_of(task).await["NodeName"], crowded["NodeName"]);
    }
    stack.check_cluster(&nomad).await;
}

#[tokio::test]
async fn a_step_that_waits_for_room_holds_up_no_time_out_and_a_busy_client_keeps_results() {
    let (stack, nomad) = Stack::with_cluster_not_added(&["client { gc_max_allocs = 1 }"], &[]).await;
    stack
        .api
        .put("/v1/nodes/cluster?wait=60s", &with(nomad.node_spec(json!({})), json!({"capacity": {"memory": "8Gi"}})))
        .await
        .succeeded();
    let sized =
        |mib: u32, more| with(json!({"stage": "one", "resources": {"cpu": "10m", "memory": format!("{mib}Mi")}}), more);
    let steps = [
        step("late", "echo done", sized(500, json!({"depends_on": ["wait"], "results": {"word": "done"}}))),
        step("slow", "sleep 999", sized(200, json!({"timeout": "30s", "allow_failure": true}))),
        step("wait", "until [ -e /tmp/go ]; do sleep 0.1; done", sized(16, json!({}))),
    ];
    let flow = stack.begin_flow(json!({"steps": steps})).await;
    // Something else takes the room that Nomad had for the whole flow.
    stack.watch_flow(&flow, |it| it["steps"][2]["state"] == "running").await;
    stack.put("other", &large(json!({"resources": {"cpu": "10m", "memory": "400Mi"}}))).await.succeeded();
    stack.api.post(&path(&flow, "/exec?step=wait"), &json!({"command": "touch /tmp/go"})).await.expect(200);
    stack.watch_flow(&flow, |it| it["waiting_for"].as_str().is_some_and(|it| it.contains("memory exhausted"))).await;
    let flow = stack.flow_ends(&flow, "succeeded", "completed").await;
    assert_eq!(flow["steps"][1]["error"]["code"], "step_timed_out", "{flow:#}");
    assert_eq!(each(&flow, "results")[0], json!({"word": ["done"]}), "{flow:#}");
    stack.check_cluster(&nomad).await;
}
