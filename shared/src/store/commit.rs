//! Runs a rule to its end: plans it, has Redis check and write the plan, and plans again after a conflict.

use super::script::{Blocking, Reply, script};
use super::{Error, Refusal, Refused, Store};
use crate::model::record::{Project, Ref};
use crate::model::time::Moment;
use crate::policy::transaction::{Actor, Depth, Facts, Guesses, Plan, Read, Source, Transaction, Unreadable, to_json};
use crate::policy::{self, readings, retention};
use serde::Serialize;
use std::borrow::Cow;
use std::sync::Mutex;

/// Each attempt is a round trip, and a conflict means that another transaction has gone through.
const MAX_ATTEMPTS: u32 = 64;
/// How far behind Redis's clock a plan's may be: one that is estimated, and one that Redis has just given.
const ESTIMATE_SLACK_MS: u64 = 1000;
const REPLY_SLACK_MS: u64 = 10_000;

/// The values that a process keeps from one transaction to the next, to guess by.
#[derive(Default)]
pub struct Cache {
    guesses: Guesses,
    /// Redis's time in its last reply, and the local time when that came.
    clock: Mutex<Option<(Moment, Moment)>>,
}

impl Cache {
    pub(super) fn note_time(&self, now: Moment) {
        *self.clock.lock().expect("no holder panics") = Some((now, Moment::now()));
    }

    /// Redis's time, or a little before it. A millisecond is left for the rounding of the two clocks.
    fn now(&self) -> Moment {
        let (local, last) = (Moment::now(), *self.clock.lock().expect("no holder panics"));
        last.map_or(local, |(then, at)| Moment(then.0 + (local.0 - at.0 - 1).max(0)))
    }
}

/// The facts that a rule starts from.
#[derive(Default)]
pub(super) struct Known {
    facts: Facts,
    /// The time of the latest reply, if there has been one.
    now: Option<Moment>,
}

impl Known {
    fn add(&mut self, reply: Reply, guesses: Option<&Guesses>) {
        if let Some(guesses) = guesses {
            reply.records.iter().for_each(|(reference, found)| guesses.note_record(reference, found.clone()));
            reply.reads.iter().for_each(|(read, value)| guesses.note_value(read, value.clone()));
        }
        self.facts.add_reply(reply.records, reply.reads);
        self.now = Some(reply.now);
    }
}

pub(super) struct Committed<T> {
    pub value: T,
    /// The values that the rule asked to have read after its writes; or with no writes, all that it read.
    pub known: Known,
    /// The stand-ins for a pool member that was taken, each with its real word.
    taken: Vec<(String, String)>,
}

impl<T> Committed<T> {
    pub fn split(self) -> (T, Committed<()>) {
        (self.value, Committed { value: (), known: self.known, taken: self.taken })
    }

    /// The ref that one in the rule's answer stands for.
    pub fn resolve(&self, reference: &Ref) -> Ref {
        self.taken
            .iter()
            .fold(reference.to_string(), |text, (stand_in, word)| text.replace(stand_in, word))
            .as_str()
            .into()
    }
}

/// How a rule is run.
#[derive(Default)]
pub(super) struct Run<'a> {
    /// How events name whoever the rule is run for, unless the store has a key.
    pub actor: Option<&'a str>,
    pub known: Known,
    /// Whether the rule only reads. It then guesses nothing, since all that it reads is fetched anyway.
    pub is_query: bool,
    /// A command that the first round trip waits for.
    pub blocking: Option<Blocking>,
    pub first_read: Option<&'a FirstRead>,
}

/// A read of a call's answer, which goes behind the commit that opens the call and so costs no round trip of its own.
pub(super) struct FirstRead {
    pub read: Blocking,
    /// The stream that also ends the read. Redis writes to it if the commit does not go through.
    pub unblocked_by: String,
    pub reply: Mutex<Option<redis::Value>>,
}

#[derive(Serialize)]
struct Otherwise<'a> {
    first_write: usize,
    then_records: &'a [(Ref, Depth)],
}

#[derive(Serialize)]
struct TakeArgs<'a> {
    set: &'a str,
    words: usize,
    requirements: crate::model::record::RawJson,
    stand_in: &'a str,
    otherwise: Otherwise<'a>,
}

/// The arguments of `lua/commit.lua`.
#[derive(Default, Serialize)]
pub(super) struct Call<'a> {
    actor: &'a str,
    now: Moment,
    slack_ms: u64,
    records: Vec<(&'a Ref, Depth, &'a str)>,
    reads: Vec<(&'a Read, &'a str)>,
    then_records: &'a [(Ref, Depth)],
    then_reads: &'a [Read],
    #[serde(skip_serializing_if = "Option::is_none")]
    take: Option<TakeArgs<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unblocks: Option<&'a str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    ignores_format: bool,
    #[serde(skip)]
    writes: Vec<Cow<'a, [u8]>>,
}

impl<'a> Call<'a> {
    fn add(&mut self, store: &Store, plan: &'a Plan) {
        // The two plans of a warm claim have most of their checks in common.
        fn add_new<T: PartialEq>(all: &mut Vec<T>, more: impl Iterator<Item = T>) {
            let new: Vec<_> = more.filter(|check| !all.contains(check)).collect();
            all.extend(new);
        }
        add_new(&mut self.records, plan.records.iter().map(|it| (&it.what.0, it.what.1, it.expected.version())));
        add_new(&mut self.reads, plan.reads.iter().map(|it| (&it.what, it.expected.as_str())));
        for command in &plan.writes {
            self.writes.push(command.0.len().to_string().into_bytes().into());
            let word = |(place, word): (usize, &'a String)| match place == 1 && !command.is_operation() {
                true => Cow::Owned(store.prefix.key(word).into_bytes()),
                false => Cow::Borrowed(word.as_bytes()),
            };
            self.writes.extend(command.0.iter().enumerate().map(word));
        }
    }
}

/// Whether a reply shows that something has changed since Redis last gave it to this transaction.
fn has_moved(plan: &Plan, facts: &Facts) -> bool {
    let mut records = plan.records.iter().filter(|check| check.source != Source::Guess);
    let mut reads = plan.reads.iter().filter(|check| check.source != Source::Guess);
    records.any(|check| facts.record(&check.what.0).is_some_and(|(now, _)| now.version() != check.expected.version()))
        || reads.any(|check| facts.value(&check.what).is_some_and(|(now, _)| now != check.expected))
}

/// A rule, whose answer is kept by its caller so that the code which runs it is not generic.
type Rule<'r> = dyn FnMut(&mut Transaction) -> Result<(), Refusal> + Send + 'r;

struct Attempt {
    now: Moment,
    result: Result<(), Refusal>,
    plan: Plan,
    /// The plan for when there is no pool member to take, if `plan` takes one.
    otherwise: Option<Plan>,
}

/// How a rule has ended.
struct Outcome {
    known: Known,
    taken: Vec<(String, String)>,
    /// Whether the answer is that of the rule's last run, or of the one before.
    is_last_run: bool,
    skipped: Vec<Ref>,
    over_history: Vec<Project>,
}

impl Store {
    /// The facts in a script's reply, for a rule to start from. With `is_kept` later transactions guess from them too.
    pub(super) fn known(&self, reply: Reply, is_kept: bool) -> Known {
        let mut known = Known::default();
        known.add(reply, is_kept.then_some(&self.cache.guesses));
        known
    }

    pub(super) async fn exchange(&self, call: &Call<'_>, blocking: Option<Blocking>) -> Result<Reply, Error> {
        self.run(blocking, script!("commit"), call, &call.writes).await
    }

    fn plan(&self, run: &Run, rule: &mut Rule) -> Attempt {
        let now = run.known.now.unwrap_or_else(|| self.cache.now());
        let mut plan = |may_take| {
            let mut tx = Transaction::new(now, &run.known.facts, (!run.is_query).then_some(&self.cache.guesses));
            tx.may_take = may_take;
            tx.trace = self.trace;
            tx.actor = match self.bearer.as_ref().map(|bearer| bearer.credential.digest.as_str()) {
                Some(digest) if !digest.is_empty() => Actor::Key(digest),
                _ => run.actor.map_or(tx.actor, Actor::Named),
            };
            let result = rule(&mut tx).map(|()| policy::conclude(&mut tx));
            (tx.into_plan(result.is_ok()), result)
        };
        let (mut first, result) = plan(true);
        let otherwise = first.take.is_some().then(|| plan(false).0);
        if otherwise.as_ref().is_some_and(|otherwise| otherwise.writes.is_empty()) {
            first.writes.clear();
        }
        Attempt { now, result, plan: first, otherwise }
    }

    async fn send(&self, run: &mut Run<'_>, Attempt { now, plan, otherwise, .. }: &Attempt) -> Result<Reply, Error> {
        let actor = to_json(run.actor.unwrap_or("system"));
        let mut call = Call {
            // Redis puts the actor into events' JSON as it is.
            actor: actor.trim_matches('"'),
            now: *now,
            slack_ms: if run.known.now.is_some() { REPLY_SLACK_MS } else { ESTIMATE_SLACK_MS },
            then_records: &plan.then_records,
            then_reads: &plan.then_reads,
            ignores_format: self.ignores_format,
            ..Call::default()
        };
        call.add(self, plan);
        if let Some((take, other)) = plan.take.as_ref().zip(otherwise.as_ref()) {
            let otherwise = Otherwise { first_write: call.writes.len(), then_records: &other.then_records };
            let requirements = crate::model::record::RawJson::from_text(take.requirements.clone());
            call.take =
                Some(TakeArgs { set: &take.set, words: take.words, requirements, stand_in: &take.stand_in, otherwise });
            call.add(self, other);
        }
        let Some(first) = run.first_read.filter(|_| plan.opens_call) else {
            return self.exchange(&call, run.blocking.take()).await;
        };
        call.unblocks = Some(&first.unblocked_by);
        let (reply, read) = self.run_before(script!("commit"), &call, &call.writes, first.read.clone()).await?;
        *first.reply.lock().expect("no holder panics") = Some(read);
        Ok(reply)
    }

    fn committed(&self, Attempt { plan, otherwise, .. }: Attempt, reply: Reply) -> Result<Outcome, Error> {
        let words: Option<Vec<String>> = reply.value()?;
        let taken =
            plan.take.iter().zip(words.clone()).flat_map(|(take, words)| (0..).map(|at| take.word(at)).zip(words));
        let (taken, is_last_run) = (taken.collect(), words.is_none());
        let mut plan = otherwise.filter(|_| is_last_run).unwrap_or(plan);
        if is_last_run {
            plan.note_committed(&self.cache.guesses);
        }
        let (skipped, over_history) = (plan.skipped, plan.over_history.into_iter().collect());
        Ok(Outcome { known: self.known(reply, true), taken, is_last_run, skipped, over_history })
    }

    async fn attempt_until_done(&self, mut run: Run<'_>, rule: &mut Rule<'_>) -> Result<Outcome, Error> {
        let mut turn = None;
        for _ in 0..MAX_ATTEMPTS {
            let attempt = self.plan(&run, rule);
            let is_only_read = attempt.plan.writes.is_empty() && attempt.otherwise.is_none();
            if is_only_read && attempt.plan.is_confirmed && run.known.now.is_some() {
                return match attempt.plan.unreadable {
                    Some((reference, Unreadable::Damaged)) => Err(Error::Damaged(reference)),
                    Some((reference, Unreadable::Newer)) => {
                        let why = format!("a later release of Davit wrote this {}; upgrade the API", reference.kind());
                        Err(Error::Refused(Refused::NewerFormat.because(why)))
                    }
                    None => attempt.result.map_err(Error::Refused).map(|()| {
                        let (skipped, over_history) = (attempt.plan.skipped, Vec::new());
                        Outcome { known: run.known, taken: Vec::new(), is_last_run: true, skipped, over_history }
                    }),
                };
            }
            let reply = self.send(&mut run, &attempt).await?;
            if !reply.is_conflict {
                return self.committed(attempt, reply);
            }
            run.known.add(reply, (!run.is_query).then_some(&self.cache.guesses));
            if turn.is_none() && !run.is_query && has_moved(&attempt.plan, &run.known.facts) {
                turn = self.contended.try_lock();
                if turn.is_none() {
                    turn = Some(self.contended.lock().await);
                    // Those that had their turn first have left better guesses than these facts are by now.
                    run.known = Known::default();
                }
            }
        }
        Err(Error::Unavailable("what the request needs kept changing; try again".into()))
    }

    /// Does what a transaction has left over. That is tried again by a later one, so a failure here fails nothing.
    async fn follow_up(&self, Outcome { skipped, over_history, known, .. }: &Outcome) {
        if !skipped.is_empty() {
            let mut note = |tx: &mut Transaction| {
                skipped.iter().for_each(|record| readings::note_damaged(tx, record));
                Ok(())
            };
            _ = self.attempt_until_done(Run::default(), &mut note).await;
        }
        for project in over_history {
            // The texts that the transaction itself has retired are about to be read.
            let before = Moment(known.now.unwrap_or_default().0 - ESTIMATE_SLACK_MS as i64);
            let mut trim = |tx: &mut Transaction| {
                retention::trim(tx, project, before);
                Ok(())
            };
            _ = self.attempt_until_done(Run::default(), &mut trim).await;
        }
    }

    pub(super) async fn commit<T: Send>(
        &self,
        run: Run<'_>,
        rule: impl Fn(&mut Transaction) -> Result<T, Refusal> + Sync,
    ) -> Result<Committed<T>, Error> {
        let (mut last, mut earlier) = (None, None);
        let mut keep = |tx: &mut Transaction| rule(tx).map(|value| earlier = last.replace(value));
        let outcome = self.attempt_until_done(run, &mut keep).await?;
        self.follow_up(&outcome).await;
        let value = if outcome.is_last_run { last } else { earlier }.expect("the rule has answered");
        Ok(Committed { value, known: outcome.known, taken: outcome.taken })
    }

    /// Runs a rule for Davit itself.
    pub(super) async fn transact<T: Send>(
        &self,
        rule: impl Fn(&mut Transaction) -> Result<T, Refusal> + Sync,
    ) -> Result<T, Error> {
        Ok(self.commit(Run::default(), rule).await?.value)
    }

    /// Runs a rule for Davit itself that has no answer, and refuses nothing.
    pub(super) async fn apply(&self, rule: impl Fn(&mut Transaction) + Sync) -> Result<(), Error> {
        let never_refusing = |tx: &mut Transaction| {
            rule(tx);
            Ok(())
        };
        self.transact(never_refusing).await
    }

    /// Runs a rule that only reads.
    pub(super) async fn query<T: Send>(
        &self,
        rule: impl Fn(&Transaction) -> Result<T, Refusal> + Sync,
    ) -> Result<T, Error> {
        self.query_after(None, rule).await
    }

    pub(super) async fn query_after<T: Send>(
        &self,
        blocking: Option<Blocking>,
        rule: impl Fn(&Transaction) -> Result<T, Refusal> + Sync,
    ) -> Result<T, Error> {
        Ok(self.commit(Run { is_query: true, blocking, ..Run::default() }, |tx| rule(tx)).await?.value)
    }

    /// Runs a rule that only reads, and that needs no round trip if `known` has all that it reads.
    pub(super) async fn query_from<T: Send>(
        &self,
        known: Known,
        rule: impl Fn(&Transaction) -> Result<T, Refusal> + Sync,
    ) -> Result<T, Error> {
        Ok(self.commit(Run { is_query: true, known, ..Run::default() }, |tx| tx.unchecked(|| rule(tx))).await?.value)
    }

    /// Runs a rule for each item, all in one commit. If that meets a record that cannot be read, each item gets a commit
    /// of its own, so that one tenant's record stops only itself.
    pub(super) async fn transact_each<I: Sync, T: Send>(
        &self,
        actor: Option<&str>,
        items: &[I],
        rule: impl Fn(&mut Transaction, &I) -> T + Sync,
    ) -> Result<Vec<Result<T, Error>>, Error> {
        let run_all = async |items: &[I]| {
            let each = |tx: &mut Transaction, item| {
                // The items may be different tenants', so none's jobs go in the trace of the one before.
                tx.trace = self.trace;
                (rule(tx, item), policy::conclude(tx)).0
            };
            let all = self
                .commit(Run { actor, ..Run::default() }, |tx| Ok(items.iter().map(|item| each(tx, item)).collect()));
            all.await.map(|committed: Committed<Vec<T>>| committed.value)
        };
        let is_of_a_record =
            |error: &Error| matches!(error, Error::Damaged(_)) || error.refusal() == Some(Refused::NewerFormat);
        match if items.is_empty() { Ok(Vec::new()) } else { run_all(items).await } {
            Err(error) if is_of_a_record(&error) => {}
            all => return Ok(all?.into_iter().map(Ok).collect()),
        }
        let mut answers = Vec::new();
        for item in items {
            let answer = run_all(std::slice::from_ref(item)).await.map(|mut answers| answers.remove(0));
            match &answer {
                Err(Error::Damaged(record)) => self.apply(|tx| readings::note_damaged(tx, record)).await?,
                Err(error) if !is_of_a_record(error) => return Err(error.clone()),
                _ => {}
            }
            answers.push(answer);
        }
        Ok(answers)
    }
}
