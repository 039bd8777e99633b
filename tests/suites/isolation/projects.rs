//! What one project's containers can reach of another's, and of the operator's network.

use super::{NO_MAINTENANCE, knock, shell};
use davit_tests::api::Api;
use davit_tests::flows::step;
use davit_tests::lab::{HOST, image, run};
use davit_tests::stack::{Stack, web};
use davit_tests::{assert_mentions, text, until};
use serde_json::{Value, json};

async fn serve(api: &Api, name: &str) -> String {
    let service = api.put(&format!("/v1/services/{name}?wait=60s"), &web(json!({"public": false}))).await.succeeded();
    text(&service["endpoints"][0]["address"]).into()
}

async fn flow_passes(api: &Api, script: &str, more: Value) {
    let spec = davit_tests::stack::with(json!({"steps": [step("try", script, json!({}))]}), more);
    assert_eq!(api.post("/v1/flows?wait=60s", &spec).await.succeeded()["state"], "succeeded");
}

#[tokio::test]
async fn a_project_reaches_its_own_services_and_neither_anothers_nor_the_private_network() {
    let stack = Stack::with_nodes(&[json!({})], &[NO_MAINTENANCE]).await;
    let _gateway = stack.gateway(&["--tcp-address", HOST]).await;
    let (acme, node) = (stack.api.tenant("acme", json!({})).await, &stack.nodes[0]);
    // The client comes first, so that it has to be told of the others.
    serve(&acme, "client").await;
    serve(&stack.api, "client").await;
    let (own, operators) = (serve(&acme, "db").await, serve(&stack.api, "db").await);
    let (private, ssh) = (format!("{HOST}:5000"), format!("{}:22", node.address));
    let script = knock(&[&own, &operators, &private, &ssh]);
    let reaches = async |api: &Api, path: &str, expected: &str| {
        let expected = expected.replace(' ', "\n") + "\n";
        until(&format!("{path} to find {expected}"), async || shell(api, path, &script).await == expected).await;
    };
    reaches(&acme, "services/client", "open shut shut shut").await;
    reaches(&stack.api, "services/client", "shut open open open").await;
    flow_passes(&acme, &format!("test \"$(echo $({script}))\" = 'open shut shut shut'"), json!({})).await;

    // A sandbox gets only the services that it requires, and the private addresses that it allows.
    let named = json!({"requires": {"DB": "db"}, "network": {"allow": [HOST]}});
    for api in [&acme, &stack.api] {
        api.put("/v1/sandboxes/plain?wait=60s", &web(json!({}))).await.succeeded();
        api.put("/v1/sandboxes/named?wait=60s", &web(named.clone())).await.succeeded();
        reaches(api, "sandboxes/plain", "shut shut shut shut").await;
    }
    reaches(&acme, "sandboxes/named", "open shut shut shut").await;
    reaches(&stack.api, "sandboxes/named", "shut open open shut").await;

    run(&mut stack.cli(&["project", "set", "acme", "--private-network", "true"])).ok();
    stack.api.put("/v1/projects/default", &json!({"private_network": false})).await.succeeded();
    reaches(&acme, "services/client", "open shut open open").await;
    reaches(&acme, "sandboxes/named", "open shut open shut").await;
    reaches(&stack.api, "services/client", "shut open shut shut").await;

    node.shell("iptables -F INPUT; iptables -F DOCKER-USER").ok();
    reaches(&stack.api, "services/client", "open open open open").await;
}

/// Docker 29 has no rules of its own between two bridges.
#[tokio::test]
async fn a_groups_ports_are_shut_to_other_containers_without_dockers_own_rules() {
    let stack = Stack::with_nodes(&[json!({})], &[NO_MAINTENANCE]).await;
    let (acme, node) = (stack.api.tenant("acme", json!({})).await, &stack.nodes[0]);
    let helper =
        json!({"name": "helper", "role": "helper", "image": web(json!({}))["image"], "command": "exec sleep 999"});
    let group = web(json!({"tasks": [helper]}));
    let theirs = stack.deploy("theirs", &group).await.succeeded();
    acme.put("/v1/services/own?wait=60s", &group).await.succeeded();
    let container = davit_tests::services::container(&theirs["replicas"][0]);
    let network =
        node.inspect(container).await.network_settings.unwrap().networks.unwrap().into_values().next().unwrap();
    let published = node.cli(&["port", container, "8080"]).ok();
    let script = knock(&[published.trim(), &format!("{}:8080", network.ip_address.unwrap()), "main:8080"]);
    node.shell("iptables -F DOCKER-ISOLATION-STAGE-2; iptables -t nat -S DOCKER | sed -n 's/^-A \\(.* -j RETURN\\)/-D \\1/p' | xargs -L1 iptables -t nat").ok();
    assert_eq!(shell(&acme, "services/own", &script).await, "shut\nshut\nopen\n");
    node.shell("iptables -F DOCKER-USER").ok();
    assert_eq!(shell(&acme, "services/own", &script).await, "open\nopen\nopen\n");
}

#[tokio::test]
async fn a_sandbox_and_a_flow_wait_for_what_they_require_and_reach_it_under_any_rules() {
    let stack = Stack::start().await;
    let _gateway = stack.gateway(&["--tcp-address", HOST]).await;
    let closed = json!({"requires": {"DB": "db"}, "network": {"egress": "deny"}});
    stack.submit("a", &web(closed.clone())).await;
    stack.until_waiting_for("a", "service `db`, which does not exist").await;
    serve(&stack.api, "db").await;
    stack.until_state("a", "ready").await;
    assert_eq!(stack.shell("a", "wget -q -O- http://$DB/").await, image::PAGE);
    flow_passes(&stack.api, "wget -q -O- http://$DB/", closed).await;

    let failed = stack.put("b", &web(json!({"requires": {"DB": "db:99"}}))).await.job_ended("failed");
    assert_eq!(failed["error"]["code"], "port_missing");
}

#[tokio::test]
async fn a_tenant_cannot_have_a_node_ask_a_registry_on_the_private_network() {
    let stack = Stack::with_nodes(&[json!({})], &[("DAVIT_SHARED_REGISTRIES", "other.test:5000")]).await;
    stack.nodes[0].shell(&format!("echo {HOST} registry.test >>/etc/hosts")).ok();
    let tenant = stack.api.tenant("acme", json!({})).await;
    tenant.put("/v1/templates/t", &web(json!({}))).await.succeeded();
    for (kind, host) in
        [("sandboxes", HOST), ("services", HOST), ("sandboxes", "registry.test"), ("sandboxes", "localhost")]
    {
        let spec = web(json!({"image": format!("{host}:5000/web:1")}));
        let failed = tenant.put(&format!("/v1/{kind}/refused?wait=60s"), &spec).await.job_ended("failed");
        let error = &tenant.job_of(&failed).await["error"];
        assert_eq!(error["code"], "registry_closed", "{failed:#}");
        assert_mentions(&error["message"], "DAVIT_SHARED_REGISTRIES");
    }
    assert_eq!(tenant.read("/v1/templates/t").await["digest"], Value::Null);
    assert_eq!(stack.registry.pulls("web", "1"), 0);

    stack.api.put("/v1/projects/acme", &json!({"private_network": true})).await.succeeded();
    tenant.put("/v1/sandboxes/a?wait=60s", &web(json!({}))).await.succeeded();
}
