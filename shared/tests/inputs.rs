mod common;

use common::assert_refused;
use davit_fetcher_protocol::Source;
use davit_shared::model::spec::{Admission, Container, FlowSpec, Invalid, SandboxFields, SandboxSpec, Spec, nosana};
use serde_json::{Value, json};

fn sandbox(mut fields: Value) -> Result<SandboxSpec, Invalid> {
    fields["image"] = "a".into();
    SandboxSpec::from_request(fields.to_string().as_bytes()).map(|(_, spec)| spec)
}

fn container(inputs: Value) -> Container {
    sandbox(json!({"inputs": inputs})).unwrap().blueprint.resolve().unwrap()
}

fn at_in(mut input: Value) -> Value {
    input["path"] = "/in".into();
    input
}

#[test]
fn a_mistake_in_an_input_is_named_by_its_field() {
    let file = "https://a.example/f";
    for (input, field, cause) in [
        (json!({}), "", "exactly one of"),
        (json!({"url": file, "ollama": "a"}), "", "exactly one of"),
        (json!({"hugginface": "a/b"}), ".hugginface", "did you mean `huggingface`"),
        (json!({"url": "a.example/f"}), ".url", "is not a URL"),
        (json!({"url": "file:///etc/passwd"}), ".url", "must begin with https://"),
        (json!({"url": "https://me:hunter2@a.example/f"}), ".url", "give a `secret`"),
        (json!({"url": "https://a.example/?id=1"}), ".url", "a file's name"),
        (json!({"url": "s3://a@b/c"}), ".url", "a bucket's name"),
        (json!({"url": "s3://a/b/../c"}), ".url", "`..`"),
        (json!({"url": "s3://a/b", "endpoint": "r2.example"}), ".endpoint", "a server's URL"),
        (json!({"url": "s3://a/b", "region": "eu/../x"}), ".region", "may hold only"),
        (json!({"url": "s3://a/b", "secret": "id:hunter2"}), ".secret", "not its value"),
        (json!({"url": "s3://a/b", "secret": {"value": "hunter2"}}), ".secret", "only a flow's step"),
        (json!({"url": "s3://a/b", "files": vec!["a"; 101]}), ".files", "the limit is 100"),
        (json!({"url": "http://a.example/f", "secret": "key"}), ".secret", "in the clear"),
        (json!({"url": file, "sha256": "abc"}), ".sha256", "64 hex digits"),
        (json!({"url": file, "revision": "v1"}), ".revision", "does not go with"),
        (json!({"huggingface": "acme/model/blob/main/a"}), ".huggingface", "choose its files with `files`"),
        (json!({"huggingface": "acme/.."}), ".huggingface", "begins with `.`"),
        (json!({"huggingface": "acme/model", "revision": "a?b"}), ".revision", "may hold only"),
        (json!({"ollama": "a/b/c/d"}), ".ollama", "a model's name"),
        (json!({"ollama": "a:.."}), ".ollama", "begins with `.`"),
        (json!({"ollama": "a", "secret": "key"}), ".secret", "does not go with"),
    ] {
        assert_refused(sandbox(json!({"inputs": [at_in(input)]})), &format!("inputs[0]{field}"), cause);
    }
    let at = |path: &str| json!({"url": file, "path": path});
    let volume = |path: &str| json!([{"name": "v", "path": path}]);
    for (fields, path, cause) in [
        (json!({"inputs": [{"url": file}]}), "inputs[0].path", "is required"),
        (json!({"inputs": [at("in")]}), "inputs[0].path", "absolute"),
        (json!({"inputs": [at("/")]}), "inputs[0].path", "cannot be /"),
        (json!({"inputs": vec![at("/in"); 17]}), "inputs", "the limit is 16"),
        (json!({"inputs": [at("/in"), at("/in/more")]}), "inputs[1].path", "inside the read-only input at /in"),
        (
            json!({"inputs": [at("/in"), at_in(json!({"url": file, "writable": "Yes"}))]}),
            "inputs[0].writable",
            "the same",
        ),
        (json!({"inputs": [at("/in")], "volumes": volume("/in/")}), "inputs[0].path", "a volume is mounted there"),
        (json!({"inputs": [at("/in")], "volumes": volume("/in/v")}), "volumes[0].path", "inside the read-only input"),
        (json!({"inputs": [at("/in")], "files": {"/in/a": ""}}), "files./in/a", "inside a read-only input"),
    ] {
        assert_refused(sandbox(fields), path, cause);
    }
    sandbox(json!({"inputs": [at("/v/in"), at("/v/input")], "volumes": volume("/v")})).unwrap();
}

#[test]
fn a_source_has_several_spellings() {
    let source = |input: Value| container(json!([at_in(input)])).inputs.remove(0).sources.remove(0).source;
    for (one, other) in [
        (json!({"ollama": "tiny"}), json!({"ollama": "registry.ollama.ai/library/tiny:latest"})),
        (
            json!({"huggingface": "acme/model"}),
            json!({"huggingface": "https://huggingface.co/acme/model/", "revision": "main"}),
        ),
        (
            json!({"url": "https://a.example/f", "sha256": "ab".repeat(32)}),
            json!({"url": "https://A.example:443/f", "sha256": format!("sha256:{}", "AB".repeat(32))}),
        ),
    ] {
        assert_eq!(source(one), source(other));
    }
    let Source::Ollama(model) = source(json!({"ollama": "http://10.0.0.1:5000/acme/tiny"})) else { panic!() };
    assert_eq!(
        [model.scheme, model.host, model.repository, model.tag],
        ["http", "10.0.0.1:5000", "acme/tiny", "latest"]
    );
}

#[test]
fn a_writable_input_is_a_volume_that_is_inherited_apart_from_the_others() {
    let input = |url: &str| json!([{"url": url, "path": "/in", "writable": true}]);
    let volume = |url: &str| container(input(url)).volumes[0].name.to_string();
    assert_ne!(volume("s3://a/one"), volume("s3://a/two"));
    assert_eq!(volume("https://a.example/f?sig=1"), volume("https://a.example/f?se=2&sig=2"));
    assert_ne!(volume("https://a.example/f?versionId=1&sig=1"), volume("https://a.example/f?versionId=2&sig=1"));

    let fields = |spec: Value| match sandbox(spec).unwrap().admission() {
        Admission::Workload(workload) => workload.fields,
        _ => panic!(),
    };
    let names = |fields: SandboxFields| Vec::from_iter(fields.volumes.into_iter().flat_map(|all| all.into_keys()));
    let base = || fields(json!({"inputs": input("s3://a/one"), "volumes": [{"name": "base", "path": "/b"}]}));
    let own_volume = fields(json!({"volumes": [{"name": "own", "path": "/o"}]}));
    assert_eq!(names(own_volume.over(base())), [volume("s3://a/one"), "own".into()]);
    assert_eq!(
        names(fields(json!({"inputs": input("s3://a/two")})).over(base())),
        ["base".into(), volume("s3://a/two")]
    );
    assert_eq!(names(fields(json!({"inputs": [{"ollama": "tiny"}]})).over(base())), ["base"]);
}

#[test]
fn a_nosana_op_keeps_its_credentials_out_of_its_spec_and_may_use_as_much_memory_as_video_memory() {
    let definition = |resources: Value, meta: Value| {
        let op =
            json!({"type": "container/run", "id": "a", "args": {"image": "a", "gpu": true, "resources": resources}});
        json!({"version": "0.1", "type": "container", "meta": meta, "ops": [op]}).to_string()
    };
    let convert = |resource: Value| FlowSpec::from_request(definition(json!([resource]), json!({})).as_bytes());
    let iam = json!({"REGION": "auto", "ACCESS_KEY_ID": "id", "SECRET_ACCESS_KEY": "hunter2"});
    let buckets = json!([{"url": "s3://a/one"}, {"url": "s3://a/two", "files": ["f"]}]);
    let (_, flow) = convert(json!({"type": "S3", "buckets": buckets, "IAM": iam, "target": "/in"})).unwrap();
    let values: Vec<_> = flow.inline_secrets().iter().map(|secret| secret.value.unwrap().to_string()).collect();
    assert_eq!(values, ["id:hunter2"; 2]);
    assert!(!flow.canonical().contains("hunter2"));
    for (resource, cause) in [
        (json!({"type": "s3"}), "did you mean `S3`"),
        (json!({"type": "S3", "url": "s3://a", "target": "/in", "IAM": "hunter2"}), "IAM: invalid type"),
        (json!({"type": "S3", "url": "s3://a", "target": "/in", "IAM": {"KEY": "hunter2"}}), "`IAM` must be"),
        (json!({"type": "HF", "repo": "a/b", "target": "/in", "accessToken": "%%global.job%%"}), "not filled in"),
        (json!({"type": "HF", "repo": "a/b", "target": "/in", "allowWrite": true}), "allowWrite"),
        (json!({"type": "HF", "repo": "a/b"}), "is required"),
    ] {
        assert_refused(convert(resource), "ops[0].args.resources", cause);
    }
    for (meta, mib) in [
        (json!({"system_requirements": {"vram_total_mb": 22528}}), 22528),
        (json!({"system_resources": {"required_vram": "18"}}), 18 * 1024),
        (json!({}), 256),
    ] {
        let step = nosana::convert(definition(json!([]), meta).as_bytes()).unwrap().flow.steps.remove(0);
        assert_eq!((step.burst_memory, step.shape().mib, step.charge().mib), (true, 256, mib));
    }
}

#[test]
fn a_writable_inputs_volume_keeps_its_stored_name_which_no_dated_name_is_taken_for() {
    let name = |input: Value| container(json!([at_in(input)])).inputs[0].volume.clone().unwrap().to_string();
    let sources = [("url", "https://a.example/f"), ("url", "s3://b/k"), ("huggingface", "a/b"), ("ollama", "a:b")];
    let names = sources.map(|(field, source)| name(json!({field: source, "writable": true})));
    assert_eq!(
        names,
        [
            "input-af1ab7d7232cd2224dd78fe8",
            "input-720d3dd4871c6cd612504eec",
            "input-8e3bd19bafca69470b3b5fd5",
            "input-d2525ef18de0bb9ccdc370d1"
        ]
    );
    assert!(names.iter().all(|name| davit_shared::model::spec::is_input_volume(name)));
    assert!(!davit_shared::model::spec::is_input_volume("input-202612310000"));
}
