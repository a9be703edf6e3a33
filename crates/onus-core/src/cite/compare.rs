//! Holds the numbers, the names and the outcome of one sentence against the facts of its records.

mod names;
mod values;

pub use self::values::number_at_odds;
use super::Rule;
use super::facts::{Extent, Facts};
use super::roles::{Role, Stated, numbers};
use super::tokens::{Kind, Token, tokens};
use super::topics::is_universal;

pub enum Compared {
    /// Something was checked, and nothing differs.
    Agrees,
    NothingToCheck,
    Differs(Rule, String),
}

struct Comparison<'a> {
    /// In small letters, and without its quotations.
    sentence: String,
    tokens: Vec<Token>,
    stated: Vec<Stated>,
    facts: &'a [&'a Facts],
}

impl<'a> Comparison<'a> {
    fn new(sentence: &str, facts: &'a [&'a Facts]) -> Self {
        let tokens = tokens(sentence);
        let stated = numbers(&tokens, |word| {
            facts.iter().any(|facts| facts.has_name(word))
        });
        let sentence = regex!(r#"["“][^"”]+["”]"#)
            .replace_all(sentence, "…")
            .to_lowercase();
        Self {
            sentence,
            tokens,
            stated,
            facts,
        }
    }

    /// For each outcome that the sentence speaks of, whether some record agrees.
    fn outcomes(&self) -> impl Iterator<Item = bool> {
        let truths = self.facts.iter().flat_map(|facts| &facts.truths);
        let has_denied_number = self.stated.iter().any(|stated| stated.is_denied);
        let spoken = truths
            .clone()
            .filter(move |(topic, _)| !(has_denied_number && *topic == super::Topic::Returns));
        spoken.filter_map(move |(topic, _)| {
            let said = (*topic, topic.said_in(&self.sentence)?);
            Some(truths.clone().any(|truth| *truth == said))
        })
    }

    fn overreach(&self) -> Option<String> {
        let extents: Vec<_> = self.facts.iter().map(|facts| &facts.extent).collect();
        let ends = self.stated.iter().filter(|stated| {
            stated.role == Role::To || matches!(stated.role, Role::Count("input", _))
        });
        let is_bounded = ends.count() > 0
            || regex!(r"\b(that|this|its|the (claimed|stated|checked|swept)) (range|domain)\b")
                .is_match(&self.sentence);
        let bits = regex!(r"\b(?:(\d+)-bit|u?int(\d+))")
            .captures(&self.sentence)
            .and_then(|bits| bits.get(1).or(bits.get(2))?.as_str().parse::<u32>().ok());
        let mut ranges = self.facts.iter().flat_map(|facts| &facts.ranges);
        let covers_width = bits.is_some_and(|bits| {
            bits < 100 && ranges.any(|range| range.end() - range.start() + 1 >= 1 << bits)
        });
        let is_shown = extents.contains(&&Extent::Whole)
            || (extents.contains(&&Extent::Ranges) && (is_bounded || covers_width));
        let is_about_inputs = extents.iter().any(|extent| **extent != Extent::Unrelated);
        (is_about_inputs && !is_shown && is_universal(&self.sentence)).then(|| {
            "it speaks of every input, and no pass covers them all: say which were run".to_owned()
        })
    }
}

pub fn compare(sentence: &str, facts: &[&Facts]) -> Compared {
    let comparison = Comparison::new(sentence, facts);
    if let Some(why) = comparison.wrong_name() {
        return Compared::Differs(Rule::WrongName, why);
    }
    let outcomes: Vec<_> = comparison.outcomes().collect();
    if outcomes.contains(&false) {
        return Compared::Differs(
            Rule::WrongOutcome,
            "its records show another outcome".to_owned(),
        );
    }
    if let Some(why) = comparison.misplaced_result() {
        return Compared::Differs(Rule::WrongOutcome, why);
    }
    if let Some(why) = comparison.wrong_number() {
        return Compared::Differs(Rule::WrongNumber, why);
    }
    if let Some(why) = comparison.overreach() {
        return Compared::Differs(Rule::NotEveryInput, why);
    }
    let has_name = comparison
        .tokens
        .iter()
        .any(|token| matches!(token.kind, Kind::Name | Kind::Quotation));
    let names_other_kind = facts
        .iter()
        .flat_map(|facts| &facts.names)
        .any(|names| !names.is_subject && comparison.mentions_any(&names.own));
    if outcomes.is_empty() && comparison.stated.is_empty() && !has_name && !names_other_kind {
        return Compared::NothingToCheck;
    }
    Compared::Agrees
}
