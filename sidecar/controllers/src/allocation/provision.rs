//! The calls that give a container its volumes and files, and run its hooks.

use super::calls::{AllocationError, Calls};
use super::guest::{Command, Ending};
use super::setup::{Content, Item, Setup, env_file};
use super::{life_cycle, logs, task_config};
use crate::node::Authority;
use davit_engine::WorkError;
use davit_runtime::{ContainerInfo, Entry, FaultKind, Run, VolumeOwner, VolumeTag};
use davit_shared::model::api::Failure;
use davit_shared::model::id::Id;
use davit_shared::model::record::{HookStage, Stage};
use davit_shared::model::spec::Container;
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::{ExitCause, Phase};
use futures_util::future::OptionFuture;
use futures_util::{StreamExt, stream};
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::sleep;

const HOOK_OUTPUT_BYTES: usize = 4096;
/// `before_start` is watched under the lease for this long. After that the lease is given back, and the hook's exit
/// wakes the sandbox.
const HOOK_UNDER_LEASE: Duration = Duration::from_secs(2);
const HOOK_POLL: Duration = Duration::from_millis(25);
const HOOK_RECHECK: Duration = Duration::from_secs(2);

fn hook_failed(phase: Phase, spec: &Container, setup: &Setup, ending: Ending, logs: Option<String>) -> AllocationError {
    let (exit_code, message) = match ending {
        Ending::Exited(code) => (Some(code), format!("hook `{phase}` exited with code {code}")),
        Ending::NotStarted => {
            (None, format!("hook `{phase}` could not be started: {}", logs.as_deref().unwrap_or_default()))
        }
        Ending::TimedOut => (None, format!("hook `{phase}` did not finish in {}", setup.hook_timeout)),
    };
    let message = spec.with_hint(message, logs.as_deref());
    WorkError::failed(Failure { exit_code, logs, ..Failure::new(phase, "hook_failed", message) }, true).into()
}

impl Calls<'_> {
    /// One of the allocation's volumes, with the names that it is made with.
    pub(super) fn volume<'a>(&'a self, name: &'a str, id: &'a Id, owner_name: &'a str) -> VolumeOwner<'a> {
        let tag = Some(VolumeTag { name, owner: &self.owner.resource, owner_name });
        VolumeOwner { installation: &self.owner.installation, project: self.vault.project, id, tag }
    }

    pub async fn mount(&mut self, owner_name: &str) -> Result<(), AllocationError> {
        for (name, listed) in &self.allocation.volumes {
            let volume = self.volume(name, &listed.id, owner_name);
            // An update that failed has left its copy of the root filesystem's files there, which is out of date.
            let is_stale = listed.made && listed.is_blank && self.allocation.progress.new_volumes.contains(name);
            let is_stale = is_stale && self.find().await?.is_none();
            if is_stale {
                self.change(self.runtime.volumes()?.remove(&volume)).await??;
            }
            if !listed.made || is_stale {
                self.change(self.runtime.volumes()?.create(&volume)).await??;
            } else if !self.ask(self.runtime.volumes()?.exists(&volume)).await?? {
                // A driver might make an empty volume in place of the missing one.
                let message = format!(
                    "volume `{name}` was removed from node {} by something else; delete {} to go on with an empty one",
                    self.allocation.node.name, listed.id
                );
                return Err(WorkError::failed(Failure::new(Phase::Volume, "volume_missing", message), true).into());
            }
        }
        self.work.changes.mounted = Some(self.allocation.id.clone());
        self.allocation.progress.stage = Stage::Creating;
        Ok(())
    }

    pub(super) async fn write_owed(&self, container: &str, setup: &Setup) -> Result<(), AllocationError> {
        let secrets = self.vault.values_or_newest(&self.allocation.progress.secrets).await?;
        let owes_trust =
            setup.owed_files(&self.allocation.progress).any(|(_, it)| matches!(it.content, Content::Trust));
        let authority = OptionFuture::from(owes_trust.then(|| Authority::of(self.vault.services, self.vault.project)));
        let trusted = authority.await.transpose()?.map(|it| it.certificate() + davit_guest_client::certificates());
        let entry = |(path, item): (&String, &Item)| {
            let (mode, text) = match &item.content {
                Content::Text(text) => (None, Some(text.clone())),
                Content::Variables => (Some(0o600), Some(env_file(&self.allocation.environment().values(&secrets)))),
                Content::Trust => (Some(0o644), trusted.clone()),
                Content::Folder => (Some(0o750), None),
            };
            let content = text.map(|text| (text.len() as u64, stream::iter([Ok(text.into())]).boxed()));
            Entry { path: path.clone(), mode, content }
        };
        let entries: Vec<_> = setup.owed_files(&self.allocation.progress).map(entry).collect();
        if entries.is_empty() {
            return Ok(());
        }
        match self.change(self.runtime.files()?.write(container, entries)).await? {
            Err(fault) if fault.kind == FaultKind::PathRefused => {
                Err(WorkError::failed(Failure::new(Phase::Files, "file_rejected", fault.message), true).into())
            }
            written => Ok(written?),
        }
    }

    /// Gives an ephemeral container, which has only its image's files, all that its last start had.
    pub(super) async fn renew(&mut self, container: &str, setup: &Setup) -> Result<(), AllocationError> {
        // If the login's secret has been deleted, the driver still has the one that it was given.
        let (login, last_run) = (self.login_for_driver().await.ok().flatten(), &self.allocation.progress.ended_run);
        self.change(self.runtime.renew(container, last_run.as_deref(), login)).await??;
        self.allocation.progress.files.clear();
        self.write_owed(container, setup).await?;
        self.note_written(setup);
        Ok(())
    }

    fn note_written(&mut self, setup: &Setup) {
        let progress = &mut self.allocation.progress;
        let written: Vec<_> =
            setup.owed_files(progress).map(|(path, item)| (path.clone(), item.digest.clone())).collect();
        progress.files.extend(written);
    }

    pub async fn write_files(&mut self, setup: &Setup) -> Result<(), AllocationError> {
        let Some(container) = self.find_or_note_missing().await? else { return Ok(()) };
        // An ephemeral container gets its files as it starts.
        if !self.runtime.is_ephemeral() || matches!(container.run, Run::Running { .. }) {
            self.write_owed(&container.id, setup).await?;
        }
        self.note_written(setup);
        Ok(())
    }

    async fn late_variables(&self) -> Result<BTreeMap<String, String>, WorkError> {
        let secrets = self.vault.values_or_newest(&self.allocation.progress.secrets).await?;
        Ok(self.allocation.late_variables().values(&secrets))
    }

    /// Starts the `on_start` hook in the background. A guest starts it only once, however often it is asked.
    pub(super) async fn on_start(&self, container: &str, setup: &Setup) -> Result<(), AllocationError> {
        let Some(words) = setup.on_start.clone() else { return Ok(()) };
        let env = self.late_variables().await?;
        match self.ask(self.guest(container).start_hook(words, env)).await? {
            Ok(Ok(())) => Ok(()),
            Ok(Err(why)) => {
                let why = self.vault.redact(&self.allocation.progress.secrets, &why).await;
                let message = format!("hook `on_start` could not be started: {why}");
                Err(WorkError::failed(Failure::new(Phase::Start, "hook_failed", message), true).into())
            }
            Err(fault) => match self.find_by(container).await?.map(|found| found.run) {
                Some(Run::Running { .. }) => Err(fault.into()),
                // The container has already exited, which its first probe reports.
                _ => Ok(()),
            },
        }
    }

    /// Runs the `on_claim` hook at least once: if a holder dies before its next write, the hook is still owed.
    pub async fn on_claim(&mut self, setup: &Setup) -> Result<(), AllocationError> {
        if let Some(hook) = setup.owed_hook(&self.allocation.progress) {
            let Some(container) = self.find_or_note_missing().await? else { return Ok(()) };
            let versions = &self.allocation.progress.secrets;
            // An earlier holder's run may still be going, and has the same id.
            let id = Some(format!("on_claim.{}", hook.digest));
            let env = self.late_variables().await?;
            let command = Command { words: hook.command.clone(), env, timeout: setup.hook_timeout, id };
            let ran = self.ask(self.guest(&container.id).run(command, HOOK_OUTPUT_BYTES)).await??;
            if ran.ending != Ending::Exited(0) {
                let output = Some(self.vault.redact(versions, &ran.output).await).filter(|output| !output.is_empty());
                return Err(hook_failed(Phase::OnClaim, &self.allocation.spec, setup, ran.ending, output));
            }
            self.allocation.progress.claim_hook_ran = Some(hook.digest.clone());
        }
        life_cycle::call_running(&mut self.allocation.progress);
        Ok(())
    }

    pub async fn find_hook(&self) -> Result<Option<ContainerInfo>, AllocationError> {
        self.find_by(&self.owner.hook_name()).await
    }

    /// Takes one step of the `before_start` hook. The hook's container stays until its success is stored, so the hook
    /// never runs twice.
    pub async fn before_start(&mut self, hostname: &str, setup: &Setup) -> Result<(), AllocationError> {
        if self.allocation.progress.before_start == HookStage::Passed {
            self.remove_hook().await?;
            self.allocation.progress.before_start = HookStage::Done;
            return Ok(());
        }
        loop {
            let Some(hook) = self.find_hook().await? else {
                let rules = self.project_rules().await?;
                let task = task_config::of_hook(self.allocation, self.task_config(hostname).await?, &rules);
                self.create_container(task).await??;
                continue;
            };
            let exit_code = match hook.run {
                Run::NotStarted => {
                    self.start_hook(&hook.id, setup).await?;
                    continue;
                }
                Run::Exited { code: 0, .. } => {
                    self.allocation.progress.before_start = HookStage::Passed;
                    return Ok(());
                }
                Run::Exited { cause: ExitCause::NodeRestarted, .. } => return self.remove_hook().await,
                Run::Exited { code, .. } => Some(code),
                Run::Running { .. } if self.work.now() >= self.hook_started() + setup.hook_timeout.0 => None,
                Run::Running { .. }
                    if self.work.now() < self.hook_started() + HOOK_UNDER_LEASE || self.work.is_patient() =>
                {
                    self.work.interruptible(sleep(HOOK_POLL)).await?;
                    continue;
                }
                Run::Running { .. } => {
                    return Err(WorkError::waiting("hook `before_start` to finish", HOOK_RECHECK).into());
                }
            };
            let output = self.ask(logs::last_lines(self.runtime, &self.vault, self.allocation, &hook.id)).await?;
            return Err(hook_failed(
                Phase::BeforeStart,
                &self.allocation.spec,
                setup,
                exit_code.map_or(Ending::TimedOut, Ending::Exited),
                output,
            ));
        }
    }

    fn hook_started(&mut self) -> Moment {
        *self.allocation.progress.hook_started.get_or_insert(self.work.now())
    }

    async fn start_hook(&mut self, container: &str, setup: &Setup) -> Result<(), AllocationError> {
        self.change(self.runtime.renew(container, None, None)).await??;
        self.write_owed(container, setup).await?;
        self.limit_disk(container).await?;
        self.allocation.progress.hook_started = Some(self.work.now());
        self.start_guarded(container, self.owner.hook_name()).await?.map_err(Into::into)
    }

    pub async fn remove_hook(&self) -> Result<(), AllocationError> {
        if let Some(hook) = self.find_hook().await? {
            self.change(self.runtime.remove(&hook.id)).await??;
        }
        Ok(())
    }
}
