//! What every command may need from its surroundings.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use onus_audit::skeleton::Language;
use onus_core::address::{Address, Radix};
use onus_core::evidence::Subject;
use onus_core::{Code, Digest, Error, Result};
use onus_ledger::{Authorization, Ledger, Place};
use onus_runner::{INTERRUPT, Sandbox};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::cli::Global;

/// Starts a line on stderr that `onus mcp` passes on as progress.
pub const PROGRESS: &str = "progress: ";

pub struct Context(Global);

impl Context {
    pub fn new(global: Global) -> Self {
        if !global.only_within.is_empty() {
            onus_files::roots::confine(global.only_within.clone());
        }
        Self(global)
    }

    pub fn global(&self) -> &Global {
        &self.0
    }

    pub fn json(&self) -> bool {
        self.0.json
    }

    pub fn ledger(&self) -> Result<Ledger> {
        Ledger::locate(self.0.ledger.as_deref(), Path::new("."))
    }

    pub fn place(&self) -> Result<Place> {
        self.place_from(Path::new("."))
    }

    pub fn place_from(&self, folder: &Path) -> Result<Place> {
        Place::find(self.0.ledger.as_deref(), folder)
    }

    /// The ledger that is named, or that exists here or in `project`. Commands that use this leave nothing behind.
    pub fn ledger_if_any(&self, project: &Path) -> Result<Option<Ledger>> {
        let here = self.ledger()?;
        if here.exists() || self.0.ledger.as_ref().is_some_and(|named| !named.is_empty()) {
            return Ok(Some(here));
        }
        Ok(Some(Ledger::locate(None, project)?).filter(Ledger::exists))
    }

    pub fn language(&self) -> Language {
        self.0.lang.or_else(|| std::env::var("EUTHYNA_LANG").ok()?.parse().ok()).unwrap_or(Language::English)
    }

    pub fn authorization(&self) -> Authorization {
        Authorization { text: self.0.authorization.clone(), build_command: None }
    }

    /// From here on, a first Ctrl-C sets the flag, so that work ends in good order, and a second ends onus.
    pub fn stop_flag(&self) -> Result<&'static AtomicBool> {
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_default(signal, Arc::clone(&INTERRUPT))?;
            signal_hook::flag::register(signal, Arc::clone(&INTERRUPT))?;
        }
        Ok(&INTERRUPT)
    }

    pub fn sandbox(&self) -> Result<Sandbox> {
        self.stop_flag()?;
        let real = |path: &PathBuf| {
            path.canonicalize().map_err(|error| onus_files::cannot_read(path, &error).at("--allow-read"))
        };
        let also_readable = self.0.allow_read.iter().map(real).collect::<Result<Vec<_>>>()?;
        let mut private: Vec<_> =
            ["ONUS_TOKEN_FILE", "ONUS_SVID_FILE"].iter().filter_map(std::env::var_os).map(PathBuf::from).collect();
        private.extend(onus_ledger::user_folder());
        // A ledger that cannot be named is reported by the command that needs it.
        if let Ok(Place::Folder(folder)) = self.place() {
            // A folder that was named as the ledger may be a project's as well.
            let is_own =
                |name: &std::ffi::OsStr| name.to_string_lossy().starts_with("ledger.db") || name == "signing.key";
            let entries = folder.read_dir().into_iter().flatten().flatten();
            private.extend(entries.filter(|entry| is_own(&entry.file_name())).map(|entry| entry.path()));
        }
        // A command makes one sandbox and passes it everywhere, so these lists live as long as the process.
        Ok(Sandbox {
            allow_unconfined: self.0.no_sandbox,
            is_closed: self.0.no_exec,
            also_readable: also_readable.leak(),
            private: private.iter().filter_map(|path| path.canonicalize().ok()).collect::<Vec<_>>().leak(),
        })
    }
}

/// A target named by a file, or by the name or start of the digest under which the ledger knows it.
pub fn find_target(ledger: &Ledger, named: &str) -> Result<Subject> {
    let path = Path::new(named);
    if path.is_file() {
        return onus_behaviour::subject_of(path);
    }
    let known = ledger.subjects()?;
    let mut matching =
        known.into_iter().filter(|subject| subject.name == named || subject.sha256().to_string().starts_with(named));
    match (matching.next(), matching.next()) {
        (Some(subject), None) => Ok(subject),
        (Some(_), Some(_)) => Err(Error::refused(Code::AmbiguousId, format!("`{named}` names several targets"))
            .hint("give the file, or more of its digest")),
        _ => {
            Err(Error::not_evaluable(Code::NoSuchId, format!("`{named}` is neither a file nor a target in the ledger")))
        }
    }
}

pub fn find_digest(ledger: &Ledger, named: Option<&str>) -> Result<Option<Digest>> {
    named.map(|named| find_target(ledger, named).map(|subject| subject.sha256())).transpose()
}

pub fn seconds(text: &str) -> Result<Duration> {
    const YEAR: f64 = 365.0 * 86_400.0;
    let number = text.parse().ok().filter(|number: &f64| *number > 0.0);
    number
        .map(|number| Duration::from_secs_f64(number.min(YEAR)))
        .ok_or_else(|| Error::usage("expected a number of seconds above 0"))
}

/// An offset that someone typed is decimal unless it shows otherwise.
pub fn offset(text: &str) -> Result<u64> {
    let address = Address::parse(text).ok_or_else(|| Error::usage("expected an offset such as 0x40"))?;
    Ok(address.value(Radix::Decimal))
}

/// An image base starts a page, which settles whether a bare number is hex.
pub fn image_base(text: &str) -> Result<u64> {
    let address = Address::parse(text).ok_or_else(|| Error::usage("expected an address such as 0x100000"))?;
    match [Radix::Decimal, Radix::Hex].map(|radix| address.value(radix)) {
        [decimal, hex] if decimal == hex => Ok(hex),
        [only, other] | [other, only] if only.is_multiple_of(4096) && !other.is_multiple_of(4096) => Ok(only),
        _ => Err(Error::usage("it could be decimal or hex; write it with 0x")),
    }
}

pub fn today() -> jiff::civil::Date {
    jiff::ZonedDateTime::now().date()
}
