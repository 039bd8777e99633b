//! Nosana job definitions: our own, and Nosana's examples if `DAVIT_NOSANA_JOBS` names a folder of them.

use davit_tests::flows::each;
use davit_tests::lab::{Lab, Registry, image, run};
use davit_tests::stack::{Stack, with};
use davit_tests::{assert_mentions, text};
use serde_json::{Value, json};
use std::io::Write;
use std::path::PathBuf;

fn examples() -> Option<PathBuf> {
    let folder = std::env::var_os("DAVIT_NOSANA_JOBS").filter(|folder| !folder.is_empty());
    if folder.is_none() {
        // The notice goes straight to stderr, since the test runner hides what a passing test prints.
        std::io::stderr()
            .write_all(b"DAVIT_NOSANA_JOBS is not set, so Nosana's own examples are not checked\n")
            .unwrap();
    }
    folder.map(Into::into)
}

fn definition(ops: Value, more: Value) -> Value {
    with(json!({"version": "0.1", "type": "container", "ops": ops}), more)
}

#[tokio::test]
async fn a_definition_runs_with_nosanas_meaning_of_groups_references_and_markers() {
    let stack = Stack::start().await;
    let op = |id: &str, args: Value, more: Value| with(json!({"type": "container/run", "id": id, "args": args}), more);
    let check = json!({"type": "http", "path": "/", "method": "GET", "expected_status": 200, "continuous": false});
    let setter = format!(
        r#"echo 'env: {{"A": "spread"}}'; echo 'args: ["x", "y z"]'; echo 'expose: {}'; echo 'image: {}'"#,
        json!([{"port": image::PORT, "health_checks": [check]}]),
        Registry::image("web:1"),
    );
    let results: Value =
        ["env", "args", "expose", "image", "none"].map(|it| (it, format!("(?<={it}: ).*"))).into_iter().collect();
    let server = json!({
        "cmd": "sleep 1; timeout 3 httpd -f -p 8080 -h /www; true",
        "expose": [{"__spread__": "%%ops.set.results.expose%%"}],
    });
    let script = "wget -qO- %%ops.server.host%%:8080; echo $A $B $# $2 $NOSANA_ID '%%steps.set.host%%'; pwd";
    let client = json!({
        "image": "%%ops.set.results.image%%",
        "entrypoint": ["__remove-if-empty__", "%%ops.set.results.none%%"],
        "cmd": ["sh", "-c", script, "sh", {"__spread__": "%%ops.set.results.args%%"}],
        "env": {"A": "own", "__spread__": "%%ops.set.results.env%%"},
    });
    let ops = json!([
        op("set", json!({"cmd": setter}), json!({"results": results})),
        op("server", server, json!({"execution": {"group": "main"}})),
        op(
            "client",
            client,
            json!({"execution": {"group": "main", "depends_on": ["server"]}, "results": {"all": ".+"}})
        ),
    ]);
    let global = json!({
        "image": Registry::image("web:1"), "work_dir": "/tmp", "env": {"B": "%%global.variables.V%%"}, "variables": {"V": "v"},
    });
    let flow = stack.api.post("/v1/flows?wait=60s", &definition(ops, json!({"global": global}))).await.succeeded();
    let line = format!("spread v 2 y z {} %%steps.set.host%%", text(&flow["id"]));
    assert_eq!(flow["steps"][2]["results"]["all"], json!([image::PAGE.trim(), line, "/tmp"]));

    let one = |args: Value| {
        definition(json!([op("a", with(json!({"image": Registry::image("web:1")}), args), json!({}))]), json!({}))
    };
    let refused =
        stack.api.post("/v1/flows", &one(json!({"resources": [{"type": "S3"}]}))).await.problem(422, "invalid_spec");
    assert_eq!(refused["errors"][0]["path"], "ops[0].args.resources");
    let waiting = stack.begin_flow(one(json!({"gpu": true}))).await;
    let waiting = stack.watch_flow(&waiting, |flow| !flow["waiting_for"].is_null()).await;
    assert_mentions(&waiting["waiting_for"], "gpu=true");
    // The node has no GPU, so its engine's refusal shows that one was asked for.
    stack.put_node(&stack.nodes[0], json!({"labels": {"gpu": "true"}})).await.succeeded();
    assert_mentions(&stack.flow_ends(&waiting, "failed", "step_failed").await["error"]["message"], "[[gpu]]");

    let Some(folder) = examples() else { return };
    let run_example = async |name: &str, results: Value| {
        let written = std::fs::read_to_string(folder.join(name)).unwrap();
        let written = written.replace("\"ubuntu\"", &json!(Registry::image("web:1")).to_string());
        let mut job: Value =
            serde_json::from_str(&written.replace("sleep 10", "true").replace("sleep 1", "true")).unwrap();
        let last = job["ops"].as_array_mut().unwrap().last_mut().unwrap().as_object_mut().unwrap();
        last.entry("results").or_insert(json!({"all": ".+"}));
        let flow = stack.api.post("/v1/flows?wait=60s", &job).await.expect(201);
        assert_eq!(each(&flow, "results").as_array().unwrap().last(), Some(&results), "{name}: {flow:#}");
        flow
    };
    let ten = json!({"all": (1..=10).map(|number| number.to_string()).collect::<Vec<_>>()});
    run_example("count.json", ten.clone()).await;
    run_example("count-multiple.json", ten).await;
    run_example("hello-world.json", json!({"all": ["hello world"]})).await;
    run_example("job-definition.json", json!({"all": ["Hello World", "/home"]})).await;
    let retried = run_example("restart-policy.json", json!({"all": ["Starting", "Natural exit"]})).await;
    assert_eq!((&retried["state"], each(&retried, "attempts")), (&json!("failed"), json!([4])));
    let device =
        |number| format!("Device {number}: NVIDIA GeForce RTX 30{}0, compute capability 8.6, VMM: yes", 7 + number);
    let written = std::fs::read_to_string(folder.join("result-extracting.json")).unwrap();
    let job =
        serde_json::from_str(&written.replace("\"ubuntu\"", &json!(Registry::image("web:1")).to_string())).unwrap();
    let step = &stack.api.post("/v1/flows?wait=60s", &job).await.succeeded()["steps"][0];
    let mut both: Vec<_> = step["results"]["detected-gpu-all-std"].as_array().unwrap().iter().map(text).collect();
    both.sort();
    assert_eq!((both, &step["results"]["detected-gpu-stderr"]), (vec![&*device(0), &*device(1)], &json!([device(0)])));
    assert!(step["results"]["empty-result"] == json!([]) && step["result_errors"]["throw-error"].is_string());
    stack.check_flows().await;
}

#[tokio::test]
async fn each_example_converts_or_is_refused_for_what_it_asks() {
    let lab = Lab::enter();
    let own =
        definition(json!([{"type": "container/run", "id": "a", "args": {"image": "a"}}]), json!({"logistics": {}}));
    let theirs = examples().into_iter().flat_map(|folder| std::fs::read_dir(folder).unwrap());
    let files = theirs.map(|file| file.unwrap().path());
    for file in files.chain([lab.write("own.json", own.to_string())]) {
        let written = std::fs::read_to_string(&file).unwrap();
        let asked = ["output", "logistics"].into_iter().find(|it| written.contains(&format!("\"{it}\":")));
        let validated = run(&mut lab.davit(&["validate", "-f", file.to_str().unwrap()]));
        assert!(asked.is_none_or(|field| validated.stderr.contains(&format!("{field}: "))), "{file:?}: {validated:?}");
        assert_eq!(validated.ok().contains("cannot run"), asked.is_some(), "{file:?}");
    }
}
