//! Finds what programs need to start: their own files, and the toolchains on the user's PATH wherever those are installed.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use onus_binary::Binary;
use onus_core::{Result, regex};

use crate::readable::{Readable, entries, home, is_common_ground, is_system};
use crate::{Run, find_program, platform};

/// Programs that builds start by name. Each may be a link from the PATH into an installation elsewhere.
const TOOLS: &str =
    "cc c++ gcc g++ clang clang++ ld make cmake ninja meson python python3 pytest uv node npm npx yarn pnpm
    cargo rustc go java ruby perl git";

/// What the installation around a `bin` folder consists of. Its `etc` and its loose files may hold credentials.
fn is_part_of_installation(name: &str) -> bool {
    regex!(r"^(bin|sbin|lib|lib64|libexec|include|share|pyvenv\.cfg|release|conf|ssl|Cellar|opt|.*-linux-.*)$")
        .is_match(name)
        || regex!(r"^(shims|versions?|plugins|installs|\w+env\.d)$").is_match(name)
}

impl Readable {
    /// A folder of programs, with the installation that it belongs to.
    fn grant_installation(&mut self, programs: &Path) {
        let is_conventional =
            programs.ends_with("bin") || programs.ends_with("sbin") || programs.ends_with("shims");
        let Some(prefix) = programs.parent().filter(|_| !is_system(programs)) else {
            return;
        };
        if !is_conventional {
            let executables = entries(programs)
                .filter(|(_, path)| !path.is_symlink() && platform::is_executable(path));
            executables.for_each(|(_, path)| self.grant(path));
            return;
        }
        self.grant_without_secrets(programs, 1);
        // A version manager's folder is a toolchain's own, although it stands among the user's settings.
        let is_manager = prefix.join("shims").is_dir();
        // The `bin` of another project makes no toolchain of that project.
        let is_checkout = prefix.join(".git").exists() && !prefix.join("Cellar").exists();
        if prefix.join("pkg/tool").is_dir() && prefix.join("VERSION").is_file() {
            // Go keeps its standard library as source.
            self.grant(prefix);
        } else if is_manager && home().as_deref() != Some(prefix)
            || !(is_common_ground(prefix) || is_checkout)
        {
            for (name, path) in entries(prefix).filter(|(name, _)| is_part_of_installation(name)) {
                // The certificates of authorities are named as keys are.
                if name == "ssl" {
                    self.grant(path)
                } else {
                    self.grant_without_secrets(&path, 1)
                }
            }
        } else if prefix
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes()[0] == b'.')
        {
            // The `share` of ~/.local holds the user's keyrings and histories.
            ["lib", "include", "pyvenv.cfg"]
                .into_iter()
                .for_each(|part| self.grant(prefix.join(part)));
        }
    }

    /// A program with its installation, its interpreter and its libraries.
    pub(crate) fn grant_program(&mut self, program: &Path) {
        self.grant_program_within(program, 0);
    }

    fn grant_program_within(&mut self, program: &Path, depth: usize) {
        /// The kernel's limit on interpreters of interpreters.
        const MOST_INTERPRETERS: usize = 4;
        let Some(real) = program
            .canonicalize()
            .ok()
            .filter(|real| platform::is_executable(real))
        else {
            return;
        };
        self.grant(program);
        for folder in [program, &real]
            .into_iter()
            .filter_map(Path::parent)
            .filter(|folder| folder.ends_with("bin") || folder.ends_with("shims"))
        {
            self.grant_installation(folder);
        }
        if is_system(&real) || depth > MOST_INTERPRETERS {
            return;
        }
        self.grant_plugins_beside(&real);
        if let Ok(binary) = onus_files::roots::own(|| Binary::open(&real, None)) {
            binary
                .needed_libraries()
                .into_iter()
                .filter_map(|library| library.path)
                .for_each(|path| self.grant(path));
        } else if let Some(interpreter) = interpreter_of(&real) {
            self.grant_program_within(&interpreter, depth + 1);
        }
    }
}

fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    std::fs::File::open(script)
        .ok()?
        .take(256)
        .read_to_end(&mut start)
        .ok()?;
    Some(regex!(r"^#!\s*(/\S+)").captures(&String::from_utf8_lossy(&start))?[1].into())
}

fn users_folder(variable: &str, at_home: &str) -> Option<PathBuf> {
    let named = std::env::var_os(variable).map(PathBuf::from);
    named
        .or_else(|| Some(std::env::home_dir()?.join(at_home)))
        .filter(|folder| folder.is_dir())
}

static ON_PATH: LazyLock<Readable> = LazyLock::new(|| {
    let mut readable = Readable::default();
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path)
        .filter(|folder| folder.is_absolute())
        .for_each(|folder| readable.grant_installation(&folder));
    TOOLS
        .split_whitespace()
        .filter_map(|name| find_program(Path::new(name)))
        .for_each(|tool| readable.grant_program(&tool));
    readable
});

/// Cargo's settings without what authenticates: they say where the cached packages came from, and how to link.
fn without_credentials(settings: &str) -> String {
    fn strip(table: &mut toml::Table) {
        let has_password = |value: &toml::Value| {
            value
                .as_str()
                .is_some_and(|text| regex!(r"://[^/]*:[^/]*@").is_match(text))
        };
        table.retain(|key, value| {
            !regex!(r"token|credential|secret").is_match(key) && !has_password(value)
        });
        table
            .iter_mut()
            .filter_map(|(_, value)| value.as_table_mut())
            .for_each(strip);
    }
    // Cargo would refuse settings that cannot be read, and the run does without them.
    let mut table: toml::Table = settings.parse().unwrap_or_default();
    table.retain(|key, _| ["source", "registries", "target", "profile", "alias"].contains(&key));
    strip(&mut table);
    table.to_string()
}

impl Run<'_> {
    /// Gives it the user's PATH, and lets it read the toolchains there.
    #[must_use]
    pub fn with_toolchains(mut self) -> Self {
        self.readable.add(&ON_PATH);
        if let Some(rustup) = users_folder("RUSTUP_HOME", ".rustup") {
            ["toolchains", "settings.toml"]
                .into_iter()
                .for_each(|part| self.readable.grant(rustup.join(part)));
            self = self.env("RUSTUP_HOME", rustup);
        }
        match std::env::var_os("PATH") {
            Some(path) => self.env("PATH", path),
            None => self,
        }
    }

    /// Lets it read the packages that Cargo and Go have downloaded, and not the credentials beside them.
    pub fn with_package_caches(mut self) -> Result<Self> {
        let own = self.scratch.join(".cargo");
        if let Some(cargo) = users_folder("CARGO_HOME", ".cargo") {
            let parts = ["registry", "git"];
            parts
                .into_iter()
                .for_each(|part| self.readable.grant(cargo.join(part)));
            // An earlier run in this scratch folder may have put anything here, so only a new folder is written to.
            if std::fs::create_dir(&own).is_ok() {
                parts
                    .into_iter()
                    .try_for_each(|part| platform::link(&cargo.join(part), &own.join(part)))?;
                let settings = ["config.toml", "config"]
                    .iter()
                    .find_map(|name| std::fs::read_to_string(cargo.join(name)).ok());
                std::fs::write(
                    own.join("config.toml"),
                    without_credentials(&settings.unwrap_or_default()),
                )?;
            }
        }
        let go_path = std::env::var_os("GOPATH")
            .and_then(|path| Some(std::env::split_paths(&path).next()?.join("pkg/mod")));
        if let Some(modules) = users_folder("GOMODCACHE", "go/pkg/mod").or(go_path) {
            self.readable.grant(&modules);
            // The clones of private modules remember how they were fetched.
            self.readable.hide(&modules.join("cache/vcs"));
            self = self.env("GOMODCACHE", modules);
        }
        Ok(self)
    }
}
