pub mod change;
pub mod models;

use super::output::Output;
use crate::command::{Command, commands};
use onus_core::json::Value;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

use onus_core::document::Document;
use onus_core::text::count;
use onus_core::{Outcome, Result};
use onus_lab::judge::Answer;
use onus_lab::run::Run;
use onus_lab::view::RunView;
use onus_lab::{Builtin, export, page, probe, search};

use self::models::load;
use crate::context::{Context, today};
use crate::reply::Reply;

#[derive(clap::Args, Deserialize)]
pub struct Named {
    /// A case file, or boolean, attribution or opening-gap
    case: String,
    /// Fixtures in place of the case's own; those of another case are skipped
    #[arg(long, value_name = "FILE")]
    fixtures: Option<PathBuf>,
}

commands! {
    pub enum Lab -> LabValue by "do" {
        /// Run a change's tests on the code before it and after it, and judge the fix
        Change(change::Change),
        /// Run both models over the fixtures, and judge the fix
        Run(RunCase),
        /// Find and shrink an input on which the models disagree
        Search(Search),
        /// Run cases, and write one HTML file that shows them
        Page(Page),
        /// Write a small working case to start from
        New(New),
        /// Write a folder that reproduces the results without onus
        Export(Export),
    }
}

#[derive(clap::Args, Deserialize)]
pub struct RunCase {
    #[command(flatten)]
    #[serde(flatten)]
    named: Named,
    #[command(flatten)]
    #[serde(flatten)]
    output: Output,
}

impl Command for RunCase {
    type Value = RunView;

    fn run(self, context: &Context) -> Result<Reply<RunView>> {
        let Self { named, output } = self;
        output.begin()?;
        let (case, models) = load(context, &named.case, named.fixtures.as_deref())?;
        output.spare(Path::new(&named.case))?;
        if let Some(fixtures) = &named.fixtures {
            output.spare(fixtures)?;
        }
        let run = Run::of(&case, &models)?;
        let mut view = run.view();
        let mut summary = run.document();
        if let Some(ledger) = context.ledger_if_any(Path::new("."))? {
            view.evidence_id = Some(probe::record(&ledger, &run)?);
        }
        summary.fields(view.evidence_id.map(|id| ("Evidence", id.short())));
        output.reply(view, run.outcome(), summary, |_| {
            (
                run.document(),
                run.answers.iter().map(Answer::verdict).collect(),
            )
        })
    }
}

#[derive(clap::Args, Deserialize)]
pub struct Search {
    #[command(flatten)]
    #[serde(flatten)]
    named: Named,
    /// The same seed gives the same answer
    #[arg(long, default_value = "0")]
    seed: u64,
    /// How many inputs to try
    #[arg(long, value_name = "N", default_value = "20000")]
    tries: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct FoundFixture {
    id: String,
    input: Value,
    previous: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    corrected: Option<Value>,
    /// In place of `corrected`, where that model gave no answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    observed: Option<Value>,
}

#[derive(Serialize, JsonSchema)]
pub struct Searched {
    seed: u64,
    tried: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    synthetic: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unstable: Option<bool>,
    counterexample: Option<FoundFixture>,
    /// Inputs on which the models differ in another way.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    others: Vec<FoundFixture>,
}

impl FoundFixture {
    fn new(id: String, found: search::Found) -> Self {
        let [previous, corrected] = found.results;
        let (corrected, observed) = if corrected.get("ended").is_some() {
            (None, Some(corrected))
        } else {
            (Some(corrected), None)
        };
        Self {
            id,
            input: found.input,
            previous,
            corrected,
            observed,
        }
    }
}

impl Command for Search {
    type Value = Searched;

    fn run(self, context: &Context) -> Result<Reply<Searched>> {
        let Self { named, seed, tries } = self;
        let (case, models) = load(context, &named.case, named.fixtures.as_deref())?;
        let (tried, found) = search::search(&case, &models, seed, tries)?;
        let inputs = count(tried, "input");
        let mut found = found.into_iter();
        let Some(first) = found.next() else {
            let said = format!(
                "The models disagree on none of {inputs}, some of which they may both decline. That is not equivalence."
            );
            let nothing = Searched {
                seed,
                tried,
                synthetic: None,
                unstable: None,
                counterexample: None,
                others: Vec::new(),
            };
            return Ok(Reply::new(nothing, Document::saying(said)).outcome(Outcome::NotEvaluable));
        };
        let repeats = first.repeats;
        let fixture = FoundFixture::new(format!("{}/found-{seed}", case.name), first);
        let has_ended = fixture.observed.is_some();
        let mut document = Document::saying(match (repeats, has_ended) {
            (true, true) => "The corrected model gives no answer here, which may be a regression. Add the right result as `corrected`:".to_owned(),
            (true, false) => format!("The models disagree, among {inputs}. Check that the corrected result is right, then add this fixture:"),
            (false, _) => "The models disagreed on this input, and did not answer so again: one of them is unstable.".to_owned(),
        });
        document.code(onus_core::json::to_value(&fixture).to_string());
        let numbered = found.filter(|other| other.repeats).zip(2..);
        let others: Vec<_> = numbered
            .map(|(other, number)| FoundFixture::new(format!("{}-{number}", fixture.id), other))
            .collect();
        if !others.is_empty() {
            document.paragraph("They also differ here, which may be the same defect or another:");
            document.code(onus_core::text::join(
                others.iter().map(onus_core::json::to_value),
                "\n",
            ));
        }
        let searched = Searched {
            seed,
            tried,
            synthetic: Some(true),
            unstable: Some(!repeats),
            counterexample: Some(fixture),
            others,
        };
        Ok(
            Reply::new(searched, document).outcome(if repeats && !has_ended {
                Outcome::Held
            } else {
                Outcome::NotEvaluable
            }),
        )
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Wrote {
    wrote: String,
}

/// Says where the runs were written, and which of them do not hold.
fn wrote(path: &Path, runs: &[Run<'_>]) -> Reply<Wrote> {
    let reply = Reply::new(
        Wrote {
            wrote: path.to_string_lossy().into_owned(),
        },
        Document::saying(format!("Wrote {}.", path.display())),
    );
    let not_held = runs.iter().filter(|run| run.outcome() != Outcome::Held);
    let warnings = not_held.map(|run| {
        format!(
            "the case {} does not hold; `onus lab run` says why",
            run.case.name
        )
    });
    reply
        .warn(warnings)
        .outcome(runs.iter().map(Run::outcome).max().unwrap_or(Outcome::Held))
}

#[derive(clap::Args, Deserialize)]
pub struct Page {
    /// [default: the three built-in cases]
    #[arg(value_name = "CASE")]
    cases: Vec<String>,
    #[arg(long, short, value_name = "FILE.html")]
    output: PathBuf,
}

impl Command for Page {
    type Value = Wrote;

    fn run(self, context: &Context) -> Result<Reply<Wrote>> {
        let names = if self.cases.is_empty() {
            Builtin::ALL.iter().map(Builtin::to_string).collect()
        } else {
            self.cases
        };
        let loaded = names
            .iter()
            .map(|name| load(context, name, None))
            .collect::<Result<Vec<_>>>()?;
        let runs = loaded
            .iter()
            .map(|(case, models)| Run::of(case, models))
            .collect::<Result<Vec<_>>>()?;
        onus_files::write(&self.output, page::write(&runs).as_bytes())?;
        Ok(wrote(&self.output, &runs))
    }
}

#[derive(clap::Args, Deserialize)]
pub struct New {
    /// Its folder
    name: PathBuf,
}

impl Command for New {
    type Value = Wrote;

    fn run(self, _: &Context) -> Result<Reply<Wrote>> {
        export::scaffold(&self.name, &today().to_string())?;
        Ok(wrote(&self.name, &[]))
    }
}

#[derive(clap::Args, Deserialize)]
pub struct Export {
    #[command(flatten)]
    #[serde(flatten)]
    named: Named,
    dir: PathBuf,
}

impl Command for Export {
    type Value = Wrote;

    fn run(self, context: &Context) -> Result<Reply<Wrote>> {
        let (case, models) = load(context, &self.named.case, self.named.fixtures.as_deref())?;
        let run = Run::of(&case, &models)?;
        export::export(&run, &models, &self.dir)?;
        Ok(wrote(&self.dir, &[run]))
    }
}
