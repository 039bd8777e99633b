//! What a sidecar asks of a node's proxy. A connection carries one line of JSON each way.

use crate::Policy;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The proxy's variable with the token that each request must have.
pub const TOKEN_VARIABLE: &str = "DAVIT_PROXY_TOKEN";
/// The proxy's variable with the first of its [`Ports`].
pub const PORT_VARIABLE: &str = "DAVIT_PROXY_PORT";
pub const MAX_MESSAGE_BYTES: u64 = 64 << 20;

/// The proxy's ports on its node.
#[derive(Clone, Copy)]
pub struct Ports {
    /// Takes the TCP connections, and the UDP packets that are refused.
    pub traffic: u16,
    pub dns: u16,
    /// Takes requests, on loopback.
    pub control: u16,
}

impl Ports {
    pub const COUNT: u16 = 3;

    pub fn from_first(first: u16) -> Self {
        Self { traffic: first, dns: first + 1, control: first + 2 }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub token: String,
    pub command: Command,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Answered with [`Versions`].
    List,
    /// Answered with the MAC addresses whose changes were not made, since they expected another version.
    Change(Vec<Change>),
    /// Answered with the [`Refusals`] of each resource since it was last asked.
    TakeRefusals,
}

/// The version of each container's policy, by the container's MAC address.
pub type Versions = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
pub struct Change {
    pub mac: String,
    /// The version that the container must have for the change to be made.
    pub from: Option<String>,
    pub to: Option<Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub version: String,
    pub project: String,
    /// The resource that the container's refusals count for.
    pub resource: String,
    pub policy: Policy,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusals {
    pub count: u64,
    /// How often each of the first few destinations was refused.
    pub destinations: BTreeMap<String, u64>,
}
