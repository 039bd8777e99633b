//! A real node: sshd and dockerd, in namespaces of their own, on the lab's bridge.

use super::power::{self, Power};
use super::{Lab, Ran, generate_key, run};
use crate::{eventually, until};
use bollard::models::{ContainerInspectResponse, ContainerSummary};
use bollard::query_parameters::ListContainersOptions;
use bollard::{API_DEFAULT_VERSION, Docker};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

/// Which Debian a node runs, and so which Docker and OpenSSH.
#[derive(Clone, Copy, Debug)]
pub enum Engine {
    /// Debian 13, with OpenSSH 10.
    Docker26,
    /// The same, with Docker's images and containers in containerd's store.
    Containerd,
    /// Debian 12, with Docker 20.10 and OpenSSH 9.2.
    Docker20,
}

impl Engine {
    /// The root folder that `infra/setup.sh` made for this engine.
    pub(super) fn system(self) -> PathBuf {
        super::tools().join(match self {
            Self::Docker26 | Self::Containerd => "debian/docker-26",
            Self::Docker20 => "debian/docker-20",
        })
    }
}

pub struct Node {
    pub name: String,
    pub address: String,
    /// A client that goes straight to the node's engine, not through SSH.
    pub docker: Docker,
    engine: Engine,
    number: u16,
    folder: PathBuf,
    power: Option<Power>,
}

impl Node {
    pub async fn start(lab: &Lab, name: &str) -> Self {
        Self::start_with(lab, name, Engine::Docker26).await
    }

    pub async fn start_with(lab: &Lab, name: &str, engine: Engine) -> Self {
        let (folder, number) = (lab.path(name), 10 + lab.next_number());
        power::install(&folder, &lab.ssh_key().with_extension("pub"));
        let (power, docker) = boot(lab, name, number, engine).await;
        Self { name: name.into(), address: power::address(number), docker, engine, number, folder, power: Some(power) }
    }

    /// The spec that adds the node, with its ports on its address.
    pub fn spec(&self) -> Value {
        json!({"ssh": {"host": self.address}, "private_address": self.address})
    }

    pub fn docker_host(&self) -> String {
        format!("unix://{}/docker.sock", self.folder.display())
    }

    pub fn host_key(&self) -> String {
        std::fs::read_to_string(self.folder.join("host_key.pub")).unwrap().trim().into()
    }

    /// A command that runs on the node, as its root would run it.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        self.power().command(program)
    }

    /// Makes `command` run in the node's network alone, with its settings and folder kept.
    pub fn in_its_network(&self, command: &Command) -> Command {
        // The janitor does not look in a node's network, so the command is tied to the thread that starts it.
        let mut wrapped = Command::new("setpriv");
        wrapped
            .args(["--pdeathsig", "KILL", "nsenter", "--target", &self.power().init, "--net", "--"])
            .arg(command.get_program())
            .args(command.get_args());
        wrapped.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        wrapped.current_dir(command.get_current_dir().unwrap_or(&self.folder));
        wrapped
    }

    /// Runs a script with this machine's programs, in the node's network and against its engine.
    pub fn shell_with_our_tools(&self, lab: &Lab, script: &str) -> Ran {
        let mut shell = lab.command("bash");
        shell.args(["-c", script]).env("PATH", "/usr/bin:/bin").env("DOCKER_HOST", self.docker_host());
        run(&mut self.in_its_network(&shell))
    }

    fn power(&self) -> &Power {
        self.power.as_ref().expect("the node is on")
    }

    pub fn shell(&self, script: &str) -> Ran {
        self.power().shell(script)
    }

    /// Runs a script inside a container.
    pub fn exec(&self, container: &str, script: &str) -> Ran {
        self.cli(&["exec", container, "sh", "-c", script])
    }

    /// The `docker` command, on the node.
    pub fn cli(&self, arguments: &[&str]) -> Ran {
        run(self.command("docker").args(arguments))
    }

    /// All the node's containers, running or not, except for the monitor, the proxy and infra containers, and for archivers, which
    /// end by themselves.
    pub async fn containers(&self) -> Vec<ContainerSummary> {
        let options = ListContainersOptions { all: true, ..Default::default() };
        let is_helper = |it: &ContainerSummary| {
            it.labels.as_ref().is_some_and(|it| {
                ["davit.archiver", "davit.infra", "davit.monitor", "davit.proxy"]
                    .iter()
                    .any(|label| it.contains_key(*label))
            })
        };
        self.docker.list_containers(Some(options)).await.unwrap().into_iter().filter(|it| !is_helper(it)).collect()
    }

    /// The names of all the node's volumes, except for the one that has the infra containers' program.
    pub fn volumes(&self) -> Vec<String> {
        let listed = self.cli(&["volume", "ls", "--quiet"]).ok();
        listed.lines().filter(|name| !name.starts_with("davit-infra-")).map(Into::into).collect()
    }

    /// Whether each infra container runs, by the name of the container that it is for.
    pub fn infra_containers(&self) -> BTreeMap<String, bool> {
        let listed = self.cli(&["ps", "--all", "--filter=label=davit.infra", "--format={{.Names}} {{.State}}"]).ok();
        let rows = listed.lines().map(|line| line.split_once("-network ").unwrap());
        rows.map(|(name, state)| (name.into(), state == "running")).collect()
    }

    /// The root of a running container, with all its mounts, as the lab sees it.
    pub async fn root_of(&self, container: &str) -> PathBuf {
        let process = self.inspect(container).await.state.unwrap().pid.unwrap();
        format!("/proc/{}/root/proc/{process}/root/", self.power().init).into()
    }

    pub async fn inspect(&self, container: &str) -> ContainerInspectResponse {
        self.docker.inspect_container(container, None).await.unwrap()
    }

    pub fn is_on(&self) -> bool {
        self.power.is_some()
    }

    /// Sends dockerd a signal, such as `STOP` or `CONT`.
    pub fn signal_dockerd(&self, signal: &str) {
        self.shell(&format!("kill -{signal} $(cat /run/docker.pid)")).ok();
    }

    /// Gives Docker gVisor, as the manual says to.
    pub async fn add_gvisor(&self) {
        let flags = davit_shared::policy::bootstrap::GVISOR_FLAGS.join(" ");
        self.shell(&format!("runsc install --config_file=/run/daemon.json --runtime=davit-runsc -- {flags}")).ok();
        self.signal_dockerd("HUP");
        until("the runtime", async || self.cli(&["info", "--format", "{{.Runtimes}}"]).ok().contains("davit-runsc"))
            .await;
    }

    /// Leaves the node unable to give a new volume a hard limit.
    pub fn remove_mkfs(&self) {
        self.shell("rm $(command -v mkfs.ext4)").ok();
    }

    /// Makes Docker's disk small, and fills it to about this percentage.
    pub fn fill_disk(&self, percent: u32) {
        let script = format!(
            "mount -o remount,size=100m .; rm -f filler; used=$(df -Pm . | awk 'NR == 2 {{ print $3 }}'); \
             head -c $(({percent} - used))M /dev/zero > filler"
        );
        run(Command::new("sh").args(["-ec", &script]).current_dir(self.folder.join("docker"))).ok();
    }

    /// Leaves Docker's disk this much more space than it uses.
    pub fn limit_disk(&self, mib: u32) {
        let script = format!("mount -o remount,size=$(($(df -Pm . | awk 'NR == 2 {{ print $3 }}') + {mib}))m .");
        run(Command::new("sh").args(["-ec", &script]).current_dir(self.folder.join("docker"))).ok();
    }

    /// Where a volume's files are, as the lab sees them. Those of a volume with a hard limit are gone while the node is off.
    pub fn volume_folder(&self, id: &str) -> PathBuf {
        let root = self.power.as_ref().map(|power| format!("/proc/{}/root", power.init)).unwrap_or_default();
        format!("{root}{}/docker/volumes/{id}/_data", self.folder.display()).into()
    }

    /// Drops every packet, or passes them again.
    pub fn set_connected(&self, connected: bool) {
        self.power().set_connected(connected);
    }

    /// Ends the SSH sessions, and leaves the server running.
    pub fn drop_ssh_sessions(&self) {
        self.shell("kill -KILL $(pgrep -f '^sshd(-session)?: root')").ok();
    }

    /// How many SSH logins the node has accepted since it was powered on.
    pub fn logins(&self) -> usize {
        self.log().matches("Accepted publickey").count()
    }

    fn log(&self) -> String {
        self.power().unshare.log()
    }

    /// Changes the host key, as if the machine had been reinstalled.
    pub async fn change_host_key(&self) {
        generate_key(&self.folder.join("host_key"));
        self.configure_sshd("").await;
        self.drop_ssh_sessions();
    }

    /// Adds lines to sshd's configuration, and has it read its files again.
    pub async fn configure_sshd(&self, lines: &str) {
        let path = self.folder.join("sshd_config");
        std::fs::write(&path, format!("{}{lines}\n", std::fs::read_to_string(&path).unwrap())).unwrap();
        let starts = || self.log().matches("Server listening on 0.0.0.0").count();
        let before = starts();
        self.shell("kill -HUP $(cat /run/sshd.pid)").ok();
        until("sshd to start again", async || starts() > before).await;
    }

    pub async fn cut_power(&mut self) {
        self.power.take().expect("the node is on").cut().await;
    }

    pub async fn power_on(&mut self, lab: &Lab) {
        let (power, docker) = boot(lab, &self.name, self.number, self.engine).await;
        (self.power, self.docker) = (Some(power), docker);
    }
}

async fn boot(lab: &Lab, name: &str, number: u16, engine: Engine) -> (Power, Docker) {
    let kind = if matches!(engine, Engine::Containerd) { "containerd" } else { "node" };
    let (power, socket) = (Power::on(lab, name, number, kind, engine).await, lab.path(name).join("docker.sock"));
    let connect = async || {
        Docker::connect_with_unix(socket.to_str()?, 120, API_DEFAULT_VERSION).ok()?.negotiate_version().await.ok()
    };
    let docker = eventually("dockerd", connect).await;
    (power, docker)
}
