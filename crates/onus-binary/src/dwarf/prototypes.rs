//! A function's prototype, from debug information.

use gimli::DW_AT_byte_size;
use onus_core::{Gap, Rva};

use super::layouts::{is_null_pointer, points_to_method};
use super::{Debug, Die, Read, Role, convention};
use crate::ctype::{CType, Parameter, Passing, Prototype};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Declared {
    Prototype {
        prototype: Prototype,
        variadic: bool,
        /// Nothing shows which calling convention it has, so the prototype has the platform's usual one.
        assumes_convention: bool,
    },
    /// It takes or returns something that does not travel in one register, named here.
    Unsupported(String),
    /// The debug information says nothing of it that a call could rely on.
    Undescribed,
    /// What describes it, or may, could not be read.
    NotRead(Gap),
}

impl<'a> Debug<'a> {
    pub fn prototype_at(&self, rva: Rva) -> Declared {
        let declared = self.function_at(rva).and_then(|function| match function {
            Some(function) => declared(&function, rva),
            None => self
                .missing
                .first()
                .cloned()
                .map_or(Ok(Declared::Undescribed), Err),
        });
        declared.unwrap_or_else(Declared::NotRead)
    }

    fn function_at(&self, rva: Rva) -> Read<Option<Die<'_, 'a>>> {
        let address = self.binary.image_base.wrapping_add(rva.0);
        for unit in (0..self.units.len()).filter(|&unit| self.part_of(unit).role == Role::Main) {
            if !self
                .root(unit)?
                .ranges()?
                .iter()
                .any(|range| (range.begin..range.end).contains(&address))
            {
                continue;
            }
            let split =
                (0..self.units.len()).filter(|&other| self.units[other].skeleton == Some(unit));
            for candidate in split.chain([unit]) {
                let root = self.root(candidate)?;
                let mut cursor = root.unit.entries();
                while let Some(entry) = cursor.next_dfs().map_err(|error| self.damaged(error))? {
                    if entry.tag() != gimli::DW_TAG_subprogram {
                        continue;
                    }
                    let function = root.with_entry(entry);
                    if function
                        .ranges()?
                        .first()
                        .is_some_and(|range| range.begin == address)
                    {
                        return Ok(Some(function));
                    }
                }
            }
        }
        Ok(None)
    }

    /// What a typedef or an enum of this name stands for; `None` where units disagree, or it is nothing that can be passed.
    pub fn named_type(&self, name: &str) -> Option<CType> {
        let mut meanings = Vec::new();
        for &position in self
            .index()
            .find(name)
            .iter()
            .flat_map(|named| &named.definitions)
        {
            let die = self.die(position).ok()?;
            match die.tag() {
                gimli::DW_TAG_typedef => meanings.push(type_of(&die).ok()?.ok()?),
                gimli::DW_TAG_enumeration_type => meanings.push(passed_as(&die).ok()?.ok()?),
                _ => {}
            }
        }
        meanings.dedup();
        if let [only] = meanings[..] {
            Some(only)
        } else {
            None
        }
    }
}

/// GCC nests the parameters of a pack in an entry of their own.
fn parameters_of<'d, 'a>(function: &Die<'d, 'a>) -> Read<Vec<Die<'d, 'a>>> {
    let mut found = Vec::new();
    for child in function.children()? {
        match child.tag() {
            gimli::DW_TAG_formal_parameter => found.push(child),
            gimli::DW_TAG_GNU_formal_parameter_pack => found.extend(child.children()?),
            _ => {}
        }
    }
    Ok(found)
}

/// The parameters in the order of the source, each as the entry that knows where it lies in this copy of the function.
fn parameters_in_order<'d, 'a>(function: &Die<'d, 'a>) -> Read<Vec<Die<'d, 'a>>> {
    let concrete = parameters_of(function)?;
    let Some(origin) = function.follow(gimli::DW_AT_abstract_origin)? else {
        return Ok(concrete);
    };
    let declared = parameters_of(&origin)?;
    // GCC may leave a pack empty in the abstract function.
    if declared.len() < concrete.len() {
        return Ok(concrete);
    }
    let mut origins = Vec::new();
    for parameter in &concrete {
        origins.push(
            parameter
                .follow(gimli::DW_AT_abstract_origin)?
                .map(|origin| origin.position()),
        );
    }
    let mut ordered = Vec::new();
    for (index, parameter) in declared.into_iter().enumerate() {
        match origins
            .iter()
            .position(|origin| *origin == Some(parameter.position()))
        {
            Some(at) => ordered.push(concrete[at].clone()),
            // The variants of a constructor take only some of the hidden parameters that follow `this`.
            None if index > 0 && parameter.flag(gimli::DW_AT_artificial) => {}
            None => ordered.push(parameter),
        }
    }
    Ok(ordered)
}

/// `-g1` keeps names and addresses only, and then every function looks like `void f(void)`.
fn unit_has_types(function: &Die<'_, '_>) -> Read<bool> {
    let tells = [
        gimli::DW_TAG_base_type,
        gimli::DW_TAG_pointer_type,
        gimli::DW_TAG_imported_unit,
    ];
    Ok(function
        .debug
        .root(function.unit_index)?
        .children()?
        .iter()
        .any(|child| tells.contains(&child.tag())))
}

fn is_c(language: Option<u64>) -> bool {
    use gimli::{DW_LANG_C, DW_LANG_C11, DW_LANG_C17, DW_LANG_C89, DW_LANG_C99};
    [
        DW_LANG_C,
        DW_LANG_C89,
        DW_LANG_C99,
        DW_LANG_C11,
        DW_LANG_C17,
    ]
    .iter()
    .any(|c| language == Some(c.0.into()))
}

fn declared(function: &Die<'_, '_>, rva: Rva) -> Read<Declared> {
    let origins = function.with_origins()?;
    let any_flag = |attribute| origins.iter().any(|die| die.flag(attribute));
    // With link-time optimisation, the unit of the source is that of the declaration.
    let mut language = None;
    for die in &origins {
        language = function
            .debug
            .root(die.unit_index)?
            .number(gimli::DW_AT_language)
            .or(language);
    }
    // An assembler describes its functions without their parameters.
    if language == Some(gimli::DW_LANG_Mips_Assembler.0.into()) {
        return Ok(Declared::Undescribed);
    }
    let entries = parameters_in_order(function)?;
    // Clang takes unused parameters off a local function, and still lists them.
    if !any_flag(gimli::DW_AT_external)
        && entries
            .iter()
            .any(|entry| !entry.has(gimli::DW_AT_location))
    {
        return Ok(Declared::Undescribed);
    }
    let shows_types =
        any_flag(gimli::DW_AT_prototyped) || origins.iter().any(|die| die.has(gimli::DW_AT_type));
    if !shows_types && entries.is_empty() && !unit_has_types(function)? {
        return Ok(Declared::Undescribed);
    }

    let mut parameters = Vec::<Parameter>::new();
    for (entry, number) in entries.iter().zip(1..) {
        let ty = match type_of(entry)? {
            Ok(CType::Void) => return Ok(Declared::Undescribed),
            Ok(ty) => ty,
            Err(what) => return Ok(Declared::Unsupported(what)),
        };
        // The members of a pack share a name, or have one such as `rest#0`.
        let name = entry.name()?.unwrap_or_default().replace('#', "");
        let is_usable = !name.is_empty()
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && parameters.iter().all(|earlier| earlier.name != name);
        parameters.push(Parameter {
            name: if is_usable {
                name
            } else {
                format!("arg{number}")
            },
            ty,
        });
    }
    let returns = match type_of(function)? {
        Ok(ty) => ty,
        Err(what) => return Ok(Declared::Unsupported(what)),
    };
    let mut variadic = false;
    for die in &origins {
        variadic |= die
            .children()?
            .iter()
            .any(|child| child.tag() == gimli::DW_TAG_unspecified_parameters);
    }
    let mut prototype = Prototype {
        returns,
        parameters,
        passing: Passing::default(),
    };
    if is_c(language) && !any_flag(gimli::DW_AT_prototyped) {
        // Without a prototype, arguments are promoted, and still go where named ones go.
        if prototype
            .parameters
            .iter()
            .any(|parameter| parameter.ty.is_floating())
        {
            prototype.promote_from(0);
        }
    }
    let assumes_convention = match convention::of(function, &entries, &prototype, rva)? {
        convention::Found::Is(convention) => {
            prototype.passing.convention = convention;
            false
        }
        convention::Found::Unclear => true,
        convention::Found::Private => return Ok(Declared::Undescribed),
        convention::Found::Other => {
            return Ok(Declared::Unsupported(
                "its arguments in another calling convention".to_owned(),
            ));
        }
    };
    Ok(Declared::Prototype {
        prototype,
        variadic,
        assumes_convention,
    })
}

/// The inner error names a type that does not travel in one register.
fn type_of(die: &Die<'_, '_>) -> Read<Result<CType, String>> {
    die.plain_type()?
        .0
        .map_or(Ok(Ok(CType::Void)), |ty| passed_as(&ty))
}

fn passed_as(ty: &Die<'_, '_>) -> Read<Result<CType, String>> {
    let bytes = ty.number(DW_AT_byte_size);
    let encoding = ty
        .number(gimli::DW_AT_encoding)
        .map(|encoding| gimli::DwAte(encoding as u8));
    let integer = |bytes: u64, signed| CType::Integer {
        bytes: bytes as u8,
        signed,
    };
    Ok(Ok(match (ty.tag(), encoding, bytes) {
        (
            gimli::DW_TAG_pointer_type
            | gimli::DW_TAG_reference_type
            | gimli::DW_TAG_rvalue_reference_type,
            ..,
        ) => {
            let (pointee, constant) = ty.plain_type()?;
            let name = pointee.map_or(Ok(None), |pointee| pointee.name())?;
            CType::Pointer {
                text: name.is_some_and(|name| name == "char"),
                constant,
            }
        }
        (gimli::DW_TAG_unspecified_type, ..) if is_null_pointer(ty)? => CType::Pointer {
            text: false,
            constant: false,
        },
        // A pointer to a data member is its offset, and -1 where it is null.
        (gimli::DW_TAG_ptr_to_member_type, ..) if !points_to_method(ty)? => {
            integer(ty.unit.encoding().address_size.into(), true)
        }
        (gimli::DW_TAG_ptr_to_member_type, ..) => {
            return Ok(Err("a pointer to a method".to_owned()));
        }
        (gimli::DW_TAG_enumeration_type, ..)
            if let Some(base) = ty
                .plain_type()?
                .0
                .filter(|base| base.tag() == gimli::DW_TAG_base_type) =>
        {
            return passed_as(&base);
        }
        (gimli::DW_TAG_enumeration_type, None, Some(bytes @ (1 | 2 | 4 | 8))) => {
            let is_negative = |value: &Die<'_, '_>| {
                matches!(
                    value.entry.attr_value(gimli::DW_AT_const_value),
                    Some(gimli::AttributeValue::Sdata(..0))
                )
            };
            integer(bytes, ty.children()?.iter().any(is_negative))
        }
        (_, Some(gimli::DW_ATE_boolean), Some(1)) => CType::Bool,
        (_, Some(gimli::DW_ATE_float), Some(4)) => CType::Float,
        (_, Some(gimli::DW_ATE_float), Some(8)) => CType::Double,
        (
            _,
            Some(gimli::DW_ATE_signed | gimli::DW_ATE_signed_char),
            Some(bytes @ (1 | 2 | 4 | 8)),
        ) => integer(bytes, true),
        (
            _,
            Some(gimli::DW_ATE_unsigned | gimli::DW_ATE_unsigned_char | gimli::DW_ATE_UTF),
            Some(bytes @ (1 | 2 | 4 | 8)),
        ) => integer(bytes, false),
        _ => {
            return Ok(Err(ty.name()?.map_or_else(
                || "a structure".to_owned(),
                |name| format!("`{name}`"),
            )));
        }
    }))
}
