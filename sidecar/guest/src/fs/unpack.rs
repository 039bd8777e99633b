//! Unpacks a user's tar archive. All of it is received and checked before any of it is written.

use super::change::{in_the_way, make_folders, set_modified};
use super::connection::receive_into;
use super::upload::nearest_folder;
use super::{failed_at, refuse_virtual};
use crate::account::Account;
use crate::server::Outcome;
use davit_guest_protocol::Code;
use davit_guest_protocol::archive::{self, Member};
use davit_guest_protocol::channel::Receiver;
use rustix::fs::{CWD, FileType};
use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown, lchown, symlink};
use std::path::{Path, PathBuf};
use tar::EntryType;

pub fn unpack(path: &str, owner: &Account, receiver: Receiver) -> Outcome {
    let top = Path::new(path);
    let spool = tempfile::tempfile_in(nearest_folder(top)?).map_err(failed_at(top))?;
    receive_into(&spool, top, receiver)?;
    let unusable = |why| Code::InvalidArchive.because(format!("the body is not a usable tar archive: {why}"));
    let mut members = archive::members(&spool).map_err(unusable)?;
    for member in &mut members {
        member.path = top.iter().chain(&member.path).collect();
        check(member)?;
    }
    let mut new_folders = HashSet::<PathBuf>::new();
    for member in &members {
        let folder = if member.kind.is_dir() { &member.path } else { member.path.parent().unwrap_or(top) };
        new_folders.extend(make_folders(folder, owner)?.into_iter().map(Into::into));
        if !member.kind.is_dir() {
            write(member, top, &spool, owner).map_err(failed_at(&member.path))?;
        }
    }
    // Writing in a folder changes its time, so folders come last. One that was already there is left as it is.
    for folder in members.iter().filter(|member| member.kind.is_dir() && new_folders.contains(&member.path)) {
        let set = fs::set_permissions(&folder.path, Permissions::from_mode(folder.mode));
        set.and_then(|()| set_time(folder)).map_err(failed_at(&folder.path))?;
    }
    Ok(())
}

/// Refuses a member that something in the container is in the way of.
fn check(member: &Member) -> Outcome {
    let path = &member.path;
    refuse_virtual(path)?;
    if !member.kind.is_dir() && path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        return Err(Code::FileRejected.because(format!("{path:?} is a folder, and the archive has a file there")));
    }
    let mut folders = path.ancestors().skip(usize::from(!member.kind.is_dir()));
    let nearest = folders.find(|above| above.symlink_metadata().is_ok());
    nearest.filter(|nearest| !nearest.is_dir()).map_or(Ok(()), |file| Err(in_the_way(file)))
}

fn set_time(member: &Member) -> io::Result<()> {
    set_modified(&member.path, member.modified.try_into().unwrap_or(i64::MAX), 0)
}

/// Whatever has the member's name is replaced, and never followed.
fn write(member: &Member, top: &Path, mut spool: &File, owner: &Account) -> io::Result<()> {
    let (path, (uid, gid)) = (&member.path, (Some(owner.uid), Some(owner.gid)));
    let target = member.target.as_deref().unwrap_or(top);
    if member.kind == EntryType::Link && top.join(target) == *path {
        return Ok(());
    }
    fs::remove_file(path).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
    match member.kind {
        EntryType::Link => return fs::hard_link(top.join(target), path),
        EntryType::Symlink => symlink(target, path).and_then(|()| lchown(path, uid, gid))?,
        EntryType::Fifo => {
            rustix::fs::mknodat(CWD, path, FileType::Fifo, 0o600.into(), 0)?;
            lchown(path, uid, gid)?;
            fs::set_permissions(path, Permissions::from_mode(member.mode))?;
        }
        _ => {
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
            spool.seek(SeekFrom::Start(member.start))?;
            io::copy(&mut spool.take(member.size), &mut file)?;
            fchown(&file, uid, gid)?;
            file.set_permissions(Permissions::from_mode(member.mode))?;
        }
    }
    set_time(member)
}
