//! Joins the library and every script into one Lua program.
//!
//! Redis keeps all its programs on one Lua heap. With a copy of the library for each script that heap is 32 MB, and
//! collecting its garbage is two fifths of each call.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Result;

/// The Lua files in `folder`, by name, without their comment lines.
fn files(folder: &str) -> Result<BTreeMap<String, String>> {
    let mut files = BTreeMap::new();
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        if let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".lua")) {
            let text = std::fs::read_to_string(&path)?;
            let code = text.lines().map(str::trim_end).filter(|line| !line.trim_start().starts_with("--"));
            files.insert(name.to_owned(), code.filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n"));
        }
    }
    Ok(files)
}

/// The module or the kind that a line adds to, as a Lua expression. `None` if the line is indented.
fn added_to(line: &str) -> Option<String> {
    let mut path = line.trim_start_matches("function ").split(['.', ' ', '(', ',']);
    match path.next()? {
        "Kinds" => Some(format!("'{}'", path.next()?)),
        module => module.starts_with(|first: char| first.is_ascii_uppercase()).then(|| module.into()),
    }
}

fn on_demand((index, file): (usize, String)) -> String {
    let tests: BTreeSet<_> = file.lines().filter_map(added_to).map(|name| format!("wanted == {name}")).collect();
    let is_wanted = Vec::from_iter(tests).join(" or ");
    format!("if ({is_wanted}) and not defined[{index}] then\ndefined[{index}] = true\n{file}\nend\n")
}

pub fn assemble() -> Result<String> {
    let mut library = files("lua/lib")?;
    let [base, admit] = ["base", "admit"].map(|name| library.remove(name).expect("it is in lua/lib"));
    let modules = library.into_values().chain(files("lua/kinds")?.into_values());
    let modules: String = modules.enumerate().map(on_demand).collect();
    let branch = |(name, script)| format!("if script == '{name}' then\n{script}\nend\n");
    let scripts: String = files("lua")?.into_iter().map(branch).collect();
    let program = format!(
        "{base}\nlocal defined = {{}}\nfunction define(wanted)\n{modules}end\ndo\n{admit}\nend\n\
         local script = ARGV[4]\n{scripts}"
    );
    Ok(program.lines().flat_map(|line| [line.trim_start(), "\n"]).collect())
}
