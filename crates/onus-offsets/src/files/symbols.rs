//! A build's names and addresses, in the forms that Ghidra and IDA import.

use std::collections::HashSet;

use onus_core::text::join;
use onus_core::{Rva, regex};

use crate::entry::Kind;
use crate::table::Build;

struct Symbol {
    name: String,
    rva: Rva,
    is_function: bool,
}

/// Only what has a place in this build. Neither tool takes a blank in a name, and IDA takes each name once.
fn symbols(build: &Build) -> Vec<Symbol> {
    let (mut symbols, mut taken) = (Vec::new(), HashSet::new());
    for row in build
        .live()
        .filter(|row| matches!(row.entry.kind, Kind::Function | Kind::Place | Kind::Global))
    {
        let Some(place) = row.measure.constant() else {
            continue;
        };
        let mut name = regex!(r"[^0-9A-Za-z_:.$]+")
            .replace_all(&row.entry.name, "_")
            .into_owned();
        if !taken.insert(name.clone()) {
            name += &format!("__E{:03}", row.entry.id.0);
        }
        symbols.push(Symbol {
            name,
            rva: Rva(place as u64),
            is_function: row.entry.kind == Kind::Function,
        });
    }
    symbols
}

/// For Ghidra's `ImportSymbolsScript.py`, which takes no comment and no empty line.
pub fn for_ghidra(build: &Build, base: u64) -> String {
    let line = |Symbol {
                    name,
                    rva,
                    is_function,
                }| {
        format!(
            "{name} {:#x} {}\n",
            base.wrapping_add(rva.0),
            if is_function { 'f' } else { 'l' }
        )
    };
    join(symbols(build).into_iter().map(line), "")
}

/// A script in IDC, which asks IDA where it has loaded the file.
pub fn for_ida(build: &Build) -> String {
    let lines = |Symbol {
                     name,
                     rva,
                     is_function,
                 }| {
        let function = if is_function {
            format!("    add_func(base + {rva}, BADADDR);\n")
        } else {
            String::new()
        };
        format!("{function}    set_name(base + {rva}, \"{name}\", SN_NOCHECK);\n")
    };
    format!(
        "#include <idc.idc>\n\nstatic main()\n{{\n    auto base = get_imagebase();\n{}}}\n",
        join(symbols(build).into_iter().map(lines), "")
    )
}
