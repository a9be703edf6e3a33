//! What every command may need from its surroundings.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use onus_audit::skeleton::Language;
use onus_core::evidence::Subject;
use onus_core::{Code, Digest, Error, Result};
use onus_ledger::{Authorization, Ledger, Place};
use onus_runner::{INTERRUPT, Sandbox};
use signal_hook::consts::{SIGINT, SIGTERM};

#[derive(clap::Args, Clone, serde::Serialize, serde::Deserialize)]
#[command(next_help_heading = "Everywhere")]
pub struct Global {
    /// Print one JSON value on stdout
    #[arg(long, global = true)]
    pub json: bool,
    /// A folder, postgres://…, unix:SOCKET or https://… [default: the nearest .onus upward]
    #[arg(
        long,
        global = true,
        env = "ONUS_LEDGER",
        value_name = "WHERE",
        hide_env_values = true
    )]
    pub ledger: Option<String>,
    /// Why you may analyse this binary; needed once per target
    #[arg(
        long,
        global = true,
        env = "ONUS_AUTHORIZATION",
        value_name = "TEXT",
        hide_env_values = true
    )]
    pub authorization: Option<String>,
    /// Run code even where this machine offers no sandbox
    #[arg(long, global = true)]
    pub no_sandbox: bool,
    /// Let sandboxed code also read this file or folder
    #[arg(long, global = true, value_name = "PATH")]
    pub allow_read: Vec<PathBuf>,
    /// The language of the field names in a report that `audit` writes: en or zh
    #[arg(long, global = true, ignore_case = true, hide_possible_values = true)]
    pub lang: Option<Language>,
    /// How `onus mcp` confines the commands that it starts.
    #[arg(skip)]
    pub only_within: Vec<PathBuf>,
    #[arg(skip)]
    pub no_exec: bool,
}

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
        if here.exists()
            || self
                .0
                .ledger
                .as_ref()
                .is_some_and(|named| !named.is_empty())
        {
            return Ok(Some(here));
        }
        Ok(Some(Ledger::locate(None, project)?).filter(Ledger::exists))
    }

    pub fn language(&self) -> Language {
        self.0
            .lang
            .or_else(|| std::env::var("EUTHYNA_LANG").ok()?.parse().ok())
            .unwrap_or(Language::English)
    }

    pub fn authorization(&self) -> Authorization {
        Authorization {
            text: self.0.authorization.clone(),
            build_command: None,
        }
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
            path.canonicalize()
                .map_err(|error| onus_files::cannot_read(path, &error).at("--allow-read"))
        };
        let also_readable = self
            .0
            .allow_read
            .iter()
            .map(real)
            .collect::<Result<Vec<_>>>()?;
        let mut private: Vec<_> = ["ONUS_TOKEN_FILE", "ONUS_SVID_FILE"]
            .iter()
            .filter_map(std::env::var_os)
            .map(PathBuf::from)
            .collect();
        private.extend(onus_ledger::user_folder());
        // A ledger that cannot be named is reported by the command that needs it.
        if let Ok(Place::Folder(folder)) = self.place() {
            // A folder that was named as the ledger may be a project's as well.
            let is_own = |name: &std::ffi::OsStr| {
                name.to_string_lossy().starts_with("ledger.db") || name == "signing.key"
            };
            let entries = folder.read_dir().into_iter().flatten().flatten();
            private.extend(
                entries
                    .filter(|entry| is_own(&entry.file_name()))
                    .map(|entry| entry.path()),
            );
        }
        // A command makes one sandbox and passes it everywhere, so these lists live as long as the process.
        Ok(Sandbox {
            allow_unconfined: self.0.no_sandbox,
            is_closed: self.0.no_exec,
            also_readable: also_readable.leak(),
            private: private
                .iter()
                .filter_map(|path| path.canonicalize().ok())
                .collect::<Vec<_>>()
                .leak(),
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
    let mut matching = known
        .into_iter()
        .filter(|subject| subject.name == named || subject.sha256().to_string().starts_with(named));
    match (matching.next(), matching.next()) {
        (Some(subject), None) => Ok(subject),
        (Some(_), Some(_)) => Err(Error::refused(
            Code::AmbiguousId,
            format!("`{named}` names several targets"),
        )
        .hint("give the file, or more of its digest")),
        _ => Err(Error::not_evaluable(
            Code::NoSuchId,
            format!("`{named}` is neither a file nor a target in the ledger"),
        )),
    }
}

pub fn find_digest(ledger: &Ledger, named: Option<&str>) -> Result<Option<Digest>> {
    named
        .map(|named| find_target(ledger, named).map(|subject| subject.sha256()))
        .transpose()
}

pub fn today() -> jiff::civil::Date {
    jiff::ZonedDateTime::now().date()
}
