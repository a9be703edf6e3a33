//! Reads what each kind of lockfile locks.

use std::collections::BTreeMap;

use onus_core::json::{self, Value};
use onus_core::{Error, Result, regex, words};
use serde::Deserialize;
use toml::Spanned;

words! {
    /// By their names in OSV.
    pub enum Ecosystem { Cargo = "crates.io", Npm = "npm", Go = "Go", Python = "PyPI" }
}

impl Ecosystem {
    pub fn normal_name(self, name: &str) -> String {
        match self {
            Self::Python => regex!(r"[-_.]+").replace_all(&name.to_lowercase(), "-").into_owned(),
            Self::Cargo => name.to_lowercase().replace('_', "-"),
            Self::Npm | Self::Go => name.to_owned(),
        }
    }
}

words! {
    pub enum Format {
        Npm = "npm", Cargo = "cargo", Go = "go", Pnpm = "pnpm", Yarn = "yarn", Poetry = "poetry", Uv = "uv", Pdm = "pdm",
        Pylock = "pylock", Pipenv = "pipenv", Pip = "pip",
    }
}

/// Before a path, it names an included file in place of a package.
pub const INCLUDES: &str = "-r ";

/// Lockfiles that are recognised and not read.
pub const UNREAD: [&str; 7] =
    ["composer.lock", "Gemfile.lock", "bun.lock", "bun.lockb", "gradle.lockfile", "packages.lock.json", "mix.lock"];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Locked {
    pub line: u32,
    pub name: String,
    /// `None` where the file leaves it open.
    pub version: Option<String>,
    /// Another name under which it is installed.
    pub alias: Option<String>,
}

impl Format {
    pub fn of(path: &str) -> Option<Self> {
        let name = path.rsplit(['/', '\\']).next()?.to_ascii_lowercase();
        Some(match name.as_str() {
            "package-lock.json" | "npm-shrinkwrap.json" => Self::Npm,
            "cargo.lock" => Self::Cargo,
            "go.mod" => Self::Go,
            "pnpm-lock.yaml" => Self::Pnpm,
            "yarn.lock" => Self::Yarn,
            "poetry.lock" => Self::Poetry,
            "uv.lock" => Self::Uv,
            "pdm.lock" => Self::Pdm,
            "pipfile.lock" => Self::Pipenv,
            _ if name.starts_with("pylock.") && name.ends_with(".toml") => Self::Pylock,
            _ if path.to_ascii_lowercase().rsplit('/').take(2).any(|part| part.contains("requirements"))
                && name.ends_with(".txt") =>
            {
                Self::Pip
            }
            _ => return None,
        })
    }

    pub fn ecosystem(self) -> Ecosystem {
        match self {
            Self::Npm | Self::Pnpm | Self::Yarn => Ecosystem::Npm,
            Self::Cargo => Ecosystem::Cargo,
            Self::Go => Ecosystem::Go,
            _ => Ecosystem::Python,
        }
    }

    pub fn read(self, path: &str, text: &str) -> Result<Vec<Locked>> {
        let lines = Lines::of(text);
        let conflict = regex!(r"(?m)^(<{7}|>{7}) ").find(text).map(|found| lines.at(found.start()));
        let mut locked = match self {
            _ if let Some(line) = conflict => {
                Err(Error::unreadable(format!("line {line} marks a merge conflict")).hint("resolve it"))
            }
            Self::Npm => npm(text, &lines),
            Self::Pipenv => pipenv(text, &lines),
            Self::Go => go(text),
            Self::Pnpm => pnpm(text),
            Self::Yarn => yarn(text),
            Self::Pip => Ok(pip(text)),
            _ => return toml_packages(path, text, &lines),
        }
        .map_err(|error| Error {
            hint: error.hint.clone(),
            ..Error::unreadable(format!("{path}: {}", error.message))
        })?;
        locked.sort();
        Ok(locked)
    }
}

struct Lines(Vec<usize>);

impl Lines {
    fn of(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(at, _)| at).collect())
    }

    fn at(&self, offset: usize) -> u32 {
        self.0.partition_point(|&end| end < offset) as u32 + 1
    }
}

fn locked(line: u32, name: &str, version: Option<&str>) -> Locked {
    Locked { line, name: name.to_owned(), version: version.map(str::to_owned), alias: None }
}

fn toml_packages(path: &str, text: &str, lines: &Lines) -> Result<Vec<Locked>> {
    #[derive(Deserialize)]
    struct Package {
        name: Spanned<String>,
        version: Option<Spanned<String>>,
    }
    #[derive(Deserialize)]
    struct File {
        #[serde(alias = "packages")]
        package: Option<Vec<Package>>,
        #[serde(alias = "metadata", alias = "lock-version")]
        version: Option<toml::Value>,
    }
    // Both of those keys may stand in one file, and then the packages alone are wanted.
    #[derive(Deserialize)]
    struct Packages {
        #[serde(alias = "packages")]
        package: Vec<Package>,
    }
    let packages = match onus_files::parse_toml::<Packages>(path.as_ref(), text) {
        Ok(file) => file.package,
        Err(error) => match onus_files::parse_toml::<File>(path.as_ref(), text) {
            Ok(File { package: None, version: Some(_) }) => Vec::new(),
            _ => return Err(error),
        },
    };
    let one = |Package { name, version }: &Package| {
        locked(
            lines.at(version.as_ref().unwrap_or(name).span().start),
            name.get_ref(),
            version.as_ref().map(|version| version.get_ref().as_str()),
        )
    };
    Ok(packages.iter().map(one).collect())
}

/// JSON keeps no places, so they are found again in the text: the line of the version after each key.
struct VersionLines<'a>(BTreeMap<(&'a str, &'a str), Vec<u32>>);

impl<'a> VersionLines<'a> {
    fn of(text: &'a str, lines: &Lines) -> Self {
        let mut found = BTreeMap::<_, Vec<_>>::new();
        for entry in regex!(r#""([^"]*)"\s*:\s*\{[^{}]*?"version"\s*:\s*"([^"]*)""#).captures_iter(text) {
            if let Some((key, version)) = entry.get(1).zip(entry.get(2)) {
                found.entry((key.as_str(), version.as_str())).or_default().insert(0, lines.at(version.start()));
            }
        }
        Self(found)
    }

    fn take(&mut self, key: &'a str, version: Option<&'a str>) -> u32 {
        version.and_then(|version| self.0.get_mut(&(key, version))?.pop()).unwrap_or(1)
    }
}

fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// `name@range` or `@scope/name@range`.
fn split_specifier(specifier: &str) -> Option<(&str, &str)> {
    let at = specifier.get(1..)?.find('@')? + 1;
    Some((&specifier[..at], &specifier[at + 1..]))
}

fn npm(text: &str, lines: &Lines) -> Result<Vec<Locked>> {
    let file: Value = json::parse(text.as_bytes())?;
    let (mut places, mut found) = (VersionLines::of(text, lines), Vec::new());
    if file["packages"].is_object() {
        for (key, entry) in members(&file["packages"]).filter(|(_, entry)| entry["link"] != true) {
            let Some((_, installed_as)) = key.rsplit_once("node_modules/") else { continue };
            let version = entry["version"].as_str();
            let name = entry["name"].as_str().unwrap_or(installed_as);
            found.push(Locked {
                alias: (name != installed_as).then(|| installed_as.to_owned()),
                ..locked(places.take(key, version), name, version)
            });
        }
    } else if file["dependencies"].is_object() || file["lockfileVersion"].is_number() {
        let mut pending: Vec<_> = members(&file["dependencies"]).collect();
        while let Some((name, entry)) = pending.pop() {
            let (version, line) = (entry["version"].as_str(), places.take(name, entry["version"].as_str()));
            let alias = version.and_then(|version| split_specifier(version.strip_prefix("npm:")?));
            found.push(
                alias.map_or_else(|| locked(line, name, version), |(name, version)| locked(line, name, Some(version))),
            );
            pending.extend(members(&entry["dependencies"]));
        }
    } else {
        return Err(Error::unreadable("it has neither `packages` nor `dependencies`"));
    }
    Ok(found)
}

fn pipenv(text: &str, lines: &Lines) -> Result<Vec<Locked>> {
    let file: Value = json::parse(text.as_bytes())?;
    if !file["default"].is_object() {
        return Err(Error::unreadable("it has no `default` section"));
    }
    let mut places = VersionLines::of(text, lines);
    let packages = members(&file).filter(|(section, _)| *section != "_meta").flat_map(|(_, section)| members(section));
    let versioned = packages.map(|(name, entry)| (name, entry["version"].as_str()));
    Ok(versioned
        .map(|(name, version)| {
            locked(places.take(name, version), name, version.map(|version| version.trim_start_matches('=')))
        })
        .collect())
}

fn go(text: &str) -> Result<Vec<Locked>> {
    let (mut block, mut found, mut replacements, mut is_module) = (None, Vec::new(), Vec::new(), false);
    for (line, number) in text.lines().zip(1..) {
        let code = line.split("//").next().unwrap_or_default().replace('(', " ( ");
        let words: Vec<_> = block
            .iter()
            .map(String::as_str)
            .chain(code.split_whitespace().map(|word| word.trim_matches('"')))
            .collect();
        match words[..] {
            [.., ")"] => block = None,
            [directive, "("] => block = Some(directive.to_owned()),
            ["toolchain", version] if let Some(version) = version.strip_prefix("go") => {
                found.push(locked(number, "stdlib", Some(version)))
            }
            ["module", ..] => is_module = true,
            ["require", name, version] => found.push(locked(number, name, Some(version))),
            ["require", _, ..] => {
                return Err(Error::unreadable(format!("line {number} is not a module and a version")));
            }
            ["replace", name, ref rest @ ..] if let Some(arrow) = rest.iter().position(|word| *word == "=>") => {
                let new = match rest[arrow + 1..] {
                    [new_name, version] => locked(number, new_name, Some(version)),
                    _ => locked(number, name, None),
                };
                replacements.push((locked(0, name, rest[..arrow].first().copied()), new));
            }
            _ => {}
        }
    }
    for required in &mut found {
        let applies = |(old, _): &&(Locked, Locked)| {
            old.name == required.name && (old.version.is_none() || old.version == required.version)
        };
        if let Some((_, new)) = replacements.iter().filter(applies).max_by_key(|(old, _)| old.version.is_some()) {
            *required = new.clone();
        }
    }
    if is_module || !found.is_empty() { Ok(found) } else { Err(Error::unreadable("it has no `module` line")) }
}

/// The keys under `packages`: `/name/1.0.0_peer` in version 5, `/name@1.0.0(peer)` in 6, and `name@1.0.0` in 9.
fn pnpm(text: &str) -> Result<Vec<Locked>> {
    if !text.contains("lockfileVersion") {
        return Err(Error::unreadable("it has no `lockfileVersion`"));
    }
    let (mut inside, mut found) = (false, Vec::<Locked>::new());
    for (line, number) in
        text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty() && !line.trim().starts_with('#'))
    {
        let unquoted = |text: &str| text.trim().trim_matches(['\'', '"']).to_owned();
        match (line.len() - line.trim_start().len(), line.trim().split_once(": ")) {
            (0, _) => inside = line.trim_end() == "packages:",
            (2, _) if inside => {
                let key = unquoted(line.trim_end().trim_end_matches("{}").trim_end().trim_end_matches(':'));
                let parts = regex!(r"^/?((?:@[^/@]+/)?[^/@]+)[/@](\d[^(_]*)").captures(&key);
                let unversioned = || {
                    locked(number, split_specifier(key.trim_start_matches('/')).map_or(&key, |(name, _)| name), None)
                };
                found.push(parts.map_or_else(unversioned, |parts| locked(number, &parts[1], Some(&parts[2]))));
            }
            (4, Some(("name", name))) if inside && let Some(last) = found.last_mut() => last.name = unquoted(name),
            (4, Some(("version", version))) if inside && let Some(last) = found.last_mut() => {
                last.version = Some(unquoted(version))
            }
            _ => {}
        }
    }
    Ok(found)
}

/// Version 1 writes `version "1.0.0"`, and later ones `version: 1.0.0`.
fn yarn(text: &str) -> Result<Vec<Locked>> {
    let (mut name, mut found) = (None, Vec::new());
    for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty() && !line.starts_with('#')) {
        if !line.starts_with([' ', '\t']) {
            let head = line
                .trim_end()
                .strip_suffix(':')
                .ok_or_else(|| Error::unreadable(format!("line {number} starts no entry")))?;
            let first = head.split(", ").next().unwrap_or_default().trim_matches('"');
            let entry = split_specifier(first).filter(|(_, range)| !range.starts_with("workspace:"));
            name = entry.map(|(name, range)| {
                range.strip_prefix("npm:").and_then(split_specifier).map_or(name, |(real, _)| real)
            });
        } else if let Some(version) = regex!(r#"^  version:? +"?([^"\s]+)"#).captures(line) {
            found.extend(name.take().map(|name| locked(number, name, Some(&version[1]))));
        }
    }
    Ok(found)
}

fn pip(text: &str) -> Vec<Locked> {
    let one = |(line, number): (&str, u32)| {
        let line = regex!(r"(^|\s)#.*").replace(line, "");
        if let Some(included) = regex!(r"^\s*(-r|--requirement)[ =]*(\S+)").captures(&line) {
            return Some(locked(number, &format!("{INCLUDES}{}", &included[2]), None));
        }
        if let Some(other) = regex!(r"^\s*((-e|--editable)[ =]*\S+|\S+://\S+|\./\S+)").captures(&line) {
            return Some(locked(number, &other[1], None));
        }
        let parts = regex!(r"^\s*([A-Za-z0-9][\w.-]*)\s*(\[[^\]]*\])?\s*(?:===?\s*([\w.!+-]+)\s*($|[;\\]|--))?")
            .captures(&line)?;
        Some(locked(number, &parts[1], parts.get(3).map(|version| version.as_str())))
    };
    text.lines().zip(1..).filter_map(one).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(name: &str, text: &str, expected: &str) {
        let show = |one: &Locked| format!("{}:{}={}", one.line, one.name, one.version.as_deref().unwrap_or("?"));
        assert_eq!(
            onus_core::text::join(Format::of(name).unwrap().read(name, text).unwrap().iter().map(show), " "),
            expected
        );
    }

    #[test]
    fn each_format_gives_names_versions_and_lines() {
        check("Cargo.lock", "version = 4\n[[package]]\nname = \"a\"\nversion = \"1.0.0\"", "4:a=1.0.0");
        check("poetry.lock", "[metadata]\nlock-version = \"2.0\"", "");
        check("pylock.toml", "[[packages]]\nname = \"a\"", "2:a=?");
        let nested = "{\"packages\": {\"\": {\"version\": \"9\"},\n\"node_modules/x/node_modules/@s/a\": {\n\"version\": \"1.0.0\"},\n\"node_modules/b\": {\"name\": \"real\", \"version\": \"2.0.0\"}}}";
        check("package-lock.json", nested, "3:@s/a=1.0.0 4:real=2.0.0");
        check(
            "package-lock.json",
            "{\"dependencies\": {\"a\": {\"version\": \"1.0.0\", \"dependencies\": {\n\"b\": {\"version\": \"npm:c@2.0.0\"}}}}}",
            "1:a=1.0.0 2:c=2.0.0",
        );
        check(
            "go.mod",
            "module m\nrequire (\n a.io/a v1.0.0 // indirect\n a.io/b v1.0.0\n)\nreplace a.io/b => a.io/c v2.0.0",
            "3:a.io/a=v1.0.0 6:a.io/c=v2.0.0",
        );
        let keys = "lockfileVersion: 6\npackages:\n\n  /@s/a/1.0.0_p@2.0.0:\n    dev: true\n  /b@2.0.0(p@1.0.0):\n  '@s/c@3.0.0-rc.1':\nsnapshots:\n  d@1.0.0: {}";
        check("pnpm-lock.yaml", keys, "4:@s/a=1.0.0 6:b=2.0.0 7:@s/c=3.0.0-rc.1");
        let entries = "__metadata:\n  version: 8\n\"@s/a@^1\", \"@s/a@~1\":\n  version \"1.0.0\"\n\"b@npm:real@^2\":\n  version: 2.0.0\n\"me@workspace:.\":\n  version: 0.0.0";
        check("yarn.lock", entries, "4:@s/a=1.0.0 6:real=2.0.0");
        check(
            "Pipfile.lock",
            "{\"_meta\": {\"hash\": {}}, \"default\": {\"a\": {\"hashes\": [],\n\"version\": \"==1.0\"}}}",
            "2:a=1.0",
        );
        check(
            "requirements.txt",
            "# c\nA[x]==1.0 \\\n  --hash=sha256:0\nb>=2\nc==1.*\n-r more.txt",
            "2:A=1.0 4:b=? 5:c=? 6:-r more.txt=?",
        );
    }

    #[test]
    fn what_is_no_lockfile_is_refused() {
        for &format in Format::ALL.iter().filter(|&&format| format != Format::Pip) {
            assert!(
                format.read("f", "something else").is_err() && format.read("f", "<<<<<<< HEAD\n").is_err(),
                "{format}"
            );
        }
    }
}
