//! What happens to an entry after it is made: verification, rejected alternatives, dependencies, and its end.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use jiff::civil::Date;
use onus_core::probe::Content;
use onus_core::{Code, Digest, Error, Result, regex};
use onus_flow::Probe;
use onus_ledger::{Batch, Ledger};
use onus_runner::{End, Limits, Readable, Run, Sandbox, Scratch, require_program};

use crate::entry::{Entry, EntryId, Verified, Witness};
use crate::probe::{EntryParameters, ExerciseParameters, Exercising, Verification, Vouching};
use crate::table::{Build, Row, Table};
use crate::writing::Writing;

pub fn change(
    ledger: &Ledger,
    named: &str,
    target: Option<Digest>,
    edit: impl FnOnce(&mut Entry),
) -> Result<EntryId> {
    let table = Table::read_of(ledger, target)?;
    let (build, row) = table.find(named, target)?;
    let (mut writing, mut entry) = (Writing::new(&table, &build.subject), row.entry.clone());
    edit(&mut entry);
    writing.resting_on(entry, row.measure.clone(), &row.measurement);
    writing.submit(ledger).map(|_| row.entry.id)
}

fn verification(
    build: &Build,
    row: &Row,
    date: Date,
    against: &str,
    by: Witness,
) -> Result<Verification> {
    if let Some(why) = row.measure.fault.as_ref().or(row.entry.retired.as_ref()) {
        return Err(Error::refused(
            Code::NothingToVerify,
            format!("{} has no value to verify: {why}", row.entry.id),
        ));
    }
    Ok(Verification {
        verified: Verified {
            date,
            against: against.to_owned(),
            by,
            build: build.digest(),
        },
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
        return Err(Error::usage(
            "an observation says what was seen, and its date is not in the future",
        ));
    }
    let (table, mut batch, mut ids) = (
        Table::read_of(ledger, target)?,
        Batch::default(),
        Vec::new(),
    );
    for name in named {
        let (build, row) = table.find(name, target)?;
        let seen = verification(build, row, date, what.trim(), Witness::Asserted)?;
        batch = batch.asserted(
            Vouching::record(
                &build.subject,
                &EntryParameters {
                    id: row.entry.id,
                    is_highest: false,
                },
                &seen,
            )
            .sealed(),
        );
        ids.push(row.entry.id);
    }
    ledger.submit(batch).map(|_| ids)
}

#[derive(serde::Serialize, schemars::JsonSchema)]
pub struct Exercised {
    pub end: End,
    pub verified: Vec<EntryId>,
    /// Named on a line that says that they failed or were skipped, or unknown to the ledger.
    pub refused: Vec<String>,
}

/// Runs a command in a folder. It verifies the entries that it names, if it succeeds.
pub fn exercise(
    ledger: &Ledger,
    sandbox: Sandbox,
    folder: &Path,
    command: &[String],
    target: Option<Digest>,
    time: Duration,
    today: Date,
) -> Result<Exercised> {
    let name = command.first().map_or("", String::as_str);
    let program = require_program(&if name.contains('/') {
        folder.join(name)
    } else {
        name.into()
    })?;
    let (table, scratch) = (
        Table::read_of(ledger.must_exist()?, target)?,
        Scratch::new()?,
    );
    let run = Run::new(program, &scratch, Limits::of(time))
        .args(&command[1..])
        .with_toolchains();
    let run = run
        .with_package_caches()?
        .reading(&Readable::project(folder));
    let finished = sandbox.run(Run {
        folder: folder.to_owned(),
        private_loopback: true,
        ..run
    })?;
    let output = [finished.stdout, b"\n".to_vec(), finished.stderr].concat();
    let text = String::from_utf8_lossy(&output);
    let is_bad = |line: &&str| {
        regex!(r"(?i)\b(fail(ed|ure|s)?|not ok|errors?|skip(ped)?|mismatch|wrong|ignored)\b")
            .is_match(line)
    };
    let failed: BTreeSet<_> = text
        .lines()
        .filter(is_bad)
        .flat_map(EntryId::all_in)
        .collect();
    let mut exercised = Exercised {
        end: finished.end,
        verified: Vec::new(),
        refused: Vec::new(),
    };
    let (mut blobs, against) = (
        Vec::new(),
        format!("a run of `{}`", onus_core::text::shell_command(command)),
    );
    let (parameters, mut batch) = (
        ExerciseParameters {
            command: command.to_vec(),
            output: Content::of(&output, &mut blobs),
        },
        Batch::default().blobs(blobs),
    );
    for id in EntryId::all_in(&text)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .filter(|_| finished.end == End::Exit(0))
    {
        match table
            .find(&id.to_string(), target)
            .and_then(|(build, row)| {
                Ok((
                    build,
                    verification(build, row, today, &against, Witness::Run)?,
                ))
            }) {
            Err(error) => exercised.refused.push(error.to_string()),
            Ok(_) if failed.contains(&id) => exercised
                .refused
                .push(format!("the output says that {id} failed or was skipped")),
            Ok((build, seen)) => {
                let record = Exercising::record(&build.subject, &parameters, &seen)
                    .limited_by(finished.confinement.limitation());
                batch = batch.witnessed(record.run_in(finished.confinement.environment()).sealed());
                exercised.verified.push(id);
            }
        }
    }
    if exercised.verified.is_empty() {
        Ok(exercised)
    } else {
        ledger.submit(batch).map(|_| exercised)
    }
}
