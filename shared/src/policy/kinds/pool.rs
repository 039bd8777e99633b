//! Warm pools. A member is a hidden sandbox. It is in `members:TEMPLATE:BATCH` until it is claimed or discarded. While it
//! can be claimed it has an *offer* in `warm:TEMPLATE:BATCH`: the few words in which it differs from any other member.
//! A claim is planned with stand-ins for those words, and Redis chooses the member, so a claim is one round trip.

use super::{node, pool_reservation, template};
use crate::model::api::Failure;
use crate::model::id::{Id, random_secret};
use crate::model::record::{
    Group, GroupVolume, ImageRecord, Membership, NodeName, PoolSummary, Project, Record, Ref, TemplateRecord,
};
use crate::model::spec::{Policy, Workload};
use crate::model::time::Moment;
use crate::model::vocabulary::{Action, Kind, Phase, State};
use crate::policy::backoff::Backoff;
use crate::policy::placement::{images, requirements};
use crate::policy::queue::{self, job, wait_queue};
use crate::policy::request::{self, Checked, Submission, Verb};
use crate::policy::transaction::{Depth, Handle, Read, Take, Transaction, command, keys, read};
use crate::policy::{budget, event, quota, retention, volumes};
use std::collections::BTreeMap;
use std::time::Duration;

const DEMAND_KEPT_MS: u64 = 60 * 1000;
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), LONGEST_PAUSE);
const DOUBTFUL_KEPT_MS: u64 = 24 * 3600 * 1000;
const UNUSABLE_AT_ONCE: usize = 20;

/// The places of an offer's words. Its volumes' ids follow, in the order of their names.
const NODE_ID: usize = 0;
const REPLICATION_ID: usize = 1;
const ID_ENDING: usize = 2;
const NODE_NAME: usize = 3;
const FIRST_VOLUME: usize = 4;
/// The word for a replication id that Redis withheld.
const WITHHELD: &str = "-";

/// The change that a template's holder asks for. The default changes nothing, and only reads the pool.
#[derive(Clone, Debug, Default)]
pub struct PoolChange {
    /// The template's resolved image. If it differs from the last, every member is discarded.
    pub image: Option<ImageRecord>,
    pub add: u32,
    /// The members to discard. Those that have been claimed meanwhile are left alone.
    pub discard: Vec<Ref>,
}

#[derive(Clone, Debug, Default)]
pub struct PoolView {
    pub members: Vec<Member>,
    /// The latest requests that a member could have served, whether or not one did.
    pub requests: Vec<Moment>,
    /// How many more members the project's quota allows, if it has one. Below zero if there are too many.
    pub quota_left: Option<i64>,
    /// Set if members have been failing. No member is to be added before this time.
    pub retry_at: Option<Moment>,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub member: Ref,
    pub ready: bool,
    /// When the member became ready, or else when it was added.
    pub since: Moment,
}

fn members_key(template: &Record) -> String {
    keys::members(&template.reference, template.template().batch)
}

fn warm_key(template: &Record) -> String {
    keys::warm(&template.reference, template.template().batch)
}

fn member_ref(project: &Project, id_ending: &str) -> Ref {
    Ref::new(project, &Kind::Sandbox, &format!("{}_{id_ending}", Kind::Sandbox.id_prefix()))
}

/// The member's offer, if it is as [`assume_member`] takes every member to be.
pub fn offer(record: &Record) -> Option<String> {
    let ([group], member) = (&record.groups[..], record.sandbox().member.as_ref()?) else { return None };
    let is_usual = group.reserved && record.job.is_none() && record.state == State::Ready && !record.parked;
    let is_usual = is_usual && member.reservation.is_none();
    let mut words = [""; FIRST_VOLUME];
    words[NODE_ID] = group.node.id.as_str();
    words[REPLICATION_ID] = member.replication_id.as_deref().unwrap_or(WITHHELD);
    words[ID_ENDING] = record.id.as_str().split_once('_')?.1;
    words[NODE_NAME] = &group.node.name;
    let volumes = group.volumes.values().map(|volume| volume.id.as_str());
    is_usual.then(|| words.into_iter().chain(volumes).collect::<Vec<_>>().join(" "))
}

fn new_member(tx: &Transaction, template: Handle, reference: Ref, replication_id: Option<String>) -> Record {
    let (template, name) = (&tx[template], reference.id().to_name());
    let mut record = Record { hidden: true, ..Record::new(reference, &name, tx.now) };
    record.workload.charge = Some(quota::charge_for(&template.template().admission));
    let sandbox = record.sandbox_mut();
    sandbox.admission = template.template().admission.clone();
    sandbox.template = Some(template::newest(template));
    let (template, batch) = (template.reference.clone(), template.template().batch);
    sandbox.member = Some(Membership { template, batch, replication_id, warm_since: None, reservation: None });
    record
}

/// Takes a ready member of the template, and its volumes, to be stored, with stand-ins for the words of its offer.
fn assume_member(tx: &mut Transaction, template: Handle, take: &Take) -> Handle {
    let reference = member_ref(&tx[template].project, &take.word(ID_ENDING));
    let stored = |record, state| Record { state, sequence: Some(0), bytes: budget::SMALL_RECORD, ..record };
    let mut member = stored(new_member(tx, template, reference, Some(take.word(REPLICATION_ID))), State::Ready);
    let node = NodeName { id: take.word(NODE_ID).as_str().into(), name: take.word(NODE_NAME) };
    let mut listed = BTreeMap::new();
    for (place, (name, policy)) in member.volume_policies().into_iter().flatten().enumerate() {
        let id = Id::from(take.word(FIRST_VOLUME + place).as_str());
        let mut volume = stored(volumes::new(&member, &id, name, *policy, tx.now), State::Attached);
        volume.groups = vec![volumes::new_copy(&volume, &node)];
        volume.volume_mut().node = Some(node.name.clone());
        volume.volume_mut().made = true;
        tx.assume_stored(volume);
        listed.insert(name.clone(), GroupVolume { id, made: true, is_blank: false, source: None });
    }
    member.workload.owns_volumes = !listed.is_empty();
    member.groups =
        vec![Group { node, reserved: true, shape: tx[template].template().shape, volumes: listed, ..Group::default() }];
    member.sandbox_mut().member.iter_mut().for_each(|member| member.warm_since = Some(Moment(0)));
    tx.assume_stored(member)
}

pub(super) fn can_honour(template: &TemplateRecord, workload: &Workload) -> bool {
    let is_same = workload.fixed.iter().all(|(name, digest)| template.fixed.get(name) == Some(digest));
    is_same && workload.warm && template.pool_max > 0
}

/// Lists a hidden record as if it had been created now.
pub fn reveal(tx: &mut Transaction, record: Handle) {
    tx[record].hidden = false;
    tx[record].sequence = None;
    tx[record].created_at = tx.now;
    tx[record].updated_at = tx.now;
}

/// Plans for Redis to choose a member. `None` in the plan for when it has none.
fn take_oldest(tx: &mut Transaction, template: Handle, checked: &Checked) -> Option<Handle> {
    if !std::mem::take(&mut tx.may_take) {
        return None;
    }
    let capabilities = checked.fields.capabilities();
    let take = Take {
        set: warm_key(&tx[template]),
        words: FIRST_VOLUME + tx[template].template().admission.volumes.as_ref().map_or(0, BTreeMap::len),
        requirements: requirements::of_claim(&capabilities),
        stand_in: random_secret()[..18].into(),
    };
    let member = assume_member(tx, template, &take);
    tx.pending.take = Some(take);
    Some(member)
}

/// Has a new sandbox be a pool member, if one could serve the request. Either way the request counts as demand.
pub fn claim(tx: &mut Transaction, request: &mut Submission, checked: &mut Checked) {
    let Some((template, workload)) = checked.template.zip(request.request().workload()) else { return };
    if !can_honour(tx[template].template(), workload) {
        return;
    }
    let requests = keys::requests(&tx[template].reference);
    tx.write(command!["LPUSH", requests, tx.now]);
    tx.write(command!["LTRIM", requests, 0, tx[template].template().pool_max - 1]);
    tx.write(command!["PEXPIRE", requests, DEMAND_KEPT_MS]);
    queue::wake(tx, template);
    let marked = pool_reservation::marked(tx, request, checked);
    let Some(member) = marked.or_else(|| take_oldest(tx, template, checked)) else { return };
    if !request.is_unnamed() {
        tx[member].name = request.target.clone();
    }
    tx[member].state = State::default();
    tx[member].workload.charge = None;
    tx[member].sandbox_mut().member = None;
    tx[member].sandbox_mut().warm = true;
    reveal(tx, member);
    volumes::reveal(tx, member);
    checked.record = Some(member);
    if workload.needs_setup {
        request.state = Some(State::Starting);
        tx[member].sandbox_mut().claimed_in = 1;
    } else {
        request.state = Some(State::Ready);
        request.immediate = true;
        request.announced = true;
    }
}

/// The project's templates that have pools.
pub fn templates(tx: &Transaction, project: &Project) -> Vec<Handle> {
    let stored = tx.refs(read!["SMEMBERS", keys::pools(project)].and_records(Depth::Brief));
    tx.listed(stored, Depth::Brief, |record| {
        record.kind == Kind::Template
            && record.project == *project
            && !record.is_deleted()
            && record.template().pool_max > 0
    })
}

pub fn wake_all(tx: &mut Transaction, project: &Project) {
    tx.write(command!["wake_all", read!["SMEMBERS", keys::pools(project)].0]);
}

pub fn summary_reads(template: &Record) -> [Read; 3] {
    let newest = read!["ZRANGE", members_key(template), -1, -1].and_records(Depth::Brief);
    [read!["ZCARD", warm_key(template)], read!["ZCARD", members_key(template)], newest]
}

pub fn summary(tx: &Transaction, template: Handle) -> PoolSummary {
    let [ready, all, newest] = summary_reads(&tx[template]);
    let (ready, newest) = (tx.read(ready).number(), tx.refs(newest).pop().and_then(|newest| tx.brief(&newest)));
    PoolSummary {
        ready: ready as u32,
        starting: (tx.read(all).number() - ready).max(0) as u32,
        waiting_for: newest.and_then(|newest| tx[newest].waiting_for.clone()),
        outlook: newest.and_then(|newest| wait_queue::outlook(tx, newest)),
    }
}

fn add(tx: &mut Transaction, template: Handle, spec: &str) {
    let reference = tx[template].sibling(&Kind::Sandbox, &Id::random(Kind::Sandbox.id_prefix()));
    let member = Record { state: State::Pending, ..new_member(tx, template, reference, tx.replication_id()) };
    let member = retention::create(tx, member);
    let image = tx[member].sandbox().admission.snapshot_image.clone();
    volumes::snapshot::change_image(tx, member, None, image.as_ref());
    tx.body_mut(member).spec = Some(spec.into());
    tx.body_mut(member).base = tx.body(template).base.clone();
    let job = job::begin(tx, member, Action::Create, job::Start::USUAL);
    // A member's first job has generation 0, so that a claim's has 1, as for any new sandbox.
    tx[member].generation = 0;
    tx[job].generation = 0;
    queue::wake(tx, member);
}

/// Called when a sandbox is deleted, in case it is a member. A doubtful member may have been claimed and used, so its
/// volumes are listed and outlast it.
pub fn discard(tx: &mut Transaction, sandbox: Handle) {
    let Some(member) = tx[sandbox].sandbox_mut().member.take() else { return };
    // A member is killed at once, so its replacement may have its share of the quota.
    tx[sandbox].workload.charge = None;
    queue::wake_ref(tx, &member.template);
    if member.replication_id != tx.replication_id() || member.reservation.is_some() {
        volumes::reveal(tx, sandbox);
        for volume in volumes::owned(tx, sandbox) {
            tx[volume].volume_mut().made = true;
            volumes::set_policy(tx, volume, Policy { retain: Some(DOUBTFUL_KEPT_MS), ..Policy::default() });
        }
    }
}

/// Gives up on all of a template's members, which no longer match it. None can be claimed from now on, and each is
/// woken to be deleted.
pub fn flush(tx: &mut Transaction, template: Handle) {
    tx.write(command!["wake_all", read!["ZRANGE", members_key(&tx[template]), 0, -1].0, "interrupts"]);
    tx[template].error = None;
    let details = tx[template].template_mut();
    details.batch += 1;
    details.member_failures = 0;
    details.retry_at = None;
    queue::wake(tx, template);
}

/// Whether the record is a member of a batch that has been flushed.
pub fn is_outdated(tx: &Transaction, record: Handle) -> bool {
    let Some(member) = tx[record].as_sandbox().and_then(|sandbox| sandbox.member.as_ref()) else { return false };
    tx.brief(&member.template).is_none_or(|template| tx[template].template().batch != member.batch)
}

pub fn discard_if_outdated(tx: &mut Transaction, record: Handle) {
    if is_outdated(tx, record) {
        request::order(tx, record, Verb::Delete);
    }
}

pub(super) fn is_usable(tx: &Transaction, node: &Id) -> bool {
    node::get(tx, node).is_some_and(|node| node::is_open(&tx[node]) && tx[node].state == State::Healthy)
}

/// Members that start together and fail together count as one failure. Only time clears the count, since a member may
/// become ready and then die.
fn note_failure(tx: &mut Transaction, template: Handle, member: Handle) {
    let (now, state) = (tx.now, &tx[member].state);
    let failure = Failure::new(Phase::Health, "member_failed", format!("a member is {state}"));
    tx[template].error = tx[member].error.clone().or(Some(failure));
    let details = tx[template].template_mut();
    let retry_at = details.retry_at.unwrap_or_default();
    if retry_at + LONGEST_PAUSE < now {
        details.member_failures = 0;
    }
    if retry_at <= now {
        details.member_failures += 1;
        details.retry_at = Some(now + BACKOFF.after(details.member_failures));
    }
}

/// Called when a lease on a sandbox has done its work, in case it is a member. Offers the member, or replaces it.
pub fn review(tx: &mut Transaction, sandbox: Handle) {
    let Some(member) = tx[sandbox].sandbox().member.clone() else { return };
    let Some(template) = tx.brief(&member.template) else { return };
    if !matches!(tx[sandbox].state, State::Ready | State::Lost) {
        note_failure(tx, template, sandbox);
    }
    let is_on_usable_node = tx[sandbox].groups.first().is_some_and(|group| is_usable(tx, &group.node.id));
    if tx[sandbox].state != State::Ready || tx[sandbox].parked || !is_on_usable_node {
        return request::order(tx, sandbox, Verb::Delete);
    }
    if member.warm_since.is_none() {
        // A claim then has no earlier job to retire.
        if let Some(job) = job::newest(tx, sandbox) {
            retention::retire(tx, job);
        }
        tx[sandbox].job = None;
        tx[sandbox].sandbox_mut().member = Some(Membership { warm_since: Some(tx.now), ..member });
        if tx[template].error.is_some() {
            tx[template].error = None;
        }
        queue::wake(tx, template);
    }
}

fn take_image(tx: &mut Transaction, template: Handle, image: &ImageRecord) {
    let before = tx[template].template_mut().image.replace(image.clone());
    let is_same = before.map(|before| before.identity == image.identity && before.digest == image.digest);
    if is_same == Some(false) {
        event::note(tx, template, "image_changed", None);
    }
    if is_same != Some(true) {
        flush(tx, template);
        images::wake_prepull(tx);
    }
}

/// The offers of the template's members, each as its words, with since when it has been made.
fn offers(tx: &Transaction, template: Handle) -> Vec<(Vec<String>, Moment)> {
    let [_, offers, _] = view_reads(&tx[template]);
    let offers = tx.read(offers).pairs();
    let read = |(offer, since): (String, String)| {
        Some((offer.split(' ').map(String::from).collect(), Moment(since.parse().ok()?)))
    };
    offers.into_iter().filter_map(read).collect()
}

/// The members that are offered, oldest first.
pub(super) fn offered(tx: &Transaction, template: Handle) -> Vec<Ref> {
    offers(tx, template).iter().map(|(words, _)| member_ref(&tx[template].project, &words[ID_ENDING])).collect()
}

/// The members that no claim would take: those from before a failover, those on a node that is amiss, and those that were
/// reserved for a request that never took them.
fn unusable(tx: &Transaction, template: Handle) -> Vec<Ref> {
    let is_unusable = |words: &Vec<String>| {
        words[REPLICATION_ID] != tx.replication_id().as_deref().unwrap_or(WITHHELD)
            || !is_usable(tx, &words[NODE_ID].as_str().into())
    };
    let offers = offers(tx, template).into_iter().map(|(words, _)| words).filter(is_unusable);
    let ([members, _, _], offered) = (view_reads(&tx[template]), offered(tx, template));
    let lapsed =
        tx.refs(members).into_iter().filter(|it| !offered.contains(it) && pool_reservation::has_lapsed(tx, it));
    offers.map(|words| member_ref(&tx[template].project, &words[ID_ENDING])).chain(lapsed).collect()
}

fn allowance(tx: &Transaction, template: Handle) -> Option<i64> {
    quota::pool_allowance(tx, &tx[template].project, quota::charge_for(&tx[template].template().admission))
}

/// Changes a template's pool as its planner asks. `spec` is what a new member stores as its own spec.
pub fn reconcile(tx: &mut Transaction, template: Handle, change: &PoolChange, spec: &str) {
    if let Some(image) = &change.image {
        take_image(tx, template, image);
    }
    let is_withheld = tx.replication_id().is_none();
    if tx[template].template().lacks_replication_id != is_withheld {
        tx[template].template_mut().lacks_replication_id = is_withheld;
    }
    let unusable = tx.unchecked(|| unusable(tx, template));
    if unusable.len() > UNUSABLE_AT_ONCE {
        queue::wake(tx, template);
    }
    for member in change.discard.iter().chain(unusable.iter().take(UNUSABLE_AT_ONCE)) {
        if let Some(member) = tx.brief(member).filter(|member| tx[*member].sandbox().member.is_some()) {
            request::order(tx, member, Verb::Delete);
        }
    }
    for _ in 0..allowance(tx, template).unwrap_or(i64::MAX).min(change.add.into()) {
        add(tx, template, spec);
    }
}

/// The reads of a template's members, of their offers, and of the latest requests.
fn view_reads(template: &Record) -> [Read; 3] {
    let (members, offers) =
        (read!["ZRANGE", members_key(template), 0, -1], read!["ZRANGE", warm_key(template), 0, -1, "WITHSCORES"]);
    [members, offers, read!["LRANGE", keys::requests(&template.reference), 0, -1]]
}

/// Asks for what [`view`] reads.
pub fn ask_for_view(tx: &mut Transaction, template: Handle) {
    tx.pending.then_records.push((tx[template].reference.clone(), Depth::Brief));
    tx.pending.then_reads.extend(view_reads(&tx[template]));
}

pub fn view(tx: &Transaction, template: Handle) -> PoolView {
    let offered = |(words, since): (Vec<String>, Moment)| (member_ref(&tx[template].project, &words[ID_ENDING]), since);
    let offered: BTreeMap<_, _> = offers(tx, template).into_iter().map(offered).collect();
    let describe = |member: Ref| match offered.get(&member) {
        Some(since) => Some(Member { member, ready: true, since: *since }),
        None => {
            // A reserved member is as good as claimed.
            let record = tx.brief(&member).filter(|record| pool_reservation::of(tx, *record).is_none())?;
            Some(Member { ready: false, since: tx[record].created_at, member })
        }
    };
    let [members, _, requests] = view_reads(&tx[template]);
    let requests = tx.read(requests).list();
    PoolView {
        members: tx.refs(members).into_iter().filter_map(describe).collect(),
        requests: requests.iter().filter_map(|at| at.parse().ok().map(Moment)).collect(),
        quota_left: allowance(tx, template),
        retry_at: tx[template].template().retry_at,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::spec::{SandboxSpec, TemplateSpec};
    use crate::policy::testing::installation;
    use serde_json::json;

    fn pool_of_one(tx: &mut Transaction) -> (Handle, Handle) {
        let template = tx.put::<TemplateSpec>("t", json!({"image": "web", "pool": {"min": 1}})).unwrap();
        reconcile(tx, template, &PoolChange { add: 1, ..PoolChange::default() }, r#"{"template":"t"}"#);
        let member = tx.listed([], Depth::Brief, |record| record.kind == Kind::Sandbox)[0];
        let node = tx.healthy_node("n");
        tx.run_on(member, node);
        (template, member)
    }

    #[test]
    fn a_member_is_offered_once_it_is_ready_and_deleted_once_its_template_has_changed() {
        let mut tx = installation();
        let (_, member) = pool_of_one(&mut tx);
        assert_eq!(offer(&tx[member]), None);
        tx.settle(member, State::Ready);
        assert!(offer(&tx[member]).is_some_and(|offer| offer.ends_with(" n")));
        tx.put::<TemplateSpec>("t", json!({"image": "web:2", "pool": {"min": 1}})).unwrap();
        tx.settle(member, State::Ready);
        assert!(tx[member].is_deleted());
    }

    #[test]
    fn a_member_that_fails_pauses_its_pool() {
        let mut tx = installation();
        let (template, member) = pool_of_one(&mut tx);
        tx.settle(member, State::Failed);
        assert_eq!((tx[member].is_deleted(), tx[template].template().retry_at), (true, Some(tx.now.plus_ms(1000))));
    }

    #[test]
    fn a_request_takes_a_member_unless_it_changes_what_a_running_container_cannot() {
        let mut tx = installation();
        pool_of_one(&mut tx);
        for (name, spec, state) in [
            ("plain", json!({"template": "t"}), State::Ready),
            ("env", json!({"template": "t", "env": {"A": "b"}}), State::Starting),
            ("image", json!({"template": "t", "image": "other"}), State::Pending),
        ] {
            tx.may_take = true;
            let sandbox = tx.put::<SandboxSpec>(name, spec).unwrap();
            assert_eq!((&tx[sandbox].state, tx.pending.take.is_some()), (&state, state != State::Pending), "{name}");
            tx.pending.take = None;
        }
    }
}
