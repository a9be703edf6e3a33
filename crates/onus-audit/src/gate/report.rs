//! Reads the findings of a report, in English or Chinese, however they are decorated.

use onus_core::{regex, words};

use super::verify::expectation::Expectation;
use crate::markup::{self, Block, Item, Line};

words! {
    pub enum Verdict { TruePositive = "TRUE POSITIVE", FalsePositive = "FALSE POSITIVE", Inconclusive = "INCONCLUSIVE" }
}

words! {
    pub enum Passing { Pass = "PASS", Fail = "FAIL", NotEvaluated = "NOT EVALUATED" }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Evidence,
    Reproduce,
    Impact,
    Exploitability,
    Conclusion,
    Build,
    Expect,
    FixedIn,
    /// Names the code block that follows it.
    File,
    /// A gate's reason, by the gate's position in the finding.
    Reason(usize),
}

#[derive(Debug, Clone)]
pub struct Stated {
    pub line: usize,
    pub text: String,
}

#[derive(Debug, Clone)]
pub struct Gate {
    pub line: usize,
    pub number: u64,
    pub name: Option<String>,
    pub status: Passing,
}

#[derive(Debug, Clone)]
pub struct Finding {
    pub number: u64,
    pub verdict: Verdict,
    pub claim: Stated,
    pub all_passed: bool,
    pub gates: Vec<Gate>,
    fields: Vec<(Field, Stated)>,
    /// Every line of it, the header too.
    pub lines: Vec<Line>,
    pub blocks: Vec<Block>,
}

#[derive(Debug, Default)]
pub struct Report {
    pub findings: Vec<Finding>,
    /// Lines that try to be a header, and are none.
    pub bad_headers: Vec<Line>,
    /// Each line outside the findings, with the heading above it.
    pub rest: Vec<(String, Line)>,
}

impl Finding {
    /// What its `Expect:` lines say, if it has any.
    pub fn expectation(&self) -> Option<onus_core::Result<Expectation>> {
        self.get(Field::Expect)?;
        Some(
            onus_core::text::join(self.all(Field::Expect).map(|stated| &stated.text), "; ").parse(),
        )
    }

    pub fn all(&self, wanted: Field) -> impl Iterator<Item = &Stated> {
        self.fields
            .iter()
            .filter(move |(field, stated)| *field == wanted && !stated.text.is_empty())
            .map(|(_, stated)| stated)
    }

    pub fn get(&self, field: Field) -> Option<&Stated> {
        self.all(field).next()
    }

    pub fn reason(&self, position: usize) -> &str {
        self.get(Field::Reason(position))
            .map_or("", |reason| &reason.text)
    }

    /// The files that the report carries: `File: NAME`, then a code block.
    pub fn files(&self) -> impl Iterator<Item = (&Stated, &Block)> {
        self.all(Field::File).filter_map(|name| {
            Some((
                name,
                self.blocks
                    .iter()
                    .find(|block| block.number > name.line && field(&block.lead_in).is_some())?,
            ))
        })
    }

    fn open(&mut self, field: Field, line: usize, text: &str) {
        let is_code = matches!(
            field,
            Field::Reproduce | Field::Build | Field::File | Field::FixedIn
        );
        let quoted = regex!(r"^`+\s*([^`]+?)\s*`+\.?(\s+[(—–-].*)?$")
            .captures(text)
            .and_then(|found| found.get(1))
            .filter(|_| is_code);
        let text = quoted.map_or(text, |inner| inner.as_str()).trim();
        self.fields.push((
            field,
            Stated {
                line,
                text: text.strip_prefix("$ ").unwrap_or(text).to_owned(),
            },
        ));
    }

    fn read_line(&mut self, line: Line) {
        let cells = line.plain.strip_prefix('|').map(|row| {
            row.trim_end_matches('|')
                .trim()
                .replacen('|', ":", 1)
                .replace('|', " ")
        });
        let is_gate_row = |row: &String| {
            regex!(r"^[1-6]\b.{0,40}:.{0,30}\b(PASS|FAIL|NOT EVALUATED)").is_match(row)
        };
        let cells = cells.map(|row| {
            if is_gate_row(&row) {
                format!("Gate {row}")
            } else {
                row
            }
        });
        let mut text = cells.as_deref().unwrap_or(&line.plain);
        let marker = regex!(r"(?i)^[*_✅✔\s]*(all (six |6 )?gates pass(ed)?[*_]*([.。!:：]|\s*$|\s+[—–-]|\s(?-i:[A-Z]))|门禁全部通过[.。]?)[*_\s]*").find(text);
        if let Some(marker) = marker {
            // Without a full stop, the pattern has taken the first letter of the next field.
            let took_letter = marker.as_str().ends_with(|c: char| c.is_ascii_uppercase())
                && !marker.as_str().ends_with("PASSED");
            (self.all_passed, text) = (true, &text[marker.end() - usize::from(took_letter)..]);
        }
        let follows_field = self
            .lines
            .last()
            .is_some_and(|last| !last.is_heading || field(&last.plain).is_some());
        if let Some((gate, reason)) = gate(text, line.number) {
            self.open(Field::Reason(self.gates.len()), line.number, reason);
            self.gates.push(gate);
        } else if let Some((field, value)) = field(text).or_else(|| {
            field(&format!("{text}:"))
                .filter(|_| line.is_heading)
                .map(|(field, _)| (field, ""))
        }) {
            self.open(field, line.number, value);
        } else if marker.is_none() && !line.is_heading {
            let previous = self.lines.last().map_or(0, |last| last.number);
            let is_bullet = |line: &Line| regex!(r"^\s*[-*+]\s").is_match(&line.raw);
            let is_listed_condition = is_bullet(&line)
                && (text.parse::<Expectation>().is_ok()
                    || self
                        .lines
                        .last()
                        .is_some_and(|last| is_bullet(last) && field(&last.plain).is_none()));
            match self.fields.last_mut() {
                Some((field, stated))
                    if stated.text.is_empty()
                        && stated.line == previous
                        && !matches!(field, Field::Reason(_)) =>
                {
                    let field = *field;
                    self.open(field, line.number, text);
                }
                // A list goes on with one condition to a bullet.
                Some((Field::Expect, stated)) if stated.line == previous && is_listed_condition => {
                    self.open(Field::Expect, line.number, text);
                }
                // Prose that wraps onto the next line.
                Some((
                    Field::Impact | Field::Exploitability | Field::Conclusion | Field::Reason(_),
                    stated,
                )) if follows_field
                    && self
                        .lines
                        .iter()
                        .rev()
                        .take_while(|last| last.number > stated.line)
                        .chain([&line])
                        .all(|next| !next.follows_blank || is_bullet(next)) =>
                {
                    stated.text = format!("{} {text}", stated.text).trim().to_owned();
                }
                _ => {}
            }
        }
        self.lines.push(line);
    }

    fn read_block(&mut self, block: Block) {
        match self.fields.last() {
            Some((
                field @ (Field::Reproduce | Field::Build | Field::Evidence | Field::Expect),
                stated,
            )) if stated.text.is_empty() => {
                let (field, joined) = (*field, block.text.replace("\\\n", " "));
                let commands: Vec<_> = joined
                    .lines()
                    .map(str::trim)
                    .filter(|line| !line.is_empty() && !line.starts_with('#'))
                    .collect();
                for (index, command) in commands.iter().enumerate() {
                    // Commands before the last one prepare for it.
                    self.open(
                        if field == Field::Reproduce && index + 1 < commands.len() {
                            Field::Build
                        } else {
                            field
                        },
                        block.number,
                        command,
                    );
                }
            }
            _ => self.blocks.push(block),
        }
    }
}

fn field(text: &str) -> Option<(Field, &str)> {
    let labelled = regex!(r"^[*_`]*([\p{L} _-]{2,16}?)[*_`\s]*[:：](?:[*_]+\s|[*_]+$)?\s*(.*)$")
        .captures(text)?;
    let field = match labelled[1].to_lowercase().as_str() {
        "evidence" | "证据" => Field::Evidence,
        "reproduce" | "reproduction" | "复现" => Field::Reproduce,
        "impact" | "影响" => Field::Impact,
        "exploitability" | "可利用性" => Field::Exploitability,
        "conclusion" | "conclusions" | "结论" => Field::Conclusion,
        "build" | "构建" => Field::Build,
        "expect" | "预期" => Field::Expect,
        // In prose this is what should have happened.
        "expected" if labelled[2].parse::<Expectation>().is_ok() => Field::Expect,
        "fixed in" | "fixed-in" | "fixed_in" | "修复于" => Field::FixedIn,
        "file" | "文件" => Field::File,
        _ => return None,
    };
    Some((field, labelled.get(2)?.as_str()))
}

fn gate(text: &str, line: usize) -> Option<(Gate, &str)> {
    let parts = regex!(
        r"(?ix)^[^\w]*(?:gate|门禁)\s*\#?(?<number>\d+)[\s:：.*_\p{Pd}]*
        (?:[(（](?<name>[^)）]*)[)）]|(?:[\p{L}]+\ ?){1,3}?)??[^\w(（]*
        (?<status>(?:pass(?:ed)?|fail(?:ed)?|not[\ _-]evalu(?:ated|able)|(?-i:SKIPPED|UNKNOWN|PARTIAL|N/A))\b|通过|[未不]通过|失败|未评估)[*_`]*\s*(?:[:：.,]|\p{Pd}+\s)?\s*(?<reason>.*)$"
    )
    .captures(text)?;
    let status = match parts["status"].to_lowercase().as_str() {
        "pass" | "passed" | "通过" => Passing::Pass,
        "fail" | "failed" | "未通过" | "不通过" | "失败" => Passing::Fail,
        _ => Passing::NotEvaluated,
    };
    let (number, name) = (
        parts["number"].parse().unwrap_or(0),
        parts.name("name").map(|name| name.as_str().to_owned()),
    );
    Some((
        Gate {
            line,
            number,
            name,
            status,
        },
        parts.name("reason")?.as_str(),
    ))
}

fn header(plain: &str) -> Option<(u64, Verdict, String)> {
    let parts = regex!(
        r"(?ix)^[^\w|]*(?:bug|finding)\s*\#?\s*(\d{1,9})[\s:：.*_`\[(\p{Pd}]*(true[\s_-]+positive|false[\s_-]+positive|inconclusive)(?:\b|_)[*_`\])]*\s*[:：\p{Pd}−]*\s*(.*?)[\s\#]*$"
    )
    .captures(plain)?;
    let verdict = *Verdict::ALL
        .iter()
        .find(|verdict| verdict.as_str()[..1].eq_ignore_ascii_case(&parts[2][..1]))?;
    Some((
        parts[1].parse().ok()?,
        verdict,
        parts[3].trim_end_matches(['*', '_']).to_owned(),
    ))
}

/// Ordinary prose may start with the word "bug"; a heading, capitals or a verdict show that a finding was meant.
fn is_bad_header(line: &Line) -> bool {
    let numbered = regex!(r"(?i)^bug\s*#?\s*\d+").is_match(&line.plain);
    let is_sentence = regex!(r"^\w+\s*#?\s*\d+(,|'s|\s+[a-z])").is_match(&line.plain);
    let has_verdict = regex!(r"^(?i:bug)\b.{0,12}(TRUE|FALSE|INCONCLUSIVE)").is_match(&line.plain);
    let is_titled_verdict = line.is_heading
        && regex!(r"\d.*(TRUE POSITIVE|FALSE POSITIVE|INCONCLUSIVE)").is_match(&line.plain);
    has_verdict
        || is_titled_verdict
        || (numbered && (line.is_heading || (line.plain.starts_with("BUG") && !is_sentence)))
}

/// Whether a line opens a finding under another word, such as `Issue 2`, or states a verdict that belongs to none.
fn opens_unread_finding(line: &Line, headed: &[u64], current: Option<&Finding>) -> bool {
    let numbered = regex!(
        r"^(?:(?<capitals>FINDING|ISSUE|VULN\w*)|(?i:finding|issue|vuln\w*))[\s#-]*(?<number>\d{1,3})\b"
    );
    let is_numbered = numbered.captures(&line.plain).is_some_and(|found| {
        (line.is_heading || found.name("capitals").is_some())
            && found["number"]
                .parse()
                .is_ok_and(|number| headed.binary_search(&number).is_err())
    });
    let verdict = regex!(r"(?i)^\W*verdict\W*(true positive|false positive|inconclusive)")
        .captures(&line.plain);
    is_numbered
        || verdict.is_some_and(|stated| {
            current.is_none_or(|finding| !finding.verdict.as_str().eq_ignore_ascii_case(&stated[1]))
        })
}

/// What changes how a finding is judged is never lost to a heading between it and its finding.
fn binds_finding(line: &Line) -> bool {
    gate(&line.plain, 0).is_some()
        || matches!(
            field(&line.plain),
            Some((Field::Expect | Field::FixedIn, _))
        )
}

fn holds_findings(block: &str) -> bool {
    let lines: Vec<_> = block
        .lines()
        .map(markup::plain)
        .filter(|line| !line.is_empty())
        .collect();
    let is_part = |line: &String| {
        gate(line, 0).is_some()
            || line.starts_with("All gates")
            || field(line).is_some_and(|(field, _)| field != Field::File)
    };
    lines
        .iter()
        .any(|line| header(line).is_some() || regex!(r"^BUG #\d").is_match(line))
        || lines.first().is_some_and(is_part)
}

pub fn read(text: &str) -> Report {
    let (mut report, mut in_finding, mut heading) = (Report::default(), false, String::new());
    let closes_findings = regex!(
        r"(?i)checklist|question|advocate|coverage|not evaluated|summary|facts|findings|conclusions|清单|问题|覆盖|总结"
    );
    let items = markup::read(text, holds_findings);
    let number_of = |item: &Item| {
        if let Item::Line(line) = item {
            header(&line.plain).map(|(number, ..)| number)
        } else {
            None
        }
    };
    let mut headed: Vec<_> = items.iter().filter_map(number_of).collect();
    headed.sort_unstable();
    let mut in_bad_finding = false;
    for item in items {
        match (item, report.findings.last_mut()) {
            (Item::Line(line), _) if let Some((number, verdict, claim)) = header(&line.plain) => {
                let claim = Stated {
                    line: line.number,
                    text: claim,
                };
                let (gates, fields, blocks) = Default::default();
                report.findings.push(Finding {
                    number,
                    verdict,
                    claim,
                    all_passed: false,
                    gates,
                    fields,
                    lines: vec![line],
                    blocks,
                });
                (in_finding, in_bad_finding) = (true, false);
            }
            // The verdict of a finding whose header was unreadable is no second fault.
            (Item::Line(line), _)
                if in_bad_finding && line.plain.to_lowercase().starts_with("verdict") => {}
            (Item::Line(line), last)
                if is_bad_header(&line)
                    || opens_unread_finding(&line, &headed, last.as_deref()) =>
            {
                report.bad_headers.push(line);
                (in_finding, in_bad_finding) = (false, true);
            }
            (Item::Line(line), Some(finding))
                if in_finding
                    && !(line.is_heading
                        && closes_findings.is_match(&line.plain)
                        && field(&line.plain).is_none()) =>
            {
                finding.read_line(line)
            }
            (Item::Line(line), Some(finding)) if !in_bad_finding && binds_finding(&line) => {
                finding.read_line(line)
            }
            (Item::Line(line), _) => {
                if line.is_heading {
                    heading.clone_from(&line.plain);
                }
                report.rest.push((heading.clone(), line));
                in_finding = false;
            }
            (Item::Block(block), Some(finding)) if in_finding => finding.read_block(block),
            (Item::Block(_), _) => {}
        }
    }
    // A summary may repeat a header, and nothing else of the finding.
    let detailed: Vec<_> = report
        .findings
        .iter()
        .filter(|finding| !finding.fields.is_empty())
        .map(|finding| (finding.number, finding.verdict))
        .collect();
    let (kept, summaries): (Vec<_>, Vec<_>) = report.findings.into_iter().partition(|finding| {
        !finding.fields.is_empty() || !detailed.contains(&(finding.number, finding.verdict))
    });
    report.rest.extend(
        summaries
            .into_iter()
            .flat_map(|summary| summary.lines)
            .map(|line| (String::new(), line)),
    );
    Report {
        findings: kept,
        ..report
    }
}

/// The revision in a `Fixed in:` line.
pub fn revision_of(fixed: &Stated) -> &str {
    fixed
        .text
        .split_whitespace()
        .map(|word| word.trim_matches(['`', '(', ')']).trim_end_matches('.'))
        .find(|word| *word != "commit")
        .unwrap_or_default()
}
