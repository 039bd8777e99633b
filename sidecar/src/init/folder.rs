//! The host's folder: its keys, its settings and its compose file. `davit init` makes one, and `davit up` also changes one.

use super::acl::{self, USERS};
use super::layout::{Layout, REDIS_PORT, REDIS_TLS_PORT};
use crate::settings::dotenv;
use anyhow::{Context, Result, anyhow, ensure};
use data_encoding::BASE64;
use davit_shared::model::id::{Id, random_bytes, random_secret};
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::ssh_key::{LineEnding, PrivateKey};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::BTreeMap;

pub const COMPOSE: &str = "compose.yaml";
pub const ACL: &str = "users.acl";
pub const SIDECAR: &str = ".env";
pub const GATEWAY: &str = "gateway.env";
pub const WORKER: &str = "worker-secrets.json";
pub const ADMIN: &str = "admin.env";
pub const PUBLIC_KEY: &str = "authorized_keys";
const REDIS: &str = "redis.conf";
const UNIT: &str = "davit-sidecar.service";
const STATE: &str = "up.json";
const IGNORE: &str = ".gitignore";

/// The store's settings. The first two say where it is.
pub const STORE_SETTINGS: [&str; 5] = [
    "DAVIT_STORE_URL",
    "DAVIT_STORE_ENDPOINT",
    "DAVIT_STORE_REGION",
    "DAVIT_STORE_ACCESS_KEY_ID",
    "DAVIT_STORE_SECRET_ACCESS_KEY",
];

const PRIVATE: u32 = 0o600;
const PUBLIC: u32 = 0o644;

/// Each file's name, purpose and mode.
pub const FILES: [(&str, &str, u32); 11] = [
    (COMPOSE, "Redis, a sidecar and a gateway", PUBLIC),
    (REDIS, "Keeps Redis durable", PUBLIC),
    (ACL, "A Redis user for each", PUBLIC),
    (SIDECAR, "The sidecar's settings", PRIVATE),
    (GATEWAY, "The gateway's", PRIVATE),
    (WORKER, "The Worker's", PRIVATE),
    (ADMIN, "The CLI's, and yours for redis-cli", PRIVATE),
    (PUBLIC_KEY, "The line that each node needs", PUBLIC),
    (UNIT, "For systemd, in place of compose", PUBLIC),
    (STATE, "What `davit up` remembers", PUBLIC),
    (IGNORE, "Keeps it all out of git", PUBLIC),
];

/// What a later `davit up` goes on from.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub layout: Layout,
    /// Whether the host is to be a node, and whether it has been added as one.
    pub is_node: bool,
    pub has_joined: bool,
    pub worker_url: Option<String>,
    /// The installation that was last seen to run here.
    pub installation: Option<Id>,
    /// For the sidecar, the gateway and the Worker: a digest of the program and the settings that it was last given.
    pub applied: BTreeMap<String, String>,
}

/// The files' texts, by name.
#[derive(Clone, Default, PartialEq)]
pub struct Folder(pub BTreeMap<String, String>);

/// Writes settings with no quotes, which compose, systemd and shells each read in their own way.
fn line(file: &str, name: &str, value: &str) -> String {
    format!("{}{name}={value}", if file == ADMIN { "export " } else { "" })
}

impl Folder {
    pub fn with_new_keys() -> Result<Self> {
        let (passwords, operator) = (USERS.map(|_| random_secret()), random_secret());
        let [edge, sidecar, gateway] = &passwords;
        let local = |user: &str, password: &str| format!("redis://{user}:{password}@127.0.0.1:{REDIS_PORT}");
        let (admin_key, secret_key) = (random_secret(), BASE64.encode(&random_bytes::<32>()));
        let identity = PrivateKey::from(Ed25519Keypair::from_seed(&random_bytes::<32>()));
        let ssh_key = BASE64.encode(identity.to_openssh(LineEnding::LF)?.as_bytes());

        let mut folder = Self::default();
        for (file, name, value) in [
            (SIDECAR, "REDIS_URL", &*local("sidecar", sidecar)),
            (SIDECAR, "DAVIT_SECRET_KEY", &secret_key),
            (SIDECAR, "DAVIT_SSH_KEY", &ssh_key),
            (SIDECAR, "DAVIT_JOIN_SECRET", &random_secret()),
            (GATEWAY, "REDIS_URL", &local("gateway", gateway)),
            (GATEWAY, "DAVIT_SSH_KEY", &ssh_key),
            (ADMIN, "DAVIT_KEY", &admin_key),
            (ADMIN, "REDIS_ADMIN_URL", &local("admin", &operator)),
        ] {
            folder.set(file, name, value);
        }
        let optional = ["DAVIT_JOIN_URL", "HCLOUD_TOKEN"].into_iter().chain(STORE_SETTINGS);
        folder.0.entry(SIDECAR.into()).or_default().extend(optional.map(|name| format!("#{name}=\n")));
        folder.0.entry(ADMIN.into()).or_default().push_str("#export DAVIT_URL=\n");
        let worker =
            json!({"REDIS_URL": local("edge", edge), "DAVIT_ADMIN_KEY": admin_key, "DAVIT_SECRET_KEY": secret_key});
        folder.put(WORKER, format!("{worker:#}\n"));
        folder.put(ACL, acl::file(&operator, &passwords));
        folder.put(PUBLIC_KEY, identity.public_key().to_openssh()? + "\n");
        Ok(folder)
    }

    /// This folder, with each missing file that has keys taken from a copy of the same installation's. The error names a
    /// file that neither has.
    pub fn completed_from(&self, copy: Option<&Self>) -> Result<Self, &'static str> {
        let is_same =
            |copy: &&Self| self.0.get(PUBLIC_KEY) == copy.0.get(PUBLIC_KEY) || self.0.get(ACL) == copy.0.get(ACL);
        let (mut folder, copy) = (self.clone(), copy.filter(is_same));
        for file in [ACL, SIDECAR, GATEWAY, WORKER, ADMIN, PUBLIC_KEY].into_iter().filter(|it| self.text(it).is_empty())
        {
            folder.put(file, copy.ok_or(file)?.text(file));
        }
        copy.filter(|_| self.text(STATE).is_empty()).inspect(|copy| folder.put(STATE, copy.text(STATE)));
        Ok(folder)
    }

    /// This folder with no BOM and no CRLF, on which a shell and Redis stop. A setting of Davit's or Redis's that cannot
    /// be read is an error, since it would pass for a missing one and be replaced.
    pub fn cleaned(mut self) -> Result<Self> {
        for (file, ..) in FILES {
            let Some(text) = self.0.get_mut(file) else { continue };
            ensure!(!text.contains(char::REPLACEMENT_CHARACTER), "{file} is not UTF-8");
            *text = dotenv::plain_text(text.as_bytes());
        }
        for file in [SIDECAR, GATEWAY, ADMIN] {
            for (name, value) in dotenv::parse(file, self.text(file).as_bytes()) {
                if name.starts_with("DAVIT_") || name.starts_with("REDIS_") {
                    value.map_err(|why| anyhow!(why))?;
                }
            }
        }
        Ok(self)
    }

    pub fn text(&self, file: &str) -> &str {
        self.0.get(file).map_or("", String::as_str)
    }

    fn put(&mut self, file: &str, text: impl Into<String>) {
        self.0.insert(file.into(), text.into());
    }

    /// `None` for a setting that is missing or empty.
    pub fn get(&self, file: &str, name: &str) -> Option<String> {
        dotenv::parse(file, self.text(file).as_bytes()).remove(name)?.ok().filter(|value| !value.is_empty())
    }

    /// Changes one setting, in place of its last line or of the comment that stands for it. The other lines stay.
    pub fn set(&mut self, file: &str, name: &str, value: &str) {
        if self.get(file, name).as_deref() == Some(value) {
            return;
        }
        let mut lines: Vec<_> = self.text(file).lines().map(String::from).collect();
        let is_its =
            |line: &str| line.trim_start().trim_start_matches("export ").split('=').next().map(str::trim) == Some(name);
        let place = lines.iter().rposition(|line| is_its(line));
        match place.or_else(|| lines.iter().position(|it| *it == format!("#{}", line(file, name, "")))) {
            Some(place) => lines[place] = line(file, name, value),
            None => lines.push(line(file, name, value)),
        }
        self.put(file, lines.join("\n") + "\n");
    }

    pub fn worker_secrets(&self) -> Result<BTreeMap<String, String>> {
        // The parser's own message may quote a secret, so only its place is given.
        serde_json::from_str(self.text(WORKER))
            .map_err(|error| anyhow!("{WORKER} line {}: the file must be plain JSON, an object of texts", error.line()))
    }

    pub fn state(&self) -> Result<State> {
        if let Some(state) = self.0.get(STATE) {
            return serde_json::from_str(state).with_context(|| format!("{STATE} cannot be read"));
        }
        // The first release's `davit init` wrote no state, and knew one layout.
        let redis = self.worker_secrets()?.get("REDIS_URL").and_then(|url| reqwest::Url::parse(url).ok());
        let redis_host = redis.and_then(|url| url.host_str()?.parse().ok());
        let layout = Layout { is_behind_proxy: true, redis_host, ..Layout::default() };
        Ok(State { layout, worker_url: self.get(ADMIN, "DAVIT_URL"), ..State::default() })
    }

    /// Writes all that follows from the state. `url` is the API's address.
    pub fn configure(&mut self, state: &State, domain: Option<&str>, url: Option<&str>) -> Result<()> {
        let mut worker = self.worker_secrets()?;
        let before = worker.clone();
        if let Some((host, redis)) = state.layout.redis_host.as_ref().zip(worker.get_mut("REDIS_URL")) {
            let login = redis.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
            let (login, _) = login.with_context(|| format!("{WORKER} has no login in REDIS_URL"))?;
            *redis = format!("rediss://{login}@{host}:{REDIS_TLS_PORT}");
        }
        // The sidecar's secret keys and the CLI's key are the ones that count, so a key is changed in one file.
        let [secret_key, earlier_keys] =
            ["DAVIT_SECRET_KEY", "DAVIT_SECRET_KEY_PREVIOUS"].map(|it| self.get(SIDECAR, it));
        for (name, key) in [("DAVIT_SECRET_KEY", secret_key), ("DAVIT_ADMIN_KEY", self.get(ADMIN, "DAVIT_KEY"))] {
            let key = key.with_context(|| format!("{SIDECAR} must have DAVIT_SECRET_KEY, and {ADMIN} DAVIT_KEY"))?;
            self.set(GATEWAY, name, &key);
            worker.insert(name.into(), key);
        }
        if earlier_keys != self.get(GATEWAY, "DAVIT_SECRET_KEY_PREVIOUS") {
            self.set(GATEWAY, "DAVIT_SECRET_KEY_PREVIOUS", &earlier_keys.unwrap_or_default());
        }
        worker.extend(domain.map(|domain| ("DAVIT_DOMAIN".into(), domain.into())));
        if worker != before {
            self.put(WORKER, format!("{:#}\n", json!(worker)));
        }
        let proxies = state.layout.is_behind_proxy.then_some("127.0.0.1");
        for (name, value) in [("DAVIT_DOMAIN", domain), ("DAVIT_TRUSTED_PROXIES", proxies)] {
            value.filter(|_| self.get(GATEWAY, name).is_none()).inspect(|value| self.set(GATEWAY, name, value));
        }
        if let Some(url) = url {
            // A join URL that the user has chosen stays.
            let (join_url, former) = (self.get(SIDECAR, "DAVIT_JOIN_URL"), self.get(ADMIN, "DAVIT_URL"));
            if join_url.is_none() || join_url == former {
                self.set(SIDECAR, "DAVIT_JOIN_URL", url);
            }
            self.set(ADMIN, "DAVIT_URL", url);
        }
        self.put(ACL, acl::completed(self.text(ACL)));
        self.put(COMPOSE, state.layout.compose());
        self.put(STATE, format!("{:#}\n", json!(state)));
        for (file, text) in
            [(REDIS, include_str!("redis.conf")), (UNIT, include_str!("davit-sidecar.service")), (IGNORE, "*\n")]
        {
            self.0.entry(file.into()).or_insert_with(|| text.into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_replaces_its_own_line_or_its_comment_and_leaves_the_rest() {
        let text = "# mine\r\n#A=\r\nB=1\r\n\r\n B = 2 # the last counts\r\nAB=3";
        let mut folder = Folder([(SIDECAR.into(), text.into())].into());
        folder.set(SIDECAR, "B", "2");
        assert_eq!(folder.text(SIDECAR), text);
        for name in ["A", "B", "C"] {
            folder.set(SIDECAR, name, "new");
        }
        assert_eq!(folder.text(SIDECAR), "# mine\nA=new\nB=1\n\nB=new\nAB=3\nC=new\n");
    }

    #[test]
    fn a_folder_saved_on_windows_becomes_the_clean_one() {
        let clean = Folder::with_new_keys().unwrap();
        let saved =
            clean.0.iter().map(|(file, text)| (file.clone(), format!("\u{feff}{}", text.replace('\n', "\r\n"))));
        assert!(Folder(saved.collect()).cleaned().unwrap() == clean);
    }

    #[test]
    fn a_setting_that_cannot_be_read_is_named_and_its_value_is_not() {
        let cleaned = |file: &str, text: &str| Folder([(file.into(), text.into())].into()).cleaned();
        for (file, text, start) in [
            (SIDECAR, "A=1\nREDIS_IMAGE=${hunter2}/redis:8", ".env line 2 (REDIS_IMAGE): `${…}`"),
            (GATEWAY, "DAVIT_DOMAIN=\"hunter2", "gateway.env line 1 (DAVIT_DOMAIN): a value that begins with a quote"),
            (ADMIN, "export DAVIT_URL hunter2", "admin.env line 1 (DAVIT_URL): expected NAME=value"),
            (SIDECAR, "OTHER=hunter2\u{fffd}", ".env is not UTF-8"),
        ] {
            let error = cleaned(file, text).err().unwrap().to_string();
            assert!(error.starts_with(start) && !error.contains("hunter2"), "{error}");
        }
        assert!(cleaned(SIDECAR, "# a note\n\nOTHER=${A}\n").is_ok());
    }
}
