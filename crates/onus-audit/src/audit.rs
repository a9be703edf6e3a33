//! Everything that can be measured of one change.

use std::path::Path;

use onus_core::{Outcome, Result};

use crate::coverage::{Coverage, Questions};
use crate::deps::Lockfiles;
use crate::facts::{Kind, Measurement, State};
use crate::osv::Advisories;
use crate::{Change, history};

pub fn measure(
    change: &Change<'_>,
    options: &history::Options,
    advisories: Option<&Advisories>,
    coverage: Option<&Path>,
) -> Result<Measurement> {
    let sources = Some(change.repository.root.as_path());
    let data = coverage.map(|path| Coverage::read(path, sources)).transpose()?;
    let mut measurement = history::measure(change, options)?;
    Lockfiles::of_change(change)?.measure(&[], advisories, &mut measurement);
    match coverage.zip(data.as_ref()) {
        Some((path, data)) => {
            let mut questions = Questions::new(data, path, sources, &mut measurement);
            questions.changed_lines(change)?;
            questions.conclude();
        }
        None => measurement.skip(
            Kind::TestCoverage,
            "no-coverage",
            "no coverage data was given, so no line is known to be tested",
            "pass --coverage FILE",
        ),
    }
    Ok(measurement)
}

/// History decides, and so does each other criterion whose data the user gave.
pub fn outcome(measurement: &Measurement, has_advisories: bool, has_coverage: bool) -> Outcome {
    let asked = [(has_advisories, Kind::Advisory), (has_coverage, Kind::TestCoverage)];
    let is_open = asked.into_iter().any(|(given, kind)| given && measurement.state(kind) == Some(State::NotEvaluable));
    history::outcome(measurement).max(if is_open { Outcome::NotEvaluable } else { Outcome::Held })
}
