//! What makes a node unfit for new work although it answers.

use davit_runtime::{Fault, Runtime};
use davit_shared::model::api::Firewall;
use davit_shared::model::spec::NodeSpec;
use std::fmt;
use std::net::IpAddr;

#[derive(Clone, Debug, PartialEq)]
pub enum Defect {
    /// The node does not have its `private_address`, so Docker could publish no port.
    LacksAddress(IpAddr),
    /// The node's firewall does not work. The string is the cause.
    NoFirewall(String),
}

impl Defect {
    pub async fn find(spec: &NodeSpec, runtime: &dyn Runtime, firewall: &Firewall) -> Result<Option<Self>, Fault> {
        Ok(match (spec.private_address, runtime.networks()) {
            (Some(address), Ok(networks)) if networks.lacks_address(address).await? => {
                Some(Self::LacksAddress(address))
            }
            _ if spec.needs_firewall() && !firewall.active => {
                Some(Self::NoFirewall(firewall.error.clone().unwrap_or_default()))
            }
            _ => None,
        })
    }

    pub fn code(&self) -> &'static str {
        match self {
            Self::LacksAddress(_) => "private_address_missing",
            Self::NoFirewall(_) => "no_firewall",
        }
    }
}

impl fmt::Display for Defect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LacksAddress(address) => write!(f, "none of its interfaces has its `private_address`, {address}"),
            Self::NoFirewall(why) => write!(
                f,
                "its firewall does not work, so it takes no work unless its spec has `firewall: false`: {}",
                why.trim()
            ),
        }
    }
}
