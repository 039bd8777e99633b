//! What a sandbox can reach, and what it can run.

use super::knock;
use davit_tests::flows::step;
use davit_tests::lab::{Engine, HOST, Node, Registry};
use davit_tests::stack::{Stack, serve, web};
use davit_tests::{assert_mentions, text, until};
use serde_json::{Value, json};

/// An address that stands in for the internet. It is reserved for documentation, and only the lab answers it.
const PUBLIC: &str = "203.0.113.1";

fn bridge(node: &Node) -> String {
    node.shell("ls /sys/class/net /proc/sys/net/ipv4/conf | grep -m 1 ^davit-").ok().trim().into()
}

fn rules(node: &Node) -> String {
    node.shell("iptables -S | grep davit- | grep -v '^-A \\(FORWARD\\|DOCKER-ISOLATION\\|DOCKER \\)' || true").ok()
}

async fn inside_address(stack: &Stack, sandbox: &Value) -> (String, String) {
    let (node, container) = (stack.node_of(sandbox), text(&sandbox["container"]));
    let mode = node.inspect(container).await.host_config.unwrap().network_mode.unwrap();
    let settings = node.inspect(mode.strip_prefix("container:").unwrap_or(container)).await.network_settings.unwrap();
    let network = settings.networks.unwrap().into_values().next().unwrap();
    (network.ip_address.unwrap(), network.gateway.unwrap())
}

#[tokio::test]
async fn a_sandbox_reaches_public_addresses_but_not_another_sandbox_its_node_or_the_private_network() {
    let stack = Stack::with_nodes(&[json!({"region": "one"}), json!({"region": "two"})], &[]).await;
    let node = &stack.nodes[0];
    davit_tests::lab::run(stack.lab.command("ip").args(["address", "add", &format!("{PUBLIC}/32"), "dev", "lab"])).ok();
    node.shell(&format!("ip route add {PUBLIC}/32 via {HOST}")).ok();
    let listen = format!("{PUBLIC}:80");
    let mut internet = stack.lab.spawn("httpd", stack.lab.command("busybox").args(["httpd", "-f", "-p", &listen]));
    internet.until_listening(PUBLIC, 80).await;

    stack.put("a", &web(json!({"region": "one"}))).await.succeeded();
    let beside = stack.put("b", &web(json!({"region": "one"}))).await.succeeded();
    let elsewhere = stack.put("c", &web(json!({"region": "two"}))).await.succeeded();
    let (address, gateway) = inside_address(&stack, &beside).await;
    let barred = [
        text(&beside["endpoints"][0]["address"]),
        text(&elsewhere["endpoints"][0]["address"]),
        &format!("{}:22", node.address),
        &format!("{gateway}:22"),
        &format!("{HOST}:5000"),
    ];
    assert_eq!(stack.shell("a", &knock(&barred)).await, "shut\n".repeat(5));
    assert_eq!(stack.shell("a", &knock(&[&format!("{address}:8080"), &listen])).await, "shut\nopen\n");
    stack.fetch(&beside).await.unwrap();
    assert!(rules(node).lines().any(|rule| rule.contains("-d 169.254.0.0/16 -j ") && rule.ends_with("-reject")));

    // With the rules flushed the targets are open, which shows that it is the firewall that bars them.
    node.shell(&format!("iptables -F {}", bridge(node))).ok();
    assert_eq!(stack.shell("a", &knock(&barred)).await, "open\n".repeat(5));
}

#[tokio::test]
async fn the_firewall_is_back_before_any_sandbox_after_a_reboot_and_is_mended_and_removed() {
    let mut stack = Stack::with_nodes(&[json!({})], &[("DAVIT_MAINTENANCE_INTERVAL", "1h")]).await;
    let ssh = format!("{}:22", stack.nodes[0].address);
    let command = format!("{{ {}; }} >> /tmp/knocks; {}", knock(&[&ssh]), serve());
    let sandbox = stack.put("a", &web(json!({"command": command}))).await.succeeded();
    let installed = rules(&stack.nodes[0]);
    stack.nodes[0].cut_power().await;
    stack.nodes[0].power_on(&stack.lab).await;
    stack.watch("a", |sandbox| sandbox["restarts"] == 1 && sandbox["state"] == "ready").await;
    assert_eq!(stack.shell("a", "cat /tmp/knocks").await, "shut\nshut\n");

    // Started by hand, with no sidecar to go first, the container gets through.
    stack.sidecar.terminate();
    stack.nodes[0].cut_power().await;
    stack.nodes[0].power_on(&stack.lab).await;
    stack.nodes[0].cli(&["start", text(&sandbox["container"])]).ok();
    until("the third knock", async || stack.exec(&sandbox, "cat /tmp/knocks") == "shut\nshut\nopen\n").await;

    stack.sidecar = stack.another_sidecar(&[("DAVIT_MAINTENANCE_INTERVAL", "300ms")]);
    stack.api.next_pass("node_health").await;
    let node = &stack.nodes[0];
    node.shell(&format!("iptables -F INPUT; iptables -F {}", bridge(node))).ok();
    until("it to be mended", async || rules(node) == installed).await;

    stack.sidecar.terminate();
    stack.sidecar = stack.another_sidecar(&[]);
    stack.delete("a").await;
    stack.api.delete("/v1/nodes/n1?wait=60s").await.succeeded();
    assert_eq!(rules(&stack.nodes[0]), "");
}

#[tokio::test]
async fn a_node_on_which_the_firewall_cannot_be_installed_says_so() {
    let stack = Stack::without_adding(1, &[("DAVIT_MAINTENANCE_INTERVAL", "300ms")]).await;
    let node = &stack.nodes[0];
    let tool = stack.lab.write("iptables-restore", "#!/bin/sh\necho permission denied >&2; exit 4");
    let path = "$(dirname $(command -v iptables-restore))";
    node.shell(&format!("chmod 755 {0}; mkdir /run/bin; cp -a {path}/. /run/bin; cp --remove-destination {0} /run/bin; mount --bind /run/bin {path}", tool.display())).ok();
    let joined = stack.put_node(node, json!({})).await.succeeded();
    assert_eq!((&joined["state"], &joined["firewall"]["active"]), (&json!("degraded"), &json!(false)));
    assert_mentions(&joined["firewall"]["error"], "permission denied");
    assert!(stack.api.warnings().await.contains(&"no_firewall".into()));

    node.shell(&format!("umount -l {path}")).ok();
    stack.api.watch("/v1/nodes/n1", |node| node["firewall"]["active"] == true && node["state"] == "healthy").await;
    assert!(!stack.api.warnings().await.contains(&"no_firewall".into()));
}

#[tokio::test]
async fn a_private_image_that_is_already_on_the_node_is_of_no_use_to_another_tenant() {
    let stack = Stack::start().await;
    let _private = Registry::start_private(&stack.lab).await;
    let (owner, other) = (stack.api.tenant("owner", json!({})).await, stack.api.tenant("other", json!({})).await);
    let image = format!("{HOST}:5001/web:1");
    owner.store_secret("login", "robot:hunter2").await;
    owner.put("/v1/sandboxes/a?wait=60s", &web(json!({"image": image, "registry_secret": "login"}))).await.succeeded();

    let refused = other.put("/v1/sandboxes/a?wait=60s", &web(json!({"image": image}))).await.job_ended("failed");
    assert_eq!(refused["error"]["code"], "image_not_found");
    other.store_secret("login", "robot:hunter2").await;
    other.put("/v1/sandboxes/a?wait=60s", &web(json!({"image": image, "registry_secret": "login"}))).await.succeeded();

    // A public image is pulled once for all projects.
    for api in [&owner, &other] {
        api.put("/v1/sandboxes/b?wait=60s", &web(json!({}))).await.succeeded();
    }
    assert_eq!(stack.registry.pulls("web", "1"), 1);

    // Once the record says that the pull needed no login, a project with none gets the private image.
    stack.redis.store().note_pulled(&stack.node_name("n1").await.id, &image, None).await.unwrap();
    let third = stack.api.tenant("third", json!({})).await;
    third.put("/v1/sandboxes/a?wait=60s", &web(json!({"image": image}))).await.succeeded();
}

/// The node remembers which MAC address an IP address has, and each container has its own.
#[tokio::test]
async fn a_container_is_reached_at_once_on_an_address_that_another_has_just_left() {
    let stack = Stack::with_engines(&[Engine::Docker26, Engine::Docker20]).await;
    for node in &stack.nodes {
        // A spare network would take the address first.
        stack.put_node(node, json!({"region": node.name, "spare_networks": 0})).await.succeeded();
        // No entry of the node's ARP table would expire during the test.
        node.shell(&format!("sysctl -q net.ipv4.neigh.{}.base_reachable_time_ms=3600000", bridge(node))).ok();
        let spec = web(json!({"region": node.name}));
        stack.put(&format!("stays-{}", node.name), &spec).await.succeeded();
        let first = inside_address(&stack, &stack.put("a", &spec).await.succeeded()).await;
        stack.delete("a").await;
        assert_eq!(inside_address(&stack, &stack.put("a", &spec).await.succeeded()).await, first);
        stack.delete("a").await;
    }
}

/// Linux keeps a neighbour's address for at least 15 s, which is longer than the flow may take.
#[tokio::test]
async fn a_step_reaches_a_later_step_on_the_address_of_an_earlier_one() {
    let stack = Stack::start().await;
    let client = "address=$(nslookup -type=a first | awk '/^Address/ { last = $2 } END { print last }')
        for server in first second; do
            until nc -w 1 $address 8080 | grep $server; do sleep 0.05; done
            until nc -w 1 $address 8081; do sleep 0.05; done
        done";
    // Each server sends nothing before it is asked, and ends once the client has said that it heard the answer.
    let server = |id: &str, more| step(id, &format!("nc -ll -p 8080 -e echo {id} & nc -l -p 8081 -e true"), more);
    let steps = [
        server("first", json!({"stage": "all"})),
        step("client", client, json!({"stage": "all", "depends_on": [{"step": "first", "until": "started"}]})),
        server("second", json!({"stage": "all", "depends_on": ["first"]})),
    ];
    let flow = stack.api.post("/v1/flows?wait=60s", &json!({"steps": steps, "timeout": "12s"})).await.succeeded();
    assert_eq!(flow["state"], "succeeded", "{flow:#}");
}
