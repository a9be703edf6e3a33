//! The libraries that a file needs. Those of this machine's own are found as glibc's loader finds them in a clean
//! environment, and those of another system's beside the file.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

use object::elf;
use onus_core::evidence::Architecture;
use onus_core::regex;

use crate::{Binary, Platform, SYSTEM_LIBRARIES, System};

pub struct Library {
    /// As the file that needs it names it.
    pub name: String,
    /// `None` where the loader would not find it.
    pub path: Option<PathBuf>,
}

/// The folders of `/etc/ld.so.conf`, from which the loader's cache is made.
fn configured_folders() -> Vec<PathBuf> {
    // A system without these files has only the default folders.
    let included = Path::new("/etc/ld.so.conf.d")
        .read_dir()
        .into_iter()
        .flatten()
        .flatten();
    let mut files: Vec<_> = included.map(|entry| entry.path()).collect();
    files.sort();
    files.push("/etc/ld.so.conf".into());
    let mut folders = Vec::new();
    for text in files
        .iter()
        .filter_map(|file| std::fs::read_to_string(file).ok())
    {
        folders.extend(
            text.lines()
                .map(str::trim)
                .filter(|line| line.starts_with('/'))
                .map(PathBuf::from),
        );
    }
    folders
}

impl Platform {
    /// The name of Linux on this processor, under which Debian keeps its C library in `/usr`.
    pub fn linux_triple(self) -> &'static str {
        match self.architecture {
            Architecture::X86_64 => "x86_64-linux-gnu",
            Architecture::X86 => "i686-linux-gnu",
            Architecture::Arm64 => "aarch64-linux-gnu",
            Architecture::Arm if self.has_soft_floats => "arm-linux-gnueabi",
            Architecture::Arm => "arm-linux-gnueabihf",
        }
    }

    pub fn linux_libraries(self) -> PathBuf {
        Path::new("/usr").join(self.linux_triple()).join("lib")
    }
}

/// Shims stand in for these even where a copy lies beside the target, since that would need the rest of its system.
fn is_of_the_system(name: &str) -> bool {
    regex!(r"(?i)^((api|ext)-ms-.*|ucrtbased?|vcruntime.*|msvcr(t|\d+)d?|kernel(32|base)|ntdll)\.dll$|^libSystem\.|^lib(c|m|dl)\.so$").is_match(name)
}

impl Binary {
    /// A PE or Mach-O library in the folder. Neither system minds the case of a file's name.
    fn neighbour(&self, folder: &Path, linked: &str) -> Option<Self> {
        let name = linked.rsplit(['/', '\\']).next()?;
        if is_of_the_system(name) {
            return None;
        }
        let entries = folder.read_dir().ok()?.flatten().map(|entry| entry.path());
        let mut named: Vec<_> = entries
            .filter(|path| {
                path.file_name()
                    .is_some_and(|own| own.eq_ignore_ascii_case(name))
            })
            .collect();
        named.sort();
        let mut opened = named
            .iter()
            .filter_map(|path| Self::open(path, Some(self.architecture)).ok());
        opened.find(|library| library.platform() == self.platform())
    }

    fn neighbours(&self, folder: &Path) -> Vec<Library> {
        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        let mut pending = VecDeque::from(self.linked_libraries());
        while let Some(name) = pending.pop_front() {
            if seen.insert(name.clone()) {
                let library = self.neighbour(folder, &name);
                pending.extend(library.iter().flat_map(Self::linked_libraries));
                found.push(Library {
                    name,
                    path: library.map(|library| library.path),
                });
            }
        }
        found
    }

    /// The strings of each entry of the dynamic section that has this tag.
    fn dynamic_strings(&self, tag: elf::DynamicTag) -> Vec<String> {
        let dynamic = self.dynamic().unwrap_or_default();
        let values = |tag| dynamic.values(tag);
        let Some(table) = values(elf::DT_STRTAB).next() else {
            return Vec::new();
        };
        let text = |at: u64| {
            let bytes = self.bytes_at(self.rva_of(table.checked_add(at)?)?);
            Some(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).into_owned())
        };
        values(tag).filter_map(text).collect()
    }

    fn search_folders(&self, tag: elf::DynamicTag, origin: &Path) -> Vec<PathBuf> {
        let origin = origin.to_string_lossy();
        let lists = self.dynamic_strings(tag);
        let folders = lists.iter().flat_map(|list| list.split(':'));
        let expanded = folders.map(|folder| {
            PathBuf::from(
                folder
                    .replace("${ORIGIN}", &origin)
                    .replace("$ORIGIN", &origin),
            )
        });
        // A relative folder would start at the run's own scratch folder, which is empty.
        expanded.filter(|folder| folder.is_absolute()).collect()
    }

    /// Every library that is loaded with this file, in the loader's order. The first of one name serves all that need it.
    pub fn needed_libraries(&self) -> Vec<Library> {
        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        seen.extend(self.dynamic_strings(elf::DT_SONAME));
        let real = self
            .path
            .canonicalize()
            .unwrap_or_else(|_| self.path.clone());
        let (platform, folder) = (self.platform(), real.parent().unwrap_or(&real));
        let system: Vec<_> = match platform.system {
            _ if platform.is_native() => configured_folders()
                .into_iter()
                .chain(SYSTEM_LIBRARIES.map(PathBuf::from))
                .collect(),
            System::Linux => vec![platform.linux_libraries(), folder.to_owned()],
            System::Windows | System::Apple => return self.neighbours(folder),
        };
        // Each file comes with the `DT_RPATH` folders of those that led to it.
        let mut pending = VecDeque::from([(None::<Self>, real, Vec::new())]);
        while let Some((opened, path, inherited)) = pending.pop_front() {
            let (binary, origin) = (
                opened.as_ref().unwrap_or(self),
                path.parent().unwrap_or(&path),
            );
            let run_path = binary.search_folders(elf::DT_RUNPATH, origin);
            let own = if run_path.is_empty() {
                binary.search_folders(elf::DT_RPATH, origin)
            } else {
                Vec::new()
            };
            let r_path = [own, inherited].concat();
            let first = if run_path.is_empty() {
                &r_path
            } else {
                &run_path
            };
            for name in binary.dynamic_strings(elf::DT_NEEDED) {
                if !seen.insert(name.clone()) {
                    continue;
                }
                let expanded = name.replace("$ORIGIN", &origin.to_string_lossy());
                let mut candidates = first
                    .iter()
                    .chain(&system)
                    .map(|folder| folder.join(&expanded))
                    .filter(|path| {
                        path.is_file() && (platform.is_native() || !is_of_the_system(&name))
                    });
                let library =
                    candidates.find_map(|path| Self::open(&path, Some(self.architecture)).ok());
                found.push(Library {
                    name,
                    path: library.as_ref().map(|library| library.path.clone()),
                });
                if let Some(library) = library {
                    let path = library.path.clone();
                    pending.push_back((Some(library), path, r_path.clone()));
                }
            }
        }
        found
    }
}
