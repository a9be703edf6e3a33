//! What the run of a finding's commands showed.

use onus_core::evidence::Environment;
use onus_core::words;
use onus_git::Oid;
use onus_runner::End;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::reach::{Reach, Tie};
use super::sanitizer::{Crash, Frame};

words! {
    pub enum State {
        Verified = "verified", NoCommand = "no-command", Failed = "failed", Refused = "refused",
        NeedsConsent = "needs-consent", Unparseable = "unparseable", ProvesNothing = "proves-nothing",
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Verification {
    pub status: State,
    /// What the copy was made of.
    pub commit: Option<Oid>,
    pub uncommitted: Vec<String>,
    pub commands: Vec<Vec<String>>,
    pub end: Option<End>,
    /// The end of what it printed.
    pub output: String,
    pub reach: Option<Reach>,
    pub sanitizer: Option<Crash>,
    pub on_fixed_revision: Option<String>,
    pub environment: Option<Environment>,
    /// How the sandbox was weaker than it is by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limitation: Option<String>,
}

impl Verification {
    /// Before anything has run.
    pub fn of_copy(commit: Option<Oid>, uncommitted: Vec<String>) -> Self {
        Self {
            status: State::NoCommand,
            commit,
            uncommitted,
            commands: Vec::new(),
            end: None,
            output: String::new(),
            reach: None,
            sanitizer: None,
            on_fixed_revision: None,
            environment: None,
            limitation: None,
        }
    }

    pub fn describe(&self) -> Vec<String> {
        let mut lines = vec![format!(
            "run: {}{}",
            self.status,
            self.end.map(|end| format!(" ({end})")).unwrap_or_default()
        )];
        if let (Some(commit), Some(_)) = (&self.commit, self.end) {
            let uncommitted = if self.uncommitted.is_empty() {
                String::new()
            } else {
                format!(
                    " and {}",
                    onus_core::text::count(self.uncommitted.len(), "uncommitted file")
                )
            };
            lines[0] += &format!(", at commit {}{uncommitted}", commit.short());
        }
        lines.extend(self.reach.iter().map(|reach| {
            format!(
                "cited line {}: {}",
                reach.status.as_str().replace('-', " "),
                reach.how
            )
        }));
        if self
            .reach
            .as_ref()
            .is_some_and(|reach| reach.tie == Some(Tie::Nothing))
        {
            lines.push(
                "not shown: that this line causes the result; no stack and no fix ties it to that"
                    .to_owned(),
            );
        }
        if let Some(crash) = &self.sanitizer {
            let part = |words: &str, frame: Option<&Frame>| {
                frame
                    .map(|frame| format!("{words} {frame}"))
                    .unwrap_or_default()
            };
            lines.push(format!(
                "sanitizer: {}{}{}{}",
                crash.kind,
                part(" in", crash.stack.first()),
                part("; allocated by", crash.allocated_by.as_ref()),
                part("; freed by", crash.freed_by.as_ref())
            ));
        }
        lines.extend(self.limitation.clone());
        lines.extend(
            self.on_fixed_revision
                .iter()
                .map(|seen| format!("on the fixed revision: {seen}")),
        );
        lines
    }
}
