//! What must hold before `davit up` changes anything. Each failure names its fix.

use super::plan::{Plan, Step};
use super::remote::Remote;
use super::{copy, worker};
use crate::doctor::{Finding, Verdict, failed, found, judged};
use crate::init::folder::{ADMIN, COMPOSE, GATEWAY, SIDECAR, STORE_SETTINGS};
use crate::init::layout::{self, GATEWAY_PORT, PROXIED_PORT, REDIS_PORT, REDIS_TLS_PORT, SIDECAR_PORT};
use crate::settings::Settings;
use anyhow::Result;
use davit_cli::{Client, Refusal};
use davit_shared::model::address::is_public;
use davit_shared::model::id::random_secret;
use futures_util::future::join_all;
use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::time::Duration;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
/// Where an ELF file names its architecture, and its number for each.
const ELF_MACHINE: usize = 18;
const ARCHITECTURES: [(&str, u8); 2] = [("x86_64", 62), ("aarch64", 183)];

async fn addresses_of(name: &str) -> BTreeSet<IpAddr> {
    lookup_host((name, 0)).await.into_iter().flatten().map(|address| address.ip()).collect()
}

fn listed(addresses: &BTreeSet<IpAddr>) -> String {
    Vec::from_iter(addresses.iter().map(IpAddr::to_string)).join(", ")
}

fn system(Plan { facts, wish, .. }: &Plan) -> Finding {
    let is_for_host =
        |(name, number): &(&str, u8)| *name == facts.arch && wish.program.get(ELF_MACHINE) == Some(number);
    if !facts.has_apt {
        failed("Host", "it has no apt-get", "Use Debian or Ubuntu, or set the host up by hand with `davit init`.")
    } else if !wish.program.starts_with(b"\x7fELF") || !ARCHITECTURES.iter().any(is_for_host) {
        let fix = "Build one on such a machine, as with `cargo install`, and name it with --binary.";
        failed("Host", format!("this `davit` is not for Linux on {}", facts.arch), fix)
    } else {
        found(Verdict::Ok, "Host", format!("{} on {}, as {}", facts.name, facts.arch, facts.login))
    }
}

/// `shown` is the name as its record has it, and `name` is one that this record answers for.
async fn dns(shown: &str, name: &str, own: &BTreeSet<IpAddr>, dialled: &str) -> Finding {
    let (check, answers) = (format!("DNS for {shown}"), addresses_of(name).await);
    let fix = format!(
        "Give {shown} an A record for {dialled}, and no record that leads elsewhere. At Cloudflare, make it DNS only."
    );
    match answers.difference(own).copied().collect::<BTreeSet<_>>() {
        _ if answers.is_empty() => failed(&check, "there is no record", fix),
        others if !others.is_empty() => {
            failed(&check, format!("it leads to {}, which is not the host", listed(&others)), fix)
        }
        _ => found(Verdict::Ok, &check, listed(&answers)),
    }
}

fn taken_ports(Plan { facts, state, .. }: &Plan) -> Vec<Finding> {
    let has_gateway = facts.gateway.is_running || facts.gateway.has_standby;
    let is_ours = |port: u16, program: &str| match port {
        REDIS_PORT => facts.is_redis_open.is_some(),
        REDIS_TLS_PORT if facts.is_redis_open == Some(true) => true,
        SIDECAR_PORT => facts.sidecar.is_running,
        _ => has_gateway && program == "davit",
    };
    let on_loopback = [REDIS_PORT, SIDECAR_PORT, GATEWAY_PORT]
        .into_iter()
        .chain(state.layout.is_behind_proxy.then_some(PROXIED_PORT));
    let taken = |port: u16| {
        let program = facts.listeners.get(&port).filter(|program| !is_ours(port, program))?;
        let fix = match port {
            80 | 443 => format!("Stop {program}. To keep it in front of the gateway, add --behind-proxy."),
            _ => {
                format!("Stop {program}. If it is part of a Davit installation, name that one's folder with --folder.")
            }
        };
        Some(failed(&format!("Port {port}"), format!("{program} listens on it"), fix))
    };
    state.layout.public_ports().into_iter().chain(on_loopback).filter_map(taken).collect()
}

/// A port that nothing listens on yet is refused, and one behind a firewall gives no answer.
async fn reachable(host: &str, port: u16) -> Finding {
    let answered = match timeout(CONNECT_DEADLINE, TcpStream::connect((host, port))).await {
        Ok(Err(error)) if error.kind() != ErrorKind::ConnectionRefused => Err(error.to_string()),
        Ok(_) => Ok("it can be reached"),
        Err(_) => Err("nothing answers from this machine".into()),
    };
    judged(
        &format!("Port {port}"),
        answered,
        &format!("Allow TCP port {port} in the host's firewall, and in its provider's."),
    )
}

/// What would lose or break something that is already there.
fn installation(plan: &Plan) -> Result<Vec<Finding>> {
    let (Plan { facts, wish, state, .. }, mut all) = (plan, Vec::new());
    let (path, options) = (&facts.folder_path, &wish.options);
    if facts.folder.0.get(COMPOSE).is_some_and(|compose| !layout::is_unedited(compose)) {
        let fix = "Move your changes to compose.override.yaml, or give --private-address in place of a --tcp-address. Then delete compose.yaml.";
        all.push(failed("Compose file", format!("{path}/{COMPOSE} has been edited, and would be replaced"), fix));
    }
    if let Some(domain) = facts.folder.get(GATEWAY, "DAVIT_DOMAIN").filter(|it| it.parse().as_ref() != Ok(&wish.domain))
    {
        let fix =
            format!("Give --domain {domain}. To change every URL, first change DAVIT_DOMAIN in {path}/{GATEWAY}.");
        all.push(failed("Domain", format!("the installation is under {domain}"), fix));
    }
    if !state.layout.is_behind_proxy && (!wish.domain.is_https || wish.domain.port.is_some()) {
        all.push(failed(
            "Domain",
            "the gateway serves HTTPS on port 443",
            "Leave out the scheme and the port, or add --behind-proxy.",
        ));
    }
    if plan.is_moving && !options.restore && !options.start_empty {
        let fix = "If that host is gone for good, add --restore. For a new installation with the same keys, add --start-empty.";
        let copy = copy::path(&wish.domain)?;
        all.push(failed("Installation", format!("{} is of an installation on another host", copy.display()), fix));
    }
    if options.private_address.is_some_and(|address| !facts.addresses.contains(&address)) {
        all.push(failed("Private address", "the host does not have it", "Attach the host to that network first."));
    }
    if state.layout.has_redis_tls() && !facts.has_certificate {
        let fix = format!("Put one in {path}/tls, as docs/by-hand.md shows, or add --worker=false.");
        all.push(failed("Redis's certificate", "behind a proxy, the gateway cannot obtain it", fix));
    }
    if plan.steps().contains(&Step::Worker) {
        let fix = "Set CLOUDFLARE_API_TOKEN, and run this in Davit's checkout. To serve the API from the host, add --worker=false.";
        all.push(judged("Worker", worker::check(wish).map(|()| "it can be built and deployed"), fix));
    }
    Ok(all)
}

/// Tries the store as it would be, if any of its settings is to change.
async fn store(Plan { facts, folder, .. }: &Plan<'_>) -> Option<Finding> {
    let [had, wanted] = [&facts.folder, folder].map(|folder| STORE_SETTINGS.map(|name| folder.get(SIDECAR, name)));
    let url = wanted[0].clone().filter(|_| wanted != had)?;
    if !url.starts_with("s3://") {
        return Some(failed(
            "Store",
            "DAVIT_STORE_URL is no bucket",
            "Unset it, and the host gets a folder for its store.",
        ));
    }
    let is_elsewhere = wanted[..2] != had[..2];
    if is_elsewhere && (had[0].is_some() || facts.has_snapshots) {
        let fix = format!(
            "Copy the store's files to the bucket, and put the new settings in {}/{SIDECAR} yourself.",
            facts.folder_path
        );
        return Some(failed("Store", "snapshots would be left behind in the store that is in use", fix));
    }
    let given = STORE_SETTINGS.into_iter().zip(&wanted).filter_map(|(name, value)| Some((name, value.as_deref()?)));
    let settings = Settings::of(&Vec::from_iter(given));
    let listed = async { anyhow::Ok(settings.snapshot_store()?.expect("its URL is set").installations().await?) }.await;
    let fix = "Check DAVIT_STORE_URL, DAVIT_STORE_ENDPOINT and the access keys, and that the bucket exists.";
    Some(judged("Store", listed.map(|_| format!("{url} can be listed")), fix))
}

/// Asks the Worker that is there. If its key has been changed at Cloudflare alone, a deploy would bring the old one back.
pub async fn deployed_worker(plan: &mut Plan<'_>) -> Result<Option<Finding>> {
    let Some(url) = plan.facts.folder.get(ADMIN, "DAVIT_URL").filter(|_| plan.has_worker()) else { return Ok(None) };
    let client = Client::new(Some(url), plan.folder.get(ADMIN, "DAVIT_KEY"), false)?;
    let Err(error) = client.open(client.get(&["status"])).await else { return Ok(None) };
    plan.is_api_failing = true;
    let fix = format!(
        "Put the Worker's DAVIT_ADMIN_KEY in {}/{ADMIN}. To replace it with the one that is there, add --worker.",
        plan.facts.folder_path
    );
    let is_refused = Refusal::has_code(&error, "unauthorized") && plan.wish.options.worker != Some(true);
    Ok(is_refused.then(|| failed("Worker's key", "the Worker does not take the host's DAVIT_KEY", fix)))
}

pub async fn all(plan: &Plan<'_>, remote: &Remote) -> Result<Vec<Finding>> {
    let (layout, domain, host) = (&plan.state.layout, &plan.wish.domain.host, remote.host_name()?);
    let mut all = vec![system(plan)];
    all.extend(installation(plan)?);
    all.extend(store(plan).await);

    // Behind NAT the host does not have the address that it is reached by.
    let mut own = addresses_of(&host).await;
    let dialled = own.first().map_or(host.clone(), IpAddr::to_string);
    own.extend(plan.facts.addresses.iter().filter(|address| is_public(**address)));
    if !layout.is_behind_proxy {
        // A name that nobody has asked for is in no cache, and only a wildcard answers for it.
        all.push(dns(&format!("*.{domain}"), &format!("{:.12}.{domain}", random_secret()), &own, &dialled).await);
        if ["CLOUDFLARE_DNS_API_TOKEN", "HCLOUD_DNS_TOKEN"].iter().all(|name| plan.folder.get(GATEWAY, name).is_none())
        {
            let limit = "with no CLOUDFLARE_DNS_API_TOKEN or HCLOUD_DNS_TOKEN, only 40 new names a week get one";
            all.push(found(Verdict::Warning, "Certificates", limit));
        }
    }
    if let Some(name) = &layout.redis_host {
        all.push(dns(name.as_str(), name.as_str(), &own, &dialled).await);
    }
    let taken = taken_ports(plan);
    let free =
        layout.public_ports().into_iter().filter(|port| taken.iter().all(|it| it.check != format!("Port {port}")));
    all.extend(join_all(free.map(|port| reachable(&host, port))).await);
    all.extend(taken);
    Ok(all)
}
