//! Carries a plan out. What each step has done is noted on the host, so that a later run goes on from there.

use super::facts::Facts;
use super::finish::{self, Outcome};
use super::plan::{OWN_REDIS, Plan, Service, Step};
use super::remote::Remote;
use super::{copy, worker};
use crate::init::acl::{self, USERS};
use crate::init::folder::{FILES, PUBLIC_KEY};
use crate::init::layout::{GATEWAY_PORT, PROXIED_PORT, SIDECAR_PORT};
use anyhow::{Context, Result};
use data_encoding::BASE64;
use davit_cli::output;
use davit_shared::policy::bootstrap::Bootstrap;

const IMAGE_SCRIPT: &[u8] = include_bytes!("../../../infra/image.sh");
/// The standbys' own ports, on loopback: for their health, and for a proxy's requests.
const STANDBY_SIDECAR_PORT: u16 = 7484;
const STANDBY_GATEWAY_PORT: u16 = 7485;
const STANDBY_PROXIED_PORT: u16 = 7486;

async fn prepare(plan: &mut Plan<'_>, remote: &Remote) -> Result<()> {
    // A host that is no node needs Docker all the same, but is not to let the sidecars log in.
    if plan.state.is_node || plan.facts.folder.0.is_empty() {
        let keys = Vec::from_iter(plan.state.is_node.then(|| plan.folder.text(PUBLIC_KEY).trim().to_owned()));
        let bootstrap = Bootstrap {
            name: "host",
            login: &plan.facts.login,
            keys: &keys,
            setup: None,
            installs_gvisor: false,
            makes_disk_quota: plan.makes_disk_quota(),
            report_to: None,
        };
        remote.feed(&["bootstrap"], bootstrap.script().as_bytes()).await?;
    }
    remote.call(&["install_tools"]).await?;
    plan.facts = Facts::gather(remote).await?;
    plan.configure()
}

async fn install(plan: &Plan<'_>, remote: &Remote) -> Result<()> {
    if !plan.has_program() {
        remote.feed(&["install_program", &plan.wish.program_digest], &plan.wish.program).await?;
    }
    remote.feed(&["make_image", &plan.image()], IMAGE_SCRIPT).await.map(drop)
}

/// Writes the files that have changed, to this machine's copy first.
pub async fn write_files(plan: &mut Plan<'_>, remote: &Remote) -> Result<()> {
    plan.configure()?;
    copy::write(&plan.wish.domain, &plan.folder)?;
    let changed = FILES.iter().filter(|(name, ..)| plan.facts.folder.0.get(*name) != plan.folder.0.get(*name));
    let line = |(name, _, mode): &(&str, _, u32)| {
        format!("{name} {mode:o} {}\n", BASE64.encode(plan.folder.text(name).as_bytes()))
    };
    let lines: String = changed.map(line).collect();
    if !lines.is_empty() {
        remote.feed(&["write_files"], lines.as_bytes()).await?;
    }
    plan.facts.folder = plan.folder.clone();
    Ok(())
}

async fn start_redis(plan: &Plan<'_>, remote: &Remote) -> Result<()> {
    if plan.makes_redis_image() {
        remote.feed(&["make_redis_image", OWN_REDIS], IMAGE_SCRIPT).await?;
    }
    let is_kept = plan.facts.is_redis_open.is_some() && !plan.restarts_redis();
    // `ACL LOAD` would end every connection.
    let users = USERS.map(|user| format!("ACL SETUSER {} {}\n", user.0, acl::command_rules(user).join(" "))).concat();
    remote
        .feed(&["start_redis", if is_kept { "--no-recreate" } else { "--force-recreate" }], users.as_bytes())
        .await
        .map(drop)
}

/// A standby with the new program and settings takes the work while the service's own container is replaced. If the
/// standby does not start, the old container is left running.
async fn start(plan: &Plan<'_>, service: Service, remote: &Remote) -> Result<()> {
    let (name, process, layout) = (service.name(), plan.process(service), &plan.state.layout);
    let is_proxied = service == Service::Gateway && layout.is_behind_proxy;
    let is_redirected = is_proxied && !plan.facts.gateway_shares_ports;
    let (port, standby_port, command) = match service {
        Service::Sidecar => {
            let command = ["sidecar".into(), format!("--listen=127.0.0.1:{STANDBY_SIDECAR_PORT}")];
            (SIDECAR_PORT, STANDBY_SIDECAR_PORT, command.into())
        }
        Service::Gateway => {
            let proxied_port = if is_redirected { STANDBY_PROXIED_PORT } else { PROXIED_PORT };
            (GATEWAY_PORT, STANDBY_GATEWAY_PORT, layout.gateway_command(proxied_port, STANDBY_GATEWAY_PORT))
        }
    };
    let redirect = async |switch| {
        remote.call(&["redirect", switch, &PROXIED_PORT.to_string(), &STANDBY_PROXIED_PORT.to_string()]).await
    };
    if process.is_running {
        let words = [name.to_owned(), standby_port.to_string()].into_iter().chain(command).collect::<Vec<_>>();
        remote.call(&Vec::from_iter(["start_standby"].into_iter().chain(words.iter().map(String::as_str)))).await?;
        if is_redirected {
            redirect("on").await?;
            remote.call(&["stop_first_gateway"]).await?;
        }
    }
    remote.call(&["start", name, &port.to_string()]).await?;
    if is_proxied {
        redirect("off").await?;
    }
    remote.call(&["stop_standby", name]).await.map(drop)
}

async fn take(step: Step, plan: &mut Plan<'_>, remote: &Remote) -> Result<Option<Outcome>> {
    match step {
        Step::Prepare => prepare(plan, remote).await?,
        Step::CopyRedis => _ = remote.call(&["copy_redis"]).await?,
        Step::Install => install(plan, remote).await?,
        Step::WriteFiles => write_files(plan, remote).await?,
        Step::Redis => start_redis(plan, remote).await?,
        Step::Restore => {
            let installation = plan.state.installation.iter().map(|id| id.as_str());
            output::progress(&remote.call(&Vec::from_iter(["restore"].into_iter().chain(installation))).await?);
        }
        Step::Worker => {
            let deployed = worker::deploy(plan).await?;
            plan.state.worker_url = plan.state.worker_url.take().or(deployed);
            plan.url().context("the Worker has no address on workers.dev; give its own with --url")?;
        }
        Step::Start(service) => start(plan, service, remote).await?,
        Step::Finish => return finish::run(plan, remote).await.map(Some),
    }
    if let Some((name, digest)) = plan.mark(step) {
        plan.state.applied.insert(name, digest);
        write_files(plan, remote).await?;
    }
    Ok(None)
}

pub async fn carry_out(plan: &mut Plan<'_>, remote: &Remote) -> Result<Outcome> {
    // The host is about to accept the new SSH key, so a later run must have the same one.
    copy::write(&plan.wish.domain, &plan.folder)?;
    let mut done = Vec::new();
    loop {
        // A step may bring facts that change the later ones, so the plan is asked again each time.
        let step = plan.steps().into_iter().find(|step| !done.contains(step)).expect("the last step ends the loop");
        let description = plan.describe(step);
        output::progress(&format!("→ {description}"));
        let taken = take(step, plan, remote).await;
        if let Some(outcome) = taken.context("this step failed; mend the cause, and run the same command again")? {
            return Ok(outcome);
        }
        done.push(step);
    }
}
