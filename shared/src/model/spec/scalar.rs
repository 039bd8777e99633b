//! Values that are written as one string, number or boolean, and parsed from their spelling.

use serde::de::{Deserialize, Deserializer, Error};
use serde_json::value::RawValue;
use utoipa::openapi::schema::SchemaType;
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};

/// A scalar exactly as it was typed: `1.10` does not become `1.1`.
pub fn spelling<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let raw = Box::<RawValue>::deserialize(deserializer)?;
    match raw.get().as_bytes().first() {
        Some(b'"') => serde_json::from_str(raw.get()).map_err(Error::custom),
        Some(b'[') => Err(Error::custom("expected a single value, not a list")),
        Some(b'{') => Err(Error::custom("expected a single value, not a map")),
        Some(b'n') => Err(Error::custom("has no value; write \"\" for empty text")),
        _ => Ok(raw.get().to_owned()),
    }
}

/// Also reads YAML's other spellings, such as `True` and `no`.
/// A manifest sends those as text, since in `env` they are text.
pub fn boolean<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    match spelling(deserializer)?.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(Error::custom("expected a boolean: `true` or `false`")),
    }
}

/// A whole number, in quotes or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, utoipa::ToSchema)]
pub struct Count(pub u32);

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = spelling(deserializer)?;
        text.parse().map(Self).map_err(|_| Error::custom(format_args!("`{text}` is not a whole number, 0 or more")))
    }
}

pub fn schema(types: &[Type], description: &str) -> RefOr<Schema> {
    let types = match types {
        [only] => SchemaType::Type(only.clone()),
        several => SchemaType::Array(several.to_vec()),
    };
    ObjectBuilder::new().schema_type(types).description(Some(description)).into()
}

/// Gives a type that has `FromStr` and `Display` its serde and OpenAPI forms.
macro_rules! scalar {
    ($name:ident, [$($json_type:ident),+], $description:literal) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $crate::model::spec::scalar::spelling(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl utoipa::ToSchema for $name {}

        impl utoipa::PartialSchema for $name {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                $crate::model::spec::scalar::schema(&[$(utoipa::openapi::Type::$json_type),+], $description)
            }
        }
    };
}

/// A string that passed `$check`, a `fn(&str) -> Result<(), String>`.
macro_rules! checked_string {
    ($name:ident, $check:expr, [$($json_type:ident),+], $description:literal) => {
        #[doc = $description]
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                $check(text).map(|()| Self(text.to_owned()))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }

        $crate::model::spec::scalar::scalar!($name, [$($json_type),+], $description);
    };
}

/// Lets a struct that derives serde's traits with `remote = "Self"` also be written as one scalar.
macro_rules! short_or_long {
    ($name:ident, $from_short:expr) => {
        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                Self::serialize(self, serializer)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let raw = Box::<serde_json::value::RawValue>::deserialize(deserializer)?;
                let read = match raw.get().starts_with('{') {
                    true => Self::deserialize(&*raw),
                    false => Deserialize::deserialize(&*raw).map($from_short),
                };
                read.map_err(serde::de::Error::custom)
            }
        }
    };
}

pub(crate) use checked_string;
pub(crate) use scalar;
pub(crate) use short_or_long;

/// `Ok` if `text` has 1 to `longest` bytes, each an ASCII letter, a digit or one of `others`.
pub fn word(text: &str, longest: usize, others: &str) -> Result<(), String> {
    if let Some(bad) = text.chars().find(|c| !c.is_ascii_alphanumeric() && !others.contains(*c)) {
        return Err(format!("may hold only letters, digits and `{others}`, not {bad:?}"));
    }
    if !(1..=longest).contains(&text.len()) {
        return Err(format!("must have 1 to {longest} characters, not {}", text.len()));
    }
    Ok(())
}
