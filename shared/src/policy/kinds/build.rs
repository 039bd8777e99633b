//! Builds. A build is `pending` until it has its recipe. Its log is kept beside it, in pages called `log:N`.

use super::{Rules, project};
use crate::model::api::Failure;
use crate::model::record::{BuildProgress, LogLine, Record};
use crate::model::refusal::{Refusal, Refused};
use crate::model::vocabulary::{Kind, State};
use crate::policy::request::{self, Caller, Checked, Request, Submission, Verb, WriteOptions};
use crate::policy::transaction::{Handle, Read, Transaction, keys, read, to_json};
use crate::policy::volumes::snapshot;
use crate::policy::{budget, retention};

/// A client that fails before it has sent its steps leaves a build waiting, so the limit has room for many of those.
const MAX_UNFINISHED: i64 = 100;
const PAGE_LINES: usize = 100;
const MAX_LOG_LINES: usize = 10_000;
const MAX_LOG_BYTES: usize = 1 << 20;
const LOG_IS_FULL: &str = "The log is full, so from here on it has only the names of the steps.";

pub struct Build;

/// The progress, log lines and requests that the sidecar working on a build stores in one write.
#[derive(Clone, Debug, Default)]
pub struct BuildChange {
    pub progress: BuildProgress,
    pub draft: Option<String>,
    /// The name of a step that has begun. The log takes it even if it is full.
    pub title: Option<String>,
    pub output: Vec<String>,
    /// Requests that are made with the write.
    pub requests: Vec<(Request, WriteOptions)>,
}

/// Whether the build still waits for its recipe, and so takes uploads.
pub fn is_waiting(build: &Record) -> bool {
    build.generation == 1 && build.state == State::Pending && !build.parked
}

impl Rules for Build {
    fn validate(&self, tx: &Transaction, request: &Submission, checked: &mut Checked) -> Result<(), Refusal> {
        if let Some(build) = checked.record {
            let why = "the build has already begun or ended; ask for another";
            return if is_waiting(&tx[build]) { Ok(()) } else { Err(Refused::JobEnded.because(why)) };
        }
        let unfinished = [State::Pending, State::Running]
            .map(|state| read!["ZCARD", keys::state_index(&request.project, &Kind::Build, &state)]);
        let why = format!("a project may have {MAX_UNFINISHED} builds that have not ended; see `davit get builds`");
        if tx.holds(Read::at_most(MAX_UNFINISHED - 1, unfinished)) {
            Ok(())
        } else {
            Err(Refused::LimitReached.because(why))
        }
    }

    /// A snapshot that the build has made into templates stays for as long as something has it as its image.
    fn observed(&self, tx: &mut Transaction, build: Handle, _: &State, _: Option<&Failure>) {
        if tx[build].state == State::Running {
            return;
        }
        let BuildProgress { sandbox, snapshot, .. } = tx[build].build().progress.clone();
        if let Some(snapshot) = snapshot.and_then(|id| snapshot::get(tx, build, &id)) {
            snapshot::discard(tx, snapshot);
        }
        if let Some(sandbox) = sandbox.and_then(|id| tx.sibling(build, &Kind::Sandbox, &id)) {
            request::order(tx, sandbox, Verb::Delete);
        }
    }

    fn is_committed(&self, build: &Record) -> bool {
        build.state == State::Succeeded
    }

    fn settled(&self, tx: &mut Transaction, build: Handle, is_done: bool) {
        if is_done {
            retention::retire_with_job(tx, build);
        }
    }
}

fn page_name(line: usize) -> String {
    format!("log:{}", line / PAGE_LINES)
}

/// The page that has this line, or is to have it.
fn page(tx: &Transaction, build: Handle, line: usize) -> Vec<LogLine> {
    tx.text(build, &page_name(line)).and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default()
}

/// The log's lines from `offset` to the end of that line's page.
pub fn log_from(tx: &Transaction, build: Handle, offset: usize) -> Vec<LogLine> {
    page(tx, build, offset).into_iter().skip(offset % PAGE_LINES).collect()
}

/// Lines are only ever added, since clients read on from how many they have.
fn log(tx: &mut Transaction, build: Handle, BuildChange { title, output, progress, .. }: &BuildChange) {
    let (first, at) = (tx[build].build().log_lines, tx.now);
    let (mut new, details) = (Vec::from_iter(title.as_deref()), tx[build].build_mut());
    for text in output {
        if details.is_log_full {
            break;
        }
        details.log_bytes += text.len();
        details.is_log_full = details.log_bytes > MAX_LOG_BYTES || first + new.len() >= MAX_LOG_LINES;
        new.push(if details.is_log_full { LOG_IS_FULL } else { text });
    }
    if new.is_empty() {
        return;
    }
    details.log_lines += new.len();
    let mut lines = page(tx, build, first);
    lines.extend(new.into_iter().map(|text| LogLine { at, step: progress.step, text: text.into() }));
    for (index, page) in lines.chunks(PAGE_LINES).enumerate() {
        tx.set_text(build, &page_name(first + index * PAGE_LINES), Some(to_json(page)));
    }
}

/// Stores a build's progress with the requests that it calls for, or nothing if one of those is refused.
pub fn advance(tx: &mut Transaction, build: Handle, change: &BuildChange) -> Result<(), Refusal> {
    let project = tx[build].project.clone();
    if !change.requests.is_empty() && !project::exists(tx, &project) {
        return Err(Refused::ProjectMissing.because("the project has been deleted"));
    }
    request::submit_all(tx, &Caller { operator: false, ..Caller::system(project) }, &change.requests)?;
    tx[build].build_mut().progress = change.progress.clone();
    if change.draft.is_some() {
        tx.body_mut(build).base = change.draft.clone();
    }
    log(tx, build, change);
    budget::measure(tx, build);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::spec::BuildSpec;
    use crate::policy::testing::{code, installation};
    use serde_json::json;

    #[test]
    fn a_build_takes_one_recipe_and_its_sandbox_goes_when_it_ends() {
        let mut tx = installation();
        let from = |base: &str| json!({"template": "a", "recipe": {"base": {"template": base}, "steps": []}});
        let build = tx.put::<BuildSpec>("b", json!({"template": "a"})).unwrap();
        assert!(is_waiting(&tx[build]));
        assert!([(); 2].iter().all(|()| tx.put::<BuildSpec>("b", from("base")).is_ok()));
        assert_eq!(code(tx.put::<BuildSpec>("b", from("other"))), Some(Refused::JobEnded));

        let sandbox = tx.ready_sandbox("steps", json!({}));
        tx[build].build_mut().progress.sandbox = Some(tx[sandbox].id.clone());
        tx.settle(build, State::Failed);
        assert!(tx[sandbox].is_deleted() && tx[build].retired_at.is_some());
    }

    #[test]
    fn a_full_log_says_so_once_and_still_takes_the_names_of_steps() {
        let mut tx = installation();
        let build = tx.put::<BuildSpec>("b", json!({"template": "a"})).unwrap();
        for (title, count) in [("first", 150), ("second", MAX_LOG_LINES), ("third", 5)] {
            let output = (0..count).map(|number| number.to_string()).collect();
            advance(&mut tx, build, &BuildChange { title: Some(title.into()), output, ..Default::default() }).unwrap();
        }
        let mut read = Vec::new();
        while let lines @ [_, ..] = &log_from(&tx, build, read.len())[..] {
            read.extend(lines.iter().map(|line| line.text.clone()));
        }
        assert_eq!(read[149..153], ["148", "149", "second", "0"]);
        assert_eq!(read[MAX_LOG_LINES..], [LOG_IS_FULL, "third"]);
        assert_eq!(log_from(&tx, build, 151)[0].text, "second");
    }
}
