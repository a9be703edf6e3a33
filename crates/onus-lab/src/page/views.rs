//! How each built-in case shows its input.

use onus_core::json::Value;
use onus_core::text::{clip, html, join};

use crate::builtin::attribution::{Line, parse};
use crate::builtin::{Builtin, boolean};

pub fn of(builtin: Builtin, input: &Value, corrected: &Value) -> Option<String> {
    match builtin {
        Builtin::Boolean => hex_dump(input),
        Builtin::Attribution => invocation_tree(input, corrected),
        Builtin::OpeningGap => price_chart(input, corrected),
    }
}

fn hex_dump(input: &Value) -> Option<String> {
    let cell = |(at, byte): (usize, &u8)| {
        if at == boolean::IS_BUY {
            format!("<mark title=is_buy>{byte:02x}</mark>")
        } else {
            format!("{byte:02x}")
        }
    };
    let cells: Vec<_> = boolean::bytes(input)
        .ok()?
        .iter()
        .enumerate()
        .map(cell)
        .collect();
    let rows = cells
        .chunks(8)
        .zip((0..).step_by(8))
        .map(|(row, offset): (_, usize)| format!("{offset:>3}  {}", row.join(" ")));
    Some(format!(
        "<pre>{}</pre><p>The marked byte, at offset 56, is <code>is_buy</code>.</p>",
        join(rows, "\n")
    ))
}

fn invocation_tree(input: &Value, corrected: &Value) -> Option<String> {
    let mut depth = 0usize;
    let show = |(index, line): (usize, &Value)| {
        let (line, dropped) = (
            line.as_str().unwrap_or_default(),
            corrected["dropped"]
                .as_array()
                .and_then(|dropped| dropped.iter().find(|one| one["line"] == index)),
        );
        let form = parse(line);
        depth = depth.saturating_sub(usize::from(matches!(form, Line::Close { .. })));
        let start = format!("{index:>2} {}", "│ ".repeat(depth.min(20)));
        depth += usize::from(matches!(form, Line::Invoke(..)));
        let fate = dropped
            .map(|one| &one["reason"])
            .or(corrected.get("rejected"))
            .and_then(Value::as_str)
            .map_or("counted".to_owned(), |why| format!("not counted: {why}"));
        if form == Line::Trade {
            format!("{start}<mark>a trade, {}</mark>", html(&fate))
        } else {
            format!("{start}{}", html(&clip(line, 120)))
        }
    };
    let lines = join(input["logs"].as_array()?.iter().enumerate().map(show), "\n");
    Some(format!(
        "<p>Watching {}; the reported error is {}.</p><pre>{lines}</pre>",
        html(input["program"].as_str()?),
        html(&input["err"].to_string())
    ))
}

fn price_chart(input: &Value, corrected: &Value) -> Option<String> {
    let prices = [
        ("entry", input["entry"].as_f64()?),
        ("stop", input["stop"].as_f64()?),
        ("open", input["open"].as_f64()?),
        ("fill", corrected["fill"].as_f64()?),
    ];
    let (low, high) = prices
        .iter()
        .fold((f64::MAX, f64::MIN), |(low, high), &(_, price)| {
            (low.min(price), high.max(price))
        });
    let level = |(&(name, price), x): (&(&str, f64), usize)| {
        let y = 140.0 - 115.0 * (price - low) / (high - low).max(1.0);
        format!(
            "<line class={name} x1={x} x2={} y1={y:.0} y2={y:.0} /><text x={x} y={:.0}>{name} {price}</text>",
            x + 85,
            y - 6.0
        )
    };
    let (side, levels) = (
        html(input["side"].as_str()?),
        join(prices.iter().zip((5..).step_by(100)).map(level), ""),
    );
    Some(format!(
        "<p>A {side} position, with a spread of {}.</p><svg viewBox=\"0 0 400 150\" role=img aria-label=\"Entry, stop, next open and corrected fill\">{levels}</svg>",
        input["spread"].as_u64()?
    ))
}
