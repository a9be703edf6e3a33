//! What can be told of a source file without compiling it: its role, and which of its text is code.

use onus_core::regex;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    C,
    Python,
    JavaScript,
    /// Comments as in C.
    Braces,
    /// Comments start with `#`.
    Script,
    Unknown,
}

impl Language {
    /// By a file's ending, or the tag of a code fence.
    pub fn of(name: &str) -> Self {
        match name
            .rsplit(['.', '/'])
            .next()
            .unwrap_or_default()
            .to_ascii_lowercase()
            .as_str()
        {
            "c" | "h" | "cc" | "cpp" | "cxx" | "c++" | "hh" | "hpp" | "hxx" => Self::C,
            "py" | "pyi" | "python" | "python3" => Self::Python,
            "js" | "mjs" | "cjs" | "jsx" | "ts" | "tsx" | "javascript" | "typescript" | "node" => {
                Self::JavaScript
            }
            "rs" | "rust" | "go" | "java" | "kt" | "cs" | "swift" | "scala" | "php" | "sol"
            | "zig" | "dart" | "golang" | "kotlin" | "csharp" | "c#" | "solidity" | "groovy"
            | "objc" | "mm" | "cu" | "vue" | "svelte" => Self::Braces,
            "sh" | "bash" | "rb" | "ruby" | "pl" | "pm" | "perl" | "cmake" | "yml" | "yaml"
            | "toml" | "makefile" | "ex" | "exs" | "elixir" | "lua" => Self::Script,
            _ => Self::Unknown,
        }
    }
}

/// Whether a word that stands before a line number is a file of any language: it has a folder and an ending, and is no host.
pub fn is_path_in_folder(word: &str) -> bool {
    regex!(r"^(\.{1,2}/)?[\w-]+/([\w.@+-]+/)*[\w.-]*\w\.[A-Za-z]\w{0,7}$").is_match(word)
}

pub fn is_documentation(path: &str) -> bool {
    let named = regex!(
        r"(?i)(^|/)(readme|changes|changelog|news|history|authors|thanks|todo|copying|licen[cs]e|release[-_]notes)"
    );
    let by_place =
        named.is_match(path) || regex!(r"(^|/)(docs?|man)/|(^|/)[^./]+\.[1-8]$").is_match(path);
    regex!(r"(?i)\.(md|rst|adoc|pod)$").is_match(path)
        || (by_place && Language::of(path) == Language::Unknown)
}

/// What a change does to dependencies is the question of `deps`.
pub fn is_lockfile(path: &str) -> bool {
    regex!(r"(^|/)(go\.(work\.)?sum|npm-shrinkwrap\.json|pylock[\w.]*\.toml|Package\.resolved|[\w.-]*[.-]lock(b|file|\.ya?ml|\.json|\.hcl)?)$").is_match(path)
}

/// Whether a file lies in a folder that the conventions of some language give to tests or to fuzzing.
pub fn is_in_test_folder(path: &str) -> bool {
    regex!(
        r"(?ix)^(test|spec)/
        |(^|/)(tests|src/test|regress|__tests__|testdata|fuzz|fuzzers?|fuzzing|fuzz[_-]?(targets?|tests?))/"
    )
    .is_match(path)
}

pub fn is_test(path: &str) -> bool {
    // Only JavaScript and Ruby call a test a spec. Elsewhere `format_spec.c` is part of the product.
    let named = regex!(r"(?i)(^|/)test_[^/]*$|[._-]tests?\.\w+$|[._-]spec\.([cm]?[jt]sx?|rb)$");
    is_in_test_folder(path) || named.is_match(path)
}

/// A line with all of its blanks taken out, for comparing across indentation and wrapping.
pub fn squeeze(text: &str) -> String {
    text.chars().filter(|c| !c.is_whitespace()).collect()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Code,
    Comment,
    Literal,
}

/// `text` with all but the `kept` parts blanked. Lines keep their numbers.
pub fn only(text: &str, language: Language, kept: &[Part]) -> String {
    let pieces = match language {
        Language::Unknown => {
            return if kept.contains(&Part::Code) {
                text.to_owned()
            } else {
                String::new()
            };
        }
        Language::Python => {
            regex!(
                r#"(?s)(?<comment>#[^\n]*)|""".*?"""|'''.*?'''|"(\\.|[^"\\\n])*"|'(\\.|[^'\\\n])*'"#
            )
        }
        Language::Script => {
            regex!(r#"(?m)(?<comment>(^|[ \t])#[^\n]*)|"(\\.|[^"\\\n])*"|'[^'\n]*'"#)
        }
        Language::JavaScript => {
            regex!(
                r#"(?s)(?<comment>//[^\n]*|/\*.*?\*/)|\\.|`(\\.|[^`\\])*`|"(\\.|[^"\\\n])*"|'(\\.|[^'\\\n])*'"#
            )
        }
        Language::C | Language::Braces => {
            regex!(r#"(?s)(?<comment>//[^\n]*|/\*.*?\*/)|"(\\.|[^"\\\n])*"|'(\\.|[^'\\\n])'"#)
        }
    };
    let (mut out, mut done) = (String::with_capacity(text.len()), 0);
    let mut copy = |piece: &str, part| match kept.contains(&part) {
        true => out.push_str(piece),
        false => out.extend(piece.chars().map(|c| if c == '\n' { c } else { ' ' })),
    };
    for found in pieces.captures_iter(text) {
        let piece = found.get_match();
        copy(&text[done..piece.start()], Part::Code);
        copy(
            piece.as_str(),
            if found.name("comment").is_some() {
                Part::Comment
            } else {
                Part::Literal
            },
        );
        done = piece.end();
    }
    copy(&text[done..], Part::Code);
    out
}

/// For each line, whether it does something: it is no comment, blank, lone bracket, documentation or version of a package.
pub struct Substance(Vec<bool>);

impl Substance {
    pub fn of(path: &str, text: &str) -> Self {
        let code = only(text, Language::of(path), &[Part::Code, Part::Literal]);
        let is_code = !is_documentation(path) && !is_lockfile(path);
        let is_manifest = regex!(r"(^|/)(package\.json|go\.mod|Cargo\.toml|pyproject\.toml|requirements[^/]*\.txt|pom\.xml)$").is_match(path);
        let is_a_version = |line: &str| is_manifest && regex!(r"\d+\.\d+").is_match(line);
        Self(
            code.lines()
                .map(|line| is_code && line.contains(char::is_alphanumeric) && !is_a_version(line))
                .collect(),
        )
    }

    #[must_use]
    pub fn without(mut self, lines: impl IntoIterator<Item = u32>) -> Self {
        for line in lines {
            self.0
                .get_mut(line as usize - 1)
                .into_iter()
                .for_each(|does| *does = false);
        }
        self
    }

    pub fn at(&self, line: u32) -> bool {
        line.checked_sub(1)
            .and_then(|index| self.0.get(index as usize))
            .is_some_and(|&does| does)
    }
}

/// Ascending numbers as inclusive runs.
pub fn runs(lines: impl IntoIterator<Item = u32>) -> Vec<(u32, u32)> {
    let mut runs: Vec<(u32, u32)> = Vec::new();
    for line in lines {
        match runs.last_mut() {
            Some((_, end)) if line <= end.saturating_add(1) => *end = line.max(*end),
            _ => runs.push((line, line)),
        }
    }
    runs
}

/// `3-5, 9`.
pub fn show_runs(lines: impl IntoIterator<Item = u32>) -> String {
    let show = |(start, end): (u32, u32)| {
        if start == end {
            start.to_string()
        } else {
            format!("{start}-{end}")
        }
    };
    onus_core::text::join(runs(lines).into_iter().map(show), ", ")
}

/// Whether `short` is the end of `long`, in whole components.
pub fn path_ends_with(long: &str, short: &str) -> bool {
    long.strip_suffix(short)
        .is_some_and(|before| !short.is_empty() && (before.is_empty() || before.ends_with('/')))
}

/// With forward slashes, and without `.` and `..` where they can be taken out.
pub fn tidy_path(path: &str) -> String {
    let mut parts: Vec<&str> = Vec::new();
    for part in path
        .split(['/', '\\'])
        .filter(|part| !["", "."].contains(part))
    {
        if part != ".." || parts.pop_if(|last| *last != "..").is_none() {
            parts.push(part);
        }
    }
    format!(
        "{}{}",
        if path.starts_with(['/', '\\']) {
            "/"
        } else {
            ""
        },
        parts.join("/")
    )
}

/// The file of `known` that a path from another machine or folder stands for.
pub fn own_path<'a>(known: &'a [String], foreign: &str) -> Option<&'a str> {
    let foreign = tidy_path(foreign);
    let foreign = foreign.trim_start_matches("../");
    let inside = known
        .iter()
        .filter(|own| path_ends_with(foreign, own))
        .max_by_key(|own| own.len());
    let mut longer = known.iter().filter(|own| path_ends_with(own, foreign));
    match (inside, longer.next(), longer.next()) {
        (Some(own), ..) if own == foreign => Some(own),
        (_, Some(own), None) | (Some(own), None, _) => Some(own),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_brackets_do_nothing() {
        let text = "/* a\n * b */\n*p = \"/*\";\n}\n#endif\n// c\n";
        let substance = Substance::of("a.c", text);
        assert_eq!(
            (1..=6)
                .filter(|&line| substance.at(line))
                .collect::<Vec<_>>(),
            [3, 5]
        );
        assert!(
            !Substance::of("docs/a.md", "text").at(1) && Substance::of("history.py", "run()").at(1)
        );
    }

    #[test]
    fn a_test_is_told_by_whole_names() {
        for path in [
            "fuzz/a.c",
            "lib/fuzz_targets/a.rs",
            "tests/a.py",
            "a_test.go",
            "ui/a.spec.tsx",
            "test_a.py",
        ] {
            assert!(is_test(path), "{path}");
        }
        for path in [
            "src/fuzzysearch/get.c",
            "fuzzy/a.c",
            "latest/a.c",
            "src/format_spec.c",
            "contest.c",
        ] {
            assert!(!is_test(path), "{path}");
        }
    }

    #[test]
    fn foreign_paths_find_one_file_or_none() {
        let known = [
            "src/a.c",
            "vendor/src/a.c",
            "x/b.c",
            "y/b.c",
            "main/java/p/C.java",
        ]
        .map(str::to_owned);
        let found = [
            "/ci/vendor/src/a.c",
            r"C:\w\src\a.c",
            "src/a.c",
            "b.c",
            "p/C.java",
        ]
        .map(|path| own_path(&known, path));
        assert_eq!(
            found,
            [
                Some("vendor/src/a.c"),
                Some("src/a.c"),
                Some("src/a.c"),
                None,
                Some("main/java/p/C.java")
            ]
        );
    }
}
