//! Egress rules, and the credentials that are added to requests on their way out.

use super::inherit::inherited;
use super::scalar::{checked_string, scalar, word};
use super::{Host, Invalid, SecretName, SecretReference, Text};
use davit_egress::{Rules, Target, is_private, is_public};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;
use utoipa::ToSchema;

pub const MAX_DESTINATIONS: usize = 200;
const MAX_INJECTIONS: usize = 20;
const MAX_PREFIX_BYTES: usize = 256;
/// These headers say where a request goes, or where it ends.
const FRAMING_HEADERS: [&str; 5] = ["connection", "content-length", "host", "transfer-encoding", "upgrade"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination(Target);

scalar!(
    Destination,
    [String],
    "A host such as `api.github.com`, the names under one such as `*.pypi.org`, an IPv4 address, or a range such as `203.0.113.0/24`."
);

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(range) = text.parse::<Ipv4Net>().or_else(|_| text.parse::<Ipv4Addr>().map(Into::into)) {
            let unclear = || {
                format!("has bits set past its /{}; write {} or {}", range.prefix_len(), range.trunc(), range.addr())
            };
            return if range == range.trunc() { Ok(Self(Target::Range(range))) } else { Err(unclear()) };
        }
        if text.parse::<ipnet::Ipv6Net>().is_ok() || text.parse::<std::net::Ipv6Addr>().is_ok() {
            return Err("cannot be IPv6, which containers do not have".into());
        }
        match text.strip_prefix("*.") {
            _ if text == "*" => Err("cannot be `*`; `egress` says what happens to everything else".into()),
            parent if parent.unwrap_or(text).contains('*') => {
                Err("can have `*` only as its whole first label, as in `*.example.com`".into())
            }
            _ if text.bytes().all(|byte| byte.is_ascii_digit() || b"./".contains(&byte)) => {
                Err(format!("`{text}` is not an address, or a range such as 203.0.113.0/24"))
            }
            Some(parent) => Ok(Self(Target::Subdomains(parent.parse::<Host>()?.to_string()))),
            None => Ok(Self(Target::Host(text.parse::<Host>()?.to_string()))),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Target::Host(host) => f.write_str(host),
            Target::Subdomains(parent) => write!(f, "*.{parent}"),
            Target::Range(range) if range.prefix_len() == range.max_prefix_len() => range.addr().fmt(f),
            Target::Range(range) => range.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Egress {
    Allow,
    Deny,
}

checked_string!(HeaderName, check_header, [String], "A header's name, such as `Authorization`.");

fn check_header(name: &str) -> Result<(), String> {
    word(name, 128, "-_")?;
    let is_framing = FRAMING_HEADERS.iter().any(|it| it.eq_ignore_ascii_case(name));
    if is_framing { Err(format!("cannot be `{name}`, which HTTP itself needs")) } else { Ok(()) }
}

/// A header that is added to each HTTPS request for a host. The container never sees its value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {host: api.example.com, header: X-Api-Key, secret: key}")]
pub struct Inject {
    pub host: Host,
    pub header: HeaderName,
    /// The stored secret whose newest value the header has.
    #[schema(value_type = String)]
    pub secret: SecretName,
    /// Text that comes before the secret's value, such as `Bearer ` with its space.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<Text>,
}

inherited! {
    #[derive(Eq, Deserialize, ToSchema)]
    #[serde(deny_unknown_fields, expecting = "a map such as {egress: deny, allow: [api.github.com]}")]
    pub struct NetworkSpec {
        /// What happens to a connection that no rule names; `allow` by default.
        egress: Option<Egress>,
        /// The destinations that are allowed. The rule that fits a destination most closely decides.
        allow: Option<Vec<Destination>>,
        /// The destinations that are refused.
        deny: Option<Vec<Destination>>,
        /// The credentials that are added to requests. Their hosts are allowed too.
        inject: Option<Vec<Inject>>,
    }
}

inherited! {
    /// The admission fields of a [`NetworkSpec`], which are inherited as its own are.
    #[derive(Deserialize)]
    #[serde(default)]
    pub struct NetworkFields {
        egress: Option<Egress>,
        allows_public: Option<bool>,
        denies: Option<bool>,
        injects: Option<bool>,
    }
}

impl NetworkFields {
    /// Whether only a node with the capability `egress` can do as the rules say.
    pub fn need_enforcing(&self) -> bool {
        self.egress == Some(Egress::Deny) || self.denies == Some(true) || self.injects == Some(true)
    }

    /// An `allow` with nothing to be an exception to would look like a limit, and be none. The error has a field and a cause.
    pub fn check(&self) -> Result<(), (&'static str, &'static str)> {
        let has_effect = self.egress.is_some() || self.denies == Some(true) || self.allows_public != Some(true);
        let why = "is required with `allow`, which by itself refuses nothing; `deny` refuses all that is not listed";
        has_effect.then_some(()).ok_or(("network.egress", why))
    }
}

impl NetworkSpec {
    pub(super) fn denying_all() -> Self {
        Self { egress: Some(Egress::Deny), ..Self::default() }
    }

    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub fn injections(&self) -> &[Inject] {
        self.inject.as_deref().unwrap_or_default()
    }

    pub fn rules(&self) -> Rules {
        let targets =
            |listed: &Option<Vec<Destination>>| Vec::from_iter(listed.iter().flatten().map(|it| it.0.clone()));
        let mut allow = targets(&self.allow);
        allow.extend(self.injections().iter().map(|inject| Target::Host(inject.host.to_string())));
        Rules { denies_rest: self.egress == Some(Egress::Deny), allow, deny: targets(&self.deny) }
    }

    pub(super) fn fields(&self) -> NetworkFields {
        let is_public = |Destination(target): &Destination| !target.range().is_some_and(is_private);
        NetworkFields {
            egress: self.egress,
            allows_public: self.allow.as_ref().map(|allow| allow.iter().any(is_public)),
            denies: self.deny.as_ref().map(|deny| !deny.is_empty()),
            injects: self.inject.as_ref().map(|inject| !inject.is_empty()),
        }
    }

    pub fn needs_enforcing(&self) -> bool {
        self.fields().need_enforcing()
    }

    pub(super) fn check(&self, invalid: &mut Invalid) {
        let (allow, deny) = (self.allow.as_deref().unwrap_or_default(), self.deny.as_deref().unwrap_or_default());
        for (field, listed) in [("network.allow", allow), ("network.deny", deny)] {
            invalid.require(listed.len() <= MAX_DESTINATIONS, field, format_args!("the limit is {MAX_DESTINATIONS}"));
        }
        let (allow, deny) = (&allow[..allow.len().min(MAX_DESTINATIONS)], &deny[..deny.len().min(MAX_DESTINATIONS)]);
        for (index, Destination(target)) in allow.iter().enumerate() {
            let can_open = target.range().is_none_or(|range| is_public(range) || is_private(range));
            let why = "is loopback, link-local or multicast, which no container can reach";
            invalid.require(can_open, &format!("network.allow[{index}]"), why);
        }
        for (index, denied) in deny.iter().enumerate() {
            let field = format!("network.deny[{index}]");
            invalid.require(!allow.contains(denied), &field, "is in `allow` too");
            let is_everything = denied.0.range().is_some_and(|range| range.prefix_len() == 0);
            invalid.require(!is_everything, &field, "would refuse the allowed hosts too; use `egress: deny`");
        }
        let is_few = self.injections().len() <= MAX_INJECTIONS;
        invalid.require(is_few, "network.inject", format_args!("the limit is {MAX_INJECTIONS}"));
        let mut seen = BTreeSet::new();
        for (index, Inject { host, header, prefix, .. }) in self.injections().iter().enumerate().take(MAX_INJECTIONS) {
            let field = |name: &str| format!("network.inject[{index}].{name}");
            let is_new = seen.insert((host, header.as_str().to_ascii_lowercase()));
            invalid.require(is_new, &field("header"), format_args!("is given twice for {host}"));
            let is_denied = deny.contains(&Destination(Target::Host(host.to_string())));
            invalid.require(!is_denied, &field("host"), "is in `deny`");
            let prefix = prefix.as_ref().map_or("", Text::as_str);
            let fits = prefix.len() <= MAX_PREFIX_BYTES && !prefix.contains(char::is_control);
            invalid.require(
                fits,
                &field("prefix"),
                format_args!("must be one line, of up to {MAX_PREFIX_BYTES} bytes"),
            );
        }
    }

    /// For rules that inherit nothing.
    pub(super) fn check_whole(&self, invalid: &mut Invalid) {
        if let Err((field, why)) = self.fields().check() {
            invalid.note(field, why);
        }
    }

    pub(super) fn secret_references(&self) -> impl Iterator<Item = SecretReference> {
        let injections = self.injections().iter().enumerate();
        injections.map(|(index, it)| SecretReference::new(format!("network.inject[{index}].secret"), &it.secret))
    }
}
