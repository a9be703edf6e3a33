use onus_core::document::{Block, Document};
use onus_core::text::{html as plain, join};
use onus_core::{Outcome, Verdict};

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>onus report</title>
"#;

pub fn html(document: &Document) -> String {
    format!(
        "{HEAD}<style>\n{}</style>\n{}\n</html>\n",
        include_str!("report.css"),
        blocks(document, plain)
    )
}

/// Without a head, and with each id as a link to its page.
pub fn linked(document: &Document) -> String {
    blocks(document, |text| {
        let id = onus_core::regex!(r"(?-u)\b(?:ev|unk|act|in)_[0-9a-f]{12,64}\b");
        id.replace_all(&plain(text), "<a href=\"$0\">$0</a>")
            .into_owned()
    })
}

fn blocks(document: &Document, escape: fn(&str) -> String) -> String {
    let each = |tag: &str, items: &[String]| {
        join(
            items
                .iter()
                .map(|item| format!("<{tag}>{}</{tag}>", escape(item))),
            "",
        )
    };
    let block = |block: &Block| match block {
        Block::Heading { level, text } => format!("<h{level}>{}</h{level}>", escape(text)),
        Block::Paragraph(text) => format!("<p>{}</p>", escape(text)),
        Block::Verdict(Verdict {
            outcome,
            status: word,
            title,
            details,
            ..
        }) => {
            let class = match outcome {
                Outcome::Held => "held",
                Outcome::NotEvaluable => "open",
                Outcome::DidNotHold => "failed",
            };
            format!(
                "<p><strong class=\"{class}\">{}</strong> {}</p><ul>{}</ul>",
                escape(word),
                escape(title),
                each("li", details)
            )
        }
        Block::Fields(fields) => format!(
            "<dl>{}</dl>",
            join(
                fields.iter().map(|(name, value)| format!(
                    "<dt>{}</dt><dd>{}</dd>",
                    escape(name),
                    escape(value)
                )),
                ""
            )
        ),
        Block::Table { head, rows } => {
            format!(
                "<div><table><tr>{}</tr>\n{}</table></div>",
                each("th", head),
                join(
                    rows.iter()
                        .map(|row| format!("<tr>{}</tr>", each("td", row))),
                    "\n"
                )
            )
        }
        Block::List(items) => format!("<ul>{}</ul>", each("li", items)),
        Block::Code(text) => format!("<pre>{}</pre>", join(text.lines().map(escape), "\n")),
    };
    join(document.0.iter().map(block), "\n")
}
