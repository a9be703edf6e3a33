//! What happens to an entry after it is made: verification, rejected alternatives, dependencies, and its end.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use jiff::civil::Date;
use onus_core::json::json;
use onus_core::probe::Content;
use onus_core::{Code, Digest, Error, Result, regex};
use onus_ledger::{Batch, Ledger};
use onus_runner::{End, Limits, Readable, Run, Sandbox, Scratch, require_program};

use crate::entry::{Entry, EntryId, Verified, Witness};
use crate::table::{Build, PROBE, RUNS, Row, Table, VERIFY, Verification, Writing};

pub fn change(ledger: &Ledger, named: &str, target: Option<Digest>, edit: impl FnOnce(&mut Entry)) -> Result<EntryId> {
    let table = Table::read(ledger)?;
    let (build, row) = table.find(named, target)?;
    let (mut writing, mut entry) = (Writing::new(&table, &build.subject), row.entry.clone());
    edit(&mut entry);
    writing.resting_on(entry, row.measure.clone(), &row.measurement);
    writing.submit(ledger, None).map(|_| row.entry.id)
}

fn verification(build: &Build, row: &Row, date: Date, against: &str, by: Witness) -> Result<Verification> {
    if let Some(why) = row.measure.fault.as_ref().or(row.entry.retired.as_ref()) {
        return Err(Error::refused(Code::NothingToVerify, format!("{} has no value to verify: {why}", row.entry.id)));
    }
    Ok(Verification {
        verified: Verified { date, against: against.to_owned(), by, build: build.digest() },
        measurements: vec![row.measurement.evidence_id],
    })
}

/// The user's own dated observation. It is shown as asserted.
pub fn observe(
    ledger: &Ledger,
    named: &[String],
    target: Option<Digest>,
    what: &str,
    [date, today]: [Date; 2],
) -> Result<Vec<EntryId>> {
    if date > today || what.trim().is_empty() {
        return Err(Error::usage("an observation says what was seen, and its date is not in the future"));
    }
    let (table, mut batch, mut ids) = (Table::read(ledger)?, Batch::default(), Vec::new());
    for name in named {
        let (build, row) = table.find(name, target)?;
        let seen = verification(build, row, date, what.trim(), Witness::Asserted)?;
        batch =
            batch.asserted(PROBE.record(Some(&build.subject), VERIFY, &json!({"id": row.entry.id}), &seen).sealed());
        ids.push(row.entry.id);
    }
    ledger.submit(batch).map(|_| ids)
}

pub struct Exercised {
    pub end: End,
    pub verified: Vec<EntryId>,
    /// Named on a line that says that they failed or were skipped, or unknown to the ledger.
    pub refused: Vec<String>,
}

/// Runs a command in the current folder. It verifies the entries that it names, if it succeeds.
pub fn exercise(
    ledger: &Ledger,
    sandbox: Sandbox,
    command: &[String],
    target: Option<Digest>,
    time: Duration,
    today: Date,
) -> Result<Exercised> {
    let program = require_program(Path::new(command.first().map_or("", String::as_str)))?;
    let (table, scratch) = (Table::read(ledger.must_exist()?)?, Scratch::new()?);
    let run = Run::new(program, &scratch, Limits::of(time)).args(&command[1..]).with_toolchains();
    let run = run.with_package_caches()?.reading(&Readable::project(&std::env::current_dir()?));
    let finished = sandbox.run(Run { folder: std::env::current_dir()?, private_loopback: true, ..run })?;
    let output = [finished.stdout, b"\n".to_vec(), finished.stderr].concat();
    let text = String::from_utf8_lossy(&output);
    let is_bad = |line: &&str| {
        regex!(r"(?i)\b(fail(ed|ure|s)?|not ok|errors?|skip(ped)?|mismatch|wrong|ignored)\b").is_match(line)
    };
    let failed: BTreeSet<_> = text.lines().filter(is_bad).flat_map(EntryId::all_in).collect();
    let mut exercised = Exercised { end: finished.end, verified: Vec::new(), refused: Vec::new() };
    let (mut blobs, against) = (Vec::new(), format!("a run of `{}`", onus_core::text::shell_command(command)));
    let (parameters, mut batch) =
        (json!({"command": command, "output": Content::of(&output, &mut blobs)}), Batch::default().blobs(blobs));
    for id in EntryId::all_in(&text).collect::<BTreeSet<_>>().into_iter().filter(|_| finished.end == End::Exit(0)) {
        match table
            .find(&id.to_string(), target)
            .and_then(|(build, row)| Ok((build, verification(build, row, today, &against, Witness::Run)?)))
        {
            Err(error) => exercised.refused.push(error.to_string()),
            Ok(_) if failed.contains(&id) => {
                exercised.refused.push(format!("the output says that {id} failed or was skipped"))
            }
            Ok((build, seen)) => {
                let record = RUNS
                    .record(Some(&build.subject), VERIFY, &parameters, &seen)
                    .limited_by(finished.confinement.limitation());
                batch = batch.witnessed(record.run_in(finished.confinement.environment()).sealed());
                exercised.verified.push(id);
            }
        }
    }
    if exercised.verified.is_empty() { Ok(exercised) } else { ledger.submit(batch).map(|_| exercised) }
}
