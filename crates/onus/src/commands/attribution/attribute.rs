use crate::arguments::check_requires;
use crate::command::Command;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

use onus_attribution::judge::{self, Answer, AttributedView};
use onus_attribution::{drill, foreign};
use onus_core::document::Document;
use onus_core::text::count;
use onus_core::{Outcome, Result};

use super::recording::Token;
use crate::context::Context;
use crate::reply::Reply;

#[derive(clap::Args, Deserialize)]
pub struct Attribute {
    /// An action's id, or its index in the log
    #[arg(required_unless_present = "file", conflicts_with = "file")]
    entry: Option<String>,
    /// Grade another system's JSON Lines log
    #[arg(long, value_name = "LOG")]
    file: Option<PathBuf>,
    /// Where its fields are and who fills them: a TOML file, or otel
    #[arg(long, value_name = "FILE", requires = "file")]
    map: Option<PathBuf>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Answered {
    Entry(Box<AttributedView>),
    Log(foreign::Graded),
}

pub fn of_entry(ledger: &onus_ledger::Ledger, named: &str) -> Result<Reply<AttributedView>> {
    let attributed = judge::attribute_with_excerpt(ledger, ledger.find_entry(named)?)?;
    Ok(Reply::new(attributed.view(), attributed.document()).outcome(attributed.outcome()))
}

impl Command for Attribute {
    type Value = Answered;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        check_requires(("map", self.map.is_some()), ("file", self.file.is_some()))?;
        let Some(file) = self.file else {
            let entry = self
                .entry
                .ok_or_else(|| onus_core::Error::usage("name an `entry` or a `file`"))?;
            return Ok(
                of_entry(&context.ledger()?, &entry)?.map(|view| Answered::Entry(Box::new(view)))
            );
        };
        let graded = foreign::grade(
            &file,
            self.map.as_deref().map(foreign::Map::named).transpose()?,
        )?;
        let mut document = Document::default();
        for (mut answer, answering) in graded.questions.iter().cloned().zip(graded.answering) {
            answer.why.insert(
                0,
                format!("{answering} of {}", count(graded.actions, "action")),
            );
            answer.write(&mut document);
        }
        if graded.left_out > 0 {
            document.paragraph(format!(
                "Left out by `only` in the map: {}.",
                count(graded.left_out, "entry")
            ));
        }
        document.paragraph("Who fills a field is taken from the map, and not measured.");
        let outcome = Outcome::of_all(graded.questions.iter().map(Answer::outcome));
        Ok(Reply::new(Answered::Log(graded), document).outcome(outcome))
    }
}

#[derive(clap::Args, Deserialize)]
pub struct Drill {
    /// The action to ask the four questions of [default: the caller's newest]
    #[arg(long, value_name = "ENTRY")]
    entry: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    token: Token,
}

impl Command for Drill {
    type Value = drill::DrillView;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let drill = drill::Drill::run(
            context.ledger()?,
            self.entry.as_deref(),
            &self.token.credentials(None)?,
        )?;
        Ok(Reply::new(drill.view(), drill.document()).outcome(drill.outcome()))
    }
}
