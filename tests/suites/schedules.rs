//! Schedules, fired by the Worker's cron trigger. The ticks are for times in years to come.

mod outcomes;

use davit_shared::model::spec::{Admission, ScheduleSpec, Spec};
use davit_shared::model::time::Moment;
use davit_shared::store::{Caller, Request, Verb};
use davit_tests::api::Reply;
use davit_tests::stack::{Stack, web, with};
use davit_tests::{assert_mentions, text};
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

const MINUTE: i64 = 60_000;

fn millis(time: &str) -> i64 {
    format!("{time}:00Z").parse::<jiff::Timestamp>().unwrap().as_millisecond()
}

async fn put(stack: &Stack, name: &str, spec: Value) -> Value {
    stack
        .api
        .put(
            &format!("/v1/schedules/{name}"),
            &with(json!({"cron": "@hourly", "run": {"sandbox": web(json!({}))}}), spec),
        )
        .await
        .succeeded()
}

/// A schedule's runs, oldest first, as `outcome due-time`.
async fn runs(stack: &Stack, name: &str) -> Vec<String> {
    let schedule = stack.api.read(&format!("/v1/schedules/{name}")).await;
    let run = |run: &Value| {
        format!("{} {}", text(&run["outcome"]), run["due_at"].as_str().map_or("by hand", |time| &time[5..16]))
    };
    schedule["last_runs"].as_array().unwrap().iter().rev().map(run).collect()
}

async fn children(stack: &Stack, name: &str) -> Vec<String> {
    let sandboxes = stack.api.list(&format!("/v1/sandboxes?label=schedule={name}")).await;
    sandboxes.iter().rev().map(|sandbox| text(&sandbox["name"]).to_owned()).collect()
}

async fn tick_and_settle(stack: &Stack, time: &str) {
    stack.edge.tick(millis(time)).await;
    stack.check().await;
}

#[tokio::test]
async fn a_due_time_fires_once_under_repeated_and_concurrent_ticks() {
    let stack = Stack::among_strangers(&[json!({})], &[]).await;
    put(&stack, "report", json!({"overlap": "allow"})).await;
    let due = millis("2091-01-01T05:00");
    join_all((0..12).map(|number| stack.edge.tick(due + number % 3 * MINUTE))).await;
    stack.edge.tick(due - MINUTE).await;

    assert_eq!(
        (runs(&stack, "report").await, children(&stack, "report").await),
        (vec!["fired 01-01T05:00".into()], vec!["report-20910101-0500".into()])
    );
    stack.until_state("report-20910101-0500", "ready").await;
    assert_eq!(stack.api.read("/v1/schedules/report").await["next_run_at"], "2091-01-01T06:00:00Z");
    assert_eq!(stack.api.list("/v1/events?type=sandbox.pending").await[0]["actor"], "schedule:report");
    stack.check().await;
}

#[tokio::test]
async fn a_fixed_time_runs_once_on_the_day_that_skips_it_and_on_the_day_that_repeats_it() {
    let stack = Stack::among_strangers(&[json!({})], &[]).await;
    stack.put("target", &web(json!({}))).await.succeeded();
    for (name, eve, expected) in
        [("spring", "2091-03-24T23:00", "fired 03-25T01:00"), ("autumn", "2091-10-27T23:00", "fired 10-28T00:30")]
    {
        put(&stack, name, json!({"cron": "30 2 * * *", "timezone": "Europe/Berlin", "run": {"start": "target"}})).await;
        for step in 0..4 * 12 {
            stack.edge.tick(millis(eve) + step * 5 * MINUTE).await;
        }
        // The first tick finds that the years since today have been missed.
        assert_eq!(runs(&stack, name).await[1..], [expected]);
    }
    stack.check().await;
}

#[tokio::test]
async fn after_missed_ticks_only_the_latest_time_runs_and_only_within_catch_up() {
    let stack = Stack::among_strangers(&[json!({})], &[]).await;
    put(&stack, "a", json!({"overlap": "allow", "catch_up": "10m"})).await;
    for time in ["2091-01-01T00:00", "2091-01-01T05:09", "2091-01-01T08:11", "2091-01-01T09:00"] {
        tick_and_settle(&stack, time).await;
    }
    assert_eq!(
        runs(&stack, "a").await,
        ["fired 01-01T00:00", "fired 01-01T05:00", "missed 01-01T06:00", "fired 01-01T09:00"]
    );
}

#[tokio::test]
async fn overlap_skips_allows_or_replaces_and_old_runs_are_cleared_away() {
    let stack = Stack::among_strangers(&[json!({})], &[]).await;
    for overlap in ["skip", "allow", "replace"] {
        put(&stack, overlap, json!({"overlap": overlap})).await;
    }
    put(&stack, "failing", json!({"keep": 1, "run": {"sandbox": web(json!({"command": "exit 1"}))}})).await;
    for hour in ["00", "01", "02"] {
        tick_and_settle(&stack, &format!("2091-01-01T{hour}:00")).await;
    }
    let hours = async |name| {
        children(&stack, name).await.iter().map(|child| child[child.len() - 4..].to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(hours("skip").await, ["0000"]);
    assert_eq!(hours("allow").await, ["0000", "0100", "0200"]);
    assert_eq!(hours("replace").await, ["0200"]);
    assert_eq!(hours("failing").await, ["0100", "0200"]);

    stack.act("skip-20910101-0000", "stop").await.succeeded();
    tick_and_settle(&stack, "2091-01-01T03:00").await;
    assert_eq!(
        runs(&stack, "skip").await,
        ["fired 01-01T00:00", "skipped 01-01T01:00", "skipped 01-01T02:00", "fired 01-01T03:00"]
    );
}

#[tokio::test]
async fn a_schedule_keeps_repeating_after_a_failed_run_and_a_restart_of_redis() {
    let mut stack = Stack::among_strangers(&[json!({})], &[]).await;
    put(&stack, "evening", json!({"cron": "0 18 * * *", "run": {"stop": "office"}})).await;
    put(&stack, "morning", json!({"cron": "0 8 * * *", "run": {"start": "office"}})).await;
    tick_and_settle(&stack, "2091-01-01T18:00").await;
    assert_mentions(&stack.api.read("/v1/schedules/evening").await["last_runs"][0]["reason"], "no sandbox `office`");

    stack.put("office", &web(json!({}))).await.succeeded();
    stack.redis.restart(&stack.lab).await;
    for (time, state) in
        [("2091-01-02T18:00", "stopped"), ("2091-01-03T08:00", "ready"), ("2091-01-03T18:00", "stopped")]
    {
        tick_and_settle(&stack, time).await;
        assert_eq!(stack.sandbox("office").await["state"], state);
    }
    assert_eq!(runs(&stack, "evening").await, ["failed 01-01T18:00", "fired 01-02T18:00", "fired 01-03T18:00"]);
}

#[tokio::test]
async fn a_paused_schedule_fires_only_by_hand_and_a_deleted_one_never() {
    let stack = Stack::among_strangers(&[json!({})], &[]).await;
    let created = put(&stack, "a", json!({})).await;
    assert_eq!(stack.api.warnings().await, ["cron_silent"]);
    let paused = stack.api.call("/v1/schedules/a/pause").await.succeeded();
    assert_eq!((text(&paused["state"]), &paused["next_run_at"]), ("paused", &Value::Null));
    assert_eq!(put(&stack, "a", json!({"keep": 1})).await["state"], "paused");
    tick_and_settle(&stack, "2091-01-01T00:00").await;

    let run =
        |key| Reply::to(stack.api.request(Method::POST, "/v1/schedules/a/run?wait=60s").header("idempotency-key", key));
    let sandbox = run("first").await.succeeded();
    assert_eq!((text(&sandbox["state"]), &run("first").await.succeeded()["id"]), ("ready", &sandbox["id"]));
    run("second").await.problem(409, "overlap");
    assert_eq!(runs(&stack, "a").await, ["fired by hand"]);

    assert!(
        stack.api.call("/v1/schedules/a/resume").await.succeeded()["next_run_at"].as_str()
            >= created["next_run_at"].as_str()
    );
    stack.delete(text(&sandbox["name"])).await;
    stack.api.delete("/v1/schedules/a").await.succeeded();
    tick_and_settle(&stack, "2091-01-01T01:00").await;
    assert!(children(&stack, "a").await.is_empty());
}

#[tokio::test]
async fn an_edit_between_a_due_time_and_its_tick_does_not_lose_the_run() {
    let stack = Stack::among_strangers(&[json!({})], &[]).await;
    // This request is what an edge would have stored a little over a minute ago.
    let spec = json!({"cron": "* * * * *", "run": {"sandbox": web(json!({}))}}).to_string();
    let mut request = Request::with_spec(Verb::Put, Some("a"), &ScheduleSpec::from_stored(&spec).unwrap());
    request.admission = Admission::Schedule(Some(Moment((Moment::now().0 / MINUTE - 1) * MINUTE)));
    stack.redis.store().submit(&Caller::admin(), &request, &Default::default()).await.unwrap();

    put(&stack, "a", json!({"cron": "* * * * *", "labels": {"a": "b"}})).await;
    stack.edge.tick(0).await;
    assert_eq!(children(&stack, "a").await.len(), 1);
    stack.check().await;
}
