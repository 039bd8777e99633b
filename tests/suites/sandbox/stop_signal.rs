//! The stop signal reaches an app that runs behind a shell, and the app has time to finish.

use davit_tests::stack::{Stack, web, with};
use davit_tests::text;
use futures_util::future::join_all;
use serde_json::{Value, json};

/// An app that takes a while to save, and says so only if it was signalled once.
const APP: &str = r#"
import signal, sys, time
seen = []
for number in signal.SIGTERM, signal.SIGINT:
    signal.signal(number, lambda *_: seen.append(1))
open("/tmp/up", "w")
while not seen:
    time.sleep(0.05)
time.sleep(0.5)
print("saved" * len(seen), flush=True)
"#;

/// Starts a sandbox from each spec and stops it, and expects it to have printed its case's text.
async fn stop_each(stack: &Stack, base: Value, cases: &[(Value, &str)]) {
    let base = with(base, json!({"ports": null, "health": {"exec": ["test", "-e", "/tmp/up"]}}));
    // A stop that waited for its time-out would outlast the test's wait.
    let base = with(base, json!({"stop": {"timeout": "10m"}}));
    let stop = async |(index, (more, printed)): (usize, &(Value, &str))| {
        let name = format!("s{index}");
        stack.put(&name, &with(base.clone(), more.clone())).await.succeeded();
        stack.act(&name, "stop").await.succeeded();
        let logs = stack.api.read(&format!("/v1/sandboxes/{name}/logs")).await;
        (text(&logs["stdout"]) != *printed).then(|| format!("{more}: {logs}"))
    };
    let wrong: Vec<_> = join_all(cases.iter().enumerate().map(stop)).await.into_iter().flatten().collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[tokio::test]
async fn an_app_behind_dash_or_bash_gets_the_stop_signal_once_and_time_to_save() {
    let stack = Stack::start().await;
    let image = stack.registry.push_debian("debian", json!({"Cmd": ["/bin/sh", "-c", "python3 /x/app.py"]})).await;
    let files = json!({"/x/app.py": APP, "/x/start.sh": "#!/bin/bash\npython3 /x/app.py\necho went on\n"});
    let cases = [
        (json!({}), "saved\n"),
        (json!({"command": "cd /x && python3 app.py; echo went on"}), "saved\n"),
        (json!({"command": "python3 /x/app.py | tee /tmp/log"}), "saved\n"),
        (json!({"command": "chmod +x /x/start.sh; /x/start.sh"}), "saved\n"),
        (
            json!({"command": ["start"], "hooks": {"before_start": "install /x/start.sh /usr/local/bin/start"},
            "volumes": [{"name": "bin", "path": "/usr/local/bin"}]}),
            "saved\n",
        ),
        (json!({"command": ["bash", "-c", "trap : EXIT; python3 /x/app.py & wait"]}), "saved\n"),
        (json!({"command": "python3 /x/app.py", "stop": {"signal": "SIGINT", "timeout": "10m"}}), "saved\n"),
        (json!({"command": "python3 /x/app.py", "init": false, "user": "agent"}), "saved\n"),
    ];
    stop_each(&stack, web(json!({"image": image, "files": files})), &cases).await;
}

#[tokio::test]
async fn an_app_behind_busybox_gets_the_stop_signal_and_a_shell_with_a_trap_keeps_it() {
    let stack = Stack::start().await;
    let app = "trap 'sleep 0.5; echo saved; exit' TERM; touch /tmp/up; while :; do sleep 0.1; done";
    let own = "trap 'kill -0 $! && echo child lives; exit' TERM; sleep 600 & touch /tmp/up; wait";
    let cases = [
        (json!({"command": "while :; do sh /app; done"}), "saved\n"),
        (json!({"command": own}), "child lives\n"),
        (json!({"command": "touch /tmp/up; sleep 600; echo went on"}), ""),
    ];
    stop_each(&stack, web(json!({"files": {"/app": app}})), &cases).await;
}
