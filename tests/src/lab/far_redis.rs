//! A Redis as a Worker meets it: over TLS, and some way off. The distance is a relay that holds each byte back, since a
//! kernel need not have netem. So TCP's slow start, and lost packets, are not modelled.

use super::{Edge, Lab, Redis, run};
use crate::api::{ADMIN_KEY, SECRET_KEY};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

const CERTIFICATES: &str = "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    $new -subj /CN=lab -keyout redis-ca.key -out redis-ca.pem
    $new -subj /CN=redis -keyout redis.key -out redis.pem -CA redis-ca.pem -CAkey redis-ca.key \
      -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost";

async fn relay(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) {
    let (sender, mut on_the_way) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 1 << 18];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            let _ = sender.send((Instant::now() + delay, buffer[..length].to_vec()));
        }
    };
    let write = async move {
        while let Some((arrival, bytes)) = on_the_way.recv().await {
            if arrival > Instant::now() {
                sleep_until(arrival).await;
            }
            to.write_all(&bytes).await.ok()?;
        }
        Some(())
    };
    tokio::join!(read, write);
}

async fn carry(client: TcpStream, port: u16, round_trip: Duration) {
    // TCP's own handshake takes one round trip.
    if !round_trip.is_zero() {
        sleep(round_trip).await;
    }
    let server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    [&client, &server].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
    let (client, server) = (client.into_split(), server.into_split());
    tokio::join!(relay(client.0, server.1, round_trip / 2), relay(server.0, client.1, round_trip / 2));
}

pub struct FarRedis<'a> {
    lab: &'a Lab,
    redis: &'a Redis,
    tls_port: u16,
}

impl<'a> FarRedis<'a> {
    /// Gives a running Redis a port for TLS.
    pub fn of(lab: &'a Lab, redis: &'a Redis) -> Self {
        run(lab.command("sh").args(["-ec", CERTIFICATES])).ok();
        let tls_port = lab.free_port();
        let settings = "tls-cert-file ../redis.pem tls-key-file ../redis.key tls-auth-clients no tls-port";
        redis.call::<()>(&format!("CONFIG SET {settings} {tls_port}").split(' ').collect::<Vec<_>>());
        Self { lab, redis, tls_port }
    }

    /// Starts a Worker from which a round trip to Redis takes this long.
    pub async fn worker(&self, round_trip: Duration) -> Edge {
        let (listener, tls_port) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), self.tls_port);
        let login = self.redis.url_for("edge").replace("redis://", "rediss://");
        let url = format!("{}@localhost:{}", login.split('@').next().unwrap(), listener.local_addr().unwrap().port());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, tls_port, round_trip));
            }
        });
        let settings = [("REDIS_URL", &*url), ("DAVIT_ADMIN_KEY", ADMIN_KEY), ("DAVIT_SECRET_KEY", SECRET_KEY)];
        Edge::worker_with(self.lab, &settings, Some(&self.lab.path("redis-ca.pem"))).await
    }
}
