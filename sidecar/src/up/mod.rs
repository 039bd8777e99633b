//! `davit up`: takes a server to production over SSH, and later mends or upgrades it.
//!
//! - `wish` is what the user asks for, and `facts` what the host has. `plan` has the steps between, and `describe` words them.
//! - `checks` must all pass before anything is changed.
//! - `steps` carries each step out, through `remote`. `worker` deploys the edge, and `finish` uses the API.
//! - `copy` keeps the keys on this machine too.

mod checks;
mod copy;
mod describe;
mod facts;
mod finish;
mod plan;
mod remote;
mod steps;
mod wish;
mod worker;

pub use finish::{HELLO_PAGE, HELLO_PORT};

use crate::settings::Settings;
use crate::{doctor, init};
use anyhow::{Context, Result, ensure};
use davit_cli::{confirm, output};
use davit_shared::model::spec::Host;
use facts::Facts;
use plan::Plan;
use remote::Remote;
use serde_json::json;
use std::net::IpAddr;
use std::path::PathBuf;
use wish::Wish;

pub const SETTINGS_HELP: &str = "These are passed on to the host if they are set: HCLOUD_TOKEN, the DAVIT_STORE_ settings, and \
    CLOUDFLARE_DNS_API_TOKEN or HCLOUD_DNS_TOKEN. With CLOUDFLARE_API_TOKEN it deploys the Worker; without, the host serves the API. \
    It accepts Let's Encrypt's terms. A later run remembers the flags of an earlier one.";

#[derive(clap::Args)]
pub struct Options {
    /// The server, with Debian or Ubuntu. The user is root, or has sudo with no password
    #[arg(value_name = "[USER@]HOST[:PORT]")]
    target: String,
    /// The domain that services' and sandboxes' host names are under, such as apps.example.com
    #[arg(long)]
    domain: String,
    /// Show the checks and the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before going on
    #[arg(short, long)]
    yes: bool,
    /// The host's address on the nodes' private network, for stable ports [default: Docker's bridge]
    #[arg(long, value_name = "IP", value_parser = init::private_address)]
    private_address: Option<IpAddr>,
    /// Whether the API is a Worker [default: if CLOUDFLARE_API_TOKEN is set]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    worker: Option<bool>,
    /// The name by which the Worker reaches Redis [default: redis.DOMAIN]
    #[arg(long, value_name = "HOST")]
    redis_host: Option<Host>,
    /// Davit's checkout, which the Worker is built from
    #[arg(long, value_name = "FOLDER", default_value = ".")]
    checkout: PathBuf,
    /// Whether a proxy of yours has ports 80 and 443, and passes requests to 127.0.0.1:7481
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    behind_proxy: Option<bool>,
    /// Whether the host runs containers too [default: if it is new]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    node: Option<bool>,
    /// Leave Docker's folder where it is, with no hard limits on sandboxes' disks
    #[arg(long)]
    no_disk_quota: bool,
    /// Fill the host's empty Redis from the newest backup
    #[arg(long)]
    restore: bool,
    /// Go on with an empty Redis, although there was an installation under this domain
    #[arg(long, conflicts_with = "restore")]
    start_empty: bool,
    /// Restart Redis, with the version that the host's packages now have. The API answers 503 meanwhile
    #[arg(long)]
    restart_redis: bool,
    /// The `davit` to install, built for the host [default: this program]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// The installation's folder on the host, under the user's home unless it begins with /
    #[arg(long, default_value = "davit-host")]
    folder: String,
    /// An option for ssh, such as IdentityFile=~/.ssh/box; may be repeated
    #[arg(short = 'o', value_name = "OPTION")]
    ssh_option: Vec<String>,
}

/// `url` is the Worker's address, if it was given by a flag.
pub async fn run(options: Options, url: Option<String>, settings: &Settings, json: bool) -> Result<()> {
    let wish = Wish::new(options, url, settings)?;
    let options = &wish.options;
    let remote = Remote::new(&options.target, &options.ssh_option, options.folder.trim_end_matches('/'))?;
    let facts = Facts::gather(&remote).await.with_context(|| format!("cannot look at {}", options.target))?;
    let mut plan = Plan::new(&wish, facts, copy::read(&wish.domain)?)?;
    let of_worker = checks::deployed_worker(&mut plan).await?;
    let findings = Vec::from_iter(checks::all(&plan, &remote).await?.into_iter().chain(of_worker));
    let steps: Vec<_> = plan.steps().into_iter().map(|step| plan.describe(step)).collect();
    let has_passed = doctor::require_passed(&findings);
    if !json {
        doctor::print(&findings)?;
        output::line(&format!("\nThe plan for {}:", options.target))?;
        (1..).zip(&steps).try_for_each(|(number, step)| output::line(&format!("{number:3}. {step}")))?;
    } else if options.dry_run || has_passed.is_err() {
        output::json(&json!({"checks": findings, "steps": steps}))?;
    }
    has_passed.context("nothing was changed")?;
    if options.dry_run {
        return Ok(());
    }
    ensure!(options.yes || !confirm::can_ask() || confirm::ask("Go on?")?, "nothing was changed");
    let outcome = steps::carry_out(&mut plan, &remote).await?;
    if json {
        output::json(&json!({"checks": findings, "steps": steps, "url": outcome.url, "page": outcome.page}))
    } else {
        outcome.print()
    }
}
