//! A container's spec as a node gets it.

use super::container::User;
use super::{
    Check, Cpu, Image, InputMount, Isolation, Memory, Mount, NetworkSpec, Port, PortNumber, Requirement, Shape, Stop,
    Text,
};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// A container that gets credentials has here the certificates that it is to trust: the public ones, and its proxy's.
pub const TRUST_FILE: &str = "run/davit/ca.pem";
/// These name that file to OpenSSL and Go, curl, git, Python's requests, pip, Node, AWS's tools, Cargo and Deno.
const TRUST_VARIABLES: [&str; 9] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "DENO_CERT",
];

/// An allocation's spec: a [`super::ContainerSpec`] with its defaults filled in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Container {
    pub image: Image,
    /// The digest that the image's tag was resolved to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entrypoint: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Vec<String>>,
    #[serde(flatten)]
    pub variables: Variables,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workdir: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<User>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<Port>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
    pub shape: Shape,
    pub memory_limit: Memory,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_limit: Option<Cpu>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_limit: Option<Memory>,
    #[serde(default, skip_serializing_if = "crate::model::sparse::is_default")]
    pub isolation: Isolation,
    #[serde(default, skip_serializing_if = "crate::model::sparse::is_default")]
    pub stop: Stop,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<Mount>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<InputMount>,
    #[serde(default, skip_serializing_if = "NetworkSpec::is_default")]
    pub network: NetworkSpec,
    /// The services whose addresses are looked up when the container is made. A replica has them in `env` instead.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub requires: BTreeMap<String, Requirement>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_start: Option<Vec<String>>,
    /// More names for the container on its group's network.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gpu: bool,
    #[serde(default = "with_init", skip_serializing_if = "Clone::clone")]
    pub init: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sudo: bool,
}

fn with_init() -> bool {
    true
}

impl Container {
    /// What to pull and run.
    pub fn image_by_digest(&self) -> Image {
        self.digest.as_ref().map_or_else(|| self.image.clone(), |digest| self.image.at(digest))
    }

    /// A failure's message, with the field that would help if the container's output shows one.
    pub fn with_hint(&self, message: String, output: Option<&str>) -> String {
        match output.and_then(|output| super::hint(output, self.sudo, self.init)) {
            Some(hint) => format!("{message}; {hint}"),
            None => message,
        }
    }

    /// This spec, with what a running container can change taken from `wanted`.
    pub fn amended_to(&self, wanted: &Self) -> Self {
        let Self { shape, memory_limit, cpu_limit, disk_limit, stop, .. } = *wanted;
        Self {
            shape,
            memory_limit,
            cpu_limit,
            disk_limit,
            stop,
            ports: wanted.ports.clone(),
            network: wanted.network.clone(),
            ..self.clone()
        }
    }

    pub fn has_same_limits(&self, other: &Self) -> bool {
        self.has_same_cpu_and_memory(other) && self.disk_limit == other.disk_limit
    }

    pub fn has_same_cpu_and_memory(&self, other: &Self) -> bool {
        (self.shape, self.memory_limit, self.cpu_limit) == (other.shape, other.memory_limit, other.cpu_limit)
    }

    /// The variables that have the container trust the proxy which adds its credentials, except those that its spec sets.
    pub fn trust_variables(&self) -> Variables {
        let is_unset =
            |name: &&str| !self.variables.env.contains_key(*name) && !self.variables.secrets.contains_key(*name);
        let names = TRUST_VARIABLES.into_iter().filter(|_| !self.network.injections().is_empty()).filter(is_unset);
        Variables { env: names.map(|name| (name.into(), format!("/{TRUST_FILE}"))).collect(), ..Variables::default() }
    }

    /// Why the container cannot have both its inputs and its volumes, as when one of the two comes from a template.
    pub fn mount_conflict(&self) -> Option<String> {
        let clashes = |input: &InputMount, volume: &Mount| {
            let is_there = input.path.relative() == volume.path.relative() || input.is_read_only_at(&volume.path);
            is_there && input.volume.as_ref() != Some(&volume.name)
        };
        self.inputs.iter().find_map(|input| {
            let Mount { name, path } = self.volumes.iter().find(|volume| clashes(input, volume))?;
            Some(format!("input at {}: volume `{name}` cannot be mounted in it, at {path}", input.path))
        })
    }

    /// The declared ports, and those that only a health check uses.
    pub fn published_ports(&self) -> BTreeSet<PortNumber> {
        let probed = self.checks.iter().filter_map(|check| check.probe.port());
        self.ports.iter().map(|port| port.port).chain(probed).collect()
    }
}

/// Allocations hold digests of this type's JSON, so a change to that has every container's files written again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Variables {
    pub env: BTreeMap<String, String>,
    /// The names of secrets, by variable.
    #[serde(default)]
    pub secrets: BTreeMap<String, String>,
}

impl Variables {
    pub fn is_empty(&self) -> bool {
        self.env.is_empty() && self.secrets.is_empty()
    }

    /// These variables, together with the variables of `base` that they do not set.
    pub fn over(&self, base: &Self) -> Self {
        let mut all = base.clone();
        all.env.retain(|name, _| !self.secrets.contains_key(name));
        all.secrets.retain(|name, _| !self.env.contains_key(name));
        all.env.extend(self.env.clone());
        all.secrets.extend(self.secrets.clone());
        all
    }

    /// Every variable's value, given the secrets' values by name.
    pub fn values(&self, secrets: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        let opened =
            self.secrets.iter().filter_map(|(variable, name)| Some((variable.clone(), secrets.get(name)?.clone())));
        self.env.clone().into_iter().chain(opened).collect()
    }
}
