//! The folder of Markdown logs and tables. Apart from people's notes, the same ledger gives the same bytes.

pub mod import;
pub mod lint;
mod log;
mod notes;
mod symbols;
pub mod tables;

use std::path::{Path, PathBuf};

use onus_core::text::{count, fenced, join, markdown};
use onus_core::{Code, Digest, Error, Result};
use tables::Format;

use crate::carried::{Carried, Status};
use crate::table::{Build, Table};

/// In every file that onus may overwrite.
const MARK: &str = "Written by onus sig export";

fn stem(build: &Build) -> String {
    let name: String = build
        .subject
        .name
        .chars()
        .map(|c| {
            if c.is_alphanumeric() || "._-+".contains(c) {
                c
            } else {
                '_'
            }
        })
        .collect();
    format!("{}-{name}", &build.digest().to_string()[..8])
}

fn readme(table: &Table) -> String {
    let row = |build: &Build| {
        let (folder, state) = build
            .superseded_by
            .map_or(("", "current".to_owned()), |next| {
                ("archive/", format!("superseded by {}", next.short()))
            });
        format!(
            "| [{}]({folder}{}.md) | {} | {} | {state} |\n",
            markdown(&build.subject.name),
            stem(build),
            build.digest().short(),
            build.live().count()
        )
    };
    let mut rows: Vec<_> = table
        .builds
        .iter()
        .map(|build| (build.superseded_by.is_some(), row(build)))
        .collect();
    rows.sort();
    let rows = join(rows.into_iter().map(|(_, row)| row), "");
    format!(
        "# Evidence logs\n\n<!-- {MARK} -->\n\nOne log for each binary. Cite an entry's id beside each constant; `onus sig lint` checks that.\n\n| Log | SHA-256 | Entries | State |\n|---|---|---|---|\n{rows}"
    )
}

/// A log whose notes cannot be told from the rest, as one that was written by hand, is kept beside the new one.
fn with_notes(path: &Path, fresh: &str) -> Result<String> {
    let earlier = if path.exists() {
        onus_files::read_text(path, 1024 * onus_files::MIB)?
    } else {
        String::new()
    };
    if !notes::can_be_found(&earlier, fresh) {
        let copy = path.with_extension(format!(
            "md.before-{}",
            Digest::of(earlier.as_bytes()).short()
        ));
        onus_files::write(&copy, earlier.as_bytes())?;
    }
    Ok(notes::keep(&earlier, fresh))
}

/// Returns the files that it wrote. Without `force`, a log or README that someone wrote by hand stops it before any is.
pub fn export(table: &Table, folder: &Path, force: bool) -> Result<Vec<PathBuf>> {
    let (mut files, mut outdated) = (vec![(folder.join("README.md"), readme(table))], Vec::new());
    let identifiers = tables::Identifiers::of(table);
    for build in &table.builds {
        let (current, archived) = (folder.to_owned(), folder.join("archive"));
        let (here, there) = if build.superseded_by.is_some() {
            (archived, current)
        } else {
            (current, archived)
        };
        let mut texts = vec![
            ("md", log::write(build)),
            (
                "sha256",
                format!("{}  {}\n", build.digest(), build.subject.name),
            ),
        ];
        texts.extend(Format::IN_FOLDER.iter().map(|&format| {
            (
                format.ending(),
                tables::write(build, &identifiers, format, 0),
            )
        }));
        for (ending, text) in texts {
            let name = format!("{}.{ending}", stem(build));
            outdated.push(there.join(&name));
            files.push((here.join(name), text));
        }
    }
    let is_by_hand = |path: &&PathBuf| {
        path.extension().is_some_and(|ending| ending == "md")
            && std::fs::read(path)
                .is_ok_and(|bytes| !String::from_utf8_lossy(&bytes).contains(MARK))
    };
    if let Some(path) = files
        .iter()
        .map(|(path, _)| path)
        .chain(&outdated)
        .find(is_by_hand)
        .filter(|_| !force)
    {
        return Err(Error::refused(
            Code::WrittenByHand,
            format!("{} was not written by onus", path.display()),
        )
        .hint("import it and pass --force, or name another folder with --dir"));
    }
    for (path, text) in &mut files {
        path.parent().map_or(Ok(()), onus_files::create_folder)?;
        if path.extension().is_some_and(|ending| ending == "md") {
            let moved_from = outdated
                .iter()
                .find(|other| other.file_name() == path.file_name());
            *text = with_notes(
                moved_from.filter(|other| other.exists()).unwrap_or(path),
                text,
            )?;
        }
        onus_files::write(path, text.as_bytes())?;
    }
    outdated
        .iter()
        .filter(|path| path.exists())
        .try_for_each(std::fs::remove_file)?;
    Ok(files.into_iter().map(|(path, _)| path).collect())
}

pub fn totals(carried: &[Carried]) -> String {
    let of = |status: &Status| {
        Some(carried.iter().filter(|one| one.status == *status).count())
            .filter(|&total| total > 0)
            .map(|total| format!("{total} {status}"))
    };
    format!(
        "{}: {}",
        count(carried.len(), "entry"),
        join(Status::ALL.iter().filter_map(of), ", ")
    )
}

/// Adds a build's summary to `patch-log.md`, unless that very summary is there.
pub fn log_patch(
    folder: &Path,
    [old, new]: [&onus_core::evidence::Subject; 2],
    carried: &[Carried],
) -> Result<PathBuf> {
    let named = |subject: &onus_core::evidence::Subject| {
        format!("{} ({})", markdown(&subject.name), subject.sha256().short())
    };
    let mut section = format!(
        "\n## {} → {}\n\n{}.\n",
        named(old),
        named(new),
        totals(carried)
    );
    for one in carried
        .iter()
        .filter(|one| one.status >= Status::Rederived || one.old_value != one.new_value)
    {
        section += &format!(
            "\n### {} {}: {}, {}\n\n{}.\n",
            one.id,
            markdown(&one.name),
            one.status,
            one.change(),
            markdown(&one.evidence)
        );
        section.extend(
            one.candidates
                .iter()
                .map(|candidate| format!("\n- Candidate {}: {}\n", candidate.rva, candidate.why)),
        );
        section.extend(
            (!one.old_listing.is_empty())
                .then(|| format!("\n{}\n", fenced(&one.side_by_side().join("\n")))),
        );
    }
    let path = folder.join("patch-log.md");
    let earlier = if path.exists() {
        onus_files::read_text(&path, 1024 * onus_files::MIB)?
    } else {
        "# Patch log\n".to_owned()
    };
    if !earlier.contains(&section) {
        onus_files::create_folder(folder)?;
        onus_files::write(&path, (earlier + &section).as_bytes())?;
    }
    Ok(path)
}
