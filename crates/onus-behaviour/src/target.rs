//! The file under analysis, one function in it, and the way to call that function.

use std::path::{Path, PathBuf};
use std::time::Duration;

use onus_binary::ctype::Prototype;
use onus_binary::dwarf::Declared;
use onus_binary::{Binary, Linkage, SymbolKind};
use onus_core::evidence::{Architecture, Evidence, Format, Subject};
use onus_core::probe::{Content, OtherBuild};
use onus_core::{Digest, Error, Result, Rva};
use onus_ledger::{Authorization, Ledger};
use onus_runner::calls::{Circumstances, Entry, Harness, Loading, Pinned};
use onus_runner::{Compiler, Sandbox, Scratch};
use serde::{Deserialize, Serialize};

use crate::prototype::{self, is_identifier, same_call};

pub const UNCONFIRMED: &str =
    "No debug information confirms the prototype; if it is wrong or too narrow, so is the verdict.";

pub const MISSING_IMPORTS: &str =
    "Some of the library's imports are defined nowhere; a call that needs one exits with 127.";

/// The identity of any file, be it a binary, a script or data.
pub fn subject_of(path: &Path) -> Result<Subject> {
    match Binary::open(path, None) {
        Ok(binary) => Ok(binary.subject().clone()),
        Err(_) => Ok(Subject::new(
            &std::path::absolute(path)?.to_string_lossy(),
            Digest::of(&onus_files::map(path)?),
            Format::File,
            None,
        )),
    }
}

pub struct Target {
    pinned: Pinned,
    pub binary: Binary,
}

/// Which function a record is about: its RVA, or its name where only a stand-in has it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    Rva(Rva),
    Symbol(String),
}

#[derive(Debug, Clone)]
pub struct Function {
    pub name: String,
    pub place: Place,
    pub prototype: Prototype,
    pub limitations: Vec<&'static str>,
}

impl Function {
    /// One whose type only a compiler reads. It has a prototype of nothing in its place.
    pub fn typed_elsewhere(name: &str, place: Place) -> Self {
        let prototype = Prototype { returns: onus_binary::ctype::CType::Void, parameters: Vec::new() };
        Self { name: name.to_owned(), place, prototype, limitations: vec![UNCONFIRMED] }
    }
}

impl Target {
    /// Its path, if its function at `rva` can be called in a process that has another target loaded.
    pub fn loadable_beside(&self, rva: Rva) -> Result<PathBuf> {
        match self.entry(rva)? {
            Entry { loading: Loading::Library, indirect: false, .. } if self.binary.is_code(rva) => {
                Ok(self.binary.path().canonicalize()?)
            }
            _ => Err(Error::not_evaluable(
                "cannot-load",
                format!(
                    "this needs a plain function of a shared library other than libc, and {rva} of {} is none",
                    self.subject().name
                ),
            )),
        }
    }

    pub fn check_unchanged(&self) -> Result<()> {
        self.pinned.check()
    }

    pub fn open(path: &Path, architecture: Option<Architecture>) -> Result<Self> {
        let pinned = Pinned::new(path)?;
        Ok(Self { binary: Binary::open(path, architecture)?, pinned })
    }

    /// Opens the file, and returns the record of its authorization.
    pub fn authorized(
        ledger: &Ledger,
        path: &Path,
        architecture: Option<Architecture>,
        stated: &Authorization,
    ) -> Result<(Self, Evidence)> {
        let target = Self::open(&onus_binary::locate(Path::new(""), path), architecture)?;
        let registration = ledger.authorize(target.subject(), stated)?.record;
        Ok((target, registration))
    }

    pub fn subject(&self) -> &Subject {
        self.binary.subject()
    }

    /// `from_source` lets a name stand that only the source has.
    pub fn place(&self, name: &str, image_base: Option<u64>, from_source: bool) -> Result<Place> {
        match self.binary.locate(name, image_base) {
            Ok(rva) if self.binary.is_code(rva) => Ok(Place::Rva(rva)),
            Ok(rva) => {
                Err(Error::not_evaluable("not-code", format!("`{name}` is at {rva}, which is data and not code")))
            }
            Err(error) if from_source && error.code == "no-such-symbol" => Ok(Place::Symbol(name.to_owned())),
            Err(error) => Err(error),
        }
    }

    fn declared(&self, place: &Place) -> Option<Declared> {
        let &Place::Rva(rva) = place else { return None };
        // An IFUNC's entry describes its resolver, and an optimised clone (`f.isra.0`) no longer takes what it declares.
        let misleads = |symbol: &onus_binary::Symbol| {
            symbol.kind == SymbolKind::Indirect
                || [".isra", ".constprop", ".part"].iter().any(|mark| symbol.name.contains(mark))
        };
        if self.binary.symbols_at(rva).iter().any(misleads) || is_go(&self.binary, rva) {
            return None;
        }
        self.binary.with_dwarf(|debug| debug.prototype_at(rva))?
    }

    /// Holds a stated prototype against the debug information, or takes it from there.
    pub fn function(&self, name: &str, place: Place, stated: Option<&str>) -> Result<Function> {
        let typedefs = |name: &str| self.binary.with_dwarf(|debug| debug.typedef(name))?;
        let stated =
            stated.map(|source| prototype::parse(source, &typedefs)).transpose()?.map(|parsed| parsed.prototype);
        let contradiction = |declared: String| {
            Error::refused(
                "prototype-contradicts-dwarf",
                format!("the debug information says that `{name}` {declared}"),
            )
        };
        let mut limitations = Vec::new();
        let prototype = match (stated, self.declared(&place)) {
            (None, Some(Declared::Prototype { prototype, .. })) => prototype,
            (None, Some(Declared::Unsupported(what))) => {
                return Err(Error::not_evaluable(
                    "unsupported-type",
                    format!("`{name}` passes {what} by value, which onus cannot do"),
                ));
            }
            (None, None) => {
                return Err(Error::refused(
                    "no-prototype",
                    format!("no debug information gives the prototype of `{name}`"),
                )
                .hint("state it in C, such as `int f(int a, const char *b)`"));
            }
            (Some(_), Some(Declared::Unsupported(what))) => {
                return Err(contradiction(format!("passes {what} by value")));
            }
            (Some(stated), Some(Declared::Prototype { prototype, variadic })) => {
                let mut fixed = stated.clone();
                fixed.parameters.truncate(if variadic { prototype.parameters.len() } else { usize::MAX });
                if !same_call(&fixed, &prototype) {
                    return Err(contradiction(format!("is `{}`", prototype.declare(name)))
                        .hint("correct the prototype, or leave it out"));
                }
                stated
            }
            (Some(stated), None) => {
                limitations.push(UNCONFIRMED);
                stated
            }
        };
        if let Place::Rva(rva) = place
            && self.binary.symbols_at(rva).is_empty()
            && self.binary.function_containing(rva).is_none_or(|function| function.rva != rva)
        {
            limitations.push("The address is not known to be the start of a function.");
        }
        Ok(Function { name: name.to_owned(), place, prototype, limitations })
    }

    fn entry(&self, rva: Rva) -> Result<Entry> {
        let binary = &self.binary;
        let Some(linkage) = binary.linkage().filter(|_| binary.architecture == Architecture::X86_64) else {
            return Err(Error::not_evaluable(
                "cannot-run-here",
                format!(
                    "{} is {} for {}, and onus calls only ELF for x86_64",
                    self.subject().name,
                    binary.format,
                    binary.architecture
                ),
            )
            .hint("with --source FILE.c, onus builds and runs its source instead"));
        };
        let loading = match linkage {
            Linkage::Library { soname } if soname.as_deref() == Some("libc.so.6") => Loading::Libc,
            Linkage::Library { .. } => Loading::Library,
            Linkage::Static { main } => Loading::Static { main },
            Linkage::Dynamic { interpreter }
                if binary.imports().iter().any(|import| import.name == "__libc_start_main") =>
            {
                Loading::Dynamic { interpreter: interpreter.into() }
            }
            Linkage::Dynamic { .. } => {
                return Err(Error::not_evaluable(
                    "cannot-load",
                    format!(
                        "{} does not start through libc, so onus cannot stop it before its work",
                        self.subject().name
                    ),
                ));
            }
        };
        let image_size = binary
            .sections
            .iter()
            .map(|section| section.rva.0 + section.size)
            .max()
            .unwrap_or(0)
            .next_multiple_of(4096);
        let indirect = binary.symbols_at(rva).iter().any(|symbol| symbol.kind == SymbolKind::Indirect);
        Ok(Entry { file: self.pinned.clone(), loading, image_base: binary.image_base, image_size, rva, indirect })
    }
}

/// A library built from source, to run where the target cannot.
pub struct StandIn {
    pub target: Target,
    pub rva: Rva,
    build: OtherBuild,
    blobs: Vec<Vec<u8>>,
    _folder: Scratch,
}

impl StandIn {
    pub fn from_file(sandbox: Sandbox, path: &Path, name: &str, prototype: Option<&str>) -> Result<Self> {
        let from_prototype = || prototype::parse(prototype?, &|_| None).ok()?.name;
        let name = Some(name.to_owned()).filter(|name| is_identifier(name)).or_else(from_prototype);
        let name = name.ok_or_else(|| {
            Error::usage("with --source, the function or its prototype must give the name that it has in the source")
        })?;
        // Taking its address keeps a static function, and keeps its calling convention.
        let source = format!("{}\nvoid *const onus_entry = (void *){name};\n", onus_runner::inline_includes(path)?);
        Self::build(sandbox, &source).map_err(|error| error.at(path.display()))
    }

    pub fn build(sandbox: Sandbox, source: &str) -> Result<Self> {
        let folder = Scratch::new()?;
        let arguments = "-O1 -g -w -shared -fPIC -fvisibility=hidden -fdebug-prefix-map=/proc/self/cwd=. input.c -o stand-in.so -lm";
        let command = Compiler::find(sandbox)?.compile(
            &folder,
            source,
            &arguments.split(' ').map(str::to_owned).collect::<Vec<_>>(),
        )?;
        let target = Target::open(&folder.path().join("stand-in.so"), None)?;
        let rva = target.binary.pointers().get(&target.binary.symbol_named("onus_entry")?.rva).copied();
        let rva = rva.ok_or_else(|| {
            Error::not_evaluable("no-such-symbol", "the source declares that function, but does not define it")
        })?;
        let mut blobs = Vec::new();
        let build = OtherBuild {
            sha256: target.subject().sha256(),
            command,
            source: Content::of(source.as_bytes(), &mut blobs),
        };
        Ok(Self { target, rva, build, blobs, _folder: folder })
    }
}

/// A function that is ready to be called, in the target or in a stand-in.
pub struct Callee<'a> {
    pub subject: &'a Subject,
    pub function: &'a Function,
    pub harness: Harness,
    /// The file that really runs, and where the function is in it.
    pub running: (&'a Binary, Rva),
    stand_in: Option<&'a StandIn>,
    without_start_up: bool,
}

impl<'a> Callee<'a> {
    pub fn new(
        sandbox: Sandbox,
        target: &'a Target,
        stand_in: Option<&'a StandIn>,
        function: &'a Function,
        timeout: Duration,
    ) -> Result<Self> {
        let (running, rva) = match (stand_in, &function.place) {
            (Some(stand_in), _) => (&stand_in.target, stand_in.rva),
            (None, Place::Rva(rva)) => (target, *rva),
            (None, Place::Symbol(name)) => {
                return Err(Error::not_evaluable("no-such-symbol", format!("the target has no `{name}`")));
            }
        };
        if is_go(&running.binary, rva) {
            return Err(Error::not_evaluable(
                "unsupported-abi",
                format!("`{}` has Go's calling convention", function.name),
            )
            .hint("export it with cgo, or run the whole program with `onus exec`"));
        }
        let entry = running.entry(rva)?;
        let without_start_up = entry.loading == Loading::Static { main: None };
        Ok(Self {
            subject: target.subject(),
            function,
            harness: Harness::new(sandbox, entry, timeout)?,
            running: (&running.binary, rva),
            stand_in,
            without_start_up,
        })
    }

    pub fn build(&self) -> Option<OtherBuild> {
        self.stand_in.map(|stand_in| stand_in.build.clone())
    }

    pub fn build_digest(&self) -> Option<Digest> {
        self.stand_in.map(|stand_in| stand_in.build.sha256)
    }

    pub fn blobs(&self) -> Vec<Vec<u8>> {
        self.stand_in.map(|stand_in| stand_in.blobs.clone()).unwrap_or_default()
    }

    /// Makes `record` the record of a run, with all that limits such a run.
    pub fn ran(&self, record: Evidence, circumstances: Circumstances) -> Evidence {
        let selected =
            format!("The function is an IFUNC; on this processor it selected the body at {}.", circumstances.body);
        record
            .run_in(circumstances.confinement.environment())
            .limited_by(self.build().map(|build| build.limitation(self.subject.sha256())))
            .limited_by(&self.function.limitations)
            .limited_by(circumstances.confinement.limitation())
            .limited_by((circumstances.body != self.running.1).then_some(selected))
            .limited_by(circumstances.lazily_bound.then_some(MISSING_IMPORTS))
            .limited_by(
                self.without_start_up
                    .then_some("The program's `main` was not found, so its start-up code did not run."),
            )
            .sealed()
    }
}

/// In a Go program, only a function with a C name takes its arguments where C puts them.
fn is_go(binary: &Binary, function: Rva) -> bool {
    binary.sections.iter().any(|section| section.name.ends_with(".gopclntab") || section.name == ".go.buildinfo")
        && !binary.symbols_at(function).iter().any(|symbol| prototype::is_identifier(&symbol.name))
}
