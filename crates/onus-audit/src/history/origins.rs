//! Groups deleted lines by the commit that introduced them: one fact for each commit.

use std::collections::BTreeMap;

use onus_core::json::json;
use onus_core::text::{clip, count};
use onus_git::{Commit, Oid};

use super::classify::{Basis, Class, Classification, advisory_id};
use super::fixes::Classified;
use super::trace::{Deleted, TracedFile, Way};
use crate::facts::{Fact, Kind, Place, some_of};
use crate::source::{is_documentation, runs, show_runs};

type Answer = (Way, Oid);
type ByFile<'a> = BTreeMap<&'a str, Vec<(&'a Deleted, &'a Way)>>;

/// Every security fix that any way names. Failing that, a fix that first wrote the text, or the deepest blame.
pub fn origins_of<'a>(line: &'a Deleted, commits: &Classified<'_>) -> Vec<&'a Answer> {
    let first_to_name = |answer: &'a Answer| {
        line.answers
            .iter()
            .find(|(_, commit)| *commit == answer.1)
            .unwrap_or(answer)
    };
    let is_first = |answer: &&'a Answer| std::ptr::eq(first_to_name(answer), *answer);
    let security: Vec<_> = line
        .answers
        .iter()
        .filter(is_first)
        .filter(|(_, commit)| commits.class(commit) == Class::Security)
        .collect();
    if !security.is_empty() {
        return security;
    }
    let deepest = line.answers.iter().rfind(|(way, commit)| {
        !matches!(way, Way::Pickaxe(_)) || commits.class(commit) == Class::Fix
    });
    deepest.map(first_to_name).into_iter().collect()
}

pub fn facts(
    base: &Oid,
    files: &[TracedFile],
    commits: &Classified<'_>,
    is_boundary: impl Fn(&Oid) -> bool,
) -> Vec<Fact> {
    let mut groups = BTreeMap::<&Oid, ByFile<'_>>::new();
    for file in files {
        for line in file.deleted.iter().filter(|line| !line.moved) {
            for (way, commit) in origins_of(line, commits)
                .into_iter()
                .filter(|(_, commit)| !is_boundary(commit))
            {
                groups
                    .entry(commit)
                    .or_default()
                    .entry(&file.path)
                    .or_default()
                    .push((line, way));
            }
        }
    }
    let mut ranked: Vec<_> = groups
        .iter()
        .filter_map(|(id, by_file)| {
            let (commit, classification) = commits.get(id)?;
            let classification = for_these_lines(classification, by_file);
            let lines: usize = by_file.values().map(Vec::len).sum();
            Some((
                classification.class,
                std::cmp::Reverse(lines),
                fact(base, commit, &classification, by_file)?,
            ))
        })
        .collect();
    ranked.sort_by_key(|&(class, lines, _)| (class, lines));
    ranked.into_iter().map(|(.., fact)| fact).collect()
}

fn for_these_lines(of_commit: &Classification, by_file: &ByFile<'_>) -> Classification {
    let has_code = by_file.values().flatten().any(|(line, _)| line.is_code);
    // A changelog names advisories that other commits fixed.
    let in_source = by_file
        .iter()
        .filter(|(path, _)| !is_documentation(path))
        .flat_map(|(_, lines)| lines);
    match (
        of_commit.class,
        in_source
            .filter_map(|(line, _)| advisory_id(&line.text))
            .next(),
    ) {
        (Class::Security, _) if !has_code => Classification {
            class: Class::Fix,
            basis: of_commit.basis,
            why: format!(
                "{}, but these lines are only comments, layout or documentation",
                of_commit.why
            ),
        },
        (Class::Fix | Class::None, Some(id)) if has_code => {
            Classification::security(Basis::DeletedLine, format!("a deleted line names {id}"))
        }
        _ => of_commit.clone(),
    }
}

fn fact(
    base: &Oid,
    commit: &Commit,
    classification: &Classification,
    by_file: &ByFile<'_>,
) -> Option<Fact> {
    let numbers =
        |lines: &[(&Deleted, &Way)]| lines.iter().map(|(line, _)| line.line).collect::<Vec<_>>();
    let (&file, lines) = by_file.iter().rev().max_by_key(|(_, lines)| lines.len())?;
    let &(first, way) = lines
        .iter()
        .find(|(line, _)| line.is_code)
        .or(lines.first())?;
    let total: usize = by_file.values().map(Vec::len).sum();
    let name = |way: &Way| match way {
        Way::Blame(mode) => mode.name(),
        Way::Resumed(_) => "blame-resumed",
        Way::Pickaxe(_) => "pickaxe",
    };
    let listed = |(path, lines): (&&str, &Vec<_>)| {
        let ranges: Vec<_> = runs(numbers(lines))
            .into_iter()
            .map(|(start, end)| json!({"start": start, "end": end}))
            .collect();
        json!({"file": path, "lines": lines.len(), "ranges": ranges})
    };
    let answers = by_file.iter().flat_map(|(path, lines)| {
        lines.iter().map(move |(line, _)| {
            let by_way: BTreeMap<_, _> = line
                .answers
                .iter()
                .map(|(way, commit)| (name(way), commit))
                .collect();
            json!({"file": path, "line": line.line, "commits": by_way})
        })
    });
    let mut detail = json!({
        "classification": classification.class, "classificationBasis": classification.basis, "classificationReason": classification.why,
        "originMethod": if matches!(way, Way::Pickaxe(_)) { "pickaxe" } else { "blame" },
        "commitSubject": commit.subject, "commitAuthor": commit.author, "commitDate": commit.date,
        "blamedLines": total, "byFile": by_file.iter().map(listed).collect::<Vec<_>>(), "answers": answers.collect::<Vec<_>>(),
        "reproductionNote": format!("Run the command in the repository; it shows the origin of lines of {file} at the base."),
    });
    if let Some((_, blamed)) = first
        .answers
        .first()
        .filter(|(_, blamed)| *blamed != commit.id)
    {
        let texts = |lines: &[(&Deleted, &Way)]| {
            lines
                .iter()
                .map(|(line, _)| line.text.clone())
                .collect::<Vec<_>>()
        };
        detail["contents"] = json!(
            by_file
                .iter()
                .map(|(path, lines)| (path, texts(lines)))
                .collect::<BTreeMap<_, _>>()
        );
        (detail["blameCommit"], detail["originCommit"]) = (json!(blamed), json!(commit.id));
    }
    let command = match way {
        Way::Pickaxe(hit) => hit.command(base),
        Way::Resumed(from) => {
            super::blame::Mode::Moves.command(&from.commit, &from.path, [from.line])
        }
        Way::Blame(mode) => mode.command(base, file, numbers(lines)),
    };
    let places = some_of(
        by_file
            .iter()
            .map(|(path, lines)| format!("{path}:{}", show_runs(numbers(lines)))),
    );
    let because = match classification.class {
        Class::Security => format!(", a security fix: {}", classification.why),
        Class::Fix => format!(", a fix: {}", classification.why),
        Class::None => String::new(),
    };
    let statement = format!(
        "{} ({places}) came from {} \"{}\"{because}",
        count(
            total,
            if by_file.values().flatten().all(|(line, _)| line.is_disabled) {
                "disabled line"
            } else {
                "deleted line"
            }
        ),
        commit.id.short(),
        clip(commit.subject.trim(), 72)
    );
    let place = Place {
        commit: Some(commit.id.clone()),
        files: by_file.keys().map(|&path| path.to_owned()).collect(),
        snippet: Some(clip(first.text.trim(), 200)),
        ..Place::at(file, Some(first.line))
    };
    Some(Fact {
        flagged: classification.class == Class::Security,
        ..Fact::new(Kind::History, statement, place, command, detail)
    })
}
