//! Opening a call into a container: to its guest, or for its logs or stats. Calls have a queue of their own and take no lease, so
//! they wait for no job. `lua/lib/call.lua` keeps them once they are open.

use super::kinds::{self, flow, replica};
use super::request::{self, idempotency};
use super::transaction::{Depth, Handle, Read, Transaction, command, keys, read, to_json};
use super::volumes::{self, pending};
use super::{budget, sidecars, timer};
use crate::model::api::ReplicaTask;
use crate::model::id::Id;
use crate::model::record::{Project, Ref};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::{Alias, FilesHash};
use crate::model::vocabulary::{Desired, Kind, State};
use davit_guest_protocol::Request;
use serde::{Deserialize, Serialize};

/// How long a call, or an upload's write, lasts unless it is renewed.
pub(super) const LEASE_MS: u64 = 10_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    Guest(Request),
    Logs {
        query: LogQuery,
        streamed: bool,
    },
    Stats,
    /// Stores an archive for the builds of a template. The callee is one of those builds, and has no container.
    BuildFiles {
        template: Alias,
        hash: FilesHash,
    },
}

impl Call {
    /// Whether the client has bytes to send before there is an answer.
    pub fn has_input(&self) -> bool {
        match self {
            Self::Guest(request) => request.has_input(),
            Self::BuildFiles { .. } => true,
            Self::Logs { .. } | Self::Stats => false,
        }
    }
}

/// Whose container a call is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Callee {
    pub kind: Kind,
    /// The resource's id or name.
    pub target: String,
    /// For a service: the replica's index. By default, the lowest that is serving.
    pub replica: Option<u32>,
    /// A service's task, which by default is its main task; or a flow's step.
    pub task: Option<String>,
    /// For a service: only a replica of this revision will do.
    pub revision: Option<u64>,
}

impl Callee {
    pub fn sandbox(target: String) -> Self {
        Self { kind: Kind::Sandbox, target, replica: None, task: None, revision: None }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LogQuery {
    /// How many lines to give from the end; `None` for all.
    pub tail: Option<u32>,
    pub stdout: bool,
    pub stderr: bool,
    pub follow: bool,
    /// Whether to give the logs that were kept of the container that was last removed.
    pub previous: bool,
}

/// The last lines of a container that has been removed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct KeptLogs {
    pub stdout: String,
    pub stderr: String,
    /// Whether there were more lines than were kept.
    pub gap: bool,
}

/// The state that a call needs its container to be in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Run,
    Measure,
    ReadFiles,
    WriteFiles,
    Logs,
    PreviousLogs,
    /// The callee is a build that still waits for its recipe.
    BuildFiles,
}

impl Need {
    pub fn of(call: &Call) -> Self {
        match call {
            Call::Guest(Request::Download { .. }) => Self::ReadFiles,
            Call::Guest(Request::Upload { .. } | Request::Unpack { .. }) => Self::WriteFiles,
            Call::Guest(_) => Self::Run,
            Call::Stats => Self::Measure,
            Call::BuildFiles { .. } => Self::BuildFiles,
            Call::Logs { query, .. } if query.previous => Self::PreviousLogs,
            Call::Logs { .. } => Self::Logs,
        }
    }

    fn is_files(self) -> bool {
        matches!(self, Self::ReadFiles | Self::WriteFiles)
    }

    fn is_logs(self) -> bool {
        matches!(self, Self::Logs | Self::PreviousLogs)
    }

    fn is_activity(self) -> bool {
        self == Self::Run || self.is_files()
    }
}

pub struct Opening<'a> {
    pub id: &'a Id,
    pub project: &'a Project,
    pub callee: &'a Callee,
    pub need: Need,
    /// The [`Call`], as it is stored.
    pub request: &'a str,
    /// The id of the key that the call is sealed with.
    pub key: Option<&'a str>,
    /// How many shares the installation's budget has. An open call takes one, and a wide window more.
    pub limit: u64,
    /// An Idempotency-Key. A call with the same one as an earlier call is refused.
    pub once: Option<&'a str>,
}

pub enum Opened {
    Queued,
    /// The answer is the kept logs of a removed container, so no sidecar is needed.
    Kept(KeptLogs),
    /// The callee had gone idle, and is being woken. No call was opened.
    Waking,
}

/// A call's target: a record, with its task or its step; or the name of the text that has the logs.
enum Target {
    Live(Handle, Option<String>),
    Kept(String),
}

fn no_replica(tx: &Transaction, service: Handle, callee: &Callee, need: Need) -> Refusal {
    let index = callee.replica.map(|index| format!(" {index}")).unwrap_or_default();
    let which = format!("service `{}` has no replica{index}", tx[service].name);
    let kept = if need.is_logs() { " whose logs are kept; only those of each index's last are" } else { "" };
    match (callee.revision, callee.replica) {
        (Some(revision), _) => Refused::NotFound.because(format!("{which} of revision {revision}{kept}")),
        (None, Some(_)) => Refused::NotFound.because(which),
        (None, None) => Refused::NotRunning.because(format!("{which}: it is {}; start it", tx[service].state)),
    }
}

/// The task that the call names, or else `usual`, or else the main task.
fn task_of(callee: &Callee, tasks: &[String], usual: Option<&String>) -> Result<String, Refusal> {
    let task = callee.task.as_ref().or(usual).or(tasks.last()).cloned().unwrap_or_default();
    match tasks.contains(&task) {
        true => Ok(task),
        false => Err(Refused::NotFound.because(format!("there is no task `{task}`; there are: {}", tasks.join(", ")))),
    }
}

type Chosen = (Target, Option<ReplicaTask>);

/// The logs of a service's replica that has been removed.
fn kept_by_service(tx: &Transaction, record: Handle, live: Option<Handle>, callee: &Callee) -> Result<Chosen, Refusal> {
    let (service, live) = (tx[record].service(), live.map(|live| tx[live].replica()));
    let index = callee.replica.or(callee.revision.is_none().then(|| live.map_or(0, |live| live.index)));
    let mut removed = service.last_replicas.iter();
    let last = removed
        .find(|(at, last)| index.is_none_or(|it| it == **at) && callee.revision.is_none_or(|it| it == last.revision));
    let tasks = (last.map(|(_, last)| &last.tasks).or(live.map(|live| &live.tasks)))
        .or(service.revisions.get(&service.revision).map(|newest| &newest.tasks));
    let task = task_of(callee, tasks.map_or(&["main".into()][..], Vec::as_slice), last.map(|(_, last)| &last.task));
    let name =
        replica::logs_name(last.map(|(index, _)| *index).or(index).unwrap_or(0), task.as_deref().unwrap_or_default());
    let is_unknown = live.is_none() && callee.replica.is_some() && !tx[record].texts.contains_key(&name);
    if last.is_none() && (callee.revision.is_some() || is_unknown) {
        return Err(no_replica(tx, record, callee, Need::Logs));
    }
    let task = task?;
    Ok((Target::Kept(name), last.map(|(index, last)| ReplicaTask { replica: *index, revision: last.revision, task })))
}

fn choose_in_service(tx: &Transaction, service: Handle, callee: &Callee, need: Need) -> Result<Chosen, Refusal> {
    let live = replica::choose(tx, service, callee.replica, callee.revision);
    if need == Need::PreviousLogs || need == Need::Logs && live.is_none() {
        return kept_by_service(tx, service, live, callee);
    }
    let live = live.ok_or_else(|| no_replica(tx, service, callee, need))?;
    let (replica, is_empty) = (tx[live].replica(), tx.body(live).allocations.is_empty());
    // The replica's containers have yet to be made, or have just been removed.
    let was_removed =
        tx[service].service().last_replicas.get(&replica.index).is_some_and(|last| last.replica == tx[live].id);
    if need == Need::Logs && is_empty && was_removed {
        return kept_by_service(tx, service, Some(live), callee);
    }
    let task = task_of(callee, &replica.tasks, None)?;
    let target = if need == Need::Logs && is_empty {
        Target::Kept(String::new())
    } else {
        Target::Live(live, Some(task.clone()))
    };
    Ok((target, Some(ReplicaTask { replica: replica.index, revision: replica.revision, task })))
}

fn choose(tx: &Transaction, owner: Handle, callee: &Callee, need: Need) -> Result<Chosen, Refusal> {
    let step = match tx[owner].kind {
        Kind::Service => return choose_in_service(tx, owner, callee, need),
        Kind::Flow => Some(flow::step(&tx[owner], callee.task.as_deref())?.id.clone()),
        _ => None,
    };
    let has_container = tx.body(owner).allocations.values().any(|allocation| step.is_none() || allocation.task == step);
    let target = match step {
        _ if need == Need::PreviousLogs || need == Need::Logs && !has_container => {
            Target::Kept(step.map_or("last_logs".into(), |step| format!("last_logs:{step}")))
        }
        Some(step) if !has_container => {
            return Err(Refused::NotRunning.because(format!("step `{step}` is not running")));
        }
        step => Target::Live(owner, step),
    };
    Ok((target, None))
}

/// Why a sandbox or a replica is down, when the caller did not ask for that: the clause that follows its state.
fn why_down(tx: &Transaction, handle: Handle) -> String {
    let record = &tx[handle];
    if record.cause.as_deref() != Some("volume_full") {
        let error = record.error.as_ref().filter(|_| record.state == State::Failed);
        return error.map(|error| format!(": {}", error.message)).unwrap_or_default();
    }
    let over = volumes::owned(tx, handle).into_iter().map(|volume| &tx[volume]).find(|volume| volume.volume().is_over);
    over.map_or(", because a volume grew past its `size` (volume_full)".into(), |volume| {
        let (name, used, size) = (&volume.name, volume.volume().used.unwrap_or(0), volumes::size(volume));
        format!(", because volume `{name}` holds {used}Mi, and its `size` is {size}Mi (volume_full)")
    })
}

/// Checks that a sandbox or a replica is in a state to serve the call.
fn check_state(tx: &Transaction, handle: Handle, need: Need) -> Result<(), Refusal> {
    let record = &tx[handle];
    if need.is_files() && pending::is_leaving(tx, handle) {
        let why = match record.is_to_run() {
            true => format!("sandbox `{}` is {}; wait until it is ready", record.name, record.state),
            false => format!("sandbox `{}` is being archived or moved; start it first", record.name),
        };
        return Err(Refused::NotRunning.because(why));
    }
    let is_running = timer::is_running(&record.state);
    let can_serve = match need {
        Need::Run => is_running && (record.desired == Desired::Running || record.parked),
        Need::Measure => is_running || record.state == State::Paused,
        Need::ReadFiles | Need::WriteFiles => {
            let is_at_rest = matches!(record.state, State::Paused | State::Stopped | State::Failed);
            (is_running || is_at_rest) && !tx.body(handle).allocations.is_empty()
        }
        Need::Logs | Need::PreviousLogs => record.state != State::Lost,
        Need::BuildFiles => record.state == State::Pending,
    };
    if can_serve {
        return Ok(());
    }
    let state = if is_running { record.desired.as_str() } else { record.state.as_str() };
    let advice = match state {
        "paused" if record.kind == Kind::Replica => "; start its service first",
        "paused" => "; resume it first",
        "stopped" | "archived" => "; start it first",
        _ => "",
    };
    Err(Refused::NotRunning.because(format!(
        "{} `{}` is {state}{}{advice}",
        record.kind,
        record.name,
        why_down(tx, handle)
    )))
}

pub fn has_sidecar(tx: &Transaction) -> bool {
    tx.holds(Read::at_least(1, [read!["COUNT_AHEAD", keys::SIDECARS, sidecars::SILENCE_MS]]))
}

/// A tenant may take half the budget, so that it cannot shut the others out.
fn tenant_limit(project: &Project, limit: u64) -> u64 {
    limit / if project.is_default() { 1 } else { 2 }
}

fn check_capacity(tx: &Transaction, project: &Project, limit: u64) -> Result<(), Refusal> {
    if !has_sidecar(tx) {
        return Err(Refused::NoSidecar.because("no sidecar is running, and only a sidecar can reach a container"));
    }
    let budgets = [
        ([keys::OPEN_CALLS, keys::WIDE_CALLS].map(String::from), limit),
        ([keys::open_calls(project), keys::wide_calls(project)], tenant_limit(project, limit)),
    ];
    let has_a_share = |(sets, limit): ([String; 2], u64)| {
        tx.holds(Read::at_most(limit as i64 - 1, sets.map(|shares| read!["COUNT_AHEAD", shares])))
    };
    if budgets.into_iter().all(has_a_share) {
        return Ok(());
    }
    let why = "too many execs, log streams and file transfers are open; try again when one has ended";
    Err(Refusal { retry_after: Some(1), ..Refused::StreamBudget.because(why) })
}

/// Stores that the key has been used, and returns where.
pub(super) fn use_once(tx: &mut Transaction, project: &Project, key: &str) -> Result<String, Refusal> {
    let memo = keys::ran(project, key);
    budget::check_overdraft(tx, project)?;
    if tx.read(read!["EXISTS", memo]).exists() {
        let why = "a call with this Idempotency-Key has been started, and its answer is not kept";
        return Err(Refused::AlreadyRun.because(why));
    }
    idempotency::remember(tx, project, &memo, "1");
    Ok(memo)
}

/// The result of looking for a call's container: it is live, only its logs are kept, or it is being woken.
pub(super) enum Reach {
    /// `record` has the container, and `owner` is the resource that the call names.
    Live {
        owner: Handle,
        record: Handle,
        task: Option<String>,
        source: Option<ReplicaTask>,
    },
    Kept(KeptLogs, Option<ReplicaTask>),
    Waking,
}

/// Finds the callee's container, and checks that it can serve the call. An idle callee is woken.
pub(super) fn reach(tx: &mut Transaction, project: &Project, callee: &Callee, need: Need) -> Result<Reach, Refusal> {
    let owner = request::find(tx, project, &callee.kind, &callee.target, Depth::View)?;
    if need.is_activity() && kinds::of(&callee.kind).wake_for_call(tx, owner, need, callee.replica)? {
        return Ok(Reach::Waking);
    }
    match choose(tx, owner, callee, need)? {
        (Target::Live(record, task), source) => {
            if callee.kind != Kind::Flow {
                check_state(tx, record, need)?;
            }
            Ok(Reach::Live { owner, record, task, source })
        }
        (Target::Kept(name), source) => {
            let kept = tx.text(owner, &name).and_then(|kept| serde_json::from_str(&kept).ok());
            Ok(Reach::Kept(kept.unwrap_or_default(), source))
        }
    }
}

/// Queues a call for any sidecar. For a service, the answer also says which container was chosen.
pub fn open(tx: &mut Transaction, opening: &Opening) -> Result<(Opened, Option<ReplicaTask>), Refusal> {
    let &Opening { id, project, callee, need, request, key, limit, once } = opening;
    let (owner, record, task, source) = match reach(tx, project, callee, need)? {
        Reach::Live { owner, record, task, source } => (owner, record, task, source),
        Reach::Kept(kept, source) => return Ok((Opened::Kept(kept), source)),
        Reach::Waking => return Ok((Opened::Waking, None)),
    };
    check_capacity(tx, project, limit)?;
    let memo = once.map(|key| use_once(tx, project, key)).transpose()?;
    let keeps_awake = need.is_activity().then(|| tx[owner].reference.to_string());
    let optional = [("memo", memo), ("container", task), ("key", key.map(Into::into)), ("keeps_awake", keeps_awake)];
    let optional = optional.into_iter().filter_map(|(name, value)| Some([name.into(), value?])).flatten();
    let fields = command!["HSET", keys::call(id), "limit", limit, "tenant_limit", tenant_limit(project, limit)];
    let fields = fields.with(["ref".into(), tx[record].reference.to_string(), "request".into(), request.into()]);
    tx.write(fields.with(optional));
    tx.write(command!["open_call", id, project]);
    tx.pending.opens_call = true;
    if need.is_activity() {
        timer::touch(tx, owner);
    }
    if need == Need::Run && callee.kind == Kind::Sandbox && !tx[owner].sandbox().has_guest {
        tx[owner].sandbox_mut().has_guest = true;
    }
    Ok((Opened::Queued, source))
}

/// Queues the call that marks a pool member. It holds nothing of a user's, so it is not sealed.
pub fn open_to_mark(tx: &mut Transaction, id: &Id, member: &Ref) {
    let request = to_json(&Call::Guest(Request::MarkClaimed));
    tx.write(command!["HSET", keys::call(id), "ref", member, "request", request]);
    tx.write(command!["open_call", id, member.project()]);
}

/// Where an upload is in being written to its container.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteStage {
    Begin,
    Renew,
    End,
}

/// Whether an upload is being written into a sandbox. A migration or an archive waits for that.
pub fn has_uploads(tx: &Transaction, sandbox: &Ref) -> bool {
    tx.read(read!["COUNT_AHEAD", keys::uploads(sandbox)]).exists()
}

/// Brackets the moment in which an upload is written. The write begins only if the container's files are still the ones
/// that count.
pub fn note_write(
    tx: &mut Transaction,
    call: &Id,
    sandbox: &Ref,
    allocation: &Id,
    stage: WriteStage,
) -> Result<(), Refusal> {
    let (uploads, record) = (keys::uploads(sandbox), tx.get(sandbox));
    let counts = |record: Handle| {
        let group =
            tx.body(record).allocations.get(allocation).and_then(|allocation| tx[record].group(&allocation.group));
        let group = group.filter(|_| !volumes::root::is_superseded(tx, record, allocation));
        group.is_some_and(|group| !group.given_up) && !tx[record].is_deleted() && !pending::is_leaving(tx, record)
    };
    if stage == WriteStage::Begin && !record.is_some_and(counts) {
        let why = "it was archived, moved, replaced or deleted during the upload; nothing was written";
        return Err(Refused::NotRunning.because(why));
    }
    if stage != WriteStage::Begin && !tx.holds(Read::at_least(1, [read!["IS_AHEAD", uploads, call]])) {
        return Err(Refused::CallEnded.because("the sidecar lost touch with Redis during the upload; send it again"));
    }
    if stage == WriteStage::End {
        tx.write(command!["ZREM", uploads, call]);
        // The next backup goes by the sandbox's last activity to tell that the files have changed.
        record.into_iter().for_each(|record| timer::touch(tx, record));
    } else {
        tx.write(command!["ZADD", uploads, tx.now.plus_ms(LEASE_MS), call]);
        tx.write(command!["PEXPIRE", uploads, LEASE_MS]);
    }
    Ok(())
}
