//! The server in the lab's `app` image: HTTP/1.1 and HTTP/2 on `$PORT`, and an echo on TCP port 9000.
//! It handles no signal, so a request that it has in flight when it is stopped fails.

use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::{Method, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use std::collections::BTreeMap;
use std::env::var;
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;

type Answer = Response<BoxBody<Bytes, hyper::Error>>;

/// The server's host name and `$VERSION`.
static WHO: LazyLock<String> =
    LazyLock::new(|| format!("{} {}", var("HOSTNAME").unwrap_or_default(), var("VERSION").unwrap_or_default()));
static DROPPED: AtomicU32 = AtomicU32::new(0);

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let port: u16 = var("PORT").map_or(8080, |port| port.parse().unwrap());
    let (http, tcp) =
        (TcpListener::bind(("0.0.0.0", port)).await.unwrap(), TcpListener::bind("0.0.0.0:9000").await.unwrap());
    println!("{} is listening", *WHO);
    tokio::spawn(async move {
        while let Ok((stream, _)) = tcp.accept().await {
            tokio::spawn(echo(stream));
        }
    });
    for connection in 0_u32.. {
        let (stream, _) = http.accept().await.unwrap();
        let _ = stream.set_nodelay(true);
        let service = hyper::service::service_fn(move |request| answer(request, connection));
        tokio::spawn(async move {
            // The app's header limits are above the gateway's, so that a test meets the gateway's limits.
            let mut builder = Builder::new(TokioExecutor::new());
            builder.http1().max_headers(1000).http2().max_header_list_size(1 << 20);
            builder.serve_connection_with_upgrades(TokioIo::new(stream), service).await
        });
    }
}

async fn echo(stream: impl AsyncRead + AsyncWrite) -> std::io::Result<()> {
    let (mut from, mut to) = tokio::io::split(stream);
    to.write_all(format!("{}\n", *WHO).as_bytes()).await?;
    tokio::io::copy(&mut from, &mut to).await?;
    to.shutdown().await
}

fn text(status: u16, text: impl Into<Bytes>) -> Answer {
    Response::builder().status(status).body(Full::new(text.into()).map_err(|never| match never {}).boxed()).unwrap()
}

async fn answer(mut request: Request<Incoming>, connection: u32) -> Result<Answer, &'static str> {
    Ok(match request.uri().path() {
        "/up" if Path::new("/tmp/sick").exists() => text(500, "sick"),
        "/strict" if request.method() == Method::HEAD && request.headers().contains_key("x-probe") => text(418, ""),
        "/strict" => text(200, ""),
        "/slow" => {
            tokio::time::sleep(Duration::from_millis(request.uri().query().unwrap().parse().unwrap())).await;
            text(200, WHO.as_str())
        }
        "/drop" => {
            DROPPED.fetch_add(1, Ordering::Relaxed);
            return Err("dropped");
        }
        "/dropped" => text(200, DROPPED.load(Ordering::Relaxed).to_string()),
        // Each piece goes back as it comes, trailers too.
        "/pipe" => Response::new(request.into_body().boxed()),
        "/endless" => {
            let piece = Bytes::from(vec![b'x'; 1 << 16]);
            Response::new(BoxBody::new(StreamBody::new(futures_util::stream::repeat_with(move || {
                Ok(Frame::data(piece.clone()))
            }))))
        }
        // The query is the number of cookies to set, and the bytes in each: `101x20`.
        "/cookies" => {
            let (count, bytes) = request.uri().query().unwrap().split_once('x').unwrap();
            let mut answer = text(200, WHO.as_str());
            for number in 0..count.parse::<u32>().unwrap() {
                let cookie = format!("c{number}={}", "v".repeat(bytes.parse().unwrap()));
                answer.headers_mut().append("set-cookie", cookie.parse().unwrap());
            }
            answer
        }
        // The answer has as many lines as the query says: the numbers from `0`, each followed by 64 KiB of spaces.
        "/lines" => {
            let line = |number: u32| Ok(Frame::data(format!("{number}{}\n", " ".repeat(1 << 16)).into()));
            let count = request.uri().query().unwrap().parse().unwrap();
            Response::new(BoxBody::new(StreamBody::new(futures_util::stream::iter((0..count).map(line)))))
        }
        "/socket" => {
            let upgrade = hyper::upgrade::on(&mut request);
            tokio::spawn(async { echo(TokioIo::new(upgrade.await.ok()?)).await.ok() });
            let mut accepted = text(101, "");
            accepted.headers_mut().insert("connection", request.headers()["connection"].clone());
            accepted.headers_mut().insert("upgrade", request.headers()["upgrade"].clone());
            accepted
        }
        path if path.ends_with("/echo") => {
            let mut headers = BTreeMap::<_, String>::new();
            for (name, value) in request.headers() {
                *headers.entry(name.as_str()).or_default() += value.to_str().unwrap();
            }
            let (uri, version) = (request.uri().to_string(), format!("{:?}", request.version()));
            let seen =
                serde_json::json!({"uri": uri, "version": version, "headers": headers, "connection": connection});
            text(200, seen.to_string())
        }
        _ => {
            request.into_body().collect().await.map_err(|_| "the body was cut short")?;
            text(200, WHO.as_str())
        }
    })
}
