//! Redis for native processes.

use davit_shared::store::topology::{Answer, Dial, Servers, Topology, is_misdirected};
use davit_shared::store::{Prefix, Store, Transport, Unreachable};
use futures_util::StreamExt;
use redis::aio::{ConnectionLike, ConnectionManager, ConnectionManagerConfig, MultiplexedConnection};
use redis::{AsyncConnectionConfig, Client, Cmd, IntoConnectionInfo, Pipeline, RedisResult, Value};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

const DEADLINE: Duration = Duration::from_secs(5);
const RESUBSCRIBE_PAUSE: Duration = Duration::from_secs(1);
/// A subscription is silent when idle, so only a ping shows that it is dead.
const SUBSCRIPTION_PING: Duration = Duration::from_secs(60);
const SPARES_KEPT: usize = 32;
/// A spare connection that has lain idle for longer than this may have been closed at the other end.
const SPARE_LIFE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct RedisLink {
    pub topology: Arc<Topology>,
    /// The Redis servers, by URL.
    servers: Arc<Mutex<HashMap<String, Arc<Server>>>>,
}

struct Server {
    client: Client,
    /// The connection that is multiplexed among all calls that do not block.
    shared: Mutex<Option<ConnectionManager>>,
    /// The free connections for calls that block, since each such call needs its own. Each has since when it is free.
    spares: Mutex<Vec<(MultiplexedConnection, Instant)>>,
}

impl Server {
    fn new(client: Client) -> Arc<Self> {
        Arc::new(Self { client, shared: Mutex::default(), spares: Mutex::default() })
    }

    fn hang_up(&self) {
        *self.shared.lock().expect("no holder panics") = None;
        self.spares.lock().expect("no holder panics").clear();
    }

    fn shared(&self) -> RedisResult<ConnectionManager> {
        let mut shared = self.shared.lock().expect("no holder panics");
        if let Some(connection) = &*shared {
            return Ok(connection.clone());
        }
        let config = ConnectionManagerConfig::new()
            .set_number_of_retries(0)
            .set_connection_timeout(Some(DEADLINE))
            .set_response_timeout(None);
        Ok(shared.insert(ConnectionManager::new_lazy_with_config(self.client.clone(), config)?).clone())
    }

    async fn send(&self, pipeline: &Pipeline, blocking: bool) -> RedisResult<Vec<Value>> {
        if !blocking {
            return self.shared()?.req_packed_commands(pipeline, 0, pipeline.len()).await;
        }
        let config = AsyncConnectionConfig::new().set_connection_timeout(Some(DEADLINE)).set_response_timeout(None);
        let mut own = match self.spare() {
            Some(spare) => spare,
            None => self.client.get_multiplexed_async_connection_with_config(&config).await?,
        };
        let replies = own.req_packed_commands(pipeline, 0, pipeline.len()).await?;
        let mut spares = self.spares.lock().expect("no holder panics");
        if spares.len() < SPARES_KEPT {
            spares.push((own, Instant::now()));
        }
        Ok(replies)
    }

    fn spare(&self) -> Option<MultiplexedConnection> {
        let mut spares = self.spares.lock().expect("no holder panics");
        spares.retain(|(_, since)| since.elapsed() < SPARE_LIFE);
        spares.pop().map(|(connection, _)| connection)
    }
}

impl RedisLink {
    /// Makes a link to one server, which connects on first use.
    pub fn new(client: Client) -> Self {
        let url = format!("redis://{}", client.get_connection_info().addr());
        let link =
            Self::among(Servers { urls: vec![url.clone()], sentinels: Vec::new(), sentinel_name: String::new() });
        link.servers.lock().expect("no holder panics").insert(url, Server::new(client));
        link
    }

    /// Makes a link to whichever of `servers` is the primary.
    pub fn among(servers: Servers) -> Self {
        Self { topology: Arc::new(Topology::new(servers)), servers: Arc::default() }
    }

    pub fn store(&self, prefix: Prefix) -> Store {
        Store::new(Arc::new(self.clone()), prefix)
    }

    fn server(&self, url: &str) -> Result<Arc<Server>, Unreachable> {
        let mut servers = self.servers.lock().expect("no holder panics");
        if !servers.contains_key(url) {
            let info = url.into_connection_info().map_err(|_| Unreachable("its URL is malformed".into()))?;
            // Setting the library's name takes a command that Davit's Redis users are not allowed.
            let unnamed = info.redis_settings().clone().set_skip_set_lib_name();
            let client = Client::open(info.set_redis_settings(unnamed)).map_err(|why| Unreachable(why.to_string()))?;
            servers.insert(url.into(), Server::new(client));
        }
        Ok(servers[url].clone())
    }

    /// Calls `on_message` for each message on a channel, for ever. After each subscription, `on_message` is called with
    /// an empty message, in place of any that were missed.
    pub async fn listen(&self, channel: &str, on_message: impl Fn(&str)) {
        let mut reported = false;
        loop {
            match self.subscription(channel, &on_message).await {
                Err(error) if !reported => {
                    tracing::warn!(%error, "not receiving wake-ups; until that mends, new work waits for the next look");
                    reported = true;
                }
                Err(_) => {}
                Ok(()) => reported = false,
            }
            sleep(RESUBSCRIBE_PAUSE).await;
        }
    }

    /// Subscribes and passes messages on. Returns `Ok` when a subscription that worked has ended.
    async fn subscription(&self, channel: &str, on_message: &impl Fn(&str)) -> anyhow::Result<()> {
        // Replicas and other shards pass messages on too, so a live subscription need not follow the primary.
        let server = self.server(&self.topology.primary(self).await?)?;
        let (mut commands, mut messages) = timeout(DEADLINE, server.client.get_async_pubsub()).await??.split();
        timeout(DEADLINE, commands.subscribe(channel)).await??;
        on_message("");
        loop {
            match timeout(SUBSCRIPTION_PING, messages.next()).await {
                Ok(Some(message)) => on_message(&String::from_utf8_lossy(message.get_payload_bytes())),
                Err(_) if matches!(timeout(DEADLINE, commands.ping::<Value>()).await, Ok(Ok(_))) => {}
                Ok(None) | Err(_) => return Ok(()),
            }
        }
    }
}

#[async_trait::async_trait]
impl Dial for RedisLink {
    async fn exchange(&self, url: &str, commands: &[Cmd], blocks_for: Option<Duration>) -> Answer {
        let (server, mut pipeline) = (self.server(url)?, Pipeline::with_capacity(commands.len()));
        for command in commands {
            pipeline.add_command(command.clone());
        }
        let deadline = DEADLINE + blocks_for.unwrap_or_default();
        let answer = match timeout(deadline, server.send(&pipeline, blocks_for.is_some())).await {
            Ok(answer) => answer.map_err(|error| Unreachable(error.to_string())),
            Err(_) => Err(Unreachable(format!("no answer in {} s", DEADLINE.as_secs()))),
        };
        // A connection that has gone silent never reports an error by itself, and a name may now lead elsewhere.
        if !answer.as_ref().is_ok_and(|replies| !replies.iter().any(is_misdirected)) {
            server.hang_up();
        }
        answer
    }
}

#[async_trait::async_trait]
impl Transport for RedisLink {
    async fn exchange(&self, commands: Vec<Cmd>, blocks_for: Option<Duration>) -> Answer {
        self.topology.exchange(self, &commands, blocks_for).await
    }
}
