//! Each boundary around a container, holding, and failing once what enforces it is switched off. Every target is a host
//! of the lab's.

mod credentials;
mod disk;
mod egress;
mod firewall;
mod gvisor;
mod hogs;
mod limits;
mod projects;
mod rules;

use davit_tests::api::Api;
use davit_tests::lab::Node;
use davit_tests::text;
use serde_json::json;

/// A script that prints `open` or `shut` for each `host:port`.
fn knock(targets: &[&str]) -> String {
    let each = |target: &&str| {
        let target = target.replace(':', " ");
        format!("if nc -w 2 {target} </dev/null >/dev/null 2>&1; then echo open; else echo shut; fi")
    };
    targets.iter().map(each).collect::<Vec<_>>().join("; ")
}

/// A script that prints each URL's page, or `refused`.
fn get(urls: &[&str]) -> String {
    let each = |url: &&str| format!("timeout 5 wget -q -O- {url} 2>/dev/null || echo refused");
    urls.iter().map(each).collect::<Vec<_>>().join("; ")
}

/// What a script prints in a container, which `path` names as `sandboxes/a` or `services/web`.
async fn shell(api: &Api, path: &str, script: &str) -> String {
    let ran = api.post(&format!("/v1/{path}/exec"), &json!({"command": script})).await.expect(200);
    assert_eq!(ran["exit_code"], 0, "{script}: {ran:#}");
    text(&ran["stdout"]).into()
}

/// Takes every container's own policy out of the node's firewall, which leaves them under the default one.
fn switch_policies_off(node: &Node) {
    node.shell("iptables -t mangle -F PREROUTING").ok();
}

/// The name of the node's proxy, if that is running.
fn proxy_of(node: &Node) -> Option<String> {
    node.cli(&["ps", "--filter", "label=davit.proxy", "--format", "{{.Names}}"]).ok().lines().next().map(Into::into)
}

/// No maintenance puts back what a test switches off.
const NO_MAINTENANCE: (&str, &str) = ("DAVIT_MAINTENANCE_INTERVAL", "1h");
