//! `Template.build`: by the SDKs, and by hand for what they never do.

use super::guards::control;
use super::passes;
use davit_tests::api::Api;
use davit_tests::e2b::{Addressing, ForE2b, STORE};
use davit_tests::lab::{Registry, source};
use davit_tests::stack::{Stack, with};
use davit_tests::{assert_mentions, text, until};
use reqwest::Method;
use serde_json::{Value, json};
use std::process::Command;

const HASH: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

/// The files that the store has of uploads.
fn uploads(stack: &Stack) -> String {
    davit_tests::lab::run(stack.lab.command("find").args([
        "/tmp/davit-lab/store",
        "-path",
        "*/uploads/*",
        "-type",
        "f",
    ]))
    .stdout
}

/// Waits until no build has left a sandbox, a snapshot or an upload.
async fn until_tidy(stack: &Stack, api: &Api) {
    let is_gone = async |kind| api.list(&format!("/v1/{kind}")).await.is_empty();
    until("builds to leave nothing", async || {
        is_gone("sandboxes").await && is_gone("snapshots").await && uploads(stack).is_empty()
    })
    .await;
}

async fn cancel(api: &Api, build: &Value) {
    api.call(&format!("/v1/jobs/{}/cancel", text(&build["job"]["id"]))).await.expect(200);
}

async fn sdk_passes(command: impl Fn(&ForE2b, Addressing) -> Command) {
    let e2b = ForE2b::start().await;
    let (stack, _private) = (e2b.stack(), Registry::start_private(&e2b.stack().lab).await);
    let image = stack.registry.push_debian("debian", json!({})).await;
    let images = [
        ("PRIVATE_IMAGE", image.replace(":5000", ":5001")),
        ("BARE_IMAGE", Registry::image("web:1")),
        ("IMAGE", image),
    ];
    passes(&e2b, |addressing| {
        let mut command = command(&e2b, addressing);
        command.envs(images.clone());
        command
    })
    .await;
    // A build whose steps were refused still waits for others.
    for waiting in stack.api.list("/v1/builds?state=pending").await {
        cancel(&stack.api, &waiting).await;
    }
    until_tidy(stack, &stack.api).await;
    assert!(
        !json!([stack.api.list("/v1/builds").await, stack.api.list("/v1/events").await])
            .to_string()
            .contains("hunter2")
    );
    stack.check().await;
}

async fn python_passes(release: &str) {
    sdk_passes(|e2b, addressing| {
        let mut python = e2b.python(release, addressing);
        python.arg(source("tests/python/e2b_templates.py"));
        python
    })
    .await;
}

#[tokio::test]
async fn the_newest_python_sdk_builds_and_tags_templates() {
    python_passes("newest").await;
}

#[tokio::test]
async fn the_oldest_python_sdk_builds_and_tags_templates() {
    python_passes("oldest").await;
}

#[tokio::test]
async fn the_javascript_sdk_builds_and_tags_a_template() {
    sdk_passes(|e2b, addressing| {
        let mut node = e2b.command("node", addressing);
        node.arg(source("tests/js/e2b-templates.js"));
        node
    })
    .await;
}

/// Asks for a build of `app`, and returns its path.
async fn request(api: &Api) -> String {
    let (status, build) = control(api, Method::POST, "/v3/templates", json!({"name": "app"})).await;
    assert_eq!(status, 202, "{build}");
    format!("/templates/app/builds/{}", text(&build["buildID"]))
}

async fn link(api: &Api) -> (u16, Value) {
    control(api, Method::GET, &format!("/templates/app/files/{HASH}"), Value::Null).await
}

/// Uploads an archive that has the file `note`.
async fn upload(api: &Api, url: &str) -> u16 {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_mode(0o644);
    header.set_size(11);
    archive.append_data(&mut header, "note", &b"unspeakable"[..]).unwrap();
    api.http.put(url).body(archive.into_inner().unwrap()).send().await.unwrap().status().as_u16()
}

async fn start(api: &Api, build: &str, image: &str, steps: Value) -> (u16, Value) {
    control(api, Method::POST, &format!("/v2{build}"), json!({"fromImage": image, "steps": steps})).await
}

async fn status(api: &Api, build: &str) -> (u16, Value) {
    control(api, Method::GET, &format!("{build}/status"), Value::Null).await
}

async fn until_ended(api: &Api, build: &str) -> Value {
    until("the build to end", async || status(api, build).await.1["status"] != "building").await;
    status(api, build).await.1
}

#[tokio::test]
async fn a_build_is_its_projects_alone_and_leaves_nothing_when_it_is_cancelled_or_refused() {
    let stack = Stack::with_nodes(&[json!({})], &[STORE]).await;
    let (acme, image) = (stack.api.tenant("acme", json!({"quota": {"sandboxes": 1}})).await, Registry::image("web:1"));
    let reader = acme.with_new_key("acme", "read").await;
    assert_eq!(control(&reader, Method::POST, "/v3/templates", json!({"name": "app"})).await.0, 403);
    let build = request(&acme).await;
    assert_eq!([link(&reader).await.0, link(&stack.api).await.0, status(&stack.api, &build).await.0], [403, 404, 404]);
    assert_eq!(status(&reader, &build).await.1["status"], "waiting");

    let url = text(&link(&acme).await.1["url"]).to_owned();
    request(&stack.api).await;
    assert_eq!([upload(&acme, &url.replace("/acme/", "/default/")).await, upload(&acme, &url).await], [403, 200]);
    let stored: Vec<_> = uploads(&stack).lines().map(|path| std::fs::read(path).unwrap()).collect();
    assert!(stored.len() == 2 && !stored.concat().windows(11).any(|bytes| bytes == b"unspeakable"));

    let wrong = [
        (json!([{"type": "ADD", "args": []}]), "steps[0]: its `type`"),
        (json!([{"type": "COPY", "args": ["a", "b"], "filesHash": "../x"}]), "`filesHash`"),
        (json!([{"type": "ENV", "args": ["A=", "b"]}]), "a variable's name"),
        (json!(vec![json!({"type": "RUN", "args": ["true"]}); 501]), "the limit is 500"),
    ];
    for (steps, words) in wrong {
        let (status, error) = start(&acme, &build, &image, steps).await;
        assert_eq!(status, 400, "{error}");
        assert_mentions(&error["message"], words);
    }

    // The second build keeps the uploads that the first has no more use for.
    let second = request(&acme).await;
    acme.put("/v1/sandboxes/first", &json!({"image": image})).await.expect(202);
    assert_eq!(start(&acme, &build, &image, json!([])).await.0, 202);
    assert_mentions(&until_ended(&acme, &build).await["reason"]["message"], "quota");
    let again = json!({"fromImage": "a", "fromImageRegistry": {"type": "registry", "username": "b", "password": "c"}});
    assert_eq!(control(&acme, Method::POST, &format!("/v2{build}"), again).await.0, 409);
    assert_eq!(acme.list("/v1/secrets").await, [] as [Value; 0]);
    acme.delete("/v1/sandboxes/first?wait=60s").await.succeeded();
    assert_eq!(uploads(&stack).lines().count(), 2);

    let waiting = acme.list("/v1/builds?state=pending").await.remove(0);
    cancel(&acme, &waiting).await;
    assert_eq!(until_ended(&acme, &second).await["reason"]["message"], "the build was cancelled");
    until_tidy(&stack, &acme).await;
    assert_eq!(upload(&acme, &url).await, 404);
}

#[tokio::test]
async fn each_step_runs_once_though_sidecars_are_killed_and_a_cancel_ends_a_running_step() {
    let mut stack = Stack::with_nodes(&[json!({})], &[STORE]).await;
    let image = stack.registry.push_debian("debian", json!({})).await;
    let build = request(&stack.api).await;
    assert_eq!(upload(&stack.api, text(&link(&stack.api).await.1["url"])).await, 200);
    let run = |command: &str| json!({"type": "RUN", "args": [command]});
    let copy = json!({"type": "COPY", "args": ["note", "note"], "filesHash": HASH});
    let steps =
        json!([copy, run("cat note >>seen; echo first; sleep 3; echo second"), run("echo ! >>seen; echo third")]);
    assert_eq!(start(&stack.api, &build, &image, steps).await.0, 202);
    for line in ["[1/3]", "\"first\"", "Taking a snapshot"] {
        until(line, async || status(&stack.api, &build).await.1.to_string().contains(line)).await;
        stack.sidecar.kill();
        stack.redis.expire_leases();
        stack.restart_sidecar(&[STORE]);
    }
    let ended = until_ended(&stack.api, &build).await;
    let printed = ended["logEntries"].as_array().unwrap().iter().map(|entry| text(&entry["message"]));
    let printed: Vec<_> = printed.filter(|line| !line.contains(' ')).collect();
    assert_eq!((&ended["status"], printed), (&json!("ready"), vec!["first", "second", "third"]), "{ended:#}");
    stack.put("a", &json!({"template": "app"})).await.succeeded();
    assert_eq!(stack.shell("a", "cat /home/user/seen").await, "unspeakable!\n");

    // The sandbox is the first build's last user, and still needs it after a rollout has failed.
    let build = request(&stack.api).await;
    start(&stack.api, &build, &image, json!([])).await;
    assert_eq!(until_ended(&stack.api, &build).await["status"], "ready");
    let broken = with(stack.api.read("/v1/templates/app").await["spec"].clone(), json!({"command": "exit 1"}));
    stack.put_template("app", &with(broken, json!({"health": {"exec": "false"}}))).await;
    stack.api.post("/v1/templates/app/rollout?wait=60s", &json!({})).await.job_ended("failed");
    stack.until_state("a", "ready").await;
    assert_eq!(stack.api.list("/v1/snapshots?state=ready").await.len(), 2);
    stack.delete("a").await;

    let build = request(&stack.api).await;
    start(&stack.api, &build, &image, json!([run("echo waiting; sleep 600")])).await;
    until("its step", async || status(&stack.api, &build).await.1.to_string().contains("\"waiting\"")).await;
    let running = stack.api.list("/v1/builds?state=running").await.remove(0);
    assert!(davit_tests::lab::run(&mut stack.cli(&["get", "builds"])).ok().contains(text(&running["id"])));
    cancel(&stack.api, &running).await;
    assert_eq!(stack.api.read("/v1/templates/app").await["revision"], 3);
    stack.delete_template("app").await;
    until_tidy(&stack, &stack.api).await;
    stack.check().await;
}
