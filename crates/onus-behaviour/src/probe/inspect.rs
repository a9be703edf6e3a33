//! The static probe: what the file's bytes say.

use onus_binary::{Binary, Function, demangle};
use onus_core::entry::{Arrival, Held};
use onus_core::evidence::{Architecture, Confidence, Evidence, Location};
use onus_core::json::{self, Value, json};
use onus_core::probe::{Content, Instrument};
use onus_core::{Code, Error, Gap, Reading, Result, Rva};
use onus_flow::Probe;
use onus_ledger::Ledger;
use serde::{Deserialize, Serialize};

use crate::limitation::Limitation;
use crate::target::blocks::constants;

pub const INSTRUMENT: Instrument = Instrument {
    id: "onus.inspect",
    name: "onus inspect",
    contracts: &[("layout", 2), ("functions", 1), ("instructions", 1)],
    executes: false,
    limitations: &[Limitation::OnlyRead.as_str()],
};

const INLINE_RESULT_BYTES: usize = 1 << 18;

/// An operation with its parameters.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "operation", rename_all = "snake_case")]
pub enum Question {
    Describe,
    ListSections,
    ListSymbols,
    ListImports,
    ListStrings,
    ListFunctions,
    Disassemble { rva: Rva },
    ListXrefs { to: Vec<Rva> },
}

pub struct Inspect;

impl Probe for Inspect {
    const OPERATION: &'static str = "describe";
    const OPERATIONS: &'static [&'static str] = &[
        Self::OPERATION,
        "list_sections",
        "list_symbols",
        "list_imports",
        "list_strings",
        "list_functions",
        "disassemble",
        "list_xrefs",
    ];
    const INSTRUMENTS: &'static [Instrument] = &[INSTRUMENT];
    type Parameters = Question;
    /// A listing is shown, and decides nothing.
    type Observation = Value;

    fn read(record: &Evidence) -> Result<(Question, Value)> {
        Ok((
            onus_flow::tagged_by_operation(record, record.parameters.clone())?,
            record.normalized_result.clone(),
        ))
    }
}

/// What a search may use of a function, derived from its listing.
pub struct FunctionFacts;

#[derive(Serialize, Deserialize)]
pub struct AtAddress {
    pub rva: Rva,
}

#[derive(Serialize, Deserialize)]
pub struct Facts {
    size: u64,
    constants: Vec<json::Decimal<i64>>,
}

impl Probe for FunctionFacts {
    const OPERATION: &'static str = "function_facts";
    const INSTRUMENTS: &'static [Instrument] = &[INSTRUMENT];
    type Parameters = AtAddress;
    type Observation = Facts;
}

#[derive(Debug, Clone)]
pub struct Answer {
    pub held: Held,
    pub result: Value,
    pub reused: bool,
}

impl Question {
    /// `what` is a symbol, an RVA, an import, or part of a string.
    pub fn xrefs(binary: &Binary, what: &str, image_base: Option<u64>) -> Result<Self> {
        let missing = match binary.locate(what, image_base) {
            Ok(rva) => return Ok(Self::ListXrefs { to: vec![rva] }),
            // A number that is no place in the file may still stand in a string.
            Err(error)
                if [Code::NoSuchSymbol, Code::NoSuchAddress].contains(&error.code)
                    && !what.is_empty() =>
            {
                error
            }
            Err(error) => return Err(error),
        };
        let imported = binary
            .imports()
            .iter()
            .filter(|import| import.name == what || import.name.strip_prefix('_') == Some(what));
        let mut to: Vec<_> = imported
            .clone()
            .flat_map(|import| import.slots.clone())
            .collect();
        if to.is_empty() {
            // Otherwise the name would be found as a string of the table that imports it, which no code refers to.
            let gaps = if imported.count() > 0 {
                binary.gaps_in_references(&[])
            } else {
                Vec::new()
            };
            Reading::new((), gaps)
                .or_not_evaluable(format!("what refers to `{what}` cannot be told"))?;
        }
        if to.is_empty() {
            for string in binary.strings() {
                // The linker lets a string end with another, so code may point at either start.
                to.extend(
                    string
                        .text
                        .find(what)
                        .into_iter()
                        .flat_map(|at| [string.rva, string.rva.offset(at as i64)]),
                );
            }
        }
        to.sort();
        to.dedup();
        if to.is_empty() {
            Err(if missing.code == Code::NoSuchSymbol {
                missing.hint("no symbol, import or string matches")
            } else {
                missing
            })
        } else {
            Ok(Self::ListXrefs { to })
        }
    }

    fn limitation(&self) -> Option<&'static str> {
        match self {
            Self::Describe | Self::ListSections | Self::ListSymbols => None,
            Self::ListImports => Some("Names that are looked up while running are not listed."),
            Self::ListStrings => {
                Some("Only runs of four or more printable characters outside code are listed.")
            }
            Self::ListFunctions => Some(
                "Functions whose source is `scan` are guesses, and inlined ones are not listed.",
            ),
            Self::Disassemble { .. } => Some(Limitation::LinearListing.as_str()),
            Self::ListXrefs { .. } => {
                Some("Addresses that are computed while running are not found.")
            }
        }
    }

    fn gaps(&self, binary: &Binary) -> Vec<Gap> {
        match self {
            Self::Describe | Self::ListSymbols | Self::ListImports => binary.gaps_in_names(),
            Self::ListXrefs { to } => binary.gaps_in_references(to),
            _ => Vec::new(),
        }
    }

    fn answer(&self, binary: &Binary) -> Result<Value> {
        if matches!(self, Self::Disassemble { .. } | Self::ListXrefs { .. })
            && binary.architecture == Architecture::Arm
        {
            return Err(Error::not_evaluable(
                Code::UnsupportedArchitecture,
                "onus does not decode 32-bit ARM",
            ));
        }
        Ok(match self {
            Self::Describe => json!({
                "format": binary.format, "architecture": binary.architecture, "other_slices": binary.other_slices,
                "size": binary.file_bytes().len(), "image_base": Rva(binary.image_base), "entry": binary.entry(),
                "build_id": binary.build_id().map(hex::encode), "sections": binary.sections.len(),
                "symbols": binary.symbols().len(), "imports": binary.imports().len(), "functions": binary.functions().len(),
            }),
            Self::ListSections => (binary.sections.iter())
                .map(|section| {
                    let access = format!("r{}{}", if section.writable { 'w' } else { '-' }, if section.executable { 'x' } else { '-' });
                    let offset = binary.file_offset(section.rva).map(Rva);
                    json!({"name": section.name, "rva": section.rva, "size": section.size, "offset": offset, "access": access})
                })
                .collect(),
            Self::ListSymbols => (binary.symbols().iter())
                .map(|symbol| {
                    let mut fields = json::to_object(symbol);
                    fields.extend(demangle(&symbol.name).map(|name| ("demangled".to_owned(), name.into())));
                    Value::Object(fields)
                })
                .collect(),
            Self::ListImports => json::to_value(&binary.imports()),
            Self::ListStrings => json::to_value(&binary.strings()),
            Self::ListFunctions => (binary.functions().iter())
                .map(|Function { rva, size, source }| json!({"rva": rva, "size": size, "source": source, "name": name_at(binary, *rva)}))
                .collect(),
            Self::Disassemble { rva } => listing(binary, *rva)?,
            Self::ListXrefs { to } => (binary.references_to(to).iter())
                .map(|reference| {
                    let function = binary.function_containing(reference.from).map(|function| name_at(binary, function.rva).unwrap_or_else(|| function.rva.to_string()));
                    json!({"from": reference.from, "to": reference.to, "kind": reference.kind, "function": function})
                })
                .collect(),
        })
    }

    /// Reads the file, whatever the cache holds.
    pub fn observe(&self, binary: &Binary) -> Result<(Evidence, Vec<Vec<u8>>)> {
        let (result, mut blobs) = (self.answer(binary)?, Vec::new());
        let gaps = self.gaps(binary);
        let mut limitations: Vec<_> = gaps
            .iter()
            .map(|gap| format!("Some may be missing: {}.", gap.why.trim_end_matches('.')))
            .collect();
        // A reference that was found stands. But a list of names says that there are no others, as an empty answer does.
        if matches!(self, Self::ListSymbols | Self::ListImports) || result == json!([]) {
            Reading::new((), gaps).or_not_evaluable("the answer would not be whole")?;
        }
        if *self == Self::ListSymbols
            && let unplaced @ [_, ..] = &binary.exports_without_address()[..]
        {
            let names = onus_core::text::first_few(unplaced, 20);
            limitations.push(format!(
                "Exports that are thread-local or forwarded have no address, and are not listed: {names}."
            ));
        }
        let bytes = json::canonical(&result);
        let stored = if bytes.len() > INLINE_RESULT_BYTES {
            json::to_value(&Content::of(&bytes, &mut blobs))
        } else {
            result
        };
        let (operation, parameters) = onus_flow::operation_and_fields(self);
        let mut record = INSTRUMENT
            .record(Some(binary.subject()), &operation, &parameters, &stored)
            .limited_by(self.limitation())
            .limited_by(binary.packing())
            .limited_by(limitations);
        if let Self::Disassemble { rva } = self {
            record.locations.push(Location::Address {
                address: rva.to_string(),
            });
        }
        Ok((record.sealed(), blobs))
    }

    /// From the cache, if an answer there arrived at least as strongly as `weakest`.
    pub fn ask(&self, ledger: &Ledger, binary: &Binary, weakest: Arrival) -> Result<Answer> {
        let (operation, parameters) = onus_flow::operation_and_fields(self);
        if let Some(held) = ledger
            .cached(&INSTRUMENT, binary.subject(), &operation, &parameters)?
            .filter(|held| held.arrival >= weakest)
        {
            match ledger.result_of(&held) {
                Err(error) if error.code == Code::MissingBlob => {}
                result => {
                    return Ok(Answer {
                        result: result?,
                        held,
                        reused: true,
                    });
                }
            }
        }
        let (record, blobs) = self.observe(binary)?;
        let held = ledger.find_record(&ledger.witness(record, blobs)?.evidence_id.to_string())?;
        Ok(Answer {
            result: ledger.result_of(&held)?,
            held,
            reused: false,
        })
    }
}

fn name_at(binary: &Binary, rva: Rva) -> Option<String> {
    binary
        .symbols_at(rva)
        .first()
        .map(|symbol| symbol.name.clone())
}

fn listing(binary: &Binary, rva: Rva) -> Result<Value> {
    if !binary.is_code(rva) {
        return Err(Error::not_evaluable(
            Code::NotCode,
            format!("{rva} is not in an executable section"),
        ));
    }
    let (imports, stubs, pointers) = (binary.import_names(), binary.stubs(), binary.pointers());
    let describe = |place: Rva| {
        let through_slot = || name_at(binary, *pointers.get(stubs.get(&place).unwrap_or(&place))?);
        let string = || {
            binary
                .string_at(place, 2)
                .filter(|_| !binary.is_code(place))
                .map(|text| format!("{:?}", onus_core::text::clip(text, 60)))
        };
        name_at(binary, place)
            .or_else(|| imports.get(&place).map(|&name| name.to_owned()))
            .or_else(through_slot)
            .or_else(string)
    };
    let lines = binary.instructions(rva, binary.extent_from(rva)).map(|instruction| {
        let note = instruction.target.or(instruction.reference).and_then(describe);
        json!({"rva": instruction.rva, "bytes": hex::encode(binary.bytes_of_instruction(&instruction)), "text": binary.text_of(&instruction), "note": note})
    });
    Ok(lines.collect())
}

pub fn function_facts(binary: &Binary, rva: Rva, listing: &Evidence) -> Evidence {
    let constants = constants(binary, rva)
        .into_iter()
        .map(json::Decimal)
        .collect();
    let record = FunctionFacts::record(
        binary.subject(),
        &AtAddress { rva },
        &Facts {
            size: binary.extent_from(rva),
            constants,
        },
    );
    Evidence {
        confidence: Confidence::Derived,
        ..record
    }
    .resting_on(listing)
    .sealed()
}
