//! A node's ports are published on its `private_address`, so a node that lacks that address takes no work.

use super::*;

#[tokio::test]
async fn a_node_is_healthy_only_while_it_has_its_private_address() {
    let stack = Stack::without_adding(1, &[("DAVIT_MAINTENANCE_INTERVAL", "1s")]).await;
    let (node, address) = (&stack.nodes[0], "10.88.0.250");
    let refused = stack.put_node(node, json!({"private_address": address})).await.job_ended("failed");
    assert_eq!(refused["job"]["error"]["code"], "private_address_missing");
    assert_mentions(&refused["job"]["error"]["message"], address);
    stack.submit("a", &web(json!({}))).await;
    stack.until_waiting_for("a", "a healthy node").await;

    node.shell(&format!("ip address add {address}/24 dev eth0")).ok();
    let sandbox = stack.until_state("a", "ready").await;
    assert_eq!(stack.fetch(&sandbox).await.unwrap(), image::PAGE);

    node.shell(&format!("ip address delete {address}/24 dev eth0")).ok();
    let degraded = stack.api.until_state("/v1/nodes/n1", "degraded").await;
    assert_eq!(degraded["error"]["code"], "private_address_missing");
    assert_eq!(stack.shell("a", "echo still here").await.trim(), "still here");
    stack.delete("a").await;
    stack.api.delete("/v1/nodes/n1?wait=60s").await.succeeded();
}

#[tokio::test]
async fn a_server_whose_private_interface_stays_down_does_not_join_and_is_replaced() {
    let cloud = Cloud::start(&[]).await;
    cloud.hetzner.with(|project| project.broken_interfaces = 1);
    let hetzner = json!({"server_types": ["cx23"], "locations": ["fsn1"], "network": "backend"});
    let scale = scale(json!({"join_timeout": "8s"}));
    cloud.put(&fleet(json!({"min": 1, "max": 1}), json!({"hetzner": hetzner, "scale": scale}))).await.succeeded();
    let has_joined = |fleet: &Value| fleet["servers"][0]["state"] == "joined";
    let joined = cloud.server_named(&cloud.api.watch(EU, has_joined).await["servers"][0]["name"]);
    assert!(joined.has_private_interface);
    cloud.until_event("scale_up_failed", "did not join").await;
    cloud.check(1).await;
}
