//! A scanner's SARIF results become questions: someone must still adjudicate each.

use onus_core::evidence::{Authority, Evidence, Provider, Subject};
use onus_core::json::{self, Value, json};
use onus_core::unknown::{RecommendedProbe, Severity, Unknown, fit};
use onus_core::{Code, Error, Gap, Reading, Result, UnknownId, regex, text};
use onus_ledger::{Batch, Ledger};

pub fn is_sarif(value: &Value) -> bool {
    value.get("runs").is_some() && value.get("operation").is_none()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The rule's own entry gives what a result leaves out (SARIF 2.1.0, 3.27.5 to 3.27.11).
fn finding(run: &Value, result: &Value) -> Value {
    let at = |list: &'_ Value, index: &Value| {
        index
            .as_u64()
            .and_then(|index| list.get(index as usize))
            .cloned()
            .unwrap_or_default()
    };
    // CodeQL keeps its rules in an extension of the tool.
    let extension = result["rule"]["toolComponent"]["index"]
        .as_u64()
        .map(|index| &run["tool"]["extensions"][index as usize]);
    let rules = &extension.unwrap_or(&run["tool"]["driver"])["rules"];
    let named = result["ruleId"].as_str().or(result["rule"]["id"].as_str());
    let by_name = items(rules)
        .iter()
        .find(|rule| named.is_some() && rule["id"].as_str() == named)
        .cloned();
    let rule = by_name.unwrap_or_else(|| {
        at(
            rules,
            result.get("ruleIndex").unwrap_or(&result["rule"]["index"]),
        )
    });
    let (message, place) = (
        &result["message"],
        &result["locations"][0]["physicalLocation"],
    );
    let template = message["text"]
        .as_str()
        .or_else(|| rule["messageStrings"][message["id"].as_str()?]["text"].as_str());
    let filled = regex!(r"\{([0-9]+)\}").replace_all(
        template.unwrap_or("(no message)"),
        |found: &regex::Captures<'_>| {
            let argument = found[1]
                .parse::<usize>()
                .ok()
                .and_then(|index| message["arguments"][index].as_str());
            argument.unwrap_or(&found[0]).to_owned()
        },
    );
    let within = &result["locations"][0]["logicalLocations"][0];
    let listed = at(&run["artifacts"], &place["artifactLocation"]["index"]);
    json!({
        "rule": named.or(rule["id"].as_str()).unwrap_or("(no rule)"),
        "level": result["level"].as_str().or(rule["defaultConfiguration"]["level"].as_str()).unwrap_or("warning"),
        "message": filled,
        "file": place["artifactLocation"]["uri"].as_str().or(listed["location"]["uri"].as_str()),
        "line": place["region"]["startLine"].as_u64().and_then(|line| u32::try_from(line).ok()),
        "column": place["region"]["startColumn"].as_u64().and_then(|column| u32::try_from(column).ok()),
        "within": within["fullyQualifiedName"].as_str().or(within["name"].as_str()),
    })
}

/// What a run says that it did not scan.
fn gaps_of(run: &Value) -> Vec<Gap> {
    let scanner = run["tool"]["driver"]["name"]
        .as_str()
        .unwrap_or("the scanner");
    let gap = |why: String| Gap::new(fit(scanner, 100), why, "mend the cause, and scan again");
    let invocations = items(&run["invocations"]);
    let has_failed = !run["results"].is_array()
        || invocations
            .iter()
            .any(|invocation| invocation["executionSuccessful"] == false);
    let notifications = invocations.iter().flat_map(|invocation| {
        [
            "toolExecutionNotifications",
            "toolConfigurationNotifications",
        ]
        .into_iter()
        .flat_map(|key| items(&invocation[key]))
    });
    let errors = notifications
        .filter(|notification| notification["level"] == "error")
        .map(|error| {
            gap(format!(
                "it reported an error: {}",
                fit(
                    error["message"]["text"].as_str().unwrap_or("(no message)"),
                    200
                )
            ))
        });
    has_failed
        .then(|| gap("it did not finish".to_owned()))
        .into_iter()
        .chain(errors)
        .collect()
}

/// All or none. Returns each finding's unknown with its question; one that is already there stays as it is.
pub fn record(
    ledger: &Ledger,
    sarif: &Value,
    subject: Option<&Subject>,
) -> Result<Reading<Vec<(UnknownId, String)>>> {
    if sarif["version"] != "2.1.0" {
        return Err(Error::unreadable(format!(
            "it is SARIF {}, and onus reads 2.1.0",
            sarif["version"]
        )));
    }
    let runs = items(&sarif["runs"]);
    let gaps: Vec<_> = runs.iter().flat_map(gaps_of).collect();
    let (mut batch, mut asked, mut seen) = (
        Batch::default(),
        Vec::new(),
        std::collections::HashSet::new(),
    );
    for run in runs {
        let driver = &run["tool"]["driver"];
        let name = fit(
            driver["name"]
                .as_str()
                .filter(|name| !name.trim().is_empty())
                .unwrap_or("A scanner"),
            100,
        );
        let version = driver["version"]
            .as_str()
            .or(driver["semanticVersion"].as_str())
            .filter(|version| !version.is_empty());
        let provider = Provider {
            id: "sarif".to_owned(),
            name: name.clone(),
            version: version.map(str::to_owned),
        };
        let is_partial = !gaps_of(run).is_empty();
        let is_finding = |result: &&Value| {
            !["pass", "notApplicable"].contains(&result["kind"].as_str().unwrap_or_default())
                && result["baselineState"] != "absent"
        };
        for found in items(&run["results"])
            .iter()
            .filter(is_finding)
            .map(|result| finding(run, result))
        {
            let word = |key: &str| found[key].as_str().unwrap_or("(no place)");
            let numbers = ["line", "column"]
                .iter()
                .filter_map(|key| Some(format!(":{}", found[key].as_u64()?)));
            let within = found["within"]
                .as_str()
                .map(|name| format!(" in {}", fit(name, 80)));
            let line: String = numbers.chain(within).collect();
            let question = format!(
                "Is {name}'s {} at {}{line} real? {}",
                fit(word("rule"), 200),
                fit(word("file"), 300),
                fit(word("message"), 300)
            );
            let draft = Unknown::draft(subject.map(Subject::sha256), "audit", &question);
            if !seen.insert(draft.unknown_id) {
                continue;
            }
            asked.push((draft.unknown_id, question));
            if ledger.current(draft.unknown_id)?.is_some() {
                continue;
            }
            let record = Evidence {
                parameters: json::to_object(&json!({"rule": found["rule"]})),
                normalized_result: found.clone(),
                authority: Authority::ExternalService,
                ..Evidence::draft(subject.cloned(), provider.clone(), "scanner_finding")
            };
            let record = record
                .limited_by(is_partial.then_some("The scanner did not finish."))
                .sealed();
            let unknown = Unknown {
                severity: match word("level") {
                    "error" => Severity::High,
                    "warning" => Severity::Medium,
                    _ => Severity::Low,
                },
                supporting_evidence_ids: vec![record.evidence_id],
                recommended_probes: vec![RecommendedProbe::new(
                    "gate",
                    "Write it up as a finding, and run `onus gate --verify`",
                )],
                ..draft
            };
            batch = batch.asserted(record).change(unknown.open(subject));
        }
    }
    if asked.is_empty() && (runs.is_empty() || !gaps.is_empty()) {
        let causes = text::join(gaps.iter().take(3).map(|gap| format!("; {gap}")), "");
        return Err(Error::not_evaluable(
            Code::ScanFailed,
            format!("the scanner did not finish, so having no results shows nothing{causes}"),
        ));
    }
    if !asked.is_empty() {
        ledger.submit(batch)?;
    }
    Ok(Reading::new(asked, gaps))
}
