//! The HTTP API and its connection to Redis, with no sidecar.

use davit_tests::api::{ADMIN_KEY, Api, Reply};
use davit_tests::by_hand::{ByHand, DONE};
use davit_tests::lab::{Edge, Lab, Redis, run};
use davit_tests::{assert_mentions, text, until};
use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};

fn spec() -> Value {
    json!({"image": "nginx"})
}

/// The Worker, and the same router natively.
async fn both(queue: &ByHand) -> [Edge; 2] {
    [Edge::worker(&queue.lab, &queue.redis).await, Edge::native(&queue.lab, &queue.redis, &[]).await]
}

#[tokio::test]
async fn bad_input_gets_a_problem_document_and_stores_nothing() {
    let queue = ByHand::start().await;
    for Edge { api, .. } in &both(&queue).await {
        let post = |body: Vec<u8>| Reply::to(api.request(Method::POST, "/v1/sandboxes").body(body));
        for malformed in [&b"{\"image\": "[..], b"", b"[]", b"{\"image\":\"\xff\"}", b"{\"image\":\"a\"} x"] {
            post(malformed.into()).await.problem(400, "malformed_json");
        }
        let deep = format!(r#"{{"image":"a","env":{{"A":{}{}}}}}"#, "[".repeat(200_000), "]".repeat(200_000));
        post(deep.into()).await.problem(422, "invalid_spec");
        let unknown =
            api.post("/v1/sandboxes", &json!({"image": "a", "prots": [80]})).await.problem(422, "invalid_spec");
        assert_eq!(
            unknown["errors"],
            json!([{"path": "prots", "message": "unknown field `prots`; did you mean `ports`?"}])
        );
        api.put("/v1/sandboxes/a", &json!({"name": "b", "image": "a"})).await.problem(422, "invalid_spec");
        api.post("/v1/sandboxes/a/stop", &json!({"force": true})).await.problem(422, "invalid_spec");

        let oversized = format!(r#"{{"image":"a"}}{}"#, " ".repeat(1024 * 1024));
        // A server drops a connection whose body it has not read, so these requests' connections are not to be used
        // again.
        let unread = || api.request(Method::POST, "/v1/sandboxes").header("connection", "close");
        Reply::to(unread().body(oversized.clone())).await.problem(413, "body_too_large");
        let chunked = unread().header("transfer-encoding", "chunked").body(oversized);
        Reply::to(chunked).await.problem(413, "body_too_large");

        for query in ["wait=61s", "wait=30", "wiat=1s", "attempts=0", "dry_run=yes", "wait=1s&wait=2s"] {
            api.put(&format!("/v1/sandboxes/a?{query}"), &spec()).await.problem(400, "invalid_parameter");
        }
        for query in ["limit=0", "limit=x", "state=redy", "label=a", "cursor=-1", "cursor=999999999999999999"] {
            api.get(&format!("/v1/sandboxes?{query}")).await.problem(400, "invalid_parameter");
        }
        api.put("/v1/sandboxes/Not_a_name", &spec()).await.problem(400, "invalid_parameter");
        api.put("/v1/sandboxes/sbx_unknown", &spec()).await.problem(404, "not_found");
        for path in ["/v1/sandboxes/a", "/v1/sandboxes/%22a:b%00", "/v1/nodes/a", "/v1/jobs/a"] {
            api.get(path).await.problem(404, "not_found");
        }
        api.get("/v1/nothing").await.problem(404, "unknown_route");
        api.delete("/v1/sandboxes").await.problem(405, "method_not_allowed");
    }
    assert_eq!(queue.redis.keys_of_project("default"), Vec::<String>::new());
}

#[tokio::test]
async fn every_route_is_in_the_openapi_document_and_all_but_two_need_a_key_or_token() {
    let queue = ByHand::start().await;
    let keyless = Edge::worker_with(&queue.lab, &[("REDIS_URL", &queue.redis.url())], None).await;
    assert_mentions(&keyless.api.get("/v1/status").await.problem(401, "unauthorized")["detail"], "DAVIT_ADMIN_KEY");

    for Edge { api, .. } in &both(&queue).await {
        let document = Reply::to(api.http.get(format!("{}/openapi.json", api.url))).await.expect(200);
        for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
            let pointer = reference.split('"').next().unwrap();
            assert!(document.pointer(pointer).is_some(), "{pointer} is not defined");
        }
        let stranger = Api { key: format!("{ADMIN_KEY}x"), ..api.clone() };
        let mut open = Vec::new();
        for (path, methods) in document["paths"].as_object().unwrap() {
            for method in methods.as_object().unwrap().keys() {
                let method: Method = method.to_uppercase().parse().unwrap();
                let url = path.replace(['{', '}'], "");
                let wrong = stranger.request(method.clone(), &url).send().await.unwrap().status();
                let none = api.http.request(method, format!("{}{url}", api.url)).send().await.unwrap().status();
                if wrong != 401 || none != 401 {
                    open.push(path.as_str());
                }
            }
        }
        assert_eq!(open, ["/healthz", "/openapi.json"]);
        for (path, status) in [("/healthz", 200), ("/v1/sandboxes", 401)] {
            assert_eq!(api.http.head(format!("{}{path}", api.url)).send().await.unwrap().status(), status);
        }
        stranger.get("/v1/nothing").await.problem(401, "unauthorized");
        stranger.delete("/healthz").await.problem(401, "unauthorized");
    }
}

#[tokio::test]
async fn names_generations_and_dry_runs_behave_as_documented() {
    let queue = ByHand::start().await;
    let Edge { api, .. } = &Edge::worker(&queue.lab, &queue.redis).await;
    assert_eq!(api.put("/v1/sandboxes/a?dry_run=true", &spec()).await.expect(200)["change"], "created");
    assert!(queue.redis.keys().is_empty());

    let created =
        Reply::to(api.request(Method::PUT, "/v1/sandboxes/a").body("\u{feff}{\"image\": \"nginx\"}\r\n")).await;
    assert_eq!(api.read(created.headers["location"].to_str().unwrap()).await, created.body);
    api.post("/v1/sandboxes", &json!({"name": "a", "image": "nginx"})).await.problem(409, "name_taken");
    assert_eq!(api.put("/v1/sandboxes/a", &spec()).await.expect(202), created.body);
    assert_eq!(api.put("/v1/sandboxes/a?dry_run=true", &json!({"image": "b"})).await.expect(200)["change"], "updated");

    let update = |tag| {
        Reply::to(api.request(Method::PUT, "/v1/sandboxes/a").header("if-match", tag).json(&json!({"image": "b"})))
    };
    update("0").await.problem(412, "generation_mismatch");
    assert_eq!(update(created.headers["etag"].to_str().unwrap()).await.expect(202)["generation"], 2);
    update("1").await.problem(412, "generation_mismatch");

    let restart = || Reply::to(api.request(Method::POST, "/v1/sandboxes/a/restart").header("idempotency-key", "k"));
    let first = restart().await.expect(202);
    api.call("/v1/sandboxes/a/stop").await.expect(202);
    let repeat = restart().await.expect(200);
    assert_eq!((&repeat["job"]["id"], &repeat["job"]["state"]), (&first["job"]["id"], &json!("superseded")));
    assert_eq!(api.list(&format!("/v1/jobs?resource={}", text(&first["id"]))).await.len(), 4);
    assert_eq!(api.read("/v1/status").await["warnings"][0]["code"], "no_sidecar");
}

#[tokio::test]
async fn lists_page_newest_first_and_filter_by_state_and_label() {
    let queue = ByHand::start().await;
    let Edge { api, .. } = &Edge::worker(&queue.lab, &queue.redis).await;
    for number in 0..60 {
        let labels = json!({"half": number % 2, "third": number % 3, "note": "a=b é"});
        api.put(
            &format!("/v1/sandboxes/s{number}"),
            &json!({"image": "a", "labels": labels, "env": {"PAD": "x".repeat(5000)}}),
        )
        .await
        .expect(202);
        if number % 20 == 0 {
            api.call(&format!("/v1/sandboxes/s{number}/stop")).await.expect(202);
            api.put(&format!("/v1/nodes/n{number}"), &json!({"ssh": {"host": "10.88.0.9"}})).await.expect(202);
        }
    }
    let names = async |query: &str| {
        let sandboxes = api.list(&format!("/v1/sandboxes?{query}")).await;
        sandboxes.iter().map(|sandbox| text(&sandbox["name"])[1..].parse().unwrap()).collect::<Vec<u32>>()
    };
    for query in ["limit=7", "limit=60", "limit=200", "label=note%3Da%3Db+%C3%A9"] {
        assert_eq!(names(query).await, (0..60).rev().collect::<Vec<_>>());
    }
    assert_eq!(names("label=half=0&label=third=0&limit=3").await, [54, 48, 42, 36, 30, 24, 18, 12, 6, 0]);
    assert_eq!(names("state=stopping&label=third=1").await, [40]);
    assert!(names("label=half=7").await.is_empty());

    let jobs = api.list("/v1/jobs?limit=9").await;
    assert!(
        jobs.len() == 66
            && jobs.is_sorted_by_key(|job| std::cmp::Reverse(
                text(&job["created_at"]).parse::<jiff::Timestamp>().unwrap()
            ))
    );
}

#[tokio::test]
async fn wait_holds_the_answer_until_the_job_ends_or_time_runs_out() {
    let queue = ByHand::start().await;
    for (number, Edge { api, .. }) in both(&queue).await.iter().enumerate() {
        let path = format!("/v1/sandboxes/s{number}");
        let job = api.put(&format!("{path}?wait=100ms"), &spec()).await.expect(202)["job"].clone();
        let finish = async {
            let blocked = || queue.redis.call::<redis::InfoDict>(&["INFO", "clients"]).get::<u32>("blocked_clients");
            until("both to block", async || blocked() == Some(2)).await;
            queue.settle(&queue.claim().await, &DONE).await;
        };
        let (again, by_id, body) =
            (format!("{path}?wait=60s"), format!("/v1/jobs/{}?wait=60s", text(&job["id"])), spec());
        let (written, read, ()) = tokio::join!(api.put(&again, &body), api.read(&by_id), finish);
        assert_eq!(written.expect(200)["job"], read);
        assert_eq!(read["state"], "succeeded");
    }
}

#[tokio::test]
async fn a_request_to_the_worker_is_one_connection_and_one_round_trip() {
    let lab = Lab::enter();
    let redis = Redis::start_with(&lab, &["--user", "any", "on", ">pw", "~*", "&*", "+@all"]).await;
    let url = format!("redis://any:pw@127.0.0.1:{}/2", redis.port);
    let Edge { api, .. } = &Edge::worker_with(&lab, &[("REDIS_URL", &url), ("DAVIT_ADMIN_KEY", ADMIN_KEY)], None).await;
    api.post("/v1/sandboxes", &spec()).await.expect(202);

    let mut meter = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    let mut counts = || {
        let info: redis::InfoDict = redis::cmd("INFO").arg("stats").query(&mut meter).unwrap();
        ["total_connections_received", "total_writes_processed"].map(|name| info.get::<u64>(name).unwrap())
    };
    let before = counts();
    for _ in 0..5 {
        let created = api.post("/v1/sandboxes", &spec()).await.expect(202);
        api.post(&format!("/v1/sandboxes/{}/stop", text(&created["name"])), &json!({})).await.expect(202);
    }
    // Redis's answer to the first `INFO` is the one extra write.
    assert_eq!(counts(), [before[0] + 10, before[1] + 11]);
    assert!(redis.keys().is_empty(), "it is all in database 2");
}

#[tokio::test]
async fn redis_is_reached_over_tls_as_an_acl_user_and_a_stranger_is_refused() {
    let lab = Lab::enter();
    let certificates = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=lab -keyout ca.key -out ca.pem
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=redis -keyout tls.key -out tls.pem \
          -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost";
    run(lab.command("sh").args(["-ec", certificates])).ok();
    let tls = "--tls-port 6380 --tls-cert-file ../tls.pem --tls-key-file ../tls.key --tls-auth-clients no \
        --user prod on >p@ss/word ~{prod}:* resetchannels +@all -@dangerous";
    let redis = Redis::start_with(&lab, &tls.split_whitespace().collect::<Vec<_>>()).await;
    let authority = lab.path("ca.pem");
    let url = |password| format!("rediss://prod:{password}@localhost:6380");
    let worker = async |url: &str, authority| {
        Edge::worker_with(
            &lab,
            &[("REDIS_URL", url), ("DAVIT_ADMIN_KEY", ADMIN_KEY), ("DAVIT_PREFIX", "prod")],
            authority,
        )
        .await
    };

    let good = url("p%40ss%2Fword");
    for refused in [worker(&url("hunter2"), Some(&authority)).await, worker(&good, None).await] {
        let problem = refused.api.post("/v1/sandboxes", &spec()).await.problem(503, "redis_unavailable").to_string();
        assert!(!problem.contains("hunter2") && !problem.contains("ss%2Fword") && redis.keys().is_empty());
    }
    let created = worker(&good, Some(&authority)).await.api.put("/v1/sandboxes/a", &spec()).await.expect(202);
    let settings = [("REDIS_URL", &*good), ("DAVIT_PREFIX", "{prod}"), ("SSL_CERT_FILE", authority.to_str().unwrap())];
    assert_eq!(Edge::native(&lab, &redis, &settings).await.api.read("/v1/sandboxes/a").await, created);
}

#[tokio::test]
async fn a_redis_that_is_full_frozen_or_gone_is_reported_and_the_api_recovers_with_it() {
    let mut queue = ByHand::start().await;
    let edges = both(&queue).await;
    let all_refuse = async || {
        let body = spec();
        for reply in
            futures_util::future::join_all(edges.iter().map(|edge| edge.api.put("/v1/sandboxes/a", &body))).await
        {
            reply.problem(503, "redis_unavailable");
        }
    };
    queue.redis.call::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    for edge in &edges {
        edge.api.put("/v1/sandboxes/a", &spec()).await.problem(507, "redis_full");
    }
    queue.redis.process.signal(Signal::SIGSTOP);
    all_refuse().await;
    queue.redis.process.kill();
    all_refuse().await;
    edges[0].api.get("/healthz").await.problem(503, "redis_unavailable");

    queue.redis.restart(&queue.lab).await;
    for edge in &edges {
        assert_eq!(edge.api.read("/healthz").await["status"], "ok");
        assert_eq!(edge.api.list("/v1/sandboxes").await.len(), 0);
    }
}
