//! The monitor's loop over the node's containers, and its answers to sidecars.

use crate::budget;
use crate::cgroup::Layout;
use crate::container::Container;
use crate::cpu_batches::CpuBatches;
use crate::disks::Disks;
use crate::measure::{find_layer, measure, root_folders};
use crate::preallocated;
use davit_monitor::{Command, Refusal, Report, Watched};
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashSet};
use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

/// Each container is noted here, in the monitor's own container, so that a monitor which is restarted needs no sidecar.
const NOTES: &str = "watched";
const DEATH_POLL: Duration = Duration::from_millis(2);

pub struct Node {
    docker_root: PathBuf,
    layout: Layout,
    disks: Disks,
    containers: BTreeMap<String, Container>,
    cpu: CpuBatches,
    /// The containers whose preallocated blocks are being freed, with their resources.
    freeing: BTreeMap<String, String>,
}

fn lock(node: &Mutex<Node>) -> MutexGuard<'_, Node> {
    node.lock().expect("a panic ends the program")
}

fn note_path(container: &str) -> PathBuf {
    Path::new(NOTES).join(container)
}

impl Node {
    pub fn load(docker_root: PathBuf) -> Result<Self, Box<dyn Error>> {
        let layout = Layout::of(&fs::read_to_string("/proc/self/cgroup")?).ok_or("Docker uses no cgroups here")?;
        let (disks, containers, cpu, freeing) = Default::default();
        let mut node = Self { docker_root, layout, disks, containers, cpu, freeing };
        node.disks.add(&node.docker_root)?;
        // A full disk must not keep the monitor from running.
        _ = fs::create_dir(NOTES);
        let notes = fs::read_dir(NOTES).into_iter().flatten().flatten().filter_map(|note| fs::read(note.path()).ok());
        notes.filter_map(|note| serde_json::from_slice(&note).ok()).for_each(|watched| _ = node.add(watched));
        Ok(node)
    }

    fn add(&mut self, watched: Watched) -> &mut Container {
        let new = || Container::new(watched.clone(), self.layout.cgroup(&watched.id));
        let container = self.containers.entry(watched.id.clone()).or_insert_with(new);
        container.budget.set_limit(watched.limit);
        container
    }

    fn admit(&mut self, watched: Watched) -> Option<Refusal> {
        let (is_busy, space) = (self.freeing.values().any(|it| *it == watched.resource), self.disks.fullest());
        let container = self.add(watched);
        if is_busy || !container.budget.may_start(space) {
            container.is_asked = true;
            return Some(if is_busy { Refusal::Busy } else { Refusal::OverLimit });
        }
        container.begin_run();
        None
    }

    /// Looks at the disks and the containers. Answers with the containers to measure, and with how long to sleep.
    fn look(&mut self) -> (Vec<String>, Duration) {
        let gained = self.disks.read();
        let (taken, space) = (self.disks.taken, self.disks.fullest());
        let (mut due, mut pause) = (Vec::new(), budget::pause(space.headroom().max(0) as u64));
        self.containers.retain(|id, container| {
            if container.is_sample_due() {
                let used = container.sample();
                if used > 0 {
                    self.cpu.add(&container.watched.resource, used);
                } else if !container.is_running() && !self.docker_root.join("containers").join(id).exists() {
                    _ = fs::remove_file(note_path(id));
                    return false;
                }
            }
            if container.watched.layer.is_none() && container.is_running() {
                let layer = find_layer(id);
                // containerd's layers are `snapshots/NUMBER/fs`.
                layer.iter().filter_map(|it| Path::new(it).ancestors().nth(2)).for_each(|it| _ = self.disks.add(it));
                container.watched.layer = layer.or(Some(String::new()));
            }
            container.follow_writes(gained, space);
            if container.watched.layer.is_some() && container.is_measurement_due(taken, space) {
                container.begin_measurement(taken);
                due.push(id.clone());
            }
            pause = pause.min(budget::pause(container.slack(taken, space))).min(container.sample_pause());
            true
        });
        (due, pause)
    }
}

/// Frees what a container that has been killed had preallocated. Its volumes are left alone if another container of its
/// resource is running, and so may be writing to them.
fn free_preallocated(node: &Mutex<Node>, watched: &Watched) {
    let cgroup = lock(node).layout.cgroup(&watched.id);
    while !cgroup.processes().is_empty() {
        thread::sleep(DEATH_POLL);
    }
    let shares_volume = |other: &&Container| other.watched.volumes.iter().any(|it| watched.volumes.contains(it));
    let is_alone = lock(node).containers.values().filter(shares_volume).all(|it| it.cgroup.processes().is_empty());
    root_folders(watched).chain(watched.volumes.iter().filter(|_| is_alone)).for_each(|it| preallocated::free(it));
    let mut node = lock(node);
    node.freeing.remove(&watched.id);
    node.containers.get_mut(&watched.id).into_iter().for_each(|container| container.is_asked = true);
}

/// Each measurement has a thread of its own, so that a container with many files delays no other's.
fn measure_and_judge(node: &Mutex<Node>, id: &str) {
    let find =
        |node: &Node| node.containers.get(id).map(|it| (it.watched.clone(), it.cgroup.clone(), node.disks.fullest()));
    let Some((watched, cgroup, space)) = find(&lock(node)) else { return };
    let usage = measure(&watched, &cgroup, space.is_short());
    let mut locked = lock(node);
    let Some(container) = locked.containers.get_mut(id) else { return };
    container.end_measurement();
    let Some(reason) = container.budget.measured(usage, space) else { return };
    container.kill(reason);
    if container.killed.is_some()
        && usage.preallocated > 0
        && locked.freeing.insert(id.into(), watched.resource.clone()).is_none()
    {
        drop(locked);
        free_preallocated(node, &watched);
    }
}

pub fn watch(node: &Arc<Mutex<Node>>) -> ! {
    loop {
        let (due, pause) = lock(node).look();
        for (id, node) in due.into_iter().zip(std::iter::repeat_with(|| node.clone())) {
            thread::spawn(move || measure_and_judge(&node, &id));
        }
        thread::sleep(pause);
    }
}

pub fn answer(node: &Mutex<Node>, command: Command) -> Value {
    if let Command::Watch(watched) | Command::Admit(watched) = &command {
        _ = fs::write(note_path(&watched.id), json!(watched).to_string());
    }
    let node = &mut *lock(node);
    match command {
        Command::Watch(watched) => {
            node.add(watched);
            Value::Null
        }
        Command::Admit(watched) => json!(node.admit(watched)),
        Command::List => json!(Vec::from_iter(node.containers.keys())),
        Command::Report(id) => json!(node.containers.get_mut(&id).map_or_else(Report::default, Container::report)),
        Command::Collect { stored } => {
            let running = node.containers.values().filter(|it| it.is_running()).map(|it| it.watched.resource.as_str());
            let running: HashSet<_> = running.collect();
            json!(node.cpu.collect(stored.as_deref(), |resource| running.contains(resource)))
        }
    }
}
