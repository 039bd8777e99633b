//! What the edge does on a user's behalf.

use super::script::{Blocking, script};
use super::{Error, Store};
use crate::model::access::Credential;
use crate::model::api::{Change, DryRunResult};
use crate::model::id::Id;
use crate::model::keyring::{KeyError, Keyring, Sealed};
use crate::model::record::{JobRecord, Project, ResourceView};
use crate::model::spec::{EventFilter, Labels, Name, SecretReference, ServiceSpec, Spec, Workload};
use crate::model::time::Moment;
use crate::model::vocabulary::{Action, Kind, State};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Duration;

pub const DEFAULT_ATTEMPTS: u32 = 3;

/// Who makes a request.
#[derive(Clone, Debug)]
pub struct Caller {
    pub project: Project,
    pub operator: bool,
    /// How events name the caller, unless the caller has a stored key.
    pub actor: String,
}

impl Caller {
    /// The holder of `DAVIT_ADMIN_KEY`.
    pub fn admin() -> Self {
        Self { project: Project::default(), operator: true, actor: "admin".into() }
    }

    /// A sidecar, reading a project's records.
    pub fn system(project: Project) -> Self {
        Self { project, operator: true, actor: "system".into() }
    }

    /// Where this caller's records of a kind are kept.
    pub(super) fn projects(&self, kind: &Kind) -> Vec<Project> {
        let own = (!kind.is_system()).then(|| self.project.clone());
        let system = (self.operator && (kind.is_system() || *kind == Kind::Job)).then(Project::system);
        own.into_iter().chain(system).collect()
    }

    pub(super) fn project(&self, kind: &Kind) -> Project {
        self.projects(kind).into_iter().next().unwrap_or_else(|| self.project.clone())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    /// Creates, and refuses a name that is taken.
    Post,
    /// Creates or updates.
    Put,
    Stop,
    Start,
    Restart,
    Pause,
    Resume,
    Delete,
    Cordon,
    Uncordon,
    Drain,
    Suspend,
    Archive,
    Recover,
}

/// One change to one resource.
#[derive(Clone, Debug, Serialize)]
pub struct Request {
    kind: Kind,
    verb: Verb,
    target: String,
    id: Id,
    spec: Option<String>,
    hashed_part: Option<String>,
    labels: Labels,
    secrets: Vec<SecretReference>,
    subscription: Option<EventFilter>,
    workload: Option<Workload>,
    inline: Vec<SealedInline>,
    fleet: Option<Name>,
    /// The admission fields: what the script for the resource's kind needs to know of the request.
    pub admission: Option<serde_json::Value>,
    /// For a service: what scripts need to know of its release.
    release: Option<serde_json::Value>,
    /// For a service: the action of a put that is a scale or a rollback.
    pub action: Option<Action>,
    /// For a service: the revision that a rollback goes back to.
    pub source: Option<u64>,
    /// For a project: its limits.
    pub limits: Option<serde_json::Value>,
    /// For a key: its project, scope and digest.
    pub credential: Option<Credential>,
    /// Whether a node, or each node of a fleet, is removed whatever is on it.
    pub force: bool,
    /// A secret's value.
    pub sealed: Option<Sealed>,
    /// When a schedule is next due.
    pub next_at: Option<Moment>,
}

#[derive(Clone, Debug, Serialize)]
struct SealedInline {
    name: String,
    path: String,
    sealed: Option<Sealed>,
}

impl Request {
    pub fn new(kind: Kind, verb: Verb, id_or_name: &str) -> Self {
        Self {
            id: Id::random(kind.id_prefix()),
            kind,
            verb,
            target: id_or_name.to_owned(),
            spec: None,
            hashed_part: None,
            labels: Labels::default(),
            secrets: Vec::new(),
            subscription: None,
            workload: None,
            inline: Vec::new(),
            fleet: None,
            admission: None,
            release: None,
            action: None,
            source: None,
            limits: None,
            credential: None,
            force: false,
            sealed: None,
            next_at: None,
        }
    }

    /// Makes a post or a put. With no name, the resource is named after its id.
    pub fn with_spec<S: Spec>(verb: Verb, id_or_name: Option<&str>, spec: &S) -> Self {
        let request = Self::new(S::KIND, verb, "");
        Self {
            target: id_or_name.map_or_else(|| request.id.to_name(), str::to_owned),
            spec: Some(spec.canonical()),
            hashed_part: spec.hashed_part(),
            labels: spec.labels().clone(),
            secrets: spec.secret_references(),
            subscription: spec.subscription(),
            workload: spec.workload(),
            fleet: spec.fleet().cloned(),
            admission: spec.outline(),
            ..request
        }
    }

    /// Adds what scripts need to know of a service's spec.
    pub fn outline(&mut self, spec: &ServiceSpec) {
        (self.admission, self.release) = (Some(spec.admission()), Some(spec.release.outline()));
    }

    /// Adds the values of the spec's inline secrets.
    pub fn seal_inline(&mut self, spec: &impl Spec, project: &Project, keyring: &Keyring) -> Result<(), KeyError> {
        for secret in spec.inline_secrets() {
            let sealed = secret.value.map(|value| keyring.seal(project, &secret.name, value.as_str())).transpose()?;
            self.inline.push(SealedInline { name: secret.name, path: secret.path, sealed });
        }
        Ok(())
    }

    /// What a repeat of this request must match, beside its route.
    pub fn content(&self) -> String {
        let name = Some(self.target.as_str()).filter(|name| self.verb == Verb::Post && *name != self.id.to_name());
        let sealed = self.sealed.iter().chain(self.inline.iter().filter_map(|inline| inline.sealed.as_ref()));
        json!([name, self.spec, self.force, sealed.map(|sealed| &sealed.digest).collect::<Vec<_>>()]).to_string()
    }

    /// The state that the resource shows until a sidecar looks at it. `None` if the state stays as it is.
    fn first_state(&self) -> Option<State> {
        Some(match self.verb {
            Verb::Cordon | Verb::Uncordon | Verb::Drain | Verb::Pause => return None,
            Verb::Delete if self.kind.is_immediate() => State::Deleted,
            Verb::Stop if self.kind.is_immediate() => State::Paused,
            _ if self.kind.is_immediate() => State::Active,
            Verb::Delete => State::Deleting,
            Verb::Suspend => State::Suspended,
            Verb::Resume if self.kind == Kind::Fleet => State::Active,
            _ if self.kind == Kind::Fleet => State::Provisioning,
            _ if self.kind == Kind::Node => State::Joining,
            Verb::Stop if self.kind == Kind::Flow => return None,
            Verb::Stop | Verb::Archive => State::Stopping,
            _ if self.kind == Kind::Service => State::Deploying,
            Verb::Restart => State::Starting,
            Verb::Post | Verb::Put | Verb::Start | Verb::Resume | Verb::Recover => State::Pending,
        })
    }

    pub(super) fn submission(
        &self,
        caller: &Caller,
        options: &WriteOptions,
        dry_run: bool,
    ) -> impl Serialize + use<'_> {
        let rest = json!({
            "project": caller.project(&self.kind),
            "operator": caller.operator,
            "state": self.first_state(),
            "immediate": self.kind.is_immediate() || matches!(self.verb, Verb::Cordon | Verb::Uncordon),
            "job_id": Id::random(Kind::Job.id_prefix()),
            "dry_run": dry_run,
        });
        merged(self, merged(options.args(caller), rest))
    }
}

#[derive(Clone, Debug, Default)]
pub struct WriteOptions {
    /// The caller's idempotency key, and a digest of the request that it came with.
    pub idempotency: Option<(String, String)>,
    /// The generation that the resource must have; 0 if it must not exist.
    pub if_match: Option<u64>,
    pub max_attempts: Option<u32>,
    /// Whether the caller is about to [`Store::wait`] for the job.
    pub watch: bool,
}

impl WriteOptions {
    pub(super) fn args(&self, caller: &Caller) -> serde_json::Value {
        let idempotency = (self.idempotency.as_ref())
            .map(|(key, fingerprint)| json!({"project": caller.project, "key": key, "fingerprint": fingerprint}));
        json!({
            "idempotency": idempotency,
            "if_match": self.if_match,
            "max_attempts": self.max_attempts.unwrap_or(DEFAULT_ATTEMPTS),
            "watch": self.watch,
            "actor": caller.actor,
        })
    }
}

#[derive(Debug, Deserialize)]
pub struct Written {
    pub change: Change,
    /// The resource with this request's job, which after a repeat need not be the resource's newest job.
    pub view: ResourceView,
}

#[derive(Clone, Debug, Serialize)]
pub struct Filter {
    pub state: Option<State>,
    pub labels: BTreeMap<String, String>,
    /// Lists only the records that belong to this resource.
    pub resource: Option<Id>,
    pub before: Option<u64>,
    pub limit: u32,
}

impl Default for Filter {
    fn default() -> Self {
        Self { state: None, labels: BTreeMap::new(), resource: None, before: None, limit: 50 }
    }
}

#[derive(Debug, Deserialize)]
pub struct Listing<T> {
    #[serde(default = "Vec::new")]
    pub items: Vec<T>,
    pub next_cursor: Option<u64>,
}

#[derive(Deserialize)]
struct JobAndResource {
    job: JobRecord,
    view: Option<ResourceView>,
}

#[derive(Serialize)]
pub(super) struct Merged<A, B> {
    #[serde(flatten)]
    first: A,
    #[serde(flatten)]
    second: B,
}

/// The fields of both values, as one JSON object.
pub(super) fn merged<A, B>(first: A, second: B) -> Merged<A, B> {
    Merged { first, second }
}

impl Store {
    pub async fn submit(&self, caller: &Caller, request: &Request, options: &WriteOptions) -> Result<Written, Error> {
        self.run(script!("submit"), request.submission(caller, options, false)).await
    }

    /// What [`Self::submit`] would do.
    pub async fn dry_run(
        &self,
        caller: &Caller,
        request: &Request,
        options: &WriteOptions,
    ) -> Result<DryRunResult, Error> {
        self.run(script!("submit"), request.submission(caller, options, true)).await
    }

    pub async fn read(&self, caller: &Caller, kind: &Kind, id_or_name: &str) -> Result<ResourceView, Error> {
        self.run(script!("read"), json!({"project": caller.project(kind), "kind": kind, "target": id_or_name})).await
    }

    /// Items are [`JobRecord`]s for jobs, and otherwise [`ResourceView`]s.
    pub async fn list<T: DeserializeOwned>(
        &self,
        caller: &Caller,
        kind: &Kind,
        filter: &Filter,
    ) -> Result<Listing<T>, Error> {
        self.run(script!("list"), merged(filter, json!({"projects": caller.projects(kind), "kind": kind}))).await
    }

    /// Lists every node, or every fleet. This is for maintenance, and not for a request's path.
    pub async fn list_all(&self, kind: &Kind) -> Result<Vec<ResourceView>, Error> {
        let (mut all, mut filter) = (Vec::new(), Filter { limit: 40, ..Filter::default() });
        loop {
            let page: Listing<ResourceView> = self.list(&Caller::admin(), kind, &filter).await?;
            all.extend(page.items);
            filter.before = page.next_cursor;
            if filter.before.is_none() {
                return Ok(all);
            }
        }
    }

    /// Reads a job. Set `watch` if the caller is about to [`Self::wait`] for the job.
    pub async fn read_job(&self, caller: &Caller, id: &str, watch: bool) -> Result<JobRecord, Error> {
        let args = json!({"projects": caller.projects(&Kind::Job), "id": id, "watch": watch});
        Ok(self.run::<JobAndResource>(script!("read_job"), args).await?.job)
    }

    /// Blocks until a watched job ends or `patience` runs out, and reads its resource with it.
    pub async fn wait(&self, job: &JobRecord, patience: Duration) -> Result<ResourceView, Error> {
        let signal = self.prefix.key(&format!("ended:{}", job.reference));
        let args = json!({"projects": [job.project], "id": job.id});
        let read: JobAndResource =
            self.run_after(Some(Blocking::read(signal, "0", patience)), script!("read_job"), args).await?;
        read.view.ok_or_else(|| Error::Unexpected("an unfinished job has no resource".into()))
    }

    pub async fn cancel(&self, caller: &Caller, job: &str, options: &WriteOptions) -> Result<Written, Error> {
        self.run(script!("cancel"), job_request(caller, job, options)).await
    }

    pub async fn retry(&self, caller: &Caller, job: &str, options: &WriteOptions) -> Result<Written, Error> {
        self.run(script!("retry"), job_request(caller, job, options)).await
    }
}

fn job_request(caller: &Caller, job: &str, options: &WriteOptions) -> impl Serialize {
    merged(options.args(caller), json!({"projects": caller.projects(&Kind::Job), "id": job}))
}
