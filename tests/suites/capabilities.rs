//! Nodes whose driver leaves out optional parts. Docker has them all, and Nomad most, so these nodes are in memory.

use davit_shared::model::spec::Capabilities;
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::Capability;
use davit_tests::lab::Lab;
use davit_tests::sim::faults::Disruptions;
use davit_tests::sim::wire::Server;
use davit_tests::sim::{Router, Sabotage, World, simulate};
use davit_tests::stack::with;
use davit_tests::user::User;
use davit_tests::{assert_mentions, text};
use reqwest::Method;
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::sleep;

/// Long enough for any work here to end or to come to a wait, and shorter than the recheck of a wait for capacity.
const SETTLED: Duration = Duration::from_secs(45);

struct Site {
    world: World,
    user: User<Router>,
}

/// Runs `test` with a sidecar and two machines that have yet to join. `bare` has no optional part, and `full` has all
/// but exec.
async fn on_site(test: impl AsyncFnOnce(&Site) + Send) {
    let lab = Lab::enter();
    let server = Server::start(&lab, Sabotage::None).await;
    let run = async || {
        let world = World::new(&server, 0, Moment::now(), &["bare", "full"]);
        world.machines.get("bare").unwrap().holdings().lacks = Capabilities::all();
        let user = User::new(Router::over(world.store(&Disruptions::new(0))), fastrand::Rng::with_seed(0), "");
        let (_sidecar, site) = (world.sidecar(0), Site { world, user });
        test(&site).await;
        site.user.delete_everything().await;
        site.user.until_jobs_end().await;
        site.world.wire.breaches.check();
    };
    simulate(run).unwrap();
}

impl Site {
    /// Writes a resource, and reads it once its work has settled.
    async fn put(&self, path: &str, spec: Value) -> Value {
        self.user.write(Method::PUT, path, spec).await;
        sleep(SETTLED).await;
        self.user.read(path).await
    }

    async fn act(&self, path: &str, verb: &str) -> Value {
        self.user.write(Method::POST, &format!("{path}/{verb}"), Value::Null).await;
        sleep(SETTLED).await;
        self.user.read(path).await
    }

    /// Placement packs, so it prefers `bare`, which is the smaller, for any work that fits there.
    async fn join(&self, name: &str) -> Value {
        let capacity = json!({"slots": 4, "memory": if name == "bare" { "1Gi" } else { "2Gi" }});
        let spec = json!({"ssh": {"host": name}, "capacity": capacity, "firewall": name != "bare"});
        self.put(&format!("nodes/{name}"), spec).await
    }

    /// The error of the job that a write begins.
    async fn job_error(&self, path: &str, spec: Value) -> Value {
        let written = self.user.write(Method::PUT, path, spec).await;
        sleep(SETTLED).await;
        self.user.read(&format!("jobs/{}", text(&written["job"]["id"]))).await["error"].take()
    }

    async fn assert_conflict(&self, method: Method, path: &str, body: Value, words: &str) {
        let (status, problem) = self.user.ask(method, path, body).await;
        assert_eq!((status, &problem["code"]), (409, &json!("unsupported")), "{problem}");
        assert_mentions(&problem["detail"], words);
    }

    /// Gives the machine `bare` every part but exec and pause.
    fn upgrade_bare(&self) {
        self.world.machines.get("bare").unwrap().holdings().lacks = Capabilities::from_iter([Capability::Pause]);
    }

    fn service(&self, more: Value) -> Value {
        with(self.user.server(1), more)
    }

    fn server(&self, more: Value) -> Value {
        with(with(self.user.server(1), json!({"filesystem": "discard"})), more)
    }
}

fn volumes() -> Value {
    json!({"volumes": [{"name": "data", "path": "/data"}]})
}

#[track_caller]
fn assert_refused(error: &Value, words: &str) {
    assert_eq!(error["code"], "unsupported", "{error}");
    assert_mentions(&error["message"], words);
}

#[tokio::test]
async fn a_node_with_no_optional_part_runs_plain_containers_once_it_is_let_off_the_firewall() {
    on_site(async |site| {
        let guarded = site.put("nodes/bare", json!({"ssh": {"host": "bare"}})).await;
        assert_eq!((&guarded["state"], &guarded["error"]["code"]), (&json!("degraded"), &json!("no_firewall")));
        assert_mentions(&guarded["error"]["message"], "`networks`");
        let node = site.join("bare").await;
        assert_eq!((&node["state"], &node["capabilities"]), (&json!("healthy"), &json!([])));

        assert_eq!(site.put("sandboxes/a", site.server(json!({}))).await["state"], "ready");
        assert_eq!(site.act("sandboxes/a", "stop").await["state"], "stopped");
        assert_eq!(site.act("sandboxes/a", "start").await["state"], "ready");

        davit_edge::tick(&site.world.store(&Disruptions::new(0)), site.world.wire.now()).await.unwrap();
        sleep(Duration::from_secs(3600)).await;
        let status = site.user.read("status").await;
        let runs: Vec<_> = status["tasks"].as_array().unwrap().iter().map(|task| &task["last_run"]).collect();
        assert!(runs.iter().any(|run| run["report"]["orphans"] == 0), "{status:#}");
        assert!(runs.iter().all(|run| run["error"].is_null() && run["report"]["nodes_failed"].is_null()), "{status:#}");
        assert_mentions(&json!(status["warnings"].to_string()), "no_guest");
    })
    .await;
}

#[tokio::test]
async fn what_no_node_can_do_is_refused_by_name() {
    on_site(async |site| {
        site.join("bare").await;
        let backed_up = json!({"volumes": [{"name": "data", "path": "/data", "backup": {"every": "1h"}}]});
        let cases = [
            (volumes(), "capabilities `files`, `volumes`,"),
            (backed_up, "capabilities `files`, `pause`, `snapshots`, `volumes`,"),
            (json!({"files": {"/a": "text"}}), "capability `files`,"),
            (json!({"health": {"exec": "true"}}), "capability `exec`,"),
            (json!({"hooks": {"on_claim": "true"}}), "capability `exec`,"),
            (json!({"idle": {"after": "1h", "action": "stop", "busy": {"exec": "true"}}}), "capability `exec`,"),
            (json!({"idle": {"after": "1h"}}), "capability `pause`,"),
            (json!({"filesystem": "keep"}), "capability `filesystem`,"),
        ];
        for (number, (more, words)) in cases.into_iter().enumerate() {
            let sandbox = site.put(&format!("sandboxes/s{number}"), site.server(more)).await;
            assert_eq!(sandbox["state"], "failed", "{sandbox:#}");
            assert_refused(&sandbox["error"], words);
        }
        let template = site.put("templates/pool", site.server(json!({"pool": {"min": 1}}))).await;
        assert_refused(&template["error"], "capability `files`,");
        let steps = json!({"steps": [{"id": "a", "image": "web:1", "command": "sleep 2"}]});
        let flow = site.user.write(Method::POST, "flows", steps).await;
        sleep(SETTLED).await;
        let flow = site.user.read(&format!("flows/{}", text(&flow["id"]))).await;
        assert_refused(&flow["error"], "capability `networks`,");
        assert_eq!((&flow["state"], &flow["stop_reason"]), (&json!("failed"), &json!("unsupported")));
        assert_eq!(site.user.read("nodes/bare").await["allocated"]["slots"], 0);

        site.join("full").await;
        let retried = site.act("sandboxes/s0", "start").await;
        assert_eq!((&retried["state"], &retried["node"]), (&json!("ready"), &json!("full")));
    })
    .await;
}

#[tokio::test]
async fn a_sandbox_keeps_running_when_it_is_asked_for_what_its_node_lacks() {
    on_site(async |site| {
        site.join("bare").await;
        site.join("full").await;
        assert_eq!(site.put("sandboxes/a", site.server(json!({}))).await["node"], "bare");
        let machine = site.world.machines.get("bare").unwrap();
        let running = || {
            let holdings = machine.holdings();
            let running = holdings.containers.values().filter(|container| container.is_running());
            running.map(|container| (container.name.clone(), container.started)).collect::<Vec<_>>()
        };
        let before = running();

        let pausing = site.server(json!({"idle": {"after": "1s"}}));
        site.assert_conflict(Method::POST, "sandboxes/a/pause", Value::Null, "node bare lacks the capability `pause`")
            .await;
        site.assert_conflict(Method::PUT, "sandboxes/a", pausing, "node bare lacks the capability `pause`").await;
        let error = site.job_error("sandboxes/a", site.server(volumes())).await;
        assert_refused(&error, "`volumes`, which its node bare lacks");
        assert_eq!((&site.user.read("sandboxes/a").await["state"], &running()), (&json!("ready"), &before));
    })
    .await;
}

#[tokio::test]
async fn work_waits_for_a_node_that_can_do_it_and_holds_up_no_other_work() {
    on_site(async |site| {
        site.join("bare").await;
        let full = site.join("full").await;
        assert_eq!(
            full["capabilities"],
            json!(["files", "filesystem", "images", "networks", "pause", "snapshots", "volumes"])
        );
        let service = site.put("services/web", site.service(json!({"idle": {"after": "1h"}}))).await;
        assert_eq!(service["replicas"][0]["node"], "full", "{service:#}");

        site.act("nodes/full", "cordon").await;
        let waiting = site.put("sandboxes/kept", site.server(volumes())).await;
        assert_eq!(waiting["waiting_for"], "free capacity on a healthy node with the capabilities `files`, `volumes`");
        assert_eq!(site.put("sandboxes/plain", site.server(json!({}))).await["node"], "bare");
        site.act("nodes/full", "uncordon").await;
        assert_eq!(site.user.read("sandboxes/kept").await["node"], "full");

        // The removal of the only such node waits too, until the other node's driver has gained what the sandbox needs.
        site.user.write(Method::DELETE, "services/web", Value::Null).await;
        site.user.write(Method::DELETE, "nodes/full", Value::Null).await;
        sleep(SETTLED).await;
        let staying = site.user.read("sandboxes/kept").await;
        assert_eq!(
            (&staying["state"], &staying["node"], &staying["error"]),
            (&json!("ready"), &json!("full"), &Value::Null)
        );
        site.upgrade_bare();
        sleep(Duration::from_secs(600)).await;
        let moved = site.user.read("sandboxes/kept").await;
        assert_eq!((&moved["state"], &moved["node"]), (&json!("ready"), &json!("bare")), "{moved:#}");
    })
    .await;
}

#[tokio::test]
async fn a_fleet_buys_a_server_for_work_that_the_free_node_cannot_do() {
    on_site(async |site| {
        site.join("bare").await;
        let hetzner = json!({"server_types": ["cx23"], "locations": ["fsn1"]});
        site.put("fleets/eu", json!({"hetzner": hetzner, "nodes": {"max": 1, "slots": 4}})).await;
        site.put("sandboxes/kept", site.server(volumes())).await;
        site.user.until_jobs_end().await;
        let sandbox = site.user.read("sandboxes/kept").await;
        assert_eq!(sandbox["state"], "ready", "{sandbox:#}");
        assert_eq!(site.user.read(&format!("nodes/{}", text(&sandbox["node"]))).await["fleet"], "eu");
    })
    .await;
}

#[tokio::test]
async fn a_service_keeps_serving_when_it_is_asked_for_what_the_node_with_its_volumes_lacks() {
    on_site(async |site| {
        site.upgrade_bare();
        site.join("bare").await;
        let before = site.put("services/db", site.service(volumes())).await["replicas"][0].take();
        assert_eq!(before["state"], "ready", "{before:#}");
        site.join("full").await;

        let pausing = with(site.service(volumes()), json!({"idle": {"after": "1h"}}));
        site.assert_conflict(Method::PUT, "services/db", pausing, "node bare lacks the capability `pause`").await;
        let backed_up =
            json!({"volumes": [{"name": "data", "path": "/data", "backup": {"every": "1h"}}], "env": {"A": "b"}});
        assert_refused(
            &site.job_error("services/db", site.service(backed_up)).await,
            "`pause`, which its node bare lacks",
        );
        assert_eq!(site.user.read("services/db").await["replicas"], json!([before]));
    })
    .await;
}

#[tokio::test]
async fn a_claim_and_a_move_go_by_the_idle_action() {
    on_site(async |site| {
        site.upgrade_bare();
        site.join("full").await;
        site.put("sandboxes/kept", site.server(volumes())).await;
        site.join("bare").await;
        site.put("templates/pool", site.server(json!({"pool": {"min": 1, "max": 1}}))).await;
        let idle = json!({"idle": {"after": "1d"}});
        let cold = site.put("sandboxes/cold", with(json!({"template": "pool"}), idle.clone())).await;
        assert_eq!((&cold["warm"], &cold["node"]), (&json!(false), &json!("full")));
        let warm = site.put("sandboxes/warm", json!({"template": "pool"})).await;
        assert_eq!((&warm["warm"], &warm["node"]), (&json!(true), &json!("bare")));

        site.put("sandboxes/kept", with(site.server(volumes()), idle)).await;
        site.act("nodes/full", "drain").await;
        let kept = site.user.read("sandboxes/kept").await;
        assert_eq!((&kept["state"], &kept["node"], &kept["error"]), (&json!("ready"), &json!("full"), &Value::Null));
    })
    .await;
}
