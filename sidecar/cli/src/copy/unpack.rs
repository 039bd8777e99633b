//! Unpacks a download. The archive comes from a sandbox, so it is unpacked in a temporary folder, where the tar crate
//! lets nothing in it lead outside, and only then moved into place.

use crate::output;
use anyhow::{Context, Result};
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};
use tar::EntryType;

/// A folder's mode and time are set last, since its mode may forbid writing in it, and writing changes its time.
struct Folder {
    /// The folder's path from the archive's top entry.
    path: PathBuf,
    mode: u32,
    modified: SystemTime,
}

/// The archive's one top entry becomes `target`.
pub fn unpack(mut archive: impl io::Read, target: &Path) -> Result<()> {
    let beside = target.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(beside)?;
    let (staging, mut folders) = (tempfile::tempdir_in(beside)?, Vec::new());
    for entry in tar::Archive::new(&mut archive).entries()? {
        let mut entry = entry?;
        let (kind, path) = (entry.header().entry_type(), entry.path()?.into_owned());
        if matches!(kind, EntryType::Fifo | EntryType::Char | EntryType::Block) {
            output::progress(&format!("davit: {path:?} is a pipe or a device, and is left out"));
        } else if kind.is_file() && matches!(path.components().collect::<Vec<_>>()[..], [Component::Normal(_)]) {
            write_file(entry, &staging.path().join(path))?;
        } else if entry.unpack_in(staging.path())? && kind.is_dir() {
            let inside: PathBuf = path.iter().skip(1).collect();
            fs::set_permissions(
                staging.path().join(path.strip_prefix("/").unwrap_or(&path)),
                Permissions::from_mode(0o700),
            )?;
            folders.push(Folder {
                path: inside,
                mode: entry.header().mode()? & 0o777,
                modified: modified(entry.header())?,
            });
        }
    }
    // A download that was cut short fails only at its end.
    io::copy(&mut archive, &mut io::sink())?;
    folders.retain(|folder| !is_folder(&target.join(&folder.path)));
    let top = fs::read_dir(staging.path())?.next().context("the archive is empty")??;
    merge(&top.path(), target)?;
    for Folder { path, mode, modified } in folders.into_iter().rev() {
        // A link on the way would lead outside the copy.
        if path.ancestors().all(|above| is_folder(&target.iter().chain(above).collect::<PathBuf>())) {
            let folder = File::open(target.join(path))?;
            folder.set_modified(modified)?;
            folder.set_permissions(Permissions::from_mode(mode))?;
        }
    }
    Ok(())
}

fn modified(header: &tar::Header) -> io::Result<SystemTime> {
    Ok(SystemTime::UNIX_EPOCH + Duration::from_secs(header.mtime()?.min(u32::MAX.into())))
}

/// Writes the download of a single file. `tar` would write it 8 KiB at a time.
fn write_file(mut entry: tar::Entry<impl io::Read>, path: &Path) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(super::PIECE_BYTES, File::create_new(path)?);
    if io::copy(&mut entry, &mut writer)? != entry.size() {
        return Err(io::Error::other("the download was cut short"));
    }
    let file = writer.into_inner()?;
    file.set_permissions(Permissions::from_mode(entry.header().mode()? & 0o777))?;
    file.set_modified(modified(entry.header())?)
}

fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|kind| kind.is_dir())
}

/// Links are replaced, and never followed.
fn merge(new: &Path, old: &Path) -> io::Result<()> {
    if !is_folder(new) || !is_folder(old) {
        return fs::rename(new, old);
    }
    fs::read_dir(new)?.try_for_each(|entry| entry.and_then(|entry| merge(&entry.path(), &old.join(entry.file_name()))))
}
