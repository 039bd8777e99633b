//! All that a fleet remembers. It is the fleet's stored status, so it is written whole, and only under the lease.

use davit_hetzner::{Error, Remedy};
use davit_shared::model::api::{Decision, Server};
use davit_shared::model::record::Precedence;
use davit_shared::model::spec::{Arch, Capacity, FleetSpec, Hardware, Shape, digest};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::ServerState;
use davit_shared::policy::backoff::Backoff;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

pub const MINUTE: Duration = Duration::from_secs(60);
/// The memory left for the system and Docker, beside the sixteenth that the kernel keeps.
const SYSTEM_MIB: u32 = 256;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FleetState {
    pub servers: Vec<Tracked>,
    pub currency: Option<String>,
    pub last_decision: Option<Decision>,
    pub warnings: Vec<String>,
    /// The generation of the spec that `site` and the pauses are about.
    pub generation: u64,
    pub site: Option<Site>,
    /// Whether something of the fleet's may exist at Hetzner.
    pub has_footprint: bool,
    /// How many servers have the fleet's labels but no entry in `servers`. They count towards `max`.
    pub strays: u32,
    /// The last restore of Redis that the fleet has taken note of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restored_at: Option<Moment>,
    /// When each order of the last minute was placed.
    pub ordered: Vec<Moment>,
    /// Until when each offering counts as sold out, by [`Offering::key`].
    pub sold_out: BTreeMap<String, Moment>,
    /// Hetzner's reason, for each offering in `sold_out` that it refused for a cause other than being sold out.
    pub refusals: BTreeMap<String, String>,
    /// How long the last server that joined took to join.
    pub last_boot: Duration,
    /// The pause that holds back every call to Hetzner.
    pub calls: Pause,
    pub audit: Pause,
    pub listing: Pause,
    pub polling: Pause,
    /// The pause after an order that failed.
    pub buying: Pause,
    /// The pause after a server that never joined.
    pub booting: Pause,
}

impl FleetState {
    /// Resets the site and the pauses for a new generation, since a new request may have mended whatever was wrong, and
    /// has its own types and locations.
    pub fn open_for(&mut self, generation: u64) {
        if self.site.take_if(|site| site.ssh_key_name.is_empty()).is_some() {
            self.audit = Pause::default();
        }
        if std::mem::replace(&mut self.generation, generation) != generation {
            (self.site, self.sold_out, self.calls, self.audit, self.listing, self.buying, self.booting) =
                Default::default();
            self.servers.iter_mut().for_each(|tracked| tracked.retry = Pause::default());
        }
    }

    /// The offerings that cannot be had for now, by [`Offering::key`].
    pub fn unavailable(&self, now: Moment) -> BTreeSet<String> {
        let listed = self.site.iter().flat_map(|site| &site.offerings).filter(|offering| offering.is_sold_out);
        let refused = self.sold_out.iter().filter(|(_, until)| **until > now).map(|(key, _)| key.clone());
        listed.map(Offering::key).chain(refused).collect()
    }

    /// The error, if any, that only the user can mend.
    pub fn failure(&self) -> Option<&Error> {
        [&self.audit.cause, &self.buying.cause].into_iter().flatten().find(|error| error.remedy() == Remedy::None)
    }
}

/// When something may next be tried.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pause {
    pub until: Moment,
    /// How many tries in a row have failed.
    #[serde(rename = "setbacks")]
    pub failures: u32,
    pub cause: Option<Error>,
}

impl Pause {
    pub fn resting(until: Moment) -> Self {
        Self { until, ..Self::default() }
    }

    pub fn is_over(&self, now: Moment) -> bool {
        self.until <= now
    }

    /// Begins the pause after one more failure.
    pub fn back_off(&mut self, now: Moment, backoff: Backoff, cause: Option<Error>) {
        self.failures = self.failures.saturating_add(1);
        self.until = now + backoff.after(self.failures);
        self.cause = cause;
    }
}

/// What the fleet needs at Hetzner before it can order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    /// The offerings, in order of preference. For a fleet by size, that is the cheapest first.
    pub offerings: Vec<Offering>,
    /// The SSH key's name, since Hetzner reads a string in `ssh_keys` as a name. The name is empty in a site that was
    /// stored with only the key's id.
    #[serde(default)]
    pub ssh_key_name: String,
    pub firewall: u64,
    pub network: Option<u64>,
}

/// A server type in a location.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offering {
    pub server_type: String,
    pub location: String,
    pub arch: Arch,
    /// The CPU and memory that the server's node offers.
    pub size: Shape,
    /// The disk space for volumes, in MiB.
    #[serde(default)]
    pub disk: u64,
    pub price_per_hour: f64,
    /// Whether Hetzner listed the offering as sold out, when it was last asked.
    #[serde(default)]
    pub is_sold_out: bool,
}

impl Offering {
    /// Makes an offering at the price of the server alone, without its IPv4 address.
    pub fn of(server_type: &davit_hetzner::ServerType, location: &str) -> Self {
        let Hardware { size, arch, .. } = server_type.hardware();
        Self {
            server_type: server_type.name.clone(),
            location: location.into(),
            arch,
            size: Shape { mib: (size.mib / 16 * 15).saturating_sub(SYSTEM_MIB), ..size },
            disk: Capacity::disk_share((server_type.disk * 1e9) as u64 >> 20),
            price_per_hour: server_type.price_per_hour(location).unwrap_or_default(),
            is_sold_out: server_type.is_sold_out_in(location),
        }
    }

    pub fn key(&self) -> String {
        place(&self.server_type, &self.location)
    }
}

/// The `price` of a [`Precedence`].
pub fn price_of_memory(price_per_hour: f64, size: Shape) -> u16 {
    (price_per_hour * 100_000.0 * 1024.0 / f64::from(size.mib)).round() as u16
}

pub fn place(server_type: &str, location: &str) -> String {
    format!("{server_type} in {location}")
}

/// A server, from before it is ordered until it is seen to be gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tracked {
    #[serde(flatten)]
    pub shown: Server,
    pub arch: Arch,
    pub size: Shape,
    /// The disk space for volumes, in MiB.
    #[serde(default)]
    pub disk: u64,
    /// The server's hardware, once Hetzner has described it.
    #[serde(default)]
    pub hardware: Option<Hardware>,
    /// The [`recipe`] that the server was made from.
    pub recipe: String,
    /// Whether the server was told to report to `/v1/join`.
    pub reports: bool,
    /// The id of the fleet's firewall, in the Hetzner project where the server was last seen.
    pub firewall: u64,
    pub network: Option<u64>,
    pub private_address: Option<IpAddr>,
    /// The ids of the actions that create the server and have yet to succeed.
    pub actions: Vec<u64>,
    /// Whether the server has been seen running, with all its addresses.
    pub is_up: bool,
    /// A digest of what the server's node was last given.
    pub enlisted: Option<String>,
    /// When the server's order was last sent again, because an earlier order had no clear answer.
    pub reordered_at: Option<Moment>,
    pub joined_at: Option<Moment>,
    /// The join time-out as of the server's order, so that servers bought together are given up together.
    pub join_timeout: Duration,
    /// When the server was first found to be late in joining.
    pub overdue_since: Option<Moment>,
    /// Whether Hetzner no longer has the server, although its node still answers.
    pub is_missing: bool,
    /// Whether Hetzner has accepted the server's delete, or its machine is known to have gone.
    pub is_cancelled: bool,
    /// The pause that holds back calls about this server alone.
    pub retry: Pause,
}

impl Tracked {
    pub fn ordered(name: String, offering: &Offering, now: Moment) -> Self {
        Self {
            shown: Server {
                name,
                id: None,
                state: ServerState::Ordered,
                server_type: offering.server_type.clone(),
                location: offering.location.clone(),
                address: None,
                created_at: now.into(),
                price_per_hour: offering.price_per_hour,
                outdated: false,
                error: None,
            },
            arch: offering.arch,
            size: offering.size,
            disk: offering.disk,
            hardware: None,
            recipe: String::new(),
            reports: false,
            firewall: 0,
            join_timeout: Duration::ZERO,
            network: None,
            private_address: None,
            actions: Vec::new(),
            is_up: false,
            enlisted: None,
            reordered_at: None,
            joined_at: None,
            overdue_since: None,
            is_missing: false,
            is_cancelled: false,
            retry: Pause::default(),
        }
    }

    pub fn is(&self, state: ServerState) -> bool {
        self.shown.state == state
    }

    pub fn enter(&mut self, state: ServerState) {
        (self.shown.state, self.shown.error, self.retry) = (state, None, Pause::default());
    }

    pub fn created_at(&self) -> Moment {
        self.shown.created_at.into()
    }

    pub fn precedence(&self) -> Precedence {
        Precedence { price: price_of_memory(self.shown.price_per_hour, self.size), created_at: self.created_at() }
    }

    /// Updates the entry from what Hetzner reports. An address that the server has lost is kept, to be given back.
    pub fn describe(&mut self, found: &davit_hetzner::Server, site: Option<&Site>) {
        let actual = Offering::of(&found.server_type, &found.location.name);
        self.hardware = Some(found.server_type.hardware());
        self.firewall = site.map_or(self.firewall, |site| site.firewall);
        let shown = &mut self.shown;
        match site.and_then(|site| site.offerings.iter().find(|offering| offering.key() == actual.key())) {
            Some(offering) => shown.price_per_hour = offering.price_per_hour,
            None if shown.server_type != actual.server_type => shown.price_per_hour = actual.price_per_hour,
            None => {}
        }
        (shown.id, shown.created_at, shown.address) =
            (Some(found.id), found.created, found.address().or(shown.address));
        (shown.server_type, shown.location, self.arch, self.size, self.disk) =
            (actual.server_type, actual.location, actual.arch, actual.size, actual.disk);
        self.private_address = self.network.and_then(|network| found.address_on(network)).or(self.private_address);
    }

    pub fn is_outdated(&self, spec: &FleetSpec, recipe: &str) -> bool {
        let is_listed = spec.hetzner.as_ref().is_some_and(|hetzner| {
            let is_right_type = match &hetzner.server_types {
                Some(names) => names.iter().any(|name| name.as_str() == self.shown.server_type),
                None => self.hardware.is_none_or(|hardware| hetzner.admits(hardware)),
            };
            is_right_type && hetzner.locations.iter().any(|name| name.as_str() == self.shown.location)
        });
        !is_listed || self.recipe != recipe
    }
}

/// A digest of what is fixed at a server's first boot.
pub fn recipe(spec: &FleetSpec) -> String {
    let (hetzner, script) = (spec.hetzner.as_ref(), spec.setup.as_ref().map(|setup| &setup.script));
    let recipe = json!([hetzner.map(|hetzner| (hetzner.image(), &hetzner.network)), script]).to_string();
    // Servers' records hold this digest, so it stays as it was for a fleet without gVisor.
    digest(&if spec.gvisor { recipe + " gvisor" } else { recipe })
}
