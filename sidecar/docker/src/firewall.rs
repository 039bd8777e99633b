//! The firewall, which `firewall.sh` keeps on the node.

use crate::networks::{sandbox_bridge, service_bridges};
use crate::{DockerNode, READ_DEADLINE};
use davit_runtime::{Fault, FaultKind};
use davit_shared::model::api::Firewall;
use davit_shared::model::id::Id;
use davit_ssh::Link;
use std::time::Duration;
use tokio::time::{Instant, timeout};

/// Starts that come within this long of a check of the firewall share that check.
const FIREWALL_TRUSTED_FOR: Duration = Duration::from_secs(2);

impl DockerNode {
    pub(super) async fn install_firewall(&self, installation: &Id, afresh: bool) -> Result<Firewall, Fault> {
        let mut known = self.firewall.lock().await;
        if let Some((firewall, _)) = known.as_ref().filter(|(_, at)| !afresh && at.elapsed() < FIREWALL_TRUSTED_FOR) {
            return Ok(firewall.clone());
        }
        let firewall = self.run_firewall("install", installation).await?;
        *known = Some((firewall.clone(), Instant::now()));
        Ok(firewall)
    }

    /// `action` is `install` or `remove`. Answers with a fault if the script's outcome is not known.
    pub(super) async fn run_firewall(&self, action: &str, installation: &Id) -> Result<Firewall, Fault> {
        let absent = |why: &str| Firewall { active: false, error: Some(why.trim().into()) };
        if matches!(self.link, Link::Local) {
            return Ok(absent("`davit dev` leaves this machine's firewall alone"));
        }
        let arguments = [action, &sandbox_bridge(installation), &service_bridges(installation)];
        let ran = timeout(READ_DEADLINE, self.link.shell(include_str!("firewall.sh"), &arguments)).await;
        let ran = ran.map_err(|_| Fault::new(FaultKind::TimedOut, "iptables did not finish in time"))?;
        let ran = ran.map_err(|error| Fault::new(FaultKind::Unreachable, format!("SSH failed: {error}")))?;
        Ok(match ran.succeeded {
            true => Firewall { active: true, error: None },
            false if ran.output.contains("DOCKER_USER_UNREACHED") => absent(
                "iptables' FORWARD chain does not jump to DOCKER-USER before it accepts traffic; set Docker's \
                 `firewall-backend` to `iptables`, and restart Docker",
            ),
            false => absent(&format!("it needs iptables, as root or through sudo with no password: {}", ran.output)),
        })
    }
}
