//! Packs a local folder into tar archives that each fit one request.

use crate::output;
use anyhow::{Context, Result, bail, ensure};
use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use tar::{Builder, EntryType, Header};
use walkdir::WalkDir;

/// The size at which a new archive is begun. A larger file has an archive to itself.
const ARCHIVE_BYTES: u64 = 32 << 20;
/// The bytes allowed for each entry's headers. The allowance also keeps an archive under the API's limit on entries.
const HEADER_BYTES: u64 = 4096;

struct Item {
    local: PathBuf,
    /// The item's path from the top of the folder.
    name: PathBuf,
    metadata: Metadata,
    /// The name of an earlier item that is the same file.
    hard_link: Option<PathBuf>,
}

impl Item {
    fn size(&self) -> u64 {
        if self.metadata.is_file() && self.hard_link.is_none() { self.metadata.len() } else { 0 }
    }

    fn append_to(&self, builder: &mut Builder<impl Write>) -> Result<()> {
        let mut header = Header::new_gnu();
        header.set_metadata(&self.metadata);
        header.set_size(self.size());
        if let Some(first) = &self.hard_link {
            header.set_entry_type(EntryType::Link);
            builder.append_link(&mut header, &self.name, first)?;
        } else if self.metadata.is_symlink() {
            builder.append_link(&mut header, &self.name, fs::read_link(&self.local)?)?;
        } else if self.metadata.is_file() {
            let mut content = File::open(&self.local)?.take(self.size());
            builder.append_data(&mut header, &self.name, &mut content)?;
            ensure!(content.limit() == 0, "it shrank while it was being read");
        } else {
            builder.append_data(&mut header, &self.name, io::empty())?;
        }
        Ok(())
    }
}

fn list(folder: &Path, wanted: &dyn Fn(&Path) -> bool) -> Result<Vec<Item>> {
    let (mut items, mut first_names) = (Vec::new(), HashMap::new());
    for entry in WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(|entry| wanted(entry.path())) {
        let entry = entry?;
        let metadata = if entry.depth() == 0 { fs::metadata(folder)? } else { entry.metadata()? };
        let (kind, local) = (metadata.file_type(), entry.into_path());
        if kind.is_socket() {
            output::progress(&format!("davit: {} is a socket, and is left out", local.display()));
            continue;
        } else if kind.is_block_device() || kind.is_char_device() {
            bail!("{} is a device, which cannot be copied", local.display());
        }
        let name = Path::new(".").join(local.strip_prefix(folder)?);
        let mut hard_link = None;
        if kind.is_file() {
            File::open(&local).with_context(|| local.display().to_string())?;
            let first = first_names.entry((metadata.dev(), metadata.ino())).or_insert_with(|| name.clone());
            hard_link = (*first != name).then(|| first.clone());
        }
        items.push(Item { local, name, metadata, hard_link });
    }
    Ok(items)
}

/// The files, folders and links that go in one upload.
pub struct Archive(Vec<Item>);

impl Archive {
    pub fn size(&self) -> u64 {
        self.0.iter().map(|item| item.size() + HEADER_BYTES).sum()
    }

    pub fn file_over(&self, bytes: u64) -> Option<&Path> {
        self.0.iter().find(|item| item.size() > bytes).map(|item| &*item.local)
    }

    pub fn write(&self, writer: impl Write) -> Result<()> {
        let mut builder = Builder::new(writer);
        for item in &self.0 {
            item.append_to(&mut builder).with_context(|| item.local.display().to_string())?;
        }
        Ok(builder.finish()?)
    }
}

/// The whole folder is listed first, so that nothing is sent unless all of it can be.
pub fn archives(folder: &Path, wanted: &dyn Fn(&Path) -> bool) -> Result<Vec<Archive>> {
    let (mut archives, mut bytes) = (Vec::<Archive>::new(), 0);
    for item in list(folder, wanted)? {
        let size = item.size() + HEADER_BYTES;
        bytes += size;
        match archives.last_mut().filter(|_| bytes <= ARCHIVE_BYTES) {
            Some(archive) => archive.0.push(item),
            None => {
                archives.push(Archive(vec![item]));
                bytes = size;
            }
        }
    }
    Ok(archives)
}
