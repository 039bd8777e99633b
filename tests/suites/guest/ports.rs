//! A URL for any port, and ports that are forwarded to a user's machine.

use super::{shell, with_sandbox};
use davit_tests::lab::{gateway, image};
use davit_tests::stack::web;
use davit_tests::{eventually, text};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

#[tokio::test]
async fn a_port_that_was_not_declared_needs_a_token_unless_all_are_public() {
    let (stack, gateway) = with_sandbox(json!({"public": true, "ports": [8080, 3000]})).await;
    stack.shell("a", "httpd -p 127.0.0.1:5173 -h /www; httpd -p 127.0.0.1:3000 -h /www").await;
    let pattern = stack.sandbox("a").await["port_url"].take();
    let url = |port: &str| text(&pattern).replace("{port}", port);
    // Both declared ports are open, though one of them is bound to the loopback.
    for port in ["8080", "3000", "3000"] {
        assert_eq!(gateway.page(&url(port)).await, image::PAGE);
    }
    for port in ["5173", "9"] {
        assert_eq!(gateway.outcome(&url(port)).await, (401, "token_needed".into()));
    }
    let token = stack.api.call("/v1/sandboxes/a/tokens").await.expect(201);
    let with_token =
        async |port| gateway::outcome(gateway.http.get(url(port)).bearer_auth(text(&token["token"]))).await;
    assert_eq!(with_token("5173").await, (200, image::PAGE.into()));
    for closed in ["9", "61984"] {
        assert_eq!(with_token(closed).await, (502, "port_closed".into()));
    }
    // The token of a URL opens no terminal.
    let exec = gateway.http.post("http://connect--0.apps.test/exec").bearer_auth(text(&token["token"]));
    assert_eq!(gateway::outcome(exec.body(r#"{"command": "true"}"#)).await.0, 401);

    stack.patch("a", json!({"public": "all"})).await.succeeded();
    assert_eq!(gateway.page(&url("5173")).await, image::PAGE);
    let listed = shell(&stack, "davit ports a").await.ok();
    assert_eq!((listed.lines().count(), listed.contains(&url("5173"))), (4, true), "{listed}");

    // A sandbox whose guest nobody has started gets one for its first request.
    let quiet =
        json!({"command": "exec httpd -f -p 127.0.0.1:4000 -h /www", "ports": [], "health": null, "public": "all"});
    let other = stack.put("b", &web(quiet)).await.succeeded();
    assert_eq!(gateway.page(&text(&other["port_url"]).replace("{port}", "4000")).await, image::PAGE);
}

#[tokio::test]
async fn port_forward_carries_tcp_both_ways_to_a_sandbox_and_to_a_private_service() {
    let (stack, _gateway) = with_sandbox(json!({})).await;
    stack.deploy("db", &web(json!({"public": false}))).await.succeeded();
    stack.shell("a", "nc -ll -p 7000 -e sh -c 'cat; echo the end' &").await;
    let mut forwards = [["a", "17000:7000", "17001:9"], ["service/db", "18080:8080", "18081:9"]]
        .map(|words| stack.lab.spawn("forward", stack.cli(&["port-forward"]).args(words)));
    for forward in &mut forwards {
        forward.until_logged("to port 9 of").await;
    }

    let mut sent = vec![0; 5_000_000];
    fastrand::Rng::with_seed(1).fill(&mut sent);
    let (mut stream, mut received) = (TcpStream::connect("127.0.0.1:17000").await.unwrap(), Vec::new());
    let (mut reader, mut writer) = stream.split();
    let send = async { writer.write_all(&sent).await.and(writer.shutdown().await) };
    tokio::try_join!(send, reader.read_to_end(&mut received)).unwrap();
    assert!(received == [&sent[..], b"the end\n"].concat());

    let page = async || stack.api.http.get("http://127.0.0.1:18080/").send().await.ok()?.text().await.ok();
    assert_eq!(page().await.unwrap(), image::PAGE);
    stack.deploy("db", &web(json!({"public": false, "env": {"NEW": "1"}}))).await.succeeded();
    assert_eq!(eventually("the new replica", page).await, image::PAGE);

    assert!(stack.api.http.get("http://127.0.0.1:17001/").send().await.is_err());
    forwards[0].until_logged("port_closed").await;
}
