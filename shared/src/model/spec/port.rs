//! Container ports.

use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[schema(minimum = 1, maximum = 65535)]
pub struct PortNumber(pub u16);

impl FromStr for PortNumber {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(port) if port > 0 => Ok(Self(port)),
            _ if text.contains(':') => Err("give the container's port alone; Davit picks the host's".into()),
            _ => Err(format!("`{text}` is not a port; ports are whole numbers from 1 to 65535")),
        }
    }
}

impl<'de> Deserialize<'de> for PortNumber {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        super::scalar::spelling(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    #[default]
    Http,
    /// The container speaks HTTP/2 without TLS, as a gRPC server does.
    Http2,
    Tcp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Port {
    pub port: PortNumber,
    #[serde(default, skip_serializing_if = "crate::model::sparse::is_default")]
    pub protocol: Protocol,
}

/// A port number, which speaks HTTP, or a port with its protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(untagged)]
pub enum PortSpec {
    Http(PortNumber),
    Detailed(Port),
}

impl From<PortSpec> for Port {
    fn from(spec: PortSpec) -> Self {
        match spec {
            PortSpec::Http(port) => Self { port, protocol: Protocol::Http },
            PortSpec::Detailed(port) => port,
        }
    }
}

impl<'de> Deserialize<'de> for PortSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = PortSpec;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a port from 1 to 65535, or {port, protocol}")
            }

            fn visit_u64<E: de::Error>(self, port: u64) -> Result<PortSpec, E> {
                self.visit_str(&port.to_string())
            }

            fn visit_str<E: de::Error>(self, port: &str) -> Result<PortSpec, E> {
                port.parse().map(PortSpec::Http).map_err(E::custom)
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<PortSpec, A::Error> {
                Ok(match Port::deserialize(de::value::MapAccessDeserializer::new(map))? {
                    Port { port, protocol: Protocol::Http } => PortSpec::Http(port),
                    detailed => PortSpec::Detailed(detailed),
                })
            }
        }

        deserializer.deserialize_any(Either)
    }
}
