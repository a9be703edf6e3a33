//! Which of a binary's data its own code may change.

use onus_binary::{Binary, Section};
use onus_core::Rva;

pub fn holds_state(section: &Section) -> bool {
    let is_the_loaders = [
        ".got",
        ".data.rel.ro",
        ".dynamic",
        ".init_array",
        ".fini_array",
        ".tdata",
        ".tbss",
        ".ctors",
        ".dtors",
        ".idata",
        ".didat",
        ".CRT",
        ".tls",
        "__got",
        "__la_symbol_ptr",
        "__nl_symbol_ptr",
        "__const",
        "__mod_",
        "__cfstring",
        "__thread_vars",
    ];
    section.writable
        && section.size > 0
        && !is_the_loaders
            .iter()
            .any(|start| section.name.starts_with(start))
}

pub fn is_state(binary: &Binary, rva: Rva) -> bool {
    binary
        .sections
        .iter()
        .any(|section| holds_state(section) && section.contains(rva))
}
