//! Which of a sandbox's ports need no token.

use super::scalar::schema;
use serde::de::{Deserializer, Error, Visitor};
use serde::{Deserialize, Serialize, Serializer};
use std::fmt;
use utoipa::openapi::{RefOr, Schema, Type};

/// It is written as `false`, `true` or `all`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Public {
    None,
    Declared,
    All,
}

impl Serialize for Public {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::All => serializer.serialize_str("all"),
            _ => serializer.serialize_bool(*self == Self::Declared),
        }
    }
}

impl<'de> Deserialize<'de> for Public {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Word;

        impl Visitor<'_> for Word {
            type Value = Public;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("`true`, `false` or `all`")
            }

            fn visit_bool<E: Error>(self, is_public: bool) -> Result<Public, E> {
                Ok(if is_public { Public::Declared } else { Public::None })
            }

            // A manifest sends YAML's other spellings of a boolean as text.
            fn visit_str<E: Error>(self, word: &str) -> Result<Public, E> {
                match word.to_ascii_lowercase().as_str() {
                    "all" => Ok(Public::All),
                    "true" | "yes" | "on" => Ok(Public::Declared),
                    "false" | "no" | "off" => Ok(Public::None),
                    _ => Err(E::custom("expected `true`, `false` or `all`")),
                }
            }
        }

        deserializer.deserialize_any(Word)
    }
}

impl utoipa::ToSchema for Public {}

impl utoipa::PartialSchema for Public {
    fn schema() -> RefOr<Schema> {
        schema(&[Type::Boolean, Type::String], "`true` for the declared ports, `all` for any port, or `false`.")
    }
}
