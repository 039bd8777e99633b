use super::endpoint::GatewayUrls;
use super::{CheckResult, Detail, Failure, LastExit, Resource};
use crate::model::domain::Domain;
use crate::model::id::Id;
use crate::model::record::{KeptRevision, ReplicaView, ResourceView};
use crate::model::spec::{Protocol, Role};
use crate::model::time::Timestamp;
use crate::model::vocabulary::{Desired, Kind, Phase, State};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Service {
    /// The service's `spec` is what was last applied, even if that failed to deploy.
    #[serde(flatten)]
    pub resource: Resource,
    /// The last revision that was fully deployed.
    pub revision: Option<u64>,
    /// The deploy that is under way.
    pub deploy: Option<Deployment>,
    /// The URL of the service's first HTTP port.
    pub url: Option<String>,
    pub endpoints: Vec<ServiceEndpoint>,
    /// The service's replicas, in order of index. During a deploy or a move, an index may have two.
    pub replicas: Vec<Replica>,
    /// How many replicas the service is to have while it runs: its `replicas`, or what `autoscale` has come to.
    #[serde(default)]
    pub wanted_replicas: u32,
    /// Indexes whose replicas have lately had to be replaced.
    pub setbacks: Vec<Setback>,
    /// Why the service is stopped or paused: `user` or `idle`.
    pub stop_reason: Option<String>,
    /// The time that `idle.after` counts from.
    pub last_active_at: Option<Timestamp>,
    /// How many connections and look-ups its egress rules have refused.
    #[serde(default)]
    pub refused_connections: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Deployment {
    pub revision: u64,
    pub phase: Option<Phase>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ServiceEndpoint {
    /// The port in the container.
    pub port: u16,
    pub protocol: Protocol,
    pub url: Option<String>,
    /// The port's `host:port` on the gateway, while a gateway is run with `--tcp-address`. `requires` gives this
    /// address.
    pub address: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Replica {
    /// The id of this replica. The next replica with the same index has another id.
    pub id: Id,
    /// The replica's name, made of the service's name and the index. It is also the replica's host name.
    pub name: String,
    pub index: u32,
    pub revision: u64,
    pub state: State,
    /// Whether gateways send the replica requests.
    pub routed: bool,
    pub node: Option<String>,
    pub waiting_for: Option<String>,
    pub error: Option<Failure>,
    pub created_at: Timestamp,
    #[serde(flatten)]
    #[schema(inline)]
    pub status: ReplicaStatus,
}

/// Which of a service's containers some output is from.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ReplicaTask {
    /// The replica's index.
    pub replica: u32,
    pub revision: u64,
    pub task: String,
}

impl ReplicaTask {
    /// The response headers that repeat these fields, in the same order, so that a stream is labelled from its start.
    pub const HEADERS: [&str; 3] = ["davit-replica", "davit-revision", "davit-task"];
}

/// What a sidecar last saw of a replica.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct ReplicaStatus {
    /// The replica's tasks, in the order that they start.
    pub tasks: Vec<TaskStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TaskStatus {
    pub name: String,
    pub role: Role,
    pub state: State,
    pub image: String,
    /// The name of the task's container on the node.
    pub container: Option<String>,
    pub restarts: u32,
    pub last_exit: Option<LastExit>,
    pub checks: Vec<CheckResult>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Setback {
    pub index: u32,
    pub revision: u64,
    /// Replicas in a row that failed soon after they were made.
    pub failures: u32,
    /// The index's next replica is not made before this time.
    pub retry_at: Timestamp,
    pub error: Failure,
}

/// What a sidecar last worked out for a service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceStatus {
    pub phase: Option<Phase>,
    pub setbacks: Vec<Setback>,
    /// The generation that the setbacks were counted under. A new request does not wait for them.
    pub generation: u64,
    /// How many of the first indexes have been served. With `autoscale`, those beyond are still being added.
    pub established: u32,
}

/// An entry of a service's history.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Revision {
    pub revision: u64,
    /// The revision's state: `deploying`, `live`, `replaced`, `superseded`, `failed` or `cancelled`.
    pub state: String,
    /// What made the revision: `apply`, `rollback` or `restart`.
    pub cause: String,
    /// The revision that a rollback or a restart copied.
    pub source: Option<u64>,
    pub actor: Option<String>,
    pub created_at: Timestamp,
    /// The digest of each task's image, by task.
    pub image_digests: BTreeMap<String, String>,
    /// The version of each secret that the revision uses, by the secret's name.
    pub secret_versions: BTreeMap<String, u64>,
    pub error: Option<Failure>,
    /// The fields of the service's spec that a revision holds.
    #[schema(value_type = Object)]
    pub spec: Value,
}

impl Revision {
    pub fn of(KeptRevision { revision, release }: KeptRevision) -> serde_json::Result<Self> {
        Ok(Self {
            revision: revision.number,
            state: revision.outcome,
            cause: revision.cause,
            source: revision.source,
            actor: revision.actor,
            created_at: revision.at.into(),
            image_digests: revision
                .resolved
                .or(revision.inherited)
                .map(|resolved| resolved.digests)
                .unwrap_or_default(),
            secret_versions: revision.secrets.into_iter().map(|(name, version)| (name, version.number)).collect(),
            error: revision.error,
            spec: serde_json::from_str(&release)?,
        })
    }
}

impl Replica {
    fn of(replica: ReplicaView) -> serde_json::Result<Self> {
        Ok(Self {
            routed: replica.is_serving(),
            status: serde_json::from_str(replica.status.as_deref().unwrap_or("{}"))?,
            id: replica.id,
            name: replica.name,
            index: replica.index,
            revision: replica.revision,
            state: replica.state,
            node: replica.node.map(|node| node.name),
            waiting_for: Resource::wait(replica.waiting_for, replica.outlook).or(replica.node_note),
            error: replica.error,
            created_at: replica.created_at.into(),
        })
    }
}

impl Detail for Service {
    const KIND: Kind = Kind::Service;

    fn of(view: ResourceView) -> serde_json::Result<Self> {
        Self::under(view, None)
    }

    fn under(mut view: ResourceView, domain: Option<&Domain>) -> serde_json::Result<Self> {
        let (service_view, status) = (view.service.take().unwrap_or_default(), view.status::<ServiceStatus>()?);
        let ports = service_view.target.as_ref().map_or(view.record.ports(), |target| &target.ports);
        let urls = GatewayUrls::of(&view, domain.filter(|_| view.record.is_public()), ports);
        let endpoints = ports.iter().map(|port| ServiceEndpoint {
            port: port.port.0,
            protocol: port.protocol,
            url: urls.url(port.port.0, port.protocol),
            address: urls.address(port.port.0),
        });
        let (url, endpoints) = (urls.first_url(), endpoints.collect());

        let record = &mut view.record;
        // What holds a replica up is more useful to show than that the service is waiting for the replica.
        if let Some(stuck) = service_view.replicas.iter().find(|replica| replica.lacks_capacity) {
            record.waiting_for = stuck.waiting_for.as_ref().map(|reason| format!("room for {}: {reason}", stuck.name));
            view.outlook = stuck.outlook.clone();
        }
        view.node_note = service_view.replicas.iter().find_map(|replica| replica.node_note.clone());
        let stop_reason = match record.state {
            State::Stopped | State::Paused if service_view.asleep && record.desired == Desired::Running => {
                Some("idle".into())
            }
            State::Stopped => Some("user".into()),
            _ => None,
        };
        let revision = service_view.stable.map(|stable| stable.number);
        let deploy = service_view.target.filter(|target| Some(target.number) != revision);
        let mut replicas = service_view.replicas.into_iter().map(Replica::of).collect::<Result<Vec<_>, _>>()?;
        replicas.sort_by_key(|replica| replica.index);
        Ok(Self {
            deploy: deploy.map(|target| Deployment { revision: target.number, phase: status.phase }),
            revision,
            url,
            endpoints,
            replicas,
            wanted_replicas: record.service().wanted_replicas(),
            setbacks: status.setbacks,
            stop_reason,
            refused_connections: record.workload.refused_connections,
            last_active_at: record.active_at.map(Into::into),
            resource: Resource::of(view)?,
        })
    }
}
