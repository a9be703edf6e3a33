//! What each x86 instruction does with registers and memory, for working out a function's inputs and effects.

use iced_x86::Register as Iced;

use super::Instruction;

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

    pub(super) fn of(register: Iced) -> Option<Self> {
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
