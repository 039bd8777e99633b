//! `make demo`: one sandbox, from an HTTP request to its page and back to nothing.
//!
//! `demo docker` uses this machine's engine through `davit dev`. `demo lab` starts a node of its own
//! and reaches it over SSH.

use davit_shared::model::id::random_secret;
use davit_tests::api::Api;
use davit_tests::lab::{Edge, Lab, Node, Process, Redis, Registry, davit_binary, image, run};
use davit_tests::text;
use serde_json::{Value, json};
use std::path::PathBuf;
use std::process::{Command, ExitCode};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match std::env::args().nth(1).as_deref() {
        Some("docker") => on_docker().await,
        Some("lab") => in_lab().await,
        _ => {
            eprintln!("usage: demo docker|lab");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

async fn in_lab() {
    println!("No Docker engine is in reach, so: a node of our own (sshd and dockerd), Redis, the API and a sidecar.");
    let lab = Lab::enter();
    let (redis, node, _registry) = tokio::join!(Redis::start(&lab), Node::start(&lab, "node"), Registry::start(&lab));
    let edge = Edge::native(&lab, &redis, &[]).await;
    let _sidecar = lab.start(&["sidecar"], &redis, &[]);
    println!("\nPUT /v1/nodes/node {}", node.spec());
    let joined = edge.api.put("/v1/nodes/node?wait=60s", &node.spec()).await.succeeded();
    println!("  {}, with Docker {}", text(&joined["state"]), text(&joined["docker_version"]));
    tour(&edge.api, &Registry::image("web:1")).await;
}

/// What the demo adds to the user's machine.
struct DemoResources {
    folder: PathBuf,
    image: String,
    dev: Option<Process>,
}

impl Drop for DemoResources {
    fn drop(&mut self) {
        if let Some(dev) = &mut self.dev {
            dev.terminate();
        }
        let left = run(docker().args(["ps", "--all", "--quiet", "--filter"]).arg(format!("ancestor={}", self.image)));
        for container in left.stdout.lines() {
            run(docker().args(["rm", "--force", container]));
        }
        run(docker().args(["rmi", &self.image]));
        let _ = std::fs::remove_dir_all(&self.folder);
    }
}

fn docker() -> Command {
    Command::new("docker")
}

async fn on_docker() {
    println!("Starting `davit dev` on your Docker engine, with a throw-away data folder and image.");
    let name = format!("davit-demo-{}", &random_secret()[..8]);
    let mut borrowed =
        DemoResources { folder: std::env::temp_dir().join(&name), image: format!("{name}:1"), dev: None };
    let archive = borrowed.folder.join("image.tar");
    std::fs::write(&archive, image::root_archive(&borrowed.folder.join("image"))).unwrap();
    run(docker().arg("import").arg(&archive).arg(&borrowed.image)).ok();

    // The engine that the `docker` command uses, which a context may have chosen.
    let context = || run(docker().args(["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"])).ok();
    let host = std::env::var("DOCKER_HOST").unwrap_or_else(|_| context().trim().to_owned());
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut command = Command::new(davit_binary());
    command.args(["dev", "--data-dir", "data", "--listen", &format!("127.0.0.1:{port}")]).current_dir(&borrowed.folder);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default()).env("HOME", &borrowed.folder);
    let api = Api { key: random_secret(), ..Api::new(port) };
    command.env("DAVIT_ADMIN_KEY", &api.key).env("DOCKER_HOST", host);
    let dev = borrowed.dev.insert(Process::spawn(&mut command, borrowed.folder.join("dev.log")));
    dev.until_listening("127.0.0.1", port).await;
    dev.until_logged("Davit is running").await;

    let node = api.read("/v1/nodes/local").await;
    assert_eq!(node["state"], "healthy", "{}", node["error"]["message"]);
    tokio::select! {
        () = tour(&api, &borrowed.image) => drop(api.delete("/v1/nodes/local?wait=60s").await.succeeded()),
        _ = tokio::signal::ctrl_c() => {}
    }
}

async fn tour(api: &Api, image_name: &str) {
    let spec = json!({"image": image_name, "command": image::SERVE, "ports": [image::PORT], "health": {"http": {"port": image::PORT}}});
    println!("\nPUT /v1/sandboxes/hello {spec}");
    follow(api, &api.put("/v1/sandboxes/hello", &spec).await.expect(202)).await;
    let sandbox = api.read("/v1/sandboxes/hello").await;
    let url = format!("http://{}/", text(&sandbox["endpoints"][0]["address"]));
    println!("  the sandbox is {} on node {}", text(&sandbox["state"]), text(&sandbox["node"]));

    println!("\nGET {url}");
    let page = api.http.get(&url).send().await.unwrap().error_for_status().unwrap();
    print!("  {}: ", page.status());
    print!("{}", page.text().await.unwrap());

    println!("\nDELETE /v1/sandboxes/hello");
    follow(api, &api.delete("/v1/sandboxes/hello").await.expect(202)).await;
    println!("  the sandbox is {}", text(&api.read(&format!("/v1/sandboxes/{}", text(&sandbox["id"]))).await["state"]));
}

/// Prints each of a job's phases as it begins.
async fn follow(api: &Api, resource: &Value) {
    let path = format!("/v1/jobs/{}", text(&resource["job"]["id"]));
    let time = |value: &Value| text(value).parse::<jiff::Timestamp>().unwrap().as_millisecond();
    let (asked, mut shown) = (time(&resource["job"]["created_at"]), 0);
    let job = davit_tests::eventually("the job to end", async || {
        let job = api.read(&path).await;
        for entry in &job["phases"].as_array().unwrap()[shown..] {
            println!("  {:>5} ms  {}", time(&entry["at"]) - asked, text(&entry["phase"]));
            shown += 1;
        }
        (!job["finished_at"].is_null()).then_some(job)
    })
    .await;
    println!("  {:>5} ms  job {}", time(&job["finished_at"]) - asked, text(&job["state"]));
    assert_eq!(job["state"], "succeeded", "{:#}", job["error"]);
}
