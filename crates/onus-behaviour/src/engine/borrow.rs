//! Binds the names that a claim's C leaves undefined to the loaded target: a decompiler's `DAT_…` and `FUN_…`, and the
//! target's own symbols.

use onus_pseudocode::spelled_address;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use onus_binary::dwarf::Declared;
use onus_binary::{Binary, Linkage, SymbolKind};
use onus_core::{Code, Error, Result, Rva, regex, text};
use onus_runner::{Compiler, Linked, Linking, Scratch};

use crate::claim::model::Addresses;
use crate::probe::comparison::Borrowed;
use crate::prototype::tokens;
use crate::target::blocks::called_from;
use crate::target::callee::Callee;
use crate::target::state::is_state;

pub fn calls_target(name: &str) -> Error {
    Error::refused(
        Code::ModelCallsTarget,
        format!(
            "the prediction calls {name}, so it could be the function under test agreeing with itself"
        ),
    )
}

/// The C library and its maths, which every model is linked with.
pub fn is_system(binary: &Binary) -> bool {
    matches!(binary.linkage(), Some(Linkage::Library { soname: Some(name) }) if ["libc.so.6", "libm.so.6"].contains(&name.as_str()))
}

/// The words that stand outside every function's body, with whether one of them gets a body or a value there.
fn at_top_level<'a>(words: &[&'a str]) -> BTreeMap<&'a str, bool> {
    let (mut depth, mut found, mut statement, mut is_value) =
        (0, BTreeMap::new(), Vec::new(), false);
    for &word in words {
        match word {
            "{" | "=" | ";" if depth == 0 => {
                statement
                    .drain(..)
                    .for_each(|name| *found.entry(name).or_default() |= word != ";");
                is_value = word == "=" || (is_value && word == "{");
            }
            _ if depth == 0 && !is_value => statement.push(word),
            _ => {}
        }
        depth += i32::from(word == "{") - i32::from(word == "}");
    }
    found
}

/// The decompiler's names that `source` uses and does not define.
pub fn addresses(source: &str, binary: &Binary, image_base: Option<u64>) -> Result<Addresses> {
    let words = tokens(source);
    let (top, mut found) = (at_top_level(&words), Addresses::new());
    // `data_1000` and `word_add` may as well be a local variable or a macro.
    let is_local = |name: &str| {
        words.windows(2).any(|pair| {
            pair[1] == name
                && (pair[0] == "define"
                    || (!top.contains_key(name) && crate::prototype::is_type_word(pair[0])))
        })
    };
    for &name in words.iter().collect::<BTreeSet<_>>() {
        let Some((_, address)) = spelled_address(name).filter(|_| {
            top.get(name) != Some(&true) && !is_local(name) && binary.symbol_named(name).is_err()
        }) else {
            continue;
        };
        let within = |base: u64| {
            address
                .checked_sub(base)
                .map(Rva)
                .filter(|rva| binary.section_at(*rva).is_some())
        };
        let rva = within(image_base.unwrap_or(binary.image_base)).ok_or_else(|| {
            let hint = if within(onus_binary::GHIDRA_BASE).is_some() {
                "pass --image-base 0x100000, where Ghidra loads it"
            } else {
                "pass --image-base with the address at which the decompiler loaded it"
            };
            Error::not_evaluable(
                Code::NoSuchAddress,
                format!("{name} is outside {}", binary.subject().name),
            )
            .hint(hint)
        })?;
        let is_function = binary.is_code(rva) && regex!(r"(FUN|sub)_").is_match(name);
        found.insert(
            name.to_owned(),
            if is_function {
                binary.with_instruction_set(rva)
            } else {
                rva
            },
        );
    }
    Ok(found)
}

/// Whether the C may touch what the target can write, so that each side needs the globals afresh.
pub fn touches_state(source: &str, addresses: &Addresses, binary: &Binary) -> bool {
    let words = tokens(source);
    let named = at_top_level(&words)
        .into_iter()
        .filter(|(_, is_defined)| !is_defined && words.contains(&"extern"));
    let mut places = named
        .filter_map(|(name, _)| Some(binary.symbol_named(name).ok()?.rva))
        .chain(addresses.values().copied());
    places.any(|rva| is_state(binary, rva))
}

pub struct Declarations {
    /// They go before the source.
    pub lines: String,
    pub source: String,
}

/// The size of the function's own direct access to a place, which is how a decompiler sized it.
fn accessed_as(binary: &Binary, function: Rva, place: Rva) -> Option<&'static str> {
    let code = binary.instructions(function, binary.extent_from(function));
    let mut texts = code
        .filter(|instruction| instruction.reference == Some(place))
        .map(|instruction| binary.text_of(&instruction));
    texts.find_map(|text| {
        let (operation, operands) = text
            .split_once(' ')
            .filter(|(operation, _)| *operation != "lea")?;
        let has = |pattern: &regex::Regex| pattern.is_match(operands);
        Some(match () {
            () if operation.ends_with("ss") => "float",
            () if operation.ends_with("sd") => "double",
            () if operands.contains("qword") => "uint64_t",
            () if operands.contains("dword") || operation == "movsxd" => "uint32_t",
            () if operands.contains("word") => "uint16_t",
            () if operands.contains("byte")
                || has(regex!(r"(?-u)\b([a-d][lh]|[sd]il|[bs]pl|r\d+[bl])\b")) =>
            {
                "uint8_t"
            }
            () if has(regex!(r"(?-u)\b(e[a-d]x|e[sd]i|e[bs]p|r\d+d)\s*(,\s*\[|$)")) => "uint32_t",
            () if has(regex!(r"(?-u)\b([a-d]x|[sd]i|[bs]p|r\d+w)\b")) => "uint16_t",
            () => "uint64_t",
        })
    })
}

/// Declares each name that the source does not. IDA's own declarations of data would define it, and become `extern`.
pub fn declare(
    source: &str,
    addresses: &Addresses,
    binary: &Binary,
    function: Rva,
) -> Declarations {
    let words = tokens(source);
    let (top, mut lines) = (at_top_level(&words), String::new());
    for (name, &rva) in addresses
        .iter()
        .filter(|(name, _)| !top.contains_key(name.as_str()))
    {
        let kind = spelled_address(name).map_or("", |(kind, _)| kind);
        let is_indexed = words.windows(2).any(|pair| pair == [name, "["])
            || ["s", "asc"].contains(&kind)
            || name.contains("_ARRAY_");
        let ty = match kind {
            "FUN" | "sub" | "LAB" | "loc" => {
                let _ = match binary.with_dwarf(|debug| debug.prototype_at(rva)) {
                    Some(Declared::Prototype {
                        prototype,
                        variadic: false,
                        ..
                    }) => {
                        writeln!(lines, "{};", prototype.declare_as_called(name))
                    }
                    _ => writeln!(lines, "long {name}();"),
                };
                continue;
            }
            "PTR" | "off" => "uint8_t *",
            "s" | "asc" | "CHAR" => "char",
            "byte" | "BYTE" | "unk" | "stru" => "uint8_t",
            "word" | "WORD" | "USHORT" => "uint16_t",
            "dword" | "DWORD" | "UINT" => "uint32_t",
            "qword" | "QWORD" | "ULONG" => "uint64_t",
            "SHORT" => "int16_t",
            "INT" => "int32_t",
            "LONG" => "int64_t",
            "xmmword" => "unsigned __int128",
            "flt" | "FLOAT" => "float",
            "dbl" | "DOUBLE" => "double",
            _ => accessed_as(binary, function, rva).unwrap_or("uint8_t"),
        };
        // As an array of unknown size, so that the compiler takes no offset from it for an overrun.
        let _ = writeln!(
            lines,
            "extern {ty} {name}[];{}",
            if is_indexed {
                String::new()
            } else {
                format!("\n#define {name} (*{name})")
            }
        );
    }
    let tentative = regex!(r"(?m-u)^((?:\w+[ \t*]+)+(\w+)[ \t]*(?:\[\w*\])*[ \t]*;)");
    let made_extern = |found: &regex::Captures<'_>| {
        let is_ours = top.get(&found[2]) == Some(&false)
            && addresses.contains_key(&found[2])
            && !found[1].starts_with("extern");
        if is_ours {
            format!("extern {}", found[1].trim_start_matches("static "))
        } else {
            found[1].to_owned()
        }
    };
    Declarations {
        lines,
        source: tentative.replace_all(source, made_extern).into_owned(),
    }
}

/// What a library of the claim's takes from the target.
#[derive(Default)]
pub struct Lent {
    pub names: Vec<Borrowed>,
    /// Each pointer in the library, with where it leads on the prediction's side and on the target's.
    pub slots: Vec<[u64; 3]>,
}

pub struct Lender<'a> {
    pub compiler: &'a Compiler,
    pub folder: &'a Scratch,
    pub callee: &'a Callee<'a>,
    /// The build to which the same names are bound on the prediction's side.
    pub other: Option<&'a Binary>,
}

impl Lender<'_> {
    pub fn link(&self, linking: Linking<'_>, addresses: &Addresses) -> Result<Linked> {
        let target = self.callee.running.0;
        let is_variable = |name: &str| {
            self.find(target, addresses, name)
                .is_ok_and(|rva| !target.is_code(rva))
        };
        self.compiler.link(
            self.folder,
            &Linking {
                is_variable: &is_variable,
                ..linking
            },
        )
    }

    fn find(&self, binary: &Binary, addresses: &Addresses, name: &str) -> Result<Rva> {
        let is_target = binary.subject().sha256() == self.callee.subject.sha256();
        match (addresses.get(name), binary.symbol_named(name)) {
            (Some(spelled), _) if is_target => Ok(*spelled),
            (_, Ok(symbol)) if symbol.kind != SymbolKind::Indirect => Ok(symbol.rva),
            _ => Err(Error::not_evaluable(
                Code::DoesNotCompile,
                format!(
                    "undefined reference to `{name}`, which {} does not have either",
                    binary.subject().name
                ),
            )),
        }
    }

    /// Finds in the target each name that the library leaves undefined.
    pub fn lend(&self, linked: &Linked, addresses: &Addresses) -> Result<Lent> {
        let (target, mut lent) = (self.callee.running.0, Lent::default());
        let other = self.other.unwrap_or(target);
        for needed in linked.needs.iter().filter(|needed| !needed.is_bound) {
            let rva = self.find(target, addresses, &needed.name)?;
            let in_other = other.load_offset() + self.find(other, addresses, &needed.name)?.0;
            lent.slots.extend(
                needed
                    .slots
                    .iter()
                    .map(|slot| [slot.0, in_other, target.load_offset() + rva.0]),
            );
            lent.names.push(Borrowed {
                name: needed.name.clone(),
                rva,
                is_state: is_state(target, rva),
            });
        }
        Ok(lent)
    }

    /// Refuses a model that reaches the function under test through what it borrows.
    pub fn check_independent(&self, borrowed: &[Borrowed]) -> Result<()> {
        let (target, function) = self.callee.running;
        let (own, pointers) = (
            function..function.offset(target.extent_from(function).max(1) as i64),
            target.pointers(),
        );
        let leads_there = |lent: &&Borrowed| {
            let start = pointers.get(&lent.rva).copied().unwrap_or(lent.rva);
            target.is_code(start)
                && called_from(target, &[start], 10_000)
                    .iter()
                    .any(|reached| own.contains(reached))
        };
        borrowed.iter().find(leads_there).map_or(Ok(()), |lent| {
            Err(calls_target(&format!(
                "`{}`, which is it or leads to it",
                text::clip(&lent.name, 80)
            )))
        })
    }
}
