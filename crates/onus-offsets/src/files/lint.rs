//! Holds the constants in source code against the entries that they cite.

use std::collections::BTreeSet;
use std::path::PathBuf;

use onus_core::{Outcome, Result, regex, words};
use serde::Serialize;

use super::MARK;
use super::tables::{Constant, Identifiers, constants, identifier};
use crate::entry::{EntryId, hex, number};
use crate::judge::{Judged, Status};
use crate::layouts::Confidence;
use crate::pattern::Pattern;

words! {
    pub enum Level { Error = "ERROR", Warn = "WARN", Info = "INFO" }
}

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Finding {
    pub level: Level,
    pub category: &'static str,
    pub message: String,
}

impl Finding {
    pub fn outcome(&self, is_strict: bool) -> Outcome {
        match self.level {
            Level::Error => Outcome::DidNotHold,
            Level::Warn if is_strict => Outcome::DidNotHold,
            Level::Warn if self.category != "dead-entry" => Outcome::NotEvaluable,
            _ => Outcome::Held,
        }
    }
}

#[derive(Default)]
pub struct Linted {
    pub offsets: usize,
    pub findings: Vec<Finding>,
    used: BTreeSet<EntryId>,
}

struct Declared<'a> {
    name: &'a str,
    value: &'a str,
    /// Its own comment, and one on the line above.
    comments: String,
}

/// A line's code, and its comment.
fn split_comment(line: &str) -> (&str, &str) {
    let starts = regex!(r#""[^"]*"|(//|/\*|^\s*\*(?:\s|/|$)|(?:^|\s)(?:#|--)(?:\s|$|[Ee]-\d)).*"#);
    // The `#` of a directive may have blanks after it, as that of a comment does.
    let directive = regex!(r"^\s*#\s*define\s+\w+\s")
        .find(line)
        .map_or(0, |found| found.end());
    let comment = std::iter::successors(starts.captures_at(line, directive), |found| {
        starts.captures_at(line, found.get_match().end())
    })
    .find(|found| found.get(1).is_some());
    line.split_at(comment.map_or(line.len(), |found| found.get_match().start()))
}

/// `above` is the comment that ends on the line before.
fn declared<'a>(line: &'a str, above: &str) -> Vec<Declared<'a>> {
    let (code, comment) = split_comment(line);
    let declaration = regex!(
        r#"(?x)(?:\#\s*define\s+(\w+)\s+
            |\b(\w+)(?:\s*(?:\[\w*\])?\s*(?::[^=;:,]+)?:?=(?:\s+|\b|\B[^=\w]??)|\{)
            # A key of a table, and an initialiser in parentheses.
            |["']?\b([A-Z][A-Z0-9_]*)["']?\s*:\s+\b|\w\s+([A-Z][A-Z0-9_]*)\()
            (b?"[^"]*"|[^=;,}][^;,}]*|$)"#
    );
    let one = |found: regex::Captures<'a>| {
        let name = (1..=4).find_map(|group| found.get(group))?.as_str();
        Some(Declared {
            name,
            value: found.get(5)?.as_str().trim(),
            comments: format!("{comment} {above}"),
        })
    };
    declaration.captures_iter(code).filter_map(one).collect()
}

/// Go puts a type between the name and the sign, where other languages have the name.
fn without_go_types(source: &str) -> String {
    let typed =
        regex!(r"(?m)^([ \t]*(?:(?:const|var)[ \t]+)?)(\w+)[ \t]+(?:\[\d*\])?[\w.]+([ \t]*=[^=])");
    let untyped = |found: &regex::Captures<'_>| match &found[2] {
        "const" | "var" => found[0].to_owned(),
        name => format!("{}{name}{}", &found[1], &found[3]),
    };
    typed.replace_all(source, untyped).into_owned()
}

fn is_source(name: &str, is_folder: bool) -> bool {
    let ending = regex!(
        r"(?i)\.(c|h|cc|cpp|cxx|cppm|ixx|cu|ino|ipp|tpp|hh|hpp|hxx|inc|inl|mm?|rs|go|pyi?|cs|java|kts?|[cm]?[jt]sx?|zig|swift|em|as|lua|rb|sp|nim|d|pas|asm|s)$"
    );
    !name.starts_with('.')
        && if is_folder {
            !["target", "node_modules", "archive"].contains(&name)
        } else {
            ending.is_match(name)
        }
}

impl Linted {
    pub fn outcome(&self, is_strict: bool) -> Outcome {
        let seen = if self.offsets == 0 {
            Outcome::NotEvaluable
        } else {
            Outcome::Held
        };
        self.findings
            .iter()
            .map(|finding| finding.outcome(is_strict))
            .fold(seen, Outcome::max)
    }

    fn add(&mut self, level: Level, category: &'static str, message: String) {
        self.findings.push(Finding {
            level,
            category,
            message,
        });
    }

    fn check(
        &mut self,
        place: &str,
        Declared {
            name,
            value,
            comments,
        }: &Declared<'_>,
        judged: &[Judged<'_>],
        known: &[Constant<'_>],
    ) {
        let (cited, upper): (Vec<_>, _) = (EntryId::all_in(comments).collect(), identifier(name));
        let stated = regex!(
            r"^\(?\s*(-?(?:0[xX][0-9a-fA-F_']+|[0-9][0-9_']*))(?:[uUlL]*|[ui](?:size|\d+))\s*\)?$"
        )
        .captures(value)
        .and_then(|found| {
            if regex!(r"^0[0-7]+$").is_match(&found[1]) {
                i64::from_str_radix(&found[1], 8).ok()
            } else {
                number(&found[1])
            }
        });
        let is_named_so = regex!(r"^(OFF|OFFSET|SIG|RVA)_|_(OFFSET|RVA)$").is_match(name)
            || (stated.is_some()
                && *name == name.to_uppercase()
                && known.iter().any(|constant| constant.identifier == upper));
        if cited.is_empty() && !is_named_so {
            return;
        }
        self.offsets += 1;
        let mut error = |category, what: String| {
            self.findings.push(Finding {
                level: Level::Error,
                category,
                message: format!("{place}: {name} {what}"),
            })
        };
        if cited.is_empty() {
            error("uncited", "cites no entry".to_owned());
        }
        // An address is right though no signature singles it out, but a signature that has several hits is not.
        let mut ambiguous = None;
        for id in &cited {
            match judged
                .iter()
                .filter(|judged| judged.row.entry.id == *id)
                .min_by_key(|judged| judged.status)
            {
                None => error("missing-entry", format!("cites {id}, which does not exist")),
                Some(judged) if judged.status >= Status::Suspect => error(
                    "stale",
                    format!("cites {id}, which is {}: {}", judged.status, judged.why),
                ),
                Some(judged) if judged.status == Status::Ambiguous && value.contains('"') => {
                    ambiguous = Some(format!(
                        "{place}: {name} cites {id}, which is ambiguous: {}",
                        judged.why
                    ));
                }
                Some(_) => {}
            }
        }
        let of_cited: Vec<_> = known
            .iter()
            .filter(|constant| cited.contains(&constant.row.entry.id))
            .collect();
        // Within a layout, the constant's name says which field is meant; failing that, its value does.
        let names_field = |constant: &&&Constant<'_>| {
            constant
                .name
                .split_once('.')
                .is_some_and(|(_, field)| upper.ends_with(&identifier(field)["OFF".len()..]))
        };
        let meant = of_cited
            .iter()
            .filter(names_field)
            .max_by_key(|constant| constant.name.len())
            .or(of_cited
                .iter()
                .find(|constant| Some(constant.value) == stated))
            .or(of_cited.first());
        let pattern = value
            .parse::<Pattern>()
            .ok()
            .filter(|_| value.contains('"'));
        match (meant, stated, pattern) {
            (Some(meant), Some(stated), _) if stated != meant.value => error(
                "wrong-value",
                format!(
                    "is {}, and {} has {} for {}",
                    hex(stated),
                    meant.row.entry.id,
                    hex(meant.value),
                    meant.name
                ),
            ),
            (Some(meant), _, Some(pattern))
                if of_cited.iter().all(|constant| {
                    constant
                        .row
                        .measure
                        .signature
                        .as_ref()
                        .is_none_or(|signature| signature.pattern != pattern)
                }) =>
            {
                error(
                    "wrong-value",
                    format!("is not the signature of {}", meant.row.entry.id),
                );
            }
            (Some(meant), ..)
                if meant.confidence == Some(Confidence::Low)
                    && !comments.contains("UNVERIFIED") =>
            {
                error(
                    "low-confidence",
                    format!("uses the guess {}, and does not say UNVERIFIED", meant.name),
                )
            }
            _ if let Some(message) = ambiguous => self.add(Level::Warn, "not-compared", message),
            (Some(_), None, None) => self.add(
                Level::Warn,
                "not-compared",
                format!("{place}: {name} is no plain number, so its value was not compared"),
            ),
            (Some(meant), ..)
                if !meant.row.measurement.counts() && !comments.contains("UNVERIFIED") =>
            {
                self.add(
                    Level::Warn,
                    "not-witnessed",
                    format!("{place}: {name} rests on a measurement that onus did not witness"),
                )
            }
            _ if comments.contains("UNVERIFIED") => self.add(
                Level::Info,
                "unverified",
                format!("{place}: {name} is UNVERIFIED"),
            ),
            _ => {}
        }
        self.used.extend(cited);
    }
}

pub fn lint(
    paths: &[PathBuf],
    judged: &[Judged<'_>],
    builds: &[&crate::table::Build],
    identifiers: &Identifiers,
) -> Result<Linted> {
    let files = paths
        .iter()
        .map(|path| onus_files::walk(path, is_source))
        .collect::<Result<Vec<_>>>()?
        .concat();
    let mut linted = Linted::default();
    let known: Vec<_> = builds
        .iter()
        .flat_map(|build| constants(build, identifiers))
        .collect();
    for path in &files {
        let bytes = onus_files::read(path, 64 * onus_files::MIB)?;
        let text = onus_core::text::decode_lossy(&bytes);
        let text = if path.extension().is_some_and(|ending| ending == "go") {
            without_go_types(&text)
        } else {
            text
        };
        let used_before = text.contains(MARK).then(|| linted.used.clone());
        let mut above = String::new();
        for (line, number) in text.lines().zip(1..) {
            let (place, (code, comment)) =
                (format!("{}:{number}", path.display()), split_comment(line));
            let found = declared(line, &above);
            for declared in &found {
                linted.check(&place, declared, judged, &known);
            }
            // A number beside a citation is a claim, in whatever form it is written.
            let has_number = regex!(r#"\b0[xX][0-9a-fA-F]|"[0-9A-Fa-f]{2} "#).is_match(code);
            if found.is_empty()
                && has_number
                && let Some(id) = EntryId::all_in(&format!("{comment} {above}")).next()
            {
                linted.add(
                    Level::Warn,
                    "not-compared",
                    format!("{place}: this cites {id}, and declares nothing that onus can read"),
                );
            }
            let valued = regex!(
                r#"\b((?:OFF|OFFSET|SIG|RVA)_\w+)["']?\s*(?::\s*&?\[[^=]*\]\s*)?[:=]\s*[&\[]*\s*0[xX]"#
            );
            for name in valued
                .captures_iter(code)
                .filter(|name| found.iter().all(|declared| declared.name != &name[1]))
            {
                let message = format!(
                    "{place}: {} has a value in a form that onus cannot read",
                    &name[1]
                );
                linted.add(Level::Warn, "not-compared", message);
            }
            if code.trim().is_empty() && !comment.is_empty() {
                // A table gives each entry that has no value a comment of its own.
                above = if comment.contains("has no value") || comment.contains("#define") {
                    String::new()
                } else {
                    format!("{above} {comment}")
                };
            } else {
                above.clear();
            }
        }
        // An exported table names every entry. What uses one is the code that names its constant.
        linted.used = used_before.unwrap_or_else(|| {
            let words: BTreeSet<_> = regex!(r"\b(OFF|SIG|RVA)_\w+")
                .find_iter(&text)
                .map(|word| word.as_str())
                .collect();
            known
                .iter()
                .filter(|constant| words.contains(constant.identifier.as_str()))
                .map(|constant| constant.row.entry.id)
                .chain(linted.used.iter().copied())
                .collect()
        });
    }
    for judged in judged
        .iter()
        .filter(|judged| judged.status != Status::Retired)
    {
        if !linted.used.contains(&judged.row.entry.id) {
            linted.add(
                Level::Warn,
                "dead-entry",
                format!(
                    "nothing uses {} ({})",
                    judged.row.entry.id, judged.row.entry.name
                ),
            );
        }
    }
    Ok(linted)
}
