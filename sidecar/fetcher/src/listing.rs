//! The files that an input has now.

use crate::cache::PARTIAL_FOLDER;
use crate::checksum::Checksum;
use crate::error::Error;
use crate::{http, sources};
use davit_fetcher_protocol::{Cause, SourceAndSecret};
use reqwest::blocking::{Client, RequestBuilder};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

/// The limit for all of a container's inputs, which bounds the fetcher's memory.
pub const MAX_FILES: usize = 100_000;
const MAX_PATH_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 255;

/// A header whose value changes whenever the file does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Validator {
    /// The tag is held without its quotes.
    ETag(String),
    LastModified(String),
}

pub struct File {
    /// The file's path inside the input's folder.
    pub path: String,
    pub size: Option<u64>,
    pub checksum: Option<Checksum>,
    pub validator: Option<Validator>,
    /// Each request is made anew, since a signature expires.
    pub request: Box<dyn Fn() -> RequestBuilder + Send + Sync>,
}

impl File {
    /// Text that differs between any two contents of the file. `None` if the source gives nothing of the kind.
    pub fn content_id(&self) -> Option<&str> {
        let validator = self.validator.as_ref().map(|(Validator::ETag(it) | Validator::LastModified(it))| it.as_str());
        self.checksum.as_ref().map(Checksum::hex).or(validator)
    }

    /// A digest of the file's path and content.
    pub fn digest(&self) -> String {
        let identity = serde_json::to_vec(&(&self.path, self.size, self.content_id())).expect("it is plain data");
        hex::encode(Sha256::digest(identity))
    }
}

/// The files are in the order of their paths.
pub struct Listing {
    pub files: Vec<File>,
}

/// A source chooses its files' names, and must not reach out of the input's folder by them.
fn check_path(path: &str) -> Result<(), Error> {
    let is_plain = |name: &str| !matches!(name, "" | "." | ".." | PARTIAL_FOLDER) && name.len() <= MAX_NAME_BYTES;
    match path.len() <= MAX_PATH_BYTES && !path.contains('\0') && path.split('/').all(is_plain) {
        true => Ok(()),
        false => Err(Error::invalid(format!("{path:?} cannot be a file's path"))),
    }
}

/// Lists a source, and reads from it. A gated repository shows anyone its listing, so only a read proves that the
/// caller may have what the cache holds.
fn readable_files(client: &Client, source: &SourceAndSecret, room: usize) -> Result<Vec<File>, Error> {
    let files = sources::list(client, source, room)?;
    files.iter().try_for_each(|file| check_path(&file.path))?;
    let largest = files.iter().max_by_key(|file| file.size);
    let largest = largest.ok_or_else(|| Error::new(Cause::NotFound, "it has no files"))?;
    http::peek(&largest.request)?;
    Ok(files)
}

impl Listing {
    /// `room` is how many more files the container may have.
    pub fn of(client: &Client, sources: &[SourceAndSecret], room: usize) -> Result<Self, Error> {
        let mut all = BTreeMap::<String, File>::new();
        for source in sources {
            let files = readable_files(client, source, room - all.len()).map_err(|it| it.about(&source.source))?;
            for file in files {
                match all.entry(file.path.clone()) {
                    Entry::Vacant(entry) => _ = entry.insert(file),
                    Entry::Occupied(entry) if file.checksum.is_some() && entry.get().checksum == file.checksum => {}
                    Entry::Occupied(_) => {
                        let why = format!("another input with the same `path` also has a file `{}`", file.path);
                        return Err(Error::invalid(why).about(&source.source));
                    }
                }
            }
        }
        let mut folders = all.keys().flat_map(|path| path.match_indices('/').map(|(at, _)| &path[..at]));
        if let Some(both) = folders.find(|folder| all.contains_key(*folder)) {
            return Err(Error::invalid(format!("`{both}` is both a file and a folder; leave one out with `files`")));
        }
        Ok(Self { files: all.into_values().collect() })
    }

    /// `None` if a file could change without the listing changing.
    pub fn version(&self) -> Option<String> {
        let digests: Option<String> = self.files.iter().map(|file| file.content_id().map(|_| file.digest())).collect();
        let mib = self.size().map(|bytes| format!("-{}", bytes.div_ceil(1 << 20)));
        Some(hex::encode(&Sha256::digest(digests?)[..16]) + &mib.unwrap_or_default())
    }

    pub fn size(&self) -> Option<u64> {
        self.files.iter().try_fold(0_u64, |sum, file| Some(sum.saturating_add(file.size?)))
    }
}
