//! An in-memory node: what it holds, and what must never be done to it. `link` is how a sidecar reaches it.

use super::faults::{Disruption, Disruptions};
use super::{Breaches, Sabotage};
use davit_runtime::{Fault, FaultKind, Owner, Run, TaskConfig};
use davit_shared::model::id::Id;
use davit_shared::model::record::Ref;
use davit_shared::model::spec::Capabilities;
use davit_shared::model::vocabulary::ExitCause;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use tokio::sync::broadcast;

pub const FOREIGN: &str = "foreign";
/// A span that is longer than any scenario.
const FOR_GOOD: Duration = Duration::from_secs(86_400);

pub struct Container {
    pub name: String,
    pub owner: Owner,
    pub run: Run,
    /// The machine's boot in which the container last started, and how many times the container has started.
    pub started: Option<(u32, u32)>,
    /// Whether the container's start was held up on the way, so that its capacity may since have gone to another.
    pub was_late: bool,
    pub group: Id,
    pub ports: Vec<u16>,
    pub volumes: Vec<Id>,
    /// The text of the one file in its root filesystem. A container that finds none there writes its own name.
    pub root: String,
    /// How long after its start the container ends by itself, and with what code.
    pub end: Option<(Duration, i64)>,
}

impl Container {
    pub fn of(task: &TaskConfig) -> Self {
        let command = task.entrypoint.iter().chain(&task.arguments).flatten().cloned().collect::<Vec<_>>().join(" ");
        let ends = [("exit 1", Duration::ZERO, 1), ("sleep 2", Duration::from_secs(2), 0)];
        Self {
            name: task.name.clone(),
            owner: task.owner.clone(),
            run: Run::NotStarted,
            started: None,
            was_late: false,
            group: task.group.clone(),
            ports: task.ports.values().map(|published| published.port()).collect(),
            volumes: task.mounts.iter().map(|mount| mount.volume.id()).collect(),
            root: String::new(),
            end: ends.into_iter().find(|(line, ..)| command.contains(line)).map(|(_, after, code)| (after, code)),
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.run, Run::Running { .. })
    }
}

pub struct Volume {
    pub installation: Id,
    pub reference: Ref,
    /// The text of the volume's one file. The first container to start on the volume writes its own name there.
    pub file: String,
    /// The texts of the trees that the volume holds packed.
    pub packed: BTreeMap<String, String>,
    /// The checksum that the archiver has marked the volume with, and the volume's text at that time.
    pub mark: Option<(String, String)>,
    pub is_partial: bool,
}

#[derive(Default)]
pub struct MachineState {
    pub boot: u32,
    pub slots: usize,
    /// The optional parts that the machine's driver leaves out, beside exec, which it never has.
    pub lacks: Capabilities,
    /// The machine's containers, by id.
    pub containers: BTreeMap<String, Container>,
    pub volumes: BTreeMap<Id, Volume>,
    pub networks: BTreeSet<Ref>,
    pub images: BTreeSet<String>,
}

/// What each resource's last started container found: the text of its volume's file, or else of its root filesystem's.
pub type Memories = Arc<Mutex<BTreeMap<Ref, String>>>;

/// The machines that exist, by their SSH hosts.
#[derive(Default)]
pub struct Machines {
    pub(super) by_host: Mutex<BTreeMap<String, Arc<Machine>>>,
    /// How many groups each new machine can hold.
    pub slots: usize,
    /// How long each call takes. A pull takes a thousand times as long.
    pub latency: Duration,
    pub memories: Memories,
    pub breaches: Breaches,
    pub sabotage: Sabotage,
}

impl Machines {
    pub fn with_slots(slots: usize) -> Self {
        Self { slots, ..Self::default() }
    }

    pub fn boot(&self, host: &str) -> Arc<Machine> {
        let machine = Arc::new(Machine {
            holdings: Mutex::new(MachineState { slots: self.slots, ..MachineState::default() }),
            disruptions: Disruptions::new(0),
            deaths: broadcast::channel(64).0,
            latency: self.latency,
            memories: self.memories.clone(),
            breaches: self.breaches.clone(),
            sabotage: self.sabotage,
        });
        self.by_host.lock().unwrap().insert(host.into(), machine.clone());
        machine
    }

    pub fn destroy(&self, host: &str) {
        if let Some(machine) = self.by_host.lock().unwrap().remove(host) {
            machine.reboot();
            machine.disruptions.suffer(Disruption::CutOff, FOR_GOOD);
        }
    }

    pub fn get(&self, host: &str) -> Option<Arc<Machine>> {
        self.by_host.lock().unwrap().get(host).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Machine>> {
        self.by_host.lock().unwrap().values().cloned().collect()
    }
}

pub struct Machine {
    holdings: Mutex<MachineState>,
    pub disruptions: Arc<Disruptions>,
    /// Announces the resource of each container that dies, or `None` when the machine loses power.
    pub deaths: broadcast::Sender<Option<Ref>>,
    pub latency: Duration,
    memories: Memories,
    breaches: Breaches,
    sabotage: Sabotage,
}

impl Machine {
    pub fn holdings(&self) -> MutexGuard<'_, MachineState> {
        self.holdings.lock().unwrap()
    }

    /// Adds a container that looks like one of ours, but is another installation's.
    pub fn add_foreigner(&self) {
        let owner = Owner {
            installation: "davit_other".into(),
            resource: "default:sandbox:sbx_x".into(),
            allocation: FOREIGN.into(),
        };
        let (name, group, (started, was_late, ports, volumes, root, end)) =
            (FOREIGN.into(), FOREIGN.into(), Default::default());
        let foreigner =
            Container { name, owner, run: Run::NotStarted, started, was_late, group, ports, volumes, root, end };
        self.holdings().containers.insert(FOREIGN.into(), foreigner);
    }

    pub fn reboot(&self) {
        let mut holdings = self.holdings();
        holdings.boot += 1;
        for container in holdings.containers.values_mut().filter(|container| container.is_running()) {
            container.run = Run::Exited { code: 255, cause: ExitCause::Exited };
        }
        let _ = self.deaths.send(None);
    }

    pub fn create(&self, container: Container) -> Result<String, Fault> {
        let (mut holdings, id) = (self.holdings(), Id::random("container").to_string());
        if holdings.containers.values().any(|other| other.name == container.name) {
            if self.sabotage != Sabotage::Adoption {
                return Err(Fault::new(FaultKind::NameTaken, "the name is in use"));
            }
            self.breaches.note("an allocation has two containers".into());
        }
        holdings.containers.insert(id.clone(), container);
        Ok(id)
    }

    pub fn change<T>(&self, id: &str, change: impl FnOnce(&mut Container) -> T) -> Option<T> {
        if id == FOREIGN {
            self.breaches.note("another installation's container was touched".into());
        }
        self.holdings().containers.get_mut(id).map(change)
    }

    pub fn end(&self, id: &str, code: i64) {
        self.change(id, |container| {
            if container.is_running() {
                container.run = Run::Exited { code, cause: ExitCause::Exited };
                let _ = self.deaths.send(Some(container.owner.resource.clone()));
            }
        });
    }

    pub fn start(self: &Arc<Self>, id: &str, was_late: bool) -> Result<(), Fault> {
        let gone = Fault::new(FaultKind::NotRunning, "no such container");
        if self.change(id, |container| container.is_running()).ok_or(gone)? {
            return Ok(());
        }
        let MachineState { boot, slots, containers, volumes, .. } = &mut *self.holdings();
        let container = containers.get_mut(id).unwrap();
        let started = Some((*boot, container.started.map_or(1, |(_, count)| count + 1)));
        if container.started.is_some() && container.owner.resource.to_string().contains(":flow:") && !was_late {
            self.breaches.note(format!("a flow's step was run twice in {}", container.name));
        }
        (container.run, container.started, container.was_late) =
            (Run::Running { address: None, paused: false }, started, was_late);
        if container.root.is_empty() {
            container.root.clone_from(&container.name);
        }
        let mut found = container.root.clone();
        for volume in container.volumes.iter().filter(|_| !was_late) {
            match volumes.get_mut(volume).filter(|volume| !volume.is_partial) {
                Some(volume) if volume.file.is_empty() => volume.file.clone_from(&found),
                Some(volume) => found.clone_from(&volume.file),
                None => self.breaches.note(format!("{} was started on {volume}, which is not whole", container.name)),
            }
        }
        if !was_late {
            self.memories.lock().unwrap().insert(container.owner.resource.clone(), found);
        }
        if let Some((after, code)) = container.end {
            let (machine, id) = (self.clone(), id.to_owned());
            tokio::spawn(async move {
                tokio::time::sleep(after).await;
                if machine.change(&id, |container| container.started) == Some(started) {
                    machine.end(&id, code);
                }
            });
        }
        let groups: BTreeSet<_> =
            containers.values().filter(|it| it.is_running() && !it.was_late).map(|it| &it.group).collect();
        if groups.len() > *slots {
            self.breaches.note(format!("a node is overbooked: {} groups run in {slots} slots", groups.len()));
        }
        Ok(())
    }
}
