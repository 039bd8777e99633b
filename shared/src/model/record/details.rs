//! The fields that only one kind of record has.

use super::{
    BuildRecord, CertificateRecord, JobDetails, NodeRecord, Record, ReplicaRecord, RolloutRecord, SandboxRecord,
    ScheduleRecord, ServiceRecord, SnapshotRecord, TemplateRecord, VolumeRecord,
};
use crate::model::access::Scope;
use crate::model::sparse::sparse;
use crate::model::spec::{FleetFields, FlowFields, IdleRule, Limits, Policies, Port};
use crate::model::time::Moment;
use crate::model::vocabulary::Kind;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Declares [`Details`], and gives [`Record`] two ways to each kind's. A record is read only if its details are of the
/// kind in its ref, so these panic only where the caller has mistaken the kind.
macro_rules! details {
    ($($kind:ident($type:ty): $get:ident, $get_mut:ident;)+) => {
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Details {
            /// A task or a domain has no details.
            #[default]
            None,
            $($kind(Box<$type>),)+
        }

        impl Details {
            /// The details of a new record.
            pub fn of(kind: &Kind) -> Self {
                match kind {
                    $(Kind::$kind => Self::$kind(Box::default()),)+
                    Kind::Task | Kind::Domain | Kind::Other(_) => Self::None,
                }
            }

            pub fn is_of(&self, kind: &Kind) -> bool {
                match self {
                    $(Self::$kind(_) => *kind == Kind::$kind,)+
                    Self::None => matches!(kind, Kind::Task | Kind::Domain),
                }
            }
        }

        impl Record {$(
            #[track_caller]
            pub fn $get(&self) -> &$type {
                let Details::$kind(details) = &self.details else { panic!("the record is of another kind") };
                details
            }

            #[track_caller]
            pub fn $get_mut(&mut self) -> &mut $type {
                let Details::$kind(details) = &mut self.details else { panic!("the record is of another kind") };
                details
            }
        )+}
    };
}

details! {
    Sandbox(SandboxRecord): sandbox, sandbox_mut;
    Service(ServiceRecord): service, service_mut;
    Replica(ReplicaRecord): replica, replica_mut;
    Flow(FlowRecord): flow, flow_mut;
    Template(TemplateRecord): template, template_mut;
    Rollout(RolloutRecord): rollout, rollout_mut;
    Build(BuildRecord): build, build_mut;
    Volume(VolumeRecord): volume, volume_mut;
    Snapshot(SnapshotRecord): snapshot, snapshot_mut;
    Project(Limits): limits, limits_mut;
    Key(Option<KeyRecord>): key, key_mut;
    Node(NodeRecord): node, node_mut;
    Fleet(FleetFields): fleet, fleet_mut;
    Secret(SecretRecord): secret, secret_mut;
    Webhook(WebhookRecord): webhook, webhook_mut;
    Schedule(ScheduleRecord): schedule, schedule_mut;
    Certificate(CertificateRecord): certificate, certificate_mut;
    Job(JobDetails): job_details, job_details_mut;
    Delivery(DeliveryRecord): delivery, delivery_mut;
}

/// The admission fields that several kinds have.
impl Record {
    pub fn as_sandbox(&self) -> Option<&SandboxRecord> {
        (self.kind == Kind::Sandbox).then(|| self.sandbox())
    }

    pub fn is_protected(&self) -> bool {
        match &self.details {
            Details::Sandbox(sandbox) => !self.hidden && sandbox.admission.protected == Some(true),
            Details::Service(service) => service.admission.protected,
            _ => false,
        }
    }

    pub fn is_public(&self) -> bool {
        match &self.details {
            Details::Sandbox(sandbox) => sandbox.admission.is_public(),
            Details::Service(service) => service.admission.public,
            Details::Flow(flow) => flow.admission.public,
            _ => false,
        }
    }

    pub fn ports(&self) -> &[Port] {
        match &self.details {
            Details::Sandbox(sandbox) => sandbox.admission.ports.as_deref().unwrap_or_default(),
            Details::Service(service) => &service.admission.ports,
            _ => &[],
        }
    }

    /// The host names of its own that the resource holds. A delete frees them at once.
    pub fn hosts(&self) -> &[String] {
        match &self.details {
            _ if self.is_deleted() => &[],
            Details::Sandbox(sandbox) => &sandbox.hosts,
            Details::Service(service) => &service.admission.hosts,
            _ => &[],
        }
    }

    /// `None` if the resource never goes idle.
    pub fn idle_rule(&self) -> Option<&IdleRule> {
        let rule = match &self.details {
            Details::Sandbox(sandbox) => &sandbox.admission.idle,
            Details::Service(service) => &service.admission.idle,
            _ => &None,
        };
        rule.as_ref().filter(|rule| rule.after > 0)
    }

    /// The names of a snapshot's parts. One in format 1 has only that of its volume.
    pub fn snapshot_parts(&self) -> Vec<&String> {
        let volume = self.owner.iter().filter(|owner| owner.kind == Kind::Volume).map(|owner| &owner.name);
        match &self.snapshot().parts {
            parts if parts.is_empty() => volume.collect(),
            parts => parts.iter().collect(),
        }
    }

    pub fn volume_policies(&self) -> Option<&Policies> {
        match &self.details {
            Details::Sandbox(sandbox) => sandbox.admission.volumes.as_ref(),
            Details::Service(service) => service.admission.volumes.as_ref(),
            Details::Flow(flow) => flow.admission.volumes.as_ref(),
            _ => None,
        }
    }

    /// Whether the record's spec has a volume of this name.
    pub fn names_volume(&self, name: &str) -> bool {
        self.volume_policies().is_some_and(|policies| policies.contains_key(name))
    }
}

sparse! {
    pub struct FlowRecord {
        pub admission: FlowFields,
        /// The stage that is active.
        pub stage: Option<String>,
        /// All the orders that the flow has been given while it runs.
        pub orders: Vec<Order>,
    }

    /// A request to stop or restart a part of a flow. It names a step or a stage.
    pub struct Order {
        pub step: Option<String>,
        pub stage: Option<String>,
        /// Whether the step or stage is to restart. Otherwise it is to stop.
        pub restart: bool,
    }

    pub struct SecretRecord {
        /// How many services' revisions use each version. A version stays, however old, while one does.
        pub uses: BTreeMap<u64, u32>,
    }

    pub struct WebhookRecord {
        /// Whether an operator stored the webhook, so that it also hears of nodes, fleets and projects.
        pub hears_system: bool,
    }

    pub struct DeliveryRecord {
        /// When the delivery's day of retries began.
        pub tried_since: Moment,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyRecord {
    pub scope: Scope,
    pub digest: String,
}
