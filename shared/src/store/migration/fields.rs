//! Reads the JSON of format 1, which Lua wrote.

use crate::model::record::RawJson;
use serde::de::{DeserializeOwned, Error};
use serde_json::{Map, Result, Value};
use std::collections::{BTreeMap, BTreeSet};

/// An object's fields.
#[derive(Default, serde::Deserialize)]
#[serde(transparent)]
pub struct Fields(Map<String, Value>);

impl Fields {
    /// The whole object, for a type whose fields have the same names in both formats.
    pub fn whole<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.0)
    }

    /// A field, or its default if it is left out.
    pub fn get<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        self.0.get(name).map_or_else(|| Ok(T::default()), T::deserialize)
    }

    pub fn need<T: DeserializeOwned>(&self, name: &'static str) -> Result<T> {
        self.get::<Option<T>>(name)?.ok_or_else(|| Error::missing_field(name))
    }

    /// A list. Lua writes an empty one as `{}`.
    pub fn list<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        if self.0.get(name).is_some_and(Value::is_array) { self.get(name) } else { Ok(T::default()) }
    }

    /// A set, which Lua keeps as an object.
    pub fn set(&self, name: &str) -> Result<BTreeSet<String>> {
        Ok(self.get::<BTreeMap<String, bool>>(name)?.into_keys().collect())
    }

    /// An object that may be left out, as `convert` makes it.
    pub fn map<T>(&self, name: &str, convert: impl FnOnce(&Self) -> Result<T>) -> Result<Option<T>> {
        self.get::<Option<Self>>(name)?.as_ref().map(convert).transpose()
    }

    /// A field whose JSON is stored as a string, so that Lua left it alone.
    pub fn embedded<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.get::<Option<String>>(name)?.as_deref().map(serde_json::from_str).transpose()
    }

    pub fn embedded_raw(&self, name: &'static str) -> Result<RawJson> {
        self.embedded(name)?.ok_or_else(|| Error::missing_field(name))
    }
}

/// A record's hash.
pub struct Hash(pub BTreeMap<String, String>);

impl Hash {
    pub fn text(&self, name: &str) -> Option<String> {
        self.0.get(name).cloned()
    }

    pub fn record(&self) -> Result<Fields> {
        serde_json::from_str(self.0.get("record").ok_or_else(|| Error::missing_field("record"))?)
    }

    /// The objects in the fields `PART:ID`, each as `convert` makes it.
    pub fn parts<T, All: FromIterator<T>>(&self, part: &str, convert: impl Fn(&Fields) -> Result<T>) -> Result<All> {
        let stored = self.0.iter().filter(|(name, _)| name.split_once(':').is_some_and(|(start, _)| start == part));
        stored.map(|(_, json)| convert(&serde_json::from_str(json)?)).collect()
    }
}
