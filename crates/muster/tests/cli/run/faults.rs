//! The fault scenarios of `tests/bed/faults`.

use crate::support::{MUSTER, Run, Scratch, in_repository};

fn passes(options: &[&str], scenarios: u32) {
    let scratch = Scratch::new();
    let ran = scratch.command(in_repository("tests/bed/faults")).args(options).args(["--", MUSTER, "run"]).ran();
    assert!(ran.stdout.ends_with(&format!("\n{scenarios} passed, 0 failed\n")), "{}{}", ran.stdout, ran.stderr);
}

#[test]
fn all_pass_with_mpich() {
    passes(&["--mpicc", "mpicc.mpich"], 43);
}

#[test]
fn those_that_use_mpi_pass_with_open_mpi() {
    passes(&["--mpicc", "mpicc.openmpi", "--only", "mpi-abort,mpi-no-finalize,mpi-no-init-early,mpi-no-init-late"], 4);
}
