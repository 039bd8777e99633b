//! Host names.

use super::Invalid;
use super::scalar::{scalar, word};
use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

const MAX_HOSTS: usize = 50;
/// As many as Let's Encrypt allows in a name.
const MAX_DOMAIN_LABELS: usize = 10;

/// A host name in lower case, with no dot at its end.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Host(String);

scalar!(Host, [String], "A host name, such as `www.example.com`.");

impl Host {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Checks a spec's `hosts`.
pub(super) fn check_hosts(hosts: &[Host], invalid: &mut Invalid) {
    invalid.require(hosts.len() <= MAX_HOSTS, "hosts", format_args!("the limit is {MAX_HOSTS} host names"));
    let mut seen = BTreeSet::new();
    for (index, host) in hosts.iter().enumerate().take(MAX_HOSTS) {
        invalid.require(seen.insert(host), &format!("hosts[{index}]"), format_args!("`{host}` is given twice"));
    }
}

/// A name and the domains above it, as in `a.example.com` and `example.com`. Each is looked up, so those with
/// too many labels are left out, as a top-level domain is.
pub fn enclosing_domains(name: &str) -> impl Iterator<Item = &str> {
    let all = std::iter::successors(Some(name), |name| Some(name.split_once('.')?.1));
    all.filter(|name| (2..=MAX_DOMAIN_LABELS).contains(&name.split('.').count()))
}

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains(['/', ':']) {
            return Err("must be the host name alone, with no scheme, port or path".into());
        }
        if text.contains('*') {
            return Err("cannot be a wildcard; list each name".into());
        }
        if !text.is_ascii() {
            return Err("must be written in its ASCII form, which begins `xn--`".into());
        }
        let host = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        word(&host, 253, ".-")?;
        let is_label = |label: &str| (1..=63).contains(&label.len()) && label.trim_matches('-') == label;
        let is_address = host.rsplit('.').next().is_some_and(|last| last.bytes().all(|b| b.is_ascii_digit()));
        if !host.split('.').all(is_label) || is_address {
            return Err(format!("`{text}` is not a host name"));
        }
        Ok(Self(host))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
