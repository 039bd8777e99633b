//! Logging in to registries, and keeping within their allowances.

use davit_tests::lab::Hub;
use davit_tests::stack::{Stack, web};
use davit_tests::{text, until};
use serde_json::json;

const OFTEN: [(&str, &str); 2] = [("DAVIT_IMAGE_CHECK_INTERVAL", "200ms"), ("DAVIT_PREPULL", "false")];

#[tokio::test]
async fn any_registry_password_works() {
    let (stack, hub) = (Stack::start().await, Hub::start().await);
    for (number, password) in ["???", "~~~>>>", "pä:ß \"wörd\" \\ ÿÿÿ"].into_iter().enumerate() {
        let (name, login) = (format!("private-{number}"), format!("robot:{password}"));
        stack.registry.push(&name, "1").await;
        hub.require_login(&login);
        stack.api.store_secret(&name, &login).await;
        let spec = web(json!({"image": Hub::image(&format!("{name}:1")), "registry_secret": name}));
        stack.put(&name, &spec).await.succeeded();
        stack.put_template(&name, &spec).await;
        stack.api.watch(&format!("/v1/templates/{name}"), |template| template["image_digest"].is_string()).await;
    }
}

#[tokio::test]
async fn checking_a_tag_that_has_not_moved_counts_for_nothing() {
    let (stack, hub) = (Stack::with_nodes(&[json!({})], &OFTEN).await, Hub::start().await);
    let spec = web(json!({"image": Hub::image("web:1")}));
    stack.put_template("t", &spec).await;
    let first = stack.api.watch("/v1/templates/t", |template| template["image_digest"].is_string()).await;
    until("more checks", async || hub.asked() >= 6).await;
    assert_eq!(hub.counted(), 0);

    stack.registry.push_build("web", "1", "second").await;
    let moved = stack.api.watch("/v1/templates/t", |it| it["image_digest"] != first["image_digest"]).await;
    let service = stack.deploy("web", &spec).await.succeeded();
    let container = stack.nodes[0].inspect(davit_tests::services::container(&service["replicas"][0])).await;
    assert!(container.config.unwrap().image.unwrap().ends_with(text(&moved["image_digest"])));
    assert_eq!(stack.in_replica("web", "", "echo $IMAGE").await, "second\n");

    let for_the_pull = hub.counted();
    stack.api.call("/v1/services/web/restart?wait=60s").await.succeeded();
    assert_eq!(hub.counted(), for_the_pull);
}

#[tokio::test]
async fn a_registry_that_answers_429_is_left_alone_and_a_deploy_waits_for_it() {
    let (stack, hub) = (Stack::with_nodes(&[json!({})], &OFTEN).await, Hub::start().await);
    let spec = web(json!({"image": Hub::image("web:1")}));
    stack.put_template("t", &spec).await;
    let known = stack.api.watch("/v1/templates/t", |template| template["image_digest"].is_string()).await;

    hub.set_limiting(true);
    let (began, asked_before) = (std::time::Instant::now(), hub.asked());
    stack.begin_deploy("web", &spec).await;
    stack.watch_service("web", |service| service["waiting_for"].to_string().contains("rate limit")).await;
    until("it to be asked again", async || hub.asked() >= asked_before + 3).await;
    // At most the template and the service ask together, and then both wait for the `Retry-After`.
    assert!(began.elapsed().as_secs() >= 3);
    assert_eq!(stack.api.read("/v1/templates/t").await["image_digest"], known["image_digest"]);

    hub.set_limiting(false);
    stack.api.until_state("/v1/services/web", "ready").await;
}
