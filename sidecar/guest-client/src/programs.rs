//! The guest's programs, which `build.rs` has built.

use davit_runtime::{Fault, FaultKind, Runtime};
use davit_shared::model::spec::{Arch, Capabilities};

static AMD64: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/x86_64"));
static ARM64: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/aarch64"));

/// The error says how to get a build that has the program.
pub fn program(arch: Arch) -> Result<&'static [u8], Fault> {
    let (program, target) = match arch {
        Arch::Amd64 => (AMD64, "x86_64-unknown-linux-musl"),
        Arch::Arm64 => (ARM64, "aarch64-unknown-linux-musl"),
    };
    let lacking = || {
        let advice =
            format!("use Davit's image or archive, or run `rustup target add {target}` and install Davit again");
        Fault::new(FaultKind::Unsupported, format!("this build of Davit has no guest for {arch}; {advice}"))
    };
    (!program.is_empty()).then_some(program).ok_or_else(lacking)
}

/// The capabilities of a node. It can run commands only if there is a guest for its architecture.
pub fn capabilities(runtime: &dyn Runtime, arch: Arch) -> Capabilities {
    davit_runtime::capabilities(runtime, program(arch).is_ok())
}
