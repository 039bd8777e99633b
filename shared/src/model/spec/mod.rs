//! What users ask for. A spec is read field by field, so that one answer lists every mistake, and
//! is stored in a canonical spelling, so that equal specs are equal bytes.
//!
//! Reading checks form and [`Spec::check`] checks limits. Stored specs are only read, so a limit can
//! tighten without locking anyone out of what they already have.

mod admission;
mod alias;
mod autoscale;
mod blueprint;
mod build;
mod capabilities;
mod constraints;
mod container;
mod domain;
mod exec;
mod fields;
mod filesystem;
mod fleet;
mod flow;
mod health;
mod hetzner;
mod hint;
mod host;
mod idle;
mod image;
mod inherit;
mod input;
mod invalid;
mod isolation;
mod join;
mod name;
mod network;
mod node;
mod nomad;
pub mod nosana;
mod origin;
mod patch;
mod path;
mod port;
mod process;
mod project;
mod project_rules;
mod public;
mod quantity;
mod release;
mod requirement;
mod resolved;
mod resources;
mod rollout;
mod sandbox;
mod scalar;
mod schedule;
mod secret;
mod service;
mod snapshot;
mod task;
mod template;
mod text;
mod volume;
mod webhook;
mod zone;

pub use admission::{
    Admission, AutoscaleRule, FleetFields, FlowFields, IdleRule, Limits, Policies, Purpose, ReleaseFields,
    RolloutFields, RootDisk, SandboxFields, ServiceFields, SnapshotFields, StepName, Workload,
};
pub use alias::{ALIAS_LABEL, Alias, BUILD_ID_LABEL, Tag, TaggedName};
pub use autoscale::Autoscale;
pub use blueprint::{Blueprint, ENV_FILE, digest};
pub use build::{
    BUILD_LABEL, Base, BuildSpec, BuildStep, Draft, FilesHash, MAX_STEPS, MAX_TAGS, Recipe, StartCommands,
};
pub use capabilities::Capabilities;
pub use constraints::{Constraints, NodeSelector};
pub use container::{ContainerSpec, Restart, Stop};
pub use domain::DomainSpec;
pub use exec::{Encoding, ExecSpec, SessionName};
pub use fields::Fields;
pub use filesystem::{EARLIER, Filesystem, ForkSpec, MAX_FORKS, ROOT, ResetSpec, is_packed};
pub use fleet::{FleetNodes, FleetSpec, NodeSetup, Scale};
pub use flow::{Capture, FlowSpec, Graph, Link, ReferenceValues, StepId, StepSpec, Stream, Until};
pub use health::{Check, HttpProbe, Probe, SocketProbe};
pub use hetzner::{Hardware, HetznerSpec};
pub use hint::hint;
pub use host::{Host, enclosing_domains};
pub use idle::{Idle, IdleAction, check_lifetime};
pub use image::Image;
pub use input::{Input, InputMount, InputSource, is_input_volume};
pub use invalid::{FieldError, Invalid, unknown_word};
pub use isolation::Isolation;
pub use join::JoinReport;
pub use name::{Arch, Labels, Name};
pub use network::{Egress, Inject, MAX_DESTINATIONS, NetworkFields, NetworkSpec};
pub use node::{Capacity, HostKey, NodeSpec, Ssh};
pub use nomad::Nomad;
pub use origin::{Origin, Origins, Recovery, RecoveryFields};
pub use patch::patched;
pub use path::ContainerPath;
pub use port::{Port, PortNumber, Protocol};
pub use process::{InputSpec, ProcessSpec, SignalSpec, check_terminal_size, terminal_size};
pub use project::{KeySpec, ProjectSpec};
pub use project_rules::{Ask, Confinement, CpuRule, ProjectRules};
pub use public::Public;
pub use quantity::{Cpu, Memory, Span};
pub use release::Release;
pub use requirement::Requirement;
pub use resolved::{Container, TRUST_FILE, Variables};
pub use resources::{DEFAULT_DISK, Resources, Shape};
pub use rollout::RolloutSpec;
pub use sandbox::SandboxSpec;
pub use schedule::{Overlap, Run, ScheduleSpec};
pub use secret::{InlineSecret, SecretName, SecretReference, SecretSource, SecretSpec, is_inline};
pub use service::{Deploy, MAX_REPLICAS, ServiceSpec, Strategy};
pub use snapshot::SnapshotSpec;
pub use task::{Role, Task};
pub use template::{PoolSpec, TemplateSpec};
pub use text::{Command, Text, UniqueMap};
pub use volume::{Backup, Mount, Policy};
pub use webhook::{EventFilter, EventPattern, Receiver, WebhookSpec};

use crate::model::vocabulary::Kind;
use fields::plain_message;
use health::HealthSpec;
use scalar::short_or_long;

/// The largest request body, and so the largest spec.
pub const MAX_BODY_BYTES: usize = 1024 * 1024;

pub trait Spec: serde::Serialize + Sized {
    const KIND: Kind;

    /// Takes this spec's fields. What is malformed is noted in `fields` and left out.
    fn read(fields: &mut Fields<'_>) -> Self;

    /// Notes what is well formed but not allowed.
    fn check(&self, invalid: &mut Invalid);

    fn labels(&self) -> &Labels;

    /// The part of the spec that a sidecar acts on, if a change to the rest is metadata-only and needs no sidecar.
    fn hashed_part(&self) -> Option<String> {
        None
    }

    /// The stored secrets that must exist for the spec to be accepted.
    fn secret_references(&self) -> Vec<SecretReference> {
        Vec::new()
    }

    /// The secrets whose values come with the spec, and are left out of what is stored.
    fn inline_secrets(&self) -> Vec<InlineSecret<'_>> {
        Vec::new()
    }

    /// The admission fields, for a kind whose spec alone determines them.
    fn admission(&self) -> Admission {
        Admission::None
    }

    /// What the spec's containers ask for that their project may forbid.
    fn asks(&self) -> Vec<Ask> {
        Vec::new()
    }

    /// The host names that the spec asks to be served under.
    fn hosts(&self) -> &[Host] {
        &[]
    }

    /// The fleet that must exist for the spec to be accepted.
    fn fleet(&self) -> Option<&Name> {
        None
    }

    /// The events that the spec asks to have delivered.
    fn subscription(&self) -> Option<EventFilter> {
        None
    }

    /// Reads and checks a request body, which may carry a `name` beside the spec.
    fn from_request(body: &[u8]) -> Result<(Option<Name>, Self), Invalid> {
        read_request(body)
    }

    /// Fails on a spec that a later release wrote with fields unknown to this release.
    fn from_stored(stored: &str) -> Result<Self, Invalid> {
        Fields::read_stored(stored, Self::read)
    }

    fn canonical(&self) -> String {
        serde_json::to_string(self).expect("a spec is plain data")
    }
}

fn read_request<S: Spec>(body: &[u8]) -> Result<(Option<Name>, S), Invalid> {
    let mut fields = Fields::parse(body)?;
    let name = fields.take("name");
    let spec = S::read(&mut fields);
    let mut invalid = fields.finish();
    spec.check(&mut invalid);
    invalid.or((name, spec))
}
