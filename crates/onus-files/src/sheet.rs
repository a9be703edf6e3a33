//! Tables as people, spreadsheets and disassemblers save them.

use std::path::Path;

use onus_core::{Error, Result};

/// A header may stand below a title of this many rows.
const MOST_ROWS_ABOVE: usize = 50;

pub struct Row {
    pub line: u64,
    cells: Vec<(String, String)>,
}

impl Row {
    /// The first of these columns that has a value.
    pub fn get(&self, columns: &[&str]) -> Option<&str> {
        columns
            .iter()
            .find_map(|column| {
                self.cells
                    .iter()
                    .find(|(name, value)| name == column && !value.is_empty())
            })
            .map(|(_, value)| value.as_str())
    }
}

/// A row as it was written.
struct Record<'a> {
    line: u64,
    text: &'a str,
    cells: Vec<String>,
}

impl Record<'_> {
    fn as_header(&self) -> Vec<String> {
        self.cells
            .iter()
            .map(|name| name.to_lowercase().replace([' ', '-'], "_"))
            .collect()
    }

    /// `#12` is how an export without a name is called.
    fn is_comment(&self) -> bool {
        self.cells[0]
            .strip_prefix('#')
            .is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
    }

    /// A quoted cell may hold several lines. A quote that is never closed, or that a later stray one closes, looks the
    /// same to a lenient reader, and takes the rows after it along.
    fn swallows_rows(&self, delimiter: u8) -> bool {
        let mut rest = self.text.trim();
        if !rest.contains('\n') {
            return false;
        }
        loop {
            let after_cell = match rest.strip_prefix('"') {
                Some(quoted) => match closing_quote(quoted) {
                    Some(at) => &quoted[at + 1..],
                    None => return true,
                },
                None => rest.trim_start_matches(|c| c != char::from(delimiter)),
            };
            match after_cell.strip_prefix(char::from(delimiter)) {
                Some(next) => rest = next,
                None => return !after_cell.is_empty(),
            }
        }
    }
}

fn closing_quote(quoted: &str) -> Option<usize> {
    let mut quotes = quoted.match_indices('"').map(|(at, _)| at).peekable();
    while let Some(at) = quotes.next() {
        if quotes.next_if_eq(&(at + 1)).is_none() {
            return Some(at);
        }
    }
    None
}

fn records(
    text: &str,
    delimiter: u8,
    escape: Option<u8>,
) -> impl Iterator<Item = Result<Record<'_>>> {
    let mut builder = csv::ReaderBuilder::new();
    let mut reader = builder
        .delimiter(delimiter)
        .escape(escape)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    std::iter::from_fn(move || {
        let (start, mut record) = (reader.position().clone(), csv::StringRecord::new());
        match reader.read_record(&mut record) {
            Ok(false) => None,
            Ok(true) => {
                let text = &text[start.byte() as usize..reader.position().byte() as usize];
                let blank_lines = text.len() - text.trim_start_matches('\n').len();
                let cells = record
                    .iter()
                    .map(|cell| cell.trim().trim_matches('"').to_owned())
                    .collect();
                Some(Ok(Record {
                    line: start.line() + blank_lines as u64,
                    text,
                    cells,
                }))
            }
            Err(error) => Some(Err(Error::unreadable(error.to_string()))),
        }
    })
}

/// The rows below the first line that has every `required` column, each under any of its names. Any separator will do.
pub fn read(path: &Path, required: &[&[&str]]) -> Result<Vec<Row>> {
    parse(path, &crate::read_text(path, 256 * crate::MIB)?, required)
}

/// The same for the text of `path`.
pub fn parse(path: &Path, text: &str, required: &[&[&str]]) -> Result<Vec<Row>> {
    let is_header = |names: &[String]| {
        required
            .iter()
            .all(|column| names.iter().any(|name| column.contains(&name.as_str())))
    };
    for delimiter in *b",;\t|" {
        let first_rows = records(text, delimiter, None)
            .take(MOST_ROWS_ABOVE)
            .collect::<Result<Vec<_>>>()?;
        let Some(at) = first_rows
            .iter()
            .position(|record| is_header(&record.as_header()))
        else {
            continue;
        };
        let header = first_rows[at].as_header();
        // Ghidra, whose tables have a `Location`, puts a backslash before a comma or a quote.
        let escape = if header.iter().any(|name| name == "location") {
            Some(b'\\')
        } else {
            None
        };
        let mut rows = Vec::new();
        for record in records(text, delimiter, escape).skip(at + 1) {
            let record = record.map_err(|error| error.at(path.display()))?;
            if record.swallows_rows(delimiter) {
                let message = format!(
                    "{}:{}: a quote is not closed, and would hide the rows below it",
                    path.display(),
                    record.line
                );
                return Err(Error::unreadable(message).hint("close it, or take it out"));
            }
            if record.cells.iter().any(|cell| !cell.is_empty())
                && !record.is_comment()
                && record.as_header() != header
            {
                rows.push(Row {
                    line: record.line,
                    cells: header.iter().cloned().zip(record.cells).collect(),
                });
            }
        }
        return Ok(rows);
    }
    let columns = onus_core::text::join(required.iter().filter_map(|column| column.first()), ", ");
    Err(Error::unreadable(format!(
        "{} has no header with the columns: {columns}",
        path.display()
    ))
    .hint("add that line above the rows"))
}
