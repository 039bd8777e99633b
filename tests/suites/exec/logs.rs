use super::{drain, open};
use davit_tests::stack::{Stack, serve, web};
use davit_tests::{text, until};
use futures_util::StreamExt;
use reqwest::Method;
use serde_json::{Value, json};

/// A sandbox that prints whatever is written to `/tmp/say`.
fn talker(first: &str) -> Value {
    let command = format!("{first}; [ -p /tmp/say ] || mkfifo /tmp/say; while :; do cat /tmp/say; done & {}", serve());
    web(json!({"command": command, "secrets": {"KEY": {"value": "sk-hidden"}}}))
}

#[tokio::test]
async fn logs_are_tailed_and_followed_with_their_streams_apart_and_their_secrets_masked() {
    let stack = Stack::start().await;
    stack.put("a", &talker("echo warning $KEY >&2; sleep 0.1; seq 3")).await.succeeded();
    let read = async |query: &str| {
        let logs = stack.api.read(&format!("/v1/sandboxes/a/logs?{query}")).await;
        format!("{}|{}", text(&logs["stdout"]), text(&logs["stderr"]))
    };
    assert_eq!(read("").await, "1\n2\n3\n|warning [secret]\n");
    assert_eq!(read("tail=2").await, "2\n3\n|");
    assert_eq!(read("stream=stderr&tail=all").await, "|warning [secret]\n");
    for query in ["tail=-1", "stream=both", "follow=yes", "encoding=hex"] {
        stack.api.get(&format!("/v1/sandboxes/a/logs?{query}")).await.problem(400, "invalid_parameter");
    }

    let follow = || open(stack.api.request(Method::GET, "/v1/sandboxes/a/logs?follow=true&tail=1"));
    drop(follow().await);
    until("its stream to go", async || stack.redis.bytes_held_by_calls() == 0).await;
    let mut messages = follow().await;
    assert_eq!(messages.next().await.unwrap().1["data"], "3\n");
    stack.shell("a", "echo later $KEY > /tmp/say").await;
    assert_eq!(messages.next().await.unwrap().1["data"], "later [secret]\n");
    stack.act("a", "stop").await.succeeded();
    assert_eq!(drain(messages).await.2.0, "end");
    assert_eq!(read("tail=1").await, "later [secret]\n|");
    assert!(!stack.redis.append_only_log(&stack.lab).contains("sk-hidden"));
}

#[tokio::test]
async fn the_last_lines_outlive_the_container_and_long_logs_keep_their_end() {
    let mut stack = Stack::start().await;
    stack
        .put("a", &talker("seq -w 1 30000 | sed 's/$/ ........................................................../'"))
        .await
        .succeeded();
    let long = stack.api.watch("/v1/sandboxes/a/logs?tail=all", |logs| text(&logs["stdout"]).contains("30000 ")).await;
    assert_eq!((text(&long["stdout"]).len(), &long["truncated"]), (1 << 20, &json!(true)));

    let mut messages = open(stack.api.request(Method::GET, "/v1/sandboxes/a/logs?tail=all")).await;
    let (mut count, mut lines) = (0, 0);
    while let Some((_, piece)) = messages.next().await {
        (count, lines) = (count + 1, lines + piece["data"].as_str().unwrap_or_default().matches('\n').count());
    }
    assert!(lines == 30000 && count < lines, "{lines} lines in {count} messages");

    let id = text(&stack.put("a", &talker("echo second; echo $KEY >&2")).await.succeeded()["id"]).to_owned();
    let previous = stack.api.read("/v1/sandboxes/a/logs?previous=true").await;
    assert!(text(&previous["stdout"]).starts_with("29901 ") && text(&previous["stdout"]).lines().count() == 100);
    stack.delete("a").await;
    stack.put("early", &web(json!({"command": "echo no config >&2; exit 1"}))).await.job_ended("failed");

    stack.sidecar.terminate();
    let (stdout, stderr, _) =
        drain(open(stack.api.request(Method::GET, &format!("/v1/sandboxes/{id}/logs?follow=true"))).await).await;
    assert_eq!((&*stdout, &*stderr), ("second\n", "[secret]\n"));
    assert_eq!(stack.api.read("/v1/sandboxes/early/logs").await["stderr"], "no config\n");
}

#[tokio::test]
async fn stats_follow_what_the_container_does() {
    let stack = Stack::start().await;
    stack.put("a", &web(json!({}))).await.succeeded();
    let idle = stack.api.read("/v1/sandboxes/a/stats").await;
    assert_eq!((&idle["memory_limit_bytes"], &idle["processes"]), (&json!(32 << 20), &json!(2)));
    stack.shell("a", "head -c 16000000 /dev/zero > /dev/shm/held; yes >/dev/null 2>&1 &").await;
    let busy = stack.api.read("/v1/sandboxes/a/stats").await;
    let grown = |name: &str| busy[name].as_f64().unwrap() - idle[name].as_f64().unwrap();
    assert!(grown("cpu") > 0.0 && grown("memory_bytes") > 15e6 && grown("uptime_seconds") > 0.0, "{idle} {busy}");
    stack.act("a", "stop").await.succeeded();
    stack.api.get("/v1/sandboxes/a/stats").await.problem(409, "not_running");
}
