//! The help, the man pages and the completions, as man and the shells read them.

use crate::support::{MUSTER, Run, Scratch, Terminal};

fn with_manuals() -> Scratch {
    let scratch = Scratch::new();
    scratch.muster(&["manuals", "share"]).succeeded();
    scratch
}

/// The commands that the help lists, as in `run` and `pool start`.
fn commands(scratch: &Scratch) -> Vec<String> {
    let listed = |words: &[&str], prefix: &str| {
        let help = scratch.muster(words).succeeded().stdout;
        let rows = help.lines().take_while(|line| *line != "Examples:").filter_map(|line| line.strip_prefix("  "));
        let names = rows.filter_map(|row| row.split(' ').next()).filter(|name| name.starts_with(char::is_lowercase));
        Vec::from_iter(names.filter(|&name| name != "help").map(|name| format!("{prefix}{name}")))
    };
    let all = [
        listed(&["--help"], ""),
        listed(&["pool", "--help"], "pool "),
        listed(&["pool", "alloc", "--help"], "pool alloc "),
    ]
    .concat();
    assert!(["run", "manuals", "pool start"].iter().all(|name| all.contains(&name.to_string())), "{all:?}");
    all
}

#[test]
fn every_commands_help_fits_80_columns() {
    let scratch = Scratch::new();
    for name in commands(&scratch).into_iter().chain([String::new()]) {
        let help = scratch.command(MUSTER).args(name.split_whitespace()).arg("--help").ran().succeeded().stdout;
        assert_eq!(help.lines().find(|line| line.chars().count() > 80), None, "{name}");
    }
}

#[test]
fn every_command_takes_json_or_says_what_does() {
    let scratch = Scratch::new();
    for name in commands(&scratch).into_iter().filter(|name| !["pool", "pool alloc"].contains(&name.as_str())) {
        let help = scratch.command(MUSTER).args(name.split_whitespace()).arg("--help").ran().succeeded().stdout;
        assert!(help.contains("--json"), "{name}");
    }
    scratch.muster(&["squeue", "--json"]).ended_with(1).said("muster jobs --json");
    assert!(scratch.muster(&["manuals", "share", "--json"]).succeeded().stdout.contains("\"share/man/man1/muster.1\""));
}

#[test]
fn the_short_help_follows_the_terminal_and_has_submits_own_defaults() {
    let scratch = Scratch::new();
    let terminal = Terminal::open(&scratch, 64);
    terminal.enter("$MUSTER submit -h | cat");
    let screen = terminal.shows("lists every option");
    assert!(screen.contains("CPUs for each rank (default: 1)\n") && !screen.contains("--map-by"), "{screen}");
    assert!(screen.contains("GPUs on all nodes together") && screen.contains("in MB or with\n"), "{screen}");
    assert!(scratch.muster(&["-h"]).succeeded().lines().len() < 24);
}

#[test]
fn every_command_has_a_sound_page() {
    let scratch = with_manuals();
    let page = |name: &str| {
        scratch.shell(&format!("mandoc -W error -T html share/man/man1/muster-{name}.1")).succeeded().stdout
    };
    for name in commands(&scratch) {
        assert!(page(&name.replace(' ', "-")).contains("SYNOPSIS"), "{name}");
    }
    for (name, flag) in [("mpirun", "-np"), ("srun", "--cpu-bind"), ("submit", "--array"), ("pool-start", "--host")] {
        assert!(page(name).contains(flag), "{name}");
    }
    assert!(!scratch.path("share/man/man1/muster-agent.1").exists());
}

#[test]
fn bash_completes_commands_flags_and_values() {
    let scratch = with_manuals();
    for (typed, offer) in [
        ("simu", "simulate"),
        ("run --dry", "--dry-run"),
        ("mpirun -n 2 --map-", "--map-by"),
        ("srun --cpus-per-t", "--cpus-per-task"),
        ("submit --arr", "--array"),
        ("debug --ranks 1 --debugger p", "pdb"),
        ("pool sto", "stop"),
        ("run --bind-to l3", "l3cache"),
        ("srun --cpu-bind so", "sockets"),
        ("jobs --state c", "completed cancelled"),
        ("pool start --launcher s", "ssh slurm sge"),
        ("run --hostfile sh", "share"),
        ("run -n sh", "sh"),
        ("pool k", ""),
        ("ag", ""),
    ] {
        assert_eq!(scratch.run_script("cli/complete", &[typed]).stdout.trim(), offer);
    }
    scratch.shell("zsh -n share/zsh/site-functions/_muster").succeeded();
}

#[test]
fn a_folder_that_cannot_be_made_is_named() {
    let scratch = Scratch::new();
    scratch.write("file", "");
    scratch.muster(&["manuals", "file"]).ended_with(2).said("cannot write 'file/");
}
