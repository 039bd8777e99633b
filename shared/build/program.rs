//! Joins the library and every script into one Lua program, so that Redis has one to load and to keep.

use std::collections::BTreeSet;
use std::io::Result;

/// The files of `lua/lib`. Each uses only those before it.
const LIBRARY: [&str; 10] =
    ["base", "admit", "changes", "lane", "queue", "wait_queue", "read", "capacity", "facts", "call"];

/// A Lua file without its comment lines and its indentation.
fn code(path: &str) -> Result<String> {
    let text = std::fs::read_to_string(path)?;
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("--"));
    Ok(lines.flat_map(|line| [line, "\n"]).collect())
}

pub fn assemble() -> Result<String> {
    let mut program = String::new();
    for name in LIBRARY {
        program += &code(&format!("lua/lib/{name}.lua"))?;
    }
    let files: BTreeSet<_> = std::fs::read_dir("lua")?.map(|entry| Ok(entry?.file_name())).collect::<Result<_>>()?;
    for name in files.iter().filter_map(|file| file.to_str()?.strip_suffix(".lua")) {
        program += &format!("if ARGV[4] == '{name}' then\n{}end\n", code(&format!("lua/{name}.lua"))?);
    }
    Ok(program)
}
