//! Which versions are really locked, what a change did to them, and which have an advisory.

mod lockfiles;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

pub use lockfiles::Ecosystem;
use lockfiles::{Format, INCLUDES, Locked, UNREAD};
use onus_core::json::json;
use onus_core::text::{self, count, join, shell_command};
use onus_core::{Digest, Error, Result, regex};

use crate::Change;
use crate::facts::{Fact, Kind, Measurement, Place, some_of};
use crate::osv::Advisories;
use crate::source::is_test;

const MOST_BYTES: u64 = 256 * onus_files::MIB;

pub struct Lockfile {
    pub path: String,
    pub digest: Digest,
    format: Format,
    /// By the normal form of their names.
    packages: BTreeMap<String, Vec<Locked>>,
    includes: Vec<String>,
}

/// The path of an included list of requirements. Another kind of file could be a secret, and is not read.
fn included(by: &str, locked: &Locked) -> Option<String> {
    let name = locked.name.strip_prefix(INCLUDES).filter(|name| regex!(r"^[\w.][\w./-]*\.(txt|in)$").is_match(name))?;
    let mut parts: Vec<_> = by.split('/').collect();
    parts.pop();
    for part in name.split('/').filter(|part| *part != ".") {
        if part == ".." {
            parts.pop().filter(|above| !["..", ".", ""].contains(above)).map(drop)?
        } else {
            parts.push(part)
        }
    }
    Some(parts.join("/"))
}

impl Lockfile {
    fn new(path: &str, format: Format, bytes: &[u8]) -> Result<Self> {
        let (mut packages, mut includes) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for locked in format.read(path, &text::decode(bytes).map_err(|error| error.at(path))?)? {
            match included(path, &locked) {
                Some(other) => includes.push(other),
                None => packages.entry(format.ecosystem().normal_name(&locked.name)).or_default().push(locked),
            }
        }
        Ok(Self { path: path.to_owned(), digest: Digest::of(bytes), format, packages, includes })
    }

    fn is_named(&self, key: &str, name: &str) -> bool {
        self.format.ecosystem().normal_name(name) == key
            || self.packages[key].iter().any(|locked| locked.alias.as_deref() == Some(name))
    }

    fn command(&self, name: &str) -> String {
        shell_command(["onus", "deps", "--lockfile", &self.path, "--dep", name])
    }
}

fn versions(entries: &[Locked]) -> Vec<&str> {
    let mut seen = BTreeSet::new();
    entries.iter().filter_map(|locked| locked.version.as_deref()).filter(|version| seen.insert(*version)).collect()
}

/// The lockfiles of a project, and what of them could not be read.
#[derive(Default)]
pub struct Lockfiles {
    pub read: Vec<Lockfile>,
    unread: Vec<(&'static str, String)>,
    /// At the base of a change.
    before: Option<Vec<Lockfile>>,
}

impl Lockfiles {
    fn add(&mut self, path: &str, read: impl FnOnce() -> Result<Vec<u8>>) {
        match Format::of(path).map(|format| Lockfile::new(path, format, &read()?)) {
            Some(Ok(lockfile)) => self.read.push(lockfile),
            Some(Err(error)) => self.unread.push(("unreadable", error.to_string())),
            None if UNREAD.iter().any(|name| crate::source::path_ends_with(path, name)) => {
                self.unread.push(("unsupported", format!("onus does not read {path}")));
            }
            None => {}
        }
    }

    fn with_includes(mut self, read: impl Fn(&str) -> Result<Vec<u8>>) -> Self {
        let mut seen: BTreeSet<_> = self.read.iter().map(|lockfile| lockfile.path.clone()).collect();
        let mut wanted: Vec<_> = self.read.iter().flat_map(|lockfile| lockfile.includes.clone()).collect();
        while let Some(path) = wanted.pop() {
            if !seen.insert(path.clone()) {
                continue;
            }
            match read(&path).and_then(|bytes| Lockfile::new(&path, Format::Pip, &bytes)) {
                Ok(lockfile) => {
                    wanted.extend(lockfile.includes.clone());
                    self.read.push(lockfile);
                }
                Err(error) => self.unread.push(("unreadable", error.to_string())),
            }
        }
        self
    }

    pub fn of_file(path: &Path) -> Result<Self> {
        let name = path.to_string_lossy();
        let unknown = || {
            Error::unreadable(format!("{name} is not the name of a lockfile that onus reads")).hint("see docs/audit.md")
        };
        let lockfile =
            Lockfile::new(&name, Format::of(&name).ok_or_else(unknown)?, &onus_files::read(path, MOST_BYTES)?)?;
        Ok(Self { read: vec![lockfile], ..Self::default() }
            .with_includes(|name| onus_files::read(name.as_ref(), MOST_BYTES)))
    }

    pub fn in_folder(folder: &Path) -> Result<Self> {
        let entries = folder.read_dir().map_err(|error| onus_files::cannot_read(folder, &error))?;
        let mut names: Vec<_> =
            entries.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        names.sort_by_key(|name| (Format::of(name), name.clone()));
        let mut found = Self::default();
        names.iter().for_each(|name| found.add(name, || onus_files::read(&folder.join(name), MOST_BYTES)));
        let tracked = onus_git::Repository::open(folder)
            .ok()
            .filter(|repository| folder.canonicalize().is_ok_and(|folder| folder == repository.root));
        let nested = tracked.and_then(|repository| repository.working_files().ok()).unwrap_or_default();
        for name in nested.iter().filter(|name| name.contains('/') && !is_test(name)) {
            found.add(name, || onus_files::read(&folder.join(name), MOST_BYTES));
        }
        Ok(found.with_includes(|name| onus_files::read(&folder.join(name), MOST_BYTES)))
    }

    /// All but those of tests that the change leaves alone.
    pub fn of_change(change: &Change<'_>) -> Result<Self> {
        let touched: BTreeSet<_> =
            change.files.iter().flat_map(|file| [&file.old_path, &file.new_path]).flatten().collect();
        let at = |revision| -> Result<(Self, Vec<String>)> {
            let mut names = change.repository.files(revision)?;
            names.sort_by_key(|name| Format::of(name));
            let (chosen, others): (Vec<_>, Vec<_>) =
                names.into_iter().partition(|name| !is_test(name) || touched.contains(name));
            let mut found = Self::default();
            chosen
                .iter()
                .for_each(|name| found.add(name, || Ok(change.repository.file(revision, name)?.unwrap_or_default())));
            let absent = |name: &str| Error::unreadable(format!("the included {name} is not in the repository"));
            let found = found.with_includes(|name| change.repository.file(revision, name)?.ok_or_else(|| absent(name)));
            Ok((found, others.into_iter().filter(|name| Format::of(name).is_some()).collect()))
        };
        let ((before, _), (mut now, others)) = (at(&change.base)?, at(&change.head)?);
        if !others.is_empty() {
            now.unread.push(("nested", format!("lockfiles of tests were not read: {}", some_of(others))));
        }
        now.unread.extend(
            before
                .unread
                .into_iter()
                .filter(|(code, _)| *code == "unreadable")
                .map(|(code, why)| (code, format!("at the base, {why}"))),
        );
        for lockfile in now.read.iter().filter(|_| !change.repository.bare) {
            let on_disk = onus_files::read(&change.repository.root.join(&lockfile.path), MOST_BYTES);
            match on_disk.and_then(|bytes| Lockfile::new(&lockfile.path, lockfile.format, &bytes)) {
                Ok(on_disk) if on_disk.packages == lockfile.packages => {}
                _ => now.unread.push((
                    "manifest-not-head",
                    format!("{} on disk differs from the head's, which was read", lockfile.path),
                )),
            }
        }
        Ok(Self { before: Some(before.read), ..now })
    }

    /// With no `names`, every package.
    pub fn measure(&self, names: &[String], advisories: Option<&Advisories>, measurement: &mut Measurement) {
        for (code, reason) in &self.unread {
            measurement.gap(
                Kind::Dependency,
                code,
                reason,
                if *code == "unsupported" {
                    "use that ecosystem's own tool"
                } else {
                    "read it with `onus deps --lockfile FILE`"
                },
            );
        }
        let Some(first) = self.read.first() else {
            self.add_removals(&[], measurement);
            measurement.skip(
                Kind::Dependency,
                "no-manifest",
                "no lockfile that onus reads was found",
                "name one with `onus deps --lockfile FILE`",
            );
            return measurement.skip(Kind::Advisory, "no-manifest", "no versions are known to look up", "");
        };
        let is_wanted =
            |lockfile: &Lockfile, key: &str| names.is_empty() || names.iter().any(|name| lockfile.is_named(key, name));
        let chosen: Vec<_> = self
            .read
            .iter()
            .flat_map(|lockfile| {
                lockfile
                    .packages
                    .iter()
                    .filter(move |(key, _)| is_wanted(lockfile, key))
                    .map(move |(key, entries)| (lockfile, key, &entries[..]))
            })
            .collect();
        let mut open = Vec::new();
        for &(lockfile, key, entries) in &chosen {
            open.extend(entries.iter().filter(|locked| locked.version.is_none()).map(|locked| &locked.name));
            measurement.add(self.fact(lockfile, key, entries));
        }
        for name in names.iter().filter(|name| chosen.iter().all(|(lockfile, key, _)| !lockfile.is_named(key, name))) {
            let statement =
                format!("{name} is absent from {}", join(self.read.iter().map(|lockfile| &lockfile.path), " and "));
            let mut fact = describe(first, name, &[], statement);
            fact.detail["reason"] = json!("absent_from_lockfile");
            measurement.add(fact);
        }
        self.add_removals(names, measurement);
        if !open.is_empty() {
            measurement.gap(
                Kind::Dependency,
                "not-pinned",
                format!("no exact version is locked for {}", some_of(&open)),
                "pin them",
            );
        }
        let whole =
            open.is_empty() && self.unread.iter().all(|(code, _)| !["unreadable", "unsupported"].contains(code));
        let changed = measurement
            .facts
            .iter()
            .filter(|fact| fact.detail["change"].as_str().is_some_and(|change| change != "unchanged"))
            .count();
        let summary = format!(
            "{} read{}",
            count(chosen.len(), "package"),
            if self.before.is_some() { format!(", {changed} changed") } else { String::new() }
        );
        measurement.conclude(Kind::Dependency, whole, summary, None);
        match advisories {
            Some(advisories) => look_up(advisories, &chosen, whole, measurement),
            None => measurement.skip(
                Kind::Advisory,
                "no-advisories",
                "no advisories were given, so no version is known to be safe",
                "pass --advisories DIR",
            ),
        }
    }

    fn fact(&self, lockfile: &Lockfile, key: &str, entries: &[Locked]) -> Fact {
        let (name, now) = (&entries[0].name, versions(entries));
        let verb = if lockfile.format == Format::Go { "declares" } else { "locks" };
        let statement = match now[..] {
            [] => format!("{} names {name} with no exact version", lockfile.path),
            _ => format!("{} {verb} {name} at {}", lockfile.path, now.join(", ")),
        };
        let mut fact = describe(lockfile, name, entries, statement);
        if now.is_empty() {
            fact.status = crate::facts::Status::Unknown;
        }
        if let Some(before) = &self.before {
            let earlier = before
                .iter()
                .find(|earlier| earlier.path == lockfile.path)
                .and_then(|earlier| earlier.packages.get(key));
            let was = earlier.map(|entries| versions(entries));
            let change = match &was {
                None => "added",
                Some(was) if was.iter().collect::<BTreeSet<_>>() == now.iter().collect() => "unchanged",
                Some(_) => "moved",
            };
            match (change, &was) {
                ("added", _) => fact.statement += "; the change added it",
                ("moved", Some(was)) => fact.statement += &format!("; the change moved it from {}", was.join(", ")),
                _ => {}
            }
            (fact.detail["change"], fact.detail["previousVersions"]) = (json!(change), json!(was.unwrap_or_default()));
        }
        fact
    }

    fn add_removals(&self, names: &[String], measurement: &mut Measurement) {
        for earlier in self.before.iter().flatten() {
            let now = self.read.iter().find(|lockfile| lockfile.path == earlier.path);
            if now.is_none()
                && self.unread.iter().any(|(code, why)| *code == "unreadable" && why.contains(&earlier.path))
            {
                continue;
            }
            for (_, entries) in
                earlier.packages.iter().filter(|(key, _)| now.is_none_or(|now| !now.packages.contains_key(*key)))
            {
                let (name, was) = (&entries[0].name, versions(entries));
                if names.is_empty() || names.contains(name) {
                    let mut fact = describe(
                        earlier,
                        name,
                        &[],
                        format!("the change removed {name} {} from {}", was.join(", "), earlier.path),
                    );
                    (fact.detail["change"], fact.detail["previousVersions"]) = (json!("removed"), json!(was));
                    measurement.add(fact);
                }
            }
        }
    }
}

fn describe(lockfile: &Lockfile, name: &str, entries: &[Locked], statement: String) -> Fact {
    let (verb, key) =
        if lockfile.format == Format::Go { ("declared", "declaredVersions") } else { ("resolved", "resolvedVersions") };
    let locations: Vec<_> =
        entries.iter().map(|locked| json!({"line": locked.line, "version": locked.version})).collect();
    let detail = json!({"lockfileType": lockfile.format, "dependency": name, "verb": verb, "locations": locations, key: versions(entries)});
    let place = Place::at(&lockfile.path, entries.first().map(|locked| locked.line));
    Fact::new(Kind::Dependency, statement, place, lockfile.command(name), detail)
}

fn look_up(
    advisories: &Advisories,
    chosen: &[(&Lockfile, &String, &[Locked])],
    versions_known: bool,
    measurement: &mut Measurement,
) {
    let folder = advisories.folder.to_string_lossy();
    let ecosystems: BTreeSet<_> = chosen.iter().map(|(lockfile, ..)| lockfile.format.ecosystem()).collect();
    let mut mentions = HashMap::<_, Vec<_>>::new();
    for &ecosystem in &ecosystems {
        advisories.of(ecosystem).for_each(|(name, advisory, affected)| {
            mentions.entry((ecosystem, name)).or_default().push((advisory, affected))
        });
        if mentions.keys().all(|(mentioned, _)| *mentioned != ecosystem) {
            measurement.gap(
                Kind::Advisory,
                "no-advisories",
                format!("{folder} has no advisory about {ecosystem}"),
                "add that ecosystem's OSV files",
            );
        }
    }
    let mut reported = BTreeSet::new();
    for &(lockfile, key, entries) in chosen {
        let ecosystem = lockfile.format.ecosystem();
        for (advisory, affected) in mentions.get(&(ecosystem, key.clone())).into_iter().flatten() {
            for (Locked { name, line, .. }, version) in
                entries.iter().filter_map(|locked| Some((locked, locked.version.as_ref()?)))
            {
                match affected.includes(ecosystem, version) {
                    Some(true) if reported.insert((&lockfile.path, key, version, &advisory.id)) => {
                        let statement = format!(
                            "{} affects {name} {version} in {}: {}",
                            advisory.id,
                            lockfile.path,
                            text::clip(&advisory.summary, 100)
                        );
                        let detail = json!({"advisory": advisory.id, "aliases": advisory.aliases(), "dependency": name, "version": version, "source": advisory.path.to_string_lossy()});
                        let command = format!("{} --advisories {}", lockfile.command(name), text::shell_word(&folder));
                        let statement = statement.trim_end_matches([':', ' ']).to_owned();
                        measurement.add(Fact {
                            flagged: true,
                            ..Fact::new(
                                Kind::Advisory,
                                statement,
                                Place::at(&lockfile.path, Some(*line)),
                                command,
                                detail,
                            )
                        });
                    }
                    Some(_) => {}
                    None => measurement.gap(
                        Kind::Advisory,
                        "unordered-version",
                        format!("{name} {version} cannot be placed in the ranges of {}", advisory.id),
                        "read the advisory",
                    ),
                }
            }
        }
    }
    if !versions_known {
        measurement.gap(
            Kind::Advisory,
            "versions-unknown",
            "some versions are not known, so they were not looked up",
            "",
        );
    }
    let whole = measurement.gaps.iter().all(|gap| gap.kind != Kind::Advisory);
    let summary = format!("{} of those in {folder} affect a locked version", measurement.flagged(Kind::Advisory));
    measurement.conclude(Kind::Advisory, whole, summary, None);
}
