use crate::command::Command;
use onus_core::document::Document;
use onus_core::evidence::{Authority, Confidence, Evidence, Subject};
use onus_core::text::{clip, join};
use onus_core::unknown::{
    Change, Disposition, RecommendedProbe, Relation, Relationship, Resolution, Severity, Status,
    Unknown,
};
use onus_core::{Code, Error, EvidenceId, Result, UnknownId};
use onus_ledger::{Batch, Ledger, Tracked};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::context::{Context, find_digest, find_target};
use crate::reply::Reply;

#[derive(Serialize, JsonSchema)]
pub struct History {
    #[serde(flatten)]
    tracked: Tracked,
    revisions: Vec<Unknown>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Answer {
    One(Box<History>),
    Listed { unknowns: Vec<Tracked> },
}

#[derive(clap::Subcommand, Deserialize)]
#[serde(tag = "do", rename_all = "kebab-case")]
#[command(defer = true)]
pub enum Unknowns {
    /// Ask a question that evidence must answer
    Open {
        question: String,
        /// What it is about: a file, a name, or the start of a digest
        #[arg(long)]
        target: Option<String>,
        /// Its field; `behaviour` requires a run unless --authority says otherwise
        #[arg(long, default_value = "behaviour")]
        domain: String,
        #[command(flatten)]
        #[serde(flatten)]
        terms: Terms,
    },
    /// Make the next revision
    Update {
        #[command(flatten)]
        #[serde(flatten)]
        current: Current,
        /// open, investigating, blocked or contradicted
        #[arg(long)]
        status: Option<Status>,
        /// The reason for the change
        #[arg(long, value_name = "TEXT")]
        why: Option<String>,
        #[command(flatten)]
        #[serde(flatten)]
        terms: Terms,
    },
    /// Close it: verified by witnessed evidence, withdrawn, or out of scope
    Resolve {
        #[command(flatten)]
        #[serde(flatten)]
        current: Current,
        /// verified, withdrawn or out-of-scope
        #[arg(long = "as", default_value = "verified")]
        disposition: Disposition,
        /// A record that answers it
        #[arg(long, value_name = "ID")]
        evidence: Vec<String>,
        /// The answer, or the reason
        #[arg(long, value_name = "TEXT")]
        why: String,
    },
    /// List unknowns, oldest first
    List {
        /// open, investigating, blocked, contradicted or resolved
        #[arg(long)]
        status: Option<Status>,
        /// Only this target: a file, a name, or the start of a digest
        #[arg(long)]
        target: Option<String>,
    },
    /// Show one unknown with its revisions
    Show { id: String },
}

#[derive(clap::Args, Deserialize)]
pub struct Current {
    id: String,
    /// The revision that you have read; the change is refused unless it is the current one
    #[arg(long, value_name = "N")]
    revision: Option<u64>,
}

#[derive(clap::Args, Deserialize)]
pub struct Terms {
    /// low, medium, high or critical
    #[arg(long)]
    severity: Option<Severity>,
    /// The authority that its evidence must have, such as controlled-replay or shipped-artifact
    #[arg(long)]
    authority: Option<Authority>,
    /// The least confidence that its evidence must have [default: observed]
    #[arg(long)]
    confidence: Option<Confidence>,
    /// What would settle it
    #[arg(long, value_name = "TEXT")]
    probe: Vec<String>,
    /// Add a supporting record
    #[arg(long, value_name = "ID")]
    supporting: Vec<String>,
    /// Add a contradicting record
    #[arg(long, value_name = "ID")]
    contradicting: Vec<String>,
    /// Add an unknown that must be answered first
    #[arg(long, value_name = "ID")]
    depends_on: Vec<String>,
    /// Add a related unknown
    #[arg(long, value_name = "ID")]
    related_to: Vec<String>,
}

fn records(ledger: &Ledger, prefixes: &[String]) -> Result<Vec<EvidenceId>> {
    prefixes
        .iter()
        .map(|prefix| ledger.find_record(prefix).map(|held| held.evidence_id))
        .collect()
}

impl Terms {
    fn apply(self, ledger: &Ledger, mut unknown: Unknown) -> Result<Unknown> {
        unknown.severity = self.severity.unwrap_or(unknown.severity);
        unknown.required_authority = self.authority.or(unknown.required_authority);
        unknown.required_confidence = self.confidence.unwrap_or(unknown.required_confidence);
        if !self.probe.is_empty() {
            unknown.recommended_probes = self
                .probe
                .iter()
                .map(|probe| RecommendedProbe::new(probe, probe))
                .collect();
        }
        let (supporting, contradicting) = (
            records(ledger, &self.supporting)?,
            records(ledger, &self.contradicting)?,
        );
        unknown
            .supporting_evidence_ids
            .retain(|id| !contradicting.contains(id));
        unknown
            .contradicting_evidence_ids
            .retain(|id| !supporting.contains(id));
        unknown.supporting_evidence_ids.extend(supporting);
        unknown.contradicting_evidence_ids.extend(contradicting);
        for (relation, prefixes) in [
            (Relation::DependsOn, self.depends_on),
            (Relation::RelatedTo, self.related_to),
        ] {
            for prefix in prefixes {
                unknown.relationships.push(Relationship {
                    relation,
                    unknown_id: ledger.find_unknown(&prefix)?.unknown_id,
                });
            }
        }
        Ok(unknown)
    }
}

impl Current {
    /// The revision to edit, with the subject that its changes are recorded under.
    fn read(&self, ledger: &Ledger) -> Result<(Unknown, Option<Subject>)> {
        let unknown = ledger.find_unknown(&self.id)?;
        if self.revision != Some(unknown.revision) {
            return Err(Error::refused(
                Code::StaleRevision,
                format!(
                    "a change must name the current revision of {}, which is {}",
                    unknown.unknown_id.short(),
                    unknown.revision
                ),
            )
            .hint("read it with `onus unknown show`, then pass --revision"));
        }
        let mutation = unknown
            .mutation_evidence_ids
            .first()
            .map(|&id| ledger.record(id))
            .transpose()?
            .flatten();
        Ok((unknown, mutation.and_then(|held| held.record.subject)))
    }
}

impl Command for Unknowns {
    type Value = Answer;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let ledger = context.ledger()?;
        let mut reason = None;
        let change: Change = match self {
            Self::Open {
                question,
                target,
                domain,
                terms,
            } => {
                let subject = target
                    .map(|named| find_target(&ledger, &named))
                    .transpose()?;
                let mut draft =
                    Unknown::draft(subject.as_ref().map(Subject::sha256), &domain, &question);
                draft.required_authority =
                    (draft.domain == "behaviour").then_some(Authority::ControlledReplay);
                terms.apply(&ledger, draft)?.open(subject.as_ref())
            }
            Self::Update {
                status: Some(Status::Resolved),
                ..
            } => {
                return Err(Error::usage(
                    "resolve an unknown with `onus unknown resolve`",
                ));
            }
            Self::Update {
                current,
                status,
                why,
                terms,
            } => {
                reason = why;
                let (mut unknown, subject) = current.read(&ledger)?;
                if let Some(status) =
                    status.or((!terms.contradicting.is_empty()).then_some(Status::Contradicted))
                {
                    (unknown.status, unknown.resolution) = (status, None);
                }
                terms.apply(&ledger, unknown)?.revise(subject.as_ref())
            }
            Self::Resolve {
                current,
                disposition,
                evidence,
                why,
            } => {
                let (mut unknown, subject) = current.read(&ledger)?;
                if disposition == Disposition::Verified
                    && onus_behaviour::asked_by(&unknown).is_some()
                {
                    return Err(onus_core::Error::refused(
                        Code::ClaimByHand,
                        "only its own runs verify the unknown of a claim",
                    )
                    .hint("run `onus check --run`"));
                }
                let evidence_ids = records(&ledger, &evidence)?;
                unknown.supporting_evidence_ids.extend(
                    evidence_ids
                        .iter()
                        .filter(|id| !unknown.contradicting_evidence_ids.contains(id)),
                );
                (unknown.status, unknown.resolution) = (
                    Status::Resolved,
                    Some(Resolution {
                        disposition,
                        rationale: why,
                        evidence_ids,
                    }),
                );
                unknown.revise(subject.as_ref())
            }
            Self::List { status, target } => {
                let mut unknowns = ledger.unknowns(find_digest(&ledger, target.as_deref())?)?;
                unknowns
                    .retain(|tracked| status.is_none_or(|status| status == tracked.current.status));
                let rows = unknowns.iter().map(|tracked| {
                    let unknown = &tracked.current;
                    [
                        unknown.unknown_id.short(),
                        tracked.state(),
                        unknown.revision.to_string(),
                        unknown.severity.to_string(),
                        clip(&unknown.question, 100),
                    ]
                });
                let mut document = Document::default();
                document.table(["id", "state", "revision", "severity", "question"], rows);
                return Ok(Reply::new(Answer::Listed { unknowns }, document));
            }
            Self::Show { id } => {
                return Ok(show(&ledger, ledger.find_unknown(&id)?.unknown_id)?
                    .map(|one| Answer::One(Box::new(one))));
            }
        };
        let id = change.revision.unknown_id;
        // A revision's format has no place for a reason, so that is a record of its own.
        let reason = reason.map(|why| {
            let mutation = &change.mutation;
            let draft = Evidence::draft(
                mutation.subject.clone(),
                mutation.provider.clone(),
                onus_report::pages::REASON,
            );
            Evidence {
                normalized_result: why.into(),
                ..draft
            }
            .resting_on(mutation)
            .sealed()
        });
        ledger.submit(
            reason
                .into_iter()
                .fold(Batch::default().change(change), Batch::asserted),
        )?;
        Ok(show(&ledger, id)?.map(|one| Answer::One(Box::new(one))))
    }
}

pub fn show(ledger: &Ledger, id: UnknownId) -> Result<Reply<History>> {
    let Some(tracked) = ledger.tracked(id)? else {
        return Err(Error::refused(
            Code::Redacted,
            format!("{} was redacted", id.short()),
        ));
    };
    let (unknown, revisions) = (&tracked.current, ledger.revisions(id)?);
    let ids = |ids: &[EvidenceId]| join(ids.iter().map(EvidenceId::short), ", ");
    let authority = unknown
        .required_authority
        .map_or("any authority", Authority::as_str);
    let mut document = Document::default();
    document.fields([
        ("Unknown", id.to_string()),
        ("Question", unknown.question.clone()),
        (
            "State",
            format!("{}, revision {}", tracked.state(), unknown.revision),
        ),
        (
            "Target",
            unknown
                .scope_digest
                .map(|digest| digest.to_string())
                .unwrap_or_default(),
        ),
        ("Severity", unknown.severity.to_string()),
        (
            "Requires",
            format!("{}, {authority}", unknown.required_confidence),
        ),
        ("Supporting", ids(&unknown.supporting_evidence_ids)),
        ("Contradicting", ids(&unknown.contradicting_evidence_ids)),
        ("Related", unknown.relations_text()),
        (
            "Resolution",
            join(
                unknown.resolution.iter().map(|resolution| {
                    format!("{} {}", resolution.rationale, ids(&resolution.evidence_ids))
                }),
                "",
            ),
        ),
        ("Probe", unknown.probes_text()),
    ]);
    let rows = revisions.iter().map(|(leaf, revision)| {
        [
            revision.revision.to_string(),
            revision.status.to_string(),
            revision.revision_digest.short(),
            leaf.arrival.to_string(),
            format!("{:.0}", leaf.time),
        ]
    });
    document.table(["revision", "status", "digest", "arrival", "time"], rows);
    Ok(Reply::new(
        History {
            tracked,
            revisions: revisions
                .into_iter()
                .map(|(_, revision)| revision)
                .collect(),
        },
        document,
    ))
}
