//! A stop is filled where the market opens, if that is worse.

use onus_core::json::{Value, json};
use onus_core::{Error, Result};
use serde::Deserialize;

use super::{rejected, shaped};

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Side {
    Long,
    Short,
}

#[derive(Deserialize)]
struct Trade {
    side: Side,
    entry: i64,
    stop: i64,
    open: i64,
    spread: i64,
}

fn common_divisor(a: i64, b: i64) -> i64 {
    if b == 0 {
        a.abs()
    } else {
        common_divisor(b, a % b)
    }
}

pub fn answer(input: &Value, corrected: bool) -> Result<Value> {
    let Trade {
        side,
        entry,
        stop,
        open,
        spread,
    } = shaped(input)?;
    if [entry, stop, open, spread]
        .iter()
        .any(|ticks| !(0..=1_000_000_000_000).contains(ticks))
    {
        return Err(Error::usage("prices are whole ticks from 0 to 10^12"));
    }
    let (direction, worst) = if side == Side::Long {
        (1, stop.min(open))
    } else {
        (-1, stop.max(open + spread))
    };
    let (risk, fill) = (
        direction * (entry - stop),
        if corrected { worst } else { stop },
    );
    if risk <= 0 {
        return Ok(rejected("invalid_risk"));
    }
    let gain = direction * (fill - entry);
    let divisor = common_divisor(gain, risk);
    Ok(
        json!({"fill": fill, "r": if risk == divisor { (gain / divisor).to_string() } else { format!("{}/{}", gain / divisor, risk / divisor) }}),
    )
}
