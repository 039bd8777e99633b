use super::with_sandbox;
use davit_guest_protocol::Request;
use davit_shared::model::keyring::Keyring;
use davit_shared::store::{Call, CallOptions, Callee, Opened, Pipe, Tag};
use davit_tests::api::{ADMIN_KEY, Reply};
use davit_tests::lab::{Edge, FarRedis};
use davit_tests::stack::{Stack, web};
use davit_tests::{assert_mentions, until};
use futures_util::{StreamExt, stream};
use reqwest::{Body, Method, RequestBuilder};
use serde_json::json;
use sha2::{Digest, Sha256};
use std::io;
use std::time::Duration;

fn file(stack: &Stack, method: Method, path: &str) -> RequestBuilder {
    stack.api.request(method, "/v1/sandboxes/a/files").query(&[("path", path)])
}

async fn upload(stack: &Stack, path: &str, body: impl Into<Body>) -> Reply {
    Reply::to(file(stack, Method::PUT, path).body(body)).await
}

async fn download(stack: &Stack, path: &str) -> Vec<u8> {
    file(stack, Method::GET, path).send().await.unwrap().error_for_status().unwrap().bytes().await.unwrap().into()
}

#[tokio::test]
async fn a_file_of_64_mib_goes_in_and_comes_out_byte_for_byte_through_a_small_redis() {
    let stack = Stack::start().await;
    stack.put("a", &web(json!({"resources": {"memory": "256Mi"}}))).await.succeeded();
    // Redis's limit is far less than the file, so holding much of the file would be refused.
    for (setting, value) in [("appendonly", "no"), ("maxmemory", "12mb")] {
        stack.redis.call::<()>(&["CONFIG", "SET", setting, value]);
    }
    let mut block = vec![0; (1 << 20) + 1];
    fastrand::Rng::with_seed(64).fill(&mut block);
    let bytes = block.repeat(64);
    assert_eq!(upload(&stack, "/big", bytes.clone()).await.expect(200)["size"], bytes.len());
    assert_eq!(stack.shell("a", "sha256sum </big").await, format!("{}  -\n", hex::encode(Sha256::digest(&bytes))));

    // A download that nobody is reading leaves the container free.
    let unread = file(&stack, Method::GET, "/big").send().await.unwrap();
    stack.shell("a", "true").await;
    stack.act("a", "restart").await.succeeded();
    assert!(unread.bytes().await.unwrap() == bytes);

    drop(file(&stack, Method::GET, "/big").send().await.unwrap());
    until("its stream to go", async || stack.redis.bytes_held_by_calls() == 0).await;
}

#[tokio::test]
async fn odd_paths_are_taken_as_they_are_and_files_belong_to_the_containers_user() {
    let stack = Stack::start().await;
    stack.put("a", &web(json!({"user": "nobody", "volumes": [{"name": "d", "path": "/d"}]}))).await.succeeded();
    let long = format!("/d/{}/{}", "é".repeat(100), "x".repeat(255));
    for path in [
        "/d/a b/it's \"q\".txt",
        "/d/$(id);`id`&#?%20+\n*",
        "/d/-rf",
        "/d/..a/b..",
        "//d/./empty",
        "/new/folder/f",
        &long,
    ] {
        let content = if path.ends_with("empty") { "" } else { path };
        upload(&stack, path, content.to_owned()).await.expect(200);
        assert_eq!(download(&stack, path).await, content.as_bytes());
        let seen = stack.run("a", json!({"command": ["stat", "-c", "%u:%g %a", path]})).await.expect(200);
        assert_eq!(seen["stdout"], "65534:65534 644\n", "{path}");
    }
    stack.shell("a", "touch /new/beside '/d/a b/beside'; rm /new/folder/f").await;
    Reply::to(file(&stack, Method::PUT, "/d/run").query(&[("mode", "755")]).body("#!/bin/sh\necho ran"))
        .await
        .expect(200);
    assert_eq!(
        stack.shell("a", "ln -s run /d/one; ln -s /d/one /d/two; ln -s /etc/hostname /d/out; /d/two").await,
        "ran\n"
    );
    assert_eq!(download(&stack, "/d/two").await, b"#!/bin/sh\necho ran");
    assert_eq!(download(&stack, "/d/out").await, b"a\n");

    for action in ["pause", "stop"] {
        stack.act("a", action).await.succeeded();
        upload(&stack, "/d/run", action).await.expect(200);
        assert_eq!(download(&stack, "/d/run").await, action.as_bytes());
    }
}

#[tokio::test]
async fn a_file_that_cannot_be_moved_says_why_and_nothing_is_half_written() {
    let stack = with_sandbox().await;
    for path in ["/tmp/../etc/passwd", "/..", "tmp/a", "", "/tmp/a\0b", "/proc/1/environ"] {
        for method in [Method::GET, Method::PUT] {
            let problem = Reply::to(file(&stack, method, path)).await.problem(400, "invalid_parameter");
            assert_eq!(problem["errors"][0]["path"], "path");
        }
    }
    stack
        .shell("a", "mkfifo /tmp/pipe; ln -s /gone /tmp/dangling; truncate -s 101M /tmp/huge; echo old > /tmp/kept")
        .await;
    for (path, status, code) in [
        ("/tmp/none", 404, "file_not_found"),
        ("/tmp/dangling", 404, "file_not_found"),
        ("/tmp/kept/inner", 404, "file_not_found"),
        ("/tmp", 409, "not_a_file"),
        ("/tmp/pipe", 409, "not_a_file"),
        ("/tmp/huge", 413, "file_too_large"),
    ] {
        Reply::to(file(&stack, Method::GET, path)).await.problem(status, code);
    }
    upload(&stack, "/tmp/", "x").await.problem(400, "invalid_parameter");
    assert_mentions(&upload(&stack, "/www", "x").await.problem(409, "file_rejected")["detail"], "\"/www\" is a folder");
    upload(&stack, "/tmp/kept/inner", "x").await.problem(409, "file_rejected");

    let piece = || Ok(vec![b'x'; 1 << 20]);
    let never_sent = file(&stack, Method::PUT, "/tmp/kept").header("content-length", (100 << 20) + 1);
    Reply::to(never_sent.body(Body::wrap_stream(stream::iter([Ok::<_, io::Error>(vec![0])]).chain(stream::pending()))))
        .await
        .problem(413, "file_too_large");
    let cut_short = stream::iter([piece(), piece(), Err(io::Error::other("the client has gone"))]);
    assert!(file(&stack, Method::PUT, "/tmp/kept").body(Body::wrap_stream(cut_short)).send().await.is_err());
    until("its stream to go", async || stack.redis.bytes_held_by_calls() == 0).await;
    assert_eq!(stack.shell("a", "cat /tmp/kept /www/index.html | wc -l").await, "2\n");
}

#[tokio::test]
async fn transfers_get_wide_windows_only_within_the_budget_and_give_them_back() {
    let stack = with_sandbox().await;
    // A quarter of this budget is two wide windows, of which a tenant may have one.
    let settings =
        [("REDIS_URL", &*stack.redis.url()), ("DAVIT_ADMIN_KEY", ADMIN_KEY), ("DAVIT_STREAM_BUDGET", "64Mi")];
    let Edge { api, .. } = &Edge::worker_with(&stack.lab, &settings, None).await;
    let tenant = api.tenant("acme", json!({})).await;
    tenant.put("/v1/sandboxes/a?wait=60s", &web(json!({}))).await.succeeded();
    let mut uploads = Vec::new();
    for (api, wide) in [(&tenant, 1), (&tenant, 1), (api, 2), (api, 2)] {
        // Each upload waits for its last byte.
        let (finish, last) = tokio::sync::oneshot::channel::<Vec<u8>>();
        let body = Body::wrap_stream(stream::iter([Ok(vec![7; 1 << 20])]).chain(stream::once(last)));
        uploads.push((
            finish,
            tokio::spawn(Reply::to(api.request(Method::PUT, "/v1/sandboxes/a/files?path=/tmp/f").body(body))),
        ));
        until("the upload to be under way", async || stack.redis.calls_read_past(512 << 10) == uploads.len()).await;
        assert_eq!(stack.redis.wide_calls(), wide);
    }
    for (finish, upload) in uploads {
        finish.send(vec![7]).unwrap();
        assert_eq!(upload.await.unwrap().expect(200)["size"], (1 << 20) + 1);
    }
    until("the calls to close", async || stack.redis.open_calls() == 0).await;
    assert_eq!(stack.redis.wide_calls(), 0);
}

#[tokio::test]
async fn a_file_goes_both_ways_whole_when_redis_is_far_away() {
    let stack = with_sandbox().await;
    let Edge { api, .. } = &FarRedis::of(&stack.lab, &stack.redis).worker(Duration::from_millis(50)).await;
    let mut random = fastrand::Rng::with_seed(1);
    // The second size is exactly one of the sidecar's first batches.
    for size in [0, 124 << 10, 9_000_001] {
        let sent = Vec::from_iter(std::iter::repeat_with(|| random.u8(..)).take(size));
        let request = |method| api.request(method, "/v1/sandboxes/a/files?path=/tmp/f");
        assert_eq!(Reply::to(request(Method::PUT).body(sent.clone())).await.expect(200)["size"], size);
        assert!(request(Method::GET).send().await.unwrap().bytes().await.unwrap() == sent);
    }
    stack.redis.check_nothing_was_denied();
}

#[tokio::test]
async fn a_slow_reader_of_a_wide_window_is_not_taken_for_gone() {
    let stack = with_sandbox().await;
    stack.shell("a", "head -c 3000000 /dev/zero >/tmp/f").await;
    let (store, keyring) = (stack.redis.store(), Keyring::default());
    let download = Call::Guest(Request::Download { path: "/tmp/f".into(), as_tar: false });
    let options = CallOptions { keyring: &keyring, budget: Default::default(), once: None, reads_at_once: false };
    let opened = store.open_call(&Default::default(), &Callee::sandbox("a".into()), &download, options).await;
    let Opened::Pipe(mut pipe) = opened.unwrap().0 else { panic!("the call was not opened") };
    until("all of the file to be in Redis", async || stack.redis.bytes_held_by_calls() > 3_000_000).await;
    // Over a minute passes for Redis, in which the reader takes a piece every eight seconds.
    let mut size = 0;
    while size < 3_000_000 {
        size += pipe
            .receive()
            .await
            .unwrap()
            .iter()
            .filter(|it| it.tag == Tag::Data)
            .map(|it| it.data.len())
            .sum::<usize>();
        tokio::time::sleep(Pipe::BLOCK).await;
        stack.redis.clock.skip(Duration::from_secs(6));
        pipe.handle.renew().await.unwrap();
    }
}
