//! A group's needs, and the choice of a node that meets them.

use super::requirements::{self, Requirement};
use super::{Demand, GroupRequest, Lacking, NewAllocation, images, preemption, tags};
use crate::model::id::Id;
use crate::model::record::{Condition, Group, RawJson};
use crate::model::spec::{Arch, Capabilities, Constraints, Name, Shape, digest};
use crate::model::vocabulary::{Capability, Kind, State};
use crate::policy::fit::Needs;
use crate::policy::kinds::{node, replica};
use crate::policy::transaction::{Depth, Handle, Read, Transaction, keys, read, to_json};
use crate::policy::volumes::{self, fork, pending, root};
use serde::Serialize;
use std::collections::BTreeMap;

/// A pool member waits its turn after it has had to leave this many nodes to real requests.
const NODES_YIELDED: usize = 8;

/// A request to place, with what the record already has.
pub struct Wanted<'a> {
    pub record: Handle,
    pub request: GroupRequest,
    pub allocation: Option<&'a NewAllocation>,
    /// The group, if it exists.
    pub group: Option<Group>,
    /// The group that a new group takes over from.
    pub predecessor: Option<Group>,
    /// The volumes that a new group brings, by name.
    pub volumes: BTreeMap<String, Handle>,
    /// The capabilities that a new group needs and some node lacks. The others would only split a wait queue.
    pub scarce: Capabilities,
    /// The node that has a new group's volumes, if it cannot copy them to another.
    pub tied_to: Option<Handle>,
    /// The architecture that a new group needs. A root filesystem keeps the one that its programs were installed for,
    /// unless the spec names another.
    pub arch: Option<Arch>,
    /// The fleet that a sandbox stays in as it leaves a surplus node, so that it keeps no other fleet's server.
    fleet: Option<Name>,
}

/// The argument of the read `CHOOSE`.
#[derive(Serialize)]
struct Search {
    index: String,
    within: Vec<String>,
    mib: u32,
    millicores: u32,
    requirements: RawJson,
    excluded: BTreeMap<Id, Lacking>,
    ranks: BTreeMap<Id, u32>,
    rank: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    preferred: Option<RawJson>,
}

pub fn is_crowded(lacking: Lacking) -> bool {
    matches!(lacking, Lacking::Slots | Lacking::Memory | Lacking::Cpu)
}

pub fn can_copy(tx: &Transaction, node: Handle) -> bool {
    tx[node].node().capacity.as_ref().is_none_or(|capacity| capacity.capabilities.contains(&Capability::Snapshots))
}

fn count_nodes(tx: &Transaction, tag: &str) -> i64 {
    tx.unchecked(|| tx.read(read!["SCARD", keys::nodes(tag)])).number()
}

fn scarce(tx: &Transaction, needed: Capabilities) -> Capabilities {
    let counts: Vec<_> = tags::of_capabilities(&needed).map(|tag| count_nodes(tx, &tag)).collect();
    Capabilities::of(
        needed.into_iter().zip(counts).map(|(capability, count)| (capability, count < count_nodes(tx, tags::JOINED))),
    )
}

impl<'a> Wanted<'a> {
    pub fn new(tx: &Transaction, record: Handle, request: GroupRequest, allocation: Option<&'a NewAllocation>) -> Self {
        let (group, capabilities) = (tx[record].group(&request.id).cloned(), request.constraints.capabilities.clone());
        let (predecessor, volumes, scarce) = (None, BTreeMap::new(), Capabilities::default());
        let (arch, is_optional) = (request.constraints.arch, request.migration.is_optional);
        let mut wanted =
            Self { record, request, allocation, group, predecessor, volumes, scarce, tied_to: None, arch, fleet: None };
        if wanted.group.is_none() {
            wanted.predecessor =
                wanted.request.migration.takes_over.as_ref().and_then(|id| tx[record].group(id)).cloned();
            wanted.volumes = pending::for_new_group(tx, record, wanted.predecessor.as_ref());
            let has_root = wanted.predecessor.as_ref().is_some_and(|old| root::to_carry(tx, record, old).is_some())
                || tx[record]
                    .as_sandbox()
                    .and_then(|it| it.restore_root.as_ref())
                    .is_some_and(|it| it.snapshot.is_some());
            let left = wanted.predecessor.as_ref().and_then(|old| tx.unchecked(|| node::get(tx, &old.node.id)));
            if let Some(node) = left.filter(|_| root::is_kept(&tx[record])).map(|node| tx[node].node()) {
                wanted.arch = wanted.arch.or(node.capacity.as_ref().map(|capacity| capacity.arch));
                wanted.fleet = node.fleet.as_ref().filter(|_| is_optional).and_then(|fleet| fleet.name.parse().ok());
            }
            let homes = wanted.volumes.values().filter_map(|volume| volumes::home(&tx[*volume]));
            wanted.tied_to = homes
                .filter_map(|home| tx.unchecked(|| node::get(tx, &home.node.id)))
                .find(|home| !can_copy(tx, *home));
            let has_files = has_root || !wanted.volumes.is_empty();
            let for_volumes = Capabilities::of([
                (Capability::Filesystem, root::is_kept(&tx[record])),
                (Capability::Volumes, has_files),
                (Capability::Snapshots, has_files && wanted.tied_to.is_none()),
            ]);
            wanted.scarce = self::scarce(tx, capabilities.union(for_volumes));
        }
        wanted
    }

    /// The resources that the group holds on its node.
    pub fn held(&self) -> Option<Shape> {
        self.group.as_ref().filter(|group| group.reserved).map(|group| group.shape)
    }

    pub fn needs_subnet(&self) -> bool {
        self.request.own_network && self.group.as_ref().is_none_or(|group| group.subnet.is_none())
    }

    /// The MiB of disk that the volumes which the group brings or makes would reserve, on this node or on any.
    fn disk(&self, tx: &Transaction, node: Option<&Id>) -> u64 {
        let record = &tx[self.record];
        // A flow takes its node before any of its steps has mounted anything.
        let whole_flow = record.volume_policies().filter(|_| record.kind == Kind::Flow && self.group.is_none());
        let is_new = |name: &&String| {
            !self.volumes.contains_key(*name)
                && self.group.as_ref().is_none_or(|group| !group.volumes.contains_key(*name))
        };
        let made = self.allocation.iter().flat_map(|allocation| &allocation.volumes).filter(is_new);
        let policies = whole_flow.into_iter().flat_map(|policies| policies.values().copied());
        let policies = policies.chain(made.map(|name| volumes::policy(tx, self.record, name)));
        // A node that has a copy of a volume needs no more disk for it.
        let brought =
            self.volumes.values().filter(|it| node.is_none_or(|node| volumes::copy_on(&tx[**it], node).is_none()));
        policies
            .filter_map(|policy| policy.size)
            .chain(brought.map(|volume| volumes::size(&tx[*volume])))
            .map(u64::from)
            .sum()
    }

    fn needs(&self, tx: &Transaction) -> Needs {
        let (shape, held) = (self.request.shape, self.held().unwrap_or_default());
        let mut anywhere =
            Constraints { capabilities: self.scarce.clone(), arch: self.arch, ..self.request.constraints.clone() };
        anywhere.selector.fleet = anywhere.selector.fleet.or(self.fleet.clone());
        Needs {
            millicores: shape.millicores.saturating_sub(held.millicores),
            mib: shape.mib.saturating_sub(held.mib),
            disk: self.disk(tx, None),
            constraints: if self.group.is_none() { anywhere } else { Constraints::default() },
        }
    }

    pub fn demand(&self, tx: &Transaction) -> Demand {
        let (needs, takes_slot) = (self.needs(tx), self.held().is_none());
        let mut requirements = requirements::of_needs(&needs, takes_slot);
        requirements.extend(requirements::disk(needs.disk));
        let requirements = RawJson::from_text(requirements::as_json(&requirements));
        Demand { needs, takes_slot, pooled: tx[self.record].hidden, lacks_ports: false, requirements }
    }

    /// The hash that lists the wait queue that the group would stand in.
    pub fn listing(&self, tx: &Transaction) -> String {
        let node = self.group.as_ref().map(|group| &group.node.id).or(self.tied_to.map(|node| &tx[node].id));
        node.map_or(keys::DEMAND.into(), keys::demand_on)
    }

    /// Those that need the same of the same nodes stand in one wait queue.
    pub fn queue_name(&self, tx: &Transaction) -> String {
        let (Needs { disk, constraints, .. }, shape) = (self.needs(tx), self.request.shape);
        let needs = (shape, self.held().is_some(), disk, constraints, tx[self.record].hidden);
        format!("{}:{}", self.listing(tx), digest(&to_json(&needs)))
    }

    /// The fit test, with what only a reservation needs. A lack of disk comes last, since it starts a move.
    fn requirements(&self, tx: &Transaction, node: Option<&Id>) -> Vec<Requirement> {
        let mut all = requirements::of_needs(&self.needs(tx), self.held().is_none());
        all.push(requirements::firewall());
        all.extend(self.request.migration.is_optional.then(requirements::not_surplus));
        all.extend(requirements::ports(&tx[self.record].project, self.allocation.map_or(0, |it| it.ports.len())));
        all.extend(self.needs_subnet().then(requirements::subnet));
        all.extend(requirements::disk(self.disk(tx, node)));
        all
    }

    fn lacking_on(&self, tx: &Transaction, node: &Id) -> Option<Lacking> {
        requirements::lacking(tx, node, &self.requirements(tx, Some(node)))
    }

    /// The requirement that a placed group's own node fails.
    pub fn lacking_on_own(&self, tx: &Transaction, node: Handle) -> Option<Lacking> {
        let is_within = |held: Shape| held.peak(self.request.shape) == held;
        // A replica or a flow that has a group is half placed, or has its volumes on that node. If a closed node refused
        // it, it could never run.
        let is_bound = matches!(tx[self.record].kind, Kind::Replica | Kind::Flow) && !tx[node].forced;
        match &tx[node] {
            _ if self.allocation.is_none() && self.held().is_some_and(is_within) => None,
            node if node.state == State::Offline => Some(Lacking::NodeOffline),
            node if !node::is_open(node) && !is_bound => Some(Lacking::NodeClosed),
            node => self.lacking_on(tx, &node.id),
        }
    }

    /// The requirement that a new group fails on the node that it is tied to.
    pub fn lacking_on_tied(&self, tx: &Transaction, node: Handle) -> Option<Lacking> {
        match &tx[node] {
            node if node.state == State::Offline => Some(Lacking::NodeOffline),
            node if !node::is_open(node) => Some(Lacking::NodeClosed),
            node => self.lacking_on(tx, &node.id),
        }
    }

    /// Whether the group's own node is draining, or is full even if its pool members make way. A group whose volumes
    /// cannot be copied has to stay.
    pub fn must_leave(&self, tx: &mut Transaction, node: Handle) -> bool {
        if !can_copy(tx, node) && self.group.iter().flat_map(|group| group.volumes.values()).any(|volume| volume.made) {
            return false;
        }
        match self.lacking_on_own(tx, node) {
            Some(Lacking::NodeClosed) => node::condition(Some(&tx[node])) == Some(Condition::Draining),
            Some(lacking) if self.held().is_none() => {
                lacking == Lacking::Disk
                    || is_crowded(lacking) && !preemption::make_way(tx, &self.demand(tx), Some(node))
            }
            _ => false,
        }
    }

    /// Whether no node has all the scarce capabilities, and none that might is joining or could be bought.
    pub fn is_unsupported(&self, tx: &Transaction) -> bool {
        let sets = tags::of_capabilities(&self.scarce).map(|tag| to_json(&keys::nodes(tag)));
        let able = Read::of_json(&[to_json("HAVE_A_COMMON_MEMBER")].into_iter().chain(sets).collect::<Vec<_>>());
        let hopes = [able, read!["EXISTS", keys::nodes(tags::JOINING)], read!["EXISTS", keys::FLEETS]];
        !self.scarce.is_empty() && !tx.holds(Read::at_least(1, hopes))
    }

    /// The nodes that have the volumes that the group brings, unless it is moving away from them.
    fn homes(&self, tx: &Transaction) -> Vec<Id> {
        let brought = self.volumes.values().filter(|_| self.predecessor.is_none());
        let homes = brought.filter_map(|volume| Some(volumes::home(&tx[*volume])?.node.id.clone()));
        homes.chain(tx.unchecked(|| fork::preferred_node(tx, self.record))).collect()
    }

    /// Spreading replicas out, and leaving volumes where they are, both rank above choosing a node that has the image.
    fn search(&self, tx: &Transaction) -> Search {
        let (record, Needs { millicores, mib, constraints, .. }) = (&tx[self.record], self.needs(tx));
        let (homes, is_replica) = (self.homes(tx), record.kind == Kind::Replica);
        let crowding = if is_replica { replica::crowding(tx, self.record) } else { BTreeMap::new() };
        let usable = |new: &NewAllocation| {
            images::usable_test(tx, requirements::key_of_node(keys::usable), &new.image, &record.project)
        };
        let any = |word: Option<String>| word.unwrap_or("*".into());
        Search {
            index: keys::capacity(
                any(constraints.region.map(|it| it.to_string())),
                any(constraints.arch.map(|it| it.to_string())),
            ),
            within: tags::of_selector(&constraints.selector).iter().map(keys::nodes).collect(),
            mib,
            millicores,
            requirements: RawJson::from_text(requirements::as_json(&self.requirements(tx, None))),
            excluded: self.predecessor.iter().map(|group| (group.node.id.clone(), Lacking::Slots)).collect(),
            rank: u32::from(!homes.is_empty()),
            ranks: homes.into_iter().map(|home| (home, 0)).chain(crowding).collect(),
            preferred: self.allocation.map(|allocation| RawJson::from_text(usable(allocation).0)),
        }
    }

    /// The node, if it takes new work and the group fits on it.
    fn fitting(&self, tx: &Transaction, id: &Id) -> Option<Handle> {
        node::get(tx, id).filter(|node| node::takes_new_work(&tx[*node]) && self.lacking_on(tx, id).is_none())
    }

    /// The best node for a new group, or what there is too little of. The commit checks that the node still fits, and not
    /// that it is still the best. It does check that there is still none, so that no offer of capacity is missed.
    pub fn choose(&self, tx: &Transaction) -> Result<Handle, Lacking> {
        if let Some(home) = self.homes(tx).iter().find_map(|home| self.fitting(tx, home)) {
            return Ok(home);
        }
        let mut search = self.search(tx);
        while search.excluded.len() <= NODES_YIELDED {
            let choice = read!["CHOOSE", search].follow(Depth::Brief, node::reference(&Id::default()).as_str(), 1);
            let chosen = tx.unchecked(|| tx.read(choice.clone()));
            if requirements::parse(&chosen).is_some() {
                return Err(requirements::parse(&tx.read(choice)).unwrap_or(Lacking::Nodes));
            }
            let Some(node) = chosen.text().and_then(|id| self.fitting(tx, &id.as_str().into())) else {
                tx.read_again(choice);
                return Err(Lacking::Nodes);
            };
            if !tx[self.record].hidden || !preemption::must_yield(tx, node) {
                return Ok(node);
            }
            search.excluded.insert(tx[node].id.clone(), Lacking::Turn);
        }
        Err(Lacking::Turn)
    }
}
