//! Health checks, as written and with their defaults filled in.

use super::scalar::{Count, checked_string, word};
use super::{Command, Invalid, Name, PortNumber, Span, Text, UniqueMap};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::collections::BTreeSet;
use std::fmt;
use utoipa::ToSchema;

const MAX_CHECKS: usize = 8;
const DEFAULT_TIMEOUT: Span = Span::seconds(5);
const MAX_HEADERS: usize = 20;
pub(super) const DEFAULT_GRACE: Span = Span::seconds(60);
const DEFAULT_THRESHOLD: u32 = 3;
/// The prefix of a startup check's name. No name that a user gives can hold a colon.
const STARTUP: &str = "startup:";

checked_string!(Method, check_method, [String], "An HTTP method, such as `HEAD`.");

fn check_method(method: &str) -> Result<(), String> {
    const KNOWN: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
    KNOWN.contains(&method).then_some(()).ok_or_else(|| format!("must be one of {}", KNOWN.join(", ")))
}

/// One status, or several.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(untagged)]
enum Statuses {
    One(Count),
    Any(Vec<Count>),
}

impl<'de> Deserialize<'de> for Statuses {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let read =
            serde_json::from_str(raw.get()).map(Self::One).or_else(|_| serde_json::from_str(raw.get()).map(Self::Any));
        read.map_err(|_| de::Error::custom("expected a status such as 204, or a list of them"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {port: 8080, path: /healthz}")]
pub struct HttpProbe {
    pub port: PortNumber,
    #[serde(default = "root_path")]
    pub path: String,
    /// The request's method; `GET` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    method: Option<Method>,
    /// Headers to send with the request. They may replace `Host` and `User-Agent`.
    #[serde(default, skip_serializing_if = "UniqueMap::is_empty")]
    #[schema(value_type = BTreeMap<String, Text>)]
    pub headers: UniqueMap<Text>,
    /// The body to send with the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<Text>,
    /// The statuses that pass the probe; by default anything from 200 to 399.
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Statuses>,
}

impl HttpProbe {
    pub fn method(&self) -> &str {
        self.method.as_ref().map_or("GET", Method::as_str)
    }

    fn statuses(&self) -> Option<&[Count]> {
        self.status.as_ref().map(|given| match given {
            Statuses::One(only) => std::slice::from_ref(only),
            Statuses::Any(several) => several,
        })
    }

    pub fn passes_on(&self, status: u16) -> bool {
        self.statuses().map_or((200..400).contains(&status), |expected| expected.contains(&Count(status.into())))
    }

    fn check(&self, invalid: &mut Invalid) {
        check_path(&self.path, invalid);
        invalid.require(self.headers.0.len() <= MAX_HEADERS, "headers", format_args!("the limit is {MAX_HEADERS}"));
        for (name, value) in self.headers.0.iter().take(MAX_HEADERS) {
            let (path, value) = (format!("headers.{name}"), value.as_str());
            if let Err(why) = word(name, 128, "-_") {
                invalid.note(&path, format_args!("a header's name {why}"));
            }
            let fits = value.len() <= 4096 && !value.chars().any(char::is_control);
            invalid.require(fits, &path, "must be one line of up to 4096 bytes");
        }
        let are_statuses =
            |all: &[Count]| (1..=20).contains(&all.len()) && all.iter().all(|it| (200..600).contains(&it.0));
        invalid.require(self.statuses().is_none_or(are_statuses), "status", "must be 1 to 20 statuses from 200 to 599");
    }
}

fn root_path() -> String {
    "/".into()
}

fn check_path(path: &str, invalid: &mut Invalid) {
    invalid.require(path.starts_with('/'), "path", "must begin with `/`");
    invalid.require(path.len() <= 2048, "path", "the limit is 2048 characters");
    let plain = path.chars().all(|c| c.is_ascii_graphic() && !"\"<>`#\\".contains(c));
    invalid.require(plain, "path", "must be percent-encoded, as in a URL");
}

/// Passes when the port accepts a WebSocket.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {port: 8080, path: /socket}")]
pub struct SocketProbe {
    pub port: PortNumber,
    #[serde(default = "root_path")]
    pub path: String,
    /// Text that must also be in the answer's head, or in the first 64 KiB that the server sends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expect: Option<Text>,
}

/// Passes when the port accepts a connection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {port: 5432}")]
pub struct TcpProbe {
    pub port: PortNumber,
}

/// Exactly one of `http`, `websocket`, `tcp` and `exec`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {http: {port: 8080}} or {exec: [pgrep, agent]}")]
pub struct CheckSpec {
    /// The check's name; by default the kind of probe.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    http: Option<HttpProbe>,
    #[serde(skip_serializing_if = "Option::is_none")]
    websocket: Option<SocketProbe>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tcp: Option<TcpProbe>,
    /// A command that runs in the container, and passes on exit code 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    exec: Option<Command>,
    /// The time between probes of a running container; by default it is probed at each heartbeat.
    #[serde(skip_serializing_if = "Option::is_none")]
    interval: Option<Span>,
    /// How long one probe may take; 5s by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout: Option<Span>,
    /// How long after a start the check may take to pass; 60s by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    grace: Option<Span>,
    /// How many probes in a row must fail to make the container `unhealthy`; 3 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 100)]
    threshold: Option<u32>,
}

/// One check, or a list of named checks that must all pass.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(untagged)]
pub enum HealthSpec {
    One(Box<CheckSpec>),
    Many(Vec<CheckSpec>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Probe {
    Http(HttpProbe),
    Websocket(SocketProbe),
    Tcp(PortNumber),
    Exec(Vec<String>),
}

impl Probe {
    pub fn port(&self) -> Option<PortNumber> {
        match self {
            Self::Http(HttpProbe { port, .. }) | Self::Websocket(SocketProbe { port, .. }) | Self::Tcp(port) => {
                Some(*port)
            }
            Self::Exec(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub probe: Probe,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<Span>,
    #[serde(default = "default_timeout", skip_serializing_if = "is_default_timeout")]
    pub timeout: Span,
    #[serde(default = "default_grace", skip_serializing_if = "is_default_grace")]
    pub grace: Span,
    #[serde(default = "default_threshold", skip_serializing_if = "is_default_threshold")]
    pub threshold: u32,
}

/// Declares the two functions that leave a default out of a stored check. So a default that changes also changes the
/// checks of containers that are running.
macro_rules! left_out {
    ($($default:ident, $is_default:ident: $type:ty = $value:expr;)+) => {$(
        fn $default() -> $type {
            $value
        }

        fn $is_default(value: &$type) -> bool {
            *value == $value
        }
    )+};
}

left_out! {
    default_timeout, is_default_timeout: Span = DEFAULT_TIMEOUT;
    default_grace, is_default_grace: Span = DEFAULT_GRACE;
    default_threshold, is_default_threshold: u32 = DEFAULT_THRESHOLD;
}

impl Check {
    pub(super) fn for_startup(self) -> Self {
        Self { name: format!("{STARTUP}{}", self.name), interval: None, ..self }
    }

    /// Whether the check is run only until it has passed.
    pub fn is_for_startup(&self) -> bool {
        self.name.starts_with(STARTUP)
    }

    pub(super) fn of_port(port: PortNumber, grace: Span) -> Self {
        let (timeout, threshold) = (DEFAULT_TIMEOUT, DEFAULT_THRESHOLD);
        Self { name: "tcp".into(), probe: Probe::Tcp(port), interval: None, timeout, grace, threshold }
    }
}

impl CheckSpec {
    /// `None` unless there is exactly one probe.
    pub(super) fn resolve(&self) -> Option<Check> {
        let (kind, probe) = match (&self.http, &self.websocket, &self.tcp, &self.exec) {
            (Some(http), None, None, None) => ("http", Probe::Http(http.clone())),
            (None, Some(socket), None, None) => ("websocket", Probe::Websocket(socket.clone())),
            (None, None, Some(tcp), None) => ("tcp", Probe::Tcp(tcp.port)),
            (None, None, None, Some(command)) => ("exec", Probe::Exec(command.argv())),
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

    /// Whether the spec leaves out every field that only a repeated check has.
    pub(super) fn is_bare(&self) -> bool {
        self.name.is_none() && self.interval.is_none() && self.grace.is_none() && self.threshold.is_none()
    }

    pub(super) fn check(&self, path: &str, invalid: &mut Invalid) {
        invalid.require(self.resolve().is_some(), path, "needs exactly one of `http`, `websocket`, `tcp` and `exec`");
        let mut of_http = Invalid::default();
        self.http.iter().for_each(|http| http.check(&mut of_http));
        invalid.absorb(&format!("{path}.http"), of_http);
        let mut of_socket = Invalid::default();
        self.websocket.iter().for_each(|socket| check_path(&socket.path, &mut of_socket));
        invalid.absorb(&format!("{path}.websocket"), of_socket);
        let (shortest, hour) = (Span::millis(100), Span::seconds(3600));
        invalid.require_between(&format!("{path}.interval"), self.interval, shortest, hour);
        invalid.require_between(&format!("{path}.timeout"), self.timeout, shortest, Span::seconds(60));
        invalid.require_between(&format!("{path}.grace"), self.grace, shortest, hour);
        invalid.require_between(&format!("{path}.threshold"), self.threshold, 1, 100);
    }
}

impl HealthSpec {
    pub(super) fn runs_commands(&self) -> bool {
        self.resolve().iter().any(|check| matches!(check.probe, Probe::Exec(_)))
    }

    fn each(&self) -> &[CheckSpec] {
        match self {
            Self::One(check) => std::slice::from_ref(&**check),
            Self::Many(checks) => checks,
        }
    }

    pub fn resolve(&self) -> Vec<Check> {
        self.each().iter().filter_map(CheckSpec::resolve).collect()
    }

    pub(super) fn resolve_within(&self, limit: Span) -> Vec<Check> {
        let within =
            |spec: &CheckSpec| Some(Check { grace: spec.grace.unwrap_or(limit).min(limit), ..spec.resolve()? });
        self.each().iter().filter_map(within).collect()
    }

    pub fn check(&self, invalid: &mut Invalid) {
        self.check_at("health", invalid);
    }

    pub(super) fn check_at(&self, field: &str, invalid: &mut Invalid) {
        match self {
            Self::One(check) => check.check(field, invalid),
            Self::Many(checks) if checks.len() > MAX_CHECKS => {
                invalid.note(field, format_args!("the limit is {MAX_CHECKS} checks"));
            }
            Self::Many(checks) => {
                let mut names = BTreeSet::new();
                for (index, check) in checks.iter().enumerate() {
                    check.check(&format!("{field}[{index}]"), invalid);
                    if let Some(Check { name, .. }) = check.resolve().filter(|check| !names.insert(check.name.clone()))
                    {
                        let message = format!("two checks are called `{name}`; give each its own name");
                        invalid.note(&format!("{field}[{index}].name"), message);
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
