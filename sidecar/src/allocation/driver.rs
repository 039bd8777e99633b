//! Carries out one [`Op`]: stores its intent, waits its turn on the node, and hands over to `calls`.

use super::calls::{Calls, Setback, last_lines};
use super::{Looks, Op, gates, life_cycle};
use crate::engine::{Halt, Work};
use crate::node::{FaultKind, KnownNode, Owner, Runtime};
use crate::secrets::Vault;
use davit_shared::api::Failure;
use davit_shared::id::Id;
use davit_shared::spec::SecretName;
use davit_shared::store::{Allocation, Caller, Project, Stage, Start};
use davit_shared::vocabulary::{Kind, Phase};
use std::collections::HashMap;
use std::sync::Arc;

/// Drives the allocations of one resource, for the length of one lease.
pub struct Driver {
    project: Project,
    hostname: String,
    registry_secret: Option<SecretName>,
    looks: HashMap<Id, Looks>,
    runtimes: HashMap<Id, Arc<dyn Runtime>>,
    port_changes: u32,
}

fn phase_of(op: Op) -> Phase {
    match op {
        Op::Pull => Phase::Pull,
        Op::Create => Phase::Create,
        Op::Start | Op::Restart => Phase::Start,
        Op::Probe(_) | Op::CallUnhealthy => Phase::Health,
        Op::Stop | Op::KeepStopped => Phase::Stop,
        Op::Remove | Op::Abandon => Phase::Remove,
    }
}

impl Driver {
    pub fn new(project: Project, hostname: &str, registry_secret: Option<SecretName>) -> Self {
        let (looks, runtimes) = Default::default();
        Self { project, hostname: hostname.to_owned(), registry_secret, looks, runtimes, port_changes: 0 }
    }

    pub fn looks(&self) -> &HashMap<Id, Looks> {
        &self.looks
    }

    /// After [`Op::Remove`] and [`Op::Abandon`], the allocation is forgotten.
    pub async fn apply(&mut self, work: &mut Work, allocation: &mut Allocation, op: Op) -> Result<(), Halt> {
        tracing::Span::current().record("node", allocation.node.name.as_str());
        tracing::debug!(allocation = %allocation.id, ?op, "acting");
        let before = allocation.progress.clone();
        let result = self.carry_out(work, allocation, op).await;
        if allocation.progress != before {
            work.note(allocation);
        }
        let fault = match result {
            Ok(()) => return Ok(()),
            Err(Setback::Halt(halt)) => return Err(halt),
            Err(Setback::Fault(fault)) => fault,
        };
        if fault.blames_node() {
            work.services.store.strike(&allocation.node.id, fault.kind == FaultKind::TimedOut).await?;
            self.looks.entry(allocation.id.clone()).or_default().node_failed = true;
        }
        // A node that cannot be reached says nothing of a container that nobody has asked to change.
        let permanent = fault.is_permanent() && (work.has_job || !fault.blames_node());
        Err(Halt::failed(fault.failure(phase_of(op), &allocation.node.name), permanent))
    }

    /// Adds the container's last lines to a failure. One that has exited already has them.
    pub async fn with_logs(&mut self, work: &Work, allocation: &Allocation, failure: Failure) -> Failure {
        if failure.exit_code.is_some() {
            return failure;
        }
        let Ok(runtime) = self.runtime(work, allocation).await else { return failure };
        let vault = Vault { services: &work.services, project: &self.project, phase: Phase::Health };
        Failure { logs: last_lines(&*runtime, &vault, allocation).await, ..failure }
    }

    async fn carry_out(&mut self, work: &mut Work, allocation: &mut Allocation, op: Op) -> Result<(), Setback> {
        let id = allocation.id.clone();
        match op {
            Op::Abandon => {
                return Ok(work.write(async |store, lease, changes| store.abandon(lease, changes, &id).await).await?);
            }
            // It never reached the node, so the node is not needed.
            Op::Remove if allocation.progress.stage == Stage::Placed => {}
            _ => self.call_node(work, allocation, op).await?,
        }
        if op == Op::Remove {
            work.write(async |store, lease, changes| store.forget(lease, changes, &id).await).await?;
        }
        Ok(())
    }

    async fn call_node(&mut self, work: &mut Work, allocation: &mut Allocation, op: Op) -> Result<(), Setback> {
        let (services, project) = (work.services.clone(), self.project.clone());
        let vault = Vault { services: &services, project: &project, phase: phase_of(op) };
        self.intend(work, &vault, allocation, op).await?;
        let runtime = self.runtime(work, allocation).await?;
        let (installation, resource) = (work.installation.clone(), work.lease.resource.clone());
        let owner = Owner { installation, resource, allocation: allocation.id.clone() };
        let looks = self.looks.entry(allocation.id.clone()).or_default();
        let mut calls = Calls { work, allocation, runtime: &*runtime, vault, owner, looks };
        match op {
            Op::Pull => calls.pull(self.registry_secret.as_ref()).await,
            Op::Create => calls.create(&self.hostname).await,
            Op::Start | Op::Restart => calls.start(&mut self.port_changes).await,
            Op::Probe(pause) => calls.probe(pause).await,
            Op::Stop | Op::KeepStopped => calls.stop().await,
            Op::Remove => calls.remove().await,
            Op::CallUnhealthy | Op::Abandon => Ok(()),
        }
    }

    async fn intend(
        &self,
        work: &mut Work,
        vault: &Vault<'_>,
        allocation: &mut Allocation,
        op: Op,
    ) -> Result<(), Halt> {
        let progress = &mut allocation.progress;
        match op {
            Op::Probe(_) if self.looks.get(&allocation.id).is_some_and(|looks| looks.probes > 0) => return Ok(()),
            // Chosen once, so that a container that a later holder adopts has what its record says.
            Op::Create if progress.secrets.is_empty() => {
                progress.secrets =
                    vault.pin(&allocation.spec.secrets.values().map(SecretName::as_str).collect::<Vec<_>>()).await?;
            }
            Op::Start if progress.stage != Stage::Starting => {
                progress.start = Some(Start { at: work.now(), generation: work.lease.generation, succeeded: false });
                (progress.stage, progress.short_runs) = (Stage::Starting, 0);
            }
            Op::Restart => (progress.stage, progress.restarts) = (Stage::Starting, progress.restarts + 1),
            Op::CallUnhealthy => life_cycle::call_unhealthy(allocation),
            Op::Stop => progress.stage = Stage::Stopping,
            Op::Remove => progress.stage = Stage::Removing,
            Op::Pull | Op::Create | Op::Start | Op::Probe(_) | Op::KeepStopped | Op::Abandon => {}
        }
        work.note(allocation);
        work.enter(Some(phase_of(op)), &[gates::of(op, allocation)]).await
    }

    async fn runtime(&mut self, work: &Work, allocation: &Allocation) -> Result<Arc<dyn Runtime>, Setback> {
        let id = &allocation.node.id;
        if let Some(runtime) = self.runtimes.get(id) {
            return Ok(runtime.clone());
        }
        let snapshot =
            work.services.store.read(&Caller::admin(), &Kind::Node, id.as_str()).await.map_err(Halt::from)?;
        let node = KnownNode::of(&snapshot).ok_or_else(Halt::needs_newer_sidecar)?;
        let connection = work.interruptible(work.services.nodes.connect(&node, false)).await??;
        Ok(self.runtimes.entry(id.clone()).or_insert(connection.runtime).clone())
    }
}
