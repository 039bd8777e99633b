//! The mark that a pool member has been given to someone. It outlasts anything that Redis may lose.

use crate::server::Outcome;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;

/// The mark is this file, unless it says [`UNCLAIMED`].
const MARK_PATH: &str = "/.davit-claimed";
const UNCLAIMED: &[u8] = b"no\n";

/// `None` if the file is already there.
fn create() -> io::Result<Option<File>> {
    match File::create_new(MARK_PATH) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(None),
        made => made.map(Some),
    }
}

/// A guest that is not root cannot make the file, so it is left one to empty.
pub fn prepare_for_user() -> io::Result<()> {
    let Some(mut file) = create()? else { return Ok(()) };
    file.write_all(UNCLAIMED)?;
    file.set_permissions(Permissions::from_mode(0o666))
}

/// Returns true only the first time that it is called in a container.
pub fn mark() -> Outcome<bool> {
    if create()?.is_some() {
        return Ok(true);
    }
    let found = fs::symlink_metadata(MARK_PATH)?;
    let is_first = found.is_file() && found.len() == UNCLAIMED.len() as u64;
    if is_first {
        File::create(MARK_PATH)?;
    }
    Ok(is_first)
}
