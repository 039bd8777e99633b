//! Upgrades format 1 to format 2. Nothing outside this module knows format 1.
//!
//! The first commit turns the hash `meta` into a string. That fails each script of the earlier release that claims or
//! creates anything, and has this release refuse requests. It also stops that release's requests and lease holders
//! before they write. Each later commit converts a few records, and takes them out of the keys of format 1. So any
//! number of sidecars may migrate at once, and any may be killed at any point.
//!
//! Records are found through the indexes, since the ACL that `davit init` writes allows no `SCAN` and no `RENAME`.
//!
//! - `record`, `details`: a record of format 1, as one of format 2. `fields`: reading its JSON.
//! - `conversion`: storing it. `old_keys`: what other keys said of it, and deleting that.

mod conversion;
mod details;
mod fields;
mod old_keys;
mod record;

use super::{Error, Store};
use crate::model::record::{FORMAT, Project, Ref};
use crate::model::vocabulary::Kind;
use crate::policy::transaction::{Read, Transaction, command, keys, read};

/// How many records are converted in one commit, beside their jobs. Redis does nothing else meanwhile.
const CONVERTED_AT_ONCE: usize = 12;
/// Most of a project's indexes are empty, so several sources are looked at together.
const SOURCES_AT_ONCE: usize = 8;

/// The values of the read `FORMAT`: before the first commit, and from then until the last.
const FORMAT_1: &str = "1";
const UPGRADING: &str = "upgrading";

/// The sorted set of *sources*: the keys of format 1 that list records which are yet to be converted.
const SOURCES: &str = "v2:upgrade";

fn add_sources(tx: &mut Transaction, sources: impl IntoIterator<Item = String>) {
    tx.write(command!["ZADD", SOURCES].with(sources.into_iter().flat_map(|source| ["2".into(), source])));
}

fn add_project(tx: &mut Transaction, project: &Project) {
    let kinds = Kind::RESOURCES.into_iter().chain([Kind::Replica, Kind::Job, Kind::Delivery, Kind::Task]);
    add_sources(tx, kinds.map(|kind| old_keys::index(project, &kind)));
}

fn begin(tx: &mut Transaction) {
    tx.write(command!["move_hash", keys::FORMAT, keys::META]);
    tx.write(command!["HDEL", keys::META, "format"]);
    tx.write(command!["SET", keys::FORMAT, UPGRADING]);
    // A gateway of the earlier release serves on, so it must still be known as one that has gone silent.
    tx.write(command!["move_hash", "gateways", keys::GATEWAYS]);
    old_keys::block_requests(tx);
    old_keys::fence_holders(tx);
    let samples = tx.unchecked(|| tx.read(read!["LRANGE", "history", 0, -1])).list();
    if !samples.is_empty() {
        tx.write(command!["RPUSH", keys::SAMPLES].with(samples));
    }
    // Retired records come before their projects, so that a retention pass that is under way takes no live project for
    // a deleted one.
    tx.write(command!["ZADD", SOURCES, 0, "leases", 1, "retired"]);
    add_sources(tx, old_keys::LANES.map(String::from));
    add_project(tx, &Project::system());
    add_project(tx, &Project::default());
}

/// The read of a source's first entries. A node's groups are a hash, and each other source is a sorted set.
fn first_of(source: &str) -> Read {
    match source.starts_with(&old_keys::groups("")) {
        true => read!["HRANDFIELD", source, CONVERTED_AT_ONCE, "WITHVALUES"],
        false => read!["ZRANGE", source, 0, CONVERTED_AT_ONCE - 1],
    }
}

fn convert_from(tx: &mut Transaction, source: &str) {
    if source.starts_with("names:") {
        return old_keys::block_names(tx, source);
    }
    let first = tx.unchecked(|| tx.read(first_of(source)));
    let (remove, entries) = match source.starts_with(&old_keys::groups("")) {
        true => ("HDEL", first.pairs()),
        false => ("ZREM", first.list().into_iter().map(|record| (record.clone(), record)).collect()),
    };
    for (entry, record) in entries {
        conversion::convert(tx, &Ref::from(record.as_str()));
        tx.write(command![remove, source, entry]);
    }
}

fn go_on(tx: &mut Transaction) {
    let sources = tx.read(read!["ZRANGE", SOURCES, 0, SOURCES_AT_ONCE - 1]).list();
    if sources.is_empty() {
        old_keys::delete_rest(tx);
        return tx.write(command!["SET", keys::FORMAT, FORMAT]);
    }
    let (left, empty): (Vec<_>, Vec<_>) = sources.iter().partition(|source| tx.read(read!["EXISTS", source]).exists());
    empty.into_iter().for_each(|source| tx.write(command!["ZREM", SOURCES, source]));
    left.first().into_iter().for_each(|source| convert_from(tx, source));
}

/// Takes the next step. Returns false if there is none to take.
fn step(tx: &mut Transaction) -> bool {
    match tx.read(read!["FORMAT"]).as_str() {
        FORMAT_1 => begin(tx),
        UPGRADING => go_on(tx),
        _ => return false,
    }
    true
}

impl Store {
    /// Upgrades what an earlier release has stored. Call this when the store refuses with
    /// [`Upgrading`](super::Refused::Upgrading).
    pub async fn migrate(&self) -> Result<(), Error> {
        let store = Self { ignores_format: true, cache: Default::default(), ..self.clone() };
        while store.transact(|tx| Ok(step(tx))).await? {}
        Ok(())
    }
}
