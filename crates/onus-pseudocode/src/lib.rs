//! Reads what decompilers write, and makes C of it that compiles and means the same.
//!
//! A decompiler's output only looks like C. It assigns arrays, masks pointers, calls integers, and relies on where its
//! variables lie in the frame. So no compiler gets to see it. An [`Export`] is split into functions, and [`translate`] works
//! out the type of every expression of one itself. What it writes has only integers, floats and addresses.
//!
//! Internal to onus: only the command line is a stable interface.

mod calls;
mod conversions;
mod declarations;
mod export;
mod expressions;
mod function;
mod image;
mod intrinsics;
mod lexer;
mod names;
mod operators;
mod statements;
mod translator;
mod types;
mod value;
mod vectors;

use onus_core::regex;

pub use export::{Export, Unit};
pub use function::{Passed, Translated, translate};
pub use image::{Image, spelled_address};
pub use translator::{Binding, Uses};

onus_core::words! {
    pub enum Dialect { Ghidra = "ghidra", Ida = "ida", BinaryNinja = "binary-ninja", Angr = "angr" }
}

impl Dialect {
    pub fn tool(self) -> &'static str {
        match self {
            Self::Ghidra => "Ghidra",
            Self::Ida => "IDA",
            Self::BinaryNinja => "Binary Ninja",
            Self::Angr => "angr",
        }
    }

    /// By the words that only one tool writes. `None` for plain C.
    pub fn of(source: &str) -> Option<Self> {
        let marks = [
            (
                Self::Ghidra,
                regex!(r"\b(undefined\d*|[a-z]+Var\d+|param_\d+)\b"),
            ),
            (
                Self::Ida,
                regex!(r"\b(__fastcall|_[QD]?WORD|_BYTE)\b|// \[[re]sp\+"),
            ),
            (Self::Angr, regex!(r"// \[bp[-+]0x")),
        ];
        marks
            .into_iter()
            .find(|(_, mark)| mark.is_match(source))
            .map(|(dialect, _)| dialect)
    }

    /// Where the tool loads a file unless it is told otherwise. Binary Ninja has two habits, one for each of its ages.
    pub fn usual_bases(self, binary: &onus_binary::Binary) -> Vec<u64> {
        match self {
            _ if binary.image_base != 0 => vec![binary.image_base],
            Self::Ghidra if binary.pointer_size() == 4 => vec![0x1_0000, onus_binary::GHIDRA_BASE],
            Self::Ghidra => vec![onus_binary::GHIDRA_BASE],
            Self::Ida => vec![0],
            Self::BinaryNinja => vec![0, 0x40_0000],
            Self::Angr => vec![0x40_0000],
        }
    }
}
