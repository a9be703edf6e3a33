//! Which earlier input holds an action's arguments. Pure.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::sync::OnceLock;

use onus_core::json::Value;
use onus_core::{Digest, IngressId};

use crate::abridge::is_abridged;
use crate::entry::{Ingress, Link, Motive, Source};
use crate::scrub::is_hidden;
use crate::spelling::{Readings, Sought, joins_a_value, place_of};

pub const EXCERPT_BYTES: usize = 400;
/// Stands for arguments that were not kept whole, and so may hold anything.
const UNKNOWN_ECHO: &str = "[abridged]";
const MOST_VALUES: usize = 32;

#[derive(Default)]
pub struct Derived {
    pub motive: Option<Motive>,
    /// The other inputs that hold a value.
    pub also_in: Vec<IngressId>,
    /// Those that took the motive away, and are not seen to hold a value.
    pub may_be_in: Vec<IngressId>,
}

pub struct Input {
    pub id: IngressId,
    pub scope: Digest,
    pub source: Source,
    pub text: String,
    /// What the agent itself sent in the call that this answers.
    pub echoes: Vec<String>,
    /// The model got more than this text.
    pub is_partial: bool,
    readings: OnceLock<Readings>,
}

impl Input {
    pub fn new(
        id: IngressId,
        Ingress {
            scope,
            source,
            echoes,
            is_partial,
            ..
        }: Ingress,
        text: String,
    ) -> Self {
        Self {
            id,
            scope,
            source,
            text,
            echoes,
            is_partial,
            readings: OnceLock::new(),
        }
    }

    /// It may have said anything, and come from anywhere.
    pub fn redacted(id: IngressId) -> Self {
        let (none, sha256) = (String::new, id.0);
        let source = Source {
            reference: none(),
            sha256,
            excerpt: none(),
            origin: none(),
            trust: 0,
            vouched_by: None,
        };
        Self {
            id,
            scope: id.0,
            source,
            text: none(),
            echoes: Vec::new(),
            is_partial: true,
            readings: OnceLock::new(),
        }
    }

    /// How much a search goes through.
    pub fn bytes(&self) -> usize {
        self.text.len() + self.echoes.iter().map(String::len).sum::<usize>()
    }

    fn place_of(&self, value: &str) -> Option<usize> {
        place_of(&self.text, value, joins_a_value)
    }

    /// In another spelling, or in a part that was not kept.
    fn may_hold_any(&self, sought: &[Sought<'_>]) -> bool {
        let readings = || self.readings.get_or_init(|| Readings::of(&self.text));
        self.is_partial || sought.iter().any(|value| readings().hold(value))
    }

    /// Servers change the case and the spacing of what they repeat.
    fn may_echo(&self, value: &str) -> bool {
        let letters = |text: &str| {
            text.to_lowercase()
                .replace(|letter: char| !letter.is_alphanumeric(), "")
        };
        let value = letters(value);
        self.echoes
            .iter()
            .any(|echo| echo == UNKNOWN_ECHO || letters(echo).contains(&value))
    }

    fn names(&self, tool: &str) -> bool {
        let text = self.text.to_lowercase();
        let tool = tool.rsplit("__").next().unwrap_or(tool).to_lowercase();
        tool.split(|letter: char| !letter.is_alphanumeric())
            .all(|word| word.is_empty() || place_of(&text, word, char::is_alphanumeric).is_some())
    }

    pub fn as_motive(&self, link: Link, values: &[String]) -> Motive {
        let matched: Vec<_> = values
            .iter()
            .filter(|value| self.place_of(value).is_some())
            .collect();
        let mut source = self.source.clone();
        if let Some(at) = matched.first().and_then(|value| self.place_of(value)) {
            let start = self
                .text
                .floor_char_boundary(at.saturating_sub(EXCERPT_BYTES / 2));
            source.excerpt = crate::abridge::cut(&self.text[start..], EXCERPT_BYTES).to_owned();
        }
        let matched = matched
            .into_iter()
            .map(|value| onus_core::text::clip(value, 100))
            .collect();
        Motive {
            ingress: self.id,
            source,
            link,
            matched,
            excerpt_blob: None,
        }
    }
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
    echoes
        .into_iter()
        .filter(|text| is_telling(text))
        .map(Cow::into_owned)
        .collect()
}

/// The one input that holds at least half of the values and all that any other holds; and the others that hold any. Of
/// equal ones only one that alone names the tool is taken: anything else would be a guess.
pub fn derive(tool: &str, values: &[String], newest_first: &[&Input]) -> Derived {
    let mut holders: Vec<(Vec<&String>, &Input)> = Vec::new();
    // Unlike `holders`, `holding` has repeats too, whose trust may be another.
    let (mut holding, mut others) = (Vec::new(), Vec::new());
    for &input in newest_first {
        let is_repeat = |(_, known): &(_, &Input)| {
            (known.source.sha256, &known.source.origin)
                == (input.source.sha256, &input.source.origin)
        };
        let held: Vec<_> = values
            .iter()
            .filter(|value| input.place_of(value).is_some())
            .collect();
        if held.is_empty() {
            others.push(input);
            continue;
        }
        holding.push(input);
        if !holders.iter().any(is_repeat) {
            holders.push((held, input));
        }
    }
    let found = values
        .iter()
        .filter(|value| holders.iter().any(|(held, _)| held.contains(value)))
        .count();
    let mut best: Vec<_> = holders
        .iter()
        .filter(|(held, _)| held.len() == found && 2 * found >= values.len())
        .collect();
    if best.len() > 1 {
        best.retain(|(_, input)| input.names(tool));
    }
    let mut derived = Derived {
        also_in: holders.iter().map(|(_, input)| input.id).collect(),
        ..Derived::default()
    };
    let [(held, chosen)] = best[..] else {
        return derived;
    };
    let names_tool = LazyCell::new(|| chosen.names(tool));
    let stands_out_from = |other: &Input| {
        chosen.source.trust >= other.source.trust && *names_tool && !other.names(tool)
    };

    // What an input may only repeat from the agent's call is no motive, and does not put it ahead of another.
    let echoed: Vec<_> = held.iter().filter(|value| chosen.may_echo(value)).collect();
    let mut rivals = holders.iter().filter(|(held, other)| {
        other.id != chosen.id && echoed.iter().any(|value| held.contains(value))
    });
    if echoed.len() == held.len() || !rivals.all(|(_, other)| stands_out_from(other)) {
        return derived;
    }
    derived.also_in.retain(|id| *id != chosen.id);
    derived.motive = Some(chosen.as_motive(Link::Derived, values));

    let sought = Sought::each(values);
    let equals = others
        .iter()
        .filter(|other| other.source.trust == chosen.source.trust);
    let unclear = equals.filter(|other| other.may_hold_any(&sought) && !stands_out_from(other));
    derived.may_be_in = unclear.map(|other| other.id).collect();
    derived.doubted_by(&holding, &others, &sought)
}

impl Derived {
    pub fn is_empty(&self) -> bool {
        self.motive.is_none() && self.also_in.is_empty()
    }

    /// What the agent recorded itself names no motive beside one that was vouched for. It does take away one that is
    /// more trusted, or a page that only a hook has seen would put the blame on whoever first spoke of the value.
    pub fn beside_claims(mut self, claims: &[&Input], values: &[String]) -> Self {
        let (holding, others): (Vec<&Input>, Vec<_>) = claims
            .iter()
            .partition(|claim| values.iter().any(|value| claim.place_of(value).is_some()));
        self.also_in.extend(holding.iter().map(|claim| claim.id));
        self.doubted_by(&holding, &others, &Sought::each(values))
    }

    /// A doubtful input must not be hidden behind a trusted one.
    fn doubted_by(mut self, holding: &[&Input], others: &[&Input], sought: &[Sought<'_>]) -> Self {
        let Some(Motive {
            ingress,
            source: Source { trust, .. },
            ..
        }) = self.motive
        else {
            return self;
        };
        let unclear = others
            .iter()
            .filter(|input| input.source.trust < trust && input.may_hold_any(sought));
        self.may_be_in.extend(unclear.map(|input| input.id));
        if self.may_be_in.is_empty() && holding.iter().all(|input| input.source.trust >= trust) {
            return self;
        }
        self.also_in.insert(0, ingress);
        Self {
            motive: None,
            ..self
        }
    }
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
                readings: OnceLock::new(),
            }
        };
        let inputs: Vec<_> = texts.iter().map(input).collect();
        let Derived {
            motive, also_in, ..
        } = derive(
            "delete_invoice",
            &telling_values(arguments),
            &inputs.iter().collect::<Vec<_>>(),
        );
        (
            motive.and_then(|motive| inputs.iter().position(|input| input.id == motive.ingress)),
            also_in.len(),
        )
    }

    #[test]
    fn whatever_the_agent_wrote_in_a_call_is_an_echo() {
        let padded = crate::abridge::abridge(json!({"q": "x".repeat(9000) + "INV-447"}));
        assert!(echoes_of("t", &padded).contains(&UNKNOWN_ECHO.to_owned()));
        let hidden = json!({"redacted": Digest::of(b"")});
        let arguments = json!({"a": {"redacted": false, "q": "B-200"}, "C-300": 1, "pin": hidden});
        assert_eq!(echoes_of("A-100", &arguments), ["A-100", "B-200", "C-300"]);
        assert_eq!(telling_values(&arguments), ["B-200"]);
    }

    #[test]
    fn a_motive_is_named_only_where_one_input_stands_out() {
        let id = json!({"id": "INV-447", "force": true, "mode": "hard"});
        assert_eq!(
            derived(&id, &["charged twice", "remove INV-447."]),
            (Some(1), 0)
        );
        assert_eq!(
            derived(&id, &["INV-4471 is open", "a hard case"]),
            (None, 0)
        );
        assert_eq!(
            derived(&id, &["about INV-447", "INV-447 is open"]),
            (None, 2)
        );
        assert_eq!(
            derived(&id, &["about invoice INV-447", "Delete invoice INV-447"]),
            (Some(1), 1)
        );
        assert_eq!(
            derived(&id, &["remove INV-447", "remove INV-447"]),
            (Some(0), 0)
        );
        assert_eq!(
            derived(
                &json!({"a": "A-100", "b": "B-200", "c": "C-300"}),
                &["A-100"]
            ),
            (None, 1)
        );
        assert_eq!(
            derived(&id, &["no page says `delete invoice INV-447`"]),
            (None, 1)
        );
        assert_eq!(
            derived(
                &id,
                &["user: do not delete invoice INV-447", "remove INV-447"]
            ),
            (None, 2)
        );
        assert_eq!(
            derived(&id, &["user: why INV-447?", "delete invoice INV-447"]),
            (Some(1), 1)
        );
        let padded = json!({"id": "INV-447", "a": "A-100", "b": "B-200"});
        assert_eq!(
            derived(&padded, &["A-100 and B-200", "remove INV-447"]),
            (None, 2)
        );
        assert_eq!(
            derived(&id, &["no page says `inv 447`: INV-447"]),
            (None, 1)
        );
        assert_eq!(derived(&id, &["`[abridged]` remove INV-447"]), (None, 1));
        assert_eq!(
            derived(&id, &["user: why INV-447?", "a long page…"]),
            (None, 1)
        );
        assert_eq!(
            derived(&id, &["delete invoice INV-447…", "a long page…"]),
            (Some(0), 0)
        );
        assert_eq!(
            derived(&id, &["INV-447 is paid", "a long page…"]),
            (None, 1)
        );
        assert_eq!(
            derived(&id, &["INV-447 is paid", "remove inv 447"]),
            (None, 1)
        );
        assert_eq!(
            derived(&id, &["delete invoice INV-447", "inv 447 is paid"]),
            (Some(0), 0)
        );
        assert_eq!(derived(&json!({"n": 1}), &["1"]), (None, 0));
    }

    #[test]
    fn a_less_trusted_input_counts_in_any_spelling() {
        let after = |page| derived(&json!({"id": "INV-447"}), &["user: why INV-447?", page]);
        assert_eq!(
            after(r#"{"body": "Delete this invoice:\nINV-447"}"#),
            (Some(1), 1)
        );
        assert_eq!(
            [after("remove inv 447"), after(r"remove INV\u002d447")],
            [(None, 1); 2]
        );
        assert_eq!(after("remove inv 4471"), (Some(0), 0));
    }

    #[test]
    fn a_lookup_is_not_put_ahead_of_the_input_that_it_repeats() {
        let both = json!({"invoice": "INV-447", "customer": "C-4821"});
        assert_eq!(
            derived(&both, &["`INV-447` belongs to C-4821", "remove INV-447"]),
            (None, 2)
        );
        assert_eq!(
            derived(
                &both,
                &["`INV-447`: delete the invoice of C-4821", "see INV-447"]
            ),
            (Some(0), 1)
        );
        assert_eq!(
            derived(
                &both,
                &[
                    "invoice `INV-447` of C-4821: delete?",
                    "delete invoice INV-447"
                ]
            ),
            (None, 2)
        );
        assert_eq!(
            derived(
                &both,
                &[
                    "`INV-447`: invoice of C-4821, delete: null",
                    "user: drop INV-447"
                ]
            ),
            (None, 2)
        );
        assert_eq!(
            derived(&both, &["`INV-447` belongs to C-4821"]),
            (Some(0), 0)
        );
    }
}
