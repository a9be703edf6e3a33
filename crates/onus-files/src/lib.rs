//! Reads that stop at a limit, and writes that are whole or absent.
//!
//! Internal to onus: only the command line is a stable interface.

mod globs;
pub mod private;
pub mod roots;

pub use globs::Globs;
pub mod sheet;

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Component, Path, PathBuf};

pub use memmap2::Mmap;
use onus_core::{Code, Error, Result, text};
pub use tempfile::TempDir;

pub const MIB: u64 = 1 << 20;

pub fn cannot_read(path: &Path, error: &io::Error) -> Error {
    Error::unreadable(format!("cannot read {}: {error}", path.display()))
}

fn cannot_write(path: &Path, error: &io::Error) -> Error {
    Error::not_evaluable(
        Code::Io,
        format!("cannot write {}: {error}", path.display()),
    )
}

/// Opens a file, or standard input for `-`.
pub fn open(path: &Path) -> Result<Box<dyn Read + Send>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }
    roots::check(path, &[])?;
    Ok(Box::new(
        File::open(path).map_err(|error| cannot_read(path, &error))?,
    ))
}

pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let too_large = || {
        Error::not_evaluable(
            Code::TooLarge,
            format!(
                "{} is larger than the limit of {} MiB",
                path.display(),
                limit / MIB
            ),
        )
    };
    if path.metadata().is_ok_and(|metadata| metadata.len() > limit) {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    open(path)?
        .take(limit + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| cannot_read(path, &error))?;
    if bytes.len() as u64 > limit {
        Err(too_large())
    } else {
        Ok(bytes)
    }
}

/// Reads text however it was saved; see [`text::decode`].
pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    text::decode(&read(path, limit)?).map_err(|error| error.at(path.display()))
}

/// For a path that someone else chose: it must lie below `root`, outside `.git`, and behind no link.
pub fn check_inside(root: &Path, path: &str) -> Result<()> {
    let is_plain = |part: Component<'_>| match part {
        Component::Normal(name) => !name.eq_ignore_ascii_case(".git"),
        other => other == Component::CurDir,
    };
    if !Path::new(path).components().all(is_plain)
        || root
            .join(path)
            .ancestors()
            .take_while(|part| *part != root)
            .any(Path::is_symlink)
    {
        return Err(Error::usage(format!("{path} lies outside the project")));
    }
    Ok(())
}

/// Writes a file after [`check_inside`]. A script becomes executable.
pub fn put_inside(root: &Path, path: &str, bytes: &[u8]) -> Result<()> {
    check_inside(root, path)?;
    let target = root.join(path);
    std::fs::create_dir_all(target.parent().unwrap_or(root))?;
    std::fs::write(&target, bytes)?;
    #[cfg(unix)]
    if bytes.starts_with(b"#!") {
        std::fs::set_permissions(target, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    }
    Ok(())
}

/// Parses TOML; a fault names `path` and the line.
pub fn parse_toml<T: serde::de::DeserializeOwned>(path: &Path, source: &str) -> Result<T> {
    toml::from_str(source).map_err(|error| {
        let span = error.span().unwrap_or_default();
        let line = text::line_of(source, span.start);
        let unreadable = Error::unreadable(format!(
            "{}:{line}: {}",
            path.display(),
            error.message().trim()
        ))
        .pointing_at(source, span);
        let written = source.lines().nth(line - 1).unwrap_or_default();
        match written
            .chars()
            .find(|c| matches!(c, '\u{a0}' | '\u{200b}' | '‘' | '’' | '“' | '”'))
        {
            Some(unseen) => unreadable.hint(format!(
                "U+{:04X} in that line only looks like a blank or a quote",
                u32::from(unseen)
            )),
            None => unreadable,
        }
    })
}

/// `path` if it is a file; else the files under it, sorted. `wanted` gets each name, and whether it is a folder's.
pub fn walk(path: &Path, wanted: fn(&str, bool) -> bool) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let (mut pending, mut entered, mut files) = (vec![path.to_owned()], HashSet::new(), Vec::new());
    while let Some(folder) = pending.pop() {
        let failed = |error| cannot_read(&folder, &error);
        roots::check(&folder, &[])?;
        // Links may lead in a circle.
        if !entered.insert(folder.canonicalize().map_err(failed)?) {
            continue;
        }
        for entry in folder.read_dir().map_err(failed)? {
            let path = entry.map_err(failed)?.path();
            let is_folder = path.is_dir();
            if wanted(
                &path.file_name().unwrap_or_default().to_string_lossy(),
                is_folder,
            ) {
                if is_folder {
                    pending.push(path)
                } else {
                    files.push(path)
                }
            }
        }
    }
    files.sort();
    Ok(files)
}

/// Maps a regular file for reading.
#[allow(unsafe_code)]
pub fn map(path: &Path) -> Result<Mmap> {
    let failed = |error: io::Error| cannot_read(path, &error);
    // A target's libraries, and programs that are run, are the system's.
    roots::check(path, &["/usr", "/lib", "/lib64", "/bin"])?;
    // Checked before opening, because opening a pipe would wait for a writer.
    if !path.metadata().map_err(failed)?.is_file() {
        return Err(Error::unreadable(format!(
            "{} is not a regular file",
            path.display()
        )));
    }
    // SAFETY: the map is only read. A file rewritten meanwhile gives stale bytes, and runs check the file's identity.
    unsafe { Mmap::map(&File::open(path).map_err(failed)?) }.map_err(failed)
}

/// Writes beside `path` and renames, so that a reader sees the old file or the whole new one.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    write_with(
        path,
        |path| File::create_new(path),
        |out| {
            out.write_all(bytes)
                .map_err(|error| cannot_write(path, &error))
        },
    )
}

/// The same for a copy of what a ledger holds. A new file is for its owner alone.
pub fn write_private<T>(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
    write_with(path, private::create_new, fill)
}

fn write_with<T>(
    path: &Path,
    create: fn(&Path) -> io::Result<File>,
    fill: impl FnOnce(&mut dyn Write) -> Result<T>,
) -> Result<T> {
    let failed = |error: io::Error| cannot_write(path, &error);
    roots::check_write(path)?;
    // A device or a pipe must be written to, never replaced.
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return fill(&mut File::create(path).map_err(failed)?);
    }
    let path = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let folder = path
        .parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    private::check_replaceable(path)?;
    let mut file = tempfile::Builder::new()
        .prefix(".onus-")
        .make_in(folder, create)
        .map_err(failed)?;
    if let Ok(earlier) = path.metadata() {
        file.as_file()
            .set_permissions(earlier.permissions())
            .map_err(failed)?;
    }
    let mut out = BufWriter::new(file.as_file_mut());
    let value = fill(&mut out)?;
    out.into_inner()
        .map_err(|error| failed(error.into_error()))?
        .sync_all()
        .map_err(failed)?;
    file.persist(path).map_err(|error| failed(error.error))?;
    Ok(value)
}

pub fn create_folder(path: &Path) -> Result<()> {
    roots::check_write(path)?;
    std::fs::create_dir_all(path).map_err(|error| cannot_write(path, &error))
}

/// Leaves nothing behind.
pub fn check_can_create(path: &Path) -> Result<()> {
    let path = std::path::absolute(path)?;
    let above = path
        .ancestors()
        .find(|above| above.exists())
        .unwrap_or(&path);
    tempfile::tempfile_in(above)
        .map(drop)
        .map_err(|error| cannot_write(&path, &error))
}

/// A folder for its owner alone, which is removed when it is dropped.
pub fn temporary_folder() -> Result<TempDir> {
    let failed = |error| {
        Error::not_evaluable(Code::Io, format!("cannot make a scratch folder: {error}"))
            .hint("set TMPDIR to a folder that you can write")
    };
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder
        .prefix("onus-")
        .tempdir_in(std::env::temp_dir().canonicalize().map_err(failed)?)
        .map_err(failed)
}
