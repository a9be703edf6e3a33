//! Finds the revision that a version number stands for.

use onus_core::{Code, Error, Result, regex};
use onus_git::{Oid, Repository};

/// The numbers of a version or a tag, and its mark of a pre-release: `V_9_7_P1` and `9.7p1` are alike.
fn key(name: &str) -> (Vec<u64>, bool) {
    let version = regex!(r"\d+([._-]\d+)+.*")
        .find(name)
        .map_or("", |found| found.as_str());
    let mut numbers: Vec<u64> = regex!(r"\d+")
        .find_iter(version)
        .filter_map(|digits| digits.as_str().parse().ok())
        .collect();
    while numbers.len() > 2 && numbers.pop_if(|last| *last == 0).is_some() {}
    (
        numbers,
        regex!(r"(?i)(^|[^a-z])(rc|alpha|beta|pre|dev|a|b)([^a-z]|$)").is_match(name),
    )
}

fn tag_of(repository: &Repository, version: &str) -> Result<Option<(String, Oid)>> {
    let wanted = key(version);
    let references = repository.references()?;
    let tags = references
        .iter()
        .filter_map(|(name, _)| name.strip_prefix("refs/tags/"))
        .filter(|tag| !wanted.0.is_empty() && key(tag) == wanted);
    Ok(tags.min_by_key(|tag| tag.len()).and_then(|tag| {
        Some((
            tag.to_owned(),
            repository.try_resolve(&format!("refs/tags/{tag}"))?,
        ))
    }))
}

pub struct Version {
    pub name: String,
    pub commit: Oid,
    /// How it was chosen.
    pub chosen: &'static str,
    pub is_stated: bool,
    /// A version of the project that the report names, and that has no tag.
    pub untagged: Option<String>,
}

pub fn find(repository: &Repository, named: Option<&str>, report: &str) -> Result<Version> {
    let stated = |(name, commit), chosen| {
        Ok(Version {
            name,
            commit,
            chosen,
            is_stated: true,
            untagged: None,
        })
    };
    if let Some(named) = named {
        let found = repository
            .try_resolve(named)
            .map(|commit| (named.to_owned(), commit))
            .map_or_else(|| tag_of(repository, named), |found| Ok(Some(found)))?;
        let unknown = || {
            Error::refused(
                Code::NoSuchRevision,
                format!("`{named}` is no revision, and no tag has that version"),
            )
            .hint("fetch the tags, or name a commit")
        };
        return stated(found.ok_or_else(unknown)?, "named by --rev");
    }
    let project = repository.name().to_lowercase();
    let versions =
        regex!(r"(?i)(\S+\s+\S+|\S+)[\s:/*`-]+v?(\d+\.\d+(?:\.\d+)*(?:-?(?:p|rc)\d+)?)\b")
            .captures_iter(report);
    let is_about_project = |before: &str| {
        regex!(r"version|release|tested|affect").is_match(before) || before.contains(&project)
    };
    let is_other = |before: &str| {
        regex!(r"cvss|ubuntu|debian|gcc|clang|python|node|linux|macos|windows|http|tls|since|fixed")
            .is_match(before)
    };
    let mut candidates: Vec<_> = versions
        .map(|found| (found[1].to_lowercase(), found[2].to_owned()))
        .filter(|(before, _)| before.contains(&project) || !is_other(before))
        .take(50)
        .collect();
    candidates.sort_by_key(|(before, _)| !is_about_project(before));
    for (_, version) in candidates
        .iter()
        .filter(|(before, version)| is_about_project(before) || version.matches('.').count() > 1)
    {
        if let Some(found) = tag_of(repository, version)? {
            return stated(found, "the version that the report names");
        }
    }
    let untagged = candidates
        .iter()
        .find(|(before, _)| before.contains(&project))
        .map(|(_, version)| version.clone());
    Ok(Version {
        untagged,
        name: "HEAD".to_owned(),
        commit: repository.resolve("HEAD")?,
        chosen: "the report names no version that has a tag",
        is_stated: false,
    })
}

#[cfg(test)]
mod tests {
    use super::key;

    #[test]
    fn versions_match_their_tags() {
        for (version, tag) in [
            ("8.13.0", "curl-8_13_0"),
            ("9.7p1", "V_9_7_P1"),
            ("2.4.5", "R_2_4_5"),
            ("1.3", "v1.3.0"),
            ("2.9.1", "libxml2-2.9.1"),
        ] {
            assert_eq!(key(version).0.last(), key(tag).0.last(), "{tag}");
        }
        assert_eq!(key("8.13.0"), key("curl-8_13_0"));
        assert_ne!(key("8.13.0"), key("rc-8_13_0"));
        assert_ne!(key("1.2.1"), key("v1.2.11"));
    }
}
