//! The folder in which `davit dev` keeps its Redis and its keys.

use anyhow::{Context, Result, anyhow};
use davit_cli::folders::{self, create_private_folder, write_private};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub struct DataDir {
    path: PathBuf,
    _lock: File,
}

impl DataDir {
    pub fn open(path: Option<PathBuf>) -> Result<Self> {
        let path = path.or_else(folders::data).context("there is no home folder; pass --data-dir")?;
        let lock = create_private_folder(&path).and_then(|()| File::create(path.join("lock")));
        let lock = lock.with_context(|| format!("cannot use {} as the data folder", path.display()))?;
        lock.try_lock().map_err(|_| anyhow!("another `davit dev` is using {}", path.display()))?;
        Ok(Self { path: path.canonicalize()?, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A secret that is made on first use, and then kept.
    pub fn secret(&self, name: &str, make: impl FnOnce() -> String) -> Result<String> {
        let path = self.path.join(name);
        match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let secret = make();
                write_private(&path, &secret).map(|()| secret)
            }
            read => Ok(read.with_context(|| format!("cannot read {}", path.display()))?.trim().to_owned()),
        }
    }
}
