//! Text in the file's data.

use onus_core::Rva;
use serde::Serialize;

use crate::Binary;

const SHORTEST: usize = 4;
const LONGEST: usize = 4096;

onus_core::words! {
    pub enum Encoding { Utf8 = "utf-8", Utf16 = "utf-16" }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct FoundString {
    pub rva: Rva,
    pub encoding: Encoding,
    pub text: String,
}

fn is_text(c: char) -> bool {
    !c.is_control() || "\t\n\r".contains(c)
}

impl Binary {
    /// The NUL-terminated text at `rva`, if it has at least `shortest` bytes.
    pub fn string_at(&self, rva: Rva, shortest: usize) -> Option<&str> {
        let bytes = self.bytes_at(rva);
        let length = memchr::memchr(0, &bytes[..bytes.len().min(LONGEST)])?;
        std::str::from_utf8(&bytes[..length])
            .ok()
            .filter(|text| text.len() >= shortest && text.chars().all(is_text))
    }

    /// Runs of four or more printable characters outside code, in the order of their addresses.
    pub fn strings(&self) -> Vec<FoundString> {
        let mut found = Vec::new();
        let tables = [
            ".eh_frame",
            ".eh_frame_hdr",
            ".gnu.hash",
            ".hash",
            ".dynsym",
            ".rela.dyn",
            ".rela.plt",
            ".pdata",
            ".reloc",
            "__unwind_info",
        ];
        // Without a section table, constant data may share one executable segment with the code.
        let may_hold_data =
            |section: &&crate::Section| !section.executable || section.name.starts_with("segment");
        for section in self
            .sections
            .iter()
            .filter(may_hold_data)
            .filter(|section| !tables.contains(&section.name.as_str()))
        {
            let bytes = self.bytes_of(section);
            let mut at = 0;
            let mut add = |at: usize, encoding, text: String| {
                found.push(FoundString {
                    rva: section.rva.offset(at as i64),
                    encoding,
                    text,
                })
            };
            for chunk in bytes.utf8_chunks() {
                for run in chunk.valid().split_inclusive(|c| !is_text(c)) {
                    let text = run.trim_end_matches(|c| !is_text(c));
                    if text.chars().nth(SHORTEST - 1).is_some() {
                        add(at, Encoding::Utf8, text.to_owned());
                    }
                    at += run.len();
                }
                at += chunk.invalid().len();
            }
            let mut at = 0;
            for run in bytes
                .as_chunks()
                .0
                .split(|&[low, high]| high != 0 || !(0x20..0x7f).contains(&low))
            {
                if run.len() >= SHORTEST && self.format == onus_core::evidence::Format::Pe {
                    add(
                        at,
                        Encoding::Utf16,
                        run.iter().map(|&[low, _]| char::from(low)).collect(),
                    );
                }
                at += 2 * (run.len() + 1);
            }
        }
        found.sort_by_key(|string| string.rva);
        found
    }
}
