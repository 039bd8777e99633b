//! `.env` files, and the Docker engine that `davit dev` uses.

use davit_tests::lab::{Lab, Node, Redis, run};
use davit_tests::until;
use serde_json::json;

const OTHER_APPS: &[u8] = b"APP_NAME=My Shop\n# caf\xe9\nMOTTO='tis the season\nREDIS_URL=redis://${HOST}\nnonsense\n\
    NOTES=\"one\nDAVIT_URL=http://127.0.0.1:1\n\"\n";

#[tokio::test]
async fn a_key_in_dotenv_is_read_as_typed_and_another_apps_lines_do_not_matter() {
    let lab = Lab::enter();
    let redis = Redis::start(&lab).await;
    let address = format!("127.0.0.1:{}", lab.free_port());
    lab.write(".env", "DAVIT_ADMIN_KEY=a-long-key-abc$Tail9\n");
    let mut api = lab.configured(&["api", "--listen", &address], &redis, &[]);
    let _api = lab.spawn("api", api.env_remove("DAVIT_ADMIN_KEY"));
    let with_key = |key| run(lab.davit(&["ps"]).env("DAVIT_URL", format!("http://{address}")).env("DAVIT_KEY", key));
    until("the API to listen", async || !with_key("none").stderr.contains("cannot reach")).await;
    assert!(with_key("a-long-key-abc").failed().contains("unauthorized"));
    with_key("a-long-key-abc$Tail9").ok();

    let own = format!("DAVIT_URL=http://{address}\r\nDAVIT_KEY=\"a-long-key-abc$Tail9\" # mine\r\n");
    let utf16: Vec<_> = format!("\u{feff}{own}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [[own.as_bytes(), OTHER_APPS].concat(), [OTHER_APPS, own.as_bytes()].concat(), utf16] {
        lab.write(".env", file);
        run(&mut lab.davit(&["ps"])).ok();
    }

    for (line, verb, named) in [
        ("DAVIT_KEY=${hunter2}", "ps", ".env line 2 (DAVIT_KEY)"),
        ("DAVIT_KEY='hunter2", "ps", ".env line 2 (DAVIT_KEY)"),
        ("DAVIT_KEY: hunter2", "ps", ".env line 2 (DAVIT_KEY)"),
        ("REDIS_URL=redis://:${hunter2}@127.0.0.1:1", "sidecar", ".env line 2 (REDIS_URL)"),
    ] {
        lab.write(".env", format!("A=1\n{line}\n"));
        let said = run(&mut lab.davit(&[verb])).failed();
        assert!(said.contains(named) && !said.contains("hunter2"), "{said}");
    }
}

#[tokio::test]
async fn the_local_engine_is_that_of_the_current_docker_context() {
    let lab = Lab::enter();
    let node = Node::start(&lab, "laptop").await;
    let absent = format!("unix://{}", lab.path("absent.sock").display());
    // Docker names a context's folder by the SHA-256 of its name.
    for (name, host) in [("colima", node.docker_host()), ("off", absent.clone()), ("far", "ssh://far".into())] {
        let digest = run(lab.command("sh").args(["-c", "printf %s $0 | sha256sum", name])).ok();
        let folder = format!("home/.docker/contexts/meta/{}", &digest[..64]);
        std::fs::create_dir_all(lab.path(&folder)).unwrap();
        let metadata = json!({"Name": name, "Endpoints": {"docker": {"Host": host, "SkipTLSVerify": false}}});
        lab.write(&format!("{folder}/meta.json"), metadata.to_string());
    }
    lab.write("home/.docker/config.json", r#"{"auths": {}, "currentContext": "colima"}"#);
    let engine = |variables: &[(&str, &str)]| {
        let findings = run(lab.davit(&["doctor"]).envs(variables.iter().copied())).stdout;
        findings.lines().find(|line| line.contains("Docker, for")).unwrap_or_else(|| panic!("{findings}")).to_owned()
    };
    for (variables, expected) in [
        (&[][..], "version "),
        (&[("DOCKER_CONTEXT", "off")], "absent.sock"),
        (&[("DOCKER_CONTEXT", "far")], "`far` is at ssh://far"),
        (&[("DOCKER_CONTEXT", "typo")], "context `typo`"),
        (&[("DOCKER_CONTEXT", "colima"), ("DOCKER_HOST", &absent)], "absent.sock"),
    ] {
        assert!(engine(variables).contains(expected), "{variables:?}: {}", engine(variables));
    }
}
