//! The script that places: fit, packing, wait queues for capacity, and host ports.

use davit_shared::model::id::Id;
use davit_shared::model::record::{Allocation, Amounts, Start};
use davit_shared::model::spec::{Arch, Capabilities, Name, ProjectSpec, SandboxSpec, Shape, Spec};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::Kind;
use davit_shared::policy::fit::{Candidate, Needs};
use davit_shared::store::{
    Caller, Changes, GroupRequest, Lacking, Lease, NewAllocation, NoCapacity, Offer, Outcome, Placement, Request, Verb,
};
use davit_tests::by_hand::{ByHand, DONE};
use serde_json::{Value, from_value, json};
use std::time::Duration;

/// How many host ports a node has.
const HOST_PORTS: usize = 12_768;

fn amounts(slots: u32, millicores: u32, mib: u32) -> Amounts {
    Amounts { slots, millicores, mib, disk: 0 }
}

fn needs(millicores: u32, mib: u32) -> GroupRequest {
    GroupRequest {
        migration: Default::default(),
        own_network: false,
        id: Id::random("group"),
        shape: Shape { millicores, mib },
        constraints: Default::default(),
    }
}

async fn leased(queue: &ByHand, name: &str) -> Lease {
    queue.create(name).await;
    queue.claim().await
}

async fn place(queue: &ByHand, lease: &Lease, group: &GroupRequest) -> Result<Allocation, NoCapacity> {
    place_with_ports(queue, lease, group, 1).await
}

async fn place_with_ports(
    queue: &ByHand,
    lease: &Lease,
    group: &GroupRequest,
    count: u16,
) -> Result<Allocation, NoCapacity> {
    let spec = json!({"image": "web", "ports": Vec::from_iter(80..80 + count)});
    let container = SandboxSpec::from_stored(&spec.to_string()).unwrap().blueprint.resolve().unwrap();
    match queue
        .store
        .place(lease, &Changes::default(), group, Some(&NewAllocation::of(container, Default::default())))
        .await
        .unwrap()
    {
        Placement::Placed { allocation, .. } => Ok(*allocation.unwrap()),
        Placement::NoCapacity(no_capacity) => Err(no_capacity),
        Placement::Unsupported(unsupported) => panic!("{unsupported:?}"),
    }
}

fn started(mut allocation: Allocation) -> Allocation {
    allocation.progress.start = Some(Start { at: Default::default(), generation: 1, succeeded: true });
    allocation
}

async fn free(queue: &ByHand, lease: &Lease, allocation: &Allocation) {
    queue.store.forget(lease, &Changes::default(), allocation).await.unwrap();
    queue.store.release(lease, &Changes::default(), &allocation.group, false).await.unwrap();
}

#[tokio::test]
async fn work_goes_to_the_fullest_node_that_fits_or_says_what_is_lacking() {
    let queue = ByHand::start().await;
    queue.add_node("small", amounts(2, 1000, 1024), Some("fsn1"), Arch::Amd64).await;
    queue.add_node("large", amounts(9, 4000, 4096), Some("hel1"), Arch::Arm64).await;
    let small = |constraints| GroupRequest { constraints: from_value(constraints).unwrap(), ..needs(10, 8) };
    let cases = [
        (needs(100, 256), Ok("small")),
        (needs(100, 1024), Ok("large")),
        (needs(950, 8), Ok("large")),
        (small(json!({"arch": "arm64"})), Ok("large")),
        (small(json!({"region": "hel1"})), Ok("large")),
        (small(json!({"region": "fsn1", "arch": "arm64"})), Err(Lacking::Nodes)),
        (needs(10, 4000), Err(Lacking::Memory)),
        (needs(3000, 8), Err(Lacking::Cpu)),
        (needs(900, 768), Ok("small")),
        (small(json!({"region": "fsn1"})), Err(Lacking::Slots)),
    ];
    for (number, (group, expected)) in cases.into_iter().enumerate() {
        let placed = place(&queue, &leased(&queue, &format!("s{number}")).await, &group).await;
        assert_eq!(
            placed.map(|held| held.node.name).map_err(|no_capacity| no_capacity.lacking),
            expected.map(Into::into),
            "case {number}"
        );
    }
}

#[tokio::test]
async fn free_capacity_wakes_the_oldest_that_fits_and_a_waiter_that_leaves_wakes_the_next() {
    let queue = ByHand::start().await;
    queue.add_node("n", amounts(1, 1000, 1024), None, Arch::Amd64).await;
    let holder = leased(&queue, "holder").await;
    let held = place(&queue, &holder, &needs(10, 8)).await.unwrap();
    let waiting =
        Outcome::Waiting { reason: "capacity".into(), look_again: Duration::from_secs(3600), in_wait_queue: true };
    for (name, mib) in [("huge", 2048), ("first", 8), ("second", 8), ("third", 8)] {
        let lease = leased(&queue, name).await;
        place(&queue, &lease, &needs(10, mib)).await.unwrap_err();
        queue.settle(&lease, &waiting).await;
    }
    free(&queue, &holder, &held).await;
    let woken = async || queue.claim_all().await.into_iter().map(|(name, _)| name).collect::<Vec<_>>();
    assert_eq!(woken().await, ["first"]);
    let newcomer = leased(&queue, "newcomer").await;
    assert_eq!(place(&queue, &newcomer, &needs(10, 8)).await.unwrap_err().lacking, Lacking::Turn);
    queue.act(Verb::Delete, "first").await;
    assert_eq!(woken().await, ["second"]);

    queue.add_node("big", amounts(1, 1000, 4096), None, Arch::Amd64).await;
    assert_eq!(woken().await, ["huge"]);
}

#[tokio::test]
async fn a_sandbox_that_keeps_its_filesystem_moves_only_to_its_own_architecture() {
    let queue = ByHand::start().await;
    queue.add_node("home", amounts(1, 1000, 1024), None, Arch::Amd64).await;
    let (lease, old) = (leased(&queue, "a").await, needs(10, 8));
    place(&queue, &lease, &old).await.unwrap();
    queue.add_node("arm", amounts(9, 1000, 1024), None, Arch::Arm64).await;
    let mut new = needs(10, 8);
    new.migration.takes_over = Some(old.id);
    assert!(place(&queue, &lease, &new).await.unwrap_err().reason(&new).contains("amd64 node"));
    new.constraints.arch = Some(Arch::Arm64);
    assert_eq!(place(&queue, &lease, &new).await.unwrap().node.name, "arm");
}

#[tokio::test]
async fn a_stopped_group_stays_on_its_node() {
    let queue = ByHand::start().await;
    queue.add_node("home", amounts(1, 1000, 1024), None, Arch::Amd64).await;
    let (lease, group) = (leased(&queue, "a").await, needs(10, 8));
    place(&queue, &lease, &group).await.unwrap();
    queue.store.release(&lease, &Changes::default(), &group.id, false).await.unwrap();
    place(&queue, &leased(&queue, "b").await, &needs(10, 8)).await.unwrap();
    queue.add_node("spare", amounts(9, 1000, 1024), None, Arch::Amd64).await;
    assert_eq!(
        place(&queue, &lease, &group).await.unwrap_err(),
        NoCapacity {
            arch: None,
            disk: None,
            lacking: Lacking::Slots,
            node: Some("home".into()),
            unguarded: false,
            capabilities: Default::default()
        }
    );
}

#[tokio::test]
async fn a_host_port_that_was_served_rests_for_an_hour_before_it_is_used_again() {
    const HOUR: Duration = Duration::from_secs(3600);
    let queue = ByHand::start().await;
    queue.redis.clock.stop_at(Moment::now());
    queue.add_node("n", amounts(9, 1000, 1024), None, Arch::Amd64).await;
    let lease = leased(&queue, "a").await;
    // All but one of the node's ports are served, and then rest.
    let first = started(place(&queue, &lease, &needs(10, 8)).await.unwrap());
    free(&queue, &lease, &first).await;
    queue.redis.clock.skip(Duration::from_millis(1));
    for count in [32; HOST_PORTS / 32 - 1].into_iter().chain([30]) {
        free(&queue, &lease, &started(place_with_ports(&queue, &lease, &needs(10, 8), count).await.unwrap())).await;
    }
    let never_started = place(&queue, &lease, &needs(10, 8)).await.unwrap();
    free(&queue, &lease, &never_started).await;
    let last = started(place(&queue, &lease, &needs(10, 8)).await.unwrap());
    assert_eq!(last.host_ports, never_started.host_ports);
    free(&queue, &lease, &last).await;
    assert_eq!(place(&queue, &lease, &needs(10, 8)).await.unwrap_err().lacking, Lacking::Ports);
    queue.redis.clock.skip(HOUR - Duration::from_millis(2));
    assert_eq!(place(&queue, &lease, &needs(10, 8)).await.unwrap_err().lacking, Lacking::Ports);
    queue.redis.clock.skip(Duration::from_millis(1));
    assert_eq!(place(&queue, &lease, &needs(10, 8)).await.unwrap().host_ports, first.host_ports);
}

#[tokio::test]
async fn a_tenant_can_use_up_only_a_quarter_of_a_nodes_ports() {
    let queue = ByHand::start().await;
    queue.add_node("n", amounts(9, 1000, 1024), None, Arch::Amd64).await;
    let project = ProjectSpec::from_stored("{}").unwrap();
    queue.submit(&Request::with_spec(Verb::Put, Some("acme"), &project)).await.unwrap();
    let spec = SandboxSpec::from_stored(r#"{"image":"web"}"#).unwrap();
    let tenant = Caller { project: "acme".parse::<Name>().unwrap().into(), ..Caller::admin() };
    queue.store.submit(&tenant, &Request::with_spec(Verb::Post, Some("a"), &spec), &Default::default()).await.unwrap();
    let lease = queue.claim().await;

    let mut starts = 0;
    loop {
        match place_with_ports(&queue, &lease, &needs(10, 8), 32).await {
            Ok(allocation) => free(&queue, &lease, &started(allocation)).await,
            Err(no_capacity) => break assert_eq!(no_capacity.lacking, Lacking::Ports),
        }
        starts += 1;
    }
    assert_eq!(starts, HOST_PORTS / 4 / 32);
    place(&queue, &leased(&queue, "ours").await, &needs(10, 8)).await.unwrap();
}

#[tokio::test]
async fn random_places_and_releases_keep_every_nodes_reservations_exact_and_within_capacity() {
    let queue = ByHand::start().await;
    let capacity = amounts(4, 1000, 1000);
    for name in ["n0", "n1", "n2"] {
        queue.add_node(name, capacity, None, Arch::Amd64).await;
    }
    let (lease, mut random) = (leased(&queue, "owner").await, fastrand::Rng::with_seed(7));
    let mut held: Vec<(Allocation, Shape)> = Vec::new();
    for _ in 0..300 {
        let used = |held: &[(Allocation, Shape)], node: &str| {
            let shapes = held.iter().filter(|(allocation, _)| allocation.node.name == node);
            shapes.fold(amounts(0, 0, 0), |sum, (_, shape)| {
                amounts(sum.slots + 1, sum.millicores + shape.millicores, sum.mib + shape.mib)
            })
        };
        if !held.is_empty() && random.u8(..3) == 0 {
            free(&queue, &lease, &held.swap_remove(random.usize(..held.len())).0).await;
        } else {
            let group = needs(random.u32(1..600), random.u32(1..600));
            let fits = |used: Amounts| {
                used.slots < 4 && used.millicores + group.shape.millicores <= 1000 && used.mib + group.shape.mib <= 1000
            };
            match place(&queue, &lease, &group).await {
                Ok(allocation) => {
                    assert!(fits(used(&held, &allocation.node.name)));
                    held.push((allocation, group.shape));
                }
                Err(_) => assert!(!["n0", "n1", "n2"].iter().any(|node| fits(used(&held, node)))),
            }
        }
        for name in ["n0", "n1", "n2"] {
            let node = queue.store.read(&Caller::admin(), &Kind::Node, name).await.unwrap();
            assert_eq!(node.record.node().capacity.as_ref().unwrap().allocated, used(&held, name));
        }
    }
    queue.settle(&lease, &DONE).await;
}

/// Each round changes the one node at random, and asks both `policy::fit` and the script about a random group.
#[tokio::test]
async fn the_script_places_exactly_what_the_fit_test_admits() {
    let (queue, mut rng, mut admitted) = (ByHand::start().await, fastrand::Rng::with_seed(1), 0);
    let mut pick = |choices: Value| rng.choice(choices.as_array().unwrap()).unwrap().clone();
    let resident = leased(&queue, "resident").await;
    queue.add_node("n", amounts(9, 1000, 1024), None, Arch::Amd64).await;
    place(&queue, &resident, &needs(100, 128)).await.unwrap();
    queue.settle(&resident, &DONE).await;
    let rounds = 400;
    for round in 0..rounds {
        let spec = json!({"local": true, "labels": {"round": round.to_string(), "disk": pick(json!(["ssd", "hdd"]))}});
        let (slots, millicores, mib) =
            (pick(json!([1, 2, 2, 9])), pick(json!([50, 200, 900])), pick(json!([64, 256, 900])));
        let offer = Offer {
            capacity: from_value(json!({"slots": slots, "millicores": millicores, "mib": mib})).unwrap(),
            region: from_value(pick(json!([null, "fsn1", "fsn1"]))).unwrap(),
            arch: from_value(pick(json!(["amd64", "arm64"]))).unwrap(),
            capabilities: Capabilities::all()
                .without(&from_value(pick(json!([[], ["pause"], ["exec", "volumes"]]))).unwrap()),
            address: [127, 0, 0, 1].into(),
            spare_limit: 0,
        };
        queue.join("n", &spec.to_string(), offer).await;
        let constraints = json!({
            "region": pick(json!([null, null, null, "fsn1"])),
            "arch": pick(json!([null, null, null, "arm64"])),
            "selector": pick(json!([{}, {}, {}, {}, {"labels": {"disk": "ssd"}}, {"fleet": "eu"}])),
            "capabilities": pick(json!([[], ["files"], ["pause"], ["files", "volumes"]])),
        });
        let shape = json!({"millicores": pick(json!([0, 100, 101])), "mib": pick(json!([0, 128, 129]))});
        let group = GroupRequest {
            constraints: from_value(constraints).unwrap(),
            shape: from_value(shape).unwrap(),
            ..needs(0, 0)
        };

        let node = queue.store.read(&Caller::admin(), &Kind::Node, "n").await.unwrap().record;
        let candidate = Candidate::of_node(&node).unwrap();
        let fits = candidate.holds(&Needs::new(group.shape, group.constraints.clone())) > 0;
        let lease = leased(&queue, &format!("s{round}")).await;
        let placed = queue.store.place(&lease, &Changes::default(), &group, None).await.unwrap();
        assert_eq!(matches!(placed, Placement::Placed { .. }), fits, "{group:?} on {candidate:?}: {placed:?}");
        admitted += u32::from(fits);
        queue.store.release(&lease, &Changes::default(), &group.id, false).await.unwrap();
        queue.settle(&lease, &DONE).await;
    }
    assert!((rounds / 10..rounds / 2).contains(&admitted), "{admitted} of {rounds} fitted");
}
