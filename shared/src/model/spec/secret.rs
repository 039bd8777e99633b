//! A secret: a value that goes in and never comes out.

use super::invalid::field_path;
use super::name::check_labels;
use super::scalar::checked_string;
use super::{Fields, Invalid, Labels, Name, Spec, Text};
use crate::model::vocabulary::Kind;
use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize};
use std::fmt;

const MAX_VALUE_BYTES: usize = 64 * 1024;
/// The prefix of an inline secret's name. No stored secret's name can hold a colon.
const INLINE_PREFIX: &str = "inline:";

checked_string!(SecretName, check_secret_name, [String], "The name of a stored secret.");

impl SecretName {
    /// Takes `name` unchecked, since it may be an inline secret's name, which no user can write.
    pub(super) fn internal(name: String) -> Self {
        Self(name)
    }
}

/// What a user gives as the name is often the secret's value, so the error does not quote it.
fn check_secret_name(name: &str) -> Result<(), String> {
    name.parse::<Name>().map(drop).map_err(|_| "must be the name of a stored secret, not its value".into())
}

/// Where a variable gets its secret: the name of a stored secret, or a value of the sandbox's own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[serde(untagged)]
pub enum SecretSource {
    #[schema(value_type = String)]
    Stored(SecretName),
    Inline(InlineValue),
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct InlineValue {
    /// The secret's value, up to 64 KiB. It is never shown again, and is deleted with the sandbox.
    #[serde(skip_serializing_if = "always")]
    #[schema(write_only)]
    value: Option<Text>,
    /// A marker that is shown in place of the value. Sending it without a `value` keeps the value that is stored.
    #[serde(default)]
    inline: bool,
}

impl fmt::Debug for InlineValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("InlineValue")
    }
}

impl<'de> Deserialize<'de> for SecretSource {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = SecretSource;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("the name of a stored secret, or {value: …}")
            }

            // The usual message would quote the number, which may be the value.
            fn visit_u64<E: de::Error>(self, _: u64) -> Result<SecretSource, E> {
                Err(E::invalid_type(de::Unexpected::Other("a number"), &self))
            }

            fn visit_i64<E: de::Error>(self, _: i64) -> Result<SecretSource, E> {
                self.visit_u64(0)
            }

            fn visit_f64<E: de::Error>(self, _: f64) -> Result<SecretSource, E> {
                self.visit_u64(0)
            }

            fn visit_str<E: de::Error>(self, name: &str) -> Result<SecretSource, E> {
                name.parse().map(SecretSource::Stored).map_err(E::custom)
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<SecretSource, A::Error> {
                let InlineValue { value, inline } =
                    Deserialize::deserialize(de::value::MapAccessDeserializer::new(map))?;
                match value.as_ref().map(|value| value.as_str().len()) {
                    None if !inline => Err(de::Error::custom("needs a `value`")),
                    Some(0) => Err(de::Error::custom("its `value` cannot be empty")),
                    Some(length) if length > MAX_VALUE_BYTES => Err(de::Error::custom("the limit is 64 KiB")),
                    _ => Ok(SecretSource::Inline(InlineValue { value, inline: true })),
                }
            }
        }

        deserializer.deserialize_any(Either)
    }
}

impl SecretSource {
    /// The name that the secret is sealed and looked up under.
    pub(super) fn name(&self, variable: &str) -> String {
        match self {
            Self::Stored(name) => name.to_string(),
            Self::Inline(_) => format!("{INLINE_PREFIX}{variable}"),
        }
    }

    pub(super) fn as_inline(&self, variable: &str) -> Option<InlineSecret<'_>> {
        let Self::Inline(InlineValue { value, .. }) = self else { return None };
        Some(InlineSecret { name: self.name(variable), path: format!("secrets.{variable}"), value: value.as_ref() })
    }
}

/// Whether a secret's name in a container's spec belongs to an inline secret.
pub fn is_inline(name: &str) -> bool {
    name.starts_with(INLINE_PREFIX)
}

pub struct InlineSecret<'a> {
    pub name: String,
    pub path: String,
    /// The secret's value, or `None` to keep the value that is stored.
    pub value: Option<&'a Text>,
}

/// A stored secret that a spec names, and the field that names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SecretReference {
    pub path: String,
    pub name: String,
}

impl SecretReference {
    pub fn new(path: impl Into<String>, name: &impl ToString) -> Self {
        Self { path: path.into(), name: name.to_string() }
    }

    /// The same reference, for a part of a spec that is nested at `path`.
    pub(super) fn within(self, path: &str) -> Self {
        Self { path: field_path(path, &self.path), ..self }
    }
}

// A secret's spec has no `Debug`, and the value is left out of what is stored and shown.
#[derive(Serialize, utoipa::ToSchema)]
pub struct SecretSpec {
    /// The secret's value, up to 64 KiB. It is never shown again.
    #[serde(skip_serializing_if = "always")]
    #[schema(required, nullable = false, write_only)]
    pub value: Option<Text>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, Text>)]
    pub labels: Labels,
}

/// `skip_serializing` would drop the field from the OpenAPI document too.
fn always<T>(_: &T) -> bool {
    true
}

impl Spec for SecretSpec {
    const KIND: Kind = Kind::Secret;

    fn read(fields: &mut Fields<'_>) -> Self {
        Self { value: fields.take("value"), labels: fields.take_or_default("labels") }
    }

    fn check(&self, invalid: &mut Invalid) {
        let length = self.value.as_ref().map_or(0, |value| value.as_str().len());
        invalid.require(length > 0, "value", "is required, and cannot be empty");
        invalid.require(length <= MAX_VALUE_BYTES, "value", "the limit is 64 KiB");
        check_labels("labels", &self.labels, invalid);
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }
}
