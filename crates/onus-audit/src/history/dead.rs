//! Finds code that stands in a file and can never run: behind `#if 0` or `if (0)`, or after a `return`.

use std::collections::HashSet;

use onus_core::regex;

use crate::source::{Language, Part, only};

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

fn is_never_true(line: &str) -> bool {
    regex!(r"^\s*(\}\s*)?(else\s+)?(if|elif|while|unless)\b[\s(]*((0|false|False|FALSE|None|!\s*1|!\s*true|not\s+True)\s*([):{]|&&|and\b|$)|[^|]*(&&|\band)\s*(0|false|False|FALSE)\s*[):{])").is_match(line) && !line.contains("||") && !regex!(r"\}\s*while|\bunless\b").is_match(line)
}

fn leaves(line: &str) -> bool {
    regex!(r"^\s*(if[\s(]+(1|true|True)[\s):]*)?((return|throw|raise|goto|break|continue)\b|(exit|abort|panic!?|unreachable!|sys\.exit)\()").is_match(line)
}

fn by_preprocessor(lines: &[&str], dead: &mut HashSet<usize>) {
    // For each open conditional, its constant value in the present branch, if it has one.
    let mut open: Vec<Option<bool>> = Vec::new();
    for (at, line) in lines.iter().enumerate() {
        let directive = regex!(r"^\s*#\s*(if|elif|else|endif)(?:n?def)?\b(.*)").captures(line);
        let value = |condition: &str| match condition {
            _ if regex!(r"^[\s(]*(0|false)[\s)]*(&&[^|]*)?$").is_match(condition) => Some(false),
            _ if regex!(r"^[\s(]*(1|true)[\s)]*$").is_match(condition) => Some(true),
            _ => None,
        };
        match directive.as_ref().map(|found| found.extract::<2>().1) {
            Some(["if", condition]) => open.push(value(condition)),
            Some(["endif", _]) => _ = open.pop(),
            Some([_, condition]) => {
                let was_taken = open.pop() == Some(Some(true));
                open.push(if was_taken {
                    Some(false)
                } else {
                    value(condition)
                });
            }
            None if open.contains(&Some(false)) => _ = dead.insert(at),
            None => {}
        }
    }
}

fn by_indentation(lines: &[&str], dead: &mut HashSet<usize>) {
    for (at, line) in lines.iter().enumerate() {
        let below = || {
            lines
                .iter()
                .enumerate()
                .skip(at + 1)
                .filter(|(_, later)| !later.trim().is_empty())
        };
        if is_never_true(line) {
            dead.extend(
                below()
                    .take_while(|(_, later)| indentation(later) > indentation(line))
                    .map(|(at, _)| at),
            );
        } else if leaves(line) && !dead.contains(&at) {
            let rest = below().take_while(|(_, later)| indentation(later) >= indentation(line));
            dead.extend(
                rest.skip_while(|(_, later)| {
                    indentation(later) > indentation(line)
                        || later.trim_start().starts_with([')', ']', '}'])
                })
                .map(|(at, _)| at),
            );
        }
    }
}

fn opened_by(line: &str) -> i64 {
    line.matches(['(', '[', '{']).count() as i64 - line.matches([')', ']', '}']).count() as i64
}

/// The index of the last line of the statement that starts at `first`.
fn end_of_statement(lines: &[&str], first: usize) -> usize {
    let mut open = 0;
    for (at, line) in lines.iter().enumerate().skip(first) {
        open += opened_by(if at == first {
            line.trim_start().trim_start_matches('}')
        } else {
            line
        });
        let next = lines[at + 1..]
            .iter()
            .find(|next| !next.trim().is_empty())
            .copied()
            .unwrap_or_default();
        let goes_on =
            indentation(next) > indentation(lines[first]) || next.trim_start().starts_with('{');
        if (at > first && line.trim_start().starts_with('}') && open <= 1 && line.contains("else"))
            || (open <= 0 && (line.trim_end().ends_with([';', '}']) || !goes_on))
        {
            return at;
        }
    }
    lines.len() - 1
}

/// The line before `at`, joined with those before it on which its parentheses were opened.
fn line_before(lines: &[&str], at: usize) -> String {
    const LONGEST_CONDITION: usize = 40;
    let earlier = lines[..at].iter().rev();
    let mut joined = String::new();
    for line in earlier
        .filter(|line| !line.trim().is_empty())
        .take(LONGEST_CONDITION)
    {
        joined.insert_str(0, line);
        if joined.matches('(').count() >= joined.matches(')').count() {
            break;
        }
    }
    joined
}

/// Whether the statement at `at` is the body of a condition or a loop that has no braces.
fn is_conditional(lines: &[&str], at: usize) -> bool {
    let previous = line_before(lines, at);

    regex!(r"\belse\s*$|=>\s*$|^\s*(\}\s*)?(else\s+)?(if|for|while)\b.*[^;{}\s]\s*$")
        .is_match(&previous)
        || (previous.trim_end().ends_with(')') && indentation(lines[at]) != indentation(&previous))
}

fn by_brackets(lines: &[&str], dead: &mut HashSet<usize>) {
    // A label can be jumped to, a function is hoisted, and the preprocessor may have left the `return` out.
    let is_way_in =
        regex!(r"^\s*(case\b|default\b|\w+\s*:([^:]|$)|#|(async\s+)?function\b|(pub\s+)?fn\b)");
    for (at, line) in lines
        .iter()
        .enumerate()
        .filter(|(_, line)| !line.trim().is_empty())
    {
        if is_never_true(line) {
            // With no brace, the next statement is its body, however that is indented.
            let is_bare = line.trim_end().ends_with(')')
                && opened_by(line.trim_start().trim_start_matches('}')) == 0;
            let body = (at + 1..lines.len())
                .find(|next| !lines[*next].trim().is_empty())
                .filter(|_| is_bare);
            let last = end_of_statement(lines, body.unwrap_or(at));
            dead.extend(
                (at + 1..=last).filter(|inner| !lines[*inner].contains("else") || *inner < last),
            );
        } else if leaves(line)
            && !is_conditional(lines, at)
            && !dead.contains(&at)
            && (opened_by(line) > 0 || !line.trim_end().ends_with(','))
            && !line.contains('}')
        {
            let mut open = 0;
            for (later, text) in lines
                .iter()
                .enumerate()
                .skip(end_of_statement(lines, at) + 1)
            {
                if open == 0 && (is_way_in.is_match(text) || text.trim_start().starts_with('}'))
                    || open < 0
                {
                    break;
                }
                open += opened_by(text);
                dead.insert(later);
            }
        }
    }
}

/// What the lines that a change adds do to the preprocessor. Whether a macro is set is the build's affair, so code
/// behind a new condition may never be compiled.
#[derive(Default)]
pub struct NewDirectives<'a> {
    conditional: Vec<std::ops::Range<u32>>,
    /// Each with the line from which it means something else.
    redefined: Vec<(u32, &'a str)>,
}

impl<'a> NewDirectives<'a> {
    pub fn of(added: impl Iterator<Item = (u32, &'a str)>, removed: &[&str]) -> Self {
        let (mut found, mut open) = (Self::default(), Vec::new());
        for (number, line) in added {
            let Some((_, [directive, name])) =
                regex!(r"^\s*#\s*(if|ifdef|ifndef|endif|undef|define)\b\s*(\w*)")
                    .captures(line)
                    .map(|found| found.extract())
            else {
                continue;
            };
            match directive {
                "endif" => found
                    .conditional
                    .extend(open.pop().flatten().map(|start| start..number)),
                // `#ifndef` mostly guards a header, or offers a way to opt out.
                "ifndef" => open.push(None),
                "if" | "ifdef" => open.push((name != "1").then_some(number)),
                _ if removed
                    .iter()
                    .any(|old| old.contains('#') && old.contains(name)) => {}
                _ if directive == "undef" || open.is_empty() => {
                    found.redefined.push((number, name))
                }
                _ => {}
            }
        }
        found
    }

    /// `number` is the line's in the new file.
    pub fn affect(&self, number: u32, line: &str) -> bool {
        let uses = |name: &str| {
            regex!(r"\w+")
                .find_iter(line)
                .any(|word| word.as_str() == name)
        };
        self.conditional.iter().any(|range| range.contains(&number))
            || self
                .redefined
                .iter()
                .any(|(from, name)| *from < number && uses(name))
    }
}

/// The numbers of those lines.
pub fn lines_of(path: &str, text: &str) -> HashSet<u32> {
    let language = Language::of(path);
    let code = only(text, language, &[Part::Code]);
    let (lines, mut dead) = (code.lines().collect::<Vec<_>>(), HashSet::new());
    match language {
        Language::Python => by_indentation(&lines, &mut dead),
        Language::C | Language::JavaScript | Language::Braces => {
            by_preprocessor(&lines, &mut dead);
            by_brackets(&lines, &mut dead);
        }
        Language::Script | Language::Unknown => {}
    }
    dead.into_iter().map(|at| at as u32 + 1).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line that can never run says `dead`.
    #[test]
    fn only_what_can_never_run_is_dead() {
        for (path, text) in [
            (
                "a.c",
                "#if 0\ndead();\n#ifdef A\ndead();\n#endif\n#else\nlive();\n#endif\n#if 1\nlive();\n#else\ndead();\n#endif\nlive();",
            ),
            (
                "a.c",
                "if (0) {\n  dead();\n} else {\n  live();\n}\nif (0 && a)\n  dead();\nlive();\ndo {\n  live();\n} while (0);\nlive();\nif (0 == a)\n  live();",
            ),
            (
                "a.c",
                "int f() {\n  if (a)\n    return 1;\n  live();\n  return g(a,\n    live);\n  if (dead) {\n    dead();\n  }\nout:\n  live();\n}\nlive();",
            ),
            (
                "a.c",
                "if (a &&\n    b)\n  return;\nlive();\n#ifdef A\nreturn 1;\n#else\nlive();\n#endif",
            ),
            (
                "a.c",
                "int f() {\n    if (a ||\n        (b && c))\n        return 1;\n\n    live();\n    g(a,\n      b);\n    return 0;\n    dead();\n}",
            ),
            (
                "a.go",
                "func f() {\n\tif a {\n\t\treturn\n\t}\n\tlive()\n\treturn nil\n\tdead()\n}\nfunc g() {\n\tif false {\n\t\tdead()\n\t}\n\tlive()\n}",
            ),
            (
                "a.js",
                "function f() {\n  return a\n    .live();\n  function live() {}\n}",
            ),
            (
                "a.py",
                "def f():\n    if False:\n        dead()\n    if a:\n        return 1\n    live()\n    return (\n        live\n    )\n    dead()\nlive()",
            ),
        ] {
            let dead = lines_of(path, text);
            for (line, number) in text
                .lines()
                .zip(1..)
                .filter(|(line, _)| line.contains("dead") || line.contains("live"))
            {
                assert_eq!(
                    dead.contains(&number),
                    line.contains("dead"),
                    "line {number} of\n{text}"
                );
            }
        }
    }
}
