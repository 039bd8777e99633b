//! The verbs that set Davit up, and check on it.

use super::args::Cli;
use crate::init::folder::FILES;
use crate::settings::Settings;
use crate::{doctor, init, serve};
use anyhow::{Context, Result, ensure};
use clap::CommandFactory;
use davit_cli::output;
use serde_json::json;
use std::time::Duration;

const PING_DEADLINE: Duration = Duration::from_secs(4);

pub fn init(options: &init::Options, url: Option<&str>, json: bool) -> Result<()> {
    init::write(options, url)?;
    if json {
        return output::json(&json!({"folder": options.folder, "files": FILES.map(|(name, ..)| name)}));
    }
    output::table(
        None,
        FILES.map(|(name, purpose, _)| [options.folder.join(name).display().to_string(), purpose.into()]),
    )?;
    let (folder, host) = (options.folder.display(), &options.redis_host);
    let for_tls = match options.acme {
        true => format!("Point {host} at this machine, and open ports 80, 443 and 6380."),
        false => {
            format!("Put a certificate for {host} in {folder}/tls, as cert.pem and key.pem, readable by user 999.")
        }
    };
    output::progress(&format!(
        "\nKeep a copy of {folder} elsewhere: no secret or backup opens without its DAVIT_SECRET_KEY. Next:\n\
         1. {for_tls} If Cloudflare serves that name, make it DNS-only.\n\
         2. In {folder}: docker compose up -d\n\
         3. In Davit's checkout, put host = \"{host}:6380\" under [placement] in wrangler.toml, in place of its `mode`. Then: infra/setup.sh worker, infra/wrangler.sh deploy, and its `secret bulk` on worker-secrets.json\n\
         4. In {folder}: . ./admin.env; davit node add NAME root@HOST; davit doctor\n\
         docs/by-hand.md has each step in full, and `davit up` does them all."
    ));
    if url.is_none() {
        output::progress("Once the Worker has its address, set DAVIT_URL in admin.env and DAVIT_JOIN_URL in .env.");
    }
    if options.private_address.is_none() {
        output::progress("With no --private-address there are no stable ports, so `requires` cannot be used.");
    }
    Ok(())
}

pub async fn doctor(settings: &Settings, url: Option<String>, live: doctor::live::Options, json: bool) -> Result<()> {
    let findings = match live.live {
        true => doctor::live::examine(&settings.client(url, false)?, &live).await?,
        false => doctor::examine(settings, url).await,
    };
    if json { output::json(&findings) } else { doctor::print(&findings) }?;
    doctor::require_passed(&findings)
}

/// The page that `davit up` ends by fetching. It is served from Davit's own image, so that no registry is needed.
pub async fn hello() -> Result<()> {
    let page = axum::Router::new().fallback(async || crate::up::HELLO_PAGE);
    let listener = serve::bind(&format!("0.0.0.0:{}", crate::up::HELLO_PORT), "another command").await?;
    serve::http(listener, page, &serve::shutdown_signal()?).await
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
