//! The skills, in the Agent Skills format.

use std::path::{Path, PathBuf};

use onus_core::{Code, Digest, Error, Result, text};

const RULES: &str = include_str!("../skills/rules.md");
const SEAL: &str = "<!-- Written by `onus skill install`: ";

macro_rules! files {
    ($($path:literal),*) => { [$(($path, include_str!(concat!("../skills/", $path)))),*] };
}

const FILES: [(&str, &str); 12] = files!(
    "onus-behaviour/SKILL.md",
    "onus-behaviour/references/claims.md",
    "onus-offsets/SKILL.md",
    "onus-offsets/references/layouts.md",
    "onus-audit/SKILL.md",
    "onus-audit/references/dependencies.md",
    "onus-audit/references/change.md",
    "onus-audit/references/claim.md",
    "onus-lab/SKILL.md",
    "onus-lab/references/case.md",
    "onus-attribution/SKILL.md",
    "onus-attribution/references/other-logs.md"
);

/// The last line tells a file of an earlier release from one that the user edited.
fn sealed(body: &str) -> String {
    format!(
        "{body}\n{SEAL}{} -->\n",
        Digest::of(body.as_bytes()).short()
    )
}

fn is_untouched(file: &str) -> bool {
    file.rsplit_once(&format!("\n{SEAL}"))
        .is_some_and(|(body, _)| sealed(body) == file)
}

/// Each file's path and text.
pub fn all() -> impl Iterator<Item = (&'static str, String)> {
    let questions = text::join(
        onus_audit::skeleton::QUESTIONS
            .iter()
            .zip(1..)
            .map(|(item, number)| format!("{number}. {item}")),
        "\n",
    );
    FILES.into_iter().map(move |(path, body)| {
        (
            path,
            body.replace("{rules}\n", RULES)
                .replace("{questions}", &questions),
        )
    })
}

pub fn install(folder: &Path, force: bool) -> Result<Vec<PathBuf>> {
    let paths = FILES.map(|(name, _)| folder.join(name));
    let is_edited = |path: &&PathBuf| {
        !force
            && std::fs::read(path)
                .is_ok_and(|known| !is_untouched(&String::from_utf8_lossy(&known)))
    };
    if let Some(edited) = paths.iter().find(is_edited) {
        return Err(
            Error::refused(Code::Exists, format!("{} was edited", edited.display()))
                .hint("pass --force to overwrite it"),
        );
    }
    for (path, (_, body)) in paths.iter().zip(all()) {
        onus_files::create_folder(path.parent().unwrap_or(folder))?;
        onus_files::write(path, sealed(&body).as_bytes())?;
    }
    Ok(paths.into())
}
