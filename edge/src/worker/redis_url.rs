//! Parses `REDIS_URL`. The redis crate's own parser refuses `rediss://` unless it does the TLS itself.

use percent_encoding::percent_decode_str;
use redis::Cmd;
use std::str::FromStr;
use url::Url;

pub struct RedisUrl {
    pub host: String,
    pub port: u16,
    pub tls: bool,
    /// The `AUTH` and `SELECT` commands, where the URL calls for them.
    pub handshake: Vec<Cmd>,
}

impl FromStr for RedisUrl {
    /// The error never quotes the URL, which has the password.
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "must look like redis[s]://user:password@host:port/database";
        let url = Url::parse(text).map_err(|_| FORM)?;
        let tls = match url.scheme() {
            "redis" => false,
            "rediss" => true,
            _ => return Err(FORM),
        };
        let decoded = |part: &str| percent_decode_str(part).collect::<Vec<u8>>();
        let mut handshake = Vec::new();
        if let Some(password) = url.password() {
            let user = Some(url.username()).filter(|user| !user.is_empty());
            handshake.push(redis::cmd("AUTH").arg(user.map(decoded)).arg(decoded(password)).take());
        }
        match url.path().trim_matches('/') {
            "" | "0" => {}
            database => handshake.push(redis::cmd("SELECT").arg(database.parse::<u32>().map_err(|_| FORM)?).take()),
        }
        Ok(Self { host: url.host_str().ok_or(FORM)?.to_owned(), port: url.port().unwrap_or(6379), tls, handshake })
    }
}
