//! Reads the keys of a claim that make it a scenario.

use std::collections::BTreeMap;
use std::path::Path;

use onus_binary::ctype::{CType, Convention, DataModel, Parameter};
use onus_core::probe::Content;
use onus_core::{Code, Error, Result, text};
use serde::Deserialize;
use toml::Value as Toml;

use super::by_value;
use super::export::{arguments_of, parameters_of};
use super::written::{Written, scalar};
use crate::claim::axis::Axis;
use crate::claim::items::{Items, Numbers, number_type};
use crate::claim::model::Addresses;
use crate::claim::scenario::{Declared, Oracle, Scenario, Shape, Variable};
use crate::prototype::{is_identifier, tokens};
use crate::target::Target;
use crate::target::function::Function;

const BYTE: CType = CType::Integer {
    bytes: 1,
    signed: false,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    #[serde(alias = "type")]
    of: Option<String>,
    range: Option<Toml>,
    #[serde(alias = "bytes")]
    length: Option<Toml>,
    string: Option<Toml>,
    alphabet: Option<String>,
    length_of: Option<String>,
    out: Option<Toml>,
    #[serde(rename = "struct")]
    structure: Option<String>,
    #[serde(default)]
    fields: BTreeMap<String, Toml>,
    value: Option<Toml>,
    null: Option<bool>,
}

/// Without a type, the narrowest of three that holds the range.
fn axis(ty: Option<CType>, range: Option<&Toml>) -> Result<Axis> {
    let range = range.map(scalar).transpose()?;
    match (ty, range) {
        (Some(ty), None) => Axis::whole(ty),
        (Some(ty), Some(range)) => Axis::parse(ty, &range),
        (None, Some(range)) if !range.trim().starts_with("..") && !range.trim().ends_with("..") => {
            let as_type = |signed| Axis::parse(CType::Integer { bytes: 8, signed }, &range);
            as_type(true).or_else(|error| {
                as_type(false)
                    .or_else(|_| Axis::parse(CType::Double, &range))
                    .map_err(|_| error)
            })
        }
        _ => Err(Error::usage("its type is not known here")
            .hint("give both ends of its range, or { type = \"uint32_t\" }")),
    }
}

/// `a-z0-9_`, with a dash at either end standing for itself.
fn alphabet(listed: &str) -> Result<Vec<u8>> {
    let bytes = listed
        .chars()
        .map(|letter| u8::try_from(letter).ok())
        .collect::<Option<Vec<_>>>();
    let (mut rest, mut letters) = (
        bytes
            .as_deref()
            .filter(|bytes| !bytes.is_empty())
            .ok_or_else(|| Error::usage("an alphabet lists characters up to \\u00ff"))?,
        Vec::new(),
    );
    while let Some((range, more)) = match rest {
        [from, b'-', to, more @ ..] if from <= to => Some((*from..=*to, more)),
        [one, more @ ..] => Some((*one..=*one, more)),
        [] => None,
    } {
        letters.extend(
            range
                .filter(|letter| !letters.contains(letter))
                .collect::<Vec<_>>(),
        );
        rest = more;
    }
    Ok(letters)
}

fn read_variable(
    name: &str,
    ty: Option<CType>,
    written: &Toml,
    model: DataModel,
    variables: &mut Vec<Variable>,
) -> Result<()> {
    let ty = ty.filter(|ty| !ty.is_pointer());
    let mut add = |shape| {
        variables.push(Variable {
            name: name.to_owned(),
            shape,
        })
    };
    if !written.is_table() {
        return axis(ty, Some(written)).map(|axis| add(Shape::Number(Numbers(axis))));
    }
    let table = Table::deserialize(written.clone())
        .map_err(|error| Error::usage(error.message().trim()))?;
    let kinds = [
        table.length.is_some(),
        table.string.is_some(),
        table.length_of.is_some(),
        table.out.is_some(),
        table.structure.is_some(),
        table.value.is_some(),
        table.null.is_some(),
    ];
    let has_items = kinds[0] || kinds[1];
    let is_stray = (table.alphabet.is_some()
        && (!has_items || table.range.is_some() || table.of.is_some()))
        || (!table.fields.is_empty() && table.structure.is_none())
        || (table.range.is_some() && kinds[2..].contains(&true));
    if kinds.iter().filter(|is| **is).count() > 1 || is_stray || table.null == Some(false) {
        return Err(Error::usage("these keys do not go together"));
    }
    let stated = || {
        table
            .of
            .as_deref()
            .map(|name| number_type(name, model))
            .transpose()
    };
    if let Some(length) = table.length.as_ref().or(table.string.as_ref()) {
        let (length, is_string) = (
            axis(
                Some(CType::Integer {
                    bytes: 4,
                    signed: false,
                }),
                Some(length),
            )?,
            table.string.is_some(),
        );
        let mut each = axis(Some(stated()?.unwrap_or(BYTE)), table.range.as_ref())?;
        each.low = each.low.max(if is_string { 1 } else { each.low });
        let alphabet = table.alphabet.as_deref().map(alphabet).transpose()?;
        add(Shape::Items(Items {
            shortest: length.low as u32,
            longest: length.high.max(0) as u32,
            each: Numbers(each),
            alphabet,
            is_string,
        }));
        return if length.count() == 0 {
            Err(Error::usage("its range of lengths is empty"))
        } else {
            Ok(())
        };
    }
    add(match &table {
        Table {
            length_of: Some(other),
            ..
        } => Shape::LengthOf(other.clone()),
        Table {
            out: Some(count),
            of,
            ..
        } => Shape::Out {
            count: scalar(count)?,
            of: of.clone().unwrap_or_else(|| "unsigned char".to_owned()),
        },
        Table {
            structure: Some(ty),
            ..
        } => Shape::Struct(ty.clone()),
        Table {
            value: Some(value), ..
        } => Shape::Value(scalar(value)?),
        Table { null: Some(_), .. } => Shape::Value("(void *)0".to_owned()),
        _ => Shape::Number(Numbers(axis(stated()?.or(ty), table.range.as_ref())?)),
    });
    table.fields.iter().try_for_each(|(field, written)| {
        read_variable(&format!("{name}->{field}"), None, written, model, variables)
            .map_err(|error| error.at(field))
    })
}

/// `parameters` are absent where only a header has the prototype. One whose type onus cannot read counts as a pointer.
fn variables(claim: &Written, parameters: &[Parameter], model: DataModel) -> Result<Vec<Variable>> {
    let (mut over, mut variables) = (claim.over.clone().unwrap_or_default(), Vec::new());
    let setup = tokens(&claim.setup);
    for Parameter { name, ty } in parameters {
        let by_value = claim
            .prototype
            .as_deref()
            .and_then(|prototype| by_value::type_of(prototype, name));
        match over.remove(name) {
            Some(written)
                if ty.is_pointer()
                    && by_value.is_none()
                    && !written.is_table()
                    && claim.include.is_empty()
                    && claim.code.is_empty() =>
            {
                return Err(Error::usage(format!(
                    "`{name}` is a pointer, and cannot range over numbers"
                ))
                .hint("write { length = \"0..=64\" } or { null = true }"));
            }
            Some(written) => read_variable(name, Some(*ty), &written, model, &mut variables)
                .map_err(|error| error.at(format!("`{name}`")))?,
            None if claim.args.is_some() => {}
            None if !ty.is_pointer() => variables.push(Variable {
                name: name.clone(),
                shape: Shape::Number(Numbers(Axis::whole(*ty)?)),
            }),
            None if setup.contains(&name.as_str()) => {}
            None if let Some(ty) = by_value => variables.extend(by_value::generated(name, ty)?),
            None => {
                return Err(Error::refused(Code::UnsupportedDomain, format!("nothing says what to pass as `{name}`"))
                    .hint("describe it in `over`, such as { length = \"0..=64\" }, or declare it in `setup`"));
            }
        }
    }
    for (name, written) in &over {
        // A misspelt parameter would leave the real one ranging over its whole type.
        let elsewhere = format!(
            "{} {:?} {:?} {:?}",
            claim.setup,
            claim.args,
            claim
                .over
                .iter()
                .flat_map(BTreeMap::values)
                .collect::<Vec<_>>(),
            claim.ensure
        );
        if !is_identifier(name) || !tokens(&elsewhere).contains(&name.as_str()) {
            return Err(Error::usage(format!(
                "`over` names `{name}`, which is no parameter, and which nothing uses"
            )));
        }
        read_variable(name, None, written, model, &mut variables)
            .map_err(|error| error.at(format!("`{name}`")))?;
    }
    Ok(variables)
}

/// For a `model` or `same_as` that says nothing of the memory that its function takes.
pub fn made_up(
    claim: &Written,
    target: &Target,
    function: &Function,
    declared: &Declared,
    oracle: &Oracle,
) -> Result<Option<Scenario>> {
    let prototype = &function.prototype;
    let needs_memory = (*declared != Declared::Plainly && claim.prototype.is_none())
        || prototype
            .parameters
            .iter()
            .any(|parameter| parameter.ty.is_pointer());
    let is_usual = prototype.passing.promoted_from.is_none()
        && prototype.passing.convention != Convention::Microsoft;
    if !claim.has_no_set_up() || !needs_memory || !is_usual || matches!(oracle, Oracle::Stated(_)) {
        return Ok(None);
    }
    let mut arguments = arguments_of(
        target,
        &parameters_of(prototype),
        prototype.passing.convention,
    );
    for (name, range) in claim.over.iter().flatten() {
        let named = arguments
            .iter_mut()
            .find(|argument| argument.name == *name)
            .and_then(|argument| argument.numbers.as_mut());
        let Some(Numbers(
            axis @ Axis {
                ty: CType::Integer { .. },
                ..
            },
        )) = named
        else {
            return Err(Error::usage(format!("`over` gives a range to `{name}`, which is no integer parameter")).hint("describe a pointer as { length = \"0..=64\" } or { null = true }, and then every other pointer too"));
        };
        *axis =
            Axis::parse(axis.ty, &scalar(range)?).map_err(|error| error.at(format!("`{name}`")))?;
        if axis.count() == 0 {
            return Err(Error::refused(
                Code::EmptyList,
                format!("the range of `{name}` is empty"),
            ));
        }
    }
    Ok(Some(Scenario {
        ulps: claim.ulps,
        ..Scenario::made_up(declared.clone(), arguments, oracle.clone())
    }))
}

pub fn read(
    claim: &Written,
    folder: &Path,
    model: DataModel,
    declared: Declared,
    parameters: &[Parameter],
    oracle: Oracle,
    blobs: &mut Vec<Vec<u8>>,
) -> Result<Scenario> {
    let mut preamble = String::new();
    if claim
        .prototype
        .as_deref()
        .is_some_and(|prototype| prototype.contains("__m"))
    {
        preamble += "#include <immintrin.h>\n";
    }
    for header in &claim.include {
        let name = header.trim().trim_matches(['<', '>', '"']);
        preamble += &if folder.join(name).is_file() {
            onus_runner::inline_includes(&folder.join(name))?
        } else {
            format!("#include <{name}>\n")
        };
    }
    preamble += &if claim.code.is_empty() {
        String::new()
    } else {
        format!("#line 1 \"code\"\n{}\n", claim.code)
    };
    let args = match (&claim.args, &declared) {
        (Some(args), _) => args.iter().map(scalar).collect::<Result<_>>()?,
        (None, Declared::InHeader(_)) => {
            return Err(Error::usage(
                "without a `prototype`, `args` must list the arguments",
            ));
        }
        (None, _) => {
            // `over` gives a pointer to a struct, which one that is passed by value is read through.
            let is_read_through = |name: &String| {
                claim
                    .prototype
                    .as_deref()
                    .and_then(|prototype| by_value::type_of(prototype, name))
                    .is_some()
                    && claim
                        .over
                        .iter()
                        .flatten()
                        .any(|(key, written)| key == name && written.get("struct").is_some())
            };
            parameters
                .iter()
                .map(|Parameter { name, .. }| {
                    if is_read_through(name) {
                        format!("*{name}")
                    } else {
                        name.clone()
                    }
                })
                .collect()
        }
    };
    let lines = |code: &str| text::join(code.trim().lines(), "\n");
    Ok(Scenario {
        declared,
        preamble: Content::of(text::join(preamble.lines(), "\n").as_bytes(), blobs),
        headers: claim.include.clone(),
        variables: variables(claim, parameters, model)?,
        setup: lines(&claim.setup),
        args,
        teardown: lines(&claim.teardown),
        oracle,
        observe: claim.observe.clone(),
        ensure: claim
            .ensure
            .iter()
            .map(|written| condition(written))
            .collect::<Result<_>>()?,
        calls: claim.calls.clone(),
        ulps: claim.ulps,
        addresses: Addresses::new(),
    })
}

/// An assignment would hold whatever the function did. Within braces, `=` starts a value or a statement.
fn condition(written: &str) -> Result<String> {
    let outside = onus_core::regex!(
        r#"(?s)"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|/\*.*?\*/|//[^\n]*|\{.*\}|[=!<>]="#
    );
    if outside.replace_all(written, " ").contains('=') {
        return Err(
            Error::usage(format!("`ensure` assigns in `{}`", text::clip(written, 80)))
                .hint("compare with =="),
        );
    }
    Ok(written.to_owned())
}
