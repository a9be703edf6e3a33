use onus_core::Verdict;
use onus_core::document::{Block, Document};
use onus_core::text::{fenced, join, markdown as escape};

pub fn markdown(document: &Document) -> String {
    let row =
        |cells: &[String]| format!("| {} |", join(cells.iter().map(|cell| escape(cell)), " | "));
    let bullets =
        |items: &[String]| join(items.iter().map(|item| format!("- {}", escape(item))), "\n");
    let block = |block: &Block| match block {
        Block::Heading { level, text } => {
            format!("{} {}", "#".repeat((*level).into()), escape(text))
        }
        Block::Paragraph(text) => escape(text),
        Block::Verdict(Verdict {
            status: word,
            title,
            details,
            ..
        }) => format!(
            "**{}** {}\n\n{}",
            escape(word),
            escape(title),
            bullets(details)
        )
        .trim_end()
        .to_owned(),
        Block::Fields(fields) => join(
            fields
                .iter()
                .map(|(name, value)| format!("- **{}:** {}", escape(name), escape(value))),
            "\n",
        ),
        Block::Table { head, rows } => format!(
            "{}\n|{}\n{}",
            row(head),
            "---|".repeat(head.len()),
            join(rows.iter().map(|cells| row(cells)), "\n")
        ),
        Block::List(items) => bullets(items),
        Block::Code(text) => fenced(text),
    };
    join(document.0.iter().map(block), "\n\n") + "\n"
}
