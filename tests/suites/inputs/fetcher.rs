//! The fetcher by itself, with sources that misbehave.

use super::{MIB, noise, sha256};
use davit_fetcher_protocol::{CACHE_FOLDER, Cached, Cause, Report, SourceAndSecret, TASK_FILE, Task, TaskInput};
use davit_shared::model::spec::{SandboxSpec, Spec};
use davit_shared::policy::disk::KEEP_FREE;
use davit_shared::policy::inputs::cache_key;
use davit_tests::lab::internet::{Internet, PUBLIC, Trouble};
use davit_tests::lab::{Bucket, Lab, davit_binary, run, run_beside};
use serde_json::{Value, json};
use std::path::PathBuf;

struct Bench {
    internet: Internet,
    lab: Lab,
}

impl Bench {
    async fn start() -> Self {
        let lab = Lab::enter();
        std::fs::create_dir(lab.path(CACHE_FOLDER)).unwrap();
        Self { internet: Internet::start(&lab).await, lab }
    }

    /// Fetches inputs that share one folder, as a sidecar has it done. Answers with the folder.
    async fn fetch_with(&self, inputs: Value, secret: Option<&str>) -> Result<PathBuf, (Cause, String)> {
        let inputs: Vec<_> = inputs.as_array().cloned().unwrap_or(vec![inputs]);
        let inputs = inputs.into_iter().map(|input| davit_tests::stack::with(input, json!({"path": "/in"})));
        let spec = json!({"image": "a", "inputs": inputs.collect::<Vec<_>>()}).to_string();
        let mount = SandboxSpec::from_request(spec.as_bytes()).unwrap().1.blueprint.resolve().unwrap().inputs.remove(0);
        let key = cache_key(&"davit_1".into(), &Default::default(), &mount);
        let sources =
            mount.sources.into_iter().map(|it| SourceAndSecret { source: it.source, secret: secret.map(Into::into) });
        let input = TaskInput { key: key.clone(), sources: sources.collect(), copy_to: None };
        let task =
            Task { inputs: vec![input], own_version: format!("own{}", self.lab.free_port()), keep_free: KEEP_FREE };
        self.lab.write(TASK_FILE, serde_json::to_vec(&task).unwrap());
        let folder = |versions: Vec<String>| {
            self.lab.path(CACHE_FOLDER).join(Cached { key: key.clone(), version: versions[0].clone() }.name())
        };
        for _ in 0..2 {
            let mut fetcher = self.lab.command(davit_binary().with_file_name("davit-fetcher"));
            fetcher.env("SSL_CERT_FILE", &self.internet.authority);
            match serde_json::from_str(run_beside(&mut fetcher).await.ok().lines().last().unwrap()).unwrap() {
                Report::Needs { versions } => std::fs::create_dir(folder(versions)).unwrap(),
                Report::Done { versions } => return Ok(folder(versions)),
                Report::Failed { cause, message, .. } => return Err((cause, message)),
                other => panic!("{other:?}"),
            }
        }
        panic!("the version changed");
    }

    /// The files that the input gives, each as `path:text`.
    async fn files(&self, input: Value, secret: Option<&str>) -> Vec<String> {
        let folder = self.fetch_with(input, secret).await.unwrap();
        let script = "find . -type f | sort | while read -r file; do echo \"${file#./}:$(cat \"$file\")\"; done";
        run(self.lab.command("sh").args(["-c", script]).current_dir(folder)).ok().lines().map(Into::into).collect()
    }

    async fn assert_fails(&self, input: Value, secret: Option<&str>, cause: Cause, words: &str) {
        let failure = self.fetch_with(input.clone(), secret).await.unwrap_err();
        assert!(failure.0 == cause && failure.1.contains(words), "{input}: {failure:?}");
        assert!(
            secret.is_none_or(|secret| !failure.1.contains(secret)) && !failure.1.contains("Signature"),
            "{failure:?}"
        );
    }
}

fn url(path: &str) -> Value {
    json!({"url": format!("https://files.test/{path}")})
}

#[tokio::test]
async fn a_file_is_resumed_verified_and_fetched_again_only_when_it_may_have_changed() {
    let bench = Bench::start().await;
    let (internet, bytes) = (&bench.internet, noise(1, 2 * MIB));
    internet.put("files.test/big", bytes.clone());
    internet.set_trouble("files.test/big", Some(Trouble::BreaksAfter(MIB / 4)));
    for _ in 0..2 {
        assert!(std::fs::read(bench.fetch_with(url("big"), None).await.unwrap().join("big")).unwrap() == bytes);
    }
    assert_eq!(internet.sent("files.test/big"), 2 * MIB);

    internet.put("files.test/empty", "");
    assert_eq!(bench.files(url("empty"), None).await, ["empty:"]);
    for (name, trouble) in [("tagged", None), ("bare", Some(Trouble::Bare))] {
        internet.set_trouble(&format!("files.test/{name}"), trouble);
        for text in ["one", "two"] {
            internet.put(&format!("files.test/{name}"), text);
            assert_eq!(bench.files(url(name), None).await, [format!("{name}:{text}")]);
        }
    }

    let pinned = |text: &str| json!({"url": "https://files.test/bare", "sha256": sha256(text.as_bytes())});
    assert_eq!(bench.files(pinned("two"), None).await, ["bare:two"]);
    bench.assert_fails(pinned("one"), None, Cause::Corrupt, &format!("its SHA-256 is {}", sha256(b"two"))).await;
    // Nothing of the wrong file is left to be taken for the right one.
    internet.put("files.test/bare", "one");
    assert_eq!(bench.files(pinned("one"), None).await, ["bare:one"]);
}

#[tokio::test]
async fn a_secret_goes_only_to_its_own_host_and_only_over_verified_tls() {
    let bench = Bench::start().await;
    let internet = &bench.internet;
    internet.redirect("files.test/moved", "https://files.test/again");
    internet.redirect("files.test/again", "https://other.test/first");
    internet.redirect("other.test/first", "https://other.test/second");
    internet.put("other.test/second", "found");
    assert_eq!(bench.files(url("moved?Signature=s"), Some("user:hunter2")).await, ["moved:found"]);
    assert!(internet.asked("files.test").iter().all(|it| it.headers["authorization"] == "Basic dXNlcjpodW50ZXIy"));
    let elsewhere = internet.asked("other.test");
    assert!(
        elsewhere.iter().all(|it| !it.headers.contains_key("authorization") && !it.headers.contains_key("referer"))
    );

    internet.redirect("files.test/plain", "http://files.test/second");
    internet.redirect("files.test/loop", "https://files.test/loop");
    let secret = Some("hunter2");
    bench.assert_fails(url("plain?Signature=s"), secret, Cause::Invalid, "from HTTPS to plain HTTP").await;
    bench.assert_fails(url("loop"), secret, Cause::Invalid, "too many").await;
    bench.assert_fails(url("..%2F..%2Fout"), secret, Cause::NotFound, "404").await;
    internet.put("files.test/..%2F..%2Fout", "x");
    bench.assert_fails(url("..%2F..%2Fout"), secret, Cause::Invalid, "cannot be a file's path").await;
    bench.assert_fails(json!({"url": "https://unnamed.test/f"}), secret, Cause::Unavailable, "certificate").await;
}

#[tokio::test]
async fn a_bucket_gives_an_object_a_folder_or_some_of_its_files() {
    let bench = Bench::start().await;
    let (bucket, key) = (Bucket::start_at(&bench.lab, PUBLIC).await, Some("lab:hunter2"));
    let s3 = |path: &str, files: &[&str]| json!({"url": format!("s3://bucket/{path}"), "endpoint": bucket.endpoint, "files": files});
    ["set/a.json", "set/b.txt", "set/more/c.json", "set/more/d.txt", "settings"]
        .iter()
        .for_each(|key| bucket.put(key, "1"));
    assert_eq!(bench.files(s3("set/b.txt", &[]), key).await, ["b.txt:1"]);
    assert_eq!(bench.files(s3("set", &["*.json"]), key).await, ["a.json:1", "more/c.json:1"]);
    assert_eq!(bench.files(s3("set/", &["more", "b.txt"]), key).await, ["b.txt:1", "more/c.json:1", "more/d.txt:1"]);
    bucket.put("set/a.json", "22");
    assert_eq!(bench.files(s3("set", &["*.json"]), key).await, ["a.json:22", "more/c.json:1"]);
    (0..1001).for_each(|number| bucket.put(&format!("many/{number}"), ""));
    assert_eq!(bench.files(s3("many", &["0", "999"]), key).await, ["0:", "999:"]);

    bench.assert_fails(s3("set", &["a.json", "e.json"]), key, Cause::NotFound, "no file matches `e.json`").await;
    bench.assert_fails(s3("se", &[]), key, Cause::NotFound, "s3://bucket/se: ").await;
    bench.assert_fails(s3("set", &[]), Some("lab:wrong"), Cause::Denied, "403").await;
    bench.assert_fails(s3("set", &[]), Some("hunter2"), Cause::Invalid, "ACCESS_KEY_ID:SECRET_ACCESS_KEY").await;
    bucket.put("else/b.txt", "2");
    bench.assert_fails(json!([s3("set", &[]), s3("else", &[])]), key, Cause::Invalid, "also has a file `b.txt`").await;
}

#[tokio::test]
async fn a_repository_and_a_model_are_held_to_their_checksums_and_to_their_folder() {
    let bench = Bench::start().await;
    let (internet, hub) = (&bench.internet, json!({"huggingface": "acme/model"}));
    let files: [(&str, &[u8]); 3] = [("a b.txt", b"a"), ("deep/c.txt", b"c"), ("w.bin", b"w")];
    for (spoilt, kind) in [("deep/c.txt", "Git id"), ("w.bin", "SHA-256")] {
        internet.push_repository("acme/model", false, &files);
        internet.put(&Internet::hub_file("acme/model", spoilt), "x");
        bench.assert_fails(hub.clone(), None, Cause::Corrupt, &format!("{spoilt}: its {kind} is")).await;
        run(bench.lab.command("sh").args(["-c", "rm -r cache/*"])).ok();
    }
    internet.put(&Internet::hub_file("acme/model", "w.bin"), "longer");
    bench.assert_fails(hub.clone(), None, Cause::Corrupt, "larger than the 1 bytes").await;
    internet.push_repository("acme/model", false, &files);
    assert_eq!(bench.files(hub.clone(), None).await, ["a b.txt:a", "deep/c.txt:c", "w.bin:w"]);

    let revision = json!({"huggingface": "acme/model", "revision": "refs/pr/1"});
    bench.assert_fails(revision, None, Cause::NotFound, "no such revision").await;
    bench.assert_fails(json!({"huggingface": "acme/none"}), None, Cause::Denied, "check the name").await;
    for (path, words) in [("../out", "cannot be a file's path"), ("/etc/out", "cannot be"), ("w.bin/in", "both a file")]
    {
        internet.push_repository("acme/model", false, &[("w.bin", b"weights"), (path, b"x")]);
        bench.assert_fails(hub.clone(), None, Cause::Invalid, words).await;
    }

    internet.push_model("tiny", "latest", b"weights");
    internet.put(&format!("other.test/blobs/sha256:{}", sha256(b"weights")), "spoiled");
    bench.assert_fails(json!({"ollama": "tiny"}), None, Cause::Corrupt, "its SHA-256 is").await;
    bench.assert_fails(json!({"ollama": "tiny:9b"}), None, Cause::NotFound, "tiny:9b: ").await;
}
