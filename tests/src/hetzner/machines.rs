use super::{Server, Shared};
use crate::lab::{Lab, Machine, Process};
use crate::text;
use davit_shared::time::Moment;
use serde_json::Value;
use std::collections::BTreeMap;
use std::time::Duration;

/// By server id.
pub type Machines = tokio::sync::Mutex<BTreeMap<u64, Machine>>;

/// Keeps a machine for each server that has booted, on while that is running.
pub async fn tend(lab: &Lab, shared: &Shared) {
    let mut first_boots = Vec::new();
    loop {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let (servers, boot_time) = {
            let project = shared.project();
            (project.servers.clone(), project.boot_time)
        };
        let mut machines = shared.machines.lock().await;
        // First, since a new server may have the address.
        for (_, mut gone) in machines.extract_if(.., |id, _| !servers.contains_key(id)).collect::<Vec<_>>() {
            gone.cut_power().await;
        }
        for server in servers.values() {
            let is_running = server.status == "running";
            match machines.get_mut(&server.id) {
                Some(machine) if !is_running => machine.cut_power().await,
                Some(machine) if !machine.is_on() => machine.power_on(lab).await,
                None if is_running && Moment::now().since(server.created) >= boot_time => {
                    let machine = Machine::start(lab, &format!("server{}", server.id), server.host, &server.keys).await;
                    first_boots.extend(cloud_init(lab, &machine, server));
                    machines.insert(server.id, machine);
                }
                _ => {}
            }
        }
    }
}

/// The two modules that Davit's cloud-config uses.
fn cloud_init(lab: &Lab, machine: &Machine, server: &Server) -> Vec<Process> {
    if server.network.is_some() {
        machine.shell(&format!("ip address add {}/24 dev eth0", server.private_address())).ok();
    }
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
