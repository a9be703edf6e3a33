//! A function that is ready to be called.

use std::path::{Path, PathBuf};
use std::time::Duration;

use onus_binary::Binary;
use onus_binary::ctype::{DataModel, Prototype};
use onus_core::evidence::{Evidence, Subject};
use onus_core::probe::{Content, OtherBuild};
use onus_core::{Code, Digest, Error, Result, Rva};
use onus_runner::calls::{Circumstances, Harness, Loading, Shims};
use onus_runner::{Compiler, Sandbox, Scratch};

use super::file::{Target, is_go};
use super::function::{Function, Place};
use super::libraries::{Libraries, Loaded};
use crate::limitation::{Limitation, RAN_OUTSIDE, ShimsReached};
use crate::prototype::{self, is_identifier};

/// A library built from source, to run where the target cannot.
pub struct StandIn {
    pub target: Target,
    pub rva: Rva,
    build: OtherBuild,
    blobs: Vec<Vec<u8>>,
    _folder: Scratch,
}

impl StandIn {
    pub fn from_file(
        sandbox: Sandbox,
        path: &Path,
        name: &str,
        prototype: Option<&str>,
    ) -> Result<Self> {
        let from_prototype = || {
            prototype::parse(prototype?, DataModel::NATIVE, &|_| None)
                .ok()?
                .name
        };
        let name = Some(name.to_owned())
            .filter(|name| is_identifier(name))
            .or_else(from_prototype);
        let name = name.ok_or_else(|| {
            Error::usage("with --source, the function or its prototype must give the name that it has in the source")
        })?;
        // Taking its address keeps a static function, and keeps its calling convention.
        let source = format!(
            "{}\nvoid *const onus_entry = (void *){name};\n",
            onus_runner::inline_includes(path)?
        );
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
        let rva = target
            .binary
            .pointers()
            .get(&target.binary.symbol_named("onus_entry")?.rva)
            .copied();
        let rva = rva.ok_or_else(|| {
            Error::not_evaluable(
                Code::NoSuchSymbol,
                "the source declares that function, but does not define it",
            )
        })?;
        let mut blobs = Vec::new();
        let build = OtherBuild {
            sha256: target.subject().sha256(),
            command,
            source: Content::of(source.as_bytes(), &mut blobs),
        };
        Ok(Self {
            target,
            rva,
            build,
            blobs,
            _folder: folder,
        })
    }
}

/// The function of another build that a claim names.
pub struct OtherFunction<'a> {
    pub target: &'a Target,
    pub rva: Rva,
    /// Where it differs from the target's.
    pub prototype: Option<Prototype>,
}

/// A function that is ready to be called, in the target or in a stand-in.
pub struct Callee<'a> {
    pub subject: &'a Subject,
    pub function: Function,
    pub harness: Harness,
    /// The file that really runs, and where the function is in it.
    pub running: (&'a Binary, Rva),
    pub libraries: &'a Libraries,
    stand_in: Option<&'a StandIn>,
    without_start_up: bool,
    /// What its runs load as the other build, where that is for the same platform.
    pub other_path: Option<PathBuf>,
    /// The other build's function, where that is for another platform and so needs a process of its own.
    pub remote: Option<Box<Self>>,
}

impl<'a> Callee<'a> {
    pub fn new(
        sandbox: Sandbox,
        target: &'a Target,
        stand_in: Option<&'a StandIn>,
        function: &Function,
        timeout: Duration,
    ) -> Result<Self> {
        let (running, rva) = match (stand_in, &function.place) {
            (Some(stand_in), _) => (&stand_in.target, stand_in.rva),
            (None, Place::Rva(rva)) => (target, *rva),
            (None, Place::Symbol(name)) => {
                return Err(Error::not_evaluable(
                    Code::NoSuchSymbol,
                    format!("the target has no `{name}`"),
                ));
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
        let without_start_up =
            entry.loading == Loading::Static { main: None } || running.binary.starts_only_whole();
        Ok(Self {
            subject: target.subject(),
            function: function.clone(),
            other_path: None,
            remote: None,
            harness: Harness::new(sandbox, &running.binary, entry, timeout)?,
            running: (&running.binary, rva),
            libraries: running.libraries()?,
            stand_in,
            without_start_up,
        })
    }

    /// Lets its runs load another build too, with the libraries which that needs.
    pub fn beside(mut self, sandbox: Sandbox, other: Option<OtherFunction<'a>>) -> Result<Self> {
        let Some(OtherFunction {
            target,
            rva,
            prototype,
        }) = other
        else {
            return Ok(self);
        };
        if target.binary.platform() == self.harness.platform {
            target
                .check_loads_beside(rva)
                .map_err(|error| error.at("same_as"))?;
            self.libraries
                .check_can_share_with(target.libraries()?)
                .map_err(|error| error.at("same_as"))?;
            self.other_path = Some(
                self.harness
                    .let_load(&target.binary, &target.libraries()?.pins())?,
            );
            return Ok(self);
        }
        let function = Function {
            place: Place::Rva(rva),
            prototype: prototype.unwrap_or_else(|| self.function.prototype.clone()),
            ..self.function.clone()
        };
        let remote = Self::new(sandbox, target, None, &function, self.harness.timeout)
            .map_err(|error| error.at("same_as"))?;
        // The addresses that a claim spells are the target's.
        self.remote = Some(Box::new(Self {
            subject: self.subject,
            ..remote
        }));
        Ok(self)
    }

    /// What a record says of code that ran outside its own system. `who` begins the first sentence.
    pub fn as_guest(&self, who: &str, shims: &Shims) -> Vec<String> {
        let platform = self.harness.platform;
        if platform.is_native() {
            return Vec::new();
        }
        let how = self.harness.emulator().map_or_else(
            || "with no emulator".to_owned(),
            |emulator| format!("under {emulator}"),
        );
        let mut sentences = vec![format!(
            "{who} {RAN_OUTSIDE}: code for {platform}, on x86-64 Linux {how}."
        )];
        sentences.extend(ShimsReached::InTheRun.sentence(&shims.running));
        sentences.extend(ShimsReached::WhileStarting.sentence(&shims.starting));
        sentences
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
        self.stand_in
            .map(|stand_in| stand_in.blobs.clone())
            .unwrap_or_default()
    }

    /// Makes `record` the record of a run, with all that limits such a run.
    pub fn ran(&self, record: Evidence, circumstances: Circumstances, shims: &Shims) -> Evidence {
        let mut limitations = self.as_guest("It", shims);
        limitations.extend(
            self.build()
                .map(|build| build.limitation(self.subject.sha256())),
        );
        limitations.extend(self.function.limitations.iter().map(Limitation::to_string));
        limitations.extend(circumstances.confinement.limitation());
        if circumstances.body != self.running.1 {
            limitations.push(format!(
                "The function is an IFUNC; on this processor it selected the body at {}.",
                circumstances.body
            ));
        }
        if circumstances.lazily_bound {
            limitations.push(Limitation::MissingImports.to_string());
        }
        if self.without_start_up {
            limitations.push(Limitation::NoStartUp.to_string());
        }
        let mut environment = circumstances.confinement.environment();
        if let Some(emulator) = self
            .harness
            .emulator()
            .and_then(|named| named.split(' ').next())
        {
            environment.id = format!("{}+{emulator}", environment.id);
        }
        record.run_in(environment).limited_by(limitations).sealed()
    }
}
