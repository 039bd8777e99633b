//! Whose logs a service gives, and what it says when its address has gone.

use davit_tests::lab::gateway::FORWARDING;
use davit_tests::lab::{Registry, run};
use davit_tests::stack::{Stack, serve, web};
use davit_tests::{assert_mentions, text};
use serde_json::{Value, json};

fn printing(line: &str) -> Value {
    web(json!({"command": format!("echo {line}; {}", serve())}))
}

/// What was printed, and by which revision and task.
async fn logs(stack: &Stack, query: &str) -> String {
    let logs = stack.api.read(&format!("/v1/services/web/logs?{query}")).await;
    format!("{} by {} {}", text(&logs["stdout"]).trim(), logs["source"]["revision"], logs["source"]["task"])
}

#[tokio::test]
async fn during_a_failing_deploy_logs_are_chosen_by_revision_and_labelled() {
    let stack = Stack::start().await;
    stack.deploy("web", &printing("old")).await.succeeded();
    let deploy = stack.begin_deploy("web", &web(json!({"command": "echo new; exec sleep 600"}))).await;
    stack.api.watch("/v1/services/web/logs?revision=2", |logs| logs["stdout"] == "new\n").await;
    assert_eq!(logs(&stack, "replica=0").await, r#"old by 1 "main""#);
    assert_eq!(stack.in_replica("web", "revision=1", "echo $DAVIT_REVISION").await, "1\n");
    let printed = run(&mut stack.cli(&["logs", "service/web", "--revision", "2"]));
    assert!(printed.stderr.contains("replica 0, revision 2, task main"), "{}", printed.stderr);
    assert_eq!(printed.ok(), "new\n");

    stack.api.call(&format!("/v1/jobs/{}/cancel", text(&deploy["job"]["id"]))).await;
    stack.watch_service("web", |service| service["replicas"].as_array().unwrap().len() == 1).await;
    assert_eq!(logs(&stack, "revision=2").await, r#"new by 2 "main""#);
    stack.api.get("/v1/services/web/logs?revision=7").await.problem(404, "not_found");
}

#[tokio::test]
async fn after_a_failed_init_task_the_previous_logs_are_that_tasks() {
    let stack = Stack::start().await;
    stack.deploy("web", &printing("first")).await.succeeded();
    stack.deploy("web", &printing("second")).await.succeeded();
    assert_eq!(logs(&stack, "previous=true").await, r#"first by 1 "main""#);

    let mut failing = printing("third");
    let migrate =
        json!({"name": "migrate", "role": "init", "image": Registry::image("web:1"), "command": "echo bad; exit 1"});
    failing["tasks"] = json!([migrate]);
    stack.deploy("web", &failing).await.job_ended("failed");
    for query in ["previous=true", "previous=true&task=migrate", "revision=3"] {
        assert_eq!(logs(&stack, query).await, r#"bad by 3 "migrate""#);
    }
    assert_eq!(logs(&stack, "previous=true&task=main").await, r#" by 3 "main""#);
}

#[tokio::test]
async fn when_no_gateway_forwards_any_more_status_names_the_flag_and_no_dead_address_is_given_out() {
    let stack = Stack::start().await;
    let mut forwarding = stack.gateway(&FORWARDING).await;
    assert!(stack.deploy("db", &web(json!({}))).await.succeeded()["endpoints"][0]["address"].is_string());
    forwarding.process.terminate();
    let _plain = stack.gateway(&[]).await;

    let status = stack.api.read("/v1/status").await;
    assert_eq!(status["warnings"][0]["code"], "no_tcp_gateway");
    assert_mentions(&status["warnings"][0]["message"], "--tcp-address");
    assert_eq!(stack.service("db").await["endpoints"][0]["address"], Value::Null);
    let deploy = stack.begin_deploy("web", &web(json!({"requires": {"DB": "db"}}))).await;
    stack.watch_service("web", |service| service["waiting_for"].to_string().contains("--tcp-address")).await;

    let _again = stack.gateway(&FORWARDING).await;
    assert_eq!(stack.api.job_of(&deploy).await["state"], "succeeded");
    assert!(stack.api.warnings().await.is_empty());
}
