//! Code without what a formatter or a linter changes.

use onus_core::regex;

/// Blanks outside strings go, and so do the kind of quotes, a comma that ends a list, braces around one statement, and the
/// word with which JavaScript declares a variable.
pub fn unstyled(code: &str) -> String {
    let pieces = regex!(r#""((?:\\.|[^"\\\n])*)"|'((?:\\.|[^'\\\n])*)'|\b(var|const)\s|\s+"#)
        .replace_all(code, |piece: &regex::Captures<'_>| {
            match (piece.get(1).or(piece.get(2)), piece.get(3)) {
                (Some(string), _) => format!("\"{}\"", string.as_str()),
                (None, Some(_)) if code.contains('=') && !code.contains(['*', '&']) => {
                    "let".to_owned()
                }
                _ => piece[0].trim().to_owned(),
            }
        });
    let without_commas = regex!(r",([)\]}])").replace_all(&pieces, "$1");
    let without_braces = regex!(r"(\)|else)\{([^{};]*;)\}").replace_all(&without_commas, "$1$2");
    without_braces.trim_end_matches(['{', ';', ',']).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn style_is_taken_out_and_meaning_is_not() {
        for (a, b) in [
            ("if (a) return;", "if (a) {\n\treturn;\n}"),
            ("var a = f('x',)", "const a = f(\"x\");"),
            ("if (a)", "if (a) {"),
        ] {
            assert_eq!(unstyled(a), unstyled(b));
        }
        for (a, b) in [
            ("if (a) { b; c; }", "if (a) b; c;"),
            ("f('a b')", "f('ab')"),
            ("const char *p = a;", "char *p = a;"),
        ] {
            assert_ne!(unstyled(a), unstyled(b));
        }
    }
}
