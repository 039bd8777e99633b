//! Reading a container's logs, and noticing when some are missing.
//!
//! A crash can leave NULs in a log file, and the engine reads no further in that file. Up to version 26 it then sends
//! an error. Later versions say nothing, so a read is checked for having reached the newest record.
//!
//! Nor does the engine say when it has dropped its oldest log file, so a read counts the space that its records take.

use crate::DockerNode;
use crate::fault::of_docker;
use bollard::Docker;
use bollard::container::LogOutput;
use bollard::models::HostConfigLogConfig;
use bollard::query_parameters::LogsOptions;
use davit_runtime::{Fault, Printed};
use davit_shared::store::{Frame, LogQuery, Tag};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryFutureExt, TryStreamExt};
use hyper::body::Bytes;
use std::collections::HashMap;

/// The engine starts a new log file at this size, and keeps this many.
const FILE_MEGABYTES: usize = 10;
const FILES: usize = 3;
/// The newest file may be nearly empty, so a log that has lost its start holds at least this much.
const ROTATED_BYTES: usize = (FILES - 1) * FILE_MEGABYTES * 1_000_000;
/// The most bytes that the engine adds to each line that it stores.
const LINE_OVERHEAD: usize = 72;

/// The log driver that keeps any bytes. The usual one turns those that are not UTF-8 into U+FFFD, but it is text, so a
/// crash that damages it costs fewer lines.
const EXACT_DRIVER: &str = "local";

pub fn config(exact_output: bool) -> HostConfigLogConfig {
    let limits =
        [("max-size", format!("{FILE_MEGABYTES}m")), ("max-file", FILES.to_string()), ("compress", "false".into())];
    let config = HashMap::from(limits.map(|(name, value)| (name.into(), value)));
    HostConfigLogConfig {
        typ: Some(if exact_output { EXACT_DRIVER } else { "json-file" }.into()),
        config: Some(config),
    }
}

/// The most that JSON adds to a line, since it writes some bytes as six.
fn escapes_size(line: &[u8]) -> usize {
    5 * line.iter().filter(|byte| !(0x20..0x7f).contains(*byte) || b"\"\\<>&".contains(byte)).count()
}

/// The engine writes times in UTC and at a fixed width, so they sort as bytes.
type Time = Bytes;

enum Record {
    Line(Time, Frame),
    EngineError,
}

impl From<LogOutput> for Record {
    fn from(output: LogOutput) -> Self {
        let (tag, message) = match output {
            LogOutput::StdOut { message } => (Tag::Stdout, message),
            LogOutput::StdErr { message } => (Tag::Stderr, message),
            // No container has a terminal, and bollard takes the engine's errors for a terminal's output.
            LogOutput::Console { .. } | LogOutput::StdIn { .. } => return Self::EngineError,
        };
        match message.iter().position(|byte| *byte == b' ') {
            Some(space) => Self::Line(message.slice(..space), Frame { tag, data: message[space + 1..].into() }),
            None => Self::EngineError,
        }
    }
}

/// Reads both stdout and stderr, since the newest record may be in either. The engine counts a `tail` over both in any
/// case.
fn records(
    docker: &Docker,
    container: &str,
    tail: Option<u32>,
    follow: bool,
) -> BoxStream<'static, Result<Record, Fault>> {
    let tail = tail.map_or_else(|| "all".into(), |lines| lines.to_string());
    let options = LogsOptions { stdout: true, stderr: true, timestamps: true, follow, tail, ..Default::default() };
    docker.logs(container, Some(options)).map_ok(Record::from).map_err(of_docker).boxed()
}

/// The time of the newest record. `None` if the log is empty, or its last record is damaged.
async fn newest(docker: &Docker, container: &str) -> Result<Option<Time>, Fault> {
    Ok(match records(docker, container, Some(1), false).try_next().await? {
        Some(Record::Line(time, _)) => Some(time),
        Some(Record::EngineError) | None => None,
    })
}

struct Reading {
    docker: Docker,
    container: String,
    query: LogQuery,
    records: BoxStream<'static, Result<Record, Fault>>,
    /// The newest record when the read began.
    newest: Option<Time>,
    first_seen: Option<Time>,
    has_seen_newest: bool,
    stored_bytes: usize,
    escapes_bytes: usize,
}

impl Reading {
    /// The next frame, and what is left to read after it.
    async fn next(mut self) -> Result<Option<(Frame, Option<Self>)>, Fault> {
        let gap = || (Frame { tag: Tag::Gap, data: Vec::new() }, None);
        while let Some(record) = self.records.try_next().await? {
            let Record::Line(time, frame) = record else { return Ok(Some(gap())) };
            self.has_seen_newest |= self.newest.as_ref() == Some(&time);
            self.first_seen.get_or_insert(time);
            self.stored_bytes += frame.data.len() + LINE_OVERHEAD;
            self.escapes_bytes += escapes_size(&frame.data);
            if if frame.tag == Tag::Stderr { self.query.stderr } else { self.query.stdout } {
                return Ok(Some((frame, Some(self))));
            }
        }
        Ok((self.may_have_rotated().await || self.has_fallen_short().await).then(gap))
    }

    async fn may_have_rotated(&mut self) -> bool {
        if self.stored_bytes + self.escapes_bytes < ROTATED_BYTES {
            return false;
        }
        let found = self.docker.inspect_container(&self.container, None).await.ok();
        let driver = found.and_then(|found| found.host_config?.log_config?.typ);
        self.stored_bytes >= ROTATED_BYTES || driver.as_deref() != Some(EXACT_DRIVER)
    }

    async fn has_fallen_short(&mut self) -> bool {
        match (&self.newest, &self.first_seen) {
            _ if self.has_seen_newest || self.query.tail == Some(0) => false,
            // New output may have pushed the newest record out of the tail before it was read.
            (Some(newest), Some(first)) => first < newest,
            (Some(_), None) => true,
            (None, Some(_)) => matches!(newest(&self.docker, &self.container).await, Ok(None)),
            (None, None) => false,
        }
    }
}

impl DockerNode {
    pub(super) fn read_logs(&self, container: &str, query: &LogQuery) -> Printed {
        let (docker, container, query) = (self.docker.clone(), container.to_owned(), *query);
        let begin = async move {
            let newest = newest(&docker, &container).await?;
            let records = records(&docker, &container, query.tail, query.follow);
            let reading = Reading {
                docker,
                container,
                query,
                records,
                newest,
                first_seen: None,
                has_seen_newest: false,
                stored_bytes: 0,
                escapes_bytes: 0,
            };
            Ok(stream::try_unfold(Some(reading), async |reading| match reading {
                Some(reading) => reading.next().await,
                None => Ok(None),
            }))
        };
        begin.try_flatten_stream().boxed()
    }
}
