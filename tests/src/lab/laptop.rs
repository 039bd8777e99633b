//! A laptop that runs `davit dev`, on which the steps of a guide are typed.

use super::{Lab, Node, Registry, davit_binary, run_beside};
use serde_json::json;

/// Runs `steps` in bash, and answers with what they printed. `$IMAGE` is Debian, and `$0` is the `davit` program.
pub async fn under_davit_dev(steps: &str) -> String {
    let lab = Lab::enter();
    let (node, registry) = tokio::join!(Node::start(&lab, "laptop"), Registry::start(&lab));
    let image = registry.push_debian("debian", json!({})).await;
    let mut dev = lab.command("unshare");
    dev.args(["--pid", "--fork", "--kill-child"]).arg(davit_binary()).arg("dev").env("DOCKER_HOST", node.docker_host());
    let dev = lab.spawn("dev", &mut node.in_its_network(&dev));
    dev.until_logged("Node `local` is healthy").await;

    let mut shell = lab.command("bash");
    shell.args(["-ec", &format!("davit() {{ \"$0\" \"$@\"; }}; {steps}")]).arg(davit_binary()).env("IMAGE", image);
    run_beside(&mut node.in_its_network(&shell)).await.ok()
}
