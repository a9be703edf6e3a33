//! Writes a shared library with just what glibc's loader needs: memory as it is given, symbols and relocations.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

use object::elf;
use onus_binary::Platform;
use onus_binary::image::Segment;
use onus_core::evidence::Architecture;
use onus_core::{Error, Result};

const PAGE: u64 = 4096;
/// `DESCRIBES_IMAGE` in `images.h`.
const DESCRIBES_IMAGE: u32 = 0x6000_6f6e;
const MOST_HEADERS: usize = 1024;
const READ: u32 = 4;
const WRITE: u32 = 2;
const EXECUTE: u32 = 1;

/// What a word of the library holds once it is loaded.
#[derive(Debug, Clone)]
pub enum Word {
    Number(u64),
    /// The address of this offset in the library.
    Own(u64),
    Symbol {
        name: String,
        addend: i64,
    },
}

pub struct Definition {
    pub name: String,
    pub offset: u64,
    pub size: u64,
}

#[derive(Default)]
pub struct Library<'a> {
    /// The address for which it is linked. With 0, it is loaded anywhere.
    pub address: u64,
    /// Memory that no segment covers cannot be touched.
    pub size: u64,
    pub segments: &'a [Segment<'a>],
    pub is_all_writable: bool,
    /// By their offsets.
    pub words: BTreeMap<u64, Word>,
    pub definitions: Vec<Definition>,
    pub needed: Vec<String>,
    /// The `struct image` of `images.h`. A library that has one starts through the shims.
    pub description: Vec<Word>,
}

/// Bytes in the widths of one class of ELF.
struct Bytes {
    all: Vec<u8>,
    width: usize,
}

impl Bytes {
    fn put(&mut self, value: u64, bytes: usize) {
        self.all.extend(&value.to_le_bytes()[..bytes]);
    }

    fn word(&mut self, value: u64) {
        self.put(value, self.width);
    }

    /// Where the next table begins.
    fn align(&mut self) -> u64 {
        self.all.resize(self.all.len().next_multiple_of(8), 0);
        self.all.len() as u64
    }

    fn symbol(&mut self, name: usize, defined: Option<(u64, u64)>) {
        const GLOBAL: u64 = 1 << 4;
        let (value, size) = defined.unwrap_or_default();
        // The loader asks only whether a symbol has a section, and never which.
        let (info, section) = (
            if name == 0 { 0 } else { GLOBAL },
            u64::from(defined.is_some()),
        );
        let fields = match self.width {
            8 => [
                (name as u64, 4),
                (info, 2),
                (section, 2),
                (value, 8),
                (size, 8),
            ],
            _ => [
                (name as u64, 4),
                (value, 4),
                (size, 4),
                (info, 2),
                (section, 2),
            ],
        };
        fields
            .into_iter()
            .for_each(|(value, bytes)| self.put(value, bytes));
    }

    fn program_header(&mut self, header: &Header, in_file: u64, address: u64) {
        let (kind, rights) = (header.kind.into(), header.rights.into());
        let (offset, address) = (in_file + header.offset, address + header.offset);
        self.put(kind, 4);
        if self.width == 8 {
            self.put(rights, 4);
        }
        [offset, address, address, header.size, header.size]
            .into_iter()
            .for_each(|field| self.word(field));
        if self.width == 4 {
            self.put(rights, 4);
        }
        self.word(PAGE);
    }
}

struct Header {
    kind: u32,
    rights: u32,
    offset: u64,
    size: u64,
}

/// The machine, and its relocations that store a symbol's address and an address in the library itself.
fn numbers_of(
    architecture: Architecture,
) -> (elf::Machine, elf::RelocationType, elf::RelocationType) {
    match architecture {
        Architecture::X86_64 => (elf::EM_X86_64, elf::R_X86_64_64, elf::R_X86_64_RELATIVE),
        Architecture::X86 => (elf::EM_386, elf::R_386_32, elf::R_386_RELATIVE),
        Architecture::Arm64 => (
            elf::EM_AARCH64,
            elf::R_AARCH64_ABS64,
            elf::R_AARCH64_RELATIVE,
        ),
        Architecture::Arm => (elf::EM_ARM, elf::R_ARM_ABS32, elf::R_ARM_RELATIVE),
    }
}

/// The loader's tables, which follow the library's own memory.
struct Tables<'a> {
    bytes: Bytes,
    /// Their address.
    start: u64,
    strings: Vec<u8>,
    /// The position of each name among the symbols.
    symbols: BTreeMap<&'a str, u64>,
    dynamic: Vec<(elf::DynamicTag, u64)>,
}

impl<'a> Tables<'a> {
    fn string(&mut self, text: &str) -> usize {
        let at = self.strings.len();
        self.strings.extend(text.bytes().chain([0]));
        at
    }

    fn begin(&mut self, tag: elf::DynamicTag) {
        self.dynamic.push((tag, self.start + self.bytes.align()));
    }

    fn add_symbols(&mut self, library: &'a Library<'_>, words: &'a BTreeMap<u64, Word>) {
        let defined = library.definitions.iter().map(|own| {
            (
                own.name.as_str(),
                Some((library.address + own.offset, own.size)),
            )
        });
        let used = words.values().filter_map(|word| match word {
            Word::Symbol { name, .. } => Some((name.as_str(), None)),
            _ => None,
        });
        let mut names = vec![""];
        self.begin(elf::DT_SYMTAB);
        self.bytes.symbol(0, None);
        for (name, definition) in defined.chain(used) {
            if !self.symbols.contains_key(name) {
                self.symbols.insert(name, names.len() as u64);
                names.push(name);
                let name = self.string(name);
                self.bytes.symbol(name, definition);
            }
        }
        let (mut buckets, mut chains) = (vec![0; names.len()], vec![0; names.len()]);
        for (at, name) in names.iter().enumerate().skip(1) {
            let bucket = elf::hash(name.as_bytes()) as usize % names.len();
            chains[at] = std::mem::replace(&mut buckets[bucket], at);
        }
        self.begin(elf::DT_HASH);
        for number in [names.len(); 2].iter().chain(&buckets).chain(&chains) {
            self.bytes.put(*number as u64, 4);
        }
    }

    /// Returns what each word holds in the file. With 32 bits, that is its addend.
    fn add_relocations(
        &mut self,
        platform: Platform,
        address: u64,
        words: &BTreeMap<u64, Word>,
    ) -> Vec<(u64, u64)> {
        let (_, absolute, relative) = numbers_of(platform.architecture);
        let (width, mut stored) = (self.bytes.width, Vec::new());
        let tags = if width == 8 {
            [elf::DT_RELA, elf::DT_RELASZ, elf::DT_RELAENT]
        } else {
            [elf::DT_REL, elf::DT_RELSZ, elf::DT_RELENT]
        };
        self.begin(tags[0]);
        let first = self.bytes.all.len();
        for (&offset, word) in words {
            let (symbol, kind, addend) = match word {
                Word::Number(number) => {
                    stored.push((offset, *number));
                    continue;
                }
                Word::Own(own) => (0, relative, address.wrapping_add(*own)),
                Word::Symbol { name, addend } => {
                    (self.symbols[name.as_str()], absolute, *addend as u64)
                }
            };
            self.bytes.word(address + offset);
            if width == 8 {
                self.bytes.word(symbol << 32 | u64::from(kind.0));
                self.bytes.word(addend);
            } else {
                self.bytes.word(symbol << 8 | u64::from(kind.0));
                stored.push((offset, addend));
            }
        }
        self.dynamic.extend([
            (tags[1], (self.bytes.all.len() - first) as u64),
            (tags[2], if width == 8 { 24 } else { 8 }),
        ]);
        stored
    }

    /// Returns the offset of the dynamic section among the tables.
    fn finish(&mut self, needed: &[String]) -> u64 {
        for name in needed {
            let name = self.string(name);
            self.dynamic.push((elf::DT_NEEDED, name as u64));
        }
        self.begin(elf::DT_STRTAB);
        self.bytes.all.extend(&self.strings);
        // Imports lie among constants, and 32-bit code has addresses in its instructions.
        self.dynamic.extend([
            (elf::DT_STRSZ, self.strings.len() as u64),
            (elf::DT_TEXTREL, 0),
            (elf::DT_NULL, 0),
        ]);
        let offset = self.bytes.align();
        for (tag, value) in &self.dynamic {
            self.bytes.word(tag.0 as u64);
            self.bytes.word(*value);
        }
        offset
    }
}

impl Library<'_> {
    /// One for each run of pages with the same rights. Segments that share a page each get the other's rights there.
    fn loaded_runs(&self, size: u64) -> Vec<Header> {
        let mut pages = vec![0; (size / PAGE) as usize];
        for segment in self.segments {
            let write = if segment.writable || self.is_all_writable {
                WRITE
            } else {
                0
            };
            let rights = READ | write | if segment.executable { EXECUTE } else { 0 };
            let own = (segment.rva.0 / PAGE) as usize
                ..(segment.rva.0 + segment.size).div_ceil(PAGE) as usize;
            pages[own].iter_mut().for_each(|page| *page |= rights);
        }
        let (mut runs, mut offset) = (Vec::new(), 0);
        for run in pages.chunk_by(PartialEq::eq) {
            let size = run.len() as u64 * PAGE;
            runs.push(Header {
                kind: elf::PT_LOAD.0,
                rights: run[0],
                offset,
                size,
            });
            offset += size;
        }
        runs
    }

    fn file_header(platform: Platform, header_count: usize) -> Bytes {
        let width = usize::from(platform.pointer_bytes());
        let (own_bytes, header_bytes) = if width == 8 { (64, 56) } else { (52, 32) };
        let flags = match platform.architecture {
            Architecture::Arm if platform.has_soft_floats => {
                elf::EF_ARM_EABI_VER5.0 | elf::EF_ARM_ABI_FLOAT_SOFT
            }
            Architecture::Arm => elf::EF_ARM_EABI_VER5.0 | elf::EF_ARM_ABI_FLOAT_HARD,
            _ => 0,
        };
        let mut bytes = Bytes {
            all: vec![0x7f, b'E', b'L', b'F', width as u8 / 4, 1, 1],
            width,
        };
        bytes.all.resize(16, 0);
        bytes.put(elf::ET_DYN.0.into(), 2);
        bytes.put(numbers_of(platform.architecture).0.0.into(), 2);
        bytes.put(1, 4);
        [0, own_bytes, 0]
            .into_iter()
            .for_each(|field| bytes.word(field));
        bytes.put(u64::from(flags), 4);
        [own_bytes, header_bytes, header_count as u64, 0, 0, 0]
            .into_iter()
            .for_each(|field| bytes.put(field, 2));
        bytes
    }

    pub fn write(&self, platform: Platform, path: &Path) -> Result<()> {
        let (width, size) = (
            usize::from(platform.pointer_bytes()),
            self.size.next_multiple_of(PAGE),
        );
        let mut tables = Tables {
            bytes: Bytes {
                all: Vec::new(),
                width,
            },
            start: self.address + size,
            strings: vec![0],
            symbols: BTreeMap::new(),
            dynamic: Vec::new(),
        };
        let (mut words, mut headers) = (self.words.clone(), self.loaded_runs(size));
        let mut others = vec![Header {
            kind: elf::PT_GNU_STACK.0,
            rights: READ | WRITE,
            offset: 0,
            size: 0,
        }];
        if !self.description.is_empty() {
            let starter = Word::Symbol {
                name: "onus_start_images".to_owned(),
                addend: 0,
            };
            for word in [&starter].into_iter().chain(&self.description) {
                words.insert(size + tables.bytes.all.len() as u64, word.clone());
                tables.bytes.word(0);
            }
            tables.dynamic.extend([
                (elf::DT_INIT_ARRAY, tables.start),
                (elf::DT_INIT_ARRAYSZ, width as u64),
            ]);
            others.push(Header {
                kind: DESCRIBES_IMAGE,
                rights: READ,
                offset: size + width as u64,
                size: 0,
            });
        }
        tables.add_symbols(self, &words);
        let stored = tables.add_relocations(platform, self.address, &words);
        let dynamic = tables.finish(&self.needed);
        let mut tables = tables.bytes.all;
        let table_bytes = tables.len() as u64;
        headers.push(Header {
            kind: elf::PT_LOAD.0,
            rights: READ | WRITE,
            offset: size,
            size: table_bytes,
        });
        headers.push(Header {
            kind: elf::PT_DYNAMIC.0,
            rights: READ | WRITE,
            offset: size + dynamic,
            size: table_bytes - dynamic,
        });
        headers.extend(others);
        if headers.len() > MOST_HEADERS {
            return Err(Error::not_evaluable(
                onus_core::Code::TooLarge,
                "it has more than 1,000 sections",
            ));
        }

        let mut memory = Vec::new();
        let mut store = |offset: u64, bytes: &[u8]| {
            let (into, at) = if offset < size {
                (&mut memory, offset as usize)
            } else {
                (&mut tables, (offset - size) as usize)
            };
            into.resize(into.len().max(at + bytes.len()), 0);
            into[at..at + bytes.len()].copy_from_slice(bytes);
        };
        for segment in self
            .segments
            .iter()
            .filter(|segment| !segment.bytes.is_empty())
        {
            store(segment.rva.0, segment.bytes);
        }
        for (offset, value) in stored {
            store(offset, &value.to_le_bytes()[..width]);
        }

        // The image's own headers are at its start, so ours lie before it in the file and are not loaded.
        let mut front = Self::file_header(platform, headers.len());
        let in_file = (64 + 56 * headers.len() as u64).next_multiple_of(PAGE);
        headers
            .iter()
            .for_each(|header| front.program_header(header, in_file, self.address));
        let mut file = File::create(path)?;
        for (offset, bytes) in [
            (0, &front.all),
            (in_file, &memory),
            (in_file + size, &tables),
        ] {
            file.seek(SeekFrom::Start(offset))?;
            file.write_all(bytes)?;
        }
        Ok(())
    }
}
