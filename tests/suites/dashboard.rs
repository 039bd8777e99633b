//! The dashboard. `tests/js/dashboard.js` drives Chromium; with `DAVIT_SCREENSHOTS` set to a folder it keeps pictures.

use davit_tests::api::Api;
use davit_tests::hetzner::{ENDPOINT, StandIn, TOKEN};
use davit_tests::lab::{Edge, Registry, run, run_beside, source, wrangler};
use davit_tests::stack::Stack;
use serde_json::json;
use std::time::Duration;

/// Runs one function of the script, on the dashboard that `api` serves.
async fn browse(stack: &Stack, api: &Api, part: &str) {
    let link = run(stack.cli(&["dashboard"]).env("DAVIT_URL", &api.url)).ok();
    let lab = json!({
        "part": part, "link": link.trim(), "url": api.url, "key": api.key, "image": Registry::image("web:1"),
        "nodes": stack.nodes.iter().map(|node| node.spec()).collect::<Vec<_>>(),
        "screenshots": std::env::var("DAVIT_SCREENSHOTS").ok().filter(|folder| !folder.is_empty()),
    });
    run_beside(stack.lab.command("node").arg(source("tests/js/dashboard.js")).arg(lab.to_string())).await.ok();
}

/// `davit api` serves the same files as the Worker, and starts sooner than wrangler.
async fn browse_natively(nodes: usize, part: &str) {
    let stack = Stack::without_adding(nodes, &[]).await;
    let native = Edge::native(&stack.lab, &stack.redis, &[]).await;
    browse(&stack, &native.api, part).await;
}

#[tokio::test]
async fn the_key_that_was_typed_signs_in_after_a_wait_or_a_wrong_key() {
    browse_natively(0, "signingInAfterARedraw").await;
}

#[tokio::test]
async fn a_double_click_acts_once() {
    browse_natively(1, "doubleClicks").await;
}

#[tokio::test]
async fn nothing_of_the_old_keys_is_shown_once_another_signs_in() {
    browse_natively(0, "changingKeys").await;
}

#[tokio::test]
async fn every_page_works_in_chromium_as_the_worker_serves_it() {
    let settings = [("HCLOUD_TOKEN", TOKEN), ("HCLOUD_ENDPOINT", ENDPOINT), ("DAVIT_HEARTBEAT_INTERVAL", "1s")];
    let mut stack = Stack::without_adding(2, &[]).await;
    let (hetzner, store) =
        (StandIn::start(&stack.lab, &stack.redis.clock), format!("file://{}", stack.lab.path("store").display()));
    hetzner.with(|project| project.boot_time = Duration::MAX);
    stack.restart_sidecar(&[&settings[..], &[("DAVIT_STORE_URL", &store)]].concat());
    let (_wrangler, api) = wrangler::dev(&stack.lab, &[&wrangler::edge(&stack.lab, &stack.redis)]).await;
    browse(&stack, &api, "everyPage").await;

    let native = Edge::native(&stack.lab, &stack.redis, &[]).await;
    let files =
        run(stack.lab.command("find").arg(source("dashboard/public")).args(["-type", "f", "-printf", "%P\n"])).ok();
    for path in files.lines().filter(|path| *path != "_headers").map(|path| path.trim_end_matches("index.html")) {
        let mut served = Vec::new();
        for url in [&api.url, &native.api.url] {
            let response = api.http.get(format!("{url}/{path}")).send().await.unwrap().error_for_status().unwrap();
            let header = |name: &str| response.headers()[name].to_str().unwrap().replace("; charset=utf-8", "");
            let headers = ["content-security-policy", "x-content-type-options", "content-type"].map(header);
            served.push((headers, response.text().await.unwrap()));
        }
        assert!(served[0] == served[1] && served[0].0[0].starts_with("default-src 'none'"), "{path}: {served:?}");
    }
    native.api.get("/_headers").await.problem(404, "unknown_route");
}
