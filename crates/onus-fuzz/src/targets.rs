//! What is done with an input, and what must hold of the result.

use std::path::Path;
use std::time::Duration;

use onus_attribution::recorder::Recorder;
use onus_attribution::{checkpoint, foreign, hook, proxy};
use onus_audit::facts::Measurement;
use onus_audit::{coverage, deps, gate, osv, triage};
use onus_behaviour::check::ExportOf;
use onus_binary::Binary;
use onus_core::{Code, Error, Result, cite, json};
use onus_ledger::{Ledger, Place, Selection};
use onus_offsets::pattern::{Dialect, Pattern};
use onus_offsets::{files, layouts};

const VERIFIER_KEY: &str =
    "example.com/evidence-ledger+e6f344c3+AbN0yukMnawxw7LCIQbJ8uVbS++F0WY0Glu4okxJ+9UG";

fn no_such_kind() -> Error {
    Error::usage("the first line names no format")
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

/// What is written in a dialect reads back as the same pattern.
pub fn pattern(text: &str) -> Result<()> {
    let (text, mask) = text
        .split_once('\t')
        .map_or((text, None), |(text, mask)| (text, Some(mask)));
    let named = Dialect::ALL
        .iter()
        .filter_map(|dialect| Pattern::read(text, Some(*dialect), mask).ok());
    let guessed = Pattern::read(text, None, mask).map(|reading| reading.pattern);
    for pattern in named.map(|reading| reading.pattern).chain(guessed.clone()) {
        for (dialect, written) in Dialect::ALL
            .iter()
            .filter_map(|dialect| Some((*dialect, pattern.write(*dialect).ok()?)))
        {
            let again = Pattern::read(&written, Some(dialect), None).map(|reading| reading.pattern);
            assert_eq!(again.as_ref().ok(), Some(&pattern), "{dialect}: {written}");
        }
    }
    guessed.map(drop)
}

pub fn prototype(text: &str) -> Result<()> {
    let parse = |text: &str| {
        onus_behaviour::prototype::parse(text, onus_binary::ctype::DataModel::NATIVE, &|_| None)
            .map(|parsed| parsed.prototype)
    };
    let prototype = parse(text)?;
    let declared = prototype.spell("f");
    assert_eq!(parse(&declared).ok(), Some(prototype), "{declared}");
    Ok(())
}

/// Nothing is run, so nothing passes.
pub fn claims(file: &Path, export: Option<ExportOf<'_>>) -> Result<()> {
    let request = onus_behaviour::check::Request {
        claims: file,
        export,
        accepts_tested: false,
        run: false,
        budget: None,
        timeout: Duration::from_secs(1),
        image_base: None,
        source: None,
        authorization: Some("open source".to_owned()),
        sandbox: Default::default(),
        progress: &|_, _, _| {},
    };
    let report = onus_behaviour::check::check(&Ledger::in_memory()?, &request)?;
    assert!(
        report
            .judgement
            .verdicts
            .iter()
            .all(|verdict| verdict.outcome != onus_core::Outcome::Held)
    );
    Ok(())
}

pub fn export(tool: &str, file: &Path) -> Result<()> {
    let target = onus_binary::locate(folder_of(file), Path::new("libz.so.1"));
    claims(
        file,
        Some(ExportOf {
            target: &target,
            origin: tool.parse()?,
            functions: &[],
        }),
    )
}

/// Every reader of ELF, PE, Mach-O and DWARF, and the loader.
pub fn binary(file: &Path) -> Result<()> {
    let binary = Binary::open(file, None)?;
    let starts: Vec<_> = binary
        .functions()
        .iter()
        .take(8)
        .map(|function| function.rva)
        .collect();
    for &start in &starts {
        drop(binary.with_dwarf(|debug| debug.prototype_at(start)));
        binary
            .instructions(start, binary.extent_of_code(start))
            .take(64)
            .for_each(|instruction| drop(binary.text_of(&instruction)));
    }
    drop((
        binary.imports(),
        binary.strings(),
        binary.references_to(&starts),
        binary.build_id(),
        binary.linked_libraries(),
    ));
    drop(onus_binary::layout::Types::read(file, None, &["conn"]));
    // An ELF file is laid out by the system's own loader.
    drop(binary.lay_out());
    Ok(())
}

/// What a test runner or a scanner wrote.
pub fn results(kind: &str, file: &Path) -> Result<()> {
    let text = onus_files::read_text(file, onus_files::MIB)?;
    match kind {
        "tests" if onus_lab::change::count_results(&text) > 0 => Ok(()),
        "sarif" => stays_sound(|ledger| {
            onus_audit::scanned::record(ledger, &json::parse(text.as_bytes())?, None)
        })
        .map(drop),
        _ => Err(no_such_kind()),
    }
}

/// The first line is what a record holds, and the rest a report that cites it.
pub fn sentences(text: &str) -> Result<()> {
    let (held, report) = text.split_once('\n').ok_or_else(no_such_kind)?;
    let mut facts = cite::Facts::saying(held);
    facts.read(held);
    facts.add_call(&["300".to_owned()], "255");
    facts.add_owned("old.so", cite::Role::Old, 4);
    facts.add_names(["clamp".to_owned()], ["twice".to_owned()]);
    facts.ranges.push(0..=999);
    facts.truths.extend([
        (cite::Topic::Returns, true),
        (cite::Topic::Moved, true),
        (cite::Topic::ByUser, false),
    ]);
    drop(cite::number_at_odds(report, &facts));
    let cited = cite::Cited {
        shows: cite::Shows::Run,
        verdict: onus_core::Outcome::Held,
        is_tested: false,
        observed: None,
        limitations: Vec::new(),
        facts: vec![facts],
    };
    drop(cite::check(
        report,
        &[("ev_1234".to_owned(), Ok(cited))].into(),
    ));
    Ok(())
}

pub fn writer(kind: &str, file: &Path) -> Result<()> {
    match kind {
        "config" => onus_attribution::writer::check_config(file),
        "token" => onus_attribution::writer::unverified_subject(
            onus_files::read_text(file, onus_files::MIB)?.trim(),
        )
        .map(drop)
        .ok_or_else(no_such_kind),
        _ => Err(no_such_kind()),
    }
}

/// With no evidence, no conclusion stands.
pub fn report(file: &Path, text: &str) -> Result<()> {
    triage::mentions::read(text, "project");
    gate::verify::sanitizer::read(text);
    let unknown = cite::ids_in(text)
        .map(|(_, id)| (id.to_owned(), Err(String::new())))
        .collect();
    assert_ne!(
        cite::check(text, &unknown).outcome(),
        onus_core::Outcome::Held
    );
    let project = gate::Project::open(folder_of(file))?;
    match gate::read(&gate::Request {
        report: file,
        project: &project,
        ledger: None,
        coverage: None,
    }) {
        Err(error) if ![Code::NoFindings, Code::NotARepository].contains(&error.code) => Err(error),
        _ => Ok(()),
    }
}

pub fn log(kind: &str, file: &Path) -> Result<()> {
    let text = || onus_files::read_text(file, onus_files::MIB);
    match kind {
        "offsets" => files::import::Log::read(file).map(drop),
        "fields" => layouts::read_fields(file).map(drop),
        "constants" => {
            files::lint::lint(&[file.to_owned()], &[], &[], &Default::default()).map(drop)
        }
        "agent" => foreign::grade(file, None).map(drop),
        "map" => foreign::Map::named(file).map(drop),
        "checkpoint" => checkpoint::open(&text()?, &[VERIFIER_KEY.parse()?]).map(drop),
        "proof" => match checkpoint::check_proof(&text()?, &[VERIFIER_KEY.parse()?]) {
            Ok(_) => panic!("a proof of an entry that the signed log does not hold was accepted"),
            Err(_) => Ok(()),
        },
        _ => Err(no_such_kind()),
    }
}

pub fn coverage(file: &Path) -> Result<()> {
    std::fs::write(
        file.with_file_name("a.go"),
        "package p\nfunc used() {\n\tf(\"é😀\")\n}\n",
    )?;
    let (sources, mut measurement) = (Some(folder_of(file)), Measurement::default());
    let data = coverage::Coverage::read(file, coverage::Sources::under(folder_of(file))?)?;
    let mut questions = coverage::Questions::new(&data, file, sources, &mut measurement);
    questions.symbol("used", None);
    questions.lines(&"a.go:2-4".parse()?);
    questions.conclude();
    Ok(())
}

/// An advisory is held against a lockfile, and the other way round.
pub fn lockfile(file: &Path) -> Result<()> {
    let (advisory, other) = (
        file.with_file_name("advisory.json"),
        file.with_file_name("requirements.txt"),
    );
    let affected = ["crates.io", "npm", "Go", "PyPI"].map(|ecosystem| {
        let events = json::json!([{"introduced": "0"}, {"fixed": "1.2.0"}]);
        json::json!({"package": {"ecosystem": ecosystem, "name": "a"}, "ranges": [{"type": "ECOSYSTEM", "events": events}]})
    });
    let lockfile = if file == advisory {
        std::fs::write(&other, "a==1.0\n")?;
        &other
    } else {
        std::fs::write(
            &advisory,
            json::json!({"id": "X-1", "affected": affected}).to_string(),
        )?;
        file
    };
    let advisories = osv::Advisories::read(&advisory)?;
    deps::Lockfiles::of_file(lockfile)?.measure(
        &[],
        Some(&advisories),
        &mut Measurement::default(),
    );
    Ok(())
}

/// Whether a request was admitted or refused, the ledger stays sound and can be judged.
fn stays_sound<T>(work: impl FnOnce(&Ledger) -> Result<T>) -> Result<Ledger> {
    let ledger = Ledger::in_memory()?;
    let done = work(&ledger);
    assert_eq!(
        ledger.verify(&[]).map(|verified| verified.faults).ok(),
        Some(Vec::new())
    );
    drop(onus_report::Report::of_ledger(
        &ledger,
        None,
        Default::default(),
    ));
    done.map(|_| ledger)
}

/// What was imported exports as a bundle that imports.
pub fn bundle(input: &[u8]) -> Result<()> {
    if input.windows(16).any(|word| word == b"snapshot_version") {
        return stays_sound(|ledger| {
            ledger.import_snapshot(&String::from_utf8_lossy(input), &[], None, None)
        })
        .map(drop);
    }
    let mut exported = Vec::new();
    stays_sound(|ledger| ledger.import(input, None))?.export(
        &Selection::All,
        &mut exported,
        None,
    )?;
    assert_eq!(
        Ledger::in_memory()?
            .import(&exported[..], None)
            .err()
            .map(|error| error.message),
        None
    );
    Ok(())
}

pub fn request(kind: &str, body: &[u8]) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let recorder = Recorder::new(Place::Folder(folder.path().to_owned()));
    match kind {
        "read" => stays_sound(|ledger| ledger.answer_read(body)).map(drop),
        "submit" => stays_sound(|ledger| ledger.answer_submit(body, true)).map(drop),
        "import" => stays_sound(|ledger| ledger.answer_import(body)).map(drop),
        "action" => recorder.action(json::parse(body)?).map(drop),
        "ingress" => recorder.ingress(json::parse(body)?).map(drop),
        "hook" => hook::Event::parse(body)?.record(&recorder, None),
        "mcp" => proxy::message::read(body).map(drop),
        _ => Err(no_such_kind()),
    }
}

pub fn lab(kind: &str, body: &[u8]) -> Result<()> {
    let (case, input) = (kind.parse::<onus_lab::Builtin>()?, json::parse(body)?);
    case.answer(&input, false)
        .and(case.answer(&input, true))
        .map(drop)
}
