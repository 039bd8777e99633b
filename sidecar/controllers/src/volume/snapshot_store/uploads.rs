//! The archives that a build copies files from. They arrive before the build has a sandbox, so they wait in the store.
//!
//! Each try at an upload is a stream of [pieces](super::pieces), in the folder `uploads/PROJECT/TEMPLATE/HASH/TRY`.

use super::SnapshotStore;
use super::pieces::{self, Pieces, folder_of_manifest};
use crate::volume::CopyError;
use davit_shared::model::id::Id;
use davit_shared::model::record::Project;
use davit_shared::model::spec::{Alias, FilesHash};
use object_store::ObjectMeta;
use object_store::path::Path;

const UPLOADS: &str = "uploads";
/// How much one template's builds may have in the store together.
const MAX_STORED_BYTES: u64 = 10 << 30;

/// The uploads for one template's builds. An SDK does not say which of those builds an upload is for.
pub struct Uploads<'a> {
    store: &'a SnapshotStore,
    project: &'a Project,
    folder: Path,
}

pub struct Writer<'a> {
    uploads: &'a Uploads<'a>,
    writer: pieces::Writer,
    most_bytes: u64,
}

fn too_large() -> CopyError {
    let why = "a template's builds may have 10 GiB of uploads, which are deleted once all of those builds have ended";
    CopyError::TooLarge(why.into())
}

impl SnapshotStore {
    pub fn uploads<'a>(&'a self, installation: &Id, project: &'a Project, template: &Alias) -> Uploads<'a> {
        let folder = Path::from_iter([installation.as_str(), UPLOADS, project.as_str(), template.as_str()]);
        Uploads { store: self, project, folder }
    }
}

impl Uploads<'_> {
    /// All the objects, whole uploads' or not.
    pub async fn list(&self) -> Result<Vec<ObjectMeta>, CopyError> {
        self.store.list(self.folder.clone()).await
    }

    pub async fn erase(&self, listed: Vec<ObjectMeta>) -> Result<(), CopyError> {
        self.store.erase_pieces(listed).await
    }

    /// Fails if the uploads have more than their limit. Otherwise returns how much more they may have.
    async fn check_limit(&self) -> Result<u64, CopyError> {
        MAX_STORED_BYTES.checked_sub(self.list().await?.iter().map(|object| object.size).sum()).ok_or_else(too_large)
    }

    pub async fn begin(&self, hash: &FilesHash) -> Result<Writer<'_>, CopyError> {
        let writer =
            self.store.write_pieces(self.folder.clone().join(hash.as_str()).join(Id::random("try").as_str()))?;
        Ok(Writer { uploads: self, writer, most_bytes: self.check_limit().await? })
    }

    /// The newest upload with this hash that arrived whole.
    pub async fn open(&self, hash: &FilesHash) -> Result<Option<Pieces>, CopyError> {
        let mut listed = self.store.list(self.folder.clone().join(hash.as_str())).await?;
        listed.sort_by_key(|object| object.last_modified);
        let Some(newest) = listed.iter().rev().find_map(folder_of_manifest) else { return Ok(None) };
        let (pieces, ()) = self.store.open_pieces(newest, self.project).await?;
        Ok(Some(pieces))
    }
}

impl Writer<'_> {
    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), CopyError> {
        self.writer.write(bytes).await?;
        if self.writer.stored_bytes > self.most_bytes { Err(too_large()) } else { Ok(()) }
    }

    /// Deletes what has been written.
    pub async fn abandon(self) -> Result<(), CopyError> {
        self.uploads.erase(self.uploads.store.list(self.writer.pieces.folder).await?).await
    }

    pub async fn finish(&mut self) -> Result<(), CopyError> {
        self.writer.flush().await?;
        // Other uploads may have been written meanwhile.
        self.uploads.check_limit().await?;
        self.uploads.store.seal_pieces(&self.writer.pieces, self.uploads.project, ()).await
    }
}
