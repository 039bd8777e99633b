//! A flow: steps that share a node, a network and volumes, and run in stages to an end.

mod fill;
mod graph;
mod reference;
mod step;

pub use fill::ReferenceValues;
pub use graph::{Graph, Link};
pub(super) use reference::{ESCAPED, Piece, Reference, pieces, pieces_by, texts};
pub use step::{Capture, StepId, StepSpec, Stream, Until};

use super::inherit::Inherit;
use super::name::check_labels;
use super::scalar::word;
use super::{
    Admission, Arch, Ask, Constraints, ContainerSpec, EventFilter, Fields, FlowFields, InlineSecret, Invalid,
    Isolation, Labels, Name, NetworkSpec, NodeSelector, Receiver, Requirement, SecretReference, Shape, Span, Spec,
    StepName, Text, UniqueMap, check_lifetime, nosana, requirement,
};
use crate::model::vocabulary::Capability;
use crate::model::vocabulary::Kind;
use serde::Serialize;

/// Steps are limited because a flow's planner is shown them all at once.
pub(super) const MAX_STEPS: usize = 50;
/// Written before a reference that is a whole argument, this prefix makes each match a JSON list of arguments.
pub(super) const SPREAD: &str = "...";
const MAX_VARIABLES: usize = 200;
/// A node says that it has a GPU by this label.
const GPU_LABEL: (&str, &str) = ("gpu", "true");

#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
pub struct FlowSpec {
    /// Stages run in the order of their first steps.
    pub steps: Vec<StepSpec>,
    /// What `%%variables.NAME%%` stands for.
    #[serde(skip_serializing_if = "UniqueMap::is_empty")]
    #[schema(value_type = BTreeMap<String, Text>)]
    variables: UniqueMap<Text>,
    /// The egress rules and credentials of every step. A step's own `network` replaces the fields that it sets.
    #[serde(skip_serializing_if = "NetworkSpec::is_default")]
    network: NetworkSpec,
    /// The isolation of each step that does not set its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    isolation: Option<Isolation>,
    /// Variables of every step, each set to the `host:port` of one of the project's services. A step waits until those
    /// services are up.
    #[serde(skip_serializing_if = "UniqueMap::is_empty")]
    #[schema(value_type = BTreeMap<String, Requirement>)]
    requires: UniqueMap<Requirement>,
    /// The flow is stopped this long after it is placed, and has then `succeeded`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Span>,
    /// The flow is stopped this long after it is placed, and has then `failed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Span>,
    /// Only nodes in this region are considered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<Name>,
    /// Only nodes of this architecture are considered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arch: Option<Arch>,
    /// Only this fleet's nodes are considered.
    #[serde(skip_serializing_if = "Option::is_none")]
    fleet: Option<Name>,
    /// Only nodes with all these labels are considered.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, Text>)]
    node_labels: Labels,
    /// With `true`, the URLs of the flow's steps need no token.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    public: bool,
    /// Where the flow's events go.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook: Option<Receiver>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, Text>)]
    pub labels: Labels,
}

impl FlowSpec {
    fn for_all_steps(&self) -> ContainerSpec {
        ContainerSpec::of_group(self.network.clone(), self.isolation)
    }

    pub fn constraints(&self) -> Constraints {
        let mut labels = self.node_labels.to_strings();
        labels.extend(self.steps.iter().any(|step| step.gpu).then(|| (GPU_LABEL.0.into(), GPU_LABEL.1.into())));
        let own = self.for_all_steps().capabilities().into_iter().chain([Capability::Networks]);
        Constraints {
            region: self.region.clone(),
            arch: self.arch,
            selector: NodeSelector { fleet: self.fleet.clone(), labels },
            capabilities: self.steps.iter().flat_map(StepSpec::capabilities).chain(own).collect(),
        }
    }

    /// The most CPU and memory that the flow may need at once, which is what all the steps of one stage need.
    pub fn peak(&self, need: impl Fn(&StepSpec) -> Shape) -> Shape {
        let of_stage = |stage: &str| {
            self.steps.iter().filter(|step| step.stage() == stage).map(&need).fold(Shape::default(), Shape::plus)
        };
        self.steps.iter().map(|step| of_stage(step.stage())).fold(Shape::default(), Shape::peak)
    }

    /// Reads a request for a flow in Davit's own format, with no conversion.
    pub(super) fn from_native(body: &[u8]) -> Result<(Option<Name>, Self), Invalid> {
        super::read_request(body)
    }
}

impl Spec for FlowSpec {
    const KIND: Kind = Kind::Flow;

    fn read(fields: &mut Fields<'_>) -> Self {
        let given = |span: &Span| !span.0.is_zero();
        Self {
            steps: fields.each("steps", MAX_STEPS, StepSpec::read),
            variables: fields.take_or_default("variables"),
            network: fields.take_or_default("network"),
            isolation: fields.take("isolation"),
            requires: fields.take_or_default("requires"),
            ttl: fields.take("ttl").filter(given),
            timeout: fields.take("timeout").filter(given),
            region: fields.take("region"),
            arch: fields.take("arch"),
            fleet: fields.take("fleet"),
            node_labels: fields.take_or_default("node_labels"),
            public: fields.take_or_default("public"),
            webhook: fields.take("webhook"),
            labels: fields.take_or_default("labels"),
        }
    }

    fn check(&self, invalid: &mut Invalid) {
        // A step that could not be read would also be reported by each step that names it.
        let is_whole = invalid.errors.is_empty();
        invalid.require(!self.steps.is_empty(), "steps", "is required, with at least one step");
        for (index, step) in self.steps.iter().enumerate() {
            let mut own = Invalid::default();
            step.check(&mut own);
            if !step.container.network.is_default() {
                step.container.network.clone().inherit(self.network.clone()).check_whole(&mut own);
            }
            invalid.absorb(&format!("steps[{index}]"), own);
        }
        let is_few = self.variables.0.len() <= MAX_VARIABLES;
        invalid.require(is_few, "variables", format_args!("the limit is {MAX_VARIABLES}"));
        if is_whole && invalid.errors.is_empty() {
            graph::check(self, invalid);
        }
        for (name, why) in self.variables.0.keys().filter_map(|name| Some((name, word(name, 255, "_.-").err()?))) {
            invalid.note(&format!("variables.{name}"), format_args!("its name {why}"));
        }
        self.network.check(invalid);
        self.network.check_whole(invalid);
        requirement::check(
            &self.requires,
            &Vec::from_iter(self.steps.iter().map(|it| it.container.variables())),
            invalid,
        );
        check_lifetime("ttl", self.ttl, invalid);
        check_lifetime("timeout", self.timeout, invalid);
        self.webhook.iter().for_each(|webhook| webhook.check("webhook.", invalid));
        check_labels("node_labels", &self.node_labels, invalid);
        check_labels("labels", &self.labels, invalid);
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }

    fn secret_references(&self) -> Vec<SecretReference> {
        let of_step = |(index, step): (usize, &StepSpec)| {
            step.secret_references().into_iter().map(move |secret| secret.within(&format!("steps[{index}]")))
        };
        let signing = self.webhook.as_ref().and_then(|webhook| webhook.secret_reference("webhook."));
        self.steps.iter().enumerate().flat_map(of_step).chain(signing).chain(self.network.secret_references()).collect()
    }

    fn inline_secrets(&self) -> Vec<InlineSecret<'_>> {
        let steps = self.steps.iter().enumerate();
        steps.flat_map(|(index, step)| step.inline_secrets(&format!("steps[{index}]"))).collect()
    }

    fn admission(&self) -> Admission {
        let named = |step: &StepSpec| StepName { id: step.id().into(), stage: step.stage().into() };
        Admission::Flow(FlowFields {
            charged: self.peak(StepSpec::charge),
            disk: self.steps.iter().map(|step| step.container.resources.disk).collect(),
            public: self.public,
            has_ports: self.steps.iter().any(|step| !step.ports().is_empty() || !step.ports_from.is_empty()),
            steps: self.steps.iter().map(named).collect(),
            volumes: super::volume::with_copies(
                super::volume::policies(self.steps.iter().flat_map(|step| &step.container.volumes)),
                self.steps.iter().flat_map(|step| step.container.input_volumes(step.id())),
            ),
        })
    }

    fn asks(&self) -> Vec<Ask> {
        let steps = self.steps.iter().enumerate().map(|(index, step)| step.container.ask(&format!("steps[{index}]")));
        steps.chain([self.for_all_steps().ask("")]).collect()
    }

    fn fleet(&self) -> Option<&Name> {
        self.fleet.as_ref()
    }

    fn subscription(&self) -> Option<EventFilter> {
        self.webhook.as_ref().map(Receiver::filter)
    }

    /// The body may also be a Nosana job definition.
    fn from_request(body: &[u8]) -> Result<(Option<Name>, Self), Invalid> {
        if !nosana::is_definition(body) {
            return Self::from_native(body);
        }
        let converted = nosana::convert(body)?;
        converted.unsupported.or((None, converted.flow))
    }
}
