//! Services on real nodes. `deploys` has the tests under load, and `requests` has those that need no node.

mod autoscale;
mod deploys;
mod requests;
mod visibility;

use davit_tests::lab::gateway::FORWARDING;
use davit_tests::lab::{HOST, Registry, run};
use davit_tests::services::{app, container, each};
use davit_tests::stack::{Stack, with};
use davit_tests::{assert_mentions, text, until};
use serde_json::{Value, json};

const WEB: &str = "http://web.apps.test";

#[tokio::test]
async fn replicas_spread_scale_and_keep_their_revisions_digest_and_secret_versions() {
    let (stack, gateway) = Stack::with_app(&[json!({"region": "a"}), json!({"region": "b"})], &[], &[]).await;
    stack.api.store_secret("word", "first").await;
    let strict = json!({"port": 8080, "path": "/strict", "method": "HEAD", "headers": {"X-Probe": 1}, "status": [418]});
    let checks = json!([{"name": "up", "http": {"port": 8080, "path": "/up"}}, {"name": "strict", "http": strict}]);
    let spelt = |memory: Value, timeout: &str| {
        let more =
            json!({"regions": ["b", "a"], "secrets": {"WORD": "word"}, "health": checks, "stop": {"timeout": timeout}});
        with(app("v1", more), json!({"resources": {"cpu": "10m", "memory": memory}}))
    };
    let spec = spelt(json!("32Mi"), "90s");
    let first = stack.deploy("web", &spec).await.succeeded();
    assert_eq!((&first["url"], &first["revision"], each(&first, "node")), (&json!(WEB), &json!(1), json!(["n2"])));
    assert_eq!(first["replicas"][0]["tasks"][0]["checks"][1]["output"], "HEAD /strict: HTTP 418 I'm a teapot");
    assert_eq!(stack.deploy("web", &spelt(json!(32), "1m30s")).await.succeeded()["job"], first["job"]);

    // Scaling up gives what was deployed, however far the tag and the secret have moved since.
    stack.registry.push_app(&stack.lab, "2").await;
    for round in 0..12 {
        stack.api.store_secret("word", &format!("later {round}")).await;
    }
    let scaled = stack.order("web", "scale", json!({"replicas": 3})).await.succeeded();
    assert_eq!(
        (each(&scaled, "name"), each(&scaled, "node")),
        (json!(["web-0", "web-1", "web-2"]), json!(["n2", "n1", "n2"]))
    );
    let report = "echo $(hostname) $DAVIT_SERVICE $DAVIT_REPLICA $DAVIT_REVISION $IMAGE $WORD";
    assert_eq!(stack.in_replica("web", "replica=1", report).await, "web-1 web 1 1 1 first\n");
    let mut answers = std::collections::BTreeSet::new();
    until("each replica to answer", async || answers.insert(gateway.page(WEB).await) && answers.len() == 3).await;
    let shrunk = stack.order("web", "scale", json!({"replicas": 1})).await.succeeded();
    assert_eq!(each(&shrunk, "id"), each(&first, "id"));

    let plan = stack.api.put("/v1/services/web?dry_run=true", &spec).await.expect(200);
    assert_eq!(plan["deploy"], json!({"revision": 2, "changed_secrets": ["word"]}));
    stack.deploy("web", &spec).await.succeeded();
    assert_eq!(stack.in_replica("web", "", report).await, "web-0 web 0 2 2 later 11\n");
    stack.order("web", "rollback", json!({})).await.succeeded();
    assert_eq!(stack.in_replica("web", "", report).await, "web-0 web 0 3 1 first\n");
    let history = stack.api.list("/v1/services/web/revisions").await;
    let told: Vec<_> =
        history.iter().map(|it| json!([it["state"], it["cause"], it["secret_versions"]["word"]])).collect();
    assert_eq!(json!(told), json!([["live", "rollback", 1], ["replaced", "apply", 13], ["replaced", "apply", 1]]));
    assert_ne!(history[0]["image_digests"], history[1]["image_digests"]);
    stack.check_service("web", 1).await;

    assert_eq!(stack.order("web", "stop", json!({})).await.succeeded()["stop_reason"], "user");
    assert_eq!(gateway.outcome(WEB).await, (503, "not_running".into()));
    stack.check().await;
    assert_mentions(&stack.api.read("/v1/services/web/logs").await["stdout"], "web-0 v1 is listening");
    stack.api.delete("/v1/services/web?wait=60s").await.succeeded();
    assert_eq!(gateway.outcome(WEB).await, (404, "unknown_host".into()));
}

#[tokio::test]
async fn a_volume_follows_its_index_and_is_never_mounted_twice() {
    let one_slot = json!({"capacity": {"slots": 1}});
    let (stack, gateway) = Stack::with_app(&[one_slot.clone(), one_slot], &[], &[]).await;
    let script = "trap 'echo stop $VERSION >> /data/log; exit' TERM; echo start $VERSION >> /data/log; app & wait";
    let keeping = |version, replicas| {
        app(
            version,
            json!({"command": script, "replicas": replicas, "user": "nobody", "volumes": [{"name": "data", "path": "/data"}]}),
        )
    };
    let first = stack.deploy("web", &keeping("v1", 2)).await.succeeded();
    assert_ne!(first["replicas"][0]["node"], first["replicas"][1]["node"]);
    stack.order("web", "scale", json!({"replicas": 1})).await.succeeded();
    let volumes = stack.api.list(&format!("/v1/volumes?resource={}", text(&first["id"]))).await;
    let of = |index: u32| volumes.iter().find(|volume| volume["replica"] == index).unwrap();
    assert_eq!((&of(0)["state"], &of(1)["state"]), (&json!("attached"), &json!("detached")));

    // With one replica nothing serves for a moment, and the gateway holds what comes then.
    let load = davit_tests::load::Load::on(&[&gateway], WEB);
    let missing = with(keeping("v9", 1), json!({"image": Registry::image("app:none")}));
    let failed = stack.deploy("web", &missing).await.job_ended("failed");
    let retried = stack.api.call(&format!("/v1/jobs/{}/retry?wait=60s", text(&failed["job"]["id"]))).await.expect(200);
    assert_eq!([&failed["error"]["code"], &retried["error"]["code"]], ["image_not_found"; 2]);
    stack.deploy("web", &keeping("v2", 1)).await.succeeded();
    load.finish().await;
    let grown = stack.order("web", "scale", json!({"replicas": 2})).await.succeeded();
    assert_eq!(each(&grown, "node"), each(&first, "node"));
    for index in ["replica=0", "replica=1"] {
        assert_eq!(stack.in_replica("web", index, "cat /data/log").await, "start v1\nstop v1\nstart v2\n");
    }

    // The nodes are full, and a waiting sandbox does not get the capacity of a replica that is being replaced.
    stack.submit("waiting", &app("v1", json!({}))).await;
    let dying = &grown["replicas"][0];
    stack.node_named(&dying["node"]).cli(&["kill", container(dying)]).ok();
    let mended =
        |it: &Value, before: &Value| each(it, "routed") == json!([true, true]) && each(it, "id") != each(before, "id");
    let grown = stack.watch_service("web", |it| mended(it, &grown)).await;
    assert_eq!(stack.sandbox("waiting").await["state"], "pending");
    stack.delete("waiting").await;

    // Neither a drain nor a node that is forced out gives a replica slot an empty volume unasked.
    let node = text(&grown["replicas"][1]["node"]);
    stack.api.call(&format!("/v1/nodes/{node}/drain")).await.expect(202);
    assert_mentions(
        &stack.api.watch(&format!("/v1/nodes/{node}"), |it| !it["waiting_for"].is_null()).await["waiting_for"],
        "1 left: service/web",
    );
    // A closed node takes a replacement that can go nowhere else.
    stack.node_named(&json!(node)).cli(&["kill", container(&grown["replicas"][1])]).ok();
    stack.watch_service("web", |it| mended(it, &grown)).await;
    assert_eq!(stack.allocated_slots(node).await, 1);
    stack.api.delete(&format!("/v1/nodes/{node}?force=true&wait=60s")).await.succeeded();
    let waiting = |service: &Value| service["waiting_for"].as_str().is_some_and(|it| it.contains("recover"));
    assert_eq!(stack.watch_service("web", waiting).await["state"], "degraded");
    let other = stack.node_named(&grown["replicas"][0]["node"]);
    stack.put_node(other, json!({})).await.succeeded();
    stack.api.delete(&format!("/v1/volumes/{}?wait=60s", text(&of(1)["id"]))).await.succeeded();
    stack.watch_service("web", |service| service["state"] == "ready").await;
    assert_eq!(stack.in_replica("web", "replica=1", "cat /data/log").await, "start v2\n");

    stack.api.delete("/v1/services/web?wait=60s").await.succeeded();
    until("its volumes to go", async || stack.api.list("/v1/volumes").await.is_empty()).await;
}

#[tokio::test]
async fn what_dies_sickens_or_loses_its_node_is_replaced_with_back_off() {
    let settings = [("DAVIT_LOST_AFTER", "1s")];
    let (mut stack, gateway) = Stack::with_app(&[json!({}), json!({})], &settings, &[]).await;
    let check = json!({"http": {"port": 8080, "path": "/up"}, "interval": "500ms", "threshold": 1});
    let first =
        stack.deploy("web", &app("v1", json!({"health": check, "deploy": {"health_timeout": "4s"}}))).await.succeeded();
    let mut replica = first["replicas"][0].clone();
    let successor = async |stack: &Stack, replica: &Value| {
        let is_replaced = |it: &Value| each(it, "routed") == json!([true]) && it["replicas"][0]["id"] != replica["id"];
        stack.watch_service("web", is_replaced).await
    };

    stack.node_named(&replica["node"]).cli(&["kill", container(&replica)]).ok();
    let service = successor(&stack, &replica).await;
    assert_eq!(
        (&service["setbacks"][0]["failures"], &service["setbacks"][0]["error"]["exit_code"]),
        (&json!(1), &json!(137))
    );
    replica = service["replicas"][0].clone();
    stack.node_named(&replica["node"]).cli(&["kill", container(&replica)]).ok();
    let service = successor(&stack, &replica).await;
    replica = service["replicas"][0].clone();
    let time = |value: &Value| text(value).parse::<jiff::Timestamp>().unwrap();
    assert_eq!(service["setbacks"][0]["failures"], 2);
    assert!(time(&replica["created_at"]) >= time(&service["setbacks"][0]["retry_at"]));

    // A request that finds the replica unrouted waits for its replacement.
    stack.in_replica("web", "", "touch /tmp/sick").await;
    stack.watch_service("web", |service| service["state"] == "degraded").await;
    assert_eq!(gateway.page(&format!("{WEB}/up")).await, "web-0 v1");
    replica = successor(&stack, &replica).await["replicas"][0].clone();

    let dead = stack.nodes.iter().position(|node| replica["node"] == node.name).unwrap();
    stack.nodes[dead].cut_power().await;
    assert_ne!(successor(&stack, &replica).await["replicas"][0]["node"], replica["node"]);
    assert_eq!(gateway.page(WEB).await, "web-0 v1");
    stack.nodes[dead].power_on(&stack.lab).await;
    stack.api.until_state(&format!("/v1/nodes/{}", stack.nodes[dead].name), "healthy").await;
    stack.check_service("web", 1).await;
    let events = stack.api.history("service/web").await;
    for event in ["service.deployed", "service.replica_failed", "service.replica_unhealthy", "service.replica_lost"] {
        assert!(events.contains(&event.to_owned()), "{events:?}");
    }
}

#[tokio::test]
async fn tasks_share_a_network_and_a_volume_and_reach_what_their_service_requires() {
    let (stack, gateway) = Stack::with_app(&[json!({})], &[], &FORWARDING).await;
    let node = &stack.nodes[0];
    let task = |name: &str, role: &str, command: &str, more: Value| {
        let task = json!({
            "name": name, "role": role, "command": command, "image": Registry::image("app:1"),
            "resources": {"cpu": "10m", "memory": "16Mi"}, "volumes": [{"name": "shared", "path": "/shared"}],
        });
        with(task, more)
    };
    let tasks = json!([
        task(
            "cache",
            "helper",
            "cat /shared/greeting; PORT=81 exec app",
            json!({"ports": [81], "env": {"VERSION": "cache"}})
        ),
        task("seed", "init", "echo | nc ${DB%:*} ${DB#*:} | tee /shared/greeting", json!({})),
    ]);
    stack
        .begin_deploy("web", &app("v1", json!({"tasks": tasks, "requires": {"DB": "db:9000", "DB_HTTP": "db"}})))
        .await;
    let waiting = stack.watch_service("web", |service| !service["waiting_for"].is_null()).await;
    assert_eq!(
        (text(&waiting["waiting_for"]), each(&waiting, "id")),
        ("service `db`, which does not exist", json!([]))
    );

    let internal = json!({"public": false, "ports": [8080, {"port": 9000, "protocol": "tcp"}]});
    let db = stack.deploy("db", &app("db1", internal)).await.succeeded();
    assert_eq!((&db["url"], gateway.outcome("http://db.apps.test").await.0), (&Value::Null, 404));
    let web = stack.watch_service("web", |service| service["state"] == "ready").await;
    let states: Vec<_> =
        web["replicas"][0]["tasks"].as_array().unwrap().iter().map(|it| [&it["name"], &it["state"]]).collect();
    assert_eq!(json!(states), json!([["seed", "succeeded"], ["cache", "ready"], ["main", "ready"]]));
    for task in ["seed", "cache"] {
        assert_mentions(&stack.api.read(&format!("/v1/services/web/logs?task={task}")).await["stdout"], "db-0 db1\n");
    }
    let fetched = stack.in_replica("web", "", "echo $DB; wget -qO- cache:81; echo; wget -qO- $DB_HTTP").await;
    assert_eq!(fetched, format!("{}\nweb-0 cache\ndb-0 db1", text(&db["endpoints"][1]["address"])));
    assert_eq!(gateway.page(text(&web["endpoints"][1]["url"])).await, "web-0 cache");
    assert_mentions(
        &stack.api.get("/v1/services/web/stats?task=cash").await.problem(404, "not_found")["detail"],
        "seed, cache, main",
    );

    // The private network is open to a service, but for the ports that other containers are published on.
    let port = node.cli(&["port", container(&db["replicas"][0]), "8080"]).ok();
    let knock = |target: &str| {
        format!("nc -w 2 {} </dev/null >/dev/null 2>&1 && echo open || echo shut", target.replace(':', " "))
    };
    let knocks = [port.trim(), &format!("{HOST}:5000")].map(knock).join("; ");
    assert_eq!(stack.in_replica("web", "task=cache", &knocks).await, "shut\nopen\n");
    assert_eq!(stack.in_replica("db", "", &knocks).await, "shut\nopen\n");
    node.shell("iptables -S | grep -- '-A dv.* -d 169.254.0.0/16 -j dv.*-reject'").ok();

    node.cli(&["kill", text(&web["replicas"][0]["tasks"][1]["container"])]).ok();
    let restarted = |it: &Value| it["replicas"][0]["tasks"][1]["restarts"] == 1 && it["replicas"][0]["routed"] == true;
    assert_eq!(each(&stack.watch_service("web", restarted).await, "id"), each(&web, "id"));
    stack.watch_service("web", |service| service["state"] == "ready").await;
    stack.check().await;

    let failing = json!([task("seed", "init", "echo no luck; exit 3", json!({"volumes": []}))]);
    let failed = stack.deploy("other", &app("v1", json!({"tasks": failing}))).await.job_ended("failed");
    assert_mentions(&failed["error"]["message"], "replica other-0: task `seed`: the container exited with code 3");
    assert_eq!((text(&failed["state"]), text(&failed["error"]["logs"])), ("failed", "no luck"));
    assert_eq!(gateway.outcome("http://other.apps.test").await, (503, "not_running".into()));
    stack.api.delete("/v1/services/web?wait=60s").await.succeeded();
    assert!(!node.cli(&["network", "ls"]).ok().contains("group-"));
}

#[tokio::test]
async fn an_idle_service_pauses_or_stops_down_to_min_running_and_a_request_wakes_it() {
    let (stack, gateway) = Stack::with_app(&[json!({})], &[], &[]).await;
    let first = stack.deploy("web", &app("v1", json!({"idle": {"after": "1s"}}))).await.succeeded();
    let paused = stack.watch_service("web", |service| service["state"] == "paused").await;
    assert_eq!(paused["stop_reason"], "idle");
    assert_eq!(stack.nodes[0].inspect(container(&first["replicas"][0])).await.state.unwrap().paused, Some(true));
    // The request lasts longer than `after`, and so would be frozen halfway if it were not activity throughout.
    assert_eq!(gateway.page(&format!("{WEB}/slow?2500")).await, "web-0 v1");
    let idled = async || stack.api.history("service/web").await.iter().filter(|it| *it == "service.paused").count();
    assert_eq!(idled().await, 1);
    assert_eq!(
        each(&stack.watch_service("web", |service| service["state"] == "paused").await, "id"),
        each(&first, "id")
    );

    let stopping = json!({"idle": {"after": "1s", "action": "stop"}, "replicas": 2, "min_running": 1});
    stack.deploy("web", &app("v1", stopping)).await.succeeded();
    let dozing = stack.watch_service("web", |service| each(service, "id") == each(&first, "id")).await;
    assert_eq!((text(&dozing["state"]), &dozing["revision"]), ("ready", &json!(1)));
    until("the second replica to be woken", async || gateway.page(WEB).await == "web-1 v1").await;

    stack.deploy("web", &app("v1", json!({"idle": {"after": "1s", "action": "stop"}}))).await.succeeded();
    stack.watch_service("web", |service| service["state"] == "stopped").await;
    assert!(stack.nodes[0].containers().await.is_empty());
    assert_eq!(gateway.page(WEB).await, "web-0 v1");
    stack.order("web", "stop", json!({})).await.succeeded();
    assert_eq!(gateway.outcome(WEB).await, (503, "not_running".into()));
    assert_eq!(stack.service("web").await["stop_reason"], "user");
}

#[tokio::test]
async fn apply_prints_its_plan_and_each_replicas_progress_and_fails_with_the_deploy() {
    let stack = Stack::without_adding(1, &[]).await;
    stack.registry.push_app(&stack.lab, "1").await;
    // With no node the service joins a wait queue, which is what a fleet buys for.
    let early = stack.begin_deploy("early", &app("v1", json!({"replicas": 0}))).await;
    stack.watch_service("early", |it| it["waiting_for"].as_str().is_some_and(|it| it.contains("a healthy node"))).await;
    stack.put_node(&stack.nodes[0], json!({})).await.succeeded();
    assert_eq!(stack.api.job_of(&early).await["state"], "succeeded");
    let untried = stack.service("early").await;
    assert_eq!(
        (text(&untried["state"]), &untried["revision"], &untried["deploy"]["revision"]),
        ("stopped", &Value::Null, &json!(1))
    );

    let davit = |line: &str| run(&mut stack.cli(&line.split(' ').collect::<Vec<_>>()));
    let write = |version, more| {
        stack.lab.write("web.json", with(app(version, more), json!({"kind": "service", "name": "web"})).to_string());
    };
    write("v1", json!({}));
    let applied = davit("apply -f web.json");
    assert!(
        applied.stderr.starts_with("service/web will be created\n  deploy revision 1 (rolling, replicas: 1)\n"),
        "{applied:?}"
    );
    assert!(applied.stderr.contains("service/web: web-0 (revision 1) is ready on node n1\n"), "{applied:?}");
    assert_eq!(applied.ok(), format!("service/web is ready with 1 of 1 replicas on revision 1, at {WEB}\n"));
    assert_eq!(davit("apply -f web.json --dry-run").ok(), "service/web is unchanged\n");

    write("v2", json!({"command": "echo out of $VERSION; exit 3"}));
    let planned = davit("apply -f web.json --dry-run").ok();
    assert!(planned.contains("\n  env.VERSION: v1 -> v2\n  deploy revision 2"), "{planned}");
    let complaint = davit("apply -f web.json").failed();
    assert!(
        complaint.contains("replica web-0: the container exited with code 3") && complaint.contains("| out of v2"),
        "{complaint}"
    );

    assert!(davit("scale web 2").ok().contains("2 of 2 replicas on revision 1"));
    assert_eq!(davit("exec --replica 1 service/web hostname").ok(), "web-1\n");
    assert_eq!(davit("logs service/web").ok(), "web-0 v1 is listening\n");
    assert!(davit("service ls").ok().contains("2/2") && davit("service ps web").ok().contains("main:ready"));
    assert!(davit("logs web").failed().contains("there is service/web"));
    davit("stop service/web").ok();
    assert!(davit("rollback web 7").failed().contains("revision 7 is not kept"));
    assert!(davit("rollback web").stderr.contains("revision 3 is deployed once it runs"));
    davit("scale web 1").ok();
    assert!(davit("service start web").ok().contains("on revision 3"));
    let history = davit("history web").ok();
    let states: Vec<_> = history.lines().map(|line| line.split_whitespace().nth(1).unwrap()).collect();
    assert_eq!(states, ["STATE", "live", "failed", "replaced"]);
    assert_eq!(davit("rm service/web").ok(), "service/web is deleted\n");
    stack.check().await;
}
