//! Finds the places, commits and code that a report cites, and looks each up.

use std::rc::Rc;

use onus_core::{Result, regex, text};
use onus_git::Oid;

use super::problem::{Problems, Rule};
use super::project::{Lookup, Project};
use super::report::{Field, Finding};
use crate::markup::{Block, Haystack, Line, own_words, quoted_lines};
use crate::source::Language;

/// How far a quote may stand from the line that is cited for it, beyond its own length.
const SLACK_LINES: u32 = 3;

#[derive(Debug, Clone)]
pub struct Citation {
    /// The line of the report.
    pub at: usize,
    pub is_evidence: bool,
    pub path: String,
    pub first: u32,
    pub last: u32,
    /// What stands in parentheses after it.
    pub note: Option<String>,
    quote: Option<String>,
    /// The words before it, which may be part of a path with spaces.
    before: String,
}

/// A citation that exists.
#[derive(Debug, Clone)]
pub struct Place {
    pub citation: Citation,
    pub path: String,
    pub text: Rc<str>,
    /// `None` for the working tree.
    pub commit: Option<Oid>,
}

/// With `strictly`, only the form `path:L12`.
pub fn in_line(line: &Line, strictly: bool, project: &Project) -> Vec<Citation> {
    let cited = regex!(
        r#"(?x)(?:`(?<quoted>[^`:]+)|(?<bare>[^\s`"'“”()（）\[\]<>|,，;；:：*]+))`?(?:(?::|：)(?<mark>[Ll])?|(?<anchor>\#L))(?<first>\d+)(?::\d+)?(?:\p{Pd}L?(?<last>\d+))?\b`?
        (?:\]\([^)]*\))?(?:\s*[(（](?<note>[^)）]*)[)）])?
        (?:[\s,]*(?:[:\p{Pd}]|reads|is|has|says|contains|does)?:?\s*`(?<code>[^`]*(?:[^`\w.:/()-]|\(\w)[^`]*)`(?<after>(?:\ [a-z]+\b){0,2}))?"#
    );
    let text = regex!(r"\w+://[^\s)]+")
        .replace_all(&line.plain, "")
        .replace("\\_", "_");
    // Other ways to write a place: `a.c`, line 9; and a.c:L3, L9.
    let text = regex!(r"(\w\.\w+`?),? \(?(?:at |on )?lines? (\d+)").replace_all(&text, "$1:$2");
    let text = regex!(r"([\w./-]+)(:L?\d+)(?:,| and) L(\d+)").replace_all(&text, "$1$2, $1:L$3");
    let citation = |found: regex::Captures<'_>| {
        let path = found.name("quoted").or(found.name("bare"))?;
        let is_marked = found.name("mark").or(found.name("anchor")).is_some();
        let is_file = || {
            Language::of(path.as_str()) != Language::Unknown && path.as_str().contains('.')
                || crate::source::is_path_in_folder(path.as_str())
                || matches!(project.file(None, path.as_str()), Ok(Lookup::Found(..)))
        };
        let number = |digits: &str| digits.parse().unwrap_or(u32::MAX);
        (is_marked
            || (!strictly && is_file() && !super::verify::sanitizer::is_runtime(path.as_str())))
        .then(|| {
            Citation {
                at: line.number,
                is_evidence: false,
                path: path.as_str().trim().to_owned(),
                first: number(&found["first"]),
                last: number(
                    found
                        .name("last")
                        .map_or(&found["first"], |last| last.as_str()),
                ),
                note: found.name("note").map(|note| note.as_str().to_owned()),
                // Code that is said to be missing is no quote.
                quote: (found
                    .name("code")
                    .filter(|_| {
                        !regex!(r"(?i)^\s*\w*\s*(never|not|missing|absent|gone|removed|deleted)\b")
                            .is_match(&found["after"])
                    })
                    .map(|code| code.as_str()))
                .or_else(|| {
                    regex!(r"^`([^`]*[;=(][^`]*)`$")
                        .captures(found.name("note")?.as_str())?
                        .get(1)
                        .map(|code| code.as_str())
                })
                .map(str::to_owned),
                before: if found.name("bare").is_some() {
                    text[..path.start()]
                        .chars()
                        .rev()
                        .take(120)
                        .collect::<Vec<_>>()
                        .into_iter()
                        .rev()
                        .collect()
                } else {
                    String::new()
                },
            }
        })
    };
    cited.captures_iter(&text).filter_map(citation).collect()
}

pub fn in_finding(finding: &Finding, project: &Project) -> Vec<Citation> {
    let is_frame = |line: &Line| super::verify::sanitizer::frame(&line.raw).is_some();
    let mut citations: Vec<_> = finding
        .lines
        .iter()
        .filter(|line| !is_command(finding, line.number) && !is_frame(line))
        .flat_map(|line| in_line(line, false, project))
        .collect();
    let mut in_evidence = Vec::new();
    for evidence in finding.all(Field::Evidence) {
        // In this field anything before a line number is a path.
        let marked = regex!(r"([^\d\s]:)(\d)")
            .replace(&evidence.text, "${1}L$2")
            .into_owned();
        citations.retain(|citation| citation.at != evidence.line);
        let stated = in_line(
            &Line {
                number: evidence.line,
                plain: marked,
                ..Line::default()
            },
            false,
            project,
        );
        in_evidence.extend(stated.into_iter().map(|citation| Citation {
            is_evidence: true,
            ..citation
        }));
    }
    in_evidence.extend(citations);
    in_evidence
}

fn is_command(finding: &Finding, line: usize) -> bool {
    [Field::Reproduce, Field::Build, Field::Expect]
        .into_iter()
        .flat_map(|field| finding.all(field))
        .any(|stated| stated.line == line)
}

impl Citation {
    pub fn commit(&self) -> Option<&str> {
        let named =
            regex!(r"(?i)^\W*(?:(?:at |in )?commit[:\s`]+([\w./~^-]+)|([0-9a-f]{7,64})\W*$)")
                .captures(self.note.as_ref()?)?;
        named.get(1).or(named.get(2)).map(|name| name.as_str())
    }

    fn look_up(&self, project: &Project, at: Option<&Oid>) -> Result<Lookup> {
        let starts = self
            .before
            .rmatch_indices([' ', '"', '('])
            .skip(1)
            .map(|(at, _)| at + 1)
            .take(6)
            .chain([0]);
        let with_spaces = starts
            .filter(|_| self.before.ends_with(' '))
            .map(|start| format!("{}{}", &self.before[start..], self.path));
        let whole = project.file(at, &self.path)?;
        for path in with_spaces.filter(|_| matches!(whole, Lookup::Absent)) {
            if let found @ Lookup::Found(..) = project.file(at, &path)? {
                return Ok(found);
            }
        }
        Ok(whole)
    }
}

pub fn commit(
    project: &Project,
    name: &str,
    line: usize,
    problems: &mut Problems,
) -> Result<Option<Oid>> {
    let Some(repository) = &project.repository else {
        problems.add(
            line,
            Rule::CommitNotEvaluable,
            format!(
                "commit {name} cannot be looked up: {} is not a git repository",
                project.root.display()
            ),
        );
        return Ok(None);
    };
    let found = repository
        .commit_by_hash(name)?
        .or_else(|| repository.try_resolve(name));
    match (&found, repository.incomplete) {
        (Some(_), _) => {}
        (None, Some(incomplete)) => problems.add(
            line,
            Rule::CommitNotEvaluable,
            format!(
                "commit {name} is not in this {incomplete} clone; run {}",
                incomplete.cure()
            ),
        ),
        (None, None) => problems.add(
            line,
            Rule::UnknownCommit,
            format!("the repository has no commit {name}"),
        ),
    }
    Ok(found)
}

pub fn check_commits(project: &Project, line: &Line, problems: &mut Problems) -> Result<()> {
    let words = own_words(&line.plain.replace('`', ""));
    for found in
        regex!(r"(?i)\b(?:commit:?|(?:introduced|fixed|added|removed|deleted|reverted) (?:in|by))\s+([0-9a-f]{7,64})\b")
            .captures_iter(&words)
    {
        commit(project, &found[1], line.number, problems)?;
    }
    Ok(())
}

/// A citation is held against its own commit. Without one, the finding's commit or the working tree may bear it out.
pub fn check(
    project: &Project,
    citations: &[Citation],
    problems: &mut Problems,
) -> Result<Vec<Place>> {
    let (mut places, mut of_finding) = (Vec::new(), None);
    for citation in citations {
        let own = citation
            .commit()
            .map(|name| commit(project, name, citation.at, problems))
            .transpose()?
            .flatten();
        let versions = match &own {
            Some(_) if own == project.head => vec![own.clone(), None],
            Some(_) => vec![own.clone()],
            None => of_finding.iter().cloned().map(Some).chain([None]).collect(),
        };
        of_finding = of_finding.or(own.filter(|_| citation.is_evidence));
        let tried = versions
            .iter()
            .map(|version| hold(project, citation, version.as_ref()))
            .collect::<Result<Vec<_>>>()?;
        match tried.iter().find(|held| held.is_ok()).or(tried.first()) {
            Some(Ok(place)) => places.push(place.clone()),
            Some(Err((code, message))) => problems.add(citation.at, *code, message),
            None => {}
        }
    }
    Ok(places)
}

type Fault = (Rule, String);

fn hold(
    project: &Project,
    citation: &Citation,
    at: Option<&Oid>,
) -> Result<std::result::Result<Place, Fault>> {
    let version = at.map_or_else(
        || "in the working tree".to_owned(),
        |commit| format!("at commit {}", commit.short()),
    );
    let (path, text) = match citation.look_up(project, at)? {
        Lookup::Found(path, text) => (path, text),
        Lookup::Outside => {
            return Ok(Err((
                Rule::OutsideRepository,
                format!("{} lies outside the repository", citation.path),
            )));
        }
        Lookup::Absent => {
            return Ok(Err((
                Rule::FileNotFound,
                format!("there is no file {} {version}", citation.path),
            )));
        }
    };
    let length = text.lines().count();
    if citation.first == 0 || citation.first > citation.last || citation.last as usize > length {
        let cited = if citation.first == citation.last {
            citation.first.to_string()
        } else {
            format!("{}-{}", citation.first, citation.last)
        };
        return Ok(Err((
            Rule::LineNotFound,
            format!(
                "{path} has {} {version}, so there is no line {cited}",
                text::count(length, "line")
            ),
        )));
    }
    let place = Place {
        citation: citation.clone(),
        path,
        text,
        commit: at.cloned(),
    };
    Ok(citation
        .quote
        .as_ref()
        .and_then(|quote| misquote(quote, &place, true))
        .map_or(Ok(place), |fault| Err((Rule::Misquoted, fault))))
}

fn misquote(quote: &str, place: &Place, is_placed: bool) -> Option<String> {
    let (source, Citation { first, last, .. }) =
        (Haystack::new(&place.path, &place.text), &place.citation);
    let pieces = quoted_lines(quote, Language::of(&place.path));
    if let Some(absent) = pieces
        .iter()
        .find(|piece| source.lines_of(piece).next().is_none())
    {
        // It may quote a comment.
        let is_there = crate::source::squeeze(&place.text).contains(absent.as_str());
        return (!is_there).then(|| {
            format!(
                "{} does not hold the quoted `{}`",
                place.path,
                text::clip(absent, 70)
            )
        });
    }
    let slack = SLACK_LINES + quote.lines().count() as u32 - 1;
    let is_near = |piece: &String| {
        source
            .lines_of(piece)
            .any(|line| line + slack >= *first && line <= last.saturating_add(slack))
    };
    let longest = pieces
        .iter()
        .max_by_key(|piece| piece.len())
        .filter(|_| is_placed && !pieces.iter().any(is_near))?;
    Some(format!(
        "the quoted code stands at {}:L{}, and not at line {first}",
        place.path,
        source.lines_of(longest).next()?
    ))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Quote,
    Poc,
    /// A patch, an output or a command.
    Other,
}

pub fn role_of(block: &Block) -> Role {
    let is_poc = regex!(
        r"(?i)\bpoc\b|proof[ -]of[ -]concept|exploit\b|reproduc|\bharness|^\W*file\W*:|^(#+ )?test (case|program)|复现"
    );
    let is_other = regex!(
        r"(?i)\b(fix|patch|suggest|propos|recommend|mitigat|remediat|should|instead|output|prints?|trace|result|example|pseudo)\w*|\blogs?\b|修复"
    );
    let lead_in = regex!(r"\S+:L?\d+").replace_all(&block.lead_in, "");
    let is_code = block.tag.is_empty() || Language::of(&block.tag) != Language::Unknown;
    match () {
        () if regex!(r"(?i)\b(output|prints?|log)\b").is_match(&lead_in) || !is_code => Role::Other,
        () if regex!(r"(?i)\b(vulnerable|affected|offending|current|original|faulty) \w+")
            .is_match(&lead_in) =>
        {
            Role::Quote
        }
        () if is_poc.is_match(&lead_in)
            && !regex!(r"(?i)^\W*reproduce\W*:\W*\w").is_match(&lead_in) =>
        {
            Role::Poc
        }
        () if is_other.is_match(&lead_in)
            && !regex!(r"(?i)^\W*(impact|gate|evidence)").is_match(&lead_in) =>
        {
            Role::Other
        }
        () => Role::Quote,
    }
}

/// A block is a quote where a citation introduces it, or where it is in the language of a cited file.
/// Returns the blocks that are code and quote nothing, which can only be the author's own.
pub fn check_quotes<'a>(
    finding: &'a Finding,
    places: &[Place],
    problems: &mut Problems,
) -> Vec<&'a Block> {
    let mut own = Vec::new();
    for block in &finding.blocks {
        let lead_line = finding
            .lines
            .iter()
            .rfind(|line| line.number < block.number)
            .map(|line| line.number);
        let introduced: Vec<_> = places
            .iter()
            .filter(|place| Some(place.citation.at) == lead_line)
            .collect();
        let announced =
            regex!(r"(?i)\b(code|reads|source|function|lines?|snippet)\b").is_match(&block.lead_in);
        let fits = |place: &&Place| {
            if block.tag.is_empty() {
                announced || !introduced.is_empty()
            } else {
                Language::of(&block.tag) == Language::of(&place.path)
            }
        };
        let candidates: Vec<_> = if introduced.is_empty() {
            places.iter().filter(fits).collect()
        } else {
            introduced.iter().copied().filter(fits).collect()
        };
        match role_of(block) {
            Role::Quote if !candidates.is_empty() => {
                let faults: Option<Vec<_>> = candidates
                    .iter()
                    .map(|place| misquote(&block.text, place, !introduced.is_empty()))
                    .collect();
                faults
                    .iter()
                    .flatten()
                    .take(1)
                    .for_each(|fault| problems.add(block.number, Rule::Misquoted, fault));
            }
            Role::Poc => own.push(block),
            Role::Quote if !places.is_empty() && !block.tag.is_empty() => own.push(block),
            _ => {}
        }
    }
    own
}
