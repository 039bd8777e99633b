//! Paths inside a container.

use super::scalar::checked_string;

const MAX_PATH_BYTES: usize = 4095;
const MAX_NAME_BYTES: usize = 255;

checked_string!(ContainerPath, check_path, [String], "An absolute path in the container, with no `..` in it.");

fn check_path(path: &str) -> Result<(), String> {
    let refusal = match () {
        () if !path.starts_with('/') => "must be an absolute path",
        () if path.contains('\0') => "cannot hold a NUL character",
        () if path.len() > MAX_PATH_BYTES => "the limit is 4095 bytes",
        () if path.split('/').any(|name| name.len() > MAX_NAME_BYTES) => "the limit for one name in it is 255 bytes",
        () if path.split('/').any(|name| name == "..") => "cannot hold `..`, whose meaning depends on links",
        () => return Ok(()),
    };
    Err(refusal.into())
}

impl ContainerPath {
    /// The path from the root, with no empty name and no `.`. Empty for the root itself.
    pub fn relative(&self) -> String {
        self.0.split('/').filter(|name| !matches!(*name, "" | ".")).collect::<Vec<_>>().join("/")
    }

    /// Whether the path is spelled so that it can only be a folder.
    pub fn names_folder(&self) -> bool {
        self.0.ends_with('/') || self.0.ends_with("/.")
    }

    /// Docker's API sees a container's disk, and not the file systems that the kernel mounts over it.
    pub fn is_virtual(&self) -> bool {
        matches!(self.relative().split('/').next(), Some("proc" | "sys" | "dev"))
    }
}
