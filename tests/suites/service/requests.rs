//! What is decided when a request is stored: host names, cycles, quotas and ports.

use davit_shared::model::spec::{ServiceSpec, Spec};
use davit_shared::store::{Caller, Refused, Request, Verb};
use davit_tests::assert_mentions;
use davit_tests::by_hand::ByHand;
use davit_tests::lab::Edge;
use davit_tests::stack::with;
use serde_json::{Value, json};

fn spec(more: Value) -> Value {
    with(json!({"image": "web", "ports": [80]}), more)
}

#[tokio::test]
async fn a_host_name_has_one_holder_and_requirements_have_no_cycle() {
    let queue = ByHand::start().await;
    let Edge { api, .. } = &Edge::worker(&queue.lab, &queue.redis).await;
    let tenant = api.tenant("acme", json!({})).await;
    let hosts = spec(json!({"hosts": ["a.example", "WWW.Example.com."]}));
    assert_eq!(tenant.put("/v1/services/web", &spec(json!({}))).await.expect(202)["url"], "http://web--acme.apps.test");
    api.put("/v1/services/web", &hosts).await.expect(202);
    let wanted = spec(json!({"hosts": ["b.example", "www.example.com"]}));
    let refused = api.put("/v1/services/other", &wanted).await.problem(409, "host_taken");
    assert_eq!(
        refused["errors"],
        json!([{"path": "hosts[1]", "message": "`www.example.com` belongs to service `web`"}])
    );
    api.put("/v1/services/other", &spec(json!({"hosts": ["web.apps.test"]}))).await.problem(422, "invalid_spec");
    api.delete("/v1/projects/acme").await.problem(409, "project_not_empty");
    api.delete("/v1/services/web").await.expect(202);
    api.put("/v1/services/other", &wanted).await.expect(202);

    let requiring = |name: &str| spec(json!({"requires": {"ADDRESS": name}}));
    api.put("/v1/services/a", &requiring("b")).await.expect(202);
    api.put("/v1/services/b", &requiring("c:80")).await.expect(202);
    let cycle = api.put("/v1/services/c", &requiring("a")).await.problem(422, "requires_cycle");
    assert_mentions(&cycle["detail"], "c requires a requires b requires c");
    api.put("/v1/services/c", &requiring("c")).await.problem(422, "requires_cycle");
    api.get("/v1/services/c").await.problem(404, "not_found");
    tenant.put("/v1/services/c", &requiring("a")).await.expect(202);
}

#[tokio::test]
async fn of_two_services_that_come_to_require_each_other_at_once_one_is_refused() {
    let queue = ByHand::start().await;
    // Each has a store of its own, as requests to two isolates do.
    let put = async |name: String, required: String| {
        let spec = ServiceSpec::from_stored(&spec(json!({"requires": {"ADDRESS": required}})).to_string()).unwrap();
        let request = Request::with_spec(Verb::Put, Some(&name), &spec);
        queue.redis.store().submit(&Caller::admin(), &request, &Default::default()).await.err()
    };
    for round in 0..20 {
        let [a, b] = ["a", "b"].map(|letter| format!("{letter}{round}"));
        let (first, second) = tokio::join!(put(a.clone(), b.clone()), put(b, a));
        let refusals = [first, second].into_iter().flatten().map(|error| error.refusal());
        assert_eq!(Vec::from_iter(refusals), [Some(Refused::RequiresCycle)]);
    }
}

#[tokio::test]
async fn each_replica_counts_against_the_quota_and_a_tenant_cannot_take_all_the_gateways_ports() {
    let queue = ByHand::start().await;
    let Edge { api, .. } = &Edge::worker(&queue.lab, &queue.redis).await;
    let tenant = api.tenant("acme", json!({"quota": {"sandboxes": 10, "memory": "1Gi"}})).await;
    let used = async || tenant.read("/v1/status").await["project"]["used"].clone();
    let helper = json!([{"name": "side", "role": "helper", "image": "side", "resources": {"memory": 64}}]);
    tenant.put("/v1/services/web", &spec(json!({"replicas": 3, "tasks": helper}))).await.expect(202);
    assert_eq!(used().await, json!({"sandboxes": 3, "cpu": 0.6, "memory": 960, "disk": 0, "stored": 1}));
    tenant.post("/v1/services/web/scale", &json!({"replicas": 4})).await.problem(403, "quota_exceeded");
    tenant.delete("/v1/services/web").await.expect(202);
    assert_eq!(used().await["sandboxes"], 3, "no sidecar has removed its replicas yet");

    let wide = spec(json!({"replicas": 0, "ports": (1..=32).collect::<Vec<_>>()}));
    for number in 0..6 {
        tenant.put(&format!("/v1/services/s{number}"), &wide).await.expect(202);
    }
    tenant.put("/v1/services/last", &wide).await.problem(409, "limit_reached");
    tenant.delete("/v1/services/s0").await.expect(202);
    tenant.put("/v1/services/last", &wide).await.expect(202);
}
