//! A sandbox's root filesystem, and the bodies of the requests that copy it or reset it.

use super::origin::Reference;
use super::scalar::Count;
use super::{Fields, Invalid, Name};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::collections::BTreeMap;
use utoipa::ToSchema;

/// The name of the volume, and of the part of a snapshot, that holds a sandbox's changes to its image.
pub const ROOT: &str = ".root";
/// How the names begin of the volumes that hold those changes as they were before a new image.
pub const EARLIER: &str = ".earlier";
pub const MAX_FORKS: u32 = 50;

/// Whether a volume of this name holds a root filesystem. No name in a spec can begin with a dot.
pub fn is_packed(name: &str) -> bool {
    name.starts_with('.')
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Filesystem {
    Keep,
    Discard,
}

#[derive(ToSchema)]
#[schema(as = ResetRequest)]
pub struct ResetSpec {
    /// A filesystem that the sandbox had before a new image: its id, or `earlier` for the newest. By default the
    /// sandbox goes back to the bare image.
    pub to: Option<Reference>,
}

impl ResetSpec {
    pub fn read(body: &[u8]) -> Result<Self, Invalid> {
        let mut fields = Fields::parse_optional(body)?;
        let to = fields.take("to");
        fields.finish().or(Self { to })
    }
}

/// The body of a fork.
pub struct ForkSpec {
    /// Each fork's name. One with none is named after its id.
    pub names: Vec<Option<Name>>,
    /// The rest of the body, which is a JSON Merge Patch of the parent's spec.
    pub patch: String,
}

impl ForkSpec {
    pub fn read(body: &[u8]) -> Result<Self, Invalid> {
        let mut fields = Fields::parse_optional(body)?;
        let (count, name) = (fields.take("count").map_or(1, |Count(count)| count), fields.take::<Name>("name"));
        let rest: BTreeMap<String, &RawValue> = fields.take_rest();
        let mut invalid = fields.finish();
        invalid.require_between("count", Some(count), 1, MAX_FORKS);
        for field in ["from_snapshot", "attach", "template"] {
            invalid.require(!rest.contains_key(field), field, "cannot be given, since a fork has its parent's");
        }
        let numbered = |number| match &name {
            Some(name) if count > 1 => format!("{name}-{number}").parse().map_err(|why| invalid.note("name", why)).ok(),
            name => name.clone(),
        };
        let names = (1..=count.min(MAX_FORKS)).map(numbered).collect();
        invalid.or(Self { names, patch: serde_json::to_string(&rest).expect("it was JSON") })
    }
}
