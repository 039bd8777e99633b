//! The folder of one version of an input.
//!
//! A file gets its name only once it is whole, verified and on the disk. So a folder is whole when it has every name,
//! and nothing else needs to say so. Only fetchers write here: containers mount the folder read-only.

use crate::download::{download, length};
use crate::error::Error;
use crate::listing::{File, Listing};
use crate::space;
use davit_fetcher_protocol::{CACHE_FOLDER, Cached, KeepFree};
use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

/// The folder for unfinished files, which is gone once there are none.
pub const PARTIAL_FOLDER: &str = ".davit-partial";
const DOWNLOADS_AT_ONCE: usize = 4;
/// No source says which files are programs, so each one may be run.
const FILE_MODE: u32 = 0o755;

pub struct Folder {
    pub cached: Cached,
    pub path: PathBuf,
}

impl Folder {
    pub fn of(cached: Cached) -> Self {
        Self { path: Path::new(CACHE_FOLDER).join(cached.name()), cached }
    }

    pub fn exists(&self) -> bool {
        self.path.is_dir()
    }

    fn partial(&self, file: &File) -> PathBuf {
        self.path.join(PARTIAL_FOLDER).join(file.digest())
    }

    /// How many of the listing's bytes are here, whichever fetcher has brought them.
    pub fn bytes_of(&self, listing: &Listing) -> u64 {
        let bytes = |file: &File| length(&self.partial(file)).or_else(|| length(&self.path.join(&file.path)));
        listing.files.iter().filter_map(bytes).sum()
    }

    /// The folders of the input's other versions.
    fn other_versions(&self) -> Result<Vec<PathBuf>, Error> {
        let names = fs::read_dir(CACHE_FOLDER)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        let cached = names.filter_map(|name| Cached::from_name(&name));
        Ok(cached.filter(|it| it.key == self.cached.key && *it != self.cached).map(|it| Self::of(it).path).collect())
    }

    fn add(&self, file: &File, other_versions: &[PathBuf], keep_free: KeepFree) -> Result<(), Error> {
        let (partial, whole) = (self.partial(file), self.path.join(&file.path));
        let is_same = |other: &PathBuf| {
            let has_checksum =
                || file.checksum.as_ref().is_some_and(|it| it.measure(other).is_ok_and(|hex| hex == it.hex()));
            length(other) == file.size && has_checksum()
        };
        match other_versions.iter().map(|folder| folder.join(&file.path)).find(is_same) {
            Some(unchanged) => _ = fs::copy(unchanged, &partial)?,
            None => download(file, &partial, keep_free)?,
        }
        let written = fs::File::open(&partial)?;
        written.set_permissions(Permissions::from_mode(FILE_MODE))?;
        written.sync_all()?;
        fs::create_dir_all(whole.parent().expect("the file is in this folder"))?;
        Ok(fs::rename(partial, whole)?)
    }

    fn add_all(&self, files: Vec<&File>, keep_free: KeepFree) -> Result<(), Error> {
        let (other_versions, queue) = (self.other_versions()?, Mutex::new(files));
        let queue = || queue.lock().expect("no holder panics");
        let work = || {
            while let Some(file) = { queue().pop() } {
                if let Err(error) = self.add(file, &other_versions, keep_free) {
                    queue().clear();
                    return Err(error.about(&file.path));
                }
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let workers: Vec<_> = (0..DOWNLOADS_AT_ONCE).map(|_| scope.spawn(work)).collect();
            workers.into_iter().try_for_each(|worker| worker.join().expect("a download does not panic"))
        })
    }

    /// Fetches the files that are missing. The fetchers of one version take turns, so each file comes once.
    pub fn fill(&self, listing: &Listing, keep_free: KeepFree) -> Result<(), Error> {
        let (turn, partials) = (fs::File::open(&self.path)?, self.path.join(PARTIAL_FOLDER));
        turn.lock()?;
        let missing: Vec<_> = listing.files.iter().filter(|file| !self.path.join(&file.path).is_file()).collect();
        if missing.is_empty() && !partials.exists() {
            return Ok(());
        }
        let rest = |file: &&File| file.size.unwrap_or(1).saturating_sub(length(&self.partial(file)).unwrap_or(0));
        space::require(&self.path, missing.iter().map(rest).fold(0, u64::saturating_add), keep_free)?;
        fs::create_dir_all(&partials)?;
        self.add_all(missing, keep_free)?;
        // A container that starts again after a power cut has no fetcher before it, so the names must be on the disk.
        let folders: BTreeSet<_> =
            listing.files.iter().flat_map(|it| Path::new(&it.path).ancestors().skip(1)).collect();
        for folder in folders {
            fs::File::open(self.path.join(folder))?.sync_all()?;
        }
        Ok(fs::remove_dir_all(partials)?)
    }
}
