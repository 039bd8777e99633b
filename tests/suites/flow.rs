mod names;
mod nosana;
mod regexes;

use davit_tests::flows::{each, path, step};
use davit_tests::lab::{Receiver, Registry, image, run};
use davit_tests::stack::{Stack, serve};
use davit_tests::{assert_mentions, text, until};
use futures_util::future::join_all;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

const FOR_EVER: &str = "echo up; exec sleep 1000";

fn is_running(index: usize) -> impl Fn(&Value) -> bool {
    move |flow| flow["steps"][index]["state"] == "running"
}

#[tokio::test]
async fn a_diamond_passes_results_and_a_volume_along_and_its_webhook_has_the_results() {
    let stack = Stack::with_nodes(&[json!({})], &[("DAVIT_WEBHOOK_ALLOW", "127.0.0.0/8")]).await;
    let receiver = Receiver::start(&stack.lab).await;
    let part = |id, script, on: &[&str], results: Value| {
        let volumes = json!([{"name": "work", "path": "/work"}]);
        step(id, script, json!({"stage": "all", "depends_on": on, "volumes": volumes, "results": results}))
    };
    let mut top = part(
        "top",
        "echo top > /work/top; echo version=1.2; echo version=%%percents%%flow.id%% >&2; echo key=$KEY",
        &[],
        json!({"version": r"(?<=version=)\S+", "out": {"regex": r"version=(\d)", "stream": "stdout"}, "key": "key=.*"}),
    );
    top["secrets"] = json!({"KEY": {"value": "hunter2-hunter2"}});
    let mut bottom = part("bottom", "", &["left", "right"], json!({"all": ".+"}));
    bottom["command"] = json!(["sh", "-c", "cat /work/*; echo $# $1", "sh", "%%steps.top.results.out%%"]);
    let steps = [
        top,
        part("left", "echo 'left %%steps.top.results.version%%' > /work/left", &["top"], json!({})),
        part("right", "echo right $DAVIT_STEP %%variables.WORD%% > /work/right", &["top"], json!({})),
        bottom,
    ];
    let webhook = json!({"url": receiver.url("/end"), "events": ["flow.succeeded"]});
    let spec = json!({"steps": steps, "variables": {"WORD": "%%flow.id%%"}, "webhook": webhook});
    let flow = stack.api.post("/v1/flows?wait=60s", &spec).await.succeeded();
    assert_eq!((&flow["state"], each(&flow, "exit_code")), (&json!("succeeded"), json!([0, 0, 0, 0])));

    let mut lines = flow["steps"][3]["results"]["all"].clone();
    // The order of two streams is not kept.
    lines[0] = text(&lines[0]).replace("%%flow.id%% 1.2", "1.2 %%flow.id%%").into();
    assert_eq!(lines, json!(["left 1.2 %%flow.id%%", "right right %%flow.id%%", "top", "2 version=1"]));
    assert!(!flow.to_string().contains("hunter2") && flow["steps"][0]["results"]["key"][0].is_string());
    let heard = receiver.until_count("/end", 1).await[0].json();
    assert_eq!(heard["data"]["results"]["bottom"], flow["steps"][3]["results"]);
    assert_mentions(&stack.api.read(&path(&flow, "/logs?step=top")).await["stdout"], "version=1.2\n");
    stack.check_flows().await;

    let schedule = json!({"cron": "0 0 1 1 *", "run": {"flow": {"steps": [step("only", "true", json!({}))]}}});
    stack.api.put("/v1/schedules/nightly", &schedule).await.succeeded();
    for _ in 0..2 {
        let fired = stack.api.call("/v1/schedules/nightly/run?wait=60s").await.succeeded();
        assert_eq!([&fired["state"], &fired["labels"]["schedule"]], ["succeeded", "nightly"]);
        assert_eq!(stack.api.read("/v1/schedules/nightly").await["last_runs"][0]["flow"], fired["name"]);
    }
    stack.api.delete(&path(&flow, "?wait=60s")).await.succeeded();
    assert_eq!(stack.api.list("/v1/flows").await.len(), 2);
}

#[tokio::test]
async fn a_client_reaches_its_server_by_name_and_so_does_the_gateway_while_its_checks_pass() {
    let stack = Stack::start().await;
    let gateway = stack.gateway(&[]).await;
    let health = json!({"http": {"port": image::PORT}, "interval": "300ms", "threshold": 1});
    let server = json!({
        "stage": "test", "background": true, "ports": [image::PORT], "health": health, "aliases": ["www"],
        "startup": {"exec": "rm /tmp/once"},
    });
    let script = "wget -qO- %%steps.Db.1.host%%:8080 && wget -qO- www:8080 && echo %%steps.Db.1.endpoint.8080%% && \
        until [ -e /tmp/go ]; do sleep 0.1; done";
    let steps = [
        step("Db.1", &format!("sleep 1; touch /tmp/once; {}", serve()), server),
        step("client", script, json!({"stage": "test", "depends_on": ["Db.1"], "results": {"all": ".+"}})),
    ];
    let flow = stack.begin_flow(json!({"steps": steps})).await;
    let url = stack.watch_flow(&flow, is_running(1)).await["steps"][0]["endpoints"][0]["url"].clone();
    let token = stack.api.call(&path(&flow, "/tokens")).await.expect(201);
    let with_token = async || {
        davit_tests::lab::gateway::outcome(gateway.http.get(text(&url)).bearer_auth(text(&token["token"]))).await
    };
    until("the gateway to serve it", async || with_token().await == (200, image::PAGE.into())).await;
    assert_eq!(gateway.outcome(text(&url)).await.0, 401);

    let exec = async |step: &str, command: &str| {
        let ran = stack.api.post(&path(&flow, &format!("/exec?step={step}")), &json!({"command": command})).await;
        assert_eq!(ran.expect(200)["exit_code"], 0);
    };
    let host = text(&url).strip_prefix("http://").unwrap();
    let logs = path(&flow, "/logs?step=client");
    stack.api.watch(&logs, |logs| text(&logs["stdout"]).contains(host)).await;
    for (command, online) in [("mv /www/index.html /tmp", false), ("mv /tmp/index.html /www", true)] {
        exec("Db.1", command).await;
        stack.watch_flow(&flow, |flow| flow["steps"][0]["endpoints"][0]["online"] == online).await;
        until("the gateway to follow", async || (with_token().await.0 < 500) == online).await;
    }
    stack.api.get(&path(&flow, "/logs")).await.problem(404, "unknown_step");
    exec("client", "touch /tmp/go").await;

    let flow = stack.flow_ends(&flow, "succeeded", "completed").await;
    assert_eq!(flow["steps"][1]["results"]["all"], json!([image::PAGE.trim(), image::PAGE.trim(), host]));
    assert_eq!([&flow["steps"][0]["state"], &flow["steps"][0]["stop_reason"]], ["stopped", "stage_done"]);
    stack.check_flows().await;
}

#[tokio::test]
async fn a_failed_step_fails_its_flow_unless_it_is_retried_or_allowed_to() {
    let stack = Stack::start().await;
    let steps = [
        step(
            "flaky",
            "echo try $DAVIT_ATTEMPT; [ $DAVIT_ATTEMPT = 2 ]",
            json!({"retries": 3, "results": {"try": r"\d"}}),
        ),
        step("slow", FOR_EVER, json!({"timeout": "1s", "allow_failure": true, "results": {"up": "up", "none": "x"}})),
        step("absent", "true", json!({"image": Registry::image("none:1"), "allow_failure": true})),
        step("gap", "echo %%steps.slow.results.none%%", json!({"allow_failure": true})),
        step("beside", FOR_EVER, json!({"stage": "last"})),
        step(
            "bad",
            "echo why; exit 3",
            json!({"stage": "last", "depends_on": [{"step": "beside", "until": "started"}]}),
        ),
        step("never", "true", json!({})),
    ];
    let flow = stack.api.post("/v1/flows?wait=60s", &json!({"steps": steps})).await.job_ended("failed");
    assert_eq!(
        each(&flow, "state"),
        json!(["succeeded", "failed", "failed", "failed", "stopped", "failed", "skipped"])
    );
    let codes: Vec<_> =
        flow["steps"].as_array().unwrap().iter().filter_map(|it| it["error"]["code"].as_str()).collect();
    assert_eq!(codes, ["step_timed_out", "image_not_found", "unresolved_reference", "container_exited"]);
    assert_eq!(each(&flow, "exit_code"), json!([0, 143, null, null, 143, 3, null]));
    assert_eq!(flow["steps"][0]["results"], json!({"try": ["2"]}));
    assert_eq!(flow["steps"][1]["results"], json!({"up": ["up"], "none": []}));
    assert_eq!([&flow["stop_reason"], &flow["steps"][6]["stop_reason"]], ["step_failed"; 2]);
    assert_eq!(
        [&flow["error"]["message"], &flow["error"]["logs"]],
        ["step `bad`: the container exited with code 3", "why"]
    );
    stack.api.call(&format!("/v1/jobs/{}/retry", text(&flow["job"]["id"]))).await.problem(409, "not_retryable");
    stack.api.call(&path(&flow, "/stop")).await.problem(409, "not_running");
    stack.check_flows().await;
}

#[tokio::test]
async fn each_stop_reason_sets_the_outcome_and_leaves_nothing() {
    let quick = [("DAVIT_HEARTBEAT_INTERVAL", "500ms"), ("DAVIT_LOST_AFTER", "1s")];
    let mut stack = Stack::with_nodes(&[json!({})], &quick).await;
    let _private = Registry::start_private(&stack.lab).await;
    let volume = json!({"volumes": [{"name": "d", "path": "/d"}], "results": {"up": "up"}});
    let steps = json!([step("long", FOR_EVER, volume), step("next", "true", json!({}))]);
    for (field, state) in [("ttl", "succeeded"), ("timeout", "failed")] {
        let flow = stack.begin_flow(json!({"steps": steps, field: "1s"})).await;
        assert_eq!(each(&stack.flow_ends(&flow, state, field).await, "state"), json!(["stopped", "skipped"]));
    }

    let private = Registry::image("web:1").replace(":5000", ":5001");
    let mut pulled = steps.clone();
    (pulled[0]["image"], pulled[0]["registry_secret"]) = (json!(private), json!({"value": "robot:hunter2"}));
    let flow = stack.begin_flow(json!({"steps": pulled})).await;
    stack.api.watch(&path(&flow, "/logs?step=long"), |logs| logs["stdout"] == "up\n").await;
    stack.api.call(&path(&flow, "/stop?wait=60s")).await.succeeded();
    assert_eq!(stack.flow_ends(&flow, "stopped", "user").await["steps"][0]["results"]["up"], json!(["up"]));
    assert_eq!(stack.nodes[0].cli(&["images", "-q", &private]).ok(), "");

    let flow = stack.begin_flow(json!({"steps": steps})).await;
    stack.watch_flow(&flow, is_running(0)).await;
    assert_eq!(stack.api.delete(&path(&flow, "?wait=60s")).await.succeeded()["state"], "deleted");
    stack.check_flows().await;

    let flow = stack.begin_flow(json!({"steps": steps})).await;
    stack.watch_flow(&flow, is_running(0)).await;
    stack.nodes[0].cut_power().await;
    assert_eq!(each(&stack.flow_ends(&flow, "failed", "node_lost").await, "state"), json!(["failed", "skipped"]));
    stack.nodes[0].power_on(&stack.lab).await;
    until("its volume to go", async || stack.api.list("/v1/volumes").await.is_empty()).await;
    until("its container to go", async || stack.nodes[0].containers().await.is_empty()).await;
}

#[tokio::test]
async fn a_step_or_the_active_stage_is_stopped_or_restarted() {
    let stack = Stack::start().await;
    let tied = json!({"stage": "one", "depends_on": [{"step": "a", "until": "started", "stop_with": true}]});
    let steps = [
        step("a", FOR_EVER, json!({"stage": "one"})),
        step("tied", FOR_EVER, tied),
        step("b", FOR_EVER, json!({"stage": "one"})),
        step("two", "true", json!({})),
    ];
    let flow = stack.begin_flow(json!({"steps": steps})).await;
    let order = async |part: &str| stack.api.call(&path(&flow, &format!("/{part}"))).await;
    let reaches = async |states: [&str; 4], attempts: [u32; 4]| {
        stack
            .watch_flow(&flow, |it| each(it, "state") == json!(states) && each(it, "attempts") == json!(attempts))
            .await
    };
    reaches(["running", "running", "running", "pending"], [1, 1, 1, 0]).await;
    order("stages/three/stop").await.problem(404, "unknown_stage");
    order("steps/c/stop").await.problem(404, "unknown_step");
    order("stages/two/restart").await.problem(409, "stage_not_active");
    order("steps/two/stop").await.problem(409, "stage_not_active");

    order("steps/b/restart").await.expect(202);
    reaches(["running", "running", "running", "pending"], [1, 1, 2, 0]).await;
    order("steps/a/stop").await.expect(202);
    let stopped = reaches(["stopped", "stopped", "running", "pending"], [1, 1, 2, 0]).await;
    assert_eq!(each(&stopped, "stop_reason"), json!(["user", "dependency_ended", null, null]));
    order("stages/one/restart").await.expect(202);
    reaches(["running", "running", "running", "pending"], [2, 2, 3, 0]).await;
    let ended = order("stages/one/stop?wait=60s").await.succeeded();
    assert_eq!(each(&ended, "state"), json!(["stopped", "stopped", "stopped", "succeeded"]));
    assert_eq!(ended["job"]["id"], flow["job"]["id"]);
    stack.check_flows().await;
}

#[tokio::test]
async fn sidecars_that_are_killed_run_each_step_once_and_lose_no_line() {
    let mut stack = Stack::start().await;
    let noting = |id, script: &str| {
        let more = json!({"volumes": [{"name": "d", "path": "/d"}], "results": {"all": ".+"}});
        step(id, &format!("echo {id} >> /d/runs; {script}"), more)
    };
    let steps = [
        noting("first", "true"),
        noting("second", "seq 3; until [ -e /tmp/go ]; do sleep 0.1; done; seq 4 6"),
        noting("third", "cat /d/runs"),
    ];
    let flow = stack.begin_flow(json!({"steps": steps})).await;
    stack.watch_flow(&flow, is_running(1)).await;
    stack.sidecar.kill();
    let container = stack.nodes[0].cli(&["ps", "-q", "--filter", "label=davit.resource"]).ok();
    stack.nodes[0].exec(container.trim(), "touch /tmp/go");
    // Each sidecar dies within the next step's start, and there are fewer crashes than would give the flow up.
    for point in ["5", "7", "9"] {
        stack.redis.expire_leases();
        let mut doomed = stack.another_sidecar(&[("DAVIT_CRASH_AT", point)]);
        let has_ended = async || !stack.api.read(&path(&flow, "")).await["finished_at"].is_null();
        until("a crash", async || doomed.has_exited() || has_ended().await).await;
    }
    stack.redis.expire_leases();
    stack.sidecar = stack.another_sidecar(&[]);
    let flow = stack.flow_ends(&flow, "succeeded", "completed").await;
    assert_eq!(flow["steps"][1]["results"]["all"], json!(["1", "2", "3", "4", "5", "6"]));
    assert_eq!(flow["steps"][2]["results"]["all"], json!(["first", "second", "third"]));
    stack.check_flows().await;
}

#[tokio::test]
async fn forty_flows_hold_a_network_each_at_once() {
    let stack = Stack::with_nodes(&[json!({"capacity": {"slots": 40}})], &[]).await;
    let spec = json!({"steps": [step("only", FOR_EVER, json!({"aliases": ["on-its-network"]}))]});
    let flows = join_all((0..40).map(|_| stack.begin_flow(spec.clone()))).await;
    for flow in &flows {
        stack.watch_flow(flow, is_running(0)).await;
    }
    assert_eq!(
        stack.nodes[0].cli(&["network", "ls", "-q", "--filter", "label=davit.resource"]).ok().lines().count(),
        40
    );
    let stop = async |flow| stack.api.call(&path(flow, "/stop?wait=60s")).await.succeeded();
    join_all(flows.iter().map(stop)).await;
    stack.check_flows().await;
}

#[tokio::test]
async fn a_step_that_prints_100_mb_has_bounded_results_and_a_marked_gap_and_the_next_opens_a_websocket() {
    let stack = Stack::start().await;
    let script = "echo word=first; yes $(printf %08000d 0) | head -c 100000000; echo; echo word=last";
    let results = json!({"word": "word=.*", "all": "^0{4000}"});
    stack.registry.push_app(&stack.lab, "1").await;
    let socket = json!({
        "image": Registry::image("app:1"), "command": ["app"], "env": {"VERSION": "v7"},
        "health": {"websocket": {"port": image::PORT, "path": "/socket", "expect": "socket v7"}},
    });
    let steps = [step("loud", script, json!({"results": results})), step("socket", "", socket)];
    let flow = stack.begin_flow(json!({"steps": steps})).await;
    let loud = &stack.watch_flow(&flow, |flow| !flow["steps"][1]["ready_at"].is_null()).await["steps"][0];
    assert_eq!(stack.api.read(&path(&flow, "/logs?step=loud&tail=all")).await["gap"], true);
    assert!(stack.api.read(&path(&flow, "/logs?step=socket&tail=all")).await["gap"].is_null());
    assert_eq!((&loud["results"]["word"], &loud["output_gap"]), (&json!(["word=last"]), &json!(true)));
    assert_eq!(loud["results"]["all"].as_array().unwrap().len(), 4);
    assert_mentions(&loud["result_errors"]["all"], "16 KiB");
}

#[tokio::test]
async fn the_cli_prints_each_steps_output_exits_with_the_outcome_and_stops_on_ctrl_c() {
    let stack = Stack::start().await;
    let file = |steps: Value| stack.lab.write("flow.json", json!({"kind": "flow", "steps": steps}).to_string());
    let davit = || stack.cli(&["flow", "run", "-f", "flow.json"]);
    file(json!([
        step("one", "echo a; printf b", json!({"results": {"it": "a"}})),
        step("two", "echo c >&2; seq 500", json!({}))
    ]));
    let ran = run(&mut davit());
    assert!(ran.stderr.contains("two | c\n"), "{ran:?}");
    let said = ran.ok();
    assert!(said.starts_with("one | a\none | b\n") && said.contains("one.it = [\"a\"]\n"), "{said}");
    assert_mentions(&json!(said), &(1..=500).map(|number| format!("two | {number}\n")).collect::<String>());
    let name = said.rsplit("flow/").next().unwrap().split(' ').next().unwrap();
    let kept = stack.api.read(&format!("/v1/flows/{name}/logs?step=two")).await;
    assert!(kept["gap"] == true && text(&kept["stdout"]).ends_with("\n500\n"), "{kept}");
    assert!(said.ends_with("is succeeded (completed)\n"), "{said}");
    file(json!([step("one", "exit 7", json!({}))]));
    assert_eq!(run(&mut davit()).code, Some(1));

    file(json!([step("one", FOR_EVER, json!({}))]));
    let mut attached = stack.lab.spawn("cli", &mut davit());
    attached.until_logged("one | up").await;
    attached.signal(Signal::SIGINT);
    assert_eq!(attached.exit().await.code(), Some(130));
    assert!(attached.log().contains("is stopped (user)"), "{}", attached.log());
    assert_eq!(run(&mut stack.cli(&["flow", "ls"])).ok().lines().count(), 4);
    stack.check_flows().await;
}
