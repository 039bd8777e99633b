//! Finds the server that takes an installation's writes, and follows it when that changes.
//!
//! Every key is in one Cluster slot, so with Cluster as with Sentinel there is one such server at a time.

use super::Unreachable;
use redis::{Cmd, Value};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use url::Url;

const MAX_REDIRECTS: usize = 3;

#[async_trait::async_trait]
pub trait Dial: Sync {
    /// As [`super::Transport::exchange`], with the server at this URL.
    async fn exchange(&self, url: &str, commands: &[Cmd], blocks_for: Option<Duration>) -> Answer;
}

pub type Answer = Result<Vec<Value>, Unreachable>;

/// The Redis servers, as the settings have them.
#[derive(Clone, PartialEq)]
pub struct Servers {
    /// The servers' URLs. With Sentinel, the first gives the primary's scheme, login and database.
    pub urls: Vec<String>,
    pub sentinels: Vec<String>,
    pub sentinel_name: String,
}

impl Servers {
    /// Reads the servers from the settings. `setting` reads one setting by its name. `None` without `REDIS_URL`.
    pub fn from_settings(setting: impl Fn(&'static str) -> Option<String>) -> Option<Self> {
        Some(Self {
            urls: split(&setting("REDIS_URL")?),
            sentinels: setting("REDIS_SENTINELS").as_deref().map(split).unwrap_or_default(),
            sentinel_name: setting("REDIS_SENTINEL_NAME").unwrap_or_else(|| "mymaster".into()),
        })
    }
}

/// Splits a list of URLs. A password may have a comma in it, so only a comma before a scheme separates two URLs.
fn split(list: &str) -> Vec<String> {
    let mut urls: Vec<String> = Vec::new();
    for piece in list.split(',') {
        let begins_one = ["redis://", "rediss://"].iter().any(|scheme| piece.trim_start().starts_with(scheme));
        match urls.last_mut().filter(|_| !begins_one) {
            Some(last) => last.extend([",", piece]),
            None => urls.push(piece.trim().into()),
        }
    }
    urls
}

pub struct Topology {
    pub servers: Servers,
    primary: Mutex<Option<String>>,
    /// The last server that gave no answer. It is asked last, since asking it may cost a time-out.
    silent: Mutex<Option<String>>,
    redirects: AtomicU64,
}

/// Gives `url` another host and port. An empty `host` keeps the host of `url`.
fn relocated(url: &str, host: &str, port: &str) -> Option<String> {
    let mut url = Url::parse(url).ok()?;
    match host {
        "" => {}
        _ if host.contains(':') => url.set_host(Some(&format!("[{host}]"))).ok()?,
        _ => url.set_host(Some(host)).ok()?,
    }
    url.set_port(Some(port.parse().ok()?)).ok()?;
    Some(url.into())
}

/// The strings at the start of the first reply, if that is a list.
fn words(replies: &[Value]) -> Result<Vec<String>, Unreachable> {
    match replies.first() {
        Some(Value::Array(items)) => Ok(items.iter().map_while(|it| redis::from_redis_value_ref(it).ok()).collect()),
        Some(Value::ServerError(error)) => {
            Err(Unreachable(format!("{} {}", error.code(), error.details().unwrap_or_default())))
        }
        _ => Ok(Vec::new()),
    }
}

/// Whether a reply says that its command was not run, and belongs on another server.
pub fn is_misdirected(reply: &Value) -> bool {
    // Before 7.0, Redis wraps the error that a script's command got in an error of its own.
    matches!(reply, Value::ServerError(error)
        if matches!(error.code(), "MOVED" | "READONLY") || error.details().is_some_and(|it| it.contains("-READONLY")))
}

impl Topology {
    pub fn new(servers: Servers) -> Self {
        Self { servers, primary: Mutex::default(), silent: Mutex::default(), redirects: AtomicU64::new(0) }
    }

    /// A count that rises when the primary changes with no error. Whatever was read before may have been undone.
    pub fn redirects(&self) -> u64 {
        self.redirects.load(Ordering::Relaxed)
    }

    fn remember(&self, primary: Option<String>) {
        *self.primary.lock().expect("no holder panics") = primary;
    }

    async fn ask(&self, dial: &impl Dial, url: &str, command: Cmd) -> Result<Vec<String>, Unreachable> {
        let answer = dial.exchange(url, &[command], None).await;
        words(&answer.inspect_err(|_| *self.silent.lock().expect("no holder panics") = Some(url.into()))?)
    }

    async fn is_primary(&self, dial: &impl Dial, url: &str) -> Result<bool, Unreachable> {
        Ok(self.ask(dial, url, redis::cmd("ROLE")).await?.first().is_some_and(|role| role == "master"))
    }

    fn in_turn<'a>(&self, urls: &'a [String]) -> Vec<&'a String> {
        let silent = self.silent.lock().expect("no holder panics").clone();
        let (last, first): (Vec<_>, Vec<_>) = urls.iter().partition(|url| Some(*url) == silent.as_ref());
        [first, last].concat()
    }

    async fn named_by(&self, dial: &impl Dial, sentinel: &str) -> Result<String, Unreachable> {
        let Servers { urls, sentinel_name: name, .. } = &self.servers;
        let address = self.ask(dial, sentinel, redis::cmd("SENTINEL").arg("get-master-addr-by-name").arg(name).take());
        let url = match &address.await?[..] {
            [host, port] => relocated(&urls[0], host, port),
            _ => None,
        };
        let url = url.ok_or_else(|| Unreachable(format!("it knows no `{name}`; set REDIS_SENTINEL_NAME")))?;
        let is_primary = self.is_primary(dial, &url).await?;
        is_primary.then_some(url).ok_or_else(|| Unreachable("it names a replica, as during a failover".into()))
    }

    async fn find(&self, dial: &impl Dial) -> Result<String, Unreachable> {
        let Servers { urls, sentinels, .. } = &self.servers;
        let mut found = Err(Unreachable("REDIS_URL is not set".into()));
        for sentinel in self.in_turn(sentinels) {
            match self.named_by(dial, sentinel).await {
                Ok(url) => return Ok(url),
                Err(why) => found = Err(Unreachable(format!("no Sentinel led to a primary: {why}"))),
            }
        }
        for url in self.in_turn(urls).into_iter().filter(|_| sentinels.is_empty()) {
            match if urls.len() == 1 { Ok(true) } else { self.is_primary(dial, url).await } {
                Ok(true) => return Ok(url.clone()),
                // In a Cluster, a server that is not the primary says where to go.
                Ok(false) => found = Ok(url.clone()),
                Err(why) => found = found.or(Err(why)),
            }
        }
        found
    }

    pub async fn primary(&self, dial: &impl Dial) -> Result<String, Unreachable> {
        if let Some(known) = self.primary.lock().expect("no holder panics").clone() {
            return Ok(known);
        }
        self.find(dial).await.inspect(|found| self.remember(Some(found.clone())))
    }

    /// Sends commands to the primary. A command that got no answer may have been run, so it is not sent again; the next
    /// exchange looks for the primary anew.
    pub async fn exchange(&self, dial: &impl Dial, commands: &[Cmd], blocks_for: Option<Duration>) -> Answer {
        let (mut replies, mut redirects) = (Vec::new(), 0..MAX_REDIRECTS);
        loop {
            let url = self.primary(dial).await?;
            let answer = dial.exchange(&url, &commands[replies.len()..], blocks_for).await;
            replies.extend(answer.inspect_err(|_| self.remember(None))?);
            let Some(first) = replies.iter().position(is_misdirected) else { return Ok(replies) };
            let moved_to = |reply: &Value| {
                let Value::ServerError(error) = reply else { return None };
                let address = error.details().filter(|_| error.code() == "MOVED")?.split(' ').nth(1)?;
                address.rsplit_once(':').and_then(|(host, port)| relocated(&url, host, port))
            };
            self.redirects.fetch_add(1, Ordering::Relaxed);
            self.remember(moved_to(&replies[first]));
            if redirects.next().is_none() {
                return Ok(replies);
            }
            replies.truncate(first);
        }
    }
}

#[test]
fn a_list_is_split_between_urls_and_an_address_keeps_the_login() {
    assert_eq!(split("redis://:a,b@x, rediss://y:1"), ["redis://:a,b@x", "rediss://y:1"]);
    assert_eq!(relocated("rediss://u:p@x:1/2", "::1", "7").unwrap(), "rediss://u:p@[::1]:7/2");
    assert_eq!(relocated("redis://x", "", "7").unwrap(), "redis://x:7");
}
