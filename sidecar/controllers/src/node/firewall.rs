//! A node's firewall, and the network policy of each container in it.

use super::policies::{Policies, Subject};
use crate::Work;
use crate::allocation::AllocationError;
use davit_runtime::{Fault, FaultKind, Runtime, Scope};
use davit_shared::model::api::Firewall;
use futures_util::future::BoxFuture;

/// One attempt may go to starting the proxy, and the others to sidecars that were quicker.
const ATTEMPTS: usize = 5;

/// Puts the firewall in place, with the policy of one container, or with `None` those of all. A node whose firewall is
/// not active has been given no policy.
///
/// The future is boxed, since it would otherwise make each caller's several times as large.
pub fn ensure_firewall<'a>(
    work: &'a Work,
    runtime: &'a dyn Runtime,
    subject: Option<&'a Subject<'a>>,
) -> BoxFuture<'a, Result<Firewall, AllocationError>> {
    Box::pin(ensure(work, runtime, subject))
}

async fn ensure(
    work: &Work,
    runtime: &dyn Runtime,
    subject: Option<&Subject<'_>>,
) -> Result<Firewall, AllocationError> {
    let (installation, mut attempt) = (&work.installation, 1);
    let Ok(egress) = runtime.egress() else {
        return Ok(match runtime.networks() {
            Ok(networks) => networks.ensure_firewall(installation).await?,
            Err(unsupported) => Firewall { active: false, error: Some(unsupported.message) },
        });
    };
    loop {
        let scope = subject.map_or(Scope::Node, |Subject { container, .. }| Scope::Container {
            container,
            afresh: container.running || attempt > 1,
        });
        let update = egress.begin(installation, scope).await?;
        let firewall = update.firewall().clone();
        if !firewall.active {
            return Ok(firewall);
        }
        let policies = Policies::new(&work.services, runtime).of_all(update.containers(), subject).await?;
        match update.apply(policies, &davit_guest_client::proxy()).await {
            Err(Fault { kind: FaultKind::NoFirewall | FaultKind::Pending, .. }) if attempt < ATTEMPTS => attempt += 1,
            // Only the containers whose own holders keep writing their policies have been passed over.
            Err(Fault { kind: FaultKind::Pending, .. }) if subject.is_none() => return Ok(firewall),
            Err(Fault { kind: FaultKind::NoFirewall, message }) => {
                return Ok(Firewall { active: false, error: Some(message) });
            }
            applied => return Ok(applied.map(|()| firewall)?),
        }
    }
}
