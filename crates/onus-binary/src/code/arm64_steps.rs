//! What each AArch64 instruction does with the registers that carry arguments, and with memory.
//!
//! Of vector instructions, only that they set their destination is known. A read that is missed makes a register no less
//! of an input, since every register is given a value.

use super::Instruction;
use super::registers::{Access, Operation, Register, Step};

const STACK: u32 = 31;
/// Stands for every register that carries no argument.
const OTHER: Register = Register(15);

fn general(number: u32) -> Register {
    match number {
        0..4 => Register(number as u8),
        4..9 => Register(number as u8 + 2),
        29 => Register::RBP,
        _ => OTHER,
    }
}

/// Where the number 31 is the stack pointer, and not zero.
fn base(number: u32) -> Register {
    if number == STACK {
        Register::RSP
    } else {
        general(number)
    }
}

fn vector(number: u32) -> Register {
    Register::xmm(number.min(15) as u8)
}

struct Reader {
    word: u32,
    step: Step,
}

impl Reader {
    fn bits(&self, lowest: u32, count: u32) -> u32 {
        self.word >> lowest & ((1 << count) - 1)
    }

    /// The size of its general registers.
    fn width(&self) -> u8 {
        4 << self.bits(31, 1)
    }

    /// `field` is the lowest bit of the register's number.
    fn read(&mut self, field: u32, bytes: u8) {
        self.step.reads.push((general(self.bits(field, 5)), bytes));
    }

    fn read_vector(&mut self, field: u32, bytes: u8) {
        self.step.reads.push((vector(self.bits(field, 5)), bytes));
    }

    fn write(&mut self, register: Register) {
        self.step.writes |= register.bit();
    }

    fn with_immediate(&mut self) {
        let (to, from, kind) = (self.bits(0, 5), self.bits(5, 5), self.bits(23, 3));
        match kind {
            0b010 if self.bits(29, 1) == 0 && from == STACK => {
                let size = i64::from(self.bits(10, 12)) << (12 * self.bits(22, 1));
                let offset = if self.bits(30, 1) == 1 { -size } else { size };
                match to {
                    STACK => self.step.operation = Operation::MovesStack(offset),
                    29 => self.step.operation = Operation::SetsFramePointer(offset),
                    _ => {}
                }
            }
            0b010 | 0b100 => {
                self.read(5, self.width());
                if to == STACK && self.bits(29, 2) != 3 && (kind == 0b100 || self.bits(29, 1) == 0)
                {
                    self.step.operation = Operation::LosesStack;
                }
            }
            // A field of bits, such as `sxtw` takes, may lie wholly in the lower half.
            0b110 => {
                self.read(5, if self.bits(10, 6) < 32 { 4 } else { 8 });
                self.step.is_signed = Some(self.bits(29, 2) == 0);
            }
            0b111 => [5, 16]
                .into_iter()
                .for_each(|field| self.read(field, self.width())),
            _ => {}
        }
        self.write(general(to));
    }

    fn control(&mut self) {
        match self.word >> 24 {
            0x34..=0x37 | 0xb4..=0xb7 => self.read(0, self.width()),
            0x54 if self.bits(1, 3) < 7 && self.bits(1, 3) > 0 => {
                self.step.is_signed = Some(!matches!(self.bits(1, 3), 1 | 4))
            }
            0xd6 | 0xd7 => self.read(5, 8),
            0xd4 => self.step.operation = Operation::AsksTheSystem,
            0xd5 if self.bits(21, 1) == 1 => {
                self.step.operation = Operation::AsksTheSystem;
                self.write(general(self.bits(0, 5)));
            }
            _ => {}
        }
    }

    fn with_registers(&mut self) {
        let (width, kind) = (self.width(), self.bits(21, 8));
        self.read(5, if kind & 0xfb == 0xd9 { 4 } else { width });
        match kind {
            // A conditional comparison sets only flags, and may have a number in place of its second register.
            0xd2 if self.bits(11, 1) == 1 => return,
            0xd2 => return self.read(16, width),
            0xd6 if self.bits(30, 1) == 1 => {}
            // A variable shift takes only the low bits of its count.
            0xd6 if self.bits(12, 4) == 2 => self.read(16, 4),
            0xd8..=0xdf => {
                self.read(16, if kind & 0xfb == 0xd9 { 4 } else { width });
                self.read(10, width);
            }
            0x59 => {
                self.read(16, if self.bits(13, 2) == 3 { 8 } else { 4 });
                if self.bits(0, 5) == STACK && self.bits(29, 1) == 0 {
                    self.step.operation = Operation::LosesStack;
                }
            }
            _ => self.read(16, width),
        }
        self.write(general(self.bits(0, 5)));
    }

    fn memory(&mut self) {
        let (is_vector, class, size) = (self.bits(26, 1) == 1, self.bits(28, 2), self.bits(30, 2));
        let (is_pair, is_literal) = (class == 0b10, class == 0b01 && self.bits(24, 1) == 0);
        let is_single = class == 0b11;
        let has_index = is_single && self.bits(24, 1) == 0 && self.bits(21, 1) == 1;
        let is_atomic = has_index && self.bits(10, 2) == 0;
        let bytes = match (is_pair || is_literal, is_vector) {
            (true, true) => 4 << size,
            (true, false) => {
                if size == u32::from(is_pair) + 1 {
                    8
                } else {
                    4
                }
            }
            (false, true) if is_single && self.bits(23, 1) == 1 => 16,
            _ => 1 << size,
        };
        let loads = is_literal || self.bits(22, if is_single && !is_vector { 2 } else { 1 }) != 0;
        let is_prefetch = is_single && !is_vector && size == 3 && self.bits(22, 2) == 2;
        for field in [0, 10]
            .into_iter()
            .take(1 + usize::from(is_pair))
            .filter(|_| !is_prefetch)
        {
            match (loads || is_atomic, is_vector) {
                (true, true) => self.write(vector(self.bits(field, 5))),
                (true, false) => self.write(general(self.bits(field, 5))),
                (false, true) => self.read_vector(field, bytes),
                (false, false) => self.read(field, bytes),
            }
        }
        if has_index {
            self.read(
                16,
                if self.bits(13, 1) == 1 && !is_atomic {
                    8
                } else {
                    4
                },
            );
        }
        let mut displacement = self
            .step
            .instruction
            .displacement
            .map_or(0, |operand| operand.value);
        // The bit that is set says that the base moves, and the next whether it does so before the access.
        let indexing = match () {
            () if is_pair => self.bits(23, 2),
            () if is_single && self.bits(24, 1) == 0 && !has_index => self.bits(10, 2),
            () => 0,
        };
        if !is_literal {
            self.step.reads.push((base(self.bits(5, 5)), 8));
        }
        if indexing & 1 == 1 && self.bits(5, 5) == STACK {
            self.step.operation = Operation::MovesStack(displacement);
        }
        if indexing == 1 {
            displacement = 0;
        }
        self.step.is_signed = (is_single && !is_vector && self.bits(23, 1) == 1).then_some(true);
        self.step.access = Some(Access {
            base: (!is_literal).then(|| base(self.bits(5, 5))),
            index: has_index.then(|| general(self.bits(16, 5))),
            displacement,
            bytes,
            is_float: is_vector && matches!(bytes, 4 | 8),
            // Exclusive accesses and those of several vectors are not told apart, and may write.
            writes: (!loads || is_atomic || class == 0) && !is_prefetch,
            is_thread_local: false,
        });
    }

    fn floating(&mut self) {
        let to = self.bits(0, 5);
        if self.word & 0x5e00_0000 != 0x1e00_0000 {
            match self.word & 0x9fe0_8400 {
                // `umov` and `smov` set a general register, and `dup` and `ins` read one.
                0x0e00_0400 if matches!(self.bits(11, 4), 5 | 7) => return self.write(general(to)),
                0x0e00_0400 if matches!(self.bits(11, 4), 1 | 3) && self.bits(29, 1) == 0 => {
                    self.read(5, if self.bits(16, 4) == 8 { 8 } else { 4 })
                }
                _ if self.word & 0xbfe0_fc00 == 0x0ea0_1c00 => self.read_vector(5, 4),
                _ => {}
            }
            // `scvtf` and `fcvtzs` between vector registers.
            match self.word & 0x8fbf_fc00 {
                0x0e21_d800 => self.step.operation = Operation::IntegerToFloat,
                0x0ea1_b800 => self.step.operation = Operation::FloatToInteger,
                _ => {}
            }
            return self.write(vector(to));
        }
        let bytes = 4 << self.bits(22, 1);
        self.step.float_bytes = Some(bytes);
        let (form, is_move) = (self.bits(10, 6), self.bits(17, 2) == 3);
        if self.bits(24, 1) == 1 {
            [5, 16, 10]
                .into_iter()
                .for_each(|field| self.read_vector(field, bytes));
        } else if form == 0 || self.bits(21, 1) == 0 {
            if matches!(self.bits(16, 3), 2 | 3 | 7) {
                self.read(5, self.width());
                self.step.operation = if is_move {
                    Operation::Other
                } else {
                    Operation::IntegerToFloat
                };
            } else {
                self.read_vector(5, bytes);
                self.step.operation = if is_move {
                    Operation::Other
                } else {
                    Operation::FloatToInteger
                };
                return self.write(general(to));
            }
        } else if form & 7 != 4 {
            self.read_vector(5, bytes);
            let compares = form & 0xf == 8 || form & 3 == 1;
            let has_second = form & 3 != 0 || (compares && to & 8 == 0);
            if has_second {
                self.read_vector(16, bytes);
            }
            if compares {
                return;
            }
            if form & 0x1f == 0x10 && self.bits(17, 4) == 1 {
                // `fcvt` has both widths.
                self.step.float_bytes = Some(8);
            }
        }
        self.write(vector(to));
    }
}

pub fn step_of(instruction: Instruction, word: u32) -> Step {
    let mut reader = Reader {
        word,
        step: Step {
            instruction,
            ..Step::default()
        },
    };
    match word >> 25 & 0xf {
        0b1000 | 0b1001 => reader.with_immediate(),
        0b1010 | 0b1011 => reader.control(),
        0b0100 | 0b0110 | 0b1100 | 0b1110 => reader.memory(),
        0b0101 | 0b1101 => reader.with_registers(),
        0b0111 | 0b1111 => reader.floating(),
        _ => {}
    }
    reader.step
}

#[cfg(test)]
mod tests {
    use onus_core::evidence::Architecture;

    use super::*;
    use crate::{Platform, System};

    #[test]
    fn only_what_is_used_counts_as_read() {
        let abi = Platform::new(System::Linux, Architecture::Arm64).abi();
        for (word, expected, text) in [
            (0x0b01_0000, "x0:4 x1:4 > x0", "add w0, w0, w1"),
            (0x9340_7ca2, "x5:4 > x2", "sxtw x2, w5"),
            (0x7100_041f, "x0:4 >", "cmp w0, #1"),
            (0xb861_d802, "x1:4 x0:8 > x2", "ldr w2, [x0, w1, sxtw #2]"),
            (0x3900_0001, "x1:1 x0:8 >", "strb w1, [x0]"),
            (0x9b22_0c20, "x1:4 x2:4 x3:8 > x0", "smaddl x0, w1, w2, x3"),
            (0x5ac0_1020, "x1:4 > x0", "clz w0, w1"),
            (0x1e61_2802, "v0:8 v1:8 > v2", "fadd d2, d0, d1"),
            (0x1e20_2028, "v1:4 >", "fcmp s1, #0.0"),
            (0x1e62_0020, "x1:4 > v0", "scvtf d0, w1"),
            (0x1e6e_1001, " > v1", "fmov d1, #1.0"),
        ] {
            let step = step_of(Instruction::default(), word);
            let reads = step
                .reads
                .iter()
                .filter(|(register, _)| *register != OTHER)
                .map(|(register, bytes)| format!("{}:{bytes}", abi.name_of(*register)));
            let writes = abi
                .argument_registers()
                .filter(|register| step.writes & register.bit() != 0)
                .map(|register| format!(" {}", abi.name_of(register)));
            assert_eq!(
                format!(
                    "{} >{}",
                    onus_core::text::join(reads, " "),
                    onus_core::text::join(writes, "")
                ),
                expected,
                "{text}"
            );
        }
    }
}
