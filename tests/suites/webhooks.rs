//! Webhooks. The only receivers are on the lab's own loopback.

use davit_tests::lab::{Received, Receiver};
use davit_tests::stack::{Stack, web};
use davit_tests::{assert_mentions, text};
use serde_json::{Value, json};
use standardwebhooks::Webhook;
use std::collections::BTreeSet;
use std::time::Duration;

const KEY: &str = "whsec_bGFiIHNpZ25pbmcga2V5LCB0aGUgZmlyc3Qh";
const NEXT_KEY: &str = "whsec_bGFiIHNpZ25pbmcga2V5LCB0aGUgc2Vjb25k";
const LOOPBACK: &[(&str, &str)] = &[("DAVIT_WEBHOOK_ALLOW", "127.0.0.0/8")];

async fn start(nodes: usize, settings: &[(&str, &str)]) -> (Receiver, Stack) {
    let stack = Stack::among_strangers(&vec![json!({}); nodes], settings).await;
    stack.api.store_secret("key", KEY).await;
    (Receiver::start(&stack.lab).await, stack)
}

fn verifies(received: &Received, key: &str) -> bool {
    Webhook::new(key).unwrap().verify(&received.body, &received.headers).is_ok()
}

fn types(received: &[Received]) -> BTreeSet<String> {
    received
        .iter()
        .map(|request| {
            format!("{} {}", text(&request.json()["type"]), text(&request.json()["data"]["resource"]["name"]))
        })
        .collect()
}

/// A project webhook that hears of new secrets alone, which need no node.
async fn subscribe(stack: &Stack, name: &str, url: &str) -> String {
    let spec = json!({"url": url, "secret": "key", "events": ["secret.active"]});
    let webhook = stack.api.put(&format!("/v1/webhooks/{name}"), &spec).await.succeeded();
    format!("/v1/deliveries?resource={}", text(&webhook["id"]))
}

async fn newest_delivery(stack: &Stack, deliveries: &str, holds: impl Fn(&Value) -> bool) -> Value {
    stack.api.watch(deliveries, |page| holds(&page["items"][0])).await["items"][0].clone()
}

#[tokio::test]
async fn a_sandboxs_own_webhook_and_a_projects_filtered_one_get_signed_events() {
    let (receiver, stack) = start(1, LOOPBACK).await;
    let filtered = json!({"url": receiver.url("/project"), "secret": "key", "events": ["job.failed", "sandbox.ready"], "selector": {"plan": "pro"}});
    stack.api.put("/v1/webhooks/pro", &filtered).await.succeeded();
    stack
        .api
        .put("/v1/webhooks/nodes", &json!({"url": receiver.url("/nodes"), "events": ["node.*"]}))
        .await
        .succeeded();
    let own =
        stack.put("own", &web(json!({"webhook": {"url": receiver.url("/own"), "secret": "key"}}))).await.succeeded();
    stack.put("good", &web(json!({"labels": {"plan": "pro"}}))).await.succeeded();
    stack
        .put("bad", &web(json!({"labels": {"plan": "pro"}, "command": "echo private; exit 5"})))
        .await
        .job_ended("failed");
    stack.delete("own").await;
    stack.api.call("/v1/nodes/n1/cordon").await.succeeded();
    stack.api.watch("/v1/status", |status| status["deliveries"] == json!({"succeeded": 10})).await;

    let (to_own, to_project) = (receiver.at("/own"), receiver.at("/project"));
    let states = [
        "sandbox.pending",
        "sandbox.starting",
        "sandbox.ready",
        "sandbox.deleting",
        "sandbox.deleted",
        "job.succeeded",
    ];
    assert_eq!(types(&to_own), states.map(|state| format!("{state} own")).into());
    assert_eq!(types(&to_project), ["job.failed bad".into(), "sandbox.ready good".into()].into());
    assert_eq!(types(&receiver.at("/nodes")), ["node.cordoned n1".into()].into());
    assert!(to_own.iter().chain(&to_project).all(|request| verifies(request, KEY) && !verifies(request, NEXT_KEY)));
    assert_eq!(to_own.iter().map(Received::id).collect::<BTreeSet<_>>().len(), 7);

    let events = stack.api.list(&format!("/v1/events?resource={}", text(&own["id"]))).await;
    assert!(to_own.iter().all(|request| events.contains(&request.json()["data"])));
    let failure = to_project.iter().map(Received::json).find(|body| body["type"] == "job.failed").unwrap();
    assert!(failure["data"]["error"]["exit_code"] == 5 && !failure.to_string().contains("private"));
    stack.check().await;
}

#[tokio::test]
async fn a_delivery_is_retried_under_one_id_with_its_attempts_shown_and_can_be_replayed() {
    let (receiver, stack) = start(0, LOOPBACK).await;
    let deliveries = subscribe(&stack, "app", &receiver.url("/flaky")).await;
    stack.api.store_secret("news", "x").await;
    let delivered = newest_delivery(&stack, &deliveries, |delivery| delivery["state"] == "succeeded").await;
    let statuses: Vec<_> = delivered["attempts"].as_array().unwrap().iter().map(|attempt| &attempt["status"]).collect();
    assert_eq!(statuses, [503, 503, 204]);

    stack.api.store_secret("key", NEXT_KEY).await;
    stack.api.call(&format!("/v1/deliveries/{}/replay", text(&delivered["id"]))).await.expect(202);
    let requests = receiver.until_count("/flaky", 4).await;
    assert!(
        requests.iter().all(|request| delivered["id"] == request.id()
            && request.body == requests[0].body
            && verifies(request, KEY))
    );
    assert!(verifies(&requests[3], NEXT_KEY), "both keys sign for a while after a change");
    stack.check().await;
}

#[tokio::test]
async fn a_delivery_is_given_up_after_a_day_and_cancelled_with_its_webhook() {
    let (receiver, mut stack) = start(0, LOOPBACK).await;
    let (old, deleted) = (
        subscribe(&stack, "old", &receiver.url("/broken")).await,
        subscribe(&stack, "deleted", &receiver.url("/broken")).await,
    );
    stack.api.store_secret("news", "x").await;
    newest_delivery(&stack, &old, |delivery| !delivery["next_attempt_at"].is_null()).await;
    stack.sidecar.terminate();
    assert!(!stack.api.warnings().await.contains(&"webhooks_failing".into()));
    stack.redis.clock.skip(Duration::from_secs(24 * 3600));
    assert!(stack.api.warnings().await.contains(&"webhooks_failing".into()));
    stack.api.delete("/v1/webhooks/deleted").await.succeeded();

    stack.sidecar = stack.another_sidecar(LOOPBACK);
    let failed = newest_delivery(&stack, &old, |delivery| delivery["state"] == "failed").await;
    assert_mentions(&failed["attempts"][0]["error"], "500");
    newest_delivery(&stack, &deleted, |delivery| delivery["state"] == "cancelled").await;

    subscribe(&stack, "old", &receiver.url("/mended")).await;
    stack.api.call(&format!("/v1/deliveries/{}/replay", text(&failed["id"]))).await.expect(202);
    assert_eq!(failed["id"], receiver.until_count("/mended", 1).await[0].id());
    stack.check().await;
}

#[tokio::test]
async fn a_delivery_is_queued_with_its_change_and_survives_a_sidecar_killed_while_sending() {
    let (receiver, mut stack) = start(0, LOOPBACK).await;
    stack.sidecar.terminate();
    let deliveries = subscribe(&stack, "app", &receiver.url("/hang")).await;
    stack.api.store_secret("news", "x").await;
    assert_eq!(stack.api.list(&deliveries).await[0]["state"], "pending");

    stack.sidecar = stack.another_sidecar(LOOPBACK);
    let first = receiver.until_count("/hang", 1).await.remove(0);
    stack.sidecar.kill();
    stack.redis.expire_leases();
    stack.sidecar = stack.another_sidecar(LOOPBACK);
    assert_eq!(receiver.until_count("/hang", 2).await[1].id(), first.id());
    stack.check().await;
}

#[tokio::test]
async fn a_receiver_that_hangs_delays_no_other_and_no_job() {
    let (receiver, stack) = start(1, &[LOOPBACK, &[("DAVIT_CONCURRENCY", "2")]].concat()).await;
    subscribe(&stack, "slow", &receiver.url("/hang")).await;
    for number in 0..300 {
        stack.api.store_secret(&format!("s{number}"), "x").await;
    }
    let deliveries = subscribe(&stack, "quick", &receiver.url("/quick")).await;
    stack.api.store_secret("last", "x").await;
    newest_delivery(&stack, &deliveries, |delivery| delivery["state"] == "succeeded").await;
    stack.put("a", &web(json!({}))).await.succeeded();
    // Deliveries go four at a time and each is held for its 15 s, so nearly all are still to be sent.
    assert!((4..40).contains(&receiver.at("/hang").len()));
    stack.check().await;
}

#[tokio::test]
async fn a_target_that_is_not_public_is_refused_by_address_or_name_and_redirects_are_not_followed() {
    let (receiver, mut stack) = start(0, &[("DAVIT_WEBHOOK_ALLOW", "10.88.0.0/24")]).await;
    let port = receiver.port;
    let mut barred = Vec::new();
    for (name, host) in
        [("plain", "127.0.0.1"), ("named", "localhost"), ("decimal", "2130706433"), ("mapped", "[::ffff:127.0.0.1]")]
    {
        barred.push(subscribe(&stack, name, &format!("http://{host}:{port}/barred?token=hunter2")).await);
    }
    stack.api.store_secret("first", "x").await;
    for deliveries in &barred {
        let failed = newest_delivery(&stack, deliveries, |delivery| delivery["state"] == "failed").await;
        assert_mentions(&failed["attempts"][0]["error"], "DAVIT_WEBHOOK_ALLOW");
    }
    assert!(receiver.at("/barred").is_empty() && !stack.sidecar.log().contains("hunter2"));

    stack.sidecar.terminate();
    stack.sidecar = stack.another_sidecar(LOOPBACK);
    let redirected = subscribe(&stack, "redirected", &receiver.url("/redirect")).await;
    stack.api.store_secret("second", "x").await;
    newest_delivery(&stack, &barred[1], |delivery| delivery["state"] == "succeeded").await;
    newest_delivery(&stack, &redirected, |delivery| delivery["attempts"][0]["status"] == 307).await;
    assert!(receiver.at("/redirected").is_empty());
    stack.check().await;
}
