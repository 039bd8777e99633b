//! The part of the `volumes` suite that kills a sidecar at each point of a snapshot, an update, a fork, a move, an
//! archive and a restore. It is named to start early, as `crash_recovery` is.

use davit_tests::stack::Stack;
use davit_tests::volumes::stateful;
use davit_tests::{text, until};
use serde_json::{Value, json};

/// Each round notes its number in the volume and in the root filesystem first, and all the numbers must be there at its end. `requests` gives
/// the round's paths to post to, one after another, from the sandbox.
async fn crash_at_every_point(nodes: usize, requests: impl Fn(&Value) -> Vec<String>) -> u32 {
    let (mut stack, bucket) = Stack::with_bucket(&vec![json!({}); nodes], &[]).await;
    stack.api.store_secret("round", "0").await;
    stack.put("a", &stateful(json!({}), json!({"secrets": {"ROUND": "round"}}))).await.succeeded();
    let mut expected = String::new();
    for point in 1..200 {
        expected += &stack.shell("a", &format!("echo {point} | tee -a /rounds /data/rounds")).await;
        // With a new secret, a restart is an update.
        stack.api.store_secret("round", &point.to_string()).await;
        let crash_at = point.to_string();
        stack.restart_sidecar(&[bucket.settings(), vec![("DAVIT_CRASH_AT", &crash_at)]].concat());
        let mut has_crashed = false;
        for path in requests(&stack.sandbox("a").await) {
            let answer = stack.api.call(&path).await.body;
            let job =
                format!("/v1/jobs/{}", text(&answer.get("items").map_or(&answer, |forks| &forks[0])["job"]["id"]));
            until("the job's end", async || {
                if stack.sidecar.has_exited() {
                    has_crashed = stack.retire_sidecar().await;
                    stack.restart_sidecar(&bucket.settings());
                }
                stack.api.read(&job).await["state"] == "succeeded"
            })
            .await;
        }
        has_crashed |= stack.retire_sidecar().await;
        stack.restart_sidecar(&bucket.settings());
        until("the sidecar to serve", async || stack.run("a", json!({"command": "true"})).await.status != 503).await;
        for sandbox in stack.api.list("/v1/sandboxes").await {
            let found = stack.shell(text(&sandbox["id"]), "cat /rounds /data/rounds").await;
            assert_eq!(found, expected.repeat(2), "at point {point}");
            if sandbox["name"] != "a" {
                stack.delete(text(&sandbox["id"])).await;
            }
        }
        stack.check_volumes().await;
        let snapshots = stack.api.list("/v1/snapshots").await;
        let is_whole = |snapshot: &Value| snapshot["state"] == "ready";
        assert!(snapshots.iter().all(is_whole), "at point {point}: {snapshots:?}");
        for folder in ["/manifests/", "/tables/"] {
            assert_eq!(bucket.objects(folder).len(), snapshots.len(), "{folder} at point {point}");
        }
        if !has_crashed {
            return point - 1;
        }
    }
    panic!("it never ran out of points");
}

#[tokio::test]
async fn a_snapshot_survives_a_kill_at_each_call_and_write() {
    assert!(crash_at_every_point(1, |_| vec!["/v1/sandboxes/a/snapshots".into()]).await >= 10);
}

#[tokio::test]
async fn an_update_survives_a_kill_at_each_call_and_write() {
    assert!(crash_at_every_point(1, |_| vec!["/v1/sandboxes/a/restart".into()]).await >= 20);
}

#[tokio::test]
async fn a_fork_survives_a_kill_at_each_call_and_write() {
    assert!(crash_at_every_point(1, |_| vec!["/v1/sandboxes/a/fork".into()]).await >= 30);
}

#[tokio::test]
async fn a_move_survives_a_kill_at_each_call_and_write() {
    let drain = |sandbox: &Value| {
        ["drain", "uncordon"].map(|verb| format!("/v1/nodes/{}/{verb}", text(&sandbox["node"]))).into()
    };
    assert!(crash_at_every_point(2, drain).await >= 30);
}

#[tokio::test]
async fn an_archive_and_a_restore_survive_a_kill_at_each_call_and_write() {
    let there_and_back = |_: &Value| ["archive", "start"].map(|verb| format!("/v1/sandboxes/a/{verb}")).into();
    assert!(crash_at_every_point(1, there_and_back).await >= 30);
}
