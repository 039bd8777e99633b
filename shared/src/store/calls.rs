//! Calls into a container: to its guest, or for its logs or stats. `pipe` carries their bytes.

use super::commit::Run;
use super::script::{Blocking, script};
use super::window::Window;
use super::{Call, Callee, Error, KeptLogs, Pipe, Store, WriteStage};
use crate::model::api::ReplicaTask;
use crate::model::id::Id;
use crate::model::keyring::{CallKey, KeyError, Keyring};
use crate::model::record::{Allocation, ConnectionInfo, Project, Ref, StoredAllocation};
use crate::model::spec::Memory;
use crate::policy::call::{self, Need, Opening};
use crate::policy::kinds::node;
use crate::policy::transaction::{Depth, Transaction, keys, to_json};
use data_encoding::BASE64;
use serde::Deserialize;
use serde_json::json;
use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

/// Where in a call its request is sealed.
const REQUEST: &str = "request";

/// How much of Redis's memory all open calls may take together.
#[derive(Clone, Copy, Debug)]
pub struct StreamBudget(Memory);

impl StreamBudget {
    fn shares(self) -> u64 {
        self.0.bytes().unsigned_abs() / Window::SHARE_BYTES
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

/// How a call is opened.
#[derive(Clone, Copy)]
pub struct CallOptions<'a> {
    /// The call is sealed unless this is empty.
    pub keyring: &'a Keyring,
    pub budget: StreamBudget,
    /// A call with the same `once` as an earlier one is refused.
    pub once: Option<&'a str>,
    /// Whether to wait a moment for the answer, in the round trip that opens the call.
    pub reads_at_once: bool,
}

pub enum Opened {
    Pipe(Box<Pipe>),
    /// The answer is the kept logs of a removed container, so no sidecar is needed.
    Kept(KeptLogs),
    /// The callee had gone idle, and is being woken. No call was opened.
    Waking,
}

/// A call as Redis hands it over.
#[derive(Deserialize)]
struct Queued {
    id: Id,
    r#ref: Ref,
    /// The task or the step that the call is for.
    container: Option<String>,
    request: String,
    key: Option<String>,
    keeps_awake: Option<Ref>,
}

pub struct TakenCall {
    pub id: Id,
    pub resource: Ref,
    pub project: Project,
    request: String,
    /// The id of the key that the call is sealed with.
    key: Option<String>,
    keeps_awake: Option<Ref>,
    allocations: Option<Vec<StoredAllocation>>,
    /// How to reach the allocations' nodes, by node id. Nodes that were forced out are left out.
    pub nodes: BTreeMap<Id, ConnectionInfo>,
}

impl TakenCall {
    fn of(tx: &Transaction, queued: &Queued) -> Self {
        let mut nodes = BTreeMap::new();
        let allocations = tx.isolated(|| {
            let all = tx.get(&queued.r#ref).into_iter().flat_map(|record| tx.body(record).allocations.values());
            for node in all.clone().filter_map(|allocation| tx.get(&node::reference(&allocation.node.id))) {
                nodes.extend((!tx[node].forced).then(|| (tx[node].id.clone(), node::connection_info(tx, node))));
            }
            all.filter(|allocation| queued.container.is_none() || allocation.task == queued.container)
                .cloned()
                .collect()
        });
        let (id, resource, project) = (queued.id.clone(), queued.r#ref.clone(), queued.r#ref.project());
        Self {
            id,
            resource,
            project,
            request: queued.request.clone(),
            key: queued.key.clone(),
            keeps_awake: queued.keeps_awake.clone(),
            allocations,
            nodes,
        }
    }

    /// The call's key. `None` if the call is not sealed. The error comes with the id of the key that is lacking.
    pub fn key(&self, keyring: &Keyring) -> Result<Option<CallKey>, (String, KeyError)> {
        self.key.as_ref().map(|id| keyring.call_key(id, &self.id).map_err(|why| (id.clone(), why))).transpose()
    }

    /// What the call asks for. `None` if a later release made the request.
    pub fn request(&self, key: Option<&CallKey>) -> Option<Call> {
        match key {
            Some(key) => {
                serde_json::from_slice(&key.open(REQUEST, &BASE64.decode(self.request.as_bytes()).ok()?)?).ok()
            }
            None => serde_json::from_str(&self.request).ok(),
        }
    }

    /// The allocations that the call is for. `None` if they cannot be read, as when a later release wrote them.
    pub fn allocations(&self) -> Option<Vec<Allocation>> {
        self.allocations.as_ref()?.iter().map(StoredAllocation::parse).collect()
    }
}

impl Store {
    /// Opens a call. For a service, the answer also says which container was chosen.
    pub async fn open_call(
        &self,
        project: &Project,
        callee: &Callee,
        call: &Call,
        CallOptions { keyring, budget, once, reads_at_once }: CallOptions<'_>,
    ) -> Result<(Opened, Option<ReplicaTask>), Error> {
        let id = Id::random("call");
        let (key, json) = (keyring.new_call_key(&id), to_json(call));
        let request = &key.as_ref().map(|key| BASE64.encode(&key.seal(REQUEST, json.as_bytes()))).unwrap_or(json);
        let (need, key_id) = (Need::of(call), keyring.current_id());
        let opening = Opening { id: &id, project, callee, need, request, key: key_id, limit: budget.shares(), once };
        let mut pipe = Pipe::client(self.clone(), id.clone(), project.clone(), key);
        // A round trip that blocks does not wait for replicas to have its write.
        let first_read = (reads_at_once && self.replicas == 0).then(|| pipe.first_read());
        let run = Run { first_read: first_read.as_ref(), ..Run::default() };
        let (opened, source) = self.commit(run, |tx| call::open(tx, &opening)).await?.value;
        let opened = match opened {
            call::Opened::Queued => {
                first_read.into_iter().try_for_each(|read| pipe.take_first_read(read))?;
                Opened::Pipe(pipe.into())
            }
            call::Opened::Kept(kept) => Opened::Kept(kept),
            call::Opened::Waking => Opened::Waking,
        };
        Ok((opened, source))
    }

    /// Notes an upload's stage. `Begin` is refused if the allocation's files no longer count. Until `End`, no migration
    /// or archive copies them.
    pub async fn note_write(&self, call: &Id, sandbox: &Ref, allocation: &Id, stage: WriteStage) -> Result<(), Error> {
        self.transact(|tx| call::note_write(tx, call, sandbox, allocation, stage)).await
    }

    pub async fn has_uploads(&self, sandbox: &Ref) -> Result<bool, Error> {
        self.query(|tx| Ok(call::has_uploads(tx, sandbox))).await
    }

    /// Blocks until there is a call, or `patience` has run out.
    pub async fn take_calls(&self, patience: Duration) -> Result<Vec<TakenCall>, Error> {
        #[derive(Deserialize)]
        struct Taken {
            #[serde(default)]
            calls: Vec<Queued>,
        }
        let notifier = Blocking::pop(self.prefix.key(keys::CALLS_NOTIFIER), patience);
        let reply = self.run(Some(notifier), script!("call_take"), json!({"depth": Depth::Work}), &[]).await?;
        let Taken { calls } = reply.value()?;
        self.query_from(self.known(reply, false), |tx| Ok(calls.iter().map(|call| TakenCall::of(tx, call)).collect()))
            .await
    }

    /// Leaves a call that has not been begun to another sidecar.
    pub async fn return_call(&self, call: &TakenCall) -> Result<(), Error> {
        let args = json!({"id": call.id, "request": call.request, "keeps_awake": call.keeps_awake});
        self.run(None, script!("call_return"), args, &[]).await.map(drop)
    }

    pub fn serve_call(&self, call: &TakenCall, key: Option<CallKey>) -> Pipe {
        Pipe::server(self.clone(), call.id.clone(), call.project.clone(), key, call.keeps_awake.clone())
    }
}
