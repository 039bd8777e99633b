//! Each op's calls to the node. Any of them can be repeated from any point by a later holder.

use super::guest::Guest;
use super::probe::Subject;
use super::{Download, DriverConfig, Observations, Setup, check_registry, life_cycle, logs, semaphores, task_config};
use crate::Work;
use crate::secrets::Vault;
use davit_engine::WorkError;
use davit_runtime::{ContainerInfo, Credentials, Fault, FaultKind, Network, Owner, Run, Runtime, TaskConfig};
use davit_shared::model::api::CheckResult;
use davit_shared::model::record::{Allocation, Exit, HookStage, NodeName, Stage, Start};
use davit_shared::model::spec::{Image, Probe, SecretName, Span};
use davit_shared::model::vocabulary::Phase;
use davit_shared::store::PresentImage;
use std::net::IpAddr;
use std::time::Duration;
use tokio::time::sleep;

const PORT_RECHECK: Duration = Duration::from_secs(5);
const NAME_RECHECK: Duration = Duration::from_millis(250);
/// A container that exits this soon after its stop signal is waited for under the lease.
const STOP_UNDER_LEASE: Duration = Duration::from_millis(500);
/// How often to look at a stopping container, in case the engine's event of the exit is missed.
const STOP_RECHECK: Duration = Duration::from_secs(5);
const MAX_PORT_CHANGES: u32 = 20;

/// Why an op stopped short.
#[derive(Debug)]
pub enum AllocationError {
    Work(WorkError),
    Fault(Fault),
}

impl AllocationError {
    /// The engine takes a container's name before the container can be seen.
    pub(super) fn name_is_pending() -> Self {
        WorkError::waiting("an earlier create to finish", NAME_RECHECK).into()
    }

    /// Sets a result's fault apart from the errors that end the work.
    pub fn split<T>(result: Result<T, Self>) -> Result<Result<T, Fault>, WorkError> {
        match result {
            Ok(value) => Ok(Ok(value)),
            Err(Self::Fault(fault)) => Ok(Err(fault)),
            Err(Self::Work(error)) => Err(error),
        }
    }

    /// Converts the error for a call that may go better the next time: a fault never becomes a permanent failure.
    pub(super) fn into_retryable(self, phase: Phase, node: &NodeName) -> WorkError {
        match self {
            Self::Work(error) => error,
            Self::Fault(fault) => WorkError::failed(fault.failure(phase, &node.name), false),
        }
    }
}

impl From<WorkError> for AllocationError {
    fn from(error: WorkError) -> Self {
        Self::Work(error)
    }
}

impl From<Fault> for AllocationError {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

pub struct Calls<'a> {
    pub work: &'a mut Work,
    pub allocation: &'a mut Allocation,
    pub runtime: &'a dyn Runtime,
    pub vault: Vault<'a>,
    pub owner: Owner,
    pub config: &'a DriverConfig,
    pub observations: &'a mut Observations,
}

impl Calls<'_> {
    /// Makes a call that is safe to drop when the resource changes.
    pub(super) async fn ask<T>(&self, call: impl Future<Output = T>) -> Result<T, WorkError> {
        self.work.while_wanted(call).await
    }

    /// Makes a call that is never dropped midway: a create left in flight could land after a delete had looked.
    pub(super) async fn change<T>(&self, call: impl Future<Output = T>) -> Result<T, WorkError> {
        self.work.outside(call).await
    }

    pub(super) fn guest<'a>(&'a self, container: &'a str) -> Guest<'a> {
        Guest { guests: &self.vault.services.guests, runtime: self.runtime, container, spec: &self.allocation.spec }
    }

    /// Finds the container with this id or name. A container with other labels is not ours, and is ignored.
    pub(super) async fn find_by(&self, id_or_name: &str) -> Result<Option<ContainerInfo>, AllocationError> {
        let found = self.ask(self.runtime.inspect(id_or_name)).await??;
        Ok(found.filter(|container| container.owner.as_ref() == Some(&self.owner)))
    }

    /// The allocation's container, by its id once that is known.
    pub(super) async fn find(&self) -> Result<Option<ContainerInfo>, AllocationError> {
        self.find_by(self.allocation.progress.container_id.as_deref().unwrap_or(self.allocation.id.as_str())).await
    }

    pub(super) async fn find_or_note_missing(&mut self) -> Result<Option<ContainerInfo>, AllocationError> {
        let found = self.find().await?;
        self.observations.missing = found.is_none();
        Ok(found)
    }

    /// Gets an image onto the allocation's node.
    pub(super) async fn fetch(
        &mut self,
        image: &Image,
        registry_secret: Option<&SecretName>,
    ) -> Result<(), AllocationError> {
        if let Some(snapshot) = image.snapshot() {
            return self.make_image(&snapshot, registry_secret).await;
        }
        if self.runtime.images().is_err() {
            return self.ask(check_registry(self.vault.services, self.runtime, self.vault.project, image)).await?;
        }
        let node = self.allocation.node.clone();
        let download = Download { runtime: self.runtime, vault: &self.vault, node: &node.id, image, registry_secret };
        if self.ask(download.is_needed()).await?? {
            self.work.enter(Some(Phase::Pull), &semaphores::of_download(&node, image, self.vault.project)).await?;
            // Whoever had the turn before may have just fetched the image.
            if self.ask(download.is_needed()).await?? {
                self.ask(download.run()).await??;
            }
        }
        Ok(())
    }

    pub async fn pull(&mut self, registry_secret: Option<&SecretName>) -> Result<(), AllocationError> {
        let (node, image) = (self.allocation.node.id.clone(), self.allocation.spec.image_by_digest());
        self.fetch(&image, registry_secret).await?;
        self.work.changes.image = Some(PresentImage { node, image: image.with_tag() });
        match self.allocation.spec.inputs.is_empty() {
            true => self.note_downloaded(),
            false => self.allocation.progress.stage = Stage::Fetching,
        }
        Ok(())
    }

    pub(super) fn note_downloaded(&mut self) {
        self.allocation.progress.stage =
            if self.allocation.volumes.is_empty() { Stage::Creating } else { Stage::Mounting };
    }

    /// The registry's login, if the driver fetches images itself.
    pub(super) async fn login_for_driver(&self) -> Result<Option<Credentials>, WorkError> {
        self.vault.credentials(self.config.registry_secret.as_ref().filter(|_| self.runtime.images().is_err())).await
    }

    pub(super) async fn task_config(&self, hostname: &str) -> Result<TaskConfig, WorkError> {
        let secrets = self.vault.values(&self.allocation.progress.secrets).await?;
        let group = self.config.group.as_ref();
        Ok(TaskConfig {
            credentials: self.login_for_driver().await?,
            group_volumes: group.iter().flat_map(|group| group.volumes.values()).map(|it| it.id.clone()).collect(),
            group_shape: group.map_or(self.allocation.spec.shape, |group| group.shape),
            ..task_config::of(self.allocation, &self.owner, hostname, &secrets)
        })
    }

    pub(super) async fn create_container(
        &self,
        mut task: TaskConfig,
    ) -> Result<Result<String, Fault>, AllocationError> {
        if self.runtime.is_ephemeral() {
            task.guest_key = Some(self.vault.services.guests.key(&task.name).await?);
        }
        Ok(self.change(self.runtime.create(&task)).await?)
    }

    /// Creates a network if it is missing. The sandboxes' network is made when a node joins, and the
    /// others when they are first needed. A node that lacks `networks` chooses a network for a single container itself.
    pub(super) async fn ensure_network(&mut self, network: Network) -> Result<(), AllocationError> {
        let installation = &self.owner.installation;
        let networks = match (&network, self.runtime.networks()) {
            (Network::Sandboxes, _) | (Network::Services, Err(_)) => return Ok(()),
            (_, networks) => networks?,
        };
        if self.ask(networks.exists(installation, &network)).await?? {
            return Ok(());
        }
        self.work.enter(Some(Phase::Create), &semaphores::of_network(&self.allocation.node)).await?;
        Ok(self.change(networks.create(installation, &network)).await??)
    }

    pub async fn create(&mut self, hostname: &str, exact_output: bool) -> Result<(), AllocationError> {
        self.ensure_network(task_config::network(self.allocation, &self.owner.resource)).await?;
        if self.has_lost_inputs().await? {
            self.allocation.progress.stage = Stage::Fetching;
            return Ok(());
        }
        let task = TaskConfig { exact_output, ..self.task_config(hostname).await? };
        let id = match self.create_container(task).await? {
            Ok(id) => id,
            Err(fault) if fault.kind == FaultKind::NameTaken => return self.adopt().await,
            // The engine looks for the image before the name, so an earlier create may still have landed.
            Err(fault) if fault.kind == FaultKind::ImageMissing => match self.find().await? {
                Some(container) => container.id,
                None => {
                    self.remove_fetcher().await?;
                    self.allocation.progress.stage = Stage::Placed;
                    return Err(fault.into());
                }
            },
            Err(fault) => return Err(fault.into()),
        };
        self.created(id).await
    }

    /// An earlier holder made the container, and died before it could say so.
    async fn adopt(&mut self) -> Result<(), AllocationError> {
        match self.ask(self.runtime.inspect(self.allocation.id.as_str())).await?? {
            Some(container) if container.owner.as_ref() == Some(&self.owner) => {
                tracing::info!("adopting the container that an earlier holder made");
                self.created(container.id).await?;
            }
            // Someone else's container has the name, so this allocation makes way for an allocation with another name.
            Some(_) => self.allocation.progress.stage = Stage::Removing,
            None => return Err(AllocationError::name_is_pending()),
        }
        Ok(())
    }

    async fn created(&mut self, id: String) -> Result<(), AllocationError> {
        self.remove_fetcher().await?;
        (self.allocation.progress.stage, self.allocation.progress.container_id) = (Stage::Created, Some(id));
        self.allocation.progress.is_ephemeral = self.runtime.is_ephemeral();
        self.allocation.progress.takes_rules = true;
        Ok(())
    }

    /// `is_member` is true for a member of a pool.
    pub async fn start(
        &mut self,
        setup: &Setup,
        is_member: bool,
        port_changes: &mut u32,
    ) -> Result<(), AllocationError> {
        let Some(container) = self.find_or_note_missing().await? else { return Ok(()) };
        // A container that an earlier holder started is not started again, even if it has exited since.
        let mut published = container.published.clone();
        if container.run_mark == self.allocation.progress.ended_run {
            if self.runtime.is_ephemeral() {
                self.renew(&container.id, setup).await?;
                published = self.find().await?.and_then(|renewed| renewed.published);
            }
            if !self.follow_project(&container).await? {
                return Ok(());
            }
            match self.start_own(&container.id).await? {
                Err(fault) if fault.kind == FaultKind::PortTaken => return self.port_taken(fault, port_changes),
                Err(fault) if fault.kind == FaultKind::InfraMissing => return self.make_way(fault),
                other => other?,
            }
        }
        self.allocation.progress.published = published;
        let started_at = self.work.now();
        if is_member || setup.on_start.is_some() {
            // A container can make its guest slow to start, so the node's turn to start is given up first.
            self.work.enter(Some(Phase::Start), &[semaphores::of_guest(self.vault.project)]).await?;
        }
        // A member's guest is started ahead, so that a claim's first command is quick. If it fails, that command tries again.
        if is_member && let Err(fault) = self.ask(self.guest(&container.id).start()).await? {
            tracing::debug!(%fault, "could not start a pool member's guest");
        }
        self.on_start(&container.id, setup).await?;
        let progress = &mut self.allocation.progress;
        progress.start = progress.start.map(|start| Start { at: started_at, ..start });
        progress.stage = Stage::Started;
        progress.kill_at = None;
        progress.checks.clear();
        self.observations.probes = 0;
        Ok(())
    }

    /// Ports are fixed for an allocation's life. An allocation that holds nothing yet is replaced; one that may hold a
    /// user's files waits for its port.
    fn port_taken(&mut self, fault: Fault, port_changes: &mut u32) -> Result<(), AllocationError> {
        if self.allocation.progress.used {
            let reason =
                format!("its host port on node {}, which something else holds: {fault}", self.allocation.node.name);
            return Err(WorkError::waiting(reason, PORT_RECHECK).into());
        }
        tracing::info!(%fault, "taking other host ports");
        self.allocation.progress.stage = Stage::Removing;
        *port_changes += 1;
        if *port_changes > MAX_PORT_CHANGES { Err(fault.into()) } else { Ok(()) }
    }

    pub async fn probe(&mut self, pause: Duration, setup: &Setup) -> Result<(), AllocationError> {
        if !pause.is_zero() {
            self.work.interruptible(sleep(pause)).await?;
        }
        // The time is taken before the inspection, so that it never overstates how long the container was seen up.
        let now = self.work.now();
        self.observations.probes += 1;
        let Some(container) = self.find_or_note_missing().await? else { return Ok(()) };
        match container.run {
            // Something else has paused the container.
            Run::Running { paused: true, .. } => {
                self.change(self.runtime.pause()?.set_paused(&container.id, false)).await??;
                self.observations.probes -= 1;
            }
            // Only a new start gives the container a network again.
            Run::Running { address: None, .. } if self.allocation.has_spare => {
                self.change(self.runtime.stop(&container.id, None, Duration::ZERO)).await??;
                self.observations.probes -= 1;
            }
            Run::Running { address, .. } => {
                self.observations.last_seen_running = Some(now);
                let (results, port_is_open) = self.run_checks(&container.id, address).await?;
                life_cycle::probed(&mut self.allocation.progress, setup, results, port_is_open, now);
            }
            Run::Exited { code, cause } => {
                tracing::info!(code, %cause, "the container has exited");
                let logs =
                    self.ask(logs::last_lines(self.runtime, &self.vault, self.allocation, &container.id)).await?;
                // An ephemeral container is told to stay ended, or its node might make it again.
                if self.runtime.is_ephemeral() {
                    self.change(self.runtime.stop(&container.id, None, Duration::ZERO)).await??;
                }
                // A step's network is removed with its flow, and the next step need not wait for it.
                if self.allocation.task.is_none() {
                    self.stop_spare().await?;
                }
                life_cycle::exited(
                    &mut self.allocation.progress,
                    Exit { at: now, code, cause, logs },
                    container.run_mark,
                );
            }
            Run::NotStarted => self.allocation.progress.stage = Stage::Starting,
        }
        Ok(())
    }

    /// Pauses or resumes the container without inspecting it first, since someone is waiting. The container's labels
    /// were checked when its id was recorded, and neither can change.
    pub async fn set_paused(&mut self, wanted: bool, setup: &Setup) -> Result<(), AllocationError> {
        let id = self.allocation.progress.container_id.clone().unwrap_or_default();
        let changed = match self.runtime.pause() {
            Ok(pause) => self.change(pause.set_paused(&id, wanted)).await?,
            Err(unsupported) if wanted => Err(unsupported),
            // A refused pause is undone by a resume, which has nothing to do on a node that cannot pause.
            Err(_) => Ok(()),
        };
        match changed {
            Err(fault) if fault.kind == FaultKind::NotRunning => {
                self.allocation.progress.stage = Stage::Running;
                return self.probe(Duration::ZERO, setup).await;
            }
            changed => changed?,
        }
        self.allocation.progress.stage = if wanted { Stage::Paused } else { Stage::Running };
        // The container is as healthy as when it was frozen, so nobody waits for a probe.
        (self.observations.seen_paused, self.observations.probes) = (wanted, 1);
        Ok(())
    }

    /// Returns the checks' results and, for a start with no checks, whether the container's first port is open.
    async fn run_checks(
        &self,
        container_id: &str,
        address: Option<IpAddr>,
    ) -> Result<(Vec<CheckResult>, bool), WorkError> {
        let allocation = &*self.allocation;
        let subject = Subject { runtime: self.runtime, allocation, guest: self.guest(container_id), address };
        let judged_by_port = allocation.spec.checks.is_empty() && allocation.progress.stage == Stage::Started;
        let probes = async { (subject.run_checks().await, judged_by_port && subject.has_open_port().await) };
        let (mut results, port_is_open) = self.ask(probes).await?;
        for (check, result) in allocation.spec.checks.iter().zip(&mut results) {
            if matches!(check.probe, Probe::Exec(_)) {
                result.output = self.vault.redact(&allocation.progress.secrets, &result.output).await;
            }
        }
        Ok((results, port_is_open))
    }

    /// Lets the container end in its own way, within its time-out. A tenant sets the time-out, so it is waited out with
    /// no lease and no semaphore. The container's exit wakes its resource.
    async fn stop_container(&mut self, container: &ContainerInfo) -> Result<(), AllocationError> {
        let Run::Running { paused, .. } = container.run else { return Ok(()) };
        if paused {
            self.change(self.runtime.pause()?.set_paused(&container.id, false)).await??;
        }
        let (grace, now) = (self.allocation.spec.stop.timeout().0, self.work.now());
        let signal = self.allocation.spec.stop.signal();
        let left = match self.allocation.progress.kill_at {
            Some(kill_at) => kill_at.since(now),
            None if grace <= STOP_UNDER_LEASE || self.work.is_patient() => grace,
            None if self
                .change(self.runtime.signal_stop(&container.id, signal.as_deref(), STOP_UNDER_LEASE))
                .await?? =>
            {
                return Ok(());
            }
            None => self.allocation.progress.kill_at.insert(self.work.now() + grace).since(self.work.now()),
        };
        if self.allocation.progress.kill_at.is_some() && !left.is_zero() && !self.work.is_patient() {
            let reason = format!("its container to exit, within its `stop.timeout` of {}", Span(grace));
            return Err(WorkError::waiting(reason, left.min(STOP_RECHECK)).into());
        }
        Ok(self.ask(self.runtime.stop(&container.id, signal.as_deref(), left)).await??)
    }

    /// A spare network goes down by itself with its container, unless that failed to start, or its tenant has prevented it.
    async fn stop_spare(&self) -> Result<(), AllocationError> {
        if self.allocation.has_spare {
            self.change(self.runtime.spares()?.stop(&self.owner.installation, &self.allocation.id)).await??;
        }
        Ok(())
    }

    pub async fn stop(&mut self) -> Result<(), AllocationError> {
        self.remove_fetcher().await?;
        let found = self.find().await?;
        self.observations.missing = found.is_none() && self.allocation.progress.used;
        if let Some(container) = found {
            self.stop_container(&container).await?;
            self.stop_spare().await?;
            self.allocation.progress.ended_run = container.run_mark;
            // An ephemeral container may hold its machine's capacity although it is not running.
            if self.runtime.is_ephemeral() {
                self.change(self.runtime.stop(&container.id, None, Duration::ZERO)).await??;
                self.allocation.progress.ended_run = self.find().await?.and_then(|stopped| stopped.run_mark);
            }
        }
        self.allocation.progress.stage = Stage::Stopped;
        self.allocation.progress.kill_at = None;
        self.allocation.progress.checks.clear();
        self.observations.seen_stopped = true;
        Ok(())
    }

    /// A `disposable` container has never been anyone's.
    pub async fn remove(&mut self, disposable: bool) -> Result<(), AllocationError> {
        self.remove_containers(disposable).await?;
        if self.allocation.has_spare {
            self.change(self.runtime.spares()?.remove(&self.owner.installation, &self.allocation.id)).await??;
        }
        Ok(())
    }

    async fn remove_containers(&mut self, disposable: bool) -> Result<(), AllocationError> {
        if self.allocation.spec.before_start.is_some() && self.allocation.progress.before_start != HookStage::Done {
            self.remove_hook().await?;
        }
        self.remove_fetcher().await?;
        let Some(container) = self.find().await? else { return Ok(()) };
        // A container that was never ready has no state worth waiting for, except in a volume.
        if (self.allocation.progress.used || !self.allocation.volumes.is_empty()) && !disposable {
            self.stop_container(&container).await?;
        }
        if container.has_run() && !disposable {
            let kept = self.ask(logs::to_keep(self.runtime, &self.vault, self.allocation, &container.id)).await?;
            (self.work.changes.last_logs, self.work.changes.last_task) = (kept, self.allocation.task.clone());
            self.work.enter(Some(Phase::Remove), &[semaphores::of_removal(&self.allocation.node)]).await?;
        }
        Ok(self.change(self.runtime.remove(&container.id)).await??)
    }
}
