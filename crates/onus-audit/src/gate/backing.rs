//! Holds what a report says was measured against the facts that it cites.

use std::collections::BTreeSet;

use onus_core::entry::Held;
use onus_core::{ErrorKind, Result, regex};
use onus_ledger::Ledger;

use super::citations::Place;
use super::problem::{Problems, Rule};
use crate::coverage::Coverage;
use crate::facts::{Execution, Fact, Kind, LineRange, Status};
use crate::markup::{Line, own_words};
use crate::probe::fact::fact_of;
use crate::source::path_ends_with;

pub struct Backing<'a> {
    pub ledger: Option<&'a Ledger>,
    pub coverage: Option<&'a Coverage>,
    /// The criteria that are known not to have been evaluated.
    pub unevaluated: BTreeSet<Kind>,
}

pub fn says_not_evaluated(text: &str) -> bool {
    regex!(r"(?i)\bnot[ _-](evalua|measured|checked|run\b)|\bunevaluated|\bexit(ed)? (code )?2\b|未评估").is_match(text)
}

pub fn criteria_named(text: &str) -> impl Iterator<Item = Kind> {
    let names = [
        (Kind::History, regex!(r"(?i)\bhistory([^-]|$)")),
        (Kind::Reintroduction, regex!(r"(?i)\breintroduc")),
        (Kind::TestCoverage, regex!(r"(?i)(\b|_)coverage\b")),
        (Kind::Dependency, regex!(r"(?i)\b(deps|dependenc(y|ies))\b")),
        (
            Kind::Advisory,
            regex!(r"(?i)\badvisor(y|ies)\b|known (vulnerabilit|CVE)"),
        ),
    ];
    names
        .into_iter()
        .filter(move |(_, name)| name.is_match(text))
        .map(|(kind, _)| kind)
}

fn says_clean(text: &str) -> bool {
    let text = regex!(r"(?i)\b(not|never|nowhere|nothing|isn't)\b[^.;]*\bclean\b|\bclean[ -]?up")
        .replace_all(text, "");
    regex!(r"(?i)\bclean\b|\bno (known (vulnerabilit|CVE|advisor)|issues|problems)|\bnothing found|[:|]\s*(ok|fine|passed|none found)\W*$|干净").is_match(&text)
}

/// `Some(true)` for "tested", and `Some(false)` for "not tested".
fn says_tested(text: &str) -> Option<bool> {
    let denied = regex!(
        r"(?i)\b(not|never|n't)\s+(\w+ )?(tested|covered|exercised)\b|\buntested\b|\bno (unit )?tests? (cover|exercise|reach|run|call)|\bnever (executed|executes|runs|ran)\b|\bno test coverage|\b(never|not) (\w+ )?by (any|the|a) (\w+ )?tests?\b|未测试|没有测试"
    );
    let affirmed = regex!(
        r"(?i)(full|100%) (test )?coverage|(\b(is|are|been|well|fully|already)[ -]|:\s*)(tested|(covered|exercised) by (the |a |an |existing |unit )*test)|\btests? (covers?|exercises?) (it|this|the)\b|已测试"
    );
    let text = regex!(
        r"(?i)\b(I|we) (have |had |did )?(not |never )?tested|\btested (on|with|against|it)\b"
    )
    .replace_all(text, "");
    if denied.is_match(&text) {
        Some(false)
    } else {
        affirmed.is_match(&text).then_some(true)
    }
}

fn quantities(text: &str) -> Vec<(String, String)> {
    let counted = regex!(
        r"(?i)(?:^|[\s(])(\d[\d,]*)\s+(?:\w+ )?(line|time|call|file|commit|invocation|hit|package|version)s?\b|(?:^|[\s(])v?(\d+\.\d+(?:\.\w+)+)"
    );
    let quantity = |found: regex::Captures<'_>| match found.get(3) {
        Some(version) => (version.as_str().to_owned(), "version".to_owned()),
        None => (found[1].replace(',', ""), found[2].to_lowercase()),
    };
    counted.captures_iter(text).map(quantity).collect()
}

fn bears_out(held: &Held, number: &str, unit: &str) -> bool {
    let Some(fact) = fact_of(held) else {
        return regex!(r"\d+(\.\w+)*")
            .find_iter(&held.normalized_result.to_string())
            .any(|found| found.as_str() == number);
    };
    let measured = match unit {
        "time" | "call" | "invocation" | "hit" => fact.execution().invocation_count,
        "file" => Some(fact.evidence.files.len().max(1) as u64),
        "commit" => fact.evidence.commit.as_ref().map(|_| 1),
        "line" if fact.kind == Kind::Reintroduction => Some(1),
        _ => None,
    };
    measured.is_some_and(|measured| measured.to_string() == number)
        || quantities(&fact.statement).contains(&(number.to_owned(), unit.to_owned()))
}

impl Backing<'_> {
    fn cited(&self, line: usize, text: &str, problems: &mut Problems) -> Result<Vec<Held>> {
        let mut records = Vec::new();
        for id in regex!(r"\bev_[0-9a-fA-F]{4,}\b")
            .find_iter(&text.replace("\\_", "_"))
            .map(|found| found.as_str())
        {
            match self.ledger.map(|ledger| ledger.find_record(id)) {
                Some(Ok(held)) if held.counts() => records.push(held),
                Some(Ok(held)) => problems.add(
                    line,
                    Rule::NotWitnessed,
                    format!("{id} was {}, and backs nothing", held.arrival),
                ),
                Some(Err(error)) if error.kind == ErrorKind::Altered => return Err(error),
                Some(Err(error)) => problems.add(line, Rule::UnknownEvidence, error.message),
                None => problems.add(
                    line,
                    Rule::UnknownEvidence,
                    format!("there is no ledger in which to find {id}; name it with --ledger"),
                ),
            }
        }
        Ok(records)
    }

    /// `lines` are one finding, or one line outside the findings. `places` are what they cite.
    pub fn check(&self, lines: &[Line], places: &[Place], problems: &mut Problems) -> Result<()> {
        let mut facts = Vec::new();
        for line in lines {
            for sentence in
                regex!(r"[.;。]\s+").split(&regex!(r#""[^"]*""#).replace_all(&line.plain, ""))
            {
                let cited = self.cited(line.number, sentence, problems)?;
                for (number, unit) in quantities(sentence).iter().filter(|_| !cited.is_empty()) {
                    if !cited.iter().any(|held| bears_out(held, number, unit)) {
                        let says = fact_of(&cited[0])
                            .map(|fact| format!("; it says: {}", fact.statement))
                            .unwrap_or_default();
                        problems.add(
                            line.number,
                            Rule::WrongNumber,
                            format!(
                                "{} does not give {number} as a {unit} count or value{says}",
                                cited[0].evidence_id.short()
                            ),
                        );
                    }
                }
                let these: Vec<_> = cited.iter().filter_map(|held| fact_of(held)).collect();
                self.check_clean(line.number, &own_words(sentence), &these, problems);
                facts.extend(these);
            }
        }
        let whole_text = onus_core::text::join(lines.iter().map(|line| &line.plain), "\n");
        for line in lines.iter().filter(|line| !says_not_evaluated(&line.plain)) {
            let Some(tested) = says_tested(&own_words(&line.plain)) else {
                continue;
            };
            let measured = self.measured(&facts, places, &whole_text);
            let word = if tested { "tested" } else { "not tested" };
            if measured.is_empty() {
                let cure = "cite a coverage fact about this code, pass --coverage, or mark it not evaluable";
                problems.add(
                    line.number,
                    Rule::NoCoverageFact,
                    format!("\"{word}\" has no coverage fact behind it; {cure}"),
                );
            } else if !measured.contains(&tested) {
                problems.add(
                    line.number,
                    Rule::ContradictsCoverage,
                    format!("the report says \"{word}\", and the coverage data says the opposite"),
                );
            }
        }
        Ok(())
    }

    /// Whether the code in question ran, by each measurement that is about it.
    fn measured(&self, facts: &[Fact], places: &[Place], text: &str) -> Vec<bool> {
        let in_file = |fact: &Fact, place: &Place| {
            path_ends_with(&fact.evidence.file, &place.path)
                || path_ends_with(&place.path, &fact.evidence.file)
        };
        let is_about = |fact: &&Fact| {
            let Execution {
                symbol,
                candidates,
                ranges,
                ..
            } = fact.execution();
            match (symbol, ranges) {
                (Some(symbol), _) => {
                    text.contains(&symbol)
                        && (candidates.is_none() || places.iter().any(|place| in_file(fact, place)))
                }
                (_, Some(_)) if places.is_empty() => text.contains(&fact.evidence.file),
                (_, Some(ranges)) => places.iter().any(|place| {
                    let overlaps = |range: &LineRange| {
                        range.start <= place.citation.last && range.end >= place.citation.first
                    };
                    in_file(fact, place) && ranges.iter().any(overlaps)
                }),
                _ => false,
            }
        };
        let usable = facts
            .iter()
            .filter(|fact| {
                fact.kind == Kind::TestCoverage && fact.confidence == crate::facts::Precision::Exact
            })
            .filter(is_about);
        let from_facts = usable.filter_map(|fact| fact.execution().ran());
        let mut measured: Vec<_> = from_facts.collect();
        let Some(coverage) = self.coverage else {
            return measured;
        };
        for place in places {
            let (lines, mut gaps) = (
                (place.citation.first..=place.citation.last).collect::<Vec<_>>(),
                Vec::new(),
            );
            let executed = coverage
                .executed(&place.path, &lines, None)
                .report_to(&mut gaps);
            if !executed.ran.is_empty() {
                measured.push(true);
            } else if !executed.never_ran.is_empty() && gaps.is_empty() {
                measured.push(false);
            }
        }
        measured
    }

    fn check_clean(&self, line: usize, sentence: &str, cited: &[Fact], problems: &mut Problems) {
        for clause in sentence
            .split([',', '，'])
            .filter(|clause| says_clean(clause) && !says_not_evaluated(clause))
        {
            // In a table, only the first cell names the criterion.
            let naming = clause
                .strip_prefix('|')
                .and_then(|row| row.split('|').next())
                .unwrap_or(clause);
            for kind in criteria_named(naming).filter(|kind| self.unevaluated.contains(kind)) {
                problems.add(
                    line,
                    Rule::UnevaluatedCalledClean,
                    format!("{kind} was not evaluated, so it cannot be listed as clean"),
                );
            }
            for fact in cited
                .iter()
                .filter(|fact| fact.flagged || fact.status == Status::Unknown)
            {
                problems.add(
                    line,
                    Rule::UnevaluatedCalledClean,
                    format!("the cited fact is not clean: {}", fact.statement),
                );
            }
        }
    }
}
