//! AArch64. Fields are read from the encoding, because signatures need their exact bits; `yaxpeax-arm` gives the text.

use std::collections::HashMap;

use onus_core::Rva;
use yaxpeax_arch::{Decoder as _, U8Reader};
use yaxpeax_arm::armv8::a64::InstDecoder;

use super::{Flow, Instruction, Operand};

const SP: usize = 31;
const FRAME: usize = 29;
const RD: u32 = 0x1f;
const RN: u32 = 0x1f << 5;
const RT2: u32 = 0x1f << 10;
const RM: u32 = 0x1f << 16;
const IMM12: u32 = 0xfff << 10;
const IMM19: u32 = 0x7ffff << 5;

/// The address that each register was last given: a page by ADRP, or what ADD made of one. GCC reaches many globals from one.
type Pages = [Option<u32>; 32];

pub struct Decoder<'a> {
    words: std::slice::Iter<'a, [u8; 4]>,
    at: Rva,
    pages: Pages,
    /// The pages on the way to each forward branch's target.
    ahead: HashMap<Rva, Pages>,
    falls_through: bool,
    /// The register and value of a constant that MOVK is still building.
    building: (usize, u64),
    /// The register that was last loaded from a known place since the last jump, with that place.
    loaded: Option<(u32, Rva)>,
}

fn field(word: u32, mask: u32) -> u32 {
    (word & mask) >> mask.trailing_zeros()
}

fn signed(word: u32, mask: u32) -> i64 {
    let unused = 64 - mask.count_ones();
    i64::from(field(word, mask)) << unused >> unused
}

impl<'a> Decoder<'a> {
    pub fn new(bytes: &'a [u8], start: Rva) -> Self {
        Self {
            words: bytes.as_chunks().0.iter(),
            at: start,
            pages: [None; 32],
            ahead: HashMap::new(),
            falls_through: true,
            building: (SP, 0),
            loaded: None,
        }
    }

    pub fn next(&mut self) -> Option<Instruction> {
        let word = u32::from_le_bytes(*self.words.next()?);
        let mut out = Instruction {
            rva: self.at,
            length: 4,
            ..Instruction::default()
        };
        self.at = out.end();
        if let Some(pages) = self.ahead.remove(&out.rva) {
            self.pages = std::array::from_fn(|register| {
                if self.falls_through {
                    self.pages[register]
                } else {
                    pages[register]
                }
            });
        }
        let varying = match word >> 25 & 0xf {
            0b1000 | 0b1001 => self.arithmetic(word, &mut out),
            0b1010 | 0b1011 => self.control(word, &mut out),
            0b0100 | 0b0110 | 0b1100 | 0b1110 => self.memory(word, &mut out),
            0b0101 | 0b1101 => {
                let is_move = word & 0xffe0_ffe0 == 0xaa00_03e0;
                self.pages[field(word, RD) as usize] =
                    self.pages[field(word, RM) as usize].filter(|_| is_move);
                RD | RN | RM | if word >> 24 & 0x1f == 0x1b { RT2 } else { 0 }
            }
            0b0000 if word >> 31 == 0 => {
                out.flow = Flow::Invalid;
                0
            }
            _ => RD | RN | RM,
        };
        let is_load = word & 0xffc0_0000 == 0xf940_0000;
        match self.loaded {
            _ if is_load && let Some(place) = out.reference => {
                self.loaded = Some((field(word, RD), place))
            }
            Some((register, place)) if out.flow != Flow::Next => {
                out.through = (word >> 24 == 0xd6 && field(word, RN) == register).then_some(place);
                self.loaded = None;
            }
            Some((register, _)) if field(word, RD) == register => self.loaded = None,
            _ => {}
        }
        self.pages[SP] = None;
        out.shape = word & !varying;
        self.falls_through = !matches!(out.flow, Flow::Jump | Flow::Return | Flow::Trap);
        Some(out)
    }

    /// Completes an address whose page is in the base register, if it holds one.
    fn low_bits(&self, word: u32, offset: i64, out: &mut Instruction) -> bool {
        let Some(page) = self.pages[field(word, RN) as usize] else {
            return false;
        };
        (out.reference, out.address_bits) = (Some(Rva(page.into()).offset(offset)), IMM12.into());
        true
    }

    /// Each of these returns the bits that hold registers and numbers.
    fn arithmetic(&mut self, word: u32, out: &mut Instruction) -> u32 {
        let (rd, rn) = (field(word, RD) as usize, field(word, RN) as usize);
        let mut page = None;
        let varying = match word >> 23 & 0x7 {
            0b000 | 0b001 => {
                let offset = signed(word, IMM19) << 2 | i64::from(word >> 29 & 3);
                if word >> 31 == 1 {
                    page = Some(((out.rva.0 >> 12).wrapping_add_signed(offset) << 12) as u32);
                } else {
                    out.reference = Some(out.rva.offset(offset));
                }
                out.address_bits = (IMM19 | 3 << 29).into();
                RD | IMM19 | 3 << 29
            }
            0b010 => {
                let value = i64::from(field(word, IMM12)) << (12 * (word >> 22 & 1));
                if word >> 29 != 0b100 || !self.low_bits(word, value, out) {
                    out.immediate = Some(Operand {
                        value,
                        bits: IMM12.into(),
                    });
                    out.on_stack = rn == SP || rn == FRAME;
                }
                page = out.reference.map(|address| address.0 as u32);
                RD | RN | IMM12
            }
            0b101 => {
                const IMM16: u32 = 0xffff << 5;
                let shift = 16 * (word >> 21 & 3);
                let part = u64::from(field(word, IMM16)) << shift;
                let value = match word >> 29 & 3 {
                    0b00 => !part,
                    0b11 if self.building.0 == rd => self.building.1 & !(0xffff << shift) | part,
                    _ => part,
                };
                self.building = (rd, value);
                out.immediate = Some(Operand {
                    value: value as i64,
                    bits: IMM16.into(),
                });
                RD | IMM16
            }
            _ => RD | RN,
        };
        self.pages[rd] = page;
        varying
    }

    fn control(&mut self, word: u32, out: &mut Instruction) -> u32 {
        let (flow, offset_bits, registers) = match word >> 24 {
            0x14..=0x17 => (Flow::Jump, 0x3ff_ffff, 0),
            0x94..=0x97 => (Flow::Call, 0x3ff_ffff, 0),
            0x54 => (Flow::Branch, IMM19, 0),
            0x34 | 0x35 | 0xb4 | 0xb5 => (Flow::Branch, IMM19, RD),
            0x36 | 0x37 | 0xb6 | 0xb7 => (Flow::Branch, 0x3fff << 5, RD),
            0xd6 | 0xd7 => (
                [Flow::Jump, Flow::Call, Flow::Return, Flow::Return][(word >> 21 & 3) as usize],
                0,
                RN,
            ),
            0xd4 if word >> 21 & 7 != 0 => (Flow::Trap, 0, 0),
            _ => (Flow::Next, 0, 0),
        };
        (out.flow, out.no_op, out.address_bits) = (flow, word == 0xd503_201f, offset_bits.into());
        out.target = (offset_bits != 0).then(|| out.rva.offset(signed(word, offset_bits) * 4));
        match out.target {
            _ if flow == Flow::Call => self.pages[..19].fill(None),
            Some(target) if target > out.rva => {
                self.ahead.entry(target).or_insert(self.pages);
            }
            _ => {}
        }
        offset_bits | registers
    }

    fn memory(&mut self, word: u32, out: &mut Instruction) -> u32 {
        let (base, vector) = (field(word, RN) as usize, word >> 26 & 1 == 1);
        let mut loaded = [
            (!vector && word >> 22 & 3 != 0).then_some(field(word, RD)),
            None,
        ];
        let offset = |mask: u32, value: i64| {
            Some(Operand {
                value,
                bits: mask.into(),
            })
        };
        let varying = match word >> 28 & 3 {
            0b01 if word >> 24 & 1 == 0 => {
                (out.reference, out.address_bits) =
                    (Some(out.rva.offset(signed(word, IMM19) * 4)), IMM19.into());
                loaded[0] = (!vector).then_some(field(word, RD));
                RD | IMM19
            }
            0b10 => {
                const IMM7: u32 = 0x7f << 15;
                let scale = 2 + if vector { word >> 30 } else { word >> 31 };
                out.displacement = offset(IMM7, signed(word, IMM7) << scale);
                // An epilogue in the middle of a function must not hide the pages from the code after it.
                let loads = !vector && word >> 22 & 1 == 1 && base != SP;
                loaded = [
                    loads.then_some(field(word, RD)),
                    loads.then_some(field(word, RT2)),
                ];
                RD | RN | RT2 | IMM7
            }
            0b11 if word >> 24 & 1 == 1 => {
                let scale = if vector && word >> 23 & 1 == 1 {
                    4
                } else {
                    word >> 30
                };
                let value = i64::from(field(word, IMM12)) << scale;
                if !self.low_bits(word, value, out) {
                    out.displacement = offset(IMM12, value);
                }
                RD | RN | IMM12
            }
            0b11 if word >> 21 & 1 == 0 => {
                const IMM9: u32 = 0x1ff << 12;
                out.displacement = offset(IMM9, signed(word, IMM9));
                RD | RN | IMM9
            }
            _ => RD | RN | RM,
        };
        out.on_stack = out.displacement.is_some() && (base == SP || base == FRAME);
        loaded
            .into_iter()
            .flatten()
            .for_each(|register| self.pages[register as usize] = None);
        varying
    }
}

pub fn text(bytes: &[u8], instruction: &Instruction) -> String {
    let text = InstDecoder::default()
        .decode(&mut U8Reader::new(bytes))
        .map_or_else(|_| "(bad)".to_owned(), |decoded| decoded.to_string());
    match (
        text.split_once('$'),
        instruction.target.or(instruction.reference),
    ) {
        (Some((before, _)), Some(address)) => format!("{before}{address}"),
        _ => text,
    }
}
