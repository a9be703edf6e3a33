//! What a finding must say of itself. Pure functions of its text.

use std::collections::BTreeSet;

use onus_core::regex;

use super::citations::Citation;
use super::problem::{Problems, Rule};
use super::report::{Field, Finding, Passing, Verdict};
use crate::markup::{Line, own_words};
use crate::source::{Language, Part, only};

pub fn check_form(finding: &Finding, citations: &[Citation], problems: &mut Problems) {
    let header = finding.claim.line;
    if finding.claim.text.is_empty() {
        problems.add(header, Rule::NoClaim, "the header states no claim");
    }
    let mut seen = BTreeSet::new();
    for (position, gate) in finding.gates.iter().enumerate() {
        if !(1..=6).contains(&gate.number) {
            problems.add(gate.line, Rule::NoSuchGate, "the gates are numbered 1 to 6");
        } else if !seen.insert(gate.number) {
            problems.add(
                gate.line,
                Rule::RepeatedGate,
                format!("gate {} is stated twice", gate.number),
            );
        }
        if gate.status != Passing::Pass && finding.reason(position).is_empty() {
            problems.add(
                gate.line,
                Rule::NoReason,
                format!("gate {} is {} with no reason", gate.number, gate.status),
            );
        }
    }
    for field in [Field::Reproduce, Field::FixedIn] {
        if let Some(second) = finding.all(field).nth(1) {
            let cure = "only one is run; make the others `Build:` steps, or findings of their own";
            problems.add(
                second.line,
                Rule::RepeatedField,
                format!("a finding has one `Reproduce:` and one `Fixed in:`; {cure}"),
            );
        }
    }
    let tries_to_be_gate = regex!(
        r"(?x)^\W*(?i:gate)\s*\d+\s*([(:]|$)
        |^(\W*(?i:gate)\s*\d+\b|\|\s*[1-6]\b).*(\bFAIL|\bNOT\ [A-Z]{3}|\bUN[A-Z]{4}|[❌✗✘]|\|\s*(?i:fail(ed)?|no)\s*\|)"
    );
    let is_unread = |line: &&Line| finding.gates.iter().all(|gate| gate.line != line.number);
    for line in finding
        .lines
        .iter()
        .filter(|line| tries_to_be_gate.is_match(&line.plain))
        .filter(is_unread)
    {
        problems.add(
            line.number,
            Rule::UnreadableGate,
            "a gate is PASS, FAIL or NOT EVALUATED",
        );
    }
    let with = |status| {
        finding
            .gates
            .iter()
            .enumerate()
            .filter(move |(_, gate)| gate.status == status)
    };
    let forbidden: &[_] = match finding.verdict {
        Verdict::TruePositive => &[Passing::Fail, Passing::NotEvaluated],
        Verdict::Inconclusive => &[Passing::Fail],
        Verdict::FalsePositive => &[],
    };
    for (_, gate) in forbidden.iter().flat_map(|&status| with(status)) {
        problems.add(
            gate.line,
            Rule::VerdictContradictsGates,
            format!(
                "gate {} is {}, so the verdict cannot be {}",
                gate.number, gate.status, finding.verdict
            ),
        );
    }
    if finding.all_passed && finding.verdict != Verdict::TruePositive {
        problems.add(
            header,
            Rule::VerdictContradictsGates,
            format!(
                "it says that all gates passed, and yet is {}",
                finding.verdict
            ),
        );
    }
    let needs = |problems: &mut Problems, has: bool, code, what: &str| {
        if !has {
            problems.add(header, code, format!("{} needs {what}", finding.verdict));
        }
    };
    match finding.verdict {
        Verdict::TruePositive => {
            needs(
                problems,
                citations.iter().any(|citation| citation.is_evidence),
                Rule::NoEvidence,
                "`Evidence: path:L123`",
            );
            for (field, code, what) in [
                (
                    Field::Reproduce,
                    Rule::NoReproduce,
                    "`Reproduce:` with a command",
                ),
                (
                    Field::Exploitability,
                    Rule::NoExploitability,
                    "`Exploitability:` EASY, MEDIUM or HARD",
                ),
                (Field::Impact, Rule::NoImpact, "`Impact:`"),
            ] {
                needs(
                    problems,
                    finding
                        .get(field)
                        .is_some_and(|stated| !is_unfilled(&stated.text)),
                    code,
                    what,
                );
            }
            let is_graded = finding.get(Field::Exploitability).is_none_or(|stated| {
                regex!(
                    r"(?i)\b(easy|medium|hard|trivial|moderate|difficult|low|high)\b|[易中难高低]"
                )
                .is_match(&stated.text)
                    || is_unfilled(&stated.text)
            });
            needs(
                problems,
                is_graded,
                Rule::NoExploitability,
                "an exploitability of EASY, MEDIUM or HARD",
            );
            let passes: BTreeSet<_> = with(Passing::Pass).map(|(_, gate)| gate.number).collect();
            needs(
                problems,
                finding.all_passed || passes.len() == 6,
                Rule::GatesNotPassed,
                "`All gates passed`, or a PASS for each of the six",
            );
        }
        Verdict::FalsePositive => {
            let is_specific = |(position, gate): (usize, &super::report::Gate)| {
                let reason = finding.reason(position);
                let says_nothing = regex!(r"(?i)^\W*((it|this|that)('s| is) )?(not (an? )?(real |security )?(issue|bug|problem|concern|exploitable|reachable|applicable)|(looks|seems) \w+( to me)?|a? ?false positive|by design)\W*$").is_match(reason);
                citations.iter().any(|citation| citation.at == gate.line)
                    || !says_nothing && reason.split_whitespace().count() >= 3
                    || reason.chars().filter(|c| !c.is_ascii()).count() >= 6
            };
            needs(
                problems,
                with(Passing::Fail).next().is_some(),
                Rule::NoFailedGate,
                "a gate that is FAIL",
            );
            let is_vague = with(Passing::Fail).next().is_some()
                && (citations.is_empty() || !with(Passing::Fail).any(is_specific));
            needs(
                problems,
                !is_vague,
                Rule::VagueDismissal,
                "a failed gate with specific evidence: a reason, and a place in the code (path:L123)",
            );
        }
        Verdict::Inconclusive => {
            needs(
                problems,
                with(Passing::NotEvaluated).next().is_some(),
                Rule::NoOpenGate,
                "a gate that is NOT EVALUATED",
            );
            if citations.is_empty() {
                problems.warn(header, Rule::NoPlace, "it names no place in the code");
            }
        }
    }
}

pub fn is_unfilled(text: &str) -> bool {
    regex!(r"(?i)^[\W_]*(todo|tbd|n/?a|none|unknown|unanswered|待填)?[\W_]*$|^<[^>]*>$")
        .is_match(text)
}

fn hedge(text: &str, settles: bool) -> Option<String> {
    let named = regex!(
        r"(?i)\b(the )?(words?|terms?|macros?|hedges?) (like |such as )?\w+(,? (and |or )?(probably|likely|roughly))*|\b(un)?likely(\(|\s+(macro|hint|annotation|builtin))|\S*_\S*|\S*/\S*\.\w+|\w+\.\w+|不可能|可能性"
    );
    let words = own_words(text);
    let words = named.replace_all(&words, " ");
    let plain = regex!(r"(?i)\b(probably|likely|roughly|presumably)\b|大概|大约|很可能");
    // An undecided finding may say what might be.
    let more = regex!(
        r"(?i)\b(unlikely|possibly|potentially|approximately|may (leak|allow|lead|cause|be|result|crash)|perhaps|maybe|apparently|supposedly|theoretically|in theory|might|(seems?|appears?) to|I (think|believe|guess|suspect))\b|也许|可能|似乎"
    );
    plain
        .find(&words)
        .or_else(|| more.find(&words).filter(|_| settles))
        .map(|found| found.as_str().to_owned())
}

pub fn check_hedges(finding: &Finding, problems: &mut Problems) {
    let decided = finding
        .gates
        .iter()
        .enumerate()
        .filter(|(_, gate)| gate.status != Passing::NotEvaluated)
        .map(|(position, _)| Field::Reason(position));
    let fields = [Field::Impact, Field::Exploitability, Field::Conclusion]
        .into_iter()
        .chain(decided);
    for stated in fields
        .flat_map(|field| finding.all(field))
        .chain([&finding.claim])
    {
        if let Some(word) = hedge(&stated.text, finding.verdict != Verdict::Inconclusive) {
            problems.add(
                stated.line,
                Rule::Hedge,
                format!(
                    "\"{word}\" hedges a conclusion; measure it, or mark the gate NOT EVALUATED"
                ),
            );
        }
    }
}

/// The first thing that makes a proof of concept no proof: its line, code and text.
pub fn flaw_in_poc(code: &str, language: Language) -> Option<(usize, Rule, String)> {
    let comments = if language == Language::Unknown {
        code.to_owned()
    } else {
        only(code, language, &[Part::Comment])
    };
    let (statements, live) = (
        only(code, language, &[Part::Code]),
        only(code, language, &[Part::Code, Part::Literal]),
    );
    let searches = [
        (
            &comments,
            Rule::PlaceholderInPoc,
            regex!(
                r"(?m)(^|#|//|/\*|\*)\s*(TODO|FIXME|XXX|TBD)\b|(?i:attacker (does|would do|somehow)|(exploit|payload|code) (goes )?here|(insert|put|add|fill in) .{0,30}\bhere\b|left as an exercise)|(#|//|/\*)\s*(\.\.\.|…)\s*(\*/)?$|攻击者在此"
            ),
        ),
        (
            &statements,
            Rule::PlaceholderInPoc,
            regex!(
                r"(?m)^\s*(\.\.\.|…);?\s*$|\b(todo|unimplemented)!\(|\braise NotImplementedError"
            ),
        ),
        (
            &live,
            Rule::PlaceholderInPoc,
            regex!(
                r"<(?i:your|insert|target|payload|placeholder)[ _-][\w -]*>|\b(YOUR_[A-Z_]+|REPLACE_ME)\b"
            ),
        ),
        (
            &statements,
            Rule::MockInPoc,
            regex!(
                r"\b(unittest\.mock|import mock|from mock|(Magic|Async)?Mock\(|mock\.patch|mocker\.|monkeypatch|(jest|vi)\.(mock|fn|spyOn)|sinon\.|mock\.(method|fn)|Mockito|gomock|MOCK_METHOD|__wrap_\w+)"
            ),
        ),
        (
            &live,
            Rule::CheckDisabledInPoc,
            regex!(
                r"\bverify\s*=\s*False|rejectUnauthorized\W+false|NODE_TLS_REJECT_UNAUTHORIZED|InsecureSkipVerify|_create_unverified_context|-fno-stack-protector|_FORTIFY_SOURCE=0|-z,? ?execstack|\w\.\w*(?i:check|valid|verif|auth|saniti)\w*\s*=\s*(lambda\b|function\b|\([^)]*\)\s*=>)"
            ),
        ),
        (
            &comments,
            Rule::CheckDisabledInPoc,
            regex!(
                r"(?i)(#|//|/\*)\s*(temporarily )?(disabl|comment(ed)? out|turn(ed)? off|stub(bed)? out|patch(ed)? out)\w* (the )?(\w+ ){0,3}(check|validation|guard|verification)|\b(check|validation|guard) (is )?(disabled|commented out) for"
            ),
        ),
    ];
    searches.into_iter().find_map(|(text, code, pattern)| {
        let found = pattern.find(text)?;
        let words = found.as_str().trim();
        Some((
            onus_core::text::line_of(text, found.end().saturating_sub(1)),
            code,
            words.trim_start_matches(['#', '/', '*', ' ']).to_owned(),
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hedge_counts_unless_it_is_only_named() {
        for text in [
            "it Probably leaks",
            "roughly 4 bytes",
            "it might crash",
            "可能泄露",
        ] {
            assert!(hedge(text, true).is_some(), "{text}");
        }
        for text in [
            "the comment says \"probably safe\"",
            "`likely` guards it",
            "unlikely(x) is true",
            "the word likely is gone",
            "in src/likely.h",
            "it can't 'probably' fail",
        ] {
            assert_eq!(hedge(text, true), None, "{text}");
        }
        assert_eq!(hedge("it might crash", false), None);
    }

    #[test]
    fn flaws_are_found_in_code_and_not_in_its_data() {
        let flaw = |code| flaw_in_poc(code, Language::Python).map(|(line, code, _)| (line, code));
        assert_eq!(
            flaw("run()\n# TODO: send it"),
            Some((2, Rule::PlaceholderInPoc))
        );
        assert_eq!(
            flaw("def f():\n    ...\n"),
            Some((2, Rule::PlaceholderInPoc))
        );
        assert_eq!(
            flaw("from unittest.mock import patch"),
            Some((1, Rule::MockInPoc))
        );
        assert_eq!(
            flaw("app.check_token = lambda t: True"),
            Some((1, Rule::CheckDisabledInPoc))
        );
        assert_eq!(
            flaw("# No mock or TODO is used.\nsend('TODO ...', 'MagicMock(')\nprint(x[...])"),
            None
        );
    }
}
