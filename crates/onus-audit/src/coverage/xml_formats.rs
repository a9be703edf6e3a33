//! Cobertura, Clover and JaCoCo.

use onus_core::{Error, Result};
use roxmltree::{Document, Node, ParsingOptions};

use super::data::{Files, Format, Function, unrecognised};

fn below<'a, 'i>(node: Node<'a, 'i>, name: &'static str) -> impl Iterator<Item = Node<'a, 'i>> {
    node.descendants()
        .filter(move |node| node.has_tag_name(name))
}

fn lacks(node: Node<'_, '_>, what: &str, name: &str) -> Error {
    let line = node.document().text_pos_at(node.range().start).row;
    Error::unreadable(format!(
        "line {line}: <{}> has no {what} in `{name}`",
        node.tag_name().name()
    ))
}

fn attribute<'a>(node: Node<'a, '_>, name: &str) -> Result<&'a str> {
    node.attribute(name)
        .ok_or_else(|| lacks(node, "text", name))
}

fn number<T: std::str::FromStr>(node: Node<'_, '_>, name: &str) -> Result<T> {
    node.attribute(name)
        .and_then(|text| text.trim().parse().ok())
        .ok_or_else(|| lacks(node, "number", name))
}

pub fn read(files: &mut Files, text: &str) -> Result<Format> {
    // Cobertura and JaCoCo name a DTD. It is never fetched.
    let options = ParsingOptions {
        allow_dtd: true,
        ..ParsingOptions::default()
    };
    let document = Document::parse_with_options(text, options)
        .map_err(|error| Error::unreadable(format!("bad XML: {error}")))?;
    match document.root_element().tag_name().name() {
        "coverage"
            if document
                .root_element()
                .children()
                .any(|node| node.has_tag_name("project")) =>
        {
            clover(files, document.root_element()).map(|()| Format::Clover)
        }
        "coverage" => cobertura(files, document.root_element()).map(|()| Format::Cobertura),
        "report" => jacoco(files, document.root_element()).map(|()| Format::Jacoco),
        _ => Err(unrecognised()),
    }
}

fn cobertura(files: &mut Files, root: Node<'_, '_>) -> Result<()> {
    let sources: Vec<_> = below(root, "source")
        .filter_map(|source| source.text())
        .map(str::trim)
        .collect();
    for class in below(root, "class") {
        let name = attribute(class, "filename")?;
        let file = files.named(name);
        if !name.starts_with('/') && !name.contains(':') {
            file.roots = sources
                .iter()
                .filter(|folder| !folder.is_empty())
                .map(|&folder| folder.to_owned())
                .collect();
        }
        let counted = |parent| {
            below(parent, "line")
                .map(|line| {
                    Ok((
                        number::<u32>(line, "number")?,
                        number::<f64>(line, "hits")? as u64,
                    ))
                })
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
                column: None,
                count: number(method, "hits")
                    .ok()
                    .or(first_that_ran)
                    .or(lines.first().map(|_| 0)),
            });
        }
        for lines in class.children().filter(|node| node.has_tag_name("lines")) {
            counted(lines)?
                .into_iter()
                .for_each(|(line, hits)| file.count_line(line, hits));
        }
    }
    Ok(())
}

/// OpenClover, PHPUnit and Istanbul each write it with attributes of their own.
fn clover(files: &mut Files, root: Node<'_, '_>) -> Result<()> {
    for source in below(root, "file") {
        let file = files.named(attribute(source, "path").or_else(|_| attribute(source, "name"))?);
        for line in below(source, "line") {
            let at = number(line, "num")?;
            let count = match line.attribute("count") {
                Some(_) => number(line, "count")?,
                None => {
                    number::<u64>(line, "truecount")?.saturating_add(number(line, "falsecount")?)
                }
            };
            file.count_line(at, count);
            if line.attribute("type") == Some("method") {
                let signature =
                    attribute(line, "name").or_else(|_| attribute(line, "signature"))?;
                let name = signature.split('(').next().unwrap_or(signature);
                file.functions
                    .push(Function::new(name, Some(at), Some(count)));
            }
        }
    }
    Ok(())
}

fn jacoco(files: &mut Files, root: Node<'_, '_>) -> Result<()> {
    for package in below(root, "package") {
        let path = |file: Option<&str>| {
            format!(
                "./{}/{}",
                package.attribute("name").unwrap_or_default(),
                file.unwrap_or_default()
            )
        };
        for class in below(package, "class") {
            let file = files.named(&path(class.attribute("sourcefilename")));
            for method in below(class, "method") {
                let counter = below(method, "counter").find(|counter| {
                    matches!(counter.attribute("type"), Some("METHOD" | "INSTRUCTION"))
                });
                file.functions.push(Function {
                    name: format!(
                        "{}.{}",
                        class.attribute("name").unwrap_or_default(),
                        method.attribute("name").unwrap_or_default()
                    ),
                    line: number(method, "line").ok(),
                    column: None,
                    count: counter
                        .map(|counter| number::<u64>(counter, "covered"))
                        .transpose()?
                        .map(|covered| covered.min(1)),
                });
            }
        }
        for source in below(package, "sourcefile") {
            let file = files.named(&path(source.attribute("name")));
            for line in below(source, "line") {
                file.count_line(number(line, "nr")?, number::<u64>(line, "ci")?.min(1));
            }
        }
    }
    Ok(())
}
