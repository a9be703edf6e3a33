//! Holds the numbers, the names and the outcome of one sentence against the facts of its records.

use super::Rule;
use super::facts::{Extent, Facts};
use super::roles::{Precision, RESULT_WORDS, Role, Stated, clauses, numbers};
use super::tokens::{Kind, Number, Token, tokens};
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

fn describe(role: Role) -> String {
    match role {
        Role::Argument => "as an argument".to_owned(),
        Role::Result => "as a result".to_owned(),
        Role::Expected => "as the expected result".to_owned(),
        Role::From | Role::To => "as that end of a range or a move".to_owned(),
        Role::Old => "as the old place".to_owned(),
        Role::New | Role::At => "as that place".to_owned(),
        Role::Count(noun, _) => format!("as that count of {noun}s"),
        Role::Keyed(key) => format!("with `{key}`"),
        Role::Total | Role::Other => "at all".to_owned(),
    }
}

impl Stated {
    fn fits(&self, held: Number) -> bool {
        let written = self.number.value();
        match self.precision {
            Precision::About => (written - held.value()).abs() <= 0.1 * held.value().abs(),
            Precision::AtLeast => written <= held.value(),
            Precision::Below => held.value() < written,
            Precision::Exact | Precision::Percent => self.number.spells(held),
        }
    }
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

    fn held(&self, is_wanted: impl Fn(Role) -> bool) -> Vec<Number> {
        let all = self.facts.iter().flat_map(|facts| &facts.numbers);
        all.filter(|(role, _)| is_wanted(*role))
            .map(|(_, number)| *number)
            .collect()
    }

    fn has_name(&self, name: &str) -> bool {
        self.facts.iter().any(|facts| facts.has_name(name))
    }

    fn is_in_range(&self, stated: &Stated) -> bool {
        let Number::Whole(whole) = stated.number else {
            return false;
        };
        // "Below 256" names the first input that is left out.
        let is_below =
            stated.at > 0 && ["below", "under"].contains(&self.tokens[stated.at - 1].text.as_str());
        self.facts
            .iter()
            .flat_map(|facts| &facts.ranges)
            .any(|range| range.contains(&(whole - i128::from(is_below))))
    }

    /// The numbers of the build, field or model that is named nearest to this one, if any is.
    fn owned_near(&self, stated: &Stated) -> Option<Vec<Number>> {
        let (clauses, owned) = (
            clauses(&self.tokens),
            self.facts.iter().flat_map(|facts| &facts.owned),
        );
        let is_owner = |at: &usize| {
            owned
                .clone()
                .any(|(owner, ..)| *owner == self.tokens[*at].text)
        };
        let owners = (0..self.tokens.len()).filter(is_owner);
        // "X in A" binds more tightly than "in A, X" does.
        let is_attached = |at: &usize| {
            *at > stated.at
                && *at <= stated.at + 3
                && ["in", "byte"].contains(&self.tokens[stated.at + 1].text.as_str())
        };
        let in_clause = owners.clone().filter(|at| clauses[*at] == stated.clause);
        let nearest = in_clause
            .clone()
            .find(is_attached)
            .or_else(|| in_clause.min_by_key(|at| (*at > stated.at, at.abs_diff(stated.at))));
        let only = || {
            let all: Vec<_> = owners.clone().collect();
            (all.len() == 1 && all[0] < stated.at && self.stated.len() == 1).then(|| all[0])
        };
        let name = &self.tokens[nearest.or_else(only)?].text;
        let is_count = |role: Role| matches!(role, Role::Count(..));
        let own = owned.filter(|(owner, role, _)| {
            owner == name
                && (is_count(*role) == is_count(stated.role) || stated.role == Role::Other)
        });
        let has_other_sense = |role: Role| matches!((role, stated.role), (Role::Count(_, Some(one)), Role::Count(_, Some(other))) if one != other);
        let has_other_noun = |role: Role| matches!((role, stated.role), (Role::Count(one, _), Role::Count(other, _)) if one != other);
        Some(
            own.filter(|(_, role, _)| !has_other_sense(*role) && !has_other_noun(*role))
                .map(|(.., number)| *number)
                .collect::<Vec<_>>(),
        )
        .filter(|numbers| !numbers.is_empty())
    }

    /// What "from", "to" and "at" mean depends on what the records are about.
    fn role_here(&self, stated: &Stated) -> Role {
        let has = |role| !self.held(|held| held == role).is_empty();
        let is_call = self.facts.iter().all(|facts| facts.ranges.is_empty()) && has(Role::Argument);
        match stated.role {
            Role::From if has(Role::Old) => Role::Old,
            Role::To | Role::At if has(Role::New) => Role::New,
            Role::From if is_call => Role::Argument,
            Role::To if is_call && has(Role::Result) => Role::Result,
            Role::At if has(Role::Argument) => Role::Argument,
            role => role,
        }
    }

    fn is_held(&self, stated: &Stated) -> bool {
        let (role, any) = (self.role_here(stated), |numbers: &[Number]| {
            numbers.iter().any(|held| stated.fits(*held))
        });
        if stated.precision == Precision::Percent {
            let counts = self.held(|role| matches!(role, Role::Count(..) | Role::Total));
            let is_share = |part: &Number| {
                counts.iter().any(|whole| {
                    (100.0 * part.value() / whole.value() - stated.number.value()).abs() < 1.0
                })
            };
            return counts.iter().any(is_share);
        }
        let owned = self.owned_near(stated);
        let is_about_owner = matches!(
            stated.role,
            Role::At
                | Role::Other
                | Role::Result
                | Role::Count("byte", _)
                | Role::Count(_, Some(_))
        );
        if let Some(owned) = owned.as_ref().filter(|_| is_about_owner) {
            return any(owned) != stated.is_denied;
        }
        let in_role = self.held(|held| match (role, held) {
            (Role::Count(noun, sense), Role::Count(held_noun, held_sense)) => {
                noun == held_noun
                    && sense
                        .zip(held_sense)
                        .is_none_or(|(one, other)| one == other)
            }
            (Role::Total, Role::Count(..)) => true,
            _ => held == role && role != Role::Other,
        });
        let is_claim = self.facts.iter().any(|facts| !facts.ranges.is_empty());
        // Every input before a counterexample agreed, so a range may be named beside it. The argument itself must be that one.
        let has_counterexample = self
            .facts
            .iter()
            .any(|facts| !facts.ranges.is_empty() && !facts.calls.is_empty());
        match role {
            _ if stated.is_denied => !in_role.is_empty() && !any(&in_role),
            Role::From | Role::To if is_claim => self.is_in_range(stated),
            Role::Argument if is_claim && !has_counterexample => self.is_in_range(stated),
            Role::Result
                if self
                    .facts
                    .iter()
                    .any(|facts| facts.extent != Extent::Unrelated)
                    && self.held(|held| held == Role::Argument).len() + usize::from(is_claim)
                        > 0 =>
            {
                any(&in_role)
            }
            _ if in_role.is_empty() => any(&self.held(|_| true)),
            _ => any(&in_role),
        }
    }

    /// Each argument and result may be held by some call, and still not belong to one.
    fn mixed_call(&self) -> Option<String> {
        let calls: Vec<_> = self.facts.iter().flat_map(|facts| &facts.calls).collect();
        let is_value = |stated: &&Stated| {
            // "Dividing 4 by 12" gives its arguments no role, and still an order.
            let is_operand = matches!(stated.role, Role::Other | Role::Keyed("/" | "-"))
                && calls.iter().any(|call| {
                    call.arguments.len() > 1
                        && call.arguments.iter().any(|held| stated.fits(*held))
                        && call.result.is_none_or(|held| !stated.fits(held))
                });
            !stated.is_denied
                && (is_operand || [Role::Argument, Role::Result].contains(&self.role_here(stated)))
        };
        let values: Vec<_> = self.stated.iter().filter(is_value).collect();
        let names_positions = regex!(r"\bfirst\b.*\bsecond\b").is_match(&self.sentence);
        for clause in values.chunk_by(|one, next| names_positions || one.clause == next.clause) {
            let (results, arguments): (Vec<&Stated>, Vec<&Stated>) = clause
                .iter()
                .partition(|stated| self.role_here(stated) == Role::Result);
            let is_this_call = |call: &&&super::facts::Call| {
                let mut rest = call.arguments.iter();
                arguments
                    .iter()
                    .all(|stated| rest.any(|held| stated.fits(*held)))
                    && results
                        .iter()
                        .all(|stated| call.result.is_some_and(|held| stated.fits(held)))
            };
            let is_one_call = results.len() <= 1
                && calls
                    .iter()
                    .any(|call| call.arguments.len() >= arguments.len());
            let has_only_calls = self.facts.iter().all(|facts| !facts.calls.is_empty());
            if is_one_call
                && has_only_calls
                && clause.len() > 1
                && calls.iter().find(is_this_call).is_none()
            {
                return Some(
                    "no one call has these arguments, in this order, and this result".to_owned(),
                );
            }
        }
        None
    }

    fn wrong_number(&self) -> Option<String> {
        let Some(stated) = self.stated.iter().find(|stated| !self.is_held(stated)) else {
            return self.mixed_call();
        };
        let (written, role) = (
            &self.tokens[stated.at].written,
            describe(self.role_here(stated)),
        );
        Some(match stated.is_denied {
            true => format!("its records do not rule out {written} {role}"),
            false => format!("its records do not hold {written} {role}"),
        })
    }

    /// "With SIGFPE, not SIGSEGV" names what it is not.
    fn is_contrast(&self, at: usize) -> bool {
        self.tokens[at.saturating_sub(3)..at]
            .iter()
            .any(|before| ["not", "than", "instead"].contains(&before.text.as_str()))
    }

    /// A word of a lab's results that the fixtures and the model which are named beside it did not give.
    fn misplaced_result(&self) -> Option<String> {
        let (results, clauses) = (
            self.facts.iter().flat_map(|facts| &facts.results),
            clauses(&self.tokens),
        );
        let model_at = |at: usize| match self.tokens[at].text.as_str() {
            "previous" | "old" | "original" | "before" => Some(false),
            "corrected" | "fixed" | "new" | "after" | "fix" => Some(true),
            _ => None,
        };
        let is_misplaced = |(at, token): &(usize, &Token)| {
            let in_clause = (0..self.tokens.len())
                .filter(|other| clauses[*other] == clauses[*at])
                .find_map(model_at);
            let model = in_clause.or_else(|| (0..*at).find_map(model_at));
            let is_in_clause = |words: &[&str]| {
                self.tokens.iter().zip(&clauses).any(|(token, clause)| {
                    *clause == clauses[*at] && words.contains(&token.text.as_str())
                })
            };
            let speaks_of_all = is_in_clause(&["all", "every", "each"])
                && is_in_clause(&["fixture", "fixtures"])
                && !is_in_clause(&["of"]);
            let named = results.clone().filter(|result| {
                speaks_of_all || self.mentions_any(std::slice::from_ref(&result.fixture))
            });
            let gave = |fixture: Option<&String>| {
                results.clone().any(|result| {
                    fixture.is_none_or(|fixture| *fixture == result.fixture)
                        && model.is_none_or(|model| model == result.is_corrected)
                        && result.words.contains(&token.text)
                })
            };
            let is_result = results
                .clone()
                .any(|result| result.words.contains(&token.text));
            let is_denied = self.is_contrast(*at) || is_in_clause(&["no", "never", "none"]);
            let is_in_place = gave(None) && named.clone().all(|result| gave(Some(&result.fixture)));
            is_result && !is_denied && !is_in_place
        };
        let (_, token) = self.tokens.iter().enumerate().find(is_misplaced)?;
        Some(format!("that model did not give `{}` there", token.written))
    }

    fn mentions_any(&self, names: &[String]) -> bool {
        let is_named = |name: &String| {
            self.tokens
                .iter()
                .enumerate()
                .filter(|(at, _)| !self.is_contrast(*at))
                .any(|(_, token)| {
                    token.text == *name || name.rsplit(['.', ':', '/']).next() == Some(&token.text)
                })
        };
        names.iter().any(is_named)
    }

    /// A plain word can be a name too: one that the ledger knows, or one that is said to return something.
    fn is_foreign_word(&self, at: usize) -> bool {
        let word = |at: usize| self.tokens.get(at).map_or("", |token| token.text.as_str());
        let all = self.facts.iter().flat_map(|facts| &facts.names);
        let is_own = all.clone().any(|names| {
            names
                .own
                .iter()
                .any(|own| own.rsplit(['.', ':', '/']).next() == Some(word(at)))
        });
        let has_article = ["the", "a", "an", "its", "this", "that", "each", "every"]
            .contains(&word(at.wrapping_sub(1)));
        let is_function = word(at.wrapping_sub(1)) == "function"
            || ["function", "field", "case"].contains(&word(at + 1));
        let acts = RESULT_WORDS
            .split(' ')
            .chain(["crashes", "moved", "equals"])
            .any(|verb| verb == word(at + 1) && verb.len() > 3 && verb.ends_with(['s', 'd']));
        let is_grammar = regex!(r"^(it|that|which|and|but|or|then|also|still|always|never|only|now|just|call|function|binary|library|model|claim|code|run|[a-z]|has|was|is|be|as|not|this|both|\w+ly)$").is_match(word(at));
        let is_principal = (word(at.wrapping_sub(2)) == "behalf"
            && word(at.wrapping_sub(1)) == "of")
            || word(at + 1) == "behalf"
            || word(at.wrapping_sub(1)) == "principal";
        if is_principal
            && !is_grammar
            && ![
                "the", "a", "its", "their", "whose", "on", "user", "for", "of",
            ]
            .contains(&word(at))
        {
            return !self.has_name(word(at));
        }
        let is_confusion = |names: &super::facts::Names| {
            let is_known = names.others.contains(word(at));
            match (names.is_subject, self.mentions_any(&names.own)) {
                (true, true) => is_known && acts,
                (true, false) => {
                    (is_known && (!has_article || is_function || acts))
                        || (acts && !has_article && !is_grammar && !self.has_name(word(at)))
                }
                (false, _) => is_known,
            }
        };
        !is_own && all.clone().any(is_confusion)
    }

    fn wrong_name(&self) -> Option<String> {
        for (at, token) in self.tokens.iter().enumerate() {
            let name = if token.text.starts_with("segfault") || token.text == "segmentation" {
                "sigsegv"
            } else {
                &token.text
            };
            let is_foreign = match token.kind {
                Kind::Quotation => !self
                    .facts
                    .iter()
                    .any(|facts| facts.text.contains(name.trim_end_matches(['.', ',']))),
                Kind::Name => !self.has_name(name),
                Kind::Word if name != token.text => self.has_name("signal") && !self.has_name(name),
                Kind::Word => self.is_foreign_word(at),
                Kind::Number(_) | Kind::Mark => false,
            };
            if is_foreign && !self.is_contrast(at) {
                return Some(format!("its records are not about `{}`", token.written));
            }
        }
        None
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

/// The first number of a claim's text that is plainly at odds with what the claim compares.
///
/// A text may paraphrase: `x << 5` "multiplies by 32", and `!x` "returns 1". So only a number with a role counts, and
/// only where the claim has others in that role.
pub fn number_at_odds(text: &str, facts: &Facts) -> Option<String> {
    let facts = [facts];
    let comparison = Comparison::new(text, &facts);
    let is_at_odds = |stated: &&Stated| {
        let has_rivals = !comparison.held(|role| role == stated.role).is_empty();
        let is_anywhere = comparison
            .held(|_| true)
            .iter()
            .any(|held| stated.fits(*held));
        let is_truth = matches!(stated.number, Number::Whole(-1..=1));
        match stated.role {
            _ if stated.precision != Precision::Exact || stated.is_denied => false,
            Role::From | Role::To
                if comparison
                    .stated
                    .iter()
                    .any(|other| other.role == Role::From) =>
            {
                !facts[0].ranges.is_empty() && !is_anywhere && !comparison.is_in_range(stated)
            }
            Role::Result if has_rivals => !comparison.is_held(stated),
            Role::Result => !is_anywhere && !is_truth,
            Role::Keyed(_) => has_rivals && !is_anywhere,
            _ => false,
        }
    };
    comparison
        .stated
        .iter()
        .find(is_at_odds)
        .map(|stated| comparison.tokens[stated.at].written.clone())
}
