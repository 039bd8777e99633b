//! The CLI and `davit dev`, used as the README describes.

mod causes;
mod changes;
mod cron;
mod manifests;
mod settings;

use davit_tests::api::ADMIN_KEY;
use davit_tests::lab::{Lab, Node, Registry, davit_binary, image, run};
use davit_tests::stack::Stack;
use davit_tests::text;
use nix::sys::signal::Signal;
use serde_json::Value;

fn example() -> String {
    include_str!("../../examples/sandbox.yaml").replace("busybox:stable", &Registry::image("web:1"))
}

#[tokio::test]
async fn dev_needs_no_settings_and_keeps_its_state_across_a_stop_and_a_kill() {
    let lab = Lab::enter();
    let (node, _registry) = tokio::join!(Node::start(&lab, "laptop"), Registry::start(&lab));
    let davit = |arguments: &[&str]| run(&mut node.in_its_network(&lab.davit(arguments)));
    let dev = async || {
        let mut command = lab.command("unshare");
        // `davit dev` runs in a process namespace, so that its Redis ends with the lab whatever happens.
        command.args([
            "--pid",
            "--fork",
            "--kill-child",
            "bash",
            "-c",
            "\"$0\" dev; echo exited $?; exec sleep infinity",
        ]);
        let command = command.arg(davit_binary()).env("DOCKER_HOST", node.docker_host());
        let dev = lab.spawn("dev", &mut node.in_its_network(command));
        dev.until_logged("Node `local` is healthy").await;
        dev
    };
    assert!(davit(&["ps"]).failed().contains("davit dev"));

    let first = dev().await;
    lab.write("hello.yaml", example());
    let applied = davit(&["apply", "-f", "hello.yaml"]).ok();
    let address = applied.trim().rsplit(' ').next().unwrap();
    assert!(applied.starts_with("sandbox/hello is ready on node local, port 8080 at 127.0.0.1:"), "{applied}");
    assert_eq!(node.shell(&format!("curl -fsS http://{address}/")).ok(), "Hello from Davit\n");
    let minted: Value = serde_json::from_str(&davit(&["token", "create", "hello", "--json"]).ok()).unwrap();
    let (host, target) = text(&minted["url"]).strip_prefix("http://").unwrap().split_once('/').unwrap();
    let fetch = format!("curl -fsSL --header 'Host: {host}' 'http://127.0.0.1:7481/{target}'");
    assert!(host.ends_with(".localhost:7481") && node.shell(&fetch).ok() == "Hello from Davit\n");
    assert!(davit(&["dev"]).failed().contains("another `davit dev`"));

    first.signal_descendant(2, Signal::SIGINT);
    first.until_logged("exited 0").await;
    assert!(davit(&["ps"]).failed().contains("cannot reach"));
    let second = dev().await;
    assert!(davit(&["ps"]).ok().contains(address));
    second.signal_descendant(2, Signal::SIGKILL);
    second.until_logged("exited 137").await;
    let _third = dev().await;
    assert_eq!(davit(&["rm", "hello"]).ok(), "sandbox/hello is deleted\n");
    assert!(node.containers().await.is_empty());
}

#[tokio::test]
async fn the_verbs_drive_a_deployment_and_exit_non_zero_on_failure() {
    let stack = Stack::without_adding(1, &[]).await;
    let davit = |line: &str| run(&mut stack.cli(&line.split(' ').collect::<Vec<_>>()));
    assert!(davit("status").ok().contains("davit node add"));
    let address = &stack.nodes[0].address;
    assert_eq!(
        davit(&format!("node add n1 root@{address}:22 --slots 3 --private-address {address}")).ok(),
        "node/n1 is healthy\n"
    );

    stack.lab.write("bad.yaml", format!("{}---\nkind: sandbox\nimage: a\nports: [0]\n", example()));
    for verb in ["validate", "apply"] {
        assert!(davit(&format!("{verb} -f bad.yaml")).failed().starts_with("bad.yaml:14:9: ports[0]:"));
    }
    stack.lab.write("good.yaml", format!("{}labels: {{team: a}}\n", example()));
    assert_eq!(davit("validate -f good.yaml").ok(), "sandbox/hello is valid\n");
    assert_eq!(davit("apply -f good.yaml --dry-run").ok(), "sandbox/hello would be created\n");
    assert_eq!(davit("ps --json").ok(), "[]\n");
    davit("apply -f good.yaml").ok();
    assert!(davit("node ls").ok().contains("1/3"));
    assert_eq!((davit("ps -l team=a").ok().lines().count(), davit("ps -l team=b").ok().lines().count()), (2, 1));
    assert!(davit("get hello").ok().contains(&format!("port={}", image::PORT)));
    assert_eq!(davit("stop hello").ok(), "sandbox/hello is stopped\n");
    davit("start hello").ok();

    stack.lab.write(
        "crash.yaml",
        example()
            .replace("name: hello", "name: crash")
            .replace("command: ", "command: printf 'oops\\033[2J'; exit 4; "),
    );
    let crashed = davit("apply -f crash.yaml").failed();
    assert!(
        crashed.contains("exited with code 4") && crashed.contains("| oops") && !crashed.contains('\u{1b}'),
        "{crashed}"
    );
    let crash: Value = serde_json::from_str(&davit("get sandbox/crash --json").ok()).unwrap();
    let job = text(&crash["job"]["id"]);
    assert!(davit("job ls --state failed").ok().contains(job));
    assert!(davit(&format!("job retry {job}")).failed().contains("exited with code 4"));
    assert!(davit(&format!("job cancel {job}")).failed().contains("job_ended"));

    assert!(davit("rm nothing hello crash").failed().contains("there is no sandbox `nothing`"));
    assert_eq!(davit("rm node n1").ok(), "node/n1 is deleted\n");
    stack.check().await;
}

#[tokio::test]
async fn secrets_webhooks_schedules_events_and_drains_have_verbs() {
    let stack = Stack::start().await;
    let command = |line: &str| {
        let mut command = stack.lab.command("sh");
        command.args(["-c", &line.replace("davit ", "\"$0\" ")]).arg(davit_binary());
        command.env("DAVIT_URL", &stack.api.url).env("DAVIT_KEY", ADMIN_KEY);
        command
    };
    let shell = |line: &str| run(&mut command(line));
    let following =
        stack.lab.spawn("events", &mut command("exec davit events -f --type 'schedule.*' --type node.healthy"));
    following.until_logged("node.healthy").await;

    assert_eq!(shell("echo one | davit secret set token").ok(), "secret/token is at version 1\n");
    let manifest = format!(
        "kind: webhook\nname: app\nurl: http://10.0.0.1/hook\nsecret: key\nevents: [sandbox.ready]\n---\n\
         kind: secret\nname: key\nvalue: whsec_aHVudGVyMg==\n---\n\
         kind: schedule\nname: nightly\ncron: '@daily'\nrun:\n  sandbox: {{image: '{}', secrets: {{T: token}}}}\n",
        Registry::image("web:1")
    );
    stack.lab.write("all.yaml", manifest);
    assert!(
        !shell(
            "davit validate --json -f all.yaml && davit apply --dry-run -f all.yaml && davit apply --json -f all.yaml"
        )
        .ok()
        .contains("aHVudGVyMg")
    );
    assert_eq!(shell("davit schedule pause nightly").ok(), "schedule/nightly is paused\n");
    let ran = shell("davit schedule run nightly").ok();
    let name = ran.split(['/', ' ']).nth(1).unwrap();
    assert_eq!(stack.exec(&stack.sandbox(name).await, "printf %s \"$T\""), "one");
    following.until_logged("schedule.fired").await;
    assert!(shell("davit schedule resume nightly && davit schedule ls").ok().contains("fired"));
    assert!(shell(&format!("davit events {name}")).ok().contains("sandbox.ready"));

    let refused = stack.api.watch("/v1/deliveries?state=failed", |page| page["items"][0].is_object()).await;
    assert!(shell("davit webhook deliveries --resource webhook/app").ok().contains("DAVIT_WEBHOOK_ALLOW"));
    shell(&format!("davit webhook replay {}", text(&refused["items"][0]["id"]))).ok();
    assert_eq!(shell("davit node cordon n1").ok(), "node/n1 is healthy and cordoned\n");
    assert!(shell("davit node drain n1 --timeout 2s").failed().contains("1 left"));
    shell(&format!("davit rm {name} && davit node uncordon n1 && davit webhook rm app && davit schedule rm nightly && davit secret rm key")).ok();
    assert_eq!(shell("davit secret ls").ok().lines().count(), 2);
    stack.check().await;
}

#[tokio::test]
async fn a_terminal_gets_a_spinner_and_a_table_that_fits_and_a_pipe_gets_plain_lines() {
    let stack = Stack::start().await;
    let shell = |line: &str, on_terminal: bool| {
        let (cli, line) = (stack.cli(&[]), format!("stty cols 50 rows 20; {} {line}", davit_binary().display()));
        let mut command = stack.lab.command(if on_terminal { "script" } else { "sh" });
        command.envs(cli.get_envs().map(|(name, value)| (name, value.unwrap()))).env("TERM", "xterm");
        let ran = run(command.args([if on_terminal { "-qec" } else { "-c" }, &line, "/dev/null"]));
        format!("{}{}", ran.stderr.clone(), ran.ok())
    };
    let create = |name: &str| format!("run --name {name} {}", Registry::image("web:1"));
    let (drawn, piped) = (shell(&create("a"), true), shell(&create("b"), false));
    assert!(
        drawn.contains("\x1b[2K") && !drawn.contains("sandbox/a: pull") && drawn.contains("a is ready"),
        "{drawn:?}"
    );
    assert!(piped.contains("sandbox/b: pull\n") && !piped.contains('\x1b'), "{piped:?}");
    let (drawn, piped) = (shell("status", true), shell("status", false));
    let widest =
        |text: &str| text.lines().map(|line| line.replace("\x1b[1m", "").replace("\x1b[0m", "").len()).max().unwrap();
    assert!(widest(&drawn) <= 50 && widest(&piped) > 50, "{drawn}{piped}");
    assert!(shell("ps", true).starts_with("\x1b[1mNAME"));

    let complete = "source <($0 completions bash); COMP_WORDS=(davit node dr); COMP_CWORD=2; _davit davit dr node; echo $COMPREPLY";
    assert_eq!(run(stack.lab.command("bash").args(["-c", complete]).arg(davit_binary())).ok(), "drain\n");
}
