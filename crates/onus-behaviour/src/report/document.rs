//! The report in words: whole, or as a summary that fits a screen.

use onus_core::document::Document;
use onus_core::text::{count, grouped, join};
use onus_core::{EvidenceId, Outcome};
use onus_ledger::Tracked;

use super::{ClaimReport, Report};
use crate::target::{ASSUMED_CONVENTION, Place, UNCONFIRMED};

const VERDICTS_PER_SCREEN: usize = 6;

fn short(ids: &[EvidenceId], most: usize) -> String {
    onus_core::text::first_few(ids.iter().map(EvidenceId::short), most)
}

impl ClaimReport {
    fn coverage(&self) -> String {
        let inputs = &self.verdict.inputs;
        let draws =
            if inputs.draws.0 > 0 { format!(", and {} random draws", grouped(inputs.draws.0)) } else { String::new() };
        let total = if inputs.more_than_total { "more than 2^128".to_owned() } else { grouped(&inputs.total.0) };
        let blocks = self
            .verdict
            .blocks
            .as_ref()
            .map(|reach| format!("; {} of {} reached", reach.reached, count(reach.total, "block")));
        format!("{} of {total} inputs run{draws}{}", grouped(&inputs.observed.0), blocks.unwrap_or_default())
    }

    fn counterexample(&self) -> String {
        let Some(found) = &self.verdict.counterexample else { return String::new() };
        let kind = if found.smallest { "smallest counterexample" } else { "counterexample" };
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

    fn finding(&self) -> String {
        // A run may also support another claim. The prediction's id carries this one's verdict into a cited report.
        let cited = match (short(&self.verdict.supporting, 2), self.verdict.status.outcome()) {
            (runs, _) if runs.is_empty() => self.prediction.id.short(),
            (runs, Outcome::Held) => runs,
            (runs, _) => format!("{}, {runs}", self.prediction.id.short()),
        };
        if self.verdict.counterexample.is_some() {
            self.counterexample()
        } else {
            format!("{} [{cited}]", self.coverage())
        }
    }

    fn other_build(&self) -> Option<String> {
        self.verdict.other_build.map(|other| {
            format!(
                "this is about another build, {}, where the claim's status is {}",
                other.sha256.short(),
                other.status
            )
        })
    }

    /// The limitations that only some claims have.
    fn particular_limitations(&self) -> impl Iterator<Item = &String> {
        let standing = [
            "Libraries that",
            "The file's bytes",
            "The listing is",
            "Only the result",
            "A search can",
            "System headers",
            UNCONFIRMED,
        ];
        self.verdict
            .limitations
            .iter()
            .filter(move |limitation| standing.iter().all(|start| !limitation.starts_with(start)))
    }

    pub fn summarise(&self, document: &mut Document, briefly: bool) {
        let has = |wanted: &str| self.verdict.limitations.iter().any(|limitation| limitation == wanted);
        let unconfirmed = if has(UNCONFIRMED) {
            " (unconfirmed)"
        } else if has(ASSUMED_CONVENTION) {
            " (convention unconfirmed)"
        } else {
            ""
        };
        let over = format!("{}{unconfirmed}; {}", self.prototype, self.domain);
        let mut details =
            if briefly { vec![format!("{}; {over}", self.finding())] } else { vec![over, self.finding()] };
        details.extend(self.other_build());
        details.extend(self.particular_limitations().take(3).cloned());
        document.verdict(
            self.verdict.status.outcome(),
            self.verdict.status,
            format!("{}: {}", self.id, self.text),
            details,
        );
    }

    fn describe(&self, document: &mut Document) {
        let verdict = &self.verdict;
        let place = if let Place::Rva(rva) = self.place { format!(" at {rva}") } else { String::new() };
        let unknown = self.tracked.as_ref().map(|tracked| {
            format!(
                "{}, {}, revision {}",
                tracked.current.unknown_id.short(),
                tracked.state(),
                tracked.current.revision
            )
        });
        let title = format!("{}: {}", self.id, self.text);
        document.verdict(verdict.status.outcome(), verdict.status, title, vec![self.finding()]).fields([
            ("Build", self.other_build().unwrap_or_default()),
            ("Function", format!("{}{place} in {}", self.prototype, self.target.short())),
            ("Arguments", self.domain.clone()),
            ("Prediction", format!("{} [{}]", self.prediction.expects, self.prediction.id.short())),
            ("Derived records", short(&self.prediction.derived, 20)),
            ("Inputs", self.coverage()),
            ("Supporting", short(&verdict.supporting, 20)),
            ("Contradicting", short(&verdict.contradicting, 20)),
            ("Limitations", verdict.limitations.join(" ")),
            ("Unknown", unknown.unwrap_or_default()),
        ]);
    }
}

impl Report {
    fn completion_line(&self) -> String {
        let Some(completion) = &self.completion else { return "there are no claims, so nothing has passed".to_owned() };
        let counts =
            join(completion.counts.iter().filter(|(_, n)| **n > 0).map(|(status, n)| format!("{n} {status}")), ", ");
        format!("{counts}; {}", if completion.complete { "all passed" } else { "not all passed" })
    }

    fn close(&self, document: &mut Document) {
        let Some(next) = &self.next else { return };
        let name =
            join(next.unknown.iter().map(|id| id.short()).chain(next.claim.iter().map(|id| format!("({id})"))), " ");
        document.fields([("Blocked by", format!("{name}: {}", next.question)), ("Next", next.probe.clone())]);
    }

    fn unknowns_by_state(&self) -> Vec<(String, Vec<&Tracked>)> {
        let mut sorted: Vec<_> = self.unknowns.iter().collect();
        sorted.sort_by_key(|tracked| (tracked.current.status, tracked.standing));
        sorted.chunk_by(|a, b| a.state() == b.state()).map(|group| (group[0].state(), group.to_vec())).collect()
    }

    /// Verdicts first, then one line for each other section.
    pub fn summary(&self) -> Document {
        let mut document = Document::default();
        for claim in &self.claims {
            claim.summarise(&mut document, self.claims.len() > VERDICTS_PER_SCREEN);
        }
        let targets = self.targets.iter().take(3).map(|target| {
            let architecture = target.architecture.map(|architecture| format!(" {architecture}")).unwrap_or_default();
            format!(
                "{} {} ({}{architecture}; {})",
                target.name,
                target.sha256.short(),
                target.format,
                target.registration.authorization
            )
        });
        let more_targets = (self.targets.len() > 3).then(|| format!("{} more", self.targets.len() - 3));
        let witnessed =
            self.evidence.iter().filter(|line| line.arrival == onus_core::entry::Arrival::Witnessed).count();
        let limitations: std::collections::BTreeSet<_> =
            self.evidence.iter().flat_map(|line| &line.limitations).collect();
        let states =
            join(self.unknowns_by_state().iter().map(|(state, group)| format!("{} {state}", group.len())), ", ");
        let failed_before =
            self.superseded.iter().filter(|claim| claim.verdict.status.outcome() == Outcome::DidNotHold).count();
        let id = self.completion.as_ref().map(|completion| format!(" [{}]", completion.id.short())).unwrap_or_default();
        let listed = if self.more_evidence { "the newest " } else { "" };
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
                if self.superseded.is_empty() {
                    String::new()
                } else {
                    format!("{}, of which {failed_before} failed", count(self.superseded.len(), "earlier claim"))
                },
            ),
            ("Unknowns", if states.is_empty() { "none".to_owned() } else { states }),
            (
                "Cache",
                format!(
                    "{} reused, {} refused",
                    count(self.cache.reused.len(), "entry"),
                    count(self.cache.refused.len(), "import")
                ),
            ),
            ("Completion", format!("{}{id}", self.completion_line())),
        ]);
        self.close(&mut document);
        document
    }

    /// `jobs` holds the sections of the other jobs, which come after the claims.
    pub fn document(&self, jobs: Document) -> Document {
        let mut document = Document::default();
        document
            .heading(1, "onus report")
            .paragraph(format!("Claims: {}.", self.completion_line()))
            .heading(2, "Target");
        if self.targets.is_empty() {
            document.paragraph("None.");
        }
        for target in &self.targets {
            document.heading(3, &target.name).fields([
                ("SHA-256", target.sha256.to_string()),
                ("Format", target.format.to_string()),
                ("Architecture", target.architecture.map(|architecture| architecture.to_string()).unwrap_or_default()),
                ("Build command", target.registration.build_command.clone().unwrap_or_else(|| "not stated".to_owned())),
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
        let evidence = self.evidence.iter().map(|line| {
            let arrival = line
                .trusted
                .as_ref()
                .map_or_else(|| line.arrival.to_string(), |actor| format!("{}, trusted from {actor}", line.arrival));
            [
                line.id.to_string(),
                arrival,
                line.confidence.to_string(),
                line.authority.to_string(),
                line.operation.clone(),
                line.limitations.join(" "),
            ]
        });
        document
            .heading(2, "Evidence")
            .table(["id", "arrival", "confidence", "authority", "operation", "limitations"], evidence);
        if self.more_evidence {
            document.paragraph("Older records that no claim cites are left out; `onus log` lists them.");
        }
        document.heading(2, "Claims");
        self.claims.iter().for_each(|claim| claim.describe(&mut document));
        if self.claims.is_empty() {
            document.paragraph("None.");
        }
        if !self.superseded.is_empty() {
            let rows = self.superseded.iter().map(|claim| {
                [
                    claim.id.to_string(),
                    claim.verdict.status.to_string(),
                    claim.domain.clone(),
                    claim.prediction.expects.clone(),
                    claim.finding(),
                ]
            });
            document
                .heading(3, "Earlier versions of edited claims")
                .table(["claim", "status", "arguments", "prediction", "finding"], rows);
        }
        document.append(jobs).heading(2, "Unknowns");
        if self.unknowns.is_empty() {
            document.paragraph("None.");
        }
        for (state, group) in self.unknowns_by_state() {
            let rows = group.iter().map(|Tracked { current, revision_chain, .. }| {
                let authority = current.required_authority.map_or("any", |authority| authority.as_str()).to_owned();
                [
                    current.unknown_id.short(),
                    current.question.clone(),
                    current.severity.to_string(),
                    authority,
                    join(revision_chain.iter().map(|digest| digest.short()), " → "),
                ]
            });
            document
                .heading(3, state)
                .table(["id", "question", "severity", "required authority", "revision chain"], rows);
        }
        let or_none = |text: String| if text.is_empty() { "none".to_owned() } else { text };
        let refused = self.cache.refused.iter().map(|refused| {
            format!("{}: {} [{}]", refused.refusal.code, refused.refusal.reason, refused.evidence_id.short())
        });
        document.heading(2, "Cache").fields([
            ("Key fields", self.cache.key_fields.join(", ")),
            ("Entries reused", or_none(short(&self.cache.reused, 20))),
            ("Refused imports", or_none(join(refused, "; "))),
        ]);
        let id = self.completion.as_ref().map(|completion| completion.id.to_string()).unwrap_or_default();
        document.heading(2, "Completion").fields([("Id", id), ("Claims", self.completion_line())]);
        self.close(&mut document);
        document
    }
}
