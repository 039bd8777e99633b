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
        // Each change is a line of the scripts, and the code to run before that line.
        let change = match self.sabotage {
            Sabotage::Fencing => Some(("if holder == token then", "do return false end")),
            Sabotage::Reservation => Some((
                "if call('HINCRBY', prefix .. hash,",
                "if field == 'slots' and math.abs(change) == 1 then return end",
            )),
            Sabotage::Vacancy => {
                Some(("if call('HINCRBY', prefix .. hash,", "if field == 'users_groups' then return end"))
            }
            Sabotage::Retry => Some((
                "released[#released + 1] = ref",
                "if lane == 'v2:due:deliveries' and tonumber(at) then at = 'woken' end",
            )),
            Sabotage::None | Sabotage::Adoption => None,
        };
        let altered = change.map_or(source.to_owned(), |(line, before)| {
            assert!(source.contains(line), "the scripts no longer have `{line}`");
            source.replace(line, &format!("{before}\n{line}"))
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

/// A reply with its value's fields sorted. Lua writes them in an order that depends on when it collected garbage.
fn in_one_order(reply: &Value) -> String {
    let Some([status, _, Value::BulkString(json), facts @ ..]) = reply.as_sequence() else {
        return format!("{reply:?}");
    };
    let mut value: serde_json::Value = serde_json::from_slice(json).unwrap();
    value.sort_all_objects();
    format!("{status:?} {value} {facts:?}")
}

fn is_committed(reply: &Value) -> bool {
    matches!(reply.as_sequence(), Some([Value::BulkString(status), ..]) if status == b"ok")
}

impl Wire {
    pub fn now(&self) -> Moment {
        let (then, at) = *self.epoch.lock().unwrap();
        then + at.elapsed()
    }

    /// Whether a commit with these arguments takes a lease to be held that has passed on, by what is stored.
    fn is_stale(server: &mut Server, arguments: &str) -> bool {
        let arguments: serde_json::Value = serde_json::from_str(arguments).unwrap();
        let reads: Vec<(String, String)> = serde_json::from_value(arguments["reads"].clone()).unwrap_or_default();
        reads.iter().filter(|(_, expected)| expected != "lost").any(|(read, _)| {
            let Ok([name, resource, token]) = serde_json::from_str::<[String; 3]>(read) else { return false };
            name == "LEASE" && layout::lease_token(&mut server.connection, &resource.as_str().into()) != Some(token)
        })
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
        let is_stale = Self::is_stale(&mut server, arguments);
        // Redis may send a script's hints after its reply, but sends them before the next reply.
        let both = redis::pipe().add_command(Cmd::new().arg(&words).take()).cmd("PING").get_packed_pipeline();
        let reply = server.connection.req_packed_commands(&both, 0, 2).unwrap().remove(0);
        if let Some(transcript) = &mut server.transcript {
            let writes = words[9..].join(" ");
            transcript.push(format!("{} {script} {arguments} {writes} -> {}", self.now().0, in_one_order(&reply)));
        }
        match &reply {
            _ if is_stale && is_committed(&reply) => {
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
