//! What the server sends to a process of onus, and what it gets back.

use std::io::{BufRead, Write};
use std::process::ExitCode;

use onus_core::json::{self, Value};
use onus_core::{Code, Error, Outcome, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::command::Command;
use crate::context::{Context, Global};
use crate::reply::Shown;

/// The whole command line of such a process. The request is the first line of its input, and the rest is the command's.
pub const FLAG: &str = "--request";

#[derive(Serialize, Deserialize)]
pub struct Request<C> {
    pub global: Global,
    pub command: C,
}

/// An answer in a format of its own, such as SARIF or CSV.
#[derive(Serialize, JsonSchema)]
pub struct Text {
    text: String,
}

#[derive(Serialize, Deserialize)]
pub enum Response {
    Answered {
        outcome: Outcome,
        result: Value,
        notes: Vec<String>,
    },
    Failed {
        code: Code,
        message: String,
        hint: Option<String>,
    },
}

fn respond<C: Command>() -> Result<Response> {
    let mut line = String::new();
    std::io::stdin().lock().read_line(&mut line)?;
    let request: Value =
        serde_json::from_str(&line).map_err(|error| Error::usage(error.to_string()))?;
    let Request::<C> { global, command } =
        serde_json::from_value(request).map_err(|error| Error::usage(error.to_string()))?;
    let reply = command.run(&Context::new(global))?;
    let result = match (&reply.value, &reply.shown) {
        (None, Shown::Bytes(bytes)) => serde_json::from_slice(bytes).unwrap_or_else(|_| {
            json::to_value(&Text {
                text: String::from_utf8_lossy(bytes).into_owned(),
            })
        }),
        (value, _) => json::to_value(value),
    };
    Ok(Response::Answered {
        outcome: reply.outcome,
        result,
        notes: reply.notes,
    })
}

/// The `main` of a process that the server started.
pub fn answer<C: Command>() -> ExitCode {
    let response = respond::<C>().unwrap_or_else(
        |Error {
             code,
             message,
             hint,
             ..
         }| Response::Failed {
            code,
            message,
            hint,
        },
    );
    if std::io::stdout().write_all(&json::plain(&response)).is_ok() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
