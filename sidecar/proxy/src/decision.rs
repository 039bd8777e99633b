//! Where a connection is to go, if anywhere. A name that a client claims counts only at the addresses that DNS gives
//! for it, so a forged name leads to the real host and never to the address that was dialled.

use crate::clients::Client;
use crate::greeting::{Greeting, Protocol};
use crate::{Proxy, dns, node};
use davit_egress::{HTTPS_PORT, Policy};
use futures_util::future::join_all;
use std::net::SocketAddrV4;

/// Many sites share an address on these ports, so a connection to one has to name its host.
const WEB_PORTS: [u16; 2] = [80, HTTPS_PORT];

/// A connection that is allowed.
#[derive(Clone)]
pub struct Pass {
    /// The name that allows the connection, if its address alone does not.
    pub name: Option<String>,
    /// The addresses to try, in order. There is at least one.
    pub addresses: Vec<SocketAddrV4>,
}

impl Pass {
    pub fn holds_under(&self, policy: &Policy, greeting: &Greeting) -> bool {
        !greeting.name.as_ref().is_some_and(|name| policy.denies(name))
            && self.addresses.iter().all(|to| policy.allows(self.name.as_deref(), *to))
    }
}

pub struct Attempt<'a> {
    pub proxy: &'a Proxy,
    pub client: &'a Client,
    pub policy: &'a Policy,
    /// The address that the client dialled.
    pub to: SocketAddrV4,
}

impl Attempt<'_> {
    /// The proxy's own connections pass no firewall, so it keeps off the node and its containers by itself.
    fn may_dial(&self, name: Option<&str>, to: SocketAddrV4) -> bool {
        self.policy.allows(name, to)
            && if node::is_own(*to.ip()) { self.policy.reaches_node } else { !node::is_on_bridge(*to.ip()) }
    }

    async fn is_denied_hosts_address(&self) -> bool {
        let found = join_all(self.policy.denied_hosts().map(|host| dns::addresses(self.proxy, host))).await;
        found.iter().flatten().any(|address| address == self.to.ip())
    }

    async fn by_address(&self, name: Option<String>) -> Option<Pass> {
        let is_allowed = self.may_dial(name.as_deref(), self.to) && !self.is_denied_hosts_address().await;
        is_allowed.then(|| Pass { name, addresses: vec![self.to] })
    }

    pub async fn by_name(&self, name: &str) -> Option<Pass> {
        if !self.policy.resolves(name) {
            return None;
        }
        let mut found = match self.client.names_of(*self.to.ip()).iter().any(|known| known == name) {
            true => vec![*self.to.ip()],
            false => dns::addresses(self.proxy, name).await,
        };
        found.sort_by_key(|address| address != self.to.ip());
        let addresses = found.into_iter().map(|address| SocketAddrV4::new(address, self.to.port()));
        let addresses: Vec<_> = addresses.filter(|to| self.may_dial(Some(name), *to)).collect();
        (!addresses.is_empty()).then(|| Pass { name: Some(name.into()), addresses })
    }

    pub fn is_to_web_port(&self) -> bool {
        WEB_PORTS.contains(&self.to.port())
    }

    /// A protocol that names no host, such as SSH, may go to an address that the client was given for an allowed name.
    pub async fn decide(&self, greeting: &Greeting) -> Option<Pass> {
        match &greeting.name {
            Some(name) if self.policy.denies(name) => None,
            Some(name) => match self.by_address(None).await {
                None => self.by_name(name).await,
                pass => pass,
            },
            None if greeting.protocol != Protocol::Other || self.is_to_web_port() => self.by_address(None).await,
            None if self.policy.allows(None, self.to) => self.by_address(None).await,
            None => {
                let mut names = self.client.names_of(*self.to.ip()).into_iter();
                self.by_address(Some(names.find(|name| self.policy.allows(Some(name), self.to))?)).await
            }
        }
    }
}
