//! Coverage data, whichever tool wrote it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use flate2::read::MultiGzDecoder;
use onus_core::{Code, Digest, Error, Result, text, words};

use crate::source::tidy_path;

const MOST_BYTES: u64 = 1024 * onus_files::MIB;
/// No source file is this long.
pub const MOST_LINES: u32 = 5_000_000;

words! {
    pub enum Format {
        C8 = "c8", Istanbul = "istanbul", CoveragePy = "coverage.py", Go = "go", Lcov = "lcov", Cobertura = "cobertura",
        V8 = "v8", LlvmCov = "llvm-cov", Gcov = "gcov", Jacoco = "jacoco", Clover = "clover",
    }
}

#[derive(Debug, Clone)]
pub struct Function {
    pub name: String,
    pub line: Option<u32>,
    /// It tells apart functions of one name on one line, as minified code has them.
    pub column: Option<u32>,
    /// `None` where the data names the function and gives no count.
    pub count: Option<u64>,
}

impl Function {
    pub fn new(name: impl Into<String>, line: Option<u32>, count: Option<u64>) -> Self {
        Self {
            name: name.into(),
            line,
            column: None,
            count,
        }
    }
}

/// Lines that share a count. They are kept as one, so that memory follows the size of the data and not of what it claims.
#[derive(Debug, Clone, Copy)]
pub struct Span {
    pub first: u32,
    pub last: u32,
    pub count: u64,
}

/// What the data says of one source file.
#[derive(Debug, Default)]
pub struct File {
    pub functions: Vec<Function>,
    pub spans: Vec<Span>,
    /// Lines in a function of which the tool counted only the calls.
    pub uncounted: BTreeSet<u32>,
    /// A line has the count of any range of code that touches it, even with a blank or an operator.
    pub is_by_ranges: bool,
    /// Cobertura's folders, in one of which the file lies.
    pub roots: Vec<String>,
    /// Go and V8 give places, which mean something only beside the source.
    pub blocks: Vec<super::ranges::Block>,
    pub scripts: Vec<super::ranges::Script>,
    /// Why the data cannot be of the source that was found, if that showed while reading it.
    pub misfit: Option<&'static str>,
}

impl File {
    pub fn count_line(&mut self, line: u32, count: u64) {
        self.spans.push(Span {
            first: line,
            last: line,
            count,
        });
    }

    /// The highest count of each of these ascending lines that the data has one for.
    pub fn counts(&self, lines: &[u32]) -> BTreeMap<u32, u64> {
        let mut counts = BTreeMap::<u32, u64>::new();
        for span in &self.spans {
            let from = lines.partition_point(|&line| line < span.first);
            for &line in lines[from..].iter().take_while(|&&line| line <= span.last) {
                let known = counts.entry(line).or_default();
                *known = span.count.max(*known);
            }
        }
        counts
    }
}

/// By the names that the data gives them.
#[derive(Debug, Default)]
pub struct Files(pub BTreeMap<String, File>);

impl Files {
    pub fn named(&mut self, path: &str) -> &mut File {
        self.0.entry(tidy_path(path)).or_default()
    }
}

pub struct Data {
    pub format: Format,
    pub digest: Digest,
    /// When its oldest part was last written; `None` for what came through a pipe.
    pub written: Option<SystemTime>,
    pub files: Files,
}

fn unpacked(path: &Path, bytes: Vec<u8>) -> Result<Vec<u8>> {
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        return Ok(bytes);
    }
    let failed = |error| onus_files::cannot_read(path, &error);
    // It is measured before any of it is kept, because a small file can unpack to any size.
    let size = std::io::copy(
        &mut MultiGzDecoder::new(&bytes[..]).take(MOST_BYTES + 1),
        &mut std::io::sink(),
    );
    if size.map_err(failed)? > MOST_BYTES {
        let message = format!(
            "{} unpacks to more than the limit of {} MiB",
            path.display(),
            MOST_BYTES / onus_files::MIB
        );
        return Err(Error::not_evaluable(Code::TooLarge, message));
    }
    let mut plain = Vec::new();
    MultiGzDecoder::new(&bytes[..])
        .read_to_end(&mut plain)
        .map_err(failed)?;
    Ok(plain)
}

/// A file, or every JSON file of a folder.
fn parts(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    onus_files::walk(path, |name, is_folder| {
        !is_folder && (name.ends_with(".json") || name.ends_with(".json.gz"))
    })
}

impl Data {
    /// `parse` adds one file's text, and says which format that was.
    pub fn read(path: &Path, parse: fn(&mut Files, &str) -> Result<Format>) -> Result<Self> {
        let mut data = Self {
            format: Format::Lcov,
            digest: Digest::of(b""),
            written: None,
            files: Files::default(),
        };
        for part in parts(path)? {
            let bytes = onus_files::read(&part, MOST_BYTES)?;
            data.digest = Digest::of_parts(&[&data.digest.0, &bytes]);
            if part.is_file() {
                let written = part.metadata()?.modified()?;
                data.written = Some(data.written.map_or(written, |earlier| earlier.min(written)));
            }
            let text = text::decode(&unpacked(&part, bytes)?);
            data.format = text
                .and_then(|text| parse(&mut data.files, text.trim_start()))
                .map_err(|error| error.at(part.display()))?;
        }
        if data.files.0.is_empty() {
            return Err(Error::unreadable(format!(
                "{} holds no coverage of any file",
                path.display()
            )));
        }
        Ok(data)
    }
}

pub fn unrecognised() -> Error {
    Error::unreadable("this is no coverage data that onus knows").hint(
        "it reads lcov, Cobertura, Clover, JaCoCo, Go profiles, and the JSON of Istanbul, V8, llvm-cov, gcov and coverage.py",
    )
}

pub fn malformed(number: usize, line: &str) -> Error {
    Error::unreadable(format!(
        "line {number} is malformed: {}",
        text::clip(line, 80)
    ))
}
