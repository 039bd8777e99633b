//! What a node keeps of its inputs, and for how long.

use super::{MIB, Online, cached, noise, with_inputs};
use davit_tests::assert_mentions;
use davit_tests::lab::Engine;
use davit_tests::lab::internet::{Internet, Trouble};
use serde_json::json;
use std::time::Duration;

#[tokio::test]
async fn a_new_container_gets_what_the_source_has_now_and_old_versions_expire() {
    let mut online = Online::start(&[Engine::Containerd]).await;
    online.restart_sidecar(&[("DAVIT_MAINTENANCE_INTERVAL", "300ms")]);
    let (Online { internet, stack }, weights) = (&online, noise(1, MIB));
    let spec = with_inputs(json!([{"huggingface": "acme/model", "path": "/m"}]));
    for (name, files) in [("old", ["gone.txt", "notes.txt"]), ("new", ["added.txt", "notes.txt"])] {
        let files = [("weights.bin", &weights[..]), (files[0], b""), (files[1], name.as_bytes())];
        internet.push_repository("acme/model", false, &files);
        stack.put(name, &spec).await.succeeded();
    }
    let look = "cd /m; echo *; cat notes.txt";
    assert_eq!(stack.shell("new", look).await, "added.txt notes.txt weights.bin\nnew");
    assert_eq!(internet.sent(&Internet::hub_file("acme/model", "weights.bin")), MIB);

    // A stopped sandbox keeps its version however long it sleeps, and wakes with no request to the source.
    let count_after = async |span: Duration| {
        stack.redis.clock.skip(span);
        stack.api.next_pass("images").await;
        cached(&stack.nodes[0]).len()
    };
    let (day, asked) = (Duration::from_secs(24 * 3600), internet.asked("").len());
    stack.act("old", "stop").await.succeeded();
    assert_eq!(count_after(8 * day).await, 2);
    stack.act("old", "start").await.succeeded();
    assert_eq!(stack.shell("old", look).await, "gone.txt notes.txt weights.bin\nold");
    assert_eq!(internet.asked("").len(), asked);

    stack.delete("old").await;
    assert_eq!((count_after(Duration::ZERO).await, count_after(day / 24).await), (2, 1));
    stack.delete("new").await;
    assert_eq!((count_after(6 * day).await, count_after(2 * day).await), (1, 0));

    // A source that changes between any two fetchers is still fetched.
    internet.put("files.test/feed", "news");
    internet.set_trouble("files.test/feed", Some(Trouble::Restless));
    stack.put("reader", &with_inputs(json!([{"url": "https://files.test/feed", "path": "/in"}]))).await.succeeded();
    assert_eq!(stack.shell("reader", "cat /in/feed").await, "news");
}

#[tokio::test]
async fn the_input_that_was_used_longest_ago_makes_room_and_none_fills_the_disk() {
    let Online { internet, stack } = &Online::start(&[Engine::Docker26]).await;
    let node = &stack.nodes[0];
    let put = async |name: &str| {
        stack.put(name, &with_inputs(json!([{"url": format!("https://files.test/{name}"), "path": "/in"}]))).await
    };
    for (name, mib) in [("a", 40), ("b", 40), ("c", 40), ("d", 40), ("huge", 90)] {
        internet.put(&format!("files.test/{name}"), vec![7; mib * MIB]);
    }
    for name in ["a", "b", "a"] {
        put(name).await.succeeded();
        stack.delete(name).await;
    }
    node.limit_disk(30);
    put("c").await.succeeded();
    put("a").await.succeeded();
    assert_eq!((cached(node).len(), internet.sent("files.test/a")), (2, 40 * MIB), "`b` has gone, and `a` has not");

    for name in ["d", "huge"] {
        let error = &put(name).await.job_ended("failed")["error"];
        assert_eq!(error["code"], "input_too_large");
        assert_mentions(&error["message"], "MiB to spare");
        assert_eq!(internet.sent(&format!("files.test/{name}")), 0);
    }
    // Nothing is evicted for an input that would not fit even then.
    stack.delete("c").await;
    stack.act("huge", "start").await.job_ended("failed");
    put("c").await.succeeded();
    assert_eq!(internet.sent("files.test/c"), 40 * MIB);
    assert_eq!(stack.shell("a", "wc -c < /in/a").await.trim(), (40 * MIB).to_string());
    stack.check().await;
}
