//! Who may do what through E2B's routes, and what a request that no SDK sends is answered with.

use davit_shared::model::e2b::encode_key;
use davit_tests::api::{Api, Reply};
use davit_tests::lab::{Gateway, Registry};
use davit_tests::stack::{Stack, web};
use davit_tests::{assert_mentions, text, until};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

pub async fn control(api: &Api, method: Method, path: &str, body: Value) -> (u16, Value) {
    let request = api.http.request(method, format!("{}/e2b{path}", api.url)).header("x-api-key", encode_key(&api.key));
    outcome(if body.is_null() { request } else { request.json(&body) }).await
}

async fn outcome(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap_or_default())
}

/// Creates a sandbox from the template `web`.
async fn create(api: &Api, more: Value) -> (u16, Value) {
    control(api, Method::POST, "/v2/sandboxes", davit_tests::stack::with(json!({"templateID": "web"}), more)).await
}

fn envd(gateway: &Gateway, sandbox: &Value, method: Method, path: &str) -> RequestBuilder {
    let url = format!("http://49983-{}.apps.test{path}", text(&sandbox["sandboxID"]));
    gateway.http.request(method, url).header("x-access-token", text(&sandbox["envdAccessToken"]))
}

async fn health(gateway: &Gateway, sandbox: &Value) -> u16 {
    outcome(envd(gateway, sandbox, Method::GET, "/health")).await.0
}

/// Makes a call whose request and answer are streams, and returns the answer's messages.
async fn stream(request: RequestBuilder, messages: &[Value]) -> Vec<Value> {
    let envelope = |json: String| [&[0][..], &(json.len() as u32).to_be_bytes(), json.as_bytes()].concat();
    let body: Vec<u8> = messages.iter().flat_map(|message| envelope(message.to_string())).collect();
    let answer = request.header("content-type", "application/connect+json").body(body).send().await.unwrap();
    let (bytes, mut answers) = (answer.bytes().await.unwrap(), Vec::new());
    let mut rest = &bytes[..];
    while let Some(([_, length @ ..], after)) = rest.split_first_chunk::<5>() {
        let (json, next) = after.split_at(u32::from_be_bytes(*length) as usize);
        answers.push(serde_json::from_slice(json).unwrap());
        rest = next;
    }
    answers
}

#[tokio::test]
async fn projects_scopes_quotas_and_revocation_apply_and_variables_stay_secret() {
    let stack = Stack::start().await;
    let gateway = Gateway::start(&stack.lab, &stack.redis, &[], &[]).await;
    let acme = stack.api.tenant("acme", json!({"quota": {"sandboxes": 2}})).await;
    acme.put("/v1/templates/web", &web(json!({}))).await.succeeded();
    let (writer, reader) = (acme.with_new_key("acme", "write").await, acme.with_new_key("acme", "read").await);

    assert_eq!(create(&reader, json!({})).await.0, 403);
    assert_eq!(create(&stack.api, json!({})).await.0, 404);
    let (status, first) = create(&writer, json!({"envVars": {"KEY": "sk-unspeakable"}, "metadata": {"a": "b"}})).await;
    assert_eq!(status, 201, "{first}");
    let second = create(&acme, json!({})).await.1;
    let (status, refusal) = create(&acme, json!({})).await;
    assert_eq!((status, &refusal["error_code"]), (429, &json!("quota_exceeded")));

    let (id, path) = (text(&first["sandboxID"]), format!("/sandboxes/{}", text(&first["sandboxID"])));
    let own = reader.read(&format!("/v1/sandboxes/{id}")).await;
    assert_eq!((&own["state"], &own["labels"]), (&json!("ready"), &json!({"a": "b"})));
    assert!(acme.history(id).await.contains(&"sandbox.ready".to_owned()));
    let ran = acme.post(&format!("/v1/sandboxes/{id}/exec"), &json!({"command": "echo ${#KEY}"})).await.expect(200);
    assert_eq!(ran["stdout"], "14\n");
    let shown = control(&reader, Method::GET, &path, Value::Null).await.1;
    assert_eq!(shown["state"], "running");
    let seen = format!("{own} {shown} {}", stack.redis.append_only_log(&stack.lab));
    assert!(!seen.contains("sk-unspeakable") && !seen.contains(text(&first["envdAccessToken"])));
    assert_eq!(control(&reader, Method::POST, &format!("{path}/connect"), json!({})).await.0, 403);
    assert_eq!(control(&stack.api, Method::POST, &format!("{path}/connect"), json!({})).await.0, 404);

    let crossed = json!({"sandboxID": id, "envdAccessToken": second["envdAccessToken"]});
    assert_eq!((health(&gateway, &first).await, health(&gateway, &crossed).await), (204, 401));
    assert_eq!(outcome(gateway.http.get(format!("http://49983-{id}.apps.test/files?path=/etc/passwd"))).await.0, 401);
    let again = control(&acme, Method::POST, &format!("{path}/connect"), json!({})).await.1;
    let keys = acme.list("/v1/keys").await;
    let writers = keys.iter().find(|key| key["scope"] == "write").unwrap();
    acme.delete(&format!("/v1/keys/{}", text(&writers["id"]))).await.succeeded();
    assert_eq!((health(&gateway, &first).await, health(&gateway, &again).await), (401, 204));
    stack.redis.check_nothing_was_denied();
}

#[tokio::test]
async fn davits_own_sandboxes_and_a_service_called_api_are_left_as_they_were() {
    let stack = Stack::start().await;
    let gateway = Gateway::start(&stack.lab, &stack.redis, &[], &[]).await;
    stack.put("own", &web(json!({}))).await.succeeded();
    let own = control(&stack.api, Method::POST, "/v2/sandboxes/own/connect", json!({"timeout": 1})).await.1;
    assert_eq!((health(&gateway, &own).await, &stack.sandbox("own").await["expires_at"]), (204, &Value::Null));
    let page = || gateway.http.get(format!("http://8080-{}.apps.test/", text(&own["sandboxID"])));
    let with_token = page().header("e2b-traffic-access-token", text(&own["trafficAccessToken"]));
    assert_eq!((outcome(page()).await.0, outcome(with_token).await.0), (403, 200));

    let list = |key: &str| outcome(gateway.http.get("http://api.apps.test/v2/sandboxes").header("x-api-key", key));
    assert_eq!(list(&stack.api.key).await, (200, json!([])));
    stack.api.put("/v1/services/api?wait=60s", &web(json!({}))).await.succeeded();
    until("the service's route", async || gateway.outcome("http://api.apps.test/").await.0 == 200).await;
    let stored = stack.api.with_new_key("default", "read").await.key;
    for key in [&encode_key(&stored), &stored, &stack.api.key] {
        assert_eq!(list(key).await, (200, json!([])));
    }
    let bearer =
        stack.api.http.get(format!("{}/v1/sandboxes/own", stack.api.url)).bearer_auth(encode_key(&stack.api.key));
    assert_eq!(Reply::to(bearer).await.expect(200)["name"], "own");
}

#[tokio::test]
async fn bad_requests_are_refused_by_name_and_leave_nothing() {
    let stack = Stack::start().await;
    let gateway = Gateway::start(&stack.lab, &stack.redis, &[], &[]).await;
    stack.put_template("web", &web(json!({}))).await;
    stack.put_template("thin", &web(json!({"filesystem": "discard"}))).await;
    stack.put_template("broken", &json!({"image": Registry::image("web:1"), "command": "exit 7"})).await;
    for (more, status, words) in [
        (json!({"timeout": -1}), 400, "timeout"),
        (json!({"gpu": 1}), 400, "gpu"),
        (json!({"memoryMB": 1}), 400, "memoryMB"),
        (json!({"envVars": {"A=B": "c"}}), 400, "envVars.A=B"),
        (json!({"volumeMounts": [{"name": "a", "path": "/a"}]}), 400, "volumeMounts: is not supported"),
        (json!({"network": {"rules": {"a.test": []}}}), 400, "network.rules: is not supported"),
        (json!({"templateID": "thin", "autoPause": true}), 400, "autoPause"),
        (json!({"templateID": "broken"}), 500, "7"),
    ] {
        let answer = create(&stack.api, more).await;
        assert_eq!((answer.0, &answer.1["code"]), (status, &json!(status)), "{}", answer.1);
        assert_mentions(&answer.1["message"], words);
    }
    until("the failed sandbox to go", async || stack.api.list("/v1/sandboxes").await.is_empty()).await;
    assert_eq!(control(&stack.api, Method::GET, "/volumes", Value::Null).await.0, 501);

    let sandbox = create(&stack.api, json!({})).await.1;
    let (id, post) = (text(&sandbox["sandboxID"]), |path: &str| envd(&gateway, &sandbox, Method::POST, path));
    let snapshot =
        control(&stack.api, Method::POST, &format!("/sandboxes/{id}/snapshots"), json!({"memory": true})).await;
    assert_mentions(&snapshot.1["message"], "memory: cannot be true");
    let form = |body: String| post("/files").header("content-type", "multipart/form-data; boundary=b").body(body);
    let part = "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"/half\"\r\n";
    assert_eq!(outcome(form(format!("{part}\r\ncut short"))).await.0, 400);
    // A client that is still sending may not see the refusal.
    let endless = form(format!("{part}X: {}\r\n\r\ntext\r\n--b--", "x".repeat(3 << 20))).send().await;
    assert!(endless.ok().is_none_or(|answer| answer.status() == 400));
    let padded = post("/process.Process/List").header("content-type", "application/json");
    let padded = padded.body(format!("{{}}{}", " ".repeat(4 << 20))).send().await;
    assert!(padded.ok().is_none_or(|answer| answer.status() == 400));
    let not_gzip = post("/files?path=/half").header("content-type", "application/octet-stream");
    assert_eq!(outcome(not_gzip.header("content-encoding", "gzip").body("plain")).await.0, 400);
    assert_eq!(stack.shell(id, "ls -a / | grep -c half; true").await, "0\n");
    assert_eq!(outcome(post("/filesystem.Filesystem/Remove").json(&json!({}))).await.0, 400);
    assert_eq!(outcome(post("/process.Process/List").header("content-type", "application/proto")).await.0, 501);
    let secret = stream(post("/process.Process/Start"), &[json!({"process": {"cmd": "x", "envs": "sk-1"}})]).await;
    assert_eq!(secret, [json!({"error": {"code": "invalid_argument", "message": "process.envs: is malformed"}})]);
}

#[tokio::test]
async fn a_process_is_found_by_its_tag_and_fed_a_stream() {
    let stack = Stack::start().await;
    let gateway = Gateway::start(&stack.lab, &stack.redis, &[], &[]).await;
    stack.put_template("web", &web(json!({}))).await;
    let sandbox = create(&stack.api, json!({})).await.1;
    let call = |name: &str| envd(&gateway, &sandbox, Method::POST, &format!("/process.Process/{name}"));
    let start = [json!({"process": {"cmd": "head", "args": ["-c", "2"]}, "tag": "reader"})];
    let feed = async {
        let is_listed = async || outcome(call("List").json(&json!({}))).await.1["processes"][0]["tag"] == "reader";
        until("the process", is_listed).await;
        let data = |base64: &str| json!({"data": {"input": {"stdin": base64}}});
        let input =
            [json!({"start": {"process": {"tag": "reader"}}}), data("YQ=="), json!({"keepalive": {}}), data("Yg==")];
        stream(call("StreamInput"), &input).await
    };
    let (events, fed) = tokio::join!(stream(call("Start"), &start), feed);
    assert_eq!(fed, [json!({}), json!({})]);
    assert_eq!(
        (&events[1]["event"]["data"]["stdout"], &events[2]["event"]["end"]["exitCode"]),
        (&json!("YWI="), &json!(0))
    );
}

#[tokio::test]
async fn a_request_that_wakes_a_sandbox_in_the_middle_of_its_pause_is_answered() {
    let mut stack = Stack::start().await;
    let gateway = stack.gateway(&[]).await;
    stack.put_template("web", &web(json!({}))).await;
    let (_, created) = create(&stack.api, json!({"autoPause": true, "autoResume": {"enabled": true}})).await;
    let name = text(&created["sandboxID"]);
    let sandbox = stack.sandbox(name).await;
    stack.shell(name, "httpd -p 127.0.0.1:3000 -h /etc").await;

    // The sidecar has frozen the container, and has yet to say so.
    stack.retire_sidecar().await;
    stack.api.call(&format!("/v1/sandboxes/{name}/pause")).await.expect(202);
    stack.node_of(&sandbox).cli(&["pause", text(&sandbox["container"])]).ok();
    let url = format!("http://3000-{name}.apps.test/hostname");
    until("the route to close", async || {
        tokio::select! {
            (status, body) = gateway.outcome(&url) => panic!("nothing has thawed it, but: {status} {body}"),
            _ = stack.watch(name, |it| it["job"]["action"] == "resume") => true,
            () = tokio::time::sleep(std::time::Duration::from_secs(2)) => false,
        }
    })
    .await;
    let thaw = async {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        stack.another_sidecar(&[])
    };
    let ((status, body), _sidecar) = tokio::join!(gateway.outcome(&url), thaw);
    assert_eq!(status, 200, "{body}");
}
