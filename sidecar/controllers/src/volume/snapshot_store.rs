//! Snapshots in the store. `docs/snapshots.md` has the format.
//!
//! Each chunk is an object of its own, and not a part of one upload: what a crash leaves can then be listed and
//! deleted, and a failed request costs one chunk. Each try at a snapshot has its own folder and its own key.

use super::CopyError;
use super::buffers::{Buffer, Buffers};
use super::tar::{CHUNK_BYTES, Chunks};
use crate::volume::blocking;
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use davit_shared::model::api::{ResourceName, SnapshotStatus};
use davit_shared::model::id::{Id, random_bytes};
use davit_shared::model::keyring::{KeyError, Keyring, Sealed};
use davit_shared::model::record::Project;
use davit_shared::model::spec::Purpose;
use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::body::Bytes;
use object_store::path::Path;
use object_store::{GetResultPayload, ObjectStore, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;
use tokio_util::task::AbortOnDropHandle;
use zstd::bulk::{Compressor, Decompressor};

const FORMAT: u32 = 1;
const IN_FLIGHT: usize = 3;
const LEVEL: i32 = 1;
const TAG_BYTES: usize = 16;
const MANIFESTS: &str = "manifests";
const CHUNKS: &str = "chunks";

#[derive(Clone)]
pub struct SnapshotStore {
    objects: Arc<dyn ObjectStore>,
    keyring: Keyring,
}

/// All that is needed to restore a snapshot, or to register it again.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub name: String,
    pub volume: ResourceName,
    pub owner: ResourceName,
    pub purpose: Purpose,
    pub labels: BTreeMap<String, String>,
    pub status: SnapshotStatus,
    pub stored: Stored,
}

#[derive(Serialize, Deserialize)]
pub struct Stored {
    key: [u8; 32],
    chunks: u64,
    pub bytes: u64,
}

/// A manifest as it lies in the store.
#[derive(Serialize, Deserialize)]
struct Envelope {
    format: u32,
    project: Project,
    sealed: Sealed,
}

/// Where one try at a snapshot is.
#[derive(Clone)]
pub struct Place {
    pub installation: Id,
    pub snapshot: Id,
    pub attempt: Id,
}

impl Place {
    pub fn of(snapshot: &Id, status: &SnapshotStatus) -> Self {
        Self { installation: status.installation.clone(), snapshot: snapshot.clone(), attempt: status.attempt.clone() }
    }

    fn path(&self, folder: &str) -> Path {
        Path::from_iter([self.installation.as_str(), folder, self.snapshot.as_str(), self.attempt.as_str()])
    }

    fn chunk(&self, index: u64) -> Path {
        self.path(CHUNKS).join(format!("{index:08}"))
    }

    /// What this try's manifest is bound to, so that no manifest can pass for that of another snapshot or try.
    fn binding(&self) -> String {
        format!("snapshot/{}/{}", self.snapshot, self.attempt)
    }
}

/// Shortens the error, since tenants read it, and a store's full message names the store's address and its key's id.
impl From<object_store::Error> for CopyError {
    fn from(error: object_store::Error) -> Self {
        let cause = anyhow::Error::from(error).root_cause().to_string();
        let code = cause.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map(|(code, _)| code);
        Self::Store(code.unwrap_or_else(|| cause.split(['<', '\n']).next().unwrap_or_default()).trim().into())
    }
}

impl From<KeyError> for CopyError {
    fn from(error: KeyError) -> Self {
        match error {
            KeyError::Altered => Self::Corrupt("its manifest has been altered".into()),
            other => Self::NotConfigured(format!("a snapshot needs the sidecar's key: {other}")),
        }
    }
}

fn cipher(key: &[u8; 32]) -> Arc<LessSafeKey> {
    Arc::new(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).expect("the key has the right length")))
}

/// A key is used for one try alone, so a chunk's number never repeats under it.
fn nonce(index: u64) -> Nonce {
    Nonce::assume_unique_for_key(u128::from(index).to_be_bytes()[4..].try_into().expect("it has 12 bytes"))
}

async fn pack(cipher: Arc<LessSafeKey>, index: u64, chunk: Bytes, buffers: &Buffers) -> Bytes {
    let mut buffer = buffers.take(zstd::zstd_safe::compress_bound(chunk.len()) + TAG_BYTES);
    blocking::spawn(move || {
        let packed = &mut buffer.bytes;
        let compressed = Compressor::new(LEVEL).and_then(|mut zstd| zstd.compress_to_buffer(&chunk, packed));
        compressed.expect("the buffer fits the worst case");
        cipher.seal_in_place_append_tag(nonce(index), Aad::empty(), packed).expect("a chunk is small enough");
        buffer.into()
    })
    .await
}

async fn unpack(cipher: Arc<LessSafeKey>, index: u64, mut packed: Buffer, buffers: &Buffers) -> Option<Bytes> {
    let mut chunk = buffers.take(CHUNK_BYTES);
    blocking::spawn(move || {
        let compressed = cipher.open_in_place(nonce(index), Aad::empty(), &mut packed.bytes).ok()?;
        Decompressor::new().and_then(|mut zstd| zstd.decompress_to_buffer(compressed, &mut chunk.bytes)).ok()?;
        Some(chunk.into())
    })
    .await
}

/// Runs `work` as a task of its own, so that it goes on while the caller is busy with the chunk before.
async fn spawned<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    AbortOnDropHandle::new(tokio::spawn(work)).await.expect("a chunk's task does not panic")
}

impl SnapshotStore {
    pub fn new(objects: Arc<dyn ObjectStore>, keyring: Keyring) -> Self {
        Self { objects, keyring }
    }

    pub fn check_key(&self) -> Result<(), CopyError> {
        Ok(self.keyring.current_id().map(drop).ok_or(KeyError::NoKey)?)
    }

    /// Stores the chunks. They are not a snapshot until their manifest has been [published](Self::publish).
    pub async fn save(&self, place: &Place, chunks: Chunks) -> Result<Stored, CopyError> {
        let key = random_bytes();
        let (cipher, buffers) = (cipher(&key), Buffers::default());
        let put = |(index, chunk): (usize, Result<Bytes, CopyError>)| {
            let (objects, cipher, path) = (self.objects.clone(), cipher.clone(), place.chunk(index as u64));
            let buffers = buffers.clone();
            spawned(async move {
                let packed = pack(cipher, index as u64, chunk?, &buffers).await;
                let size = packed.len() as u64;
                objects.put(&path, packed.into()).await?;
                Ok::<_, CopyError>(size)
            })
        };
        let sizes: Vec<u64> = chunks.enumerate().map(put).buffer_unordered(IN_FLIGHT).try_collect().await?;
        Ok(Stored { key, chunks: sizes.len() as u64, bytes: sizes.iter().sum() })
    }

    pub async fn publish(&self, place: &Place, project: &Project, manifest: &Manifest) -> Result<(), CopyError> {
        let sealed = self.keyring.seal(project, &place.binding(), &serde_json::json!(manifest).to_string())?;
        let envelope = serde_json::json!(Envelope { format: FORMAT, project: project.clone(), sealed });
        self.objects.put(&place.path(MANIFESTS), envelope.to_string().into()).await?;
        Ok(())
    }

    async fn get(&self, path: &Path, what: &str, buffers: &Buffers) -> Result<Buffer, CopyError> {
        let found = match self.objects.get(path).await {
            Err(object_store::Error::NotFound { .. }) => {
                return Err(CopyError::Corrupt(format!("{what} is not in the store")));
            }
            found => found?,
        };
        if found.meta.size > 2 * CHUNK_BYTES as u64 {
            return Err(CopyError::Corrupt(format!("{what} has been altered")));
        }
        let mut buffer = buffers.take(found.meta.size as usize);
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

    /// Reads a snapshot's manifest, and the project that the snapshot belongs to.
    pub async fn manifest(&self, place: &Place) -> Result<(Project, Manifest), CopyError> {
        let altered = |_| CopyError::from(KeyError::Altered);
        let Envelope { format, project, sealed } =
            serde_json::from_slice(&self.get(&place.path(MANIFESTS), "its manifest", &Buffers::default()).await?.bytes)
                .map_err(altered)?;
        if format > FORMAT {
            return Err(CopyError::NotConfigured("a later release of Davit took the snapshot".into()));
        }
        let manifest =
            serde_json::from_str(&self.keyring.open(&project, &place.binding(), &sealed)?).map_err(altered)?;
        Ok((project, manifest))
    }

    pub fn load(&self, place: &Place, stored: &Stored) -> Chunks {
        let (snapshot_store, place, cipher) = (self.clone(), place.clone(), cipher(&stored.key));
        let buffers = Buffers::default();
        let get = move |index| {
            let (snapshot_store, cipher, path, what) =
                (snapshot_store.clone(), cipher.clone(), place.chunk(index), format!("chunk {index}"));
            let buffers = buffers.clone();
            spawned(async move {
                let packed = snapshot_store.get(&path, &what, &buffers).await?;
                unpack(cipher, index, packed, &buffers)
                    .await
                    .ok_or_else(|| CopyError::Corrupt(format!("{what} has been altered")))
            })
        };
        stream::iter(0..stored.chunks).map(get).buffered(IN_FLIGHT).boxed()
    }

    /// Erases every try at a snapshot. Manifests go first, so that no manifest outlasts its chunks.
    pub async fn erase(&self, installation: &Id, snapshot: &Id) -> Result<(), CopyError> {
        for folder in [MANIFESTS, CHUNKS] {
            let prefix = Path::from_iter([installation.as_str(), folder, snapshot.as_str()]);
            let paths: Vec<_> = self.objects.list(Some(&prefix)).map_ok(|found| found.location).try_collect().await?;
            let deleted = self.objects.delete_stream(stream::iter(paths).map(Ok).boxed());
            deleted.try_for_each(async |_| Ok(())).await?;
        }
        Ok(())
    }

    /// The installations that have anything in the store.
    pub async fn installations(&self) -> Result<Vec<Id>, CopyError> {
        let folders = self.objects.list_with_delimiter(None).await?.common_prefixes;
        Ok(folders
            .iter()
            .filter_map(Path::filename)
            .filter(|name| name.starts_with("davit_"))
            .map(Into::into)
            .collect())
    }

    /// The tries that have a manifest: those of one snapshot, or of all the installation's snapshots.
    pub async fn published(&self, installation: &Id, snapshot: Option<&Id>) -> Result<Vec<Place>, CopyError> {
        let prefix = Path::from_iter([installation.as_str(), MANIFESTS].into_iter().chain(snapshot.map(Id::as_str)));
        let found: Vec<_> = self.objects.list(Some(&prefix)).try_collect().await?;
        let place = |path: &Path| {
            let mut parts = path.as_ref().rsplit('/').map(Id::from);
            Some(Place { installation: installation.clone(), attempt: parts.next()?, snapshot: parts.next()? })
        };
        Ok(found.iter().filter_map(|found| place(&found.location)).collect())
    }
}
