//! Listing, searching, watching and changing files, and carrying them through the gateway.

use super::{Inside, both_ways, shell, with_sandbox};
use davit_tests::api::Reply;
use davit_tests::stack::{Stack, web};
use davit_tests::{assert_mentions, text, until};
use futures_util::{StreamExt, stream};
use reqwest::{Body, Method};
use serde_json::{Value, json};

fn each(items: &Value, field: &str) -> Value {
    items["items"].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[tokio::test]
async fn a_folder_is_listed_and_searched_whatever_its_names_and_links() {
    let (stack, _gateway) = with_sandbox(json!({})).await;
    let make = r"mkdir -p /t/sub/deep /t/skip; cd /t; printf 'one\r\ntwo needle\n' > a.txt; chmod 640 a.txt; chown 12:34 a.txt
        touch -d '2001-02-03 04:05:06' a.txt; printf 'needle\0' > binary; echo needles > sub/deep/b.txt; echo needle > skip/c.txt
        ln -s loop loop; ln -s .. sub/up; mkfifo pipe; echo needle > $(printf 'z\377')";
    stack.shell("a", make).await;
    for way in both_ways(&stack).await {
        let listed = way.get("/fs/list?path=/t").await.expect(200);
        assert_eq!(each(&listed, "name"), json!(["a.txt", "binary", "loop", "pipe", "skip", "sub", "z\u{fffd}"]));
        assert_eq!(
            each(&listed, "type"),
            json!(["file", "file", "symlink", "other", "directory", "directory", "file"])
        );
        let file = json!({"name": "a.txt", "type": "file", "size": 16, "mode": "640", "uid": 12, "gid": 34, "modified_at": "2001-02-03T04:05:06.000Z"});
        assert_eq!(
            [&listed["items"][0], &listed["items"][6]["lossy"], &listed["next_cursor"]],
            [&file, &json!(true), &json!(null)]
        );
        assert_eq!(way.get("/fs/stat?path=/t/loop").await.expect(200)["target"], "loop");
        for (path, status, code) in
            [("/t/none", 404, "file_not_found"), ("/t/a.txt", 409, "not_a_folder"), ("/t/loop", 409, "file_rejected")]
        {
            assert_mentions(&way.get(&format!("/fs/list?path={path}")).await.problem(status, code)["detail"], path);
        }

        let search = async |query: &str| way.get(&format!("/fs/search?path=/t&{query}")).await;
        let found = search("content=needle&exclude=skip").await.expect(200);
        assert_eq!(each(&found, "path"), json!(["/t/a.txt", "/t/sub/deep/b.txt", "/t/z\u{fffd}"]));
        assert_eq!(
            [&found["items"][0]["line"], &found["items"][0]["text"], &found["truncated"]],
            [&json!(2), &json!("two needle"), &json!(false)]
        );
        assert_eq!(each(&search("name=[ab].txt").await.expect(200), "path"), json!(["/t/a.txt", "/t/sub/deep/b.txt"]));
        assert_eq!(each(&search("content=^o.e$&regex=true&name=*.txt").await.expect(200), "text"), json!(["one"]));
        assert_eq!(search("content=needle&limit=1").await.expect(200)["truncated"], true);
        for (query, field) in
            [("content=(&regex=true", "content"), ("name=[", "name"), ("name=sub/*", "name"), ("limit=1", "name")]
        {
            assert_mentions(&search(query).await.problem(400, "invalid_parameter")["detail"], field);
        }
    }
    let said = shell(&stack, "davit fs ls a:/t; davit fs search a:/t two; davit fs stat a:/t/sub").await.ok();
    assert!(
        said.contains("loop -> loop") && said.contains("/t/a.txt:2:two needle\n") && said.ends_with("sub/\n"),
        "{said}"
    );
}

#[tokio::test]
async fn a_million_files_are_listed_a_page_at_a_time_in_a_container_of_32_mib() {
    let (stack, _gateway) = with_sandbox(json!({"volumes": [{"name": "d", "path": "/d"}]})).await;
    // They are made from the node, so that the kernel's memory for them is not the container's.
    let folder = stack.nodes[0].volume_folder(text(&stack.api.list("/v1/volumes").await[0]["id"]));
    std::fs::write(folder.join("seed"), "").unwrap();
    nix::mount::mount(
        None::<&str>,
        &stack.lab.path(""),
        None::<&str>,
        nix::mount::MsFlags::MS_REMOUNT,
        Some("nr_inodes=0"),
    )
    .unwrap();
    (0..1_000_000)
        .for_each(|number| std::fs::hard_link(folder.join("seed"), folder.join(format!("{number:07}"))).unwrap());
    let way = Inside::by_api(&stack);
    let first = way.get("/fs/list?path=/d").await.expect(200);
    let second = way.get(&format!("/fs/list?path=/d&limit=2&cursor={}", text(&first["next_cursor"]))).await.expect(200);
    assert_eq!(
        (&first["items"][999]["name"], each(&second, "name")),
        (&json!("0000999"), json!(["0001000", "0001001"]))
    );
    assert_eq!(each(&way.get("/fs/search?path=/d&name=0999999").await.expect(200), "path"), json!(["/d/0999999"]));
}

#[tokio::test]
async fn folders_are_made_for_the_containers_user_and_files_are_moved_and_removed() {
    let (stack, _gateway) = with_sandbox(json!({"user": "nobody", "volumes": [{"name": "d", "path": "/d"}]})).await;
    let way = Inside::by_api(&stack);
    let made = way.post("/fs/mkdir", json!({"path": "/new/inner/", "mode": 700})).await.expect(200);
    assert_eq!((&made["uid"], &made["mode"]), (&json!(65534), &json!("700")));
    assert_eq!(way.post("/fs/mkdir", json!({"path": "/new/inner"})).await.expect(200), made);
    way.post("/fs/mkdir", json!({"path": "/www/index.html/x"})).await.problem(409, "file_rejected");
    stack
        .shell(
            "a",
            "cd /new/inner; echo text > f; chmod 604 f; touch -d '2001-02-03 00:00:00' f; ln -s /www link; mkfifo pipe",
        )
        .await;

    // The volume is another file system.
    way.post("/fs/move", json!({"from": "/new", "to": "/d/deep/moved"})).await.expect(200);
    let look = "test ! -e /new; cd /d/deep/moved/inner; stat -c '%u %a' . ../..; stat -c '%u %a %Y' f; cat f; readlink link; test -p pipe; ls -A /d/deep";
    assert_eq!(stack.shell("a", look).await, "65534 700\n65534 755\n65534 604 981158400\ntext\n/www\nmoved\n");
    let onto = json!({"from": "/d/deep/moved/inner/f", "to": "/d/deep/moved/inner/pipe"});
    way.post("/fs/move", onto.clone()).await.problem(409, "file_exists");
    assert_eq!(
        way.post("/fs/move", davit_tests::stack::with(onto, json!({"overwrite": true}))).await.expect(200)["type"],
        "file"
    );
    way.post("/fs/move", json!({"from": "/d/deep", "to": "/d/deep/in/side"})).await.problem(409, "file_rejected");

    way.post("/fs/remove", json!({"path": "/d/deep"})).await.problem(409, "folder_not_empty");
    way.post("/fs/remove", json!({"path": "/", "recursive": true})).await.problem(409, "file_rejected");
    way.post("/fs/remove", json!({"path": "/d/deep/moved/inner/link/", "recursive": true})).await.expect(200);
    shell(&stack, "davit fs mkdir a:/d/x; davit fs mv a:/d/deep /d/x/y; davit fs rm -r a:/d/x").await.ok();
    assert_eq!(stack.shell("a", "ls -A /d; ls /www").await, "index.html\n");
    way.post("/fs/remove", json!({"path": "/d/x"})).await.problem(404, "file_not_found");
}

#[tokio::test]
async fn a_watch_reports_changes_in_new_folders_too_and_ends_with_its_folder() {
    let (stack, _gateway) = with_sandbox(json!({})).await;
    for way in both_ways(&stack).await {
        stack.shell("a", "mkdir -p /t/old").await;
        let mut changes = way.stream("/fs/watch?path=/t&recursive=true").await;
        for (script, kind, path) in [
            ("touch /t/old/f", "created", "/t/old/f"),
            ("mkdir -p /t/new/deep; touch /t/new/deep/g", "created", "/t/new/deep/g"),
            ("mv /t/new /t/renamed", "removed", "/t/new"),
            ("sleep 0.2; echo more >> /t/renamed/deep/g", "modified", "/t/renamed/deep/g"),
            ("rm -r /t", "removed", "/t"),
        ] {
            stack.shell("a", script).await;
            while changes.next().await.unwrap().1 != json!({"type": kind, "path": path}) {}
        }
        assert_eq!(changes.next().await.unwrap().0, "end");
    }
}

#[tokio::test]
async fn a_file_of_over_100_mib_goes_through_the_gateway_whole_or_not_at_all() {
    let (stack, mut gateway) = with_sandbox(json!({"resources": {"memory": "512Mi"}})).await;
    let copy = "mkdir tree; head -c 1000003 /dev/urandom > block; for i in $(seq 110); do cat block; done > tree/big
        davit cp tree a:/tree; davit cp a:/tree back; cmp tree/big back/big; rm -r back
        davit cp - a:/tree/big < tree/big; davit cp a:/tree/big - | cmp - tree/big";
    shell(&stack, copy).await.ok();

    let way = Inside::by_gateway(&stack.api).await;
    let cut_short = stream::iter([Ok(vec![0; 8 << 20]), Err(std::io::Error::other("the client has gone"))]);
    assert!(way.request(Method::PUT, "/files?path=/tree/big").body(Body::wrap_stream(cut_short)).send().await.is_err());
    until("its part to go", async || stack.shell("a", "ls -A /tree; wc -c < /tree/big").await == "big\n110000330\n")
        .await;
    Reply::to(way.request(Method::PUT, "/files?path=/tree").body("x")).await.problem(409, "file_rejected");

    gateway.process.kill();
    assert!(shell(&stack, "davit cp tree/big a:/again").await.failed().contains("100 MiB without the gateway"));
    shell(&stack, "head -c 5000000 tree/big > part; davit cp part a:/part; davit cp a:/part - | cmp - part").await.ok();
}

#[tokio::test]
async fn a_services_replica_has_files_and_processes_too() {
    let stack = Stack::start().await;
    stack.deploy("web", &web(json!({"replicas": 2}))).await.succeeded();
    let script = "echo second > note; davit cp --replica 1 note service/web:/tmp/; davit cp --replica 1 service/web:/tmp/note -
        davit fs ls service/web:/tmp | wc -l; davit process logs -f --replica 1 service/web $(davit process start --replica 1 service/web cat /tmp/note)";
    assert_eq!(shell(&stack, script).await.ok(), "second\n1\nsecond\n");
    stack.api.call("/v1/services/web/connect").await.problem(409, "no_gateway");
}
