//! MPI libraries across hosts.

use crate::beds::over_ssh;
use crate::support::workloads::{FUTURES, MELT, SPAWN_TESTS, assert_melted, assert_unittests_passed, mpi4py_tests};
use crate::support::{Library, Run, Scratch, program_source, tools};

fn spans_hosts(library: Library) {
    let scratch = Scratch::new();
    library.compile(&scratch, "tour");
    let expected = "8 2 on this node, sum 28\n1 1 on this node, sum 10 4 2 on this node, sum 10\n1 found harbour 1 gone\n\
        1 0 met 1 1 1 met 0\n1 child on h3, universe 4, sum 6 1 child on h4, universe 4, sum 6 \
        1 parent on h1, universe 4, sum 6 1 parent on h2, universe 4, sum 6\nstatus 42\n";
    let ran = over_ssh(4, &scratch, &["spans_hosts"]).succeeded();
    assert_eq!(ran.stdout, expected, "{}", ran.stderr);
}

#[test]
fn debians_open_mpi_4_spans_hosts() {
    spans_hosts(Library::DebianOpenMpi4);
}

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn open_mpi_4_spans_hosts() {
    spans_hosts(Library::OpenMpi4);
}

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn open_mpi_5_spans_hosts() {
    spans_hosts(Library::OpenMpi5);
}

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn mpich_5_spans_hosts() {
    spans_hosts(Library::Mpich5);
}

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn open_mpi_5_finds_every_ranks_node_to_reorder_a_graph() {
    let scratch = Scratch::new();
    Library::OpenMpi5.compile(&scratch, "tour");
    let ran = over_ssh(4, &scratch, &["open_mpi_5_finds_every_ranks_node_to_reorder_a_graph"]).succeeded();
    assert!(ran.lines() == ["ring sum 6"; 4] && !ran.stderr.contains("modex"), "{ran:?}");
}

#[test]
fn lammps_and_pmi_2_span_hosts() {
    let scratch = Scratch::new();
    scratch.write("in.melt", MELT);
    scratch.command("gcc").arg(program_source("pmi2.c")).args(["-o", "pmi2", "-lpmi2"]).ran().succeeded();
    let ran = over_ssh(4, &scratch, &["lammps_and_pmi_2_span_hosts"]).succeeded();
    assert_melted(&ran, 4);
    assert!(ran.stdout.contains("2/3 app 0: v0 v1 v0 a;b=c (vector,(0,1,2),(1,1,1))"), "{ran:?}");
}

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn mpi4py_spawns_on_other_hosts() {
    for prefix in ["mpich5", "openmpi5"] {
        let (scratch, python) = (Scratch::new(), tools(prefix).join("bin/python"));
        scratch.write("futures.py", FUTURES);
        let tests = mpi4py_tests(prefix, SPAWN_TESTS);
        let words = Vec::from_iter(["mpi4py_spawns", python.to_str().unwrap()].into_iter().chain(tests.split(' ')));
        let ran = over_ssh(2, &scratch, &words).succeeded();
        assert_unittests_passed(&ran, 11, 1);
        assert_eq!(ran.stdout, "285 2 h2\n");
    }
}
