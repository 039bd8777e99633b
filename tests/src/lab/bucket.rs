//! A real S3 server, which checks signatures, with one bucket on a file system of its own.

use super::{Lab, Process, run};
use nix::sys::signal::Signal;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Bucket {
    server: Process,
    pub endpoint: String,
    folder: PathBuf,
}

impl Bucket {
    pub async fn start(lab: &Lab) -> Self {
        Self::serve(lab, "127.0.0.1", &["--auth-key", "lab,hunter2"]).await
    }

    /// Starts a server at an address that nodes reach, for objects that are [put](Self::put) there.
    pub async fn start_at(lab: &Lab, address: &str) -> Self {
        Self::serve(lab, address, &["--auth-key", "lab,hunter2", "--dir-cache-time", "0s"]).await
    }

    /// Starts a server that anyone may read.
    pub async fn start_open(lab: &Lab) -> Self {
        Self::serve(lab, "127.0.0.1", &["--dir-cache-time", "0s"]).await
    }

    async fn serve(lab: &Lab, address: &str, flags: &[&str]) -> Self {
        let port = lab.free_port();
        let root = lab.path(&format!("s3-{port}"));
        run(lab.command("sh").args(["-ec", "mkdir $0; mount -t tmpfs tmpfs $0; mkdir $0/bucket"]).arg(&root)).ok();
        let mut command = lab.command("rclone");
        command.args(["serve", "s3"]).args(flags).arg("--addr");
        let mut server = lab.spawn("s3", command.arg(format!("{address}:{port}")).arg(&root));
        server.until_listening(address, port).await;
        Self { server, endpoint: format!("http://{address}:{port}"), folder: root }
    }

    pub fn put(&self, key: &str, text: &str) {
        let path = self.folder.join("bucket").join(key);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    /// The settings with which a sidecar uses this bucket.
    pub fn settings(&self) -> Vec<(&str, &str)> {
        vec![
            ("DAVIT_STORE_URL", "s3://bucket/in/here"),
            ("DAVIT_STORE_ENDPOINT", &self.endpoint),
            ("DAVIT_STORE_ACCESS_KEY_ID", "lab"),
            ("DAVIT_STORE_SECRET_ACCESS_KEY", "hunter2"),
        ]
    }

    /// The files that hold the objects with `part` in their keys, in order.
    pub fn objects(&self, part: &str) -> Vec<PathBuf> {
        let found = run(Command::new("find").arg(&self.folder).args(["-type", "f"])).stdout;
        let mut paths: Vec<PathBuf> = found.lines().filter(|path| path.contains(part)).map(Into::into).collect();
        paths.sort();
        paths
    }

    /// Changes or deletes an object behind the server's back, and has it forget what it had cached.
    pub fn tamper(&self, object: &Path, bytes: Option<&[u8]>) {
        bytes.map_or_else(|| std::fs::remove_file(object), |bytes| std::fs::write(object, bytes)).unwrap();
        self.server.signal(Signal::SIGHUP);
    }

    /// Limits the bucket to a size, such as `10m`. Past that size, uploads fail.
    pub fn set_capacity(&self, size: &str) {
        run(Command::new("mount").args(["-o", &format!("remount,size={size}")]).arg(&self.folder)).ok();
    }
}
