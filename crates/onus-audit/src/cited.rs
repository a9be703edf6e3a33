//! What a finding or a fact holds, for `cite` and for its page.

use onus_core::cite::{Facts, Role, Topic};
use onus_core::entry::Held;
use onus_core::json;
use onus_core::text::join;
use onus_flow::Probe;

use crate::gate::problem::Level;
use crate::gate::report::Verdict;
use crate::judge::Standing;
use crate::probe::fact::fact_of;
use crate::probe::finding::GateFinding;

pub fn facts_of(held: &Held) -> Option<Facts> {
    if let Some(fact) = fact_of(held) {
        let mut facts = Facts::saying(&fact.statement);
        // The command names more lines than the fact is about, and the detail names commits that it ruled out.
        facts.read_json(
            &held.normalized_result,
            &[
                "command",
                "answers",
                "blameCommit",
                "reproductionNote",
                "locations",
            ],
        );
        facts.rule_out("vulnerable vulnerability vulnerabilities advisories cve safe secure latest newest outdated");
        if fact.kind == crate::facts::Kind::History {
            facts.truths.push((Topic::CommitDeleted, false));
        }
        facts.take_truth(Topic::Ran, &fact.statement);
        facts.take_truth(Topic::SecurityFix, &fact.statement);
        return Some(facts);
    }
    let (_, finding) = GateFinding::read(held)
        .ok()
        .filter(|_| GateFinding::made(held))?;
    let place = join(
        finding
            .evidence
            .iter()
            .map(|place| format!(", at {}:{}", place.file, place.line)),
        "",
    );
    let mut facts = Facts::saying(format!(
        "{}: {}{place}; {}",
        finding.verdict,
        finding.claim,
        finding.standing()
    ));
    // The report's own line is not a line of the code.
    facts.read_json(
        &json::to_value(&finding),
        &["line", "uncommitted", "problems", "number"],
    );
    facts.add(Role::Keyed("#"), finding.number);
    facts.rule_out(
        "arbitrary remote remotely escalation injection denial overwrites corrupts unauthenticated",
    );
    facts.truths.extend([
        (Topic::Stands, finding.standing() == Standing::Stands),
        (
            Topic::TruePositive,
            finding.verdict == Verdict::TruePositive,
        ),
        (Topic::Ran, finding.levels.contains(&Level::Reached)),
        (Topic::Reproduced, finding.levels.contains(&Level::Ran)),
    ]);
    if let Some(end) = finding.verification.and_then(|run| run.end) {
        facts
            .truths
            .push((Topic::Hangs, end == onus_runner::End::Timeout));
        if end == onus_runner::End::Exit(0) {
            facts.truths.push((Topic::Crashes, false));
        }
    }
    Some(facts)
}

/// The file that a finding cites, at the commit that it cites. `None` where the repository is no longer at its place.
pub fn cited_file(held: &Held) -> Option<String> {
    let (asked, finding) = GateFinding::read(held).ok()?;
    let (place, repo) = (
        finding.evidence?,
        onus_git::Repository::open(held.subject.as_ref()?.local_path.as_ref()).ok()?,
    );
    let named = place
        .commit
        .as_ref()
        .and_then(|words| onus_core::regex!(r"\b[0-9a-f]{7,64}\b").find(words));
    let commit = match named {
        Some(digits) => repo.commit_by_hash(digits.as_str()).ok()??,
        None => asked.commit()?.clone(),
    };
    repo.text(&commit, &place.file).ok()?
}
