//! Files for their owner alone. Where the system has no modes, its own defaults apply.

use std::fs::{DirBuilder, File};
use std::io::{self, Read};
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use onus_core::{Code, Error, Result};

use crate::{cannot_write, roots};

/// The folders above it are made as any others are.
pub fn create_folder(path: &Path) -> Result<()> {
    roots::check_write(path)?;
    path.parent()
        .map_or(Ok(()), std::fs::create_dir_all)
        .map_err(|error| cannot_write(path, &error))?;
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    builder.mode(0o700);
    builder
        .recursive(true)
        .create(path)
        .map_err(|error| cannot_write(path, &error))
}

pub fn create_new(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    options.mode(0o600);
    options.write(true).create_new(true).open(path)
}

#[cfg(unix)]
#[allow(unsafe_code)]
fn user() -> u32 {
    // SAFETY: the call cannot fail and touches no memory.
    unsafe { libc::geteuid() }
}

/// The owner of a file, or of the link that leads to it, if that is not the user that this process runs as.
#[cfg(unix)]
pub fn other_owner(path: &Path) -> Option<u32> {
    let owners = [path.symlink_metadata(), path.metadata()]
        .into_iter()
        .flatten()
        .map(|metadata| metadata.uid());
    owners.into_iter().find(|&owner| owner != user())
}

#[cfg(not(unix))]
pub fn other_owner(_: &Path) -> Option<u32> {
    None
}

/// Whether a folder passes its group on to what is made in it, which is how a team shares one.
#[cfg(unix)]
pub fn is_for_a_group(folder: &Path) -> bool {
    folder
        .metadata()
        .is_ok_and(|metadata| metadata.mode() & 0o2070 == 0o2070)
}

#[cfg(not(unix))]
pub fn is_for_a_group(_: &Path) -> bool {
    false
}

/// Changes the mode of the user's own file from `usual`, which nobody chose, to `mode`. Returns whether it did.
#[cfg(unix)]
pub fn replace_mode(path: &Path, usual: u32, mode: u32) -> bool {
    let is_usual = path
        .metadata()
        .is_ok_and(|metadata| metadata.uid() == user() && metadata.mode() & 0o7777 == usual);
    is_usual && std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).is_ok()
}

#[cfg(not(unix))]
pub fn replace_mode(_: &Path, _: u32, _: u32) -> bool {
    false
}

/// A ledger or a key cannot be made again, so no output takes its place. `path` is real.
pub(crate) fn check_replaceable(path: &Path) -> Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut start = Vec::new();
    // What cannot be read is judged by its name alone.
    let _ = File::open(path).and_then(|file| file.take(64).read_to_end(&mut start));
    let first_line = String::from_utf8_lossy(&start)
        .lines()
        .next()
        .unwrap_or_default()
        .to_owned();
    let is_key = first_line.starts_with("PRIVATE+KEY+") || first_line.ends_with("PRIVATE KEY-----");
    let what = if name.starts_with("ledger.db") || start.starts_with(b"SQLite format 3\0") {
        "a ledger or another database"
    } else if is_key || (path.exists() && ["signing.key", "verifier.key"].contains(&&*name)) {
        "a key"
    } else {
        return Ok(());
    };
    Err(Error::refused(
        Code::WouldOverwrite,
        format!("{} is {what}", path.display()),
    )
    .hint("name another file"))
}
