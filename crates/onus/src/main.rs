//! The `onus` command. It wires the other crates together and holds no rule.

mod arguments;
mod cli;
mod command;
mod commands;
mod context;
mod help;
mod mcp;
mod progress;
mod reply;
mod skills;
mod view;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use clap::error::ErrorKind::{DisplayHelp, DisplayHelpOnMissingArgumentOrSubcommand};
use onus_core::json::json;
use onus_core::text::{join, printable};
use onus_core::{Code, Error, ErrorKind, Outcome};

use crate::command::Command;
use crate::commands::attribution::hook::Hook;

/// The writer and `import` free on one thread what another allocated, which the system's allocator does slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const USAGE: u8 = 1;
const NOT_EVALUABLE: u8 = 2;
const DID_NOT_HOLD: u8 = 10;
const INTERRUPTED: u8 = 130;

fn main() -> ExitCode {
    if std::env::args_os().skip(1).eq([mcp::request::FLAG]) {
        return mcp::request::answer::<cli::Any>();
    }
    let cli = match cli::Cli::try_parse_from(commands::behaviour::call::shield_numbers(
        std::env::args_os(),
    )) {
        Ok(cli) => cli,
        Err(error)
            if matches!(
                error.kind(),
                DisplayHelp | DisplayHelpOnMissingArgumentOrSubcommand
            ) =>
        {
            return ExitCode::from(refuse_usage(
                &help::whole().try_get_matches().err().unwrap_or(error),
            ));
        }
        Err(error) => return ExitCode::from(refuse_usage(&error)),
    };
    let context = context::Context::new(cli.global);
    let Some(command) = cli.command else {
        let _ = help::whole().print_help();
        return ExitCode::SUCCESS;
    };
    let is_hook = matches!(command, cli::Any::Hook(_));
    ExitCode::from(
        match command
            .run(&context)
            .and_then(|reply| reply.print(context.json()))
        {
            Ok(Outcome::Held) => 0,
            Ok(Outcome::NotEvaluable) => NOT_EVALUABLE,
            Ok(Outcome::DidNotHold) => DID_NOT_HOLD,
            Err(error) if is_hook => {
                fail(&error, false);
                Hook::BLOCK
            }
            Err(error) => fail(&error, context.json()),
        },
    )
}

/// The parser also reports `--help` and `--version` in this way.
fn refuse_usage(error: &clap::Error) -> u8 {
    let has_word = |wanted: &str| std::env::args_os().any(|word| word == wanted);
    if error.use_stderr() && has_word("--json") && !has_word("hook") {
        let text = error.to_string();
        let first_paragraph = join(
            text.lines()
                .take_while(|line| !line.is_empty())
                .map(str::trim),
            " ",
        );
        return fail(
            &Error::usage(first_paragraph.trim_start_matches("error: ")),
            true,
        );
    }
    let _ = error.print();
    match (error.use_stderr(), has_word("hook")) {
        (false, _) => 0,
        (true, true) => Hook::exit_on_wrong_usage(),
        (true, false) => USAGE,
    }
}

fn fail(error: &Error, as_json: bool) -> u8 {
    match error.code {
        Code::Interrupted => return INTERRUPTED,
        Code::ClosedPipe => return NOT_EVALUABLE,
        _ => {}
    }
    // With nowhere left to write, the exit code still tells.
    if as_json {
        let _ = writeln!(
            std::io::stdout(),
            "{}",
            json!({"error": {"code": error.code, "message": error.message, "hint": error.hint}})
        );
    }
    let (red, mut stderr) = (
        onus_report::render::style_of(Outcome::DidNotHold),
        anstream::stderr(),
    );
    let _ = writeln!(
        stderr,
        "{red}error[{}]{red:#}: {}",
        error.code,
        printable(&error.message)
    );
    if let Some(excerpt) = &error.excerpt {
        let fault = AnnotationKind::Primary.span(excerpt.fault.clone());
        let snippet = Snippet::source(&excerpt.text)
            .line_start(excerpt.number)
            .annotation(fault);
        let _ = writeln!(
            stderr,
            "{}",
            Renderer::styled().render(&[Group::with_level(Level::ERROR).element(snippet)])
        );
    }
    if let Some(hint) = &error.hint {
        let _ = writeln!(stderr, "hint: {}", printable(hint));
    }
    match error.kind {
        ErrorKind::Refused => USAGE,
        ErrorKind::NotEvaluable => NOT_EVALUABLE,
        ErrorKind::Altered => DID_NOT_HOLD,
    }
}
