//! The answers recorded from the real launchers.

use crate::support::{MUSTER, Run, Scratch, in_repository};

fn passes(cases: &str) {
    let folder = in_repository("tests/conformance");
    Scratch::new().command(folder.join("check")).arg(MUSTER).arg(folder.join(cases)).ran().succeeded();
}

#[test]
fn open_mpi() {
    passes("mpirun.jsonl");
}

#[test]
fn hydra() {
    passes("mpiexec.jsonl");
}

#[test]
fn osc_config_files() {
    passes("pbs-config.jsonl");
}

#[test]
fn intel_mpi() {
    passes("intel.jsonl");
}
