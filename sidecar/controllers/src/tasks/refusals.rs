//! Collects what a node's proxy has refused. Each resource gets at most one event from a node at each heartbeat.

use crate::Work;
use crate::secrets::Vault;
use davit_egress::control::Refusals;
use davit_runtime::{FaultKind, Listed, Runtime};
use davit_shared::model::vocabulary::Phase;
use std::cmp::Reverse;

fn describe(Refusals { count, destinations }: Refusals) -> String {
    let others = count.saturating_sub(destinations.values().sum());
    let mut named = Vec::from_iter(destinations);
    named.sort_by_key(|(_, times)| Reverse(*times));
    let named = named.iter().map(|(destination, times)| format!("{destination} ({times})"));
    Vec::from_iter(named.chain((others > 0).then(|| format!("{others} more")))).join(", ")
}

pub async fn collect(work: &Work, runtime: &dyn Runtime, containers: &[Listed]) -> anyhow::Result<()> {
    let (store, Ok(egress)) = (&work.services.store, runtime.egress()) else { return Ok(()) };
    if containers.is_empty() {
        return Ok(());
    }
    let refused = match egress.take_refusals(&work.installation).await {
        // A proxy that does not answer is the next check of the firewall's to mend.
        Err(fault) if fault.kind == FaultKind::NoFirewall => return Ok(()),
        taken => taken?,
    };
    for (resource, refusals) in refused {
        let vault =
            Vault { services: &work.services, project: &resource.project(), owner: &resource, phase: Phase::Run };
        let (count, mut reason) = (refusals.count, describe(refusals));
        // A program may have put one of its secrets into a host name.
        for allocation in store.allocations_of([&resource].into()).await?.values() {
            reason = vault.redact(&allocation.progress.secrets, &reason).await;
        }
        store.note_refusals(&resource, count, &reason).await?;
    }
    Ok(())
}
