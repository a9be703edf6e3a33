//! Where each platform passes arguments and results, for running a function on registers that are made up.

use onus_core::evidence::Architecture;
use onus_core::regex;

use crate::code::registers::Register;
use crate::{Platform, System};

/// Where an argument, or the first word of one, is passed. Each counts from 0 among its kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Slot {
    Integer(u8),
    Float(u8),
    Stack(u8),
}

/// An argument, as far as its place depends on it.
#[derive(Debug, Clone, Copy)]
pub struct Passed {
    pub bytes: u8,
    pub is_float: bool,
    /// It stands behind `...`.
    pub is_variadic: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Abi {
    pub platform: Platform,
    /// On 32-bit x86, those of fastcall. Its other conventions use the first of them, or none.
    pub integer_arguments: &'static [Register],
    pub float_argument_count: u8,
    pub second_result: Register,
    /// As bits.
    pub caller_saved: u32,
    /// Registers that no prototype names, and through which a function may still get something.
    pub other_inputs: &'static [Register],
    /// How far above the stack pointer on entry the arguments begin, with the callee's room for its registers.
    pub return_bytes: u8,
    /// The words that a Windows caller leaves for the callee to keep its register arguments in.
    pub home_words: u8,
}

const SYSTEM_V: [Register; 6] = [
    Register(7),
    Register(6),
    Register(2),
    Register(1),
    Register(8),
    Register(9),
];
const MICROSOFT: [Register; 4] = [Register(1), Register(2), Register(8), Register(9)];
/// `x0` to `x7`. The numbers 4 and 5 are the stack and frame pointers everywhere.
const ARM: [Register; 8] = [
    Register(0),
    Register(1),
    Register(2),
    Register(3),
    Register(6),
    Register(7),
    Register(8),
    Register(9),
];

impl Platform {
    pub fn abi(self) -> Abi {
        let x86_64 = Abi {
            platform: self,
            integer_arguments: &SYSTEM_V,
            float_argument_count: 8,
            second_result: Register::RDX,
            // All but `rbx`, `rsp`, `rbp` and `r12` to `r15`.
            caller_saved: 0xffff_0fc7,
            other_inputs: &[Register::RAX, Register(10), Register(11)],
            return_bytes: 8,
            home_words: 0,
        };
        let arm64 = Abi {
            integer_arguments: &ARM,
            second_result: Register(1),
            caller_saved: 0x00ff_ffcf,
            other_inputs: &[Register(10)],
            return_bytes: 0,
            ..x86_64
        };
        match self.architecture {
            Architecture::X86_64 if self.system == System::Windows => Abi {
                integer_arguments: &MICROSOFT,
                float_argument_count: 4,
                caller_saved: 0x003f_0f07,
                home_words: 4,
                ..x86_64
            },
            Architecture::X86_64 => x86_64,
            Architecture::X86 => Abi {
                integer_arguments: &MICROSOFT[..2],
                float_argument_count: 0,
                caller_saved: 0x00ff_0007,
                other_inputs: &[Register::RAX],
                return_bytes: 4,
                ..x86_64
            },
            Architecture::Arm64 => arm64,
            Architecture::Arm => Abi {
                integer_arguments: &ARM[..4],
                float_argument_count: if self.has_soft_floats { 0 } else { 8 },
                other_inputs: &[],
                ..arm64
            },
        }
    }
}

impl Abi {
    pub fn argument_registers(self) -> impl Iterator<Item = Register> {
        self.integer_arguments
            .iter()
            .copied()
            .chain((0..self.float_argument_count).map(Register::xmm))
    }

    /// Whether `al` tells a variadic function how many floats it gets.
    pub fn counts_floats(self) -> bool {
        self.platform.architecture == Architecture::X86_64 && self.home_words == 0
    }

    fn is_arm(self) -> bool {
        matches!(
            self.platform.architecture,
            Architecture::Arm | Architecture::Arm64
        )
    }

    /// `in_registers` is how many integers the function takes in registers, where its convention decides that.
    pub fn locate(self, arguments: &[Passed], in_registers: u8) -> Vec<Slot> {
        let (architecture, word) = (self.platform.architecture, self.platform.pointer_bytes());
        let integer_count = if architecture == Architecture::X86 {
            in_registers
        } else {
            self.integer_arguments.len() as u8
        };
        let is_variadic = arguments.iter().any(|argument| argument.is_variadic);
        // 32-bit ARM counts its float registers in singles.
        let (mut integers, mut singles, mut stack, mut slots) = (0u8, 0u8, 0u8, Vec::new());
        for (position, argument) in (0..).zip(arguments) {
            let words = if word == 4 && argument.bytes > 4 {
                2
            } else {
                1
            };
            let alignment = if architecture == Architecture::Arm {
                words
            } else {
                1
            };
            let is_float = argument.is_float
                && self.float_argument_count > 0
                && !(is_variadic && architecture == Architecture::Arm);
            let is_on_stack = match architecture {
                Architecture::X86 => argument.is_float || words > 1,
                Architecture::Arm64 => {
                    argument.is_variadic && self.platform.system == System::Apple
                }
                _ => false,
            };
            if self.home_words > 0 {
                (integers, singles) = (position, 2 * position);
            }
            let in_register = if is_on_stack {
                None
            } else if is_float {
                let taken = if word == 4 { words } else { 2 };
                singles = singles.next_multiple_of(taken) + taken;
                (singles <= 2 * self.float_argument_count)
                    .then_some(Slot::Float((singles - taken) / 2))
            } else {
                integers = integers.next_multiple_of(alignment) + words;
                (integers <= integer_count).then_some(Slot::Integer(integers - words))
            };
            slots.push(in_register.unwrap_or_else(|| {
                stack = stack.next_multiple_of(alignment) + words;
                Slot::Stack(stack - words)
            }));
            // No runtime follows a call this far, and the counts must not overflow.
            if slots.len() == 48 {
                break;
            }
        }
        slots
    }

    /// The register of which a decompiler's name is the lowest part. `None` for one of ARM's that brings no argument.
    pub fn register_named(self, name: &str) -> Option<Register> {
        if !self.is_arm() {
            return Register::named(name);
        }
        let parts = regex!(r"(?i)^(?:([xwr])|[dqv])([0-7])$").captures(name)?;
        let number: u8 = parts[2].parse().ok()?;
        match parts.get(1) {
            Some(_) => self.integer_arguments.get(usize::from(number)).copied(),
            None => Some(Register::xmm(number)),
        }
    }

    pub fn name_of(self, register: Register) -> String {
        let (general, vector) = match self.platform.architecture {
            Architecture::X86_64 => return register.to_string(),
            Architecture::X86 => return register.to_string().replacen('r', "e", 1),
            Architecture::Arm64 => ('x', 'v'),
            Architecture::Arm => ('r', 'd'),
        };
        match register.0 {
            0..4 => format!("{general}{}", register.0),
            4..6 => "the frame pointer".to_owned(),
            6..16 => format!("{general}{}", register.0 - 2),
            _ => format!("{vector}{}", register.0 - 16),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Slot::{Float, Integer, Stack};
    use super::*;

    #[test]
    fn each_platform_has_its_own_places() {
        let passed = |bytes, is_float| Passed {
            bytes,
            is_float,
            is_variadic: false,
        };
        let arguments = [
            passed(4, false),
            passed(8, false),
            passed(8, true),
            passed(4, false),
            passed(4, false),
        ];
        for (system, architecture, in_registers, expected) in [
            (
                System::Linux,
                Architecture::X86_64,
                0,
                [Integer(0), Integer(1), Float(0), Integer(2), Integer(3)],
            ),
            (
                System::Windows,
                Architecture::X86_64,
                0,
                [Integer(0), Integer(1), Float(2), Integer(3), Stack(0)],
            ),
            (
                System::Windows,
                Architecture::X86,
                0,
                [Stack(0), Stack(1), Stack(3), Stack(5), Stack(6)],
            ),
            (
                System::Windows,
                Architecture::X86,
                1,
                [Integer(0), Stack(0), Stack(2), Stack(4), Stack(5)],
            ),
            (
                System::Linux,
                Architecture::Arm,
                0,
                [Integer(0), Integer(2), Float(0), Stack(0), Stack(1)],
            ),
        ] {
            assert_eq!(
                Platform::new(system, architecture)
                    .abi()
                    .locate(&arguments, in_registers),
                expected
            );
        }
    }
}
