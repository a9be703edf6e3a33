//! `onus call`: one call, which every stated model of that function is then held against.

use std::path::PathBuf;
use std::time::Duration;

use onus_core::Result;
use onus_core::probe::Content;
use onus_ledger::{Batch, Ledger};
use onus_runner::Sandbox;

use crate::engine::campaign::Campaign;
use crate::engine::rig::Rig;
use crate::job::stated_claims;
use crate::probe::call::{Called, check_count, to_arguments};
use crate::probe::comparison::Finding;
use crate::probe::gather::Runs;
use crate::target::Target;
use crate::target::callee::{Callee, StandIn};
use crate::target::function::{Function, Place};
use crate::values::Value;

pub struct Request {
    pub function: String,
    pub arguments: Vec<String>,
    pub prototype: Option<String>,
    pub source: Option<PathBuf>,
    pub image_base: Option<u64>,
    pub timeout: Duration,
    pub sandbox: Sandbox,
}

pub fn call(ledger: &Ledger, target: &Target, request: &Request) -> Result<Called> {
    let (name, stated) = (&request.function, request.prototype.as_deref());
    let place = target.place(name, request.image_base, request.source.is_some())?;
    let stand_in = request
        .source
        .as_ref()
        .map(|path| StandIn::from_file(request.sandbox, path, name, stated))
        .transpose()?;
    let function = match &stand_in {
        Some(stand_in) => Function {
            place,
            ..stand_in
                .target
                .function(name, Place::Rva(stand_in.rva), stated)?
        },
        None => target.function(name, place, stated)?,
    };
    check_count(&function, request.arguments.len())?;
    let mut blobs = Vec::new();
    let typed = function.prototype.parameters.iter().zip(&request.arguments);
    let args = typed
        .map(|(parameter, word)| {
            Value::from_word(parameter.ty, word, &mut blobs)
                .map_err(|error| error.at(&parameter.name))
        })
        .collect::<Result<Vec<_>>>()?;
    let callee = Callee::new(
        request.sandbox,
        target,
        stand_in.as_ref(),
        &function,
        request.timeout,
    )?;
    let read = |content: &Content| match content {
        Content::Blob { blob_sha256, .. } => Ok(blobs
            .iter()
            .find(|blob| onus_core::Digest::of(blob) == *blob_sha256)
            .cloned()
            .unwrap_or_default()),
        _ => ledger.content(content),
    };
    let called = callee.call(&args, &to_arguments(&args, read)?)?;
    ledger.submit(called.clone().add_to(Batch::default().blobs(blobs)))?;
    hold_models_against_calls(ledger, request.sandbox, target, request.timeout)?;
    Ok(called)
}

/// Holds each swept model against single calls that came later, since a call in a fresh process may disagree.
pub(crate) fn hold_models_against_calls(
    ledger: &Ledger,
    sandbox: Sandbox,
    target: &Target,
    timeout: Duration,
) -> Result<()> {
    let claims = stated_claims(ledger, Some(target.subject().sha256()))?.claims;
    if claims.is_empty() {
        return Ok(());
    }
    let runs = Runs::of(ledger, target)?;
    for (claim, _) in &claims {
        let Some(plan) = claim.plan.as_ref().filter(|plan| plan.is_plain) else {
            continue;
        };
        let seen = runs
            .gather(ledger, claim)?
            .by_build
            .remove(&None)
            .unwrap_or_default();
        let is_swept = seen
            .findings
            .iter()
            .any(|found| matches!(found.finding, Finding::Sweep { .. }));
        let is_held = seen
            .runs
            .iter()
            .all(|run| plan.space.input_of(&run.args).is_none() || seen.has_evaluated(&run.args));
        if !is_swept || is_held {
            continue;
        }
        let prototype = claim.prediction.prototype.to_string();
        let function = target.function(
            &claim.wording.function,
            claim.prediction.place.clone(),
            Some(&prototype),
        )?;
        let callee = Callee::new(sandbox, target, None, &function, timeout)?;
        // Without a compiler the call stays unheld, and the judge says so.
        let Ok(rig) = Rig::new(ledger, sandbox, target, &callee, plan, None) else {
            continue;
        };
        Campaign::new(ledger, claim, &rig, &|_, _| {}).hold_against(&seen)?;
    }
    Ok(())
}
