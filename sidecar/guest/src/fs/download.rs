//! Sends a file, or a tar archive of a file or a folder.

use super::connection::{DataWriter, block_on};
use super::{failed_at, is_virtual, not_found, open_plain_file, refuse_virtual, walk};
use crate::server::Outcome;
use davit_guest_protocol::channel::Sender;
use davit_guest_protocol::{Code, FileHead, MAX_FRAME_BYTES, Tag};
use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use tar::{Builder, EntryType, Header};

/// How many bytes of names are kept for files that have several. Past that, each further name is sent as a file.
const HARD_LINK_BYTES: usize = 4 * 1024 * 1024;
/// A file's content in an archive is padded to a multiple of this.
const BLOCK_BYTES: u64 = 512;
/// What a name takes in memory, beside its own bytes.
const NAME_OVERHEAD: usize = 64;
const VIRTUAL_FILE_BYTES: u64 = 1024 * 1024;

pub fn download(path: &str, as_tar: bool, sender: Sender) -> Outcome {
    let given = Path::new(path);
    let real = given.canonicalize().map_err(not_found(given))?;
    refuse_virtual(&real)?;
    let found = real.metadata().map_err(not_found(given))?;
    if !as_tar && !found.is_file() {
        return Err(Code::NotAFile.because(format!("{path} is not a file; for a folder, add `tar=true`")));
    }
    let head = FileHead { size: (!as_tar).then_some(found.len()), mode: found.mode() & 0o777 };
    let mut writer = BufWriter::with_capacity(MAX_FRAME_BYTES, DataWriter(&sender));
    if as_tar {
        block_on(sender.send_json(Tag::Head, &head))?;
        write_archive(&real, writer)?;
    } else {
        let mut content = open_plain_file(&real).map_err(not_found(given))?.take(found.len());
        block_on(sender.send_json(Tag::Head, &head))?;
        io::copy(&mut content, &mut writer).map_err(failed_at(given))?;
        require_whole(given, content.limit())?;
        writer.flush()?;
    }
    Ok(block_on(sender.end())?)
}

/// Sends a file, even one that the kernel makes up. Such a file has no size and may have no end, so it has a limit.
pub fn download_any(path: &str, sender: Sender) -> Outcome {
    let given = Path::new(path);
    let real = given.canonicalize().map_err(not_found(given))?;
    if !real.is_file() {
        return Err(Code::NotAFile.because(format!("{path} is not a file")));
    }
    if !is_virtual(&real) {
        return download(path, false, sender);
    }
    let mut content = Vec::new();
    let file = open_plain_file(&real).map_err(failed_at(given))?;
    file.take(VIRTUAL_FILE_BYTES + 1).read_to_end(&mut content).map_err(failed_at(given))?;
    if content.len() as u64 > VIRTUAL_FILE_BYTES {
        return Err(Code::FileRejected.because(format!("{path} is the kernel's, and has over 1 MiB; use a command")));
    }
    block_on(sender.send_json(Tag::Head, &FileHead { size: Some(content.len() as u64), ..FileHead::default() }))?;
    DataWriter(&sender).write_all(&content)?;
    Ok(block_on(sender.end())?)
}

fn require_whole(path: &Path, missing_bytes: u64) -> Outcome {
    let changed = || Code::FileChanged.because(format!("{} changed while it was being read", path.display()));
    if missing_bytes == 0 { Ok(()) } else { Err(changed()) }
}

struct Archive<W: Write> {
    builder: Builder<BufWriter<W>>,
    /// The first name of each file that has several.
    first_names: HashMap<(u64, u64), PathBuf>,
    names_bytes: usize,
}

/// The archive has one top entry, which is named as the path is.
fn write_archive(top: &Path, writer: BufWriter<impl Write>) -> Outcome {
    let mut archive = Archive { builder: Builder::new(writer), first_names: HashMap::new(), names_bytes: 0 };
    for entry in walk(top, |it| !is_virtual(it.path())) {
        let found = entry.and_then(|entry| Ok((entry.metadata()?, entry.into_path())));
        let added = found.and_then(|(found, path)| {
            let inside = path.strip_prefix(top).unwrap_or(&path);
            let name: PathBuf = [top.file_name().unwrap_or(".".as_ref())].into_iter().chain(inside).collect();
            Ok((archive.append(&path, name, &found)?, path))
        });
        match added {
            Ok((missing_bytes, path)) => require_whole(&path, missing_bytes)?,
            // The file has been removed since its name was read.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(failed_at(top)(error)),
        }
    }
    Ok(archive.builder.into_inner()?.flush()?)
}

impl<W: Write> Archive<W> {
    /// Returns by how many bytes a file has shrunk since it was measured. A socket is left out.
    fn append(&mut self, path: &Path, name: PathBuf, found: &Metadata) -> io::Result<u64> {
        let (mut header, inode) = (Header::new_gnu(), (found.dev(), found.ino()));
        header.set_metadata(found);
        header.set_mode(found.mode() & 0o7777);
        header.set_size(0);
        if let Some(first) = self.first_names.get(&inode).filter(|_| found.nlink() > 1) {
            header.set_entry_type(EntryType::Link);
            self.builder.append_link(&mut header, name, first)?;
        } else if found.is_symlink() {
            self.builder.append_link(&mut header, name, fs::read_link(path)?)?;
        } else if found.is_file() {
            let mut content = open_plain_file(path)?.take(found.len());
            header.set_size(found.len());
            // `tar` would copy the content 8 KiB at a time, so it writes only the header.
            self.builder.append_data(&mut header, &name, io::empty())?;
            let padding = found.len().next_multiple_of(BLOCK_BYTES) - found.len();
            io::copy(&mut (&mut content).chain(io::repeat(0).take(padding)), self.builder.get_mut())?;
            if found.nlink() > 1 && self.names_bytes < HARD_LINK_BYTES {
                self.names_bytes += name.as_os_str().len() + NAME_OVERHEAD;
                self.first_names.insert(inode, name);
            }
            return Ok(content.limit());
        } else if !found.file_type().is_socket() {
            self.builder.append_data(&mut header, name, io::empty())?;
        }
        Ok(0)
    }
}
