//! Which code belongs to which line of the source.

use std::ops::Range;

use onus_core::{Reading, Rva};

use super::{Debug, Read, Role};

impl Debug<'_> {
    /// The code of each line of the source files whose full path is `wanted`.
    pub fn lines(&self, wanted: impl Fn(&str) -> bool) -> Reading<Vec<(u64, Range<Rva>)>> {
        let (mut found, mut gaps) = (Vec::new(), Vec::new());
        // The lines of a split unit stay in the binary, so a missing one takes none away.
        for unit in (0..self.units.len()).filter(|&unit| self.part_of(unit).role == Role::Main) {
            gaps.extend(self.add_lines(unit, &wanted, &mut found).err());
        }
        if self.units.is_empty() {
            gaps.extend(self.missing.iter().cloned());
        }
        Reading::new(found, gaps)
    }

    fn add_lines(
        &self,
        index: usize,
        wanted: &impl Fn(&str) -> bool,
        found: &mut Vec<(u64, Range<Rva>)>,
    ) -> Read<()> {
        let (unit, dwarf) = (self.unit(index)?, &self.part_of(index).dwarf);
        let Some(program) = unit.line_program.clone() else {
            return Ok(());
        };
        let header = program.header();
        let mut files = Vec::new();
        // Files count from 0 in DWARF 5, and from 1 before it.
        for (number, file) in (0..=header.file_names().len() as u64)
            .filter_map(|number| Some((number, header.file(number)?)))
        {
            let mut path = std::path::PathBuf::from(
                &*unit
                    .comp_dir
                    .map(|folder| folder.to_string_lossy())
                    .unwrap_or_default(),
            );
            for part in file.directory(header).into_iter().chain([file.path_name()]) {
                path.push(
                    &*dwarf
                        .attr_string(unit, part)
                        .map_err(|_| self.dangling())?
                        .to_string_lossy(),
                );
            }
            if wanted(&path.to_string_lossy()) {
                files.push(number);
            }
        }
        if files.is_empty() {
            return Ok(());
        }
        let (mut rows, mut open) = (program.rows(), None);
        while let Some((_, row)) = rows.next_row().map_err(|error| self.damaged(error))? {
            let here = Rva(row.address().wrapping_sub(self.binary.image_base));
            if let Some((line, start)) = open.take()
                && start < here
            {
                found.push((line, start..here));
            }
            if !row.end_sequence() && files.contains(&row.file_index()) {
                open = row.line().map(|line| (line.get(), here));
            }
        }
        Ok(())
    }
}
