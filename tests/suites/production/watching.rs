//! The gateway's access log and metrics.

use davit_tests::lab::gateway::outcome;
use davit_tests::services::app;
use davit_tests::stack::Stack;
use davit_tests::{eventually, text};
use serde_json::{Value, json};

#[tokio::test]
async fn each_request_is_logged_and_counted_and_no_token_is() {
    let flags = ["--access-log", "--metrics-listen", "127.0.0.1:9100"];
    let (stack, gateway) = Stack::with_app(&[json!({})], &[], &flags).await;
    let sandbox = stack.put("a", &app("v1", json!({}))).await.succeeded();
    let (url, token) =
        (text(&sandbox["url"]), stack.api.call("/v1/sandboxes/a/tokens").await.expect(201)["token"].take());
    let request =
        gateway.http.get(format!("{url}/?davit_token={}", text(&token))).header("x-forwarded-for", "192.0.2.1");
    let answer = request.header("user-agent", "say \"hi\"").send().await.unwrap();
    let length = answer.content_length().unwrap();
    assert_eq!(answer.bytes().await.unwrap().len() as u64, length);
    assert_eq!(outcome(gateway.http.post(format!("{url}/private"))).await.0, 401);
    outcome(gateway.http.put("http://api.apps.test/davit-build-files/a/signature")).await;

    let lines = eventually("three lines", async || {
        let all =
            gateway.process.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect::<Vec<Value>>();
        let lines: Vec<_> =
            all.into_iter().filter(|it| it["message"] == "request" && it["path"] != "/healthz").collect();
        (lines.len() == 3).then_some(lines)
    })
    .await;
    let line = |method: &str, fields: &[&str]| {
        let line = lines.iter().find(|line| line["method"] == method).unwrap();
        fields.iter().map(|field| line[field].clone()).collect::<Value>()
    };
    assert_eq!(
        line("GET", &["client", "path", "status", "bytes", "agent", "project", "resource"]),
        json!(["127.0.0.1", "/", 200, length, "say \"hi\"", "default", sandbox["id"]])
    );
    assert_eq!(line("POST", &["path", "status", "error"]), json!(["/private", 401, "token_needed"]));
    assert!(![text(&token), "signature"].iter().any(|secret| gateway.process.log().contains(secret)));

    let metrics = gateway.page("http://127.0.0.1:9100/metrics").await;
    for sample in
        [r#"requests_total{status="401",error="token_needed"} 1"#, "requests_in_flight 0", "routes 1", "redis_up 1"]
    {
        assert!(metrics.lines().any(|line| line == format!("davit_gateway_{sample}")), "{sample} in {metrics}");
    }
}
