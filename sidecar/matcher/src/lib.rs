//! The program that matches a step's regexes against its output: `davit match-results`, which only a sidecar starts.
//!
//! One match of a tenant's regex can run for hours, and the regex engine cannot be interrupted. So matching has a
//! process of its own, which ends when its CPU time is used up and which the sidecar can kill.
//!
//! Standard input is a [`Request`] on one line, and then the output's lines, each after the byte that
//! [`stream_byte`] gives. Standard output is a [`Report`].

use davit_shared::model::spec::{Capture, Stream};
use fancy_regex::{Regex, RegexBuilder};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io::{self, BufRead};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

pub const COMMAND: &str = "match-results";
/// The variable to start the matcher with. Without it the allocator maps 1 GiB as writable before the limit is set.
pub const VARIABLE: (&str, &str) = ("MIMALLOC_ARENA_RESERVE", "0");
pub const OUT_OF_TIME: &str = "was cut short: the flow's regexes have used their 10 s of CPU time";
const RESULT_BYTES: usize = 16 * 1024;
const BACKTRACK_LIMIT: usize = 1_000_000;
const COMPILED_BYTES: usize = 1 << 20;
const MEMORY_BYTES: u64 = 512 << 20;
const CLOCK_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub captures: BTreeMap<String, Capture>,
    /// How many more bytes the flow's results may take.
    pub bytes_left: usize,
    pub time_left: Duration,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub results: BTreeMap<String, Vec<String>>,
    pub errors: BTreeMap<String, String>,
    pub cpu_time: Duration,
}

impl Report {
    /// A report in which every result is empty, for one reason.
    pub fn of_failure(captures: &BTreeMap<String, Capture>, why: &str) -> Self {
        Self {
            results: captures.keys().map(|name| (name.clone(), Vec::new())).collect(),
            errors: captures.keys().map(|name| (name.clone(), why.to_owned())).collect(),
            cpu_time: Duration::ZERO,
        }
    }
}

/// What the matching thread tells the main thread, with the result's name.
enum Progress {
    Matched(String, String),
    Finished(String, Result<(), String>),
}

pub fn stream_byte(stream: Stream) -> char {
    match stream {
        Stream::Stdout => '1',
        Stream::Stderr => '2',
    }
}

pub fn compile(pattern: &str) -> Result<Regex, String> {
    let built = RegexBuilder::new(pattern).backtrack_limit(BACKTRACK_LIMIT).delegate_size_limit(COMPILED_BYTES).build();
    built.map_err(|error| format!("is not a regex that can be used: {error}"))
}

/// The size of a match as it is stored, with its quotes and escapes.
pub fn size(found: &str) -> usize {
    serde_json::Value::from(found).to_string().len() + 1
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

/// The matching thread may still be running when this returns. It ends with the process.
pub fn main() -> io::Result<()> {
    for (resource, limit) in [(Resource::Data, MEMORY_BYTES), (Resource::Core, 0)] {
        // Setting a limit fails where it is lower already, or where the system does not have it.
        let _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
    }
    let mut first_line = String::new();
    io::stdin().lock().read_line(&mut first_line)?;
    let Request { captures, mut bytes_left, time_left } = serde_json::from_str(&first_line)?;
    let output = io::read_to_string(io::stdin())?;

    let (mut report, began) = (Report::of_failure(&captures, OUT_OF_TIME), cpu_time());
    let (sender, progress) = mpsc::channel();
    let matching = std::thread::spawn(move || {
        for (name, capture) in captures {
            let outcome = search(&name, &capture, &output, &mut bytes_left, &sender);
            let _ = sender.send(Progress::Finished(name, outcome));
        }
    });
    while report.cpu_time < time_left {
        match progress.recv_timeout(CLOCK_INTERVAL) {
            Ok(Progress::Matched(name, text)) => report.results.entry(name).or_default().push(text),
            Ok(Progress::Finished(name, Ok(()))) => drop(report.errors.remove(&name)),
            Ok(Progress::Finished(name, Err(why))) => drop(report.errors.insert(name, why)),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                matching.join().map_err(|_| io::Error::other("the regex engine panicked"))?;
                break;
            }
        }
        report.cpu_time = cpu_time() - began;
    }
    Ok(serde_json::to_writer(io::stdout().lock(), &report)?)
}

fn search(
    name: &str,
    capture: &Capture,
    output: &str,
    bytes_left: &mut usize,
    progress: &Sender<Progress>,
) -> Result<(), String> {
    let (regex, mut own_bytes) = (compile(capture.regex.as_str())?, 0);
    let is_read = |line: &&str| capture.stream.is_none_or(|only| line.starts_with(stream_byte(only)));
    for line in output.split_terminator('\n').filter(is_read) {
        let groups = regex.captures(&line[1..]).map_err(|error| format!("was cut short: {error}"))?;
        for group in groups.iter().flat_map(|groups| groups.iter().flatten()) {
            let size = size(group.as_str());
            own_bytes += size;
            if own_bytes > RESULT_BYTES || size > *bytes_left {
                return Err("was cut short: the limit is 16 KiB a result, and 128 KiB a flow".into());
            }
            *bytes_left -= size;
            let _ = progress.send(Progress::Matched(name.into(), group.as_str().into()));
        }
    }
    Ok(())
}
