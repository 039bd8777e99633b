//! A real image registry on the lab's bridge, so that pulls are real.

use super::{HOST, Lab, Process, image};
use crate::stack::with;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

const ADDRESS: &str = "10.88.0.1:5000";

pub struct Registry {
    pub process: Process,
    http: reqwest::Client,
    layer: Vec<u8>,
}

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

fn serve(lab: &Lab, address: &str, auth: Option<Value>) -> Process {
    let mut config = json!({
        "version": "0.1",
        "log": {"level": "error"},
        "storage": {"filesystem": {"rootdirectory": lab.path("registry")}},
        "http": {"addr": address, "secret": "lab"},
    });
    config.as_object_mut().unwrap().extend(auth.map(|auth| ("auth".into(), auth)));
    let config = lab.write(&format!("registry-{address}.yml"), config.to_string());
    lab.spawn("registry", Command::new("docker-registry").arg("serve").arg(config))
}

impl Registry {
    /// Serves the same images at port 5001, to `robot:hunter2` alone.
    pub async fn start_private(lab: &Lab) -> Process {
        let users = lab.write("htpasswd", "robot:$2b$04$d4gXslxRiHXrkZFiK7xoEe5LH/hHdATI5uw/72Gxfe9.I/8UDX8a6\n");
        let mut process =
            serve(lab, &format!("{HOST}:5001"), Some(json!({"htpasswd": {"realm": "lab", "path": users}})));
        process.until_listening(HOST, 5001).await;
        process
    }

    /// Starts a registry that holds `web:1`.
    pub async fn start(lab: &Lab) -> Self {
        let mut process = serve(lab, ADDRESS, None);
        let layer = image::root_archive(&lab.path("image"));
        process.until_listening(HOST, 5000).await;
        let registry = Self { process, http: crate::api::Api::new(0).http, layer };
        registry.push("web", "1").await;
        registry
    }

    pub fn image(name_and_tag: &str) -> String {
        format!("{ADDRESS}/{name_and_tag}")
    }

    /// Pushes the test image under another name, as an image with an id of its own.
    pub async fn push(&self, name: &str, tag: &str) -> String {
        self.push_build(name, tag, &format!("{name}:{tag}")).await
    }

    /// `build` is the image's `$IMAGE`. Another build under the same tag moves the tag.
    pub async fn push_build(&self, name: &str, tag: &str, build: &str) -> String {
        self.push_layers(name, tag, build, &[&self.layer], json!({})).await
    }

    /// Pushes the test image as `name:1`, with more fields in its config, such as `User` or `Volumes`.
    pub async fn push_with(&self, name: &str, config: Value) -> String {
        self.push_layers(name, "1", name, &[&self.layer], config).await
    }

    /// Pushes the test image with a layer of more files, each given as its path and its text.
    pub async fn push_files(&self, name: &str, tag: &str, files: &[(&str, &str)]) -> String {
        let folders =
            files.iter().flat_map(|(path, _)| Path::new(path).ancestors().skip(1)).filter(|it| it.parent().is_some());
        let folders = folders.collect::<BTreeSet<_>>().into_iter().map(|path| (path, tar::EntryType::Directory, ""));
        let mut layer = tar::Builder::new(Vec::new());
        for (path, kind, text) in
            folders.chain(files.iter().map(|(path, text)| (Path::new(path), tar::EntryType::Regular, *text)))
        {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(kind);
            header.set_mode(0o755);
            header.set_size(text.len() as u64);
            header.set_mtime(1_000_000_000);
            header.set_uid(0);
            header.set_gid(0);
            layer.append_data(&mut header, path, text.as_bytes()).unwrap();
        }
        self.push_layers(name, tag, tag, &[&self.layer, &layer.into_inner().unwrap()], json!({})).await
    }

    /// Pushes Debian 12 as `name:1`. It has python3, pip, git, curl, postgres 15, and a user `agent` who may use sudo.
    pub async fn push_debian(&self, name: &str, config: Value) -> String {
        self.push_debian_under(name, config, &[]).await
    }

    /// The same, with this machine's Node.js.
    pub async fn push_debian_with_node(&self, lab: &Lab, name: &str) -> String {
        self.push_debian_under(name, json!({}), &[&image::node_archive(&lab.path("node"))]).await
    }

    /// The same, with a folder's files at its top.
    pub async fn push_debian_with_folder(&self, name: &str, folder: &std::path::Path) -> String {
        self.push_debian_under(name, json!({}), &[&image::archive(folder)]).await
    }

    async fn push_debian_under(&self, name: &str, config: Value, more_layers: &[&Vec<u8>]) -> String {
        let layer = std::fs::read(super::tools().join("debian/image.tar")).unwrap();
        let path = "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/lib/postgresql/15/bin";
        let config = with(json!({"Cmd": ["sleep", "infinity"], "Env": [path]}), config);
        self.push_layers(name, "1", name, &[&[&layer], more_layers].concat(), config).await
    }

    /// Pushes the image with the lab's `app` as `app:1`.
    pub async fn push_app(&self, lab: &Lab, build: &str) {
        self.push_layers("app", "1", build, &[&self.layer, &image::app_archive(&lab.path("app"))], json!({})).await;
    }

    async fn push_layers(&self, name: &str, tag: &str, build: &str, layers: &[&Vec<u8>], more: Value) -> String {
        let upload = |layer: &&Vec<u8>| self.upload(name, "application/vnd.oci.image.layer.v1.tar", (*layer).clone());
        let layers = futures_util::future::join_all(layers.iter().map(upload)).await;
        let config = json!({
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "os": "linux",
            "config": with(json!({"Cmd": image::SERVE, "Env": ["PATH=/bin", format!("IMAGE={build}")]}), more),
            "rootfs": {"type": "layers", "diff_ids": layers.iter().map(|layer| &layer["digest"]).collect::<Vec<_>>()},
        });
        let media_type = "application/vnd.oci.image.manifest.v1+json";
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": media_type,
            "config": self.upload(name, "application/vnd.oci.image.config.v1+json", config.to_string().into()).await,
            "layers": layers,
        });
        let put =
            self.http.put(format!("http://{ADDRESS}/v2/{name}/manifests/{tag}")).header("content-type", media_type);
        put.body(manifest.to_string()).send().await.unwrap().error_for_status().unwrap();
        Self::image(&format!("{name}:{tag}"))
    }

    async fn upload(&self, name: &str, media_type: &str, blob: Vec<u8>) -> Value {
        let descriptor = json!({"mediaType": media_type, "size": blob.len(), "digest": digest(&blob)});
        let begun = self.http.post(format!("http://{ADDRESS}/v2/{name}/blobs/uploads/")).send().await.unwrap();
        let put =
            self.http.put(begun.headers()["location"].to_str().unwrap()).query(&[("digest", &descriptor["digest"])]);
        put.body(blob).send().await.unwrap().error_for_status().unwrap();
        descriptor
    }

    /// How many pulls of a tag have begun. Each pull starts by asking which manifest the tag names.
    pub fn pulls(&self, name: &str, tag: &str) -> usize {
        let asked = |method| self.process.log().matches(&format!("\"{method} /v2/{name}/manifests/{tag} ")).count();
        asked("HEAD").max(asked("GET"))
    }
}
