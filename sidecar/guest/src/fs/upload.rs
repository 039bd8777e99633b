//! Writes one file. It takes its name only once all of it has arrived.

use super::connection::receive_into;
use super::place::{LastLink, Place};
use super::{REPLACEMENT_PREFIX, failed_at, temporary};
use crate::account::{Account, as_root, can_change_user};
use crate::server::Outcome;
use davit_guest_protocol::Code;
use davit_guest_protocol::channel::Receiver;
use rustix::fs::{XattrFlags, fsetxattr};
use std::collections::BTreeMap;
use std::fs::{self, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

const NEW_FILE_MODE: u32 = 0o644;

#[derive(Default)]
pub struct Properties {
    /// By default a file that is replaced keeps its mode.
    pub mode: Option<u32>,
    /// The file's extended attributes.
    pub attributes: BTreeMap<String, String>,
}

fn existing_file(place: &Place, path: &str) -> Outcome<Option<Metadata>> {
    match place.metadata() {
        Some(found) if found.is_dir() => {
            Err(Code::FileRejected.because(format!("{path:?} is a folder; name a file in it")))
        }
        Some(found) if !found.is_file() => {
            Err(Code::FileRejected.because(format!("{path:?} is a pipe, a socket or a device, and not a file")))
        }
        found => Ok(found),
    }
}

pub fn upload(path: &str, Properties { mode, attributes }: Properties, owner: &Account, receiver: Receiver) -> Outcome {
    let (find, failed) = (|| Place::find(path.as_ref(), LastLink::Follow, owner), failed_at(path.as_ref()));
    let at_first = find()?;
    let mut namer = temporary();
    if existing_file(&at_first, path)?.is_some() {
        namer.prefix(REPLACEMENT_PREFIX);
    }
    let file = namer.tempfile_in(at_first.folder.join("")).map_err(&failed)?;
    for (name, value) in attributes {
        fsetxattr(&file, name, value.as_bytes(), XattrFlags::empty()).map_err(|error| failed(error.into()))?;
    }
    receive_into(file.as_file(), path.as_ref(), receiver)?;
    let mut place = find()?;
    let (uid, gid, kept_mode) = match existing_file(&place, path)? {
        Some(old) if can_change_user() => (old.uid(), old.gid(), old.mode() & 0o7777),
        Some(old) => (owner.uid, owner.gid, old.mode() & 0o777),
        None => (owner.uid, owner.gid, NEW_FILE_MODE),
    };
    let mode = Permissions::from_mode(mode.unwrap_or(kept_mode));
    let entry = place.make_way(owner)?;
    // A change of owner clears the setuid bits, so the mode is set after it.
    let given = as_root(|| fchown(&file, Some(uid), Some(gid)).and_then(|()| file.as_file().set_permissions(mode)));
    let named = given.and_then(|()| fs::rename(file.path(), entry));
    as_root(|| drop(file));
    named.map_err(failed)
}
