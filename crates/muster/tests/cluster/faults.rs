//! Whatever fails, the job ends, says where, and leaves no process on any host.

use crate::beds::over_ssh;
use crate::support::{Ran, Scratch, in_repository};

#[test]
fn the_one_machine_scenarios_pass_across_hosts() {
    let faults = in_repository("tests/bed/faults");
    let ran = over_ssh(2, &Scratch::new(), &["fault_scenarios", faults.to_str().unwrap()]);
    assert!(ran.stdout.ends_with("\n43 passed, 0 failed\n"), "{}{}", ran.stdout, ran.stderr);
}

/// Runs a job on three hosts, and makes one of the faults that the script names.
fn after(fault: &str) -> Ran {
    let scratch = Scratch::new();
    scratch.install("ranks/ignore_sigterm", "rank.sh");
    over_ssh(3, &scratch, &["fault", fault]).succeeded()
}

#[test]
fn a_killed_agent() {
    let ran = after("killed-agent").said("muster: lost h1: ").said("lost h2: it was reached through h1");
    assert_eq!(ran.stdout, "status 125\n");
}

#[test]
fn a_killed_front() {
    assert_eq!(after("killed-front").stdout, "status 137\n");
}

#[test]
fn a_frozen_host() {
    let ran = after("frozen-host");
    assert_eq!(ran.said("muster: lost h1: it has been silent for 4s").stdout, "status 125\n");
}

#[test]
fn a_cut_link() {
    assert_eq!(after("cut-link").said("muster: lost h2: it has been silent").stdout, "status 125\n");
}

#[test]
fn a_job_stopped_with_ctrl_z_or_on_a_busy_host_is_not_taken_for_dead() {
    let ran = after("stopped-or-busy");
    assert!(ran.stdout == "6\n" && !ran.stderr.contains("muster:"), "{ran:?}");
}

#[test]
fn a_pool_loses_no_job_and_runs_none_twice_at_once_amid_random_faults() {
    let soak = in_repository("tests/bed/soak-pool");
    let ran = over_ssh(8, &Scratch::new(), &["soak", soak.to_str().unwrap()]).succeeded();
    assert!(ran.stdout.contains("150 jobs: ") && ran.stdout.contains(" 0 lost, 0 twice at once"), "{ran:?}");
}
