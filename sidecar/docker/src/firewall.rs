//! The firewall, which `firewall.sh` keeps on the node.

use crate::fault::of_ssh;
use crate::networks::{sandbox_bridge, service_bridges};
use crate::policies::Chains;
use crate::saved_rules::{self, SavedRules};
use crate::{DockerNode, READ_DEADLINE, proxy};
use davit_egress::{CLOSED, PRIVATE};
use davit_runtime::{Fault, FaultKind};
use davit_shared::model::api::Firewall;
use davit_shared::model::id::Id;
use davit_ssh::{Link, Ran};
use std::sync::MutexGuard;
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
    /// The digest of the shared rules, as they were seen both before and after a run of the script. While it stays the
    /// same, another run would change nothing.
    settled: Option<blake3::Hash>,
    at: Instant,
}

fn absent(why: &str) -> Firewall {
    Firewall { active: false, error: Some(why.trim().into()) }
}

fn too_slow() -> Fault {
    Fault::new(FaultKind::TimedOut, "iptables did not finish in time")
}

impl Check {
    fn resolvers(&self) -> Option<Vec<String>> {
        self.firewall.active.then(|| self.resolvers.clone())
    }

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
        Self { firewall, chains: Chains::parse(prefix, &rest), resolvers, settled: None, at: Instant::now() }
    }
}

impl DockerNode {
    /// Without `afresh`, the script is run only if the node's rules have changed. Reading them is several times quicker.
    pub(super) async fn install_firewall(&self, installation: &Id, afresh: bool) -> Result<Check, Fault> {
        let mut known = self.firewall.lock().await;
        if let Some(check) = known.as_ref().filter(|check| !afresh && check.at.elapsed() < FIREWALL_TRUSTED_FOR) {
            return Ok(check.clone());
        }
        let before = if afresh { None } else { self.read_rules(installation).await? };
        if let Some((check, rules)) = known.as_mut().zip(before.as_ref())
            && check.settled == Some(rules.shared)
        {
            (check.chains, check.at) = (rules.chains.clone(), Instant::now());
            return Ok(check.clone());
        }
        let mut check =
            Check::of(&self.run_firewall("install", installation, "").await?, &service_bridges(installation));
        if matches!(self.link, Link::Local) {
            check.firewall = absent("`davit dev` leaves this machine's firewall alone");
        }
        if let Some(before) = before.filter(|_| check.firewall.active) {
            check.settled = self.read_rules(installation).await?.map(|it| it.shared).filter(|it| *it == before.shared);
        } else if let Some(last) = known.as_ref().filter(|it| check.firewall.active && it.resolvers == check.resolvers)
        {
            check.settled = last.settled;
        }
        *self.known_resolvers() = check.resolvers();
        Ok(known.insert(check).clone())
    }

    fn known_resolvers(&self) -> MutexGuard<'_, Option<Vec<String>>> {
        self.resolvers.lock().expect("no holder panics")
    }

    /// `None` if the node cannot say, or its firewall is plainly not in place.
    async fn read_rules(&self, installation: &Id) -> Result<Option<SavedRules>, Fault> {
        let Link::Ssh(session) = &self.link else { return Ok(None) };
        let ran = timeout(READ_DEADLINE, session.shell(saved_rules::SCRIPT, &[], "")).await;
        let ran = ran.map_err(|_| too_slow())?.map_err(of_ssh)?;
        let parse = || SavedRules::parse(&ran.output, &sandbox_bridge(installation), &service_bridges(installation));
        Ok(ran.succeeded.then(parse).flatten())
    }

    /// The resolvers that the firewall lets containers ask, as of its last check. `None` if it does not work.
    pub(super) async fn resolvers(&self, installation: &Id) -> Result<Option<Vec<String>>, Fault> {
        let known = self.known_resolvers().clone();
        if known.is_some() { Ok(known) } else { Ok(self.install_firewall(installation, false).await?.resolvers()) }
    }

    /// Answers with a fault if the script's outcome is not known.
    pub(super) async fn run_firewall(&self, action: &str, installation: &Id, input: &str) -> Result<Ran, Fault> {
        let Link::Ssh(session) = &self.link else { return Ok(Ran { succeeded: false, output: String::new() }) };
        let ranges = Vec::from_iter(PRIVATE.iter().chain(&CLOSED).map(ToString::to_string)).join(" ");
        let port = proxy::ports(installation).traffic.to_string();
        let arguments = [action, &sandbox_bridge(installation), &service_bridges(installation), &port, &ranges];
        let ran = timeout(READ_DEADLINE, session.shell(include_str!("firewall.sh"), &arguments, input)).await;
        ran.map_err(|_| too_slow())?.map_err(of_ssh)
    }
}
