//! What a sandbox's volumes begin as: `from_snapshot`, `attach`, and the body of `recover`.

use super::scalar::{checked_string, word};
use super::{Fields, Invalid, Name, UniqueMap};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use std::collections::BTreeMap;
use utoipa::ToSchema;

const MAX_ORIGINS: usize = 8;

checked_string!(Reference, |text| word(text, 63, "_-"), [String], "An id, or a snapshot's name.");

/// The snapshots or kept volumes that files begin as: one, a list, or a map by the volume's name. Without a map, each
/// volume goes to the volume of the same name, or to the only one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(untagged)]
pub enum Origins {
    One(Reference),
    Several(Vec<Reference>),
    ByVolume(BTreeMap<String, Reference>),
}

impl<'de> Deserialize<'de> for Origins {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let read = match raw.get().as_bytes()[0] {
            b'{' => serde_json::from_str(raw.get()).map(|UniqueMap(map)| Self::ByVolume(map)),
            b'[' => serde_json::from_str(raw.get()).map(Self::Several),
            _ => serde_json::from_str(raw.get()).map(Self::One),
        };
        read.map_err(|error| D::Error::custom(super::plain_message(&error)))
    }
}

/// One entry of [`Origins`], with the field that it is from.
#[derive(Clone, Debug, Serialize)]
pub struct Origin {
    pub field: &'static str,
    pub target: Reference,
    /// The volume's name in the sandbox's spec, if the entry gives one.
    pub volume: Option<String>,
}

pub(super) fn both(from_snapshot: &Option<Origins>, attach: &Option<Origins>) -> Vec<Origin> {
    [listed("from_snapshot", from_snapshot.as_ref()), listed("attach", attach.as_ref())].concat()
}

fn listed(field: &'static str, origins: Option<&Origins>) -> Vec<Origin> {
    let origin =
        |volume: Option<&String>, target: &Reference| Origin { field, target: target.clone(), volume: volume.cloned() };
    match origins {
        None => Vec::new(),
        Some(Origins::One(target)) => vec![origin(None, target)],
        Some(Origins::Several(targets)) => targets.iter().map(|target| origin(None, target)).collect(),
        Some(Origins::ByVolume(map)) => map.iter().map(|(volume, target)| origin(Some(volume), target)).collect(),
    }
}

pub(super) fn check(origins: &[Origin], invalid: &mut Invalid) {
    for (index, Origin { field, target, volume }) in origins.iter().enumerate().take(MAX_ORIGINS + 1) {
        invalid.require(index < MAX_ORIGINS, field, format_args!("the limit is {MAX_ORIGINS} volumes"));
        let is_findable = *field != "attach" || target.as_str().starts_with("vol_");
        invalid.require(is_findable, field, "takes a volume's id, since names repeat");
        if let Some((volume, Err(why))) = volume.as_ref().map(|volume| (volume, volume.parse::<Name>())) {
            invalid.note(&format!("{field}.{volume}"), format_args!("a volume's name {why}"));
        }
    }
}

/// With neither `from_snapshot` nor `empty`, the files come back from their newest snapshot.
#[derive(ToSchema)]
pub struct Recovery {
    from_snapshot: Option<Origins>,
    /// With `true`, what `from_snapshot` leaves out begins empty.
    #[schema(required = false)]
    empty: bool,
    /// For a service: the index to recover. By default, each one that is lost.
    replica: Option<u32>,
}

/// The admission fields of a `recover`.
#[derive(Clone, Debug, Serialize)]
pub struct RecoveryFields {
    pub origins: Vec<Origin>,
    pub empty: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replica: Option<u32>,
}

impl Recovery {
    /// Reads the body of `recover`.
    pub fn admission(body: &[u8]) -> Result<RecoveryFields, Invalid> {
        let mut fields = Fields::parse_optional(body)?;
        let Self { from_snapshot, empty, replica } = Self {
            from_snapshot: fields.take("from_snapshot"),
            empty: fields.take_or_default("empty"),
            replica: fields.take("replica"),
        };
        let (origins, mut invalid) = (listed("from_snapshot", from_snapshot.as_ref()), fields.finish());
        check(&origins, &mut invalid);
        invalid.or(RecoveryFields { origins, empty, replica })
    }
}
