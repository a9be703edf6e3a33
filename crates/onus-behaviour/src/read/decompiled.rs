//! A decompiler's output as evidence, and as a claim to test.

use onus_core::evidence::{Authority, Confidence, Evidence, Profile, Provider};
use onus_core::json::{self, Object};
use onus_core::probe::Content;
use onus_core::{Code, Error, EvidenceId, Result, Rva, text};
use onus_ledger::{Batch, Ledger};
pub use onus_pseudocode::Dialect;
use onus_pseudocode::Export;
use serde::{Deserialize, Serialize};

use super::export::{Faithful, of_unit};
use super::init::Starting;
use crate::claim::Wording;
use crate::prototype;
use crate::target::Target;
use crate::target::function::Place;

const DECOMPILE: &str = "decompile";

pub struct Output {
    pub decompiler: Dialect,
    pub version: Option<String>,
    pub settings: Object,
    pub code: String,
    /// Where the function is, if the name that the code gives it does not say.
    pub function: Option<String>,
    pub image_base: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct Asked {
    rva: Rva,
    image_base: Option<Rva>,
}

#[derive(Serialize, Deserialize)]
struct Answered {
    code: Content,
    defines: String,
    declaration: String,
}

pub fn record(
    ledger: &Ledger,
    target: &Target,
    registration: &Evidence,
    output: Output,
) -> Result<EvidenceId> {
    let units = Export::read(&output.code, output.decompiler).units;
    let mut defined: Vec<_> = units
        .into_iter()
        .map(|unit| (unit.name, unit.declaration))
        .collect();
    if let Some(named) = defined
        .iter()
        .position(|(name, _)| Some(name) == output.function.as_ref())
    {
        defined = vec![defined.swap_remove(named)];
    }
    let [(defines, declaration)] = <[_; 1]>::try_from(defined).map_err(|defined| {
        Error::unreadable(format!(
            "it defines {}",
            text::count(defined.len(), "function")
        ))
        .hint("export one function as C, or name one with --function")
    })?;
    let usual = output.decompiler.usual_bases(&target.binary)[0];
    let image_base = output
        .image_base
        .or((usual != target.binary.image_base).then_some(usual));
    let rva = target
        .binary
        .locate(output.function.as_ref().unwrap_or(&defines), image_base)?;
    let (provider, mut blobs) = (
        Provider {
            id: output.decompiler.to_string(),
            name: output.decompiler.tool().to_owned(),
            version: output.version.or(Some("not stated".to_owned())),
        },
        Vec::new(),
    );
    let record = Evidence {
        analysis_profile: Some(Profile::new(provider.clone(), output.settings)),
        parameters: json::to_object(&Asked {
            rva,
            image_base: image_base.map(Rva),
        }),
        normalized_result: json::to_value(&Answered {
            code: Content::of(output.code.as_bytes(), &mut blobs),
            defines,
            declaration,
        }),
        confidence: Confidence::Inferred,
        authority: Authority::ShippedArtifact,
        ..Evidence::draft(Some(target.subject().clone()), provider, DECOMPILE)
    };
    let record = record.resting_on(registration).sealed();
    let id = record.evidence_id;
    ledger
        .submit(Batch::default().blobs(blobs).asserted(record))
        .map(|_| id)
}

fn read(ledger: &Ledger, id: &str) -> Result<(Evidence, Answered)> {
    let record = ledger.find_record(id)?.record;
    let answered = record
        .result_as()
        .ok()
        .filter(|_| record.operation == DECOMPILE);
    let other = || {
        Error::usage(format!("{id} is not a decompiler's output"))
            .hint("add one with `onus record --from`")
    };
    answered
        .map(|answered| (record, answered))
        .ok_or_else(other)
}

pub(crate) fn source(ledger: &Ledger, id: &str) -> Result<String> {
    text::decode(&ledger.content(&read(ledger, id)?.1.code)?)
}

pub fn named_by(path: &std::path::Path) -> Option<&str> {
    path.to_str()
        .filter(|id| id.starts_with(EvidenceId::PREFIX) && !id.contains('.') && !path.exists())
}

fn target_of(record: &Evidence) -> Result<Target> {
    let id = record.evidence_id.short();
    let subject = record
        .subject
        .as_ref()
        .ok_or_else(|| Error::usage(format!("{id} names no binary")))?;
    let target = Target::open(subject.local_path.as_ref(), subject.architecture)?;
    if target.subject().sha256() != subject.sha256() {
        return Err(Error::not_evaluable(
            Code::TargetChanged,
            format!("{} is not the file that was decompiled", subject.local_path),
        ));
    }
    Ok(target)
}

/// The claim that the output is faithful, with its target and its record. `None` where the output does not define the function.
pub(crate) fn faithful(
    ledger: &Ledger,
    id: &str,
    blobs: &mut Vec<Vec<u8>>,
) -> Result<Option<(Target, Faithful, Evidence)>> {
    let (record, Answered { code, defines, .. }) = read(ledger, id)?;
    let (Asked { rva, image_base }, target) = (record.parameters_as()?, target_of(&record)?);
    let dialect: Dialect = record.provider.id.parse()?;
    let units = Export::read(&text::decode(&ledger.content(&code)?)?, dialect).units;
    let Some(unit) = units.iter().find(|unit| unit.name == defines) else {
        return Ok(None);
    };
    let base = image_base.map_or(target.binary.image_base, |base| base.0);
    let (function, expects) = of_unit(&target, unit, dialect, Place::Rva(rva), base, blobs);
    let wording = Wording {
        claim: record.evidence_id.short().replace('_', "-").parse()?,
        text: format!("{}'s {defines} is faithful", dialect.tool()),
        function: Rva(image_base.map_or(0, |base| base.0) + rva.0).to_string(),
    };
    Ok(Some((
        target,
        Faithful {
            place_in_file: id.to_owned(),
            wording,
            function,
            expects,
        },
        record,
    )))
}

/// A claims file that says the output is faithful.
pub fn claims(ledger: &Ledger, id: &str) -> Result<String> {
    let (
        record,
        Answered {
            defines,
            declaration,
            ..
        },
    ) = read(ledger, id)?;
    let Asked { rva, image_base } = record.parameters_as()?;
    let target = target_of(&record)?;
    let subject = target.subject();
    // Debug information knows the types better than a decompiler.
    let (prototype, source) = match target.function(&defines, Place::Rva(rva), None) {
        Ok(function) => (function.prototype, "from the debug information"),
        Err(_) => (
            prototype::parse(&declaration, target.data_model(), &|_| None)?.prototype,
            "as the decompiler has it",
        ),
    };
    let base = image_base.map_or(0, |base| base.0);
    let slice = (!target.binary.other_slices.is_empty())
        .then(|| format!("arch = \"{}\"\n", target.binary.architecture));
    let starting = Starting {
        settings: image_base
            .map(|base| format!("image_base = {base}\n"))
            .into_iter()
            .chain(slice)
            .collect(),
        path: &subject.local_path,
        about: record.evidence_id.short().replace('_', "-"),
        name: &defines,
        function: Rva(base + rva.0).to_string(),
        text: format!("{}'s {defines} is faithful", record.provider.name),
        prediction: format!(
            "model = {{ record = \"{}\", function = {} }}",
            record.evidence_id,
            toml::Value::from(defines.as_str())
        ),
        prototype,
        source,
    };
    Ok(starting.to_string())
}
