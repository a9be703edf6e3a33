//! Builds onus's own C for a guest's process. That happens when it is first needed, so building onus needs no cross compiler.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use onus_binary::{Platform, System};
use onus_core::{Digest, Result};

use crate::{Compiler, Sandbox, Scratch, find_program};

macro_rules! sources {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../linux/", $name)))),*] };
}

const SOURCES: &[(&str, &str)] = &sources![
    "api.h",
    "comparisons.h",
    "guest.h",
    "harness.c",
    "output.h",
    "processor.h",
    "runtime.c",
    "words.h",
    "machine/calls.h",
    "machine/compare.h",
    "machine/machine.c",
    "machine/memory.h",
    "machine/model.h",
    "machine/notes.h",
    "machine/registers.h",
    "machine/shared.h",
    "shims/apple.h",
    "shims/images.h",
    "shims/posix.h",
    "shims/printing.h",
    "shims/shims.c",
    "shims/standard.h",
    "shims/windows_runtime.h",
    "shims/windows_system.h",
    "shims/windows_text.h"
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    Harness,
    PreloadedHarness,
    Shims,
    Runtime,
    Machine,
}

type Built = HashMap<(Platform, String), Arc<[u8]>>;

/// Builds what `key` stands for once in the life of this process.
pub fn remembered(
    platform: Platform,
    key: String,
    build: impl FnOnce() -> Result<Vec<u8>>,
) -> Result<Arc<[u8]>> {
    static BUILT: LazyLock<Mutex<Built>> = LazyLock::new(Mutex::default);
    let known = || BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    let key = (platform, key);
    if let Some(bytes) = known().get(&key) {
        return Ok(bytes.clone());
    }
    let bytes = build()?;
    Ok(known().entry(key).or_insert(bytes.into()).clone())
}

impl Part {
    fn arguments(self) -> &'static str {
        match self {
            // A file may use the maths library without naming it.
            Self::Harness => "-O1 harness.c -pie -rdynamic -Wl,--no-as-needed -lm -ldl",
            Self::PreloadedHarness => "-O1 harness.c -shared -DPRELOAD -ldl",
            Self::Shims => {
                "-O1 shims/shims.c -shared -fno-builtin -Wl,--version-script=versions -lm -ldl"
            }
            Self::Runtime => "-O2 runtime.c -shared -ldl",
            Self::Machine => "-O2 -U_FORTIFY_SOURCE machine/machine.c -shared -ldl",
        }
    }

    fn flags(self, platform: Platform) -> String {
        let system = match platform.system {
            System::Linux => "-DFOR_LINUX",
            System::Windows => "-DFOR_WINDOWS",
            System::Apple => "-DFOR_APPLE",
        };
        // The stack protector reads thread storage, which the harness swaps for a static program's.
        format!(
            "-w -fPIC -fvisibility=hidden -fno-stack-protector -Wl,-z,now -DGUEST {system} {} -o built",
            self.arguments()
        )
    }

    fn build(self, sandbox: Sandbox, platform: Platform) -> Result<Vec<u8>> {
        let folder = Scratch::new()?;
        for (name, text) in SOURCES {
            let path = folder.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap_or(folder.path()))?;
            std::fs::write(path, text)?;
        }
        std::fs::write(folder.path().join("versions"), "LIBC {};\n")?;
        let flags: Vec<_> = self.flags(platform).split(' ').map(str::to_owned).collect();
        Compiler::clang_for(sandbox, platform.as_linux())?.compile(&folder, "", &flags)?;
        Ok(std::fs::read(folder.path().join("built"))?)
    }

    /// Its name in the user's cache has all that it is built from. No run can write there.
    fn cached_at(self, platform: Platform) -> Option<PathBuf> {
        let tools = [
            find_program(Path::new("clang"))?,
            super::toolchain::loader(platform),
        ]
        .map(|tool| {
            tool.metadata()
                .map(|file| crate::platform::identity(&file))
                .ok()
        });
        let made_from = format!(
            "{platform:?} {} {tools:?} {SOURCES:?}",
            self.flags(platform)
        );
        let named = std::env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .filter(|folder| folder.is_absolute());
        Some(
            named
                .or_else(|| Some(std::env::home_dir()?.join(".cache")))?
                .join(format!("onus/guest-{}", Digest::of(made_from.as_bytes()))),
        )
    }

    pub fn built_for(self, sandbox: Sandbox, platform: Platform) -> Result<Arc<[u8]>> {
        remembered(platform, format!("{self:?}"), || {
            let cached = self.cached_at(platform);
            if let Some(bytes) = cached.as_ref().and_then(|path| std::fs::read(path).ok()) {
                return Ok(bytes);
            }
            let bytes = self.build(sandbox, platform)?;
            // Where there is no cache to write to, the next command builds it again.
            if let Some(path) = cached.filter(|path| {
                path.parent()
                    .is_some_and(|folder| std::fs::create_dir_all(folder).is_ok())
            }) {
                let _ = onus_files::roots::own(|| onus_files::write(&path, &bytes));
            }
            Ok(bytes)
        })
    }
}
