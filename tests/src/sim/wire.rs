//! The way to a real Redis, on the simulation's clock. Each call is made at once, so no time passes in it.

use super::faults::Luck;
use super::{Breaches, Sabotage};
use davit_shared::store::{Transport, Unreachable};
use davit_shared::time::Moment;
use redis::{Arg, Cmd, ConnectionLike, Value};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

const HINTS: &str = "{davit}:hints";
const LATENCY: Duration = Duration::from_millis(1);
const DEADLINE: Duration = Duration::from_secs(5);

pub type Ear = dyn Fn(&str) + Send + Sync;

/// It outlasts a simulation, so that the scripts are loaded once.
pub struct Server {
    connection: redis::Connection,
    sabotage: Sabotage,
    /// By a script's digest, that of its altered text.
    scripts: HashMap<String, String>,
}

impl Server {
    pub fn at(url: &str, sabotage: Sabotage) -> Arc<Mutex<Self>> {
        let connection = redis::Client::open(url).unwrap().get_connection().unwrap();
        Arc::new(Mutex::new(Self { connection, sabotage, scripts: HashMap::new() }))
    }

    pub fn call<T: redis::FromRedisValue>(&mut self, words: &[impl redis::ToRedisArgs]) -> T {
        Cmd::new().arg(words).query(&mut self.connection).unwrap()
    }

    /// The time becomes an argument, and hints a list.
    fn load(&mut self, source: &str) -> String {
        let clock = ("call('TIME')", "{ 0, table.remove(ARGV) * 1000 }");
        let hints = ("'PUBLISH', key('wake')", "'RPUSH', key('hints')");
        let sabotage: &[_] = match self.sabotage {
            Sabotage::Fencing => &[
                ("record.lease.token == lease.token", "true"),
                ("if Holder.is_outdated(record, args.lease) then return nil", "if false then return nil"),
            ],
            Sabotage::Reservation => &[("allocated.slots + sign", "allocated.slots")],
            _ => &[],
        };
        let altered = [clock, hints].iter().chain(sabotage).fold(source.to_owned(), |text, (old, new)| {
            assert!(text.contains(old), "the scripts no longer have `{old}`");
            text.replace(old, new)
        });
        let digest: String = self.call(&["SCRIPT", "LOAD", &altered]);
        self.scripts.insert(redis::Script::new(source).get_hash().into(), digest.clone());
        digest
    }
}

pub struct Wire {
    pub server: Arc<Mutex<Server>>,
    /// What Redis's clock read when the runtime's read this.
    pub epoch: Mutex<(Moment, Instant)>,
    pub ears: Mutex<Vec<Weak<Ear>>>,
    pub commands: Mutex<usize>,
    pub breaches: Breaches,
}

pub fn words(command: &Cmd) -> Vec<String> {
    let word = |arg| if let Arg::Simple(bytes) = arg { String::from_utf8_lossy(bytes).into() } else { String::new() };
    command.args_iter().map(word).collect()
}

impl Wire {
    pub fn now(&self) -> Moment {
        let (then, at) = *self.epoch.lock().unwrap();
        then + at.elapsed()
    }

    /// For each holder's write in these arguments, whether its lease has passed on, by what is stored.
    fn staleness(server: &mut Server, arguments: &str) -> Vec<bool> {
        let arguments: serde_json::Value = serde_json::from_str(arguments).unwrap();
        let is_stale = |write: &serde_json::Value| {
            let key = format!("{{davit}}:record:{}", write["lease"]["ref"].as_str()?);
            let record: Option<String> = server.call(&["HGET", &key, "record"]);
            let record: serde_json::Value = serde_json::from_str(record.as_deref().unwrap_or("{}")).unwrap();
            Some(record["lease"]["token"] != write["lease"]["token"])
        };
        let writes = arguments["endings"].as_array().map_or(std::slice::from_ref(&arguments), Vec::as_slice);
        writes.iter().filter_map(is_stale).collect()
    }

    fn took_stale_write(staleness: &[bool], reply: &[u8]) -> bool {
        let is_taken = |index: usize| {
            let reply: serde_json::Value = serde_json::from_slice(reply).unwrap();
            reply.get("ok").is_some_and(|answer| answer[index] != false)
        };
        staleness.iter().enumerate().any(|(index, is_stale)| *is_stale && is_taken(index))
    }

    fn run(&self, command: &Cmd) -> Value {
        let (mut server, mut words) = (self.server.lock().unwrap(), words(command));
        *self.commands.lock().unwrap() += 1;
        let digest = match words[0].as_str() {
            "EVAL" => server.load(&words[1]),
            "EVALSHA" => server.scripts.get(&words[1]).cloned().unwrap_or("0".repeat(40)),
            _ => return server.connection.req_command(command).unwrap(),
        };
        let staleness = Self::staleness(&mut server, &words[4]);
        words.splice(..2, ["EVALSHA".into(), digest]);
        let both = redis::pipe()
            .add_command(Cmd::new().arg(&words).arg(self.now().0).take())
            .cmd("LPOP")
            .arg(HINTS)
            .get_packed_pipeline();
        let [reply, hint] = server.connection.req_packed_commands(&both, 0, 2).unwrap().try_into().unwrap();
        match &reply {
            Value::BulkString(json) if Self::took_stale_write(&staleness, json) => {
                self.breaches.note(format!("a holder wrote after its lease had passed on: {}", words[4]));
            }
            Value::ServerError(error) if error.code() != "NOSCRIPT" => {
                self.breaches.note(format!("a script failed: {error:?}: {}", words[4]))
            }
            _ => {}
        }
        if let Value::BulkString(hint) = hint {
            self.ears
                .lock()
                .unwrap()
                .retain(|ear| ear.upgrade().inspect(|ear| ear(&String::from_utf8_lossy(&hint))).is_some());
        }
        reply
    }
}

/// One process's connection.
pub struct Line(pub Arc<Wire>, pub Arc<Luck>);

#[async_trait::async_trait]
impl Transport for Line {
    async fn exchange(&self, commands: Vec<Cmd>, _: Option<Duration>) -> Result<Vec<Value>, Unreachable> {
        let (wire, luck) = (self.0.clone(), self.1.clone());
        sleep(LATENCY).await;
        if luck.is_cut_off() {
            sleep(DEADLINE).await;
            return Err(Unreachable("cut off".into()));
        }
        // What has been sent arrives, even once its sender has given up or died.
        let sent = tokio::spawn(async move {
            luck.sit_out_stall().await;
            Some(commands.iter().map(|command| wire.run(command)).collect()).filter(|_| !luck.loses_answer())
        });
        timeout(DEADLINE, sent).await.ok().and_then(Result::unwrap).ok_or_else(|| Unreachable("no answer".into()))
    }
}
