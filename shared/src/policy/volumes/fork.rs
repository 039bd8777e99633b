//! Forks: new sandboxes that begin with another's files, as they are at one instant.
//!
//! The snapshot of those files stays on their node, so no store is needed. It is deleted once every fork has them.

use super::origin::{self, Chosen, Origins};
use super::{hold, root, snapshot};
use crate::model::api::Change;
use crate::model::id::Id;
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::Capabilities;
use crate::model::spec::{Purpose, ROOT};
use crate::model::vocabulary::{Capability, Kind, State};
use crate::policy::kinds::secret;
use crate::policy::placement::check_capabilities;
use crate::policy::request::idempotency::{self, Answer};
use crate::policy::request::{self, Caller, Request, Submission, WriteOptions};
use crate::policy::transaction::{Handle, Transaction};

/// The snapshots that the forks' files come from. A sandbox that is on no node already has them.
fn sources(tx: &mut Transaction, parent: Handle) -> Result<Origins, Refusal> {
    let record = &tx[parent];
    if let Some(group) = root::group_with_files(tx, parent).cloned().filter(|_| record.state != State::Lost) {
        let parts = hold::parts_of(tx, parent, &group, Purpose::Fork);
        check_capabilities(tx, parent, &Capabilities::of([(Capability::Snapshots, !parts.is_empty())]))?;
        let Some(snapshot) = (!parts.is_empty()).then(|| snapshot::take(tx, parent, Purpose::Fork)) else {
            return Ok(Origins::new());
        };
        tx[snapshot].snapshot_mut().node = Some(group.node.id);
        return Ok(parts.into_keys().map(|name| (name.clone(), Chosen::Snapshot(snapshot, name))).collect());
    }
    let source = |id: &Id| {
        let volume = super::get(tx, parent, id)?;
        let part = tx[volume].volume().restore_part.clone().unwrap_or(tx[volume].name.clone());
        Some(Chosen::Snapshot(snapshot::restore_source(tx, volume)?, part))
    };
    let volumes = record.sandbox().pending_volumes.iter().map(|(name, id)| Some((name.clone(), source(id)?)));
    let root = root::restore_source(tx, parent);
    let all: Option<Origins> =
        volumes.chain(root.map(|it| Some((ROOT.into(), Chosen::Snapshot(it, ROOT.into()))))).collect();
    let why = || format!("sandbox `{}` is {}, and has no files to fork", record.name, record.state);
    all.filter(|_| record.state == State::Archived).ok_or_else(|| Refused::NotRunning.because(why()))
}

fn options_of(options: &WriteOptions, position: usize) -> WriteOptions {
    let idempotency = options.idempotency.clone().map(|(key, fingerprint)| match position {
        0 => (key, fingerprint),
        _ => (format!("{key}\n{position}"), fingerprint),
    });
    WriteOptions { idempotency, if_match: None, ..options.clone() }
}

/// Creates a sandbox for each request, all or none. `generation` is the parent's, as of the spec that they are made from.
pub fn fork(
    tx: &mut Transaction,
    (caller, options): (&Caller, &WriteOptions),
    (parent, generation): (&Id, u64),
    requests: &[Request],
) -> Result<Vec<Answer>, Refusal> {
    if idempotency::is_repeat(tx, caller, options) {
        let repeat = |position| idempotency::repeated(tx, caller, &options_of(options, position)).transpose();
        return (0..requests.len()).filter_map(repeat).collect();
    }
    let parent = request::find_live(tx, &caller.project, &Kind::Sandbox, parent.as_str())?;
    if tx[parent].generation != generation {
        let why = format!("If-Match is {generation}, but the generation is {}", tx[parent].generation);
        return Err(Refused::GenerationMismatch.because(why));
    }
    let (sources, mut answers) = (sources(tx, parent)?, Vec::new());
    for (position, request) in requests.iter().enumerate() {
        let options = options_of(options, position);
        // E2B's forks have their parent's variables, which are inline secrets here.
        let with_secrets = request.e2b.timeout.is_some().then(|| secret::with_values_of(tx, parent, request));
        let mut request = Submission::new(caller, with_secrets.as_ref().unwrap_or(request), &options);
        request.fork_of = Some(parent);
        let checked = request::check(tx, &request)?;
        let (fork, job) = request::apply(tx, request, checked);
        let is_wanted = |name: &String| match name == ROOT {
            true => root::is_kept(&tx[fork]),
            false => tx[fork].names_volume(name),
        };
        let own: Origins = sources.clone().into_iter().filter(|(name, _)| is_wanted(name)).collect();
        origin::apply(tx, fork, None, &own);
        tx[fork].sandbox_mut().forked_from = Some(tx[parent].id.clone());
        answers.push(idempotency::answer(tx, (caller, &options), fork, job, Change::Created));
    }
    if let Some(Chosen::Snapshot(snapshot, _)) = sources.values().next()
        && tx[*snapshot].snapshot().purpose == Purpose::Fork
    {
        tx[*snapshot].snapshot_mut().waiters = answers.iter().map(|answer| answer.record.clone()).collect();
        snapshot::discard(tx, *snapshot);
    }
    Ok(answers)
}

/// The node that has the snapshot which a fork is waiting for.
pub fn preferred_node(tx: &Transaction, record: Handle) -> Option<Id> {
    let sandbox = tx[record].as_sandbox().filter(|sandbox| sandbox.forked_from.is_some())?;
    let of_volumes =
        sandbox.pending_volumes.values().filter_map(|id| snapshot::restore_source(tx, super::get(tx, record, id)?));
    let of_root = root::restore_source(tx, record);
    of_root.into_iter().chain(of_volumes).find_map(|snapshot| tx[snapshot].snapshot().node.clone())
}
