//! How a record is laid out in its hash.

use super::records::Slot;
use super::{Command, Depth, command, keys, links, to_json};
use crate::model::record::{Allocation, Body, FORMAT, Record, Ref};
use crate::model::time::Moment;
use crate::policy::queue::Lane;
use serde::Deserialize;
use std::sync::{Arc, LazyLock};

const ALLOCATION: &str = "allocation:";
static NO_RECORD: LazyLock<Record> = LazyLock::new(Record::default);

/// A record as of one version.
#[derive(Debug)]
pub struct Stored {
    pub record: Record,
    /// A random word that each write replaces. A counter could repeat after a failover.
    pub version: String,
    json: String,
    links: String,
}

/// The result of reading a ref.
#[derive(Clone, Debug, Default)]
pub enum Found {
    #[default]
    Missing,
    Record(Arc<Stored>),
    /// Why the record cannot be read, and its version.
    Unreadable(Unreadable, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    Damaged,
    /// A later release wrote the record.
    Newer,
}

impl Found {
    /// Reads a hash's fields.
    pub fn decode(reference: &Ref, depth: Depth, fields: Vec<(String, String)>) -> Self {
        #[derive(Deserialize)]
        struct Format {
            v: u32,
        }
        let field = |wanted: &str| fields.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str());
        let version = field("version").unwrap_or_default().to_owned();
        let Some(json) = field("record").or(field("version")) else { return Self::Missing };
        let is_newer = || serde_json::from_str(json).is_ok_and(|Format { v }| v > FORMAT);
        let stored = match serde_json::from_str::<Record>(json) {
            Ok(record) if record.v <= FORMAT => Stored::with_fields(reference, record, depth, fields),
            _ if is_newer() => return Self::Unreadable(Unreadable::Newer, version),
            _ => None,
        };
        stored.map_or(Self::Unreadable(Unreadable::Damaged, version), |stored| Self::Record(Arc::new(stored)))
    }

    pub fn version(&self) -> &str {
        match self {
            Self::Record(stored) => &stored.version,
            Self::Unreadable(_, version) => version,
            Self::Missing => "",
        }
    }
}

/// The fields that one write sets, and those that it deletes.
#[derive(Default)]
struct Fields {
    set: Vec<String>,
    deleted: Vec<String>,
}

impl Fields {
    fn put(&mut self, name: &str, value: Option<String>) {
        match value {
            Some(value) => self.set.extend([name.into(), value]),
            None => self.deleted.push(name.into()),
        }
    }

    /// A field that has its default is not stored.
    fn compare<T: Default + PartialEq + serde::Serialize>(&mut self, name: &str, before: &T, after: &T) {
        if before != after {
            self.put(name, (*after != T::default()).then(|| to_json(after)));
        }
    }

    fn compare_bodies(&mut self, before: &Body, after: &Body) {
        for (name, before, after) in [("spec", &before.spec, &after.spec), ("base", &before.base, &after.base)] {
            if before != after {
                self.put(name, after.clone());
            }
        }
        for id in before.allocations.keys().filter(|id| !after.allocations.contains_key(id)) {
            self.put(&format!("{ALLOCATION}{id}"), None);
        }
        for (id, allocation) in after.allocations.iter().filter(|(id, new)| before.allocations.get(id) != Some(new)) {
            self.put(&format!("{ALLOCATION}{id}"), Some(to_json(allocation)));
        }
    }
}

impl Stored {
    fn with_fields(reference: &Ref, mut record: Record, depth: Depth, fields: Vec<(String, String)>) -> Option<Self> {
        record.set_reference(reference.clone());
        let (mut body, mut version, mut json, mut links) = Default::default();
        let Body { spec, base, allocations } = &mut body;
        for (name, value) in fields {
            match name.as_str() {
                "record" => json = value,
                "version" => version = value,
                "links" => links = value,
                "sequence" => record.sequence = Some(value.parse().ok()?),
                "groups" => record.groups = serde_json::from_str(&value).ok()?,
                "waits" => record.waits = serde_json::from_str(&value).ok()?,
                "backend" => record.backend = serde_json::from_str(&value).ok()?,
                "active_at" => record.active_at = Some(Moment(value.parse().ok()?)),
                "status" => record.status = Some(value),
                "spec" => *spec = Some(value),
                "base" => *base = Some(value),
                other => {
                    if let Some(id) = other.strip_prefix(ALLOCATION) {
                        allocations
                            .insert(id.into(), Allocation { id: id.into(), ..serde_json::from_str(&value).ok()? });
                    }
                }
            }
        }
        record.body = (depth > Depth::Brief).then(|| Arc::new(body));
        record.details.is_of(&record.kind).then_some(Self { record, version, json, links })
    }

    /// A record that is taken to be stored as it is given.
    pub(super) fn assumed(record: Record) -> Self {
        Self { record, version: String::new(), json: String::new(), links: String::new() }
    }

    /// About how much memory the record takes.
    pub(super) fn size(&self) -> usize {
        let text = |text: &Option<String>| text.as_ref().map_or(0, String::len);
        let of_body = |body: &Body| {
            let allocations = body.allocations.values().map(|allocation| allocation.spec.size() + 512);
            text(&body.spec) + text(&body.base) + allocations.sum::<usize>()
        };
        size_of::<Self>()
            + 3 * self.json.len()
            + text(&self.record.status)
            + self.record.body.as_deref().map_or(0, of_body)
    }

    /// Adds the writes that turn `before` into `record`, and returns what is then stored. A field that has not changed
    /// is not written, and the version changes only if a field does that rules read.
    pub(super) fn write(slot: &Slot, record: Record, version: &str, writes: &mut Vec<Command>) -> Self {
        let (before, mut fields) = (slot.stored(), Fields::default());
        let old = before.map_or(&*NO_RECORD, |stored| &stored.record);
        let (json, links) = (to_json(&record), links::of(&record));
        if before.is_none_or(|stored| stored.json != json) {
            fields.put("record", Some(json.clone()));
        }
        if before.map_or("", |stored| &stored.links) != links {
            fields.put("links", Some(links.clone()).filter(|links| !links.is_empty()));
        }
        fields.compare("groups", &old.groups, &record.groups);
        fields.compare("waits", &old.waits, &record.waits);
        fields.compare("backend", &old.backend, &record.backend);
        if let Some(body) =
            record.body.as_ref().filter(|body| !old.body.as_ref().is_some_and(|old| Arc::ptr_eq(old, body)))
        {
            fields.compare_bodies(old.body.as_deref().unwrap_or(&Body::default()), body);
        }
        let version = match before.filter(|_| fields.set.is_empty() && fields.deleted.is_empty()) {
            Some(unchanged) => unchanged.version.clone(),
            None => {
                fields.put("version", Some(version.into()));
                version.into()
            }
        };
        fields.compare("active_at", &old.active_at, &record.active_at);
        // The stored status may differ from the one that was read, since it is outside the version.
        if slot.has_new_status {
            fields.put("status", record.status.clone());
        }
        let lane = Lane::of(&record.kind);
        if before.is_none() && lane != Lane::Resources {
            fields.put("lane", Some(lane.key().into()));
        }
        let key = keys::record(&record.reference);
        for (name, words) in [("HSET", fields.set), ("HDEL", fields.deleted)] {
            if !words.is_empty() {
                writes.push(command![name, key].with(words));
            }
        }
        Self { record, version, json, links }
    }
}
