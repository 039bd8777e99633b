//! Tells this sidecar's own faults from those of a node or the store, so that one bad sidecar fails no work.
//!
//! A sidecar that cannot use a [`Dependency`] says so in Redis. While a live sidecar has not said the same, the work is
//! left to that sidecar, at no cost in attempts. Once all have, the dependency itself is at fault, and the work fails.

use crate::Services;
use crate::node::Connection;
use davit_engine::WorkError;
use davit_runtime::{Fault, FaultKind, KnownNode};
use davit_shared::model::vocabulary::{Kind, State};
use davit_shared::policy::sidecars::Dependency;
use davit_shared::store::Caller;
use futures_util::future::join_all;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

const RECHECK: Duration = Duration::from_secs(10);
/// sshd bans a source that keeps failing to log in.
const REFUSED_RECHECK: Duration = Duration::from_secs(65);
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const STORE_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone)]
struct KnownFault {
    message: String,
    is_refused_login: bool,
    seen_at: Instant,
}

impl KnownFault {
    fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), is_refused_login: false, seen_at: Instant::now() }
    }

    fn is_due(&self) -> bool {
        self.seen_at.elapsed() >= if self.is_refused_login { REFUSED_RECHECK } else { RECHECK }
    }
}

/// What this sidecar has found that it cannot use.
#[derive(Default)]
pub struct Faults {
    known: Mutex<BTreeMap<Dependency, KnownFault>>,
    to_check: Mutex<BTreeSet<Dependency>>,
    asked: Notify,
}

impl Faults {
    fn known(&self) -> MutexGuard<'_, BTreeMap<Dependency, KnownFault>> {
        self.known.lock().expect("no holder panics")
    }

    /// Asks for an early check of a dependency that another sidecar has found it cannot use, or can use again.
    pub(super) fn check_soon(&self, dependency: Dependency) {
        self.to_check.lock().expect("no holder panics").insert(dependency);
        self.asked.notify_one();
    }

    pub(super) fn lacks_a_secret_key(&self) -> bool {
        self.known().keys().any(|dependency| matches!(dependency, Dependency::SecretKey(_)))
    }

    /// The nodes that have refused this sidecar's SSH key.
    pub(super) fn nodes_refusing_login(&self) -> Vec<Dependency> {
        self.known().iter().filter(|(_, fault)| fault.is_refused_login).map(|(node, _)| node.clone()).collect()
    }
}

impl Services {
    /// Notes that this sidecar cannot use a dependency.
    /// Returns [`WorkError::PassOn`] if another sidecar may be able to.
    pub async fn pass_on(&self, dependency: Dependency, why: impl ToString) -> Result<(), WorkError> {
        self.note_fault(dependency, KnownFault::new(why)).await
    }

    /// Like [`Self::pass_on`], but only if the fault is already known,
    /// so that no work waits for the same time-out again.
    pub(super) async fn pass_on_if_known(&self, dependency: &Dependency) -> Result<(), WorkError> {
        let Some(fault) = self.faults.known().get(dependency).cloned() else { return Ok(()) };
        self.note_fault(dependency.clone(), fault).await
    }

    async fn note_fault(&self, dependency: Dependency, fault: KnownFault) -> Result<(), WorkError> {
        let is_new = self.faults.known().insert(dependency.clone(), fault.clone()).is_none();
        // If Redis does not take the note, the work goes on as it would with no other sidecar.
        if !self.store.note_sidecar_fault(&self.identity.id, &dependency, Some(&fault.message)).await.unwrap_or(false) {
            return Ok(());
        }
        if is_new {
            tracing::warn!(%dependency, fault = fault.message, "leaving what needs this to the other sidecars");
        }
        Err(WorkError::PassOn)
    }

    /// Forgets a fault. If Redis cannot be told that the fault has ended, it stays known, and so is checked again.
    async fn clear_fault(&self, dependency: &Dependency) {
        let was_known = self.faults.known().contains_key(dependency);
        if was_known && self.store.note_sidecar_fault(&self.identity.id, dependency, None).await.is_ok() {
            self.faults.known().remove(dependency);
        }
    }

    /// Connects to a node. A returned fault is the node's own: no live sidecar can reach the node. `forget_failure` is
    /// as for `Nodes::connect`.
    pub async fn connect(
        &self,
        node: &KnownNode,
        forget_failure: bool,
    ) -> Result<Result<Connection, Fault>, WorkError> {
        self.pass_on_if_known(&Dependency::Node(node.id.clone())).await?;
        self.check_node(node, forget_failure).await
    }

    async fn check_node(&self, node: &KnownNode, forget_failure: bool) -> Result<Result<Connection, Fault>, WorkError> {
        let dependency = Dependency::Node(node.id.clone());
        let connected = Box::pin(self.nodes.connect(node, forget_failure)).await;
        match &connected {
            Ok(_) => self.clear_fault(&dependency).await,
            Err(fault) => {
                let is_refused_login = fault.kind == FaultKind::LoginRefused;
                self.note_fault(dependency, KnownFault { is_refused_login, ..KnownFault::new(fault) }).await?;
            }
        }
        Ok(connected)
    }

    /// Returns [`WorkError::PassOn`] if another sidecar is better placed to use the snapshot store. `is_writing`
    /// records this sidecar's snapshot settings as the ones in use.
    pub(crate) async fn check_store(&self, is_writing: bool) -> Result<(), WorkError> {
        let (own, sidecars) = (self.identity.snapshot_settings(), self.store.sidecars(&self.identity, None).await?);
        if let Some(agreed) = sidecars.agreed_snapshot_settings().filter(|agreed| Some(agreed) != own.as_ref()) {
            let own = own.as_deref().unwrap_or("no DAVIT_STORE_URL or no DAVIT_SECRET_KEY");
            self.pass_on(Dependency::Store, format!("it has {own}, but snapshots go to {agreed}")).await?;
            // Even if the others' store is failing, a snapshot must not go where they would never look.
            return Err(WorkError::PassOn);
        }
        if is_writing && own.is_some() && own != sidecars.snapshot_settings {
            self.store.sidecars(&self.identity, own.as_deref()).await?;
        }
        if let Some(snapshot_store) = self.transfers.snapshot_store().ok().filter(|_| sidecars.live.len() > 1) {
            match timeout(STORE_DEADLINE, snapshot_store.installations()).await {
                Ok(Ok(_)) => {}
                Ok(Err(error)) => return self.pass_on(Dependency::Store, error).await,
                Err(_) => return self.pass_on(Dependency::Store, "the store did not answer").await,
            }
        }
        self.clear_fault(&Dependency::Store).await;
        Ok(())
    }

    async fn check(&self, dependency: Dependency) -> Result<(), WorkError> {
        match &dependency {
            Dependency::Node(id) => {
                let listed = self.store.find(&Caller::admin(), &Kind::Node, id.as_str()).await?;
                let listed = listed.filter(|node| node.record.state != State::Deleted);
                match listed.as_ref().and_then(KnownNode::of) {
                    Some(node) => self.check_node(&node, false).await.map(drop),
                    None => {
                        self.clear_fault(&dependency).await;
                        Ok(())
                    }
                }
            }
            Dependency::Store => self.check_store(false).await,
            // These faults follow from the sidecar's settings, which do not change while it runs.
            Dependency::SecretKey(_) | Dependency::Hetzner => Ok(()),
        }
    }
}

/// Rechecks the dependencies that this sidecar could not use. No work would retry them, since work that needs them is
/// left to other sidecars.
pub async fn keep_checking(services: Arc<Services>) {
    let faults = &services.faults;
    faults.check_soon(Dependency::Store);
    loop {
        let _ = timeout(LOOK_INTERVAL, faults.asked.notified()).await;
        let mut due = std::mem::take(&mut *faults.to_check.lock().expect("no holder panics"));
        due.extend(faults.known().iter().filter(|(_, fault)| fault.is_due()).map(|(dependency, _)| dependency.clone()));
        // Each check stores what it finds, and a check that could not do so is due again.
        join_all(due.into_iter().map(|dependency| services.check(dependency))).await;
    }
}
