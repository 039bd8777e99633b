//! A writable input is a volume that begins as a copy.

use super::{MIB, Online, with_inputs};
use davit_tests::lab::internet::Trouble;
use davit_tests::lab::{Bucket, Engine};
use davit_tests::stack::{serve, with};
use davit_tests::{assert_mentions, text, until};
use serde_json::json;
use std::time::Duration;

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

    // A move that cannot get an input is called off before anything is stopped, and tried again.
    let from = stack.node_of(&updated).name.clone();
    stack.delete_template("agent").await;
    internet.set_trouble("files.test/tool", Some(Trouble::Status(403)));
    stack.api.call(&format!("/v1/nodes/{from}/drain")).await;
    let staying = stack.until_waiting_for("a", "another try at moving it: input at /tools").await;
    assert_eq!([&staying["state"], &staying["container"]], [&json!("ready"), &updated["container"]]);
    internet.set_trouble("files.test/tool", None);
    stack.redis.clock.skip(Duration::from_secs(3600));
    stack.watch("a", |sandbox| sandbox["node"] != from && sandbox["state"] == "ready").await;
    assert_eq!(stack.shell("a", look).await, changed);
}

#[tokio::test]
async fn a_copy_that_was_never_used_is_made_again_and_stands_in_for_no_other_input() {
    let mut online = Online::start(&[Engine::Docker26]).await;
    let bucket = Bucket::start(&online.stack.lab).await;
    online.restart_sidecar(&bucket.settings());
    let Online { internet, stack } = &online;
    let input = |name: &str| json!([{"url": format!("https://files.test/{name}"), "path": "/in", "writable": true}]);
    let spec = with(with_inputs(input("setup")), json!({"command": format!("sh /in/setup && {}", serve())}));
    internet.put("files.test/setup", "exit 1");
    stack.put("a", &spec).await.job_ended("failed");
    internet.put("files.test/setup", "exit 0");
    stack.act("a", "start").await.succeeded();

    let snapshot = stack.snapshot("a", json!({})).await.succeeded();
    let restored = |name: &str| with(with_inputs(input(name)), json!({"from_snapshot": text(&snapshot["id"])}));
    assert_mentions(&stack.put("b", &restored("other")).await.body["detail"], "`inputs` lacks the writable input");
    internet.put("files.test/setup", "newer");
    stack.put("b", &restored("setup")).await.succeeded();
    assert_eq!(stack.shell("b", "cat /in/setup").await, "exit 0");

    // A volume and an input that come from two specs are checked against each other before any download.
    stack.put_template("t", &with_inputs(json!([{"url": "https://files.test/none", "path": "/data"}]))).await;
    let clashing = json!({"template": "t", "volumes": [{"name": "v", "path": "/data/v"}]});
    assert_mentions(&stack.put("c", &clashing).await.job_ended("failed")["error"]["message"], "volume `v` cannot be");
}

#[tokio::test]
async fn a_service_with_a_volume_serves_on_until_its_next_inputs_are_on_its_node() {
    let Online { internet, stack } = &Online::start(&[Engine::Docker26]).await;
    let spec = |name: &str| {
        let input = json!([{"url": format!("https://files.test/{name}"), "path": "/in"}]);
        with(with_inputs(input), json!({"volumes": [{"name": "data", "path": "/data"}]}))
    };
    let container = async || stack.api.read("/v1/services/s").await["replicas"][0]["tasks"][0]["container"].clone();
    ["one", "two"].iter().for_each(|name| internet.put(&format!("files.test/{name}"), vec![b'x'; MIB]));
    stack.api.put("/v1/services/s?wait=60s", &spec("one")).await.succeeded();
    let first = container().await;
    let failed = stack.api.put("/v1/services/s?wait=60s", &spec("misspelt")).await.job_ended("failed");
    assert_mentions(&failed["job"]["error"]["message"], "input at /in: https://files.test/misspelt");

    internet.set_trouble("files.test/two", Some(Trouble::StallsAt(MIB / 2)));
    let deploying = stack.api.put("/v1/services/s", &spec("two")).await.expect(202);
    until("half of the download", async || internet.sent("files.test/two") == MIB / 2).await;
    assert_eq!((container().await, stack.in_replica("s", "", "ls /in").await), (first, "one\n".into()));
    internet.set_trouble("files.test/two", None);
    assert_eq!(stack.api.job_of(&deploying).await["state"], "succeeded");
    assert_eq!((stack.in_replica("s", "", "ls /in").await, internet.sent("files.test/two")), ("two\n".into(), MIB));
    stack.check().await;
}
