//! What each x86 instruction does with registers and memory, for working out a function's inputs and effects.

use iced_x86::{InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register as Iced};
use onus_core::Rva;
use onus_core::evidence::Architecture;

use super::Instruction;
use crate::Binary;

/// The general registers by their encoding from 0, and then `xmm0` to `xmm15`. ARM's are numbered so that `RAX`, `RSP`, `RBP` and
/// `XMM0` keep their parts: `x0` to `x3`, `sp`, `x29`, and then `x4` on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Register(pub u8);

const NAMES: [&str; 8] = ["ax", "cx", "dx", "bx", "sp", "bp", "si", "di"];

impl Register {
    pub const RAX: Self = Self(0);
    pub const RDX: Self = Self(2);
    pub const RSP: Self = Self(4);
    pub const RBP: Self = Self(5);
    pub const XMM0: Self = Self(16);

    pub fn xmm(number: u8) -> Self {
        Self(16 + number)
    }

    pub fn bit(self) -> u32 {
        1 << self.0
    }

    /// The register of which this names the lowest part, in either letter case: `EDI`, `r8d`, `xmm0`.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        if let Some(number) = name.strip_prefix("xmm") {
            return number
                .parse()
                .ok()
                .filter(|number| *number < 16)
                .map(Self::xmm);
        }
        let numbered = name
            .strip_prefix('r')
            .and_then(|rest| rest.trim_end_matches(['d', 'w', 'b']).parse().ok());
        let is_it = |word: &&str| {
            let low_byte = format!("{}l", word.trim_end_matches('x'));
            name == low_byte || name.strip_prefix(['r', 'e']).unwrap_or(&name) == *word
        };
        numbered
            .filter(|number| (8..16).contains(number))
            .or_else(|| Some(NAMES.iter().position(is_it)? as u8))
            .map(Self)
    }

    fn of(register: Iced) -> Option<Self> {
        let whole = register.full_register();
        if whole.is_gpr64() {
            Some(Self(whole.number() as u8))
        } else if whole.is_zmm() && whole.number() < 16 {
            Some(Self::xmm(whole.number() as u8))
        } else {
            None
        }
    }
}

impl std::fmt::Display for Register {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.0 {
            0..8 => write!(f, "r{}", NAMES[usize::from(self.0)]),
            8..16 => write!(f, "r{}", self.0),
            _ => write!(f, "xmm{}", self.0 - 16),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Access {
    /// `None` for an address that the instruction spells out.
    pub base: Option<Register>,
    pub index: Option<Register>,
    pub displacement: i64,
    pub bytes: u8,
    pub is_float: bool,
    pub writes: bool,
    pub is_thread_local: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Operation {
    #[default]
    Other,
    /// It moves the stack pointer by so many bytes, as `push` and `sub rsp` do.
    MovesStack(i64),
    /// It points the frame pointer so many bytes above the stack pointer, as `mov rbp, rsp` does with 0.
    SetsFramePointer(i64),
    /// It returns, and takes so many bytes of arguments off the stack.
    Pops(u16),
    /// `lea` of so many bytes from the stack pointer.
    PointsIntoStack(i64),
    /// It gives the stack pointer a value that is not known here.
    LosesStack,
    IntegerToFloat,
    FloatToInteger,
    /// A system call, or something else whose result does not follow from the arguments.
    AsksTheSystem,
}

#[derive(Debug, Clone, Default)]
pub struct Step {
    pub instruction: Instruction,
    /// With how many of their bytes.
    pub reads: Vec<(Register, u8)>,
    /// As bits.
    pub writes: u32,
    /// Its operand in memory. What `push` and `call` do to the stack is none.
    pub access: Option<Access>,
    pub operation: Operation,
    /// The size of the widest single float that it computes with.
    pub float_bytes: Option<u8>,
    /// Whether it takes a number, or the flags of a comparison, as signed. `None` where that makes no difference to it.
    pub is_signed: Option<bool>,
}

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
