//! Containers under gVisor.

use super::{NO_MAINTENANCE, get, knock};
use davit_tests::flows::step;
use davit_tests::lab::internet::ELSEWHERE;
use davit_tests::lab::{Engine, HOST, Registry, image, run};
use davit_tests::online::Online;
use davit_tests::stack::{Stack, web, with};
use davit_tests::{assert_mentions, text, until};
use serde_json::{Value, json};

/// Only gVisor's kernel log says this.
const IS_GVISOR: &str = "dmesg 2>/dev/null | grep -q 'Starting gVisor'";

fn under_gvisor(more: Value) -> Value {
    web(with(json!({"isolation": "gvisor", "resources": {"cpu": "10m", "memory": "256Mi"}}), more))
}

async fn add_gvisor(stack: &Stack, node: usize) {
    stack.nodes[node].add_gvisor().await;
    let joined = stack.put_node(&stack.nodes[node], json!({"labels": {"gvisor": "added"}})).await.succeeded();
    assert_mentions(&json!(joined["capabilities"].to_string()), "gvisor");
}

async fn is_under_gvisor(stack: &Stack, name: &str) -> bool {
    stack.run(name, json!({"command": IS_GVISOR})).await.expect(200)["exit_code"] == 0
}

#[tokio::test]
async fn work_goes_only_to_a_node_that_has_gvisor_and_a_project_can_require_it() {
    let stack = Stack::without_adding(2, &[NO_MAINTENANCE]).await;
    // This runtime would lose a container's files.
    stack.nodes[0].shell("runsc install --config_file=/run/daemon.json").ok();
    stack.nodes[0].signal_dockerd("HUP");
    stack.put_node(&stack.nodes[0], json!({})).await.succeeded();
    let refused = stack.put("a", &under_gvisor(json!({}))).await.job_ended("failed");
    assert_mentions(&refused["error"]["message"], "capability `gvisor`");

    add_gvisor(&stack, 1).await;
    assert_eq!(stack.put("b", &under_gvisor(json!({}))).await.succeeded()["node"], "n2");
    let plain = web(json!({
        "node_labels": {"gvisor": "added"}, "resources": {"cpu": "10m", "memory": "256Mi"},
        "volumes": [{"name": "data", "path": "/data"}],
        "hooks": {"before_start": format!("({IS_GVISOR} && echo gvisor || echo runc) >>/data/hooks")},
    }));
    stack.put("plain", &plain).await.succeeded();
    stack.shell("plain", "echo kept >/file").await;
    assert_eq!([is_under_gvisor(&stack, "b").await, is_under_gvisor(&stack, "plain").await], [true, false]);

    run(&mut stack.cli(&["project", "set", "default", "--isolation", "gvisor"])).ok();
    let refusal = stack.put("c", &web(json!({"isolation": "container"}))).await.problem(403, "forbidden");
    assert_eq!(refusal["errors"][0]["path"], "isolation");
    stack.act("plain", "restart").await.succeeded();
    assert_eq!(stack.shell("plain", &format!("{IS_GVISOR} && cat /file /data/hooks")).await, "kept\nrunc\ngvisor\n");
    let steps = [step("a", IS_GVISOR, json!({"resources": {"cpu": "10m", "memory": "256Mi"}}))];
    assert_eq!(stack.api.post("/v1/flows?wait=60s", &json!({"steps": steps})).await.succeeded()["state"], "succeeded");

    // The node has lost gVisor, and no sidecar knows yet.
    stack.nodes[1].shell(r#"echo '{"runtimes": {}}' >/run/daemon.json"#).ok();
    stack.nodes[1].signal_dockerd("HUP");
    until("the runtime to go", async || !stack.nodes[1].cli(&["info"]).ok().contains("runsc")).await;
    let before = stack.nodes[1].containers().await.len();
    assert_eq!(stack.put("d", &plain).await.job_ended("failed")["error"]["code"], "unsupported");
    assert_eq!(stack.nodes[1].containers().await.len(), before);
}

#[tokio::test]
async fn a_claimed_sandbox_has_its_guest_and_keeps_its_files_through_restarts_snapshots_and_forks() {
    let (stack, _bucket) = Stack::with_bucket(&[json!({})], &[]).await;
    add_gvisor(&stack, 0).await;
    let volumes = json!([{"name": "data", "path": "/data"}]);
    stack.put_template("t", &under_gvisor(json!({"pool": {"min": 1}, "volumes": volumes}))).await;
    stack.until_pool("t", 1).await;
    let own = json!({"template": "t", "env": {"A": "b"}, "files": {"/tmp/given": "given\n"}});
    let sandbox = stack.put("a", &own).await.succeeded();
    assert_eq!((&sandbox["warm"], stack.fetch(&sandbox).await.unwrap().as_str()), (&json!(true), image::PAGE));
    assert_eq!(stack.shell("a", &format!("{IS_GVISOR} && echo $A && cat /tmp/given")).await, "b\ngiven\n");

    let upload = stack.api.request(reqwest::Method::PUT, "/v1/sandboxes/a/files?path=/tmp/sent").body("sent\n");
    upload.send().await.unwrap().error_for_status().unwrap();
    stack.shell("a", "echo root >/root-file; echo volume >/data/file; rm /bin/vi").await;
    assert_mentions(&json!(stack.api.read("/v1/sandboxes/a/fs/list?path=/tmp").await.to_string()), "sent");
    let terminal = json!({"command": "tty", "tty": {"cols": 80, "rows": 24}});
    let process = stack.api.post("/v1/sandboxes/a/processes", &terminal).await.expect(201);
    let process = format!("/v1/sandboxes/a/processes/{}", text(&process["id"]));
    stack.api.until_state(&process, "exited").await;
    assert_mentions(&stack.api.read(&format!("{process}/output")).await["stdout"], "/dev/pts/");
    assert_eq!(stack.run("a", json!({"command": "sleep 99", "timeout": "1s"})).await.expect(200)["timed_out"], true);
    assert_eq!(stack.api.read("/v1/sandboxes/a/ports").await["items"][0]["port"], image::PORT);
    assert!(stack.api.read("/v1/sandboxes/a/stats").await["memory_bytes"].as_u64() > Some(0));

    for action in ["pause", "resume", "restart"] {
        stack.act("a", action).await.succeeded();
    }
    stack.shell("a", "echo late >/tmp/late").await;
    stack.api.post("/v1/sandboxes/a/fork?wait=60s", &json!({"name": "fork"})).await.expect(201);
    let snapshot = stack.api.post("/v1/sandboxes/a/snapshots?wait=60s", &json!({})).await.succeeded();
    stack.put("restored", &json!({"template": "t", "from_snapshot": snapshot["id"]})).await.succeeded();
    stack.patch("a", json!({"env": {"A": "c"}})).await.succeeded();
    for name in ["a", "fork", "restored"] {
        let script = format!("{IS_GVISOR} && ! test -e /bin/vi && cat /tmp/sent /root-file /data/file /tmp/late");
        assert_eq!(stack.shell(name, &script).await, "sent\nroot\nvolume\nlate\n", "{name}");
    }
}

#[tokio::test]
async fn rules_credentials_and_stop_signals_work_under_gvisor() {
    let Online { internet, stack } = Online::with_settings(&[Engine::Docker26], &[NO_MAINTENANCE]).await;
    add_gvisor(&stack, 0).await;
    for host in ["files.test", "evil.test", ELSEWHERE] {
        internet.put(&format!("{host}/page"), "page\n");
    }
    stack.api.store_secret("key", "hunter2").await;
    let network = json!({"egress": "deny", "inject": [{"host": "files.test", "header": "X-Key", "secret": "key"}]});
    let command = "sh -c 'trap \"sleep 0.5; echo stopped >/note; exit\" TERM; sleep 999 & wait'; true";
    let image = stack.registry.push_debian("debian", json!({})).await;
    let spec = json!({"image": image, "command": command, "isolation": "gvisor", "network": network});
    stack.put("a", &spec).await.succeeded();
    let script =
        format!("for url in https://files.test evil.test {ELSEWHERE}; do curl -sf $url/page || echo refused; done");
    assert_eq!(stack.shell("a", &script).await, "page\nrefused\nrefused\n");
    assert_eq!(internet.asked("files.test")[0].headers["x-key"], "hunter2");
    stack.act("a", "restart").await.succeeded();
    assert_eq!(stack.shell("a", "cat /note").await, "stopped\n");

    let helper =
        json!({"name": "helper", "role": "helper", "image": Registry::image("web:1"), "command": "exec sleep 999"});
    let tenant = stack.api.tenant("acme", json!({})).await;
    tenant.put("/v1/services/web?wait=60s", &under_gvisor(json!({"tasks": [helper]}))).await.succeeded();
    let script = format!("{IS_GVISOR} && {}; {}", get(&["http://main:8080/"]), knock(&[&format!("{HOST}:5000")]));
    let ran = tenant.post("/v1/services/web/exec?task=helper", &json!({"command": script})).await.expect(200);
    assert_eq!(ran["stdout"], format!("{}shut\n", image::PAGE));
}

#[tokio::test]
async fn a_move_after_a_project_requires_gvisor_passes_over_a_node_that_lacks_it() {
    let stack = Stack::without_adding(3, &[]).await;
    let plain = |more| web(with(json!({"resources": {"cpu": "10m", "memory": "256Mi"}}), more));
    stack.put_node(&stack.nodes[0], json!({})).await.succeeded();
    stack.put("a", &plain(json!({}))).await.succeeded();
    stack.shell("a", "echo kept >/file").await;
    // The second node would be the first choice, since it has the image.
    stack.put_node(&stack.nodes[1], json!({"region": "two"})).await.succeeded();
    stack.put("b", &plain(json!({"region": "two"}))).await.succeeded();
    add_gvisor(&stack, 2).await;

    run(&mut stack.cli(&["project", "set", "default", "--isolation", "gvisor"])).ok();
    stack.api.call("/v1/nodes/n1/drain?wait=60s").await.succeeded();
    assert_eq!(stack.until_state("a", "ready").await["node"], "n3");
    assert_eq!(stack.shell("a", &format!("{IS_GVISOR} && cat /file")).await, "kept\n");
}
