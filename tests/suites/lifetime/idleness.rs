//! What wakes a sandbox or a service that has gone idle, and when one must not be taken for idle.

use davit_tests::api::Reply;
use davit_tests::lab::image;
use davit_tests::stack::{Stack, web};
use davit_tests::text;
use davit_tests::volumes::stateful;
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;
use std::time::Duration;

/// The cut-off lasts longer than a silent gateway is waited for before it stops counting as live.
const CUT_OFF_SECONDS: u32 = 25;

async fn upload(stack: &Stack, name: &str) -> Reply {
    Reply::to(stack.api.request(Method::PUT, &format!("/v1/sandboxes/{name}/files?path=/data/f")).body("sent")).await
}

#[tokio::test]
async fn an_exec_or_an_upload_wakes_what_went_idle_and_not_what_a_user_stopped() {
    let (stack, _bucket) = Stack::with_bucket(&[json!({})], &[]).await;
    let check = async |(action, state): (&str, &str)| {
        let spec = stateful(json!({}), json!({"idle": {"after": "2s", "action": action}}));
        stack.put(action, &spec).await.succeeded();
        stack.until_state(action, state).await;
        upload(&stack, action).await.expect(200);
        stack.until_state(action, state).await;
        assert_eq!(join_all([0; 3].map(|_| stack.shell(action, "cat /data/f"))).await, ["sent"; 3]);

        stack.patch(action, json!({"idle": {"after": "1h"}})).await.succeeded();
        stack.act(action, action).await.succeeded();
        stack.run(action, json!({"command": "true"})).await.problem(409, "not_running");
        assert_eq!(stack.sandbox(action).await["state"], state);
    };
    let service = async {
        stack.deploy("web", &web(json!({"idle": {"after": "2s", "action": "stop"}}))).await.succeeded();
        stack.api.until_state("/v1/services/web", "stopped").await;
        assert_eq!(stack.in_replica("web", "", "echo woken").await, "woken\n");
        stack.order("web", "stop", json!({})).await.succeeded();
        stack.api.post("/v1/services/web/exec", &json!({"command": "true"})).await.problem(409, "not_running");
    };
    tokio::join!(join_all([("pause", "paused"), ("stop", "stopped"), ("archive", "archived")].map(check)), service);
}

#[tokio::test]
async fn a_sandbox_is_not_deleted_as_idle_while_a_gateway_that_is_cut_off_from_redis_serves_it() {
    let stack = Stack::start().await;
    let gateway = stack.gateway(&[]).await;
    let spec = web(json!({"public": true, "idle": {"after": "4s", "action": "delete"}}));
    let sandbox = stack.put("a", &spec).await.succeeded();
    let url = text(&sandbox["url"]);
    gateway.page(url).await;

    stack.redis.call::<()>(&["ACL", "SETUSER", "gateway", "off"]);
    stack.redis.call::<()>(&["CLIENT", "KILL", "USER", "gateway"]);
    for _ in 0..CUT_OFF_SECONDS {
        assert_eq!(gateway.page(url).await, image::PAGE);
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    assert_eq!(stack.sandbox("a").await["state"], "ready");

    stack.redis.call::<()>(&["ACL", "SETUSER", "gateway", "on"]);
    stack.until_state(text(&sandbox["id"]), "deleted").await;
}
