//! Where functions start and end according to the tables that survive stripping.

use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};
use onus_core::Rva;
use onus_core::evidence::Architecture;

use crate::Binary;

/// A start and a size; the size is 0 where the table gives none.
pub type Extent = (Rva, u64);

impl Binary {
    pub(crate) fn unwind_extents(&self) -> Vec<Extent> {
        let mut extents = self.eh_frame().unwrap_or_default();
        let directory = |directory: Option<&object::pe::ImageDataDirectory>| {
            directory.map(|directory| directory.address_range())
        };
        extents.extend(
            match self.object() {
                object::File::Pe64(pe) => {
                    directory(pe.data_directory(object::pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION))
                        .and_then(|range| self.exception_table(range))
                }
                object::File::MachO64(macho) => self.function_starts(&macho),
                object::File::MachO32(macho) => self.function_starts(&macho),
                _ => None,
            }
            .unwrap_or_default(),
        );
        extents
    }

    fn eh_frame(&self) -> Option<Vec<Extent>> {
        let section = self.sections.iter().find(|section| {
            matches!(
                section.name.as_str(),
                ".eh_frame" | "__eh_frame" | ".eh_fram"
            )
        })?;
        let mut table = EhFrame::new(self.bytes_of(section), LittleEndian);
        table.set_address_size(self.pointer_size() as u8);
        let bases = BaseAddresses::default().set_eh_frame(self.image_base + section.rva.0);
        let mut entries = table.entries(&bases);
        let described = |entry| match entry {
            CieOrFde::Cie(_) => None,
            CieOrFde::Fde(partial) => partial
                .parse(EhFrame::cie_from_offset)
                .ok()
                .and_then(|fde| Some((self.rva_of(fde.initial_address())?, fde.len()))),
        };
        Some(
            std::iter::from_fn(|| entries.next().ok()?)
                .filter_map(described)
                .collect(),
        )
    }

    fn word_at(&self, rva: u32) -> u32 {
        self.bytes_at(Rva(rva.into()))
            .first_chunk()
            .map_or(0, |&bytes| u32::from_le_bytes(bytes))
    }

    fn exception_table(&self, (rva, size): (u32, u32)) -> Option<Vec<Extent>> {
        let words: Vec<u32> = self
            .bytes_at(Rva(rva.into()))
            .get(..size as usize)?
            .as_chunks()
            .0
            .iter()
            .map(|&word| u32::from_le_bytes(word))
            .collect();
        if self.architecture == Architecture::Arm64 {
            // The length, in instructions, is packed into the entry or starts its unwind data.
            let length = |data: u32| {
                if data & 3 == 0 {
                    self.word_at(data) & 0x3ffff
                } else {
                    data >> 2 & 0x7ff
                }
            };
            return Some(
                words
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&[start, data]| (Rva(start.into()), u64::from(length(data)) * 4))
                    .collect(),
            );
        }
        const CHAINED: u32 = 4 << 3;
        let mut extents: Vec<Extent> = Vec::new();
        for &[start, end, info] in words.as_chunks().0 {
            let size = u64::from(end.saturating_sub(start));
            match extents.last_mut() {
                // A function that saves registers late has several entries, chained to its first.
                Some((first, total))
                    if self.word_at(info) & CHAINED != 0
                        && first.0 + *total == u64::from(start) =>
                {
                    *total += size
                }
                _ => extents.push((Rva(start.into()), size)),
            }
        }
        Some(extents)
    }

    fn function_starts<Mach: object::read::macho::MachHeader>(
        &self,
        macho: &object::read::macho::MachOFile<'_, Mach>,
    ) -> Option<Vec<Extent>> {
        let mut commands = macho.macho_load_commands().ok()?;
        let command = std::iter::from_fn(|| commands.next().ok()?)
            .find(|command| command.cmd() == object::macho::LC_FUNCTION_STARTS)?;
        let command: &object::macho::LinkeditDataCommand<Mach::Endian> = command.data().ok()?;
        let mut starts = command
            .function_starts(macho.endian(), self.image(), 0)
            .ok()?;
        Some(
            std::iter::from_fn(|| starts.next().ok()?)
                .map(|start| (Rva(start), 0))
                .collect(),
        )
    }
}
