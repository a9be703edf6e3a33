//! Holds locked versions against advisories.

use std::collections::BTreeSet;

use onus_core::Reading;
use onus_core::json::json;
use onus_core::text::{clip, count, shell_word};

use super::Package;
use super::lockfiles::Locked;
use crate::facts::{Fact, Kind, Measurement, Place, some_of};
use crate::osv::{Advisories, Advisory};

const KIND: Kind = Kind::Advisory;

fn flag(
    advisory: &Advisory,
    package: Package<'_>,
    locked: &Locked,
    version: &str,
    folder: &str,
) -> Fact {
    let statement = format!(
        "{} affects {} {version} in {}: {}",
        advisory.id,
        locked.name,
        locked.file,
        clip(advisory.summary(), 100)
    );
    let detail = json!({"advisory": advisory.id, "aliases": advisory.aliases(), "dependency": locked.name, "version": version, "source": advisory.path.to_string_lossy()});
    let command = format!("{} --advisories {}", package.command(), shell_word(folder));
    let place = Place::at(&locked.file, Some(locked.line));
    Fact {
        flagged: true,
        ..Fact::new(
            KIND,
            statement.trim_end_matches([':', ' ']).to_owned(),
            place,
            command,
            detail,
        )
    }
}

pub fn look_up(
    advisories: &Reading<Advisories>,
    packages: &[Package<'_>],
    measurement: &mut Measurement,
) {
    let mut unread = Vec::new();
    let advisories = advisories.lend_to(&mut unread);
    measurement.passed_over(KIND, "unreadable", &unread);
    let (folder, index) = (advisories.folder.to_string_lossy(), advisories.by_package());
    let (mut reported, mut own, mut ecosystems) =
        (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for &package in packages {
        let ecosystem = package.lockfile.format.ecosystem();
        let mentions = index.mentions(ecosystem, package.normal_name);
        for locked in package.entries {
            if locked.is_own {
                own.insert(&locked.name);
                continue;
            }
            ecosystems.insert(ecosystem);
            // An open version is a gap of the dependencies, which is repeated below.
            let Some(version) = &locked.version else {
                continue;
            };
            for (advisory, affected) in mentions {
                match affected.includes(ecosystem, version) {
                    Some(true)
                        if reported.insert((
                            &locked.file,
                            package.normal_name,
                            version,
                            &advisory.id,
                        )) =>
                    {
                        measurement.add(flag(advisory, package, locked, version, &folder));
                    }
                    Some(_) => {}
                    None => {
                        let reason = format!(
                            "{} {version} cannot be placed in the ranges of {}",
                            locked.name, advisory.id
                        );
                        measurement.gap(KIND, "unordered-version", reason, "read the advisory");
                    }
                }
            }
        }
    }
    for ecosystem in ecosystems
        .into_iter()
        .filter(|&ecosystem| !index.knows(ecosystem))
    {
        let reason = format!("{folder} has no advisory about {ecosystem}");
        measurement.gap(
            KIND,
            "no-advisories",
            reason,
            "add that ecosystem's OSV files",
        );
    }
    if measurement.has_gap(Kind::Dependency) {
        measurement.gap(
            KIND,
            "versions-unknown",
            "some versions are not known, so they were not looked up",
            "",
        );
    }
    if !own.is_empty() {
        let reason = format!(
            "the project's own packages are none of a registry's: {}",
            some_of(own)
        );
        measurement.leave_out(KIND, "own-packages", reason, "");
    }
    let summary = format!(
        "{} between the advisories in {folder} and a locked version",
        count(measurement.flagged(KIND), "match")
    );
    measurement.conclude(KIND, summary, None);
}
