//! The man pages and the completions, as man and the shells read them.

use crate::support::Scratch;

fn with_manuals() -> Scratch {
    let scratch = Scratch::new();
    scratch.muster(&["manuals", "share"]).succeeded();
    scratch
}

#[test]
fn every_command_has_a_sound_page() {
    let scratch = with_manuals();
    let help = scratch.muster(&["--help"]).succeeded().stdout;
    let listed = help.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    let page = |name: &str| {
        scratch.shell(&format!("mandoc -W error -T html share/man/man1/muster-{name}.1")).succeeded().stdout
    };
    for name in listed.filter_map(|line| line.split_whitespace().next()).filter(|&name| name != "help") {
        assert!(page(name).contains("SYNOPSIS"), "{name}");
    }
    for (name, flag) in [("mpirun", "-np"), ("srun", "--cpu-bind"), ("submit", "--array"), ("pool-start", "--host")] {
        assert!(page(name).contains(flag), "{name}");
    }
    assert!(!scratch.path("share/man/man1/muster-agent.1").exists());
}

#[test]
fn bash_completes_commands_and_each_dialects_flags() {
    let scratch = with_manuals();
    for (typed, offer) in [
        ("simu", "simulate"),
        ("run --dry", "--dry-run"),
        ("mpirun -n 2 --map-", "--map-by"),
        ("srun --cpus-per-t", "--cpus-per-task"),
        ("submit --arr", "--array"),
        ("pool sto", "stop"),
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
