//! The guest and a sandbox's life: its start, its sleep, a claim, and images that have next to nothing in them.

use super::{Inside, both_ways, with_sandbox};
use davit_shared::model::spec::Arch;
use davit_tests::lab::{Engine, Gateway, Lab, Node, Registry, image, run};
use davit_tests::stack::{Stack, web};
use davit_tests::{assert_mentions, text, until};
use reqwest::Method;
use serde_json::json;
use std::time::Duration;

#[tokio::test]
async fn on_start_brings_a_server_back_after_a_sleep() {
    let hooks = json!({"on_start": "echo started as $(id -un); exec httpd -f -p 8080 -h /www"});
    let spec =
        json!({"command": ["sleep", "900"], "hooks": hooks, "public": true, "idle": {"after": "2s", "action": "stop"}});
    let (stack, gateway) = with_sandbox(spec).await;
    let url = stack.until_state("a", "stopped").await["url"].take();
    assert_eq!(gateway.page(text(&url)).await, image::PAGE);
    assert_eq!(
        Inside::by_api(&stack).get("/processes/on_start/output").await.expect(200)["stdout"],
        "started as root\n"
    );

    let failed = stack.put("b", &web(json!({"hooks": {"on_start": ["nothing"]}}))).await.job_ended("failed");
    assert_mentions(&failed["error"]["message"], "hook `on_start` could not be started: cannot run \"nothing\"");
}

#[tokio::test]
async fn a_sandbox_is_not_idle_while_a_users_process_works_and_the_gateway_wakes_it() {
    let (stack, _gateway) =
        with_sandbox(json!({"idle": {"after": "2s"}, "resources": {"cpu": "1", "memory": "32Mi"}})).await;
    let way = Inside::by_gateway(&stack.api).await;
    stack.shell("a", "sleep 900 & setsid sh -c 'until [ -e /tmp/done ]; do :; done' &").await;
    let began = stack.sandbox("a").await["last_active_at"].take();
    tokio::time::sleep(Duration::from_secs(7)).await;
    let sandbox = stack.watch("a", |sandbox| sandbox["last_active_at"] != began).await;
    assert_eq!(sandbox["state"], "ready");
    stack.exec(&sandbox, "touch /tmp/done");
    stack.until_state("a", "paused").await;
    assert_eq!(way.post("/exec", json!({"command": "echo woken"})).await.expect(200)["stdout"], "woken\n");
}

#[tokio::test]
async fn a_call_that_comes_as_its_container_ends_is_told_that_it_is_not_running() {
    let (stack, _gateway) = with_sandbox(json!({"restart": "never"})).await;
    for way in both_ways(&stack).await {
        let sandbox = stack.sandbox("a").await;
        let node = stack.node_of(&sandbox);
        let init = node.inspect(text(&sandbox["container"])).await.state.unwrap().pid.unwrap();
        // Docker hears of a container's end only once all its processes are reaped, so a stopped parent delays that.
        let end_slowly = format!(
            "exec >/dev/null 2>&1; nsenter -t {init} -p sleep 900 & parent=$!
            until grep -qs \"^PPid:.$parent$\" /proc/[0-9]*/status; do sleep 0.1; done
            kill -STOP $parent; kill -KILL {init}; (sleep 1.5; kill -CONT $parent) &"
        );
        node.shell(&end_slowly).ok();
        way.post("/exec", json!({"command": ["true"]})).await.problem(409, "not_running");
        stack.until_state("a", "failed").await;
        stack.act("a", "start").await.succeeded();
    }
}

#[tokio::test]
async fn a_claims_variables_reach_all_that_is_started_afterwards_even_by_a_new_guest() {
    let stack = Stack::start().await;
    let _gateway = Gateway::start_in_dns(&stack.lab, &stack.redis).await;
    stack.api.store_secret("token", "hunter2").await;
    stack.put_template("t", &web(json!({"pool": {"min": 1}, "env": {"A": "template"}}))).await;
    stack.until_pool("t", 1).await;
    let claim = json!({"template": "t", "env": {"A": "claim"}, "secrets": {"B": "token"}});
    assert_eq!(stack.put("a", &claim).await.succeeded()["warm"], true);
    for way in both_ways(&stack).await {
        stack.run("a", json!({"command": "killall -KILL davit-guest; sleep 900"})).await.expect(200);
        let process = way.start(json!({"command": "echo $A $B", "tty": {"cols": 80, "rows": 24}})).await;
        assert_eq!(way.until_printed(&process, "\n").await["stdout"], "claim hunter2\r\n");
    }
}

#[tokio::test]
async fn the_guest_needs_no_shell_no_libc_and_no_root_user_in_the_image() {
    let stack = Stack::start().await;
    let sandbox = stack.put("a", &web(json!({"user": "10001"}))).await.succeeded();
    stack.nodes[0].cli(&["exec", "-u0", text(&sandbox["container"]), "rm", "/bin/sh", "/etc/passwd"]).ok();
    let way = Inside::by_api(&stack);
    let ran = way.post("/exec", json!({"command": ["grep", "-E", "^(Uid|CapEff)", "/proc/self/status"]})).await;
    assert_eq!(ran.expect(200)["stdout"], "Uid:\t10001\t10001\t10001\t10001\nCapEff:\t0000000000000000\n");
    way.request(Method::PUT, "/files?path=/new/f")
        .body(vec![7; 3 << 20])
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap();
    assert_eq!(way.get("/fs/stat?path=/new/f").await.expect(200)["uid"], 10001);
    let refused = way.post("/exec", json!({"command": ["true"], "session": "s"})).await.problem(422, "exec_rejected");
    assert_mentions(&refused["detail"], "no shell");
    // The container's user can neither signal the guest, nor read its key.
    assert_eq!(way.post("/exec", json!({"command": ["killall", "davit-guest"]})).await.expect(200)["exit_code"], 1);
}

#[tokio::test]
async fn on_docker_20_the_guest_works_as_a_containers_own_user() {
    let stack = Stack::with_engines(&[Engine::Docker20]).await;
    // With no INFO, a warm claim has the guest mark its member.
    ["edge", "sidecar"].iter().for_each(|user| stack.redis.call(&["ACL", "SETUSER", user, "-info"]));
    stack.put_template("t", &web(json!({"user": "nobody", "workdir": "/work", "pool": {"min": 1}}))).await;
    stack.until_pool("t", 1).await;
    let sandbox = stack.put("a", &json!({"template": "t"})).await.succeeded();
    assert_eq!(sandbox["warm"], true);
    let way = Inside::by_api(&stack);
    way.request(Method::PUT, "/files?path=/work/new/f").body("sent").send().await.unwrap().error_for_status().unwrap();
    way.post("/exec", json!({"command": "cd new", "session": "s"})).await.expect(200);
    let ran = way.post("/exec", json!({"command": "id -un; cat f", "session": "s"})).await.expect(200);
    assert_eq!(ran["stdout"], "nobody\nsent");
    let refused = way.post("/exec", json!({"command": ["true"], "user": "root"})).await.problem(422, "exec_rejected");
    assert_mentions(&refused["detail"], "Docker 24");

    // The next guest finds the member marked.
    way.post("/exec", json!({"command": "killall -KILL davit-guest; sleep 900"})).await.expect(200);
    assert_eq!(stack.shell("a", "wc -c </.davit-claimed").await, "0\n");
}

/// On a Mac the containers are in a virtual machine. Here they are in another network namespace.
#[tokio::test]
async fn davit_dev_reaches_a_guest_that_it_has_no_route_to() {
    let lab = Lab::enter();
    let (node, _registry) = tokio::join!(Node::start(&lab, "vm"), Registry::start(&lab));
    let dev = lab.spawn("dev", lab.davit(&["dev"]).env("DOCKER_HOST", node.docker_host()));
    dev.until_logged("Node `local` is healthy").await;
    let davit = |words: &[&str]| run(&mut lab.davit(words)).ok();
    davit(&["run", "--name", "a", &Registry::image("web:1")]);
    assert_eq!(davit(&["exec", "a", "echo", "through Docker"]), "through Docker\n");
    assert_eq!(davit(&["exec", "-t", "a", "echo", "and the gateway"]), "and the gateway\r\n");
    let sent = lab.write("sent", vec![7; 9 << 20]);
    davit(&["cp", "sent", "a:/tmp/"]);
    davit(&["cp", "a:/tmp/sent", "back"]);
    assert!(std::fs::read(lab.path("back")).unwrap() == std::fs::read(sent).unwrap());
    let container = node.containers().await.remove(0).id.unwrap();
    until("each pipe to end", async || !node.exec(&container, "ps").ok().contains(" pipe")).await;
}

#[tokio::test]
async fn redis_never_holds_a_command_a_file_or_their_output() {
    let (stack, _gateway) = with_sandbox(json!({})).await;
    let way = Inside::by_api(&stack);
    let exec =
        json!({"command": "echo private-command; cat", "stdin": "private-input", "env": {"A": "private-variable"}});
    assert_eq!(way.post("/exec", exec).await.expect(200)["stdout"], "private-command\nprivate-input");
    way.request(Method::PUT, "/files?path=/tmp/private-name").body("private-content").send().await.unwrap();
    assert_eq!(
        way.get("/fs/search?path=/tmp&content=private").await.expect(200)["items"][0]["text"],
        "private-content"
    );
    way.get("/fs/stat?path=/private-missing").await.problem(404, "file_not_found");
    let token = Inside::by_gateway(&stack.api).await.api.key;
    stack.put("b", &web(json!({"labels": {"mark": "stored-plainly"}}))).await.succeeded();
    until("the file to be written", async || stack.redis.append_only_log(&stack.lab).contains("stored-plainly")).await;
    let log = stack.redis.append_only_log(&stack.lab);
    assert!(log.contains("XADD") && !log.contains("private-") && !log.contains(&token));
}

#[test]
fn there_is_a_static_guest_for_each_architecture() {
    const INTERPRETER: u8 = 3;
    for (arch, machine) in [(Arch::Amd64, 62), (Arch::Arm64, 183)] {
        let elf = davit_guest_client::program(arch).unwrap();
        let mut segments = elf[usize::from(elf[32])..].chunks(56).take(elf[56].into());
        assert_eq!((&elf[..4], elf[18]), (&b"\x7fELF"[..], machine));
        assert!(segments.all(|segment| segment[..4] != [INTERPRETER, 0, 0, 0]), "{arch}");
    }
}
