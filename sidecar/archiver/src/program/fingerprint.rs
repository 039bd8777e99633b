//! Hashes of what an image has at a path. Times are left out, since they change with each build of an image.

use crate::attributes;
use crate::content::{self, Output};
use crate::folder::{Folder, Node};
use crate::index::{Attributes, Fingerprint, Kind, to_bytes};
use davit_archiver::ChunkId;
use rustix::fs::FileType;
use std::io;

pub fn of_entry(kind: &Kind, attributes: &Attributes) -> Fingerprint {
    Fingerprint(ChunkId::of(&to_bytes(&(kind, attributes))))
}

/// What a node is, if it is not a regular file. `None` for a socket, which means nothing without its process.
pub fn special_kind(node: &Node) -> io::Result<Option<Kind>> {
    let device = |is_block| Kind::Device { is_block, number: node.stat.st_rdev };
    Ok(match node.kind() {
        FileType::Directory => Some(Kind::Folder),
        FileType::Symlink => node.link_target()?.map(Kind::Symlink),
        FileType::Fifo => Some(Kind::Fifo),
        FileType::CharacterDevice => Some(device(false)),
        FileType::BlockDevice => Some(device(true)),
        _ => None,
    })
}

/// The fingerprint of a node in an image's `folder`. With `is_deep`, that of a folder covers all that it holds.
pub fn of_image(folder: &Folder, node: &Node, is_deep: bool) -> io::Result<Fingerprint> {
    let length = node.stat.st_size as u64;
    let kind = match (node.kind() == FileType::RegularFile).then(|| node.open_file()).transpose()?.flatten() {
        Some(file) => Kind::File { length, extents: content::read(&file, length, &mut Output(None))? },
        None => special_kind(node)?.unwrap_or(Kind::Deleted),
    };
    let own = of_entry(&kind, &attributes::read(node)?);
    if !is_deep || kind != Kind::Folder {
        return Ok(own);
    }
    let (inside, mut children) = (folder.open(&node.name)?, Vec::new());
    for name in inside.names()? {
        if let Some(child) = inside.get(&name)? {
            children.push((name, of_image(&inside, &child, true)?));
        }
    }
    Ok(Fingerprint(ChunkId::of(&to_bytes(&(own, children)))))
}
