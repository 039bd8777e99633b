//! The control plane's backups, apart from any node.

use davit_shared::model::spec::{SandboxSpec, Spec};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::{Caller, DumpStep, Refused, Request, Store, Verb, WriteOptions};
use davit_tests::lab::{Bucket, Lab, Redis, run, run_beside};
use davit_tests::stack::Stack;
use davit_tests::{assert_mentions, text, until};
use serde_json::{Value, json};
use std::time::Duration;

const OFTEN: [(&str, &str); 2] = [("DAVIT_BACKUP", "true"), ("DAVIT_BACKUP_INTERVAL", "200ms")];

/// Creates, relabels or deletes one of 600 sandboxes, which are enough for their indexes to take several pages.
async fn change(store: &Store, number: u32, round: u32) {
    let (name, spec) =
        (format!("s{number}"), json!({"image": "web", "ttl": "1h", "labels": {"round": round.to_string()}}));
    let request = match round % 4 {
        3 => Request::new(Kind::Sandbox, Verb::Delete, &name),
        _ => Request::with_spec(
            Verb::Put,
            Some(&name),
            &SandboxSpec::from_request(spec.to_string().as_bytes()).unwrap().1,
        ),
    };
    let options = WriteOptions { idempotency: Some((format!("{number}-{round}"), "-".into())), ..Default::default() };
    let written = store.submit_all(&Caller::admin(), &[(request, options)]).await;
    assert!(written.err().is_none_or(|error| error.refusal() == Some(Refused::NotFound)));
}

#[tokio::test]
async fn a_dump_is_of_one_instant_whatever_is_written_meanwhile_and_loads_into_another_kind_of_server() {
    let lab = Lab::enter();
    let (redis, valkey) = tokio::join!(Redis::start(&lab), Redis::start_as(&lab, "valkey-server", &[]));
    let (store, mut rng) = (redis.store(), fastrand::Rng::with_seed(7));
    for number in 0..600 {
        change(&store, number, 0).await;
    }
    let (mut dump, mut commands, mut round) = (store.begin_dump().await.unwrap().unwrap(), Vec::new(), 0);
    assert!(store.begin_dump().await.unwrap().is_none());
    loop {
        match dump.next().await.unwrap() {
            DumpStep::More(more) => commands.push(more),
            DumpStep::End(last, _) => break commands.push(last),
        }
        for _ in 0..8 {
            round += 1;
            change(&store, rng.u32(..700), round).await;
        }
    }
    assert!(round > 100, "{round}");

    let target = valkey.store();
    // A restore that is cut short keeps everything else out, and the next one begins again.
    let first = target.begin_loading().await.unwrap().unwrap();
    first.load(&commands[0]).await.unwrap();
    assert_eq!(target.installation().await.unwrap_err().refusal(), Some(Refused::Restoring));
    let loading = target.begin_loading().await.unwrap().unwrap();
    assert_eq!(first.load(&commands[0]).await.unwrap_err().refusal(), Some(Refused::Interrupted));
    for some in &commands {
        loading.load(some).await.unwrap();
    }
    loading.open(Moment(0)).await.unwrap();
    let (original, copy) = (redis.contents(), valkey.contents());
    assert!(original.len() > 3000 && original.keys().eq(copy.keys()));
    original.iter().for_each(|(key, items)| assert_eq!(*items, copy[key], "{key}"));
    assert!(target.begin_loading().await.unwrap().is_none());

    // The writers clear up after a dump whose process has died.
    let _dead = store.begin_dump().await.unwrap().unwrap();
    change(&store, 0, 1).await;
    redis.clock.skip(Duration::from_secs(61));
    change(&store, 0, 2).await;
    assert!(redis.keys().iter().all(|key| !key.contains("dump")));
}

#[tokio::test]
async fn backups_are_taken_by_default_are_sealed_and_a_damaged_one_changes_nothing() {
    let mut stack = Stack::without_adding(0, &[("DAVIT_BACKUP", ""), OFTEN[1]]).await;
    let (api, bucket) = (stack.api.clone(), Bucket::start(&stack.lab).await);
    api.put("/v1/sandboxes/conspicuous", &json!({"image": "web"})).await.expect(202);
    let warns = async |code: &str| api.warnings().await.contains(&code.into());
    until("the lack of a store to show", async || warns("no_backup").await).await;

    let folder = format!("file://{}", stack.lab.path("store").display());
    stack.restart_sidecar(&[OFTEN[0], OFTEN[1], ("DAVIT_STORE_URL", &folder)]);
    until("the folder to show", async || warns("backup_on_same_host").await && !warns("no_backup").await).await;
    stack.sidecar.terminate();

    let settings = [&bucket.settings()[..], &OFTEN].concat();
    let davit = |arguments: &[&str], more: &[(&str, &str)]| {
        stack.lab.configured(&[arguments, &["--json"]].concat(), &stack.redis, &[&settings, more].concat())
    };
    assert_mentions(&json!(run(&mut davit(&["restore"], &[])).failed()), "the store has no backup");
    let taken: Value = serde_json::from_str(&run(&mut davit(&["backup", "create"], &[])).ok()).unwrap();
    let pieces = bucket.objects("backups");
    let stored = pieces.iter().flat_map(|path| std::fs::read(path).unwrap()).collect::<Vec<_>>();
    assert!(pieces.len() == 2 && !String::from_utf8_lossy(&stored).contains("conspicuous"));
    assert_mentions(&json!(run(&mut davit(&["restore"], &[])).failed()), "Redis holds an installation");
    let other_key = [("DAVIT_SECRET_KEY", "BBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBA=")];
    assert_mentions(&json!(run(&mut davit(&["restore", "--dry-run"], &other_key)).failed()), "does not open");

    api.store_secret("later", "hunter2").await;
    run(&mut davit(&["backup", "create"], &[])).ok();
    let newer = bucket.objects("backups").into_iter().find(|path| !pieces.contains(path) && path.ends_with("00000000"));
    bucket.tamper(&newer.unwrap(), Some(b"altered"));
    stack.redis.call::<()>(&["FLUSHALL"]);
    assert_mentions(&json!(run(&mut davit(&["restore"], &[])).failed()), "has been altered");
    assert_eq!(stack.redis.keys(), [""; 0]);
    run_beside(&mut davit(&["restore", text(&taken["name"])], &[])).await.ok();
    api.read("/v1/sandboxes/conspicuous").await;
    api.get("/v1/secrets/later").await.expect(404);
    assert!(api.list("/v1/events?after=0-0").await.iter().any(|it| it["resource"]["name"] == "conspicuous"));

    // The first release's ACL lacks the commands, and the warning names them.
    stack.redis.check_nothing_was_denied();
    stack.redis.call::<()>(&["ACL", "SETUSER", "sidecar", "-scan"]);
    api.store_secret("last", "hunter2").await;
    let _sidecar = stack.another_sidecar(&settings);
    let mentions_fix = async || api.task("backup").await["last_run"]["error"].to_string().contains("+scan");
    until("the ACL to be named", mentions_fix).await;
    stack.redis.call::<()>(&["ACL", "SETUSER", "sidecar", "+scan"]);
    for number in 0..14 {
        let before = bucket.objects("backups");
        api.store_secret("last", &format!("value-{number}")).await;
        until("a backup", async || {
            bucket.objects("backups").iter().any(|it| it.ends_with("manifest") && !before.contains(it))
        })
        .await;
    }
    // With nothing new, nothing is taken.
    until("a pass with nothing to do", async || api.next_pass("backup").await == json!({})).await;
    let listed: Vec<Value> = serde_json::from_str(&run(&mut davit(&["backup", "ls"], &[])).ok()).unwrap();
    // The last of yesterday's is kept too, if midnight has passed meanwhile.
    assert!((12..=13).contains(&listed.len()) && !warns("task_failed").await && !warns("backup_on_same_host").await);
}
