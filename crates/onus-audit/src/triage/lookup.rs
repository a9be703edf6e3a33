//! Looks each mention up at the claimed version, and what is missing there in all of history.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use aho_corasick::AhoCorasick;
use onus_binary::Binary;
use onus_core::{Error, Result, regex, text};
use onus_git::{Oid, Repository};

use super::citation::{Citation, Kind, Status, Whereabouts};
use super::mentions::{Mention, Reading, installed};
use crate::facts::some_of;
use crate::markup::{Haystack, quoted_lines};
use crate::source::{Language, is_documentation, own_path, path_ends_with, tidy_path};

const HISTORY_SEARCH_TIME: Duration = Duration::from_secs(90);

pub struct Lookup<'a> {
    pub repository: &'a Repository,
    pub at: &'a Oid,
    pub reading: &'a Reading,
    pub files: Vec<String>,
}

/// `None` where the mention is not about the project.
type Answer = Option<(Status, Option<Whereabouts>, String)>;

fn found(note: String) -> Answer {
    Some((Status::Found, None, note))
}

fn missing(whereabouts: Option<Whereabouts>, note: String) -> Answer {
    Some((Status::Missing, whereabouts, note))
}

fn unknown(note: impl Into<String>) -> Answer {
    Some((Status::NotEvaluable, None, note.into()))
}

/// The C library's own names, and a few that every reader of other languages knows.
fn library_names() -> BTreeSet<String> {
    let common = "main sizeof assert alloca offsetof va_arg va_start strlcpy strlcat strcpy_s memcpy_s eval exec print len open require parseInt setTimeout \
        toString hasOwnProperty decodeURIComponent encodeURIComponent loads dumps join split readFile readFileSync execSync urlopen Popen size_t ssize_t \
        malloc calloc realloc free memcpy memmove memset strcpy strncpy strcat strlen sprintf snprintf LLVMFuzzerTestOneInput";
    let folders = [
        "/usr/lib/x86_64-linux-gnu",
        "/usr/lib/aarch64-linux-gnu",
        "/usr/lib64",
        "/usr/lib",
    ];
    let libraries = ["libc.so.6", "libm.so.6"].map(|name| {
        folders
            .iter()
            .find_map(|folder| Binary::open(&std::path::Path::new(folder).join(name), None).ok())
    });
    let exported = libraries
        .iter()
        .flatten()
        .flat_map(|library| library.symbols().iter().map(|symbol| symbol.name.clone()));
    exported
        .chain(common.split_whitespace().map(str::to_owned))
        .collect()
}

impl Lookup<'_> {
    fn is_in_a_dependency(&self, path: &str) -> bool {
        installed(path)
            .and_then(|inside| inside.split('/').next())
            .is_some_and(|package| {
                !package.eq_ignore_ascii_case(&self.repository.name())
                    && self
                        .files
                        .iter()
                        .all(|own| own.split('/').take(2).all(|part| part != package))
            })
    }

    /// A path from another machine is cut to the project's part. A relative one must fit as it is.
    fn resolve(&self, cited: &str) -> Vec<&str> {
        let path = tidy_path(cited);
        if let Some(inside) = installed(&path) {
            return own_path(&self.files, inside)
                .filter(|_| !self.is_in_a_dependency(&path))
                .into_iter()
                .collect();
        }
        let first = path.split('/').next().unwrap_or_default();
        let is_own_folder = self
            .files
            .iter()
            .any(|own| own.split('/').rev().skip(1).any(|folder| folder == first));
        let is_foreign = path.starts_with(['/', '.'])
            || first.ends_with(':')
            || first
                .to_lowercase()
                .contains(&self.repository.name().to_lowercase())
            || ["a", "b"].contains(&first);
        let as_written: Vec<_> = self
            .files
            .iter()
            .map(String::as_str)
            .filter(|own| path_ends_with(own, &path))
            .collect();
        match as_written.iter().find(|own| **own == path) {
            Some(&exact) => vec![exact],
            None if as_written.is_empty() && (is_foreign || !is_own_folder) => {
                own_path(&self.files, &path)
                    .filter(|own| is_foreign || own.contains('/'))
                    .into_iter()
                    .collect()
            }
            None => as_written,
        }
    }

    fn is_reporters_file(&self, path: &str) -> bool {
        if installed(path).is_some() {
            return self.is_in_a_dependency(path);
        }
        let name = path.rsplit('/').next().unwrap_or(path);
        let is_system = regex!(r"^/(etc|usr|proc|dev|lib)/|^(sys|arpa|netinet|linux|openssl)/")
            .is_match(path)
            || std::path::Path::new("/usr/include").join(path).is_file() && !path.starts_with('/');
        is_system
            || self.reading.own_names.contains(name)
            || crate::gate::verify::command::is_named_like_poc(name)
            || (name == path && name.starts_with("fuzz"))
            || regex!(r"^(test|main|fuzz\w*|harness|server|client)\.\w+$").is_match(name)
                && !self.reading.pocs.is_empty()
    }

    fn absent_path(&self, cited: &str) -> Result<Answer> {
        let path = tidy_path(cited);
        let name = path.rsplit('/').next().unwrap_or_default();
        let stem = name.split('.').next().unwrap_or_default();
        let is_template = |own: &&String| {
            regex!(r"\.(in|cmake|cmakein|tmpl|template|y|l|re|rl|proto|pyx|gperf)$").is_match(own)
                && own
                    .rsplit('/')
                    .next()
                    .is_some_and(|own| own.split('.').next() == Some(stem))
        };
        if self.is_reporters_file(&path) {
            return Ok(None);
        } else if let Some(template) = self.files.iter().find(is_template) {
            return Ok(unknown(format!("a build may generate it from {template}")));
        } else if !path.starts_with(['/', '.']) && self.repository.ignores(self.at, &path)? {
            return Ok(unknown("git ignores that name, so a build may generate it"));
        } else if let Some(module) = self
            .files
            .iter()
            .find(|own| path.starts_with(&format!("{own}/")))
        {
            return Ok(unknown(format!("it lies in the submodule {module}")));
        }
        let namesakes: Vec<_> = self
            .files
            .iter()
            .filter(|own| path_ends_with(own, name))
            .collect();
        if !namesakes.is_empty() {
            return Ok(missing(
                Some(Whereabouts::OtherFile),
                format!("this version has {}", some_of(namesakes)),
            ));
        }
        let pattern = format!(
            ":(glob)**/{}",
            if path.starts_with(['/', '.']) {
                name
            } else {
                &path
            }
        );
        let last = self
            .every_commit()?
            .args([
                "-1",
                "--full-history",
                "--no-renames",
                "--diff-filter=AM",
                "--format=%h of %as",
                "--",
                &pattern,
            ])
            .text()?;
        Ok(match last.trim() {
            "" => self.never("no commit has such a file"),
            commit => missing(
                Some(Whereabouts::OtherVersion),
                format!("another version has it, such as {commit}"),
            ),
        })
    }

    fn every_commit(&self) -> Result<onus_git::Git> {
        let tips = self
            .repository
            .references()?
            .into_iter()
            .map(|(_, oid)| oid)
            .chain([self.at.clone()]);
        Ok(self
            .repository
            .git()
            .args(["--no-literal-pathspecs", "log", "--stdin"])
            .input(text::join(tips, "\n") + "\n"))
    }

    fn never(&self, note: &str) -> Answer {
        match self.repository.incomplete {
            Some(incomplete) => missing(
                None,
                format!(
                    "not in this version; a {incomplete} clone cannot show whether it is in another"
                ),
            ),
            None => missing(Some(Whereabouts::Nowhere), note.to_owned()),
        }
    }

    fn line(&self, cited: &str, line: u32) -> Result<Answer> {
        let mut longest = None;
        for path in self.resolve(cited) {
            let text = self.repository.text(self.at, path)?.unwrap_or_default();
            match text.lines().nth((line as usize).wrapping_sub(1)) {
                Some(stands) => {
                    return Ok(found(format!(
                        "{path}:{line} reads: {}",
                        text::clip(stands.trim(), 80)
                    )));
                }
                None => longest = longest.max(Some((text.lines().count(), path))),
            }
        }
        longest.map_or_else(
            || self.absent_path(cited),
            |(length, path)| {
                Ok(missing(
                    None,
                    format!("{path} has {}", text::count(length, "line")),
                ))
            },
        )
    }

    /// The function around a line is the last that starts in the first column above it. A file with no such starts is not judged.
    fn frame(&self, name: &str, cited: &str, line: u32) -> Result<Answer> {
        let (answer, [path]) = (self.line(cited, line)?, &self.resolve(cited)[..]) else {
            return self.line(cited, line);
        };
        let text = self
            .repository
            .text(self.at, path)?
            .filter(|_| path.ends_with(".c"))
            .unwrap_or_default();
        let code = crate::source::only(&text, Language::C, &[crate::source::Part::Code]);
        let above: Vec<_> = code.lines().take(line as usize).collect();
        let since_last_end = above[..above.len().saturating_sub(1)]
            .iter()
            .rposition(|line| line.starts_with('}'))
            .map_or(0, |at| at + 1);
        let starts: Vec<_> = above[since_last_end..]
            .iter()
            .filter(|line| {
                line.starts_with(|c: char| c.is_alphabetic() || c == '_') && line.contains('(')
            })
            .collect();
        let names_it = |start: &&&str| {
            regex!(r"\w+")
                .find_iter(start)
                .any(|word| word.as_str() == name)
        };
        Ok(match starts.last() {
            Some(start)
                if matches!(answer, Some((Status::Found, ..))) && !starts.iter().any(names_it) =>
            {
                missing(
                    None,
                    format!(
                        "that line is not in {name}, but in `{}`",
                        text::clip(start.trim(), 60)
                    ),
                )
            }
            _ => answer,
        })
    }

    fn files_with(&self, flags: &str, patterns: &[&str]) -> Result<Vec<String>> {
        let patterns = patterns.iter().flat_map(|pattern| ["-e", pattern]);
        let listed = self
            .repository
            .git()
            .args(["grep", "-z", flags])
            .args(patterns)
            .args([self.at.as_str(), "--"])
            .names()?;
        Ok(listed
            .iter()
            .filter_map(|name| Some(name.split_once(':')?.1.to_owned()))
            .collect())
    }

    fn symbol(
        &self,
        name: &str,
        said_in: Option<&str>,
        libraries: &BTreeSet<String>,
    ) -> Result<Answer> {
        let places = said_in.map(|path| self.resolve(path)).unwrap_or_default();
        let is_library = libraries.contains(name) || name.starts_with("__");
        if is_library
            || said_in.is_some_and(|path| places.is_empty() && self.is_reporters_file(path))
        {
            return Ok(None);
        }
        let mut files = self.files_with("-lIFw", &[name])?;
        files.sort_by_key(|path| {
            (
                !places.contains(&path.as_str()),
                is_documentation(path),
                Language::of(path) == Language::Unknown,
                path.matches('/').count(),
            )
        });
        Ok(match files.first() {
            Some(first)
                if places.is_empty()
                    || files.iter().any(|file| places.contains(&file.as_str())) =>
            {
                found(format!("in {first}"))
            }
            Some(_) => missing(
                Some(Whereabouts::OtherFile),
                format!("not in {}, but in {}", places[0], some_of(&files)),
            ),
            None if self.reading.own_names.contains(name) => None,
            None => {
                // `prefix_ ## name` makes names that stand nowhere in the text.
                let starts: Vec<_> = name
                    .match_indices('_')
                    .map(|(at, _)| format!("\\b{} *##", &name[..=at]))
                    .filter(|start| start.len() > 10)
                    .collect();
                let pasting = if starts.is_empty() {
                    Vec::new()
                } else {
                    self.files_with(
                        "-lIE",
                        &starts.iter().map(String::as_str).collect::<Vec<_>>(),
                    )?
                };
                pasting
                    .first()
                    .map_or(missing(None, String::new()), |file| {
                        unknown(format!("a macro in {file} may paste this name together"))
                    })
            }
        })
    }

    /// Also returns the line of it that is absent, to look for in other versions.
    fn snippet(&self, code: &str, tag: &str) -> Result<(Answer, Option<String>)> {
        let pieces = quoted_lines(code, Language::of(tag));
        let mut words: Vec<_> = pieces
            .iter()
            .filter_map(|piece| {
                regex!(r"[A-Za-z_]\w{2,}")
                    .find_iter(code)
                    .map(|word| word.as_str())
                    .filter(|word| piece.contains(word))
                    .max_by_key(|word| word.len())
            })
            .collect();
        words.sort_by_key(|word| std::cmp::Reverse(word.len()));
        words.dedup();
        if words.is_empty() {
            return Ok((None, None));
        }
        let mut best: Option<(Vec<&String>, String, u32)> = None;
        for path in self
            .files_with("-lIFw", &words[..words.len().min(4)])?
            .into_iter()
            .take(2000)
        {
            let source = Haystack::new(
                &path,
                &self.repository.text(self.at, &path)?.unwrap_or_default(),
            );
            let absent: Vec<_> = pieces
                .iter()
                .filter(|piece| source.lines_of(piece).next().is_none())
                .collect();
            let line = pieces
                .iter()
                .max_by_key(|piece| piece.len())
                .and_then(|piece| source.lines_of(piece).next())
                .unwrap_or(1);
            if best
                .as_ref()
                .is_none_or(|(known, ..)| absent.len() < known.len())
            {
                best = Some((absent, path, line));
            }
        }
        let (absent, path, line) = best.unwrap_or((pieces.iter().collect(), String::new(), 1));
        let Some(longest) = absent.iter().max_by_key(|piece| piece.len()) else {
            return Ok((found(format!("at {path}:{line}")), None));
        };
        let as_typed = code
            .lines()
            .map(|line| {
                regex!(r"^\s*L?\d+\s*[:|]|//.*|/\*.*")
                    .replace_all(line, "")
                    .trim()
                    .to_owned()
            })
            .find(|line| crate::source::squeeze(line) == **longest);
        let closest = if absent.len() < pieces.len() {
            format!(
                "{} of its {} are in {path}, but not `{}`",
                pieces.len() - absent.len(),
                text::count(pieces.len(), "line"),
                text::clip(as_typed.as_ref().unwrap_or(longest), 60)
            )
        } else {
            String::new()
        };
        Ok((missing(None, closest), as_typed))
    }

    /// For each text, a blob that holds it; and whether every blob was seen.
    fn search_history(&self, texts: &[&String]) -> Result<(BTreeMap<usize, Oid>, bool)> {
        let searcher =
            AhoCorasick::new(texts).map_err(|error| Error::unreadable(error.to_string()))?;
        let (mut holders, deadline) = (BTreeMap::new(), Instant::now() + HISTORY_SEARCH_TIME);
        let whole = self.repository.each_blob(|blob, bytes| {
            let is_word = |at: Option<usize>| {
                at.and_then(|at| bytes.get(at))
                    .is_some_and(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
            };
            if searcher.is_match(bytes) {
                for hit in searcher
                    .find_overlapping_iter(bytes)
                    .filter(|hit| !is_word(hit.start().checked_sub(1)) && !is_word(Some(hit.end())))
                {
                    holders
                        .entry(hit.pattern().as_usize())
                        .or_insert_with(|| blob.clone());
                }
            }
            holders.len() < texts.len() && Instant::now() < deadline
        })?;
        Ok((holders, whole))
    }

    pub fn all(&self) -> Result<(Vec<Citation>, Vec<String>)> {
        let (libraries, mut citations, mut ignored, mut sought) = (
            library_names(),
            Vec::<Citation>::new(),
            BTreeSet::new(),
            Vec::new(),
        );
        for (line, mention) in &self.reading.mentions {
            let (kind, cited, answer) = match mention {
                Mention::Path(path) => (
                    Kind::Path,
                    path.clone(),
                    self.resolve(path)
                        .first()
                        .map_or_else(
                            || self.absent_path(path),
                            |own| Ok(found((*own).to_owned())),
                        )
                        .map(|answer| (answer, None)),
                ),
                Mention::Line { path, line } => (
                    Kind::Line,
                    format!("{path}:{line}"),
                    self.line(path, *line).map(|answer| (answer, None)),
                ),
                Mention::Frame { name, path, line } => (
                    Kind::Line,
                    format!("{path}:{line}"),
                    self.frame(name, path, *line).map(|answer| (answer, None)),
                ),
                Mention::Symbol { name, path } => (
                    Kind::Symbol,
                    name.clone(),
                    self.symbol(name, path.as_deref(), &libraries)
                        .map(|answer| (answer, Some(name.clone()))),
                ),
                Mention::Snippet { code, tag } => (
                    Kind::Snippet,
                    code.trim().to_owned(),
                    self.snippet(code, tag),
                ),
                Mention::Commit(hash) => (
                    Kind::Commit,
                    hash.clone(),
                    self.repository.commit_by_hash(hash).map(|commit| {
                        let answer = match (commit, self.repository.incomplete) {
                            (Some(commit), _) => found(commit.to_string()),
                            (None, Some(incomplete)) => {
                                unknown(format!("this is a {incomplete} clone"))
                            }
                            (None, None) => missing(
                                Some(Whereabouts::Nowhere),
                                "the repository has no such commit".to_owned(),
                            ),
                        };
                        (answer, None)
                    }),
                ),
            };
            // A search that failed shows nothing.
            let (answer, text) = answer.unwrap_or_else(|error| (unknown(error.message), None));
            let Some((status, whereabouts, note)) = answer else {
                ignored.insert(text::clip(&cited, 60));
                continue;
            };
            if citations
                .iter()
                .all(|known| (known.kind, &known.text, known.status) != (kind, &cited, status))
            {
                sought.extend(
                    text.filter(|_| status == Status::Missing && whereabouts.is_none())
                        .map(|text| (citations.len(), text)),
                );
                citations.push(Citation {
                    text: cited,
                    kind,
                    status,
                    whereabouts,
                    note,
                    line: *line,
                });
            }
        }
        if !sought.is_empty() {
            self.place_in_history(&mut citations, &sought);
        }
        Ok((citations, ignored.into_iter().collect()))
    }

    fn place_in_history(&self, citations: &mut [Citation], sought: &[(usize, String)]) {
        let (holders, whole) = self
            .search_history(&sought.iter().map(|(_, text)| text).collect::<Vec<_>>())
            .unwrap_or_default();
        for (number, (index, _)) in sought.iter().enumerate() {
            let commit_with = |blob: &Oid| {
                self.every_commit()?
                    .args(["-1", "--format=%h of %as", &format!("--find-object={blob}")])
                    .text()
            };
            let answer = match holders
                .get(&number)
                .map(|blob| commit_with(blob).unwrap_or_default())
            {
                Some(commit) if !commit.trim().is_empty() => missing(
                    Some(Whereabouts::OtherVersion),
                    format!("another version has it, near {}", commit.trim()),
                ),
                _ if whole => self.never("no version of any file has it"),
                _ => missing(
                    None,
                    "not in this version; not every other version could be searched".to_owned(),
                ),
            };
            if let Some((_, whereabouts, note)) = answer {
                let citation = &mut citations[*index];
                (citation.whereabouts, citation.note) = (
                    whereabouts,
                    text::join(
                        [&citation.note, &note]
                            .iter()
                            .filter(|part| !part.is_empty()),
                        "; ",
                    ),
                );
            }
        }
    }
}
