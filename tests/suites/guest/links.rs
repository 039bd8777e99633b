//! The guest is root, so what a container's own user has planted must not turn a write towards root's files.

use super::Inside;
use davit_tests::api::Reply;
use davit_tests::assert_mentions;
use davit_tests::stack::{Stack, web};
use reqwest::Method;
use serde_json::json;
use tar::{Builder, EntryType, Header};

/// Each member is a path, and a link's kind and target.
fn archive(members: &[(&str, Option<(EntryType, &str)>)]) -> Vec<u8> {
    let mut builder = Builder::new(Vec::new());
    for (path, link) in members {
        let mut header = Header::new_gnu();
        header.set_mode(0o644);
        header.set_size(if link.is_some() { 0 } else { 3 });
        header.set_entry_type(link.map_or(EntryType::Regular, |(kind, _)| kind));
        match link {
            Some((_, target)) => builder.append_link(&mut header, path, target).unwrap(),
            None => builder.append_data(&mut header, path, &b"new"[..]).unwrap(),
        }
    }
    builder.into_inner().unwrap()
}

async fn as_nobody() -> (Stack, Inside) {
    let stack = Stack::start().await;
    stack.put("a", &web(json!({"user": "nobody", "workdir": "/work"}))).await.succeeded();
    let way = Inside::by_api(&stack);
    (stack, way)
}

async fn put(way: &Inside, query: &str, body: Vec<u8>) -> Reply {
    Reply::to(way.request(Method::PUT, &format!("/files?{query}")).body(body)).await
}

#[tokio::test]
async fn a_users_link_is_followed_with_that_users_rights() {
    let (stack, way) = as_nobody().await;
    let before = stack.shell("a", "ls -lA /etc; cat /etc/passwd").await;
    stack.shell("a", "mkdir real; ln -s real own; ln -s /etc src; ln -s /etc/ld.so.preload notes").await;
    for refused in [
        put(&way, "path=/work/notes", "new".into()).await,
        put(&way, "path=/work/src/passwd", "new".into()).await,
        put(&way, "path=/work&tar=true", archive(&[("src/passwd", None)])).await,
        way.post("/fs/mkdir", json!({"path": "/work/src/new"})).await,
        way.post("/fs/move", json!({"from": "/work/src/passwd", "to": "/work/mine"})).await,
        way.post("/fs/remove", json!({"path": "/work/src/passwd"})).await,
    ] {
        assert_mentions(&refused.problem(409, "file_rejected")["detail"], "permission denied");
    }
    assert_eq!(stack.shell("a", "ls -lA /etc; cat /etc/passwd").await, before);

    put(&way, "path=/work/own/deep/file", "new".into()).await.expect(200);
    stack.exec(&stack.sandbox("a").await, "touch /work/real/roots");
    stack.run("a", json!({"command": "chown 0:0 real/roots", "user": "0"})).await.expect(200);
    put(&way, "path=/work/own/roots", "new".into()).await.expect(200);
    assert_eq!(stack.shell("a", "stat -c %u:%g:%s real/roots").await, "0:0:3\n");
    put(&way, "path=/etc/direct", "new".into()).await.expect(200);
    assert_eq!(stack.shell("a", "cat real/deep/file /etc/direct").await, "newnew");
}

#[tokio::test]
async fn an_archive_cannot_lead_out_of_its_folder_or_cost_a_file_that_it_fails_to_replace() {
    let (stack, way) = as_nobody().await;
    stack.shell("a", "echo old >kept").await;
    let out = ("a", Some((EntryType::Symlink, "/tmp")));
    for members in [[out, ("a/file", None)], [out, ("b", Some((EntryType::Link, "a/file")))]] {
        put(&way, "path=/work&tar=true", archive(&members)).await.problem(422, "invalid_archive");
    }
    let no_target = archive(&[("first", None), ("kept", Some((EntryType::Link, "missing")))]);
    put(&way, "path=/work&tar=true", no_target).await.problem(404, "file_not_found");
    let long_name = put(&way, "path=/work&tar=true", archive(&[(&"n".repeat(2 << 20), None)])).await;
    assert_mentions(&long_name.problem(422, "invalid_archive")["detail"], "1 MiB of headers");
    assert_eq!(stack.shell("a", "ls -A; cat kept").await, "kept\nold\n");
}

#[tokio::test]
async fn a_tree_that_is_too_deep_gets_an_error_and_the_guest_lives() {
    let (stack, way) = as_nobody().await;
    let process = way.start(json!({"command": ["sleep", "900"]})).await;
    stack.shell("a", &format!("mkdir -p {}", "d/".repeat(600))).await;
    let removal = way.post("/fs/remove", json!({"path": "/work/d", "recursive": true})).await;
    assert_mentions(&removal.problem(409, "file_rejected")["detail"], "500 deep");
    assert_eq!(way.get("/fs/search?path=/work&name=x").await.expect(200)["truncated"], true);
    assert_eq!(way.get(&process).await.expect(200)["state"], "running");
}
