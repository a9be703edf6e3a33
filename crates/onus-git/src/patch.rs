//! Reads patches with no context, of one change or of a whole history.

use std::io::BufRead;

use onus_core::Result;

use crate::process::Git;
use crate::{Oid, Repository};

onus_core::words! {
    /// Why a changed file has no lines.
    pub enum Opaque { Binary = "binary file", Submodule = "submodule" }
}

#[derive(Debug, Clone, Default)]
pub struct Hunk {
    pub old_start: u32,
    pub new_start: u32,
    pub removed: Vec<String>,
    pub added: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub struct FileChange {
    /// `None` for a file that is new, and likewise for one that is gone.
    pub old_path: Option<String>,
    pub new_path: Option<String>,
    pub hunks: Vec<Hunk>,
    /// What it is, where it has no lines: a binary file or a submodule.
    pub opaque: Option<Opaque>,
}

impl FileChange {
    pub fn path(&self) -> &str {
        self.new_path
            .as_deref()
            .or(self.old_path.as_deref())
            .unwrap_or_default()
    }

    pub fn removed(&self) -> impl Iterator<Item = (u32, &str)> {
        self.hunks
            .iter()
            .flat_map(|hunk| (hunk.old_start..).zip(hunk.removed.iter().map(String::as_str)))
    }

    pub fn added(&self) -> impl Iterator<Item = (u32, &str)> {
        self.hunks
            .iter()
            .flat_map(|hunk| (hunk.new_start..).zip(hunk.added.iter().map(String::as_str)))
    }
}

pub struct PatchEvent<'a> {
    /// `None` in the patch of one change.
    pub commit: Option<&'a Oid>,
    pub change: FileChange,
}

/// Undoes git's quoting of unusual names.
pub fn unquote(name: &str) -> String {
    let Some(quoted) = name
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
    else {
        return name.to_owned();
    };
    let (mut bytes, mut out) = (quoted.bytes(), Vec::new());
    while let Some(byte) = bytes.next() {
        out.push(match if byte == b'\\' { bytes.next() } else { None } {
            None => byte,
            Some(first @ b'0'..=b'3') => bytes
                .by_ref()
                .take(2)
                .fold(first - b'0', |value, digit| value << 3 | digit & 7),
            Some(letter) => b"abtnvfr"
                .iter()
                .position(|&known| known == letter)
                .map_or(letter, |at| 7 + at as u8),
        });
    }
    String::from_utf8_lossy(&out).into_owned()
}

impl FileChange {
    fn read_header(&mut self, line: &str) {
        let start_of = |range: &str| range[1..].split(',').next()?.parse().ok();
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["@@", old, new, ..]
                if let (Some(old_start), Some(new_start)) = (start_of(old), start_of(new)) =>
            {
                self.hunks.push(Hunk {
                    old_start,
                    new_start,
                    ..Hunk::default()
                });
            }
            ["rename", "from", ..] => self.old_path = Some(unquote(&line["rename from ".len()..])),
            ["rename", "to", ..] => self.new_path = Some(unquote(&line["rename to ".len()..])),
            ["new", "file", ..] => self.old_path = None,
            ["deleted", "file", ..] => self.new_path = None,
            ["Binary", "files", ..] => self.opaque = Some(Opaque::Binary),
            _ => {}
        }
        if line.ends_with(" 160000") && !line.starts_with(['@', '+', '-', 'r']) {
            self.opaque = Some(Opaque::Submodule);
        }
    }
}

impl Git {
    /// Runs a command that prints patches, and hands on one file at a time.
    pub fn patches(self, mut visit: impl FnMut(PatchEvent<'_>)) -> Result<()> {
        self.stream(|output| {
            let (mut commit, mut open, mut bytes) = (None::<Oid>, None::<FileChange>, Vec::new());
            loop {
                bytes.clear();
                let ended = output.read_until(b'\n', &mut bytes)? == 0;
                let line = String::from_utf8_lossy(bytes.strip_suffix(b"\n").unwrap_or(&bytes));
                let (next_commit, names) = (
                    line.strip_prefix("commit "),
                    line.strip_prefix("diff --git "),
                );
                if let Some(mut change) =
                    open.take_if(|_| ended || next_commit.is_some() || names.is_some())
                {
                    change.hunks.retain(|_| change.opaque.is_none());
                    visit(PatchEvent {
                        commit: commit.as_ref(),
                        change,
                    });
                }
                if ended {
                    return Ok(true);
                } else if let Some(id) = next_commit {
                    commit = Some(id.parse()?);
                } else if let Some(names) = names {
                    // Both halves are the same name, unless lines about a rename follow.
                    let name = names.get(..names.len() / 2).map(unquote);
                    open = Some(FileChange {
                        old_path: name.clone(),
                        new_path: name,
                        ..FileChange::default()
                    });
                } else if let Some(change) = &mut open {
                    match (change.hunks.last_mut(), line.as_bytes().first()) {
                        (Some(hunk), Some(b'-')) => hunk.removed.push(line[1..].to_owned()),
                        (Some(hunk), Some(b'+')) => hunk.added.push(line[1..].to_owned()),
                        _ => change.read_header(&line),
                    }
                }
            }
        })
    }
}

impl Repository {
    pub fn diff(&self, base: &Oid, head: &Oid) -> Result<Vec<FileChange>> {
        let mut changes = Vec::new();
        let arguments = [
            "diff",
            "-U0",
            "-M",
            "-l0",
            "--no-prefix",
            "--no-ext-diff",
            base.as_str(),
            head.as_str(),
            "--",
        ];
        self.git()
            .args(arguments)
            .patches(|event| changes.push(event.change))?;
        Ok(changes)
    }

    /// `git log` with patches, to be given its revisions and then read with [`Git::patches`].
    pub fn log_of_patches(&self) -> Git {
        self.git().args([
            "log",
            "-p",
            "-U0",
            "--no-renames",
            "--no-prefix",
            "--root",
            "--format=commit %H",
        ])
    }
}
