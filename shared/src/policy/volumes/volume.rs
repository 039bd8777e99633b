//! Requests on volumes, which are only ever deleted; and how much they hold.

use super::{archive, backup, holder, home, is_listed, loss, note_usage, pending, size, snapshot};
use crate::model::api::{Failure, ResourceName};
use crate::model::id::Id;
use crate::model::record::{Condition, GroupVolumes, Ref};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::{Memory, ROOT};
use crate::model::vocabulary::{Desired, Kind, State};
use crate::policy::kinds::{Rules, node, service};
use crate::policy::request::{self, Checked, Submission, Verb};
use crate::policy::transaction::{Handle, Transaction};
use crate::policy::{event, queue, timer, usage};

pub struct Volume;

fn is_in_use(tx: &Transaction, handle: Handle) -> bool {
    let volume = &tx[handle];
    let is_wanted_by = |owner: Handle| {
        let owner = &tx[owner];
        let is_named = owner.names_volume(&volume.name);
        if volume.name == ROOT {
            return !owner.is_deleted() && volume.volume().kept.is_none() && volume.state != State::Lost;
        }
        // A sandbox that is archived, or has migrated while asleep, has no container and yet needs the volume.
        let is_held = || match owner.kind {
            _ if pending::has(owner, volume) => true,
            Kind::Sandbox => !owner.parked && holder(tx, handle).is_some(),
            // A service that has gone idle has no replica, and the next request wakes it.
            Kind::Service => {
                let is_wanted = volume.volume().index.is_some_and(|it| it < owner.service().admission.replicas);
                owner.service().asleep
                    && is_wanted
                    && loss::dependent(tx, handle).is_some()
                    && !loss::is_lost(tx, handle)
            }
            _ => false,
        };
        !owner.is_deleted() && volume.volume().kept.is_none() && is_named && is_held()
    };
    volume.state == State::Attached || tx.owner(handle).is_some_and(is_wanted_by)
}

/// Checks that the volume may be taken from its owner, to be deleted or attached to another.
pub fn check_unused(tx: &Transaction, volume: Handle) -> Result<(), Refusal> {
    crate::policy::restore::refusal_for_hold(&tx[volume]).map_or(Ok(()), Err)?;
    let Some(ResourceName { kind, name, .. }) = &tx[volume].owner else { return Ok(()) };
    if is_in_use(tx, volume) {
        return Err(Refused::VolumeInUse.because(format!("{kind} `{name}` mounts it; take it out of `volumes` first")));
    }
    if tx[volume].state != State::Lost && loss::dependent(tx, volume).is_some_and(|owner| tx[owner].is_protected()) {
        return Err(Refused::Protected.because(format!("{kind} `{name}` is protected; set `protected: false` first")));
    }
    Ok(())
}

/// Called before a volume is taken from its owner. `how` completes "the volume was".
pub fn warn_owner(tx: &mut Transaction, volume: Handle, how: &str) {
    let Some(owner) = loss::dependent(tx, volume) else { return };
    loss::replace_others(tx, volume);
    let what = loss::describe(&tx[volume].name, tx[volume].volume().index);
    loss::note_empty(tx, owner, format!("{what} was {how}, so the next container has an empty one"));
}

/// Takes the volume out of the record's groups, and out of a service's homes.
fn unlist(tx: &mut Transaction, record: Handle, volume: Handle) {
    let homes = (tx[record].kind == Kind::Service).then(|| tx[record].service().homes.values()).into_iter().flatten();
    let mut listings = tx[record].groups.iter().map(|group| &group.volumes).chain(homes.map(|home| &home.volumes));
    if !listings.any(|listed| is_listed(&tx[volume], listed)) {
        return;
    }
    let id = tx[volume].id.clone();
    let remove = |listed: &mut GroupVolumes| listed.retain(|_, listed| listed.id != id);
    tx[record].groups.iter_mut().for_each(|group| remove(&mut group.volumes));
    if tx[record].kind == Kind::Service {
        tx[record].service_mut().homes.retain(|_, home| {
            remove(&mut home.volumes);
            !home.volumes.is_empty()
        });
    }
    queue::wake(tx, record);
}

/// Takes the volume away from its owner.
pub fn disown(tx: &mut Transaction, volume: Handle) {
    archive::call_off(tx, volume);
    let Some(owner) = tx.owner(volume) else { return };
    usage::note(tx, owner);
    pending::remove(tx, volume);
    unlist(tx, owner, volume);
    if tx[owner].kind == Kind::Service {
        tx.owned(owner, &Kind::Replica).into_iter().for_each(|replica| unlist(tx, replica, volume));
    }
}

impl Rules for Volume {
    fn validate(&self, tx: &Transaction, _: &Submission, checked: &mut Checked) -> Result<(), Refusal> {
        checked.record.map_or(Ok(()), |volume| check_unused(tx, volume))
    }

    fn before(&self, tx: &mut Transaction, _: &mut Submission, checked: &mut Checked) {
        checked.record.into_iter().for_each(|volume| warn_owner(tx, volume, "deleted"));
    }

    fn after(&self, tx: &mut Transaction, volume: Handle, _: &Submission, _: Checked) {
        disown(tx, volume);
        timer::arm(tx, volume);
        snapshot::set_restore_source(tx, volume, None);
        backup::outlast(tx, volume);
    }

    fn observed(&self, tx: &mut Transaction, volume: Handle, _: &State, _: Option<&Failure>) {
        note_usage(tx, volume);
    }

    fn settled(&self, tx: &mut Transaction, volume: Handle, _: bool) {
        // A service has no group on the node of an index that has no replica, so nothing else tells it of a drain.
        let condition = home(&tx[volume]).and_then(|it| node::condition_of(tx, &it.node.id));
        if condition == Some(Condition::Draining) && tx[volume].volume().index.is_some() && !tx[volume].is_deleted() {
            tx.owner(volume).filter(|it| !tx[*it].finalized).into_iter().for_each(|it| service::notify(tx, it));
        }
        let back = home(&tx[volume]).filter(|home| tx[volume].volume().is_away && !node::is_gone(tx, &home.node.id));
        if let Some(reason) =
            back.map(|home| format!("node {} is back, with the files that `recover` left", home.node.name))
        {
            tx[volume].volume_mut().is_away = false;
            event::note(tx, volume, "returned", Some(reason));
        }
    }
}

/// Stops the sandbox or the flow of a volume that is past its size, and has no hard limit. Only growth counts, so that the
/// sandbox can be started again to free space. Returns whether the next measurement may still hold what was written before the stop
/// took effect.
fn enforce(tx: &mut Transaction, volume: Handle, has_grown: bool) -> bool {
    let Some(holder) = holder(tx, volume) else { return false };
    let record = &tx[holder];
    if record.kind == Kind::Replica || record.as_sandbox().is_some_and(|sandbox| sandbox.archive) {
        return false;
    }
    if record.desired == Desired::Stopped && record.cause.as_deref() != Some("idle") {
        return has_grown || record.state == State::Stopping;
    }
    let must_stop = has_grown && !tx[volume].volume().is_settling;
    if must_stop {
        request::order_because(tx, holder, Verb::Stop, Some("volume_full"), false);
    }
    must_stop
}

/// A node's measurement of one of its volumes.
#[derive(Clone, Debug)]
pub struct Measured {
    pub volume: Ref,
    /// The bytes that the volume's files take on the disk.
    pub bytes: u64,
    /// The limit past which the node refuses writes to the volume.
    pub hard_limit: Option<Memory>,
}

impl Measured {
    /// Whether the volume's hard limit is out of date. A volume with no `size` keeps the one that it was last given.
    pub fn has_other_limit_than(&self, size: Option<Memory>) -> bool {
        self.hard_limit.zip(size).is_some_and(|(limit, size)| limit != size)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Fullness {
    pub size: Option<Memory>,
    pub is_over: bool,
}

/// Stores what a volume holds. `None` if this node is not the volume's home, or its `size` is from a pending restore.
pub fn measure(tx: &mut Transaction, node: &Id, Measured { volume, bytes, hard_limit }: &Measured) -> Option<Fullness> {
    let mib = bytes.div_ceil(1 << 20);
    let is_here =
        |it: &Handle| !tx[*it].is_deleted() && !tx[*it].hidden && home(&tx[*it]).is_some_and(|it| it.node.id == *node);
    let volume = tx.brief(volume).filter(is_here).filter(|it| !crate::policy::restore::is_doubtful(tx, &tx[*it]))?;
    let (size, before) = (u64::from(size(&tx[volume])), tx[volume].volume().clone());
    let is_over = size > 0 && mib > size;
    if is_over && !before.is_over {
        event::note(tx, volume, "over_size", Some(format!("it holds {mib}Mi, and its `size` is {size}Mi")));
    }
    let is_settling =
        is_over && hard_limit.is_none() && enforce(tx, volume, mib > before.used.unwrap_or(0) || !before.is_over);
    let details = tx[volume].volume_mut();
    details.used = Some(mib);
    details.is_over = is_over;
    details.is_settling = is_settling;
    details.has_hard_limit = hard_limit.is_some();
    Some(Fullness { size: details.policy.size.map(|mib| Memory { mib }), is_over })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::spec::SandboxSpec;
    use crate::policy::testing::{code, installation};
    use crate::policy::transaction::{Read, keys};
    use serde_json::json;

    #[test]
    fn a_volume_outlives_its_sandbox_only_with_retain_and_is_not_deleted_while_it_is_mounted() {
        let mut tx = installation();
        let volumes = json!([{"name": "kept", "path": "/a", "retain": "1h"}, {"name": "plain", "path": "/b"}]);
        let (sandbox, node) = (tx.ready_sandbox("a", json!({"volumes": volumes})), tx.healthy_node("n"));
        let [kept, plain] = tx.run_on(sandbox, node)[..] else { panic!("there are not two volumes") };
        assert_eq!(code(tx.act(Verb::Delete, plain)), Some(Refused::VolumeInUse));
        tx.act(Verb::Delete, sandbox).unwrap();
        tx.settle(sandbox, State::Deleted);
        assert_eq!((&tx[kept].state, tx[kept].expires_at), (&State::Retained, Some(tx.now.plus_ms(3_600_000))));
        assert!(tx[plain].is_deleted());
    }

    #[test]
    fn volumes_that_grow_in_one_transaction_share_the_nodes_free_disk() {
        let mut tx = installation();
        let spec = |size| json!({"image": "web", "volumes": [{"name": "data", "path": "/data", "size": size}]});
        let node = tx.healthy_node("n");
        for name in ["a", "b"] {
            let sandbox = tx.ready_sandbox(name, spec("2Mi"));
            tx.run_on(sandbox, node);
        }
        for mib in 11..20 {
            tx.assume(Read::at_least(mib, [Read::field(&keys::free(&tx[node].id), "disk")]), "no");
        }
        let grown = ["a", "b"].map(|name| code(tx.put::<SandboxSpec>(name, spec("7Mi"))));
        assert_eq!(grown, [None, Some(Refused::DiskFull)]);
    }

    #[test]
    fn a_sandbox_is_stopped_when_its_volume_grows_past_its_size_and_may_be_started_to_free_space() {
        let mut tx = installation();
        let volumes = json!([{"name": "data", "path": "/data", "size": "10Mi"}]);
        let (sandbox, node) = (tx.ready_sandbox("a", json!({"volumes": volumes})), tx.healthy_node("n"));
        let volume = tx.run_on(sandbox, node)[0];
        let (node, volume) = (tx[node].id.clone(), tx[volume].reference.clone());
        let desired_at = |tx: &mut Transaction, mib: u64| {
            let measured = Measured { volume: volume.clone(), bytes: mib << 20, hard_limit: None };
            (measure(tx, &node, &measured).unwrap().is_over, tx[sandbox].desired.clone())
        };
        assert_eq!(desired_at(&mut tx, 10), (false, Desired::Running));
        assert_eq!(desired_at(&mut tx, 11), (true, Desired::Stopped));
        tx.act(Verb::Start, sandbox).unwrap();
        assert_eq!(
            [11, 11, 12].map(|mib| desired_at(&mut tx, mib).1),
            [Desired::Running, Desired::Running, Desired::Stopped]
        );
    }
}
