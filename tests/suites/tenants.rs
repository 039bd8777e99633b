//! Projects and keys: who may see and do what, and how much.

mod fairness;
mod storage;
mod turns;

use davit_shared::policy::certificate::{Asker, Subject, Wanted};
use davit_tests::api::{Api, Reply};
use davit_tests::lab::{Receiver, Zones, run};
use davit_tests::stack::{Stack, web, with};
use davit_tests::{assert_mentions, reference, text, until};
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// Every operation in the OpenAPI document that needs a key, so that a new route is tested too.
async fn routes(api: &Api) -> Vec<(Method, String)> {
    let document = api.read("/openapi.json").await;
    let paths = document["paths"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(path, _)| path.starts_with("/v1/") && *path != "/v1/join");
    paths
        .flat_map(|(path, methods)| {
            methods.as_object().unwrap().keys().map(|method| (method.to_uppercase().parse().unwrap(), path.clone()))
        })
        .collect()
}

fn collection(route: &str) -> &str {
    route.split('/').nth(2).unwrap()
}

fn spec_for(collection: &str) -> Value {
    match collection {
        "secrets" => json!({"value": "a-value"}),
        "webhooks" => json!({"url": "http://127.0.0.1:1/"}),
        "schedules" => json!({"cron": "0 0 1 1 *", "run": {"stop": "mine"}}),
        "keys" => json!({"scope": "read"}),
        _ => web(json!({})),
    }
}

/// Sends a well-formed request on a route.
async fn try_route(api: &Api, method: &Method, route: &str, target: &str) -> Reply {
    let path = route.replace("{id}", target).replace("{name}", target).replace("{session}", "s");
    let request = api.request(method.clone(), &path);
    Reply::to(match (method.as_str(), route.rsplit('/').next().unwrap()) {
        (_, "files" | "list" | "stat" | "watch") => request.query(&[("path", "/www/index.html")]),
        (_, "search") => request.query(&[("path", "/www"), ("name", "*")]),
        (_, "mkdir" | "remove") => request.json(&json!({"path": "/www/index.html"})),
        (_, "move") => request.json(&json!({"from": "/www/index.html", "to": "/tmp/touched"})),
        (_, "input") => request.json(&json!({"data": "touch /tmp/touched"})),
        (_, "signal") => request.json(&json!({"signal": "KILL"})),
        (_, "resize") => request.json(&json!({"cols": 1, "rows": 1})),
        (_, "exec") | ("POST", "processes") => request.json(&json!({"command": "touch /tmp/touched"})),
        (_, "scale") => request.json(&json!({"replicas": 2})),
        ("POST", "flows") => request.json(&json!({"steps": [{"id": "a", "image": "a"}]})),
        ("PATCH", _) => request.json(&json!({"labels": {"touched": "yes"}})),
        ("PUT", _) | ("POST", "sandboxes" | "keys") => request.json(&spec_for(collection(route))),
        _ => request,
    })
    .await
}

#[tokio::test]
async fn on_every_route_one_projects_key_neither_sees_nor_touches_anothers_resources() {
    let (stack, _bucket) = Stack::with_bucket(&[json!({})], &[("DAVIT_WEBHOOK_ALLOW", "127.0.0.0/8")]).await;
    let receiver = Receiver::start(&stack.lab).await;
    let (owner, other) = (stack.api.tenant("owner", json!({})).await, stack.api.tenant("other", json!({})).await);
    other.put("/v1/webhooks/spy", &json!({"url": receiver.url("/spy")})).await.succeeded();
    owner.put("/v1/webhooks/mine", &json!({"url": receiver.url("/mine")})).await.succeeded();
    for kind in ["secrets", "templates", "schedules"] {
        owner.put(&format!("/v1/{kind}/mine"), &spec_for(kind)).await.succeeded();
    }
    owner.put("/v1/services/mine?wait=60s", &web(json!({"replicas": 0}))).await.succeeded();
    let flow = json!({"name": "mine", "steps": [{"id": "mine", "image": "a"}], "region": "nowhere"});
    owner.post("/v1/flows", &flow).await.expect(202);
    owner.call("/v1/flows/mine/stop?wait=60s").await.succeeded();
    owner.post("/v1/keys", &json!({"name": "mine", "scope": "read"})).await.expect(201);
    let mine = web(json!({"volumes": [{"name": "mine", "path": "/d"}], "labels": {"whose": "mine"}}));
    Reply::to(owner.request(Method::PUT, "/v1/sandboxes/mine?wait=60s").header("idempotency-key", "k").json(&mine))
        .await
        .succeeded();
    let volume = owner.list("/v1/volumes").await.remove(0);
    let snapshots = format!("/v1/volumes/{}/snapshots?wait=60s", text(&volume["id"]));
    owner.post(&snapshots, &json!({"name": "mine"})).await.succeeded();
    owner.call("/v1/templates/mine/rollout?wait=60s").await.succeeded();
    let build = owner.request(Method::POST, "/e2b/v3/templates").header("x-api-key", &owner.key);
    Reply::to(build.json(&json!({"name": "mine-too"}))).await.expect(202);
    let job = owner.list("/v1/builds").await.remove(0)["job"]["id"].clone();
    owner.call(&format!("/v1/jobs/{}/cancel", text(&job))).await.expect(200);
    until("its build to end", async || !owner.list("/v1/builds?state=cancelled").await.is_empty()).await;
    let (zones, sandbox) = (Zones::start(&stack.lab).await, owner.read("/v1/sandboxes/mine").await);
    zones.verify(&owner, "mine.test").await;
    let wanted = Wanted { name: "mine".into(), subject: Subject::Generated(reference("owner:sandbox", &sandbox)) };
    stack
        .redis
        .store()
        .begin_order(&wanted, Asker { gateway: "a", directory: "b", started_at: Default::default() })
        .await
        .unwrap()
        .unwrap();
    until("its deliveries", async || owner.list("/v1/deliveries?state=pending").await.is_empty()).await;

    let routes = routes(&stack.api).await;
    let holdings = async || {
        let mut all = BTreeMap::new();
        for (_, route) in routes.iter().filter(|(method, route)| method == Method::GET && !route.contains('{')) {
            if !["nodes", "fleets", "projects", "status", "usage"].contains(&collection(route)) {
                all.insert(collection(route), owner.list(route).await);
            }
        }
        all
    };
    let before = holdings().await;
    assert!(before.values().all(|items| !items.is_empty()), "{before:#?}");
    let ids: Vec<_> = before.values().flatten().map(|item| text(&item["id"])).collect();

    // An operator manages every project's keys, and sees nothing else of theirs.
    for (intruder, is_operator) in [(&other, false), (&stack.api, true)] {
        for (method, route) in &routes {
            let kind = collection(route);
            if ["nodes", "fleets", "projects"].contains(&kind)
                || route.ends_with("history")
                || kind == "keys" && is_operator
            {
                if !is_operator {
                    try_route(intruder, method, route, "owner").await.problem(403, "forbidden");
                }
            } else if route.contains('{') {
                let id = text(&before[kind][0]["id"]);
                let by_id = try_route(intruder, method, route, id).await;
                assert!(
                    by_id.status == 404 || ["secrets", "domains"].contains(&kind) && by_id.status == 400,
                    "{method} {route}: {}",
                    by_id.body
                );
                if method != Method::PUT || route.ends_with("files") {
                    try_route(intruder, method, route, "mine").await.problem(404, "not_found");
                }
                let by_ref = try_route(
                    intruder,
                    method,
                    route,
                    &format!("owner:{}:{id}", before[kind][0]["kind"].as_str().unwrap_or("job")),
                )
                .await;
                assert!(matches!(by_ref.status, 400 | 404), "{method} {route}: {}", by_ref.body);
            } else if method == Method::GET {
                let seen = intruder.read(route).await.to_string();
                assert!(!ids.iter().any(|id| seen.contains(id)) && !seen.contains("mine"), "{route}: {seen}");
            }
        }
        assert_eq!(intruder.read("/v1/usage").await["items"], json!([]));
        let id = text(&before["sandboxes"][0]["id"]);
        for list in ["jobs", "deliveries", "volumes"] {
            assert!(intruder.list(&format!("/v1/{list}?resource={id}")).await.is_empty());
        }
        intruder.get(&format!("/v1/events?resource={id}")).await.problem(404, "not_found");
        intruder.post("/v1/sandboxes", &json!({"template": "mine"})).await.problem(422, "template_missing");
        intruder.post("/v1/sandboxes", &web(json!({"secrets": {"A": "mine"}}))).await.problem(422, "secret_missing");
    }
    other.get("/v1/keys?project=owner").await.problem(403, "forbidden");
    other.post("/v1/keys", &json!({"project": "owner", "scope": "read"})).await.problem(403, "forbidden");
    other.get("/v1/events?resource=node/n1").await.problem(404, "not_found");
    let status = other.read("/v1/status").await;
    assert_eq!(
        [&status["nodes"], &status["sandboxes"], &status["sidecars"], &status["tasks"]],
        [&json!({}), &json!({}), &json!([]), &json!([])]
    );

    // The other project can use the same name, and the same idempotency key, for a sandbox of its own.
    let namesake =
        Reply::to(other.request(Method::PUT, "/v1/sandboxes/mine?wait=60s").header("idempotency-key", "k").json(&mine))
            .await;
    assert!(!ids.contains(&text(&namesake.succeeded()["id"])));
    assert!(!receiver.at("/spy").iter().any(|heard| ids.iter().any(|id| heard.json().to_string().contains(id))));
    assert_eq!(holdings().await, before);
    let untouched = owner.post("/v1/sandboxes/mine/exec", &json!({"command": "ls /tmp; cat /www/*"})).await.expect(200);
    assert_eq!(untouched["stdout"], davit_tests::lab::image::PAGE);
}

#[tokio::test]
async fn each_scope_allows_only_its_routes_and_a_key_cannot_be_altered() {
    let stack = Stack::without_adding(0, &[]).await;
    let admin = stack.api.tenant("acme", json!({})).await;
    let (read, write) = (admin.with_new_key("acme", "read").await, admin.with_new_key("acme", "write").await);
    let altered = [("_read_", "_operator_"), ("_acme_", "_default_"), ("davit_", "davit_x")]
        .map(|(from, to)| Api { key: read.key.replace(from, to), ..read.clone() });
    let document = stack.api.read("/openapi.json").await;
    for (method, route) in routes(&stack.api).await {
        let needed = match collection(&route) {
            "nodes" | "fleets" | "projects" => 3,
            "status" if route.ends_with("history") => 3,
            "keys" => 2,
            _ if ["/files", "/fs/", "/processes", "/ports"].iter().any(|inside| route.contains(inside)) => 1,
            _ => usize::from(method != Method::GET),
        };
        let documented = &document["paths"][&route][method.as_str().to_lowercase()]["security"];
        let name = ["read", "write", "admin", "operator"][needed];
        assert_eq!(*documented, json!([{"key": [name]}]), "{method} {route}");
        for (scope, api) in [&read, &write, &admin].into_iter().enumerate() {
            let reply = try_route(api, &method, &route, "none").await;
            assert_eq!(reply.status == 403, scope < needed, "{method} {route} with scope {scope}: {}", reply.body);
        }
        for api in &altered {
            try_route(api, &method, &route, "none").await.problem(401, "unauthorized");
            // Bad input must not be a way to learn anything without a key.
            let url = format!("{}?unknown=1", route.replace(['{', '}'], ""));
            Reply::to(api.request(method.clone(), &url).body("{")).await.problem(401, "unauthorized");
        }
    }
    admin.post("/v1/keys", &json!({"scope": "operator"})).await.problem(403, "forbidden");
    let operator = stack.api.with_new_key("acme", "operator").await;
    operator.read("/v1/nodes").await;
    let id = text(&admin.list("/v1/keys").await[0]["id"]).to_owned();
    admin.delete(&format!("/v1/keys/{id}")).await.problem(403, "forbidden");
    stack.api.post("/v1/keys", &json!({"scope": "read", "project": "none"})).await.problem(422, "project_missing");
}

#[tokio::test]
async fn a_key_is_shown_once_stored_hashed_and_dead_as_soon_as_it_is_revoked() {
    let stack = Stack::start().await;
    let davit = |line: &str| run(&mut stack.cli(&line.split(' ').collect::<Vec<_>>()));
    assert!(davit("project set acme --sandboxes 5 --memory 1Gi --rate 6000/1m").ok().contains("0/5"));
    let app = Api { key: davit("key create app --project acme").ok().trim().into(), ..stack.api.clone() };
    let sandbox = app.put("/v1/sandboxes/a?wait=60s", &web(json!({}))).await.succeeded();
    let listed = stack.api.list("/v1/keys?project=acme").await.remove(0);
    assert_eq!((&listed["scope"], &listed["key"]), (&json!("write"), &json!(null)));
    assert_eq!(app.list("/v1/events?type=sandbox.pending").await[0]["actor"], listed["id"]);
    assert!(davit("key ls --project acme").ok().contains("app"));
    assert!(!stack.redis.append_only_log(&stack.lab).contains(app.key.rsplit('_').next().unwrap()));

    let keyed = || {
        Reply::to(
            stack.api.request(Method::POST, "/v1/keys").header("idempotency-key", "k").json(&json!({"scope": "read"})),
        )
    };
    let (first, repeat) = (keyed().await.expect(201), keyed().await.expect(201));
    assert!(first["key"].is_string() && repeat["key"].is_null() && first["id"] == repeat["id"]);

    let following = app.request(Method::GET, "/v1/sandboxes/a/logs?follow=true").send().await.unwrap();
    let mut events = stack.lab.spawn("events", stack.cli(&["events", "-f"]).env("DAVIT_KEY", &app.key));
    events.until_logged("sandbox.ready").await;
    davit(&format!("key rm {}", text(&listed["id"]))).ok();
    app.get("/v1/sandboxes").await.problem(401, "unauthorized");
    assert!(following.text().await.unwrap().contains("unauthorized"));

    let admin = stack.api.with_new_key("acme", "admin").await;
    stack.api.delete("/v1/projects/acme").await.problem(409, "project_not_empty");
    admin.delete(&format!("/v1/sandboxes/{}?wait=60s", text(&sandbox["id"]))).await.succeeded();
    assert!(!events.exit().await.success() && events.log().contains("unauthorized"));
    davit("project rm acme").ok();
    admin.get("/v1/sandboxes").await.problem(401, "unauthorized");
    stack.api.put("/v1/projects/acme", &json!({})).await.problem(409, "name_taken");
}

#[tokio::test]
async fn a_quota_holds_under_concurrent_requests_and_for_every_way_of_growing() {
    let stack = Stack::start().await;
    let api = stack.api.tenant("acme", json!({"quota": {"sandboxes": 3, "cpu": "100m", "memory": "100Mi"}})).await;
    let put = async |name: &str, more: Value| api.put(&format!("/v1/sandboxes/{name}?wait=60s"), &web(more)).await;
    let act = async |path: &str| api.call(&format!("/v1/sandboxes/{path}?wait=60s")).await;
    let refused = |reply: Reply, what: &str| assert_mentions(&reply.problem(403, "quota_exceeded")["detail"], what);
    let used = async || stack.api.read("/v1/projects/acme").await["used"].clone();

    let small = web(json!({"resources": {"cpu": "10m", "memory": "8Mi"}, "region": "mars"}));
    let replies = join_all((0..30).map(|_| api.post("/v1/sandboxes", &small))).await;
    let (admitted, others): (Vec<_>, Vec<_>) = replies.into_iter().partition(|reply| reply.status == 202);
    assert_eq!(admitted.len(), 3);
    others.into_iter().for_each(|reply| refused(reply, "quota of sandboxes is 3"));
    for reply in admitted {
        api.delete(&format!("/v1/sandboxes/{}?wait=60s", text(&reply.body["id"]))).await.succeeded();
    }

    let sized = |memory: &str| json!({"resources": {"cpu": "10m", "memory": memory}});
    put("a", sized("64Mi")).await.succeeded();
    refused(put("b", sized("64Mi")).await, "memory");
    refused(put("b", json!({"resources": {"cpu": "95m", "memory": "8Mi"}})).await, "cpu");
    refused(put("b", json!({"resources": {"cpu": "10m", "memory": "8Mi", "memory_max": "1Gi"}})).await, "memory");
    refused(put("a", sized("128Mi")).await, "memory");
    api.put("/v1/templates/big", &web(sized("64Mi"))).await.succeeded();
    refused(api.post("/v1/sandboxes", &json!({"template": "big"})).await, "memory");
    api.put("/v1/schedules/s", &json!({"cron": "0 0 1 1 *", "run": {"sandbox": {"template": "big"}}}))
        .await
        .succeeded();
    refused(api.call("/v1/schedules/s/run").await, "memory");

    // The old container runs on after a failed update, so it still counts, as does one that is paused.
    put("a", with(sized("8Mi"), json!({"image": davit_tests::lab::Registry::image("typo:1")})))
        .await
        .job_ended("failed");
    act("a/pause").await.succeeded();
    assert_eq!(used().await, json!({"sandboxes": 1, "cpu": 0.01, "memory": 64, "disk": 10240, "stored": 1}));
    act("a/stop").await.succeeded();
    put("a", sized("64Mi")).await.succeeded();
    let failed = put("c", with(sized("64Mi"), json!({"command": "exit 1"}))).await.job_ended("failed");
    put("b", sized("64Mi")).await.succeeded();
    refused(act("a/start").await, "memory");
    refused(api.call(&format!("/v1/jobs/{}/retry", text(&failed["job"]["id"]))).await, "memory");
    assert_eq!(
        api.read("/v1/status").await["project"]["used"],
        json!({"sandboxes": 3, "cpu": 0.01, "memory": 64, "disk": 30720, "stored": 1})
    );
}

#[tokio::test]
async fn a_pool_keeps_within_its_projects_quota_and_makes_way() {
    let stack = Stack::start().await;
    let api = stack.api.tenant("acme", json!({"quota": {"sandboxes": 2}})).await;
    api.put("/v1/templates/agent", &web(json!({"pool": {"min": 5}}))).await.succeeded();
    let settles_at = async |ready: u32| {
        let held_back = |template: &Value| template["waiting_for"] == "room in the project's quota";
        api.watch("/v1/templates/agent", |template| held_back(template) && template["pool"]["ready"] == ready).await;
        until("two containers", async || stack.nodes[0].containers().await.len() == 2).await;
    };
    settles_at(2).await;
    assert_eq!(api.post("/v1/sandboxes", &json!({"template": "agent"})).await.expect(201)["warm"], true);
    settles_at(1).await;
    api.post("/v1/sandboxes?wait=60s", &web(json!({}))).await.succeeded();
    settles_at(0).await;
}

#[tokio::test]
async fn past_its_rate_limit_a_project_gets_429_and_is_told_when_to_return() {
    let stack = Stack::without_adding(0, &[]).await;
    let api = stack.api.tenant("acme", json!({"rate_limit": {"requests": 10, "per": "1h"}})).await;
    let (second_key, neighbour) =
        (stack.api.with_new_key("acme", "read").await, stack.api.tenant("other", json!({})).await);
    api.post("/v1/sandboxes", &json!({})).await.problem(422, "invalid_spec");
    api.put("/v1/sandboxes/a?wait=100ms", &web(json!({}))).await.expect(202);
    let replies = join_all((0..20).map(|number| [&api, &second_key][number % 2].get("/v1/sandboxes"))).await;
    assert_eq!(replies.iter().filter(|reply| reply.status == 200).count(), 8);

    let refused = api.put("/v1/sandboxes/b", &web(json!({}))).await;
    let retry_after: u32 = refused.headers["retry-after"].to_str().unwrap().parse().unwrap();
    assert!((300..=360).contains(&retry_after));
    refused.problem(429, "rate_limited");
    neighbour.read("/v1/sandboxes").await;
    assert_eq!(stack.api.read("/v1/projects/acme").await["used"]["sandboxes"], 1);

    let brisk = stack.api.tenant("brisk", json!({"rate_limit": {"requests": 1, "per": "1s"}})).await;
    until("a refusal", async || brisk.get("/v1/sandboxes").await.status == 429).await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    brisk.read("/v1/sandboxes").await;
}

#[tokio::test]
async fn a_schedule_may_use_the_quota_of_the_run_that_it_replaces() {
    let stack = Stack::without_adding(0, &[]).await;
    let api = stack.api.tenant("acme", json!({"quota": {"sandboxes": 1, "memory": "32Mi"}})).await;
    let schedule = json!({"cron": "0 0 1 1 *", "overlap": "replace", "run": {"sandbox": web(json!({}))}});
    api.put("/v1/schedules/s", &schedule).await.succeeded();
    for _ in 0..3 {
        api.call("/v1/schedules/s/run").await.expect(202);
        api.watch("/v1/status", |status| status["project"]["used"]["sandboxes"] == 1).await;
    }
    assert_eq!(stack.redis.store().counts().await.unwrap()["sandbox:pending"], 1);
}

#[tokio::test]
async fn schedules_that_replace_their_runs_at_the_quota_all_fire_and_cannot_pile_runs_up() {
    let mut stack = Stack::without_adding(0, &[]).await;
    let api = stack.api.tenant("acme", json!({"quota": {"sandboxes": 2}})).await;
    stack.sidecar.terminate();
    let schedule = json!({"cron": "0 0 1 1 *", "overlap": "replace", "run": {"sandbox": web(json!({}))}});
    for name in ["a", "b"] {
        api.put(&format!("/v1/schedules/{name}"), &schedule).await.succeeded();
    }
    for name in ["a", "b", "a", "b"] {
        api.call(&format!("/v1/schedules/{name}/run")).await.expect(202);
    }
    api.call("/v1/schedules/a/run").await.problem(403, "quota_exceeded");
}
