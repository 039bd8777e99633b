//! Adding, reaching and removing nodes.

mod damaged_logs;
mod docker29;
mod drain;
mod firewall;
mod registries;
mod unreachable;

use davit_tests::lab::{generate_key, run};
use davit_tests::stack::{Stack, web};
use davit_tests::{assert_mentions, text};
use futures_util::future::join_all;
use serde_json::json;

#[tokio::test]
async fn a_pending_sandbox_starts_when_a_node_joins_and_all_work_shares_one_connection() {
    let stack = Stack::without_adding(1, &[]).await;
    let node = &stack.nodes[0];
    stack.submit("early", &web(json!({"region": "fsn1"}))).await;
    assert_eq!(stack.until_waiting_for("early", "a healthy node in region fsn1").await["state"], "pending");

    let joined = stack.put_node(node, json!({"region": "fsn1", "private_address": null})).await.succeeded();
    let engine = node.docker.info().await.unwrap();
    let disk = davit_shared::model::spec::Capacity::disk_share(joined["disk"]["total"].as_u64().unwrap());
    assert_eq!((text(&joined["state"]), text(&joined["host_key"])), ("healthy", &*node.host_key()));
    assert_eq!(
        joined["capacity"],
        json!({"slots": 100, "cpu": engine.ncpu.unwrap() as f64, "memory": engine.mem_total.unwrap() >> 20, "disk": disk})
    );
    stack.until_state("early", "ready").await;

    let spec = web(json!({}));
    join_all((0..12).map(async |number| stack.put(&format!("s{number}"), &spec).await.succeeded())).await;
    assert_eq!(node.logins(), 1);

    node.drop_ssh_sessions();
    stack.put("later", &spec).await.succeeded();
    assert_eq!(stack.api.history("node/n1").await, ["node.joining", "node.healthy"]);
    assert_eq!(node.logins(), 2);
    stack.check().await;
}

#[tokio::test]
async fn a_changed_host_key_is_refused_by_name_until_the_spec_gives_the_new_one() {
    let stack = Stack::start().await;
    let node = &stack.nodes[0];
    stack.put("kept", &web(json!({}))).await.succeeded();
    node.change_host_key().await;
    let logins = node.logins();

    let refused = stack.act("kept", "restart").await.job_ended("failed");
    assert_eq!(refused["job"]["error"]["code"], "host_key_changed");
    let listed = run(stack.lab.command("ssh-keygen").args(["-lf", "n1/host_key.pub"])).ok();
    let fingerprint = listed.split(' ').nth(1).unwrap();
    let offline = stack.api.until_state("/v1/nodes/n1", "offline").await;
    for words in ["node n1", "host key has changed", fingerprint] {
        assert_mentions(&offline["error"]["message"], words);
    }
    assert_eq!(node.logins(), logins);

    let mended =
        stack.put_node(node, json!({"ssh": {"host": node.address, "host_key": fingerprint}})).await.succeeded();
    assert_eq!((text(&mended["host_key"]), mended["error"].is_null()), (&*node.host_key(), true));
    stack.act("kept", "start").await.succeeded();
    stack.check().await;
}

#[tokio::test]
async fn a_node_that_cannot_be_joined_says_why() {
    let stack = Stack::without_adding(1, &[]).await;
    let node = &stack.nodes[0];
    let join = async |name: &str, ssh| {
        let failed = stack
            .api
            .put(&format!("/v1/nodes/{name}?wait=60s&attempts=1"), &json!({"ssh": ssh}))
            .await
            .job_ended("failed");
        assert_eq!(failed["state"], "offline");
        format!("{} {}", failed["error"]["code"], failed["error"]["message"])
    };
    assert!(join("closed", json!({"host": node.address, "port": 23})).await.contains("node_unreachable"));
    assert!(join("stranger", json!({"host": node.address, "user": "mallory"})).await.contains("authorized_keys"));

    generate_key(&stack.lab.path("other"));
    let other_key = std::fs::read_to_string(stack.lab.path("other.pub")).unwrap();
    assert!(join("impostor", json!({"host": node.address, "host_key": other_key})).await.contains("host_key_changed"));

    node.configure_sshd("AllowTcpForwarding no\nAllowStreamLocalForwarding no").await;
    assert!(join("locked", json!({"host": node.address})).await.contains("AllowTcpForwarding"));
}

#[tokio::test]
async fn a_node_that_is_being_removed_takes_no_work_and_leaves_when_it_is_empty() {
    let stack = Stack::start().await;
    stack.put("tenant", &web(json!({}))).await.succeeded();
    let leaving = stack.api.delete("/v1/nodes/n1").await.expect(202);
    let path = format!("/v1/nodes/{}", text(&leaving["id"]));
    assert_mentions(&stack.api.watch(&path, |node| !node["waiting_for"].is_null()).await["waiting_for"], "1 left");
    stack.submit("late", &web(json!({}))).await;
    stack.until_waiting_for("late", "none that is open").await;

    stack.delete("tenant").await;
    assert_eq!(stack.api.job_of(&leaving).await["state"], "succeeded");
    assert!(stack.api.list("/v1/nodes").await.is_empty());
}
