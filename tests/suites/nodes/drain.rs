//! A drain that waits for tenants' workloads, and the operator who clears them.

use davit_tests::lab::run;
use davit_tests::stack::{Stack, web};
use davit_tests::{assert_mentions, text};
use serde_json::json;

#[tokio::test]
async fn a_waiting_drain_names_what_is_left_and_whose_and_an_operator_can_act_on_it() {
    let stack = Stack::start().await;
    let acme = stack.api.tenant("acme", json!({})).await;
    acme.put("/v1/sandboxes/theirs?wait=60s", &web(json!({}))).await.succeeded();
    stack.put("ours", &web(json!({}))).await.succeeded();
    let drain = stack.api.call("/v1/nodes/n1/drain").await.expect(202);
    let waiting = stack.api.watch("/v1/nodes/n1", |node| !node["waiting_for"].is_null()).await;
    assert_mentions(
        &waiting["waiting_for"],
        "2 left: sandbox/theirs (ready, project acme), sandbox/ours (ready, project default)",
    );

    let listed = stack.api.list("/v1/sandboxes?project=acme&state=ready").await;
    assert_eq!(listed.iter().map(|sandbox| text(&sandbox["name"])).collect::<Vec<_>>(), ["theirs"]);
    let davit = |words: &str| run(&mut stack.cli(&words.split(' ').collect::<Vec<_>>())).ok();
    assert!(davit("ps --project acme").contains("theirs") && !davit("ps").contains("theirs"));
    assert_eq!(davit("--project acme exec theirs echo hello"), "hello\n");
    assert!(davit("key ls --project acme").contains("acme"));
    davit("usage --project acme");
    davit("rm theirs --project acme");
    assert_eq!(acme.list("/v1/events?type=sandbox.deleting").await[0]["actor"], "admin");
    stack.delete("ours").await;
    assert_eq!(stack.api.job_of(&drain).await["state"], "succeeded");
}

#[tokio::test]
async fn only_an_operator_may_name_another_project_and_only_one_that_exists() {
    let stack = Stack::without_adding(0, &[]).await;
    let acme = stack.api.tenant("acme", json!({})).await;
    acme.read("/v1/sandboxes?project=acme").await;
    for path in ["sandboxes?project=default", "status?project=default", "events?project=none"] {
        acme.get(&format!("/v1/{path}")).await.problem(403, "forbidden");
    }
    acme.put("/v1/secrets/a?project=default", &json!({"value": "x"})).await.problem(403, "forbidden");
    stack.api.put("/v1/secrets/a?project=none", &json!({"value": "x"})).await.problem(404, "not_found");
    stack.api.put("/v1/webhooks/theirs?project=acme", &json!({"url": "http://127.0.0.1:1/"})).await.succeeded();
    stack.api.tenant("neighbour", json!({})).await;
    assert!(!acme.read("/v1/deliveries").await.to_string().contains("project."));
    for query in ["project=_system", "project=acme&project=default", "project="] {
        assert_eq!(stack.api.get(&format!("/v1/sandboxes?{query}")).await.body["errors"][0]["path"], "project");
    }
}
