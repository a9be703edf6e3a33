//! The `onus` command. It wires the other crates together and holds no rule.

mod cli;
mod commands;
mod context;
mod jobs;
mod mcp;
mod render;
mod reply;
mod skills;
mod view;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use onus_core::json::json;
use onus_core::text::printable;
use onus_core::{Code, Error, ErrorKind, Outcome};

use crate::commands::hook::Hook;

/// The writer and `import` free on one thread what another allocated, which the system's allocator does slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const USAGE: u8 = 1;
const NOT_EVALUABLE: u8 = 2;
const DID_NOT_HOLD: u8 = 10;
const INTERRUPTED: u8 = 130;

fn main() -> ExitCode {
    let cli = match cli::Cli::try_parse_from(commands::call::shield_numbers(std::env::args_os())) {
        Ok(cli) => cli,
        Err(error) => {
            if error.use_stderr() && std::env::args_os().any(|word| word == "hook") {
                let _ = error.print();
                return ExitCode::from(Hook::exit_on_wrong_usage());
            }
            if error.use_stderr() && std::env::args_os().any(|word| word == "--json") {
                return ExitCode::from(fail(
                    &Error::usage(
                        onus_core::text::join(
                            error.to_string().lines().take_while(|line| !line.is_empty()).map(str::trim),
                            " ",
                        )
                        .trim_start_matches("error: "),
                    ),
                    true,
                ));
            }
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { USAGE } else { 0 });
        }
    };
    let context = context::Context::new(cli.global);
    let Some(command) = cli.command else {
        let _ = <cli::Cli as clap::CommandFactory>::command().print_help();
        return ExitCode::SUCCESS;
    };
    let is_hook = matches!(command, cli::Command::Hook(_));
    ExitCode::from(match command.run(&context).and_then(|reply| reply.print(context.json())) {
        Ok(Outcome::Held) => 0,
        Ok(Outcome::NotEvaluable) => NOT_EVALUABLE,
        Ok(Outcome::DidNotHold) => DID_NOT_HOLD,
        Err(error) if is_hook => {
            fail(&error, false);
            Hook::BLOCK
        }
        Err(error) => fail(&error, context.json()),
    })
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
    let (red, mut stderr) = (render::style_of(Outcome::DidNotHold), anstream::stderr());
    let _ = writeln!(stderr, "{red}error[{}]{red:#}: {}", error.code, printable(&error.message));
    if let Some(hint) = &error.hint {
        let _ = writeln!(stderr, "hint: {}", printable(hint));
    }
    match error.kind {
        ErrorKind::Refused => USAGE,
        ErrorKind::NotEvaluable => NOT_EVALUABLE,
        ErrorKind::Altered => DID_NOT_HOLD,
    }
}
