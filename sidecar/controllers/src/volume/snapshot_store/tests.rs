//! Sharing and erasing, against a store in memory.

use super::table::Table;
use super::*;
use davit_archiver::{Chunk, ChunkId, Tree};
use davit_shared::model::api::{Consistency, SnapshotContents};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::Kind;
use object_store::memory::InMemory;
use std::collections::BTreeSet;

const INSTALLATION: &str = "davit_test";

fn store() -> SnapshotStore {
    let key = "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";
    SnapshotStore::new(Arc::new(InMemory::new()), Keyring::from_settings(Some(key), None).unwrap())
}

fn chunk(number: u8) -> Chunk {
    let bytes = vec![number; 64];
    Chunk { id: ChunkId::of(&bytes), bytes: bytes.into() }
}

/// A snapshot whose packs and table have been written.
struct Draft {
    place: Place,
    base: Option<Place>,
    table: Table,
    stored: Stored,
}

async fn draft(store: &SnapshotStore, base: Option<&Place>, numbers: &BTreeSet<u8>) -> Draft {
    draft_of(store, &Id::random("snap"), base, numbers).await
}

async fn draft_of(store: &SnapshotStore, snapshot: &Id, base: Option<&Place>, numbers: &BTreeSet<u8>) -> Draft {
    let place = Place { installation: INSTALLATION.into(), snapshot: snapshot.clone(), attempt: Id::random("try") };
    let shared = if let Some(base) = base { store.base(base).await.unwrap() } else { Base::default() };
    let mut saver = Saver::new(store, &place, shared, 2);
    let known: BTreeSet<_> = saver.known().collect();
    for chunk in numbers.iter().copied().map(chunk).filter(|chunk| !known.contains(&chunk.id)) {
        saver.add_chunk(chunk).await.unwrap();
    }
    saver.add_index(b"index").await.unwrap();
    saver.add_ids(numbers.iter().map(|number| chunk(*number).id).collect()).unwrap();
    saver.end_part("data", Tree::default());
    let (table, stored) = saver.finish().await.unwrap();
    Draft { place, base: base.cloned(), table, stored }
}

/// `None` if the draft's base has gone, and the draft has been erased.
async fn publish(store: &SnapshotStore, Draft { place, base, table, stored }: Draft) -> Option<Place> {
    if let Some(base) = &base
        && !store.claim(&table, base).await.unwrap()
    {
        store.erase(&place.installation, &place.snapshot).await.unwrap();
        return None;
    }
    let owner = ResourceName { kind: Kind::Sandbox, id: "sbx_1".into(), name: "a".into() };
    let contents = SnapshotContents {
        taken_at: Moment(0).into(),
        consistency: Consistency::Stopped,
        tree: davit_shared::model::api::Tree { entries: 0, bytes: 0, checksum: String::new() },
        stored_bytes: 0,
        frozen_seconds: 0.0,
    };
    let status =
        SnapshotStatus { installation: INSTALLATION.into(), attempt: place.attempt.clone(), node: None, contents };
    let (name, labels, parts, image) = Default::default();
    let manifest = Manifest {
        name,
        asked_of: owner.clone(),
        owner,
        purpose: Purpose::Manual,
        labels,
        parts,
        image,
        status,
        stored,
    };
    store.publish(&place, &Project::system(), &manifest).await.unwrap();
    Some(place)
}

async fn read(store: &SnapshotStore, place: &Place) -> BTreeSet<u8> {
    let opened = store.open(place).await.unwrap();
    opened.chunks("data").unwrap().map_ok(|chunk| chunk.bytes[0]).try_collect().await.unwrap()
}

#[tokio::test]
async fn snapshots_stay_whole_whatever_is_erased_and_whenever_and_nothing_is_left_in_the_end() {
    for seed in 0..20 {
        let (store, mut rng) = (store(), fastrand::Rng::with_seed(seed));
        let (mut published, mut drafts) = (Vec::<(Place, BTreeSet<u8>)>::new(), Vec::new());
        for _ in 0..30 {
            match rng.u8(..4) {
                0 if !published.is_empty() => {
                    let (place, _) = published.remove(rng.usize(..published.len()));
                    store.erase(&place.installation, &place.snapshot).await.unwrap();
                }
                1 | 2 if !drafts.is_empty() => {
                    let (draft, numbers) = drafts.remove(rng.usize(..drafts.len()));
                    published.extend(publish(&store, draft).await.map(|place| (place, numbers)));
                }
                _ => {
                    let base = rng.choice(&published);
                    let kept = base.into_iter().flat_map(|(_, numbers)| numbers).copied().filter(|_| rng.u8(..5) > 0);
                    let mut numbers: BTreeSet<_> = kept.collect();
                    numbers.extend([rng.u8(..), rng.u8(..)]);
                    drafts.push((draft(&store, base.map(|(place, _)| place), &numbers).await, numbers));
                }
            }
            for (place, numbers) in &published {
                assert_eq!(read(&store, place).await, *numbers, "seed {seed}");
            }
        }
        for place in published.iter().map(|(place, _)| place).chain(drafts.iter().map(|(draft, _)| &draft.place)) {
            store.erase(&place.installation, &place.snapshot).await.unwrap();
        }
        assert_eq!(store.list(INSTALLATION.into()).await.unwrap(), [], "seed {seed}");
    }
}

#[tokio::test]
async fn damage_to_a_pack_does_not_pass_to_the_next_snapshot() {
    let (store, numbers) = (store(), BTreeSet::from([1, 2]));
    let first = publish(&store, draft(&store, None, &numbers).await).await.unwrap();
    let length = store.objects.head(&first.pack(0)).await.unwrap().size;
    store.objects.put(&first.pack(0), vec![0; length as usize].into()).await.unwrap();
    let second = publish(&store, draft(&store, Some(&first), &numbers).await).await.unwrap();
    assert_eq!(read(&store, &second).await, numbers);
}

#[tokio::test]
async fn a_manifest_that_lands_after_its_packs_were_erased_is_not_taken_for_whole() {
    let (store, numbers, snapshot) = (store(), BTreeSet::from([1, 2]), Id::random("snap"));
    let find = async || store.find_whole(&INSTALLATION.into(), &snapshot).await.unwrap().map(|it| it.status.attempt);
    let late = draft_of(&store, &snapshot, None, &numbers).await;
    store.erase(&late.place.installation, &snapshot).await.unwrap();
    publish(&store, late).await.unwrap();
    assert_eq!(find().await, None);
    let whole = publish(&store, draft_of(&store, &snapshot, None, &numbers).await).await.unwrap();
    assert_eq!(find().await, Some(whole.attempt));
}

#[tokio::test]
async fn a_claim_that_lands_late_does_not_replace_that_of_the_next_try() {
    let (store, numbers, snapshot) = (store(), BTreeSet::from([1, 2]), Id::random("snap"));
    let base = publish(&store, draft(&store, None, &numbers).await).await.unwrap();
    let mut late = draft_of(&store, &snapshot, Some(&base), &numbers).await;
    // The first try used another of the base's packs.
    late.table.packs.iter_mut().for_each(|pack| pack.number += 100);
    let next = publish(&store, draft_of(&store, &snapshot, Some(&base), &numbers).await).await.unwrap();
    assert!(store.claim(&late.table, &base).await.unwrap());
    store.erase(&base.installation, &base.snapshot).await.unwrap();
    assert_eq!(read(&store, &next).await, numbers);
}
