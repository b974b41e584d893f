//! The command line as a whole, and its first page of help.

use std::ffi::OsString;

use clap::builder::StyledStr;
use clap::{CommandFactory, FromArgMatches};

use crate::commands::{Command, imhotep};
use crate::context::Context;

const EXAMPLES: &str = "\
Examples:
  shardmill load visits access.log --time time
  shardmill query \"select url, count(*) n from visits group by url order by n desc limit 5\"
  shardmill describe visits
  shardmill export visits visits.parquet

`shardmill COMMAND --help` shows a command's flags and examples.
Exit status: 0 done, 1 failed, 2 wrong usage, 3 committed but some rows or files were set aside.";

const GROUPS: &[(&str, &[&str])] = &[
    ("Start here", &["load", "query", "init", "run"]),
    ("Look at datasets", &["list", "describe", "status", "history", "diff", "rejects"]),
    ("Change rows and columns", &["update", "delete", "alter", "derive"]),
    ("Move data in and out", &["watch", "stream", "sync", "export"]),
    ("Serve and release", &["serve", "token", "publish", "rollout", "rollback"]),
    ("Maintain a store", &["compact", "gc", "verify", "drop"]),
    ("Work on many machines", &["plan", "task", "commit", "shards", "scan"]),
    ("Work with other systems", &["imhotep", "hbase"]),
    ("Set up", &["completions", "man"]),
];

/// Loads files into indexed, versioned datasets and answers SQL on them.
#[derive(clap::Parser)]
#[command(version, after_help = EXAMPLES, max_term_width = 110)]
pub struct Cli {
    #[command(flatten)]
    pub context: Context,
    #[command(subcommand)]
    pub command: Command,
}

impl Cli {
    /// Ends the process if the arguments are wrong, or ask for help.
    pub fn read(arguments: impl Iterator<Item = OsString>) -> Self {
        let definition = Self::command();
        let template = grouped_help(&definition);
        let mut matches = definition.help_template(template).get_matches_from(imhotep::convert::respell(arguments));
        Self::from_arg_matches_mut(&mut matches).unwrap_or_else(|error| error.exit())
    }
}

/// A template for the help, since clap lists all commands under one heading.
fn grouped_help(definition: &clap::Command) -> StyledStr {
    let (header, literal) = (definition.get_styles().get_header(), definition.get_styles().get_literal());
    let mut text = String::from("{about}\n\n{usage-heading} {usage}\n");
    for (heading, names) in GROUPS {
        text += &format!("\n{header}{heading}:{header:#}\n");
        for name in *names {
            let about = definition.find_subcommand(name).and_then(clap::Command::get_about).cloned();
            text += &format!("  {literal}{name:<11}{literal:#}  {}\n", about.unwrap_or_default());
        }
    }
    format!("{text}\n{header}Options:{header:#}\n{{options}}{{after-help}}").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// clap wraps help at this width where there is no terminal, and a wrapped example cannot be pasted.
    const WIDEST_EXAMPLE: usize = 100;

    /// The command and all those below it, each with the words that lead to it.
    fn walk(command: &clap::Command, above: &str) -> Vec<(String, clap::Command)> {
        let path = format!("{above}{} ", command.get_name());
        let below = command.get_subcommands().flat_map(|inner| walk(inner, &path));
        below.chain([(path.clone(), command.clone())]).collect()
    }

    /// The arguments of each run of the program in a shell script.
    fn invocations(script: &str) -> Vec<Vec<String>> {
        let script = script.replace("\\\n", "");
        let lines = script.lines().filter(|line| line.starts_with("  ")).map(|line| shlex::split(line).expect(line));
        let is_operator = |word: &String| ["|", "&&", "<", ">"].contains(&word.as_str());
        let commands = lines.flat_map(|words| words.split(is_operator).map(<[_]>::to_vec).collect::<Vec<_>>());
        commands.filter(|words| words.first().is_some_and(|program| program == "shardmill")).collect()
    }

    #[test]
    fn every_command_has_an_example_of_itself_and_all_examples_parse() {
        for (path, command) in walk(&Cli::command(), "") {
            let text = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(text.starts_with("Examples:\n"), "{path}has no examples");
            assert_eq!(text.lines().find(|line| line.starts_with("  ") && line.len() > WIDEST_EXAMPLE), None);
            let examples = invocations(&text);
            assert!(examples.iter().any(|words| (words.join(" ") + " ").starts_with(&path)), "none runs {path}");
            for words in examples {
                Cli::command().try_get_matches_from(&words).unwrap_or_else(|error| panic!("{words:?}: {error}"));
            }
        }
    }

    #[test]
    fn every_argument_is_described() {
        for (path, command) in walk(&Cli::command(), "") {
            for argument in command.get_arguments().filter(|argument| !argument.is_hide_set()) {
                let help = argument.get_help().map(ToString::to_string).unwrap_or_default();
                assert!(!help.is_empty() && !help.starts_with('['), "{path}{}", argument.get_id());
            }
        }
    }

    #[test]
    fn every_command_is_in_one_group() {
        let definition = Cli::command();
        let defined: Vec<_> = definition.get_subcommands().map(clap::Command::get_name).collect();
        assert_eq!(GROUPS.iter().flat_map(|(_, names)| *names).copied().collect::<Vec<_>>(), defined);
    }
}
