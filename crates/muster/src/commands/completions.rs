//! Shell completions: the commands, their flags, and the flags' values.

use super::help::dialect_of;
use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgAction, Command, ValueHint};
use clap_complete::Shell;
use muster_api::JobState;
use muster_syntax::flags::{Dialect, FlagEffect, Takes};
use muster_syntax::help;
use muster_syntax::run::RUN;
use std::collections::HashSet;

/// Where each shell looks, below a `share` folder.
const PLACES: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/muster"),
    (Shell::Fish, "fish/vendor_completions.d/muster.fish"),
    (Shell::Zsh, "zsh/site-functions/_muster"),
];

/// Each shell's script, with its place.
pub fn scripts(muster: Command) -> [(&'static str, Vec<u8>); 3] {
    let mut muster = muster.mut_subcommands(|command| match dialect_of(command.get_name()) {
        Some(dialect) => with_flags(dialect).about(command.get_about().cloned().unwrap_or_default()),
        None => with_values(command),
    });
    PLACES.map(|(shell, place)| {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut muster, "muster", &mut script);
        (place, script)
    })
}

/// The flags that do something, as clap would know them. Every dialect takes a long name with two dashes.
fn with_flags(dialect: &'static Dialect) -> Command {
    let mut command = Command::new(dialect.command).disable_help_flag(true).disable_version_flag(true);
    let mut taken = HashSet::new();
    for (flag, name) in dialect.flags().flat_map(|flag| flag.names.iter().map(move |name| (flag, name))) {
        let name = name.trim_start_matches('-');
        if !taken.insert(name) || !matches!(flag.effect, FlagEffect::Apply(_)) {
            continue;
        }
        let arg = match name.parse::<char>() {
            Ok(letter) => Arg::new(name).short(letter),
            Err(_) => Arg::new(name).long(name),
        };
        let arg = arg.help(help::meaning(dialect, flag));
        command = command.arg(match flag.takes {
            Takes::Nothing | Takes::Optional(_) => arg.action(ArgAction::Count),
            Takes::One(value) => offer(arg.action(ArgAction::Append).value_name(value), help::choices(dialect, flag)),
            Takes::Two(..) | Takes::Pair => offer(arg.action(ArgAction::Append).num_args(2), &[]),
        });
    }
    command.arg(Arg::new("PROGRAM").num_args(1..).trailing_var_arg(true).value_hint(ValueHint::CommandWithArguments))
}

fn with_values(command: Command) -> Command {
    let states = JobState::ALL.map(JobState::name);
    let with_choices = |arg: Arg| match arg.get_long() {
        Some("state" | "states") => offer(arg, &states),
        Some("launcher") => offer(arg, RUN.find(b"launcher").map_or(&[], |flag| help::choices(&RUN, flag))),
        Some(_) if arg.get_action().takes_values() && arg.get_possible_values().is_empty() => offer(arg, &[]),
        _ => arg,
    };
    command.mut_args(with_choices).mut_subcommands(with_values)
}

/// Without choices, the placeholder says whether files are of any use.
fn offer(arg: Arg, choices: &[&'static str]) -> Arg {
    if !choices.is_empty() {
        return arg.value_parser(PossibleValuesParser::new(choices));
    }
    let hint = match arg.get_value_names().and_then(<[_]>::first).map_or("", |name| name.as_str()) {
        "DIR" | "DIRS" | "FOLDERS" => ValueHint::DirPath,
        "FILE" | "FILES" | "PATH" | "PATTERN" => ValueHint::FilePath,
        "PROGRAM" => ValueHint::CommandName,
        _ if matches!(arg.get_long(), Some("host" | "hosts")) => ValueHint::Hostname,
        _ => ValueHint::Other,
    };
    arg.value_hint(hint)
}
