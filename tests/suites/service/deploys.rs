//! Deploys under constant load, in which no request may fail.

use super::WEB;
use davit_tests::lab::Registry;
use davit_tests::load::{Load, pending_body};
use davit_tests::services::{app, container, each};
use davit_tests::stack::{Stack, with};
use davit_tests::{assert_mentions, text, until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

/// A command that does not listen until `/tmp/go` is there, and does not end until `/tmp/end` is.
const HELD: &str =
    "trap 'until [ -e /tmp/end ]; do sleep 0.1; done; exit' TERM; until [ -e /tmp/go ]; do sleep 0.1; done; app & wait";

fn of_revision(service: &Value, revision: u64) -> Vec<Value> {
    service["replicas"].as_array().unwrap().iter().filter(|replica| replica["revision"] == revision).cloned().collect()
}

/// Waits until `count` replicas of the revision are up, and then lets the first `released` of them listen.
async fn release(stack: &Stack, revision: u64, count: usize, released: usize) -> Vec<Value> {
    let is_up = |replica: &&Value| replica["tasks"][0]["checks"][0].is_object();
    let service =
        stack.watch_service("web", |it| of_revision(it, revision).iter().filter(is_up).count() == count).await;
    let replicas = of_revision(&service, revision);
    replicas[..released].iter().for_each(|replica| touch(stack, replica, "/tmp/go"));
    replicas
}

fn touch(stack: &Stack, replica: &Value, path: &str) {
    stack.node_named(&replica["node"]).exec(container(replica), &format!("touch {path}")).ok();
}

async fn until_phase(stack: &Stack, phase: &str) -> Value {
    stack.watch_service("web", |service| service["job"]["phase"] == phase).await
}

async fn is_running(stack: &Stack, replica: &Value) -> bool {
    let found = stack.node_named(&replica["node"]).docker.inspect_container(container(replica), None).await;
    found.is_ok_and(|found| found.state.unwrap().running == Some(true))
}

#[tokio::test]
async fn no_request_fails_through_a_rolling_deploy_a_broken_image_a_rollback_and_a_drain() {
    // The second node is reached through SSH.
    let (stack, gateway) = Stack::with_app(&[json!({}), json!({"private_address": null})], &[], &[]).await;
    let second = stack.gateway(&[]).await;
    let spec = |version| app(version, json!({"replicas": 2}));
    let first = stack.deploy("web", &spec("v1")).await.succeeded();
    assert_ne!(first["replicas"][0]["node"], first["replicas"][1]["node"]);
    let load = Load::on(&[&gateway, &second], WEB);

    stack.begin_deploy("web", &spec("v2")).await;
    let within_bounds = |service: &Value| {
        let routed = each(service, "routed");
        let routed = routed.as_array().unwrap();
        assert!(routed.len() <= 3 && routed.iter().filter(|is| **is == true).count() >= 2, "{service:#}");
        service["job"]["state"] == "succeeded"
    };
    stack.watch_service("web", within_bounds).await;
    let rolled = stack.check_service("web", 2).await;
    assert_eq!(load.versions(), ["v1", "v2"]);
    assert_ne!(rolled["replicas"][0]["node"], rolled["replicas"][1]["node"]);

    let broken = with(spec("v3"), json!({"image": Registry::image("web:1")}));
    let failed = stack.deploy("web", &broken).await.job_ended("failed");
    assert_mentions(&failed["job"]["error"]["logs"], "app");
    assert_eq!(each(&stack.check_service("web", 2).await, "id"), each(&rolled, "id"));

    // The first replica slot already has the new revision when the second fails.
    let half = with(spec("v4"), json!({"command": "[ $DAVIT_REPLICA = 0 ] && exec app"}));
    stack.deploy("web", &half).await.job_ended("failed");
    assert_eq!(stack.check_service("web", 2).await["revision"], 2);
    assert_eq!(load.versions(), ["v2", "v4"]);

    assert_eq!(stack.order("web", "rollback", json!({"revision": 1})).await.succeeded()["spec"], first["spec"]);
    stack.api.call("/v1/nodes/n1/drain?wait=60s").await.succeeded();
    stack.watch_service("web", |service| each(service, "node") == json!(["n2", "n2"])).await;
    load.finish().await;
    assert_eq!(stack.check_service("web", 2).await["revision"], 5);
    assert!(gateway.page(WEB).await.ends_with("v1"));
}

#[tokio::test]
async fn blue_green_switches_in_one_write_and_neither_failures_nor_a_rollback_leave_or_take_too_much() {
    let (stack, gateway) = Stack::with_app(&[json!({})], &[], &[]).await;
    let spec = |version, command: &str| {
        app(
            version,
            json!({"replicas": 2, "command": command, "deploy": {"strategy": "bluegreen"}, "stop": {"timeout": "80s"}}),
        )
    };
    stack.deploy("web", &spec("blue", "exec app")).await.succeeded();
    let load = Load::on(&[&gateway], WEB);

    // Each failure is tidied up whole, whether it was left to fail, superseded or cancelled.
    stack.deploy("web", &spec("broken", "[ $DAVIT_REPLICA = 0 ] && exec app")).await.job_ended("failed");
    let superseded = stack.begin_deploy("web", &spec("stuck", "exec sleep 600")).await;
    release(&stack, 3, 2, 0).await;
    let cancelled = stack.begin_deploy("web", &spec("stuck too", "exec sleep 600")).await;
    assert_eq!(stack.api.job_of(&superseded).await["state"], "superseded");
    let is_bounded = |service: &Value| {
        assert!(service["replicas"].as_array().unwrap().len() <= 4, "{service:#}");
        !of_revision(service, 4).is_empty()
    };
    stack.watch_service("web", is_bounded).await;
    stack.api.call(&format!("/v1/jobs/{}/cancel", text(&cancelled["job"]["id"]))).await.expect(200);
    stack.watch_service("web", |service| each(service, "revision") == json!([1, 1])).await;
    stack.check_service("web", 2).await;

    stack.begin_deploy("web", &spec("green", HELD)).await;
    let green = release(&stack, 5, 2, 1).await;
    let waiting = stack.watch_service("web", |service| of_revision(service, 5)[0]["state"] == "ready").await;
    assert_eq!(each(&waiting, "routed"), json!([true, false, true, false]));
    assert_eq!(gateway.page(WEB).await.split(' ').nth(1), Some("blue"));
    assert_eq!(load.versions(), ["blue"]);
    touch(&stack, &green[1], "/tmp/go");
    stack.watch_service("web", |service| service["job"]["state"] == "succeeded").await;
    let mut answered = Vec::new();
    until("green to answer", async || {
        answered.extend(load.answered());
        answered.iter().any(|it| it.version == "green")
    })
    .await;
    let switched = answered.iter().filter(|it| it.version == "green").map(|it| it.ended).min().unwrap();
    assert!(answered.iter().all(|it| it.version == "green" || it.sent < switched));

    // While green is shutting down, going back to it is a deploy like any other, and red serves until green is ready.
    stack.begin_deploy("web", &spec("red", "exec app")).await;
    let red = of_revision(&until_phase(&stack, "stop").await, 6);
    stack.api.call("/v1/services/web/rollback").await.expect(202);
    stack.watch_service("web", |service| service["deploy"]["revision"] == 7 && service["job"]["phase"] == "stop").await;
    green.iter().for_each(|replica| touch(&stack, replica, "/tmp/end"));
    let again = release(&stack, 7, 2, 0).await;
    assert!(is_running(&stack, &red[0]).await && is_running(&stack, &red[1]).await);
    assert!(gateway.page(WEB).await.ends_with("red"));
    again.iter().for_each(|replica| touch(&stack, replica, "/tmp/go"));
    stack.check_service("web", 2).await;
    load.finish().await;
    assert!(gateway.page(WEB).await.ends_with("green"));
}

#[tokio::test]
async fn a_replica_is_signalled_only_once_every_gateway_has_let_go_or_at_the_time_out_and_by_its_own_policy() {
    let (stack, gateway) = Stack::with_app(&[json!({})], &[], &[]).await;
    let late = stack.gateway(&[]).await;
    let script = "trap 'echo signalled; exit' USR1; app & wait";
    let first =
        stack.deploy("web", &app("v1", json!({"command": script, "stop": {"signal": "SIGUSR1"}}))).await.succeeded();
    let old = &first["replicas"][0];
    late.page(WEB).await;

    late.process.signal(Signal::SIGSTOP);
    let deploying = stack.begin_deploy("web", &app("v2", json!({}))).await;
    until_phase(&stack, "route").await;
    until("the other gateway to switch", async || gateway.page(WEB).await == "web-0 v2").await;
    assert_eq!(stack.api.read(&format!("/v1/jobs/{}?wait=1s", text(&deploying["job"]["id"]))).await["phase"], "route");
    assert!(is_running(&stack, old).await);
    late.process.signal(Signal::SIGCONT);
    assert_eq!(stack.api.job_of(&deploying).await["state"], "succeeded");
    assert_mentions(&stack.api.read("/v1/services/web/logs?previous=true").await["stdout"], "signalled");

    let mut endless = gateway.http.post(format!("{WEB}/pipe")).body(pending_body()).send().await.unwrap();
    stack.deploy("web", &app("v3", json!({"deploy": {"drain_timeout": "1s"}}))).await.succeeded();
    assert!(endless.chunk().await.is_err());
    stack.check_service("web", 1).await;
}

#[tokio::test]
async fn another_sidecar_finishes_a_deploy_whose_own_was_killed_in_each_phase() {
    let (mut stack, gateway) = Stack::with_app(&[json!({})], &[], &[]).await;
    let spec = |version, strategy| {
        app(version, json!({"command": HELD, "deploy": {"strategy": strategy}, "stop": {"timeout": "80s"}}))
    };
    let first = stack.begin_deploy("web", &spec("v1", "rolling")).await;
    let mut old = release(&stack, 1, 1, 1).await.remove(0);
    stack.api.job_of(&first).await;
    let load = Load::on(&[&gateway], WEB);
    let replace = async |stack: &mut Stack| {
        stack.sidecar.kill();
        stack.redis.expire_leases();
        // The skip has aged the gateway's last report too, and a deploy does not wait for a silent gateway.
        let reported = stack.api.read("/v1/status").await["gateways"][0]["seen_at"].take();
        let is_fresh = |seen: &Value| seen.is_string() && *seen != reported;
        stack.api.watch("/v1/status", |status| is_fresh(&status["gateways"][0]["seen_at"])).await;
        stack.sidecar = stack.another_sidecar(&[]);
    };

    for (revision, strategy) in [(2, "rolling"), (3, "bluegreen")] {
        let in_flight = gateway.http.post(format!("{WEB}/pipe")).body(pending_body()).send().await.unwrap();
        stack.registry.process.signal(Signal::SIGSTOP);
        let deploying = stack.begin_deploy("web", &spec(strategy, strategy)).await;
        until_phase(&stack, "pull").await;
        replace(&mut stack).await;
        stack.registry.process.signal(Signal::SIGCONT);

        stack.watch_service("web", |service| !of_revision(service, revision).is_empty()).await;
        replace(&mut stack).await;
        until_phase(&stack, "health").await;
        let new = release(&stack, revision, 1, 1).await.remove(0);

        until_phase(&stack, "route").await;
        replace(&mut stack).await;
        drop(in_flight);

        until_phase(&stack, "stop").await;
        replace(&mut stack).await;
        touch(&stack, &std::mem::replace(&mut old, new), "/tmp/end");
        let job = stack.api.job_of(&deploying).await;
        assert_eq!((text(&job["state"]), &job["attempts"]), ("succeeded", &json!(1)));
        assert_eq!(each(&stack.check_service("web", 1).await, "id"), json!([old["id"]]));
    }
    load.finish().await;
}
