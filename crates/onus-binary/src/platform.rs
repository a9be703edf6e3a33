//! The system and the processor for which a file was built.

use std::fmt;

use object::{FileFlags, Object, elf};
use onus_core::evidence::{Architecture, Format};

use crate::Binary;
use crate::ctype::DataModel;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum System {
    Linux,
    Windows,
    Apple,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Platform {
    pub system: System,
    pub architecture: Architecture,
    /// On 32-bit ARM, floats may be passed in the general registers.
    pub has_soft_floats: bool,
}

impl Platform {
    /// The one that onus runs on.
    pub const NATIVE: Self = Self::new(System::Linux, Architecture::X86_64);

    pub const fn new(system: System, architecture: Architecture) -> Self {
        Self {
            system,
            architecture,
            has_soft_floats: false,
        }
    }

    pub fn is_native(self) -> bool {
        self == Self::NATIVE
    }

    /// Linux on the same processor, where this platform's code runs as a guest.
    #[must_use]
    pub fn as_linux(self) -> Self {
        Self {
            system: System::Linux,
            ..self
        }
    }

    pub fn data_model(self) -> DataModel {
        let format = match self.system {
            System::Linux => Format::Elf,
            System::Windows => Format::Pe,
            System::Apple => Format::MachO,
        };
        DataModel::of(format, self.architecture)
    }

    pub fn pointer_bytes(self) -> u8 {
        self.data_model().pointer_bytes
    }

    /// A symbol's name as C has it, without the marks that this platform's compilers add.
    pub fn c_name(self, symbol: &str) -> &str {
        match self.system {
            System::Apple => {
                let name = symbol.strip_prefix('_').unwrap_or(symbol);
                // A suffix such as `$INODE64` picks one of the system's variants of a function.
                name.split_once('$').map_or(name, |(name, _)| name)
            }
            // `_name@8` is stdcall and `@name@8` fastcall. A C++ name is left whole.
            System::Windows => match symbol.rsplit_once('@') {
                Some((name, bytes)) if bytes.parse::<u16>().is_ok() => {
                    name.strip_prefix(['_', '@']).unwrap_or(name)
                }
                _ => symbol,
            },
            System::Linux => symbol,
        }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let system = match self.system {
            System::Linux => "Linux",
            System::Windows => "Windows",
            System::Apple => "macOS",
        };
        let floats = if self.has_soft_floats {
            " with soft floats"
        } else {
            ""
        };
        write!(f, "{system} on {}{floats}", self.architecture)
    }
}

impl Binary {
    pub fn platform(&self) -> Platform {
        let system = match self.format {
            Format::Pe => System::Windows,
            Format::MachO | Format::MachOUniversal => System::Apple,
            _ => System::Linux,
        };
        let has_soft_floats = self.architecture == Architecture::Arm
            && matches!(self.object().flags(), FileFlags::Elf { e_flags, .. } if !e_flags.contains(elf::FileFlags(elf::EF_ARM_ABI_FLOAT_HARD)));
        Platform {
            system,
            architecture: self.architecture,
            has_soft_floats,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decorations_are_taken_off() {
        for (system, symbol, expected) in [
            (System::Apple, "_stat$INODE64", "stat"),
            (System::Apple, "___error", "__error"),
            (System::Windows, "_add@8", "add"),
            (System::Windows, "@add@8", "add"),
            (System::Windows, "add@8", "add"),
            (System::Windows, "_errno", "_errno"),
            (System::Windows, "?add@Box@@QAEHH@Z", "?add@Box@@QAEHH@Z"),
            (System::Linux, "_exit", "_exit"),
        ] {
            assert_eq!(
                Platform::new(system, Architecture::X86).c_name(symbol),
                expected
            );
        }
    }
}
