//! `davit cp`: files and folders, to and from a sandbox.

mod pack;
mod unpack;

use crate::client::Client;
use anyhow::{Context, Result, bail, ensure};
use davit_shared::model::api::{MAX_FILE_BYTES, WrittenFile};
use reqwest::{Method, RequestBuilder};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Splits `SANDBOX:PATH`. A path with a slash before its first colon is local.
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

fn put(client: &Client, sandbox: &str, path: &str) -> RequestBuilder {
    client.slow_request(Method::PUT, &["sandboxes", sandbox, "files"]).query(&[("path", path)])
}

async fn send_file(client: &Client, request: RequestBuilder, source: impl Read) -> Result<()> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "the limit for a file is 100 MiB");
    client.send::<WrittenFile>(request.body(bytes)).await.map(drop)
}

fn file_name(path: &Path) -> Result<&str> {
    path.file_name().and_then(|name| name.to_str()).with_context(|| format!("{} has no name in UTF-8", path.display()))
}

/// A path that ends in `/` is a folder to copy into. Otherwise it is what the copy is to be called.
async fn upload(client: &Client, source: &Path, sandbox: &str, path: &str) -> Result<()> {
    if source == Path::new("-") {
        return send_file(client, put(client, sandbox, path), io::stdin()).await;
    }
    let is_into = path.ends_with('/') && source.file_name().is_some() && !source.to_string_lossy().ends_with("/.");
    let path = if is_into { format!("{path}{}", file_name(source)?) } else { path.to_owned() };
    let named = || source.display().to_string();
    let metadata = fs::metadata(source).with_context(named)?;
    if !metadata.is_dir() {
        ensure!(metadata.is_file(), "{} is a special file, which cannot be copied", named());
        let mode = format!("{:o}", metadata.permissions().mode() & 0o777);
        let request = put(client, sandbox, &path).query(&[("mode", mode)]);
        return send_file(client, request, File::open(source).with_context(named)?).await.with_context(named);
    }
    for archive in pack::archives(source)? {
        client.send::<WrittenFile>(put(client, sandbox, &path).query(&[("tar", true)]).body(archive?)).await?;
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
    unpack::unpack(&bytes, &target).with_context(|| target.display().to_string())
}
