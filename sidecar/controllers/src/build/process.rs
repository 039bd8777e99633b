//! Takes one step's process from its start to its end, over as many leases as that needs.

use super::guest::Guest;
use super::{BuildWork, POLL, failure, output};
use crate::Work;
use crate::allocation::semaphores;
use davit_engine::WorkError;
use davit_guest_protocol::{Ending, ProcessConfig};
use davit_shared::model::api::Failure;
use davit_shared::model::id::Id;
use davit_shared::model::spec::{FilesHash, Recipe};
use davit_shared::model::vocabulary::{Kind, Phase, State};
use davit_shared::store::BuildChange;

/// How much of a failed step's output its error has.
const LAST_BYTES: u64 = 2048;

impl BuildWork {
    async fn put_files(&self, work: &mut Work, sandbox: &Id, hash: &FilesHash) -> Result<(), WorkError> {
        work.interruptible(work.services.check_store(false)).await??;
        let open = async {
            let store = work.services.transfers.snapshot_store()?;
            store.uploads(&work.installation, &self.record.project, &self.spec.template).open(hash).await
        };
        match work.while_wanted(open).await? {
            Ok(Some(upload)) => self.guest(work, sandbox).await?.put_archive(upload).await,
            Ok(None) => Err(failure("file_not_found", "the files to copy were never uploaded")),
            Err(error) => Err(error.into_work_error(work, Phase::Files).await),
        }
    }

    async fn guest<'a>(&self, work: &'a Work, sandbox: &Id) -> Result<Guest<'a>, WorkError> {
        Guest::of(work, &self.record.sibling(&Kind::Sandbox, sandbox)).await
    }

    /// Starts the step's process if it is new, and logs what it has printed. A process that the guest has forgotten fails
    /// the build, since its step may be half done.
    pub(super) async fn run_process(
        &mut self,
        work: &mut Work,
        recipe: &Recipe,
        sandbox: &Id,
        process: ProcessConfig,
    ) -> Result<(), WorkError> {
        let mut progress = self.progress();
        let (step, id) = (self.step(recipe, progress.step), format!("step-{}", progress.step));
        let files = step.files().filter(|_| progress.offset.is_none());
        work.enter(None, &semaphores::of_build(&self.record.project, files.is_some())).await?;
        if let Some(hash) = files {
            self.put_files(work, sandbox, hash).await?;
        }
        let (guest, asked) = (self.guest(work, sandbox).await?, progress.offset.unwrap_or(0));
        if progress.offset.is_none() {
            guest.start(&id, process).await?;
        }
        let printed = guest.read(&id, asked).await?;
        let (output, offset) = if step.prints_values() { (Vec::new(), 0) } else { output::lines(&printed, asked) };
        let error = match printed.ending.as_ref().filter(|ending| ending.exit_code != Some(0)) {
            Some(ending) => {
                let last = guest.read(&id, offset.saturating_sub(LAST_BYTES)).await?.bytes;
                Some(step_failed(ending, if step.may_show_output() { &last } else { &[] }))
            }
            None => None,
        };
        progress.offset = Some(offset);
        if progress != self.progress() && (printed.ending.is_none() || error.is_some() || !output.is_empty()) {
            let change = BuildChange { progress: progress.clone(), output, ..BuildChange::default() };
            self.store(work, State::Running, change).await?;
        }
        match (error, printed.ending) {
            (Some(error), _) => Err(WorkError::failed(error, true)),
            (None, None) => Err(WorkError::waiting(format!("step {} to end", progress.step), POLL)),
            (None, Some(_)) => {
                let after = step.context_after(progress.context, &String::from_utf8_lossy(&printed.bytes));
                progress.context = after.map_err(|why| failure("step_failed", why))?;
                self.go_on(work, recipe, progress).await
            }
        }
    }
}

fn step_failed(ending: &Ending, last: &[u8]) -> Failure {
    let cause = match ending {
        Ending { timed_out: true, .. } => "took more than 10 minutes".into(),
        Ending { oom_killed: true, .. } => "ran out of memory; give the build more".into(),
        Ending { exit_code, .. } => format!("exited with code {}", exit_code.unwrap_or(Ending::KILLED)),
    };
    let logs = String::from_utf8_lossy(&last[last.len().saturating_sub(LAST_BYTES as usize)..]).trim().to_owned();
    let failure = Failure::bare("step_failed", cause);
    Failure { exit_code: ending.exit_code, logs: Some(logs).filter(|logs| !logs.is_empty()), ..failure }
}
