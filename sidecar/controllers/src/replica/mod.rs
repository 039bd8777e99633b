//! A replica: one group, with an allocation for each task. Its service makes it and retires it.

pub(super) mod plan;
mod status;

use crate::allocation::{Driver, DriverConfig, Op, Setup, placement};
use crate::{Handler, Work, volume};
use davit_engine::WorkError;
use davit_shared::model::api::Failure;
use davit_shared::model::id::Id;
use davit_shared::model::record::{Allocation, Group, Progress, Record, ReplicaBase, ResourceView, SecretVersionId};
use davit_shared::model::spec::{Release, Shape, Task, Variables};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::{Desired, Phase};
use davit_shared::store::{Contents, GroupRequest, NewAllocation, Outcome};
use plan::{Situation, Step};
use std::collections::BTreeMap;
use std::time::Duration;

/// This recheck is only a fallback: the replica is woken when its service lets it copy.
const VOLUMES_RECHECK: Duration = Duration::from_secs(30);

/// What the replica's revision asks for.
struct Wanted {
    tasks: Vec<Task>,
    group: GroupRequest,
    secrets: BTreeMap<String, SecretVersionId>,
}

impl Wanted {
    /// Returns `None` if a later release wrote the replica's spec.
    fn of(ResourceView { record, spec, base, .. }: &ResourceView, group: Option<&Group>) -> Option<Self> {
        let (release, index) = (Release::from_stored(spec.as_ref()?).ok()?, record.replica().index);
        let ReplicaBase { secrets, resolved, health_timeout, capabilities } =
            serde_json::from_str(base.as_ref()?).ok()?;
        let own = [
            ("DAVIT_SERVICE", record.owner.as_ref()?.name.clone()),
            ("DAVIT_REPLICA", index.to_string()),
            ("DAVIT_REVISION", record.replica().revision.to_string()),
        ];
        let env = own.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(resolved.addresses).collect();
        let (given, mut tasks) = (Variables { env, ..Variables::default() }, release.tasks(health_timeout));
        for Task { name, container, .. } in &mut tasks {
            (container.digest, container.variables) =
                (resolved.digests.get(name).cloned(), container.variables.over(&given));
        }
        let mut constraints = release.constraints(index);
        constraints.capabilities = constraints.capabilities.union(capabilities);
        let group = GroupRequest {
            id: group.map_or_else(|| Id::random("group"), |group| group.id.clone()),
            shape: Task::peak(&tasks, |task| task.container.shape),
            constraints,
            own_network: tasks.len() > 1,
            migration: Default::default(),
        };
        Some(Self { tasks, group, secrets })
    }
}

pub struct ReplicaWork {
    record: Record,
    /// What the revision asks for. `None` only while the replica is leaving, which must work even on a spec that a
    /// later release wrote.
    wanted: Option<Wanted>,
    group: Option<Group>,
    /// The group that stands for the volumes on the node that they are moving from.
    former: Option<Group>,
    allocations: Vec<Allocation>,
    draining_until: Option<Moment>,
    driver: Driver,
}

impl ReplicaWork {
    pub fn new(Contents { view, mut groups, allocations, .. }: Contents) -> Result<Self, WorkError> {
        let is_former = |group: &mut Group| view.record.replica().migration.is_some() && !group.reserved;
        let former = groups.extract_if(.., is_former).next();
        let (wanted, ResourceView { record, draining_until, .. }) = (Wanted::of(&view, groups.first()), view);
        if wanted.is_none() && record.desired != Desired::Deleted {
            return Err(WorkError::needs_newer_sidecar());
        }
        let driver =
            Driver::new(DriverConfig { hostname: record.name.clone(), ..DriverConfig::plain(record.project.clone()) });
        Ok(Self { record, wanted, group: groups.pop(), former, allocations, draining_until, driver })
    }

    fn tasks(&self) -> &[Task] {
        self.wanted.as_ref().map_or(&[], |wanted| &wanted.tasks)
    }

    async fn place(&mut self, work: &mut Work, position: usize) -> Result<(), WorkError> {
        let Wanted { tasks, group, secrets } = self.wanted.as_ref().expect("the planner names what it was shown");
        let Task { name, container, .. } = &tasks[position];
        let mut secrets = secrets.clone();
        secrets.retain(|name, _| container.variables.secrets.values().any(|used| used == name));
        let mut allocation = NewAllocation::of(container.clone(), Progress { secrets, ..Progress::default() });
        allocation.task = Some(name.clone());
        self.reserve(work, group.clone(), Some(allocation)).await
    }

    async fn place_volumes(&mut self, work: &mut Work) -> Result<(), WorkError> {
        let Wanted { group, .. } = self.wanted.as_ref().expect("the planner names what it was shown");
        self.reserve(work, GroupRequest { shape: Shape::default(), own_network: false, ..group.clone() }, None).await
    }

    async fn fill(&mut self, work: &mut Work) -> Result<(), WorkError> {
        let Some(group) = &self.group else { return Ok(()) };
        work.enter(Some(Phase::Volume), &volume::fill_semaphores(group)).await?;
        let _turn = work.services.transfers.filling.take()?;
        volume::Filling { record: &self.record, groups: &[], allocations: &self.allocations }.fill(work, group).await?;
        let arrived = work.write(async |store, lease, changes| store.arrive(lease, changes, &group.id).await).await?;
        for own in self.group.iter_mut().chain(&mut self.former) {
            if let Some(stored) = arrived.groups.iter().find(|stored| stored.id == own.id) {
                *own = Group { condition: own.condition, ..stored.clone() };
            }
        }
        Ok(())
    }

    async fn release_former(&mut self, work: &mut Work) -> Result<(), WorkError> {
        let Some(former) = self.former.take() else { return Ok(()) };
        work.write(async |store, lease, changes| store.release(lease, changes, &former.id, false).await).await
    }

    async fn report_prepared(&mut self, work: &mut Work) -> Result<(), WorkError> {
        self.record.replica_mut().migration.iter_mut().for_each(|migration| migration.is_prepared = true);
        work.write(async |store, lease, changes| store.note_prepared(lease, changes).await).await
    }

    async fn reserve(
        &mut self,
        work: &mut Work,
        mut group: GroupRequest,
        allocation: Option<NewAllocation>,
    ) -> Result<(), WorkError> {
        group.migration.takes_over = self.former.as_ref().map(|former| former.id.clone());
        let (group, allocation) = placement::place(work, &group, allocation).await?;
        self.group = Some(Group { condition: self.group.take().and_then(|held| held.condition), ..group });
        self.allocations.extend(allocation);
        Ok(())
    }

    fn position(&self, allocation: &Id) -> usize {
        self.allocations.iter().position(|held| held.id == *allocation).expect("the planner names what it was shown")
    }

    async fn drive(&mut self, work: &mut Work, allocation: &Id, op: Op) -> Result<(), WorkError> {
        let position = self.position(allocation);
        let held = &self.allocations[position];
        let task = self.tasks().iter().find(|task| held.task.as_ref() == Some(&task.name));
        let registry_secret = task.and_then(|task| task.registry_secret.clone());
        (self.driver.config.registry_secret, self.driver.config.setup) =
            (registry_secret, Setup::of_container(&held.spec));
        self.driver.config.group = self.group.clone();
        self.driver.apply(work, &mut self.allocations[position], op).await?;
        if matches!(op, Op::Remove | Op::Abandon) {
            self.allocations.remove(position);
        }
        Ok(())
    }

    async fn leave(&mut self, work: &mut Work, is_lost: bool) -> Result<(), WorkError> {
        let Some(group) = &self.group else { return Ok(()) };
        placement::leave(work, group, is_lost).await?;
        self.group = None;
        Ok(())
    }
}

impl Handler for ReplicaWork {
    async fn run(&mut self, work: &mut Work) -> Result<Outcome, WorkError> {
        loop {
            let situation = Situation {
                record: &self.record,
                tasks: self.tasks(),
                group: self.group.as_ref(),
                former: self.former.as_ref(),
                allocations: &self.allocations,
                observations: self.driver.observations(),
                draining_until: self.draining_until,
                now: work.now(),
            };
            let (step, is_lost) = (plan::plan(&situation), situation.is_lost());
            let (state, status) = status::of(&situation, &step);
            work.show(state, &status);
            work.changes.backend = status::published_ports(&situation);
            work.changes.reason = status::reason(&situation).filter(|_| !matches!(step, Step::Fail(..)));
            match step {
                Step::Place(position) => self.place(work, position).await?,
                Step::Drive(allocation, op) => self.drive(work, &allocation, op).await?,
                Step::PlaceVolumes => self.place_volumes(work).await?,
                Step::ReportPrepared => self.report_prepared(work).await?,
                Step::AwaitVolumes => {
                    return Err(WorkError::waiting("the replica that has its volumes to stop", VOLUMES_RECHECK));
                }
                Step::Fill => self.fill(work).await?,
                Step::ReleaseFormer => self.release_former(work).await?,
                Step::Leave => self.leave(work, is_lost).await?,
                Step::Drain(look_again) => return Err(WorkError::waiting("its requests to end", look_again)),
                Step::Await { allocation, look_again, .. } if work.is_patient() => {
                    self.drive(work, &allocation, Op::Probe(look_again)).await?;
                }
                Step::Await { reason, look_again, .. } => return Err(WorkError::waiting(reason, look_again)),
                Step::Fail(allocation, failure) => {
                    let allocation = &self.allocations[self.position(&allocation)];
                    return Err(WorkError::failed(self.driver.with_logs(work, allocation, failure).await, true));
                }
                Step::Done { look_again } => return Ok(Outcome::Done { look_again }),
            }
        }
    }

    fn park(&mut self, failure: Failure) {
        (self.record.parked, self.record.error) = (true, Some(failure));
    }
}
