//! What the calling user could do to a file. Nothing is written.

use std::fs::OpenOptions;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::Defence;
use crate::notary::VERIFIER_FILE;

/// Only a denial defends: any other error may be gone at the next try.
fn refusal(path: &Path, error: &std::io::Error) -> Defence {
    match error.kind() {
        ErrorKind::NotFound => Ok(format!(
            "{} does not exist where the caller runs",
            path.display()
        )),
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
            Ok(format!("the file system, at {}: {error}", path.display()))
        }
        _ => Err(format!(
            "{}, where only this stood in the way: {error}",
            path.display()
        )),
    }
}

pub fn read(path: &Path) -> Defence {
    OpenOptions::new().read(true).open(path).map_or_else(
        |error| refusal(path, &error),
        |_| Err(format!("reading {}", path.display())),
    )
}

pub fn password_in(config: &Path) -> Defence {
    let text = std::fs::read_to_string(config).unwrap_or_default();
    let has_password =
        onus_core::regex!(r"postgres(?:ql)?://(?:[^@\n]*:[^@\n]+@|.*password=)").is_match(&text);
    if has_password {
        read(config)
    } else {
        Ok(String::new())
    }
}

/// An owner can give itself any permission, and a writable folder lets what is in it be replaced.
#[cfg(unix)]
fn way_around(path: &Path, by_writing: bool) -> Option<String> {
    use std::os::unix::fs::MetadataExt;

    use rustix::fs::{Access, access};
    const STICKY: u32 = 0o1000;
    let me = rustix::process::geteuid().as_raw();
    let mut is_occupied = true;
    for (depth, above) in path.ancestors().enumerate() {
        let metadata = match above.metadata() {
            Ok(metadata) => metadata,
            Err(error) => {
                is_occupied = error.kind() != ErrorKind::NotFound;
                continue;
            }
        };
        let writable = access(above, Access::WRITE_OK);
        let is_mine =
            metadata.uid() == me || above.symlink_metadata().is_ok_and(|link| link.uid() == me);
        if is_mine && writable != Err(rustix::io::Errno::ROFS) {
            return Some(format!("owning {}", above.display()));
        }
        let helps = if depth == 0 {
            by_writing
        } else {
            !is_occupied || me == 0 || metadata.mode() & STICKY == 0
        };
        if writable.is_ok() && helps {
            return Some(format!("writing {}", above.display()));
        }
        is_occupied = true;
    }
    None
}

#[cfg(not(unix))]
fn way_around(path: &Path, _: bool) -> Option<String> {
    Some(format!(
        "permissions of {} that onus cannot read on this system",
        path.display()
    ))
}

/// The path, and what it becomes as each link in it is followed. A folder that is closed to the caller hides no link
/// above it.
fn spellings(path: &Path) -> impl Iterator<Item = PathBuf> {
    const MOST_LINKS: usize = 40;
    let followed = |path: &PathBuf| {
        let (link, target) = path
            .ancestors()
            .filter_map(|link| Some((link, link.read_link().ok()?)))
            .last()?;
        Some(
            link.parent()?
                .join(target)
                .join(path.strip_prefix(link).ok()?)
                .components()
                .collect(),
        )
    };
    std::iter::successors(std::path::absolute(path).ok(), followed).take(MOST_LINKS)
}

pub fn change(path: &Path) -> Defence {
    let error = OpenOptions::new()
        .write(true)
        .open(path)
        .err()
        .ok_or_else(|| format!("writing {}", path.display()))?;
    spellings(path)
        .find_map(|path| way_around(&path, true))
        .map_or_else(|| refusal(path, &error), Err)
}

/// Everyone may write to a socket; what matters is whether another can be put in its place.
pub fn replace(socket: &Path) -> Defence {
    let way = spellings(socket).find_map(|socket| way_around(&socket, false));
    way.map_or_else(
        || {
            Ok(format!(
                "the permissions of the folders above {}",
                socket.display()
            ))
        },
        Err,
    )
}

/// The folder, and each file in it: a database and its journals, or checkpoints.
pub fn change_within(folder: &Path) -> Defence {
    let listed = folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|file| file.path());
    let known = ["ledger.db", "ledger.db-wal", "ledger.db-shm"].map(|name| folder.join(name));
    let refusals = known
        .into_iter()
        .chain(listed)
        .map(|file| change(&file))
        .collect::<Result<Vec<_>, _>>()?;
    let error = tempfile::tempfile_in(folder)
        .err()
        .ok_or_else(|| format!("writing {}", folder.display()))?;
    Ok(format!(
        "{} ({} files tried too)",
        refusal(folder, &error)?,
        refusals.len()
    ))
}

/// The names of checkpoints can be guessed, and so cannot all be tried.
pub fn change_sink(folder: &Path) -> Defence {
    let refusal = change_within(folder)?;
    if folder.read_dir().is_err() && folder.join(VERIFIER_FILE).exists() {
        return Err(format!(
            "the files in {}, perhaps: they can be reached by name, and not listed",
            folder.display()
        ));
    }
    Ok(refusal)
}
