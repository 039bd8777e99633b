//! A real machine as it comes from a provider: sshd is running, and Docker is installed but not set up.

use super::power::{self, Power};
use super::{Engine, Lab, Process, Ran, run};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Machine {
    pub address: String,
    name: String,
    number: u16,
    folder: PathBuf,
    power: Option<Power>,
}

impl Machine {
    /// `number` is the last part of the machine's address. The machine accepts the SSH keys in `keys`, and no other.
    pub async fn start(lab: &Lab, name: &str, number: u16, keys: &str) -> Self {
        let folder = lab.path(name);
        power::install(&folder, Path::new("/root/.ssh/authorized_keys"));
        let mut machine = Self { address: power::address(number), name: name.into(), number, folder, power: None };
        machine.put("bin/systemctl", include_str!("../../lab/systemctl.sh"), 0o755);
        machine.put("bin/findmnt", include_str!("../../lab/findmnt.sh"), 0o755);
        machine.put("own/root/.ssh/authorized_keys", keys, 0o600);
        machine.power_on(lab).await;
        machine
    }

    fn put(&self, path: &str, contents: &str, mode: u32) {
        let path = self.folder.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }

    /// Writes a file on the machine. The path must be under `/root` or `/var/lib`.
    pub fn write(&self, path: &str, contents: &str, mode: u32) {
        assert!(path.starts_with("/root/") || path.starts_with("/var/lib/"), "{path}");
        self.put(&format!("own{path}"), contents, mode);
    }

    fn command(&self, words: &[&str]) -> Command {
        let mut command = self.power.as_ref().expect("the machine is on").command(words[0]);
        let path = format!("{}/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/bin", self.folder.display());
        command.args(&words[1..]).env_clear().env("PATH", path).env("HOME", "/root");
        command
    }

    pub fn spawn(&self, lab: &Lab, words: &[&str]) -> Process {
        lab.spawn(&format!("{}-{}", self.name, words[0]), &mut self.command(words))
    }

    pub fn shell(&self, script: &str) -> Ran {
        run(&mut self.command(&["bash", "-c", script]))
    }

    pub fn host_key(&self) -> String {
        fs::read_to_string(self.folder.join("host_key.pub")).unwrap().trim().into()
    }

    pub fn set_connected(&self, connected: bool) {
        self.power.as_ref().expect("the machine is on").set_connected(connected);
    }

    pub fn is_on(&self) -> bool {
        self.power.is_some()
    }

    pub async fn power_on(&mut self, lab: &Lab) {
        self.power = Some(Power::on(lab, &self.name, self.number, "blank", Engine::Docker26).await);
    }

    pub async fn cut_power(&mut self) {
        if let Some(power) = self.power.take() {
            power.cut().await;
        }
    }
}
