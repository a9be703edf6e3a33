use onus_core::Outcome;
use onus_core::document::{Block, Document};
use onus_core::text::{html as escape, join};

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>onus report</title>
<style>
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 70rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
table { border-collapse: collapse; font-size: .9em }
th, td { text-align: left; vertical-align: top; padding: .25rem .6rem; border-bottom: 1px solid #8885; min-width: 7em }
div, pre { overflow-x: auto }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .15rem 1rem }
dt { font-weight: 600 } dd { margin: 0 }
.held { color: #2a8a43 } .open { color: #b07800 } .failed { color: #d63333 }
</style>
"#;

pub fn html(document: &Document) -> String {
    let each =
        |tag: &str, items: &[String]| join(items.iter().map(|item| format!("<{tag}>{}</{tag}>", escape(item))), "");
    let block = |block: &Block| match block {
        Block::Heading { level, text } => format!("<h{level}>{}</h{level}>", escape(text)),
        Block::Paragraph(text) => format!("<p>{}</p>", escape(text)),
        Block::Verdict { outcome, word, title, details } => {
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
            join(fields.iter().map(|(name, value)| format!("<dt>{}</dt><dd>{}</dd>", escape(name), escape(value))), "")
        ),
        Block::Table { head, rows } => {
            format!(
                "<div><table><tr>{}</tr>\n{}</table></div>",
                each("th", head),
                join(rows.iter().map(|row| format!("<tr>{}</tr>", each("td", row))), "\n")
            )
        }
        Block::List(items) => format!("<ul>{}</ul>", each("li", items)),
        Block::Code(text) => format!("<pre>{}</pre>", join(text.lines().map(escape), "\n")),
    };
    format!("{HEAD}{}\n</html>\n", join(document.0.iter().map(block), "\n"))
}
