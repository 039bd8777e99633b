//! The container spec that every kind of workload shares.

use super::health::HealthSpec;
use super::port::PortSpec;
use super::resources::Resources;
use super::scalar::{checked_string, word};
use super::{
    Check, Command, Fields, Image, Invalid, Memory, Port, PortNumber, SecretName, SecretReference, Shape, Span, Text,
    UniqueMap,
};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use utoipa::ToSchema;

const MAX_PORTS: usize = 32;
const MAX_SECRETS: usize = 100;
const MAX_VARIABLES: usize = 1000;
const DEFAULT_STOP_TIMEOUT: Span = Span::seconds(10);

checked_string!(User, check_user, [String, Integer], "`user` or `user:group`, by name or number.");

fn check_user(user: &str) -> Result<(), String> {
    if user.matches(':').count() > 1 || user.split(':').any(|part| part.starts_with('-')) {
        return Err("must be `user` or `user:group`, by name or number".into());
    }
    user.split(':').try_for_each(|part| word(part, 32, "._-"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Signal {
    Sigterm,
    Sigint,
    Sigquit,
    Sighup,
    Sigusr1,
    Sigusr2,
    Sigwinch,
    Sigkill,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {signal: SIGTERM, timeout: 30s}")]
pub struct Stop {
    /// By default the image's stop signal, or else SIGTERM.
    #[serde(skip_serializing_if = "Option::is_none")]
    signal: Option<Signal>,
    /// From the signal until the container is killed; 10s by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout: Option<Span>,
}

impl Stop {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub fn signal(&self) -> Option<String> {
        self.signal.map(|signal| format!("{signal:?}").to_uppercase())
    }

    pub fn timeout(&self) -> Span {
        self.timeout.unwrap_or(DEFAULT_STOP_TIMEOUT)
    }
}

/// What happens when a container that has been ready exits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Restart {
    Never,
    #[default]
    OnFailure,
    Always,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
pub struct ContainerSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(required, nullable = false)]
    image: Option<Image>,
    /// A list replaces the image's `CMD`. A string runs through `sh -c`, in place of its entrypoint too.
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<Command>,
    /// Replaces the image's `ENTRYPOINT`.
    #[serde(skip_serializing_if = "Option::is_none")]
    entrypoint: Option<Command>,
    #[serde(skip_serializing_if = "UniqueMap::is_empty")]
    #[schema(value_type = BTreeMap<String, Text>)]
    env: UniqueMap<Text>,
    /// Variables, each set to the newest value of the stored secret with this name.
    #[serde(skip_serializing_if = "UniqueMap::is_empty")]
    #[schema(value_type = BTreeMap<String, String>)]
    secrets: UniqueMap<SecretName>,
    /// The stored secret, `user:password`, to pull the image with.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub registry_secret: Option<SecretName>,
    /// An absolute path.
    #[serde(skip_serializing_if = "Option::is_none")]
    workdir: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<User>,
    /// Each is published on a host port that Davit picks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ports: Vec<PortSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    health: Option<HealthSpec>,
    #[serde(skip_serializing_if = "Resources::is_default")]
    resources: Resources,
    #[serde(skip_serializing_if = "Stop::is_default")]
    stop: Stop,
    /// `on_failure` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart: Option<Restart>,
}

/// An allocation's immutable spec: a [`ContainerSpec`] with its defaults filled in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Container {
    pub image: Image,
    pub entrypoint: Option<Vec<String>>,
    pub arguments: Option<Vec<String>>,
    pub env: BTreeMap<String, Text>,
    /// By variable.
    #[serde(default)]
    pub secrets: BTreeMap<String, SecretName>,
    pub workdir: Option<Text>,
    pub user: Option<User>,
    pub ports: Vec<Port>,
    pub checks: Vec<Check>,
    pub shape: Shape,
    pub memory_limit: Memory,
    pub stop: Stop,
}

impl Container {
    /// The declared ports, and those that only a health check uses.
    pub fn published_ports(&self) -> BTreeSet<PortNumber> {
        let probed = self.checks.iter().filter_map(|check| check.probe.port());
        self.ports.iter().map(|port| port.port).chain(probed).collect()
    }
}

impl ContainerSpec {
    pub fn read(fields: &mut Fields<'_>) -> Self {
        Self {
            image: fields.take("image"),
            command: fields.take("command"),
            entrypoint: fields.take("entrypoint"),
            env: fields.take_or_default("env"),
            secrets: fields.take_or_default("secrets"),
            registry_secret: fields.take("registry_secret"),
            workdir: fields.take("workdir"),
            user: fields.take("user"),
            ports: fields.take_or_default("ports"),
            health: fields.take("health"),
            resources: fields.take_or_default("resources"),
            stop: fields.take_or_default("stop"),
            restart: fields.take("restart"),
        }
    }

    pub fn check(&self, invalid: &mut Invalid) {
        invalid.require(self.image.is_some(), "image", "is required");
        invalid.require(
            self.env.0.len() <= MAX_VARIABLES,
            "env",
            format_args!("the limit is {MAX_VARIABLES} variables"),
        );
        invalid.require(
            self.secrets.0.len() <= MAX_SECRETS,
            "secrets",
            format_args!("the limit is {MAX_SECRETS} secrets"),
        );
        let variables = self.env.0.keys().map(|name| ("env", name));
        for (field, name) in variables.chain(self.secrets.0.keys().map(|name| ("secrets", name))) {
            let path = format!("{field}.{name}");
            if let Err(why) = word(name, 255, "_.-") {
                invalid.note(&path, format_args!("a variable's name {why}"));
            }
            invalid.require(field == "env" || !self.env.0.contains_key(name), &path, "is also set in `env`");
        }
        let absolute = self.workdir.as_ref().is_none_or(|path| path.as_str().starts_with('/'));
        invalid.require(absolute, "workdir", "must be an absolute path");
        invalid.require(self.ports.len() <= MAX_PORTS, "ports", format_args!("the limit is {MAX_PORTS} ports"));
        let mut seen = BTreeSet::new();
        for (index, spec) in self.ports.iter().enumerate().take(MAX_PORTS) {
            let PortNumber(port) = Port::from(*spec).port;
            invalid.require(seen.insert(port), &format!("ports[{index}]"), format_args!("port {port} is listed twice"));
        }
        if let Some(health) = &self.health {
            health.check(invalid);
        }
        self.resources.check(invalid);
        invalid.require_between("stop.timeout", self.stop.timeout, Span::seconds(0), Span::seconds(600));
    }

    pub fn secret_references(&self) -> Vec<SecretReference> {
        let variables =
            self.secrets.0.iter().map(|(variable, name)| SecretReference::new(format!("secrets.{variable}"), name));
        variables.chain(self.registry_secret.iter().map(|name| SecretReference::new("registry_secret", name))).collect()
    }

    /// `None` if there is no image.
    pub fn resolve(&self) -> Option<Container> {
        let argv = |command: &Option<Command>| command.as_ref().map(Command::argv);
        let (entrypoint, arguments) = match (&self.entrypoint, &self.command) {
            // An image's entrypoint would take `sh -c …` for its own arguments.
            (None, Some(Command::Shell(_))) => (argv(&self.command), None),
            (entrypoint, command) => (argv(entrypoint), argv(command)),
        };
        Some(Container {
            image: self.image.clone()?,
            entrypoint,
            arguments,
            env: self.env.0.clone(),
            secrets: self.secrets.0.clone(),
            workdir: self.workdir.clone(),
            user: self.user.clone(),
            ports: self.ports.iter().copied().map(Port::from).collect(),
            checks: self.health.as_ref().map(HealthSpec::resolve).unwrap_or_default(),
            shape: self.resources.shape(),
            memory_limit: self.resources.memory_limit(),
            stop: self.stop,
        })
    }
}
