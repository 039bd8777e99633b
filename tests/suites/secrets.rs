//! Secrets: write-only, versioned, sealed, injected, and kept out of everything else.

use davit_tests::api::{ADMIN_KEY, SECRET_KEY};
use davit_tests::lab::{Edge, Registry};
use davit_tests::stack::{Stack, serve, web};
use davit_tests::{assert_mentions, until};
use serde_json::json;

const NEW_KEY: &str = "AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE=";

#[tokio::test]
async fn a_secret_reaches_its_container_and_nothing_else_and_a_restart_takes_the_newest() {
    let stack = Stack::with_nodes(&[json!({})], &[("DAVIT_LOG", "debug")]).await;
    let spec = web(json!({"secrets": {"TOKEN": "token"}, "health": {"exec": "echo \"it is $TOKEN\""}}));
    let refused = stack.put("a", &spec).await.problem(422, "secret_missing");
    stack.api.put("/v1/sandboxes/a?dry_run=true", &spec).await.problem(422, "secret_missing");
    assert_eq!(refused["errors"][0]["path"], "secrets.TOKEN");

    let value = "hunter2 'with\" $signs\nand a second line";
    let stored = stack.api.store_secret("token", value).await;
    assert_eq!((&stored["version"], &stack.api.store_secret("token", value).await), (&json!(1), &stored));
    let first = stack.put("a", &spec).await.succeeded();
    assert_eq!(stack.exec(&first, "printf %s \"$TOKEN\""), value);
    assert_eq!(first["checks"][0]["output"], "exit code 0: it is [secret]");
    assert_eq!(stack.act("a", "restart").await.succeeded()["container"], first["container"]);

    assert_eq!(stack.api.store_secret("token", "hunter2-newer").await["version"], 2);
    stack.act("a", "stop").await.succeeded();
    assert_eq!(stack.exec(&stack.act("a", "start").await.succeeded(), "printf %s \"$TOKEN\""), value);
    let restarted = stack.act("a", "restart").await.succeeded();
    assert_eq!(
        (stack.exec(&restarted, "printf %s \"$TOKEN\"").as_str(), &restarted["secret_versions"]),
        ("hunter2-newer", &json!({"token": 2}))
    );

    let leaky = web(json!({"secrets": {"TOKEN": "token"}, "command": "echo \"bad token $TOKEN\"; exit 1"}));
    assert_eq!(stack.put("leaky", &leaky).await.job_ended("failed")["error"]["logs"], "bad token [secret]");
    let planned = stack.api.put("/v1/secrets/token?dry_run=true", &json!({"value": "hunter2-third"})).await.expect(200);
    let mut seen = vec![
        stack.redis.append_only_log(&stack.lab),
        stack.sidecar.log(),
        stack.edge.process.log(),
        planned.to_string(),
    ];
    for path in ["secrets", "sandboxes", "jobs", "events"] {
        seen.push(json!(stack.api.list(&format!("/v1/{path}")).await).to_string());
    }
    assert!(seen[0].contains("ciphertext") && seen.iter().all(|text| !text.contains("hunter2")));

    stack.api.delete("/v1/secrets/token").await.succeeded();
    assert_eq!(stack.act("leaky", "start").await.job_ended("failed")["error"]["code"], "secret_missing");
    stack.act("a", "restart").await.succeeded();
    stack.check().await;
}

#[tokio::test]
async fn a_private_image_is_pulled_with_its_registry_secret() {
    let stack = Stack::start().await;
    let _private = Registry::start_private(&stack.lab).await;
    let spec = web(json!({"image": "10.88.0.1:5001/web:1", "registry_secret": "login"}));
    stack.api.store_secret("login", "robot:wrong-password").await;
    let refused = stack.put("a", &spec).await.job_ended("failed");
    assert_eq!(refused["error"]["code"], "image_not_found");
    assert_mentions(&refused["error"]["message"], "nauthorized");
    stack.api.store_secret("login", "robot:hunter2").await;
    stack.act("a", "start").await.succeeded();
    stack.check().await;
}

#[tokio::test]
async fn the_key_can_be_rotated_and_keys_that_differ_are_reported() {
    let mut stack = Stack::start().await;
    stack.api.store_secret("token", "hunter2").await;
    let spec = web(json!({"secrets": {"TOKEN": "token"}, "command": serve()}));
    let restart_with = |stack: &mut Stack, settings| {
        stack.sidecar.terminate();
        stack.sidecar = stack.another_sidecar(settings);
    };

    restart_with(&mut stack, &[("DAVIT_SECRET_KEY", NEW_KEY)][..]);
    until("both warnings", async || stack.api.warnings().await == ["secret_keys_differ", "task_failed"]).await;
    let failed = stack.api.put("/v1/sandboxes/a?wait=60s&attempts=1", &spec).await.job_ended("failed");
    assert_mentions(&failed["error"]["message"], "DAVIT_SECRET_KEY_PREVIOUS");

    restart_with(&mut stack, &[("DAVIT_SECRET_KEY", NEW_KEY), ("DAVIT_SECRET_KEY_PREVIOUS", SECRET_KEY)]);
    until("the reseal", async || stack.api.task("reseal").await["last_run"]["report"]["resealed"] == 1).await;
    restart_with(&mut stack, &[("DAVIT_SECRET_KEY", NEW_KEY)]);
    assert_eq!(stack.exec(&stack.act("a", "start").await.succeeded(), "echo $TOKEN"), "hunter2\n");

    let url = stack.redis.url();
    let edge_with = async |key| {
        Edge::worker_with(
            &stack.lab,
            &[("REDIS_URL", &url), ("DAVIT_ADMIN_KEY", ADMIN_KEY), ("DAVIT_SECRET_KEY", key)],
            None,
        )
        .await
    };
    let rotated = edge_with(NEW_KEY).await;
    assert_eq!(
        (rotated.api.warnings().await.len(), &rotated.api.store_secret("token", "hunter2").await["version"]),
        (0, &json!(1))
    );
    // Through an edge with the old key the same value is a new version, which must cost no files.
    let before = stack.sandbox("a").await;
    assert_eq!(stack.api.store_secret("token", "hunter2").await["version"], 2);
    stack.sidecar.signal(nix::sys::signal::Signal::SIGTERM);
    until("it to leave", async || stack.api.read("/v1/status").await["sidecars"] == json!([])).await;
    let _both = stack.another_sidecar(&[("DAVIT_SECRET_KEY", NEW_KEY), ("DAVIT_SECRET_KEY_PREVIOUS", SECRET_KEY)]);
    assert_eq!(stack.act("a", "restart").await.succeeded()["container"], before["container"]);

    for key in ["", "too short"] {
        let refused =
            edge_with(key).await.api.put("/v1/secrets/b", &json!({"value": "x"})).await.problem(503, "not_configured");
        assert_mentions(&refused["detail"], "DAVIT_SECRET_KEY");
    }
}
