//! What a sandbox is made from: all that a template can say, and that a sandbox can say instead.

use super::idle::check_lifetime;
use super::inherit::{Inherit, Part, inherited};
use super::name::check_labels;
use super::volume::{policies, with_copies};
use super::{
    Arch, Backup, Capabilities, Command, Constraints, Container, ContainerPath, ContainerSpec, Fields, Filesystem,
    Idle, Image, Invalid, Labels, Name, NodeSelector, Public, Receiver, Requirement, SandboxFields, SecretReference,
    Span, Text, UniqueMap, Workload, requirement,
};
use crate::model::id::Id;
use crate::model::vocabulary::Capability;
use serde::Deserialize;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use std::collections::{BTreeMap, BTreeSet};
use utoipa::ToSchema;

/// A sandbox that has a template finds its variables here, as lines for `sh`.
pub const ENV_FILE: &str = "run/davit/env";

const MAX_FILES: usize = 100;
const DEFAULT_HOOK_TIMEOUT: Span = Span::seconds(300);
/// The fields in which a claim may differ from its template, since a running container need not change.
const WARM_FIELDS: &[&str] = &[
    "env",
    "secrets",
    "files",
    "restart",
    "reschedule",
    "ttl",
    "idle",
    "webhook",
    "public",
    "protected",
    "filesystem",
    "backup",
    "network",
];

inherited! {
    #[derive(Eq, Deserialize, ToSchema)]
    #[serde(deny_unknown_fields, expecting = "a map such as {before_start: [migrate], on_claim: [reload]}")]
    pub struct Hooks {
        /// A command that runs before each new container first starts, in a separate container with the same image,
        /// variables and volumes.
        before_start: Option<Command>,
        /// A command that runs in the container before the sandbox is `ready`, if the sandbox has its own `env`,
        /// `secrets` or `files`.
        pub on_claim: Option<Command>,
        /// A command that is started in the background each time the container starts, as the process `on_start`.
        pub on_start: Option<Command>,
        /// How long `before_start` and `on_claim` may each run; 5m by default.
        timeout: Option<Span>,
    }
}

impl Hooks {
    pub fn timeout(&self) -> Span {
        self.timeout.unwrap_or(DEFAULT_HOOK_TIMEOUT)
    }
}

inherited! {
    #[derive(Eq, ToSchema)]
    pub struct Blueprint(container: ContainerSpec) {
        pub hooks: Hooks,
        /// Text files, by absolute path, that are written into each new container. Their contents are not secret.
        #[schema(value_type = BTreeMap<String, Text>)]
        pub files: UniqueMap<Text>,
        /// Variables, each set to the `host:port` of one of the project's services, which the sandbox may then reach.
        /// Each new container waits until those services are up.
        #[schema(value_type = BTreeMap<String, Requirement>)]
        pub(super) requires: UniqueMap<Requirement>,
        /// Only nodes in this region are considered.
        pub region: Option<Name>,
        /// Only nodes of this architecture are considered.
        pub arch: Option<Arch>,
        /// Only this fleet's nodes are considered.
        pub fleet: Option<Name>,
        /// Only nodes with all these labels are considered.
        #[schema(value_type = BTreeMap<String, Text>)]
        pub(super) node_labels: Labels,
        /// With `discard`, each new container has the bare image. By default what the sandbox has written is kept.
        pub filesystem: Option<Filesystem>,
        /// Takes snapshots of the whole sandbox at an interval.
        pub backup: Option<Backup>,
        /// Lets the sandbox start again on another node when its own is lost, from its newest snapshot or else empty.
        pub reschedule: Option<bool>,
        /// The sandbox is deleted this long after it was created, or after `ttl` was changed; `0s` for never.
        pub ttl: Option<Span>,
        pub idle: Option<Idle>,
        /// With `true`, the URLs of the sandbox's declared ports need no token, and its TCP ports are forwarded by the
        /// gateway. With `all`, the URLs of its other ports need none either.
        pub public: Option<Public>,
        /// With `true`, nothing deletes the sandbox, not even its `ttl`.
        pub protected: Option<bool>,
        /// Where the sandbox's events go.
        pub webhook: Option<Receiver>,
    }
}

pub fn digest(text: &str) -> String {
    data_encoding::HEXLOWER.encode(&Sha256::digest(text)[..12])
}

impl Blueprint {
    pub fn from_stored(stored: &str) -> Result<Self, Invalid> {
        Fields::read_stored(stored, Self::read)
    }

    pub(super) fn canonical(&self) -> String {
        serde_json::to_string(self).expect("a spec is plain data")
    }

    /// `inherits` is true if a template supplies what the blueprint leaves out.
    pub(super) fn check(&self, inherits: bool, invalid: &mut Invalid) {
        self.container.check(invalid);
        if !inherits {
            self.container.network.check_whole(invalid);
        }
        requirement::check(&self.requires, &[self.container.variables()], invalid);
        invalid.require_between("hooks.timeout", self.hooks.timeout, Span::seconds(1), Span::seconds(3600));
        self.check_files(invalid);
        self.backup.iter().for_each(|backup| backup.check("backup", invalid));
        check_labels("node_labels", &self.node_labels, invalid);
        check_lifetime("ttl", self.ttl, invalid);
        self.idle.iter().for_each(|idle| idle.check(invalid));
        self.webhook.iter().for_each(|webhook| webhook.check("webhook.", invalid));
    }

    fn check_files(&self, invalid: &mut Invalid) {
        invalid.require(self.files.0.len() <= MAX_FILES, "files", format_args!("the limit is {MAX_FILES} files"));
        let mut seen = BTreeSet::from([ENV_FILE, super::TRUST_FILE].map(String::from));
        let inputs = super::input::mounts(&self.container.inputs, "");
        for path in self.files.0.keys().take(MAX_FILES) {
            let field = format!("files.{path}");
            match path.parse::<ContainerPath>() {
                Err(why) => invalid.note(&field, why),
                Ok(path) if path.names_folder() => invalid.note(&field, "must name a file, not a folder"),
                Ok(path) if path.is_virtual() => invalid.note(&field, "cannot be under /proc, /sys or /dev"),
                Ok(path) if inputs.iter().any(|input| input.is_read_only_at(&path)) => {
                    invalid.note(&field, "is inside a read-only input");
                }
                Ok(path) => invalid.require(seen.insert(path.relative()), &field, "something else is written there"),
            }
        }
    }

    pub(super) fn secret_references(&self) -> Vec<SecretReference> {
        let signing = self.webhook.as_ref().and_then(|webhook| webhook.secret_reference("webhook."));
        self.container.secret_references().into_iter().chain(signing).collect()
    }

    /// `has_template` is true for a template's blueprint, or one that is laid over it, which gets [`ENV_FILE`].
    pub fn constraints(&self, has_template: bool) -> Constraints {
        let archives = self.container.has_volumes() && self.idle.as_ref().is_some_and(|it| it.rule().archives());
        let own = Capabilities::of([
            (Capability::Exec, self.hooks.on_claim.is_some() || self.hooks.on_start.is_some()),
            (Capability::Files, has_template || !self.files.is_empty()),
            (Capability::Filesystem, self.filesystem != Some(Filesystem::Discard)),
            (Capability::Images, self.snapshot_image().is_some()),
            (Capability::Pause, self.backup.is_some_and(Backup::freezes)),
            (Capability::Snapshots, archives || self.backup.is_some() || self.snapshot_image().is_some()),
        ]);
        let for_idling = self.idle.as_ref().map(Idle::capabilities).unwrap_or_default();
        Constraints {
            region: self.region.clone(),
            arch: self.arch,
            selector: NodeSelector { fleet: self.fleet.clone(), labels: self.node_labels.to_strings() },
            capabilities: self.container.capabilities().union(own).union(for_idling),
        }
    }

    fn snapshot_image(&self) -> Option<Id> {
        self.container.image.as_ref().and_then(Image::snapshot)
    }

    /// Whether the blueprint has any `env`, `secrets` or `files`.
    pub fn has_own_inputs(&self) -> bool {
        !self.files.is_empty() || !self.container.variables().is_empty()
    }

    /// `inherits` is true if a template supplies what the blueprint leaves out.
    pub(crate) fn workload(&self, inherits: bool) -> Workload {
        let canonical = self.canonical();
        let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(&canonical).expect("it was just written");
        fields.retain(|name, _| !WARM_FIELDS.contains(&name.as_str()));
        let (millicores, mib) = self.container.resources.charge(inherits);
        let ports = Some(self.container.ports()).filter(|ports| !ports.is_empty());
        let copies = self.container.input_volumes("");
        Workload {
            fields: SandboxFields {
                millicores,
                mib,
                disk: self.container.resources.disk.map(|disk| disk.mib),
                ttl: self.ttl.map(|ttl| ttl.0.as_millis() as u64),
                idle: self.idle.as_ref().map(Idle::rule),
                ports,
                public: self.public,
                volumes: with_copies(policies(&self.container.volumes), copies.clone()),
                input_volumes: (!self.container.inputs.is_empty()).then_some(copies),
                protected: self.protected,
                filesystem: self.filesystem,
                backup: self.backup.map(Backup::policy),
                snapshot_image: self.snapshot_image(),
                network: self.container.network.fields(),
            },
            shape: self.container.resources.shape(),
            fixed: fields.into_iter().map(|(name, value)| (name, digest(value.get()))).collect(),
            needs_setup: self.has_own_inputs() || !self.container.network.is_default(),
            ..Workload::default()
        }
    }

    /// This blueprint, with each field that it leaves out taken from `base`. Two valid blueprints give a valid one,
    /// unless one's volumes or `files` lie in the other's inputs.
    pub fn over(self, mut base: Self) -> Self {
        base.container.yield_variables_to(&self.container);
        self.inherit(base)
    }

    /// `None` if there is no image.
    pub fn resolve(&self) -> Option<Container> {
        let before_start = self.hooks.before_start.as_ref().map(Command::argv);
        Some(Container { before_start, requires: self.requires.0.clone(), ..self.container.resolve()? })
    }
}
