//! Builds the guest and the other programs that run on nodes, for each architecture that this toolchain can, for
//! `programs.rs` to embed.
//!
//! An architecture is built if Rust's musl target for it is installed. Without that target, a Linux machine still
//! builds the guest for its own architecture, linked statically with its own C library. It builds no loader, which
//! would then be too large for a job.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];
const PROGRAMS: [&str; 4] = ["davit-archiver", "davit-guest", "davit-infra", "davit-monitor"];
const WITH_TLS: [&str; 2] = ["davit-fetcher", "davit-proxy"];
const LOADER: &str = "davit-loader";
const SOURCES: [&str; 13] = [
    "sidecar/archiver",
    "sidecar/fetcher",
    "sidecar/guest",
    "sidecar/infra",
    "sidecar/loader",
    "sidecar/monitor",
    "sidecar/proxy",
    "shared/cipher",
    "shared/egress",
    "shared/fetcher-protocol",
    "shared/guest-protocol",
    "Cargo.toml",
    "Cargo.lock",
];

fn setting(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"))
}

/// The folder in which Rust keeps a target's standard library, whether or not it is installed.
fn library_folder(target: &str) -> PathBuf {
    let printed = Command::new(setting("RUSTC")).args(["--print", "target-libdir", "--target", target]).output();
    String::from_utf8_lossy(&printed.expect("rustc can be run").stdout).trim().into()
}

/// The target to build an architecture's guest for, and the flags that make it static.
fn target_for(architecture: &str) -> Option<(String, &'static str)> {
    let (musl, host) = (format!("{architecture}-unknown-linux-musl"), setting("HOST"));
    let library = library_folder(&musl);
    // Installing a target changes this list, and must bring a new build.
    let components = library.ancestors().nth(2).map(|rustlib| rustlib.join("components"));
    components.filter(|list| list.exists()).inspect(|list| println!("cargo::rerun-if-changed={}", list.display()));
    if library.exists() {
        return Some((musl, "-Clinker=rust-lld"));
    }
    (host.starts_with(architecture) && host.contains("linux")).then_some((host, "-Ctarget-feature=+crt-static"))
}

/// A profile, a feature, and the programs that are built with them.
type Recipe<'a> = (&'a str, &'a str, &'a [&'a str]);

fn build(
    workspace: &Path,
    out: &Path,
    (target, flags): &(String, &str),
    (profile, feature, programs): Recipe<'_>,
) -> PathBuf {
    // The folder is beside those of the profiles, so that they all share one build of the guest.
    let folder = out.ancestors().nth(4).expect("OUT_DIR is under the target folder").join("guest-build");
    let mut cargo = Command::new(setting("CARGO"));
    cargo.args(["build", "--locked", "--profile", profile, "--features", feature, "--target", target]);
    cargo.args(programs.iter().map(|program| format!("--package={program}")));
    cargo.arg("--target-dir").arg(&folder).current_dir(workspace);
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags).env_remove("RUSTC_WORKSPACE_WRAPPER");
    let is_built = cargo.status().is_ok_and(|status| status.success());
    assert!(
        is_built,
        "could not build the guest for {target}. Run `rustup target add` for the musl target, and try again"
    );
    folder.join(target).join(profile)
}

fn main() {
    let (workspace, out) = (Path::new(&setting("CARGO_MANIFEST_DIR")).join("../.."), PathBuf::from(setting("OUT_DIR")));
    SOURCES.iter().for_each(|source| println!("cargo::rerun-if-changed={}", workspace.join(source).display()));
    let mut has_any = false;
    for architecture in ARCHITECTURES {
        let target = target_for(architecture);
        let folder = target.as_ref().map(|it| build(&workspace, &out, it, ("guest", "davit-archiver/pure", &PROGRAMS)));
        // These are built apart, so that the features which they need of a library are not put into the guest.
        let with_tls = target.as_ref().map(|it| build(&workspace, &out, it, ("guest", "", &WITH_TLS)));
        let musl = target.filter(|(target, _)| target.ends_with("musl"));
        let loaders = musl.map(|it| build(&workspace, &out, &it, ("loader", "davit-loader/bare", &[LOADER])));
        has_any |= folder.is_some();
        let built = PROGRAMS.map(|name| (name, &folder)).into_iter().chain(WITH_TLS.map(|name| (name, &with_tls)));
        for (name, folder) in built.chain([(LOADER, &loaders)]) {
            let program = folder.as_ref().map(|folder| fs::read(folder.join(name)).expect("Cargo has just written it"));
            let path = out.join(format!("{name}-{architecture}"));
            fs::write(path, program.unwrap_or_default()).expect("OUT_DIR can be written");
        }
    }
    if !has_any {
        let advice = "run `rustup target add x86_64-unknown-linux-musl aarch64-unknown-linux-musl`, and build again";
        println!("cargo::warning=this build has no guest, so it cannot run commands in containers; {advice}");
    }
}
