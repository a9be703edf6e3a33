//! Finds the vtables of C++ classes by their run-time type information, which stripping leaves in place.

use onus_core::Rva;
use onus_core::evidence::Format;
use rustc_hash::FxHashMap;

use crate::links::Links;

/// How many offsets of virtual bases may stand before a vtable's pointer to its type.
const MOST_OFFSETS: i64 = 64;
const MOST_HOLES: i64 = 4;

/// A class's mangled name, and where in the object the base lies that the vtable serves.
type Identity<'a> = (&'a str, i64);

#[derive(Default)]
pub struct Vtables<'a> {
    /// By the slot that points at the type, which is the last one before the functions.
    identities: FxHashMap<Rva, Identity<'a>>,
    /// `None` where several have one identity, as classes of one name in anonymous namespaces do.
    slots: FxHashMap<Identity<'a>, Option<Rva>>,
    /// For each slot of a virtual function, the class whose vtable it is in.
    owners: FxHashMap<Rva, &'a str>,
}

fn signed(links: &Links<'_>, address: Rva, width: usize) -> Option<i64> {
    match *links.binary.bytes_at(address).get(..width)? {
        [a, b, c, d] => Some(i32::from_le_bytes([a, b, c, d]).into()),
        ref bytes => Some(i64::from_le_bytes(bytes.try_into().ok()?)),
    }
}

/// In the Itanium ABI the offset to the top of the object stands before a pointer to a `type_info`, whose second word
/// points at the name.
fn itanium<'a>(links: &Links<'a>, slot: Rva, type_info: Rva) -> Option<Identity<'a>> {
    let width = links.binary.pointer_size() as i64;
    let before = slot.offset(-width);
    let to_top =
        signed(links, before, width as usize).filter(|_| !links.pointers.contains_key(&before))?;
    let name = links
        .binary
        .string_at(*links.pointers.get(&type_info.offset(width))?, 2)?;
    let is_class = name
        .trim_start_matches('*')
        .starts_with(|first: char| first.is_ascii_digit() || "NSZ".contains(first));
    (is_class && to_top <= 0 && to_top % 4 == 0 && !name.contains(' ')).then_some((name, to_top))
}

/// In Microsoft's ABI the slot points at a complete object locator: a signature, two offsets, and the type descriptor,
/// whose name follows two pointers. A 64-bit locator gives the descriptor as an RVA.
fn microsoft<'a>(links: &Links<'a>, locator: Rva) -> Option<Identity<'a>> {
    let width = links.binary.pointer_size() as i64;
    let descriptor = match (signed(links, locator, 4)?, width) {
        (0, 4) => *links.pointers.get(&locator.offset(12))?,
        (1, 8) => Rva(u64::try_from(signed(links, locator.offset(12), 4)?).ok()?),
        _ => return None,
    };
    let name = links
        .binary
        .string_at(descriptor.offset(2 * width), 5)
        .filter(|name| name.starts_with(".?A"))?;
    Some((name, signed(links, locator.offset(4), 4)?))
}

impl<'a> Vtables<'a> {
    pub fn new(links: &Links<'a>) -> Self {
        let (mut vtables, width) = (Self::default(), links.binary.pointer_size() as i64);
        let mut open = None::<(&str, Rva)>;
        for (&slot, &to) in links
            .pointers
            .iter()
            .filter(|(slot, _)| links.follow(**slot) == **slot)
        {
            let is_pe = links.binary.format == Format::Pe;
            // MinGW uses the Itanium ABI in PE files.
            let identity = is_pe
                .then(|| microsoft(links, to))
                .flatten()
                .or_else(|| itanium(links, slot, to));
            if let Some(identity) = identity {
                vtables.identities.insert(slot, identity);
                vtables
                    .slots
                    .entry(identity)
                    .and_modify(|only| *only = None)
                    .or_insert(Some(slot));
                open = Some((identity.0, slot));
            } else {
                // Pure virtual functions, and the destructors of an abstract class, leave holes in a vtable.
                let goes_on = |(_, last): &(&str, Rva)| {
                    links.binary.is_code(to) && slot <= last.offset(MOST_HOLES * width)
                };
                open = open.filter(goes_on).map(|(class, _)| (class, slot));
                vtables.owners.extend(open.map(|(class, _)| (slot, class)));
            }
        }
        vtables
    }

    pub fn owner_of(&self, slot: Rva) -> Option<&'a str> {
        self.owners.get(&slot).copied()
    }

    /// The class whose vtable code means by this address: that of the vtable's start, or of its functions.
    pub fn class_at(&self, address: Rva, width: i64) -> Option<&'a str> {
        [width, -width]
            .into_iter()
            .find_map(|step| Some(self.identities.get(&address.offset(step))?.0))
    }

    pub fn has_class(&self, name: &'a str) -> bool {
        self.slots.contains_key(&(name, 0))
    }

    /// Where the vtable that starts at `address`, or whose functions do, is in the new build; and its class.
    pub fn carry(
        &self,
        new: &Self,
        links: [&Links<'_>; 2],
        address: Rva,
    ) -> Option<(Rva, &'a str)> {
        let width = links[0].binary.pointer_size() as i64;
        let (&next, _) = links[0]
            .pointers
            .range(address..address.offset(MOST_OFFSETS * width))
            .next()?;
        let slot = [address.offset(-width), next]
            .into_iter()
            .find(|slot| self.identities.contains_key(slot))?;
        let identity = self.identities[&slot];
        self.slots[&identity]?;
        let distance = address.0.wrapping_sub(slot.0) as i64;
        let there = (*new.slots.get(&identity)?)?.offset(distance);
        // What lies further before the type's slot is the vtable's only if it is offsets of virtual bases, which are
        // small and not all zero, and then only while their number stays.
        if distance < -width {
            let offsets = |links: &Links<'_>, start: Rva| -> Option<Vec<i64>> {
                (0..-distance / width)
                    .map(|word| signed(links, start.offset(word * width), width as usize))
                    .collect()
            };
            let ours = offsets(links[0], address)?;
            let is_offsets = ours.iter().all(|offset| offset.unsigned_abs() < 1 << 24)
                && ours.iter().any(|&offset| offset > 0);
            if !is_offsets || offsets(links[1], there)? != ours {
                return None;
            }
        }
        Some((there, identity.0))
    }
}
