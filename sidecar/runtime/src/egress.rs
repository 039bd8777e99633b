//! The optional part that holds each container to a network policy of its own.

use crate::{Fault, Owner};
use davit_egress::Policy;
use davit_egress::control::Refusals;
use davit_shared::model::api::Firewall;
use davit_shared::model::id::Id;
use davit_shared::model::record::Ref;
use std::collections::BTreeMap;

/// A container that can be given a policy.
#[derive(Clone, Debug)]
pub struct Guarded {
    pub name: String,
    pub owner: Owner,
    pub running: bool,
}

#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// All the node's containers.
    Node,
    /// One container, which need not be running. The scope widens to the node if that has lost the others' policies.
    /// Without `afresh`, a check of the firewall from a moment ago will do.
    Container { container: &'a Guarded, afresh: bool },
}

#[async_trait::async_trait]
pub trait Egress: Send + Sync {
    /// Puts the firewall in place, and reads which policies the node has. Read what they should be only after this call.
    async fn begin(&self, installation: &Id, scope: Scope<'_>) -> Result<Box<dyn PolicyUpdate + '_>, Fault>;

    /// Checks the firewall, so that a start which follows within a moment need not wait for that.
    async fn check_ahead(&self, installation: &Id) -> Result<(), Fault>;

    /// What each resource has been refused since the last call.
    async fn take_refusals(&self, installation: &Id) -> Result<BTreeMap<Ref, Refusals>, Fault>;
}

#[async_trait::async_trait]
pub trait PolicyUpdate: Send + Sync {
    fn firewall(&self) -> &Firewall;

    /// The containers in the scope.
    fn containers(&self) -> &[Guarded];

    /// Gives containers these policies, by name. One that is left out keeps the policy that it has.
    ///
    /// A policy that has changed since [`Egress::begin`] is left as it is, so that of two sidecars the one that read earlier
    /// never overwrites the other. The call then fails with `Pending`. After that, or `NoFirewall`, the caller begins again.
    async fn apply(self: Box<Self>, policies: BTreeMap<String, Policy>, proxy: &crate::Helper) -> Result<(), Fault>;
}
