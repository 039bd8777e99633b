//! [`Networks`] for a cluster. A group's containers run on one client, on Docker's default bridge, and find each other's
//! names in `/etc/hosts`. So there is no network to make, and nothing that guards one.

use crate::Cluster;
use crate::container::Container;
use davit_guest_protocol::Request;
use davit_runtime::{Fault, Network, Networks};
use davit_shared::model::api::Firewall;
use davit_shared::model::id::Id;
use davit_shared::model::record::Ref;
use std::collections::BTreeMap;
use std::net::IpAddr;

impl Cluster {
    /// Tells each running container of this one's group where all of them are.
    pub(crate) async fn share_names(&self, container: &Container) -> Result<(), Fault> {
        if container.record.config.aliases.is_none() {
            return Ok(());
        }
        let (mut group, allocations) =
            (self.find_under(&format!("{}/", container.job)).await?, self.allocations(&container.job).await?);
        group.retain(|it| it.running_in(&allocations.value).is_some());
        let mut hosts = BTreeMap::new();
        for member in group.iter().map(|member| &member.record) {
            let names = member.config.aliases.iter().flatten().cloned();
            hosts.extend(member.instance.iter().flat_map(|it| names.clone().map(|name| (name, it.address))));
        }
        for member in &group {
            match crate::guest::ask::<()>(member, Request::SetHosts(hosts.clone()), None).await {
                // Another container may have ended just now, before Nomad has heard.
                Err(_)
                    if member.name != container.name
                        && self.await_end(member, std::time::Duration::from_secs(1)).await? => {}
                told => told?,
            }
        }
        Ok(())
    }
}

#[async_trait::async_trait]
impl Networks for Cluster {
    async fn exists(&self, _: &Id, _: &Network) -> Result<bool, Fault> {
        Ok(true)
    }

    async fn create(&self, _: &Id, _: &Network) -> Result<(), Fault> {
        Ok(())
    }

    async fn owners(&self, _: &Id) -> Result<Vec<Ref>, Fault> {
        Ok(Vec::new())
    }

    async fn remove(&self, _: &Id, _: &Ref) -> Result<(), Fault> {
        Ok(())
    }

    async fn ensure_firewall(&self, _: &Id) -> Result<Firewall, Fault> {
        let why = "Nomad's API gives no way to keep a container from its client, or from the private network";
        Ok(Firewall { active: false, error: Some(why.into()) })
    }

    /// A cluster runs no commands on its clients, and it is the sidecar that checks its images' tags.
    async fn resolve(&self, host: &str) -> Result<Vec<IpAddr>, Fault> {
        Ok(tokio::net::lookup_host((host, 0)).await.into_iter().flatten().map(|found| found.ip()).collect())
    }

    async fn lacks_address(&self, _: IpAddr) -> Result<bool, Fault> {
        Ok(false)
    }
}
