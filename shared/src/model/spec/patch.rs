//! JSON Merge Patch (RFC 7396), on JSON as it was typed, so that `1.10` does not become `1.1`.

use super::{Invalid, UniqueMap};
use serde_json::value::RawValue;
use std::collections::BTreeMap;

/// No spec has maps nested deeper. What lies below is taken as it is, and refused when the result is read.
const MAX_DEPTH: u32 = 4;

type Object = BTreeMap<String, Box<RawValue>>;

/// The stored spec with a patch applied, as a request body.
pub fn patched(stored: &str, patch: &[u8]) -> Result<Vec<u8>, Invalid> {
    let UniqueMap(patch) = serde_json::from_slice(patch).map_err(|error| Invalid::at("", error))?;
    let stored = serde_json::from_str(stored).map_err(|error| Invalid::at("", error))?;
    Ok(serde_json::to_vec(&merge(stored, patch, MAX_DEPTH)).expect("it is JSON already"))
}

fn as_object(value: &RawValue) -> Option<Object> {
    serde_json::from_str(value.get()).ok().map(|UniqueMap(fields)| fields)
}

fn merge(mut target: Object, patch: Object, depth: u32) -> Object {
    for (name, value) in patch {
        let before = target.remove(&name);
        let after = match as_object(&value).filter(|_| depth > 0) {
            Some(inner) => {
                let merged = merge(before.as_deref().and_then(as_object).unwrap_or_default(), inner, depth - 1);
                serde_json::value::to_raw_value(&merged).expect("it is JSON already")
            }
            None if value.get() == "null" => continue,
            None => value,
        };
        target.insert(name, after);
    }
    target
}
