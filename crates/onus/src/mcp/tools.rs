//! The commands as tools. A tool's schema is read from the command's own arguments, so the two cannot drift apart.

use std::any::TypeId;
use std::path::PathBuf;

use clap::{Arg, ArgAction, Command, CommandFactory};
use onus_core::json::{Object, Value, json};
use onus_core::text::join;
use onus_core::{Error, Result};
use rmcp::model::{Tool, ToolAnnotations};

use super::answer::Answer;

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Reads,
    /// It may append to the ledger.
    Records,
    /// It may also replace a file, or end an entry or a question.
    Replaces,
    Executes,
}

/// What is left out serves, erases, or records in the agent's name.
const OFFERED: [(&str, Effect, &str); 27] = [
    (
        "check",
        Effect::Replaces,
        "Start with `init`, which gives a claims file. Only `pass` means that every input was run.",
    ),
    ("call", Effect::Executes, ""),
    ("exec", Effect::Executes, ""),
    ("inspect", Effect::Records, "A listing shows what a file contains, never what it does."),
    (
        "sig",
        Effect::Replaces,
        "`add` on the old build, `carry` to the new one, then `status`. Never use a candidate as an answer.",
    ),
    ("layout", Effect::Records, ""),
    ("audit", Effect::Replaces, "Run it before reading the code. `report` writes a skeleton for `gate`."),
    ("history", Effect::Records, ""),
    ("coverage", Effect::Records, ""),
    ("deps", Effect::Records, ""),
    (
        "gate",
        Effect::Records,
        "A finding reads `BUG #1 TRUE POSITIVE — claim`; see the resource onus://skill/onus-audit.",
    ),
    ("triage", Effect::Records, ""),
    ("lab", Effect::Executes, "`new` gives a working case to edit. Agreement on fixtures is not equivalence."),
    ("attribute", Effect::Reads, "Find the entry with `log`, by `tool` or `principal`."),
    ("drill", Effect::Records, ""),
    ("target", Effect::Records, ""),
    ("record", Effect::Records, "What is added this way is asserted, and passes nothing."),
    ("unknown", Effect::Replaces, ""),
    ("log", Effect::Reads, ""),
    ("show", Effect::Reads, ""),
    ("why", Effect::Reads, ""),
    ("report", Effect::Replaces, "It shows every verdict of all five jobs."),
    ("cite", Effect::Reads, "Run it on your conclusions before you deliver them."),
    ("replay", Effect::Executes, ""),
    ("import", Effect::Records, ""),
    ("verify", Effect::Reads, ""),
    ("doctor", Effect::Reads, ""),
];
/// Arguments that run code, by tool.
const RUNNING: [(&str, &[&str]); 3] = [
    ("check", &["run", "budget", "timeout"]),
    ("gate", &["verify", "allow_exec", "allow", "timeout", "build", "build_timeout", "accept_own_buffer"]),
    ("sig", &["command", "timeout"]),
];
const TAKE_INPUT: [&str; 6] = ["check", "gate", "triage", "record", "cite", "exec"];
const NEED_AUTHORIZATION: [&str; 7] = ["check", "call", "inspect", "sig", "layout", "target", "record"];
const SUBCOMMAND: &str = "do";
const INPUT: &str = "input";
pub const MORE: &str = "more";

pub struct Tools {
    cli: Command,
    pub allow_exec: bool,
    pub roots: Vec<PathBuf>,
}

pub struct Invocation {
    pub words: Vec<String>,
    pub input: String,
}

/// As on the command line, with `_` for `-`.
fn key_of(argument: &Arg) -> String {
    argument.get_long().unwrap_or(argument.get_id().as_str()).replace('-', "_")
}

fn is_list(argument: &Arg) -> bool {
    matches!(argument.get_action(), ArgAction::Append)
}

fn schema_of(argument: &Arg) -> Value {
    let is = |types: &[TypeId]| types.iter().any(|ty| argument.get_value_parser().type_id() == *ty);
    let choices: Vec<_> = argument.get_possible_values().iter().map(|choice| choice.get_name().to_owned()).collect();
    let one = match () {
        () if !argument.get_action().takes_values() || is(&[TypeId::of::<bool>()]) => json!({"type": "boolean"}),
        () if !choices.is_empty() => json!({"type": "string", "enum": choices}),
        () if is(&[TypeId::of::<std::time::Duration>()]) => json!({"type": "number"}),
        () if is(&[TypeId::of::<usize>()]) => json!({"type": "integer"}),
        () if is(&[TypeId::of::<u64>()]) => json!({"type": ["integer", "string"]}),
        () => json!({"type": "string"}),
    };
    if is_list(argument) { json!({"type": "array", "items": one}) } else { one }
}

fn help_of(argument: &Arg) -> String {
    let form =
        argument.get_value_names().filter(|_| argument.get_action().takes_values()).map(|names| join(names, " "));
    let defaults =
        argument.get_default_values().iter().map(|value| value.to_string_lossy()).filter(|value| value != "false");
    let parts = argument.get_help().map(ToString::to_string).into_iter().chain(form.map(|form| format!("({form})")));
    join(parts.chain(defaults.map(|value| format!("[default: {value}]"))), " ")
}

impl Tools {
    pub fn new(allow_exec: bool, roots: Vec<PathBuf>) -> Self {
        let mut cli = crate::cli::Cli::command().disable_help_flag(true).disable_help_subcommand(true);
        cli.build();
        Self { cli, allow_exec, roots }
    }

    fn arguments<'a>(&'a self, tool: &'a str, command: &'a Command) -> impl Iterator<Item = &'a Arg> {
        let runs = move |argument: &Arg| {
            RUNNING.iter().any(|(name, ids)| *name == tool && ids.contains(&argument.get_id().as_str()))
        };
        let global = self
            .cli
            .get_arguments()
            .filter(move |argument| argument.get_id() == "authorization" && NEED_AUTHORIZATION.contains(&tool));
        let is_top = self.cli.find_subcommand(tool).is_some_and(|top| std::ptr::eq(top, command));
        // Such flags as --no-sandbox and --ledger are the user's to give.
        let is_inherited = move |argument: &Arg| {
            argument.is_global_set()
                && (!is_top || self.cli.get_arguments().any(|top| top.get_id() == argument.get_id()))
        };
        let own = command
            .get_arguments()
            .filter(move |argument| !is_inherited(argument))
            .filter(move |argument| !argument.is_hide_set() && (self.allow_exec || !runs(argument)));
        own.chain(global.filter(move |_| is_top))
    }

    fn tool(&self, command: &Command, effect: Effect, advice: &str) -> Tool {
        let (name, mut properties, mut required) = (command.get_name(), Object::new(), Vec::new());
        for (part, argument) in [command]
            .into_iter()
            .chain(command.get_subcommands())
            .flat_map(|part| self.arguments(name, part).map(move |argument| (part, argument)))
        {
            let (id, is_own) = (key_of(argument), std::ptr::eq(part, command));
            required.extend((is_own && argument.is_required_set()).then(|| id.clone()));
            let (schema, help) = (schema_of(argument), help_of(argument));
            let known = properties.entry(id).or_insert_with(|| schema.clone());
            let earlier = known["description"].as_str().map(|earlier| format!("{earlier}\n")).unwrap_or_default();
            if known["type"] != schema["type"] || known["enum"] != schema["enum"] {
                *known = json!({});
            }
            let needed = if argument.is_required_set() { ", required" } else { "" };
            known["description"] =
                if is_own { help } else { format!("{earlier}{}{needed}: {help}", part.get_name()) }.into();
        }
        if command.has_subcommands() {
            let names: Vec<_> = command.get_subcommands().map(Command::get_name).collect();
            let about = |part: &Command| format!("{}: {}", part.get_name(), join(part.get_about(), ""));
            properties.insert(SUBCOMMAND.into(), json!({"type": "string", "enum": names, "description": join(command.get_subcommands().map(about), "\n")}));
            required.extend(command.is_subcommand_required_set().then(|| SUBCOMMAND.to_owned()));
        }
        if TAKE_INPUT.contains(&name) {
            properties.insert(
                INPUT.into(),
                json!({"type": "string", "description": "The text to read where a file is given as -"}),
            );
        }
        let schema =
            json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
        let about = format!("{}. {advice}", join(command.get_about(), ""));
        let may_execute = self.allow_exec && RUNNING.iter().any(|(tool, _)| *tool == name);
        described(name, about.trim_end(), &schema, if may_execute { Effect::Executes } else { effect })
    }

    fn offered(&self) -> impl Iterator<Item = (&Command, Effect, &str)> {
        let allowed = OFFERED.into_iter().filter(|(_, effect, _)| self.allow_exec || *effect != Effect::Executes);
        allowed.filter_map(|(name, effect, advice)| Some((self.cli.find_subcommand(name)?, effect, advice)))
    }

    pub fn list(&self) -> Vec<Tool> {
        let cursor = json!({"type": "object", "properties": {"cursor": {"type": "string"}}, "required": ["cursor"]});
        let more = described(MORE, "The next page of a long answer, by its `next_cursor`.", &cursor, Effect::Reads);
        self.offered().map(|(command, effect, advice)| self.tool(command, effect, advice)).chain([more]).collect()
    }

    fn values(&self, argument: &Arg, given: &Value) -> Result<Vec<String>> {
        let word = |value: &Value| match value {
            Value::String(text) if !text.contains('\0') => Ok(text.clone()),
            Value::Number(number) => Ok(number.to_string()),
            Value::Bool(is_set) if argument.get_value_parser().type_id() == TypeId::of::<bool>() => {
                Ok(is_set.to_string())
            }
            _ => Err(Error::usage(format!("`{}` takes text or a number", key_of(argument)))),
        };
        let listed = given.as_array().filter(|_| is_list(argument)).map_or(std::slice::from_ref(given), Vec::as_slice);
        let values = listed.iter().map(word).collect::<Result<Vec<_>>>()?;
        let is_path = argument.get_value_parser().type_id() == TypeId::of::<PathBuf>();
        values
            .iter()
            .filter(|_| is_path)
            .try_for_each(|path| onus_files::roots::check_within(&self.roots, path.as_ref()))?;
        Ok(values)
    }

    /// Takes the arguments of one level out of `given`. No value can be read as a flag.
    fn spell(&self, tool: &str, command: &Command, given: &mut Object, words: &mut Vec<String>) -> Result<()> {
        let (mut positional, mut after_dashes) = (Vec::new(), Vec::new());
        let can_escape = !command.has_subcommands() && !command.get_arguments().any(Arg::is_last_set);
        for argument in self.arguments(tool, command) {
            let Some(value) = given.remove(&key_of(argument)) else {
                if argument.is_required_set() {
                    return Err(Error::usage(format!("`{}` is required", key_of(argument))).hint(help_of(argument)));
                }
                continue;
            };
            let flag = argument
                .get_long()
                .map(|long| format!("--{long}"))
                .or(argument.get_short().map(|short| format!("-{short}")));
            match flag {
                Some(flag) if !argument.get_action().takes_values() => {
                    let is_set = value
                        .as_bool()
                        .ok_or_else(|| Error::usage(format!("`{}` is true or false", key_of(argument))))?;
                    words.extend(is_set.then_some(flag));
                }
                Some(flag) => {
                    words.extend(self.values(argument, &value)?.iter().map(|value| format!("{flag}={value}")))
                }
                None if can_escape || argument.is_last_set() => after_dashes.extend(self.values(argument, &value)?),
                None => positional.extend(self.values(argument, &value)?),
            }
        }
        if let Some(dashed) = positional.iter().find(|value| value.starts_with('-')) {
            return Err(Error::usage(format!("`{dashed}` must not start with a dash")));
        }
        words.extend(
            positional.into_iter().chain((!after_dashes.is_empty()).then(|| "--".to_owned())).chain(after_dashes),
        );
        Ok(())
    }

    pub fn invocation(&self, tool: &str, mut given: Object) -> Result<Invocation> {
        let running = "what runs code exists only if the user starts `onus mcp --allow-exec`";
        let absent = || Error::usage(format!("there is no tool `{tool}`")).hint(running);
        let (command, ..) = self.offered().find(|(command, ..)| command.get_name() == tool).ok_or_else(absent)?;
        given.retain(|_, value| !value.is_null());
        let (input, mut words) = (given.remove(INPUT), vec![tool.to_owned()]);
        self.spell(tool, command, &mut given, &mut words)?;
        if let Some(named) = given.remove(SUBCOMMAND).or(command.is_subcommand_required_set().then_some(Value::Null)) {
            let choices = || {
                Error::usage(format!(
                    "`{SUBCOMMAND}` is one of: {}",
                    join(command.get_subcommands().map(Command::get_name), ", ")
                ))
            };
            let part = named.as_str().and_then(|name| command.find_subcommand(name)).ok_or_else(choices)?;
            words.push(part.get_name().to_owned());
            self.spell(tool, part, &mut given, &mut words)?;
        }
        if let Some((stray, _)) = given.iter().find(|(_, value)| **value != false) {
            let hint = if self.allow_exec { "the tool's schema lists what it takes" } else { running };
            return Err(Error::usage(format!("`{tool}` takes no `{stray}` here")).hint(hint));
        }
        let input = input.map(|input| input.as_str().map_or_else(|| input.to_string(), str::to_owned));
        Ok(Invocation { words, input: input.unwrap_or_default() })
    }
}

fn described(name: &str, about: &str, schema: &Value, effect: Effect) -> Tool {
    let hints = ToolAnnotations::new()
        .read_only(effect == Effect::Reads)
        .destructive(matches!(effect, Effect::Replaces | Effect::Executes))
        .open_world(false);
    Tool::new(name.to_owned(), about.to_owned(), onus_core::json::to_object(schema))
        .with_output_schema::<Answer>()
        .annotate(hints)
}
