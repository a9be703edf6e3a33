//! Judged claims as JSON, and in words.

use std::collections::BTreeSet;

use onus_core::completion::{ClaimId, ClaimStatus};
use onus_core::document::Document;
use onus_core::text::{count, grouped};
use onus_core::unknown::{RecommendedProbe, Status};
use onus_core::{Digest, EvidenceId, Outcome, UnknownId, Verdict};
use onus_ledger::{Standing, Tracked};
use schemars::JsonSchema;
use serde::Serialize;

use crate::claim::Claim;
use crate::judge::{Counterexample, Ruling};
use crate::limitation::{Limitation, RAN_OUTSIDE, ShimsReached, is_about_guest};
use crate::target::function::Place;

/// How many of a claim's limitations its summary shows.
const MOST_PARTICULARS: usize = 4;

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct BehaviourView {
    pub claims: Vec<ClaimView>,
    /// Earlier versions of claims that were edited since. They do not count towards completion.
    pub superseded: Vec<ClaimView>,
    /// The claims are the functions of one export, and are summed up as a table.
    #[serde(skip)]
    pub is_export: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct ClaimView {
    pub id: ClaimId,
    pub text: String,
    pub target: Digest,
    pub function: String,
    #[serde(flatten)]
    pub place: Place,
    pub prototype: String,
    pub domain: String,
    pub prediction: PredictionView,
    #[serde(flatten)]
    pub ruling: Ruling,
    pub unknown: Option<UnknownLine>,
    pub next: Option<RecommendedProbe>,
    #[serde(skip)]
    pub tracked: Option<Tracked>,
    #[serde(skip)]
    is_made_up: bool,
    /// Its model is one function of an export.
    #[serde(skip)]
    pub is_decompiled: bool,
    /// The user takes `tested` for enough.
    #[serde(skip)]
    pub is_accepted: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct PredictionView {
    pub id: EvidenceId,
    pub digest: Digest,
    pub expects: String,
    pub derived: Vec<EvidenceId>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct UnknownLine {
    pub id: UnknownId,
    pub status: Status,
    pub standing: Standing,
    pub revision: u64,
}

impl ClaimView {
    /// `derived` are the derived records among those that the prediction rests on.
    pub(crate) fn new(
        claim: &Claim,
        ruling: Ruling,
        tracked: Option<Tracked>,
        derived: Vec<EvidenceId>,
    ) -> Self {
        let line = |tracked: &Tracked| UnknownLine {
            id: tracked.current.unknown_id,
            status: tracked.current.status,
            standing: tracked.standing,
            revision: tracked.current.revision,
        };
        let mut next = None;
        if ruling.status.outcome() != Outcome::Held {
            let stored = tracked
                .as_ref()
                .and_then(|tracked| tracked.current.recommended_probes.first().cloned());
            next = Some(stored.unwrap_or_else(|| {
                RecommendedProbe::new("replay", "Witness its runs here: onus replay")
            }));
        }
        let expects = claim.prediction.expects.to_string();
        Self {
            id: claim.wording.claim.clone(),
            text: claim.wording.text.clone(),
            target: claim.subject.sha256(),
            function: onus_binary::demangle(&claim.wording.function)
                .unwrap_or_else(|| claim.wording.function.clone()),
            place: claim.prediction.place.clone(),
            prototype: claim.declaration(),
            domain: claim.domain(),
            prediction: PredictionView {
                id: claim.record.evidence_id,
                digest: claim.digest,
                expects,
                derived,
            },
            next,
            ruling,
            is_made_up: claim.plan.as_ref().is_some_and(|plan| plan.is_made_up()),
            is_accepted: false,
            is_decompiled: claim.is_decompiled(),
            unknown: tracked.as_ref().map(line),
            tracked,
        }
    }

    /// The runs that speak for it or against it, and those that keep it from passing.
    pub fn runs(&self) -> Vec<EvidenceId> {
        [
            &self.ruling.contradicting[..],
            &self.ruling.supporting,
            &self.ruling.blocking,
        ]
        .concat()
    }
}

impl BehaviourView {
    pub fn tabulate(&self, document: &mut Document) {
        document.table(
            ["verdict", "function", "inputs", "blocks", "finding"],
            self.claims.iter().map(ClaimView::row),
        );
        let counts = self
            .claims
            .chunk_by(|one, next| one.word() == next.word())
            .map(|alike| format!("{} {}", alike.len(), alike[0].word()));
        document.paragraph(format!(
            "{}: {}.",
            count(self.claims.len(), "function"),
            onus_core::text::join(counts, ", ")
        ));
        let mut limitations = self
            .claims
            .iter()
            .flat_map(|claim| &claim.ruling.limitations);
        if let Some(outside) = limitations.find(|sentence| sentence.contains(RAN_OUTSIDE)) {
            document.paragraph(outside.clone());
        }
    }
}

pub fn short(ids: &[EvidenceId], most: usize) -> String {
    onus_core::text::first_few(ids.iter().map(EvidenceId::short), most)
}

impl ClaimView {
    fn coverage(&self) -> String {
        let inputs = &self.ruling.inputs;
        let draws = if inputs.draws.0 > 0 {
            format!(", and {} random draws", grouped(inputs.draws.0))
        } else {
            String::new()
        };
        let total = if inputs.more_than_total {
            "more than 2^128".to_owned()
        } else {
            grouped(&inputs.total.0)
        };
        let blocks = self.ruling.blocks.as_ref().map(|reach| {
            format!(
                "; {} of {} reached",
                reach.reached,
                count(reach.total, "block")
            )
        });
        if self.is_made_up {
            return format!(
                "{} made-up inputs agreed{}",
                grouped(inputs.draws.0),
                blocks.unwrap_or_default()
            );
        }
        format!(
            "{} of {total} inputs run{draws}{}",
            grouped(&inputs.observed.0),
            blocks.unwrap_or_default()
        )
    }

    /// What is not shown of a made-up input is zero.
    fn difference(&self, found: &Counterexample) -> String {
        let (
            args,
            Counterexample {
                observed, expected, ..
            },
        ) = (found.args.join(", "), found);
        match (self.is_made_up, args.is_empty()) {
            (true, true) => {
                format!("the binary {observed}, the model {expected}; with all inputs 0")
            }
            (true, false) => format!("the binary {observed}, the model {expected}; with {args}"),
            (false, _) => {
                format!("the binary gives {observed}, the model {expected}; with ({args})")
            }
        }
    }

    pub fn outcome(&self) -> Outcome {
        if self.is_accepted {
            Outcome::Held
        } else {
            self.ruling.status.outcome()
        }
    }

    pub fn word(&self) -> String {
        if self.ruling.tested {
            "tested".to_owned()
        } else {
            self.ruling.status.to_string()
        }
    }

    /// Lower is worse. Of two that are tested, that is the one with more of its blocks unreached.
    pub fn rank(&self) -> (u8, usize) {
        let reached = self
            .ruling
            .blocks
            .as_ref()
            .map_or(0, |reach| 1000 * reach.reached / reach.total.max(1));
        let class = match self.ruling.status {
            ClaimStatus::Fail => 0,
            ClaimStatus::Unsupported => 1,
            ClaimStatus::Pass => 4,
            _ if self.ruling.tested => 3,
            _ => 2,
        };
        (class, reached)
    }

    pub fn row(&self) -> [String; 5] {
        let Ruling {
            inputs,
            blocks,
            counterexample,
            blockers,
            ..
        } = &self.ruling;
        let finding = match counterexample {
            Some(found) => self.difference(found),
            None => blockers
                .iter()
                .cloned()
                .chain(
                    self.particular_limitations()
                        .filter(|sentence| !is_about_guest(sentence)),
                )
                .next()
                .unwrap_or_default(),
        };
        let agreed = if counterexample.is_some() {
            String::new()
        } else {
            grouped(inputs.observed.0.clone().max(inputs.draws.0.into()))
        };
        let blocks = blocks
            .as_ref()
            .map(|reach| format!("{}/{}", reach.reached, reach.total));
        [
            self.word(),
            self.function.clone(),
            agreed,
            blocks.unwrap_or_default(),
            finding,
        ]
    }

    fn counterexample(&self) -> String {
        let Some(found) = &self.ruling.counterexample else {
            return String::new();
        };
        if self.is_made_up {
            return format!(
                "counterexample: {} [{}, {}]",
                self.difference(found),
                self.prediction.id.short(),
                found.evidence.short()
            );
        }
        let kind = if found.smallest {
            "smallest counterexample"
        } else {
            "counterexample"
        };
        format!(
            "{kind}: {}({}) gives {}, not {} [{}, {}]",
            self.function,
            found.args.join(", "),
            found.observed,
            found.expected,
            self.prediction.id.short(),
            found.evidence.short()
        )
    }

    pub fn finding(&self) -> String {
        // A run may also support another claim. The prediction's id carries this one's verdict into a cited report.
        let cited = match (
            short(&self.ruling.supporting, 2),
            self.ruling.status.outcome(),
        ) {
            (runs, _) if runs.is_empty() => self.prediction.id.short(),
            (runs, Outcome::Held) => runs,
            (runs, _) => format!("{}, {runs}", self.prediction.id.short()),
        };
        if self.ruling.counterexample.is_some() {
            self.counterexample()
        } else {
            format!("{} [{cited}]", self.coverage())
        }
    }

    fn other_build(&self) -> Option<String> {
        self.ruling.other_build.map(|other| {
            format!(
                "this is about another build, {}, where the claim's status is {}",
                other.sha256.short(),
                other.status
            )
        })
    }

    /// The limitations that only some claims have. The shims of all its runs are named together, after where it ran.
    fn particular_limitations(&self) -> impl Iterator<Item = String> {
        let (mut others, mut shims) = (Vec::new(), BTreeSet::new());
        for sentence in &self.ruling.limitations {
            if let Some(names) = ShimsReached::InTheRun.names_in(sentence) {
                shims.extend(names);
            } else if !sentence.parse().is_ok_and(Limitation::is_routine)
                && ShimsReached::WhileStarting.names_in(sentence).is_none()
            {
                others.push(sentence.clone());
            }
        }
        others.truncate(MOST_PARTICULARS);
        others
            .into_iter()
            .chain(ShimsReached::InTheRun.sentence(&shims))
    }

    /// `briefly` puts what was run and what was found on one line.
    pub fn verdict(&self, briefly: bool) -> Verdict {
        let unconfirmed = if Limitation::Unconfirmed.is_among(&self.ruling.limitations) {
            " (unconfirmed)"
        } else if Limitation::AssumedConvention.is_among(&self.ruling.limitations) {
            " (convention unconfirmed)"
        } else {
            ""
        };
        let compared = if self.is_made_up {
            String::new()
        } else {
            format!(
                "; against {}",
                onus_core::text::clip(&self.prediction.expects, 70)
            )
        };
        let over = format!("{}{unconfirmed}; {}{compared}", self.prototype, self.domain);
        let mut details = if briefly {
            vec![format!("{}; {over}", self.finding())]
        } else {
            vec![over, self.finding()]
        };
        details.extend(self.other_build());
        details.extend(self.particular_limitations());
        let verdict = Verdict::new(
            self.outcome(),
            self.word(),
            format!("{}: {}", self.id, self.text),
        );
        Verdict {
            details,
            record: Some(self.prediction.id),
            ..verdict
        }
    }

    pub fn describe(&self, document: &mut Document) {
        let verdict = &self.ruling;
        let place = if let Place::Rva(rva) = self.place {
            format!(" at {rva}")
        } else {
            String::new()
        };
        let unknown = self.tracked.as_ref().map(|tracked| {
            format!(
                "{}, {}, revision {}",
                tracked.current.unknown_id.short(),
                tracked.state(),
                tracked.current.revision
            )
        });
        let title = format!("{}: {}", self.id, self.text);
        document
            .verdict(self.outcome(), self.word(), title, vec![self.finding()])
            .fields([
                ("Build", self.other_build().unwrap_or_default()),
                (
                    "Function",
                    format!("{}{place} in {}", self.prototype, self.target.short()),
                ),
                ("Arguments", self.domain.clone()),
                (
                    "Prediction",
                    format!(
                        "{} [{}]",
                        self.prediction.expects,
                        self.prediction.id.short()
                    ),
                ),
                ("Derived records", short(&self.prediction.derived, 20)),
                ("Inputs", self.coverage()),
                ("Supporting", short(&verdict.supporting, 20)),
                ("Contradicting", short(&verdict.contradicting, 20)),
                ("Limitations", verdict.limitations.join(" ")),
                ("Unknown", unknown.unwrap_or_default()),
            ]);
    }
}
