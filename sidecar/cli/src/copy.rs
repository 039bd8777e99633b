//! `davit cp`: files and folders, to and from a container. Large ones go through the gateway, if it can be reached.

mod pack;
mod unpack;

use crate::client::Client;
use crate::container::reach;
use crate::container_args::{CopyOptions, Subject};
use crate::gateway::Gateway;
use crate::refusal::Refusal;
use anyhow::{Context, Result, anyhow, bail, ensure};
use davit_shared::model::api::{MAX_FILE_BYTES, Resource};
use davit_shared::model::vocabulary::{Kind, State};
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::{Body, Method, RequestBuilder, Response};
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio_util::io::{StreamReader, SyncIoBridge};

/// An upload of up to this size is not worth a connection to the gateway.
const SMALL_BYTES: u64 = 4 << 20;
const PIECE_BYTES: usize = 256 * 1024;

pub async fn copy(client: &Client, options: &CopyOptions) -> Result<()> {
    match (options.which.place(&options.source), options.which.place(&options.destination)) {
        (None, Some((subject, path))) => {
            Remote { client, subject, path }.upload(Path::new(&options.source), &|_| true).await
        }
        (Some((subject, path)), None) => {
            Remote { client, subject, path }.download(Path::new(&options.destination)).await
        }
        _ => bail!("exactly one of the two must be SANDBOX:PATH or service/NAME:PATH"),
    }
}

/// A path in a container.
pub struct Remote<'a> {
    pub client: &'a Client,
    pub subject: Subject,
    pub path: &'a str,
}

/// Passes what is written to it on to a request's body.
struct BodyWriter(mpsc::Sender<io::Result<Vec<u8>>>);

impl Write for BodyWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(bytes.into())).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A body that `fill` writes as it is sent. If `fill` fails, the request is broken off, and so writes nothing.
fn streamed(fill: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static) -> Body {
    let (sender, mut pieces) = mpsc::channel(4);
    std::thread::spawn(move || {
        let mut writer = BufWriter::with_capacity(PIECE_BYTES, BodyWriter(sender.clone()));
        if let Err(error) = fill(&mut writer).and_then(|()| Ok(writer.flush()?)) {
            let _ = sender.blocking_send(Err(io::Error::other(format!("{error:#}"))));
        }
    });
    Body::wrap_stream(stream::poll_fn(move |context| pieces.poll_recv(context)))
}

fn file_name(path: &Path) -> Result<&str> {
    path.file_name().and_then(|name| name.to_str()).with_context(|| format!("{} has no name in UTF-8", path.display()))
}

fn too_large(why_no_gateway: &anyhow::Error) -> anyhow::Error {
    anyhow!("the limit is 100 MiB without the gateway, which cannot be used: {why_no_gateway:#}")
}

impl Remote<'_> {
    /// The gateway, once it has shown that it can reach the container.
    async fn gateway(&self) -> Result<Gateway> {
        let gateway = Gateway::connect(self.client, &self.subject).await?;
        gateway.open(gateway.request(Method::GET, &["fs", "stat"]).query(&[("path", "/")])).await?;
        Ok(gateway)
    }

    fn through_api(&self, method: Method) -> Result<RequestBuilder> {
        reach(&self.subject, &["files"], |path| self.client.slow_request(method.clone(), path))
    }

    /// `gateway` is the gateway, or why it is not used.
    async fn put(
        &self,
        gateway: &Result<Gateway>,
        query: &[(&str, &str)],
        fill: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let Ok(gateway) = gateway else {
            let mut bytes = Vec::new();
            fill(&mut bytes)?;
            return self.client.open(self.through_api(Method::PUT)?.query(query).body(bytes)).await.map(drop);
        };
        gateway.open(gateway.request(Method::PUT, &["files"]).query(query).body(streamed(fill))).await.map(drop)
    }

    async fn gateway_for(&self, bytes: u64) -> Result<Gateway> {
        ensure!(bytes > SMALL_BYTES, "the upload is small");
        self.gateway().await
    }

    /// The source may be a pipe, so its start is read to learn whether it is small.
    pub async fn put_file(&self, query: &[(&str, &str)], mut source: impl Read + Send + 'static) -> Result<()> {
        let mut start = Vec::new();
        let size = source.by_ref().take(SMALL_BYTES + 1).read_to_end(&mut start)? as u64;
        let gateway = self.gateway_for(size).await;
        if let Err(why) = &gateway {
            source.by_ref().take(MAX_FILE_BYTES + 1 - size).read_to_end(&mut start)?;
            ensure!(start.len() as u64 <= MAX_FILE_BYTES, too_large(why));
        }
        self.put(&gateway, query, move |body| Ok(io::copy(&mut start.chain(source), body).map(drop)?)).await
    }

    /// A path that ends in `/` is a folder to copy into. Otherwise it is what the copy is to be called. Of a
    /// folder's contents, only what `wanted` accepts is copied.
    pub async fn upload(&self, source: &Path, wanted: &dyn Fn(&Path) -> bool) -> Result<()> {
        if source == Path::new("-") {
            return self.put_file(&[("path", self.path)], io::stdin()).await;
        }
        let is_into =
            self.path.ends_with('/') && source.file_name().is_some() && !source.to_string_lossy().ends_with("/.");
        let path = &if is_into { format!("{}{}", self.path, file_name(source)?) } else { self.path.to_owned() };
        let named = || source.display().to_string();
        let metadata = fs::metadata(source).with_context(named)?;
        if !metadata.is_dir() {
            ensure!(metadata.is_file(), "{} is a special file, which cannot be copied", named());
            let mode = &format!("{:o}", metadata.permissions().mode() & 0o777);
            return self
                .put_file(&[("path", path), ("mode", mode)], File::open(source).with_context(named)?)
                .await
                .with_context(named);
        }
        let archives = pack::archives(source, wanted)?;
        let gateway = self.gateway_for(archives.iter().map(pack::Archive::size).sum()).await;
        if let Some((why, file)) =
            gateway.as_ref().err().zip(archives.iter().find_map(|it| it.file_over(MAX_FILE_BYTES)))
        {
            return Err(too_large(why).context(file.display().to_string()));
        }
        for archive in archives {
            self.put(&gateway, &[("path", path), ("tar", "true")], move |body| archive.write(body)).await?;
        }
        Ok(())
    }

    /// The gateway would wake a sandbox that has gone idle, which the API reads as it lies.
    async fn gateway_if_awake(&self) -> Result<Gateway> {
        if let (Kind::Sandbox, name) = crate::resources::target(&self.subject.target, &Kind::Sandbox)? {
            let state = self.client.send::<Resource>(self.client.get(&["sandboxes", name])).await?.state;
            ensure!(matches!(state, State::Ready | State::Unhealthy), "the sandbox is {state}");
        }
        self.gateway().await
    }

    async fn get(&self, as_tar: bool) -> Result<Response> {
        let with_query = |request: RequestBuilder| request.query(&[("path", self.path)]).query(&[("tar", as_tar)]);
        match self.gateway_if_awake().await {
            Ok(gateway) => gateway.open(with_query(gateway.request(Method::GET, &["files"]))).await,
            Err(why) => self
                .client
                .open(with_query(self.through_api(Method::GET)?))
                .await
                .map_err(|error| if Refusal::has_code(&error, "file_too_large") { too_large(&why) } else { error }),
        }
    }

    async fn download(&self, destination: &Path) -> Result<()> {
        let to_stdout = destination == Path::new("-");
        let mut body = whole_body(self.get(!to_stdout).await?);
        if to_stdout {
            return Ok(spawn_blocking(move || {
                io::copy(&mut body, &mut io::stdout()).and_then(|_| io::stdout().flush())
            })
            .await??);
        }
        let path = Path::new(self.path);
        ensure!(path.file_name().is_some(), "name a file or a folder, and not the root");
        let is_into = destination.is_dir() || destination.as_os_str().as_encoded_bytes().ends_with(b"/");
        let target = if is_into { destination.join(file_name(path)?) } else { destination.to_owned() };
        spawn_blocking(move || unpack::unpack(body, &target).with_context(|| target.display().to_string())).await?
    }
}

/// A download's bytes, for a thread that blocks. Reading fails if they are cut short.
fn whole_body(response: Response) -> impl Read + Send + use<> {
    let size = response.headers().get("davit-file-size").and_then(|size| size.to_str().ok()?.parse::<usize>().ok());
    let cut_short = || io::Error::other("the download was cut short");
    let pieces = stream::try_unfold((response.bytes_stream(), 0), move |(mut pieces, count)| async move {
        match pieces.try_next().await.map_err(|_| cut_short())? {
            Some(piece) => Ok(Some((piece.clone(), (pieces, count + piece.len())))),
            None if size.is_some_and(|size| size != count) => Err(cut_short()),
            None => Ok(None),
        }
    });
    SyncIoBridge::new(StreamReader::new(pieces.boxed()))
}
