//! Emptying a nearly idle server of the sandboxes that sleep on it.

use super::*;
use davit_controllers::allocation::semaphores;
use davit_tests::beside::FullSemaphore;
use davit_tests::lab::Registry;

const OFTEN: [(&str, &str); 1] = [("DAVIT_HEARTBEAT_INTERVAL", "500ms")];

fn idling(action: &str, more: Value) -> Value {
    web(with(json!({"idle": {"after": "1h", "action": action}}), more))
}

impl Cloud {
    /// Fills a first server with `count` sandboxes named `first-N`, so that what comes next needs a second. Returns its name.
    async fn fill_first(&self, count: usize) -> Value {
        self.put(&fleet(json!({"max": 2, "slots": count}), json!({}))).await.succeeded();
        for number in 0..count {
            self.stack.put(&format!("first-{number}"), &web(json!({}))).await.succeeded();
        }
        self.stack.sandbox("first-0").await["node"].take()
    }

    async fn let_sleep(&self, name: &str, action: &str, state: &str) {
        let change = json!({"idle": {"after": "1s", "action": action}});
        self.stack.patch(name, change).await;
        self.stack.until_state(name, state).await;
    }
}

#[tokio::test]
async fn a_sleeper_leaves_a_surplus_server_with_its_files_and_the_server_is_given_back() {
    let cloud = Cloud::start(&OFTEN).await;
    let (stack, first) = (&cloud.stack, cloud.fill_first(2).await);
    let spec = idling("stop", json!({"volumes": [{"name": "data", "path": "/data"}]}));
    assert_ne!(stack.put("sleeper", &spec).await.succeeded()["node"], first);
    stack.shell("sleeper", "echo root >/note; echo volume >/data/note").await;
    cloud.let_sleep("sleeper", "stop", "stopped").await;

    // The second server is needed for as long as the first is full.
    assert_eq!(cloud.until_servers(2, "joined").await.len(), 2);
    assert_ne!(stack.sandbox("sleeper").await["node"], first);
    stack.delete("first-1").await;
    assert_eq!(cloud.until_servers(1, "joined").await[0]["name"], first);
    let moved = stack.sandbox("sleeper").await;
    assert_eq!([&moved["node"], &moved["state"], &moved["stop_reason"]], [&first, &json!("stopped"), &json!("idle")]);
    assert_eq!(cloud.api.read(EU).await["allocated"]["slots"], 1);

    // With no container to read from, a download wakes it.
    assert_eq!(run(&mut stack.cli(&["cp", "sleeper:/note", "-"])).ok(), "root\n");
    assert_eq!(stack.shell("sleeper", "cat /data/note").await, "volume\n");
    assert_eq!(cloud.hetzner.with(|project| project.bought()), 2);
    cloud.check(2).await;
}

#[tokio::test]
async fn what_a_move_would_harm_stays_and_a_sleeper_that_is_woken_starts_where_it_is() {
    let cloud = Cloud::start(&OFTEN).await;
    let (stack, first) = (&cloud.stack, cloud.fill_first(4).await);
    stack.registry.push_build("rebuilt", "1", "first").await;
    let second = stack.put("paused", &idling("pause", json!({}))).await.succeeded()["node"].take();
    cloud.let_sleep("paused", "pause", "paused").await;
    let [pulled, only_here] = ["web:1", "only-here:1"].map(Registry::image);
    cloud
        .hetzner
        .on(cloud.server_named(&second).id, move |machine| {
            machine.shell(&format!("docker tag {pulled} {only_here}")).ok()
        })
        .await;
    stack.put("by-hand", &web(json!({}))).await.succeeded();
    stack.act("by-hand", "stop").await.succeeded();
    for (name, more) in [
        ("discards", json!({"filesystem": "discard", "volumes": [{"name": "data", "path": "/data"}]})),
        ("given-files", json!({"files": {"/note": "the spec's"}})),
        ("rebuilt", json!({"image": Registry::image("rebuilt:1")})),
        ("imageless", json!({"image": Registry::image("only-here:1")})),
        ("woken", json!({})),
    ] {
        stack.put(name, &idling("stop", more)).await.succeeded();
        stack.shell(name, "echo mine >/note").await;
        cloud.let_sleep(name, "stop", "stopped").await;
    }
    stack.registry.push_build("rebuilt", "1", "second").await;
    FullSemaphore::fill(&stack.redis.store(), semaphores::of_copy(&stack.node_name(text(&second)).await).0).await;

    join_all(["first-1", "first-2", "first-3"].map(|name| stack.delete(name))).await;
    stack.until_waiting_for("imageless", "another try at moving it").await;
    stack.until_waiting_for("rebuilt", "has another build of").await;
    stack.until_waiting_for("woken", "copy").await;
    assert_eq!(cloud.api.read(&format!("/v1/nodes/{}", text(&first))).await["allocated"]["slots"], 1);
    for name in ["woken", "imageless", "rebuilt", "given-files", "discards"] {
        let sandbox = stack.sandbox(name).await;
        assert_eq!(sandbox["waiting_for"].is_null(), matches!(name, "given-files" | "discards"), "{sandbox:#}");
        assert_eq!(stack.shell(name, "cat /note").await, "mine\n");
        assert_eq!(stack.sandbox(name).await["container"], sandbox["container"]);
        stack.act(name, "stop").await.succeeded();
    }
    for name in ["paused", "by-hand", "discards", "given-files", "rebuilt", "imageless", "woken"] {
        assert_eq!(stack.sandbox(name).await["node"], second, "{name}");
    }

    // New work goes to the older server, although the newer has less free.
    stack.act("woken", "start").await.succeeded();
    assert_eq!(stack.put("new", &web(json!({}))).await.succeeded()["node"], first);
    cloud.check(2).await;
}

#[tokio::test]
async fn a_sleepers_move_survives_a_kill_at_each_call_and_write() {
    // The first crash points are the fleet's own, as it is resumed.
    const BEFORE_MOVE: u32 = 8;
    let mut cloud = Cloud::start(&[]).await;
    let first = cloud.fill_first(2).await;
    let keeping_both = fleet(json!({"max": 2, "slots": 2}), json!({"scale": {"idle_after": "1h"}}));
    cloud.put(&keeping_both).await.succeeded();
    let spec = idling("stop", json!({"volumes": [{"name": "data", "path": "/data"}], "stop": {"timeout": "0s"}}));
    for point in BEFORE_MOVE..200 {
        let stack = &cloud.stack;
        let second = cloud.server_named(&stack.put("sleeper", &spec).await.succeeded()["node"]);
        cloud.api.call(&format!("{EU}/suspend?wait=60s")).await.succeeded();
        stack.shell("sleeper", "echo root >/note; echo volume >/data/note").await;
        tokio::join!(cloud.let_sleep("sleeper", "stop", "stopped"), stack.delete("first-1"));

        cloud.restart_sidecar(&[("DAVIT_CRASH_AT", &point.to_string())]);
        cloud.api.call(&format!("{EU}/resume")).await.expect(202);
        let has_moved = async |cloud: &Cloud| {
            let list = "docker volume ls -qf name=vol_; docker ps -aqf label=davit.allocation";
            let left = cloud.hetzner.on(second.id, |it| it.shell(list).ok());
            left.await.is_empty() && cloud.stack.sandbox("sleeper").await["node"] == first
        };
        until("a crash, or the end", async || cloud.stack.sidecar.has_exited() || has_moved(&cloud).await).await;
        let was_killed = cloud.stack.retire_sidecar().await;
        cloud.restart_sidecar(&[]);
        until("the move", async || has_moved(&cloud).await).await;

        let stack = &cloud.stack;
        assert_eq!(stack.sandbox("sleeper").await["stop_reason"], "idle", "at point {point}");
        assert_eq!(stack.shell("sleeper", "cat /note /data/note").await, "root\nvolume\n", "at point {point}");
        stack.delete("sleeper").await;
        if !was_killed {
            return assert!(point > 25, "{point}");
        }
        stack.put("first-1", &web(json!({}))).await.succeeded();
    }
    panic!("it never ran out of points");
}
