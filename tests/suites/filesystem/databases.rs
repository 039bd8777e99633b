//! Real postgres, under writes, as a service.

use davit_tests::lab::Engine;
use davit_tests::stack::Stack;
use davit_tests::{text, until};
use serde_json::{Value, json};

const SERVE: &str = "mkdir -p /run/postgresql; chown postgres /data /run/postgresql; chmod 700 /data; \
    [ -e /data/PG_VERSION ] || setpriv --reuid postgres --regid postgres --clear-groups initdb -k -N -A trust -D /data; \
    exec setpriv --reuid postgres --regid postgres --clear-groups postgres -D /data -c shared_buffers=16MB";
/// Each row is printed once its insert has been committed. The writer pauses, since the lab's disks are in memory, and
/// so count against the container's limit.
const WRITE: &str = "while yes 'INSERT INTO rows DEFAULT VALUES RETURNING id;' | head -n 10; do sleep 0.02; done \
                     | psql -U postgres -qAt -v ON_ERROR_STOP=1";

async fn query(stack: &Stack, sql: &str) -> String {
    stack.in_replica("db", "", &format!("psql -U postgres -qAtc '{sql}'")).await.trim().into()
}

async fn last_row(stack: &Stack) -> u64 {
    query(stack, "SELECT coalesce(max(id), 0) FROM rows").await.parse().unwrap()
}

async fn check_has_rows(stack: &Stack, first: u64, last: u64) {
    let count = query(stack, &format!("SELECT count(*) FROM rows WHERE id BETWEEN {first} AND {last}")).await;
    assert_eq!(count, (last - first + 1).to_string());
}

async fn check(engine: Engine) {
    let (mut stack, _bucket) = crate::volumes::with_store(&[engine; 2], &super::QUICK).await;
    let spec = |backup| {
        json!({
            "image": davit_tests::lab::Registry::image("debian:1"),
            "command": SERVE,
            "volumes": [{"name": "data", "path": "/data", "backup": backup}],
            "health": {"exec": "pg_isready -h 127.0.0.1"},
            "stop": {"signal": "SIGINT"},
            "resources": {"cpu": "500m", "memory": "256Mi"},
            "reschedule": true,
        })
    };
    stack.registry.push_debian("debian", json!({})).await;
    let first = stack.deploy("db", &spec(json!(null))).await.succeeded()["replicas"][0]["node"].clone();
    query(&stack, "CREATE TABLE rows (id serial PRIMARY KEY, filler text DEFAULT repeat(md5(random()::text), 30))")
        .await;
    let writer = async |stack: &Stack| {
        let replica = stack.service("db").await["replicas"][0].take();
        let mut command = stack.node_named(&replica["node"]).command("docker");
        let before = last_row(stack).await;
        let writer = stack
            .lab
            .spawn("writer", command.args(["exec", davit_tests::services::container(&replica), "sh", "-c", WRITE]));
        until("rows", async || last_row(stack).await > before + 200).await;
        writer
    };
    let committed = |log: String| log.lines().filter_map(|line| line.parse().ok()).collect::<Vec<u64>>();

    let mut writing = writer(&stack).await;
    let node = |verb| format!("/v1/nodes/{}/{verb}?wait=60s", text(&first));
    let drain = stack.api.call(&node("drain")).await.body;
    writing.exit().await;
    assert_eq!(stack.api.job_of(&drain).await["state"], "succeeded");
    stack.watch_service("db", |service| service["state"] == "ready").await;
    let second = stack.check_service("db", 1).await["replicas"][0]["node"].clone();
    assert_ne!(second, first);
    check_has_rows(&stack, 1, committed(writing.log()).into_iter().max().unwrap()).await;
    stack.api.call(&node("uncordon")).await.succeeded();

    // The first backup is due while the deploy replaces the replica. The second is taken under writes.
    stack.deploy("db", &spec(json!({"every": "1h"}))).await.succeeded();
    let backup = async |stack: &Stack, position: usize| {
        let is_ready = |page: &Value| page["items"][position].is_object() && page["items"][0]["state"] == "ready";
        let page = stack.api.watch("/v1/snapshots", is_ready).await;
        assert_eq!(page["items"][0]["contents"]["consistency"], "frozen");
    };
    backup(&stack, 0).await;
    let writing = writer(&stack).await;
    let rows = committed(writing.log());
    stack.redis.clock.skip(std::time::Duration::from_secs(3600));
    backup(&stack, 1).await;
    let after = last_row(&stack).await;
    until("the writer to go on", async || last_row(&stack).await > after).await;
    stack.nodes.iter_mut().find(|node| second == node.name).unwrap().cut_power().await;
    stack.watch_service("db", |it| it["state"] == "ready" && it["replicas"][0]["node"] == first).await;
    check_has_rows(&stack, rows[0], rows[rows.len() - 2]).await;
    stack.in_replica("db", "", "pg_amcheck -U postgres --install-missing --heapallindexed postgres").await;
    assert!(!stack.api.warnings().await.contains(&"started_empty".into()));
}

#[tokio::test]
async fn postgres_survives_a_drain_and_a_power_cut_on_docker_26() {
    check(Engine::Docker26).await;
}

#[tokio::test]
async fn postgres_survives_a_drain_and_a_power_cut_on_the_containerd_image_store() {
    check(Engine::Containerd).await;
}

#[tokio::test]
async fn postgres_survives_a_drain_and_a_power_cut_on_docker_20() {
    check(Engine::Docker20).await;
}
