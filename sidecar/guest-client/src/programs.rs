//! The programs that run on nodes, which `build.rs` has built.

use davit_runtime::{Facts, Fault, FaultKind, Helper, Runtime};
use davit_shared::model::spec::{Arch, Capabilities, NodeSpec};
use davit_shared::model::vocabulary::Capability;
use std::sync::LazyLock;

/// A program for amd64 and for arm64. It is empty where it could not be built.
macro_rules! built {
    ($name:literal) => {
        [
            include_bytes!(concat!(env!("OUT_DIR"), "/", $name, "-x86_64")),
            include_bytes!(concat!(env!("OUT_DIR"), "/", $name, "-aarch64")),
        ]
    };
}

static GUEST: [&[u8]; 2] = built!("davit-guest");
static ARCHIVER: [&[u8]; 2] = built!("davit-archiver");
static FETCHER: [&[u8]; 2] = built!("davit-fetcher");
static INFRA: [&[u8]; 2] = built!("davit-infra");
static MONITOR: [&[u8]; 2] = built!("davit-monitor");
static PROXY: [&[u8]; 2] = built!("davit-proxy");
static LOADER: [&[u8]; 2] = built!("davit-loader");

pub fn program(arch: Arch) -> Result<&'static [u8], Fault> {
    choose(GUEST, "guest", arch)
}

pub fn archiver(arch: Arch) -> Result<&'static [u8], Fault> {
    choose(ARCHIVER, "archiver", arch)
}

pub fn infra(arch: Arch) -> Result<&'static [u8], Fault> {
    choose(INFRA, "infra program", arch)
}

pub fn monitor(arch: Arch) -> Result<&'static [u8], Fault> {
    choose(MONITOR, "monitor", arch)
}

/// The certificates that the sidecar trusts, as PEM. Its programs on nodes trust the same.
pub fn certificates() -> &'static str {
    static CERTIFICATES: LazyLock<String> = LazyLock::new(|| {
        let certificates = rustls_native_certs::load_native_certs().certs;
        pem::encode_many(&Vec::from_iter(certificates.iter().map(|der| pem::Pem::new("CERTIFICATE", der.to_vec()))))
    });
    &CERTIFICATES
}

pub fn fetcher() -> Helper {
    Helper { program: |arch| choose(FETCHER, "fetcher", arch), certificates: certificates() }
}

pub fn proxy() -> Helper {
    Helper { program: |arch| choose(PROXY, "proxy", arch), certificates: certificates() }
}

pub fn loader(arch: Arch) -> Result<&'static [u8], Fault> {
    choose(LOADER, "loader", arch)
}

/// The error says how to get a build that has the program.
fn choose([amd64, arm64]: [&'static [u8]; 2], name: &str, arch: Arch) -> Result<&'static [u8], Fault> {
    let (program, target) = match arch {
        Arch::Amd64 => (amd64, "x86_64-unknown-linux-musl"),
        Arch::Arm64 => (arm64, "aarch64-unknown-linux-musl"),
    };
    let lacking = || {
        let advice =
            format!("use Davit's image or archive, or run `rustup target add {target}` and install Davit again");
        Fault::new(FaultKind::Unsupported, format!("this build of Davit has no {name} for {arch}; {advice}"))
    };
    (!program.is_empty()).then_some(program).ok_or_else(lacking)
}

/// The capabilities of a node. It can run commands only if there is a guest for its architecture.
pub fn capabilities(node: &NodeSpec, runtime: &dyn Runtime, facts: &Facts) -> Capabilities {
    let has_programs = program(facts.arch).is_ok();
    let lacking = Capabilities::of([(Capability::Disk, !has_programs), (Capability::DiskQuota, !has_programs)]);
    davit_runtime::capabilities(runtime, has_programs, node.needs_firewall())
        .union(facts.capabilities.without(&lacking))
}
