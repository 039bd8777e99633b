//! Calls into a container: exec, logs, stats and files. They have a queue of their own and take no lease on
//! the sandbox, so they wait for no job. `pipe` carries their bytes.

use super::requests::merged;
use super::script::{Blocking, script};
use super::{Caller, Error, Pipe, Store};
use crate::model::api::ReplicaTask;
use crate::model::id::Id;
use crate::model::record::{Allocation, ConnectionInfo, Embedded, Project, Ref};
use crate::model::spec::{ContainerPath, Exec, Memory};
use crate::model::vocabulary::Kind;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    /// With `has_input`, the client sends the input first. Unless `streamed`, the output comes at the end.
    Exec {
        exec: Exec,
        has_input: bool,
        streamed: bool,
    },
    Logs {
        query: LogQuery,
        streamed: bool,
    },
    Stats,
    Download {
        path: ContainerPath,
        as_tar: bool,
    },
    Upload {
        path: ContainerPath,
        mode: Option<u32>,
    },
    /// The client sends a tar archive, to be written into this folder.
    Unpack {
        path: ContainerPath,
    },
}

/// Whose container a call is for.
#[derive(Clone, Debug, Serialize)]
pub struct Callee {
    pub kind: Kind,
    /// The resource's id or name.
    pub target: String,
    /// For a service: the replica's index. By default, the lowest that is serving.
    pub replica: Option<u32>,
    /// A service's task, which by default is its main task; or a flow's step.
    pub task: Option<String>,
    /// For a service: only a replica of this revision will do.
    pub revision: Option<u64>,
}

impl Callee {
    pub fn sandbox(target: String) -> Self {
        Self { kind: Kind::Sandbox, target, replica: None, task: None, revision: None }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LogQuery {
    /// How many lines to give from the end; `None` for all.
    pub tail: Option<u32>,
    pub stdout: bool,
    pub stderr: bool,
    pub follow: bool,
    /// Whether to give the logs that were kept of the container that was last removed.
    pub previous: bool,
}

/// The last lines of a container that has been removed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct KeptLogs {
    pub stdout: String,
    pub stderr: String,
    /// Whether there were more lines than were kept.
    pub gap: bool,
}

/// How much of Redis's memory all open calls may take together.
#[derive(Clone, Copy, Debug)]
pub struct StreamBudget(Memory);

impl StreamBudget {
    /// How many calls fit in the budget. Each call is counted at its most: a full window each way. A call's request is
    /// smaller, and is gone before the windows fill.
    fn calls(self) -> u64 {
        self.0.bytes().unsigned_abs() / (2 * Pipe::WINDOW)
    }
}

impl Default for StreamBudget {
    fn default() -> Self {
        Self(Memory { mib: 256 })
    }
}

impl FromStr for StreamBudget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size: Memory = text.parse()?;
        if size.mib == 0 { Err("must be at least 1Mi".into()) } else { Ok(Self(size)) }
    }
}

pub enum Opened {
    Pipe(Pipe),
    /// The answer is the kept logs of a removed container, so no sidecar is needed.
    Kept(KeptLogs),
    /// The callee had gone idle, and is being woken. No call was opened.
    Waking,
}

/// Where an upload is in being written to its container.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WriteStage {
    Begin,
    Renew,
    End,
}

#[derive(Deserialize)]
pub struct TakenCall {
    pub id: Id,
    #[serde(rename = "ref")]
    pub resource: Ref,
    pub project: Project,
    request: Option<String>,
    /// Set if the call is an exec whose sidecar went away, and which is to be killed.
    pub abandoned: Option<Abandoned>,
    allocations: Option<Box<RawValue>>,
    /// How to reach the allocations' nodes, by node id. Nodes that were forced out are left out.
    pub nodes: BTreeMap<Id, ConnectionInfo>,
}

#[derive(Deserialize)]
pub struct Abandoned {
    pub user: Option<String>,
    /// The engine's id for the exec.
    pub process: Option<String>,
}

impl TakenCall {
    /// What the call asks for. `None` if a later release made the request.
    pub fn request(&self) -> Option<Call> {
        serde_json::from_str(self.request.as_deref()?).ok()
    }

    /// The allocations that the call is for. `None` if a later release wrote them.
    pub fn allocations(&self) -> Option<Vec<Allocation>> {
        serde_json::from_str(self.allocations.as_ref().map_or("[]", |json| json.get())).ok()
    }
}

impl Store {
    /// Opens a call. A tenant may take half the budget, so that it cannot shut the others out. A call with the same
    /// `once` as an earlier one is refused. For a service, the answer also says which container was chosen.
    pub async fn open_call(
        &self,
        caller: &Caller,
        callee: &Callee,
        call: &Call,
        budget: StreamBudget,
        once: Option<&str>,
    ) -> Result<(Opened, Option<ReplicaTask>), Error> {
        #[derive(Deserialize)]
        struct Reply {
            kept: Option<Embedded<KeptLogs>>,
            source: Option<ReplicaTask>,
            #[serde(default)]
            waking: bool,
        }
        let (needs, is_activity, user) = match call {
            Call::Exec { exec, .. } => ("running", true, Some(exec.user.as_deref().unwrap_or_default())),
            Call::Logs { .. } => ("logs", false, None),
            Call::Stats => ("awake", false, None),
            Call::Download { .. } | Call::Upload { .. } | Call::Unpack { .. } => ("container", true, None),
        };
        let (id, all) = (Id::random("call"), budget.calls());
        let args = json!({
            "id": id,
            "project": caller.project,
            "request": Embedded(call),
            "needs": needs,
            "previous": matches!(call, Call::Logs { query, .. } if query.previous),
            "exec": user,
            "once": once,
            "is_activity": is_activity,
            "wakes": matches!(call, Call::Exec { .. } | Call::Upload { .. } | Call::Unpack { .. }),
            "limit": {"all": all, "project": if caller.project == Project::default() { all } else { all / 2 }},
        });
        let Reply { kept, source, waking } = self.run(script!("call_open"), merged(callee, args)).await?;
        let opened = match kept {
            Some(Embedded(kept)) => Opened::Kept(kept),
            None if waking => Opened::Waking,
            None => Opened::Pipe(Pipe::client(self.clone(), id, caller.project.clone())),
        };
        Ok((opened, source))
    }

    /// Notes an upload's stage. `Begin` is refused if the allocation's files no longer count. Until `End`, no migration
    /// or archive copies them.
    pub async fn note_write(&self, call: &Id, sandbox: &Ref, allocation: &Id, stage: WriteStage) -> Result<(), Error> {
        self.run(script!("call_write"), json!({"id": call, "ref": sandbox, "allocation": allocation, "stage": stage}))
            .await
    }

    pub async fn has_uploads(&self, sandbox: &Ref) -> Result<bool, Error> {
        self.run(script!("has_uploads"), json!({"ref": sandbox})).await
    }

    /// Blocks until there is a call, or `patience` has run out.
    pub async fn take_calls(&self, patience: Duration) -> Result<Vec<TakenCall>, Error> {
        #[derive(Deserialize)]
        struct Taken {
            #[serde(default)]
            calls: Vec<TakenCall>,
        }
        let notifier = Blocking::pop(self.prefix.key("calls:bell"), patience);
        Ok(self.run_after::<Taken>(Some(notifier), script!("call_take"), json!({})).await?.calls)
    }

    /// Leaves a call that has not been begun to another sidecar. An abandoned exec is offered again by itself.
    pub async fn return_call(&self, call: &TakenCall) -> Result<(), Error> {
        let Some(request) = &call.request else { return Ok(()) };
        self.run(script!("call_return"), json!({"id": call.id, "ref": call.resource, "request": request})).await
    }

    pub fn serve_call(&self, call: &TakenCall) -> Pipe {
        Pipe::server(self.clone(), call.id.clone(), call.project.clone(), call.resource.clone())
    }
}
