//! Which versions are really locked, what a change did to them, and which have an advisory.

mod affected;
mod declared;
mod lockfiles;
mod manifests;
mod project;
mod requirement;

use std::collections::BTreeSet;

use lockfiles::Lockfile;
use lockfiles::{Format, Locked};
use onus_core::json::json;
use onus_core::text::{count, shell_command};
use onus_core::{Reading, words};
pub use project::Lockfiles;

use crate::facts::{Fact, Kind, Measurement, Place, Status, some_of};
use crate::osv::Advisories;

words! {
    pub enum Movement { Added = "added", Removed = "removed", Moved = "moved", Unchanged = "unchanged" }
}

/// The entries of one lockfile that have one name.
#[derive(Clone, Copy)]
struct Package<'a> {
    lockfile: &'a Lockfile,
    normal_name: &'a str,
    entries: &'a [Locked],
}

impl Package<'_> {
    fn name(&self) -> &str {
        self.entries
            .first()
            .map_or(self.normal_name, |locked| &locked.name)
    }

    fn is_named(&self, name: &str) -> bool {
        self.lockfile.format.ecosystem().normal_name(name) == self.normal_name
            || self
                .entries
                .iter()
                .any(|locked| locked.aliases.contains(name))
    }

    fn versions(&self) -> Vec<&str> {
        let mut seen = BTreeSet::new();
        self.entries
            .iter()
            .filter_map(|locked| locked.version.as_deref())
            .filter(|version| seen.insert(*version))
            .collect()
    }

    fn is_own(&self) -> bool {
        !self.entries.is_empty() && self.entries.iter().all(|locked| locked.is_own)
    }

    fn command(&self) -> String {
        // Only go.mod leads to go.sum.
        let path = self
            .lockfile
            .path
            .strip_suffix("go.sum")
            .map(|folder| format!("{folder}go.mod"));
        shell_command([
            "onus",
            "deps",
            "--lockfile",
            path.as_ref().unwrap_or(&self.lockfile.path),
            "--dep",
            self.name(),
        ])
    }

    fn fact(&self, statement: String) -> Fact {
        let (verb, key) = match self.lockfile.format {
            Format::Go => ("declared", "declaredVersions"),
            _ => ("resolved", "resolvedVersions"),
        };
        let locations: Vec<_> = self
            .entries
            .iter()
            .map(|locked| json!({"line": locked.line, "version": locked.version}))
            .collect();
        let mut detail = json!({"lockfileType": self.lockfile.format, "dependency": self.name(), "verb": verb, "locations": locations, key: self.versions()});
        if self.is_own() {
            detail["own"] = json!(true);
        }
        let place = Place::at(
            &self.lockfile.path,
            self.entries.first().map(|locked| locked.line),
        );
        Fact::new(Kind::Dependency, statement, place, self.command(), detail)
    }
}

/// With no `names`, every package.
fn packages<'a>(lockfiles: &'a [Lockfile], names: &[String]) -> Vec<Package<'a>> {
    let mut chosen = Vec::new();
    for lockfile in lockfiles {
        for (normal_name, entries) in &lockfile.packages {
            let package = Package {
                lockfile,
                normal_name,
                entries,
            };
            if names.is_empty() || names.iter().any(|name| package.is_named(name)) {
                chosen.push(package);
            }
        }
    }
    chosen
}

/// The same package in the lockfile of the same path, at the other end of a change.
fn counterpart<'a>(lockfiles: &'a [Lockfile], package: Package<'a>) -> Option<Package<'a>> {
    let lockfile = lockfiles
        .iter()
        .find(|other| other.path == package.lockfile.path)?;
    Some(Package {
        lockfile,
        entries: lockfile.packages.get(package.normal_name)?,
        ..package
    })
}

impl Lockfiles {
    /// With no `names`, every package.
    pub fn measure(
        &self,
        names: &[String],
        advisories: Option<&Reading<Advisories>>,
        measurement: &mut Measurement,
    ) {
        self.report_what_was_not_read(measurement);
        let chosen = packages(&self.read, names);
        let mut changed = 0;
        for &package in &chosen {
            let (fact, movement) = self.describe(package);
            changed += usize::from(movement != Movement::Unchanged);
            measurement.add(fact);
        }
        let open = chosen
            .iter()
            .flat_map(|package| package.entries)
            .filter(|locked| locked.is_open());
        let open: Vec<_> = open
            .map(|locked| format!("{} ({}:{})", locked.name, locked.file, locked.line))
            .collect();
        if !open.is_empty() {
            let reason = format!("no exact version is locked for {}", some_of(&open));
            measurement.gap(Kind::Dependency, "not-pinned", reason, "pin them");
        }
        for name in names
            .iter()
            .filter(|name| chosen.iter().all(|package| !package.is_named(name)))
        {
            self.add_absence(name, measurement);
        }
        changed += self.add_removals(names, measurement);
        if self.read.is_empty() {
            let cure = "name one with `onus deps --lockfile FILE`";
            measurement.skip(
                Kind::Dependency,
                "no-manifest",
                "no lockfile that onus reads was found",
                cure,
            );
            return measurement.skip(
                Kind::Advisory,
                "no-manifest",
                "no versions are known to look up",
                "",
            );
        }

        let of_change = if self.before.is_some() {
            format!(", {changed} changed")
        } else {
            String::new()
        };
        measurement.conclude(
            Kind::Dependency,
            format!("{} read{of_change}", count(chosen.len(), "package")),
            None,
        );
        match advisories {
            Some(advisories) => affected::look_up(advisories, &chosen, measurement),
            None => {
                let reason = "no advisories were given, so no version is known to be safe";
                measurement.skip(
                    Kind::Advisory,
                    "no-advisories",
                    reason,
                    "pass --advisories DIR",
                );
            }
        }
    }

    fn describe(&self, package: Package<'_>) -> (Fact, Movement) {
        let (path, name, now) = (&package.lockfile.path, package.name(), package.versions());
        let verb = if package.lockfile.format == Format::Go {
            "declares"
        } else {
            "locks"
        };
        let mut fact = package.fact(match now[..] {
            [] if package.is_own() => format!("{path} names the project's own {name}"),
            [] => format!("{path} names {name} with no exact version"),
            _ if package.is_own() => format!(
                "{path} {verb} the project's own {name} at {}",
                now.join(", ")
            ),
            _ => format!("{path} {verb} {name} at {}", now.join(", ")),
        });
        if now.is_empty() && !package.is_own() {
            fact.status = Status::Unknown;
        }
        let Some(before) = &self.before else {
            return (fact, Movement::Unchanged);
        };
        let earlier = counterpart(before, package);
        let was = earlier.as_ref().map(Package::versions).unwrap_or_default();
        let movement = if earlier.is_none() {
            fact.statement += "; the change added it";
            Movement::Added
        } else if BTreeSet::from_iter(&was) == BTreeSet::from_iter(&now) {
            Movement::Unchanged
        } else {
            fact.statement += &format!("; the change moved it from {}", was.join(", "));
            Movement::Moved
        };
        fact.detail["change"] = json!(movement);
        fact.detail["previousVersions"] = json!(was);
        (fact, movement)
    }

    /// A package is absent only from a project whose every dependency is known: one that is open may bring it in.
    fn add_absence(&self, name: &str, measurement: &mut Measurement) {
        let Some(lockfile) = self.read.first() else {
            return;
        };
        let all = packages(&self.read, &[]);
        let open: Vec<_> = all
            .iter()
            .filter(|package| package.entries.iter().any(Locked::is_open))
            .collect();
        if !open.is_empty() {
            let reason = format!(
                "no exact version is locked for {}, which may bring in {name}",
                some_of(open.iter().map(|package| package.name()))
            );
            measurement.gap(Kind::Dependency, "not-pinned", reason, "pin them");
        }
        let absent = Package {
            lockfile,
            normal_name: name,
            entries: &[],
        };
        let paths = some_of(self.read.iter().map(|lockfile| &lockfile.path));
        let (status, reason, statement) = if measurement.has_gap(Kind::Dependency) {
            (
                Status::Unknown,
                "not_in_what_was_read",
                format!("{name} was not found in {paths}, and not everything was read"),
            )
        } else {
            (
                Status::Established,
                "absent_from_lockfile",
                format!("{name} is absent from what is locked in {paths}"),
            )
        };
        let mut fact = Fact {
            status,
            ..absent.fact(statement)
        };
        fact.detail["reason"] = json!(reason);
        measurement.add(fact);
    }

    /// Returns how many there are.
    fn add_removals(&self, names: &[String], measurement: &mut Measurement) -> usize {
        let mut removed = 0;
        for earlier in packages(self.before.as_deref().unwrap_or_default(), names) {
            let path = &earlier.lockfile.path;
            if counterpart(&self.read, earlier).is_some()
                || self.unreadable.iter().any(|gap| gap.file == *path)
            {
                continue;
            }
            let (name, was) = (earlier.name(), earlier.versions());
            let gone = Package {
                normal_name: name,
                entries: &[],
                ..earlier
            };
            let mut fact = gone.fact(format!(
                "the change removed {name} {} from {path}",
                was.join(", ")
            ));
            fact.detail["change"] = json!(Movement::Removed);
            fact.detail["previousVersions"] = json!(was);
            measurement.add(fact);
            removed += 1;
        }
        removed
    }
}
