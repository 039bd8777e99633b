//! A flow: one group, with an allocation for each step that has begun. All of a flow's progress is in its status, which
//! is stored with each act, so any sidecar can go on from there.

mod course;
#[cfg(test)]
mod course_tests;
mod plan;
mod reference_values;
mod results;

use crate::allocation::{Driver, DriverConfig, Op, Setup, placement};
use crate::secrets::Vault;
use crate::{Handler, Work};
use course::Course;
use davit_engine::WorkError;
use davit_matcher::Report;
use davit_shared::model::api::{Failure, Flow, FlowStatus, Step};
use davit_shared::model::domain::Domain;
use davit_shared::model::id::Id;
use davit_shared::model::record::{Allocation, Group, Progress, Record};
use davit_shared::model::spec::{FlowSpec, Graph, Spec, StepSpec, Variables, is_input_volume};
use davit_shared::model::vocabulary::{Desired, Phase, State, StopReason};
use davit_shared::store::{Contents, GroupRequest, NewAllocation, Outcome, Park, PublishedPort, PublishedPorts};
use plan::{Act, MAX_SETBACKS, Situation};
use results::{Collector, Permit};
use std::collections::HashMap;
use std::time::Duration;

const RETRY_PAUSE: Duration = Duration::from_secs(2);

pub struct FlowWork {
    record: Record,
    spec: FlowSpec,
    graph: Graph,
    domain: Option<Domain>,
    status: FlowStatus,
    /// The status as last handed to the lease. A status may be large, so it is handed over only when it changes.
    shown: FlowStatus,
    group: Option<Group>,
    allocations: Vec<Allocation>,
    driver: Driver,
    /// How far the inputs of each step that waits for them have come.
    fetching: HashMap<usize, String>,
}

fn is_unsupported(failure: &Failure) -> bool {
    failure.code == StopReason::Unsupported.as_str()
}

impl FlowWork {
    pub fn new(Contents { view, mut groups, allocations, .. }: Contents) -> Result<Self, WorkError> {
        let spec = view.spec.as_deref().and_then(|spec| FlowSpec::from_stored(spec).ok());
        let (spec, shown) = spec.zip(view.status::<FlowStatus>().ok()).ok_or_else(WorkError::needs_newer_sidecar)?;
        let mut status = shown.clone();
        if status.steps.is_empty() {
            status.steps = Step::all_of(&spec);
        }
        let (record, domain) = (view.record, view.domain.and_then(|domain| domain.parse().ok()));
        // Each container has been stopped and harvested by the time it is removed.
        let driver = Driver::new(DriverConfig { disposable: true, ..DriverConfig::plain(record.project.clone()) });
        Ok(Self {
            record,
            graph: spec.graph(),
            spec,
            domain,
            status,
            shown,
            group: groups.pop(),
            allocations,
            driver,
            fetching: HashMap::new(),
        })
    }

    fn is_lost(&self) -> bool {
        self.group.as_ref().is_some_and(Group::is_lost)
    }

    fn interruption(&self) -> Option<StopReason> {
        match &self.record {
            Record { parked: true, error: Some(error), .. } if is_unsupported(error) => Some(StopReason::Unsupported),
            Record { parked: true, error: Some(_), .. } => Some(StopReason::LeaseLost),
            Record { parked: false, desired: Desired::Running, .. } => self.is_lost().then_some(StopReason::NodeLost),
            Record { cause: Some(cause), .. } if cause == StopReason::VolumeFull.as_str() => {
                Some(StopReason::VolumeFull)
            }
            _ => Some(StopReason::User),
        }
    }

    fn plan(&mut self, work: &Work) -> Act {
        if let Some(group) = self.group.as_ref().filter(|_| self.status.node.is_none()) {
            (self.status.node, self.status.started_at) = (Some(group.node.name.clone()), Some(work.now().into()));
        }
        let (spec, graph, orders) = (&self.spec, &self.graph, &self.record.flow().orders);
        let situation = Situation {
            course: Course { spec, graph, orders, interruption: self.interruption(), now: work.now() },
            has_group: self.group.is_some(),
            is_lost: self.is_lost(),
            allocations: &self.allocations,
            observations: self.driver.observations(),
            fetching: &self.fetching,
        };
        plan::plan(&situation, &mut self.status)
    }

    fn show(&mut self, work: &mut Work) {
        if self.status == self.shown {
            return;
        }
        let state = match self.record.desired {
            Desired::Deleted => State::Deleting,
            _ if self.status.node.is_some() => State::Running,
            _ => State::Pending,
        };
        work.show(state, &self.status);
        work.changes.stage = Some(self.status.stage.clone().unwrap_or_default());
        work.changes.backend = self.published_ports();
        self.shown = self.status.clone();
    }

    fn published_ports(&self) -> Option<PublishedPorts> {
        let of_step = |(index, step): (usize, &'_ Step)| {
            let online = step.run.endpoints.iter().enumerate().filter(|(_, endpoint)| endpoint.online);
            let published_ports = online.filter_map(|(at, it)| {
                Some(PublishedPort {
                    port: Flow::route_port(index, at),
                    protocol: it.protocol,
                    address: Some(it.address.parse().ok()?),
                })
            });
            published_ports.collect::<Vec<_>>()
        };
        let ports = self.status.steps.iter().enumerate().flat_map(of_step).collect();
        Some(PublishedPorts { node: self.group.as_ref()?.node.id.clone(), ports })
    }

    fn group_request(&self) -> GroupRequest {
        GroupRequest {
            id: self.group.as_ref().map_or_else(|| Id::random("group"), |group| group.id.clone()),
            shape: self.spec.peak(StepSpec::shape),
            constraints: self.spec.constraints(),
            own_network: true,
            migration: Default::default(),
        }
    }

    fn position(&self, index: usize) -> Option<usize> {
        self.allocations.iter().position(|held| held.task.as_deref() == Some(self.spec.steps[index].id()))
    }

    async fn place(&mut self, work: &mut Work, index: usize) -> Result<(), WorkError> {
        // The steps that this step depends on may still be running, and have printed the results that it refers to.
        let mut sources = self.spec.result_sources(&self.spec.steps[index]);
        sources.retain(|source| self.status.steps[*source].state == State::Running);
        if !sources.is_empty() {
            let permit = self.permit_to_match()?;
            for source in sources {
                self.read_results(work, source, &permit).await?;
            }
        }
        let (record, spec, domain) = (&self.record, &self.spec, self.domain.as_ref());
        let filled =
            spec.fill(&spec.steps[index], &reference_values::SoFar { record, spec, status: &self.status, domain });
        let to_burst_into = match self.group.as_ref().filter(|_| spec.steps[index].burst_memory) {
            Some(group) => work.services.store.memory_to_burst_into(&group.node.id, &record.project).await?,
            None => 0,
        };
        let step = &mut self.status.steps[index];
        let mut container = match filled {
            Ok(container) => container,
            Err(invalid) => {
                course::fail(step, Failure::new(Phase::Create, "unresolved_reference", invalid.to_string()));
                return Ok(());
            }
        };
        let own = [("FLOW", record.id.to_string()), ("STEP", step.id.clone()), ("ATTEMPT", step.attempts.to_string())];
        let env = own.into_iter().map(|(name, value)| (format!("DAVIT_{name}"), value)).collect();
        container.variables = container.variables.over(&Variables { env, ..Variables::default() });
        container.memory_limit.mib = container.memory_limit.mib.max(container.shape.mib.saturating_add(to_burst_into));
        step.run.image = Some(container.image.with_tag());
        // A step's aliases are names on the flow's network, by which even a step with no neighbours may call itself.
        let is_alone = self.graph.is_alone(index) && container.aliases.is_empty();
        let mut allocation = NewAllocation::of(container, Progress::default());
        allocation.task = Some(step.id.clone());
        allocation.is_alone = is_alone;
        self.show(work);
        self.allocations.extend(placement::place(work, &self.group_request(), Some(allocation)).await?.1);
        Ok(())
    }

    async fn drive(&mut self, work: &mut Work, index: usize, op: Op) -> Result<(), WorkError> {
        let position = self.position(index).expect("the planner names what it was shown");
        let (held, step, config) = (&mut self.allocations[position], &self.spec.steps[index], &mut self.driver.config);
        (config.hostname, config.registry_secret) = (step.host(), step.login());
        config.group = self.group.clone();
        config.setup = Setup::of_container(&held.spec);
        // Each run of a step begins with a new copy of its writable inputs.
        held.volumes.iter_mut().for_each(|(name, listed)| listed.is_blank |= is_input_volume(name));
        match self.driver.apply(work, held, op).await {
            // The other steps go on while this one waits for its inputs.
            Err(WorkError::Requeue(Outcome::Waiting { reason, in_wait_queue: false, .. })) if op == Op::Fetch => {
                self.fetching.insert(index, reason);
            }
            applied => applied?,
        }
        if matches!(op, Op::Remove | Op::Abandon) {
            self.allocations.remove(position);
        }
        Ok(())
    }

    /// A flow that gets no permit gives its lease back, so that its waiting holds up no other work.
    fn permit_to_match(&self) -> Result<Permit, WorkError> {
        let pause = || Duration::from_millis(fastrand::u64(100..1000));
        Permit::try_acquire(&self.record.project)
            .ok_or_else(|| WorkError::waiting("its turn to match results", pause()))
    }

    async fn read_results(&mut self, work: &mut Work, index: usize, permit: &Permit) -> Result<(), WorkError> {
        let Some(held) = self.position(index).map(|at| &self.allocations[at]) else { return Ok(()) };
        let request = results::request(&self.spec.steps[index], &self.status);
        let (project, owner) = (&self.record.project, &self.record.reference);
        let vault = Vault { services: &work.services, project, owner, phase: Phase::Run };
        let report = match vault.whole_mask(&held.progress.secrets).await {
            Err(WorkError::Failed { failure, permanent: true }) => {
                let why = format!("was withheld, since it may hold a secret: {}", failure.message);
                Report::of_failure(&request.captures, &why)
            }
            Ok(_) if request.time_left.is_zero() => Report::of_failure(&request.captures, davit_matcher::OUT_OF_TIME),
            mask => {
                let mut collector = Collector::new(mask?);
                if !self.driver.read_output(work, held, |frame| collector.push(frame)).await? {
                    return Ok(());
                }
                self.status.steps[index].run.output_gap = collector.has_gap;
                work.interruptible(collector.search(&request, permit)).await?.map_err(|error| {
                    let message = format!("the sidecar could not match the step's results: {error}");
                    WorkError::failed(Failure::new(Phase::Run, "internal", message), false)
                })?
            }
        };
        results::record(report, &mut self.status, index);
        Ok(())
    }

    async fn harvest(&mut self, work: &mut Work, index: usize) -> Result<(), WorkError> {
        let wants_results = !self.spec.steps[index].results.is_empty() && self.record.desired != Desired::Deleted;
        let permit = wants_results.then(|| self.permit_to_match()).transpose()?;
        let held = &self.allocations[self.position(index).expect("the planner names what it was shown")];
        self.status.steps[index].run.exit_code = self.driver.exit_code(work, held).await?;
        self.status.steps[index].run.long_logs = self.driver.keep_logs(work, held).await?;
        if let Some(permit) = permit {
            self.read_results(work, index, &permit).await?;
        }
        course::conclude(&self.spec.steps[index], &mut self.status.steps[index], work.now());
        Ok(())
    }

    async fn leave(&mut self, work: &mut Work) -> Result<(), WorkError> {
        let (is_lost, Some(group)) = (self.is_lost(), &self.group) else { return Ok(()) };
        let steps = self.spec.steps.iter().zip(&self.status.steps).filter(|(spec, _)| spec.login().is_some());
        for image in steps.filter_map(|(_, step)| step.run.image.as_ref()).filter(|_| !is_lost) {
            self.driver.remove_pulled(work, &group.node, image).await?;
        }
        placement::leave(work, group, is_lost).await?;
        self.group = None;
        Ok(())
    }

    /// A flow that no node can run fails. Any other fault fails only the step that was being started, or is waited out
    /// until the node is given up as lost; but a flow that is ending does not wait long for a step's output.
    fn absorb(&mut self, work: &Work, act: &Act, failure: Failure, is_permanent: bool) -> Result<(), WorkError> {
        if matches!(act, Act::Reserve | Act::Place(_)) && is_unsupported(&failure) {
            return Err(WorkError::failed(failure, true));
        }
        if let Act::Harvest(index) = *act {
            let step = &mut self.status.steps[index];
            step.run.setbacks += 1;
            if is_permanent || step.run.setbacks >= MAX_SETBACKS && self.status.stop_reason.is_some() {
                course::fail(step, failure);
                step.run.output_gap = true;
                course::conclude(&self.spec.steps[index], step, work.now());
                return Ok(());
            }
        }
        if let Act::Drive(index, op) = *act {
            let observations =
                self.position(index).and_then(|at| self.driver.observations().get(&self.allocations[at].id));
            let step = &mut self.status.steps[index];
            if step.state == State::Starting
                && op != Op::Remove
                && !observations.is_some_and(|observations| observations.node_failed)
            {
                step.run.setbacks += 1;
                if is_permanent || step.run.setbacks >= MAX_SETBACKS {
                    course::fail(step, failure);
                    return Ok(());
                }
            }
        }
        Err(WorkError::waiting(format!("another try: {}", failure.message), RETRY_PAUSE))
    }

    fn finish(&mut self, work: &mut Work) -> Outcome {
        let (state, error) = course::outcome(&self.spec, &self.status);
        self.status.finished_at.get_or_insert(work.now().into());
        if self.record.desired == Desired::Deleted {
            work.show(State::Deleted, &self.status);
        } else {
            work.show(state, &self.status);
            let results = self.status.steps.iter().filter(|step| !step.run.results.is_empty());
            let results = results.map(|step| (step.id.clone(), step.run.results.clone()));
            work.changes.results = Some(results.collect());
            work.changes.reason = self.status.stop_reason.as_ref().map(ToString::to_string);
            work.changes.park = error.map(|error| Park { error: Some(error) });
        }
        Outcome::Done { look_again: None }
    }
}

impl Handler for FlowWork {
    async fn run(&mut self, work: &mut Work) -> Result<Outcome, WorkError> {
        loop {
            let act = self.plan(work);
            self.show(work);
            let done = match &act {
                Act::Reserve => {
                    placement::place(work, &self.group_request(), None).await.map(|(group, _)| self.group = Some(group))
                }
                Act::Place(index) => self.place(work, *index).await,
                Act::Drive(index, op) => self.drive(work, *index, *op).await,
                Act::Harvest(index) => self.harvest(work, *index).await,
                Act::Leave => self.leave(work).await,
                Act::Await { reason, look_again } => {
                    work.changes.phase = Some(Phase::Run);
                    Err(WorkError::waiting(reason, *look_again))
                }
                Act::Done => return Ok(self.finish(work)),
            };
            if let Err(WorkError::Failed { failure, permanent }) = done {
                let absorbed = self.absorb(work, &act, *failure, permanent);
                self.show(work);
                absorbed?;
            } else {
                done?;
            }
        }
    }

    fn park(&mut self, failure: Failure) {
        (self.record.parked, self.record.error) = (true, Some(failure));
    }
}
