//! What all the work in one sidecar shares.

use crate::faults::Faults;
use crate::fleet::Buyer;
use crate::node::Nodes;
use crate::tasks;
use crate::volume::Transfers;
use crate::webhook::Sender;
use davit_engine::Metrics;
use davit_guest_client::Guests;
use davit_shared::model::api::SidecarIdentity;
use davit_shared::model::keyring::Keyring;
use davit_shared::store::Store;
use std::time::Duration;

pub struct Options {
    pub engine: davit_engine::Options,
    /// How long a node is offline before its sandboxes are lost or moved.
    pub lost_after: Duration,
    /// How long to wait between asking a registry what a template's image is.
    pub image_check_interval: Duration,
    /// The private registries that every project may pull from, as images name them.
    pub shared_registries: Vec<String>,
    pub keyring: Keyring,
    pub tasks: tasks::Options,
}

pub struct Services {
    pub identity: SidecarIdentity,
    pub sender: Box<dyn Sender>,
    pub metrics: Metrics,
    pub faults: Faults,
    pub store: Store,
    pub nodes: Nodes,
    pub guests: Guests,
    pub buyer: Buyer,
    pub transfers: Transfers,
    pub options: Options,
}
