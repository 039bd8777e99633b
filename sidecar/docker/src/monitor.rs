//! [`Monitor`] for a Docker engine. The monitor runs in a helper container that sees the node's processes and has no
//! network. Docker restarts it, so it outlasts every sidecar. Sidecars reach it by attaching to the container.

use crate::anonymous::anonymous_mounts;
use crate::fault::{OrAbsent, of_docker, within};
use crate::{CHANGE_DEADLINE, DockerNode, POLL, READ_DEADLINE, infra, labels, own_images};
use bollard::container::{AttachContainerResults, LogOutput};
use bollard::models::{
    ContainerCreateBody, ContainerInspectResponse, HostConfig, HostConfigCgroupnsModeEnum, RestartPolicy,
    RestartPolicyNameEnum,
};
use bollard::query_parameters::AttachContainerOptions;
use davit_monitor::{Command, CpuBatch, Message, Refusal, Report, Watched};
use davit_runtime::{Exec, Fault, FaultKind, Monitor, Program};
use davit_shared::model::id::Id;
use davit_shared::model::spec::Memory;
use davit_ssh::Link;
use futures_util::TryStreamExt;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::atomic::Ordering;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::io::StreamReader;

const REPOSITORY: &str = "davit.invalid/monitor";
const PROGRAM_PATH: &str = "monitor";
/// Enough to enter the node's root, to read any container's files and processes, and to kill those.
const CAPABILITIES: [&str; 6] = ["DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SYS_CHROOT", "SYS_PTRACE"];
/// The monitor has to get the CPU ahead of the containers that it watches.
const CPU_SHARES: i64 = 100 * 1024;

fn name(installation: &Id) -> String {
    format!("{}-monitor", installation.to_name())
}

fn body(image: String, installation: &Id, docker_root: &str, link: &Link) -> ContainerCreateBody {
    // On the machine of a user of `davit dev`, it does not come back by itself.
    let restart = if matches!(link, Link::Local) { RestartPolicyNameEnum::NO } else { RestartPolicyNameEnum::ALWAYS };
    ContainerCreateBody {
        image: Some(image),
        entrypoint: Some(vec![format!("/{PROGRAM_PATH}"), docker_root.into()]),
        labels: Some(labels::of_monitor(installation)),
        open_stdin: Some(true),
        network_disabled: Some(true),
        stop_signal: Some("SIGKILL".into()),
        host_config: Some(HostConfig {
            network_mode: Some("none".into()),
            pid_mode: Some("host".into()),
            userns_mode: Some("host".into()),
            cgroupns_mode: Some(HostConfigCgroupnsModeEnum::HOST),
            cap_drop: Some(vec!["ALL".into()]),
            cap_add: Some(CAPABILITIES.map(Into::into).into()),
            security_opt: Some(["no-new-privileges", "label=disable", "apparmor=unconfined"].map(Into::into).into()),
            restart_policy: Some(RestartPolicy { name: Some(restart), ..Default::default() }),
            cpu_shares: Some(CPU_SHARES),
            log_config: Some(crate::logs::config(false)),
            ..Default::default()
        }),
        ..Default::default()
    }
}

/// A container's installation, and what the monitor has to know of the container. `None` if it is not Davit's.
fn describe(container: &ContainerInspectResponse, limit: Option<Memory>, docker_root: &str) -> Option<(Id, Watched)> {
    let owner = labels::owner(container.config.as_ref()?.labels.as_ref()?)?;
    let mounts = container.mounts.as_deref().unwrap_or_default();
    // Docker makes these files at the first start, and names them only from then on.
    let home = format!("{docker_root}/containers/{}", infra::joined_by(container).or(container.id.as_deref())?);
    let files = ["hostname", "hosts", "resolv.conf"].map(|name| format!("{home}/{name}"));
    let mounted_in_root =
        Vec::from_iter(anonymous_mounts(mounts).filter_map(|mount| mount.source.clone()).chain(files));
    let writable = mounts.iter().filter(|mount| mount.rw == Some(true) && mount.name.is_some());
    let volumes = writable.filter_map(|mount| mount.source.clone()).filter(|it| !mounted_in_root.contains(it));
    let watched = Watched {
        id: container.id.clone()?,
        resource: owner.resource.to_string(),
        limit: limit.map(|limit| limit.bytes() as u64),
        layer: container.graph_driver.as_ref().and_then(|driver| driver.data.get("UpperDir").cloned()),
        volumes: BTreeSet::from_iter(volumes).into_iter().collect(),
        mounted_in_root,
    };
    Some((owner.installation, watched))
}

fn silent(installation: &Id, why: impl std::fmt::Display) -> Fault {
    let advice = format!("`docker logs {}` there may say why", name(installation));
    Fault::new(FaultKind::Engine, format!("its monitor does not answer: {why}; {advice}"))
}

impl DockerNode {
    /// The image of the monitor, if that is running.
    async fn running_monitor(&self, installation: &Id) -> Result<Option<String>, Fault> {
        Ok(self.running_helper(&name(installation)).await?.and_then(|config| config.image))
    }

    /// The monitor has to be running: an attachment to a stopped container waits for its next start.
    async fn ask_monitor<T: DeserializeOwned>(&self, installation: &Id, command: Command) -> Result<T, Fault> {
        let streams = AttachContainerOptions { stdin: true, stdout: true, stream: true, ..Default::default() };
        let AttachContainerResults { output, mut input } =
            within(READ_DEADLINE, self.docker.attach_container(&name(installation), Some(streams))).await?;
        let output = output.map_ok(LogOutput::into_bytes).map_err(|error| io::Error::other(of_docker(error)));
        let (id, mut lines) = (fastrand::u64(..), StreamReader::new(output).split(b'\n'));
        let ask = async {
            // The first line break ends whatever a sidecar that died had begun to send.
            input
                .write_all(format!("\n{}\n", serde_json::to_string(&Message { id, body: command })?).as_bytes())
                .await?;
            input.flush().await?;
            loop {
                let line = lines.next_segment().await?.ok_or(io::ErrorKind::UnexpectedEof)?;
                if let Some(answer) = serde_json::from_slice::<Message<T>>(&line).ok().filter(|it| it.id == id) {
                    return io::Result::Ok(answer.body);
                }
            }
        };
        timeout(READ_DEADLINE, ask).await.map_err(Into::into).flatten().map_err(|why| silent(installation, why))
    }

    async fn monitor_files(&self, program: Program) -> Result<[own_images::File; 1], Fault> {
        Ok([(PROGRAM_PATH, program(self.arch().await?)?)])
    }

    async fn ensure_monitor(&self, program: Program, installation: &Id) -> Result<(), Fault> {
        if self.running_monitor(installation).await?.is_some() {
            return Ok(());
        }
        let (_turn, began) = (self.monitor_start.lock().await, Instant::now());
        while self.running_monitor(installation).await?.is_none() {
            if began.elapsed() > READ_DEADLINE {
                return Err(silent(installation, "it does not stay up"));
            }
            if within(CHANGE_DEADLINE, self.docker.start_container(&name(installation), None).or_absent())
                .await?
                .is_some()
            {
                sleep(POLL / 4).await;
                continue;
            }
            let image = self.ensure_own_image(REPOSITORY, installation, &self.monitor_files(program).await?).await?;
            match self
                .create_named(name(installation), body(image, installation, self.docker_root().await?, &self.link))
                .await
            {
                Err(fault) if fault.kind == FaultKind::NameTaken => sleep(POLL).await,
                created => drop(created?),
            }
        }
        Ok(())
    }

    /// Asks the monitor, once it is running. One that does not answer is replaced at the next call.
    async fn tell_monitor<T: DeserializeOwned>(
        &self,
        program: Program,
        installation: &Id,
        command: Command,
    ) -> Result<T, Fault> {
        self.ensure_monitor(program, installation).await?;
        let answer = self.ask_monitor(installation, command).await;
        if answer.as_ref().is_err_and(|fault| fault.kind == FaultKind::Engine) {
            self.signal(&name(installation), "SIGKILL".into()).await?;
        }
        answer
    }

    /// What the monitor knows of a container. It knows nothing if it is not running, or does not answer.
    pub(super) async fn monitor_report(&self, container: &ContainerInspectResponse) -> Report {
        let ask = async {
            let installation = labels::owner(container.config.as_ref()?.labels.as_ref()?)?.installation;
            self.running_monitor(&installation).await.ok()??;
            self.ask_monitor(&installation, Command::Report(container.id.clone()?)).await.ok()
        };
        ask.await.unwrap_or_default()
    }

    /// Gives a container its limit. Answers with what the monitor has to be told.
    async fn limit_root(&self, id: &str, limit: Option<Memory>) -> Result<Option<(Id, Watched)>, Fault> {
        let found = within(CHANGE_DEADLINE, self.docker.inspect_container(id, None).or_absent()).await?;
        let Some(container) = found else { return Ok(None) };
        self.set_quota(&container, limit).await?;
        Ok(describe(&container, limit, self.docker_root().await?))
    }

    /// The seccomp profile that Docker gives containers. `None` if it gives none.
    pub(super) async fn seccomp_profile(&self, program: Program, installation: &Id) -> Result<Option<Value>, Fault> {
        let answer: Result<_, String> = self.tell_monitor(program, installation, Command::Seccomp).await?;
        answer.map_err(|why| Fault::new(FaultKind::Engine, format!("could not read Docker's seccomp profile: {why}")))
    }

    /// The engine under `davit dev` may be one that cannot run the monitor, such as a rootless one. A build that has
    /// no monitor for the node has no limits to give, and the node lacks the capability `disk`.
    fn excuse<T: Default>(&self, result: Result<T, Fault>) -> Result<T, Fault> {
        match result {
            Err(fault) if matches!(self.link, Link::Local) && !fault.blames_node() => {
                tracing::warn!(%fault, "disk limits do not hold on this machine");
                Ok(T::default())
            }
            Err(fault) if fault.kind == FaultKind::Unsupported => Ok(T::default()),
            other => other,
        }
    }

    pub(super) async fn remove_monitor(&self, installation: &Id) -> Result<(), Fault> {
        self.remove_container(&name(installation)).await?;
        self.remove_own_images(REPOSITORY, installation).await
    }
}

#[async_trait::async_trait]
impl Monitor for DockerNode {
    async fn admit(&self, program: Program, id: &str, limit: Option<Memory>) -> Result<(), Fault> {
        let Some((installation, watched)) = self.limit_root(id, limit).await? else { return Ok(()) };
        match self.excuse(self.tell_monitor(program, &installation, Command::Admit(watched)).await)? {
            None => Ok(()),
            Some(Refusal::Busy) => Err(Fault::new(FaultKind::Pending, "the space of its last run to be freed")),
            Some(Refusal::NoSpace) => {
                let why = "its disk is nearly full, and the container has been filling it or is over `resources.disk`";
                Err(Fault::new(FaultKind::DiskFull, why))
            }
        }
    }

    async fn set_limit(&self, program: Program, id: &str, limit: Option<Memory>) -> Result<(), Fault> {
        let Some((installation, watched)) = self.limit_root(id, limit).await? else { return Ok(()) };
        self.excuse(self.tell_monitor(program, &installation, Command::Watch(watched)).await)
    }

    /// A monitor of another build is replaced once a connection, so that sidecars of two releases do not keep replacing
    /// each other's.
    async fn watch(
        &self,
        program: Program,
        installation: &Id,
        limits: &BTreeMap<String, Option<Memory>>,
    ) -> Result<(), Fault> {
        if !self.has_checked_monitor.swap(true, Ordering::Relaxed)
            && let Some(image) = self.running_monitor(installation).await?
            && image != own_images::name(REPOSITORY, installation, &self.monitor_files(program).await?)
        {
            self.remove_monitor(installation).await?;
        }
        let known: BTreeSet<String> = self.tell_monitor(program, installation, Command::List).await?;
        for (id, limit) in limits.iter().filter(|(id, _)| !known.contains(*id)) {
            self.set_limit(program, id, *limit).await?;
        }
        Ok(())
    }

    async fn cpu_used(&self, installation: &Id, stored: Option<String>) -> Result<Option<CpuBatch>, Fault> {
        match self.running_monitor(installation).await? {
            Some(_) => self.ask_monitor(installation, Command::Collect { stored }).await,
            None => Ok(None),
        }
    }
}
