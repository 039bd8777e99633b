//! Calls into a container: exec, logs, stats and files. They have a queue of their own and take no lease on
//! the sandbox, so they wait for no job. `pipe` carries their bytes.

use super::requests::merged;
use super::script::{Blocking, script};
use super::{Allocation, Caller, Embedded, Error, Pipe, Project, Ref, Store, WayIn};
use crate::id::Id;
use crate::spec::{ContainerPath, Exec, Memory};
use crate::vocabulary::Kind;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    /// With `has_input`, the client sends that first. Unless `streamed`, the output comes at the end.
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
        mode: u32,
    },
}

/// Whose container a call is for.
#[derive(Clone, Debug, Serialize)]
pub struct Callee {
    pub kind: Kind,
    /// An id or a name.
    pub target: String,
    /// For a service, as is the next. By default the lowest that is serving, and its main task.
    pub replica: Option<u32>,
    /// Or a flow's step.
    pub task: Option<String>,
}

impl Callee {
    pub fn sandbox(target: String) -> Self {
        Self { kind: Kind::Sandbox, target, replica: None, task: None }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LogQuery {
    /// Lines from the end; `None` for all.
    pub tail: Option<u32>,
    pub stdout: bool,
    pub stderr: bool,
    pub follow: bool,
    /// Those kept of the container that was last removed.
    pub previous: bool,
}

/// The last lines of a container that has been removed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct KeptLogs {
    pub stdout: String,
    pub stderr: String,
    /// There were more.
    pub gap: bool,
}

/// How much of Redis's memory all open calls may take together.
#[derive(Clone, Copy, Debug)]
pub struct StreamBudget(Memory);

impl StreamBudget {
    /// Each call is counted at its most: a full window each way. Its request is smaller, and goes before them.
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
    /// No sidecar is needed.
    Kept(KeptLogs),
}

#[derive(Deserialize)]
pub struct TakenCall {
    pub id: Id,
    #[serde(rename = "ref")]
    pub resource: Ref,
    pub project: Project,
    request: Option<String>,
    /// It is an exec whose sidecar went away, to be killed.
    pub abandoned: Option<Abandoned>,
    allocations: Option<Box<RawValue>>,
    /// By id; without those that were forced out.
    pub nodes: BTreeMap<Id, WayIn>,
}

#[derive(Deserialize)]
pub struct Abandoned {
    pub user: Option<String>,
    /// The engine's id for it.
    pub process: Option<String>,
}

impl TakenCall {
    /// `None` if a later release asked for it.
    pub fn request(&self) -> Option<Call> {
        serde_json::from_str(self.request.as_deref()?).ok()
    }

    /// `None` if a later release wrote them.
    pub fn allocations(&self) -> Option<Vec<Allocation>> {
        serde_json::from_str(self.allocations.as_ref().map_or("[]", |json| json.get())).ok()
    }
}

impl Store {
    /// A tenant may take half the budget, so that it cannot shut the others out. A call with the same `once`
    /// as an earlier one is refused.
    pub async fn open_call(
        &self,
        caller: &Caller,
        callee: &Callee,
        call: &Call,
        budget: StreamBudget,
        once: Option<&str>,
    ) -> Result<Opened, Error> {
        #[derive(Deserialize)]
        struct Reply {
            kept: Option<Embedded<KeptLogs>>,
        }
        let (needs, is_activity, user) = match call {
            Call::Exec { exec, .. } => ("running", true, Some(exec.user.as_deref().unwrap_or_default())),
            Call::Logs { .. } => ("logs", false, None),
            Call::Stats => ("awake", false, None),
            Call::Download { .. } | Call::Upload { .. } => ("container", true, None),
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
            "limit": {"all": all, "project": if caller.project == Project::default() { all } else { all / 2 }},
        });
        Ok(match self.run::<Reply>(script!("call_open"), merged(callee, args)).await?.kept {
            Some(Embedded(kept)) => Opened::Kept(kept),
            None => Opened::Pipe(Pipe::client(self.clone(), id, caller.project.clone())),
        })
    }

    /// Blocks until there is a call, or `patience` has run out.
    pub async fn take_calls(&self, patience: Duration) -> Result<Vec<TakenCall>, Error> {
        #[derive(Deserialize)]
        struct Taken {
            #[serde(default)]
            calls: Vec<TakenCall>,
        }
        let bell = Blocking::pop(self.prefix.key("calls:bell"), patience);
        Ok(self.run_after::<Taken>(Some(bell), script!("call_take"), json!({})).await?.calls)
    }

    pub fn serve_call(&self, call: &TakenCall) -> Pipe {
        Pipe::server(self.clone(), call.id.clone(), call.project.clone(), call.resource.clone())
    }
}
