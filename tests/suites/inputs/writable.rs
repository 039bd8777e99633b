//! A writable input is a volume that begins as a copy.

use super::{Online, with_inputs};
use davit_tests::lab::Engine;
use davit_tests::lab::internet::Trouble;
use davit_tests::stack::with;
use serde_json::json;

#[tokio::test]
async fn a_writable_input_is_the_sandboxs_own_through_an_update_a_fork_and_a_drain() {
    let Online { internet, stack } = &Online::start(&[Engine::Docker26, Engine::Docker26]).await;
    internet.push_repository("datasets/acme/data", false, &[("a/one.txt", b"1\n"), ("two.txt", b"2\n")]);
    internet.put("files.test/tool", "tool\n");
    let inputs = json!([
        {"huggingface": "datasets/acme/data", "path": "/work", "writable": true},
        {"url": "https://files.test/tool", "path": "/tools"},
    ]);
    let template = with(with_inputs(inputs), json!({"user": "nobody", "pool": {"min": 1}}));
    stack.put_template("agent", &template).await;
    stack.until_pool("agent", 1).await;
    let look = "cd /work; grep -r . . | sort; cat /tools/tool";
    let (fresh, changed) = ("./a/one.txt:1\n./two.txt:2\ntool\n", "./a/new:3\n./a/one.txt:1\n./a/one.txt:more\ntool\n");

    assert_eq!(stack.put("a", &json!({"template": "agent"})).await.succeeded()["warm"], true);
    stack.shell("a", "cd /work; echo more >> a/one.txt; echo 3 > a/new; rm two.txt").await;
    stack.put("b", &json!({"template": "agent"})).await.succeeded();
    assert_eq!(stack.shell("b", look).await, fresh);
    stack.delete("b").await;

    // The sandbox's own volumes do not displace the template's input, and its copy needs the source no more.
    internet.set_trouble("cdn.hf.test/datasets/acme/data/a/one.txt", Some(Trouble::Status(403)));
    internet.set_trouble("cdn.hf.test/datasets/acme/data/two.txt", Some(Trouble::Status(403)));
    let updated = stack.patch("a", json!({"volumes": [{"name": "data", "path": "/data"}]})).await.succeeded();
    assert_eq!(stack.shell("a", look).await, changed);
    stack.api.post("/v1/sandboxes/a/fork?wait=60s", &json!({"name": "twin"})).await.expect(201);
    assert_eq!(stack.shell("twin", look).await, changed);
    stack.delete("twin").await;

    let from = stack.node_of(&updated).name.clone();
    stack.api.call(&format!("/v1/nodes/{from}/drain")).await;
    stack.watch("a", |sandbox| sandbox["node"] != from && sandbox["state"] == "ready").await;
    assert_eq!(stack.shell("a", look).await, changed);
}
