//! Actions and inputs as the rows of a list: each call with its motive and its result.

use std::collections::{BTreeMap, HashMap};

use onus_core::entry::Kind;
use onus_core::json::{self, Object, Value};
use onus_core::text::{clip, join};
use onus_core::{ActionId, IngressId, Result};
use onus_ledger::{Entry, Filter, Found, Ledger};
use schemars::JsonSchema;
use serde::Serialize;

use crate::composer::scope;
use crate::entry::{Action, Cited, Ingress};

/// A result is looked for among this many entries after its call.
const RESULT_WITHIN: u64 = 10_000;

#[derive(Clone, Serialize, JsonSchema)]
pub struct CallResult {
    pub ingress: IngressId,
    pub failed: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct CallRow {
    pub principal: Option<String>,
    pub session: Option<String>,
    pub tool: String,
    pub arguments: Value,
    pub motive: Option<Cited>,
    /// No trusted identity vouched for the motive, or no writer recorded the call.
    pub advisory: bool,
    pub candidates: Vec<Cited>,
    /// Absent where none is recorded yet.
    pub result: Option<CallResult>,
}

#[derive(Serialize, JsonSchema)]
pub struct InputRow {
    pub principal: Option<String>,
    pub session: Option<String>,
    pub origin: String,
    #[serde(rename = "ref")]
    pub reference: String,
    pub trust: u8,
    pub excerpt: String,
    pub failed: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Row {
    Call(CallRow),
    Input(InputRow),
}

impl std::fmt::Display for Row {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let named = |input: &Cited| {
            format!(
                "{} [{}], trust {}",
                clip(&input.origin, 40),
                input.ingress.short(),
                input.trust
            )
        };
        match self {
            Self::Call(call) => {
                if let Some(principal) = &call.principal {
                    write!(f, "{} ", clip(principal, 40))?;
                }
                write!(
                    f,
                    "{}({})",
                    clip(&call.tool, 60),
                    clip(&call.arguments.to_string(), 100)
                )?;
                match &call.result {
                    Some(CallResult { failed: true, .. }) => write!(f, " FAILED")?,
                    Some(_) => write!(f, " ok")?,
                    None => {}
                }
                match &call.motive {
                    Some(motive) if call.advisory => {
                        write!(f, "; motive (advisory): {}", named(motive))
                    }
                    Some(motive) => write!(f, "; motive: {}", named(motive)),
                    None if call.candidates.is_empty() => write!(f, "; no motive"),
                    None => write!(
                        f,
                        "; candidates: {}",
                        join(call.candidates.iter().map(|one| one.ingress.short()), ", ")
                    ),
                }
            }
            Self::Input(input) => {
                let what = if input.failed { "failure" } else { "input" };
                let text = clip(&join(input.excerpt.split_whitespace(), " "), 80);
                write!(
                    f,
                    "{what} from {}, trust {}: {text}",
                    clip(&input.origin, 40),
                    input.trust
                )
            }
        }
    }
}

/// A hook sees a call and its result in two processes, which share only the agent's id of the call.
fn tool_use_id(claims: &Object) -> Option<&str> {
    claims.get("tool_use_id")?.as_str()
}

fn results_of(
    ledger: &Ledger,
    calls: &[(&Entry, Action)],
) -> Result<HashMap<ActionId, CallResult>> {
    let (mut by_scope, mut by_tool_use) = (BTreeMap::<_, Vec<u64>>::new(), HashMap::new());
    for (entry, action) in calls {
        for is_vouched in [true, false] {
            let scope = scope(
                action.who.principal.as_deref(),
                action.session.id.as_deref(),
                is_vouched,
            );
            by_scope.entry(scope).or_default().push(entry.leaf.index);
            by_tool_use.extend(
                tool_use_id(&action.claims).map(|id| ((scope, id.to_owned()), ActionId(entry.key))),
            );
        }
    }
    let mut results = HashMap::new();
    for (scope, mut indices) in by_scope {
        indices.sort_unstable();
        for near in indices.chunk_by(|one, next| next - one <= RESULT_WITHIN) {
            let (from, before) = (near[0], Some(near[near.len() - 1] + RESULT_WITHIN));
            let filter = Filter {
                kind: Some(Kind::Ingress),
                target: Some(scope),
                from,
                before,
                ..Filter::default()
            };
            ledger.each_entry(&filter, |entry| {
                let Some(body) = &entry.body else {
                    return Ok(true);
                };
                let input: Ingress = json::from_value(body)?;
                let by_hook = || {
                    by_tool_use
                        .get(&(scope, tool_use_id(&input.claims)?.to_owned()))
                        .copied()
                };
                if let Some(action) = input.result_of.or_else(by_hook) {
                    // A task's last result comes first here. A failure is never hidden behind a later success.
                    let result = CallResult {
                        ingress: IngressId(entry.key),
                        failed: input.failed,
                    };
                    let known = results.entry(action).or_insert_with(|| result.clone());
                    if result.failed {
                        *known = result;
                    }
                }
                Ok(true)
            })?;
        }
    }
    Ok(results)
}

/// By the entry's index. Other kinds of entries, and redacted ones, have no row.
pub fn rows(ledger: &Ledger, entries: &[Entry]) -> Result<HashMap<u64, Row>> {
    let (mut rows, mut calls) = (HashMap::new(), Vec::new());
    for entry in entries {
        let Some(body) = &entry.body else { continue };
        if entry.leaf.is(Kind::Action) {
            calls.push((entry, json::from_value::<Action>(body)?));
        } else if entry.leaf.is(Kind::Ingress) {
            let Ingress {
                source,
                principal,
                session,
                failed,
                ..
            } = json::from_value(body)?;
            let (origin, reference, trust, excerpt) = (
                source.origin,
                source.reference,
                source.trust,
                source.excerpt,
            );
            rows.insert(
                entry.leaf.index,
                Row::Input(InputRow {
                    principal,
                    session: session.id,
                    origin,
                    reference,
                    trust,
                    excerpt,
                    failed,
                }),
            );
        }
    }
    let results = results_of(ledger, &calls)?;
    for (entry, action) in calls {
        let is_vouched = action
            .motivating_input
            .as_ref()
            .is_none_or(|motive| motive.source.vouched_by.is_some());
        let row = CallRow {
            principal: action.who.principal,
            session: action.session.id,
            tool: action.tool,
            arguments: action.arguments,
            motive: action.motivating_input.map(|motive| motive.cited()),
            advisory: !is_vouched || entry.leaf.arrival != onus_core::entry::Arrival::Witnessed,
            candidates: action.trace.candidates,
            result: results.get(&ActionId(entry.key)).cloned(),
        };
        rows.insert(entry.leaf.index, Row::Call(row));
    }
    Ok(rows)
}

/// The inputs of one principal that are not erased yet, those that only claim to be theirs too.
pub fn inputs_of(ledger: &Ledger, principal: &str) -> Result<Vec<Found>> {
    let mut inputs = Vec::new();
    let filter = Filter {
        kind: Some(Kind::Ingress),
        ..Filter::default()
    };
    ledger.each_entry(&filter, |entry| {
        if let Some(body) = &entry.body {
            let input: Ingress = json::from_value(body)?;
            let claimed = input.claims.get("principal").and_then(Value::as_str);
            if input.principal.as_deref().or(claimed) == Some(principal) {
                inputs.push(Found::Ingress(IngressId(entry.key)));
            }
        }
        Ok(true)
    })?;
    Ok(inputs)
}
