//! What a program written for E2B waits for before its first command has run.

use crate::{Bare, STARTS, duel};
use davit_tests::lab::{Gateway, source, tools};
use davit_tests::stack::Stack;
use davit_tests::until;
use serde_json::json;
use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::Duration;

pub async fn first_command(stack: &Stack, bare: &Bare, container: &str) -> bool {
    let _gateway = Gateway::start_in_dns(&stack.lab, &stack.redis).await;
    let image = stack.registry.push_debian("debian", json!({})).await;
    stack.put_template("base", &json!({"image": image, "user": "agent", "pool": {"min": 1}})).await;
    let mut python = stack.lab.command(tools().join("e2b-newest/bin/python"));
    python.arg(source("tests/python/e2b_bench.py")).stdin(Stdio::piped()).stdout(Stdio::piped());
    python.env("E2B_API_URL", format!("{}/e2b", stack.api.url)).env("E2B_API_KEY", &stack.api.key);
    let mut python = python.env("E2B_SANDBOX_URL", "http://connect--0.apps.test").spawn().unwrap();
    let pipes = RefCell::new((python.stdin.take().unwrap(), BufReader::new(python.stdout.take().unwrap()).lines()));
    let ask = || {
        let (input, output) = &mut *pipes.borrow_mut();
        writeln!(input).unwrap();
        output.next().unwrap().unwrap()
    };
    let rest = async || {
        stack.until_pool("base", 1).await;
        until("the sidecar to rest", async || stack.api.read("/v1/status").await["queue"]["leased"] == 0).await;
    };
    let create_and_run = async || {
        let answer = ask();
        let (seconds, sandbox) = answer.split_once(' ').unwrap();
        assert_eq!(stack.delete(sandbox).await["warm"], true);
        rest().await;
        Duration::from_secs_f64(seconds.parse().unwrap())
    };
    rest().await;
    let [ours, theirs] = duel(STARTS, create_and_run, async || bare.exec(container).await).await;
    drop(pipes);
    assert!(python.wait().unwrap().success());
    stack.delete_template("base").await;
    let ratio = ours.median / theirs.median;
    row!(
        "| E2B's SDK: create and a first command, beside Docker's exec | {ours} | {theirs} | {ratio:.2} times | at most 1 |"
    );
    ratio <= 1.0
}
