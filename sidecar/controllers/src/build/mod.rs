//! A build. Its steps run in an ordinary sandbox, whose snapshot then becomes a template for each of its tags.
//!
//! - `plan` says what each step is. `run.sh` and `steps.sh` are what it runs in the sandbox.
//! - `process` runs one through the sandbox's `guest`, and `output` makes lines of what it prints.

mod guest;
mod output;
mod plan;
mod process;

use crate::volume::CopyError;
use crate::{Handler, Services, Work};
use davit_engine::WorkError;
use davit_shared::model::api::Failure;
use davit_shared::model::id::Id;
use davit_shared::model::record::{BuildProgress, Project, Record, ResourceView};
use davit_shared::model::spec::{
    Admission, Alias, Base, BuildSpec, Draft, Invalid, Purpose, Recipe, SnapshotFields, SnapshotSpec, Spec, Tag,
};
use davit_shared::model::vocabulary::{Kind, State};
use davit_shared::store::{self, BuildChange, Caller, Changes, Outcome, Refusal, Refused, Request, Verb, WriteOptions};
use plan::Step;
use std::time::Duration;

/// An SDK gives each upload an hour.
const LONGEST_WAIT_FOR_RECIPE: Duration = Duration::from_secs(2 * 3600);
const POLL: Duration = Duration::from_millis(400);
const STORE_RECHECK: Duration = Duration::from_secs(60);

pub struct BuildWork {
    record: Record,
    spec: BuildSpec,
    draft: Draft,
    caller: Caller,
}

fn failure(code: &str, message: impl Into<String>) -> WorkError {
    WorkError::failed(Failure::bare(code, message), true)
}

fn invalid(invalid: Invalid) -> WorkError {
    failure("invalid_spec", invalid.to_string())
}

/// A request that the build makes for its user may be refused, as by a quota. That fails the build.
fn refused(error: WorkError) -> WorkError {
    let WorkError::Store(store::Error::Refused(Refusal { code, message, path, .. })) = &error else { return error };
    match code {
        Refused::GenerationMismatch => WorkError::Requeue(Outcome::HandBack),
        Refused::RedisFull | Refused::Upgrading | Refused::Restoring | Refused::NewerFormat => error,
        _ => failure(&code.to_string(), path.iter().map(|path| format!("{path}: ")).collect::<String>() + message),
    }
}

/// Has a failure say which step it is of.
fn naming(step: Step, number: usize, mut error: WorkError) -> WorkError {
    if let WorkError::Failed { failure, .. } = &mut error {
        failure.message = format!("{}: {}", step.subject(number), failure.message);
    }
    error
}

/// Deletes a template's uploads, unless one of its builds has yet to end. They are listed first, so that those of a build
/// that begins meanwhile are left.
pub async fn erase_unneeded_uploads(
    services: &Services,
    installation: &Id,
    project: &Project,
    template: &Alias,
) -> Result<Result<(), CopyError>, store::Error> {
    let Ok(snapshot_store) = services.transfers.snapshot_store() else { return Ok(Ok(())) };
    let uploads = snapshot_store.uploads(installation, project, template);
    let listed = match uploads.list().await {
        Ok(listed) => listed,
        Err(error) => return Ok(Err(error)),
    };
    for state in [State::Pending, State::Running] {
        if !services.store.builds_of(&Caller::system(project.clone()), template, Some(state)).await?.is_empty() {
            return Ok(Ok(()));
        }
    }
    Ok(uploads.erase(listed).await)
}

impl Handler for BuildWork {
    async fn run(&mut self, work: &mut Work) -> Result<Outcome, WorkError> {
        let recipe = self.spec.recipe.clone();
        while !self.record.parked && self.record.state != State::Succeeded {
            let Some(recipe) = &recipe else { return Err(self.wait_for_recipe(work)) };
            self.take_step(work, recipe).await.map_err(refused)?;
        }
        if self.record.state != State::Succeeded {
            work.changes.state = Some(if self.record.error.is_some() { State::Failed } else { State::Cancelled });
            work.enter(None, &[]).await?;
        }
        let (project, template) = (&self.record.project, &self.spec.template);
        let erased = erase_unneeded_uploads(&work.services, &work.installation, project, template);
        let is_erased = work.while_wanted(erased).await??.is_ok();
        Ok(Outcome::Done { look_again: (!is_erased).then_some(STORE_RECHECK) })
    }

    fn park(&mut self, failure: Failure) {
        self.record.parked = true;
        self.record.error = Some(failure);
    }
}

impl BuildWork {
    pub fn new(ResourceView { record, spec, base, .. }: ResourceView) -> Result<Self, WorkError> {
        let spec =
            spec.and_then(|spec| BuildSpec::from_stored(&spec).ok()).ok_or_else(WorkError::needs_newer_sidecar)?;
        let draft = base.and_then(|draft| Draft::parse(&draft).ok()).unwrap_or_default();
        Ok(Self { caller: Caller::system(record.project.clone()), record, spec, draft })
    }

    fn progress(&self) -> BuildProgress {
        self.record.build().progress.clone()
    }

    fn step<'a>(&self, recipe: &'a Recipe, number: usize) -> Step<'a> {
        plan::step(recipe, self.draft.start_script(recipe, &self.record.build().progress.context).is_some(), number)
    }

    fn wait_for_recipe(&self, work: &Work) -> WorkError {
        match (self.record.created_at + LONGEST_WAIT_FOR_RECIPE).since(work.now()) {
            Duration::ZERO => failure("timeout", "its client did not send its steps within 2 hours"),
            left => WorkError::waiting("its client to send its files and its steps", left),
        }
    }

    async fn store(&mut self, work: &mut Work, state: State, change: BuildChange) -> Result<(), WorkError> {
        let advance = async |store: &store::Store, lease: &_, changes: &Changes| {
            store.advance_build(lease, &Changes { state: Some(state.clone()), ..changes.clone() }, &change).await
        };
        work.write(advance).await?;
        self.record.state = state;
        self.record.build_mut().progress = change.progress;
        Ok(())
    }

    /// Stores that a step is done, and logs the next one's title.
    async fn go_on(&mut self, work: &mut Work, recipe: &Recipe, done: BuildProgress) -> Result<(), WorkError> {
        let progress = BuildProgress { step: done.step + 1, offset: None, ..done };
        let title = self.step(recipe, progress.step).title(recipe, progress.step);
        self.store(work, State::Running, BuildChange { progress, title, ..BuildChange::default() }).await
    }

    async fn take_step(&mut self, work: &mut Work, recipe: &Recipe) -> Result<(), WorkError> {
        let progress = self.progress();
        let Some(sandbox) = &progress.sandbox else { return self.begin(work, recipe).await };
        let step = self.step(recipe, progress.step);
        match (step.process(recipe, &self.draft, &progress.context), &progress.snapshot) {
            (Some(process), _) => {
                self.wait_until_ready(work, Kind::Sandbox, sandbox).await?;
                self.run_process(work, recipe, sandbox, process)
                    .await
                    .map_err(|error| naming(step, progress.step, error))
            }
            (None, None) => self.take_snapshot(work, sandbox).await,
            (None, Some(snapshot)) if step == Step::Snapshot => {
                self.wait_until_ready(work, Kind::Snapshot, snapshot).await?;
                self.go_on(work, recipe, progress).await
            }
            (None, Some(snapshot)) => self.publish(work, recipe, snapshot).await,
        }
    }

    /// Makes the draft and the sandbox.
    async fn begin(&mut self, work: &mut Work, recipe: &Recipe) -> Result<(), WorkError> {
        work.interruptible(work.services.check_store(false)).await??;
        let has_store = work.services.transfers.snapshot_store().and_then(|store| store.check_key());
        has_store.map_err(|why| failure("sidecar_not_configured", format!("a build needs the store, and {why}")))?;
        let find = async |name: &str| work.services.store.find_draft(&self.caller, name).await;
        let base = match &recipe.base {
            Base::Image { .. } => Draft::default(),
            Base::Template(name) => {
                let missing = || failure("template_missing", format!("there is no template `{name}` to build on"));
                find(name.as_str()).await?.ok_or_else(missing)?.0
            }
        };
        // The sandbox obeys the rules of the tag `default`, unless the build is only for tags that have their own.
        let (default, mut current) = (Tag::default(), None);
        for tag in self.spec.tags.get(&default).into_iter().chain(&self.spec.tags).chain([&default]) {
            current = find(self.spec.template.with(tag).template().as_str()).await?;
            if current.is_some() {
                break;
            }
        }
        self.draft = Draft::begin(&self.spec, recipe, base, current.unwrap_or_default().0);
        let request = Request::with_spec(Verb::Post, None, &self.draft.sandbox(&self.spec.template).map_err(invalid)?);
        let (sandbox, context) = (Some(request.new_id().clone()), self.draft.context());
        let change = BuildChange {
            progress: BuildProgress { sandbox, context, ..BuildProgress::default() },
            draft: Some(serde_json::json!(self.draft).to_string()),
            title: Step::Prepare.title(recipe, 0),
            requests: vec![(request, WriteOptions::default())],
            ..BuildChange::default()
        };
        self.store(work, State::Running, change).await
    }

    /// Passes if the build's sandbox or its snapshot is ready. A new reason to wait is logged, since SDKs show only the log.
    async fn wait_until_ready(&mut self, work: &mut Work, kind: Kind, id: &Id) -> Result<(), WorkError> {
        let found = work.services.store.find(&self.caller, &kind, id.as_str()).await?;
        let Some(ResourceView { record, .. }) = found.filter(|view| !view.record.is_deleted()) else {
            return Err(failure("deleted", format!("its {kind} was deleted, as it is when a build has taken 6 hours")));
        };
        match (&record.state, record.error) {
            (State::Ready, _) => return Ok(()),
            (_, Some(error)) if record.parked => {
                let message = format!("its {kind} failed: {}", error.message);
                return Err(WorkError::failed(Failure { message, ..error }, true));
            }
            (State::Pending | State::Starting | State::Paused, _) if !record.parked => {}
            (state, _) => return Err(failure("not_running", format!("its {kind} is {state}"))),
        }
        let reason = record.waiting_for.clone().unwrap_or_else(|| format!("its {kind} to be ready"));
        if record.waiting_for.is_some() && record.waiting_for != self.record.waiting_for {
            let output = vec![format!("Waiting for {reason}")];
            self.store(work, State::Running, BuildChange { progress: self.progress(), output, ..Default::default() })
                .await?;
        }
        Err(WorkError::waiting(reason, POLL))
    }

    async fn take_snapshot(&mut self, work: &mut Work, sandbox: &Id) -> Result<(), WorkError> {
        let mut request = Request::with_spec(Verb::Post, None, &SnapshotSpec::default());
        let (kind, target) = (Kind::Sandbox, sandbox.to_string());
        request.admission = Admission::Snapshot(SnapshotFields { kind, target, live: false, purpose: Purpose::Manual });
        let progress = BuildProgress { snapshot: Some(request.new_id().clone()), ..self.progress() };
        let change =
            BuildChange { progress, requests: vec![(request, WriteOptions::default())], ..BuildChange::default() };
        self.store(work, State::Running, change).await
    }

    /// Makes all the tags' templates, and ends the build, in one write.
    async fn publish(&mut self, work: &mut Work, recipe: &Recipe, snapshot: &Id) -> Result<(), WorkError> {
        let progress = self.progress();
        let draft = self.draft.clone().finish(recipe, &progress.context, snapshot);
        let (built, names) = ((&self.record.id, &draft, self.spec.resources), (&self.spec.template, &self.spec.tags));
        let requests = work.services.store.plan_tags(&self.caller, built, names).await?;
        self.store(work, State::Succeeded, BuildChange { progress, requests, ..BuildChange::default() }).await
    }
}
