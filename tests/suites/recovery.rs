//! Crashes, stalls and losses: of a sidecar, of Redis, of a node and of its engine.

use davit_tests::lab::image;
use davit_tests::stack::{Stack, serve, web, with};
use davit_tests::{assert_mentions, text, until};
use futures_util::future::join_all;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use std::time::{Duration, Instant};

const QUICK: &[(&str, &str)] = &[
    ("DAVIT_HEARTBEAT_INTERVAL", "500ms"),
    ("DAVIT_MAINTENANCE_INTERVAL", "500ms"),
    ("DAVIT_ORPHAN_GRACE", "100ms"),
    ("DAVIT_LOST_AFTER", "1s"),
];

/// A sandbox that notes each of its starts.
pub fn counting() -> Value {
    web(json!({"command": format!("echo start >> /tmp/starts; {}", serve())}))
}

fn in_region(region: &str) -> Value {
    json!({"region": region})
}

/// A job that stays in its holder's hands until the registry is thawed.
async fn stuck_in_a_pull(stack: &Stack) -> Value {
    stack.registry.process.signal(Signal::SIGSTOP);
    let created = stack.submit("a", &counting()).await;
    stack.sidecar.until_logged("pulling").await;
    created
}

#[tokio::test]
async fn with_default_settings_a_killed_sidecars_work_is_resumed_within_twenty_seconds() {
    let mut stack = Stack::among_strangers(&[json!({})], &[]).await;
    let created = stuck_in_a_pull(&stack).await;
    let survivor = stack.another_sidecar(&[]);
    stack.sidecar.kill();
    let killed = Instant::now();
    survivor.until_logged("pulling").await;
    assert!(killed.elapsed() < Duration::from_secs(20));
    stack.registry.process.signal(Signal::SIGCONT);
    assert_eq!(stack.api.job_of(&created).await["state"], "succeeded");
    stack.check().await;
}

#[tokio::test]
async fn a_job_that_is_slower_than_its_lease_is_not_taken_for_dead() {
    let stack = Stack::among_strangers(&[json!({})], &[]).await;
    let command = format!("trap 'sleep 14; exit' TERM; httpd -p {} -h /www; while :; do sleep 0.1; done", image::PORT);
    stack.put("a", &web(json!({"command": command, "stop": {"timeout": "1m"}}))).await.succeeded();
    let _rival = stack.another_sidecar(&[]);
    let stopped = stack.act("a", "stop").await.succeeded();
    assert_eq!((&stopped["job"]["lost_leases"], &stopped["job"]["attempts"]), (&json!(0), &json!(1)));
    stack.check().await;
}

#[tokio::test]
async fn a_sidecar_that_is_thawed_after_its_lease_has_passed_on_changes_nothing() {
    let stack = Stack::among_strangers(&[json!({})], &[]).await;
    let created = stuck_in_a_pull(&stack).await;
    stack.sidecar.signal(Signal::SIGSTOP);
    stack.registry.process.signal(Signal::SIGCONT);
    let mut rival = stack.another_sidecar(&[]);
    assert_eq!(stack.api.job_of(&created).await["lost_leases"], 1);
    stack.exec(&stack.sandbox("a").await, "echo mine > /www/index.html");
    stack.act("a", "stop").await.succeeded();

    stack.sidecar.signal(Signal::SIGCONT);
    stack.sidecar.until_logged("the lease could not be kept").await;
    stack.check().await;
    rival.terminate();
    assert_eq!(stack.fetch(&stack.act("a", "start").await.succeeded()).await.unwrap(), "mine\n");
    stack.check().await;
}

#[tokio::test]
async fn work_that_is_running_or_queued_survives_redis_restarting_and_a_reboot_of_everything() {
    let mut stack = Stack::among_strangers(&[json!({})], QUICK).await;
    let running = stuck_in_a_pull(&stack).await;
    stack.redis.restart(&stack.lab).await;
    stack.registry.process.signal(Signal::SIGCONT);
    assert_eq!(stack.api.job_of(&running).await["state"], "succeeded");
    stack.check().await;

    let burst = join_all((0..6).map(async |number| stack.submit(&format!("s{number}"), &counting()).await)).await;
    stack.sidecar.kill();
    let queued = stack.submit("late", &counting()).await;
    stack.redis.restart(&stack.lab).await;
    stack.sidecar = stack.another_sidecar(QUICK);
    for written in burst.iter().chain([&queued]) {
        assert_eq!(stack.api.job_of(written).await["state"], "succeeded");
    }
    until("the heartbeat to go on", async || stack.api.next_pass("heartbeat").await["containers"] == 8).await;
    stack.check().await;
}

#[tokio::test]
async fn an_emptied_redis_is_a_new_installation_that_sweeps_nothing() {
    let stack = Stack::among_strangers(&[json!({})], QUICK).await;
    let forgotten = stack.put("a", &counting()).await.succeeded();
    let installation = stack.api.read("/v1/status").await["installation"].clone();
    stack.redis.call::<()>(&["FLUSHALL"]);
    stack.put_node(&stack.nodes[0], json!({})).await.succeeded();
    stack.put("a", &counting()).await.succeeded();
    for _ in 0..2 {
        assert_eq!(
            stack.api.next_pass("orphans").await,
            json!({"nodes": 1, "orphans": 0, "stopped": 0, "removed": 0, "orphan_volumes": 0})
        );
    }
    assert_ne!(stack.api.read("/v1/status").await["installation"], installation);
    assert_eq!(stack.fetch(&forgotten).await.unwrap(), image::PAGE);
    stack.check().await;
}

#[tokio::test]
async fn a_sidecar_on_another_database_is_reported_and_the_work_waits_for_the_right_one() {
    let mut stack = Stack::among_strangers(&[json!({})], &[]).await;
    stack.sidecar.terminate();
    let astray = stack.another_sidecar(&[("REDIS_URL", &format!("{}/1", stack.redis.url()))]);
    astray.until_logged("starting").await;
    let created = stack.submit("a", &counting()).await;
    let status =
        stack.api.watch("/v1/status", |status| status["queue"]["oldest_wait_seconds"].as_f64() > Some(0.5)).await;
    assert_eq!((&status["warnings"][0]["code"], &status["queue"]["depth"]), (&json!("no_sidecar"), &json!(1)));
    assert_mentions(&status["warnings"][0]["message"], "the same REDIS_URL");
    stack.sidecar = stack.another_sidecar(&[]);
    assert_eq!(stack.api.job_of(&created).await["state"], "succeeded");
    stack.check().await;
}

#[tokio::test]
async fn after_a_reboot_what_was_running_comes_back_and_what_was_stopped_stays_stopped() {
    let mut stack = Stack::among_strangers(&[json!({})], &[]).await;
    let running = stack.put("running", &with(counting(), json!({"restart": "never"}))).await.succeeded();
    stack.put("stopped", &counting()).await.succeeded();
    stack.act("stopped", "stop").await.succeeded();
    stack.nodes[0].cut_power().await;
    stack.nodes[0].power_on(&stack.lab).await;

    let back = stack.watch("running", |sandbox| sandbox["restarts"] == 1 && sandbox["state"] == "ready").await;
    assert_eq!((&back["last_exit"]["cause"], &back["endpoints"]), (&json!("node_restarted"), &running["endpoints"]));
    assert_eq!(stack.exec(&back, "cat /tmp/starts"), "start\nstart\n");
    assert_eq!(stack.sandbox("stopped").await["state"], "stopped");
    stack.check().await;
}

#[tokio::test]
async fn a_partitioned_nodes_sandboxes_move_or_are_lost_and_its_stale_containers_go_when_it_returns() {
    let stack = Stack::among_strangers(&[json!({}), json!({})], QUICK).await;
    let far = &stack.nodes[0];
    stack.api.call("/v1/nodes/n2/cordon").await.succeeded();
    let pinned = stack.put("pinned", &web(json!({}))).await.succeeded();
    let mobile = stack.put("mobile", &web(json!({"reschedule": true}))).await.succeeded();
    stack.put("doomed", &web(json!({}))).await.succeeded();
    stack.exec(&pinned, "echo mine > /www/index.html");
    stack.api.call("/v1/nodes/n2/uncordon").await.succeeded();

    far.set_connected(false);
    let deleted = stack.api.delete("/v1/sandboxes/doomed").await.expect(202);
    assert_eq!(stack.put("meanwhile", &web(json!({}))).await.succeeded()["node"], "n2");
    assert_mentions(&stack.until_state("pinned", "lost").await["waiting_for"], "node n1 to return");
    let moved = stack.watch("mobile", |sandbox| sandbox["node"] == "n2" && sandbox["state"] == "ready").await;
    assert_eq!(stack.fetch(&moved).await.unwrap(), image::PAGE);
    assert_eq!(far.inspect(text(&mobile["container"])).await.state.unwrap().running, Some(true));
    assert!(stack.api.warnings().await.contains(&"node_offline".into()));

    far.set_connected(true);
    stack.api.until_state("/v1/nodes/n1", "healthy").await;
    assert_eq!(stack.fetch(&stack.until_state("pinned", "ready").await).await.unwrap(), "mine\n");
    assert_eq!(stack.api.job_of(&deleted).await["state"], "succeeded");
    // The node passes through `degraded` only if its second check fails within `DAVIT_LOST_AFTER` of its first.
    let mut history = stack.api.history("node/n1").await;
    history.retain(|event| event != "node.degraded");
    assert_eq!(history, ["node.joining", "node.healthy", "node.offline", "node.healthy"]);
    stack.check().await;
}

#[tokio::test]
async fn a_frozen_engine_and_its_hung_deletes_stall_nobody_else_and_it_is_skipped_for_a_while() {
    let stack = Stack::among_strangers(&[json!({}), in_region("well")], &[("DAVIT_CONCURRENCY", "11")]).await;
    stack.api.call("/v1/nodes/n2/cordon").await.succeeded();
    let names: Vec<_> = (0..12).map(|number| format!("s{number}")).collect();
    join_all(names.iter().map(async |name| stack.put(name, &web(json!({}))).await.succeeded())).await;
    stack.put("resident", &web(json!({}))).await.succeeded();
    stack.api.call("/v1/nodes/n2/uncordon").await.succeeded();

    stack.nodes[0].signal_dockerd("STOP");
    let deletes =
        join_all(names.iter().map(async |name| stack.api.delete(&format!("/v1/sandboxes/{name}")).await.expect(202)))
            .await;
    let waits_its_turn = |page: &Value| {
        page["items"].as_array().unwrap().iter().filter(|sandbox| !sandbox["waiting_for"].is_null()).count() >= 4
    };
    stack.api.watch("/v1/sandboxes?state=deleting", waits_its_turn).await;
    stack.put("elsewhere", &web(in_region("well"))).await.succeeded();
    assert_eq!(stack.api.list("/v1/sandboxes?state=deleting").await.len(), 12);

    let has_timed_out =
        |page: &Value| page["items"].as_array().unwrap().iter().filter(|job| !job["error"].is_null()).count() >= 3;
    stack.api.watch("/v1/jobs", has_timed_out).await;
    stack.nodes[0].signal_dockerd("CONT");
    let skipped = stack.api.watch("/v1/nodes/n1", |node| node["error"]["code"] == "node_timing_out").await;
    assert_eq!(skipped["state"], "degraded");
    for deleted in &deletes {
        assert_eq!(stack.api.job_of(deleted).await["state"], "succeeded");
    }
    // Packing alone would now choose n1, which is the fuller.
    stack.delete("elsewhere").await;
    assert_eq!(stack.put("next", &web(json!({}))).await.succeeded()["node"], "n2");
    stack.check().await;
}

#[tokio::test]
async fn pulls_are_bounded_on_a_node_and_an_abandoned_one_is_cancelled() {
    let stack = Stack::among_strangers(&[json!({})], &[]).await;
    let images = join_all((0..6).map(async |number| stack.registry.push("many", &number.to_string()).await)).await;
    stack.registry.process.signal(Signal::SIGSTOP);
    for (number, image) in images.iter().enumerate() {
        stack.submit(&format!("s{number}"), &web(json!({"image": image}))).await;
    }
    let open_pulls = || stack.nodes[0].shell("ss -Htn state established '( dport = :5000 )'").ok().lines().count();
    let waiting = |page: &Value| {
        page["items"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|sandbox| sandbox["waiting_for"] == "its turn to pull on node n1")
            .count()
    };
    stack.api.watch("/v1/sandboxes", |page| waiting(page) == 3).await;
    until("three pulls", async || open_pulls() == 3).await;

    join_all((0..6).map(async |number| stack.delete(&format!("s{number}")).await)).await;
    // The engine notices a cancelled pull once the registry has answered its first request.
    stack.registry.process.signal(Signal::SIGCONT);
    until("the pulls to end", async || open_pulls() == 0).await;
    assert!(!stack.nodes[0].cli(&["images"]).ok().contains("many"));
    stack.check().await;
}

#[tokio::test]
async fn forcing_a_dead_node_out_closes_what_waited_for_it() {
    let mut stack = Stack::among_strangers(&[json!({}), json!({})], QUICK).await;
    stack.api.call("/v1/nodes/n2/cordon").await.succeeded();
    for name in ["deleted", "kept"] {
        stack.put(name, &web(json!({}))).await.succeeded();
    }
    stack.api.call("/v1/nodes/n2/uncordon").await.succeeded();
    stack.nodes[0].cut_power().await;
    let deleted = stack.api.delete("/v1/sandboxes/deleted").await.expect(202);
    stack.api.delete("/v1/nodes/n1").await.expect(202);

    assert_eq!(stack.api.delete("/v1/nodes/n1?force=true&wait=60s").await.succeeded()["state"], "deleted");
    assert_eq!(stack.api.job_of(&deleted).await["state"], "succeeded");
    assert_eq!(stack.until_state("kept", "lost").await["error"]["code"], "node_removed");
    assert_eq!(stack.act("kept", "start").await.succeeded()["node"], "n2");
    stack.check().await;
}
