//! What goes on with nobody asking: heartbeats, restarts, drains, sweeps, disks, warnings and metrics.

use davit_tests::by_hand::ByHand;
use davit_tests::lab::{Edge, Registry, image};
use davit_tests::stack::{Stack, serve, web, with};
use davit_tests::{assert_mentions, eventually, reference, text, until};
use serde_json::{Value, json};
use std::time::Duration;

const OFTEN: &[(&str, &str)] = &[("DAVIT_HEARTBEAT_INTERVAL", "300ms"), ("DAVIT_MAINTENANCE_INTERVAL", "300ms")];
/// Intervals so long that only Docker's events can tell the sidecar of a change.
const NEVER: &[(&str, &str)] = &[("DAVIT_HEARTBEAT_INTERVAL", "1d"), ("DAVIT_MAINTENANCE_INTERVAL", "1d")];

/// A sandbox that serves until `/tmp/do` appears, and then runs the command in that file.
fn obedient(restart: &str) -> Value {
    let command = "httpd -p 8080 -h /www; until [ -s /tmp/do ]; do sleep 0.05; done; order=$(cat /tmp/do); rm /tmp/do; eval \"$order\"";
    web(json!({"command": command, "restart": restart}))
}

fn order(stack: &Stack, sandbox: &Value, order: &str) {
    // The container may end before the exec does.
    stack.node_of(sandbox).exec(text(&sandbox["container"]), &format!("echo '{order}' > /tmp/do"));
}

#[tokio::test]
async fn a_death_is_known_at_once_and_the_restart_policy_decides() {
    let stack = Stack::among_strangers(&[json!({})], NEVER).await;
    let hog = "x=x; while :; do x=$x$x; done";
    for (name, policy, last_act, state, restarts) in [
        ("crashes", "on_failure", "exit 2", "ready", 1),
        ("finishes", "on_failure", "exit 0", "stopped", 0),
        ("always", "always", "exit 0", "ready", 1),
        ("never", "never", "echo bye; exit 2", "failed", 0),
        ("hungry", "on_failure", hog, "ready", 1),
    ] {
        order(&stack, &stack.put(name, &obedient(policy)).await.succeeded(), last_act);
        let after = stack.watch(name, |sandbox| !sandbox["last_exit"].is_null() && sandbox["state"] == state).await;
        assert_eq!(after["restarts"], restarts, "{name}");
    }
    let one_off = web(json!({"command": "echo done", "health": null, "restart": "never"}));
    let ended = stack.put("one-off", &one_off).await.succeeded();
    assert_eq!([&ended["state"], &ended["stop_reason"], &ended["last_exit"]["logs"]], ["stopped", "exited", "done"]);
    assert_eq!(stack.sandbox("finishes").await["stop_reason"], "exited");
    let error = &stack.sandbox("never").await["error"];
    assert_eq!((&error["exit_code"], &error["logs"]), (&json!(2), &json!("bye")));
    assert_eq!(stack.sandbox("hungry").await["last_exit"]["cause"], "oom_killed");
    let events = stack.api.list("/v1/events?resource=hungry&type=sandbox.starting").await;
    assert_mentions(&events[0]["reason"], "more than 32Mi");
    stack.act("never", "start").await.succeeded();
    stack.check().await;
}

#[tokio::test]
async fn a_crash_loop_backs_off_and_keeps_its_place() {
    let stack = Stack::with_nodes(&[json!({})], NEVER).await;
    let command = format!("[ -e /tmp/broken ] && exit 9; {}", serve());
    let sandbox = stack.put("a", &web(json!({"command": command}))).await.succeeded();
    stack.node_of(&sandbox).exec(text(&sandbox["container"]), "touch /tmp/broken; killall httpd");
    let waiting =
        stack.watch("a", |sandbox| sandbox["restarts"].as_u64() >= Some(3) && !sandbox["waiting_for"].is_null()).await;
    assert_mentions(&waiting["waiting_for"], "pause before a restart: the container exited with code 9");
    assert_eq!((text(&waiting["state"]), stack.allocated_slots("n1").await), ("starting", 1));
    stack.api.put("/v1/sandboxes/a", &web(json!({"command": command, "labels": {"a": "b"}}))).await.succeeded();
    stack.watch("a", |sandbox| sandbox["restarts"].as_u64() > waiting["restarts"].as_u64()).await;
    stack.delete("a").await;
    stack.check().await;
}

#[tokio::test]
async fn a_failed_probe_strands_nothing_and_unhealthy_mends_by_itself() {
    let stack = Stack::among_strangers(&[json!({})], OFTEN).await;
    let sandbox =
        stack.put("a", &web(json!({"health": {"http": {"port": image::PORT}, "threshold": 2}}))).await.succeeded();
    let fails_once = json!({"exec": "! rm /tmp/blip", "interval": "100ms"});
    let blipping = stack.put("blip", &web(json!({"health": fails_once}))).await.succeeded();
    stack.exec(&blipping, "touch /tmp/blip; while [ -e /tmp/blip ]; do sleep 0.05; done");

    stack.exec(&sandbox, "mv /www/index.html /tmp");
    let unhealthy = stack.until_state("a", "unhealthy").await;
    assert_mentions(&unhealthy["checks"][0]["output"], "404");
    stack.exec(&sandbox, "mv /tmp/index.html /www");
    assert_eq!(stack.until_state("a", "ready").await["restarts"], 0);
    assert_eq!(stack.api.history("a").await[2..], ["sandbox.ready", "sandbox.unhealthy", "sandbox.ready"]);
    assert_eq!(stack.api.history("blip").await[2..], ["sandbox.ready"]);
    stack.check().await;
}

#[tokio::test]
async fn the_heartbeat_mends_what_was_done_behind_davits_back() {
    let stack = Stack::among_strangers(&[json!({})], OFTEN).await;
    let node = &stack.nodes[0];
    let stopped = stack.put("stopped", &web(json!({}))).await.succeeded();
    stack.act("stopped", "stop").await.succeeded();
    node.cli(&["start", text(&stopped["container"])]).ok();
    until("it to be stopped again", async || {
        node.inspect(text(&stopped["container"])).await.state.unwrap().running == Some(false)
    })
    .await;

    for (name, reschedule) in [("precious", false), ("replaceable", true)] {
        let sandbox = stack.put(name, &web(json!({"reschedule": reschedule}))).await.succeeded();
        node.cli(&["rm", "--force", text(&sandbox["container"])]).ok();
        let after = stack
            .watch(name, |after| {
                after["container"] != sandbox["container"]
                    && after["state"] != "starting"
                    && after["state"] != "pending"
            })
            .await;
        assert_eq!(
            (text(&after["state"]), after["error"]["code"].as_str()),
            if reschedule { ("ready", None) } else { ("failed", Some("container_missing")) }
        );
    }
    stack.check().await;
}

#[tokio::test]
async fn a_drain_moves_what_may_move_and_waits_for_the_rest() {
    let stack = Stack::among_strangers(&[json!({}), json!({})], &[]).await;
    stack.api.call("/v1/nodes/n2/cordon").await.succeeded();
    let mobile = stack.put("mobile", &web(json!({"reschedule": true}))).await.succeeded();
    stack.put("pinned", &web(json!({"filesystem": "discard"}))).await.succeeded();
    let draining = stack.api.call("/v1/nodes/n1/drain").await.expect(202);
    assert_eq!(stack.until_waiting_for("mobile", "a healthy amd64 node").await["state"], "ready");
    assert_eq!(stack.fetch(&mobile).await.unwrap(), image::PAGE);

    stack.api.call("/v1/nodes/n2/uncordon").await.succeeded();
    stack
        .api
        .watch("/v1/nodes/n1", |node| node["waiting_for"].as_str().is_some_and(|reason| reason.contains("1 left")))
        .await;
    assert_eq!(
        (&stack.until_state("mobile", "ready").await["node"], &stack.sandbox("pinned").await["node"]),
        (&json!("n2"), &json!("n1"))
    );
    stack.delete("pinned").await;
    assert_eq!(stack.api.job_of(&draining).await["state"], "succeeded");
    assert_eq!(stack.api.read("/v1/nodes/n1").await["scheduling"], "draining");
    stack.check().await;
}

#[tokio::test]
async fn an_orphan_is_stopped_after_its_grace_and_removed_a_day_later_and_counts_are_corrected() {
    let stack = Stack::among_strangers(&[json!({})], OFTEN).await;
    let node = &stack.nodes[0];
    stack.put("kept", &web(json!({}))).await.succeeded();
    let orphan = stack.put("orphan", &web(json!({}))).await.succeeded();
    // As if a failover had lost the writes that placed the sandbox.
    stack.redis.lose_placement(&reference("default:sandbox", &orphan));
    stack.delete("orphan").await;
    until("the recount", async || stack.allocated_slots("n1").await == 1).await;
    assert_eq!(
        stack.api.next_pass("orphans").await,
        json!({"nodes": 1, "orphans": 1, "stopped": 0, "removed": 0, "orphan_volumes": 0})
    );

    let id = node.inspect(text(&orphan["container"])).await.id.unwrap();
    let age_by = |minutes: u64| stack.redis.clock.skip(Duration::from_secs(minutes * 60));
    age_by(10);
    until("it to be stopped", async || node.inspect(&id).await.state.unwrap().running == Some(false)).await;
    age_by(23 * 60);
    assert_eq!(stack.api.next_pass("orphans").await["orphans"], 1);
    age_by(60);
    until("it to be removed", async || node.containers().await.len() == 2).await;
    stack.check().await;
}

#[tokio::test]
async fn a_filling_disk_costs_our_unused_images_alone_and_degrades_the_node_until_it_is_cleared() {
    let stack = Stack::among_strangers(&[json!({})], OFTEN).await;
    let node = &stack.nodes[0];
    node.cli(&["pull", &stack.registry.push("theirs", "1").await]).ok();
    stack.put("gone", &web(json!({"image": stack.registry.push("unused", "1").await}))).await.succeeded();
    stack.delete("gone").await;
    stack.put("stopped", &web(json!({}))).await.succeeded();
    stack.act("stopped", "stop").await.succeeded();
    assert_eq!(stack.api.next_pass("images").await["pruned"], 0);

    node.fill_disk(94);
    assert_eq!(stack.api.until_state("/v1/nodes/n1", "degraded").await["error"]["code"], "disk_full");
    let images =
        eventually("the prune", async || Some(node.cli(&["images"]).ok()).filter(|images| !images.contains("unused")))
            .await;
    assert!(images.contains("theirs") && images.contains(Registry::image("web").as_str()), "{images}");
    stack.submit("waits", &web(json!({}))).await;
    stack.until_waiting_for("waits", "a healthy node").await;

    node.fill_disk(50);
    stack.until_state("waits", "ready").await;
    stack.check().await;
}

#[tokio::test]
async fn a_task_that_hangs_holds_up_neither_the_others_nor_the_jobs() {
    let settings = [OFTEN, &[("DAVIT_CONCURRENCY", "1")]].concat();
    let stack = Stack::with_nodes(&[json!({})], &settings).await;
    let hangs = json!({"exec": "[ ! -e /tmp/hang ] || { touch /tmp/hanging; sleep 600; }", "timeout": "60s"});
    let sandbox = stack.put("a", &web(json!({"health": hangs}))).await.succeeded();
    stack.exec(&sandbox, "touch /tmp/hang; until [ -e /tmp/hanging ]; do sleep 0.05; done");
    let stuck = stack.api.task("heartbeat").await;

    stack.put("b", &web(json!({}))).await.succeeded();
    stack.api.next_pass("orphans").await;
    assert_eq!((&stuck["running"], &stack.api.task("heartbeat").await), (&json!(true), &stuck));
}

#[tokio::test]
async fn status_warns_of_a_redis_that_evicts_or_forgets_and_the_sidecar_serves_metrics() {
    let mut queue = ByHand::start().await;
    let Edge { api, .. } = &Edge::worker(&queue.lab, &queue.redis).await;
    let mut sidecar = queue.lab.start(&["sidecar", "--listen", "127.0.0.1:9100"], &queue.redis, &[]);
    sidecar.until_listening("127.0.0.1", 9100).await;
    until("the sidecar", async || api.warnings().await == ["no_healthy_node"]).await;
    queue.redis.call::<()>(&["CONFIG", "SET", "appendonly", "no", "maxmemory-policy", "allkeys-lru"]);
    assert_eq!(api.warnings().await, ["no_healthy_node", "redis_evicts", "redis_not_durable"]);

    api.put("/v1/nodes/nowhere?wait=60s&attempts=1", &json!({"ssh": {"host": "127.0.0.1"}})).await.job_ended("failed");
    let get = async |path| api.http.get(format!("http://127.0.0.1:9100{path}")).send().await.unwrap();
    let metrics = get("/metrics").await.text().await.unwrap();
    for line in [
        "davit_nodes{state=\"offline\"} 1",
        "davit_failures_total{code=\"node_unreachable\"} 1",
        "davit_warnings{code=\"redis_evicts\"} 1",
        "davit_lease_seconds_count{kind=\"task\"}",
        "davit_redis_up 1",
    ] {
        assert!(metrics.lines().any(|found| found.starts_with(line)), "{line} is not in {metrics}");
    }
    assert_eq!(get("/healthz").await.status(), 200);
    queue.redis.process.kill();
    assert!(get("/metrics").await.text().await.unwrap().contains("davit_redis_up 0"));
    until("it to say so", async || get("/healthz").await.status() == 503).await;
}

#[tokio::test]
async fn forcing_out_a_node_that_answers_leaves_nothing_on_it_and_stops_no_schedule() {
    let stack = Stack::among_strangers(&[json!({})], &[]).await;
    let schedule = json!({"cron": "@daily", "overlap": "allow", "run": {"sandbox": web(json!({}))}});
    stack.api.put("/v1/schedules/s", &schedule).await.succeeded();
    for _ in 0..5 {
        stack.api.call("/v1/schedules/s/run?wait=60s").await.succeeded();
    }
    stack.api.delete("/v1/nodes/n1?force=true&wait=60s").await.succeeded();
    assert_eq!(stack.nodes[0].containers().await.len(), 1);

    stack.put_node(&stack.nodes[0], json!({})).await.succeeded();
    stack.api.put("/v1/schedules/s", &with(schedule, json!({"overlap": "skip"}))).await.succeeded();
    stack.api.call("/v1/schedules/s/run?wait=60s").await.succeeded();
    stack.check().await;
}
