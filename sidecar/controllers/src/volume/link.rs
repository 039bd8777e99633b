//! A connection to a node for one transfer, and the archiver that is run over it.

use super::{CopyError, TransferError};
use crate::Work;
use crate::node::{Borrowed, borrow};
use davit_archiver::{FailureKind, Mark, Reply, Request, Tree, Written};
use davit_runtime::{Archiver, Fault, FaultKind, Place, Runtime, Snapshots, Volumes};
use davit_shared::model::id::Id;
use davit_shared::model::record::NodeName;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::timeout;

/// An archiver that is at work says so more often than this.
pub const SILENCE: Duration = Duration::from_secs(120);
/// An archiver that has stopped reading has already said why.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub struct Link {
    pub node: NodeName,
    pub runtime: Arc<dyn Runtime>,
    installation: Id,
    borrowed: Option<Borrowed>,
}

impl Link {
    pub async fn to(work: &Work, node: &NodeName) -> Result<Self, TransferError> {
        let borrowed = borrow(work, &node.id).await?.map_err(CopyError::on(node))?;
        let runtime = borrowed.runtime.clone();
        Ok(Self { borrowed: Some(borrowed), ..Self::over(runtime, node, &work.installation) })
    }

    /// A link over a shared connection, which is only for copies that stay on the node.
    pub fn over(runtime: Arc<dyn Runtime>, node: &NodeName, installation: &Id) -> Self {
        Self { node: node.clone(), runtime, installation: installation.clone(), borrowed: None }
    }

    /// Keeps the connection for the next transfer. Call this only once its archiver has been closed.
    pub fn give_back(self) {
        self.borrowed.into_iter().for_each(Borrowed::give_back);
    }

    pub fn error(&self) -> impl Fn(Fault) -> CopyError + use<> {
        CopyError::on(&self.node)
    }

    pub fn silence(&self) -> CopyError {
        self.error()(Fault::new(FaultKind::TimedOut, format!("its files stopped moving for {} s", SILENCE.as_secs())))
    }

    pub fn volumes(&self) -> Result<&dyn Volumes, CopyError> {
        self.runtime.volumes().map_err(self.error())
    }

    pub fn snapshots(&self) -> Result<&dyn Snapshots, CopyError> {
        self.runtime.snapshots().map_err(self.error())
    }

    pub async fn archiver(&self) -> Result<Session<'_>, CopyError> {
        let started = self.snapshots()?.archiver(&self.installation, davit_guest_client::archiver).await;
        Ok(Session { link: self, archiver: started.map_err(self.error())? })
    }

    /// Notes that a volume has just been filled from the tree with this checksum. `None` removes the note.
    pub async fn mark(&self, volume: &Id, origin: Option<String>) -> Result<(), CopyError> {
        let mut session = self.archiver().await?;
        session.ask(Request::Mark(Place::Volume(volume.clone()), origin)).await?;
        session.close().await;
        Ok(())
    }

    pub async fn read_mark(&self, volume: &Id) -> Result<Option<Mark>, CopyError> {
        let mut session = self.archiver().await?;
        let Reply::Mark(mark) = session.ask(Request::ReadMark(Place::Volume(volume.clone()))).await? else {
            return Err(out_of_turn());
        };
        session.close().await;
        Ok(mark)
    }
}

pub fn out_of_turn() -> CopyError {
    CopyError::Garbled("the archiver answered out of turn".into())
}

pub struct Session<'a> {
    link: &'a Link,
    archiver: Box<dyn Archiver + 'a>,
}

impl Session<'_> {
    pub async fn send(&mut self, request: Request<Place>) -> Result<(), CopyError> {
        let fault = match timeout(SILENCE, self.archiver.send(request)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(fault)) if fault.kind != FaultKind::Engine => return Err(self.link.error()(fault)),
            Ok(Err(fault)) => self.link.error()(fault),
            Err(_) => self.link.silence(),
        };
        Err(match timeout(LAST_WORDS, self.receive()).await {
            Ok(Err(said)) if !matches!(said, CopyError::Node(..)) => said,
            _ => fault,
        })
    }

    pub async fn receive(&mut self) -> Result<Reply, CopyError> {
        loop {
            let reply = timeout(SILENCE, self.archiver.receive()).await.map_err(|_| self.link.silence())?;
            match reply.map_err(self.link.error())? {
                Reply::Working => {}
                Reply::Failed(failure) => {
                    let why = format!("node {}: {}", self.link.node.name, failure.message);
                    return Err(match failure.kind {
                        FailureKind::TooLarge => CopyError::TooLarge(why),
                        FailureKind::Damaged | FailureKind::Other => CopyError::Garbled(why),
                    });
                }
                reply => return Ok(reply),
            }
        }
    }

    /// Sends a request, and gives its first reply.
    pub async fn ask(&mut self, request: Request<Place>) -> Result<Reply, CopyError> {
        self.send(request).await?;
        self.receive().await
    }

    /// Sends a request that ends a write.
    pub async fn finish(mut self, request: Request<Place>) -> Result<Written, CopyError> {
        let Reply::Written(written) = self.ask(request).await? else { return Err(out_of_turn()) };
        self.close().await;
        Ok(written)
    }

    /// The counts and the checksum of an open tree that has been scanned.
    pub async fn tree(&mut self, position: usize) -> Result<Tree, CopyError> {
        self.send(Request::SendIndex(position)).await?;
        loop {
            if let Reply::Tree(tree) = self.receive().await? {
                return Ok(tree);
            }
        }
    }

    pub async fn close(self) {
        self.archiver.close().await;
    }
}
