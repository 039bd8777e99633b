//! All that the protocol needs of a Redis connection.

use redis::{Cmd, Value};
use std::time::Duration;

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
