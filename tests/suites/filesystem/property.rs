//! Random changes to a sandbox's files come through random updates, moves, archives and forks. `DAVIT_SEED` sets the seed.

use davit_tests::lab::Engine;
use davit_tests::stack::with;
use davit_tests::volumes::stateful;
use davit_tests::{text, tree};
use fastrand::Rng;
use serde_json::json;

#[derive(Clone, Copy, Debug)]
enum Journey {
    Update,
    NewImage,
    Move,
    MoveStopped,
    Archive,
    Fork,
    Snapshot,
}

async fn check(engines: [Engine; 2], seed: u64) {
    use Journey::*;
    let seed = std::env::var("DAVIT_SEED").map_or(seed, |seed| seed.parse().unwrap());
    let (mut rng, (stack, _bucket)) = (Rng::with_seed(seed), crate::volumes::with_store(&engines, &[]).await);
    let letters = || ["a", "b", "c"].into_iter();
    let paths: Vec<_> = letters()
        .flat_map(|a| letters().flat_map(move |b| letters().map(move |c| format!("srv/{a}/{b}/{c}"))))
        .collect();
    let files: Vec<_> = paths.iter().map(|path| (&**path, &**path)).collect();
    let images =
        [stack.registry.push_files("tree", "1", &files).await, stack.registry.push_files("tree", "2", &files).await];
    let (mut name, mut spec) = ("a".to_owned(), stateful(json!({}), json!({"image": images[0]})));
    stack.put(&name, &spec).await.succeeded();
    stack.shell(&name, "mkdir /new; rm -r /srv/a/a /srv/b /bin/vi; mkdir /srv/b; echo replaced >/srv/b/z").await;

    let mut journeys = [Update, NewImage, Move, MoveStopped, Archive, Fork, Snapshot].repeat(2);
    rng.shuffle(&mut journeys);
    for (round, journey) in journeys.into_iter().enumerate() {
        let (sandbox, root) = (stack.sandbox(&name).await, stack.root_of(&name).await);
        let made = (0..30).filter(|_| tree::change(&root, &["srv", "srv", "new", "data"], &mut rng)).count();
        let (before, child) = (tree::list(&root), format!("child-{round}"));
        let node = |verb| format!("/v1/nodes/{}/{verb}?wait=60s", text(&sandbox["node"]));
        match journey {
            Update | NewImage => {
                let image = images.iter().find(|image| (spec["image"] == **image) == matches!(journey, Update));
                spec = with(spec, json!({"image": image, "env": {"ROUND": round}}));
                stack.patch(&name, spec.clone()).await.succeeded();
            }
            Move | MoveStopped => {
                if matches!(journey, MoveStopped) {
                    stack.act(&name, "stop").await.succeeded();
                }
                stack.api.call(&node("drain")).await.succeeded();
                assert_ne!(stack.act(&name, "start").await.succeeded()["node"], sandbox["node"]);
                stack.api.call(&node("uncordon")).await.succeeded();
            }
            Archive => {
                assert_eq!(stack.act(&name, "archive").await.succeeded()["state"], "archived");
                stack.act(&name, "start").await.succeeded();
            }
            Fork => {
                stack
                    .api
                    .post(&format!("/v1/sandboxes/{name}/fork?wait=60s"), &json!({"name": child}))
                    .await
                    .expect(201);
                stack.delete(&std::mem::replace(&mut name, child)).await;
            }
            Snapshot => {
                let snapshot = stack.act(&name, "snapshots").await.succeeded();
                stack.delete(&std::mem::replace(&mut name, child)).await;
                stack.put(&name, &with(spec.clone(), json!({"from_snapshot": snapshot["id"]}))).await.succeeded();
            }
        }
        assert_ne!(stack.sandbox(&name).await["container"], sandbox["container"]);
        let differences = tree::differences(&before, &tree::list(&stack.root_of(&name).await));
        assert!(
            made > 10 && differences.is_empty(),
            "seed {seed}, round {round}, {journey:?}:\n{}",
            differences.join("\n")
        );
    }
    stack.check_volumes().await;
}

#[tokio::test]
async fn on_docker_26() {
    check([Engine::Docker26; 2], 1).await;
}

#[tokio::test]
async fn on_the_containerd_image_store() {
    check([Engine::Containerd; 2], 2).await;
}

#[tokio::test]
async fn on_docker_20() {
    check([Engine::Docker20; 2], 3).await;
}

#[tokio::test]
async fn between_docker_20_and_the_containerd_image_store() {
    check([Engine::Docker20, Engine::Containerd], 4).await;
}
