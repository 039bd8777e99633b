//! A few seeds of the simulation. `make chaos` runs a thousand.

use davit_tests::lab::Lab;
use davit_tests::sim::wire::Server;
use davit_tests::sim::{Sabotage, scenario};

#[tokio::test]
async fn every_guarantee_holds_and_a_seed_replays_exactly_on_another_redis() {
    let lab = Lab::enter();
    let (used, fresh) = (Server::start(&lab, Sabotage::None).await, Server::start(&lab, Sabotage::None).await);
    // Seed 20 leaves its sidecars alone and has a sick node. Seed 3 harms its sidecars, has a fleet and loses a node.
    scenario::run(&used, 20).unwrap();
    let tally = scenario::replay([&used, &fresh], 3).unwrap();
    assert!(tally.servers_bought > 0 && tally.events_delivered > 0, "{tally:?}");
}

#[tokio::test]
async fn the_checks_fail_when_a_safeguard_is_switched_off() {
    let lab = Lab::enter();
    for (sabotage, breach) in [
        (Sabotage::Fencing, "wrote after its lease had passed on"),
        (Sabotage::Adoption, "an allocation has two containers"),
        (Sabotage::Reservation, "a node is overbooked"),
        (Sabotage::Vacancy, "a sandbox was lost with its node"),
        (Sabotage::Retry, "an event was never delivered"),
    ] {
        let server = Server::start(&lab, sabotage).await;
        // Another check may be the first to notice in some seeds.
        let is_caught = (3..60).any(|seed| scenario::run(&server, seed).is_err_and(|why| why.contains(breach)));
        assert!(is_caught, "with {sabotage:?} off, no seed said `{breach}`");
    }
}
