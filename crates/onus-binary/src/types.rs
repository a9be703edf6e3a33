//! Finds the debug information that describes the structures of a file.

use crate::Binary;
use crate::layout::Types;
use onus_core::evidence::Architecture;
use onus_core::{Code, Error, Result};
use std::path::Path;

impl Types {
    /// Reads a PDB, a debug file, or a binary whose debug information is inside it or beside it.
    pub fn read(path: &Path, slice: Option<Architecture>, names: &[&str]) -> Result<Self> {
        if onus_files::map(path)?.starts_with(b"Microsoft C/C++") {
            return crate::pdb::read(path, names);
        }
        let binary = Binary::open(path, slice)?;
        let from_dwarf = binary.with_dwarf(|debug| Self {
            path: debug.path.to_owned(),
            build_id: binary.build_id(),
            definitions: debug.layouts(names),
        });
        if let Some(types) = from_dwarf {
            return Ok(types);
        }
        let mut why = "has no debug information, inside it or beside it".to_owned();
        for candidate in binary
            .pdb_paths()
            .iter()
            .filter(|candidate| candidate.is_file())
        {
            match crate::pdb::read(candidate, names) {
                Ok(types) if types.build_id == binary.build_id() => return Ok(types),
                Ok(_) => {
                    why = format!(
                        "has no debug information, and {} is of another build",
                        candidate.display()
                    )
                }
                Err(error) => why = format!("has no debug information that can be read ({error})"),
            }
        }
        let error = Error::not_evaluable(
            Code::NoDebugInformation,
            format!("{} {why}", path.display()),
        );
        Err(error.hint("name a debug file or a C header"))
    }
}
