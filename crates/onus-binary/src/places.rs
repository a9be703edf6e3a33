//! Which place in a file a user means. An address may be hex or decimal, with or without the image base, and where its
//! spelling does not say, the file does: the right reading is the one that lands on functions.

use onus_core::address::{Address, Radix};
use onus_core::{Code, Error, Result, Rva, text};

use crate::Binary;

/// Where Ghidra loads a 64-bit ELF file that has no address of its own, and a 32-bit one.
pub const GHIDRA_BASE: u64 = 0x10_0000;
const GHIDRA_BASE_32: u64 = 0x1_0000;

/// One way to read addresses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Notation {
    radix: Radix,
    base: u64,
}

impl Notation {
    /// Whether or not that lies inside the file.
    pub fn rva(self, address: Address) -> Rva {
        Rva(address.value(self.radix).wrapping_sub(self.base))
    }
}

impl std::fmt::Display for Notation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let radix = if self.radix == Radix::Hex {
            "hex"
        } else {
            "decimal"
        };
        if self.base == 0 {
            write!(f, "a {radix} RVA")
        } else {
            write!(f, "a {radix} address above {:#x}", self.base)
        }
    }
}

impl Binary {
    /// `None` where it lies outside the file.
    pub fn place_at(&self, address: Address, notation: Notation) -> Option<Rva> {
        let rva = Rva(address.value(notation.radix).checked_sub(notation.base)?);
        self.section_at(rva).map(|_| rva)
    }

    /// The bases at which a disassembler loads this file unless it is told otherwise.
    pub fn usual_bases(&self) -> Vec<u64> {
        match (self.image_base, self.pointer_size()) {
            (0, 8) => vec![0, GHIDRA_BASE],
            (0, _) => vec![0, GHIDRA_BASE_32],
            (own, _) => vec![0, own],
        }
    }

    fn starts_something(&self, rva: Rva) -> bool {
        self.all_symbols_at(rva).next().is_some()
            || self
                .function_containing(rva)
                .is_some_and(|function| function.rva == rva)
    }

    /// The reading of a column of addresses that puts the most of them on the start of a function or a symbol, and
    /// failing that inside the file. Two that fit equally well and give different places are refused.
    pub fn settle(&self, column: &[Address], bases: &[u64]) -> Result<Notation> {
        let mut readings = Vec::<(Notation, Vec<Option<Rva>>)>::new();
        for &radix in Address::radixes(column.iter().copied()) {
            for &base in bases {
                let notation = Notation { radix, base };
                let places: Vec<_> = column
                    .iter()
                    .map(|&address| self.place_at(address, notation))
                    .collect();
                if places.iter().any(Option::is_some)
                    && readings.iter().all(|(_, known)| *known != places)
                {
                    readings.push((notation, places));
                }
            }
        }
        match readings[..] {
            // Each address is then outside the file, which the caller reports at its own place.
            [] => {
                return Ok(Notation {
                    radix: Radix::Hex,
                    base: bases.last().copied().unwrap_or(0),
                });
            }
            [(only, _)] => return Ok(only),
            _ => {}
        }
        let fit = |places: &[Option<Rva>]| {
            (
                places
                    .iter()
                    .flatten()
                    .filter(|&&rva| self.starts_something(rva))
                    .count(),
                places.iter().flatten().count(),
            )
        };
        readings.sort_by_cached_key(|(_, places)| std::cmp::Reverse(fit(places)));
        let ((best, these), (rival, those)) = (&readings[0], &readings[1]);
        // A single function among many places is hit by chance, so most of the column must bear the reading out.
        let ((starts, inside), (rival_starts, rival_inside)) = (fit(these), fit(those));
        if (starts > rival_starts && 2 * starts >= inside)
            || (inside > rival_inside && starts >= rival_starts)
        {
            return Ok(*best);
        }
        let show = |place: &Option<Rva>| {
            place.map_or("outside the file".to_owned(), |rva| rva.to_string())
        };
        let differing = these.iter().zip(those).find(|(this, that)| this != that);
        let [this, that] =
            differing.map_or_else(Default::default, |(this, that)| [show(this), show(that)]);
        let cure = if best.base == rival.base {
            "write it with 0x"
        } else {
            "give the RVA with no image base, or a name such as FUN_00101000"
        };
        Err(Error::refused(
            Code::AmbiguousAddress,
            format!("as {best} it is {this}, and as {rival} it is {that}"),
        )
        .hint(cure))
    }

    /// The address that `place` spells, unless it is the name of a symbol.
    pub fn address_in(&self, place: &str) -> Option<Address> {
        let may_be_name = !place.trim_start().starts_with(|c: char| c.is_ascii_digit());
        Address::parse(place).filter(|_| !may_be_name || self.symbol_named(place).is_err())
    }

    /// Reads a symbol, an address, or a decompiler's name for one. With an `image_base`, an address may include it or not.
    pub fn locate(&self, place: &str, image_base: Option<u64>) -> Result<Rva> {
        let place = place.trim();
        let prefixes = ["FUN_", "sub_", "DAT_", "LAB_"];
        let generated = prefixes
            .iter()
            .find_map(|prefix| u64::from_str_radix(place.strip_prefix(prefix)?, 16).ok());
        let (address, bases) = match (self.address_in(place), generated) {
            (Some(address), _) => (address, vec![0, image_base.unwrap_or(0)]),
            (None, Some(address)) if self.symbol_named(place).is_err() => (
                Address::Marked(address),
                vec![image_base.unwrap_or(self.image_base)],
            ),
            _ => return self.symbol_named(place).map(|symbol| symbol.rva),
        };
        let notation = self
            .settle(&[address], &bases)
            .map_err(|error| error.at(text::clip(place, 80)))?;
        // `face` is more likely a name that the file lacks than an address in the middle of something.
        let may_be_name = generated.is_none()
            && !place.starts_with(|c: char| c.is_ascii_digit())
            && !place.contains(':');
        match self.place_at(address, notation) {
            Some(rva) if !may_be_name || self.starts_something(rva) => Ok(rva),
            _ if may_be_name => self.symbol_named(place).map(|symbol| symbol.rva),
            _ => Err(self.outside(place, address)),
        }
    }

    pub fn outside(&self, place: &str, address: Address) -> Error {
        let hint = match self.rva_of(address.value(Radix::Hex)) {
            Some(rva) if self.image_base != 0 => {
                format!("an RVA leaves out the image base {:#x}; did you mean {rva}?", self.image_base)
            }
            _ => "an RVA leaves out the address at which a decompiler loaded the file (Ghidra: 0x100000)".to_owned(),
        };
        Error::not_evaluable(
            Code::NoSuchAddress,
            format!("{place} is outside {}", self.path.display()),
        )
        .hint(hint)
    }
}
