//! Volumes and snapshots pass between Docker 20.10 and 26, whose archives differ.

use super::ODD_TREE;
use davit_tests::lab::Engine;
use davit_tests::stack::Stack;
use davit_tests::text;
use davit_tests::volumes::stateful;
use serde_json::json;

#[tokio::test]
async fn a_volume_moves_and_is_restored_between_docker_20_and_26_both_ways() {
    let (stack, _bucket) = super::with_store(&[Engine::Docker20, Engine::Docker26], &[]).await;
    let mut sandbox = stack.put("a", &stateful(json!({}), json!({}))).await.succeeded();
    stack.in_volume("a", ODD_TREE).await;
    let tree = stack.fingerprint("a").await;
    for copy in ["first", "second"] {
        let (node, snapshot) = (sandbox["node"].clone(), stack.snapshot("a", json!({})).await.succeeded());
        drain(&stack, text(&node)).await;
        sandbox = stack.until_state("a", "ready").await;
        assert_ne!(sandbox["node"], node);
        assert_eq!(stack.fingerprint("a").await, tree);

        let restored = stack.put(copy, &stateful(json!({}), json!({"from_snapshot": snapshot["id"]}))).await;
        assert_ne!(restored.succeeded()["node"], node);
        assert_eq!(stack.fingerprint(copy).await, tree);
        stack.delete(copy).await;
        stack.api.call(&format!("/v1/nodes/{}/uncordon", text(&node))).await.succeeded();
    }
    stack.check_volumes().await;
}

async fn drain(stack: &Stack, node: &str) {
    stack.api.call(&format!("/v1/nodes/{node}/drain?wait=60s")).await.succeeded();
}
