//! The request bodies that Hetzner takes, and the rules that its reference states in prose. They follow that reference
//! and hcloud-go's schema, and share no code with Davit, so that a mistake of Davit's is not repeated here.

use super::project::Labels;
use super::refusal::Refusal;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use std::net::{IpAddr, Ipv4Addr};

const MAX_USER_DATA: usize = 32 * 1024;
pub const MAX_FIREWALLS_OF_SERVER: usize = 5;
const MAX_FIREWALL_NAME: usize = 128;
const MAX_RULES: usize = 50;
const MAX_BLOCKS_OF_RULE: usize = 100;

pub trait Input: DeserializeOwned {
    fn check(&self) -> Result<(), Refusal>;

    fn read(body: &Value) -> Result<Self, Refusal> {
        let input = Self::deserialize(body).map_err(|why| Refusal::new("invalid_input", why.to_string()))?;
        input.check().map(|()| input)
    }
}

fn require(holds: bool, field: &str, why: &str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::of_field(field, why)) }
}

/// A JSON number is an id, and a string is a name.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum IdOrName {
    Id(u64),
    Name(String),
}

impl IdOrName {
    pub fn is(&self, item: &Value) -> bool {
        match self {
            Self::Id(id) => item["id"] == *id,
            Self::Name(name) => item["name"] == *name,
        }
    }

    /// Like `is`, but a string may also spell the id. This is for the fields that the reference types as a string and
    /// describes as an id or a name. `ssh_keys` is not such a field.
    pub fn is_or_spells(&self, item: &Value) -> bool {
        self.is(item) || matches!(self, Self::Name(text) if text.parse::<u64>().is_ok_and(|id| item["id"] == id))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CreateServer {
    pub name: String,
    pub server_type: IdOrName,
    pub image: IdOrName,
    pub location: IdOrName,
    #[serde(default)]
    pub ssh_keys: Vec<IdOrName>,
    #[serde(default)]
    pub firewalls: Vec<FirewallOfServer>,
    #[serde(default)]
    pub networks: Vec<u64>,
    #[serde(default)]
    pub user_data: String,
    #[serde(default)]
    pub labels: Labels,
    // Hetzner's CLI sends the defaults of the next three fields.
    #[serde(rename = "start_after_create")]
    _start_after_create: Option<bool>,
    #[serde(rename = "automount")]
    _automount: Option<bool>,
    #[serde(rename = "public_net")]
    _public_net: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FirewallOfServer {
    pub firewall: u64,
}

impl Input for CreateServer {
    fn check(&self) -> Result<(), Refusal> {
        require(is_host_name(&self.name), "name", "must be a host name")?;
        require(self.user_data.len() <= MAX_USER_DATA, "user_data", "is too long")?;
        require(self.firewalls.len() <= MAX_FIREWALLS_OF_SERVER, "firewalls", "are too many")?;
        check_labels(&self.labels)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UpdateServer {
    pub name: Option<String>,
    pub labels: Option<Labels>,
}

impl Input for UpdateServer {
    fn check(&self) -> Result<(), Refusal> {
        require(self.name.as_deref().is_none_or(is_host_name), "name", "must be a host name")?;
        self.labels.iter().try_for_each(check_labels)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AttachToNetwork {
    pub network: u64,
    pub ip: Option<Ipv4Addr>,
}

impl Input for AttachToNetwork {
    fn check(&self) -> Result<(), Refusal> {
        require(self.ip.is_none_or(|ip| ip.is_private()), "ip", "must be a private address")
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CreateSshKey {
    pub name: String,
    pub public_key: String,
    #[serde(default)]
    pub labels: Labels,
}

impl Input for CreateSshKey {
    fn check(&self) -> Result<(), Refusal> {
        let words: Vec<_> = self.public_key.split_whitespace().collect();
        let is_algorithm = |word: &str| ["ssh-", "ecdsa-", "sk-"].iter().any(|start| word.starts_with(start));
        // The blob begins with the length of the algorithm's name, in four bytes.
        let is_key = matches!(words[..], [algorithm, blob, ..] if is_algorithm(algorithm) && blob.starts_with("AAAA"));
        require(is_key, "public_key", "must be a public key in OpenSSH's format")?;
        require(!self.name.is_empty(), "name", "must not be empty")?;
        check_labels(&self.labels)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CreateFirewall {
    pub name: String,
    #[serde(default)]
    pub labels: Labels,
    #[serde(default)]
    pub rules: Vec<Rule>,
}

impl Input for CreateFirewall {
    fn check(&self) -> Result<(), Refusal> {
        require((1..=MAX_FIREWALL_NAME).contains(&self.name.len()), "name", "is empty or too long")?;
        check_labels(&self.labels)?;
        check_rules(&self.rules)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SetRules {
    pub rules: Vec<Rule>,
}

impl Input for SetRules {
    fn check(&self) -> Result<(), Refusal> {
        check_rules(&self.rules)
    }
}

/// A firewall rule. An answer has every field, even one that the request left out.
#[derive(Deserialize, serde::Serialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    direction: String,
    protocol: String,
    port: Option<String>,
    description: Option<String>,
    #[serde(default)]
    source_ips: Vec<String>,
    #[serde(default)]
    destination_ips: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApplyToResources {
    pub apply_to: Vec<Resource>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum Resource {
    Server { server: ById },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ById {
    pub id: u64,
}

impl Input for ApplyToResources {
    fn check(&self) -> Result<(), Refusal> {
        require(!self.apply_to.is_empty(), "apply_to", "must not be empty")
    }
}

fn check_rules(rules: &[Rule]) -> Result<(), Refusal> {
    require(rules.len() <= MAX_RULES, "rules", "are too many")?;
    for rule in rules {
        let (blocks, unused) = match rule.direction.as_str() {
            "in" => (&rule.source_ips, &rule.destination_ips),
            "out" => (&rule.destination_ips, &rule.source_ips),
            _ => return Err(Refusal::of_field("rules", "the direction must be in or out")),
        };
        let are_listed = (1..=MAX_BLOCKS_OF_RULE).contains(&blocks.len()) && unused.is_empty();
        require(are_listed, "rules", "a rule needs 1 to 100 blocks, on the side that its direction names")?;
        require(blocks.iter().all(|block| is_block(block)), "rules", "a block must be CIDR, with no host bits")?;
        let is_port = |port: &str| port.splitn(2, '-').all(|bound| bound.parse::<std::num::NonZeroU16>().is_ok());
        let suits_protocol = match rule.protocol.as_str() {
            "tcp" | "udp" => rule.port.as_deref().is_some_and(is_port),
            "icmp" | "esp" | "gre" => rule.port.is_none(),
            _ => false,
        };
        require(suits_protocol, "rules", "the port does not suit the protocol")?;
    }
    Ok(())
}

fn is_block(text: &str) -> bool {
    let Some((address, length)) = text.split_once('/') else { return false };
    let (Ok(address), Ok(length)) = (address.parse(), length.parse::<u32>()) else { return false };
    let (width, zeros) = match address {
        IpAddr::V4(address) => (32, address.to_bits().trailing_zeros()),
        IpAddr::V6(address) => (128, address.to_bits().trailing_zeros()),
    };
    length <= width && zeros >= width - length
}

/// Whether `text` is 1 to 63 letters and digits, with any of `between` inside.
fn is_word(text: &str, between: &[char]) -> bool {
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || between.contains(&character);
    (1..=63).contains(&text.len()) && text.chars().all(is_allowed) && text.trim_matches(between) == text
}

/// Whether `text` is a host name by RFC 1123.
fn is_host_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|label| is_word(label, &['-']))
}

fn check_labels(labels: &Labels) -> Result<(), Refusal> {
    let is_segment = |text: &str| is_word(text, &['-', '_', '.']);
    for (key, value) in labels {
        let is_key = match key.split_once('/') {
            Some((prefix, name)) => is_host_name(prefix) && prefix != "hetzner.cloud" && is_segment(name),
            None => is_segment(key),
        };
        require(is_key && (value.is_empty() || is_segment(value)), "labels", "a key or a value is not valid")?;
    }
    Ok(())
}
