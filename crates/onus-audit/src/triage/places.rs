//! Looks paths, lines and stack frames up in one version.

use onus_core::{Result, regex, text};

use super::answer::{Answer, found, is_found, missing, seeking, unknown};
use super::citation::Whereabouts;
use super::frames::installed;
use super::tree::Lookup;
use crate::facts::some_of;
use crate::source::{Language, Part, only, own_path, path_ends_with, tidy_path};

pub fn line_in(path: &str, text: &str, line: u32) -> Answer {
    match text.lines().nth((line as usize).wrapping_sub(1)) {
        Some(stands) => found(format!(
            "{path}:{line} reads: {}",
            text::clip(stands.trim(), 80)
        )),
        None => missing(
            None,
            format!("{path} has {}", text::count(text.lines().count(), "line")),
        ),
    }
}

/// The function around a line is the last that starts in the first column above it. A file with no such starts is not judged.
pub fn frame_in(path: &str, text: &str, name: &str, line: u32) -> Answer {
    let answer = line_in(path, text, line);
    if !is_found(&answer) || !path.ends_with(".c") {
        return answer;
    }
    let code = only(text, Language::C, &[Part::Code]);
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
    match starts.last() {
        Some(start) if !starts.iter().any(names_it) => missing(
            None,
            format!(
                "that line is not in {name}, but in `{}`",
                text::clip(start.trim(), 60)
            ),
        ),
        _ => answer,
    }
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
    pub fn resolve(&self, cited: &str) -> Vec<&str> {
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

    /// Whether a file that this version lacks is the reporter's or another project's.
    pub fn is_others_file(&self, path: &str) -> bool {
        if installed(path).is_some() {
            return self.is_in_a_dependency(path);
        }
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        let is_system = regex!(r"^/(etc|usr|proc|dev|lib)/|^(sys|arpa|netinet|linux|openssl)/")
            .is_match(path)
            || (std::path::Path::new("/usr/include").join(path).is_file()
                && !path.starts_with('/'));
        let is_named_as_own = self.reading.own_names.contains(name)
            || crate::gate::verify::command::is_named_like_poc(name)
            || regex!(
                r"^(test|main|fuzz|harness|server|client|evil|demo|example|file|foo)\w*\.\w+$"
            )
            .is_match(name)
                && (folder.is_empty() || !self.reading.pocs.is_empty());
        // A project has files of few kinds in each folder.
        let parent = folder.rsplit('/').next().unwrap_or_default();
        let alike = self.files.iter().filter(|own| {
            Language::of(own) == Language::of(name)
                && (Language::of(name) != Language::Unknown
                    || own.rsplit('.').next() == name.rsplit('.').next())
        });
        let has_its_place = if folder.is_empty() {
            let sources = self
                .files
                .iter()
                .filter(|own| Language::of(own) != Language::Unknown)
                .count();
            self.reading.claimed_files.contains(name) && alike.count() * 5 >= sources
        } else {
            let has_namesake = !path.starts_with(['/', '.'])
                && self.files.iter().any(|own| path_ends_with(own, name))
                && path.matches('/').count() == 1;
            // A report with no program of its own has no reason to name a file of its own in the project's folder.
            let is_in_own_folder = self.reading.pocs.is_empty()
                && self
                    .files
                    .iter()
                    .any(|own| own.rsplit_once('/').is_some_and(|(own, _)| own == folder));
            has_namesake
                || is_in_own_folder
                || alike
                    .filter_map(|own| own.rsplit('/').nth(1))
                    .any(|own| own == parent)
        };
        is_system || is_named_as_own || !has_its_place
    }

    pub fn absent_path(&self, cited: &str) -> Result<Answer> {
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
        if let Some(module) = self
            .files
            .iter()
            .find(|own| path.starts_with(&format!("{own}/")))
        {
            return Ok(unknown(format!("it lies in the submodule {module}")));
        } else if self.is_others_file(&path) {
            return Ok(None);
        } else if let Some(template) = self.files.iter().find(is_template) {
            return Ok(unknown(format!("a build may generate it from {template}")));
        } else if !path.starts_with(['/', '.']) && self.repository.ignores(self.at, &path)? {
            return Ok(unknown("git ignores that name, so a build may generate it"));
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
        Ok(seeking(
            missing(None, String::new()),
            if path.starts_with(['/', '.']) {
                name
            } else {
                &path
            },
        ))
    }

    /// The first answer that finds it among the files that the path may stand for, or else the first of all.
    pub fn in_file(&self, cited: &str, ask: impl Fn(&str, &str) -> Answer) -> Result<Answer> {
        let mut answers = Vec::new();
        for path in self.resolve(cited) {
            answers.push(ask(
                path,
                &self.repository.text(self.at, path)?.unwrap_or_default(),
            ));
        }
        match answers
            .iter()
            .find(|answer| is_found(answer))
            .or(answers.first())
        {
            Some(answer) => Ok(answer.clone()),
            None => self.absent_path(cited),
        }
    }
}
