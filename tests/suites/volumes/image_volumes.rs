//! All under a volume's path is in that volume, even where the image declares a `VOLUME` of its own there.

use davit_shared::model::record::{Allocation, Progress};
use davit_shared::store::Changes;
use davit_tests::flows::step;
use davit_tests::lab::{Engine, Node};
use davit_tests::services::container;
use davit_tests::stack::{Stack, web, with};
use davit_tests::{beside, text};
use serde_json::{Value, json};

/// A spec with a volume at `/srv/db`, for an image that declares folders below that.
async fn nesting(stack: &Stack) -> Value {
    let declared = json!({"/srv/db/data/": {}, "/srv/db/data/deep/er": {}, "/srv/dbx": {}});
    let image = stack.registry.push_with("nesting", json!({"Volumes": declared})).await;
    web(json!({"image": image, "volumes": [{"name": "data", "path": "/srv/db"}]}))
}

/// How many of the node's volumes Docker has named itself.
fn anonymous_volumes(node: &Node) -> usize {
    node.volumes().iter().filter(|name| !name.starts_with("vol_")).count()
}

#[tokio::test]
async fn postgres_keeps_its_rows_through_a_restart_a_snapshot_and_a_restore() {
    let (stack, _bucket) = super::with_store(&[Engine::Docker26], &[]).await;
    let start = "[ -e $PGDATA/PG_VERSION ] || { chmod 700 $PGDATA; initdb --no-sync; }; exec postgres";
    let config = json!({
        "Volumes": {"/var/lib/postgresql/data": {}},
        "Cmd": ["sh", "-ec", format!("mkdir -p /run/postgresql; chown postgres $PGDATA /run/postgresql; exec setpriv --reuid postgres sh -ec '{start}'")],
        "StopSignal": "SIGINT",
    });
    let spec = json!({
        "image": stack.registry.push_debian("postgres", config).await,
        "env": {"PGDATA": "/var/lib/postgresql/data", "PGUSER": "postgres"},
        "health": {"exec": "pg_isready"},
        "volumes": [{"name": "data", "path": "/var/lib/postgresql"}],
    });
    let before = stack.deploy("db", &spec).await.succeeded();
    stack.in_replica("db", "", "psql -c 'create table t as select generate_series(1, 1000) n'").await;
    let sum = "psql -Atc 'select sum(n) from t'";

    let after = stack.order("db", "restart", json!({})).await.succeeded();
    assert_ne!(container(&after["replicas"][0]), container(&before["replicas"][0]));
    assert_eq!(stack.in_replica("db", "", sum).await, "500500\n");

    let volume = stack.api.list("/v1/volumes").await.remove(0);
    let snapshot = stack.api.call(&format!("/v1/volumes/{}/snapshots?wait=60s", text(&volume["id"]))).await.succeeded();
    stack.put("copy", &with(spec, json!({"from_snapshot": snapshot["id"]}))).await.succeeded();
    assert_eq!(stack.shell("copy", sum).await, "500500\n");
}

async fn keeps_what_is_under_an_images_volume(engine: Engine) {
    let stack = Stack::with_engines(&[engine]).await;
    let inner = json!({"name": "inner", "path": "/srv/db/data/inner"});
    let mut spec = with(nesting(&stack).await, json!({"files": {"/srv/db/data/given": "given\n"}}));
    spec["volumes"].as_array_mut().unwrap().insert(0, inner);
    spec["hooks"] = json!({"before_start": "echo hook > /srv/db/data/hook"});
    stack.put("a", &spec).await.succeeded();
    stack.shell("a", "cd /srv/db/data; echo t > t; echo deep > deep/er/t; echo inner > inner/t").await;
    stack.act("a", "restart").await.succeeded();
    let upload = stack.api.request(reqwest::Method::PUT, "/v1/sandboxes/a/files?path=/srv/db/data/sent");
    upload.body("sent\n").send().await.unwrap().error_for_status().unwrap();
    let (read, expected) = ("cat given hook t deep/er/t sent", "given\nhook\nt\ndeep\nsent\n");
    assert_eq!(stack.shell("a", &format!("cd /srv/db/data; {read}")).await, expected);

    let (node, volumes) = (&stack.nodes[0], stack.api.list("/v1/volumes").await);
    let folder = |name| node.volume_folder(text(&volumes.iter().find(|it| it["name"] == name).unwrap()["id"]));
    assert_eq!(
        davit_tests::lab::run(stack.lab.command("sh").args(["-c", read]).current_dir(folder("data").join("data"))).ok(),
        expected
    );
    assert_eq!(std::fs::read_to_string(folder("inner").join("t")).unwrap(), "inner\n");
    stack.delete("a").await;

    let shared = json!({"image": spec["image"], "volumes": [{"name": "data", "path": "/srv/db"}]});
    let steps = [step("write", "touch /srv/db/data/t", shared.clone()), step("read", "rm /srv/db/data/t", shared)];
    let flow = stack.begin_flow(json!({"steps": steps})).await;
    assert_eq!(stack.watch_flow(&flow, |flow| !flow["finished_at"].is_null()).await["state"], "succeeded");
    stack.check_flows().await;
    assert_eq!((node.containers().await.len(), anonymous_volumes(node)), (0, 0));
}

#[tokio::test]
async fn sandboxes_and_flows_keep_what_is_under_an_images_volume_on_docker_26() {
    keeps_what_is_under_an_images_volume(Engine::Docker26).await;
}

#[tokio::test]
async fn sandboxes_and_flows_keep_what_is_under_an_images_volume_on_docker_20() {
    keeps_what_is_under_an_images_volume(Engine::Docker20).await;
}

/// Swaps a container for one that was made with no regard for its image's `VOLUME`, as the first release made them.
/// The sidecar must not be running.
async fn remake_with_anonymous_volumes(stack: &Stack, name: &str) {
    let node = &stack.nodes[0];
    let old = node.inspect(name).await;
    let owner = old.config.as_ref().unwrap().labels.as_ref().unwrap()["davit.resource"].as_str().into();
    let mut host = old.host_config.unwrap();
    host.mounts.as_mut().unwrap().retain(|mount| mount.target.as_deref() == Some("/srv/db"));
    (host.tmpfs, host.volumes_from) = (None, None);
    let body = serde_json::from_value(with(json!(old.config), json!({"HostConfig": host}))).unwrap();
    node.cli(&["rm", "-fv", name]).ok();
    let options = bollard::query_parameters::CreateContainerOptions { name: Some(name.into()), ..Default::default() };
    let new_id = node.docker.create_container(Some(options), body).await.unwrap().id;
    node.cli(&["start", name]).ok();
    beside::rewrite(&stack.redis.store(), &owner, |contents| {
        let Allocation { id, progress, .. } = contents.allocations.into_iter().next().unwrap();
        let progress = Progress { container_id: Some(new_id), ..progress };
        Changes { progress: [(id, progress)].into(), ..Changes::default() }
    })
    .await;
}

#[tokio::test]
async fn the_files_that_an_older_container_has_in_an_anonymous_volume_are_brought_along() {
    let (mut stack, bucket) = super::with_store(&[Engine::Docker26], &[]).await;
    // The first release's containers have networks of their own.
    stack.put_node(&stack.nodes[0], json!({"spare_networks": 0})).await.succeeded();
    let spec = nesting(&stack).await;
    let (sandbox, service) = tokio::join!(stack.put("a", &spec), stack.deploy("db", &spec));
    let (sandbox, service) = (sandbox.succeeded(), service.succeeded());
    let names = [text(&sandbox["container"]), container(&service["replicas"][0])];
    stack.shell("a", "echo hidden > /srv/db/data/hidden").await;
    stack.retire_sidecar().await;
    // `big` is more than one SSH connection holds unread.
    let write = "cd /srv/db; echo top > top; cd data; echo t > t; echo deep > deep/er/t; chown 12:34 . t; chmod 710 .";
    for name in names {
        remake_with_anonymous_volumes(&stack, name).await;
        stack.nodes[0].exec(name, &format!("{write}; head -c 12000000 /dev/zero > big")).ok();
    }
    stack.sidecar = stack.another_sidecar(&bucket.settings());
    let read = "cd /srv/db/data; cat ../top t deep/er/t; stat -c '%u:%g %a' . t; wc -c < big; echo *";
    let expected = "top\nt\ndeep\n12:34 710\n12:34 644\n12000000\nbig deep t\n";

    let snapshot = stack.snapshot("a", json!({})).await.succeeded();
    stack.put("copy", &with(spec.clone(), json!({"from_snapshot": snapshot["id"]}))).await.succeeded();
    assert_eq!(stack.shell("copy", read).await, expected);
    assert_eq!(stack.sandbox("a").await["container"], sandbox["container"]);

    stack.order("db", "restart", json!({})).await.succeeded();
    assert_eq!(stack.in_replica("db", "", read).await, expected);

    // After an update that fails, the old container runs again, and what it writes then is kept too.
    stack.shell("a", "touch /srv/db/data/deleted").await;
    stack.patch("a", json!({"command": "exit 1"})).await.job_ended("failed");
    assert_eq!(stack.put("a", &spec).await.succeeded()["container"], sandbox["container"]);
    stack.shell("a", "rm /srv/db/data/deleted").await;
    stack.patch("a", json!({"hooks": {"before_start": "echo migrated >> /srv/db/data/t"}})).await.succeeded();
    assert_eq!(stack.shell("a", read).await, expected.replace("\nt\n", "\nt\nmigrated\n"));
    assert_eq!(stack.shell("a", "cat /srv/db/.davit-hidden-*/data/hidden").await, "hidden\n");

    for name in ["a", "copy"] {
        stack.delete(name).await;
    }
    stack.api.delete("/v1/services/db?wait=60s").await.succeeded();
    assert_eq!((stack.nodes[0].containers().await.len(), anonymous_volumes(&stack.nodes[0])), (0, 0));
}
