//! `retain`, `attach`, `protected`, `size`, and what is left when a node or Redis is lost.

use davit_shared::model::record::Ref;
use davit_shared::store::Measured;
use davit_tests::lab::run;
use davit_tests::stack::{Stack, web};
use davit_tests::volumes::stateful;
use davit_tests::{assert_mentions, text, until};
use serde_json::{Value, json};

#[tokio::test]
async fn a_volume_is_retained_attached_protected_reserved_and_watched() {
    let (disk, often) = (json!({"capacity": {"disk": "10Mi"}}), [("DAVIT_DISK_CHECK_INTERVAL", "500ms")]);
    let (stack, _bucket) = Stack::with_bucket(&[disk], &often).await;
    stack.nodes[0].remove_mkfs();
    let sized = |size: &str, retain: &str, more: Value| stateful(json!({"size": size, "retain": retain}), more);
    let guarded = json!({"protected": true, "ttl": "1s", "labels": {"customer": "=1+1"}});
    stack.put("a", &sized("6Mi", "1h", guarded.clone())).await.succeeded();
    stack.api.delete("/v1/sandboxes/a").await.problem(409, "protected");
    stack.put("a", &sized("11Mi", "1h", guarded)).await.problem(409, "disk_full");
    stack.submit("b", &sized("5Mi", "1h", json!({}))).await;
    stack.until_waiting_for("b", "5Mi of unreserved disk").await;
    stack.delete("b").await;

    stack.shell("a", "head -c 8000000 /dev/zero > /data/much; echo kept > /data/note").await;
    assert_eq!(stack.until_state("a", "stopped").await["stop_reason"], "volume_full");
    assert_mentions(&stack.api.read("/v1/events?type=volume.over_size").await["items"][0]["reason"], "is 6Mi");
    stack.act("a", "start").await.succeeded();
    stack.api.next_pass("volumes").await;
    stack.shell("a", "rm /data/much").await;

    let (volume, owner) = (stack.volume_of("a").await["id"].clone(), stack.sandbox("a").await["id"].clone());
    let path = format!("/v1/volumes/{}", text(&volume));
    stack.put("c", &sized("6Mi", "1h", json!({"attach": volume}))).await.problem(409, "volume_in_use");
    stack.patch("a", json!({"protected": false})).await.succeeded();
    stack.until_state(text(&owner), "deleted").await;
    assert!(stack.api.until_state(&path, "retained").await["expires_at"].is_string());
    let csv = run(&mut stack.cli(&["usage", "--csv", "--group-by", "label.customer"])).ok();
    let row = csv.lines().find(|row| row.contains(r#""'=1+1""#)).unwrap_or_else(|| panic!("{csv}"));
    let figures: Vec<f64> = row.split(',').skip(2).map(|cell| cell.trim_matches('"').parse().unwrap()).collect();
    assert!(figures[0] > 0.0 && figures[1] == 0.0 && figures[4] >= 6.0 * figures[0], "{csv}");

    // With no owner to move the volume, a drain takes it to the snapshot store.
    stack.api.call("/v1/nodes/n1/drain?wait=60s").await.succeeded();
    assert!(stack.api.read(&path).await["snapshot"].is_string());
    stack.api.call("/v1/nodes/n1/uncordon").await.succeeded();
    for (name, retain) in [("c", "1h"), ("d", "1s")] {
        stack.put(name, &sized("6Mi", retain, json!({"attach": volume}))).await.succeeded();
        assert_eq!(
            (stack.shell(name, "cat /data/*").await.as_str(), &stack.volume_of(name).await["id"]),
            ("kept\n", &volume)
        );
        stack.delete(name).await;
    }
    stack.api.until_state(&path, "deleted").await;
    assert_eq!(stack.api.read("/v1/nodes/n1").await["allocated"]["disk"], 0);
    stack.check_volumes().await;
}

#[tokio::test]
async fn what_was_written_before_a_stop_took_hold_does_not_stop_the_next_start() {
    let stack = Stack::with_nodes(&[json!({})], &[("DAVIT_DISK_CHECK_INTERVAL", "1h")]).await;
    stack.put("a", &stateful(json!({"size": "6Mi"}), json!({}))).await.succeeded();
    let node = text(&stack.api.read("/v1/nodes/n1").await["id"]).into();
    let volume: Ref =
        serde_json::from_value(json!(format!("default:volume:{}", text(&stack.volume_of("a").await["id"])))).unwrap();
    let measure = async |mib: u64| {
        let measured = Measured { volume: volume.clone(), bytes: mib << 20, hard_limit: None };
        assert!(stack.redis.store().measure(&node, &[measured]).await.unwrap()[0].unwrap().is_over);
    };
    let is_stopped_at = async |mib: u64| {
        measure(mib).await;
        stack.sandbox("a").await["state"] != "ready"
    };
    let start_again = async || {
        assert_eq!(stack.until_state("a", "stopped").await["stop_reason"], "volume_full");
        stack.act("a", "start").await.succeeded();
    };

    assert!(is_stopped_at(7).await);
    start_again().await;
    assert!(!is_stopped_at(9).await, "it may have written that on its way down");
    assert!(!is_stopped_at(9).await);
    assert!(is_stopped_at(10).await);

    // Once the volume has been measured at rest, any growth is new.
    stack.until_state("a", "stopped").await;
    measure(11).await;
    measure(11).await;
    start_again().await;
    assert!(is_stopped_at(12).await);
}

#[tokio::test]
async fn a_lost_sandbox_is_empty_only_if_that_is_asked_for_and_its_old_container_ends() {
    let quick = [("DAVIT_HEARTBEAT_INTERVAL", "500ms"), ("DAVIT_LOST_AFTER", "1s")];
    let (mut stack, _bucket) = Stack::with_bucket(&[json!({}), json!({})], &quick).await;
    stack.api.call("/v1/nodes/n2/cordon").await.succeeded();
    stack.put("plain", &web(json!({}))).await.succeeded();
    for (name, more) in [("bare", json!({})), ("saved", json!({})), ("roaming", json!({"reschedule": true}))] {
        stack.put(name, &stateful(json!({}), more)).await.succeeded();
        stack.in_volume(name, "echo mine > note").await;
    }
    run(&mut stack.cli(&["snapshot", "create", "saved"])).ok();
    stack.snapshot("roaming", json!({})).await.succeeded();
    stack.act("saved", "stop").await.succeeded();
    stack.api.call("/v1/nodes/n2/uncordon").await.succeeded();
    stack.nodes[0].cut_power().await;
    for name in ["plain", "bare"] {
        stack.until_state(name, "lost").await;
        let path = format!("/v1/sandboxes/{name}/recover?wait=60s");
        assert_mentions(&stack.api.call(&path).await.problem(422, "snapshot_missing")["detail"], "`empty: true`");
        assert_eq!(stack.api.post(&path, &json!({"empty": true})).await.succeeded()["node"], "n2");
    }
    stack.watch("roaming", |sandbox| sandbox["state"] == "ready" && sandbox["node"] == "n2").await;
    stack.api.delete("/v1/nodes/n1?force=true&wait=60s").await.succeeded();
    stack.act("saved", "recover").await.succeeded();
    for (name, files) in [("bare", ""), ("saved", "note\n"), ("roaming", "note\n")] {
        assert_eq!(stack.shell(name, "ls /data").await, files, "{name}");
    }
    let said = run(&mut stack.cli(&["events", "bare", "--type", "sandbox.started_empty"])).ok();
    assert!(said.contains("volume `data` was recovered with `empty`"), "{said}");
    stack.check_volumes().await;
}

#[tokio::test]
async fn adopt_finds_volumes_and_snapshots_after_redis_is_lost() {
    let (stack, bucket) = Stack::with_bucket(&[json!({})], &[]).await;
    let mut volumes = Vec::new();
    for name in ["awake", "asleep"] {
        stack.put(name, &stateful(json!({}), json!({}))).await.succeeded();
        stack.in_volume(name, &format!("echo {name} > note")).await;
        volumes.push(stack.volume_of(name).await["id"].clone());
    }
    stack.shell("awake", "echo root >/note").await;
    stack.snapshot("awake", json!({"name": "early"})).await.succeeded();
    stack.in_volume("awake", "echo later >> note").await;
    run(&mut stack.cli(&["archive", "asleep"])).ok();
    stack.check_volumes().await;
    let old = stack.api.read("/v1/status").await["installation"].clone();
    stack.redis.call::<()>(&["FLUSHALL"]);
    stack.put_node(&stack.nodes[0], json!({})).await.succeeded();

    let adopt = |words: &[&str]| {
        let mut command = stack.lab.configured(&[&["adopt"], words].concat(), &stack.redis, &bucket.settings());
        run(&mut command).ok()
    };
    let found: Value = serde_json::from_str(&adopt(&["--json"])).unwrap();
    assert_eq!(found, json!([{"installation": old, "volumes": 1, "snapshots": 2}]));
    assert_eq!(adopt(&[text(&old), "--dry-run"]).matches("would be adopted").count(), 5);
    assert!(stack.api.list("/v1/volumes").await.is_empty() && stack.nodes[0].containers().await.len() == 1);
    assert_eq!(adopt(&[text(&old)]).matches("adopted").count(), 5);
    assert_eq!(adopt(&[text(&old)]).matches("already known").count(), 5);
    assert_eq!(stack.api.read(&format!("/v1/volumes/{}", text(&volumes[0]))).await["owner"]["name"], "awake");
    let root = stack.api.list("/v1/volumes").await.into_iter().find(|volume| volume["name"] == ".root").unwrap();
    stack.put("whole", &web(json!({"attach": root["id"]}))).await.succeeded();
    assert_eq!(stack.shell("whole", "cat /note").await, "root\n");
    stack.delete("whole").await;
    for (name, origin, note) in [
        ("a", json!({"attach": volumes[0]}), "awake\nlater\n"),
        ("b", json!({"attach": volumes[1]}), "asleep\n"),
        ("c", json!({"from_snapshot": "early"}), "awake\n"),
    ] {
        stack.put(name, &stateful(json!({}), origin)).await.succeeded();
        assert_eq!(stack.shell(name, "cat /data/note").await, note);
        stack.delete(name).await;
    }
    // The archive stays, since it also has a root filesystem, which nothing has taken over.
    for snapshot in stack.api.list("/v1/snapshots").await {
        stack.api.delete(&format!("/v1/snapshots/{}?wait=60s", text(&snapshot["id"]))).await.succeeded();
    }
    until("the store to be empty", async || bucket.objects("").is_empty()).await;
    stack.check_volumes().await;
}
