//! The copy of the host's folder on this machine. No backup opens without its keys, so they must outlive the host.

use crate::init::folder::{FILES, Folder, SIDECAR};
use anyhow::{Context, Result};
use davit_cli::folders::write_private;
use davit_cli::profile::host_folder;
use davit_shared::model::domain::Domain;
use davit_shared::model::time::Moment;
use std::io::ErrorKind;
use std::path::PathBuf;

pub fn path(domain: &Domain) -> Result<PathBuf> {
    host_folder(domain.host.as_str())
}

/// `None` if there is no whole copy.
pub fn read(domain: &Domain) -> Result<Option<Folder>> {
    let mut folder = Folder::default();
    for (name, ..) in FILES {
        let file = path(domain)?.join(name);
        match std::fs::read_to_string(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            text => folder.0.insert(name.into(), text.with_context(|| format!("cannot read {}", file.display()))?),
        };
    }
    Ok(Some(folder))
}

/// A copy with another `DAVIT_SECRET_KEY` is moved aside, since older backups need that key.
pub fn write(domain: &Domain, folder: &Folder) -> Result<()> {
    let (path, key) = (path(domain)?, |folder: &Folder| folder.get(SIDECAR, "DAVIT_SECRET_KEY"));
    if read(domain)?.is_some_and(|earlier| key(&earlier) != key(folder)) {
        let aside = path.with_file_name(format!("{}.{}", domain.host, Moment::now()));
        std::fs::rename(&path, &aside).with_context(|| format!("cannot move {} aside", path.display()))?;
    }
    FILES.iter().try_for_each(|(name, ..)| write_private(&path.join(name), folder.text(name)))
}
