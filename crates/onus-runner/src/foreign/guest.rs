//! Prepares the folder from which a guest's process loads, and the command that starts it.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use onus_binary::image::Image;
use onus_binary::{Binary, Platform, System};
use onus_core::evidence::Architecture;
use onus_core::{Digest, Result, regex};

use super::convert::{SHIM_PREFIX, library_of, shim};
use super::elf::{Definition, Library, Word};
use super::kit::{Part, remembered};
use super::toolchain::{check_tools, emulator_name, loader};
use crate::{Limits, Run, Sandbox, Scratch, platform, require_program};

/// How far behind a missing import an access still names it, as that of a field of a missing variable does.
const MISSING_BYTES: u64 = 4096;

pub struct Guest {
    sandbox: Sandbox,
    pub platform: Platform,
    folder: PathBuf,
    emulator: Option<PathBuf>,
    /// With its version, as a record names it.
    pub emulator_name: Option<String>,
    /// The symbols that no library of the target's defines. A shim or a claim's own C may.
    missing: BTreeSet<String>,
}

/// One of the images that are loaded together.
struct Neighbour<'a> {
    binary: &'a Binary,
    image: Image<'a>,
    /// Of its converted file, and the start of each symbol that this defines.
    name: String,
}

fn version_of(sandbox: Sandbox, platform: Platform, emulator: &Path) -> Result<String> {
    let said = remembered(platform, "emulator".to_owned(), || {
        let scratch = Scratch::new()?;
        Ok(sandbox
            .run(
                Run::new(emulator, &scratch, Limits::of(Duration::from_secs(30)))
                    .args(["--version"]),
            )?
            .stdout)
    })?;
    let said = String::from_utf8_lossy(&said);
    Ok(regex!(r"version (\S+)")
        .captures(&said)
        .map_or_else(String::new, |found| format!(" {}", &found[1])))
}

fn converted_name(binary: &Binary) -> Result<String> {
    Ok(format!(
        "{}.so",
        Digest::of(binary.path().canonicalize()?.as_os_str().as_encoded_bytes()).short()
    ))
}

/// The positions of the images, each after those that it needs. The first is the target.
fn starting_order(needs: &[BTreeSet<usize>]) -> Vec<usize> {
    let (mut order, mut seen, mut pending) = (Vec::new(), BTreeSet::new(), vec![(0, false)]);
    while let Some((at, has_its_needs)) = pending.pop() {
        if has_its_needs {
            order.push(at);
        } else if seen.insert(at) {
            pending.push((at, true));
            pending.extend(needs[at].iter().map(|needed| (*needed, false)));
        }
    }
    order
}

impl Guest {
    /// `folder` is one that the run can read and cannot write.
    pub fn new(sandbox: Sandbox, platform: Platform, folder: &Path) -> Result<Self> {
        check_tools(platform)?;
        let mut guest = Self {
            sandbox,
            platform,
            folder: folder.to_owned(),
            emulator: None,
            emulator_name: None,
            missing: BTreeSet::new(),
        };
        if let Some(name) = emulator_name(platform) {
            let path = require_program(Path::new(name))?;
            guest.emulator_name = Some(format!("{name}{}", version_of(sandbox, platform, &path)?));
            guest.emulator = Some(path);
        }
        if platform.system == System::Linux {
            Library::default().write(platform, &folder.join("shims.so"))?;
        } else {
            guest.write_shims()?;
        }
        Ok(guest)
    }

    fn write_shims(&self) -> Result<()> {
        Ok(std::fs::write(
            self.folder.join("shims.so"),
            Part::Shims.built_for(self.sandbox, self.platform)?,
        )?)
    }

    /// Whether a claim's C that defines this name supplies an import.
    pub fn lacks(&self, name: &str) -> bool {
        self.missing.contains(name) || self.missing.contains(&format!("{SHIM_PREFIX}{name}"))
    }

    /// Makes the file loadable, with the libraries beside it. Returns the path to load.
    pub fn add(&mut self, binary: &Binary) -> Result<PathBuf> {
        binary.check_is_loadable()?;
        let mut libraries = Vec::new();
        for library in binary.needed_libraries() {
            let opened = library
                .path
                .map(|path| Binary::open(&path, Some(binary.architecture)))
                .transpose()?;
            libraries.push((library.name, opened));
        }
        let path = match self.platform.system {
            System::Linux => self.add_elf(binary, &libraries)?,
            System::Windows | System::Apple => self.add_images(binary, &libraries)?,
        };
        let mut missing = Library::default();
        for name in &self.missing {
            missing.size += MISSING_BYTES;
            missing.definitions.push(Definition {
                name: name.clone(),
                offset: missing.size,
                size: MISSING_BYTES,
            });
        }
        missing.size += MISSING_BYTES;
        missing.write(self.platform, &self.folder.join("missing.so"))?;
        Ok(path)
    }

    fn add_elf(
        &mut self,
        binary: &Binary,
        libraries: &[(String, Option<Binary>)],
    ) -> Result<PathBuf> {
        let (mut required, mut defined) = (BTreeSet::new(), BTreeSet::new());
        for file in libraries
            .iter()
            .filter_map(|(_, file)| file.as_ref())
            .chain([binary])
        {
            file.check_is_loadable()?;
            required.extend(file.required_imports());
            defined.extend(file.defined_for_others());
        }
        self.missing.extend(required.difference(&defined).cloned());
        for (name, file) in libraries.iter().filter(|(name, _)| !name.contains('/')) {
            let path = self.folder.join(name);
            match file {
                _ if path.exists() => {}
                Some(file) => platform::link(&file.path().canonicalize()?, &path)?,
                // An empty one lets the target load. What it imports from there is missing.
                None => Library::default().write(self.platform, &path)?,
            }
            // Only Android calls its C library so.
            if name == "libc.so" {
                self.write_shims()?;
            }
        }
        Ok(binary.path().canonicalize()?)
    }

    fn add_images(
        &mut self,
        binary: &Binary,
        libraries: &[(String, Option<Binary>)],
    ) -> Result<PathBuf> {
        let mut images = vec![Neighbour {
            binary,
            image: binary.lay_out()?,
            name: converted_name(binary)?,
        }];
        let mut positions = HashMap::new();
        for (linked, binary) in libraries
            .iter()
            .filter_map(|(linked, file)| Some((linked.as_str(), file.as_ref()?)))
        {
            let name = converted_name(binary)?;
            let known = images.iter().position(|known| known.name == name);
            positions.insert(linked, known.unwrap_or(images.len()));
            if known.is_none() {
                images.push(Neighbour {
                    binary,
                    image: binary.lay_out()?,
                    name,
                });
            }
        }
        let needs_of = |own: &Neighbour<'_>| {
            own.binary
                .linked_libraries()
                .iter()
                .filter_map(|linked| positions.get(linked.as_str()).copied())
                .collect()
        };
        let needs: Vec<BTreeSet<_>> = images.iter().map(needs_of).collect();
        for (rank, at) in starting_order(&needs).into_iter().enumerate() {
            let bind = |library: Option<&str>, name: &str, addend| {
                // A library may pass on what another defines, so all of those that are here are asked after it.
                let named = library
                    .and_then(|library| positions.get(library))
                    .map(|at| &images[*at]);
                let mut candidates =
                    named.into_iter().chain(images.iter().filter(|_| {
                        (library.is_none() || named.is_some()) && !name.starts_with('#')
                    }));
                if let Some(owner) =
                    candidates.find(|candidate| candidate.image.exports.contains_key(name))
                {
                    return Word::Symbol {
                        name: format!("{}:{name}", owner.name),
                        addend,
                    };
                }
                let name = if name.starts_with('#') {
                    format!("{}{name}", library.unwrap_or_default())
                } else {
                    name.to_owned()
                };
                self.missing.insert(format!("{SHIM_PREFIX}{name}"));
                shim(&name, addend)
            };
            let own = &images[at];
            let mut library = library_of(own.binary, &own.image, rank, bind);
            library.needed.extend(
                needs[at]
                    .iter()
                    .filter(|needed| **needed != at)
                    .map(|needed| images[*needed].name.clone()),
            );
            for (name, place) in &own.image.exports {
                library.definitions.push(Definition {
                    name: format!("{}:{name}", own.name),
                    offset: place.0,
                    size: 0,
                });
            }
            library.write(self.platform, &self.folder.join(&own.name))?;
        }
        Ok(self.folder.join(&images[0].name))
    }

    /// The program and the arguments that start the harness, or start `program` with the harness in place of its `main`.
    pub fn command(&self, harness: &Path, program: Option<&Path>) -> (PathBuf, Vec<OsString>) {
        let mut search = self.folder.clone().into_os_string();
        search.push(":");
        search.push(self.platform.linux_libraries());
        let mut words: Vec<OsString> = vec!["--library-path".into(), search];
        match program {
            Some(program) => {
                let mut preloaded = harness.as_os_str().to_owned();
                preloaded.push(":missing.so");
                words.extend(["--preload".into(), preloaded, program.into()]);
            }
            None => words.push(harness.into()),
        }
        let Some(emulator) = &self.emulator else {
            return (loader(self.platform), words);
        };
        // ARM's own way to sign pointers is slow to emulate, and so are scalable vectors, which code does without.
        let processor = if self.platform.architecture == Architecture::Arm64 {
            "max,pauth-impdef=on,sve=off"
        } else {
            "max"
        };
        words.splice(
            0..0,
            [
                "-cpu".into(),
                processor.into(),
                loader(self.platform).into(),
            ],
        );
        (emulator.clone(), words)
    }
}
