//! C types, as far as a call can tell them apart.

use std::fmt;

use onus_core::evidence::{Architecture, Format};

/// The widths and signs that C leaves to the platform.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DataModel {
    pub long_bytes: u8,
    pub pointer_bytes: u8,
    pub is_char_signed: bool,
    pub wide_char: CType,
}

impl DataModel {
    /// Of x86-64 Linux, for which onus builds a stand-in from source.
    pub const NATIVE: Self = Self {
        long_bytes: 8,
        pointer_bytes: 8,
        is_char_signed: true,
        wide_char: CType::Integer {
            bytes: 4,
            signed: true,
        },
    };

    pub fn of(format: Format, architecture: Architecture) -> Self {
        let pointer_bytes = if matches!(architecture, Architecture::X86 | Architecture::Arm) {
            4
        } else {
            8
        };
        // ARM's procedure call standard makes `char` and `wchar_t` unsigned. Apple and Microsoft depart from it.
        let follows_aapcs = format == Format::Elf
            && matches!(architecture, Architecture::Arm | Architecture::Arm64);
        let (long_bytes, wide_char) = match format {
            Format::Pe => (
                4,
                CType::Integer {
                    bytes: 2,
                    signed: false,
                },
            ),
            _ => (
                pointer_bytes,
                CType::Integer {
                    bytes: 4,
                    signed: !follows_aapcs,
                },
            ),
        };
        Self {
            long_bytes,
            pointer_bytes,
            is_char_signed: !follows_aapcs,
            wide_char,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CType {
    Void,
    Bool,
    Integer {
        bytes: u8,
        signed: bool,
    },
    Float,
    Double,
    /// `text` is true where it points at `char`.
    Pointer {
        text: bool,
        constant: bool,
    },
}

impl CType {
    /// Whether the two are passed and read alike. What a pointer points at makes no difference to a call.
    pub fn agrees_with(self, other: Self) -> bool {
        self == other || (self.is_pointer() && other.is_pointer())
    }

    pub fn size(self, pointer_bytes: u8) -> u8 {
        match self {
            Self::Void => 0,
            Self::Bool => 1,
            Self::Integer { bytes, .. } => bytes,
            Self::Float => 4,
            Self::Double => 8,
            Self::Pointer { .. } => pointer_bytes,
        }
    }

    pub fn is_pointer(self) -> bool {
        matches!(self, Self::Pointer { .. })
    }

    pub fn is_floating(self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }
}

impl fmt::Display for CType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Void => f.write_str("void"),
            Self::Bool => f.write_str("_Bool"),
            Self::Integer { bytes, signed } => {
                write!(
                    f,
                    "{}int{}_t",
                    if signed { "" } else { "u" },
                    u32::from(bytes) * 8
                )
            }
            Self::Float => f.write_str("float"),
            Self::Double => f.write_str("double"),
            Self::Pointer { text, constant } => {
                write!(
                    f,
                    "{}{} *",
                    if constant { "const " } else { "" },
                    if text { "char" } else { "void" }
                )
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Parameter {
    pub name: String,
    pub ty: CType,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Convention {
    /// The platform's own.
    #[default]
    Usual,
    /// `ms_abi`, in a file for x86-64 Linux.
    Microsoft,
    Stdcall,
    Fastcall,
    Thiscall,
}

impl Convention {
    /// Those of 32-bit x86, where the callee takes its arguments off the stack.
    pub const OF_X86: [Self; 3] = [Self::Stdcall, Self::Fastcall, Self::Thiscall];

    /// How many integers it passes in registers on 32-bit x86.
    pub fn register_count(self) -> u8 {
        match self {
            Self::Thiscall => 1,
            Self::Fastcall => 2,
            _ => 0,
        }
    }

    /// As the attribute of GCC and clang has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Usual => "cdecl",
            Self::Microsoft => "ms_abi",
            Self::Stdcall => "stdcall",
            Self::Fastcall => "fastcall",
            Self::Thiscall => "thiscall",
        }
    }
}

/// How arguments reach a function, beyond what their types say.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Passing {
    pub convention: Convention,
    /// From this parameter on, arguments are passed as to `...` or to a function with no prototype: a `float` travels as
    /// a `double`. [`Prototype::fit_to`] unsets it where it changes nothing.
    pub promoted_from: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Prototype {
    pub returns: CType,
    pub parameters: Vec<Parameter>,
    pub passing: Passing,
}

fn typed(ty: CType, name: &str) -> String {
    format!("{ty}{}{name}", if ty.is_pointer() { "" } else { " " })
}

impl Prototype {
    pub fn new(returns: CType, parameters: Vec<Parameter>) -> Self {
        Self {
            returns,
            parameters,
            passing: Passing::default(),
        }
    }

    pub fn promote_from(&mut self, first: usize) {
        self.passing.promoted_from = (first < self.parameters.len()).then_some(first);
    }

    /// Drops what makes no difference to a call on this platform, so that two ways to write one call are equal.
    pub fn fit_to(&mut self, platform: crate::Platform) {
        let is_kept = match self.passing.convention {
            Convention::Usual => true,
            Convention::Microsoft => {
                platform.architecture == Architecture::X86_64
                    && platform.system != crate::System::Windows
            }
            _ => platform.architecture == Architecture::X86,
        };
        if !is_kept {
            self.passing.convention = Convention::Usual;
        }
        // Apple's arm64 passes all that follows the dots on the stack, and 32-bit ARM then passes no float in its own registers.
        let is_apart = matches!(
            platform.architecture,
            Architecture::Arm | Architecture::Arm64
        );
        let promoted =
            &self.parameters[self.passing.promoted_from.unwrap_or(self.parameters.len())..];
        if !is_apart && !promoted.iter().any(|parameter| parameter.ty.is_floating()) {
            self.passing.promoted_from = None;
        }
    }

    pub fn is_promoted(&self, parameter: usize) -> bool {
        self.passing
            .promoted_from
            .is_some_and(|first| first <= parameter)
    }

    fn named_parameters(&self) -> Vec<String> {
        self.parameters
            .iter()
            .map(|parameter| typed(parameter.ty, &parameter.name))
            .collect()
    }

    fn with_list(&self, name: &str, list: &[String]) -> String {
        format!(
            "{}({})",
            typed(self.returns, name),
            if list.is_empty() {
                "void".to_owned()
            } else {
                list.join(", ")
            }
        )
    }

    fn attribute(&self) -> String {
        match self.passing.convention {
            Convention::Usual => String::new(),
            other => format!("__attribute__(({})) ", other.name()),
        }
    }

    /// An ordinary C function of these types, in types of fixed width. A model is one, however the target is called.
    pub fn declare(&self, name: &str) -> String {
        self.with_list(name, &self.named_parameters())
    }

    /// All of it, as users write it and records keep it. `...` stands before the arguments that are promoted.
    pub fn spell(&self, name: &str) -> String {
        let mut list = self.named_parameters();
        if let Some(first) = self.passing.promoted_from {
            list.insert(first, "...".to_owned());
        }
        format!("{}{}", self.attribute(), self.with_list(name, &list))
    }

    /// The C type through which the function itself is called, given arguments of the parameters' own types.
    pub fn declare_as_called(&self, name: &str) -> String {
        let mut list = self.named_parameters();
        if let Some(first) = self.passing.promoted_from {
            // C wants one parameter before `...`, so that one is promoted here.
            if first == 0 && self.parameters[0].ty == CType::Float {
                list[0] = "double".to_owned();
            }
            list.truncate(first.max(1));
            list.push("...".to_owned());
        }
        format!("{}{}", self.attribute(), self.with_list(name, &list))
    }
}

/// The names that libc, kernels and decompilers give to integers, by width and sign.
pub const INTEGER_NAMES: &[(u8, bool, &[&str])] = &[
    (
        1,
        false,
        &[
            "uint8_t",
            "u8",
            "byte",
            "uchar",
            "undefined",
            "undefined1",
            "_BYTE",
            "_BOOL1",
            "BYTE",
            "uint8",
        ],
    ),
    (1, true, &["int8_t", "i8", "s8", "sbyte", "int8"]),
    (
        2,
        false,
        &[
            "uint16_t",
            "u16",
            "ushort",
            "word",
            "undefined2",
            "_WORD",
            "WORD",
            "uint16",
            "char16_t",
        ],
    ),
    (2, true, &["int16_t", "i16", "s16", "sword", "int16"]),
    (
        4,
        false,
        &[
            "uint32_t",
            "u32",
            "uint",
            "dword",
            "undefined4",
            "_DWORD",
            "DWORD",
            "uint32",
            "char32_t",
            "wint_t",
            "uid_t",
            "gid_t",
            "mode_t",
        ],
    ),
    (
        4,
        true,
        &[
            "int32_t", "i32", "s32", "sdword", "_BOOL4", "BOOL", "int32", "wchar_t", "pid_t",
        ],
    ),
    (
        8,
        false,
        &[
            "uint64_t",
            "u64",
            "ulong",
            "ulonglong",
            "qword",
            "undefined8",
            "_QWORD",
            "QWORD",
            "uint64",
            "size_t",
            "uintptr_t",
            "uintmax_t",
        ],
    ),
    (
        8,
        true,
        &[
            "int64_t",
            "i64",
            "s64",
            "longlong",
            "sqword",
            "_BOOL8",
            "int64",
            "ssize_t",
            "intptr_t",
            "intmax_t",
            "ptrdiff_t",
            "off_t",
            "off64_t",
            "time_t",
        ],
    ),
];
