//! The folder in which `davit dev` keeps its Redis and its keys.

use anyhow::{Context, Result, anyhow};
use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub struct DataDir {
    path: PathBuf,
    _lock: File,
}

impl DataDir {
    pub fn open(path: Option<PathBuf>) -> Result<Self> {
        let path = path.or_else(super::folders::data).context("there is no home folder; pass --data-dir")?;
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

fn create_private_folder(path: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Replaces a file whole, readable by its owner alone.
pub fn write_private(path: &Path, text: &str) -> Result<()> {
    let write = || {
        path.parent().map_or(Ok(()), create_private_folder)?;
        let draft = path.with_extension("new");
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(draft, path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
