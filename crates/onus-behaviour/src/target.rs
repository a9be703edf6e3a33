//! The file under analysis, one function in it, and the way to call that function.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use onus_binary::ctype::{CType, Convention, Passing, Prototype};
use onus_binary::dwarf::Declared;
use onus_binary::{Binary, Linkage, SymbolKind};
use onus_core::evidence::{Architecture, Evidence, Format, Subject};
use onus_core::probe::{Content, OtherBuild};
use onus_core::{Code, Digest, Error, Result, Rva};
use onus_ledger::{Authorization, Ledger};
use onus_runner::calls::{Circumstances, Entry, Harness, Loading, Pinned};
use onus_runner::{Compiler, Sandbox, Scratch};
use serde::{Deserialize, Serialize};

use crate::libraries::{Libraries, Loaded};
use crate::prototype::{self, is_identifier, same_call};

pub const UNCONFIRMED: &str =
    "No debug information confirms the prototype; if it is wrong or too narrow, so is the verdict.";

pub const ASSUMED_CONVENTION: &str =
    "Neither the debug information nor the code shows the calling convention; if it is another, the verdict is wrong.";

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
    libraries: OnceLock<Result<Libraries>>,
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
        let prototype = Prototype::new(CType::Void, Vec::new());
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
                Code::CannotLoad,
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
        Ok(Self { binary: Binary::open(path, architecture)?, pinned, libraries: OnceLock::new() })
    }

    /// The libraries that it would load now. They are hashed on first use.
    pub fn libraries(&self) -> Result<&Libraries> {
        self.libraries.get_or_init(|| Libraries::of(&self.binary)).as_ref().map_err(Error::clone)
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
                Err(Error::not_evaluable(Code::NotCode, format!("`{name}` is at {rva}, which is data and not code")))
            }
            Err(error) if from_source && error.code == Code::NoSuchSymbol => Ok(Place::Symbol(name.to_owned())),
            Err(error) => Err(error),
        }
    }

    fn declared(&self, place: &Place) -> Declared {
        let &Place::Rva(rva) = place else { return Declared::Undescribed };
        // An IFUNC's entry describes its resolver, and an optimised clone (`f.isra.0`) no longer takes what it declares.
        let misleads = |symbol: &onus_binary::Symbol| {
            symbol.kind == SymbolKind::Indirect
                || [".isra", ".constprop", ".part"].iter().any(|mark| symbol.name.contains(mark))
        };
        if self.binary.all_symbols_at(rva).any(misleads) || is_go(&self.binary, rva) {
            return Declared::Undescribed;
        }
        self.binary.with_dwarf(|debug| debug.prototype_at(rva)).unwrap_or(Declared::Undescribed)
    }

    /// How this build takes the arguments of a function that has `prototype` in another build.
    pub fn passing_at(&self, rva: Rva, prototype: &Prototype) -> Passing {
        match self.declared(&Place::Rva(rva)) {
            Declared::Prototype { prototype: own, variadic, assumes_convention: false } => {
                passed_as_declared(prototype.clone(), &own, variadic).passing
            }
            _ => prototype.passing,
        }
    }

    /// Holds a stated prototype against the debug information, or takes it from there.
    pub fn function(&self, name: &str, place: Place, stated: Option<&str>) -> Result<Function> {
        let typedefs = |name: &str| self.binary.with_dwarf(|debug| debug.named_type(name))?;
        let stated =
            stated.map(|source| prototype::parse(source, &typedefs)).transpose()?.map(|parsed| parsed.prototype);
        let contradiction = |declared: String| {
            Error::refused(
                Code::PrototypeContradictsDwarf,
                format!("the debug information says that `{name}` {declared}"),
            )
        };
        let mut limitations = Vec::new();
        let declared = self.declared(&place);
        if let Declared::Prototype { assumes_convention: true, .. } = declared {
            limitations.push(ASSUMED_CONVENTION);
        }
        let prototype = match (stated, declared) {
            (None, Declared::Prototype { prototype, .. }) => prototype,
            (None, Declared::Unsupported(what)) => {
                return Err(Error::not_evaluable(
                    Code::UnsupportedType,
                    format!("`{name}` passes {what} by value, which onus cannot do"),
                ));
            }
            (None, Declared::Undescribed) => {
                return Err(Error::refused(
                    Code::NoPrototype,
                    format!("no debug information gives the prototype of `{name}`"),
                )
                .hint("state it in C, such as `int f(int a, const char *b)`"));
            }
            (None, Declared::NotRead(gap)) => {
                let error =
                    Error::not_evaluable(Code::NoPrototype, format!("the prototype of `{name}` was not read: {gap}"));
                return Err(error.hint(format!("{}; or state the prototype in C", gap.cure)));
            }
            (Some(_), Declared::Unsupported(what)) => {
                return Err(contradiction(format!("passes {what} by value")));
            }
            (Some(stated), Declared::Prototype { mut prototype, variadic, assumes_convention }) => {
                let says_microsoft = stated.passing.convention == Convention::Microsoft;
                if assumes_convention {
                    prototype.passing.convention = stated.passing.convention;
                }
                let stated = passed_as_declared(stated, &prototype, variadic);
                let mut fixed = Prototype { passing: prototype.passing, ..stated.clone() };
                if variadic {
                    fixed.parameters.truncate(prototype.parameters.len());
                }
                if !same_call(&fixed, &prototype)
                    || (says_microsoft && prototype.passing.convention != Convention::Microsoft)
                {
                    return Err(contradiction(format!("is `{}`", prototype.spell(name)))
                        .hint("correct the prototype, or leave it out"));
                }
                stated
            }
            (Some(stated), Declared::Undescribed | Declared::NotRead(_)) => {
                limitations.push(UNCONFIRMED);
                stated
            }
        };
        if let Place::Rva(rva) = place
            && self.binary.all_symbols_at(rva).next().is_none()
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
                Code::CannotRunHere,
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
                    Code::CannotLoad,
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
        let indirect = binary.all_symbols_at(rva).any(|symbol| symbol.kind == SymbolKind::Indirect);
        let libraries = self.libraries()?.pins();
        Ok(Entry {
            file: self.pinned.clone(),
            libraries,
            loading,
            image_base: binary.image_base,
            image_size,
            rva,
            indirect,
        })
    }
}

/// The types of `stated`, passed in the way that the debug information shows. Users need not write that out.
fn passed_as_declared(mut stated: Prototype, declared: &Prototype, variadic: bool) -> Prototype {
    stated.passing.convention = declared.passing.convention;
    let first_promoted = if variadic { declared.parameters.len() } else { usize::MAX };
    stated.promote_from(declared.passing.promoted_from.unwrap_or(first_promoted));
    stated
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
            Error::not_evaluable(Code::NoSuchSymbol, "the source declares that function, but does not define it")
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
    pub libraries: &'a Libraries,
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
                return Err(Error::not_evaluable(Code::NoSuchSymbol, format!("the target has no `{name}`")));
            }
        };
        if is_go(&running.binary, rva) {
            return Err(Error::not_evaluable(
                Code::UnsupportedAbi,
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
            libraries: running.libraries()?,
            stand_in,
            without_start_up,
        })
    }

    pub fn build(&self) -> Option<OtherBuild> {
        self.stand_in.map(|stand_in| stand_in.build.clone())
    }

    /// The libraries that its runs have loaded so far.
    pub fn loaded(&self) -> Loaded {
        self.libraries.with_opened(&self.harness.opened())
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
