//! Works out the checksum of an archive in format 1, as it streams through the sidecar.

use super::limit::Limit;
use crate::volume::{CopyError, blocking};
use davit_shared::model::api::Tree;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use hyper::body::{Buf, Bytes};
use std::io::{self, Read};
use std::sync::{Arc, OnceLock};
use tokio::sync::mpsc;

/// An archive ends with two empty blocks, of which the parser takes one.
const LAST_BLOCK: u64 = 512;

pub type Chunks = BoxStream<'static, Result<Bytes, CopyError>>;

struct Feed {
    chunks: mpsc::Receiver<Bytes>,
    rest: Bytes,
}

impl Read for Feed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.rest.is_empty() {
            self.rest = self.chunks.blocking_recv().unwrap_or_default();
        }
        (&mut self.rest).reader().read(buffer)
    }
}

/// Works out an archive's checksum. Times and users' names are left out, since they are not the same on every node.
fn survey(archive: impl Read, limit: Option<&Limit>) -> io::Result<Tree> {
    let (mut archive, mut hasher, mut entries, mut bytes) = (tar::Archive::new(archive), blake3::Hasher::new(), 0, 0);
    for entry in archive.entries()? {
        let mut entry = entry?;
        let (header, path, link) = (entry.header(), entry.path_bytes(), entry.link_name_bytes().unwrap_or_default());
        let (kind, size) = (header.entry_type().as_byte().into(), entry.size());
        if let Some(Err(why)) = limit.map(|limit| limit.check(size.saturating_add(bytes), &path)) {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
        }
        for number in
            [kind, header.mode()?.into(), header.uid()?, header.gid()?, size, path.len() as u64, link.len() as u64]
        {
            hasher.update(&number.to_le_bytes());
        }
        let before = hasher.update(&path).update(&link).count();
        if hasher.update_reader(&mut entry)?.count() - before != size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        (entries, bytes) = (entries + 1, bytes + size);
    }
    if io::copy(&mut archive.into_inner(), &mut io::sink())? < LAST_BLOCK || entries == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(Tree { entries, bytes, checksum: hasher.finalize().to_string() })
}

pub struct Audit(BoxFuture<'static, Result<Tree, CopyError>>);

impl Audit {
    /// Starts an audit, and returns the same chunks. They must be read to their end, and dropped, before
    /// [`Self::finish`]. The stream fails soon after the header of a file that passes the limit.
    pub fn of(chunks: Chunks, limit: Option<Limit>) -> (Chunks, Self) {
        let ((sender, receiver), failure) = (mpsc::channel(1), Arc::new(OnceLock::new()));
        let told = failure.clone();
        let surveyor = blocking::spawn(move || {
            // The feed outlives the survey, so that the sender sees it closed only once the failure is stored.
            let mut feed = Feed { chunks: receiver, rest: Bytes::new() };
            survey(&mut feed, limit.as_ref()).map_err(|error| copy_error(Some(told.get_or_init(|| error))))
        });
        let pass_on = move |chunk: Bytes| {
            let (sender, failure) = (sender.clone(), failure.clone());
            async move { sender.send(chunk.clone()).await.map(|()| chunk).map_err(|_| copy_error(failure.get())) }
        };
        (chunks.and_then(pass_on).boxed(), Self(surveyor))
    }

    pub async fn finish(self) -> Result<Tree, CopyError> {
        self.0.await
    }
}

fn copy_error(failure: Option<&io::Error>) -> CopyError {
    match failure {
        Some(error) if error.kind() == io::ErrorKind::FileTooLarge => CopyError::TooLarge(error.to_string()),
        _ => CopyError::Corrupt("its archive is not whole".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn archive(mode: u32, mtime: u64, data: &[u8]) -> Vec<u8> {
        let (mut header, mut builder) = (tar::Header::new_gnu(), tar::Builder::new(Vec::new()));
        header.set_size(data.len() as u64);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(mtime);
        builder.append_data(&mut header, "volume/a", data).unwrap();
        builder.into_inner().unwrap()
    }

    #[test]
    fn a_checksum_follows_modes_and_contents_and_an_archive_cut_anywhere_has_none() {
        let whole = archive(0o644, 1, b"text");
        let checksum = |archive: &[u8]| survey(archive, None).ok().map(|tree| tree.checksum);
        assert!(checksum(&whole).is_some() && checksum(&whole) == checksum(&archive(0o644, 2, b"text")));
        assert_ne!(checksum(&whole), checksum(&archive(0o600, 1, b"text")));
        assert_ne!(checksum(&whole), checksum(&archive(0o644, 1, b"test")));
        assert!((0..whole.len()).all(|length| checksum(&whole[..length]).is_none()));
    }
}
