//! Nodes that run Docker 29, as the lab's proxy plays it.

use davit_tests::api::Reply;
use davit_tests::lab::{Docker29, FirewallBackend, HOST, Hub, Registry};
use davit_tests::stack::{Stack, web};
use davit_tests::{assert_mentions, text, until};
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

async fn start(settings: &[(&str, &str)]) -> (Stack, Docker29) {
    let stack = Stack::without_adding(1, settings).await;
    let docker = Docker29::play_on(&stack.nodes[0], FirewallBackend::Iptables);
    let node = stack.put_node(&stack.nodes[0], json!({})).await.succeeded();
    assert_eq!((&node["state"], &node["docker_version"]), (&json!("healthy"), &json!("29.0.0")));
    (stack, docker)
}

#[tokio::test]
async fn a_sandbox_lives_its_whole_life_with_a_high_limit_of_open_files() {
    let (stack, _docker) = start(&[("DAVIT_DISK_CHECK_INTERVAL", "300ms")]).await;
    let command = format!("echo started; {}", davit_tests::stack::serve());
    let spec = web(json!({"command": command, "volumes": [{"name": "d", "path": "/data", "size": "100Mi"}]}));
    let sandbox = stack.put("a", &spec).await.succeeded();
    stack.fetch(&sandbox).await.unwrap();

    let upload = stack.api.request(Method::PUT, "/v1/sandboxes/a/files?path=/data/note").body("kept");
    Reply::to(upload).await.expect(200);
    let echoed = stack.run("a", json!({"command": "cat - /data/note; exit 3", "stdin": "was "})).await.expect(200);
    assert_eq!((&echoed["stdout"], &echoed["exit_code"]), (&json!("was kept"), &json!(3)));
    let logs = stack.api.read("/v1/sandboxes/a/logs").await;
    assert_eq!((&logs["stdout"], &logs["gap"]), (&json!("started\n"), &Value::Null));
    assert_eq!(stack.api.read("/v1/sandboxes/a/stats").await["memory_limit_bytes"], 32 << 20);
    until("the volume to be measured", async || stack.api.list("/v1/volumes").await[0]["used"].is_u64()).await;

    for action in ["pause", "resume", "stop", "start", "restart"] {
        stack.act("a", action).await.succeeded();
    }
    stack.nodes[0].cli(&["kill", text(&stack.sandbox("a").await["container"])]).ok();
    stack.watch("a", |sandbox| sandbox["restarts"] == 1 && sandbox["state"] == "ready").await;
    assert_eq!(stack.shell("a", "cat /data/note").await, "kept");
    let open_files: u64 = stack.shell("a", "ulimit -n").await.trim().parse().unwrap();
    stack.delete("a").await;
    stack.check().await;
    assert!(open_files >= 16_384, "{open_files}");
}

#[tokio::test]
async fn a_busy_probe_that_cannot_run_counts_as_busy_whatever_its_exit_code() {
    let (stack, _docker) = start(&[]).await;
    let put = async |name: &str, probe: Value| {
        let idle = json!({"after": "1s", "action": "stop", "busy": {"exec": probe}});
        stack.put(name, &web(json!({"idle": idle, "files": {"/not-a-program": "text"}}))).await.succeeded()
    };
    let cannot_run = [
        ("missing", json!(["no-such-program"])),
        ("missing-in-shell", json!("no-such-program --busy")),
        ("forbidden", json!(["/not-a-program"])),
        ("name-too-long", json!([format!("/{}", "x".repeat(300))])),
        ("killed", json!("kill -KILL $$")),
    ];
    join_all(cannot_run.iter().map(|(name, probe)| put(name, probe.clone()))).await;
    for (name, _) in cannot_run {
        let first = stack.sandbox(name).await["last_active_at"].clone();
        let asked = stack.watch(name, |it| it["last_active_at"] != first || it["state"] != "ready").await;
        assert_eq!(asked["state"], "ready", "{name}");
    }
    // These exit codes are the probe's own answers.
    for code in [1, 127, 128] {
        put(&format!("exit-{code}"), json!(format!("exit {code}"))).await;
    }
    for code in [1, 127, 128] {
        stack.until_state(&format!("exit-{code}"), "stopped").await;
    }
}

#[tokio::test]
async fn a_hook_or_a_check_that_cannot_start_says_so_and_has_no_exit_code() {
    let (stack, _docker) = start(&[]).await;
    let hooked = stack
        .put("a", &web(json!({"env": {"A": 1}, "hooks": {"on_claim": ["no-such-program"]}})))
        .await
        .job_ended("failed");
    assert_eq!((&hooked["error"]["code"], &hooked["error"]["exit_code"]), (&json!("hook_failed"), &Value::Null));
    assert_mentions(&hooked["error"]["message"], "hook `on_claim` could not be started");
    assert_mentions(&hooked["error"]["message"], "no-such-program");

    let exited =
        stack.put("b", &web(json!({"env": {"A": 1}, "hooks": {"on_claim": "exit 128"}}))).await.job_ended("failed");
    assert_eq!(exited["error"]["exit_code"], 128);

    stack.submit("c", &web(json!({"health": {"exec": ["no-such-program"], "grace": "1h"}}))).await;
    let checked = stack.watch("c", |sandbox| sandbox["checks"][0]["status"] == "failing").await;
    assert!(text(&checked["checks"][0]["output"]).starts_with("could not be started: "), "{checked:#}");
}

#[tokio::test]
async fn a_pull_that_is_refused_in_containerds_words_fails_at_once() {
    let (stack, _docker) = start(&[]).await;
    let (hub, _private) = (Hub::start().await, Registry::start_private(&stack.lab).await);
    hub.require_login("robot:hunter2");
    stack.api.store_secret("wrong", "robot:wrong").await;
    for (image, words) in [
        (Hub::image("web:1"), "authentication required"),
        (format!("{HOST}:5001/web:1"), "authentication required"),
        (Registry::image("web:missing"), "not found"),
    ] {
        let spec = web(json!({"image": image, "registry_secret": "wrong"}));
        let failed = stack.put("a", &spec).await.job_ended("failed");
        assert_eq!(failed["error"]["code"], "image_not_found", "{failed:#}");
        assert_mentions(&failed["error"]["message"], words);
    }
}

#[tokio::test]
async fn a_node_is_degraded_when_the_disk_with_containerds_layers_is_full() {
    let (stack, _docker) = start(&[("DAVIT_MAINTENANCE_INTERVAL", "300ms")]).await;
    let (node, before) = (&stack.nodes[0], stack.api.read("/v1/nodes/n1").await);
    let fill = |folder: &str| {
        let mount = format!("mkdir -p {folder}; mount -t tmpfs -o size=10m tmpfs {folder}");
        node.shell(&format!("{mount}; head -c 9900K /dev/zero > {folder}/layer")).ok()
    };
    fill("/var/lib/containerd");
    let full = stack.api.until_state("/v1/nodes/n1", "degraded").await;
    assert_eq!((&full["error"]["code"], &full["capacity"]), (&json!("disk_full"), &before["capacity"]));

    node.shell("mkdir -p /etc/containerd /srv/layers; mount -t tmpfs tmpfs /srv/layers").ok();
    node.shell("echo \"root = '/srv/layers' # moved\" > /etc/containerd/config.toml").ok();
    stack.api.until_state("/v1/nodes/n1", "healthy").await;
    fill("/srv/layers");
    stack.api.until_state("/v1/nodes/n1", "degraded").await;
}
