//! `yarn.lock`: a syntax of its own in yarn 1, and YAML from yarn 2 on.

use std::collections::BTreeMap;

use onus_core::{Reading, Result, regex};
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::npm::{is_local_folder, name_in_address, split_specifier};
use super::{File, Locked};

pub fn read(file: &File<'_>) -> Result<Reading<Vec<Locked>>> {
    if regex!(r#"(?m)^"?__metadata"?:"#).is_match(&file.text) {
        berry(file)
    } else {
        classic(file)
    }
}

/// An entry's head lists every specifier that it answers: `a@^1, "b@npm:a@1"`.
fn specifiers(head: &str) -> impl Iterator<Item = (&str, &str)> {
    let quoted_or_plain = regex!(r#""[^"]*"|[^\s,"][^,]*"#).find_iter(head);
    quoted_or_plain.map(|found| split_specifier(found.as_str().trim().trim_matches('"')))
}

fn berry(file: &File<'_>) -> Result<Reading<Vec<Locked>>> {
    #[derive(Deserialize)]
    struct Entry {
        version: Spanned<String>,
        resolution: Option<String>,
    }
    let (mut found, mut gaps) = (Vec::new(), Vec::new());
    for (head, entry) in crate::yaml::documents::<BTreeMap<String, Entry>>(&file.text)?
        .into_iter()
        .flatten()
    {
        if head == "__metadata" {
            continue;
        }
        let line = entry.version.referenced.line() as u32;
        let Some(resolution) = &entry.resolution else {
            gaps.push(file.gap(line, "this entry has no `resolution`"));
            continue;
        };
        let (name, reference) = split_specifier(resolution);
        let mut locked = file.locked(line, name, Some(&entry.version.value));
        locked.is_own = is_local_folder(reference);
        for (alias, _) in specifiers(&head) {
            locked.installed_as(alias);
        }
        found.push(locked);
    }
    Ok(Reading::new(found, gaps))
}

struct ClassicEntry<'a> {
    line: u32,
    head: &'a str,
    /// Each with its line.
    fields: BTreeMap<&'a str, (&'a str, u32)>,
    field_indent: Option<usize>,
}

fn classic_entries<'a>(file: &'a File<'_>) -> Result<Vec<ClassicEntry<'a>>> {
    let mut entries = Vec::<ClassicEntry<'_>>::new();
    for (text, line) in file.text.lines().zip(1..) {
        let content = text.trim();
        if content.is_empty() || content.starts_with('#') {
            continue;
        }
        let indent = text.len() - text.trim_start().len();
        match (indent, content.strip_suffix(':'), entries.last_mut()) {
            (0, Some(head), _) => entries.push(ClassicEntry {
                line,
                head,
                fields: BTreeMap::new(),
                field_indent: None,
            }),
            (0, None, _) | (_, _, None) => {
                return Err(file.fault(line, "this line starts no entry"));
            }
            (_, _, Some(entry)) => {
                // Deeper lines list the entry's dependencies, one of which may be called `version`.
                let is_field = *entry.field_indent.get_or_insert(indent) == indent;
                if is_field && let Some((key, value)) = content.split_once([' ', '\t']) {
                    entry.fields.insert(
                        key.trim_matches(['"', ':']),
                        (value.trim().trim_matches('"'), line),
                    );
                }
            }
        }
    }
    Ok(entries)
}

fn classic(file: &File<'_>) -> Result<Reading<Vec<Locked>>> {
    let (mut found, mut gaps) = (Vec::new(), Vec::new());
    for entry in classic_entries(file)? {
        let wanted: Vec<_> = specifiers(entry.head).collect();
        let (Some(&(first_name, _)), Some(&(version, line))) =
            (wanted.first(), entry.fields.get("version"))
        else {
            gaps.push(file.gap(entry.line, "this entry has no name or no `version`"));
            continue;
        };
        // `resolutions` can put another package behind any name, so the first specifier is the last resort.
        let downloaded = entry
            .fields
            .get("resolved")
            .and_then(|(address, _)| name_in_address(address));
        let aliased = wanted
            .iter()
            .find_map(|(_, range)| range.strip_prefix("npm:"))
            .map(|real| split_specifier(real).0);
        let stated = entry.fields.get("name").map(|&(name, _)| name);
        let name = aliased
            .or(downloaded.as_deref())
            .or(stated)
            .unwrap_or(first_name);
        let mut locked = file.locked(line, name, Some(version));
        locked.is_own = wanted.iter().any(|(_, range)| is_local_folder(range));
        for (alias, _) in wanted {
            locked.installed_as(alias);
        }
        found.push(locked);
    }
    Ok(Reading::new(found, gaps))
}
