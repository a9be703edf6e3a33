//! The types of pseudocode, and the names that decompilers give them.

use std::collections::HashMap;
use std::rc::Rc;

use onus_binary::ctype::{CType, DataModel, INTEGER_NAMES};
use onus_core::regex;

use crate::Dialect;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Type {
    Void,
    Bool,
    /// Of any size up to 16 bytes. A vector is one too.
    Integer {
        bytes: u64,
        signed: bool,
    },
    /// 16 bytes is `long double`.
    Float {
        bytes: u64,
    },
    /// With its own size.
    Pointer(Rc<Type>, u64),
    Array(Rc<Type>, u64),
    /// A struct or a union, by its tag.
    Record(Rc<str>),
    /// A function with this result, or with one that nothing declares.
    Function(Option<Rc<Type>>),
}

pub const INT: Type = Type::signed(4);
pub const LONG: Type = Type::signed(8);
pub const BYTE: Type = Type::unsigned(1);
pub const WORD: Type = Type::unsigned(8);
pub const WIDE: Type = Type::unsigned(16);
pub const FLOAT: Type = Type::Float { bytes: 4 };
pub const DOUBLE: Type = Type::Float { bytes: 8 };

impl Type {
    pub const fn signed(bytes: u64) -> Self {
        Self::Integer {
            bytes,
            signed: true,
        }
    }

    pub const fn unsigned(bytes: u64) -> Self {
        Self::Integer {
            bytes,
            signed: false,
        }
    }

    pub fn pointer(self, bytes: u64) -> Self {
        Self::Pointer(Rc::new(self), bytes)
    }

    pub fn is_float(&self) -> bool {
        matches!(self, Self::Float { .. })
    }

    pub fn is_aggregate(&self) -> bool {
        matches!(self, Self::Array(..) | Self::Record(_))
    }

    /// The size of a number or a pointer.
    pub fn width(&self) -> u64 {
        match self {
            Self::Integer { bytes, .. } | Self::Float { bytes } | Self::Pointer(_, bytes) => *bytes,
            Self::Bool => 1,
            _ => 8,
        }
    }

    pub fn is_signed(&self) -> bool {
        matches!(self, Self::Integer { signed: true, .. })
    }

    /// The type of `prelude.h` that holds such a number or pointer.
    pub fn in_c(&self) -> String {
        let letter = match self {
            Self::Void => return "void".to_owned(),
            Self::Float { .. } => 'f',
            _ if self.is_signed() => 's',
            _ => 'u',
        };
        format!("onus_{letter}{}", 8 * self.width().next_power_of_two())
    }

    /// The type in which C computes with both.
    pub fn common(&self, other: &Self) -> Self {
        let promoted = |ty: &Self| match ty {
            Self::Float { .. } => ty.clone(),
            _ if ty.width() < 4 => INT,
            _ => Self::Integer {
                bytes: ty.width(),
                signed: ty.is_signed(),
            },
        };
        let both = [promoted(self), promoted(other)];
        let rank = |ty: &Self| (ty.is_float(), ty.width(), !ty.is_signed());
        both.into_iter().max_by_key(rank).unwrap_or(INT)
    }
}

#[derive(Debug, Default)]
pub struct Record {
    pub size: u64,
    pub alignment: u64,
    /// With their offsets.
    pub fields: HashMap<String, (u64, Type)>,
}

/// A name with its size in it. It holds even where an export defines it, since Ghidra's `undefined3` has four bytes there.
pub fn sized_name(word: &str, dialect: Dialect) -> Option<Type> {
    match word {
        // Ghidra calls through a `code *`, and reads bytes through one too.
        "code" if dialect == Dialect::Ghidra => return Some(BYTE),
        "bool" | "_Bool" => return Some(Type::Bool),
        "float10" | "_TBYTE" => return Some(Type::Float { bytes: 16 }),
        "_OWORD" | "uint128_t" | "__m128i" | "__m128d" | "__m128" => return Some(WIDE),
        "int128_t" => return Some(Type::signed(16)),
        "__m64" => return Some(WORD),
        _ if dialect != Dialect::Ghidra => return None,
        _ => {}
    }
    let parts =
        regex!(r"^(undefined|unkbyte|unkuint|uint|unkint|int)([1-9]|1[0-6])$").captures(word)?;
    let signed = ["int", "unkint"].contains(&&parts[1]);
    Some(Type::Integer {
        bytes: parts[2].parse().ok()?,
        signed,
    })
}

/// A name that exports use and often leave to a header.
pub fn usual_name(word: &str, model: DataModel) -> Option<Type> {
    let pointer_bytes = model.pointer_bytes.into();
    match word {
        "ulong" => return Some(Type::unsigned(model.long_bytes.into())),
        "size_t" | "uintptr_t" | "pthread_t" | "SIZE_T" | "ULONG_PTR" => {
            return Some(Type::unsigned(pointer_bytes));
        }
        "ssize_t" | "intptr_t" | "ptrdiff_t" | "__off_t" => {
            return Some(Type::signed(pointer_bytes));
        }
        "wchar_t" if let CType::Integer { bytes, signed } = model.wide_char => {
            return Some(Type::Integer {
                bytes: bytes.into(),
                signed,
            });
        }
        _ => {}
    }
    if let Some(&(bytes, signed, _)) = INTEGER_NAMES
        .iter()
        .find(|(.., names)| names.contains(&word))
    {
        return Some(Type::Integer {
            bytes: bytes.into(),
            signed,
        });
    }
    Some(match word {
        "__off64_t" => LONG,
        "UINT" | "ULONG" => Type::unsigned(4),
        "LONG" | "HRESULT" | "errno_t" => INT,
        "_UNKNOWN" | "BADSPACEBASE" => BYTE,
        "pointer" | "__gnuc_va_list" | "HANDLE" | "LPVOID" | "LPCVOID" | "PVOID" => {
            Type::Void.pointer(pointer_bytes)
        }
        "LPSTR" | "LPCSTR" => Type::signed(1).pointer(pointer_bytes),
        "FILE" => Type::Record(word.into()),
        _ => return None,
    })
}
