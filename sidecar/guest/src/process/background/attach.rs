//! A client's view of a process: its output from some offset, and while the client follows, its input too.

use super::{Process, Progress, State};
use crate::server::Outcome;
use davit_guest_protocol::channel::{Receiver, Sender};
use davit_guest_protocol::{Code, Ending, Frame, Position, Tag};
use std::io;

/// A client's entry among a process's followers, which is removed when this is dropped.
struct Follower<'a> {
    process: &'a Process,
    id: u64,
    misses_nothing: bool,
}

impl<'a> Follower<'a> {
    fn new(process: &'a Process, misses_nothing: bool) -> Self {
        Self { process, id: fastrand::u64(..), misses_nothing }
    }

    fn note(&self, offset: u64) {
        let progress = Progress { offset, misses_nothing: self.misses_nothing };
        self.process.state.send_modify(|state| _ = state.followers.insert(self.id, progress));
    }
}

impl Drop for Follower<'_> {
    fn drop(&mut self) {
        self.process.state.send_modify(|state| _ = state.followers.remove(&self.id));
    }
}

impl Process {
    pub async fn attach(&self, offset: u64, follow: bool, sender: &Sender, receiver: Receiver) -> Outcome {
        let end = self.state.borrow().output.end();
        if offset > end {
            return Err(Code::InvalidParameter.because(format!("`offset`: the process has printed only {end} bytes")));
        }
        sender.send_json(Tag::Head, &Position { offset }).await?;
        let until = if follow { u64::MAX } else { end };
        Ok(tokio::select! {
            sent = self.send_output(Follower::new(self, false), offset, until, sender) => sent,
            taken = self.take_input(receiver) => taken,
        }?)
    }

    /// Sends all that the process prints from now on, however slowly the host reads.
    pub async fn follow(&self, sender: &Sender) -> Outcome {
        let (follower, described) = (Follower::new(self, true), self.describe());
        follower.note(described.offset);
        sender.send_json(Tag::Head, &described).await?;
        Ok(self.send_output(follower, described.offset, u64::MAX, sender).await?)
    }

    /// Sends the output from `offset` to `until`, or to its end.
    async fn send_output(
        &self,
        follower: Follower<'_>,
        mut offset: u64,
        until: u64,
        sender: &Sender,
    ) -> io::Result<()> {
        let mut changes = self.state.subscribe();
        let mut gap = false;
        loop {
            follower.note(offset);
            let has_news = |state: &State| state.output.end() > offset || state.ending.is_some() || offset >= until;
            let frame = {
                let state = changes.wait_for(has_news).await.map_err(io::Error::other)?;
                let start = state.output.start().min(until);
                if start > offset {
                    (offset, gap) = (start, true);
                    Frame::json(Tag::Gap, &Position { offset })
                } else if let Some(mut frame) = (offset < until).then(|| state.output.read(offset)).flatten() {
                    frame.data.truncate((until - offset) as usize);
                    offset += frame.data.len() as u64;
                    frame
                } else {
                    // An exit code tells a client that it has all the output.
                    let ending = state.ending.clone().filter(|_| offset == state.output.end());
                    Frame::json(Tag::End, &Ending { gap, ..ending.unwrap_or_default() })
                }
            };
            sender.send(frame.tag, &frame.data).await?;
            if frame.tag == Tag::End {
                return Ok(());
            }
        }
    }

    /// Input that comes too late, or that the process has no use for, is dropped: its client reads of the end anyway.
    async fn take_input(&self, mut receiver: Receiver) -> io::Result<()> {
        loop {
            match receiver.receive().await? {
                Frame { tag: Tag::Data, data } => drop(self.write(&mut &data[..]).await),
                resize @ Frame { tag: Tag::Resize, .. } => drop(self.resize(resize.parse()?)),
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
    }
}
