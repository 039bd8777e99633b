//! Reads the output of a container's newest run. Nomad keeps stdout and stderr in files of their own, with no times, so
//! the order between the two is lost.

use crate::Cluster;
use crate::api::{Rule, unreachable, unreadable};
use crate::container::Container;
use crate::task_group::MAIN;
use data_encoding::BASE64;
use davit_runtime::{Fault, FaultKind, Printed};
use davit_shared::store::{Frame, LogQuery, Tag};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use serde::Deserialize;
use std::collections::VecDeque;
use std::future::ready;
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio::time::sleep;

/// A longer line comes in pieces, as it does from Docker.
const MAX_LINE_BYTES: usize = 16 * 1024;
/// A tail is first looked for in this many bytes at the end of each file.
const TAIL_WINDOW: usize = 256 * 1024;
/// How long output is still followed after the container has ended, since a client looks for more every 250 ms.
const AFTER_END: Duration = Duration::from_secs(1);
const LOOK_FOR_END: Duration = Duration::from_secs(60);

/// Each follower holds three of the 100 connections that Nomad allows one address by default.
static FOLLOWERS: Semaphore = Semaphore::const_new(16);

/// Where a read begins, in bytes.
#[derive(Clone, Copy)]
enum Origin {
    Start(usize),
    End(usize),
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Chunk {
    #[serde(default)]
    data: String,
    /// The file's name ends in its number. Nomad removes the oldest.
    #[serde(default)]
    file: String,
}

/// Turns Nomad's stream of JSON objects into lines.
struct Lines {
    tag: Tag,
    json: Vec<u8>,
    unended: Vec<u8>,
    /// Whether the next chunk is to be the first that the container printed.
    expects_first_file: bool,
}

impl Lines {
    fn take(&mut self, bytes: &[u8]) -> Result<Vec<Frame>, Fault> {
        self.json.extend(bytes);
        let (mut chunks, mut frames) =
            (serde_json::Deserializer::from_slice(&self.json).into_iter::<Chunk>(), Vec::new());
        loop {
            let Chunk { data, file } = match chunks.next() {
                Some(Err(error)) if !error.is_eof() => return Err(unreadable(error)),
                Some(Ok(chunk)) => chunk,
                _ => break,
            };
            if !data.is_empty() && std::mem::take(&mut self.expects_first_file) && !file.ends_with(".0") {
                frames.push(gap());
            }
            for byte in BASE64.decode(data.as_bytes()).map_err(unreadable)? {
                self.unended.push(byte);
                if byte == b'\n' || self.unended.len() == MAX_LINE_BYTES {
                    frames.push(Frame { tag: self.tag, data: std::mem::take(&mut self.unended) });
                }
            }
        }
        let used = chunks.byte_offset();
        self.json.drain(..used);
        Ok(frames)
    }
}

fn gap() -> Frame {
    Frame { tag: Tag::Gap, data: Vec::new() }
}

/// The lines of one file. They are followed for as long as `following` is pending, if it is given.
async fn lines(
    cluster: &Cluster,
    (allocation, tag): (&str, Tag),
    origin: Origin,
    following: Option<futures_util::future::BoxFuture<'static, ()>>,
) -> Result<Printed, Fault> {
    let (from, offset) = match origin {
        Origin::Start(offset) => ("start", offset),
        Origin::End(offset) => ("end", offset),
    };
    let call = cluster.api.get(&format!("client/fs/logs/{allocation}"), Rule::READ_LOGS).without_deadline();
    let call = call.query("task", MAIN).query("type", if tag == Tag::Stderr { "stderr" } else { "stdout" });
    let response =
        match call.query("origin", from).query("offset", offset).query("follow", following.is_some()).send().await {
            Ok(response) if response.status().is_success() => response,
            Err(fault) if fault.kind != FaultKind::Cluster => return Err(fault),
            // The client is lost, or has collected the allocation.
            _ => return Ok(stream::iter([Ok(gap())]).boxed()),
        };
    let until = following.unwrap_or_else(|| Box::pin(std::future::pending()));
    let bytes: BoxStream<'static, _> = response.bytes_stream().map_err(unreachable).take_until(until).boxed();
    let lines =
        Lines { tag, json: Vec::new(), unended: Vec::new(), expects_first_file: matches!(origin, Origin::Start(0)) };
    let batches = stream::try_unfold(Some((bytes, lines)), async |left| {
        let Some((mut bytes, mut lines)) = left else { return Ok(None) };
        Ok::<_, Fault>(Some(match bytes.try_next().await? {
            Some(more) => (lines.take(&more)?, Some((bytes, lines))),
            None => (
                Vec::from_iter((!lines.unended.is_empty()).then_some(Frame { tag: lines.tag, data: lines.unended })),
                None,
            ),
        }))
    });
    Ok(batches.map_ok(|frames| stream::iter(frames).map(Ok)).try_flatten().boxed())
}

#[derive(Default)]
struct Tail {
    lines: VecDeque<Frame>,
    /// How many bytes were read.
    bytes: usize,
    has_gap: bool,
}

async fn tail_from(cluster: &Cluster, file: (&str, Tag), origin: Origin, count: usize) -> Result<Tail, Fault> {
    let (mut all, mut tail) = (lines(cluster, file, origin, None).await?, Tail::default());
    while let Some(frame) = all.try_next().await? {
        tail.bytes += frame.data.len();
        match frame.tag {
            Tag::Gap => tail.has_gap = true,
            _ => tail.lines.push_back(frame),
        }
        tail.lines.drain(..tail.lines.len().saturating_sub(count));
    }
    Ok(tail)
}

/// A tail that is to be followed is read from the start, since only an offset from there stays true.
async fn tail(cluster: &Cluster, file: (&str, Tag), count: usize, is_followed: bool) -> Result<Tail, Fault> {
    if !is_followed {
        // The window's first line may be cut, so one more is asked for.
        let near = tail_from(cluster, file, Origin::End(TAIL_WINDOW), count + 1).await?;
        if near.bytes < TAIL_WINDOW || near.lines.len() > count {
            return Ok(near);
        }
    }
    tail_from(cluster, file, Origin::Start(0), count + 1).await
}

/// How many of its last lines each of two files gives to a tail of `count`: half, and what the other leaves.
fn shares([first, second]: [usize; 2], count: usize) -> [usize; 2] {
    let of_second = second.min((count / 2).max(count.saturating_sub(first)));
    [first.min(count - of_second), of_second]
}

async fn until_ended(cluster: Cluster, container: Container) {
    while container.was_launched()
        && cluster.await_end(&container, LOOK_FOR_END).await.is_ok_and(|has_ended| !has_ended)
    {}
    sleep(AFTER_END).await;
}

async fn open(cluster: Cluster, name: String, query: LogQuery) -> Result<Printed, Fault> {
    let container = cluster.require(&name).await?;
    let Some(allocation) = container.newest_run().map(|run| run.allocation.as_str()) else {
        return Ok(stream::empty().boxed());
    };
    let too_many = |_| Fault::new(FaultKind::Cluster, "this sidecar is already following 16 containers' logs on Nomad");
    let turn = query.follow.then(|| FOLLOWERS.try_acquire().map_err(too_many)).transpose()?;
    let ended = until_ended(cluster.clone(), container.clone()).map(|()| drop(turn)).shared();
    let files = [(Tag::Stdout, query.stdout), (Tag::Stderr, query.stderr)];
    let (mut tails, mut streams) = (<[Tail; 2]>::default(), Vec::new());
    for ((tag, _), kept) in files.into_iter().zip(&mut tails).filter(|((_, is_wanted), _)| *is_wanted) {
        if let Some(count) = query.tail {
            *kept = tail(&cluster, (allocation, tag), count as usize, query.follow).await?;
        }
        if query.tail.is_none() || query.follow {
            let following = query.follow.then(|| ended.clone().boxed());
            let (cluster, allocation, origin) = (cluster.clone(), allocation.to_owned(), Origin::Start(kept.bytes));
            // Nomad sends no headers until a file has something in it, so neither file waits for the other.
            streams.push(
                async move { lines(&cluster, (&allocation, tag), origin, following).await }
                    .try_flatten_stream()
                    .boxed(),
            );
        }
    }
    let counts = shares(tails.each_ref().map(|tail| tail.lines.len()), query.tail.unwrap_or(0) as usize);
    let mut history = Vec::new();
    for (Tail { lines, has_gap, .. }, count) in tails.into_iter().zip(counts) {
        let skipped = lines.len() - count;
        history.extend(lines.into_iter().skip(skipped).chain((has_gap && skipped == 0).then(gap)));
    }
    let rest = if query.follow { stream::select_all(streams).boxed() } else { stream::iter(streams).flatten().boxed() };
    Ok(stream::iter(history).map(Ok).chain(rest).boxed())
}

pub fn read(cluster: Cluster, name: String, query: LogQuery) -> Printed {
    open(cluster, name, query).try_flatten_stream().boxed()
}

/// The last line that an allocation has written to stderr.
pub async fn last_error(cluster: &Cluster, allocation: &str) -> String {
    let all = lines(cluster, (allocation, Tag::Stderr), Origin::End(1024), None).try_flatten_stream();
    let last = all.filter_map(|frame| ready(frame.ok())).collect::<Vec<_>>().await.pop();
    let text = last.map(|line| String::from_utf8_lossy(&line.data).trim().to_owned());
    text.filter(|text| !text.is_empty()).unwrap_or_else(|| "it could not be set up".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tail_is_shared_between_the_two_files() {
        let cases = [([9, 9], 4), ([9, 0], 4), ([1, 9], 4), ([1, 1], 4), ([9, 9], 1), ([0, 9], 1), ([9, 9], 0)];
        let given = cases.map(|(lengths, count)| shares(lengths, count));
        assert_eq!(given, [[2, 2], [4, 0], [1, 3], [1, 1], [1, 0], [0, 1], [0, 0]]);
    }

    #[test]
    fn lines_are_whole_however_the_answer_is_cut() {
        let chunk = |text: &str| {
            format!(r#"{{"Data":"{}","File":"alloc/logs/main.stdout.1"}}"#, BASE64.encode(text.as_bytes()))
        };
        let answer = [chunk("one\ntw"), "{}".into(), chunk("o\nthree")].concat();
        for size in 1..answer.len() {
            let mut lines = Lines { tag: Tag::Stdout, json: Vec::new(), unended: Vec::new(), expects_first_file: true };
            let frames = answer.as_bytes().chunks(size).flat_map(|piece| lines.take(piece).unwrap());
            let seen: Vec<_> = frames.map(|frame| (frame.tag, String::from_utf8(frame.data).unwrap())).collect();
            assert_eq!(seen, [(Tag::Gap, "".into()), (Tag::Stdout, "one\n".into()), (Tag::Stdout, "two\n".into())]);
            assert_eq!(lines.unended, b"three");
        }
    }
}
