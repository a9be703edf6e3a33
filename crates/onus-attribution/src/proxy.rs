//! Stands between an MCP client and its server. Messages pass byte for byte; a call is recorded before it is forwarded.

pub mod http;
pub mod message;
pub mod stdio;

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

pub(crate) use message::without_lone_surrogates;
use onus_core::json::{Value, json};
use onus_core::{Error, ErrorKind, Result};

use self::message::Message;
use crate::recorder::Recorder;
use crate::request::{ActionRequest, Call, Credentials, IngressRequest};
use crate::{lock, warn};

/// Where a runtime names the input that motivates a call.
const DECLARED: &str = "onus/motivated-by";
const REFUSED: i32 = -32001;
const MOST_OPEN_CALLS: usize = 10_000;

pub struct Proxy {
    recorder: Recorder,
    origin: String,
    /// Forward a call that could not be recorded.
    fail_open: bool,
    /// Results that have passed, and are not recorded yet.
    results: Mutex<VecDeque<IngressRequest>>,
    /// Held while they are recorded.
    recording: Mutex<()>,
}

/// The client's requests that await a result, by id. The server's own requests have ids of their own, and are not here.
#[derive(Default)]
struct Open(Mutex<HashMap<String, (Call, Credentials)>>);

impl Proxy {
    pub fn new(recorder: Recorder, origin: String, fail_open: bool) -> Self {
        Self { recorder, origin, fail_open, results: Mutex::default(), recording: Mutex::default() }
    }

    /// Bad credentials are refused even so: failing open is for a writer that is down.
    fn excuses(&self, error: &Error) -> bool {
        self.fail_open && error.kind != ErrorKind::Refused && error.code != "rate-limit"
    }

    /// Records the calls among what the client sent. After an error nothing of it may be forwarded.
    fn outbound(&self, messages: &[Message], open: &Open, credentials: &dyn Fn() -> Result<Credentials>) -> Result<()> {
        for message in messages {
            let (tool, arguments) = match message.method.as_deref() {
                Some("tools/call") => (
                    message.params["name"].as_str().filter(|name| !name.trim().is_empty()).unwrap_or("(no name)"),
                    &message.params["arguments"],
                ),
                Some(method @ ("resources/read" | "prompts/get" | "tasks/get" | "tasks/result")) => {
                    (method, &message.params)
                }
                _ => continue,
            };
            let mut request = ActionRequest::new(tool, arguments.clone(), credentials()?);
            request.server = Some(self.origin.clone());
            request.motivated_by = message.params["_meta"][DECLARED].as_str().and_then(|id| id.parse().ok());
            request.claims.extend(
                message
                    .params
                    .get("inputResponses")
                    .map(|given| ("input_responses".to_owned(), crate::scrub::abridge(given.clone()))),
            );
            let (arguments, credentials) = (request.arguments.clone(), request.credentials.clone());
            // Polling for a task's result is no action, but the result is an input.
            let recorded = (!tool.starts_with("tasks/") || message.method.as_deref() == Some("tools/call"))
                .then(|| self.record_results().and_then(|()| self.recorder.action(request)));
            let action = match recorded.transpose() {
                Err(error) if self.excuses(&error) => {
                    warn(format!("a call of {tool} passes unrecorded: {error}"));
                    None
                }
                recorded => recorded?.map(|recorded| recorded.id),
            };
            if let Some(id) = &message.id {
                let mut open = lock(&open.0);
                if open.len() >= MOST_OPEN_CALLS {
                    return Err(Error::refused(
                        "too-large",
                        format!("more than {MOST_OPEN_CALLS} calls await their results"),
                    ));
                }
                open.insert(id.clone(), (Call { action, tool: tool.to_owned(), arguments }, credentials));
            }
        }
        Ok(())
    }

    /// Notes the results among what the server sent, before the client gets them.
    fn inbound(&self, bytes: &[u8], open: &Open) {
        if lock(&open.0).is_empty() {
            return;
        }
        let note = |outcome: &Value, failed: bool, (call, credentials): (Call, Credentials)| {
            let result = IngressRequest::of_result(outcome, &self.origin, call, credentials);
            let idempotency_key = onus_ledger::random_hex::<16>().ok();
            lock(&self.results).push_back(IngressRequest { failed, idempotency_key, ..result });
        };
        let Ok(messages) = message::read(bytes) else {
            // A more lenient client may still read it, so it is kept whole, as the answer to no action in particular.
            let waiting = lock(&open.0).values().next().cloned();
            let whole = String::from_utf8_lossy(bytes).into();
            return waiting
                .into_iter()
                .for_each(|(call, sent)| note(&whole, false, (Call { action: None, ..call }, sent)));
        };
        for message in messages.into_iter().filter(|message| message.method.is_none()) {
            let Some(id) = &message.id else { continue };
            let mut open = lock(&open.0);
            // Some clients take "1" for 1.
            let alike =
                id.strip_prefix('"').map_or_else(|| format!("\"{id}\""), |id| id.trim_end_matches('"').to_owned());
            if let Some(waiting) = open.remove(id).or_else(|| open.get(&alike).cloned()) {
                note(&message.outcome, message.is_error || message.outcome["isError"] == true, waiting);
            }
        }
    }

    /// A token may expire while its call runs. It was checked when the call was recorded.
    fn record_result(&self, mut result: IngressRequest) -> Result<()> {
        match self.recorder.ingress(result.clone()) {
            Err(error)
                if error.code == "bad-token" && result.answers.as_ref().is_some_and(|call| call.action.is_some()) =>
            {
                result.principal =
                    result.credentials.token.take().as_deref().and_then(crate::writer::unverified_subject);
                self.recorder.ingress(result).map(drop)
            }
            other => other.map(drop),
        }
    }

    /// The client does not wait for this, but its next call does: a result must be there before what it motivates.
    fn record_results(&self) -> Result<()> {
        let _turn = lock(&self.recording);
        loop {
            let Some(result) = lock(&self.results).pop_front() else { return Ok(()) };
            match self.record_result(result.clone()) {
                Err(error) if error.kind != ErrorKind::Refused && !self.fail_open => {
                    lock(&self.results).push_front(result);
                    return Err(error);
                }
                Err(error) => warn(format!("a result is not recorded: {error}")),
                Ok(()) => {}
            }
        }
    }

    fn record_results_or_warn(&self) {
        self.record_results().unwrap_or_else(|error| warn(format!("a result is not recorded yet: {error}")));
    }
}

/// What the client gets in place of the server's answers; nothing for notifications.
fn refusal(sent: &[u8], messages: &[Message], error: &Error) -> Option<Value> {
    let answer = |id: Value| json!({"jsonrpc": "2.0", "id": id, "error": {"code": REFUSED, "message": format!("onus did not forward this: {error}"), "data": {"code": error.code}}});
    let ids = messages
        .iter()
        .filter(|message| message.method.is_some())
        .filter_map(|message| serde_json::from_str(message.id.as_ref()?).ok());
    let mut answers: Vec<_> = ids.map(answer).collect();
    match answers.len() {
        _ if messages.is_empty() => {
            Some(answer(serde_json::from_slice::<Value>(sent).unwrap_or_default()["id"].clone()))
        }
        1.. if sent.trim_ascii_start().starts_with(b"[") => Some(answers.into()),
        _ => answers.pop(),
    }
}
