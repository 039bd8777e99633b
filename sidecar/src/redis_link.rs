//! Redis for native processes.

use davit_shared::store::{Prefix, Store, Transport, Unreachable};
use futures_util::StreamExt;
use redis::aio::{ConnectionLike, ConnectionManager, ConnectionManagerConfig, MultiplexedConnection};
use redis::{AsyncConnectionConfig, Client, Cmd, Pipeline, RedisResult, Value};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

const DEADLINE: Duration = Duration::from_secs(5);
const RESUBSCRIBE_PAUSE: Duration = Duration::from_secs(1);
/// A subscription is silent when idle, so only a ping shows that it is dead.
const SUBSCRIPTION_PING: Duration = Duration::from_secs(30);
const SPARES_KEPT: usize = 32;
/// One that has lain idle for longer may have been closed at the other end.
const SPARE_LIFE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct RedisLink {
    client: Client,
    /// Multiplexed among all calls that do not block.
    shared: Arc<Mutex<Option<ConnectionManager>>>,
    /// A call that blocks needs a connection to itself. These are free, each with since when.
    spares: Arc<Mutex<Vec<(MultiplexedConnection, Instant)>>>,
}

impl RedisLink {
    /// Connects on first use.
    pub fn new(client: Client) -> Self {
        Self { client, shared: Arc::default(), spares: Arc::default() }
    }

    pub fn store(&self, prefix: Prefix) -> Store {
        Store::new(Arc::new(self.clone()), prefix)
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

    /// Calls `on_message` for each message on a channel, for ever. After each subscription it is
    /// called with an empty one, in place of any that were missed.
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

    /// `Ok` when a subscription that worked has ended.
    async fn subscription(&self, channel: &str, on_message: &impl Fn(&str)) -> anyhow::Result<()> {
        let (mut commands, mut messages) = timeout(DEADLINE, self.client.get_async_pubsub()).await??.split();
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
impl Transport for RedisLink {
    async fn exchange(&self, commands: Vec<Cmd>, blocks_for: Option<Duration>) -> Result<Vec<Value>, Unreachable> {
        let mut pipeline = Pipeline::with_capacity(commands.len());
        for command in commands {
            pipeline.add_command(command);
        }
        let deadline = DEADLINE + blocks_for.unwrap_or_default();
        let failure = match timeout(deadline, self.send(&pipeline, blocks_for.is_some())).await {
            Ok(Ok(replies)) => return Ok(replies),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer in {} s", DEADLINE.as_secs()),
        };
        // A connection that has gone silent never reports an error by itself, so start afresh.
        *self.shared.lock().expect("no holder panics") = None;
        self.spares.lock().expect("no holder panics").clear();
        Err(Unreachable(failure))
    }
}
