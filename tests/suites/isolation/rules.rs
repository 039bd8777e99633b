//! Where egress rules can be given, and how they change.

use super::{NO_MAINTENANCE, get, proxy_of, shell};
use davit_tests::flows::{each, step};
use davit_tests::lab::internet::{ECHO_PORT, ELSEWHERE};
use davit_tests::lab::{Engine, Registry, run, run_beside};
use davit_tests::online::Online;
use davit_tests::stack::{Stack, serve, web};
use davit_tests::{assert_mentions, text, until};
use serde_json::{Value, json};

const URLS: [&str; 3] = ["http://files.test/page", "http://other.test/page", "http://evil.test/page"];

async fn start() -> Online {
    let online = Online::with_settings(&[Engine::Docker26], &[NO_MAINTENANCE]).await;
    URLS.iter().for_each(|url| online.internet.put(&url["http://".len()..], "page\n"));
    online
}

fn only(hosts: &[&str]) -> Value {
    json!({"egress": "deny", "allow": hosts})
}

#[tokio::test]
async fn rules_change_on_a_running_sandbox_and_end_the_connections_that_they_refuse() {
    let Online { internet, stack } = start().await;
    let first = stack.put("a", &web(json!({}))).await.succeeded();
    assert_eq!(stack.shell("a", &get(&URLS)).await, "page\npage\npage\n");
    assert_eq!(proxy_of(&stack.nodes[0]), None);
    let chatter = async |name: &str, host: &str| {
        let command = format!("while echo {name}; do sleep 0.05; done | nc {host} {ECHO_PORT}");
        let process = stack.api.post("/v1/sandboxes/a/processes", &json!({"command": command})).await.expect(201);
        until("the connection", async || !internet.heard(name).is_empty()).await;
        format!("/v1/sandboxes/a/processes/{}", text(&process["id"]))
    };
    let set = async |flags: &[&str]| run_beside(&mut stack.cli(&[&["network", "a"], flags].concat())).await.ok();

    let direct = chatter("direct", ELSEWHERE).await;
    set(&["--egress", "deny", "--allow", "files.test", "--allow", "other.test"]).await;
    assert_eq!(stack.shell("a", &get(&URLS)).await, "page\npage\nrefused\n");
    stack.api.until_state(&direct, "exited").await;

    let (kept, cut) = (chatter("kept", "files.test").await, chatter("cut", "other.test").await);
    set(&["--allow", "files.test"]).await;
    assert_eq!(stack.shell("a", &get(&URLS)).await, "page\nrefused\nrefused\n");
    stack.api.until_state(&cut, "exited").await;
    assert_eq!(stack.api.read(&kept).await["state"], "running");
    assert_mentions(&json!(set(&[]).await), "files.test");

    let broken = json!({"image": Registry::image("missing:1"), "network": only(&[])});
    stack.patch("a", broken).await.job_ended("failed");
    assert_eq!(stack.shell("a", &get(&URLS)).await, "refused\n".repeat(3));

    stack.patch("a", json!({"image": Registry::image("web:1"), "network": null})).await.succeeded();
    assert_eq!(stack.shell("a", &get(&URLS)).await, "page\npage\npage\n");
    let last = stack.sandbox("a").await;
    assert_eq!((&last["container"], &last["restarts"]), (&first["container"], &json!(0)));
    stack.check().await;
}

#[tokio::test]
async fn a_warm_claim_is_under_its_own_rules_or_its_templates_from_its_first_command() {
    let Online { stack, internet: _internet } = start().await;
    let spec = json!({"pool": {"min": 2}, "network": only(&["files.test"]), "hooks": {"on_claim": format!("({}) >/tmp/claim", get(&URLS))}});
    stack.put_template("t", &web(spec)).await;
    stack.until_pool("t", 2).await;
    let before = stack.nodes[0].cli(&["ps", "--format", "{{.Names}}"]).ok();
    let plain = stack.put("plain", &json!({"template": "t"})).await.succeeded();
    assert_eq!(stack.shell("plain", &get(&URLS)).await, "page\nrefused\nrefused\n");

    let own = json!({"template": "t", "env": {"A": "b"}, "network": {"allow": ["other.test"]}});
    let own = stack.put("own", &own).await.succeeded();
    assert_eq!(
        stack.shell("own", &format!("cat /tmp/claim; {}", get(&URLS))).await,
        "refused\npage\nrefused\n".repeat(2)
    );
    stack.put_template("open", &web(json!({}))).await;
    let no_limit = stack.put("c", &json!({"template": "open", "network": {"allow": ["other.test"]}})).await;
    assert_eq!(no_limit.problem(422, "invalid_spec")["errors"][0]["path"], "network.egress");
    for sandbox in [plain, own] {
        assert!(sandbox["warm"] == true && before.contains(text(&sandbox["container"])), "{sandbox:#}");
    }
}

#[tokio::test]
async fn a_services_and_a_flows_rules_are_for_all_their_containers_and_a_projects_for_everything_in_it() {
    let Online { stack, internet: _internet } = start().await;
    let tenant = stack.api.tenant("acme", json!({})).await;
    let helper =
        json!({"name": "helper", "role": "helper", "image": Registry::image("web:1"), "command": "exec sleep 999"});
    let service = web(json!({"network": only(&["files.test", "other.test"]), "tasks": [helper]}));
    tenant.put("/v1/services/web?wait=60s", &service).await.succeeded();
    tenant.put("/v1/sandboxes/a?wait=60s", &web(json!({}))).await.succeeded();
    let in_helper = async |script: &str| {
        tenant.post("/v1/services/web/exec?task=helper", &json!({"command": script})).await.expect(200)["stdout"].take()
    };
    assert_eq!(shell(&tenant, "services/web", &get(&URLS)).await, "page\npage\nrefused\n");
    assert_eq!(in_helper(&get(&URLS)).await, "page\npage\nrefused\n");
    assert_eq!(in_helper("wget -q -O- http://main:8080/").await, davit_tests::lab::image::PAGE);

    run(&mut stack.cli(&["project", "set", "acme", "--deny", "other.test"])).ok();
    until("the project's rules", async || shell(&tenant, "sandboxes/a", &get(&URLS)).await == "page\nrefused\npage\n")
        .await;
    assert_eq!(shell(&tenant, "services/web", &get(&URLS)).await, "page\nrefused\nrefused\n");

    // A fetcher is under the project's rules, and not under those of the container that it fetches for.
    let input =
        |host| web(json!({"network": only(&[]), "inputs": [{"url": format!("https://{host}/page"), "path": "/in"}]}));
    tenant.put("/v1/sandboxes/fed?wait=60s", &input("files.test")).await.succeeded();
    tenant.put("/v1/sandboxes/starved", &input("other.test")).await.expect(202);
    tenant.watch("/v1/sandboxes/starved", |sandbox| sandbox["refused_connections"] != 0).await;

    let check = |expected: &str| format!("test \"$(echo $({}))\" = '{expected}'", get(&URLS));
    let steps = [
        step("inherits", &check("page refused refused"), json!({})),
        step("replaces", &check("refused refused page"), json!({"network": {"allow": ["evil.test", "other.test"]}})),
    ];
    let flow =
        tenant.post("/v1/flows?wait=60s", &json!({"network": only(&["files.test"]), "steps": steps})).await.succeeded();
    assert_eq!(each(&flow, "state"), json!(["succeeded", "succeeded"]));
}

#[tokio::test]
async fn rules_are_refused_by_name_on_a_node_that_need_not_have_a_firewall() {
    let stack = Stack::with_nodes(&[json!({"firewall": false})], &[]).await;
    let failed = stack.put("a", &web(json!({"network": only(&[])}))).await.job_ended("failed");
    assert_mentions(&failed["error"]["message"], "capability `egress`");
    stack.put("b", &web(json!({"command": serve()}))).await.succeeded();
    assert_mentions(
        &stack.patch("b", json!({"network": only(&[])})).await.problem(409, "unsupported")["detail"],
        "egress",
    );
    let tenant = stack.api.tenant("acme", json!({"network": only(&[])})).await;
    let failed = tenant.put("/v1/sandboxes/a?wait=60s", &web(json!({}))).await.job_ended("failed");
    assert_mentions(&failed["error"]["message"], "capability `egress`");
}
