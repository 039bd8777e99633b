//! The archives that a build copies files from. They arrive before the build has a sandbox, so they wait in the store.
//!
//! Each try at an upload is a folder, `uploads/PROJECT/TEMPLATE/HASH/TRY`. It has numbered pieces, and a manifest that is
//! written last.

use super::objects::{Key, Object, Objects};
use super::table::PACK_BYTES;
use super::{LARGEST_MANIFEST, SnapshotStore};
use crate::volume::CopyError;
use davit_shared::model::id::{Id, random_bytes};
use davit_shared::model::keyring::KeyError;
use davit_shared::model::record::Project;
use davit_shared::model::spec::{Alias, FilesHash};
use hyper::body::Bytes;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use serde::{Deserialize, Serialize};

const UPLOADS: &str = "uploads";
const MANIFEST: &str = "manifest";
/// How much one template's builds may have in the store together.
const MAX_STORED_BYTES: u64 = 10 << 30;

/// The uploads for one template's builds. An SDK does not say which of those builds an upload is for.
pub struct Uploads<'a> {
    store: &'a SnapshotStore,
    project: &'a Project,
    folder: Path,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    key: Key,
    pieces: u64,
}

/// One try at an upload.
pub struct Upload {
    objects: Objects,
    folder: Path,
    manifest: Manifest,
}

pub struct Writer<'a> {
    uploads: &'a Uploads<'a>,
    upload: Upload,
    unwritten: Vec<u8>,
    bytes_left: u64,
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
        for object in listed {
            match self.store.objects.delete(&object.location).await {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Fails if the uploads have more than their limit. Otherwise returns how much more they may have.
    async fn check_limit(&self) -> Result<u64, CopyError> {
        MAX_STORED_BYTES.checked_sub(self.list().await?.iter().map(|object| object.size).sum()).ok_or_else(too_large)
    }

    pub async fn begin(&self, hash: &FilesHash) -> Result<Writer<'_>, CopyError> {
        self.store.check_key()?;
        let bytes_left = self.check_limit().await?;
        let upload = Upload {
            objects: Objects::new(&self.store.objects),
            folder: self.folder.clone().join(hash.as_str()).join(Id::random("try").as_str()),
            manifest: Manifest { key: random_bytes(), pieces: 0 },
        };
        Ok(Writer { uploads: self, upload, unwritten: Vec::new(), bytes_left })
    }

    /// The newest upload with this hash that arrived whole.
    pub async fn open(&self, hash: &FilesHash) -> Result<Option<Upload>, CopyError> {
        let listed = self.store.list(self.folder.clone().join(hash.as_str())).await?;
        let manifests = listed.into_iter().filter(|object| object.location.filename() == Some(MANIFEST));
        let Some(newest) = manifests.max_by_key(|object| object.last_modified) else { return Ok(None) };
        let (path, objects) = (newest.location, Objects::new(&self.store.objects));
        let altered = |_| CopyError::from(KeyError::Altered);
        let stored = objects.fetch(&path, "an upload's manifest", LARGEST_MANIFEST).await?;
        let sealed = serde_json::from_slice(&stored.bytes).map_err(altered)?;
        let manifest =
            serde_json::from_str(&self.store.keyring.open(self.project, path.as_ref(), &sealed)?).map_err(altered)?;
        let folder = path.parts().take(path.parts().count() - 1).collect();
        Ok(Some(Upload { objects, folder, manifest }))
    }
}

impl Upload {
    fn object(&self, number: u64) -> Object {
        Object { path: self.folder.clone().join(format!("{number:08}")), key: self.manifest.key, number }
    }

    /// `None` past the last piece.
    pub async fn piece(&self, number: u64) -> Result<Option<Bytes>, CopyError> {
        if number >= self.manifest.pieces {
            return Ok(None);
        }
        self.objects.read(self.object(number), "a piece of an upload".into(), PACK_BYTES).await.map(Some)
    }
}

impl Writer<'_> {
    async fn write_piece(&mut self) -> Result<(), CopyError> {
        let rest = self.unwritten.split_off(self.unwritten.len().min(PACK_BYTES));
        let (piece, upload) = (std::mem::replace(&mut self.unwritten, rest), &mut self.upload);
        let put = upload.objects.write(upload.object(upload.manifest.pieces), piece.into()).await?;
        upload.manifest.pieces += 1;
        self.bytes_left = self.bytes_left.checked_sub(put.bytes).ok_or_else(too_large)?;
        Ok(())
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), CopyError> {
        self.unwritten.extend(bytes);
        while self.unwritten.len() > PACK_BYTES {
            self.write_piece().await?;
        }
        Ok(())
    }

    /// Deletes what has been written.
    pub async fn abandon(self) -> Result<(), CopyError> {
        self.uploads.erase(self.uploads.store.list(self.upload.folder).await?).await
    }

    pub async fn finish(&mut self) -> Result<(), CopyError> {
        self.write_piece().await?;
        // Other uploads may have been written meanwhile.
        self.uploads.check_limit().await?;
        let (Uploads { store, project, .. }, path) = (self.uploads, self.upload.folder.clone().join(MANIFEST));
        let sealed =
            store.keyring.seal(project, path.as_ref(), &serde_json::json!(self.upload.manifest).to_string())?;
        store.objects.put(&path, serde_json::json!(sealed).to_string().into()).await?;
        Ok(())
    }
}
