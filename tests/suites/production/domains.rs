//! Who may have a host name.

use super::{Public, private};
use davit_tests::api::Api;
use davit_tests::lab::gateway::outcome;
use davit_tests::lab::run_beside;
use davit_tests::services::app;
use davit_tests::stack::Stack;
use davit_tests::{assert_mentions, text, until};
use serde_json::json;
use std::time::Duration;

const DAY: Duration = Duration::from_secs(24 * 3600);

#[tokio::test]
async fn a_tenant_has_a_name_only_once_it_has_proved_the_domain_and_until_the_domain_is_anothers() {
    let public = Public::around(Stack::without_adding(0, &[]).await, 90 * DAY).await;
    let Public { stack, zones, pebble } = &public;
    let gateway = public.gateway("127.0.0.1:80", &[], &[]).await;
    let (acme, rival) = tokio::join!(stack.api.tenant("acme", json!({})), stack.api.tenant("rival", json!({})));
    let cli = async |api: &Api, words: &[&str]| run_beside(stack.cli(words).env("DAVIT_KEY", &api.key)).await.ok();
    let shop = private(&["shop.example.test"]);
    for kind in ["sandboxes", "services"] {
        let refused = acme.put(&format!("/v1/{kind}/shop"), &shop).await.problem(403, "domain_not_verified");
        assert_eq!(refused["errors"][0]["path"], "hosts[0]");
    }
    for bad in ["*.example.test", "test", "10.0.0.1", "a_b.test"] {
        assert_eq!(acme.put(&format!("/v1/domains/{bad}"), &json!({})).await.expect(400)["errors"][0]["path"], "name");
    }

    // The first look makes the resolver remember that the record is missing.
    let said = cli(&acme, &["domain", "add", "Example.TEST."]).await;
    let ["domain/example.test", "is", "pending", name, "TXT", value] = said.split_whitespace().collect::<Vec<_>>()[..]
    else {
        panic!("{said}")
    };
    acme.put("/v1/sandboxes/shop", &shop).await.problem(403, "domain_not_verified");
    zones.add_txt(name, value);
    assert_eq!(cli(&acme, &["domain", "add", "example.test"]).await, "domain/example.test is verified\n");
    cli(&rival, &["domain", "add", "example.test"]).await;
    assert!(cli(&rival, &["domain", "ls"]).await.contains("no TXT record of _davit.example.test has the value"));
    rival.put("/v1/sandboxes/shop", &shop).await.problem(403, "domain_not_verified");
    let held = acme.put("/v1/sandboxes/shop", &shop).await.expect(202);
    until("its certificate", async || !acme.list("/v1/certificates?state=active").await.is_empty()).await;
    assert_mentions(
        &stack.api.put("/v1/services/shop", &shop).await.problem(409, "host_taken")["detail"],
        "another project",
    );
    assert_mentions(&acme.put("/v1/services/shop", &shop).await.problem(409, "host_taken")["detail"], "sandbox `shop`");

    // The domain is sold. Its name is routed on, and is given no new certificate.
    zones.remove_txt(name);
    stack.redis.clock.skip(4 * DAY);
    acme.until_state("/v1/domains/example.test", "pending").await;
    let orders = pebble.orders();
    acme.call("/v1/certificates/shop.example.test/renew").await.expect(200);
    assert_eq!(
        acme.until_state("/v1/certificates/shop.example.test", "failed").await["error"]["code"],
        "domain_not_verified"
    );
    assert!(acme.warnings().await.contains(&"certificate_failed".into()) && pebble.orders() == orders);
    assert_eq!(gateway.outcome("https://shop.example.test/").await.0, 401);
    zones.verify(&rival, "example.test").await;
    rival.put("/v1/sandboxes/shop", &shop).await.expect(202);
    assert_eq!(acme.history(text(&held["id"])).await.iter().filter(|it| *it == "sandbox.host_lost").count(), 1);
    until("the buyer's certificate", async || !rival.list("/v1/certificates?state=active").await.is_empty()).await;
    acme.delete("/v1/sandboxes/shop?wait=60s").await.succeeded();
    assert_eq!(gateway.outcome("https://shop.example.test/").await.0, 401);

    stack.api.delete("/v1/projects/acme").await.problem(409, "project_not_empty");
    cli(&acme, &["domain", "rm", "example.test"]).await;
    stack.api.delete("/v1/projects/acme").await.succeeded();
}

#[tokio::test]
async fn a_sandbox_takes_hosts_from_a_pool_and_changes_them_with_no_restart() {
    let (stack, gateway) = Stack::with_app(&[json!({})], &[], &[]).await;
    stack.put_template("app", &app("v1", json!({"pool": {"min": 1}}))).await;
    stack.until_pool("app", 1).await;
    let claimed = stack.put("a", &json!({"template": "app", "hosts": ["a.example"]})).await.succeeded();
    assert_eq!((&claimed["warm"], gateway.outcome("http://a.example/").await.0), (&json!(true), 401));
    let token = stack.api.call("/v1/sandboxes/a/tokens").await.expect(201);
    assert_eq!(outcome(gateway.http.get("http://a.example/").bearer_auth(text(&token["token"]))).await.0, 200);
    stack.api.put("/v1/sandboxes/b", &private(&["a.example"])).await.problem(409, "host_taken");

    let changed = stack.patch("a", json!({"hosts": ["b.example"], "public": true})).await.succeeded();
    assert_eq!(changed["container"], claimed["container"]);
    gateway.page("http://b.example/").await;
    assert_eq!(gateway.outcome("http://a.example/").await.0, 404);
    let fork = stack.api.post("/v1/sandboxes/a/fork?wait=60s", &json!({"name": "fork"})).await.expect(201);
    assert_eq!(fork["items"][0]["spec"], json!({"template": "app", "public": true, "protected": false, "warm": false}));
    for (spec, path) in
        [(json!({"image": "web", "hosts": ["c.example"]}), "hosts"), (private(&["c.apps.test"]), "hosts[0]")]
    {
        assert_eq!(
            stack.api.put("/v1/sandboxes/c", &spec).await.problem(422, "invalid_spec")["errors"][0]["path"],
            path
        );
    }
    let schedule = json!({"cron": "0 0 * * *", "run": {"sandbox": private(&["c.example"])}});
    assert_eq!(
        stack.api.put("/v1/schedules/c", &schedule).await.problem(422, "invalid_spec")["errors"][0]["path"],
        "run.sandbox.hosts"
    );
    stack.delete("a").await;
    stack.api.put("/v1/sandboxes/b", &private(&["b.example"])).await.expect(202);
}
