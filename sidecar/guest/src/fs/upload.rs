//! Writes one file. It takes its name only once all of it has arrived.

use super::change::{in_the_way, make_folders};
use super::connection::receive_into;
use super::{failed_at, refuse_virtual};
use crate::account::Account;
use crate::server::Outcome;
use davit_guest_protocol::Code;
use davit_guest_protocol::channel::Receiver;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

/// Linux's own limit on the links in one path.
const MAX_LINKS: usize = 40;
const NEW_FILE_MODE: u32 = 0o644;

/// The path at the end of a chain of links, whether or not anything is there.
fn follow_links(path: &Path) -> Outcome<PathBuf> {
    let mut end = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&end) else { return Ok(end) };
        end = end.parent().unwrap_or(&end).join(target);
    }
    Err(Code::FileRejected.because(format!("{path:?} is a link in a loop")))
}

/// The nearest folder that exists at or above the path. What is made in it is on the path's own file system.
pub fn nearest_folder(path: &Path) -> Outcome<PathBuf> {
    let nearest = path.ancestors().find(|above| above.symlink_metadata().is_ok()).unwrap_or(path);
    let real = nearest.canonicalize().ok().filter(|real| real.is_dir()).ok_or_else(|| in_the_way(nearest))?;
    refuse_virtual(&real).map(|()| real)
}

pub fn upload(path: &str, mode: Option<u32>, owner: &Account, receiver: Receiver) -> Outcome {
    let end = follow_links(path.as_ref())?;
    let (folder, failed) = (end.parent().unwrap_or(&end), failed_at(path.as_ref()));
    let existing = || match end.metadata() {
        Ok(found) if found.is_dir() => {
            Err(Code::FileRejected.because(format!("{path:?} is a folder; name a file in it")))
        }
        Ok(found) if !found.is_file() => {
            Err(Code::FileRejected.because(format!("{path:?} is a pipe, a socket or a device, and not a file")))
        }
        found => Ok(found.ok()),
    };
    existing()?;
    let file = tempfile::Builder::new().prefix(".davit-").tempfile_in(nearest_folder(folder)?).map_err(&failed)?;
    receive_into(file.as_file(), path.as_ref(), receiver)?;
    let (uid, gid, kept_mode) = match existing()? {
        Some(old) => (old.uid(), old.gid(), old.mode() & 0o7777),
        None => (owner.uid, owner.gid, NEW_FILE_MODE),
    };
    // A change of owner clears the setuid bits, so the mode is set after it.
    fchown(file.as_file(), Some(uid), Some(gid)).map_err(&failed)?;
    file.as_file().set_permissions(Permissions::from_mode(mode.unwrap_or(kept_mode))).map_err(&failed)?;
    make_folders(folder, owner)?;
    file.persist(&end).map(drop).map_err(|error| failed(error.error))
}
