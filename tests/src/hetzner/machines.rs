use super::{Server, Shared};
use crate::lab::{Lab, Machine, Process};
use crate::text;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// The lab machines, by server id.
pub type Machines = tokio::sync::Mutex<BTreeMap<u64, Machine>>;

/// Keeps a machine for each server that has booted, and keeps it on while the server is running.
pub async fn follow(lab: &Lab, shared: &Shared) {
    let (mut first_boots, mut attached) = (Vec::new(), BTreeSet::new());
    loop {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let (servers, boot_time) = {
            let project = shared.project();
            (project.servers.clone(), project.boot_time)
        };
        let mut machines = shared.machines.lock().await;
        // Deleted servers' machines go first, since a new server may have the same address.
        for (_, mut gone) in machines.extract_if(.., |id, _| !servers.contains_key(id)).collect::<Vec<_>>() {
            gone.cut_power().await;
        }
        for server in servers.values() {
            let is_running = server.status == "running";
            match machines.get_mut(&server.id) {
                Some(machine) if !is_running => {
                    machine.cut_power().await;
                    attached.remove(&server.id);
                }
                Some(machine) => {
                    if !machine.is_on() {
                        machine.power_on(lab).await;
                    }
                    set_private_address(machine, server, &mut attached);
                }
                None if is_running && shared.clock.now().since(server.created) >= boot_time => {
                    let machine = Machine::start(lab, &format!("server{}", server.id), server.host, &server.keys).await;
                    set_private_address(&machine, server, &mut attached);
                    first_boots.extend(cloud_init(lab, &machine, server));
                    machines.insert(server.id, machine);
                }
                _ => {}
            }
        }
    }
}

/// Does what DHCP does on the private interface. `attached` has the servers whose machines have their address.
fn set_private_address(machine: &Machine, server: &Server, attached: &mut BTreeSet<u64>) {
    let is_wanted = server.network.is_some() && server.has_private_interface;
    let has_changed = if is_wanted { attached.insert(server.id) } else { attached.remove(&server.id) };
    if has_changed {
        let verb = if is_wanted { "add" } else { "delete" };
        machine.shell(&format!("ip address {verb} {}/24 dev eth0", server.private_address())).ok();
    }
}

/// Does the work of the two cloud-init modules that Davit's cloud-config uses.
fn cloud_init(lab: &Lab, machine: &Machine, server: &Server) -> Vec<Process> {
    let Some(config) = server.user_data.strip_prefix("#cloud-config\n") else { return Vec::new() };
    let config: Value = serde_json::from_str(config).unwrap();
    let each = |module: &str| config[module].as_array().into_iter().flatten();
    for file in each("write_files") {
        machine.write(
            text(&file["path"]),
            text(&file["content"]),
            u32::from_str_radix(text(&file["permissions"]), 8).unwrap(),
        );
    }
    let words = |command: &Value| machine.spawn(lab, &command.as_array().unwrap().iter().map(text).collect::<Vec<_>>());
    each("runcmd").map(words).collect()
}
