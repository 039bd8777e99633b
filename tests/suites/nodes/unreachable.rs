//! What sandboxes and services say while their node is out of reach.

use davit_tests::assert_mentions;
use davit_tests::lab::{generate_key, run};
use davit_tests::services::each;
use davit_tests::stack::{Stack, web};
use serde_json::json;

const SOON_LOST: (&str, &str) = ("DAVIT_LOST_AFTER", "1s");

/// A service with its replica on `n1`, and `n2` cordoned.
async fn service_on_the_first_of_two() -> Stack {
    let stack = Stack::with_nodes(&[json!({}), json!({})], &[SOON_LOST]).await;
    stack.api.call("/v1/nodes/n2/cordon").await.succeeded();
    stack.deploy("web", &web(json!({}))).await.succeeded();
    stack
}

async fn is_unrouted_and_then_replaced(stack: &Stack) {
    let degraded = stack.api.until_state("/v1/services/web", "degraded").await;
    assert!(!each(&degraded, "routed").as_array().unwrap().contains(&json!(true)), "{degraded:#}");
    stack.api.call("/v1/nodes/n2/uncordon").await.succeeded();
    stack.watch_service("web", |service| service["state"] == "ready" && each(service, "node") == json!(["n2"])).await;
}

#[tokio::test]
async fn the_replica_on_a_node_with_another_host_key_is_unrouted_and_replaced() {
    let stack = service_on_the_first_of_two().await;
    stack.nodes[0].change_host_key().await;
    is_unrouted_and_then_replaced(&stack).await;
}

#[tokio::test]
async fn the_replica_on_a_node_that_now_refuses_the_login_is_unrouted_and_replaced() {
    let stack = service_on_the_first_of_two().await;
    stack.nodes[0].configure_sshd("DenyUsers root").await;
    stack.nodes[0].drop_ssh_sessions();
    is_unrouted_and_then_replaced(&stack).await;
}

#[tokio::test]
async fn a_wrong_key_on_the_only_sidecar_takes_no_replica_out_of_its_route() {
    let mut stack = Stack::start().await;
    stack.deploy("web", &web(json!({}))).await.succeeded();
    let wrong_key = stack.lab.path("wrong");
    generate_key(&wrong_key);
    stack.restart_sidecar(&[SOON_LOST, ("DAVIT_SSH_KEY_PATH", wrong_key.to_str().unwrap())]);
    let noted = stack.watch_service("web", |it| it["waiting_for"].to_string().contains("ssh_login_refused")).await;
    assert_eq!(each(&noted, "routed"), json!([true]));
}

#[tokio::test]
async fn what_runs_on_a_node_that_stops_answering_says_so_before_the_node_is_lost() {
    let mut stack = Stack::start().await;
    stack.put("a", &web(json!({}))).await.succeeded();
    stack.deploy("web", &web(json!({}))).await.succeeded();
    // Closing the connection first spares the test the wait for SSH's keep-alives.
    stack.nodes[0].shell("kill -KILL $(cat /run/sshd.pid)").ok();
    stack.nodes[0].drop_ssh_sessions();
    stack.nodes[0].cut_power().await;

    stack.api.watch("/v1/nodes/n1", |node| !node["error"].is_null()).await;
    let (sandbox, service) = (stack.sandbox("a").await, stack.service("web").await);
    for noted in [&sandbox, &service, &service["replicas"][0]] {
        assert_mentions(&noted["waiting_for"], "node n1");
    }
    assert!(run(&mut stack.cli(&["ps"])).ok().contains("node n1, which is unreachable"));

    stack.nodes[0].power_on(&stack.lab).await;
    stack.watch("a", |sandbox| sandbox["restarts"] == 1 && sandbox["waiting_for"].is_null()).await;
}
