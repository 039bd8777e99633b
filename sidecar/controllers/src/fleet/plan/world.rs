use crate::fleet::follow::has_joined;
use crate::fleet::state::{FleetState, MINUTE, Offering, Tracked};
use davit_shared::model::id::Id;
use davit_shared::model::record::{Amounts, Precedence};
use davit_shared::model::spec::{Arch, Capabilities, FleetNodes, FleetSpec, HetznerSpec, Scale, Shape};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::Capability;
use davit_shared::model::vocabulary::{Desired, ServerState, State};
use davit_shared::policy::fit::{Candidate, Needs};
use davit_shared::store::{NodeView, Survey, Waiting};
use std::collections::{BTreeMap, BTreeSet, HashMap};

#[derive(Clone, Debug, Default)]
pub struct World {
    /// The fleets, in order. Work that several fleets could hold is bought for by the first of them.
    pub fleets: Vec<Fleet>,
    /// The user's own nodes.
    pub others: Vec<Machine>,
    pub demand: Vec<Waiting>,
    pub now: Moment,
}

#[derive(Clone, Debug, Default)]
pub struct Fleet {
    pub id: Option<Id>,
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub nodes: FleetNodes,
    pub scale: Scale,
    /// Whether the fleet is neither suspended nor being deleted.
    pub is_active: bool,
    pub hindrance: Option<Hindrance>,
    pub offerings: Vec<Offering>,
    /// Whether the fleet buys the cheapest mix of its offerings. Otherwise it buys the first that will do.
    pub is_by_size: bool,
    pub has_gvisor: bool,
    /// The offerings that are sold out, by [`Offering::key`].
    pub sold_out: BTreeSet<String>,
    /// How many servers count towards `max`. Unanswered orders are left out, since the next orders reuse their names.
    pub held: u32,
    /// Whether one of the fleet's servers is on its way out, with nothing holding that up.
    pub is_releasing: bool,
    /// How many servers the fleet may order now.
    pub allowance: usize,
    /// What is reserved on the fleet's nodes.
    pub load: Amounts,
    pub machines: Vec<Machine>,
}

/// Why a fleet buys nothing for now.
#[derive(Clone, Debug, PartialEq)]
pub struct Hindrance {
    pub reason: String,
    /// Whether something went wrong, as opposed to the fleet not being set up or not being wanted.
    pub is_failure: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    #[default]
    Open,
    Booting,
    /// The machine's fleet is draining it, and can call that off.
    Retiring,
    /// The machine is unhealthy, or a user has closed it.
    Closed,
    Lost,
}

#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub node: Option<Id>,
    pub standing: Standing,
    pub candidate: Candidate,
    /// The whole capacity of a fleet's server.
    pub total: Amounts,
    /// Whether nothing runs on the machine.
    pub is_vacant: bool,
    /// Since when the machine has held nothing of a user's.
    pub idle_since: Option<Moment>,
    /// The needs of each pool member on the machine.
    pub members: Vec<Needs>,
    pub created_at: Moment,
    pub is_outdated: bool,
    pub precedence: Precedence,
    pub price_per_hour: f64,
}

impl Machine {
    /// Returns `None` until the node has joined, and once it is being removed.
    fn of_node(node: &NodeView) -> Option<Self> {
        let capacity = node.capacity.as_ref().filter(|_| !node.leaving)?;
        let left =
            |of: fn(Amounts) -> u32| (of(capacity.total) + of(node.vacating)).saturating_sub(of(capacity.allocated));
        Some(Self {
            node: Some(node.id.clone()),
            standing: match node.state {
                _ if node.lost => Standing::Lost,
                State::Healthy if node.open && node.retiring_since.is_some() => Standing::Retiring,
                State::Healthy if node.open => Standing::Open,
                _ => Standing::Closed,
            },
            candidate: Candidate {
                fleet: node.fleet.as_ref().map(|fleet| fleet.name.clone()),
                labels: node.labels.clone(),
                region: capacity.region.clone(),
                arch: Some(capacity.arch),
                capabilities: capacity.capabilities.clone(),
                free: Amounts {
                    slots: left(|all| all.slots),
                    millicores: left(|all| all.millicores),
                    mib: left(|all| all.mib),
                    disk: capacity.free().disk,
                },
            },
            is_vacant: capacity.allocated.slots <= node.vacating.slots,
            members: node.members.clone(),
            ..Self::default()
        })
    }
}

impl Fleet {
    /// `lacking` is the setting that sidecars need before they can buy.
    pub fn of(
        (id, name): (&Id, &str),
        desired: &Desired,
        (spec, fleet_state): (&FleetSpec, &FleetState),
        lacking: Option<&str>,
        survey: &Survey,
        now: Moment,
    ) -> Self {
        let nodes: HashMap<_, _> =
            survey.nodes.iter().filter(|node| node.is_in(id)).map(|node| (node.name.as_str(), node)).collect();
        let recent = fleet_state.ordered.iter().filter(|at| **at + MINUTE > now).count();
        let allowance = (spec.scale.per_minute as usize).saturating_sub(recent);
        let placed = fleet_state.servers.iter().filter(|tracked| !tracked.is(ServerState::Ordered));
        let mut fleet = Self {
            id: Some(id.clone()),
            name: name.into(),
            labels: spec.labels.to_strings(),
            has_gvisor: spec.gvisor,
            nodes: spec.nodes.unwrap_or_default(),
            scale: spec.scale,
            is_active: *desired == Desired::Running,
            hindrance: hindrance(desired, fleet_state, lacking, now),
            offerings: fleet_state.site.as_ref().map_or_else(|| unsized_offerings(spec), |site| site.offerings.clone()),
            is_by_size: spec.hetzner.as_ref().is_some_and(HetznerSpec::is_by_size),
            sold_out: fleet_state.unavailable(now),
            held: placed.count() as u32 + fleet_state.strays,
            is_releasing: nodes.values().any(|node| node.retiring_since.is_some() && !node.leaving)
                || fleet_state.servers.iter().any(|tracked| {
                    let is_held_up = nodes.get(tracked.shown.name.as_str()).is_some_and(|node| node.used);
                    tracked.is(ServerState::Deleting) && tracked.shown.error.is_none() && !is_held_up
                }),
            // After a server that never joined, only one server is tried at a time.
            allowance: if fleet_state.booting.failures > 0 { allowance.min(1) } else { allowance },
            load: nodes.values().filter_map(|node| node.capacity.as_ref()).map(|capacity| capacity.allocated).sum(),
            machines: Vec::new(),
        };
        let machine = |tracked: &Tracked| fleet.machine(tracked, nodes.get(tracked.shown.name.as_str()).copied());
        fleet.machines = fleet_state.servers.iter().filter_map(machine).collect();
        fleet
    }

    fn machine(&self, tracked: &Tracked, node: Option<&NodeView>) -> Option<Machine> {
        let machine = match (&tracked.shown.state, node) {
            (ServerState::Booting | ServerState::Joined, Some(node))
                if tracked.joined_at.is_some() || has_joined(node) || node.leaving =>
            {
                let is_idle = !node.used && node.retiring_since.is_none();
                let idle_since = tracked.joined_at.filter(|_| is_idle).map(|at| at.max(node.used_at.unwrap_or(at)));
                Machine { idle_since, ..Machine::of_node(node)? }
            }
            (ServerState::Booting, _) => Machine {
                standing: Standing::Booting,
                candidate: self.candidate(&tracked.shown.location, tracked.arch, tracked.size, tracked.disk),
                is_vacant: true,
                ..Machine::default()
            },
            _ => return None,
        };
        Some(Machine {
            created_at: tracked.created_at(),
            is_outdated: tracked.shown.outdated,
            precedence: tracked.precedence(),
            price_per_hour: tracked.shown.price_per_hour,
            total: self.capacity_on(tracked.size, tracked.disk),
            ..machine
        })
    }

    /// One of the fleet's servers, as it will be once it has joined. It runs Docker, and so can lack only gVisor.
    pub fn candidate(&self, location: &str, arch: Arch, size: Shape, disk: u64) -> Candidate {
        Candidate {
            fleet: Some(self.name.clone()),
            labels: self.labels.clone(),
            region: Some(location.into()),
            arch: Some(arch),
            capabilities: Capabilities::all().without(&Capabilities::of([(Capability::Gvisor, !self.has_gvisor)])),
            free: self.capacity_on(size, disk),
        }
    }

    /// The server that buying this offering would give.
    pub fn candidate_for(&self, offering: &Offering) -> Candidate {
        self.candidate(&offering.location, offering.arch, offering.size, offering.disk)
    }

    /// The fleet's machines, except the draining ones that `max` leaves no place for.
    pub fn within_max(&self) -> impl Iterator<Item = &Machine> {
        let places = (self.nodes.max as usize).saturating_sub(self.staying().count());
        self.staying().chain(self.machines.iter().filter(|machine| machine.standing == Standing::Retiring).take(places))
    }

    pub fn staying(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(|machine| machine.standing != Standing::Retiring)
    }

    pub fn capacity_on(&self, Shape { millicores, mib }: Shape, disk: u64) -> Amounts {
        Amounts { slots: self.nodes.slots(), millicores, mib, disk }
    }
}

impl World {
    pub fn of(mut fleets: Vec<Fleet>, survey: &Survey, now: Moment) -> Self {
        fleets.sort_by(|a, b| (&a.name, &a.id).cmp(&(&b.name, &b.id)));
        let is_bought = |node: &NodeView| fleets.iter().flat_map(|fleet| &fleet.id).any(|id| node.is_in(id));
        let others = survey.nodes.iter().filter(|node| !is_bought(node)).filter_map(Machine::of_node).collect();
        Self { fleets, others, demand: survey.demand.clone(), now }
    }
}

fn hindrance(desired: &Desired, fleet_state: &FleetState, lacking: Option<&str>, now: Moment) -> Option<Hindrance> {
    let skipped = |reason: &str| Some(Hindrance { reason: reason.into(), is_failure: false });
    let is_trying_one = fleet_state.servers.iter().any(|tracked| tracked.is(ServerState::Booting));
    let pauses = [
        (&fleet_state.audit, fleet_state.site.is_none()),
        (&fleet_state.buying, !fleet_state.buying.is_over(now)),
        (&fleet_state.booting, !fleet_state.booting.is_over(now) || is_trying_one),
        (&fleet_state.calls, !fleet_state.calls.is_over(now)),
    ];
    let cause = pauses.into_iter().find_map(|(pause, holds)| pause.cause.as_ref().filter(|_| holds));
    match (desired, lacking, cause) {
        (Desired::Paused, ..) => skipped("the fleet is suspended"),
        (Desired::Deleted, ..) => skipped("the fleet is being deleted"),
        (_, Some(setting), _) => skipped(&format!("the sidecar has no {setting}")),
        (_, _, Some(cause)) => Some(Hindrance { reason: cause.to_string(), is_failure: true }),
        _ if fleet_state.site.is_none() => skipped("its server types have not been looked up yet"),
        _ => None,
    }
}

/// Until Hetzner has been asked, only the slots of a server are known.
fn unsized_offerings(spec: &FleetSpec) -> Vec<Offering> {
    let offering = |location: &str, arch| Offering {
        server_type: String::new(),
        location: location.into(),
        arch,
        size: Shape { millicores: u32::MAX, mib: u32::MAX },
        disk: u64::MAX,
        price_per_hour: 0.0,
        is_sold_out: false,
    };
    let locations = spec.hetzner.iter().flat_map(|hetzner| &hetzner.locations);
    locations.flat_map(|location| [Arch::Amd64, Arch::Arm64].map(|arch| offering(location.as_str(), arch))).collect()
}
