//! Nosana's ops, groups and results have names that could not be host names.

use davit_tests::flows::{each, path};
use davit_tests::lab::{Registry, image, run};
use davit_tests::stack::{Stack, serve};
use davit_tests::text;
use serde_json::json;

#[tokio::test]
async fn an_op_keeps_any_id_that_nosana_takes_and_is_reached_by_its_host() {
    let stack = Stack::start().await;
    let (server, client) = ("Model-OCR:3B", "_Model/OCR@3B+é");
    let fetch = "wget -qO- %%ops.Model-OCR:3B.host%%:8080; echo %%ops.(first).results.a:b%%";
    let ops = json!([
        {"type": "container/run", "id": "(first)", "args": {"cmd": "echo one"}, "results": {"a:b": ".+"}},
        {
            "type": "container/run", "id": server, "args": {"cmd": serve(), "expose": image::PORT},
            "execution": {"group": "Main group"},
        },
        {
            "type": "container/run", "id": client, "args": {"cmd": fetch}, "results": {"all lines": ".+"},
            "execution": {"group": "Main group", "depends_on": [server]},
        },
    ]);
    let global = json!({"image": Registry::image("web:1")});
    let flow = stack.begin_flow(json!({"version": "0.1", "type": "container", "global": global, "ops": ops})).await;
    let seen = stack.watch_flow(&flow, |flow| !flow["steps"][2]["finished_at"].is_null()).await;
    assert_eq!(each(&seen, "id"), json!(["(first)", server, client]));
    assert_eq!(seen["steps"][2]["results"]["all lines"], json!([image::PAGE.trim(), "one"]), "{seen:#}");

    let id = text(&flow["id"]);
    assert!(run(&mut stack.cli(&["logs", &format!("flow/{id}"), "--step", client])).ok().ends_with("one\n"));
    run(&mut stack.cli(&["flow", "stop", id, "--step", server])).ok();
    stack.api.until_state(&path(&flow, ""), "succeeded").await;
}
