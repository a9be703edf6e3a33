//! Whether a claim can hold its target against a build for another platform, whose types may have other widths.

use onus_binary::ctype::CType;
use onus_core::{Code, Error, Result, Rva};
use toml::Value as Toml;

use super::written::Written;
use crate::claim::items::{Numbers, number_type};
use crate::claim::scenario::{Declared, Scenario, Shape};
use crate::prototype::Declaration;
use crate::target::Target;
use crate::target::function::{Function, Place};
use crate::values::bounds;

fn unfit(why: String) -> Error {
    Error::not_evaluable(Code::OutOfRange, why)
}

/// The types that `over` names.
fn item_types(written: &Toml) -> Vec<&str> {
    let Some(table) = written.as_table() else {
        return Vec::new();
    };
    let own = ["of", "type"]
        .iter()
        .filter_map(|key| table.get(*key)?.as_str());
    own.chain(table.values().flat_map(item_types)).collect()
}

/// The function's prototype as the other build has it. `None` where only a compiler reads it.
pub fn other_prototype(
    claim: &Written,
    scenario: &Scenario,
    function: &Function,
    target: &Target,
    other: &Target,
    rva: Rva,
) -> Result<Option<Declaration>> {
    let platform = other.platform;
    for name in claim
        .over
        .iter()
        .flat_map(|over| over.values())
        .flat_map(item_types)
    {
        if number_type(name, target.data_model()).ok() != number_type(name, other.data_model()).ok()
        {
            return Err(unfit(format!(
                "`{name}` is another type for {platform}, so the two builds cannot share such items"
            )));
        }
    }
    if scenario.declared != Declared::Plainly {
        return Ok(None);
    }
    let own = &function.prototype;
    let stated = |prototype| other.function(&function.name, Place::Rva(rva), prototype);
    let theirs = match stated(claim.prototype.as_deref()) {
        Err(error) if error.code == Code::NoPrototype => stated(Some(&own.declare("f")))?.prototype,
        theirs => theirs?.prototype,
    };
    let are_alike =
        |a: CType, b: CType| a.agrees_with(b) || (bounds(a).is_some() && bounds(b).is_some());
    let pairs = own.parameters.iter().zip(&theirs.parameters);
    if own.parameters.len() != theirs.parameters.len()
        || !are_alike(own.returns, theirs.returns)
        || !pairs.clone().all(|(a, b)| are_alike(a.ty, b.ty))
    {
        return Err(unfit(format!(
            "for {platform} it is `{}`",
            theirs.spell(&function.name)
        )));
    }
    for (own, theirs) in pairs {
        let variable = scenario
            .variables
            .iter()
            .find(|variable| variable.name == own.name);
        if let (Some(Shape::Number(Numbers(axis))), Some((low, high))) =
            (variable.map(|variable| &variable.shape), bounds(theirs.ty))
            && (axis.low < low || axis.high > high)
        {
            let why = format!(
                "`{}` is a {} for {platform}, which does not hold {axis}",
                own.name, theirs.ty
            );
            return Err(unfit(why).hint("narrow it with `over`"));
        }
    }
    Ok(Some(Declaration(theirs)))
}
