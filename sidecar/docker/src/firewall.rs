//! The firewall, which `firewall.sh` keeps on the node.

use crate::fault::of_ssh;
use crate::networks::{sandbox_bridge, service_bridges};
use crate::policies::Chains;
use crate::{DockerNode, READ_DEADLINE, proxy};
use davit_egress::{CLOSED, PRIVATE};
use davit_runtime::{Fault, FaultKind};
use davit_shared::model::api::Firewall;
use davit_shared::model::id::Id;
use davit_ssh::{Link, Ran};
use std::time::Duration;
use tokio::time::{Instant, timeout};

/// Starts that come within this long of a check of the firewall share that check.
const FIREWALL_TRUSTED_FOR: Duration = Duration::from_secs(2);
/// This begins each line of the script's output that has a resolver's address.
const RESOLVER: &str = "resolver ";

/// The firewall's state, containers' chains and the node's resolvers, as one run of the script found them.
#[derive(Clone)]
pub struct Check {
    pub firewall: Firewall,
    pub chains: Chains,
    resolvers: Vec<String>,
    at: Instant,
}

fn absent(why: &str) -> Firewall {
    Firewall { active: false, error: Some(why.trim().into()) }
}

impl Check {
    fn of(ran: &Ran, prefix: &str) -> Self {
        let (resolvers, rest): (Vec<_>, Vec<_>) = ran.output.lines().partition(|line| line.starts_with(RESOLVER));
        let firewall = match ran.succeeded {
            true => Firewall { active: true, error: None },
            false if rest.contains(&"DOCKER_USER_UNREACHED") => absent(
                "iptables' FORWARD chain does not jump to DOCKER-USER before it accepts traffic; set Docker's \
                 `firewall-backend` to `iptables`, and restart Docker",
            ),
            false => absent(&format!(
                "it needs iptables, ip and nsenter, as root or through sudo with no password: {:.2000}",
                rest.join("\n")
            )),
        };
        let resolvers = resolvers.iter().map(|line| line[RESOLVER.len()..].into()).collect();
        Self { firewall, chains: Chains::parse(prefix, &rest), resolvers, at: Instant::now() }
    }
}

impl DockerNode {
    pub(super) async fn install_firewall(&self, installation: &Id, afresh: bool) -> Result<Check, Fault> {
        let mut known = self.firewall.lock().await;
        if let Some(check) = known.as_ref().filter(|check| !afresh && check.at.elapsed() < FIREWALL_TRUSTED_FOR) {
            return Ok(check.clone());
        }
        let mut check =
            Check::of(&self.run_firewall("install", installation, "").await?, &service_bridges(installation));
        if matches!(self.link, Link::Local) {
            check.firewall = absent("`davit dev` leaves this machine's firewall alone");
        }
        Ok(known.insert(check).clone())
    }

    /// The resolvers that the firewall lets containers ask, as of its last check. `None` if it does not work.
    pub(super) async fn resolvers(&self, installation: &Id) -> Result<Option<Vec<String>>, Fault> {
        let of = |check: &Check| check.firewall.active.then(|| check.resolvers.clone());
        let known = self.firewall.lock().await.as_ref().and_then(of);
        if known.is_some() { Ok(known) } else { Ok(of(&self.install_firewall(installation, false).await?)) }
    }

    /// Answers with a fault if the script's outcome is not known.
    pub(super) async fn run_firewall(&self, action: &str, installation: &Id, input: &str) -> Result<Ran, Fault> {
        let Link::Ssh(session) = &self.link else { return Ok(Ran { succeeded: false, output: String::new() }) };
        let ranges = Vec::from_iter(PRIVATE.iter().chain(&CLOSED).map(ToString::to_string)).join(" ");
        let port = proxy::ports(installation).traffic.to_string();
        let arguments = [action, &sandbox_bridge(installation), &service_bridges(installation), &port, &ranges];
        let ran = timeout(READ_DEADLINE, session.shell(include_str!("firewall.sh"), &arguments, input)).await;
        let ran = ran.map_err(|_| Fault::new(FaultKind::TimedOut, "iptables did not finish in time"))?;
        ran.map_err(of_ssh)
    }
}
