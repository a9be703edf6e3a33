//! Walks and copies a tree of files.

use std::fs::Metadata;
use std::path::{Path, PathBuf};

use onus_core::{Code, Error, Result};
use onus_runner::link;

const MOST_BYTES: u64 = 8 << 30;
const LEFT_OUT: [&str; 3] = [".git", ".onus", "__pycache__"];

/// Visits all below `root` but what is left out, each folder before its content. Links are not followed.
pub fn walk(
    root: &Path,
    is_withheld: &dyn Fn(&Path) -> bool,
    mut visit: impl FnMut(&Path, &Metadata) -> Result<()>,
) -> Result<()> {
    let mut pending = vec![PathBuf::new()];
    while let Some(folder) = pending.pop() {
        for entry in root
            .join(&folder)
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
        {
            let (path, metadata) = (folder.join(entry.file_name()), entry.metadata()?);
            // The project may hold the temporary folder, and with it this very copy.
            let is_scratch = entry.file_name().to_string_lossy().starts_with("onus-")
                && root.join(&folder) == std::env::temp_dir();
            if !is_scratch
                && !is_withheld(&path)
                && LEFT_OUT.iter().all(|name| entry.file_name() != *name)
            {
                visit(&path, &metadata)?;
                if metadata.is_dir() {
                    pending.push(path);
                }
            }
        }
    }
    Ok(())
}

/// Copies a file, a link or an empty folder.
pub fn copy_entry(source: &Path, target: &Path, metadata: &Metadata) -> Result<()> {
    if metadata.is_dir() {
        std::fs::create_dir_all(target)?;
    } else if metadata.is_file() {
        std::fs::copy(source, target).map_err(|error| onus_files::cannot_read(source, &error))?;
    } else if metadata.is_symlink() {
        link(&source.read_link()?, target)?;
    }
    Ok(())
}

/// Copies a file or a whole folder. Files keep their times, which build tools compare.
pub fn copy_tree(from: &Path, to: &Path, is_withheld: &dyn Fn(&Path) -> bool) -> Result<()> {
    copy_entry(from, to, &from.metadata()?)?;
    let mut bytes = 0;
    walk(from, is_withheld, |path, metadata| {
        bytes += metadata.len();
        if bytes > MOST_BYTES {
            let error = Error::not_evaluable(
                Code::TooLarge,
                format!("{} holds more than the limit of 8 GiB", from.display()),
            );
            return Err(error.hint("work in a fresh clone"));
        }
        copy_entry(&from.join(path), &to.join(path), metadata)?;
        if metadata.is_file() {
            std::fs::File::open(to.join(path))?.set_modified(metadata.modified()?)?;
        }
        Ok(())
    })
}
