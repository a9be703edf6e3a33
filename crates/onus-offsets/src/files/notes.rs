//! Keeps what people add to an exported log. The log's last comment has a digest of each line that onus wrote, so any other
//! line is a note, and goes to the end of its entry in the next export.

use std::collections::HashMap;

use onus_core::{Digest, regex, text};

const OWN_LINES: &str = "<!-- Any line that you add is kept. Those of onus: ";
const DIGITS: usize = 8;

/// Each line with the id of the entry that it stands under, which is empty above the first.
fn by_entry(log: &str) -> impl Iterator<Item = (&str, &str)> {
    log.lines().scan("", |entry, line| {
        if let Some(id) = regex!(r"^#+ +(E-\d+)")
            .captures(line)
            .and_then(|found| found.get(1))
        {
            *entry = id.as_str();
        }
        Some((*entry, line))
    })
}

fn digest(entry: &str, line: &str) -> String {
    Digest::of_parts(&[entry.as_bytes(), line.trim_end().as_bytes()]).to_string()[..DIGITS]
        .to_owned()
}

fn digests(log: &str) -> impl Iterator<Item = String> {
    by_entry(log)
        .filter(|(_, line)| !line.trim().is_empty())
        .map(|(entry, line)| digest(entry, line))
}

/// Whether the notes of `earlier` can be told from the rest. Without the comment, only by its having no line that is new.
pub fn can_be_found(earlier: &str, fresh: &str) -> bool {
    earlier.contains(OWN_LINES) || notes(earlier, digests(fresh)).is_empty()
}

/// The other lines than `own`, by entry, in the order of the log.
fn notes(log: &str, own: impl Iterator<Item = String>) -> Vec<(&str, String)> {
    let mut unseen = HashMap::<String, usize>::new();
    own.for_each(|digest| *unseen.entry(digest).or_default() += 1);
    let (mut notes, mut is_in_note) = (Vec::<(&str, String)>::new(), false);
    for (entry, line) in by_entry(log).filter(|(_, line)| !line.starts_with(OWN_LINES)) {
        if let Some(count @ 1..) = unseen.get_mut(&digest(entry, line)) {
            *count -= 1;
            is_in_note = false;
        } else if let Some((_, note)) = notes
            .last_mut()
            .filter(|(under, _)| is_in_note && *under == entry)
        {
            *note += &format!("\n{line}");
        } else if !line.trim().is_empty() {
            notes.push((entry, line.to_owned()));
            is_in_note = true;
        }
    }
    notes
}

/// `fresh`, with the notes of `earlier` and the comment by which the next export finds them.
pub fn keep(earlier: &str, fresh: &str) -> String {
    let listed = earlier
        .lines()
        .find_map(|line| line.strip_prefix(OWN_LINES));
    let found = listed
        .map(|listed| notes(earlier, listed.split(' ').map(str::to_owned)))
        .unwrap_or_default();
    let mut waiting = HashMap::<&str, String>::new();
    for (entry, note) in &found {
        *waiting.entry(entry).or_default() += &format!("\n{}\n", note.trim_end());
    }
    let mut log = String::new();
    for lines in by_entry(fresh)
        .collect::<Vec<_>>()
        .chunk_by(|a, b| a.0 == b.0)
    {
        let written = text::join(lines.iter().map(|(_, line)| line), "\n");
        log += &format!(
            "{}\n{}\n",
            written.trim_end(),
            waiting.remove(lines[0].0).unwrap_or_default()
        );
    }
    // These stand under a heading of someone's own.
    log.extend(found.iter().filter_map(|(entry, _)| waiting.remove(entry)));
    format!(
        "{}\n\n{OWN_LINES}{} -->\n",
        log.trim_end(),
        text::join(digests(fresh), " ")
    )
}

#[cfg(test)]
mod tests {
    use super::keep;

    #[test]
    fn notes_stay_with_their_entry_and_outdated_lines_go() {
        let first = keep("", "# Log\n\n## E-001 a\n\nold\n\n## E-002 b\n\nold\n");
        let edited = first
            .replacen("old\n", "old\nmine\n\nold\n", 1)
            .replace('\n', "\r\n")
            + "last\n";
        let fresh = "# Log\n\n## E-001 a\n\nnew\n\n## E-002 b\n\nnew\n";
        let second = keep(&edited, fresh);
        assert!(
            second.starts_with(
                "# Log\n\n## E-001 a\n\nnew\n\nmine\n\nold\n\n## E-002 b\n\nnew\n\nlast\n\n<!--"
            ),
            "{second}"
        );
        assert_eq!(keep(&second, fresh), second);
    }
}
