//! Replays simulated demand through a fleet's real passes, against the stand-in's API, a second at a time.
//! `cluster` plays Redis and the nodes.

mod cluster;
mod demand;

pub use demand::Demand;

use crate::hetzner::{Server, price_per_hour};
use cluster::Cluster;
use davit_controllers::fleet::{FleetSettings, Pass, Subject};
use davit_shared::model::record::Amounts;
use davit_shared::model::spec::{FleetSpec, Spec};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::Desired;
use davit_shared::store::Outcome;
use std::time::Duration;

const HOUR: u32 = 3600;
/// A fleet of one server type. Every other setting is the default.
pub const ONE_TYPE: &str =
    r#"{"hetzner": {"server_types": ["cx43"], "locations": ["fsn1"]}, "nodes": {"max": 40, "slots": 20}}"#;
/// A fleet that may also buy servers of a quarter of that size.
pub const BY_SIZE: &str =
    r#"{"hetzner": {"cpu": {"min": 2, "max": 8}, "locations": ["fsn1"]}, "nodes": {"max": 160, "slots": 20}}"#;
/// The server type of `ONE_TYPE`, in which the lower bound is counted.
pub const SERVER_TYPE: &str = "cx43";
/// The capacity of a node of that type.
const NODE: Amounts = Amounts { slots: 20, millicores: 8000, mib: 15_104, disk: 0 };
/// How long the replay goes on after the last arrival, for the work to end and the fleet to empty.
const RUN_OUT: u32 = demand::LONGEST_RUN + 4 * HOUR;

pub struct Replayed {
    pub billed_hours: usize,
    /// The price of the billed hours, each at its own server's type.
    pub bill: f64,
    /// The fewest hours of `ONE_TYPE` that would have done.
    pub lower_bound: usize,
    /// How many times a sandbox moved in its sleep, and how many times as it woke.
    pub moves: [usize; 2],
    pub wakes: usize,
    /// How long each start waited, in seconds, sorted.
    pub waits: Vec<u32>,
    /// How many calls were made to Hetzner in each hour.
    pub calls: Vec<usize>,
}

/// Fails unless all the work has run, `max` has held, and no server is left.
pub async fn replay(spec: &str, demand: Demand, seed: u64, hours: u32) -> Replayed {
    let fleet = Subject {
        installation: "davit_week".into(),
        id: cluster::FLEET_ID.into(),
        name: "week".into(),
        desired: Desired::Running,
        forced: false,
        generation: 1,
        has_job: false,
        spec: FleetSpec::from_stored(spec).unwrap(),
    };
    let fleet_settings = FleetSettings {
        has_token: true,
        public_keys: vec!["ssh-ed25519 AAAA".into()],
        callback: None,
        listing_interval: Duration::from_secs(30),
        audit_interval: Duration::from_secs(300),
    };
    let work = demand::generate(demand, seed, hours * HOUR);
    let (mut cluster, mut arrivals, mut calls) = (Cluster::new(), work.iter().peekable(), Vec::new());
    for second in 0..hours * HOUR + RUN_OUT {
        cluster.advance(second, std::iter::from_fn(|| arrivals.next_if(|next| next.arrives <= second)));
        while cluster.take_due() {
            let fleet_state = cluster.fleet_state.clone();
            let (_, outcome) = Pass::new(&mut cluster, &fleet, &fleet_settings, fleet_state).run().await.unwrap();
            let Outcome::Done { look_again: Some(rest) } = outcome else { panic!("{outcome:?}") };
            cluster.wake_in(rest);
        }
        if (second + 1).is_multiple_of(HOUR) {
            calls.push(std::mem::take(&mut cluster.hetzner.log).len());
        }
    }
    let Cluster { hetzner, mut waits, moves, .. } = cluster;
    let max = fleet.spec.nodes.unwrap().max as usize;
    assert!(waits.len() == work.len() && hetzner.servers.is_empty() && hetzner.peak <= max);
    waits.sort();
    let hours = |(server, gone): &(Server, Moment)| gone.since(server.created).as_secs().div_ceil(HOUR.into()).max(1);
    Replayed {
        billed_hours: hetzner.deleted.iter().map(hours).sum::<u64>() as usize,
        bill: hetzner.deleted.iter().map(|life| hours(life) as f64 * price_per_hour(&life.0.server_type)).sum(),
        lower_bound: demand::lower_bound(&work, NODE),
        moves,
        wakes: work.iter().filter(|run| run.sleeps).count(),
        waits,
        calls,
    }
}
