//! Layouts that someone typed, or copied out of a disassembler.

use std::path::Path;

use onus_core::address::{Address, Radix};
use onus_core::{Code, Error, Result};

use super::layout::{Confidence, Field, Layout, MOST_BYTES};

/// One row of a table of fields.
#[derive(Debug, Default)]
pub struct Cells {
    /// The file and line, for messages.
    pub place: String,
    pub name: String,
    pub offset: String,
    pub size: String,
    pub confidence: Option<String>,
    pub source: Option<String>,
}

impl Cells {
    pub(super) fn number(text: &str) -> Option<Address> {
        Address::parse(
            text.trim()
                .trim_start_matches('+')
                .trim_end_matches("bytes")
                .trim_end_matches("byte"),
        )
    }
}

/// How well fields fit a structure, the best lowest: whether they overlap, how many are misaligned, and whether any
/// bytes before the last are unaccounted for.
fn misfit(fields: &[Field]) -> (bool, usize, bool) {
    let overlaps = Layout::new(String::new(), None, fields.to_vec())
        .check_overlaps()
        .is_err();
    let is_misaligned = |field: &&Field| {
        [2, 4, 8].contains(&field.size) && !field.offset.is_multiple_of(field.size)
    };
    let follows_another = |field: &Field| {
        let alignment = field.size.next_power_of_two().min(8);
        field.offset == 0
            || fields.iter().any(|other| {
                (other.offset + other.size).next_multiple_of(alignment) == field.offset
            })
    };
    (
        overlaps,
        fields.iter().filter(is_misaligned).count(),
        !fields.iter().all(follows_another),
    )
}

/// Bare offsets are read in the base in which they make a structure. Where both do, the table is refused.
pub fn fields_of(rows: &[Cells]) -> Result<Vec<Field>> {
    let radixes = |cell: fn(&Cells) -> &String| {
        Address::radixes(rows.iter().filter_map(|row| Cells::number(cell(row))))
    };
    let size_radix = radixes(|row| &row.size)[0];
    let read = |radix: Radix| -> Result<Vec<Field>> {
        rows.iter()
            .map(|row| {
                Field::stated(row, [radix, size_radix]).map_err(|error| error.at(&row.place))
            })
            .collect()
    };
    if let &[only] = radixes(|row| &row.offset) {
        return read(only);
    }
    let (decimal, hex) = (read(Radix::Decimal)?, read(Radix::Hex)?);
    let differing = rows
        .iter()
        .zip(&decimal)
        .zip(&hex)
        .find(|((_, this), that)| this.offset != that.offset);
    match (misfit(&decimal).cmp(&misfit(&hex)), differing) {
        (std::cmp::Ordering::Equal, Some(((row, this), that))) => {
            let message = format!(
                "{}: the offset {} could be decimal or hex",
                row.place, row.offset
            );
            Err(Error::refused(Code::AmbiguousAddress, message)
                .hint(format!("write {:#x} or {:#x}", this.offset, that.offset)))
        }
        (std::cmp::Ordering::Greater, _) => Ok(hex),
        _ => Ok(decimal),
    }
}

/// Columns `field`, `offset` and `size`; `confidence` and `source` are optional.
pub fn read_fields(path: &Path) -> Result<Vec<Field>> {
    let mut rows = Vec::new();
    for row in onus_files::sheet::read(
        path,
        &[&["field", "name"], &["offset"], &["size", "length"]],
    )? {
        let cell = |names: &[&str]| row.get(names).map(str::to_owned);
        rows.push(Cells {
            place: format!("{}:{}", path.display(), row.line),
            name: cell(&["field", "name"]).unwrap_or_default(),
            offset: cell(&["offset"]).unwrap_or_default(),
            size: cell(&["size", "length"]).unwrap_or_default(),
            confidence: cell(&["confidence"]),
            source: cell(&["source"]),
        });
    }
    fields_of(&rows)
}

impl Field {
    /// From typed cells. The size may be `7 bits from bit 11`, and the source may say `union`. The radixes are those of
    /// a bare offset and a bare size.
    pub fn stated(cells: &Cells, [offset_radix, size_radix]: [Radix; 2]) -> Result<Self> {
        let Cells {
            name, offset, size, ..
        } = cells;
        let (confidence, source) = (cells.confidence.as_deref(), cells.source.as_deref());
        let whole = |text: &str, radix| {
            let number = Cells::number(text)
                .map(|number| number.value(radix))
                .filter(|&number| number < MOST_BYTES as u64);
            number
                .ok_or_else(|| Error::usage(format!("{name}: `{text}` is not an offset or a size")))
        };
        let bits = match onus_core::regex!(r"(\d+) bits? from bit (\d+)").captures(size) {
            Some(found) => Some((
                whole(&found[2], Radix::Decimal)?,
                whole(&found[1], Radix::Decimal)?,
            )),
            None => None,
        };
        let size = match bits {
            Some((first, width)) => (first % 8 + width).div_ceil(8),
            None => whole(size, size_radix)?,
        };
        let confidence = confidence
            .and_then(|words| words.split_whitespace().next())
            .map_or(Ok(Confidence::Low), str::parse)?;
        if confidence > Confidence::Low
            && source.is_none_or(|source| source.to_lowercase().starts_with("guess"))
        {
            return Err(Error::refused(
                Code::NoSource,
                format!("{name} is {confidence}, and cites no source"),
            )
            .hint("say where it comes from, or mark it LOW"));
        }
        let source = source.unwrap_or("a guess").to_owned();
        Ok(Self {
            name: name.to_owned(),
            offset: whole(offset, offset_radix)?,
            size,
            bit_offset: bits.map(|bits| bits.0),
            bit_size: bits.map(|bits| bits.1),
            in_union: source.contains("union"),
            source,
            confidence,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offsets(table: &str) -> Result<Vec<u64>> {
        let row = |cells: &str| {
            let (offset, size) = cells.split_once(':').unwrap();
            Cells {
                name: cells.to_owned(),
                offset: offset.to_owned(),
                size: size.to_owned(),
                ..Cells::default()
            }
        };
        Ok(fields_of(&table.split(' ').map(row).collect::<Vec<_>>())?
            .iter()
            .map(|field| field.offset)
            .collect())
    }

    #[test]
    fn bare_offsets_are_read_in_the_base_that_makes_a_structure() {
        assert_eq!(
            offsets("00000000:4 00000010:4 00000018:8").unwrap(),
            [0, 16, 24]
        );
        assert_eq!(offsets("0:8 8:8 10:8 18:8").unwrap(), [0, 8, 16, 24]);
        assert_eq!(offsets("0:8 8:8 16:8 24:8").unwrap(), [0, 8, 16, 24]);
        assert_eq!(offsets("0:20 20:4").unwrap(), [0, 20]);
        assert_eq!(
            offsets("0:8 40:8").unwrap_err().code,
            Code::AmbiguousAddress
        );
    }
}
