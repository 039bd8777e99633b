//! The main job: a request to the Worker becomes a healthy container on a real node.

mod options;
mod stop_signal;

use davit_tests::api::Reply;
use davit_tests::by_hand::claim;
use davit_tests::lab::{Registry, image, run};
use davit_tests::stack::{Stack, serve, web, with};
use davit_tests::{assert_mentions, text, until};
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::time::Duration;

fn phases(resource: &Value) -> Vec<&str> {
    resource["job"]["phases"].as_array().unwrap().iter().map(|entry| text(&entry["phase"])).collect()
}

#[tokio::test]
async fn a_sandbox_is_created_serves_stops_starts_and_leaves_nothing_behind() {
    let stack = Stack::with_nodes(&[json!({}), json!({})], &[]).await;
    let created = stack.api.post("/v1/sandboxes?wait=60s", &web(json!({"name": "shop"}))).await;
    assert_eq!(created.status, 201);
    let created = created.succeeded();
    assert_eq!((&created["state"], &created["job"]["attempts"]), (&json!("ready"), &json!(1)));
    assert_eq!(phases(&created), ["place", "pull", "create", "start", "health"]);
    assert_eq!(created["checks"][0]["status"], "passing");
    assert_eq!(stack.fetch(&created).await.unwrap(), image::PAGE);
    stack.exec(&created, "echo kept > /www/index.html");
    stack.check().await;

    let stopped = stack.act("shop", "stop").await.succeeded();
    assert_eq!((&stopped["state"], &stopped["stop_reason"]), (&json!("stopped"), &json!("user")));
    assert!(stack.fetch(&created).await.is_err());
    stack.check().await;

    for action in ["start", "restart"] {
        let started = stack.act("shop", action).await.succeeded();
        assert_eq!((&started["endpoints"], &started["container"]), (&created["endpoints"], &created["container"]));
        assert_eq!(stack.fetch(&started).await.unwrap(), "kept\n");
        assert_eq!(phases(&started), [if action == "start" { "place" } else { "stop" }, "start", "health"]);
    }
    stack.check().await;

    assert_eq!(stack.delete("shop").await["state"], "deleted");
    stack.api.get("/v1/sandboxes/shop").await.problem(404, "not_found");
    assert_eq!(stack.sandbox(text(&created["id"])).await["state"], "deleted");
    stack.check().await;
    for node in &stack.nodes {
        stack.api.delete(&format!("/v1/nodes/{}?wait=60s", node.name)).await.succeeded();
        let networks = node.docker.list_networks(None).await.unwrap();
        assert_eq!((node.containers().await.len(), networks.len()), (0, 3), "{networks:?}");
    }
}

#[tokio::test]
async fn twenty_concurrent_requests_with_one_idempotency_key_make_one_container() {
    let stack = Stack::with_nodes(&[json!({}), json!({})], &[]).await;
    let post = |spec: Value| {
        Reply::to(
            stack.api.request(Method::POST, "/v1/sandboxes?wait=60s").header("idempotency-key", "order-7").json(&spec),
        )
    };
    let replies = join_all((0..20).map(|_| post(web(json!({}))))).await;
    let answers: BTreeSet<_> = replies
        .into_iter()
        .map(Reply::succeeded)
        .map(|sandbox| format!("{} {}", sandbox["id"], sandbox["job"]["id"]))
        .collect();
    assert_eq!(answers.len(), 1, "{answers:?}");
    post(web(json!({"env": {"OTHER": "body"}}))).await.problem(422, "idempotency_conflict");
    assert_eq!(stack.nodes[0].containers().await.len() + stack.nodes[1].containers().await.len(), 1);
    stack.check().await;
}

#[tokio::test]
async fn thirty_requests_for_ten_slots_never_overbook_and_each_gets_its_turn() {
    let five = json!({"capacity": {"slots": 5}});
    let stack = Stack::with_nodes(&[five.clone(), five], &[]).await;
    let _second = stack.another_sidecar(&[]);
    let spec = web(json!({}));
    join_all((0..30).map(async |number| stack.submit(&format!("s{number}"), &spec).await)).await;

    let rounds = async {
        for pending in [20, 10, 0] {
            stack
                .api
                .watch("/v1/status", |status| status["sandboxes"]["ready"] == 10 && status["queue"]["leased"] == 0)
                .await;
            let waiting = stack.api.list("/v1/sandboxes?state=pending").await;
            assert_eq!(waiting.len(), pending);
            waiting.iter().for_each(|sandbox| assert_mentions(&sandbox["waiting_for"], "a free slot"));
            let ready = stack.api.list("/v1/sandboxes?state=ready").await;
            join_all(ready.iter().map(|sandbox| stack.delete(text(&sandbox["name"])))).await;
        }
    };
    let watch_the_nodes = async {
        loop {
            for node in &stack.nodes {
                assert!(node.containers().await.len() <= 5 && stack.allocated_slots(&node.name).await <= 5);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! { () = rounds => {}, () = watch_the_nodes => {} }

    let jobs = stack.api.list("/v1/jobs").await;
    assert!(jobs.iter().all(|job| job["state"] == "succeeded" && job["attempts"] == 1), "waiting costs no attempt");
    assert_eq!(stack.registry.pulls("web", "1"), 2, "once a node, with two sidecars asking");
    stack.check().await;
}

#[tokio::test]
async fn the_cron_trigger_frees_expired_leases_and_enqueues_maintenance_once_a_tick() {
    let mut stack = Stack::start().await;
    until("the first pass", async || !stack.api.task("retention").await["last_run"].is_null()).await;
    stack.sidecar.terminate();
    let created = stack.submit("orphan", &web(json!({}))).await;
    assert_eq!(claim(&stack.redis.store(), 1, Duration::ZERO).await.claims.len(), 1);
    let is_due = |status: &Value| {
        let retention = status["tasks"].as_array().unwrap().iter().find(|task| task["name"] == "retention").unwrap();
        let time = |value| text(value).parse::<jiff::Timestamp>().unwrap();
        time(&retention["next_run_at"]) <= time(&status["time"])
    };
    let before = stack.api.read("/v1/status").await;
    assert!(before["queue"]["leased"] == 1 && !is_due(&before));

    let minute = 1_800_000_000_000;
    join_all([0, 0, 0, 59_000].map(|late| stack.edge.tick(minute + late))).await;
    let after = stack.api.read("/v1/status").await;
    assert_eq!(
        (&after["cron"]["ticks"], &after["queue"]["leased"], &after["queue"]["depth"]),
        (&json!(1), &json!(0), &json!(1))
    );
    assert!(is_due(&after));

    stack.sidecar = stack.another_sidecar(&[]);
    let job = stack.api.job_of(&created).await;
    assert_eq!((&job["state"], &job["attempts"], &job["lost_leases"]), (&json!("succeeded"), &json!(1), &json!(1)));
    let last_run = |status: &Value| {
        status["tasks"].as_array().unwrap().iter().find(|task| task["name"] == "retention").unwrap()["last_run"].clone()
    };
    let ran = last_run(&stack.api.watch("/v1/status", |status| last_run(status) != last_run(&before)).await);
    stack.edge.tick(minute + 60_000).await;
    assert_eq!(stack.api.watch("/v1/status", |status| last_run(status) != ran).await["cron"]["ticks"], 2);
    stack.check().await;
}

#[tokio::test]
async fn a_missing_image_fails_at_once_in_phase_pull_and_can_be_retried_by_hand() {
    let stack = Stack::start().await;
    let failed = stack.put("app", &web(json!({"image": Registry::image("web:2")}))).await.job_ended("failed");
    let error = &failed["job"]["error"];
    assert_eq!((&error["phase"], &error["code"]), (&json!("pull"), &json!("image_not_found")));
    assert_mentions(&error["message"], "manifest unknown");
    assert_eq!((&failed["state"], &failed["error"], &failed["job"]["attempts"]), (&json!("failed"), error, &json!(1)));
    assert_eq!(stack.allocated_slots("n1").await, 0);

    stack.registry.push("web", "2").await;
    let retried = stack.api.call(&format!("/v1/jobs/{}/retry?wait=60s", text(&failed["job"]["id"]))).await.expect(200);
    assert_eq!((&retried["state"], &retried["error"]), (&json!("succeeded"), &Value::Null));
    assert_eq!(stack.sandbox("app").await["state"], "ready");
    stack.check().await;
}

#[tokio::test]
async fn a_registry_that_is_down_is_tried_three_times() {
    let stack = Stack::start().await;
    let failed = stack.put("app", &web(json!({"image": "10.88.0.1:5999/web:1"}))).await.job_ended("failed");
    assert_eq!((&failed["job"]["attempts"], &failed["error"]["code"]), (&json!(3), &json!("pull_failed")));
    assert_mentions(&failed["error"]["message"], "connection refused");
    stack.check().await;
}

#[tokio::test]
async fn a_container_that_exits_or_is_never_healthy_fails_with_the_cause_and_frees_its_capacity() {
    let stack = Stack::start().await;
    let exits = json!({"command": "echo starting; echo no database >&2; exit 3"});
    for (name, spec) in [("checked", web(exits.clone())), ("unchecked", with(web(exits), json!({"health": null})))] {
        let error = &stack.put(name, &spec).await.job_ended("failed")["job"]["error"];
        assert_eq!(
            (&error["code"], &error["exit_code"], &error["phase"]),
            (&json!("container_exited"), &json!(3), &json!("health"))
        );
        assert_mentions(&error["logs"], "starting");
        assert_mentions(&error["logs"], "no database");
        assert_eq!(stack.allocated_slots("n1").await, 0);
        let line = run(&mut stack.cli(&["events", name, "--type", "sandbox.failed"])).ok();
        assert_eq!(line.matches(text(&error["message"])).count(), 1, "{line}");
    }

    let command = format!("echo listening; {}", serve());
    for (name, health, result) in [
        ("http", json!({"http": {"port": 8080, "path": "/nothing"}, "grace": "3s"}), "HTTP 404"),
        ("tcp", json!({"tcp": {"port": 9999}, "grace": "1s"}), "connection refused"),
        ("exec", json!({"exec": "echo not yet; exit 7", "grace": "1s"}), "exit code 7: not yet"),
        ("slow", json!({"exec": ["sleep", "30"], "timeout": "200ms", "grace": "1s"}), "no answer in 200ms"),
    ] {
        let failed = stack.put(name, &web(json!({"command": command, "health": health}))).await.job_ended("failed");
        assert_eq!(
            (&failed["error"]["code"], &failed["error"]["logs"]),
            (&json!("health_check_failed"), &json!("listening"))
        );
        assert_mentions(&failed["error"]["message"], result);
        assert_eq!(stack.allocated_slots("n1").await, 0);
    }

    let hungry =
        stack.put("hungry", &web(json!({"command": "x=x; while :; do x=$x$x; done"}))).await.job_ended("failed");
    assert_eq!(hungry["error"]["code"], "oom_killed");
    let stranger = stack.put("stranger", &web(json!({"user": "mallory"}))).await.job_ended("failed");
    assert_eq!((&stranger["error"]["code"], &stranger["job"]["attempts"]), (&json!("container_rejected"), &json!(1)));
    assert!(stack.nodes[0].containers().await.is_empty());
    stack.check().await;
}

#[tokio::test]
async fn a_sandbox_is_ready_only_when_all_its_checks_pass_even_through_ssh() {
    let stack = Stack::with_nodes(&[json!({"private_address": null})], &[]).await;
    let health =
        json!([{"http": {"port": 8080}}, {"tcp": {"port": 8080}}, {"name": "flag", "exec": ["test", "-e", "/tmp/go"]}]);
    let command = format!("until [ -e /tmp/listen ]; do sleep 0.1; done; {}", serve());
    stack.submit("slow", &web(json!({"command": command, "health": health}))).await;

    let waiting = stack.until_waiting_for("slow", "health check `http`").await;
    let statuses = |sandbox: &Value| {
        sandbox["checks"].as_array().unwrap().iter().map(|check| check["status"] == "passing").collect::<Vec<_>>()
    };
    assert_eq!((text(&waiting["state"]), statuses(&waiting)), ("starting", vec![false; 3]));
    stack.exec(&waiting, "touch /tmp/listen");
    assert_eq!(stack.watch("slow", |sandbox| statuses(sandbox) == [true, true, false]).await["state"], "starting");
    stack.exec(&waiting, "touch /tmp/go");
    let ready = stack.until_state("slow", "ready").await;
    assert_eq!((&ready["job"]["attempts"], &ready["waiting_for"]), (&json!(1), &Value::Null));

    let address = text(&ready["endpoints"][0]["address"]);
    let (host, port) = address.split_once(':').unwrap();
    assert_eq!(host, "127.0.0.1");
    assert_eq!(stack.nodes[0].shell(&format!("curl -fsS http://{address}/")).ok(), image::PAGE);
    assert!(tokio::net::TcpStream::connect(format!("{}:{port}", stack.nodes[0].address)).await.is_err());
    stack.check().await;
}

#[tokio::test]
async fn a_container_gets_the_safe_defaults_and_its_users_text_untouched() {
    let stack = Stack::start().await;
    let awkward = "it's $(touch /tmp/run) `a` \"quoted\"\nsecond line é";
    let spec = web(json!({
        "env": {"TEXT": awkward, "COUNT": 7},
        "user": "nobody",
        "workdir": "/www",
        "resources": {"cpu": "500m", "memory": "32Mi", "memory_max": "64MB"},
    }));
    let sandbox = stack.put("guarded", &spec).await.succeeded();
    assert_eq!(
        stack.exec(&sandbox, r#"printf '%s|' "$TEXT" $COUNT $(id -u) $PWD $(hostname)"#),
        format!("{awkward}|7|65534|/www|guarded|")
    );
    let init = stack.exec(&sandbox, "cat /proc/1/status");
    for line in ["NoNewPrivs:\t1", "CapBnd:\t00000000000004fb", "docker-init"] {
        assert!(init.contains(line), "{line} is not in {init}");
    }
    let host = stack.nodes[0].inspect(text(&sandbox["container"])).await.host_config.unwrap();
    assert_eq!((host.memory, host.cpu_shares, host.pids_limit), (Some(64 << 20), Some(512), Some(2048)));
    assert_eq!((host.auto_remove, host.restart_policy.unwrap().maximum_retry_count), (Some(false), Some(0)));
    assert_eq!(host.log_config.unwrap().config.unwrap()["max-size"], "10m");

    let neighbour = stack.put("neighbour", &web(json!({}))).await.succeeded();
    let networks =
        stack.nodes[0].inspect(text(&sandbox["container"])).await.network_settings.unwrap().networks.unwrap();
    let address = networks.into_values().next().unwrap().ip_address.unwrap();
    let reach = format!("timeout 2 nc {address} 8080 </dev/null && echo reached || echo barred");
    assert_eq!((stack.exec(&sandbox, &reach).trim(), stack.exec(&neighbour, &reach).trim()), ("reached", "barred"));
    stack.check().await;
}

#[tokio::test]
async fn a_host_port_that_something_else_holds_is_replaced_and_none_is_reused() {
    // A spare network would take the next port first.
    let stack = Stack::with_nodes(&[json!({"spare_networks": 0})], &[]).await;
    let node = &stack.nodes[0];
    let port_of =
        |sandbox: &Value| text(&sandbox["endpoints"][0]["address"]).split_once(':').unwrap().1.parse::<u16>().unwrap();
    let after = |port: u16| if port == 32767 { 20000 } else { port + 1 };
    let squat = async |port: u16| {
        let listen = format!("{}:{port}", node.address);
        let mut squatter = stack.lab.spawn(
            "squatter",
            &mut node.in_its_network(stack.lab.command("busybox").args(["httpd", "-f", "-p", &listen])),
        );
        squatter.until_listening(&node.address, port).await;
        squatter
    };
    let first = port_of(&stack.put("first", &web(json!({}))).await.succeeded());
    stack.delete("first").await;

    let _squatter = squat(after(first)).await;
    let second = stack.put("second", &web(json!({}))).await.succeeded();
    assert_eq!((port_of(&second), &second["job"]["attempts"]), (after(after(first)), &json!(1)));
    stack.exec(&second, "echo mine > /www/index.html");
    stack.check().await;

    // Replacing a container that has been used would lose its files, so the sandbox waits for its port.
    stack.act("second", "stop").await.succeeded();
    let squatter = squat(port_of(&second)).await;
    stack.api.call("/v1/sandboxes/second/start").await.expect(202);
    stack.until_waiting_for("second", "host port").await;
    drop(squatter);
    assert_eq!(stack.fetch(&stack.until_state("second", "ready").await).await.unwrap(), "mine\n");
    stack.check().await;
}

#[tokio::test]
async fn put_is_get_or_create_and_an_update_never_costs_files_until_it_works() {
    let stack = Stack::with_nodes(&[json!({"capacity": {"slots": 1}})], &[]).await;
    let original = web(json!({"resources": {"cpu": 0.5, "memory": "1Gi"}}));
    let created = stack.put("app", &original).await.succeeded();
    stack.exec(&created, "echo mine > /www/index.html");

    let respelled = web(
        json!({"resources": {"memory": "1024mb", "cpu": "500MHz"}, "ports": [{"port": 8080, "protocol": "http"}], "env": {}}),
    );
    assert_eq!(stack.put("app", &respelled).await.expect(200), created);
    let labelled = stack.put("app", &with(original.clone(), json!({"labels": {"plan": "pro"}}))).await.succeeded();
    assert_eq!((&labelled["generation"], &labelled["container"]), (&json!(2), &created["container"]));

    let typo = stack.put("app", &web(json!({"image": Registry::image("wbe:1")}))).await.job_ended("failed");
    assert_eq!((&typo["state"], &typo["error"]["phase"]), (&json!("ready"), &json!("pull")));
    assert_eq!(stack.fetch(&typo).await.unwrap(), "mine\n");
    stack.check().await;
    assert_eq!(stack.put("app", &web(json!({"command": "exit 1"}))).await.job_ended("failed")["state"], "failed");
    stack.check().await;
    assert_eq!(stack.fetch(&stack.put("app", &original).await.succeeded()).await.unwrap(), "mine\n");

    let replaced = stack.put("app", &web(json!({"env": {"NEW": "1"}}))).await.succeeded();
    assert_eq!((&replaced["id"], stack.fetch(&replaced).await.unwrap().as_str()), (&created["id"], "mine\n"));
    stack.check().await;
}

#[tokio::test]
async fn a_newer_request_or_a_cancel_interrupts_a_start_and_delete_works_from_every_state() {
    let stack = Stack::start().await;
    let never = web(json!({"health": {"exec": ["sleep", "600"], "timeout": "60s", "grace": "1h"}}));
    let stuck = async |name: &str| {
        let submitted = stack.submit(name, &never).await;
        stack.watch(name, |sandbox| sandbox["job"]["phase"] == "health").await;
        submitted
    };

    let superseded = stuck("deleted").await;
    stack.api.delete("/v1/sandboxes/deleted?wait=30s").await.succeeded();
    assert_eq!(stack.api.job_of(&superseded).await["state"], "superseded");

    let job = format!("/v1/jobs/{}", text(&stuck("cancelled").await["job"]["id"]));
    assert_eq!(stack.api.call(&format!("{job}/cancel")).await.expect(200)["state"], "cancelled");
    assert_eq!(stack.until_state("cancelled", "stopped").await["stop_reason"], "cancelled");
    stack.check().await;

    stack.submit("pending", &web(json!({"region": "mars"}))).await;
    stack.until_waiting_for("pending", "region mars").await;
    stack.put("failed", &web(json!({"command": "exit 1"}))).await.job_ended("failed");
    stack.put("stopped", &web(json!({}))).await.succeeded();
    stack.act("stopped", "stop").await.succeeded();
    for name in ["cancelled", "pending", "failed", "stopped"] {
        stack.delete(name).await;
    }

    // Each of these sandboxes is deleted at another point of its start.
    for millis in (0..400).step_by(40) {
        stack.submit("racer", &web(json!({}))).await;
        tokio::time::sleep(Duration::from_millis(millis)).await;
        stack.api.delete("/v1/sandboxes/racer").await.expect(202);
    }
    stack.check().await;
    assert!(stack.nodes[0].containers().await.is_empty());
}

#[tokio::test]
async fn stop_sends_the_chosen_signal_and_kills_after_the_time_out() {
    let stack = Stack::start().await;
    let command = format!(
        "trap 'echo asked >> /www/index.html' USR1; httpd -p {} -h /www; while :; do sleep 0.1; done",
        image::PORT
    );
    stack
        .put("stubborn", &web(json!({"command": command, "stop": {"signal": "SIGUSR1", "timeout": "2s"}})))
        .await
        .succeeded();
    let stopped = stack.act("stubborn", "stop").await.succeeded();
    assert_eq!(stack.nodes[0].inspect(text(&stopped["container"])).await.state.unwrap().exit_code, Some(137));
    let started = stack.act("stubborn", "start").await.succeeded();
    assert_eq!(stack.fetch(&started).await.unwrap(), format!("{}asked\n", image::PAGE));
    assert_eq!(started["restarts"], 0);
    stack.check().await;
}
