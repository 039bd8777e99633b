//! A few seeds of the simulation. `make chaos` runs a thousand.

use davit_tests::lab::{Lab, Redis};
use davit_tests::sim::wire::Server;
use davit_tests::sim::{Sabotage, trial};

async fn first_failure(sabotage: Sabotage, seeds: impl IntoIterator<Item = u64>) -> Option<String> {
    let lab = Lab::enter();
    let redis = Redis::start_with(&lab, &["--appendonly", "no"]).await;
    let server = Server::at(&redis, sabotage);
    seeds.into_iter().find_map(|seed| trial::run(&server, seed, sabotage).err())
}

#[tokio::test]
async fn every_guarantee_holds() {
    assert_eq!(first_failure(Sabotage::None, [3, 4, 10]).await, None);
}

#[tokio::test]
async fn the_checks_fail_without_fencing_adoption_or_reservation() {
    for (sabotage, breach) in [
        (Sabotage::Fencing, "wrote after its lease had passed on"),
        (Sabotage::Adoption, "an allocation has two containers"),
        (Sabotage::Reservation, "a node is overbooked"),
    ] {
        let failure = std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap()
                .block_on(first_failure(sabotage, 1..60))
        });
        let failure = failure.join().unwrap();
        assert!(failure.as_ref().is_some_and(|it| it.starts_with("seed ") && it.contains(breach)), "{failure:?}");
    }
}
