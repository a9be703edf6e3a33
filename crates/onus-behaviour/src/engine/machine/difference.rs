//! Puts the first difference between two runs into words.

use onus_binary::Binary;
use onus_binary::code::registers::Register;
use onus_binary::ctype::CType;
use onus_core::Rva;
use onus_runner::End;

use super::stand_ins::StandIns;
use crate::claim::made_up::{show_place, show_word};
use crate::values::Value;

/// The runtime's `enum what`.
const END: u64 = 1;
const RESULT: u64 = 2;
const FLOAT_RESULT: u64 = 3;
const MEMORY: u64 = 4;
const CALLEE: u64 = 5;
const CALL_ARGUMENT: u64 = 6;
const LOST_ARGUMENT: u64 = 7;
const POINTEE: u64 = 8;
const OUTPUT: u64 = 9;
const TEXT_RESULT: u64 = 11;

pub fn name_of(binary: &Binary, rva: Rva) -> String {
    match binary.symbols_at(rva).first() {
        Some(symbol) => onus_binary::demangle(&symbol.name).unwrap_or_else(|| symbol.name.clone()),
        None => rva.to_string(),
    }
}

pub struct Wording<'a> {
    pub binary: &'a Binary,
    pub stand_ins: &'a StandIns,
    pub result: CType,
}

impl Wording<'_> {
    /// `origin` is of the runtime's `enum origin`.
    fn value(&self, value: u64, origin: u64) -> String {
        match origin {
            0 => self
                .stand_ins
                .names
                .get(&value)
                .cloned()
                .unwrap_or_else(|| show_word(value, self.binary.platform())),
            1 if self.binary.is_code(Rva(value)) => name_of(self.binary, Rva(value)),
            1 => format!("the address of {}", name_of(self.binary, Rva(value))),
            2 => "an address in its frame".to_owned(),
            _ => "an address in a library".to_owned(),
        }
    }

    /// What the prediction does, and what the binary does.
    pub fn of(&self, difference: [u64; 9]) -> [String; 2] {
        let [what, call, index, callee, callee_origin, ..] = difference;
        let in_call = format!(
            "to {} in call {}",
            self.value(callee, callee_origin),
            call + 1
        );
        let abi = self.binary.platform().abi();
        let argument = match index & 0xff {
            at @ 0..8 => format!("argument {}", at + 1),
            at @ 8..16 => abi.name_of(Register::xmm(at as u8 - 8)),
            at if abi.return_bytes == 4 => format!("word {} on the stack", at - 15),
            at => format!("argument {}", at - 15 + abi.integer_arguments.len() as u64),
        };
        [0, 1].map(|side| {
            let (number, origin) = (difference[5 + side], difference[7 + side]);
            let is_second = side == 0 && origin == difference[8] && origin >= 2;
            let value = if is_second {
                "another address there".to_owned()
            } else {
                self.value(number, origin)
            };
            match what {
                END => match number {
                    0 => "returns".to_owned(),
                    100 => "makes a call that never returns".to_owned(),
                    101 => "does not end".to_owned(),
                    signal => format!("ends with {}", End::Signal(signal as i32)),
                },
                RESULT if index == 1 => {
                    format!("returns {value} in {}", abi.name_of(abi.second_result))
                }
                RESULT if !matches!(self.result, CType::Integer { bytes: ..8, .. }) => {
                    format!("returns {value}")
                }
                RESULT | FLOAT_RESULT => {
                    format!("returns {}", Value::from_bits(self.result, number))
                }
                TEXT_RESULT => format!("returns a string with the byte {number:#04x} at {index}"),
                MEMORY => format!(
                    "leaves {} = {value}",
                    show_place(index, abi.platform.pointer_bytes(), abi.platform)
                ),
                CALLEE if index >> side & 1 == 0 => format!("makes no call {}", call + 1),
                CALLEE => format!("calls {value} in call {}", call + 1),
                LOST_ARGUMENT if side == 0 => format!("passes no {argument} {in_call}"),
                CALL_ARGUMENT | LOST_ARGUMENT => format!("passes {value} as {argument} {in_call}"),
                POINTEE => format!(
                    "has {value} at {:#x} behind {argument} {in_call}",
                    index >> 8
                ),
                OUTPUT if side == 0 => format!("prints {number} bytes that differ from those"),
                OUTPUT => format!("prints {number} bytes"),
                _ => format!("leaves errno = {value}"),
            }
        })
    }
}
