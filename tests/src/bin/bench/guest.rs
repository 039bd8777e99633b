//! The guest: commands beside Docker's exec, and a terminal and a large file beside plain SSH.

use crate::{Bare, CALLS, STARTS, duel, timed};
use davit_tests::lab::{Gateway, run};
use davit_tests::stack::{Stack, web};
use davit_tests::{text, until};
use serde_json::json;
use std::cell::RefCell;
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const EXEC_SPEED_UP: f64 = 5.0;
const CLAIM_SPEED_UP: f64 = 3.0;
const ECHO_MS: f64 = 2.0;
const SHARE_OF_SCP: f64 = 0.8;
const IDLE_MIB: f64 = 3.0;
const TRANSFERS: usize = 7;
const FILE_MIB: usize = 256;
/// A person types no faster than this.
const BETWEEN_KEYS: Duration = Duration::from_millis(20);

pub async fn beside_docker_and_ssh(stack: &Stack, bare: &Bare, container: &str) -> bool {
    let _gateway = Gateway::start_in_dns(&stack.lab, &stack.redis).await;
    commands(stack, bare, container).await & memory(stack).await & echo(stack).await & transfers(stack).await
}

async fn exec(stack: &Stack, name: &str) -> Duration {
    let (reply, took) = timed(stack.run(name, json!({"command": ["true"]}))).await;
    assert_eq!(reply.expect(200)["exit_code"], 0);
    took
}

async fn commands(stack: &Stack, bare: &Bare, container: &str) -> bool {
    stack.put_template("web", &web(json!({"pool": {"min": 1}}))).await;
    let rest = async || {
        stack.until_pool("web", 1).await;
        until("the sidecar to rest", async || stack.api.read("/v1/status").await["queue"]["leased"] == 0).await;
    };
    let claim = async || {
        let (claimed, took) = timed(stack.put("bench", &json!({"template": "web"}))).await;
        let took = took + exec(stack, "bench").await;
        assert_eq!(claimed.succeeded()["warm"], true);
        stack.delete("bench").await;
        rest().await;
        took
    };
    rest().await;
    let claims = duel(STARTS, claim, async || bare.exec(container).await).await;
    stack.delete_template("web").await;
    let execs = duel(CALLS, async || exec(stack, "a").await, async || bare.exec(container).await).await;
    let rows = [
        ("Exec of `true`, beside Docker", execs, EXEC_SPEED_UP),
        ("Warm claim and its first command, beside Docker's exec", claims, CLAIM_SPEED_UP),
    ];
    rows.into_iter().fold(true, |met, (name, [ours, theirs], target)| {
        let speed_up = theirs.median / ours.median;
        row!("| {name} | {ours} | {theirs} | {speed_up:.1} times faster | at least {target} |");
        met && speed_up >= target
    })
}

/// The guest has by now run some hundreds of commands.
async fn memory(stack: &Stack) -> bool {
    let sandbox = stack.sandbox("a").await;
    let rollup =
        stack.node_of(&sandbox).exec(text(&sandbox["container"]), "cat /proc/$(pidof davit-guest)/smaps_rollup").ok();
    let private = rollup.lines().filter(|line| line.starts_with("Private_"));
    let mib = private.map(|line| line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap()).sum::<f64>() / 1024.0;
    row!("| An idle guest's private memory | {mib:.1} MiB | | | at most {IDLE_MIB} |");
    mib <= IDLE_MIB
}

/// `ssh` or `scp`, with what it needs to log in to the node.
fn openssh(stack: &Stack, program: &str) -> Command {
    let mut command = stack.lab.command(program);
    command.args(["-F/dev/null", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-oLogLevel=error"]);
    command.arg("-i").arg(stack.lab.ssh_key());
    command
}

/// A program that shows what a terminal at its other end echoes.
struct Echo(RefCell<Child>);

impl Echo {
    fn of(command: &mut Command) -> Self {
        Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap().into())
    }

    fn key(&self) -> Duration {
        std::thread::sleep(BETWEEN_KEYS);
        let (child, mut echoed, began) = (&mut *self.0.borrow_mut(), [0], Instant::now());
        child.stdin.as_mut().unwrap().write_all(b"x").unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut echoed).unwrap();
        assert_eq!(&echoed, b"x");
        began.elapsed()
    }
}

impl Drop for Echo {
    fn drop(&mut self) {
        let _ = self.0.get_mut().kill().and_then(|()| self.0.get_mut().wait());
    }
}

async fn echo(stack: &Stack) -> bool {
    let davit = Echo::of(&mut stack.cli(&["exec", "-it", "a", "cat"]));
    let ssh = Echo::of(openssh(stack, "ssh").args(["-tt", &format!("root@{}", stack.nodes[0].address), "cat"]));
    let [ours, theirs] = duel(CALLS, async || davit.key(), async || ssh.key()).await;
    let more = ours.median - theirs.median;
    row!("| A keystroke's echo, beside SSH | {ours} | {theirs} | {more:+.2} ms | at most +{ECHO_MS} ms |");
    more <= ECHO_MS
}

async fn transfers(stack: &Stack) -> bool {
    stack.put("files", &web(json!({"resources": {"memory": "1Gi"}}))).await.succeeded();
    let mut noise = vec![0; FILE_MIB << 20];
    fastrand::fill(&mut noise);
    stack.lab.write("sent", noise);
    let on_node = format!("root@{}:{}", stack.nodes[0].address, stack.lab.path("on-node").display());
    let time = async |command: &mut Command| timed(async { run(command).ok() }).await.1;
    let mut met = true;
    for (name, ours, theirs) in [
        ("Upload", ["sent", "files:/copy"], ["sent", &on_node]),
        ("Download", ["files:/copy", "back"], [&on_node, "back"]),
    ] {
        let davit = async || time(stack.cli(&["cp"]).args(ours)).await;
        let [ours, theirs] =
            duel(TRANSFERS, davit, async || time(openssh(stack, "scp").arg("-O").args(theirs)).await).await;
        let share = theirs.median / ours.median;
        row!(
            "| {name} through the gateway, beside `scp` | {ours} | {theirs} | {share:.2} of its speed | at least {SHARE_OF_SCP} |"
        );
        met &= share >= SHARE_OF_SCP;
    }
    run(stack.lab.command("sh").args(["-ec", "cmp sent back; rm sent back on-node"])).ok();
    stack.delete("files").await;
    met
}
