//! A sandbox keeps its whole filesystem.

mod build;
mod databases;
mod failover;
mod guide;
mod overlays;
mod property;
mod services;
mod snapshots;

use davit_tests::api::Reply;
use davit_tests::lab::{Terminal, run};
use davit_tests::stack::{Stack, serve, web, with};
use davit_tests::volumes::stateful;
use davit_tests::{assert_mentions, text, until};
use reqwest::Method;
use serde_json::{Value, json};

/// Settings with which a node that has lost power is soon `lost`.
const QUICK: [(&str, &str); 2] = [("DAVIT_HEARTBEAT_INTERVAL", "500ms"), ("DAVIT_LOST_AFTER", "1s")];

async fn would_restart(stack: &Stack, name: &str, patch: &Value) -> Value {
    let request = stack.api.request(Method::PATCH, &format!("/v1/sandboxes/{name}?dry_run=true"));
    Reply::to(request.json(patch)).await.expect(200)["restarts"].take()
}

/// Tells one run of a sandbox's processes from another.
async fn run_of(stack: &Stack, name: &str) -> Option<String> {
    let sandbox = stack.sandbox(name).await;
    stack.node_of(&sandbox).inspect(text(&sandbox["container"])).await.state.unwrap().started_at
}

async fn reason_of(stack: &Stack, event: &str) -> Value {
    stack.api.read(&format!("/v1/events?type={event}")).await["items"][0]["reason"].take()
}

#[tokio::test]
async fn each_update_keeps_the_files_and_restarts_processes_only_if_its_plan_says_so() {
    let stack = Stack::start().await;
    let gateway = stack.gateway(&[]).await;
    stack.api.store_secret("key", "first").await;
    stack.put("a", &web(json!({"secrets": {"KEY": "key"}, "public": true}))).await.succeeded();
    stack.shell("a", "echo kept >/bin/tool; rm /bin/vi; httpd -p 9090 -h /www").await;
    for (patch, restarts) in [
        (json!({"resources": {"memory": "64Mi", "cpu": "20m"}}), false),
        (json!({"resources": {"memory": "48Mi"}}), false),
        (json!({"stop": {"timeout": "1s", "signal": "SIGINT"}, "restart": "always"}), false),
        (json!({"ports": [8080, 9090]}), false),
        (json!({"env": {"A": "b"}}), true),
        (json!({"volumes": [{"name": "www", "path": "/www"}]}), true),
    ] {
        let before = run_of(&stack, "a").await;
        assert_eq!(would_restart(&stack, "a", &patch).await, restarts, "{patch}");
        let sandbox = stack.patch("a", patch.clone()).await.succeeded();
        assert_eq!(run_of(&stack, "a").await != before, restarts, "{patch}");
        assert_eq!(stack.shell("a", "cat /bin/tool; ls /bin | grep -cx vi; true").await, "kept\n0\n", "{patch}");
        if patch["ports"].is_array() {
            gateway.page(&text(&sandbox["port_url"]).replace("{port}", "9090")).await;
        }
        stack.check().await;
    }
    stack.api.store_secret("key", "second").await;
    stack.act("a", "restart").await.succeeded();
    assert_eq!(stack.shell("a", "cat /bin/tool; echo $KEY").await, "kept\nsecond\n");

    stack.shell("a", "echo mine >/www/note").await;
    run(&mut stack.cli(&["reset", "a"])).ok();
    assert_eq!(stack.shell("a", "cat /www/note; ls /bin | grep -x 'vi\\|tool'").await, "mine\nvi\n");
    stack.patch("a", json!({"filesystem": "discard"})).await.succeeded();
    stack.shell("a", "touch /bin/tool").await;
    stack.patch("a", json!({"env": {"A": "c"}})).await.succeeded();
    stack.shell("a", "test ! -e /bin/tool").await;
    stack.check_volumes().await;
}

#[tokio::test]
async fn a_volume_that_is_added_takes_over_the_files_at_its_path_even_through_a_link_and_at_a_second_try() {
    let stack = Stack::start().await;
    stack.put("a", &web(json!({}))).await.succeeded();
    stack.shell("a", "mkdir -p /home/work; ln -s home/work /work; echo mine >/work/note; ln /work/note /outside").await;
    let volumes = json!([{"name": "work", "path": "/work"}]);
    stack.patch("a", json!({"volumes": volumes, "workdir": "/outside/x"})).await.job_ended("failed");
    stack.patch("a", json!({"workdir": null})).await.succeeded();
    assert_eq!(stack.shell("a", "cat /work/note /outside; echo later >/work/note").await, "mine\nmine\n");
    stack.patch("a", json!({"env": {"A": "b"}})).await.succeeded();
    assert_eq!(stack.in_volume("a", "cat note").await, "later\n");
}

#[tokio::test]
async fn a_volume_that_an_update_failed_to_add_brings_back_no_deleted_file_at_the_next_try() {
    let stack = Stack::start().await;
    stack.put("a", &web(json!({}))).await.succeeded();
    stack.shell("a", "mkdir /work; touch /work/db /work/journal").await;
    let volumes = json!([{"name": "work", "path": "/work"}]);
    stack.patch("a", json!({"volumes": volumes, "command": "touch /work/junk; exit 1"})).await.job_ended("failed");
    stack.patch("a", json!({"volumes": null, "command": null})).await.succeeded();
    stack.shell("a", "rm /work/journal").await;
    stack.patch("a", json!({"volumes": volumes})).await.succeeded();
    assert_eq!(stack.in_volume("a", "ls").await, "db\n");
}

#[tokio::test]
async fn a_volume_that_an_update_failed_to_add_gets_its_files_after_a_loss_and_then_keeps_its_own() {
    let (stack, _bucket) = Stack::with_bucket(&[json!({}), json!({})], &[]).await;
    stack.api.call("/v1/nodes/n2/cordon").await.succeeded();
    stack.api.store_secret("go", "false").await;
    let (names, command) = (["recovered", "started"], format!("$GO && {}", serve()));
    for name in names {
        stack.put(name, &web(json!({}))).await.succeeded();
        stack.shell(name, "mkdir /data; echo root >/data/note").await;
        let failing = stateful(json!({}), json!({"command": command, "secrets": {"GO": "go"}}));
        stack.put(name, &failing).await.job_ended("failed");
        stack.api.call(&format!("/v1/sandboxes/{name}/snapshots?wait=60s")).await.succeeded();
    }
    stack.api.call("/v1/nodes/n2/uncordon").await.succeeded();
    stack.api.delete("/v1/nodes/n1?force=true&wait=60s").await.succeeded();
    stack.api.store_secret("go", "true").await;
    for (name, verb) in names.into_iter().zip(["recover", "start"]) {
        stack.act(name, verb).await.succeeded();
        assert_eq!(stack.shell(name, "cat /data/note; echo volume >/data/note").await, "root\n", "{name}");
        stack.patch(name, json!({"volumes": null, "command": null})).await.succeeded();
        stack.put(name, &stateful(json!({}), json!({}))).await.succeeded();
        assert_eq!(stack.shell(name, "cat /data/note").await, "volume\n", "{name}");
    }
    assert!(!stack.api.warnings().await.contains(&"started_empty".into()));
}

#[tokio::test]
async fn a_new_container_leaves_a_volume_as_its_user_left_it_even_if_that_is_empty() {
    let stack = Stack::start().await;
    let image = stack.registry.push_files("seeded", "1", &[("data/seed", "1")]).await;
    stack.put("a", &stateful(json!({}), json!({"image": image, "user": "65534"}))).await.succeeded();
    let look = "stat -c '%a %u %Y' /data; ls /data";
    let left = stack.shell("a", &format!("rm /data/seed; chmod 700 /data; touch -d 2001-02-03 /data; {look}")).await;
    assert!(left.starts_with("700 65534 98"), "{left}");
    stack.patch("a", json!({"env": {"A": "b"}})).await.succeeded();
    stack.api.post("/v1/sandboxes/a/fork?wait=60s", &json!({"name": "b"})).await.expect(201);
    assert_eq!([stack.shell("a", look).await, stack.shell("b", look).await], [left.as_str(); 2]);
    stack.patch("a", json!({"user": "1000"})).await.succeeded();
    assert!(stack.shell("a", look).await.starts_with("750 1000 "));
}

#[tokio::test]
async fn a_paused_sandboxs_plan_says_that_a_new_secret_restarts_it() {
    let stack = Stack::start().await;
    let secret = |value| json!({"secrets": {"KEY": {"value": value}}});
    stack.put("a", &web(secret("first"))).await.succeeded();
    stack.act("a", "pause").await.succeeded();
    assert_eq!(would_restart(&stack, "a", &secret("second")).await, true);
}

#[tokio::test]
async fn a_sandbox_is_not_ready_between_a_reset_and_its_new_container() {
    let stack = Stack::start().await;
    stack.put("a", &web(json!({}))).await.succeeded();
    stack.act("a", "reset").await.succeeded();
    assert_eq!(stack.api.list("/v1/events?type=sandbox.ready").await.len(), 2);
}

#[tokio::test]
async fn a_reset_that_has_failed_does_not_wipe_the_files_at_a_later_update() {
    let stack = Stack::start().await;
    stack.put("a", &web(json!({}))).await.succeeded();
    stack.shell("a", "touch /needed").await;
    stack.patch("a", json!({"command": format!("[ -e /needed ] && {}", serve())})).await.succeeded();
    stack.act("a", "reset").await.job_ended("failed");
    stack.patch("a", json!({"command": null})).await.succeeded();
    stack.shell("a", "ls /needed").await;
}

#[tokio::test]
async fn a_new_image_wins_where_it_changed_a_path_and_the_earlier_filesystem_can_be_had_back() {
    let stack = Stack::start().await;
    let old = [("app/both", "1"), ("app/mine", "1"), ("app/theirs", "1"), ("app/deleted", "1"), ("app/fixed", "1")];
    let new = [("app/both", "2"), ("app/mine", "1"), ("app/theirs", "2"), ("app/deleted", "1"), ("app/fixed", "2")];
    let (old, new) =
        (stack.registry.push_files("app", "1", &old).await, stack.registry.push_files("app", "2", &new).await);
    stack.put("a", &web(json!({"image": old}))).await.succeeded();
    stack.shell("a", "cd /app; for f in both mine added; do printf s >$f; done; rm deleted fixed").await;
    let files = async || stack.shell("a", "cd /app; grep . * | xargs").await;

    stack.patch("a", json!({"image": new, "command": "exit 1"})).await.job_ended("failed");
    stack.patch("a", json!({"command": null})).await.succeeded();
    assert_eq!(files().await, "added:s both:2 fixed:2 mine:s theirs:2\n");
    assert_mentions(&reason_of(&stack, "sandbox.rebased").await, "at /app/both, /app/fixed;");
    let listed = run(&mut stack.cli(&["volume", "ls", "--all"])).ok();
    assert!(listed.matches(".earlier").count() == 1 && stack.api.list("/v1/volumes").await.is_empty(), "{listed}");

    run(&mut stack.cli(&["reset", "a", "--to", "earlier"])).ok();
    assert_eq!(files().await, "added:s both:s mine:s theirs:2\n");
    stack.check_volumes().await;
    stack.redis.clock.skip(std::time::Duration::from_secs(7 * 24 * 3600));
    until("it to expire", async || stack.api.list("/v1/volumes?all=true").await.is_empty()).await;
    stack.api.post("/v1/sandboxes/a/reset", &json!({"to": "earlier"})).await.problem(422, "volume_missing");
}

#[tokio::test]
async fn forks_need_no_store_carry_no_secret_and_come_before_their_parents_delete() {
    let mut stack = Stack::start().await;
    let volumes = json!([{"name": "data", "path": "/data"}, {"name": "run", "path": "/run"}]);
    stack.put_template("t", &web(json!({"volumes": volumes, "pool": {"min": 1}}))).await;
    stack.until_pool("t", 1).await;
    let parent = json!({"template": "t", "env": {"A": "b"}, "secrets": {"OWN": {"value": "hunter2"}}});
    let parent = stack.put("a", &parent).await.succeeded();
    assert_eq!(
        stack.shell("a", "echo root >/note; echo volume >/data/note; grep -c hunter2 /run/davit/env").await,
        "1\n"
    );
    let before = run_of(&stack, "a").await;

    run(&mut stack.cli(&["fork", "a", "-n", "3", "--name", "try", "-e", "C=d"])).ok();
    assert_eq!(run_of(&stack, "a").await, before);
    let search = "grep -rl hunter[2] /run /etc /tmp /data /.davit*; env | grep hunter[2]";
    for name in ["try-1", "try-2", "try-3"] {
        assert_eq!(stack.sandbox(name).await["forked_from"], parent["id"]);
        let seen = stack
            .shell(name, &format!("cat /note /data/note; {search}; echo $A$C; echo {name} | tee /note >/data/note"))
            .await;
        assert_eq!(seen, "root\nvolume\nbd\n");
    }
    assert_eq!(stack.shell("a", "cat /note /data/note").await, "root\nvolume\n");

    stack.api.post("/v1/sandboxes/a/fork", &json!({"name": "try", "count": 4})).await.problem(409, "name_taken");
    stack.api.get("/v1/sandboxes/try-4").await.problem(404, "not_found");
    stack.api.post("/v1/sandboxes/a/fork", &json!({"count": 51})).await.problem(422, "invalid_spec");
    stack.delete_template("t").await;

    stack.sidecar.terminate();
    stack.api.post("/v1/sandboxes/a/fork", &json!({"name": "heir"})).await.expect(202);
    let deleting = stack.api.delete("/v1/sandboxes/a").await.expect(202);
    stack.restart_sidecar(&[]);
    stack.until_state("heir", "ready").await;
    assert_eq!(stack.api.job_of(&deleting).await["state"], "succeeded");
    assert_eq!(stack.shell("heir", "cat /note /data/note").await, "root\nvolume\n");
    until("the forks' snapshot to go", async || stack.api.list("/v1/volumes?all=true").await.len() == 8).await;
    stack.check_volumes().await;
}

#[tokio::test]
async fn a_rollout_says_who_would_restart_and_waits_within_its_bound_for_commands() {
    let stack = Stack::start().await;
    let revise = async |more| {
        stack.put_template("t", &web(more)).await;
        stack.api.watch("/v1/templates/t", |template| template["image_digest"].is_string()).await;
    };
    revise(json!({})).await;
    stack.put("a", &json!({"template": "t"})).await.succeeded();
    let dry_run = || run(&mut stack.cli(&["rollout", "t", "--dry-run"])).ok();
    revise(json!({"resources": {"cpu": "10m", "memory": "40Mi"}})).await;
    assert_eq!(dry_run(), "1 would move to revision 2, and 0 of them would restart\n");
    revise(json!({"env": {"A": "1"}})).await;
    assert_eq!(dry_run(), "1 would move to revision 3, and 1 of them would restart\n");

    let command = "touch /begun; until [ -e /go ]; do usleep 50000; done; echo done >/result";
    let roll_out = async {
        until("the command", async || stack.run("a", json!({"command": "ls /begun"})).await.body["exit_code"] == 0)
            .await;
        let rollout = stack.api.call("/v1/templates/t/rollout").await.expect(202);
        stack.exec(&stack.until_waiting_for("a", "1 of its commands").await, "touch /go");
        assert_eq!(stack.api.job_of(&rollout).await["state"], "succeeded");
    };
    tokio::join!(stack.shell("a", command), roll_out);
    assert_eq!(stack.shell("a", "cat /result; echo $A").await, "done\n1\n");

    stack.put_template("t", &web(json!({"env": {"A": "2"}}))).await;
    run(&mut stack.cli(&["process", "start", "a", "sleep", "1000"])).ok();
    run(&mut stack.cli(&["rollout", "t", "--drain-timeout", "1s"])).ok();
    assert_eq!(stack.shell("a", "cat /result; echo $A").await, "done\n2\n");
}

#[tokio::test]
async fn rm_on_a_terminal_names_the_data_and_asks_and_the_backups_stay() {
    let (stack, bucket) = Stack::with_bucket(&[json!({})], &[]).await;
    let spec = stateful(json!({}), json!({}));
    stack.put("a", &spec).await.succeeded();
    stack.shell("a", "echo root >/note; echo volume >/data/note").await;
    stack.patch("a", json!({"backup": {"every": "24h"}})).await.succeeded();
    let backup = stack.api.watch("/v1/snapshots", |page| page["items"][0]["state"] == "ready").await["items"][0].take();
    for (answer, code, status) in [("\n", 1, 200), ("y\n", 0, 404)] {
        let mut terminal = Terminal::run(stack.cli(&["rm", "a"]), 100, 24);
        assert!(terminal.until_shown("Delete? [y/N]").await.contains("sandbox/a: its files, volume data"));
        terminal.send(answer);
        assert_eq!((terminal.exit_code().await, stack.api.get("/v1/sandboxes/a").await.status), (code, status));
    }
    stack.put("b", &with(spec, json!({"image": null, "from_snapshot": backup["id"]}))).await.succeeded();
    assert_eq!(stack.shell("b", "cat /note /data/note").await, "root\nvolume\n");
    stack.delete("b").await;
    stack.redis.clock.skip(std::time::Duration::from_secs(7 * 24 * 3600));
    until("the backup to expire", async || bucket.objects("").is_empty()).await;
}
