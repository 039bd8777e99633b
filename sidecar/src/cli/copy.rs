//! `davit cp`: files and folders, to and from a sandbox.

use super::client::Client;
use anyhow::{Context, Result, bail, ensure};
use davit_shared::api::{MAX_FILE_BYTES, WrittenFile};
use reqwest::Method;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// `SANDBOX:PATH`. A local path with a colon in it has a slash before that.
fn remote(place: &str) -> Option<(&str, &str)> {
    place.split_once(':').filter(|(sandbox, _)| !sandbox.contains('/'))
}

pub async fn copy(client: &Client, source: &str, destination: &str) -> Result<()> {
    match (remote(source), remote(destination)) {
        (None, Some((sandbox, path))) => upload(client, Path::new(source), sandbox, path).await,
        (Some((sandbox, path)), None) => download(client, sandbox, path, Path::new(destination)).await,
        _ => bail!("exactly one of the two must be SANDBOX:PATH"),
    }
}

async fn put(client: &Client, sandbox: &str, path: &str, source: impl Read, mode: u32) -> Result<()> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "the limit for a file is 100 MiB");
    let request = client.slow_request(Method::PUT, &["sandboxes", sandbox, "files"]);
    let request = request.query(&[("path", path), ("mode", &format!("{:o}", mode & 0o777))]);
    client.send::<WrittenFile>(request.body(bytes)).await.map(drop)
}

fn file_name(path: &Path) -> Result<&str> {
    path.file_name().and_then(|name| name.to_str()).with_context(|| format!("{} has no name in UTF-8", path.display()))
}

/// A path that ends in `/` is a folder to copy into. Otherwise it is what the copy is to be called.
async fn upload(client: &Client, source: &Path, sandbox: &str, path: &str) -> Result<()> {
    if source == Path::new("-") {
        return put(client, sandbox, path, io::stdin(), 0o644).await;
    }
    let is_into = path.ends_with('/') && source.file_name().is_some() && !source.to_string_lossy().ends_with("/.");
    let path = if is_into { format!("{path}{}", file_name(source)?) } else { path.to_owned() };
    let (mut pending, mut files) = (vec![(source.to_owned(), path)], Vec::new());
    // All is listed first, so that nothing is sent unless all of it can be.
    while let Some((local, path)) = pending.pop() {
        let kind = fs::metadata(&local).with_context(|| local.display().to_string())?;
        if kind.is_file() {
            ensure!(kind.len() <= MAX_FILE_BYTES, "{}: the limit for a file is 100 MiB", local.display());
            files.push((local, path, kind.permissions().mode()));
        } else if kind.is_dir() && (local == source || !local.is_symlink()) {
            for entry in fs::read_dir(&local).with_context(|| local.display().to_string())? {
                let inner = entry?.path();
                let inner_path = format!("{path}/{}", file_name(&inner)?);
                pending.push((inner, inner_path));
            }
        } else {
            bail!("{} is a link to a folder or a special file, which cannot be copied", local.display());
        }
    }
    for (local, path, mode) in files {
        let sent = async { put(client, sandbox, &path, File::open(&local)?, mode).await };
        sent.await.with_context(|| local.display().to_string())?;
    }
    Ok(())
}

async fn download(client: &Client, sandbox: &str, path: &str, destination: &Path) -> Result<()> {
    let to_stdout = destination == Path::new("-");
    let request = client.slow_request(Method::GET, &["sandboxes", sandbox, "files"]);
    let response = client.open(request.query(&[("path", path)]).query(&[("tar", !to_stdout)])).await?;
    let size = response.headers().get("davit-file-size").and_then(|size| size.to_str().ok()?.parse().ok());
    let bytes =
        response.bytes().await.ok().filter(|bytes| Some(bytes.len()) == size).context("the download was cut short")?;
    if to_stdout {
        return Ok(io::stdout().write_all(&bytes)?);
    }
    ensure!(Path::new(path).file_name().is_some(), "name a file or a folder, and not the root");
    let is_into = destination.is_dir() || destination.as_os_str().as_encoded_bytes().ends_with(b"/");
    let target = if is_into { destination.join(file_name(Path::new(path))?) } else { destination.to_owned() };
    unpack(&bytes, &target).with_context(|| target.display().to_string())
}

/// The archive's one top entry becomes `target`. It is a sandbox's, so it is unpacked apart, where the tar
/// crate lets nothing in it lead outside, and only then moved.
fn unpack(archive: &[u8], target: &Path) -> Result<()> {
    let beside = target.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(beside)?;
    let staging = tempfile::tempdir_in(beside)?;
    tar::Archive::new(archive).unpack(staging.path())?;
    let top = fs::read_dir(staging.path())?.next().context("the archive is empty")??;
    Ok(merge(&top.path(), target)?)
}

/// Links are replaced, and never followed.
fn merge(new: &Path, old: &Path) -> io::Result<()> {
    let is_folder = |path: &Path| path.symlink_metadata().is_ok_and(|kind| kind.is_dir());
    if !is_folder(new) || !is_folder(old) {
        return fs::rename(new, old);
    }
    fs::read_dir(new)?.try_for_each(|entry| entry.and_then(|entry| merge(&entry.path(), &old.join(entry.file_name()))))
}
