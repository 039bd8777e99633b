//! Snapshots share their chunks, and a chunk goes once no snapshot needs it.

use davit_tests::lab::{Bucket, run};
use davit_tests::stack::{Stack, web};
use davit_tests::{text, until};
use serde_json::{Value, json};

fn stored_mib(bucket: &Bucket) -> u64 {
    bucket.objects("").iter().filter_map(|path| Some(path.metadata().ok()?.len())).sum::<u64>() >> 20
}

#[tokio::test]
async fn later_snapshots_and_those_of_forks_store_only_what_changed_and_outlast_the_first() {
    let (stack, bucket) = Stack::with_bucket(&[json!({})], &[]).await;
    let spec = |more| web(davit_tests::stack::with(json!({"resources": {"cpu": "10m", "memory": "128Mi"}}), more));
    stack.put("a", &spec(json!({}))).await.succeeded();
    stack.shell("a", "head -c 12000000 /dev/urandom >/big; head -c 12000000 /dev/urandom >/passing").await;
    let take = async |name: &str| stack.act(name, "snapshots").await.succeeded();
    let added = |snapshot: &Value| snapshot["contents"]["stored_bytes"].as_u64().unwrap();
    let first = take("a").await;
    let sum = stack.shell("a", "rm /passing; echo x | dd of=/big bs=1 seek=5000000 conv=notrunc; md5sum /big").await;
    let second = take("a").await;
    run(&mut stack.cli(&["fork", "a", "--name", "b"])).ok();
    let of_fork = take("b").await;
    assert!(
        added(&first) > 24_000_000 && added(&second) < 600_000 && added(&of_fork) < 50_000,
        "{second:#} {of_fork:#}"
    );
    assert_eq!(run(&mut stack.cli(&["snapshot", "ls", "a"])).ok().matches("manual").count(), 2);

    for snapshot in [&first, &second] {
        stack.api.delete(&format!("/v1/snapshots/{}?wait=60s", text(&snapshot["id"]))).await.succeeded();
    }
    assert!((11..17).contains(&stored_mib(&bucket)), "{} MiB", stored_mib(&bucket));
    stack.put("c", &spec(json!({"from_snapshot": of_fork["id"]}))).await.succeeded();
    assert_eq!(stack.shell("c", "md5sum /big").await, sum);
    stack.api.delete(&format!("/v1/snapshots/{}?wait=60s", text(&of_fork["id"]))).await.succeeded();
    until("the store to be empty", async || bucket.objects("").is_empty()).await;
    // A snapshot whose base is gone is whole by itself.
    assert!(added(&take("c").await) > 12_000_000);
    stack.check_volumes().await;
}

#[tokio::test]
async fn a_lost_sandbox_comes_back_with_its_last_backup_and_its_newer_files_wait_on_its_node() {
    let (mut stack, _bucket) = Stack::with_bucket(&[json!({}), json!({})], &super::QUICK).await;
    stack.api.call("/v1/nodes/n2/cordon").await.succeeded();
    for (name, reschedule) in [("asked", false), ("roaming", true), ("unsaved", true)] {
        stack.put(name, &web(json!({"reschedule": reschedule}))).await.succeeded();
        stack.shell(name, "echo saved >/note").await;
        if name != "unsaved" {
            stack.act(name, "snapshots").await.succeeded();
        }
        stack.shell(name, "echo newer >>/note").await;
    }
    stack.api.call("/v1/nodes/n2/uncordon").await.succeeded();
    stack.nodes[0].cut_power().await;
    let asked = stack.until_state("asked", "lost").await;
    run(&mut stack.cli(&["recover", "asked"])).ok();
    for (name, note) in [("asked", "saved\n"), ("roaming", "saved\n"), ("unsaved", "")] {
        stack.watch(name, |sandbox| sandbox["state"] == "ready" && sandbox["node"] == "n2").await;
        assert_eq!(stack.shell(name, "cat /note; true").await, note, "{name}");
    }
    let empty = stack.api.list("/v1/events?type=sandbox.started_empty").await;
    assert!(empty.len() == 1 && empty[0]["resource"]["name"] == "unsaved", "{empty:?}");
    assert!(stack.api.warnings().await.contains(&"started_empty".into()));

    stack.nodes[0].power_on(&stack.lab).await;
    until("its old containers to go", async || stack.nodes[0].containers().await.is_empty()).await;
    let stranded = stack.api.read(&format!("/v1/volumes?resource={}", text(&asked["id"]))).await["items"][0].take();
    stack.put("found", &web(json!({"attach": stranded["id"]}))).await.succeeded();
    assert_eq!(stack.shell("found", "cat /note").await, "saved\nnewer\n");
}

#[tokio::test]
async fn no_snapshot_has_the_secrets_file_even_from_a_volume_that_is_mounted_through_a_link() {
    let (stack, _bucket) = Stack::with_bucket(&[json!({})], &[]).await;
    stack.put_template("t", &web(json!({}))).await;
    stack.put("a", &json!({"template": "t", "secrets": {"OWN": {"value": "hunter2"}}})).await.succeeded();
    stack.shell("a", "mkdir -p /var; ln -s /run /var/run; echo mine >/run/note").await;
    for (copy, volumes) in [("b", json!([])), ("c", json!([{"name": "run", "path": "/var/run"}]))] {
        stack.patch("a", json!({"volumes": volumes})).await.succeeded();
        stack.shell("a", "grep hunter2 /run/davit/env").await;
        let snapshot = stack.api.call("/v1/sandboxes/a/snapshots?wait=60s").await.succeeded();
        stack.put(copy, &web(json!({"from_snapshot": snapshot["id"], "volumes": volumes}))).await.succeeded();
        assert_eq!(stack.shell(copy, "find /run/ -type f").await, "/run/note\n", "{copy}");
    }
}
