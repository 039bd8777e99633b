//! The mark that a pool member has been given to someone. It outlasts anything that Redis may lose.

use crate::server::Outcome;
use std::fs::File;
use std::io::ErrorKind;

const MARK_PATH: &str = "/.davit-claimed";

/// Returns true only the first time that it is called in a container.
pub fn mark() -> Outcome<bool> {
    match File::create_new(MARK_PATH) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        made => Ok(made.map(|_| true)?),
    }
}
