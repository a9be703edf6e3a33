//! offset-diff's list of signatures, with its statuses beside those of onus.

use std::path::Path;

use onus_binary::Binary;
use onus_core::{Error, Result};
use onus_core::{Rva, json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::add::{self, Request};
use crate::carried::Carried;
use crate::carry::match_entries;
use crate::entry::{Entry, EntryId, Resolve};
use crate::links::Links;
use crate::maker::Maker;
use crate::scan;

onus_core::words! {
    pub enum Status {
        Unchanged = "UNCHANGED",
        Moved = "MOVED",
        Lost = "LOST_IN_NEW",
        New = "NEW_IN_NEW",
        SeveralInOld = "MULTIPLE_HITS_OLD",
        SeveralInNew = "MULTIPLE_HITS_NEW",
    }
}

#[derive(Serialize, JsonSchema)]
struct Place {
    file_off: Rva,
    rva: Rva,
    resolved: Rva,
}

/// How many hits a signature has, and the place of the only one.
type Seen = (u64, Option<Place>);

#[derive(Serialize, JsonSchema)]
pub struct Offset {
    pub name: String,
    kind: String,
    old: Option<Place>,
    new: Option<Place>,
    pub delta: Option<String>,
    pub status: Status,
}

#[derive(Serialize, JsonSchema)]
struct Summary {
    moved: usize,
    unchanged: usize,
    lost: usize,
}

/// offset-diff's JSON: what each signature alone says.
#[derive(Serialize, JsonSchema)]
pub struct BySignature {
    old_binary: String,
    new_binary: String,
    pub offsets: Vec<Offset>,
    summary: Summary,
}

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
            (Some("rip"), ..) => {
                return Err(Error::unreadable(
                    "the kind `rip` needs `rip_offset` and `insn_len`",
                ));
            }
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
pub fn compare(list: &Path, old: &Binary, new: &Binary) -> Result<(BySignature, Vec<Carried>)> {
    let listed: Vec<Listed> =
        json::parse(onus_files::read_text(list, 64 * onus_files::MIB)?.as_bytes())
            .map_err(|error| error.at(list.display()))?;
    let requests = listed
        .iter()
        .map(|one| {
            one.request()
                .map_err(|error| error.at(&one.name).at(list.display()))
        })
        .collect::<Result<Vec<_>>>()?;
    if requests.is_empty() {
        return Err(Error::unreadable(format!(
            "{} lists no signature",
            list.display()
        )));
    }
    let patterns: Vec<_> = requests
        .iter()
        .filter_map(|request| request.pattern.as_ref())
        .collect();
    let in_build = |binary: &Binary| -> Result<Vec<Seen>> {
        let links = Links::new(binary);
        let maker = Maker::new(&links)?;
        let place = |request: &Request, hit| {
            Some(Place {
                file_off: Rva(binary.file_offset(hit)?),
                rva: hit,
                resolved: maker.resolve(request.resolve?, hit)?.0,
            })
        };
        let scanned = scan::scan(maker.regions(), &patterns, 2)?;
        Ok(requests
            .iter()
            .zip(scanned)
            .map(|(request, scanned)| {
                (
                    scanned.count,
                    scanned.only_hit().and_then(|hit| place(request, hit)),
                )
            })
            .collect())
    };
    let row = |(one, ((old_hits, before), (new_hits, after))): (&Listed, (Seen, Seen))| {
        let resolved = |place: &Option<Place>| place.as_ref().map(|place| place.resolved.0 as i64);
        let delta = resolved(&after)
            .zip(resolved(&before))
            .map(|(after, before)| after - before);
        let status = match (old_hits, new_hits, delta) {
            (2.., ..) => Status::SeveralInOld,
            (_, 2.., _) => Status::SeveralInNew,
            (0, 1, _) => Status::New,
            (.., None) => Status::Lost,
            (.., Some(0)) => Status::Unchanged,
            _ => Status::Moved,
        };
        let delta = delta.map(|delta| {
            format!(
                "{}0x{:X}",
                if delta < 0 { "-" } else { "+" },
                delta.unsigned_abs()
            )
        });
        let kind = one.kind.clone().unwrap_or_else(|| "direct".to_owned());
        Offset {
            name: one.name.clone(),
            kind,
            old: before,
            new: after,
            delta,
            status,
        }
    };
    let offsets: Vec<_> = listed
        .iter()
        .zip(in_build(old)?.into_iter().zip(in_build(new)?))
        .map(row)
        .collect();
    let total = |status| {
        offsets
            .iter()
            .filter(|offset| offset.status == status)
            .count()
    };
    let summary = Summary {
        moved: total(Status::Moved),
        unchanged: total(Status::Unchanged),
        lost: total(Status::Lost),
    };
    let measured = add::measure(&Links::new(old), &requests, None)?
        .into_iter()
        .zip(&requests)
        .zip(1..);
    let entries: Vec<_> = measured
        .map(|(((kind, measure), request), id)| {
            (
                Entry::new(EntryId(id), &request.name, kind, String::new()),
                measure,
            )
        })
        .collect();
    let carried = match_entries(old, new, &entries, true, &|_| {})?
        .into_iter()
        .map(|(carried, ..)| carried)
        .collect();
    Ok((
        BySignature {
            old_binary: old.subject().name.clone(),
            new_binary: new.subject().name.clone(),
            offsets,
            summary,
        },
        carried,
    ))
}
