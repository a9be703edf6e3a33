mod models;

use std::path::{Path, PathBuf};

use onus_core::document::Document;
use onus_core::json::json;
use onus_core::text::count;
use onus_core::{Outcome, Result};
use onus_lab::case::Case;
use onus_lab::judge::{self, Judged};
use onus_lab::{Builtin, export, page, records, search};

use self::models::load;
use crate::context::{Context, today};
use crate::reply::Reply;

#[derive(clap::Args)]
pub struct Named {
    /// A case file, or boolean, attribution or opening-gap
    case: String,
    /// Fixtures in place of the case's own; those of another case are skipped
    #[arg(long, value_name = "FILE")]
    fixtures: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Lab {
    /// Run both models over the fixtures, and judge the fix
    Run {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        output: super::report::Output,
    },
    /// Find and shrink an input on which the models disagree
    Search {
        #[command(flatten)]
        named: Named,
        /// The same seed gives the same answer
        #[arg(long, default_value = "0")]
        seed: u64,
        /// How many inputs to try
        #[arg(long, value_name = "N", default_value = "20000")]
        tries: usize,
    },
    /// Run cases, and write one HTML file that shows them
    Page {
        /// [default: the three built-in cases]
        #[arg(value_name = "CASE")]
        cases: Vec<String>,
        #[arg(long, short, value_name = "FILE.html")]
        output: PathBuf,
    },
    /// Write a small working case to start from
    New {
        /// Its folder
        name: PathBuf,
    },
    /// Write a folder that reproduces the results without onus
    Export {
        #[command(flatten)]
        named: Named,
        dir: PathBuf,
    },
}

fn searched(tried: usize, seed: u64, case: &Case, found: Option<search::Found>) -> Reply {
    let Some(search::Found { input, results: [previous, corrected], repeats }) = found else {
        let said = format!(
            "The models disagree on none of {}, some of which they may both decline. That is not equivalence.",
            count(tried, "input")
        );
        return Reply::new(&json!({"seed": seed, "tried": tried, "counterexample": null}), Document::saying(said))
            .outcome(Outcome::NotEvaluable);
    };
    let has_ended = corrected.get("ended").is_some();
    let mut fixture = json!({"id": format!("{}/found-{seed}", case.name), "input": input, "previous": previous, "corrected": corrected});
    if has_ended {
        fixture["observed"] = fixture.as_object_mut().and_then(|fixture| fixture.remove("corrected")).into();
    }
    let mut document = Document::saying(match repeats {
        true if has_ended => {
            "The corrected model gives no answer here, which may be a regression. Add the right result as `corrected`:"
                .to_owned()
        }
        true => format!(
            "The models disagree, after {}. Check that the corrected result is right, then add this fixture:",
            count(tried, "input")
        ),
        false => "The models disagreed on this input, and did not answer so again: one of them is unstable.".to_owned(),
    });
    document.code(fixture.to_string());
    let json =
        json!({"seed": seed, "tried": tried, "synthetic": true, "unstable": !repeats, "counterexample": fixture});
    Reply::new(&json, document).outcome(if repeats && !has_ended { Outcome::Held } else { Outcome::NotEvaluable })
}

fn not_held(judged: &Judged<'_>) -> Option<String> {
    (judged.outcome() != Outcome::Held)
        .then(|| format!("the case {} does not hold; `onus lab run` says why", judged.case.name))
}

impl Lab {
    pub fn run(self, context: &Context) -> Result<Reply> {
        let wrote = |path: &Path| {
            Reply::new(
                &json!({"wrote": path.to_string_lossy()}),
                Document::saying(format!("Wrote {}.", path.display())),
            )
        };
        match self {
            Self::Run { named, output } => {
                output.begin()?;
                let (case, models) = load(context, &named.case, named.fixtures.as_deref())?;
                [Some(Path::new(&named.case)), named.fixtures.as_deref()]
                    .into_iter()
                    .flatten()
                    .try_for_each(|input| output.spare(input))?;
                let judged = judge::run(&case, &models)?;
                let id = context
                    .ledger_if_any(Path::new("."))?
                    .map(|ledger| records::record(&ledger, &judged))
                    .transpose()?;
                // With many fixtures, making the JSON takes longer than running them.
                let mut json = if context.json() || output.is_named() { judged.json() } else { json!({}) };
                json["evidence_id"] = json!(id);
                let mut summary = judged.document();
                summary.fields(id.map(|id| ("Evidence", id.short())));
                output.reply(context, &json, judged.outcome(), summary, || judged.document())
            }
            Self::Search { named, seed, tries } => {
                let (case, models) = load(context, &named.case, named.fixtures.as_deref())?;
                let (tried, found) = search::search(&case, &models, seed, tries)?;
                Ok(searched(tried, seed, &case, found))
            }
            Self::Page { cases, output } => {
                let names =
                    if cases.is_empty() { Builtin::ALL.iter().map(Builtin::to_string).collect() } else { cases };
                let loaded = names.iter().map(|name| load(context, name, None)).collect::<Result<Vec<_>>>()?;
                let judged =
                    loaded.iter().map(|(case, models)| judge::run(case, models)).collect::<Result<Vec<_>>>()?;
                onus_files::write(&output, page::write(&judged).as_bytes())?;
                let outcome = Outcome::of_all(judged.iter().map(Judged::outcome));
                Ok(wrote(&output).outcome(outcome).warn(judged.iter().filter_map(not_held)))
            }
            Self::New { name } => export::scaffold(&name, &today().to_string()).map(|()| wrote(&name)),
            Self::Export { named, dir } => {
                let (case, models) = load(context, &named.case, named.fixtures.as_deref())?;
                let judged = judge::run(&case, &models)?;
                export::export(&judged, &models, &dir)
                    .map(|()| wrote(&dir).outcome(judged.outcome()).warn(not_held(&judged)))
            }
        }
    }
}
