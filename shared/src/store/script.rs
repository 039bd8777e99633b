//! Assembles the Lua scripts and calls them.

use super::{Error, Refusal, Store};
use redis::{Cmd, Value};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::sync::OnceLock;
use std::time::Duration;

const LIBRARY: &str = concat!(
    include_str!("../../lua/lib/base.lua"),
    include_str!("../../lua/lib/record.lua"),
    include_str!("../../lua/lib/queue.lua"),
    include_str!("../../lua/lib/line.lua"),
    include_str!("../../lua/lib/job.lua"),
    include_str!("../../lua/lib/idempotency.lua"),
    include_str!("../../lua/lib/node.lua"),
    include_str!("../../lua/lib/holder.lua"),
    include_str!("../../lua/lib/event.lua"),
    include_str!("../../lua/lib/resource.lua"),
);

pub struct Script {
    body: &'static str,
    hash: OnceLock<String>,
}

impl Script {
    pub const fn new(body: &'static str) -> Self {
        Self { body, hash: OnceLock::new() }
    }

    fn source(&self) -> String {
        [LIBRARY, self.body].concat()
    }

    fn hash(&self) -> &str {
        self.hash.get_or_init(|| redis::Script::new(&self.source()).get_hash().to_owned())
    }
}

/// The script `lua/NAME.lua`.
macro_rules! script {
    ($name:literal) => {{
        static SCRIPT: $crate::store::script::Script =
            $crate::store::script::Script::new(include_str!(concat!("../../lua/", $name, ".lua")));
        &SCRIPT
    }};
}

pub(super) use script;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply<T> {
    Ok(T),
    Refused(Refusal),
}

impl Store {
    pub(super) async fn run<T: DeserializeOwned>(&self, script: &Script, args: impl Serialize) -> Result<T, Error> {
        self.run_after(None, script, args).await
    }

    /// Runs the script in the same round trip as a blocking command, once that has returned.
    pub(super) async fn run_after<T: DeserializeOwned>(
        &self,
        blocking: Option<(Cmd, Duration)>,
        script: &Script,
        args: impl Serialize,
    ) -> Result<T, Error> {
        let args = serde_json::to_string(&args).expect("arguments are plain data");
        let reply = self.evaluate(blocking, script, &args).await?;
        match serde_json::from_slice(&reply).map_err(|error| Error::Unexpected(error.to_string()))? {
            Reply::Ok(value) => Ok(value),
            Reply::Refused(refusal) => Err(Error::Refused(refusal)),
        }
    }

    async fn evaluate(&self, blocking: Option<(Cmd, Duration)>, script: &Script, args: &str) -> Result<Vec<u8>, Error> {
        let call = |command: &str, script: &str| {
            redis::cmd(command).arg(script).arg(1).arg(self.prefix.key("meta")).arg(args).take()
        };
        let (first, blocks_for) = blocking.unzip();
        let commands = first.into_iter().chain([call("EVALSHA", script.hash())]).collect();
        let mut reply = self.last_reply(commands, blocks_for).await?;
        if matches!(&reply, Value::ServerError(error) if error.code() == "NOSCRIPT") {
            reply = self.last_reply(vec![call("EVAL", &script.source())], None).await?;
        }
        match checked(reply)? {
            Value::BulkString(json) => Ok(json),
            _ => Err(Error::Unexpected("a script's reply is not text".into())),
        }
    }

    pub(super) async fn last_reply(&self, commands: Vec<Cmd>, blocks_for: Option<Duration>) -> Result<Value, Error> {
        let replies = self.transport.exchange(commands, blocks_for).await;
        let mut replies = replies.map_err(|error| Error::Unavailable(error.0))?;
        let last = replies.pop().ok_or_else(|| Error::Unexpected("no reply".into()))?;
        replies.into_iter().try_for_each(|reply| checked(reply).map(drop))?;
        Ok(last)
    }
}

/// Turns an error reply into an [`Error`]. Redis marks a fault in the command or script as `ERR` or
/// `WRONGTYPE`; the other codes (`OOM`, `READONLY`, `LOADING`, `NOAUTH`…) are about the server.
pub(super) fn checked(reply: Value) -> Result<Value, Error> {
    let Value::ServerError(error) = reply else { return Ok(reply) };
    let message = format!("{} {}", error.code(), error.details().unwrap_or_default());
    Err(match error.code() {
        "ERR" | "WRONGTYPE" => Error::Unexpected(message),
        _ => Error::Unavailable(message),
    })
}
