//! Looks quoted code up in one version.

use std::collections::{BTreeSet, HashSet};

use onus_core::{Result, regex, text};

use super::answer::{Answer, Said, found, missing, seeking, unknown};
use super::names::is_of_the_language;
use super::tree::Lookup;
use crate::markup::{Haystack, quoted_lines};
use crate::source::{Language, Part, is_documentation, is_test, only, squeeze};

const MOST_WORDS: usize = 4;
const MOST_FILES: usize = 60;

pub struct Snippet<'a> {
    code: &'a str,
    tag: &'a str,
    pieces: Vec<String>,
}

/// How much of a snippet one file has.
pub struct Fit {
    pub path: String,
    line: u32,
    absent: Vec<String>,
    /// The longer names in the absent lines that the file does not have either.
    new_names: BTreeSet<String>,
    /// The functions that they call, and the file never does.
    new_calls: Vec<String>,
    /// Whether each absent line is a line of the file with parts left out.
    is_abridged: bool,
}

fn tokens(code: &str) -> impl Iterator<Item = &str> {
    regex!(r"\w+|[<>=!+&|-]+|[*/%^~]")
        .find_iter(code)
        .map(|token| token.as_str())
}

impl<'a> Snippet<'a> {
    pub fn new(code: &'a str, tag: &'a str) -> Self {
        Self {
            code,
            tag,
            pieces: quoted_lines(code, Language::of(tag)),
        }
    }

    fn as_typed(&self, piece: &str) -> Option<String> {
        let mut lines = self.code.lines().map(|line| {
            regex!(r"^\s*L?\d+\s*[:|]|//.*|/\*.*")
                .replace_all(line, "")
                .trim()
                .to_owned()
        });
        lines.find(|line| squeeze(line) == piece)
    }

    fn names(&self) -> Vec<String> {
        let language = Some(Language::of(self.tag))
            .filter(|language| *language != Language::Unknown)
            .unwrap_or(Language::C);
        regex!(r"\b[A-Za-z_]\w{2,}")
            .find_iter(&only(self.code, language, &[Part::Code]))
            .map(|word| word.as_str().to_owned())
            .collect()
    }

    pub fn fit(&self, path: &str, text: &str) -> Fit {
        let source = Haystack::new(path, text);
        let absent: Vec<_> = self
            .pieces
            .iter()
            .filter(|piece| source.lines_of(piece).next().is_none())
            .cloned()
            .collect();
        let longest = self
            .pieces
            .iter()
            .filter(|piece| !absent.contains(piece))
            .max_by_key(|piece| piece.len());
        let is_new = |name: &String| {
            name.contains('_')
                && !text.contains(name.as_str())
                && !is_of_the_language(name)
                && absent.iter().any(|piece| piece.contains(name.as_str()))
        };
        let statements: Vec<_> = text.split_inclusive([';', '{']).collect();
        let is_abridgement = |piece: &String| {
            let typed = self.as_typed(piece).unwrap_or_else(|| piece.clone());
            statements.iter().any(|statement| {
                let mut whole = tokens(statement);
                tokens(&typed).all(|token| whole.any(|own| own == token))
            })
        };
        Fit {
            path: path.to_owned(),
            line: longest
                .and_then(|piece| source.lines_of(piece).next())
                .unwrap_or(1),
            new_names: self.names().into_iter().filter(is_new).collect(),
            new_calls: self
                .names()
                .into_iter()
                .filter(|name| {
                    !text.contains(name.as_str())
                        && absent
                            .iter()
                            .any(|piece| piece.contains(&format!("{name}(")))
                })
                .collect(),
            is_abridged: absent.len() < self.pieces.len()
                && absent.len() <= 20
                && absent.iter().all(is_abridgement),
            absent,
        }
    }
}

impl Fit {
    pub fn answer_if_whole(&self) -> Answer {
        if self.absent.is_empty() {
            found(format!("at {}:{}", self.path, self.line))
        } else {
            None
        }
    }
}

impl Lookup<'_> {
    /// The file that has most of the snippet's lines, and the lines that no file with any of them has.
    pub fn best_fit(&self, snippet: &Snippet<'_>) -> Result<Option<(Fit, Vec<String>)>> {
        let names = snippet.names();
        let mut words: Vec<_> = snippet
            .pieces
            .iter()
            .filter_map(|piece| {
                names
                    .iter()
                    .filter(|name| piece.contains(name.as_str()))
                    .max_by_key(|name| name.len())
            })
            .map(String::as_str)
            .collect();
        words.sort_by_key(|word| (std::cmp::Reverse(word.len()), *word));
        words.dedup();
        if words.is_empty() {
            return Ok(None);
        }
        let (mut best, mut nowhere) = (snippet.fit("", ""), snippet.pieces.clone());
        // The files with the rarest word come first.
        let mut by_word = words
            .iter()
            .take(MOST_WORDS)
            .map(|word| self.files_with("-lIFw", &[word]))
            .collect::<Result<Vec<_>>>()?;
        by_word.sort_by_key(Vec::len);
        for files in &mut by_word {
            files.sort_by_key(|path| {
                (
                    is_documentation(path),
                    Language::of(path) == Language::Unknown,
                    is_test(path),
                )
            });
        }
        let mut seen = HashSet::new();
        for path in by_word
            .iter()
            .flatten()
            .filter(|path| seen.insert(*path))
            .take(MOST_FILES)
        {
            let text = self.repository.text(self.at, path)?.unwrap_or_default();
            let source = Haystack::new(path, &text);
            let absent: Vec<_> = snippet
                .pieces
                .iter()
                .filter(|piece| source.lines_of(piece).next().is_none())
                .collect();
            nowhere.retain(|piece| absent.contains(&piece));
            if absent.len() < best.absent.len() {
                best = snippet.fit(path, &text);
            }
            if best.absent.is_empty() {
                break;
            }
        }
        Ok(Some((best, nowhere)))
    }

    /// People shorten and annotate what they quote, and join parts of several files. That is no invention.
    pub fn snippet(&self, snippet: &Snippet<'_>, is_claimed: bool) -> Result<Answer> {
        let Some((fit, nowhere)) = self.best_fit(snippet)? else {
            return Ok(None);
        };
        let Some(longest) = nowhere
            .iter()
            .max_by_key(|piece| piece.len())
            .filter(|_| !fit.is_abridged)
        else {
            return Ok(found(format!("at {}:{}", fit.path, fit.line)));
        };
        let (total, present) = (snippet.pieces.len(), snippet.pieces.len() - nowhere.len());
        let typed = snippet.as_typed(longest);
        let closest = format!(
            "{present} of its {} are in {}, but not `{}`",
            text::count(total, "line"),
            fit.path,
            text::clip(typed.as_ref().unwrap_or(longest), 60)
        );
        let mut invented = Vec::new();
        for name in fit
            .new_names
            .iter()
            .filter(|name| !self.reading.own_names.contains(*name))
            .take(8)
        {
            if self.files_with("-lIFw", &[name])?.is_empty() {
                invented.push(name);
            }
        }
        let is_unclaimed = !is_claimed && present * 2 < total;
        if is_unclaimed && !invented.is_empty() {
            return Ok(None);
        }
        let answer = match invented.iter().max_by_key(|name| name.len()) {
            Some(name) => seeking(
                missing(
                    None,
                    format!("no file has its {}", text::join(&invented, ", ")),
                ),
                *name,
            ),
            None if let Some(call) = fit
                .new_calls
                .first()
                .filter(|_| is_claimed && present * 2 >= total) =>
            {
                missing(None, format!("{closest}; that file never calls {call}"))
            }
            None if present == 0 => seeking(
                missing(None, String::new()),
                typed.unwrap_or_else(|| longest.clone()),
            ),
            None => unknown(format!(
                "{closest}; it has only names of the project, so it may be a paraphrase"
            )),
        };
        Ok(answer.map(|said| Said {
            is_unclaimed,
            ..said
        }))
    }
}
