//! The planner, run to rest against a world in which every op succeeds.

use super::plan::{Situation, plan};
use super::status;
use super::step::{Needs, Step};
use super::wanted::Wanted;
use crate::allocation::{Observations, Op};
use davit_shared::model::id::Id;
use davit_shared::model::record::{
    Allocation, Blueprints, Condition, Exit, Group, GroupVolume, HookStage, NodeName, Progress, Record, Stage, Start,
};
use davit_shared::model::spec::{Blueprint, Restart};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::{Desired, ExitCause, State};
use serde_json::json;
use std::collections::HashMap;
use std::time::Duration;

struct World {
    record: Record,
    wanted: Wanted,
    has_job: bool,
    groups: Vec<Group>,
    allocations: Vec<Allocation>,
    observations: HashMap<Id, Observations>,
    now: Moment,
}

/// A spec that keeps no root filesystem, so that a move has nothing to copy.
fn wanted(image: &str, mib: u32, region: Option<&str>) -> Wanted {
    wanted_by(json!({"image": image, "resources": {"memory": mib}, "region": region, "filesystem": "discard"}))
}

fn wanted_by(spec: serde_json::Value) -> Wanted {
    let blueprint = Blueprint::from_stored(&spec.to_string()).unwrap();
    Wanted::of(
        Blueprints { own: blueprint.clone(), whole: blueprint, has_template: false, digest: None },
        &new_record(),
    )
    .unwrap()
}

fn new_record() -> Record {
    Record { state: State::Pending, generation: 1, ..Record::new("default:sandbox:sbx_1".into(), "a", Moment(0)) }
}

impl World {
    fn new() -> Self {
        let (groups, allocations, observations) = Default::default();
        let record = new_record();
        Self { record, wanted: wanted("a", 64, None), has_job: true, groups, allocations, observations, now: Moment(0) }
    }

    fn running() -> Self {
        let mut world = Self::new();
        world.rest();
        world
    }

    fn situation(&self) -> Situation<'_> {
        let Self { record, wanted, has_job, groups, allocations, observations, now } = self;
        Situation {
            record,
            wanted: Some(wanted),
            has_job: *has_job,
            groups,
            allocations,
            observations,
            draining_until: None,
            has_turn: true,
            may_depart: false,
            has_no_commands: true,
            surplus_nodes: &[],
            is_target_checked: false,
            now: *now,
        }
    }

    fn request(&mut self, desired: Desired) {
        (self.record.desired, self.record.parked, self.record.error, self.has_job) = (desired, false, None, true);
        self.record.generation += 1;
        self.observations.clear();
    }

    fn exit(&mut self, code: i64, cause: ExitCause, short_runs: u32) {
        let progress = &mut self.allocations[0].progress;
        (progress.stage, progress.short_runs) = (Stage::Exited, short_runs);
        progress.last_exit = Some(Exit { at: self.now, code, cause, logs: None });
    }

    /// Takes the planner's step. Returns false once the sandbox is at rest.
    fn step(&mut self, log: &mut Vec<String>) -> bool {
        match plan(&self.situation()) {
            Step::Done { .. } | Step::Wait { .. } => return false,
            Step::Relocate { group, needs } => {
                self.groups.iter_mut().find(|held| held.id == group).unwrap().constraints = needs.constraints;
            }
            Step::Amend(id, spec) => {
                log.push("Amend".into());
                self.allocations.iter_mut().find(|held| held.id == id).unwrap().spec = *spec;
            }
            Step::LayRoot(id, root) => {
                log.push("LayRoot".into());
                let progress = &mut self.allocations.iter_mut().find(|held| held.id == id).unwrap().progress;
                (progress.root, progress.has_root) = (Some(root.key), true);
            }
            Step::Place { group, needs: Needs { shape, constraints }, container } => {
                log.push("Place".into());
                let (id, node) =
                    (group.unwrap_or_else(|| Id::random("group")), NodeName { id: "node_1".into(), name: "n".into() });
                let existing = self.groups.extract_if(.., |group| group.id == id).next();
                let (constraints, condition, mut volumes) = existing.map_or_else(
                    || (constraints, None, Default::default()),
                    |group| (group.constraints, group.condition, group.volumes),
                );
                for mount in container.iter().flat_map(|container| &container.volumes) {
                    volumes.entry(mount.name.to_string()).or_insert(GroupVolume {
                        id: Id::random("vol"),
                        made: false,
                        is_blank: true,
                        source: None,
                    });
                }
                self.groups.push(Group {
                    constraints,
                    id: id.clone(),
                    node: node.clone(),
                    reserved: true,
                    shape,
                    condition,
                    volumes: volumes.clone(),
                    ..Group::default()
                });
                self.allocations.extend(container.map(|spec| Allocation {
                    task: None,
                    subnet: None,
                    has_spare: false,
                    id: Id::random("alloc"),
                    group: id,
                    node,
                    address: [127, 0, 0, 1].into(),
                    host_ports: Default::default(),
                    volumes,
                    spec: *spec,
                    progress: Progress { is_successor: self.record.parked, ..Progress::default() },
                }));
            }
            Step::Release { group: id, keep } => {
                log.push("Release".into());
                self.groups.iter_mut().for_each(|group| group.reserved &= group.id != id);
                self.groups
                    .retain(|group| group.id != id || keep || self.allocations.iter().any(|held| held.group == id));
            }
            Step::Drive(id, op) => self.drive(&id, op, log),
            Step::Retire { allocation, stage, error } => {
                (self.record.parked, self.record.error) = (true, error);
                self.allocations.iter_mut().find(|held| held.id == allocation).unwrap().progress.stage = stage;
            }
            other => panic!("nothing fails in this world: {other:?}"),
        }
        true
    }

    fn drive(&mut self, id: &Id, op: Op, log: &mut Vec<String>) {
        let allocation = self.allocations.iter_mut().find(|held| held.id == *id).unwrap();
        log.push(format!("{} {}", format!("{op:?}").split('(').next().unwrap(), allocation.spec.image));
        let (was_running, progress) = (allocation.progress.stage == Stage::Running, &mut allocation.progress);
        match op {
            Op::Pull | Op::Fetch => {
                progress.stage = if allocation.volumes.is_empty() { Stage::Creating } else { Stage::Mounting }
            }
            Op::Mount => {
                progress.stage = Stage::Creating;
                let group = self.groups.iter_mut().find(|group| group.id == allocation.group).unwrap();
                group.volumes.values_mut().for_each(|volume| volume.made = true);
            }
            Op::BeforeStart => progress.before_start = HookStage::Done,
            Op::Files => {
                let owed =
                    self.wanted.setup.owed_files(progress).map(|(path, item)| (path.clone(), item.digest.clone()));
                let owed: Vec<_> = owed.collect();
                progress.files.extend(owed);
            }
            Op::OnClaim => {
                progress.claim_hook_ran = self.wanted.setup.owed_hook(progress).map(|hook| hook.digest.clone())
            }
            Op::Pause => progress.stage = Stage::Paused,
            Op::Resume => progress.stage = Stage::Running,
            Op::Create => (progress.stage, progress.container_id) = (Stage::Created, Some(id.to_string())),
            Op::Start => {
                (progress.stage, progress.start) =
                    (Stage::Started, Some(Start { at: self.now, generation: self.record.generation, succeeded: false }))
            }
            Op::Restart => progress.stage = Stage::Started,
            Op::Probe(_) | Op::CallUnhealthy => {
                (progress.stage, progress.used) = (Stage::Running, true);
                progress.start.as_mut().unwrap().succeeded = true;
            }
            Op::Stop | Op::KeepStopped => progress.stage = Stage::Stopped,
            Op::Remove | Op::Abandon => self.allocations.retain(|held| held.id != *id),
        }
        self.observations.insert(
            id.clone(),
            Observations {
                probes: (matches!(op, Op::Probe(_) | Op::Resume | Op::OnClaim) || op == Op::Files && was_running)
                    .into(),
                seen_paused: op == Op::Pause,
                seen_stopped: matches!(op, Op::Stop | Op::KeepStopped),
                ..Observations::default()
            },
        );
    }

    fn rest(&mut self) -> String {
        let mut log = Vec::new();
        while self.step(&mut log) {
            assert!(log.len() < 50, "the planner goes round in circles: {log:?}");
        }
        self.has_job = false;
        log.join(", ")
    }

    fn state(&self) -> State {
        status::of(&self.situation(), &plan(&self.situation())).0
    }
}

#[test]
fn each_request_takes_the_shortest_way_and_planning_again_changes_nothing() {
    let mut world = World::new();
    assert_eq!(world.rest(), "Place, Pull a, Create a, Start a, Probe a");
    for (desired, steps, state) in [
        (Desired::Paused, "Pause a", State::Paused),
        (Desired::Running, "Resume a", State::Ready),
        (Desired::Paused, "Pause a", State::Paused),
        (Desired::Stopped, "Stop a, Release", State::Stopped),
        (Desired::Running, "Place, Start a, Probe a", State::Ready),
        (Desired::Deleted, "Remove a, Release", State::Deleted),
    ] {
        world.request(desired);
        assert_eq!((world.rest().as_str(), world.rest().as_str(), world.state()), (steps, "", state));
    }
}

#[test]
fn a_pause_that_overtakes_a_restart_shows_as_paused_and_the_restart_follows_the_resume() {
    let mut world = World::running();
    world.request(Desired::Running);
    world.record.workload.restart_generation = world.record.generation;
    world.request(Desired::Paused);
    assert_eq!((world.rest().as_str(), world.state()), ("Pause a", State::Paused));
    world.request(Desired::Running);
    assert_eq!((world.rest().as_str(), world.state()), ("Stop a, Start a, Probe a", State::Ready));
}

#[test]
fn an_update_pulls_before_it_stops_and_removes_last() {
    let mut world = World::running();
    world.wanted = wanted("b", 32, None);
    world.request(Desired::Running);
    assert_eq!(world.rest(), "Place, Pull b, Create b, Stop a, Place, Start b, Probe b, Remove a");
}

#[test]
fn memory_is_reserved_before_it_is_raised_and_the_container_keeps_running() {
    let mut world = World::running();
    for (mib, steps) in [(128, "Place, Amend"), (32, "Amend, Place")] {
        world.wanted = wanted("a", mib, None);
        world.request(Desired::Running);
        assert_eq!(world.rest(), format!("{steps}, Probe a"));
    }
}

#[test]
fn hooks_and_files_come_once_the_old_container_has_let_go_of_the_volumes() {
    let spec = |image, text| {
        let (volumes, hooks) = (json!([{"name": "d", "path": "/d"}]), json!({"before_start": "x", "on_claim": "y"}));
        wanted_by(json!({"image": image, "volumes": volumes, "hooks": hooks, "files": {"/f": text}}))
    };
    let mut world = World { wanted: spec("a", "1"), ..World::new() };
    world.rest();
    for (image, text, steps) in [
        (
            "b",
            "1",
            "Probe a, Place, Pull b, Mount b, Create b, Stop a, LayRoot, BeforeStart b, Files b, Start b, Probe b, \
             OnClaim b, Remove a",
        ),
        ("b", "2", "Probe b, Files b, OnClaim b"),
    ] {
        world.wanted = spec(image, text);
        world.request(Desired::Running);
        assert_eq!(world.rest(), steps);
    }
}

#[test]
fn a_failure_in_an_updates_last_step_leaves_the_new_container_running() {
    let mut world = World::running();
    world.wanted = wanted("b", 64, None);
    world.request(Desired::Running);
    while !matches!(plan(&world.situation()), Step::Drive(_, Op::Remove)) {
        world.step(&mut Vec::new());
    }
    (world.allocations[0].progress.stage, world.record.parked) = (Stage::Removing, true);
    assert_eq!((world.rest().as_str(), world.state()), ("Remove a", State::Ready));
}

#[test]
fn a_sandbox_that_was_never_ready_is_not_tied_to_its_node_by_an_update() {
    let mut world = World::new();
    world.step(&mut Vec::new());
    world.wanted = wanted("a", 2048, None);
    world.request(Desired::Running);
    assert!(world.rest().starts_with("Remove a, Release, Place"));
}

#[test]
fn only_reschedule_lets_a_sandbox_leave_its_node_and_the_new_container_comes_first() {
    use Condition::*;
    for (condition, reschedule, steps, state) in [
        (Draining, false, "Probe a", State::Ready),
        (Lost, false, "", State::Lost),
        (Removed, false, "Abandon a, Release", State::Lost),
        (Draining, true, "Place, Pull a, Create a, Stop a, Release, Start a, Probe a, Remove a, Release", State::Ready),
        (Lost, true, "Place, Pull a, Create a, Abandon a, Release, Start a, Probe a", State::Ready),
        (Removed, true, "Abandon a, Release, Place, Pull a, Create a, Start a, Probe a", State::Ready),
    ] {
        let mut world = World::running();
        (world.groups[0].condition, world.wanted.reschedule, world.observations) =
            (Some(condition), reschedule, HashMap::new());
        assert_eq!((world.rest().as_str(), world.state()), (steps, state), "{condition:?}");
    }
}

#[test]
fn what_survived_a_failed_update_still_moves_and_keeps_its_own_spec() {
    for condition in [Condition::Lost, Condition::Draining] {
        let mut world = World::running();
        world.wanted = Wanted { reschedule: true, ..wanted("typo", 64, Some("mars")) };
        world.request(Desired::Running);
        (world.record.parked, world.has_job, world.groups[0].condition) = (true, false, Some(condition));
        assert!(world.rest().starts_with("Place, Pull a, Create a"));
        assert_eq!(
            (world.state(), world.groups.len(), &world.groups[0].constraints.region, world.groups[0].condition),
            (State::Ready, 1, &None, None)
        );
    }
}

#[test]
fn new_secrets_replace_a_container_only_for_the_restart_that_found_them() {
    let mut world = World::running();
    world.request(Desired::Running);
    world.allocations[0].progress.replaced_in = Some(world.record.generation);
    for _ in 0..4 {
        world.step(&mut Vec::new());
    }
    let with_files = world.allocations[0].id.clone();
    world.request(Desired::Running);
    assert_eq!((world.rest().as_str(), &world.allocations[0].id), ("Remove a, Start a, Probe a", &with_files));
}

#[test]
fn the_restart_policy_decides_after_an_exit_but_not_after_a_reboot() {
    use ExitCause::*;
    use Restart::*;
    for (policy, code, cause, state) in [
        (Never, 0, Exited, State::Stopped),
        (Never, 137, OomKilled, State::Failed),
        (Never, 255, NodeRestarted, State::Ready),
        (OnFailure, 0, Exited, State::Stopped),
        (OnFailure, 0, NodeRestarted, State::Ready),
        (OnFailure, 1, Exited, State::Ready),
        (Always, 0, Exited, State::Ready),
    ] {
        let mut world = World::running();
        world.wanted.restart = policy;
        world.exit(code, cause, 1);
        world.rest();
        assert_eq!((world.groups[0].reserved, world.state()), (state == State::Ready, state), "{policy:?} {code}");
    }
}

#[test]
fn restarts_back_off_up_to_five_minutes() {
    for (short_runs, seconds) in [(2, 1), (3, 2), (6, 16), (1000, 300)] {
        let mut world = World::running();
        world.exit(1, ExitCause::Exited, short_runs);
        assert!(
            matches!(plan(&world.situation()), Step::Wait { look_again, .. } if look_again == Duration::from_secs(seconds))
        );
    }
}

#[test]
fn under_any_requests_at_any_moment_what_runs_is_reserved_and_files_are_kept() {
    for seed in 0..600 {
        let (mut random, mut world) = (fastrand::Rng::with_seed(seed), World::new());
        let volumes = wanted_by(json!({"image": "a", "volumes": [{"name": "d", "path": "/d"}]})).container.volumes;
        let (mut has_files, mut volume) = (false, None);
        for _ in 0..120 {
            match random.u8(..24) {
                0 => world.request(Desired::Stopped),
                1 => world.request(Desired::Running),
                2 => {
                    world.request(Desired::Running);
                    world.record.workload.restart_generation = world.record.generation;
                }
                3 | 4 => {
                    world.wanted = wanted(
                        random.choice(["a", "b"]).unwrap(),
                        32 << random.u32(..2),
                        random.bool().then_some("eu"),
                    );
                    world.wanted.reschedule = seed % 2 == 0;
                    world.wanted.container.volumes = if seed % 3 == 0 { volumes.clone() } else { Vec::new() };
                    world.request(world.record.desired.clone());
                }
                6 if !world.groups.is_empty() => {
                    let index = random.usize(..world.groups.len());
                    world.groups[index].condition =
                        random.choice([None, Some(Condition::Lost), Some(Condition::Draining)]).unwrap();
                }
                7 => world.request(Desired::Paused),
                5 => (world.record.parked, world.has_job) = (true, false),
                _ => drop(world.step(&mut Vec::new())),
            }
            let up: Vec<_> = world
                .allocations
                .iter()
                .filter(|held| matches!(held.progress.stage, Stage::Started | Stage::Running | Stage::Paused))
                .collect();
            assert!(up.len() <= 1, "seed {seed}: two containers run at once");
            for held in up {
                let group = world.groups.iter().find(|group| group.id == held.group).unwrap();
                assert!(
                    group.reserved && group.shape.mib >= held.spec.shape.mib,
                    "seed {seed}: it runs beyond its reservation"
                );
            }
            let keeps_files = world.allocations.iter().any(|held| held.progress.used);
            assert!(
                keeps_files || !has_files || world.wanted.reschedule,
                "seed {seed}: the last used container was removed"
            );
            has_files = keeps_files;
            let is_there =
                |id: &Id| world.groups.iter().flat_map(|group| group.volumes.values()).any(|held| held.id == *id);
            let mounted =
                world.allocations.iter().filter(|held| held.progress.used).flat_map(|held| held.volumes.values());
            let first = volume.or_else(|| mounted.clone().next().map(|held| held.id.clone()));
            let is_the_same =
                first.as_ref().is_none_or(|first| is_there(first) && mounted.clone().all(|held| held.id == *first));
            assert!(is_the_same || world.wanted.reschedule, "seed {seed}: its volume was swapped for another");
            volume = first;
        }
        world.rest();
        let is_on_its_way = matches!(world.state(), State::Pending | State::Starting | State::Stopping);
        let is_done = matches!(plan(&world.situation()), Step::Done { .. });
        assert!(!(is_done && is_on_its_way), "seed {seed}: it rests as {:?}", world.state());
        world.groups.iter_mut().for_each(|group| group.condition = random.bool().then_some(Condition::Removed));
        world.request(Desired::Deleted);
        world.rest();
        assert!(world.groups.is_empty() && world.allocations.is_empty(), "seed {seed}: a delete left something");
    }
}
