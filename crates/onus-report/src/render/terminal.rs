use anstyle::{AnsiColor, Style};
use onus_core::document::{Block, Document};
use onus_core::text::printable;
use onus_core::{Outcome, Verdict};
use unicode_width::UnicodeWidthStr;

const BOLD: Style = Style::new().bold();
/// One long cell must not push every row's later columns off the screen.
const WIDEST_COLUMN: usize = 60;

pub fn style_of(outcome: Outcome) -> Style {
    let colour = match outcome {
        Outcome::Held => AnsiColor::Green,
        Outcome::NotEvaluable => AnsiColor::Yellow,
        Outcome::DidNotHold => AnsiColor::Red,
    };
    colour.on_default().bold()
}

fn padded(text: &str, width: usize) -> String {
    format!("{text}{}", " ".repeat(width.saturating_sub(text.width())))
}

fn table(head: &[String], rows: &[Vec<String>]) -> Vec<String> {
    let cells: Vec<Vec<_>> = [head]
        .into_iter()
        .chain(rows.iter().map(Vec::as_slice))
        .map(|row| row.iter().map(|cell| printable(cell)).collect())
        .collect();
    let widths: Vec<_> = (0..head.len())
        .map(|column| {
            cells
                .iter()
                .map(|row| row[column].width())
                .max()
                .unwrap_or(0)
                .min(WIDEST_COLUMN)
        })
        .collect();
    let line = |(index, row): (usize, &Vec<std::borrow::Cow<'_, str>>)| {
        let text = row
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| padded(cell, width))
            .collect::<Vec<_>>()
            .join("  ");
        if index == 0 {
            format!("{BOLD}{}{BOLD:#}", text.trim_end())
        } else {
            text.trim_end().to_owned()
        }
    };
    cells.iter().enumerate().map(line).collect()
}

pub fn terminal(document: &Document) -> String {
    let word_width = |block: &Block| {
        if let Block::Verdict(verdict) = block {
            verdict.status.width()
        } else {
            0
        }
    };
    let indent = document.0.iter().map(word_width).max().unwrap_or(0);
    let mut lines: Vec<String> = Vec::new();
    let mut previous = None;
    for block in &document.0 {
        let follows_closely = matches!(
            (previous, block),
            (None | Some(&Block::Heading { .. }), _)
                | (Some(Block::Verdict(_)), Block::Verdict(_))
                | (_, Block::List(_))
        );
        if !follows_closely {
            lines.push(String::new());
        }
        match block {
            Block::Heading { text, .. } => lines.push(format!("{BOLD}{}{BOLD:#}", printable(text))),
            Block::Paragraph(text) => lines.push(printable(text).into_owned()),
            Block::Verdict(Verdict {
                outcome,
                status: word,
                title,
                details,
                ..
            }) => {
                let style = style_of(*outcome);
                lines.push(format!(
                    "{style}{}{style:#}  {}",
                    padded(&printable(word), indent),
                    printable(title)
                ));
                lines.extend(
                    details
                        .iter()
                        .map(|detail| format!("{}  {}", padded("", indent), printable(detail))),
                );
            }
            Block::Fields(fields) => {
                let width = fields
                    .iter()
                    .map(|(name, _)| name.width())
                    .max()
                    .unwrap_or(0);
                lines.extend(fields.iter().map(|(name, value)| {
                    format!(
                        "{BOLD}{}{BOLD:#}  {}",
                        padded(&printable(name), width),
                        printable(value)
                    )
                }));
            }
            Block::Table { head, rows } => lines.extend(table(head, rows)),
            Block::List(items) => {
                lines.extend(items.iter().map(|item| format!("- {}", printable(item))))
            }
            Block::Code(text) => lines.extend(
                text.lines()
                    .map(|line| printable(&line.replace('\t', "    ")).into_owned()),
            ),
        }
        previous = Some(block);
    }
    lines.into_iter().map(|line| line + "\n").collect()
}
