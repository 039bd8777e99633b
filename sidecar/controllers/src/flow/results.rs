//! Collects a step's output, and has the matcher ([`davit_matcher`]) pick the step's results out of it.

use crate::secrets::Mask;
use davit_matcher::{Report, Request};
use davit_shared::model::api::FlowStatus;
use davit_shared::model::record::Project;
use davit_shared::model::spec::{StepSpec, Stream};
use davit_shared::store::{Frame, Tag};
use rustix::process::Signal;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Mutex;
use std::time::Duration;
use tempfile::SpooledTempFile;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// The size limit for all of a flow's results, since they are stored with the flow and sent with its last event.
const FLOW_BYTES: usize = 128 * 1024;
/// The CPU time for all of a flow's regexes, over all its steps and their retries.
const FLOW_TIME: Duration = Duration::from_secs(10);
/// How much of each line is searched. The rest of a longer line is not.
const LINE_BYTES: usize = 64 * 1024;
/// Output past this size waits for the matcher in a temporary file, so that a loud step costs the sidecar no memory.
const IN_MEMORY_BYTES: usize = 1 << 20;
const PIECE_BYTES: usize = 64 * 1024;
const MATCHERS: usize = 8;
const MATCHERS_A_PROJECT: usize = 2;

/// The project of each permit that is held.
static PERMITS: Mutex<Vec<Project>> = Mutex::new(Vec::new());

/// Permission to run a matcher. A flow holds one of the sidecar's places while its matcher runs, so one project's
/// slow regexes would otherwise take them all.
pub struct Permit(Project);

impl Permit {
    pub fn try_acquire(project: &Project) -> Option<Self> {
        let mut held = PERMITS.lock().expect("no holder panics");
        let own = held.iter().filter(|holder| *holder == project).count();
        (held.len() < MATCHERS && own < MATCHERS_A_PROJECT).then(|| {
            held.push(project.clone());
            Self(project.clone())
        })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut held = PERMITS.lock().expect("no holder panics");
        if let Some(index) = held.iter().position(|holder| *holder == self.0) {
            held.swap_remove(index);
        }
    }
}

/// Asks for a step's results, within what the flow has left.
pub fn request(step: &StepSpec, status: &FlowStatus) -> Request {
    let others = status.steps.iter().filter(|other| other.id != step.id());
    let taken: usize = others.flat_map(|it| it.run.results.values().flatten()).map(|it| davit_matcher::size(it)).sum();
    Request {
        captures: step.results.0.clone(),
        bytes_left: FLOW_BYTES.saturating_sub(taken),
        time_left: FLOW_TIME.saturating_sub(Duration::from_micros(status.regex_micros)),
    }
}

pub fn record(report: Report, status: &mut FlowStatus, index: usize) {
    status.regex_micros += report.cpu_time.as_micros() as u64;
    let run = &mut status.steps[index].run;
    (run.results, run.result_errors) = (report.results, report.errors);
}

pub struct Collector {
    mask: Mask,
    /// The unfinished line of stdout, and that of stderr.
    unfinished: [Vec<u8>; 2],
    /// Whole lines, as the matcher reads them. The node's log rotation bounds their size.
    /// A failed write is kept here for [`Self::search`] to report.
    lines: io::Result<BufWriter<SpooledTempFile>>,
    /// Whether the node may have lost some of the output.
    pub has_gap: bool,
}

impl Collector {
    pub fn new(mask: Mask) -> Self {
        let lines = Ok(BufWriter::new(SpooledTempFile::new(IN_MEMORY_BYTES)));
        Self { mask, unfinished: Default::default(), lines, has_gap: false }
    }

    pub fn push(&mut self, Frame { tag, data }: &Frame) {
        let stream = if *tag == Tag::Stderr { Stream::Stderr } else { Stream::Stdout };
        self.has_gap |= *tag == Tag::Gap;
        for piece in data.split_inclusive(|byte| *byte == b'\n') {
            let line = &mut self.unfinished[stream as usize];
            line.extend(&piece[..piece.len().min(LINE_BYTES - line.len())]);
            if piece.ends_with(b"\n") {
                self.end_line(stream);
            }
        }
    }

    fn end_line(&mut self, stream: Stream) {
        let line = self.mask.apply(&std::mem::take(&mut self.unfinished[stream as usize]));
        let (tag, text) = (davit_matcher::stream_byte(stream), String::from_utf8_lossy(&line));
        if let Ok(lines) = &mut self.lines
            && let Err(error) = writeln!(lines, "{tag}{}", text.trim_end_matches(['\n', '\r']))
        {
            self.lines = Err(error);
        }
    }

    /// Dropping the future kills the matcher. After an error it is worth trying again.
    pub async fn search(mut self, request: &Request, _: &Permit) -> io::Result<Report> {
        for stream in [Stream::Stdout, Stream::Stderr] {
            if !self.unfinished[stream as usize].is_empty() {
                self.end_line(stream);
            }
        }
        let mut lines = self.lines?.into_inner()?;
        lines.rewind()?;
        let mut command = Command::new(own_program()?);
        command.arg(davit_matcher::COMMAND).envs([davit_matcher::VARIABLE]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.kill_on_drop(true).spawn()?;
        let (mut input, first_line) =
            (child.stdin.take().expect("it is piped"), serde_json::to_string(request)? + "\n");
        // A write fails only if the matcher has died, which its exit status shows.
        let _ = input.write_all(first_line.as_bytes()).await;
        let mut piece = vec![0; PIECE_BYTES];
        loop {
            let length = lines.read(&mut piece)?;
            if length == 0 || input.write_all(&piece[..length]).await.is_err() {
                break;
            }
        }
        drop((input, lines));

        let ended = child.wait_with_output().await?;
        match ended.status.signal().and_then(Signal::from_named_raw) {
            // A terminal or a service manager sends these to the sidecar and its children alike.
            Some(Signal::INT | Signal::TERM | Signal::HUP) => Err(io::ErrorKind::Interrupted.into()),
            _ if ended.status.success() => Ok(serde_json::from_slice(&ended.stdout)?),
            _ => {
                let why = format!("was cut short: matching ran out of memory or crashed ({})", ended.status);
                Ok(Report { cpu_time: request.time_left, ..Report::of_failure(&request.captures, &why) })
            }
        }
    }
}

/// The sidecar's own executable. On Linux this is the running release even after an upgrade has replaced its file.
fn own_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}
