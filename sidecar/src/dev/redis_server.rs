//! The Redis that `davit dev` runs for itself: durable, on loopback, behind a password.

use super::data_dir::DataDir;
use anyhow::{Context, Result, bail};
use davit_cli::folders::write_private;
use davit_redis::RedisLink;
use davit_shared::model::id::random_secret;
use davit_shared::store::{Prefix, Transport};
use std::net::{Ipv4Addr, TcpListener};
use std::process::Stdio;
use std::time::Duration;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

const PROGRAMS: [&str; 2] = ["redis-server", "valkey-server"];
const POLL: Duration = Duration::from_millis(20);
/// Redis is given long enough to load a large append-only file.
const START_PATIENCE: Duration = Duration::from_secs(120);
const STOP_PATIENCE: Duration = Duration::from_secs(10);

pub struct RedisServer {
    link: RedisLink,
    /// `None` if the server was left running by a `davit dev` that was killed.
    child: Option<Child>,
}

fn link_to(port: u16, password: &str) -> Result<RedisLink> {
    Ok(RedisLink::new(redis::Client::open(format!("redis://:{password}@127.0.0.1:{port}"))?))
}

async fn answers(link: &RedisLink) -> bool {
    link.store(Prefix::default()).ping().await.is_ok()
}

impl RedisServer {
    pub async fn start(data_dir: &DataDir) -> Result<Self> {
        let (folder, password) = (data_dir.path(), data_dir.secret("redis-password", random_secret)?);
        let port_file = folder.join("redis-port");
        // Two servers on one append-only file would corrupt it.
        if let Some(port) = std::fs::read_to_string(&port_file).ok().and_then(|port| port.parse().ok()) {
            let link = link_to(port, &password)?;
            if answers(&link).await {
                return Ok(Self { link, child: None });
            }
        }

        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        write_private(&port_file, &port.to_string())?;
        let config = format!(
            "bind 127.0.0.1\nport {port}\nrequirepass {password}\nlogfile redis.log\n\
             appendonly yes\nappendfsync everysec\nsave \"\"\nmaxmemory-policy noeviction\n"
        );
        write_private(&folder.join("redis.conf"), &config)?;
        // Redis runs in its own process group, so that it outlives Ctrl-C for as long as the sidecar needs it.
        let spawn = |program: &&str| {
            Command::new(program)
                .arg("redis.conf")
                .current_dir(folder)
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .process_group(0)
                .kill_on_drop(true)
                .spawn()
                .ok()
        };
        let mut child = PROGRAMS.iter().find_map(spawn).context(
            "neither redis-server nor valkey-server is installed. Install one (`apt install redis-server`, \
             `brew install redis`), or set REDIS_URL",
        )?;

        let link = link_to(port, &password)?;
        let ready = async {
            while !answers(&link).await {
                sleep(POLL).await;
            }
        };
        tokio::select! {
            Ok(()) = timeout(START_PATIENCE, ready) => {}
            _ = timeout(START_PATIENCE, child.wait()) => bail!("Redis did not start; see {}", folder.join("redis.log").display()),
        }
        Ok(Self { link, child: Some(child) })
    }

    pub fn link(&self) -> RedisLink {
        self.link.clone()
    }

    pub async fn stop(self) {
        // Redis answers this by closing the connection.
        let _ = self.link.exchange(vec![redis::cmd("SHUTDOWN")], None).await;
        if let Some(mut child) = self.child {
            let _ = timeout(STOP_PATIENCE, child.wait()).await;
        }
    }
}
