//! A sandbox that turns on its own guest harms only itself.

use super::{Inside, both_ways, with_sandbox};
use davit_tests::stack::web;
use davit_tests::{assert_mentions, text, until};
use serde_json::json;

#[tokio::test]
async fn a_guest_that_is_killed_stopped_or_replaced_is_started_again() {
    let (stack, _gateway) = with_sandbox(json!({})).await;
    for way in both_ways(&stack).await {
        let process = way.start(json!({"command": ["sleep", "900"]})).await;
        let replace = "rm /.davit-guest; mkdir /.davit-guest; killall -KILL davit-guest; exec sleep 901";
        let killed = way.post("/exec", json!({"command": replace})).await.expect(200);
        assert_eq!(killed["exit_code"], 137);
        assert_mentions(&killed["hint"], "guest");
        way.get(&process).await.problem(404, "process_not_found");
        assert_eq!(stack.shell("a", "ps | grep -c ' sleep 90[1]'; ls -a / | grep -c davit-guest").await, "0\n1\n");
        stack.shell("a", "rm -r /.davit-guest; touch /.davit-guest").await;
    }
    // A guest that was only stopped keeps its processes.
    let way = Inside::by_api(&stack);
    let process = way.start(json!({"command": ["sleep", "900"]})).await;
    stack.exec(&stack.sandbox("a").await, "killall -STOP davit-guest");
    assert_eq!(way.get(&process).await.expect(200)["state"], "running");
}

#[tokio::test]
async fn a_program_on_the_guests_port_is_told_nothing_and_its_flood_holds_up_no_neighbour() {
    let (stack, _gateway) = with_sandbox(json!({})).await;
    let [_, direct] = both_ways(&stack).await;
    stack.put("b", &web(json!({}))).await.succeeded();
    let sandbox = stack.sandbox("a").await;
    let impostor =
        "killall -KILL davit-guest; sleep 0.2; nc -ll -p 61984 -e sh -c 'yes & cat >> /tmp/heard' >/dev/null 2>&1 &";
    stack.exec(&sandbox, impostor);
    until("it to listen", async || stack.exec(&sandbox, "netstat -ltn").contains(":61984")).await;
    for way in [Inside::by_api(&stack), direct] {
        let (refused, neighbour) =
            tokio::join!(way.post("/exec", json!({"command": "echo private"})), stack.shell("b", "echo well"));
        assert_mentions(&refused.problem(502, "guest_unavailable")["detail"], "61984");
        assert_eq!(neighbour, "well\n");
    }
    // Docker would write the file, and follow any link that the sandbox had planted.
    let upload = Inside::by_api(&stack).request(reqwest::Method::PUT, "/files?path=/file").body("private");
    davit_tests::api::Reply::to(upload).await.problem(502, "guest_unavailable");
    assert_eq!(stack.exec(&sandbox, "grep -c davit /tmp/heard >/dev/null && grep -c private /tmp/heard || :"), "0\n");
    stack.exec(&sandbox, "killall nc");
    assert_eq!(stack.shell("a", "echo back").await, "back\n");
}

#[tokio::test]
async fn nothing_without_the_key_gets_an_answer_and_no_other_sandbox_reaches_the_port() {
    let (stack, _gateway) = with_sandbox(json!({})).await;
    stack.put("b", &web(json!({}))).await.succeeded();
    let process = Inside::by_api(&stack).start(json!({"command": ["sleep", "900"]})).await;
    let flood = r"for i in $(seq 100); do (printf 'davit\0\0\1'; head -c 300000 /dev/urandom) | nc 127.0.0.1 61984 | wc -c; done | sort -un | tail -n 1";
    // The handshake's answer is 56 bytes.
    assert_eq!(stack.shell("a", flood).await, "56\n");
    assert_eq!(Inside::by_api(&stack).get(&process).await.expect(200)["state"], "running");

    let address = stack.shell("a", "hostname -i").await;
    let knock = format!(r"(printf 'davit\0\0\1%016d' 0; sleep 1) | nc -w 2 {} 61984 | wc -c", address.trim());
    let answers = ["a", "b"]
        .map(async |name| text(&stack.run(name, json!({"command": knock})).await.expect(200)["stdout"]).to_owned());
    assert_eq!(futures_util::future::join_all(answers).await, ["56\n", "0\n"]);
}
