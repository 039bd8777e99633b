//! Calls the Lua scripts.

use super::{Error, Store};
use crate::model::record::Ref;
use crate::model::time::Moment;
use crate::policy::transaction::{self, Depth, Found, Read, keys};
use redis::{Cmd, Value};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::borrow::Cow;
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

/// A script's answer.
pub(super) struct Reply {
    /// Whether a check failed, or there was nothing to write.
    pub is_conflict: bool,
    pub now: Moment,
    json: String,
    pub reads: Vec<(Read, transaction::Value)>,
    pub records: Vec<(Ref, Found)>,
}

impl Reply {
    pub fn value<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_str(&self.json).map_err(|error| Error::Unexpected(error.to_string()))
    }
}

/// A command that Redis holds until something happens, or for `patience`.
#[derive(Clone)]
pub(super) struct Blocking {
    pub command: Cmd,
    pub patience: Duration,
}

impl Blocking {
    /// Reads the entries of a stream that come after the id `after`.
    pub fn read(stream: String, after: &str, patience: Duration) -> Self {
        Self::read_any(&[stream], after, None, patience)
    }

    /// As [`Self::read`], until any of the streams has an entry, and with `count` for at most that many of each.
    pub fn read_any(streams: &[String], after: &str, count: Option<usize>, patience: Duration) -> Self {
        let mut command = redis::cmd("XREAD");
        // To Redis, 0 is for ever.
        command.arg(count.map(|count| ("COUNT", count))).arg("BLOCK").arg(patience.as_millis().max(1));
        Self { command: command.arg("STREAMS").arg(streams).arg(vec![after; streams.len()]).take(), patience }
    }

    pub fn pop(list: String, patience: Duration) -> Self {
        Self { command: redis::cmd("BLPOP").arg(list).arg(patience.as_secs().max(1)).take(), patience }
    }
}

fn decode(reply: Value) -> Result<Reply, Error> {
    type Record = (String, u8, Vec<(String, String)>);
    let parts = redis::from_redis_value::<(String, i64, String, Vec<(String, String)>, Vec<Value>)>(checked(reply)?);
    let unexpected = |_| Error::Unexpected("a script's reply has the wrong form".into());
    let (status, now, json, reads, records) = parts.map_err(unexpected)?;
    let (mut words, mut found) = (records.into_iter(), Vec::new());
    while words.len() > 0 {
        let record = Value::Array(words.by_ref().take(3).collect());
        let (reference, depth, fields) = redis::from_redis_value::<Record>(record).map_err(unexpected)?;
        let (reference, depth) = (Ref::from(reference.as_str()), if depth == 0 { Depth::Brief } else { Depth::Whole });
        let record = Found::decode(&reference, depth, fields);
        found.push((reference, record));
    }
    let reads = reads.into_iter().map(|(read, value)| (Read(read), transaction::Value::new(&value))).collect();
    let reply = Reply { is_conflict: status == "conflict", now: Moment(now), json, reads, records: found };
    if status == "refused" { Err(Error::Refused(reply.value()?)) } else { Ok(reply) }
}

/// A script's arguments: its JSON, the caller's key, its name, and any bytes.
struct Arguments<'a> {
    json: String,
    key: [&'a str; 2],
    script: &'static str,
    /// Whether Redis has just refused the same call for lack of memory.
    is_full: bool,
    bytes: &'a [Cow<'a, [u8]>],
}

impl Store {
    /// Runs a script. With `blocking`, it is run in the same round trip as that command, once that has returned.
    pub(super) async fn run(
        &self,
        blocking: Option<Blocking>,
        script: &Script,
        args: impl Serialize,
        bytes: &[Cow<'_, [u8]>],
    ) -> Result<Reply, Error> {
        let arguments = self.arguments(script, args, bytes);
        let (first, blocks_for) = blocking.map(|blocking| (blocking.command, blocking.patience)).unzip();
        let commands = first.into_iter().chain([self.command("EVALSHA", PROGRAM_SHA1, &arguments)]).collect();
        let reply = self.last_reply(commands, blocks_for).await?;
        decode(self.or_again(reply, arguments).await?).inspect(|reply| self.cache.note_time(reply.now))
    }

    /// Runs a script as a blocking command would be: on a connection of its own, where its many bytes hold up no lease.
    pub(super) async fn run_apart(
        &self,
        script: &Script,
        args: impl Serialize,
        bytes: &[Cow<'_, [u8]>],
    ) -> Result<Reply, Error> {
        let arguments = self.arguments(script, args, bytes);
        let reply =
            self.last_reply(vec![self.command("EVALSHA", PROGRAM_SHA1, &arguments)], Some(Duration::ZERO)).await?;
        decode(self.or_again(reply, arguments).await?)
    }

    /// Runs the script, and then a blocking command in the same round trip. Answers with both replies.
    pub(super) async fn run_before(
        &self,
        script: &Script,
        args: impl Serialize,
        bytes: &[Cow<'_, [u8]>],
        then: Blocking,
    ) -> Result<(Reply, Value), Error> {
        let arguments = self.arguments(script, args, bytes);
        let commands = vec![self.command("EVALSHA", PROGRAM_SHA1, &arguments), then.command];
        let replies = self.transport.exchange(commands, Some(then.patience)).await;
        let replies = replies.map_err(|error| Error::Unavailable(error.0))?;
        let [first, second] = replies.try_into().map_err(|_| Error::Unexpected("too few replies".into()))?;
        let reply = decode(self.or_again(first, arguments).await?)?;
        self.cache.note_time(reply.now);
        Ok((reply, second))
    }

    fn arguments<'a>(&'a self, script: &Script, args: impl Serialize, bytes: &'a [Cow<'a, [u8]>]) -> Arguments<'a> {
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
        let size = program.len() + json.len() + bytes.iter().map(|word| word.len()).sum::<usize>();
        let mut command = Cmd::with_capacity(bytes.len() + 9, size + 256);
        command.arg(name).arg(program).arg(1).arg(self.prefix.key(keys::FORMAT));
        command.arg(json).arg(key).arg(script).arg(if *is_full { "full" } else { "" });
        bytes.iter().for_each(|word| _ = command.arg(&**word));
        command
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
