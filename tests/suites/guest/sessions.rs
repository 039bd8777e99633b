//! Named sessions.

use super::{Inside, shell};
use davit_tests::stack::{Stack, web, with};
use davit_tests::{assert_mentions, text};
use serde_json::{Value, json};

async fn keeps_its_state(stack: &Stack) {
    let way = Inside::by_api(stack);
    let ask =
        async |exec: Value| way.post("/exec", with(json!({"session": "s", "user": "nobody"}), exec)).await.expect(200);
    let run = async |command: &str| text(&ask(json!({"command": command})).await["stdout"]).to_owned();
    run("cd /tmp; export SHARED=\"it's\n\\$two\"; OWN=1; unset GIVEN").await;
    assert_eq!(
        run("echo $PWD \"$SHARED\" $OWN ${GIVEN-unset}; sh -c 'echo ${OWN-private}'").await,
        "/tmp it's\n$two 1 unset\nprivate\n"
    );
    assert_eq!(
        ask(json!({"command": ["sh", "-ec", "echo \"$SHARED\" $0", "$PWD"]})).await["stdout"],
        "it's\n$two $PWD\n"
    );
    assert_eq!(stack.shell("a", "echo $PWD ${SHARED-apart} $GIVEN").await, "/ apart spec\n");

    // None of these ends the session.
    assert_eq!(ask(json!({"command": "OWN=2; exit 7"})).await["exit_code"], 7);
    assert_eq!(
        ask(json!({"command": "trap 'echo own' EXIT; set -e; OWN=$OWN.3; exec 9>/dev/null"})).await["stdout"],
        "own\n"
    );
    assert_eq!(ask(json!({"command": "OWN=lost; cd /; sleep 900", "timeout": "300ms"})).await["timed_out"], true);
    assert_ne!(ask(json!({"command": "if then"})).await["exit_code"], 0);
    assert_eq!(
        ask(json!({"command": "cat; echo $OWN $PWD $MORE", "stdin": "in ", "env": {"MORE": "m"}})).await["stdout"],
        "in 2.3 /tmp m\n"
    );

    // A script's own descriptors and options leave the session's state alone, and no child is handed it.
    run("echo data >/dev/shm/db; set -C; exec 8</dev/shm/db; KEPT=yes").await;
    assert_eq!(run("cat /dev/shm/db; echo $KEPT; ls /proc/self/fd | wc -l").await, "data\nyes\n4\n");

    // Commands take turns.
    let add = "old=${COUNT:-0}; sleep 0.1; COUNT=$((old + 1))";
    tokio::join!(run(add), run(add), run(add));
    assert_eq!(run("echo $COUNT").await, "3\n");

    stack.shell("a", "mkdir -m 777 /tmp/gone").await;
    run("cd gone").await;
    stack.shell("a", "rmdir /tmp/gone").await;
    let homeless = ask(json!({"command": "echo ran"})).await;
    assert_eq!((&homeless["exit_code"], &homeless["stdout"]), (&json!(126), &json!("")));
    assert_mentions(&homeless["stderr"], "/tmp/gone");
    assert_eq!(ask(json!({"command": "echo $PWD $COUNT", "workdir": "/etc"})).await["stdout"], "/etc 3\n");

    let as_root = way.post("/exec", json!({"command": "true", "session": "s", "user": "root"})).await;
    assert_mentions(&as_root.problem(422, "exec_rejected")["detail"], "another user");
    assert_eq!(
        shell(stack, "davit exec --session s a id -un; davit exec --session s a pwd").await.ok(),
        "nobody\n/etc\n"
    );
    let ended = way.request(reqwest::Method::DELETE, "/sessions/s").send().await.unwrap();
    assert_eq!((ended.status().as_u16(), &*run("echo $PWD ${COUNT-new}").await), (204, "/ new\n"));
    way.delete("/sessions/none").await.problem(404, "session_not_found");
}

#[tokio::test]
async fn a_session_keeps_its_folder_and_variables_in_sh_and_in_bash() {
    let stack = Stack::start().await;
    stack.put("a", &web(json!({"env": {"GIVEN": "spec"}}))).await.succeeded();
    keeps_its_state(&stack).await;
    let image = stack.registry.push_debian("debian", json!({})).await;
    for prepare in ["true", "rm /bin/bash"] {
        stack.delete("a").await;
        stack.put("a", &json!({"image": image, "env": {"GIVEN": "spec"}})).await.succeeded();
        stack.shell("a", prepare).await;
        keeps_its_state(&stack).await;
    }
}
