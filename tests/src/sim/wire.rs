//! The connection to a real Redis, on the simulation's clock. Each call is made at once, so no time passes in it.

use super::faults::Disruptions;
use super::{Breaches, Sabotage};
use crate::lab::{Lab, Redis, layout};
use davit_shared::model::time::Moment;
use davit_shared::store::{Transport, Unreachable};
use nix::mount::{MsFlags, mount, umount};
use redis::{Arg, Cmd, ConnectionLike, PushInfo, PushKind, Value};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

const RANDOM: &str = "/dev/urandom";
const LATENCY: Duration = Duration::from_millis(1);
const DEADLINE: Duration = Duration::from_secs(5);

pub type HintListener = dyn Fn(&str) + Send + Sync;

/// A Redis that answers the same commands in the same way each time. It serves one simulation after another.
pub struct Server {
    redis: Redis,
    connection: redis::Connection,
    /// What is published on the wake channel. It comes by the same connection, so it is never late.
    pushes: mpsc::Receiver<PushInfo>,
    pub sabotage: Sabotage,
    /// Maps the digest of a script to the digest of its sabotaged text.
    scripts: HashMap<String, String>,
    /// If this is set, each script that runs is added to it, with its time and its reply.
    pub transcript: Option<Vec<String>>,
}

impl Server {
    pub async fn start(lab: &Lab, sabotage: Sabotage) -> Arc<Mutex<Self>> {
        // Redis seeds its hash tables from `/dev/urandom`, and so the order in which it lists a set's members.
        mount(Some("/dev/zero"), RANDOM, None::<&str>, MsFlags::MS_BIND, None::<&str>).unwrap();
        let redis = Redis::start_with(lab, &["--appendonly", "no"]).await;
        umount(RANDOM).unwrap();
        let client = redis::Client::open(format!("{}/?protocol=resp3", redis.url())).unwrap();
        let (mut connection, (sender, pushes)) = (client.get_connection().unwrap(), mpsc::channel());
        connection.set_push_sender(sender);
        connection.subscribe_resp3(redis.store().wake_channel()).unwrap();
        Arc::new(Mutex::new(Self { redis, connection, pushes, sabotage, scripts: HashMap::new(), transcript: None }))
    }

    /// Forgets all that an earlier simulation left, its scripts too.
    pub fn reset(&mut self) {
        self.call::<()>(&["FLUSHALL"]);
        self.call::<()>(&["SCRIPT", "FLUSH"]);
    }

    pub fn call<T: redis::FromRedisValue>(&mut self, words: &[impl redis::ToRedisArgs]) -> T {
        Cmd::new().arg(words).query(&mut self.connection).unwrap()
    }

    /// Scripts run as they are, unless a safeguard is to be switched off.
    fn load(&mut self, source: &str) -> String {
        let sabotage: &[_] = match self.sabotage {
            Sabotage::Fencing => &[
                ("record.lease.token == lease.token", "true"),
                ("if Holder.is_outdated(record, args.lease) then return nil", "if false then return nil"),
            ],
            Sabotage::Reservation => &[("allocated.slots + sign", "allocated.slots")],
            Sabotage::Vacancy => {
                &[("function Fleet.only_members(node)", "function Fleet.only_members() do return {} end")]
            }
            Sabotage::Retry => &[(
                "args.after_ms and now + args.after_ms",
                "record.kind ~= 'delivery' and args.after_ms and now + args.after_ms or nil",
            )],
            Sabotage::None | Sabotage::Adoption => &[],
        };
        let altered = sabotage.iter().fold(source.to_owned(), |text, (old, new)| {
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
    /// What Redis's clock and the runtime's clock read at the same moment.
    pub epoch: Mutex<(Moment, Instant)>,
    pub ears: Mutex<Vec<Weak<HintListener>>>,
    pub commands: Mutex<usize>,
    pub breaches: Breaches,
}

fn words(command: &Cmd) -> Vec<String> {
    let word = |arg| if let Arg::Simple(bytes) = arg { String::from_utf8_lossy(bytes).into() } else { String::new() };
    command.args_iter().map(word).collect()
}

/// A reply with each object's fields sorted. Lua writes them in an order that depends on when it collected garbage.
fn in_one_order(reply: &Value) -> String {
    let Value::BulkString(json) = reply else { return format!("{reply:?}") };
    let mut reply: serde_json::Value = serde_json::from_slice(json).unwrap();
    reply.sort_all_objects();
    reply.to_string()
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
            let holder = layout::lease_token(&mut server.connection, &write["lease"]["ref"].as_str()?.into());
            Some(holder.as_deref() != write["lease"]["token"].as_str())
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
        server.redis.clock.stop_at(self.now());
        let digest = match words[0].as_str() {
            "EVAL" => server.load(&words[1]),
            "EVALSHA" => server.scripts.get(&words[1]).cloned().unwrap_or("0".repeat(40)),
            _ => return server.connection.req_command(command).unwrap(),
        };
        words.splice(..2, ["EVALSHA".into(), digest]);
        let (arguments, script) = (&words[4], &words[7]);
        let staleness = Self::staleness(&mut server, arguments);
        // Redis may send a script's hints after its reply, but sends them before the next reply.
        let both = redis::pipe().add_command(Cmd::new().arg(&words).take()).cmd("PING").get_packed_pipeline();
        let reply = server.connection.req_packed_commands(&both, 0, 2).unwrap().remove(0);
        if let Some(transcript) = &mut server.transcript {
            transcript.push(format!("{} {script} {arguments} -> {}", self.now().0, in_one_order(&reply)));
        }
        match &reply {
            Value::BulkString(json) if Self::took_stale_write(&staleness, json) => {
                self.breaches.note(format!("a holder wrote after its lease had passed on: {arguments}"));
            }
            Value::ServerError(error) if error.code() != "NOSCRIPT" => {
                self.breaches.note(format!("a script failed: {error:?}: {arguments}"))
            }
            _ => {}
        }
        for push in server.pushes.try_iter().filter(|push| push.kind == PushKind::Message) {
            let hint: String = redis::from_redis_value_ref(&push.data[1]).unwrap();
            self.ears.lock().unwrap().retain(|hint_listener| {
                hint_listener.upgrade().inspect(|hint_listener| hint_listener(&hint)).is_some()
            });
        }
        reply
    }
}

/// One process's connection to Redis.
pub struct WireTransport(pub Arc<Wire>, pub Arc<Disruptions>);

#[async_trait::async_trait]
impl Transport for WireTransport {
    async fn exchange(&self, commands: Vec<Cmd>, _: Option<Duration>) -> Result<Vec<Value>, Unreachable> {
        let (wire, disruptions) = (self.0.clone(), self.1.clone());
        sleep(LATENCY).await;
        if disruptions.is_cut_off() {
            sleep(DEADLINE).await;
            return Err(Unreachable("cut off".into()));
        }
        // What has been sent arrives, even once its sender has given up or died.
        let sent = tokio::spawn(async move {
            disruptions.sit_out_stall().await;
            Some(commands.iter().map(|command| wire.run(command)).collect()).filter(|_| !disruptions.loses_answer())
        });
        timeout(DEADLINE, sent).await.ok().and_then(Result::unwrap).ok_or_else(|| Unreachable("no answer".into()))
    }
}
