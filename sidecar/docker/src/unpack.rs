//! Writing a tree of files from a user's archive. Each header is made anew, so the archive cannot choose an owner.

use crate::fault::within;
use crate::files::{Attributes, BLOCK, FOLDER, header, zeros};
use crate::{CHANGE_DEADLINE, DockerNode};
use davit_guest_protocol::archive;
use davit_runtime::{Fault, FaultKind, Member};
use davit_shared::model::spec::ContainerPath;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use hyper::body::Bytes;
use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use tar::EntryType;

const FOLDER_MODE: u32 = 0o755;

fn in_tar(Member { header: member, content }: Member, owner: (u64, u64)) -> BoxStream<'static, io::Result<Bytes>> {
    let mut header = header(member.kind, member.size, Attributes { owner, mode: member.mode });
    header.set_mtime(member.modified);
    let mut builder = tar::Builder::new(Vec::new());
    let added = match &member.target {
        Some(target) => builder.append_link(&mut header, &member.path, target),
        None => builder.append_data(&mut header, &member.path, io::empty()),
    };
    let headers = added.map(|()| Bytes::from(std::mem::take(builder.get_mut())));
    stream::iter([headers]).chain(content).chain(zeros(member.size.next_multiple_of(BLOCK) - member.size)).boxed()
}

fn new_folder(path: PathBuf, modified: u64) -> Member {
    let (kind, mode) = (EntryType::Directory, FOLDER_MODE);
    let header = archive::Member { kind, path, target: None, mode, modified, start: 0, size: 0 };
    Member { header, content: stream::empty().boxed() }
}

impl DockerNode {
    pub(super) async fn write_members(
        &self,
        container: &str,
        folder: &ContainerPath,
        members: Vec<Member>,
    ) -> Result<(), Fault> {
        let inspected = within(CHANGE_DEADLINE, self.docker.inspect_container(container, None)).await?;
        let (owner, top) = (self.owner(container, inspected.config).await?, PathBuf::from(folder.relative()));
        let (mut all, mut is_new) = (Vec::new(), HashMap::<PathBuf, bool>::new());
        for Member { header: mut member, content } in members {
            member.path = top.iter().chain(&member.path).collect();
            if member.kind == EntryType::Link {
                member.target = member.target.map(|target| top.join(target));
            }
            if ["proc", "sys", "dev"].iter().any(|mounted| member.path.starts_with(mounted)) {
                return Err(Fault::new(FaultKind::PathRefused, "the archive has a file under /proc, /sys or /dev"));
            }
            let is_folder = member.kind == EntryType::Directory;
            let mut folders: Vec<_> = member.path.ancestors().skip(usize::from(!is_folder)).collect();
            folders.pop();
            // The engine would make a missing folder for root, and would give an existing folder a new owner and mode.
            let mut is_below_new = false;
            for above in folders.into_iter().rev() {
                if !is_new.contains_key(above) {
                    let is_missing = is_below_new || self.lacks(container, above).await?;
                    is_new.insert(above.into(), is_missing);
                    if is_missing && above != member.path {
                        all.push(new_folder(above.into(), member.modified));
                    }
                }
                is_below_new = is_new[above];
            }
            if !is_folder || is_below_new {
                all.push(Member { header: member, content });
            }
        }
        self.upload(container, stream::iter(all).flat_map(move |member| in_tar(member, owner)).boxed()).await
    }

    /// The engine's API cannot name a path that is not UTF-8, so such a folder is taken to be new.
    async fn lacks(&self, container: &str, folder: &Path) -> Result<bool, Fault> {
        let Some(folder) = folder.to_str() else { return Ok(true) };
        match self.stat(container, &format!("/{folder}")).await? {
            Some(found) if found.file_mode & FOLDER == 0 && found.link_target.is_empty() => {
                Err(Fault::new(FaultKind::PathRefused, format!("\"/{folder}\" is there, and is not a folder")))
            }
            found => Ok(found.is_none()),
        }
    }
}
