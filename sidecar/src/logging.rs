//! Logs go to standard error: lines for people on a terminal, and JSON otherwise.

use crate::settings::Settings;
use crate::traces;
use anyhow::{Result, anyhow, bail};
use davit_shared::model::trace::{CHILD_TARGET, ROOT_TARGET};
use std::io::{IsTerminal, stderr};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::prelude::*;

const DEFAULT_FILTER: &str = "warn,davit=info,russh=error";

/// `process` names this one in traces.
pub fn start(settings: &Settings, process: &str) -> Result<()> {
    let filter = settings.text("DAVIT_LOG").unwrap_or_else(|| DEFAULT_FILTER.into());
    // bollard's debug lines hold whole requests, and so containers' environments.
    let filter = EnvFilter::try_new(format!("{filter},bollard=warn,{ROOT_TARGET}=off,{CHILD_TARGET}=off"))
        .map_err(|why| anyhow!("DAVIT_LOG: {why}"))?;
    let json = match settings.text("DAVIT_LOG_FORMAT").as_deref() {
        None => !stderr().is_terminal(),
        Some("json") => true,
        Some("text") => false,
        Some(other) => bail!("DAVIT_LOG_FORMAT: must be `json` or `text`, not `{other}`"),
    };
    let logs = tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false);
    let logs = match json {
        true => logs.json().flatten_event(true).with_span_list(false).boxed(),
        false => logs.with_ansi(stderr().is_terminal()).boxed(),
    };
    let exporting = traces::start(settings, process);
    match traces::layer() {
        Some(traces) => tracing_subscriber::registry().with(logs.with_filter(filter)).with(traces).init(),
        // With one filter for all, a span that it leaves out costs nothing.
        None => tracing_subscriber::registry().with(logs).with(filter).init(),
    }
    // These settings may be meant for another program in the same environment, so a mistake in them stops nothing.
    if let Err(error) = exporting {
        tracing::warn!(%error, "no traces are exported");
    }
    Ok(())
}
