//! An upload that ends while its sandbox is being archived or moved is kept, or else refused.

use davit_tests::api::Reply;
use davit_tests::lab::Engine;
use davit_tests::stack::Stack;
use davit_tests::volumes::stateful;
use davit_tests::{text, until};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use reqwest::{Body, Method};
use serde_json::json;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

const UPLOADS: u32 = 30;
/// The uploads end this far apart, so that together they span the whole move.
const STAGGER: Duration = Duration::from_millis(100);

/// Opens the uploads, posts to `path`, and lets them end. Answers with the names of the files that got a 200.
async fn upload_across(stack: &Stack, path: &str) -> BTreeSet<String> {
    let requested = CancellationToken::new();
    let upload = async |number: u32| {
        let requested = requested.clone();
        let end = async move {
            requested.cancelled().await;
            sleep(STAGGER * number).await;
            "end\n"
        };
        let body = stream::iter(["start "]).chain(stream::once(end)).map(Ok::<_, std::io::Error>);
        let request = stack.api.request(Method::PUT, &format!("/v1/sandboxes/a/files?path=/data/{number}"));
        let reply = Reply::to(request.body(Body::wrap_stream(body))).await;
        assert!(reply.status == 200 || reply.body["code"] == "not_running", "{}", reply.body);
        (reply.status == 200).then(|| number.to_string())
    };
    let request = async {
        // The API does not show open calls.
        until("the uploads to open", async || stack.redis.open_calls() >= UPLOADS as usize).await;
        let begun = stack.api.call(path).await.expect(202);
        requested.cancel();
        assert_eq!(stack.api.job_of(&begun).await["state"], "succeeded");
    };
    tokio::join!(join_all((0..UPLOADS).map(upload)), request).0.into_iter().flatten().collect()
}

async fn files(stack: &Stack) -> BTreeSet<String> {
    stack.shell("a", "cd /data; grep -lx 'start end' * 2>/dev/null; rm -f *").await.lines().map(String::from).collect()
}

#[tokio::test]
async fn the_files_after_an_archive_or_a_drain_are_those_whose_uploads_were_acknowledged() {
    let (stack, _bucket) = super::with_store(&[Engine::Docker26, Engine::Docker26], &[]).await;
    stack.put("a", &stateful(json!({}), json!({}))).await.succeeded();
    let acknowledged = upload_across(&stack, "/v1/sandboxes/a/archive").await;
    let node = stack.act("a", "start").await.succeeded()["node"].clone();
    assert_eq!(files(&stack).await, acknowledged);

    let acknowledged = upload_across(&stack, &format!("/v1/nodes/{}/drain", text(&node))).await;
    assert_ne!(stack.until_state("a", "ready").await["node"], node);
    assert_eq!(files(&stack).await, acknowledged);
}
