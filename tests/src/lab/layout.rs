//! The only test code that knows how Davit lays out its keys, for what neither the API nor `Store` can see or do.
//!
//! A change of format changes this file and no suite. To let time pass, use [`Clock`](super::Clock) instead.

use super::Redis;
use davit_shared::model::id::Id;
use davit_shared::model::record::{FORMAT, Ref};
use davit_shared::store::Prefix;
use serde_json::Value;

fn record_key(resource: &Ref) -> String {
    Prefix::default().key(&format!("v2:record:{resource}"))
}

/// The token of the lease on a resource, if it has one.
pub fn lease_token(connection: &mut redis::Connection, resource: &Ref) -> Option<String> {
    let holders = Prefix::default().key("v2:holders");
    let token: Option<String> = redis::cmd("HGET").arg(holders).arg(resource.as_str()).query(connection).unwrap();
    token.map(|token| token.trim_end_matches('!').into())
}

/// Whether a key holds a part of a project's usage history, which is kept although it expires.
pub fn holds_usage(key: &str) -> bool {
    key.starts_with(&Prefix::default().key("metered:"))
}

/// Whether a key is one that only format 1 has. The migration leaves strings in place of a few.
pub fn is_of_format_1(key: &str, is_string: bool) -> bool {
    let shared = "v2 timers routes gateway_ports meters metered resting_ports orphans images usable rollout requests";
    let words: Vec<_> = key.strip_prefix(&Prefix::default().key("")).unwrap().split(':').collect();
    !is_string && !shared.split(' ').any(|first| first == words[0]) && !matches!(words[..], ["events", _])
}

/// The command that adds names, of no record, to those of the default project's sandboxes.
pub fn more_names_in_format_1(count: usize) -> Vec<String> {
    let names = (0..count).flat_map(|number| [format!("name-{number}"), format!("sbx_{number}")]);
    ["HSET".into(), Prefix::default().key("names:default:sandbox")].into_iter().chain(names).collect()
}

/// Whether a field of a record's hash is drawn at random.
pub fn is_random(field: &str) -> bool {
    field == "version"
}

/// Whether a sorted set's scores are the times at which they were written.
pub fn is_scored_by_clock(key: &str) -> bool {
    key.ends_with(":turns")
}

impl Redis {
    /// The contents of each key that a backup has, but for the events' streams and the record of the restore itself.
    pub fn contents(&self) -> std::collections::BTreeMap<String, Vec<String>> {
        let (prefix, mut all) = (Prefix::default().key(""), std::collections::BTreeMap::new());
        for key in self.keys() {
            let joined = |words: &[&str]| self.call::<Vec<String>>(words).chunks(2).map(|it| it.join("=")).collect();
            let mut items: Vec<String> = match self.call::<String>(&["TYPE", &key]).as_str() {
                "hash" => joined(&["HGETALL", &key]),
                "zset" => joined(&["ZRANGE", &key, "0", "-1", "WITHSCORES"]),
                "set" => self.call(&["SMEMBERS", &key]),
                "list" => vec![self.call::<Vec<String>>(&["LRANGE", &key, "0", "-1"]).join("\n")],
                "string" => vec![self.call(&["GET", &key])],
                _ => continue,
            };
            items.retain(|item| !item.starts_with("restore="));
            items.sort();
            items.extend((self.call::<i64>(&["PTTL", &key]) > 0).then(|| "it expires".into()));
            all.insert(key.strip_prefix(&prefix).unwrap().to_owned(), items);
        }
        all
    }

    /// Makes a record unreadable.
    pub fn corrupt(&self, resource: &Ref) {
        self.overwrite(resource, "record", "{not JSON");
    }

    /// Makes it look as if a later format had written a record.
    pub fn mark_as_next_format(&self, resource: &Ref) {
        let record: String = self.call(&["HGET", &record_key(resource), "record"]);
        let mut record: Value = serde_json::from_str(&record).unwrap();
        record["v"] = (FORMAT + 1).into();
        self.overwrite(resource, "record", &record.to_string());
    }

    /// Stores a spec that this release's edge would refuse.
    pub fn overwrite_spec(&self, resource: &Ref, spec: &Value) {
        self.overwrite(resource, "spec", &spec.to_string());
    }

    fn overwrite(&self, resource: &Ref, field: &str, value: &str) {
        let added: u32 = self.call(&["HSET", &record_key(resource), field, value]);
        assert_eq!(added, 0, "{resource} had no `{field}`");
        self.change_version(resource);
    }

    /// A process takes a record whose version it knows to be as it last saw it.
    fn change_version(&self, resource: &Ref) {
        self.call::<()>(&["HSET", &record_key(resource), "version", Id::random("version").as_str()]);
    }

    /// Erases a resource's groups and allocations, and leaves their nodes' counts as they were.
    pub fn lose_placement(&self, resource: &Ref) {
        let key = record_key(resource);
        let fields: Vec<String> = self.call(&["HKEYS", &key]);
        let is_placement = |field: &&str| *field == "groups" || field.starts_with("allocation:");
        let placement: Vec<_> = fields.iter().map(String::as_str).filter(is_placement).collect();
        self.call::<()>(&[&["HDEL", &key], &placement[..]].concat());
        self.change_version(resource);
    }

    pub fn keys_of_project(&self, project: &str) -> Vec<String> {
        self.keys().into_iter().filter(|key| key.split(':').any(|part| part == project)).collect()
    }

    /// Whether any pool member, of any template, still holds capacity on a node.
    pub fn has_placed_pool_members(&self) -> bool {
        self.call(&["EXISTS", &Prefix::default().key("v2:pooled")])
    }

    /// Whether any node has yet to be given the spare networks that its starts have ordered.
    pub fn has_spare_orders(&self) -> bool {
        self.call(&["EXISTS", &Prefix::default().key("v2:spares:due")])
    }

    /// How many execs, reads of logs and file transfers are open.
    pub fn open_calls(&self) -> usize {
        let start = Prefix::default().key("call:");
        self.keys().iter().filter(|key| key.strip_prefix(&start).is_some_and(|id| !id.contains(':'))).count()
    }

    /// How many open calls have had more than this many of their client's bytes read.
    pub fn calls_read_past(&self, bytes: u64) -> usize {
        let start = Prefix::default().key("call:");
        let calls = self.keys().into_iter().filter(|key| key.strip_prefix(&start).is_some_and(|id| !id.contains(':')));
        calls.filter(|call| self.call::<Option<u64>>(&["HGET", call, "server:read"]) > Some(bytes)).count()
    }

    /// How many file transfers have a wide window.
    pub fn wide_calls(&self) -> usize {
        self.call::<usize>(&["ZCARD", &Prefix::default().key("v2:calls:wide")]) / 16
    }

    /// The memory that execs, reads of logs and file transfers hold. It is zero only once nothing is left of any call.
    pub fn bytes_held_by_calls(&self) -> u64 {
        let starts = ["call:", "v2:calls:of:"].map(|name| Prefix::default().key(name));
        let keys = self.keys().into_iter().filter(|key| starts.iter().any(|start| key.starts_with(start)));
        keys.filter_map(|key| self.call::<Option<u64>>(&["MEMORY", "USAGE", &key, "SAMPLES", "0"])).sum()
    }
}
