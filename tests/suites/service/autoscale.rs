//! Replicas that follow the requests in flight.

use super::*;
use davit_tests::load::Load;

fn autoscaled(version: &str, more: Value) -> Value {
    app(version, with(json!({"autoscale": {"max": 6, "requests": 8, "cooldown": "5s"}}), more))
}

async fn until_serving(stack: &Stack, replicas: usize) -> Value {
    let is_served = |service: &Value| each(service, "routed") == json!(vec![true; replicas]);
    stack.watch_service("web", |service| service["wanted_replicas"] == replicas && is_served(service)).await
}

/// The number of replicas after each change.
async fn changes(stack: &Stack) -> Vec<u32> {
    let events = stack.api.list("/v1/events?type=service.scaled&after=0-0").await;
    events.iter().map(|event| text(&event["reason"]).split(' ').nth(3).unwrap().parse().unwrap()).collect()
}

#[tokio::test]
async fn a_tenfold_step_in_load_and_its_end_fail_no_request() {
    let (stack, first) = Stack::with_app(&[json!({})], &[], &[]).await;
    let second = stack.gateway(&[]).await;
    assert_eq!(stack.deploy("web", &autoscaled("v1", json!({}))).await.succeeded()["wanted_replicas"], 1);
    let usual = Load::in_flight(&[&first, &second], WEB, 2);
    let step = Load::in_flight(&[&first, &second], WEB, 18);
    // Neither gateway's 20 requests would call for five replicas.
    until_serving(&stack, 5).await;
    step.finish().await;
    until_serving(&stack, 1).await;
    usual.finish().await;

    let changes = changes(&stack).await;
    let (rise, fall) = changes.split_at(changes.iter().position(|replicas| *replicas == 5).unwrap());
    assert!(rise.is_sorted_by(|a, b| a < b) && fall.is_sorted_by(|a, b| a > b), "{changes:?}");
    assert_eq!(stack.api.list("/v1/events?type=service.degraded&after=0-0").await, [Value::Null; 0]);
    stack.check_service("web", 1).await;
}

#[tokio::test]
async fn a_deploy_keeps_the_replicas_and_an_idle_service_still_scales_to_zero() {
    let (stack, gateway) = Stack::with_app(&[json!({})], &[], &[]).await;
    let health = json!({"http": {"port": 8080, "path": "/up"}, "interval": "500ms", "threshold": 1});
    let spec = |version| autoscaled(version, json!({"idle": {"after": "3s", "action": "stop"}, "health": health}));
    stack.deploy("web", &spec("v1")).await.succeeded();
    let load = Load::in_flight(&[&gateway], WEB, 22);
    until_serving(&stack, 3).await;
    assert_eq!(each(&stack.deploy("web", &spec("v2")).await.succeeded(), "revision"), json!([2, 2, 2]));
    assert_mentions(&json!(run(&mut stack.cli(&["service", "ls"])).ok()), " 3/3 ");
    // A replica that the load has called for, and that fails, is missed like any other.
    let last = stack.service("web").await["replicas"][2].take();
    stack.nodes[0].cli(&["exec", container(&last), "touch", "/tmp/sick"]).ok();
    stack.watch_service("web", |service| service["state"] == "degraded").await;
    stack.nodes[0].cli(&["exec", container(&last), "rm", "/tmp/sick"]).ok();
    let refused = stack.order("web", "scale", json!({"replicas": 2})).await.problem(422, "invalid_spec");
    assert_mentions(&refused["detail"], "has `autoscale`");
    load.finish().await;

    stack.watch_service("web", |service| service["state"] == "stopped" && service["wanted_replicas"] == 1).await;
    assert_eq!(gateway.page(WEB).await, "web-0 v2");
    stack.deploy("web", &app("v2", json!({"replicas": 2}))).await.succeeded();
    stack.check_service("web", 2).await;
}
