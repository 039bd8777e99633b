//! A record's entries in the indexes and the counters. They follow from the record alone, and a commit writes the
//! difference, so no rule can leave an index wrong.
//!
//! The entries are part of the stored format: a release that changes them for a stored record needs a migration.

use super::{Command, command, keys, to_json};
use crate::model::record::{Amounts, Charge, Details, Group, NodeRecord, Project, Record};
use crate::model::vocabulary::{Kind, State};
use crate::policy::kinds::{fleet, node, pool};
use crate::policy::placement::tags;
use crate::policy::{hosts, quota};
use std::collections::{BTreeMap, BTreeSet};

/// A Lua script can pass only a few thousand words to one command.
const WORDS_A_COMMAND: usize = 1000;

/// The indexes that between them list a project's records of a kind. Jobs are the most numerous records, so they are
/// spared an index beside those of their states.
pub fn indexes_of_all(project: &Project, kind: &Kind) -> Vec<String> {
    match kind {
        Kind::Job => kind.states().iter().map(|state| keys::state_index(project, kind, state)).collect(),
        _ => vec![keys::index(project, kind)],
    }
}

#[derive(PartialEq)]
enum Entry {
    Member,
    Field(String),
    Score(i64),
    /// A member of a sorted set by the record's sequence, which is `None` until Redis has given it one.
    Listed(Option<u64>),
    /// A node in a capacity index, which Redis scores.
    Open,
}

#[derive(Default)]
pub struct Entries {
    /// The entries, by key and by member or field.
    entries: BTreeMap<(String, String), Entry>,
    counts: BTreeMap<(String, String), i64>,
    /// The records that have yet to get a sequence, in the order that they are to get it.
    unsequenced: Vec<String>,
}

impl Entries {
    fn put(&mut self, key: impl Into<String>, member: &str, entry: Entry) {
        self.entries.insert((key.into(), member.into()), entry);
    }

    fn member(&mut self, set: impl Into<String>, member: &str) {
        self.put(set, member, Entry::Member);
    }

    fn field(&mut self, hash: impl Into<String>, field: &str, value: impl ToString) {
        self.put(hash, field, Entry::Field(value.to_string()));
    }

    fn list(&mut self, index: String, record: &Record) {
        self.put(index, record.reference.as_str(), Entry::Listed(record.sequence));
    }

    fn count(&mut self, hash: &str, field: &str, amount: i64) {
        if amount != 0 {
            *self.counts.entry((hash.into(), field.into())).or_default() += amount;
        }
    }

    fn add_free(&mut self, node: &str, Amounts { slots, millicores, mib, disk }: Amounts, sign: i64) {
        let amounts = node::AMOUNTS.into_iter().zip([slots.into(), millicores.into(), mib.into(), disk]);
        amounts.for_each(|(name, amount)| self.count(&keys::free(node), name, sign * amount as i64));
    }

    pub fn add(&mut self, record: &Record) {
        if record.sequence.is_none() {
            self.unsequenced.push(record.reference.to_string());
        }
        if !record.hidden {
            self.add_to_lists(record);
        }
        if record.on_hold.is_some() {
            self.member(keys::ON_HOLD, record.reference.as_str());
        }
        self.add_retention(record);
        self.add_workload(record);
        record.groups.iter().for_each(|group| self.add_group(record, group));
        for allocation in record.body.iter().flat_map(|body| body.allocations.values()) {
            self.count(&keys::free(&allocation.node.id), node::USED_PORTS, allocation.host_ports.len() as i64);
        }
        self.add_details(record);
    }

    fn add_to_lists(&mut self, record: &Record) {
        let Record { project, kind, state, .. } = record;
        self.list(keys::state_index(project, kind, state), record);
        self.count(keys::COUNTS, &format!("{kind}:{state}"), 1);
        if *state == State::Deleted {
            record
                .owner
                .iter()
                .for_each(|owner| self.list(keys::deleted_owner_index(project, kind, &owner.id), record));
            for (name, value) in &record.labels {
                self.list(keys::deleted_label_index(project, kind, name, value), record);
            }
        }
        if record.finalized {
            return;
        }
        if *kind != Kind::Job {
            self.list(keys::index(project, kind), record);
        }
        record.owner.iter().for_each(|owner| self.list(keys::owner_index(project, kind, &owner.id), record));
        // A backup belongs to its volume, and is listed under its sandbox too.
        if let Details::Snapshot(snapshot) = &record.details {
            let whole_of = snapshot.taken_of.iter().filter(|_| snapshot.is_whole);
            whole_of.for_each(|workload| self.list(keys::owner_index(project, kind, &workload.id), record));
        }
        record.labels.iter().for_each(|(name, value)| self.list(keys::label_index(project, kind, name, value), record));
        if record.goes_by(&record.name) {
            self.field(keys::names(project, kind), &record.name, &record.id);
        } else if matches!(kind, Kind::Node | Kind::Fleet) {
            self.list(keys::leaving(kind, &record.name), record);
        }
    }

    fn add_retention(&mut self, record: &Record) {
        let (project, reference) = (&record.project, record.reference.as_str());
        let total = if record.retired_at.is_some() { "history" } else { "stored" };
        self.count(&keys::usage(project), total, record.bytes as i64);
        let Some(at) = record.retired_at else { return };
        self.put(keys::RETIRED, reference, Entry::Score(at.0));
        if !project.is_system() {
            // A resource's last job goes after the resource, which refers to it.
            self.put(keys::retired(project), reference, Entry::Score(at.0 + i64::from(record.kind == Kind::Job)));
        }
    }

    fn add_workload(&mut self, record: &Record) {
        let (workload, project, reference) = (&record.workload, &record.project, record.reference.as_str());
        if let Some(Charge { sandboxes, millicores, mib, disk }) = quota::charge_of(record) {
            let usage = if record.hidden { keys::pooled_usage(project) } else { keys::usage(project) };
            for (name, amount) in [("sandboxes", sandboxes), ("millicores", millicores), ("mib", mib), ("disk", disk)] {
                self.count(&usage, name, amount as i64);
            }
        }
        self.count(keys::GATEWAY_PORTS_HELD, project.as_str(), workload.gateway_ports.len() as i64);
        workload
            .gateway_ports
            .values()
            .for_each(|port| self.member(keys::gateway_ports_of(project), &port.to_string()));
        record.hosts().iter().for_each(|host| self.field(keys::HOSTS, host, reference));
        self.count(&keys::usage(project), hosts::COUNTER, record.hosts().len() as i64);
        workload.drain_deadline.iter().for_each(|at| self.put(keys::DRAINING, reference, Entry::Score(at.0)));
        record.waits.semaphores.iter().for_each(|name| self.member(keys::semaphore(name), reference));
        if record.secrets.values().any(|versions| !versions.kept.is_empty()) {
            self.member(keys::SECRETS, reference);
        }
    }

    fn add_group(&mut self, record: &Record, group: &Group) {
        let (node, reference) = (group.node.id.as_str(), record.reference.as_str());
        self.field(keys::groups(node), group.id.as_str(), reference);
        self.add_free(node, node::reserved_by(group), -1);
        self.count(&keys::free(node), node::USERS_GROUPS, i64::from(!record.hidden));
        self.count(&keys::free(node), node::USERS_SLOTS, i64::from(!record.hidden && group.reserved));
        group.subnet.iter().for_each(|subnet| self.member(keys::subnets(node), &subnet.to_string()));
        if let Some(since) = group.vacating_since.filter(|_| group.reserved) {
            self.field(keys::vacating(node), group.id.as_str(), to_json(&(group.shape, since)));
        }
        if record.hidden && group.reserved && record.on_hold.is_none() {
            self.member(keys::pooled_on(node), reference);
            self.count(keys::POOLED, node, 1);
        }
    }

    fn add_node(&mut self, record: &Record, details: &NodeRecord) {
        let id = record.id.as_str();
        details.fleet.iter().for_each(|fleet| self.member(keys::fleet(&fleet.id), id));
        details.capacity.iter().for_each(|capacity| self.add_free(id, capacity.total, 1));
        tags::of_node(record).iter().for_each(|tag| self.member(keys::nodes(tag), id));
        node::out_of_reach_note(record).iter().for_each(|note| self.field(keys::OUT_OF_REACH, id, note));
        if let Some((rank, capacity)) = details.server.as_ref().and_then(fleet::rank).zip(details.capacity.as_ref()) {
            self.field(keys::free(id), "rank", rank);
            self.field(keys::free(id), "all_slots", capacity.total.slots);
        }
        let indexes = node::capacity_indexes(record);
        indexes.iter().for_each(|index| self.put(index, id, Entry::Open));
        if !indexes.is_empty() {
            self.field(keys::free(id), "indexes", indexes.join(" "));
        }
    }

    fn add_details(&mut self, record: &Record) {
        let (project, reference) = (&record.project, record.reference.as_str());
        match &record.details {
            Details::Node(node) if !record.finalized => self.add_node(record, node),
            Details::Fleet(fleet) if fleet.buys && !record.finalized => self.member(keys::FLEETS, reference),
            _ if record.is_deleted() => {}
            Details::Sandbox(sandbox) => {
                let Some(member) = &sandbox.member else { return };
                self.list(keys::members(&member.template, member.batch), record);
                if let Some((offer, since)) = pool::offer(record).zip(member.warm_since) {
                    self.put(keys::warm(&member.template, member.batch), &offer, Entry::Score(since.0));
                }
            }
            Details::Service(service) => {
                service.awaits.iter().for_each(|name| self.member(keys::awaiting(project, name), reference));
            }
            Details::Template(template) => {
                self.member(keys::TEMPLATES, reference);
                if template.pool_max > 0 {
                    self.member(keys::pools(project), reference);
                }
            }
            Details::Project(limits) => {
                limits.rules.iter().for_each(|rules| self.field(keys::PROJECT_RULES, &record.name, rules));
                limits
                    .rate
                    .iter()
                    .for_each(|(count, per)| self.field(keys::RATES, &record.name, format!("{count} {per}")));
            }
            Details::Key(key) => {
                key.iter().for_each(|key| self.field(keys::KEYS, &key.digest, &record.id));
                self.field(keys::KEY_IDS, record.id.as_str(), reference);
            }
            Details::Webhook(webhook) => {
                self.member(keys::webhooks(project), reference);
                if webhook.hears_system {
                    self.member(keys::webhooks(Project::system()), reference);
                }
            }
            Details::Schedule(schedule) => {
                schedule.next_at.iter().for_each(|at| self.put(keys::SCHEDULES, reference, Entry::Score(at.0)));
                schedule.failure.iter().for_each(|why| self.field(keys::failing_schedules(project), &record.name, why));
            }
            _ => {}
        }
    }

    /// Adds the writes that turn these entries into `after`.
    pub fn change_to(mut self, after: Self, writes: &mut Vec<Command>) {
        let mut batches = BTreeMap::<(&str, &str), Vec<String>>::new();
        let (mut unsequenced, mut nodes) = (BTreeMap::<&str, Vec<String>>::new(), FreeChanges::default());
        for ((key, member), entry) in self.entries.iter().filter(|(place, _)| !after.entries.contains_key(place)) {
            let name = match entry {
                Entry::Member => "SREM",
                Entry::Field(_) => "HDEL",
                Entry::Score(_) | Entry::Listed(_) | Entry::Open => "ZREM",
            };
            batches.entry((key, name)).or_default().push(member.clone());
        }
        for ((key, member), entry) in after.entries.iter().filter(|(place, new)| self.entries.get(place) != Some(new)) {
            let mut add = |name, words: Vec<String>| batches.entry((key, name)).or_default().extend(words);
            match entry {
                Entry::Member => add("SADD", vec![member.clone()]),
                Entry::Field(value) => add("HSET", vec![member.clone(), value.clone()]),
                Entry::Score(score) => add("ZADD", vec![score.to_string(), member.clone()]),
                Entry::Listed(Some(sequence)) => add("ZADD", vec![sequence.to_string(), member.clone()]),
                Entry::Listed(None) => unsequenced.entry(member).or_default().push(key.clone()),
                Entry::Open => nodes.note(member, true),
            }
        }
        for ((key, name), words) in batches {
            writes.extend(words.chunks(WORDS_A_COMMAND).map(|words| command![name, key].with(words.to_vec())));
        }
        for reference in &after.unsequenced {
            writes.push(command!["list", reference].with(unsequenced.remove(reference.as_str()).unwrap_or_default()));
        }
        for (place, amount) in after.counts {
            *self.counts.entry(place).or_default() -= amount;
        }
        for ((hash, field), fall) in self.counts.iter().filter(|(_, fall)| **fall != 0) {
            writes.push(command!["count", hash, field, -fall]);
            if let Some(node) = hash.strip_prefix(&keys::free("")).filter(|_| node::AMOUNTS.contains(&field.as_str())) {
                nodes.note(node, *fall < 0);
            }
        }
        writes.extend(nodes.into_writes());
    }
}

/// The nodes whose place in the capacity indexes may have changed, and those of them that have more to offer.
#[derive(Default)]
struct FreeChanges {
    changed: BTreeSet<String>,
    grown: BTreeSet<String>,
}

impl FreeChanges {
    fn note(&mut self, node: &str, has_grown: bool) {
        self.changed.insert(node.into());
        self.grown.extend(has_grown.then(|| node.into()));
    }

    fn into_writes(self) -> impl Iterator<Item = Command> {
        let Self { changed, grown } = self;
        changed.into_iter().map(move |node| command![if grown.contains(&node) { "offer" } else { "rescore" }, node])
    }
}
