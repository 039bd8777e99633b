//! The namespaces and the first process of a node or a machine, from when it is switched on until it is cut off.

use super::{BRIDGE, Engine, Lab, Process, Ran, generate_key, ip, run};
use crate::{eventually, until};
use std::path::{Path, PathBuf};
use std::process::Command;

pub(super) struct Power {
    pub unshare: Process,
    /// The id of the node's first process, as the lab sees it.
    pub init: String,
    number: u16,
    cgroup: String,
}

pub(super) fn address(number: u16) -> String {
    format!("10.88.0.{number}")
}

/// Makes a node's disk, host key and sshd settings. `authorized` is the file of keys that may log in.
pub(super) fn install(folder: &Path, authorized: &Path) {
    std::fs::create_dir_all(folder.join("docker")).unwrap();
    run(Command::new("mount").args(["-t", "tmpfs", "tmpfs"]).arg(folder.join("docker"))).ok();
    generate_key(&folder.join("host_key"));
    let sshd_config = format!(
        "HostKey {}/host_key\nAuthorizedKeysFile {}\nPidFile /run/sshd.pid\nStrictModes no\nUsePAM yes\n\
         PasswordAuthentication no\nKbdInteractiveAuthentication no\nPermitRootLogin prohibit-password\nSetEnv HOME=/run\n",
        folder.display(),
        authorized.display(),
    );
    std::fs::write(folder.join("sshd_config"), sshd_config).unwrap();
}

impl Power {
    /// Powers a node on, and waits until its sshd listens. `kind` is as `node.sh` takes it.
    pub async fn on(lab: &Lab, name: &str, number: u16, kind: &str, engine: Engine) -> Self {
        let (address, cgroup) = (address(number), format!("{}-{name}", lab.cgroup));
        let mut unshare = Command::new("unshare");
        // The outer `unshare` stays in the lab's network, where the janitor finds it.
        unshare.args(["--mount", "--pid", "--uts", "--fork", "--kill-child", "--mount-proc", "unshare", "--net"]);
        unshare.args(["bash", "-c", include_str!("../../lab/node.sh"), "node"]).arg(lab.path(name));
        unshare.args([&address, "10.88.0.0/24", &cgroup, kind]).arg(engine.system());
        let mut unshare = lab.spawn(name, &mut unshare);

        let children = format!("/proc/{0}/task/{0}/children", unshare.id());
        let init = eventually("the node's first process", async || {
            let init = std::fs::read_to_string(&children).ok()?.trim().to_owned();
            (std::fs::read_to_string(format!("/proc/{init}/comm")).ok()? == "bash\n").then_some(init)
        })
        .await;
        // The node keeps its hardware address after a reboot, so that no neighbour remembers a stale one.
        ip(&format!("link add node{number} type veth peer name eth0 address 02:00:00:00:01:{number:02x} netns {init}"));
        ip(&format!("link set node{number} master {BRIDGE} up"));
        unshare.until_listening(&address, 22).await;
        Self { unshare, init, number, cgroup }
    }

    /// A command that runs on the node, as its root would run it.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        let path = format!("/usr/sbin:/usr/bin:{}", super::tools().join("bin").display());
        command.env("PATH", path).env_remove("DOCKER_HOST").env_remove("DOCKER_CONTEXT");
        command.args(["--target", &self.init, "--net", "--mount", "--pid", "--"]).arg(program);
        command
    }

    pub fn shell(&self, script: &str) -> Ran {
        run(self.command("bash").args(["-c", script]))
    }

    /// Drops every packet, or passes them again.
    pub fn set_connected(&self, connected: bool) {
        ip(&format!("link set node{} {}", self.number, if connected { "up" } else { "down" }));
    }

    pub async fn cut(self) {
        ip(&format!("link delete node{}", self.number));
        let init = PathBuf::from(format!("/proc/{}/ns/net", self.init));
        drop(self.unshare);
        until("the node's processes to end", async || !init.exists()).await;
        // Cgroups belong to the host, so a paused container's cgroup would still be frozen after the node's reboot.
        let thaw = "for f in /sys/fs/cgroup/freezer/$0/*/freezer.state; do echo THAWED > $f; done; \
            for f in /sys/fs/cgroup/$0/*/cgroup.freeze; do echo 0 > $f; done";
        run(Command::new("sh").args(["-c", thaw, &self.cgroup]));
    }
}
