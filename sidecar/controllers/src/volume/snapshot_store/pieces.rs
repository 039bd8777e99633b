//! A stream of bytes in the store. It is a folder with numbered pieces, and a manifest that is written last.

use super::objects::{Key, Object, Objects};
use super::table::PACK_BYTES;
use super::{LARGEST_MANIFEST, SnapshotStore};
use crate::volume::CopyError;
use davit_shared::model::id::random_bytes;
use davit_shared::model::keyring::{KeyError, Sealed};
use davit_shared::model::record::Project;
use hyper::body::Bytes;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const MANIFEST: &str = "manifest";

#[derive(Serialize, Deserialize)]
struct Manifest<T> {
    key: Key,
    pieces: u64,
    about: T,
}

pub struct Pieces {
    objects: Objects,
    pub(super) folder: Path,
    key: Key,
    count: u64,
}

pub struct Writer {
    pub(super) pieces: Pieces,
    unwritten: Vec<u8>,
    /// How much the pieces take in the store so far.
    pub stored_bytes: u64,
}

/// The folder of a stream that is whole, if this object is its manifest.
pub(super) fn folder_of_manifest(object: &ObjectMeta) -> Option<Path> {
    let path = &object.location;
    (path.filename() == Some(MANIFEST)).then(|| path.parts().take(path.parts().count() - 1).collect())
}

impl SnapshotStore {
    pub(super) fn write_pieces(&self, folder: Path) -> Result<Writer, CopyError> {
        self.check_key()?;
        let pieces = Pieces { objects: Objects::new(&self.objects), folder, key: random_bytes(), count: 0 };
        Ok(Writer { pieces, unwritten: Vec::new(), stored_bytes: 0 })
    }

    /// Makes a stream whole, once it has been [flushed](Writer::flush). `about` is sealed in its manifest.
    pub(super) async fn seal_pieces(
        &self,
        pieces: &Pieces,
        project: &Project,
        about: impl Serialize,
    ) -> Result<(), CopyError> {
        let manifest = serde_json::json!(Manifest { key: pieces.key, pieces: pieces.count, about });
        let path = pieces.folder.clone().join(MANIFEST);
        let sealed = self.keyring.seal(project, path.as_ref(), &manifest.to_string())?;
        self.objects.put(&path, serde_json::json!(sealed).to_string().into()).await?;
        Ok(())
    }

    pub(super) async fn open_pieces<T: DeserializeOwned>(
        &self,
        folder: Path,
        project: &Project,
    ) -> Result<(Pieces, T), CopyError> {
        let (path, objects) = (folder.clone().join(MANIFEST), Objects::new(&self.objects));
        let altered = |_| CopyError::from(KeyError::Altered);
        let stored = objects.fetch(&path, "its manifest", LARGEST_MANIFEST).await?;
        let sealed: Sealed = serde_json::from_slice(&stored.bytes).map_err(altered)?;
        let Manifest { key, pieces, about } =
            serde_json::from_str(&self.keyring.open(project, path.as_ref(), &sealed)?).map_err(altered)?;
        Ok((Pieces { objects, folder, key, count: pieces }, about))
    }

    /// Deletes objects, the manifests first, so that no stream seems whole without its pieces.
    pub async fn erase_pieces(&self, mut listed: Vec<ObjectMeta>) -> Result<(), CopyError> {
        listed.sort_by_key(|object| folder_of_manifest(object).is_none());
        for object in listed {
            match self.objects.delete(&object.location).await {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

impl Pieces {
    fn object(&self, number: u64) -> Object {
        Object { path: self.folder.clone().join(format!("{number:08}")), key: self.key, number }
    }

    /// `None` past the last piece.
    pub async fn piece(&self, number: u64) -> Result<Option<Bytes>, CopyError> {
        if number >= self.count {
            return Ok(None);
        }
        self.objects.read(self.object(number), format!("its piece {number}"), PACK_BYTES).await.map(Some)
    }
}

impl Writer {
    async fn write_piece(&mut self) -> Result<(), CopyError> {
        let rest = self.unwritten.split_off(self.unwritten.len().min(PACK_BYTES));
        let (piece, pieces) = (std::mem::replace(&mut self.unwritten, rest), &mut self.pieces);
        self.stored_bytes += pieces.objects.write(pieces.object(pieces.count), piece.into()).await?.bytes;
        pieces.count += 1;
        Ok(())
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), CopyError> {
        self.unwritten.extend(bytes);
        while self.unwritten.len() > PACK_BYTES {
            self.write_piece().await?;
        }
        Ok(())
    }

    /// Writes the last piece.
    pub(super) async fn flush(&mut self) -> Result<(), CopyError> {
        self.write_piece().await
    }
}
