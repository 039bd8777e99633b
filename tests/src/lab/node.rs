//! A real node: sshd and dockerd, in namespaces of their own, on the lab's bridge.

use super::{BRIDGE, Lab, Process, Ran, generate_key, ip, run};
use crate::{eventually, until};
use bollard::models::{ContainerInspectResponse, ContainerSummary};
use bollard::query_parameters::ListContainersOptions;
use bollard::{API_DEFAULT_VERSION, Docker};
use serde_json::{Value, json};
use std::path::PathBuf;
use std::process::Command;

pub struct Node {
    pub name: String,
    pub address: String,
    /// Straight to its engine, not through SSH.
    pub docker: Docker,
    number: u16,
    folder: PathBuf,
    cgroup: String,
    power: Option<Power>,
}

struct Power {
    unshare: Process,
    /// The node's first process, as the lab sees it.
    init: String,
}

impl Node {
    pub async fn start(lab: &Lab, name: &str) -> Self {
        let (folder, number) = (lab.path(name), 10 + lab.next_number());
        std::fs::create_dir_all(folder.join("docker")).unwrap();
        run(Command::new("mount").args(["-t", "tmpfs", "tmpfs"]).arg(folder.join("docker"))).ok();
        generate_key(&folder.join("host_key"));
        let sshd_config = format!(
            "HostKey {}/host_key\nAuthorizedKeysFile {}.pub\nPidFile /run/sshd.pid\nStrictModes no\nUsePAM yes\n\
             PasswordAuthentication no\nKbdInteractiveAuthentication no\nPermitRootLogin prohibit-password\nSetEnv HOME=/run\n",
            folder.display(),
            lab.ssh_key().display(),
        );
        std::fs::write(folder.join("sshd_config"), sshd_config).unwrap();
        let address = format!("10.88.0.{number}");
        let (power, docker) = boot(lab, name, number).await;
        Self { name: name.into(), address, docker, number, folder, cgroup: cgroup(lab, name), power: Some(power) }
    }

    /// The spec that adds it, with its ports on its address.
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
        let mut command = Command::new("nsenter");
        command.args(["--target", self.init(), "--net", "--mount", "--pid", "--"]).arg(program);
        command
    }

    /// Makes `command` run in the node's network alone, with its settings and folder kept.
    pub fn in_its_network(&self, command: &Command) -> Command {
        // The janitor does not look in there, so it is tied to the thread that starts it.
        let mut wrapped = Command::new("setpriv");
        wrapped
            .args(["--pdeathsig", "KILL", "nsenter", "--target", self.init(), "--net", "--"])
            .arg(command.get_program())
            .args(command.get_args());
        wrapped.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        wrapped.current_dir(command.get_current_dir().unwrap_or(&self.folder));
        wrapped
    }

    fn init(&self) -> &str {
        &self.power.as_ref().expect("the node is on").init
    }

    pub fn shell(&self, script: &str) -> Ran {
        run(self.command("bash").args(["-c", script]))
    }

    /// Runs a script inside a container.
    pub fn exec(&self, container: &str, script: &str) -> Ran {
        self.cli(&["exec", container, "sh", "-c", script])
    }

    /// The `docker` command, on the node.
    pub fn cli(&self, arguments: &[&str]) -> Ran {
        let mut docker = self.command("docker");
        // Debian's client matches Debian's engine, which another on the PATH may not.
        docker.env("PATH", "/usr/bin:/bin:/usr/local/bin").env_remove("DOCKER_HOST").env_remove("DOCKER_CONTEXT");
        run(docker.args(arguments))
    }

    /// Running or not.
    pub async fn containers(&self) -> Vec<ContainerSummary> {
        self.docker.list_containers(Some(ListContainersOptions { all: true, ..Default::default() })).await.unwrap()
    }

    pub async fn inspect(&self, container: &str) -> ContainerInspectResponse {
        self.docker.inspect_container(container, None).await.unwrap()
    }

    pub fn is_on(&self) -> bool {
        self.power.is_some()
    }

    /// Such as `STOP` and `CONT`.
    pub fn signal_dockerd(&self, signal: &str) {
        self.shell(&format!("kill -{signal} $(cat /run/docker.pid)")).ok();
    }

    /// Makes Docker's disk small, and fills it to about this percentage.
    pub fn fill_disk(&self, percent: u32) {
        let script = format!(
            "mount -o remount,size=100m .; rm -f filler; used=$(df -Pm . | awk 'NR == 2 {{ print $3 }}'); \
             head -c $(({percent} - used))M /dev/zero > filler"
        );
        run(Command::new("sh").args(["-ec", &script]).current_dir(self.folder.join("docker"))).ok();
    }

    /// Drops every packet, or passes them again.
    pub fn set_connected(&self, connected: bool) {
        ip(&format!("link set node{} {}", self.number, if connected { "up" } else { "down" }));
    }

    /// Ends the SSH sessions, and leaves the server running.
    pub fn drop_ssh_sessions(&self) {
        self.shell("server=$(cat /run/sshd.pid); kill -KILL $(cat /proc/$server/task/$server/children)").ok();
    }

    /// How many SSH logins it has accepted since it was powered on.
    pub fn logins(&self) -> usize {
        self.log().matches("Accepted publickey").count()
    }

    fn log(&self) -> String {
        self.power.as_ref().expect("the node is on").unshare.log()
    }

    /// As if the machine had been reinstalled.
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
        ip(&format!("link delete node{}", self.number));
        let init = PathBuf::from(format!("/proc/{}/ns/net", self.init()));
        self.power = None;
        until("the node's processes to end", async || !init.exists()).await;
        // Cgroups are the machine's, so a paused container's would still be frozen after the node's reboot.
        let thaw = "for f in /sys/fs/cgroup/freezer/$0/*/freezer.state; do echo THAWED > $f; done; \
            for f in /sys/fs/cgroup/$0/*/cgroup.freeze; do echo 0 > $f; done";
        run(Command::new("sh").args(["-c", thaw, &self.cgroup]));
    }

    pub async fn power_on(&mut self, lab: &Lab) {
        let (power, docker) = boot(lab, &self.name, self.number).await;
        (self.power, self.docker) = (Some(power), docker);
    }
}

fn cgroup(lab: &Lab, name: &str) -> String {
    format!("{}-{name}", lab.cgroup)
}

async fn boot(lab: &Lab, name: &str, number: u16) -> (Power, Docker) {
    let (folder, address) = (lab.path(name), format!("10.88.0.{number}"));
    let mut unshare = Command::new("unshare");
    // The outer `unshare` stays in the lab's network, where the janitor finds it.
    unshare.args(["--mount", "--pid", "--uts", "--fork", "--kill-child", "--mount-proc", "unshare", "--net"]);
    unshare.args(["bash", "-c", include_str!("../../lab/node.sh"), "node"]).arg(&folder);
    unshare.args([&address, "10.88.0.0/24", &cgroup(lab, name)]);
    let mut unshare = lab.spawn(name, &mut unshare);

    let children = format!("/proc/{0}/task/{0}/children", unshare.id());
    let init = eventually("the node's first process", async || {
        let init = std::fs::read_to_string(&children).ok()?.trim().to_owned();
        (std::fs::read_to_string(format!("/proc/{init}/comm")).ok()? == "bash\n").then_some(init)
    })
    .await;
    // The same hardware address after a reboot, so that no neighbour remembers a stale one.
    ip(&format!("link add node{number} type veth peer name eth0 address 02:00:00:00:01:{number:02x} netns {init}"));
    ip(&format!("link set node{number} master {BRIDGE} up"));
    unshare.until_listening(&address, 22).await;

    let socket = folder.join("docker.sock");
    let connect = async || {
        Docker::connect_with_unix(socket.to_str()?, 120, API_DEFAULT_VERSION).ok()?.negotiate_version().await.ok()
    };
    let docker = eventually("dockerd", connect).await;
    (Power { unshare, init }, docker)
}
