//! A tool's schema is read from its command's own arguments, so the two cannot drift apart.
//!
//! A client puts the list of tools into every request to its model. So the list of all tools only names and types their
//! arguments, and the tool `help` explains them. The list of one job's tools has the explanations in it.

use clap::{Arg, Command};
use onus_core::json::{Object, Value, json};
use onus_core::text::join;
use onus_core::{Error, Result};
use rmcp::model::{Tool, ToolAnnotations};

use super::offered::{Effect, Offer, output_schema};
use super::tools::{
    HELP, INPUT, MORE, RUNNING, SUBCOMMAND, TAKE_INPUT, Tools, help_of, is_boolean, is_count,
    is_list, is_of, key_of,
};
use crate::arguments::{ImageBase, Offset, Seconds};

fn schema_of(argument: &Arg) -> Value {
    let choices: Vec<_> = argument
        .get_possible_values()
        .iter()
        .map(|choice| choice.get_name().to_owned())
        .collect();
    let one = if is_boolean(argument) {
        json!({"type": "boolean"})
    } else if !choices.is_empty() {
        json!({"type": "string", "enum": choices})
    } else if is_of::<Seconds>(argument) {
        json!({"type": "number"})
    } else if is_count(argument) || is_of::<ImageBase>(argument) || is_of::<Offset>(argument) {
        json!({"type": ["integer", "string"]})
    } else {
        json!({"type": "string"})
    };
    if is_list(argument) {
        json!({"type": "array", "items": one})
    } else {
        one
    }
}

fn described(name: &str, about: &str, schema: &Value, output: Object, effect: Effect) -> Tool {
    let hints = ToolAnnotations::new()
        .read_only(effect == Effect::Reads)
        .destructive(matches!(effect, Effect::Replaces | Effect::Executes))
        .open_world(false);
    Tool::new(
        name.to_owned(),
        about.to_owned(),
        onus_core::json::to_object(schema),
    )
    .with_raw_output_schema(output.into())
    .annotate(hints)
}

impl Tools {
    /// `add(file*, name, at)`, where a star marks what is required.
    fn signature(&self, tool: &str, part: &Command) -> String {
        let word = |argument: &Arg| {
            format!(
                "{}{}",
                key_of(argument),
                if argument.is_required_set() { "*" } else { "" }
            )
        };
        format!(
            "{}({})",
            part.get_name(),
            join(self.arguments(tool, part).map(word), " ")
        )
    }

    fn input_schema(&self, command: &Command, is_explained: bool) -> Value {
        let (name, mut properties, mut required) = (command.get_name(), Object::new(), Vec::new());
        for part in [command].into_iter().chain(command.get_subcommands()) {
            for argument in self.arguments(name, part) {
                let (key, is_own, schema) = (
                    key_of(argument),
                    std::ptr::eq(part, command),
                    schema_of(argument),
                );
                if is_own && argument.is_required_set() {
                    required.push(key.clone());
                }
                let known = properties.entry(key).or_insert_with(|| schema.clone());
                let earlier = known["description"].as_str().unwrap_or_default().to_owned();
                if known["type"] != schema["type"] || known["enum"] != schema["enum"] {
                    *known = json!({});
                }
                let help = help_of(argument);
                if is_explained || (is_own && argument.is_positional()) {
                    known["description"] = match earlier.as_str() {
                        "" => help,
                        _ if earlier.contains(&help) => earlier,
                        _ => format!("{earlier}\nFor {}: {help}", part.get_name()),
                    }
                    .into();
                }
            }
        }
        if command.has_subcommands() {
            let names: Vec<_> = command.get_subcommands().map(Command::get_name).collect();
            let about = |part: &Command| {
                self.signature(name, part)
                    + &join(
                        part.get_about()
                            .filter(|_| is_explained)
                            .map(|about| format!(": {about}")),
                        "",
                    )
            };
            let description = join(
                command.get_subcommands().map(about),
                if is_explained { "\n" } else { " " },
            );
            properties.insert(
                SUBCOMMAND.into(),
                json!({"type": "string", "enum": names, "description": description}),
            );
            required.extend(
                command
                    .is_subcommand_required_set()
                    .then(|| SUBCOMMAND.to_owned()),
            );
        }
        if TAKE_INPUT.contains(&name) {
            properties.insert(
                INPUT.into(),
                json!({"type": "string", "description": "The text of a file that is given as -"}),
            );
        }
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
    }

    fn tool(&self, command: &Command, offer: &Offer) -> Tool {
        let about = format!("{}. {}", join(command.get_about(), ""), offer.advice);
        let may_execute = self.allow_exec && RUNNING.iter().any(|(tool, _)| *tool == offer.name);
        let effect = if may_execute {
            Effect::Executes
        } else {
            offer.effect
        };
        described(
            offer.name,
            about.trim_end(),
            &self.input_schema(command, self.job.is_some()),
            (offer.output_schema)(),
            effect,
        )
    }

    pub fn help(&self, tool: &str) -> Result<Value> {
        let offered = self.offered().find(|(_, offer)| offer.name == tool);
        let (command, _) =
            offered.ok_or_else(|| Error::usage(format!("there is no tool `{tool}`")))?;
        Ok(self.input_schema(command, true))
    }

    pub fn list(&self) -> Vec<Tool> {
        let own = |name, about, key: &str| {
            let schema = json!({"type": "object", "properties": {key: {"type": "string"}}, "required": [key]});
            described(
                name,
                about,
                &schema,
                output_schema::<Value>(),
                Effect::Reads,
            )
        };
        let more = own(
            MORE,
            "The next page of a long answer, by its `next_cursor`.",
            "cursor",
        );
        let help = own(HELP, "What each argument of a tool means.", "tool");
        self.offered()
            .map(|(command, offer)| self.tool(command, offer))
            .chain([more, help])
            .collect()
    }
}
