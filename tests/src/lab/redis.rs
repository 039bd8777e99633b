//! A real Redis, set up as the docs advise, with the users that `davit init` makes. Tests themselves use `default`.

use super::{Clock, Lab, Process};
use crate::until;
use davit::init;
use davit_redis::RedisLink;
use davit_shared::store::{LEASE, Prefix, Store};
use redis::FromRedisValue;
use std::process::Command;

const PASSWORD: &str = "lab-redis";

pub struct Redis {
    pub process: Process,
    pub port: u16,
    pub clock: Clock,
    command: Command,
}

impl Redis {
    pub async fn start(lab: &Lab) -> Self {
        Self::start_with(lab, &[]).await
    }

    pub async fn start_with(lab: &Lab, arguments: &[&str]) -> Self {
        Self::start_as(lab, "redis-server", arguments).await
    }

    /// `program` may also be `redis-8-server` or `valkey-server`.
    pub async fn start_as(lab: &Lab, program: &str, arguments: &[&str]) -> Self {
        let port = lab.free_port();
        let folder = lab.path(&format!("redis-{port}"));
        std::fs::create_dir(&folder).unwrap();
        let mut command = Command::new(program);
        command.args(["--bind", "127.0.0.1", "--appendonly", "yes", "--save", "", "--loglevel", "warning"]);
        for user in init::USERS {
            command.arg("--user").args(init::acl_rule(user, PASSWORD).split(' '));
        }
        command.args(["--port", &port.to_string()]).args(arguments).current_dir(folder);
        let clock = Clock::attach(&mut command, &lab.path(&format!("clock-{port}")));
        let mut redis = Self { process: lab.spawn("redis", &mut command), port, clock, command };
        redis.until_ready().await;
        redis
    }

    /// Kills Redis, and starts it again from its append-only file.
    pub async fn restart(&mut self, lab: &Lab) {
        self.process.kill();
        self.process = lab.spawn("redis", &mut self.command);
        self.until_ready().await;
    }

    /// Restarts Redis without this share of what has been written since the first write that has `words` in it.
    pub async fn lose_writes_after(&mut self, lab: &Lab, words: &str, share: f64) {
        self.process.kill();
        let path = lab.path(&format!("redis-{}/appendonlydir/appendonly.aof.1.incr.aof", self.port));
        let log = std::fs::read(&path).unwrap();
        let end_of = |text: &str, from: usize| {
            log[from..]
                .windows(text.len())
                .position(|window| window == text.as_bytes())
                .map(|at| from + at + text.len())
        };
        let first = end_of("\r\nEXEC\r\n", end_of(words, 0).unwrap()).unwrap();
        let kept = log.len() - ((log.len() - first) as f64 * share) as usize;
        std::fs::write(&path, &log[..kept]).unwrap();
        self.restart(lab).await;
    }

    async fn until_ready(&mut self) {
        self.process.until_listening("127.0.0.1", self.port).await;
        until("Redis to load", async || self.try_call::<()>(&["PING"]).is_ok()).await;
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn url_for(&self, user: &str) -> String {
        format!("redis://{user}:{PASSWORD}@127.0.0.1:{}", self.port)
    }

    pub fn check_nothing_was_denied(&self) {
        assert_eq!(self.call::<redis::Value>(&["ACL", "LOG"]), redis::Value::Array(Vec::new()));
    }

    pub fn store(&self) -> Store {
        RedisLink::new(redis::Client::open(self.url()).unwrap()).store(Prefix::default())
    }

    /// Sends a command to the server, such as `CONFIG` or `INFO`. Only `layout` names Davit's keys.
    pub fn call<T: FromRedisValue>(&self, words: &[&str]) -> T {
        self.try_call(words).unwrap()
    }

    fn try_call<T: FromRedisValue>(&self, words: &[&str]) -> redis::RedisResult<T> {
        redis::cmd(words[0]).arg(&words[1..]).query(&mut redis::Client::open(self.url())?.get_connection()?)
    }

    /// Spares a test the wait for a dead sidecar's leases.
    pub fn expire_leases(&self) {
        self.clock.skip(LEASE);
    }

    /// Everything that Redis has been told, as its append-only files hold it.
    pub fn append_only_log(&self, lab: &Lab) -> String {
        let files = format!("cat redis-{}/appendonlydir/*", self.port);
        super::run(lab.command("sh").args(["-c", &files])).ok()
    }

    pub fn keys(&self) -> Vec<String> {
        let mut keys: Vec<String> = self.call(&["KEYS", "*"]);
        keys.sort();
        keys
    }
}
