//! Finds the functions that a name stands for, through mangling and generics.

use std::collections::BTreeMap;

use super::data::{Files, Function};

/// One function of the source, with all of its instances.
#[derive(Debug)]
pub struct Match<'a> {
    pub file: &'a str,
    pub line: Option<u32>,
    pub name: String,
    pub instances: Vec<&'a Function>,
}

impl Match<'_> {
    /// Zero only where every instance says so.
    pub fn count(&self) -> Option<u64> {
        let total = self
            .instances
            .iter()
            .filter_map(|instance| instance.count)
            .fold(0, u64::saturating_add);
        let is_counted = |name: &str| {
            self.instances
                .iter()
                .any(|instance| instance.name == name && instance.count.is_some())
        };
        (total > 0
            || self
                .instances
                .iter()
                .all(|instance| is_counted(&instance.name)))
        .then_some(total)
    }

    pub fn mangled(&self) -> Option<&str> {
        self.instances
            .iter()
            .map(|instance| instance.name.as_str())
            .find(|name| *name != self.name)
    }
}

pub fn own_name(symbol: &str) -> Option<String> {
    segments(&readable(symbol)).pop()
}

fn readable(name: &str) -> String {
    // llvm-cov puts the file before a static function.
    let name = onus_core::regex!(r"^[^(<]*\.\w+[:;]([^:])").replace(name, "$1");
    onus_binary::demangle(&name).unwrap_or_else(|| name.into_owned())
}

/// A name without its parameters and generic arguments.
fn plain(name: &str) -> String {
    let (mut plain, mut depth) = (String::new(), 0usize);
    for c in name
        .replace("(anonymous namespace)", "")
        .replace("::<", "<")
        .chars()
    {
        let follows_name = plain.ends_with(|c: char| c.is_alphanumeric() || c == '_')
            && !plain.ends_with("operator");
        match c {
            '<' | '(' | '[' if depth > 0 || follows_name => depth += 1,
            '>' | ')' | ']' if depth > 0 => depth -= 1,
            _ if depth > 0 => {}
            _ => plain.push(c),
        }
    }
    plain.trim_end_matches(" const").to_owned()
}

fn segments(name: &str) -> Vec<String> {
    plain(name)
        .split([':', '.', '/', ' ', '#', '<', '>', '(', ')', '*', '&'])
        .filter(|part| !part.is_empty())
        .map(str::to_owned)
        .collect()
}

pub fn find<'a>(files: &'a Files, symbol: &str, in_file: impl Fn(&str) -> bool) -> Vec<Match<'a>> {
    let wanted = segments(&readable(symbol));
    let Some(last) = wanted.last() else {
        return Vec::new();
    };
    let mut found = BTreeMap::<_, Match<'_>>::new();
    for (path, file) in files.0.iter().filter(|(path, _)| in_file(path)) {
        for function in &file.functions {
            let name = readable(&function.name);
            if !name.contains(last.as_str()) {
                continue;
            }
            let parts = segments(&name);
            let mut remaining = parts.iter();
            let ends_alike = parts
                .last()
                .is_some_and(|part| part == last || part.ends_with(&format!("${last}")));
            if ends_alike
                && wanted[..wanted.len() - 1]
                    .iter()
                    .all(|part| remaining.any(|known| known.split('$').any(|known| known == part)))
            {
                // The instances of a generic function share their place. In Rust the type is part of their name.
                let is_rust =
                    onus_core::regex!(r"^_?_R|17h[0-9a-f]{16}E$").is_match(&function.name);
                let identity = match function.line {
                    Some(_) if is_rust => String::new(),
                    // That of a C++ template starts with its return type.
                    Some(_) => plain(&name)
                        .rsplit(' ')
                        .next()
                        .unwrap_or_default()
                        .to_owned(),
                    None => name.clone(),
                };
                let key = (path, function.line, function.column, identity);
                found
                    .entry(key)
                    .or_insert(Match {
                        file: path,
                        line: function.line,
                        name,
                        instances: Vec::new(),
                    })
                    .instances
                    .push(function);
            }
        }
    }
    found.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_their_generics_and_parameters() {
        for (name, expected) in [
            ("_ZN2ns3boxIiE3getEv", "ns box get"),
            (
                "<a::B<T> as core::fmt::Debug>::fmt",
                "a B as core fmt Debug fmt",
            ),
            ("a::run::<u8>::{closure#0}", "a run {closure 0}"),
            ("util.c:helper", "helper"),
            ("int twice<int>(int) const", "int twice"),
        ] {
            assert_eq!(segments(&readable(name)).join(" "), expected);
        }
    }
}
