//! Takes the indentation out of the OpenAPI document before it is embedded, since no client needs that.

use std::path::PathBuf;

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=openapi.json");
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
    // A JSON string cannot span lines, so trimming the lines changes no value.
    let compact: String = std::fs::read_to_string("openapi.json")?.lines().map(str::trim_start).collect();
    std::fs::write(out.join("openapi.json"), compact)
}
