use crate::arguments::{ImageBase, Seconds};
use crate::command::Command;
use onus_core::EvidenceId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use onus_behaviour::probe::{call, exec};
use onus_behaviour::values::{MOST_BUFFER_BYTES, show_content};
use onus_behaviour::{Target, single_call};
use onus_core::Result;
use onus_core::document::Document;
use onus_core::evidence::{Architecture, Evidence};
use onus_core::probe::Content;
use onus_core::text::{clip, join};

use crate::context::Context;
use crate::reply::Reply;

#[derive(clap::Args, Deserialize)]
pub struct Call {
    /// A shared library or an executable
    file: PathBuf,
    /// A symbol, or an RVA such as 0x47c0
    function: String,
    /// Numbers; for a pointer: TEXT, null, hex:00ff, out:SIZE, file:PATH or str:TEXT
    #[arg(value_name = "ARG")]
    arguments: Vec<String>,
    /// The function's C prototype [default: from debug information]
    #[arg(long, value_name = "C")]
    prototype: Option<String>,
    /// Build and run this source in place of a target that cannot run here
    #[arg(long, value_name = "FILE.c")]
    source: Option<PathBuf>,
    /// After this long, the call counts as a hang
    #[arg(long, value_name = "SECONDS", default_value = "5")]
    timeout: Seconds,
    /// Where your decompiler loaded the file; it is taken off an address in FUNCTION
    #[arg(long, value_name = "ADDRESS")]
    image_base: Option<ImageBase>,
    /// The slice of a universal Mach-O file
    #[arg(long)]
    arch: Option<Architecture>,
}

#[derive(Serialize, JsonSchema)]
pub struct Ran {
    evidence_id: EvidenceId,
    #[serde(skip_serializing_if = "Option::is_none")]
    args: Option<Vec<String>>,
    observed: String,
    record: Evidence,
}

const SHIELD: &str = "\u{2060}";

/// The parser takes `-0x10` and `-inf` for flags, so in a `call` they get a prefix, which `Call::run` takes off.
pub fn shield_numbers(words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut in_call = false;
    let mut shielded = Vec::new();
    for word in words {
        in_call |= word == "call";
        let is_number = |text: &str| {
            !text.starts_with('-')
                && (text.starts_with(|c: char| c.is_ascii_digit()) || text.parse::<f64>().is_ok())
        };
        shielded.push(
            match word.to_str().and_then(|word| word.strip_prefix('-')) {
                Some(unsigned) if in_call && is_number(unsigned) => {
                    format!("{SHIELD}-{unsigned}").into()
                }
                _ => word,
            },
        );
    }
    shielded
}

fn describe_run(document: &mut Document, record: &Evidence, stdout: &Content, stderr: &Content) {
    for (name, content) in [("stdout", stdout), ("stderr", stderr)] {
        match content {
            Content::Text { text } if text.is_empty() => continue,
            Content::Text { text } => document.heading(3, name).code(text),
            other => document.heading(3, name).paragraph(show_content(other)),
        };
    }
    if let Content::Text { text } = stderr
        && let Some(hint) = onus_runner::denied_read(text)
    {
        document.paragraph(format!("Note: {hint}."));
    }
    let sandbox = record
        .environment
        .as_ref()
        .map(|environment| environment.id.clone())
        .unwrap_or_default();
    document
        .fields([
            ("Evidence", record.evidence_id.to_string()),
            ("Sandbox", sandbox),
        ])
        .list(record.limitations.iter().cloned());
}

impl Command for Call {
    type Value = Ran;

    fn run(mut self, context: &Context) -> Result<Reply<Self::Value>> {
        let unshielded = |word: &String| word.strip_prefix(SHIELD).unwrap_or(word).to_owned();
        self.arguments = self.arguments.iter().map(unshielded).collect();
        let ledger = context.ledger()?;
        let (target, _) =
            Target::authorized(&ledger, &self.file, self.arch, &context.authorization())?;
        let Self {
            function,
            arguments,
            prototype,
            source,
            timeout,
            image_base,
            ..
        } = self;
        let request = single_call::Request {
            function,
            arguments,
            prototype,
            source,
            image_base: image_base.map(ImageBase::address),
            timeout: timeout.0,
            sandbox: context.sandbox()?,
        };
        let call::Called {
            record,
            parameters,
            observation,
            ..
        } = single_call::call(&ledger, &target, &request)?;

        let args: Vec<_> = parameters.args.iter().map(ToString::to_string).collect();
        let mut document = Document::saying(format!(
            "{}({}) → {}",
            request.function,
            join(args.iter().map(|arg| clip(arg, 80)), ", "),
            observation.outcome
        ));
        let name = |position: usize| &parameters.prototype.0.parameters[position - 1].name;
        document.list(observation.buffers.iter().map(|(&position, content)| {
            format!(
                "{} is now {}",
                name(position),
                clip(&show_content(content), 400)
            )
        }));
        describe_run(
            &mut document,
            &record,
            &observation.stdout,
            &observation.stderr,
        );
        Ok(Reply::new(
            Ran {
                evidence_id: record.evidence_id,
                args: Some(args),
                observed: observation.outcome.to_string(),
                record,
            },
            document,
        ))
    }
}

#[derive(clap::Args, Deserialize)]
pub struct Exec {
    /// The program and its arguments; no shell reads them
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<String>,
    /// Its input [default: what is piped to onus]
    #[arg(long, value_name = "FILE")]
    stdin: Option<PathBuf>,
    /// After this long, the program is ended
    #[arg(long, value_name = "SECONDS", default_value = "30")]
    timeout: Seconds,
}

impl Command for Exec {
    type Value = Ran;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let redirected_file = Path::new("/dev/stdin")
            .is_file()
            .then(|| PathBuf::from("-"));
        let stdin = match self.stdin.or(redirected_file) {
            Some(path) => exec::Stdin::Bytes(onus_files::read(&path, MOST_BUFFER_BYTES)?),
            None if std::io::stdin().is_terminal() => exec::Stdin::Bytes(Vec::new()),
            None => exec::Stdin::Pipe(Box::new(std::io::stdin())),
        };
        let record = exec::exec(
            &context.ledger()?,
            context.sandbox()?,
            &self.command,
            stdin,
            self.timeout.0,
            &context.authorization(),
        )?;
        let observation: exec::Observation = record.result_as()?;
        let mut document = Document::saying(format!(
            "{} → {}",
            onus_core::text::shell_command(&self.command),
            observation.status
        ));
        describe_run(
            &mut document,
            &record,
            &observation.stdout,
            &observation.stderr,
        );
        Ok(Reply::new(
            Ran {
                evidence_id: record.evidence_id,
                args: None,
                observed: observation.status.to_string(),
                record,
            },
            document,
        ))
    }
}
