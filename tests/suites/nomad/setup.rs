//! Adding a cluster as the manual says, and what `davit doctor` finds.

use davit_tests::lab::nomad::documented_policy;
use davit_tests::lab::{Nomad, Registry, davit_binary, run, source};
use davit_tests::stack::{Stack, with};
use davit_tests::{assert_mentions, cluster::ephemeral};
use serde_json::{Value, json};

/// The findings of `davit doctor` about the cluster.
fn doctor(stack: &Stack) -> Vec<Value> {
    let ran = run(&mut stack.lab.configured(&["doctor", "--json"], &stack.redis, &[]));
    let all: Vec<Value> = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
    all.into_iter().filter(|finding| finding["check"] == "Nomad at node cluster").collect()
}

async fn join_error(stack: &Stack, nomad: &Nomad, more: Value) -> Value {
    stack.api.put("/v1/nodes/cluster", &nomad.node_spec(more)).await.expect(202);
    let is_current = |node: &Value| node["job"]["attempts"].as_u64() > Some(0) && !node["job"]["error"].is_null();
    stack.api.watch("/v1/nodes/cluster", is_current).await["job"]["error"].take()
}

#[tokio::test]
async fn the_manuals_steps_add_a_cluster_and_run_a_sandbox() {
    let (stack, nomad) = Stack::with_cluster_not_added(&[""], &[]).await;
    let manual = std::fs::read_to_string(source("docs/nomad.md")).unwrap();
    let block = |language: &str| manual.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0;
    stack.lab.write("davit.hcl", documented_policy());
    stack
        .lab
        .write("hello.yaml", block("yaml").replace("nginx:1.27", &Registry::image("web:1")).replace("[80]", "[8080]"));
    // The lab's Nomad also asks for a client's certificate.
    let steps = block("sh").replace("--no-firewall", "--no-firewall --client-cert-secret nomad-cert");
    let script = format!(
        "{steps}davit apply -f hello.yaml\ndavit exec hello hostname\ndavit run --rm --filesystem discard {} echo once",
        Registry::image("web:1")
    );
    let sidecar = stack.lab.configured(&["doctor"], &stack.redis, &[]);
    let mut shell = stack.lab.command("bash");
    shell
        .args(["-eo", "pipefail", "-c", &script])
        .envs(sidecar.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell.env("PATH", format!("{}:{}", davit_binary().parent().unwrap().display(), std::env::var("PATH").unwrap()));
    let printed = run(nomad.aim(&mut shell).env("DAVIT_URL", &stack.api.url).env("DAVIT_KEY", &stack.api.key)).ok();
    assert!(printed.contains("1 client is ready") && printed.ends_with("hello\nonce\n"), "{printed}");
    stack.check_cluster(&nomad).await;
}

#[tokio::test]
async fn doctor_and_errors_name_the_rule_or_the_setting_that_is_missing() {
    let plugins = ["pids_limit = 100", r#"allow_caps = ["chown"]"#]
        .map(|it| format!(r#"plugin "docker" {{ config {{ {it} }} }}"#));
    let (stack, nomad) = Stack::with_cluster_not_added(&[&plugins[0], &plugins[1]], &[]).await;
    let bad = [
        (json!({"address": "nomad:4646"}), "nomad.address"),
        (json!({"address": "http://8.8.8.8:4646"}), "nomad.address"),
        (json!({"ca": nomad.pem("agent.key")}), "nomad.ca"),
        (json!({"namespace": "*"}), "nomad.namespace"),
    ];
    for (more, field) in bad {
        assert_mentions(&stack.api.put("/v1/nodes/cluster", &nomad.node_spec(more)).await.expect(422)["detail"], field);
    }
    stack
        .api
        .put("/v1/nodes/cluster", &nomad.node_spec(json!({"token_secret": "none"})))
        .await
        .problem(422, "secret_missing");
    assert_mentions(
        &join_error(&stack, &nomad, json!({"tls_server_name": "other.test"})).await["message"],
        "certificate",
    );
    assert_mentions(
        &join_error(&stack, &nomad, json!({"datacenters": ["dc2"]})).await["message"],
        "`nomad.datacenters`",
    );

    stack.api.store_secret("weak", "99999999-2222-3333-4444-555555555555").await;
    assert_eq!(join_error(&stack, &nomad, json!({"token_secret": "weak"})).await["code"], "nomad_permission_denied");
    assert_mentions(&doctor(&stack)[0]["fix"], "`nomad.token_secret`");
    let lacking = documented_policy().replace(r#""read-logs","#, "").replace(r#", "destroy""#, "");
    stack.api.store_secret("weak", &nomad.token("weak", &lacking).await).await;
    let fixes: Vec<_> = doctor(&stack).into_iter().map(|mut finding| finding["fix"].take()).collect();
    let expected = [
        r#"Add this to its policy: namespace "davit" { capabilities = ["read-logs"] }"#,
        r#"Add this to its policy: namespace "davit" { variables { path "nomad/jobs/davit_*" { capabilities = ["destroy"] } } }"#,
    ];
    assert_eq!(fixes, expected);

    let guarded = with(nomad.node_spec(json!({})), json!({"firewall": null}));
    let node = stack.api.put("/v1/nodes/cluster?wait=60s", &guarded).await.body;
    assert_eq!((&node["state"], &node["error"]["code"]), (&json!("degraded"), &json!("no_firewall")), "{node:#}");
    let findings = doctor(&stack);
    assert_eq!(findings.len(), 1, "{findings:#?}");
    assert_mentions(&findings[0]["detail"], "client n1 allows a container 100 processes");
    assert_mentions(&findings[0]["fix"], "`pids_limit`");

    let first = nomad.list("nodes").await.into_iter().find(|client| client["Name"] == "n1").unwrap();
    nomad.cli(&stack.lab, &["node", "eligibility", "-disable", davit_tests::text(&first["ID"])]).ok();
    stack.api.put("/v1/nodes/cluster?wait=60s", &nomad.node_spec(json!({}))).await.succeeded();
    assert_mentions(
        &stack.put("a", &ephemeral(json!({}))).await.job_ended("failed")["error"]["message"],
        "`allow_caps`",
    );
}
