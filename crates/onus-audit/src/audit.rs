//! Everything that can be measured of one change.

use std::path::Path;

use onus_core::{Reading, Result};

use crate::coverage::{Coverage, Questions, Sources};
use crate::deps::Lockfiles;
use crate::facts::{Kind, Measurement};
use crate::osv::Advisories;
use crate::{Change, history};

pub fn measure(
    change: &Change<'_>,
    options: &history::Options,
    advisories: Option<&Reading<Advisories>>,
    coverage: Option<&Path>,
) -> Result<Measurement> {
    let sources = Some(change.repository.root.as_path());
    let data = coverage.map(|path| Coverage::read(path, Sources::of_change(change, None)?)).transpose()?;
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
