//! The report in words: whole, or as a summary that fits a screen.

use onus_behaviour::view::short;
use onus_core::Outcome;
use onus_core::document::Document;
use onus_core::text::{count, join};
use onus_flow::JobName;
use onus_ledger::Tracked;

use crate::report::Report;
use crate::verdicts::title_of;

/// Of each job but behaviour, so many verdicts that held are listed. All others always are.
const MOST_HELD_SHOWN: usize = 40;

impl Report {
    fn completion_line(&self) -> String {
        let Some(completion) = &self.completion else {
            return "there are no claims, so nothing has passed".to_owned();
        };
        let counts = join(
            completion
                .counts
                .iter()
                .filter(|(_, n)| **n > 0)
                .map(|(status, n)| format!("{n} {status}")),
            ", ",
        );
        match (completion.complete, self.outcome) {
            (false, _) => format!("{counts}; not all passed"),
            (true, Outcome::Held) => format!("{counts}; all passed"),
            (true, _) => counts,
        }
    }

    /// It counts the verdicts of all five jobs.
    fn headline(&self) -> String {
        let has_open_question = self.next.as_ref().is_some_and(|next| next.claim.is_none());
        format!(
            "{}{}.",
            self.totals,
            if has_open_question {
                "; a question is open"
            } else {
                ""
            }
        )
    }

    fn other_jobs(&self) -> Document {
        let mut document = Document::default();
        for &job in JobName::ALL
            .iter()
            .filter(|job| **job != JobName::Behaviour)
        {
            let mut section = Document::default();
            let mut held = 0;
            for verdict in self.verdicts.current_of(job) {
                held += usize::from(verdict.outcome == Outcome::Held);
                if held <= MOST_HELD_SHOWN || verdict.outcome != Outcome::Held {
                    section.verdicts([verdict]);
                }
            }
            if held > MOST_HELD_SHOWN {
                section.paragraph(format!("And {} more that held.", held - MOST_HELD_SHOWN));
            }
            document.append(section.under(title_of(job)));
        }
        document
    }

    fn close(&self, document: &mut Document) {
        let Some(next) = &self.next else { return };
        let name = join(
            next.unknown
                .iter()
                .map(|id| id.short())
                .chain(next.claim.iter().map(|id| format!("({id})"))),
            " ",
        );
        document.fields([
            ("Blocked by", format!("{name}: {}", next.question)),
            ("Next", next.probe.clone()),
        ]);
    }

    fn unknowns_by_state(&self) -> Vec<(String, Vec<&Tracked>)> {
        let mut sorted: Vec<_> = self.unknowns.iter().collect();
        sorted.sort_by_key(|tracked| (tracked.current.status, tracked.standing));
        sorted
            .chunk_by(|a, b| a.state() == b.state())
            .map(|group| (group[0].state(), group.to_vec()))
            .collect()
    }

    /// Verdicts first, then one line for each other section.
    pub fn summary(&self) -> Document {
        let mut document = self.other_jobs();
        let has_other_jobs = !document.0.is_empty();
        if has_other_jobs && !self.verdicts.behaviour.claims.is_empty() {
            document.heading(2, title_of(JobName::Behaviour));
        }
        if self.verdicts.behaviour.is_export {
            self.verdicts.behaviour.tabulate(&mut document);
        } else {
            document.verdicts(self.verdicts.current_of(JobName::Behaviour));
        }
        let targets = self.targets.iter().take(3).map(|target| {
            let architecture = target
                .architecture
                .map(|architecture| format!(" {architecture}"))
                .unwrap_or_default();
            format!(
                "{} {} ({}{architecture}; {})",
                target.name,
                target.sha256.short(),
                target.format,
                target.registration.authorization
            )
        });
        let more_targets =
            (self.targets.len() > 3).then(|| format!("{} more", self.targets.len() - 3));
        let witnessed = self
            .evidence
            .iter()
            .filter(|line| line.arrival == onus_core::entry::Arrival::Witnessed)
            .count();
        let limitations: std::collections::BTreeSet<_> = self
            .evidence
            .iter()
            .flat_map(|line| &line.limitations)
            .collect();
        let states = join(
            self.unknowns_by_state()
                .iter()
                .map(|(state, group)| format!("{} {state}", group.len())),
            ", ",
        );
        let failed_before = self
            .verdicts
            .behaviour
            .superseded
            .iter()
            .filter(|claim| claim.ruling.status.outcome() == Outcome::DidNotHold)
            .count();
        let id = self
            .completion
            .as_ref()
            .map(|completion| format!(" [{}]", completion.id.short()))
            .unwrap_or_default();
        let listed = if self.more_evidence {
            "the newest "
        } else {
            ""
        };
        document.fields([
            ("Target", join(targets.chain(more_targets), ", ")),
            (
                "Evidence",
                format!(
                    "{listed}{}, {witnessed} witnessed; {} (see --format md)",
                    count(self.evidence.len(), "record"),
                    count(limitations.len(), "limitation")
                ),
            ),
            (
                "Superseded",
                if self.verdicts.behaviour.superseded.is_empty() {
                    String::new()
                } else {
                    format!(
                        "{}, of which {failed_before} failed",
                        count(self.verdicts.behaviour.superseded.len(), "earlier claim")
                    )
                },
            ),
            (
                "Unknowns",
                if states.is_empty() {
                    "none".to_owned()
                } else {
                    states
                },
            ),
            (
                "Cache",
                format!(
                    "{} reused, {} refused",
                    count(self.cache.reused.len(), "entry"),
                    count(self.cache.refused.len(), "import")
                ),
            ),
            ("Completion", format!("{}{id}", self.completion_line())),
            (
                "Verdicts",
                if has_other_jobs {
                    self.headline()
                } else {
                    String::new()
                },
            ),
        ]);
        self.close(&mut document);
        document
    }

    /// What a page says below the verdicts.
    pub(crate) fn particulars(&self) -> Document {
        let mut document = Document::default();
        if !self.targets.is_empty() {
            self.describe_targets(&mut document);
        }
        self.describe_earlier_claims(&mut document);
        if self.completion.is_some() {
            self.describe_completion(&mut document);
        }
        document
    }

    fn describe_targets(&self, document: &mut Document) {
        document.heading(2, "Target");
        if self.targets.is_empty() {
            document.paragraph("None.");
        }
        for target in &self.targets {
            document.heading(3, &target.name).fields([
                ("SHA-256", target.sha256.to_string()),
                ("Format", target.format.to_string()),
                (
                    "Architecture",
                    target
                        .architecture
                        .map(|architecture| architecture.to_string())
                        .unwrap_or_default(),
                ),
                (
                    "Build command",
                    target
                        .registration
                        .build_command
                        .clone()
                        .unwrap_or_else(|| "not stated".to_owned()),
                ),
                (
                    "Authorization",
                    format!(
                        "{} [{}, {}]",
                        target.registration.authorization,
                        target.evidence_id.short(),
                        target.arrival
                    ),
                ),
            ]);
        }
    }

    pub fn document(&self) -> Document {
        let mut document = Document::default();
        document
            .heading(1, "onus report")
            .paragraph(self.headline());
        self.describe_targets(&mut document);
        let mut numbers = std::collections::HashMap::new();
        let mut limitations = Vec::new();
        for limitation in self.evidence.iter().flat_map(|line| &line.limitations) {
            numbers.entry(limitation).or_insert_with(|| {
                limitations.push(format!("({}) {limitation}", limitations.len() + 1));
                limitations.len()
            });
        }
        let evidence = self.evidence.iter().map(|line| {
            let arrival = line.trusted.as_ref().map_or_else(
                || line.arrival.to_string(),
                |actor| format!("{}, trusted from {actor}", line.arrival),
            );
            [
                line.id.to_string(),
                arrival,
                line.confidence.to_string(),
                line.authority.to_string(),
                line.operation.clone(),
                join(
                    line.limitations
                        .iter()
                        .map(|limitation| numbers[limitation]),
                    ", ",
                ),
            ]
        });
        document.heading(2, "Evidence").table(
            [
                "id",
                "arrival",
                "confidence",
                "authority",
                "operation",
                "limitations",
            ],
            evidence,
        );
        document.list(limitations);
        if self.more_evidence {
            document.paragraph(
                "Older records that no claim cites are left out; `onus log` lists them.",
            );
        }
        document.heading(2, "Claims");
        self.verdicts
            .behaviour
            .claims
            .iter()
            .for_each(|claim| claim.describe(&mut document));
        // Predictions that cannot be read have a verdict, and no claim.
        document.verdicts(
            self.verdicts
                .current_of(JobName::Behaviour)
                .skip(self.verdicts.behaviour.claims.len()),
        );
        if self.verdicts.behaviour.claims.is_empty() {
            document.paragraph("None.");
        }
        self.describe_earlier_claims(&mut document);
        document.append(self.other_jobs()).heading(2, "Unknowns");
        if self.unknowns.is_empty() {
            document.paragraph("None.");
        }
        for (state, group) in self.unknowns_by_state() {
            let rows = group.iter().map(
                |Tracked {
                     current,
                     revision_chain,
                     ..
                 }| {
                    let authority = current
                        .required_authority
                        .map_or("any", |authority| authority.as_str())
                        .to_owned();
                    [
                        current.unknown_id.short(),
                        current.question.clone(),
                        current.severity.to_string(),
                        authority,
                        join(revision_chain.iter().map(|digest| digest.short()), " → "),
                    ]
                },
            );
            document.heading(3, state).table(
                [
                    "id",
                    "question",
                    "severity",
                    "required authority",
                    "revision chain",
                ],
                rows,
            );
        }
        self.describe_completion(&mut document);
        document
    }

    fn describe_earlier_claims(&self, document: &mut Document) {
        if !self.verdicts.behaviour.superseded.is_empty() {
            let rows = self.verdicts.behaviour.superseded.iter().map(|claim| {
                [
                    claim.id.to_string(),
                    claim.ruling.status.to_string(),
                    claim.domain.clone(),
                    claim.prediction.expects.clone(),
                    claim.finding(),
                ]
            });
            document
                .heading(3, "Earlier versions of edited claims")
                .table(
                    ["claim", "status", "arguments", "prediction", "finding"],
                    rows,
                );
        }
    }

    fn describe_completion(&self, document: &mut Document) {
        let or_none = |text: String| {
            if text.is_empty() {
                "none".to_owned()
            } else {
                text
            }
        };
        let refused = self.cache.refused.iter().map(|refused| {
            format!(
                "{}: {} [{}]",
                refused.refusal.code,
                refused.refusal.reason,
                refused.evidence_id.short()
            )
        });
        document.heading(2, "Cache").fields([
            ("Key fields", self.cache.key_fields.join(", ")),
            ("Entries reused", or_none(short(&self.cache.reused, 20))),
            ("Refused imports", or_none(join(refused, "; "))),
        ]);
        let id = self
            .completion
            .as_ref()
            .map(|completion| completion.id.to_string())
            .unwrap_or_default();
        document
            .heading(2, "Completion")
            .fields([("Id", id), ("Claims", self.completion_line())]);
        self.close(document);
    }
}
