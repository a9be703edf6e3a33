//! Builds fixtures for other systems and processors with clang and lld.

use crate::support::{Desk, repository};

#[derive(Clone, Copy, PartialEq)]
pub enum Built {
    /// By the first part of its triple.
    Windows(&'static str),
    Apple(&'static str),
    /// By the flags that name its target.
    Linux(&'static str),
}

pub const WINDOWS_64: Built = Built::Windows("x86_64");
pub const WINDOWS_32: Built = Built::Windows("i686");
pub const APPLE_INTEL: Built = Built::Apple("x86_64");
pub const APPLE_ARM: Built = Built::Apple("arm64");
pub const LINUX_AARCH64: Built = Built::Linux("--target=aarch64-linux-gnu");
pub const LINUX_X86: Built = Built::Linux("--target=i686-linux-gnu");
pub const LINUX_THUMB: Built = Built::Linux("--target=arm-linux-gnueabihf -mthumb");
pub const LINUX_SOFT_ARM: Built = Built::Linux("--target=arm-linux-gnueabi -marm");
pub const NATIVE: Built = Built::Linux("--target=x86_64-linux-gnu");

pub const MACHO: &str =
    "-flavor darwin -platform_version macos 12.0 12.0 -undefined dynamic_lookup";

impl Built {
    /// Compiles `STEM.c` to `STEM.o`.
    pub fn compile(self, desk: &Desk, stem: &str) {
        let target = match self {
            Self::Windows(processor) => format!("--target={processor}-pc-windows-msvc"),
            Self::Apple(processor) => {
                format!("--target={processor}-apple-macos12 -fstack-protector-strong")
            }
            Self::Linux(target) => format!("{target} -fPIC -fstack-protector-strong"),
        };
        desk.tool(&format!(
            "clang {target} -O1 -w -fno-builtin -c {stem}.c -o {stem}.o"
        ));
    }

    /// Makes the library `out` of `STEM.c`. `more` goes to the linker.
    pub fn library(self, desk: &Desk, stem: &str, out: &str, more: &str) {
        self.compile(desk, stem);
        desk.tool(&match self {
            Self::Windows(_) => format!("lld-link /dll /nodefaultlib /safeseh:no {stem}.o /out:{out} /implib:{stem}.lib {more}"),
            Self::Apple(processor) => format!("lld {MACHO} -arch {processor} -dylib -install_name @rpath/{out} {stem}.o -o {out} {more}"),
            Self::Linux(target) => format!("clang {target} -fuse-ld=lld -shared -Wl,-soname,{out} {stem}.o -o {out} -lm {more}"),
        });
    }

    /// Makes `NAME.lib`, through which a Windows file imports these names from `NAME.dll`.
    pub fn import_library(self, desk: &Desk, name: &str, imports: &str) {
        let machine = if self == WINDOWS_32 { "x86" } else { "x64" };
        desk.write(
            "imports.def",
            format!(
                "LIBRARY {name}.dll\nEXPORTS\n{}\n",
                imports.replace(' ', "\n")
            ),
        );
        desk.tool(&format!(
            "lld-link /def:imports.def /machine:{machine} /out:{name}.lib"
        ));
    }

    /// Makes `out` of the one subject, with the library that it needs beside it.
    pub fn subject(self, desk: &Desk, out: &str) {
        desk.write(
            "subject.c",
            std::fs::read(repository().join("crates/onus/tests/foreign/subject.c")).unwrap(),
        );
        desk.write("neighbour.c", "#ifdef _WIN32\n__declspec(dllexport)\n#endif\nint of_neighbour(int n) { return 3 * n; }");
        let Self::Windows(_) = self else {
            self.library(desk, "neighbour", &format!("beside-{out}"), "");
            let beside = if self == NATIVE {
                "-Wl,-rpath,$ORIGIN"
            } else {
                ""
            };
            return self.library(desk, "subject", out, &format!("beside-{out} {beside}"));
        };
        self.library(desk, "neighbour", &format!("Beside-{out}.dll"), "/noentry");
        // Windows does not mind the case of a library's name.
        std::fs::rename(
            desk.path(&format!("Beside-{out}.dll")),
            desk.path(&format!("beside-{out}.DLL")),
        )
        .unwrap();
        self.import_library(
            desk,
            "msvcrt",
            "malloc free qsort strlen strtol pow _errno puts sprintf",
        );
        self.import_library(desk, "secret", "mystery");
        let thread_array = if self == WINDOWS_32 { "array.o" } else { "" };
        if self == WINDOWS_32 {
            desk.write("array.s", ".globl __tls_array\n.set __tls_array, 0x2c\n");
            desk.tool("clang --target=i686-pc-windows-msvc -c array.s -o array.o");
        }
        self.library(
            desk,
            "subject",
            out,
            &format!("/entry:start msvcrt.lib secret.lib neighbour.lib {thread_array}"),
        );
    }
}
