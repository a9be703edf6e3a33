//! Where layouts come from: debug information, and headers through the host compiler.

use std::path::{Path, PathBuf};

use onus_binary::layout::{Member, Types};
use onus_core::evidence::Architecture;
use onus_core::{Code, Error, Result, regex};
use onus_runner::{Compiler, Readable, Sandbox, Scratch};

use super::layout::{Confidence, Field, Layout, MOST_BYTES};

/// How headers are compiled, and which slice of a universal file is read.
#[derive(Debug, Default)]
pub struct Reader {
    pub sandbox: Sandbox,
    pub include: Vec<PathBuf>,
    pub define: Vec<String>,
    pub slice: Option<Architecture>,
}

pub struct Source {
    types: Types,
    /// Such as `header conn.h`.
    pub label: String,
    pub is_header: bool,
}

fn bare(name: &str) -> &str {
    let name = ["struct ", "union ", "class "]
        .iter()
        .find_map(|tag| name.strip_prefix(tag))
        .unwrap_or(name)
        .trim();
    name.trim_start_matches("(anonymous namespace)::")
}

impl Reader {
    pub fn read(&self, path: &Path, names: &[&str]) -> Result<Source> {
        let names: Vec<_> = names.iter().map(|name| bare(name)).collect();
        let file_name = |path: &Path| {
            path.file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned()
        };
        let Some(ending) = regex!(r"(?i)\.(h|c|hh|hpp|hxx|cc|cpp)$")
            .find(&file_name(path))
            .map(|found| found.as_str().to_lowercase())
        else {
            let types = Types::read(path, self.slice, &names)?;
            return Ok(Source {
                label: format!("debug information of {}", file_name(&types.path)),
                types,
                is_header: false,
            });
        };
        let header = path
            .canonicalize()
            .map_err(|error| onus_files::cannot_read(path, &error))?;
        let mut arguments = vec![format!("-I{}", std::env::current_dir()?.display())];
        for folder in &self.include {
            arguments.push(format!("-I{}", std::path::absolute(folder)?.display()));
        }
        arguments.extend(
            self.define
                .iter()
                .map(|definition| format!("-D{definition}")),
        );
        arguments.extend(["-include".to_owned(), header.to_string_lossy().into_owned()]);
        let (mut compiler, folder) = (Compiler::find(self.sandbox)?, Scratch::new()?);
        let beside = header.parent().map(Path::to_owned);
        for searched in self
            .include
            .iter()
            .cloned()
            .chain(beside)
            .chain([std::env::current_dir()?])
        {
            compiler
                .readable
                .add(&Readable::project(&std::path::absolute(searched)?));
        }
        compiler.readable.grant(&header);
        let compile = |language: &str, more: &str| {
            let fixed = format!(
                "-g -fno-eliminate-unused-debug-types -w -shared -fPIC -nostdlib {more} -x {language} input.c -o types.so"
            );
            compiler.compile(
                &folder,
                "int onus_unit;\n",
                &[
                    arguments.clone(),
                    fixed.split_whitespace().map(str::to_owned).collect(),
                ]
                .concat(),
            )
        };
        // A class with virtual functions is described only where one of them is defined, unless the compiler is told
        // otherwise. GCC and Clang each refuse the other's flag for that.
        let as_cpp = || {
            let whole_classes = if compiler.is_clang(&folder)? {
                "-fstandalone-debug"
            } else {
                "-femit-class-debug-always"
            };
            compile("c++", whole_classes)
        };
        let compiled = if [".h", ".c"].contains(&ending.as_str()) {
            compile("c", "").or_else(|as_c| {
                let both = |as_cpp: Error| Error {
                    message: format!("as C, {}; as C++, {}", as_c.message, as_cpp.message),
                    ..as_c
                };
                as_cpp().map_err(both)
            })
        } else {
            as_cpp()
        };
        let advised = |error: Error| {
            if error.code == Code::NoExec {
                error
            } else {
                error.hint("pass -I and -D as the project's build does")
            }
        };
        compiled.map_err(|error| advised(error.at(path.display())))?;
        let types = Types {
            build_id: None,
            ..Types::read(&folder.path().join("types.so"), None, &names)?
        };
        Ok(Source {
            types,
            label: format!("header {}", file_name(path)),
            is_header: true,
        })
    }
}

impl Source {
    pub fn build_id(&self) -> Option<&[u8]> {
        self.types.build_id.as_deref()
    }

    /// Debug information speaks for the build with its id alone.
    pub fn check_is_of(&self, binary: &onus_binary::Binary) -> Result<()> {
        if !self.is_header && self.build_id() != binary.build_id().as_deref() {
            let message = format!(
                "the {} is of another build than {}",
                self.label,
                binary.path().display()
            );
            return Err(Error::refused(Code::WrongBinary, message));
        }
        Ok(())
    }

    pub fn layout(&self, name: &str) -> Result<Layout> {
        let absent = || {
            Error::not_evaluable(
                Code::NoSuchType,
                format!("the {} does not define {name}", self.label),
            )
        };
        self.definition(name)?.ok_or_else(absent)
    }

    /// `None` where all of the debug information was read, and has no such type.
    pub fn definition(&self, name: &str) -> Result<Option<Layout>> {
        let reading = self
            .types
            .definitions
            .get(bare(name))
            .cloned()
            .unwrap_or_default();
        let found = match &reading.or_not_evaluable(format!("the layout of {name} is not known"))?[..]
        {
            [] => return Ok(None),
            [only] => only.clone(),
            several => {
                let message = format!(
                    "the {} has {} different definitions of {name}",
                    self.label,
                    several.len()
                );
                return Err(Error::not_evaluable(Code::AmbiguousType, message)
                    .hint("give its namespace, or name the header"));
            }
        };
        if found
            .members
            .iter()
            .any(|member| member.bit.max(member.bits) / 8 >= MOST_BYTES as u64)
        {
            return Err(Error::unreadable(format!(
                "the {} makes {name} larger than any memory",
                self.label
            )));
        }
        let field = |Member {
                         name,
                         bit,
                         bits,
                         is_bit_field,
                     }: &Member| Field {
            name: name.clone(),
            offset: bit / 8,
            size: (bit % 8 + bits).div_ceil(8),
            bit_offset: is_bit_field.then_some(*bit),
            bit_size: is_bit_field.then_some(*bits),
            in_union: false,
            source: self.label.clone(),
            confidence: Confidence::High,
        };
        let fields = found.members.iter().map(field).collect();
        let mut layout = Layout {
            name: bare(name).to_owned(),
            size: Some(found.size),
            fields,
            unread: found.unread,
        };
        // The compiler overlaps only what shares a union.
        layout
            .sharing()
            .into_iter()
            .flat_map(<[usize; 2]>::from)
            .for_each(|at| layout.fields[at].in_union = true);
        Ok(Some(layout))
    }
}
