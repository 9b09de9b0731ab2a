//! How jobs end, and what is said about it.

use crate::support::{Library, Ran, Scratch};

/// Starts `muster run WORDS` as `$front`, waits until `ranks` have called `ready`, and goes on with `then`.
fn while_running(scratch: &Scratch, words: &str, ranks: u32, rank: &str, then: &str) -> Ran {
    scratch.write("rank.sh", format!("ready() {{ echo $$ $PPID > .$$; mv .$$ up.$MUSTER_RANK; }}\n{rank}"));
    let wait = format!("until [ $(ls | grep -c '^up') = {ranks} ]; do sleep 0.01; done; read -r rank shepherd < up.0");
    scratch.shell(&format!("{words} -n {ranks} sh rank.sh & front=$!; {wait}; {then}"))
}

#[test]
fn the_report_names_the_culprit_apart_from_the_others() {
    let scratch = Scratch::new();
    let rank = "ready; until [ -e go ]; do sleep 0.01; done; [ $MUSTER_RANK = 0 ] && exit 3; exec sleep 99";
    let ran = while_running(&scratch, "$MUSTER run", 4, rank, "echo $rank; touch go; wait $front").ended_with(3);
    let pid = ran.stdout.trim();
    assert_eq!(
        ran.stderr,
        format!("muster: rank 0 (pid {pid} on localhost) exited with status 3\nmuster: ranks 1-3 were then stopped\n")
    );
}

#[test]
fn keep_going_lets_the_others_finish() {
    let rank = "[ $MUSTER_RANK = 0 ] && exit 3; until grep -q 'go on' said; do sleep 0.01; done; echo finished";
    let ran =
        Scratch::new().shell(&format!("$MUSTER run -n3 --keep-going sh -c \"{}\" 2>said", rank.replace('$', "\\$")));
    assert_eq!(ran.ended_with(3).stdout, "finished\nfinished\n");
}

#[test]
fn the_time_limit_gives_124_after_the_grace() {
    let rank = "trap 'sleep 2.5; echo saved; exit' TERM; while :; do sleep 0.05; done 2>/dev/null";
    let ran = Scratch::new().muster(&["run", "-n2", "--time", "1s", "--grace", "1m", "sh", "-c", rank]);
    assert_eq!(ran.ended_with(124).said("the time limit of 1s has passed").stdout, "saved\nsaved\n");
}

#[test]
fn a_second_interrupt_cuts_the_grace_short() {
    let then = "while kill -INT $front 2>/dev/null; do sleep 0.2; done; wait $front";
    while_running(&Scratch::new(), "$MUSTER run --grace 1h", 2, "trap '' INT; ready; exec sleep 999", then)
        .ended_with(130);
}

#[test]
fn nohup_is_respected() {
    let (rank, then) =
        ("ready; until [ -e go ]; do sleep 0.01; done", "kill -HUP $front; sleep 0.2; touch go; wait $front");
    while_running(&Scratch::new(), "nohup $MUSTER run", 2, rank, then).succeeded();
}

#[test]
fn the_front_clears_up_after_a_killed_shepherd() {
    let scratch = Scratch::new();
    Library::DebianOpenMpi4.compile(&scratch, "hello");
    let rank = "./hello >/dev/null; setsid sleep 999 & echo $! > stray.$MUSTER_RANK; ready; wait";
    let then = "ls tmp | wc -l; kill -KILL $shepherd; wait $front; status=$?; ls tmp; ps -o pid= $rank $(cat stray.*); exit $status";
    let ran = while_running(&scratch, "$MUSTER run", 2, rank, then).ended_with(125).said("was killed by SIGKILL");
    assert_eq!(ran.stdout, "1\n");
}

#[test]
fn children_that_came_with_the_process_are_not_musters_to_end() {
    let words = "f() { sleep 999 & echo $! > older; exec $MUSTER run \"$@\"; }; f";
    while_running(
        &Scratch::new(),
        words,
        1,
        "ready; sleep 999",
        "kill -KILL $shepherd; wait $front; kill $(cat older)",
    )
    .succeeded();
}

#[test]
fn ranks_die_with_both_the_front_and_the_shepherd() {
    let then = "kill -STOP $front $shepherd; kill -KILL $front $shepherd; while ps -o stat= $rank | grep -qv Z; do sleep 0.01; done";
    while_running(&Scratch::new(), "$MUSTER run", 2, "ready; exec sleep 999", then).succeeded();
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
