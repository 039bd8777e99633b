//! Credentials that a container uses and never has.

use super::{NO_MAINTENANCE, switch_policies_off};
use davit_tests::lab::internet::{ELSEWHERE, Internet, Trouble};
use davit_tests::lab::{Engine, run_beside};
use davit_tests::online::Online;
use davit_tests::stack::web;
use davit_tests::{assert_mentions, text, until};
use serde_json::{Value, json};

const KEY: &str = "sk-live-hunter2";

fn inject(host: &str) -> Value {
    json!({"host": host, "header": "Authorization", "secret": "key", "prefix": "Bearer "})
}

/// The `Authorization` of each request whose host and path begin like this.
fn credentials(internet: &Internet, place: &str) -> Vec<String> {
    let each = internet.asked(place).into_iter().map(|asked| asked.headers.get("authorization").cloned());
    each.map(|value| value.map(|value| value.to_str().unwrap().into()).unwrap_or_default()).collect()
}

#[tokio::test]
async fn common_tools_use_a_key_that_is_nowhere_in_the_sandbox_and_goes_to_no_other_host() {
    let Online { internet, stack } = Online::with_settings(&[Engine::Docker26], &[NO_MAINTENANCE]).await;
    let image = stack.registry.push_debian_with_node(&stack.lab, "debian").await;
    stack.api.store_secret("key", &format!("{KEY}\n")).await;
    let network = json!({"inject": [inject("files.test"), inject("unverified.test")]});
    let spec = json!({"image": image, "user": "agent", "resources": {"memory": "512Mi"}, "network": network});
    let sandbox = stack.put("a", &spec).await.succeeded();
    let bearer = format!("Bearer {KEY}");

    for (tool, command) in [
        ("curl", "curl -sS -H 'Authorization: Bearer placeholder' https://files.test/curl"),
        ("git", "git ls-remote https://files.test/git"),
        (
            "pip",
            "pip download --no-deps --retries 0 --disable-pip-version-check -d /tmp -i https://files.test/pip nothing",
        ),
        ("python", "python3 -c 'import urllib.request as r; r.urlopen(\"https://files.test/python\")'"),
        ("node", "node -e 'fetch(\"https://files.test/node\")'"),
    ] {
        let ran = stack.run("a", json!({"command": command})).await.expect(200);
        let sent = credentials(&internet, &format!("files.test/{tool}"));
        assert!(!sent.is_empty() && sent.iter().all(|it| *it == bearer), "{tool}: {sent:?} {ran:#}");
    }

    internet.put("other.test/landed", "landed\n");
    internet.redirect("files.test/away", "https://other.test/landed");
    assert_eq!(stack.shell("a", "curl -sSL https://files.test/away").await, "landed\n");
    let tries = [
        "curl -s -H 'Host: other.test' https://files.test/fronted".into(),
        "curl -s -X TRACE https://files.test/trace".into(),
        "curl -s https://unverified.test/".into(),
        "curl -s http://files.test/plain".into(),
        format!("curl -s --resolve files.test:443:{ELSEWHERE} https://files.test/forged"),
    ];
    let answers = json!(stack.shell("a", &tries.join("; ")).await);
    for part in ["only one host", "TRACE is not sent", "invalid peer certificate"] {
        assert_mentions(&answers, part);
    }
    assert_eq!([credentials(&internet, "other.test"), credentials(&internet, "files.test/plain")], [[""], [""]]);
    assert!(internet.heard(ELSEWHERE).is_empty() && internet.heard("HTTP").iter().all(|it| !it.contains("unverified")));

    // An answer's start comes while the server holds back its end.
    internet.put("files.test/stream", vec![b'x'; 1 << 20]);
    internet.set_trouble("files.test/stream", Some(Trouble::StallsAt(1 << 19)));
    let read_start = "import urllib.request as r; print(len(r.urlopen('https://files.test/stream').read(1000)))";
    assert_eq!(stack.run("a", json!({"command": ["python3", "-c", read_start]})).await.expect(200)["stdout"], "1000\n");

    let (start, end) = KEY.split_at(4);
    let search = format!(
        "key={start}; grep -rlsa \"${{key}}{end}\" /etc /run /tmp /home /root /var /dev/shm /proc/[0-9]*/environ; true"
    );
    let found = stack.run("a", json!({"command": search, "user": "root"})).await.expect(200);
    assert_eq!(found["stdout"], "");
    let shown = [
        stack.nodes[0].cli(&["inspect", text(&sandbox["container"])]).ok(),
        stack.nodes[0].shell("iptables-save").ok(),
        stack.sandbox("a").await.to_string(),
        json!(stack.api.list("/v1/events").await).to_string(),
        stack.sidecar.log(),
    ];
    assert!(shown.iter().all(|it| !it.contains(KEY)));

    switch_policies_off(&stack.nodes[0]);
    stack.shell("a", "curl -sS https://files.test/off").await;
    assert_eq!(credentials(&internet, "files.test/off"), [""]);
}

#[tokio::test]
async fn a_key_can_be_added_to_a_running_sandbox_and_follows_its_secret() {
    let Online { internet, stack } =
        Online::with_settings(&[Engine::Docker26], &[("DAVIT_MAINTENANCE_INTERVAL", "500ms")]).await;
    let missing = stack.put("a", &web(json!({"network": {"inject": [inject("files.test")]}}))).await;
    assert_mentions(&missing.problem(422, "secret_missing")["errors"][0]["path"], "network.inject[0].secret");
    stack.api.store_secret("key", KEY).await;
    let image = stack.registry.push_debian("debian", json!({})).await;
    let first = stack.put("a", &json!({"image": image})).await.succeeded();
    stack.shell("a", "true").await;

    let flags = [
        "network",
        "a",
        "--egress",
        "deny",
        "--inject",
        "host=files.test,header=Authorization,secret=key,prefix=Token ",
    ];
    run_beside(&mut stack.cli(&flags)).await.ok();
    let sent = async || {
        stack.shell("a", "curl -sS https://files.test/page").await;
        credentials(&internet, "files.test/page").pop().unwrap()
    };
    assert_eq!(sent().await, format!("Token {KEY}"));
    assert_eq!(stack.sandbox("a").await["container"], first["container"]);

    stack.api.store_secret("key", "rotated").await;
    until("the new value", async || sent().await == "Token rotated").await;
    stack.act("a", "restart").await.succeeded();
    assert_eq!(sent().await, "Token rotated");
    stack.api.post("/v1/sandboxes/a/fork?wait=60s", &json!({"name": "fork"})).await.expect(201);
    stack.shell("fork", "curl -sS https://files.test/fork").await;
    assert_eq!(credentials(&internet, "files.test/fork"), ["Token rotated"]);
}
