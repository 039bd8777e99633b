//! Submits a request, first having a pool member marked for it where `policy::kinds::pool_reservation` calls for that.

use super::commit::Run;
use super::{Caller, Error, Pipe, Request, Store, Tag, WriteOptions, Written};
use crate::model::id::Id;
use crate::model::record::Ref;
use crate::policy::kinds::pool_reservation;
use crate::policy::request::{self, idempotency::Answer};
use crate::policy::transaction::Transaction;

/// After this many members that cannot be had, the request gets a cold start.
const MEMBERS_TRIED: usize = 3;
/// How many reads of [`Pipe::BLOCK`] a guest's answer is waited for.
const READS: usize = 3;

enum Step {
    Submitted(Answer),
    Reserved(Ref),
}

impl Store {
    pub async fn submit(&self, caller: &Caller, request: &Request, options: &WriteOptions) -> Result<Written, Error> {
        let (mut options, mut tried) = (options.clone(), 0);
        loop {
            let (call, may_reserve) = (Id::random("call"), tried < MEMBERS_TRIED && options.marked_member.is_none());
            let rule = |tx: &mut Transaction| {
                let reserved = may_reserve.then(|| pool_reservation::reserve(tx, (caller, request, &options), &call));
                match reserved.transpose()?.flatten() {
                    Some(member) => Ok(Step::Reserved(member)),
                    None => request::submit(tx, caller, request, &options).map(Step::Submitted),
                }
            };
            let (step, committed) =
                self.commit(Run { actor: Some(&caller.actor), ..Run::default() }, rule).await?.split();
            match step {
                Step::Submitted(answer) => return self.show(answer, committed).await,
                Step::Reserved(member) => match self.mark(call, &member).await? {
                    Some(true) => options.marked_member = Some(member),
                    Some(false) => self.apply(|tx| pool_reservation::discard(tx, &member)).await?,
                    // Other members would get no answer either. This one's reservation is left to lapse.
                    None => tried = MEMBERS_TRIED,
                },
            }
            tried += 1;
        }
    }

    /// Waits for the call that marks a member. Returns whether the member had no mark before, if its guest says.
    async fn mark(&self, call: Id, member: &Ref) -> Result<Option<bool>, Error> {
        let (mut pipe, mut frames) = (Pipe::client(self.clone(), call, member.project(), None), Vec::new());
        for _ in 0..READS {
            if frames.is_empty() {
                frames = pipe.receive().await?;
            }
        }
        let _ = pipe.handle.close().await;
        Ok(frames.first().filter(|answer| answer.tag == Tag::Data).and_then(|answer| answer.parse().ok()))
    }
}
