//! Redis loses the end of a move, after the sandbox has written on its new node.

use davit_tests::stack::Stack;
use davit_tests::text;
use davit_tests::volumes::stateful;
use serde_json::json;

#[tokio::test]
async fn a_move_whose_end_is_lost_never_copies_over_newer_writes() {
    let mut stack = Stack::with_nodes(&[json!({}), json!({})], &[]).await;
    stack.put("a", &stateful(json!({}), json!({}))).await.succeeded();
    for fifths in 0..5 {
        let node = format!("/v1/nodes/{}", text(&stack.sandbox("a").await["node"]));
        stack.api.call(&format!("{node}/drain?wait=60s")).await.succeeded();
        let moved = stack.sandbox("a").await;
        stack.check_volumes().await;
        let written = stack
            .shell("a", &format!("echo {fifths} | tee -a /note /data/note >/dev/null; cat /note /data/note"))
            .await;
        stack.sidecar.kill();
        stack.redis.lose_writes_after(&stack.lab, text(&moved["container"]), f64::from(5 - fifths) / 5.0).await;
        stack.redis.expire_leases();
        stack.restart_sidecar(&[]);
        stack.watch("a", |it| it["state"] == "ready" && it["container"] == moved["container"]).await;
        stack.api.watch(&node, |drain| drain["job"]["state"] == "succeeded").await;
        assert_eq!(stack.shell("a", "cat /note /data/note").await, written, "with {} fifths lost", 5 - fifths);
        stack.api.call(&format!("{node}/uncordon?wait=60s")).await.succeeded();
    }
    stack.check_volumes().await;
}
