//! `davit doctor --live`: puts one sandbox through a real installation, on a server that is bought for it, and reports
//! where the outside services differ from what Davit expects of them.

use super::{Finding, Verdict, failed, found, judged};
use crate::serve::shutdown_signal;
use anyhow::{Context, Result, ensure};
use davit_cli::{Client, Refusal, USER_AGENT, confirm, output};
use davit_shared::model::api::Status;
use davit_shared::model::id::{random_bytes, random_secret};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::Kind;
use reqwest::Method;
use serde_json::{Value, json};
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::Instant;

/// A server has this long to be bought and to join, and later to go.
const PATIENCE: Duration = Duration::from_secs(15 * 60);
const PAGE_DEADLINE: Duration = Duration::from_secs(60);
const LONGEST_CRON_GAP: Duration = Duration::from_secs(180);
const PORT: u16 = 8080;
/// The file is larger than one frame of a call, so that it is sent in pieces.
const FILE_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// Put a sandbox through the real API, Redis and store, on a server that is bought for it and then deleted
    #[arg(long)]
    pub live: bool,
    /// Agree to pay for that server, without being asked
    #[arg(long, requires = "live")]
    yes: bool,
    /// Buy no server, and use a node that is there
    #[arg(long, requires = "live")]
    no_server: bool,
    /// Where to buy the server; may be repeated
    #[arg(long, requires = "live", default_values = ["fsn1", "nbg1", "hel1"])]
    location: Vec<String>,
    /// An image with BusyBox's `sh` and `httpd`
    #[arg(long, requires = "live", default_value = "busybox")]
    image: String,
}

struct Trial<'a> {
    client: &'a Client,
    options: &'a Options,
    /// The name of the sandbox and of its fleet, which is also the text of its page.
    name: String,
    file: Vec<u8>,
}

fn same<T: PartialEq + std::fmt::Display>(what: &str, expected: T, seen: T) -> Result<()> {
    ensure!(expected == seen, "{what} should be {expected}, and is {seen}");
    Ok(())
}

fn of_cron(status: &Status) -> Finding {
    let age = status.cron.last_tick_at.map(|at| Moment::from(status.time).since(at.into()));
    let seen = age.filter(|age| *age <= LONGEST_CRON_GAP).map(|age| format!("the last was {} s ago", age.as_secs()));
    let fix = "Check the Worker's cron trigger. A new one may take some minutes to begin.";
    judged("Minute tick", seen.ok_or("one should come each minute, and none has in 3"), fix)
}

impl Trial<'_> {
    fn request(&self, method: Method, below: &[&str]) -> reqwest::RequestBuilder {
        self.client.slow_request(method, &[&["sandboxes", &self.name], below].concat())
    }

    async fn sandbox(&self) -> Result<Value> {
        self.client.send(self.request(Method::GET, &[])).await
    }

    /// If this program is killed, the sandbox's `ttl` ends it, and the fleet then gives its idle server back.
    async fn fleet(&self) -> Result<String> {
        let hetzner = json!({"memory": {"min": "2Gi"}, "locations": self.options.location});
        // With one slot, no other work is placed on the server.
        let spec = json!({"hetzner": hetzner, "nodes": {"max": 1, "slots": 1}});
        self.client
            .settle(self.client.request(Method::PUT, &["fleets", &self.name]).json(&spec), PAGE_DEADLINE)
            .await?;
        Ok("it takes the token, and has a server type to offer".into())
    }

    async fn start(&self) -> Result<String> {
        let serve = format!("mkdir -p /www; echo $NAME | tee /www/index.html; exec httpd -f -p {PORT} -h /www");
        let mut spec = json!({
            "image": self.options.image, "command": serve, "ports": [PORT], "health": {"http": {"port": PORT}},
            "env": {"NAME": self.name}, "secrets": {"WORD": {"value": "sealed-word"}}, "ttl": "1h", "public": true,
        });
        if !self.options.no_server {
            spec["fleet"] = json!(self.name);
        }
        self.client.settle(self.request(Method::PUT, &[]).json(&spec), PATIENCE).await?;
        Ok(format!("it is ready on node {}", self.sandbox().await?["node"].as_str().unwrap_or_default()))
    }

    async fn server(&self) -> Result<String> {
        let fleet: Value = self.client.send(self.client.get(&["fleets", &self.name])).await?;
        let servers = fleet["servers"].as_array().map_or(&[][..], Vec::as_slice);
        same("the number of servers", 1, servers.len())?;
        let text = |field: &str| servers[0][field].as_str().unwrap_or_default();
        same("its state", "joined", text("state"))?;
        let node: Value = self.client.send(self.client.get(&["nodes", text("name")])).await?;
        same("whether its firewall works", &json!(true), &node["firewall"]["active"])?;
        Ok(format!("a {} in {}, at {} an hour", text("server_type"), text("location"), servers[0]["price_per_hour"]))
    }

    async fn exec(&self) -> Result<String> {
        let exec = json!({"command": "test \"$WORD\" = sealed-word && cat", "stdin": "heard"});
        let ran: Value = self.client.send(self.request(Method::POST, &["exec"]).json(&exec)).await?;
        same("its exit code", &json!(0), &ran["exit_code"])?;
        same("its output", &json!("heard"), &ran["stdout"])?;
        let logs: Value = self.client.send(self.request(Method::GET, &["logs"])).await?;
        same("the log", &json!(format!("{}\n", self.name)), &logs["stdout"])?;
        Ok("a command had its input and its secret, and the log was read".into())
    }

    async fn read_file(&self) -> Result<()> {
        let request = self.request(Method::GET, &["files"]).query(&[("path", "/file")]);
        let read = self.client.open(request).await?.bytes().await?;
        ensure!(read == self.file, "the file should have come back as it was, and {} other bytes came", read.len());
        Ok(())
    }

    async fn files(&self) -> Result<String> {
        self.client
            .open(self.request(Method::PUT, &["files"]).query(&[("path", "/file")]).body(self.file.clone()))
            .await?;
        self.read_file().await.map(|()| "1 MiB went in and came back".into())
    }

    async fn page(&self) -> Result<String> {
        let sandbox = self.sandbox().await?;
        let url = sandbox["url"].as_str().context("the sandbox should have a URL; the API has no DAVIT_DOMAIN")?;
        let http = reqwest::Client::builder().user_agent(USER_AGENT).timeout(PAGE_DEADLINE).build()?;
        let page = http.get(url).send().await?.error_for_status()?.text().await?;
        same("the page", self.name.as_str(), page.trim()).map(|()| format!("{url} answered"))
    }

    async fn store(&self) -> Result<String> {
        for action in ["archive", "start"] {
            self.client.settle(self.request(Method::POST, &[action]), PATIENCE).await?;
        }
        self.read_file().await.map(|()| "the sandbox was archived, and came back with its file".into())
    }

    /// Adds a finding, and returns whether it is good.
    async fn check(all: &mut Vec<Finding>, name: &str, fix: &str, step: impl Future<Output = Result<String>>) -> bool {
        output::progress(&format!("Trying: {name}"));
        let (began, outcome) = (Instant::now(), step.await);
        let is_good = outcome.is_ok();
        all.push(judged(name, outcome.map(|seen| format!("{seen} ({:.1} s)", began.elapsed().as_secs_f64())), fix));
        is_good
    }

    async fn run(&self, all: &mut Vec<Finding>) {
        let buys = !self.options.no_server;
        let for_fleet = "Give the sidecars a Read & Write HCLOUD_TOKEN. `davit fleet` has Hetzner's own words.";
        if buys && !Self::check(all, "Hetzner", for_fleet, self.fleet()).await
            || !Self::check(all, "Sandbox", "The cause is above; `davit events` has each step.", self.start()).await
        {
            return;
        }
        if buys {
            Self::check(all, "Server", "Its bootstrap's output is in /var/log/cloud-init-output.log.", self.server())
                .await;
        }
        let for_calls = "Calls cross Redis, which must allow XREAD and BLPOP. A Worker needs the Workers Paid plan.";
        Self::check(all, "Commands", for_calls, self.exec()).await;
        let has_file = Self::check(all, "Files", for_calls, self.files()).await;
        let for_page = "Point the domain's wildcard at a gateway, and see `davit certificate ls`.";
        Self::check(all, "Gateway", for_page, self.page()).await;
        if has_file {
            Self::check(
                all,
                "Store",
                "Check the sidecars' DAVIT_STORE_ settings, and that the key may write and delete.",
                self.store(),
            )
            .await;
        }
    }

    async fn delete(&self, kind: &Kind, name: &str) -> Result<()> {
        match self.client.settle(self.client.request(Method::DELETE, &[&kind.plural(), name]), PATIENCE).await {
            Err(error) if Refusal::has_code(&error, "not_found") => Ok(()),
            deleted => deleted.with_context(|| format!("{kind} {name} is left")),
        }
    }

    /// The sandbox's delete discards its archive, and this waits for that too.
    async fn delete_sandbox(&self) -> Result<()> {
        let listed: Value = self.client.send(self.request(Method::GET, &["snapshots"])).await.unwrap_or_default();
        self.delete(&Kind::Sandbox, &self.name).await?;
        for snapshot in listed["items"].as_array().into_iter().flatten() {
            self.delete(&Kind::Snapshot, snapshot["id"].as_str().unwrap_or_default()).await?;
        }
        Ok(())
    }

    /// A fleet's delete ends only once Hetzner has none of its servers.
    async fn clean_up(&self) -> Result<String> {
        let sandbox = self.delete_sandbox().await;
        self.delete(&Kind::Fleet, &self.name).await.and(sandbox).map(|()| "nothing of the trial is left".into())
    }
}

pub async fn examine(client: &Client, options: &Options) -> Result<Vec<Finding>> {
    let status: Status = client.send(client.get(&["status"])).await?;
    ensure!(status.operator, "--live: needs an operator's key, such as DAVIT_ADMIN_KEY");
    if !options.no_server && !options.yes {
        let cost = format!(
            "This buys the cheapest Hetzner server for {}, and deletes it. Hetzner bills a whole hour.",
            client.url
        );
        ensure!(confirm::can_ask(), "{cost} Agree with --yes, or use --no-server");
        ensure!(confirm::ask(&format!("{cost} Go on?"))?, "nothing was done");
    }
    let mut all = vec![found(Verdict::Ok, "API", format!("{} answers from Redis, as {}", client.url, status.version))];
    let file = Vec::from_iter(std::iter::repeat_with(random_bytes::<32>).flatten().take(FILE_BYTES));
    let trial = Trial { client, options, name: format!("doctor-{:.8}", random_secret()), file };
    let (shutdown, mut hang_up) = (shutdown_signal()?, signal(SignalKind::hangup())?);
    let is_interrupted = tokio::select! {
        () = trial.run(&mut all) => false,
        () = shutdown.cancelled() => true,
        _ = hang_up.recv() => true,
    };
    if is_interrupted {
        all.push(failed("Trial", "it was interrupted", "Run it again."));
    }
    let fix = format!("Run `davit rm {0}` and `davit fleet rm {0}`, and look in Hetzner's console.", trial.name);
    Trial::check(&mut all, "Clean-up", &fix, trial.clean_up()).await;
    match client.send::<Status>(client.get(&["status"])).await {
        Ok(status) => {
            all.push(of_cron(&status));
            all.extend(status.warnings.into_iter().map(|it| found(Verdict::Warning, &it.code, it.message)));
        }
        Err(error) => all.push(failed("API", error, "Run `davit doctor`.")),
    }
    Ok(all)
}
