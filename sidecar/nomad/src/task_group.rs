//! The task group that is submitted for a container. No I/O.
//!
//! It has two Docker tasks of the container's image. `user` runs first, as the container's user, and only notes who that
//! is. `main` runs as root, with the loader mounted over Docker's init. So the loader gets the image's own command line,
//! which a job cannot read.
//!
//! None of a user's text is in it, but for an image, a user, a host name and volumes' paths, which have been checked.

use crate::container::{Config, Container, TASK_ITEM};
use crate::variables::Items;
use crate::volumes::ACCESS_MODE;
use data_encoding::BASE64;
use davit_guest_protocol::PORT;
use davit_guest_protocol::init::{FOLDER, USER_PATH};
use davit_runtime::{Credentials, MAX_PROCESSES, linux_capabilities};
use davit_shared::model::id::Id;
use davit_shared::model::spec::Nomad;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::ffi::{CStr, CString};

pub const MAIN: &str = "main";
pub const USER: &str = "user";
/// A flow's step has this third task, which runs after `main` until the step is removed. A busy client would otherwise
/// delete the logs the moment that the allocation ended.
pub const HOLD: &str = "hold";
pub const GUEST_PORT: &str = "guest";

/// The least memory that Nomad lets a task have, in MiB.
const LEAST_MIB: u32 = 10;
/// Nomad keeps this many files of this many MiB, of stdout and of stderr.
const LOG_FILES: (u32, u32) = (3, 10);
/// Davit kills a container at its own `stop.timeout`. A client's `max_kill_timeout` may cut this short.
const KILL_TIMEOUT_NANOSECONDS: u64 = 3600 * 1_000_000_000;
/// The word that the guest replaces with the container's own.
const PLACEHOLDER: &str = "davit-command";
const DOCKER_INIT: &str = "/sbin/docker-init";

/// What may differ from one submission of a container to the next. It is kept as the task group's `meta`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    /// The SHA-256 of the guest that the loader is to take.
    pub guest: String,
    /// The client that the container has to run on. A container that [needs one](Container::needs_a_client) and has none
    /// is submitted only for Nomad to choose: with its whole group's size, and no volumes.
    pub client: Option<String>,
}

impl Submission {
    /// Whether the container is submitted only for Nomad to choose its client.
    pub fn is_choosing(&self, container: &Container) -> bool {
        self.client.is_none() && container.needs_a_client()
    }
}

/// A container's Linux capabilities, as Nomad spells them.
pub fn capabilities(sudo: bool) -> Vec<String> {
    linux_capabilities(sudo).map(str::to_lowercase).collect()
}

/// Nomad reads a secret's items as lines of a `.env` file, in which a JSON string keeps any text.
pub fn login_items(Credentials { user, password }: &Credentials) -> Items {
    [("user", user), ("password", password)].map(|(name, value)| (name.into(), json!(value).to_string())).into()
}

fn template(path: &str, mode: &str, text: String) -> Value {
    json!({"DestPath": path, "Perms": mode, "EmbeddedTmpl": text, "ChangeMode": "noop", "Once": true})
}

fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().into_iter().zip(more.as_object()).for_each(|(base, more)| base.extend(more.clone()));
    base
}

/// What the tasks have in common, with `config` added to Docker's options.
fn task(container: &Container, name: &str, loader: &[u8], config: Value) -> Value {
    let Config { image, has_login, .. } = &container.record.config;
    let mut config = with(json!({"image": image, "cap_drop": ["all"], "healthchecks": [{"disable": true}]}), config);
    if *has_login {
        config["auth"] = json!([{"username": "${secret.login.user}", "password": "${secret.login.password}"}]);
    }
    let folder = |name| format!("{FOLDER}/{name}");
    json!({
        "Name": name,
        "Driver": "docker",
        "Config": config,
        // These are also where Nomad mounts its folders, which would otherwise hide the image's own.
        "Env": {"NOMAD_ALLOC_DIR": folder("alloc"), "NOMAD_TASK_DIR": folder("local"), "NOMAD_SECRETS_DIR": folder("secrets")},
        "Secrets": has_login.then(|| json!([{"Name": "login", "Provider": "nomad", "Path": container.login_path()}])),
        "Templates": [template("local/loader", "755", format!(r#"{{{{ base64Decode "{}" }}}}"#, BASE64.encode(loader)))],
    })
}

/// A task in which only the loader runs, with these arguments.
fn loader_task(container: &Container, (name, hook): (&str, &str), loader: &[u8], arguments: &[&CStr]) -> Value {
    let arguments = arguments.iter().map(|word| word.to_string_lossy().into_owned());
    let config = json!({
        "entrypoint": std::iter::once(format!("{FOLDER}/local/loader")).chain(arguments).collect::<Vec<_>>(),
        "image_pull_timeout": "30m",
        "network_mode": "none",
        "security_opt": ["no-new-privileges"],
    });
    let own = json!({
        "User": container.record.config.user,
        "Lifecycle": {"Hook": hook},
        "Resources": {"CPU": 1, "MemoryMB": container.record.config.mib.max(LEAST_MIB)},
        "LogConfig": {"Disabled": true, "MaxFiles": 1, "MaxFileSizeMB": 1},
    });
    with(task(container, name, loader, config), own)
}

fn user_task(container: &Container, loader: &[u8]) -> Value {
    let path = CString::new(USER_PATH).expect("it has no NUL");
    let mut task = loader_task(container, (USER, "prestart"), loader, &[davit_loader::NOTE_USER, &path]);
    // An image on a client may be another tenant's private one.
    task["Config"]["force_pull"] = json!(!container.record.resource.project().is_default());
    task
}

fn hold_task(container: &Container, loader: &[u8]) -> Value {
    loader_task(container, (HOLD, "poststop"), loader, &[davit_loader::WAIT])
}

pub fn port_label(port: &u16) -> String {
    format!("port{port}")
}

fn main_task(container: &Container, submission: &Submission, loader: &[u8]) -> Value {
    let config = &container.record.config;
    let (mhz, mib) = if submission.is_choosing(container) { config.group_needs } else { (config.mhz, config.mib) };
    let (mib, max_mib) = (mib.max(LEAST_MIB), config.max_mib.max(mib).max(LEAST_MIB));
    let (files, file_mib) = LOG_FILES;
    let mut options = json!({
        "hostname": config.hostname,
        "init": true,
        "mount": [{"type": "bind", "source": "local/loader", "target": DOCKER_INIT, "readonly": true}],
        "ports": config.ports.iter().map(port_label).chain([GUEST_PORT.into()]).collect::<Vec<_>>(),
        "cap_add": capabilities(config.sudo),
        "security_opt": Vec::from_iter((!config.sudo).then_some("no-new-privileges")),
        "pids_limit": MAX_PROCESSES,
        // Nomad ignores `memory_max` unless the cluster has oversubscription on.
        "memory_hard_limit": max_mib,
        "shm_size": u64::from(max_mib) << 20,
        // Nomad reads the output from Docker's log, and the usual driver would change bytes that are not UTF-8.
        "logging": [{"type": "local", "config": [{"max-size": format!("{file_mib}m"), "max-file": "2", "compress": "false"}]}],
    });
    if config.has_entrypoint || config.has_arguments {
        options[if config.has_entrypoint { "entrypoint" } else { "args" }] = json!([PLACEHOLDER]);
    }
    let mounts = config.mounts.iter().filter(|_| submission.client.is_some());
    let own = json!({
        "User": "0:0",
        "KillTimeout": KILL_TIMEOUT_NANOSECONDS,
        "LogConfig": {"MaxFiles": files, "MaxFileSizeMB": file_mib},
        "VolumeMounts": mounts.map(|(path, id)| json!({"Volume": id, "Destination": path})).collect::<Vec<_>>(),
        "Resources": {
            "CPU": mhz,
            "MemoryMB": mib,
            "MemoryMaxMB": (max_mib > mib).then_some(max_mib),
            "Devices": config.gpu.then(|| json!([{"Name": "nvidia/gpu", "Count": 1}])),
        },
    });
    let mut task = with(task(container, MAIN, loader, options), own);
    task["Env"][&*davit_loader::DIGEST_VARIABLE.to_string_lossy()] = json!(submission.guest);
    let text = format!(r#"{{{{ with nomadVar "{}" }}}}{{{{ .{TASK_ITEM} }}}}{{{{ end }}}}"#, container.path());
    task["Templates"]
        .as_array_mut()
        .into_iter()
        .for_each(|all| all.push(template("secrets/task.json", "600", text.clone())));
    task
}

/// The task group, with no count and no `meta`, which `jobs` gives it. `sources` names its host volumes.
pub fn of(
    container: &Container,
    submission: &Submission,
    sources: &BTreeMap<Id, String>,
    cluster: &Nomad,
    loader: &[u8],
) -> Value {
    let config = &container.record.config;
    let is = |attribute: &str, value: String| json!({"LTarget": format!("${{{attribute}}}"), "Operand": "=", "RTarget": value});
    let mut constraints = vec![is("attr.kernel.name", "linux".into()), is("attr.cpu.arch", cluster.arch().to_string())];
    constraints.extend(submission.client.clone().map(|client| is("node.unique.id", client)));
    let port = |label: String, port: u16| json!({"Label": label, "To": port, "HostNetwork": cluster.host_network()});
    let ports = config.ports.iter().map(|it| port(port_label(it), *it)).chain([port(GUEST_PORT.into(), PORT)]);
    let mut tasks = vec![user_task(container, loader), main_task(container, submission, loader)];
    tasks.extend((container.holds_logs() && !submission.is_choosing(container)).then(|| hold_task(container, loader)));
    // An update's new container is made while the old one, which is stopped before the new one starts, has the volume.
    let volume = |(id, source)| {
        (
            id,
            json!({"Name": id, "Type": "host", "Source": source, "AccessMode": ACCESS_MODE, "AttachmentMode": "file-system"}),
        )
    };
    json!({
        "Name": container.name,
        "Constraints": constraints,
        "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
        "ReschedulePolicy": {"Attempts": 0, "Unlimited": false},
        "EphemeralDisk": {"SizeMB": 2 * LOG_FILES.0 * LOG_FILES.1},
        "Networks": [{"DynamicPorts": ports.collect::<Vec<_>>()}],
        "Volumes": sources.iter().map(volume).collect::<BTreeMap<_, _>>(),
        "Tasks": tasks,
    })
}
