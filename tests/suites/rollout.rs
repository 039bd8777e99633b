use davit_tests::lab::{Registry, image, run};
use davit_tests::stack::{Stack, serve, web};
use davit_tests::volumes::stateful;
use davit_tests::{assert_mentions, text};
use futures_util::future::join_all;
use serde_json::{Value, json};

fn counts(rollout: &Value) -> [u64; 4] {
    ["total", "updated", "deferred", "failed"].map(|count| rollout["progress"][count].as_u64().unwrap())
}

async fn roll_out(stack: &Stack, body: Value) -> davit_tests::api::Reply {
    stack.api.post("/v1/templates/t/rollout?wait=60s", &body).await
}

#[tokio::test]
async fn a_broken_image_rolled_out_to_thirty_sandboxes_halts_with_all_of_them_serving() {
    let stack = Stack::start().await;
    stack.put_template("t", &web(json!({}))).await;
    let names: Vec<_> = (0..30).map(|number| format!("s{number}")).collect();
    let spec = json!({"template": "t"});
    join_all(names.iter().map(|name| stack.submit(name, &spec))).await;
    let before = join_all(names.iter().map(|name| stack.until_state(name, "ready"))).await;
    // This image serves nothing on the port that is checked.
    stack.registry.push_app(&stack.lab, "1").await;
    let health = json!({"http": {"port": image::PORT}, "grace": "1s"});
    let broken = json!({"image": Registry::image("app:1"), "command": ["app"], "env": {"PORT": 1}, "health": health});
    stack.put_template("t", &web(broken)).await;

    let halted = roll_out(&stack, json!({"max_unavailable": 2, "max_failures": 2})).await.job_ended("failed");
    assert_eq!([&halted["state"], &halted["error"]["code"]], ["failed", "rollout_halted"]);
    assert!(matches!(counts(&halted), [30, 0, 0, 3 | 4]), "{halted:#}");
    assert_eq!(halted["failures"][0]["error"]["code"], "health_check_failed");
    for (name, before) in names.iter().zip(before) {
        let after = stack.sandbox(name).await;
        assert_eq!(
            (&after["state"], &after["template"], &after["container"]),
            (&json!("ready"), &before["template"], &before["container"])
        );
        assert_eq!(stack.fetch(&after).await.unwrap(), image::PAGE);
    }
    let mut down = 0;
    for event in stack.api.read("/v1/events?type=sandbox.starting&type=sandbox.ready&limit=200").await["items"]
        .as_array()
        .unwrap()
        .iter()
        .rev()
        .skip(60)
    {
        down += if event["state"] == "ready" { -1 } else { 1 };
        assert!((0..=2).contains(&down));
    }
    stack.check().await;
}

#[tokio::test]
async fn a_rollout_goes_by_labels_updates_sleepers_as_they_wake_and_can_be_cancelled() {
    let stack = Stack::start().await;
    let version = |number: u32, script: &str| {
        stateful(json!({}), json!({"env": {"VERSION": number}, "command": format!("{script}; {}", serve())}))
    };
    stack.put_template("t", &version(1, "true")).await;
    for (name, plan) in [("awake", "pro"), ("paused", "pro"), ("cursed", "pro"), ("other", "free")] {
        stack.put(name, &json!({"template": "t", "labels": {"plan": plan}, "env": {"WHO": name}})).await.succeeded();
        stack.in_volume(name, "echo kept > note").await;
    }
    stack.act("paused", "pause").await.succeeded();
    stack.act("cursed", "stop").await.succeeded();
    let runs = async |name: &str, number: u32| {
        assert_eq!(stack.shell(name, "echo $VERSION $WHO $(cat /data/note)").await, format!("{number} {name} kept\n"));
        assert_eq!(stack.sandbox(name).await["template"]["revision"], number);
    };
    stack.put_template("t", &version(2, "[ $WHO != cursed ] || exit 3")).await;
    roll_out(&stack, json!({"revision": 9})).await.problem(422, "revision_missing");
    roll_out(&stack, json!({"max_unavailable": 0})).await.problem(422, "invalid_spec");
    let said = run(&mut stack.cli(&["rollout", "t", "-l", "plan=pro"])).ok();
    assert!(said.ends_with("is succeeded: 1 of 3 updated, 2 when they wake\n"), "{said}");
    assert_eq!(stack.sandbox("paused").await["state"], "paused");
    for name in ["paused", "cursed"] {
        stack.act(name, "resume").await.succeeded();
    }
    for (name, number) in [("awake", 2), ("paused", 2), ("cursed", 1), ("other", 1)] {
        runs(name, number).await;
    }
    let events = stack.api.read("/v1/events?type=sandbox.rolled_back").await;
    assert_mentions(&events["items"][0]["reason"], "code 3");

    stack.put_template("t", &version(3, "until [ -e /data/go ]; do sleep 0.1; done")).await;
    let slow = stack.api.call("/v1/templates/t/rollout").await.expect(202);
    stack.until_state("awake", "starting").await;
    roll_out(&stack, json!({})).await.problem(409, "overlap");
    stack.api.call(&format!("/v1/jobs/{}/cancel", text(&slow["job"]["id"]))).await.expect(200);
    stack.in_volume("awake", "touch go").await;
    let cancelled = stack.api.watch(&format!("/v1/rollouts/{}", text(&slow["id"])), |it| counts(it)[1] == 1).await;
    assert_eq!((&cancelled["state"], counts(&cancelled)), (&json!("cancelled"), [4, 1, 0, 0]));
    runs("paused", 2).await;

    assert_eq!(counts(&roll_out(&stack, json!({"revision": 1, "max_unavailable": 2})).await.succeeded()), [2, 2, 0, 0]);
    runs("awake", 1).await;
    stack.check().await;
}

#[tokio::test]
async fn a_rollout_of_a_template_that_was_deleted_and_made_again_updates_its_sandboxes() {
    let stack = Stack::start().await;
    let put = async |version: &str| {
        stack.put_template("t", &web(json!({"env": {"VERSION": version}}))).await;
        stack.api.watch("/v1/templates/t", |template| template["image_digest"].is_string()).await
    };
    put("old").await;
    stack.put("a", &json!({"template": "t"})).await.succeeded();
    stack.delete_template("t").await;
    put("new").await;
    assert_eq!(counts(&roll_out(&stack, json!({})).await.succeeded()), [1, 1, 0, 0]);
    assert_eq!(stack.shell("a", "echo $VERSION").await, "new\n");
    assert_eq!(counts(&roll_out(&stack, json!({})).await.succeeded()), [0; 4]);
}
