//! A C compiler, run in the sandbox: the host's, or clang for another platform.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use onus_binary::{Platform, System};

use onus_core::{Code, Error, Result, text};

use crate::{End, Limits, Readable, Run, Sandbox, Scratch, find_program, foreign, require_program};

const MOST_SOURCE_BYTES: u64 = 16 * onus_files::MIB;
const MOST_INCLUDE_DEPTH: usize = 32;

#[derive(Debug, Clone)]
pub struct Compiler {
    pub(crate) sandbox: Sandbox,
    pub platform: Platform,
    _headers: Option<Arc<Scratch>>,
    program: PathBuf,
    /// `CC`, or `cc`, as words.
    words: Vec<String>,
    /// Headers and libraries outside the system's folders.
    pub readable: Readable,
}

impl Compiler {
    pub fn find(sandbox: Sandbox) -> Result<Self> {
        let named = std::env::var("CC")
            .ok()
            .filter(|named| !named.trim().is_empty())
            .unwrap_or_else(|| "cc".to_owned());
        let words: Vec<_> = named.split_whitespace().map(str::to_owned).collect();
        let program = find_program(Path::new(&words[0])).ok_or_else(|| {
            Error::not_evaluable(
                Code::NoCompiler,
                format!("there is no C compiler `{}` on PATH", words[0]),
            )
            .hint("install gcc or clang, or set CC")
        })?;
        let mut readable = Readable::default();
        // `CC` may be a wrapper such as ccache, followed by the compiler itself.
        words
            .iter()
            .filter_map(|word| find_program(Path::new(word)))
            .for_each(|tool| readable.grant_program(&tool));
        Ok(Self {
            sandbox,
            platform: Platform::NATIVE,
            _headers: None,
            program,
            words,
            readable,
        })
    }

    pub fn for_platform(sandbox: Sandbox, platform: Platform) -> Result<Self> {
        if platform.is_native() {
            return Self::find(sandbox);
        }
        foreign::check_tools(platform)?;
        Self::clang_for(sandbox, platform)
    }

    pub(crate) fn clang_for(sandbox: Sandbox, platform: Platform) -> Result<Self> {
        let headers = Scratch::new()?;
        if platform.system == System::Apple {
            foreign::write_apple_headers(headers.path())?;
        }
        let mut readable = Readable::default();
        readable.grant_program(&require_program(Path::new("lld"))?);
        Ok(Self {
            sandbox,
            platform,
            program: require_program(Path::new("clang"))?,
            words: foreign::clang_words(platform, headers.path()),
            _headers: Some(Arc::new(headers)),
            readable,
        })
    }

    pub fn is_clang(&self, folder: &Scratch) -> Result<bool> {
        let arguments = ["-fsyntax-only", "input.c"].map(str::to_owned);
        match self.compile(folder, "int clang = __clang__;\n", &arguments) {
            Err(error) if error.code == Code::DoesNotCompile => Ok(false),
            compiled => compiled.map(|_| true),
        }
    }

    /// Compiles `source`, saved as `input.c` in `folder`. Returns the command, to be recorded.
    pub fn compile(&self, folder: &Scratch, source: &str, arguments: &[String]) -> Result<String> {
        std::fs::write(folder.path().join("input.c"), source)?;
        self.run(
            &self.program,
            folder,
            &[&self.words[1..], arguments].concat(),
        )?;
        Ok(text::shell_command(self.words.iter().chain(arguments)))
    }

    pub(crate) fn run_lld(&self, folder: &Scratch, arguments: &[String]) -> Result<()> {
        self.run(&require_program(Path::new("lld"))?, folder, arguments)
    }

    fn run(&self, program: &Path, folder: &Scratch, arguments: &[String]) -> Result<()> {
        let run = Run::new(program, folder, Limits::of(Duration::from_secs(120)))
            .reading(&self.readable)
            .args(arguments);
        // A fixed name for the folder keeps debug information, and so the digest, the same on every run.
        let finished = self.sandbox.run(
            run.with_toolchains()
                .env("LANG", "C")
                .env("PWD", "/proc/self/cwd"),
        )?;
        if finished.end == End::Exit(0) {
            return Ok(());
        }
        let stderr = String::from_utf8_lossy(&finished.stderr);
        let telling = stderr
            .lines()
            .filter(|line| line.contains("error") || line.contains("undefined reference"))
            .filter(|line| !line.contains("returned 1 exit"));
        let message = text::join(
            telling.take(3).map(|line| text::clip(line.trim(), 300)),
            "; ",
        );
        Err(Error::not_evaluable(
            Code::DoesNotCompile,
            if message.is_empty() {
                format!("the compiler ended with {}", finished.end)
            } else {
                message + &finished.hint()
            },
        ))
    }
}

/// Reads a C file with its local `#include "…"` files written in, so that one text and one digest cover all of it.
pub fn inline_includes(path: &Path) -> Result<String> {
    let mut text = String::new();
    append_inlined(path, &mut text, &mut Vec::new(), &mut Vec::new())?;
    Ok(text)
}

fn is_source(path: &Path) -> bool {
    let ending = onus_core::regex!(r"(?i)\.(h|c|hh|hpp|hxx|cc|cpp|inc|inl|def|tbl|i|x)$");
    path.canonicalize()
        .is_ok_and(|real| real.is_file() && ending.is_match(&real.to_string_lossy()))
}

fn append_inlined(
    path: &Path,
    out: &mut String,
    open: &mut Vec<PathBuf>,
    once: &mut Vec<PathBuf>,
) -> Result<()> {
    let real = path
        .canonicalize()
        .map_err(|error| onus_files::cannot_read(path, &error))?;
    if !is_source(&real) && crate::is_secret(&real) {
        return Err(Error::refused(
            Code::SecretFile,
            format!("{} is named as a secret is, and is no C", real.display()),
        ));
    }
    if open.contains(&real) || once.contains(&real) {
        return Ok(());
    }
    if open.len() >= MOST_INCLUDE_DEPTH || out.len() as u64 > MOST_SOURCE_BYTES {
        return Err(Error::not_evaluable(
            Code::TooLarge,
            format!(
                "{}: includes go deeper than {MOST_INCLUDE_DEPTH} levels or past 16 MiB",
                path.display()
            ),
        ));
    }
    open.push(real.clone());
    for (index, line) in onus_files::read_text(path, MOST_SOURCE_BYTES)?
        .lines()
        .enumerate()
    {
        let directive = line
            .trim_start()
            .strip_prefix('#')
            .map(str::trim)
            .unwrap_or_default();
        let included = directive
            .strip_prefix("include")
            .and_then(|rest| rest.trim_start().strip_prefix('"')?.split('"').next());
        // This runs outside the sandbox, for a file that may be a stranger's. Whatever is no C is left to the compiler.
        match included
            .map(|name| path.with_file_name(name))
            .filter(|path| is_source(path))
        {
            Some(header) => {
                append_inlined(&header, out, open, once)?;
                out.push_str(&format!("#line {}", index + 2));
            }
            None if directive.split_whitespace().eq(["pragma", "once"]) => once.push(real.clone()),
            None => out.push_str(line),
        }
        out.push('\n');
    }
    open.pop();
    Ok(())
}
