//! A lab is a network namespace and a mount namespace, entered by the thread that makes it. All that
//! the thread starts or dials is inside, with no route out. So every name, address and port is free,
//! labs run side by side, and a janitor process can end all of it even if its owner is killed.
//!
//! Use a lab from a single-threaded runtime, which `#[tokio::test]` is.

mod bucket;
mod clock;
mod docker29;
mod edge;
mod far_redis;
pub mod gateway;
mod hub;
pub mod image;
pub mod internet;
mod laptop;
pub mod layout;
mod machine;
mod node;
pub mod nomad;
pub mod pebble;
mod power;
mod process;
mod receiver;
mod redis;
mod registry;
mod terminal;
mod vm;
pub mod workers_api;
pub mod wrangler;
pub mod zones;

pub use bucket::Bucket;
pub use clock::Clock;
pub use docker29::{Docker29, FirewallBackend};
pub use edge::Edge;
pub use far_redis::FarRedis;
pub use gateway::Gateway;
pub use hub::Hub;
pub use laptop::under_davit_dev;
pub use machine::Machine;
pub use node::{Engine, Node};
pub use nomad::Nomad;
pub use pebble::Pebble;
pub use process::{Process, Ran, run, run_beside};
pub use receiver::{Received, Receiver};
pub use redis::Redis;
pub use registry::Registry;
pub use terminal::Terminal;
pub use vm::Vm;
pub use zones::Zones;

use crate::api::{ADMIN_KEY, SECRET_KEY};
use davit_shared::model::id::random_secret;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use std::cell::RefCell;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Once};

/// The lab's own address on the bridge that its nodes are on.
pub const HOST: &str = "10.88.0.1";
const BRIDGE: &str = "lab";
/// Each lab mounts its own tmpfs here, which no other can see.
const FOLDER: &str = "/tmp/davit-lab";

thread_local! {
    /// The message of this thread's last panic.
    static PANIC: RefCell<String> = const { RefCell::new(String::new()) };
}

fn remember_panics() {
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        PANIC.set(panic.to_string());
        usual(panic);
    }));
}

pub struct Lab {
    cgroup: String,
    /// Only the lab's owner has the janitor. A shared handle has none.
    janitor: Option<Child>,
    counter: Arc<AtomicU16>,
    /// Whether `davit` is the last release's, and not this checkout's.
    is_released: bool,
}

impl Lab {
    pub fn enter() -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(remember_panics);
        unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS)
            .expect("the lab needs root on Linux; run it through make");
        mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>).unwrap();
        std::fs::create_dir_all(FOLDER).unwrap();
        mount(Some("tmpfs"), FOLDER, Some("tmpfs"), MsFlags::empty(), Some("mode=755")).unwrap();

        let cgroup = format!("davit-lab-{}", &random_secret()[..12]);
        let janitor = Command::new("bash")
            .args(["-c", include_str!("../../lab/janitor.sh"), "janitor", &std::process::id().to_string(), &cgroup])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()
            .unwrap();
        let lab = Self { cgroup, janitor: Some(janitor), counter: Arc::default(), is_released: false };
        ip("link set lo up");
        ip(&format!("link add {BRIDGE} address 02:00:00:00:00:01 type bridge"));
        ip(&format!("address add {HOST}/24 dev {BRIDGE}"));
        ip(&format!("link set {BRIDGE} up"));
        generate_key(&lab.ssh_key());
        lab
    }

    /// A handle for a thread that is started from inside the lab, and ends before the lab does.
    pub fn share(&self) -> Self {
        Self { cgroup: self.cgroup.clone(), janitor: None, counter: self.counter.clone(), is_released: false }
    }

    /// A handle that starts the last release's `davit`, which `make released` builds.
    pub fn of_last_release(&self) -> Self {
        let mut lab = self.share();
        lab.is_released = true;
        lab
    }

    pub fn path(&self, name: &str) -> PathBuf {
        Path::new(FOLDER).join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    /// The private key that every node accepts.
    pub fn ssh_key(&self) -> PathBuf {
        self.path("id_ed25519")
    }

    fn next_number(&self) -> u16 {
        self.counter.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn free_port(&self) -> u16 {
        7000 + self.next_number()
    }

    /// A command with none of the user's settings, files or folders.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(FOLDER).env_clear();
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path))).env("HOME", self.path("home"));
        command
    }

    pub fn davit(&self, arguments: &[&str]) -> Command {
        let released = || davit_binary().parent().unwrap().with_file_name("released/davit");
        let mut command = self.command(if self.is_released { released() } else { davit_binary() });
        command.args(arguments);
        command
    }

    /// A `davit` process that is set up to use `redis` and this lab's nodes.
    pub fn start(&self, arguments: &[&str], redis: &Redis, settings: &[(&str, &str)]) -> Process {
        self.spawn(arguments[0], &mut self.configured(arguments, redis, settings))
    }

    pub fn configured(&self, arguments: &[&str], redis: &Redis, settings: &[(&str, &str)]) -> Command {
        let mut command = self.davit(arguments);
        let user = match arguments[0] {
            "api" => "edge",
            "gateway" => "gateway",
            _ => "sidecar",
        };
        command
            .env("REDIS_URL", redis.url_for(user))
            .env("DAVIT_ADMIN_KEY", ADMIN_KEY)
            // Tests count the store's objects and the status's warnings.
            .env("DAVIT_BACKUP", "false")
            .env("DAVIT_SHARED_REGISTRIES", format!("{HOST}:5000,{HOST}:5001"))
            .env("DAVIT_SSH_KEY_PATH", self.ssh_key());
        command.env("DAVIT_SECRET_KEY", SECRET_KEY).envs(settings.iter().copied());
        command
    }

    pub fn spawn(&self, name: &str, command: &mut Command) -> Process {
        Process::spawn(command, self.path(&format!("{name}-{}.log", self.next_number())))
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let Some(janitor) = &mut self.janitor else { return };
        // Waiting closes the janitor's standard input, which tells it to clean up.
        let _ = janitor.wait();
        if std::thread::panicking() {
            process::print_logs(Path::new(FOLDER));
            // Whoever reads only the end of the output still learns the cause.
            PANIC.with_borrow(|panic| eprintln!("--- the failure again\n{panic:.2000}"));
        }
        let _ = umount2(FOLDER, MntFlags::MNT_DETACH);
    }
}

/// The `davit` binary that was built together with the running program.
pub fn davit_binary() -> PathBuf {
    let own = std::env::current_exe().unwrap();
    let found = own.ancestors().skip(1).take(2).map(|folder| folder.join("davit")).find(|path| path.is_file());
    found.expect("the davit binary has not been built; run this through make")
}

/// Where `infra/setup.sh` keeps what it installs.
pub fn tools() -> PathBuf {
    std::env::var_os("DAVIT_TOOLS").expect("DAVIT_TOOLS is not set; run this through make").into()
}

/// A file of the checkout.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

fn ip(arguments: &str) {
    run(Command::new("ip").args(arguments.split(' '))).ok();
}

pub fn generate_key(path: &Path) {
    let _ = std::fs::remove_file(path);
    run(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-C", "", "-f"]).arg(path)).ok();
}
