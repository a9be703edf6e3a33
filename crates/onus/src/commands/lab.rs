use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::Duration;

use onus_behaviour::values::{Outcome as Ending, Value as Returned};
use onus_behaviour::{Target, call};
use onus_core::document::Document;
use onus_core::evidence::Environment;
use onus_core::json::{Value, json};
use onus_core::text::count;
use onus_core::{ErrorKind, Outcome, Result};
use onus_lab::case::{Case, ModelSpec};
use onus_lab::judge::{self, Judged};
use onus_lab::model::{Model, Models};
use onus_lab::{Builtin, export, page, records, search};
use onus_ledger::{Authorization, Ledger};
use onus_runner::{Confinement, Sandbox};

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
pub enum Lab {
    /// Run both models over the fixtures, and judge the fix
    Run(Named),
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

/// A function of a binary. An input is the list of its arguments, as `onus call` takes them.
struct Function {
    target: Target,
    spec: ModelSpec,
    sandbox: Sandbox,
    timeout: Duration,
    /// The lab records the whole run; single calls are not kept.
    calls: Ledger,
    environment: RefCell<Option<Environment>>,
}

impl Model for Function {
    fn answer(&self, inputs: &[&Value]) -> Result<Vec<Value>> {
        let one = |input: &&Value| {
            let words = input
                .as_array()
                .map_or(std::slice::from_ref(*input), Vec::as_slice)
                .iter()
                .map(|word| word.as_str().map_or_else(|| word.to_string(), str::to_owned));
            let (function, prototype) = (self.spec.function.clone().unwrap_or_default(), self.spec.prototype.clone());
            let request = call::Request {
                function,
                arguments: words.collect(),
                prototype,
                source: None,
                image_base: None,
                timeout: self.timeout,
                sandbox: self.sandbox,
            };
            let called = match call::call(&self.calls, &self.target, &request) {
                Err(error) if error.kind == ErrorKind::Refused && error.code == "usage" => {
                    return Ok(json!({"invalid": error.message}));
                }
                called => called?,
            };
            self.environment.replace(called.record.environment);
            let mut result = match called.observation.outcome {
                Ending::Ends(end) => return Ok(json!({"ended": end})),
                Ending::Returns(Returned::Pointer { string: Some(string), .. }) => json!({"returns": string}),
                other => json!({"returns": other.to_string()}),
            };
            if !called.observation.buffers.is_empty() {
                result["buffers"] = json!(called.observation.buffers);
            }
            Ok(result)
        };
        inputs.iter().map(one).collect()
    }

    fn identity(&self) -> Value {
        json!({"sha256": self.target.subject().sha256(), "function": self.spec.function, "prototype": self.spec.prototype})
    }

    fn environment(&self) -> Environment {
        self.environment.borrow().clone().unwrap_or_else(|| Confinement::default().environment())
    }
}

fn load(context: &Context, named: &str, fixtures: Option<&Path>) -> Result<(Case, Models)> {
    let (case, sandbox) = (Case::load(named, fixtures)?, context.sandbox()?);
    let native = |case: &Case, spec: &ModelSpec| -> Result<Box<dyn Model>> {
        let stated =
            Authorization { text: case.authorization.clone().or(context.authorization().text), build_command: None };
        let ledger = context.ledger_if_any(Path::new("."))?.map_or_else(Ledger::in_memory, Ok)?;
        let (target, _) =
            Target::authorized(&ledger, &case.folder.join(spec.binary.clone().unwrap_or_default()), None, &stated)?;
        let timeout = Duration::from_secs(case.timeout.unwrap_or(10).into());
        Ok(Box::new(Function {
            target,
            spec: spec.clone(),
            sandbox,
            timeout,
            calls: Ledger::in_memory()?,
            environment: RefCell::default(),
        }))
    };
    Models::of(&case, sandbox, &native).map(|models| (case, models))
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

impl Lab {
    pub fn run(self, context: &Context) -> Result<Reply> {
        let wrote = |path: &Path| {
            Reply::new(
                &json!({"wrote": path.to_string_lossy()}),
                Document::saying(format!("Wrote {}.", path.display())),
            )
        };
        match self {
            Self::Run(named) => {
                let (case, models) = load(context, &named.case, named.fixtures.as_deref())?;
                let judged = judge::run(&case, &models)?;
                let id = context
                    .ledger_if_any(Path::new("."))?
                    .map(|ledger| records::record(&ledger, &judged))
                    .transpose()?;
                let reply = if context.json() {
                    Reply::new(&judged.json(), Document::default())
                } else {
                    Reply::new(&(), judged.document())
                };
                Ok(if context.json() { reply.with("evidence_id", json!(id)) } else { reply }.outcome(judged.outcome()))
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
                Ok(wrote(&output).outcome(Outcome::of_all(judged.iter().map(Judged::outcome))))
            }
            Self::New { name } => export::scaffold(&name, &today().to_string()).map(|()| wrote(&name)),
            Self::Export { named, dir } => {
                let (case, models) = load(context, &named.case, named.fixtures.as_deref())?;
                let judged = judge::run(&case, &models)?;
                export::export(&judged, &dir).map(|()| wrote(&dir).outcome(judged.outcome()))
            }
        }
    }
}
