//! Fetches a container's inputs into its node's cache. It runs in a container of its own, under the same firewall.
//!
//! - `sources` asks each source what files it has, and `listing` checks and merges those.
//! - `cache` fills one version's folder, and `download` fetches one file into it.
//! - `copy` gives a writable input its own copy, and `space` keeps the node's disk from filling.

mod cache;
mod checksum;
mod copy;
mod download;
mod error;
mod http;
mod listing;
mod sources;
mod space;

use cache::Folder;
use davit_fetcher_protocol::{Cached, Report, TASK_FILE, Task, TaskInput};
use error::Error;
use listing::Listing;
use std::path::Path;
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

const REPORT_EVERY: Duration = Duration::from_secs(1);
/// A message may quote a source's answer, and has to fit on one line of the container's log.
const MAX_MESSAGE_CHARS: usize = 600;

fn print(report: &Report) {
    println!("{}", serde_json::to_string(report).expect("a report is plain data"));
}

fn failed(input: usize) -> impl Fn(Error) -> Report {
    move |Error { cause, message }| Report::Failed {
        input,
        cause,
        message: message.chars().take(MAX_MESSAGE_CHARS).collect(),
    }
}

fn folder_for(task: &Task, input: &TaskInput, listing: &Listing) -> Folder {
    let folder = |version: &str| Folder::of(Cached { key: input.key.clone(), version: version.into() });
    let own = folder(&task.own_version);
    listing.version().filter(|_| !own.exists()).map_or(own, |version| folder(&version))
}

fn fill(task: &Task, index: usize, listing: &Listing, folder: &Folder) -> Result<(), Error> {
    std::thread::scope(|scope| {
        let (_is_running, end) = mpsc::channel::<()>();
        scope.spawn(move || {
            while end.recv_timeout(REPORT_EVERY) == Err(RecvTimeoutError::Timeout) {
                print(&Report::Progress { input: index, bytes: folder.bytes_of(listing), total: listing.size() });
            }
        });
        folder.fill(listing, task.keep_free)?;
        let copy = |target: &String| copy::replace(folder, listing, Path::new(target), task.keep_free);
        task.inputs[index].copy_to.iter().try_for_each(copy)
    })
}

/// Both the answer and the error are the last report.
fn run(task: &Task) -> Result<Report, Report> {
    let client = http::client().map_err(failed(0))?;
    let (mut found, mut room) = (Vec::new(), listing::MAX_FILES);
    for (index, input) in task.inputs.iter().enumerate() {
        let listing = Listing::of(&client, &input.sources, room).map_err(failed(index))?;
        room -= listing.files.len();
        found.push((folder_for(task, input, &listing), listing));
    }
    let versions = found.iter().map(|(folder, _)| folder.cached.version.clone()).collect();
    if !found.iter().all(|(folder, _)| folder.exists()) {
        return Ok(Report::Needs { versions });
    }
    for (index, (folder, listing)) in found.iter().enumerate() {
        fill(task, index, listing, folder).map_err(failed(index))?;
    }
    Ok(Report::Done { versions })
}

fn main() -> ExitCode {
    // A parser's message could quote a secret.
    let Some(task) = std::fs::read(TASK_FILE).ok().and_then(|json| serde_json::from_slice(&json).ok()) else {
        eprintln!("{TASK_FILE} is missing, or is not a task");
        return ExitCode::FAILURE;
    };
    let (Ok(report) | Err(report)) = run(&task);
    print(&report);
    ExitCode::SUCCESS
}
