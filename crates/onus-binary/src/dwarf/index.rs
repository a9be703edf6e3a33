//! The named types of all units, by their qualified names. A unit often only declares a class that another defines.

use std::collections::{HashMap, HashSet};

use gimli::{DW_AT_declaration, DW_AT_import, DW_AT_signature, DW_AT_specification, DwTag};
use onus_core::Gap;

use super::{Debug, Die, Position, Read, Role};

pub const AGGREGATES: [DwTag; 3] = [
    gimli::DW_TAG_structure_type,
    gimli::DW_TAG_class_type,
    gimli::DW_TAG_union_type,
];
const OTHER_TYPES: [DwTag; 2] = [gimli::DW_TAG_typedef, gimli::DW_TAG_enumeration_type];
/// Longer names come only from a damaged file, and would fill the memory.
const MOST_NAME_BYTES: usize = 1 << 16;

pub struct Named {
    pub name: String,
    /// Empty where it is only ever declared.
    pub definitions: Vec<Position>,
}

#[derive(Default)]
pub struct Index {
    names: Vec<Named>,
    by_name: HashMap<String, usize>,
    /// Which of the names each declaration has.
    declarations: HashMap<Position, usize>,
    /// What may hold more types and was not read.
    pub gaps: Vec<Gap>,
}

/// What the walk has still to visit.
#[derive(Default)]
struct Pending {
    imported_units: Vec<usize>,
    /// Definitions that stand apart from their declaration, which alone shows their scope.
    out_of_line: Vec<Position>,
    has_seen_a_type: bool,
}

impl Index {
    fn add(&mut self, name: &str, die: &Die<'_, '_>) {
        let at = self.by_name.get(name).copied().unwrap_or_else(|| {
            self.by_name.insert(name.to_owned(), self.names.len());
            self.names.push(Named {
                name: name.to_owned(),
                definitions: Vec::new(),
            });
            self.names.len() - 1
        });
        if die.flag(DW_AT_declaration) || die.has(DW_AT_signature) {
            self.declarations.insert(die.position(), at);
        } else {
            self.names[at].definitions.push(die.position());
        }
    }

    /// Adds the types at and below `top`. `scope` is the qualified name of `top`, where that is a type.
    fn walk(&mut self, top: &Die<'_, '_>, scope: String, pending: &mut Pending) -> Read<()> {
        let damaged = |error| top.debug.damaged(error);
        let mut cursor = top
            .unit
            .entries_at_offset(top.entry.offset())
            .map_err(damaged)?;
        cursor.next_dfs().map_err(damaged)?;
        // The named scopes around the current entry, each with its depth.
        let mut scopes = vec![(0, scope)];
        let mut skips_below = isize::MAX;
        while let Some(entry) = cursor
            .next_dfs()
            .map_err(damaged)?
            .filter(|entry| entry.depth() > 0)
        {
            let (tag, depth) = (entry.tag(), entry.depth());
            if depth > skips_below {
                continue;
            }
            skips_below = isize::MAX;
            while scopes.pop_if(|(above, _)| *above >= depth).is_some() {}
            let is_type = AGGREGATES.contains(&tag) || OTHER_TYPES.contains(&tag);
            pending.has_seen_a_type |= is_type || tag == gimli::DW_TAG_base_type;
            if tag == gimli::DW_TAG_imported_unit {
                pending.imported_units.extend(
                    top.with_entry(entry)
                        .follow(DW_AT_import)?
                        .map(|unit| unit.unit_index),
                );
            }
            let is_scope = tag == gimli::DW_TAG_namespace
                || (tag == gimli::DW_TAG_subprogram && entry.has_children());
            if !is_type && !is_scope {
                continue;
            }
            let die = top.with_entry(entry);
            if is_type && die.has(DW_AT_specification) {
                pending.out_of_line.push(die.position());
                skips_below = depth;
                continue;
            }
            // The stub of a type that has its own unit may have no name, though it holds nested types.
            let own = match die.name()? {
                None if is_type => die
                    .follow(DW_AT_signature)?
                    .map_or(Ok(None), |defined| defined.name())?,
                own => own,
            };
            let outer = scopes.last().map_or("", |(_, name)| name);
            let separator = if outer.is_empty() { "" } else { "::" };
            let name = format!(
                "{outer}{separator}{}",
                own.as_deref().unwrap_or("(anonymous)")
            );
            if name.len() > MOST_NAME_BYTES {
                return Err(top.debug.damaged("a type's name is longer than 64 KiB"));
            }
            if is_type && own.is_some() {
                self.add(&name, &die);
            }
            scopes.push((depth, name));
        }
        Ok(())
    }

    fn add_out_of_line(&mut self, die: &Die<'_, '_>, pending: &mut Pending) -> Read<()> {
        let declared = die
            .follow(DW_AT_specification)?
            .and_then(|declaration| self.of_declaration(&declaration));
        let name = match declared {
            Some(named) => named.name.clone(),
            None => die.name()?.unwrap_or("(anonymous)".into()).into_owned(),
        };
        self.add(&name, die);
        self.walk(die, name, pending)
    }

    fn of(debug: &Debug<'_>) -> Self {
        let mut index = Self {
            gaps: debug.missing.clone(),
            ..Self::default()
        };
        let own_units =
            (0..debug.units.len()).filter(|&unit| debug.part_of(unit).role != Role::Supplementary);
        let mut pending = Pending {
            imported_units: own_units.rev().collect(),
            ..Pending::default()
        };
        let mut walked = HashSet::new();
        while let Some(unit) = pending.imported_units.pop() {
            if walked.insert(unit) {
                let read = debug
                    .root(unit)
                    .and_then(|root| index.walk(&root, String::new(), &mut pending));
                index.gaps.extend(read.err());
            }
        }
        // A nested class is declared inside the definition around it, so the outer ones come first.
        while !pending.out_of_line.is_empty() {
            for position in std::mem::take(&mut pending.out_of_line) {
                let read = debug
                    .die(position)
                    .and_then(|die| index.add_out_of_line(&die, &mut pending));
                index.gaps.extend(read.err());
            }
        }
        if !pending.has_seen_a_type && index.gaps.is_empty() {
            let why = "its debug information has lines and no types";
            index.gaps.push(Gap::new(
                debug.path.display(),
                why,
                "build it with -g, and not -g1",
            ));
        }
        index.gaps.sort();
        index.gaps.dedup();
        index
    }

    pub fn of_declaration(&self, declaration: &Die<'_, '_>) -> Option<&Named> {
        self.declarations
            .get(&declaration.position())
            .map(|&at| &self.names[at])
    }

    /// The type of this very name; failing that, those that have it inside some namespace, class or function.
    pub fn find(&self, wanted: &str) -> Vec<&Named> {
        let exact = self
            .by_name
            .get(wanted.trim_start_matches("::"))
            .map(|&at| &self.names[at]);
        if let Some(exact) = exact.filter(|named| !named.definitions.is_empty()) {
            return vec![exact];
        }
        let ending = format!("::{wanted}");
        self.names
            .iter()
            .filter(|named| named.name.ends_with(&ending))
            .chain(exact)
            .collect()
    }
}

impl Debug<'_> {
    pub(super) fn index(&self) -> &Index {
        self.index.get_or_init(|| Index::of(self))
    }
}
