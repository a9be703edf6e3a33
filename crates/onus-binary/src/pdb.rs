//! Structures from a program database.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use object::Object;
use onus_core::{Error, Result};
use pdb2::{FallibleIterator, PDB, TypeData, TypeIndex};

use crate::Binary;
use crate::layout::{Definitions, Layout, MOST_DEPTH, MOST_MEMBERS, Member, Types, define};

impl Binary {
    /// Beside the file, under the name that the linker gave it or the file's own.
    pub(crate) fn pdb_paths(&self) -> Vec<PathBuf> {
        let linked =
            self.object().pdb_info().ok().flatten().map(|info| String::from_utf8_lossy(info.path()).into_owned());
        let named = linked.and_then(|path| Some(self.path.with_file_name(path.rsplit(['/', '\\']).next()?)));
        named.into_iter().chain([self.path.with_extension("pdb")]).collect()
    }
}

struct Database<'t> {
    finder: pdb2::TypeFinder<'t>,
    /// The size and field list of each definition, by its unique name. Members name forward declarations.
    defined: HashMap<String, (u64, Option<TypeIndex>)>,
}

/// Its name, the key of its definition, and its size and fields unless it is a forward declaration.
type Aggregate = (String, String, Option<(u64, Option<TypeIndex>)>);

fn aggregate(data: &TypeData<'_>) -> Option<Aggregate> {
    let (name, unique, properties, size, fields) = match data {
        TypeData::Class(class) => (class.name, class.unique_name, class.properties, class.size, class.fields),
        TypeData::Union(union) => (union.name, union.unique_name, union.properties, union.size, Some(union.fields)),
        _ => return None,
    };
    Some((
        name.to_string().into_owned(),
        unique.unwrap_or(name).to_string().into_owned(),
        (!properties.forward_reference()).then_some((size, fields)),
    ))
}

impl<'t> Database<'t> {
    fn data(&self, index: TypeIndex) -> Option<TypeData<'t>> {
        self.finder.find(index).ok()?.parse().ok()
    }

    /// The size of a type, and its field list if it has one.
    fn shape(&self, index: TypeIndex, hops: usize) -> Option<(u64, Option<TypeIndex>)> {
        let size = match self.data(index).filter(|_| hops < MOST_DEPTH)? {
            TypeData::Modifier(modifier) => return self.shape(modifier.underlying_type, hops + 1),
            TypeData::Enumeration(enumeration) => return self.shape(enumeration.underlying_type, hops + 1),
            TypeData::Pointer(pointer) => pointer.attributes.size().into(),
            TypeData::Array(array) => (*array.dimensions.last()?).into(),
            TypeData::Primitive(_) => primitive_size(index.0),
            other => return aggregate(&other).and_then(|(_, key, own)| own.or(self.defined.get(&key).copied())),
        };
        Some((size, None))
    }

    fn list(&self, fields: Option<TypeIndex>, prefix: &str, base: u64, depth: usize, members: &mut Vec<Member>) {
        let part = |index: Option<TypeIndex>| {
            if let TypeData::FieldList(list) = self.data(index?)? { Some(list) } else { None }
        };
        let parts = std::iter::successors(part(fields), |list| part(list.continuation)).take(if depth > MOST_DEPTH {
            0
        } else {
            1000
        });
        for field in parts.flat_map(|list| list.fields) {
            match field {
                _ if members.len() >= MOST_MEMBERS => return,
                TypeData::BaseClass(parent) => {
                    let inherited = self.shape(parent.base_class, 0).and_then(|(_, fields)| fields);
                    self.list(inherited, prefix, base.saturating_add(u64::from(parent.offset) * 8), depth + 1, members);
                }
                TypeData::Member(member) => {
                    let (name, bit) =
                        (format!("{prefix}{}", member.name), base.saturating_add(member.offset.saturating_mul(8)));
                    if let Some(TypeData::Bitfield(bits)) = self.data(member.field_type) {
                        members.push(Member {
                            name,
                            bit: bit.saturating_add(bits.position.into()),
                            bits: bits.length.into(),
                            is_bit_field: true,
                        });
                        continue;
                    }
                    let (size, inner) = self.shape(member.field_type, 0).unwrap_or_default();
                    members.push(Member { name: name.clone(), bit, bits: size.saturating_mul(8), is_bit_field: false });
                    self.list(inner, &(name + "."), bit, depth + 1, members);
                }
                _ => {}
            }
        }
    }
}

/// CodeView packs a built-in type into its index: the pointer mode above the low byte, and the kind in it.
fn primitive_size(index: u32) -> u64 {
    match (index >> 8, index & 0xff) {
        (4 | 5, _) => 4,
        (1.., _) => 8,
        (_, 0x10 | 0x20 | 0x30 | 0x68 | 0x69 | 0x70 | 0x7c) => 1,
        (_, 0x11 | 0x21 | 0x31 | 0x46 | 0x71..=0x73 | 0x7a) => 2,
        (_, 0x08 | 0x12 | 0x22 | 0x32 | 0x40 | 0x74 | 0x75 | 0x7b) => 4,
        (_, 0x13 | 0x23 | 0x33 | 0x41 | 0x76 | 0x77) => 8,
        (_, 0x14 | 0x24 | 0x43 | 0x78 | 0x79) => 16,
        _ => 0,
    }
}

pub fn read(path: &Path, names: &[&str]) -> Result<Types> {
    let file = std::fs::File::open(path).map_err(|error| onus_files::cannot_read(path, &error))?;
    let read = || -> pdb2::Result<Types> {
        let mut pdb = PDB::open(file)?;
        let (identity, linked_age) = (pdb.pdb_information()?, pdb.debug_information()?.age());
        let build_id =
            Some([&identity.guid.to_bytes_le()[..], &linked_age.unwrap_or(identity.age).to_be_bytes()].concat());
        let types = pdb.type_information()?;
        let (mut database, mut all, mut wanted) =
            (Database { finder: types.finder(), defined: HashMap::new() }, types.iter(), Vec::new());
        while let Some(item) = all.next()? {
            database.finder.update(&all);
            if let Some((name, key, Some(shape))) = item.parse().ok().as_ref().and_then(aggregate) {
                database.defined.insert(key, shape);
                wanted.extend(
                    names
                        .iter()
                        .filter(|wanted| name == **wanted || name.ends_with(&format!("::{wanted}")))
                        .map(|&wanted| (wanted, shape)),
                );
            }
        }
        let mut definitions = Definitions::new();
        for (name, (size, fields)) in wanted {
            let mut members = Vec::new();
            database.list(fields, "", 0, 0, &mut members);
            define(&mut definitions, name, Layout { size, members });
        }
        Ok(Types { path: path.to_owned(), build_id, definitions })
    };
    read().map_err(|error| Error::unreadable(format!("{}: the PDB is truncated or damaged: {error}", path.display())))
}
