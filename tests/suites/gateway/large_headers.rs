//! Requests and answers with many headers, or long ones.

use super::echo;
use davit_tests::lab::gateway::client_of;
use davit_tests::services::app;
use davit_tests::stack::Stack;
use davit_tests::text;
use reqwest::RequestBuilder;
use serde_json::json;

fn with_headers(request: RequestBuilder, count: usize) -> RequestBuilder {
    (0..count).fold(request, |request, number| request.header(format!("x-{number}"), "1"))
}

async fn assert_refused(request: RequestBuilder, status: u16, code: &str) {
    let answer = request.send().await.unwrap();
    assert_eq!(answer.status(), status);
    assert_eq!(answer.headers()["davit-error"], code);
    let said = answer.text().await.unwrap();
    assert!(said.contains("500 headers") && said.contains("128 KiB"), "{said}");
}

#[tokio::test]
async fn large_headers_pass_both_ways_in_both_versions_of_http_up_to_a_limit_that_is_named() {
    let (stack, gateway) = Stack::with_app(&[json!({})], &[], &[]).await;
    let http1 = client_of(gateway.address).http1_max_headers(1000).build().unwrap();
    let http2 = client_of(gateway.address).http2_prior_knowledge().http2_max_header_list_size(1 << 20).build().unwrap();
    for protocol in ["http", "http2"] {
        let spec = app("v1", json!({"ports": [{"port": 8080, "protocol": protocol}]}));
        let service = stack.deploy(protocol, &spec).await.succeeded();
        let url = text(&service["url"]);
        for client in [&http1, &http2] {
            let get = |path: &str| client.get(format!("{url}/{path}"));
            for bytes in [17_000, 120_000] {
                let cookie = format!("a={}", "v".repeat(bytes));
                assert_eq!(echo(get("echo").header("cookie", &cookie)).await["headers"]["cookie"], cookie);
            }
            assert_eq!(echo(with_headers(get("echo"), 490)).await["headers"]["x-489"], "1");
            for (count, bytes) in [(101, 10), (490, 10), (1, 120_000)] {
                let answer = get(&format!("cookies?{count}x{bytes}")).send().await.unwrap();
                assert_eq!(answer.headers().get_all("set-cookie").iter().count(), count, "{}", answer.status());
            }

            assert_refused(get("echo").header("cookie", "v".repeat(140_000)), 431, "headers_too_large").await;
            assert_refused(with_headers(get("echo"), 501), 431, "headers_too_large").await;
            for cookies in ["501x10", "1x140000", "3000x10"] {
                assert_refused(get(&format!("cookies?{cookies}")), 502, "answer_headers_too_large").await;
            }
        }
    }
    assert!(!gateway.process.log().contains("a container did not answer"));
}

#[tokio::test]
async fn a_health_check_passes_on_an_answer_with_many_headers() {
    let (stack, _) = Stack::with_app(&[json!({})], &[], &[]).await;
    let health = json!({"http": {"port": 8080, "path": "/cookies?101x10"}, "grace": "10s"});
    stack.put("a", &app("v1", json!({"health": health}))).await.succeeded();
}
