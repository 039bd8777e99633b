//! An in-memory node's archiver. A tree is one text, which is both its index and its only chunk.

use super::link::Link;
use super::machine::MachineState;
use davit_archiver::{Chunk, ChunkId, Failure, FailureKind, Mark, ROOT, Reply, Request, Sink, Tree, Written};
use davit_runtime::{Archiver, Fault, Place};
use davit_shared::model::id::Id;
use std::collections::{HashSet, VecDeque};

#[derive(Default)]
pub struct Session {
    /// Each open tree, and its text at the last scan.
    sources: Vec<(Place, String)>,
    spool: Option<Id>,
    known: HashSet<ChunkId>,
    index: String,
    /// Where the index is being written, and whether its chunk has come.
    target: Option<(Place, bool)>,
    replies: VecDeque<Reply>,
}

fn tree(text: &str) -> Tree {
    Tree { entries: 1, bytes: text.len() as u64, checksum: text.into() }
}

fn chunk(text: &str) -> Option<Chunk> {
    (!text.is_empty()).then(|| Chunk { id: ChunkId::of(text.as_bytes()), bytes: text.to_owned().into() })
}

fn text_at<'a>(machine: &'a mut MachineState, place: &Place) -> Option<&'a mut String> {
    match place {
        Place::Volume(id) => Some(&mut machine.volumes.get_mut(id)?.file),
        Place::Packed { volume, part } => machine.volumes.get_mut(volume)?.packed.get_mut(part),
        Place::Root { container, .. } | Place::Layer(container) => {
            Some(&mut machine.containers.get_mut(container)?.root)
        }
    }
}

fn write(machine: &mut MachineState, place: &Place, text: &str) -> Option<Reply> {
    if let Place::Packed { volume, .. } = place {
        machine.volumes.get_mut(volume)?.packed = [(ROOT.into(), String::new())].into();
    }
    *text_at(machine, place)? = text.into();
    Some(Reply::Written(Written { tree: tree(text), ..Written::default() }))
}

impl Session {
    fn send_chunks(&mut self) {
        let chunks = self.sources.iter().filter_map(|(_, text)| chunk(text));
        self.replies.extend(chunks.filter(|chunk| self.known.insert(chunk.id)).map(Reply::Chunk));
    }

    /// `None` if a tree is not there, or the request is out of turn.
    fn answer(&mut self, machine: &mut MachineState, request: Request<Place>) -> Option<()> {
        let mut last = Reply::Done;
        match request {
            Request::Open { trees, spool } => {
                self.sources = trees.into_iter().map(|place| (place, String::new())).collect();
                self.spool =
                    spool.and_then(|it| if let Place::Packed { volume, .. } = it { Some(volume) } else { None });
            }
            Request::Scan(_, sink) => {
                for (place, text) in &mut self.sources {
                    text.clone_from(text_at(machine, place)?);
                }
                if sink == Sink::Sidecar {
                    self.send_chunks();
                }
            }
            Request::SendChunks => self.send_chunks(),
            Request::SendIndex(position) => {
                let (_, text) = self.sources.get(position)?;
                let ids = chunk(text).map(|chunk| chunk.id).into_iter().collect();
                self.replies.extend([Reply::Index(format!("index:{text}").into()), Reply::Ids(ids)]);
                last = Reply::Tree(tree(text));
            }
            Request::KeepSpool(names) => {
                let texts = self.sources.iter().map(|(_, text)| text.clone());
                machine.volumes.get_mut(self.spool.as_ref()?)?.packed = names.into_iter().zip(texts).collect();
            }
            Request::Prepare { target, .. } => {
                self.index = self.index.strip_prefix("index:")?.into();
                self.target = Some((target, self.index.is_empty()));
            }
            Request::Finish => {
                last = write(machine, &self.target.take().filter(|(_, is_whole)| *is_whole)?.0, &self.index)?
            }
            Request::Copy { target, .. } => {
                let text = text_at(machine, &self.sources.first()?.0)?.clone();
                last = write(machine, &target, &text)?;
            }
            Request::Mark(Place::Volume(id), origin) => {
                let volume = machine.volumes.get_mut(&id)?;
                volume.mark = origin.map(|origin| (origin, volume.file.clone()));
            }
            Request::ReadMark(Place::Volume(id)) => {
                let volume = machine.volumes.get(&id)?;
                last = Reply::Mark(
                    volume.mark.clone().map(|(origin, file)| Mark { origin, has_changed: file != volume.file }),
                );
            }
            unanswered => return self.take(unanswered),
        }
        self.replies.push_back(last);
        Some(())
    }

    fn take(&mut self, request: Request<Place>) -> Option<()> {
        match request {
            Request::Known(ids) => self.known.extend(ids),
            Request::Index(piece) => self.index += str::from_utf8(&piece).ok()?,
            Request::Chunk(Chunk { bytes, .. }) => self.target.as_mut()?.1 |= bytes == self.index,
            _ => return None,
        }
        Some(())
    }
}

pub struct Connection<'a>(pub &'a Link, pub Session);

#[async_trait::async_trait]
impl Archiver for Connection<'_> {
    async fn send(&mut self, request: Request<Place>) -> Result<(), Fault> {
        let Self(link, session) = self;
        if link.look(|machine| session.answer(machine, request)).await?.is_none() {
            session
                .replies
                .push_back(Reply::Failed(Failure { kind: FailureKind::Other, message: "no such tree".into() }));
        }
        Ok(())
    }

    async fn receive(&mut self) -> Result<Reply, Fault> {
        match self.1.replies.pop_front() {
            Some(reply) => Ok(reply),
            None => std::future::pending().await,
        }
    }

    async fn close(self: Box<Self>) {}
}
