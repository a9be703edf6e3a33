//! Stands between an MCP client and its server. Messages pass byte for byte; a call is recorded before it is forwarded.

mod bridge;
pub mod http;
pub mod message;
mod open;
pub mod stdio;

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;
use std::time::{Duration, Instant};

pub(crate) use message::without_lone_surrogates;
use onus_core::json::{Value, json};
use onus_core::{Code, Error, ErrorKind, Result};

use self::message::Message;
use self::open::{Awaited, Open};
use crate::abridge::{abridge, cut};
use crate::recorder::Recorder;
use crate::request::{ActionRequest, Call, Credentials, IngressRequest};
use crate::serving::{lock, warn};

/// Where a runtime names the input that motivates a call.
const DECLARED: &str = "onus/motivated-by";
/// JSON-RPC and MCP keep -32768 to -32000 for themselves, and clients take -32001 for a timeout.
const REFUSED: i32 = -31001;
/// Results that wait for a writer that is down, while calls go on.
const MOST_HELD: usize = 256;
/// A try takes long while the writer is down, and holds up the stream that makes it.
const BETWEEN_TRIES: Duration = Duration::from_secs(5);
const MOST_TASKS: usize = 1000;

pub struct Proxy {
    recorder: Recorder,
    origin: String,
    /// Forward a call that could not be recorded.
    fail_open: bool,
    /// Results that have passed, and are not recorded yet.
    results: Mutex<VecDeque<IngressRequest>>,
    /// Held while they are recorded. Tells when and why that last failed.
    recording: Mutex<Option<(Instant, Error)>>,
    /// Of a quiet stream, unless the last try has worked.
    next_try: Mutex<Option<Instant>>,
    /// The calls that started tasks, by subject and the task's id.
    tasks: Mutex<HashMap<(Option<String>, String), Call>>,
}

/// Whose calls belong together. The writer checks the token.
fn subject_of(credentials: &Credentials) -> Option<String> {
    credentials
        .token
        .as_deref()
        .and_then(crate::writer::unverified_subject)
}

/// Of a call's result, or of the news of a task.
fn has_failed(outcome: &Value) -> bool {
    let is_task = outcome.get("taskId").is_some();
    outcome["isError"] == true
        || (is_task && (outcome["status"] == "failed" || outcome["result"]["isError"] == true))
}

impl Proxy {
    pub fn new(recorder: Recorder, origin: String, fail_open: bool) -> Self {
        Self {
            recorder,
            origin,
            fail_open,
            results: Mutex::default(),
            recording: Mutex::default(),
            next_try: Mutex::default(),
            tasks: Mutex::default(),
        }
    }

    /// Bad credentials are refused even so: failing open is for a writer that is down.
    fn excuses(&self, error: &Error) -> bool {
        self.fail_open && error.kind != ErrorKind::Refused && error.code != Code::RateLimit
    }

    /// Records the calls among what the client sent. After an error nothing of it may be forwarded.
    fn outbound(
        &self,
        messages: &[Message],
        open: &Open,
        credentials: &dyn Fn() -> Result<Credentials>,
    ) -> Result<()> {
        for message in messages {
            let (tool, arguments) = match message.method.as_deref() {
                Some("tools/call") => (
                    message.params["name"]
                        .as_str()
                        .filter(|name| !name.trim().is_empty())
                        .unwrap_or("(no name)"),
                    &message.params["arguments"],
                ),
                Some(
                    method @ ("resources/read" | "prompts/get" | "tasks/get" | "tasks/result"
                    | "tasks/update"),
                ) => (method, &message.params),
                _ => continue,
            };
            let mut request = ActionRequest::new(tool, arguments.clone(), credentials()?);
            request.server = Some(self.origin.clone());
            request.motivated_by = message.params["_meta"][DECLARED]
                .as_str()
                .and_then(|id| id.parse().ok());
            let responses = message
                .params
                .get("inputResponses")
                .map(|given| abridge(given.clone()));
            let (mut sent, credentials) = (request.arguments.clone(), request.credentials.clone());
            if let Some(responses) = responses {
                sent = json!({"arguments": sent, "inputResponses": responses});
                request
                    .claims
                    .insert("input_responses".to_owned(), responses);
            }
            // Polling for a task's result is no action, but the result is an input.
            let is_poll =
                tool.starts_with("tasks/") && message.method.as_deref() != Some("tools/call");
            let recorded = (!is_poll).then(|| {
                self.record_results()
                    .and_then(|()| self.recorder.action(request))
            });
            let action = match recorded.transpose() {
                Err(error) if self.excuses(&error) => {
                    warn(format!("a call of {tool} passes unrecorded: {error}"));
                    None
                }
                recorded => recorded?.map(|recorded| recorded.id),
            };
            if let Some(id) = &message.id {
                let call = if is_poll {
                    self.note_update(message, &credentials);
                    self.start_of_task(&message.params, &credentials)
                } else {
                    Call::new(action, tool, sent)
                };
                open.add(id, call, credentials)?;
            }
        }
        Ok(())
    }

    fn start_of_task(&self, about: &Value, credentials: &Credentials) -> Call {
        let id = about["taskId"].as_str().unwrap_or_default();
        let known = lock(&self.tasks)
            .get(&(subject_of(credentials), id.to_owned()))
            .cloned();
        known.unwrap_or_else(|| Call::unknown(&format!("(the task {id})"), []))
    }

    /// What the agent gives a running task may come back in its result.
    fn note_update(&self, message: &Message, credentials: &Credentials) {
        let id = message.params["taskId"].as_str().unwrap_or_default();
        if let Some(given) = message.params.get("inputResponses")
            && let Some(call) = lock(&self.tasks).get_mut(&(subject_of(credentials), id.to_owned()))
        {
            call.arguments = abridge(json!({"arguments": call.arguments, "inputResponses": given}));
        }
    }

    fn note_task(
        &self,
        outcome: &Value,
        Awaited {
            call, credentials, ..
        }: &Awaited,
    ) {
        if let Some(id) = outcome["task"]["taskId"]
            .as_str()
            .or(outcome["taskId"].as_str())
        {
            let mut tasks = lock(&self.tasks);
            if tasks.len() >= MOST_TASKS {
                tasks.clear();
            }
            tasks
                .entry((subject_of(credentials), cut(id, 512).to_owned()))
                .or_insert_with(|| call.clone());
        }
    }

    /// Records what the server sent for the model. The client gets it only after this. A resumed stream may carry the
    /// results of calls which are not known here.
    fn inbound(
        &self,
        bytes: &[u8],
        open: &Open,
        listener: &dyn Fn() -> Credentials,
        is_resumed: bool,
    ) {
        let note = |outcome: Value, failed: bool, call: Call, credentials: Credentials| {
            let result = IngressRequest::of_result(outcome, &self.origin, call, credentials);
            let idempotency_key = onus_ledger::random_hex::<16>().ok();
            lock(&self.results).push_back(IngressRequest {
                failed,
                idempotency_key,
                ..result
            });
        };
        let (messages, mut is_stray) =
            message::read(bytes).map_or((Vec::new(), true), |messages| (messages, false));
        let asked_by = if is_resumed {
            Some(listener())
        } else {
            open.any()
        };
        for message in messages {
            let id = message.id.as_deref().filter(|id| *id != "null");
            if let Some(method) = &message.method {
                is_stray |= method == "sampling/createMessage";
                if method.starts_with(message::TASK_NEWS) {
                    let credentials = listener();
                    let call = self.start_of_task(&message.params, &credentials);
                    let failed = has_failed(&message.params);
                    note(message.params, failed, call, credentials);
                }
            } else if let Some(waiting) = id.and_then(|id| open.take(id)) {
                self.note_task(&message.outcome, &waiting);
                let failed = message.is_error || has_failed(&message.outcome);
                note(message.outcome, failed, waiting.call, waiting.credentials);
            } else {
                is_stray |= id.is_none() || is_resumed;
            }
        }
        // A lenient client may still show it to the model, so it is kept whole, as the answer to no call in particular.
        if let Some(credentials) = asked_by.filter(|_| is_stray) {
            let text = String::from_utf8_lossy(bytes);
            let whole = serde_json::from_str(&text).unwrap_or_else(|_| text.into());
            note(whole, false, open.as_unknown_call(), credentials);
        }
        if !lock(&self.results).is_empty() {
            self.record_results_or_warn();
        }
    }

    /// A token may expire while its call runs. It was checked when the call was recorded.
    fn record_result(&self, mut result: IngressRequest) -> Result<()> {
        match self.recorder.ingress(result.clone()) {
            Err(error)
                if error.code == Code::BadToken
                    && result
                        .answers
                        .as_ref()
                        .is_some_and(|call| call.action.is_some()) =>
            {
                (result.principal, result.credentials.token) =
                    (subject_of(&result.credentials), None);
                self.recorder.ingress(result).map(drop)
            }
            other => other.map(drop),
        }
    }

    /// A result that a writer that was down has missed must be there before what it motivates.
    fn record_results(&self) -> Result<()> {
        let (asked, mut failure) = (Instant::now(), lock(&self.recording));
        // Those who waited during a try share its failure.
        if let Some((_, error)) = failure.as_ref().filter(|(when, _)| *when > asked) {
            return Err(error.clone());
        }
        let recorded = self.record_each_result();
        *failure = recorded.clone().err().map(|error| (Instant::now(), error));
        *lock(&self.next_try) = failure.as_ref().map(|(when, _)| *when + BETWEEN_TRIES);
        recorded
    }

    fn record_each_result(&self) -> Result<()> {
        loop {
            let Some(result) = lock(&self.results).pop_front() else {
                return Ok(());
            };
            match self.record_result(result.clone()) {
                Err(error) if error.kind != ErrorKind::Refused => {
                    let mut results = lock(&self.results);
                    results.push_front(result);
                    while self.fail_open && results.len() > MOST_HELD {
                        results.pop_front();
                        warn(format!("a result is not recorded: {error}"));
                    }
                    return Err(error);
                }
                Err(error) => warn(format!("a result is not recorded: {error}")),
                Ok(()) => {}
            }
        }
    }

    fn finish(&self) -> Result<()> {
        match self.record_results() {
            Err(error) if self.fail_open => {
                warn(format!("a result is not recorded: {error}"));
                Ok(())
            }
            recorded => recorded,
        }
    }

    /// After a failure, one stream tries again now and then.
    fn record_results_or_warn(&self) {
        if let Some(next_try) = &mut *lock(&self.next_try) {
            if Instant::now() < *next_try {
                return;
            }
            *next_try = Instant::now() + BETWEEN_TRIES;
        }
        self.record_results()
            .unwrap_or_else(|error| warn(format!("a result is not recorded yet: {error}")));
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
        _ if messages.is_empty() => Some(answer(
            serde_json::from_slice::<Value>(sent).unwrap_or_default()["id"].clone(),
        )),
        1.. if sent.trim_ascii_start().starts_with(b"[") => Some(answers.into()),
        _ => answers.pop(),
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_writer_that_is_down_is_not_tried_at_each_quiet_moment() {
        let folder = tempfile::tempdir().unwrap();
        let place = onus_ledger::Place::Writer(
            format!("unix:{}/none", folder.path().display())
                .parse()
                .unwrap(),
        );
        let proxy = Proxy::new(Recorder::new(place), "o".into(), true);
        lock(&proxy.results).extend(vec![IngressRequest::default(); MOST_HELD + 9]);
        let tried = || {
            proxy.record_results_or_warn();
            lock(&proxy.recording).as_ref().unwrap().0
        };
        assert_eq!(tried(), tried());
        assert_eq!(lock(&proxy.results).len(), MOST_HELD);
    }
}
