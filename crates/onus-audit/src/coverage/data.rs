//! Coverage data, whichever tool wrote it.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use onus_core::{Digest, Error, Result, text, words};

use super::{json_formats, text_formats, xml_formats};
use crate::source::{own_path, path_ends_with, tidy_path};

const MOST_BYTES: u64 = 1024 * onus_files::MIB;
/// No source file is this long; a range that claims so would fill the memory.
pub const MOST_LINES: u32 = 5_000_000;

words! {
    pub enum Format {
        C8 = "c8", Istanbul = "istanbul", CoveragePy = "coverage.py", Go = "go", Lcov = "lcov", Cobertura = "cobertura",
        V8 = "v8", LlvmCov = "llvm-cov", Gcov = "gcov", Jacoco = "jacoco",
    }
}

#[derive(Debug, Clone)]
pub struct Function {
    pub name: String,
    pub line: Option<u32>,
    /// `None` where the data names the function and gives no count.
    pub count: Option<u64>,
}

#[derive(Debug, Default)]
pub struct File {
    pub functions: Vec<Function>,
    /// Only lines that hold code.
    pub lines: BTreeMap<u32, u64>,
}

impl File {
    pub fn count_line(&mut self, line: u32, count: u64) {
        let known = self.lines.entry(line).or_default();
        *known = known.saturating_add(count);
    }
}

#[derive(Debug)]
pub struct Coverage {
    pub format: Format,
    pub digest: Digest,
    pub files: BTreeMap<String, File>,
    /// Go and V8 give places only, which the sources turn into functions and lines.
    sources: Option<PathBuf>,
    pub lacks_sources: bool,
}

impl Coverage {
    /// Reads a file, or every JSON file of a folder.
    pub fn read(path: &Path, sources: Option<&Path>) -> Result<Self> {
        let mut paths = vec![path.to_owned()];
        if path.is_dir() {
            paths = path.read_dir()?.flatten().map(|entry| entry.path()).collect();
            paths.retain(|path| [".json", ".json.gz"].iter().any(|ending| path.to_string_lossy().ends_with(ending)));
            paths.sort();
        }
        let sources = sources.map(Path::to_owned);
        let mut coverage = Self {
            format: Format::Lcov,
            digest: Digest::of(b""),
            files: BTreeMap::new(),
            sources,
            lacks_sources: false,
        };
        for path in &paths {
            let mut bytes = onus_files::read(path, MOST_BYTES)?;
            coverage.digest = Digest::of_parts(&[&coverage.digest.0, &bytes]);
            if bytes.starts_with(&[0x1f, 0x8b]) {
                let packed = std::mem::take(&mut bytes);
                let unpacked = flate2::read::MultiGzDecoder::new(&packed[..]).take(MOST_BYTES).read_to_end(&mut bytes);
                unpacked.map_err(|error| onus_files::cannot_read(path, &error))?;
            }
            coverage.format = text::decode(&bytes)
                .and_then(|text| coverage.add(text.trim_start()))
                .map_err(|error| error.at(path.display()))?;
        }
        if coverage.files.is_empty() {
            return Err(Error::unreadable(format!("{} holds no coverage of any file", path.display())));
        }
        Ok(coverage)
    }

    fn add(&mut self, text: &str) -> Result<Format> {
        match text.chars().next() {
            Some('{') => json_formats::read(self, text),
            Some('<') => xml_formats::read(self, text),
            _ if text.starts_with("mode:") => text_formats::go(self, text).map(|()| Format::Go),
            _ if text.lines().any(|line| line.starts_with("SF:")) => {
                text_formats::lcov(self, text).map(|()| Format::Lcov)
            }
            _ => Err(unrecognised()),
        }
    }

    pub fn file(&mut self, path: &str) -> &mut File {
        self.files.entry(tidy_path(path)).or_default()
    }

    /// The text of a file that the data names: under `--source` by the longest end of its path, or else where it was.
    pub fn source_of(&mut self, path: &str) -> Option<String> {
        let ends = std::iter::successors(Some(path.trim_start_matches('/')), |rest| Some(rest.split_once('/')?.1));
        let under = self.sources.iter().flat_map(|folder| ends.clone().map(move |end| folder.join(end)));
        let found = under.chain([PathBuf::from(path)]).find(|path| path.is_file());
        let text = found.and_then(|path| String::from_utf8(onus_files::read(&path, 64 * onus_files::MIB).ok()?).ok());
        self.lacks_sources |= text.is_none();
        text
    }

    /// The names in the data that stand for `path`. `known` lists the project's files, where they are known.
    pub fn names_of(&self, path: &str, known: &[String]) -> Vec<&str> {
        let path = tidy_path(path);
        let resembles = |a: &str, b: &str| {
            path_ends_with(a, b)
                || path_ends_with(b, a.trim_start_matches("../"))
                    && (a.contains('/') || b.starts_with('/') || !known.is_empty() || !b.contains('/'))
        };
        let is_own = |name: &str| !known.contains(&path) || own_path(known, name) == Some(&path);
        let matching = |test: &dyn Fn(&str) -> bool| {
            self.files.keys().map(String::as_str).filter(|name| test(name)).collect::<Vec<_>>()
        };
        let tries: [&dyn Fn(&str) -> bool; 3] =
            [&|name| name == path, &|name| resembles(name, &path) && is_own(name), &|name| {
                resembles(&name.to_lowercase(), &path.to_lowercase())
                    && own_path(known, name).is_none()
                    && !resembles(name, &path)
            }];
        tries.into_iter().map(matching).find(|names| !names.is_empty()).unwrap_or_default()
    }
}

pub fn unrecognised() -> Error {
    Error::unreadable("this is no coverage data that onus knows").hint(
        "it reads lcov, Cobertura, JaCoCo, Go profiles, and the JSON of Istanbul, V8, llvm-cov, gcov and coverage.py",
    )
}
