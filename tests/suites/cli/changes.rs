//! Verbs change only what they name, and end by saying how they ended.

use davit_tests::lab::{davit_binary, run};
use davit_tests::stack::{Stack, web, with};
use serde_json::json;

#[tokio::test]
async fn a_verb_that_names_one_field_leaves_the_others() {
    let stack = Stack::with_nodes(&[json!({"labels": {"disk": "ssd"}, "region": "fsn1"})], &[]).await;
    let davit = |line: &str| run(&mut stack.cli(&line.split(' ').collect::<Vec<_>>())).ok();
    let spec = async |path: &str| stack.api.read(&format!("/v1/{path}")).await["spec"].take();

    let mut project = json!({
        "quota": {"sandboxes": 9, "memory": "1Gi"}, "rate_limit": {"requests": 600, "per": "1m"}, "labels": {"a": "b"},
    });
    stack.api.put("/v1/projects/p", &project).await.succeeded();
    davit("project set p --sandboxes 3");
    project["quota"]["sandboxes"] = 3.into();
    assert_eq!(spec("projects/p").await, project);
    davit("project set p --memory none --rate none --cpu 0.5");
    assert_eq!(spec("projects/p").await, json!({"quota": {"sandboxes": 3, "cpu": "500m"}, "labels": {"a": "b"}}));
    davit("project set new --sandboxes 1");

    let mut node = spec("nodes/n1").await;
    davit(&format!("node add n1 {} --slots 7 --label rack=2", stack.nodes[0].address));
    (node["capacity"]["slots"], node["labels"]["rack"]) = (7.into(), "2".into());
    assert_eq!(spec("nodes/n1").await, node);

    stack.api.put("/v1/secrets/s", &json!({"value": "one", "labels": {"a": "b"}})).await.succeeded();
    let value = std::fs::File::open(stack.lab.write("value", "two")).unwrap();
    let set = stack.cli(&["secret", "set", "s"]).stdin(value).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&set.stdout), "secret/s is at version 2\n", "{set:?}");
    assert_eq!(spec("secrets/s").await, json!({"labels": {"a": "b"}}));
}

#[tokio::test]
async fn a_failed_apply_ends_with_the_failure() {
    let stack = Stack::start().await;
    let apply = |documents, redirection: &str| {
        stack.lab.write("it.json", serde_json::Value::to_string(&documents));
        let mut shell = stack.lab.command("sh");
        shell.args(["-c", &format!("$0 apply -f it.json {redirection}")]).arg(davit_binary());
        run(shell.env("DAVIT_URL", &stack.api.url).env("DAVIT_KEY", &stack.api.key))
    };
    let service = web(json!({"kind": "service", "name": "web"}));
    apply(service.clone(), "").ok();

    let broken = |code: u8| with(service.clone(), json!({"command": format!("exit {code}")}));
    let failed = apply(json!([broken(3), web(json!({"kind": "sandbox", "name": "fine"}))]), "");
    assert!(failed.stdout.lines().last().unwrap().starts_with("service/web: its job failed"), "{failed:?}");
    assert!(failed.failed().lines().last().unwrap().contains("exited with code 3"));
    let both = apply(broken(4), "2>&1");
    assert!(both.code == Some(1) && both.stdout.lines().last().unwrap().contains("exited with code 4"), "{both:?}");
}

#[tokio::test]
async fn recover_without_a_snapshot_names_its_flag() {
    let stack = Stack::start().await;
    stack.put("a", &web(json!({"volumes": [{"name": "d", "path": "/d"}]}))).await.succeeded();
    run(&mut stack.cli(&["node", "rm", "--force", "n1"])).ok();
    stack.until_state("a", "lost").await;
    let said = run(&mut stack.cli(&["recover", "a"])).failed();
    assert!(said.contains("has no snapshot; add --empty"), "{said}");
}
