//! Tells whether a volume has changed since it was filled, so that no copy replaces newer writes.

use crate::attributes::changed;
use crate::folder::Folder;
use crate::index::Time;
use crate::tree::Tree;
use davit_archiver::Mark;
use std::fs::File;
use std::io::{self, Write};

const MARK_FILE: &str = "davit-mark";

fn absent_as_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn write(tree: &Tree, origin: Option<&str>) -> io::Result<()> {
    let path = tree.notes.join(MARK_FILE);
    let Some(origin) = origin else { return absent_as_none(std::fs::remove_file(path)).map(drop) };
    let mut file = File::create(path)?;
    file.write_all(origin.as_bytes())?;
    file.sync_all()
}

fn has_changed(folder: &Folder, since: Time) -> io::Result<bool> {
    for name in folder.names()? {
        let Some(node) = folder.get(&name)? else { return Ok(true) };
        if changed(&node.stat) > since || node.is_folder() && has_changed(&folder.open(&name)?, since)? {
            return Ok(true);
        }
    }
    Ok(false)
}

pub fn read(tree: &Tree) -> io::Result<Option<Mark>> {
    let Some(file) = absent_as_none(File::open(tree.notes.join(MARK_FILE)))? else { return Ok(None) };
    let since = changed(&rustix::fs::fstat(&file)?);
    let has_changed = changed(&tree.own.itself()?.stat) > since || has_changed(&tree.own, since)?;
    Ok(Some(Mark { origin: io::read_to_string(file)?, has_changed }))
}
