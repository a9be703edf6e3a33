//! Looks each mention up in the versions that the report may mean.

use std::collections::BTreeSet;

use onus_core::{Result, text};
use onus_git::{Oid, Repository};
use rayon::prelude::*;

use super::answer::{Answer, found, is_found, missing, unknown};
use super::citation::{Citation, Kind, Status, Whereabouts};
use super::elsewhere::History;
use super::mentions::{Mention, Reading};
use super::places::{frame_in, line_in};
use super::snippets::Snippet;
use super::tree::Lookup;
use super::version::Versions;

/// Where the report's version is open, a line or a snippet is looked for in this many versions of its file.
const MOST_VERSIONS_OF_A_FILE: usize = 60;

impl Lookup<'_> {
    fn commit(&self, hash: &str, is_claimed: bool) -> Result<Answer> {
        Ok(
            match (
                self.repository.commit_by_hash(hash)?,
                self.repository.incomplete,
            ) {
                (Some(commit), _) => found(commit.to_string()),
                (None, _) if !is_claimed => None,
                (None, Some(incomplete)) => unknown(format!("this is a {incomplete} clone")),
                (None, None) => missing(
                    Some(Whereabouts::Nowhere),
                    "the repository has no such commit".to_owned(),
                ),
            },
        )
    }

    /// A search that failed shows nothing.
    fn answer(&self, mention: &Mention) -> Answer {
        let answer = match mention {
            Mention::Path(path) => self.resolve(path).first().map_or_else(
                || self.absent_path(path),
                |own| Ok(found((*own).to_owned())),
            ),
            Mention::Line { path, line } => {
                self.in_file(path, |path, text| line_in(path, text, *line))
            }
            Mention::Frame { name, path, line } => {
                self.in_file(path, |path, text| frame_in(path, text, name, *line))
            }
            Mention::Symbol {
                name,
                path,
                is_function,
            } => self.symbol(name, path.as_deref(), *is_function),
            Mention::Snippet {
                code,
                tag,
                is_claimed,
            } => self.snippet(&Snippet::new(code, tag), *is_claimed),
            Mention::Commit { hash, is_claimed } => self.commit(hash, *is_claimed),
        };
        answer.unwrap_or_else(|error| unknown(error.message))
    }

    /// Lines move and change between releases, so each recent version of the one file is asked.
    fn in_earlier_commits(&self, mention: &Mention) -> Result<Option<(Answer, String)>> {
        let path = match mention {
            Mention::Line { path, .. } | Mention::Frame { path, .. } => {
                self.resolve(path).first().map(|own| (*own).to_owned())
            }
            Mention::Snippet { code, tag, .. } => self
                .best_fit(&Snippet::new(code, tag))?
                .map(|(fit, _)| fit.path)
                .filter(|path| !path.is_empty()),
            _ => None,
        };
        let Some(path) = path else { return Ok(None) };
        let most = format!("--max-count={MOST_VERSIONS_OF_A_FILE}");
        for commit in self
            .repository
            .git()
            .args(["rev-list", &most, self.at.as_str(), "--", &path])
            .text()?
            .lines()
        {
            let commit: Oid = commit.parse()?;
            let text = self.repository.text(&commit, &path)?.unwrap_or_default();
            let answer = match mention {
                Mention::Line { line, .. } => line_in(&path, &text, *line),
                Mention::Frame { name, line, .. } => frame_in(&path, &text, name, *line),
                Mention::Snippet { code, tag, .. } => {
                    Snippet::new(code, tag).fit(&path, &text).answer_if_whole()
                }
                _ => None,
            };
            if is_found(&answer) {
                return Ok(Some((answer, commit.short().to_owned())));
            }
        }
        Ok(None)
    }
}

/// A mention with the best answer so far, and the version that gave it where that is not the first.
struct Asked<'a> {
    line: usize,
    mention: &'a Mention,
    answer: Answer,
    version: Option<String>,
}

impl Asked<'_> {
    fn status(&self) -> Option<Status> {
        self.answer.as_ref().map(|said| said.status)
    }

    fn is_in_doubt(&self) -> bool {
        self.status().is_some_and(|status| status != Status::Found)
    }
}

fn place_in_history(history: &History<'_>, asked: &mut [Asked<'_>]) -> Result<()> {
    let mut texts = Vec::new();
    for one in asked.iter_mut() {
        let Some(said) = one
            .answer
            .as_mut()
            .filter(|said| said.status == Status::Missing)
        else {
            continue;
        };
        match (said.sought.clone(), one.mention.kind()) {
            (Some(path), Kind::Path | Kind::Line) => history.place(said, history.with_file(&path)?),
            (Some(text), _) => texts.push((text, said)),
            (None, _) => {}
        }
    }
    let mut versions = history.with_texts(
        &texts
            .iter()
            .map(|(text, _)| text.as_str())
            .collect::<Vec<_>>(),
    )?;
    for (at, (_, said)) in texts.into_iter().enumerate() {
        history.place(said, versions.remove(&at));
    }
    Ok(())
}

/// The citations, and what the report mentions that is not the project's.
pub fn all(
    repository: &Repository,
    versions: &Versions,
    reading: &Reading,
) -> Result<(Vec<Citation>, Vec<String>)> {
    let first = Lookup::at(repository, &versions.meant[0].commit, reading)?;
    let mut asked: Vec<_> = reading
        .mentions
        .par_iter()
        .map(|(line, mention)| Asked {
            line: *line,
            mention,
            answer: first.answer(mention),
            version: None,
        })
        .collect();
    for version in &versions.meant[1..] {
        if !asked.iter().any(Asked::is_in_doubt) {
            break;
        }
        let lookup = Lookup::at(repository, &version.commit, reading)?;
        asked
            .par_iter_mut()
            .filter(|one| one.is_in_doubt())
            .for_each(|one| {
                let answer = lookup.answer(one.mention);
                if answer.as_ref().map(|said| said.status) > one.status() {
                    (one.answer, one.version) = (answer, Some(version.name.clone()));
                }
            });
    }
    for one in asked
        .iter_mut()
        .filter(|one| versions.is_open && one.is_in_doubt())
    {
        if let Some((answer, commit)) = first.in_earlier_commits(one.mention)? {
            (one.answer, one.version) = (answer, Some(commit));
        }
    }
    if asked
        .iter()
        .any(|one| one.status() == Some(Status::Missing))
    {
        place_in_history(&History::of(repository, first.at)?, &mut asked)?;
    }

    for said in asked.iter_mut().filter_map(|one| one.answer.as_mut()) {
        if !versions.is_stated && said.whereabouts == Some(Whereabouts::OtherVersion) {
            said.status = Status::NotEvaluable;
            said.note += ", and the report does not say which it means";
        }
    }

    let (mut citations, mut ignored) = (Vec::<Citation>::new(), BTreeSet::new());
    for Asked {
        line,
        mention,
        answer,
        version,
    } in asked
    {
        let (kind, text) = (mention.kind(), mention.text());
        let is_the_projects = |said: &super::answer::Said| {
            !said.is_unclaimed || said.whereabouts == Some(Whereabouts::OtherVersion)
        };
        let Some(said) = answer.filter(is_the_projects) else {
            ignored.insert(text::clip(&text::join(text.split_whitespace(), " "), 60));
            continue;
        };
        if citations
            .iter()
            .all(|known| (known.kind, &known.text, known.status) != (kind, &text, said.status))
        {
            citations.push(Citation {
                text,
                kind,
                status: said.status,
                whereabouts: said.whereabouts,
                note: said.note,
                line,
                version,
            });
        }
    }
    Ok((citations, ignored.into_iter().collect()))
}
