//! JSON that is carried without being parsed.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RawJson(Box<RawValue>);

impl RawJson {
    pub fn of(value: &impl Serialize) -> Self {
        Self(to_raw_value(value).expect("it is plain data"))
    }

    /// Takes a text that is known to be JSON.
    pub(crate) fn from_text(json: String) -> Self {
        Self(RawValue::from_string(json).expect("it is JSON"))
    }

    pub fn size(&self) -> usize {
        self.0.get().len()
    }

    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.0.get())
    }
}

impl PartialEq for RawJson {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}
