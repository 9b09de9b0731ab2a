//! Keys, prompts and job control on a real terminal.

use crate::support::{Scratch, Terminal, comes_true};

fn state_of_rank(scratch: &Scratch) -> String {
    scratch.shell("ps -o state= $(cat pid)").stdout
}

#[test]
fn a_prompt_shows_and_its_answer_arrives() {
    let scratch = Scratch::new();
    scratch.install("ranks/ask_name", "ask");
    let terminal = Terminal::open(&scratch, 100);
    terminal.enter("$MUSTER run -n2 -l sh ask");
    terminal.shows("0: name?");
    terminal.enter("Ada");
    terminal.shows("hello, Ada");
}

#[test]
fn ctrl_c_ends_the_job_and_the_script_around_it() {
    let scratch = Scratch::new();
    scratch.install("ranks/ask_name", "ask");
    let terminal = Terminal::open(&scratch, 100);
    terminal.enter("bash -c '$MUSTER run -n2 sh ask; touch went-on'");
    terminal.shows("name?");
    terminal.press("C-c");
    terminal.shows("then stopped\n\nready>");
    assert!(state_of_rank(&scratch).is_empty() && !scratch.path("went-on").exists());
}

#[test]
fn ctrl_z_stops_the_ranks_and_a_job_in_the_background_leaves_the_keys_alone() {
    let scratch = Scratch::new();
    scratch.install("ranks/ask_name", "ask");
    let terminal = Terminal::open(&scratch, 100);
    terminal.enter("$MUSTER run -n2 sh ask");
    terminal.shows("name?");
    terminal.press("C-z");
    terminal.shows("Stopped");
    assert!(comes_true(|| state_of_rank(&scratch) == "T\n"));
    terminal.enter("bg");
    assert!(comes_true(|| state_of_rank(&scratch) == "S\n"));
    terminal.enter("echo $((6 * 7)); jobs; fg");
    terminal.shows("42\n[1]+  Running");
    terminal.enter("Ada");
    terminal.shows("hello, Ada");
}

#[test]
fn on_a_terminal_c_programs_pass_on_each_line() {
    let scratch = Scratch::new();
    let terminal = Terminal::open(&scratch, 100);
    terminal.enter("$MUSTER run -n2 -l awk 'BEGIN { print 6 * 7; while (1) ; }'");
    terminal.shows("1: 42");
}

#[test]
fn pty_gives_a_rank_a_terminal_of_its_own() {
    let scratch = Scratch::new();
    let terminal = Terminal::open(&scratch, 100);
    terminal.enter(
        "$MUSTER srun --pty env PS1=rank\\$MUSTER_RANK: bash --norc; echo status $?; stty -a | grep -o ' icanon'",
    );
    terminal.shows("rank0:");
    terminal.enter("stty size; sleep 999");
    terminal.shows("50 100");
    terminal.press("C-c");
    terminal.tmux(&["resize-window", "-x", "120", "-y", "40"]);
    terminal.enter("until stty size | grep 120; do sleep 0.1; done; exit 4");
    terminal.shows("status 4\n icanon");
}
