//! Templates' defaults, hooks and images.

use super::{agent, claim, container_names, pooled};
use davit_tests::lab::Registry;
use davit_tests::stack::{Stack, serve, web};
use davit_tests::{assert_mentions, text, until};
use serde_json::json;

#[tokio::test]
async fn before_start_runs_once_for_each_container_with_its_variables_files_and_volumes() {
    let stack = Stack::start().await;
    stack.api.store_secret("db", "db-password").await;
    let template = web(json!({
        "command": format!("cp /data/migrations /tmp/seen; {}", serve()),
        "hooks": {"before_start": "sleep $PAUSE; echo $IMAGE $DB $(cat /etc/plan) >> /data/migrations; touch /tmp/hook"},
        "env": {"PAUSE": 0},
        "secrets": {"DB": "db"},
        "files": {"/etc/plan": "free"},
        "volumes": [{"name": "data", "path": "/data"}],
    }));
    stack.put_template("agent", &template).await;
    let sandbox = stack.put("a", &agent(json!({}))).await.succeeded();
    let phases: Vec<_> =
        sandbox["job"]["phases"].as_array().unwrap().iter().map(|entry| text(&entry["phase"])).collect();
    assert_eq!(phases, ["place", "pull", "volume", "create", "before_start", "files", "start", "health"]);
    stack.act("a", "restart").await.succeeded();
    assert_eq!(stack.shell("a", "cat /tmp/seen; ! ls /tmp/hook").await, "web:1 db-password free\n");

    // The hook is slow enough that the lease is given back meanwhile.
    let newer =
        json!({"image": stack.registry.push("web", "2").await, "env": {"PAUSE": 3}, "files": {"/etc/plan": "pro"}});
    stack.patch("a", newer).await.succeeded();
    assert_eq!(stack.shell("a", "cat /tmp/seen").await, "web:1 db-password free\nweb:2 db-password pro\n");
    stack.check().await;
}

#[tokio::test]
async fn a_failure_carries_its_phase_and_leaves_nothing_running() {
    let stack = Stack::start().await;
    let secrets = json!({"KEY": {"value": "sk-hidden"}});
    for (more, phase, code, exit_code, logs) in [
        (
            json!({"hooks": {"before_start": "echo bad $KEY; exit 4"}}),
            "before_start",
            "hook_failed",
            json!(4),
            json!("bad [secret]"),
        ),
        (
            json!({"hooks": {"before_start": "sleep 99", "timeout": "1s"}}),
            "before_start",
            "hook_failed",
            json!(null),
            json!(null),
        ),
        (json!({"hooks": {"before_start": ["nothing"]}}), "before_start", "hook_failed", json!(127), json!(true)),
        (
            json!({"hooks": {"on_claim": "echo bad $KEY >&2; exit 5"}}),
            "on_claim",
            "hook_failed",
            json!(5),
            json!("bad [secret]"),
        ),
        (
            json!({"hooks": {"on_claim": "sleep 99", "timeout": "1s"}}),
            "on_claim",
            "hook_failed",
            json!(null),
            json!(null),
        ),
        (json!({"files": {"/www": "a folder is there"}}), "files", "file_rejected", json!(null), json!(null)),
    ] {
        stack.put_template("agent", &web(more.clone())).await;
        let failed = stack.put("a", &agent(json!({"secrets": secrets}))).await.job_ended("failed");
        let error = &failed["job"]["error"];
        assert_eq!([&failed["state"], &error["phase"], &error["code"]], ["failed", phase, code], "{more}");
        assert!(error["exit_code"] == exit_code && (error["logs"] == logs || logs == true), "{more}: {error}");
        assert!(container_names(&stack, 0).await.is_empty(), "{more}");
        stack.delete("a").await;
    }

    stack.put_template("agent", &pooled(1, json!({"hooks": {"on_claim": "test $PLAN = pro"}}))).await;
    stack.until_pool("agent", 1).await;
    let failed = stack.put("a", &agent(json!({"env": {"PLAN": "free"}}))).await.job_ended("failed");
    assert_eq!(
        (&failed["warm"], &failed["state"], &failed["error"]["phase"]),
        (&json!(true), &json!("failed"), &json!("on_claim"))
    );
    assert_eq!(stack.patch("a", json!({"env": {"PLAN": "pro"}})).await.succeeded()["state"], "ready");
    stack.delete_template("agent").await;
    stack.check().await;
}

#[tokio::test]
async fn a_claim_that_is_called_off_is_never_taken_for_ready() {
    let mut stack = Stack::start().await;
    stack.put_template("agent", &pooled(2, json!({}))).await;
    stack.until_pool("agent", 2).await;
    stack.sidecar.terminate();
    let cancelled = claim(&stack, "a", json!({"env": {"WHO": "ada"}})).await;
    stack.api.call(&format!("/v1/jobs/{}/cancel", text(&cancelled["job"]["id"]))).await.expect(200);
    let robbed = claim(&stack, "b", json!({"env": {"WHO": "bob"}})).await;
    stack.nodes[0].cli(&["rm", "-f", text(&robbed["container"])]).ok();

    stack.sidecar = stack.another_sidecar(&[]);
    stack.until_state("a", "stopped").await;
    assert!(!stack.api.history("a").await.contains(&"sandbox.ready".into()));
    stack.act("a", "start").await.succeeded();
    assert_eq!(stack.api.job_of(&robbed).await["state"], "succeeded");
    assert_eq!([stack.shell("a", "echo $WHO").await, stack.shell("b", "echo $WHO").await], ["ada\n", "bob\n"]);
}

#[tokio::test]
async fn a_sandbox_names_a_template_that_exists_and_only_it_has_secrets_of_its_own() {
    let stack = Stack::without_adding(0, &[]).await;
    let missing = stack.put("a", &agent(json!({}))).await.problem(422, "template_missing");
    assert_eq!(missing["errors"][0]["path"], "template");
    let inline = web(json!({"secrets": {"KEY": {"value": "sk-hidden"}}}));
    let refused = stack.api.put("/v1/templates/agent", &inline).await.problem(422, "invalid_spec");
    assert!(!refused.to_string().contains("sk-hidden"));
    stack.put("a", &web(json!({"secrets": {"KEY": {"inline": true}}}))).await.problem(422, "secret_missing");
    stack.submit("a", &inline).await;
    assert!(!stack.redis.append_only_log(&stack.lab).contains("sk-hidden"));

    stack.put_template("agent", &pooled(1, json!({}))).await;
    let waiting = stack.api.watch("/v1/templates/agent", |template| template["waiting_for"].is_string()).await;
    assert_mentions(&waiting["waiting_for"], "a healthy node");
}

#[tokio::test]
async fn images_are_pulled_ahead_onto_nodes_with_capacity_and_placement_prefers_those() {
    let nodes = [json!({"capacity": {"memory": "64Mi"}}), json!({"capacity": {"memory": "1Gi"}})];
    let mut stack = Stack::with_nodes(&nodes, &[("ELIZA_AGENT_HOT_POOL_PREPULL", "false")]).await;
    let has_image =
        |stack: &Stack, node: usize| stack.nodes[node].cli(&["images", "-a"]).ok().contains(&Registry::image("web"));
    stack.put_template("agent", &web(json!({"resources": {"memory": "128Mi"}}))).await;
    stack.api.watch("/v1/templates/agent", |template| template["image_digest"].is_string()).await;
    until("the task to have run", async || stack.api.read("/v1/status").await["queue"]["leased"] == 0).await;
    assert!(!has_image(&stack, 0) && !has_image(&stack, 1));

    stack.sidecar.terminate();
    stack.sidecar = stack.another_sidecar(&[]);
    until("the pull", async || stack.api.task("prepull").await["last_run"]["report"]["pulled"] == 1).await;
    assert!(!has_image(&stack, 0) && has_image(&stack, 1));

    // Packing alone would choose the smaller node for both sandboxes.
    assert_eq!(stack.put("a", &agent(json!({"resources": {"memory": "16Mi"}}))).await.succeeded()["node"], "n2");
    let other = web(json!({"image": stack.registry.push("other", "1").await}));
    assert_eq!(stack.put("b", &other).await.succeeded()["node"], "n1");
}

#[tokio::test]
async fn an_interrupted_hook_is_killed_before_it_runs_again_and_slow_ones_hold_up_no_other_project() {
    let stack = Stack::start().await;
    let slow = web(json!({"hooks": {"on_claim": "echo $$ >> /tmp/runs; until [ -e /tmp/go ]; do sleep 1; done"}}));
    stack.put_template("agent", &slow).await;
    for number in 0..17 {
        stack.submit(&format!("s{number}"), &agent(json!({"env": {"A": 1}}))).await;
    }
    let in_wait_queue = |sandbox: &serde_json::Value| sandbox["waiting_for"] == "its turn to run `on_claim`";
    until("one to wait its turn", async || stack.api.list("/v1/sandboxes").await.iter().any(in_wait_queue)).await;
    let tenant = stack.api.tenant("acme", json!({})).await;
    let quick = web(json!({"hooks": {"on_claim": "true"}, "files": {"/f": "x"}}));
    tenant.put("/v1/sandboxes/a?wait=60s", &quick).await.succeeded();

    let (waiting, running): (Vec<_>, Vec<_>) =
        stack.api.list("/v1/sandboxes").await.into_iter().partition(in_wait_queue);
    stack.delete(text(&waiting[0]["name"])).await;
    let (hooked, runs) = (&running[0], || stack.exec(&running[0], "cat /tmp/runs"));
    let relabel = stack.api.request(reqwest::Method::PATCH, &format!("/v1/sandboxes/{}", text(&hooked["name"])));
    relabel.json(&json!({"labels": {"a": "b"}})).send().await.unwrap().error_for_status().unwrap();
    until("its second run", async || runs().lines().count() == 2).await;
    stack.exec(hooked, "! kill -0 $(head -n 1 /tmp/runs) && touch /tmp/go");
    stack.until_state(text(&hooked["name"]), "ready").await;
}
