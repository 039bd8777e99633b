//! Restores a snapshot in format 1: one volume's tar archive, cut into objects of 2 MiB.

use super::limit::Limit;
use super::objects::{Object, Objects};
use super::tar::{Audit, Chunks};
use super::{CHUNKS, Manifest, Place, SnapshotStore};
use crate::volume::CopyError;
use crate::volume::link::{Link, SILENCE};
use davit_runtime::VolumeOwner;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

const CHUNK_BYTES: usize = 2 << 20;

impl SnapshotStore {
    fn archive(&self, place: &Place, manifest: &Manifest, window: usize) -> Chunks {
        let (objects, folder, key) = (Objects::new(&self.objects), place.path(CHUNKS), manifest.stored.key);
        let read = move |number| {
            let object = Object { path: folder.clone().join(format!("{number:08}")), key, number };
            objects.read(object, format!("chunk {number}"), CHUNK_BYTES)
        };
        stream::iter(0..manifest.stored.chunks).map(read).buffered(window).boxed()
    }

    /// Unpacks the snapshot into a volume that is being filled, and writes that to its disk.
    pub async fn unpack(
        &self,
        (place, manifest, window): (&Place, &Manifest, usize),
        link: &Link,
        volume: &VolumeOwner<'_>,
    ) -> Result<(), CopyError> {
        let node = link.snapshots()?;
        let limit = node.disk().await.map_err(link.error())?.map(|disk| Limit::for_filling(&link.node, disk));
        let ((mut chunks, audit), (sender, mut receiver)) =
            (Audit::of(self.archive(place, manifest, window), limit), mpsc::channel(1));
        let send = async move {
            while let Some(chunk) = chunks.try_next().await? {
                // If the node has stopped reading, its own answer says why.
                if timeout(SILENCE, sender.send(chunk)).await.map_err(|_| link.silence())?.is_err() {
                    break;
                }
            }
            drop((chunks, sender));
            sleep(SILENCE).await;
            Err::<(), _>(link.silence())
        };
        let body = stream::poll_fn(move |context| receiver.poll_recv(context)).boxed();
        tokio::select! {
            biased;
            sent = send => sent?,
            taken = node.unpack(volume, body) => taken.map_err(link.error())?,
        }
        if audit.finish().await? != manifest.status.contents.tree {
            return Err(CopyError::Corrupt("its files do not match its checksum".into()));
        }
        node.flush(volume).await.map_err(link.error())
    }
}
