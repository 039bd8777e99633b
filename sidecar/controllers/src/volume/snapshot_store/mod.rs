//! Snapshots in the store. `docs/snapshots.md` has the format.
//!
//! Each pack is an object of its own, and not a part of one upload: what a crash leaves can then be listed and deleted,
//! and a failed request costs one pack. Each try at a snapshot has its own folder and its own key.
//!
//! - `save` writes a snapshot's packs and its `table`, and `load` reads them. `objects` seals each, in `buffers`.
//! - `sharing` keeps the packs that other snapshots use, and erases the rest.
//! - `uploads` and `backups` are not snapshots, but streams of `pieces`: the files that builds copy, and copies of Redis.
//! - `format_1` restores the first release's snapshots, which are `tar` archives, within a `limit`.

mod backups;
mod buffers;
mod format_1;
mod limit;
mod load;
mod objects;
mod pieces;
mod save;
mod sharing;
mod table;
mod tar;
#[cfg(test)]
mod tests;
mod uploads;

pub use backups::Backup;
pub use load::Opened;
pub use pieces::Pieces;
pub use save::{Base, Saver};

use super::CopyError;
use davit_shared::model::api::{ResourceName, SnapshotStatus};
use davit_shared::model::id::Id;
use davit_shared::model::keyring::{KeyError, Keyring, Sealed};
use davit_shared::model::record::Project;
use davit_shared::model::spec::{Image, Purpose};
use futures_util::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use objects::{Key, Objects};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

const FORMAT: u32 = 2;
const MANIFESTS: &str = "manifests";
const TABLES: &str = "tables";
const PACKS: &str = "packs";
const CLAIMS: &str = "claims";
const LENDERS: &str = "lenders";
/// The folder of format 1's archives.
const CHUNKS: &str = "chunks";
const LARGEST_MANIFEST: usize = 1 << 20;

/// How many packs are on their way at once: the fewest, and one more for each such time that the store takes to answer.
const WINDOW: std::ops::RangeInclusive<usize> = 2..=24;
const TIME_FOR_A_PACK: Duration = Duration::from_millis(30);

/// Makes a small request. Also answers with how many packs to have on their way, so that a distant store is kept busy.
pub async fn timed<T>(request: impl Future<Output = T>) -> (T, usize) {
    let began = Instant::now();
    let answer = request.await;
    (answer, (WINDOW.start() + began.elapsed().div_duration_f32(TIME_FOR_A_PACK) as usize).min(*WINDOW.end()))
}

#[derive(Clone)]
pub struct SnapshotStore {
    objects: Arc<dyn ObjectStore>,
    keyring: Keyring,
}

/// All that is needed to restore a snapshot, or to register it again.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub name: String,
    /// The volume or the sandbox that the snapshot was asked of.
    #[serde(rename = "volume")]
    pub asked_of: ResourceName,
    pub owner: ResourceName,
    pub purpose: Purpose,
    pub labels: BTreeMap<String, String>,
    /// The volume that each part was read from, by the part's name. Format 1 lists none.
    #[serde(default)]
    pub parts: BTreeMap<String, Option<Id>>,
    pub image: Option<Image>,
    pub status: SnapshotStatus,
    pub stored: Stored,
}

#[derive(Serialize, Deserialize)]
pub struct Stored {
    key: Key,
    /// In format 1: how many objects the archive is cut into.
    chunks: u64,
    pub bytes: u64,
    /// In format 2: the length of the table.
    table_bytes: Option<usize>,
}

/// A manifest as it lies in the store.
#[derive(Serialize, Deserialize)]
struct Envelope {
    format: u32,
    project: Project,
    sealed: Sealed,
}

/// Where one try at a snapshot is.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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

    fn pack(&self, number: u64) -> Path {
        self.path(PACKS).join(format!("{number:08}"))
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

impl SnapshotStore {
    pub fn new(objects: Arc<dyn ObjectStore>, keyring: Keyring) -> Self {
        Self { objects, keyring }
    }

    pub fn key_id(&self) -> Option<&str> {
        self.keyring.current_id()
    }

    pub fn check_key(&self) -> Result<(), CopyError> {
        Ok(self.key_id().map(drop).ok_or(KeyError::NoKey)?)
    }

    pub async fn publish(&self, place: &Place, project: &Project, manifest: &Manifest) -> Result<(), CopyError> {
        let sealed = self.keyring.seal(project, &place.binding(), &serde_json::json!(manifest).to_string())?;
        let envelope = serde_json::json!(Envelope { format: FORMAT, project: project.clone(), sealed });
        self.objects.put(&place.path(MANIFESTS), envelope.to_string().into()).await?;
        Ok(())
    }

    async fn list(&self, prefix: Path) -> Result<Vec<ObjectMeta>, CopyError> {
        Ok(self.objects.list(Some(&prefix)).try_collect().await?)
    }

    /// Reads a snapshot's manifest, and the project that the snapshot belongs to.
    pub async fn manifest(&self, place: &Place) -> Result<(Project, Manifest), CopyError> {
        let altered = |_| CopyError::from(KeyError::Altered);
        let stored =
            Objects::new(&self.objects).fetch(&place.path(MANIFESTS), "its manifest", LARGEST_MANIFEST).await?;
        let Envelope { format, project, sealed } = serde_json::from_slice(&stored.bytes).map_err(altered)?;
        if format > FORMAT {
            return Err(CopyError::NotConfigured("a later release of Davit took the snapshot".into()));
        }
        let manifest =
            serde_json::from_str(&self.keyring.open(&project, &place.binding(), &sealed)?).map_err(altered)?;
        Ok((project, manifest))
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
        let found = self.list(prefix).await?;
        let place = |path: &Path| {
            let mut parts = path.as_ref().rsplit('/').map(Id::from);
            Some(Place { installation: installation.clone(), attempt: parts.next()?, snapshot: parts.next()? })
        };
        Ok(found.iter().filter_map(|found| place(&found.location)).collect())
    }
}
