//! The members of structures, classes and unions.

use gimli::*;

use super::{Debug, Die, MOST_HOPS};
use crate::layout::{Definitions, Layout, MOST_DEPTH, MOST_MEMBERS, Member, define};

const AGGREGATES: [DwTag; 3] = [DW_TAG_structure_type, DW_TAG_class_type, DW_TAG_union_type];

impl Debug<'_> {
    /// A name is a tag or a typedef, with or without its namespaces.
    pub fn layouts(&self, names: &[&str]) -> Definitions {
        let mut found = Definitions::new();
        for root in self.roots() {
            self.collect(&root, "", names, &mut found);
        }
        found
    }

    fn collect(&self, scope: &Die<'_, '_>, prefix: &str, names: &[&str], found: &mut Definitions) {
        let is_scope = |tag| AGGREGATES.contains(&tag) || tag == DW_TAG_namespace;
        for die in scope.children().iter().filter(|die| is_scope(die.tag()) || die.tag() == DW_TAG_typedef) {
            let name = format!("{prefix}{}", die.name().unwrap_or_default());
            for wanted in names.iter().filter(|wanted| name == **wanted || name.ends_with(&format!("::{wanted}"))) {
                let definition = if die.tag() == DW_TAG_typedef { die.plain_type().0 } else { Some(die.clone()) };
                if let Some((ty, size)) = definition
                    .filter(|ty| AGGREGATES.contains(&ty.tag()))
                    .and_then(|ty| Some((ty.clone(), ty.number(DW_AT_byte_size)?)))
                {
                    let mut members = Vec::new();
                    list(&ty, "", 0, 0, &mut members);
                    define(found, wanted, Layout { size, members });
                }
            }
            if is_scope(die.tag()) && prefix.len() < 1000 {
                self.collect(die, &format!("{name}::"), names, found);
            }
        }
    }
}

fn size_of(ty: &Die<'_, '_>, hops: usize) -> Option<u64> {
    match (ty.number(DW_AT_byte_size), ty.tag()) {
        (Some(size), _) => Some(size),
        (None, gimli::DW_TAG_array_type) if hops < MOST_HOPS => {
            let length = |range: &Die<'_, '_>| {
                range
                    .number(DW_AT_count)
                    .or(range.number(DW_AT_upper_bound).and_then(|last| last.checked_add(1)))
                    .unwrap_or(0)
            };
            ty.children().iter().map(length).try_fold(size_of(&ty.plain_type().0?, hops + 1)?, u64::checked_mul)
        }
        (
            None,
            gimli::DW_TAG_pointer_type
            | gimli::DW_TAG_reference_type
            | gimli::DW_TAG_rvalue_reference_type
            | gimli::DW_TAG_ptr_to_member_type,
        ) => Some(ty.unit.encoding().address_size.into()),
        _ => None,
    }
}

/// `None` for a virtual base, whose place is known only while running.
fn first_bit(member: &Die<'_, '_>, size: u64) -> Option<u64> {
    let byte = match member.entry.attr_value(DW_AT_data_member_location) {
        None => 0,
        Some(AttributeValue::Exprloc(expression)) => {
            let mut operations = expression.operations(member.unit.encoding());
            let (Ok(Some(Operation::PlusConstant { value })), Ok(None)) = (operations.next(), operations.next()) else {
                return None;
            };
            value
        }
        Some(value) => value.udata_value()?,
    };
    let from_top = member.entry.attr_value(DW_AT_bit_offset).and_then(|value| match value {
        AttributeValue::Sdata(signed) => Some(signed),
        other => other.udata_value().map(|unsigned| unsigned as i64),
    });
    let within = match from_top {
        // Before DWARF 5, bits count from the top of the storage unit.
        Some(from_top) => member
            .number(DW_AT_byte_size)
            .unwrap_or(size)
            .checked_mul(8)?
            .checked_sub(member.number(DW_AT_bit_size)?)?
            .wrapping_add_signed(from_top.checked_neg()?),
        None => member.number(DW_AT_data_bit_offset).unwrap_or(0),
    };
    Some(byte.checked_mul(8)?.wrapping_add(within))
}

fn list(ty: &Die<'_, '_>, prefix: &str, base: u64, depth: usize, members: &mut Vec<Member>) {
    let is_stored = |die: &&Die<'_, '_>| {
        [DW_TAG_member, DW_TAG_inheritance].contains(&die.tag())
            && !die.flag(DW_AT_declaration)
            && !die.flag(DW_AT_external)
    };
    for die in ty.children().iter().filter(is_stored) {
        let Some(inner) = die.plain_type().0.filter(|_| members.len() < MOST_MEMBERS) else { continue };
        let size = size_of(&inner, 0).unwrap_or(0);
        let Some(bit) = first_bit(die, size).and_then(|bit| bit.checked_add(base)) else { continue };
        let name = die.name().map(|name| format!("{prefix}{name}"));
        let width = die.number(DW_AT_bit_size);
        members.extend(name.clone().map(|name| Member {
            name,
            bit,
            bits: width.unwrap_or(size.saturating_mul(8)),
            is_bit_field: width.is_some(),
        }));
        if AGGREGATES.contains(&inner.tag()) && depth < MOST_DEPTH {
            list(&inner, &name.map_or_else(|| prefix.to_owned(), |name| name + "."), bit, depth + 1, members);
        }
    }
}
