//! The first page: what failed and what is open in all jobs, then each job.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::civil::Date;
use onus_behaviour::view::BehaviourView;
use onus_behaviour::{Behaviour, asked_by};
use onus_core::text::{count, grouped, html, join};
use onus_core::unknown::Severity;
use onus_core::{EvidenceId, Outcome, Result, Verdict};
use onus_flow::{Job, JobName, Scope};
use onus_ledger::{Ledger, Tracked};

use super::{Page, Pages, notice};
use crate::{Totals, title_of, verdicts_of};

/// One function of a decompilation.
struct Function {
    prediction: EvidenceId,
    outcome: Outcome,
    rank: (u8, usize),
    unreached: usize,
    inputs: u64,
    cells: [String; 5],
}

/// What the first page shows of one job, or of the open questions.
#[derive(Default)]
pub struct Part {
    verdicts: Vec<Verdict>,
    functions: Vec<Function>,
}

impl Part {
    pub fn of_verdicts<'a>(verdicts: impl IntoIterator<Item = &'a Verdict>) -> Self {
        Self {
            verdicts: verdicts
                .into_iter()
                .filter(|verdict| verdict.is_current)
                .cloned()
                .collect(),
            functions: Vec::new(),
        }
    }

    #[must_use]
    pub fn with_functions(mut self, view: &BehaviourView) -> Self {
        for claim in view.claims.iter().filter(|claim| claim.is_decompiled) {
            let unreached = claim
                .ruling
                .blocks
                .as_ref()
                .map_or(0, |reach| reach.unreached.len());
            let (prediction, inputs) = (claim.prediction.id, claim.ruling.inputs.draws.0);
            self.functions.push(Function {
                prediction,
                outcome: claim.outcome(),
                rank: claim.rank(),
                unreached,
                inputs,
                cells: claim.row(),
            });
        }
        self
    }

    pub fn of_job(job: JobName, ledger: &Ledger, today: Date) -> Result<Self> {
        if job != JobName::Behaviour {
            return Ok(Self::of_verdicts(&verdicts_of(
                job,
                ledger,
                Scope::default(),
                today,
            )?));
        }
        let judged = Behaviour::judge(Behaviour::read(ledger, Scope::default())?, today);
        Ok(Self::of_verdicts(&judged.verdicts).with_functions(&judged.view))
    }

    /// The most severe come first, and of those the newest. A claim's own question is shown by its verdict.
    pub fn of_questions(unknowns: &[Tracked]) -> Self {
        let mut open: Vec<_> = unknowns
            .iter()
            .rev()
            .filter(|tracked| tracked.blocks() && asked_by(&tracked.current).is_none())
            .collect();
        open.sort_by_key(|tracked| Reverse(tracked.current.severity));
        let verdict = |tracked: &&Tracked| {
            let unknown = &tracked.current;
            let outcome = if unknown.severity == Severity::Critical {
                Outcome::DidNotHold
            } else {
                Outcome::NotEvaluable
            };
            Verdict::new(
                outcome,
                unknown.severity,
                format!(
                    "{} [{}, {}]",
                    unknown.question,
                    unknown.unknown_id.short(),
                    tracked.state()
                ),
            )
        };
        Self {
            verdicts: open.iter().map(verdict).collect(),
            functions: Vec::new(),
        }
    }

    fn counts(&self) -> String {
        let mut counts = BTreeMap::<_, usize>::new();
        for verdict in &self.verdicts {
            *counts
                .entry((Reverse(verdict.outcome), &verdict.status))
                .or_default() += 1;
        }
        let line = |((Reverse(outcome), status), total): (&(Reverse<Outcome>, &String), &usize)| {
            format!(
                "<span class=\"{outcome}\">{} {}</span>",
                grouped(total),
                html(status)
            )
        };
        if counts.is_empty() {
            "<span>nothing recorded</span>".to_owned()
        } else {
            join(counts.iter().map(line), "")
        }
    }
}

/// `None` stands for a part that is still being judged.
pub struct Overview<'a> {
    pub jobs: Vec<(JobName, Option<&'a Part>)>,
    pub questions: Option<&'a Part>,
    /// Only what has all of these words is listed. The totals stay those of the whole ledger.
    pub search: Option<&'a str>,
    pub outcome: Option<Outcome>,
    /// It stands below the totals.
    pub form: String,
}

pub fn has_words(text: &str, words: &str) -> bool {
    let text = text.to_lowercase();
    words
        .to_lowercase()
        .split_whitespace()
        .all(|word| text.contains(word))
}

impl Overview<'_> {
    fn is_found(&self, verdict: &Verdict) -> bool {
        self.search.is_none_or(|words| {
            has_words(
                &format!(
                    "{} {} {}",
                    verdict.status,
                    verdict.title,
                    verdict.details.join(" ")
                ),
                words,
            )
        })
    }

    fn listed<'p>(&self, part: Option<&'p Part>, outcome: Outcome) -> Vec<&'p Verdict> {
        let all = part.into_iter().flat_map(|part| &part.verdicts);
        all.filter(|verdict| {
            verdict.outcome == outcome
                && self.outcome.is_none_or(|wanted| wanted == outcome)
                && self.is_found(verdict)
        })
        .collect()
    }

    fn headline(&self) -> String {
        let mut totals = Totals::default();
        totals.add(
            self.jobs
                .iter()
                .filter_map(|(_, part)| *part)
                .flat_map(|part| &part.verdicts),
        );
        let open = self.questions.map_or(0, |part| part.verdicts.len());
        let questions = if open == 0 {
            String::new()
        } else {
            format!("; {}", count(open, "open question"))
        };
        let is_whole = self.questions.is_some() && self.jobs.iter().all(|(_, part)| part.is_some());
        format!(
            "{}{totals}{questions}",
            if is_whole { "" } else { "So far: " }
        )
    }
}

impl Pages<'_> {
    fn section(&self, name: &str, title: &str, verdicts: &[&Verdict]) -> String {
        if verdicts.is_empty() {
            return String::new();
        }
        let items = self.paged(name, verdicts, |some| {
            join(some.iter().map(|verdict| self.verdict(verdict)), "")
        });
        format!(
            "<section id=\"{name}\"><h2>{title} ({})</h2>{items}</section>",
            grouped(verdicts.len())
        )
    }

    /// Radio buttons choose among copies of the table, so sorting needs no script and works by keyboard.
    fn functions(&self, functions: &[Function]) -> String {
        type Order = fn(&Function, &Function) -> std::cmp::Ordering;
        let orders: [(&str, Order); 4] = [
            ("worst first", |one, other| one.rank.cmp(&other.rank)),
            ("name", |one, other| one.cells[1].cmp(&other.cells[1])),
            ("fewest inputs", |one, other| one.inputs.cmp(&other.inputs)),
            ("most blocks unreached", |one, other| {
                other.unreached.cmp(&one.unreached)
            }),
        ];
        let row = |function: &Function| {
            let [word, name, inputs, blocks, finding] = &function.cells;
            let link = self.link(&function.prediction.short(), name);
            format!(
                "<tr><td><strong class=\"{}\">{word}</strong><td>{link}<td>{inputs}<td>{blocks}<td>{}",
                function.outcome,
                html(finding)
            )
        };
        let (mut buttons, mut tables) = (String::new(), String::new());
        for (number, (label, order)) in orders.into_iter().enumerate() {
            let mut sorted: Vec<_> = functions.iter().collect();
            sorted.sort_by(|one, other| order(one, other));
            let checked = if number == 0 { " checked" } else { "" };
            buttons += &format!(
                "<input type=\"radio\" class=\"order\" name=\"order\" id=\"order-{number}\"{checked}><label for=\"order-{number}\">{label}</label>"
            );
            let rows = join(sorted.into_iter().map(row), "\n");
            tables += &format!(
                "<div class=\"panel wide\"><table><tr><th>verdict<th>function<th>inputs<th>blocks<th>finding\n{rows}</table></div>"
            );
        }
        format!(
            "<section><h2>Decompiled functions ({})</h2>Order: {buttons}{tables}</section>",
            grouped(functions.len())
        )
    }

    pub fn overview(&self, overview: &Overview<'_>) -> Page {
        let of_all_jobs = |outcome| {
            overview
                .jobs
                .iter()
                .flat_map(|(_, part)| overview.listed(*part, outcome))
                .collect::<Vec<_>>()
        };
        let questions = overview
            .questions
            .iter()
            .filter(|_| overview.outcome.is_none())
            .flat_map(|part| &part.verdicts);
        let mut lists = [
            self.section("failed", "Did not hold", &of_all_jobs(Outcome::DidNotHold)),
            self.section(
                "questions",
                "Open questions",
                &questions
                    .filter(|question| overview.is_found(question))
                    .collect::<Vec<_>>(),
            ),
            self.section("open", "Not evaluable", &of_all_jobs(Outcome::NotEvaluable)),
        ]
        .concat();
        let (mut cards, is_filtered) = (
            String::new(),
            overview.search.is_some() || overview.outcome.is_some(),
        );
        for &(job, part) in &overview.jobs {
            let counts = part.map_or_else(
                || "<span class=\"not-evaluable\">being judged…</span>".to_owned(),
                Part::counts,
            );
            cards += &format!("<div><strong>{}</strong>{counts}</div>", title_of(job));
            if let Some(part) = part.filter(|part| !part.functions.is_empty() && !is_filtered) {
                lists += &self.functions(&part.functions);
            }
            lists += &self.section(
                job.as_str(),
                &format!("{}: held", title_of(job)),
                &overview.listed(part, Outcome::Held),
            );
        }
        if lists.is_empty() && is_filtered {
            lists = notice("No results among the verdicts and the open questions.");
        }
        let title = overview.headline();
        Page {
            body: format!(
                "<h1>{title}</h1><div class=\"jobs\">{cards}</div>{}{lists}",
                overview.form
            ),
            title,
        }
    }
}
