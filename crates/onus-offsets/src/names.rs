//! Lists of names and addresses: a table of one's own, or the symbols that Ghidra or IDA exported.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use onus_binary::Binary;
use onus_core::{Error, Result, Rva, regex, text};
use onus_files::sheet::{self, Row};

use crate::add::Request;
use crate::entry::EntryId;

const NAME: &[&str] = &["name", "function_name"];
const ADDRESS: &[&str] = &["rva", "at", "address", "location", "start"];
/// Columns that only a disassembler's own export has.
const OF_EXPORTS: &[&str] = &["location", "start", "public", "ordinal"];

pub struct List {
    pub requests: Vec<Request>,
    /// An export also has imports, variables and namespaces. None of them is a place in the file.
    pub left_out: Vec<String>,
}

fn name_in_namespace(row: &Row, name: &str) -> String {
    match row.get(&["namespace"]) {
        None | Some("Global") => name.to_owned(),
        Some(namespace) => format!("{namespace}::{name}"),
    }
}

/// Overloads and thunks share a name, so each after the first gets a number, in the order of their addresses.
fn number_namesakes(requests: &mut Vec<Request>) {
    let mut seen = HashSet::new();
    requests.retain(|request| seen.insert((request.name.clone(), request.at)));
    let mut places = HashMap::<String, Vec<Option<Rva>>>::new();
    for request in requests.iter() {
        places
            .entry(request.name.clone())
            .or_default()
            .push(request.at);
    }
    places.values_mut().for_each(|namesakes| namesakes.sort());
    for request in requests {
        let earlier = places[&request.name].partition_point(|&other| other < request.at);
        if earlier > 0 {
            request.name = format!("{} #{}", request.name, earlier + 1);
        }
    }
}

fn rows_of(path: &Path) -> Result<Vec<Row>> {
    let text = onus_files::read_text(path, 256 * onus_files::MIB)?;
    if regex!(r"(?m)^\s*Address\s+Publics by Value").is_match(&text) {
        let why = format!(
            "{} is a linker's map, whose addresses count from segments",
            path.display()
        );
        return Err(
            Error::unreadable(why).hint("in IDA, copy all of the Functions window into a file")
        );
    }
    // What is copied out of Ghidra's symbol table has its columns and no header.
    if !regex!(r#"^".*","([\w.]+::?)?[0-9a-f]{8,16}","[A-Z][\w ]+",".*","(Default|Analysis|Imported|User Defined)""#)
        .is_match(&text)
    {
        return sheet::parse(path, &text, &[NAME, ADDRESS]);
    }
    let mut rows = sheet::parse(
        path,
        &format!("Name,Location,Type,Namespace\n{text}"),
        &[NAME, ADDRESS],
    )?;
    rows.iter_mut().for_each(|row| row.line -= 1);
    Ok(rows)
}

/// Columns `name` and `rva`; `kind`, `sig`, `xref_source` and `depends_on` are optional.
pub fn read(path: &Path, binary: &Binary, image_base: Option<u64>) -> Result<List> {
    let rows = rows_of(path)?;
    let is_export = rows.iter().any(|row| row.get(OF_EXPORTS).is_some());
    let addresses: Vec<_> = rows
        .iter()
        .map(|row| binary.address_in(row.get(ADDRESS)?))
        .collect();
    let column: Vec<_> = addresses.iter().flatten().copied().collect();
    let are_rvas = rows.iter().all(|row| row.get(&["rva"]).is_some());
    let bases = match image_base {
        Some(base) if is_export => vec![base],
        Some(base) => vec![0, base],
        None if are_rvas => vec![0],
        None => binary.usual_bases(),
    };
    let notation = binary
        .settle(&column, &bases)
        .map_err(|error| error.at("an address").at(path.display()))?;

    let mut list = List {
        requests: Vec::new(),
        left_out: Vec::new(),
    };
    for (row, address) in rows.iter().zip(addresses) {
        let in_row = |error: Error| error.at(format!("{}:{}", path.display(), row.line));
        let (Some(name), Some(written)) = (row.get(NAME), row.get(ADDRESS)) else {
            return Err(in_row(Error::unreadable("the row needs a name and an rva")));
        };
        let at = match address {
            Some(address) => binary
                .place_at(address, notation)
                .ok_or_else(|| binary.outside(written, address)),
            None => binary.locate(written, image_base),
        };
        if is_export && at.is_err() {
            list.left_out.push(format!("{name} (line {})", row.line));
            continue;
        }
        list.requests.push(Request {
            name: name_in_namespace(row, name),
            at: Some(at.map_err(in_row)?),
            kind: row
                .get(&["kind"])
                .map(str::parse)
                .transpose()
                .map_err(in_row)?,
            pattern: row
                .get(&["sig"])
                .map(str::parse)
                .transpose()
                .map_err(in_row)?,
            xref_source: row.get(&["xref_source"]).map(str::to_owned),
            depends_on: EntryId::all_in(row.get(&["depends_on"]).unwrap_or_default()).collect(),
            ..Request::default()
        });
    }
    if is_export {
        number_namesakes(&mut list.requests);
    }
    if list.requests.is_empty() {
        let message = format!(
            "none of the {} of {} is a place in the file",
            text::count(rows.len(), "row"),
            path.display()
        );
        return Err(Error::unreadable(message)
            .hint("pass --image-base with the address at which the tool loaded it"));
    }
    Ok(list)
}
