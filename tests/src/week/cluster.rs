//! Redis and the nodes, in memory. The cluster places sandboxes, and wakes the fleet, by the same rules as the scripts.

use super::demand::Run;
use crate::hetzner::Project;
use davit_controllers::fleet::{CloudError, FleetState, Host};
use davit_engine::WorkError;
use davit_hetzner::{Call, Cloud};
use davit_shared::model::record::{Amounts, FleetName, NodeCapacity, Precedence};
use davit_shared::model::spec::{Arch, Capabilities, Capacity, NodeSpec, Shape, Spec};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::State;
use davit_shared::policy::fit::Needs;
use davit_shared::store::{FleetChange, NodeView, Survey, Waiting};
use serde_json::Value;
use std::collections::BTreeMap;
use std::time::Duration;

pub const FLEET_ID: &str = "fleet_week";
const START: Moment = Moment(1_800_000_000_000);
/// The time from the order until the server runs (`MAKING`), and until it has joined (`JOINING`).
const MAKING: Duration = Duration::from_secs(20);
const JOINING: Duration = Duration::from_secs(90);
/// How often a surplus node is rid of a sleeping sandbox, in seconds.
const MOVING: u32 = 10;

struct Node {
    name: String,
    total: Amounts,
    precedence: Precedence,
    is_surplus: bool,
    /// The sandboxes that sleep on the node.
    asleep: Vec<usize>,
    joins_at: Moment,
    has_joined: bool,
    retiring_since: Option<Moment>,
    used_at: Option<Moment>,
    /// The sandboxes on the node, each with the second at which it ends.
    running: Vec<(u32, Run)>,
}

impl Node {
    fn allocated(&self) -> Amounts {
        let each = |(_, Run { shape, .. }): &(u32, Run)| Amounts {
            slots: 1,
            millicores: shape.millicores,
            mib: shape.mib,
            disk: 0,
        };
        self.running.iter().map(each).sum()
    }

    fn takes(&self, shape: Shape) -> bool {
        let (Amounts { slots, millicores, mib, .. }, total) = (self.allocated(), self.total);
        let fits =
            slots < total.slots && millicores + shape.millicores <= total.millicores && mib + shape.mib <= total.mib;
        fits && self.has_joined && self.retiring_since.is_none()
    }

    /// Placement takes the node with the lowest rank.
    fn rank(&self) -> (bool, Precedence) {
        (self.running.is_empty(), self.precedence)
    }

    fn is_used(&self) -> bool {
        !self.running.is_empty() || !self.asleep.is_empty()
    }

    fn view(&self) -> NodeView {
        let capacity = NodeCapacity {
            capabilities: Capabilities::all(),
            address: [127, 0, 0, 1].into(),
            total: self.total,
            allocated: self.allocated(),
            region: Some("fsn1".into()),
            arch: Arch::Amd64,
        };
        NodeView {
            id: self.name.as_str().into(),
            name: self.name.clone(),
            fleet: Some(FleetName { id: FLEET_ID.into(), name: "week".into() }),
            labels: BTreeMap::new(),
            state: if self.has_joined { State::Healthy } else { State::Joining },
            error: None,
            waiting_for: None,
            capacity: self.has_joined.then_some(capacity),
            vacating: Amounts::default(),
            open: true,
            retiring_since: self.retiring_since,
            is_surplus: self.is_surplus,
            leaving: false,
            forced: false,
            lost: false,
            empty: !self.is_used(),
            used: self.is_used(),
            used_at: self.used_at,
            members: Vec::new(),
        }
    }
}

pub struct Cluster {
    pub hetzner: Project,
    pub fleet_state: FleetState,
    pub waits: Vec<u32>,
    /// How many times a sandbox moved in its sleep, and how many times as it woke.
    pub moves: [usize; 2],
    nodes: Vec<Node>,
    pending: Vec<Run>,
    now: Moment,
    due: Option<Moment>,
}

impl Cluster {
    pub fn new() -> Self {
        let (mut hetzner, (fleet_state, waits, nodes, pending)) = (Project::default(), Default::default());
        hetzner.making_time = MAKING;
        Self { hetzner, fleet_state, waits, moves: [0; 2], nodes, pending, now: START, due: Some(START) }
    }

    pub fn wake_in(&mut self, delay: Duration) {
        self.due = self.due.into_iter().chain([self.now + delay]).min();
    }

    pub fn take_due(&mut self) -> bool {
        self.due.take_if(|due| *due <= self.now).is_some()
    }

    pub fn advance<'a>(&mut self, second: u32, arrivals: impl Iterator<Item = &'a Run>) {
        self.now = START + Duration::from_secs(second.into());
        self.hetzner.advance(self.now);
        let mut has_news = false;
        for node in &mut self.nodes {
            let ended: Vec<_> = node.running.extract_if(.., |(ends, _)| *ends <= second).map(|(_, run)| run).collect();
            node.asleep.extend(ended.iter().filter(|run| run.sleeps).map(|run| run.sandbox));
            if ended.iter().any(|run| !run.sleeps) {
                node.used_at = Some(self.now);
                has_news |= node.running.is_empty();
            }
            has_news |= node.joins_at <= self.now && !std::mem::replace(&mut node.has_joined, true);
        }
        if second.is_multiple_of(MOVING) {
            self.move_sleepers();
        }
        for run in std::mem::take(&mut self.pending).into_iter().chain(arrivals.copied()) {
            if !self.start(run, second) {
                has_news |= run.arrives == second;
                self.pending.push(run);
            }
        }
        if has_news {
            self.wake_in(Duration::from_secs(1));
        }
    }

    fn best_node(&self, suits: impl Fn(&Node) -> bool) -> Option<usize> {
        (0..self.nodes.len()).filter(|index| suits(&self.nodes[*index])).min_by_key(|index| self.nodes[*index].rank())
    }

    /// A sandbox that has slept starts where it is, unless that node is full. Returns false if no node has capacity.
    fn start(&mut self, run: Run, second: u32) -> bool {
        let home = self.nodes.iter().position(|node| node.asleep.contains(&run.sandbox));
        let stays = home.filter(|home| self.nodes[*home].takes(run.shape));
        let Some(node) = stays.or_else(|| self.best_node(|node| node.takes(run.shape))) else { return false };
        if let Some(home) = home {
            self.nodes[home].asleep.retain(|sandbox| *sandbox != run.sandbox);
            if home != node {
                self.nodes[home].used_at = Some(self.now);
                self.moves[1] += 1;
            }
        }
        // A run ends on time, however long it waited, if the sandbox has another to come.
        let ends = if run.sleeps { run.arrives } else { second } + run.lives;
        self.nodes[node].running.push((ends, run));
        self.waits.push(second - run.arrives);
        true
    }

    fn move_sleepers(&mut self) {
        for from in 0..self.nodes.len() {
            if self.nodes[from].is_surplus
                && !self.nodes[from].asleep.is_empty()
                && let Some(to) = self.best_node(|node| !node.is_surplus && node.takes(Shape::default()))
            {
                let sandbox = self.nodes[from].asleep.remove(0);
                self.nodes[to].asleep.push(sandbox);
                self.nodes[from].used_at = Some(self.now);
                self.moves[0] += 1;
            }
        }
    }

    fn node(&mut self, name: &str) -> &mut Node {
        self.nodes.iter_mut().find(|node| node.name == name).unwrap()
    }
}

#[async_trait::async_trait]
impl Cloud<CloudError> for Cluster {
    async fn call(&mut self, call: Call) -> Result<Value, CloudError> {
        Ok(self.hetzner.handle(&call.into()).into_result()?)
    }
}

#[async_trait::async_trait]
impl Host for Cluster {
    fn now(&self) -> Moment {
        self.now
    }

    /// Always false, so that the calls which the replay counts are all that a fleet would like to make.
    fn is_short_of_calls(&self) -> bool {
        false
    }

    async fn survey(&mut self) -> Result<Survey, WorkError> {
        let mut queues = BTreeMap::new();
        self.pending
            .iter()
            .for_each(|Run { shape, .. }| *queues.entry((shape.millicores, shape.mib)).or_default() += 1);
        let queue = |((millicores, mib), count)| Waiting {
            queue: format!("{millicores}:{mib}"),
            needs: Needs { millicores, mib, ..Needs::default() },
            count,
        };
        Ok(Survey {
            restored_at: None,
            fleets: Vec::new(),
            nodes: self.nodes.iter().map(Node::view).collect(),
            demand: queues.into_iter().map(queue).collect(),
        })
    }

    async fn store(
        &mut self,
        fleet_state: &FleetState,
        change: &FleetChange,
        _: Option<String>,
    ) -> Result<(), WorkError> {
        self.fleet_state = fleet_state.clone();
        match change {
            FleetChange::RegisterNode { request, server } => {
                let Capacity { slots, cpu, memory, .. } =
                    NodeSpec::from_stored(request.spec().unwrap()).unwrap().capacity;
                let (millicores, mib) = (cpu.unwrap().millicores, memory.unwrap().mib);
                let total = Amounts { slots: slots.unwrap(), millicores, mib, disk: 0 };
                let precedence = server.precedence.unwrap();
                let server = &self.hetzner.servers[&server.id];
                let (name, joins_at) = (server.name.clone(), server.created + JOINING);
                self.nodes.push(Node {
                    name,
                    total,
                    precedence,
                    is_surplus: false,
                    asleep: Vec::new(),
                    joins_at,
                    has_joined: false,
                    retiring_since: None,
                    used_at: None,
                    running: Vec::new(),
                });
            }
            FleetChange::Retire { node } => self.node(node.as_str()).retiring_since = Some(self.now),
            FleetChange::SetSurplus { node, is_surplus } => self.node(node.as_str()).is_surplus = *is_surplus,
            FleetChange::Reopen { node } => self.node(node.as_str()).retiring_since = None,
            FleetChange::Remove { node, .. } => {
                assert!(!self.node(node.as_str()).is_used());
                self.nodes.retain(|kept| kept.name != node.as_str());
                self.wake_in(Duration::from_secs(1));
            }
            _ => {}
        }
        Ok(())
    }
}
