//! Copies an input from the cache into the volume that a container may write to.

use crate::cache::Folder;
use crate::error::Error;
use crate::listing::Listing;
use crate::space;
use cap_std::ambient_authority;
use cap_std::fs::Dir;
use davit_fetcher_protocol::KeepFree;
use rustix::fs::Mode;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// The container's user is not known here, so anyone may write.
const MODE: u32 = 0o777;

/// Replaces whatever the volume has.
pub fn replace(folder: &Folder, listing: &Listing, target: &Path, keep_free: KeepFree) -> Result<(), Error> {
    // A container may have left a link in the volume, and `Dir` follows none out of it and into the cache.
    let volume = Dir::open_ambient_dir(target, ambient_authority())?;
    for entry in volume.entries()? {
        match entry? {
            entry if entry.file_type()?.is_dir() => volume.remove_dir_all(entry.file_name())?,
            entry => entry.remove_file()?,
        }
    }
    space::require(target, folder.bytes_of(listing), keep_free)?;
    let mask = rustix::process::umask(Mode::empty());
    let copied = listing.files.iter().try_for_each(|file| {
        Path::new(&file.path).parent().iter().try_for_each(|parent| volume.create_dir_all(parent))?;
        let mut copy = volume.create(&file.path)?.into_std();
        io::copy(&mut fs::File::open(folder.path.join(&file.path))?, &mut copy)?;
        copy.set_permissions(Permissions::from_mode(MODE))
    });
    rustix::process::umask(mask);
    copied?;
    Ok(rustix::fs::syncfs(fs::File::open(target)?).map_err(io::Error::from)?)
}
