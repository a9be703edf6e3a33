//! Which ledger a command uses.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use onus_core::{Code, Error, Result};
use onus_http::Address;

use crate::Database;

const FOLDER: &str = ".onus";

#[derive(Debug, Clone)]
pub enum Place {
    Folder(PathBuf),
    Postgres(Database),
    Writer(Address),
}

impl Place {
    pub fn find(named: Option<&str>, start: &Path) -> Result<Self> {
        let Some(named) = named.filter(|named| !named.is_empty()) else {
            return nearest(start).map(Self::Folder);
        };
        match named.split_once(':') {
            Some(("postgres" | "postgresql", _)) => named.parse().map(Self::Postgres),
            Some(("unix" | "https", _)) => named.parse().map(Self::Writer),
            Some((scheme, rest)) if rest.starts_with("//") => {
                Err(Error::not_evaluable(Code::UnsupportedLedger, format!("onus cannot open a `{scheme}:` ledger"))
                    .hint("name a folder, postgres://…, unix:SOCKET or https://…"))
            }
            // It is not repeated, because it may hold a password.
            _ if is_connection_string(named) && !Path::new(named).is_dir() => Err(Error::usage(
                "the ledger's name is a database's connection string, in a form that onus does not read",
            )
            .hint("write it as postgres://USER@HOST:PORT/DATABASE, or start a folder's name with ./")),
            _ if Path::new(named).is_file() => {
                Err(Error::usage(format!("{named} is a file, and a ledger is a folder")))
            }
            _ => Ok(Self::Folder(named.into())),
        }
    }
}

/// Never with a password.
impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Postgres(database) => database.fmt(f),
            Self::Writer(address) => address.fmt(f),
        }
    }
}

/// libpq's and ADO.NET's keywords, JDBC's and PDO's prefixes, and a URL that has lost its scheme.
fn is_connection_string(named: &str) -> bool {
    let is_path = named.starts_with(['/', '.']);
    let forms = onus_core::regex!(
        r#"(?i)^["'\s]*([a-z_ ]+=|(jdbc|pgsql|odbc|dbi|postgres(ql)?):|[^/]*@[^/]*[:/]|[^/]*:[^/]*@|[\w.-]+:\d+(/|$))"#
    );
    !is_path && forms.is_match(named)
}

fn nearest(start: &Path) -> Result<PathBuf> {
    let start = std::path::absolute(start)?;
    let Some(parent) = start
        .ancestors()
        .find(|folder| folder.join(FOLDER).is_dir())
    else {
        return Ok(start.join(FOLDER));
    };
    let folder = parent.join(FOLDER);
    if let Some(owner) = onus_files::private::other_owner(&folder) {
        return Err(Error::refused(
            Code::ForeignLedger,
            format!(
                "{} belongs to user {owner}, who could read what is recorded",
                folder.display()
            ),
        )
        .hint("name it with --ledger if you share it, or name a new folder"));
    }
    if git_tracks_ledger(parent) {
        return Err(Error::refused(
            Code::TrackedLedger,
            format!(
                "git tracks {}, so it may have come with a clone",
                folder.display()
            ),
        )
        .hint("name it with --ledger if you trust it, or name a new folder"));
    }
    Ok(folder)
}

fn git_tracks_ledger(parent: &Path) -> bool {
    let Some(git_folder) = parent
        .ancestors()
        .map(|folder| folder.join(".git"))
        .find(|path| path.exists())
    else {
        return false;
    };
    if index_rules_out_ledger(&git_folder) {
        return false;
    }
    let mut git = Command::new("git");
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("GIT_"))
    {
        git.env_remove(name);
    }
    let listed = git
        .args([
            "-c",
            "core.fsmonitor=false",
            "-c",
            "safe.directory=*",
            "ls-files",
            "--",
            ":(icase).onus",
            ":(exclude).onus/.gitignore",
        ])
        .current_dir(parent)
        .stdin(Stdio::null())
        .output();
    // Where git cannot answer, the ledger is not known to be the user's own.
    listed.map_or(true, |output| {
        !output.status.success() || !output.stdout.is_empty()
    })
}

/// Saves starting git: versions 2 and 3 of the index spell out every tracked path, unless the index is split.
fn index_rules_out_ledger(git_folder: &Path) -> bool {
    let Ok(mut index) = std::fs::read(git_folder.join("index")) else {
        return git_folder.is_dir() && !git_folder.join("index").exists();
    };
    let spelled_out = matches!(index.get(..8), Some(b"DIRC\0\0\0\x02" | b"DIRC\0\0\0\x03"));
    index.make_ascii_lowercase();
    let holds = |text: &[u8]| memchr::memmem::find(&index, text).is_some();
    spelled_out && !holds(FOLDER.as_bytes()) && !holds(b"link\0\0")
}
