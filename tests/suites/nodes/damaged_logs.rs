//! A log file in which a record has become NULs, as it does when a node loses power.

use davit_tests::lab::{Docker29, Engine, FirewallBackend};
use davit_tests::stack::{Stack, serve, web};
use davit_tests::{text, until};
use reqwest::Method;
use serde_json::json;

async fn check(stack: &Stack) {
    let sandbox = stack.put("a", &web(json!({"command": format!("seq 101 105; {}", serve())}))).await.succeeded();
    let read = async |query: &str| {
        let logs = stack.api.read(&format!("/v1/sandboxes/a/logs?{query}")).await;
        (format!("{}{}", text(&logs["stdout"]), text(&logs["stderr"])), logs["gap"] == true)
    };
    until("the output", async || read("tail=all").await == ("101\n102\n103\n104\n105\n".into(), false)).await;
    stack.act("a", "stop").await.succeeded();
    let file = stack.nodes[0].inspect(text(&sandbox["container"])).await.log_path.unwrap();
    let whole = std::fs::read_to_string(&file).unwrap();
    let damage = |index: usize| {
        let record = whole.lines().nth(index).unwrap();
        std::fs::write(&file, whole.replace(record, &"\0".repeat(record.len()))).unwrap();
    };

    // When Docker meets the damage, it may also drop lines that it has read and not yet sent.
    for (index, before) in [(4, "101\n102\n103\n104\n"), (0, ""), (2, "101\n102\n")] {
        damage(index);
        let (output, has_gap) = read("tail=all").await;
        assert!(has_gap && before.starts_with(&output), "{output}");
    }
    assert_eq!(read("tail=2").await, ("104\n105\n".into(), false));
    assert_eq!(read("tail=0").await, (String::new(), false));
    let follow = stack.api.request(Method::GET, "/v1/sandboxes/a/logs?follow=true&tail=all");
    let streamed = follow.send().await.unwrap().text().await.unwrap();
    assert!(streamed.contains(r#""gap":true"#) && !streamed.contains("grabbing"), "{streamed}");

    stack.delete("a").await;
    let kept = stack.api.read(&format!("/v1/sandboxes/{}/logs", text(&sandbox["id"]))).await;
    assert!(kept["gap"] == true && "101\n102\n".starts_with(text(&kept["stdout"])), "{kept}");
}

#[tokio::test]
async fn a_damaged_log_reads_with_a_gap_when_docker_reports_an_error() {
    check(&Stack::with_engines(&[Engine::Docker20]).await).await;
}

#[tokio::test]
async fn a_damaged_log_reads_with_a_gap_when_docker_says_nothing() {
    let stack = Stack::without_adding(1, &[]).await;
    let _docker = Docker29::play_on(&stack.nodes[0], FirewallBackend::Iptables);
    stack.put_node(&stack.nodes[0], json!({})).await.succeeded();
    check(&stack).await;
}
