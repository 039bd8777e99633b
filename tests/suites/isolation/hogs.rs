//! Two projects that take all they can of one node, beside a third.

use super::disk::limited;
use super::shell;
use davit_runtime::MAX_PROCESSES;
use davit_tests::api::Api;
use davit_tests::lab::Engine;
use davit_tests::lab::internet::ECHO_PORT;
use davit_tests::online::Online;
use davit_tests::stack::with;
use davit_tests::until;
use serde_json::{Value, json};

/// Opens connections until 20 have been refused, says how many it has, and keeps them.
fn connection_hog() -> String {
    let script = format!(
        "import resource, socket, time\n\
         resource.setrlimit(resource.RLIMIT_NOFILE, (4000, 4000))\n\
         address, held, refused = socket.gethostbyname('files.test'), [], 0\n\
         while refused < 20 and len(held) < 3000:\n\
         \x20try: s = socket.create_connection((address, {ECHO_PORT})); assert s.recv(9); held.append(s)\n\
         \x20except Exception: refused += 1\n\
         print(len(held), flush=True); time.sleep(900)"
    );
    format!("python3 -c \"{script}\" >/tmp/held")
}

async fn start(api: &Api, name: &str, spec: &Value, script: &str) {
    api.put(&format!("/v1/sandboxes/{name}?wait=60s"), spec).await.succeeded();
    api.post(&format!("/v1/sandboxes/{name}/processes"), &json!({"command": script})).await;
}

#[tokio::test]
async fn two_projects_hogs_of_cpu_disk_connections_and_processes_leave_a_thirds_requests_answered() {
    let Online { internet: _internet, stack } = Online::with_settings(&[Engine::Docker26], &[]).await;
    let network = json!({"egress": "deny", "allow": ["files.test"]});
    let python = json!({"image": stack.registry.push_debian("debian", json!({})).await, "network": network});
    let quiet = stack.api.tenant("quiet", json!({})).await;
    let spec = with(limited(Value::Null), json!({"network": network}));
    let served = quiet.put("/v1/sandboxes/a?wait=60s", &spec).await.succeeded();
    let writes = "while :; do head -c 100000 /dev/zero > /tmp/work || touch /dev/shm/failed; usleep 5000; done";
    quiet.post("/v1/sandboxes/a/processes", &json!({"command": writes})).await.expect(201);

    let hogs = [stack.api.tenant("one", json!({})).await, stack.api.tenant("two", json!({})).await];
    for hog in &hogs {
        start(hog, "connections", &python, &connection_hog()).await;
        until("the connections to be refused", async || {
            !shell(hog, "sandboxes/connections", "cat /tmp/held").await.is_empty()
        })
        .await;
        let held: usize = shell(hog, "sandboxes/connections", "cat /tmp/held").await.trim().parse().unwrap();
        assert!((1000..=1024).contains(&held), "{held}");
        start(hog, "processes", &limited(Value::Null), "while :; do sleep 900 & done").await;
        let is_at_limit = |stats: &Value| stats["processes"].as_u64() > Some(u64::from(MAX_PROCESSES) - 10);
        hog.watch("/v1/sandboxes/processes/stats", is_at_limit).await;
        start(hog, "cpu", &limited(Value::Null), "for i in 1 2 3 4 5 6 7 8; do yes >/dev/null & done; wait").await;
    }
    stack.nodes[0].limit_disk(1800);
    for hog in &hogs {
        start(hog, "disk", &limited(json!("200Mi")), "dd if=/dev/zero of=/tmp/much bs=1M").await;
    }

    let work = format!(
        "echo written > /tmp/note && cat /tmp/note && nc files.test {ECHO_PORT} -e sh -c 'head -1 >/tmp/heard'; cat /tmp/heard"
    );
    let is_answered = async || {
        assert!(!stack.fetch(&served).await.unwrap().is_empty());
        assert_eq!(shell(&quiet, "sandboxes/a", &work).await, "written\nhello\n");
    };
    for hog in &hogs {
        is_answered().await;
        assert_eq!(hog.until_state("/v1/sandboxes/disk", "failed").await["error"]["code"], "disk_full");
        assert!(hog.read("/v1/sandboxes/cpu/stats").await["cpu"].as_f64() > Some(0.0));
    }
    is_answered().await;
    quiet.put("/v1/sandboxes/b?wait=60s", &spec).await.succeeded();
    assert_eq!(shell(&quiet, "sandboxes/a", "ls /dev/shm").await, "");
}
