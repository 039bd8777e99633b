//! Fleets, against the stand-in for Hetzner. This file has the harness and the main path.

mod addresses;
mod buying;
mod crashes;
mod drift;
mod faults;
mod live;
mod own;
mod restored;
mod scaling;
mod sizes;
mod sleepers;

use davit_tests::api::{Api, Reply};
use davit_tests::hetzner::{ENDPOINT, Server, StandIn, TOKEN};
use davit_tests::lab::{HOST, Process, image, run};
use davit_tests::stack::{Stack, web, with};
use davit_tests::{assert_mentions, eventually, reference, text, until};
use futures_util::future::join_all;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::time::Duration;

const JOIN_SECRET: &str = "lab-join-secret";
const EU: &str = "/v1/fleets/eu";

/// The fields are dropped in this order, the lab last.
struct Cloud {
    hetzner: StandIn,
    api: Api,
    settings: Vec<(&'static str, String)>,
    stack: Stack,
}

/// The spec of a fleet that gives an idle node back at once.
fn fleet(nodes: Value, more: Value) -> Value {
    let hetzner = json!({"server_types": ["cx23", "cx43"], "locations": ["fsn1", "nbg1"]});
    with(json!({"hetzner": hetzner, "nodes": nodes, "scale": scale(json!({}))}), more)
}

fn scale(more: Value) -> Value {
    with(json!({"idle_after": "0s", "paid_hour": false, "per_minute": 100}), more)
}

impl Cloud {
    /// `settings` override the sidecar's usual settings; an empty value unsets a setting.
    async fn start(settings: &[(&'static str, &str)]) -> Self {
        let mut stack = Stack::without_adding(0, &[]).await;
        let (hetzner, api) = (StandIn::start(&stack.lab, &stack.redis.clock), stack.api.clone());
        let url = api.url.replace("127.0.0.1", HOST);
        let usual = [
            ("HCLOUD_TOKEN", TOKEN),
            ("HCLOUD_ENDPOINT", ENDPOINT),
            ("DAVIT_JOIN_URL", &url),
            ("DAVIT_JOIN_SECRET", JOIN_SECRET),
        ];
        let settings = usual.iter().chain(settings).map(|(name, value)| (*name, (*value).into())).collect();
        stack.sidecar.terminate();
        let mut cloud = Self { hetzner, api, settings, stack };
        cloud.stack.sidecar = cloud.sidecar(&[]);
        cloud
    }

    /// Starts a cloud whose servers are made, and never boot.
    async fn without_machines(settings: &[(&'static str, &str)]) -> Self {
        let cloud = Self::start(settings).await;
        cloud.hetzner.with(|project| project.boot_time = Duration::MAX);
        cloud
    }

    fn sidecar(&self, more: &[(&str, &str)]) -> Process {
        let settings = self.settings.iter().map(|(name, value)| (*name, value.as_str()));
        self.stack.another_sidecar(&settings.chain(more.iter().copied()).collect::<Vec<_>>())
    }

    fn restart_sidecar(&mut self, more: &[(&str, &str)]) {
        self.stack.sidecar.terminate();
        self.stack.sidecar = self.sidecar(more);
    }

    async fn put(&self, spec: &Value) -> Reply {
        self.api.put(&format!("{EU}?wait=60s"), spec).await
    }

    /// Skips the minute in which an order with no clear answer may still take effect, and which a delete waits out.
    fn outwait_late_orders(&self) {
        self.stack.redis.clock.skip(Duration::from_secs(60));
    }

    async fn delete(&self) -> Value {
        self.api.delete(&format!("{EU}?wait=60s")).await.succeeded()
    }

    /// Waits until the fleet has exactly this many servers, all in this state.
    async fn until_servers(&self, count: usize, state: &str) -> Vec<Value> {
        let servers = |fleet: &Value| fleet["servers"].as_array().unwrap().clone();
        let holds = |fleet: &Value| {
            servers(fleet).len() == count && servers(fleet).iter().all(|server| server["state"] == state)
        };
        servers(&self.api.watch(EU, holds).await)
    }

    /// Waits until the fleet's `last_decision` has this action, and these words in its detail.
    async fn until_decided(&self, action: &str, words: &str) -> Value {
        let holds = |last: &Value| last["action"] == action && text(&last["detail"]).contains(words);
        self.api.watch(EU, |fleet| holds(&fleet["last_decision"])).await
    }

    /// The details of the events of a decision, oldest first.
    async fn decisions(&self, action: &str) -> Vec<String> {
        let events = self.api.list(&format!("/v1/events?type=fleet.{action}&after=0-0")).await;
        events.iter().map(|event| text(&event["reason"]).into()).collect()
    }

    async fn until_event(&self, action: &str, words: &str) {
        until(&format!("{action}: {words}"), async || {
            self.decisions(action).await.iter().any(|detail| detail.contains(words))
        })
        .await;
    }

    fn server_named(&self, name: &Value) -> Server {
        self.hetzner
            .servers()
            .into_iter()
            .find(|server| *name == server.name)
            .unwrap_or_else(|| panic!("no server {name}"))
    }

    fn hcloud(&self, arguments: &str) -> String {
        let mut command = self.stack.lab.command("hcloud");
        command.env("HCLOUD_TOKEN", TOKEN).env("HCLOUD_ENDPOINT", ENDPOINT);
        run(command.args(["--poll-interval", "50ms"]).args(arguments.split(' '))).ok()
    }

    /// Checks that the servers with our labels, the fleets' records and the nodes come to be the same; that there were
    /// never more than `max` servers; and that no secret has been written down.
    async fn check(&self, max: usize) {
        until("servers, records and nodes to be equal", async || {
            let ours = self.hetzner.servers().into_iter().filter(|server| server.labels.contains_key("davit.fleet"));
            let ours: BTreeSet<_> = ours.map(|server| Some(server.id)).collect();
            let (fleets, nodes) = (self.api.list("/v1/fleets").await, self.api.list("/v1/nodes").await);
            let recorded = fleets.iter().flat_map(|fleet| fleet["servers"].as_array().unwrap());
            ours == recorded.map(|server| server["id"].as_u64()).collect()
                && ours == nodes.iter().map(|node| node["server_id"].as_u64()).collect()
        })
        .await;
        let peak = self.hetzner.with(|project| project.peak);
        assert!(peak <= max, "there were {peak} servers at once");
        let written = self.stack.sidecar.log() + &self.stack.redis.append_only_log(&self.stack.lab);
        let tokens: Vec<_> = self.hetzner.servers().iter().filter_map(Server::join_token).collect();
        for secret in tokens.iter().map(String::as_str).chain([TOKEN, JOIN_SECRET]) {
            assert!(!written.contains(secret));
        }
    }
}

#[tokio::test]
async fn from_zero_a_burst_buys_just_enough_servers_and_the_fleet_returns_to_zero() {
    let cloud = Cloud::start(&[]).await;
    let (stack, api) = (&cloud.stack, &cloud.api);
    let script = "#!/bin/bash\necho \"it's $((6 * 7)) — {{ x }}: #\" >/root/note\n";
    let spec = fleet(json!({"max": 5, "slots": 2}), json!({"labels": {"team": "a"}, "setup": {"script": script}}));
    let applied = cloud.put(&spec).await.succeeded();
    assert_eq!((&applied["state"], &applied["last_decision"]["action"]), (&json!("active"), &json!("noop")));
    assert_eq!(cloud.hetzner.with(|project| project.bought()), 0);

    let names = ["a", "b", "c", "d", "e"];
    let sandbox = web(json!({}));
    join_all(names.map(|name| stack.submit(name, &sandbox))).await;
    stack.until_waiting_for("e", "A server is on its way").await;
    for name in names {
        stack.until_state(name, "ready").await;
    }
    assert_eq!(stack.shell("a", "wget -qO- localhost:8080").await, image::PAGE);
    let servers = cloud.until_servers(3, "joined").await;
    cloud.check(3).await;

    let server = cloud.server_named(&servers[0]["name"]);
    let node = api.read(&format!("/v1/nodes/{}", server.name)).await;
    assert_eq!((&*server.server_type, &*server.location, &*server.labels["team"]), ("cx23", "fsn1", "a"));
    assert_eq!([&node["fleet"], &node["region"], &node["labels"]["team"]], ["eu", "fsn1", "a"]);
    assert_eq!(node["capacity"], json!({"slots": 2, "cpu": 2.0, "memory": 3584, "disk": 28608}));
    let inspect = "cat /root/note; grep -o max-size /etc/docker/daemon.json; ip -4 -o address show docker0; iptables -S DOCKER-USER";
    let (host_key, found) =
        cloud.hetzner.on(server.id, |machine| (machine.host_key(), machine.shell(inspect).ok())).await;
    assert_eq!(node["host_key"], host_key);
    for expected in [
        "it's 42 — {{ x }}: #\n",
        "max-size",
        " 172.20.0.1/22 ",
        "-d 169.254.169.254/32 -p tcp -m tcp ! --dport 53 -j REJECT",
    ] {
        assert!(found.contains(expected), "{expected}: {found}");
    }
    let config = stack.lab.write("user-data", &server.user_data);
    let verdict = run(stack.lab.command("cloud-init").args(["schema", "--config-file"]).arg(config)).ok();
    assert!(verdict.contains("Valid") && !server.user_data.contains(JOIN_SECRET), "{verdict}");
    let again = Api { key: server.join_token().unwrap(), ..api.clone() };
    again.post("/v1/join", &json!({"host_key": host_key})).await.problem(401, "unauthorized");

    let read = api.read(EU).await;
    assert_eq!(read["cost"], json!({"per_hour": 0.018, "currency": "EUR"}));
    assert_eq!((&read["nodes"], &read["allocated"]["slots"]), (&json!({"healthy": 3}), &json!(5)));
    let shown = run(&mut stack.cli(&["fleet"])).ok();
    for expected in ["3/5", "5/6", "0.0180 EUR", &server.name, "0.0060 EUR"] {
        assert!(shown.contains(expected), "{expected}: {shown}");
    }
    assert_eq!(cloud.put(&spec).await.succeeded()["generation"], 1);
    api.put(&format!("/v1/nodes/{}", server.name), &json!({"ssh": {"host": "elsewhere"}}))
        .await
        .problem(409, "managed_by_fleet");

    join_all(names.map(|name| stack.delete(name))).await;
    cloud.until_servers(0, "").await;
    cloud.check(3).await;
    assert_eq!((cloud.hetzner.with(|project| project.bought()), cloud.decisions("scale_down").await.len()), (3, 3));
    assert!(cloud.decisions("scale_up").await.concat().contains(&format!("bought {} (cx23 in fsn1)", server.name)));
    cloud.delete().await;
    assert_eq!(cloud.hetzner.with(|project| (project.keys.len(), project.firewalls.len())), (0, 0));
}

#[tokio::test]
async fn hetzners_own_cli_works_on_the_stand_in_and_what_it_makes_is_never_touched() {
    let cloud =
        Cloud::without_machines(&[("DAVIT_ORPHAN_GRACE", "100ms"), ("DAVIT_MAINTENANCE_INTERVAL", "500ms")]).await;
    let create = "server create --type cx23 --image ubuntu-24.04 --location hel1 --name";
    cloud.hcloud(&format!("{create} mine"));
    cloud.hcloud(&format!("{create} theirs --label davit.installation=davit_other --label davit.fleet=fleet_other"));
    let public_key = std::fs::read_to_string(cloud.stack.lab.ssh_key().with_extension("pub")).unwrap();
    let key = json!({"name": "uploaded", "public_key": public_key + " me@laptop", "labels": {}});
    let key = cloud.hetzner.with(|project| project.create_key(&key).unwrap());

    cloud.put(&fleet(json!({"min": 1, "max": 1}), json!({}))).await.succeeded();
    let ours = cloud.until_servers(1, "booting").await;
    assert_eq!(
        cloud.hcloud("server list -o noheader -o columns=name").split_whitespace().collect::<Vec<_>>(),
        ["mine", "theirs", text(&ours[0]["name"])]
    );
    assert_eq!(cloud.api.next_pass("servers").await, json!({"servers": 1, "without_record": 0, "deleted": 0}));
    cloud.delete().await;
    assert_eq!(cloud.hetzner.with(|project| (project.calls("DELETE /servers"), project.calls("PUT"))), (1, 0));
    assert_eq!(cloud.hetzner.with(|project| project.keys.values().cloned().collect::<Vec<_>>()), [key]);
    cloud.hcloud("server delete mine");
    assert_eq!(cloud.hcloud("server list -o noheader -o columns=name").trim(), "theirs");
}

#[tokio::test]
async fn a_fleet_that_cannot_buy_still_decides_and_says_why() {
    let mut cloud = Cloud::without_machines(&[("HCLOUD_TOKEN", "")]).await;
    let spec = fleet(json!({"max": 2, "slots": 1}), json!({}));
    assert_mentions(&cloud.put(&spec).await.succeeded()["warnings"][0], "HCLOUD_TOKEN");
    cloud.stack.submit("a", &web(json!({}))).await;
    cloud.until_decided("scale_up_skipped", "would buy 1 server, but the sidecar has no HCLOUD_TOKEN").await;
    cloud.stack.until_waiting_for("a", "No fleet can buy").await;
    assert_eq!(cloud.hetzner.with(|project| project.log.len()), 0);

    assert_eq!(run(&mut cloud.stack.cli(&["fleet", "suspend", "eu"])).ok(), "fleet/eu is suspended\n");
    cloud.restart_sidecar(&[("HCLOUD_TOKEN", "another")]);
    assert_eq!(cloud.put(&with(spec.clone(), json!({"labels": {"a": "b"}}))).await.succeeded()["state"], "suspended");
    cloud.until_decided("scale_up_skipped", "suspended").await;
    let refused = cloud.api.call(&format!("{EU}/resume?wait=60s")).await.job_ended("failed");
    assert_eq!([&refused["state"], &refused["error"]["code"]], ["failed", "hetzner_unauthorized"]);
    assert!(cloud.api.warnings().await.contains(&"fleet_failed".into()));

    cloud.stack.delete("a").await;
    cloud.restart_sidecar(&[("HCLOUD_TOKEN", TOKEN)]);
    for (hetzner, words) in [
        (json!({"server_types": ["cx433"]}), "did you mean `cx43`?"),
        (json!({"server_types": ["cx11"]}), "does not sell cx11 in `fsn1`"),
        (json!({"image": "ubuntu-24"}), "hetzner.image: there is no image `ubuntu-24`"),
        (json!({"network": "none"}), "no network `none`"),
    ] {
        let wrong = with(spec.clone(), json!({"hetzner": with(spec["hetzner"].clone(), hetzner)}));
        assert_mentions(&cloud.put(&wrong).await.job_ended("failed")["error"]["message"], words);
    }
    let retired = json!({"hetzner": {"server_types": ["cx11", "cx43"], "locations": ["fsn1"]}});
    let mended = cloud.put(&with(spec, retired)).await.succeeded();
    assert_eq!((&mended["state"], &mended["error"]), (&json!("active"), &Value::Null));
    assert_mentions(&mended["warnings"][0], "cx11");

    for (name, needs, words) in [
        ("huge", json!({"resources": {"memory": "64Gi"}}), "64Gi of memory"),
        ("far", json!({"region": "hel1"}), "in region hel1"),
    ] {
        cloud.stack.submit(name, &web(needs)).await;
        cloud.until_decided("scale_up_skipped", words).await;
        cloud.stack.until_waiting_for(name, "No server that a fleet buys could hold it").await;
        cloud.stack.delete(name).await;
    }
    cloud.api.put(EU, &json!({})).await.problem(422, "immutable");
    cloud.api.put("/v1/nodes/n", &json!({"ssh": {"host": "h"}, "fleet": "eu"})).await.problem(409, "managed_by_fleet");
    cloud.check(0).await;
}
