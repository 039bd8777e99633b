//! The planner, against a world that does what it asks and in which replicas start, fail and leave at random.

use super::migration::is_standing_by;
use super::plan::{Plan, Situation, plan};
use super::status;
use davit_shared::model::api::{Failure, Setback};
use davit_shared::model::record::{Condition, NodeStanding, Record, Ref, ReplicaView, RevisionRecord, ServiceView};
use davit_shared::model::spec::{Capabilities, ServiceSpec, Shape, Spec, Strategy};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::{Desired, Phase, State};
use davit_shared::store::ServiceChange;
use fastrand::Rng;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::time::Duration;

const SHAPE: Shape = Shape { millicores: 100, mib: 256 };

struct World {
    record: Record,
    spec: ServiceSpec,
    view: ServiceView,
    setbacks: Vec<Setback>,
    has_job: bool,
    now: Moment,
    /// The revision, and the first index, from which replicas fail as they start.
    broken: Option<(u64, u32)>,
    made: u32,
}

impl World {
    fn new(spec: Value) -> Self {
        let record =
            Record { state: State::Deploying, ..Record::new("default:service:svc_1".into(), "web", Moment(0)) };
        let spec = ServiceSpec::from_stored(&spec.to_string()).unwrap();
        let (view, setbacks) = Default::default();
        let mut world = Self { record, spec, view, setbacks, has_job: false, now: Moment(0), broken: None, made: 0 };
        world.deploy();
        world.rest(&mut Rng::with_seed(0));
        world
    }

    fn deploy(&mut self) -> u64 {
        self.record.service_mut().revision += 1;
        let number = self.record.service().revision;
        self.view.target = Some(RevisionRecord {
            number,
            resolved: Some(Default::default()),
            has_volumes: self.spec.release.has_volumes(),
            shape: SHAPE,
            ..RevisionRecord::default()
        });
        (self.record.parked, self.has_job) = (false, true);
        number
    }

    fn situation(&self) -> Situation<'_> {
        let Self { record, spec, view, setbacks, has_job, now, .. } = self;
        Situation { record, spec: Some(spec), view, setbacks, has_job: *has_job, now: *now }
    }

    fn replica(&mut self, reference: &Ref) -> &mut ReplicaView {
        self.view.replicas.iter_mut().find(|replica| replica.reference == *reference).unwrap()
    }

    fn served(&self) -> usize {
        self.situation().slots().iter().filter(|slot| slot.is_served()).count()
    }

    /// Plans and acts until there is nothing to change, checking what must hold of each change.
    fn reconcile(&mut self) {
        for _ in 0..10 {
            let (plan, served) = (plan(&self.situation()), self.served());
            if plan.failure.is_none() && plan.change == ServiceChange::default() {
                let standing = status::of(&self.situation(), &plan, None, 0);
                (self.record.state, self.has_job) = (standing.state, self.has_job && !standing.is_done);
                assert!(self.has_job || !self.situation().is_deploying(), "the job ended early: {:#?}", self.view);
                return;
            }
            self.carry_out(plan);
            self.check(served);
        }
        panic!("it never came to rest: {:#?}", self.view);
    }

    fn carry_out(&mut self, Plan { change, failure, setbacks, .. }: Plan) {
        self.setbacks = setbacks;
        if failure.is_some() {
            (self.record.parked, self.view.target) = (true, self.view.stable.clone());
        }
        change.admit.iter().for_each(|reference| self.replica(reference).routed = true);
        for reference in &change.retire {
            let replica = self.replica(reference);
            (replica.desired, replica.state) = (Desired::Deleted, State::Draining);
        }
        for reference in &change.let_copy {
            let mover = self.replica(reference);
            (mover.migration.as_mut().unwrap().may_copy, mover.has_volumes) = (true, true);
        }
        for added in change.add {
            self.made += 1;
            let node = NodeStanding {
                id: "n".into(),
                name: "n".into(),
                capabilities: Capabilities::all(),
                ..NodeStanding::default()
            };
            let id = self.made.to_string();
            self.view.replicas.push(ReplicaView {
                reference: id.as_str().into(),
                id: id.as_str().into(),
                name: "web".into(),
                index: added.index,
                revision: added.revision,
                routed: added.routed,
                state: State::Starting,
                desired: Desired::Running,
                created_at: self.now,
                since: self.now,
                has_volumes: self.situation().aim().unwrap().has_volumes && added.migration.is_none(),
                migration: added.migration,
                node: Some(node),
                shape: Some(SHAPE),
                ..ReplicaView::default()
            });
        }
        if change.commit {
            self.view.stable = self.view.target.clone();
        }
    }

    fn check(&self, served_before: usize) {
        let (deploy, wanted, replicas) = (self.spec.deploy, self.spec.replicas.unwrap() as usize, &self.view.replicas);
        let has_volumes = replicas.iter().any(|replica| replica.has_volumes);
        let floor = wanted.saturating_sub(deploy.max_unavailable().max(has_volumes.into()) as usize);
        assert!(self.served() >= floor.min(served_before), "too few serve: {replicas:#?}");
        let surge = if deploy.strategy == Strategy::Bluegreen { wanted } else { deploy.max_surge() as usize };
        assert!(replicas.iter().filter(|it| !is_standing_by(it)).count() <= wanted + surge, "too many: {replicas:#?}");
        let mounting: Vec<_> = replicas.iter().filter(|it| it.has_volumes).map(|it| it.index).collect();
        assert_eq!(BTreeSet::from_iter(&mounting).len(), mounting.len(), "a volume is mounted twice: {replicas:#?}");
        let serving: BTreeSet<_> = replicas.iter().filter(|it| it.is_serving()).map(|it| it.revision).collect();
        assert!(deploy.strategy == Strategy::Rolling || serving.len() <= 1, "two revisions serve: {replicas:#?}");
    }

    /// Has one replica that is starting or leaving finish doing so.
    fn advance(&mut self, rng: &mut Rng) {
        self.now = self.now + Duration::from_secs(1);
        let moving =
            self.view.replicas.iter().enumerate().filter(|(_, it)| it.is_leaving() || it.state == State::Starting);
        let Some(position) = rng.choice(moving.map(|(position, _)| position).collect::<Vec<_>>()) else { return };
        let replica = &mut self.view.replicas[position];
        if replica.is_leaving() {
            self.view.replicas.remove(position);
        } else if is_standing_by(replica) {
            replica.migration.as_mut().unwrap().is_prepared = true;
        } else if self.broken.is_some_and(|(revision, first)| replica.revision == revision && replica.index >= first) {
            fail(replica, self.now);
        } else {
            (replica.state, replica.was_ready) = (State::Ready, true);
        }
    }

    fn rest(&mut self, rng: &mut Rng) {
        for _ in 0..400 {
            self.reconcile();
            if !self.has_job
                && self.view.replicas.iter().all(ReplicaView::is_serving)
                && self.record.state == State::Ready
            {
                return;
            }
            self.advance(rng);
        }
        panic!("it never settled: {:#?}", self.view);
    }

    fn revisions(&self) -> Vec<u64> {
        self.view.replicas.iter().map(|replica| replica.revision).collect()
    }
}

fn fail(replica: &mut ReplicaView, now: Moment) {
    (replica.state, replica.since) = (State::Failed, now);
    replica.error = Some(Failure::new(Phase::Health, "container_exited", "it exited"));
}

fn any_spec(rng: &mut Rng) -> Value {
    let (surge, unavailable) = rng.choice([(1, 0), (0, 1), (2, 1), (0, 3), (5, 0)]).unwrap();
    let mut spec = json!({"image": "web", "replicas": rng.u32(1..6), "deploy": {"max_surge": surge, "max_unavailable": unavailable}});
    match rng.u32(0..3) {
        0 => spec["deploy"] = json!({"strategy": "bluegreen"}),
        1 => spec["volumes"] = json!([{"name": "data", "path": "/data"}]),
        _ => {}
    }
    spec
}

#[test]
fn whatever_befalls_deploys_they_keep_to_their_bounds_and_end_with_one_revision() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let mut world = World::new(any_spec(&mut rng));
        for _ in 0..40 {
            let victim = rng.choice(0..world.view.replicas.len()).filter(|it| !world.view.replicas[*it].is_leaving());
            match (rng.u32(0..16), victim) {
                (0, _) => drop(world.deploy()),
                (1, _) => world.broken = Some((world.deploy(), rng.u32(0..world.spec.replicas.unwrap()))),
                (2, Some(victim)) => fail(&mut world.view.replicas[victim], world.now),
                (3, Some(victim)) => {
                    world.view.replicas[victim].node.as_mut().unwrap().condition = Some(Condition::Draining)
                }
                _ => world.advance(&mut rng),
            }
            // Several things may happen while a holder is busy.
            if rng.bool() {
                world.reconcile();
            }
        }
        world.rest(&mut rng);
        let stable = world.view.stable.as_ref().unwrap().number;
        assert_eq!(world.revisions(), vec![stable; world.spec.replicas.unwrap() as usize], "seed {seed}");
        assert!(world.broken.is_none_or(|(revision, _)| revision != stable), "seed {seed}");
    }
}

#[test]
fn a_failure_of_the_node_fails_no_deploy() {
    let mut world = World::new(json!({"image": "web"}));
    world.deploy();
    world.reconcile();
    fail(&mut world.view.replicas[1], world.now);
    world.view.replicas[1].error.as_mut().unwrap().code = "node_unreachable".into();
    world.rest(&mut Rng::with_seed(1));
    assert_eq!((world.revisions(), world.record.parked), (vec![2], false));
}

#[test]
fn a_replica_with_a_volume_is_not_stopped_for_a_successor_that_would_not_fit() {
    let mut world = World::new(json!({"image": "web", "volumes": [{"name": "data", "path": "/data"}]}));
    world.deploy();
    world.view.target.as_mut().unwrap().shape.mib += 100;
    let waiting = plan(&world.situation());
    assert_eq!(waiting.change, ServiceChange::default());
    assert_eq!(waiting.hindrance.unwrap(), "room for a larger replica beside replica 0's volumes, on node n");
    world.view.replicas[0].node.as_mut().unwrap().free.mib = 100;
    assert_eq!(plan(&world.situation()).change.retire.len(), 1);
}

#[test]
fn volumes_can_be_dropped_by_a_blue_green_deploy() {
    let mut world = World::new(json!({"image": "web", "replicas": 2, "volumes": [{"name": "data", "path": "/data"}]}));
    world.spec =
        ServiceSpec::from_stored(r#"{"image": "web", "replicas": 2, "deploy": {"strategy": "bluegreen"}}"#).unwrap();
    world.deploy();
    world.rest(&mut Rng::with_seed(1));
    assert_eq!(world.revisions(), [2, 2]);
}

#[test]
fn replicas_that_keep_failing_are_replaced_ever_more_slowly_whether_or_not_an_old_one_serves() {
    for (is_drained, state) in [(false, State::Degraded), (true, State::Ready)] {
        let (mut world, mut rng) = (World::new(json!({"image": "web"})), Rng::with_seed(1));
        world.broken = Some((1, 0));
        match &mut world.view.replicas[0] {
            replica if is_drained => replica.node.as_mut().unwrap().condition = Some(Condition::Draining),
            replica => fail(replica, world.now),
        }
        for _ in 0..1000 {
            world.reconcile();
            world.advance(&mut rng);
        }
        assert_eq!((world.made, &world.record.state), (12 + u32::from(is_drained), &state));
    }
}
