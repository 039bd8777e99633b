//! Claims where Redis withholds its replication id. Nothing in Redis can then show that a claim was lost, so a member is
//! *reserved* for a request, its guest marks it, and the request takes it only if it had no mark before.

use super::{node, pool};
use crate::model::id::Id;
use crate::model::record::{MemberReservation, Ref};
use crate::model::refusal::Refusal;
use crate::model::vocabulary::{Capability, Kind, State};
use crate::policy::request::{self, Caller, Checked, Request, Submission, Verb, WriteOptions, idempotency};
use crate::policy::transaction::{Depth, Handle, Transaction};
use crate::policy::{call, queue};

/// A member that is still reserved after this long is discarded, since its request has failed.
const RESERVATION_MS: u64 = 60_000;

pub fn of<'a>(tx: &'a Transaction, member: Handle) -> Option<&'a MemberReservation> {
    tx[member].sandbox().member.as_ref()?.reservation.as_ref()
}

fn can_serve(tx: &Transaction, member: Handle, checked: &Checked) -> bool {
    let node = tx[member].groups.first().and_then(|group| node::get(tx, &group.node.id));
    let has_capabilities = |node: Handle| {
        let capacity = tx[node].node().capacity.as_ref();
        let mut needed = checked.fields.capabilities().into_iter().chain([Capability::Exec]);
        pool::is_usable(tx, &tx[node].id) && capacity.is_some_and(|it| needed.all(|one| it.capabilities.contains(&one)))
    };
    tx[member].state == State::Ready && !pool::is_outdated(tx, member) && node.is_some_and(has_capabilities)
}

/// Reserves a member for the request, and opens `call` to mark it. `None` if the request needs no such member, or there
/// is none.
pub fn reserve(
    tx: &mut Transaction,
    (caller, request, options): (&Caller, &Request, &WriteOptions),
    call: &Id,
) -> Result<Option<Ref>, Refusal> {
    let Some((workload, name)) = request.workload().and_then(|it| Some((it, it.template.as_ref()?))) else {
        return Ok(None);
    };
    let is_withheld = tx.replication_id().is_none();
    let template = tx.find_at(&caller.project, &Kind::Template, name.as_str(), Depth::Whole).filter(|template| {
        let details = tx[*template].template();
        (is_withheld || details.lacks_replication_id) && pool::can_honour(details, workload)
    });
    let Some(template) = template.filter(|_| !idempotency::is_repeat(tx, caller, options)) else { return Ok(None) };
    let checked = request::check(tx, &Submission::new(caller, request, options))?;
    if checked.record.is_some() || !call::has_sidecar(tx) {
        return Ok(None);
    }
    let offered = tx.unchecked(|| pool::offered(tx, template));
    let mut members = offered.iter().filter_map(|member| tx.get(member));
    let Some(member) = members.find(|it| pool::offer(&tx[*it]).is_some() && can_serve(tx, *it, &checked)) else {
        return Ok(None);
    };
    let (reference, until) = (tx[member].reference.clone(), tx.now.plus_ms(RESERVATION_MS));
    if let Some(membership) = &mut tx[member].sandbox_mut().member {
        membership.reservation = Some(MemberReservation { request: request.id.clone(), until });
    }
    call::open_to_mark(tx, call, &reference);
    queue::wake(tx, template);
    Ok(Some(reference))
}

/// The member that was marked for this request, if it can still be had.
pub fn marked(tx: &Transaction, request: &Submission, checked: &Checked) -> Option<Handle> {
    let member = tx.get(request.marked_member.as_ref()?)?;
    let is_ours = of(tx, member).is_some_and(|reservation| reservation.request == request.id);
    (is_ours && can_serve(tx, member, checked)).then_some(member)
}

/// Discards a member that had a mark already.
pub fn discard(tx: &mut Transaction, member: &Ref) {
    if let Some(member) = tx.get(member).filter(|member| of(tx, *member).is_some()) {
        request::order(tx, member, Verb::Delete);
    }
}

pub fn has_lapsed(tx: &Transaction, member: &Ref) -> bool {
    tx.brief(member).and_then(|member| of(tx, member)).is_some_and(|reservation| reservation.until < tx.now)
}
