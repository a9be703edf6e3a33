//! The control flow of 32-bit ARM and Thumb code. An odd address stands for Thumb, as in a symbol or a function pointer.
//!
//! Constants and tables lie between the instructions, so the code is followed from its entry and never read straight through.

use std::collections::BTreeSet;

use onus_core::Rva;

use crate::Binary;

/// How far a function is followed where nothing says where it ends.
const MOST_UNBOUNDED: u64 = 4096;
const ALWAYS: u32 = 0xe;

#[derive(Default)]
struct Decoded {
    length: u64,
    target: Option<u64>,
    /// It is a jump or a return, whether or not it has a condition.
    ends_block: bool,
    is_conditional: bool,
    /// The bytes that it loads from beside the code.
    constant: Option<std::ops::Range<u64>>,
    /// So many of the next instructions have a condition.
    guards: u32,
    /// The size of each entry of the table of cases that follows it.
    table_entry: Option<u64>,
}

fn signed(value: u32, bits: u32) -> i64 {
    i64::from((value << (32 - bits)) as i32 >> (32 - bits))
}

fn constant(from: u64, is_forward: bool, offset: u32, bytes: u64) -> Option<std::ops::Range<u64>> {
    let offset = if is_forward {
        i64::from(offset)
    } else {
        -i64::from(offset)
    };
    let start = (from & !3).wrapping_add_signed(offset);
    Some(start..start.saturating_add(bytes))
}

fn arm(word: u32, at: u64) -> Decoded {
    let (next, is_forward) = (at + 8, word >> 23 & 1 == 1);
    let mut decoded = Decoded {
        length: 4,
        is_conditional: word >> 28 < ALWAYS,
        ..Decoded::default()
    };
    match word & 0x0fff_ffff {
        _ if word >> 28 > ALWAYS => {}
        0x0a00_0000..0x0b00_0000 => {
            decoded.ends_block = true;
            decoded.target = Some(next.wrapping_add_signed(4 * signed(word, 24)));
        }
        // `ldr` and `vldr` of a constant.
        rest if rest & 0x0f7f_0000 == 0x051f_0000 => {
            decoded.constant = constant(next, is_forward, word & 0xfff, 4)
        }
        rest if rest & 0x0f3f_0e00 == 0x0d1f_0a00 => {
            decoded.constant = constant(next, is_forward, 4 * (word & 0xff), 4 << (word >> 8 & 1))
        }
        // `bx`, `udf`, a load of several registers with `pc`, and a load or an operation whose destination is `pc`.
        rest => {
            let is_special = rest & 0x0d90_0000 == 0x0100_0000;
            let writes_pc = rest & 0x0c10_f000 == 0x0410_f000
                || (rest & 0x0c00_f000 == 0xf000 && !is_special && rest & 0x0200_0090 != 0x90);
            decoded.ends_block = rest & !0xf == 0x012f_ff10
                || rest & 0x0ff0_00f0 == 0x07f0_00f0
                || rest & 0x0e10_8000 == 0x0810_8000
                || writes_pc;
        }
    }
    decoded
}

fn narrow_thumb(half: u32, at: u64) -> Decoded {
    let next = at + 4;
    let mut decoded = Decoded {
        length: 2,
        ..Decoded::default()
    };
    match half {
        0xd000..0xde00 => {
            (decoded.target, decoded.is_conditional) =
                (Some(next.wrapping_add_signed(2 * signed(half, 8))), true)
        }
        0xe000..0xe800 => decoded.target = Some(next.wrapping_add_signed(2 * signed(half, 11))),
        // `cbz` and `cbnz`.
        _ if half & 0xf500 == 0xb100 => {
            (decoded.target, decoded.is_conditional) = (
                Some(next + u64::from(half >> 2 & 0x3e | half >> 3 & 0x40)),
                true,
            )
        }
        0x4800..0x5000 => decoded.constant = constant(next, true, 4 * (half & 0xff), 4),
        0xbf00..0xc000 if half & 0xf != 0 => decoded.guards = 4 - half.trailing_zeros(),
        // `bx`, `pop` with `pc`, `udf`, and `mov` or `add` to `pc`.
        _ => {
            decoded.ends_block = matches!(half, 0x4700..0x4780 | 0xbd00..0xbe00 | 0xde00..0xdf00)
                || half & 0xfd87 == 0x4487
        }
    }
    decoded.ends_block |= decoded.target.is_some();
    decoded
}

fn wide_thumb(first: u32, second: u32, at: u64) -> Decoded {
    let (next, is_forward) = (at + 4, first >> 7 & 1 == 1);
    let (sign, j1, j2) = (first >> 10 & 1, second >> 13 & 1, second >> 11 & 1);
    let mut decoded = Decoded {
        length: 4,
        ..Decoded::default()
    };
    if first >> 11 == 0x1e && second & 0xd000 == 0x9000 {
        let offset = sign << 23
            | (j1 ^ sign ^ 1) << 22
            | (j2 ^ sign ^ 1) << 21
            | (first & 0x3ff) << 11
            | second & 0x7ff;
        decoded.target = Some(next.wrapping_add_signed(2 * signed(offset, 24)));
    } else if first >> 11 == 0x1e && second & 0xd000 == 0x8000 && first >> 6 & 0xf < ALWAYS {
        let offset = sign << 19 | j2 << 18 | j1 << 17 | (first & 0x3f) << 11 | second & 0x7ff;
        decoded.target = Some(next.wrapping_add_signed(2 * signed(offset, 20)));
        decoded.is_conditional = true;
    } else if first == 0xe8df && second & 0xffe0 == 0xf000 {
        decoded.table_entry = Some(1 + u64::from(second >> 4 & 1));
    } else if first & 0xff7f == 0xf85f {
        decoded.constant = constant(next, is_forward, second & 0xfff, 4);
    } else if first & 0xff3f == 0xed1f {
        decoded.constant = constant(
            next,
            is_forward,
            4 * (second & 0xff),
            4 << (second >> 8 & 1),
        );
    }
    // A load of several registers with `pc`, or of `pc` alone.
    let loads_pc = (first & 0xffd0 == 0xe890 && second >> 15 == 1)
        || (first & 0xff70 == 0xf850 && second >> 12 == 0xf);
    decoded.ends_block = decoded.target.is_some() || decoded.table_entry.is_some() || loads_pc;
    decoded
}

impl Binary {
    fn number_at(&self, at: u64, bytes: u64) -> Option<u32> {
        let stored = self.bytes_at(Rva(at)).get(..bytes as usize)?;
        Some(
            stored
                .iter()
                .rev()
                .fold(0, |number, byte| number << 8 | u32::from(*byte)),
        )
    }

    fn decode_arm(&self, at: u64, is_thumb: bool) -> Option<Decoded> {
        if !is_thumb {
            return Some(arm(self.number_at(at, 4)?, at));
        }
        match self.number_at(at, 2)? {
            first @ 0xe800.. => Some(wide_thumb(first, self.number_at(at + 2, 2)?, at)),
            half => Some(narrow_thumb(half, at)),
        }
    }

    /// The table of a `tbb` or `tbh` ends where its first case begins.
    fn cases(&self, table: u64, entry_bytes: u64) -> Vec<u64> {
        let (mut cases, mut at, mut end) = (Vec::new(), table, u64::MAX);
        while at < end
            && let Some(entry) = self.number_at(at, entry_bytes)
        {
            let case = table + 2 * u64::from(entry);
            at += entry_bytes;
            if case < at {
                break;
            }
            end = end.min(case);
            cases.push(case);
        }
        cases
    }

    /// The address by which a function at `rva` is called. Tools show a Thumb function at its even address.
    pub fn with_instruction_set(&self, rva: Rva) -> Rva {
        if self.architecture != onus_core::evidence::Architecture::Arm {
            return rva;
        }
        let thumb = Rva(rva.0 | 1);
        if !rva.0.is_multiple_of(4) || !self.symbols_at(thumb).is_empty() {
            return thumb;
        }
        if !self.symbols_at(rva).is_empty() {
            return rva;
        }
        // Nearly every ARM instruction begins with the condition "always", and such a function returns or jumps in its own way.
        let (mut always, mut others) = (0, 0);
        for word in (0..8).map_while(|index| self.number_at(rva.0 + 4 * index, 4)) {
            if word >> 28 == ALWAYS {
                always += 1;
            } else {
                others += 1;
            }
            if word >> 28 == ALWAYS && arm(word, rva.0).ends_block {
                break;
            }
        }
        let begins_so = self
            .number_at(rva.0, 4)
            .is_some_and(|word| word >> 28 == ALWAYS);
        if begins_so && 2 * always >= others {
            rva
        } else {
            thumb
        }
    }

    /// Where each block of the function starts.
    pub fn arm_blocks(&self, function: Rva) -> Vec<Rva> {
        let (mode, start) = (function.0 & 1, function.0 & !1);
        let stated = self
            .symbols_at(function)
            .iter()
            .map(|symbol| symbol.size)
            .max()
            .filter(|size| *size > 0);
        let next = self
            .symbols()
            .iter()
            .find(|symbol| symbol.rva > function)
            .map_or(u64::MAX, |symbol| symbol.rva.0 & !1);
        let own = start..stated.map_or(next.min(start + MOST_UNBOUNDED), |size| {
            start.saturating_add(size)
        });
        let (mut starts, mut constants, mut pending) =
            (BTreeSet::new(), BTreeSet::new(), BTreeSet::from([start]));
        while let Some(mut at) = pending.pop_first() {
            if !own.contains(&at) || constants.contains(&at) || !starts.insert(at) {
                continue;
            }
            let mut guarded = 0;
            while own.contains(&at)
                && !constants.contains(&at)
                && let Some(decoded) = self.decode_arm(at, mode == 1)
            {
                at += decoded.length;
                constants.extend(decoded.constant.into_iter().flatten());
                pending.extend(decoded.target);
                pending.extend(
                    decoded
                        .table_entry
                        .map(|bytes| self.cases(at, bytes))
                        .unwrap_or_default(),
                );
                if decoded.ends_block && (decoded.is_conditional || guarded > 0) {
                    pending.insert(at);
                }
                if decoded.ends_block {
                    break;
                }
                guarded = decoded.guards.max(u32::saturating_sub(guarded, 1));
            }
        }
        starts
            .difference(&constants)
            .map(|at| Rva(at | mode))
            .collect()
    }
}
