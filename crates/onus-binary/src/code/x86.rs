//! x86 and x86-64, through `iced-x86`.

use iced_x86::{
    Code, DecoderOptions, FlowControl, Formatter, IntelFormatter, Mnemonic, OpKind, Register,
};
use onus_core::Rva;

use super::{Flow, Instruction, Operand};
use crate::Binary;

pub struct Decoder<'a> {
    binary: &'a Binary,
    inner: iced_x86::Decoder<'a>,
    decoded: iced_x86::Instruction,
}

fn iced<'a>(binary: &Binary, bytes: &'a [u8], start: Rva) -> iced_x86::Decoder<'a> {
    iced_x86::Decoder::with_ip(
        binary.pointer_size() as u32 * 8,
        bytes,
        start.0,
        DecoderOptions::NONE,
    )
}

fn byte_bits(offset: usize, size: usize) -> u128 {
    ((1u128 << (size * 8)) - 1) << (offset * 8)
}

fn is_immediate(kind: OpKind) -> bool {
    use OpKind::*;
    matches!(
        kind,
        Immediate8
            | Immediate16
            | Immediate32
            | Immediate64
            | Immediate8to16
            | Immediate8to32
            | Immediate8to64
            | Immediate32to64
    )
}

impl<'a> Decoder<'a> {
    pub fn new(binary: &'a Binary, bytes: &'a [u8], start: Rva) -> Self {
        Self {
            binary,
            inner: iced(binary, bytes, start),
            decoded: iced_x86::Instruction::default(),
        }
    }

    fn absolute(&self, value: u64, size: usize) -> Option<Rva> {
        self.binary
            .rva_of(value)
            .filter(|_| self.binary.absolute_addresses && size >= 4)
    }

    pub fn next(&mut self) -> Option<Instruction> {
        if !self.inner.can_decode() {
            return None;
        }
        self.inner.decode_out(&mut self.decoded);
        let decoded = &self.decoded;
        let flow = match decoded.flow_control() {
            _ if decoded.code() == Code::INVALID => Flow::Invalid,
            _ if matches!(decoded.mnemonic(), Mnemonic::Int3 | Mnemonic::Hlt) => Flow::Trap,
            _ if decoded.mnemonic() == Mnemonic::Syscall => Flow::Next,
            FlowControl::Call | FlowControl::IndirectCall => Flow::Call,
            FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => Flow::Jump,
            FlowControl::ConditionalBranch => Flow::Branch,
            FlowControl::Return => Flow::Return,
            FlowControl::Exception => Flow::Trap,
            _ => Flow::Next,
        };
        let no_op = decoded.mnemonic() == Mnemonic::Nop;
        let shape = u32::from(decoded.mnemonic() as u16);
        let mut out = Instruction {
            rva: Rva(decoded.ip()),
            length: decoded.len().max(1) as u8,
            flow,
            shape,
            no_op,
            ..Instruction::default()
        };
        if flow == Flow::Invalid || no_op {
            return Some(out);
        }
        let offsets = self.inner.get_constant_offsets(decoded);
        let immediate_bits = byte_bits(offsets.immediate_offset(), offsets.immediate_size());
        for operand in 0..decoded.op_count() {
            let class = match decoded.op_kind(operand) {
                OpKind::NearBranch16 | OpKind::NearBranch32 | OpKind::NearBranch64 => {
                    out.target = Some(Rva(decoded.near_branch_target()));
                    out.address_bits |= immediate_bits;
                    1
                }
                OpKind::Memory => {
                    self.describe_memory(
                        &mut out,
                        offsets.displacement_offset(),
                        offsets.displacement_size(),
                    );
                    2
                }
                kind if is_immediate(kind) => {
                    let value = decoded.immediate(operand);
                    match self.absolute(value, offsets.immediate_size()) {
                        Some(rva) => {
                            *(if out.reference.is_some() {
                                &mut out.stored
                            } else {
                                &mut out.reference
                            }) = Some(rva);
                            out.address_bits |= immediate_bits;
                        }
                        None => {
                            out.immediate = Some(Operand {
                                value: value as i64,
                                bits: immediate_bits,
                            })
                        }
                    }
                    out.on_stack |= matches!(decoded.op0_register(), Register::RSP | Register::ESP);
                    3
                }
                _ => 0,
            };
            out.shape |= class << (16 + 2 * operand);
        }
        Some(out)
    }

    fn describe_memory(&self, out: &mut Instruction, offset: usize, size: usize) {
        let decoded = &self.decoded;
        let (value, bits) = (decoded.memory_displacement64(), byte_bits(offset, size));
        let address = if decoded.is_ip_rel_memory_operand() {
            Some(Rva(value))
        } else {
            self.absolute(value, size)
        };
        if address.is_some() {
            (out.reference, out.address_bits) = (address, out.address_bits | bits);
        } else if !matches!(decoded.segment_prefix(), Register::FS | Register::GS) {
            let value = if self.binary.pointer_size() == 4 {
                i64::from(value as i32)
            } else {
                value as i64
            };
            out.displacement = Some(Operand { value, bits });
            let frame = matches!(decoded.memory_base(), Register::RBP | Register::EBP) && value < 0;
            out.on_stack = frame || matches!(decoded.memory_base(), Register::RSP | Register::ESP);
        }
    }
}

pub fn text(binary: &Binary, bytes: &[u8], rva: Rva) -> String {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_space_after_operand_separator(true);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    let mut text = String::new();
    formatter.format(&iced(binary, bytes, rva).decode(), &mut text);
    text
}
