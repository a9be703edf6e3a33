//! One version of the project, in which a report's mentions are looked up.

use onus_core::Result;
use onus_git::{Oid, Repository};

use super::mentions::Reading;

pub struct Lookup<'a> {
    pub repository: &'a Repository,
    pub at: &'a Oid,
    pub reading: &'a Reading,
    pub files: Vec<String>,
}

impl<'a> Lookup<'a> {
    pub fn at(repository: &'a Repository, at: &'a Oid, reading: &'a Reading) -> Result<Self> {
        Ok(Self {
            repository,
            at,
            reading,
            files: repository.files(at)?,
        })
    }

    pub fn files_with(&self, flags: &str, patterns: &[&str]) -> Result<Vec<String>> {
        let patterns = patterns.iter().flat_map(|pattern| ["-e", pattern]);
        let listed = self
            .repository
            .git()
            .args(["grep", "-z", flags])
            .args(patterns)
            .args([self.at.as_str(), "--"])
            .names()?;
        Ok(listed
            .iter()
            .filter_map(|name| Some(name.split_once(':')?.1.to_owned()))
            .collect())
    }
}
