//! The monitor's loop over the node's containers, and its answers to sidecars.

use crate::budget;
use crate::cgroup::Layout;
use crate::container::{Container, Scope};
use crate::cpu_batches::CpuBatches;
use crate::disks::Disks;
use crate::measure::{self, find_layer, root_paths};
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

/// A walk through a container's files. Each has a thread of its own, so that one container's many files delay no other.
enum Walk {
    Measure(Scope),
    Free,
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
        container.root.set_limit(watched.limit);
        container
    }

    fn admit(&mut self, watched: Watched) -> Option<Refusal> {
        let (is_freeing, space) = (self.freeing.values().any(|it| *it == watched.resource), self.disks.fullest());
        let container = self.add(watched);
        let is_busy = is_freeing || container.owes_space;
        if is_busy || !container.root.may_start(space) || !container.reserve.may_start(space) {
            container.is_asked = true;
            return Some(if is_busy { Refusal::Busy } else { Refusal::NoSpace });
        }
        container.begin_run();
        None
    }

    /// Looks at the disks and the containers. Answers with the walks to begin, by container, and with how long to sleep.
    fn look(&mut self) -> (Vec<(String, Walk)>, Duration) {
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
            container.follow_disk(gained, space);
            for scope in [Scope::Root, Scope::Total] {
                if container.watched.layer.is_some() && container.begin_measurement(scope, taken, space) {
                    due.push((id.clone(), Walk::Measure(scope)));
                }
                pause = pause.min(budget::pause(container.slack(scope, taken, space))).min(container.sample_pause());
            }
            if std::mem::take(&mut container.owes_space) {
                self.freeing.insert(id.clone(), container.watched.resource.clone());
                due.push((id.clone(), Walk::Free));
            }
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
    root_paths(watched).chain(watched.volumes.iter().filter(|_| is_alone)).for_each(|it| preallocated::free(it));
    let mut node = lock(node);
    node.freeing.remove(&watched.id);
    node.containers.get_mut(&watched.id).into_iter().for_each(|container| container.is_asked = true);
}

fn carry_out(node: &Mutex<Node>, id: &str, walk: Walk) {
    let find = |node: &Node| {
        node.containers.get(id).map(|it| (it.watched.clone(), it.cgroup.clone(), node.docker_root.clone()))
    };
    let Some((watched, cgroup, docker_root)) = find(&lock(node)) else { return drop(lock(node).freeing.remove(id)) };
    let (scope, bytes) = match walk {
        Walk::Free => return free_preallocated(node, &watched),
        Walk::Measure(Scope::Root) => (Scope::Root, measure::root(&watched, &cgroup)),
        Walk::Measure(Scope::Total) => (Scope::Total, Some(measure::total(&watched, &cgroup, &docker_root))),
    };
    let Node { containers, disks, .. } = &mut *lock(node);
    containers.get_mut(id).into_iter().for_each(|it| it.end_measurement(scope, bytes, disks.taken, disks.fullest()));
}

/// The monitor's parent works in the folder that has the description of the monitor's container.
fn own_seccomp_profile() -> Result<Value, Box<dyn Error>> {
    let path = format!("/proc/{}/cwd/config.json", std::os::unix::process::parent_id());
    Ok(serde_json::from_slice::<Value>(&fs::read(path)?)?["linux"]["seccomp"].take())
}

pub fn watch(node: &Arc<Mutex<Node>>) -> ! {
    loop {
        let (due, pause) = lock(node).look();
        for ((id, walk), node) in due.into_iter().zip(std::iter::repeat_with(|| node.clone())) {
            thread::spawn(move || carry_out(&node, &id, walk));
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
        Command::Seccomp => json!(own_seccomp_profile().map_err(|why| why.to_string())),
        Command::List => json!(Vec::from_iter(node.containers.keys())),
        Command::Report(id) => json!(node.containers.get_mut(&id).map_or_else(Report::default, Container::report)),
        Command::Collect { stored } => {
            let running = node.containers.values().filter(|it| it.is_running()).map(|it| it.watched.resource.as_str());
            let running: HashSet<_> = running.collect();
            json!(node.cpu.collect(stored.as_deref(), |resource| running.contains(resource)))
        }
    }
}
