//! One call, or one run of a program.

use onus_behaviour::Place;
use onus_behaviour::facts::names_at;
use onus_behaviour::probe::call::Call;
use onus_behaviour::probe::exec::Exec;
use onus_behaviour::values::Value;
use onus_core::Result;
use onus_core::entry::Held;
use onus_core::probe::Content;
use onus_core::text::{clip, count, html, join, shell_command};
use onus_flow::Probe;

use super::{Page, Pages, code, heading, notice};

const ROW_BYTES: usize = 16;
const MOST_ROWS: usize = 512;

/// With the bytes marked that `other` does not have in that place. As in `hexdump`, `*` stands for rows like the one above.
fn hex_dump(bytes: &[u8], other: &[u8]) -> String {
    let differs = |at: usize| other.get(at) != bytes.get(at);
    let changed = (0..bytes.len()).position(differs).unwrap_or(0) / ROW_BYTES;
    // In a long buffer the rows start near the first difference, so that it is among them.
    let first = if changed > MOST_ROWS / 2 {
        changed - 2
    } else {
        0
    };
    let (mut lines, mut above, mut end) = (Vec::<String>::new(), None, first * ROW_BYTES);
    for (row, start) in bytes
        .chunks(ROW_BYTES)
        .zip((0..).step_by(ROW_BYTES))
        .skip(first)
    {
        if lines.len() >= MOST_ROWS {
            break;
        }
        end = start + row.len();
        if above.replace(row) == Some(row) && !(start..end).any(differs) {
            lines.extend(
                lines
                    .last()
                    .is_some_and(|line| line != "*")
                    .then(|| "*".to_owned()),
            );
            continue;
        }
        let cell = |(byte, at): (&u8, usize)| {
            if differs(at) {
                format!("<mark>{byte:02x}</mark>")
            } else {
                format!("{byte:02x}")
            }
        };
        let letters: String = row
            .iter()
            .map(|byte| {
                if (b' '..=b'~').contains(byte) {
                    char::from(*byte)
                } else {
                    '.'
                }
            })
            .collect();
        lines.push(format!(
            "{start:06x}  {}{}  {}",
            join(row.iter().zip(start..).map(cell), " "),
            "   ".repeat(ROW_BYTES - row.len()),
            html(&letters)
        ));
    }
    let cut = (first > 0 || end < bytes.len()).then(|| {
        notice(&format!(
            "These are bytes {} to {end} of {}.",
            first * ROW_BYTES,
            bytes.len()
        ))
    });
    format!(
        "<pre class=\"wide\" tabindex=\"0\">{}</pre>{}",
        lines.join("\n"),
        join(cut, "")
    )
}

impl Pages<'_> {
    fn streams<const N: usize>(&self, streams: [(&str, &Content); N]) -> String {
        let stream = |(name, content): (&str, &Content)| {
            self.content(content, |bytes| {
                if bytes.is_empty() {
                    String::new()
                } else {
                    heading(name) + &code(&String::from_utf8_lossy(bytes))
                }
            })
        };
        streams.map(stream).concat()
    }

    pub(super) fn call(&self, held: &Held) -> Result<Option<Page>> {
        let (Ok((asked, seen)), Some(subject)) = (Call::read(held), &held.subject) else {
            return Ok(None);
        };
        let name = names_at(self.ledger, subject, &asked.place)?
            .0
            .into_iter()
            .next()
            .unwrap_or_else(|| match &asked.place {
                Place::Rva(rva) => rva.to_string(),
                Place::Symbol(name) => name.clone(),
            });
        let arguments = join(
            asked.args.iter().map(|value| clip(&value.to_string(), 40)),
            ", ",
        );
        let mut body = self.fields([
            (
                "Function",
                format!("{} in {}", asked.prototype.0.spell(&name), subject.name),
            ),
            ("Result", seen.outcome.to_string()),
        ]);
        for ((value, parameter), position) in asked
            .args
            .iter()
            .zip(&asked.prototype.0.parameters)
            .zip(1..)
        {
            let Value::Buffer(buffer) = value else {
                continue;
            };
            body += &self.content(buffer, |before| {
                let title = format!("{}: {}", parameter.name, count(before.len(), "byte"));
                match seen.buffers.get(&position) {
                    Some(changed) => self.content(changed, |after| {
                        format!(
                            "{}<h3>Before</h3>{}<h3>After</h3>{}",
                            heading(&title),
                            hex_dump(before, after),
                            hex_dump(after, before)
                        )
                    }),
                    None => heading(&format!("{title}, unchanged")) + &hex_dump(before, before),
                }
            });
        }
        body += &self.streams([("Output", &seen.stdout), ("Error output", &seen.stderr)]);
        Ok(Some(Page {
            title: format!(
                "{name}({arguments}) → {}",
                clip(&seen.outcome.to_string(), 60)
            ),
            body,
        }))
    }

    pub(super) fn program(&self, held: &Held) -> Option<Page> {
        let (asked, seen) = Exec::read(held).ok()?;
        let command = shell_command(
            [&held.subject.as_ref()?.name]
                .into_iter()
                .chain(&asked.args),
        );
        let body = self.streams([
            ("Input", &asked.stdin),
            ("Output", &seen.stdout),
            ("Error output", &seen.stderr),
        ]);
        Some(Page {
            title: format!("{} → {}", clip(&command, 200), seen.status),
            body,
        })
    }
}
