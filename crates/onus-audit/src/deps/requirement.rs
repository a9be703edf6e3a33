//! One of Python's requirements, as PEP 508 writes it.

use onus_core::regex;

use crate::tree::name_of;

/// A requirement as PEP 508 writes it.
pub struct Requirement<'a> {
    pub name: &'a str,
    /// The one version that it allows, if there is only one.
    pub version: Option<String>,
    /// Whether a marker makes it depend on the platform.
    pub is_conditional: bool,
    /// What follows an `@`.
    pub address: Option<&'a str>,
}

impl<'a> Requirement<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let form = regex!(
            r"^\s*([A-Za-z0-9][\w.-]*)\s*(?:\[[^\]]*\])?\s*(?:@\s*(\S+)|(\(?\s*[<>=!~][^;]*))?\s*(;.*)?$"
        );
        let parts = form.captures(text)?;
        let address = parts.get(2).map(|found| found.as_str());
        let clauses = parts
            .get(3)
            .map_or("", |found| found.as_str())
            .trim()
            .trim_matches(['(', ')']);
        let exact = clauses
            .split(',')
            .find_map(|clause| regex!(r"^\s*===?\s*([\w.!+-]+)\s*$").captures(clause));
        let version = match address {
            Some(address) => release_in(address).map(|(_, version)| version),
            None => exact.map(|clause| clause[1].to_owned()),
        };
        Some(Self {
            name: parts.get(1)?.as_str(),
            version,
            is_conditional: parts.get(4).is_some(),
            address,
        })
    }
}

/// The name and version in the file name of a wheel or of a source distribution.
pub fn release_in(location: &str) -> Option<(String, String)> {
    let file = name_of(location.split(['#', '?']).next()?);
    let file = percent_encoding::percent_decode_str(file).decode_utf8_lossy();
    let wheel = regex!(r"^([^-]+)-([^-]+)-.+\.whl$").captures(&file);
    let source = || {
        regex!(r"^(.+)-(\d+(?:\.\w+)+(?:\+[\w.]+)?)\.(?:zip|tgz|tar\.gz|tar\.bz2|tar\.xz)$")
            .captures(&file)
    };
    let parts = wheel.or_else(source)?;
    Some((parts[1].to_owned(), parts[2].to_owned()))
}
