//! The TypeScript client: in Node and Bun by `tests/js/client.js`, and in a Worker by the example. The Python client, by
//! `tests/python/client.py`.

use davit_tests::lab::{Gateway, Lab, Registry, run, run_beside, source, tools, wrangler};
use davit_tests::stack::Stack;
use serde_json::{Value, json};

#[tokio::test]
async fn it_works_in_node_and_bun() {
    let (stack, _bucket) = Stack::with_bucket(&[json!({})], &[("DAVIT_WEBHOOK_ALLOW", "127.0.0.1")]).await;
    let _gateway = Gateway::start_in_dns(&stack.lab, &stack.redis).await;
    let lab = json!({"url": stack.api.url, "key": stack.api.key, "image": Registry::image("web:1")}).to_string();
    let script = async |runtime| {
        let mut command = stack.lab.command(runtime);
        run_beside(command.env("DO_NOT_TRACK", "1").arg(source("tests/js/client.js")).arg(&lab)).await.ok()
    };
    let said = tokio::join!(script("node".into()), script(source("node_modules/.bin/bun")));
    assert_eq!((said.0.trim(), said.1.trim()), ("passed in node", "passed in bun"));
    stack.check().await;
}

#[tokio::test]
async fn the_example_worker_gives_each_user_a_sandbox_through_a_service_binding() {
    let stack = Stack::start().await;
    let key = run(&mut stack.cli(&["key", "create", "app", "--scope", "write"])).ok();
    let toml = std::fs::read_to_string(source("examples/worker/wrangler.toml")).unwrap();
    let toml = toml.replace(r#""index.ts""#, &json!(source("examples/worker/index.ts")).to_string());
    let toml = toml.replace("busybox", &Registry::image("web:1"));
    let app = wrangler::configure(&stack.lab, "app", &toml, &[("DAVIT_KEY", key.trim())]);
    let (_wrangler, app) = wrangler::dev(&stack.lab, &[&app, &wrangler::edge(&stack.lab, &stack.redis)]).await;
    let ask = async |user: &str, command: &'static str| {
        let sent = app.http.post(&app.url).bearer_auth(user.repeat(16)).body(command).send().await;
        sent.unwrap().json::<Value>().await.unwrap()
    };
    assert_eq!(
        ask("a", "echo mine > notes; cat notes").await,
        json!({"exit_code": 0, "stdout": "mine\n", "stderr": ""})
    );
    let first = stack.api.list("/v1/sandboxes").await.remove(0);
    assert_eq!(ask("b", "cat notes").await["exit_code"], 1);
    stack.act(davit_tests::text(&first["id"]), "pause").await.succeeded();
    assert_eq!(ask("a", "cat notes").await["stdout"], "mine\n");
    assert_eq!(stack.api.list("/v1/sandboxes").await.len(), 2);
    stack.check().await;
}

#[tokio::test]
async fn a_worker_has_processes_files_and_a_terminal() {
    let stack = Stack::start().await;
    let _gateway = Gateway::start_in_dns(&stack.lab, &stack.redis).await;
    let toml = std::fs::read_to_string(source("examples/worker/wrangler.toml")).unwrap();
    let toml = toml.replace(r#""index.ts""#, &json!(source("tests/js/inside-worker.js")).to_string());
    let toml = toml.replace("busybox", &Registry::image("web:1"));
    let app = wrangler::configure(&stack.lab, "app", &toml, &[("DAVIT_KEY", &stack.api.key)]);
    let (_wrangler, app) = wrangler::dev(&stack.lab, &[&app, &wrangler::edge(&stack.lab, &stack.redis)]).await;
    assert_eq!(app.http.post(&app.url).send().await.unwrap().text().await.unwrap(), "passed in a Worker");
}

#[tokio::test]
async fn its_types_are_those_of_the_openapi_document() {
    let lab = Lab::enter();
    let package: Value = serde_json::from_slice(&std::fs::read(source("client/package.json")).unwrap()).unwrap();
    let generate = davit_tests::text(&package["scripts"]["generate"]).replace("../", &source("").display().to_string());
    run(lab.command("sh").args(["-ec", &format!("{}/{generate}", source("node_modules/.bin").display())])).ok();
    let [fresh, committed] =
        [lab.path("src/schema.ts"), source("client/src/schema.ts")].map(|it| std::fs::read(it).unwrap());
    assert!(fresh == committed, "run `make generated`");
}

#[tokio::test]
async fn the_python_client_works_from_its_wheel_both_sync_and_async() {
    let (stack, _bucket) = Stack::with_bucket(&[json!({})], &[("DAVIT_WEBHOOK_ALLOW", "127.0.0.1")]).await;
    let _gateway = Gateway::start_in_dns(&stack.lab, &stack.redis).await;
    let python = || stack.lab.command(tools().join("python/bin/python"));
    run(python().args(["-m", "build", "--no-isolation", "--outdir", "dist"]).arg(source("python"))).ok();
    run(python().args([
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--find-links=dist",
        "--target=site",
        "davit-client",
    ]))
    .ok();
    let mut script = python();
    script.arg(source("tests/python/client.py")).arg(Registry::image("web:1")).env("PYTHONPATH", "site");
    script.env("DAVIT_URL", &stack.api.url).env("DAVIT_KEY", &stack.api.key);
    assert_eq!(run_beside(&mut script).await.ok(), "passed\n");
    stack.check().await;
}

#[tokio::test]
async fn the_python_clients_generated_files_are_up_to_date() {
    let lab = Lab::enter();
    run(lab.command("cp").arg("-r").args(["python", "ruff.toml", "edge"].map(source)).arg(".")).ok();
    run(lab.command(tools().join("python/bin/python")).arg("python/generate.py")).ok();
    let compared = run(lab.command("diff").args(["-rq", "-x", "__pycache__", "python"]).arg(source("python")));
    assert_eq!(compared.code, Some(0), "run `make generated`: {}", compared.stdout);
}
