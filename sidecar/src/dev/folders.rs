//! Where `davit dev` keeps its files. The XDG folders are used on a Mac too, so that one manual fits every machine.

use std::path::PathBuf;

fn xdg(variable: &str, under_home: &str) -> Option<PathBuf> {
    let given = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(given.or_else(|| Some(dirs::home_dir()?.join(under_home)))?.join("davit"))
}

pub fn config() -> Option<PathBuf> {
    xdg("XDG_CONFIG_HOME", ".config")
}

/// Data that is already in a Mac's `Application Support` stays in use, since running sandboxes are recorded there.
pub fn data() -> Option<PathBuf> {
    let in_library = dirs::home_dir().map(|home| home.join("Library/Application Support/davit"));
    in_library.filter(|folder| folder.join("lock").exists()).or_else(|| xdg("XDG_DATA_HOME", ".local/share"))
}
