//! One set of egress rules, as a workload or a project has them.

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

/// What a rule is about. Names are in lower case, with no dot at their end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Host(String),
    /// Every name under this one, at any depth, but not the name itself.
    Subdomains(String),
    Range(Ipv4Net),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    /// Whether a destination that no rule names is refused.
    pub denies_rest: bool,
    pub allow: Vec<Target>,
    pub deny: Vec<Target>,
}

impl Target {
    /// How closely the target fits a name, if it covers the name.
    fn closeness_to_name(&self, name: &str) -> Option<usize> {
        match self {
            Self::Host(host) => (host == name).then_some(usize::MAX),
            Self::Subdomains(parent) => name.strip_suffix(parent.as_str())?.ends_with('.').then_some(parent.len()),
            Self::Range(_) => None,
        }
    }

    fn closeness_to_range(&self, range: Ipv4Net) -> Option<usize> {
        self.range().filter(|own| own.contains(&range)).map(|own| own.prefix_len().into())
    }

    pub fn range(&self) -> Option<Ipv4Net> {
        if let Self::Range(range) = self { Some(*range) } else { None }
    }
}

impl Rules {
    /// Whether the rules refuse anything.
    pub fn restrict(&self) -> bool {
        self.denies_rest || !self.deny.is_empty()
    }

    /// Whether the closest rule allows, if any rule fits. Of two that are as close, the one that denies counts.
    fn closest(&self, closeness: impl Fn(&Target) -> Option<usize>) -> Option<bool> {
        let [allowed, denied] = [&self.allow, &self.deny].map(|all| all.iter().filter_map(&closeness).max());
        allowed.or(denied).map(|_| allowed > denied)
    }

    pub(crate) fn on_name(&self, name: &str) -> Option<bool> {
        self.closest(|target| target.closeness_to_name(name))
    }

    pub(crate) fn on_range(&self, range: Ipv4Net) -> Option<bool> {
        self.closest(|target| target.closeness_to_range(range))
    }

    pub(crate) fn denies_names(&self) -> bool {
        self.deny.iter().any(|target| target.range().is_none())
    }

    /// A destination is refused if its name or its address is denied. Otherwise either one can allow it.
    pub(crate) fn allows(&self, name: Option<&str>, range: Ipv4Net) -> bool {
        let verdicts = [name.and_then(|name| self.on_name(name)), self.on_range(range)];
        !verdicts.contains(&Some(false)) && (verdicts.contains(&Some(true)) || !self.denies_rest)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn rules(denies_rest: bool, allow: &[&str], deny: &[&str]) -> Rules {
        let target = |text: &&str| match (text.parse(), text.strip_prefix("*.")) {
            (Ok(range), _) => Target::Range(range),
            (_, Some(parent)) => Target::Subdomains(parent.into()),
            (_, None) => Target::Host(text.to_string()),
        };
        Rules { denies_rest, allow: allow.iter().map(target).collect(), deny: deny.iter().map(target).collect() }
    }

    #[test]
    fn a_wildcard_covers_the_names_under_its_parent_and_no_others() {
        let rules = rules(true, &["*.pypi.org"], &[]);
        let names = ["a.pypi.org", "a.b.pypi.org", "pypi.org", "evilpypi.org", "pypi.org.evil.test"];
        assert_eq!(names.map(|name| rules.on_name(name)), [Some(true), Some(true), None, None, None]);
    }

    #[test]
    fn the_closest_rule_decides_and_a_denied_address_beats_an_allowed_name() {
        let rules = rules(true, &["*.a.test", "ok.bad.a.test", "203.0.113.7/32"], &["*.bad.a.test", "203.0.113.0/24"]);
        let allows = |name, address: &str| rules.allows(name, format!("{address}/32").parse().unwrap());
        assert!(allows(Some("x.a.test"), "198.51.100.1") && allows(Some("ok.bad.a.test"), "198.51.100.1"));
        assert!(!allows(Some("x.bad.a.test"), "198.51.100.1") && !allows(Some("x.bad.a.test"), "203.0.113.7"));
        assert!(allows(None, "203.0.113.7") && !allows(Some("x.a.test"), "203.0.113.8"));
        assert!(!allows(None, "198.51.100.1"));
    }
}
