//! A virtual machine with Debian's own kernel, for what the lab's other machines cannot have: systemd, cgroup v2, XFS
//! quotas and a real restart. Its disk is made by `infra/setup.sh`, and is never changed.

use super::{BRIDGE, HOST, Lab, Process, Ran, ip, run, run_beside};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// With no KVM the machine is emulated, and slow.
const BOOT_DEADLINE: Duration = Duration::from_secs(600);

pub struct Vm<'a> {
    lab: &'a Lab,
    qemu: Process,
}

impl<'a> Vm<'a> {
    /// The disk has this address in it.
    pub const ADDRESS: &'static str = "10.88.0.200";

    pub async fn start(lab: &'a Lab) -> Self {
        let vm = Self::boot(lab, "cloud-init=disabled");
        vm.until("systemctl is-active docker").await;
        vm
    }

    /// Boots as a cloud's server does: cloud-init fetches `user-data` and `meta-data` from under this URL.
    pub fn with_cloud_init(lab: &'a Lab, seed: &str) -> Self {
        Self::boot(lab, &format!("ds=nocloud;s={seed}/"))
    }

    fn boot(lab: &'a Lab, kernel_option: &str) -> Self {
        ip("tuntap add vm mode tap");
        ip(&format!("link set vm master {BRIDGE} up"));
        let key = std::fs::read(lab.ssh_key().with_extension("pub")).unwrap();
        let options = format!(
            "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 {kernel_option} systemd.setenv=\"DOCKER_OPTS=--insecure-registry={HOST}/24\" \
             systemd.set_credential_binary=ssh.authorized_keys.root:{}",
            data_encoding::BASE64.encode(&key)
        );
        let mut qemu = lab.command("qemu-system-x86_64");
        qemu.current_dir(super::tools().join("debian/machine")).env("TMPDIR", lab.path("")).stdin(Stdio::null());
        qemu.args([
            "-accel",
            "tcg",
            "-cpu",
            "max",
            "-smp",
            "2",
            "-m",
            "1536",
            "-nodefaults",
            "-nographic",
            "-serial",
            "stdio",
        ]);
        qemu.args(["-kernel", "vmlinuz", "-initrd", "initrd.img", "-append", &options]);
        qemu.args(["-drive", "file=../machine.img,format=raw,if=virtio,snapshot=on"]);
        qemu.args(["-nic", "tap,ifname=vm,script=no,downscript=no,model=virtio-net-pci"]);
        Self { lab, qemu: lab.spawn("vm", &mut qemu) }
    }

    fn ssh(&self, script: &str) -> Command {
        let mut ssh = self.lab.command("ssh");
        ssh.args([
            "-F",
            "none",
            "-o",
            "StrictHostKeyChecking=no",
            "-o",
            "UserKnownHostsFile=/dev/null",
            "-o",
            "LogLevel=error",
        ]);
        ssh.args(["-o", "ConnectTimeout=20", "-o", "ServerAliveInterval=30", "-i"]).arg(self.lab.ssh_key());
        ssh.args([&format!("root@{}", Self::ADDRESS), script]);
        ssh
    }

    pub fn shell(&self, script: &str) -> Ran {
        run(&mut self.ssh(script))
    }

    /// Waits until a script succeeds.
    pub async fn until(&self, script: &str) {
        let began = Instant::now();
        while run_beside(&mut self.ssh(script)).await.code != Some(0) {
            assert!(began.elapsed() < BOOT_DEADLINE, "the machine did not boot: {}", self.qemu.log());
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    }

    pub async fn restart(&self) {
        self.shell(
            "touch /run/before-restart; systemd-run --on-active=1 --timer-property=AccuracySec=1 systemctl reboot",
        )
        .ok();
        self.until("test ! -e /run/before-restart && systemctl is-active docker").await;
    }
}
