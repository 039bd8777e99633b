//! The API, as the bundle that wrangler would deploy running in workerd, or as `davit api`.

use super::{Lab, Process, Redis, davit_binary};
use crate::api::{ADMIN_KEY, Api, SECRET_KEY};
use serde_json::{Value, json};
use std::path::Path;
use std::process::Command;

pub struct Edge {
    pub api: Api,
    pub process: Process,
    cron_port: Option<u16>,
}

impl Edge {
    /// Starts the Worker. With `DAVIT_LAB_EDGE=native` it starts `davit api` instead, which saves building the Worker
    /// after each small change.
    pub async fn worker(lab: &Lab, redis: &Redis) -> Self {
        if std::env::var("DAVIT_LAB_EDGE").is_ok_and(|edge| edge == "native") {
            return Self::native(lab, redis, &[("DAVIT_DOMAIN", super::gateway::DOMAIN)]).await;
        }
        Self::worker_with(
            lab,
            &[
                ("REDIS_URL", &redis.url_for("edge")),
                ("DAVIT_ADMIN_KEY", ADMIN_KEY),
                ("DAVIT_SECRET_KEY", SECRET_KEY),
                ("DAVIT_DOMAIN", super::gateway::DOMAIN),
            ],
            None,
        )
        .await
    }

    /// `authority` is a certificate to trust for `rediss://`.
    pub async fn worker_with(lab: &Lab, settings: &[(&str, &str)], authority: Option<&Path>) -> Self {
        Self::of_bundle(lab, &davit_binary().parent().unwrap().with_file_name("bundle"), settings, authority).await
    }

    pub async fn of_bundle(lab: &Lab, bundle: &Path, settings: &[(&str, &str)], authority: Option<&Path>) -> Self {
        let (port, cron_port) = (lab.free_port(), lab.free_port());
        let bindings: Vec<_> =
            settings.iter().map(|(name, value)| format!("(name = {}, text = {})", json!(name), json!(value))).collect();
        let trusted =
            authority.map(|path| json!(std::fs::read_to_string(path).unwrap()).to_string()).unwrap_or_default();
        lab.write("cron.js", include_str!("../../lab/cron.js"));
        let config = format!(
            r#"using Workerd = import "/workerd/workerd.capnp";
            const config :Workerd.Config = (
              services = [
                (name = "edge", worker = (modules = [{modules}], compatibilityDate = {date}, bindings = [{bindings}])),
                (name = "cron", worker = (
                  modules = [(name = "cron.js", esModule = embed "cron.js")], compatibilityDate = {date},
                  compatibilityFlags = ["service_binding_extra_handlers"], bindings = [(name = "EDGE", service = "edge")])),
                (name = "internet", network = (allow = ["local", "private"], tlsOptions = (trustedCertificates = [{trusted}]))),
              ],
              sockets = [
                (name = "edge", address = "0.0.0.0:{port}", http = (), service = "edge"),
                (name = "cron", address = "127.0.0.1:{cron_port}", http = (), service = "cron"),
              ]);"#,
            modules = copy_bundle(lab, bundle),
            date = compatibility_date(),
            bindings = bindings.join(", "),
        );
        let config = lab.write(&format!("workerd-{port}.capnp"), config);
        let mut process =
            lab.spawn("workerd", Command::new("workerd").args(["serve", "--experimental", "--verbose"]).arg(config));
        process.until_listening("127.0.0.1", port).await;
        Self { api: Api::new(port), process, cron_port: Some(cron_port) }
    }

    pub async fn native(lab: &Lab, redis: &Redis, settings: &[(&str, &str)]) -> Self {
        let port = lab.free_port();
        let mut process = lab.start(&["api", "--listen", &format!("0.0.0.0:{port}")], redis, settings);
        process.until_listening("127.0.0.1", port).await;
        Self { api: Api::new(port), process, cron_port: None }
    }

    /// Delivers the Worker's cron trigger, as scheduled for this time.
    pub async fn tick(&self, scheduled_ms: i64) {
        let url =
            format!("http://127.0.0.1:{}/?time={scheduled_ms}", self.cron_port.expect("only a Worker has a trigger"));
        let outcome: Value = self.api.http.get(url).send().await.unwrap().json().await.unwrap();
        assert_eq!(outcome["outcome"], "ok");
    }
}

fn compatibility_date() -> &'static str {
    let mut lines = include_str!("../../../wrangler.toml").lines();
    lines.find_map(|line| line.strip_prefix("compatibility_date = ")).unwrap()
}

/// Copies the bundle into the lab, and lists its modules with the main one first.
fn copy_bundle(lab: &Lab, bundle: &Path) -> String {
    let files = std::fs::read_dir(bundle).expect("the Worker has not been built; run this through make");
    let mut names: Vec<_> = files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    names.retain(|name| name.ends_with(".wasm"));
    names.insert(0, "index.js".into());
    let module = |name: &String| {
        lab.write(name, std::fs::read(bundle.join(name)).unwrap());
        let kind = if name.ends_with(".wasm") { "wasm" } else { "esModule" };
        format!(r#"(name = "{name}", {kind} = embed "{name}")"#)
    };
    names.iter().map(module).collect::<Vec<_>>().join(", ")
}
