//! The sidecar as a process: `--once`, signals, settings and logs.

mod misconfigured;

use davit_tests::api::ADMIN_KEY;
use davit_tests::by_hand::ByHand;
use davit_tests::lab::{Edge, run};
use davit_tests::stack::{Stack, serve, web};
use davit_tests::{assert_mentions, reference, text};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

#[tokio::test]
async fn once_finishes_one_batch_and_one_pass_of_each_task_and_exits() {
    let mut stack = Stack::start().await;
    stack.sidecar.signal(Signal::SIGINT);
    assert!(stack.sidecar.exit().await.success());
    for name in ["a", "b", "c", "d"] {
        stack.submit(name, &web(json!({"command": format!("sleep 3; {}", serve())}))).await;
    }
    let mut once = stack.lab.start(&["sidecar", "--once"], &stack.redis, &[]);
    assert!(once.exit().await.success());
    let status = stack.api.read("/v1/status").await;
    assert_eq!((&status["sandboxes"], &status["sidecars"]), (&json!({"ready": 3, "pending": 1}), &json!([])));
    assert!(
        status["tasks"].as_array().unwrap().iter().all(|task| once.log().contains(text(&task["last_run"]["sidecar"])))
    );

    assert!(stack.another_sidecar(&[("WORKER_RUN_ONCE", "1")]).exit().await.success());
    stack.check().await;
}

#[tokio::test]
async fn sigterm_hands_back_work_that_cannot_finish_at_no_cost() {
    let mut stack = Stack::start().await;
    stack.registry.process.signal(Signal::SIGSTOP);
    let created = stack.submit("slow", &web(json!({}))).await;
    stack.sidecar.until_logged("pulling").await;
    stack.sidecar.signal(Signal::SIGTERM);
    assert!(stack.sidecar.exit().await.success());
    let status = stack.api.read("/v1/status").await;
    assert_eq!((&status["queue"]["leased"], &status["jobs"]["queued"]), (&json!(0), &json!(1)));

    stack.registry.process.signal(Signal::SIGCONT);
    stack.sidecar = stack.another_sidecar(&[]);
    let job = stack.api.job_of(&created).await;
    assert_eq!((&job["state"], &job["attempts"], &job["lost_leases"]), (&json!("succeeded"), &json!(1), &json!(0)));
    stack.check().await;
}

#[tokio::test]
async fn logs_are_json_with_job_resource_and_node_and_never_hold_the_environment() {
    let stack = Stack::with_nodes(&[json!({})], &[("DAVIT_LOG", "debug")]).await;
    let sandbox = stack.put("a", &web(json!({"env": {"TOKEN": "hunter2"}}))).await.succeeded();
    let log = stack.sidecar.log();
    let lines: Vec<Value> = log
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let span = &lines.iter().find(|line| line["message"] == "pulling").unwrap()["span"];
    assert_eq!((&span["job"], &span["node"]), (&sandbox["job"]["id"], &sandbox["node"]));
    assert_mentions(&span["resource"], text(&sandbox["id"]));
    assert!(!log.contains("hunter2"));
}

#[tokio::test]
async fn a_spec_from_a_later_release_waits_for_a_newer_sidecar_but_can_be_deleted() {
    let stack = Stack::start().await;
    let sandbox = stack.put("a", &web(json!({}))).await.succeeded();
    stack.redis.overwrite_spec(&reference("default:sandbox", &sandbox), &web(json!({"gpus": 2})));
    stack.api.call("/v1/sandboxes/a/restart").await.expect(202);
    assert_eq!(stack.until_waiting_for("a", "a newer sidecar").await["spec"]["gpus"], 2);
    stack.delete("a").await;
    stack.check().await;
}

#[tokio::test]
async fn a_malformed_setting_stops_the_start_by_name() {
    let queue = ByHand::start().await;
    assert!(run(&mut queue.lab.davit(&["sidecar"])).failed().contains("REDIS_URL is not set"));
    queue.lab.write(".env", format!("\u{feff}REDIS_URL={}\r\n", queue.redis.url()));
    for (name, value) in [
        ("DAVIT_CONCURRENCY", "lots"),
        ("DAVIT_PREFIX", "a b"),
        ("CONTAINERS_SSH_KEY_PATH", "/none"),
        ("REDIS_URL", "6379"),
    ] {
        assert!(
            run(queue.lab.davit(&["sidecar", "--once"]).env(name, value))
                .failed()
                .starts_with(&format!("davit: {name}: "))
        );
    }
    let key = run(queue.lab.command("base64").arg(queue.lab.ssh_key())).ok();
    run(queue.lab.davit(&["sidecar", "--once"]).env("DAVIT_SSH_KEY", key)).ok();
}

#[tokio::test]
async fn the_acl_user_in_the_manual_is_enough_for_the_worker_and_the_sidecar() {
    let mut stack = Stack::without_adding(1, &[]).await;
    let rule = include_str!("../../docs/redis.md").lines().find_map(|line| line.strip_prefix("user ")).unwrap();
    stack.redis.call::<()>(&["ACL", "SETUSER"].into_iter().chain(rule.split(' ')).collect::<Vec<_>>());
    let url = format!("redis://davit:PASSWORD@127.0.0.1:{}", stack.redis.port);
    stack.sidecar.terminate();
    stack.sidecar = stack.another_sidecar(&[("REDIS_URL", &url)]);
    stack.edge = Edge::worker_with(&stack.lab, &[("REDIS_URL", &url), ("DAVIT_ADMIN_KEY", ADMIN_KEY)], None).await;
    stack.api = stack.edge.api.clone();

    stack.put_node(&stack.nodes[0], json!({})).await.succeeded();
    stack.put("a", &web(json!({}))).await.succeeded();
    stack.edge.tick(0).await;
    stack.delete("a").await;
    stack.check().await;
    assert_eq!(stack.redis.call::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
}
