//! A claims file to start from, with the prototype from the debug information or guessed from the listing.

use std::fmt;

use onus_binary::Binary;
use onus_binary::code::Flow;
use onus_binary::ctype::{CType, Parameter, Prototype};
use onus_core::{Code, Error, Result, Rva, text};

use crate::target::Target;
use crate::target::blocks::called_from;
use crate::target::function::Place;

/// The System V ABI's argument registers, each by its names from 8 bytes down to 1.
const REGISTERS: [[&str; 4]; 6] = [
    ["rdi", "edi", "di", "dil"],
    ["rsi", "esi", "si", "sil"],
    ["rdx", "edx", "dx", "dl"],
    ["rcx", "ecx", "cx", "cl"],
    ["r8", "r8d", "r8w", "r8b"],
    ["r9", "r9d", "r9w", "r9b"],
];

/// What is read before it is written is an argument, and what is read through is a pointer.
fn guess(binary: &Binary, function: Rva) -> Prototype {
    // A wrapper passes its arguments on untouched.
    let is_wrapper = binary
        .instructions(function, binary.extent_from(function))
        .take(4)
        .any(|instruction| instruction.flow == Flow::Jump);
    let functions = called_from(binary, &[function], 2)
        .into_iter()
        .take(1 + usize::from(is_wrapper));
    let code = functions
        .flat_map(|start| binary.instructions(start, binary.extent_from(start)))
        .take_while(|instruction| instruction.flow != Flow::Call);
    let (mut integers, mut reals, mut written) =
        ([None; 6], [None; 8], std::collections::HashSet::new());
    let mut returns = CType::Integer {
        bytes: 4,
        signed: true,
    };
    for line in code
        .filter(|instruction| !instruction.no_op)
        .map(|instruction| binary.text_of(&instruction))
    {
        let (operation, operands) = line.split_once(' ').unwrap_or((&line, ""));
        let operands: Vec<_> = operands.split(',').map(str::trim).collect();
        let clears = ["xor", "pxor", "xorps", "xorpd", "sub"].contains(&operation)
            && operands.first() == operands.last();
        let only_writes = clears
            || ["mov", "lea", "set", "cvt", "pop"]
                .iter()
                .any(|start| operation.starts_with(start))
            || operands.len() > 2;
        let real = if operation.contains("ss") {
            CType::Float
        } else {
            CType::Double
        };
        for (position, operand) in operands.iter().enumerate().rev() {
            let base = operand
                .split_once('[')
                .filter(|_| operation != "lea")
                .and_then(|(_, address)| address.split(['+', '-', ']']).next());
            for word in crate::prototype::tokens(operand) {
                let integer = REGISTERS.iter().enumerate().find_map(|(at, names)| {
                    Some((at, 8 >> names.iter().position(|name| *name == word)?))
                });
                let (key, slot, ty) = match (
                    integer,
                    word.strip_prefix("xmm")
                        .and_then(|number| number.parse::<usize>().ok()),
                ) {
                    (Some((at, _)), _) if base == Some(word) => (
                        at,
                        &mut integers[at],
                        CType::Pointer {
                            text: false,
                            constant: false,
                        },
                    ),
                    (Some((at, bytes)), _) => (
                        at,
                        &mut integers[at],
                        CType::Integer {
                            bytes,
                            signed: true,
                        },
                    ),
                    (_, Some(at @ ..8)) => (6 + at, &mut reals[at], real),
                    _ => continue,
                };
                if clears || (position == 0 && only_writes && *operand == word) {
                    written.insert(key);
                } else if !written.contains(&key) && (slot.is_none() || ty.is_pointer()) {
                    *slot = Some(ty);
                }
            }
        }
        returns = match operands[0] {
            _ if ["cmp", "test", "push", "ucomi", "comi"]
                .iter()
                .any(|start| operation.starts_with(start)) =>
            {
                returns
            }
            "rax" => CType::Integer {
                bytes: 8,
                signed: true,
            },
            "eax" => CType::Integer {
                bytes: 4,
                signed: true,
            },
            "xmm0" if operation.ends_with("ss") || operation.ends_with("sd") => real,
            _ => returns,
        };
    }
    let up_to_the_last = |types: &[Option<CType>], unread| {
        types[..types
            .iter()
            .rposition(Option::is_some)
            .map_or(0, |last| last + 1)]
            .iter()
            .map(|ty| ty.unwrap_or(unread))
            .collect::<Vec<_>>()
    };
    let types = [
        up_to_the_last(
            &integers,
            CType::Integer {
                bytes: 8,
                signed: true,
            },
        ),
        up_to_the_last(&reals, CType::Double),
    ]
    .concat();
    let parameters = types.into_iter().zip(1..).map(|(ty, number)| Parameter {
        name: format!("a{number}"),
        ty,
    });
    Prototype::new(returns, parameters.collect())
}

/// `path` is the target as the claims file is to name it.
pub fn starting_claims(
    target: &Target,
    path: &str,
    name: &str,
    image_base: Option<u64>,
    authorization: &str,
) -> Result<String> {
    let (binary, place) = (&target.binary, target.place(name, image_base, false)?);
    let (prototype, source) = match (target.function(name, place.clone(), None), &place) {
        (Ok(function), _) => (function.prototype, "from the debug information"),
        (Err(error), &Place::Rva(rva))
            if error.code == Code::NoPrototype && binary.platform().abi().counts_floats() =>
        {
            (guess(binary, rva), "a guess from the listing: check it")
        }
        (Err(error), _) => {
            return Err(Error {
                hint: Some("write the claims file by hand".to_owned()),
                ..error
            });
        }
    };
    let function = if let (Err(_), Place::Rva(rva)) = (binary.symbol_named(name), place) {
        rva.to_string()
    } else {
        name.to_owned()
    };
    let starting = Starting {
        settings: format!("authorization = {}\n", quoted(authorization)),
        text: format!("{} returns 0", text::clip(name, 100)),
        prediction: "expect = \"0\" # say what it returns; or in place of this line: model = { source = \"guess.c\", function = \"guess\" }".to_owned(),
        about: "about".to_owned(), path, name, function, prototype, source,
    };
    Ok(starting.to_string())
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// A claims file with one claim, which ranges over all that its prototype suggests.
pub(crate) struct Starting<'a> {
    pub path: &'a str,
    /// Further lines at the top.
    pub settings: String,
    /// The start of the claim's id. A claim supersedes an earlier one with the same id.
    pub about: String,
    pub name: &'a str,
    pub function: String,
    pub text: String,
    pub prototype: Prototype,
    /// Where the prototype comes from.
    pub source: &'a str,
    pub prediction: String,
}

impl fmt::Display for Starting<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            path,
            settings,
            about,
            name,
            function,
            text,
            prototype,
            source,
            prediction,
        } = self;
        let plain =
            Some(*name).filter(|name| crate::prototype::is_identifier(name) && name.len() < 44);
        let short = plain.unwrap_or("f");
        let which = plain.map_or_else(
            || onus_core::Digest::of(function.as_bytes()).short(),
            str::to_lowercase,
        );
        let id = format!("{about}-{}", which.replace('_', "-").trim_matches('-'));
        writeln!(
            f,
            "target = {}\n{settings}\n[[claim]]\nid = {}",
            quoted(path),
            quoted(&id)
        )?;
        writeln!(
            f,
            "text = {}\nfunction = {}",
            quoted(text),
            quoted(function)
        )?;
        writeln!(
            f,
            "prototype = {} # {source}\n{prediction}",
            quoted(&prototype.spell(short))
        )?;
        let mut buffer = None;
        for Parameter { name, ty } in &prototype.parameters {
            let is_size = onus_core::regex!("(?i-u)len|size|count|bytes|^n$|^(a|arg|param_)[0-9]$")
                .is_match(name);
            let over = match (ty, buffer.take()) {
                (CType::Pointer { text: true, .. }, _) => "{ string = \"0..=64\" }".to_owned(),
                (CType::Pointer { .. }, _) => "{ length = \"0..=64\" }".to_owned(),
                (CType::Integer { .. }, Some(buffer)) if is_size => {
                    format!("{{ length_of = \"{buffer}\" }}")
                }
                _ => continue,
            };
            buffer = ty.is_pointer().then_some(name);
            writeln!(f, "over.{name} = {over}")?;
        }
        Ok(())
    }
}
