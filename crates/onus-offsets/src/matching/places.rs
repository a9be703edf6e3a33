//! Answers, from the paired functions, where one thing of the old build is in the new.

use onus_binary::SymbolKind;
use onus_binary::code::Instruction;
use onus_core::Rva;
use onus_core::text::join;

use super::align::{SAME_SHAPE, align};
use super::program::Index;
use super::{Matching, NEW, OLD};

#[derive(Debug, Clone, Default)]
pub struct Answer {
    /// With the evidence for it.
    pub found: Option<(Rva, String)>,
    pub candidates: Vec<(Rva, String)>,
}

impl Answer {
    fn found(rva: Rva, why: impl Into<String>) -> Self {
        Self {
            found: Some((rva, why.into())),
            candidates: Vec::new(),
        }
    }

    fn doubtful(rva: Rva, why: impl Into<String>) -> Self {
        Self {
            found: None,
            candidates: vec![(rva, why.into())],
        }
    }
}

/// Fewer equal neighbours than this may be chance.
const LEAST_NEIGHBOURS: usize = 4;
const LEAST_NEIGHBOURS_OF_FIELD: usize = 7;

impl Matching<'_> {
    fn function(&self, old: Index) -> Answer {
        let rva = |new| self.programs[NEW].rva(new);
        match self.partner[OLD][old as usize] {
            Some(new) if let Some(others) = self.splits.get(&old) => {
                let first = format!(
                    "{}; but the old function seems to be several, folded into one",
                    join(&self.reasons[&old], ", ")
                );
                let others = others
                    .iter()
                    .map(|&(other, why)| (rva(other), why.to_owned()));
                Answer {
                    found: None,
                    candidates: [(rva(new), first)].into_iter().chain(others).collect(),
                }
            }
            Some(new) => Answer::found(rva(new), join(&self.reasons[&old], ", ")),
            None if let Some(new) = self.folded_into(old) => {
                let is_same =
                    self.programs[OLD].body(old).exact == self.programs[NEW].body(new).exact;
                if is_same {
                    Answer::found(
                        rva(new),
                        "the same instructions and call sites; it is folded with another function",
                    )
                } else {
                    Answer::doubtful(
                        rva(new),
                        "its call sites now call this, which is also another function",
                    )
                }
            }
            None => Answer {
                found: None,
                candidates: self
                    .guesses
                    .get(&old)
                    .into_iter()
                    .flatten()
                    .map(|(new, weighed)| (rva(*new), join(&weighed.reasons, ", ")))
                    .collect(),
            },
        }
    }

    /// Whether an address of the new build is known to be some other thing of the old.
    pub fn is_taken(&self, address: Rva) -> bool {
        self.global_partner[NEW].contains_key(&address)
            || self.programs[NEW]
                .starting_at(address)
                .is_some_and(|index| self.partner[NEW][index as usize].is_some())
    }

    /// A function, or an instruction inside one.
    pub fn code(&self, address: Rva) -> Answer {
        let [old, new] = self.programs;
        match old.starting_at(address).map(|index| self.function(index)) {
            Some(Answer {
                found: Some((body, why)),
                ..
            }) if old.links.follow(address) != address => {
                Answer::found(new.links.thunk_to(body).unwrap_or(body), why)
            }
            Some(answer) => answer,
            None => self.instruction(address, false),
        }
    }

    /// With `is_field`, its displacement may change, and nothing may hang on the old one.
    pub fn instruction(&self, address: Rva, is_field: bool) -> Answer {
        let [old, new] = self.programs;
        let Some(ours) = old.containing(address) else {
            return Answer::default();
        };
        let Some(theirs) =
            self.partner[OLD][ours as usize].filter(|_| !self.splits.contains_key(&ours))
        else {
            return Answer {
                found: None,
                candidates: self
                    .function(ours)
                    .candidates
                    .into_iter()
                    .map(|(rva, why)| (rva, format!("perhaps in this function: {why}")))
                    .collect(),
            };
        };
        let (before, after) = (
            old.instructions(&old.functions[ours as usize]),
            new.instructions(&new.functions[theirs as usize]),
        );
        let (a, b) = (old.body(ours), new.body(theirs));
        let inside = Answer::doubtful(
            new.rva(theirs),
            "somewhere in this function; the instruction is not recognisable",
        );
        let Some(at) = before
            .iter()
            .position(|instruction| instruction.rva == address)
        else {
            return inside;
        };
        let all = |tokens: &[u32]| (0..tokens.len() as u32).collect::<Vec<_>>();
        let by = |a: &[u32], b: &[u32]| {
            align(a, &all(a), b, &all(b))
                .get(&(at as u32))
                .map(|&(to, width)| (to as usize, width))
        };
        let Some((to, width)) =
            by(&a.coarse, &b.coarse).or_else(|| by(&a.fine, &b.fine).filter(|_| !is_field))
        else {
            return inside;
        };
        let how = if width == SAME_SHAPE {
            "the same place in a function of the same shape".to_owned()
        } else {
            format!("{width} neighbouring instructions of the same shape")
        };
        // In a short function that gained or lost such an access, nothing says which one that was.
        let accesses = |tokens: &[u32]| {
            tokens
                .iter()
                .filter(|&&token| token == a.coarse[at])
                .count()
        };
        let is_one_of_more =
            width < 2 * LEAST_NEIGHBOURS_OF_FIELD && accesses(&a.coarse) != accesses(&b.coarse);
        let is_small = before.len().max(after.len()) <= 2 * LEAST_NEIGHBOURS_OF_FIELD;
        let least = if is_field && !is_small {
            LEAST_NEIGHBOURS_OF_FIELD
        } else if is_small {
            0
        } else {
            LEAST_NEIGHBOURS
        };
        if width < least
            || (is_field && width != SAME_SHAPE && is_one_of_more)
            || (is_field
                && a.fine != b.fine
                && may_have_traded_places((&before, &a.coarse, at), (&after, &b.coarse, to)))
        {
            return Answer::doubtful(
                after[to].rva,
                format!("only {how}, or a neighbour could be it as well"),
            );
        }
        Answer::found(
            after[to].rva,
            format!(
                "{how}; the function by {}",
                join(&self.reasons[&ours], ", ")
            ),
        )
    }

    fn by_content(&self, address: Rva) -> Option<Rva> {
        let [old, new] = self.programs;
        [64, 32, 16].into_iter().find_map(|length| {
            let content = old.links.content(address, length)?;
            old.data_with(content)
                .filter(|&only| only == address)
                .and(new.data_with(content))
        })
    }

    pub fn global(&self, address: Rva, use_names: bool) -> Answer {
        let [old, new] = self.programs.map(|program| program.links.binary);
        let exported = old
            .symbols_at(address)
            .iter()
            .filter(|symbol| use_names && symbol.exported && symbol.kind == SymbolKind::Data);
        if let Some(symbol) = exported
            .filter_map(|symbol| new.symbol_named(&symbol.name).ok())
            .find(|symbol| symbol.exported)
        {
            return Answer::found(symbol.rva, "its exported name");
        }
        let [ours, theirs] = self.programs.map(|program| &program.vtables);
        if let Some((there, class)) =
            ours.carry(theirs, self.programs.map(|program| program.links), address)
        {
            return Answer::found(
                there,
                format!("the name of its class in the run-time type information, {class}"),
            );
        }
        if let Some(&partner) = self.global_partner[OLD].get(&address) {
            if let Some(there) = self
                .by_content(address)
                .filter(|&there| there != partner && !self.have_same_content(address, partner))
            {
                let reasons = [
                    (there, "it has the same content"),
                    (
                        partner,
                        "the same instructions refer to it, but its content differs",
                    ),
                ];
                return Answer {
                    found: None,
                    candidates: reasons.map(|(rva, why)| (rva, why.to_owned())).into(),
                };
            }
            return Answer::found(
                partner,
                "the same instructions of paired functions refer to it",
            );
        }
        let votes = self
            .global_votes
            .get(&address)
            .map_or(&[][..], Vec::as_slice);
        // Globals on both sides that moved by the same amount leave it no room to have gone elsewhere.
        const REACH: i64 = 2048;
        let shift = |steps: &mut dyn Iterator<Item = i64>| {
            steps
                .map(|step| address.offset(step))
                .find_map(|near| Some(self.global_partner[OLD].get(&near)?.0.wrapping_sub(near.0)))
        };
        let shifted = shift(&mut (1..REACH))
            .filter(|&after| Some(after) == shift(&mut (-REACH..0).rev()))
            .map(|by| Rva(address.0.wrapping_add(by)));
        let is_confirmed = |&there: &Rva| {
            votes.iter().any(|(new, _)| *new == there) || self.have_same_content(address, there)
        };
        match shifted.filter(|there| !self.global_partner[NEW].contains_key(there)) {
            Some(there) if is_confirmed(&there) => Answer::found(
                there,
                "it moved as the globals on both sides of it did, and its content or a reference agrees",
            ),
            _ if let Some(there) = self.by_content(address).filter(|there| {
                !self.is_taken(*there) && votes.iter().all(|(new, _)| new == there)
            }) =>
            {
                Answer::found(
                    there,
                    "no other global of either build starts with the same content",
                )
            }
            other => {
                let referred = votes.iter().take(5).map(|&(new, _)| {
                    (new, "an instruction in its place refers to this".to_owned())
                });
                Answer {
                    found: None,
                    candidates: referred
                        .chain(other.map(|there| {
                            (
                                there,
                                "the globals on both sides of it moved this far".to_owned(),
                            )
                        }))
                        .collect(),
                }
            }
        }
    }
}

type Site<'a> = (&'a [Instruction], &'a [u32], usize);

/// Accesses of one shape that stand together are scheduled freely. They are told apart only while their offsets keep their order.
fn may_have_traded_places(old: Site<'_>, new: Site<'_>) -> bool {
    const NEAR: usize = 4;
    let rivals = |(instructions, tokens, at): Site<'_>| {
        let offset = |at: usize| {
            instructions[at]
                .displacement
                .map_or(0, |operand| operand.value)
        };
        let near = (at.saturating_sub(NEAR)..tokens.len().min(at + NEAR + 1))
            .filter(|&other| other != at && tokens[other] == tokens[at]);
        near.map(|other| (other.cmp(&at), offset(other).cmp(&offset(at))))
            .collect::<Vec<_>>()
    };
    rivals(old) != rivals(new)
}
