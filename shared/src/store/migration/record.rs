//! Reads a record of format 1 as one of format 2.

use super::details;
use super::fields::{Fields, Hash};
use crate::model::record::{
    Body, Group, GroupVolumes, Progress, PublishedPorts, RawJson, Record, Ref, StoredAllocation, TokenRecord,
    WorkloadRecord,
};
use crate::model::spec::{Container, DEFAULT_DISK};
use crate::model::vocabulary::{Desired, Kind};
use crate::policy::kinds::fleet;
use crate::policy::kinds::secret::{self, SecretVersion};
use crate::policy::placement::ports;
use crate::policy::transaction::to_json;
use crate::policy::{disk_quota, quota};
use serde_json::Result;
use std::collections::BTreeMap;

/// The first words of the fields that are kept beside a record in format 2, under the same names.
const TEXTS: [&str; 4] = ["last_logs", "release", "fallback_base", "target_base"];

/// A record, and what is stored apart from it.
pub struct Converted {
    pub record: Record,
    pub status: Option<String>,
    pub texts: Vec<(String, String)>,
    pub versions: Vec<(String, SecretVersion)>,
    /// The newest version of each sealed value, by name.
    pub newest: BTreeMap<String, u64>,
    /// The token of the record's lease.
    pub lease: Option<String>,
    pub semaphores: Vec<String>,
    /// The wait queue that the record stood in.
    pub waits_in: Option<String>,
    /// The version at which the record left its route.
    pub withdrawn: Option<u64>,
    /// The fields of a node's `issued`.
    pub issued: [(&'static str, Option<i64>); 3],
}

/// A volume that has yet to be made takes its image's files.
fn mark_blank(mut volumes: GroupVolumes) -> GroupVolumes {
    volumes.values_mut().for_each(|listed| listed.is_blank = !listed.made && listed.source.is_none());
    volumes
}

fn group(old: &Fields) -> Result<Group> {
    Ok(Group { constraints: old.whole()?, volumes: mark_blank(old.get("volumes")?), ..old.whole()? })
}

fn allocation(old: &Fields) -> Result<StoredAllocation> {
    let progress: Fields = old.embedded("progress")?.unwrap_or_default();
    Ok(StoredAllocation {
        id: old.need("id")?,
        group: old.need("group")?,
        node: old.need("node")?,
        address: old.need("address")?,
        host_ports: old.get("host_ports")?,
        volumes: mark_blank(old.get("volumes")?),
        task: old.get("task")?,
        subnet: old.get("subnet")?,
        has_spare: false,
        spec: old.embedded_raw("spec")?,
        progress: RawJson::of(&Progress { claim_hook_ran: progress.get("greeted")?, ..progress.whole()? }),
    })
}

/// A pool member becomes a new sandbox, so its container has the limit of one.
fn with_default_disk(mut allocation: StoredAllocation) -> Result<StoredAllocation> {
    allocation.spec = RawJson::of(&Container { disk_limit: Some(DEFAULT_DISK), ..allocation.spec.parse()? });
    Ok(allocation)
}

fn body(kind: &Kind, is_member: bool, hash: &Hash) -> Result<Body> {
    let base = match hash.text("base") {
        Some(base) if *kind == Kind::Replica => Some(to_json(&details::replica_base(&base)?)),
        base => base,
    };
    let convert = |old: &Fields| if is_member { with_default_disk(allocation(old)?) } else { allocation(old) };
    let allocations = hash.parts("allocation", |old| Ok((old.need("id")?, convert(old)?)))?;
    Ok(Body { spec: hash.text("spec"), base, allocations })
}

fn workload(old: &Fields, hash: &Hash) -> Result<WorkloadRecord> {
    let mut tokens: Vec<TokenRecord> = hash.parts("token", Fields::whole)?;
    tokens.sort_by_key(|token| std::cmp::Reverse(token.created_at));
    Ok(WorkloadRecord {
        charge: old.get("charge")?,
        restart_generation: old.get("restart_generation")?,
        held_by: old.get("held_by")?,
        idle_since: old.get("idle_since")?,
        has_route: old.get("has_route")?,
        gateway_ports: old.get("gateway_ports")?,
        drain_deadline: old.get::<Fields>("drain")?.get("deadline")?,
        tokens,
        ..WorkloadRecord::default()
    })
}

fn record(reference: &Ref, old: &Fields, hash: &Hash) -> Result<Record> {
    let kind = reference.kind();
    let backend = |old: &Fields| {
        Ok(PublishedPorts { node: old.need("node")?, ports: old.embedded("ports")?.unwrap_or_default() })
    };
    Ok(Record {
        sequence: Some(old.need("sequence")?),
        groups: hash.parts("group", group)?,
        backend: old.map("backend", backend)?,
        active_at: old.get("active_at")?,
        body: Some(body(&kind, old.get::<Option<String>>("pool")?.is_some(), hash)?.into()),
        updated_at: old.need("updated_at")?,
        labels: old.get("labels")?,
        state: old.need("state")?,
        desired: old.get::<Option<_>>("desired")?.unwrap_or(Desired::Running),
        generation: old.need("generation")?,
        owner: old.get("resource")?,
        job: old.get::<Option<Ref>>("job")?.map(|job| job.id()),
        parked: old.get("parked")?,
        waiting_for: old.get("waiting_for")?,
        error: old.get("error")?,
        failures: if kind == Kind::Job { 0 } else { old.get("failures")? },
        cause: old.get("cause")?,
        forced: old.get("forced")?,
        hidden: old.get("hidden")?,
        expires_at: old.get("expires_at")?,
        spec_hash: old.get("essence")?,
        subscription: details::subscription(old, "subscription")?,
        event_sequence: old.get("event_sequence")?,
        workload: workload(old, hash)?,
        details: details::of(&kind, old, hash)?,
        ..Record::new(reference.clone(), &old.get::<String>("name")?, old.need("created_at")?)
    })
}

/// A quota in format 1 did not count disk.
fn with_disk_charge(mut record: Record) -> Record {
    let volumes = disk_quota::of_volumes(record.volume_policies());
    let disk = match record.kind {
        Kind::Sandbox => quota::charge_of_sandbox(&record, false).disk,
        Kind::Service => volumes * u64::from(record.service().admission.replicas),
        _ => volumes,
    };
    record.workload.charge.iter_mut().for_each(|charge| charge.disk = disk);
    record
}

pub fn read(reference: &Ref, hash: &Hash) -> Result<Converted> {
    let old = hash.record()?;
    let is_text =
        |name: &str| name.starts_with("base:") || name.split(':').next().is_some_and(|it| TEXTS.contains(&it));
    let version = |old: &Fields| {
        Ok((old.get("name")?, SecretVersion { number: old.need("number")?, at: old.need("at")?, sealed: old.whole()? }))
    };
    let lease: Fields = old.get("lease")?;
    let mut newest: BTreeMap<_, _> = old.get("inline")?;
    newest.extend(old.map("secret", |secret| Ok((secret::OWN.into(), secret.need("version")?)))?);
    Ok(Converted {
        record: with_disk_charge(record(reference, &old, hash)?),
        texts: hash.0.clone().into_iter().filter(|(name, _)| is_text(name)).collect(),
        versions: hash.parts("version", version)?,
        newest,
        status: hash.text("status"),
        lease: lease.get("token")?,
        semaphores: lease.list::<Vec<Fields>>("gates")?.iter().map(|gate| gate.need("name")).collect::<Result<_>>()?,
        waits_in: old.get::<Fields>("line")?.get("name")?,
        withdrawn: old.get::<Fields>("drain")?.get("version")?,
        issued: [
            (ports::PORTS_ISSUED, old.get::<Fields>("ledger")?.get("ports_issued")?),
            (ports::LAST_SUBNET, old.get("subnet")?),
            (fleet::USED_AT, old.get("used_at")?),
        ],
    })
}
