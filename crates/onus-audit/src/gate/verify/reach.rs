//! Measures whether a run executes the cited line: C and C++ by their basic blocks, Python by its tracer, Node by V8.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use onus_binary::Binary;
use onus_binary::code::Flow;
use onus_core::text::shell_word;
use onus_core::{Code, Error, Result, Rva, words};
use onus_runner::{End, Sandbox, find_program};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::copy::Copy;
use crate::coverage::{Coverage, Sources};
use crate::source::{Language, path_ends_with, tidy_path};

/// A cited line with no code of its own, such as a signature or a comment, stands for the next that has some.
const NEXT_CODE_WITHIN: u32 = 10;
const COMPILERS: [&str; 6] = ["cc", "c++", "gcc", "g++", "clang", "clang++"];

words! {
    pub enum Status { Reached = "reached", NotReached = "not-reached", NotMeasurable = "not-measurable" }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Reach {
    pub status: Status,
    pub how: String,
}

impl Reach {
    pub fn new(status: Status, how: impl Into<String>) -> Self {
        Self {
            status,
            how: how.into(),
        }
    }
}

pub struct Instruments {
    folder: PathBuf,
    cited: String,
    cited_in_copy: PathBuf,
}

/// For each line of the cited file that holds code, whether it ran.
type Lines = BTreeMap<u32, bool>;

impl Instruments {
    /// `None` for a language that is not measured.
    pub fn fit(copy: &mut Copy, sandbox: Sandbox, cited: &str) -> Result<Option<Self>> {
        let folder = copy.scratch.path().join("trace");
        std::fs::create_dir(&folder)?;
        let cited_in_copy = copy.root.join(cited);
        match Language::of(cited) {
            Language::C => fit_compilers(copy, sandbox, &folder)?,
            Language::Python => {
                std::fs::write(
                    folder.join("sitecustomize.py"),
                    include_str!("sitecustomize.py"),
                )?;
                std::fs::write(
                    folder.join("cited"),
                    cited_in_copy.as_os_str().as_encoded_bytes(),
                )?;
                copy.environment.push(("PYTHONPATH", folder.clone().into()));
            }
            Language::JavaScript if !cited.ends_with("ts") && !cited.ends_with('x') => copy
                .environment
                .push(("NODE_V8_COVERAGE", folder.clone().into())),
            _ => return Ok(None),
        }
        Ok(Some(Self {
            folder,
            cited: cited.to_owned(),
            cited_in_copy,
        }))
    }

    /// Only regular files: the run could have left a pipe or a link here.
    fn files(&self, keep: impl Fn(&str) -> bool) -> Vec<PathBuf> {
        let entries = self.folder.read_dir().into_iter().flatten().flatten();
        entries
            .filter(|entry| {
                entry.file_type().is_ok_and(|kind| kind.is_file())
                    && keep(&entry.file_name().to_string_lossy())
            })
            .map(|entry| entry.path())
            .collect()
    }

    fn text_of(&self, prefix: &str) -> String {
        let read = |path: &PathBuf| onus_files::read(path, 256 * onus_files::MIB).ok();
        self.files(|name| name.starts_with(prefix))
            .iter()
            .filter_map(read)
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
            .collect()
    }

    /// Sanitizer reports, which the proof of concept itself may have swallowed.
    pub fn sanitizer_log(&self) -> String {
        self.text_of("sanitizer.")
    }

    pub fn saw_no_compiler(&self) -> bool {
        Language::of(&self.cited) == Language::C && self.text_of("compiled").is_empty()
    }

    pub fn read(&self, first: u32, last: u32) -> Reach {
        let (lines, tool) = match Language::of(&self.cited) {
            Language::C => (self.native_lines(), "a build that traces basic blocks"),
            Language::Python => (self.python_lines(), "Python's tracer"),
            _ => (self.node_lines(), "V8's coverage"),
        };
        let lines = match lines {
            Ok(lines) if lines.is_empty() => {
                return Reach::new(
                    Status::NotReached,
                    format!("{tool} shows that no code of {} ran", self.cited),
                );
            }
            Ok(lines) => lines,
            Err(why) => return Reach::new(Status::NotMeasurable, why),
        };
        // Of a wide range, some line runs whatever the input.
        let is_wide = last - first > NEXT_CODE_WITHIN;
        let own = lines
            .range(first..=last)
            .max_by_key(|&(&line, &ran)| (ran != is_wide, std::cmp::Reverse(line)));
        let nearest = lines
            .iter()
            .filter(|(_, ran)| **ran)
            .min_by_key(|(line, _)| line.abs_diff(first));
        match own.or_else(|| {
            lines
                .range(last..=last.saturating_add(NEXT_CODE_WITHIN))
                .next()
        }) {
            Some((line, true)) => Reach::new(
                Status::Reached,
                format!("{tool} shows that {}:{line} ran", self.cited),
            ),
            Some(_) if is_wide && lines.range(first..=last).any(|(_, &ran)| ran) => Reach::new(
                Status::NotMeasurable,
                "only part of that wide range ran; cite the faulty line",
            ),
            Some((line, false)) => {
                let nearest = nearest
                    .map(|(line, _)| format!("; the nearest line that did is {line}"))
                    .unwrap_or_default();
                Reach::new(
                    Status::NotReached,
                    format!("{tool} shows that {}:{line} never ran{nearest}", self.cited),
                )
            }
            None => Reach::new(
                Status::NotMeasurable,
                format!("{}:{first} holds no code in this build", self.cited),
            ),
        }
    }

    fn python_lines(&self) -> std::result::Result<Lines, &'static str> {
        let log = self.text_of("python.log");
        let ran: BTreeSet<_> = log
            .lines()
            .filter_map(|line| line.strip_prefix("ran "))
            .collect();
        let code = log
            .lines()
            .filter_map(|line| line.strip_prefix("code ")?.split_once(' '));
        let lines: Lines = code
            .filter_map(|(line, statement)| Some((line.parse().ok()?, ran.contains(statement))))
            .collect();
        match () {
            () if lines.is_empty() => Err("no Python process that could be traced was started"),
            () if log.lines().any(|line| line == "lost") => Err("the run replaced Python's tracer"),
            () => Ok(lines),
        }
    }

    fn node_lines(&self) -> std::result::Result<Lines, &'static str> {
        if self.files(|name| name.ends_with(".json")).is_empty() {
            return Err("no Node process wrote coverage; one that is killed writes none");
        }
        let coverage = Coverage::read(&self.folder, Sources::default());
        let coverage = coverage.map_err(|_| "the coverage that Node wrote cannot be read")?;
        coverage
            .counted_lines(&self.cited_in_copy.to_string_lossy())
            .ok_or("the file was transformed before it ran")
    }

    fn native_lines(&self) -> std::result::Result<Lines, &'static str> {
        let mut lines = Lines::new();
        for module in self.files(|name| name.ends_with(".module")) {
            let Ok(binary) = Binary::open(&module, None) else {
                continue;
            };
            let code = binary.with_dwarf(|debug| {
                debug.lines(|path| path_ends_with(&tidy_path(path), &self.cited))
            });
            let code = code.unwrap_or_default().or_not_evaluable("its lines");
            let code = code.map_err(|_| "the debug information of what ran cannot be read")?;
            let logs = self.files(|name| module.with_extension("blocks").ends_with(name));
            let log = logs
                .first()
                .and_then(|log| onus_files::read(log, 256 * onus_files::MIB).ok())
                .unwrap_or_default();
            let entered = log
                .as_chunks()
                .0
                .iter()
                .filter_map(|&word| binary.rva_of(u64::from_le_bytes(word)));
            let executed: BTreeSet<_> =
                entered.flat_map(|start| block_at(&binary, start)).collect();
            for (line, range) in code {
                *lines.entry(line as u32).or_default() |= executed.range(range).next().is_some();
            }
        }
        let name = self.cited.rsplit('/').next().unwrap_or_default();
        let was_compiled = self
            .text_of("compiled")
            .split_whitespace()
            .any(|word| path_ends_with(word, name));
        if lines.is_empty() && !was_compiled {
            Err(
                "the run did not compile the cited file with a compiler on the PATH; give a recipe with --build",
            )
        } else {
            Ok(lines)
        }
    }
}

/// The instructions that run once the tracing call that returns to `start` has been made.
fn block_at(binary: &Binary, start: Rva) -> Vec<Rva> {
    const CALL_BYTES: i64 = 5;
    let call = start.offset(-CALL_BYTES);
    let tracer = binary
        .instructions(call, CALL_BYTES as u64)
        .next()
        .and_then(|instruction| instruction.target);
    let mut block = vec![call];
    for instruction in binary
        .instructions(start, 1 << 16)
        .take_while(|instruction| instruction.target.is_none() || instruction.target != tracer)
    {
        block.push(instruction.rva);
        if !matches!(instruction.flow, Flow::Next | Flow::Call) {
            break;
        }
    }
    block
}

fn fit_compilers(copy: &mut Copy, sandbox: Sandbox, folder: &Path) -> Result<()> {
    let path = |name: &str| folder.join(name).to_string_lossy().into_owned();
    std::fs::write(path("trace.c"), include_str!("trace.c"))?;
    let build = [
        "cc",
        "-O1",
        "-w",
        "-fPIC",
        &format!("-DTRACE=\"{}\"", folder.display()),
        "-c",
        &path("trace.c"),
        "-o",
        &path("trace.o"),
    ]
    .map(str::to_owned);
    if copy.run(sandbox, &build, Duration::from_secs(60))?.end != End::Exit(0) {
        return Err(Error::not_evaluable(
            Code::NoCompiler,
            "the C compiler cannot build the tracer",
        ));
    }
    std::fs::create_dir(path("bin"))?;
    for (name, real) in COMPILERS
        .iter()
        .filter_map(|name| Some((name, find_program(Path::new(name))?)))
    {
        let is_clang = real
            .canonicalize()
            .is_ok_and(|real| real.to_string_lossy().contains("clang"));
        let tracing = match is_clang {
            // Through the driver, clang would also link a runtime of its own.
            true => {
                "-Xclang -fsanitize-coverage-type=3 -Xclang -fsanitize-coverage-trace-pc -Xclang -fsanitize-coverage-no-prune -Qunused-arguments"
            }
            false => "-fsanitize-coverage=trace-pc",
        };
        let [real, object, log] = [
            real.to_string_lossy().into_owned(),
            path("trace.o"),
            path("compiled"),
        ]
        .map(|word| shell_word(&word));
        let script = format!(
            "#!/bin/sh\necho \"$@\" >>{log}\nfor word; do case $word in\n\
             -E|-M|-MM|--version|-v|-print-*|-dump*) exec {real} \"$@\";;\n\
             -c|-S|-r|-fsyntax-only) exec {real} \"$@\" -g -O0 -w -fno-lto -U_FORTIFY_SOURCE {tracing};;\n\
             esac; done\nexec {real} \"$@\" -g -O0 -w -fno-lto -U_FORTIFY_SOURCE {tracing} -x none {object}\n"
        );
        onus_runner::write_program(&folder.join("bin").join(name), script.as_bytes())?;
    }
    copy.shims = Some(folder.join("bin"));
    let log = format!("log_path={}", path("sanitizer"));
    copy.environment.extend([
        ("ASAN_OPTIONS", format!("detect_leaks=0:{log}").into()),
        ("UBSAN_OPTIONS", format!("print_stacktrace=1:{log}").into()),
    ]);
    Ok(())
}
