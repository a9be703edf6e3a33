//! The file under analysis, and what it says of its functions.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use onus_binary::ctype::{Convention, DataModel, Passing, Prototype};
use onus_binary::dwarf::Declared;
use onus_binary::{Binary, Linkage, Platform, SymbolKind};
use onus_core::evidence::{Architecture, Evidence, Format, Subject};
use onus_core::{Code, Digest, Error, Result, Rva};
use onus_ledger::{Authorization, Ledger};
use onus_runner::calls::{Entry, Loading, Pinned};

use super::function::{Function, Place};
use super::libraries::Libraries;
use super::usage::{Lead, Usage, Usages};
use crate::limitation::Limitation;
use crate::prototype::{self, same_call};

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
    /// For which a stated prototype is read.
    pub platform: Platform,
    libraries: OnceLock<Result<Libraries>>,
    usages: OnceLock<Usages>,
    last_model: Mutex<Option<(Digest, Vec<u8>)>>,
}

impl Target {
    /// Whether its function at `rva` can be called in a process that has another target loaded.
    pub fn check_loads_beside(&self, rva: Rva) -> Result<()> {
        match self.entry(rva)? {
            Entry {
                loading: Loading::Library,
                indirect: false,
                ..
            } if self.binary.is_code(rva) => Ok(()),
            _ => Err(Error::not_evaluable(
                Code::CannotLoad,
                format!(
                    "this needs a plain function of a shared library other than libc, and {rva} of {} is none",
                    self.subject().name
                ),
            )),
        }
    }

    pub fn data_model(&self) -> DataModel {
        self.platform.data_model()
    }

    pub fn check_unchanged(&self) -> Result<()> {
        self.pinned.check()
    }

    pub fn open(path: &Path, architecture: Option<Architecture>) -> Result<Self> {
        let pinned = Pinned::new(path)?;
        let binary = Binary::open(path, architecture)?;
        Ok(Self {
            platform: binary.platform(),
            binary,
            pinned,
            libraries: OnceLock::new(),
            usages: OnceLock::new(),
            last_model: Mutex::default(),
        })
    }

    /// Opens a build to compare with. Of a universal file, that is the slice for the target's processor, if it has one.
    pub fn open_beside(path: &Path, target: &Self) -> Result<Self> {
        Self::open(path, Some(target.binary.architecture)).or_else(|_| Self::open(path, None))
    }

    /// The libraries that it would load now. They are hashed on first use.
    pub fn libraries(&self) -> Result<&Libraries> {
        self.libraries
            .get_or_init(|| Libraries::of(&self.binary))
            .as_ref()
            .map_err(Error::clone)
    }

    pub(crate) fn usages(&self) -> &Usages {
        self.usages.get_or_init(|| Usages::new(&self.binary))
    }

    pub(crate) fn usage(&self, function: Rva) -> Arc<Usage> {
        self.usages().of(&self.binary, function)
    }

    /// Whether a call of this address only computes.
    pub(crate) fn callee_is_closed(&self, code: Rva) -> bool {
        match self.usages().past_stub(&self.binary, code) {
            Lead::Function(callee) => self.usage(callee).is_closed,
            Lead::Import(at) => self.usages().of_import(&self.binary, at).is_closed,
            Lead::Pointer => false,
        }
    }

    /// The digest of the C that was last built to run beside it, and the object file that this gave.
    pub(crate) fn last_model(&self) -> MutexGuard<'_, Option<(Digest, Vec<u8>)>> {
        self.last_model
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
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
            Ok(rva) if self.binary.is_code(rva) => {
                Ok(Place::Rva(self.binary.with_instruction_set(rva)))
            }
            Ok(rva) => Err(Error::not_evaluable(
                Code::NotCode,
                format!("`{name}` is at {rva}, which is data and not code"),
            )),
            Err(error) if from_source && error.code == Code::NoSuchSymbol => {
                Ok(Place::Symbol(name.to_owned()))
            }
            Err(error) => Err(error),
        }
    }

    fn declared(&self, place: &Place) -> Declared {
        let &Place::Rva(rva) = place else {
            return Declared::Undescribed;
        };
        // An IFUNC's entry describes its resolver, and an optimised clone (`f.isra.0`) no longer takes what it declares.
        let misleads = |symbol: &onus_binary::Symbol| {
            symbol.kind == SymbolKind::Indirect
                || [".isra", ".constprop", ".part"]
                    .iter()
                    .any(|mark| symbol.name.contains(mark))
        };
        if self.binary.all_symbols_at(rva).any(misleads) || is_go(&self.binary, rva) {
            return Declared::Undescribed;
        }
        self.binary
            .with_dwarf(|debug| debug.prototype_at(rva))
            .unwrap_or(Declared::Undescribed)
    }

    /// The types of `stated`, passed in the way that the debug information shows. Users need not write that out.
    fn passed_as_declared(
        &self,
        mut stated: Prototype,
        declared: &Prototype,
        variadic: bool,
    ) -> Prototype {
        stated.passing.convention = declared.passing.convention;
        let first_promoted = if variadic {
            declared.parameters.len()
        } else {
            usize::MAX
        };
        stated.promote_from(declared.passing.promoted_from.unwrap_or(first_promoted));
        stated.fit_to(self.platform);
        stated
    }

    /// How this build takes the arguments of a function that has `prototype` in another build.
    pub fn passing_at(&self, rva: Rva, prototype: &Prototype) -> Passing {
        match self.declared(&Place::Rva(rva)) {
            Declared::Prototype {
                prototype: own,
                variadic,
                assumes_convention: false,
            } => {
                self.passed_as_declared(prototype.clone(), &own, variadic)
                    .passing
            }
            _ => prototype.passing,
        }
    }

    /// Holds a stated prototype against the debug information, or takes it from there.
    pub fn function(&self, name: &str, place: Place, stated: Option<&str>) -> Result<Function> {
        let typedefs = |name: &str| self.binary.with_dwarf(|debug| debug.named_type(name))?;
        let stated = stated
            .map(|source| prototype::parse(source, self.data_model(), &typedefs))
            .transpose()?
            .map(|mut parsed| {
                parsed.prototype.fit_to(self.platform);
                parsed.prototype
            });
        let contradiction = |declared: String| {
            Error::refused(
                Code::PrototypeContradictsDwarf,
                format!("the debug information says that `{name}` {declared}"),
            )
        };
        let mut limitations = Vec::new();
        let declared = self.declared(&place);
        if let Declared::Prototype {
            assumes_convention: true,
            ..
        } = declared
        {
            limitations.push(Limitation::AssumedConvention);
        }
        let mut prototype = match (stated, declared) {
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
                let error = Error::not_evaluable(
                    Code::NoPrototype,
                    format!("the prototype of `{name}` was not read: {gap}"),
                );
                return Err(error.hint(format!("{}; or state the prototype in C", gap.cure)));
            }
            (Some(_), Declared::Unsupported(what)) => {
                return Err(contradiction(format!("passes {what} by value")));
            }
            (
                Some(stated),
                Declared::Prototype {
                    mut prototype,
                    variadic,
                    assumes_convention,
                },
            ) => {
                let says_microsoft = stated.passing.convention == Convention::Microsoft;
                // Debug information seldom names one of the conventions of 32-bit x86.
                if assumes_convention || Convention::OF_X86.contains(&stated.passing.convention) {
                    prototype.passing.convention = stated.passing.convention;
                }
                prototype.fit_to(self.platform);
                let stated = self.passed_as_declared(stated, &prototype, variadic);
                let mut fixed = Prototype {
                    passing: prototype.passing,
                    ..stated.clone()
                };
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
                limitations.push(Limitation::Unconfirmed);
                stated
            }
        };
        prototype.fit_to(self.platform);
        if let (Place::Rva(rva), Architecture::X86) = (&place, self.platform.architecture) {
            super::convention::settle(
                self.platform.abi(),
                name,
                &mut prototype,
                &self.usage(*rva),
            )?;
        }
        if let Place::Rva(rva) = place
            && self.binary.all_symbols_at(rva).next().is_none()
            && self
                .binary
                .function_containing(rva)
                .is_none_or(|function| function.rva != rva)
        {
            limitations.push(Limitation::NotAFunctionStart);
        }
        Ok(Function {
            name: name.to_owned(),
            place,
            prototype,
            limitations,
        })
    }

    pub(super) fn entry(&self, rva: Rva) -> Result<Entry> {
        let binary = &self.binary;
        // A PE or Mach-O program is loaded as a library is.
        let loading = match binary
            .linkage()
            .unwrap_or(Linkage::Library { soname: None })
        {
            Linkage::Library { soname } if soname.as_deref() == Some("libc.so.6") => Loading::Libc,
            Linkage::Library { .. } => Loading::Library,
            Linkage::Static { main } => Loading::Static { main },
            Linkage::Dynamic { interpreter }
                if binary
                    .imports()
                    .iter()
                    .any(|import| import.name == "__libc_start_main") =>
            {
                Loading::Dynamic {
                    interpreter: interpreter.into(),
                }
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
        let indirect = binary
            .all_symbols_at(rva)
            .any(|symbol| symbol.kind == SymbolKind::Indirect);
        let libraries = self.libraries()?.pins();
        Ok(Entry {
            file: self.pinned.clone(),
            libraries,
            loading,
            image_base: binary.load_offset(),
            image_size,
            rva,
            indirect,
        })
    }
}

/// In a Go program, only a function with a C name takes its arguments where C puts them.
pub(super) fn is_go(binary: &Binary, function: Rva) -> bool {
    binary
        .sections
        .iter()
        .any(|section| section.name.ends_with(".gopclntab") || section.name == ".go.buildinfo")
        && !binary
            .symbols_at(function)
            .iter()
            .any(|symbol| prototype::is_identifier(&symbol.name))
}
