//! Sets a project up for an agent. What the settings already hold stays as it is.

use std::path::{Path, PathBuf};

use onus_core::document::Document;
use onus_core::json::{self, Value, json};
use onus_core::{Error, Result};
use onus_files::MIB;
use serde::Deserialize;

use super::setup::{Agent, Installed};
use crate::command::Command;
use crate::context::Context;
use crate::reply::Reply;

const HOOK: &str = "onus hook";
const HOOK_SECONDS: u32 = 10;

#[derive(clap::Args, Deserialize)]
pub struct Setup {
    /// Whose settings
    #[arg(long, ignore_case = true, default_value = "claude")]
    agent: Agent,
    /// Let the agent run code through onus, in the sandbox
    #[arg(long)]
    allow_exec: bool,
    /// Overwrite skills that were edited
    #[arg(long)]
    force: bool,
}

fn read_if_any(path: &Path) -> Result<String> {
    if path.exists() {
        onus_files::read_text(path, MIB)
    } else {
        Ok(String::new())
    }
}

fn unexpected(what: &str, shape: &str) -> Error {
    Error::unreadable(format!("`{what}` is not {shape}"))
        .hint("mend it, and run this again; nothing was written")
}

/// The member of an object, which starts as `usual` if it is absent.
fn member<'a>(object: &'a mut Value, name: &str, usual: Value) -> Result<&'a mut Value> {
    let members = object
        .as_object_mut()
        .ok_or_else(|| unexpected(name, "in an object"))?;
    Ok(members.entry(name).or_insert(usual))
}

/// The file's new text. One that needs no change keeps its layout.
fn edit_json(path: &str, edit: impl FnOnce(&mut Value) -> Result<()>) -> Result<(PathBuf, String)> {
    let text = read_if_any(Path::new(path))?;
    let before = if text.trim().is_empty() {
        json!({})
    } else {
        json::parse(text.as_bytes()).map_err(|error| error.at(path))?
    };
    let mut settings = before.clone();
    edit(&mut settings).map_err(|error| error.at(path))?;
    Ok((
        path.into(),
        if settings == before {
            text
        } else {
            format!("{settings:#}\n")
        },
    ))
}

fn calls_onus(hook: &Value) -> bool {
    let mut inner = hook["hooks"].as_array().into_iter().flatten();
    hook["command"]
        .as_str()
        .is_some_and(|command| command.contains(HOOK))
        || inner.any(calls_onus)
}

fn add_hooks(settings: &mut Value, events: &[&str], hook: &Value) -> Result<()> {
    let hooks = member(settings, "hooks", json!({}))?;
    for event in events {
        let list = member(hooks, event, json!([]))?
            .as_array_mut()
            .ok_or_else(|| unexpected(event, "a list"))?;
        if !list.iter().any(calls_onus) {
            list.push(hook.clone());
        }
    }
    Ok(())
}

fn codex_config(arguments: &[&str]) -> Result<(PathBuf, String)> {
    let path = Path::new(".codex/config.toml");
    let text = read_if_any(path)?;
    onus_files::parse_toml::<serde::de::IgnoredAny>(path, &text)?;
    let mut config: toml_edit::DocumentMut = text
        .parse()
        .map_err(|_| unexpected(".codex/config.toml", "TOML"))?;
    let mut server = toml_edit::table();
    server["command"] = toml_edit::value("onus");
    server["args"] = toml_edit::value(arguments.iter().copied().collect::<toml_edit::Array>());
    for (table, key, usual) in [
        ("mcp_servers", "onus", server),
        ("features", "codex_hooks", toml_edit::value(true)),
    ] {
        let members = config
            .entry(table)
            .or_insert_with(toml_edit::table)
            .as_table_like_mut();
        let members = members.ok_or_else(|| unexpected(table, "a table").at(path.display()))?;
        if !members.contains_key(key) {
            members.insert(key, usual);
        }
    }
    Ok((path.to_owned(), config.to_string()))
}

impl Setup {
    fn settings(&self) -> Result<[(PathBuf, String); 2]> {
        let mut arguments = vec!["mcp", "--root", "."];
        if self.allow_exec {
            arguments.push("--allow-exec");
        }
        let add_server = |settings: &mut Value| {
            let servers = member(settings, "mcpServers", json!({}))?;
            member(
                servers,
                "onus",
                json!({"command": "onus", "args": arguments}),
            )
            .map(drop)
        };
        let events = [
            "UserPromptSubmit",
            "PreToolUse",
            "PostToolUse",
            "PostToolUseFailure",
        ];
        let hook =
            json!({"hooks": [{"type": "command", "command": HOOK, "timeout": HOOK_SECONDS}]});
        Ok(match self.agent {
            Agent::Claude => [
                edit_json(".mcp.json", add_server)?,
                edit_json(".claude/settings.json", |settings| {
                    add_hooks(settings, &events, &hook)
                })?,
            ],
            // Codex has no event for a failure.
            Agent::Codex => [
                codex_config(&arguments)?,
                edit_json(".codex/hooks.json", |settings| {
                    add_hooks(settings, &events[..3], &hook)
                })?,
            ],
            Agent::Cursor => [
                edit_json(".cursor/mcp.json", add_server)?,
                edit_json(".cursor/hooks.json", |settings| {
                    member(settings, "version", json!(1))?;
                    let events = [
                        "beforeSubmitPrompt",
                        "preToolUse",
                        "postToolUse",
                        "postToolUseFailure",
                    ];
                    add_hooks(
                        settings,
                        &events,
                        &json!({"command": HOOK, "timeout": HOOK_SECONDS}),
                    )
                })?,
            ],
        })
    }
}

impl Command for Setup {
    type Value = Installed;

    fn run(self, _: &Context) -> Result<Reply<Installed>> {
        // Settings that cannot be read stop the command before anything is written.
        let (settings, folder) = (self.settings()?, self.agent.skills_folder());
        let mut wrote = crate::skills::install(&folder, self.force)?;
        let mut document = Document::saying("Set up:");
        let files = settings.iter().map(|(path, _)| path);
        document.list(
            [&folder]
                .into_iter()
                .chain(files)
                .map(|path| path.display().to_string()),
        );
        for (path, text) in settings {
            onus_files::create_folder(path.parent().unwrap_or(Path::new(".")))?;
            onus_files::write(&path, text.as_bytes())?;
            wrote.push(path);
        }
        document.paragraph(
            "The agent needs `onus` on its PATH. After its next task, `onus log` shows each call with its motive. \
             Without a writer that log is advisory, since the agent can edit it.",
        );
        Ok(Reply::new(Installed { wrote }, document))
    }
}
