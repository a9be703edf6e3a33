//! Looks names up in one version, and tells those of the project from those of others.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use onus_binary::Binary;
use onus_core::{Result, regex};

use super::answer::{Answer, found, missing, seeking, unknown};
use super::citation::Whereabouts;
use super::tree::Lookup;
use crate::facts::some_of;
use crate::source::{Language, is_documentation};

/// The C library's own names, and a few that every reader of other languages knows.
fn library_names() -> BTreeSet<String> {
    let common = "main sizeof assert alloca offsetof va_arg va_start strlcpy strlcat strcpy_s memcpy_s eval exec print len open require parseInt setTimeout \
        toString hasOwnProperty decodeURIComponent encodeURIComponent loads dumps join split readFile readFileSync execSync urlopen Popen size_t ssize_t \
        malloc calloc realloc free memcpy memmove memset strcpy strncpy strcat strlen sprintf snprintf LLVMFuzzerTestOneInput";
    let folders = [
        "/usr/lib/x86_64-linux-gnu",
        "/usr/lib/aarch64-linux-gnu",
        "/usr/lib64",
        "/usr/lib",
    ];
    let libraries = ["libc.so.6", "libm.so.6"].map(|name| {
        folders
            .iter()
            .find_map(|folder| Binary::open(&std::path::Path::new(folder).join(name), None).ok())
    });
    let exported = libraries
        .iter()
        .flatten()
        .flat_map(|library| library.symbols().iter().map(|symbol| symbol.name.clone()));
    exported
        .chain(common.split_whitespace().map(str::to_owned))
        .collect()
}

pub fn is_of_the_language(name: &str) -> bool {
    static NAMES: LazyLock<BTreeSet<String>> = LazyLock::new(library_names);
    NAMES.contains(name) || name.starts_with("__")
}

/// Whose names start as one does that the project lacks.
#[derive(PartialEq)]
enum Family {
    Own,
    /// The project calls such names, and defines few of them.
    Library,
    Unknown,
}

impl Lookup<'_> {
    fn family_of(&self, name: &str) -> Result<Family> {
        let Some(prefix) = regex!(r"^[A-Za-z\d]+_")
            .find(name)
            .map(|prefix| prefix.as_str())
        else {
            return Ok(Family::Unknown);
        };
        let project = self.repository.name().to_lowercase();
        if prefix
            .to_lowercase()
            .trim_start_matches("lib")
            .starts_with(project.trim_start_matches("lib"))
        {
            return Ok(Family::Own);
        }
        let pattern = format!(r"\b{prefix}[A-Za-z0-9_]+ *\(");
        let lines = self
            .repository
            .git()
            .args(["grep", "-hIE", "-e", &pattern, self.at.as_str(), "--"])
            .text_or_nothing()?;
        let (mut called, mut defined) = (BTreeSet::new(), BTreeSet::new());
        for line in lines.lines() {
            let own = regex!(r"(\w+) *\(")
                .captures_iter(line)
                .filter_map(|call| call.get(1))
                .filter(|call| call.as_str().starts_with(prefix));
            for call in own {
                called.insert(call.as_str());
                if regex!(r"^([A-Za-z_#][\w \t*&]*|\s*(pub |async )*(def|fn|func|function) |)$")
                    .is_match(&line[..call.start()])
                {
                    defined.insert(call.as_str());
                }
            }
        }
        Ok(match (called.len(), defined.len()) {
            (0, _) => Family::Unknown,
            (called, defined) if defined * 2 >= called => Family::Own,
            _ => Family::Library,
        })
    }

    /// Whether the report says of this project that it has a name which it lacks.
    fn is_said_of_the_project(
        &self,
        name: &str,
        is_placed: bool,
        is_function: bool,
    ) -> Result<bool> {
        if self.reading.own_names.contains(name) {
            return Ok(false);
        }
        let is_branded = name
            .to_lowercase()
            .starts_with(&self.repository.name().to_lowercase());
        let is_in_own_text = self.reading.own_words.contains(name);
        Ok(match self.family_of(name)? {
            _ if is_placed => true,
            Family::Own => {
                (is_function && (is_branded || !is_in_own_text)) || (is_branded && !is_in_own_text)
            }
            Family::Unknown => {
                is_function && !is_in_own_text && !self.reading.others_names.contains(name)
            }
            Family::Library => false,
        })
    }

    pub fn symbol(&self, name: &str, said_in: Option<&str>, is_function: bool) -> Result<Answer> {
        let places = said_in.map(|path| self.resolve(path)).unwrap_or_default();
        if is_of_the_language(name)
            || said_in.is_some_and(|path| places.is_empty() && self.is_others_file(path))
        {
            return Ok(None);
        }
        let mut files = self.files_with("-lIFw", &[name])?;
        files.sort_by_key(|path| {
            (
                !places.contains(&path.as_str()),
                is_documentation(path),
                Language::of(path) == Language::Unknown,
                path.matches('/').count(),
            )
        });
        Ok(match files.first() {
            Some(first) if places.is_empty() || places.contains(&first.as_str()) => {
                found(format!("in {first}"))
            }
            Some(_) => missing(
                Some(Whereabouts::OtherFile),
                format!("not in {}, but in {}", places[0], some_of(&files)),
            ),
            None if !self.is_said_of_the_project(name, said_in.is_some(), is_function)? => None,
            None => {
                // `prefix_ ## name` makes names that stand nowhere in the text.
                let starts: Vec<_> = name
                    .match_indices('_')
                    .map(|(at, _)| format!("\\b{} *##", &name[..=at]))
                    .filter(|start| start.len() > 10)
                    .collect();
                let pasting = if starts.is_empty() {
                    Vec::new()
                } else {
                    self.files_with(
                        "-lIE",
                        &starts.iter().map(String::as_str).collect::<Vec<_>>(),
                    )?
                };
                match pasting.first() {
                    Some(file) => {
                        unknown(format!("a macro in {file} may paste this name together"))
                    }
                    None => seeking(missing(None, String::new()), name),
                }
            }
        })
    }
}
