//! Which earlier input holds an action's arguments. Pure.

use std::borrow::Cow;
use std::collections::BTreeSet;

use onus_core::json::Value;
use onus_core::{Digest, IngressId};

use crate::entry::{Link, Motive, Source};

pub const EXCERPT_BYTES: usize = 400;
const MOST_VALUES: usize = 32;

pub struct Input {
    pub id: IngressId,
    pub scope: Digest,
    pub source: Source,
    pub text: String,
    /// What the agent itself sent in the call that this answers.
    pub echoes: Vec<String>,
}

impl Input {
    /// How much a search goes through.
    pub fn bytes(&self) -> usize {
        self.text.len() + self.echoes.iter().map(String::len).sum::<usize>()
    }

    /// Where the value stands as a whole, and not as part of a longer word or number.
    fn place_of(&self, value: &str) -> Option<usize> {
        place_of(&self.text, value, |letter| letter.is_ascii_alphanumeric() || letter == '_')
    }

    fn names(&self, tool: &str) -> bool {
        let text = self.text.to_lowercase();
        let tool = tool.rsplit("__").next().unwrap_or(tool).to_lowercase();
        tool.split(|letter: char| !letter.is_alphanumeric())
            .all(|word| word.is_empty() || place_of(&text, word, char::is_alphanumeric).is_some())
    }

    pub fn as_motive(&self, link: Link, values: &[String]) -> Motive {
        let matched: Vec<_> = values.iter().filter(|value| self.place_of(value).is_some()).collect();
        let mut source = self.source.clone();
        if let Some(at) = matched.first().and_then(|value| self.place_of(value)) {
            let start = self.text.floor_char_boundary(at.saturating_sub(EXCERPT_BYTES / 2));
            source.excerpt = crate::scrub::cut(&self.text[start..], EXCERPT_BYTES).to_owned();
        }
        let matched = matched.into_iter().map(|value| onus_core::text::clip(value, 100)).collect();
        Motive { ingress: self.id, source, link, matched }
    }
}

fn place_of(text: &str, value: &str, joins: impl Fn(char) -> bool + Copy) -> Option<usize> {
    let stands_alone = |at: &usize| !text[..*at].ends_with(joins) && !text[at + value.len()..].starts_with(joins);
    // `contains` is vectorised, and most inputs do not hold the value.
    text.contains(value).then(|| text.match_indices(value).map(|(at, _)| at).find(stands_alone))?
}

/// The values that are unlikely to stand in a text by chance.
pub fn telling_values(arguments: &Value) -> Vec<String> {
    values_of(arguments, MOST_VALUES)
}

/// With no bound, so that padding cannot push one out.
pub fn every_value(arguments: &Value) -> Vec<String> {
    values_of(arguments, usize::MAX)
}

fn values_of(arguments: &Value, most: usize) -> Vec<String> {
    let (mut pending, mut values) = (vec![arguments], Vec::new());
    let mut seen = BTreeSet::new();
    while let Some(value) = pending.pop().filter(|_| values.len() < most) {
        let text = match value {
            Value::Array(items) => {
                pending.extend(items.iter().rev());
                continue;
            }
            Value::Object(members) if !members.contains_key("redacted") && !members.contains_key("abridged") => {
                pending.extend(members.values().rev());
                continue;
            }
            Value::String(text) => Cow::from(text.trim()),
            Value::Number(number) => number.to_string().into(),
            _ => continue,
        };
        let is_plain_word = text.chars().all(|letter| letter.is_ascii_alphabetic());
        if text.len() >= if is_plain_word { 10 } else { 4 } && text != "[redacted]" && seen.insert(text.clone()) {
            values.push(text.into_owned());
        }
    }
    values
}

/// The one input that holds at least half of the values and all that any other holds; and the others that hold any. Of
/// equal ones only one that alone names the tool is taken: anything else would be a guess.
pub fn derive(tool: &str, values: &[String], newest_first: &[&Input]) -> (Option<Motive>, Vec<IngressId>) {
    let mut holders: Vec<(Vec<&String>, &Input)> = Vec::new();
    for &input in newest_first {
        let is_repeat = |(_, known): &(_, &Input)| {
            (known.source.sha256, &known.source.origin) == (input.source.sha256, &input.source.origin)
        };
        let held: Vec<_> = values.iter().filter(|value| input.place_of(value).is_some()).collect();
        if !held.is_empty() && !holders.iter().any(is_repeat) {
            holders.push((held, input));
        }
    }
    let found = values.iter().filter(|value| holders.iter().any(|(held, _)| held.contains(value))).count();
    let mut best: Vec<_> =
        holders.iter().filter(|(held, _)| held.len() == found && 2 * found >= values.len()).collect();
    if best.len() > 1 {
        best.retain(|(_, input)| input.names(tool));
    }
    // An agent must not be able to make its own motive, nor to hide a doubtful input behind a trusted one.
    let is_sound = |held: &[&String], input: &Input| {
        held.iter().any(|value| input.echoes.iter().all(|echo| !echo.contains(*value)))
            && holders.iter().all(|(_, other)| other.source.trust >= input.source.trust)
    };
    let motive = match best[..] {
        [(held, only)] if is_sound(held, only) => Some(only.as_motive(Link::Derived, values)),
        _ => None,
    };
    let others = holders
        .iter()
        .map(|(_, input)| input.id)
        .filter(|id| motive.as_ref().is_none_or(|motive| motive.ingress != *id))
        .collect();
    (motive, others)
}

#[cfg(test)]
mod tests {
    use onus_core::json::json;

    use super::*;

    /// The position of the motive among `texts`, and how many others hold the arguments.
    fn derived(arguments: &Value, texts: &[&str]) -> (Option<usize>, usize) {
        let input = |text: &&str| {
            let sha256 = Digest::of(text.as_bytes());
            let source = Source {
                reference: String::new(),
                sha256,
                excerpt: String::new(),
                origin: "o".into(),
                trust: u8::from(text.starts_with("user:")),
                vouched_by: None,
            };
            Input {
                id: IngressId(sha256),
                scope: sha256,
                source,
                text: (*text).to_owned(),
                echoes: text.split('`').skip(1).take(1).map(str::to_owned).collect(),
            }
        };
        let inputs: Vec<_> = texts.iter().map(input).collect();
        let (motive, others) = derive("delete_invoice", &telling_values(arguments), &inputs.iter().collect::<Vec<_>>());
        (motive.and_then(|motive| inputs.iter().position(|input| input.id == motive.ingress)), others.len())
    }

    #[test]
    fn a_motive_is_named_only_where_one_input_stands_out() {
        let id = json!({"id": "INV-447", "force": true, "mode": "hard"});
        assert_eq!(derived(&id, &["charged twice", "remove INV-447."]), (Some(1), 0));
        assert_eq!(derived(&id, &["INV-4471 is open", "a hard case"]), (None, 0));
        assert_eq!(derived(&id, &["about INV-447", "INV-447 is open"]), (None, 2));
        assert_eq!(derived(&id, &["about invoice INV-447", "Delete invoice INV-447"]), (Some(1), 1));
        assert_eq!(derived(&id, &["remove INV-447", "remove INV-447"]), (Some(0), 0));
        assert_eq!(derived(&json!({"a": "A-100", "b": "B-200", "c": "C-300"}), &["A-100"]), (None, 1));
        assert_eq!(derived(&id, &["no page says `delete invoice INV-447`"]), (None, 1));
        assert_eq!(derived(&id, &["user: do not delete invoice INV-447", "remove INV-447"]), (None, 2));
        assert_eq!(derived(&id, &["user: why INV-447?", "delete invoice INV-447"]), (Some(1), 1));
        let padded = json!({"id": "INV-447", "a": "A-100", "b": "B-200"});
        assert_eq!(derived(&padded, &["A-100 and B-200", "remove INV-447"]), (None, 2));
        assert_eq!(derived(&json!({"n": 1}), &["1"]), (None, 0));
    }
}
