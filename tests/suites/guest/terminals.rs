//! `davit shell` and `davit exec -it`, on a real terminal.

use super::{Inside, shell, with_sandbox};
use davit_tests::lab::{Gateway, Terminal};
use davit_tests::stack::web;
use davit_tests::{text, until};
use futures_util::StreamExt;
use serde_json::json;

#[tokio::test]
async fn a_shell_takes_keys_and_sizes_and_is_attached_again_when_its_connection_drops() {
    let (stack, mut gateway) = with_sandbox(json!({})).await;
    let mut terminal = Terminal::run(stack.cli(&["shell", "a"]), 100, 30);
    terminal.until_shown("# ").await;
    terminal.send("KEPT=$((6 * 7)); stty size; echo $TERM; tty\r");
    terminal.until_shown("30 100\r\nxterm-256color\r\n/dev/pts/").await;
    terminal.resize(120, 40);
    terminal.send("until [ \"$(stty size)\" = '40 120' ]; do sleep 0.1; done; sh -c 'echo $0-begun; exec sleep 900'\r");
    terminal.until_shown("sh-begun").await;
    terminal.send("\x03");
    terminal.send("echo code $?; sleep 1; echo $KEPT-meanwhile\r");
    terminal.until_shown("code 130").await;

    gateway.process.kill();
    terminal.until_shown("attaching again").await;
    let _gateway = Gateway::start_in_dns(&stack.lab, &stack.redis).await;
    assert_eq!(terminal.until_shown("42-meanwhile").await.matches("code 130").count(), 1);

    terminal.send("\r~.");
    let shown = terminal.until_shown("attaches again").await;
    assert_eq!((terminal.exit_code().await, terminal.is_raw()), (0, false));
    let process = shown.split("--attach ").nth(1).unwrap().split('`').next().unwrap();
    let mut terminal = Terminal::run(stack.cli(&["shell", "a", "--attach", process]), 80, 24);
    terminal.until_shown("42-meanwhile").await;
    terminal.send("exit $KEPT\r");
    assert_eq!(terminal.exit_code().await, 42);
}

#[tokio::test]
async fn a_replica_has_a_terminal_and_a_token_lasts_only_as_long_as_its_key() {
    let (stack, _gateway) = with_sandbox(json!({})).await;
    stack.deploy("web", &web(json!({"replicas": 2}))).await.succeeded();
    stack.in_replica("web", "replica=1", "echo second > /tmp/which").await;
    let ran = shell(
        &stack,
        "echo typed | davit exec -it --replica 1 service/web sh -c 'test -t 0 && cat /tmp/which - >/tmp/got; exit 5'",
    )
    .await;
    assert_eq!((ran.code, &*stack.in_replica("web", "replica=1", "cat /tmp/got").await), (Some(5), "second\ntyped\n"));

    let writer = stack.api.with_new_key("default", "write").await;
    let way = Inside::by_gateway(&writer).await;
    let process = way.start(json!({"command": ["sleep", "900"]})).await;
    let mut following = way.stream(&format!("{process}/output")).await;
    way.get("/terminal").await.problem(400, "not_a_websocket");
    let key = stack.api.list("/v1/keys").await.remove(0);
    stack.api.delete(&format!("/v1/keys/{}", text(&key["id"]))).await.expect(200);
    way.get("/processes").await.problem(401, "unauthorized");
    let (name, problem) = following.next().await.unwrap();
    assert_eq!((&*name, text(&problem["code"])), ("error", "unauthorized"));

    let brief = stack.api.post("/v1/sandboxes/a/connect", &json!({"ttl": "1s"})).await.expect(201);
    let way = Inside { api: davit_tests::api::Api { key: text(&brief["token"]).into(), ..way.api }, ..way };
    until("the token to expire", async || way.get("/processes").await.status == 401).await;
}
