//! All that the protocol needs of a Redis connection.

use redis::{Cmd, Value};
use std::sync::Arc;
use std::time::Duration;

const REPLICA_PATIENCE: Duration = Duration::from_secs(2);

/// Why Redis gave no answer. It never holds the URL, which has the password.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreachable(pub String);

#[async_trait::async_trait]
pub trait Transport: Send + Sync {
    /// Sends the commands in one round trip and returns a reply for each, errors as values.
    /// `blocks_for` is how long Redis itself may hold them, on top of the usual deadline.
    async fn exchange(&self, commands: Vec<Cmd>, blocks_for: Option<Duration>) -> Result<Vec<Value>, Unreachable>;
}

/// Holds each answer until replicas have what was written.
pub(super) struct Replicated {
    pub inner: Arc<dyn Transport>,
    pub meta: String,
    pub replicas: u8,
}

#[async_trait::async_trait]
impl Transport for Replicated {
    async fn exchange(&self, mut commands: Vec<Cmd>, blocks_for: Option<Duration>) -> Result<Vec<Value>, Unreachable> {
        // A blocking exchange is the wait for a job, which comes after the write.
        if blocks_for.is_some() {
            return self.inner.exchange(commands, blocks_for).await;
        }
        // `WAIT` goes by its connection's last write, and the repeat of an unconfirmed request writes nothing.
        commands.push(redis::cmd("HINCRBY").arg(&self.meta).arg("waits").arg(1).take());
        commands.push(redis::cmd("WAIT").arg(self.replicas).arg(REPLICA_PATIENCE.as_millis()).take());
        let mut replies = self.inner.exchange(commands, Some(REPLICA_PATIENCE)).await?;
        let wanted = self.replicas;
        match replies.split_off(replies.len().saturating_sub(2)).pop() {
            Some(Value::Int(count)) if count >= wanted.into() => Ok(replies),
            Some(Value::Int(count)) => {
                Err(Unreachable(format!("{count} replicas confirmed the write, and DAVIT_WAIT_REPLICAS is {wanted}")))
            }
            _ => Err(Unreachable("it refused `WAIT`, which DAVIT_WAIT_REPLICAS needs".into())),
        }
    }
}
