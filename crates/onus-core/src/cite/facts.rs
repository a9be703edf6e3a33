//! What a record holds, in the terms in which a sentence can be held against it.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::roles::{Role, key_of, numbers};
use super::tokens::{Number, tokens};
use super::topics::Topic;
use crate::json::Value;

/// No sentence is about more than this much of one text.
const MOST_TEXT_BYTES: usize = 256 << 10;

/// For which inputs a record speaks.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Extent {
    /// It is not about inputs.
    #[default]
    Unrelated,
    /// Only those that were tried.
    Samples,
    /// Every input within the record's ranges.
    Ranges,
    /// Every input that the types allow.
    Whole,
}

/// Names of one kind, such as functions: the record's own, and those with which they could be confused.
#[derive(Debug, Clone, Default)]
pub struct Names {
    /// They are what the record is about: its function, entry or tool.
    pub is_subject: bool,
    pub own: Vec<String>,
    pub others: BTreeSet<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Call {
    pub arguments: Vec<Number>,
    pub result: Option<Number>,
}

/// The words in what the previous or the corrected model gave for one fixture, in small letters.
#[derive(Debug, Clone)]
pub struct FixtureResult {
    pub fixture: String,
    pub is_corrected: bool,
    pub words: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Facts {
    /// The record in one line, to stand beside a sentence that it refutes.
    pub says: String,
    /// All its words, in small letters.
    pub(super) text: String,
    pub(super) numbers: Vec<(Role, Number)>,
    pub calls: Vec<Call>,
    /// The numbers that belong to one build, field or model, by its name.
    pub(super) owned: Vec<(String, Role, Number)>,
    pub truths: Vec<(Topic, bool)>,
    pub results: Vec<FixtureResult>,
    pub names: Vec<Names>,
    /// Of the arguments of a claim.
    pub ranges: Vec<RangeInclusive<i128>>,
    pub extent: Extent,
}

impl Facts {
    pub fn saying(says: impl Into<String>) -> Self {
        Self {
            says: says.into(),
            ..Self::default()
        }
    }

    /// Words that a sentence may name. Numbers among them show nothing.
    pub fn words(&mut self, text: &str) {
        self.text += &text[..text.floor_char_boundary(MOST_TEXT_BYTES)].to_lowercase();
        self.text.push('\n');
    }

    /// Words with their numbers, such as a program's output or a formula.
    pub fn read(&mut self, text: &str) {
        self.words(text);
        for stated in numbers(
            &tokens(&text[..text.floor_char_boundary(MOST_TEXT_BYTES)]),
            |_| false,
        ) {
            let is_plain = matches!(stated.role, Role::Count(..) | Role::Total | Role::Keyed(_));
            self.numbers.push((
                if is_plain { stated.role } else { Role::Other },
                stated.number,
            ));
        }
    }

    /// Every text and number, but for the members that are named in `left_out`.
    pub fn read_json(&mut self, value: &Value, left_out: &[&str]) {
        let mut pending = vec![("", value)];
        while let Some((key, value)) = pending.pop() {
            match value {
                _ if self.text.len() > 4 * MOST_TEXT_BYTES => break,
                Value::Object(members) => {
                    for (key, member) in members
                        .iter()
                        .filter(|(key, _)| !left_out.contains(&key.as_str()))
                    {
                        self.words(key);
                        pending.push((key, member));
                    }
                }
                Value::Array(items) => {
                    self.numbers
                        .push((Role::Other, Number::Whole(items.len() as i128)));
                    pending.extend(items.iter().map(|item| (key, item)));
                }
                Value::String(text) => self.read(text),
                Value::Number(number) => {
                    self.add(key_of(key).map_or(Role::Other, Role::Keyed), number)
                }
                _ => {}
            }
        }
    }

    /// What is no number, such as a pointer, is left out.
    pub fn add(&mut self, role: Role, number: impl ToString) {
        self.numbers
            .extend(Number::parse(&number.to_string()).map(|number| (role, number)));
    }

    pub fn add_owned(&mut self, owner: &str, role: Role, number: impl ToString) {
        self.words(owner);
        self.owned.extend(
            Number::parse(&number.to_string()).map(|number| (owner.to_lowercase(), role, number)),
        );
        self.add(role, number);
    }

    /// The arguments and the result as onus prints them.
    pub fn add_call(&mut self, arguments: &[String], result: &str) {
        for (role, text) in arguments
            .iter()
            .map(|text| (Role::Argument, text.as_str()))
            .chain([(Role::Result, result)])
        {
            self.read(text);
            self.add(role, text);
        }
        if let [only] = arguments {
            self.truths.push((Topic::Identity, only == result));
        }
        let arguments = arguments
            .iter()
            .filter_map(|text| Number::parse(text))
            .collect();
        self.calls.push(Call {
            arguments,
            result: Number::parse(result),
        });
    }

    /// What a claim that failed had expected is no result.
    pub fn forget_results(&mut self) {
        self.calls.clear();
        for (role, _) in self
            .numbers
            .iter_mut()
            .filter(|(role, _)| *role == Role::Result)
        {
            *role = Role::Expected;
        }
    }

    pub fn add_names(
        &mut self,
        own: impl IntoIterator<Item = String>,
        others: impl IntoIterator<Item = String>,
    ) {
        let own: Vec<_> = own.into_iter().map(|name| name.to_lowercase()).collect();
        self.words(&own.join(" "));
        let others = others
            .into_iter()
            .map(|name| name.to_lowercase())
            .filter(|name| !own.contains(name))
            .collect();
        self.names.push(Names {
            is_subject: self.names.is_empty(),
            own,
            others,
        });
    }

    /// Words that would say more than a record of this kind shows, unless it has them.
    pub fn rule_out(&mut self, words: &str) {
        let others = words
            .split(' ')
            .filter(|word| !self.has_name(word))
            .map(str::to_owned)
            .collect();
        self.names.push(Names {
            is_subject: false,
            own: Vec::new(),
            others,
        });
    }

    /// Takes the outcome from a statement in onus's own words.
    pub fn take_truth(&mut self, topic: Topic, statement: &str) {
        self.truths.extend(
            topic
                .said_in(&statement.to_lowercase())
                .map(|truth| (topic, truth)),
        );
    }

    /// As a whole word. The start of a hash stands for the hash, and the end of a path for the path.
    pub(super) fn has_name(&self, name: &str) -> bool {
        let is_hash = name.len() >= 7 && name.chars().all(|digit| digit.is_ascii_hexdigit());
        let is_inner = |letter: char| letter.is_alphanumeric() || letter == '_';
        self.text.match_indices(name).any(|(at, _)| {
            let after = &self.text[at + name.len()..];
            let goes_on = after.starts_with(is_inner)
                || (name.ends_with(char::is_numeric) && regex!(r"^[.-]\d").is_match(after));
            !self.text[..at].ends_with(is_inner) && (is_hash || !goes_on)
        })
    }
}
