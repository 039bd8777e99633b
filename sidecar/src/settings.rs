//! Settings, from the environment and `.env`. An error names the setting and never quotes a secret.

mod acme;
pub(crate) mod dotenv;
mod store;

use crate::drivers::Drivers;
use crate::serve::process_id;
use anyhow::{Context, Result, anyhow, bail, ensure};
use data_encoding::BASE64;
use davit_cli::Client;
use davit_controllers::fleet::{Buyer, FleetSettings};
use davit_controllers::tasks;
use davit_controllers::webhook::Guard;
use davit_docker::DockerConnector;
use davit_gateway::Forwarding;
use davit_nomad::NomadConnector;
use davit_redis::RedisLink;
use davit_shared::model::address::{address_ranges, http_url};
use davit_shared::model::keyring::Keyring;
use davit_shared::model::spec::Span;
use davit_shared::policy::bootstrap::{self, Callback};
use davit_shared::store::Prefix;
use davit_shared::store::Store;
use davit_shared::store::topology::Servers;
use davit_ssh::Access;
use reqwest::Url;
use russh::keys::{PrivateKey, PublicKey, decode_secret_key};
use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::io::ErrorKind;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

/// A setting, the name that elizaOS's provisioning worker has for it, and the unit that name implies.
const ALSO_READ_AS: &[(&str, &str, &str)] = &[
    ("DAVIT_SSH_KEY", "CONTAINERS_SSH_KEY", ""),
    ("DAVIT_SSH_KEY_PATH", "CONTAINERS_SSH_KEY_PATH", ""),
    ("DAVIT_HEARTBEAT_INTERVAL", "WORKER_POLL_INTERVAL", "ms"),
    ("DAVIT_MAINTENANCE_INTERVAL", "WORKER_NODE_HEALTH_INTERVAL", "ms"),
    ("DAVIT_RUN_ONCE", "WORKER_RUN_ONCE", ""),
    ("DAVIT_BATCH_SIZE", "WORKER_BATCH_SIZE", ""),
    ("DAVIT_PREPULL", "ELIZA_AGENT_HOT_POOL_PREPULL", ""),
    ("DAVIT_SSH_PUBLIC_KEY", "CONTAINERS_AUTOSCALE_PUBLIC_SSH_KEY", ""),
    ("DAVIT_JOIN_URL", "CONTAINERS_BOOTSTRAP_CALLBACK_URL", ""),
    ("DAVIT_JOIN_SECRET", "CONTAINERS_BOOTSTRAP_SECRET", ""),
];

/// The servers' settings that another app's `.env` may have too. A mistake in one does not stop the CLI's verbs.
const SHARED_NAMES: &[&str] = &[
    "REDIS_URL",
    "REDIS_SENTINELS",
    "REDIS_SENTINEL_NAME",
    "HCLOUD_TOKEN",
    "HCLOUD_DNS_TOKEN",
    "HCLOUD_ENDPOINT",
    "CLOUDFLARE_DNS_API_TOKEN",
    "CLOUDFLARE_API_BASE_URL",
    "DOCKER_HOST",
];

const HETZNER: &str = "https://api.hetzner.cloud/v1";
const GATEWAY_SHUTDOWN_GRACE: Duration = Duration::from_secs(30);
const DAY: u64 = 24 * 3600;

pub struct Settings {
    values: HashMap<String, String>,
    /// For each name whose line in `.env` cannot be read, the reason.
    unreadable: BTreeMap<String, String>,
}

/// A setting that is set, under the name that it was found by.
struct Found {
    name: &'static str,
    value: String,
}

impl Settings {
    /// The environment wins over `.env` in the working directory.
    pub fn load() -> Result<Self> {
        let file = match std::fs::read(".env") {
            // A Python virtual environment is often a folder of this name.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::IsADirectory) => Vec::new(),
            read => read.context("cannot read .env")?,
        };
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        Self::of_file(&file, std::env::vars_os().map(|(name, value)| (text(name), text(value))))
    }

    fn of_file(file: &[u8], environment: impl Iterator<Item = (String, String)>) -> Result<Self> {
        let (mut read, mut settings) = (dotenv::parse(".env", file), Self::of(&[]));
        read.extend(environment.map(|(name, value)| (name, Ok(value))));
        for (name, value) in read {
            match value {
                Ok(value) => settings.values.insert(name, value),
                Err(why) => settings.unreadable.insert(name, why),
            };
        }
        settings.require_readable(|name| name.starts_with("DAVIT_"))?;
        Ok(settings)
    }

    pub(crate) fn require_readable(&self, is_needed: impl Fn(&str) -> bool) -> Result<()> {
        self.unreadable.iter().find(|(name, _)| is_needed(name)).map_or(Ok(()), |(_, why)| bail!("{why}"))
    }

    /// Settings that hold only these values, with nothing from the environment or `.env`.
    pub fn of(values: &[(&str, &str)]) -> Self {
        let values = values.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect();
        Self { values, unreadable: BTreeMap::new() }
    }

    fn find(&self, name: &'static str) -> Option<Found> {
        let other = ALSO_READ_AS.iter().find(|(ours, ..)| *ours == name).map(|(_, other, unit)| (*other, *unit));
        [(name, "")].into_iter().chain(other).find_map(|(name, unit)| {
            let value = self.values.get(name)?.trim();
            let unit = if value.bytes().all(|b| b.is_ascii_digit()) { unit } else { "" };
            (!value.is_empty()).then(|| Found { name, value: format!("{value}{unit}") })
        })
    }

    pub fn text(&self, name: &'static str) -> Option<String> {
        self.find(name).map(|found| found.value)
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &'static str) -> Result<Option<T>> {
        self.find(name).map(|Found { name, value }| value.parse().map_err(|why| anyhow!("{name}: {why}"))).transpose()
    }

    fn between<T: FromStr<Err: Display> + PartialOrd + Display>(
        &self,
        name: &'static str,
        default: T,
        low: T,
        high: T,
    ) -> Result<T> {
        let value = self.parsed(name)?.unwrap_or(default);
        let name = self.find(name).map_or(name, |found| found.name);
        ensure!(low <= value && value <= high, "{name}: must be between {low} and {high}, not {value}");
        Ok(value)
    }

    fn interval(&self, name: &'static str, default_seconds: u64) -> Result<Duration> {
        Ok(self.between(name, Span::seconds(default_seconds), Span::millis(100), Span::seconds(DAY))?.0)
    }

    fn registries(&self, name: &'static str) -> Result<Vec<String>> {
        let list = self.text(name).unwrap_or_default();
        let check = |registry: &str| match format!("{registry}/image").parse::<davit_shared::model::spec::Image>() {
            Ok(image) if image.registry() == Some(registry) => Ok(registry.to_owned()),
            _ => bail!("{name}: `{registry}` is not a registry as an image names it, such as 10.0.0.4:5000"),
        };
        list.split(',').map(str::trim).filter(|registry| !registry.is_empty()).map(check).collect()
    }

    fn switch(&self, name: &'static str) -> Result<Option<bool>> {
        let read = |Found { name, value }| match value.to_lowercase().as_str() {
            "true" | "1" | "yes" | "on" => Ok(true),
            "false" | "0" | "no" | "off" => Ok(false),
            _ => bail!("{name}: must be `true` or `false`, not `{value}`"),
        };
        self.find(name).map(read).transpose()
    }

    pub fn redis(&self) -> Result<Option<RedisLink>> {
        // Every server begins by asking for Redis, and no client does.
        self.require_readable(|name| {
            SHARED_NAMES.contains(&name) || ALSO_READ_AS.iter().any(|(_, other, _)| *other == name)
        })?;
        let Some(servers) = Servers::from_settings(|name| self.text(name)) else { return Ok(None) };
        for (name, urls) in [("REDIS_URL", &servers.urls), ("REDIS_SENTINELS", &servers.sentinels)] {
            let are_sound = urls.iter().all(|url| redis::Client::open(url.as_str()).is_ok());
            ensure!(
                are_sound,
                "{name}: must look like redis[s]://user:password@host:port/database, with commas between several"
            );
        }
        Ok(Some(RedisLink::among(servers)))
    }

    pub fn required_redis(&self) -> Result<RedisLink> {
        self.redis()?.context("REDIS_URL is not set. To try Davit with no set-up, run `davit dev`")
    }

    pub fn prefix(&self) -> Result<Prefix> {
        Ok(self.parsed("DAVIT_PREFIX")?.unwrap_or_default())
    }

    pub fn sidecar(&self, once: bool) -> Result<davit_controllers::Options> {
        let once = self.switch("DAVIT_RUN_ONCE")?.unwrap_or(false) || once;
        let batch = self.between("DAVIT_BATCH_SIZE", 3, 1, 1000)?;
        // Idempotency keys point at records for a day.
        let retention =
            self.between("DAVIT_RETENTION", Span::seconds(3 * DAY), Span::seconds(DAY), Span::seconds(365 * DAY))?;
        let heartbeat_interval = self.interval("DAVIT_HEARTBEAT_INTERVAL", 30)?;
        Ok(davit_controllers::Options {
            engine: davit_engine::Options {
                concurrency: self.between("DAVIT_CONCURRENCY", 64, 1, 1000)?,
                once: once.then_some(batch),
                task_pause: heartbeat_interval,
            },
            lost_after: self.interval("DAVIT_LOST_AFTER", 120)?,
            image_check_interval: self.interval("DAVIT_IMAGE_CHECK_INTERVAL", 900)?,
            shared_registries: self.registries("DAVIT_SHARED_REGISTRIES")?,
            keyring: self.keyring()?,
            tasks: tasks::Options {
                heartbeat_interval,
                maintenance_interval: self.interval("DAVIT_MAINTENANCE_INTERVAL", 300)?,
                disk_check_interval: self.interval("DAVIT_DISK_CHECK_INTERVAL", 60)?,
                backup_interval: match self.switch("DAVIT_BACKUP")?.unwrap_or(true) {
                    true => Some(self.interval("DAVIT_BACKUP_INTERVAL", 300)?),
                    false => None,
                },
                retention: retention.0,
                orphan_grace: self.interval("DAVIT_ORPHAN_GRACE", 600)?,
                prepull: self.switch("DAVIT_PREPULL")?.unwrap_or(true),
            },
        })
    }

    pub(crate) fn gateway(&self, forwarding: Option<Forwarding>) -> Result<davit_gateway::Options> {
        let trusted = self.text("DAVIT_TRUSTED_PROXIES").map(|list| address_ranges(&list)).transpose();
        let (second, hour) = (Span::seconds(1), Span::seconds(3600));
        Ok(davit_gateway::Options {
            id: process_id(),
            domain: self.parsed("DAVIT_DOMAIN")?,
            trusted_proxies: trusted.map_err(|why| anyhow!("DAVIT_TRUSTED_PROXIES: {why}"))?.unwrap_or_default(),
            hold_timeout: self.between("DAVIT_HOLD_TIMEOUT", Span::seconds(30), second, hour)?.0,
            shutdown_grace: GATEWAY_SHUTDOWN_GRACE,
            forwarding,
            tls: Default::default(),
            has_access_log: false,
            has_metrics: false,
            shares_ports: false,
            api: None,
        })
    }

    pub fn keyring(&self) -> Result<Keyring> {
        let (current, previous) = (self.text("DAVIT_SECRET_KEY"), self.text("DAVIT_SECRET_KEY_PREVIOUS"));
        Keyring::from_settings(current.as_deref(), previous.as_deref()).map_err(|why| anyhow!(why))
    }

    pub(crate) fn webhook_guard(&self) -> Result<Guard> {
        Ok(self.parsed("DAVIT_WEBHOOK_ALLOW")?.unwrap_or_default())
    }

    /// Gives a setting a value, unless it already has one.
    pub fn fill_in(&mut self, name: &'static str, value: impl FnOnce() -> Result<String>) -> Result<()> {
        if self.find(name).is_none() {
            self.values.insert(name.into(), value()?);
        }
        Ok(())
    }

    pub fn access(&self, serves_local: bool) -> Result<Access> {
        Ok(Access { ssh_key: self.ssh_key()?.map(Arc::new), serves_local })
    }

    pub fn docker(&self, serves_local: bool) -> Result<DockerConnector> {
        Ok(DockerConnector { access: self.access(serves_local)?, docker_host: self.text("DOCKER_HOST") })
    }

    pub(crate) fn drivers(&self, store: &Store, serves_local: bool) -> Result<Drivers> {
        let nomad = NomadConnector { store: store.clone(), keyring: self.keyring()? };
        Ok(Drivers { docker: self.docker(serves_local)?, nomad })
    }

    /// The CLI's client. `url` is the value of `--url`.
    pub fn client(&self, url: Option<String>, json: bool) -> Result<Client> {
        Client::new(url.or_else(|| self.text("DAVIT_URL")), self.text("DAVIT_KEY"), json)
    }

    pub fn buyer(&self, client: Option<Box<dyn davit_hetzner::Api>>, intervals: &tasks::Options) -> Result<Buyer> {
        let secret = self.text("DAVIT_JOIN_SECRET");
        let unsigned = "DAVIT_JOIN_SECRET: must be set together with DAVIT_JOIN_URL, as from `openssl rand -hex 32`";
        let callback = self.join_url()?.map(|url| secret.map(|secret| Callback { url, secret }).context(unsigned));
        let fleet_settings = FleetSettings {
            has_token: client.is_some(),
            public_keys: self.public_keys()?,
            callback: callback.transpose()?,
            listing_interval: intervals.heartbeat_interval,
            audit_interval: intervals.maintenance_interval,
        };
        Ok(Buyer { client, fleet_settings })
    }

    fn endpoint(&self, name: &'static str, default: &str) -> Result<Url> {
        let endpoint = http_url(self.text(name).as_deref().unwrap_or(default));
        endpoint.with_context(|| format!("{name}: must be a URL, such as {default}"))
    }

    fn token(&self, name: &'static str) -> Result<Option<String>> {
        let is_plain = |token: &String| token.bytes().all(|b| b.is_ascii_graphic());
        ensure!(self.text(name).iter().all(is_plain), "{name}: has a character that no token has");
        Ok(self.text(name))
    }

    /// The client for the token in this setting.
    fn hetzner_client(&self, token: &'static str) -> Result<Option<davit_hetzner::Client>> {
        let endpoint = self.endpoint("HCLOUD_ENDPOINT", HETZNER)?;
        let client = self.token(token)?.map(|token| davit_hetzner::Client::new(endpoint, token));
        client.transpose().context("cannot set up TLS for Hetzner")
    }

    pub fn hetzner(&self) -> Result<Option<Box<dyn davit_hetzner::Api>>> {
        Ok(self.hetzner_client("HCLOUD_TOKEN")?.map(|client| Box::new(client) as _))
    }

    pub fn join_url(&self) -> Result<Option<Url>> {
        let read = |Found { name, value }| bootstrap::join_url(&value).map_err(|why| anyhow!("{name}: {why}"));
        self.find("DAVIT_JOIN_URL").map(read).transpose()
    }

    /// The public keys for new servers. The sidecar's own key comes last, and is always included, since a server
    /// without it could never join.
    fn public_keys(&self) -> Result<Vec<String>> {
        let read = |Found { name, value }| {
            PublicKey::from_openssh(&value).map_err(|_| anyhow!("{name}: must be a public key (`ssh-ed25519 AAAA…`)"))
        };
        let given = self.find("DAVIT_SSH_PUBLIC_KEY").map(read).transpose()?;
        let Some(own) = self.ssh_key()? else { return Ok(Vec::new()) };
        let without_comment = |key: &PublicKey| PublicKey::from(key.key_data().clone()).to_openssh();
        let mut keys = given.iter().chain([own.public_key()]).map(without_comment).collect::<Result<Vec<_>, _>>()?;
        keys.dedup();
        Ok(keys)
    }

    fn ssh_key(&self) -> Result<Option<PrivateKey>> {
        let (name, text) = match (self.find("DAVIT_SSH_KEY"), self.find("DAVIT_SSH_KEY_PATH")) {
            (Some(Found { name, value }), _) if value.contains("PRIVATE KEY") => (name, value),
            (Some(Found { name, value }), _) => {
                let compact: String = value.split_whitespace().collect();
                let decoded = BASE64.decode(compact.as_bytes()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
                (name, decoded.with_context(|| format!("{name}: must be a private key, as it is or in base64"))?)
            }
            (None, Some(Found { name, value })) => {
                // Given the key itself by mistake, do not print it as a path.
                ensure!(
                    !value.contains("PRIVATE KEY"),
                    "{name}: must be a file's path; the key itself goes in DAVIT_SSH_KEY"
                );
                (name, std::fs::read_to_string(&value).with_context(|| format!("{name}: cannot read the file"))?)
            }
            (None, None) => return Ok(None),
        };
        let key = decode_secret_key(&text, None);
        key.map(Some).map_err(|why| anyhow!("{name}: not a private SSH key without a passphrase ({why})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from_dotenv(text: &str) -> Settings {
        Settings::of_file(text.as_bytes(), std::iter::empty()).unwrap()
    }

    #[test]
    fn a_dotenv_file_saved_on_windows_reads_like_a_clean_one() {
        let settings = from_dotenv("\u{feff}DAVIT_CONCURRENCY=7\r\n\r\n# note\r\nexport DAVIT_PREFIX=\"staging\"\r\n");
        assert_eq!(settings.sidecar(false).unwrap().engine.concurrency, 7);
        assert_eq!(settings.prefix().unwrap().key("x"), "{staging}:x");
    }

    #[test]
    fn the_other_names_carry_over_and_ours_win() {
        let settings =
            from_dotenv("WORKER_NODE_HEALTH_INTERVAL=1500\nWORKER_RUN_ONCE=1\nWORKER_BATCH_SIZE=9\nDAVIT_BATCH_SIZE=4");
        let options = settings.sidecar(false).unwrap();
        assert_eq!(options.tasks.maintenance_interval, Duration::from_millis(1500));
        assert_eq!(options.engine.once, Some(4));
    }

    #[test]
    fn a_malformed_setting_is_named_as_it_was_given() {
        for line in
            ["DAVIT_CONCURRENCY=0", "WORKER_BATCH_SIZE=many", "DAVIT_MAINTENANCE_INTERVAL=300", "WORKER_RUN_ONCE=2"]
        {
            let error = from_dotenv(line).sidecar(false).err().unwrap().to_string();
            assert!(error.starts_with(line.split('=').next().unwrap()), "{error}");
        }
    }

    #[test]
    fn a_malformed_fleet_setting_is_named_and_not_quoted() {
        for (line, name) in [
            ("HCLOUD_TOKEN='hunter2 x'", "HCLOUD_TOKEN"),
            ("HCLOUD_ENDPOINT=hunter2", "HCLOUD_ENDPOINT"),
            ("CONTAINERS_BOOTSTRAP_CALLBACK_URL=hunter2", "CONTAINERS_BOOTSTRAP_CALLBACK_URL"),
            ("DAVIT_JOIN_URL=https://hunter2.example", "DAVIT_JOIN_SECRET"),
            ("CONTAINERS_AUTOSCALE_PUBLIC_SSH_KEY=hunter2", "CONTAINERS_AUTOSCALE_PUBLIC_SSH_KEY"),
        ] {
            let settings = from_dotenv(line);
            let intervals = settings.sidecar(false).unwrap().tasks;
            let error =
                settings.hetzner().and_then(|client| settings.buyer(client, &intervals)).err().unwrap().to_string();
            assert!(error.starts_with(name) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn errors_do_not_quote_secrets() {
        let errors = [
            Settings::of_file(b"A=1\nDAVIT_ADMIN_KEY='hunter2 and more\n", std::iter::empty()).err().unwrap(),
            from_dotenv("REDIS_URL=http://:hunter2@localhost").redis().err().unwrap(),
            from_dotenv("DAVIT_SSH_KEY=hunter2").ssh_key().unwrap_err(),
            from_dotenv("DAVIT_STORE_URL=s3://id:hunter2@bucket").snapshot_store().err().unwrap(),
            from_dotenv("DAVIT_STORE_URL=s3://bucket\nDAVIT_STORE_SECRET_ACCESS_KEY=hunter2")
                .snapshot_store()
                .err()
                .unwrap(),
        ];
        for (error, name) in errors.iter().zip([
            "line 2 (DAVIT_ADMIN_KEY)",
            "REDIS_URL",
            "DAVIT_SSH_KEY",
            "DAVIT_STORE_URL",
            "_ACCESS_KEY_ID",
        ]) {
            let error = format!("{error:#}");
            assert!(error.contains(name) && !error.contains("hunter2"), "{error}");
        }
    }
}
