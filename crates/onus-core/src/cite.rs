//! Does every sentence of a conclusion cite evidence that exists, can bear it, and says the same? Pure.

mod compare;
mod facts;
mod prose;
mod roles;
mod tokens;
mod topics;

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;
use serde::Serialize;

pub use self::compare::number_at_odds;
use self::compare::{Compared, compare};
pub use self::facts::{Extent, Facts, FixtureResult};
pub use self::prose::ids_in;
use self::prose::{Conclusions, Sentence, conclusions};
pub use self::roles::Role;
pub use self::topics::Topic;
use crate::Outcome;
use crate::document::Document;
use crate::entry::Held;
use crate::evidence::{Authority, Confidence, Format, Subject};
use crate::text::{clip, count, join, markdown};

const MOST_SENTENCE_BYTES: usize = 4000;

/// What kind of thing an observation is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shows {
    /// Someone said so.
    Nothing,
    /// The bytes of a binary.
    Bytes,
    /// Something else that was read, such as a repository's history.
    Facts,
    Run,
}

impl Shows {
    pub fn of(held: &Held) -> Self {
        let is_binary =
            |subject: &Subject| [Format::Elf, Format::Pe, Format::MachO].contains(&subject.format);
        match held.authority {
            _ if !held.counts() || held.confidence == Confidence::Inferred => Self::Nothing,
            Authority::ControlledReplay => Self::Run,
            Authority::AnalystInference => Self::Nothing,
            _ if held.subject.as_ref().is_some_and(is_binary) => Self::Bytes,
            _ => Self::Facts,
        }
    }
}

/// What the ledger knows of a cited id.
#[derive(Debug, Clone)]
pub struct Cited {
    pub shows: Shows,
    /// The verdict that it belongs to; `Held` where there is none.
    pub verdict: Outcome,
    /// It belongs to a claim that is open only because not every input was run.
    pub is_tested: bool,
    /// Where it is a counterexample, what was observed.
    pub observed: Option<String>,
    pub limitations: Vec<String>,
    pub facts: Vec<Facts>,
}

/// By the id as it is written; the error says why it stands for nothing.
pub type Citations = BTreeMap<String, Result<Cited, String>>;

crate::words! {
    pub enum Rule {
        Uncited = "uncited",
        NoSuchId = "no-such-id",
        NotWitnessed = "not-witnessed",
        NotARun = "not-a-run",
        FailedClaim = "failed-claim",
        OpenClaim = "open-claim",
        DroppedLimitation = "dropped-limitation",
        WrongNumber = "wrong-number",
        WrongName = "wrong-name",
        WrongOutcome = "wrong-outcome",
        NotEveryInput = "not-every-input",
        TooLong = "too-long",
    }
}

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Violation {
    pub line: usize,
    pub rule: Rule,
    pub text: String,
    pub cure: String,
    /// What the cited records say.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub records: Vec<String>,
}

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Unchecked {
    pub line: usize,
    pub text: String,
}

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Checked {
    pub sentences: usize,
    /// The headings under which nothing was checked.
    pub skipped: Vec<String>,
    pub violations: Vec<Violation>,
    /// The sentences with no number, name or outcome that a record could refute.
    pub unchecked: Vec<Unchecked>,
}

/// Whether one of the words is said of the claim: not denied, not a returned value, and not an adjective before a noun.
fn says(text: &str, verbs: &Regex, adjectives: &Regex) -> bool {
    let denial = regex!(
        r"(?i-u)(\b(no|not|never|without|none|nothing|zero|0)|n't) (\w+ )?$|\b(returns?|returned|gives) $"
    );
    let clause_goes_on = regex!(
        r"(?i)^([^a-z0-9_ -]| [^a-z]|$| (ev|unk)_| (whether|if|for|on|at|in|as|and|but|because|since|beyond|above|below|past|from|when|until|after|outside)\b)"
    );
    let adjectives = adjectives
        .find_iter(text)
        .filter(|found| clause_goes_on.is_match(&text[found.end()..]));
    let just_before = |at: usize| &text[text.floor_char_boundary(at.saturating_sub(60))..at];
    verbs
        .find_iter(text)
        .chain(adjectives)
        .any(|found| !denial.is_match(just_before(found.start())))
}

fn says_it_failed(text: &str) -> bool {
    let verbs = regex!(
        r"(?i-u)\b(fail(s|ed)?\b|refut|contradict|counterexample|disagree|differs|diverge|deviate|mismatch|downgraded|flag(s|ged)\b)|(not|n't) hold"
    );
    let contrasts_results = regex!(r"(?i-u)\b(rather than|instead of) -?\d").is_match(text);
    contrasts_results
        || says(
            text,
            verbs,
            regex!(r"(?i-u)\b(wrong|false|incorrect|broken|stale)\b"),
        )
}

/// "Tested" beside a word such as "proven" claims more than testing shows.
fn says_it_is_tested(text: &str) -> bool {
    regex!(r"(?i-u)\b(tested|testing|agree[ds]?|agreement|match(ed|es)|sampled|draws|no (counterexample|mismatch|disagreement))").is_match(text) && !regex!(r"(?i-u)\b(prove[dn]|verified|pass(es|ed)|exhaustive\w*|always|(all|every) (of its )?inputs?$)\b").is_match(text)
}

fn says_it_is_open(text: &str) -> bool {
    let verbs = regex!(
        r"(?i-u)\b(unverified|unproven|inconclusive|(remains|stays|still|is) open|not[ -](yet )?(evalua|shown|proven|verified|known|established)|inputs (tried|run|tested))"
    );
    says(
        text,
        verbs,
        regex!(r"(?i-u)\b(unknown|unsupported|ambiguous)\b"),
    )
}

/// The least that a sentence needs behind it. Only one that is plainly about a file's content can rest on a listing.
fn needs(text: &str) -> Shows {
    let behaviour = regex!(
        r"(?ix-u)\b(returns?|returned|computes|calculates|crash(es|ed)?|segfaults|prints|outputs|writes|reads|accepts|rejects|overflows|leaks|frees
          |allocates|hangs|loops|exits|aborts|throws|gives|yields|produces|validates|decodes|encodes|parses|handles|behaves|executes|at\ run\ ?time)\b"
    );
    let content = regex!(
        r"(?ix-u)\b(instructions?|listing|symbols?|export(s|ed)?|import(s|ed)?|strings?|sections?|offsets?|signatures?|address(es)?|rva|layout
          |references?|contains|bytes\ long|(lies|starts|stands|is|located|moved)\ (at|to)|sha-?256|digest)\b"
    );
    // A search for a pattern gives hits, and runs nothing.
    let is_scan =
        regex!(r"(?i-u)\b(gives|yields|returns|returned|produces) (\w+ ){1,3}(hits?|match(es)?)\b")
            .is_match(text);
    match (behaviour.is_match(text) && !is_scan, content.is_match(text)) {
        (true, _) => Shows::Run,
        (_, true) => Shows::Bytes,
        _ => Shows::Facts,
    }
}

fn fault(
    Sentence { text, .. }: &Sentence,
    citations: &Citations,
    is_checkable: bool,
) -> Option<(Rule, &'static str)> {
    let ids: Vec<_> = ids_in(text).map(|(_, id)| id).collect();
    // An id that stands for nothing is reported by itself.
    let cited = ids
        .iter()
        .map(|id| citations.get(*id)?.as_ref().ok())
        .collect::<Option<Vec<_>>>()?;
    let is_quoted = |observed: &String| {
        text.split(|letter: char| !letter.is_alphanumeric() && letter != '-')
            .any(|word| word == observed)
    };
    let (admits_failure, admits_doubt) = (says_it_failed(text), says_it_is_open(text));
    let Some(best) = cited.iter().map(|cited| cited.shows).max() else {
        return Some((
            Rule::Uncited,
            "cite the id of the evidence, or take the sentence out of the conclusions",
        ));
    };
    let quotes_its_run = |cited: &Cited| {
        cited
            .observed
            .as_ref()
            .is_some_and(|observed| observed.len() > 2 && is_quoted(observed))
    };
    let says_tested = says_it_is_tested(text);
    let is_open = cited
        .iter()
        .any(|cited| cited.verdict == Outcome::NotEvaluable && !(cited.is_tested && says_tested));
    let reports_failure = admits_failure
        && cited
            .iter()
            .any(|cited| cited.verdict == Outcome::DidNotHold);
    if cited.iter().any(|cited| {
        cited.verdict == Outcome::DidNotHold && !admits_failure && !quotes_its_run(cited)
    }) {
        Some((
            Rule::FailedClaim,
            "what it cites did not hold: say that it failed, or cite something that held",
        ))
    } else if is_open {
        (!admits_doubt).then_some((
            Rule::OpenClaim,
            "what it cites is not settled: say that it is unknown, or settle it",
        ))
    } else if best == Shows::Nothing {
        Some((
            Rule::NotWitnessed,
            "onus did not witness what it cites: observe it with a probe, or `onus replay` it",
        ))
    } else {
        // What a sentence says of a file's bytes needs no special word where its numbers and names can be checked.
        let needed = match needs(text) {
            Shows::Facts if is_checkable => Shows::Bytes,
            needed => needed,
        };
        (best < needed && !reports_failure).then_some((
            Rule::NotARun,
            "it says what a program does, and cites no run: use `onus check --run` or `onus call`",
        ))
    }
}

/// It tells of the report, and not of what was found.
fn is_lead_in(text: &str) -> bool {
    let opening = regex!(
        r"(?i)^(here (is|are)|here['’]s|below (is|are)|the following|this (report|note|summary|document)|(i|we) (looked|checked|examined|analy[sz]ed|investigated|ran))\b|\b(follows?|below)[.:]$|:$"
    );
    let judges = regex!(
        r"(?i)\b(safe|secure|correct|fine|fixed|broken|vulnerable|proven|equivalent|identical|no \w+|\d+)\b"
    );
    opening.is_match(text)
        && !judges.is_match(text)
        && needs(text) != Shows::Run
        && ids_in(text).next().is_none()
}

/// Words alone, so that wrapping and decoration do not matter.
fn bare(text: &str) -> String {
    text.chars()
        .filter(|letter| letter.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

pub fn check(report: &str, citations: &Citations) -> Checked {
    let (Conclusions { sentences, skipped }, mut violations) = (conclusions(report), Vec::new());
    let (mut unchecked, mut lead_ins) = (Vec::new(), 0);
    for sentence in &sentences {
        let (line, text) = (sentence.line, clip(&sentence.text, 300));
        if is_lead_in(&sentence.text) {
            lead_ins += 1;
            continue;
        }
        let cited: Vec<_> = ids_in(&sentence.text)
            .filter_map(|(_, id)| citations.get(id)?.as_ref().ok())
            .collect();
        // What onus did not witness lends a sentence no number.
        let is_believed = |one: &&&Cited| {
            one.shows != Shows::Nothing || cited.iter().all(|other| other.shows == Shows::Nothing)
        };
        let facts: Vec<_> = cited
            .iter()
            .filter(is_believed)
            .flat_map(|cited| &cited.facts)
            .collect();
        let compared = match sentence.read_as.len() {
            _ if facts.is_empty() => Compared::NothingToCheck,
            ..=MOST_SENTENCE_BYTES => compare(&sentence.read_as, &facts),
            _ => Compared::Differs(
                Rule::TooLong,
                format!("a sentence can have {MOST_SENTENCE_BYTES} bytes: split it"),
            ),
        };
        let is_checkable = !matches!(compared, Compared::NothingToCheck);
        let (rule, cure) = match (fault(sentence, citations, is_checkable), compared) {
            (Some((rule, cure)), _) => (rule, cure.to_owned()),
            (None, Compared::Differs(rule, why)) => (rule, why),
            (None, Compared::Agrees) => continue,
            (None, Compared::NothingToCheck) => {
                unchecked.push(Unchecked { line, text });
                continue;
            }
        };
        let records: BTreeSet<_> = facts.iter().map(|facts| clip(&facts.says, 300)).collect();
        violations.push(Violation {
            line,
            rule,
            text,
            cure,
            records: records.into_iter().collect(),
        });
    }
    let (whole, mut seen) = (bare(&prose::visible(report)), BTreeSet::new());
    for (line, id) in ids_in(report) {
        let mut add = |rule, text: &str, cure| {
            violations.push(Violation {
                line,
                rule,
                text: text.to_owned(),
                cure,
                records: Vec::new(),
            })
        };
        match citations.get(id).filter(|_| seen.insert(id)) {
            Some(Err(why)) => add(Rule::NoSuchId, id, why.clone()),
            Some(Ok(cited)) => {
                for lost in cited
                    .limitations
                    .iter()
                    .filter(|limit| seen.insert(limit) && !whole.contains(&bare(limit)))
                {
                    add(
                        Rule::DroppedLimitation,
                        lost,
                        format!("{id} carries this; `onus cite --append` adds it to the report"),
                    );
                }
            }
            None => {}
        }
    }
    violations.sort_by_key(|violation| violation.line);
    Checked {
        sentences: sentences.len() - lead_ins,
        skipped,
        violations,
        unchecked,
    }
}

const APPENDIX: &str = "<!-- `onus cite --append` writes all that follows. -->";

/// The report with the limitations of what it cites and a list of that evidence, in place of an earlier such appendix.
pub fn with_appendix(report: &str, citations: &Citations) -> String {
    let own = report.split(APPENDIX).next().unwrap_or_default().trim_end();
    let (mut limitations, mut evidence) = (BTreeSet::new(), BTreeSet::new());
    for (_, id) in ids_in(own) {
        let Some(Ok(cited)) = citations.get(id) else {
            continue;
        };
        limitations.extend(
            cited
                .limitations
                .iter()
                .map(|text| format!("- {}\n", markdown(text))),
        );
        let says = cited.facts.first().map_or("", |facts| &facts.says);
        evidence.insert(format!("- {id}: {}\n", markdown(&clip(says, 300))));
    }
    let section = |title: &str, items: BTreeSet<String>| {
        if items.is_empty() {
            String::new()
        } else {
            format!("\n## {title}\n\n{}", join(items, ""))
        }
    };
    format!(
        "{own}\n\n{APPENDIX}\n{}{}",
        section("Limitations", limitations),
        section("Evidence", evidence)
    )
}

impl Checked {
    pub fn outcome(&self) -> Outcome {
        match (self.violations.len(), self.sentences) {
            (0, 0) => Outcome::NotEvaluable,
            (0, _) => Outcome::Held,
            _ => Outcome::DidNotHold,
        }
    }

    pub fn document(&self, file: &str) -> Document {
        let mut document = Document::default();
        for Violation {
            line,
            rule,
            text,
            cure,
            records,
        } in &self.violations
        {
            document.verdict(
                Outcome::DidNotHold,
                rule,
                format!("{file}:{line}: {text}"),
                [cure.clone()]
                    .into_iter()
                    .chain(records.iter().map(|says| format!("the record: {says}")))
                    .collect(),
            );
        }
        for Unchecked { line, text } in &self.unchecked {
            document.verdict(
                Outcome::NotEvaluable,
                "unchecked",
                format!("{file}:{line}: {text}"),
                Vec::new(),
            );
        }
        let sentences = match self.unchecked.len() {
            0 => count(self.sentences, "sentence"),
            unchecked => format!(
                "{}, {unchecked} with nothing that can be checked",
                count(self.sentences, "sentence")
            ),
        };
        document.paragraph(match self.outcome() {
            Outcome::Held => format!("{sentences}. No number, name or outcome differs from the records; the other words are for a reader to judge."),
            Outcome::NotEvaluable => format!("{file} has no sentence of a conclusion to check."),
            Outcome::DidNotHold => format!("{} in {sentences}.", count(self.violations.len(), "fault")),
        });
        document.fields([("Not checked", self.skipped.join(", "))]);
        document
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sentence_needs_the_right_kind_of_evidence_and_the_right_word_for_its_verdict() {
        use Outcome::{DidNotHold, Held, NotEvaluable};
        for (sentence, shows, verdict, expected) in [
            ("It returns 1", Shows::Run, Held, None),
            ("It returns 1", Shows::Facts, Held, Some(Rule::NotARun)),
            (
                "It fails and returns 1",
                Shows::Bytes,
                Held,
                Some(Rule::NotARun),
            ),
            ("It is old", Shows::Facts, Held, None),
            ("It is old", Shows::Bytes, Held, Some(Rule::NotARun)),
            ("It has a symbol", Shows::Bytes, Held, None),
            (
                "It has a symbol",
                Shows::Nothing,
                Held,
                Some(Rule::NotWitnessed),
            ),
            ("The entry is broken", Shows::Bytes, DidNotHold, None),
            (
                "It reads a broken file",
                Shows::Run,
                DidNotHold,
                Some(Rule::FailedClaim),
            ),
            (
                "It returns false",
                Shows::Run,
                DidNotHold,
                Some(Rule::FailedClaim),
            ),
            (
                "It never fails",
                Shows::Run,
                DidNotHold,
                Some(Rule::FailedClaim),
            ),
            ("It gives -256", Shows::Run, DidNotHold, None),
            (
                "It gives 256",
                Shows::Run,
                DidNotHold,
                Some(Rule::FailedClaim),
            ),
            (
                "It gives -256",
                Shows::Bytes,
                DidNotHold,
                Some(Rule::NotARun),
            ),
            ("It is unknown", Shows::Run, NotEvaluable, None),
            (
                "It skips unknown keys",
                Shows::Run,
                NotEvaluable,
                Some(Rule::OpenClaim),
            ),
        ] {
            assert_eq!(
                broken(
                    sentence,
                    Cited {
                        shows,
                        verdict,
                        is_tested: false,
                        facts: Vec::new(),
                        observed: Some("-256".into()),
                        limitations: Vec::new()
                    }
                ),
                expected,
                "{sentence}"
            );
        }
        // A short value stands in too many sentences by chance.
        for (observed, expected) in [("12", Some(Rule::FailedClaim)), ("123", None)] {
            let cited = Cited {
                shows: Shows::Run,
                verdict: DidNotHold,
                is_tested: false,
                facts: Vec::new(),
                observed: Some(observed.into()),
                limitations: Vec::new(),
            };
            assert_eq!(broken(&format!("It gives {observed}"), cited), expected);
        }
    }

    #[test]
    fn a_report_holds_only_with_a_sentence_every_id_and_every_limitation() {
        let cited = Cited {
            shows: Shows::Run,
            verdict: Outcome::Held,
            is_tested: false,
            facts: Vec::new(),
            observed: None,
            limitations: vec!["One run.".into()],
        };
        let citations = [
            ("ev_1234".to_owned(), Ok(cited)),
            ("ev_5678".to_owned(), Err(String::new())),
        ]
        .into();
        for (report, expected) in [
            (
                "It runs [ev_1234].\n# Limitations\n*one*\nrun",
                Outcome::Held,
            ),
            (
                "It runs [ev_1234].\n# Limitations\nTwo runs.",
                Outcome::DidNotHold,
            ),
            ("It runs [ev_5678].", Outcome::DidNotHold),
            ("# Limitations\nOne run.", Outcome::NotEvaluable),
        ] {
            assert_eq!(check(report, &citations).outcome(), expected, "{report}");
        }
    }

    #[test]
    fn a_record_shows_what_its_labels_and_its_subject_allow() {
        use crate::entry::Arrival::{Asserted, Witnessed};
        use crate::evidence::{Evidence, Provider};
        for (arrival, confidence, authority, format, expected) in [
            (
                Witnessed,
                Confidence::Observed,
                Authority::ControlledReplay,
                Format::Elf,
                Shows::Run,
            ),
            (
                Asserted,
                Confidence::Observed,
                Authority::ControlledReplay,
                Format::Elf,
                Shows::Nothing,
            ),
            (
                Witnessed,
                Confidence::Inferred,
                Authority::ControlledReplay,
                Format::Elf,
                Shows::Nothing,
            ),
            (
                Witnessed,
                Confidence::Derived,
                Authority::AnalystInference,
                Format::Elf,
                Shows::Nothing,
            ),
            (
                Witnessed,
                Confidence::Observed,
                Authority::ShippedArtifact,
                Format::Elf,
                Shows::Bytes,
            ),
            (
                Witnessed,
                Confidence::Observed,
                Authority::ShippedArtifact,
                Format::File,
                Shows::Facts,
            ),
        ] {
            let subject = Subject::new("t", crate::Digest::of(b""), format, None);
            let provider = Provider {
                id: "p".into(),
                name: "p".into(),
                version: None,
            };
            let record = Evidence {
                confidence,
                authority,
                ..Evidence::draft(Some(subject), provider, "any")
            };
            assert_eq!(
                Shows::of(&Held {
                    came_in_bundle: false,
                    record,
                    arrival,
                    trusted: None,
                    index: 0,
                    time: Default::default()
                }),
                expected
            );
        }
    }

    fn broken(sentence: &str, cited: Cited) -> Option<Rule> {
        let checked = check(
            &format!("{sentence} [ev_1234]."),
            &[("ev_1234".to_owned(), Ok(cited))].into(),
        );
        checked.violations.first().map(|violation| violation.rule)
    }
}
