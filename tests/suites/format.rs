//! What a release stored must open in every later one. Each file in `tests/fixtures` is one format, and never changes.
//!
//! With `DAVIT_WRITE_FIXTURE` set to a path, the state that is made here is also written there, for a new format.

use data_encoding::BASE64;
use davit_shared::model::record::FORMAT;
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::Refused;
use davit_tests::lab::{Lab, layout, source};
use davit_tests::sim::faults::Disruptions;
use davit_tests::sim::wire::Server;
use davit_tests::sim::{Router, Sabotage, World, simulate};
use davit_tests::stack::with;
use davit_tests::text;
use davit_tests::user::User;
use futures_util::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};
use reqwest::Method;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

const LISTS: &str = "nodes fleets projects keys secrets webhooks deliveries schedules templates sandboxes services \
    flows volumes snapshots rollouts jobs events";

fn enter(server: &Arc<Mutex<Server>>, seed: u64, now: Moment) -> (World, User<Router>) {
    let world = World::new(server, seed, now, &["old", "new"]);
    world.machines.all().iter().for_each(|machine| machine.holdings().slots = 100);
    let user = User::new(Router::over(world.store(&Disruptions::new(0))), fastrand::Rng::with_seed(0), "");
    (world, user)
}

fn stateful(user: &User<Router>, more: Value) -> Value {
    let volumes = json!([{"name": "data", "path": "/data", "size": "10Mi", "retain": "1d"}]);
    with(with(user.server(1), json!({"volumes": volumes, "secrets": {"KEY": "key"}})), more)
}

/// The commands that make each key again.
fn dump(server: &mut Server) -> Vec<Vec<String>> {
    let (mut keys, mut commands): (Vec<String>, _) = (server.call(&["KEYS", "*"]), Vec::new());
    keys.sort();
    for key in &keys {
        let mut add = |name: &str, words: Vec<String>| commands.push([vec![name.into(), key.clone()], words].concat());
        match server.call::<String>(&["TYPE", key]).as_str() {
            _ if server.call::<i64>(&["TTL", key]) > 0 && !layout::holds_usage(key) => {}
            "hash" => {
                let fields: BTreeMap<String, String> = server.call(&["HGETALL", key]);
                add("HSET", fields.into_iter().flat_map(<[String; 2]>::from).collect());
            }
            "set" => add("SADD", server.call(&["SMEMBERS", key])),
            "list" => add("RPUSH", server.call(&["LRANGE", key, "0", "-1"])),
            "zset" => {
                let members: Vec<(String, f64)> = server.call(&["ZRANGE", key, "0", "-1", "WITHSCORES"]);
                add("ZADD", members.into_iter().flat_map(|(member, score)| [score.to_string(), member]).collect());
            }
            "stream" => {
                let entries: Vec<(String, Vec<String>)> = server.call(&["XRANGE", key, "-", "+"]);
                entries.into_iter().for_each(|(id, fields)| add("XADD", [vec![id], fields].concat()));
            }
            _ => add("SET", vec![server.call(&["GET", key])]),
        }
    }
    commands
}

async fn make(server: &Arc<Mutex<Server>>) -> Value {
    let (world, user) = enter(server, 0, Moment::now());
    let (sidecar, step) = (world.sidecar(0), json!({"id": "a", "image": "web:1", "command": "sleep 2"}));
    let inject = json!([{"host": "api.test", "header": "Authorization", "secret": "key", "prefix": "Bearer "}]);
    let confined = json!({
        "image": "web:1", "isolation": "gvisor", "resources": {"cpu_max": 2, "disk": "1Gi"},
        "network": {"egress": "deny", "allow": ["*.files.test", "203.0.113.0/24"], "inject": inject},
    });
    let project = json!({
        "quota": {"sandboxes": 5, "disk": "50Gi"}, "isolation": "gvisor", "cpu_max": {"default": 1, "ceiling": 4},
        "private_network": true, "network": {"deny": ["evil.test"]},
    });
    for (path, spec) in [
        ("nodes/old", json!({"ssh": {"host": "old"}})),
        ("fleets/own", json!({})),
        ("projects/acme", project),
        ("secrets/key", json!({"value": "hunter2"})),
        ("webhooks/hook", json!({"url": "http://127.0.0.1:1/", "events": ["flow.succeeded"]})),
        ("templates/confined", confined),
        ("templates/pool", with(user.server(1), json!({"pool": {"min": 1}}))),
        ("sandboxes/warm", json!({"template": "pool"})),
        (
            "sandboxes/kept",
            stateful(&user, json!({"labels": {"customer": "42"}, "secrets": {"OWN": {"value": "mine"}}})),
        ),
        ("sandboxes/asleep", stateful(&user, json!({}))),
        ("services/web", with(user.server(1), json!({"replicas": 2}))),
        ("schedules/yearly", json!({"cron": "0 0 29 2 *", "run": {"restart": "kept"}})),
        ("templates/pool", with(user.server(2), json!({"pool": {"min": 1}}))),
    ] {
        user.write(Method::PUT, path, spec).await;
        user.until_jobs_end().await;
    }
    let key = user.write(Method::POST, "keys", json!({"scope": "read"})).await["key"].take();
    let volume = user.list("volumes").await.pop().unwrap();
    for (path, body) in [
        (&*format!("volumes/{}/snapshots", text(&volume["id"])), json!({"name": "first"})),
        ("flows", json!({"steps": [step]})),
        ("templates/pool/rollout", json!({})),
        ("sandboxes/kept/tokens", json!({})),
        ("sandboxes/asleep/archive", json!({})),
    ] {
        user.write(Method::POST, path, body).await;
        user.until_jobs_end().await;
    }
    drop(sidecar);
    davit_edge::tick(&world.store(&Disruptions::new(0)), world.wire.now()).await.unwrap();
    let mut answers = Map::new();
    for plural in LISTS.split_whitespace() {
        answers.insert(plural.into(), user.list(plural).await.into());
    }
    let mut objects = Map::new();
    for found in world.objects.list(None).try_collect::<Vec<_>>().await.unwrap() {
        let bytes = world.objects.get(&found.location).await.unwrap().bytes().await.unwrap();
        objects.insert(found.location.into(), BASE64.encode(&bytes).into());
    }
    let file = world.machines.get("old").unwrap().holdings().volumes[&text(&volume["id"]).into()].file.clone();
    json!({
        "now": world.wire.now().0, "key": key, "file": file, "answers": answers,
        "objects": objects, "redis": dump(&mut server.lock().unwrap()),
    })
}

/// A later release may add fields.
fn includes(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(name, it)| now.get(name).is_some_and(|now| includes(now, it)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| includes(now, then))
        }
        _ => now == then,
    }
}

fn fixture(format: u32) -> Value {
    serde_json::from_slice(&std::fs::read(source(&format!("tests/fixtures/format-{format}.json"))).unwrap()).unwrap()
}

fn load(server: &Arc<Mutex<Server>>, stored: &Value) -> (World, User<Router>) {
    // With the seed that made the state, the same ids would be drawn again.
    let entered = enter(server, 1, Moment(stored["now"].as_i64().unwrap()));
    for command in stored["redis"].as_array().unwrap() {
        server.lock().unwrap().call::<()>(&command.as_array().unwrap().iter().map(text).collect::<Vec<_>>());
    }
    entered
}

async fn open(server: &Arc<Mutex<Server>>, stored: &Value) {
    let (world, mut user) = load(server, stored);
    for (path, bytes) in stored["objects"].as_object().unwrap() {
        let bytes = BASE64.decode(text(bytes).as_bytes()).unwrap();
        world.objects.put(&path.as_str().into(), bytes.into()).await.unwrap();
    }
    world.store(&Disruptions::new(0)).migrate().await.unwrap();
    for (plural, then) in stored["answers"].as_object().unwrap() {
        let now = Value::from(user.list(plural).await);
        assert!(then[0].is_object() && includes(&now, then), "{plural} were {then:#} and are {now:#}");
    }
    let admin = std::mem::replace(&mut user.way.key, text(&stored["key"]).into());
    assert!(user.read("usage?group_by=label.customer").await["items"].to_string().contains("42"));
    user.way.key = admin;

    // The stored node's machine is gone, and a sidecar of this release takes over.
    let _sidecar = world.sidecar(0);
    user.write(Method::DELETE, "nodes/old?force=true", Value::Null).await;
    user.write(Method::PUT, "nodes/new", json!({"ssh": {"host": "new"}})).await;
    user.until_jobs_end().await;
    user.write(Method::POST, "sandboxes/asleep/start", Value::Null).await;
    let kept = user.write(Method::POST, "sandboxes/kept/recover", Value::Null).await;
    user.write(Method::POST, "services/web/restart", Value::Null).await;
    user.until_jobs_end().await;
    for path in ["sandboxes/asleep", "sandboxes/kept", "services/web"] {
        let resource = user.read(path).await;
        assert_eq!(resource["state"], "ready", "{resource:#}");
    }
    let reference = format!("default:sandbox:{}", text(&kept["id"]));
    assert_eq!(world.machines.memories.lock().unwrap()[&reference.as_str().into()], stored["file"]);
    user.delete_everything().await;
    user.until_jobs_end().await;
    world.wire.breaches.check();
}

#[tokio::test]
async fn what_each_format_stored_opens_whole_and_is_worked_on() {
    let lab = Lab::enter();
    let server = Server::start(&lab, Sabotage::None).await;
    let today = simulate(async || make(&server).await).unwrap();
    if let Some(path) = std::env::var_os("DAVIT_WRITE_FIXTURE") {
        std::fs::write(path, format!("{today:#}\n")).unwrap();
    }
    for stored in (1..=FORMAT).map(fixture).chain([today]) {
        simulate(async || open(&server, &stored).await).unwrap();
    }
}

/// Redis's contents once format 1 has been migrated by one sidecar that is killed after `patience`, and then by two at
/// once. Also says whether the first had finished.
async fn migrated(server: &Arc<Mutex<Server>>, stored: &Value, patience: Duration) -> (Vec<Vec<String>>, bool) {
    let (world, _) = load(server, stored);
    let [first, second, third] = [(); 3].map(|()| world.store(&Disruptions::new(0)));
    let has_finished = tokio::time::timeout(patience, first.migrate()).await.is_ok();
    // Until the migration's last write, no request may see what is half converted.
    match first.list_all(&Kind::Sandbox).await {
        Ok(sandboxes) => assert_eq!(sandboxes.len(), stored["answers"]["sandboxes"].as_array().unwrap().len()),
        Err(error) => assert!(!has_finished && error.refusal() == Some(Refused::Upgrading), "{error}"),
    }
    tokio::try_join!(second.migrate(), third.migrate()).unwrap();
    world.wire.breaches.check();
    let mut commands = dump(&mut server.lock().unwrap());
    for command in commands.iter_mut().filter(|command| command[0] == "HSET") {
        command.chunks_mut(2).filter(|pair| layout::is_random(&pair[0])).for_each(|pair| pair[1].clear());
    }
    for command in commands.iter_mut().filter(|command| layout::is_scored_by_clock(&command[1])) {
        command[2..].chunks_mut(2).for_each(|pair| pair[0].clear());
        command[2..].sort();
    }
    (commands, has_finished)
}

#[tokio::test]
async fn the_migration_leaves_no_old_key_and_ends_the_same_after_a_kill_at_any_point() {
    let lab = Lab::enter();
    let (server, mut stored) = (Server::start(&lab, Sabotage::None).await, fixture(1));
    // So many names are freed over several commits.
    stored["redis"].as_array_mut().unwrap().push(json!(layout::more_names_in_format_1(4500)));
    let run = |patience| simulate(async || migrated(&server, &stored, patience).await).unwrap();
    let (whole, _) = run(Duration::from_secs(60));
    let left: Vec<_> =
        whole.iter().filter(|command| layout::is_of_format_1(&command[1], command[0] == "SET")).collect();
    assert!(left.is_empty(), "{left:?}");
    // Each round trip takes a millisecond.
    for round_trips in 0.. {
        let (resumed, has_finished) = run(Duration::from_millis(round_trips));
        whole.iter().zip(&resumed).for_each(|(whole, resumed)| assert_eq!(whole, resumed, "after {round_trips}"));
        assert_eq!(whole.len(), resumed.len());
        if has_finished {
            return assert!(round_trips > 20);
        }
    }
}
