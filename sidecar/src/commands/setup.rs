//! The verbs that set Davit up, and check on it.

use super::args::Cli;
use crate::doctor::{self, Finding, Verdict};
use crate::init;
use crate::settings::Settings;
use anyhow::{Context, Result, ensure};
use clap::CommandFactory;
use davit_cli::output;
use serde_json::json;
use std::time::Duration;

const PING_DEADLINE: Duration = Duration::from_secs(4);

pub fn init(options: &init::Options, url: Option<&str>, json: bool) -> Result<()> {
    let files = init::write(options, url)?;
    if json {
        let names: Vec<_> = files.iter().map(|file| file.name).collect();
        return output::json(&json!({"folder": options.folder, "files": names}));
    }
    let row = |file: &init::File| [options.folder.join(file.name).display().to_string(), file.purpose.into()];
    output::table(None, files.iter().map(row))?;
    let (folder, host) = (options.folder.display(), &options.redis_host);
    output::progress(&format!(
        "\nKeep a copy of {folder}/.env elsewhere: no secret or snapshot opens without its DAVIT_SECRET_KEY. Next:\n\
         1. Put a certificate for {host} in {folder}/tls, as cert.pem and key.pem, readable by user 999. If Cloudflare serves that name, make it DNS-only.\n\
         2. In {folder}: docker compose up -d\n\
         3. In Davit's checkout, put host = \"{host}:6380\" under [placement] in wrangler.toml, in place of its `mode`. Then: infra/setup.sh worker, infra/wrangler.sh deploy, and its `secret bulk` on worker-secrets.json\n\
         4. In {folder}: . ./admin.env; davit node add NAME root@HOST; davit doctor\n\
         docs/deploying.md has each step in full."
    ));
    if url.is_none() {
        output::progress("Once the Worker has its address, set DAVIT_URL in admin.env and DAVIT_JOIN_URL in .env.");
    }
    Ok(())
}

pub async fn doctor(settings: &Settings, url: Option<String>, json: bool) -> Result<()> {
    let findings = doctor::examine(settings, url).await;
    if json {
        output::json(&findings)?;
    }
    for Finding { check, verdict, detail, fix } in findings.iter().filter(|_| !json) {
        let fix = fix.as_ref().map(|fix| format!("\n{:9}Fix: {fix}", "")).unwrap_or_default();
        output::line(&format!("{:9}{check}: {detail}{fix}", verdict.as_str()))?;
    }
    let failed = findings.iter().filter(|finding| finding.verdict == Verdict::Failed).count();
    ensure!(failed == 0, "{failed} of {} checks failed", findings.len());
    Ok(())
}

pub fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "davit", &mut script);
    output::line(String::from_utf8(script)?.trim_end())
}

/// Serves as the health check of Davit's image, since the image has no other program.
pub async fn ping(address: &str, json: bool) -> Result<()> {
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PING_DEADLINE).build()?;
    let answer = http.get(format!("http://{address}/healthz")).send().await;
    let status = answer.with_context(|| format!("nothing answers at {address}"))?.status();
    ensure!(status.is_success(), "{address} answered {status}");
    if json { output::json(&json!({"status": "ok"})) } else { output::line("ok") }
}
