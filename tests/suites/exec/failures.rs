//! An exec that cannot start, or is killed for memory, says why.

use super::{drain, exec_request, open, with_sandbox};
use davit_tests::lab::{Engine, run};
use davit_tests::stack::{Stack, web};
use davit_tests::{assert_mentions, text};
use serde_json::json;

async fn says_why_it_failed(stack: Stack) {
    let hog = "awk 'BEGIN { s = \"x\"; while (1) s = s s }'";
    let killed = stack.run("a", json!({"command": hog})).await.expect(200);
    assert_eq!((&killed["exit_code"], &killed["oom_killed"]), (&json!(137), &json!(true)), "{killed:#}");
    assert_mentions(&killed["hint"], "32Mi");
    let other = stack.run("a", json!({"command": "kill -KILL $$"})).await.expect(200);
    assert!(other["exit_code"] == 137 && other["oom_killed"].is_null() && other["hint"].is_null(), "{other:#}");
    assert!(run(&mut stack.cli(&["exec", "a", "sh", "-c", hog])).stderr.contains("32Mi of memory"));

    for (workdir, cause) in [("/nowhere", "no such file or directory"), ("/www/index.html", "not a directory")] {
        let problem =
            stack.run("a", json!({"command": "true", "workdir": workdir})).await.problem(422, "exec_rejected");
        assert_eq!(text(&problem["detail"]), format!("`workdir`: cannot enter {workdir}: {cause}"));
    }
    let refused = run(&mut stack.cli(&["exec", "--workdir", "/nowhere", "a", "true"]));
    assert_eq!((refused.code, refused.stdout.as_str()), (Some(125), ""));
    assert!(refused.stderr.contains("cannot enter /nowhere"), "{refused:?}");
    let unknown = stack.run("a", json!({"command": "true", "user": "ghost"})).await;
    assert_mentions(&unknown.expect(422)["detail"], "ghost");

    let missing = json!({"command": ["nothing"]});
    let (stdout, stderr, (_, end)) = drain(open(exec_request(&stack.api, missing)).await).await;
    assert_eq!([stdout, stderr], ["", "cannot run \"nothing\": executable file not found in $PATH\n"]);
    assert_eq!(end["exit_code"], 126);

    // A command's own words are never taken for Docker's.
    let echo = stack.run("a", json!({"command": "echo OCI runtime exec failed: chdir to cwd; exit 126"})).await;
    assert_eq!(echo.expect(200)["stdout"], "OCI runtime exec failed: chdir to cwd\n");
}

#[tokio::test]
async fn an_exec_that_cannot_start_or_runs_out_of_memory_says_why_on_docker_26() {
    says_why_it_failed(with_sandbox().await).await;
}

#[tokio::test]
async fn an_exec_that_cannot_start_or_runs_out_of_memory_says_why_on_docker_20() {
    let stack = Stack::with_engines(&[Engine::Docker20]).await;
    stack.put("a", &web(json!({}))).await.succeeded();
    says_why_it_failed(stack).await;
}

#[tokio::test]
async fn a_command_that_runs_out_of_memory_at_once_says_so_too() {
    let stack = with_sandbox().await;
    // On a busy machine, the command is sometimes killed before the guest that started it runs again.
    let hog = json!({"command": ["dd", "if=/dev/zero", "of=/dev/null", "bs=64M", "count=1"]});
    for _ in 0..20 {
        let killed = stack.run("a", hog.clone()).await.expect(200);
        assert_eq!(killed["oom_killed"], true, "{killed:#}");
    }
}
