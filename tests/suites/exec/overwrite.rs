//! Writing over a file changes its content and nothing else. An archive is checked before any of it is written.

use super::with_sandbox;
use davit_tests::api::Reply;
use davit_tests::assert_mentions;
use davit_tests::stack::{Stack, web};
use reqwest::Method;
use serde_json::json;
use tar::EntryType;

async fn upload(stack: &Stack, query: &str, body: &'static str) -> Reply {
    Reply::to(stack.api.request(Method::PUT, &format!("/v1/sandboxes/a/files?path={query}")).body(body)).await
}

#[tokio::test]
async fn an_upload_keeps_the_files_owner_and_mode_and_writes_through_links() {
    let stack = with_sandbox().await;
    let prepare = "cd /tmp; head -c 30000000 /dev/zero > f; chown 12:3000000 f; chmod 2750 f; mkdir d; mkfifo pipe; \
        ln -s ../f d/one; ln -s d/one two; ln -s d via; ln -s new/made dangling; ln -s loop loop; ln -s /dev/null null";
    stack.shell("a", prepare).await;
    let look = "cd /tmp; cat f; stat -c ' %u:%g %a' f; readlink two; readlink d/one";
    for (path, body) in [("/tmp/f", "direct"), ("/tmp/two", "chain"), ("/tmp/via/one", "folder")] {
        upload(&stack, path, body).await.expect(200);
        assert_eq!(stack.shell("a", look).await, format!("{body} 12:3000000 2750\nd/one\n../f\n"));
    }
    upload(&stack, "/tmp/two&mode=600", "mode").await.expect(200);
    assert_eq!(stack.shell("a", look).await, "mode 12:3000000 600\nd/one\n../f\n");

    upload(&stack, "/tmp/dangling", "made").await.expect(200);
    assert_eq!(stack.shell("a", "cat /tmp/new/made; stat -c ' %a' /tmp/new/made").await, "made 644\n");
    for path in ["/tmp/pipe", "/tmp/loop", "/tmp/null", "/tmp/via"] {
        upload(&stack, path, "x").await.problem(409, "file_rejected");
    }
    stack.shell("a", "cd /tmp; test -p pipe -a -L loop -a -L null -a -L via").await;
}

#[tokio::test]
async fn the_specs_files_keep_owners_and_modes_and_write_through_links_too() {
    let stack = with_sandbox().await;
    stack.shell("a", "cd /tmp; touch run; chown 12:34 run; chmod 750 run; ln -s run link").await;
    stack.put("a", &web(json!({"files": {"/tmp/link": "new"}}))).await.succeeded();
    assert_eq!(
        stack.shell("a", "cd /tmp; cat run; stat -c ' %u:%g %a' run; readlink link").await,
        "new 12:34 750\nrun\n"
    );
}

#[tokio::test]
async fn an_archive_is_unpacked_whole_or_refused_whole() {
    let stack = with_sandbox().await;
    let archive = |last_name: &str, last_kind| {
        let mut builder = tar::Builder::new(Vec::new());
        for (name, kind) in [("first", EntryType::Regular), (last_name, last_kind)] {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(kind);
            header.set_mode(0o640);
            header.set_mtime(1);
            header.set_uid(77);
            header.set_size(0);
            header.set_cksum();
            builder.append(&header, std::io::empty()).unwrap();
        }
        builder.into_inner().unwrap()
    };
    let unpack = async |query: &str, body: Vec<u8>| {
        Reply::to(stack.api.request(Method::PUT, &format!("/v1/sandboxes/a/files?tar=true&{query}")).body(body)).await
    };
    for (name, kind) in [("../out", EntryType::Regular), ("/etc/x", EntryType::Regular), ("disk", EntryType::Block)] {
        let refused = unpack("path=/new", archive(name, kind)).await.problem(422, "invalid_archive");
        assert_mentions(&refused["detail"], name);
    }
    let mut deep = tar::Builder::new(Vec::new());
    for number in 0..20 {
        let mut header = tar::Header::new_gnu();
        header.set_size(0);
        header.set_mode(0o644);
        header.set_mtime(1);
        deep.append_data(&mut header, format!("{number}/{}f", "a/".repeat(2000)), std::io::empty()).unwrap();
    }
    let refused = unpack("path=/new", deep.into_inner().unwrap()).await.problem(422, "invalid_archive");
    assert_mentions(&refused["detail"], "20,000");
    unpack("path=/new", vec![b'x'; 2000]).await.problem(422, "invalid_archive");
    unpack("path=/", archive("dev/x", EntryType::Regular)).await.problem(409, "file_rejected");
    unpack("path=/www/index.html", archive("x", EntryType::Regular)).await.problem(409, "file_rejected");
    assert_eq!(unpack("path=/new&mode=600", archive("x", EntryType::Regular)).await.body["errors"][0]["path"], "mode");
    stack.shell("a", "test ! -e /new -a ! -e /first").await;

    unpack("path=/new/", archive("deep/er", EntryType::Regular)).await.expect(200);
    assert_eq!(stack.shell("a", "stat -c '%u %a %Y' /new/first /new/deep/er").await, "0 640 1\n".repeat(2));
}
