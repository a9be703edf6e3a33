//! Tells lines that only moved or were only laid out anew from lines that were deleted.

use std::collections::{HashMap, HashSet};

use onus_core::regex;
use onus_git::FileChange;

use super::style::unstyled;
use crate::source::{Language, Part, is_test, only, squeeze};

/// As in `git diff --color-moved`: less than this may be the same text by chance.
const LEAST_MOVED_LETTERS: usize = 20;
const MOST_CANDIDATES: usize = 64;

/// A file's index in the change, and a line in it.
pub type Line = (usize, u32);

#[derive(Debug, Default)]
pub struct Moves {
    pub from: HashSet<Line>,
    pub to: HashSet<Line>,
}

struct Side {
    line: Line,
    hunk: usize,
    text: String,
}

/// Without its blanks, except those inside strings.
fn comparable(text: &str, path: &str) -> String {
    let marked = regex!(r#""(\\.|[^"\\\n])*"|'(\\.|[^'\\\n])*'"#)
        .replace_all(text, |string: &regex::Captures<'_>| {
            string[0].replace(' ', "\0")
        });
    squeeze(if Language::of(path) == Language::Unknown {
        text
    } else {
        &marked
    })
}

/// In Python, lines that change their depth alone join another block.
fn is_nested_anew(hunk: &onus_git::Hunk) -> bool {
    let depth = |line: &String| line.len() - line.trim_start().len();
    let is_same_text = hunk
        .removed
        .iter()
        .map(|line| line.trim())
        .eq(hunk.added.iter().map(|line| line.trim()));
    let shifts: HashSet<_> = hunk
        .removed
        .iter()
        .zip(&hunk.added)
        .map(|(old, new)| depth(new) as i64 - depth(old) as i64)
        .collect();
    is_same_text && shifts.len() == 1 && !shifts.contains(&0)
}

/// `is_live` says whether a line of the new side is code. Text that moves into a comment, a test or a document is gone.
pub fn find(
    files: &[FileChange],
    is_live: impl Fn(Line) -> bool,
    was_live: impl Fn(Line) -> bool,
) -> Moves {
    let (mut moves, mut removed, mut added) = (Moves::default(), Vec::new(), Vec::new());
    let hunks = files
        .iter()
        .enumerate()
        .flat_map(|(index, file)| file.hunks.iter().map(move |hunk| (index, file, hunk)));
    for (number, (index, file, hunk)) in hunks.enumerate() {
        let sides = |start: u32, lines: &[String]| -> Vec<Side> {
            let side = |(line, text): (u32, &String)| Side {
                line: (index, line),
                hunk: number,
                text: comparable(text, file.path()),
            };
            (start..)
                .zip(lines)
                .map(side)
                .filter(|side| !side.text.is_empty())
                .collect()
        };
        let (old, new) = (
            sides(hunk.old_start, &hunk.removed),
            sides(hunk.new_start, &hunk.added),
        );
        let code = |lines: &[String]| {
            let language = Language::of(file.path());
            let code = only(&lines.join("\n"), language, &[Part::Code, Part::Literal]);
            if matches!(language, Language::Unknown | Language::Script) {
                squeeze(&code)
            } else {
                unstyled(&code)
            }
        };
        let stays_live =
            new.iter().any(|side| is_live(side.line)) && old.iter().any(|side| was_live(side.line));
        if Language::of(file.path()) == Language::Python && is_nested_anew(hunk) {
            continue;
        }
        if stays_live && code(&hunk.removed) == code(&hunk.added) {
            moves.from.extend(old.iter().map(|side| side.line));
            moves.to.extend(new.iter().map(|side| side.line));
        } else {
            removed.extend(old);
            added.extend(new);
        }
    }
    let mut places = HashMap::<&str, Vec<usize>>::new();
    added
        .iter()
        .enumerate()
        .for_each(|(at, side)| places.entry(&side.text).or_default().push(at));
    let in_test: Vec<_> = files.iter().map(|file| is_test(file.path())).collect();
    let mut at = 0;
    while let Some(first) = removed.get(at) {
        let length_at = |start: usize| {
            let same = |(old, new): &(&Side, &Side)| {
                let in_one_piece = old.hunk == first.hunk && new.hunk == added[start].hunk;
                let as_live = was_live(old.line) == is_live(new.line)
                    && in_test[old.line.0] == in_test[new.line.0];
                in_one_piece && as_live && old.text == new.text && !moves.to.contains(&new.line)
            };
            removed[at..]
                .iter()
                .zip(&added[start..])
                .take_while(same)
                .count()
        };
        let is_enough = |&(length, start): &(usize, usize)| {
            let letters = removed[at..at + length]
                .iter()
                .flat_map(|side| side.text.chars())
                .filter(|c| c.is_alphanumeric());
            length > 0
                && (letters.count() >= LEAST_MOVED_LETTERS
                    || added[start].hunk == first.hunk
                    || is_whole(&removed, at, length) && is_whole(&added, start, length))
        };
        let free = places
            .get(first.text.as_str())
            .into_iter()
            .flatten()
            .filter(|&&start| !moves.to.contains(&added[start].line));
        let (length, start) = free
            .take(MOST_CANDIDATES)
            .map(|&start| (length_at(start), start))
            .filter(is_enough)
            .max()
            .unwrap_or((0, 0));
        moves
            .from
            .extend(removed[at..at + length].iter().map(|side| side.line));
        moves
            .to
            .extend(added[start..start + length].iter().map(|side| side.line));
        at += length.max(1);
    }
    moves
}

/// Whether the lines are all of their hunk: a short piece that vanishes whole and appears whole has moved too.
fn is_whole(sides: &[Side], start: usize, length: usize) -> bool {
    let continues = |at: Option<usize>| {
        at.and_then(|at| sides.get(at))
            .is_some_and(|side| side.hunk == sides[start].hunk)
    };
    !continues(start.checked_sub(1)) && !continues(Some(start + length))
}
