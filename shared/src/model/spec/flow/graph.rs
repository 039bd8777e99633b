//! How a flow's steps wait for each other, and the validation of those dependencies.

use super::reference::{Piece, Reference, pieces, texts};
use super::{FlowSpec, StepSpec, Until};
use crate::model::spec::{Invalid, unknown_word};
use std::collections::BTreeSet;

/// A flow's stages and dependencies. Steps are identified by their index in the spec.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph {
    /// The stages' names, in the order that they run.
    pub stages: Vec<String>,
    /// For each step, its place in `stages`.
    pub stage_of: Vec<usize>,
    /// For each step, what it waits for.
    pub links: Vec<Vec<Link>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub step: usize,
    pub until: Until,
    pub stop_with: bool,
}

impl FlowSpec {
    pub fn position(&self, id: &str) -> Option<usize> {
        self.steps.iter().position(|step| step.id() == id)
    }

    pub fn graph(&self) -> Graph {
        let mut seen = BTreeSet::new();
        let stages: Vec<_> = self.steps.iter().map(StepSpec::stage).filter(|stage| seen.insert(*stage)).collect();
        let links = |step: &StepSpec| {
            let link = |on: &super::step::Dependency| {
                let step = self.position(on.step.as_str())?;
                let usual = if self.steps[step].has_readiness_check() { Until::Ready } else { Until::Succeeded };
                Some(Link { step, until: on.until.unwrap_or(usual), stop_with: on.stop_with })
            };
            step.depends_on.iter().filter_map(link).collect()
        };
        Graph {
            stage_of: self.steps.iter().filter_map(|step| stages.iter().position(|it| *it == step.stage())).collect(),
            stages: stages.into_iter().map(Into::into).collect(),
            links: self.steps.iter().map(links).collect(),
        }
    }
}

impl Graph {
    /// Whether the step is the only one of its stage, so that no other step runs while it does.
    pub fn is_alone(&self, step: usize) -> bool {
        self.stage_of.iter().filter(|stage| **stage == self.stage_of[step]).count() == 1
    }

    /// The shortest chain of dependencies from one step to another, with both in it.
    fn chain(&self, from: usize, to: usize) -> Option<Vec<usize>> {
        let (mut chains, mut seen) = (std::collections::VecDeque::from([vec![from]]), BTreeSet::new());
        while let Some(chain) = chains.pop_front() {
            for link in self.links[*chain.last()?].iter().filter(|link| seen.insert(link.step)) {
                let longer = [&chain[..], &[link.step]].concat();
                if link.step == to {
                    return Some(longer);
                }
                chains.push_back(longer);
            }
        }
        None
    }
}

/// One step of a flow whose steps are each well formed.
struct StepValidator<'a> {
    flow: &'a FlowSpec,
    graph: &'a Graph,
    index: usize,
}

pub(super) fn check(flow: &FlowSpec, invalid: &mut Invalid) {
    let (graph, mut hosts) = (flow.graph(), BTreeSet::new());
    for (index, step) in flow.steps.iter().enumerate() {
        // Steps' ids are host names, which are case-insensitive.
        let is_new = hosts.insert(step.host().to_lowercase());
        invalid.require(is_new, &format!("steps[{index}].id"), format_args!("another step is called `{}`", step.id()));
    }
    for index in (0..flow.steps.len()).filter(|_| hosts.len() == flow.steps.len()) {
        let (place, mut own) = (StepValidator { flow, graph: &graph, index }, Invalid::default());
        place.check_stage(&mut own);
        place.check_dependencies(&mut own);
        place.check_references(&mut own);
        invalid.absorb(&format!("steps[{index}]"), own);
    }
}

impl StepValidator<'_> {
    fn step(&self) -> &StepSpec {
        &self.flow.steps[self.index]
    }

    fn is_beside(&self, other: usize) -> bool {
        self.graph.stage_of[other] == self.graph.stage_of[self.index]
    }

    /// The index of the step `id`, which must not be in a later stage than this step.
    fn find(&self, id: &str) -> Result<usize, String> {
        let ids = || self.flow.steps.iter().map(StepSpec::id).collect::<Vec<_>>();
        let other = self.flow.position(id).ok_or_else(|| unknown_word("step", id, &ids()))?;
        if self.graph.stage_of[other] > self.graph.stage_of[self.index] {
            return Err(format!("`{id}` runs in a later stage than `{}`", self.step().id()));
        }
        Ok(other)
    }

    fn check_stage(&self, invalid: &mut Invalid) {
        let step = self.step();
        let beside = || self.flow.steps.iter().filter(|other| other.stage() == step.stage());
        let why = format_args!("is required, since other steps have a stage called `{}`", step.id());
        invalid.require(step.stage.is_some() || beside().count() == 1, "stage", why);
        let why = "needs a step in the same `stage` that is not, or it would be stopped at once";
        invalid.require(beside().any(|other| !other.background), "background", why);
    }

    fn check_dependencies(&self, invalid: &mut Invalid) {
        for (at, on) in self.step().depends_on.iter().enumerate() {
            if let Err(why) = self.find(on.step.as_str()).and_then(|other| self.check_link(other)) {
                invalid.note(&format!("depends_on[{at}]"), why);
            }
        }
        let cycle = self.graph.chain(self.index, self.index);
        // Only a cycle's first step reports the cycle, or else each of its steps would.
        if let Some(cycle) = cycle.filter(|cycle| cycle.iter().all(|step| *step >= self.index)) {
            let ids: Vec<_> = cycle.iter().map(|step| self.flow.steps[*step].id()).collect();
            invalid.note("depends_on", format_args!("makes a cycle: {}", ids.join(" -> ")));
        }
    }

    fn check_link(&self, other: usize) -> Result<(), String> {
        let (step, mut links) = (&self.flow.steps[other], self.graph.links[self.index].iter());
        let (id, Some(link)) = (step.id(), links.find(|link| link.step == other)) else { return Ok(()) };
        let awaits_end = link.until == Until::Succeeded;
        let never_ends = step.restart() == crate::model::spec::Restart::Always || step.background;
        Err(match () {
            () if links.any(|link| link.step == other) => format!("`{id}` is given twice"),
            () if awaits_end && never_ends => format!("`{id}` runs until it is stopped; give `until: started`"),
            () if link.stop_with && (awaits_end || !self.is_beside(other)) => {
                format!("`stop_with` would stop it at once, since `{id}` has ended by then")
            }
            () => return Ok(()),
        })
    }

    fn check_references(&self, invalid: &mut Invalid) {
        let (mut template, mut found) = (self.step().template(), Vec::new());
        texts(String::new(), &mut template, &mut found);
        let waits_for: Vec<_> =
            (0..self.flow.steps.len()).map(|other| self.graph.chain(self.index, other).is_some()).collect();
        for (path, text) in found {
            let pieces = pieces(text);
            let is_whole =
                matches!(pieces[..], [Piece::Reference(_)]) || !path.contains("_from[") || path.contains('.');
            invalid.require(is_whole, &path, "must be one reference, such as `%%steps.ID.results.NAME%%`");
            for piece in pieces {
                if let Piece::Reference(reference) = piece
                    && let Err(why) = self.check_reference(&reference, &waits_for)
                {
                    // Finding the name that was meant is slow, and a body can hold 50,000 wrong references.
                    return invalid.note(&path, format_args!("{reference}: {why}"));
                }
            }
        }
    }

    fn check_reference(&self, reference: &Reference<'_>, waits_for: &[bool]) -> Result<(), String> {
        let among = |what, name: &str, known: Vec<&String>| {
            let known: Vec<_> = known.into_iter().map(String::as_str).collect();
            known.contains(&name).then_some(()).ok_or_else(|| unknown_word(what, name, &known))
        };
        match *reference {
            Reference::Host(id) => self.find(id).map(drop),
            Reference::Endpoint(id, port) => {
                let other = &self.flow.steps[self.find(id)?];
                let has_port = other.ports().iter().any(|it| it.port == port) || !other.ports_from.is_empty();
                has_port.then_some(()).ok_or_else(|| format!("`{id}` has no port {}", port.0))
            }
            Reference::Result(id, name) => {
                let other = self.find(id)?;
                if self.is_beside(other) && !waits_for[other] {
                    return Err(format!("`{id}` may not have run by then; name it in `depends_on`"));
                }
                among("result", name, self.flow.steps[other].results.0.keys().collect())
            }
            Reference::Variable(name) => among("variable", name, self.flow.variables.0.keys().collect()),
            Reference::Unknown(_) => Err("a step has `host`, `results.NAME` and `endpoint.PORT`; \
                 the flow has `id`, `node` and `project`"
                .into()),
            Reference::FlowId | Reference::Node | Reference::Project | Reference::Percents => Ok(()),
        }
    }
}
