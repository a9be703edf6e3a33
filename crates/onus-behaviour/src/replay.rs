//! How a second party repeats each of this job's probes, from its records alone.

use std::time::{Duration, Instant};

use onus_core::entry::Arrival;
use onus_core::evidence::{Evidence, Subject};
use onus_core::probe::OtherBuild;
use onus_core::{Code, Error, Result, json, text};
use onus_flow::{Observed, Probes, Repeat, Repetition, Repetitions, World};

use crate::claim::Claim;
use crate::claim::scenario::Oracle;
use crate::engine::campaign::{Campaign, Repeated};
use crate::engine::rig::Rig;
use crate::engine::witness::Witness;
use crate::probe::call::{self, Call, to_arguments};
use crate::probe::comparison::{Comparison, Finding};
use crate::probe::exec::{Exec, Program, Stdin};
use crate::probe::inspect::{FunctionFacts, Inspect, Question, function_facts};
use crate::prototype::Declaration;
use crate::target::Target;
use crate::target::callee::{Callee, StandIn};
use crate::target::function::{Function, Place};

/// A record says how long its calls may take, and must not be able to stall a replay for good.
const LONGEST_CALL: Duration = Duration::from_secs(3600);

pub fn probes() -> Probes<'static> {
    Probes::default()
        .with(Inspect)
        .with(FunctionFacts)
        .with(Exec)
        .with(Call)
        .with(Comparison)
}

fn timeout(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds).min(LONGEST_CALL)
}

fn open(subject: &Subject, world: &World<'_>) -> Result<Target> {
    world.open_target(subject, |path| {
        let target = Target::open(path, subject.architecture)?;
        let subject = target.subject().clone();
        Ok((target, subject))
    })
}

/// Witnesses `new`, and compares its result with that of `old`.
fn compare(
    world: &World<'_>,
    old: &Evidence,
    new: Evidence,
    blobs: Vec<Vec<u8>>,
) -> Result<Repetition> {
    let show = |record: &Evidence| text::clip(&record.normalized_result.to_string(), 200);
    let mut difference = None;
    if json::canonical(&old.normalized_result) != json::canonical(&new.normalized_result) {
        difference = Some(format!("recorded {}, and now {}", show(old), show(&new)));
    }
    Ok(Repetition {
        record: Some(world.ledger.witness(new, blobs)?.evidence_id),
        difference,
    })
}

impl Repeat for Inspect {
    fn repeat(&self, recorded: &[Observed<Self>], world: &World<'_>) -> Repetitions {
        let target = open(&recorded[0].subject, world)?;
        let repeat = |old: &Observed<Self>| {
            let (new, blobs) = old.parameters.observe(&target.binary)?;
            compare(world, &old.held, new, blobs)
        };
        Ok(recorded.iter().map(repeat).collect())
    }
}

impl Repeat for FunctionFacts {
    fn repeat(&self, recorded: &[Observed<Self>], world: &World<'_>) -> Repetitions {
        let target = open(&recorded[0].subject, world)?;
        let repeat = |old: &Observed<Self>| {
            let rva = old.parameters.rva;
            let listing = Question::Disassemble { rva }.ask(
                world.ledger,
                &target.binary,
                Arrival::Witnessed,
            )?;
            compare(
                world,
                &old.held,
                function_facts(&target.binary, rva, &listing.held),
                Vec::new(),
            )
        };
        Ok(recorded.iter().map(repeat).collect())
    }
}

impl Repeat for Exec {
    fn repeat(&self, recorded: &[Observed<Self>], world: &World<'_>) -> Repetitions {
        let repeat = |Observed {
                          held,
                          subject,
                          parameters,
                          ..
                      }: &Observed<Self>| {
            world.check_consent(&text::shell_command(
                [&subject.local_path].into_iter().chain(&parameters.args),
            ))?;
            let program = world.open_target(subject, |path| {
                let program = Program::find(&std::path::absolute(path)?)?;
                let subject = program.subject.clone();
                Ok((program, subject))
            })?;
            let stdin = Stdin::Bytes(world.ledger.content(&parameters.stdin)?);
            let (new, blobs) = program.run(
                world.sandbox,
                &parameters.args,
                stdin,
                timeout(parameters.timeout_ms),
            )?;
            compare(world, held, new, blobs)
        };
        Ok(recorded.iter().map(repeat).collect())
    }
}

/// Limitations are worked out again from the file, never copied from the record.
fn prepare(
    world: &World<'_>,
    target: &Target,
    place: Place,
    prototype: &Declaration,
    build: Option<&OtherBuild>,
) -> Result<(Option<StandIn>, Function)> {
    let prototype = prototype.to_string();
    let Some(build) = build else {
        if let Place::Rva(rva) = &place {
            target.place(&rva.to_string(), None, false)?;
        }
        return Ok((None, target.function("f", place, Some(&prototype))?));
    };
    let stand_in = StandIn::build(
        world.sandbox,
        &String::from_utf8_lossy(&world.ledger.content(&build.source)?),
    )?;
    let function = Function {
        place,
        ..stand_in
            .target
            .function("f", Place::Rva(stand_in.rva), Some(&prototype))?
    };
    Ok((Some(stand_in), function))
}

impl Repeat for Call {
    fn repeat(&self, recorded: &[Observed<Self>], world: &World<'_>) -> Repetitions {
        let target = open(&recorded[0].subject, world)?;
        let repeat = |old: &Observed<Self>| {
            let call::Parameters {
                place,
                prototype,
                args,
                timeout_ms,
                build,
                ..
            } = &old.parameters;
            let (stand_in, function) =
                prepare(world, &target, place.clone(), prototype, build.as_ref())?;
            call::check_count(&function, args.len())?;
            let callee = Callee::new(
                world.sandbox,
                &target,
                stand_in.as_ref(),
                &function,
                timeout(*timeout_ms),
            )?;
            let called = callee.call(
                args,
                &to_arguments(args, |content| world.ledger.content(content))?,
            )?;
            compare(world, &old.held, called.record, called.blobs)
        };
        Ok(recorded.iter().map(repeat).collect())
    }
}

fn claim_of(old: &Observed<Comparison>, target: &Target, world: &World<'_>) -> Result<Claim> {
    for &link in &old.held.evidence_links {
        let Some(claim) = world
            .ledger
            .record(link)?
            .and_then(|held| Claim::of_record(held.record).ok())
        else {
            continue;
        };
        if claim.digest != old.parameters.prediction
            || claim.subject.sha256() != target.subject().sha256()
        {
            continue;
        }
        if let (Ok(symbol), Place::Rva(rva)) = (
            target.binary.symbol_named(&claim.wording.function),
            &claim.prediction.place,
        ) && symbol.rva != *rva
        {
            return Err(Error::refused(
                Code::WrongFunction,
                format!(
                    "the claim calls {rva} `{}`, which is at {}",
                    symbol.name, symbol.rva
                ),
            ));
        }
        return Ok(claim);
    }
    Err(Error::not_evaluable(
        Code::DanglingLink,
        "the prediction that it ran against is not in the ledger",
    ))
}

fn repeat_comparison(
    old: &Observed<Comparison>,
    target: &Target,
    world: &World<'_>,
) -> Result<Repetition> {
    let claim = claim_of(old, target, world)?;
    let plan = claim.plan.as_ref().filter(|plan| !plan.space.is_empty());
    let plan = plan.ok_or_else(|| Error::unreadable("its prediction has no model or no inputs"))?;
    let place = claim.prediction.place.clone();
    let (stand_in, function) = match old.parameters.build.as_ref() {
        None if !claim.has_plain_prototype() => (None, Function::typed_elsewhere("f", place)),
        build => prepare(world, target, place, &claim.prediction.prototype, build)?,
    };
    let callee = Callee::new(
        world.sandbox,
        target,
        stand_in.as_ref(),
        &function,
        timeout(old.parameters.timeout_ms),
    )?;
    let mut other = None;
    if let Oracle::Build { sha256, .. } = plan.scenario.oracle {
        let known = world
            .ledger
            .targets(Some(sha256))?
            .pop()
            .and_then(|(held, _)| held.record.subject);
        other = Some(open(
            &known.unwrap_or_else(|| {
                Subject::new("the other build", sha256, claim.subject.format, None)
            }),
            world,
        )?);
    }
    let callee = callee.beside(world.sandbox, claim.other_build(other.as_ref()))?;
    let rig = Rig::new(
        world.ledger,
        world.sandbox,
        target,
        &callee,
        plan,
        other.as_ref(),
    )?;
    match Campaign::new(world.ledger, &claim, &rig, &|_, _| {})
        .repeat(&old.observation, Instant::now() + LONGEST_CALL)?
    {
        Repeated::Saw(finding, circumstances, blobs) => {
            let new = Witness {
                ledger: world.ledger,
                claim: &claim,
                rig: &rig,
            }
            .evidence(&finding, circumstances);
            let repetition = compare(world, &old.held, new, [blobs, callee.blobs()].concat())?;
            // A search that met inputs which cannot be compared passes over others each time, and still found no fault.
            Ok(if matches!(finding, Finding::Search { .. }) {
                Repetition {
                    difference: None,
                    ..repetition
                }
            } else {
                repetition
            })
        }
        Repeated::Suspect(args) => Ok(Repetition {
            record: None,
            difference: Some(format!(
                "target and model do not agree at ({})",
                args.join(", ")
            )),
        }),
    }
}

impl Repeat for Comparison {
    /// What did not repeat cannot be asked to, and which blocks a search reaches depends on its pace.
    fn is_repeatable(recorded: &Observed<Self>) -> bool {
        !recorded.observation.is_warning() && !matches!(recorded.observation, Finding::Blocks(_))
    }

    fn repeat(&self, recorded: &[Observed<Self>], world: &World<'_>) -> Repetitions {
        let target = open(&recorded[0].subject, world)?;
        Ok(recorded
            .iter()
            .map(|old| repeat_comparison(old, &target, world))
            .collect())
    }
}
