//! The parts of a record that sandboxes, services, replicas and flows share.

use super::Ref;
use crate::model::id::Id;
use crate::model::sparse::sparse;
use crate::model::time::Moment;
use crate::model::vocabulary::Phase;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

sparse! {
    pub struct WorkloadRecord {
        /// The amounts that the workload counts against its project's quota.
        pub charge: Option<Charge>,
        /// A container started for an earlier generation than this is to be restarted.
        pub restart_generation: u64,
        /// Whether the workload has ever had a volume. If not, there are none to look for.
        pub owns_volumes: bool,
        /// Whether a volume's `size` has changed, and its node may have yet to be told.
        pub has_new_sizes: bool,
        /// Whether a snapshot has ever belonged to the workload itself.
        pub has_snapshots: bool,
        /// The day since 1970 on which the workload's meter was opened, if it has an open one.
        pub meter_day: Option<i64>,
        /// A snapshot that the workload was restored from, or that a fork of it has taken. Its next may share that one's chunks.
        pub base_snapshot: Option<Ref>,
        /// The snapshot that holds the workload still.
        pub held_by: Option<Ref>,
        /// When the workload was found to be idle, until the gateways have confirmed that.
        pub idle_since: Option<Moment>,
        /// Whether gateways are told of the workload.
        pub has_route: bool,
        /// The names in the spec's `hosts` that another project has taken.
        pub lost_hosts: Vec<String>,
        /// The stable gateway port of each container port.
        pub gateway_ports: BTreeMap<u16, u16>,
        /// Set if the container has left its route. It is left alone until the gateways let go of it, or this time.
        pub drain_deadline: Option<Moment>,
        pub tokens: Vec<TokenRecord>,
        /// How many connections and look-ups egress rules have refused.
        pub refused_connections: u64,
    }

    #[derive(Copy)]
    pub struct Charge {
        pub sandboxes: u64,
        pub millicores: u64,
        pub mib: u64,
        /// In MiB.
        pub disk: u64,
    }

    /// The semaphores that a record's lease holds, and the wait queue that the record stands in.
    pub struct Waits {
        pub semaphores: BTreeSet<String>,
        pub queue: Option<WaitQueue>,
    }

    pub struct WaitQueue {
        pub name: String,
        /// The phase that the record waits in. It leaves the queue when it enters another.
        pub phase: Option<Phase>,
        /// For a queue for capacity: the hash that lists the queue while it has waiters.
        pub listed_in: Option<String>,
    }

    pub struct SecretVersions {
        pub newest: u64,
        /// The versions whose values are kept, by number. Each value is one of the record's texts.
        pub kept: BTreeMap<u64, SealInfo>,
    }

    pub struct SealInfo {
        /// The id of the key that the value is sealed with.
        pub key: String,
        pub digest: String,
        pub at: Moment,
    }

    pub struct TokenRecord {
        pub id: Id,
        pub digest: String,
        pub created_at: Moment,
        pub expires_at: Moment,
    }
}

/// Identifies one value of a secret for good: a secret that is deleted and made again counts from 1, under another id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretVersionId {
    pub secret: Id,
    #[serde(rename = "version")]
    pub number: u64,
}
