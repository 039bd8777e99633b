//! Inputs on real nodes, from a real S3 server and from stand-ins for the other sources.

mod cache;
mod fetcher;
mod nosana;
mod writable;

use davit_tests::flows::{each, step};
use davit_tests::lab::internet::{HUB_TOKEN, Internet, PUBLIC, Trouble};
use davit_tests::lab::{Bucket, Engine, HOST, Node, Registry, run_beside};
use davit_tests::online::Online;
use davit_tests::stack::web;
use davit_tests::{assert_mentions, text, until};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const MIB: usize = 1 << 20;

fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The names of the versions in a node's cache.
fn cached(node: &Node) -> Vec<String> {
    node.cli(&["volume", "ls", "-q", "--filter", "label=davit.input"]).ok().lines().map(Into::into).collect()
}

fn with_inputs(inputs: Value) -> Value {
    web(json!({"inputs": inputs}))
}

#[tokio::test]
async fn a_sandbox_gets_each_kind_of_input_read_only() {
    let Online { internet, stack } = &Online::start(&[Engine::Docker26]).await;
    let (weights, bucket) = (noise(1, MIB), Bucket::start_at(&stack.lab, PUBLIC).await);
    bucket.put("data/a b+c.txt", "one");
    bucket.put("data/deep/é.txt", "two");
    bucket.put("database.txt", "not in the folder");
    internet.put("files.test/tools/say", "#!/bin/sh\necho said");
    internet.push_repository(
        "acme/model",
        false,
        &[("config.json", b"{}"), ("onnx/model.bin", &weights), ("none", b"")],
    );
    internet.push_model("tiny", "1b", &weights);
    stack.api.store_secret("bucket-key", "lab:hunter2\n").await;
    let inputs = json!([
        {"url": "s3://bucket/data", "endpoint": bucket.endpoint, "path": "/data", "secret": "bucket-key"},
        {"url": "https://files.test/tools/say", "path": "/opt/tools/"},
        {"huggingface": "acme/model", "path": "/models/acme"},
        {"ollama": "tiny:1b"},
    ]);
    let spec = web(json!({"inputs": inputs, "user": "nobody", "workdir": "/models/acme"}));
    stack.put("a", &spec).await.succeeded();

    let hash = sha256(&weights);
    assert_eq!(stack.shell("a", "cd /data; grep -r . . | sort").await, "./a b+c.txt:one\n./deep/é.txt:two\n");
    assert_eq!(stack.shell("a", "/opt/tools/say; ls -A").await, "said\nconfig.json\nnone\nonnx\n");
    let blob = format!("/root/.ollama/models/blobs/sha256-{hash}");
    assert_eq!(stack.shell("a", &format!("sha256sum onnx/model.bin {blob} | cut -c-64 | uniq")).await.trim(), hash);
    assert!(
        stack.shell("a", "cat /root/.ollama/models/manifests/registry.ollama.ai/library/tiny/1b").await.contains(&hash)
    );
    let written = stack.run("a", json!({"command": "touch /data/new", "user": "root"})).await.expect(200);
    assert_mentions(&written["stderr"], "Read-only file system");
    stack.check().await;

    // An update keeps the sandbox's own files, and neither copies nor downloads an input.
    stack.run("a", json!({"command": "echo mine > /tmp/own", "user": "root"})).await.expect(200);
    stack.patch("a", json!({"env": {"A": "1"}})).await.succeeded();
    assert_eq!(stack.shell("a", "cat /tmp/own config.json").await, "mine\n{}");
    assert_eq!(internet.sent(&Internet::hub_file("acme/model", "onnx/model.bin")), MIB);
    stack.patch("a", json!({"inputs": null, "workdir": null})).await.succeeded();
    assert_eq!(stack.shell("a", "find /data /models /opt /root -type f 2>/dev/null; cat /tmp/own").await, "mine\n");

    let (input, image) = ("huggingface=acme/model,files=*.json,files=none,path=/m", Registry::image("web:1"));
    let ran = run_beside(&mut stack.cli(&["run", "--rm", "--input", input, &image, "ls", "/m"])).await;
    assert_eq!(ran.ok(), "config.json\nnone\n");

    stack.delete("a").await;
    assert_eq!(cached(&stack.nodes[0]).len(), 5);
    stack.api.delete("/v1/nodes/n1?wait=60s").await.succeeded();
    assert_eq!(cached(&stack.nodes[0]), [""; 0]);
    assert!(!stack.nodes[0].cli(&["images"]).ok().contains("fetcher"));
}

#[tokio::test]
async fn a_download_shows_its_progress_and_goes_on_through_a_delete_a_sidecars_death_and_a_power_cut() {
    let mut online = Online::start(&[Engine::Docker26]).await;
    let (place, bytes) = ("files.test/big.bin", noise(2, 8 * MIB));
    online.internet.put(place, bytes.clone());
    online.internet.set_trouble(place, Some(Trouble::StallsAt(2 * MIB + MIB / 2)));
    let spec = with_inputs(json!([{"url": format!("https://{place}"), "path": "/in"}]));
    for name in ["first", "second"] {
        online.stack.submit(name, &spec).await;
        let waiting = online.stack.until_waiting_for(name, "2 MiB of 8 MiB").await;
        assert_mentions(&waiting["waiting_for"], "its input at /in: ");
        assert_eq!(
            online.stack.api.read(&format!("/v1/jobs/{}", text(&waiting["job"]["id"]))).await["phase"],
            "inputs"
        );
    }
    // The second has only been waiting for the first's download, and now takes it over.
    assert_eq!(online.internet.sent(place), 2 * MIB + MIB / 2);
    online.stack.delete("first").await;
    online.stack.retire_sidecar().await;
    online.internet.set_trouble(place, Some(Trouble::StallsAt(5 * MIB)));
    until("the download to go on with no sidecar", async || online.internet.sent(place) >= 5 * MIB).await;

    online.stack.nodes[0].cut_power().await;
    online.stack.nodes[0].power_on(&online.stack.lab).await;
    online.internet.connect(&online.stack.nodes[0]);
    online.internet.set_trouble(place, None);
    online.restart_sidecar(&[]);
    let Online { internet, stack } = &online;
    stack.until_state("second", "ready").await;
    assert_eq!(
        stack.shell("second", "ls -A /in; sha256sum /in/* | cut -c-64").await,
        format!("big.bin\n{}\n", sha256(&bytes))
    );
    let last = internet.asked(place).pop().unwrap();
    let resumed_at: usize =
        text(&json!(last.headers["range"].to_str().unwrap()[6..].trim_end_matches('-'))).parse().unwrap();
    assert!((4 * MIB..=5 * MIB).contains(&resumed_at), "{last:?}");
    assert!(stack.api.history(text(&stack.sandbox("second").await["id"])).await.len() < 12, "progress makes no events");
    stack.check().await;
}

#[tokio::test]
async fn a_project_sees_nothing_that_it_lacks_the_credentials_or_the_network_for() {
    let Online { internet, stack } = &Online::start(&[Engine::Docker26]).await;
    internet.push_repository("acme/gated", true, &[("weights.bin", b"private weights")]);
    internet.put("files.test/public.txt", "for all");
    let (owner, other) = (stack.api.tenant("owner", json!({})).await, stack.api.tenant("other", json!({})).await);
    owner.store_secret("token", HUB_TOKEN).await;
    other.store_secret("token", "hf_wrong").await;
    let gated = json!({"huggingface": "acme/gated", "path": "/m", "secret": "token"});
    let public = json!({"url": "https://files.test/public.txt", "path": "/p"});
    let put = async |api: &davit_tests::api::Api, name: &str, input: &Value| {
        api.put(&format!("/v1/sandboxes/{name}?wait=60s"), &with_inputs(json!([public, input]))).await
    };
    put(&owner, "a", &gated).await.succeeded();

    let denied = async |api, name, input: &Value| {
        let error = put(api, name, input).await.job_ended("failed")["error"].clone();
        assert_eq!([&error["phase"], &error["code"]], ["inputs", "input_denied"], "{error}");
        assert_mentions(&error["message"], "input at /m: acme/gated: huggingface.co answered 401");
    };
    denied(&other, "wrong", &gated).await;
    denied(&other, "none", &json!({"huggingface": "acme/gated", "path": "/m"})).await;
    // The cache is of no use to its own project either, once that has lost its access.
    owner.store_secret("token", "hf_revoked").await;
    denied(&owner, "b", &gated).await;
    // With credentials of its own, the other project gets its own copy of what is private, and shares what is not.
    other.store_secret("token", HUB_TOKEN).await;
    put(&other, "right", &gated).await.succeeded();
    assert_eq!(
        (internet.sent(&Internet::hub_file("acme/gated", "weights.bin")), internet.sent("files.test/public.txt")),
        (30, 7)
    );
    assert!(internet.asked("cdn.hf.test").iter().all(|asked| !asked.headers.contains_key("authorization")));

    stack.api.put("/v1/projects/other", &json!({"private_network": true})).await.succeeded();
    // A flow may use its project's private network. A sandbox may not, even for what the flow has had cached.
    let private = json!([{"url": format!("http://{HOST}:5000/v2/_catalog"), "path": "/in"}]);
    let reads = step("a", "cat /in/_catalog", json!({"inputs": private, "results": {"all": ".+"}}));
    let flow = other.post("/v1/flows?wait=60s", &json!({"steps": [reads]})).await.succeeded();
    assert_mentions(&each(&flow, "results")[0]["all"][0], "web");
    let barred = other.put("/v1/sandboxes/barred", &with_inputs(private)).await.expect(202);
    let job = other.watch(&format!("/v1/jobs/{}", text(&barred["job"]["id"])), |job| !job["error"].is_null()).await;
    assert_eq!(job["error"]["code"], "input_unavailable");
    assert_mentions(&job["error"]["message"], "Connection refused");

    let shown =
        json!([owner.list("/v1/sandboxes").await, other.list("/v1/sandboxes").await, other.list("/v1/events").await]);
    assert!(!shown.to_string().contains("hf_") && !stack.sidecar.log().contains("hf_"));
}

#[tokio::test]
async fn steps_and_services_take_inputs_and_a_slow_one_holds_up_no_other_step() {
    let Online { internet, stack } = &Online::start(&[Engine::Docker20]).await;
    internet.put("files.test/slow.txt", noise(3, MIB));
    internet.set_trouble("files.test/slow.txt", Some(Trouble::StallsAt(MIB / 2)));
    internet.put("files.test/v2.txt", "second");
    let reads = |id: &str, url: &str| {
        let input = json!({"url": url, "path": "/in", "secret": {"value": "inline-token"}});
        step(id, "wc -c /in/*", json!({"stage": "all", "inputs": [input], "results": {"size": "^\\d+"}}))
    };
    let steps =
        [reads("slow", "https://files.test/slow.txt"), reads("quick", "https://files.test/%%variables.V%%.txt")];
    let flow = stack.begin_flow(json!({"variables": {"V": "v2"}, "steps": steps})).await;
    let is_waiting =
        |flow: &Value| flow["waiting_for"].as_str().is_some_and(|it| it.contains("`slow`: its input at /in: "));
    stack.watch_flow(&flow, |flow| each(flow, "state") == json!(["starting", "succeeded"]) && is_waiting(flow)).await;
    internet.set_trouble("files.test/slow.txt", None);
    let ended = stack.flow_ends(&flow, "succeeded", "completed").await;
    assert_eq!(each(&ended, "results"), json!([{"size": [MIB.to_string()]}, {"size": ["6"]}]));
    assert!(internet.asked("files.test").iter().all(|asked| asked.headers["authorization"] == "Bearer inline-token"));
    assert!(!ended.to_string().contains("inline-token"));

    let missing = stack.begin_flow(json!({"steps": [reads("a", "https://files.test/none?key=hidden")]})).await;
    let error = &stack.flow_ends(&missing, "failed", "step_failed").await["steps"][0]["error"];
    assert_eq!(error["code"], "input_not_found");
    assert_eq!(error["message"], "input at /in: https://files.test/none: files.test answered 404 Not Found");

    internet.put("files.test/index.html", "from the input");
    let site = with_inputs(json!([{"url": "https://files.test/index.html", "path": "/www"}]));
    stack.api.put("/v1/services/site?wait=60s", &site).await.succeeded();
    assert_eq!(stack.in_replica("site", "", "cat /www/*").await, "from the input");
    stack.check_flows().await;
}

#[tokio::test]
async fn a_create_with_inputs_survives_a_kill_at_each_call_and_write() {
    let mut online = Online::start(&[Engine::Docker26]).await;
    let inputs = json!([
        {"url": "https://files.test/f", "path": "/in"},
        {"url": "https://files.test/f", "path": "/own", "writable": true},
    ]);
    for point in 1..200 {
        // Each round has a new version, so that it goes the whole way.
        online.internet.put("files.test/f", format!("round {point}\n"));
        online.restart_sidecar(&[("DAVIT_CRASH_AT", &point.to_string())]);
        let written = online.stack.submit("a", &with_inputs(inputs.clone())).await;
        let (job, stack) = (format!("/v1/jobs/{}", text(&written["job"]["id"])), &mut online.stack);
        until("a crash, or the job's end", async || {
            stack.sidecar.has_exited() || stack.api.read(&job).await["state"] == "succeeded"
        })
        .await;
        let has_crashed = stack.retire_sidecar().await;
        online.restart_sidecar(&[]);
        let stack = &online.stack;
        let job = stack.api.job_of(&written).await;
        assert_eq!((&job["state"], &job["attempts"]), (&json!("succeeded"), &json!(1)), "at point {point}: {job:#}");
        assert_eq!(stack.exec(&stack.sandbox("a").await, "cat /in/f /own/f"), format!("round {point}\n").repeat(2));
        stack.check().await;
        stack.delete("a").await;
        if !has_crashed {
            return assert!(point > 20, "only {point} points");
        }
    }
    panic!("the job never ran out of points");
}
