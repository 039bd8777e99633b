//! Health checks, as written and with their defaults filled in.

use super::{Command, Invalid, Name, PortNumber, Span};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fmt;
use utoipa::ToSchema;

const MAX_CHECKS: usize = 8;
const DEFAULT_TIMEOUT: Span = Span::seconds(5);
const DEFAULT_GRACE: Span = Span::seconds(60);
const DEFAULT_THRESHOLD: u32 = 3;

/// Passes on a status from 200 to 399.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {port: 8080, path: /healthz}")]
pub struct HttpProbe {
    pub port: PortNumber,
    #[serde(default = "root_path")]
    pub path: String,
}

fn root_path() -> String {
    "/".into()
}

/// Passes when the port accepts a connection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {port: 5432}")]
pub struct TcpProbe {
    pub port: PortNumber,
}

/// Exactly one of `http`, `tcp` and `exec`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {http: {port: 8080}} or {exec: [pgrep, agent]}")]
pub struct CheckSpec {
    /// By default the kind of probe.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    http: Option<HttpProbe>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tcp: Option<TcpProbe>,
    /// Runs in the container, and passes on exit code 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    exec: Option<Command>,
    /// Between probes of a running container; by default it is probed at each heartbeat.
    #[serde(skip_serializing_if = "Option::is_none")]
    interval: Option<Span>,
    /// For one probe; 5s by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout: Option<Span>,
    /// How long after a start the check may take to pass; 60s by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    grace: Option<Span>,
    /// How many probes in a row must fail to make it `unhealthy`; 3 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 100)]
    threshold: Option<u32>,
}

/// One check, or a list of named checks that must all pass.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(untagged)]
pub enum HealthSpec {
    One(CheckSpec),
    Many(Vec<CheckSpec>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Probe {
    Http(HttpProbe),
    Tcp(PortNumber),
    Exec(Vec<String>),
}

impl Probe {
    pub fn port(&self) -> Option<PortNumber> {
        match self {
            Self::Http(HttpProbe { port, .. }) | Self::Tcp(port) => Some(*port),
            Self::Exec(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub probe: Probe,
    pub interval: Option<Span>,
    pub timeout: Span,
    pub grace: Span,
    pub threshold: u32,
}

impl CheckSpec {
    /// `None` unless there is exactly one probe.
    pub(super) fn resolve(&self) -> Option<Check> {
        let (kind, probe) = match (&self.http, &self.tcp, &self.exec) {
            (Some(http), None, None) => ("http", Probe::Http(http.clone())),
            (None, Some(tcp), None) => ("tcp", Probe::Tcp(tcp.port)),
            (None, None, Some(command)) => ("exec", Probe::Exec(command.argv())),
            _ => return None,
        };
        Some(Check {
            name: self.name.as_ref().map_or(kind, Name::as_str).to_owned(),
            probe,
            interval: self.interval,
            timeout: self.timeout.unwrap_or(DEFAULT_TIMEOUT),
            grace: self.grace.unwrap_or(DEFAULT_GRACE),
            threshold: self.threshold.unwrap_or(DEFAULT_THRESHOLD),
        })
    }

    /// Whether it leaves out all that only a repeated check has.
    pub(super) fn is_bare(&self) -> bool {
        self.name.is_none() && self.interval.is_none() && self.grace.is_none() && self.threshold.is_none()
    }

    pub(super) fn check(&self, path: &str, invalid: &mut Invalid) {
        invalid.require(self.resolve().is_some(), path, "needs exactly one of `http`, `tcp` and `exec`");
        if let Some(HttpProbe { path: url_path, .. }) = &self.http {
            let field = format!("{path}.http.path");
            invalid.require(url_path.starts_with('/'), &field, "must begin with `/`");
            invalid.require(url_path.len() <= 2048, &field, "the limit is 2048 characters");
            let plain = url_path.chars().all(|c| c.is_ascii_graphic() && !"\"<>`#\\".contains(c));
            invalid.require(plain, &field, "must be percent-encoded, as in a URL");
        }
        let (shortest, hour) = (Span::millis(100), Span::seconds(3600));
        invalid.require_between(&format!("{path}.interval"), self.interval, shortest, hour);
        invalid.require_between(&format!("{path}.timeout"), self.timeout, shortest, Span::seconds(60));
        invalid.require_between(&format!("{path}.grace"), self.grace, shortest, hour);
        invalid.require_between(&format!("{path}.threshold"), self.threshold, 1, 100);
    }
}

impl HealthSpec {
    pub fn resolve(&self) -> Vec<Check> {
        match self {
            Self::One(check) => check.resolve().into_iter().collect(),
            Self::Many(checks) => checks.iter().filter_map(CheckSpec::resolve).collect(),
        }
    }

    pub fn check(&self, invalid: &mut Invalid) {
        match self {
            Self::One(check) => check.check("health", invalid),
            Self::Many(checks) if checks.len() > MAX_CHECKS => {
                invalid.note("health", format_args!("the limit is {MAX_CHECKS} checks"));
            }
            Self::Many(checks) => {
                let mut names = BTreeSet::new();
                for (index, check) in checks.iter().enumerate() {
                    check.check(&format!("health[{index}]"), invalid);
                    if let Some(Check { name, .. }) = check.resolve().filter(|check| !names.insert(check.name.clone()))
                    {
                        let message = format!("two checks are called `{name}`; give each its own name");
                        invalid.note(&format!("health[{index}].name"), message);
                    }
                }
            }
        }
    }
}

impl<'de> Deserialize<'de> for HealthSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = HealthSpec;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a health check, or a list of them")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<HealthSpec, A::Error> {
                Deserialize::deserialize(de::value::MapAccessDeserializer::new(map)).map(HealthSpec::One)
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<HealthSpec, A::Error> {
                Deserialize::deserialize(de::value::SeqAccessDeserializer::new(list)).map(HealthSpec::Many)
            }
        }

        deserializer.deserialize_any(Either)
    }
}
