//! Makes the shortest robust signature for each of many places, in a few passes over the file.

use std::ops::Range;

use onus_binary::code::{Flow, Instruction};
use onus_core::evidence::Architecture;
use onus_core::{Code, Error, Result, Rva, text};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::entry::{Anchors, Kind, Measure, Rejected, Resolve, Signature, hex};
use crate::links::Links;
use crate::pattern::{Byte, Pattern};
use crate::scan::{self, Region, Scanned, Verdict};

const MOST_BYTES: usize = 96;
/// With fewer fixed bytes, other code is likely to grow into a match.
const LEAST_FIXED: usize = 6;
const MOST_SITES: usize = 6;
const MOST_ANCHORS: usize = 6;
/// The distance to the nearest other place costs a pass over the file for each fixed byte.
pub const MOST_COMPARISONS: usize = 500_000_000;

pub struct Wanted {
    pub kind: Kind,
    /// For a field, the instruction that accesses it.
    pub rva: Rva,
    /// Signatures that may not be used again.
    pub refused: Vec<Pattern>,
}

/// Instructions from which a signature could be cut.
struct Draft {
    instructions: Vec<Instruction>,
    bytes: Vec<Byte>,
    resolve: Resolve,
    /// It must cover this many bytes.
    least: usize,
}

pub struct Maker<'a> {
    links: &'a Links<'a>,
    regions: Vec<Region<'a>>,
}

/// The bytes of an instruction that change when code moves or a frame grows, and why.
fn varying(instruction: &Instruction, is_the_field: bool) -> Vec<(Range<usize>, &'static str)> {
    let bits =
        |operand: Option<onus_binary::code::Operand>| operand.map_or(0, |operand| operand.bits);
    let address = match instruction.flow {
        _ if instruction.target.is_none() => "address",
        Flow::Call => "call target",
        _ => "jump target",
    };
    let frame = if instruction.displacement.is_some() {
        bits(instruction.displacement)
    } else {
        bits(instruction.immediate)
    };
    let parts = [
        (instruction.address_bits, address),
        (if instruction.on_stack { frame } else { 0 }, "stack frame"),
        (
            if is_the_field {
                bits(instruction.displacement)
            } else {
                0
            },
            "the field's offset",
        ),
    ];
    let span = |bits: u128| {
        bits.trailing_zeros() as usize / 8..(128 - bits.leading_zeros() as usize).div_ceil(8)
    };
    parts
        .into_iter()
        .filter(|(bits, _)| *bits != 0)
        .map(|(bits, why)| (span(bits), why))
        .collect()
}

impl Draft {
    fn wildcards(&self) -> impl Iterator<Item = (Range<usize>, &'static str)> {
        self.instructions.iter().flat_map(|instruction| {
            let at = (instruction.rva.0 - self.instructions[0].rva.0) as usize;
            let is_the_field = self.resolve == Resolve::Displacement { at: at as u32 };
            varying(instruction, is_the_field)
                .into_iter()
                .map(move |(range, why)| (at + range.start..at + range.end, why))
        })
    }

    /// The shortest cut at an instruction's end that is unique, has a byte to spare if it can, and is not too short.
    fn cut(&self, scanned: &Scanned, refused: &[Pattern]) -> Option<Pattern> {
        let ends = self
            .instructions
            .iter()
            .map(|instruction| (instruction.end().0 - self.instructions[0].rva.0) as usize)
            .filter(|&end| end >= self.least);
        let trimmed = |end: usize| {
            &self.bytes[..self.bytes[..end]
                .iter()
                .rposition(|byte| byte.mask != 0)
                .map_or(0, |last| last + 1)
                .max(self.least)]
        };
        let usable = ends
            .filter_map(|end| Pattern::of_bytes(trimmed(end)).ok())
            .filter(|pattern| {
                scanned.count == 1
                    && pattern.significant_length() > scanned.shared
                    && !refused.contains(pattern)
            });
        let is_robust = |pattern: &Pattern| {
            scanned.margin(pattern) > Some(0)
                && pattern
                    .bytes()
                    .iter()
                    .flatten()
                    .filter(|byte| byte.mask != 0)
                    .count()
                    >= LEAST_FIXED
        };
        let usable: Vec<_> = usable.collect();
        usable
            .iter()
            .find(|pattern| is_robust(pattern))
            .or(usable.last())
            .cloned()
    }
}

impl<'a> Maker<'a> {
    pub fn new(links: &'a Links<'a>) -> Result<Self> {
        if links.binary.architecture == Architecture::Arm {
            return Err(Error::not_evaluable(
                Code::UnsupportedArchitecture,
                "onus does not decode 32-bit ARM; `sig scan` still works",
            ));
        }
        Ok(Self {
            links,
            regions: Region::of(links.binary, &[])?,
        })
    }

    pub fn regions(&self) -> &[Region<'a>] {
        &self.regions
    }

    fn draft(
        &self,
        function: &[Instruction],
        first: usize,
        through: usize,
        resolve: impl Fn(u32) -> Resolve,
    ) -> Option<Draft> {
        let (start, key) = (function.get(first)?.rva, function.get(through)?);
        let fits = |instruction: &&Instruction| {
            instruction.flow != Flow::Invalid
                && (instruction.rva <= key.rva
                    || instruction.end().0 - start.0 <= MOST_BYTES as u64)
        };
        let instructions: Vec<_> = function[first..].iter().take_while(fits).copied().collect();
        let bytes = instructions
            .iter()
            .flat_map(|instruction| self.links.binary.bytes_of_instruction(instruction))
            .map(|&byte| Byte::fixed(byte))
            .collect();
        let resolve = resolve((key.rva.0 - start.0) as u32);
        let least = if matches!(
            resolve,
            Resolve::Reference { .. } | Resolve::Displacement { .. }
        ) {
            (key.end().0 - start.0) as usize
        } else {
            1
        };
        let mut draft = Draft {
            instructions,
            bytes,
            resolve,
            least,
        };
        draft
            .wildcards()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|(range, _)| draft.bytes[range].fill(Byte::ANY));
        Some(draft).filter(|draft| {
            draft.bytes.len() >= least && draft.bytes.iter().any(|byte| byte.mask != 0)
        })
    }

    /// From the instruction at `site`, and from a few before it. An ADRP that gives it its page comes first.
    fn drafts_at(
        &self,
        site: Rva,
        resolve: impl Fn(u32) -> Resolve,
        steps_back: &[usize],
    ) -> Vec<Draft> {
        let function = self.links.function_around(site);
        let Some(at) = function
            .iter()
            .position(|instruction| instruction.rva == site)
        else {
            return Vec::new();
        };
        let is_page = |index: &usize| {
            function[*index].address_bits != 0 && function[*index].addresses().next().is_none()
        };
        let page = (at.saturating_sub(8)..at)
            .rev()
            .find(is_page)
            .filter(|_| function[at].reference.is_some());
        let mut starts: Vec<_> = steps_back
            .iter()
            .map(|back| page.unwrap_or(at).saturating_sub(*back))
            .collect();
        starts.dedup();
        starts
            .into_iter()
            .filter_map(|first| self.draft(&function, first, at, &resolve))
            .collect()
    }

    /// The first round tries what is closest to the entry, and the second all else.
    fn drafts(&self, wanted: &Wanted, references: &[Rva], round: usize) -> Vec<Draft> {
        let through = |sites: &[Rva], back: &[usize]| {
            sites
                .iter()
                .flat_map(|&site| self.drafts_at(site, |at| Resolve::Reference { at }, back))
                .collect::<Vec<_>>()
        };
        let references = &references[..references.len().min(MOST_SITES)];
        match (wanted.kind, round) {
            (Kind::Function | Kind::Place, 0) => {
                let own: Vec<_> = self
                    .links
                    .binary
                    .instructions(
                        wanted.rva,
                        self.links
                            .binary
                            .extent_from(wanted.rva)
                            .min(MOST_BYTES as u64 + 16),
                    )
                    .collect();
                let in_context =
                    (self.links.binary.architecture == Architecture::Arm64).then(|| {
                        self.drafts_at(wanted.rva, |at| Resolve::Offset { add: at.into() }, &[0])
                    });
                in_context.unwrap_or_else(|| {
                    self.draft(&own, 0, 0, |_| Resolve::Offset { add: 0 })
                        .into_iter()
                        .collect()
                })
            }
            (Kind::Function, _) => {
                let function = self.links.function_around(wanted.rva);
                let inside = (1..function.len())
                    .step_by((function.len() / MOST_SITES).max(12))
                    .skip(1)
                    .filter_map(|first| self.draft(&function, first, first, |_| Resolve::Function));
                inside.chain(through(references, &[0, 6])).collect()
            }
            (Kind::Place, _) => self.drafts_at(
                wanted.rva,
                |at| Resolve::Offset { add: at.into() },
                &[3, 8, 16, 32],
            ),
            (Kind::Global, 0) => through(&references[..references.len().min(2)], &[0]),
            (Kind::Global, _) => through(references, &[0, 4, 12]),
            (_, 0) => self.drafts_at(wanted.rva, |at| Resolve::Displacement { at }, &[0]),
            _ => self.drafts_at(
                wanted.rva,
                |at| Resolve::Displacement { at },
                &[3, 8, 16, 32],
            ),
        }
    }

    /// The instructions that call or refer to each address, from one pass over the code.
    pub fn references(&self, addresses: impl Iterator<Item = Rva>) -> FxHashMap<Rva, Vec<Rva>> {
        let (wanted, binary): (FxHashSet<_>, _) = (addresses.collect(), self.links.binary);
        let in_function = |function: &onus_binary::Function| {
            let (wanted, own) = (&wanted, function.rva..function.end());
            let is_thunk = self.links.follow(function.rva) != function.rva;
            binary
                .instructions(function.rva, function.size)
                .filter_map(move |instruction| {
                    Some((
                        self.links
                            .subject_of(&instruction)
                            .filter(|to| !is_thunk && !own.contains(to) && wanted.contains(to))?,
                        instruction.rva,
                    ))
                })
        };
        let mut references = FxHashMap::<_, Vec<_>>::default();
        binary
            .functions()
            .par_iter()
            .flat_map_iter(in_function)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|(to, from)| references.entry(to).or_default().push(from));
        references
    }

    pub fn listing(&self, instructions: impl Iterator<Item = Instruction>) -> Vec<String> {
        let line = |instruction: Instruction| {
            let bytes = text::join(
                self.links
                    .binary
                    .bytes_of_instruction(&instruction)
                    .iter()
                    .map(|byte| format!("{byte:02X}")),
                " ",
            );
            format!(
                "{}  {bytes:<23}  {}",
                instruction.rva,
                self.links.binary.text_of(&instruction)
            )
        };
        instructions.map(line).collect()
    }

    pub fn anchors(&self, around: Rva, references: &[Rva]) -> Anchors {
        let (binary, function) = (self.links.binary, self.links.function_around(around));
        let first_few = |items: &mut dyn Iterator<Item = String>| {
            let mut seen = FxHashSet::default();
            items
                .filter(|item| seen.insert(item.clone()))
                .take(MOST_ANCHORS)
                .collect()
        };
        let callee = |to: Rva| {
            self.links
                .import(to)
                .map_or_else(|| self.links.follow(to).to_string(), str::to_owned)
        };
        let mut callers: Vec<_> = references
            .iter()
            .filter_map(|&site| Some(binary.function_containing(site)?.rva))
            .collect();
        callers.dedup();
        callers.truncate(MOST_ANCHORS);
        Anchors {
            function: binary
                .function_containing(around)
                .map(|function| function.rva),
            strings: first_few(
                &mut function
                    .iter()
                    .filter_map(|instruction| {
                        self.links.string(self.links.subject_of(instruction)?)
                    })
                    .map(|string| text::clip(string, 60)),
            ),
            constants: first_few(
                &mut function
                    .iter()
                    .filter(|instruction| !instruction.on_stack)
                    .filter_map(|instruction| instruction.immediate)
                    .filter(|operand| operand.value.unsigned_abs() > 0xffff)
                    .map(|operand| hex(operand.value)),
            ),
            callees: first_few(
                &mut function
                    .iter()
                    .filter(|instruction| instruction.flow == Flow::Call)
                    .filter_map(|instruction| instruction.target.or(instruction.reference))
                    .map(callee),
            ),
            callers,
        }
    }

    /// `among` is how many signatures share the budget for distances.
    pub fn describe(
        &self,
        pattern: Pattern,
        resolve: Resolve,
        hit: Option<Rva>,
        scanned: &Scanned,
        among: usize,
    ) -> Signature {
        let comparisons = among.saturating_mul(
            pattern.tokens().len()
                * self
                    .regions
                    .iter()
                    .map(|region| region.bytes.len())
                    .sum::<usize>(),
        );
        let distance = pattern
            .bytes()
            .filter(|_| comparisons <= MOST_COMPARISONS && scanned.count == 1)
            .and_then(|bytes| scan::nearest(&self.regions, &bytes, 0).distance);
        let covered = hit.iter().flat_map(|&hit| {
            self.links
                .binary
                .instructions(hit, MOST_BYTES as u64 * 4)
                .take_while(move |instruction| instruction.rva >= hit)
        });
        let listing = self.listing(covered.take_while(|instruction| {
            hit.is_some_and(|hit| instruction.rva.0 < hit.0 + pattern.tokens().len() as u64)
        }));
        Signature {
            resolve,
            hit,
            verdict: scanned.verdict(&pattern),
            hits: scanned.count,
            margin: scanned.margin(&pattern),
            distance,
            listing,
            wildcards: Vec::new(),
            pattern,
        }
    }

    /// The place that a signature names, and for a field its offset.
    pub fn resolve(&self, resolve: Resolve, hit: Rva) -> Option<(Rva, Option<i64>)> {
        let instruction = |at: u32| self.links.instruction_at(hit.offset(at.into()));
        match resolve {
            Resolve::Offset { add } => Some((hit.offset(add), None)),
            Resolve::Function => Some((self.links.binary.function_containing(hit)?.rva, None)),
            Resolve::Reference { at } => Some((self.links.subject_of(&instruction(at)?)?, None)),
            Resolve::Displacement { at } => instruction(at).and_then(|instruction| {
                Some((instruction.rva, Some(instruction.displacement?.value)))
            }),
            Resolve::Relative { at, length } => {
                let relative = i32::from_le_bytes(
                    *self
                        .links
                        .binary
                        .bytes_at(hit)
                        .get(at as usize..)?
                        .first_chunk()?,
                );
                Some((hit.offset(i64::from(length) + i64::from(relative)), None))
            }
        }
    }

    pub fn make(&self, wanted: &[Wanted]) -> Vec<Measure> {
        let references = self.references(wanted.iter().map(|wanted| wanted.rva));
        let references_to =
            |wanted: &Wanted| references.get(&wanted.rva).map_or(&[][..], Vec::as_slice);
        let mut tried: Vec<Vec<(Draft, Scanned, Option<Pattern>)>> =
            wanted.iter().map(|_| Vec::new()).collect();
        for round in 0..2 {
            let is_open = |tried: &[(Draft, Scanned, Option<Pattern>)]| {
                tried.iter().all(|(.., pattern)| pattern.is_none())
            };
            let drafts: Vec<_> = wanted
                .par_iter()
                .zip(&tried)
                .map(|(wanted, tried)| {
                    if is_open(tried) {
                        self.drafts(wanted, references_to(wanted), round)
                    } else {
                        Vec::new()
                    }
                })
                .collect();
            let mut scanned = scan::scan_bytes(
                &self.regions,
                &drafts
                    .iter()
                    .flatten()
                    .map(|draft| &draft.bytes[..])
                    .collect::<Vec<_>>(),
            )
            .into_iter();
            for ((wanted, tried), drafts) in wanted.iter().zip(&mut tried).zip(drafts) {
                tried.extend(
                    drafts
                        .into_iter()
                        .zip(scanned.by_ref())
                        .map(|(draft, scanned)| {
                            let pattern = draft.cut(&scanned, &wanted.refused);
                            (draft, scanned, pattern)
                        }),
                );
            }
        }
        wanted
            .par_iter()
            .zip(tried)
            .map(|(one, tried)| self.choose(one, references_to(one), &tried, wanted.len()))
            .collect()
    }

    fn choose(
        &self,
        wanted: &Wanted,
        references: &[Rva],
        tried: &[(Draft, Scanned, Option<Pattern>)],
        among: usize,
    ) -> Measure {
        let unique = tried
            .iter()
            .filter_map(|(draft, scanned, pattern)| Some((draft, scanned, pattern.clone()?)));
        let best = unique.min_by_key(|(_, scanned, pattern)| {
            (
                scanned.verdict(pattern) != Verdict::Unique,
                pattern.tokens().len(),
            )
        });
        let ambiguous = || {
            tried
                .iter()
                .filter(|(_, scanned, _)| scanned.count > 1)
                .min_by_key(|(_, scanned, _)| scanned.count)
                .and_then(|(draft, scanned, _)| {
                    Some((draft, scanned, Pattern::of_bytes(&draft.bytes).ok()?))
                })
        };
        let signature = best.or_else(ambiguous).map(|(draft, scanned, pattern)| {
            let within = draft
                .wildcards()
                .filter(|(range, _)| range.start < pattern.tokens().len());
            let wildcards = within
                .map(|(range, why)| format!("bytes {}..{} ({why})", range.start, range.end - 1))
                .collect();
            Signature {
                wildcards,
                ..self.describe(
                    pattern,
                    draft.resolve,
                    Some(draft.instructions[0].rva),
                    scanned,
                    among,
                )
            }
        });
        let hit = signature.as_ref().and_then(|signature| signature.hit);
        let passed_over =
            |(draft, scanned, pattern): &(Draft, Scanned, Option<Pattern>)| Rejected {
                what: text::clip(
                    &pattern
                        .as_ref()
                        .map_or_else(|| text::join(&draft.bytes, " "), Pattern::to_string),
                    96,
                ),
                why: format!(
                    "at {}: {}",
                    draft.instructions[0].rva,
                    if scanned.count == 1 {
                        "unique, but longer or rejected".to_owned()
                    } else {
                        format!("{} hits", scanned.count)
                    }
                ),
            };
        Measure {
            rva: Some(wanted.rva),
            value: (wanted.kind == Kind::Field)
                .then(|| Some(self.links.instruction_at(wanted.rva)?.displacement?.value))
                .flatten(),
            anchors: if wanted.kind == Kind::Global {
                hit.map(|hit| self.anchors(hit, references))
                    .unwrap_or_default()
            } else {
                self.anchors(wanted.rva, references)
            },
            tried: tried
                .iter()
                .filter(|(draft, ..)| Some(draft.instructions[0].rva) != hit)
                .take(MOST_ANCHORS)
                .map(passed_over)
                .collect(),
            signature,
            ..Measure::default()
        }
    }
}
