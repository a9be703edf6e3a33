//! Which code belongs to which line of the source.

use std::ops::Range;

use onus_core::Rva;

use super::Debug;

impl Debug<'_> {
    /// The code of each line of the source files whose full path is `wanted`.
    pub fn lines(&self, wanted: impl Fn(&str) -> bool) -> Vec<(u64, Range<Rva>)> {
        let mut found = Vec::new();
        for unit in (0..self.units.len()).filter_map(|index| self.unit(index)) {
            let Some(program) = unit.line_program.clone() else { continue };
            let header = program.header();
            let text = |value| Some(self.dwarf.attr_string(unit, value).ok()?.to_string_lossy().into_owned());
            let path = |index| {
                let file = header.file(index)?;
                let compiled_in = unit.comp_dir.map(|folder| folder.to_string_lossy().into_owned());
                let parts = [compiled_in, file.directory(header).and_then(text), text(file.path_name())];
                Some(parts.into_iter().flatten().collect::<std::path::PathBuf>())
            };
            let is_wanted = |index: &u64| path(*index).is_some_and(|path| wanted(&path.to_string_lossy()));
            let files: Vec<u64> = (0..=header.file_names().len() as u64).filter(is_wanted).collect();
            if files.is_empty() {
                continue;
            }
            let (mut rows, mut open) = (program.rows(), None);
            while let Ok(Some((_, row))) = rows.next_row() {
                let here = Rva(row.address().wrapping_sub(self.image_base));
                found.extend(open.filter(|&(_, start)| start < here).map(|(line, start)| (line, start..here)));
                let counts = !row.end_sequence() && files.contains(&row.file_index());
                open = row.line().filter(|_| counts).map(|line| (line.get(), here));
            }
        }
        found
    }
}
