//! A service's volumes: `protected`, `from_snapshot`, `attach`, `recover` and `reschedule`.

use davit_tests::lab::run;
use davit_tests::services::container;
use davit_tests::stack::{Stack, with};
use davit_tests::volumes::stateful;
use davit_tests::{assert_mentions, text};
use serde_json::{Value, json};

async fn volume_of(stack: &Stack, service: &Value) -> Value {
    stack.api.read(&format!("/v1/volumes?resource={}", text(&service["id"]))).await["items"][0]["id"].take()
}

#[tokio::test]
async fn a_service_is_protected_and_begins_with_a_snapshot_or_a_kept_volume() {
    let (stack, _bucket) = Stack::with_bucket(&[json!({})], &[]).await;
    let spec = |more| stateful(json!({"retain": "1h"}), more);
    let first = stack.deploy("a", &spec(json!({"protected": true}))).await.succeeded();
    stack.in_replica("a", "", "echo early >/data/note").await;
    run(&mut stack.cli(&["snapshot", "create", "service/a", "--name", "early"])).ok();
    stack.in_replica("a", "", "echo later >>/data/note").await;
    stack.api.delete("/v1/services/a").await.problem(409, "protected");
    assert_eq!(stack.deploy("a", &spec(json!({}))).await.succeeded()["revision"], first["revision"]);
    let volume = volume_of(&stack, &first).await;
    stack.api.delete("/v1/services/a?wait=60s").await.succeeded();

    stack.deploy("b", &spec(json!({"from_snapshot": "none"}))).await.problem(422, "snapshot_missing");
    stack.deploy("b", &spec(json!({"from_snapshot": "early", "replicas": 2}))).await.succeeded();
    stack.deploy("c", &spec(json!({"attach": volume}))).await.succeeded();
    for (name, which, note) in
        [("b", "replica=0", "early\n"), ("b", "replica=1", "early\n"), ("c", "", "early\nlater\n")]
    {
        assert_eq!(stack.in_replica(name, which, "cat /data/note").await, note);
    }
    stack.check_volumes().await;
}

#[tokio::test]
async fn a_replica_that_loses_its_node_has_its_newest_snapshot_or_says_that_it_is_empty() {
    let (mut stack, _bucket) = Stack::with_bucket(&[json!({}), json!({})], &super::QUICK).await;
    stack.api.call("/v1/nodes/n2/cordon").await.succeeded();
    for (name, reschedule) in [("asked", false), ("roaming", true), ("unsaved", true)] {
        stack.deploy(name, &stateful(json!({}), json!({"reschedule": reschedule}))).await.succeeded();
        stack.in_replica(name, "", "echo saved >/data/note").await;
        if name != "unsaved" {
            run(&mut stack.cli(&["snapshot", "create", &format!("service/{name}")])).ok();
        }
    }
    stack.order("asked", "recover", json!({})).await.problem(409, "not_lost");
    stack.api.call("/v1/nodes/n2/uncordon").await.succeeded();
    stack.nodes[0].cut_power().await;
    stack.watch_service("asked", |it| it["replicas"][0]["state"] == "lost").await;
    run(&mut stack.cli(&["recover", "service/asked"])).ok();
    for (name, note) in [("asked", "saved\n"), ("roaming", "saved\n"), ("unsaved", "")] {
        stack.watch_service(name, |it| it["state"] == "ready" && it["replicas"][0]["node"] == "n2").await;
        assert_eq!(stack.in_replica(name, "", "cat /data/note; true").await, note, "{name}");
    }
    let empty = stack.api.list("/v1/events?type=service.started_empty").await;
    assert!(empty.len() == 1 && empty[0]["resource"]["name"] == "unsaved", "{empty:?}");
    assert_mentions(&empty[0]["reason"], "volume `data` of replica 0");
    assert!(stack.api.warnings().await.contains(&"started_empty".into()));
}

#[tokio::test]
async fn a_drain_moves_the_volumes_of_a_replica_that_keeps_failing_and_those_that_the_spec_has_dropped() {
    let stack = Stack::with_nodes(&[json!({}), json!({})], &[]).await;
    stack.api.call("/v1/nodes/n2/cordon").await.succeeded();
    let command = "test ! -e /data/broken && exec httpd -f -p 8080 -h /www";
    let spec = stateful(json!({}), json!({"command": command}));
    for name in ["failing", "dropped"] {
        stack.deploy(name, &spec).await.succeeded();
        stack.in_replica(name, "", "echo kept >/data/note").await;
    }
    stack.deploy("dropped", &with(spec.clone(), json!({"volumes": []}))).await.succeeded();
    stack.in_replica("failing", "", "touch /data/broken").await;
    let failing = stack.api.read("/v1/services/failing").await;
    stack.nodes[0].cli(&["kill", container(&failing["replicas"][0])]).ok();
    stack.watch_service("failing", |it| it["state"] == "degraded").await;

    stack.api.call("/v1/nodes/n2/uncordon").await.succeeded();
    let drain = stack.api.call("/v1/nodes/n1/drain?wait=60s").await.body;
    assert_eq!(stack.api.job_of(&drain).await["state"], "succeeded");
    for name in ["failing", "dropped"] {
        let moved = stack.deploy(name, &stateful(json!({}), json!({}))).await.succeeded();
        assert_eq!(moved["replicas"][0]["node"], "n2");
        assert_eq!(stack.in_replica(name, "", "cat /data/note").await, "kept\n");
    }
    stack.check_volumes().await;
}
