//! Rust keeps tests inside the files of its code. This takes them out of one version of a file, and puts them into another.

use std::ops::Range;

use onus_core::regex;
use proc_macro2::{Delimiter, TokenStream, TokenTree};

#[derive(Default)]
pub struct RustFile<'a> {
    text: &'a str,
    /// Each item that exists only for tests, with the path of the inline module around it.
    tests: Vec<(String, Range<usize>)>,
    /// Where the body of each such module ends. The file itself has the empty path.
    module_ends: Vec<(String, usize)>,
}

fn marks_a_test(attribute: &str) -> bool {
    regex!(r"^\[(cfg\((all\(([^()]*,)?)?test[,)]|(\w+::)*(test|rstest)[\](])")
        .is_match(&attribute.replace(' ', ""))
}

impl<'a> RustFile<'a> {
    /// `None` where the text is not made of Rust's tokens.
    pub fn read(text: &'a str) -> Option<Self> {
        let mut file = Self {
            text,
            ..Self::default()
        };
        file.read_module(text.parse().ok()?, String::new(), text.len());
        Some(file)
    }

    fn read_module(&mut self, tokens: TokenStream, path: String, end: usize) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let is_semicolon =
            |token: &TokenTree| matches!(token, TokenTree::Punct(mark) if mark.as_char() == ';');
        let is_block = |token: &TokenTree| matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace);
        let mut start = 0;
        for (at, token) in tokens.iter().enumerate() {
            // An attribute of the module itself, `#![…]`, belongs to no item.
            let is_inner_attribute = at == start + 2
                && matches!(&tokens[start + 1], TokenTree::Punct(mark) if mark.as_char() == '!')
                && tokens[start].to_string() == "#";
            let ends_item = is_semicolon(token)
                || (is_block(token) && !tokens.get(at + 1).is_some_and(is_semicolon));
            if !ends_item && !is_inner_attribute {
                continue;
            }
            let item = &tokens[start..=at];
            start = at + 1;
            let is_test_attribute = |pair: &[TokenTree]| {
                matches!(&pair[0], TokenTree::Punct(mark) if mark.as_char() == '#')
                    && marks_a_test(&pair[1].to_string())
            };
            if item.windows(2).any(is_test_attribute) {
                self.tests.push((
                    path.clone(),
                    item[0].span().byte_range().start..token.span().byte_range().end,
                ));
            } else if let [.., TokenTree::Ident(keyword), name, TokenTree::Group(body)] = item
                && keyword == "mod"
            {
                self.read_module(
                    body.stream(),
                    format!("{path}::{name}"),
                    body.span_close().byte_range().start,
                );
            }
        }
        self.module_ends.push((path, end));
    }

    fn test_texts(&self) -> impl Iterator<Item = (&String, &'a str)> {
        self.tests
            .iter()
            .map(|(path, range)| (path, &self.text[range.clone()]))
    }

    pub fn has_the_tests_of(&self, other: &Self) -> bool {
        self.test_texts().eq(other.test_texts())
    }

    pub fn has_the_code_of(&self, other: &Self) -> bool {
        let none = Self::default();
        let lines = |file: &Self| -> Vec<String> {
            file.with_tests_of(&none)
                .lines()
                .filter(|line| !line.trim().is_empty())
                .map(str::to_owned)
                .collect()
        };
        lines(self) == lines(other)
    }

    /// Whether it declares a module of that name, in a file of its own, only for tests.
    pub fn declares_for_tests(&self, module: &str) -> bool {
        self.test_texts()
            .any(|(_, item)| item.ends_with(&format!("mod {module};")))
    }

    /// Its code, with the other's tests at the end of each module.
    pub fn with_tests_of(&self, other: &Self) -> String {
        let mut edits: Vec<_> = self
            .tests
            .iter()
            .map(|(_, range)| (range.clone(), String::new()))
            .collect();
        for (module, end) in &self.module_ends {
            let own = other.test_texts().filter(|(path, _)| *path == module);
            edits.push((
                *end..*end,
                own.map(|(_, item)| format!("\n{item}\n")).collect(),
            ));
        }
        edits.sort_by_key(|(range, _)| std::cmp::Reverse(range.start));
        let mut text = self.text.to_owned();
        for (range, replacement) in edits {
            text.replace_range(range, &replacement);
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tests_move_to_the_same_module_of_another_version() {
        let old = RustFile::read("//! é\nfn f() { '}'; }\n#[cfg(test)]\nmod tests { fn old() {} }\nmod a { #[test] fn t() {} fn g() {} }").unwrap();
        let new = "fn f() { 1; }\n#[cfg(not(test))] fn real() {}\n#[cfg(test)] use x::{a, b};\nmod a { fn g() {} #[tokio::test] fn u() { \"{\"; } }\n#[cfg(test)] mod more;";
        let new = RustFile::read(new).unwrap();
        let mixed: Vec<_> = old
            .with_tests_of(&new)
            .split_whitespace()
            .map(str::to_owned)
            .collect();
        assert_eq!(
            mixed.join(" "),
            "//! é fn f() { '}'; } mod a { fn g() {} #[tokio::test] fn u() { \"{\"; } } #[cfg(test)] use x::{a, b}; #[cfg(test)] mod more;"
        );
        assert!(new.declares_for_tests("more") && !new.declares_for_tests("a"));
        assert!(
            !old.has_the_code_of(&new) && !old.has_the_tests_of(&new) && old.has_the_code_of(&old)
        );
    }
}
