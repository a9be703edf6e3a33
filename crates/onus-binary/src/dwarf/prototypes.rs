//! A function's prototype, from debug information.

use onus_core::Rva;

use super::{Debug, Die};
use crate::ctype::{CType, Parameter, Prototype};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Declared {
    Prototype {
        prototype: Prototype,
        variadic: bool,
    },
    /// It takes or returns something that does not travel in one register, named here.
    Unsupported(String),
}

impl Debug<'_> {
    pub fn prototype_at(&self, rva: Rva) -> Option<Declared> {
        let address = self.image_base.wrapping_add(rva.0);
        let root = self.roots().find(|root| root.ranges().any(|range| (range.begin..range.end).contains(&address)))?;
        // An assembler describes its functions without their parameters.
        if root.number(gimli::DW_AT_language) == Some(gimli::DW_LANG_Mips_Assembler.0.into()) {
            return None;
        }
        let function =
            root.find(gimli::DW_TAG_subprogram, |die| die.ranges().next().is_some_and(|range| range.begin == address))?;
        match function.with_origins().find_map(|die| die.number(gimli::DW_AT_calling_convention)) {
            Some(convention) if convention == u64::from(gimli::DW_CC_nocall.0) => return None,
            Some(convention) if convention != u64::from(gimli::DW_CC_normal.0) => {
                return Some(Declared::Unsupported("its arguments in another calling convention".to_owned()));
            }
            _ => {}
        }
        // Clang takes unused parameters off a local function, and still lists them.
        let is_gone =
            |die: &Die<'_, '_>| die.tag() == gimli::DW_TAG_formal_parameter && !die.has(gimli::DW_AT_location);
        if !function.with_origins().any(|die| die.flag(gimli::DW_AT_external))
            && function.children().iter().any(is_gone)
        {
            return None;
        }
        let declaration = function.follow(gimli::DW_AT_abstract_origin).unwrap_or(function);
        let children = declaration.children();
        // `-g1` keeps names and addresses only.
        let has_types = declaration
            .with_origins()
            .any(|die| die.flag(gimli::DW_AT_prototyped) || die.follow(gimli::DW_AT_type).is_some());
        if !has_types && children.iter().all(|die| die.tag() != gimli::DW_TAG_formal_parameter) {
            return None;
        }
        let variadic = children.iter().any(|die| die.tag() == gimli::DW_TAG_unspecified_parameters);
        let parameter = |(index, die): (usize, &Die<'_, '_>)| {
            Ok(Parameter {
                name: die.name().map_or_else(|| format!("arg{}", index + 1), Into::into),
                ty: type_of(die)?,
            })
        };
        let parameters = children
            .iter()
            .filter(|die| die.tag() == gimli::DW_TAG_formal_parameter)
            .enumerate()
            .map(parameter)
            .collect::<Result<_, String>>();
        let prototype = parameters.and_then(|parameters| Ok(Prototype { returns: type_of(&declaration)?, parameters }));
        Some(prototype.map_or_else(Declared::Unsupported, |prototype| Declared::Prototype { prototype, variadic }))
    }

    /// What a typedef of this name stands for.
    pub fn typedef(&self, name: &str) -> Option<CType> {
        self.roots()
            .find_map(|root| root.find(gimli::DW_TAG_typedef, |die| die.name().is_some_and(|found| found == name)))
            .and_then(|die| type_of(&die).ok())
    }
}

fn type_of(die: &Die<'_, '_>) -> Result<CType, String> {
    let Some(mut ty) = die.plain_type().0 else { return Ok(CType::Void) };
    if ty.tag() == gimli::DW_TAG_enumeration_type {
        ty = ty.plain_type().0.unwrap_or(ty);
    }
    let bytes = ty.number(gimli::DW_AT_byte_size).unwrap_or_default();
    let encoding = ty.number(gimli::DW_AT_encoding).map(|encoding| gimli::DwAte(encoding as u8));
    let integer = |signed| CType::Integer { bytes: bytes as u8, signed };
    Ok(match (ty.tag(), encoding, bytes) {
        (gimli::DW_TAG_pointer_type | gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type, ..) => {
            let (pointee, constant) = ty.plain_type();
            CType::Pointer {
                text: pointee.and_then(|pointee| pointee.name()).is_some_and(|name| name == "char"),
                constant,
            }
        }
        (_, Some(gimli::DW_ATE_boolean), 1) => CType::Bool,
        (_, Some(gimli::DW_ATE_float), 4) => CType::Float,
        (_, Some(gimli::DW_ATE_float), 8) => CType::Double,
        (gimli::DW_TAG_enumeration_type, None, 1 | 2 | 4 | 8)
        | (_, Some(gimli::DW_ATE_signed | gimli::DW_ATE_signed_char), 1 | 2 | 4 | 8) => integer(true),
        (_, Some(gimli::DW_ATE_unsigned | gimli::DW_ATE_unsigned_char | gimli::DW_ATE_UTF), 1 | 2 | 4 | 8) => {
            integer(false)
        }
        _ => return Err(ty.name().map_or_else(|| "a structure".to_owned(), |name| format!("`{name}`"))),
    })
}
