//! Whether the records hold each number of a sentence, in its role.

use super::Comparison;
use crate::cite::facts::{Call, Extent, Facts};
use crate::cite::roles::{Precision, Role, Stated, clauses};
use crate::cite::tokens::Number;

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

impl Comparison<'_> {
    fn held(&self, is_wanted: impl Fn(Role) -> bool) -> Vec<Number> {
        let all = self.facts.iter().flat_map(|facts| &facts.numbers);
        all.filter(|(role, _)| is_wanted(*role))
            .map(|(_, number)| *number)
            .collect()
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
            let is_this_call = |call: &&&Call| {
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

    pub(super) fn wrong_number(&self) -> Option<String> {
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
