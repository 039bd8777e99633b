//! A request to change a resource, from a user, a schedule, a timer or another rule. It is checked whole, then applied.
//!
//! - `resource`: checking and applying. `super::kinds` has what is particular to each kind.
//! - `idempotency`: answering a repeat. `jobs`: cancelling and retrying.

pub mod idempotency;
pub mod jobs;
mod resource;

pub use resource::{Checked, absence, apply, check, find, find_live, order, order_because, submit, submit_all};

use super::queue::job::DEFAULT_ATTEMPTS;
use super::transaction::Handle;
use crate::model::id::Id;
use crate::model::keyring::{KeyError, Keyring, Sealed};
use crate::model::record::{E2bRecord, Project, Ref};
use crate::model::spec::{Admission, EventFilter, Name, SecretReference, Spec, Workload};
use crate::model::vocabulary::{Action, Desired, Kind, Scheduling, State};
use std::collections::BTreeMap;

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
    pub(crate) fn projects(&self, kind: &Kind) -> Vec<Project> {
        let own = (!kind.is_system()).then(|| self.project.clone());
        let system = (self.operator && (kind.is_system() || *kind == Kind::Job)).then(Project::system);
        own.into_iter().chain(system).collect()
    }

    pub(crate) fn project(&self, kind: &Kind) -> Project {
        self.projects(kind).into_iter().next().unwrap_or_else(|| self.project.clone())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    Reset,
}

impl Verb {
    /// The action of the verb's job, on a resource that exists.
    fn action(self) -> Action {
        match self {
            Self::Post | Self::Put => Action::Update,
            Self::Stop => Action::Stop,
            Self::Start => Action::Start,
            Self::Restart => Action::Restart,
            Self::Pause => Action::Pause,
            Self::Resume => Action::Resume,
            Self::Delete => Action::Delete,
            Self::Cordon => Action::Cordon,
            Self::Uncordon => Action::Uncordon,
            Self::Drain => Action::Drain,
            Self::Suspend => Action::Suspend,
            Self::Archive => Action::Archive,
            Self::Recover => Action::Recover,
            Self::Reset => Action::Reset,
        }
    }

    /// `None` if the verb leaves what is wanted as it is.
    fn desired(self) -> Option<Desired> {
        Some(match self {
            Self::Start | Self::Restart | Self::Resume | Self::Recover | Self::Reset => Desired::Running,
            Self::Pause | Self::Suspend => Desired::Paused,
            Self::Stop | Self::Archive => Desired::Stopped,
            Self::Delete => Desired::Deleted,
            Self::Post | Self::Put | Self::Cordon | Self::Uncordon | Self::Drain => return None,
        })
    }

    pub(crate) fn scheduling(self) -> Option<Scheduling> {
        Some(match self {
            Self::Cordon => Scheduling::Cordoned,
            Self::Uncordon => Scheduling::Open,
            Self::Drain => Scheduling::Draining,
            _ => return None,
        })
    }
}

/// One change to one resource.
#[derive(Clone, Debug)]
pub struct Request {
    pub(crate) kind: Kind,
    pub(crate) verb: Verb,
    /// The resource's id or name.
    pub(crate) target: String,
    /// The id that the resource gets if it is new.
    pub(crate) id: Id,
    pub(crate) spec: Option<String>,
    pub(crate) hashed_part: Option<String>,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) secrets: Vec<SecretReference>,
    pub(crate) subscription: Option<EventFilter>,
    pub(crate) inline: Vec<SealedInline>,
    pub(crate) fleet: Option<Name>,
    pub(crate) hosts: Vec<String>,
    pub(crate) asks: Vec<crate::model::spec::Ask>,
    pub admission: Admission,
    /// For a service: the action of a put that is a scale or a rollback.
    pub action: Option<Action>,
    /// For a service: the revision that a rollback goes back to.
    pub source: Option<u64>,
    /// Whether a node, or each node of a fleet, is removed whatever is on it.
    pub force: bool,
    /// For a new sandbox: what it is to keep for E2B's SDKs.
    pub e2b: E2bRecord,
}

#[derive(Clone, Debug)]
pub struct SealedInline {
    pub name: String,
    pub path: String,
    /// `None` keeps the stored value.
    pub sealed: Option<Sealed>,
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
            labels: BTreeMap::new(),
            secrets: Vec::new(),
            subscription: None,
            inline: Vec::new(),
            fleet: None,
            hosts: Vec::new(),
            asks: Vec::new(),
            admission: Admission::None,
            action: None,
            source: None,
            force: false,
            e2b: E2bRecord::default(),
        }
    }

    /// Makes a post or a put. With no name, the resource is named after its id.
    pub fn with_spec<S: Spec>(verb: Verb, id_or_name: Option<&str>, spec: &S) -> Self {
        let request = Self::new(S::KIND, verb, "");
        Self {
            target: id_or_name.map_or_else(|| request.id.to_name(), str::to_owned),
            spec: Some(spec.canonical()),
            hashed_part: spec.hashed_part(),
            labels: spec.labels().to_strings(),
            secrets: spec.secret_references(),
            subscription: spec.subscription(),
            fleet: spec.fleet().cloned(),
            hosts: spec.hosts().iter().map(ToString::to_string).collect(),
            asks: spec.asks(),
            admission: spec.admission(),
            ..request
        }
    }

    /// Adds the values of the spec's inline secrets.
    pub fn seal_inline(&mut self, spec: &impl Spec, project: &Project, keyring: &Keyring) -> Result<(), KeyError> {
        for secret in spec.inline_secrets() {
            let sealed = secret.value.map(|value| keyring.seal(project, &secret.name, value.as_str())).transpose()?;
            self.inline.push(SealedInline { name: secret.name, path: secret.path, sealed });
        }
        Ok(())
    }

    /// The id that the resource gets if it is new.
    pub fn new_id(&self) -> &Id {
        &self.id
    }

    /// The spec as canonical JSON, if this is a post or a put.
    pub fn spec(&self) -> Option<&str> {
        self.spec.as_deref()
    }

    pub(crate) fn is_unnamed(&self) -> bool {
        self.target == self.id.to_name()
    }

    /// A secret's value, or those of a spec's inline secrets.
    pub(crate) fn sealed_values(&self) -> impl Iterator<Item = &Sealed> {
        let own = if let Admission::Secret(sealed) = &self.admission { Some(sealed) } else { None };
        own.into_iter().chain(self.inline.iter().filter_map(|inline| inline.sealed.as_ref()))
    }

    pub(crate) fn workload(&self) -> Option<&Workload> {
        if let Admission::Workload(workload) = &self.admission { Some(workload) } else { None }
    }

    /// The content that a repeat of this request must match, beside its route.
    pub fn content(&self) -> String {
        let name = Some(self.target.as_str()).filter(|_| self.verb == Verb::Post && !self.is_unnamed());
        let digests: Vec<_> = self.sealed_values().map(|sealed| &sealed.digest).collect();
        super::transaction::to_json(&(name, &self.spec, self.force, digests))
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
            Verb::Resume if self.kind == Kind::Replica => return None,
            _ if self.kind == Kind::Fleet => State::Provisioning,
            _ if self.kind == Kind::Node => State::Joining,
            Verb::Stop if self.kind == Kind::Flow => return None,
            Verb::Stop | Verb::Archive => State::Stopping,
            _ if self.kind == Kind::Service => State::Deploying,
            Verb::Restart | Verb::Reset => State::Starting,
            Verb::Post | Verb::Put | Verb::Start | Verb::Resume | Verb::Recover => State::Pending,
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct WriteOptions {
    /// The caller's idempotency key, and a digest of the request that it came with.
    pub idempotency: Option<(String, String)>,
    /// The generation that the resource must have; 0 if it must not exist.
    pub if_match: Option<u64>,
    pub max_attempts: Option<u32>,
    /// Whether the caller is about to wait for the job.
    pub watch: bool,
    /// The pool member that has been reserved and marked for this request.
    pub marked_member: Option<Ref>,
}

/// A request, with who makes it and how it is to be carried out.
pub struct Submission<'a> {
    request: &'a Request,
    pub project: Project,
    pub operator: bool,
    pub if_match: Option<u64>,
    /// `None` is no limit.
    pub max_attempts: Option<u32>,
    /// The state that the resource shows until a sidecar looks. With `None` it keeps its state.
    pub state: Option<State>,
    /// Whether no sidecar is needed, so that the job ends at once.
    pub immediate: bool,
    /// Whether an immediate job has events even so.
    pub announced: bool,
    /// Why the request was made, where no user asked.
    pub cause: Option<&'a str>,
    /// The sandboxes or flows that a schedule deletes to make way for this one.
    pub replaces: Vec<Handle>,
    /// The fleet that bought a node's server, if that fleet makes the request.
    pub buyer: Option<Handle>,
    /// The sandbox that a new one is a fork of.
    pub fork_of: Option<Handle>,
    pub marked_member: Option<Ref>,
}

impl<'a> Submission<'a> {
    /// A request that Davit itself makes.
    pub fn own(project: Project, request: &'a Request) -> Self {
        Self {
            request,
            project,
            operator: false,
            if_match: None,
            max_attempts: Some(DEFAULT_ATTEMPTS),
            state: request.first_state(),
            immediate: request.kind.is_immediate() || matches!(request.verb, Verb::Cordon | Verb::Uncordon),
            announced: false,
            cause: None,
            replaces: Vec::new(),
            buyer: None,
            fork_of: None,
            marked_member: None,
        }
    }

    pub fn new(caller: &Caller, request: &'a Request, options: &WriteOptions) -> Self {
        Self {
            operator: caller.operator,
            if_match: options.if_match,
            marked_member: options.marked_member.clone(),
            max_attempts: options.max_attempts.or(Some(DEFAULT_ATTEMPTS)),
            ..Self::own(caller.project(&request.kind), request)
        }
    }

    pub fn request(&self) -> &'a Request {
        self.request
    }
}

impl std::ops::Deref for Submission<'_> {
    type Target = Request;

    fn deref(&self) -> &Request {
        self.request
    }
}
