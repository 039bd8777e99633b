//! A node whose firewall does not work takes no work, unless its spec says that it may.

use davit_tests::assert_mentions;
use davit_tests::lab::{Docker29, FirewallBackend, run};
use davit_tests::stack::{Stack, web};
use serde_json::json;

const OFTEN: [(&str, &str); 1] = [("DAVIT_MAINTENANCE_INTERVAL", "300ms")];

#[tokio::test]
async fn a_node_that_never_jumps_to_docker_user_takes_work_only_with_firewall_false() {
    let stack = Stack::without_adding(1, &[]).await;
    let node = &stack.nodes[0];
    let _docker = Docker29::play_on(node, FirewallBackend::Nftables);
    let joined = stack.put_node(node, json!({})).await.succeeded();
    assert_eq!((&joined["state"], &joined["firewall"]["active"]), (&json!("degraded"), &json!(false)));
    assert_eq!(joined["error"]["code"], "no_firewall");
    assert_mentions(&joined["error"]["message"], "DOCKER-USER");
    assert_mentions(&joined["error"]["message"], "firewall: false");
    assert!(stack.api.warnings().await.contains(&"no_firewall".into()));

    stack.submit("a", &web(json!({}))).await;
    stack.begin_deploy("web", &web(json!({}))).await;
    stack.until_waiting_for("a", "firewall").await;
    stack.watch_service("web", |service| service["waiting_for"].to_string().contains("firewall")).await;
    assert!(node.containers().await.is_empty());

    run(&mut stack.cli(&["node", "add", "n1", &node.address, "--no-firewall"])).ok();
    let opened = stack.api.read("/v1/nodes/n1").await;
    assert_eq!((&opened["state"], &opened["spec"]["firewall"]), (&json!("healthy"), &json!(false)));
    assert_eq!(opened["firewall"]["active"], false);
    stack.until_state("a", "ready").await;
    stack.api.until_state("/v1/services/web", "ready").await;
    assert!(!stack.api.warnings().await.contains(&"no_firewall".into()));
    assert!(!stack.api.warnings().await.contains(&"no_guest".into()));

    let refused = stack.api.put("/v1/nodes/own", &json!({"local": true, "firewall": true})).await;
    assert_mentions(&refused.expect(422)["detail"], "firewall");
}

#[tokio::test]
async fn a_node_that_loses_its_firewall_starts_nothing_until_it_is_back() {
    let stack = Stack::with_nodes(&[json!({})], &OFTEN).await;
    let node = &stack.nodes[0];
    let running = stack.put("running", &web(json!({}))).await.succeeded();
    stack.put("stopped", &web(json!({}))).await.succeeded();
    stack.act("stopped", "stop").await.succeeded();

    // Either rule keeps packets from reaching Davit's chains.
    for (harm, repair) in [
        ("iptables -D FORWARD -j DOCKER-USER", "iptables -I FORWARD -j DOCKER-USER"),
        ("iptables -I FORWARD -j ACCEPT", "iptables -D FORWARD -j ACCEPT"),
    ] {
        node.shell(harm).ok();
        assert_eq!(stack.api.until_state("/v1/nodes/n1", "degraded").await["firewall"]["active"], false);
        stack.submit("new", &web(json!({}))).await;
        stack.api.call("/v1/sandboxes/stopped/start").await.expect(202);
        for name in ["new", "stopped"] {
            stack.until_waiting_for(name, "firewall").await;
        }
        stack.fetch(&running).await.unwrap();

        node.shell(repair).ok();
        for name in ["new", "stopped"] {
            stack.until_state(name, "ready").await;
        }
        stack.delete("new").await;
        stack.act("stopped", "stop").await.succeeded();
    }

    node.shell("iptables -I DOCKER-USER -j RETURN; iptables -I INPUT -j ACCEPT").ok();
    stack.api.next_pass("node_health").await;
    for chain in ["DOCKER-USER", "INPUT"] {
        let rules = node.shell(&format!("iptables -S {chain}")).ok();
        assert!(rules.lines().nth(1).is_some_and(|first| first.contains(" -i ")), "{rules}");
    }
    stack.check().await;
}

#[tokio::test]
async fn a_restart_finds_that_the_firewall_has_gone_before_any_check_of_the_node_does() {
    let stack = Stack::with_nodes(&[json!({})], &[("DAVIT_MAINTENANCE_INTERVAL", "1h")]).await;
    let node = &stack.nodes[0];
    let sandbox = stack.put("a", &web(json!({}))).await.succeeded();
    let container = davit_tests::text(&sandbox["container"]);
    node.shell("iptables -D FORWARD -j DOCKER-USER").ok();
    // A sidecar trusts its last look at the firewall for 2 s.
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    node.cli(&["kill", container]).ok();
    stack.until_waiting_for("a", "firewall").await;
    stack.api.until_state("/v1/nodes/n1", "degraded").await;
    assert_eq!(node.inspect(container).await.state.unwrap().running, Some(false));

    node.shell("iptables -I FORWARD -j DOCKER-USER").ok();
    assert_eq!(stack.until_state("a", "ready").await["container"], container);
}
