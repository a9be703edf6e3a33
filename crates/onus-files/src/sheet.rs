//! Tables as people and spreadsheets save them.

use std::path::Path;

use onus_core::{Error, Result};

pub struct Row {
    pub line: u64,
    cells: Vec<(String, String)>,
}

impl Row {
    /// The first of these columns that has a value.
    pub fn get(&self, columns: &[&str]) -> Option<&str> {
        columns
            .iter()
            .find_map(|column| self.cells.iter().find(|(name, value)| name == column && !value.is_empty()))
            .map(|(_, value)| value.as_str())
    }
}

/// The rows below the first line that has every `required` column, each under any of its names. Any separator will do.
pub fn read(path: &Path, required: &[&[&str]]) -> Result<Vec<Row>> {
    let text = crate::read_text(path, 256 * crate::MIB)?;
    for delimiter in *b",;\t|" {
        let mut reader = csv::ReaderBuilder::new()
            .delimiter(delimiter)
            .has_headers(false)
            .flexible(true)
            .from_reader(text.as_bytes());
        let mut records = reader.records().flatten();
        let names = |record: csv::StringRecord| {
            record
                .iter()
                .map(|name| name.trim().trim_matches('"').to_lowercase().replace([' ', '-'], "_"))
                .collect::<Vec<_>>()
        };
        let is_header = |names: &Vec<String>| {
            required.iter().all(|column| names.iter().any(|name| column.contains(&name.as_str())))
        };
        let Some(header) = records.by_ref().take(50).map(names).find(is_header) else { continue };
        let row = |record: csv::StringRecord| {
            let cells = header
                .iter()
                .cloned()
                .zip(record.iter().map(|cell| cell.trim().trim_matches('"').to_owned()))
                .collect();
            Row { line: record.position().map_or(0, csv::Position::line), cells }
        };
        let is_data = |record: &csv::StringRecord| {
            record.iter().any(|cell| !cell.trim().is_empty())
                && !record[0].starts_with('#')
                && names(record.clone()) != header
        };
        return Ok(records.filter(is_data).map(row).collect());
    }
    let columns = onus_core::text::join(required.iter().filter_map(|column| column.first()), ", ");
    Err(Error::unreadable(format!("{} has no header with the columns: {columns}", path.display()))
        .hint("add that line above the rows"))
}
