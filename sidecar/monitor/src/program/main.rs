//! The monitor. It looks at the node's free space many times a second, which costs one system call, and walks a
//! container's files only when enough has been written for that container to be over its limit.
//!
//! - `node`: the loop, and sidecars' commands. `container`: what is known of one container.
//! - `budget`: when a container is measured, and when it is killed. No I/O.
//! - `disks`: the node's free space. `cgroup`: a container's processes and counters.
//! - `walk`, `measure` and `preallocated`: a container's files.
//! - `cpu_batches`: CPU time on its way to a sidecar.

mod budget;
mod cgroup;
mod container;
mod cpu_batches;
mod disks;
mod measure;
mod node;
mod preallocated;
mod walk;

use davit_monitor::Message;
use node::Node;
use rustix::process::{Resource, Rlimit, getppid, getrlimit, setrlimit};
use std::error::Error;
use std::io::{self, BufRead, Write};
use std::sync::{Arc, Mutex};

/// Makes the node's root this process's own. The parent is containerd's shim, which has the same mounts as Docker. A bind
/// mount would keep volumes that have since been unmounted in use. The working folder stays in the monitor's container.
fn enter_node() -> Result<(), Box<dyn Error>> {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let parent = getppid().ok_or("the monitor needs the node's process namespace")?;
    Ok(std::os::unix::fs::chroot(format!("/proc/{}/root", parent.as_raw_nonzero()))?)
}

/// A sidecar that dies may leave half a line, which is passed over.
fn serve(node: &Mutex<Node>) -> io::Result<()> {
    for line in io::stdin().lock().split(b'\n') {
        if let Ok(Message { id, body }) = serde_json::from_slice(&line?) {
            let answer = serde_json::to_string(&Message { id, body: node::answer(node, body) })?;
            writeln!(io::stdout(), "{answer}")?;
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    // Docker starts a monitor again once it has exited, which one with a dead thread would not do by itself.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::exit(1);
    }));
    let docker_root = std::env::args().nth(1).ok_or("give Docker's folder as the argument")?;
    enter_node()?;
    let node = Arc::new(Mutex::new(Node::load(docker_root.into())?));
    let watched = node.clone();
    std::thread::spawn(move || node::watch(&watched));
    Ok(serve(&node)?)
}
