//! Carries out one [`Op`]. Each stores its intent before it calls the node, and can be repeated from
//! any point by a later holder.
//!
//! A call that changes a container is never dropped for a new generation, unless the stored intent
//! makes the next holder finish it: a create left in flight could land after a delete had looked.

use super::probe::Subject;
use super::{Looks, Op, gates, life_cycle};
use crate::engine::{Halt, Work};
use crate::node::{ContainerInfo, Fault, FaultKind, KnownNode, Launch, Owner, Run, Runtime};
use davit_shared::api::Failure;
use davit_shared::id::Id;
use davit_shared::store::{Allocation, Caller, Exit, Ref, Stage, Start};
use davit_shared::vocabulary::{ExitCause, Kind, Phase};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::sleep;

const PORT_RECHECK: Duration = Duration::from_secs(5);
const NAME_RECHECK: Duration = Duration::from_millis(250);
const MAX_PORT_CHANGES: u32 = 20;

/// Drives the allocations of one resource, for the length of one lease.
pub struct Driver {
    hostname: String,
    looks: HashMap<Id, Looks>,
    runtimes: HashMap<Id, Arc<dyn Runtime>>,
    port_changes: u32,
}

/// Why an op stopped short.
enum Setback {
    Halt(Halt),
    Fault(Fault),
}

impl From<Halt> for Setback {
    fn from(halt: Halt) -> Self {
        Self::Halt(halt)
    }
}

impl From<Fault> for Setback {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

fn phase_of(op: Op) -> Phase {
    match op {
        Op::Pull => Phase::Pull,
        Op::Create => Phase::Create,
        Op::Start | Op::Restart => Phase::Start,
        Op::Probe(_) | Op::CallUnhealthy => Phase::Health,
        Op::Stop => Phase::Stop,
        Op::Remove => Phase::Remove,
    }
}

impl Driver {
    pub fn new(hostname: &str) -> Self {
        Self { hostname: hostname.to_owned(), looks: HashMap::new(), runtimes: HashMap::new(), port_changes: 0 }
    }

    pub fn looks(&self) -> &HashMap<Id, Looks> {
        &self.looks
    }

    /// After [`Op::Remove`], the allocation is forgotten.
    pub async fn apply(&mut self, work: &mut Work, allocation: &mut Allocation, op: Op) -> Result<(), Halt> {
        tracing::Span::current().record("node", allocation.node.name.as_str());
        tracing::debug!(allocation = %allocation.id, ?op, "acting");
        let before = allocation.progress.clone();
        let result = self.carry_out(work, allocation, op).await;
        if allocation.progress != before {
            work.note(allocation);
        }
        match result {
            Ok(()) => Ok(()),
            Err(Setback::Halt(halt)) => Err(halt),
            Err(Setback::Fault(fault)) => {
                if fault.blames_node() {
                    work.services.store.wake(&[Ref::node(&allocation.node.id)]).await?;
                }
                Err(Halt::failed(fault.failure(phase_of(op), &allocation.node.name), fault.is_permanent()))
            }
        }
    }

    /// Adds the container's last lines to a failure, if they can be had.
    pub async fn with_logs(&mut self, work: &Work, allocation: &Allocation, failure: Failure) -> Failure {
        let read = async {
            let id = allocation.progress.container_id.as_ref()?;
            self.runtime(work, allocation).await.ok()?.last_lines(id).await.ok()
        };
        Failure { logs: read.await.filter(|logs| !logs.is_empty()), ..failure }
    }

    async fn carry_out(&mut self, work: &mut Work, allocation: &mut Allocation, op: Op) -> Result<(), Setback> {
        let was_placed_only = allocation.progress.stage == Stage::Placed;
        self.intend(work, allocation, op).await?;
        if op == Op::Remove && was_placed_only {
            return forget(work, allocation).await;
        }
        let runtime = self.runtime(work, allocation).await?;
        let owner = Owner {
            installation: work.installation.clone(),
            resource: work.lease.resource.clone(),
            allocation: allocation.id.clone(),
        };
        let looks = self.looks.entry(allocation.id.clone()).or_default();
        let mut step = Step { work, allocation, runtime: &*runtime, owner, looks };
        match op {
            Op::Pull => step.pull().await,
            Op::Create => step.create(&self.hostname).await,
            Op::Start | Op::Restart => step.start(&mut self.port_changes).await,
            Op::Probe(pause) => step.probe(pause).await,
            Op::CallUnhealthy => Ok(()),
            Op::Stop => step.stop().await,
            Op::Remove => step.remove().await,
        }
    }

    async fn intend(&self, work: &mut Work, allocation: &mut Allocation, op: Op) -> Result<(), Halt> {
        let progress = &mut allocation.progress;
        match op {
            Op::Probe(_) if self.looks.get(&allocation.id).is_some_and(|looks| looks.probes > 0) => return Ok(()),
            Op::Start if progress.stage != Stage::Starting => {
                progress.start = Some(Start { at: work.now(), generation: work.lease.generation });
                (progress.stage, progress.short_runs) = (Stage::Starting, 0);
            }
            Op::Restart => (progress.stage, progress.restarts) = (Stage::Starting, progress.restarts + 1),
            Op::CallUnhealthy => life_cycle::call_unhealthy(allocation),
            Op::Stop => progress.stage = Stage::Stopping,
            // With no intent to store, the node is not needed: this allocation never reached it.
            Op::Remove if progress.stage == Stage::Placed => return Ok(()),
            Op::Remove => progress.stage = Stage::Removing,
            Op::Pull | Op::Create | Op::Start | Op::Probe(_) => {}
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

async fn forget(work: &mut Work, allocation: &Allocation) -> Result<(), Setback> {
    Ok(work.write(async |store, lease, changes| store.forget(lease, changes, &allocation.id).await).await?)
}

/// One op's calls to the node.
struct Step<'a> {
    work: &'a mut Work,
    allocation: &'a mut Allocation,
    runtime: &'a dyn Runtime,
    owner: Owner,
    looks: &'a mut Looks,
}

impl Step<'_> {
    /// The allocation's container, by its id once that is known. One with other labels is not ours.
    async fn find(&self) -> Result<Option<ContainerInfo>, Setback> {
        let id_or_name = self.allocation.progress.container_id.as_deref().unwrap_or(self.allocation.id.as_str());
        let found = self.work.interruptible(self.runtime.inspect(id_or_name)).await??;
        self.work.may_go_on()?;
        Ok(found.filter(|container| container.owner.as_ref() == Some(&self.owner)))
    }

    async fn has_image(&self) -> Result<bool, Setback> {
        Ok(self.work.interruptible(self.runtime.has_image(&self.allocation.spec.image)).await??)
    }

    async fn pull(&mut self) -> Result<(), Setback> {
        if !self.has_image().await? {
            self.work.enter(Some(Phase::Pull), &gates::of_download(self.allocation)).await?;
            // Whoever had the turn before may have just fetched it.
            if !self.has_image().await? {
                tracing::info!(image = %self.allocation.spec.image, "pulling");
                self.work.interruptible(self.runtime.pull(&self.allocation.spec.image)).await??;
            }
        }
        self.allocation.progress.stage = Stage::Creating;
        Ok(())
    }

    async fn create(&mut self, hostname: &str) -> Result<(), Setback> {
        self.work.may_go_on()?;
        let id = match self.runtime.create(&Launch { owner: &self.owner, allocation: self.allocation, hostname }).await
        {
            Ok(id) => id,
            Err(fault) if fault.kind == FaultKind::NameTaken => return self.adopt().await,
            // The engine looks for the image before the name, so an earlier create may still have landed.
            Err(fault) if fault.kind == FaultKind::ImageMissing => match self.find().await? {
                Some(container) => container.id,
                None => {
                    self.allocation.progress.stage = Stage::Placed;
                    return Err(fault.into());
                }
            },
            Err(fault) => return Err(fault.into()),
        };
        self.created(id);
        Ok(())
    }

    /// An earlier holder made the container, and died before it could say so.
    async fn adopt(&mut self) -> Result<(), Setback> {
        match self.work.interruptible(self.runtime.inspect(self.allocation.id.as_str())).await?? {
            Some(container) if container.owner.as_ref() == Some(&self.owner) => {
                tracing::info!("adopting the container that an earlier holder made");
                self.created(container.id);
            }
            // Someone else's has the name, so this allocation makes way for one with another.
            Some(_) => self.allocation.progress.stage = Stage::Removing,
            // The engine takes the name before the container can be seen.
            None => return Err(Halt::waiting("an earlier create to finish", NAME_RECHECK).into()),
        }
        Ok(())
    }

    fn created(&mut self, id: String) {
        (self.allocation.progress.stage, self.allocation.progress.container_id) = (Stage::Created, Some(id));
    }

    async fn start(&mut self, port_changes: &mut u32) -> Result<(), Setback> {
        let Some(container) = self.find().await? else {
            self.looks.missing = true;
            return Ok(());
        };
        // If an earlier holder started it, it is not started again, even if it has exited since.
        if container.run_mark == self.allocation.progress.ended_run {
            match self.runtime.start(&container.id).await {
                Err(fault) if fault.kind == FaultKind::PortTaken => return self.port_taken(fault, port_changes),
                other => other?,
            }
        }
        let progress = &mut self.allocation.progress;
        progress.start = progress.start.map(|start| Start { at: self.work.now(), ..start });
        progress.stage = Stage::Started;
        progress.checks.clear();
        self.looks.probes = 0;
        Ok(())
    }

    /// Ports are fixed for an allocation's life. One that holds nothing yet is replaced; one that may
    /// hold a user's files waits for its port.
    fn port_taken(&mut self, fault: Fault, port_changes: &mut u32) -> Result<(), Setback> {
        if self.allocation.progress.used {
            let reason =
                format!("its host port on node {}, which something else holds: {fault}", self.allocation.node.name);
            return Err(Halt::waiting(reason, PORT_RECHECK).into());
        }
        tracing::info!(%fault, "taking other host ports");
        self.allocation.progress.stage = Stage::Removing;
        *port_changes += 1;
        if *port_changes > MAX_PORT_CHANGES { Err(fault.into()) } else { Ok(()) }
    }

    async fn probe(&mut self, pause: Duration) -> Result<(), Setback> {
        if !pause.is_zero() {
            self.work.interruptible(sleep(pause)).await?;
        }
        // Taken before the look, so that it never overstates how long the container was seen up.
        let now = self.work.now();
        self.looks.probes += 1;
        let Some(container) = self.find().await? else {
            self.looks.missing = true;
            return Ok(());
        };
        match container.run {
            Run::Running { address } => {
                let subject = Subject {
                    runtime: self.runtime,
                    allocation: self.allocation,
                    container_id: &container.id,
                    address,
                };
                let judged_by_port =
                    self.allocation.spec.checks.is_empty() && self.allocation.progress.stage == Stage::Started;
                let probes = async { (subject.run_checks().await, judged_by_port && subject.has_open_port().await) };
                let (results, port_is_open) = self.work.interruptible(probes).await?;
                life_cycle::probed(&mut self.allocation.progress, results, port_is_open, now);
            }
            Run::Exited { code, oom_killed } => {
                let run_mark = container.run_mark.as_deref().unwrap_or_default();
                let cause = match self.work.interruptible(self.runtime.restarted_since(run_mark)).await?? {
                    true => ExitCause::NodeRestarted,
                    // The flag is also set when only a child was killed.
                    false if oom_killed && code != 0 => ExitCause::OomKilled,
                    false => ExitCause::Exited,
                };
                tracing::info!(code, %cause, "the container has exited");
                life_cycle::exited(&mut self.allocation.progress, Exit { at: now, code, cause }, container.run_mark);
            }
            Run::NotStarted => self.allocation.progress.stage = Stage::Starting,
        }
        Ok(())
    }

    /// Lets the container end in its own way, within its time-out.
    async fn halt(&self, container: &ContainerInfo) -> Result<(), Setback> {
        if matches!(container.run, Run::Running { .. }) {
            self.work.interruptible(self.runtime.stop(&container.id, self.allocation.spec.stop.timeout().0)).await??;
        }
        Ok(())
    }

    async fn stop(&mut self) -> Result<(), Setback> {
        if let Some(container) = self.find().await? {
            self.halt(&container).await?;
            self.allocation.progress.ended_run = container.run_mark;
        }
        self.allocation.progress.stage = Stage::Stopped;
        self.allocation.progress.checks.clear();
        Ok(())
    }

    async fn remove(&mut self) -> Result<(), Setback> {
        if let Some(container) = self.find().await? {
            // One that was never ready has no state worth waiting for.
            if self.allocation.progress.used {
                self.halt(&container).await?;
                self.work.may_go_on()?;
            }
            self.runtime.remove(&container.id).await?;
        }
        forget(self.work, self.allocation).await
    }
}
