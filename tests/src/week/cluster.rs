//! Redis and the nodes, in memory. The cluster places sandboxes, and wakes the fleet, by the same rules as the scripts.

use super::NODE;
use super::demand::Sandbox;
use crate::hetzner::Project;
use davit_controllers::fleet::{CloudError, FleetState, Host};
use davit_engine::WorkError;
use davit_hetzner::{Call, Cloud};
use davit_shared::model::record::{Amounts, FleetName, NodeCapacity};
use davit_shared::model::spec::{Arch, Capabilities, Capacity, NodeSpec, Spec};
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

struct Node {
    name: String,
    joins_at: Moment,
    has_joined: bool,
    retiring_since: Option<Moment>,
    used_at: Option<Moment>,
    /// The sandboxes on the node, each with the second at which it ends.
    running: Vec<(u32, Sandbox)>,
}

impl Node {
    fn allocated(&self) -> Amounts {
        let each = |(_, Sandbox { shape, .. }): &(u32, Sandbox)| Amounts {
            slots: 1,
            millicores: shape.millicores,
            mib: shape.mib,
            disk: 0,
        };
        self.running.iter().map(each).sum()
    }

    fn takes(&self, Sandbox { shape, .. }: &Sandbox) -> bool {
        let Amounts { slots, millicores, mib, .. } = self.allocated();
        let fits =
            slots < NODE.slots && millicores + shape.millicores <= NODE.millicores && mib + shape.mib <= NODE.mib;
        fits && self.has_joined && self.retiring_since.is_none()
    }

    fn view(&self) -> NodeView {
        let capacity = NodeCapacity {
            capabilities: Capabilities::all(),
            address: [127, 0, 0, 1].into(),
            total: NODE,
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
            leaving: false,
            forced: false,
            lost: false,
            empty: self.running.is_empty(),
            used: !self.running.is_empty(),
            used_at: self.used_at,
            members: Vec::new(),
        }
    }
}

pub struct Cluster {
    pub hetzner: Project,
    pub fleet_state: FleetState,
    pub waits: Vec<u32>,
    nodes: Vec<Node>,
    pending: Vec<Sandbox>,
    now: Moment,
    due: Option<Moment>,
}

impl Cluster {
    pub fn new() -> Self {
        let (mut hetzner, (fleet_state, waits, nodes, pending)) = (Project::default(), Default::default());
        hetzner.making_time = MAKING;
        Self { hetzner, fleet_state, waits, nodes, pending, now: START, due: Some(START) }
    }

    pub fn wake_in(&mut self, delay: Duration) {
        self.due = self.due.into_iter().chain([self.now + delay]).min();
    }

    pub fn take_due(&mut self) -> bool {
        self.due.take_if(|due| *due <= self.now).is_some()
    }

    pub fn advance<'a>(&mut self, second: u32, arrivals: impl Iterator<Item = &'a Sandbox>) {
        self.now = START + Duration::from_secs(second.into());
        self.hetzner.advance(self.now);
        let mut has_news = false;
        for node in &mut self.nodes {
            if node.running.extract_if(.., |(ends, _)| *ends <= second).count() > 0 {
                node.used_at = Some(self.now);
                has_news |= node.running.is_empty();
            }
            has_news |= node.joins_at <= self.now && !std::mem::replace(&mut node.has_joined, true);
        }
        self.pending.extend(arrivals);
        self.pending.retain(|sandbox| {
            let fullest = self
                .nodes
                .iter_mut()
                .filter(|node| node.takes(sandbox))
                .max_by_key(|node| (node.allocated().mib, node.allocated().millicores));
            let Some(node) = fullest else {
                has_news |= sandbox.arrives == second;
                return true;
            };
            node.running.push((second + sandbox.lives, *sandbox));
            self.waits.push(second - sandbox.arrives);
            false
        });
        if has_news {
            self.wake_in(Duration::from_secs(1));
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
            .for_each(|Sandbox { shape, .. }| *queues.entry((shape.millicores, shape.mib)).or_default() += 1);
        let queue = |((millicores, mib), count)| Waiting {
            queue: format!("{millicores}:{mib}"),
            needs: Needs { millicores, mib, ..Needs::default() },
            count,
        };
        Ok(Survey {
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
                assert_eq!(
                    Amounts {
                        slots: slots.unwrap(),
                        millicores: cpu.unwrap().millicores,
                        mib: memory.unwrap().mib,
                        disk: 0
                    },
                    NODE
                );
                let server = &self.hetzner.servers[&server.id];
                let (name, joins_at) = (server.name.clone(), server.created + JOINING);
                self.nodes.push(Node {
                    name,
                    joins_at,
                    has_joined: false,
                    retiring_since: None,
                    used_at: None,
                    running: Vec::new(),
                });
            }
            FleetChange::Retire { node } => self.node(node.as_str()).retiring_since = Some(self.now),
            FleetChange::Reopen { node } => self.node(node.as_str()).retiring_since = None,
            FleetChange::Remove { node, .. } => {
                assert!(self.node(node.as_str()).running.is_empty());
                self.nodes.retain(|kept| kept.name != node.as_str());
                self.wake_in(Duration::from_secs(1));
            }
            _ => {}
        }
        Ok(())
    }
}
