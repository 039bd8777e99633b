//! Unpacks a user's tar archive. All of it is received and checked before any of it is written.

use super::connection::receive_into;
use super::place::{Folder, LastLink, Place, in_the_way, open_itself};
use super::{failed_at, not_found, set_modified, temporary};
use crate::account::Account;
use crate::server::Outcome;
use davit_guest_protocol::Code;
use davit_guest_protocol::archive::{self, Member};
use davit_guest_protocol::channel::Receiver;
use rustix::fs::{CWD, FileType, OFlags};
use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt, PermissionsExt, fchown, lchown, symlink};
use std::path::Path;
use tar::EntryType;

struct Unpacker<'a> {
    top: &'a Path,
    owner: &'a Account,
    spool: File,
}

pub fn unpack(path: &str, owner: &Account, receiver: Receiver) -> Outcome {
    let top = Path::new(path);
    // The spool goes in the nearest folder that exists, which is on the top's own file system.
    let inside = Place::find(&top.join(".davit-archive"), LastLink::Keep, owner)?;
    let spool = tempfile::tempfile_in(inside.folder.join("")).map_err(failed_at(top))?;
    receive_into(&spool, top, receiver)?;
    let unusable = |why| Code::InvalidArchive.because(format!("the body is not a usable tar archive: {why}"));
    let members = archive::members(&spool).map_err(unusable)?;
    Unpacker { top, owner, spool }.unpack(&members)
}

fn set_time(path: &Path, member: &Member) -> io::Result<()> {
    set_modified(path, member.modified.try_into().unwrap_or(i64::MAX), 0)
}

impl Unpacker<'_> {
    /// A link where the archive has a folder is followed. Whatever else has a member's name is replaced.
    fn place_of(&self, member: &Member) -> Outcome<Place> {
        let last_link = if member.kind.is_dir() { LastLink::Follow } else { LastLink::Keep };
        Place::find(&self.top.join(&member.path), last_link, self.owner)
    }

    fn unpack(&self, members: &[Member]) -> Outcome {
        let (mut new_folders, mut earlier) = (Vec::new(), HashSet::new());
        for member in members {
            if self.check(member, &earlier)? {
                new_folders.push(member);
            }
            earlier.insert(member.path.as_path());
        }
        for member in members {
            match member.kind {
                EntryType::Directory => self.place_of(member)?.make_folder(self.owner).map(drop)?,
                _ => self.write(member)?,
            }
        }
        // Writing in a folder changes its time, so folders come last. One that was already there is left as it is.
        for member in new_folders.into_iter().rev() {
            let mut place = self.place_of(member)?;
            let entry = place.make_way(self.owner)?;
            let set = Folder::open(&entry).and_then(|it| it.0.set_permissions(Permissions::from_mode(member.mode)));
            set.and_then(|()| set_time(&entry, member)).map_err(failed_at(&place.path()))?;
        }
        Ok(())
    }

    /// Refuses a member that something in the container is in the way of. Returns true for a folder that is new.
    fn check(&self, member: &Member, earlier: &HashSet<&Path>) -> Outcome<bool> {
        let is_new_target = |target: &&Path| member.kind == EntryType::Link && !earlier.contains(target);
        if let Some(target) = member.target.as_deref().filter(is_new_target).map(|target| self.top.join(target)) {
            let found = Place::find(&target, LastLink::Keep, self.owner)?.metadata().filter(|found| !found.is_dir());
            found.ok_or_else(|| not_found(&target)(ErrorKind::NotFound.into()))?;
        }
        let place = self.place_of(member)?;
        match (member.kind.is_dir(), place.metadata().map(|found| found.is_dir())) {
            (true, Some(false)) => Err(in_the_way(&place.path())),
            (false, Some(true)) => {
                Err(Code::FileRejected
                    .because(format!("{:?} is a folder, and the archive has a file there", place.path())))
            }
            (is_folder, found) => Ok(is_folder && found.is_none()),
        }
    }

    /// The member is made under another name first, so that a failure leaves the old file as it was.
    fn write(&self, member: &Member) -> Outcome {
        let mut place = self.place_of(member)?;
        let entry = place.make_way(self.owner)?;
        let original = member.target.as_ref().filter(|_| member.kind == EntryType::Link);
        let original = original.map(|it| Place::find(&self.top.join(it), LastLink::Keep, self.owner)).transpose()?;
        let made = temporary().make_in(place.folder.join(""), |path| match &original {
            Some(original) => fs::hard_link(original.entry().ok_or(ErrorKind::NotFound)?, path).map(|()| None),
            None => self.create(member, path),
        });
        let finished = made.and_then(|made| {
            made.as_file().iter().try_for_each(|file| self.fill(member, file))?;
            if original.is_none() {
                set_time(made.path(), member)?;
            }
            fs::rename(made.path(), entry)
        });
        finished.map_err(failed_at(&place.path()))
    }

    /// Makes a link, or an empty file or a pipe, which it returns.
    fn create(&self, member: &Member, path: &Path) -> io::Result<Option<File>> {
        match &member.target {
            Some(target) => {
                symlink(target, path)?;
                lchown(path, Some(self.owner.uid), Some(self.owner.gid)).map(|()| None)
            }
            None if member.kind == EntryType::Fifo => {
                rustix::fs::mknodat(CWD, path, FileType::Fifo, 0o600.into(), 0)?;
                let pipe = open_itself(path, OFlags::RDONLY)?;
                if pipe.metadata()?.file_type().is_fifo() { Ok(Some(pipe)) } else { Err(ErrorKind::NotFound.into()) }
            }
            None => File::options().write(true).create_new(true).mode(0o600).open(path).map(Some),
        }
    }

    fn fill(&self, member: &Member, mut file: &File) -> io::Result<()> {
        if member.size > 0 {
            (&self.spool).seek(SeekFrom::Start(member.start))?;
            io::copy(&mut (&self.spool).take(member.size), &mut file)?;
        }
        fchown(file, Some(self.owner.uid), Some(self.owner.gid))?;
        file.set_permissions(Permissions::from_mode(member.mode))
    }
}
