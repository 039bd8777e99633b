//! How a schedule's runs end.

use davit_tests::flows::step;
use davit_tests::lab::run;
use davit_tests::stack::{Stack, web};
use davit_tests::{assert_mentions, text};
use serde_json::{Value, json};

/// Gives the schedule this `run`, runs it by hand, and answers with the run once it has ended.
async fn run_once(stack: &Stack, name: &str, run: Value) -> Value {
    let path = format!("/v1/schedules/{name}");
    stack.api.put(&path, &json!({"cron": "@yearly", "run": run})).await.succeeded();
    assert!(stack.api.call(&format!("{path}/run")).await.status < 300);
    stack.api.watch(&path, |schedule| schedule["last_runs"][0]["state"] != "running").await["last_runs"][0].take()
}

async fn warned_of(stack: &Stack) -> Vec<String> {
    let status = stack.api.read("/v1/status").await;
    let warnings = status["warnings"].as_array().unwrap().iter().filter(|it| it["code"] == "schedule_failed");
    warnings.map(|warning| text(&warning["message"]).split('`').nth(1).unwrap().into()).collect()
}

#[tokio::test]
async fn a_run_whose_sandbox_flow_or_action_fails_is_failed_with_an_event_and_a_warning() {
    let stack = Stack::start().await;
    let one_off = |command| web(json!({"command": command, "restart": "never", "ports": null, "health": null}));
    stack.put("broken", &web(json!({"command": "exit 5"}))).await.job_ended("failed");
    for (name, what, cause) in [
        ("action", json!({"start": "broken"}), "code 5"),
        ("flow", json!({"flow": {"steps": [step("a", "exit 4", json!({}))]}}), "code 4"),
        ("sandbox", json!({"sandbox": one_off("sleep 2; exit 3")}), "code 3"),
    ] {
        let ended = run_once(&stack, name, what).await;
        assert_eq!(ended["outcome"], "failed", "{ended:#}");
        assert_mentions(&ended["reason"], cause);
        let events = stack.api.list(&format!("/v1/events?resource=schedule/{name}&type=schedule.failed")).await;
        assert_eq!(events.iter().map(|event| &event["reason"]).collect::<Vec<_>>(), [&ended["reason"]]);
    }
    assert_eq!(warned_of(&stack).await, ["action", "flow", "sandbox"]);
    assert!(run(&mut stack.cli(&["schedule", "ls"])).ok().contains("code 3"));

    for (name, what) in [
        ("good-flow", json!({"flow": {"steps": [step("a", "true", json!({}))]}})),
        ("good-sandbox", json!({"sandbox": one_off("true")})),
    ] {
        assert_eq!(run_once(&stack, name, what).await["state"], "succeeded");
    }
    stack.put("broken", &web(json!({}))).await.succeeded();
    assert_eq!(run_once(&stack, "action", json!({"start": "broken"})).await["state"], "succeeded");
    stack.api.delete("/v1/schedules/flow").await.succeeded();
    assert_eq!(warned_of(&stack).await, ["sandbox"]);
}
