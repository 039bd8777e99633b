//! Nosana's `resources`, and the memory that its ops get.

use super::Online;
use davit_tests::flows::each;
use davit_tests::lab::internet::{HUB_TOKEN, PUBLIC};
use davit_tests::lab::{Bucket, Engine, Registry};
use davit_tests::text;
use serde_json::{Value, json};

fn op(id: &str, cmd: &str, resources: Value) -> Value {
    let args = json!({"image": Registry::image("web:1"), "cmd": cmd, "resources": resources});
    json!({"type": "container/run", "id": id, "args": args, "results": {"all": ".+"}})
}

fn definition(ops: &[Value]) -> Value {
    json!({"version": "0.1", "type": "container", "global": {"variables": {"MODEL": "tiny:1b"}}, "ops": ops})
}

#[tokio::test]
async fn a_definitions_resources_are_fetched_and_its_op_has_its_nodes_memory() {
    let Online { internet, stack } = &Online::start(&[Engine::Docker26]).await;
    let (private, public) = (Bucket::start_at(&stack.lab, PUBLIC).await, Bucket::start_open(&stack.lab).await);
    internet.proxy("models.nosana.io", &format!("{}/bucket", public.endpoint));
    [("sd/1.5/model.ckpt", "sd"), ("llama/8b/weights", "llama")].iter().for_each(|(key, it)| public.put(key, it));
    [("own/a", "a"), ("own/b", "b")].iter().for_each(|(key, it)| private.put(key, it));
    internet.push_repository("acme/gated", true, &[("split/vae.bin", b"vae"), ("other.bin", b"other")]);
    ["1b", "4b"].iter().for_each(|tag| internet.push_model("tiny", tag, tag.as_bytes()));
    let iam = json!({"REGION": "auto", "ACCESS_KEY_ID": "lab", "SECRET_ACCESS_KEY": "hunter2"});
    let resources = json!([
        {"type": "S3", "url": "https://models.nosana.io/sd/1.5", "target": "/r/sd"},
        {"type": "S3", "url": "s3://nos-ai-models-qllsn32u/llama/8b", "target": "/r/llama/", "allowWrite": true},
        {"type": "S3", "url": format!("{}/own", private.endpoint), "bucket": "bucket", "files": ["b"], "IAM": iam, "target": "/r/own"},
        {"type": "HF", "repo": "acme/gated", "files": ["split/vae.bin"], "accessToken": HUB_TOKEN, "target": "/r/hf"},
        {"type": "Ollama", "model": "%%global.variables.MODEL%%"},
        {"__spread__": "%%ops.choose.results.all%%"},
    ]);
    let look = "touch /r/llama/new; find /r -type f | sort; ls /root/.ollama/models/manifests/*/library/tiny";
    let ops =
        [op("choose", r#"echo '[{"type": "Ollama", "model": "tiny:4b"}]'"#, json!([])), op("serve", look, resources)];
    let flow = stack.api.post("/v1/flows?wait=60s", &definition(&ops)).await.succeeded();
    let found = ["/r/hf/split/vae.bin", "/r/llama/new", "/r/llama/weights", "/r/own/b", "/r/sd/model.ckpt", "1b", "4b"];
    assert_eq!(each(&flow, "results")[1]["all"], json!(found));
    assert!(!flow.to_string().contains("hunter2") && !flow.to_string().contains(HUB_TOKEN));

    let mib_of = async |api: &davit_tests::api::Api| {
        let limit = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null; true";
        let flow = api.post("/v1/flows?wait=60s", &definition(&[op("a", limit, json!([]))])).await.succeeded();
        text(&each(&flow, "results")[0]["all"][0]).parse::<u64>().unwrap() >> 20
    };
    stack.put_node(&stack.nodes[0], json!({"capacity": {"memory": "3Gi"}})).await.succeeded();
    stack.put("neighbour", &davit_tests::stack::web(json!({"resources": {"memory": "1Gi"}}))).await.succeeded();
    assert_eq!(mib_of(&stack.api).await, 2048);
    assert_eq!(mib_of(&stack.api.tenant("bounded", json!({"quota": {"memory": "1Gi"}})).await).await, 256);
    stack.check_flows().await;
}
