//! What the edge does on a user's behalf.

use super::commit::{Committed, Run};
use super::script::{Blocking, script};
use super::{Caller, Error, Firing, Refusal, Refused, Request, Store, TokenChange, WriteOptions};
use crate::model::api::{Change, DryRunResult, RolloutPlan};
use crate::model::id::Id;
use crate::model::record::{JobRecord, KeptRevision, Order, Project, Ref, ResourceView, TokenRecord};
use crate::model::spec::Span;
use crate::model::vocabulary::{Kind, State};
use crate::policy::kinds::{flow, replica, restart, revisions, rollout, schedule, tokens, webhook};
use crate::policy::queue::job;
use crate::policy::request::idempotency::{self, Answer};
use crate::policy::request::{self, Submission, jobs};
use crate::policy::transaction::{Depth, Handle, Transaction, indexes_of_all, keys};
use crate::policy::volumes::fork;
use crate::policy::{timer, view};
use serde::Deserialize;
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Duration;

/// A rollout's plan looks at this many batches of sandboxes.
const PLANNED_BATCHES: usize = 10;

#[derive(Debug)]
pub struct Written {
    pub change: Change,
    /// The resource with this request's job, which after a repeat need not be the resource's newest job.
    pub view: ResourceView,
}

pub struct History {
    pub view: ResourceView,
    /// The service's revisions, newest first.
    pub revisions: Vec<KeptRevision>,
}

pub struct Tokens {
    pub view: ResourceView,
    /// The tokens that the change was about; with no change, all the tokens that are valid.
    pub tokens: Vec<TokenRecord>,
}

#[derive(Clone, Debug)]
pub struct Filter {
    pub state: Option<State>,
    pub labels: BTreeMap<String, String>,
    /// Lists only the records that belong to this resource.
    pub resource: Option<Id>,
    /// The place in the list after which the page begins.
    pub cursor: Option<u64>,
    pub oldest_first: bool,
    pub limit: u32,
}

impl Default for Filter {
    fn default() -> Self {
        Self { state: None, labels: BTreeMap::new(), resource: None, cursor: None, oldest_first: false, limit: 50 }
    }
}

impl Filter {
    /// The sources to merge, each as the indexes that a record must be in. Deleted records have indexes of their own.
    fn sources(&self, project: &Project, kind: &Kind) -> Vec<Vec<String>> {
        let mut indexes = Vec::from_iter(self.state.as_ref().map(|state| keys::state_index(project, kind, state)));
        let (owner, labels) = (self.resource.as_ref(), self.labels.iter());
        if self.state == Some(State::Deleted) {
            indexes.extend(owner.map(|owner| keys::deleted_owner_index(project, kind, owner)));
            indexes.extend(labels.map(|(name, value)| keys::deleted_label_index(project, kind, name, value)));
        } else {
            indexes.extend(owner.map(|owner| keys::owner_index(project, kind, owner)));
            indexes.extend(labels.map(|(name, value)| keys::label_index(project, kind, name, value)));
        }
        match indexes.is_empty() {
            true => indexes_of_all(project, kind).into_iter().map(|index| vec![index]).collect(),
            false => vec![indexes],
        }
    }
}

#[derive(Debug)]
pub struct Listing<T> {
    pub items: Vec<T>,
    pub next_cursor: Option<u64>,
}

/// The type of a list's items: [`JobRecord`]s for jobs, and otherwise [`ResourceView`]s.
pub trait Listed: Send {
    #[doc(hidden)]
    fn of(tx: &Transaction, record: Handle) -> Self;
}

impl Listed for ResourceView {
    fn of(tx: &Transaction, record: Handle) -> Self {
        view::of(tx, record)
    }
}

impl Listed for JobRecord {
    fn of(tx: &Transaction, record: Handle) -> Self {
        (&tx[record]).into()
    }
}

/// The record that a write has just been made to.
pub(super) fn written(tx: &Transaction, record: &Ref) -> Result<Handle, Refusal> {
    tx.get_at(record, Depth::View)
        .ok_or_else(|| Refused::NotFound.because(request::absence(&record.kind(), record.id().as_str())))
}

impl Store {
    /// Runs a rule that answers with a resource and a job, and reads the two as they are after its commit.
    pub(super) async fn write(
        &self,
        caller: &Caller,
        rule: impl Fn(&mut Transaction) -> Result<Answer, Refusal> + Sync,
    ) -> Result<Written, Error> {
        let (answer, committed) =
            self.commit(Run { actor: Some(&caller.actor), ..Run::default() }, rule).await?.split();
        self.show(answer, committed).await
    }

    pub(super) async fn show(&self, answer: Answer, committed: Committed<()>) -> Result<Written, Error> {
        let (record, Answer { change, job, .. }) = (committed.resolve(&answer.record), answer);
        let view =
            |tx: &Transaction| Ok(view::with_job(tx, written(tx, &record)?, job.as_ref().and_then(|job| tx.get(job))));
        Ok(Written { change, view: self.query_from(committed.known, view).await? })
    }

    /// Runs a rule that answers with a resource and something more, and reads the resource as it is after its commit.
    pub(super) async fn write_and_view<T: Send>(
        &self,
        actor: Option<&str>,
        rule: impl Fn(&mut Transaction) -> Result<(Ref, T), Refusal> + Sync,
    ) -> Result<(ResourceView, T), Error> {
        let rule = |tx: &mut Transaction| {
            rule(tx).inspect(|(record, _)| tx.pending.then_records.push((record.clone(), Depth::View)))
        };
        let committed = self.commit(Run { actor, ..Run::default() }, rule).await?;
        let (record, more) = committed.value;
        Ok((self.query_from(committed.known, |tx| Ok(view::of(tx, written(tx, &record)?))).await?, more))
    }

    /// What [`Self::submit`] would do.
    pub async fn dry_run(
        &self,
        caller: &Caller,
        request: &Request,
        options: &WriteOptions,
    ) -> Result<DryRunResult, Error> {
        self.query(|tx| {
            let checked = request::check(tx, &Submission::new(caller, request, options))?;
            let restarts = match request.kind {
                Kind::Sandbox => restart::is_caused_by(tx, request, &checked),
                Kind::Service => {
                    checked.deploy.is_some() && checked.record.is_some_and(|it| !replica::all(tx, it).is_empty())
                }
                _ => false,
            };
            let deploy = checked.deploy.map(|deploy| deploy.planned(checked.record.map(|record| &tx[record])));
            let previous = checked.record.and_then(|record| tx.body(record).spec.clone());
            Ok(DryRunResult { change: checked.change, previous, restarts, deploy })
        })
        .await
    }

    /// What a rollout would do, as far as its first sandboxes show.
    pub async fn plan_rollout(&self, caller: &Caller, request: &Request) -> Result<RolloutPlan, Error> {
        let (mut plan, mut cursor) = (RolloutPlan { dry_run: true, ..RolloutPlan::default() }, Some(0));
        for _ in 0..PLANNED_BATCHES {
            let Some(after) = cursor else { break };
            (cursor, plan) = (self.query(|tx| {
                let (request, mut plan) = (Submission::new(caller, request, &WriteOptions::default()), plan);
                request::check(tx, &request)?;
                Ok((rollout::plan_next(tx, &request, &mut plan, after), plan))
            }))
            .await?;
        }
        Ok(RolloutPlan { is_partial: cursor.is_some(), ..plan })
    }

    /// Makes all of the requests or none.
    pub async fn submit_all(&self, caller: &Caller, requests: &[(Request, WriteOptions)]) -> Result<(), Error> {
        let run = Run { actor: Some(&caller.actor), ..Run::default() };
        self.commit(run, |tx| request::submit_all(tx, caller, requests)).await.map(drop)
    }

    /// Creates forks of a sandbox, as of the generation that their specs were made from.
    pub async fn fork(
        &self,
        (caller, options): (&Caller, &WriteOptions),
        parent: (&Id, u64),
        requests: &[Request],
    ) -> Result<Vec<ResourceView>, Error> {
        let run = Run { actor: Some(&caller.actor), ..Run::default() };
        let committed = self.commit(run, |tx| fork::fork(tx, (caller, options), parent, requests)).await?;
        let view = |tx: &Transaction, Answer { record, job, .. }: &Answer| {
            Ok(view::with_job(tx, written(tx, record)?, job.as_ref().and_then(|job| tx.get(job))))
        };
        self.query_from(committed.known, |tx| committed.value.iter().map(|answer| view(tx, answer)).collect()).await
    }

    pub async fn read(&self, caller: &Caller, kind: &Kind, id_or_name: &str) -> Result<ResourceView, Error> {
        self.query(|tx| Ok(view::of(tx, request::find(tx, &caller.project(kind), kind, id_or_name, Depth::View)?)))
            .await
    }

    /// As [`Self::read`], with `None` if there is no such record.
    pub async fn find(&self, caller: &Caller, kind: &Kind, id_or_name: &str) -> Result<Option<ResourceView>, Error> {
        match self.read(caller, kind, id_or_name).await {
            Err(error) if error.refusal() == Some(Refused::NotFound) => Ok(None),
            read => read.map(Some),
        }
    }

    /// One page of records. A page may be short and still have a cursor, since the walk is bounded.
    pub async fn list<T: Listed>(&self, caller: &Caller, kind: &Kind, filter: &Filter) -> Result<Listing<T>, Error> {
        #[derive(Deserialize)]
        struct Page {
            #[serde(default)]
            refs: Vec<Ref>,
            next_cursor: Option<u64>,
        }
        let sources: Vec<_> = caller.projects(kind).iter().flat_map(|project| filter.sources(project, kind)).collect();
        let args = json!({
            "sources": sources,
            "cursor": filter.cursor,
            "oldest_first": filter.oldest_first,
            "limit": filter.limit,
            "depth": Depth::View,
            "ignores_format": self.ignores_format,
        });
        let reply = self.run(None, script!("list"), args, &[]).await?;
        let Page { refs, next_cursor } = reply.value()?;
        let items = |tx: &Transaction| {
            let records = refs.iter().filter_map(|record| tx.get_at(record, Depth::View));
            Ok(records.map(|record| T::of(tx, record)).collect())
        };
        Ok(Listing { items: self.query_from(self.known(reply, false), items).await?, next_cursor })
    }

    /// Lists every node, or every fleet. This is for maintenance, and not for a request's path.
    pub async fn list_all(&self, kind: &Kind) -> Result<Vec<ResourceView>, Error> {
        let (mut all, mut filter) = (Vec::new(), Filter { limit: 40, ..Filter::default() });
        loop {
            let page: Listing<ResourceView> = self.list(&Caller::admin(), kind, &filter).await?;
            all.extend(page.items);
            filter.cursor = page.next_cursor;
            if filter.cursor.is_none() {
                return Ok(all);
            }
        }
    }

    /// Reads a job. Set `watch` if the caller is about to [`Self::wait`] for the job.
    pub async fn read_job(&self, caller: &Caller, id: &str, watch: bool) -> Result<JobRecord, Error> {
        let read = self.commit(Run { is_query: !watch, ..Run::default() }, |tx| {
            let found = job::find(tx, &caller.projects(&Kind::Job), id).ok_or_else(|| jobs::not_found(id))?;
            if watch {
                job::watch(tx, found);
            }
            Ok(JobRecord::from(&tx[found]))
        });
        Ok(read.await?.value)
    }

    /// Blocks until a watched job ends or `patience` runs out, and reads its resource with it.
    pub async fn wait(&self, job: &JobRecord, patience: Duration) -> Result<ResourceView, Error> {
        let end = Blocking::read(self.prefix.key(&keys::ended(&job.reference)), "0", patience);
        self.query_after(Some(end), |tx| {
            let resource = Ref::new(&job.project, &job.resource.kind, job.resource.id.as_str());
            let (found, record) = (tx.get(&job.reference), tx.get_at(&resource, Depth::View));
            let record = found.and(record).ok_or_else(|| jobs::not_found(job.id.as_str()))?;
            Ok(view::with_job(tx, record, found))
        })
        .await
    }

    pub async fn cancel(&self, caller: &Caller, job: &str, options: &WriteOptions) -> Result<Written, Error> {
        self.write(caller, |tx| jobs::act(tx, (caller, options), job, jobs::cancel)).await
    }

    pub async fn retry(&self, caller: &Caller, job: &str, options: &WriteOptions) -> Result<Written, Error> {
        self.write(caller, |tx| jobs::act(tx, (caller, options), job, jobs::retry)).await
    }

    /// Has a part of a running flow stopped or restarted.
    pub async fn order_flow(
        &self,
        caller: &Caller,
        flow: &str,
        order: &Order,
        options: &WriteOptions,
    ) -> Result<Written, Error> {
        self.write(caller, |tx| {
            if let Some(answer) = idempotency::repeated(tx, caller, options)? {
                return Ok(answer);
            }
            let record = request::find(tx, &caller.project, &Kind::Flow, flow, Depth::View)?;
            flow::order(tx, record, order)?;
            Ok(idempotency::answer(tx, (caller, options), record, job::newest(tx, record), Change::Updated))
        })
        .await
    }

    /// Runs a schedule now. Answers with the sandbox or the flow that it made.
    pub async fn fire_by_hand(
        &self,
        caller: &Caller,
        firing: &Firing<'_>,
        options: &WriteOptions,
    ) -> Result<Written, Error> {
        self.write(caller, |tx| schedule::fire_by_hand(tx, caller, firing, options)).await
    }

    /// Notes activity. With `ttl`, the sandbox expires that long from now.
    pub async fn keepalive(&self, caller: &Caller, sandbox: &str, ttl: Option<Span>) -> Result<ResourceView, Error> {
        let kept = self.write_and_view(None, |tx| {
            let record = request::find_live(tx, &caller.project, &Kind::Sandbox, sandbox)?;
            ttl.into_iter().for_each(|ttl| timer::set_ttl(tx, record, Some(ttl.0.as_millis() as u64)));
            timer::touch(tx, record);
            Ok((tx[record].reference.clone(), ()))
        });
        Ok(kept.await?.0)
    }

    pub async fn tokens(
        &self,
        caller: &Caller,
        kind: &Kind,
        target: &str,
        change: Option<TokenChange>,
    ) -> Result<Tokens, Error> {
        let changed = self.write_and_view(None, |tx| {
            let record = request::find_live(tx, &caller.project, kind, target)?;
            Ok((tx[record].reference.clone(), tokens::change(tx, record, change.as_ref())?))
        });
        changed.await.map(|(view, tokens)| Tokens { view, tokens })
    }

    pub async fn replay(&self, caller: &Caller, delivery: &str) -> Result<ResourceView, Error> {
        Ok(self.write_and_view(None, |tx| Ok((webhook::replay(tx, &caller.project, delivery)?, ()))).await?.0)
    }

    /// A service with the revisions that it keeps.
    pub async fn history(&self, caller: &Caller, service: &str) -> Result<History, Error> {
        self.query(|tx| {
            let record = request::find(tx, &caller.project, &Kind::Service, service, Depth::View)?;
            Ok(History { view: tx.unchecked(|| view::of(tx, record)), revisions: revisions::kept(tx, record) })
        })
        .await
    }
}
