//! `wrangler dev`, for what bare workerd lacks: static assets, and a Worker's own `wrangler.toml`.

use super::{Lab, Process, Redis, davit_binary, source};
use crate::api::{ADMIN_KEY, Api, SECRET_KEY};
use crate::until;
use serde_json::json;
use std::path::{Path, PathBuf};
use std::process::Command;

pub fn command(lab: &Lab) -> Command {
    let mut command = lab.command("wrangler");
    command.env("WRANGLER_SEND_METRICS", "false").env("WRANGLER_HIDE_BANNER", "true");
    command.env("CLOUDFLARE_CF_FETCH_ENABLED", "false");
    command
}

/// Writes a Worker's settings, with its secrets, where wrangler may leave files.
pub fn configure(lab: &Lab, name: &str, toml: &str, secrets: &[(&str, &str)]) -> PathBuf {
    std::fs::create_dir(lab.path(name)).unwrap();
    let secrets: String = secrets.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
    lab.write(&format!("{name}/.dev.vars"), secrets);
    lab.write(&format!("{name}/wrangler.toml"), toml)
}

/// Davit's own `wrangler.toml` without its build step, since the Worker is already built.
pub fn edge_toml() -> String {
    let bundle = davit_binary().parent().unwrap().with_file_name("bundle/index.js");
    let toml = std::fs::read_to_string(source("wrangler.toml")).unwrap();
    let toml: Vec<_> = toml.split("\n\n").filter(|table| !table.starts_with("[build]")).collect();
    (toml.join("\n\n").replace(r#""edge/build/index.js""#, &json!(bundle).to_string()))
        .replace(r#""dashboard/public""#, &json!(source("dashboard/public")).to_string())
}

pub fn edge(lab: &Lab, redis: &Redis) -> PathBuf {
    let url = redis.url_for("edge");
    configure(
        lab,
        "edge",
        &edge_toml(),
        &[
            ("REDIS_URL", &url),
            ("DAVIT_ADMIN_KEY", ADMIN_KEY),
            ("DAVIT_SECRET_KEY", SECRET_KEY),
            ("DAVIT_DOMAIN", super::gateway::DOMAIN),
        ],
    )
}

/// The first Worker is the one that is served.
pub async fn dev(lab: &Lab, configs: &[&Path]) -> (Process, Api) {
    let (port, mut command) = (lab.free_port(), command(lab));
    command.args(["dev", "--ip", "127.0.0.1", "--port", &port.to_string()]);
    command.args(configs.iter().flat_map(|config| [Path::new("--config"), config]));
    let (mut process, api) = (lab.spawn("wrangler", &mut command), Api::new(port));
    process.until_listening("127.0.0.1", port).await;
    until("wrangler to serve", async || api.http.get(&api.url).send().await.is_ok()).await;
    (process, api)
}
