//! What the CLI says of why a sandbox is down, and of itself.

use davit_tests::assert_mentions;
use davit_tests::lab::{Lab, run, run_beside};
use davit_tests::stack::{Stack, web};
use davit_tests::volumes::stateful;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

#[tokio::test]
async fn ps_and_a_refused_exec_say_why_a_sandbox_is_down() {
    let stack = Stack::with_nodes(&[json!({})], &[("DAVIT_DISK_CHECK_INTERVAL", "500ms")]).await;
    stack.nodes[0].remove_mkfs();
    stack.put("full", &stateful(json!({"size": "1Mi"}), json!({}))).await.succeeded();
    stack.in_volume("full", "head -c 3M /dev/urandom > file").await;
    stack.put("crashed", &web(json!({"command": "exit 7"}))).await.job_ended("failed");
    stack.until_state("full", "stopped").await;

    assert!(run(&mut stack.cli(&["ps"])).ok().contains("a volume grew past its `size`"));
    assert!(run(&mut stack.cli(&["volume", "ls"])).ok().contains("over its `size`"));
    for (name, cause) in [("full", "volume `data` holds"), ("crashed", "code 7")] {
        let refused = stack.run(name, json!({"command": "true"})).await.problem(409, "not_running");
        assert_mentions(&refused["detail"], cause);
    }
}

#[tokio::test]
async fn requests_have_a_user_agent() {
    let lab = Lab::enter();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut command = lab.davit(&["status"]);
    command.env("DAVIT_URL", format!("http://{}", listener.local_addr().unwrap())).env("DAVIT_KEY", "key");
    let head = async {
        let (mut stream, mut head) = (BufReader::new(listener.accept().await.unwrap().0), String::new());
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(stream.read_line(&mut head).await.unwrap(), 0);
        }
        stream.write_all(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n").await.unwrap();
        head
    };
    let (head, _) = tokio::join!(head, run_beside(&mut command));
    assert!(head.contains("user-agent: davit/"), "{head}");
}
