//! Structures from a program database.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use object::Object;
use onus_core::{Error, Gap, Reading, Result};
use pdb2::{FallibleIterator, PDB, TypeData, TypeIndex};

use crate::Binary;
use crate::layout::{self, Definitions, Direct, Shape, Stored, Structures, Types};

/// Chains of modifiers and of continued field lists are short; a longer one is a loop in a damaged file.
const MOST_HOPS: usize = 1000;

impl Binary {
    /// Beside the file, under the name that the linker gave it or the file's own.
    pub(crate) fn pdb_paths(&self) -> Vec<PathBuf> {
        let linked = self
            .object()
            .pdb_info()
            .ok()
            .flatten()
            .map(|info| String::from_utf8_lossy(info.path()).into_owned());
        let named = linked
            .and_then(|path| Some(self.path.with_file_name(path.rsplit(['/', '\\']).next()?)));
        named
            .into_iter()
            .chain([self.path.with_extension("pdb")])
            .collect()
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
        TypeData::Class(class) => (
            class.name,
            class.unique_name,
            class.properties,
            class.size,
            class.fields,
        ),
        TypeData::Union(union) => (
            union.name,
            union.unique_name,
            union.properties,
            union.size,
            Some(union.fields),
        ),
        _ => return None,
    };
    Some((
        name.to_string().into_owned(),
        unique.unwrap_or(name).to_string().into_owned(),
        (!properties.forward_reference()).then_some((size, fields)),
    ))
}

type Known<T> = std::result::Result<T, String>;

impl<'t> Database<'t> {
    fn data(&self, index: TypeIndex) -> Known<TypeData<'t>> {
        self.finder
            .find(index)
            .and_then(|item| item.parse())
            .map_err(|error| format!("its type cannot be read: {error}"))
    }

    /// A structure is known by its field list, which one with no members lacks.
    fn shape(&self, mut index: TypeIndex) -> Known<Shape<Option<TypeIndex>>> {
        for _ in 0..MOST_HOPS {
            let size = match self.data(index)? {
                TypeData::Modifier(pdb2::ModifierType {
                    underlying_type, ..
                })
                | TypeData::Enumeration(pdb2::EnumerationType {
                    underlying_type, ..
                })
                | TypeData::Bitfield(pdb2::BitfieldType {
                    underlying_type, ..
                }) => {
                    index = underlying_type;
                    continue;
                }
                TypeData::Pointer(pointer) => {
                    Some(u64::from(pointer.attributes.size())).filter(|&size| size > 0)
                }
                TypeData::Array(array) => array.dimensions.last().map(|&size| size.into()),
                TypeData::Primitive(_) => primitive_size(index.0),
                other => {
                    let (name, key, own) =
                        aggregate(&other).ok_or("its type is of a kind that onus does not read")?;
                    let defined = own.or(self.defined.get(&key).copied());
                    let (size, fields) =
                        defined.ok_or_else(|| format!("{name} is declared, and never defined"))?;
                    return Ok(Shape {
                        size,
                        structure: Some(fields),
                    });
                }
            };
            return Ok(Shape {
                size: size.ok_or("the size of its type is not stated")?,
                structure: None,
            });
        }
        Err("its type contains itself".to_owned())
    }

    fn base(&self, class: TypeIndex, bit: Option<u64>) -> Known<Direct<Option<TypeIndex>>> {
        let name = aggregate(&self.data(class)?)
            .map(|(name, ..)| name)
            .unwrap_or_default();
        let own_name = name
            .split('<')
            .next()
            .and_then(|plain| plain.rfind("::"))
            .map_or(&name[..], |at| &name[at + 2..]);
        Ok(Direct {
            stored: Stored::Base(own_name.to_owned()),
            bit,
            width: None,
            shape: self.shape(class),
        })
    }
}

impl Structures for Database<'_> {
    type Structure = Option<TypeIndex>;

    fn stored_in(&mut self, fields: &Option<TypeIndex>) -> Known<Vec<Direct<Option<TypeIndex>>>> {
        let (mut found, mut next) = (Vec::new(), *fields);
        for _ in 0..MOST_HOPS {
            let Some(index) = next else { return Ok(found) };
            let TypeData::FieldList(list) = self.data(index)? else {
                break;
            };
            for field in list.fields {
                match field {
                    TypeData::BaseClass(base) => {
                        found.push(self.base(base.base_class, Some(u64::from(base.offset) * 8))?)
                    }
                    TypeData::VirtualBaseClass(base) => {
                        found.push(self.base(base.base_class, None)?)
                    }
                    TypeData::Member(member) => {
                        let (position, width) = match self.data(member.field_type) {
                            Ok(TypeData::Bitfield(bits)) => {
                                (bits.position.into(), Some(bits.length.into()))
                            }
                            _ => (0, None),
                        };
                        let bit = Some(member.offset.saturating_mul(8).saturating_add(position));
                        let stored = Stored::Member(member.name.to_string().into_owned());
                        found.push(Direct {
                            stored,
                            bit,
                            width,
                            shape: self.shape(member.field_type),
                        });
                    }
                    // Methods, nested types and static members take no room.
                    _ => {}
                }
            }
            next = list.continuation;
        }
        Err("its list of members is damaged".to_owned())
    }
}

/// CodeView packs a built-in type into its index: the pointer mode above the low byte, and the kind in it.
fn primitive_size(index: u32) -> Option<u64> {
    Some(match (index >> 8, index & 0xff) {
        (4 | 5, _) => 4,
        (1.., _) => 8,
        (_, 0x10 | 0x20 | 0x30 | 0x68 | 0x69 | 0x70 | 0x7c) => 1,
        (_, 0x11 | 0x21 | 0x31 | 0x46 | 0x71..=0x73 | 0x7a) => 2,
        (_, 0x08 | 0x12 | 0x22 | 0x32 | 0x40 | 0x74 | 0x75 | 0x7b) => 4,
        (_, 0x13 | 0x23 | 0x33 | 0x41 | 0x76 | 0x77) => 8,
        (_, 0x14 | 0x24 | 0x43 | 0x78 | 0x79) => 16,
        _ => return None,
    })
}

pub fn read(path: &Path, names: &[&str]) -> Result<Types> {
    let file = std::fs::File::open(path).map_err(|error| onus_files::cannot_read(path, &error))?;
    let read = || -> pdb2::Result<Types> {
        let mut pdb = PDB::open(file)?;
        let (identity, linked_age) = (pdb.pdb_information()?, pdb.debug_information()?.age());
        let build_id = Some(
            [
                &identity.guid.to_bytes_le()[..],
                &linked_age.unwrap_or(identity.age).to_be_bytes(),
            ]
            .concat(),
        );
        let types = pdb.type_information()?;
        let mut database = Database {
            finder: types.finder(),
            defined: HashMap::new(),
        };
        let (mut all, mut found) = (types.iter(), Vec::new());
        let is_named =
            |name: &str, wanted: &str| name == wanted || name.ends_with(&format!("::{wanted}"));
        while let Some(item) = all.next()? {
            database.finder.update(&all);
            let data = match item.parse() {
                Ok(data) => data,
                // Each structure is of a kind that the crate knows. Where a member's type is not, its layout says so.
                Err(pdb2::Error::UnimplementedTypeKind(_)) => continue,
                Err(error) => return Err(error),
            };
            let Some((name, key, shape)) = aggregate(&data) else {
                continue;
            };
            database.defined.extend(shape.map(|shape| (key, shape)));
            if names.iter().any(|wanted| is_named(&name, wanted)) {
                found.push((name, shape));
            }
        }
        let mut definitions = Definitions::new();
        for &wanted in names {
            let has_exact = found
                .iter()
                .any(|(name, shape)| name == wanted && shape.is_some());
            let meant: Vec<_> = found
                .iter()
                .filter(|(name, _)| name == wanted || (!has_exact && is_named(name, wanted)))
                .collect();
            let (mut layouts, mut gaps) = (Vec::new(), Vec::new());
            for (size, fields) in meant.iter().filter_map(|(_, shape)| *shape) {
                let layout = layout::flatten(&mut database, &fields, size);
                if !layouts.contains(&layout) {
                    layouts.push(layout);
                }
            }
            if layouts.is_empty() && !meant.is_empty() {
                gaps.push(Gap::new(
                    path.display(),
                    format!("{wanted} is declared, and never defined"),
                    "name the header",
                ));
            }
            definitions.insert(wanted.to_owned(), Reading::new(layouts, gaps));
        }
        Ok(Types {
            path: path.to_owned(),
            build_id,
            definitions,
        })
    };
    read().map_err(|error| {
        Error::unreadable(format!(
            "{}: the PDB is truncated or damaged: {error}",
            path.display()
        ))
    })
}
