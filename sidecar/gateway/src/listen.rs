//! Accepting connections, and speaking HTTP/1.1 or HTTP/2 on them.

use crate::backend::{CONNECTION_WINDOW, STREAM_WINDOW, STREAMS_A_CONNECTION};
use crate::headers::Client;
use crate::{Gateway, proxy, threads, tls};
use davit_runtime::Stream;
use davit_shared::policy::headers::{PARSED_HEADERS, PARSED_HTTP2_BYTES};
use davit_ssh::set_socket_options;
use futures_util::FutureExt;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::service::service_fn;
use hyper::{Request, StatusCode, Version};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};

/// The deadline for the TLS handshake, and then for a connection's first request.
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(30);
/// An idle connection is kept longer than Cloudflare keeps it, so that it is never closed just as Cloudflare uses it.
const KEPT_IDLE: Duration = Duration::from_secs(16 * 60);
/// The pause after a failed accept, as when the process can open no more files.
const AFTER_ACCEPT_ERROR: Duration = Duration::from_millis(100);
/// How long a connection has at shutdown to send a request that is already on its way.
const LINGER: Duration = Duration::from_secs(1);
const BACKLOG: u32 = 1024;

/// With `is_shared`, other processes of the same user may listen on the address too.
pub fn bind(address: SocketAddr, is_shared: bool) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.set_reuseport(is_shared)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Accepts connections until shutdown. Each connection is served in a task, which shutdown waits for.
pub async fn accept<Served: Future<Output = ()> + Send + 'static>(
    gateway: &Gateway,
    listener: TcpListener,
    serve: impl Fn(TcpStream, IpAddr) -> Served,
) {
    let hand_over = |(stream, peer): (TcpStream, SocketAddr)| {
        // Tuning fails only if the client has already gone.
        let _ = set_socket_options(&stream);
        // A socket is watched by the runtime that it was made in, so it is made anew in its own thread's.
        let (stream, thread) = (stream.into_std()?, threads::next());
        let _runtime = thread.enter();
        gateway.connections.spawn(serve(TcpStream::from_std(stream)?, peer.ip().to_canonical()));
        Ok(())
    };
    while let Some(accepted) = gateway.shutdown.run_until_cancelled(listener.accept()).await {
        if let Err(error) = accepted.and_then(hand_over) {
            tracing::warn!(%error, "could not accept a connection");
            sleep(AFTER_ACCEPT_ERROR).await;
        }
    }
}

pub async fn handshake(gateway: &Gateway, stream: TcpStream, protocols: &[&[u8]]) -> Option<impl Stream + use<>> {
    // The future is boxed, so that a connection does not keep its size for as long as it lasts.
    timeout(HANDSHAKE_DEADLINE, Box::pin(tls::accept(gateway, stream, protocols))).await.ok()?
}

pub async fn http(gateway: &Arc<Gateway>, listener: TcpListener, is_tls: bool) {
    let serve = |stream, address| {
        let (gateway, client) = (gateway.clone(), Client { address, is_tls });
        async move {
            if !is_tls {
                serve_http(gateway, stream, client, None).await;
            } else if let Some(stream) = handshake(&gateway, stream, tls::HTTP_PROTOCOLS).await {
                serve_http(gateway, stream, client, None).await;
            }
        }
    };
    accept(gateway, listener, serve).await;
}

/// `port` is the gateway's port that the connection came to, if that is a forwarded port.
pub async fn serve_http(gateway: Arc<Gateway>, stream: impl Stream + 'static, client: Client, port: Option<u16>) {
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(KEPT_IDLE).max_headers(PARSED_HEADERS);
    let http2 = &mut builder.http2();
    http2.initial_stream_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
    http2.max_concurrent_streams(STREAMS_A_CONNECTION as u32).max_header_list_size(PARSED_HTTP2_BYTES);
    let has_asked = AtomicBool::new(false);
    // Each connection has its own token, so that no two connections contend for one. Cloning the token takes a lock.
    let shutdown = Arc::new(gateway.shutdown.child_token());
    let service = service_fn(|request: Request<_>| {
        has_asked.store(true, Ordering::Relaxed);
        let (is_http_1, shutdown) = (request.version() < Version::HTTP_2, shutdown.clone());
        proxy::handle(gateway.clone(), client, port, request).map(move |mut answer| {
            // A client that is told of the close sends no request into it.
            if is_http_1 && answer.status() != StatusCode::SWITCHING_PROTOCOLS && shutdown.is_cancelled() {
                answer.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(answer)
        })
    });
    let mut connection = pin!(builder.serve_connection_with_upgrades(TokioIo::new(stream), service));
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = shutdown.cancelled() => {}
        () = sleep(HANDSHAKE_DEADLINE) => {}
    }
    if !has_asked.load(Ordering::Relaxed) && !shutdown.is_cancelled() {
        return;
    }
    if shutdown.run_until_cancelled(&mut connection).await.is_none() && timeout(LINGER, &mut connection).await.is_err()
    {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
