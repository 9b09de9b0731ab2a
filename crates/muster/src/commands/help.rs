//! The help of the commands that clap reads: its width, the groups of commands, and the examples.

use crate::this_process::ThisProcess;
use clap::Command;
use muster_syntax::ProcessEnv;
use muster_syntax::flags::Dialect;
use muster_syntax::help::{self, Example, example};
use muster_syntax::pool::{SALLOC, SBATCH, SUBMIT};
use muster_syntax::run::DEBUG;
use std::fmt::Write;

/// Where the descriptions of the commands begin.
const ABOUT_COLUMN: usize = 12;

/// Every command that is not hidden stands in one.
const GROUPS: [(&str, &[&str]); 7] = [
    ("Launch", &["run", "mpirun", "mpiexec", "srun"]),
    ("Watch", &["ps", "top", "stacks", "debug"]),
    ("Queue jobs", &["pool", "submit", "wait", "reserve", "simulate"]),
    ("See jobs", &["jobs", "show", "logs", "why", "nodes", "events"]),
    ("Change jobs", &["cancel", "retry", "update", "hold", "release", "suspend", "resume", "resize", "forget"]),
    ("As in Slurm", &["sbatch", "salloc", "squeue", "sacct", "sinfo", "scancel", "scontrol"]),
    ("Set up", &["doctor", "config", "link", "manuals"]),
];

const ASK_SLURM: Example = example(
    "Up to four allocations of two nodes",
    "pool alloc add slurm --max-allocations 4 -- -N 2 --exclusive -t 240",
);

/// By the words after `muster`.
const EXAMPLES: &[(&str, &[Example])] = &[
    (
        "",
        &[
            example("Start four ranks of an MPI program", "run -n 4 ./app"),
            example("Run a hundred jobs, as many at once as fit", "pool start -- muster submit -a 1-100 ./solve"),
        ],
    ),
    ("top", &[example("The only launch on this machine", "top"), example("A pool's jobs", "top --pool sweep")]),
    ("stacks", &[example("Where a launch hangs", "stacks"), example("Where a pool's job hangs", "stacks --job 7")]),
    ("doctor", &[example("Before the first launch on two hosts", "doctor --host a,b ./app")]),
    ("link", &[example("Let scripts that call mpirun, mpiexec or srun get muster", "link ~/bin")]),
    ("manuals", &[example("Where man, bash and fish look for them", "manuals ~/.local/share")]),
    (
        "simulate",
        &[
            example(
                "How long a workload takes, with a picture",
                "simulate --cluster slurm.conf --svg jobs.svg jobs.jsonl",
            ),
            example("How many nodes get it done in 8 hours", "simulate --cluster slurm.conf --within 8h jobs.jsonl"),
        ],
    ),
    (
        "pool",
        &[
            example("Start one on this machine, or on the batch job's nodes", "pool start"),
            example("Stop it once its jobs have ended", "pool stop --wait"),
        ],
    ),
    (
        "pool start",
        &[
            example("On two hosts, with eight cores of the second", "pool start --host a,b:8"),
            example("In a batch script: run a command, wait for its jobs, and stop", "pool start -- ./sweep.sh"),
        ],
    ),
    ("pool stop", &[example("Let the jobs end first", "pool stop --wait")]),
    ("pool join", &[example("In another batch job: lend its nodes to the pool", "pool join --pool ~/sweep")]),
    ("pool alloc", &[ASK_SLURM, example("How the allocations stand", "pool alloc list")]),
    ("pool alloc add", &[ASK_SLURM]),
    ("pool reload", &[example("Change the policy while jobs run", "pool reload --cluster policy.conf")]),
    ("pool drain", &[example("Take three nodes out of service", "pool drain 'n[2-4]'")]),
    ("pool undrain", &[example("Put them back", "pool undrain 'n[2-4]'")]),
    (
        "jobs",
        &[
            example("The elements of array 7 that have failed", "jobs 7 --elements --state failed"),
            example("The jobs of the last two hours", "jobs --since 2h"),
        ],
    ),
    ("show", &[example("All about the job that was submitted last", "show last")]),
    ("update", &[example("Give a waiting job more time", "update 7 --time 2h")]),
    ("forget", &[example("Drop the records of the first hundred jobs", "forget 1-100")]),
    ("logs", &[example("Follow element 3 of array 7", "logs -f 7_3")]),
    ("wait", &[example("For all jobs", "wait"), example("For two of them", "wait 7 8")]),
    ("why", &[example("What job 7 waits for", "why 7")]),
    ("events", &[example("One object on each line, for a program to read", "events --json")]),
    ("cancel", &[example("A job, and one element of an array", "cancel 6 7_3"), example("All jobs", "cancel --all")]),
    ("retry", &[example("All that has failed", "retry --failed")]),
    ("hold", &[example("Start nothing more for now", "hold --all")]),
    ("release", &[example("Let job 7 start", "release 7")]),
    ("suspend", &[example("Lend job 7's cores to other jobs", "suspend 7")]),
    ("resume", &[example("Let job 7 go on", "resume 7")]),
    ("resize", &[example("Give job 7 four more CPUs for its next launch", "resize 7 --add-cpus 4")]),
    (
        "reserve",
        &[
            example("Keep eight CPUs for the next two hours", "reserve tests -n 8 --time 2h"),
            example("Give them back sooner", "reserve tests --delete"),
        ],
    ),
    ("squeue", &[example("The ids and names of the waiting jobs", "squeue -t pending -o '%i %j'")]),
    ("sacct", &[example("How job 7 has ended", "sacct -j 7 -o JobID,State,ExitCode,Elapsed")]),
    ("sinfo", &[example("A row for each node", "sinfo -N -l")]),
    ("scancel", &[example("End job 7", "scancel 7"), example("Signal its script", "scancel -b -s USR1 7")]),
    (
        "scontrol",
        &[
            example("All about job 7", "scontrol show job 7"),
            example("Change its time limit", "scontrol update JobId=7 TimeLimit=2:00:00"),
        ],
    ),
];

/// The dialect that reads a command's words, where clap does not.
pub fn dialect_of(path: &str) -> Option<&'static Dialect> {
    crate::dialects().chain([&DEBUG, &SUBMIT, &SBATCH, &SALLOC]).find(|dialect| dialect.command == path)
}

/// `path` has the words after `muster`.
pub fn examples_of(path: &str) -> &'static [Example] {
    let listed = EXAMPLES.iter().find(|(known, _)| *known == path).map(|&(_, examples)| examples);
    listed.or_else(|| Some(help::guide(dialect_of(path)?).examples)).unwrap_or_default()
}

/// Fits the help of all the commands to the terminal, and ends each with its examples.
pub fn with_examples(muster: Command) -> Command {
    let columns = ThisProcess.columns();
    muster.term_width(columns).mut_subcommands(|command| add_examples(command, "", columns))
}

fn add_examples(command: Command, parent: &str, columns: usize) -> Command {
    let path = format!("{parent}{}", command.get_name());
    // clap would list all the changes in one line, which it never breaks.
    let command = if path == "resize" { command.override_usage("muster resize [OPTIONS] <ID>") } else { command };
    let command = command.mut_subcommands(|inner| add_examples(inner, &format!("{path} "), columns));
    match examples_of(&path) {
        [] => command,
        examples => command.after_help(help::examples(examples, columns)),
    }
}

/// The same, with the commands in groups. `-h` only names them, so that it fits one screen.
pub fn described(muster: Command) -> Command {
    let columns = ThisProcess.columns();
    let about = |name: &str| muster.find_subcommand(name).and_then(Command::get_about).map(ToString::to_string);
    let names = GROUPS.map(|(title, names)| (title.into(), names.join(", ")));
    let longest = GROUPS.iter().map(|(title, _)| title.len()).max().unwrap_or(0);
    let (short, mut long) = (format!("Commands:\n{}\n", help::table(&names, longest + 4, columns)), String::new());
    for (title, names) in GROUPS {
        let rows = Vec::from_iter(names.iter().map(|&name| (name.into(), about(name).unwrap_or_default())));
        let _ = writeln!(long, "{title}:\n{}", help::table(&rows, ABOUT_COLUMN, columns));
    }
    let closing = |more: &str| {
        let hints = format!("'muster help COMMAND' shows a command's options. {more}");
        format!("{}\n{}", help::examples(examples_of(""), columns), help::wrap(&hints, columns, "", ""))
    };
    with_examples(muster)
        .help_template("{about}\n\n{usage-heading} {usage}{after-help}")
        .after_help(short + &closing("'muster --help' says what each command does."))
        .after_long_help(long + &closing("'muster --version' prints the version."))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::Cli;
    use clap::CommandFactory;
    use std::collections::BTreeSet;

    #[test]
    fn the_groups_hold_exactly_the_public_commands() {
        let muster = Cli::command();
        let public = muster.get_subcommands().filter(|command| !command.is_hide_set()).map(Command::get_name);
        let grouped = GROUPS.iter().flat_map(|(_, names)| names.iter().copied());
        assert_eq!(BTreeSet::from_iter(grouped), BTreeSet::from_iter(public));
    }

    #[test]
    fn every_example_is_taken_by_its_command() {
        for (path, Example { line, .. }) in EXAMPLES.iter().flat_map(|(path, all)| all.iter().map(move |it| (path, it)))
        {
            // Every second piece between single quotes is one word.
            let pieces = line.split('\'').zip([false, true].into_iter().cycle());
            let words = pieces.flat_map(|(text, is_quoted)| text.split(move |it| it == ' ' && !is_quoted));
            let words = ["muster"].into_iter().chain(words.filter(|word| !word.is_empty()));
            let error = Cli::command().try_get_matches_from(words).err();
            assert!(
                line.starts_with(path) && error.is_none(),
                "{line}: {}",
                error.map(|it| it.to_string()).unwrap_or_default()
            );
        }
    }
}
