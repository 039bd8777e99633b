//! Reads the top level of a JSON object one field at a time.
//!
//! Specs share the container's fields. serde's `flatten` would lose the paths of errors, the refusal
//! of unknown fields, and the spelling of numbers.

use super::scalar::boolean;
use super::{Invalid, UniqueMap, unknown_word};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use std::collections::BTreeMap;

pub struct Fields<'a> {
    unread: BTreeMap<String, &'a RawValue>,
    known: Vec<&'static str>,
    invalid: Invalid,
}

impl<'a> Fields<'a> {
    pub fn parse(json: &'a [u8]) -> Result<Self, Invalid> {
        let UniqueMap(unread) = serde_json::from_slice(json).map_err(|error| Invalid::at("", error))?;
        Ok(Self { unread, known: Vec::new(), invalid: Invalid::default() })
    }

    /// Fails on JSON that a later release wrote with fields unknown to this release.
    pub fn read_stored<T>(stored: &str, read: impl FnOnce(&mut Fields<'_>) -> T) -> Result<T, Invalid> {
        let mut fields = Fields::parse(stored.as_bytes())?;
        let value = read(&mut fields);
        fields.finish().or(value)
    }

    /// Parses a request body that may be left out.
    pub fn parse_optional(json: &'a [u8]) -> Result<Self, Invalid> {
        Self::parse(if json.trim_ascii().is_empty() { b"{}" } else { json })
    }

    /// `None` if the field is absent, null or malformed.
    pub fn take<T: DeserializeOwned>(&mut self, name: &'static str) -> Option<T> {
        self.known.push(name);
        let raw = self.unread.remove(name)?;
        serde_path_to_error::deserialize(raw).unwrap_or_else(|error| {
            let wants_boolean = error.inner().to_string().contains("expected a boolean");
            if let Some(value) = boolean(raw).ok().filter(|_| wants_boolean) {
                return serde_json::from_value(value.into()).ok();
            }
            let path = match error.path().to_string().as_str() {
                "." => name.to_owned(),
                inner if inner.starts_with('[') => format!("{name}{inner}"),
                inner => format!("{name}.{inner}"),
            };
            self.invalid.note(&path, plain_message(error.inner()));
            None
        })
    }

    pub fn take_or_default<T: DeserializeOwned + Default>(&mut self, name: &'static str) -> T {
        self.take(name).unwrap_or_default()
    }

    /// The fields that have not been taken.
    pub fn take_rest(&mut self) -> BTreeMap<String, &'a RawValue> {
        std::mem::take(&mut self.unread)
    }

    /// Reads a field that is itself a spec, or a part of one.
    pub fn nested<T>(&mut self, name: &'static str, read: impl FnOnce(&mut Fields<'_>) -> T) -> Option<T> {
        let raw: Box<RawValue> = self.take(name)?;
        self.part(name, &raw, read)
    }

    /// Like `nested`, for a field that is a list of up to `limit` items.
    pub fn each<T>(&mut self, name: &'static str, limit: usize, read: impl Fn(&mut Fields<'_>) -> T) -> Vec<T> {
        let items: Vec<Box<RawValue>> = self.take_or_default(name);
        self.invalid.require(items.len() <= limit, name, format_args!("the limit is {limit}"));
        let items = items.iter().take(limit).enumerate();
        items.map_while(|(index, raw)| self.part(&format!("{name}[{index}]"), raw, &read)).collect()
    }

    fn part<T>(&mut self, path: &str, raw: &RawValue, read: impl FnOnce(&mut Fields<'_>) -> T) -> Option<T> {
        let mut fields =
            Fields::parse(raw.get().as_bytes()).map_err(|invalid| self.invalid.absorb(path, invalid)).ok()?;
        let part = read(&mut fields);
        self.invalid.absorb(path, fields.finish());
        Some(part)
    }

    /// Every mistake so far, and the fields that nothing took.
    pub fn finish(mut self) -> Invalid {
        for name in self.unread.keys().take(20) {
            self.invalid.note(name, unknown_word("field", name, &self.known));
        }
        self.invalid
    }
}

/// serde's message without its position, which counts from the field rather than from the body.
pub(super) fn plain_message(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
    let quoted: Vec<_> = message.split('`').skip(1).step_by(2).collect();
    match quoted.split_first() {
        Some((word, known)) if message.starts_with("unknown field") => unknown_word("field", word, known),
        Some((word, known)) if message.starts_with("unknown variant") => unknown_word("value", word, known),
        _ => ["u16", "u32", "u64"].iter().fold(message.to_owned(), |message, name| {
            message.replace(&format!("expected {name}"), "expected a whole number")
        }),
    }
}
