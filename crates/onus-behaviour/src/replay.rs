//! Repeats this job's observations from their records alone, and compares.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use onus_core::evidence::{Evidence, Subject};
use onus_core::json;
use onus_core::probe::OtherBuild;
use onus_core::{Code, Error, Result};
use onus_ledger::{Authorization, Batch, Ledger};
use onus_runner::Sandbox;

use crate::call::{self, to_arguments};
use crate::exec::{self, Program, Stdin};
use crate::inspect::{self, FUNCTION_FACTS, Question, function_facts};
use crate::investigate::Investigation;
use crate::model::Compiled;
use crate::prediction::Claim;
use crate::prototype::Declaration;
use crate::runs::{self, Binding, Finding};
use crate::scenario::explore::{Exploration, Steering};
use crate::scenario::rig::Rig;
use crate::scenario::space::word_of;
use crate::scenario::{Oracle, Scenario};
use crate::search::{Chooser, DRAWS_PER_BATCH};
use crate::sweep::sweep;
use crate::target::{Callee, Function, Place, StandIn, Target};

const LONGEST_CALL: Duration = Duration::from_secs(3600);

pub struct Replayer<'a> {
    pub ledger: &'a Ledger,
    pub sandbox: Sandbox,
    /// Files to try before the path in a record. Only one with the record's digest is used.
    pub targets: &'a [PathBuf],
    pub allow_exec: bool,
    pub authorization: Authorization,
}

/// What was seen this time; it is in the ledger, witnessed.
pub struct Replayed {
    pub record: Option<Evidence>,
    /// `None` where the result is the same.
    pub difference: Option<String>,
}

/// What did not repeat cannot be asked to, and which blocks a search reaches depends on its pace.
pub fn can_replay(record: &Evidence) -> bool {
    [inspect::PROBE, call::PROBE, exec::PROBE, runs::PROBE].iter().any(|probe| probe.made(record))
        && !(runs::PROBE.made(record)
            && (runs::WARNINGS.contains(&record.operation.as_str()) || record.operation == runs::BLOCKS))
}

fn timeout(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds).min(LONGEST_CALL)
}

impl Replayer<'_> {
    pub fn replay(&self, old: &Evidence) -> Result<Replayed> {
        let subject = old.subject.as_ref().ok_or_else(|| Error::unreadable("the record names no target"))?;
        if exec::PROBE.made(old) {
            return self.replay_program(old, subject);
        }
        let target = self.find(subject, |path| Target::open(path, subject.architecture), Target::subject)?;
        if inspect::PROBE.made(old) {
            return self.replay_reading(old, &target);
        }
        if call::PROBE.made(old) {
            let call::Parameters { place, prototype, args, timeout_ms, build, .. } = old.parameters_as()?;
            let (stand_in, function) = self.prepare(&target, place, &prototype, build.as_ref())?;
            call::check_count(&function, args.len())?;
            let callee = Callee::new(self.sandbox, &target, stand_in.as_ref(), &function, timeout(timeout_ms))?;
            let called = callee.call(&args, &to_arguments(&args, |content| self.ledger.content(content))?)?;
            return self.compare(old, called.record, called.blobs);
        }
        self.replay_model(old, &target)
    }

    fn find<T>(
        &self,
        subject: &Subject,
        open: impl Fn(&Path) -> Result<T>,
        subject_of: impl Fn(&T) -> &Subject,
    ) -> Result<T> {
        let recorded = [PathBuf::from(&subject.local_path), Path::new(".").join(&subject.name)];
        let candidates = self.targets.iter().chain(&recorded);
        let found =
            candidates.filter_map(|path| open(path).ok()).find(|file| subject_of(file).sha256() == subject.sha256());
        let found = found.ok_or_else(|| {
            Error::not_evaluable(
                Code::TargetMissing,
                format!("no file at hand has the digest {} of {}", subject.sha256().short(), subject.name),
            )
            .hint("name it with --target FILE")
        })?;
        self.ledger.authorize(subject_of(&found), &self.authorization)?;
        Ok(found)
    }

    fn compare(&self, old: &Evidence, new: Evidence, blobs: Vec<Vec<u8>>) -> Result<Replayed> {
        let show = |record: &Evidence| onus_core::text::clip(&record.normalized_result.to_string(), 200);
        let same = json::canonical(&old.normalized_result) == json::canonical(&new.normalized_result);
        let difference = (!same).then(|| format!("recorded {}, and now {}", show(old), show(&new)));
        self.ledger.submit(Batch::default().blobs(blobs).witnessed(new.clone()))?;
        Ok(Replayed { record: Some(new), difference })
    }

    fn replay_program(&self, old: &Evidence, subject: &Subject) -> Result<Replayed> {
        let exec::Parameters { args, stdin, timeout_ms } = old.parameters_as()?;
        if !self.allow_exec {
            let command = onus_core::text::shell_command([&subject.local_path].into_iter().chain(&args));
            return Err(Error::not_evaluable(Code::NeedsConsent, format!("this would run: {command}"))
                .hint("pass --allow-exec to allow it"));
        }
        let program =
            self.find(subject, |path| Program::find(&std::path::absolute(path)?), |program| &program.subject)?;
        let (new, blobs) =
            program.run(self.sandbox, &args, Stdin::Bytes(self.ledger.content(&stdin)?), timeout(timeout_ms))?;
        self.compare(old, new, blobs)
    }

    fn replay_reading(&self, old: &Evidence, target: &Target) -> Result<Replayed> {
        if old.operation != FUNCTION_FACTS {
            let (new, blobs) = Question::of_record(old)?.observe(&target.binary)?;
            return self.compare(old, new, blobs);
        }
        let rva = json::from_value(old.parameters.get("rva").unwrap_or_default())?;
        let listing =
            Question::Disassemble { rva }.ask(self.ledger, &target.binary, onus_core::entry::Arrival::Witnessed)?;
        self.compare(old, function_facts(&target.binary, rva, &listing.held), Vec::new())
    }

    /// Limitations are worked out again from the file, never copied from the record.
    fn prepare(
        &self,
        target: &Target,
        place: Place,
        prototype: &Declaration,
        build: Option<&OtherBuild>,
    ) -> Result<(Option<StandIn>, Function)> {
        let rebuild = |build: &OtherBuild| {
            StandIn::build(self.sandbox, &String::from_utf8_lossy(&self.ledger.content(&build.source)?))
        };
        let stand_in = build.map(rebuild).transpose()?;
        if let (Place::Rva(rva), None) = (&place, &stand_in) {
            target.place(&rva.to_string(), None, false)?;
        }
        let function = match &stand_in {
            Some(stand_in) => Function {
                place,
                ..stand_in.target.function("f", Place::Rva(stand_in.rva), Some(&prototype.to_string()))?
            },
            None => target.function("f", place, Some(&prototype.to_string()))?,
        };
        Ok((stand_in, function))
    }

    fn claim_of(&self, old: &Evidence, binding: &Binding, target: &Target) -> Result<Claim> {
        let mut linked = Vec::new();
        for &link in &old.evidence_links {
            linked.extend(self.ledger.record(link)?.and_then(|held| Claim::of_record(held.record).ok()));
        }
        let claim = linked
            .into_iter()
            .find(|claim| claim.digest == binding.prediction && claim.subject.sha256() == target.subject().sha256());
        let claim = claim.ok_or_else(|| {
            Error::not_evaluable(Code::DanglingLink, "the prediction that it ran against is not in the ledger")
        })?;
        match (target.binary.symbol_named(&claim.wording.function), &claim.prediction.place) {
            (Ok(symbol), Place::Rva(rva)) if symbol.rva != *rva => Err(Error::refused(
                Code::WrongFunction,
                format!("the claim calls {rva} `{}`, which is at {}", symbol.name, symbol.rva),
            )),
            _ => Ok(claim),
        }
    }

    fn replay_scenario(
        &self,
        old: &Evidence,
        target: &Target,
        claim: &Claim,
        scenario: &Scenario,
        binding: &Binding,
        finding: Finding,
    ) -> Result<Replayed> {
        let (place, plain) = (claim.prediction.place.clone(), claim.has_plain_prototype());
        let (stand_in, function) = match binding.build.as_ref() {
            None if !plain => (None, Function::typed_elsewhere("f", place)),
            build => self.prepare(target, place, &claim.prediction.prototype, build)?,
        };
        let callee = Callee::new(self.sandbox, target, stand_in.as_ref(), &function, timeout(binding.timeout_ms))?;
        let other = match scenario.oracle {
            Oracle::Build { sha256, .. } => {
                let known = self.ledger.targets(Some(sha256))?.pop().and_then(|(held, _)| held.record.subject);
                let subject =
                    known.unwrap_or_else(|| Subject::new("the other build", sha256, claim.subject.format, None));
                Some(self.find(&subject, |path| Target::open(path, None), Target::subject)?)
            }
            _ => None,
        };
        let rig = Rig::new(self.ledger, self.sandbox, &callee, scenario, other.as_ref())?;
        let (mut exploration, mut blobs) = (Exploration::new(self.ledger, claim, &rig), callee.blobs());
        let (forever, total) = (Instant::now() + LONGEST_CALL, rig.space.total());
        let outside = || Error::unreadable("its inputs are outside the claim");
        let (again, circumstances, suspect) = match finding {
            _ if total == Some(0) => return Err(outside()),
            Finding::Differ { input, .. } => {
                let input =
                    rig.space.decode(self.ledger.content(&input)?.chunks(8).map(word_of)).ok_or_else(outside)?;
                exploration.try_alone(&input, &mut blobs).map(|(again, seen)| (again, Some(seen), None))?
            }
            // A steered search takes another path each time, so this is one as long.
            Finding::Search { seed, directed, draws } => {
                let mut steering = Steering::new(&rig, seed);
                exploration.search(&mut steering, forever, draws.0)?;
                if exploration.has_failed() {
                    let difference = Some("this search found a counterexample".to_owned());
                    return Ok(Replayed { record: None, difference });
                }
                let draws = json::Decimal(draws.0.min(steering.agreed));
                (Finding::Search { seed, directed, draws }, steering.circumstances, None)
            }
            Finding::Sweep { completed } => {
                let total = total.and_then(|total| u64::try_from(total).ok()).ok_or_else(outside)?;
                let out_of_order = Steering::new(&rig, 1).next_suspect(forever, 2)?.map(|(input, _)| input);
                let todo = completed.ranges().map(|range| range.start..range.end.min(total)).collect();
                let swept = sweep(&|range, go_on| rig.sweep(range, go_on), &todo, &|_| true)?;
                let is_whole = swept.completed.count() == total;
                let suspect = swept.suspect.map(|position| rig.input_at(position)).transpose()?;
                (
                    Finding::Sweep { completed: swept.completed },
                    swept.circumstances,
                    suspect.or(out_of_order.filter(|_| is_whole)),
                )
            }
            _ => return Err(Error::not_evaluable(Code::NotReplayable, "it records something that did not repeat")),
        };
        onus_runner::check_interrupt()?;
        if let Some(input) = suspect {
            let difference = Some(format!(
                "target and prediction do not agree at ({})",
                rig.space.show(scenario, &input).join(", ")
            ));
            return exploration.follow_up(input).map(|()| Replayed { record: None, difference });
        }
        self.compare(old, exploration.evidence(&again, circumstances.ok_or_else(outside)?), blobs)
    }

    fn replay_model(&self, old: &Evidence, target: &Target) -> Result<Replayed> {
        let (binding, finding) = (old.parameters_as::<Binding>()?, Finding::of_record(old)?);
        let claim = self.claim_of(old, &binding, target)?;
        if let Some(scenario) = claim.scenario() {
            return self.replay_scenario(old, target, &claim, scenario, &binding, finding);
        }
        let (model, domain) = claim
            .model()?
            .filter(|(_, domain)| domain.reach() > 0)
            .ok_or_else(|| Error::unreadable("its prediction has no model or no inputs"))?;
        let (stand_in, function) =
            self.prepare(target, claim.prediction.place.clone(), &claim.prediction.prototype, binding.build.as_ref())?;
        let callee = Callee::new(self.sandbox, target, stand_in.as_ref(), &function, timeout(binding.timeout_ms))?;
        let compiled = Compiled::new(self.ledger, self.sandbox, &callee, model, &domain)?;
        let (mut circumstances, mut suspect) = (None, None);
        let mut try_all = |inputs: &[u64]| -> Result<bool> {
            let progress = compiled.try_inputs(inputs, &mut |_| true)?;
            onus_runner::check_interrupt()?;
            circumstances = circumstances.or(progress.circumstances);
            suspect = inputs
                .chunks(domain.0.len().max(1))
                .nth(progress.next as usize)
                .filter(|_| progress.suspect)
                .map(<[u64]>::to_vec);
            Ok(suspect.is_none())
        };
        let chooser = Chooser::new(&domain, &inspect::constants(callee.running.0, callee.running.1));
        let again = match finding {
            Finding::Sweep { completed } => {
                let todo: crate::intervals::Intervals =
                    completed.ranges().map(|range| range.start..range.end.min(domain.reach())).collect();
                // As in `check`, some inputs also run in another order, which shows a function that counts its calls.
                let ends = todo
                    .ranges()
                    .rev()
                    .take(32)
                    .flat_map(|range| [range.end - 1, range.start.midpoint(range.end - 1), range.start]);
                let swept = if try_all(&ends.flat_map(|position| domain.ranks_at(position)).collect::<Vec<_>>())? {
                    sweep(&|range, go_on| compiled.sweep(range, go_on), &todo, &|_| true)?
                } else {
                    Default::default()
                };
                onus_runner::check_interrupt()?;
                (circumstances, suspect) =
                    (swept.circumstances, suspect.or(swept.suspect.map(|position| domain.ranks_at(position))));
                Finding::Sweep { completed: swept.completed }
            }
            Finding::Search { seed, directed, draws } => {
                let chosen: Vec<_> = chooser.directed().into_iter().take(directed as usize).collect();
                let mut agreed = try_all(&chosen.concat())?;
                for batch in 0..draws.0.div_ceil(DRAWS_PER_BATCH) {
                    agreed = agreed
                        && try_all(&chooser.draw(seed, batch, DRAWS_PER_BATCH.min(draws.0 - batch * DRAWS_PER_BATCH)))?;
                    if !agreed {
                        break;
                    }
                }
                Finding::Search { seed, directed: chosen.len() as u64, draws }
            }
            Finding::EvaluateModel { args, .. } => {
                let ranks =
                    domain.ranks_of(&args).ok_or_else(|| Error::unreadable("its arguments are outside the claim"))?;
                let (outcome, seen) = compiled.evaluate(&ranks)?;
                circumstances = Some(seen);
                Finding::EvaluateModel { args, outcome }
            }
            _ => {
                return Err(Error::not_evaluable(Code::NotReplayable, "it records something that did not repeat"));
            }
        };
        if let Some(ranks) = suspect {
            Investigation::new(self.ledger, &claim, &compiled, &|_, _| {}).follow_up(&ranks)?;
            return Ok(Replayed {
                record: None,
                difference: Some(format!(
                    "target and model do not agree at ({})",
                    onus_core::text::join(domain.values(&ranks), ", ")
                )),
            });
        }
        let circumstances = circumstances.ok_or_else(|| Error::not_evaluable(Code::EmptyList, "it names no inputs"))?;
        self.compare(old, again.record(&claim, &callee, &compiled.borrowed, circumstances), callee.blobs())
    }
}
