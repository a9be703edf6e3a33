use crate::arguments::{ImageBase, Seconds, check_requires};
use crate::command::Command;
use onus_report::Report;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

use onus_behaviour::Target;
use onus_behaviour::check::{ExportOf, Request, check};
use onus_behaviour::read::decompiled;
use onus_behaviour::read::export::Origin;
use onus_behaviour::read::init::starting_claims;
use onus_core::{Code, Error, Result};
use onus_ledger::Registration;

use crate::commands::output::Output;
use crate::context::Context;
use crate::progress::Progress;
use crate::reply::Reply;

onus_core::words! {
    pub enum Accepted { Tested = "tested" }
}

#[derive(clap::Args, Deserialize)]
pub struct Check {
    /// The claims file, a C file with --from, or the id of a decompiler's output; with --init, that id or the binary
    #[arg(value_name = "CLAIMS.toml")]
    claims: PathBuf,
    /// With --init: a symbol or an RVA
    #[arg(requires = "init")]
    function: Option<String>,
    /// The file is C, and each of its functions a claim: ghidra, ida, binary-ninja, angr, or c for a reimplementation
    #[arg(long, value_name = "TOOL", requires = "target", conflicts_with_all = ["init", "source"])]
    from: Option<Origin>,
    /// With --from: the binary that the C is about
    #[arg(long, value_name = "FILE", requires = "from")]
    target: Option<PathBuf>,
    /// With --from: check only this function, by its name or address; may be repeated
    #[arg(
        long = "function",
        id = "functions",
        value_name = "NAME",
        requires = "from"
    )]
    functions: Vec<String>,
    /// With `tested`: exit 0 where every claim passed or is tested
    #[arg(long, value_name = "VERDICT")]
    accept: Option<Accepted>,
    /// Print a claims file to start from, and write it to --output, or to claims.toml if there is none
    #[arg(long, conflicts_with = "run")]
    init: bool,
    /// Run the target; without this, only runs already in the ledger are judged
    #[arg(long)]
    run: bool,
    /// Time for each claim [default: 300 up to 2^32 inputs, and a search of at most 3 above]
    #[arg(long, value_name = "SECONDS")]
    budget: Option<Seconds>,
    /// After this long, one call counts as a hang
    #[arg(long, value_name = "SECONDS", default_value = "5")]
    timeout: Seconds,
    /// Where your decompiler loaded the file; it is taken off `function`, and off names such as DAT_00104020
    #[arg(long, value_name = "ADDRESS")]
    image_base: Option<ImageBase>,
    /// Build and run this source in place of a target that cannot run here
    #[arg(long, value_name = "FILE.c")]
    source: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    output: Output,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Checked {
    Report(Box<Report>),
    Started {
        claims: String,
        wrote: Option<PathBuf>,
    },
}

impl Check {
    fn starting_claims(&self, context: &Context, file: &Path) -> Result<String> {
        let ledger = context.ledger()?;
        let function = match (&self.function, decompiled::named_by(&self.claims)) {
            (None, Some(id)) => return decompiled::claims(&ledger, id),
            (Some(function), _) => function,
            (None, None) => {
                return Err(Error::usage(
                    "--init needs a binary and one of its functions",
                ));
            }
        };
        let (target, registration) =
            Target::authorized(&ledger, &self.claims, None, &context.authorization())?;
        let is_here = file
            .parent()
            .is_none_or(|folder| folder.as_os_str().is_empty());
        let named = if is_here {
            self.claims.clone()
        } else {
            std::path::absolute(target.binary.path())?
        };
        let authorization = registration.parameters_as::<Registration>()?.authorization;
        starting_claims(
            &target,
            &named.to_string_lossy(),
            function,
            self.image_base.map(ImageBase::address),
            &authorization,
        )
    }

    fn init(&self, context: &Context) -> Result<Reply<Checked>> {
        let file = self.output.path().unwrap_or(Path::new("claims.toml"));
        if self.output.path().is_some_and(Path::exists) {
            return Err(Error::refused(
                Code::Exists,
                format!("{} is there already", file.display()),
            ));
        }
        let claims = self.starting_claims(context, file)?;
        if file.exists() {
            return Ok(Reply::formatted(
                Checked::Started {
                    claims: claims.clone(),
                    wrote: None,
                },
                claims,
            ));
        }
        onus_files::write(file, claims.as_bytes())?;
        let reply = Reply::formatted(
            Checked::Started {
                claims: claims.clone(),
                wrote: Some(file.to_owned()),
            },
            claims,
        );
        Ok(reply.note(format!(
            "Wrote {0}. Edit it, then: onus check {0} --run",
            file.display()
        )))
    }
}

impl Command for Check {
    type Value = Checked;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        check_requires(("function", self.function.is_some()), ("init", self.init))?;
        check_requires(
            ("from", self.from.is_some()),
            ("target", self.target.is_some()),
        )?;
        check_requires(
            (
                "target",
                self.target.is_some() || !self.functions.is_empty(),
            ),
            ("from", self.from.is_some()),
        )?;
        self.output.begin()?;
        self.output.spare(&self.claims)?;
        if self.init {
            return self.init(context);
        }
        let progress = Progress::new(context);
        let ledger = context.ledger()?;
        let checked = check(
            &ledger,
            &Request {
                claims: &self.claims,
                export: self
                    .from
                    .zip(self.target.as_deref())
                    .map(|(origin, target)| ExportOf {
                        target,
                        origin,
                        functions: &self.functions,
                    }),
                accepts_tested: self.accept == Some(Accepted::Tested),
                run: self.run,
                budget: self.budget.map(|budget| budget.0),
                timeout: self.timeout.0,
                image_base: self.image_base.map(ImageBase::address),
                source: self.source,
                authorization: context.authorization().text,
                sandbox: context.sandbox()?,
                progress: &|claim, done, total| progress.show(claim, done, total),
            },
        );
        drop(progress);
        Ok(self
            .output
            .report(&ledger, Report::of_check(&ledger, checked?)?)?
            .map(|report| Checked::Report(Box::new(report))))
    }
}
