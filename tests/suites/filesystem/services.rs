//! A service's volumes: `protected`, `from_snapshot`, `attach`, `recover` and `reschedule`.

use davit_tests::lab::{Terminal, run};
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
async fn what_may_be_rescheduled_has_its_own_files_if_its_node_is_back_before_it_has_another() {
    let mut stack = Stack::with_nodes(&[json!({}), json!({})], &super::QUICK).await;
    let spec = stateful(json!({}), json!({"reschedule": true}));
    // A sandbox that has moved while it was stopped has its files in no container.
    stack.api.call("/v1/nodes/n1/cordon").await.succeeded();
    stack.put("moved", &spec).await.succeeded();
    stack.shell("moved", "echo root >/note; echo volume >/data/note").await;
    stack.act("moved", "stop").await.succeeded();
    stack.api.call("/v1/nodes/n1/uncordon").await.succeeded();
    stack.api.call("/v1/nodes/n2/drain?wait=60s").await.succeeded();
    stack.deploy("db", &spec).await.succeeded();
    stack.in_replica("db", "", "echo kept >/data/note; sync").await;

    let first = stack.service("db").await["replicas"][0]["id"].take();
    stack.nodes[0].cut_power().await;
    let is_new = |replica: &Value| replica["id"] != first && replica["waiting_for"].is_string();
    stack.watch_service("db", |it| is_new(&it["replicas"][0])).await;
    stack.nodes[0].power_on(&stack.lab).await;
    stack.watch_service("db", |it| it["state"] == "ready").await;
    assert_eq!(stack.in_replica("db", "", "cat /data/note").await, "kept\n");
    stack.act("moved", "start").await.succeeded();
    assert_eq!(stack.shell("moved", "cat /note /data/note").await, "root\nvolume\n");
    assert_eq!(stack.api.list("/v1/volumes").await.len(), 2);
    assert!(!stack.api.warnings().await.contains(&"started_empty".into()));
}

#[tokio::test]
async fn a_late_snapshot_of_a_volume_that_was_left_behind_is_not_restored_over_newer_files() {
    let (mut stack, _bucket) = Stack::with_bucket(&[json!({}), json!({})], &super::QUICK).await;
    stack.api.call("/v1/nodes/n2/cordon").await.succeeded();
    let service = stack.deploy("db", &stateful(json!({}), json!({"reschedule": true}))).await.succeeded();
    let old = volume_of(&stack, &service).await;
    stack.in_replica("db", "", "echo old >/data/note; sync").await;
    stack.api.call("/v1/nodes/n2/uncordon").await.succeeded();
    stack.nodes[0].cut_power().await;
    stack.watch_service("db", |it| it["state"] == "ready" && it["replicas"][0]["node"] == "n2").await;
    stack.in_replica("db", "", "echo new >/data/note").await;
    let new = volume_of(&stack, &service).await;

    stack.nodes[0].power_on(&stack.lab).await;
    stack.api.until_state("/v1/nodes/n1", "healthy").await;
    for volume in [&new, &old] {
        stack.api.call(&format!("/v1/volumes/{}/snapshots?wait=60s", text(volume))).await.succeeded();
    }
    stack.nodes[1].cut_power().await;
    stack.watch_service("db", |it| it["state"] == "ready" && it["replicas"][0]["node"] == "n1").await;
    assert_eq!(stack.in_replica("db", "", "cat /data/note").await, "new\n");
}

#[tokio::test]
async fn a_resting_services_volume_is_not_taken_if_it_is_protected_or_idle_and_never_in_silence() {
    let stack = Stack::start().await;
    let idle = json!({"idle": {"after": "1m", "action": "stop"}});
    let mut volumes = Vec::new();
    for (name, more) in [("safe", json!({"protected": true})), ("idle", idle), ("plain", json!({}))] {
        volumes.push(volume_of(&stack, &stack.deploy(name, &stateful(json!({}), more)).await.succeeded()).await);
    }
    for name in ["safe", "plain"] {
        stack.order(name, "stop", json!({})).await.succeeded();
    }
    stack.redis.clock.skip(std::time::Duration::from_secs(60));
    let attach = async |volume: &Value| stack.put("thief", &stateful(json!({}), json!({"attach": volume}))).await;
    for (volume, code) in volumes.iter().zip(["protected", "volume_in_use"]) {
        let path = format!("/v1/volumes/{}", text(volume));
        stack.api.until_state(&path, "detached").await;
        stack.api.delete(&path).await.problem(409, code);
        attach(volume).await.problem(409, code);
    }
    attach(&volumes[2]).await.succeeded();
    stack.deploy("idle", &stateful(json!({}), json!({"replicas": 0}))).await.succeeded();
    stack.api.delete(&format!("/v1/volumes/{}?wait=60s", text(&volumes[1]))).await.succeeded();
    let events = stack.api.list("/v1/events?type=service.started_empty").await;
    assert_eq!(events.len(), 2, "{events:?}");
    assert_mentions(&events[0]["reason"], "was deleted");
    assert_mentions(&events[1]["reason"], "was attached to sandbox `thief`");
}

#[tokio::test]
async fn rm_of_a_service_or_a_node_asks_on_a_terminal_and_the_services_backup_stays() {
    let (stack, _bucket) = Stack::with_bucket(&[json!({})], &[]).await;
    stack.deploy("db", &stateful(json!({}), json!({}))).await.succeeded();
    stack.in_replica("db", "", "echo kept >/data/note").await;
    stack.deploy("db", &stateful(json!({"backup": {"every": "24h"}}), json!({}))).await.succeeded();
    let backup = stack.api.watch("/v1/snapshots", |page| page["items"][0]["state"] == "ready").await["items"][0].take();
    for (words, data, answer, code) in [
        (&["node", "rm", "--force", "n1"][..], "node/n1: the files of the sandboxes", "\n", 1),
        (&["rm", "service/db"], "service/db: volume data of replica 0", "y\n", 0),
    ] {
        let mut terminal = Terminal::run(stack.cli(words), 100, 24);
        assert!(terminal.until_shown("Delete? [y/N]").await.contains(data));
        terminal.send(answer);
        assert_eq!(terminal.exit_code().await, code);
    }
    stack.deploy("again", &stateful(json!({}), json!({"from_snapshot": backup["id"]}))).await.succeeded();
    assert_eq!(stack.in_replica("again", "", "cat /data/note").await, "kept\n");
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
