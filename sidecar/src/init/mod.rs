//! `davit init`: the files for the machine that runs Redis, a sidecar and a gateway, with new keys in them.

use anyhow::{Context, Result, anyhow, ensure};
use data_encoding::{BASE64, HEXLOWER};
use davit_shared::model::address::http_url;
use davit_shared::model::domain::Domain;
use davit_shared::model::id::{random_bytes, random_secret};
use davit_shared::model::spec::Host;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::ssh_key::{LineEnding, PrivateKey};
use serde_json::json;
use sha2::{Digest, Sha256};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// The Redis commands that the scripts may call. Redis checks each call against the user who ran the script, and the
/// scripts share a library. An installation keeps the ACL that it began with, so a command added here breaks upgrades.
pub const SCRIPT_COMMANDS: &str = "del exists get hdel hexists hget hgetall hincrby hkeys hlen hmget hrandfield hscan \
    hset hsetnx hvals incr info llen lpop lpush lrange ltrim pexpire publish rpush sadd scard set smembers smismember \
    srandmember srem sscan time xadd xdel xlen xrange xrevrange xtrim zadd zcard zcount zinterstore zpopmin \
    zrandmember zrange zrangebyscore zrem zremrangebyscore zrevrange zrevrangebyscore zscore";
const COMMON_COMMANDS: &str = "eval evalsha ping role";
/// Each Redis user, and the commands that it needs besides the common ones and the scripts'.
pub const USERS: [(&str, &str); 3] =
    [("edge", "xread blpop wait"), ("sidecar", "xread blpop subscribe"), ("gateway", "xread blpop subscribe wait")];
const PRIVATE: u32 = 0o600;
const PUBLIC: u32 = 0o644;

#[derive(clap::Args)]
pub struct Options {
    /// The folder to create, which must not exist yet
    #[arg(default_value = "davit-host")]
    pub folder: PathBuf,
    /// The public name of the machine, by which the Worker reaches its Redis
    #[arg(long, value_name = "HOST")]
    pub redis_host: Host,
    /// The domain that services' and sandboxes' host names are under, such as apps.example.com
    #[arg(long)]
    pub domain: Option<String>,
}

pub struct File {
    pub name: &'static str,
    pub purpose: &'static str,
    mode: u32,
    text: String,
}

/// A line of an ACL file, without its first word. It has only the password's digest.
pub fn acl_rule((user, own): (&str, &str), password: &str) -> String {
    let commands = [COMMON_COMMANDS, own, SCRIPT_COMMANDS].into_iter().flat_map(str::split_whitespace);
    let commands: String = commands.map(|command| format!(" +{command}")).collect();
    format!("{user} on #{} ~{{davit}}:* resetchannels &{{davit}}:* -@all{commands}", digest(password))
}

fn digest(password: &str) -> String {
    HEXLOWER.encode(&Sha256::digest(password))
}

/// Writes settings with no quotes, which compose, systemd and shells each read in their own way. A setting with no
/// value is written as a comment.
fn settings(lead: &str, all: &[(&str, Option<&str>)]) -> String {
    let line = |(name, value): &(&str, Option<&str>)| match value {
        Some(value) => format!("{lead}{name}={value}\n"),
        None => format!("#{lead}{name}=\n"),
    };
    all.iter().map(line).collect()
}

fn files(Options { redis_host, domain, .. }: &Options, url: Option<&str>) -> Result<Vec<File>> {
    let (passwords, domain) = (USERS.map(|_| random_secret()), domain.as_deref());
    let [edge, sidecar, gateway] = &passwords;
    let local = |user: &str, password: &str| format!("redis://{user}:{password}@127.0.0.1:6379");
    let (admin_key, secret_key, join_secret) = (random_secret(), BASE64.encode(&random_bytes::<32>()), random_secret());
    let identity = PrivateKey::from(Ed25519Keypair::from_seed(&random_bytes::<32>()));
    let ssh_key = BASE64.encode(identity.to_openssh(LineEnding::LF)?.as_bytes());

    let rules =
        USERS.into_iter().zip(&passwords).map(|(user, password)| format!("user {}\n", acl_rule(user, password)));
    // Nobody can log in as `default`, but Redis replays its append-only file as that user.
    let (operator, rules) = (random_secret(), rules.collect::<String>());
    let acl =
        format!("user default off resetpass ~* &* +@all\nuser admin on #{} ~* &* +@all\n{rules}", digest(&operator));
    let sidecars = [
        ("REDIS_URL", Some(&*local("sidecar", sidecar))),
        ("DAVIT_SECRET_KEY", Some(&secret_key)),
        ("DAVIT_SSH_KEY", Some(&ssh_key)),
        ("DAVIT_JOIN_SECRET", Some(&join_secret)),
        ("DAVIT_JOIN_URL", url),
        ("HCLOUD_TOKEN", None),
        ("DAVIT_STORE_URL", None),
        ("DAVIT_STORE_ENDPOINT", None),
        ("DAVIT_STORE_REGION", None),
        ("DAVIT_STORE_ACCESS_KEY_ID", None),
        ("DAVIT_STORE_SECRET_ACCESS_KEY", None),
    ];
    let gateways = [
        ("REDIS_URL", Some(&*local("gateway", gateway))),
        ("DAVIT_SSH_KEY", Some(&ssh_key)),
        ("DAVIT_ADMIN_KEY", Some(&admin_key)),
        ("DAVIT_SECRET_KEY", Some(&secret_key)),
        ("DAVIT_DOMAIN", domain),
        ("DAVIT_TRUSTED_PROXIES", Some("127.0.0.1")),
    ];
    let mut worker = json!({
        "REDIS_URL": format!("rediss://edge:{edge}@{redis_host}:6380"),
        "DAVIT_ADMIN_KEY": admin_key,
        "DAVIT_SECRET_KEY": secret_key,
    });
    if let Some(domain) = domain {
        worker["DAVIT_DOMAIN"] = domain.into();
    }
    let admin = settings(
        "export ",
        &[("DAVIT_URL", url), ("DAVIT_KEY", Some(&admin_key)), ("REDIS_ADMIN_URL", Some(&local("admin", &operator)))],
    );
    let all = [
        ("compose.yaml", "Redis, a sidecar and a gateway", PUBLIC, include_str!("compose.yaml").into()),
        ("redis.conf", "Durable, with TLS", PUBLIC, include_str!("redis.conf").into()),
        ("users.acl", "A Redis user for each", PUBLIC, acl),
        (".env", "The sidecar's settings", PRIVATE, settings("", &sidecars)),
        ("gateway.env", "The gateway's", PRIVATE, settings("", &gateways)),
        ("worker-secrets.json", "The Worker's", PRIVATE, format!("{worker:#}\n")),
        ("admin.env", "The CLI's, and yours for redis-cli", PRIVATE, admin),
        ("authorized_keys", "The line that each node needs", PUBLIC, identity.public_key().to_openssh()? + "\n"),
        (
            "davit-sidecar.service",
            "For systemd, in place of compose",
            PUBLIC,
            include_str!("davit-sidecar.service").into(),
        ),
        (".gitignore", "Keeps it all out of git", PUBLIC, "*\n".into()),
    ];
    Ok(all.map(|(name, purpose, mode, text)| File { name, purpose, mode, text }).into())
}

/// The folder appears whole or not at all, and keys that exist are never replaced.
pub fn write(options: &Options, url: Option<&str>) -> Result<Vec<File>> {
    let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":/.-_".contains(&byte));
    ensure!(
        url.is_none_or(|it| http_url(it).is_some() && is_plain(it)),
        "--url: must be like https://davit.example.workers.dev"
    );
    if let Some(domain) = &options.domain {
        domain.parse::<Domain>().map_err(|why| anyhow!("--domain: {why}"))?;
        ensure!(is_plain(domain), "--domain: must be like apps.example.com");
    }
    let (folder, files) = (std::path::absolute(&options.folder)?, files(options, url)?);
    ensure!(!folder.exists(), "{} exists, and may hold keys that are in use; name a new folder", folder.display());
    let write = || {
        let parent = folder.parent().unwrap_or(Path::new("/"));
        let draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in(parent)?;
        for File { name, mode, text, .. } in &files {
            fs::write(draft.path().join(name), text)?;
            fs::set_permissions(draft.path().join(name), Permissions::from_mode(*mode))?;
        }
        fs::create_dir(draft.path().join("tls"))?;
        fs::set_permissions(draft.path().join("tls"), Permissions::from_mode(0o755))?;
        fs::rename(draft.path(), &folder)
    };
    write().with_context(|| format!("cannot write {}", folder.display()))?;
    Ok(files)
}
