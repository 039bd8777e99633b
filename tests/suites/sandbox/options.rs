//! What ordinary images need of their containers: shared memory, open files, PID 1, `sudo` and a working folder.

use davit_tests::flows::step;
use davit_tests::lab::run;
use davit_tests::stack::{Stack, serve, web};
use davit_tests::{assert_mentions, text};
use serde_json::json;

#[tokio::test]
async fn shared_memory_follows_the_memory_limit() {
    let stack = Stack::start().await;
    stack.put("a", &web(json!({"resources": {"memory": "32Mi", "memory_max": "256Mi"}}))).await.succeeded();
    let fill = "head -c 104857600 /dev/zero > /dev/shm/a && df -Pm /dev/shm | awk 'NR == 2 { print $2, $3 }'";
    assert_eq!(stack.shell("a", fill).await, "256 100\n");
}

#[tokio::test]
async fn containers_and_the_sidecar_may_open_as_many_files_as_their_host_allows() {
    let mut stack = Stack::without_adding(1, &[]).await;
    // These are the limits that Docker 29 hands on, on a host whose hard limit is low.
    stack.nodes[0].shell("prlimit --nofile=1024:9000 --pid $(pidof containerd)").ok();
    stack.put_node(&stack.nodes[0], json!({})).await.succeeded();
    stack.put("a", &web(json!({}))).await.succeeded();
    assert_eq!(stack.shell("a", "ulimit -Sn; ulimit -Hn").await, "9000\n9000\n");

    let sidecar = stack.lab.configured(&["sidecar"], &stack.redis, &[]);
    let mut limited = stack.lab.command("prlimit");
    limited.arg("--nofile=1024:9000").arg(sidecar.get_program()).args(sidecar.get_args());
    limited.envs(sidecar.get_envs().filter_map(|(name, value)| Some((name, value?))));
    stack.sidecar.terminate();
    stack.sidecar = stack.lab.spawn("sidecar", &mut limited);
    stack.act("a", "restart").await.succeeded();
    let read = ["--nofile", "--noheadings", "--output=SOFT", "--pid", &stack.sidecar.id().to_string()];
    assert_eq!(run(stack.lab.command("prlimit").args(read)).ok().trim(), "9000");
}

#[tokio::test]
async fn an_entrypoint_that_must_be_pid_1_runs_with_init_false_and_its_failure_says_so() {
    let stack = Stack::start().await;
    let check = "[ $$ = 1 ] || { echo 's6-overlay-suexec: fatal: can only run as pid 1' >&2; exit 100; }";
    let config = json!({"Entrypoint": ["sh", "-c", format!("{check}; exec \"$@\""), "init"]});
    let image = stack.registry.push_with("s6", config).await;
    let failed = stack.put("a", &web(json!({"image": image}))).await.job_ended("failed");
    assert_mentions(&failed["error"]["message"], "`init: false`");

    let spec = web(json!({"image": image, "init": false, "stop": {"signal": "SIGKILL"}}));
    stack.put_template("t", &spec).await;
    stack.put("a", &json!({"template": "t"})).await.succeeded();
    stack.deploy("s", &spec).await.succeeded();
    let flow = stack.begin_flow(json!({"steps": [step("one", check, json!({"init": false}))]})).await;
    assert_eq!(stack.watch_flow(&flow, |flow| !flow["finished_at"].is_null()).await["state"], "succeeded");
    assert_eq!(run(&mut stack.cli(&["run", "--rm", "--no-init", &image, "echo", "ran"])).ok(), "ran\n");
    assert!(run(&mut stack.cli(&["run", "--rm", &image, "true"])).stderr.contains("--no-init"));
}

#[tokio::test]
async fn sudo_works_where_the_spec_allows_it_and_elsewhere_its_failure_names_the_field() {
    let stack = Stack::start().await;
    let image = stack.registry.push_debian("debian", json!({"User": "agent"})).await;
    stack.put("a", &json!({"image": image})).await.succeeded();
    let refused = stack.run("a", json!({"command": "sudo id -u"})).await.expect(200);
    assert_eq!(refused["exit_code"], 1);
    assert_mentions(&refused["hint"], "`sudo: true`");
    assert_mentions(&json!(run(&mut stack.cli(&["exec", "a", "sudo", "id"])).failed()), "`sudo: true`");
    let specs = [json!({"command": "sudo id"}), json!({"hooks": {"before_start": "sudo id"}})];
    for (name, mut spec) in ["command", "hook"].into_iter().zip(specs) {
        (spec["image"], spec["health"]) = (json!(image), json!({"exec": "sleep 1"}));
        assert_mentions(&stack.put(name, &spec).await.job_ended("failed")["error"]["message"], "`sudo: true`");
    }

    stack.patch("a", json!({"sudo": true})).await.succeeded();
    let allowed = stack.run("a", json!({"command": "id -u; sudo id -u"})).await.expect(200);
    assert_eq!([text(&allowed["stdout"]), text(&allowed["stderr"])], ["1000\n0\n", ""]);
    assert_eq!(run(&mut stack.cli(&["run", "--rm", "--sudo", &image, "sudo", "id", "-u"])).ok(), "0\n");
}

#[tokio::test]
async fn a_new_workdir_belongs_to_the_containers_user_and_one_from_the_image_keeps_its_owner() {
    let stack = Stack::start().await;
    let image = stack.registry.push_with("user", json!({"User": "10001"})).await;
    let volumes = json!([{"name": "d", "path": "/www/d"}]);
    for (name, workdir, owners) in
        [("new", "/work/app/", "10001 10001"), ("old", "/www", "0 0"), ("v", "/www/d/w", "10001 10001")]
    {
        let command = format!("echo $(stat -c %u . ..); {}", serve());
        let spec = web(json!({"image": image, "workdir": workdir, "volumes": volumes, "command": command}));
        stack.put(name, &spec).await.succeeded();
        let logs = stack.api.read(&format!("/v1/sandboxes/{name}/logs")).await;
        assert_eq!(text(&logs["stdout"]).trim(), owners, "{workdir}");
    }
    let endless = web(json!({"image": image, "workdir": "/a".repeat(60_000)}));
    assert_mentions(&stack.put("endless", &endless).await.job_ended("failed")["error"]["message"], "1024 bytes");
    let write = step("write", "touch made", json!({"user": "nobody", "workdir": "/work"}));
    let flow = stack.begin_flow(json!({"steps": [write]})).await;
    assert_eq!(stack.watch_flow(&flow, |flow| !flow["finished_at"].is_null()).await["state"], "succeeded");
    stack.check().await;
}
