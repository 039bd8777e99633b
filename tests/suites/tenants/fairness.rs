//! What one tenant waits for, or has broken, holds up no other.

use davit_tests::lab::Hub;
use davit_tests::stack::{Stack, serve, web};
use davit_tests::{assert_mentions, reference, text, until};
use futures_util::future::join_all;
use serde_json::{Value, json};

/// More sandboxes than the sidecar in these tests works on at once, and than a node stops or pulls at once.
const MANY: usize = 9;
const FEW_PLACES: [(&str, &str); 1] = [("DAVIT_CONCURRENCY", "4")];

/// A sandbox that ignores its stop signal, and has ten minutes to end.
fn stubborn() -> Value {
    web(json!({"command": format!("trap '' TERM; {}", serve()), "stop": {"timeout": "10m"}}))
}

#[tokio::test]
async fn a_deleted_sandbox_or_service_is_charged_until_its_containers_are_gone() {
    let stack = Stack::start().await;
    let api = stack.api.tenant("acme", json!({"quota": {"sandboxes": 1}})).await;
    for kind in ["sandboxes", "services"] {
        let made = api.put(&format!("/v1/{kind}/a?wait=60s"), &stubborn()).await.succeeded();
        let path = format!("/v1/{kind}/{}", text(&made["id"]));
        api.delete(&path).await.expect(202);
        api.post("/v1/sandboxes", &web(json!({}))).await.problem(403, "quota_exceeded");
        assert_eq!(api.read("/v1/status").await["project"]["used"]["sandboxes"], 1);

        let container = stack.nodes[0].containers().await.remove(0).id.unwrap();
        stack.nodes[0].cli(&["kill", &container]).ok();
        api.until_state(&path, "deleted").await;
    }
    api.post("/v1/sandboxes?wait=60s", &web(json!({}))).await.succeeded();
}

#[tokio::test]
async fn stops_that_wait_out_their_time_hold_up_no_other_tenants() {
    let stack = Stack::with_nodes(&[json!({})], &FEW_PLACES).await;
    let api = stack.api.tenant("acme", json!({})).await;
    let create = async |number: usize| {
        api.put(&format!("/v1/sandboxes/s{number}?wait=60s"), &stubborn()).await.succeeded();
    };
    join_all((0..MANY).map(create)).await;
    for number in 0..MANY {
        api.delete(&format!("/v1/sandboxes/s{number}")).await.expect(202);
    }
    stack.put("other", &web(json!({}))).await.succeeded();
    stack.act("other", "stop").await.succeeded();

    let waiting = api.list("/v1/sandboxes?state=deleting").await;
    assert_eq!(waiting.len(), MANY);
    api.watch(&format!("/v1/sandboxes/{}", text(&waiting[0]["id"])), |it| {
        it["waiting_for"].to_string().contains("`stop.timeout` of 10m")
    })
    .await;
}

#[tokio::test]
async fn pulls_that_never_end_hold_up_no_other_tenants() {
    let (stack, hub) = (Stack::with_nodes(&[json!({})], &FEW_PLACES).await, Hub::start().await);
    let api = stack.api.tenant("acme", json!({"private_network": true})).await;
    for number in 0..MANY {
        api.post("/v1/sandboxes", &web(json!({"image": Hub::image(&format!("stalled{number}:1"))}))).await.expect(202);
    }
    until("the pulls to begin", async || hub.asked() >= 3).await;
    stack.put("other", &web(json!({}))).await.succeeded();
    assert!(api.list("/v1/jobs").await.iter().all(|job| job["error"].is_null() && job["attempts"].as_u64() <= Some(1)));
}

#[tokio::test]
async fn a_record_that_the_scripts_fail_on_stops_only_itself() {
    let mut stack = Stack::start().await;
    let api = stack.api.tenant("acme", json!({})).await;
    stack.sidecar.terminate();
    stack.submit("before", &web(json!({}))).await;
    let bad = api.put("/v1/sandboxes/bad", &web(json!({"ttl": "1s"}))).await.expect(202);
    stack.submit("after", &web(json!({}))).await;
    stack.redis.corrupt(&reference("acme:sandbox", &bad));

    stack.sidecar = stack.another_sidecar(&[]);
    for name in ["before", "after"] {
        stack.until_state(name, "ready").await;
    }
    let status = stack.api.read("/v1/status").await;
    assert_eq!(status["warnings"][0]["code"], "records_damaged");
    assert_mentions(&status["warnings"][0]["message"], text(&bad["id"]));
    stack.delete("after").await;
}
