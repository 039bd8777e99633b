//! Traces, as a collector that reads them with OpenTelemetry's own types gets them.

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use davit_tests::api::{ADMIN_KEY, Api, Reply, SECRET_KEY};
use davit_tests::eventually;
use davit_tests::lab::Edge;
use davit_tests::stack::{Stack, web};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode as SpanStatus;
use prost::Message;
use reqwest::Method;
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};

const EXPORT: [(&str, &str); 3] = [
    ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:4318"),
    ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=a%20key"),
    ("OTEL_BSP_SCHEDULE_DELAY", "100"),
];

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Span>>>);

impl Collector {
    async fn start() -> Self {
        let collector = Self::default();
        let spans = collector.0.clone();
        let take = async move |headers: HeaderMap, body: Bytes| {
            let request = match headers["content-type"].as_bytes() {
                _ if headers["x-key"] != "a key" => return StatusCode::UNAUTHORIZED,
                b"application/json" => serde_json::from_slice(&body).unwrap(),
                _ => ExportTraceServiceRequest::decode(body).unwrap(),
            };
            spans
                .lock()
                .unwrap()
                .extend(request.resource_spans.into_iter().flat_map(|it| it.scope_spans).flat_map(|it| it.spans));
            StatusCode::OK
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:4318").await.unwrap();
        tokio::spawn(
            axum::serve(listener, axum::Router::new().route("/v1/traces", axum::routing::post(take))).into_future(),
        );
        collector
    }

    fn spans(&self) -> Vec<Span> {
        self.0.lock().unwrap().clone()
    }

    /// Waits for spans with these names, each a child of the one before, under the caller's span. Returns the last.
    async fn until_chain(&self, caller: u8, names: &[&str]) -> Span {
        let follow = async || {
            let (all, mut found) = (self.spans(), vec![Span { span_id: vec![caller; 8], ..Span::default() }]);
            for name in names {
                let is_next =
                    |it: &&Span| it.name == *name && found.iter().any(|parent| parent.span_id == it.parent_span_id);
                found = all.iter().filter(|it| it.trace_id == [caller; 16]).filter(is_next).cloned().collect();
            }
            found.pop()
        };
        eventually(&names.join(" > "), follow).await
    }
}

/// Makes a request under a span whose ids are all this byte.
async fn put(api: &Api, path: &str, spec: Value, (caller, flags): (u8, &str)) -> Reply {
    let parent = format!("00-{}-{}-{flags}", hex::encode([caller; 16]), hex::encode([caller; 8]));
    Reply::to(
        api.request(Method::PUT, &format!("/v1/{path}?wait=60s&attempts=1")).header("traceparent", parent).json(&spec),
    )
    .await
}

#[tokio::test]
async fn a_requests_trace_runs_from_the_edge_through_its_jobs_to_the_nodes_calls() {
    let mut stack =
        Stack::with_nodes(&[json!({})], &[&EXPORT[..], &[("DAVIT_HEARTBEAT_INTERVAL", "1s")]].concat()).await;
    let (collector, redis) = (Collector::start().await, stack.redis.url_for("edge"));
    let keys = [("REDIS_URL", redis.as_str()), ("DAVIT_ADMIN_KEY", ADMIN_KEY), ("DAVIT_SECRET_KEY", SECRET_KEY)];
    let worker = Edge::worker_with(&stack.lab, &[keys, EXPORT].concat(), None).await;
    let native = Edge::native(&stack.lab, &stack.redis, &EXPORT).await;

    let with_secret = web(json!({"secrets": {"WORD": {"value": "hunter2"}}}));
    put(&worker.api, "sandboxes/a", with_secret, (1, "01")).await.succeeded();
    let call = collector.until_chain(1, &["PUT /v1/sandboxes/{id}", "create sandbox", "create", "docker POST"]).await;
    assert!(format!("{:?}", call.attributes).contains("http.response.status_code"));

    put(&native.api, "services/web", web(json!({})), (2, "01")).await.succeeded();
    collector.until_chain(2, &["PUT /v1/services/{name}", "create service"]).await;
    collector.until_chain(2, &["PUT /v1/services/{name}", "create replica", "start", "docker POST"]).await;

    // An edge that exports nothing still hands the caller's span on.
    let missing = json!({"image": davit_tests::lab::Registry::image("missing:1")});
    put(&stack.api, "sandboxes/failing", missing, (3, "01")).await.job_ended("failed");
    for chain in [&["create sandbox"][..], &["create sandbox", "pull"]] {
        assert_eq!(collector.until_chain(3, chain).await.status.unwrap().code(), SpanStatus::Error, "{chain:?}");
    }

    put(&worker.api, "sandboxes/unsampled", web(json!({})), (4, "00")).await.succeeded();
    native.api.delete("/v1/sandboxes/a/tokens/dvt_hunter2").await;
    eventually("its span", async || collector.spans().into_iter().find(|span| span.name.starts_with("DELETE"))).await;
    let answer = worker.api.request(Method::GET, "/v1/sandboxes/a").send().await.unwrap();
    let own = hex::decode(answer.headers()["traceresponse"].to_str().unwrap().split('-').nth(2).unwrap()).unwrap();
    eventually("the read's span", async || collector.spans().into_iter().find(|span| span.span_id == own)).await;
    stack.api.next_pass("heartbeat").await;
    let logged = stack.sidecar.log();
    assert!(
        logged.lines().any(|line| line.contains(r#""name":"work""#) && line.contains(r#""node":"n1""#)),
        "{logged}"
    );

    // The sidecar sends what it has before it exits, so nothing more can come.
    stack.sidecar.terminate();
    stack.sidecar.exit().await;
    let all = collector.spans();
    assert!(all.iter().all(|span| span.trace_id != [4; 16] && span.start_time_unix_nano <= span.end_time_unix_nano));
    assert!(all.iter().all(|span| !span.name.starts_with("docker") || !span.parent_span_id.is_empty()));
    assert!(!format!("{all:?}").contains("hunter2") && !logged.contains("davit.job.id"));
}
