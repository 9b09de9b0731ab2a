//! Whatever fails, the job ends, says where, and leaves no process on any host.

use crate::beds::over_ssh;
use crate::support::{Ran, Scratch, in_repository};

#[test]
fn the_one_machine_scenarios_pass_across_hosts() {
    let faults = in_repository("tests/bed/faults");
    let script =
        format!("{} --remote --mpicc mpicc.openmpi -- $MUSTER run --host h1,h2 --oversubscribe", faults.display());
    let ran = over_ssh(2, &Scratch::new(), &script);
    assert!(ran.stdout.ends_with("\n43 passed, 0 failed\n"), "{}{}", ran.stdout, ran.stderr);
}

/// Runs a job on h1, on h2 behind it, and on h3, whose ranks and their children ignore SIGTERM. `fault` knows
/// `$front` and h1's `$agent`.
fn after(fault: &str) -> Ran {
    let scratch = Scratch::new();
    scratch.write(
        "rank.sh",
        "trap '' TERM; setsid ./nap 999 & ps -o ppid= $PPID > .$$; mv .$$ up.$(hostname); exec ./nap 999",
    );
    let script = format!(
        "cp /bin/sleep nap; set -m
        MUSTER_FANOUT=2 $MUSTER run --host-timeout 4 --grace 1h --host h1,h2,h3 -n 3 sh rank.sh & front=$!
        await test -e up.h1 -a -e up.h2 -a -e up.h3; agent=$(cat up.h1)
        finish() {{ wait -f $front || echo status $?; }}
        {fault}
        await all_gone; ls tmp"
    );
    over_ssh(3, &scratch, &script).succeeded()
}

#[test]
fn a_killed_agent() {
    let ran = after("kill -KILL $agent; finish").said("muster: lost h1: ").said("lost h2: it was reached through h1");
    assert_eq!(ran.stdout, "status 125\n");
}

#[test]
fn a_killed_front() {
    assert_eq!(after("kill -KILL $front; finish").stdout, "status 137\n");
}

#[test]
fn a_frozen_host() {
    let ran = after("frozen=$(ip netns pids h1); kill -STOP $frozen; finish; kill -CONT $frozen");
    assert_eq!(ran.said("muster: lost h1: it has been silent for 2s 400ms").stdout, "status 125\n");
}

#[test]
fn a_cut_link() {
    assert_eq!(
        after("ip link set port-h2 down; finish").said("muster: lost h2: it has been silent").stdout,
        "status 125\n"
    );
}

#[test]
fn a_job_stopped_with_ctrl_z_or_on_a_busy_host_is_not_taken_for_dead() {
    let fault = r#"
        stopped() { [ "$(ps -C nap -o state= | sort -u)" = $1 ]; }
        kill -TSTP $front; await stopped T; sleep 5; kill -CONT $front; await stopped S
        $MUSTER run --host-timeout 4 --host h1,h2 --oversubscribe -n 16 timeout --preserve-status -s WINCH 5 \
            sh -c 'trap exit WINCH; while :; do :; done'
        leftovers | grep -c nap; kill -KILL $front"#;
    let ran = after(fault);
    assert!(ran.stdout == "6\n" && !ran.stderr.contains("muster:"), "{ran:?}");
}
