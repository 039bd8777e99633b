//! Asks containerd where a container's layers are. With the containerd image store, Docker's API does not say.

use bytes::{BufMut, Bytes};
use prost::Message;
use std::error::Error;
use std::io;
use std::path::Path;

const METHOD: &str = "http://containerd/containerd.services.snapshots.v1.Snapshots/Mounts";
/// A gRPC message begins with a flag for compression, and its length.
const PREFIX_BYTES: usize = 5;

#[derive(Message)]
struct MountsRequest {
    #[prost(string, tag = "1")]
    snapshotter: String,
    #[prost(string, tag = "2")]
    key: String,
}

#[derive(Message)]
struct MountsResponse {
    #[prost(message, repeated, tag = "1")]
    mounts: Vec<Mount>,
}

#[derive(Message)]
struct Mount {
    #[prost(string, repeated, tag = "4")]
    options: Vec<String>,
}

async fn ask(socket: &str, namespace: &str, key: &str) -> Result<(String, Vec<String>), Box<dyn Error>> {
    let (mut client, connection) = h2::client::handshake(tokio::net::UnixStream::connect(socket).await?).await?;
    tokio::spawn(connection);
    let head = http::Request::post(METHOD).header("content-type", "application/grpc").header("te", "trailers");
    let (response, mut sender) =
        client.send_request(head.header("containerd-namespace", namespace).body(())?, false)?;
    let (request, mut body) = (MountsRequest { snapshotter: "overlayfs".into(), key: key.into() }, vec![0]);
    body.put_u32(request.encoded_len() as u32);
    request.encode(&mut body)?;
    sender.send_data(Bytes::from(body), true)?;
    let (mut pieces, mut answer) = (response.await?.into_body(), Vec::new());
    while let Some(piece) = pieces.data().await.transpose()? {
        pieces.flow_control().release_capacity(piece.len())?;
        answer.extend(piece);
    }
    let MountsResponse { mounts } = Message::decode(answer.get(PREFIX_BYTES..).ok_or("it has no such container")?)?;
    let option = |name| mounts.iter().flat_map(|mount| &mount.options).find_map(|option| option.strip_prefix(name));
    let (upper, lower) = option("upperdir=").zip(option("lowerdir=")).ok_or("its root is not an overlay")?;
    Ok((upper.into(), lower.split(':').map(Into::into).collect()))
}

/// The upper layer, and the lower ones. A node may run a second containerd, which does not know the container.
pub fn layers(sockets: &[String], namespace: &str, key: &str) -> io::Result<(String, Vec<String>)> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let mut why = format!("it listens on none of {}", sockets.join(", "));
    for socket in sockets.iter().filter(|socket| Path::new(socket).exists()) {
        match runtime.block_on(ask(socket, namespace, key)) {
            Ok(layers) => return Ok(layers),
            Err(error) => why = error.to_string(),
        }
    }
    Err(io::Error::other(format!("containerd did not say where the container's files are: {why}")))
}
