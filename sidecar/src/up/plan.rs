//! What the host is to have, and the steps that lead there from what it has.

use super::facts::{Facts, OVERRIDE, Process};
use super::wish::Wish;
use crate::init::acl::digest;
use crate::init::folder::{COMPOSE, Folder, GATEWAY, SIDECAR, State, WORKER};
use crate::init::layout::Layout;
use anyhow::{Context, Result, anyhow};
use davit_shared::model::address::is_public;

/// The labels, under the domain, of the API and of Redis.
const API_LABEL: &str = "davit";
const REDIS_LABEL: &str = "redis";
/// The image that `compose.yaml` falls back on, and the one that is made from the host's own package.
const PULLED_REDIS: &str = "redis:7.4";
pub const OWN_REDIS: &str = "davit-redis:latest";

#[derive(Clone, Copy, PartialEq)]
pub enum Service {
    Sidecar,
    Gateway,
}

impl Service {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sidecar => "sidecar",
            Self::Gateway => "gateway",
        }
    }
}

/// The steps, in their order. The Worker comes before the sidecar, and the gateway last, as a new stored format needs.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Prepare,
    Install,
    WriteFiles,
    Redis,
    CopyRedis,
    Restore,
    Worker,
    Start(Service),
    Finish,
}

pub struct Plan<'a> {
    pub wish: &'a Wish,
    pub facts: Facts,
    /// What the host's folder is to hold.
    pub folder: Folder,
    pub state: State,
    /// Whether the host is new, and this machine's copy is of an installation that has run.
    pub is_moving: bool,
    /// Whether the Worker that is there fails to answer.
    pub is_api_failing: bool,
}

impl<'a> Plan<'a> {
    /// `copy` is this machine's copy of the folder, whose keys a host with no folder gets.
    pub fn new(wish: &'a Wish, facts: Facts, copy: Option<Folder>) -> Result<Self> {
        let (options, is_new) = (&wish.options, facts.folder.0.is_empty());
        let (folder, mut state) = match copy {
            Some(copy) if is_new => {
                let copy = copy.cleaned().context("this machine's copy of the host's folder cannot be read")?;
                let was = copy.state()?;
                let layout = Layout { tcp_address: None, ..was.layout };
                (copy, State { layout, worker_url: was.worker_url, installation: was.installation, ..State::default() })
            }
            None if is_new => (Folder::with_new_keys()?, State::default()),
            copy => {
                let folder = facts.folder.completed_from(copy.as_ref());
                let folder = folder.map_err(|file| {
                    anyhow!("{}/{file} is missing or empty, and this machine has no copy of it", facts.folder_path)
                })?;
                let folder = folder.cleaned().with_context(|| format!("{} cannot be read", facts.folder_path))?;
                (folder.clone(), folder.state()?)
            }
        };
        let is_moving = is_new && state.installation.is_some();
        state.is_node = options.node.unwrap_or(state.is_node || is_new);
        state.worker_url = wish.worker_url.clone().or(state.worker_url);
        let layout = &mut state.layout;
        layout.is_behind_proxy = options.behind_proxy.unwrap_or(layout.is_behind_proxy);
        // A token that happens to be set does not move the API of an installation that is in use.
        let is_worker = layout.redis_host.is_some()
            || wish.cloudflare_token.is_some() && state.installation.is_none() && layout.api_host.is_none();
        if options.worker.unwrap_or(is_worker) {
            let named = options.redis_host.clone().or(layout.redis_host.take());
            layout.redis_host = Some(named.map_or_else(|| wish.under_domain(REDIS_LABEL), Ok)?);
        } else {
            // Once the host has served the API it goes on doing so, since apps have that address.
            layout.api_host = Some(wish.under_domain(API_LABEL)?);
            layout.redis_host = None;
        }
        let mut plan = Self { wish, facts, folder, state, is_moving, is_api_failing: false };
        plan.configure()?;
        Ok(plan)
    }

    /// Brings the folder up to date with the facts and the state.
    pub fn configure(&mut self) -> Result<()> {
        let (Wish { options, settings, .. }, facts) = (self.wish, &self.facts);
        let layout = &mut self.state.layout;
        layout.tcp_address =
            options.private_address.or(layout.tcp_address).or(facts.bridge.filter(|_| self.state.is_node));
        layout.has_ipv6 = facts.addresses.iter().any(|address| address.is_ipv6() && is_public(*address));
        settings.iter().for_each(|(file, name, value)| self.folder.set(file, name, value));
        self.folder.set(SIDECAR, "DAVIT_IMAGE", &self.image());
        // A Redis that was pulled stays, since the host's own may be too old to read its files.
        let is_pulled = (facts.images.contains(PULLED_REDIS) || !facts.is_docker_up) && !facts.folder.0.is_empty();
        if !is_pulled && self.folder.get(SIDECAR, "REDIS_IMAGE").is_none() {
            self.folder.set(SIDECAR, "REDIS_IMAGE", OWN_REDIS);
        }
        let url = self.url();
        self.folder.configure(&self.state, Some(&options.domain), url.as_deref())
    }

    pub fn image(&self) -> String {
        format!("davit:{:.12}", self.wish.program_digest)
    }

    pub fn has_worker(&self) -> bool {
        self.state.layout.redis_host.is_some()
    }

    /// The API's address. `None` until a new Worker has been deployed.
    pub fn url(&self) -> Option<String> {
        if self.has_worker() { self.state.worker_url.clone() } else { Some(self.wish.domain.url(API_LABEL, None)) }
    }

    pub fn makes_disk_quota(&self) -> bool {
        self.state.is_node
            && !self.facts.has_containers
            && self.facts.folder.0.is_empty()
            && !self.wish.options.no_disk_quota
    }

    pub fn makes_redis_image(&self) -> bool {
        self.folder.get(SIDECAR, "REDIS_IMAGE").as_deref() == Some(OWN_REDIS)
            && (self.facts.is_redis_open.is_none() || self.restarts_redis())
    }

    pub fn restarts_redis(&self) -> bool {
        let must = |is_open| is_open != self.state.layout.has_redis_tls() || self.wish.options.restart_redis;
        self.facts.is_redis_open.is_some_and(must)
    }

    pub fn has_program(&self) -> bool {
        self.facts.program.as_ref() == Some(&self.wish.program_digest)
    }

    pub fn process(&self, service: Service) -> Process {
        if service == Service::Sidecar { self.facts.sidecar } else { self.facts.gateway }
    }

    /// The name under which the state notes that a step has been done, and a digest of what the step depends on.
    pub fn mark(&self, step: Step) -> Option<(String, String)> {
        let (name, files) = match step {
            Step::Worker => ("worker", &[WORKER][..]),
            Step::Start(Service::Sidecar) => ("sidecar", &[COMPOSE, OVERRIDE, SIDECAR][..]),
            Step::Start(Service::Gateway) => ("gateway", &[COMPOSE, OVERRIDE, GATEWAY][..]),
            _ => return None,
        };
        let texts = files.iter().map(|file| self.folder.text(file));
        Some((name.into(), digest(Vec::from_iter(texts.chain([&*self.wish.program_digest])).join("\0"))))
    }

    fn is_applied(&self, step: Step) -> bool {
        self.mark(step).is_some_and(|(name, digest)| self.state.applied.get(&name) == Some(&digest))
    }

    fn is_needed(&self, step: Step) -> bool {
        match step {
            Step::Prepare | Step::Redis | Step::Finish => true,
            Step::CopyRedis => self.facts.sidecar_image.as_ref().is_some_and(|image| *image != self.image()),
            Step::Install => !self.has_program() || !self.facts.images.contains(&self.image()),
            Step::WriteFiles => self.folder != self.facts.folder,
            Step::Restore => self.wish.options.restore,
            Step::Worker => {
                let is_wanted = self.wish.options.worker == Some(true) || self.is_api_failing;
                let may_mend = is_wanted && self.wish.cloudflare_token.is_some();
                self.has_worker() && (!self.is_applied(step) || self.url().is_none() || may_mend)
            }
            Step::Start(service) => {
                let Process { is_running, is_healthy, has_standby } = self.process(service);
                !is_running || !is_healthy || has_standby || !self.is_applied(step)
            }
        }
    }

    pub fn steps(&self) -> Vec<Step> {
        use Step::*;
        let all = [Prepare, Install, WriteFiles, Redis, CopyRedis, Restore, Worker];
        let all = all.into_iter().chain([Start(Service::Sidecar), Start(Service::Gateway), Finish]);
        all.filter(|step| self.is_needed(*step)).collect()
    }
}
