//! Splits an export into its functions, each with just the declarations that it needs.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use onus_core::regex;

use crate::Dialect;
use crate::declarations::Scope;
use crate::lexer::{Cursor, Kind, Token, lex};

/// One function, in a text that stands alone. An edit elsewhere in the export leaves it as it is.
#[derive(Debug, Clone)]
pub struct Unit {
    pub name: String,
    /// Where the export says that it is, if it does so beside the name.
    pub address: Option<u64>,
    pub line: usize,
    /// Its head, on one line.
    pub declaration: String,
    pub source: String,
}

pub struct Export {
    pub units: Vec<Unit>,
}

/// A declaration or a function, as positions among the tokens.
pub(crate) struct Chunk {
    pub tokens: Range<usize>,
    /// Where its body begins, if it is a function.
    pub body: Option<usize>,
}

pub(crate) fn chunks(source: &str, tokens: &[Token<'_>]) -> Vec<Chunk> {
    let count = |text: &str| tokens.iter().filter(|token| token.text == text).count();
    // One function with a brace too many must not swallow the others. Every decompiler ends a function in the first column.
    let is_unbalanced = count("{") != count("}");
    let (mut found, mut start, mut depth, mut body) = (Vec::new(), 0, 0, None);
    for (at, token) in tokens.iter().enumerate() {
        if token.text == "{" && depth == 0 {
            let head = &tokens[start..at];
            let has = |text: &str| head.iter().any(|token| token.text == text);
            let is_record = head
                .first()
                .is_some_and(|first| ["struct", "union"].contains(&first.text))
                && head.last().is_some_and(|last| last.text != ")");
            if has(")") && !has("=") && !has("typedef") && !is_record {
                body = Some(at);
            }
        }
        match token.text {
            "{" => depth += 1,
            "}" if is_unbalanced && source[..token.start].ends_with('\n') => depth = 0,
            "}" => depth = usize::saturating_sub(depth, 1),
            _ => {}
        }
        let is_last = at + 1 == tokens.len();
        if is_last || (depth == 0 && (token.text == ";" || (token.text == "}" && body.is_some()))) {
            found.push(Chunk {
                tokens: start..at + 1,
                body: body.take(),
            });
            start = at + 1;
        }
    }
    found
}

impl Chunk {
    /// The address in a comment before it, as IDA writes one: `//----- (0000000000001120) -----`.
    pub fn address(&self, source: &str, tokens: &[Token<'_>]) -> Option<u64> {
        let from = self
            .tokens
            .start
            .checked_sub(1)
            .map_or(0, |before| tokens[before].end());
        let before = &source[from..tokens[self.tokens.start].start];
        let parts = regex!(r"//----- \(([0-9A-Fa-f]{1,16})\)")
            .captures_iter(before)
            .last()?;
        u64::from_str_radix(&parts[1], 16).ok()
    }
}

/// Binary Ninja begins each line with an address. That of a function's head is kept, in IDA's form.
fn without_address_column(source: &str) -> String {
    let head =
        regex!(r"(?m)^([0-9a-f]{8,16}) {2,4}([A-Za-z_][^\n;]*\)[^\n;]*\n[0-9a-f]{8,16} {2,4}\{)");
    let marked = head.replace_all(source, "//----- ($1)\n$2");
    regex!(r"(?m)^[0-9a-f]{8,16}( {2,4}|$)")
        .replace_all(&marked, "")
        .into_owned()
}

/// A chunk with what it defines.
struct Part<'a> {
    chunk: Chunk,
    /// The name of the function or the variable.
    name: Option<&'a str>,
    address: Option<u64>,
}

struct Splitter<'a> {
    source: &'a str,
    tokens: &'a [Token<'a>],
    parts: Vec<Part<'a>>,
    /// For each name, the parts that define it.
    defining: HashMap<String, Vec<usize>>,
}

impl<'a> Splitter<'a> {
    fn new(source: &'a str, tokens: &'a [Token<'a>], dialect: Dialect) -> Self {
        let mut splitter = Self {
            source,
            tokens,
            parts: Vec::new(),
            defining: HashMap::new(),
        };
        let mut known = Scope::new(dialect, onus_binary::ctype::DataModel::NATIVE);
        for chunk in chunks(source, tokens) {
            let own = &tokens[chunk.tokens.clone()];
            let declared = known
                .top_level(&mut Cursor::new(source, own))
                .unwrap_or_default();
            let mut names: Vec<_> = declared.iter().map(|declarator| declarator.name).collect();
            if chunk.body.is_some() && names.is_empty() {
                // A head that cannot be read is still a function, which will say why it does not build.
                let called = own
                    .windows(2)
                    .find(|pair| pair[0].kind == Kind::Word && ["(", "@"].contains(&pair[1].text));
                names.push(called.map_or("unnamed", |pair| pair[0].text));
            }
            let name = names.first().copied();
            if name.is_none() {
                let is_defined = |pair: &&[Token<'_>]| match pair[1].text {
                    "{" | ":" | ";" | ")" | "[" | "(" => known.typedefs.contains_key(pair[0].text),
                    _ => {
                        known.constants.contains_key(pair[0].text)
                            || (pair[1].text == "," && known.typedefs.contains_key(pair[0].text))
                    }
                };
                names.extend(own.windows(2).filter(is_defined).map(|pair| pair[0].text));
            }
            for name in names {
                splitter
                    .defining
                    .entry(name.to_owned())
                    .or_default()
                    .push(splitter.parts.len());
            }
            splitter.parts.push(Part {
                name,
                address: chunk.address(source, tokens),
                chunk,
            });
        }
        splitter
    }

    /// angr declares a global anew for each function, so the nearest one before counts. A type may come in several parts.
    fn definitions_of(&self, name: &str, user: usize) -> Vec<usize> {
        let all = self.defining.get(name).map_or(&[][..], Vec::as_slice);
        let (types, values): (Vec<usize>, Vec<usize>) = all
            .iter()
            .partition(|&&part| self.parts[part].name.is_none());
        let located = values
            .iter()
            .find(|&&part| self.parts[part].address.is_some());
        let nearest = values
            .iter()
            .rev()
            .find(|&&part| part < user)
            .or(values.first());
        types
            .into_iter()
            .chain(located.or(nearest).copied())
            .collect()
    }

    /// Of another function only the result counts, and of a variable its type: the binary has the rest.
    fn needed_tokens(&self, part: &Part<'_>) -> &'a [Token<'a>] {
        let own =
            &self.tokens[part.chunk.tokens.start..part.chunk.body.unwrap_or(part.chunk.tokens.end)];
        let value = own
            .windows(2)
            .position(|pair| pair[0].text == "=" && pair[1].kind != Kind::String);
        match value {
            Some(at) if part.name.is_some() => &own[..=at],
            _ => own,
        }
    }

    fn text_of(&self, tokens: &[Token<'_>]) -> &'a str {
        match (tokens.first(), tokens.last()) {
            (Some(first), Some(last)) => &self.source[first.start..last.end()],
            _ => "",
        }
    }

    fn unit(&self, index: usize, line: usize) -> Unit {
        let part = &self.parts[index];
        let own = &self.tokens[part.chunk.tokens.clone()];
        let (mut needed, mut pending) = (BTreeSet::from([index]), vec![own]);
        while let Some(tokens) = pending.pop() {
            let words: BTreeSet<_> = tokens
                .iter()
                .filter_map(|token| token.text.rsplit("::").next())
                .collect();
            for definition in words
                .iter()
                .flat_map(|word| self.definitions_of(word, index))
            {
                if needed.insert(definition) {
                    pending.push(self.needed_tokens(&self.parts[definition]));
                }
            }
        }
        needed.remove(&index);
        let mut source = String::new();
        for other in needed.into_iter().map(|other| &self.parts[other]) {
            source.extend(
                other
                    .address
                    .map(|address| format!("//----- ({address:x})\n")),
            );
            source += self
                .text_of(self.needed_tokens(other))
                .trim_end_matches(';');
            source += ";\n";
        }
        source += self.text_of(own);
        Unit {
            name: part.name.unwrap_or_default().to_owned(),
            address: part.address,
            line,
            declaration: onus_core::text::join(
                self.text_of(self.needed_tokens(part)).split_whitespace(),
                " ",
            ),
            source,
        }
    }
}

impl Export {
    pub fn read(source: &str, dialect: Dialect) -> Self {
        let mut source = source.replace("\r\n", "\n");
        if dialect == Dialect::BinaryNinja {
            source = without_address_column(&source);
        }
        let tokens = lex(&source);
        let splitter = Splitter::new(&source, &tokens, dialect);
        let (mut units, mut line, mut counted) = (Vec::new(), 1, 0);
        for (index, part) in splitter
            .parts
            .iter()
            .enumerate()
            .filter(|(_, part)| part.chunk.body.is_some())
        {
            let start = tokens[part.chunk.tokens.start].start;
            line += source[counted..start].matches('\n').count();
            counted = start;
            units.push(splitter.unit(index, line));
        }
        Self { units }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_has_what_its_function_needs_and_no_more() {
        let source = "typedef struct a { int x; } a;\ntypedef int unused;\nextern char g_1;\nint f(a *p)\n{\n return g_1;\n}\n\
            extern long g_1;\n//----- (0000000000001120) ---\nlong g(void)\n{\n return f(0) + g_1;\n}\n";
        let units = Export::read(source, Dialect::Ida).units;
        assert_eq!(
            units[0].source,
            "typedef struct a { int x; } a;\nextern char g_1;\nint f(a *p)\n{\n return g_1;\n}"
        );
        assert!(
            units[1].source.starts_with(
                "typedef struct a { int x; } a;\nint f(a *p);\nextern long g_1;\nlong g"
            )
        );
        assert_eq!((units[1].address, units[1].line), (Some(0x1120), 10));
    }

    #[test]
    fn a_broken_function_swallows_no_other() {
        let units = Export::read(
            "int f(void)\n{\n if (1) {\n}\nint g(void)\n{\n}\n",
            Dialect::Ghidra,
        )
        .units;
        assert_eq!(
            units
                .iter()
                .map(|unit| unit.name.as_str())
                .collect::<Vec<_>>(),
            ["f", "g"]
        );
    }
}
