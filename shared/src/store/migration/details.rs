//! Converts what is particular to each kind of record.

use super::fields::{Fields, Hash};
use crate::model::record::{
    DeliveryRecord, Details, FleetServer, FlowRecord, HomeRecord, JobDetails, Membership, NodeCapacity, NodeRecord,
    OwnFields, PendingUpdate, ReplicaBase, ReplicaRecord, RevisionRecord, RolloutRecord, SandboxRecord, SecretRecord,
    ServiceRecord, SnapshotRecord, TemplateCopy, TemplateRecord, VolumeRecord,
};
use crate::model::spec::{Blueprint, Capabilities, EventFilter, FleetFields, FlowFields, Limits, ServiceFields};
use crate::model::vocabulary::{Capability, Kind};
use serde::de::Error;
use serde_json::Result;

pub fn subscription(owner: &Fields, name: &str) -> Result<Option<EventFilter>> {
    owner.map(name, |filter| Ok(EventFilter { types: filter.list("types")?, labels: filter.get("labels")? }))
}

fn template_copy(old: &Fields) -> Result<TemplateCopy> {
    Ok(TemplateCopy {
        name: old.need("name")?,
        revision: old.need("revision")?,
        digest: old.get("digest")?,
        admission: old.get("terms")?,
        subscription: subscription(old, "subscription")?,
    })
}

fn pending_update(old: &Fields) -> Result<PendingUpdate> {
    Ok(PendingUpdate {
        fallback: template_copy(&old.need("fallback")?)?,
        rollout: old.get("rollout")?,
        reverting: old.get("reverting")?,
        dormant: old.get("dormant")?,
        ..PendingUpdate::default()
    })
}

fn sandbox(old: &Fields) -> Result<SandboxRecord> {
    let own =
        |own: &Fields| Ok(OwnFields { admission: own.get("terms")?, subscription: subscription(own, "subscription")? });
    let (template, replication_id) = (old.map("template", template_copy)?, old.get("history")?);
    Ok(SandboxRecord {
        admission: old.get("terms")?,
        own: old.map("own", own)?.filter(|_| template.is_some()).unwrap_or_default(),
        template,
        member: old.get::<Option<_>>("pool")?.map(|template| Membership {
            reservation: None,
            template,
            replication_id,
            ..Membership::default()
        }),
        warm: old.get("warm")?,
        claimed_in: old.get("claimed_in")?,
        origins: old.get("origins")?,
        idle_check: old.get("idle_check")?,
        has_guest: false,
        archive: old.get("archive")?,
        pending_volumes: old.get("cargo")?,
        pending_update: old.map("trial", pending_update)?,
        dropped_secrets: old.set("dropped")?,
        predates_disk_limit: old.get::<Option<String>>("pool")?.is_none(),
        ..SandboxRecord::default()
    })
}

fn template(old: &Fields, hash: &Hash) -> Result<TemplateRecord> {
    let blueprint = Blueprint::from_stored(&hash.text("base").unwrap_or_default()).map_err(Error::custom)?;
    Ok(TemplateRecord {
        lacks_replication_id: false,
        revision: old.need("revision")?,
        admission: old.get("terms")?,
        shape: blueprint.workload(false).shape,
        fixed: old.get("fixed")?,
        secrets: old.set("secrets")?,
        subscription: subscription(old, "offers")?,
        earlier: hash.parts("revision", |revision| Ok((revision.need("id")?, template_copy(revision)?)))?,
        image: old.get("image")?,
        recheck_at: old.get("recheck_at")?,
        pool_max: old.get("pool_max")?,
        batch: 0,
        member_failures: old.get("setbacks")?,
        retry_at: old.get("retry_at")?,
        rollout: old.get("rollout")?,
    })
}

fn rollout(old: &Fields) -> Result<RolloutRecord> {
    Ok(RolloutRecord {
        revision: old.need("revision")?,
        target: old.map("target", template_copy)?,
        selector: old.get("selector")?,
        cursor: old.get("cursor")?,
        is_listed: old.get("is_listed")?,
        progress: old.get("progress")?,
        failures: old.list("casualties")?,
        ..RolloutRecord::default()
    })
}

fn revision(old: &Fields) -> Result<RevisionRecord> {
    Ok(RevisionRecord {
        number: old.need("id")?,
        at: old.need("at")?,
        actor: old.get("actor")?,
        cause: old.need("cause")?,
        source: old.get("source")?,
        outcome: old.get("outcome")?,
        error: old.get("error")?,
        digest: old.need("digest")?,
        secrets: old.get("secrets")?,
        resolved: old.embedded("pins")?,
        inherited: old.embedded("inherited")?,
        has_volumes: old.get("has_volumes")?,
        charged: old.whole()?,
        disk: Default::default(),
        shape: old.need("shape")?,
        tasks: old.list("tasks")?,
        ports: old.list("ports")?,
        requires: old.list("requires")?,
    })
}

fn service(old: &Fields, hash: &Hash) -> Result<ServiceRecord> {
    let home = |home: &Fields| Ok(HomeRecord { node: home.need("node")?, volumes: home.get("volumes")? });
    Ok(ServiceRecord {
        admission: ServiceFields { hosts: old.list("hosts")?, ..old.need("terms")? },
        requires: old.list("requires")?,
        awaits: old.list("awaits")?,
        revisions: hash.parts("revision", |old| Ok((old.need("id")?, revision(old)?)))?,
        revision: old.get("revision")?,
        target: old.get("target")?,
        stable: old.get("stable")?,
        called_off: old.get("called_off")?,
        homes: hash.parts("home", |old| Ok((old.need("id")?, home(old)?)))?,
        view: old.get("view")?,
        asleep: old.get("asleep")?,
        ..ServiceRecord::default()
    })
}

fn replica(old: &Fields) -> Result<ReplicaRecord> {
    Ok(ReplicaRecord {
        index: old.need("index")?,
        revision: old.need("revision")?,
        tasks: old.list("tasks")?,
        has_volumes: old.get("has_volumes")?,
        routed: old.get("routed")?,
        was_ready: old.get("was_ready")?,
        ..ReplicaRecord::default()
    })
}

pub fn replica_base(json: &str) -> Result<ReplicaBase> {
    let old: Fields = serde_json::from_str(json)?;
    Ok(ReplicaBase {
        secrets: old.get("secrets")?,
        resolved: old.embedded("pins")?.unwrap_or_default(),
        health_timeout: old.get("health_timeout")?,
        capabilities: Capabilities::default(),
    })
}

fn flow(old: &Fields) -> Result<FlowRecord> {
    let terms: Fields = old.need("terms")?;
    Ok(FlowRecord {
        admission: FlowFields { charged: terms.whole()?, ..terms.whole()? },
        stage: old.get::<Option<String>>("stage")?.filter(|stage| !stage.is_empty()),
        orders: old.list("orders")?,
    })
}

fn volume(old: &Fields) -> Result<VolumeRecord> {
    Ok(VolumeRecord {
        policy: old.get("policy")?,
        index: old.get("index")?,
        node: old.get("node")?,
        made: old.get("made")?,
        kept: old.get("kept")?,
        is_away: old.get("is_away")?,
        used: old.get("used")?,
        is_over: old.get("is_over")?,
        is_settling: old.get("is_settling")?,
        backup_at: old.get("backup_at")?,
        saved_at: old.get("saved_at")?,
        archiving: old.get("archiving")?,
        restore_source: old.get("seed")?,
        ..VolumeRecord::default()
    })
}

fn snapshot(old: &Fields) -> Result<SnapshotRecord> {
    Ok(SnapshotRecord {
        purpose: old.get("purpose")?,
        live: old.get("live")?,
        taken_of: old.get("taken_of")?,
        begun_at: old.get("begun_at")?,
        users: old.get("users")?,
        doomed: old.get("doomed")?,
        replication_id: old.get("history")?,
        holds: old.get::<Fields>("lease")?.get("holds")?,
        ..SnapshotRecord::default()
    })
}

/// Each node of format 1 ran Docker, which has every capability but `gvisor` and `disk_quota` as it comes.
fn node_capacity(ledger: &Fields) -> Result<NodeCapacity> {
    Ok(NodeCapacity {
        total: ledger.need("capacity")?,
        allocated: Default::default(),
        region: ledger.get("region")?,
        arch: ledger.need("arch")?,
        capabilities: Capabilities::all()
            .without(&Capabilities::of([(Capability::Gvisor, true), (Capability::DiskQuota, true)])),
        address: ledger.need("address")?,
    })
}

fn fleet_server(old: &Fields) -> Result<FleetServer> {
    let id = old.need::<String>("id")?.parse().map_err(Error::custom)?;
    Ok(FleetServer { id, outdated: old.get("outdated")?, reports: old.get("reports")?, precedence: None })
}

fn node(old: &Fields) -> Result<NodeRecord> {
    Ok(NodeRecord {
        spare_limit: 0,
        namespace: None,
        scheduling: old.get("scheduling")?,
        capacity: old.map("ledger", node_capacity)?,
        suspect: old.get("suspect")?,
        unreachable: old.get("unreachable")?,
        lost: old.get("lost")?,
        unguarded: false,
        skipped_until: old.get("skipped_until")?,
        fleet: old.get("fleet")?,
        server: old.map("server", fleet_server)?,
        retiring_since: old.get("retiring_since")?,
        may_reopen: old.get("may_reopen")?,
        is_surplus: false,
    })
}

fn limits(old: &Fields) -> Result<Limits> {
    let rate = old.map("rate", |rate| Ok((rate.need("requests")?, rate.need("per")?)))?;
    Ok(Limits { rate, ..old.get("quota")? })
}

fn job(old: &Fields) -> Result<JobDetails> {
    let created_at: i64 = old.need("created_at")?;
    let phase = |phase: &Fields| Ok((phase.need("phase")?, phase.need::<i64>("at")? - created_at));
    let phases: Vec<_> = old.list::<Vec<Fields>>("phases")?.iter().map(phase).collect::<Result<_>>()?;
    Ok(JobDetails {
        action: old.need("action")?,
        resource_state: old.get("resource_state")?,
        attempts: old.get("attempts")?,
        failed_attempts: old.get("failures")?,
        max_attempts: old.get("max_attempts")?,
        lost_leases: old.get("lost_leases")?,
        is_between_phases: !phases.is_empty() && old.get::<Option<String>>("phase")?.is_none(),
        phases,
        started_at: old.get("started_at")?,
        finished_at: old.get("finished_at")?,
        is_silent: old.get("immediate")?,
        watched: old.get("watched")?,
        wakes: false,
        trace: None,
    })
}

/// The details, as far as the record's own hash has them.
pub fn of(kind: &Kind, old: &Fields, hash: &Hash) -> Result<Details> {
    Ok(match kind {
        Kind::Sandbox => Details::Sandbox(sandbox(old)?.into()),
        Kind::Service => Details::Service(service(old, hash)?.into()),
        Kind::Replica => Details::Replica(replica(old)?.into()),
        Kind::Flow => Details::Flow(flow(old)?.into()),
        Kind::Template => Details::Template(template(old, hash)?.into()),
        Kind::Rollout => Details::Rollout(rollout(old)?.into()),
        Kind::Volume => Details::Volume(volume(old)?.into()),
        Kind::Snapshot => Details::Snapshot(snapshot(old)?.into()),
        Kind::Project => Details::Project(limits(&old.get("limits")?)?.into()),
        Kind::Key => Details::Key(old.get("credential")?),
        Kind::Node => Details::Node(node(old)?.into()),
        Kind::Fleet => {
            Details::Fleet(FleetFields { buys: old.get("buys")?, keeps_spare_capacity: old.get("keeps_room")? }.into())
        }
        Kind::Secret => Details::Secret(SecretRecord { uses: old.get("pins")? }.into()),
        Kind::Schedule => Details::Schedule(old.get("schedule")?),
        Kind::Job => Details::Job(job(old)?.into()),
        Kind::Delivery => Details::Delivery(DeliveryRecord { tried_since: old.need("tried_since")? }.into()),
        Kind::Build | Kind::Domain | Kind::Certificate | Kind::Webhook | Kind::Task | Kind::Other(_) => {
            Details::of(kind)
        }
    })
}
