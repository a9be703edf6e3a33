//! Makes entries from addresses, from symbols, or from signatures that the user already has.

use jiff::civil::Date;
use onus_binary::Binary;
use onus_core::{Code, Error, Result, Rva, text};
use onus_ledger::Ledger;

use crate::entry::{Entry, EntryId, Kind, Measure, Resolve, Verified, Witness, hex};
use crate::links::Links;
use crate::maker::{Maker, Wanted};
use crate::pattern::Pattern;
use crate::scan::{self, Scanned};
use crate::table::{Build, Table};
use crate::writing::write_numbered;

#[derive(Debug, Clone, Default)]
pub struct Request {
    pub name: String,
    pub at: Option<Rva>,
    pub kind: Option<Kind>,
    pub pattern: Option<Pattern>,
    pub resolve: Option<Resolve>,
    /// The offset that a field is said to have.
    pub value: Option<i64>,
    pub xref_source: Option<String>,
    pub depends_on: Vec<EntryId>,
}

pub(crate) fn kind_at(links: &Links<'_>, rva: Rva) -> Kind {
    match links.binary.function_containing(rva) {
        _ if !links.binary.is_code(rva) => Kind::Global,
        Some(function) if function.rva == rva => Kind::Function,
        _ => Kind::Place,
    }
}

fn wanted(links: &Links<'_>, request: &Request, at: Rva) -> Result<(Kind, Rva)> {
    let unfit = |what: &str| {
        Error::refused(Code::WrongKind, format!("{at} is {what}"))
            .hint("`onus inspect FILE disasm RVA` shows the instructions")
    };
    let instruction = || {
        links
            .instruction_at(at)
            .ok_or_else(|| unfit("not the start of an instruction"))
    };
    Ok(match (request.kind, kind_at(links, at)) {
        (None | Some(Kind::Global), Kind::Global) => (Kind::Global, at),
        (Some(Kind::Layout), _) => {
            return Err(Error::usage("a layout is added with `onus layout add`"));
        }
        (_, Kind::Global) => return Err(unfit("data, and not code")),
        (Some(Kind::Global), _) => (
            Kind::Global,
            links
                .subject_of(&instruction()?)
                .ok_or_else(|| unfit("an instruction that refers to no address"))?,
        ),
        (Some(Kind::Field), _) => (
            Kind::Field,
            instruction()?
                .displacement
                .map(|_| at)
                .ok_or_else(|| unfit("an instruction with no displacement"))?,
        ),
        // Only ELF keeps data out of its functions, so only there is every byte known to belong to one instruction.
        (_, Kind::Place)
            if links.binary.format == onus_core::evidence::Format::Elf
                && links
                    .binary
                    .function_containing(at)
                    .is_some_and(|function| function.source != onus_binary::Source::Scan) =>
        {
            (Kind::Place, instruction()?.rva)
        }
        (_, found) => (found, at),
    })
}

/// Works out how the user's signature leads to the entry, and holds it against what they say of it.
fn adopt(
    maker: &Maker<'_>,
    links: &Links<'_>,
    request: &Request,
    pattern: &Pattern,
    scanned: &Scanned,
    among: usize,
) -> (Kind, Measure) {
    let ways = |hit: Rva| {
        let within = links
            .function_around(hit)
            .into_iter()
            .filter_map(move |instruction| instruction.rva.0.checked_sub(hit.0))
            .take_while(|&at| at < pattern.tokens().len() as u64)
            .map(|at| at as u32);
        let ways: Vec<_> = match (request.resolve, request.kind) {
            (Some(stated), _) => vec![stated],
            (_, Some(Kind::Field)) => within
                .filter(|&at| {
                    links
                        .instruction_at(hit.offset(at.into()))
                        .is_some_and(|instruction| !instruction.on_stack)
                })
                .map(|at| Resolve::Displacement { at })
                .collect(),
            (_, kind) => {
                let inside = request
                    .at
                    .map(|at| at.0.wrapping_sub(hit.0) as i64)
                    .filter(|add| (1..pattern.tokens().len() as i64).contains(add));
                let direct = [0]
                    .into_iter()
                    .chain(inside)
                    .filter(|_| kind != Some(Kind::Global))
                    .map(|add| Resolve::Offset { add });
                direct
                    .chain(within.map(|at| Resolve::Reference { at }))
                    .chain(
                        [Resolve::Function]
                            .into_iter()
                            .filter(|_| request.at.is_some()),
                    )
                    .collect()
            }
        };
        ways.into_iter()
            .filter_map(move |resolve| Some((hit, resolve, maker.resolve(resolve, hit)?)))
    };
    let agrees = |&(.., (rva, value)): &(Rva, Resolve, (Rva, Option<i64>))| {
        let is_data = request.at.is_some()
            || request.kind != Some(Kind::Global)
            || !links.binary.is_code(rva);
        is_data
            && request
                .at
                .is_none_or(|at| at == rva || links.follow(at) == rva)
            && request.value.is_none_or(|stated| Some(stated) == value)
    };
    let is_placed = scanned.count == 1 || request.at.is_some();
    let found = scanned
        .hits
        .iter()
        .take(if is_placed { 1000 } else { 0 })
        .flat_map(|&hit| ways(hit))
        .find(agrees);
    let fault = match (found, scanned.only_hit().and_then(|hit| ways(hit).next())) {
        (Some(_), _) => None,
        (_, Some((.., (rva, value)))) => Some(format!(
            "its signature leads to {}, and not to what is stated",
            value.map_or(rva.to_string(), hex)
        )),
        _ => Some(format!(
            "its signature has {}, and does not lead to it",
            text::count(scanned.count as usize, "hit")
        )),
    };
    let (hit, resolve, (rva, value)) = found.map_or(
        (
            scanned.only_hit(),
            Resolve::Offset { add: 0 },
            (request.at, request.value),
        ),
        |(hit, resolve, (rva, value))| (Some(hit), resolve, (Some(rva), value)),
    );
    let signature = Some(maker.describe(pattern.clone(), resolve, hit, scanned, among));
    let kind = if request.kind == Some(Kind::Field) {
        Kind::Field
    } else {
        rva.map_or(Kind::Place, |rva| kind_at(links, rva))
    };
    (
        kind,
        Measure {
            rva,
            value,
            signature,
            fault,
            anchors: hit.map(|hit| maker.anchors(hit, &[])).unwrap_or_default(),
            ..Measure::default()
        },
    )
}

/// A request that cannot be met gets a measure with a fault.
pub(crate) fn measure(
    links: &Links<'_>,
    requests: &[Request],
    known: Option<&Build>,
) -> Result<Vec<(Kind, Measure)>> {
    let maker = Maker::new(links)?;
    let patterns: Vec<_> = requests
        .iter()
        .filter_map(|request| request.pattern.as_ref())
        .collect();
    let mut scanned = scan::scan(maker.regions(), &patterns, scan::MOST_HITS)?.into_iter();
    let refused: std::collections::HashMap<_, _> = known
        .iter()
        .flat_map(|build| build.live())
        .filter(|row| !row.entry.rejected.is_empty())
        .map(|row| (&row.entry.name, row.entry.refused_patterns()))
        .collect();
    let placed = |request: &Request| {
        let at = request
            .at
            .filter(|&at| links.binary.section_at(at).is_some())
            .ok_or_else(|| Error::usage("it has no signature, and no address inside the file"))?;
        wanted(links, request, at).map(|(kind, rva)| Wanted {
            kind,
            rva,
            refused: refused.get(&request.name).cloned().unwrap_or_default(),
        })
    };
    let (mut to_make, mut slots) = (Vec::new(), Vec::new());
    for request in requests {
        slots.push(
            match request
                .pattern
                .as_ref()
                .and_then(|pattern| Some((pattern, scanned.next()?)))
            {
                Some((pattern, scanned)) => Some(adopt(
                    &maker,
                    links,
                    request,
                    pattern,
                    &scanned,
                    patterns.len(),
                )),
                None => placed(request)
                    .map(|wanted| to_make.push(wanted))
                    .err()
                    .map(|error| {
                        (
                            request.kind.unwrap_or(Kind::Place),
                            Measure {
                                fault: Some(error.to_string()),
                                ..Measure::default()
                            },
                        )
                    }),
            },
        );
    }
    let mut made = to_make
        .iter()
        .map(|wanted| wanted.kind)
        .zip(maker.make(&to_make));
    Ok(slots
        .into_iter()
        .filter_map(|slot| slot.or_else(|| made.next()))
        .collect())
}

impl Entry {
    pub(crate) fn new(id: EntryId, name: &str, kind: Kind, xref_source: String) -> Self {
        Self {
            id,
            revision: 0,
            name: name.to_owned(),
            kind,
            xref_source,
            origin: None,
            depends_on: Vec::new(),
            rejected: Vec::new(),
            verified: None,
            retired: None,
        }
    }

    pub(crate) fn refused_patterns(&self) -> Vec<Pattern> {
        self.rejected
            .iter()
            .filter_map(|rejected| rejected.what.parse().ok())
            .collect()
    }

    /// Keeps what an earlier revision knew. Reading the same bytes again refreshes nothing.
    pub(crate) fn following(self, known: Option<&Build>, measure: &Measure) -> Self {
        let Some(earlier) = known.and_then(|build| build.rows.get(&self.id)) else {
            return self;
        };
        let is_same = (earlier.measure.constant(), &earlier.measure.layout)
            == (measure.constant(), &measure.layout);
        let depends_on = if self.depends_on.is_empty() {
            earlier.entry.depends_on.clone()
        } else {
            self.depends_on
        };
        Self {
            depends_on,
            rejected: earlier.entry.rejected.clone(),
            verified: if is_same {
                earlier.last_verified.clone()
            } else {
                self.verified
            },
            ..self
        }
    }
}

pub(crate) fn found_through(binary: &Binary, measure: &Measure) -> String {
    let symbol = measure
        .rva
        .and_then(|rva| binary.symbols_at(rva).first())
        .map(|symbol| format!("the symbol {}", symbol.name));
    let by_string = || {
        measure
            .anchors
            .strings
            .first()
            .map(|string| format!("the function that uses the string {string:?}"))
    };
    let by_caller = || {
        measure
            .anchors
            .callers
            .first()
            .map(|caller| format!("referred to by the function at {caller}"))
    };
    symbol
        .or_else(by_string)
        .or_else(by_caller)
        .unwrap_or_else(|| "an address that its author gave".to_owned())
}

pub fn check_name(name: &str) -> Result<()> {
    if name.trim().is_empty() || name.contains(char::is_control) || name.parse::<EntryId>().is_ok()
    {
        return Err(Error::usage(format!(
            "{name:?} cannot be the name of an entry"
        )));
    }
    Ok(())
}

/// A name that the build already has keeps its id. Returns the ids in the order of the requests.
pub fn add(
    ledger: &Ledger,
    binary: &Binary,
    requests: &[Request],
    today: Date,
) -> Result<Vec<EntryId>> {
    let (subject, mut names) = (binary.subject(), std::collections::HashSet::new());
    requests
        .iter()
        .try_for_each(|request| check_name(&request.name))?;
    if let Some(repeated) = requests.iter().find(|request| !names.insert(&request.name)) {
        return Err(Error::refused(
            Code::DuplicateName,
            format!("the name {} is given twice", repeated.name),
        ));
    }
    let measured = measure(
        &Links::new(binary),
        requests,
        Table::read_of(ledger, Some(subject.sha256()))?.build(subject.sha256()),
    )?;
    if let Some((request, fault)) = requests
        .iter()
        .zip(&measured)
        .find_map(|(request, (_, measure))| Some((request, measure.fault.as_ref()?)))
    {
        return Err(Error::refused(
            Code::DoesNotResolve,
            format!("{}: {fault}", request.name),
        ));
    }
    let verified = Verified {
        date: today,
        against: "the bytes of this build".to_owned(),
        by: Witness::Read,
        build: subject.sha256(),
    };
    let written = write_numbered(ledger, subject, |writing, id_of| {
        for (request, (kind, measure)) in requests.iter().zip(&measured) {
            let entry = Entry::new(
                id_of(&request.name),
                &request.name,
                *kind,
                request
                    .xref_source
                    .clone()
                    .unwrap_or_else(|| found_through(binary, measure)),
            );
            let entry = Entry {
                depends_on: request.depends_on.clone(),
                verified: Some(verified.clone()),
                ..entry
            };
            writing.measured(entry.following(writing.known(), measure), measure.clone());
        }
        Ok(())
    })?;
    let open: Vec<_> = ledger
        .unknowns(Some(subject.sha256()))?
        .into_iter()
        .filter(|tracked| tracked.blocks())
        .collect();
    let ids = written.iter().map(|(entry, _)| entry.id).collect();
    if open.is_empty() {
        return Ok(ids);
    }
    let table = Table::read_of(ledger, Some(subject.sha256()))?;
    for row in table
        .build(subject.sha256())
        .iter()
        .flat_map(|build| build.live())
        .filter(|row| row.measure.fault.is_none())
    {
        let asked = row.entry.question(subject.sha256());
        if open
            .iter()
            .any(|tracked| tracked.current.unknown_id == asked.unknown_id)
        {
            ledger.track(
                Some(subject),
                asked.verified_by(
                    row.measurement.evidence_id,
                    "Its author placed it, and onus measured that place.",
                ),
            )?;
        }
    }
    Ok(ids)
}
