//! The help: commands grouped by job, and an example at the end of each one's own.

use clap::{Command, CommandFactory};
use onus_core::text::join;

use crate::cli::Cli;

const EXAMPLES: &str = include_str!("examples.txt");

/// Within a group, the everyday commands come first.
const GROUPS: [(&str, &str); 8] = [
    ("What a binary's functions do", "check call inspect exec"),
    ("Signatures and offsets", "sig layout"),
    (
        "Security findings",
        "audit gate triage history coverage deps",
    ),
    ("A defect and its fix", "lab"),
    (
        "Who made an agent act",
        "attribute drill hook proxy serve writer ingress action",
    ),
    ("Reviewing", "report view cite log show why unknown replay"),
    (
        "Setting up",
        "setup doctor mcp skill target schema completions",
    ),
    (
        "Keeping the ledger",
        "record export import verify checkpoint prove redact copy snapshot",
    ),
];

/// `path` are the names that lead to the command. A subcommand's name need not follow its parent's at once.
fn examples_of(path: &[String]) -> impl Iterator<Item = &'static str> {
    EXAMPLES.lines().filter(|line| {
        let mut words = line.split(' ').skip(1);
        words.next() == path.first().map(String::as_str)
            && path[1..].iter().all(|name| words.any(|word| word == name))
    })
}

fn with_examples(command: Command, above: &[String]) -> Command {
    let path = [above, &[command.get_name().to_owned()]].concat();
    let examples = join(examples_of(&path).take(2), "\n  ");
    let command = if examples.is_empty() {
        command
    } else {
        command.after_help(format!("Example:\n  {examples}"))
    };
    command.mut_subcommands(|part| with_examples(part, &path))
}

/// It costs a millisecond or two, so it is made only when help is asked for.
pub fn whole() -> Command {
    let mut cli = Cli::command();
    let heading = *cli.get_styles().get_header();
    let line = |name: &str| {
        format!(
            "  {name:<13}{}\n",
            join(cli.find_subcommand(name).and_then(Command::get_about), "")
        )
    };
    let groups = GROUPS.map(|(title, names)| {
        format!(
            "{heading}{title}:{heading:#}\n{}",
            join(names.split(' ').map(line), "")
        )
    });
    cli = cli.help_template(format!("{{about}}\n\n{{usage-heading}} {{usage}}\n\n{}\n{heading}Everywhere:{heading:#}\n{{options}}{{after-help}}", groups.join("\n")));
    // The subcommands of subcommands are made only now.
    if std::env::args_os().len() > 2 {
        cli.build();
    }
    cli.mut_subcommands(|command| with_examples(command, &[]))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn every_command_is_in_one_group_and_has_an_example_that_parses() {
        let mut cli = Cli::command();
        cli.build();
        let is_own = |command: &&Command| command.get_name() != "help";
        for command in cli.get_subcommands().filter(is_own) {
            let name = command.get_name();
            assert_eq!(
                GROUPS
                    .iter()
                    .flat_map(|(_, names)| names.split(' '))
                    .filter(|listed| *listed == name)
                    .count(),
                1,
                "{name}"
            );
            assert!(examples_of(&[name.to_owned()]).next().is_some(), "{name}");
            for part in command.get_subcommands().filter(is_own) {
                assert!(
                    examples_of(&[name, part.get_name()].map(str::to_owned))
                        .next()
                        .is_some(),
                    "{name} {part}"
                );
            }
        }
        for line in EXAMPLES.lines() {
            assert_eq!(
                Cli::try_parse_from(shlex::split(line).unwrap())
                    .err()
                    .map(|error| error.to_string()),
                None,
                "{line}"
            );
        }
    }
}
