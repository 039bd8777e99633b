//! The API against its own document, and manifests against the schema that is made from it.

use davit_tests::lab::{Edge, Lab, Redis, run, source};
use serde_json::{Value, json};

/// No sidecar runs, so none of the addresses that Schemathesis makes up is ever dialled.
#[tokio::test]
async fn schemathesis_finds_no_server_error_and_no_mismatch() {
    let lab = Lab::enter();
    let redis = Redis::start(&lab).await;
    let Edge { api, .. } = &Edge::worker(&lab, &redis).await;
    let mut command = lab.command("schemathesis");
    command.arg("--config-file").arg(source("tests/lab/schemathesis.toml")).env("DAVIT_KEY", &api.key);
    run(command.args(["run", &format!("{}/openapi.json", api.url)])).ok();
    assert!(!api.list("/v1/jobs").await.is_empty());
    redis.check_nothing_was_denied();
}

#[tokio::test]
async fn the_schema_for_editors_takes_the_examples_and_refuses_mistakes() {
    let lab = Lab::enter();
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.add_resource("urn:davit", serde_json::from_str(&run(&mut lab.davit(&["schema"])).ok()).unwrap()).unwrap();
    let schema = compiler.compile("urn:davit", &mut schemas).unwrap();
    let pages = ["docs", "examples"].into_iter().flat_map(|folder| std::fs::read_dir(source(folder)).unwrap());
    let mut count = 0;
    for page in pages.filter_map(|entry| {
        Some((entry.as_ref().unwrap().path(), std::fs::read_to_string(entry.unwrap().path()).ok()?))
    }) {
        let blocks = page.1.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        for text in blocks.chain(page.0.extension().filter(|it| *it == "yaml").map(|_| &*page.1)) {
            for document in davit_cli::manifest::parse(text).unwrap() {
                let mut written: Value = serde_json::from_slice(&document.body).unwrap();
                written["kind"] = json!(document.kind);
                schemas.validate(&written, schema).unwrap_or_else(|why| panic!("{}: {why:#}", page.0.display()));
                count += 1;
            }
        }
    }
    assert!(count > 20);
    for mistaken in [
        json!({"kind": "sandbx"}),
        json!({"kind": "sandbox", "imgae": "a"}),
        json!({"kind": "service", "image": "a"}),
        json!([{"kind": "sandbox", "image": "a", "restart": "often"}]),
    ] {
        assert!(schemas.validate(&mistaken, schema).is_err(), "{mistaken}");
    }
}
