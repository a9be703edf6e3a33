//! Where the members of a structure lie, from DWARF or a PDB.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use onus_core::Reading;
use serde::{Deserialize, Serialize};

/// Nested structures are listed to this depth. A long line of bases counts less, since templates make those.
const MOST_DEPTH: usize = 16;
const MOST_BASE_DEPTH: usize = 256;
const MOST_MEMBERS: usize = 100_000;

/// Nested members are named `outer.inner`. Inherited ones, and those of an anonymous member, have their own name only,
/// unless another has it too: then they are `Base::name`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    pub name: String,
    /// From the start of the outermost structure.
    pub bit: u64,
    pub bits: u64,
    pub is_bit_field: bool,
}

/// A part of a structure whose members are not listed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Unread {
    /// The member that it is, or is a base of. Empty for a base of the structure itself.
    pub within: String,
    /// That member's, where only its type is unknown.
    pub offset: Option<u64>,
    pub why: String,
}

impl Unread {
    /// Whether a member of this name could stand in it.
    pub fn may_hold(&self, name: &str) -> bool {
        self.within.is_empty()
            || name
                .strip_prefix(&self.within)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }
}

impl std::fmt::Display for Unread {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.within.is_empty() {
            f.write_str(&self.why)
        } else {
            write!(f, "{}: {}", self.within, self.why)
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Layout {
    pub size: u64,
    pub members: Vec<Member>,
    pub unread: Vec<Unread>,
}

/// For each name, its definitions that differ. A C program may have several.
pub type Definitions = BTreeMap<String, Reading<Vec<Layout>>>;

/// What a format of debug information says of a type.
pub(crate) struct Shape<S> {
    pub size: u64,
    /// Set where it has members.
    pub structure: Option<S>,
}

pub(crate) enum Stored {
    Member(String),
    Anonymous,
    Base(String),
}

/// A base or a member of one structure.
pub(crate) struct Direct<S> {
    pub stored: Stored,
    /// `None` for a virtual base.
    pub bit: Option<u64>,
    /// Set for a bit-field.
    pub width: Option<u64>,
    /// Or why its type is not known.
    pub shape: std::result::Result<Shape<S>, String>,
}

/// The part of reading a layout that depends on the format.
pub(crate) trait Structures {
    type Structure;

    fn stored_in(
        &mut self,
        structure: &Self::Structure,
    ) -> std::result::Result<Vec<Direct<Self::Structure>>, String>;
}

/// A member that can be named directly in some structure, though a base or an anonymous member may hold it.
struct Visible<S> {
    name: String,
    /// The bases through which it is inherited, the nearest first.
    bases: Vec<String>,
    bit: u64,
    width: Option<u64>,
    shape: std::result::Result<Shape<S>, String>,
}

struct Flattening<'r, R> {
    reader: &'r mut R,
    layout: Layout,
    /// How many bases and members may still be visited.
    budget: usize,
}

impl<R: Structures> Flattening<'_, R> {
    fn pass_over(&mut self, within: &str, offset: Option<u64>, why: String) {
        let unread = Unread {
            within: within.to_owned(),
            offset,
            why,
        };
        if self.layout.unread.last() != Some(&unread) {
            self.layout.unread.push(unread);
        }
    }

    fn visible_in(
        &mut self,
        structure: &R::Structure,
        within: &str,
        start: u64,
    ) -> Vec<Visible<R::Structure>> {
        let mut visible = Vec::new();
        self.gather(structure, within, start, &[], 0, &mut visible);
        visible
    }

    fn gather(
        &mut self,
        structure: &R::Structure,
        within: &str,
        start: u64,
        bases: &[String],
        depth: usize,
        visible: &mut Vec<Visible<R::Structure>>,
    ) {
        let stored = match self.reader.stored_in(structure) {
            Ok(_) if depth > MOST_BASE_DEPTH => {
                return self.pass_over(
                    within,
                    None,
                    format!("bases are nested more than {MOST_BASE_DEPTH} deep"),
                );
            }
            Ok(stored) => stored,
            Err(why) => return self.pass_over(within, None, why),
        };
        for Direct {
            stored,
            bit,
            width,
            shape,
        } in stored
        {
            if self.budget == 0 {
                return self.pass_over(
                    "",
                    None,
                    format!("it has more than the limit of {MOST_MEMBERS} members"),
                );
            }
            self.budget -= 1;
            let Some(bit) = bit.map(|bit| bit.saturating_add(start)) else {
                let (Stored::Base(name) | Stored::Member(name)) = stored else {
                    continue;
                };
                self.pass_over(
                    within,
                    None,
                    format!("{name} is virtual, so its place is known only while running"),
                );
                continue;
            };
            let mut bases = bases.to_vec();
            match stored {
                Stored::Member(name) => {
                    visible.push(Visible {
                        name,
                        bases,
                        bit,
                        width,
                        shape,
                    });
                    continue;
                }
                Stored::Base(name) => bases.push(name),
                Stored::Anonymous => {}
            }
            match shape {
                Ok(Shape {
                    structure: Some(inner),
                    ..
                }) => self.gather(&inner, within, bit, &bases, depth + 1, visible),
                // A bit-field with no name is padding.
                Ok(_) => {}
                Err(why) => self.pass_over(within, None, why),
            }
        }
    }

    fn list(&mut self, structure: &R::Structure, within: &str, start: u64, depth: usize) {
        let visible = self.visible_in(structure, within, start);
        let names = distinct_names(&visible);
        for (
            Visible {
                bit, width, shape, ..
            },
            name,
        ) in visible.into_iter().zip(names)
        {
            let name = if within.is_empty() {
                name
            } else {
                format!("{within}.{name}")
            };
            let Shape { size, structure } = match shape {
                Ok(shape) => shape,
                Err(why) => {
                    self.pass_over(&name, Some(bit / 8), why);
                    continue;
                }
            };
            let bits = width.unwrap_or(size.saturating_mul(8));
            self.layout.members.push(Member {
                name: name.clone(),
                bit,
                bits,
                is_bit_field: width.is_some(),
            });
            match structure {
                Some(_) if depth >= MOST_DEPTH => self.pass_over(
                    &name,
                    None,
                    format!("members are nested more than {MOST_DEPTH} deep"),
                ),
                Some(inner) => self.list(&inner, &name, bit, depth + 1),
                None => {}
            }
        }
    }
}

/// Names as C++ has them: a member hides those that its class inherits, and any other two of one name need their bases.
fn distinct_names<S>(visible: &[Visible<S>]) -> Vec<String> {
    let mut namesakes = HashMap::<&str, Vec<&[String]>>::new();
    for member in visible {
        namesakes
            .entry(&member.name)
            .or_default()
            .push(&member.bases);
    }
    let name_of = |member: &Visible<S>| {
        let paths = &namesakes[member.name.as_str()];
        if paths.iter().all(|other| other.starts_with(&member.bases)) {
            return member.name.clone();
        }
        // The class that declares it is enough, unless that class is inherited twice.
        let is_enough = paths
            .iter()
            .filter(|other| other.last() == member.bases.last())
            .count()
            == 1;
        let from = if is_enough {
            member.bases.len().saturating_sub(1)
        } else {
            0
        };
        format!("{}::{}", member.bases[from..].join("::"), member.name)
    };
    visible.iter().map(name_of).collect()
}

/// Every member of a structure, at any depth.
pub(crate) fn flatten<R: Structures>(
    reader: &mut R,
    structure: &R::Structure,
    size: u64,
) -> Layout {
    let layout = Layout {
        size,
        members: Vec::new(),
        unread: Vec::new(),
    };
    let mut flattening = Flattening {
        reader,
        layout,
        budget: MOST_MEMBERS,
    };
    flattening.list(structure, "", 0, 0);
    flattening.layout
}

pub struct Types {
    /// The file that holds the debug information.
    pub path: PathBuf,
    pub build_id: Option<Vec<u8>>,
    pub definitions: Definitions,
}
