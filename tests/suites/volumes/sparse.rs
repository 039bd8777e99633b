//! A volume's `size` counts the blocks that its files take, and not their lengths.

use davit_tests::lab::Engine;
use davit_tests::text;
use davit_tests::volumes::stateful;
use serde_json::{Value, json};

#[tokio::test]
async fn a_sparse_file_counts_by_its_blocks_and_is_still_sparse_after_a_move_and_a_restore() {
    let settings = [("DAVIT_DISK_CHECK_INTERVAL", "1s")];
    let (stack, _bucket) = super::with_store(&[Engine::Docker26, Engine::Docker26], &settings).await;
    let sized = |more: Value| stateful(json!({"size": "10Mi"}), more);
    let node = stack.put("a", &sized(json!({}))).await.succeeded()["node"].clone();
    stack.shell("a", "cd /data; head -c 2000000 /dev/urandom > disk; truncate -s 40M disk; echo end >> disk").await;
    stack.in_volume("a", "touch -d 2001-02-03 disk").await;
    let tree = stack.fingerprint("a").await;
    let check = async |name: &str| {
        stack.api.next_pass("volumes").await;
        let volume = stack.volume_of(name).await;
        assert!((2..=3).contains(&volume["used"].as_u64().unwrap()), "{volume:#}");
        assert_eq!(stack.sandbox(name).await["state"], "ready");
        assert_eq!(stack.fingerprint(name).await, tree);
    };
    check("a").await;

    let snapshot = stack.snapshot("a", json!({})).await.succeeded();
    stack.put("b", &sized(json!({"from_snapshot": snapshot["id"]}))).await.succeeded();
    stack.api.call(&format!("/v1/nodes/{}/drain?wait=60s", text(&node))).await.succeeded();
    tokio::join!(check("a"), check("b"));

    // Blocks that are reserved count, although nothing has been written to them.
    stack
        .in_volume("a", "touch empty; fallocate --keep-size --length 5M empty; fallocate -l 5M more && exit 1; rm more")
        .await;
    stack
        .api
        .watch(&format!("/v1/volumes/{}", text(&stack.volume_of("a").await["id"])), |it| it["used"].as_u64() >= Some(7))
        .await;
}

#[tokio::test]
async fn a_sparse_file_of_a_terabyte_costs_a_snapshot_and_a_move_nothing() {
    let (stack, _bucket) = super::with_store(&[Engine::Docker26, Engine::Docker26], &[]).await;
    let node = stack.put("a", &stateful(json!({"size": "10Mi"}), json!({}))).await.succeeded()["node"].clone();
    stack.shell("a", "cd /data; echo kept > note; truncate -s 1024G huge").await;

    let stored = stack.snapshot("a", json!({})).await.succeeded()["contents"]["stored_bytes"].take();
    assert!(stored.as_u64().unwrap() < 10_000, "{stored}");
    stack.api.call(&format!("/v1/nodes/{}/drain?wait=60s", text(&node))).await.succeeded();
    assert_eq!(stack.shell("a", "cd /data; cat note; stat -c '%s %b' huge").await, "kept\n1099511627776 0\n");
}
