//! Cobertura and JaCoCo.

use onus_core::{Error, Result};
use roxmltree::{Document, Node, ParsingOptions};

use super::data::{Coverage, Format, Function, unrecognised};

fn below<'a, 'i>(node: Node<'a, 'i>, name: &'static str) -> impl Iterator<Item = Node<'a, 'i>> {
    node.descendants().filter(move |node| node.has_tag_name(name))
}

fn number<T: std::str::FromStr>(node: Node<'_, '_>, name: &str) -> Result<T> {
    node.attribute(name).and_then(|text| text.trim().parse().ok()).ok_or_else(|| {
        let line = node.document().text_pos_at(node.range().start).row;
        Error::unreadable(format!("line {line}: <{}> has no number in `{name}`", node.tag_name().name()))
    })
}

pub fn read(coverage: &mut Coverage, text: &str) -> Result<Format> {
    // Both formats name a DTD. It is never fetched.
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document =
        Document::parse_with_options(text, options).map_err(|error| Error::unreadable(format!("bad XML: {error}")))?;
    match document.root_element().tag_name().name() {
        "coverage" => cobertura(coverage, document.root_element()).map(|()| Format::Cobertura),
        "report" => jacoco(coverage, document.root_element()).map(|()| Format::Jacoco),
        _ => Err(unrecognised()),
    }
}

fn cobertura(coverage: &mut Coverage, root: Node<'_, '_>) -> Result<()> {
    let sources: Vec<_> = below(root, "source").filter_map(|source| source.text()).map(str::trim).collect();
    for class in below(root, "class") {
        let name = class.attribute("filename").unwrap_or_default();
        let path = match sources[..] {
            [folder] if !folder.is_empty() && !name.starts_with('/') && !name.contains(':') => {
                format!("{folder}/{name}")
            }
            _ => name.to_owned(),
        };
        let file = coverage.file(&path);
        let counted = |parent| {
            below(parent, "line")
                .map(|line| Ok((number::<u32>(line, "number")?, number::<f64>(line, "hits")? as u64)))
                .collect::<Result<Vec<_>>>()
        };
        for method in below(class, "method") {
            let lines = counted(method)?;
            let first_that_ran = lines.iter().map(|&(_, hits)| hits).find(|&hits| hits > 0);
            file.functions.push(Function {
                name: format!(
                    "{}.{}",
                    class.attribute("name").unwrap_or_default(),
                    method.attribute("name").unwrap_or_default()
                ),
                line: lines.iter().map(|&(line, _)| line).min(),
                count: number(method, "hits").ok().or(first_that_ran).or(lines.first().map(|_| 0)),
            });
        }
        for lines in class.children().filter(|node| node.has_tag_name("lines")) {
            counted(lines)?.into_iter().for_each(|(line, hits)| file.count_line(line, hits));
        }
    }
    Ok(())
}

fn jacoco(coverage: &mut Coverage, root: Node<'_, '_>) -> Result<()> {
    for package in below(root, "package") {
        let path = |file: Option<&str>| {
            format!("./{}/{}", package.attribute("name").unwrap_or_default(), file.unwrap_or_default())
        };
        for class in below(package, "class") {
            let file = coverage.file(&path(class.attribute("sourcefilename")));
            for method in below(class, "method") {
                let counter = below(method, "counter")
                    .find(|counter| matches!(counter.attribute("type"), Some("METHOD" | "INSTRUCTION")));
                file.functions.push(Function {
                    name: format!(
                        "{}.{}",
                        class.attribute("name").unwrap_or_default(),
                        method.attribute("name").unwrap_or_default()
                    ),
                    line: number(method, "line").ok(),
                    count: counter
                        .map(|counter| number::<u64>(counter, "covered"))
                        .transpose()?
                        .map(|covered| covered.min(1)),
                });
            }
        }
        for source in below(package, "sourcefile") {
            let file = coverage.file(&path(source.attribute("name")));
            for line in below(source, "line") {
                file.count_line(number(line, "nr")?, number::<u64>(line, "ci")?.min(1));
            }
        }
    }
    Ok(())
}
