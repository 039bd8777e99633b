//! Davit, installed outside the checkout. `make test SUITE=install` runs `cargo install --git` first, and installs the clients.

use davit_tests::lab::{Lab, Node, Registry, davit_binary, image, run, source};
use std::path::Path;

/// Tries `davit dev`, its dashboard, and a sandbox.
async fn quick_start(lab: &Lab, binary: &Path) {
    let (node, _registry) = tokio::join!(Node::start(lab, "laptop"), Registry::start(lab));
    let mut dev = lab.command("unshare");
    dev.args(["--pid", "--fork", "--kill-child"]).arg(binary).arg("dev").env("DOCKER_HOST", node.docker_host());
    let dev = lab.spawn("dev", &mut node.in_its_network(&dev));
    dev.until_logged("Node `local` is healthy").await;
    let davit = |words: &[&str]| {
        run(&mut node.in_its_network(lab.command(binary).args(words).env("DOCKER_HOST", node.docker_host()))).ok()
    };
    davit(&["run", "--name", "hello", "--port", "8080", "--public", &Registry::image("web:1")]);
    let sandbox: serde_json::Value = serde_json::from_str(&davit(&["get", "hello", "--json"])).unwrap();
    assert_eq!(node.shell(&format!("curl -sf {}", sandbox["url"])).ok(), image::PAGE);
    assert!(node.shell("curl -sf http://127.0.0.1:7480/js/main.js").ok().contains("signIn"));
    assert_eq!(davit(&["exec", "--user", "nobody", "hello", "id", "-un"]), "nobody\n");
    davit(&["doctor"]);
    davit(&["init", "--redis-host", "redis.test"]);
    davit(&["rm", "hello"]);
    assert!(node.containers().await.is_empty());
}

#[tokio::test]
async fn by_cargo_from_git() {
    quick_start(&Lab::enter(), &davit_binary().parent().unwrap().with_file_name("installed/bin/davit")).await;
}

#[tokio::test]
async fn from_a_release_archive() {
    let lab = Lab::enter();
    let archive = run(lab.command(source("infra/archive.sh")).arg(davit_binary()).arg(".")).ok();
    run(lab.command("tar").args(["-xf", archive.trim(), "--strip-components=1"])).ok();
    run(lab.command("./davit").args(["validate", "-f", "examples/service.yaml"])).ok();
    quick_start(&lab, &lab.path("davit")).await;
}

/// Each client is asked for a sandbox at an address where nothing listens, which takes all its parts as far as the network.
#[test]
fn the_clients_from_a_package_and_from_git() {
    let (lab, folder) = (Lab::enter(), davit_binary().parent().unwrap().with_file_name("clients"));
    for origin in ["package", "git"].map(|origin| folder.join(origin)) {
        let script = "import davit; davit.Davit('http://127.0.0.1:1', 'key', retries=0).sandboxes.get('a')";
        let python = run(lab.command(origin.join("python/bin/python")).args(["-c", script])).failed();
        assert!(python.contains("ConnectError"), "{python}");
        let script = "const { Davit } = await import('davit-client');
            await new Davit({ url: 'http://127.0.0.1:2', key: 'key', retries: 0 }).sandboxes.get('a')";
        let node = run(lab.command("node").args(["--input-type=module", "-e", script]).current_dir(&origin)).failed();
        assert!(node.contains("ECONNREFUSED"), "{node}");
    }
}
