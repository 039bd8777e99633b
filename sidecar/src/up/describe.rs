//! Each step of a plan, in a sentence.

use super::plan::{Plan, Service, Step};
use crate::init::folder::SIDECAR;
use crate::init::layout::Layout;

impl Plan<'_> {
    fn describe_gateway(&self) -> String {
        let Layout { is_behind_proxy, api_host, tcp_address, .. } = &self.state.layout;
        let mut parts = vec![match is_behind_proxy {
            true => "on 127.0.0.1:7481, for your proxy".to_owned(),
            false => "on ports 80 and 443, with certificates from Let's Encrypt".to_owned(),
        }];
        parts.extend(api_host.iter().map(|host| format!("the API at {host}")));
        let on_bridge = self.state.is_node.then(|| "Docker's bridge".to_owned());
        parts.extend(tcp_address.map(|it| it.to_string()).or(on_bridge).map(|at| format!("stable ports on {at}")));
        parts.join("; ")
    }

    pub fn describe(&self, step: Step) -> String {
        let (path, layout) = (&self.facts.folder_path, &self.state.layout);
        let redis = match &layout.redis_host {
            Some(host) => format!("open to the Worker at {host}:6380"),
            None => "closed to the outside".into(),
        };
        match step {
            Step::Prepare if self.makes_disk_quota() => {
                "Install Docker, and give it all but 3 GiB of the free disk, with hard limits for sandboxes".into()
            }
            Step::Prepare => "Install whatever is missing of Docker, compose and Redis's programs".into(),
            Step::CopyRedis => format!("Copy Redis's data to {path}/before-upgrade-TIME.rdb"),
            Step::Install => format!("Install this `davit`, and make the image {} of it", self.image()),
            Step::WriteFiles => {
                let all = self.wish.settings.iter();
                let news = all.filter(|(file, name, value)| self.facts.folder.get(file, name).as_ref() != Some(value));
                let mut names = Vec::from_iter(news.map(|(_, name, _)| *name));
                names.sort_unstable();
                names.dedup();
                let given = if names.is_empty() { String::new() } else { format!(", with your {}", names.join(", ")) };
                let what =
                    if self.facts.folder.0.is_empty() { "the keys and settings" } else { "the changed settings" };
                format!("Write {what} to {path}{given}, and keep a copy on this machine")
            }
            Step::Redis if self.restarts_redis() => format!("Restart Redis, {redis}. The API answers 503 meanwhile"),
            Step::Redis if self.facts.is_redis_open.is_some() => "Leave Redis running, and check its users".into(),
            Step::Redis => format!("Start Redis, {redis}"),
            Step::Restore => "Restore the newest backup".into(),
            Step::Worker => "Deploy the Worker".into(),
            Step::Start(service) => {
                let (name, is_running) = (service.name(), self.process(service).is_running);
                let how = if is_running {
                    format!("Replace the {name} while a standby serves")
                } else {
                    format!("Start a {name}")
                };
                let store =
                    self.folder.get(SIDECAR, "DAVIT_STORE_URL").unwrap_or_else(|| "a folder on the host".into());
                match service {
                    Service::Sidecar => format!("{how}: backups and snapshots in {store}"),
                    Service::Gateway => format!("{how}: {}", self.describe_gateway()),
                }
            }
            Step::Finish if !self.state.is_node => "Save a CLI profile, and ask the API for its status".into(),
            Step::Finish if self.state.has_joined => "Save a CLI profile, and fetch a page from a sandbox".into(),
            Step::Finish => "Save a CLI profile, add the host as a node, and fetch a page from a sandbox".into(),
        }
    }
}
