//! Carries out one [`Op`]: stores its intent, waits its turn on the node, and hands over to `calls`.

use super::calls::{AllocationError, Calls};
use super::guard::check_firewall_ahead;
use super::guest::Guest;
use super::probe::Subject;
use super::{Observations, Op, Setup, life_cycle, logs, semaphores, task_config};
use crate::Work;
use crate::node::reach;
use crate::secrets::Vault;
use davit_engine::{WorkError, trace};
use davit_runtime::{ContainerInfo, FaultKind, Owner, Run, Runtime};
use davit_shared::model::api::Failure;
use davit_shared::model::id::Id;
use davit_shared::model::record::{Allocation, Group, NodeName, Project, Stage, Start};
use davit_shared::model::spec::{Check, Container, Memory, SecretName, Task, digest};
use davit_shared::model::trace::CHILD_TARGET;
use davit_shared::model::vocabulary::Phase;
use davit_shared::store::{Frame, KeptLogs};
use futures_util::future::OptionFuture;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tracing::Instrument;

/// A node's events wake whoever waits for it. This recheck keeps the reason up to date.
const PENDING_RECHECK: Duration = Duration::from_secs(10);

/// The start of the allocation's id that a fetcher has if it runs ahead of any allocation.
pub const PREFETCH_PREFIX: &str = "prefetch_";

/// What a resource's containers need, beside their own specs.
pub struct DriverConfig {
    pub project: Project,
    pub hostname: String,
    pub registry_secret: Option<SecretName>,
    pub setup: Setup,
    /// The group of the allocation that is being driven.
    pub group: Option<Group>,
    /// Whether the containers are removed without a stop, and with none of their logs kept.
    pub disposable: bool,
    /// Whether the containers are a pool member's.
    pub is_member: bool,
    /// Whether the containers run one command whose output is their result, so that their logs must keep every byte.
    pub exact_output: bool,
}

impl DriverConfig {
    /// For containers that are given nothing beside their specs.
    pub fn plain(project: Project) -> Self {
        Self {
            project,
            hostname: String::new(),
            registry_secret: None,
            setup: Setup::NONE,
            group: None,
            disposable: false,
            is_member: false,
            exact_output: false,
        }
    }
}

/// Drives the allocations of one resource, for the length of one lease.
pub struct Driver {
    pub config: DriverConfig,
    observations: HashMap<Id, Observations>,
    runtimes: HashMap<Id, Arc<dyn Runtime>>,
    port_changes: u32,
}

fn span_of(op: Op, allocation: &Allocation) -> tracing::Span {
    tracing::info_span!(
        target: CHILD_TARGET,
        "op",
        otel.name = phase_of(op).as_str(),
        otel.status_description = tracing::field::Empty,
        davit.node = allocation.node.name,
        davit.container = %allocation.id,
    )
}

fn phase_of(op: Op) -> Phase {
    match op {
        Op::Pull => Phase::Pull,
        Op::Fetch => Phase::Inputs,
        Op::Mount => Phase::Volume,
        Op::Create => Phase::Create,
        Op::BeforeStart => Phase::BeforeStart,
        Op::Files => Phase::Files,
        Op::OnClaim => Phase::OnClaim,
        Op::Pause => Phase::Pause,
        Op::Resume => Phase::Resume,
        Op::Start | Op::Restart => Phase::Start,
        Op::Probe(_) | Op::CallUnhealthy => Phase::Health,
        Op::Stop | Op::KeepStopped => Phase::Stop,
        Op::Remove | Op::Abandon => Phase::Remove,
    }
}

impl Driver {
    pub fn new(config: DriverConfig) -> Self {
        Self { config, observations: HashMap::new(), runtimes: HashMap::new(), port_changes: 0 }
    }

    pub fn observations(&self) -> &HashMap<Id, Observations> {
        &self.observations
    }

    /// After [`Op::Remove`] and [`Op::Abandon`], the allocation is forgotten.
    pub async fn apply(&mut self, work: &mut Work, allocation: &mut Allocation, op: Op) -> Result<(), WorkError> {
        tracing::Span::current().record("node", allocation.node.name.as_str());
        tracing::debug!(allocation = %allocation.id, ?op, "acting");
        let span = span_of(op, allocation);
        let fault = match self.carry_out(work, allocation, op).instrument(span.clone()).await {
            Ok(()) => return Ok(()),
            Err(AllocationError::Work(error)) => return Err(error),
            Err(AllocationError::Fault(fault)) => fault,
        };
        if fault.kind == FaultKind::Pending {
            return Err(WorkError::waiting(fault.message, PENDING_RECHECK));
        }
        let failure = fault.failure(phase_of(op), &allocation.node.name);
        trace::fail(&span, &failure.code);
        if fault.blames_node() {
            work.services.store.note_node_failure(&allocation.node.id, fault.kind == FaultKind::TimedOut).await?;
            self.observations.entry(allocation.id.clone()).or_default().node_failed = true;
        }
        // A node that cannot be reached says nothing of a container that nobody has asked to change.
        let permanent = fault.is_permanent() && (work.has_job || !fault.blames_node());
        Err(WorkError::failed(failure, permanent))
    }

    /// Makes calls to a node outside any op. What they change in the allocation is not stored.
    async fn call_with(
        &mut self,
        work: &mut Work,
        mut unstored: Allocation,
        phase: Phase,
        call: impl AsyncFnOnce(&mut Calls<'_>) -> Result<(), AllocationError>,
    ) -> Result<(), WorkError> {
        let (services, resource, node) = (work.services.clone(), work.lease.resource.clone(), unstored.node.clone());
        let runtime = self.runtime(work, &unstored).await.map_err(|it| it.into_retryable(phase.clone(), &node))?;
        let config = &self.config;
        let vault = Vault { services: &services, project: &config.project, owner: &resource, phase: phase.clone() };
        let (installation, allocation) = (work.installation.clone(), unstored.id.clone());
        let owner = Owner { installation, resource: resource.clone(), allocation };
        let (allocation, observations) = (&mut unstored, &mut Observations::default());
        let mut calls = Calls { work, allocation, runtime: &*runtime, vault, owner, config, observations };
        call(&mut calls).await.map_err(|error| error.into_retryable(phase, &node))
    }

    /// Gets a container's image onto a group's node, before the group has an allocation.
    pub async fn fetch_image(&mut self, work: &mut Work, group: &Group, spec: &Container) -> Result<(), WorkError> {
        let (unstored, login) = (Allocation::unplaced(group, spec.clone()), self.config.registry_secret.clone());
        self.call_with(work, unstored, Phase::Pull, async move |calls| calls.pull(login.as_ref()).await).await
    }

    /// Gets a task's inputs into a node's cache, before the task has an allocation there.
    pub async fn prefetch_inputs(
        work: &mut Work,
        project: &Project,
        node: &NodeName,
        task: Task,
    ) -> Result<(), WorkError> {
        let Task { name, container: mut spec, .. } = task;
        spec.inputs.iter_mut().for_each(|input| input.volume = None);
        spec.volumes.clear();
        // The next holder makes the same id, and so finds the fetcher of one that has died.
        let identity = serde_json::to_string(&(&work.lease.resource, &spec.inputs)).expect("a spec is plain data");
        let id = format!("{PREFETCH_PREFIX}{}", digest(&identity)).as_str().into();
        let group = Group { node: node.clone(), ..Group::default() };
        let unstored = Allocation { id, task: Some(name), ..Allocation::unplaced(&group, spec) };
        let mut driver = Self::new(DriverConfig::plain(project.clone()));
        driver.call_with(work, unstored, Phase::Inputs, async |calls| calls.prefetch_inputs().await).await
    }

    /// Adds the container's last log lines to a failure. The failure of a container that has exited already has them.
    pub async fn with_logs(&mut self, work: &Work, allocation: &Allocation, failure: Failure) -> Failure {
        if failure.exit_code.is_some() {
            return failure;
        }
        let (Ok(runtime), Some(container)) = (self.runtime(work, allocation).await, &allocation.progress.container_id)
        else {
            return failure;
        };
        let vault = Vault {
            services: &work.services,
            project: &self.config.project,
            owner: &work.lease.resource,
            phase: Phase::Health,
        };
        Failure { logs: logs::last_lines(&*runtime, &vault, allocation, container).await, ..failure }
    }

    /// Whether the container is at work, by its guest or by its busy probe. Also true if either cannot tell, since
    /// freezing a sandbox at work is the worse mistake.
    pub async fn is_busy(
        &mut self,
        work: &mut Work,
        allocation: &Allocation,
        probe: Option<&Check>,
    ) -> Result<bool, WorkError> {
        work.enter(Some(Phase::Health), &[semaphores::of_lookup(&self.config.project)]).await?;
        let Ok(runtime) = self.runtime(work, allocation).await else { return Ok(true) };
        let ask = async {
            let container = runtime.inspect(allocation.progress.container_id.as_ref()?).await.ok()??;
            let Run::Running { address, .. } = container.run else { return None };
            let (guests, spec) = (&work.services.guests, &allocation.spec);
            let guest = Guest { guests, runtime: &*runtime, container: &container.id, spec };
            let subject = Subject { runtime: &*runtime, allocation, guest, address };
            let is_working = runtime.exec().is_ok() && guest.is_busy().await.ok()?;
            Some(is_working || OptionFuture::from(probe.map(|probe| subject.is_busy(probe))).await == Some(true))
        };
        Ok(work.interruptible(ask).await?.unwrap_or(true))
    }

    /// How many of its users' commands a container is running. 0 if its guest cannot say.
    pub async fn count_commands(&mut self, work: &mut Work, allocation: &Allocation) -> Result<usize, WorkError> {
        work.enter(None, &[semaphores::of_lookup(&self.config.project)]).await?;
        let (Ok(runtime), Some(container)) = (self.runtime(work, allocation).await, &allocation.progress.container_id)
        else {
            return Ok(0);
        };
        let guest = Guest { guests: &work.services.guests, runtime: &*runtime, container, spec: &allocation.spec };
        Ok(work.interruptible(guest.count_commands()).await?.unwrap_or(0))
    }

    /// Gives a container the spec `amended`, which differs from its own only in what needs no new container.
    pub async fn amend(
        &mut self,
        work: &mut Work,
        allocation: &mut Allocation,
        amended: Container,
    ) -> Result<(), WorkError> {
        if !amended.has_same_limits(&allocation.spec) || allocation.progress.is_resizing {
            let resized = self.resize(work, allocation, &amended).await;
            resized.map_err(|error| error.into_retryable(Phase::Create, &allocation.node))?;
        }
        let progress = &mut allocation.progress;
        if progress.container_id.is_some() {
            progress.is_changing_rules |= amended.network != allocation.spec.network;
            progress.lacks_trust |=
                allocation.spec.network.injections().is_empty() && !amended.network.injections().is_empty();
        }
        allocation.spec = amended;
        allocation.progress.is_resizing = false;
        work.note(allocation);
        // The rules are stored before the node gets them, so that no check of its firewall puts the old ones back.
        work.write(async |store, lease, changes| store.amend(lease, changes, allocation).await).await?;
        if allocation.progress.is_changing_rules {
            self.call_with(work, allocation.clone(), Phase::Start, async |calls| calls.change_rules().await).await?;
            allocation.progress.is_changing_rules = false;
            work.note(allocation);
        }
        Ok(())
    }

    async fn resize(
        &mut self,
        work: &mut Work,
        allocation: &mut Allocation,
        to: &Container,
    ) -> Result<(), AllocationError> {
        let (runtime, id) =
            (self.runtime(work, allocation).await?, allocation.progress.container_id.clone().unwrap_or_default());
        // A container that is gone is found to be so by its next probe.
        let Some(container) = work.while_wanted(runtime.inspect(&id)).await?? else { return Ok(()) };
        if to.memory_limit < allocation.spec.memory_limit && matches!(container.run, Run::Running { .. }) {
            let used = work.while_wanted(runtime.stats(&id)).await??.memory_bytes;
            if used > to.memory_limit.bytes() as u64 {
                let (used, limit) = (Memory { mib: used.div_ceil(1 << 20) as u32 }, to.memory_limit);
                let why = format!(
                    "it is using {used} of memory, which is over {limit}; stop it and start it to apply the limit"
                );
                return Err(WorkError::failed(Failure::new(Phase::Create, "memory_in_use", why), true).into());
            }
        }
        allocation.progress.is_resizing = true;
        work.note(allocation);
        work.enter(Some(Phase::Create), &semaphores::of(Op::Create, allocation, &self.config.project)).await?;
        let wanted =
            work.services.store.project_rules(&self.config.project).await.map_err(WorkError::from)?.confine(to);
        // gVisor refuses any update of a running container, and a change of disk alone needs none.
        if !(allocation.is_under_gvisor() && to.has_same_cpu_and_memory(&allocation.spec)) {
            work.outside(runtime.resize(&id, task_config::limits(to, wanted))).await??;
            allocation.progress.confinement.get_or_insert_default().cpu_limit = wanted.cpu_limit;
        }
        let Ok(monitor) = runtime.monitor() else { return Ok(()) };
        Ok(work.outside(monitor.set_limit(davit_guest_client::monitor, &id, to.disk_limit)).await??)
    }

    /// Passes to `take` all of a container's output that the node still holds. Returns false if the container never
    /// ran, or is gone.
    pub async fn read_output(
        &mut self,
        work: &Work,
        allocation: &Allocation,
        take: impl FnMut(&Frame) + Send,
    ) -> Result<bool, WorkError> {
        let read = async {
            let Some((runtime, container)) = self.started(work, allocation).await? else { return Ok(false) };
            work.interruptible(logs::read_all(&*runtime, &container.id, take)).await??;
            Ok(true)
        };
        read.await.map_err(|error: AllocationError| error.into_retryable(Phase::Run, &allocation.node))
    }

    /// Has the next write store the last log lines of a container that has ended.
    /// Returns true if there were more lines.
    pub async fn keep_logs(&mut self, work: &mut Work, allocation: &Allocation) -> Result<bool, WorkError> {
        let Some(container) = allocation.progress.container_id.as_ref().filter(|_| allocation.progress.start.is_some())
        else {
            return Ok(false);
        };
        if work.changes.last_logs.is_some() {
            work.enter(None, &[]).await?;
        }
        let runtime =
            self.runtime(work, allocation).await.map_err(|it| it.into_retryable(Phase::Run, &allocation.node))?;
        let (project, owner) = (&self.config.project, &work.lease.resource);
        let vault = Vault { services: &work.services, project, owner, phase: Phase::Run };
        let kept = work.interruptible(logs::to_keep(&*runtime, &vault, allocation, container)).await?;
        let kept = kept.unwrap_or(KeptLogs { stdout: String::new(), stderr: String::new(), gap: true });
        let has_gap = kept.gap;
        (work.changes.last_logs, work.changes.last_task) = (Some(kept), allocation.task.clone());
        Ok(has_gap)
    }

    /// The exit code of a container that has exited, or has been stopped.
    pub async fn exit_code(&mut self, work: &Work, allocation: &Allocation) -> Result<Option<i64>, WorkError> {
        if let Some(exit) = &allocation.progress.last_exit {
            return Ok(Some(exit.code));
        }
        let found =
            self.started(work, allocation).await.map_err(|it| it.into_retryable(Phase::Stop, &allocation.node))?;
        Ok(found
            .and_then(|(_, container)| if let Run::Exited { code, .. } = container.run { Some(code) } else { None }))
    }

    async fn started(
        &mut self,
        work: &Work,
        allocation: &Allocation,
    ) -> Result<Option<(Arc<dyn Runtime>, ContainerInfo)>, AllocationError> {
        let Some(id) = &allocation.progress.container_id else { return Ok(None) };
        let runtime = self.runtime(work, allocation).await?;
        let container = work.interruptible(runtime.inspect(id)).await??;
        Ok(container.filter(|container| container.has_run()).map(|container| (runtime, container)))
    }

    /// Removes an image from a node, unless Davit did not pull it, or a container is using it.
    pub async fn remove_pulled(&self, work: &Work, node: &NodeName, image: &str) -> Result<(), WorkError> {
        let (store, id) = (&work.services.store, &node.id);
        let remove = async {
            let is_ours = store.images(id).await.map_err(WorkError::from)?.iter().any(|pulled| pulled == image);
            if is_ours && work.outside(reach(work, id).await??.images()?.remove(image)).await?? {
                store.forget_image(id, image).await.map_err(WorkError::from)?;
            }
            Ok(())
        };
        remove.await.map_err(|error: AllocationError| error.into_retryable(Phase::Remove, node))
    }

    async fn carry_out(&mut self, work: &mut Work, allocation: &mut Allocation, op: Op) -> Result<(), AllocationError> {
        let id = allocation.id.clone();
        match op {
            Op::Abandon => {
                return Ok(work.write(async |store, lease, changes| store.abandon(lease, changes, &id).await).await?);
            }
            Op::Remove if life_cycle::has_no_container(allocation) => {}
            _ => self.call_node(work, allocation, op).await?,
        }
        if op == Op::Remove {
            work.write(async |store, lease, changes| store.forget(lease, changes, allocation).await).await?;
        }
        Ok(())
    }

    async fn call_node(&mut self, work: &mut Work, allocation: &mut Allocation, op: Op) -> Result<(), AllocationError> {
        let (services, project, resource) =
            (work.services.clone(), self.config.project.clone(), work.lease.resource.clone());
        let vault = Vault { services: &services, project: &project, owner: &resource, phase: phase_of(op) };
        self.intend(work, &vault, allocation, op).await?;
        let runtime = self.runtime(work, allocation).await?;
        if op == Op::Pull {
            check_firewall_ahead(runtime.clone(), work.installation.clone());
        }
        let owner = Owner {
            installation: work.installation.clone(),
            resource: resource.clone(),
            allocation: allocation.id.clone(),
        };
        let DriverConfig { hostname, registry_secret, setup, disposable, is_member, exact_output, .. } = &self.config;
        let observations = self.observations.entry(allocation.id.clone()).or_default();
        let intent = allocation.progress.clone();
        let mut calls =
            Calls { work, allocation, runtime: &*runtime, vault, owner, config: &self.config, observations };
        let result = match op {
            Op::Pull => calls.pull(registry_secret.as_ref()).await,
            Op::Fetch => calls.fetch_inputs(hostname).await,
            Op::Mount => calls.mount(hostname).await,
            Op::Create => calls.create(hostname, *exact_output).await,
            Op::BeforeStart => calls.before_start(hostname, setup).await,
            Op::Files => calls.write_files(setup).await,
            Op::Start | Op::Restart => calls.start(setup, *is_member, &mut self.port_changes).await,
            Op::Probe(pause) => calls.probe(pause, setup).await,
            Op::OnClaim => calls.on_claim(setup).await,
            Op::Pause | Op::Resume => calls.set_paused(op == Op::Pause, setup).await,
            Op::Stop | Op::KeepStopped => calls.stop().await,
            Op::Remove => calls.remove(*disposable).await,
            Op::CallUnhealthy | Op::Abandon => Ok(()),
        };
        // The intent is what Redis has now, so even a return to the stage before it has to be stored.
        if allocation.progress != intent {
            work.note(allocation);
        }
        result
    }

    async fn intend(
        &self,
        work: &mut Work,
        vault: &Vault<'_>,
        allocation: &mut Allocation,
        op: Op,
    ) -> Result<(), WorkError> {
        let (variables, progress) = (allocation.variables(), &mut allocation.progress);
        // What the hook did went with the last run's files.
        if progress.is_ephemeral && matches!(op, Op::Start | Op::Restart) {
            progress.claim_hook_ran = None;
        }
        match op {
            Op::Probe(_)
                if self.observations.get(&allocation.id).is_some_and(|observations| observations.probes > 0) =>
            {
                return Ok(());
            }
            // Secret versions, confinement and addresses are chosen once, so that a container that a later holder
            // adopts has what its record says.
            Op::Create | Op::Files => {
                let names = variables.secrets.values().filter(|name| !progress.secrets.contains_key(*name));
                let versions = vault.require_newest(&names.map(String::as_str).collect::<Vec<_>>()).await?;
                progress.secrets.extend(versions);
                if op == Op::Create && progress.confinement.is_none() {
                    let rules = work.services.store.project_rules(vault.project).await?;
                    progress.confinement = Some(rules.confine(&allocation.spec));
                }
                if progress.addresses.is_empty() && !allocation.spec.requires.is_empty() {
                    progress.addresses = crate::requires::look_up(work, &allocation.spec.requires).await?;
                }
            }
            Op::Pause if progress.stage != Stage::Paused => progress.stage = Stage::Pausing,
            Op::Resume => progress.stage = Stage::Resuming,
            Op::Start if progress.stage != Stage::Starting => {
                progress.start = Some(Start { at: work.now(), generation: work.lease.generation, succeeded: false });
                (progress.stage, progress.short_runs) = (Stage::Starting, 0);
            }
            Op::Restart => (progress.stage, progress.restarts) = (Stage::Starting, progress.restarts + 1),
            Op::CallUnhealthy => life_cycle::call_unhealthy(allocation),
            Op::Stop => progress.stage = Stage::Stopping,
            Op::Remove => progress.stage = Stage::Removing,
            _ => {}
        }
        work.note(allocation);
        work.enter(Some(phase_of(op)), &semaphores::of(op, allocation, &self.config.project)).await
    }

    async fn runtime(&mut self, work: &Work, allocation: &Allocation) -> Result<Arc<dyn Runtime>, AllocationError> {
        let id = &allocation.node.id;
        if let Some(runtime) = self.runtimes.get(id) {
            return Ok(runtime.clone());
        }
        let runtime = reach(work, id).await??;
        Ok(self.runtimes.entry(id.clone()).or_insert(runtime).clone())
    }
}
