//! What `history`, `audit`, `coverage` and `deps` ask, and the measuring of it.

use std::path::PathBuf;

use onus_core::evidence::{Format, Subject};
use onus_core::json::{self, json};
use onus_core::{Error, Reading, Result};
use onus_git::Repository;

use crate::change::{Change, Head};
use crate::coverage::{Coverage, Lines, Questions, Sources};
use crate::deps::Lockfiles;
use crate::facts::{Kind, Measurement};
use crate::history;
use crate::osv::Advisories;

onus_core::words! {
    pub enum Command { History = "history", Audit = "audit", Coverage = "coverage", Deps = "deps" }
}

/// With the paths of this machine.
pub struct Request {
    pub command: Command,
    pub project: PathBuf,
    /// The base and the head of a change.
    pub change: Option<(String, Head)>,
    /// Look past the commit that last touched a line.
    pub origins: bool,
    pub reintroductions: bool,
    pub fixes: Option<PathBuf>,
    pub advisories: Option<PathBuf>,
    pub coverage: Option<PathBuf>,
    pub sources: Option<PathBuf>,
    pub symbols: Vec<String>,
    pub file: Option<String>,
    pub lines: Vec<Lines>,
    pub dependencies: Vec<String>,
    pub lockfile: Option<PathBuf>,
}

pub struct Measured {
    pub subject: Subject,
    pub measurement: Measurement,
}

impl Request {
    pub fn new(command: Command, project: PathBuf) -> Self {
        Self {
            command,
            project,
            change: None,
            origins: true,
            reintroductions: true,
            fixes: None,
            advisories: None,
            coverage: None,
            sources: None,
            symbols: Vec::new(),
            file: None,
            lines: Vec::new(),
            dependencies: Vec::new(),
            lockfile: None,
        }
    }

    /// Measures, and hands the result to `then` together with the change, which lives no longer than its repository.
    pub fn measure<T>(
        &self,
        then: impl FnOnce(Measured, Option<&Change<'_>>) -> Result<T>,
    ) -> Result<T> {
        let Some((base, head)) = &self.change else {
            return then(self.measure_of(None)?, None);
        };
        let repository = Repository::open(&self.project)?;
        let change = Change::new(&repository, base, head)?;
        then(self.measure_of(Some(&change))?, Some(&change))
    }

    fn measure_of(&self, change: Option<&Change<'_>>) -> Result<Measured> {
        let advisories = self
            .advisories
            .as_deref()
            .map(Advisories::read)
            .transpose()?;
        match (self.command, change) {
            (Command::Coverage, _) => self.measure_coverage(change),
            (Command::Deps, _) => self.measure_dependencies(change, advisories.as_ref()),
            (Command::History | Command::Audit, Some(change)) => {
                self.measure_change(change, advisories.as_ref())
            }
            (Command::History | Command::Audit, None) => {
                Err(Error::usage(format!("`{}` needs a base", self.command)))
            }
        }
    }

    fn measure_change(
        &self,
        change: &Change<'_>,
        advisories: Option<&Reading<Advisories>>,
    ) -> Result<Measured> {
        let mut fixes = history::KnownFixes::default();
        if let Some(advisories) = advisories {
            fixes.add(advisories);
        }
        if let Some(path) = &self.fixes {
            fixes.read(path)?;
        }
        // Unreadable data should stop the command before the long trace, and not after it.
        let coverage = match &self.coverage {
            Some(path) => Some((
                path,
                Coverage::read(path, Sources::of_change(change, None)?)?,
            )),
            None => None,
        };
        let options = history::Options {
            origins: self.origins,
            reintroductions: self.reintroductions,
            fixes,
        };
        let mut measurement = history::measure(change, &options)?;
        if self.command == Command::Audit {
            Lockfiles::of_change(change)?.measure(&[], advisories, &mut measurement);
            if let Some((path, data)) = &coverage {
                let mut questions =
                    Questions::new(data, path, Some(&change.repository.root), &mut measurement);
                questions.changed_lines(change)?;
                questions.conclude();
            } else {
                let reason = "no coverage data was given, so no line is known to be tested";
                measurement.skip(
                    Kind::TestCoverage,
                    "no-coverage",
                    reason,
                    "pass --coverage FILE",
                );
            }
        }
        Ok(Measured {
            subject: change.repository.subject(&change.head),
            measurement,
        })
    }

    fn measure_coverage(&self, change: Option<&Change<'_>>) -> Result<Measured> {
        let path = self
            .coverage
            .as_deref()
            .ok_or_else(|| Error::usage("`coverage` needs its data"))?;
        let folder = self
            .sources
            .as_deref()
            .or(change.map(|change| change.repository.root.as_path()));
        let (sources, mut measurement) = match change {
            Some(change) => (
                Sources::of_change(change, folder)?,
                change.begin(Kind::TestCoverage)?,
            ),
            None => (
                Sources::under(folder.unwrap_or(&self.project))?,
                Measurement::default(),
            ),
        };
        let data = Coverage::read(path, sources)?;
        let asked = json!({
            "coverageFile": path.to_string_lossy(),
            "symbols": self.symbols,
            "file": self.file,
            "source": self.sources.as_ref().map(|folder| folder.to_string_lossy()),
        });
        measurement.subject.extend(
            json::to_object(&asked)
                .into_iter()
                .filter(|(_, value)| !value.is_null()),
        );
        let mut questions = Questions::new(&data, path, folder, &mut measurement);
        for symbol in &self.symbols {
            questions.symbol(symbol, self.file.as_deref());
        }
        for lines in &self.lines {
            questions.lines(lines);
        }
        if let Some(change) = change {
            questions.changed_lines(change)?;
        }
        questions.conclude();
        Ok(Measured {
            subject: Subject::new(&path.to_string_lossy(), data.digest(), Format::File, None),
            measurement,
        })
    }

    fn measure_dependencies(
        &self,
        change: Option<&Change<'_>>,
        advisories: Option<&Reading<Advisories>>,
    ) -> Result<Measured> {
        let (lockfiles, mut measurement) = match (change, &self.lockfile) {
            (Some(change), _) => (
                Lockfiles::of_change(change)?,
                change.begin(Kind::Dependency)?,
            ),
            (None, Some(path)) => (Lockfiles::of_file(path)?, Measurement::default()),
            (None, None) => (Lockfiles::in_folder(&self.project)?, Measurement::default()),
        };
        let folder = std::path::absolute(&self.project)?
            .to_string_lossy()
            .into_owned();
        let asked =
            json!({"repo": folder, "lockfile": lockfiles.first_path(), "deps": self.dependencies});
        measurement.subject.extend(json::to_object(&asked));
        lockfiles.measure(&self.dependencies, advisories, &mut measurement);
        Ok(Measured {
            subject: Subject::new(&folder, lockfiles.digest, Format::Directory, None),
            measurement,
        })
    }
}
