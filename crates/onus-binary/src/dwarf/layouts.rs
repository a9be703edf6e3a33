//! The members of structures, classes and unions.

use std::collections::HashMap;

use gimli::{AttributeValue, DW_AT_bit_size, DW_AT_byte_size, DW_AT_declaration, Operation};
use onus_core::{Gap, Reading};

use super::index::AGGREGATES;
use super::{Debug, Die, MOST_HOPS, Position, Read};
use crate::layout::{self, Definitions, Direct, Layout, Shape, Stored, Structures};

impl Debug<'_> {
    /// A name is a tag or a typedef, with or without its namespaces.
    pub fn layouts(&self, names: &[&str]) -> Definitions {
        let mut reader = Reader {
            debug: self,
            defined_elsewhere: HashMap::new(),
        };
        names
            .iter()
            .map(|&name| (name.to_owned(), reader.definitions(name)))
            .collect()
    }
}

struct Reader<'d, 'a> {
    debug: &'d Debug<'a>,
    /// For each class that some unit only declares, its one definition, or why there is none.
    defined_elsewhere: HashMap<&'d str, Result<Position, String>>,
}

impl<'d, 'a> Reader<'d, 'a> {
    /// The layouts of this name that differ. A unit that was not read may hold one more, so it is a gap for every name.
    fn definitions(&mut self, name: &str) -> Reading<Vec<Layout>> {
        let debug = self.debug;
        let (mut layouts, mut gaps, mut only_declared) =
            (Vec::new(), debug.index().gaps.clone(), None);
        for named in debug.index().find(name) {
            if named.definitions.is_empty() {
                only_declared = Some(format!(
                    "{} is declared, and no unit defines it",
                    named.name
                ));
            }
            for &position in &named.definitions {
                let ty = debug.die(position).and_then(|die| match die.tag() {
                    gimli::DW_TAG_typedef => Ok(die.plain_type()?.0),
                    _ => Ok(Some(die)),
                });
                match ty.map(|ty| {
                    ty.filter(|ty| AGGREGATES.contains(&ty.tag()))
                        .map(|ty| self.shape(&ty, 0))
                }) {
                    Ok(Some(Ok(Shape {
                        size,
                        structure: Some(structure),
                    }))) => {
                        let layout = layout::flatten(self, &structure, size);
                        if !layouts.contains(&layout) {
                            layouts.push(layout);
                        }
                    }
                    Ok(Some(Err(why))) => only_declared = Some(why),
                    // The name is that of an enum, or of a typedef for a number.
                    Ok(_) => {}
                    Err(gap) => gaps.push(gap),
                }
            }
        }
        if let Some(why) = only_declared.filter(|_| layouts.is_empty()) {
            gaps.push(Gap::new(
                debug.path.display(),
                why,
                "name the header, or the library that defines it",
            ));
        }
        Reading::new(layouts, gaps)
    }

    /// Compilers describe a class in full only in the unit that has its virtual table or its constructor.
    fn definition_of(&mut self, declaration: &Die<'d, 'a>) -> Result<Die<'d, 'a>, String> {
        let debug = self.debug;
        let Some(named) = debug.index().of_declaration(declaration) else {
            return Err("its type is declared, and no unit defines it".to_owned());
        };
        let found = self
            .defined_elsewhere
            .entry(&named.name)
            .or_insert_with(|| {
                let mut outlines = Vec::new();
                for &position in &named.definitions {
                    let die = debug.die(position).map_err(|gap| gap.why)?;
                    if die.tag() != gimli::DW_TAG_typedef {
                        outlines.push((position, outline(&die).map_err(|gap| gap.why)?));
                    }
                }
                match outlines.first() {
                    None => Err(format!(
                        "{} is declared, and no unit defines it",
                        named.name
                    )),
                    Some((position, first)) if outlines.iter().all(|(_, other)| other == first) => {
                        Ok(*position)
                    }
                    Some(_) => Err(format!(
                        "{} is declared here, and other units define it in different ways",
                        named.name
                    )),
                }
            });
        debug.die(found.clone()?).map_err(|gap| gap.why)
    }

    fn shape_of_type(
        &mut self,
        holder: &Die<'d, 'a>,
        hops: usize,
    ) -> Result<Shape<Die<'d, 'a>>, String> {
        let ty = holder
            .plain_type()
            .map_err(|gap| gap.why)?
            .0
            .ok_or("it has no type")?;
        self.shape(&ty, hops + 1)
    }

    fn shape(&mut self, ty: &Die<'d, 'a>, hops: usize) -> Result<Shape<Die<'d, 'a>>, String> {
        let pointer = u64::from(ty.unit.encoding().address_size);
        let plain = |size| {
            Ok(Shape {
                size,
                structure: None,
            })
        };
        match (ty.tag(), ty.number(DW_AT_byte_size)) {
            _ if hops > MOST_HOPS => Err("its type contains itself".to_owned()),
            (tag, _) if AGGREGATES.contains(&tag) && ty.flag(DW_AT_declaration) => {
                let definition = self.definition_of(ty)?;
                self.shape(&definition, hops + 1)
            }
            (tag, Some(size)) if AGGREGATES.contains(&tag) => Ok(Shape {
                size,
                structure: Some(ty.clone()),
            }),
            (_, Some(size)) => plain(size),
            (
                gimli::DW_TAG_pointer_type
                | gimli::DW_TAG_reference_type
                | gimli::DW_TAG_rvalue_reference_type,
                _,
            ) => plain(pointer),
            (gimli::DW_TAG_unspecified_type, _)
                if is_null_pointer(ty).map_err(|gap| gap.why)? =>
            {
                plain(pointer)
            }
            // A pointer to a method also holds the adjustment of `this`.
            (gimli::DW_TAG_ptr_to_member_type, _)
                if points_to_method(ty).map_err(|gap| gap.why)? =>
            {
                plain(2 * pointer)
            }
            (gimli::DW_TAG_ptr_to_member_type, _) => plain(pointer),
            (gimli::DW_TAG_enumeration_type, _) => self.shape_of_type(ty, hops),
            (gimli::DW_TAG_array_type, _) => {
                let mut size = self.shape_of_type(ty, hops)?.size;
                for dimension in ty.children().map_err(|gap| gap.why)? {
                    size = length(&dimension)
                        .and_then(|length| size.checked_mul(length))
                        .ok_or("its length is no constant")?;
                }
                plain(size)
            }
            (tag, None) => Err(format!("the size of a {tag} is not stated")),
        }
    }
}

impl<'d, 'a> Structures for Reader<'d, 'a> {
    type Structure = Die<'d, 'a>;

    fn stored_in(&mut self, structure: &Die<'d, 'a>) -> Result<Vec<Direct<Die<'d, 'a>>>, String> {
        let mut found = Vec::new();
        for die in structure.children().map_err(|gap| gap.why)? {
            if die.tag() == gimli::DW_TAG_variant_part {
                return Err("its members depend on the variant that it holds".to_owned());
            }
            if !is_stored(&die) {
                continue;
            }
            let shape = self.shape_of_type(&die, 0);
            let stored = if die.tag() == gimli::DW_TAG_inheritance {
                let base = die
                    .plain_type()
                    .and_then(|(base, _)| base.map_or(Ok(None), |base| base.name()));
                Stored::Base(
                    base.map_err(|gap| gap.why)?
                        .unwrap_or_default()
                        .into_owned(),
                )
            } else {
                die.name()
                    .map_err(|gap| gap.why)?
                    .map_or(Stored::Anonymous, |name| Stored::Member(name.into_owned()))
            };
            let bit = first_bit(&die, shape.as_ref().ok().map(|shape| shape.size));
            found.push(Direct {
                stored,
                bit,
                width: die.number(DW_AT_bit_size),
                shape,
            });
        }
        Ok(found)
    }
}

/// Static members are declared here and stored elsewhere.
fn is_stored(die: &Die<'_, '_>) -> bool {
    [gimli::DW_TAG_member, gimli::DW_TAG_inheritance].contains(&die.tag())
        && !die.flag(DW_AT_declaration)
        && !die.flag(gimli::DW_AT_external)
}

/// The size of a definition, and the name and place of each member: enough to tell two of one name apart.
type Outline = (Option<u64>, Vec<(Option<String>, Option<u64>)>);

fn outline(definition: &Die<'_, '_>) -> Read<Outline> {
    let mut members = Vec::new();
    for member in definition.children()?.iter().filter(|die| is_stored(die)) {
        members.push((member.name()?.map(Into::into), first_bit(member, None)));
    }
    Ok((definition.number(DW_AT_byte_size), members))
}

pub(super) fn is_null_pointer(ty: &Die<'_, '_>) -> Read<bool> {
    Ok(ty.name()?.is_some_and(|name| name == "decltype(nullptr)"))
}

pub(super) fn points_to_method(pointer: &Die<'_, '_>) -> Read<bool> {
    Ok(pointer
        .plain_type()?
        .0
        .is_some_and(|member| member.tag() == gimli::DW_TAG_subroutine_type))
}

/// An array that states no length, such as a flexible member, takes no room.
fn length(dimension: &Die<'_, '_>) -> Option<u64> {
    if dimension.has(gimli::DW_AT_count) {
        return dimension.number(gimli::DW_AT_count);
    }
    match dimension.entry.attr_value(gimli::DW_AT_upper_bound) {
        None | Some(AttributeValue::Sdata(-1)) => Some(0),
        Some(last) => Some(
            last.udata_value()?
                .wrapping_add(1)
                .wrapping_sub(dimension.number(gimli::DW_AT_lower_bound).unwrap_or(0)),
        ),
    }
}

/// `None` for a virtual base, whose place is known only while running.
fn first_bit(member: &Die<'_, '_>, size: Option<u64>) -> Option<u64> {
    let byte = match member.entry.attr_value(gimli::DW_AT_data_member_location) {
        None if member.has(gimli::DW_AT_virtuality) => return None,
        None => 0,
        Some(AttributeValue::Exprloc(expression)) => {
            let mut operations = expression.operations(member.unit.encoding());
            let (Ok(Some(Operation::PlusConstant { value })), Ok(None)) =
                (operations.next(), operations.next())
            else {
                return None;
            };
            value
        }
        Some(value) => value.udata_value()?,
    };
    let within = match member.entry.attr_value(gimli::DW_AT_bit_offset) {
        // Before DWARF 5, bits count from the top of the storage unit.
        Some(value) => {
            let from_top = if let AttributeValue::Sdata(signed) = value {
                signed
            } else {
                value.udata_value()? as i64
            };
            let storage_bits = member.number(DW_AT_byte_size).or(size)?.checked_mul(8)?;
            storage_bits
                .checked_sub(member.number(DW_AT_bit_size)?)?
                .wrapping_add_signed(from_top.checked_neg()?)
        }
        None => member.number(gimli::DW_AT_data_bit_offset).unwrap_or(0),
    };
    Some(byte.checked_mul(8)?.wrapping_add(within))
}
