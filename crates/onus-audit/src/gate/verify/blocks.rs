//! Measures lines of C and C++ by a build that logs each basic block.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use onus_binary::Binary;
use onus_binary::code::Flow;
use onus_core::text::shell_word;
use onus_core::{Code, Error, Result, Rva};
use onus_flow::ProjectCopy;
use onus_runner::{End, Limits, Sandbox, find_program};

use crate::source::{path_ends_with, tidy_path};

const COMPILERS: [&str; 6] = ["cc", "c++", "gcc", "g++", "clang", "clang++"];

/// Adds to `lines` whether each line of `cited` in this module ran. `log` has the blocks that were entered, each at most twice.
/// `stopped_at` are the lines at which a sanitizer found the run when it ended it.
pub fn add_lines(
    module: &Path,
    log: &[u8],
    cited: &str,
    stopped_at: &[u32],
    lines: &mut BTreeMap<u32, bool>,
) -> std::result::Result<(), &'static str> {
    let Ok(binary) = Binary::open(module, None) else {
        return Ok(());
    };
    let code =
        binary.with_dwarf(|debug| debug.lines(|path| path_ends_with(&tidy_path(path), cited)));
    let code = code.unwrap_or_default().or_not_evaluable("its lines");
    let code = code.map_err(|_| "the debug information of what ran cannot be read")?;
    let by_start: BTreeMap<_, _> = code
        .iter()
        .map(|(line, range)| (range.start, (*line as u32, range.end)))
        .collect();
    let line_at = |place: &Rva| {
        by_start
            .range(..=place)
            .next_back()
            .filter(|(_, (_, end))| place < end)
            .map(|(_, (line, _))| *line)
    };
    let mut entries = BTreeMap::<Rva, usize>::new();
    for start in log
        .as_chunks()
        .0
        .iter()
        .filter_map(|&word| binary.rva_of(u64::from_le_bytes(word)))
    {
        *entries.entry(start).or_default() += 1;
    }
    for (line, _) in &code {
        lines.entry(*line as u32).or_default();
    }
    for (start, times) in entries {
        let own: BTreeSet<_> = block_at(&binary, start)
            .iter()
            .filter_map(line_at)
            .collect();
        // The rest of a block did not run if the only pass through it ended in the crash.
        let last = stopped_at
            .iter()
            .filter(|line| times == 1 && own.contains(line))
            .max();
        lines.extend(
            own.iter()
                .filter(|line| last.is_none_or(|last| *line <= last))
                .map(|line| (*line, true)),
        );
    }
    Ok(())
}

/// The instructions that run once the tracing call that returns to `start` has been made. Each block of the source starts with
/// such a call, so a jump that leads elsewhere is a sanitizer's check inside this block.
fn block_at(binary: &Binary, start: Rva) -> BTreeSet<Rva> {
    const CALL_BYTES: i64 = 5;
    let call = start.offset(-CALL_BYTES);
    let tracer = binary
        .instructions(call, CALL_BYTES as u64)
        .next()
        .and_then(|instruction| instruction.target);
    let (mut block, mut pending) = (BTreeSet::from([call]), vec![start]);
    while let Some(from) = pending.pop() {
        let mut passed = Vec::new();
        for instruction in binary.instructions(from, 1 << 16) {
            if instruction.target.is_some() && instruction.target == tracer {
                // What a compiler puts before the call of the next block belongs to that one.
                if from != start {
                    passed.clear();
                }
                break;
            }
            if block.contains(&instruction.rva) {
                break;
            }
            passed.push(instruction.rva);
            if matches!(instruction.flow, Flow::Jump | Flow::Branch) {
                pending.extend(instruction.target);
            }
            if instruction.flow == Flow::Branch {
                pending.push(instruction.rva.offset(instruction.length as i64));
            }
            if !matches!(instruction.flow, Flow::Next | Flow::Call) {
                break;
            }
        }
        block.extend(passed);
    }
    block
}

pub fn fit_compilers(copy: &mut ProjectCopy, sandbox: Sandbox, folder: &Path) -> Result<()> {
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
    if copy
        .run(sandbox, &build, Limits::of(Duration::from_secs(60)))?
        .end
        != End::Exit(0)
    {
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
    copy.launcher.shims = Some(folder.join("bin"));
    let log = format!("log_path={}", path("sanitizer"));
    copy.launcher.set("ASAN_OPTIONS", &log);
    copy.launcher
        .set("UBSAN_OPTIONS", &format!("print_stacktrace=1:{log}"));
    Ok(())
}
