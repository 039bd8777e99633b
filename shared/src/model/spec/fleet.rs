//! A fleet: a group of nodes, and perhaps the rules by which Davit buys them.

use super::name::check_labels;
use super::node::MAX_SLOTS;
use super::scalar::word;
use super::{Admission, Capacity, Fields, FleetFields, HetznerSpec, Invalid, Labels, Span, Spec, Text};
use crate::model::vocabulary::Kind;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Nodes are limited because a pass over a fleet reads every node of every fleet in one script.
const MAX_NODES: u32 = 500;
/// The setup script, in base64 and with the rest of the bootstrap, must fit Hetzner's 32 KiB of `user_data`.
const MAX_SCRIPT_BYTES: usize = 16 * 1024;
const HOUR: Span = Span::seconds(3600);
/// Davit's own labels on a server begin with `davit.`, and Hetzner reserves `hetzner.cloud/`.
const RESERVED_LABELS: [&str; 2] = ["davit.", "hetzner.cloud/"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {min: 0, max: 12, slots: 8}")]
pub struct FleetNodes {
    /// How many nodes are kept even when idle; 0 by default.
    #[serde(default)]
    pub min: u32,
    /// The most servers that the fleet may have at once, in any state. Required.
    #[schema(maximum = 500)]
    pub max: u32,
    /// Empty nodes to keep ready; 0 by default.
    #[serde(default)]
    pub standby: u32,
    /// How many workloads may run on each node; 100 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    slots: Option<u32>,
}

impl FleetNodes {
    pub fn slots(&self) -> u32 {
        self.slots.unwrap_or(Capacity::DEFAULT_SLOTS)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "a map such as {spare_slots: 2, idle_after: 5m}")]
pub struct Scale {
    /// How many more workloads of the fleet's average size to keep free capacity for; 0 by default.
    pub spare_slots: u32,
    /// The most servers to buy in a minute; 10 by default.
    pub per_minute: u32,
    /// How long a node must be unused before it may be deleted; 5m by default.
    pub idle_after: Span,
    /// Keeps an idle node until just before the hour that has been paid for ends; true by default.
    pub paid_hour: bool,
    /// How long a new server has to join, before it is deleted; 10m by default.
    pub join_timeout: Span,
    /// How long pool members have to leave an idle node, before they are deleted with the node; 2m by default.
    pub drain_timeout: Span,
}

impl Default for Scale {
    fn default() -> Self {
        Self {
            spare_slots: 0,
            per_minute: 10,
            idle_after: Span::seconds(300),
            paid_hour: true,
            join_timeout: Span::seconds(600),
            drain_timeout: Span::seconds(120),
        }
    }
}

impl Scale {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }

    fn check(&self, invalid: &mut Invalid) {
        invalid.require_between("scale.per_minute", Some(self.per_minute), 1, 100);
        invalid.require_between("scale.idle_after", Some(self.idle_after), Span::seconds(0), Span::seconds(604_800));
        invalid.require_between("scale.join_timeout", Some(self.join_timeout), Span::seconds(1), HOUR);
        invalid.require_between("scale.drain_timeout", Some(self.drain_timeout), Span::seconds(1), HOUR);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {script: 'apt-get install -y htop', timeout: 5m}")]
pub struct NodeSetup {
    /// A script that runs once as root, after Docker is up and before the node joins. The script is not secret.
    pub script: Text,
    /// How long the script may run; 5m by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout: Option<Span>,
}

impl NodeSetup {
    pub fn timeout(&self) -> Span {
        self.timeout.unwrap_or(Span::seconds(300))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct FleetSpec {
    /// Which servers to buy at Hetzner. Without `hetzner`, the fleet only groups the nodes that name it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hetzner: Option<HetznerSpec>,
    /// How many nodes the fleet may have. Required with `hetzner`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<FleetNodes>,
    #[serde(skip_serializing_if = "Scale::is_default")]
    pub scale: Scale,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<NodeSetup>,
    /// With `true`, gVisor is installed on the fleet's new machines.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub gvisor: bool,
    /// The fleet's labels. The servers that the fleet buys get them too, and so do their nodes.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, Text>)]
    pub labels: Labels,
}

impl FleetSpec {
    /// Whether each placement on the fleet's nodes may call for another server.
    pub fn keeps_spare_capacity(&self) -> bool {
        self.scale.spare_slots > 0 || self.nodes.is_some_and(|nodes| nodes.standby > 0)
    }

    fn check_nodes(&self, invalid: &mut Invalid) {
        let Some(nodes) = self.nodes else {
            return invalid.note("nodes", "is required with `hetzner`, as in {max: 10}, to bound what is spent");
        };
        let max = nodes.max.min(MAX_NODES);
        invalid.require_between("nodes.max", Some(nodes.max), 0, MAX_NODES);
        for (path, count) in [("nodes.min", nodes.min), ("nodes.standby", nodes.standby)] {
            invalid.require(count <= max, path, format_args!("must be at most `nodes.max` ({max}), not {count}"));
        }
        invalid.require_between("nodes.slots", nodes.slots, 1, MAX_SLOTS);
        invalid.require_between(
            "scale.spare_slots",
            Some(self.scale.spare_slots),
            0,
            max * nodes.slots().min(MAX_SLOTS),
        );
    }

    fn check_server_labels(&self, invalid: &mut Invalid) {
        let is_cloud_word = |text: &str| {
            let has_plain_ends = text.trim_matches(['-', '_', '.']) == text;
            word(text, 63, "-_.").is_ok() && has_plain_ends
        };
        let rule = "must be up to 63 letters, digits and `-_.`, with a letter or digit at each end, to go on a server";
        for (key, value) in &self.labels.0 {
            let path = format!("labels.{key}");
            for reserved in RESERVED_LABELS {
                invalid.require(!key.starts_with(reserved), &path, format_args!("`{reserved}` is reserved"));
            }
            invalid.require(key.splitn(2, '/').all(is_cloud_word), &path, format_args!("its key {rule}"));
            let is_dns_name = |name: &str| name.split('.').all(|part| is_cloud_word(part) && !part.contains('_'));
            let has_good_prefix = key.split_once('/').is_none_or(|(prefix, _)| is_dns_name(prefix));
            invalid.require(has_good_prefix, &path, "the part of its key before `/` must be a DNS name");
            let fits = value.as_str().is_empty() || is_cloud_word(value.as_str());
            invalid.require(fits, &path, format_args!("its value {rule}"));
        }
    }
}

impl Spec for FleetSpec {
    const KIND: Kind = Kind::Fleet;

    fn read(fields: &mut Fields<'_>) -> Self {
        Self {
            hetzner: fields.take("hetzner"),
            nodes: fields.take("nodes"),
            scale: fields.take_or_default("scale"),
            setup: fields.take("setup"),
            gvisor: fields.take_or_default("gvisor"),
            labels: fields.take_or_default("labels"),
        }
    }

    fn check(&self, invalid: &mut Invalid) {
        check_labels("labels", &self.labels, invalid);
        if let Some(NodeSetup { script, timeout }) = &self.setup {
            let bytes = script.as_str().len();
            let why = format_args!("has {bytes} bytes; the limit is {MAX_SCRIPT_BYTES}");
            invalid.require(bytes <= MAX_SCRIPT_BYTES, "setup.script", why);
            invalid.require_between("setup.timeout", *timeout, Span::seconds(1), HOUR);
        }
        if let Some(hetzner) = &self.hetzner {
            hetzner.check(invalid);
            self.check_nodes(invalid);
            self.scale.check(invalid);
            let join_timeout = self.scale.join_timeout;
            let is_in_time =
                self.setup.as_ref().and_then(|setup| setup.timeout).is_none_or(|given| given < join_timeout);
            let why =
                format_args!("must be less than `scale.join_timeout` ({join_timeout}), when the server is deleted");
            invalid.require(is_in_time, "setup.timeout", why);
            self.check_server_labels(invalid);
        } else if !invalid.errors.iter().any(|error| error.path.starts_with("hetzner")) {
            for (path, is_given) in [("nodes", self.nodes.is_some()), ("scale", !self.scale.is_default())] {
                invalid.require(!is_given, path, "needs `hetzner`; without it a fleet only groups your own nodes");
            }
        }
    }

    fn admission(&self) -> Admission {
        Admission::Fleet(FleetFields {
            buys: self.hetzner.is_some(),
            keeps_spare_capacity: self.keeps_spare_capacity(),
        })
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }
}
