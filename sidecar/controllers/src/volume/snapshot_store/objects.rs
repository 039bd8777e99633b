//! Reads and writes the objects that hold files. Each is one zstd frame, under AES-256-GCM.
//!
//! Each try at a snapshot has its own key, and an object's number is its nonce, so no nonce repeats under a key.

use super::buffers::{Buffer, Buffers};
use super::table::PACK_BYTES;
use crate::volume::{CopyError, blocking};
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use futures_util::TryStreamExt;
use hyper::body::Bytes;
use object_store::path::Path;
use object_store::{GetResultPayload, ObjectStore, ObjectStoreExt};
use std::io::Read;
use std::sync::Arc;
use tokio_util::task::AbortOnDropHandle;
use zstd::bulk::{Compressor, Decompressor};

const LEVEL: i32 = 1;
const TAG_BYTES: usize = 16;

pub type Key = [u8; 32];

/// One object, and how it is sealed.
pub struct Object {
    pub path: Path,
    pub key: Key,
    pub number: u64,
}

/// What the store has of an object that has been written.
pub struct Put {
    pub bytes: u64,
    pub tag: Option<String>,
}

/// The store, with the buffers of one transfer. Each read or write is a task of its own, so that it goes on while the
/// caller is busy with another.
#[derive(Clone)]
pub struct Objects {
    store: Arc<dyn ObjectStore>,
    buffers: Buffers,
}

/// A store may quote an ETag in one answer, and not in another.
pub fn plain_tag(tag: Option<String>) -> Option<String> {
    tag.map(|tag| tag.trim_matches('"').to_owned())
}

fn spawned<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> impl Future<Output = T> {
    let task = AbortOnDropHandle::new(tokio::spawn(work));
    async { task.await.expect("an object's task does not panic") }
}

impl Object {
    fn cipher(&self) -> (LessSafeKey, Nonce) {
        let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &self.key).expect("the key has the right length"));
        (
            key,
            Nonce::assume_unique_for_key(
                u128::from(self.number).to_be_bytes()[4..].try_into().expect("it has 12 bytes"),
            ),
        )
    }
}

impl Objects {
    pub fn new(store: &Arc<dyn ObjectStore>) -> Self {
        Self { store: store.clone(), buffers: Buffers::default() }
    }

    /// An empty buffer that can hold this much, sealed or not. Each has room for a pack, so none is grown when it is reused.
    pub fn buffer(&self, bytes: usize) -> Buffer {
        self.buffers.take(zstd::zstd_safe::compress_bound(bytes.max(PACK_BYTES)) + TAG_BYTES)
    }

    pub fn write(&self, object: Object, plain: Bytes) -> impl Future<Output = Result<Put, CopyError>> + use<> {
        let (this, (cipher, nonce)) = (self.clone(), object.cipher());
        spawned(async move {
            let mut buffer = this.buffer(plain.len());
            let sealed: Bytes = blocking::spawn(move || {
                let compressed =
                    Compressor::new(LEVEL).and_then(|mut it| it.compress_to_buffer(&plain, &mut buffer.bytes));
                compressed.expect("the buffer fits the worst case");
                cipher.seal_in_place_append_tag(nonce, Aad::empty(), &mut buffer.bytes).expect("it is small enough");
                buffer.into()
            })
            .await;
            let bytes = sealed.len() as u64;
            Ok(Put { bytes, tag: plain_tag(this.store.put(&object.path, sealed.into()).await?.e_tag) })
        })
    }

    /// Reads an object as it is stored. `what` names it in an error, and `most` bounds what it holds.
    pub async fn fetch(&self, path: &Path, what: &str, most: usize) -> Result<Buffer, CopyError> {
        let found = match self.store.get(path).await {
            Err(object_store::Error::NotFound { .. }) => {
                return Err(CopyError::Corrupt(format!("{what} is not in the store")));
            }
            found => found?,
        };
        if found.meta.size > 2 * most as u64 + 1024 {
            return Err(CopyError::Corrupt(format!("{what} has been altered")));
        }
        let mut buffer = self.buffer(most);
        let mut file = match found.payload {
            GetResultPayload::File(file, _) => file,
            GetResultPayload::Stream(mut pieces) => {
                while let Some(piece) = pieces.try_next().await? {
                    buffer.bytes.extend_from_slice(&piece);
                }
                return Ok(buffer);
            }
        };
        let read = blocking::spawn(move || file.read_to_end(&mut buffer.bytes).map(|_| buffer));
        read.await.map_err(|error| CopyError::Store(error.to_string()))
    }

    /// Reads an object, and opens it.
    pub fn read(
        &self,
        object: Object,
        what: String,
        most: usize,
    ) -> impl Future<Output = Result<Bytes, CopyError>> + use<> {
        let (this, (cipher, nonce)) = (self.clone(), object.cipher());
        spawned(async move {
            let (mut sealed, mut plain) = (this.fetch(&object.path, &what, most).await?, this.buffer(most));
            let opened = blocking::spawn(move || {
                let compressed = cipher.open_in_place(nonce, Aad::empty(), &mut sealed.bytes).ok()?;
                Decompressor::new().and_then(|mut it| it.decompress_to_buffer(compressed, &mut plain.bytes)).ok()?;
                Some(plain.into())
            });
            opened.await.ok_or_else(|| CopyError::Corrupt(format!("{what} has been altered")))
        })
    }
}
