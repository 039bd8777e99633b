//! Users' text, alone, in maps and as commands.

use super::scalar::checked_string;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

/// Linux refuses to start a program with an argument or variable of 128 KiB.
const MAX_TEXT_BYTES: usize = 127 * 1024;

checked_string!(Text, check_text, [String, Number, Boolean], "Text. A number or boolean is kept as it was typed.");

fn check_text(text: &str) -> Result<(), String> {
    if text.contains('\0') {
        return Err("cannot hold a NUL character".into());
    }
    if text.len() > MAX_TEXT_BYTES {
        return Err(format!("has {} bytes; the limit is {MAX_TEXT_BYTES}", text.len()));
    }
    Ok(())
}

/// A map that refuses a key given twice, where the usual one would keep the last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct UniqueMap<V>(pub BTreeMap<String, V>);

impl<V> UniqueMap<V> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl UniqueMap<Text> {
    pub fn to_strings(&self) -> BTreeMap<String, String> {
        self.0.iter().map(|(key, value)| (key.clone(), value.to_string())).collect()
    }
}

impl<V> Default for UniqueMap<V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for UniqueMap<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries<V>(PhantomData<V>);

        impl<'de, V: Deserialize<'de>> Visitor<'de> for Entries<V> {
            type Value = UniqueMap<V>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a map of names to values")
            }

            // The usual message would quote the string, which may be `TOKEN=…`.
            fn visit_str<E: de::Error>(self, _: &str) -> Result<Self::Value, E> {
                Err(E::invalid_type(de::Unexpected::Other("text"), &self))
            }

            fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Self::Value, A::Error> {
                let mut map = BTreeMap::new();
                while let Some(key) = access.next_key::<String>()? {
                    if map.contains_key(&key) {
                        return Err(de::Error::custom(format_args!("`{key}` is given twice")));
                    }
                    map.insert(key, access.next_value()?);
                }
                Ok(UniqueMap(map))
            }
        }

        deserializer.deserialize_any(Entries(PhantomData))
    }
}

/// A list of arguments, or one string to run through `sh -c`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[serde(untagged)]
pub enum Command {
    Arguments(Vec<Text>),
    #[schema(value_type = String)]
    Shell(Text),
}

impl Command {
    pub fn argv(&self) -> Vec<String> {
        match self {
            Self::Arguments(arguments) => arguments.iter().map(ToString::to_string).collect(),
            Self::Shell(line) => vec!["sh".into(), "-c".into(), line.to_string()],
        }
    }
}

impl<'de> Deserialize<'de> for Command {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = Command;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list of arguments, or a string for the shell")
            }

            // YAML reads an unquoted `true` as a boolean, but here it is the program.
            fn visit_bool<E: de::Error>(self, program: bool) -> Result<Command, E> {
                self.visit_str(&program.to_string())
            }

            fn visit_str<E: de::Error>(self, line: &str) -> Result<Command, E> {
                if line.trim().is_empty() {
                    return Err(E::custom("is empty; leave it out instead"));
                }
                line.parse().map(Command::Shell).map_err(E::custom)
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Command, A::Error> {
                let arguments = Vec::deserialize(de::value::SeqAccessDeserializer::new(list))?;
                if arguments.is_empty() {
                    return Err(de::Error::custom("is empty; leave it out instead"));
                }
                Ok(Command::Arguments(arguments))
            }
        }

        deserializer.deserialize_any(Either)
    }
}
