//! Looks at each node's SSH, Docker and disk, puts its firewall and its containers' policies back, and wakes the nodes that are not as recorded.

use super::each_node::{Visit, each_node};
use super::{PassOn, Report, report};
use crate::Work;
use crate::allocation::AllocationError;
use crate::node::{Defect, ensure_firewall, spare_limit};
use davit_engine::WorkError;
use davit_shared::model::api::Disk;
use davit_shared::model::vocabulary::State;

pub async fn pass(work: &Work) -> anyhow::Result<Report> {
    each_node(work, |visit| on_node(work, visit)).await
}

async fn on_node(work: &Work, visit: Visit) -> anyhow::Result<Report> {
    let Some(runtime) = visit.connect(work).await? else { return Ok(report([("failing", 1)])) };
    let (facts, status) = (runtime.facts().await?, &visit.node.status);
    let percent = |disk: Option<Disk>| disk.map(|disk| disk.used_percent);
    let firewall = match AllocationError::split(ensure_firewall(work, &*runtime, None).await) {
        Ok(ensured) => ensured?,
        Err(WorkError::Store(error)) => return Err(error.into()),
        Err(_) => return Err(PassOn.into()),
    };
    let defect = Defect::find(&visit.node.spec, &*runtime, &firewall).await?;
    let capabilities = davit_guest_client::capabilities(&visit.node.spec, &*runtime, &facts);
    let total = visit.record.node().capacity.as_ref().map(|capacity| capacity.total);
    let (_, cpu, memory) = visit.node.spec.offer(facts.millicores, facts.mib);
    let changed = defect.is_some() && visit.record.state == State::Healthy
        || status.accepted_key.is_none() && work.services.identity.ssh_public_key.is_some()
        || Some(firewall) != status.firewall
        || percent(facts.disk) != percent(status.disk)
        || visit.record.node().capacity.as_ref().is_some_and(|capacity| capacity.capabilities != capabilities)
        || visit.record.node().spare_limit != spare_limit(&visit.node.spec, &*runtime, &facts)
        || visit.node.spec.nomad.is_some()
            && total.is_some_and(|it| (it.millicores, it.mib) != (cpu.millicores, memory.mib))
        || Some(&facts.engine_version) != status.docker_version.as_ref().or(status.nomad_version.as_ref());
    if changed {
        work.services.store.wake(&[visit.record.reference]).await?;
    }
    Ok(report([("woken", changed.into())]))
}
