//! The container spec that every kind of workload shares.

use super::Capabilities;
use super::health::HealthSpec;
use super::inherit::inherited;
use super::input::{self, Input};
use super::port::PortSpec;
use super::resources::Resources;
use super::scalar::{checked_string, word};
use super::volume::{VolumeSpec, check_volumes};
use super::{
    Ask, Check, Command, Container, Image, InlineSecret, Invalid, Isolation, Mount, NetworkSpec, Port, PortNumber,
    SecretName, SecretReference, SecretSource, Span, Text, UniqueMap, Variables,
};
use crate::model::vocabulary::Capability;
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

inherited! {
    #[derive(Copy, Eq, Deserialize, ToSchema)]
    #[serde(deny_unknown_fields, expecting = "a map such as {signal: SIGTERM, timeout: 30s}")]
    pub struct Stop {
        /// The signal that stops the container; by default the image's stop signal, or else SIGTERM.
        signal: Option<Signal>,
        /// How long after the signal the container is killed; 10s by default.
        timeout: Option<Span>,
    }
}

impl Stop {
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

inherited! {
    #[derive(Eq, ToSchema)]
    pub struct ContainerSpec {
        /// The image to run. It is required, unless a template supplies it.
        pub image: Option<Image>,
        /// A list replaces the image's `CMD`. A string runs through `sh -c`, and replaces the entrypoint too.
        command: Option<Command>,
        /// Replaces the image's `ENTRYPOINT`.
        entrypoint: Option<Command>,
        #[schema(value_type = BTreeMap<String, Text>)]
        env: UniqueMap<Text>,
        /// Variables, each set to the newest value of the stored secret with this name. A sandbox may
        /// give `{value}` instead.
        #[schema(value_type = BTreeMap<String, SecretSource>)]
        secrets: UniqueMap<SecretSource>,
        /// The stored secret, `user:password`, to pull the image with.
        #[schema(value_type = Option<String>)]
        pub registry_secret: Option<SecretName>,
        /// The working directory, as an absolute path.
        /// If the image lacks the directory, it is made for the container's user.
        workdir: Option<Text>,
        user: Option<User>,
        /// With `false` the entrypoint is PID 1, as s6 needs. By default PID 1 is an init, which reaps orphaned processes.
        init: Option<bool>,
        /// Lets setuid programs such as `sudo` make the container's user root in the container; `false` by default.
        sudo: Option<bool>,
        /// With `gvisor`, the container runs on gVisor's kernel and not its node's, and only on a node that has gVisor.
        pub(super) isolation: Option<Isolation>,
        /// The container's ports. Each is published on a host port that Davit picks.
        ports: Vec<PortSpec>,
        health: Option<HealthSpec>,
        pub(super) resources: Resources,
        /// The volumes to mount. Each can be sized, retained and backed up by itself.
        pub(super) volumes: Vec<VolumeSpec>,
        /// Files from S3, HTTPS or Hugging Face, or Ollama models. They are fetched before the container is made, and
        /// cached on its node.
        pub(super) inputs: Vec<Input>,
        /// Where the container may connect, and the credentials that are added to its requests.
        pub(super) network: NetworkSpec,
        stop: Stop,
        /// Whether the container is restarted when it exits. By default `on_failure` for a sandbox, `always` for a service's
        /// task, and `never` for a flow's step.
        pub restart: Option<Restart>,
    }
}

pub(super) fn check_variable_name(field: &str, name: &str, invalid: &mut Invalid) {
    if let Err(why) = word(name, 255, "_.-") {
        invalid.note(&format!("{field}.{name}"), format_args!("a variable's name {why}"));
    }
}

impl ContainerSpec {
    pub fn check(&self, invalid: &mut Invalid) {
        self.check_own_fields(invalid);
        input::check(&self.inputs, &self.volumes, |_| true, invalid);
        for secret in input::inline_secrets(&self.inputs) {
            invalid
                .note(&secret.path, "only a flow's step can give a `value` here; store the secret, and give its name");
        }
    }

    /// Checks all but `inputs`, for which a flow's step has looser rules.
    pub(super) fn check_own_fields(&self, invalid: &mut Invalid) {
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
            check_variable_name(field, name, invalid);
            invalid.require(
                field == "env" || !self.env.0.contains_key(name),
                &format!("{field}.{name}"),
                "is also set in `env`",
            );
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
        self.network.check(invalid);
        check_volumes(&self.volumes, invalid);
        invalid.require_between("stop.timeout", self.stop.timeout, Span::seconds(0), Span::seconds(600));
    }

    pub fn secret_references(&self) -> Vec<SecretReference> {
        let variables = self.secrets.0.iter().filter_map(|(variable, source)| match source {
            SecretSource::Stored(name) => Some(SecretReference::new(format!("secrets.{variable}"), name)),
            SecretSource::Inline(_) => None,
        });
        let login = self.registry_secret.iter().map(|name| SecretReference::new("registry_secret", name));
        variables
            .chain(login)
            .chain(input::secret_references(&self.inputs))
            .chain(self.network.secret_references())
            .collect()
    }

    pub(super) fn inline_secrets(&self) -> Vec<InlineSecret<'_>> {
        self.secrets.0.iter().filter_map(|(variable, source)| source.as_inline(variable)).collect()
    }

    pub(super) fn drop_inline_secrets(&mut self) {
        self.secrets.0.retain(|_, source| matches!(source, SecretSource::Stored(_)));
    }

    /// Refuses inline secrets, for a spec that outlives the sandboxes that are made from it.
    pub(super) fn refuse_inline_secrets(&self, invalid: &mut Invalid) {
        for secret in self.inline_secrets() {
            invalid.note(&secret.path, "only a sandbox can have a secret of its own; store it, and give its name");
        }
    }

    pub(super) fn ports(&self) -> Vec<Port> {
        self.ports.iter().copied().map(Port::from).collect()
    }

    /// A writable input is a volume too.
    pub(super) fn has_volumes(&self) -> bool {
        !self.volumes.is_empty() || self.inputs.iter().any(Input::is_writable)
    }

    /// The names of the writable inputs' volumes. `name` is as for [`Self::resolve_as`].
    pub(super) fn input_volumes(&self, name: &str) -> Vec<String> {
        input::mounts(&self.inputs, name).into_iter().filter_map(|it| Some(it.volume?.to_string())).collect()
    }

    pub(super) fn has_health_check(&self) -> bool {
        self.health.as_ref().is_some_and(|health| *health != HealthSpec::Many(Vec::new()))
    }

    /// The health checks, with `limit` as both the default and the maximum of each check's `grace`.
    pub(super) fn checks_within(&self, limit: Span) -> Vec<Check> {
        self.health.as_ref().map(|health| health.resolve_within(limit)).unwrap_or_default()
    }

    pub fn variables(&self) -> Variables {
        Variables {
            env: self.env.0.iter().map(|(name, value)| (name.clone(), value.to_string())).collect(),
            secrets: self
                .secrets
                .0
                .iter()
                .map(|(variable, source)| (variable.clone(), source.name(variable)))
                .collect(),
        }
    }

    /// Drops the variables that `other` sets in the other way, so that no name is in both `env` and `secrets`.
    pub(super) fn yield_variables_to(&mut self, other: &Self) {
        self.env.0.retain(|name, _| !other.secrets.0.contains_key(name));
        self.secrets.0.retain(|name, _| !other.env.0.contains_key(name));
    }

    /// `path` is that of the container's fields in its spec.
    pub(super) fn ask(&self, path: &str) -> Ask {
        let prefix = if path.is_empty() { String::new() } else { format!("{path}.") };
        Ask { prefix, cpu: self.resources.cpu, cpu_max: self.resources.cpu_max, isolation: self.isolation }
    }

    /// The fields that a service or a flow can give for all its containers, and no others.
    pub(super) fn of_group(network: NetworkSpec, isolation: Option<Isolation>) -> Self {
        Self { network, isolation, ..Self::default() }
    }

    /// The capabilities that the container needs of its node.
    pub(super) fn capabilities(&self) -> Capabilities {
        Capabilities::of([
            (Capability::CpuMax, self.resources.cpu_max.is_some()),
            (Capability::Disk, self.resources.disk.is_some()),
            (Capability::Gvisor, self.isolation == Some(Isolation::Gvisor)),
            (Capability::Egress, self.network.needs_enforcing()),
            (Capability::Exec, self.health.as_ref().is_some_and(HealthSpec::runs_commands)),
            // A volume's top folder is written, to hand it to the container's user.
            (Capability::Files, self.has_volumes()),
            (Capability::Inputs, !self.inputs.is_empty()),
            (Capability::Pause, self.volumes.iter().any(VolumeSpec::freezes_for_backups)),
            (Capability::Snapshots, self.volumes.iter().any(VolumeSpec::is_read_on_node)),
            (Capability::Volumes, self.has_volumes()),
        ])
    }

    /// `None` if there is no image.
    pub fn resolve(&self) -> Option<Container> {
        self.resolve_as("")
    }

    /// `name` tells the container from the others that share its group's volumes.
    pub(super) fn resolve_as(&self, name: &str) -> Option<Container> {
        let inputs = input::mounts(&self.inputs, name);
        let copies = inputs.iter().filter_map(|it| Some(Mount { name: it.volume.clone()?, path: it.path.clone() }));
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
            digest: None,
            variables: self.variables(),
            workdir: self.workdir.clone(),
            user: self.user.clone(),
            ports: self.ports(),
            checks: self.health.as_ref().map(HealthSpec::resolve).unwrap_or_default(),
            shape: self.resources.shape(),
            memory_limit: self.resources.memory_limit(),
            cpu_limit: self.resources.cpu_max,
            disk_limit: self.resources.disk,
            isolation: self.isolation.unwrap_or_default(),
            stop: self.stop,
            volumes: self.volumes.iter().map(VolumeSpec::mount).chain(copies).collect(),
            inputs,
            network: self.network.clone(),
            requires: BTreeMap::new(),
            before_start: None,
            aliases: Vec::new(),
            gpu: false,
            init: self.init.unwrap_or(true),
            sudo: self.sudo.unwrap_or(false),
        })
    }
}
