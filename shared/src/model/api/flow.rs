use super::{Detail, Failure, Resource};
use crate::model::domain::Domain;
use crate::model::id::Id;
use crate::model::record::ResourceView;
use crate::model::spec::{FlowSpec, Protocol, Spec};
use crate::model::time::Timestamp;
use crate::model::vocabulary::{Kind, State, StopReason};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use utoipa::ToSchema;

/// A step's results by name. Each is a list of matches.
pub type Results = BTreeMap<String, Vec<String>>;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Flow {
    #[serde(flatten)]
    pub resource: Resource,
    #[serde(flatten)]
    #[schema(inline)]
    pub status: FlowStatus,
    /// When a flow that has ended is deleted.
    pub expires_at: Option<Timestamp>,
    /// How many connections and look-ups its egress rules have refused.
    #[serde(default)]
    pub refused_connections: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct FlowStatus {
    pub node: Option<String>,
    /// The stage that is active.
    pub stage: Option<String>,
    /// When the flow was given its node.
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    /// Why the flow has ended, or is ending.
    pub stop_reason: Option<StopReason>,
    /// How many requests to stop or restart the flow's steps and stages have been taken up.
    pub orders_taken: usize,
    /// The CPU time that the regexes of the flow's `results` have used, in microseconds. The limit is 10 s.
    pub regex_micros: u64,
    /// The flow's steps, in the order of the spec.
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Step {
    pub id: String,
    pub stage: String,
    pub state: State,
    /// How many times the step has been begun. The fields that describe a run are of the last attempt.
    pub attempts: u32,
    /// How many runs have ended since a user last restarted the step.
    pub runs_ended: u32,
    /// When the step will be run again.
    pub retry_at: Option<Timestamp>,
    #[serde(flatten)]
    #[schema(inline)]
    pub run: StepRun,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct StepRun {
    /// The step's image, with its references filled in.
    pub image: Option<String>,
    pub started_at: Option<Timestamp>,
    pub ready_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub exit_code: Option<i64>,
    pub error: Option<Failure>,
    /// Why the step was stopped or skipped.
    pub stop_reason: Option<StopReason>,
    /// How many transient errors the step has had while starting. The third fails the step.
    pub setbacks: u32,
    #[schema(value_type = BTreeMap<String, Vec<String>>)]
    pub results: Results,
    /// Why a result is empty or cut short, by its name.
    pub result_errors: BTreeMap<String, String>,
    /// Whether the step printed so much that its node may have dropped the first lines before its results were read.
    pub output_gap: bool,
    /// Whether the step printed more than is kept once the flow has ended.
    pub long_logs: bool,
    pub endpoints: Vec<StepEndpoint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StepEndpoint {
    pub port: u16,
    pub protocol: Protocol,
    /// The address at which the flow's node publishes the port.
    pub address: String,
    /// Whether the step is running and passing its checks.
    pub online: bool,
    /// The port's URL on the gateway, unless its protocol is `tcp`.
    pub url: Option<String>,
}

impl Step {
    /// Makes a pending step for each step of the spec.
    pub fn all_of(spec: &FlowSpec) -> Vec<Self> {
        let pending = |step: &crate::model::spec::StepSpec| Self {
            id: step.id().into(),
            stage: step.stage().into(),
            state: State::Pending,
            attempts: 0,
            runs_ended: 0,
            retry_at: None,
            run: StepRun::default(),
        };
        spec.steps.iter().map(pending).collect()
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state, State::Succeeded | State::Failed | State::Stopped | State::Skipped)
    }
}

impl Flow {
    /// The number by which the gateway knows a step's port, since two steps may use the same port. `step` and `port`
    /// are positions in their lists.
    pub fn route_port(step: usize, port: usize) -> u16 {
        ((step + 1) * 100 + port) as u16
    }

    pub fn url(domain: &Domain, id: &Id, step: usize, port: usize) -> String {
        domain.url(&id.to_name(), Some(Self::route_port(step, port)))
    }
}

impl Detail for Flow {
    const KIND: Kind = Kind::Flow;

    fn of(view: ResourceView) -> serde_json::Result<Self> {
        Self::under(view, None)
    }

    fn under(view: ResourceView, domain: Option<&Domain>) -> serde_json::Result<Self> {
        let mut status: FlowStatus = view.status()?;
        if status.steps.is_empty() {
            let spec = view.spec.as_deref().and_then(|spec| FlowSpec::from_stored(spec).ok());
            status.steps = spec.as_ref().map(Step::all_of).unwrap_or_default();
        }
        for (index, step) in status.steps.iter_mut().enumerate() {
            for (at, endpoint) in step.run.endpoints.iter_mut().enumerate() {
                let domain = domain.filter(|_| endpoint.protocol != Protocol::Tcp);
                endpoint.url = domain.map(|domain| Self::url(domain, &view.record.id, index, at));
            }
        }
        Ok(Self {
            status,
            refused_connections: view.record.workload.refused_connections,
            expires_at: view.record.expires_at.map(Into::into),
            resource: Resource::of(view)?,
        })
    }
}
