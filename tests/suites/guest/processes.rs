//! The processes that outlive their clients.

use super::{Inside, both_ways, shell, with_sandbox};
use davit_tests::api::Reply;
use davit_tests::{assert_mentions, text, until};
use futures_util::StreamExt;
use reqwest::Method;
use serde_json::json;

#[tokio::test]
async fn a_process_takes_input_and_signals_and_gives_its_output_from_any_offset() {
    let (stack, _gateway) = with_sandbox(json!({})).await;
    for way in both_ways(&stack).await {
        let script =
            "echo $(id -un) $PWD $A; trap 'echo caught >&2' USR1; until read line; do :; done; echo $line; cat; exit 3";
        let spec = json!({"command": script, "stdin": true, "user": "nobody", "workdir": "/www", "env": {"A": "é"}});
        let process = way.start(spec).await;
        let first = way.until_printed(&process, "\n").await;
        assert_eq!(
            (&first["stdout"], &first["offset"], &first["exit_code"]),
            (&json!("nobody /www é\n"), &json!(15), &json!(null))
        );
        assert_eq!(way.get("/processes").await.expect(200)["items"][0]["state"], "running");

        let mut rest = way.stream(&format!("{process}/output?offset=15")).await;
        way.post(&format!("{process}/signal"), json!({"signal": "usr1"})).await.expect(200);
        assert_eq!(rest.next().await.unwrap(), ("stderr".into(), json!({"data": "caught\n", "offset": 22})));
        way.write(&process, "one\n").await;
        assert_eq!(rest.next().await.unwrap(), ("stdout".into(), json!({"data": "one\n", "offset": 26})));
        // A read that ends inside a character leaves it for the next.
        way.post(&format!("{process}/input"), json!({"data": "YcM=", "encoding": "base64"})).await.expect(200);
        assert_eq!(rest.next().await.unwrap().1, json!({"data": "a", "offset": 27}));
        assert_eq!(way.get(&format!("{process}/output?offset=26")).await.expect(200)["offset"], 27);
        way.post(&format!("{process}/input"), json!({"data": "qQ==", "encoding": "base64", "close": true}))
            .await
            .expect(200);
        assert_eq!(rest.next().await.unwrap().1, json!({"data": "é", "offset": 29}));
        let (name, ending) = rest.next().await.unwrap();
        assert_eq!((&*name, &ending["exit_code"]), ("end", &json!(3)));

        way.post(&format!("{process}/input"), json!({"data": "late"})).await.problem(409, "process_ended");
        way.post(&format!("{process}/signal"), json!({"signal": 15})).await.problem(409, "process_ended");
        way.get(&format!("{process}/output?offset=30")).await.problem(400, "invalid_parameter");
        assert_eq!(way.delete(&process).await.expect(200)["exit_code"], 3);
        way.get(&process).await.problem(404, "process_not_found");
    }
}

#[tokio::test]
async fn a_process_ends_at_its_time_out_or_when_it_is_killed_and_its_children_with_it() {
    let (stack, _gateway) = with_sandbox(json!({})).await;
    let (way, family) = (Inside::by_api(&stack), "(setsid sleep 901 &); echo up; sleep 902; :");
    let sleepers = async || stack.shell("a", "ps | grep -c ' sleep 90[12]$' || :").await;
    let timed = way.start(json!({"command": family, "timeout": "1s"})).await;
    let ended = way.until_exited(&timed).await;
    assert_eq!((&ended["exit_code"], &ended["timed_out"], &*sleepers().await), (&json!(124), &json!(true), "0\n"));

    let id = shell(&stack, &format!("davit process start a sh -c '{family}'")).await.ok();
    until("both to run", async || sleepers().await == "2\n").await;
    let listed = shell(&stack, &format!("davit process ls a; davit process logs a {id}")).await.ok();
    assert!(listed.contains("running") && listed.contains("timed out") && listed.ends_with("\nup\n"), "{listed}");
    shell(&stack, &format!("davit process kill a {id}")).await.ok();
    assert_eq!(sleepers().await, "0\n");

    let signalled = "id=$(davit process start a sh -c 'sleep 903; :'); davit process kill -s TERM a $id; davit process logs -f a $id";
    assert_eq!(shell(&stack, signalled).await.code, Some(143));
    let hog = way.start(json!({"command": "awk 'BEGIN { s = \"x\"; while (1) s = s s }'"})).await;
    assert_eq!(way.until_exited(&hog).await["oom_killed"], true);
}

#[tokio::test]
async fn output_is_bounded_and_marks_a_gap_and_a_client_that_follows_misses_nothing() {
    let (stack, _gateway) = with_sandbox(json!({})).await;
    for way in both_ways(&stack).await {
        let counter = way.start(json!({"command": "read go; seq 500000", "stdin": true})).await;
        let mut following = way.stream(&format!("{counter}/output")).await;
        way.write(&counter, "\n").await;
        let mut all = String::new();
        while let Some((name, piece)) = following.next().await.filter(|(name, _)| name != "end") {
            assert_eq!(name, "stdout");
            all += text(&piece["data"]);
        }
        assert!(all.lines().map(|line| line.parse::<u32>().unwrap()).eq(1..=500_000));

        let kept = way.get(&format!("{counter}/output")).await.expect(200);
        assert_eq!((&kept["gap"], &kept["offset"]), (&json!(true), &json!(all.len())));
        assert!(text(&kept["stdout"]) == &all[all.len() - (1 << 20)..]);
        let first = way.stream(&format!("{counter}/output")).await.next().await.unwrap();
        assert_eq!(first, ("gap".into(), json!({"offset": all.len() - (1 << 20)})));
    }

    // The container has 32 MiB, which the guest shares. A client that reads nothing does not hold the process up.
    let way = Inside::by_api(&stack);
    let endless = way.start(json!({"command": ["yes"]})).await;
    let _unread = way.stream(&format!("{endless}/output")).await;
    until("200 MB", async || way.get(&endless).await.expect(200)["offset"].as_u64().unwrap() > 200_000_000).await;
    assert_eq!(way.get(&format!("{endless}/output")).await.expect(200)["gap"], true);
}

#[tokio::test]
async fn a_server_that_an_exec_leaves_behind_can_go_on_printing() {
    let (stack, _gateway) = with_sandbox(json!({})).await;
    let server =
        "echo started; while :; do head -c 100000 /dev/zero >&2 || exit; echo >> /tmp/rounds; sleep 0.3; done &";
    assert_eq!(stack.shell("a", server).await, "started\n");
    until("it to go on", async || stack.shell("a", "cat /tmp/rounds | wc -l").await.trim().parse::<u32>().unwrap() > 5)
        .await;
}

#[tokio::test]
async fn a_request_about_a_process_that_cannot_be_met_says_why() {
    let (stack, _gateway) = with_sandbox(json!({})).await;
    let way = Inside::by_api(&stack);
    let process = way.start(json!({"command": ["sleep", "900"]})).await;
    for (path, body, field) in [
        ("/processes".to_owned(), json!({}), "command"),
        ("/processes".into(), json!({"command": "true", "stdin": "text"}), "stdin"),
        ("/processes".into(), json!({"tty": {"cols": 0, "rows": 1}}), "tty.cols"),
        ("/processes".into(), json!({"tty": true}), "tty"),
        (format!("{process}/input"), json!({}), "data"),
        (format!("{process}/signal"), json!({"signal": "TREM"}), "signal"),
        (format!("{process}/resize"), json!({"cols": 80}), "rows"),
    ] {
        assert_eq!(way.post(&path, body).await.problem(422, "invalid_spec")["errors"][0]["path"], field);
    }
    let missing = way.post("/processes", json!({"command": ["nothing"]})).await.problem(422, "exec_rejected");
    assert_mentions(&missing["detail"], "executable file not found");
    way.post(&format!("{process}/input"), json!({"data": "x"})).await.problem(409, "input_closed");
    way.post(&format!("{process}/resize"), json!({"cols": 1, "rows": 1})).await.problem(409, "no_terminal");

    let once = || {
        Reply::to(
            way.request(Method::POST, "/processes").header("idempotency-key", "k").json(&json!({"command": "true"})),
        )
    };
    assert_eq!(once().await.expect(201)["pid"], once().await.expect(201)["pid"]);
    let reader = stack.api.with_new_key("default", "read").await;
    for path in ["processes", "fs/list?path=/", "ports"] {
        reader.get(&format!("/v1/sandboxes/a/{path}")).await.problem(403, "forbidden");
    }
    reader.call("/v1/sandboxes/a/connect").await.problem(403, "forbidden");
}
