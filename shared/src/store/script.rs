//! Calls the Lua scripts.

use super::{Error, Refusal, Store};
use redis::{Cmd, Value};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// All the scripts, as `build/program.rs` joins them.
const PROGRAM: &str = include_str!(concat!(env!("OUT_DIR"), "/program.lua"));
const PROGRAM_SHA1: &str = env!("PROGRAM_SHA1");

pub(super) struct Script(pub &'static str);

/// The script `lua/NAME.lua`, which must exist.
macro_rules! script {
    ($name:literal) => {{
        const _: &str = include_str!(concat!("../../lua/", $name, ".lua"));
        &$crate::store::script::Script($name)
    }};
}

pub(super) use script;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply<T> {
    Ok(T),
    Refused(Refusal),
}

/// A command that Redis holds until something happens, or for `patience`.
pub(super) struct Blocking {
    pub command: Cmd,
    pub patience: Duration,
}

impl Blocking {
    /// Reads the entries of a stream that come after the id `after`.
    pub fn read(stream: String, after: &str, patience: Duration) -> Self {
        // To Redis, 0 is for ever.
        let millis = patience.as_millis().max(1);
        Self {
            command: redis::cmd("XREAD").arg("BLOCK").arg(millis).arg("STREAMS").arg(stream).arg(after).take(),
            patience,
        }
    }

    pub fn pop(list: String, patience: Duration) -> Self {
        Self { command: redis::cmd("BLPOP").arg(list).arg(patience.as_secs().max(1)).take(), patience }
    }
}

fn decode<T: DeserializeOwned>(reply: Value) -> Result<T, Error> {
    let Value::BulkString(json) = checked(reply)? else {
        return Err(Error::Unexpected("a script's reply is not text".into()));
    };
    match serde_json::from_slice(&json).map_err(|error| Error::Unexpected(error.to_string()))? {
        Reply::Ok(value) => Ok(value),
        Reply::Refused(refusal) => Err(Error::Refused(refusal)),
    }
}

/// A script's arguments: its JSON, the caller's key, its name, and any bytes.
struct Arguments<'a> {
    json: String,
    key: [&'a str; 2],
    script: &'static str,
    /// Whether Redis has just refused the same call for lack of memory.
    is_full: bool,
    bytes: &'a [Vec<u8>],
}

impl Store {
    pub(super) async fn run<T: DeserializeOwned>(&self, script: &Script, args: impl Serialize) -> Result<T, Error> {
        self.run_after(None, script, args).await
    }

    /// Runs the script in the same round trip as a blocking command, once that has returned.
    pub(super) async fn run_after<T: DeserializeOwned>(
        &self,
        blocking: Option<Blocking>,
        script: &Script,
        args: impl Serialize,
    ) -> Result<T, Error> {
        self.run_with(blocking, script, args, &[]).await
    }

    pub(super) async fn run_with<T: DeserializeOwned>(
        &self,
        blocking: Option<Blocking>,
        script: &Script,
        args: impl Serialize,
        bytes: &[Vec<u8>],
    ) -> Result<T, Error> {
        let arguments = self.arguments(script, args, bytes);
        let (first, blocks_for) = blocking.map(|blocking| (blocking.command, blocking.patience)).unzip();
        let commands = first.into_iter().chain([self.command("EVALSHA", PROGRAM_SHA1, &arguments)]).collect();
        let reply = self.last_reply(commands, blocks_for).await?;
        decode(self.or_again(reply, arguments).await?)
    }

    /// Runs the script, and then a blocking command in the same round trip. Answers with that command's reply.
    pub(super) async fn run_before(
        &self,
        script: &Script,
        args: impl Serialize,
        then: Blocking,
    ) -> Result<Value, Error> {
        let arguments = self.arguments(script, args, &[]);
        let commands = vec![self.command("EVALSHA", PROGRAM_SHA1, &arguments), then.command];
        let replies = self.transport.exchange(commands, Some(then.patience)).await;
        let replies = replies.map_err(|error| Error::Unavailable(error.0))?;
        let [first, second] = replies.try_into().map_err(|_| Error::Unexpected("too few replies".into()))?;
        decode::<IgnoredAny>(self.or_again(first, arguments).await?)?;
        checked(second)
    }

    fn arguments<'a>(&'a self, script: &Script, args: impl Serialize, bytes: &'a [Vec<u8>]) -> Arguments<'a> {
        Arguments {
            json: serde_json::to_string(&args).expect("arguments are plain data"),
            key: self.present_key(),
            script: script.0,
            is_full: false,
            bytes,
        }
    }

    fn command(
        &self,
        name: &str,
        program: &str,
        Arguments { json, key, script, is_full, bytes }: &Arguments<'_>,
    ) -> Cmd {
        redis::cmd(name)
            .arg(program)
            .arg(1)
            .arg(self.prefix.key("meta"))
            .arg(json)
            .arg(key)
            .arg(script)
            .arg(if *is_full { "full" } else { "" })
            .arg(bytes)
            .take()
    }

    /// Runs a script again if Redis lacked its source or the memory for it. In either case the script has written
    /// nothing.
    async fn or_again(&self, mut reply: Value, arguments: Arguments<'_>) -> Result<Value, Error> {
        if matches!(&reply, Value::ServerError(error) if error.code() == "NOSCRIPT") {
            reply = self.last_reply(vec![self.command("EVAL", PROGRAM, &arguments)], None).await?;
        }
        if is_out_of_memory(&reply) {
            let again = self.command("EVALSHA", PROGRAM_SHA1, &Arguments { is_full: true, ..arguments });
            reply = self.last_reply(vec![again], None).await?;
        }
        Ok(reply)
    }

    pub(super) async fn last_reply(&self, commands: Vec<Cmd>, blocks_for: Option<Duration>) -> Result<Value, Error> {
        let replies = self.transport.exchange(commands, blocks_for).await;
        let mut replies = replies.map_err(|error| Error::Unavailable(error.0))?;
        let last = replies.pop().ok_or_else(|| Error::Unexpected("no reply".into()))?;
        replies.into_iter().try_for_each(|reply| checked(reply).map(drop))?;
        Ok(last)
    }
}

/// Redis 6 wraps the errors of a script's commands in one of its own.
fn is_out_of_memory(reply: &Value) -> bool {
    let Value::ServerError(error) = reply else { return false };
    error.code() == "OOM" || error.details().is_some_and(|details| details.contains("OOM command not allowed"))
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
