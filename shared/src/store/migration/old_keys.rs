//! The keys of format 1 that format 2 does not share. Each record's entries in them are deleted as it is converted,
//! since deleting a large key at once would hold Redis up.

use super::record::Converted;
use crate::model::record::{Details, Project, Record, Ref};
use crate::model::time::Moment;
use crate::model::vocabulary::{Kind, State};
use crate::policy::queue::Lane;
use crate::policy::transaction::{Command, Transaction, command, keys, read};
use crate::policy::usage::Meter;
use serde_json::Value;
use std::fmt::Display;

pub const LANES: [&str; 3] = ["due", "due:tasks", "due:deliveries"];
const FREED_AT_ONCE: i64 = 2000;

pub fn index(project: &Project, kind: &Kind) -> String {
    format!("index:{project}:{kind}")
}

pub fn groups(node: impl Display) -> String {
    format!("groups:{node}")
}

pub fn record(reference: &Ref) -> String {
    format!("record:{reference}")
}

pub fn warm(template: &Ref) -> String {
    format!("warm:{template}")
}

pub fn names(project: &Project, kind: &Kind) -> String {
    format!("names:{project}:{kind}")
}

fn lane(kind: &Kind) -> &'static str {
    LANES[Lane::of(kind) as usize]
}

/// A record's entries in these keys. They all follow from the ref, so they are read together with the record.
pub struct Listings {
    pub due_at: Option<Moment>,
    pub leased_until: Option<Moment>,
    pub events: Vec<String>,
    retired_at: Option<Moment>,
    has_timer: bool,
    meter: Option<Meter>,
    owns_volumes: bool,
    is_unguarded: bool,
    hears_system: bool,
}

impl Listings {
    pub fn of(tx: &Transaction, reference: &Ref) -> Self {
        let (project, kind, id) = (reference.project(), reference.kind(), reference.id());
        let is_workload = matches!(kind, Kind::Sandbox | Kind::Service | Kind::Replica | Kind::Flow);
        let score = |set: &str| tx.read(read!["ZSCORE", set, reference]).parse().map(Moment);
        let is_in = |set: &str, member: &str| tx.read(read!["IS_MEMBER", set, member]).exists();
        // The volumes may have been converted already.
        let volumes = [
            format!("{}:resource:{id}", index(&project, &Kind::Volume)),
            keys::owner_index(&project, Kind::Volume, &id),
        ];
        let events = tx.read(read!["XRANGE", format!("events:{reference}"), "-", "+"]);
        let events: Vec<(String, (String, String))> = events.json().unwrap_or_default();
        Self {
            due_at: score(lane(&kind)),
            leased_until: score("leases"),
            events: events.into_iter().map(|(_, (_, json))| json).collect(),
            retired_at: score("retired"),
            has_timer: score(keys::TIMERS).is_some(),
            meter: is_workload.then(|| tx.field(&keys::meters(&project), id.as_str()).json()).flatten(),
            owns_volumes: is_workload && volumes.map(|index| tx.read(read!["EXISTS", index]).exists()).contains(&true),
            is_unguarded: kind == Kind::Node && is_in("unguarded", id.as_str()),
            hears_system: kind == Kind::Webhook && is_in("webhooks:_system", reference.as_str()),
        }
    }

    pub fn add_to(&self, record: &mut Record) {
        record.retired_at = self.retired_at;
        record.finalized = record.state == State::Deleted && self.retired_at.is_some();
        record.has_timer = self.has_timer;
        record.event_bytes = self.events.iter().map(|json| json.len() as u64).sum();
        record.workload.meter_day = self.meter.as_ref().map(Meter::day);
        // A pool member's volumes were in no index.
        let has_unlisted = record.hidden && record.groups.iter().any(|group| !group.volumes.is_empty());
        record.workload.owns_volumes = self.owns_volumes || has_unlisted;
        match &mut record.details {
            Details::Node(node) => node.unguarded = self.is_unguarded,
            Details::Webhook(webhook) => webhook.hears_system = self.hears_system,
            _ => {}
        }
    }
}

fn of_node(record: &Record) -> Vec<Command> {
    let id = &record.id;
    let own = ["subnets", "vacating", "pooled", "demand"].map(|name| command!["DEL", format!("{name}:{id}")]);
    let labels = record.labels.iter().map(|(name, value)| command!["SREM", format!("labelled:{name}={value}"), id]);
    let rooms = record.node().capacity.iter().flat_map(|capacity| {
        let regions = ["*"].into_iter().chain(capacity.region.as_deref());
        regions.flat_map(|region| [format!("room:{region}:*"), format!("room:{region}:{}", capacity.arch)])
    });
    let stale = command!["move_hash", format!("twins:{id}"), keys::stale_containers(id)];
    own.into_iter().chain(labels).chain(rooms.map(|room| command!["ZREM", room, id])).chain([stale]).collect()
}

fn of_project(project: impl Display) -> Vec<Command> {
    vec![command!["DEL", format!("usage:{project}")], command!["DEL", format!("usage:{project}:pooled")]]
}

fn of_details(record: &Record) -> Vec<Command> {
    let Record { reference, project, .. } = record;
    let leave = |command: &str, key: String| command![command, key, reference];
    match &record.details {
        Details::Sandbox(sandbox) => (sandbox.member.iter())
            .flat_map(|it| [leave("ZREM", warm(&it.template)), leave("ZREM", format!("members:{}", it.template))])
            .collect(),
        Details::Service(service) => {
            service.awaits.iter().map(|name| leave("SREM", format!("awaiting:{project}:{name}"))).collect()
        }
        Details::Template(_) => vec![leave("SREM", format!("pools:{project}"))],
        Details::Webhook(_) => [project, &Project::system()].map(|it| leave("SREM", format!("webhooks:{it}"))).into(),
        Details::Schedule(_) => vec![leave("ZREM", "schedules".into())],
        Details::Fleet(_) => vec![command!["DEL", format!("fleet:{}", record.id)]],
        Details::Project(_) => of_project(&record.name),
        Details::Node(_) => of_node(record),
        _ => Vec::new(),
    }
}

/// Deletes a record's entries.
pub fn delete_entries(tx: &mut Transaction, Converted { record, waits_in, semaphores, .. }: &Converted) {
    let (reference, index) = (&record.reference, index(&record.project, &record.kind));
    let labels = record.labels.iter().map(|(name, value)| format!("{index}:label:{name}={value}"));
    let sorted_sets = [index.clone(), format!("{index}:state:{}", record.state), lane(&record.kind).into()]
        .into_iter()
        .chain(["leases", "retired"].map(String::from))
        .chain(labels)
        .chain(record.owner.iter().map(|owner| format!("{index}:resource:{}", owner.id)))
        .chain(waits_in.iter().map(|queue| format!("line:{queue}")));
    sorted_sets.for_each(|set| tx.write(command!["ZREM", set, reference]));
    semaphores.iter().for_each(|name| tx.write(command!["SREM", format!("gate:{name}"), reference]));
    record.groups.iter().for_each(|group| tx.write(command!["HDEL", groups(&group.node.id), group.id]));
    if record.goes_by(&record.name) && !has_blocked_names(&record.project, &record.kind) {
        tx.write(command!["HDEL", names(&record.project, &record.kind), record.name]);
    }
    if matches!(record.kind, Kind::Secret | Kind::Sandbox | Kind::Flow) {
        tx.write(command!["SREM", "secrets", reference]);
    }
    tx.write(command!["DEL", format!("events:{reference}")]);
    of_details(record).into_iter().for_each(|command| tx.write(command));
}

/// Puts a string in a key's place. An edge of the earlier release then fails to read the key, where it would answer
/// that a user's key is not valid, or that a resource does not exist.
fn block(tx: &mut Transaction, key: &str) {
    tx.write(command!["SET", key, "upgraded"]);
}

/// The project in which `DAVIT_ADMIN_KEY` finds a kind.
fn admins_project(kind: &Kind) -> Project {
    if kind.is_system() { Project::system() } else { Project::default() }
}

/// Snapshots' names are left until the end, since only they tell which of two snapshots has a name.
fn has_blocked_names(project: &Project, kind: &Kind) -> bool {
    Kind::RESOURCES.contains(kind) && *kind != Kind::Snapshot && *project == admins_project(kind)
}

/// Blocks what a request to an edge of the earlier release reads first. Its script would otherwise store a spec, fail
/// on `meta`, and leave the rest of the record as it was.
pub fn block_requests(tx: &mut Transaction) {
    block(tx, "keys");
    for kind in Kind::RESOURCES.iter().filter(|kind| has_blocked_names(&admins_project(kind), kind)) {
        block_names(tx, &names(&admins_project(kind), kind));
    }
}

/// Blocks a hash of names. Freeing 100,000 at once would hold Redis up for 40 ms, so a large hash is made smaller
/// instead, and becomes the first source.
pub fn block_names(tx: &mut Transaction, hash: &str) {
    if tx.read(read!["HASH_SIZE", hash]).number() > FREED_AT_ONCE {
        tx.write(command!["delete_fields", hash, FREED_AT_ONCE]);
        tx.write(command!["ZADD", super::SOURCES, -1, hash]);
    } else {
        block(tx, hash);
        tx.write(command!["ZREM", super::SOURCES, hash]);
    }
}

/// Gives each lease a token that its holder does not have, so that the holder's scripts too end before they write.
pub fn fence_holders(tx: &mut Transaction) {
    for reference in tx.refs(read!["ZRANGE", "leases", 0, -1]) {
        let key = record(&reference);
        let mut stored: Value = tx.field(&key, "record").json().unwrap_or_default();
        let Some(token) = stored.pointer_mut("/lease/token") else { continue };
        *token = "upgrading".into();
        tx.write(command!["HSET", key, "record"].with([stored.to_string()]));
    }
}

/// Deletes the keys that stay small however many sandboxes there are, and blocks those that `DAVIT_ADMIN_KEY` reads.
pub fn delete_rest(tx: &mut Transaction) {
    let keys = "counts key_ids hosts templates fleets pooled unguarded draining outlook demand execs sidecars history \
        gateways gateway_ports:held leaving:node leaving:fleet";
    keys.split_whitespace().for_each(|key| tx.write(command!["DEL", key]));
    of_project(Project::default()).into_iter().for_each(|command| tx.write(command));
    for kind in Kind::RESOURCES {
        let project = admins_project(&kind);
        [names(&project, &kind), index(&project, &kind)].iter().for_each(|key| block(tx, key));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::testing::installation;
    use crate::policy::transaction::Read;

    #[test]
    fn a_holder_loses_its_token_and_the_record_keeps_the_rest() {
        let mut tx = installation();
        tx.assume(read!["ZRANGE", "leases", 0, -1], r#"["p:sandbox:a","p:sandbox:damaged","p:sandbox:gone"]"#);
        tx.assume(Read::field("record:p:sandbox:a", "record"), r#"{"lease":{"again":true,"token":"t"},"v":1}"#);
        tx.assume(Read::field("record:p:sandbox:damaged", "record"), "{not JSON");
        fence_holders(&mut tx);
        let fenced = r#"HSET record:p:sandbox:a record {"lease":{"again":true,"token":"upgrading"},"v":1}"#;
        assert_eq!(tx.writes(), [fenced]);
    }
}
