//! Calls into containers: exec here, and logs, stats, files and their CLI verbs beside it.

mod failures;
mod files;
mod logs;
mod overwrite;
mod verbs;

use data_encoding::BASE64;
use davit_tests::api::{ADMIN_KEY, Api, Reply};
use davit_tests::lab::Edge;
use davit_tests::stack::{Stack, web};
use davit_tests::{assert_mentions, text, until};
use eventsource_stream::Eventsource;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::BoxStream;
use nix::sys::signal::Signal;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

/// Each message's name and data.
type Messages = BoxStream<'static, (String, Value)>;

async fn with_sandbox() -> Stack {
    let stack = Stack::start().await;
    stack.put("a", &web(json!({}))).await.succeeded();
    stack
}

async fn open(request: RequestBuilder) -> Messages {
    let response = request.header("accept", "text/event-stream").send().await.unwrap().error_for_status().unwrap();
    let read = |message: eventsource_stream::Event| (message.event, serde_json::from_str(&message.data).unwrap());
    response.bytes_stream().eventsource().map(move |message| read(message.unwrap())).boxed()
}

fn exec_request(api: &Api, exec: Value) -> RequestBuilder {
    api.request(Method::POST, "/v1/sandboxes/a/exec").json(&exec)
}

/// All of stdout, all of stderr, and the last message.
async fn drain(mut messages: Messages) -> (String, String, (String, Value)) {
    let (mut stdout, mut stderr) = (String::new(), String::new());
    loop {
        match messages.next().await.expect("a stream has a last message") {
            (name, piece) if name == "stdout" => stdout += text(&piece["data"]),
            (name, piece) if name == "stderr" => stderr += text(&piece["data"]),
            last => return (stdout, stderr, last),
        }
    }
}

/// How many processes in sandbox `a` have these words, as its node sees them.
fn count(stack: &Stack, words: &str) -> usize {
    let container = stack.nodes[0].cli(&["ps", "-q", "--filter", "label=davit.name=a"]).ok();
    stack.nodes[0]
        .cli(&["exec", container.trim(), "busybox", "ps"])
        .ok()
        .lines()
        .filter(|line| line.contains(words))
        .count()
}

#[tokio::test]
async fn an_exec_takes_its_input_and_settings_and_gives_its_code_and_both_streams() {
    let stack = with_sandbox().await;
    let exec = json!({
        "command": "echo $(id -un) $PWD \"$A\" $N; cat >&2; exit 7",
        "env": {"A": "it's $(id)", "N": 1.5}, "workdir": "/www", "user": "nobody", "stdin": "é\n",
    });
    let ran = stack.run("a", exec).await.expect(200);
    assert_eq!([&ran["stdout"], &ran["stderr"]], ["nobody /www it's $(id) 1.5\n", "é\n"]);
    assert_eq!((&ran["exit_code"], &ran["timed_out"], &ran["lossy"]), (&json!(7), &json!(false), &json!(false)));
    assert_eq!(
        stack.run("a", json!({"command": ["echo", "$HOME;", "a b"]})).await.expect(200)["stdout"],
        "$HOME; a b\n"
    );
    assert_eq!(stack.shell("a", "cat; sleep 60 >/dev/null 2>&1 &").await, "");
    assert_eq!(count(&stack, "sleep 60"), 1);
    assert_eq!(stack.run("a", json!({"command": ["nothing"]})).await.expect(200)["exit_code"], 126);

    let mut random = fastrand::Rng::with_seed(1);
    let bytes = BASE64.encode(&std::iter::repeat_with(|| random.u8(..)).take(700_000).collect::<Vec<_>>());
    assert_eq!(
        stack.run("a", json!({"command": ["cat"], "stdin": bytes, "encoding": "base64"})).await.expect(200)["stdout"],
        bytes
    );
    assert_eq!(stack.run("a", json!({"command": ["true"], "stdin": bytes})).await.expect(200)["exit_code"], 0);
    let mangled = stack.run("a", json!({"command": r"printf 'a\377\0b'"})).await.expect(200);
    assert_eq!((&mangled["stdout"], &mangled["lossy"]), (&json!("a\u{fffd}\0b"), &json!(true)));

    let once = || {
        Reply::to(exec_request(&stack.api, json!({"command": "echo ran >> /tmp/runs"})).header("idempotency-key", "k"))
    };
    once().await.expect(200);
    once().await.problem(409, "already_run");
    assert_eq!(stack.shell("a", "cat /tmp/runs").await, "ran\n");
    until("the calls' keys to go", async || stack.redis.bytes_held_by_calls() == 0).await;
}

#[tokio::test]
async fn a_stream_is_live_and_keeps_characters_whole() {
    let stack = with_sandbox().await;
    let script =
        r"printf 'caf\303'; until [ -e /tmp/go ]; do sleep 0.05; done; printf '\251 \342'; echo oops >&2; exit 3";
    let mut messages = open(exec_request(&stack.api, json!({"command": script}))).await;
    assert_eq!(messages.next().await.unwrap(), ("stdout".into(), json!({"data": "caf"})));
    stack.shell("a", "touch /tmp/go").await;
    let (stdout, stderr, (name, ending)) = drain(messages).await;
    assert_eq!((&*stdout, &*stderr, &*name, &ending["exit_code"]), ("é \u{fffd}", "oops\n", "end", &json!(3)));

    let (lines, _, _) = drain(open(exec_request(&stack.api, json!({"command": "seq 400000"}))).await).await;
    assert!(lines.lines().map(|line| line.parse::<u32>().unwrap()).eq(1..=400_000));
}

#[tokio::test]
async fn a_time_out_kills_the_command_and_its_children_and_nothing_else() {
    let stack = with_sandbox().await;
    stack.shell("a", "sleep 500 >/dev/null 2>&1 &").await;
    let family = "trap '' TERM HUP; echo begun; sleep 901 & (setsid sleep 902 &); (env -i /bin/sleep 903 &); \
        env -i /bin/setsid /bin/sleep 904 & while :; do sleep 905 & sleep 0.05; done";
    for exec in [
        json!({"command": family}),
        json!({"command": family, "user": "nobody"}),
        json!({"command": "echo begun; su nobody -c 'sleep 906'; :"}),
        json!({"command": "echo begun; exec env -i /bin/sh -c '/bin/sleep 907; :'"}),
    ] {
        let ran = stack.run("a", davit_tests::stack::with(exec.clone(), json!({"timeout": "1s"}))).await.expect(200);
        assert_eq!(
            (&ran["timed_out"], &ran["exit_code"], &ran["stdout"]),
            (&json!(true), &json!(124), &json!("begun\n")),
            "{exec}"
        );
        assert_eq!((count(&stack, "sleep 90"), count(&stack, "sleep 500")), (0, 1), "{exec}");
    }

    stack.shell("a", "rm /bin/sh").await;
    let (_, _, (_, ending)) =
        drain(open(exec_request(&stack.api, json!({"command": ["sleep", "908"], "timeout": "500ms"}))).await).await;
    assert_eq!((&ending["timed_out"], count(&stack, "sleep 90")), (&json!(true), 0));
    assert_eq!(stack.sandbox("a").await["restarts"], 0);
}

#[tokio::test]
async fn a_health_check_that_times_out_is_killed() {
    let stack = Stack::start().await;
    // The quotes keep the shell of a passing check from being counted as a `sleep`.
    let check = json!({"exec": "test ! -e /tmp/hang || sleep '900'", "timeout": "300ms", "interval": "100ms"});
    stack.put("a", &web(json!({"health": check}))).await.succeeded();
    stack.shell("a", "touch /tmp/hang").await;
    stack.until_state("a", "unhealthy").await;
    stack.shell("a", "rm /tmp/hang").await;
    stack.until_state("a", "ready").await;
    assert_eq!(count(&stack, "sleep 900"), 0);
}

#[tokio::test]
async fn a_command_that_prints_without_end_is_cut_short_or_held_back_and_holds_nothing_else_up() {
    let stack = with_sandbox().await;
    let flood = stack.run("a", json!({"command": "yes; : endless"})).await.expect(200);
    assert_eq!(
        (text(&flood["stdout"]).len(), &flood["truncated"], &flood["exit_code"], count(&stack, "endless")),
        (1 << 20, &json!(true), &json!(137), 0)
    );
    let long = stack.run("a", json!({"command": "head -c 5000000 /dev/zero; echo done >&2"})).await.expect(200);
    assert_eq!((&long["exit_code"], &long["stderr"], &long["truncated"]), (&json!(0), &json!("done\n"), &json!(true)));

    // The command notes each megabyte that it has printed, and nobody reads them.
    let counted = "while :; do yes | head -c 1000000; echo >> /tmp/printed; done # flood";
    let mut unread = open(exec_request(&stack.api, json!({"command": counted}))).await;
    let printed = async || stack.shell("a", "sleep 1; cat /tmp/printed | wc -l").await;
    until("it to be held back", async || printed().await == printed().await).await;
    let held = stack.redis.bytes_held_by_calls();
    assert!((100_000..512 * 1024).contains(&held), "{held}");
    stack.put("b", &web(json!({}))).await.succeeded();
    // The sleep is longer than the call's lease.
    let before = stack.shell("a", "sleep 11; cat /tmp/printed | wc -l").await;
    let mut read = 0;
    while read < (before.trim().parse::<usize>().unwrap() + 1) * 1_000_000 {
        read += text(&unread.next().await.unwrap().1["data"]).len();
    }

    drop(unread);
    until("it to be killed", async || count(&stack, "# flood") == 0 && stack.redis.bytes_held_by_calls() == 0).await;
}

#[tokio::test]
async fn an_exec_ends_with_its_client_and_with_its_sidecar_and_never_runs_again() {
    let mut stack = with_sandbox().await;
    let native = Edge::native(&stack.lab, &stack.redis, &[]).await;
    let waiting = [&stack.api, &native.api]
        .map(|api| tokio::spawn(Reply::to(exec_request(api, json!({"command": ["sleep", "900"]})))));
    until("both to run", async || count(&stack, "sleep 900") == 2).await;
    waiting.iter().for_each(|client| client.abort());
    until("both to be killed", async || count(&stack, "sleep 900") == 0 && stack.redis.bytes_held_by_calls() == 0)
        .await;

    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let mut messages = open(exec_request(
            &stack.api,
            json!({"command": "echo ran >> /tmp/runs; echo up; exec env -i /bin/sleep 901"}),
        ))
        .await;
        messages.next().await;
        let buffered = exec_request(&stack.api, json!({"command": ["sleep", "901"]})).send().await.unwrap();
        stack.sidecar.signal(signal);
        stack.sidecar.exit().await;
        stack.sidecar = stack.another_sidecar(&[]);
        let (_, _, (name, problem)) = drain(messages).await;
        assert_eq!((&*name, text(&problem["code"])), ("error", "sidecar_lost"));
        let lost: Value = buffered.json().await.unwrap();
        assert_eq!((&lost["error"]["code"], &lost["exit_code"]), (&json!("sidecar_lost"), &json!(null)));
        until("it to be killed", async || count(&stack, "sleep 901") == 0 && stack.redis.bytes_held_by_calls() == 0)
            .await;
    }
    assert_eq!(stack.shell("a", "cat /tmp/runs").await, "ran\nran\n");
    stack.sidecar.terminate();
}

#[tokio::test]
async fn calls_wait_neither_for_provisioning_nor_for_each_other() {
    let stack = Stack::with_nodes(&[json!({})], &[("DAVIT_CONCURRENCY", "1")]).await;
    stack.put("a", &web(json!({"resources": {"memory": "256Mi"}}))).await.succeeded();
    let image = stack.registry.push("slow", "1").await;
    stack.registry.process.signal(Signal::SIGSTOP);
    stack.submit("b", &web(json!({"image": image}))).await;
    stack.watch("b", |sandbox| sandbox["job"]["phase"] == "pull").await;

    // No exec can end until all have begun.
    let meet = "touch /tmp/here.$$; until [ $(ls /tmp | wc -l) = 30 ]; do sleep 0.5; done; echo met";
    let streamed = (0..15).map(async |_| drain(open(exec_request(&stack.api, json!({"command": meet}))).await).await.0);
    let (streamed, buffered) = tokio::join!(join_all(streamed), join_all((0..15).map(|_| stack.shell("a", meet))));
    assert!(streamed.iter().chain(&buffered).all(|said| said == "met\n"));
    assert_eq!(stack.sandbox("b").await["job"]["phase"], "pull");
}

#[tokio::test]
async fn calls_share_one_budget_of_which_a_tenant_may_take_half() {
    let stack = with_sandbox().await;
    let settings = [("REDIS_URL", &*stack.redis.url()), ("DAVIT_ADMIN_KEY", ADMIN_KEY), ("DAVIT_STREAM_BUDGET", "2Mi")];
    let Edge { api, .. } = &Edge::worker_with(&stack.lab, &settings, None).await;
    let tenant = api.tenant("acme", json!({})).await;
    tenant.put("/v1/sandboxes/a?wait=60s", &web(json!({}))).await.succeeded();
    let follow = |api: &Api| api.request(Method::GET, "/v1/sandboxes/a/logs?follow=true");
    let mut held = Vec::new();
    for api in [&tenant, api] {
        held.extend([open(follow(api)).await, open(follow(api)).await]);
        let refused = Reply::to(exec_request(api, json!({"command": "true"}))).await;
        assert_eq!(refused.headers["retry-after"], "1");
        refused.problem(429, "stream_budget");
    }
    drop(held);
    until("the budget to be free", async || {
        Reply::to(exec_request(&tenant, json!({"command": "true"}))).await.status == 200
    })
    .await;
}

#[tokio::test]
async fn an_exec_that_cannot_run_says_why() {
    let mut stack = with_sandbox().await;
    for (exec, path) in [
        (json!({}), "command"),
        (json!({"command": []}), "command"),
        (json!({"command": "true", "timeout": 5}), "timeout"),
        (json!({"command": "true", "workdir": "tmp"}), "workdir"),
        (json!({"command": "true", "env": {"A=B": "1"}}), "env.A=B"),
        (json!({"command": "true", "stdin": "?", "encoding": "base64"}), "stdin"),
        (json!({"command": ["x".repeat(100_000), "y".repeat(100_000)]}), "command"),
        (json!({"command": "true", "tty": true}), "tty"),
    ] {
        assert_eq!(stack.run("a", exec).await.problem(422, "invalid_spec")["errors"][0]["path"], path);
    }
    let exec = json!({"command": "true"});
    stack.run("nobody", exec.clone()).await.problem(404, "not_found");
    for (action, advice) in [("pause", "is paused; resume it first"), ("stop", "is stopped; start it first")] {
        stack.act("a", action).await.succeeded();
        assert_mentions(&stack.run("a", exec.clone()).await.problem(409, "not_running")["detail"], advice);
    }
    stack.act("a", "start").await.succeeded();

    let running = open(exec_request(&stack.api, json!({"command": ["sleep", "900"]}))).await;
    stack.act("a", "restart").await.succeeded();
    assert_eq!(drain(running).await.2.1["exit_code"], 137);

    stack.nodes[0].cut_power().await;
    stack.run("a", exec.clone()).await.problem(502, "node_unreachable");
    stack.sidecar.terminate();
    stack.run("a", exec).await.problem(503, "no_sidecar");
}
