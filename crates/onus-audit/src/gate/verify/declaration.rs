//! A cited declaration means its body, because a declaration itself runs when its file is loaded, or never.

use onus_core::regex;

use crate::source::{Language, Part, only};

/// A signature may go on for this many lines.
const MOST_HEADER_LINES: usize = 12;

fn depth(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

fn declares(line: &str, language: Language) -> bool {
    let is_control = regex!(r"^\W*(if|else|for|while|switch|catch|do|try|match|loop|select|return|new|throw|await|synchronized|go|defer)\b").is_match(line);
    let of_javascript = regex!(
        r"^\s*(export\s+)?(default\s+)?((const|let|var)\s+)?([\w.$]+\s*[=:]\s*)*(async\s+)?(function\b|class\b|(\([^()]*\)|\w+)\s*=>\s*\{)|^\s*((static|async|get|set)\s+)*[*#]?[\w$]+\s*\([^()]*\)\s*\{"
    );
    let of_others = regex!(
        r"^\s*(pub(\(\w+\))?\s+)?((const|async|unsafe|extern)\s+)*(fn|func|impl|class)\b|^\s*([\w<>\[\],.:*&?~]+\s+)*[*&]*[\w:~]+\s*\([^;=]*$|^\s*(\w+\s+)+class\b"
    );
    match language {
        Language::Python => regex!(r"^\s*((async\s+)?def|class)\s").is_match(line),
        Language::JavaScript => !is_control && of_javascript.is_match(line),
        _ => !is_control && of_others.is_match(line),
    }
}

/// The index of the line on which the header that starts at `first` opens its body.
fn end_of_header(lines: &[&str], first: usize, language: Language) -> Option<usize> {
    let mut open = 0;
    for (line, at) in lines[first..].iter().zip(first..).take(MOST_HEADER_LINES) {
        open += line.matches('(').count() as i64 - line.matches(')').count() as i64;
        match line.trim_end().chars().last() {
            Some(':') if language == Language::Python && open == 0 => return Some(at),
            Some('{') if language != Language::Python && open == 0 => return Some(at),
            Some(';' | '}' | '{') if open <= 0 => return None,
            _ if language == Language::Python && open == 0 => return None,
            _ => {}
        }
    }
    None
}

/// The lines of the body, if `line` declares a function or a class. Of a class, only the bodies of its methods count.
pub fn body_of(text: &str, language: Language, line: u32) -> Option<Vec<u32>> {
    let code = only(text, language, &[Part::Code]);
    let lines: Vec<_> = code.lines().collect();
    let is_annotation = |line: &&&str| regex!(r"^\s*(@\w|#\[)").is_match(line);
    let cited = (line as usize).checked_sub(1)?;
    let first = cited + lines.get(cited..)?.iter().take_while(is_annotation).count();
    let header = lines
        .get(first)
        .filter(|header| declares(header, language))?;
    let opening = end_of_header(&lines, first, language)?;
    // Labels and the preprocessor's lines stand in the first column, and end nothing.
    let is_inside = |line: &str| {
        line.trim().is_empty()
            || depth(line) > depth(header)
            || (language != Language::Python && !line.trim_start().starts_with('}'))
    };
    let body: Vec<_> = lines[opening + 1..]
        .iter()
        .zip(opening as u32 + 2..)
        .take_while(|(line, _)| is_inside(line))
        .filter(|(line, _)| line.contains(char::is_alphanumeric))
        .collect();
    let is_class = regex!(r"^[^(]*\b(class|impl)\b").is_match(header);
    let least_depth = if is_class {
        depth(body.first()?.0) + 1
    } else {
        0
    };
    Some(
        body.into_iter()
            .filter(|(line, _)| depth(line) >= least_depth)
            .map(|(_, number)| number)
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_declaration_stands_for_its_body_and_a_statement_for_itself() {
        for (name, text, body) in [
            (
                "a.py",
                "@cache\ndef f(a,\n      b):\n    '''Doc.\nMore.'''\n    return a\nx = 1",
                Some(vec![6]),
            ),
            (
                "a.py",
                "class A:\n    x = 1\n    def f(self):\n        pass",
                Some(vec![4]),
            ),
            ("a.py", "if a:\n    b()", None),
            (
                "a.js",
                "module.exports = path => {\n  return 1;\n};\nf();",
                Some(vec![2]),
            ),
            ("a.js", "items.forEach(item => {\n  f(item);\n});", None),
            (
                "a.c",
                "static int *f(int a)\n{\n#if A\n  g();\n#endif\n}\nint x;",
                Some(vec![3, 4, 5]),
            ),
            ("a.c", "  g(a,\n    b);\n  if (a) {\n  }", None),
            (
                "a.go",
                "func (s *S) F() error {\n\treturn nil\n}",
                Some(vec![2]),
            ),
            (
                "A.java",
                "  public int f(int a) throws E {\n    return a;\n  }\n  int b;",
                Some(vec![2]),
            ),
            ("a.rs", "    g(a)\n}\nfn h() {\n    b\n}", None),
        ] {
            assert_eq!(body_of(text, Language::of(name), 1), body, "{text}");
        }
    }
}
