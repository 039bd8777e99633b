//! `davit gateway`, in front of real containers.

mod large_headers;
mod slow_readers;

use davit_tests::api::Reply;
use davit_tests::lab::gateway::{FORWARDING, client_of, outcome};
use davit_tests::lab::{Gateway, Lab, run};
use davit_tests::load::pending_body;
use davit_tests::services::{app, container};
use davit_tests::stack::Stack;
use davit_tests::{flows, text, until};
use futures_util::future::join_all;
use nix::sys::signal::Signal;
use reqwest::{RequestBuilder, Version};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

const WEB: &str = "http://web.apps.test";

/// What the container saw.
async fn echo(request: RequestBuilder) -> Value {
    Reply::to(request).await.expect(200)
}

async fn websocket(request: RequestBuilder) -> BufReader<reqwest::Upgraded> {
    let answer =
        request.header("connection", "keep-alive, Upgrade").header("upgrade", "websocket").send().await.unwrap();
    assert_eq!((answer.status().as_u16(), answer.headers()["upgrade"].to_str().unwrap()), (101, "websocket"));
    BufReader::new(answer.upgrade().await.unwrap())
}

/// Answers with the greeting, after checking that the stream goes both ways.
async fn converse(stream: &mut BufReader<impl AsyncRead + AsyncWrite + Unpin>) -> String {
    let (mut greeting, mut echoed) = (String::new(), String::new());
    stream.read_line(&mut greeting).await.unwrap();
    stream.write_all(b"ping\n").await.unwrap();
    stream.read_line(&mut echoed).await.unwrap();
    assert_eq!(echoed, "ping\n");
    greeting
}

async fn dial(url: &Value) -> BufReader<TcpStream> {
    BufReader::new(TcpStream::connect(text(url).strip_prefix("tcp://").unwrap()).await.unwrap())
}

/// Each piece must come back before the next is sent, so nothing on the way may wait for the whole.
async fn stream_both_ways(client: &reqwest::Client, url: &str) {
    let (sender, mut pieces) = tokio::sync::mpsc::unbounded_channel::<std::io::Result<&str>>();
    let body = reqwest::Body::wrap_stream(futures_util::stream::poll_fn(move |context| pieces.poll_recv(context)));
    sender.send(Ok("one")).unwrap();
    let mut answer = client.post(format!("{url}/pipe")).body(body).send().await.unwrap();
    assert_eq!(answer.chunk().await.unwrap().unwrap(), "one");
    sender.send(Ok("two")).unwrap();
    assert_eq!(answer.chunk().await.unwrap().unwrap(), "two");
    drop(sender);
    assert_eq!(answer.bytes().await.unwrap(), "");
}

#[tokio::test]
async fn it_carries_both_versions_of_http_websockets_streams_and_tcp_directly_and_through_ssh() {
    let nodes = [json!({"region": "direct"}), json!({"region": "ssh", "private_address": null})];
    let (stack, gateway) = Stack::with_app(&nodes, &[], &FORWARDING).await;
    let http2 = client_of(gateway.address).http2_prior_knowledge().build().unwrap();
    for (region, protocol, inner) in [("direct", "http2", "HTTP/2.0"), ("ssh", "http", "HTTP/1.1")] {
        let ports = json!([{"port": 9000, "protocol": "tcp"}, {"port": 8080, "protocol": protocol}]);
        let more = json!({"regions": [region], "ports": ports, "hosts": [format!("{region}.example")]});
        let service = stack.deploy(region, &app("v1", more)).await.succeeded();
        let url = text(&service["url"]);
        let mut connections = Vec::new();
        for (client, outer) in [(&gateway.http, Version::HTTP_11), (&http2, Version::HTTP_2)] {
            assert_eq!(client.get(url).send().await.unwrap().version(), outer);
            for _ in 0..10 {
                let seen =
                    echo(client.get(format!("{url}/echo?a=%20b")).header("cookie", "a=1").header("cookie", "b=2"))
                        .await;
                assert!(text(&seen["uri"]).ends_with("/echo?a=%20b") && seen["version"] == inner, "{seen}");
                assert_eq!(seen["headers"]["cookie"], "a=1; b=2");
                connections.push(seen["connection"].to_string());
            }
            stream_both_ways(client, url).await;
        }
        connections.dedup();
        assert!(connections.len() < 10, "it did not keep its connections: {connections:?}");
        assert_eq!(
            gateway.page(&format!("http://{}.Example./", region.to_uppercase())).await,
            format!("{region}-0 v1")
        );
        assert_eq!(gateway.outcome(&format!("http://{region}--9000.apps.test")).await, (404, "unknown_port".into()));

        let mut tcp = dial(&service["endpoints"][0]["url"]).await;
        assert_eq!(converse(&mut tcp).await, format!("{region}-0 v1\n"));
        tcp.write_all(b"last").await.unwrap();
        tcp.shutdown().await.unwrap();
        let mut rest = String::new();
        tcp.read_to_string(&mut rest).await.unwrap();
        assert_eq!(rest, "last");
    }
    let url = "http://ssh.apps.test";
    assert_eq!(converse(&mut websocket(gateway.http.get(format!("{url}/socket"))).await).await, "ssh-0 v1\n");

    // A client that does not read holds up no other on its node.
    let mut stalled = gateway.http.get(format!("{url}/endless")).send().await.unwrap();
    for _ in 0..3 {
        let slow = format!("{url}/slow?400");
        assert_eq!(join_all((0..6).map(|_| gateway.page(&slow))).await, ["ssh-0 v1"; 6]);
    }
    assert!(stalled.chunk().await.unwrap().is_some());
    drop(stalled);
    stack.nodes[1].drop_ssh_sessions();
    assert_eq!(gateway.page(url).await, "ssh-0 v1");

    let claiming = |gateway: &Gateway| {
        let request = gateway.http.get(format!("{url}/echo")).header("x-forwarded-for", "203.0.113.9");
        let request = request.header("x-forwarded-proto", "https").header("x_forwarded_for", "1.2.3.4");
        request.header("connection", "x-hop, x-real-ip").header("x-hop", "1").header("user-agent", "test")
    };
    let expected = json!({
        "accept": "*/*", "user-agent": "test", "host": "ssh.apps.test", "x-forwarded-host": "ssh.apps.test",
        "x-forwarded-for": "127.0.0.1", "x-real-ip": "127.0.0.1", "x-forwarded-proto": "http",
    });
    assert_eq!(echo(claiming(&gateway)).await["headers"], expected);
    let behind = Gateway::start(&stack.lab, &stack.redis, &[], &[("DAVIT_TRUSTED_PROXIES", "127.0.0.0/8")]).await;
    let seen = echo(claiming(&behind)).await;
    let told = ["x-forwarded-for", "x-real-ip", "x-forwarded-proto"].map(|name| text(&seen["headers"][name]));
    assert_eq!(told, ["203.0.113.9, 127.0.0.1", "203.0.113.9", "https"]);
}

#[tokio::test]
async fn a_sandboxs_url_needs_a_token_that_its_container_never_sees_unless_it_is_public() {
    let (stack, gateway) = Stack::with_app(&[json!({})], &[], &FORWARDING).await;
    let ports = json!({"ports": [8080, {"port": 9000, "protocol": "tcp"}]});
    let sandbox = stack.put("a", &app("v1", ports)).await.succeeded();
    let url = text(&sandbox["url"]);
    assert_eq!((&sandbox["endpoints"][0]["url"], &sandbox["endpoints"][1]["url"]), (&json!(url), &Value::Null));
    let (denied, get) = ((401, "token_needed".to_owned()), || gateway.http.get(format!("{url}/echo")));
    assert_eq!(gateway.outcome(url).await, denied);

    let mint = async |name: &str, body: Value| {
        stack.api.post(&format!("/v1/sandboxes/{name}/tokens"), &body).await.expect(201)
    };
    let minted = mint("a", json!({})).await;
    let token = text(&minted["token"]);
    let cookie = format!("theme=dark; davit_token={token}; lang=en");
    for (request, kept) in [
        (get().bearer_auth(token), "/echo"),
        (get().header("davit-token", token).bearer_auth("the app's own"), "the app's own"),
        (get().query(&[("a", "1"), ("davit_token", token), ("b", "2")]), "/echo?a=1&b=2"),
        (get().header("cookie", &cookie).header("referer", text(&minted["url"])), "theme=dark; lang=en"),
    ] {
        let seen = echo(request).await.to_string();
        assert!(seen.contains(kept) && !seen.contains("dvt_"), "{seen}");
    }
    let link = gateway.http.get(format!("{url}//evil.test/?davit_token={token}&a=1")).header("accept", "text/html");
    let redirect = link.send().await.unwrap();
    let header = |name: &str| redirect.headers()[name].to_str().unwrap();
    assert_eq!((redirect.status().as_u16(), header("location")), (302, &*format!("{}//evil.test/?a=1", &url[5..])));
    assert!(
        header("set-cookie").starts_with(&format!("davit_token={token};")) && header("set-cookie").contains("HttpOnly")
    );
    assert_eq!(
        outcome(get().header("cookie", &cookie).header("origin", "http://other.apps.test")).await.1,
        "cross_origin"
    );
    echo(get().header("cookie", &cookie).header("origin", url)).await;

    stack.submit("b", &app("v1", json!({"region": "nowhere"}))).await;
    assert_eq!(outcome(get().bearer_auth(text(&mint("b", json!({})).await["token"]))).await, denied);
    stack.delete("b").await;
    let brief = mint("a", json!({"ttl": "1s"})).await;
    until("it to expire", async || outcome(get().bearer_auth(text(&brief["token"]))).await == denied).await;
    let listed = stack.api.list("/v1/sandboxes/a/tokens").await;
    assert_eq!((listed.len(), &listed[0]["id"], &listed[0]["token"]), (1, &minted["id"], &Value::Null));

    assert_eq!(get().bearer_auth(token).send().await.unwrap().headers()["cache-control"], "private");
    let asking = gateway.http.request(reqwest::Method::OPTIONS, url).header("access-control-request-method", "PUT");
    let allowed = asking.header("access-control-request-headers", "davit-token").send().await.unwrap();
    assert_eq!(allowed.headers()["access-control-allow-headers"], "davit-token");

    let mut stream =
        gateway.http.post(format!("{url}/pipe")).bearer_auth(token).body(pending_body()).send().await.unwrap();
    let mut socket = websocket(gateway.http.get(format!("{url}/socket?davit_token={token}"))).await;
    converse(&mut socket).await;
    run(&mut stack.cli(&["token", "rm", "a", text(&minted["id"])])).ok();
    assert!(!socket.read(&mut [0]).await.is_ok_and(|bytes| bytes > 0));
    assert!(stream.chunk().await.is_err_and(|error| !error.is_timeout()));
    assert_eq!(outcome(get().bearer_auth(token)).await, denied);
    let printed = run(&mut stack.cli(&["token", "create", "a"])).ok();
    echo(get().bearer_auth(printed.trim())).await;
    assert!(!stack.redis.append_only_log(&stack.lab).contains(token) && !gateway.process.log().contains(token));

    let public = stack.patch("a", json!({"public": true})).await.succeeded();
    assert_eq!((&public["container"], gateway.page(url).await.as_str()), (&sandbox["container"], "a v1"));
    let mut tcp = dial(&public["endpoints"][1]["url"]).await;
    assert_eq!(converse(&mut tcp).await, "a v1\n");
    stack.patch("a", json!({"public": false})).await.succeeded();
    assert!(!tcp.read(&mut [0]).await.is_ok_and(|bytes| bytes > 0));
    let address = &text(&public["endpoints"][1]["url"])[6..];
    until("its port to close", async || TcpStream::connect(address).await.is_err()).await;
    assert_eq!(gateway.outcome(url).await, denied);

    // The sandbox's old host port is no longer its own.
    stack.patch("a", json!({"public": true, "ports": null})).await.succeeded();
    assert_eq!(gateway.outcome(url).await, (404, "unknown_port".into()));
}

#[tokio::test]
async fn revoking_a_flows_token_closes_what_it_opened() {
    let (stack, gateway) = Stack::with_app(&[json!({})], &[], &[]).await;
    let flow = stack.begin_flow(json!({"steps": [app("v1", json!({"id": "web", "ports": [8080]}))]})).await;
    let flow = stack.watch_flow(&flow, |flow| flow["steps"][0]["endpoints"][0]["online"] == true).await;
    let (url, tokens) = (text(&flow["steps"][0]["endpoints"][0]["url"]), flows::path(&flow, "/tokens"));
    let open = async || {
        let minted = stack.api.call(&tokens).await.expect(201);
        let request = gateway.http.post(format!("{url}/pipe")).bearer_auth(text(&minted["token"]));
        let stream = request.body(pending_body()).send().await.unwrap();
        let socket = websocket(gateway.http.get(format!("{url}/socket")).bearer_auth(text(&minted["token"]))).await;
        (minted, stream, socket)
    };
    let ((revoked, mut stream, mut socket), (_, _, mut other)) = (open().await, open().await);
    converse(&mut socket).await;
    stack.api.delete(&format!("{tokens}/{}", text(&revoked["id"]))).await.expect(200);
    assert!(stream.chunk().await.is_err_and(|error| !error.is_timeout()));
    assert!(!socket.read(&mut [0]).await.is_ok_and(|bytes| bytes > 0));
    converse(&mut other).await;
}

#[tokio::test]
async fn a_request_wakes_an_idle_sandbox_but_not_one_that_a_user_stopped_or_that_has_no_quota() {
    let (stack, gateway) = Stack::with_app(&[json!({})], &[], &FORWARDING).await;
    let api = stack.api.tenant("acme", json!({"quota": {"memory": "40Mi"}})).await;
    let idling = |action| {
        app(
            "v1",
            json!({"public": true, "idle": {"after": "1s", "action": action}, "ports": [8080, {"port": 9000, "protocol": "tcp"}]}),
        )
    };
    let (path, count) =
        ("/v1/sandboxes/a", async |event| api.history("sandbox/a").await.iter().filter(|it| *it == event).count());
    let sandbox = api.put("/v1/sandboxes/a?wait=60s", &idling("pause")).await.succeeded();
    let url = text(&sandbox["url"]);
    api.until_state(path, "paused").await;
    let slow = format!("{url}/slow?2500");
    assert_eq!(join_all((0..5).map(|_| gateway.page(&slow))).await, ["a v1"; 5]);
    assert_eq!(count("sandbox.paused").await, 1);
    api.until_state(path, "paused").await;
    assert_eq!(converse(&mut dial(&sandbox["endpoints"][1]["url"]).await).await, "a v1\n");

    api.put("/v1/sandboxes/a?wait=60s", &idling("stop")).await.succeeded();
    assert_eq!(gateway.page(url).await, "a v1");
    api.until_state(path, "stopped").await;
    assert_eq!(outcome(gateway.http.post(url).body("held until it is up")).await, (200, "a v1".into()));

    api.until_state(path, "stopped").await;
    api.put("/v1/sandboxes/b", &app("v1", json!({"region": "nowhere"}))).await.expect(202);
    assert_eq!(gateway.outcome(url).await, (503, "quota_exceeded".into()));
    api.delete("/v1/sandboxes/b?wait=60s").await.succeeded();

    api.call("/v1/sandboxes/a/stop?wait=60s").await.succeeded();
    assert_eq!(gateway.outcome(url).await, (503, "not_running".into()));
    assert_eq!(api.watch(path, |sandbox| sandbox["stop_reason"] == "user").await["state"], "stopped");

    // A gateway that is slow to report may have had a request, so what cannot be undone waits for it.
    api.put("/v1/sandboxes/a?wait=60s", &idling("delete")).await.succeeded();
    gateway.process.signal(Signal::SIGSTOP);
    api.call("/v1/sandboxes/a/start?wait=60s").await.succeeded();
    let path = format!("/v1/sandboxes/{}", text(&sandbox["id"]));
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    assert_eq!(api.read(&path).await["state"], "ready");
    gateway.process.signal(Signal::SIGCONT);
    api.until_state(&path, "deleted").await;
}

#[tokio::test]
async fn it_tries_another_replica_only_when_that_is_safe_and_serves_on_without_redis() {
    let (mut stack, mut gateway) = Stack::with_app(&[json!({})], &[], &[]).await;
    let service = stack.deploy("web", &app("v1", json!({"replicas": 2}))).await.succeeded();
    assert_eq!(stack.api.read("/v1/status").await["gateways"].as_array().unwrap().len(), 1);
    let dropped = async |stack: &Stack| {
        let count = async |which| {
            stack.in_replica("web", which, "wget -qO- 127.0.0.1:8080/dropped").await.parse::<u32>().unwrap()
        };
        count("replica=0").await + count("replica=1").await
    };
    assert_eq!(outcome(gateway.http.post(format!("{WEB}/drop"))).await, (502, "no_answer".into()));
    assert_eq!(dropped(&stack).await, 1);
    assert_eq!(gateway.outcome(&format!("{WEB}/drop")).await, (502, "no_answer".into()));
    assert_eq!(dropped(&stack).await, 3);

    // With no sidecar and no Redis, the dead replica stays in the routes.
    let mut fresh = stack.gateway(&[]).await;
    stack.sidecar.kill();
    stack.redis.process.kill();
    stack.nodes[0].cli(&["kill", container(&service["replicas"][0])]).ok();
    fresh.process.until_logged("cannot read the routes").await;
    for _ in 0..6 {
        assert_eq!(outcome(fresh.http.post(WEB).body("not yet sent")).await, (200, "web-1 v1".into()));
    }
    assert!(fresh.process.log().contains("a container did not answer"));
    assert_eq!(fresh.outcome("http://other.apps.test").await, (404, "unknown_host".into()));

    stack.redis.restart(&stack.lab).await;
    stack.sidecar = stack.another_sidecar(&[]);
    until("the replacement", async || gateway.page(WEB).await == "web-0 v1").await;

    // A gateway that is told to stop finishes what it has in flight, and then no drain waits for it.
    let mut socket = websocket(gateway.http.get(format!("{WEB}/socket"))).await;
    gateway.process.signal(Signal::SIGTERM);
    until("it to stop accepting", async || TcpStream::connect(gateway.address).await.is_err()).await;
    converse(&mut socket).await;
    drop(socket);
    assert!(gateway.process.exit().await.success());
    assert_eq!(stack.api.read("/v1/status").await["gateways"].as_array().unwrap().len(), 1);

    // An emptied Redis is another installation.
    stack.sidecar.kill();
    stack.redis.call::<()>(&["FLUSHALL"]);
    until("its routes to go", async || fresh.outcome(WEB).await.0 == 404).await;
    fresh.process.terminate();
}

fn certify(lab: &Lab, file: &str, name: &str) -> reqwest::Certificate {
    let (subject, names) = (format!("/CN={file}"), format!("subjectAltName=DNS:{name}"));
    let request =
        "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -addext basicConstraints=CA:false";
    let files = ["-keyout", &format!("{file}.key"), "-out", &format!("{file}.pem")];
    run(lab.command("openssl").args(request.split(' ')).args(["-subj", &subject, "-addext", &names]).args(files)).ok();
    reqwest::Certificate::from_pem(&std::fs::read(lab.path(&format!("{file}.pem"))).unwrap()).unwrap()
}

#[tokio::test]
async fn it_serves_tls_from_files_by_name_and_takes_up_a_renewal() {
    let (stack, _) = Stack::with_app(&[json!({})], &[], &[]).await;
    let (wild, own) = (certify(&stack.lab, "wild", "*.apps.test"), certify(&stack.lab, "own", "www.example.com"));
    let address = std::net::SocketAddr::from(([127, 0, 0, 1], stack.lab.free_port()));
    let flags =
        format!("--tls-listen {address} --tls-cert wild.pem --tls-key wild.key --tls-cert own.pem --tls-key own.key");
    let _gateway = stack.gateway(&flags.split(' ').collect::<Vec<_>>()).await;
    stack.deploy("web", &app("v1", json!({"hosts": ["www.example.com"]}))).await.succeeded();
    let trusting = |certificate| client_of(address).tls_certs_only([certificate]).build().unwrap();

    for (certificate, url) in [(wild, "https://web.apps.test/echo"), (own, "https://www.example.com/echo")] {
        let answer = trusting(certificate).get(url).send().await.unwrap();
        assert_eq!(answer.version(), Version::HTTP_2);
        assert_eq!(answer.json::<Value>().await.unwrap()["headers"]["x-forwarded-proto"], "https");
    }
    let renewed = trusting(certify(&stack.lab, "wild", "*.apps.test"));
    until("the new certificate", async || renewed.get("https://web.apps.test").send().await.is_ok()).await;

    stack.submit("a", &app("v1", json!({"region": "nowhere"}))).await;
    let link = stack.api.call("/v1/sandboxes/a/tokens").await.expect(201)["url"].clone();
    let redirect =
        renewed.get(text(&link).replace("http:", "https:")).header("accept", "text/html").send().await.unwrap();
    let cookie = redirect.headers()["set-cookie"].to_str().unwrap();
    assert!(cookie.starts_with("__Host-davit_token=dvt_") && cookie.contains("; Secure"), "{cookie}");

    for (flags, complaint) in [
        (
            "--tls-listen 127.0.0.1:0 --tls-cert wild.pem --tls-key own.key",
            "--tls-key: own.key is not the key of wild.pem",
        ),
        ("--tls-listen 127.0.0.1:0 --tls-cert wild.key --tls-key wild.key", "--tls-cert: wild.key has no certificate"),
        ("--tcp-address 0.0.0.0", "--tcp-host: is needed"),
    ] {
        let said =
            run(stack.lab.davit(&["gateway"]).args(flags.split(' ')).env("REDIS_URL", stack.redis.url())).failed();
        assert!(said.contains(complaint), "{said}");
    }
}
