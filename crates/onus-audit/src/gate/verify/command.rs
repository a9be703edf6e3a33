//! Reads a reproduce command into an argument list, and says whether it may run.

use onus_core::regex;

use crate::source::Language;

const INTERPRETERS: &[&str] = &["node", "npm", "python", "python3"];
const TOOLS: &[&str] = &[
    "cc", "c++", "gcc", "g++", "clang", "clang++", "ar", "make", "cmake", "ctest", "ninja",
    "meson", "cargo", "rustc", "go", "pytest", "npx", "yarn", "pnpm", "java", "javac", "mvn",
    "gradle",
];
const GIT_READS: &[&str] = &[
    "show",
    "log",
    "blame",
    "grep",
    "diff",
    "cat-file",
    "ls-files",
    "ls-tree",
    "rev-parse",
    "rev-list",
    "merge-base",
    "describe",
    "status",
    "version",
    "--version",
];

/// The first unquoted thing that only a shell understands.
pub fn shell_syntax(command: &str) -> Option<String> {
    let bare = regex!(r#"\\.|'[^']*'|"(\\.|[^"\\])*""#).replace_all(command, "_");
    regex!(r"&&|\|\||[;|&<>`]|\$[({\w]")
        .find(&bare)
        .map(|found| found.as_str().to_owned())
}

pub fn split(command: &str) -> Option<Vec<String>> {
    shlex::split(command).filter(|words| !program_of(words).is_empty() && !command.contains('\0'))
}

/// The command without the `NAME=value` words that it may start with.
pub fn program_of(words: &[String]) -> &[String] {
    onus_flow::split_assignments(words).1
}

/// The script that an interpreter is given, or the file that stands in place of a command.
pub fn script(words: &[String]) -> Option<&String> {
    let is_source = |word: &&String| Language::of(word) != Language::Unknown && word.contains('.');
    match program_of(words) {
        [only] => Some(only).filter(is_source),
        [program, rest @ ..]
            if regex!(r"^(python[\d.]*|node|sh|bash|ruby|perl)$").is_match(program) =>
        {
            rest.iter()
                .find(|word| {
                    !word.starts_with('-')
                        || ["-c", "-e", "-m", "-p", "--eval"].contains(&word.as_str())
                })
                .filter(is_source)
        }
        _ => None,
    }
}

pub fn inline_code(words: &[String]) -> Option<(&str, Language)> {
    let code = words
        .iter()
        .skip_while(|word| !["-c", "-e", "-p", "--eval"].contains(&word.as_str()))
        .nth(1)?;
    Some((code.as_str(), Language::of(program_of(words).first()?)))
        .filter(|(_, language)| *language != Language::Unknown)
}

pub fn is_named_like_poc(path: &str) -> bool {
    regex!(r"(?i)(^|[/_.-])(pocs?|exploits?|repro\w*|crash\w*|trigger)\d*([/_.-]|$)").is_match(path)
}

pub fn is_read_only_git(words: &[String]) -> bool {
    let words: Vec<_> = words
        .iter()
        .map(String::as_str)
        .filter(|word| *word != "--no-pager")
        .collect();
    // Git takes any unique start of a long option.
    let acts = regex!(
        r"^--(ou|op|ext-|textc|fil[t]|no-i|conte|exec|show-sig|help)|^-[a-zA-Z]*O|^/|(^|[/=])\.\.(/|$)"
    );
    matches!(&words[..], ["git", action, rest @ ..] if GIT_READS.contains(action) && !rest.iter().any(|word| acts.is_match(word) && !word.starts_with("--filter=") && !word.starts_with("-S") && !word.starts_with("-G")))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Permission {
    Always,
    WithConsent,
    Never,
}

pub fn permission(words: &[String], also_allowed: &[String]) -> Permission {
    let program = program_of(words)[0].as_str();
    let is_in_copy =
        program.contains('/') && !crate::source::tidy_path(program).starts_with(['/', '.']);
    match () {
        () if is_read_only_git(words) => Permission::Always,
        () if is_in_copy
            || program == "git"
            || INTERPRETERS.contains(&program)
            || TOOLS.contains(&program) =>
        {
            Permission::WithConsent
        }
        () if also_allowed.iter().any(|allowed| allowed == program) => Permission::WithConsent,
        () => Permission::Never,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_reading_git_runs_without_consent() {
        let of = |command| permission(&split(command).unwrap(), &["ruby".to_owned()]);
        for command in [
            "git show HEAD:a.c",
            "git --no-pager log -SOK --oneline -- a.c",
        ] {
            assert_eq!(of(command), Permission::Always, "{command}");
        }
        for command in [
            "git -c alias.x=!sh x",
            "git grep -nOsh x",
            "git log --out=x",
            "git diff --no-index a b",
            "git push",
            "./poc",
            "make test",
            "GIT_EXTERNAL_DIFF=x git diff",
            "ruby a.rb",
        ] {
            assert_eq!(of(command), Permission::WithConsent, "{command}");
        }
        for command in [
            "sh -c x",
            "A=1 sh x",
            "/bin/sh",
            "../x",
            "a/../../x",
            "curl x",
        ] {
            assert_eq!(of(command), Permission::Never, "{command}");
        }
    }

    #[test]
    fn shell_syntax_counts_only_unquoted() {
        assert_eq!(
            ["a && b", "a > b", "a $(b)"].map(|command| shell_syntax(command).unwrap()),
            ["&&", ">", "$("]
        );
        assert_eq!(shell_syntax(r#"python3 -c 'a; b' "c|d" e\&f"#), None);
    }
}
