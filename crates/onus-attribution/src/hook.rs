//! Records what the hooks of Claude Code, Codex and Cursor report. The first two share one format.

use std::path::Path;

use onus_core::json::text::with_wide_numbers_tagged;
use onus_core::json::{Value, json};
use onus_core::{Error, Result};
use serde::Deserialize;

use crate::recorder::{Recorder, read_token};
use crate::request::{ActionRequest, Call, Credentials, IngressRequest};

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
enum Moment {
    #[serde(alias = "beforeSubmitPrompt")]
    UserPromptSubmit,
    #[serde(alias = "preToolUse")]
    PreToolUse,
    #[serde(alias = "postToolUse")]
    PostToolUse,
    #[serde(alias = "postToolUseFailure")]
    PostToolUseFailure,
    #[serde(alias = "SubagentStop")]
    Stop,
    #[serde(other)]
    Other,
}

/// Keys of later versions are ignored.
#[derive(Debug, Deserialize)]
pub struct Event {
    hook_event_name: Moment,
    /// Where the agent works now.
    pub cwd: Option<std::path::PathBuf>,
    session_id: Option<String>,
    /// Cursor's name for the session.
    conversation_id: Option<String>,
    agent_id: Option<String>,
    agent_type: Option<String>,
    prompt: Option<String>,
    prompt_id: Option<String>,
    source: Option<String>,
    tool_name: Option<String>,
    tool_use_id: Option<String>,
    #[serde(default)]
    tool_input: Value,
    #[serde(default, alias = "tool_output")]
    tool_response: Value,
    #[serde(default, alias = "error_message")]
    error: Value,
    #[serde(default)]
    stop_hook_active: bool,
}

impl Event {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let text = onus_core::text::decode(bytes)?;
        serde_json::from_str(&with_wide_numbers_tagged(
            &crate::proxy::without_lone_surrogates(&text),
        ))
        .map_err(|error| {
            Error::unreadable(format!("standard input is not a hook's event: {error}"))
        })
    }

    pub fn is_stop(&self) -> bool {
        self.hook_event_name == Moment::Stop
    }

    pub fn is_prompt(&self) -> bool {
        self.hook_event_name == Moment::UserPromptSubmit
    }

    /// The agent goes on because of a hook already; to block again could keep it going for ever.
    pub fn is_repeated_stop(&self) -> bool {
        self.is_stop() && self.stop_hook_active
    }

    pub fn is_recorded(&self) -> bool {
        !matches!(self.hook_event_name, Moment::Stop | Moment::Other)
    }

    pub fn record(self, recorder: &Recorder, token_file: Option<&Path>) -> Result<()> {
        let credentials = Credentials {
            token: read_token(token_file)?,
            session: self.conversation_id.or(self.session_id),
            ..Credentials::default()
        };
        let lacks = |key| {
            Error::unreadable(format!(
                "the {:?} event has no `{key}`",
                self.hook_event_name
            ))
        };
        let said = [
            ("tool_use_id", self.tool_use_id),
            ("agent_id", self.agent_id),
            ("agent_type", self.agent_type),
        ];
        let claims = said
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), json!(value?))))
            .collect();
        if self.hook_event_name == Moment::UserPromptSubmit {
            // A prompt may come from a schedule or a program, and then has that origin.
            // Claude Code also hands over what a background task or another agent says as a prompt, in a tag of its own.
            let is_relayed = self.prompt.as_ref().is_some_and(|prompt| {
                onus_core::regex!(r"^\s*<(task-notification|teammate-message|channel)\b")
                    .is_match(prompt)
            });
            let origin = if is_relayed {
                "notification".to_owned()
            } else {
                self.source.unwrap_or_else(|| "user".to_owned())
            };
            let prompt = IngressRequest::new(
                &self.prompt.ok_or_else(|| lacks("prompt"))?,
                &origin,
                credentials,
            );
            return recorder
                .ingress(IngressRequest {
                    reference: self.prompt_id.map(|id| format!("prompt {id}")),
                    claims,
                    ..prompt
                })
                .map(drop);
        }
        let action = ActionRequest::new(
            &self.tool_name.ok_or_else(|| lacks("tool_name"))?,
            self.tool_input,
            credentials,
        );
        if self.hook_event_name == Moment::PreToolUse {
            return recorder
                .action(ActionRequest { claims, ..action })
                .map(drop);
        }
        let failed = self.hook_event_name == Moment::PostToolUseFailure;
        let (origin, call) = (
            format!("tool:{}", action.tool),
            Call::new(None, &action.tool, action.arguments),
        );
        let outcome = if failed {
            self.error
        } else {
            self.tool_response
        };
        let result = IngressRequest::of_result(outcome, &origin, call, action.credentials);
        recorder
            .ingress(IngressRequest {
                failed,
                claims,
                ..result
            })
            .map(drop)
    }
}
