//! Files, which Docker moves as tar archives.

use super::fault::{self, OrAbsent, within};
use super::{DockerNode, READ_DEADLINE};
use crate::node::{Archive, Entry, Fault, FaultKind};
use bollard::query_parameters::{ContainerArchiveInfoOptions, DownloadFromContainerOptions, UploadToContainerOptions};
use davit_shared::time::Moment;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use hyper::body::Bytes;
use std::collections::BTreeSet;
use std::io;
use std::pin::pin;
use std::time::Duration;
use tar::{EntryType, Header};
use tokio::time::timeout;

const WRITE_DEADLINE: Duration = Duration::from_secs(300);
const BLOCK: u64 = 512;
/// Go's bits for a folder, a link, a device, a pipe and a socket.
const NOT_A_FILE: u32 = 1 << 31 | 1 << 27 | 1 << 26 | 1 << 25 | 1 << 24;
const MAX_TABLE_BYTES: u64 = 1024 * 1024;

fn zeros(count: u64) -> BoxStream<'static, io::Result<Bytes>> {
    stream::iter([Ok(vec![0; count as usize].into())]).boxed()
}

fn in_tar(entry: Entry, (uid, gid): (u64, u64)) -> BoxStream<'static, io::Result<Bytes>> {
    let mut header = Header::new_gnu();
    header.set_entry_type(if entry.content.is_some() { EntryType::Regular } else { EntryType::Directory });
    let (size, body) = entry.content.unwrap_or_else(|| (0, zeros(0)));
    header.set_size(size);
    header.set_mode(entry.mode);
    header.set_uid(uid);
    header.set_gid(gid);
    header.set_mtime(Moment::now().0.unsigned_abs() / 1000);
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

impl DockerNode {
    pub(super) async fn read_archive(&self, container: &str, path: &str) -> Result<Option<Archive>, Fault> {
        let download = |path: &str| {
            self.docker.download_from_container(container, Some(DownloadFromContainerOptions { path: path.into() }))
        };
        let stat = async |path: &str| {
            let options = ContainerArchiveInfoOptions { path: path.into() };
            match within(READ_DEADLINE, self.docker.get_container_archive_info(container, Some(options)).or_absent())
                .await
            {
                // The answer to a HEAD has no body, so only a GET says what is wrong.
                Err(fault) if fault.message.is_empty() => {
                    match within(READ_DEADLINE, pin!(download(path)).try_next()).await.map_err(fault::of_path) {
                        Err(fault) if fault.kind == FaultKind::PathRefused => Ok(None),
                        other => Err(other.err().unwrap_or(fault)),
                    }
                }
                found => found,
            }
        };
        // The engine gives the end of a chain of links.
        let (path, found) = match stat(path).await? {
            Some(link) if !link.link_target.is_empty() => (link.link_target.clone(), stat(&link.link_target).await?),
            found => (path.to_owned(), found),
        };
        Ok(found.map(|found| Archive {
            file_size: (found.file_mode & NOT_A_FILE == 0).then_some(found.size.unsigned_abs()),
            mode: found.file_mode & 0o777,
            tar: download(&path).err_into().boxed(),
        }))
    }

    /// Empty if the container has none that can be read.
    async fn read_table(&self, container: &str, path: &str) -> Result<String, Fault> {
        let found = self.read_archive(container, path).await?;
        let Some(archive) = found.filter(|archive| archive.file_size.is_some_and(|size| size <= MAX_TABLE_BYTES))
        else {
            return Ok(String::new());
        };
        let pieces = timeout(READ_DEADLINE, archive.tar.try_collect::<Vec<_>>()).await;
        let tar =
            pieces.map_err(|_| Fault::new(FaultKind::Engine, format!("Docker did not give {path} in time")))??.concat();
        let text = || io::read_to_string(tar::Archive::new(&tar[..]).entries().ok()?.next()?.ok()?).ok();
        Ok(text().unwrap_or_default())
    }

    /// The engine's own `copyUIDGID` looks the user up on the node, and not in the container.
    async fn owner(&self, container: &str) -> Result<(u64, u64), Fault> {
        let config = within(READ_DEADLINE, self.docker.inspect_container(container, None)).await?.config;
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

    /// The engine would make them for root, and the container's user could not work in them.
    async fn missing_folders(&self, container: &str, paths: Vec<String>) -> Result<Vec<Entry>, Fault> {
        let mut missing = BTreeSet::new();
        for path in paths {
            for (slash, _) in path.rmatch_indices('/') {
                let folder = &path[..slash];
                if missing.contains(folder) || self.read_archive(container, &format!("/{folder}")).await?.is_some() {
                    break;
                }
                missing.insert(folder.to_owned());
            }
        }
        Ok(missing.into_iter().map(|path| Entry { path, mode: 0o755, content: None }).collect())
    }

    pub(super) async fn write_entries(&self, container: &str, mut entries: Vec<Entry>) -> Result<(), Fault> {
        let owner = self.owner(container).await?;
        // Root needs no folder handed to it, and an image that starts as root may have set its own up.
        entries.retain(|entry| entry.content.is_some() || owner.0 != 0);
        if entries.is_empty() {
            return Ok(());
        }
        if owner.0 != 0 {
            let paths = entries.iter().map(|entry| entry.path.clone()).collect();
            entries.splice(..0, self.missing_folders(container, paths).await?);
        }
        let tar = stream::iter(entries).flat_map(move |entry| in_tar(entry, owner)).chain(zeros(2 * BLOCK));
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
