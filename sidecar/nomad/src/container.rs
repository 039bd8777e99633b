//! A container, which is kept in the one Variable that its main task may read.
//!
//! The Variable is written before anything else of the container's, and deleted after all else. So whatever a crash
//! leaves can be found from it.

use crate::Cluster;
use crate::model::Allocation;
use crate::task_group::{self, MAIN};
use crate::variables::{self, Items, OF_JOBS, Variable, conflict, item};
use davit_guest_protocol::init::Task;
use davit_runtime::{Credentials, Fault, FaultKind, Network, Owner, TaskConfig};
use davit_shared::model::id::Id;
use davit_shared::model::record::{Published, Ref};
use davit_shared::model::spec::{Isolation, Shape};
use davit_shared::model::vocabulary::{Capability, Kind};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard};

/// The item that a template writes into the container, for the guest.
pub const TASK_ITEM: &str = "task";
const RECORD_ITEM: &str = "container";
/// The room that is kept in the Variable for the container's runs.
const RUNS_BYTES: usize = 2048;
const READS_AT_ONCE: usize = 8;

/// The settings from which a container's task group is built.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Config {
    pub hostname: String,
    pub image: String,
    pub user: Option<String>,
    pub has_entrypoint: bool,
    pub has_arguments: bool,
    pub has_login: bool,
    pub stop_signal: Option<String>,
    pub ports: Vec<u16>,
    /// The volume at each path.
    pub mounts: BTreeMap<String, Id>,
    pub group_volumes: Vec<Id>,
    /// The names by which the group's other containers reach this one. `None` unless the group has a network.
    pub aliases: Option<Vec<String>>,
    /// The MHz and the MiB that the whole group needs of its client.
    pub group_needs: (u64, u32),
    pub mhz: u64,
    pub mib: u32,
    pub max_mib: u32,
    pub gpu: bool,
    pub sudo: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// The guest is holding the container's command back.
    Waiting,
    /// The command may have been launched.
    Launching,
    Launched,
}

/// One start of the main task, whose guest has answered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    pub allocation: String,
    /// The time of the task's `Started` event. A client that reboots starts the task again, in the same allocation.
    pub started: i64,
    pub published: Published,
    /// The container's address on its client's Docker bridge.
    pub address: IpAddr,
    pub stage: Stage,
}

impl Instance {
    pub fn mark(&self) -> String {
        format!("{}/{}", self.allocation, self.started)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub installation: Id,
    pub resource: Ref,
    pub allocation: Id,
    pub config: Config,
    pub instance: Option<Instance>,
    /// The last instance before this one that was launched.
    pub last_run: Option<Instance>,
}

/// It has no `Debug`, since its task has secrets.
#[derive(Clone)]
pub struct Container {
    pub job: String,
    /// The container's name, which is its id and its task group's name too.
    pub name: String,
    pub record: Record,
    pub task: Task,
    pub modify_index: u64,
}

/// The start of the id of each of an installation's jobs.
pub fn job_prefix(installation: &Id) -> String {
    format!("{installation}-")
}

/// The job and the name in the path of a container's Variable.
fn split(path: &str) -> Option<(&str, &str)> {
    path.strip_prefix(OF_JOBS)?.strip_suffix(MAIN)?.strip_suffix('/')?.split_once('/')
}

fn rejected(why: impl Into<String>) -> Fault {
    Fault::new(FaultKind::Rejected, why)
}

impl Container {
    fn new(task: &TaskConfig, core_mhz: u64) -> Result<Self, Fault> {
        // Placement keeps these away, but a project's rules can change after it.
        if task.isolation == Isolation::Gvisor {
            return Err(Fault::unsupported(&Capability::Gvisor));
        }
        if task.limits.cpu.is_some() {
            return Err(Fault::unsupported(&Capability::CpuMax));
        }
        if let Some(mount) = task.mounts.iter().find(|mount| mount.path.contains("${")) {
            return Err(rejected(format!(
                "Nomad cannot mount a volume at {:?}, since that has `${{` in it",
                mount.path
            )));
        }
        let mhz = |shape: Shape| (u64::from(shape.millicores) * core_mhz).div_ceil(1000).max(1);
        let config = Config {
            hostname: task.hostname.clone(),
            image: task.image.with_tag(),
            user: task.user.clone(),
            has_entrypoint: task.entrypoint.is_some(),
            has_arguments: task.arguments.as_ref().is_some_and(|words| !words.is_empty()),
            has_login: task.credentials.is_some(),
            stop_signal: task.stop_signal.clone(),
            ports: task.ports.keys().copied().collect(),
            mounts: task.mounts.iter().map(|mount| (mount.path.clone(), mount.volume.id())).collect(),
            group_volumes: task.group_volumes.clone(),
            aliases: matches!(task.network, Network::Group { .. }).then(|| task.aliases.clone()),
            group_needs: (
                mhz(task.group_shape.peak(task.limits.shape)),
                task.group_shape.mib.max(task.limits.shape.mib),
            ),
            mhz: mhz(task.limits.shape),
            mib: task.limits.shape.mib,
            max_mib: task.limits.memory.mib,
            gpu: task.gpu,
            sudo: task.sudo,
        };
        let words = task.entrypoint.iter().chain(&task.arguments).flatten().cloned().collect();
        let for_guest = Task {
            key: task.guest_key.clone().ok_or_else(|| rejected("it has no key for its guest"))?,
            command: (config.has_entrypoint || config.has_arguments).then_some(words),
            env: task.env.clone(),
            workdir: task.workdir.clone(),
            volumes: config.mounts.keys().cloned().collect(),
            init: task.init,
        };
        let Owner { installation, resource, allocation } = task.owner.clone();
        let job = format!("{}{}", job_prefix(&installation), task.group);
        let record = Record { installation, resource, allocation, config, instance: None, last_run: None };
        let container = Self { job, name: task.name.clone(), record, task: for_guest, modify_index: 0 };
        let bytes = container.items().values().map(String::len).sum::<usize>() + RUNS_BYTES;
        if bytes > variables::MAX_BYTES {
            let kib = bytes.div_ceil(1024);
            return Err(rejected(format!(
                "its command, `env` and `secrets` take {kib} KiB, and Nomad's limit is 64 KiB"
            )));
        }
        Ok(container)
    }

    fn read(variable: &Variable) -> Result<Option<Self>, Fault> {
        let Some((job, name)) = split(&variable.path) else { return Ok(None) };
        let (record, task) = (variable.parse(RECORD_ITEM)?, variable.parse(TASK_ITEM)?);
        Ok(Some(Self { job: job.into(), name: name.into(), record, task, modify_index: variable.modify_index }))
    }

    fn items(&self) -> Items {
        [item(RECORD_ITEM, &self.record), item(TASK_ITEM, &self.task)].into()
    }

    pub fn path(&self) -> String {
        path_of(&self.job, &self.name)
    }

    /// The Variable with the registry's login, which both of the container's tasks may read.
    pub fn login_path(&self) -> String {
        format!("{OF_JOBS}{}/{}", self.job, self.name)
    }

    pub fn owner(&self) -> Owner {
        let Record { installation, resource, allocation, .. } = self.record.clone();
        Owner { installation, resource, allocation }
    }

    /// Whether a client has to be chosen before the container is submitted as it is: one to make its volumes on, or
    /// with room for the rest of its group.
    pub fn needs_a_client(&self) -> bool {
        let config = &self.record.config;
        !config.mounts.is_empty() || config.aliases.is_some() && config.group_needs != (config.mhz, config.mib)
    }

    /// Whether its output is still needed after it has ended, as a flow's results are read from it.
    pub fn holds_logs(&self) -> bool {
        self.record.resource.kind() == Kind::Flow
    }

    pub fn was_launched(&self) -> bool {
        self.record.instance.as_ref().is_some_and(|instance| instance.stage != Stage::Waiting)
    }

    /// The allocation in which the container's instance is running, if it is.
    pub fn running_in<'a>(&self, allocations: &'a [Allocation]) -> Option<&'a Allocation> {
        self.record.instance.as_ref()?.running_in(allocations)
    }

    /// The newest instance that may have run the container's command.
    pub fn newest_run(&self) -> Option<&Instance> {
        self.record.instance.as_ref().filter(|_| self.was_launched()).or(self.record.last_run.as_ref())
    }
}

fn path_of(job: &str, name: &str) -> String {
    format!("{OF_JOBS}{job}/{name}/{MAIN}")
}

/// The containers as they were last read, by name. Only their jobs and their owners are taken on trust, since those
/// never change.
#[derive(Default)]
pub struct Known(Mutex<HashMap<String, Container>>);

impl Known {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Container>> {
        self.0.lock().expect("no holder panics")
    }
}

impl Cluster {
    async fn read(&self, job: &str, name: &str) -> Result<Option<Container>, Fault> {
        let found = self.api.variable(&path_of(job, name)).await?.as_ref().map(Container::read).transpose()?.flatten();
        match &found {
            Some(container) => self.known.lock().insert(name.into(), container.clone()),
            None => self.known.lock().remove(name),
        };
        Ok(found)
    }

    pub(crate) async fn find(&self, name: &str) -> Result<Option<Container>, Fault> {
        let known = self.known.lock().get(name).map(|known| known.job.clone());
        if let Some(job) = known {
            return self.read(&job, name).await;
        }
        let listed = self.api.variables(variables::PATTERN.trim_end_matches('*')).await?;
        match listed.iter().filter_map(|variable| split(&variable.path)).find(|(_, found)| *found == name) {
            Some((job, name)) => self.read(job, name).await,
            None => Ok(None),
        }
    }

    pub(crate) async fn require(&self, name: &str) -> Result<Container, Fault> {
        self.find(name).await?.ok_or_else(|| Fault::new(FaultKind::NotRunning, "the container is gone"))
    }

    pub(crate) async fn resource_of(&self, job: &str, name: &str) -> Result<Option<Ref>, Fault> {
        let known = self.known.lock().get(name).map(|known| known.record.resource.clone());
        if known.is_some() { Ok(known) } else { Ok(self.read(job, name).await?.map(|found| found.record.resource)) }
    }

    /// The containers whose jobs' ids begin with `prefix`. Only those that have changed are read again.
    pub(crate) async fn find_under(&self, prefix: &str) -> Result<Vec<Container>, Fault> {
        let listed = self.api.variables(&format!("{OF_JOBS}{prefix}")).await?;
        let indexes: HashMap<_, _> = listed.iter().map(|it| (it.path.as_str(), it.modify_index)).collect();
        self.known
            .lock()
            .retain(|_, it| !it.path()[OF_JOBS.len()..].starts_with(prefix) || indexes.contains_key(&*it.path()));
        let current = async |variable: &Variable| {
            let Some((job, name)) = split(&variable.path) else { return Ok(None) };
            let known = self.known.lock().get(name).filter(|it| it.modify_index == variable.modify_index).cloned();
            if known.is_some() { Ok(known) } else { self.read(job, name).await }
        };
        let reads: Vec<_> = listed.iter().map(current).collect();
        let found: Vec<_> = stream::iter(reads).buffered(READS_AT_ONCE).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    pub(crate) async fn find_all(&self, installation: &Id) -> Result<Vec<Container>, Fault> {
        self.find_under(&job_prefix(installation)).await
    }

    /// Stores a new container, or finds the one that an earlier call stored.
    pub(crate) async fn store_new(&self, task: &TaskConfig) -> Result<Container, Fault> {
        let mut container = Container::new(task, self.core_mhz().await?)?;
        if !self.try_to_store(&mut container).await? {
            container = self.read(&container.job, &container.name).await?.ok_or_else(conflict)?;
        }
        if container.owner() != task.owner {
            return Err(Fault::new(FaultKind::NameTaken, "another container has its name"));
        }
        self.store_login(&container, task.credentials.as_ref()).await?;
        Ok(container)
    }

    pub(crate) async fn store_login(&self, container: &Container, login: Option<&Credentials>) -> Result<(), Fault> {
        let Some(login) = login.filter(|_| container.record.config.has_login) else { return Ok(()) };
        self.api.put_variable(&container.login_path(), &task_group::login_items(login), None).await.map(drop)
    }

    async fn try_to_store(&self, container: &mut Container) -> Result<bool, Fault> {
        let stored = self.api.put_variable(&container.path(), &container.items(), Some(container.modify_index)).await?;
        let Some(index) = stored else { return Ok(false) };
        container.modify_index = index;
        self.known.lock().insert(container.name.clone(), container.clone());
        Ok(true)
    }

    /// Fails if the container has changed, or gone, since it was read.
    pub(crate) async fn store(&self, container: &mut Container) -> Result<(), Fault> {
        self.try_to_store(container).await?.then_some(()).ok_or_else(conflict)
    }

    pub(crate) async fn forget(&self, container: &Container) -> Result<(), Fault> {
        if container.record.config.has_login {
            self.api.delete_variable(&container.login_path()).await?;
        }
        self.api.delete_variable(&container.path()).await?;
        self.known.lock().remove(&container.name);
        Ok(())
    }
}
