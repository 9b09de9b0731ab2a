//! Grid Engine for real, and pbsdsh and blaunch as stand-ins that take the words of their manuals and log in.

use crate::beds::over_ssh;
use crate::support::{Library, Scratch, in_repository};

fn with_stand_ins() -> Scratch {
    let scratch = Scratch::new();
    scratch.install("ranks/pbsdsh", "bin/pbsdsh");
    scratch.install("ranks/blaunch", "bin/blaunch");
    scratch
}

#[test]
fn each_allocation_is_reached_through_its_own_engine() {
    let ran = over_ssh(3, &with_stand_ins(), &["each_allocation_is_reached_through_its_own_engine"]).succeeded();
    assert_eq!(ran.stdout, "h1 h1 h2 h3 head\n3 pbsdsh\nh1 h3 h3\n2 blaunch\n");
}

#[test]
fn agents_find_the_front_among_several_interfaces_and_go_direct_where_they_must() {
    let ran = over_ssh(
        2,
        &with_stand_ins(),
        &["agents_find_the_front_among_several_interfaces_and_go_direct_where_they_must"],
    )
    .succeeded()
    .said("cannot connect back to the launch command (10.88.0.1:");
    assert_eq!(ran.said("this host has no interface 'ib0'").stdout, "h1 h2\nh1 h2\n125\n2\n");
}

#[test]
fn strangers_on_the_port_neither_join_nor_stall_the_launch() {
    let scratch = with_stand_ins();
    scratch.install("ranks/blaunch_after_strangers", "bin/blaunch");
    assert_eq!(
        over_ssh(1, &scratch, &["strangers_on_the_port_neither_join_nor_stall_the_launch"]).succeeded().stdout,
        "h1\n"
    );
    assert!(scratch.read("stranger").contains("does not hold the key") && scratch.read("key-on-command-line") == "0\n");
}

#[test]
fn grid_engine_starts_the_agents_as_tasks_of_the_job() {
    let scratch = Scratch::new();
    Library::DebianOpenMpi4.compile(&scratch, "hello");
    scratch.install("ranks/job_of_grid_engine", "job.sh");
    let bed = in_repository("tests/bed/grid-engine");
    over_ssh(3, &scratch, &["grid_engine", bed.to_str().unwrap()]).succeeded();
    let out = scratch.read("out");
    assert_eq!(["of 3, sum 3", "qrsh_starter"].map(|text| out.matches(text).count()), [3, 2], "{out}");
}
