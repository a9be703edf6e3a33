use onus_core::Verdict;
use onus_core::document::{Block, Document};
use onus_core::text::{html as plain, join};

pub fn style() -> String {
    [onus_lab::page::STYLE, include_str!("report.css")].concat()
}

/// `head` is what a page adds to its own: its style, or a link to it.
pub fn page(title: &str, head: &str, body: &str) -> String {
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{} · onus</title>\n{head}\n{body}\n</html>\n",
        plain(title)
    )
}

/// A file that needs nothing beside it, and can load nothing.
pub(crate) fn file(title: &str, body: &str) -> String {
    let policy = "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">";
    page(
        title,
        &format!("{policy}\n<style>\n{}</style>", style()),
        body,
    )
}

pub fn html(document: &Document) -> String {
    file(
        "Report",
        &format!("<main>{}</main>", blocks(document, &plain)),
    )
}

pub(crate) fn verdict(verdict: &Verdict, escape: &dyn Fn(&str) -> String) -> String {
    let details = verdict
        .details
        .iter()
        .map(|detail| format!("<li>{}</li>", escape(detail)));
    format!(
        "<div class=\"verdict\"><strong class=\"{}\">{}</strong><div><p>{}</p><ul>{}</ul></div></div>",
        verdict.outcome,
        plain(&verdict.status),
        escape(&verdict.title),
        join(details, "")
    )
}

pub(crate) fn blocks(document: &Document, escape: &dyn Fn(&str) -> String) -> String {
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
        Block::Verdict(judged) => verdict(judged, escape),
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
                "<div class=\"wide\" tabindex=\"0\"><table><tr>{}</tr>\n{}</table></div>",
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
