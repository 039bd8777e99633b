//! The calls that fetch a container's inputs.
//!
//! The fetcher runs in a container beside the allocation's own, and needs no sidecar while it does. When it is done it
//! stays until the allocation's container is made, since a node evicts nothing that a container mounts.

use super::cache::Cache;
use super::calls::{AllocationError, Calls};
use super::{logs, semaphores, task_config};
use davit_engine::WorkError;
use davit_fetcher_protocol::{Cached, Cause, Report, SourceAndSecret, TASK_FILE, Task, TaskInput};
use davit_runtime::{ContainerInfo, Entry, FaultKind, Run};
use davit_shared::model::api::Failure;
use davit_shared::model::record::Stage;
use davit_shared::model::spec::{InputMount, digest};
use davit_shared::model::vocabulary::{ExitCause, Phase};
use davit_shared::policy::disk::KEEP_FREE;
use davit_shared::policy::inputs::cache_key;
use davit_shared::store::Outcome;
use futures_util::{StreamExt, stream};
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::sleep;

/// How often a fetcher's progress is read. Its exit wakes the resource at once.
pub const PROGRESS_EVERY: Duration = Duration::from_secs(2);
/// How often a holder that keeps its lease looks at a fetcher.
const POLL: Duration = Duration::from_millis(250);
/// How many of an input's versions a fetcher is given, to find the present one or to take unchanged files from.
const VERSIONS_GIVEN: usize = 2;
/// A source that has changed between this many fetchers is fetched for the one container alone.
const MAX_MISSES: u32 = 3;

fn size(bytes: u64) -> String {
    match bytes >> 30 {
        0 => format!("{} MiB", bytes >> 20),
        _ => format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)),
    }
}

fn waiting_for<'a>(mut inputs: impl Iterator<Item = &'a InputMount>, report: Option<Report>) -> String {
    let Some(Report::Progress { input, bytes, total }) = report else { return "its inputs".into() };
    let path = inputs.nth(input).map_or("", |input| input.path.as_str());
    match total.filter(|total| *total > 0) {
        Some(total) => {
            let percent = u128::from(bytes) * 100 / u128::from(total);
            format!("its input at {path}: {percent}%, {} of {}", size(bytes), size(total))
        }
        None => format!("its input at {path}: {} so far", size(bytes)),
    }
}

fn failed(code: &str, message: String, is_permanent: bool) -> AllocationError {
    WorkError::failed(Failure::new(Phase::Inputs, code, message), is_permanent).into()
}

impl Calls<'_> {
    fn key_of(&self, input: &InputMount) -> String {
        cache_key(&self.owner.installation, self.vault.project, input)
    }

    fn own_version(&self) -> String {
        digest(self.allocation.id.as_str())
    }

    /// Only an allocation that has inputs, and no container of its own yet, can have a fetcher.
    async fn find_fetcher(&self) -> Result<Option<ContainerInfo>, AllocationError> {
        let may_have = !self.allocation.spec.inputs.is_empty() && self.allocation.progress.container_id.is_none();
        if may_have { self.find_by(&self.owner.fetcher_name()).await } else { Ok(None) }
    }

    /// Whether no container holds the inputs on the node any more. They may have been evicted, and the node would then
    /// mount empty folders in their place.
    pub(super) async fn has_lost_inputs(&self) -> Result<bool, AllocationError> {
        let has_any = self.allocation.spec.inputs.iter().any(|input| input.volume.is_none());
        Ok(has_any && self.find_fetcher().await?.is_none() && self.find().await?.is_none())
    }

    pub(super) async fn remove_fetcher(&self) -> Result<(), AllocationError> {
        if let Some(fetcher) = self.find_fetcher().await? {
            self.change(self.runtime.remove(&fetcher.id)).await??;
        }
        Ok(())
    }

    /// Takes one step towards having every input on the node.
    pub async fn fetch_inputs(&mut self, hostname: &str) -> Result<(), AllocationError> {
        if let Some(conflict) = self.allocation.spec.mount_conflict() {
            return Err(failed("input_invalid", conflict, true));
        }
        // A writable input that has been used has the user's files, and needs its source no more.
        if self.inputs_to_fetch().next().is_none() {
            self.note_downloaded();
            return Ok(());
        }
        let Some(fetcher) = self.find_fetcher().await? else { return self.create_fetcher(hostname).await };
        let ended = match fetcher.run {
            Run::NotStarted => return self.start_fetcher(&fetcher.id).await,
            Run::Running { .. } if self.work.is_patient() => {
                return Ok(self.work.interruptible(sleep(POLL)).await?);
            }
            Run::Running { .. } => {
                let report = self.last_report(&fetcher.id).await?;
                let reason = waiting_for(self.inputs_to_fetch(), report);
                return Err(WorkError::waiting(reason, PROGRESS_EVERY).into());
            }
            Run::Exited { cause: ExitCause::NodeRestarted, .. } => Ok(()),
            Run::Exited { code, .. } => match self.last_report(&fetcher.id).await? {
                Some(Report::Done { versions }) => return self.keep_inputs(versions).await,
                Some(Report::Needs { versions }) => {
                    self.note_miss(versions);
                    Ok(())
                }
                Some(Report::Failed { input, cause, message }) => {
                    return self.fetcher_failed(input, cause, message).await;
                }
                _ => {
                    let output = self.ask(logs::last_lines(self.runtime, &self.vault, self.allocation, &fetcher.id));
                    let (logs, why) = (output.await?, format!("the fetcher of its inputs exited with code {code}"));
                    let failure = Failure { logs, ..Failure::new(Phase::Inputs, "input_unavailable", why) };
                    Err(WorkError::failed(failure, false).into())
                }
            },
        };
        self.remove_fetcher().await?;
        ended
    }

    /// Fills the cache for an allocation that is not stored. Its progress cannot be stored either, so this waits
    /// under the lease. No removal of an allocation follows, so this removes the fetcher however it ends.
    pub(super) async fn prefetch_inputs(&mut self) -> Result<(), AllocationError> {
        self.allocation.progress.stage = Stage::Fetching;
        let mut result = Ok(());
        while result.is_ok() && self.allocation.progress.stage == Stage::Fetching {
            result = match self.fetch_inputs("").await {
                Err(AllocationError::Work(WorkError::Requeue(Outcome::Waiting { in_wait_queue: false, .. }))) => {
                    self.work.interruptible(sleep(2 * POLL)).await.map_err(Into::into)
                }
                other => other,
            };
        }
        let left = self.runtime.inspect(&self.owner.fetcher_name()).await?;
        if let Some(fetcher) = left.filter(|it| it.owner.as_ref() == Some(&self.owner)) {
            self.runtime.remove(&fetcher.id).await?;
        }
        result
    }

    fn inputs_to_fetch(&self) -> impl Iterator<Item = &InputMount> {
        task_config::inputs_to_fetch(self.allocation)
    }

    async fn last_report(&self, fetcher: &str) -> Result<Option<Report>, AllocationError> {
        Ok(serde_json::from_str(&self.ask(logs::last_line(self.runtime, fetcher)).await??).ok())
    }

    async fn create_fetcher(&mut self, hostname: &str) -> Result<(), AllocationError> {
        // After Redis has lost writes, the container may be there, with a user's files in its writable inputs.
        if self.find().await?.is_some() {
            self.note_downloaded();
            return Ok(());
        }
        self.ensure_network(task_config::network_of_fetcher(self.allocation)).await?;
        let (part, installation) = (self.runtime.inputs()?, &self.owner.installation);
        let image = self.change(part.fetcher_image(installation, &davit_guest_client::fetcher())).await??;
        let mut found = self.ask(part.list(installation)).await??;
        found.sort_by_key(|it| std::cmp::Reverse(it.created_at));
        let mut given = BTreeSet::from_iter(self.allocation.progress.inputs.values().cloned());
        for key in self.allocation.spec.inputs.iter().map(|input| self.key_of(input)) {
            given.extend(found.iter().map(|it| &it.cached).filter(|it| it.key == key).take(VERSIONS_GIVEN).cloned());
        }

        // A volume that the node made for a mount would lack the names that it is found by.
        for (name, listed) in task_config::input_copies(self.allocation) {
            self.change(self.runtime.volumes()?.create(&self.volume(name, &listed.id, hostname))).await??;
        }
        let task = task_config::of_fetcher(self.allocation, &self.owner, image, given);
        match self.change(self.runtime.create(&task)).await? {
            Err(fault) if fault.kind == FaultKind::NameTaken => Err(AllocationError::name_is_pending()),
            created => Ok(created.map(drop)?),
        }
    }

    async fn task_for_fetcher(&self) -> Result<Task, WorkError> {
        let mut inputs = Vec::new();
        for input in self.inputs_to_fetch() {
            let mut sources = Vec::new();
            for it in &input.sources {
                let secret = match &it.secret {
                    Some(name) => Some(self.vault.newest_value(name).await?.0),
                    None => None,
                };
                sources.push(SourceAndSecret { source: it.source.clone(), secret });
            }
            let copy_to = input.volume.as_ref().map(|name| task_config::copy_path(name.as_str()));
            inputs.push(TaskInput { key: self.key_of(input), sources, copy_to });
        }
        Ok(Task { inputs, own_version: self.own_version(), keep_free: KEEP_FREE })
    }

    async fn start_fetcher(&mut self, fetcher: &str) -> Result<(), AllocationError> {
        let json = serde_json::to_vec(&self.task_for_fetcher().await?).expect("a task is plain data");
        let content = Some((json.len() as u64, stream::iter([Ok(json.into())]).boxed()));
        let entry = Entry { path: TASK_FILE.into(), mode: Some(0o600), content };
        self.change(self.runtime.files()?.write(fetcher, vec![entry])).await??;
        Ok(self.start_guarded(fetcher, self.owner.fetcher_name()).await??)
    }

    fn note_versions(&mut self, versions: Vec<String>) {
        let version_of = |(input, version): (&InputMount, String)| {
            (input.path.to_string(), Cached { key: self.key_of(input), version })
        };
        self.allocation.progress.inputs = self.inputs_to_fetch().zip(versions).map(version_of).collect();
    }

    /// Has the next fetcher given the versions that the last one lacked.
    fn note_miss(&mut self, mut versions: Vec<String>) {
        self.allocation.progress.input_misses += 1;
        if self.allocation.progress.input_misses >= MAX_MISSES {
            let earlier = |input: &InputMount| self.allocation.progress.inputs.get(input.path.as_str());
            for (input, version) in self.inputs_to_fetch().zip(&mut versions) {
                if earlier(input).is_none_or(|earlier| earlier.version != *version) {
                    *version = self.own_version();
                }
            }
        }
        self.note_versions(versions);
    }

    async fn keep_inputs(&mut self, versions: Vec<String>) -> Result<(), AllocationError> {
        self.note_versions(versions);
        let (store, used) = (&self.work.services.store, Vec::from_iter(self.allocation.progress.inputs.values()));
        store.note_inputs_used(&self.allocation.node.id, &used).await.map_err(WorkError::from)?;
        self.note_downloaded();
        Ok(())
    }

    /// Evicts other inputs until the disk has this many more bytes free. False if nothing was evicted.
    async fn make_room(&self, bytes: u64) -> Result<bool, AllocationError> {
        let free = async || Ok::<_, AllocationError>(self.runtime.facts().await?.disk.map(|disk| disk.free << 20));
        let (store, node) = (&self.work.services.store, &self.allocation.node.id);
        let mut cache = Cache::read(self.runtime, store, &self.owner.installation, node).await?;
        let (own, before) = (Vec::from_iter(self.allocation.progress.inputs.values().cloned()), free().await?);
        if !cache.could_free(bytes, &own) {
            return Ok(false);
        }
        let mut has_evicted = false;
        while cache.evict_oldest(&own).await? {
            has_evicted = true;
            if free().await?.zip(before).is_none_or(|(now, before)| now.saturating_sub(before) >= bytes) {
                break;
            }
        }
        Ok(has_evicted)
    }

    async fn fetcher_failed(&mut self, input: usize, cause: Cause, message: String) -> Result<(), AllocationError> {
        // Removing a large input is slow, so the node's turn to start is given up first.
        if matches!(cause, Cause::NoSpace { .. }) {
            self.work
                .enter(Some(Phase::Inputs), &semaphores::of_pull(&self.allocation.node, self.vault.project))
                .await?;
        }
        self.remove_fetcher().await?;
        let (code, is_permanent) = match cause {
            Cause::NoSpace { lacking } if self.ask(self.make_room(lacking)).await?? => return Ok(()),
            Cause::NoSpace { .. } | Cause::TooLarge => ("input_too_large", true),
            Cause::NotFound => ("input_not_found", true),
            Cause::Denied => ("input_denied", true),
            Cause::Invalid => ("input_invalid", true),
            Cause::Corrupt => ("input_corrupt", true),
            Cause::Unavailable => ("input_unavailable", false),
        };
        let path = self.inputs_to_fetch().nth(input).map(|input| input.path.to_string()).unwrap_or_default();
        // What there is of an input that cannot fit would only take the space of others.
        if let Some(cached) = self.allocation.progress.inputs.get(&path).filter(|_| code == "input_too_large") {
            self.change(self.runtime.inputs()?.remove(cached)).await??;
        }
        Err(failed(code, format!("input at {path}: {message}"), is_permanent))
    }
}
