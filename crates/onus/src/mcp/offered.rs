//! The commands that are offered as tools.

use onus_core::json::{self, Object, Value};
use onus_flow::JobName;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;

use super::answer::Answer;
use super::request::Text;
use crate::command::Command;
use crate::commands::attribution::attribute;
use crate::commands::audit::{gate, measure};
use crate::commands::behaviour::{call, check, inspect};
use crate::commands::ledger::{log, record, replay, show, target, transfer, unknown, verify, why};
use crate::commands::offsets::{layout, sig};
use crate::commands::{cite, lab, report, setup};

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Reads,
    /// It may append to the ledger.
    Records,
    /// It may also replace a file, or end an entry or a question.
    Replaces,
    Executes,
}

pub struct Offer {
    pub name: &'static str,
    pub effect: Effect,
    pub advice: &'static str,
    pub output_schema: fn() -> Object,
}

/// It exists for its schema: a command's own value, or what `format` asked for in its place.
#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code)]
enum Either<Reply> {
    Reply(Reply),
    Text(Text),
    Json(Exported),
}

/// SARIF, or a table that `sig export` wrote as JSON.
#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code)]
enum Exported {
    Sarif { runs: Vec<Value> },
    Table { constants: Vec<Value> },
}

pub fn output_schema<Reply: JsonSchema>() -> Object {
    let generator = SchemaSettings::draft2020_12()
        .for_serialize()
        .into_generator();
    json::to_object(&generator.into_root_schema_for::<Answer<Reply>>())
}

const fn offer<C: Command>(name: &'static str, effect: Effect, advice: &'static str) -> Offer {
    Offer {
        name,
        effect,
        advice,
        output_schema: output_schema::<Either<C::Value>>,
    }
}

/// The tools of one job, and those that every job needs.
pub fn is_of_job(tool: &str, job: JobName) -> bool {
    let own = match job {
        JobName::Behaviour => "check call exec inspect target record replay",
        JobName::Offsets => "sig layout inspect target",
        JobName::Audit => "audit history coverage deps gate triage record",
        JobName::Lab => "lab",
        JobName::Attribution => "attribute drill verify",
    };
    own.split(' ')
        .chain(["report", "cite", "log", "show", "why", "unknown", "doctor"])
        .any(|name| name == tool)
}

/// The lists of an answer that only the tool `more` gives, so that the verdicts stand alone.
pub fn on_request(tool: &str) -> &'static [&'static str] {
    match tool {
        "check" => &["evidence", "unknowns", "superseded"],
        "report" => &["evidence"],
        _ => &[],
    }
}

/// What is left out serves, erases, or records in the agent's name.
pub const OFFERED: [Offer; 27] = [
    offer::<check::Check>(
        "check",
        Effect::Replaces,
        "Start with `init`, which gives a claims file. Only `pass` means that every input was run.",
    ),
    offer::<call::Call>("call", Effect::Executes, ""),
    offer::<call::Exec>("exec", Effect::Executes, ""),
    offer::<inspect::Inspect>(
        "inspect",
        Effect::Records,
        "A listing shows what a file contains, never what it does.",
    ),
    offer::<sig::Sig>(
        "sig",
        Effect::Replaces,
        "`add` on the old build, `carry` to the new one, then `status`. Never use a candidate as an answer.",
    ),
    offer::<layout::Layouts>("layout", Effect::Records, ""),
    offer::<measure::Audit>(
        "audit",
        Effect::Replaces,
        "Run it before reading the code. `report` writes a skeleton for `gate`.",
    ),
    offer::<measure::History>("history", Effect::Records, ""),
    offer::<measure::Coverage>("coverage", Effect::Records, ""),
    offer::<measure::Deps>("deps", Effect::Records, ""),
    offer::<gate::Gate>(
        "gate",
        Effect::Records,
        "A finding reads `BUG #1 TRUE POSITIVE — claim`; see the resource onus://skill/onus-audit.",
    ),
    offer::<gate::Triage>("triage", Effect::Records, ""),
    offer::<lab::Lab>(
        "lab",
        Effect::Executes,
        "`change` judges a fix by the project's own tests. `new` gives a working case to edit. Agreement on fixtures is not equivalence.",
    ),
    offer::<attribute::Attribute>(
        "attribute",
        Effect::Reads,
        "Find the entry with `log`, by `tool` or `principal`.",
    ),
    offer::<attribute::Drill>("drill", Effect::Records, ""),
    offer::<target::Target>("target", Effect::Records, ""),
    offer::<record::Record>(
        "record",
        Effect::Records,
        "What is added this way is asserted, and passes nothing.",
    ),
    offer::<unknown::Unknowns>("unknown", Effect::Replaces, ""),
    offer::<log::Log>("log", Effect::Reads, ""),
    offer::<show::Show>("show", Effect::Reads, ""),
    offer::<why::Why>("why", Effect::Reads, ""),
    offer::<report::Report>(
        "report",
        Effect::Replaces,
        "It shows every verdict of all five jobs.",
    ),
    offer::<cite::Cite>(
        "cite",
        Effect::Replaces,
        "Run it on your conclusions before you deliver them.",
    ),
    offer::<replay::Replay>("replay", Effect::Executes, ""),
    offer::<transfer::Import>("import", Effect::Records, ""),
    offer::<verify::Verify>("verify", Effect::Reads, ""),
    offer::<setup::Doctor>("doctor", Effect::Reads, ""),
];
