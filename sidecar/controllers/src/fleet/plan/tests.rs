use super::world::Machine;
use super::*;
use crate::fleet::state::price_of_memory;
use davit_shared::model::record::{Amounts, Precedence};
use davit_shared::model::spec::{Arch, Constraints, FleetSpec, NodeSelector, Shape, Spec};
use davit_shared::model::vocabulary::Desired;
use davit_shared::policy::fit::Candidate;
use davit_shared::store::Waiting;
use serde_json::{Value, json};

const NOW: Moment = Moment(1_000_000_000);

fn ago(minutes: i64) -> Moment {
    Moment(NOW.0 - minutes * 60_000)
}

fn offering(server_type: &str, gib: u32, arch: Arch) -> Offering {
    let size = Shape { millicores: 4000, mib: gib * 1024 };
    Offering {
        server_type: server_type.into(),
        location: "fsn1".into(),
        arch,
        size,
        disk: 30_000,
        price_per_hour: f64::from(gib + 2),
        is_sold_out: false,
    }
}

/// A fleet whose servers have four slots each, and which may have ten servers unless `nodes` says otherwise.
fn fleet(name: &str, mut nodes: Value, scale: Value, machines: Vec<Machine>) -> Fleet {
    nodes.as_object_mut().unwrap().entry("max").or_insert(10.into());
    nodes["slots"] = 4.into();
    Fleet {
        name: name.into(),
        nodes: serde_json::from_value(nodes).unwrap(),
        scale: serde_json::from_str(&scale.to_string()).unwrap(),
        is_active: true,
        offerings: vec![
            offering("small", 4, Arch::Amd64),
            offering("large", 16, Arch::Amd64),
            offering("arm", 4, Arch::Arm64),
        ],
        held: machines.len() as u32,
        allowance: 10,
        machines,
        ..Fleet::default()
    }
}

/// A small machine, with `free` slots and as many GiB free.
fn machine(name: &str, standing: Standing, free: u32) -> Machine {
    Machine {
        node: Some(name.into()),
        standing,
        candidate: Candidate {
            fleet: Some("eu".into()),
            region: Some("fsn1".into()),
            arch: Some(Arch::Amd64),
            free: Amounts { slots: free, millicores: 4000, mib: free * 1024, disk: 30_000 },
            ..Candidate::default()
        },
        is_vacant: free == 4,
        ..Machine::default()
    }
}

/// An idle machine. `age` and `idle_for` are in minutes.
fn idle(name: &str, age: i64, idle_for: i64) -> Machine {
    Machine { created_at: ago(age), idle_since: Some(ago(idle_for)), ..machine(name, Standing::Open, 4) }
}

fn gib(gib: u32) -> Needs {
    Needs { millicores: 100, mib: gib * 1024, ..Needs::default() }
}

fn world(fleets: Vec<Fleet>, demand: &[(Needs, u32)]) -> World {
    let queue = |(index, (needs, count)): (usize, &(Needs, u32))| Waiting {
        queue: index.to_string(),
        needs: needs.clone(),
        count: *count,
    };
    World { fleets, others: Vec::new(), demand: demand.iter().enumerate().map(queue).collect(), now: NOW }
}

fn plan_for(nodes: Value, scale: Value, machines: Vec<Machine>, demand: &[(Needs, u32)]) -> Plan {
    plan(&world(vec![fleet("eu", nodes, scale, machines)], demand), 0)
}

fn bought(plan: &Plan) -> String {
    plan.buy.iter().map(|offering| offering.server_type.as_str()).collect::<Vec<_>>().join(" ")
}

#[test]
fn real_shapes_buy_the_first_type_that_holds_them_and_small_work_fills_the_gaps() {
    for (demand, expected) in [
        (vec![], ""),
        (vec![(gib(1), 9)], "small small small"),
        (vec![(gib(3), 2)], "small small"),
        (vec![(gib(1), 3), (gib(9), 1)], "large"),
        (vec![(Needs { millicores: 3000, ..gib(1) }, 2)], "small small"),
        (vec![(Needs { disk: 20_000, ..gib(1) }, 2)], "small small"),
        (
            vec![
                (Needs { constraints: Constraints { arch: Some(Arch::Arm64), ..Default::default() }, ..gib(2) }, 1),
                (gib(1), 2),
            ],
            "arm",
        ),
    ] {
        let plan = plan_for(json!({}), json!({}), Vec::new(), &demand);
        assert_eq!((bought(&plan).as_str(), plan.obstacle), (expected, None));
    }
}

#[test]
fn a_fleet_by_size_buys_for_all_that_waits_at_once_and_only_what_the_nodes_at_hand_leave_over() {
    let bought_for = |max: u32, machines: Vec<Machine>, demand: &[(Needs, u32)]| {
        let mut fleet = Fleet { is_by_size: true, ..fleet("eu", json!({"max": max}), json!({}), machines) };
        fleet.offerings = vec![offering("small", 4, Arch::Amd64), offering("large", 16, Arch::Amd64)];
        bought(&plan(&world(vec![fleet], demand), 0))
    };
    assert_eq!(bought_for(9, vec![], &[(gib(3), 2)]), "small small");
    assert_eq!(bought_for(1, vec![], &[(gib(3), 2)]), "large");
    assert_eq!(bought_for(9, vec![], &[(gib(4), 2), (gib(3), 2)]), "large");
    let open = || vec![machine("a", Standing::Open, 3), machine("b", Standing::Open, 3)];
    assert_eq!(bought_for(9, open(), &[(gib(4), 2), (gib(3), 2)]), "small small");
    assert_eq!(bought_for(9, vec![], &[(gib(17), 1), (gib(1), 1)]), "small");
}

#[test]
fn a_fleet_by_size_buys_a_large_server_once_that_costs_less_than_its_small_ones_and_one_more() {
    let bought_beside = |count: usize, standby: u32| {
        let [small, large] = [("small", 4, 0.006), ("large", 16, 0.016)]
            .map(|(name, gib, price_per_hour)| Offering { price_per_hour, ..offering(name, gib, Arch::Amd64) });
        let precedence = Precedence { price: price_of_memory(small.price_per_hour, small.size), created_at: NOW };
        let total = Amounts { slots: 4, millicores: 4000, mib: 4096, disk: 30_000 };
        let mut full =
            Machine { total, precedence, price_per_hour: small.price_per_hour, ..machine("a", Standing::Open, 3) };
        full.candidate.free.mib = 0;
        let fleet = fleet("eu", json!({"standby": standby}), json!({}), vec![full; count]);
        let fleet = Fleet { is_by_size: true, offerings: vec![small, large], ..fleet };
        bought(&plan(&world(vec![fleet], &[(gib(1), 1)]), 0))
    };
    assert_eq!([0, 1, 2].map(|count| bought_beside(count, 0)), ["small", "small", "large"]);
    assert_eq!(bought_beside(2, 2), "large small small");
}

#[test]
fn a_fleet_by_size_that_has_not_looked_its_types_up_would_buy_for_either_architecture() {
    let spec = r#"{"hetzner": {"cpu": {"min": 2}, "locations": ["fsn1"]}, "nodes": {"max": 2}}"#;
    let known = (&FleetSpec::from_stored(spec).unwrap(), &Default::default());
    let fleet = Fleet::of((&"fleet_1".into(), "eu"), &Desired::Running, known, None, &Default::default(), NOW);
    let arm = Needs { constraints: Constraints { arch: Some(Arch::Arm64), ..Default::default() }, ..gib(1) };
    assert_eq!(plan(&world(vec![fleet], &[(arm, 1)]), 0).obstacle, Some(Obstacle::Hindered(1)));
}

#[test]
fn a_node_is_surplus_if_it_is_half_empty_and_those_before_it_could_hold_the_load() {
    let surplus = |min: u32, free: [u32; 3], change: fn(&mut [Machine])| {
        let total = Amounts { slots: 4, millicores: 4000, mib: 4096, disk: 30_000 };
        let each = |(name, age, free)| Machine {
            total,
            precedence: Precedence { price: 0, created_at: ago(age) },
            ..machine(name, Standing::Open, free)
        };
        let mut machines = [("old", 9, free[0]), ("middle", 8, free[1]), ("new", 7, free[2])].map(each);
        change(&mut machines);
        let slots = 12 - free.iter().sum::<u32>();
        let load = Amounts { slots, millicores: 0, mib: slots * 1024, disk: 0 };
        let fleet = Fleet { load, ..fleet("eu", json!({"min": min}), json!({}), machines.into()) };
        plan(&world(vec![fleet], &[]), 0).surplus.iter().map(Id::as_str).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(surplus(0, [4, 4, 4], |_| {}), "middle new");
    assert_eq!(surplus(2, [4, 4, 4], |_| {}), "new");
    assert_eq!(surplus(0, [0, 4, 4], |_| {}), "new");
    assert_eq!(surplus(0, [4, 4, 1], |_| {}), "middle");
    assert_eq!(surplus(0, [4, 4, 4], |all| all[0].is_outdated = true), "new old");
    assert_eq!(surplus(0, [4, 4, 4], |all| all[0].precedence.price = 1), "new old");
    assert_eq!(surplus(0, [4, 4, 4], |all| all[0].standing = Standing::Closed), "new");
}

#[test]
fn open_and_booting_nodes_are_supply_and_a_drain_is_called_off_before_anything_is_bought() {
    use Standing::{Booting, Closed, Lost, Open, Retiring};
    let machines = || {
        [(Retiring, 4), (Booting, 4), (Open, 1), (Closed, 4), (Lost, 4)]
            .map(|(standing, free)| machine("n", standing, free))
    };
    for (count, reopened, expected, outlook) in [
        (1, 0, "", None),
        (5, 0, "", Some(Outlook::Coming)),
        (9, 1, "", Some(Outlook::Coming)),
        (10, 1, "small", Some(Outlook::Coming)),
    ] {
        let plan = plan_for(json!({}), json!({}), machines().into(), &[(gib(1), count)]);
        assert_eq!(
            (plan.reopen.len(), bought(&plan).as_str(), plan.outlook.get("0").copied()),
            (reopened, expected, outlook)
        );
    }
}

#[test]
fn min_standby_and_spare_slots_are_demand_too() {
    for (nodes, scale, expected) in [
        (json!({"min": 3}), json!({}), 2),
        (json!({"standby": 2}), json!({}), 2),
        (json!({}), json!({"spare_slots": 1}), 0),
        (json!({}), json!({"spare_slots": 2}), 1),
        (json!({"min": 3, "standby": 1}), json!({"spare_slots": 2}), 2),
    ] {
        assert_eq!(plan_for(nodes, scale, vec![machine("a", Standing::Open, 1)], &[]).buy.len(), expected);
    }
    let mut heavy = fleet("eu", json!({}), json!({"spare_slots": 1}), vec![machine("a", Standing::Open, 1)]);
    heavy.load = Amounts { slots: 1, millicores: 100, mib: 3072, disk: 0 };
    assert_eq!(bought(&plan(&world(vec![heavy], &[]), 0)), "small");
}

#[test]
fn what_stands_in_the_way_is_named() {
    let outcome = |change: fn(&mut Fleet), needs| {
        let mut fleet = fleet("eu", json!({}), json!({}), Vec::new());
        change(&mut fleet);
        let plan = plan(&world(vec![fleet], &[(needs, 3)]), 0);
        (plan.buy.len(), plan.obstacle.unwrap(), plan.outlook["0"])
    };
    assert_eq!(outcome(|_| {}, gib(17)), (0, Obstacle::TooLarge(gib(17)), Outlook::TooLarge));
    assert_eq!(outcome(|fleet| fleet.held = 8, gib(4)), (2, Obstacle::AtMax, Outlook::Blocked));
    assert_eq!(outcome(|fleet| fleet.allowance = 1, gib(4)), (1, Obstacle::Paced(2), Outlook::Coming));
    assert_eq!(
        outcome(|fleet| fleet.sold_out = ["large in fsn1".into()].into(), gib(9)),
        (0, Obstacle::SoldOut, Outlook::Blocked)
    );
    let hinder = |fleet: &mut Fleet| fleet.hindrance = Some(Hindrance { reason: String::new(), is_failure: false });
    assert_eq!(outcome(hinder, gib(4)), (0, Obstacle::Hindered(3), Outlook::Blocked));
}

#[test]
fn work_is_bought_for_once_by_the_first_fleet_that_can_and_not_at_all_if_an_own_node_has_capacity() {
    let selector = NodeSelector { fleet: None, labels: [("disk".into(), "ssd".into())].into() };
    let labelled = Needs { constraints: Constraints { selector, ..Default::default() }, ..gib(4) };
    let mut fleets = ["eu", "us"].map(|name| fleet(name, json!({"max": 2}), json!({}), Vec::new()));
    fleets[1].labels = labelled.constraints.selector.labels.clone();
    let shares = |world: World| [0, 1].map(|index| plan(&world, index).buy.len());
    assert_eq!(shares(world(fleets.to_vec(), &[(gib(4), 1)])), [1, 0]);
    assert_eq!(shares(world(fleets.to_vec(), &[(gib(4), 3)])), [2, 1]);
    assert_eq!(shares(world(fleets.to_vec(), &[(labelled, 3)])), [0, 2]);
    assert_eq!(
        shares(World { others: vec![machine("own", Standing::Open, 4)], ..world(fleets.to_vec(), &[(gib(4), 1)]) }),
        [0, 0]
    );
    fleets[0].hindrance = Some(Hindrance { reason: String::new(), is_failure: true });
    assert_eq!(shares(world(fleets.to_vec(), &[(gib(4), 1)])), [0, 1]);
}

/// The node that is released, or else in how many minutes a node may be.
fn release(nodes: Value, scale: Value, machines: Vec<Machine>, demand: &[(Needs, u32)]) -> String {
    let plan = plan_for(nodes, scale, machines, demand);
    let later = plan.next_release.map(|at| format!("in {}", at.since(NOW).as_secs() / 60));
    plan.retire.map(|node| node.to_string()).or(later).unwrap_or_default()
}

#[test]
fn an_idle_node_goes_just_before_its_paid_hour_ends() {
    for (age, idle_for, paid_hour, expected) in [
        (57, 5, true, "a"),
        (176, 100, true, "a"),
        (30, 20, true, "in 26"),
        (56, 3, true, "in 2"),
        (56, 1, true, "in 60"),
        (59, 4, true, "in 57"),
        (30, 5, false, "a"),
        (30, 1, false, "in 4"),
    ] {
        assert_eq!(release(json!({}), json!({"paid_hour": paid_hour}), vec![idle("a", age, idle_for)], &[]), expected);
    }
}

#[test]
fn a_node_stays_while_it_is_needed_and_outdated_ones_go_first() {
    let (due, none) = (|| idle("due", 57, 9), || json!({}));
    let outdated = |age| Machine { is_outdated: true, ..idle("old", age, 9) };
    let pooled = || Machine { members: vec![gib(1); 2], is_vacant: false, ..due() };
    let busy = |free| machine("busy", Standing::Open, free);
    assert_eq!(release(json!({"min": 1}), none(), vec![due()], &[]), "");
    assert_eq!(release(json!({"standby": 1}), none(), vec![due(), busy(3)], &[]), "");
    assert_eq!(release(none(), json!({"spare_slots": 2}), vec![due(), busy(1)], &[]), "");
    assert_eq!(release(none(), json!({"spare_slots": 2}), vec![due(), busy(2)], &[]), "due");
    assert_eq!(release(none(), none(), vec![due(), machine("new", Standing::Booting, 4)], &[(gib(1), 1)]), "");
    assert_eq!(release(none(), none(), vec![pooled(), busy(1)], &[]), "");
    assert_eq!(release(none(), none(), vec![pooled(), busy(2)], &[]), "due");
    assert_eq!(release(json!({"max": 1}), none(), vec![pooled(), busy(0)], &[]), "due");
    assert_eq!(release(none(), none(), vec![due(), outdated(57)], &[]), "old");
    assert_eq!(release(json!({"min": 1}), none(), vec![due(), outdated(50)], &[]), "in 6");
    assert_eq!(release(none(), none(), vec![due(), outdated(50)], &[]), "due");
    assert_eq!(release(none(), none(), vec![Machine { standing: Standing::Lost, ..idle("lost", 9, 1) }], &[]), "lost");
    assert_eq!(release(json!({"max": 1}), none(), vec![idle("small", 20, 9)], &[(gib(9), 1)]), "small");
}

#[test]
fn whatever_the_world_max_holds_and_a_plan_carried_out_asks_for_nothing_more() {
    let mut rng = fastrand::Rng::with_seed(5);
    for _ in 0..500 {
        let standings = [Standing::Open, Standing::Booting, Standing::Retiring, Standing::Closed];
        let machines =
            (0..rng.usize(..5)).map(|n| machine(&n.to_string(), standings[rng.usize(..4)], rng.u32(..=4))).collect();
        let nodes = json!({"max": rng.u32(2..9), "min": rng.u32(..3), "standby": rng.u32(..2)});
        let demand: Vec<_> = (0..rng.usize(..4)).map(|_| (gib(rng.u32(1..20)), rng.u32(1..7))).collect();
        let mut world = world(vec![fleet("eu", nodes, json!({"spare_slots": rng.u32(..3)}), machines)], &demand);
        world.fleets[0].is_by_size = rng.bool();
        let (first, fleet) = (plan(&world, 0), &mut world.fleets[0]);
        assert!(first.buy.is_empty() || fleet.held + first.buy.len() as u32 <= fleet.nodes.max);
        for reopened in
            fleet.machines.iter_mut().filter(|machine| first.reopen.contains(machine.node.as_ref().unwrap()))
        {
            reopened.standing = Standing::Open;
        }
        for offering in &first.buy {
            let candidate = fleet.candidate_for(offering);
            fleet.machines.push(Machine { node: None, candidate, ..machine("", Standing::Booting, 4) });
            fleet.held += 1;
        }
        let second = plan(&world, 0);
        // Placement takes the tightest fit, which may be the server that was meant to stand by.
        assert!(
            second.buy.len() + second.reopen.len() <= world.fleets[0].nodes.standby as usize,
            "{second:?} {world:?}"
        );
    }
}

#[test]
fn past_a_lowered_max_a_drain_is_not_called_off_and_only_one_node_makes_way_for_a_larger() {
    let machines = vec![machine("busy", Standing::Open, 0), machine("going", Standing::Retiring, 4)];
    assert_eq!(plan_for(json!({"max": 1, "standby": 1}), json!({}), machines, &[]).reopen, []);
    let mut making_way = fleet("eu", json!({"max": 2}), json!({}), vec![idle("a", 20, 9)]);
    (making_way.held, making_way.is_releasing) = (2, true);
    assert_eq!(plan(&world(vec![making_way], &[(gib(9), 1)]), 0).retire, None);
}
