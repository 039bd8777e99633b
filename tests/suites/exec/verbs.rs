use davit_tests::lab::{Ran, Registry, davit_binary, run};
use davit_tests::stack::{Stack, web};
use serde_json::json;

/// Runs a shell line in the lab's folder, in which `davit` is the CLI.
fn shell(stack: &Stack, line: &str) -> Ran {
    let mut command = stack.lab.command("bash");
    command.args(["-o", "pipefail", "-ec", &format!("davit() {{ \"$0\" \"$@\"; }}; {line}")]).arg(davit_binary());
    run(command.env("DAVIT_URL", &stack.api.url).env("DAVIT_KEY", &stack.api.key).env("WEB", Registry::image("web:1")))
}

#[tokio::test]
async fn run_and_exec_print_a_commands_bytes_and_exit_with_its_code() {
    let stack = Stack::start().await;
    let outcome = |line| {
        let Ran { code, stdout, stderr } = shell(&stack, line);
        (code.unwrap(), stdout, stderr)
    };
    assert_eq!(
        outcome("davit run --rm -e A=1 $WEB sh -c 'seq 500 | tail -n 300 | head -n 1; echo $A >&2; exit 3'"),
        (3, "201\n".into(), "1\n".into())
    );
    assert_eq!(
        outcome("davit run --rm $WEB sh -c 'seq 300; sleep 1; echo late' | wc -l"),
        (0, "301\n".into(), String::new())
    );
    // A gzip has every byte. Its log keeps empty lines, lines that Docker stores in pieces, and a last line with no end.
    let bytes =
        r"seq 900000 | gzip; echo; echo; head -c 16384 /dev/zero; echo; head -c 40000 /dev/zero; printf '\037\213\377'";
    std::fs::write(stack.lab.path("bytes"), format!("({bytes}) >/tmp/all; md5sum </tmp/all >&2; cat /tmp/all"))
        .unwrap();
    let (code, ours, theirs) = outcome(r#"davit run --rm $WEB sh -c "$(cat bytes)" | md5sum"#);
    assert_eq!((code, ours), (0, theirs));
    assert!(matches!(outcome("davit run --rm $WEB-typo true"), (125, _, said) if said.contains("image_not_found")));

    assert!(matches!(outcome("davit run $WEB --name a"), (125, _, said) if said.contains("flags go before")));

    assert!(shell(&stack, "davit run --name a -p 8080 -v data:/data $WEB").ok().starts_with("sandbox/a is ready"));
    assert_eq!(
        outcome("davit exec -w /www a sh -c 'ls -a | tail -n 1; echo no >&2; exit 9'"),
        (9, "index.html\n".into(), "no\n".into())
    );
    shell(&stack, "head -c 300000 /dev/urandom > in; davit exec -i a cat < in | cmp - in").ok();
    assert!(matches!(outcome("davit exec --timeout 200ms a sleep 9"), (124, _, said) if said.contains("timed out")));
    assert_eq!(shell(&stack, "davit exec a yes | head -n 1").ok(), "y\n");
    assert!(shell(&stack, "davit stats a; davit keepalive a --ttl 1h; davit volume ls").ok().contains("attached"));
    assert_eq!(shell(&stack, "davit pause sandbox/a").ok(), "sandbox/a is paused\n");
    assert!(matches!(outcome("davit exec a true"), (125, _, said) if said.contains("resume it first")));
    shell(&stack, "davit resume a; davit exec a true; davit rm a").ok();

    stack.put_template("agent", &web(json!({"pool": {"min": 1}}))).await;
    stack.until_pool("agent", 1).await;
    assert!(shell(&stack, "davit template ls").ok().contains("agent  1"));
    assert_eq!(shell(&stack, "davit run --rm -t agent -e WHO=ada sh -c 'echo $WHO'").ok(), "ada\n");
    stack.until_pool("agent", 1).await;
    assert!(shell(&stack, "davit run -t agent --name b").ok().contains("ready (warm)"));
    let followed =
        "davit run -d --name c $WEB sh -c 'echo one; sleep 2; echo two'; davit start c; davit logs -f c | tail -n 2";
    assert!(shell(&stack, followed).ok().ends_with("one\ntwo\n"));
    stack.delete_template("agent").await;
    stack.check().await;
}

#[tokio::test]
async fn cp_copies_files_and_folders_both_ways() {
    let stack = super::with_sandbox().await;
    let script = "mkdir -p 'tree/a b' out; head -c 300000 /dev/urandom > 'tree/a b/data'; echo 'echo hi' > tree/run; chmod 755 tree/run
        davit cp tree a:/app; davit cp tree/run a:/opt/; echo piped | davit cp - a:/opt/note
        davit exec a sh -c '/app/run; /opt/run'
        davit cp a:/app back; diff -r tree back; test -x back/run
        davit cp a:/app back; diff -r tree back/app
        davit cp a:/opt/note out; cat out/note; davit cp a:/opt/note -
        davit exec a ln -s /etc /app/link; davit cp a:/app linked; readlink linked/link";
    assert_eq!(shell(&stack, script).ok(), "hi\nhi\npiped\npiped\n/etc\n");
    assert!(shell(&stack, "davit cp a:/none here").failed().contains("file_not_found"));
    assert!(shell(&stack, "davit cp none a:/here").failed().contains("none: No such file"));
    assert!(shell(&stack, "davit cp here there").failed().contains("SANDBOX:PATH"));
}

#[tokio::test]
async fn cp_of_a_folder_gives_the_same_tree_with_its_links_empty_folders_modes_and_times() {
    let stack = Stack::start().await;
    let image = stack.registry.push_debian("debian", json!({"User": "agent"})).await;
    stack.put("a", &json!({"image": image})).await.succeeded();
    let list = r"find . -mindepth 1 -printf '%y %m %n %Ts %p %l\n' | LC_ALL=C sort | cksum";
    let script = format!(
        r#"git init -q repo; cd repo; echo text > file; git add .; git -c user.name=a -c user.email=a@a commit -qm one
        git gc -q; mkdir -p empty/inner closed; touch closed/f $'\xff'; chmod 555 closed; ln file hard
        ln -s file link; ln -s empty folder-link; ln -s /nowhere dangling; touch -d 2001-02-03 file empty
        touch {long}; ln -s {long} long; cd ..
        davit cp repo a:/home/agent/new/repo
        diff <(cd repo; {list}) <(davit exec -w /home/agent/new/repo a sh -c "{list}")
        davit cp a:/home/agent/new/repo back; diff <(cd repo; {list}) <(cd back; {list})
        davit exec -w /home/agent/new/repo a sh -c 'git log --format=%s; find .. ! -user agent'
        mkdir -p top/bin; mkfifo top/bin/pipe; chmod 700 top top/bin; davit cp top/. a:/
        davit exec a stat -c '%U %a %F' /usr/bin /bin /bin/pipe"#,
        long = "n".repeat(200),
    );
    assert_eq!(shell(&stack, &script).ok(), "one\nroot 755 directory\nroot 777 symbolic link\nagent 644 fifo\n");
}
