//! Turns what the store reads of an installation into its status and its warnings.

use super::restore::Restore;
use super::sidecars::Dependency;
use crate::model::api::{
    Cron, Gateway, ProjectStatus, Queue, Sidecar, SidecarIdentity, Status, Task, TaskRun, Warning,
};
use crate::model::id::Id;
use crate::model::record::{Project, QuotaAmounts};
use crate::model::time::{Moment, Timestamp};
use crate::model::vocabulary::Kind;
use std::collections::BTreeMap;
use std::time::Duration;

/// The task that backs up the control plane, and the counts in its report that say where the backups are.
pub const BACKUP_TASK: &str = "backup";
pub const NO_STORE: &str = "no_store";
pub const IN_A_FOLDER: &str = "in_a_folder";

const DELIVERY_OVERDUE: Duration = Duration::from_secs(60);
const EMPTY_NAMED: usize = 10;
const CRON_SILENCE: Duration = Duration::from_secs(300);
/// The share of Redis's memory, or of a project's stored bytes, past which the status warns.
const NEARLY_FULL: f64 = 0.75;

pub(super) struct SidecarReading {
    pub(super) description: SidecarIdentity,
    pub(super) seen_at: Moment,
    /// What the sidecar cannot use, by dependency.
    pub(super) faults: BTreeMap<String, FaultReading>,
}

pub(super) struct FaultReading {
    pub(super) message: String,
    /// The name of the node that the fault is about.
    pub(super) node: Option<String>,
}

pub(super) struct GatewayReading {
    pub(super) id: String,
    pub(super) version: String,
    pub(super) domain: Option<String>,
    pub(super) tcp_host: Option<String>,
    pub(super) seen_at: Moment,
}

pub(super) struct TaskReading {
    pub(super) name: String,
    pub(super) running: bool,
    pub(super) due: Option<Moment>,
    pub(super) last_run: Option<TaskRun>,
}

pub struct Readings {
    pub(super) installation: Option<Id>,
    pub(super) now: Moment,
    pub(super) evicts: bool,
    pub(super) lacks_aof: bool,
    pub(super) has_secrets: bool,
    pub(super) delivery_pending_since: Option<Moment>,
    pub(super) quota: QuotaAmounts,
    pub(super) used: QuotaAmounts,
    /// The share of `maxmemory` that is in use.
    pub(super) redis_fill: Option<f64>,
    /// Records that have lately been found to be damaged.
    pub(super) damaged: Vec<String>,
    pub(super) can_buy: bool,
    pub(super) unguarded: u64,
    /// Whether some node lacks the capability `exec`.
    pub(super) without_exec: bool,
    pub(super) stranded: u64,
    pub(super) failed_snapshots: u64,
    /// The sandboxes and services that have lately started without files that they had, oldest first.
    pub(super) started_empty: Vec<String>,
    /// Why the last run to end failed, by the schedule's name.
    pub(super) schedule_failures: BTreeMap<String, String>,
    /// The messages about certificates that cannot be had.
    pub(super) certificate_failures: Vec<String>,
    /// Where stable ports were reached, if no gateway forwards them any more.
    pub(super) dead_tcp_host: Option<String>,
    pub(super) pending_restore: Option<Restore>,
    pub(super) ticks: u64,
    pub(super) last_tick: Option<Moment>,
    pub(super) queue: Queue,
    pub(super) sidecars: Vec<SidecarReading>,
    pub(super) gateways: Vec<GatewayReading>,
    pub(super) counts: BTreeMap<Kind, BTreeMap<String, u64>>,
    pub(super) tasks: Vec<TaskReading>,
}

impl Readings {
    fn has(&self, kind: &Kind, state: &str) -> bool {
        self.counts.get(kind).is_some_and(|counts| counts.contains_key(state))
    }

    /// What a sidecar leaves to the others, as a warning's code and the rest of its sentence.
    fn shortcomings(&self, sidecar: &SidecarReading) -> Vec<(&'static str, String)> {
        let is_own = |dependency: &String| self.sidecars.iter().any(|other| !other.faults.contains_key(dependency));
        let own = || sidecar.faults.iter().filter(|(dependency, _)| is_own(dependency));
        let has_key = |sidecar: &SidecarReading| sidecar.description.ssh_public_key.is_some();
        let nodes: Vec<_> = own().filter_map(|(_, fault)| Some((fault.node.as_ref()?, &fault.message))).collect();
        let mut found = Vec::new();
        if !has_key(sidecar) && self.sidecars.iter().any(has_key) {
            let message =
                "has no SSH key, so it leaves the nodes to the others. Set DAVIT_SSH_KEY_PATH or DAVIT_SSH_KEY.";
            found.push(("sidecar_cannot_reach_nodes", message.into()));
        } else if let Some((node, why)) = nodes.first() {
            let more = if nodes.len() > 1 { format!(" and {} more", nodes.len() - 1) } else { String::new() };
            let message = format!("cannot reach node {node}{more}, so it leaves that work to the others: {why}.");
            found.push(("sidecar_cannot_reach_nodes", message));
        }
        for (dependency, code, what) in [
            (Dependency::Store, "sidecar_cannot_use_store", "snapshots"),
            (Dependency::Hetzner, "sidecar_cannot_buy", "fleets"),
        ] {
            if let Some((_, FaultReading { message, .. })) = own().find(|(name, _)| **name == dependency.to_string()) {
                found.push((
                    code,
                    format!("leaves {what} to the others: {message}. Give it the same settings as theirs."),
                ));
            }
        }
        found
    }

    fn backup_warnings(&self) -> impl Iterator<Item = (&'static str, String)> {
        let backup = self.tasks.iter().find(|task| task.name == BACKUP_TASK).and_then(|task| task.last_run.as_ref());
        let reports = |count| backup.is_some_and(|run| run.report.contains_key(count));
        let none = "Nothing is backed up, so a loss of Redis takes every spec, secret and key. Set DAVIT_STORE_URL.";
        let local = "Backups and snapshots are in a folder on the sidecar's host. They survive a loss of Redis, but not \
            of that host or its disk. Set DAVIT_STORE_URL to a bucket.";
        let pending = |Restore { backup_at, .. }| {
            format!(
                "Redis has been restored from the backup of {:.0}. Until `davit restore --finish`, nothing from before \
                 expires, no server is given back, and what has changed since is on hold. `davit restore` lists it.",
                Timestamp::from(backup_at).0
            )
        };
        let all = [
            ("no_backup", reports(NO_STORE).then(|| none.into())),
            ("backup_on_same_host", reports(IN_A_FOLDER).then(|| local.into())),
            ("restore_pending", self.pending_restore.map(pending)),
        ];
        all.into_iter().filter_map(|(code, message)| Some((code, message?)))
    }

    fn warnings(&self, secret_key: Option<&str>) -> Vec<Warning> {
        let mut warnings = Vec::new();
        let mut warn = |holds: bool, code: &str, message: &str| {
            warnings.extend(holds.then(|| Warning { code: code.into(), message: message.into() }));
        };
        let no_sidecar =
            "No sidecar has been seen. Run `davit sidecar` with the same REDIS_URL and DAVIT_PREFIX as the API.";
        warn(self.sidecars.is_empty(), "no_sidecar", no_sidecar);
        let no_gateway = "No gateway has been seen, so services cannot be reached. Run `davit gateway`.";
        warn(self.gateways.is_empty() && self.has(&Kind::Service, "ready"), "no_gateway", no_gateway);
        if let Some(host) = &self.dead_tcp_host {
            let message = format!(
                "No gateway has `--tcp-address`, so nothing answers at the addresses that `requires` and TCP ports \
                 were given. Run `davit gateway` with `--tcp-address {host}`."
            );
            warn(true, "no_tcp_gateway", &message);
        }
        let no_node = "No node is healthy. Add one with `davit node add`, or see why with `davit node ls`.";
        warn(!self.has(&Kind::Node, "healthy") && !self.can_buy, "no_healthy_node", no_node);
        let failed = "A fleet has failed, and buys no servers. See why with `davit fleet`.";
        warn(self.has(&Kind::Fleet, "failed"), "fleet_failed", failed);
        let offline =
            "A node is offline. See why with `davit node ls`; if it is gone for good, `davit node rm --force` it.";
        warn(self.has(&Kind::Node, "offline"), "node_offline", offline);
        let open =
            "A node has no firewall, so its sandboxes can reach it and its networks. See why with `davit node ls`.";
        warn(self.unguarded > 0, "no_firewall", open);
        let no_guest = "This build of Davit has no guest for a node's architecture, so nothing can run commands in its \
            containers. Use Davit's image or archive, or `rustup target add` its musl target and install Davit again.";
        warn(self.without_exec, "no_guest", no_guest);
        let stranded =
            "`recover` has left a volume on its old node. Attach or delete it; see `davit volume ls --state stranded`.";
        warn(self.stranded > 0, "volumes_stranded", stranded);
        let named: Vec<_> = self.started_empty.iter().rev().take(EMPTY_NAMED).map(String::as_str).collect();
        let empty = format!(
            "In the last day, these have lost files and started without them: {}. Their `started_empty` events say why.",
            named.join(", ")
        );
        warn(!named.is_empty(), "started_empty", &empty);
        let failed = "A snapshot has failed. See why with `davit snapshot ls --state failed`.";
        warn(self.failed_snapshots > 0, "snapshots_failed", failed);
        let silent = self.last_tick.map_or(self.has(&Kind::Schedule, "active"), |at| self.now.since(at) > CRON_SILENCE);
        let no_tick = "No minute tick is arriving, so schedules do not fire. Check the Worker's cron trigger, or run `davit api`.";
        warn(silent, "cron_silent", no_tick);
        for (name, why) in &self.schedule_failures {
            let message = format!("A run of schedule `{name}` has failed: {why}. See `davit get schedule/{name}`.");
            warn(true, "schedule_failed", &message);
        }
        for failure in &self.certificate_failures {
            warn(true, "certificate_failed", failure);
        }
        warn(
            self.evicts,
            "redis_evicts",
            "Redis may evict Davit's records when it is full. Set `maxmemory-policy noeviction`.",
        );
        warn(
            self.lacks_aof,
            "redis_not_durable",
            "Redis has no append-only file, so a crash loses acknowledged requests. Set `appendonly yes`.",
        );

        self.backup_warnings().for_each(|(code, message)| warn(true, code, &message));

        let fill = self.redis_fill.unwrap_or(0.0);
        let short = format!(
            "Redis is at {:.0}% of its `maxmemory`, and from 90% nothing new is stored. Raise it, or delete something.",
            fill * 100.0
        );
        warn(fill >= NEARLY_FULL, "redis_nearly_full", &short);
        let stored = self.used.stored.zip(self.quota.stored);
        warn(
            stored.is_some_and(|(used, limit)| used as f64 >= limit as f64 * NEARLY_FULL),
            "storage_nearly_full",
            "The project has used most of its quota of stored data. Delete something, or raise `quota.stored`.",
        );
        let damaged = format!(
            "These records cannot be processed, and are being skipped: {}. Redis's log has the cause.",
            self.damaged.join(", ")
        );
        warn(!self.damaged.is_empty(), "records_damaged", &damaged);

        let overdue = self.delivery_pending_since.is_some_and(|since| self.now.since(since) > DELIVERY_OVERDUE);
        warn(
            overdue,
            "webhooks_failing",
            "A webhook is not getting through. See why with `davit webhook deliveries --state pending`.",
        );

        let show = |key: Option<&str>| key.map_or_else(|| "none".to_owned(), |id| format!("key {id}"));
        for SidecarReading { description: sidecar, .. } in &self.sidecars {
            let theirs = sidecar.secret_key.as_deref();
            let differs = theirs != secret_key && (self.has_secrets || theirs.is_some() && secret_key.is_some());
            let message = format!(
                "Sidecar {} has {} and the API has {}. Give them the same DAVIT_SECRET_KEY.",
                sidecar.id,
                show(theirs),
                show(secret_key)
            );
            warn(differs, "secret_keys_differ", &message);
        }
        for sidecar in &self.sidecars {
            for (code, message) in self.shortcomings(sidecar) {
                warn(true, code, &format!("Sidecar {} {message}", sidecar.description.id));
            }
        }
        for task in &self.tasks {
            if let Some(error) = task.last_run.as_ref().and_then(|run| run.error.as_ref()) {
                warn(true, "task_failed", &format!("The last pass of task `{}` failed: {error}", task.name));
            }
        }
        warnings
    }

    pub fn into_status(mut self, project: &Project, is_operator: bool, secret_key: Option<&str>) -> Status {
        let warnings = self.warnings(secret_key);
        let mut counts = |kind| self.counts.remove(&kind).unwrap_or_default();
        let sidecar =
            |reading: SidecarReading| Sidecar { identity: reading.description, seen_at: reading.seen_at.into() };
        let gateway = |GatewayReading { id, version, domain, tcp_host, seen_at }| Gateway {
            id,
            version,
            domain,
            tcp_host,
            seen_at: seen_at.into(),
        };
        let task = |reading: TaskReading| Task {
            name: reading.name,
            running: reading.running,
            next_run_at: reading.due.map(Into::into),
            last_run: reading.last_run,
        };
        Status {
            sandboxes: counts(Kind::Sandbox),
            flows: counts(Kind::Flow),
            services: counts(Kind::Service),
            nodes: counts(Kind::Node),
            fleets: counts(Kind::Fleet),
            jobs: counts(Kind::Job),
            schedules: counts(Kind::Schedule),
            deliveries: counts(Kind::Delivery),
            version: env!("CARGO_PKG_VERSION").into(),
            installation: self.installation,
            time: self.now.into(),
            operator: is_operator,
            project: ProjectStatus { name: project.as_str().into(), quota: self.quota.into(), used: self.used.into() },
            queue: self.queue,
            cron: Cron { ticks: self.ticks, last_tick_at: self.last_tick.map(Into::into) },
            sidecars: self.sidecars.into_iter().map(sidecar).collect(),
            gateways: self.gateways.into_iter().map(gateway).collect(),
            tasks: self.tasks.into_iter().map(task).collect(),
            warnings,
        }
    }
}

/// Leaves only what concerns a project.
pub fn for_tenant(mut status: Status) -> Status {
    let theirs = [
        "no_sidecar",
        "no_gateway",
        "no_tcp_gateway",
        "schedule_failed",
        "certificate_failed",
        "webhooks_failing",
        "volumes_stranded",
        "snapshots_failed",
        "started_empty",
        "storage_nearly_full",
    ];
    status.warnings.retain(|warning| theirs.contains(&warning.code.as_str()));
    let (queue, cron, sidecars, gateways, tasks) = Default::default();
    Status { installation: None, queue, cron, sidecars, gateways, tasks, ..status }
}
