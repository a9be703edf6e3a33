//! Links compiled C into a library that the harness can load, whichever platform it was compiled for.

use std::collections::BTreeSet;
use std::path::PathBuf;

use onus_binary::image::{PSEUDO_RELOCATIONS, Pointee};
use onus_binary::{Binary, Platform, System};
use onus_core::evidence::Architecture;
use onus_core::{Result, Rva, text};

use crate::foreign::{Part, SHIM_PREFIX, convert_built};
use crate::{Compiler, Sandbox, Scratch, platform};

pub struct Linking<'a> {
    /// `STEM.o` becomes `STEM.so`.
    pub stem: &'a str,
    /// It is a claim's driver. That gets the runtime, and supplies the target with each import that it defines.
    pub is_driver: bool,
    /// The driver loads `model.so`, which lies beside it.
    pub has_model: bool,
    pub is_cxx: bool,
    /// Whether an undefined name stands for a variable. Windows has to know.
    pub is_variable: &'a dyn Fn(&str) -> bool,
}

impl<'a> Linking<'a> {
    pub fn of(stem: &'a str) -> Self {
        Self {
            stem,
            is_driver: false,
            has_model: false,
            is_cxx: false,
            is_variable: &|_| false,
        }
    }
}

/// A name that a library leaves undefined.
pub struct Needed {
    /// As C has it.
    pub name: String,
    /// The places of pointers to it.
    pub slots: Vec<Rva>,
    /// Whether the C library defines it. If not, each slot holds only an addend until the runtime adds an address.
    pub is_bound: bool,
}

pub struct Linked {
    pub library: PathBuf,
    /// As the linker wrote it, in the platform's own format.
    pub original: PathBuf,
    /// Without the runtime's own names.
    pub needs: Vec<Needed>,
    pub defines: Vec<String>,
}

/// Whether the harness or one of its runtimes defines the name, or looks it up.
pub fn is_ours(name: &str) -> bool {
    ["onus_", "__sanitizer_cov_", "__tsan_"]
        .iter()
        .any(|start| name.starts_with(start))
}

/// The library that runs a function on made-up registers and memory, where a claim has no set-up.
pub fn write_machine(sandbox: Sandbox, platform: Platform, folder: &Scratch) -> Result<PathBuf> {
    let path = folder.path().join("machine.so");
    if platform.is_native() {
        std::fs::write(&path, platform::MACHINE)?;
    } else {
        std::fs::write(&path, Part::Machine.built_for(sandbox, platform)?)?;
    }
    Ok(path)
}

fn words_of(line: &str) -> Vec<String> {
    line.split_whitespace().map(str::to_owned).collect()
}

impl Compiler {
    pub fn link(&self, folder: &Scratch, linking: &Linking<'_>) -> Result<Linked> {
        if linking.is_driver && self.platform.is_native() {
            std::fs::write(folder.path().join("runtime.o"), platform::RUNTIME)?;
        } else if linking.is_driver {
            std::fs::write(
                folder.path().join("runtime.so"),
                Part::Runtime.built_for(self.sandbox, self.platform)?,
            )?;
        }
        match self.platform.system {
            System::Linux => self.link_elf(folder, linking),
            System::Windows => self.convert(folder, linking, self.link_pe(folder, linking)?),
            System::Apple => self.convert(folder, linking, self.link_macho(folder, linking.stem)?),
        }
    }

    fn link_elf(&self, folder: &Scratch, linking: &Linking<'_>) -> Result<Linked> {
        let stem = linking.stem;
        let mut flags = words_of(&format!(
            "-shared -Wl,-z,now,-z,norelro,-Bsymbolic,-rpath,$ORIGIN {stem}.o -o {stem}.elf -L. -Wl,--no-as-needed"
        ));
        let runtime = if self.platform.is_native() {
            "runtime.o -ldl"
        } else {
            "-l:runtime.so"
        };
        for (is_wanted, libraries) in [
            (linking.is_driver, runtime),
            (linking.has_model, "-l:model.so"),
            (linking.is_cxx, "-lstdc++"),
            (true, "-lm"),
        ] {
            if is_wanted {
                flags.extend(words_of(libraries));
            }
        }
        self.compile(folder, "", &flags)?;
        let (original, library) = (
            folder.path().join(format!("{stem}.elf")),
            folder.path().join(format!("{stem}.so")),
        );
        let built = Binary::open(&original, None)?;
        let required = built.required_imports();
        let imports = built
            .imports()
            .iter()
            .filter(|import| !is_ours(&import.name) && required.contains(&import.name));
        // Each name of the C library has a version, and that names its library.
        let needs: Vec<_> = imports
            .map(|import| Needed {
                name: import.name.clone(),
                slots: import.slots.clone(),
                is_bound: import.library.is_some(),
            })
            .collect();
        let unbound: Vec<_> = needs
            .iter()
            .filter(|needed| !needed.is_bound)
            .map(|needed| needed.name.as_str())
            .collect();
        std::fs::write(&library, built.with_imports_unbound(&unbound))?;
        Ok(Linked {
            library,
            original,
            needs,
            defines: built.defined_for_others(),
        })
    }

    /// A PE file can import only what an import library names, so one is made of all that the object leaves undefined.
    fn link_pe(
        &self,
        folder: &Scratch,
        Linking {
            stem, is_variable, ..
        }: &Linking<'_>,
    ) -> Result<PathBuf> {
        let is_32_bit = self.platform.architecture == Architecture::X86;
        let mut exports = BTreeSet::new();
        for (symbol, is_known_variable) in
            onus_binary::undefined_in_object(&folder.path().join(format!("{stem}.o")))?
        {
            let symbol = symbol.strip_prefix("__imp_").unwrap_or(&symbol);
            let name = if is_32_bit {
                symbol.strip_prefix('_').unwrap_or(symbol)
            } else {
                symbol
            };
            let kind = if is_known_variable || is_variable(name) {
                " DATA"
            } else {
                ""
            };
            exports.insert(format!("\"{name}\"{kind}\n"));
        }
        std::fs::write(
            folder.path().join("imports.def"),
            format!("LIBRARY onus.dll\nEXPORTS\n{}", text::join(exports, "")),
        )?;
        let common = format!(
            "-flavor link -lldmingw /machine:{}",
            if is_32_bit { "x86" } else { "x64" }
        );
        self.run_lld(
            folder,
            &words_of(&format!("{common} /def:imports.def /out:imports.lib")),
        )?;
        let flags = "/dll /noentry /nodefaultlib /export-all-symbols /safeseh:no /debug:dwarf /opt:noicf /base:0x20000000";
        self.run_lld(
            folder,
            &words_of(&format!(
                "{common} {flags} /export:{PSEUDO_RELOCATIONS}=__RUNTIME_PSEUDO_RELOC_LIST__,DATA \
                 /export:{PSEUDO_RELOCATIONS}_end=__RUNTIME_PSEUDO_RELOC_LIST_END__,DATA {stem}.o imports.lib /out:{stem}.dll"
            )),
        )?;
        Ok(folder.path().join(format!("{stem}.dll")))
    }

    fn link_macho(&self, folder: &Scratch, stem: &str) -> Result<PathBuf> {
        let flags = format!(
            "-flavor darwin -arch {} -platform_version macos 11.0 11.0 -dylib -undefined dynamic_lookup",
            self.platform.architecture
        );
        self.run_lld(
            folder,
            &words_of(&format!("{flags} {stem}.o -o {stem}.dylib")),
        )?;
        Ok(folder.path().join(format!("{stem}.dylib")))
    }

    fn shim_names(&self, folder: &Scratch) -> Result<BTreeSet<String>> {
        let path = folder.path().join("shims");
        std::fs::write(&path, Part::Shims.built_for(self.sandbox, self.platform)?)?;
        let defined = Binary::open(&path, None)?.defined_for_others();
        Ok(defined
            .iter()
            .filter_map(|name| name.strip_prefix(SHIM_PREFIX))
            .map(str::to_owned)
            .collect())
    }

    fn convert(
        &self,
        folder: &Scratch,
        linking: &Linking<'_>,
        original: PathBuf,
    ) -> Result<Linked> {
        let (built, shims) = (Binary::open(&original, None)?, self.shim_names(folder)?);
        let image = built.lay_out()?;
        let mut needs: Vec<Needed> = Vec::new();
        for (slot, pointee) in &image.fixups {
            // Nothing is bound lazily here, so Apple's binder is never called.
            let Pointee::Import { name, .. } = pointee else {
                continue;
            };
            if is_ours(name) || name == "dyld_stub_binder" {
                continue;
            }
            match needs.iter_mut().find(|needed| needed.name == *name) {
                Some(needed) => needed.slots.push(*slot),
                None => needs.push(Needed {
                    name: name.clone(),
                    slots: vec![*slot],
                    is_bound: shims.contains(name),
                }),
            }
        }
        let beside = [
            (linking.is_driver, "runtime.so"),
            (linking.has_model, "model.so"),
        ]
        .into_iter()
        .filter(|(is_wanted, _)| *is_wanted);
        let needed = beside
            .map(|(_, name)| folder.path().join(name).to_string_lossy().into_owned())
            .collect();
        let library = folder.path().join(format!("{}.so", linking.stem));
        convert_built(
            &built,
            |name| shims.contains(name),
            linking.is_driver,
            needed,
            &library,
        )?;
        Ok(Linked {
            library,
            original,
            needs,
            defines: image.exports.keys().cloned().collect(),
        })
    }
}
