//! Logs go to standard error: lines for people on a terminal, and JSON otherwise.

use crate::settings::Settings;
use anyhow::{Result, anyhow, bail};
use std::io::{IsTerminal, stderr};
use tracing_subscriber::EnvFilter;

const DEFAULT_FILTER: &str = "warn,davit=info,russh=error";

pub fn start(settings: &Settings) -> Result<()> {
    let filter = settings.text("DAVIT_LOG").unwrap_or_else(|| DEFAULT_FILTER.into());
    // bollard's debug lines hold whole requests, and so containers' environments.
    let filter = EnvFilter::try_new(format!("{filter},bollard=warn")).map_err(|why| anyhow!("DAVIT_LOG: {why}"))?;
    let json = match settings.text("DAVIT_LOG_FORMAT").as_deref() {
        None => !stderr().is_terminal(),
        Some("json") => true,
        Some("text") => false,
        Some(other) => bail!("DAVIT_LOG_FORMAT: must be `json` or `text`, not `{other}`"),
    };
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr).with_target(false);
    if json {
        logs.json().flatten_event(true).with_span_list(false).init();
    } else {
        logs.with_ansi(stderr().is_terminal()).init();
    }
    Ok(())
}
