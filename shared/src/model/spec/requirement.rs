//! `requires`: the services whose addresses a workload is given.

use super::container::check_variable_name;
use super::scalar::scalar;
use super::{Invalid, Name, PortNumber, UniqueMap, Variables};
use std::fmt;
use std::str::FromStr;

const MAX_REQUIREMENTS: usize = 20;

/// Another service, and which of its ports if not the first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Requirement {
    pub service: Name,
    pub port: Option<PortNumber>,
}

scalar!(Requirement, [String], "A service's name, or `NAME:PORT` for a port other than its first.");

impl FromStr for Requirement {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (service, port) = text.split_once(':').map_or((text, None), |(service, port)| (service, Some(port)));
        let service = service.parse().map_err(|why| format!("a service's name {why}"))?;
        Ok(Self { service, port: port.map(str::parse).transpose()? })
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.service)?;
        self.port.map_or(Ok(()), |PortNumber(port)| write!(f, ":{port}"))
    }
}

/// `containers` has the variables of each container that is given the addresses.
pub(super) fn check(requires: &UniqueMap<Requirement>, containers: &[Variables], invalid: &mut Invalid) {
    let is_few = requires.0.len() <= MAX_REQUIREMENTS;
    invalid.require(is_few, "requires", format_args!("the limit is {MAX_REQUIREMENTS} services"));
    for name in requires.0.keys() {
        check_variable_name("requires", name, invalid);
        let is_free = containers.iter().all(|it| !it.env.contains_key(name) && !it.secrets.contains_key(name));
        invalid.require(is_free, &format!("requires.{name}"), "is also set in `env` or `secrets`");
    }
}
