//! Writes what the crate embeds: the Lua program, and the time zones.

mod program;
mod zones;

use std::path::PathBuf;

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=lua");
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
    let program = program::assemble()?;
    println!("cargo::rustc-env=PROGRAM_SHA1={}", sha1_smol::Sha1::from(&program).digest());
    std::fs::write(out.join("program.lua"), program)?;
    std::fs::write(out.join("zones.rs"), zones::table())
}
