//! Reads a function as steps: for x86 through its decoder's tables, and for AArch64 through `arm64_steps`.

use iced_x86::{InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register as Iced};
use onus_core::Rva;
use onus_core::evidence::Architecture;

use super::Instruction;
use super::registers::{Access, Operation, Register, Step};
use crate::Binary;

fn is_write(access: OpAccess) -> bool {
    matches!(
        access,
        OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite
    )
}

/// Whether the first operand is read only in name: its old value is overwritten, or kept where nothing uses it.
fn only_writes_first(decoded: &iced_x86::Instruction, name: &str) -> bool {
    let is_same = decoded.op_count() == 2
        && decoded.op1_kind() == OpKind::Register
        && decoded.op0_register() == decoded.op1_register();
    let constant = decoded.try_immediate(1).ok().map(|value| value as i32);
    let merges = [
        "Cvt", "Sqrts", "Rounds", "Movlp", "Movhp", "Movhlps", "Movss", "Movsd", "Pinsr", "Cmov",
        "Bsf", "Bsr",
    ];
    match decoded.mnemonic() {
        Mnemonic::Sbb | Mnemonic::Pcmpeqb | Mnemonic::Pcmpeqw | Mnemonic::Pcmpeqd => is_same,
        Mnemonic::Or => constant == Some(-1),
        Mnemonic::And => constant == Some(0),
        _ => !is_same && merges.iter().any(|start| name.starts_with(start)),
    }
}

fn operation_of(decoded: &iced_x86::Instruction, name: &str) -> Operation {
    use Mnemonic::*;
    let on_stack_pointer = decoded.op0_kind() == OpKind::Register
        && decoded.op0_register().full_register() == Iced::RSP;
    match (decoded.mnemonic(), decoded.try_immediate(1)) {
        (Push | Pop, _) => Operation::MovesStack(decoded.stack_pointer_increment().into()),
        (Sub, Ok(bytes)) if on_stack_pointer => {
            Operation::MovesStack((bytes as i64).wrapping_neg())
        }
        (Add, Ok(bytes)) if on_stack_pointer => Operation::MovesStack(bytes as i64),
        (Mov, _)
            if decoded.op0_register().full_register() == Iced::RBP
                && decoded.op1_register().full_register() == Iced::RSP =>
        {
            Operation::SetsFramePointer(0)
        }
        (Leave, _) => Operation::LosesStack,
        (Ret, _) => Operation::Pops(decoded.try_immediate(0).unwrap_or(0) as u16),
        (Mov | Lea | And | Sub | Add, _) if on_stack_pointer => Operation::LosesStack,
        (Lea, _) if decoded.memory_base() == Iced::RSP => {
            Operation::PointsIntoStack(decoded.memory_displacement64() as i64)
        }
        (Syscall | Int | Sysenter | Rdtsc | Rdtscp | Rdrand | Rdseed | Cpuid | Xgetbv, _) => {
            Operation::AsksTheSystem
        }
        _ if name.contains("vtsi2") || name == "Fild" => Operation::IntegerToFloat,
        _ if name.ends_with("2si") || name.starts_with("Fist") => Operation::FloatToInteger,
        _ => Operation::Other,
    }
}

fn step_of(
    instruction: Instruction,
    decoded: &iced_x86::Instruction,
    factory: &mut InstructionInfoFactory,
) -> Step {
    let info = factory.info(decoded);
    let name = format!("{:?}", decoded.mnemonic());
    let mut step = Step {
        instruction,
        operation: operation_of(decoded, &name),
        ..Step::default()
    };
    let is_scalar = |suffix: &str| name.ends_with(suffix) || name.contains(&format!("{suffix}2"));
    let scalar_bytes = if is_scalar("ss") || name == "Movd" {
        4
    } else {
        8
    };
    if is_scalar("sd") && !decoded.is_string_instruction() || name.ends_with("2sd") {
        step.float_bytes = Some(8);
    } else if is_scalar("ss") {
        step.float_bytes = Some(4);
    }
    step.is_signed = {
        use iced_x86::ConditionCode::{a, ae, b, be, g, ge, l, le, ns, s};
        match (decoded.mnemonic(), decoded.condition_code()) {
            (
                Mnemonic::Movsx
                | Mnemonic::Movsxd
                | Mnemonic::Cdqe
                | Mnemonic::Sar
                | Mnemonic::Idiv,
                _,
            )
            | (_, g | ge | l | le | s | ns) => Some(true),
            (Mnemonic::Shr | Mnemonic::Div, _) | (_, a | ae | b | be) => Some(false),
            _ => None,
        }
    };
    // `push` saves a register or aligns the stack, and neither uses its value.
    let reads_nothing = matches!(decoded.mnemonic(), Mnemonic::Push | Mnemonic::Cpuid)
        && decoded.memory_base() == Iced::None;
    let overwritten = if only_writes_first(decoded, &name) {
        Register::of(decoded.op0_register())
    } else {
        None
    };
    for used in info.used_registers() {
        let Some(register) = Register::of(used.register()) else {
            continue;
        };
        if is_write(used.access()) {
            step.writes |= register.bit();
        }
        let is_read = matches!(
            used.access(),
            OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite
        );
        if !is_read || reads_nothing || Some(register) == overwritten {
            continue;
        }
        let bytes = match decoded.mnemonic() {
            _ if register >= Register::XMM0 => scalar_bytes,
            Mnemonic::Lea => decoded.op0_register().size().min(used.register().size()),
            _ => used.register().size(),
        };
        step.reads.push((register, bytes as u8));
    }
    let is_implicit = |used: &&iced_x86::UsedMemory| {
        decoded.is_stack_instruction()
            && used.base().full_register() == Iced::RSP
            && decoded.memory_base().full_register() != Iced::RSP
    };
    let operands = info.used_memory().iter().filter(|used| !is_implicit(used));
    step.access = operands
        .max_by_key(|used| is_write(used.access()))
        .map(|used| Access {
            base: Register::of(used.base()),
            index: Register::of(used.index()),
            displacement: if used.address_size() == iced_x86::CodeSize::Code32 {
                (used.displacement() as i32).into()
            } else {
                used.displacement() as i64
            },
            bytes: used.memory_size().size() as u8,
            is_float: matches!(
                used.memory_size(),
                iced_x86::MemorySize::Float32 | iced_x86::MemorySize::Float64
            ),
            writes: is_write(used.access()),
            is_thread_local: matches!(used.segment(), Iced::FS | Iced::GS),
        });
    step
}

impl Binary {
    /// The instructions from `start` to the end of its function. Empty for 32-bit ARM.
    pub fn steps(&self, start: Rva) -> Vec<Step> {
        let mut factory = InstructionInfoFactory::new();
        let step = |instruction: Instruction| {
            let bytes = self.bytes_of_instruction(&instruction);
            if let (Architecture::Arm64, Ok(word)) = (self.architecture, bytes.try_into()) {
                return super::arm64_steps::step_of(instruction, u32::from_le_bytes(word));
            }
            let bitness = 8 * self.pointer_size() as u32;
            let decoded = iced_x86::Decoder::with_ip(
                bitness,
                bytes,
                instruction.rva.0,
                iced_x86::DecoderOptions::NONE,
            )
            .decode();
            step_of(instruction, &decoded, &mut factory)
        };
        self.instructions(start, self.extent_of_code(start))
            .map(step)
            .collect()
    }

    /// Whether its instructions show which addresses they use. 32-bit ARM is not decoded, and position-independent x86 code
    /// counts from a register.
    pub fn shows_references(&self) -> bool {
        match self.architecture {
            Architecture::X86 => self.absolute_addresses,
            other => other != Architecture::Arm,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reads(bytes: &[u8]) -> String {
        let decoded = iced_x86::Decoder::new(64, bytes, 0).decode();
        let step = step_of(
            Instruction::default(),
            &decoded,
            &mut InstructionInfoFactory::new(),
        );
        let arguments = step
            .reads
            .iter()
            .filter(|(register, _)| *register != Register::RSP);
        onus_core::text::join(
            arguments.map(|(register, bytes)| format!("{register}:{bytes}")),
            " ",
        )
    }

    #[test]
    fn only_what_is_used_counts_as_read() {
        assert_eq!(reads(&[0x8d, 0x47, 0x01]), "rdi:4", "lea eax, [rdi+1]");
        assert_eq!(reads(&[0x8b, 0x47, 0x01]), "rdi:8", "mov eax, [rdi+1]");
        assert_eq!(reads(&[0x31, 0xd2]), "", "xor edx, edx");
        assert_eq!(reads(&[0x83, 0xc9, 0xff]), "", "or ecx, -1");
        assert_eq!(reads(&[0x51]), "", "push rcx");
        assert_eq!(
            reads(&[0xf2, 0x0f, 0x2a, 0xc7]),
            "rdi:4",
            "cvtsi2sd xmm0, edi"
        );
    }

    #[test]
    fn every_part_names_its_register() {
        for (name, expected) in [
            ("EDI", "rdi"),
            ("dil", "rdi"),
            ("AL", "rax"),
            ("r8d", "r8"),
            ("XMM3", "xmm3"),
            ("dx", "rdx"),
        ] {
            assert_eq!(Register::named(name).unwrap().to_string(), expected);
        }
        assert_eq!(
            [
                Register::named("ah"),
                Register::named("FS_OFFSET"),
                Register::named("r16")
            ],
            [None; 3]
        );
    }
}
