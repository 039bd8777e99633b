//! The part of the `recovery` suite that kills a sidecar at each point of a job. Tests start in the order of their
//! names, and these tests are the longest, so this file's name keeps them from running on alone at the end.

use crate::recovery::counting;
use davit_tests::lab::Registry;
use davit_tests::stack::{Stack, with};
use davit_tests::{text, until};
use serde_json::{Value, json};

/// Has a sidecar kill itself at the first point of a job, then at the second, until the job has no more.
async fn crash_at_every_point(
    request: impl AsyncFn(&Stack) -> Value,
    prepare: impl AsyncFn(&Stack),
    verify: impl AsyncFn(&Stack),
) -> u32 {
    let mut stack = Stack::among_strangers(&[json!({})], &[]).await;
    for point in 1..200 {
        prepare(&stack).await;
        stack.restart_sidecar(&[("DAVIT_CRASH_AT", &point.to_string())]);
        let written = request(&stack).await;
        let job = format!("/v1/jobs/{}", text(&written["job"]["id"]));
        until("a crash, or the job's end", async || {
            stack.sidecar.has_exited() || stack.api.read(&job).await["state"] == "succeeded"
        })
        .await;
        let has_crashed = stack.retire_sidecar().await;

        stack.restart_sidecar(&[]);
        let job = stack.api.job_of(&written).await;
        assert_eq!((&job["state"], &job["attempts"]), (&json!("succeeded"), &json!(1)), "at point {point}: {job:#}");
        stack.check().await;
        verify(&stack).await;
        if !has_crashed {
            return point - 1;
        }
    }
    panic!("the job never ran out of points");
}

#[tokio::test]
async fn a_create_with_hooks_files_and_a_volume_survives_a_kill_at_each_call_and_write() {
    let hooks = json!({"before_start": "cat /etc/word >> /data/log", "on_claim": "touch /tmp/claimed"});
    let more = json!({"hooks": hooks, "files": {"/etc/word": "once"}, "volumes": [{"name": "d", "path": "/data"}]});
    let spec = with(counting(), more);
    let verify = async |stack: &Stack| {
        assert_eq!(stack.exec(&stack.sandbox("a").await, "cat /tmp/claimed /data/log /tmp/starts"), "oncestart\n");
        stack.delete("a").await;
        stack.nodes[0].cli(&["rmi", &Registry::image("web:1")]).ok();
    };
    assert!(crash_at_every_point(async |stack| stack.submit("a", &spec).await, async |_| (), verify).await >= 30);
}

#[tokio::test]
async fn a_stop_survives_a_kill_at_each_call_and_write() {
    let prepare = async |stack: &Stack| {
        stack.put("a", &counting()).await.succeeded();
        stack.act("a", "start").await.succeeded();
    };
    let stop = async |stack: &Stack| stack.api.call("/v1/sandboxes/a/stop").await.expect(202);
    assert!(
        crash_at_every_point(stop, prepare, async |stack| assert_eq!(stack.sandbox("a").await["state"], "stopped"))
            .await
            >= 5
    );
}

#[tokio::test]
async fn a_delete_survives_a_kill_at_each_call_and_write() {
    let prepare = async |stack: &Stack| drop(stack.put("a", &counting()).await.succeeded());
    let delete = async |stack: &Stack| stack.api.delete("/v1/sandboxes/a").await.expect(202);
    assert!(
        crash_at_every_point(delete, prepare, async |stack| assert_eq!(stack.nodes[0].containers().await.len(), 1))
            .await
            >= 7
    );
}
