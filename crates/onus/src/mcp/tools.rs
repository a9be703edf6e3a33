//! The commands as tools: which arguments each takes, and how a call of one becomes a request.

use std::any::TypeId;
use std::path::PathBuf;

use clap::{Arg, ArgAction, Command};
use onus_core::json::{Object, Value};
use onus_core::text::join;
use onus_core::{Error, Result};
use onus_flow::JobName;

use super::offered::{Effect, OFFERED, Offer, is_of_job};

/// Arguments that run code, by tool.
pub(super) const RUNNING: [(&str, &[&str]); 3] = [
    ("check", &["run", "budget", "timeout"]),
    (
        "gate",
        &[
            "verify",
            "allow_exec",
            "allow",
            "timeout",
            "build",
            "build_timeout",
            "accept_own_buffer",
        ],
    ),
    ("sig", &["command", "timeout"]),
];
/// Arguments that turn an answer into a stream.
const STREAMING: [(&str, &str); 2] = [("log", "follow"), ("log", "format")];
pub(super) const TAKE_INPUT: [&str; 6] = ["check", "gate", "triage", "record", "cite", "exec"];
const NEED_AUTHORIZATION: [&str; 7] = [
    "check", "call", "inspect", "sig", "layout", "target", "record",
];
pub(super) const SUBCOMMAND: &str = "do";
/// The key that names the command in a request. No argument can have it.
const COMMAND: &str = "@command";
pub(super) const INPUT: &str = "input";
pub const MORE: &str = "more";
pub const HELP: &str = "help";

pub struct Tools {
    cli: Command,
    pub allow_exec: bool,
    pub roots: Vec<PathBuf>,
    pub job: Option<JobName>,
}

/// A tool's arguments as its command reads them: by the names of its fields, and with every default filled in.
pub struct Call {
    pub command: Object,
    pub authorization: Option<String>,
    pub input: String,
}

/// As on the command line, with `_` for `-`.
pub(super) fn key_of(argument: &Arg) -> String {
    argument
        .get_long()
        .unwrap_or(argument.get_id().as_str())
        .replace('-', "_")
}

pub(super) fn is_list(argument: &Arg) -> bool {
    matches!(argument.get_action(), ArgAction::Append)
}

pub(super) fn is_of<T: 'static>(argument: &Arg) -> bool {
    argument.get_value_parser().type_id() == TypeId::of::<T>()
}

pub(super) fn is_boolean(argument: &Arg) -> bool {
    !argument.get_action().takes_values() || is_of::<bool>(argument)
}

pub(super) fn is_count(argument: &Arg) -> bool {
    is_of::<usize>(argument) || is_of::<u64>(argument) || is_of::<u8>(argument)
}

/// One value of an argument, as its field takes it.
fn field_value(argument: &Arg, word: &str) -> Result<Value> {
    let expected = |what: &str| Error::usage(format!("`{}` {what}", key_of(argument)));
    let choices = argument.get_possible_values();
    if is_boolean(argument) {
        word.parse::<bool>()
            .map(Value::from)
            .map_err(|_| expected("is true or false"))
    } else if is_count(argument) {
        word.parse::<u64>()
            .map(Value::from)
            .map_err(|_| expected("is a whole number"))
    } else if choices.is_empty() {
        Ok(word.into())
    } else {
        let chosen = choices.iter().find(|choice| choice.matches(word, true));
        chosen
            .map(|choice| choice.get_name().into())
            .ok_or_else(|| {
                expected(&format!(
                    "is one of: {}",
                    join(choices.iter().map(|choice| choice.get_name()), ", ")
                ))
            })
    }
}

/// What the command line would take where the argument is left out.
fn default_words(argument: &Arg) -> Vec<String> {
    if let Some(set) = argument.get_env().and_then(|name| std::env::var(name).ok()) {
        return vec![set];
    }
    argument
        .get_default_values()
        .iter()
        .map(|value| value.to_string_lossy().into_owned())
        .collect()
}

/// The rules between arguments that the command line's parser knows.
fn check_together(command: &Command, given: &[&Arg]) -> Result<()> {
    let is_given = |id: &clap::Id| given.iter().any(|argument| argument.get_id() == id);
    let clash = |one: &Arg, other: &Arg| {
        Error::usage(format!(
            "`{}` cannot be used with `{}`",
            key_of(one),
            key_of(other)
        ))
    };
    for argument in given.iter().filter(|argument| !argument.is_global_set()) {
        if let Some(other) = command
            .get_arg_conflicts_with(argument)
            .into_iter()
            .find(|other| is_given(other.get_id()))
        {
            return Err(clash(argument, other));
        }
    }
    for group in command.get_groups() {
        let members: Vec<_> = given
            .iter()
            .filter(|argument| group.get_args().any(|id| id == argument.get_id()))
            .collect();
        match members[..] {
            [] if group.is_required_set() => {
                return Err(Error::usage(format!(
                    "one of these is required: {}",
                    join(group.get_args(), ", ")
                )));
            }
            [one, other, ..] if !group.clone().is_multiple() => return Err(clash(one, other)),
            _ => {}
        }
    }
    Ok(())
}

pub(super) fn help_of(argument: &Arg) -> String {
    let form = argument
        .get_value_names()
        .filter(|_| argument.get_action().takes_values())
        .map(|names| join(names, " "));
    let defaults = argument
        .get_default_values()
        .iter()
        .map(|value| value.to_string_lossy())
        .filter(|value| value != "false");
    let parts = argument
        .get_help()
        .map(ToString::to_string)
        .into_iter()
        .chain(form.map(|form| format!("({form})")));
    join(
        parts.chain(defaults.map(|value| format!("[default: {value}]"))),
        " ",
    )
}

impl Tools {
    pub fn new(cli: Command, allow_exec: bool, roots: Vec<PathBuf>, job: Option<JobName>) -> Self {
        let mut cli = cli.disable_help_flag(true).disable_help_subcommand(true);
        cli.build();
        Self {
            cli,
            allow_exec,
            roots,
            job,
        }
    }

    pub(super) fn arguments<'a>(
        &'a self,
        tool: &'a str,
        command: &'a Command,
    ) -> impl Iterator<Item = &'a Arg> {
        let runs = move |argument: &Arg| {
            RUNNING
                .iter()
                .any(|(name, ids)| *name == tool && ids.contains(&argument.get_id().as_str()))
        };
        let global = self.cli.get_arguments().filter(move |argument| {
            argument.get_id() == "authorization" && NEED_AUTHORIZATION.contains(&tool)
        });
        let is_top = self
            .cli
            .find_subcommand(tool)
            .is_some_and(|top| std::ptr::eq(top, command));
        // Such flags as --no-sandbox and --ledger are the user's to give.
        let is_inherited = move |argument: &Arg| {
            argument.is_global_set()
                && (!is_top
                    || self
                        .cli
                        .get_arguments()
                        .any(|top| top.get_id() == argument.get_id()))
        };
        let own = command
            .get_arguments()
            .filter(move |argument| !is_inherited(argument))
            .filter(move |argument| {
                !argument.is_hide_set()
                    && !STREAMING.contains(&(tool, argument.get_id().as_str()))
                    && (self.allow_exec || !runs(argument))
            });
        own.chain(global.filter(move |_| is_top))
    }

    pub(super) fn offered(&self) -> impl Iterator<Item = (&Command, &'static Offer)> {
        let allowed = OFFERED
            .iter()
            .filter(|offer| self.allow_exec || offer.effect != Effect::Executes)
            .filter(|offer| self.job.is_none_or(|job| is_of_job(offer.name, job)));
        allowed.filter_map(|offer| Some((self.cli.find_subcommand(offer.name)?, offer)))
    }

    /// The text with each flag spelt as its tool takes it. `None` where it names a command or a flag that no tool has.
    pub fn in_own_words(&self, tool: &str, text: &str) -> Option<String> {
        let (mut tool, mut is_possible, mut is_command_line) = (tool.to_owned(), true, false);
        let named = onus_core::regex!(r"\bonus ([a-z]+)|(^|[\s`(])--([a-z][a-z-]*)");
        let spelt = named.replace_all(text, |found: &regex::Captures<'_>| {
            if let Some(name) = found
                .get(1)
                .filter(|name| self.cli.find_subcommand(name.as_str()).is_some())
            {
                name.as_str().clone_into(&mut tool);
                is_command_line = true;
                is_possible &= self.offered().any(|(_, offer)| offer.name == tool);
            }
            let Some(flag) = found.get(3) else {
                return found[0].to_owned();
            };
            let key = flag.as_str().replace('-', "_");
            let parts = self
                .cli
                .find_subcommand(&tool)
                .into_iter()
                .flat_map(|command| command.get_subcommands().chain([command]));
            is_possible &= parts
                .flat_map(|part| self.arguments(&tool, part))
                .any(|argument| key_of(argument) == key);
            // The skills say how a whole command line becomes a call.
            if is_command_line {
                found[0].to_owned()
            } else {
                format!("{}\"{key}\"", &found[2])
            }
        });
        is_possible.then(|| spelt.into_owned())
    }

    fn words(&self, argument: &Arg, given: &Value) -> Result<Vec<String>> {
        let listed = match given {
            Value::Array(items) if is_list(argument) => &items[..],
            one => std::slice::from_ref(one),
        };
        let mut words = Vec::new();
        for value in listed {
            let word = match value {
                Value::String(text) if !text.contains('\0') => text.clone(),
                Value::Number(number) => number.to_string(),
                Value::Bool(is_set) if is_boolean(argument) => is_set.to_string(),
                _ => {
                    return Err(Error::usage(format!(
                        "`{}` takes text or a number",
                        key_of(argument)
                    )));
                }
            };
            if is_of::<PathBuf>(argument) {
                onus_files::roots::check_within(&self.roots, word.as_ref())?;
            }
            match argument.get_value_delimiter() {
                Some(delimiter) => words.extend(word.split(delimiter).map(str::to_owned)),
                None => words.push(word),
            }
        }
        Ok(words)
    }

    /// Moves the arguments of one command from `given` to `fields`.
    fn take(
        &self,
        tool: &str,
        command: &Command,
        given: &mut Object,
        fields: &mut Object,
    ) -> Result<()> {
        let mut used = Vec::new();
        for argument in command.get_arguments() {
            let field = argument.get_id().to_string();
            if argument.is_global_set() && fields.contains_key(&field) {
                continue;
            }
            let is_offered = self
                .arguments(tool, command)
                .any(|offered| offered.get_id() == argument.get_id());
            let value = if is_offered {
                given.remove(&key_of(argument))
            } else {
                None
            };
            let mut words = value
                .as_ref()
                .map(|value| self.words(argument, value))
                .transpose()?
                .unwrap_or_default();
            if words.is_empty() && argument.is_required_set() {
                return Err(Error::usage(format!("`{}` is required", key_of(argument)))
                    .hint(help_of(argument)));
            }
            if words.is_empty() {
                words = default_words(argument);
            } else if value != Some(Value::Bool(false)) {
                used.push(argument);
            }
            let mut values = words
                .iter()
                .map(|word| field_value(argument, word))
                .collect::<Result<Vec<_>>>()?;
            fields.insert(
                field,
                if is_list(argument) {
                    values.into()
                } else {
                    values.pop().unwrap_or_default()
                },
            );
        }
        check_together(command, &used)
    }

    pub fn call(&self, tool: &str, mut given: Object) -> Result<Call> {
        let running = "what runs code exists only if the user starts `onus mcp --allow-exec`";
        let absent = || Error::usage(format!("there is no tool `{tool}`")).hint(running);
        let (command, _) = self
            .offered()
            .find(|(_, offer)| offer.name == tool)
            .ok_or_else(absent)?;
        given.retain(|_, value| !value.is_null());
        let text = |value: Value| {
            value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned)
        };
        let input = given.remove(INPUT).map(text).unwrap_or_default();
        let authorization = if NEED_AUTHORIZATION.contains(&tool) {
            given.remove("authorization").map(text)
        } else {
            None
        };
        let mut fields = Object::new();
        self.take(tool, command, &mut given, &mut fields)?;
        let named = given.remove(SUBCOMMAND);
        if named.is_some() || command.is_subcommand_required_set() {
            let choices = || {
                Error::usage(format!(
                    "`{SUBCOMMAND}` is one of: {}",
                    join(command.get_subcommands().map(Command::get_name), ", ")
                ))
            };
            let part = named
                .and_then(|name| command.find_subcommand(name.as_str()?))
                .ok_or_else(choices)?;
            self.take(tool, part, &mut given, &mut fields)?;
            fields.insert(SUBCOMMAND.to_owned(), part.get_name().into());
        }
        if let Some((stray, _)) = given.iter().find(|(_, value)| **value != false) {
            let hint = if self.allow_exec {
                "the tool's schema lists what it takes"
            } else {
                running
            };
            return Err(Error::usage(format!("`{tool}` takes no `{stray}` here")).hint(hint));
        }
        fields.insert(COMMAND.to_owned(), tool.into());
        Ok(Call {
            command: fields,
            authorization,
            input,
        })
    }
}
