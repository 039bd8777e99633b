//! Where `davit dev` keeps its files. The XDG folders are used on a Mac too, so that one manual fits every machine.

use anyhow::{Context, Result};
use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

fn xdg(variable: &str, under_home: &str) -> Option<PathBuf> {
    let given = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(given.or_else(|| Some(dirs::home_dir()?.join(under_home)))?.join("davit"))
}

pub fn config() -> Option<PathBuf> {
    xdg("XDG_CONFIG_HOME", ".config")
}

/// Data that is already in a Mac's `Application Support` stays in use, since running sandboxes are recorded there.
pub fn data() -> Option<PathBuf> {
    let in_library = dirs::home_dir().map(|home| home.join("Library/Application Support/davit"));
    in_library.filter(|folder| folder.join("lock").exists()).or_else(|| xdg("XDG_DATA_HOME", ".local/share"))
}

pub fn create_private_folder(path: &Path) -> std::io::Result<()> {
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
