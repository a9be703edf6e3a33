//! Where the members of a structure lie, from DWARF or a PDB.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use onus_core::evidence::Architecture;
use onus_core::{Error, Result};

use crate::Binary;

/// Nested structures are listed to this depth.
pub(crate) const MOST_DEPTH: usize = 16;
pub(crate) const MOST_MEMBERS: usize = 100_000;

/// Nested members are named `outer.inner`. Inherited ones, and those of an anonymous member, have their own name only.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    pub name: String,
    /// From the start of the outermost structure.
    pub bit: u64,
    pub bits: u64,
    pub is_bit_field: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Layout {
    pub size: u64,
    pub members: Vec<Member>,
}

/// For each name, its definitions that differ. A C program may have several.
pub type Definitions = BTreeMap<String, Vec<Layout>>;

pub(crate) fn define(found: &mut Definitions, name: &str, layout: Layout) {
    let known = found.entry(name.to_owned()).or_default();
    known.extend((!known.contains(&layout)).then_some(layout));
}

pub struct Types {
    /// The file that holds the debug information.
    pub path: PathBuf,
    pub build_id: Option<Vec<u8>>,
    pub definitions: Definitions,
}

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
        let from_pdb = || {
            binary
                .pdb_paths()
                .iter()
                .filter_map(|path| crate::pdb::read(path, names).ok())
                .find(|types| types.build_id == binary.build_id())
        };
        from_dwarf.or_else(from_pdb).ok_or_else(|| {
            Error::not_evaluable(
                "no-debug-information",
                format!("{} has no debug information, inside it or beside it", path.display()),
            )
            .hint("name a debug file or a C header")
        })
    }
}
