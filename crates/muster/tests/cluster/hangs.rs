//! Diagnosing a job and its hosts from the machine where it was typed.

use crate::beds::over_ssh;
use crate::support::{Library, Scratch};

#[test]
fn one_command_finds_the_odd_rank_on_another_host() {
    let scratch = Scratch::new();
    Library::DebianOpenMpi4.compile(&scratch, "deadlock");
    let shown = over_ssh(2, &scratch, &["one_command_finds_the_odd_rank_on_another_host"]).succeeded().stdout;
    let start = "ranks 0-3 in MPI_Barrier, rank 4 in read\n\nranks 0-3 on h[1-2]:\n    MPI_Barrier\n    main at deadlock.c:15\n\nrank 4 on h2, pid ";
    assert!(shown.starts_with(start) && shown.ends_with("    read\n    main at deadlock.c:14\n"), "{shown}");
}

#[test]
fn the_doctor_tries_every_host() {
    let shown = over_ssh(3, &Scratch::new(), &["the_doctor_tries_every_host"]).ended_with(1).stdout;
    for text in [
        "\nh[1-2]\n  ok       reached: ",
        "\nh4\n  PROBLEM  not reached: ",
        "Could not resolve",
        "note     /dev/shm: at least 1.0 MiB",
    ] {
        assert!(shown.contains(text), "{text} is not in:\n{shown}");
    }
}
