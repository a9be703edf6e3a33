//! Which earlier input holds an action's arguments. Pure.

use std::borrow::Cow;
use std::collections::BTreeSet;

use onus_core::json::Value;
use onus_core::{Digest, IngressId};

use crate::entry::{Link, Motive, Source};
use crate::scrub::{is_abridged, is_hidden};

pub const EXCERPT_BYTES: usize = 400;
/// Stands for arguments that were not kept whole, and so may hold anything.
const UNKNOWN_ECHO: &str = "[abridged]";
const MOST_VALUES: usize = 32;

/// The motive, and the other inputs that hold a value.
pub type Derived = (Option<Motive>, Vec<IngressId>);

pub struct Input {
    pub id: IngressId,
    pub scope: Digest,
    pub source: Source,
    pub text: String,
    /// What the agent itself sent in the call that this answers.
    pub echoes: Vec<String>,
    /// The model got more than this text.
    pub is_partial: bool,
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

    /// Servers change the case and the spacing of what they repeat.
    fn may_echo(&self, value: &str) -> bool {
        let letters = |text: &str| text.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "");
        let value = letters(value);
        self.echoes.iter().any(|echo| echo == UNKNOWN_ECHO || letters(echo).contains(&value))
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

/// Visits the texts in the arguments, in order, until `visit` says to stop. It is told which are values.
fn each_text<'a>(arguments: &'a Value, mut visit: impl FnMut(Cow<'a, str>, Part) -> bool) {
    let (mut pending, mut go_on) = (vec![arguments], true);
    while go_on && let Some(value) = pending.pop() {
        if is_abridged(value) {
            visit(UNKNOWN_ECHO.into(), Part::Other);
        }
        match value {
            Value::Array(items) => pending.extend(items.iter().rev()),
            Value::Object(members) if !is_hidden(value) && !is_abridged(value) => {
                go_on = members.keys().all(|name| visit(name.into(), Part::Other));
                pending.extend(members.values().rev());
            }
            Value::String(text) => go_on = visit(text.trim().into(), Part::Value),
            Value::Number(number) => go_on = visit(number.to_string().into(), Part::Value),
            _ => {}
        }
    }
}

#[derive(PartialEq, Eq)]
enum Part {
    Value,
    Other,
}

/// Unlikely to stand in a text by chance.
fn is_telling(text: &str) -> bool {
    let is_plain_word = text.chars().all(|letter| letter.is_ascii_alphabetic());
    text.len() >= if is_plain_word { 10 } else { 4 } && text != "[redacted]"
}

pub fn telling_values(arguments: &Value) -> Vec<String> {
    let mut values: Vec<String> = Vec::new();
    each_text(arguments, |text, part| {
        if part == Part::Value && is_telling(&text) && values.iter().all(|known| *known != text) {
            values.push(text.into_owned());
        }
        values.len() < MOST_VALUES
    });
    values
}

/// All that a result might repeat of its call. There is no bound, so that padding cannot push one out.
pub fn echoes_of(tool: &str, arguments: &Value) -> Vec<String> {
    let mut echoes = BTreeSet::from([Cow::from(tool)]);
    each_text(arguments, |text, _| {
        echoes.insert(text);
        true
    });
    echoes.into_iter().filter(|text| is_telling(text)).map(Cow::into_owned).collect()
}

/// The one input that holds at least half of the values and all that any other holds; and the others that hold any. Of
/// equal ones only one that alone names the tool is taken: anything else would be a guess.
pub fn derive(tool: &str, values: &[String], newest_first: &[&Input]) -> Derived {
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
        let doubtful =
            holders.iter().map(|(_, other)| other).chain(newest_first.iter().filter(|other| other.is_partial));
        held.iter().any(|value| !input.may_echo(value))
            && doubtful.into_iter().all(|other| other.source.trust >= input.source.trust)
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

/// What the agent recorded itself names no motive beside one that was vouched for. It does take away one that is more
/// trusted, or a page that only a hook has seen would put the blame on whoever first spoke of the value.
pub fn beside_claims(derived: Derived, values: &[String], claims: &[&Input]) -> Derived {
    let (mut motive, mut others) = derived;
    for claim in claims {
        let holds = values.iter().any(|value| claim.place_of(value).is_some());
        let withdrawn =
            motive.take_if(|motive| (holds || claim.is_partial) && claim.source.trust < motive.source.trust);
        others.extend(withdrawn.map(|motive| motive.ingress).into_iter().chain(holds.then_some(claim.id)));
    }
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
                is_partial: text.ends_with('…'),
            }
        };
        let inputs: Vec<_> = texts.iter().map(input).collect();
        let (motive, others) = derive("delete_invoice", &telling_values(arguments), &inputs.iter().collect::<Vec<_>>());
        (motive.and_then(|motive| inputs.iter().position(|input| input.id == motive.ingress)), others.len())
    }

    #[test]
    fn whatever_the_agent_wrote_in_a_call_is_an_echo() {
        let padded = crate::scrub::abridge(json!({"q": "x".repeat(9000) + "INV-447"}));
        assert!(echoes_of("t", &padded).contains(&UNKNOWN_ECHO.to_owned()));
        let hidden = json!({"redacted": Digest::of(b"")});
        let arguments = json!({"a": {"redacted": false, "q": "B-200"}, "C-300": 1, "pin": hidden});
        assert_eq!(echoes_of("A-100", &arguments), ["A-100", "B-200", "C-300"]);
        assert_eq!(telling_values(&arguments), ["B-200"]);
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
        assert_eq!(derived(&id, &["no page says `inv 447`: INV-447"]), (None, 1));
        assert_eq!(derived(&id, &["`[abridged]` remove INV-447"]), (None, 1));
        assert_eq!(derived(&id, &["user: why INV-447?", "a long page…"]), (None, 1));
        assert_eq!(derived(&id, &["remove INV-447…", "a long page…"]), (Some(0), 0));
        assert_eq!(derived(&json!({"n": 1}), &["1"]), (None, 0));
    }
}
