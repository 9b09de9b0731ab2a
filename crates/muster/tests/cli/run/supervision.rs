//! How jobs end, and what is said about it.

use crate::support::{Library, Scratch, script_path};

#[test]
fn the_report_names_the_culprit_apart_from_the_others() {
    let scratch = Scratch::new();
    let ran = scratch.run_script("cli/one_rank_fails", &[]).ended_with(3);
    let pid = ran.stdout.trim();
    assert_eq!(
        ran.stderr,
        format!("muster: rank 0 (pid {pid} on localhost) exited with status 3\nmuster: ranks 1-3 were then stopped\n")
    );
}

#[test]
fn keep_going_lets_the_others_finish() {
    let ran = Scratch::new()
        .shell(&format!("$MUSTER run -n3 --keep-going {} 2>said", script_path("ranks/outlast_the_first")));
    assert_eq!(ran.ended_with(3).stdout, "finished\nfinished\n");
}

#[test]
fn the_time_limit_gives_124_after_the_grace() {
    let rank = script_path("ranks/save_on_sigterm");
    let ran = Scratch::new().muster(&["run", "-n2", "--time", "1s", "--grace", "1m", &rank]);
    assert_eq!(ran.ended_with(124).said("the time limit of 1s has passed").stdout, "saved\nsaved\n");
}

#[test]
fn a_second_interrupt_cuts_the_grace_short() {
    Scratch::new().run_script("cli/interrupt_twice", &[]).ended_with(130);
}

#[test]
fn nohup_is_respected() {
    Scratch::new().run_script("cli/hang_up_under_nohup", &[]).succeeded();
}

#[test]
fn the_front_clears_up_after_a_killed_shepherd() {
    let scratch = Scratch::new();
    Library::DebianOpenMpi4.compile(&scratch, "hello");
    let ran = scratch.run_script("cli/kill_shepherd", &[]).ended_with(125).said("was killed by SIGKILL");
    assert_eq!(ran.stdout, "1\n");
}

#[test]
fn children_that_came_with_the_process_are_not_musters_to_end() {
    Scratch::new().run_script("cli/older_child_stays", &[]).succeeded();
}

#[test]
fn ranks_die_with_both_the_front_and_the_shepherd() {
    Scratch::new().run_script("cli/kill_front_and_shepherd", &[]).succeeded();
}

#[test]
fn a_fence_with_a_time_limit_names_the_missing_ranks() {
    let scratch = Scratch::new();
    Library::DebianMpich4.compile(&scratch, "hello");
    scratch.write(".config/muster/config.toml", "[pmi1]\nfence_timeout = '1s'");
    let ran = scratch.muster(&["run", "./hello", ":", "-n2", "sleep", "999"]);
    ran.ended_with(1).said("ranks 1-2 did not come to a wire-up fence within its time limit of 1s");
}

#[test]
fn a_caller_that_ignores_sigchld_still_gets_the_status() {
    Scratch::new().shell("env --ignore-signal=CHLD $MUSTER run sh -c 'exit 5'").ended_with(5);
}
