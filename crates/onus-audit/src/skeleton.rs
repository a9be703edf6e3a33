//! The skeleton of an audit report: the facts, and the places for a reviewer's own work.

use std::io::Write;
use std::path::PathBuf;

use jiff::civil::Date;
use onus_core::text::{fenced, markdown, shell_command};
use onus_core::words;

use crate::Change;
use crate::facts::{Fact, Kind, Measurement, State};

words! {
    pub enum Language { English = "en", Chinese = "zh" }
}

pub const GATES: [&str; 6] = [
    "Process",
    "Reachability",
    "Real Impact",
    "PoC Verification",
    "Mathematical Boundary",
    "Environment",
];

pub const QUESTIONS: [&str; 13] = [
    "Did I imagine it?",
    "Does it only resemble a bug?",
    "Have I mixed up who is trusted?",
    "Does the proof lean on hedges?",
    "Is the failed control just a backup layer?",
    "Can the attacker set this input?",
    "Can execution get here?",
    "Did I miss an earlier check?",
    "Does the environment stop it completely?",
    "Is the harm security or reliability?",
    "Is my severity inflated?",
    "Am I dropping it because the attack is awkward?",
    "Am I crediting a protection I never saw?",
];

const CHECKLIST: [&str; 11] = [
    "Each suspicion went through data flow, exploitability, impact, a proof of concept, the questions and the gates.",
    "`audit` or `history` was run, and deleted lines of a security fix were treated as the highest risk.",
    "Each \"tested\" or \"not tested\" rests on coverage output, or is marked not evaluable.",
    "Nothing that exited 2 is listed as clean.",
    "Each conclusion has a file and a line.",
    "Each conclusion has one of the three states.",
    "The coverage table names what was not evaluated, and why.",
    "All 13 questions are answered, 12 and 13 included.",
    "The report is a file on disk.",
    "It passed `onus gate`.",
    "Missing data is nowhere called clean.",
];

/// A dependency that the change leaves alone is counted, and not listed.
pub fn is_notable(fact: &Fact) -> bool {
    fact.detail["change"]
        .as_str()
        .is_some_and(|change| change != "unchanged")
}

pub fn write(
    change: &Change<'_>,
    measurement: &Measurement,
    language: Language,
    today: Date,
) -> String {
    let [passed, evidence, reproduce, exploitability, impact, gate] = match language {
        Language::English => [
            "All gates passed.",
            "Evidence:",
            "Reproduce:",
            "Exploitability:",
            "Impact:",
            "Gate",
        ],
        Language::Chinese => [
            "门禁全部通过。",
            "证据：",
            "复现：",
            "可利用性：",
            "影响：",
            "门禁",
        ],
    };
    let mut out = format!(
        "# Audit of {}, {today}\n\n",
        markdown(&change.repository.name())
    );
    out += &format!(
        "Measured by `onus audit {}`.\n\n## Facts\n\n",
        shell_command(change.flags())
    );
    out.extend(
        measurement
            .warnings
            .iter()
            .map(|warning| format!("- Note: {}\n", markdown(warning))),
    );
    for fact in measurement
        .facts
        .iter()
        .filter(|fact| fact.kind != Kind::Dependency || is_notable(fact))
    {
        out += &format!(
            "- {}{} ({})\n",
            if fact.flagged { "**Flagged:** " } else { "" },
            markdown(&fact.statement),
            fact.label()
        );
        out.extend(
            fact.flagged
                .then(|| format!("\n{}\n\n", fenced(&fact.command))),
        );
    }
    out += &format!(
        "\n## Findings\n\n<!-- One for each suspicion, as TRUE POSITIVE, FALSE POSITIVE or INCONCLUSIVE. The gates are {}.\n\n\
         BUG #N TRUE POSITIVE — the claim\n  {passed} {evidence} path:L123 (commit HASH)\n  {reproduce} a command\n  \
         {exploitability} EASY, MEDIUM or HARD\n  {impact} what an attacker gains\n\n\
         BUG #N FALSE POSITIVE — the claim\n  {gate} 2 (Reachability) FAIL: path:L123 and what it does\n\n\
         BUG #N INCONCLUSIVE — the claim\n  {gate} 6 (Environment) NOT EVALUATED: why\n-->\n",
        onus_core::text::join(
            GATES
                .iter()
                .zip(1..)
                .map(|(name, number)| format!("{number} {name}")),
            ", "
        )
    );
    out += "\n## Coverage\n\n| Criterion | State | Reason |\n|---|---|---|\n";
    for criterion in measurement
        .criteria()
        .iter()
        .filter(|criterion| criterion.status != State::NotEvaluable)
    {
        out += &format!(
            "| {} | {} | {} |\n",
            criterion.kind,
            criterion.status,
            markdown(&criterion.reason)
        );
    }
    for gap in measurement.not_evaluated() {
        let state = if gap.outside_question {
            "left out"
        } else {
            "not evaluable"
        };
        out += &format!("| {} | {state} | {} |\n", gap.kind, markdown(&gap.reason));
    }
    out += "\n## The 13 questions\n\n";
    out.extend(
        QUESTIONS
            .iter()
            .zip(1..)
            .map(|(question, number)| format!("{number}. {question} TODO\n")),
    );
    out += "\n## Checklist\n\n";
    out.extend(CHECKLIST.map(|step| format!("- [ ] {step}\n")));
    out
}

/// In the current folder, else on the desktop, else in the temporary folder. An earlier report is never overwritten.
pub fn save(project: &str, today: Date, text: &str) -> Option<PathBuf> {
    let project: String = project
        .to_uppercase()
        .chars()
        .map(|c| {
            if c.is_alphanumeric() || c == '-' {
                c
            } else {
                '_'
            }
        })
        .collect();
    let folders = [
        std::env::current_dir().ok(),
        std::env::home_dir().map(|home| home.join("Desktop")),
        Some(std::env::temp_dir()),
    ];
    folders.into_iter().flatten().find_map(|folder| {
        let numbered = |n: u32| {
            folder.join(format!(
                "{project}_EUTHYNA_AUDIT_{today}{}.md",
                if n == 1 {
                    String::new()
                } else {
                    format!("_{n}")
                }
            ))
        };
        let path = (1..1000)
            .map(numbered)
            .find(|path| path.symlink_metadata().is_err())?;
        onus_files::roots::check_write(&path).ok()?;
        let mut file = onus_files::private::create_new(&path).ok()?;
        file.write_all(text.as_bytes())
            .and_then(|()| file.sync_all())
            .inspect_err(|_| _ = std::fs::remove_file(&path))
            .ok()
            .map(|()| path)
    })
}
