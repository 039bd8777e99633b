//! What the suites do to volumes and snapshots in a [`Stack`].

use crate::api::Reply;
use crate::lab::{Bucket, run};
use crate::stack::{Stack, web, with};
use crate::{text, until};
use serde_json::{Value, json};
use std::path::PathBuf;

/// A spec like [`web`], with a volume at `/data` that has `policy`.
pub fn stateful(policy: Value, more: Value) -> Value {
    web(with(json!({"volumes": [with(json!({"name": "data", "path": "/data"}), policy)]}), more))
}

impl Stack {
    /// Starts a stack as `with_nodes` does, and gives its sidecar a snapshot store.
    pub async fn with_bucket(extras: &[Value], settings: &[(&str, &str)]) -> (Self, Bucket) {
        let mut stack = Self::without_adding(extras.len(), &[]).await;
        let bucket = Bucket::start(&stack.lab).await;
        stack.restart_sidecar(&[&bucket.settings(), settings].concat());
        for (node, extra) in stack.nodes.iter().zip(extras) {
            stack.put_node(node, extra.clone()).await.succeeded();
        }
        (stack, bucket)
    }

    /// The newest volume that a sandbox has.
    pub async fn volume_of(&self, sandbox: &str) -> Value {
        let owner = self.sandbox(sandbox).await;
        self.api.read(&format!("/v1/volumes?resource={}", text(&owner["id"]))).await["items"][0].take()
    }

    /// Takes a snapshot of a sandbox's volume, and waits for the job.
    pub async fn snapshot(&self, sandbox: &str, body: Value) -> Reply {
        let path = format!("/v1/volumes/{}/snapshots?wait=60s", text(&self.volume_of(sandbox).await["id"]));
        self.api.post(&path, &body).await
    }

    /// Runs a script in the folder of a sandbox's volume, from outside.
    pub async fn in_volume(&self, sandbox: &str, script: &str) -> String {
        let volume = self.volume_of(sandbox).await;
        let folder = self.node_of(&volume).volume_folder(text(&volume["id"]));
        run(self.lab.command("bash").args(["-euo", "pipefail", "-c", script]).current_dir(folder)).ok()
    }

    /// A checksum of every name, kind, mode, owner, time, link and byte in a sandbox's volume, by GNU tar.
    pub async fn fingerprint(&self, sandbox: &str) -> String {
        self.in_volume(sandbox, "tar --sort=name --numeric-owner -c . | cksum").await
    }

    /// The root of a running sandbox, as the lab sees it.
    pub async fn root_of(&self, sandbox: &str) -> PathBuf {
        let sandbox = self.sandbox(sandbox).await;
        self.node_of(&sandbox).root_of(text(&sandbox["container"])).await
    }

    /// Runs `check`, once each volume has only its one copy.
    pub async fn check_volumes(&self) {
        until("spare copies to go", async || {
            let (volumes, mut is_tidy) = (self.api.list("/v1/volumes?all=true").await, true);
            for node in self.nodes.iter().filter(|node| node.is_on()) {
                let recorded = volumes.iter().filter(|volume| volume["node"] == node.name).count();
                is_tidy &= node.volumes().len() == recorded;
            }
            is_tidy && self.api.read("/v1/status").await["queue"]["leased"] == 0
        })
        .await;
        self.check().await;
    }
}
