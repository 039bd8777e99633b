//! [`Files`] for a Docker engine, which moves them as tar archives.

use crate::fault::{self, OrAbsent, of_docker, within};
use crate::{CHANGE_DEADLINE, DockerNode, READ_DEADLINE};
use bollard::container::PathStatResponse;
use bollard::models::ContainerConfig;
use bollard::query_parameters::{ContainerArchiveInfoOptions, DownloadFromContainerOptions, UploadToContainerOptions};
use davit_runtime::{Archive, Entry, Fault, FaultKind, Files, Member};
use davit_shared::model::spec::ContainerPath;
use davit_shared::model::time::Moment;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use hyper::body::Bytes;
use std::collections::BTreeSet;
use std::io;
use std::time::Duration;
use tar::{EntryType, Header};
use tokio::time::timeout;

const WRITE_DEADLINE: Duration = Duration::from_secs(300);
pub const BLOCK: u64 = 512;
/// The bit of Go's file mode that marks a folder.
pub const FOLDER: u32 = 1 << 31;
/// The bits of Go's file mode that mark a folder, a link, a device, a pipe and a socket.
const NOT_A_FILE: u32 = FOLDER | 1 << 27 | 1 << 26 | 1 << 25 | 1 << 24;
const MAX_TABLE_BYTES: u64 = 1024 * 1024;

/// Enough for an archive's first two entries' headers, with long names and extended attributes.
const MAX_HEADER_BYTES: usize = 256 * 1024;

/// What a file has besides its content.
#[derive(Clone, Copy)]
pub struct Attributes {
    /// The user's number, and the group's.
    pub owner: (u64, u64),
    pub mode: u32,
}

/// The path and then each folder above it, written from the root with no leading slash.
pub fn ancestry(path: &str) -> Vec<String> {
    let mut names = Vec::new();
    for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
        if name == ".." {
            names.pop();
        } else {
            names.push(name);
        }
    }
    (1..=names.len()).rev().map(|depth| names[..depth].join("/")).collect()
}

pub fn zeros(count: u64) -> BoxStream<'static, io::Result<Bytes>> {
    stream::iter([Ok(vec![0; count as usize].into())]).boxed()
}

pub fn header(kind: EntryType, size: u64, Attributes { owner: (uid, gid), mode }: Attributes) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(mode);
    header.set_uid(uid);
    header.set_gid(gid);
    header.set_mtime(Moment::now().0.unsigned_abs() / 1000);
    header
}

pub fn in_tar((entry, attributes): (Entry, Attributes)) -> BoxStream<'static, io::Result<Bytes>> {
    let kind = if entry.content.is_some() { EntryType::Regular } else { EntryType::Directory };
    let (size, body) = entry.content.unwrap_or_else(|| (0, zeros(0)));
    let mut header = header(kind, size, attributes);
    // Given no data, the builder writes only the headers, of which a long path takes several.
    let mut builder = tar::Builder::new(Vec::new());
    let head = builder.append_data(&mut header, entry.path, io::empty()).map(|()| builder.get_ref().clone().into());
    stream::iter([head]).chain(body).chain(zeros(size.next_multiple_of(BLOCK) - size)).boxed()
}

/// The numbers in the row of `/etc/passwd` or `/etc/group` that has this name or number.
fn look_up(table: &str, who: &str) -> Option<(u64, Option<u64>)> {
    let mut rows = table.lines().map(|row| row.split(':').collect::<Vec<_>>());
    let row = rows.find(|row| row[0] == who || row.get(2) == Some(&who));
    match row {
        Some(row) => Some((row.get(2)?.parse().ok()?, row.get(3).and_then(|gid| gid.parse().ok()))),
        None => Some((who.parse().ok()?, None)),
    }
}

fn not_given(path: &str) -> Fault {
    Fault::new(FaultKind::Engine, format!("Docker did not give {path} in time"))
}

#[async_trait::async_trait]
impl Files for DockerNode {
    async fn write(&self, container: &str, entries: Vec<Entry>) -> Result<(), Fault> {
        self.write_entries(container, entries).await
    }

    async fn unpack(&self, container: &str, folder: &ContainerPath, members: Vec<Member>) -> Result<(), Fault> {
        self.write_members(container, folder, members).await
    }

    async fn read(&self, container: &str, path: &ContainerPath) -> Result<Option<Archive>, Fault> {
        self.read_archive(container, &format!("/{}", path.relative())).await
    }
}

impl DockerNode {
    fn download(&self, container: &str, path: &str) -> BoxStream<'static, Result<Bytes, Fault>> {
        let options = DownloadFromContainerOptions { path: path.into() };
        self.docker.download_from_container(container, Some(options)).map_err(of_docker).boxed()
    }

    /// `None` if nothing is at the path. The path is refused if nothing can be there, as below a file or in a loop of
    /// links.
    async fn try_stat(&self, container: &str, path: &str) -> Result<Option<PathStatResponse>, Fault> {
        let options = ContainerArchiveInfoOptions { path: path.into() };
        match within(READ_DEADLINE, self.docker.get_container_archive_info(container, Some(options)).or_absent()).await
        {
            // The answer to a HEAD has no body, so only a GET says what is wrong.
            Err(fault) if fault.message.is_empty() => {
                Err(self.headers(container, path, 1).await.err().map_or(fault, fault::of_path))
            }
            found => found,
        }
    }

    pub(super) async fn stat(&self, container: &str, path: &str) -> Result<Option<PathStatResponse>, Fault> {
        match self.try_stat(container, path).await {
            Err(fault) if fault.kind == FaultKind::PathRefused => Ok(None),
            found => found,
        }
    }

    /// Up to `count` headers from the start of the path's archive. The rest of the archive is not read.
    async fn headers(&self, container: &str, path: &str, count: usize) -> Result<Vec<Header>, Fault> {
        let read = async {
            let (mut tar, mut start) = (self.download(container, path), Vec::new());
            loop {
                let piece = tar.try_next().await?;
                start.extend_from_slice(piece.as_deref().unwrap_or_default());
                let mut archive = tar::Archive::new(&start[..]);
                let entries = archive.entries().into_iter().flatten().map_while(Result::ok);
                let headers: Vec<_> = entries.take(count).map(|entry| entry.header().clone()).collect();
                if headers.len() == count || piece.is_none() || start.len() > MAX_HEADER_BYTES {
                    return Ok(headers);
                }
            }
        };
        timeout(READ_DEADLINE, read).await.map_err(|_| not_given(path))?
    }

    /// The engine says who owns a file only in its archive.
    pub(super) async fn attributes(&self, container: &str, path: &str) -> Result<Attributes, Fault> {
        let read =
            |it: &Header| Some(Attributes { owner: (it.uid().ok()?, it.gid().ok()?), mode: it.mode().ok()? & 0o7777 });
        self.headers(container, path, 1).await?.first().and_then(read).ok_or_else(|| not_given(path))
    }

    /// Whether the path is a folder with anything in it.
    pub(super) async fn has_files(&self, container: &str, path: &str) -> Result<bool, Fault> {
        let is_folder = self.stat(container, path).await?.is_some_and(|found| found.file_mode & FOLDER != 0);
        Ok(is_folder && self.headers(container, path, 2).await?.len() == 2)
    }

    /// Makes an empty file, an empty folder or a link to `/`, for root. Each of `kinds` replaces the one before it,
    /// and a file replaces a whole folder.
    pub(super) async fn put_empty(
        &self,
        container: &str,
        folder: &str,
        name: &str,
        kinds: &[EntryType],
    ) -> Result<(), Fault> {
        let mut builder = tar::Builder::new(Vec::new());
        let added = kinds.iter().try_for_each(|kind| {
            let mut header = header(*kind, 0, Attributes { owner: (0, 0), mode: 0o755 });
            match kind {
                EntryType::Symlink => builder.append_link(&mut header, name, "/"),
                _ => builder.append_data(&mut header, name, io::empty()),
            }
        });
        let tar = added.and_then(|()| builder.into_inner());
        let tar = tar.map_err(|why| Fault::new(FaultKind::PathRefused, why.to_string()))?;
        let options = UploadToContainerOptions { path: folder.into(), ..Default::default() };
        within(
            WRITE_DEADLINE,
            self.docker.upload_to_container(container, Some(options), bollard::body_full(tar.into())),
        )
        .await
    }

    pub(super) async fn read_archive(&self, container: &str, path: &str) -> Result<Option<Archive>, Fault> {
        // The engine gives the end of a chain of links.
        let (path, found) = match self.stat(container, path).await? {
            Some(link) if !link.link_target.is_empty() => {
                (link.link_target.clone(), self.stat(container, &link.link_target).await?)
            }
            found => (path.to_owned(), found),
        };
        Ok(found.map(|found| Archive {
            file_size: (found.file_mode & NOT_A_FILE == 0).then_some(found.size.unsigned_abs()),
            mode: found.file_mode & 0o777,
            tar: self.download(container, &path),
        }))
    }

    /// The text of a table such as `/etc/passwd`, which is empty if the container has no such file that can be read.
    async fn read_table(&self, container: &str, path: &str) -> Result<String, Fault> {
        let found = self.read_archive(container, path).await?;
        let Some(archive) = found.filter(|archive| archive.file_size.is_some_and(|size| size <= MAX_TABLE_BYTES))
        else {
            return Ok(String::new());
        };
        let pieces = timeout(READ_DEADLINE, archive.tar.try_collect::<Vec<_>>()).await;
        let tar = pieces.map_err(|_| not_given(path))??.concat();
        let text = || io::read_to_string(tar::Archive::new(&tar[..]).entries().ok()?.next()?.ok()?).ok();
        Ok(text().unwrap_or_default())
    }

    /// The engine's own `copyUIDGID` looks the user up on the node, and not in the container.
    pub(super) async fn owner(&self, container: &str, config: Option<ContainerConfig>) -> Result<(u64, u64), Fault> {
        let Some(user) = config.and_then(|config| config.user).filter(|user| !user.is_empty()) else {
            return Ok((0, 0));
        };
        let find = async |table, who| {
            let unknown = || Fault::new(FaultKind::Rejected, format!("unable to find user {user} in the container"));
            look_up(&self.read_table(container, table).await?, who).ok_or_else(unknown)
        };
        let (name, group) = user.split_once(':').map_or((&*user, None), |(name, group)| (name, Some(group)));
        let (uid, own_gid) = find("/etc/passwd", name).await?;
        Ok(match group {
            Some(group) => (uid, find("/etc/group", group).await?.0),
            None => (uid, own_gid.unwrap_or(0)),
        })
    }

    /// The folders of each [`ancestry`] that the container lacks, outermost first.
    pub(super) async fn missing_folders(
        &self,
        container: &str,
        ancestries: Vec<Vec<String>>,
    ) -> Result<BTreeSet<String>, Fault> {
        let mut missing = BTreeSet::new();
        for ancestry in ancestries {
            for folder in ancestry {
                if missing.contains(&folder) || self.stat(container, &format!("/{folder}")).await?.is_some() {
                    break;
                }
                missing.insert(folder);
            }
        }
        Ok(missing)
    }

    /// Where a write to `path` lands, and the attributes of the file that is there. The engine would replace a link.
    async fn destination(&self, container: &str, path: &str) -> Result<(String, Option<Attributes>), Fault> {
        let refused = |why: &str| Err(Fault::new(FaultKind::PathRefused, format!("\"/{path}\" {why}")));
        let (end, found) = match self.try_stat(container, &format!("/{path}")).await? {
            Some(PathStatResponse { link_target, .. }) if !link_target.is_empty() => {
                if link_target.parse::<ContainerPath>().is_ok_and(|target| target.is_virtual()) {
                    return refused(&format!("is a link to {link_target}, which only an exec can write to"));
                }
                let found = self.try_stat(container, &link_target).await?;
                (link_target, found)
            }
            found => (format!("/{path}"), found),
        };
        let attributes = match found.map(|found| found.file_mode & NOT_A_FILE) {
            None => None,
            Some(0) => Some(self.attributes(container, &end).await?),
            Some(FOLDER) => return refused("is a folder; name a file in it"),
            Some(_) => return refused("is a pipe, a socket or a device, and not a file"),
        };
        Ok((end.trim_start_matches('/').into(), attributes))
    }

    /// Where a folder is, at the end of any links. `None` if the user has it already, and so its mode is theirs to set.
    async fn folder_to_hand_over(&self, container: &str, path: &str, user: u64) -> Result<Option<String>, Fault> {
        let absolute = format!("/{path}");
        let Some(found) = self.stat(container, &absolute).await? else { return Ok(Some(path.into())) };
        let end = if found.link_target.is_empty() { absolute } else { found.link_target };
        Ok((self.attributes(container, &end).await?.owner.0 != user).then(|| end.trim_start_matches('/').into()))
    }

    pub(super) async fn write_entries(&self, container: &str, entries: Vec<Entry>) -> Result<(), Fault> {
        let inspected = within(CHANGE_DEADLINE, self.docker.inspect_container(container, None)).await?;
        if crate::inspect::run_mark(&inspected).is_none() {
            self.merge_anonymous_volumes(&inspected).await?;
        }
        let owner = self.owner(container, inspected.config).await?;
        let (new_file, new_folder) = (Attributes { owner, mode: 0o644 }, Attributes { owner, mode: 0o755 });
        let mut all = Vec::new();
        for entry in entries {
            let (path, attributes) = match entry.content.is_some() {
                true => {
                    self.destination(container, &entry.path).await.map(|(path, it)| (path, it.unwrap_or(new_file)))?
                }
                // Root needs no folder handed to it, and an image that starts as root may have set its own up.
                false if owner.0 == 0 => continue,
                false => match self.folder_to_hand_over(container, &entry.path, owner.0).await? {
                    Some(path) => (path, new_folder),
                    None => continue,
                },
            };
            let attributes = Attributes { mode: entry.mode.unwrap_or(attributes.mode), ..attributes };
            all.push((Entry { path, ..entry }, attributes));
        }
        if all.is_empty() {
            return Ok(());
        }
        // The engine would make missing folders for root, and the container's user could not work in them.
        if owner.0 != 0 {
            let above = all.iter().map(|(entry, _)| ancestry(&entry.path).into_iter().skip(1).collect()).collect();
            let missing = self.missing_folders(container, above).await?;
            all.splice(..0, missing.into_iter().map(|path| (Entry { path, mode: None, content: None }, new_folder)));
        }
        self.upload(container, stream::iter(all).flat_map(in_tar).boxed()).await
    }

    /// `entries` is an archive without its end, with paths from the container's root.
    pub(super) async fn upload(
        &self,
        container: &str,
        entries: BoxStream<'static, io::Result<Bytes>>,
    ) -> Result<(), Fault> {
        let tar = entries.chain(zeros(2 * BLOCK));
        let options = UploadToContainerOptions {
            path: "/".into(),
            no_overwrite_dir_non_dir: Some("true".into()),
            ..Default::default()
        };
        within(WRITE_DEADLINE, self.docker.upload_to_container(container, Some(options), bollard::body_try_stream(tar)))
            .await
            .map_err(fault::of_path)
    }
}
