//! E2B's own SDKs and MCP's own client against Davit, by the scripts in `tests/python` and `tests/js/e2b.js`.

#[path = "e2b/builds.rs"]
mod builds;
#[path = "e2b/guards.rs"]
mod guards;

use davit_tests::e2b::{Addressing, ForE2b};
use davit_tests::lab::{Registry, davit_binary, run_beside, source, tools, under_davit_dev};
use davit_tests::stack::web;
use davit_tests::until;
use serde_json::json;

/// Runs a script in both ways of addressing at once.
async fn passes(e2b: &ForE2b, command: impl Fn(Addressing) -> std::process::Command) {
    let run = async |addressing| run_beside(&mut command(addressing)).await.ok();
    let said = tokio::join!(run(Addressing::Urls), run(Addressing::Domain));
    assert_eq!((said.0.trim(), said.1.trim()), ("passed", "passed"));
    until("every sandbox to go", async || e2b.stack().api.list("/v1/sandboxes").await.is_empty()).await;
}

async fn python_passes(e2b: &ForE2b, release: &str, script: &str) {
    passes(e2b, |addressing| {
        let mut python = e2b.python(release, addressing);
        python.arg(source("tests/python").join(script));
        python
    })
    .await;
}

#[tokio::test]
async fn the_newest_sdks_work_in_both_ways_of_addressing() {
    let e2b = ForE2b::start().await;
    e2b.build_base().await;
    python_passes(&e2b, "newest", "e2b_sdk.py").await;
    passes(&e2b, |addressing| {
        let mut node = e2b.command("node", addressing);
        node.arg(source("tests/js/e2b.js"));
        node
    })
    .await;
    e2b.stack().delete_template("base").await;
    e2b.stack().check().await;
}

#[tokio::test]
async fn the_oldest_python_sdk_works_in_both_ways_of_addressing() {
    let e2b = ForE2b::start().await;
    e2b.build_base().await;
    python_passes(&e2b, "oldest", "e2b_sdk.py").await;
}

#[tokio::test]
async fn the_code_interpreter_keeps_state_and_returns_results_errors_and_charts() {
    let e2b = ForE2b::start().await;
    e2b.build_interpreter().await;
    python_passes(&e2b, "newest", "e2b_interpreter.py").await;
}

#[tokio::test]
async fn the_guide_works_under_davit_dev() {
    let steps = format!(
        r#"eval "$(grep '^  export E2B_' dev-*.log)"
        cd {}
        davit template build base examples/e2b/base --spec examples/e2b/base/template.yaml \
          --build-arg "IMAGE=$IMAGE" --build-arg PACKAGES=sudo
        sed -n '/^from e2b import/,/^print/p' docs/e2b.md | {python}
        sed -n "s|python:3.12|$IMAGE|; /^from e2b import/,/^print/p" docs/e2b-templates.md | {python} | tail -2"#,
        source("").display(),
        python = tools().join("e2b-newest/bin/python").display(),
    );
    assert!(under_davit_dev(&steps).await.ends_with("hello\n\nhello\n\n"));
}

#[tokio::test]
async fn an_mcp_client_works_in_its_keys_project_alone() {
    let e2b = ForE2b::start().await;
    let (stack, acme) = (e2b.stack(), e2b.stack().api.tenant("acme", json!({})).await);
    stack.put("anothers", &web(json!({}))).await.succeeded();
    acme.put("/v1/templates/web", &web(json!({}))).await.succeeded();
    let mut client = e2b.python("newest", Addressing::Urls);
    client.arg(source("tests/python/mcp_client.py")).arg(davit_binary()).arg(Registry::image("web:1"));
    client.env("DAVIT_URL", &acme.url).env("DAVIT_KEY", &acme.key);
    assert_eq!(run_beside(&mut client).await.ok(), "passed\n");
    assert_eq!(stack.sandbox("anothers").await["state"], "ready");
}
