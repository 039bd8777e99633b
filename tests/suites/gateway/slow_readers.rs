//! Clients that do not read, on a node that the gateway reaches through SSH.

use super::{WEB, converse, websocket};
use davit_tests::PATIENCE;
use davit_tests::lab::Gateway;
use davit_tests::services::app;
use davit_tests::stack::Stack;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

/// At 64 KiB each, this many lines are more than the buffers between the container and the client hold.
const LINES: usize = 400;

async fn start() -> (Stack, Gateway) {
    let (stack, gateway) = Stack::with_app(&[json!({"private_address": null})], &[], &[]).await;
    stack.deploy("web", &app("v1", json!({"resources": {"cpu": "10m", "memory": "256Mi"}}))).await.succeeded();
    (stack, gateway)
}

async fn assert_whole(download: reqwest::Response) {
    let body = download.text().await.unwrap();
    let numbers = body.lines().map(|line| line.split(' ').next().unwrap().parse::<usize>().unwrap());
    assert!(numbers.eq(0..LINES));
}

#[tokio::test]
async fn unread_downloads_hold_up_neither_hundreds_of_websockets_nor_a_new_request() {
    let (stack, gateway) = start().await;
    let open = |_| websocket(gateway.http.get(format!("{WEB}/socket")));
    let mut sockets: Vec<_> = stream::iter(0..300).map(open).buffer_unordered(8).collect().await;
    let begin = async |path: &str| gateway.http.get(format!("{WEB}/{path}")).send().await.unwrap();
    let mut endless = [begin("endless").await, begin("endless").await, begin("endless").await];
    let unread = begin(&format!("lines?{LINES}")).await;
    // By the time that a later download has ended, the earlier ones have filled their buffers.
    assert_whole(begin(&format!("lines?{LINES}")).await).await;

    let conversations = timeout(PATIENCE, join_all(sockets.iter_mut().map(converse))).await;
    assert!(conversations.expect("a WebSocket has stalled").iter().all(|greeting| greeting == "web-0 v1\n"));
    assert_eq!(gateway.page(WEB).await, "web-0 v1");
    assert_whole(unread).await;
    for download in &mut endless {
        assert!(download.chunk().await.unwrap().is_some());
    }
    assert!(stack.nodes[0].logins() < 50, "each SSH connection costs the node a process");
}

#[tokio::test]
async fn an_unread_stream_on_a_shared_connection_is_kept_for_its_reader_and_holds_up_no_other() {
    let (_stack, gateway) = start().await;
    // These requests and sockets take every SSH connection that a request or a WebSocket can have to itself.
    let mut held = Vec::new();
    let mut sockets = Vec::new();
    for _ in 0..36 {
        let request = gateway
            .http
            .post(format!("{WEB}/pipe"))
            .body(reqwest::Body::wrap_stream(stream::pending::<std::io::Result<Vec<u8>>>()));
        held.push(request.send().await.unwrap());
        sockets.push(websocket(gateway.http.get(format!("{WEB}/socket"))).await);
    }
    let begin = async || gateway.http.get(format!("{WEB}/lines?{LINES}")).send().await.unwrap();
    let unread = begin().await;
    let mut deaf = websocket(gateway.http.get(format!("{WEB}/socket"))).await;
    let sent = timeout(PATIENCE, deaf.write_all(&vec![b'x'; LINES << 16])).await;
    sent.expect("the WebSocket has stalled its connection").unwrap();

    assert_whole(begin().await).await;
    timeout(PATIENCE, join_all(sockets.iter_mut().map(converse))).await.expect("a WebSocket has stalled");
    assert_whole(unread).await;
}
