//! A data line does not name its author; only the stack of invocations does.

use base64::Engine;
use onus_core::json::{Value, json};
use onus_core::{Error, Result, regex};
use serde::Deserialize;

use super::{boolean, rejected, shaped};

#[derive(Deserialize)]
struct Transaction {
    program: String,
    err: Value,
    logs: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Line<'a> {
    Invoke(&'a str, &'a str),
    Close {
        id: &'a str,
        failed: bool,
    },
    /// Any other line that names its program.
    About(&'a str),
    Trade,
    Other,
    Refused(&'static str),
}

pub fn parse(line: &str) -> Line<'_> {
    let named = regex!(
        r"(?s)^Program (?:([A-Za-z0-9]{1,44}) (?:invoke \[(0|[1-9][0-9]*)\]|(success)|(failed): .*|consumed [0-9]+ of [0-9]+ compute units)|return: ([A-Za-z0-9]{1,44}) [A-Za-z0-9+/=]*)$"
    );
    if let Some(found) = named.captures(line) {
        let part = |group| found.get(group).map(|part| part.as_str());
        let id = part(1).or(part(5)).unwrap_or_default();
        return match part(2) {
            Some(depth) => Line::Invoke(id, depth),
            None if part(3).or(part(4)).is_some() => Line::Close {
                id,
                failed: part(4).is_some(),
            },
            None => Line::About(id),
        };
    }
    let is_trade = |field: &str| {
        base64::engine::general_purpose::STANDARD
            .decode(field)
            .is_ok_and(|bytes| boolean::decode(&bytes, true).is_ok())
    };
    match line.strip_prefix("Program data: ") {
        Some(fields) if fields.split(' ').next().is_some_and(is_trade) => Line::Trade,
        Some(_) => Line::Other,
        None if regex!(r"(?s)^Program (log: .*|consumption: [0-9]+ units remaining)$")
            .is_match(line) =>
        {
            Line::Other
        }
        None => Line::Refused(if line == "Log truncated" {
            "truncated"
        } else {
            "unknown_line"
        }),
    }
}

fn follow_stack(program: &str, logs: &[String]) -> std::result::Result<Value, &'static str> {
    let (mut stack, mut events, mut dropped, mut any_failed) = (
        Vec::<(&str, Vec<usize>)>::new(),
        Vec::new(),
        Vec::new(),
        false,
    );
    for (index, line) in logs.iter().enumerate() {
        let height = stack.len();
        match (parse(line), stack.last_mut()) {
            (Line::Refused(reason), _) => return Err(reason),
            (Line::Invoke(id, depth), _) if depth.parse() == Ok(height + 1) => {
                stack.push((id, Vec::new()))
            }
            (Line::Trade, Some((top, buffer))) if *top == program => buffer.push(index),
            (Line::Trade, Some(_)) => dropped.push((index, "foreign_program")),
            (Line::Close { id, failed }, Some((top, _))) if id == *top => {
                let buffer = stack.pop().map(|(_, buffer)| buffer).unwrap_or_default();
                any_failed |= failed;
                if failed {
                    dropped.extend(buffer.into_iter().map(|line| (line, "failed_frame")))
                } else {
                    stack
                        .last_mut()
                        .map_or(&mut events, |(_, parent)| parent)
                        .extend(buffer)
                }
            }
            (Line::About(id), Some((top, _))) if id == *top => {}
            (Line::Other, Some(_)) => {}
            _ => return Err("bad_stack"),
        }
    }
    if !stack.is_empty() {
        return Err("incomplete_stack");
    }
    dropped.extend(
        events
            .extract_if(.., |_| any_failed)
            .map(|line| (line, "rolled_back")),
    );
    events.sort_unstable();
    dropped.sort_unstable();
    Ok(
        json!({"events": events, "dropped": dropped.iter().map(|(line, reason)| json!({"line": line, "reason": reason})).collect::<Vec<_>>()}),
    )
}

pub fn answer(input: &Value, corrected: bool) -> Result<Value> {
    let Transaction { program, err, logs } = shaped(input)?;
    if !regex!(r"^[A-Za-z0-9]{1,44}$").is_match(&program) {
        return Err(Error::usage("`program` is 1 to 44 letters or digits"));
    }
    Ok(match corrected {
        _ if !err.is_null() => rejected("transaction_error"),
        true => follow_stack(&program, &logs).unwrap_or_else(rejected),
        false => {
            json!({"events": (0..logs.len()).filter(|&index| parse(&logs[index]) == Line::Trade).collect::<Vec<_>>(), "dropped": []})
        }
    })
}
