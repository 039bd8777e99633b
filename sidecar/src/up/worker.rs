//! Builds the edge in Davit's checkout, and deploys it with wrangler.

use super::plan::Plan;
use super::wish::Wish;
use crate::init::folder::WORKER;
use crate::init::layout::REDIS_TLS_PORT;
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use std::io::Write;
use std::process::Stdio;
use tokio::process::Command;

const CONFIG: &str = "wrangler.toml";
const WRANGLER: &str = "infra/wrangler.sh";
const SMART_PLACEMENT: &str = "mode = \"smart\"";

/// A line of the file in which wrangler reports what it did.
#[derive(Deserialize)]
struct Reported {
    #[serde(default)]
    targets: Vec<String>,
}

pub fn check(wish: &Wish) -> Result<()> {
    ensure!(wish.cloudflare_token.is_some(), "it must be deployed with the rest, and there is no token");
    let checkout = &wish.options.checkout;
    let is_checkout = [CONFIG, WRANGLER].iter().all(|file| checkout.join(file).is_file());
    ensure!(is_checkout, "{} is not Davit's checkout", checkout.display());
    Ok(())
}

/// The tools' progress goes to standard error, where `davit up`'s own does.
async fn run(command: &mut Command) -> Result<()> {
    let name = command.as_std().get_program().display().to_string();
    let status = command.stdin(Stdio::null()).stdout(std::io::stderr()).status().await;
    ensure!(status.with_context(|| format!("cannot run {name}"))?.success(), "{name} failed, as it says above");
    Ok(())
}

/// Deploys the code and its secrets as one version. Answers with the Worker's address, if wrangler names one.
pub async fn deploy(Plan { wish, state, folder, .. }: &Plan<'_>) -> Result<Option<String>> {
    check(wish)?;
    let (checkout, private) = (std::path::absolute(&wish.options.checkout)?, tempfile::tempdir()?);
    let [secrets, report] = [WORKER, "report"].map(|name| private.path().join(name));
    davit_cli::folders::write_private(&secrets, folder.text(WORKER))?;

    // The copy of the settings is beside the original, since its paths are relative. A placement of the user's stays.
    let near_redis = state.layout.redis_host.iter().map(|host| format!("host = \"{host}:{REDIS_TLS_PORT}\""));
    let settings =
        std::fs::read_to_string(checkout.join(CONFIG))?.replace(SMART_PLACEMENT, &near_redis.collect::<String>());
    let mut config = tempfile::Builder::new().prefix("wrangler-").suffix(".toml").tempfile_in(&checkout)?;
    config.write_all(settings.as_bytes())?;

    run(Command::new(checkout.join("infra/setup.sh")).arg("worker")).await?;
    let mut wrangler = Command::new(checkout.join(WRANGLER));
    wrangler.args(["deploy", "--config"]).arg(config.path()).arg("--secrets-file").arg(secrets);
    wrangler.envs(wish.cloudflare_token.iter().map(|token| ("CLOUDFLARE_API_TOKEN", token)));
    run(wrangler.env("WRANGLER_OUTPUT_FILE_PATH", &report)).await?;
    let report = std::fs::read_to_string(report).context("wrangler has not said what it deployed")?;
    let lines = report.lines().filter_map(|line| serde_json::from_str::<Reported>(line).ok());
    Ok(lines.flat_map(|line| line.targets).find(|target| target.starts_with("https://")))
}
