//! offset-diff's list of signatures, with its statuses beside those of onus.

use std::path::Path;

use onus_binary::Binary;
use onus_core::json::{self, Value, json};
use onus_core::{Error, Result};
use serde::Deserialize;

use crate::add::{self, Request};
use crate::carry::{Carried, match_entries};
use crate::entry::{Entry, EntryId, Resolve};
use crate::links::Links;
use crate::maker::Maker;
use crate::scan;

/// How many hits a signature has, and the place of the only one.
type Seen = (u64, Value);

#[derive(Deserialize)]
struct Listed {
    name: String,
    pattern: String,
    kind: Option<String>,
    rip_offset: Option<u32>,
    insn_len: Option<u32>,
}

impl Listed {
    fn request(&self) -> Result<Request> {
        let resolve = match (self.kind.as_deref(), self.rip_offset, self.insn_len) {
            (Some("rip"), Some(at), Some(length)) => Resolve::Relative { at, length },
            (Some("rip"), ..) => return Err(Error::unreadable("the kind `rip` needs `rip_offset` and `insn_len`")),
            _ => Resolve::Offset { add: 0 },
        };
        Ok(Request {
            name: self.name.clone(),
            pattern: Some(self.pattern.parse()?),
            resolve: Some(resolve),
            ..Request::default()
        })
    }
}

/// Returns offset-diff's JSON, and what onus stands behind. Nothing is recorded.
pub fn compare(list: &Path, old: &Binary, new: &Binary) -> Result<(Value, Vec<Carried>)> {
    let listed: Vec<Listed> = json::parse(onus_files::read_text(list, 64 * onus_files::MIB)?.as_bytes())
        .map_err(|error| error.at(list.display()))?;
    let requests = listed
        .iter()
        .map(|one| one.request().map_err(|error| error.at(&one.name).at(list.display())))
        .collect::<Result<Vec<_>>>()?;
    if requests.is_empty() {
        return Err(Error::unreadable(format!("{} lists no signature", list.display())));
    }
    let patterns: Vec<_> = requests.iter().filter_map(|request| request.pattern.as_ref()).collect();
    let in_build = |binary: &Binary| -> Result<Vec<Seen>> {
        let links = Links::new(binary);
        let maker = Maker::new(&links)?;
        let place = |request: &Request, hit| {
            Some(
                json!({"file_off": format!("{:#x}", binary.file_offset(hit)?), "rva": hit, "resolved": maker.resolve(request.resolve?, hit)?.0}),
            )
        };
        let scanned = scan::scan(maker.regions(), &patterns, 2)?;
        Ok(requests
            .iter()
            .zip(scanned)
            .map(|(request, scanned)| (scanned.count, json!(scanned.only_hit().and_then(|hit| place(request, hit)))))
            .collect())
    };
    let row = |(one, ((old_hits, before), (new_hits, after))): (&Listed, (Seen, Seen))| {
        let resolved = |place: &Value| crate::entry::number(place["resolved"].as_str()?);
        let delta = resolved(&after).zip(resolved(&before)).map(|(after, before)| after - before);
        let status = match (old_hits, new_hits, delta) {
            (2.., ..) => "MULTIPLE_HITS_OLD",
            (_, 2.., _) => "MULTIPLE_HITS_NEW",
            (0, 1, _) => "NEW_IN_NEW",
            (.., None) => "LOST_IN_NEW",
            (.., Some(0)) => "UNCHANGED",
            _ => "MOVED",
        };
        let delta = delta.map(|delta| format!("{}0x{:X}", if delta < 0 { "-" } else { "+" }, delta.unsigned_abs()));
        json!({"name": one.name, "kind": one.kind.as_deref().unwrap_or("direct"), "old": before, "new": after, "delta": delta, "status": status})
    };
    let offsets: Vec<_> = listed.iter().zip(in_build(old)?.into_iter().zip(in_build(new)?)).map(row).collect();
    let total = |status: &str| offsets.iter().filter(|offset| offset["status"] == status).count();
    let summary = json!({"moved": total("MOVED"), "unchanged": total("UNCHANGED"), "lost": total("LOST_IN_NEW")});
    let measured = add::measure(&Links::new(old), &requests, None)?.into_iter().zip(&requests).zip(1..);
    let entries: Vec<_> = measured
        .map(|(((kind, measure), request), id)| (Entry::new(EntryId(id), &request.name, kind, String::new()), measure))
        .collect();
    let carried = match_entries(old, new, &entries, true)?.into_iter().map(|(carried, ..)| carried).collect();
    Ok((
        json!({"old_binary": old.subject().name, "new_binary": new.subject().name, "offsets": offsets, "summary": summary}),
        carried,
    ))
}
